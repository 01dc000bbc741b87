"""The numba kernels that apply a `SparsePlan`.

A stage is one pass over the state. It copies one cache-sized part of the state (a slice) to a
buffer, and multiplies it by several sparse matrices. The buffer's fastest axis (the lane axis) is a
qubit on which none of those matrices acts, so that every operation is on whole vectors.
"""

from typing import NamedTuple

from qrp_hw.simulation.chunks import OUTPUT_ROW, SOURCE_STATE, TARGET_STATE
from qrp_hw.simulation.intrinsics.gemm import offset_pointer
from qrp_hw.simulation.intrinsics.sparse import GROUP_SIZE, LANE_COUNT, multiply_sparse
from qrp_hw.simulation.kernel_types import FloatPointer, IntPointer
from qrp_hw.utils.array_types import FloatArray, IntArray
from qrp_hw.utils.jit import inline, kernel

# The columns of `SparseTables.stages`.
STAGE_FIELD_COUNT = 7
FIRST_MATRIX = 0
STOP_MATRIX = 1
SLICE_COUNT = 2
VECTOR_COUNT = 3  # the vectors to copy to a buffer; 0 if the first matrix reads the state itself
LANE_STRIDE = 4  # the stride of the lane axis in the state before the stage
OUTPUT_SLICE_SIZE = 5
STAGE_OFFSETS_START = 6

# The columns of `SparseTables.matrices`.
MATRIX_FIELD_COUNT = 6
ROW_COUNT = 0
ROW_STRIDE = 1
MEMBER_COUNT = 2  # the vectors that each entry multiplies in one slice; a multiple of `GROUP_SIZE`
MATRIX_OFFSETS_START = 3
ENTRIES_START = 4  # an index into `SparseTables.constants`, or into a step's variable entries
IS_CONSTANT = 5


class SparseTables(NamedTuple):
    """A `SparsePlan` as flat arrays that numba can read.

    Attributes:
        stages: Shape (stages, `STAGE_FIELD_COUNT`).
        matrices: Shape (matrices, `MATRIX_FIELD_COUNT`).
        offsets: Concatenated tables of element offsets. A stage has those of its slices in the
            state, and those of the vectors to copy. A matrix has the arguments `member_offsets`
            and `columns` of `multiply_sparse`.
        constants: The nonzero entries of the constant matrices.
    """

    stages: IntArray
    matrices: IntArray
    offsets: IntArray
    constants: FloatArray


@kernel
def execute_sparse_steps(
    tables: SparseTables,
    state_a: FloatArray,
    state_b: FloatArray,
    slices: FloatArray,
    step_entries: FloatArray,
    step_table: IntArray,
    states: FloatArray,
    state_offsets: IntArray,
    results: FloatArray,
    result_offsets: IntArray,
) -> None:
    """Simulate one step for each row of `step_table`, as `executor.execute_steps` does.

    The stages alternate between the buffers `state_a` and `state_b`. `slices` has space for two
    slices. `step_entries` has the entries of the input-dependent matrices, with a row per step.
    """
    for step in range(len(step_table)):
        source = states[step_table[step, SOURCE_STATE]]
        target = state_a
        spare = state_b
        for stage_index in range(len(tables.stages)):
            slice_count = tables.stages[stage_index, SLICE_COUNT]
            execute_sparse_stage(
                tables, stage_index, step_entries[step], source, target, slices, 0, slice_count
            )
            source, target, spare = target, spare, target
        state = states[step_table[step, TARGET_STATE]]
        for index in range(len(state_offsets)):
            state[index] = source[state_offsets[index]]
        output_row = step_table[step, OUTPUT_ROW]
        if output_row >= 0:
            for index in range(len(result_offsets)):
                results[output_row, index] = source[result_offsets[index]]


@kernel
def execute_sparse_stage(
    tables: SparseTables,
    stage_index: int,
    input_entries: FloatArray,
    input_state: FloatArray,
    output_state: FloatArray,
    slices: FloatArray,
    first_slice: int,
    stop_slice: int,
) -> None:
    """Apply one stage to the slices from `first_slice` to `stop_slice` of `input_state`.

    Threads may process disjoint ranges of slices concurrently, each with its own buffer `slices`.
    `input_entries` has the step's entries of the input-dependent matrices.
    """
    stage = offset_pointer(tables.stages, STAGE_FIELD_COUNT * stage_index)
    slice_offsets = offset_pointer(tables.offsets, stage[STAGE_OFFSETS_START])
    vector_offsets = offset_pointer(slice_offsets, stage[SLICE_COUNT])
    for slice_index in range(first_slice, stop_slice):
        source = offset_pointer(input_state, slice_offsets[slice_index])
        target = offset_pointer(slices, 0)
        spare = offset_pointer(slices, len(slices) // 2)
        if stage[VECTOR_COUNT]:
            _copy_slice(target, source, vector_offsets, stage[VECTOR_COUNT], stage[LANE_STRIDE])
            source, target, spare = target, spare, target
        for matrix_index in range(stage[FIRST_MATRIX], stage[STOP_MATRIX]):
            matrix = offset_pointer(tables.matrices, MATRIX_FIELD_COUNT * matrix_index)
            if matrix_index == stage[STOP_MATRIX] - 1:
                target = offset_pointer(output_state, slice_index * stage[OUTPUT_SLICE_SIZE])
            entries = offset_pointer(input_entries, matrix[ENTRIES_START])
            if matrix[IS_CONSTANT]:
                entries = offset_pointer(tables.constants, matrix[ENTRIES_START])
            matrix_offsets = offset_pointer(tables.offsets, matrix[MATRIX_OFFSETS_START])
            _multiply_slice(target, source, matrix, matrix_offsets, entries)
            source, target, spare = target, spare, target


@inline
def _copy_slice(
    buffer: FloatPointer,
    state: FloatPointer,
    vector_offsets: IntPointer,
    vector_count: int,
    lane_stride: int,
) -> None:
    """Copy `vector_count` vectors to `buffer` from `state`, where lanes are `lane_stride` apart."""
    for index in range(vector_count):
        source = offset_pointer(state, vector_offsets[index])
        target = offset_pointer(buffer, LANE_COUNT * index)
        # With all the loads before the stores, LLVM combines the stores into one.
        lanes = (source[0], source[lane_stride], source[2 * lane_stride], source[3 * lane_stride])
        target[0], target[1], target[2], target[3] = lanes


@kernel
def _multiply_slice(
    target: FloatPointer,
    source: FloatPointer,
    matrix: IntPointer,
    offsets: IntPointer,
    entries: FloatPointer,
) -> None:
    """Write the product of `matrix`, a row of `SparseTables.matrices`, and the slice `source`.

    `offsets` and `entries` point to the matrix's offset tables and nonzero entries.
    """
    row_stride = matrix[ROW_STRIDE]
    row_count = matrix[ROW_COUNT]
    columns = offset_pointer(offsets, matrix[MEMBER_COUNT])
    for member in range(0, matrix[MEMBER_COUNT], GROUP_SIZE):
        group = offset_pointer(target, LANE_COUNT * member)
        member_offsets = offset_pointer(offsets, member)
        multiply_sparse(group, row_stride, row_count, source, member_offsets, columns, entries)
