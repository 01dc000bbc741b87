"""Detect a table in long format, whose stacked series must not be read as one series."""

import re

import numpy as np

from qrp_hw.datasets.readers.header_detection import Column
from qrp_hw.datasets.readers.labels import encode_categories
from qrp_hw.datasets.readers.step_counters import (
    has_only_integers,
    is_restarting_counter,
    is_sequence_counter,
    parse_plain_numbers,
    sample_numbers,
)
from qrp_hw.datasets.readers.time_index import TimeIndex
from qrp_hw.exceptions import InputError
from qrp_hw.utils.array_types import IntArray
from qrp_hw.utils.option_names import format_option

ID_NAME = re.compile(
    r"(.*[ _.-])?id|(seq|sequence|series|trial|run|episode|subject|recording)[ _.-]?(id|no|nr)?",
    re.IGNORECASE,
)

_DAYS_PER_WEEK = 7
_MAX_ID_CANDIDATES = 3

type _IdCandidate = tuple[Column, IntArray]
"""A column that may hold sequence ids, and the category code of each of its cells."""


def reject_long_format(
    columns: list[Column], time_index: TimeIndex, remedy: str, *, check_text_ids: bool = False
) -> None:
    """Raise `InputError` if a table that is read as one series seems to stack several.

    The evidence is a step counter that restarts, or an id column with repeated values.

    Args:
        columns: The columns to inspect, which exclude the targets and the selected inputs.
        time_index: The order of the rows, read as one series.
        remedy: The instruction for the message, without a final period.
        check_text_ids: Whether a text column of any name counts as an id if the table has no time
            column, and the values come in contiguous blocks or in a fixed cycle.
    """
    candidates = _find_id_candidates(columns)
    counter, id_column = _find_restarting_counter(columns, candidates, time_index)
    for column, codes in candidates:
        may_be_text_id = check_text_ids and column.kind == "text" and not time_index.column_indices
        is_text_id = may_be_text_id and _is_stacked_or_interleaved(codes)
        if id_column is None and (is_text_id or ID_NAME.fullmatch(column.name)):
            id_column = column
    if counter is not None:
        cause = f"column {counter.display_name} counts the same steps more than once"
    elif id_column is not None:
        cause = f"column {id_column.display_name} holds several ids, each in several rows"
    else:
        return
    hint = f", probably {id_column.display_name}" if id_column else ""
    raise InputError(
        f"{cause}, so the file seems to hold several series. {remedy}{hint}. If it is one "
        f"series, set {format_option('time_column')} to its time column, or pass "
        f"{format_option('time_column', 'none')} to keep the order."
    )


def _is_stacked_or_interleaved(codes: IntArray) -> bool:
    """Return whether `codes` form blocks (0, 0, 1, 1) or a cycle (0, 1, 0, 1).

    `codes` numbers the distinct values of a column in order of first appearance. A cycle of seven
    does not count, because it is likely to be weekdays.
    """
    category_count = codes.max() + 1
    is_stacked = (np.diff(codes) >= 0).all()
    is_cyclic = (codes == np.arange(len(codes)) % category_count).all()
    return bool(is_stacked or (is_cyclic and category_count != _DAYS_PER_WEEK))


def _find_id_candidates(columns: list[Column]) -> list[_IdCandidate]:
    """Return up to three `columns` that may hold series ids, the most likely first.

    They hold repeated words or integers. Each is paired with an integer code for each of its cells.
    """
    id_columns = [
        column
        for column in columns
        if not column.has_time_name
        and (column.kind == "text" or has_only_integers(sample_numbers(column)))
    ]
    id_columns.sort(key=lambda column: (not ID_NAME.fullmatch(column.name), column.kind != "text"))
    candidates = []
    for column in id_columns[:_MAX_ID_CANDIDATES]:
        codes, _ = encode_categories(column.cells, merge_spellings=True)
        if 0 < codes.max() < len(codes) / 2:
            candidates.append((column, codes))
    return candidates


def _find_restarting_counter(
    columns: list[Column], candidates: list[_IdCandidate], time_index: TimeIndex
) -> tuple[Column | None, Column | None]:
    """Find a column that counts the same steps more than once, such as 0, 1, 2, 0, 1, 2.

    Args:
        columns: The columns to search.
        candidates: The possible id columns, each with an integer code for each row.
        time_index: Only tells whether the table has dates, in which case fewer columns qualify.

    Returns:
        That column, and the id column within whose groups it counts. Each is None if not found.
    """
    has_dates = time_index.times is not None
    for column in columns:
        is_integer_date = column.role == "date" and not has_dates
        has_counter_name = column.role in ("time", "index") or is_integer_date
        # Hours and months restart within one series too.
        has_other_name = not column.role or (column.role == "day" and not has_dates)
        may_count_steps = (
            bool(candidates) and has_other_name and has_only_integers(sample_numbers(column))
        )
        if column.kind != "number" or not (has_counter_name or may_count_steps):
            continue
        values = parse_plain_numbers(column)
        if len(np.unique(values)) == len(values):
            continue
        is_time = column.role in ("date", "time") and column.name != "T"
        for id_column, codes in candidates:
            if id_column is column:
                continue
            if is_sequence_counter(values, codes, has_time_name=is_time):
                return column, id_column
        if has_counter_name and not has_dates and is_restarting_counter(values):
            return column, None
    return None, None
