"""Each LLVM intrinsic with plain reference versions, for the tests and for the benchmark."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import njit

from qrp_hw.simulation.intrinsics.categorical import compute_group_size, draw_few
from qrp_hw.simulation.intrinsics.gemm import allocate_aligned, multiply, offset_pointer
from qrp_hw.simulation.intrinsics.random import fill_uniform
from qrp_hw.simulation.intrinsics.simd import (
    BLOCK_LANES,
    LANES,
    draw_uniform_lanes,
    pack,
    store_lanes,
)
from qrp_hw.simulation.intrinsics.sparse import (
    GROUP_SIZE,
    LANE_COUNT,
    encode_columns,
    multiply_sparse,
)
from qrp_hw.simulation.intrinsics.transpose import COLUMN_COUNT, load_columns
from qrp_hw.simulation.lane_kernel import LaneState, LaneTables, sample_in_lanes

# The disk cache would not notice a change to an intrinsic, so these are compiled on every run.
compile_plain = njit(error_model="numpy", fastmath={"contract"})
compile_reduction = njit(error_model="numpy", fastmath={"contract", "reassoc"})


class IntrinsicCase(NamedTuple):
    """Functions that return the same array from the same seeded data."""

    run_intrinsic: Callable[[], np.ndarray]
    run_numba: Callable[[], np.ndarray]
    run_numpy: Callable[[], np.ndarray] | None = None


@compile_plain
def _multiply_with_intrinsic(out, left, right, row_offsets, column_offsets, right_offsets):
    """Fill `out` with the product of `left`, read through the offsets, and `right`."""
    depth, width = right.shape
    multiply(
        offset_pointer(out, 0),
        offset_pointer(left, 0),
        offset_pointer(right, 0),
        offset_pointer(row_offsets, 0),
        len(row_offsets),
        offset_pointer(column_offsets, 0),
        offset_pointer(right_offsets, 0),
        depth,
        width,
    )
    return out


@compile_plain
def _multiply_with_loops(out, left, right, row_offsets, column_offsets):
    """Compute the same product as `_multiply_with_intrinsic`, in plain loops."""
    depth, width = right.shape
    for row in range(len(row_offsets)):
        for column in range(width):
            out[row, column] = 0
        for k in range(depth):
            factor = left[row_offsets[row] + column_offsets[k]]
            for column in range(width):
                out[row, column] += factor * right[k, column]
    return out


def build_multiply_case(height: int, depth: int, width: int, dtype: str) -> IntrinsicCase:
    """Return a case that contracts a tensor (height / 4, depth, 4) with a matrix (depth, width)."""
    rng = np.random.default_rng(0)
    tensor = rng.random((-(-height // 4), depth, 4)).astype(dtype)
    right = allocate_aligned(depth * width, dtype).reshape(depth, width)
    right[:] = rng.random((depth, width))
    rows = np.arange(height)
    row_offsets = rows // 4 * depth * 4 + rows % 4
    out = allocate_aligned(height * width, dtype).reshape(height, width)
    right_offsets = np.arange(depth) * width
    arguments = (out, tensor.ravel(), right, row_offsets, 4 * np.arange(depth))
    return IntrinsicCase(
        lambda: _multiply_with_intrinsic(*arguments, right_offsets),
        lambda: _multiply_with_loops(*arguments),
        lambda: np.matmul(tensor.mT.reshape(-1, depth)[:height], right, out=out),
    )


@compile_plain
def _draw_with_intrinsic(outcomes, states, offsets, weights, shape, uniforms):
    """Fill `outcomes` with the draw of `draw_few` for each of `states`, and return it."""
    draw_few(
        offset_pointer(states, 0),
        offset_pointer(offsets, 0),
        len(outcomes),
        offset_pointer(weights, 0),
        shape,
        offset_pointer(uniforms, 0),
        offset_pointer(outcomes, 0),
    )
    return outcomes


@compile_reduction
def _draw_with_loops(outcomes, states, cumulative_weights, uniforms):
    """Compute the same outcomes as `_draw_with_intrinsic`, in plain loops."""
    outcome_count, state_size = cumulative_weights.shape
    sums = np.empty(outcome_count, np.float32)
    for shot in range(len(outcomes)):
        for outcome in range(outcome_count):
            total = np.float32(0)
            for entry in range(state_size):
                total += cumulative_weights[outcome, entry] * states[shot, entry]
            sums[outcome] = total
        limit = uniforms[shot] * sums[-1]
        smaller_count = 0
        for outcome in range(outcome_count - 1):
            smaller_count += sums[outcome] < limit
        outcomes[shot] = smaller_count
    return outcomes


def build_draw_case(outcome_count: int, state_size: int, shots: int = 512) -> IntrinsicCase:
    """Return a case that draws each shot's outcome. Its integer data cause no rounding."""
    rng = np.random.default_rng(0)
    states = rng.integers(1, 16, (shots, state_size)).astype(np.float32)
    cumulative = rng.integers(0, 16, (outcome_count, state_size)).cumsum(axis=0).astype(np.float32)
    uniforms = rng.random(shots, np.float32)
    group = compute_group_size.py_func(outcome_count, state_size)
    grouped = cumulative.reshape(outcome_count, -1, group).transpose(1, 0, 2).copy()
    offsets = np.arange(shots) * state_size
    outcomes = np.empty(shots, np.int32)

    def draw_with_numpy() -> np.ndarray:
        sums = cumulative @ states.T
        return (sums[:-1] < uniforms * sums[-1]).sum(axis=0)

    return IntrinsicCase(
        lambda: _draw_with_intrinsic(
            outcomes, states, offsets, grouped, cumulative.shape, uniforms
        ),
        lambda: _draw_with_loops(outcomes, states, cumulative, uniforms),
        draw_with_numpy,
    )


