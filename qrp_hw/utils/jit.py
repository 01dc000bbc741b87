"""The numba decorators for compiled code.

`kernel` functions release the GIL and are cached on disk. `inline` functions are compiled into the
kernels that call them. In both, a division by zero gives inf or NaN, as in NumPy.
"""

from collections.abc import Callable

from numba import njit
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher
from numba.core.runtime import rtsys

inline = njit(forceinline=True, error_model="numpy")


class _KernelCache(FunctionCache):
    """numba's disk cache, which here loads machine code without initializing the compiler.

    `FunctionCache` first imports and registers numba's implementation of every Python and NumPy
    function, and with them `scipy.linalg`. That takes 0.3 s, and only compilation needs it. After
    a cache miss, the compiler does it itself.
    """

    def load_overload(self, sig: object, target_context: BaseContext) -> CompileResult | None:
        """Return the cached kernel for the argument types `sig`, or None."""
        rtsys.initialize(target_context)  # defines the symbols of numba's memory allocator
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def kernel(function: Callable[..., object]) -> Dispatcher:
    """Return `function` as a kernel, which is compiled or loaded from disk on its first call.

    A kernel must not hash strings, since `_KernelCache` does not define the symbols for that.
    """
    dispatcher = njit(nogil=True, error_model="numpy")(function)
    dispatcher._cache = _KernelCache(function)
    return dispatcher
