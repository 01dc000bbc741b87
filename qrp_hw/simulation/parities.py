"""Convert between the mean parities of some bits and the probabilities of their outcomes."""

from qrp_hw.simulation.kernel_types import Pointer
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.jit import inline


@inline
def apply_walsh_hadamard(values: Pointer[float] | FloatArray, count: int) -> None:
    """Replace `values[k]` by the sum of `values[x] * (-1)^popcount(x & k)` over x below `count`.

    `count` is a power of two. The transform maps the probabilities of outcomes to mean parities,
    and mean parities to `count` times the probabilities.
    """
    stride = 1
    while stride < count:
        for low in range(count):
            if not low & stride:
                low_value = values[low]
                high_value = values[low + stride]
                values[low] = low_value + high_value
                values[low + stride] = low_value - high_value
        stride *= 2
