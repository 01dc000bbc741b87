"""A numba type for single-precision numbers in vector registers, with one lane for each shot.

A vector has the `LANES` lanes of a word, the `BLOCK_LANES` lanes of a cache line, or the
`REGISTER_LANES` lanes of one register. The short forms are for long formulas, whose intermediate
results would not fit in the registers otherwise. The type supports `+`, `+=`, `-`, `*` and `/` in
kernels. A mask is a 64-bit word with a bit per lane.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context, Signature
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic, models, overload, register_model

from qrp_hw.simulation.intrinsics.codegen import (
    INT32,
    IntrinsicDefinition,
    emit_broadcast,
    emit_llvm_call,
)
from qrp_hw.simulation.intrinsics.gemm import VECTOR_BYTES, offset_pointer
from qrp_hw.simulation.kernel_types import FloatPointer, IntPointer, PackedBits
from qrp_hw.utils.jit import inline

LANES = 64
BLOCK_LANES = 16
REGISTER_LANES = VECTOR_BYTES // 4
_IR_MASK = ir.IntType(LANES)
_HASH_ROUNDS = ((17, 0xED5AD4BB), (11, 0xAC4C1B51), (15, 0x31848BAB))  # (shift, multiplier)


class LaneVector(types.Type):
    """The numba type of a vector of single-precision numbers."""

    def __init__(self, length: int) -> None:
        """Name the type after its `length` in lanes. numba identifies a type by its name."""
        self.length = length
        super().__init__(f"LaneVector{length}")

    @property
    def ir_type(self) -> ir.VectorType:
        """The LLVM vector that represents this type."""
        return ir.VectorType(ir.FloatType(), self.length)


@register_model(LaneVector)
class _LaneVectorModel(models.PrimitiveModel):
    """Tells numba to represent a `LaneVector` as one LLVM vector."""

    def __init__(self, manager: DataModelManager, numba_type: LaneVector) -> None:
        """Map `numba_type` to its LLVM vector, in numba's data model `manager`."""
        super().__init__(manager, numba_type, numba_type.ir_type)


def _define_intrinsic(signature: Signature, emit: Callable[..., ir.Value]) -> IntrinsicDefinition:
    """Return the definition of an intrinsic whose IR comes from `emit(builder, *arguments)`."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        """Adapt `emit` to the signature of numba's code generators."""
        return emit(builder, *arguments)

    return signature, generate_code


