"""The numba kernel of `TrajectorySampler`, which advances a block of state vectors at once."""

import numpy as np

from qrp_hw.simulation.dominant_operators import OperationContext, apply_dominant_operator
from qrp_hw.simulation.intrinsics.gemm import offset_pointer
from qrp_hw.simulation.intrinsics.random import derive_key, draw_uniform
from qrp_hw.simulation.intrinsics.simd import (
    BLOCK_LANES,
    LANES,
    REGISTER_LANES,
    LaneVector,
    compare_less,
    compute_sqrt,
    fill_block,
    fill_register,
    load_block,
    load_register,
    pop_lane,
    select_lanes,
    store_lanes,
)
from qrp_hw.simulation.kernel_types import FloatPointer, IntPointer, KeyArray, PackedBits
from qrp_hw.simulation.reset_memory import (
    compute_carry_pattern,
    find_carrying_lanes,
    record_outcomes,
)
from qrp_hw.simulation.trajectory_tables import (
    BIT_INDEX,
    BLOCKS_PER_WORD,
    DEPTH,
    HEIGHT,
    IS_INPUT_DEPENDENT,
    KIND,
    KRAUS_COUNT,
    MATRICES_START,
    MEASURE_QUBIT,
    OFFSETS_START,
    OPERATION_FIELD_COUNT,
    PREPARATION_MATRICES_SIZE,
    PREPARE_INPUT,
    PREPARE_QUBIT,
    WIDTH,
    BlockPointers,
    StepPointers,
    TrajectoryBuffers,
    TrajectoryState,
    TrajectoryTables,
    get_block_pointers,
    get_step_pointers,
)
from qrp_hw.utils.jit import inline, kernel

LANE_INDICES = np.arange(BLOCK_LANES)
# As constants, these shapes let the compiler unroll the commonest jumps.
_ONE_QUBIT_SHAPE = (4, 4)
_TWO_QUBIT_SHAPE = (8, 8)
_BLOCK_MASK = np.uint64(2**BLOCK_LANES - 1)
# If only rounding has reduced a norm, the other operators may all give the zero vector. The most
# probable one is then drawn again, with this fraction of its weight.
_ROUNDING_WEIGHT = np.float32(1e-7)


@kernel
def advance_trajectories(
    tables: TrajectoryTables,
    buffers: TrajectoryBuffers,
    shots: TrajectoryState,
    step_keys: KeyArray,
    first_shot: int,
    first_word: int,
    stop_word: int,
    bits: PackedBits,
) -> None:
    """Advance the shots of the words `first_word:stop_word` by one step for each of `step_keys`.

    Args:
        tables: The operations of a step.
        buffers: The working memory of this thread.
        shots: The state of all words. Updated in place.
        step_keys: The key of each step's random stream.
        first_shot: The index in the random streams of the first shot of word 0.
        first_word: The first word to process.
        stop_word: The end of the words to process.
        bits: The output, shape (steps, measured qubits, words).
    """
    state_offsets = offset_pointer(tables.state_offsets, 0)
    lane_indices = offset_pointer(LANE_INDICES, 0)
    for word in range(first_word, stop_word):
        carried_bits = offset_pointer(shots.carried_bits, word * bits.shape[1])
        for row in range(len(step_keys)):
            step = get_step_pointers(tables, buffers, row, step_keys[row])
            for qubit in range(step.qubit_count):
                bits[row, qubit, word] = 0
            for index in range(word * BLOCKS_PER_WORD, (word + 1) * BLOCKS_PER_WORD):
                block_shot = first_shot + index * BLOCK_LANES
                block = get_block_pointers(shots, index, lane_indices, block_shot)
                tensor = apply_operations(step, block, np.int64(0), len(tables.operations))
                copy_entries(block.state, tensor, state_offsets, len(tables.state_offsets))
                for qubit in range(step.qubit_count):
                    bits[row, qubit, word] |= step.outcomes[qubit] << np.uint64(block.first_lane)
            shot = first_shot + word * LANES
            record_outcomes(bits, row, word, carried_bits, step.error_table, step.key, shot)


