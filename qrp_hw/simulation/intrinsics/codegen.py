"""Types and IR-building functions that the intrinsics share.

A function decorated with numba's `@intrinsic` runs at compile time. It receives the numba *types*
of the call's arguments, and returns the call's signature with a function that emits its LLVM IR.
Its docstring describes the compiled call, which omits the first parameter.
"""

from collections.abc import Callable, Sequence

from llvmlite import ir
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature

type CodeGenerator = Callable[[BaseContext, ir.IRBuilder, Signature, Sequence[ir.Value]], ir.Value]
type IntrinsicDefinition = tuple[Signature, CodeGenerator]

INT32 = ir.IntType(32)


def emit_broadcast(builder: ir.IRBuilder, value: ir.Value, length: int) -> ir.Value:
    """Emit IR for a vector of `length` copies of the scalar `value`, and return the vector."""
    undefined = ir.Constant(ir.VectorType(value.type, length), ir.Undefined)
    first_lane = builder.insert_element(undefined, value, INT32(0))
    zero_indices = ir.VectorType(INT32, length)(None)
    return builder.shuffle_vector(first_lane, undefined, zero_indices)


def emit_llvm_call(
    builder: ir.IRBuilder, name: str, result_type: ir.Type, *arguments: ir.Value
) -> ir.Value:
    """Emit a call of the built-in LLVM function `name`, and return its result."""
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, arguments)
