"""Validate the protocol of a run, and divide the input rows into chunks.

A chunk `(start, output_start, stop)` is run by one circuit. The circuit applies the input rows from
`start` up to `stop`, and the outcomes from `output_start` on become features.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from qrp_hw.exceptions import InputError
from qrp_hw.programs.observables import Observables
from qrp_hw.reservoirs.inputs import Inputs
from qrp_hw.simulation.chunks import Chunks
from qrp_hw.utils.array_types import IntArray
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.validation import validate_choice, validate_integer

PROTOCOLS = ("auto", "stream", "restart", "window")
# A chunk that a limit shortens keeps at least this fraction of its rows for output, so the overlaps
# multiply the QPU time by at most 5.
_MIN_OUTPUT_FRACTION = Fraction(1, 5)
# The length of a chunk, in overlaps, that cannot meet a limit. This doubles the QPU time.
_OVERSIZED_CHUNK_OVERLAPS = 2
# An overlap below this fraction of a chunk costs too little to be worth shortening.
_CHEAP_OVERLAP_FRACTION = Fraction(1, 6)
_SHORT_OVERLAP_GROWTH_FACTOR = 1.15


def check_protocol(
    protocol: str, window: int | None, observable_sets: Sequence[Observables]
) -> None:
    """Raise `InputError` unless `protocol` is one of `PROTOCOLS` and suits the other arguments.

    `window`, the number of rows to replay, must be a positive integer for "window" and otherwise
    None. "stream" measures in every step, so no observable may act on a hidden qubit.
    """
    validate_choice(format_option("protocol"), protocol, PROTOCOLS)
    if protocol == "window":
        name = f"{format_option('window')}, which {format_option('protocol', 'window')} needs,"
        validate_integer(name, window, 1)
    elif window is not None:
        raise InputError(
            f"{format_option('window')} applies to {format_option('protocol', 'window')} only, "
            f"not to {protocol!r}."
        )
    if protocol != "stream":
        return
    for observables in observable_sets:
        if observables.reservoir.virtual_nodes > 1:
            raise InputError(
                "Measuring a virtual node would disturb the later ones, so each is read by "
                f'replaying the inputs. Use {format_option("protocol", "auto")}, "restart" or '
                '"window", not "stream".'
            )
        if observables.reads_hidden:
            hidden = list(observables.reservoir.hidden)
            label = observables.labels[observables.pauli_codes[:, hidden].any(axis=1).argmax()]
            raise InputError(
                f"The observable {label!r} reads one of the hidden qubits {hidden}, and measuring "
                "those in a stream would destroy the memory. Use "
                f'{format_option("protocol", "auto")}, "restart" or "window", or only accessible '
                "qubits (qubit 0 is the rightmost letter)."
            )


def build_replay_chunks(inputs: Inputs, window: int | None, first_output_row: int = 0) -> Chunks:
    """Return `(start, output_start, stop)` rows for circuits that each output only their last row.

    There is one chunk for each row of each series from `first_output_row` on. It runs the last
    `window` rows up to its output row, or its series from the beginning if `window` is None.
    """
    output_rows = np.arange(first_output_row, inputs.steps)
    starts = np.zeros_like(output_rows)
    if window is not None:
        starts = np.maximum(starts, output_rows + 1 - min(window, inputs.steps))
    return tile_chunks(np.column_stack([starts, output_rows, output_rows + 1]), inputs)


def compute_min_chunk_length(overlap: int) -> int:
    """Return the fewest rows to which a limit may shorten a chunk with `overlap` warm-up rows."""
    return max(1, math.ceil(overlap / (1 - _MIN_OUTPUT_FRACTION)))


def choose_max_chunk_length(max_rows: int, overlap: int) -> int:
    """Return the maximum rows of a chunk, for limits that admit `max_rows` rows in a circuit.

    It is `max_rows`, unless the `overlap` warm-up rows would then take nearly all the QPU time. In
    that case the chunks exceed the limits.
    """
    if max_rows >= compute_min_chunk_length(overlap):
        return max_rows
    return max(1, _OVERSIZED_CHUNK_OVERLAPS * overlap)


def list_short_overlaps(max_rows: int) -> list[int]:
    """Return ascending overlaps with which chunks can be limited to `max_rows` rows."""
    max_overlap = int(max_rows * (1 - _MIN_OUTPUT_FRACTION))
    overlaps = []
    overlap = int(max_rows * _CHEAP_OVERLAP_FRACTION)
    while overlap < max_overlap:
        overlaps.append(overlap)
        overlap = int(_SHORT_OVERLAP_GROWTH_FACTOR * overlap) + 1
    return [*overlaps, max_overlap]


def build_stream_chunks(
    inputs: Inputs, max_length: int, overlap: int, first_output_row: int = 0
) -> Chunks:
    """Divide each series into the fewest overlapping row ranges of at most `max_length` rows.

    Every chunk costs a repetition delay and an overlap, so fewer are always cheaper. The chunks
    have equal length, so that they run the same circuit, except at the end of a shorter series.

    Args:
        inputs: The input series.
        max_length: The maximum number of rows of a chunk, including its overlap.
        overlap: The minimum number of warm-up rows of a chunk that does not start its series.
        first_output_row: The number of rows of each series that are already recorded.

    Returns:
        Shape (chunks, 3): each circuit's first row, first output row and exclusive end row.
    """
    first_row = max(0, first_output_row - overlap)
    row_count = inputs.steps - first_row
    chunk_count = 1
    if row_count > max_length:
        chunk_count = math.ceil((row_count - overlap) / (max_length - overlap))
    length = row_count
    if chunk_count != 1:
        length = overlap + math.ceil((row_count - overlap) / chunk_count)
    stride = length - overlap
    stops = first_row + np.minimum(row_count, length + stride * np.arange(chunk_count))
    template = stops[:, None] - np.array([length, 0, 0])
    template[0, 1] = first_output_row
    template[1:, 1] = stops[:-1]
    return tile_chunks(template, inputs)


def tile_chunks(template: Chunks, inputs: Inputs) -> Chunks:
    """Repeat the row ranges `template` of one full-length series for every series in `inputs`.

    Each range is `(start, output_start, stop)`. The result indexes the concatenated series. Ranges
    are truncated at the end of a shorter series, and dropped if they then output no row.
    """
    return tile_series_chunks(template, inputs.steps, inputs.get_played_lengths())


def tile_series_chunks(template: Chunks, series_length: int, played_lengths: IntArray) -> Chunks:
    """Return `tile_chunks` for series of `series_length` rows that end at `played_lengths`."""
    offsets = series_length * np.arange(len(played_lengths))
    series_stops = offsets + played_lengths
    chunks = offsets[:, None, None] + template
    chunks[..., 2] = np.minimum(chunks[..., 2], series_stops[:, None])
    has_output = chunks[..., 1] < chunks[..., 2]
    return chunks[has_output]
