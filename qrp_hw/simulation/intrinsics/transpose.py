"""A load that transposes a row for each shot into vectors with a lane for each shot."""

from collections.abc import Sequence

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from qrp_hw.simulation.intrinsics.codegen import INT32, IntrinsicDefinition
from qrp_hw.simulation.intrinsics.simd import BLOCK_LANES, LaneVector

COLUMN_COUNT = 4  # the float32 numbers in 128 bits, within which shuffles are fastest
_ROW_TYPE = ir.VectorType(ir.FloatType(), COLUMN_COUNT)


def _emit_shuffle(
    builder: ir.IRBuilder, left: ir.Value, right: ir.Value, indices: list[int]
) -> ir.Value:
    """Emit and return the elements `indices` of the concatenation of `left` and `right`."""
    return builder.shuffle_vector(left, right, ir.VectorType(INT32, len(indices))(indices))


def _emit_concatenation(builder: ir.IRBuilder, vectors: list[ir.Value]) -> ir.Value:
    """Emit and return the concatenation of `vectors`, whose count is a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    left = _emit_concatenation(builder, vectors[: len(vectors) // 2])
    right = _emit_concatenation(builder, vectors[len(vectors) // 2 :])
    return _emit_shuffle(builder, left, right, list(range(2 * left.type.count)))


def _emit_interleaving(
    builder: ir.IRBuilder, left: ir.Value, right: ir.Value, pattern: tuple[int, ...]
) -> ir.Value:
    """Emit and return a shuffle that applies `pattern` to each group of four lanes.

    In `pattern`, 0 to 3 select from the group in `left`, and 4 to 7 from that in `right`.
    """
    indices = []
    for group_start in range(0, BLOCK_LANES, COLUMN_COUNT):
        for index in pattern:
            operand, position = divmod(index, COLUMN_COUNT)
            indices.append(operand * BLOCK_LANES + group_start + position)
    return _emit_shuffle(builder, left, right, indices)


@intrinsic
def load_columns(_: Context, pointer: types.CPointer, stride: types.Integer) -> IntrinsicDefinition:
    """Return the first four columns of `BLOCK_LANES` rows of float32 numbers, as four vectors.

    Lane k of vector c is `pointer[k * stride + c]`.
    """

    def emit_load(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        """Emit the loads of the rows and their 4x4 transpositions, and return the tuple."""
        start, row_stride = arguments
        rows = []
        for lane in range(BLOCK_LANES):
            address = builder.gep(start, [builder.mul(row_stride, row_stride.type(lane))])
            rows.append(builder.load(builder.bitcast(address, _ROW_TYPE.as_pointer()), align=4))
        vectors = [_emit_concatenation(builder, rows[k::COLUMN_COUNT]) for k in range(COLUMN_COUNT)]
        columns = []
        for pattern in ((0, 4, 1, 5), (2, 6, 3, 7)):
            left = _emit_interleaving(builder, vectors[0], vectors[1], pattern)
            right = _emit_interleaving(builder, vectors[2], vectors[3], pattern)
            columns.append(_emit_interleaving(builder, left, right, (0, 1, 4, 5)))
            columns.append(_emit_interleaving(builder, left, right, (2, 3, 6, 7)))
        return context.make_tuple(builder, signature.return_type, columns)

    result_type = types.UniTuple(LaneVector(BLOCK_LANES), COLUMN_COUNT)
    return result_type(pointer, types.intp), emit_load
