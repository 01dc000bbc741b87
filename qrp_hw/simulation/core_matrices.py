"""Advance shots without a jump through the core of a step, which `fused_sampler` defines."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qrp_hw.simulation.intrinsics.gemm import multiply, offset_pointer
from qrp_hw.simulation.intrinsics.simd import (
    BLOCK_LANES,
    REGISTER_LANES,
    LaneVector,
    compare_less,
    compute_sqrt,
    fill_block,
    fill_register,
    load_block,
    load_register,
    select_lanes,
    store_lanes,
)
from qrp_hw.simulation.intrinsics.transpose import COLUMN_COUNT, load_columns
from qrp_hw.simulation.kernel_types import (
    Float32Array,
    FloatPointer,
    IntPointer,
)
from qrp_hw.simulation.trajectory_tables import (
    BlockPointers,
    TrajectoryState,
)
from qrp_hw.utils.array_types import IntArray
from qrp_hw.utils.jit import inline

# Sums of the products of the real and imaginary parts: real * real, real * imaginary, and so on.
type _PartSums = tuple[LaneVector, LaneVector, LaneVector, LaneVector]


class CoreTables(NamedTuple):
    """The core of the steps of a batch of rows, for shots without a jump or a carried bit.

    Attributes:
        start: The index of the core's first operation.
        measurement_start: The index of the core's first measurement.
        stop: The index after the core's last operation, which is a measurement.
        matrices: Shape (steps, outcomes, registers, input amplitudes, 2, `REGISTER_LANES`): the
            real and imaginary part of each outcome's operator. The output amplitudes are padded to
            whole registers, and indexed by the third and the last axis.
        weights: Shape (steps, outcomes, amplitudes^2). They map the result of `_compute_products`
            to the cumulative squared norms of the states after the outcomes.
        multiples: Three rows, with the multiples of 1, of `BLOCK_LANES` and of amplitudes^2.
        result_offsets: Shape (outcomes * amplitudes * 2,): the offset of each real or imaginary
            part in the tensor before the measurements.
    """

    start: int
    measurement_start: int
    stop: int
    matrices: Float32Array
    weights: Float32Array
    multiples: IntArray
    result_offsets: IntArray


class CoreBuffers(NamedTuple):
    """The further working memory of one thread, for one group of words.

    Attributes:
        results: Each shot's state after the core, shape (shots, 2, padded amplitudes).
        outcomes: Each shot's true outcome.
        scratch: Space for a block's products and cumulative squared norms.
        replay: The shots that wait to replay the core. Only its first block is used.
        replayed_shots: Their indices in the group.
    """

    results: Float32Array
    outcomes: NDArray[np.int32]
    scratch: Float32Array
    replay: TrajectoryState
    replayed_shots: IntArray


class CorePointers(NamedTuple):
    """`CoreTables` for one step and `CoreBuffers`, as pointers, with the lengths of their axes."""

    matrices: FloatPointer
    weights: FloatPointer
    unit_multiples: IntPointer
    lane_multiples: IntPointer
    weight_rows: IntPointer
    result_offsets: IntPointer
    results: FloatPointer
    outcomes: IntPointer
    scratch: FloatPointer
    outcome_count: int
    amplitude_count: int
    padded_count: int


@inline
def get_core_pointers(tables: CoreTables, buffers: CoreBuffers, row: int) -> CorePointers:
    """Return the pointers to `buffers` and to the step `row` of `tables`."""
    _, outcome_count, register_count, amplitude_count, _, _ = tables.matrices.shape
    padded_count = register_count * REGISTER_LANES
    return CorePointers(
        offset_pointer(tables.matrices, row * outcome_count * amplitude_count * 2 * padded_count),
        offset_pointer(tables.weights, row * outcome_count * amplitude_count * amplitude_count),
        offset_pointer(tables.multiples, 0),
        offset_pointer(tables.multiples, tables.multiples.shape[1]),
        offset_pointer(tables.multiples, 2 * tables.multiples.shape[1]),
        offset_pointer(tables.result_offsets, 0),
        offset_pointer(buffers.results, 0),
        offset_pointer(buffers.outcomes, 0),
        offset_pointer(buffers.scratch, 0),
        outcome_count,
        amplitude_count,
        padded_count,
    )


@inline
def apply_core(
    core: CorePointers, block: BlockPointers, first_shot: int, carrying_lanes: np.uint64
) -> np.uint64:
    """Write the outcomes and results of the shots of `block`, assuming that none of them jumps.

    A threshold is uniform below its state's squared norm. If it is also below the sum of the
    outcomes' squared norms, the shot does not jump, and the threshold selects its outcome.

    Args:
        core: The matrices, the weights and the outputs.
        block: The shots' states and thresholds, which are not changed.
        first_shot: The index of the block's first shot in its group.
        carrying_lanes: A mask of the shots that have a carried bit.

    Returns:
        A mask of the shots that jump or have a carried bit, and so must replay the core.
    """
    count = core.amplitude_count
    products = core.scratch
    cumulative = offset_pointer(products, count * count * BLOCK_LANES)
    _compute_products(block.state, count, products)
    multiply(
        cumulative,
        core.weights,
        products,
        core.weight_rows,
        core.outcome_count,
        core.unit_multiples,
        core.lane_multiples,
        count * count,
        np.int64(BLOCK_LANES),
    )
    thresholds = load_block(block.thresholds)
    drawn = _select_outcomes(cumulative, core.outcome_count, thresholds)
    store_lanes(offset_pointer(core.outcomes, first_shot), drawn)
    for lane in range(0, BLOCK_LANES, 2):
        _multiply_shot_pair(core, offset_pointer(block.state, lane), first_shot + lane)
    totals = load_block(offset_pointer(cumulative, (core.outcome_count - 1) * BLOCK_LANES))
    return carrying_lanes | compare_less(totals, thresholds)


@inline
def measure_replayed_shots(
    core: CorePointers, tensor: FloatPointer, replay: BlockPointers, shot_count: int
) -> None:
    """Write the outcomes and results of the first `shot_count` lanes of `replay`.

    `tensor` holds their states before the measurements. Each threshold is uniform below its state's
    squared norm, so it selects the outcome of all qubits at once.
    """
    size = 2 * core.amplitude_count
    cumulative = core.scratch
    totals = fill_block(0.0)
    for outcome in range(core.outcome_count):
        offsets = offset_pointer(core.result_offsets, outcome * size)
        real_sums = fill_block(0.0)
        imaginary_sums = fill_block(0.0)
        for entry in range(0, size, 2):
            real = load_block(offset_pointer(tensor, offsets[entry]))
            imaginary = load_block(offset_pointer(tensor, offsets[entry + 1]))
            real_sums += real * real
            imaginary_sums += imaginary * imaginary
        totals += real_sums + imaginary_sums
        store_lanes(offset_pointer(cumulative, outcome * BLOCK_LANES), totals)
    # A threshold that exceeds the total by rounding must not select an outcome of probability 0.
    thresholds = load_block(replay.thresholds)
    thresholds = select_lanes(compare_less(totals, thresholds), totals, thresholds)
    outcomes = core.scratch
    store_lanes(outcomes, _select_outcomes(cumulative, core.outcome_count, thresholds))
    for lane in range(shot_count):
        shot = replay.shot_indices[lane]
        outcome = int(outcomes[lane])
        core.outcomes[shot] = outcome
        offsets = offset_pointer(core.result_offsets, outcome * size)
        out = offset_pointer(core.results, shot * 2 * core.padded_count)
        for index in range(core.amplitude_count):
            out[index] = tensor[offsets[2 * index] + lane]
            out[core.padded_count + index] = tensor[offsets[2 * index + 1] + lane]


@inline
def _select_outcomes(
    cumulative: FloatPointer, outcome_count: int, thresholds: LaneVector
) -> LaneVector:
    """Return for each lane the first outcome whose `cumulative` squared norm reaches its threshold.

    `cumulative` has the shape (`outcome_count`, `BLOCK_LANES`). The default is the last outcome.
    """
    drawn = fill_block(0.0)
    for outcome in range(outcome_count - 1):
        squared_norms = load_block(offset_pointer(cumulative, outcome * BLOCK_LANES))
        drawn = select_lanes(
            compare_less(squared_norms, thresholds), fill_block(outcome + 1), drawn
        )
    return drawn


@inline
def _compute_products(state: FloatPointer, count: int, out: FloatPointer) -> None:
    """Write the products that `compute_norm_weights` defines, for a block's `count` amplitudes."""
    for i in range(count):
        real_i = load_block(offset_pointer(state, 2 * i * BLOCK_LANES))
        imaginary_i = load_block(offset_pointer(state, (2 * i + 1) * BLOCK_LANES))
        for j in range(i):
            real_j = load_block(offset_pointer(state, 2 * j * BLOCK_LANES))
            imaginary_j = load_block(offset_pointer(state, (2 * j + 1) * BLOCK_LANES))
            upper = offset_pointer(out, (j * count + i) * BLOCK_LANES)
            store_lanes(upper, real_j * imaginary_i - imaginary_j * real_i)
            lower = offset_pointer(out, (i * count + j) * BLOCK_LANES)
            store_lanes(lower, real_i * real_j + imaginary_i * imaginary_j)
        diagonal = offset_pointer(out, (i * count + i) * BLOCK_LANES)
        store_lanes(diagonal, real_i * real_i + imaginary_i * imaginary_i)


