"""Parse and validate the labels of a `Task`, and choose their metric."""

from collections.abc import Iterable, Sequence
from typing import cast

import numpy as np

from qrp_hw.datasets.readers.gap_codes import Missing, parse_gap_codes
from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.inputs import Inputs
from qrp_hw.utils.array_types import AnyArray, BoolArray, IntArray
from qrp_hw.utils.validation import validate_choice

_GAP_CODE_REMEDY = (
    "If it means no label, pass missing={code} to Task; a gap in the inputs must be filled first. "
    "If it is a measured value, pass missing='none'."
)
METRICS = ("nmse", "error_rate", "capacity", "fidelity")


def reduce_constant_labels(labels: list[AnyArray]) -> list[AnyArray]:
    """Return one label row for each sequence if none has two different ones, or else `labels`.

    Each array in `labels` has shape (steps, targets). Rows with a missing label are ignored, unless
    a sequence has no other rows.
    """
    sequence_labels = []
    for step_labels in labels:
        complete_rows = step_labels[is_labelled(step_labels).all(axis=1)]
        if not (complete_rows == complete_rows[:1]).all():
            return labels
        sequence_labels.append(complete_rows[0] if len(complete_rows) else step_labels[0])
    return sequence_labels


def apply_gap_codes(inputs: Inputs, labels: list[AnyArray], missing: Missing) -> list[AnyArray]:
    """Return `labels` with the values listed in `missing` replaced by NaN, or by "" in text.

    `missing` holds gap codes, such as -999, which stand for a missing value. `labels` has one array
    of shape (labels, targets) for each sequence. `inputs` is only validated.

    Raises:
        InputError: `inputs` holds a listed code, or `inputs` or `labels` holds a likely code that
            is not listed.
    """
    gap_codes = parse_gap_codes(missing)
    if np.isnan(gap_codes.replace_with_nan(inputs.values)).any():
        raise InputError(f"The inputs hold the gap code {missing!r}. Fill or drop those rows.")
    channel_count = inputs.values.shape[1]
    input_names = inputs.columns or [f"input {k + 1}" for k in range(channel_count)]
    gap_codes.check_columns(inputs.values, input_names, _GAP_CODE_REMEDY)
    if labels[0].dtype.kind != "f":
        return [np.where(np.isin(array, list(gap_codes.words)), "", array) for array in labels]
    numbers = [gap_codes.replace_with_nan(np.asarray(array, dtype=np.float64)) for array in labels]
    target_names = [f"target {k + 1}" for k in range(numbers[0].shape[1])]
    gap_codes.check_columns(np.concatenate(numbers), target_names, _GAP_CODE_REMEDY)
    return list(numbers)


def is_labelled(labels: AnyArray) -> BoolArray:
    """Return a mask that is False where `labels` is missing: NaN for numbers, and "" for text."""
    return ~np.isnan(labels) if labels.dtype.kind == "f" else labels != ""


def parse_labels(
    targets: object, lengths: IntArray, *, is_batch: bool
) -> tuple[list[AnyArray], bool]:
    """Convert `targets` to one float or text array of shape (labels, targets) for each sequence.

    Args:
        targets: The `targets` argument of `Task`.
        lengths: The number of steps in each sequence.
        is_batch: Whether `targets` has one item for each sequence, rather than for each step.

    Returns:
        The arrays, and whether each sequence has one label instead of one for each step.

    Raises:
        InputError: `targets` does not match `lengths`, is not numbers or text, or holds infinity.
    """
    mismatch_error = InputError(
        f"The targets do not fit {len(lengths):,} sequence(s) of up to {lengths.max():,} "
        "steps. Pass numbers or text: one label for each step, or one for each sequence."
    )
    try:
        if hasattr(targets, "to_numpy"):
            targets = targets.to_numpy()
        items = list(cast(Iterable[object], targets))
        sequence_items = items if is_batch else [items]
        arrays = [np.array(item, object, ndmin=1) for item in sequence_items]
        is_per_step = [len(array) for array in arrays] == lengths.tolist()
        arrays = [array.reshape(len(array) if is_per_step else 1, -1) for array in arrays]
        all_labels = _to_float_or_text(np.concatenate(arrays))
    except TypeError, ValueError:
        raise mismatch_error from None
    if len(arrays) != len(lengths) or not (is_per_step or is_batch):
        raise mismatch_error
    if all_labels.dtype.kind == "f" and np.isinf(all_labels).any():
        raise InputError("The targets hold infinity. Use NaN where a row has no label.")
    split_indices = np.cumsum([len(array) for array in arrays])[:-1]
    return np.split(all_labels, split_indices), not is_per_step


def _to_float_or_text(labels: AnyArray) -> AnyArray:
    """Convert an object array to text if any label is a string, and otherwise to floats.

    Missing labels (None, NaN or "") become "" in text, and NaN in floats.
    """
    flags = [label is None or label != label or label == "" for label in labels.flat]
    is_missing = np.array(flags).reshape(labels.shape)
    if any(isinstance(label, str) for label in labels[~is_missing]):
        return np.where(is_missing, "", labels).astype(str)
    return np.where(is_missing, np.nan, labels).astype(float)


def infer_metric(labels: AnyArray) -> str:
    """Return "error_rate" for text or for one column of two distinct numbers, or else "nmse"."""
    if labels.dtype.kind != "f":
        return "error_rate"
    is_binary = labels.shape[1] == 1 and len(np.unique(labels[~np.isnan(labels)])) == 2
    return "error_rate" if is_binary else "nmse"


def validate_metric(metric: str, labels: AnyArray, ordered: bool) -> None:
    """Raise `InputError` unless `metric` is in `METRICS` and suits `labels`, shape (rows, targets).

    "error_rate" needs one column and "fidelity" three. Text labels need "error_rate" with `ordered`
    false, since ordered classes are regressed as numbers.
    """
    validate_choice("metric", metric, METRICS)
    column_count = labels.shape[1]
    expected_column_count = {"error_rate": 1, "fidelity": 3}.get(metric, column_count)
    is_text = labels.dtype.kind != "f"
    allows_text = metric == "error_rate" and not ordered
    if column_count != expected_column_count or (is_text and not allows_text):
        raise InputError(
            f"These targets do not suit the metric {metric!r}. Classes take one column, "
            "fidelity takes three numbers, and only classes without order may be text."
        )


def resolve_target_names(
    target_names: Sequence[str], targets: object, target_count: int
) -> tuple[str, ...]:
    """Return `target_names` or, if it is empty, the column names of the pandas object `targets`.

    Default names are generated if that does not give `target_count` names.
    """
    names = target_names or getattr(targets, "columns", [getattr(targets, "name", None)])
    if len(names) == target_count and names[0] is not None:
        return tuple(map(str, names))
    if target_count == 1:
        return ("target",)
    return tuple(f"target {index + 1}" for index in range(target_count))
