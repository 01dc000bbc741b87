"""Parse date columns, and detect those whose day, month and year fields are ambiguous.

A date is normalized to numeric fields, whose layout selects the candidate `strptime` formats.
pandas parses the column with each candidate, and the results are compared. pandas' own format
inference is not used: it returns a single format, and none for a two-digit year.
"""

import calendar
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from qrp_hw.datasets.readers.numbers import TypedCell, is_number, quote_cell
from qrp_hw.exceptions import InputError
from qrp_hw.utils.array_types import IntArray
from qrp_hw.utils.option_names import format_option

if TYPE_CHECKING:
    import pandas as pd


MONTH_NUMBERS = {"sept": 9}
MONTH_NUMBERS |= {month.name.lower(): month.value for month in calendar.Month}
MONTH_NUMBERS |= {month.name.lower()[:3]: month.value for month in calendar.Month}

TIME_OF_DAY = re.compile(
    r"(?:^|[ T_])(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?(?:([ap])\.?m\.?)?"
    r" ?(?:Z|UTC|GMT)? ?(?:([-+])(\d\d):?(\d\d)?)?$",
    re.IGNORECASE,
)
_ISO_DATE = re.compile(r"\d{4}-\d\d(?:-\d\d(?:[T ][\d:.]+(?:Z|[-+][\d:]+)?)?)?")
_COMPACT_DATE = re.compile(r"((?:1[6-9]|2[01])\d\d)(0[1-9]|1[0-2])([0-3]\d)?")
_PERIOD = re.compile(r"(\d{4})[- /]?([qmw])(?!0+$)(\d\d?)|(q)([1-4])[- /]?(\d{4})")
_IGNORED_WORDS = re.compile(
    r"\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th)\b|\b(?:of|at)\b"
)
_FIELD = re.compile(r"([1-9]\d{3}(?!\d))|(\d\d?(?!\d))|([a-z]+|[^-/.,'\s年月日])")
_YEAR_DIRECTIVE = re.compile("%[YyG]")
_MAX_DATE_LENGTH = 60

# A layout has one letter per field: Y is a four-digit year, M a month name, W an ISO week, and N
# a number of one or two digits. It maps each possible field order to a format.
_FIELD_ORDERS = ("dmy", "mdy", "ymd", "my", "ym", "md")
_FORMATS_BY_LAYOUT = {
    "YNN": {"any": "%Y %m %d"},
    "YMN": {"any": "%Y %m %d"},
    "NMY": {"any": "%d %m %Y"},
    "MNY": {"any": "%m %d %Y"},
    "YWN": {"any": "%G %V %u"},
    "YN": {"any": "%Y %m"},
    "YM": {"any": "%Y %m"},
    "NY": {"any": "%m %Y"},
    "MY": {"any": "%m %Y"},
    "NNY": {"dmy": "%d %m %Y", "mdy": "%m %d %Y"},
    "NNN": {"dmy": "%d %m %y", "mdy": "%m %d %y", "ymd": "%y %m %d"},
    "NMN": {"dmy": "%d %m %y", "ymd": "%y %m %d"},
    "MNN": {"mdy": "%m %d %y"},
    "MN": {"my": "%m %y", "md": "%m %d"},
    "NM": {"ym": "%y %m"},
}


def is_date(cell: str, date_format: str | None = None) -> bool:
    """Return whether `cell` is a date. A number is a date only if it matches `date_format`."""
    if date_format and not _parse_with_format([cell], date_format).hasnans:
        return True
    if len(cell) >= _MAX_DATE_LENGTH or is_number(cell):
        return False
    day_text, _ = _split_time_of_day(cell)
    layout, fields = _normalize_day(day_text)
    for day_format in _FORMATS_BY_LAYOUT.get(layout, {}).values():
        texts, full_format = _add_missing_year([fields], day_format)
        with suppress(ValueError):  # For a single cell, this is much faster than pandas.
            return bool(datetime.strptime(texts[0], full_format))
    return False


def is_compact_date(cell: str) -> bool:
    """Return whether `cell` has the form YYYYMMDD or YYYYMM."""
    return bool(_COMPACT_DATE.fullmatch(cell))


