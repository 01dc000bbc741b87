"""The unit of work that backends receive, and the unit of results that they return."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qrp_hw.utils.array_types import ByteArray


class ShotRange(NamedTuple):
    """Consecutive shots of one circuit with one set of inputs.

    Row indices count through all input series, concatenated.

    Attributes:
        start: The first input row that the circuit runs.
        output_start: The first row whose outcomes are returned. Earlier rows are the warm-up.
        stop: One past the last row.
        variant: The index of the mitigation variant; 0 without mitigation.
        basis: The index of the measurement basis, below `MeasurementLayout.n_bases`.
        first_shot: The index of the first shot.
        shots: The number of shots.
    """

    start: int
    output_start: int
    stop: int
    variant: int
    basis: int
    first_shot: int
    shots: int

    def slice_shots(self, begin: int, end: int) -> ShotRange:
        """Return a copy with the shots from `begin` up to `end`, exclusive.

        Both are absolute shot indices, not offsets from `first_shot`.
        """
        return self._replace(first_shot=begin, shots=end - begin)


class ShotBatch(NamedTuple):
    """The outcomes of a `ShotRange`, per shot, because counts would lose correlations in time.

    Attributes:
        shot_range: The rows and shots that `bits` contains.
        bits: Shape (output rows, bits per row, words). Bit `s % 64` of word `s // 64` belongs to
            shot `s` of the batch, and unused bits are 0. `MeasurementLayout.get_bit_offsets`
            gives the order of the bits in a row.
    """

    shot_range: ShotRange
    bits: NDArray[np.uint64]


def pack_shots(outcomes: ByteArray) -> NDArray[np.uint64]:
    """Pack `outcomes`, with shots on the last axis, into words of 64 shots.

    Bit `s % 64` of word `s // 64` is 1 if shot `s` is nonzero. Unused bits are 0.
    """
    packed_bytes = np.packbits(outcomes, axis=-1, bitorder="little")
    words = np.zeros((*packed_bytes.shape[:-1], -(-packed_bytes.shape[-1] // 8)), "<u8")
    words.view(np.uint8)[..., : packed_bytes.shape[-1]] = packed_bytes
    return words