def _build_load_intrinsic(vector: LaneVector) -> Callable[[FloatPointer], LaneVector]:
    """Return an intrinsic that reads a vector of the type `vector` from a pointer."""

    def emit_load(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
        """Emit a load of the floats at `pointer`, and return the vector."""
        return builder.load(builder.bitcast(pointer, vector.ir_type.as_pointer()), align=4)

    @intrinsic
    def load_vector(_: Context, pointer: types.CPointer) -> IntrinsicDefinition:
        """Return the single-precision numbers at `pointer` as a `LaneVector`."""
        return _define_intrinsic(vector(pointer), emit_load)

    return load_vector


def _build_fill_intrinsic(vector: LaneVector) -> Callable[[float | np.float32], LaneVector]:
    """Return an intrinsic that copies a scalar to every lane of a vector of the type `vector`."""

    @intrinsic
    def fill_vector(_: Context, scalar: types.Float) -> IntrinsicDefinition:
        """Return a `LaneVector` with `scalar` in every lane."""
        emit_fill = partial(emit_broadcast, length=vector.length)
        return _define_intrinsic(vector(types.float32), emit_fill)

    return fill_vector


load_lanes = _build_load_intrinsic(LaneVector(LANES))
load_block = _build_load_intrinsic(LaneVector(BLOCK_LANES))
load_register = _build_load_intrinsic(LaneVector(REGISTER_LANES))
fill_lanes = _build_fill_intrinsic(LaneVector(LANES))
fill_block = _build_fill_intrinsic(LaneVector(BLOCK_LANES))
fill_register = _build_fill_intrinsic(LaneVector(REGISTER_LANES))


@intrinsic
def store_lanes(_: Context, pointer: types.CPointer, vector: LaneVector) -> IntrinsicDefinition:
    """Write the lanes of `vector` to `pointer`, which points to float32 or int32 numbers."""

    def emit_store(builder: ir.IRBuilder, address: ir.Value, values: ir.Value) -> ir.Value:
        """Emit a store of `values` at `address`, and return `values`."""
        stored = values
        if pointer.dtype == types.int32:
            stored = builder.fptosi(values, ir.VectorType(INT32, vector.length))
        builder.store(stored, builder.bitcast(address, stored.type.as_pointer()), align=4)
        return values

    return _define_intrinsic(vector(pointer, vector), emit_store)


@intrinsic
def compute_sqrt(_: Context, vector: LaneVector) -> IntrinsicDefinition:
    """Return the square root of each lane of `vector`."""

    def emit_sqrt(builder: ir.IRBuilder, values: ir.Value) -> ir.Value:
        """Emit and return the elementwise square root of `values`."""
        return emit_llvm_call(builder, f"llvm.sqrt.v{vector.length}f32", values.type, values)

    return _define_intrinsic(vector(vector), emit_sqrt)


@intrinsic
def compare_less(_: Context, left: LaneVector, right: LaneVector) -> IntrinsicDefinition:
    """Return a mask whose bit k is set if lane k of `left` is less than lane k of `right`."""

    def emit_less_mask(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
        """Emit the elementwise test `left < right`, and return it as a 64-bit mask."""
        mask = builder.bitcast(builder.fcmp_ordered("<", left, right), ir.IntType(left.type.count))
        return builder.zext(mask, _IR_MASK)

    return _define_intrinsic(types.uint64(left, right), emit_less_mask)


@intrinsic
def select_lanes(
    _: Context, mask: types.Integer, if_set: LaneVector, if_clear: LaneVector
) -> IntrinsicDefinition:
    """Return `if_set` in the lanes whose bit of `mask` is set, and `if_clear` in the others."""

    def emit_select(
        builder: ir.IRBuilder, mask: ir.Value, if_set: ir.Value, if_clear: ir.Value
    ) -> ir.Value:
        """Emit and return the vector that takes each lane from `if_set` or `if_clear` by `mask`."""
        length = if_set.type.count
        lane_bits = builder.trunc(mask, ir.IntType(length))
        conditions = builder.bitcast(lane_bits, ir.VectorType(ir.IntType(1), length))
        return builder.select(conditions, if_set, if_clear)

    return _define_intrinsic(if_set(types.uint64, if_set, if_clear), emit_select)


@intrinsic
def draw_uniform_lanes(
    _: Context, key: types.Integer, first_shot: types.Integer
) -> IntrinsicDefinition:
    """Return uniform numbers strictly between 0 and 1 for 64 shots, starting with `first_shot`.

    Each number is a hash of `key` and the shot's index, like those of `random.fill_uniform`. This
    hash multiplies 32-bit integers, for which every processor has vector instructions. Its
    multipliers are those of the hash `triple32`.
    """
    vector = LaneVector(LANES)
    integers = ir.VectorType(INT32, LANES)

    def emit_draw(builder: ir.IRBuilder, key: ir.Value, first_shot: ir.Value) -> ir.Value:
        """Emit the hash of the 64 shot indices, and return the vector of uniform numbers."""
        # The high half of the index changes the key, so that 2^32 shots are not a period.
        high_index = builder.lshr(first_shot, key.type(32))
        high_key = builder.trunc(builder.add(builder.lshr(key, key.type(32)), high_index), INT32)
        start = emit_broadcast(builder, builder.trunc(builder.add(key, first_shot), INT32), LANES)
        state = builder.add(start, integers(list(range(LANES))))
        for index, (shift, factor) in enumerate(_HASH_ROUNDS):
            state = builder.xor(state, builder.lshr(state, integers([shift] * LANES)))
            state = builder.mul(state, integers([factor] * LANES))
            if index == 0:
                state = builder.add(state, emit_broadcast(builder, high_key, LANES))
        odd = builder.or_(builder.lshr(state, integers([8] * LANES)), integers([1] * LANES))
        return builder.fmul(builder.sitofp(odd, vector.ir_type), vector.ir_type([2.0**-24] * LANES))

    return _define_intrinsic(vector(types.uint64, types.int64), emit_draw)


def _register_operator(python_operator: Callable[..., object], llvm_instruction: str) -> None:
    """Make the binary `python_operator` compile to `llvm_instruction` for two `LaneVector`s."""

    def emit_instruction(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
        """Emit `llvm_instruction`, and allow LLVM to contract it into a fused multiply-add."""
        return getattr(builder, llvm_instruction)(left, right, flags=("contract",))

    @intrinsic
    def apply_instruction(_: Context, left: LaneVector, right: LaneVector) -> IntrinsicDefinition:
        """Return the result of `llvm_instruction` for each lane of `left` and `right`."""
        return _define_intrinsic(left(left, right), emit_instruction)

    def apply_operator(left: types.Type, right: types.Type) -> LaneVector:
        """Call `apply_instruction`. numba requires an overload to be a plain Python function."""
        return apply_instruction(left, right)

    @overload(python_operator, inline="always")
    def resolve_overload(left: types.Type, right: types.Type) -> Callable[..., object] | None:
        """Return the operator's implementation if both types are `LaneVector`, and else None."""
        return apply_operator if isinstance(left, LaneVector) and left == right else None


_register_operator(operator.add, "fadd")
_register_operator(operator.iadd, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
_register_operator(operator.truediv, "fdiv")


@intrinsic
def _extract_bit(_: Context, pointer: types.CPointer, bit: types.Integer) -> IntrinsicDefinition:
    """Return a 64-bit word whose bit k is set if the int32 `pointer[k] & bit` is not zero."""
    vector_type = ir.VectorType(INT32, LANES)

    def emit_bit_test(builder: ir.IRBuilder, pointer: ir.Value, bit: ir.Value) -> ir.Value:
        """Emit the test of `bit` in the 64 integers at `pointer`, and return the mask."""
        values = builder.load(builder.bitcast(pointer, vector_type.as_pointer()), align=4)
        masked = builder.and_(values, emit_broadcast(builder, bit, LANES))
        return builder.bitcast(builder.icmp_signed("!=", masked, vector_type(None)), _IR_MASK)

    return _define_intrinsic(types.uint64(pointer, types.int32), emit_bit_test)


@inline
def pack(
    outcomes: IntPointer, word_count: int, bits: PackedBits, row: int, first_word: int
) -> None:
    """Pack the int32 `outcomes` of `64 * word_count` shots into `bits[row, :, first_word:]`.

    `bits` has shape (rows, qubits, words). Bit q of an outcome is the result of qubit q.
    """
    for qubit in range(bits.shape[1]):
        for word in range(word_count):
            word_outcomes = offset_pointer(outcomes, LANES * word)
            bits[row, qubit, first_word + word] = _extract_bit(word_outcomes, 1 << qubit)


@inline
def pop_lane(mask: np.uint64) -> tuple[int, np.uint64]:
    """Return the index of the lowest set bit of `mask`, and `mask` without that bit."""
    return int(np.int64(trailing_zeros(mask))), mask & (mask - np.uint64(1))
