"""The numba kernels that apply a contraction plan's blocks, for one input row after another.

A block is the matrix of several fused gates. An input-dependent block is a weighted sum of constant
matrices (its terms), and to assemble it is to compute that sum for one input row. A stage is one
pass over the state. It applies its blocks to one cache-sized part of the state (a slice) at a time.
The final tensor is the state after the last stage.
"""

from typing import NamedTuple

from qrp_hw.simulation.chunks import INPUT_ROW, OUTPUT_ROW, SOURCE_STATE, TARGET_STATE
from qrp_hw.simulation.intrinsics.gemm import multiply, offset_pointer
from qrp_hw.simulation.kernel_types import FloatPointer, IntPointer, RealArray
from qrp_hw.utils.array_types import IntArray
from qrp_hw.utils.jit import inline, kernel

MAX_BATCH_SIZE = 16  # steps whose input-dependent blocks are assembled in one matrix product

# The columns of `PlanTables.stages`.
STAGE_FIELD_COUNT = 5
FIRST_BLOCK, STOP_BLOCK, SLICE_COUNT, SLICE_OFFSETS_START, OUTPUT_SLICE_SIZE = range(
    STAGE_FIELD_COUNT
)

# The columns of `PlanTables.blocks`.
BLOCK_FIELD_COUNT = 9
OUTER_ROW_COUNT = 0  # the number of matrix products for one slice
INNER_ROW_COUNT = 1  # the height of each product
DEPTH = 2  # the rows of the block's matrix
WIDTH = 3  # the columns of the block's matrix
TERM_COUNT = 4  # the constant matrices whose weighted sum is the block's matrix
RANGE_COUNT = 5  # the ranges of input coefficients that give the weights; 0 for a constant block
OFFSETS_START = 6  # an index into `PlanTables.offsets`
CONSTANTS_START = 7  # an index into `PlanTables.constants`
ASSEMBLED_START = 8  # an index into the assembled blocks, for a batch size of 1


class PlanTables(NamedTuple):
    """A contraction plan as flat arrays that numba can read.

    Attributes:
        stages: Shape (stages, `STAGE_FIELD_COUNT`).
        blocks: Shape (blocks, `BLOCK_FIELD_COUNT`).
        offsets: Concatenated tables of element offsets. A stage has one for its slices. A block
            has them for the state's outer rows, inner rows and columns, and for its matrix's rows.
            An input-dependent block continues with the rows and columns of the weights, the rows
            of the terms, and the first column and length of each range of input coefficients.
        constants: The concatenated terms of all the blocks.
    """

    stages: IntArray
    blocks: IntArray
    offsets: IntArray
    constants: RealArray


class Workspace(NamedTuple):
    """The scratch buffers of one caller of `execute_steps`.

    Attributes:
        state_a: One of the two states between which the stages alternate.
        state_b: The other state.
        slices: Two slices of a state, between which a stage's blocks alternate.
        assembled: The input-dependent blocks' matrices for one batch of steps.
        weights: The weights of one block's terms for one batch of steps.
    """

    state_a: RealArray
    state_b: RealArray
    slices: RealArray
    assembled: RealArray
    weights: RealArray


