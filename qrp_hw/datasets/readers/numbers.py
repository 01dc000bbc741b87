"""Parse numeric columns, and detect those whose decimal mark or unit is ambiguous.

The patterns only validate. NumPy converts, because pandas' `thousands` option reads a malformed
cell such as "12,5" as 125, and `to_numeric` drops the sign of "-0".
"""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from qrp_hw.exceptions import InputError
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.option_names import format_option

_MISSING_VALUE_MARKERS = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none", "missing"}
    | {"?", ".", "..", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
    | {"*" * length for length in range(2, 16)}
)
_GROUP_SEPARATORS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\u2019"
_UNIT_SYMBOL = re.compile(r"(?:^|(?<=^[-+]))[$€£¥]\s?|\s?[$€£¥%]$")
_INFINITY = re.compile(r"[-+]?(?:inf|infinity|∞)", re.IGNORECASE)
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_MAX_QUOTED_LENGTH = 60


def _compile_number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    """Return the pattern of a number with this decimal mark and optional thousands separator."""
    integer = rf"\d+|[1-9]\d{{0,2}}(?:[{thousands}{_GROUP_SEPARATORS}]\d{{3}})+"
    mantissa = rf"(?:{integer})(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"[-+]?(?:{mantissa})(?:[eE][-+]?\d+)?")


# These three are keyed by the decimal mark.
NUMBER_PATTERNS = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}
_UNGROUPED_CHARACTERS = {mark: re.compile(f"[-+0-9eE{mark}]*") for mark in ".,"}
_LITERAL_TRANSLATIONS = {
    ".": str.maketrans("", "", "," + _GROUP_SEPARATORS),
    ",": str.maketrans(",", ".", "." + _GROUP_SEPARATORS),
}


class TypedCell(str):
    """The text of a cell that a binary file stores as a number or a date.

    The `decimal` and `date_format` options do not apply to it.
    """

    __slots__ = ()


def quote_cell(cell: str) -> str:
    """Return `cell` in quotes for a message, truncated if it is long."""
    if len(cell) > _MAX_QUOTED_LENGTH:
        cell = cell[: _MAX_QUOTED_LENGTH - 3] + "..."
    return repr(cell)


