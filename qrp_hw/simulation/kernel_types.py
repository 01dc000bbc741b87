"""Types for the signatures of numba kernels. numba ignores them and infers its own."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

type Float32Array = NDArray[np.float32]
type RealArray = NDArray[np.floating]  # single or double precision
type KeyArray = NDArray[np.uint64]  # keys of random streams; see `intrinsics.random`
type PackedBits = NDArray[np.uint64]  # bit s % 64 of word s // 64 is the outcome in shot s


class Pointer[T](Protocol):
    """A raw pointer from `offset_pointer`. It has no length, and its indices are not checked."""

    def __getitem__(self, index: int, /) -> T: ...

    def __setitem__(self, index: int, value: T, /) -> None: ...


type IntPointer = Pointer[int]
type FloatPointer = Pointer[float | np.float32]