@inline
def copy_entries(
    target: FloatPointer, source: FloatPointer, offsets: IntPointer, entry_count: int
) -> None:
    """Copy the block at each of `entry_count` `offsets` of `source` to a row of `target`."""
    for entry in range(entry_count):
        lanes = load_block(offset_pointer(source, offsets[entry]))
        store_lanes(offset_pointer(target, entry * BLOCK_LANES), lanes)


@inline
def get_block_mask(word: np.uint64, block: BlockPointers) -> np.uint64:
    """Return the bits of `word` that belong to the lanes of `block`."""
    return word >> np.uint64(block.first_lane) & _BLOCK_MASK


@kernel
def apply_operations(
    step: StepPointers, block: BlockPointers, start: int, stop: int
) -> FloatPointer:
    """Apply the channels and measurements `start:stop` of `step` to the shots of `block`.

    To jump is to apply a Kraus operator other than the most probable one. The thresholds of `block`
    are updated, and outcomes are written to `step.outcomes`.

    Returns:
        The final tensor. It is one of the tensors of `step`, or `block.state` without operations.
    """
    source = block.state
    target = step.first_tensor
    spare = step.second_tensor
    for index in range(start, stop):
        operation = offset_pointer(step.operations, index * OPERATION_FIELD_COUNT)
        offsets = offset_pointer(step.offsets, operation[OFFSETS_START])
        table = step.step_matrices if operation[IS_INPUT_DEPENDENT] else step.constants
        matrices = offset_pointer(table, operation[MATRICES_START])
        context = (operation, offsets, matrices, source, target)
        kind = operation[KIND]
        if kind == MEASURE_QUBIT:
            key = derive_key(step.key, index)
            step.outcomes[operation[BIT_INDEX]] = _measure_qubit(context, block, key)
        else:
            carrying = np.uint64(0)
            if kind == PREPARE_QUBIT:
                carrying = block.carried_bits[operation[BIT_INDEX]]
            elif kind == PREPARE_INPUT:
                carrying = find_carrying_lanes(block.carried_bits, step.qubit_count)
            carrying = get_block_mask(carrying, block)
            squared_norms = apply_dominant_operator(context)
            jumping = carrying
            if operation[KRAUS_COUNT] > 1:
                jumping |= compare_less(squared_norms, load_block(block.thresholds))
            if kind == PREPARE_QUBIT:
                store_lanes(step.scratch, squared_norms)
            while jumping:
                lane, jumping = pop_lane(jumping)
                pattern = np.int64(carrying >> np.uint64(lane) & np.uint64(1))
                if pattern and kind == PREPARE_INPUT:
                    carries = (block.carried_bits, step.error_table, step.qubit_count)
                    pattern = compute_carry_pattern(*carries, block.first_lane + lane)
                key = derive_key(step.key, index)
                shot = block.first_shot + block.shot_indices[lane]
                uniform = draw_uniform(derive_key(key, 0), shot)
                shape = (operation[DEPTH], operation[WIDTH])
                if kind == PREPARE_QUBIT:
                    _prepare_qubit_in_lane(context, lane, pattern, step.scratch[lane], uniform)
                elif shape[0] == 4 and shape[1] == 4:
                    _apply_jump(context, _ONE_QUBIT_SHAPE, step.scratch, lane, pattern, uniform)
                elif shape[0] == 8 and shape[1] == 8:
                    _apply_jump(context, _TWO_QUBIT_SHAPE, step.scratch, lane, pattern, uniform)
                else:
                    _apply_jump(context, shape, step.scratch, lane, pattern, uniform)
                block.thresholds[lane] = draw_uniform(derive_key(key, 1), shot)
        source, target, spare = target, spare, target
    return source