@inline
def _multiply_shot_pair(core: CorePointers, states: FloatPointer, first_shot: int) -> None:
    """Apply their outcomes' matrices to the two lanes from `states`, and write their results.

    `first_shot` is the index of the first in its group. One shot alone would have too few
    independent sums to hide the latency of a multiply-add.
    """
    padded_count = core.padded_count
    matrix_size = core.amplitude_count * 2 * padded_count
    zero = fill_register(0.0)
    for start in range(0, padded_count, REGISTER_LANES):
        matrices = offset_pointer(core.matrices, 2 * start * core.amplitude_count)
        first_matrix = offset_pointer(matrices, core.outcomes[first_shot] * matrix_size)
        second_matrix = offset_pointer(matrices, core.outcomes[first_shot + 1] * matrix_size)
        first_sums = (zero, zero, zero, zero)
        second_sums = (zero, zero, zero, zero)
        for index in range(core.amplitude_count):
            amplitudes = offset_pointer(states, 2 * index * BLOCK_LANES)
            first_row = offset_pointer(first_matrix, 2 * index * REGISTER_LANES)
            first_sums = _add_products(first_sums, amplitudes, first_row)
            second_row = offset_pointer(second_matrix, 2 * index * REGISTER_LANES)
            second_sums = _add_products(second_sums, offset_pointer(amplitudes, 1), second_row)
        out = offset_pointer(core.results, 2 * first_shot * padded_count + start)
        _store_complex_sums(out, first_sums, padded_count)
        _store_complex_sums(offset_pointer(out, 2 * padded_count), second_sums, padded_count)