def is_missing(cell: str) -> bool:
    """Return whether `cell` is empty or a missing-value marker such as "NA"."""
    return cell.lower() in _MISSING_VALUE_MARKERS


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number with either decimal mark, or an infinity."""
    text = _strip_unit(cell)
    return any(pattern.fullmatch(text) for pattern in (*NUMBER_PATTERNS.values(), _INFINITY))


def parse_numbers(
    cells: Sequence[str],
    row_numbers: Sequence[int],
    decimal: str | None,
    *,
    is_semicolon_separated: bool = False,
    fallback_decimal: str | None = None,
) -> FloatArray:
    """Parse a column of numbers, with one decimal mark for all cells.

    Args:
        cells: The text of each cell.
        row_numbers: The row number of each cell, for messages.
        decimal: The decimal mark, or None to infer it from `cells`.
        is_semicolon_separated: Whether the file uses semicolons, as is usual in locales where
            1.234 is an integer.
        fallback_decimal: The decimal mark to use if `cells` are ambiguous.

    Returns:
        Shape (rows,), with NaN for missing values.

    Raises:
        InputError: A cell is not a number, or the decimal mark is ambiguous.
    """
    texts = _strip_column_unit(cells, row_numbers)
    mark = decimal or detect_decimal_mark(texts)
    if mark is None:
        mark = _choose_default_mark(texts, row_numbers, is_semicolon_separated, fallback_decimal)
    if _UNGROUPED_CHARACTERS[mark].fullmatch("".join(texts)):
        with suppress(ValueError):  # The loop below reports the invalid cell.
            return np.array([text.replace(",", ".") or "nan" for text in texts], dtype=np.float64)

    literals = []
    for index, text in enumerate(texts):
        cell_mark = "." if isinstance(text, TypedCell) else mark
        if NUMBER_PATTERNS[cell_mark].fullmatch(text):
            literals.append(text.translate(_LITERAL_TRANSLATIONS[cell_mark]))
        elif _INFINITY.fullmatch(text):
            literals.append("-inf" if text.startswith("-") else "inf")
        elif is_missing(cells[index]):
            literals.append("nan")
        elif is_number(text):
            raise InputError(
                f"row {row_numbers[index]} holds {quote_cell(cells[index])}, which does not match "
                f"the decimal mark {mark!r}. Use one mark in all rows, and pass it as "
                f"{format_option('decimal')}."
            )
        else:
            raise InputError(
                f"row {row_numbers[index]} holds {quote_cell(cells[index])}, which is not a "
                "number. Correct or delete the row, or clear the cell and pass "
                f"{format_option('fill', True)}."
            )
    return np.array(literals, dtype=np.float64)


def detect_decimal_mark(cells: Sequence[str]) -> str | None:
    """Return the decimal mark, "." or ",", of the first cell that has an unambiguous one, or None.

    "1,5" is unambiguous, but the comma in "1,500" can also group thousands.
    """
    for cell in cells:
        if ("." not in cell and "," not in cell) or isinstance(cell, TypedCell):
            continue
        text = _strip_unit(cell)
        if _AMBIGUOUS_NUMBER.fullmatch(text):
            continue
        for mark, pattern in NUMBER_PATTERNS.items():
            if pattern.fullmatch(text):
                return mark
    return None


def _strip_unit(cell: str) -> str:
    """Return `cell` with an ASCII minus sign, and without its currency or percent symbol."""
    if isinstance(cell, TypedCell):
        return cell
    return _UNIT_SYMBOL.sub("", cell.replace("\N{MINUS SIGN}", "-"), count=1)


def _strip_column_unit(cells: Sequence[str], row_numbers: Sequence[int]) -> Sequence[str]:
    """Return `cells` with ASCII minus signs, and without currency or percent symbols.

    Raises:
        InputError: Two numbers have different units. The message names their `row_numbers`.
    """
    column_text = "".join(cells)
    symbols = {symbol for symbol in "$€£¥%" if symbol in column_text}
    if not symbols and "\N{MINUS SIGN}" not in column_text:
        return cells
    # A single currency symbol may be omitted in some rows, but a percent sign may not.
    if len(symbols) > 1 or symbols == {"%"}:
        numeric_indices = (index for index, cell in enumerate(cells) if is_number(cell))
        first = next(numeric_indices, 0)
        unit = symbols.intersection(cells[first])
        for index in numeric_indices:
            if symbols.intersection(cells[index]) != unit:
                raise InputError(
                    f"row {row_numbers[first]} holds {quote_cell(cells[first])} and row "
                    f"{row_numbers[index]} holds {quote_cell(cells[index])}. Write every value in "
                    "the same unit."
                )
    return [_strip_unit(cell) for cell in cells]


def _choose_default_mark(
    texts: Sequence[str],
    row_numbers: Sequence[int],
    is_semicolon_separated: bool,
    fallback_decimal: str | None,
) -> str:
    """Return the decimal mark of a column in which no cell determines it, usually ".".

    Args:
        texts: The cells without units. Any with a mark are like "1.234" or "1,234".
        row_numbers: The row number of each cell, for messages.
        is_semicolon_separated: Whether the file uses semicolons, so that "." may group thousands.
        fallback_decimal: The mark of the file's other columns, used if there is doubt, or None.

    Raises:
        InputError: A mark may group thousands, and `fallback_decimal` does not resolve it.
    """
    first_index_by_mark: dict[str, int] = {}
    has_three_digit_integer = False
    for index, text in enumerate(texts):
        if isinstance(text, TypedCell):
            continue
        if "." not in text and "," not in text:
            if len(text) == 3 and text.isdecimal():
                has_three_digit_integer = True
        elif _AMBIGUOUS_NUMBER.fullmatch(text):
            first_index_by_mark.setdefault(text[-4], index)
    # A point is a decimal mark unless there is evidence against it: next to 987, 1.012 may be 1012.
    may_group_thousands = is_semicolon_separated or has_three_digit_integer
    if not first_index_by_mark or ("," not in first_index_by_mark and not may_group_thousands):
        return "."
    if fallback_decimal and len(first_index_by_mark) == 1:
        return fallback_decimal
    index = min(first_index_by_mark.values())
    text = texts[index]
    raise InputError(
        f"row {row_numbers[index]} holds {quote_cell(text)}, which can mean "
        f"{text.replace(',', '.')} or {text[:-4]}{text[-3:]}. Specify the decimal mark: "
        f"{format_option('decimal', ',')} or {format_option('decimal', '.')}."
    )
