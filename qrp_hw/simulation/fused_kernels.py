"""The numba kernels of `FusedTrajectorySampler`, whose docstring defines the core of a step."""

import numpy as np

from qrp_hw.simulation.core_matrices import (
    CoreBuffers,
    CorePointers,
    CoreTables,
    apply_core,
    get_core_pointers,
    measure_replayed_shots,
    normalize_results,
)
from qrp_hw.simulation.intrinsics.gemm import offset_pointer
from qrp_hw.simulation.intrinsics.random import derive_key
from qrp_hw.simulation.intrinsics.simd import (
    BLOCK_LANES,
    LANES,
    REGISTER_LANES,
    draw_uniform_lanes,
    fill_block,
    fill_register,
    load_register,
    pack,
    pop_lane,
    store_lanes,
)
from qrp_hw.simulation.kernel_types import (
    Float32Array,
    KeyArray,
    PackedBits,
)
from qrp_hw.simulation.quantum_jumps import (
    LANE_INDICES,
    apply_operations,
    copy_entries,
    get_block_mask,
)
from qrp_hw.simulation.reset_memory import find_carrying_lanes, record_outcomes
from qrp_hw.simulation.trajectory_tables import (
    BLOCKS_PER_WORD,
    BlockPointers,
    StepPointers,
    TrajectoryBuffers,
    TrajectoryState,
    TrajectoryTables,
    get_block_pointers,
    get_step_pointers,
)
from qrp_hw.utils.array_types import IntArray
from qrp_hw.utils.jit import inline, kernel

WORDS_PER_GROUP = 64  # words whose shots with a jump are collected into new blocks


@kernel
def compute_core_operators(
    tables: TrajectoryTables,
    buffers: TrajectoryBuffers,
    shots: TrajectoryState,
    operation_range: tuple[int, int],
    offsets: IntArray,
    first_step: int,
    out: Float32Array,
) -> None:
    """Write the product of the most probable Kraus operators in `operation_range` to `out`.

    Shot k of the scratch space `shots` evolves basis state k of the hidden qubits, with a threshold
    of 0 so that it never jumps. `out` has shape (steps from `first_step`, `len(offsets)`, basis
    states), and `offsets` locates each of its rows in the final tensor.
    """
    step_count, entry_count, basis_count = out.shape
    block = get_block_pointers(shots, np.int64(0), offset_pointer(LANE_INDICES, 0), np.int64(0))
    for first_state in range(0, basis_count, BLOCK_LANES):
        lane_count = min(BLOCK_LANES, basis_count - first_state)
        for entry in range(2 * basis_count * BLOCK_LANES):
            block.state[entry] = 0
        for lane in range(lane_count):
            block.state[2 * (first_state + lane) * BLOCK_LANES + lane] = 1
        store_lanes(block.thresholds, fill_block(0.0))
        for row in range(step_count):
            step = get_step_pointers(tables, buffers, first_step + row, np.uint64(0))
            tensor = apply_operations(step, block, *operation_range)
            for entry in range(entry_count):
                for lane in range(lane_count):
                    out[row, entry, first_state + lane] = tensor[offsets[entry] + lane]


@kernel
def accumulate_norm_weights(parts: Float32Array, size: int, out: Float32Array) -> None:
    """Write to `out` the cumulative sums over the outcomes of `compute_norm_weights`.

    `out` has the shape (steps, outcomes, `size`^2). `parts` is the flattened array of the operators
    with the shape (steps, outcomes, `size` outputs, 2, `size` inputs), and `REGISTER_LANES` further
    numbers, which are read but not used.
    """
    step_count, outcome_count, _ = out.shape
    real_effects = np.empty(size + REGISTER_LANES, np.float32)
    imaginary_effects = np.empty(size + REGISTER_LANES, np.float32)
    for index in range(step_count * outcome_count):
        operator = offset_pointer(parts, index * 2 * size * size)
        weights = offset_pointer(out, index * size * size)
        for i in range(size):
            for start in range(0, size, REGISTER_LANES):
                real_real = real_imaginary = fill_register(0.0)
                imaginary_real = imaginary_imaginary = fill_register(0.0)
                for output in range(size):
                    row = offset_pointer(operator, 2 * output * size)
                    real_row = load_register(offset_pointer(row, start))
                    imaginary_row = load_register(offset_pointer(row, size + start))
                    real_real += fill_register(row[i]) * real_row
                    real_imaginary += fill_register(row[i]) * imaginary_row
                    imaginary_real += fill_register(row[size + i]) * real_row
                    imaginary_imaginary += fill_register(row[size + i]) * imaginary_row
                real_sums = real_real + imaginary_imaginary
                imaginary_sums = real_imaginary - imaginary_real
                store_lanes(offset_pointer(real_effects, start), real_sums)
                store_lanes(offset_pointer(imaginary_effects, start), imaginary_sums)
            for j in range(size):
                effect = real_effects[j] if j < i else -imaginary_effects[j]
                weights[i * size + j] = effect + effect
            weights[i * size + i] = real_effects[i]
        if index % outcome_count:
            previous_weights = offset_pointer(weights, -size * size)
            for entry in range(size * size):
                weights[entry] += previous_weights[entry]


