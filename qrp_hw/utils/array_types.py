"""Type aliases for NumPy arrays. Docstrings give the shapes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
type ComplexArray = NDArray[np.complex128]
type IntArray = NDArray[np.int64]
type BoolArray = NDArray[np.bool_]
type ByteArray = NDArray[np.uint8]
type AnyArray = NDArray[Any]  # for code that is generic in the dtype
# The states of several trajectories of one system. Each array's first axis is the trajectory.
type StateBatch = list[AnyArray]
