"""Find the header and the columns of a table that may also have title, unit and totals rows."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from qrp_hw.datasets.readers.dates import TIME_OF_DAY, is_date
from qrp_hw.datasets.readers.numbers import is_missing, is_number, quote_cell
from qrp_hw.datasets.readers.pandas_headers import is_numbered_header, merge_header_levels
from qrp_hw.datasets.readers.table import MAX_TITLE_ROWS, Table, format_row_numbers, sample_evenly
from qrp_hw.exceptions import InputError

type CellKind = Literal["number", "date", "time_of_day", "text", "empty"]

_NAMES_BY_ROLE = {
    "date": "date dates datetime timestamp datum fecha ds yyyymmdd yyyymm yearmonth",
    "year": "year years yr yyyy jahr año année ano anno",
    "quarter": "quarter qtr",
    "month": "month months mo mth mon monat mes mois",
    "week": "week weeks",
    "day": "day days dy doy tag",
    "hour": "hour hours hr",
    "minute": "minute minutes",
    "time": "t time times zeit period step timestep epoch seconds sec elapsed",
    "index": "index idx i n no nr id row rownames sample obs observation unnamed #",
}
_ROLES_BY_NAME = {name: role for role, names in _NAMES_BY_ROLE.items() for name in names.split()}
_NAME_SUFFIX = re.compile(r"\s*[(\[].*|[_ /](m?s|sec|min|h|utc)$|: \d+$")
_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[°%].{0,2}|[-$€£]|units?|[ymd]{2,4}([-/.][ymd]{2,4})+|deg ?[cfk]|[kmc]?[mgsw]"
    r"|[km]?wh|m?v|h?pa|pp[mb]v?|m/s|km/h|a\.u\.|usd|eur|gbp|thousands|millions",
    re.IGNORECASE,
)
_MALFORMED_NUMBER = re.compile(r"[<>~?]?[-+]?\d[\d.,]*[^\s\d]?\d*|#[A-Z/0]+[!?]|#{3,}")
_TOTALS_LABEL = re.compile(
    r"((grand |sub-? ?)?totals?|sum|summe|gesamt|average|avg|mean|overall)\b.{0,20}", re.IGNORECASE
)
_TYPED_KINDS: tuple[CellKind, ...] = ("date", "time_of_day", "number")
_MAX_HEADER_ROWS = 3
_MAX_COMPARED_COLUMNS = 9
_MAX_MATCHED_LENGTH = 50  # Limits the backtracking of the patterns on long cells.


def infer_column_role(name: str) -> str:
    """Return what the column `name` says about time or row numbering, or "" for other names.

    The result is "date", "time", "index", or a calendar field from "year" to "minute". Case and
    units are ignored: "Elapsed (s)" gives "time", and "price" gives "".
    """
    base_name = _NAME_SUFFIX.sub("", name[:100].casefold())
    return _ROLES_BY_NAME.get(re.sub(r"[\s_./-]", "", base_name), "")


@dataclass(frozen=True)
class Column:
    """A view of one column of a table's data rows.

    Attributes:
        index: The index of the column, from 0.
        name: The header cell, or "" if there is none.
        kind: The type of the cells.
        rows: The data rows, shared by all columns.
    """

    index: int
    name: str
    kind: CellKind
    rows: list[list[str]]

    def get_cells(self, rows: Iterable[list[str]]) -> list[str]:
        """Return this column's cell in each of `rows`, or "" where a row is too short."""
        index = self.index
        return [row[index] if index < len(row) else "" for row in rows]

    @cached_property
    def cells(self) -> list[str]:
        """The cell in each data row."""
        return self.get_cells(self.rows)

    @property
    def sample(self) -> list[str]:
        """The cells of about 200 evenly spaced rows, without missing values."""
        return [cell for cell in self.get_cells(sample_evenly(self.rows)) if not is_missing(cell)]

    @cached_property
    def role(self) -> str:
        """What `name` suggests: "date", "time", "index", a field such as "year", or else ""."""
        return infer_column_role(self.name)

    @property
    def has_time_name(self) -> bool:
        """Whether `name` suggests a date, a time or a calendar field."""
        return self.role not in ("", "index")

    @property
    def display_name(self) -> str:
        """The quoted name for messages, or the column number from 1 if there is no name."""
        return quote_cell(self.name) if self.name else str(self.index + 1)


