"""Chunks of input rows, and the step tables by which kernels execute them.

A chunk is (start, output_start, stop). The rows from `start` are simulated from the initial hidden
state, and those from `output_start` are output. The outputs of several chunks are concatenated.

A step table has a row for each simulated step, with the columns `INPUT_ROW`, `SOURCE_STATE` (the
index of the state to read), `TARGET_STATE` (the one to write) and `OUTPUT_ROW` (-1 for no output).
"""

from collections.abc import Iterator

import numpy as np

from qrp_hw.utils.array_types import IntArray
from qrp_hw.utils.jit import kernel
from qrp_hw.utils.threads import raise_if_cancelled

type Chunks = IntArray  # shape (chunks, 3)
INPUT_ROW, SOURCE_STATE, TARGET_STATE, OUTPUT_ROW = range(4)


def merge_chunks(chunks: Chunks) -> Chunks:
    """Join consecutive chunks that have the same start and adjacent output rows.

    The result has the same outputs, and simulates the common rows only once.

    `chunks` has rows of (start, output_start, stop). For example, (0, 2, 3) and (0, 3, 5) become
    (0, 2, 5).
    """
    if len(chunks) == 1:
        return chunks
    start, output_start, stop = chunks.T
    continues_previous = (start[1:] == start[:-1]) & (output_start[1:] == stop[:-1])
    if not continues_previous.any():
        return chunks
    is_first = np.append(True, ~continues_previous)
    is_last = np.append(~continues_previous, True)
    return np.column_stack([chunks[is_first, :2], stop[is_last]])


def count_simulated_rows(chunks: Chunks) -> int:
    """Return the sum of `stop - start` over `chunks`, which are (start, output_start, stop)."""
    return int((chunks[:, 2] - chunks[:, 0]).sum())


def count_output_rows(chunks: Chunks) -> int:
    """Return the sum of `stop - output_start` over `chunks`, each (start, output_start, stop)."""
    return int((chunks[:, 2] - chunks[:, 1]).sum())


def iterate_step_tables(
    chunks: Chunks, batch_size: int, *, retain_states: bool
) -> Iterator[IntArray]:
    """Yield the rows that `chunks` simulate, as tables of shape (at most `batch_size`, 4).

    A chunk is (start, output_start, stop). The columns of a table are the input row, the index of
    the state to read, that of the state to write, and the output row or -1.

    State 0 is the initial state, which a chunk's first step reads. Each step updates state 1. With
    `retain_states`, step k of a table instead reads state k + 1 and writes state k + 2, so that all
    can be read afterwards.
    """
    cursor = np.array([0, chunks[0, 0], 0])
    for remaining_count in range(count_simulated_rows(chunks), 0, -batch_size):
        raise_if_cancelled()
        step_table = np.empty((min(batch_size, remaining_count), 4), np.int64)
        _fill_step_table(step_table, chunks, cursor, retain_states)
        yield step_table


@kernel
def _fill_step_table(
    step_table: IntArray, chunks: Chunks, cursor: IntArray, retain_states: bool
) -> None:
    """Fill `step_table` with the next steps of `chunks`, as `iterate_step_tables` describes.

    `cursor` holds the next (chunk index, input row, output row), and is advanced in place.
    """
    chunk_index, input_row, output_row = cursor
    state_stride = 1 if retain_states else 0
    for step in range(len(step_table)):
        if input_row == chunks[chunk_index, 2]:
            chunk_index += 1
            input_row = chunks[chunk_index, 0]
        is_chunk_start = input_row == chunks[chunk_index, 0]
        step_table[step, INPUT_ROW] = input_row
        step_table[step, SOURCE_STATE] = 0 if is_chunk_start else 1 + state_stride * step
        step_table[step, TARGET_STATE] = 1 + state_stride * (step + 1)
        if input_row >= chunks[chunk_index, 1]:
            step_table[step, OUTPUT_ROW] = output_row
            output_row += 1
        else:
            step_table[step, OUTPUT_ROW] = -1
        input_row += 1
    cursor[0] = chunk_index
    cursor[1] = input_row
    cursor[2] = output_row
