"""Apply the most probable Kraus operator of a channel to a block of state vectors."""

from qrp_hw.simulation.intrinsics.gemm import offset_pointer
from qrp_hw.simulation.intrinsics.simd import (
    BLOCK_LANES,
    LaneVector,
    fill_block,
    load_block,
    store_lanes,
)
from qrp_hw.simulation.kernel_types import FloatPointer, IntPointer
from qrp_hw.simulation.trajectory_tables import DEPTH, HEIGHT, IS_DIAGONAL, WIDTH
from qrp_hw.utils.jit import inline

# One operation on one block: its table row, its offsets, its matrices, the source state and the
# target state.
type OperationContext = tuple[IntPointer, IntPointer, FloatPointer, FloatPointer, FloatPointer]


@inline
def apply_dominant_operator(context: OperationContext) -> LaneVector:
    """Apply a channel's most probable Kraus operator to a block, and return the squared norms."""
    operation = context[0]
    depth = operation[DEPTH]
    width = operation[WIDTH]
    if operation[IS_DIAGONAL]:
        return _scale_block(context)
    # Constant sizes let the compiler unroll the commonest gates and the preparation of a qubit.
    if depth == 8 and width == 8:
        return _multiply_block(context, 8, 8)
    if depth == 4 and width == 4:
        return _multiply_block(context, 4, 4)
    if depth == 2 and width == 4:
        return _multiply_block(context, 2, 4)
    return _multiply_block(context, depth, width)


@inline
def _scale_block(context: OperationContext) -> LaneVector:
    """Do the work of `_multiply_block` for a diagonal operator."""
    operation, row_offsets, matrix, source, target = context
    height = operation[HEIGHT]
    depth = operation[DEPTH]
    input_offsets = offset_pointer(row_offsets, height)
    real_sums = fill_block(0.0)
    imaginary_sums = fill_block(0.0)
    for index in range(0, depth, 2):
        real_factor = fill_block(matrix[index * depth + index])
        imaginary_factor = fill_block(matrix[index * depth + index + 1])
        for row in range(height):
            amplitude = offset_pointer(source, row_offsets[row] + input_offsets[index])
            real = load_block(amplitude)
            imaginary = load_block(offset_pointer(amplitude, BLOCK_LANES))
            new_real = real * real_factor - imaginary * imaginary_factor
            new_imaginary = real * imaginary_factor + imaginary * real_factor
            out = offset_pointer(target, (row * depth + index) * BLOCK_LANES)
            store_lanes(out, new_real)
            store_lanes(offset_pointer(out, BLOCK_LANES), new_imaginary)
            real_sums += new_real * new_real
            imaginary_sums += new_imaginary * new_imaginary
    return real_sums + imaginary_sums


@inline
def _multiply_block(context: OperationContext, depth: int, width: int) -> LaneVector:
    """Write the source state times the first matrix to the target, and return its squared norms.

    The matrix has the shape (`depth`, `width`), and `width` is a multiple of 4.
    """
    operation, row_offsets, matrix, source, target = context
    height = operation[HEIGHT]
    input_offsets = offset_pointer(row_offsets, height)
    squared_norms = fill_block(0.0)
    for row in range(height):
        inputs = offset_pointer(source, row_offsets[row])
        for column in range(0, width, 4):
            entry = load_block(offset_pointer(inputs, input_offsets[0]))
            sum_0 = fill_block(matrix[column]) * entry
            sum_1 = fill_block(matrix[column + 1]) * entry
            sum_2 = fill_block(matrix[column + 2]) * entry
            sum_3 = fill_block(matrix[column + 3]) * entry
            for index in range(1, depth):
                entry = load_block(offset_pointer(inputs, input_offsets[index]))
                factors = offset_pointer(matrix, index * width + column)
                sum_0 += fill_block(factors[0]) * entry
                sum_1 += fill_block(factors[1]) * entry
                sum_2 += fill_block(factors[2]) * entry
                sum_3 += fill_block(factors[3]) * entry
            out = offset_pointer(target, (row * width + column) * BLOCK_LANES)
            store_lanes(out, sum_0)
            store_lanes(offset_pointer(out, BLOCK_LANES), sum_1)
            store_lanes(offset_pointer(out, 2 * BLOCK_LANES), sum_2)
            store_lanes(offset_pointer(out, 3 * BLOCK_LANES), sum_3)
            squared_norms += sum_0 * sum_0
            squared_norms += sum_1 * sum_1
            squared_norms += sum_2 * sum_2
            squared_norms += sum_3 * sum_3
    return squared_norms