@inline
def _add_products(sums: _PartSums, amplitude: FloatPointer, row: FloatPointer) -> _PartSums:
    """Return `sums` plus the products of one lane's `amplitude` and a register of a matrix `row`.

    A register of imaginary parts follows that of the real parts in `row`.
    """
    real = fill_register(amplitude[0])
    imaginary = fill_register(amplitude[BLOCK_LANES])
    real_row = load_register(row)
    imaginary_row = load_register(offset_pointer(row, REGISTER_LANES))
    return (
        sums[0] + real * real_row,
        sums[1] + real * imaginary_row,
        sums[2] + imaginary * real_row,
        sums[3] + imaginary * imaginary_row,
    )


@inline
def _store_complex_sums(out: FloatPointer, sums: _PartSums, imaginary_offset: int) -> None:
    """Write the real part of `sums` to `out`, and the imaginary part at `imaginary_offset`."""
    store_lanes(out, sums[0] - sums[3])
    store_lanes(offset_pointer(out, imaginary_offset), sums[1] + sums[2])


@inline
def normalize_results(core: CorePointers, first_shot: int, out: FloatPointer) -> None:
    """Write the results of a block from `first_shot` to `out`, as state vectors of norm 1.

    Rounding can select an outcome of probability 1e-7 whose state is 0. It becomes a basis state.
    """
    size = 2 * core.amplitude_count
    result_size = 2 * core.padded_count
    real_sums = fill_block(0.0)
    imaginary_sums = fill_block(0.0)
    for start in range(0, core.amplitude_count, COLUMN_COUNT):
        results = offset_pointer(core.results, first_shot * result_size + start)
        target = offset_pointer(out, 2 * start * BLOCK_LANES)
        column_count = core.amplitude_count - start
        real_sums += _transpose_parts(results, result_size, column_count, target)
        results = offset_pointer(results, core.padded_count)
        target = offset_pointer(target, BLOCK_LANES)
        imaginary_sums += _transpose_parts(results, result_size, column_count, target)
    first_entries = load_block(out)
    offset = fill_block(1e-15)
    store_lanes(out, first_entries + offset)
    squared_norms = real_sums + imaginary_sums + offset * (first_entries + first_entries + offset)
    scale = fill_block(1.0) / compute_sqrt(squared_norms)
    for entry in range(size):
        pointer = offset_pointer(out, entry * BLOCK_LANES)
        store_lanes(pointer, load_block(pointer) * scale)


@inline
def _transpose_parts(
    rows: FloatPointer, stride: int, column_count: int, out: FloatPointer
) -> LaneVector:
    """Write up to four columns of `rows` to the entries 0, 2, 4 and 6 of `out`.

    `rows` has a row for each lane, `stride` apart. `column_count` is 1, 2, or at least 4.

    Returns:
        The sum of the squares of the written entries.
    """
    columns = load_columns(rows, stride)
    store_lanes(out, columns[0])
    squares = columns[0] * columns[0]
    if column_count > 1:
        store_lanes(offset_pointer(out, 2 * BLOCK_LANES), columns[1])
        squares += columns[1] * columns[1]
    if column_count > 2:
        store_lanes(offset_pointer(out, 4 * BLOCK_LANES), columns[2])
        store_lanes(offset_pointer(out, 6 * BLOCK_LANES), columns[3])
        squares += columns[2] * columns[2] + columns[3] * columns[3]
    return squares
