"""Read the cells of text files, workbooks and NumPy files, within size limits."""

import csv
import datetime
import io
import re
import zipfile
from _csv import Reader
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np
from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from qrp_hw.datasets.readers.numbers import (
    NUMBER_PATTERNS,
    TypedCell,
    is_missing,
    is_number,
    quote_cell,
)
from qrp_hw.exceptions import InputError
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.option_names import format_option

MAX_BYTES = 500_000_000
MAX_ROWS = 5_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 30_000_000
MAX_TITLE_ROWS = 1000

_MAX_LISTED_ROWS = 8
_MAX_INSPECTED_LINE_LENGTH = 2000
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x19]")
# Neither a header that starts with a column named "#" nor a spreadsheet error is a comment.
_COMMENT = re.compile(r"#(?![,;\t|]|[Nn]/[Aa]|[A-Z/0]+[!?]|#+$)")
_SEPARATOR_DECLARATION = re.compile(r'"?sep=([^"])"?[,; ]*', re.IGNORECASE)
_SHEET_DIMENSION = re.compile(rb'dimension ref="\w+:([A-Z]+)(\d+)"')
_NUMBER_PAIR = re.compile(r"[-+]?\d+,[\d.,]+")
_SEPARATED_NUMBERS = re.compile(r"[-+\d.]+[, ]+[-+\d.]+")
_COMPACT_DAY = re.compile(r"(1[6-9]|20)\d\d[01]\d[0-3]\d")


@dataclass
class Table:
    """The non-empty rows of a file.

    Attributes:
        rows: The cells of each row, stripped of whitespace. Rows may differ in length.
        row_numbers: The number of each row from 1, as an editor or a spreadsheet shows it.
        separator: The cell separator, or "" for a binary file or a single column.
        comment_cells: The cells of the last comment line above `rows`, which may be a header.
        notes: Messages for the user on how the file was read.
        column_names: The names, if the format stores them apart from `rows`. An empty list means
            that the format has no header, and None that `rows` may contain one.
    """

    rows: list[list[str]] = field(default_factory=list)
    row_numbers: list[int] = field(default_factory=list)
    separator: str = ""
    comment_cells: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    column_names: list[str] | None = None