@inline
def _prepare_qubit_in_lane(
    context: OperationContext,
    lane: int,
    carried_bit: int,
    squared_norm: float,
    uniform: np.float32,
) -> None:
    """Do the work of `_apply_jump` for the preparation of one qubit.

    The probabilities of its two operators do not depend on the state. `squared_norm` is that of
    `lane` in the target state, to which the most probable operator has been applied.
    """
    operation, row_offsets, matrices, source, target = context
    weights_start = PREPARATION_MATRICES_SIZE
    dominant_probability = matrices[weights_start] - matrices[weights_start + 1]
    matrices = offset_pointer(matrices, carried_bit * (weights_start + BLOCK_LANES))
    tail_sums = offset_pointer(matrices, weights_start)
    first_probability = tail_sums[0] - tail_sums[1]
    first_weight = first_probability if carried_bit else first_probability * _ROUNDING_WEIGHT
    is_second = tail_sums[1] > uniform * (first_weight + tail_sums[1])
    probability = tail_sums[1] if is_second else first_probability
    scale = np.sqrt(dominant_probability / (probability * squared_norm))
    matrix = offset_pointer(matrices, PREPARATION_MATRICES_SIZE // 2 if is_second else 0)
    real_0, imaginary_0 = scale * matrix[0], scale * matrix[1]
    real_1, imaginary_1 = scale * matrix[2], scale * matrix[3]
    for row in range(operation[HEIGHT]):
        real = source[row_offsets[row] + lane]
        imaginary = source[row_offsets[row] + BLOCK_LANES + lane]
        out = offset_pointer(target, 4 * row * BLOCK_LANES + lane)
        out[0] = real * real_0 - imaginary * imaginary_0
        out[BLOCK_LANES] = real * imaginary_0 + imaginary * real_0
        out[2 * BLOCK_LANES] = real * real_1 - imaginary * imaginary_1
        out[3 * BLOCK_LANES] = real * imaginary_1 + imaginary * real_1


@inline
def _apply_jump(
    context: OperationContext,
    shape: tuple[int, int],
    scratch: FloatPointer,
    lane: int,
    pattern: int,
    uniform: np.float32,
) -> None:
    """Redo a channel for one `lane`, with a random Kraus operator other than the most probable.

    `shape` is the operation's (depth, width), and the random number `uniform` selects the operator
    by the Born rule. The normalised result overwrites that lane of the target state. If `pattern`
    is not 0, it selects another set of operators of a preparation, all of which may be drawn.

    The vectors of this function run along a row, and may extend into the next one.
    """
    operation, row_offsets, matrices, source, target = context
    height = operation[HEIGHT]
    depth, width = shape
    kraus_count = operation[KRAUS_COUNT]
    product_count = depth * depth // 4
    padded_count = kraus_count + -kraus_count % BLOCK_LANES
    matrices_size = kraus_count * depth * width
    matrices = offset_pointer(matrices, pattern * (matrices_size + product_count * padded_count))
    inputs = scratch
    products = offset_pointer(inputs, height * depth + BLOCK_LANES)
    tail_sums = offset_pointer(products, product_count)
    outputs = offset_pointer(tail_sums, padded_count + 1)

    input_offsets = offset_pointer(row_offsets, height)
    for row in range(height):
        entries = offset_pointer(source, row_offsets[row] + lane)
        for index in range(depth):
            inputs[row * depth + index] = entries[input_offsets[index]]
    _sum_row_products(inputs, height, depth, outputs, products)
    for start in range(0, padded_count, BLOCK_LANES):
        total = fill_block(0.0)
        for index in range(product_count):
            weights = offset_pointer(matrices, matrices_size + index * padded_count + start)
            total += fill_block(products[index]) * load_block(weights)
        store_lanes(offset_pointer(tail_sums, start), total)
    tail_sums[padded_count] = 0

    dominant_weight = tail_sums[0] - tail_sums[1]
    if not pattern:
        dominant_weight *= _ROUNDING_WEIGHT
    limit = uniform * (dominant_weight + tail_sums[1])
    kraus_index = 0
    for index in range(1, kraus_count):
        kraus_index = index if tail_sums[index] > limit else kraus_index
    scale = np.float32(1) / np.sqrt(tail_sums[kraus_index] - tail_sums[kraus_index + 1])

    matrix = offset_pointer(matrices, kraus_index * depth * width)
    for row in range(height):
        for start in range(0, width, REGISTER_LANES):
            real_sum = fill_register(0.0)
            imaginary_sum = fill_register(0.0)
            for index in range(0, depth, 2):
                amplitude = offset_pointer(inputs, row * depth + index)
                factors = offset_pointer(matrix, index * width + start)
                real_sum += fill_register(amplitude[0]) * load_register(factors)
                factors = offset_pointer(factors, width)
                imaginary_sum += fill_register(amplitude[1]) * load_register(factors)
            result = (real_sum + imaginary_sum) * fill_register(scale)
            store_lanes(offset_pointer(outputs, row * width + start), result)
    column = offset_pointer(target, lane)
    for entry in range(height * width):
        column[entry * BLOCK_LANES] = outputs[entry]


@inline
def _sum_row_products(
    rows: FloatPointer, height: int, depth: int, scratch: FloatPointer, out: FloatPointer
) -> None:
    """Write to `out` the products that `compute_norm_weights` defines, summed over the `rows`.

    `rows` has the shape (`height`, `depth`), with each imaginary part after its real part.
    """
    # Row k of `scratch` sums entry k of each row times that row. Four independent sums hide the
    # latency of a multiply-add. If `depth` is 2, the last two are unused.
    for index in range(0, depth, 4):
        for start in range(0, depth, REGISTER_LANES):
            sum_0 = sum_1 = sum_2 = sum_3 = fill_register(0.0)
            for row in range(height):
                factors = offset_pointer(rows, row * depth + index)
                entries = load_register(offset_pointer(rows, row * depth + start))
                sum_0 += fill_register(factors[0]) * entries
                sum_1 += fill_register(factors[1]) * entries
                sum_2 += fill_register(factors[2]) * entries
                sum_3 += fill_register(factors[3]) * entries
            sums = offset_pointer(scratch, index * depth + start)
            store_lanes(sums, sum_0)
            store_lanes(offset_pointer(sums, depth), sum_1)
            store_lanes(offset_pointer(sums, 2 * depth), sum_2)
            store_lanes(offset_pointer(sums, 3 * depth), sum_3)
    count = depth // 2
    for i in range(count):
        real_sums = offset_pointer(scratch, 2 * i * depth)
        imaginary_sums = offset_pointer(real_sums, depth)
        for j in range(count):
            real_part = real_sums[2 * j] + imaginary_sums[2 * j + 1]
            imaginary_part = real_sums[2 * j + 1] - imaginary_sums[2 * j]
            out[i * count + j] = real_part if i >= j else imaginary_part


@inline
def _draw_uniforms(block: BlockPointers, key: np.uint64) -> LaneVector:
    """Replace the thresholds of `block` by its shots' numbers in the stream `key`; return them."""
    for lane in range(BLOCK_LANES):
        block.thresholds[lane] = draw_uniform(key, block.first_shot + block.shot_indices[lane])
    return load_block(block.thresholds)


@inline
def _measure_qubit(context: OperationContext, block: BlockPointers, key: np.uint64) -> np.uint64:
    """Measure one qubit in the shots of `block`, and return a mask of the true outcomes.

    The target is the collapsed, normalised state without that qubit, and every shot gets a new jump
    threshold. `key` selects the random numbers.
    """
    operation, row_offsets, _, source, target = context
    height = operation[HEIGHT]
    input_offsets = offset_pointer(row_offsets, height)
    uniforms = _draw_uniforms(block, derive_key(key, 0))
    weight_0 = fill_block(0.0)
    weight_1 = fill_block(0.0)
    for row in range(height):
        inputs = offset_pointer(source, row_offsets[row])
        for part in range(2):  # real and imaginary
            amplitude_0 = load_block(offset_pointer(inputs, input_offsets[part]))
            amplitude_1 = load_block(offset_pointer(inputs, input_offsets[2 + part]))
            weight_0 += amplitude_0 * amplitude_0
            weight_1 += amplitude_1 * amplitude_1
    outcomes = compare_less(weight_0, uniforms * (weight_0 + weight_1))
    scale = fill_block(1.0) / compute_sqrt(select_lanes(outcomes, weight_1, weight_0))
    for row in range(height):
        inputs = offset_pointer(source, row_offsets[row])
        for part in range(2):
            amplitude_0 = load_block(offset_pointer(inputs, input_offsets[part]))
            amplitude_1 = load_block(offset_pointer(inputs, input_offsets[2 + part]))
            amplitude = select_lanes(outcomes, amplitude_1, amplitude_0) * scale
            store_lanes(offset_pointer(target, (2 * row + part) * BLOCK_LANES), amplitude)
    _draw_uniforms(block, derive_key(key, 1))
    return outcomes