@compile_plain
def _pack_with_intrinsic(bits, outcomes):
    """Pack `outcomes` into row 0 of `bits` with `pack`, and return that row."""
    pack(offset_pointer(outcomes, 0), bits.shape[2], bits, 0, 0)
    return bits[0]


@compile_plain
def _pack_word(outcomes, first_shot, qubit):
    """Return a word with bit `qubit` of the 64 `outcomes` from `first_shot`."""
    word = np.uint64(0)
    for lane in range(LANES):
        outcome = outcomes[np.uint64(first_shot + lane)]
        word |= np.uint64(outcome >> qubit & 1) << np.uint64(lane)
    return word


@compile_plain
def _pack_with_loops(bits, outcomes):
    """Compute the same bits as `_pack_with_intrinsic`, in plain loops."""
    for qubit in range(bits.shape[1]):
        for word in range(bits.shape[2]):
            bits[0, qubit, word] = _pack_word(outcomes, word * LANES, qubit)
    return bits[0]


def build_pack_case(qubit_count: int, shots: int = 2**15) -> IntrinsicCase:
    """Return a case that packs integer outcomes into bits of shape (qubits, words)."""
    outcomes = np.random.default_rng(0).integers(2**qubit_count, size=shots, dtype=np.int32)
    masks = 1 << np.arange(qubit_count, dtype=np.int32)[:, None]
    bits = np.empty((1, qubit_count, shots // LANES), np.uint64)
    return IntrinsicCase(
        lambda: _pack_with_intrinsic(bits, outcomes),
        lambda: _pack_with_loops(bits, outcomes),
        lambda: np.packbits(outcomes & masks != 0, axis=1, bitorder="little").view(np.uint64),
    )


@compile_plain
def _hash_with_intrinsic(out, key, first_shot):
    """Fill `out` with the numbers of `draw_uniform_lanes` from `first_shot`, and return it."""
    for shot in range(0, len(out), LANES):
        store_lanes(offset_pointer(out, shot), draw_uniform_lanes(key, first_shot + shot))
    return out


@compile_plain
def _hash_with_loops(out, key, first_shot):
    """Compute the same numbers as `_hash_with_intrinsic`, in a plain loop."""
    for shot in range(len(out)):
        state = np.uint32(np.uint32(key) + np.uint32(first_shot + shot))
        state = np.uint32((state ^ state >> 17) * 0xED5AD4BB + np.uint32(key >> np.uint64(32)))
        state = np.uint32((state ^ state >> 11) * 0xAC4C1B51)
        state = np.uint32((state ^ state >> 15) * 0x31848BAB)
        out[shot] = np.float32(np.int32(state >> 8 | 1)) * np.float32(2.0**-24)
    return out


def build_hash_case(shots: int = 2**15) -> IntrinsicCase:
    """Return a case that draws a uniform number for each of `shots` shots."""
    arguments = (np.empty(shots, np.float32), np.uint64(0x9E3779B97F4A7C15), 37)
    return IntrinsicCase(
        lambda: _hash_with_intrinsic(*arguments), lambda: _hash_with_loops(*arguments)
    )


@compile_plain
def _sample_with_loops(matrices, states, keys, bits):
    """Sample one hidden qubit. `matrices` has the axes (step, outcome, input, output)."""
    uniforms = np.empty(LANES, np.float32)
    cumulative = np.empty(LANES, np.float32)
    candidate = np.empty((4, LANES), np.float32)
    selected = np.empty((4, LANES), np.float32)
    outcomes = np.empty(LANES, np.int32)
    for step in range(len(matrices)):
        for word in range(len(states)):
            fill_uniform(uniforms, keys[step], LANES * word, LANES)
            state = states[word]
            cumulative[:] = 0
            for outcome in range(matrices.shape[1]):
                for output in range(4):
                    constant = matrices[step, outcome, 0, output]
                    x = matrices[step, outcome, 1, output]
                    y = matrices[step, outcome, 2, output]
                    z = matrices[step, outcome, 3, output]
                    for lane in range(LANES):
                        candidate[output, lane] = (
                            constant + x * state[1, lane] + y * state[2, lane] + z * state[3, lane]
                        )
                for lane in range(LANES):
                    probability = candidate[0, lane]
                    is_drawn = (cumulative[lane] < uniforms[lane]) & (probability > 0)
                    if is_drawn | (outcome == 0):
                        outcomes[lane] = outcome
                        for output in range(4):
                            selected[output, lane] = candidate[output, lane]
                    cumulative[lane] += probability
            for lane in range(LANES):
                scale = np.float32(1) / selected[0, lane]
                for output in range(1, 4):
                    state[output, lane] = selected[output, lane] * scale
            for qubit in range(bits.shape[1]):
                bits[step, qubit, word] = _pack_word(outcomes, 0, qubit)
    return bits


def build_lanes_case(qubit_count: int, steps: int = 16, words: int = 16) -> IntrinsicCase:
    """Return a case that runs `sample_in_lanes`, which uses the vector type."""
    rng = np.random.default_rng(0)
    matrices = rng.uniform(-0.15, 0.15, (steps, 2**qubit_count, 4, 4)).astype(np.float32)
    matrices[:, :, 0, 0] = 0
    matrices[..., 0] -= matrices[..., 0].mean(axis=1, keepdims=True)  # preserves the trace
    matrices[:, :, 0, 0] = 1
    matrices /= 2**qubit_count
    keys = rng.integers(2**63, size=steps, dtype=np.uint64)
    bits = np.empty((steps, qubit_count, words), np.uint64)
    transitions = np.eye(2**qubit_count, max(4, 2**qubit_count), dtype=np.float32)
    rows = matrices.reshape(steps, -1)
    tables = LaneTables(rows, rows, transitions.cumsum(axis=1), uses_fast_hash=False)

    def sample_with_intrinsic() -> np.ndarray:
        state = LaneState(
            np.zeros((words, 2, 3, LANES), np.float32),
            np.zeros(words * LANES, np.int32),
            np.zeros(words, np.uint64),
        )
        sample_in_lanes(tables, state, keys, 0, 0, words, bits)
        return bits

    def sample_with_loops() -> np.ndarray:
        states = np.zeros((words, 4, LANES), np.float32)
        return _sample_with_loops(matrices, states, keys, bits)

    return IntrinsicCase(sample_with_intrinsic, sample_with_loops)


@compile_plain
def _multiply_sparse_with_intrinsic(out, source, member_offsets, columns, entries):
    """Fill `out`, shape (rows, members, lanes), with a sparse matrix times `source`."""
    for member in range(0, len(member_offsets), GROUP_SIZE):
        multiply_sparse(
            offset_pointer(out, LANE_COUNT * member),
            LANE_COUNT * len(member_offsets),
            len(out),
            offset_pointer(source, 0),
            offset_pointer(member_offsets, member),
            offset_pointer(columns, 0),
            offset_pointer(entries, 0),
        )
    return out


@compile_plain
def _multiply_sparse_with_loops(out, source, member_offsets, rows, column_offsets, entries):
    """Compute the same product as `_multiply_sparse_with_intrinsic`, in plain loops."""
    out[:] = 0
    for index in range(len(entries)):
        for member in range(len(member_offsets)):
            vector = offset_pointer(source, member_offsets[member] + column_offsets[index])
            for lane in range(LANE_COUNT):
                out[rows[index], member, lane] += entries[index] * vector[lane]
    return out


def build_sparse_case(member_count: int, density: float) -> IntrinsicCase:
    """Return a case with a 16 by 16 matrix, of which the diagonal and `density` are nonzero."""
    rng = np.random.default_rng(0)
    matrix = np.eye(16) + rng.random((16, 16)) * (rng.random((16, 16)) < density)
    rows, columns = np.nonzero(matrix)
    entries = matrix[rows, columns]
    tensor = rng.random((member_count // 4, 16, 4, LANE_COUNT))
    members = np.arange(member_count)
    member_offsets = LANE_COUNT * (members // 4 * 64 + members % 4)
    column_offsets = 4 * LANE_COUNT * columns
    encoded_columns = encode_columns(rows, column_offsets)
    out = allocate_aligned(tensor.size, float).reshape(16, member_count, LANE_COUNT)
    arguments = (out, tensor.ravel(), member_offsets)
    return IntrinsicCase(
        lambda: _multiply_sparse_with_intrinsic(*arguments, encoded_columns, entries),
        lambda: _multiply_sparse_with_loops(*arguments, rows, column_offsets, entries),
        lambda: (matrix @ tensor.swapaxes(0, 1).reshape(16, -1)).reshape(out.shape),
    )


@compile_plain
def _transpose_with_intrinsic(out, blocks):
    """Fill `out` with the transpose of each of `blocks`, using `load_columns`."""
    block_count, _, width = blocks.shape
    for block in range(block_count):
        for start in range(0, width, COLUMN_COUNT):
            rows = offset_pointer(blocks, block * BLOCK_LANES * width + start)
            columns = load_columns(rows, width)
            target = offset_pointer(out, (block * width + start) * BLOCK_LANES)
            for index in range(COLUMN_COUNT):
                store_lanes(offset_pointer(target, index * BLOCK_LANES), columns[index])
    return out


@compile_plain
def _transpose_with_loops(out, blocks):
    """Compute the same result as `_transpose_with_intrinsic`, in plain loops."""
    block_count, _, width = blocks.shape
    for block in range(block_count):
        for column in range(width):
            for lane in range(BLOCK_LANES):
                out[block, column, lane] = blocks[block, lane, column]
    return out


def build_transpose_case(width: int, block_count: int = 256) -> IntrinsicCase:
    """Return a case that transposes `block_count` matrices of shape (`BLOCK_LANES`, `width`)."""
    blocks = np.random.default_rng(0).random((block_count, BLOCK_LANES, width), np.float32)
    out = allocate_aligned(blocks.size, np.float32).reshape(blocks.mT.shape)
    return IntrinsicCase(
        lambda: _transpose_with_intrinsic(out, blocks),
        lambda: _transpose_with_loops(out, blocks),
        blocks.mT.copy,
    )
