"""Parse the selected columns to numbers, and fill or reject their missing values."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from qrp_hw.datasets.readers.numbers import detect_decimal_mark, parse_numbers, quote_cell
from qrp_hw.datasets.readers.table import format_row_numbers
from qrp_hw.exceptions import InputError
from qrp_hw.utils.array_types import BoolArray, FloatArray, IntArray
from qrp_hw.utils.option_names import format_option

if TYPE_CHECKING:
    from qrp_hw.datasets.readers.header_detection import Column


def parse_numeric_columns(
    columns: Sequence[Column], row_numbers: list[int], decimal: str | None, separator: str
) -> FloatArray:
    """Parse `columns` to an array of shape (rows, columns), with NaN for missing values.

    Args:
        columns: The columns to parse.
        row_numbers: The number of each row in the file, for messages.
        decimal: The decimal mark, or None to infer it for each column. An ambiguous column uses the
            mark of the others, if they all agree.
        separator: The cell separator of the file. With ";", a point may group thousands.

    Raises:
        InputError: A cell is not a number, or a decimal mark is ambiguous.
    """
    marks = [decimal or detect_decimal_mark(column.cells) for column in columns]
    detected_marks = set(marks) - {None}
    common_mark = detected_marks.pop() if len(detected_marks) == 1 else None
    values = np.empty((len(row_numbers), len(columns)))
    for index, column in enumerate(columns):
        try:
            values[:, index] = parse_numbers(
                column.cells,
                row_numbers,
                marks[index],
                is_semicolon_separated=separator == ";",
                fallback_decimal=common_mark,
            )
        except InputError as error:
            if len(columns) == 1:
                raise
            raise InputError(f"in column {column.display_name}, {error}") from None
    return values


def reject_unlabelled_total(values: FloatArray, cells: list[str], row_numbers: list[int]) -> None:
    """Raise `InputError` if the last of `values` is an outlier and the sum of all the others.

    It is then a spreadsheet's total, and not data. `cells` and `row_numbers` give the text and the
    row of each value, for the message.
    """
    with np.errstate(all="ignore"):
        other_values = np.nan_to_num(values[:-1])
        last_value = values[-1]
        if np.count_nonzero(other_values) <= 3 or not np.isfinite(last_value):
            return
        is_outlier = abs(last_value) > 2.5 * np.abs(other_values).max()
        if is_outlier and np.isclose(other_values.sum(), last_value, rtol=1e-6, atol=0):
            raise InputError(
                f"row {row_numbers[-1]} holds {quote_cell(cells[-1])}, the total of the rows "
                "above it. Delete the row."
            )


def handle_missing_values(
    values: FloatArray,
    row_numbers: IntArray,
    names: Sequence[str],
    fill: bool,
    sequence_indices: IntArray | None = None,
) -> tuple[FloatArray, BoolArray, list[str]]:
    """Forward-fill the NaN values, and drop the leading rows that cannot be filled.

    Args:
        values: Shape (rows, columns), oldest first.
        row_numbers: The number of each row, for messages.
        names: The name of each column.
        fill: Whether to fill NaN values. If false, they are an error.
        sequence_indices: The sequence of each row, ascending. Each is filled separately.

    Returns:
        The filled rows, a mask of the rows of `values` that were kept, and notes for the user.

    Raises:
        InputError: A value is infinite, a column is all NaN, or a value is NaN without `fill`.
    """
    is_missing = np.isnan(values)
    for name, column in zip(names, values.T, strict=True):
        _check_column_values(name, column, row_numbers, fill)
    if not is_missing.any():
        return values, np.ones(len(values), dtype=bool), []

    row_indices = np.arange(len(values))[:, None]
    source_indices = np.maximum.accumulate(np.where(is_missing, -1, row_indices))
    if sequence_indices is None:
        sequence_indices = np.zeros(len(values), dtype=np.intp)
    sequence_starts = np.searchsorted(sequence_indices, sequence_indices)
    is_kept = source_indices.min(axis=1) >= sequence_starts
    filled_values = np.take_along_axis(values, source_indices[is_kept], axis=0)

    notes = []
    if not is_kept.all():
        dropped_rows = _format_sorted_rows(row_numbers[~is_kept])
        notes.append(f"Dropped {dropped_rows}: empty, with no earlier value.")
    for name, is_filled in zip(names, is_missing.T & is_kept, strict=True):
        if not is_filled.any():
            continue
        location = _format_sorted_rows(row_numbers[is_filled])
        if len(names) > 1:
            location += f" of {quote_cell(name)}"
        notes.append(f"Filled {location} with the last earlier value.")
    return filled_values, is_kept, notes


def _check_column_values(name: str, values: FloatArray, row_numbers: IntArray, fill: bool) -> None:
    """Raise `InputError` if the column `values` has an infinity or only NaN.

    Any NaN is an error too, unless `fill` says that it will be forward-filled. The message uses the
    column's `name` and the `row_numbers`.
    """
    is_infinite = np.isinf(values)
    if is_infinite.any():
        index = is_infinite.argmax()
        raise InputError(
            f"row {row_numbers[index]} holds {values[index]} in {quote_cell(name)}, which is not "
            f"a finite number. Correct the value, or clear it and pass "
            f"{format_option('fill', True)}."
        )
    is_missing = np.isnan(values)
    if is_missing.all():
        raise InputError(
            f"every value of {quote_cell(name)} is empty. Add the values, or select another column."
        )
    if is_missing.any() and not fill:
        missing_count = is_missing.sum()
        subject = "1 value is" if missing_count == 1 else f"{missing_count:,} values are"
        rows = _format_sorted_rows(row_numbers[is_missing])
        raise InputError(
            f"{subject} empty in {quote_cell(name)}: {rows}. Pass {format_option('fill', True)} "
            "to repeat the last earlier value, or add the values."
        )


def _format_sorted_rows(row_numbers: IntArray) -> str:
    """Return `row_numbers` in ascending order as text, such as "rows 3, 8 and 9"."""
    return format_row_numbers(np.sort(row_numbers).tolist())