def sample_evenly[T](items: Sequence[T], count: int = 200) -> Sequence[T]:
    """Return about `count` of `items` at a constant stride, or all if there are few."""
    # An odd stride samples both phases of rows that alternate.
    stride = (len(items) // count) | 1
    return items[::stride]


def format_row_numbers(row_numbers: list[int]) -> str:
    """Return text such as "rows 3, 8 and 9" for a message. A long list is truncated."""
    if len(row_numbers) == 1:
        return f"row {row_numbers[0]}"
    items = [str(number) for number in row_numbers[:_MAX_LISTED_ROWS]]
    if len(row_numbers) > _MAX_LISTED_ROWS:
        items.append(f"{len(row_numbers) - _MAX_LISTED_ROWS:,} more")
    return f"rows {', '.join(items[:-1])} and {items[-1]}"


def check_size(size: int, limit: int, unit: str) -> None:
    """Raise `InputError` if a file's `size`, in `unit` such as "rows", exceeds `limit`."""
    if size > limit:
        raise InputError(
            f"the file has {size:,} {unit}, and the limit is {limit:,}. Save only the rows and "
            "columns that you need."
        )


def check_shape(row_count: int, column_count: int) -> None:
    """Raise `InputError` if a table exceeds the limit on rows, columns or cells."""
    check_size(row_count, MAX_ROWS, "rows")
    check_size(column_count, MAX_COLUMNS, "columns")
    check_size(row_count * column_count, MAX_CELLS, "cells")


def read_array(path: Path) -> FloatArray:
    """Read a `.npy` file as floats of shape (rows, columns), without unpickling anything.

    A vector or a single row becomes one column.

    Raises:
        InputError: The file is corrupt or too large, or is not a real array of 1 or 2 dimensions.
    """
    remedy = "Save an array of real numbers, of shape (T,) or (T, columns), with numpy.save."
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except PermissionError:
        raise
    except Exception as error:  # NumPy has no common exception type for a corrupt header.
        raise InputError(
            f"this is not a complete .npy file of numbers, and pickles are never loaded. {remedy}"
        ) from error
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or array.size == 0:
        raise InputError(f"the array has type {array.dtype} and shape {array.shape}. {remedy}")
    is_vector = array.ndim == 1 or len(array) == 1
    matrix = array.reshape(-1, 1) if is_vector else array
    check_shape(*matrix.shape)
    return np.array(matrix, dtype=np.float64)


def read_workbook(path: Path) -> Table:
    """Read the first visible sheet with three numeric rows, or else the first non-empty one.

    Raises:
        InputError: The Excel or ODS file at `path` is too large, corrupt or encrypted.
    """
    try:
        _check_workbook_size(path)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            return _read_data_sheet(workbook)
    except InputError, PermissionError, KeyboardInterrupt, SystemExit:
        raise
    except BaseException as error:  # A panic in calamine's Rust code is not an Exception.
        raise InputError(
            f"the workbook cannot be opened ({error}). Save it again as .xlsx without a "
            "password, or as CSV."
        ) from error


def _check_workbook_size(path: Path) -> None:
    """Raise `InputError` if a zipped workbook declares too many unpacked bytes or cells.

    This must precede reading, because calamine allocates the whole used range of a sheet.
    """
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        check_size(sum(member.file_size for member in members), MAX_BYTES, "bytes when unpacked")
        for member in members:
            if not member.filename.startswith("xl/worksheets/"):
                continue
            with archive.open(member) as xml_file:
                dimension = _SHEET_DIMENSION.search(xml_file.read(4096))
            if dimension is None:
                continue
            column_letters, row_count = dimension.groups()
            column_count = 0
            for letter in column_letters:
                column_count = 26 * column_count + letter - ord("A") + 1
            check_size(column_count * int(row_count), MAX_CELLS, "cells in a sheet's used range")


def _read_data_sheet(workbook: CalamineWorkbook) -> Table:
    """Return the first visible sheet with three numeric rows, or else the first non-empty one.

    If there are several sheets, a note in the table names the one that was read.
    """
    sheet_names = [
        sheet.name
        for sheet in workbook.sheets_metadata
        if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
    ]
    fallback_table = Table()
    for sheet_name in sheet_names:
        table = _read_sheet(workbook, sheet_name)
        if len(sheet_names) > 1:
            table.notes.append(f"Read sheet {sheet_name!r}, one of {len(sheet_names)}.")
        numeric_row_count = sum(any(map(is_number, row)) for row in sample_evenly(table.rows))
        if numeric_row_count >= 3:
            return table
        if not fallback_table.rows:
            fallback_table = table
    return fallback_table


def _read_sheet(workbook: CalamineWorkbook, sheet_name: str) -> Table:
    """Return the non-empty rows of the sheet `sheet_name` as text, with their row numbers."""
    sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
    table = Table()
    first_row_number = sheet.start[0] + 1 if sheet.start else 1
    rows: Sequence[Sequence[object]] = sheet.to_python(preserve_errors=True)
    for row_number, values in enumerate(rows, first_row_number):
        row = [format_cell(value) for value in values]
        if any(row):
            table.rows.append(row)
            table.row_numbers.append(row_number)
    return table


def format_cell(value: object) -> str:
    """Return a value from a binary file as text, with dates in ISO format and deltas in seconds.

    Numbers and dates become `TypedCell`, so that `decimal` and `date_format` do not apply to them.
    """
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if isinstance(value, int | float) and not isinstance(value, bool):
        return TypedCell(repr(value).removesuffix(".0"))
    if isinstance(value, datetime.date):
        return TypedCell(value.isoformat())
    return value.value if isinstance(value, CellError) else str(value).strip()


def read_text(path: Path, decimal: str | None, has_column_selection: bool) -> Table:
    """Read a text file, detect its separator, and split it into cells.

    Args:
        path: A UTF-8 text file.
        decimal: The decimal mark, or None to infer it.
        has_column_selection: Whether the user selected a column, which suggests there are several.

    Raises:
        InputError: The file is binary or too large, has an unclosed quote, or has commas that can
            be either separators or decimal marks.
    """
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if _CONTROL_CHARACTER.search(text):
        raise InputError(
            "this is binary data, not UTF-8 text. Save the series as CSV in UTF-8, or as a file "
            "whose name ends in .xlsx, .parquet, .mat or .npy."
        )
    check_size(text.count("\n"), MAX_ROWS, "lines")
    lines = text.rstrip("\x1a").split("\n")
    declaration = _SEPARATOR_DECLARATION.fullmatch(lines[0])
    if declaration:
        lines[0] = ""
    header_comment = _clear_comments(lines)

    table = Table()
    nonblank_lines = [line for line in lines if line.strip()]
    if not nonblank_lines:
        return table
    separator = declaration[1] if declaration else _detect_separator(nonblank_lines)
    if separator in (",", " ") and _is_single_column(nonblank_lines, decimal, has_column_selection):
        if separator == "," and decimal is None:
            table.notes.append("Read each line as one number, commas included.")
        separator = ""
    if separator == " ":
        cell_counts = [len(line.split()) for line in sample_evenly(nonblank_lines)]
        check_size(int(np.median(cell_counts)) * len(nonblank_lines), MAX_CELLS, "cells")
    elif separator:
        check_size(text.count(separator) + len(nonblank_lines), MAX_CELLS, "cells")
    table.separator = separator
    table.rows, table.row_numbers = _split_lines(lines, separator)
    comment_cells = next(_create_csv_reader([header_comment], separator))
    table.comment_cells = [cell.strip() for cell in comment_cells]
    check_size(max(map(len, table.rows), default=0), MAX_COLUMNS, "columns")
    return table


def _clear_comments(lines: list[str]) -> str:
    """Replace the "#" comment lines in `lines` with "", in place.

    Returns:
        The text of the last comment above all content, which may be a header, or "".
    """
    header_comment = ""
    is_above_content = True
    for index, line in enumerate(lines):
        if line.startswith("#") and _COMMENT.match(line):
            lines[index] = ""
            if is_above_content:
                header_comment = line.lstrip("# ")
        elif is_above_content and line.strip():
            is_above_content = False
    return header_comment


def _create_csv_reader(lines: Iterable[str], separator: str, *, strict: bool = False) -> Reader:
    """Return a `csv.reader` that splits `lines` at `separator`.

    A `separator` of " " also splits at tabs, and "" never splits. If `strict` is true, malformed
    quoting raises `csv.Error`.
    """
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator or "\0", skipinitialspace=True, strict=strict)


