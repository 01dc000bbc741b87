"""Detect step counters: numeric columns that hold a row index or a time instead of values."""

import re

import numpy as np

from qrp_hw.datasets.readers.header_detection import Column
from qrp_hw.utils.array_types import FloatArray, IntArray

_PLAIN_NUMBER = re.compile(r"-?\d{1,30}([.,]\d+)?([eE][-+]?\d\d?)?")
_SAMPLE_SIZE = 500
_MAX_INDEX = 10**18
_STEP_TOLERANCE = 1e-3  # Relative to the step.
_MIN_CONCLUSIVE_LENGTH = 10  # Fewer values can be distinct or consecutive by chance.


def parse_plain_numbers(column: Column, max_rows: int | None = None) -> FloatArray:
    """Return the first `max_rows` cells of `column` as floats, or all cells for None.

    A point or a comma is a decimal mark. Text, and numbers with a unit or with several separators,
    become NaN.
    """
    cells = column.get_cells(column.rows[:max_rows])
    texts = [cell.replace(",", ".") if _PLAIN_NUMBER.fullmatch(cell) else "nan" for cell in cells]
    return np.array(texts, dtype=np.float64)


def sample_numbers(column: Column) -> FloatArray:
    """Return the first 500 cells of `column` as floats, omitting any but bare numbers."""
    values = parse_plain_numbers(column, _SAMPLE_SIZE)
    return values[~np.isnan(values)]


def has_only_integers(values: FloatArray, minimum: int = 0, maximum: int = _MAX_INDEX) -> bool:
    """Return whether `values` is not empty and holds only integers from `minimum` to `maximum`."""
    is_valid = (minimum <= values) & (values <= maximum) & (values == values.round())
    return bool(values.size and is_valid.all())


def is_year_column(column: Column) -> bool:
    """Return whether the numbers among the first 500 cells are all integers from 1000 to 2200."""
    return has_only_integers(sample_numbers(column), 1000, 2200)


def is_step_counter(
    column: Column,
    columns: list[Column],
    sequence_indices: IntArray | None,
    *,
    is_input: bool,
) -> bool:
    """Return whether `column` holds a row index or a time.

    The values must be more regular if the column's name does not suggest an index or a time.

    Args:
        column: The column to classify.
        columns: All candidates for the time column, including `column`.
        sequence_indices: The sequence of each row, or None if the file holds one series.
        is_input: Whether the user selected `column` as an input. It then needs a time name.
    """
    if column.kind != "number" or (is_input and not column.has_time_name):
        return False
    values = sample_numbers(column)
    if not values.size:
        return False
    # "T" is a temperature as often as a time.
    is_first = column is columns[0] and not is_input and (column.name != "T" or column.index == 0)
    is_unnamed_index = is_first and not column.name and any(other.name for other in columns)
    has_index_name = bool(column.role) or is_unnamed_index
    if sequence_indices is None:
        return _is_series_counter(column, values, has_index_name, is_first)
    if not (column.has_time_name or is_first or has_only_integers(values)):
        return False
    return is_sequence_counter(
        parse_plain_numbers(column),
        sequence_indices,
        has_time_name=column.has_time_name,
        has_index_name=has_index_name,
        is_first=is_first,
    )


def _is_series_counter(
    column: Column, values: FloatArray, has_index_name: bool, is_first: bool
) -> bool:
    """Return whether `column` holds a row index or a time, in a file with a single series.

    Args:
        column: The column to classify. The less its name says, the more regular it must be.
        values: The numbers among its first cells.
        has_index_name: Whether it is named like an index or a time, or is an unnamed row label.
        is_first: Whether it precedes all other candidates for the time column.
    """
    steps = np.diff(values)
    is_monotonic = bool((steps > 0).all() or (steps < 0).all())
    is_consecutive = len(values) > 2 and bool((np.diff(np.sort(values)) == 1).all())
    is_long_range = is_consecutive and len(values) >= _MIN_CONCLUSIVE_LENGTH
    if column.has_time_name:
        return is_monotonic or is_first
    if has_index_name:
        is_row_label = is_first and (is_monotonic or _is_long_and_unique(values))
        return has_only_integers(values) and (is_consecutive or is_row_label)
    if is_first:
        return column.index == 0 and (_has_constant_step(values) or is_long_range)
    return is_long_range and (values.min() in (0, 1) or is_year_column(column))


