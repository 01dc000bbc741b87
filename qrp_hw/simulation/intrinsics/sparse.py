"""The product of a small sparse matrix with several vectors of a state, in vector registers.

Every nonzero entry costs one multiply-add for each vector, so any pattern of zeros is exploited.
numba does not keep the accumulators in vector registers by itself, so the loop is in LLVM IR.
"""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from qrp_hw.simulation.intrinsics.codegen import IntrinsicDefinition, emit_broadcast, emit_llvm_call
from qrp_hw.utils.array_types import IntArray

LANE_COUNT = 4  # adjacent double-precision numbers in a vector: the Pauli axis of one qubit
GROUP_SIZE = 8  # vectors that share each load of a matrix entry


def _emit_sparse_product(
    context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Sequence[ir.Value]
) -> ir.Value:
    """Emit the loops of `multiply_sparse` over the matrix's rows and their nonzero entries."""
    target, row_stride, row_count, source, member_offsets, columns, entries = arguments
    index_type = row_count.type
    vector_type = ir.VectorType(ir.DoubleType(), LANE_COUNT)

    def emit_table_load(table: ir.Value, index: ir.Value) -> ir.Value:
        """Emit and return `table[index]`."""
        return builder.load(builder.gep(table, [index]))

    def emit_vector_pointer(start: ir.Value, offset: ir.Value) -> ir.Value:
        """Emit and return a pointer to the vector at `start + offset`."""
        return builder.bitcast(builder.gep(start, [offset]), vector_type.as_pointer())

    def emit_entry(*, is_first: bool) -> ir.Value:
        """Emit the products of the next entry, and return whether its row has a further entry."""
        index = builder.load(entry_index)
        column = emit_table_load(columns, index)
        if is_first:
            column = builder.not_(column)
        factor = emit_broadcast(builder, emit_table_load(entries, index), LANE_COUNT)
        for member_source, accumulator in zip(member_sources, accumulators, strict=True):
            vector = builder.load(emit_vector_pointer(member_source, column), align=8)
            if is_first:
                total = builder.fmul(factor, vector)
            else:
                operands = (factor, vector, builder.load(accumulator))
                name = f"llvm.fmuladd.v{LANE_COUNT}f64"
                total = emit_llvm_call(builder, name, vector_type, *operands)
            builder.store(total, accumulator)
        next_index = builder.add(index, index_type(1))
        builder.store(next_index, entry_index)
        return builder.icmp_signed(">=", emit_table_load(columns, next_index), index_type(0))

    member_sources = []
    for member in range(GROUP_SIZE):
        member_offset = emit_table_load(member_offsets, index_type(member))
        member_sources.append(builder.gep(source, [member_offset]))
    accumulators = [cgutils.alloca_once(builder, vector_type) for _ in range(GROUP_SIZE)]
    entry_index = cgutils.alloca_once_value(builder, index_type(0))
    with cgutils.for_range(builder, row_count) as row_loop:
        entry_block = builder.append_basic_block("entry")
        store_block = builder.append_basic_block("store")
        builder.cbranch(emit_entry(is_first=True), entry_block, store_block)
        builder.position_at_end(entry_block)
        builder.cbranch(emit_entry(is_first=False), entry_block, store_block)
        builder.position_at_end(store_block)
        row_start = builder.gep(target, [builder.mul(row_loop.index, row_stride)])
        for member, accumulator in enumerate(accumulators):
            pointer = emit_vector_pointer(row_start, index_type(member * LANE_COUNT))
            builder.store(builder.load(accumulator), pointer, align=8)
    return context.get_dummy_value()


@intrinsic
def multiply_sparse(
    _: Context,
    target: types.CPointer,
    row_stride: types.Integer,
    row_count: types.Integer,
    source: types.CPointer,
    member_offsets: types.CPointer,
    columns: types.CPointer,
    entries: types.CPointer,
) -> IntrinsicDefinition:
    """Multiply `GROUP_SIZE` parts (members) of the float64 array `source` by a sparse matrix.

    `entries` has the matrix's nonzero entries row by row, and `columns` is from `encode_columns`.
    For each of `row_count` rows, each member and each lane, the result is

        target[row * row_stride + member * LANE_COUNT + lane]
            = sum over the row's entries of entry * source[member_offsets[member] + column + lane].
    """
    argument_types = (target, types.intp, types.intp, source, member_offsets, columns, entries)
    return types.void(*argument_types), _emit_sparse_product


def encode_columns(rows: IntArray, column_offsets: IntArray) -> IntArray:
    """Return the table `columns` of `multiply_sparse`, for entries that are sorted by `rows`.

    Every row must have an entry. The offset of its first entry is complemented, and the table ends
    with -1. A loop that ends at a negative number is not unrolled, which suits such short rows.
    """
    is_first = np.diff(rows, prepend=-1) > 0
    return np.append(np.where(is_first, ~column_offsets, column_offsets), -1)
