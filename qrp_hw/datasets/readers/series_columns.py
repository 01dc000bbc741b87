"""Select the target and input columns of a series from a file's table."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from qrp_hw.datasets.frames import Frame
from qrp_hw.datasets.readers.column_selection import (
    ColumnNames,
    format_columns,
    make_unique_names,
    select_columns,
    select_time_columns,
)
from qrp_hw.datasets.readers.missing_values import parse_numeric_columns, reject_unlabelled_total
from qrp_hw.datasets.readers.table import Table
from qrp_hw.exceptions import InputError
from qrp_hw.utils.array_types import FloatArray, IntArray
from qrp_hw.utils.option_names import format_option

if TYPE_CHECKING:
    from qrp_hw.datasets.readers.header_detection import Column


class _SelectedColumns(NamedTuple):
    """The target and input columns of a file, in time order.

    Attributes:
        frame: The target columns and then the input columns, with their gaps still unfilled.
        row_numbers: The number that each row has in the file, from 1.
        target_count: The number of target columns.
    """

    frame: Frame
    row_numbers: IntArray
    target_count: int


def select_array_columns(
    array: FloatArray, target_names: list[str], input_names: list[str]
) -> _SelectedColumns:
    """Return the columns to forecast and the extra input columns of the 2-D `array`.

    An array has no header, so `target_names` and `input_names` hold column numbers from 1, as text.
    If `target_names` is empty, the target is the only column that is not an input.

    Raises:
        InputError: A column does not exist or is listed twice, or there is no unique target.
    """
    column_count = array.shape[1]
    names = dict.fromkeys(range(column_count), "")
    target_indices, input_indices = select_columns(names, column=target_names, inputs=input_names)
    if not target_indices:
        target_indices = [index for index in names if index not in input_indices]
        if len(target_indices) != 1:
            raise InputError(
                f"the array has {column_count:,} columns. Set {format_option('column')} to the "
                f"number of the one to forecast, from 1 to {column_count}."
            )
    indices = target_indices + input_indices
    frame = Frame(array[:, indices], make_unique_names(indices, names), named=False)
    return _SelectedColumns(frame, np.arange(1, len(array) + 1), len(target_indices))


def select_table_columns(
    table: Table,
    target_names: list[str],
    input_names: list[str],
    time_names: list[str],
    decimal: str | None,
    date_format: str | None,
) -> _SelectedColumns:
    """Parse the target and input columns of `table` as numbers, and sort the rows by time.

    Args:
        table: The cells of a file, including any header and title rows.
        target_names: The columns to forecast, by name or number from 1. If empty, one is detected.
        input_names: The columns that are reservoir inputs but are not forecast.
        time_names: The columns to sort by. If empty, they are detected. ["none"] disables sorting.
        decimal: The decimal mark, or None to infer it.
        date_format: The `strptime` format of the dates, or None to infer it.

    Raises:
        InputError: A column or a cell is invalid or ambiguous, or the table has a totals row or
            several series.
    """
    # These modules import pandas, which the laser series and .npy files do not need.
    from qrp_hw.datasets.readers.header_detection import find_columns, reject_totals_rows
    from qrp_hw.datasets.readers.long_format import reject_long_format
    from qrp_hw.datasets.readers.time_index import RepeatedTimeError, build_time_index

    columns, row_numbers = find_columns(table, date_format)
    reject_totals_rows(columns, row_numbers)
    names = {column.index: column.name for column in columns}
    target_indices, input_indices = select_columns(names, column=target_names, inputs=input_names)
    time_indices = select_time_columns(names, time_names, column=target_names)
    if not target_indices:
        target_indices = _find_sole_numeric_column(columns, input_indices + (time_indices or []))

    non_target_columns = [column for column in columns if column.index not in target_indices]
    remedy = "Save each series in its own file or column"
    try:
        time_index = build_time_index(
            non_target_columns,
            row_numbers,
            date_format,
            decimal,
            input_indices=input_indices,
            time_column_indices=time_indices,
        )
    except RepeatedTimeError as error:
        raise InputError(f"{error} If the file holds several series, {remedy.lower()}.") from None
    if not target_indices:
        used_indices = {*time_index.column_indices, *input_indices}
        candidates = [column for column in columns if column.index not in used_indices]
        target_indices = [_choose_target_column(candidates, names, len(row_numbers))]

    indices = target_indices + input_indices
    if time_indices is None:
        unused_columns = [column for column in columns if column.index not in indices]
        reject_long_format(
            unused_columns, time_index, f"{remedy}, split by id", check_text_ids=True
        )
    columns_by_index = {column.index: column for column in columns}
    selected_columns = [columns_by_index[index] for index in indices]
    values = parse_numeric_columns(selected_columns, row_numbers, decimal, table.separator)
    if time_index.times is None:
        for offset, column in enumerate(selected_columns[: len(target_indices)]):
            reject_unlabelled_total(values[:, offset], column.cells, row_numbers)

    frame = Frame(
        values=values[time_index.row_order],
        names=make_unique_names(indices, names),
        named=all(names[index] for index in indices),
        times=time_index.times,
        notes=(*table.notes, *time_index.notes),
    )
    sorted_row_numbers = np.array(row_numbers)[time_index.row_order]
    return _SelectedColumns(frame, sorted_row_numbers, len(target_indices))


def _find_sole_numeric_column(columns: list[Column], excluded_indices: list[int]) -> list[int]:
    """Return `[index]` if exactly one numeric column is not excluded and it is the target, or `[]`.

    That column is the target even if its values look like a step counter. The exception is a
    column whose name or leading position marks it as a counter, next to other columns: those are
    then more likely to hold the series, as values that could not be parsed.
    """
    numeric_columns = [
        column
        for column in columns
        if column.kind == "number" and column.index not in excluded_indices
    ]
    if len(numeric_columns) != 1:
        return []
    (candidate,) = numeric_columns
    has_date_column = any(column.kind == "date" for column in columns)
    is_in_counter_position = candidate is columns[0] and not (has_date_column and candidate.name)
    is_only_column = len(columns) == 1 and candidate.role not in ("year", "date")
    is_target = is_only_column or not (candidate.role or is_in_counter_position)
    return [candidate.index] if is_target else []


def _choose_target_column(candidates: list[Column], names: ColumnNames, row_count: int) -> int:
    """Return the index of the only numeric column in `candidates`, or else of the only column.

    `candidates` are the columns that are neither inputs nor times. Times of day are ignored too.
    `names` (all column names by index) and `row_count` serve only the error message.

    Raises:
        InputError: There is no unique column to forecast.
    """
    numeric_indices = [column.index for column in candidates if column.kind == "number"]
    if len(numeric_indices) > 1:
        if row_count == 1:
            remedy = "Put one value in each row."
        else:
            remedy = f"Set {format_option('column')} to the name or number of the one to forecast."
        raise InputError(
            f"{len(numeric_indices):,} columns hold numbers: "
            f"{format_columns(numeric_indices, names)}. {remedy}"
        )
    if numeric_indices:
        return numeric_indices[0]
    other_indices = [column.index for column in candidates if column.kind != "time_of_day"]
    if len(other_indices) != 1:
        raise InputError(
            "no column holds a series of numbers to forecast. The columns are "
            f"{format_columns([*names], names)}. Add the values, or set "
            f"{format_option('column')} to the one that holds them."
        )
    return other_indices[0]