def find_columns(table: Table, date_format: str | None) -> tuple[list[Column], list[int]]:
    """Split `table` into typed columns of data rows, without its title and header rows.

    Notes on skipped rows are appended to `table.notes`. `date_format` is an optional `strptime`
    format that helps to recognize date cells.

    Returns:
        The columns that have a name or any content, and the row number of each data row.

    Raises:
        InputError: No row holds data, or a row does not match the header.
    """
    start, names = _find_header(table, date_format)
    rows = table.rows[start:]
    row_numbers = table.row_numbers[start:]
    kinds = _infer_column_kinds(rows, date_format)
    _check_row_widths(table.separator, names, rows, row_numbers)

    columns = []
    for index in range(max(len(kinds), len(names))):
        name = " ".join(_get_cell(names, index).split())
        kind: CellKind = kinds[index] if index < len(kinds) else "empty"
        if name or kind != "empty":
            columns.append(Column(index, name, kind, rows))
    has_skipped_rows = row_numbers[-1] - row_numbers[0] >= len(row_numbers)
    if len(columns) == 1 and has_skipped_rows:
        table.notes.append("Skipped empty rows among the values. Write NA to mark a gap.")
    return columns, row_numbers


def _find_header(table: Table, date_format: str | None) -> tuple[int, list[str]]:
    """Return the index of the first data row, and the column names, or `[]` if there are none.

    Notes on skipped rows are appended to `table.notes`. `date_format` helps to recognize dates.

    Raises:
        InputError: No row holds data, or a first row "0, 1" can be either a header or data.
    """
    if table.column_names is not None:
        return 0, table.column_names
    start = _find_first_data_row(table.rows, date_format)
    header_start = start - _MAX_HEADER_ROWS
    if header_start >= 0 and (names := _parse_multilevel_header(table.rows[header_start:start])):
        _add_skipped_rows_note(table, table.row_numbers[:header_start])
        return start, names
    names = _detect_names(table, start, _infer_column_kinds(table.rows[start:], date_format))
    first_row, *other_rows = table.rows[start:]
    if names or not other_rows or not is_numbered_header(first_row, other_rows):
        return start, names

    labels = [cell for cell in first_row if cell]
    if not all(map(is_number, labels)):
        return start + 1, first_row
    row_number = table.row_numbers[start]
    if len(labels) == 2 and [row[0] for row in other_rows[:2]] == ["1", "2"]:
        raise InputError(
            f"row {row_number} holds 0 and 1, which can be pandas' default header or the value at "
            "step 0. Replace the row with column names, or add names above it."
        )
    table.notes.append(
        f"Skipped row {row_number}, which is pandas' default header. If it holds values, add a "
        "header above it."
    )
    return start + 1, []


def _parse_multilevel_header(rows: list[list[str]]) -> list[str]:
    """Return the column names if `rows` are a three-row header as yfinance writes it, or `[]`.

    Such a header has two rows of names, such as prices and tickers, and then a row with only the
    name of the index, such as "Date".
    """
    *levels, index_row = [row[: _get_row_width(row)] for row in rows]
    has_index_name = len(index_row) == 1 and infer_column_role(index_row[0])
    are_complete = all(len(row) == len(levels[0]) > 1 and all(row[1:]) for row in levels)
    if not has_index_name or not are_complete or any(infer_column_role(row[0]) for row in levels):
        return []
    return [index_row[0], *merge_header_levels([row[1:] for row in levels])]


