"""Draw each shot's outcome from its state, entirely in vector registers.

With few outcomes, a product of states and probability rows would leave most of each vector unused.
One vector therefore holds the weights of every outcome for a group of entries of the state.
"""

from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from qrp_hw.simulation.intrinsics.codegen import (
    INT32,
    IntrinsicDefinition,
    emit_broadcast,
    emit_llvm_call,
)
from qrp_hw.simulation.intrinsics.gemm import offset_pointer
from qrp_hw.simulation.kernel_types import FloatPointer, IntPointer
from qrp_hw.utils.jit import inline

_VECTOR_LENGTH = 16
_SHOTS_PER_CALL = 4
_IR_VECTOR = ir.VectorType(ir.FloatType(), _VECTOR_LENGTH)


def _emit_vector_load(builder: ir.IRBuilder, pointer: ir.Value, length: int) -> ir.Value:
    """Emit a load of `length` single-precision numbers at `pointer`, and return the vector."""
    pointer_type = ir.VectorType(ir.FloatType(), length).as_pointer()
    return builder.load(builder.bitcast(pointer, pointer_type), align=4)


def _emit_shuffle(builder: ir.IRBuilder, vector: ir.Value, lanes: list[int]) -> ir.Value:
    """Emit and return the vector whose lane k is lane `lanes[k]` of `vector`."""
    return builder.shuffle_vector(vector, vector, ir.VectorType(INT32, _VECTOR_LENGTH)(lanes))


def _build_draw_intrinsic(outcome_count: int) -> Callable[..., None]:
    """Return an intrinsic that draws one of `outcome_count` outcomes for each of four shots."""
    group_size = _VECTOR_LENGTH // outcome_count
    lanes = range(_VECTOR_LENGTH)
    # This mask has a bit for each outcome but the last, which takes the remaining probability.
    outcome_mask = sum(1 << outcome * group_size for outcome in range(outcome_count - 1))

    def emit_draw(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        """Emit IR that computes each shot's cumulative weights, and stores its drawn outcome."""
        states, state_offsets, weights, state_size, uniforms, outcomes = arguments
        index_type = state_size.type
        shot_states = []
        for shot in range(_SHOTS_PER_CALL):
            state_offset = builder.load(builder.gep(state_offsets, [index_type(shot)]))
            shot_states.append(builder.gep(states, [state_offset]))
        accumulators = [cgutils.alloca_once_value(builder, _IR_VECTOR(None)) for _ in shot_states]

        loop = cgutils.for_range_slice(builder, index_type(0), state_size, index_type(group_size))
        with loop as (entry, _):
            weight_pointer = builder.gep(weights, [builder.mul(entry, index_type(outcome_count))])
            weight_vector = _emit_vector_load(builder, weight_pointer, _VECTOR_LENGTH)
            for state, accumulator in zip(shot_states, accumulators, strict=True):
                group = _emit_vector_load(builder, builder.gep(state, [entry]), group_size)
                repeated = _emit_shuffle(builder, group, [lane % group_size for lane in lanes])
                operands = (repeated, weight_vector, builder.load(accumulator))
                name = f"llvm.fmuladd.v{_VECTOR_LENGTH}f32"
                builder.store(emit_llvm_call(builder, name, _IR_VECTOR, *operands), accumulator)

        for shot, accumulator in enumerate(accumulators):
            cumulative = builder.load(accumulator)
            for bit in range(group_size.bit_length() - 1):  # sums the lanes of each group
                swapped = _emit_shuffle(builder, cumulative, [lane ^ 1 << bit for lane in lanes])
                cumulative = builder.fadd(cumulative, swapped)
            uniform = builder.load(builder.gep(uniforms, [index_type(shot)]))
            uniform = emit_broadcast(builder, uniform, _VECTOR_LENGTH)
            total = _emit_shuffle(builder, cumulative, [_VECTOR_LENGTH - 1] * _VECTOR_LENGTH)
            is_below = builder.fcmp_ordered("<", cumulative, builder.fmul(uniform, total))
            below_mask = builder.bitcast(is_below, ir.IntType(_VECTOR_LENGTH))
            below_mask = builder.and_(below_mask, below_mask.type(outcome_mask))
            outcome = builder.zext(builder.ctpop(below_mask), INT32)
            builder.store(outcome, builder.gep(outcomes, [index_type(shot)]))
        return context.get_dummy_value()

    @intrinsic
    def draw_outcomes(
        _: Context,
        states: types.CPointer,
        state_offsets: types.CPointer,
        weights: types.CPointer,
        state_size: types.Integer,
        uniforms: types.CPointer,
        outcomes: types.CPointer,
    ) -> IntrinsicDefinition:
        """Write the `outcomes` of four shots. The arguments are as in `draw_few`."""
        signature = types.void(states, state_offsets, weights, types.intp, uniforms, outcomes)
        return signature, emit_draw

    return draw_outcomes


_draw_from_2 = _build_draw_intrinsic(2)
_draw_from_4 = _build_draw_intrinsic(4)
_draw_from_8 = _build_draw_intrinsic(8)


@inline
def compute_group_size(outcome_count: int, state_size: int) -> int:
    """Return how many state entries `draw_few` processes per 16-lane vector.

    The result is 1 if `draw_few` does not apply: `outcome_count` is 16 or more, or all the
    outcomes' weights for a state of `state_size` entries would not fill one vector.
    """
    if outcome_count < _VECTOR_LENGTH <= outcome_count * state_size:
        return _VECTOR_LENGTH // outcome_count
    return 1


@inline
def draw_few(
    states: FloatPointer,
    state_offsets: IntPointer,
    shot_count: int,
    weights: FloatPointer,
    shape: tuple[int, int],
    uniforms: FloatPointer,
    outcomes: IntPointer,
) -> None:
    """Draw one of 2, 4 or 8 outcomes for each shot, with probabilities linear in its state.

    Args:
        states: The shots' states, which need not be normalised.
        state_offsets: The offset of each shot's state in `states`.
        shot_count: A multiple of 4.
        weights: For each outcome, the row that maps a state to the cumulative weight up to that
            outcome. The axes are (entry // group size, outcome, entry % group size).
        shape: (number of outcomes, entries of a state).
        uniforms: A uniform random number for each shot.
        outcomes: The output, an int32 for each shot.
    """
    outcome_count, state_size = shape
    for shot in range(0, shot_count, _SHOTS_PER_CALL):
        offsets = offset_pointer(state_offsets, shot)
        shot_uniforms = offset_pointer(uniforms, shot)
        out = offset_pointer(outcomes, shot)
        if outcome_count == 8:
            _draw_from_8(states, offsets, weights, state_size, shot_uniforms, out)
        elif outcome_count == 4:
            _draw_from_4(states, offsets, weights, state_size, shot_uniforms, out)
        else:
            _draw_from_2(states, offsets, weights, state_size, shot_uniforms, out)
