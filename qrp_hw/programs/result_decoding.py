"""Decode a `Sampler`'s results into shot batches, without the circuits."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from qrp_hw.exceptions import InputError
from qrp_hw.programs.shot_ranges import ShotBatch, ShotRange, pack_shots
from qrp_hw.utils.array_types import ByteArray

RESULT_REGISTER_NAME = "c"


def decode_pub_results(
    pubs: Sequence[Sequence[ShotRange]],
    row_widths: Sequence[int],
    is_stream: bool,
    results: Sequence[object],
) -> Iterator[ShotBatch]:
    """Yield the measured bits in sampler `results`, as one `ShotBatch` per shot range.

    The outcomes of warm-up rows are dropped, and the shots are packed into 64-bit words.

    Args:
        pubs: For each pub, the shot range of each row of its parameter values.
        row_widths: The number of measured bits per time step, for each basis index.
        is_stream: Whether a circuit has bits for every step, and not only for its last.
        results: The `SamplerPubResult` of each pub.

    Raises:
        InputError: The number or the shapes of `results` do not match `pubs`.
    """
    if len(results) != len(pubs):
        raise InputError(
            f"Got {len(results)} results for {len(pubs)} pubs. Pass one for each of "
            "program.pubs, in their order."
        )
    for shot_ranges, result in zip(pubs, results, strict=True):
        first = shot_ranges[0]
        row_count = first.stop - first.start if is_stream else 1
        row_width = row_widths[first.basis]
        bit_count = row_count * row_width
        expected_shape = (len(shot_ranges), first.shots, bit_count)
        bit_array = getattr(getattr(result, "data", None), RESULT_REGISTER_NAME, None)
        actual_shape = None
        if bit_array is not None:
            actual_shape = (bit_array.size, bit_array.num_shots, bit_array.num_bits)
        if bit_array is None or actual_shape != expected_shape:
            raise InputError(
                f"A result has (circuits, shots, bits) = {actual_shape}, and its pub requires "
                f"{expected_shape}. Results must be those of the program's pubs, complete and in "
                "order."
            )
        circuit_bytes = bit_array.array.reshape(len(shot_ranges), first.shots, -1)
        for shot_range, shot_bytes in zip(shot_ranges, circuit_bytes, strict=True):
            bits = _transpose_to_words(shot_bytes)[:bit_count].reshape(row_count, row_width, -1)
            output_row_count = shot_range.stop - shot_range.output_start
            yield ShotBatch(shot_range, bits[-output_row_count:])


def _transpose_to_words(shot_bytes: ByteArray) -> NDArray[np.uint64]:
    """Convert a `BitArray`'s (shots, big-endian bytes) to (bits, words of 64 shots).

    Row 0 of the result is classical bit 0.
    """
    byte_rows = np.ascontiguousarray(shot_bytes[:, ::-1].T)
    bit_planes = [pack_shots(byte_rows & np.uint8(1 << bit)) for bit in range(8)]
    return np.stack(bit_planes, axis=1).reshape(8 * len(byte_rows), -1)
