"""Read tables with one sequence in each row and one step in each column, as in the UCR archive."""

import re

import numpy as np

from qrp_hw.datasets.readers.grouping import Grouping
from qrp_hw.datasets.readers.header_detection import Column
from qrp_hw.exceptions import InputError
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.option_names import format_option

LAYOUTS = ("long", "wide")

_MIN_AMBIGUOUS_COLUMNS = 8
_NUMBER_SUFFIX = re.compile(r"\d+$")


def find_step_columns(columns: list[Column]) -> list[Column]:
    """Return the `columns` that can hold time steps if each row is a whole sequence.

    These are the numeric and empty columns, except row labels: those named like a time or an index,
    and unnamed ones in a table with a header.
    """
    has_header = any(column.name for column in columns)
    step_columns = []
    for column in columns:
        is_row_label = bool(column.role) or (has_header and not column.name)
        if column.kind in ("number", "empty") and not is_row_label:
            step_columns.append(column)
    return step_columns


def reject_ambiguous_layout(columns: list[Column], id_column: Column | None) -> None:
    """Raise `InputError` if a row can be either a whole sequence or one step of many channels.

    That is so if at least eight numeric `columns` are unnamed or numbered (x1, x2, ...), none of
    `columns` holds times, and the sequence ids in `id_column`, if there is one, do not repeat.
    """
    if any(column.kind in ("date", "time_of_day") for column in columns):
        return
    if any(column.has_time_name for column in columns):
        return
    if id_column is not None and len(set(id_column.cells)) < len(id_column.cells):
        return
    step_columns = find_step_columns(columns)
    prefixes = {_NUMBER_SUFFIX.sub("", column.name) for column in step_columns}
    if len(step_columns) >= _MIN_AMBIGUOUS_COLUMNS and len(prefixes) == 1:
        raise InputError(
            f"each row has {len(step_columns):,} values in unnamed or numbered columns, so it can "
            "be a whole sequence or one step. "
            f"Pass {format_option('layout', 'wide')} if each row is a sequence, as in the UCR "
            f"archive, with {format_option('classes', True)} if numeric labels are classes. Pass "
            f"{format_option('layout', 'long')} if each row is a step."
        )


def unpivot_rows(
    values: FloatArray, row_numbers: list[int], id_column: Column | None
) -> tuple[FloatArray, Grouping]:
    """Convert rows of steps to one channel. Empty cells at the end of a row shorten its sequence.

    Args:
        values: Shape (sequences, steps), with NaN for empty cells.
        row_numbers: The number of each row, which is its id if `id_column` is None.
        id_column: The column that names each sequence.

    Returns:
        The values of shape (total steps, 1), and the grouping, whose `row_order` repeats the
        index of each row once for each of its steps.
    """
    is_present = ~np.isnan(values)
    lengths = values.shape[1] - is_present[:, ::-1].argmax(axis=1)
    is_step = np.arange(values.shape[1]) < lengths[:, None]
    row_indices = np.repeat(np.arange(len(values)), lengths)
    ids = id_column.cells if id_column else [str(number) for number in row_numbers]
    note = f"Read each row as one sequence of up to {lengths.max():,} steps."
    grouping = Grouping(row_indices, row_indices, tuple(ids), set(), [note])
    return values[is_step].reshape(-1, 1), grouping