def _split_lines(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """Split `lines` at `separator`. Return the non-empty rows, and their line numbers from 1.

    Raises:
        InputError: A quote is not closed, or a cell exceeds the size limit of `csv`.
    """
    reader = _create_csv_reader((line + "\n" for line in lines), separator)
    rows = []
    row_numbers = []
    line_index = 0
    try:
        for cells in reader:
            # A row of several lines may come from an unclosed quote, which strict mode detects.
            if reader.line_num > line_index + 1:
                record = io.StringIO("\n".join(lines[line_index : reader.line_num]))
                list(_create_csv_reader(record, separator, strict=True))
            row = [cell.strip() for cell in cells]
            # pandas writes a missing value in a single column as "".
            if any(row) or lines[line_index] == '""':
                rows.append(row)
                row_numbers.append(line_index + 1)
            line_index = reader.line_num
    except csv.Error as error:
        raise InputError(
            f"row {line_index + 1} has an unclosed quote or an overlong cell: "
            f"{quote_cell(lines[line_index])}. Correct the row."
        ) from error
    return rows, row_numbers


def _detect_separator(lines: list[str]) -> str:
    """Return the separator that most lines with digits have outside quotes, or "" for none."""
    unquoted_lines = [
        re.sub(r'"[^"]*"', "0", line[:_MAX_INSPECTED_LINE_LENGTH]).strip(" ")
        for line in sample_evenly(lines)
    ]
    data_lines = [line for line in unquoted_lines if re.search(r"\d", line)] or unquoted_lines
    data_lines = data_lines[len(data_lines) // 3 :]  # The first lines may be titles.

    def is_in_most_lines(pattern: str) -> bool:
        """Return whether the regex `pattern` occurs in more than half of `data_lines`."""
        match_count = sum(bool(re.search(pattern, line)) for line in data_lines)
        return 2 * match_count > len(data_lines)

    if is_in_most_lines(";"):
        return ";"
    mixes_tabs_and_spaces = is_in_most_lines(r"\d +[-+]?\d+[.,]\d.*\t|\t.*\d +[-+]?\d+\.\d")
    if is_in_most_lines(r"[^,]\t") and not mixes_tabs_and_spaces:
        return "\t"
    if is_in_most_lines(r"\|"):
        return "|"
    has_comma_separated_header = re.search(r"[^\d\s],\S", unquoted_lines[0])
    has_spaces_and_decimal_commas = is_in_most_lines(
        r"^[-+\d/.:T\s]*\d\s+[-+]?\d+,\d+(\s|$)|^-?\d+,\d+\s+-?\d+(,|$)"
    )
    if is_in_most_lines(",") and (has_comma_separated_header or not has_spaces_and_decimal_commas):
        return ","
    if is_in_most_lines(r"\d\s+\S|\S\s+[-+.]?\d"):
        return " "
    return "," if any("," in line for line in data_lines) else ""


def _is_single_column(lines: list[str], decimal: str | None, has_column_selection: bool) -> bool:
    """Return whether lines such as `12,5` or `1 234` are one number each, and not two cells.

    Args:
        lines: The non-blank lines of the file, including any header.
        decimal: The decimal mark, or None if the user did not set it.
        has_column_selection: Whether the user selected a column, which suggests there are several.

    Raises:
        InputError: Both interpretations are plausible.
    """
    for start, line in enumerate(lines[:MAX_TITLE_ROWS]):
        # ",0" is the header that pandas writes above an unnamed series.
        if line != ",0" and is_number(line.strip()):
            header = lines[start - 1].strip() if start else ""
            break
    else:
        return False
    sample = [line.strip() for line in sample_evenly(lines[start:], 1000)]
    sample = [line for line in sample if not is_missing(line)]
    numbers = [line for line in sample if is_number(line)]
    has_pairs = any(_SEPARATED_NUMBERS.fullmatch(line) and not is_number(line) for line in sample)
    if has_pairs or 2 * len(numbers) <= len(sample):
        return False

    if any(" " in line for line in numbers):
        if all(" " in line for line in numbers):
            return False
        return " " not in header or all("," in line for line in numbers)
    header_cells = next(csv.reader([header[:_MAX_INSPECTED_LINE_LENGTH]]))
    is_name_with_unit = decimal == "," and ", " in header
    if len(header_cells) > 1 and not is_name_with_unit:
        return False
    if decimal == "," or not all(map(_NUMBER_PAIR.fullmatch, numbers)):
        return True
    return _is_comma_inside_numbers(numbers, decimal, bool(header), has_column_selection)


def _is_comma_inside_numbers(
    lines: list[str], decimal: str | None, has_header: bool, has_column_selection: bool
) -> bool:
    """Return whether `lines`, all like `12,5`, are numbers, and not an index and a value.

    Args:
        lines: A sample of the data lines.
        decimal: "." if the user set it, so that a comma in a number groups thousands, or None.
        has_header: Whether a one-cell header precedes the data, which suggests one column.
        has_column_selection: Whether the user selected a column, which suggests there are several.

    Raises:
        InputError: Both interpretations are plausible.
    """
    prefixes, suffixes = zip(*(line.split(",", 1) for line in lines), strict=True)
    prefix_values = [float(prefix) for prefix in prefixes]
    steps = {after - before for before, after in pairwise(prefix_values)}
    is_monotonic = bool(steps) and (min(steps) > 0 or max(steps) < 0)
    has_constant_step = is_monotonic and len(steps) == 1
    if decimal == ".":
        has_valid_grouping = all(map(NUMBER_PATTERNS["."].fullmatch, lines))
        return has_valid_grouping and not has_column_selection and not has_constant_step
    has_leading_zero = any(re.fullmatch(r"0\d+", suffix) for suffix in suffixes)
    if has_leading_zero:
        return True
    has_point = any("." in line for line in lines)
    is_index = has_constant_step and (has_point or len(lines) >= 10)
    if is_index or all(map(_COMPACT_DAY.fullmatch, prefixes)):
        return False
    if has_point:
        return has_header and not is_monotonic
    if is_monotonic or (has_column_selection and not has_header):
        raise InputError(
            f"a line such as {quote_cell(lines[0])} can be one number or two columns. Pass "
            f"{format_option('decimal', ',')} for one number or {format_option('decimal', '.')} "
            "for two columns."
        )
    return True