def _add_skipped_rows_note(table: Table, row_numbers: list[int]) -> None:
    """Append to `table.notes` that the rows `row_numbers` above the data were skipped, if any."""
    if row_numbers:
        table.notes.append(f"Skipped {format_row_numbers(row_numbers)} above the data.")


def _detect_names(table: Table, start: int, kinds: list[CellKind]) -> list[str]:
    """Return the column names, or `[]`, and append notes on skipped rows to `table.notes`.

    Args:
        table: The cells of a file. If no row precedes the data, a comment line can be the header.
        start: The index of the first data row.
        kinds: The cell type of each column of the data rows.
    """
    data_rows = table.rows[start:]
    widths = sorted(map(_get_row_width, sample_evenly(data_rows)))
    median_width = widths[len(widths) // 2]
    if start == 0:
        is_header = len(table.comment_cells) in (median_width, widths[-1])
        return table.comment_cells if is_header else []

    header_index = _select_header_row(table.rows, start, kinds)
    header_number = table.row_numbers[header_index]
    names = _align_header(
        table.rows[header_index], table.separator, data_rows[0], median_width, widths[-1]
    )
    if not names:
        table.notes.append(f"Row {header_number} does not name each column and is skipped.")
    skipped_numbers = [number for number in table.row_numbers[:start] if number != header_number]
    _add_skipped_rows_note(table, skipped_numbers)
    numeric_names = [name for name in names if re.search(r"\d[.,]\d", name)]
    if numeric_names:
        table.notes.append(f"Read {quote_cell(numeric_names[0])} in row {header_number} as a name.")
    return names


def _select_header_row(rows: list[list[str]], start: int, kinds: list[CellKind]) -> int:
    """Return the index of the likeliest header among the three `rows` above the data.

    `start` is the index of the first data row, and `kinds` is the cell type of each column. Rows of
    units rank low. Otherwise the row that names the most non-empty columns is chosen.
    """
    used_indices = [index for index, kind in enumerate(kinds) if kind != "empty"]
    # A title fills only the first column, so that column is ignored if there are others.
    scored_indices = used_indices[1:] or used_indices

    def score_row(row_index: int) -> tuple[bool, bool, int, bool, int]:
        """Return a sort key that is highest for the likeliest header. The later row wins ties."""
        row = rows[row_index]
        names = [cell for index in scored_indices if (cell := _get_cell(row, index))]
        is_units_row = all(_UNIT.fullmatch(name[:_MAX_MATCHED_LENGTH]) for name in names)
        has_role_name = any(map(infer_column_role, row))
        return bool(names), not is_units_row, len(names), has_role_name, row_index

    return max(range(max(0, start - _MAX_HEADER_ROWS), start), key=score_row)


def _align_header(
    names: list[str], separator: str, first_row: list[str], median_width: int, max_width: int
) -> list[str]:
    """Return the header cells `names` aligned with the data columns, or `[]` if they are a title.

    A header that is one cell short can get "" for a row-label or time-of-day column.

    Args:
        names: The cells of the presumed header row.
        separator: The cell separator of the file.
        first_row: The cells of the first data row.
        median_width: The median number of cells in a data row.
        max_width: The largest number of cells in a data row.
    """
    lacks_one_name = len(names) == median_width - 1
    if lacks_one_name and separator in (" ", "\t") and not infer_column_role(names[0]):
        return ["", *names]  # R and pandas write no name above row labels.
    if lacks_one_name and separator == " " and TIME_OF_DAY.fullmatch(_get_cell(first_row, 1)):
        return [names[0], "", *names[1:]]  # The space has split a timestamp into two cells.
    is_too_narrow = _get_row_width(names) == 1 and median_width > 1
    is_too_wide = separator == " " and len(names) > max_width
    return [] if is_too_narrow or is_too_wide else names


def _get_cell(row: list[str], index: int) -> str:
    """Return the cell at `index`, or "" if `row` is too short."""
    return row[index] if index < len(row) else ""


def _get_row_width(row: list[str]) -> int:
    """Return the length of `row` without its trailing empty cells."""
    width = len(row)
    while width and not row[width - 1]:
        width -= 1
    return width


def _classify_cell(cell: str, date_format: str | None) -> CellKind:
    """Return the type of `cell`. `date_format` is an extra `strptime` format for dates."""
    if is_missing(cell):
        return "empty"
    if is_number(cell):
        return "number"
    if TIME_OF_DAY.fullmatch(cell):
        return "time_of_day"
    return "date" if is_date(cell, date_format) else "text"


def _get_present_cells(rows: Iterable[list[str]], index: int) -> list[str]:
    """Return the cells of column `index` that are not missing."""
    return [row[index] for row in rows if index < len(row) and not is_missing(row[index])]


def _infer_column_kinds(rows: list[list[str]], date_format: str | None) -> list[CellKind]:
    """Return the cell type of each column, such as "number" or "date", from a sample of `rows`.

    A fifth of the cells suffices for a type other than "text", so that the parser reports the
    invalid cells of a numeric column. `date_format` helps to recognize dates.
    """
    width = max(map(len, rows))
    sample_size = max(5, min(100, 20_000 // width))
    sample = sample_evenly(rows, sample_size)
    may_scan_all_rows = width * len(rows) < 10_000_000
    kinds: list[CellKind] = []
    for index in range(width):
        cells = _get_present_cells(sample, index)
        if not cells and may_scan_all_rows:
            cells = list(sample_evenly(_get_present_cells(rows, index), 20))
        if not cells:
            kinds.append("empty")
            continue
        cell_kinds = [_classify_cell(cell, date_format) for cell in cells]
        kind = max(_TYPED_KINDS, key=cell_kinds.count)
        kinds.append(kind if 5 * cell_kinds.count(kind) >= len(cells) else "text")
    return kinds


def _find_first_data_row(rows: list[list[str]], date_format: str | None) -> int:
    """Return the index of the first of `rows` whose cell types match the rest of the table.

    Malformed data rows directly above it count as data. `date_format` helps to recognize dates.

    Raises:
        InputError: No row holds numbers, dates or times.
    """
    body_start = min(len(rows) // 2, MAX_TITLE_ROWS)
    kinds = _infer_column_kinds(rows[body_start:], date_format)
    if "number" not in kinds and "date" not in kinds:
        kinds = _infer_column_kinds(rows, date_format)
    typed_columns = [(index, kind) for index, kind in enumerate(kinds) if kind in _TYPED_KINDS]
    expected_kinds = dict(typed_columns[:_MAX_COMPARED_COLUMNS])

    start = None
    for index, row in enumerate(rows[:MAX_TITLE_ROWS]):
        matches = _match_cell_kinds(row, expected_kinds, date_format)
        if matches and all(matches):
            start = index
            break
        if start is None and any(matches):
            start = index  # Used only if no row matches in all columns.
    if start is None:
        raise InputError(
            f"no column holds numbers: the last row starts with {quote_cell(rows[-1][0])}. Write "
            "one value in each row, without units, and separate columns with commas, semicolons "
            "or tabs."
        )

    # Include malformed data rows just above `start`, so that they are reported and not skipped.
    while start > 0:
        row = rows[start - 1]
        matches = _match_cell_kinds(row, expected_kinds, date_format)
        is_below_header = start > 1 and _get_row_width(rows[start - 2]) >= _get_row_width(row)
        # An integer can be a name, as in the ",0" that pandas writes above a series.
        has_fraction = any(is_number(cell) and not cell.isdecimal() for cell in row)
        is_partial_match = any(matches) and (is_below_header or has_fraction)
        ends_with_number = re.search(r" -?\d+[.,]\d+$", row[0][-_MAX_MATCHED_LENGTH:])
        is_annotated_value = is_below_header and len(row) == 1 and ends_with_number
        if not (matches[0] or is_partial_match or is_annotated_value):
            break
        start -= 1
    return start


def _match_cell_kinds(
    row: list[str], expected_kinds: dict[int, CellKind], date_format: str | None
) -> list[bool]:
    """Return, for each column in `expected_kinds`, whether its cell in `row` looks like data.

    `expected_kinds` maps column indices to cell types. A cell matches if it has that type, or is a
    marker such as "NA", or a malformed number. `date_format` helps to recognize dates.
    """
    cells = [_get_cell(row, index) for index in expected_kinds]
    # These missing-value markers also occur in a title and in a row of units.
    is_title_rule = len(row) == 1 and set(row[0]) == {"*"}
    is_unit_placeholder = row == ["-"]
    has_no_digits = len(cells) > 1 and not any(re.search(r"\d", cell) for cell in cells)
    if is_title_rule or is_unit_placeholder or has_no_digits:
        return [False] * len(cells)
    matches = []
    for cell, kind in zip(cells, expected_kinds.values(), strict=True):
        is_missing_marker = bool(cell) and is_missing(cell)
        is_malformed = bool(_MALFORMED_NUMBER.fullmatch(cell[:_MAX_MATCHED_LENGTH]))
        has_expected_kind = _classify_cell(cell, date_format) == kind
        matches.append(has_expected_kind or is_missing_marker or is_malformed)
    return matches


def _check_row_widths(
    separator: str, names: list[str], rows: list[list[str]], row_numbers: list[int]
) -> None:
    """Raise `InputError` if a comma or space inside a value may have shifted a row's cells.

    The expected cell count is that of the header `names`, or else the median of the data `rows`.
    Extra cells are an error if `separator` is "," or " ", and missing cells only if it is " ".
    """
    if separator not in (",", " "):
        return
    lengths = sorted(map(len, sample_evenly(rows)))
    expected_width = _get_row_width(names) or lengths[len(lengths) // 2]
    for row, row_number in zip(rows, row_numbers, strict=True):
        if len(row) == expected_width:
            continue
        has_extra_cells = any(row[expected_width:])
        has_missing_cells = separator == " " and 1 < len(row) < expected_width
        if has_extra_cells or has_missing_cells:
            raise InputError(
                f"row {row_number} has {_get_row_width(row)} cells where {expected_width} are "
                f"expected: {quote_cell(separator.join(row))}. Quote values that hold a comma or "
                "a space, write NA for a gap, or separate the columns with semicolons."
            )


def reject_totals_rows(
    columns: list[Column], row_numbers: list[int], label_indices: Collection[int] | None = None
) -> None:
    """Raise `InputError` for a row with a label such as "Total" or "Mean".

    This checks the text columns, and all cells of the last five rows. Such a label elsewhere
    fails when its column is parsed.

    Args:
        columns: All columns.
        row_numbers: The number of each row in the file.
        label_indices: The label columns of a file of sequences, or None for a series. In such a
            file, "average" may be a class, and a repeated word may be a sequence id.
    """
    rows = columns[0].rows
    candidate_indices = set(range(max(0, len(rows) - 5), len(rows)))
    allowed_words = set()
    for column in columns:
        if column.kind != "text":
            continue
        counts = Counter(column.cells)
        words = set(filter(_TOTALS_LABEL.fullmatch, counts))
        if label_indices is not None or len(counts) == 1:
            allowed_words |= {word for word in words if counts[word] > 1}
        if label_indices and column.index in label_indices:
            allowed_words |= {word for word in words if not re.search("(?i)total|sum", word)}
        for word in sorted(words - allowed_words)[:10]:
            candidate_indices.add(column.cells.index(word))
    for index in sorted(candidate_indices):
        cells = [cell for cell in rows[index] if cell]
        if any(_TOTALS_LABEL.fullmatch(cell) and cell not in allowed_words for cell in cells):
            raise InputError(
                f"row {row_numbers[index]} is a totals row, not a point in time: "
                f"{quote_cell(', '.join(cells))}. Delete the row."
            )
