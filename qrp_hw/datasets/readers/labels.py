"""Parse categorical columns: class labels and sequence ids."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from qrp_hw.datasets.readers.header_detection import Column
from qrp_hw.datasets.readers.numbers import is_missing, is_number, quote_cell
from qrp_hw.exceptions import InputError
from qrp_hw.utils.array_types import IntArray
from qrp_hw.utils.option_names import format_option

_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]|#{3,}")
_IGNORED_SUFFIX = re.compile(r"(?<=\w)\.$|(?<=\d)[.,]0$")


def encode_categories(cells: Sequence[str], *, merge_spellings: bool) -> tuple[IntArray, list[str]]:
    """Assign an integer code to each category, in order of first appearance.

    Args:
        cells: The text of each cell. Repeated whitespace and Unicode normalization are ignored.
        merge_spellings: Whether to also ignore letter case, a final period, and the ".0" of an
            integer.

    Returns:
        The code of each cell, and the most frequent spelling of each category.
    """
    counts = Counter(cells)
    spellings_by_key: dict[str, list[str]] = {}
    for cell in counts:
        key = _normalize_text(cell)
        if merge_spellings:
            key = _IGNORED_SUFFIX.sub("", unicodedata.normalize("NFKC", key).casefold())
        spellings_by_key.setdefault(key, []).append(cell)
    codes_by_cell = {}
    names = []
    for code, spellings in enumerate(spellings_by_key.values()):
        codes_by_cell.update(dict.fromkeys(spellings, code))
        most_frequent = max(spellings, key=counts.__getitem__)
        names.append(_normalize_text(most_frequent))
    return np.array([codes_by_cell[cell] for cell in cells], dtype=np.intp), names


def _normalize_text(cell: str) -> str:
    """Return `cell` in Unicode form NFC, with each run of whitespace replaced by one space."""
    return unicodedata.normalize("NFC", " ".join(cell.split()))


def describe_merged_categories(column: Column, codes: IntArray, names: Sequence[str]) -> list[str]:
    """Return a note on the first cell of `column` that was merged with another spelling, or `[]`.

    `codes` is the category index of each cell, and `names` is the spelling of each category.
    """
    codes_by_cell = dict(zip(column.cells, codes.tolist(), strict=True))
    for cell, code in codes_by_cell.items():
        if names[code] not in ("", _normalize_text(cell)):
            return [
                f"Merged spellings in column {column.display_name}: {quote_cell(cell)} counts as "
                f"{quote_cell(names[code])}."
            ]
    return []


def is_class_column(column: Column, row_numbers: list[int]) -> bool:
    """Return whether a label column holds class names instead of numbers.

    Raises:
        InputError: The column is empty, or holds a spreadsheet error or text among numbers.
    """
    counts = {cell: count for cell, count in Counter(column.cells).items() if not is_missing(cell)}
    if not counts:
        raise InputError(
            f"every label in column {column.display_name} is empty. Add labels, or set "
            f"{format_option('label')} to another column."
        )
    text_cells = [cell for cell in counts if not is_number(cell)]
    if not text_cells:
        return False
    error_cells = [cell for cell in text_cells if _SPREADSHEET_ERROR.fullmatch(cell)]
    is_mostly_numeric = 2 * sum(counts[cell] for cell in text_cells) < sum(counts.values())
    has_fraction = any(is_number(cell) and re.search(r"[.,]\d", cell) for cell in counts)
    if error_cells or is_mostly_numeric or has_fraction:
        invalid_cell = (error_cells or text_cells)[0]
        row_number = row_numbers[column.cells.index(invalid_cell)]
        raise InputError(
            f"row {row_number} holds {quote_cell(invalid_cell)} in column {column.display_name}, "
            "unlike the other labels. Correct or clear the cell, or write every class as a word."
        )
    return True


def parse_classes(column: Column) -> tuple[NDArray[np.str_], list[str]]:
    """Return the class name of each row, with "" for a missing label, and notes for the user."""
    codes, names = encode_categories(column.cells, merge_spellings=True)
    # Some missing-value markers are also class names: "none" next to "mild", or "-" next to "+".
    valid_markers = {"none"}
    if "+" in names:
        valid_markers.add("-")
    if "*" in names:  # Star ratings.
        valid_markers |= {name for name in names if set(name) == {"*"}}
    missing_names = [
        name for name in names if name and is_missing(name) and name.lower() not in valid_markers
    ]
    location = f"in column {column.display_name}"
    notes = [f"Read {quote_cell(name)} {location} as no label." for name in missing_names]
    notes += [
        f"Read {quote_cell(name)} {location} as a class. Leave a missing label empty."
        for name in names
        if name.lower() == "none"
    ]
    names = ["" if name in missing_names else name for name in names]
    notes += describe_merged_categories(column, codes, names)
    return np.array(names)[codes], notes
