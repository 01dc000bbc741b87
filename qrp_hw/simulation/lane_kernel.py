"""The numba kernels of `LaneSampler`, whose module defines transitions.

With a hidden qubit, a matrix has the shape (4, 4). It maps the Pauli coefficients `(1, x, y, z)` to
those after an outcome, scaled by the outcome's probability. Without one, it is that probability.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qrp_hw.simulation.intrinsics.gemm import multiply, offset_pointer
from qrp_hw.simulation.intrinsics.random import select_outcome
from qrp_hw.simulation.intrinsics.simd import (
    BLOCK_LANES,
    LANES,
    LaneVector,
    compare_less,
    fill_block,
    fill_lanes,
    load_block,
    load_lanes,
    pop_lane,
    select_lanes,
    store_lanes,
)
from qrp_hw.simulation.kernel_types import (
    Float32Array,
    FloatPointer,
    IntPointer,
    KeyArray,
    PackedBits,
)
from qrp_hw.simulation.reset_memory import WordPointer, fill_word_uniforms
from qrp_hw.utils.array_types import IntArray
from qrp_hw.utils.jit import inline, kernel

_WORDS_PER_GROUP = 8  # words that pass through all steps together; their states fit in the cache
_WORD_STRIDE = 2 * 3 * LANES  # of `LaneState.bloch_vectors`, with a hidden qubit
_UNROLLED_COUNT = 4
_MAX_LINEAR_SEARCH_COUNT = 8
_MIN_PROBABILITY = np.float32(1e-7)  # a smaller one may be a rounding error


class LaneTables(NamedTuple):
    """The steps of a batch of rows.

    Attributes:
        true_matrices: A row for each step, with a matrix for each carry pattern and true outcome.
        recorded_matrices: A row for each step, with a matrix for each recorded outcome of the shots
            whose carry pattern is 0 before and after the step.
        cumulative_transitions: The cumulative probability of each transition after each true
            outcome, shape (true outcomes, transitions). There are at least four transitions.
        uses_fast_hash: Selects the generator of `fill_word_uniforms`.
    """

    true_matrices: Float32Array
    recorded_matrices: Float32Array
    cumulative_transitions: Float32Array
    uses_fast_hash: bool


class LaneState(NamedTuple):
    """The state of some words of 64 shots.

    Attributes:
        bloch_vectors: Shape (words, 2, 3, 64), or (words, 2, 0, 64) without a hidden qubit. Index 0
            of the second axis has the state, and index 1 is scratch space.
        carry_patterns: One for each shot.
        carrying_lanes: For each word, a mask of the shots whose carry pattern is not 0.
    """

    bloch_vectors: Float32Array
    carry_patterns: NDArray[np.int32]
    carrying_lanes: PackedBits


class _Sizes(NamedTuple):
    """The sizes of a step."""

    has_qubit: bool  # whether a hidden qubit keeps its state
    qubit_count: int  # of measured qubits
    true_count: int  # of true outcomes
    transition_count: int


class _GroupPointers(NamedTuple):
    """One step of one group of words. Words and shots are numbered within the group."""

    true_matrices: FloatPointer
    recorded_matrices: FloatPointer
    cumulative_transitions: FloatPointer
    uniforms: FloatPointer  # one for each shot
    source: FloatPointer  # the Bloch vectors before the step
    target: FloatPointer
    outcome_bits: WordPointer  # for each word, one for each measured qubit and an overflow mask
    carry_patterns: IntPointer
    carrying_lanes: WordPointer
    recomputed_shots: IntPointer
    true_outcomes: IntPointer  # of `recomputed_shots`
    remainders: FloatPointer  # scratch space, with an item for each true outcome


@kernel
def multiply_leading_columns(
    rows: Float32Array, matrix: Float32Array, multiples: IntArray
) -> Float32Array:
    """Return `rows[:, : len(matrix)] @ matrix`, rounded independently of the number of rows.

    `multiples` has three rows: the multiples of `rows.shape[1]`, of 1 and of `matrix.shape[1]`.
    """
    depth, width = matrix.shape
    out = np.empty((len(rows), width), np.float32)
    multiply(
        offset_pointer(out, 0),
        offset_pointer(rows, 0),
        offset_pointer(matrix, 0),
        offset_pointer(multiples, 0),
        len(rows),
        offset_pointer(multiples, multiples.shape[1]),
        offset_pointer(multiples, 2 * multiples.shape[1]),
        depth,
        width,
    )
    return out


@kernel
def sample_in_lanes(
    tables: LaneTables,
    state: LaneState,
    step_keys: KeyArray,
    first_shot: int,
    first_word: int,
    stop_word: int,
    bits: PackedBits,
) -> None:
    """Advance shots by a step for each of `step_keys`, and write their outcomes to `bits`.

    Vector instructions advance the shots whose carry pattern is 0 and remains 0. The few others are
    then recomputed one by one.

    Args:
        tables: The matrices of the steps.
        state: The state of all words. Updated in place.
        step_keys: The key of each step's random stream.
        first_shot: The index in the random streams of the first shot of word 0.
        first_word: The first word to process.
        stop_word: The index after the last word to process.
        bits: The output, shape (steps, measured qubits, words).
    """
    step_count, qubit_count, _ = bits.shape
    true_matrices, recorded_matrices, cumulative_transitions, uses_fast_hash = tables
    true_count, transition_count = cumulative_transitions.shape
    bloch_vectors, carry_patterns, carrying_lanes = state
    word_size = bloch_vectors.shape[2] * LANES
    uniform_buffer = np.empty((_WORDS_PER_GROUP + 1) * LANES, np.float32)
    bit_buffer = np.empty(_WORDS_PER_GROUP * (qubit_count + 1), np.uint64)
    shot_buffer = np.empty((2, (_WORDS_PER_GROUP + 1) * LANES), np.int64)
    remainder_buffer = np.empty(true_count, np.float32)
    for group_start in range(first_word, stop_word, _WORDS_PER_GROUP):
        word_count = min(_WORDS_PER_GROUP, stop_word - group_start)
        vectors = offset_pointer(bloch_vectors, 2 * group_start * word_size)
        for step in range(step_count):
            group = _GroupPointers(
                offset_pointer(true_matrices, step * true_matrices.shape[1]),
                offset_pointer(recorded_matrices, step * recorded_matrices.shape[1]),
                offset_pointer(cumulative_transitions, 0),
                offset_pointer(uniform_buffer, np.int64(-uniform_buffer.ctypes.data % 64) // 4),
                offset_pointer(vectors, (step & 1) * word_size),
                offset_pointer(vectors, (1 - (step & 1)) * word_size),
                offset_pointer(bit_buffer, 0),
                offset_pointer(carry_patterns, group_start * LANES),
                offset_pointer(carrying_lanes, group_start),
                offset_pointer(shot_buffer, 0),
                offset_pointer(shot_buffer, shot_buffer.shape[1]),
                offset_pointer(remainder_buffer, 0),
            )
            for word in range(word_count):
                shot = first_shot + (group_start + word) * LANES
                uniforms = offset_pointer(group.uniforms, word * LANES)
                fill_word_uniforms(uniforms, step_keys[step], shot, uses_fast_hash)
            has_qubit = word_size > 0
            # Constant sizes let the compiler unroll the commonest steps, with one measured qubit.
            if has_qubit and qubit_count == 1:
                _advance_group(group, word_count, _Sizes(True, 1, 2, 4))
            elif qubit_count == 1 and true_count == 4 and transition_count == 8:
                _advance_group(group, word_count, _Sizes(False, 1, 4, 8))
            else:
                sizes = _Sizes(has_qubit, qubit_count, true_count, transition_count)
                _advance_group(group, word_count, sizes)
            for qubit in range(qubit_count):
                for word in range(word_count):
                    outcomes = group.outcome_bits[word * (qubit_count + 1) + qubit]
                    bits[step, qubit, group_start + word] = outcomes
        for word in range(word_count if step_count & 1 else 0):
            for index in range(2 * word * word_size, (2 * word + 1) * word_size):
                vectors[index] = vectors[word_size + index]


@inline
def _advance_group(group: _GroupPointers, word_count: int, sizes: _Sizes) -> None:
    """Advance the `word_count` words of `group` by one step."""
    has_qubit, qubit_count, _, _ = sizes
    outcome_count = 1 << qubit_count
    shot_count = 0
    for word in range(word_count):
        word_bits = offset_pointer(group.outcome_bits, word * (qubit_count + 1))
        for qubit in range(qubit_count + 1):
            word_bits[qubit] = np.uint64(0)
        if has_qubit:
            for lane in range(0, LANES, BLOCK_LANES):
                _advance_block(group, outcome_count, word, lane, word_bits)
        else:
            uniforms = load_lanes(offset_pointer(group.uniforms, word * LANES))
            cumulative = np.float32(0)
            for outcome in range(outcome_count):
                cumulative += group.recorded_matrices[outcome]
                mask = compare_less(fill_lanes(cumulative), uniforms)
                _increment_outcomes(word_bits, outcome, mask)
        mask = group.carrying_lanes[word] | word_bits[qubit_count]
        group.carrying_lanes[word] = np.uint64(0)
        for qubit in range(qubit_count):
            word_bits[qubit] &= ~mask
        shot_count = _append_shots(group.recomputed_shots, shot_count, word * LANES, mask)

    # Two short loops overlap their iterations better than one long one.
    for index in range(shot_count):
        _draw_true_outcome(group, sizes, index)
    for index in range(shot_count):
        shot = group.recomputed_shots[index]
        transition = _finish_shot(group, sizes, index)
        word = shot >> 6
        shift = np.uint64(shot & 63)
        group.carry_patterns[shot] = transition >> qubit_count
        group.carrying_lanes[word] |= np.uint64(transition >= outcome_count) << shift
        for qubit in range(qubit_count):
            bit = np.uint64(transition >> qubit & 1)
            group.outcome_bits[word * (qubit_count + 1) + qubit] |= bit << shift


@inline
def _append_shots(shots: IntPointer, shot_count: int, first_shot: int, mask: np.uint64) -> int:
    """Append `first_shot` plus each lane of `mask` to the `shot_count` `shots`; return their count.

    A few items are written whether they exist or not, which avoids unpredictable branches.
    """
    while True:
        for _ in range(_UNROLLED_COUNT):
            exists = mask != 0
            lane, mask = pop_lane(mask)
            shots[shot_count] = first_shot + lane
            shot_count += exists
        if not mask:
            return shot_count


@inline
def _increment_outcomes(word_bits: WordPointer, outcome: int, mask: np.uint64) -> None:
    """Change the outcome of the shots in `mask` from `outcome` to `outcome + 1`.

    `word_bits` has a word for each bit of the outcomes, and one more for the overflow.
    """
    changed_bits = outcome ^ (outcome + 1)
    index = 0
    while changed_bits:
        word_bits[index] ^= mask
        changed_bits >>= 1
        index += 1


@inline
def _advance_block(
    group: _GroupPointers, outcome_count: int, word: int, lane: int, word_bits: WordPointer
) -> None:
    """Draw the outcomes of `BLOCK_LANES` shots from `lane` of `word`, and write their next states.

    Each of the `outcome_count` recorded matrices is applied to all the shots, and a shot selects
    the result of its outcome. The remaining probability is that of a new carried bit, for which a
    shot gets the overflow bit of `word_bits`.
    """
    offset = word * _WORD_STRIDE + lane
    x = load_block(offset_pointer(group.source, offset))
    y = load_block(offset_pointer(group.source, offset + LANES))
    z = load_block(offset_pointer(group.source, offset + 2 * LANES))
    uniforms = load_block(offset_pointer(group.uniforms, word * LANES + lane))
    drawn_outcomes = fill_block(0.0)
    drawn_probabilities = _compute_coefficients(group.recorded_matrices, x, y, z)
    cumulative = drawn_probabilities
    for outcome in range(1, outcome_count):
        mask = compare_less(cumulative, uniforms)
        column = offset_pointer(group.recorded_matrices, 16 * outcome)
        probabilities = _compute_coefficients(column, x, y, z)
        cumulative = cumulative + probabilities
        drawn_outcomes = select_lanes(mask, fill_block(outcome), drawn_outcomes)
        drawn_probabilities = select_lanes(mask, probabilities, drawn_probabilities)
        _increment_outcomes(word_bits, outcome - 1, mask << np.uint64(lane))
    overflow = compare_less(cumulative, uniforms)
    _increment_outcomes(word_bits, outcome_count - 1, overflow << np.uint64(lane))

    scale = fill_block(1.0) / drawn_probabilities
    for axis in range(3):
        first_column = offset_pointer(group.recorded_matrices, axis + 1)
        coefficients = _compute_coefficients(first_column, x, y, z)
        for outcome in range(1, outcome_count):
            mask = compare_less(fill_block(outcome - 0.5), drawn_outcomes)
            column = offset_pointer(first_column, 16 * outcome)
            coefficients = select_lanes(mask, _compute_coefficients(column, x, y, z), coefficients)
        store_lanes(offset_pointer(group.target, offset + axis * LANES), coefficients * scale)


@inline
def _compute_coefficients(
    column: FloatPointer, x: LaneVector, y: LaneVector, z: LaneVector
) -> LaneVector:
    """Return, in each lane, the product of `(1, x, y, z)` and a `column` of a 4 by 4 matrix."""
    return (
        fill_block(column[0])
        + fill_block(column[4]) * x
        + fill_block(column[8]) * y
        + fill_block(column[12]) * z
    )


@inline
def _draw_true_outcome(group: _GroupPointers, sizes: _Sizes, index: int) -> None:
    """Draw the true outcome of item `index` of `group.recomputed_shots`.

    The shot's uniform number is replaced by its distance from the end of that outcome's interval. A
    shot whose carry pattern is 0 has already drawn a new carried bit, so its intervals include only
    such transitions. They end at 1, from which the search starts.
    """
    has_qubit, qubit_count, true_count, transition_count = sizes
    matrix_size = 16 if has_qubit else 1
    shot = group.recomputed_shots[index]
    pattern = group.carry_patterns[shot]
    matrices = offset_pointer(group.true_matrices, pattern * true_count * matrix_size)
    vector = offset_pointer(group.source, (shot >> 6) * _WORD_STRIDE + (shot & 63))
    uncarried_weight = np.float32(1 - min(pattern, 1))
    uncarried_sums = offset_pointer(group.cumulative_transitions, (1 << qubit_count) - 1)
    remainder = np.float32(1) - group.uniforms[shot]
    group.remainders[0] = remainder
    drawn_outcome = 0
    for outcome in range(true_count - 1):
        column = offset_pointer(matrices, outcome * matrix_size)
        probability = _compute_coefficient(column, vector) if has_qubit else column[0]
        fraction = np.float32(1) - uncarried_weight * uncarried_sums[outcome * transition_count]
        remainder -= probability * fraction
        group.remainders[outcome + 1] = remainder
        drawn_outcome += remainder > 0
    group.uniforms[shot] = group.remainders[drawn_outcome]
    group.true_outcomes[index] = drawn_outcome


@inline
def _finish_shot(group: _GroupPointers, sizes: _Sizes, index: int) -> int:
    """Write the next state of item `index` of `group.recomputed_shots`, and return its transition.

    The shot's position within the interval of its true outcome selects the transition.
    """
    has_qubit, _, true_count, transition_count = sizes
    shot = group.recomputed_shots[index]
    outcome = group.true_outcomes[index]
    matrix_index = group.carry_patterns[shot] * true_count + outcome
    matrix = offset_pointer(group.true_matrices, matrix_index * (16 if has_qubit else 1))
    offset = (shot >> 6) * _WORD_STRIDE + (shot & 63)
    vector = offset_pointer(group.source, offset)
    probability = _compute_coefficient(matrix, vector) if has_qubit else matrix[0]
    probability = max(probability, _MIN_PROBABILITY)
    if has_qubit:
        scale = np.float32(1) / probability
        for axis in range(3):
            coefficient = _compute_coefficient(offset_pointer(matrix, axis + 1), vector)
            group.target[offset + axis * LANES] = scale * coefficient
    cumulative = offset_pointer(group.cumulative_transitions, outcome * transition_count)
    position = probability - group.uniforms[shot]
    if transition_count > _MAX_LINEAR_SEARCH_COUNT:
        uniform = max(position / probability, _MIN_PROBABILITY)
        return select_outcome(cumulative, transition_count, uniform)
    transition = 0
    for candidate in range(transition_count - 1):
        transition += cumulative[candidate] * probability < position
    return transition


@inline
def _compute_coefficient(column: FloatPointer, vector: FloatPointer) -> float | np.float32:
    """Return `_compute_coefficients` for the single lane whose Bloch vector starts at `vector`."""
    first_half = column[0] + column[4] * vector[0]
    second_half = column[8] * vector[LANES] + column[12] * vector[2 * LANES]
    return first_half + second_half