def is_sequence_counter(
    values: FloatArray,
    sequence_indices: IntArray,
    *,
    has_time_name: bool = False,
    has_index_name: bool = False,
    is_first: bool = False,
) -> bool:
    """Return whether `values` count the steps within each sequence.

    A few duplicates and gaps are tolerated, so that the caller can report them.

    Args:
        values: The numbers of a column, with NaN for other cells.
        sequence_indices: The sequence of each row.
        has_time_name: Whether the column is named like a time.
        has_index_name: Whether the column is named like an index.
        is_first: Whether the column precedes all other candidates.
    """
    present_indices = np.flatnonzero(~np.isnan(values))
    order = present_indices[np.argsort(sequence_indices[present_indices], kind="stable")]
    values = values[order]
    sequence_indices = sequence_indices[order]
    is_same_sequence = sequence_indices[1:] == sequence_indices[:-1]
    if (has_time_name and is_first) or not is_same_sequence.any():
        return has_time_name

    sorted_values = values[np.lexsort((values, sequence_indices))]
    sorted_steps = np.diff(sorted_values)[is_same_sequence]
    is_increase = sorted_steps > 0
    if is_increase.mean() < (0.6 if has_time_name else 0.8):
        return False
    median_step = np.median(sorted_steps[is_increase])
    is_median_step = np.abs(sorted_steps - median_step) < _STEP_TOLERANCE * median_step
    is_mostly_regular = is_median_step[is_increase].mean() >= 0.8
    steps = np.diff(values)[is_same_sequence]
    majority_count = max((steps > 0).sum(), (steps < 0).sum())
    is_mostly_monotonic = majority_count >= 0.95 * np.count_nonzero(steps)
    if has_time_name:
        return bool(is_mostly_monotonic or is_mostly_regular)

    has_unit_step = is_mostly_regular and median_step == 1
    if has_index_name:
        is_row_label = is_first and _is_long_and_unique(values)
        has_index_values = is_mostly_monotonic or is_row_label or has_unit_step
        return bool(has_index_values and has_only_integers(values))
    if is_first and is_mostly_monotonic and is_median_step.all() and len(steps) > 1:
        return True
    if is_mostly_monotonic:
        has_enough_steps = len(steps) > 3
    else:
        has_enough_steps = len(steps) > 8 and bool(is_median_step.all())
    if not (has_enough_steps and has_unit_step and has_only_integers(values)):
        return False
    start_values = sorted_values[np.concatenate([[True], ~is_same_sequence])]
    return bool(np.median(start_values) <= 1)


def is_restarting_counter(values: FloatArray) -> bool:
    """Return whether `values` increase by a constant step and sometimes reset to the first."""
    values = values[~np.isnan(values)]
    steps = np.diff(values)
    increments = steps[steps > 0]
    reset_values = values[1:][steps <= 0]
    if not 0 < len(reset_values) < len(increments):
        return False
    has_constant_increment = np.ptp(increments) < _STEP_TOLERANCE * increments[0]
    return bool(has_constant_increment and (reset_values == values[0]).all())


def _is_long_and_unique(values: FloatArray) -> bool:
    """Return whether there are at least 10 `values`, and all are distinct."""
    return len(values) >= _MIN_CONCLUSIVE_LENGTH and len(np.unique(values)) == len(values)


def _has_constant_step(values: FloatArray) -> bool:
    """Return whether there are at least three `values`, with one nonzero step between them."""
    if len(values) < 3:
        return False
    steps = np.diff(values)
    return bool(np.abs(steps - steps[0]).max() < _STEP_TOLERANCE * abs(steps[0]))
