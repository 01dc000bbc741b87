"""Counter-based random numbers (SplitMix64).

A 64-bit key identifies a stream. A draw depends only on the key and on the shot's index, so results
are the same for any number of threads and any batching, and a longer series begins with the shots
of a shorter one.
"""

import numpy as np

from qrp_hw.simulation.kernel_types import Float32Array, FloatPointer, KeyArray, Pointer
from qrp_hw.utils.array_types import IntArray
from qrp_hw.utils.jit import inline, kernel

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


@kernel
def derive_key(key: np.uint64, index: int) -> np.uint64:
    """Return 64-bit number `index` of the stream `key`. It can serve as the key of a substream."""
    state = np.uint64(key) + np.uint64(index + 1) * _GOLDEN_GAMMA
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@kernel
def derive_keys(key: np.uint64, indices: IntArray) -> KeyArray:
    """Return `derive_key(key, index)` for each of `indices`."""
    keys = np.empty(len(indices), np.uint64)
    for position in range(len(indices)):
        keys[position] = derive_key(key, indices[position])
    return keys


@kernel
def draw_uniform(key: np.uint64, index: int) -> np.float32:
    """Return number `index` of the stream `key`, as a uniform float strictly between 0 and 1."""
    odd_24_bit_integer = np.int32(derive_key(key, index) >> np.uint64(40)) | 1
    return np.float32(odd_24_bit_integer) * np.float32(2.0**-24)


@kernel
def fill_uniform(
    out: Float32Array | FloatPointer, key: np.uint64, first_shot: int, shot_count: int
) -> None:
    """Write to `out` the uniform numbers of `shot_count` shots, starting with `first_shot`."""
    for shot in range(shot_count):
        out[shot] = draw_uniform(key, first_shot + shot)


@inline
def select_outcome(cumulative: Pointer[float], outcome_count: int, uniform: float) -> int:
    """Return the outcome that the random number `uniform` selects, by binary search.

    `cumulative` holds the cumulative weights of the outcomes, which need not be normalised.
    `outcome_count` must be a power of two.
    """
    threshold = uniform * cumulative[outcome_count - 1]
    outcome = 0
    half = outcome_count >> 1
    while half:
        # The multiplication avoids a branch that the processor could not predict.
        outcome += half * (cumulative[outcome + half - 1] < threshold)
        half >>= 1
    return outcome