def parse_dates(
    cells: Sequence[str],
    row_numbers: Sequence[int],
    date_format: str | None,
    sequence_indices: IntArray,
) -> tuple[pd.DatetimeIndex, bool]:
    """Parse a column of dates, with one order of day, month and year for all cells.

    Args:
        cells: The text of each cell.
        row_numbers: The row number of each cell, for messages.
        date_format: A `strptime` format, or None to infer it from `cells`.
        sequence_indices: The sequence of each cell, in ascending order.

    Returns:
        The timestamps, converted to UTC where they have an offset, and whether they are certain.
        Uncertain timestamps are valid only as sort keys: they have no year, or they come from one
        of several field orders that sort the rows of each sequence identically.

    Raises:
        InputError: A cell is not a date, or the row order depends on the field order.
    """
    if date_format:
        times = _parse_with_user_format(cells, row_numbers, date_format)
        return times, bool(_YEAR_DIRECTIVE.search(date_format))
    if all(map(_ISO_DATE.fullmatch, cells)):
        times = _parse_with_format(cells, "ISO8601")
        if not times.hasnans:
            return times, True

    candidates = _parse_candidates(cells, row_numbers, sequence_indices)
    row_orders = {key: np.lexsort((times, sequence_indices)) for key, times in candidates.items()}
    first_key = next(iter(candidates))
    first_times = candidates[first_key]
    for key, times in candidates.items():
        if not np.array_equal(row_orders[key], row_orders[first_key]):
            index = int((times != first_times).argmax())
            raise _create_ambiguity_error(cells[index], row_numbers[index])
    if all(times.equals(first_times) for times in candidates.values()):
        return first_times, "md" not in candidates
    evenly_spaced = [
        key
        for key, times in candidates.items()
        if not find_uneven_steps(times[row_orders[key]], sequence_indices)
    ]
    if len(evenly_spaced) != 1:
        return first_times, False
    return candidates[evenly_spaced[0]], evenly_spaced[0] != "md"


def find_uneven_steps(times: pd.DatetimeIndex, sequence_indices: IntArray) -> list[int]:
    """Return each index in sorted `times` whose step to the next is not the most frequent step.

    `sequence_indices` gives the sequence of each time, and steps between sequences are ignored. If
    all steps are 28 days or longer, they are compared in calendar months.
    """
    indices = np.flatnonzero(sequence_indices[1:] == sequence_indices[:-1])
    if len(indices) < 2:
        return []
    steps = np.diff(times.to_numpy())[indices]
    if steps.min() >= np.timedelta64(28, "D") and (steps != steps[0]).any():
        steps = np.diff(times.year * 12 + times.month)[indices]
    step_sizes, counts = np.unique(steps, return_counts=True)
    return indices[steps != step_sizes[counts.argmax()]].tolist()


def _parse_with_user_format(
    cells: Sequence[str], row_numbers: Sequence[int], date_format: str
) -> pd.DatetimeIndex:
    """Parse `cells` with the `strptime` format `date_format`.

    Cells that a binary file stores as dates are parsed as ISO 8601 instead.

    Raises:
        InputError: A cell does not match. The message takes its row from `row_numbers`.
    """
    times = _parse_with_format(cells, date_format)
    is_typed_date = np.array([isinstance(cell, TypedCell) and "-" in cell for cell in cells])
    if is_typed_date.any():
        times = times.where(~is_typed_date, _parse_with_format(cells, "ISO8601"))
    if times.hasnans:
        index = int(times.isna().argmax())
        raise InputError(
            f"row {row_numbers[index]} has the date {quote_cell(cells[index])}, which does not "
            f"match {format_option('date_format', date_format)}. Correct the format or the row."
        )
    return times


