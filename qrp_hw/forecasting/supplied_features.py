"""Validate features that the caller supplies, and their alignment with the rows of the data."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from qrp_hw.estimation.features import Features
from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.inputs import Inputs
from qrp_hw.utils.array_types import FloatArray, IntArray

if TYPE_CHECKING:
    import pandas as pd


type FeaturesLike = Features | pd.DataFrame | ArrayLike

_ALIGNMENT_RULE = (
    "Row t of the features must be computed from the data up to and including row t. Do not shift "
    "the features, or drop a washout."
)
_MAX_MAGNITUDE = 1e100  # sums of squares remain finite
_MAX_INPUT_SHIFT = 10
_COPY_TOLERANCE = 1e-9  # of 1 - |correlation|


def parse_features(
    features: FeaturesLike, inputs: Inputs, data: object, lengths: IntArray | None = None
) -> Features:
    """Return `features` as `Features` with one row for each row of `inputs`.

    Their origin is unknown, unless they are the `Features` of a run.

    Args:
        features: As in `evaluate_features`.
        inputs: The rows of the data.
        data: The caller's data, whose pandas index or times a data frame must match.
        lengths: The length of each sequence. Later rows are padding, and may be NaN. The default
            is the executed rows of `inputs`.

    Raises:
        InputError: The features are not finite real numbers, or do not match the rows of the data.
    """
    lengths = inputs.get_played_lengths() if lengths is None else lengths
    _require_matching_index(features, data)
    values = _to_array(features, inputs, lengths)
    if values.shape == inputs.shape:
        values = values[..., None]
    if values.shape[:-1] != inputs.shape or not values.shape[-1]:
        expected_shape = ", ".join(map(str, inputs.shape))
        raise InputError(
            f"The features have shape {values.shape}, and the data needs ({expected_shape}, "
            f"features). {_ALIGNMENT_RULE}"
        )
    is_real_row = (np.arange(inputs.steps) < lengths[:, None]).reshape(inputs.shape)
    is_read_row = is_real_row & (np.arange(inputs.steps) >= inputs.first_output_step)
    invalid_indices = np.argwhere(~(abs(values) < _MAX_MAGNITUDE) & is_read_row[..., None])
    if len(invalid_indices):
        raise InputError(
            f"The features contain NaN, infinity or a magnitude over {_MAX_MAGNITUDE:g} in "
            f"{len(invalid_indices):,} entries, first at index {invalid_indices[0].tolist()}. Fill "
            "them, or drop those rows from both the features and the data."
        )
    if isinstance(features, Features):
        if features.has_program:
            _require_unshifted(features.program.inputs, inputs)
            return replace(features, values=values)
        # False is the constructor's default, so without a program it proves no simulation.
        return replace(features, values=values, measured=features.measured or None)
    labels = getattr(features, "columns", range(values.shape[-1]))
    return Features(
        np.where(is_read_row[..., None], values, np.nan),
        np.full(values.shape, np.nan),
        [str(label) for label in labels],
        shots=None,
        seed=None,
        backend="supplied features",
        measured=None,
        played_lengths=None if is_real_row.all() else lengths,
        first_output_step=inputs.first_output_step,
    )


def find_copied_column(columns: FloatArray, reference: FloatArray) -> int | None:
    """Return the index of the first of `columns` that is an affine function of a `reference` one.

    Both have shape (rows, columns). Constant columns never match. None means that none matches.
    """
    centered = columns - columns.mean(axis=0)
    centered_reference = reference - reference.mean(axis=0)
    norms = np.outer(np.linalg.norm(centered, axis=0), np.linalg.norm(centered_reference, axis=0))
    is_copy = abs(centered.T @ centered_reference) > (1 - _COPY_TOLERANCE) * norms
    is_copy &= np.outer(np.ptp(columns, axis=0) > 0, np.ptp(reference, axis=0) > 0)
    return int(is_copy.any(axis=1).argmax()) if is_copy.any() else None


def _to_array(features: FeaturesLike, inputs: Inputs, lengths: IntArray) -> FloatArray:
    """Convert `features` to floats. Sequences of the given `lengths` are padded with NaN."""
    import pandas as pd

    source = features.values if isinstance(features, Features) else features
    try:
        if len(inputs.shape) > 1 and isinstance(source, list | tuple):
            sequences = [_to_floats(item).reshape(len(item), -1) for item in source]
            if [len(item) for item in sequences] != lengths.tolist():
                raise ValueError("the lengths of their sequences differ from those of the data")
            pad_widths = [((0, inputs.steps - len(item)), (0, 0)) for item in sequences]
            pairs = zip(sequences, pad_widths, strict=True)
            return np.array([np.pad(item, width, constant_values=np.nan) for item, width in pairs])
        values = _to_floats(source)
    except (TypeError, ValueError) as error:
        raise InputError(f"The features must be an array of real numbers: {error}.") from None
    if isinstance(source, pd.DataFrame) and len(inputs.shape) > 1:
        expected_index = pd.MultiIndex.from_product([range(size) for size in inputs.shape])
        if source.index.equals(expected_index):  # as from `Features.to_frame`
            return values.reshape(*inputs.shape, -1)
        raise InputError(
            "For several sequences, the features must be a list with an array or data frame for "
            "each, or an array of shape (sequences, steps, features)."
        )
    return values


def _to_floats(values: object) -> FloatArray:
    """Copy real `values` to a float array with NaN for masked entries, or raise `TypeError`."""
    array = np.ma.asarray(values)
    if array.dtype.kind in "cmM":
        raise TypeError(f"these have the type {array.dtype}")
    return np.ascontiguousarray(np.ma.filled(array.astype(float), np.nan))


def _require_matching_index(features: object, data: object) -> None:
    """Raise `InputError` if a pandas index shows that `features` and `data` differ in their rows.

    Features with pandas' default index are aligned by position.
    """
    import pandas as pd

    from qrp_hw.datasets.frame_index import find_row_order

    data_index = getattr(data, "times", None)
    if isinstance(data, pd.Series | pd.DataFrame):
        data_index = data.index
        if not find_row_order(data).is_unchanged:
            raise InputError(
                "The index of the data is not in time order. Sort the data oldest first, and "
                "compute the features from the sorted rows."
            )
    if not isinstance(features, pd.Series | pd.DataFrame) or features.index.nlevels > 1:
        return
    index = features.index
    if index.equals(pd.RangeIndex(len(index))):
        return
    if data_index is not None and len(data_index) == len(index) and not index.equals(data_index):
        row = int(np.argmax(index.astype(object) != data_index.astype(object)))
        raise InputError(
            f"Row {row} has the index {index[row]} in the features and {data_index[row]} in the "
            f"data. Give both the same index. {_ALIGNMENT_RULE}"
        )
    if not find_row_order(features).is_unchanged:
        raise InputError("The index of the features is not in time order. Sort them oldest first.")


def _require_unshifted(run_inputs: Inputs, inputs: Inputs) -> None:
    """Raise `InputError` if `run_inputs` are a rescaled copy of `inputs` at another row offset."""
    row_count = inputs.rows
    if not (run_inputs.is_classical and inputs.is_classical) or run_inputs.rows != row_count:
        return
    max_shift = min(_MAX_INPUT_SHIFT, row_count // 4)
    for shift in sorted(range(-max_shift, max_shift + 1), key=abs):
        rows = np.arange(max_shift, row_count - max_shift)
        if find_copied_column(run_inputs.values[rows], inputs.values[rows + shift]) is None:
            continue
        if shift == 0:
            return
        raise InputError(
            f"Row t of the features was run with row t{shift:+} of the data. {_ALIGNMENT_RULE}"
        )
