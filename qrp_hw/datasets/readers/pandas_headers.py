"""Recognize pandas' numbered and multi-level headers, which resemble data or title rows."""

import re

from qrp_hw.datasets.readers.dates import is_date
from qrp_hw.datasets.readers.numbers import is_missing, is_number
from qrp_hw.datasets.readers.table import sample_evenly

_INTEGER = re.compile(r"-?\d{1,30}")
_MIN_CONCLUSIVE_LABEL_COUNT = 4


def is_numbered_header(row: list[str], rows_below: list[list[str]]) -> bool:
    """Return whether `row` is pandas' default header 0, 1, 2, ..., possibly with named columns.

    Fewer than four such numbers can be data, so one must then differ in type or magnitude from its
    column in `rows_below`.
    """
    labels = [cell for cell in row if is_number(cell)]
    if not labels or labels != [str(index) for index in range(len(labels))]:
        return False
    sample = sample_evenly(rows_below)
    has_evidence = len(labels) >= _MIN_CONCLUSIVE_LABEL_COUNT
    for index, cell in enumerate(row):
        cells_below = [other[index] for other in sample if index < len(other)]
        if is_number(cell):
            has_evidence |= _is_outlier(int(cell), cells_below)
        elif cell:
            is_data_cell = is_missing(cell) or is_date(cell) or cell in cells_below
            if is_data_cell or len(labels) == 1:
                return False
    return has_evidence


def _is_outlier(label: int, cells: list[str]) -> bool:
    """Return whether the header candidate `label` is unlike the `cells` of the column below it.

    That is so if no cell is an integer, or if all are and `label` lies further outside their range
    than that range is wide.
    """
    present_cells = [cell for cell in cells if not is_missing(cell)]
    integers = [int(cell) for cell in present_cells if _INTEGER.fullmatch(cell)]
    if not integers:
        return bool(present_cells)
    if len(integers) < len(present_cells):
        return False
    value_range = max(integers) - min(integers)
    distance = max(min(integers) - label, label - max(integers))
    return distance > value_range > 0


def merge_header_levels(levels: list[list[str]]) -> list[str]:
    """Return one name per column from the rows of a multi-level header.

    A level that is the same for all columns, such as yfinance's ticker for one stock, is omitted.
    """
    varying_levels = [names for names in levels if len(set(names)) > 1]
    columns = zip(*(varying_levels or levels[:1]), strict=True)
    return [" ".join(parts) for parts in columns]