def _parse_with_format(cells: Sequence[str], date_format: str) -> pd.DatetimeIndex:
    """Parse `cells` with `date_format` to naive timestamps, with NaT for invalid cells.

    A cell with a time zone offset is converted to UTC.

    Raises:
        InputError: `date_format` is neither a `strptime` format nor "ISO8601".
    """
    import pandas as pd

    texts, full_format = _add_missing_year(cells, date_format)
    try:
        times = pd.to_datetime(texts, format=full_format, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(
            f"{format_option('date_format', date_format)} is not a strptime format such as "
            "'%d/%m/%Y'."
        ) from error
    return times.tz_localize(None)


def _add_missing_year(cells: Sequence[str], date_format: str) -> tuple[list[str], str]:
    """Prefix `cells` and `date_format` with a leap year if the format has a day but no year."""
    if "%d" in date_format and not _YEAR_DIRECTIVE.search(date_format):
        return [f"2000 {cell}" for cell in cells], f"%Y {date_format}"
    return list(cells), date_format


def _create_ambiguity_error(cell: str, row_number: int) -> InputError:
    """Return the error for a date `cell`, such as 01/02/03, whose field order is ambiguous."""
    return InputError(
        f"row {row_number} has the date {quote_cell(cell)}, whose day, month and year are "
        "ambiguous, and the order of the rows depends on them. Pass "
        f"{format_option('date_format')}, such as '%d/%m/%Y' or '%m/%d/%Y'."
    )


def _parse_candidates(
    cells: Sequence[str], row_numbers: Sequence[int], sequence_indices: IntArray
) -> dict[str, pd.DatetimeIndex]:
    """Parse the dates `cells` in each plausible order of day, month and year.

    Args:
        cells: The text of each date, with an optional time of day.
        row_numbers: The row number of each cell, for messages.
        sequence_indices: The sequence of each cell. An uncommon field order is plausible if the
            dates within the sequences are sorted under it.

    Returns:
        The timestamps by field order, such as "dmy" or "mdy", or under "any" if all are
        unambiguous.

    Raises:
        InputError: No field order fits all cells, or none is plausible.
    """
    import pandas as pd

    day_texts, seconds = zip(*map(_split_time_of_day, cells), strict=True)
    codes, unique_texts = pd.factorize(np.array(day_texts, dtype=object))
    days_by_order = _parse_days(unique_texts.tolist())

    is_valid = ~np.isnat(np.array(list(days_by_order.values())))
    has_common_order = np.logical_and.accumulate(is_valid, axis=1).any(axis=0)
    if not has_common_order.all():
        index = int(has_common_order[codes].argmin())
        is_valid_alone = is_valid[:, codes[index]].any()
        cause = "has another format than the dates above it" if is_valid_alone else "is not a date"
        raise InputError(
            f"row {row_numbers[index]} has {quote_cell(cells[index])} in the date column, which "
            f"{cause}. Correct or delete the row, or pass {format_option('date_format')}."
        )

    offsets = np.rint(np.array(seconds) * 1e6).astype("timedelta64[us]")
    valid_orders = [order for order, days in days_by_order.items() if not np.isnat(days).any()]
    common_orders = ("dmy",) if "." in day_texts[0] else ("dmy", "mdy")
    candidates = {}
    for order in valid_orders:
        times = days_by_order[order][codes] + offsets
        steps = np.diff(times.view(np.int64))[sequence_indices[1:] == sequence_indices[:-1]]
        # An uncommon field order is plausible only if it is the only one, or if the file is
        # sorted under it. Dates without a year cannot be sorted, so they must already ascend.
        if valid_orders == ["md"]:
            is_plausible = (steps >= 0).all()
        else:
            is_sorted = (steps >= 0).all() or (steps <= 0).all()
            is_plausible = is_sorted or order in common_orders or len(valid_orders) == 1
        if is_plausible:
            candidates[order] = pd.DatetimeIndex(times)
    if not candidates:
        raise _create_ambiguity_error(cells[0], row_numbers[0])
    return candidates


def _parse_days(texts: list[str]) -> dict[str, NDArray[np.datetime64]]:
    """Parse `texts`, dates without a time of day, in each field order such as "dmy" or "mdy".

    Returns:
        The dates by field order, with NaT where a text is invalid in that order. If no text is
        ambiguous, the only key is "any".
    """
    layouts, fields = np.array([_normalize_day(text) for text in texts], dtype=object).T
    formats = {layout: _FORMATS_BY_LAYOUT.get(layout, {}) for layout in set(layouts)}
    is_unambiguous = all("any" in layout_formats for layout_formats in formats.values())
    days_by_order = {}
    for order in ("any",) if is_unambiguous else _FIELD_ORDERS:
        days = np.full(len(texts), "NaT", dtype="datetime64[D]")
        has_two_digit_year = np.zeros(len(texts), dtype=bool)
        for layout, layout_formats in formats.items():
            if day_format := layout_formats.get("any") or layout_formats.get(order):
                has_layout = layouts == layout
                days[has_layout] = _parse_with_format(fields[has_layout].tolist(), day_format)
                has_two_digit_year[has_layout] = "%y" in day_format
        if has_two_digit_year.any() and not np.isnat(days).any():
            days[has_two_digit_year] = _assign_centuries(days[has_two_digit_year])
        days_by_order[order] = days
    return days_by_order


def _assign_centuries(days: NDArray[np.datetime64]) -> NDArray[np.datetime64]:
    """Return `days`, parsed from two-digit years, with their centuries corrected.

    The centuries are chosen so that the dates span the fewest years and end in 1950 to 2049.
    """
    years = days.astype("datetime64[Y]").astype(np.int64) + 1970
    two_digit_years = np.unique(years % 100)
    gaps = np.diff(two_digit_years, append=two_digit_years[0] + 100)
    last_year = two_digit_years[gaps.argmax()]
    last_year += 2000 if last_year < 50 else 1900
    shifts = (100 * ((last_year - years) // 100)).astype("timedelta64[Y]")
    months = days.astype("datetime64[M]")
    return (months + shifts) + (days - months)


def _split_time_of_day(cell: str) -> tuple[str, float]:
    """Return the day part of `cell`, and its time in seconds since that day's midnight in UTC.

    Unlike `strptime`, this accepts 24:00, and cells of one column that differ in format.
    """
    match = TIME_OF_DAY.search(cell) if ":" in cell else None
    if not match or int(match[1]) > 24 or int(match[2]) > 59:
        return cell, 0.0
    hour, minute, second, meridiem, offset_sign, offset_hours, offset_minutes = match.groups()
    hours = int(hour) % 12 + 12 * (meridiem in "pP") if meridiem else int(hour)
    minutes = hours * 60 + int(minute)
    if offset_sign:
        offset = int(offset_hours) * 60 + int(offset_minutes or 0)
        minutes += offset if offset_sign == "-" else -offset
    seconds = float(second.replace(",", ".")) if second else 0.0
    return cell[: match.start()], minutes * 60 + seconds


def _normalize_day(text: str) -> tuple[str, str]:
    """Return the field types of the date `text`, and its fields as numbers separated by spaces.

    "Feb 1st, 24" gives ("MNN", "2 1 24"). Y is a four-digit year, M a month name, W an ISO week,
    and N a number of one or two digits. Overlong text or an unknown word gives ("", "").
    """
    text = text.lower().strip()
    if len(text) > _MAX_DATE_LENGTH:
        return "", ""
    if compact := _COMPACT_DATE.fullmatch(text):
        return "YNN", " ".join(compact.groups(default="01"))
    if period := _PERIOD.fullmatch(text):
        year = period[1] or period[6]
        unit = period[2] or period[4]
        number = int(period[3] or period[5])
        if unit == "w":
            return "YWN", f"{year} {number} 1"
        return "YN", f"{year} {3 * number - 2 if unit == 'q' else number}"

    layout = ""
    fields = []
    for year, digits, word in _FIELD.findall(_IGNORED_WORDS.sub(" ", text)):
        if word and word not in MONTH_NUMBERS:
            return "", ""
        layout += "Y" if year else "N" if digits else "M"
        # int() also converts non-ASCII digits, which strptime rejects.
        field = MONTH_NUMBERS[word] if word else int(year or digits)
        fields.append(str(field).zfill(len(digits)))
    return layout, " ".join(fields)
