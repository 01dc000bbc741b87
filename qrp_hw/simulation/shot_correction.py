"""Change a few sampled outcomes, so that each row's shots follow a slightly different distribution.

An outcome `x` with probability `P(x)` and target probability `Q(x)` is retained with probability
`min(1, Q(x) / P(x))`, and is otherwise redrawn in proportion to `max(0, Q - P)`. This maximal
coupling changes the fewest shots, so it preserves most of the correlation between rows.
"""

import math

import numpy as np

from qrp_hw.simulation.intrinsics.gemm import offset_pointer
from qrp_hw.simulation.intrinsics.random import derive_key, draw_uniform, select_outcome
from qrp_hw.simulation.intrinsics.simd import LANES
from qrp_hw.simulation.kernel_types import KeyArray, PackedBits
from qrp_hw.simulation.parities import apply_walsh_hadamard
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.jit import inline, kernel

# Each block of shot indices has its own random stream, so that batching changes no shot.
_SHOTS_PER_BLOCK = 1024


@kernel
def correct_shots(
    bits: PackedBits,
    sampled_parities: FloatArray,
    target_parities: FloatArray,
    row_keys: KeyArray,
    first_shot: int,
) -> None:
    """Redraw outcomes in `bits`, so that each row has the mean parities `target_parities`.

    Args:
        bits: Shape (rows, qubits, words), with 64 shots per word. It is updated in place.
        sampled_parities: The distribution from which `bits` was drawn, shape (rows, 2^qubits).
            Column k is the mean parity of the qubits whose bits are set in k, and column 0 is 1.
        target_parities: The required distribution, in the same form. A negative probability is
            replaced by 0.
        row_keys: The key of each row's random stream, which must differ from the sampler's.
        first_shot: The index of the first shot of `bits` in those streams.
    """
    outcome_count = sampled_parities.shape[1]
    sampled = np.empty(outcome_count)
    target = np.empty(outcome_count)
    rejection = np.empty(outcome_count)
    cumulative_excess = np.empty(outcome_count)
    stop_shot = first_shot + LANES * bits.shape[2]
    for row in range(len(bits)):
        _compute_probabilities(sampled_parities[row], sampled)
        _compute_probabilities(target_parities[row], target)
        total_excess = 0.0
        for outcome in range(outcome_count):
            difference = target[outcome] - sampled[outcome]
            rejection[outcome] = -difference / sampled[outcome] if difference < 0 else 0.0
            total_excess += max(difference, 0.0)
            cumulative_excess[outcome] = total_excess
        max_rejection = rejection.max()
        if max_rejection < 1e-12 or total_excess == 0:
            continue
        # Geometric skipping selects each shot as a candidate with probability `max_rejection`.
        skip_scale = 1 / math.log1p(-min(max_rejection, 1 - 1e-12))
        for block in range(first_shot // _SHOTS_PER_BLOCK, -(-stop_shot // _SHOTS_PER_BLOCK)):
            key = derive_key(row_keys[row], block)
            block_stop = min(stop_shot, (block + 1) * _SHOTS_PER_BLOCK)
            shot = block * _SHOTS_PER_BLOCK - 1
            for draw_index in range(0, 3 * _SHOTS_PER_BLOCK, 3):
                shot += 1 + int(skip_scale * math.log(draw_uniform(key, draw_index)))
                if shot >= block_stop:
                    break
                if shot < first_shot:
                    continue
                outcome = _read_outcome(bits[row], shot - first_shot)
                if draw_uniform(key, draw_index + 1) * max_rejection < rejection[outcome]:
                    weights = offset_pointer(cumulative_excess, 0)
                    uniform = draw_uniform(key, draw_index + 2)
                    new_outcome = select_outcome(weights, outcome_count, uniform)
                    _flip_bits(bits[row], shot - first_shot, outcome ^ new_outcome)


@inline
def _compute_probabilities(parities: FloatArray, out: FloatArray) -> None:
    """Write to `out` the normalised, non-negative outcome probabilities of the mean `parities`."""
    for outcome in range(len(out)):
        out[outcome] = parities[outcome]
    apply_walsh_hadamard(out, len(out))
    total = 0.0
    for outcome in range(len(out)):
        out[outcome] = max(out[outcome], 0.0)
        total += out[outcome]
    for outcome in range(len(out)):
        out[outcome] /= total


@inline
def _read_outcome(row_bits: PackedBits, shot: int) -> int:
    """Return the outcome of `shot` in `row_bits`, shape (qubits, words), with qubit 0 in bit 0."""
    word, lane = divmod(shot, LANES)
    outcome = 0
    for qubit in range(len(row_bits)):
        if row_bits[qubit, word] >> np.uint64(lane) & np.uint64(1):
            outcome |= 1 << qubit
    return outcome


@inline
def _flip_bits(row_bits: PackedBits, shot: int, qubit_mask: int) -> None:
    """Invert the outcome of `shot` in `row_bits` for each qubit with a 1 in `qubit_mask`."""
    word, lane = divmod(shot, LANES)
    for qubit in range(len(row_bits)):
        row_bits[qubit, word] ^= np.uint64(qubit_mask >> qubit & 1) << np.uint64(lane)
