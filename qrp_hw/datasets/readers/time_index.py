"""Find the time columns of a table, and sort its rows by them."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from qrp_hw.datasets.readers.dates import (
    MONTH_NUMBERS,
    find_uneven_steps,
    is_compact_date,
    is_date,
    parse_dates,
)
from qrp_hw.datasets.readers.daylight_saving import REPEATED_HOUR_NOTE, resolve_repeated_hours
from qrp_hw.datasets.readers.header_detection import Column
from qrp_hw.datasets.readers.numbers import is_missing, is_number, parse_numbers, quote_cell
from qrp_hw.datasets.readers.step_counters import (
    has_only_integers,
    is_step_counter,
    is_year_column,
    sample_numbers,
)
from qrp_hw.datasets.readers.table import format_row_numbers
from qrp_hw.exceptions import InputError
from qrp_hw.utils.array_types import BoolArray, FloatArray, IntArray
from qrp_hw.utils.option_names import format_option

if TYPE_CHECKING:
    import pandas as pd


_FIELD_MAXIMA = {"quarter": 4, "month": 12, "week": 53, "day": 366, "hour": 24, "minute": 59}
_SERIAL_DATE_RANGE = (20_000, 55_000)  # The years 1954 to 2050.
_SERIAL_DATE_ORIGIN = "1899-12-30"


class RepeatedTimeError(InputError):
    """Two rows of one series or sequence have the same time."""


@dataclass
class TimeIndex:
    """The chronological order of the rows of a table.

    Attributes:
        row_numbers: The number of each row in the file, before sorting.
        sequence_indices: The sequence of each row, ascending. Rows are sorted within a sequence.
        row_order: The row indices, oldest first.
        times: The timestamps in that order, or None if the table gives none.
        column_indices: The time columns and step counters, which do not hold values.
        notes: Messages for the user on the order and the spacing of the rows.
    """

    row_numbers: list[int]
    sequence_indices: IntArray
    row_order: IntArray
    times: pd.DatetimeIndex | None = None
    column_indices: set[int] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

    @property
    def is_same_sequence(self) -> BoolArray:
        """Whether each row is in the same sequence as the next. Shape (rows - 1,)."""
        return self.sequence_indices[1:] == self.sequence_indices[:-1]

    def has_duplicates(self, times: pd.DatetimeIndex) -> bool:
        """Return whether two rows of one sequence have the same value in `times`."""
        sorted_times = times.to_numpy()[np.lexsort((times, self.sequence_indices))]
        is_duplicate = (sorted_times[1:] == sorted_times[:-1]) & self.is_same_sequence
        return bool(is_duplicate.any())

    def sort_by_keys(self, keys: NDArray[np.generic], cells: list[str], key_name: str) -> None:
        """Set `row_order` to the ascending order of `keys` within each sequence.

        Args:
            keys: The sort key of each row.
            cells: The text of each key, for messages.
            key_name: "date", or the columns that the keys come from, for messages.

        Raises:
            RepeatedTimeError: Two rows of one sequence have the same key.
        """
        row_order = np.lexsort((keys, self.sequence_indices))
        sorted_keys = keys[row_order]
        is_duplicate = (sorted_keys[1:] == sorted_keys[:-1]) & self.is_same_sequence
        if is_duplicate.any():
            first = is_duplicate.argmax()
            is_in_sequence = self.sequence_indices == self.sequence_indices[first]
            indices = np.flatnonzero((keys == sorted_keys[first]) & is_in_sequence)
            rows = format_row_numbers([self.row_numbers[index] for index in indices])
            description = key_name if key_name == "date" else f"value in {key_name}"
            raise RepeatedTimeError(
                f"{rows} have the same {description}, {quote_cell(cells[indices[0]])}. Keep one "
                "row for each point in time, or list the time columns in "
                f"{format_option('time_column')}."
            )
        if (row_order != self.row_order).any():
            self.notes.append(f"Sorted the rows by {key_name}, oldest first.")
        self.row_order = row_order

    def sort_by_times(self, times: pd.DatetimeIndex, cells: list[str]) -> None:
        """Set `row_order` to the ascending order of `times` within each sequence.

        Rows in the hour that repeats when daylight saving time ends keep their order. `cells` holds
        the text of each time, for messages.

        Raises:
            RepeatedTimeError: Two other rows of one sequence have the same time.
        """
        keys = resolve_repeated_hours(times, self.sequence_indices)
        if keys is None:
            keys = times.to_numpy()
        else:
            self.notes.append(REPEATED_HOUR_NOTE)
        self.sort_by_keys(keys, cells, "date")

    def set_times(self, times: pd.DatetimeIndex) -> None:
        """Sort the unsorted `times` by `row_order` and store them as `self.times`.

        A note is appended to `notes` if they are unevenly spaced.
        """
        self.times = times[self.row_order]
        uneven_indices = find_uneven_steps(self.times, self.sequence_indices)
        if not uneven_indices:
            return
        row_before = self.row_numbers[self.row_order[uneven_indices[0]]]
        row_after = self.row_numbers[self.row_order[uneven_indices[0] + 1]]
        self.notes.append(
            f"The dates are unevenly spaced at {len(uneven_indices):,} of "
            f"{self.is_same_sequence.sum():,} steps, first between rows {row_before} and "
            f"{row_after}. Each row counts as one step."
        )


def build_time_index(
    columns: list[Column],
    row_numbers: list[int],
    date_format: str | None,
    decimal: str | None,
    *,
    input_indices: Collection[int] = (),
    sequence_indices: IntArray | None = None,
    time_column_indices: Sequence[int] | None = None,
) -> TimeIndex:
    """Sort the rows by a date column, or else by calendar fields, or else by a step counter.

    Args:
        columns: The candidates for the time column.
        row_numbers: The number of each row in the file.
        date_format: The `strptime` format of the dates, or None to infer it.
        decimal: The decimal mark, or None to infer it.
        input_indices: The columns that the user selected as inputs. Such a column is a time
            column only if its name says so.
        sequence_indices: The sequence of each row, ascending, or None for one series.
        time_column_indices: The time columns that the user selected, largest unit first. If
            empty, the rows keep their order. If None, the time columns are detected.

    Raises:
        InputError: A time is missing, invalid, ambiguous or repeated.
    """
    row_order = np.arange(len(row_numbers))
    if sequence_indices is None:
        time_index = TimeIndex(row_numbers, np.zeros_like(row_order), row_order)
    else:
        time_index = TimeIndex(row_numbers, sequence_indices, row_order)

    date_columns = []
    other_columns = []
    counters = []
    for column in columns:
        is_input = column.index in input_indices
        if (column.role or not is_input) and _is_date_column(column, date_format):
            date_columns.append(column)
            continue
        other_columns.append(column)
        if is_step_counter(column, columns, sequence_indices, is_input=is_input):
            counters.append(column)
    if date_format and not date_columns and not time_column_indices:
        raise InputError(
            f"no column has dates that match {format_option('date_format', date_format)}. Correct "
            "or omit the format."
        )
    field_columns = _find_calendar_fields(other_columns)
    time_index.column_indices = _get_indices([*date_columns, *field_columns.values(), *counters])

    if time_column_indices is not None:
        # A named column that merely increases like a counter holds values.
        value_columns = [column for column in counters if column.name and not column.role]
        time_index.column_indices -= _get_indices(value_columns)
        time_index.column_indices.update(time_column_indices)
        columns_by_index = {column.index: column for column in columns}
        selected_columns = [columns_by_index[index] for index in time_column_indices]
        if selected_columns:
            _sort_by_selected_columns(time_index, selected_columns, date_format, decimal)
        return time_index

    # A date that is constant within each sequence is the recording date, and not a sort key.
    time_of_day_columns = [column for column in columns if column.kind == "time_of_day"]
    calendar_columns = [*date_columns, *field_columns.values(), *time_of_day_columns]
    calendar_indices = _get_indices(calendar_columns)
    other_counters = [column for column in counters if column.index not in calendar_indices]
    may_ignore_dates = bool(other_counters) or time_index.sequence_indices[-1] > 0
    if may_ignore_dates and all(_is_constant(column, time_index) for column in calendar_columns):
        date_columns = []
        field_columns = {}
        counters = other_counters

    if date_columns:
        finest_column = max(date_columns, key=lambda column: len(set(column.sample)))
        _sort_by_date_column(time_index, finest_column, columns, field_columns, date_format)
        return time_index
    _reject_unrecognized_dates(other_columns, row_numbers)
    if "year" in field_columns:
        _sort_by_calendar_fields(time_index, field_columns)
    elif counters:
        _sort_by_counter(time_index, min(counters, key=_rank_counter), decimal)
    else:
        time_index.notes += [
            f"Column {column.display_name} is not read as dates, so the rows keep the file's order."
            for column in other_columns
            if column.kind == "time_of_day" or (column.kind == "text" and column.role)
        ]
    return time_index


def _get_indices(columns: Iterable[Column]) -> set[int]:
    """Return the index of each of `columns` in its table."""
    return {column.index for column in columns}


def _join_cells(columns: Iterable[Column]) -> list[str]:
    """Return the cells of `columns` in each row, joined with spaces."""
    rows = zip(*(column.cells for column in columns), strict=True)
    return [" ".join(row) for row in rows]


def _is_constant(column: Column, time_index: TimeIndex) -> bool:
    """Return whether `column` is constant within each sequence of `time_index`.

    The result is False if no sequence has more than one row.
    """
    cells = np.array(column.cells, dtype=object)
    is_unchanged = (cells[1:] == cells[:-1])[time_index.is_same_sequence]
    return bool(is_unchanged.size and is_unchanged.all())


def _rank_counter(counter: Column) -> tuple[bool, ...]:
    """Return a sort key that is lowest for the numeric column most likely to be the time.

    `counter` is a column that counts steps or rows. In order of priority, the key prefers a name
    like "time", a name other than "T" (also a temperature), year values, and repeated values,
    because unique ones may only number the rows of the file.
    """
    values = sample_numbers(counter)
    is_unique = len(set(values)) == len(values)
    return not counter.has_time_name, counter.name == "T", not is_year_column(counter), is_unique


def _is_date_column(column: Column, date_format: str | None) -> bool:
    """Return whether `column` holds dates, which may be numbers such as 20200131."""
    if column.kind != "number":
        return column.kind == "date"
    sample = [cell for cell in column.sample if is_number(cell)]
    if date_format and (column.role or column.index == 0):
        return all(is_date(cell, date_format) for cell in sample[:20])
    compact_dates = [cell for cell in sample if is_compact_date(cell)]
    if column.has_time_name:
        return 2 * len(compact_dates) > len(sample)
    if not sample or len(compact_dates) < len(sample):
        return False
    return column.index == 0 or len(compact_dates[0]) == len("YYYYMMDD")


def _find_calendar_fields(columns: list[Column]) -> dict[str, Column]:
    """Return the first column for each calendar field ("year", "month", ...), largest first."""
    field_columns = {}
    for role in ("year", *_FIELD_MAXIMA):
        for column in columns:
            if _is_calendar_field(column, role):
                field_columns[role] = column
                break
    return field_columns


def _is_calendar_field(column: Column, role: str) -> bool:
    """Return whether `column` holds the calendar field `role`, such as "year" or "hour".

    It must have such a name and integers in that field's range. For "month", a column of month
    names also counts.
    """
    if role == "month" and (sample := column.sample) and sample[0].lower() in MONTH_NUMBERS:
        return True
    if column.role != role:
        return False
    if role == "year":
        return is_year_column(column)
    return has_only_integers(sample_numbers(column), 0, _FIELD_MAXIMA[role])


def _reject_unrecognized_dates(columns: list[Column], row_numbers: list[int]) -> None:
    """Raise `InputError` if a text column seems to hold dates in an unknown format.

    The rows could then be in any order. Only the first column of the table and `columns` named like
    a time are checked. `row_numbers` serves the message.
    """
    for column in columns:
        may_be_date_column = column.role != "index" and (column.role or column.index == 0)
        if column.kind != "text" or not may_be_date_column:
            continue
        pattern = r"\d" if column.role == "date" else r"(?<!\d)(1[6-9]|20)\d\d(?!\d)"
        sample = column.sample
        if len(set(sample)) > 1 and all(re.search(pattern, cell) for cell in sample):
            raise InputError(
                f"column {column.display_name} seems to hold dates, but "
                f"{quote_cell(column.cells[0])} in row {row_numbers[0]} has an unknown format. "
                f"Pass {format_option('date_format')}, or write the dates as YYYY-MM-DD."
            )


def _parse_sort_keys(column: Column, row_numbers: list[int], decimal: str | None) -> FloatArray:
    """Return the cells of `column` as floats to sort by, with month names as 1 to 12.

    `decimal` is the decimal mark, or None to infer it.

    Raises:
        InputError: A cell is not a finite number. The message takes its row from `row_numbers`.
    """
    cells = column.cells
    if column.kind == "text":
        cells = [str(MONTH_NUMBERS.get(cell.lower(), cell)) for cell in cells]
    try:
        keys = parse_numbers(cells, row_numbers, decimal)
    except InputError:
        is_valid = np.array([is_number(cell) for cell in cells])
        if is_valid.all():
            raise
    else:
        is_valid = np.isfinite(keys)
        if is_valid.all():
            return keys
    index = is_valid.argmin()
    raise InputError(
        f"row {row_numbers[index]} has {quote_cell(cells[index])} in column "
        f"{column.display_name}, which orders the rows. Correct or delete the row."
    )


def _sort_by_selected_columns(
    time_index: TimeIndex, columns: list[Column], date_format: str | None, decimal: str | None
) -> None:
    """Update `time_index` to sort the rows by the `columns` that `time_column` names.

    `columns` has the largest unit first, and is read as dates, as calendar fields such as year and
    month, or else as numbers. `date_format` and `decimal` are inferred if they are None.

    Raises:
        InputError: A time is invalid or repeated, or the first column holds only times of day.
    """
    first, *others = columns
    field_columns = _find_calendar_fields(columns)
    is_date_text = first.kind == "text" and first.index not in _get_indices(field_columns.values())
    is_compact = bool(first.sample) and all(map(is_compact_date, first.sample))
    if date_format or first.kind == "date" or is_date_text or is_compact:
        _sort_by_date_column(time_index, first, others, field_columns, date_format)
        return
    if "year" in field_columns and len(field_columns) == len(columns):
        _sort_by_calendar_fields(time_index, field_columns)
        return
    if first.kind == "time_of_day":
        raise InputError(
            f"column {first.display_name} holds times of day without dates. List the date column "
            f"first in {format_option('time_column')}, or pass "
            f"{format_option('time_column', 'none')} to keep the order of the rows."
        )
    keys = [_parse_sort_keys(column, time_index.row_numbers, decimal) for column in columns]
    _, ranks = np.unique(np.column_stack(keys), axis=0, return_inverse=True)
    column_names = ", ".join(column.display_name for column in columns)
    time_index.sort_by_keys(ranks.ravel(), _join_cells(columns), f"column {column_names}")


def _sort_by_date_column(
    time_index: TimeIndex,
    date_column: Column,
    columns: list[Column],
    field_columns: dict[str, Column],
    date_format: str | None,
) -> None:
    """Update the row order of `time_index` by `date_column`, and store unambiguous timestamps.

    Args:
        time_index: The index to modify.
        date_column: The column of dates.
        columns: The columns to search for a time of day, such as "13:30", to add to each date.
        field_columns: Columns by calendar field. "hour" and "minute" are added if dates repeat.
        date_format: The `strptime` format of the dates, or None to infer it.

    Raises:
        InputError: A date is missing, invalid, ambiguous or repeated.
    """
    import pandas as pd

    row_numbers = time_index.row_numbers
    cells = date_column.cells
    missing_rows = [row for cell, row in zip(cells, row_numbers, strict=True) if is_missing(cell)]
    if missing_rows:
        raise InputError(
            f"the date is missing in {format_row_numbers(missing_rows)}. Add it or delete the row."
        )
    time_column = next((column for column in columns if column.kind == "time_of_day"), None)
    if time_column and ":" not in cells[0] and not date_format:
        cells = [cell.strip() for cell in _join_cells([date_column, time_column])]
    times, is_certain = parse_dates(cells, row_numbers, date_format, time_index.sequence_indices)
    if date_format and time_column and time_index.has_duplicates(times):
        epoch_cells = [f"1970-01-01 {cell}" for cell in time_column.cells]
        epoch_times, _ = parse_dates(epoch_cells, row_numbers, None, time_index.sequence_indices)
        times += epoch_times - pd.Timestamp(0)
    for role, unit_seconds in (("hour", 3600), ("minute", 60)):
        if role in field_columns and time_index.has_duplicates(times):
            values = _parse_sort_keys(field_columns[role], row_numbers, ".")
            times += pd.to_timedelta(values.clip(0, 60) * unit_seconds, "s")
    time_index.sort_by_times(times, cells)
    if is_certain:
        time_index.set_times(times)
    else:
        time_index.notes.append(
            "The dates only give the order of the rows: they lack a year, or need "
            f"{format_option('date_format')} to distinguish days from months."
        )


def _sort_by_calendar_fields(time_index: TimeIndex, field_columns: dict[str, Column]) -> None:
    """Update `time_index` to sort the rows by a year column and columns of smaller units.

    `field_columns` maps "year", "month" and so on to their columns. The timestamps are stored too
    if the fields form valid dates.

    Raises:
        InputError: A field is not a number, or a time repeats within a sequence.
    """
    fields = {
        role: _parse_sort_keys(column, time_index.row_numbers, ".")
        for role, column in field_columns.items()
    }
    cells = _join_cells(field_columns.values())
    times = _assemble_times(fields)
    if times is not None:
        time_index.sort_by_times(times, cells)
        time_index.set_times(times)
        return
    # Each field is one digit of a mixed-radix sort key.
    keys = fields["year"].clip(0, 10**6)
    for role, maximum in _FIELD_MAXIMA.items():
        if role in fields:
            keys = keys * (maximum + 1) + fields[role].clip(0, maximum)
    time_index.sort_by_keys(keys, cells, "date")


def _assemble_times(fields: dict[str, FloatArray]) -> pd.DatetimeIndex | None:
    """Return a timestamp for each row from `fields`, which maps "year", "month", ... to arrays.

    An absent month or day defaults to the first. The result is None if there is a week field, a day
    without a month, or an invalid date.
    """
    import pandas as pd

    if "week" in fields or ("day" in fields and "month" not in fields):
        return None
    ones = np.ones(len(fields["year"]))
    defaults = {"month": 3 * fields.get("quarter", ones) - 2, "day": ones}
    frame = pd.DataFrame(defaults | fields).drop(columns="quarter", errors="ignore")
    times = pd.DatetimeIndex(pd.to_datetime(frame.clip(0, 9999), errors="coerce"))
    return None if times.hasnans else times


def _sort_by_counter(time_index: TimeIndex, column: Column, decimal: str | None) -> None:
    """Update the row order and notes of `time_index` by the step numbers or times in `column`.

    A field that wraps around, such as months without a year, leaves the order unchanged.
    Spreadsheet serial dates (days since 1899-12-30) are also stored as timestamps. `decimal` is the
    decimal mark, or None to infer it.

    Raises:
        InputError: A cell is not a finite number, or a value repeats within a sequence.
    """
    name = column.display_name
    keys = _parse_sort_keys(column, time_index.row_numbers, decimal)
    is_increase = (keys[1:] > keys[:-1])[time_index.is_same_sequence]
    if column.role in _FIELD_MAXIMA and is_increase.any() and not is_increase.all():
        # Months without a year, and hours without a day, wrap around.
        time_index.notes.append(f"Column {name} has no year, so the rows keep their order.")
        return
    time_index.sort_by_keys(keys, column.cells, f"column {name}")
    minimum, maximum = _SERIAL_DATE_RANGE
    if column.role == "date" and minimum < keys.min() and keys.max() < maximum:
        import pandas as pd

        time_index.notes.append(f"Read column {name} as spreadsheet serial dates.")
        times = pd.to_datetime(keys, unit="D", origin=_SERIAL_DATE_ORIGIN)
        time_index.set_times(times.round("ms"))
        return
    if not column.role:
        time_index.notes.append(f"Read column {name} as a row index, not as values.")
    with np.errstate(all="ignore"):
        steps = np.diff(keys[time_index.row_order])[time_index.is_same_sequence]
        if steps.size and steps.max() > 1.5 * steps.min():
            time_index.notes.append(
                f"Column {name} is unevenly spaced. Each row counts as one step."
            )
