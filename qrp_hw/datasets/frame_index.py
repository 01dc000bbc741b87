"""Determine the time order of the rows of a pandas object from its index."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from qrp_hw.datasets.readers.dates import is_compact_date, is_date, parse_dates
from qrp_hw.datasets.readers.daylight_saving import resolve_repeated_hours
from qrp_hw.datasets.readers.header_detection import infer_column_role
from qrp_hw.datasets.readers.long_format import ID_NAME
from qrp_hw.datasets.readers.table import sample_evenly
from qrp_hw.exceptions import InputError
from qrp_hw.utils.array_types import IntArray

_TIME_ROLES = ("date", "year", "quarter", "month", "week", "day", "hour", "minute", "time")
_YEAR_RANGE = (1500, 2100)
_SEVERAL_SERIES_REMEDY = "Select one series, or give each its own column with unstack or pivot."


@dataclass(frozen=True)
class RowOrder:
    """The time order of a table's rows.

    Attributes:
        indices: The row indices, oldest first.
        times: The dates in that order, if the index holds unambiguous dates.
    """

    indices: IntArray
    times: pd.DatetimeIndex | None = None

    @property
    def is_unchanged(self) -> bool:
        """Whether the rows are already in time order."""
        return bool((np.diff(self.indices) == 1).all())


def find_row_order(data: pd.Series | pd.DataFrame) -> RowOrder:
    """Return the time order of the rows, or their current order if the index holds no times.

    Raises:
        InputError: A time is missing, ambiguous or repeated, or the rows are of several series.
    """
    index = data.index
    levels = [index.get_level_values(number) for number in range(index.nlevels)]
    varying_levels = [level for level in levels if level.nunique(dropna=False) > 1]
    if len(varying_levels) > 1:
        return _order_by_levels(varying_levels)
    index = varying_levels[0] if varying_levels else levels[-1]
    _reject_repeated_ids(index)

    times, is_unambiguous = _parse_times(index)
    if times is not None:
        if times.hasnans:
            raise InputError(f"The index has no date at position {times.isna().argmax()}. Add it.")
        resolved_times = resolve_repeated_hours(times, np.zeros(len(times), dtype=np.intp))
        sort_keys = times if resolved_times is None else pd.Index(resolved_times)
        indices = _argsort_unique_times(sort_keys)
        return RowOrder(indices, times[indices] if is_unambiguous else None)
    numeric_times = _parse_numeric_times(index)
    if numeric_times is None:
        return RowOrder(np.arange(len(index)))
    return RowOrder(_argsort_unique_times(numeric_times))


def reject_id_columns(frame: pd.DataFrame) -> None:
    """Raise `InputError` if `frame` seems to stack several series, one after another.

    The evidence is a column with a name such as "series_id", whose several values each occur at
    least twice on average.
    """
    for name, column in frame.items():
        if str(name).lower().endswith("id"):
            _reject_repeated_ids(pd.Index(column))


def _reject_repeated_ids(ids: pd.Index) -> None:
    """Raise `InputError` if `ids` is named like an id and has several values that repeat.

    Values repeat if there are at least two rows for each distinct value, on average.
    """
    if not ID_NAME.fullmatch(str(ids.name)):
        return
    id_count = ids.nunique()
    if 1 < id_count <= len(ids) / 2:
        raise InputError(
            f"{ids.name!r} holds {id_count:,} ids, so the data seems to hold several series. "
            f"{_SEVERAL_SERIES_REMEDY} If it is one series, drop or rename {ids.name!r}."
        )


def _order_by_levels(levels: list[pd.Index]) -> RowOrder:
    """Return the row order by MultiIndex `levels` that are parts of a time, like year and month.

    Raises:
        InputError: A level is not a part of a time, so the rows are of several series.
    """
    for level in levels:
        if infer_column_role(str(level.name)) not in _TIME_ROLES or level.dtype.kind not in "iufmM":
            names = [level.name for level in levels]
            raise InputError(
                f"The MultiIndex varies in the levels {names}, so the data seems to hold several "
                f"series. {_SEVERAL_SERIES_REMEDY} If it is one series, give it a DatetimeIndex."
            )
    largest_unit_first = sorted(
        levels, key=lambda level: _TIME_ROLES.index(infer_column_role(str(level.name)))
    )
    return RowOrder(_argsort_unique_times(pd.MultiIndex.from_arrays(largest_unit_first)))


def _parse_times(index: pd.Index) -> tuple[pd.DatetimeIndex | None, bool]:
    """Return the dates of `index`, or None if it has none, and whether they are unambiguous.

    Ambiguous dates, such as text whose day and month could be swapped, give only the row order.

    Raises:
        InputError: `index` holds dates as text, and one is invalid or their order is ambiguous.
    """
    if isinstance(index, pd.CategoricalIndex):
        index = pd.Index(index.tolist())
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp(), True
    if index.inferred_type in ("date", "datetime", "datetime64"):
        return pd.DatetimeIndex(pd.to_datetime(index, utc=True)).tz_convert(None), True
    if index.inferred_type != "string":
        return None, False
    cells = [str(label).strip() for label in index]
    sample = sample_evenly(cells)
    if 2 * sum(map(is_date, sample)) <= len(sample):
        return None, False
    try:
        return parse_dates(cells, range(len(cells)), None, np.zeros(len(cells), dtype=np.intp))
    except InputError as error:
        raise InputError(
            f"The index holds dates as text, such as {cells[0]!r}, and some are invalid or "
            "ambiguous. Convert it with pandas.to_datetime(index, format=...)."
        ) from error


def _parse_numeric_times(index: pd.Index) -> pd.Index | None:
    """Return `index` as numeric sort keys if it seems to hold times, or else None.

    That applies to time deltas, years from 1500 to 2100, YYYYMM(DD) numbers, and any numbers in an
    index with a name such as "time", "date" or "year".
    """
    if index.dtype.kind == "m":
        return index
    if index.dtype.kind not in "iuf" and index.inferred_type not in ("string", "categorical"):
        return None
    numbers = pd.Index(pd.to_numeric(index.to_numpy(), errors="coerce"))
    present_numbers = numbers.dropna()
    if 2 * len(present_numbers) <= len(numbers):
        return None
    has_time_name = (
        infer_column_role(str(index.name)) in ("date", "year", "time") and index.name != "T"
    )
    are_years = _YEAR_RANGE[0] <= numbers.min() and numbers.max() <= _YEAR_RANGE[1]
    are_compact_dates = all(is_compact_date(str(number)) for number in present_numbers)
    return numbers if has_time_name or are_years or are_compact_dates else None


def _argsort_unique_times(keys: pd.Index) -> IntArray:
    """Return the indices that sort `keys`. Raise `InputError` if a key is missing or repeated."""
    if any(keys.get_level_values(number).hasnans for number in range(keys.nlevels)):
        raise InputError("The index has a missing time. Add it, or drop the row.")
    if keys.has_duplicates:
        raise InputError(
            f"The index holds {keys[keys.duplicated()][0]} more than once. Keep one row for each "
            "point in time."
        )
    return keys.argsort()