@kernel
def execute_steps(
    tables: PlanTables,
    batch_size: int,
    workspace: Workspace,
    input_coefficients: RealArray,
    step_table: IntArray,
    states: RealArray,
    state_offsets: IntArray,
    results: RealArray,
    result_offsets: IntArray,
) -> None:
    """Simulate one reservoir step for each row of `step_table`, updating `states` and `results`.

    A step reads one of `states` and multiplies it by all the plan's blocks (matrices of fused
    gates). The next state and the result are gathered from the product, the final tensor.

    Args:
        tables: The plan.
        batch_size: The number of steps whose input-dependent matrices are computed at once.
        workspace: Scratch buffers from `ContractionPlan.allocate_workspace`.
        input_coefficients: The weights of the input-dependent terms, shape (input rows,
            coefficients).
        step_table: Shape (steps, 4). The columns are the input row, the index of the state to read,
            that of the state to write, and the row of `results` to write or -1.
        states: Shape (states, state size).
        state_offsets: The offset in the final tensor of each entry of the next state. If it is
            empty, no state is written.
        results: Shape (output rows, at least the length of `result_offsets`).
        result_offsets: The offset in the final tensor of each entry of a result.
    """
    stages = tables.stages
    state_a, state_b, slices, assembled, weights = workspace
    pointers = _get_table_pointers(tables, assembled)
    slice_buffers = (offset_pointer(slices, 0), offset_pointer(slices, len(slices) // 2))
    for first_step in range(0, len(step_table), batch_size):
        step_count = min(batch_size, len(step_table) - first_step)
        assemble_blocks(
            tables,
            batch_size,
            input_coefficients,
            step_table,
            first_step,
            step_count,
            weights,
            assembled,
        )
        for step in range(first_step, first_step + step_count):
            source = offset_pointer(states, step_table[step, SOURCE_STATE] * states.shape[1])
            target = offset_pointer(state_a, 0)
            spare = offset_pointer(state_b, 0)
            for stage_index in range(len(stages)):
                stage = offset_pointer(stages, STAGE_FIELD_COUNT * stage_index)
                _apply_stage(
                    stage,
                    pointers,
                    slice_buffers,
                    batch_size,
                    step - first_step,
                    source,
                    target,
                    0,
                    stage[SLICE_COUNT],
                )
                source, target, spare = target, spare, target
            state = offset_pointer(states, step_table[step, TARGET_STATE] * states.shape[1])
            for entry in range(len(state_offsets)):
                state[entry] = source[state_offsets[entry]]
            if step_table[step, OUTPUT_ROW] >= 0:
                result = offset_pointer(results, step_table[step, OUTPUT_ROW] * results.shape[1])
                for entry in range(len(result_offsets)):
                    result[entry] = source[result_offsets[entry]]


@kernel
def assemble_blocks(
    tables: PlanTables,
    batch_size: int,
    input_coefficients: RealArray,
    step_table: IntArray,
    first_step: int,
    step_count: int,
    weights: RealArray,
    assembled: RealArray,
) -> None:
    """Compute the matrix of each input-dependent block (fused gates) for a batch of steps.

    A step's matrix is the sum of the block's constant terms, weighted by the Kronecker product of
    the block's column ranges of `input_coefficients`.

    Args:
        tables: The plan.
        batch_size: The number of matrices of each block for which `assembled` has space.
        input_coefficients: Shape (input rows, coefficients).
        step_table: Shape (steps, 4). Its column `INPUT_ROW` selects each step's coefficients.
        first_step: The first row of `step_table` to process.
        step_count: The number of rows to process, at most `MAX_BATCH_SIZE`.
        weights: Scratch space for the weights of one block's terms.
        assembled: The output, ordered by block and then by step.
    """
    _, blocks, offsets, constants = tables
    for block_index in range(len(blocks)):
        block = offset_pointer(blocks, block_index * BLOCK_FIELD_COUNT)
        if not block[RANGE_COUNT]:
            continue
        term_count = block[TERM_COUNT]
        product_offset_count = block[OUTER_ROW_COUNT] + block[INNER_ROW_COUNT] + 2 * block[DEPTH]
        weight_rows = offset_pointer(offsets, block[OFFSETS_START] + product_offset_count)
        ranges = offset_pointer(weight_rows, MAX_BATCH_SIZE + 2 * term_count)
        for step in range(step_count):
            input_row = step_table[first_step + step, INPUT_ROW]
            step_weights = offset_pointer(weights, step * term_count)
            step_weights[0] = 1
            weight_count = 1
            for range_index in range(block[RANGE_COUNT] - 1, -1, -1):
                first_column = ranges[2 * range_index]
                column_count = ranges[2 * range_index + 1]
                for column in range(column_count - 1, -1, -1):
                    factor = input_coefficients[input_row, first_column + column]
                    for term in range(weight_count):
                        step_weights[column * weight_count + term] = step_weights[term] * factor
                weight_count *= column_count
        multiply(
            offset_pointer(assembled, block[ASSEMBLED_START] * batch_size),
            offset_pointer(weights, 0),
            offset_pointer(constants, block[CONSTANTS_START]),
            weight_rows,
            step_count,
            offset_pointer(weight_rows, MAX_BATCH_SIZE),
            offset_pointer(weight_rows, MAX_BATCH_SIZE + term_count),
            term_count,
            _compute_padded_matrix_size(block),
        )


@kernel
def execute_stage_slices(
    tables: PlanTables,
    stage_index: int,
    assembled: RealArray,
    source: RealArray,
    target: RealArray,
    slices: RealArray,
    first_slice: int,
    stop_slice: int,
) -> None:
    """Apply one stage (a sequence of block matrices) to a part of the state `source`.

    A stage divides the state into cache-sized slices that it transforms independently, so threads
    may process disjoint ranges of slices concurrently.

    Args:
        tables: The plan.
        stage_index: The stage's row in `tables.stages`.
        assembled: The input-dependent matrices of a single step, from `assemble_blocks`.
        source: The whole state before the stage.
        target: The whole state after the stage. Only the processed slices are written.
        slices: Scratch space for two slices. Each thread needs a separate one.
        first_slice: The index of the first slice to process.
        stop_slice: The index after the last slice to process.
    """
    _apply_stage(
        offset_pointer(tables.stages, STAGE_FIELD_COUNT * stage_index),
        _get_table_pointers(tables, assembled),
        (offset_pointer(slices, 0), offset_pointer(slices, len(slices) // 2)),
        1,
        0,
        offset_pointer(source, 0),
        offset_pointer(target, 0),
        first_slice,
        stop_slice,
    )


@inline
def _get_table_pointers(
    tables: PlanTables, assembled: RealArray
) -> tuple[IntPointer, IntPointer, FloatPointer, FloatPointer]:
    """Return pointers to the blocks, offsets and constants of `tables`, and to `assembled`."""
    return (
        offset_pointer(tables.blocks, 0),
        offset_pointer(tables.offsets, 0),
        offset_pointer(tables.constants, 0),
        offset_pointer(assembled, 0),
    )


@inline
def _apply_stage(
    stage: IntPointer,
    pointers: tuple[IntPointer, IntPointer, FloatPointer, FloatPointer],
    slice_buffers: tuple[FloatPointer, FloatPointer],
    batch_size: int,
    batch_index: int,
    input_state: FloatPointer,
    output_state: FloatPointer,
    first_slice: int,
    stop_slice: int,
) -> None:
    """Multiply some slices (cache-sized parts) of a state by each block matrix of `stage` in turn.

    Args:
        stage: A row of `PlanTables.stages`.
        pointers: The result of `_get_table_pointers`.
        slice_buffers: Two scratch buffers, between which the intermediate results alternate.
        batch_size: The number of steps for which input-dependent matrices can be stored.
        batch_index: The step of that batch whose matrices to use.
        input_state: The whole state before the stage.
        output_state: The whole state after the stage, to which the last block writes.
        first_slice: The index of the first slice to process.
        stop_slice: The index after the last slice to process.
    """
    blocks, offsets, constants, assembled = pointers
    for slice_index in range(first_slice, stop_slice):
        source = offset_pointer(input_state, offsets[stage[SLICE_OFFSETS_START] + slice_index])
        target, spare = slice_buffers
        for block_index in range(stage[FIRST_BLOCK], stage[STOP_BLOCK]):
            block = offset_pointer(blocks, block_index * BLOCK_FIELD_COUNT)
            if block_index == stage[STOP_BLOCK] - 1:
                target = offset_pointer(output_state, slice_index * stage[OUTPUT_SLICE_SIZE])
            matrix = offset_pointer(constants, block[CONSTANTS_START])
            if block[RANGE_COUNT]:
                step_offset = batch_index * _compute_padded_matrix_size(block)
                matrix = offset_pointer(
                    assembled, block[ASSEMBLED_START] * batch_size + step_offset
                )
            height = block[INNER_ROW_COUNT]
            depth = block[DEPTH]
            width = block[WIDTH]
            outer_rows = offset_pointer(offsets, block[OFFSETS_START])
            inner_rows = offset_pointer(outer_rows, block[OUTER_ROW_COUNT])
            columns = offset_pointer(inner_rows, height)
            matrix_rows = offset_pointer(inner_rows, height + depth)
            for outer_index in range(block[OUTER_ROW_COUNT]):
                out = offset_pointer(target, outer_index * height * width)
                left = offset_pointer(source, outer_rows[outer_index])
                multiply(out, left, matrix, inner_rows, height, columns, matrix_rows, depth, width)
            source, target, spare = target, spare, target


@inline
def _compute_padded_matrix_size(block: IntPointer) -> int:
    """Return the number of elements in the matrix of `block`, rounded up to a multiple of 16."""
    return (block[DEPTH] * block[WIDTH] + 15) // 16 * 16