@kernel
def advance_fused_trajectories(
    tables: TrajectoryTables,
    core_tables: CoreTables,
    buffers: TrajectoryBuffers,
    core_buffers: CoreBuffers,
    shots: TrajectoryState,
    step_keys: KeyArray,
    first_shot: int,
    first_word: int,
    stop_word: int,
    bits: PackedBits,
) -> None:
    """Do the work of `advance_trajectories`, with one matrix for the core of most shots."""
    start, stop = core_tables.start, core_tables.stop
    measurement_start = core_tables.measurement_start
    operation_count = len(tables.operations)
    state_offsets = offset_pointer(tables.state_offsets, 0)
    lane_indices = offset_pointer(LANE_INDICES, 0)
    replayed_shots = offset_pointer(core_buffers.replayed_shots, 0)
    for group_start in range(first_word, stop_word, WORDS_PER_GROUP):
        word_count = min(WORDS_PER_GROUP, stop_word - group_start)
        group_block = group_start * BLOCKS_PER_WORD
        group_shot = first_shot + group_start * LANES
        replay = get_block_pointers(core_buffers.replay, np.int64(0), replayed_shots, group_shot)
        for row in range(len(step_keys)):
            step = get_step_pointers(tables, buffers, row, step_keys[row])
            core = get_core_pointers(core_tables, core_buffers, row)
            size = 2 * core.amplitude_count
            replay_count = 0
            for shot in range(0, word_count * LANES, BLOCK_LANES):
                index = group_block + shot // BLOCK_LANES
                block = get_block_pointers(shots, index, lane_indices, group_shot + shot)
                if start:
                    tensor = apply_operations(step, block, np.int64(0), start)
                    copy_entries(block.state, tensor, core.lane_multiples, size)
                carrying_lanes = find_carrying_lanes(block.carried_bits, step.qubit_count)
                mask = apply_core(core, block, shot, get_block_mask(carrying_lanes, block))
                while mask:
                    lane, mask = pop_lane(mask)
                    _copy_shot(block, lane, replay, replay_count, size, step.qubit_count)
                    replayed_shots[replay_count] = shot + lane
                    replay_count += 1
                    if replay_count == BLOCK_LANES:
                        _replay_core(step, core, replay, replay_count, start, measurement_start)
                        replay_count = 0
            if replay_count:
                _replay_core(step, core, replay, replay_count, start, measurement_start)

            threshold_key = derive_key(step.key, operation_count)
            for word in range(group_start, group_start + word_count):
                word_shot = first_shot + word * LANES
                thresholds = offset_pointer(shots.thresholds, word * LANES)
                store_lanes(thresholds, draw_uniform_lanes(threshold_key, word_shot))
                for index in range(word * BLOCKS_PER_WORD, (word + 1) * BLOCKS_PER_WORD):
                    shot = (index - group_block) * BLOCK_LANES
                    block = get_block_pointers(shots, index, lane_indices, group_shot + shot)
                    tensor = step.first_tensor if stop == operation_count else block.state
                    normalize_results(core, shot, tensor)
                    if stop < operation_count:
                        tensor = apply_operations(step, block, stop, operation_count)
                    copy_entries(block.state, tensor, state_offsets, size)
                pack(offset_pointer(core.outcomes, word_shot - group_shot), 1, bits, row, word)
                carried_bits = offset_pointer(shots.carried_bits, word * step.qubit_count)
                record_outcomes(
                    bits, row, word, carried_bits, step.error_table, step.key, word_shot
                )


@inline
def _copy_shot(
    source: BlockPointers,
    source_lane: int,
    target: BlockPointers,
    target_lane: int,
    size: int,
    qubit_count: int,
) -> None:
    """Copy a shot's `size` state entries, its threshold and its `qubit_count` carried bits.

    `target` is the first block of its word, and its carried bits must be 0 in `target_lane`.
    """
    for offset in range(0, size * BLOCK_LANES, BLOCK_LANES):
        target.state[offset + target_lane] = source.state[offset + source_lane]
    target.thresholds[target_lane] = source.thresholds[source_lane]
    for qubit in range(qubit_count):
        bit = source.carried_bits[qubit] >> np.uint64(source.first_lane + source_lane)
        target.carried_bits[qubit] |= (bit & np.uint64(1)) << np.uint64(target_lane)


@inline
def _replay_core(
    step: StepPointers,
    core: CorePointers,
    replay: BlockPointers,
    shot_count: int,
    start: int,
    stop: int,
) -> None:
    """Apply the channels `start:stop` and the measurements to `shot_count` lanes of `replay`.

    Their results and outcomes in `core` are overwritten, and their carried bits in `replay` are
    cleared. The other lanes hold earlier shots, whose results are discarded.
    """
    for lane in range(shot_count, BLOCK_LANES):
        replay.thresholds[lane] = 0
    tensor = apply_operations(step, replay, start, stop)
    measure_replayed_shots(core, tensor, replay, shot_count)
    for qubit in range(step.qubit_count):
        replay.carried_bits[qubit] = np.uint64(0)
