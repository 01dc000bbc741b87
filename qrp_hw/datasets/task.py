"""The `Task` class for supervised data, whose targets are separate from its inputs."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qrp_hw.datasets.frames import is_pandas_object
from qrp_hw.datasets.readers.gap_codes import Missing
from qrp_hw.datasets.series import SeriesLike
from qrp_hw.datasets.task_labels import (
    apply_gap_codes,
    infer_metric,
    is_labelled,
    parse_labels,
    reduce_constant_labels,
    resolve_target_names,
    validate_metric,
)
from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.inputs import ClassicalInputs, Inputs, InputsLike, parse_inputs
from qrp_hw.utils.array_types import AnyArray, FloatArray, IntArray
from qrp_hw.utils.memory import require_memory
from qrp_hw.utils.path_types import StrPath
from qrp_hw.utils.validation import validate_integer

type SequencesLike = InputsLike | Sequence[ArrayLike]  # the sequences may differ in length
type DataLike = Task | SeriesLike

MAX_CLASSES = 200


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Task:
    """Inputs with separate targets, which `forecast`, `plan` and `tune` accept instead of a series.

    Args:
        inputs: An array as for `run`, or a list of sequences, which may differ in length. Each
            array in a list is one sequence.
        targets: For one sequence, shape (steps,) or (steps, targets). For several, a list with
            such an array for each, or with one label for each. NaN, None or "" is no label.
        metric: "nmse", "error_rate" (the targets are classes), "capacity" (the sum of squared
            correlations) or "fidelity" (the targets are Bloch vectors). The default is
            "error_rate" for text or for just two values, and otherwise "nmse".
        name: The name to show in titles.
        columns: The input channels' names, if they are not a data frame's.
        target_names: The targets' names.
        ordered: Whether the classes are numbers, to be regressed and then rounded.
        horizon: The number of steps after its row at which a target becomes available.
        lags: The default for `forecast`'s `lags`.
        test_fraction: The default for `forecast`'s `test_fraction`.
        notes: Sentences to show with the result.
        missing: The number or numbers that mean no label, or "none" if all numbers are measured
            values. By default, a likely gap code such as -999 is refused.

    Attributes:
        lengths: The number of steps in each sequence, before padding.
        labels: For each sequence, its labels with shape (steps, targets) or (1, targets).
        per_series: Whether each sequence has one label, instead of one for each step.

    Raises:
        InputError: The targets do not match the inputs in length, or do not suit `metric`.

    Examples:
        >>> bits = np.random.default_rng(0).integers(2, size=500)
        >>> Task(bits, bits ^ np.roll(bits, 1), name="parity")
        Task('parity', 1 x 500 steps, error rate)
    """

    inputs: Inputs
    lengths: IntArray
    labels: list[AnyArray]
    per_series: bool
    metric: str
    name: str
    columns: tuple[str, ...]
    target_names: tuple[str, ...]
    ordered: bool
    horizon: int
    lags: int | None
    test_fraction: float
    notes: tuple[str, ...]

    def __init__(
        self,
        inputs: SequencesLike,
        targets: ArrayLike | Sequence[ArrayLike],
        *,
        metric: str | None = None,
        name: str = "task",
        columns: Sequence[str] = (),
        target_names: Sequence[str] = (),
        ordered: bool = False,
        horizon: int = 0,
        lags: int | None = None,
        test_fraction: float = 0.2,
        notes: Sequence[str] = (),
        missing: Missing = None,
    ) -> None:
        """Pad and validate `inputs` and `targets`. The class docstring lists the arguments."""
        _require_time_order(inputs)
        padded_inputs, lengths = pad_sequences(inputs, len(columns) or None)
        is_batch = len(padded_inputs.shape) > 1
        labels, per_series = parse_labels(targets, lengths, is_batch=is_batch)
        labels = apply_gap_codes(padded_inputs, labels, missing)
        all_labels = np.concatenate(labels)
        if metric is None:
            metric = infer_metric(all_labels)
        validate_metric(metric, all_labels, ordered)
        names = resolve_target_names(target_names, targets, all_labels.shape[1])
        vars(self).update(
            inputs=padded_inputs,
            lengths=lengths,
            labels=labels,
            per_series=per_series,
            metric=metric,
            name=str(name),
            columns=tuple(map(str, columns)) or padded_inputs.columns or (),
            target_names=names,
            ordered=ordered,
            horizon=validate_integer("horizon", horizon, 0),
            lags=lags,
            test_fraction=test_fraction,
            notes=tuple(notes),
        )

    @cached_property
    def classes(self) -> tuple[str | float, ...]:
        """The distinct labels in sorted order if the metric is "error_rate", and otherwise empty.

        Raises:
            InputError: There are fewer than 2 or more than 200 classes.
        """
        if self.metric != "error_rate":
            return ()
        all_labels = np.concatenate(self.labels)
        classes = tuple(np.unique(all_labels[is_labelled(all_labels)]).tolist())
        if not 2 <= len(classes) <= MAX_CLASSES:
            raise InputError(
                f"The labels have {len(classes):,} different values, and classes need from 2 to "
                f"{MAX_CLASSES}. Check the label column; text among numbers makes them classes."
            )
        return classes

    @cached_property
    def targets(self) -> FloatArray:
        """The labels as numbers, shape (rows, targets).

        There is one row for each padded step, or for each sequence if `per_series` is true. A class
        is represented by its index in `classes`, and a missing label by NaN.
        """
        rows_per_sequence = 1 if self.per_series else self.inputs.steps
        targets = np.full((len(self.labels), rows_per_sequence, len(self.target_names)), np.nan)
        for sequence_targets, labels in zip(targets, self.labels, strict=True):
            numbers = np.searchsorted(self.classes, labels) if self.classes else labels
            sequence_targets[: len(labels)] = np.where(is_labelled(labels), numbers, np.nan)
        return targets.reshape(-1, targets.shape[2])

    def get_run_inputs(self, lags: int | None) -> Inputs:
        """Return `inputs`, with features for every step that a readout with `lags` may read.

        :meta private:
        """
        skipped_count = self.inputs.first_output_step
        if not skipped_count:
            return self.inputs
        has_skipped_label = any(is_labelled(item[:skipped_count]).any() for item in self.labels)
        if lags == 0 and not has_skipped_label:
            return self.inputs
        return replace(self.inputs, first_output_step=0)

    def __repr__(self) -> str:
        """Return the name, the size as sequences x steps, and the metric."""
        size = f"{len(self.lengths):,} x {self.inputs.steps:,} steps"
        return f"Task({self.name!r}, {size}, {self.metric.replace('_', ' ')})"


def read_task(
    path: StrPath,
    label: str | int | Sequence[str | int],
    *,
    classes: bool = False,
    **options: Any,
) -> Task:
    """Read labelled sequences from a file.

    Args:
        path: A file as for `read_series`, with a row for each step of each sequence, or with
            `layout="wide"` a row for each sequence.
        label: The column or columns to predict. They are not used as inputs. If no sequence has two
            different labels, each sequence is classified or regressed as a whole.
        classes: Whether numeric labels are classes.
        **options: `sequence`, the column that names each row's sequence; `inputs`, the input
            columns (by default the other numeric ones); `layout`; and `fill`, `decimal`,
            `date_format`, `time_column` and `missing` as for `read_series`.

    Returns:
        The task, named after its label columns.

    Raises:
        InputError: The file cannot be read, or can be read in more than one way.
    """
    from qrp_hw.datasets.readers.sequences import read_sequences

    sequences = read_sequences(path, label, **options)
    labels = [array.reshape(len(array), -1) for array in sequences.labels or ()]
    is_batch = len(labels) > 1
    if is_batch:
        labels = reduce_constant_labels(labels)
    return Task(
        sequences.inputs if is_batch else sequences.inputs[0],
        labels if is_batch else labels[0],
        metric="error_rate" if classes else None,
        name=", ".join(sequences.label_names),
        columns=sequences.columns if sequences.named else (),
        target_names=sequences.label_names,
        notes=sequences.notes,
        missing="none",  # read_sequences has already applied the option.
    )


def pad_sequences(
    data: Task | SequencesLike, channel_count: int | None = None
) -> tuple[Inputs, IntArray]:
    """Parse `data` as inputs, and pad shorter sequences by repeating their last value.

    Args:
        data: Inputs as for `run`, a list of sequences that may differ in length, or a `Task`.
        channel_count: The number of input channels, if known. It decides whether a list of 1-D
            items of equal length holds rows or sequences.

    Returns:
        The inputs, and the number of steps in each sequence before padding.
    """
    if isinstance(data, Task):
        return data.inputs, data.lengths
    items = _get_nested_items(data)
    lengths = [len(item) for item in items or ()]
    if items and len(set(lengths)) > 1 and min(lengths) > 0:
        max_length = max(lengths)
        description = f"{len(items):,} sequences of up to {max_length:,} steps"
        require_memory(100.0 * len(items) * max_length, description, "Truncate the longest ones.")
        sequences = [_pad_sequence(item, max_length) for item in items]
        return parse_inputs(sequences).mark_padding(np.array(lengths)), np.array(lengths)

    inputs = parse_inputs(data)
    if items and len(inputs.shape) == 1 and _is_list_of_sequences(items, channel_count):
        inputs = ClassicalInputs(inputs.values.shape, inputs.values.reshape(-1, 1))
    return inputs, np.full(inputs.rows // inputs.steps, inputs.steps)


def _get_nested_items(data: object) -> Sequence[Sequence[object]] | None:
    """Return `data` if it is a list or tuple whose items are all arrays or lists, or else None."""
    if not isinstance(data, list | tuple):
        return None
    is_nested = all(getattr(item, "ndim", 0) or isinstance(item, list) for item in data)
    return data if is_nested else None


def _pad_sequence(sequence: Sequence[object], length: int) -> list[object]:
    """Return the steps of `sequence`, with the last one repeated until there are `length`.

    Classical steps become 1-D arrays of channel values, and quantum inputs stay as they are.
    """
    steps: list[object]
    if hasattr(next(iter(sequence)), "num_qubits"):
        steps = list(sequence)
    else:
        array = np.asarray(sequence)
        steps = list(array.reshape(len(array), -1))
    return steps + [steps[-1]] * (length - len(steps))


def _is_list_of_sequences(items: Sequence[Sized], channel_count: int | None) -> bool:
    """Return whether 1-D `items` of equal length are one-channel sequences, and not steps.

    Items of length 1 are always steps. Longer items are sequences if `channel_count`, the expected
    number of input channels, is 1, or if it is None and they are arrays.

    Raises:
        InputError: `channel_count` is None and an item is a Python list, which is ambiguous.
    """
    length = len(items[0])
    if length == 1 or channel_count is not None:
        return length > 1 and channel_count == 1
    if any(isinstance(item, list) for item in items):
        raise InputError(
            f"The inputs are {len(items):,} lists of {length:,} numbers, which can be sequences or "
            "steps. Pass numpy.array(inputs)[..., None] if each list is a sequence, or "
            "numpy.array(inputs) if each list holds the channels of one step."
        )
    return True


def _require_time_order(inputs: object) -> None:
    """Raise `InputError` if `inputs` is or contains a pandas object that is not in time order.

    Such inputs cannot be sorted, because the targets are aligned with them by position.
    """
    items = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    for item in filter(is_pandas_object, items):
        from qrp_hw.datasets.frame_index import find_row_order

        if not find_row_order(item).is_unchanged:
            raise InputError(
                "The index of the inputs is not in time order. Sort the inputs and the targets "
                "oldest first, or pass inputs.to_numpy() to keep their order."
            )
