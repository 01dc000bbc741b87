"""Sample the bits that resets carry from one step to the next.

A carried bit is 1 if a reset left |1> because the qubit's last true outcome was 1. The true outcome
is the one before readout error, so a sampler draws it first, and then both errors from it.

The carried bits of 64 shots are one word for each accessible qubit. A shot's carry pattern is the
integer whose bit k is the carried bit of `StepOperators.memory_qubits[k]`.
"""

import math
from collections.abc import Iterable

import numpy as np

from qrp_hw.simulation.intrinsics.gemm import offset_pointer
from qrp_hw.simulation.intrinsics.random import derive_key, fill_uniform
from qrp_hw.simulation.intrinsics.simd import (
    LANES,
    compare_less,
    draw_uniform_lanes,
    fill_lanes,
    store_lanes,
)
from qrp_hw.simulation.kernel_types import Float32Array, FloatPointer, PackedBits, Pointer
from qrp_hw.simulation.step_operators import StepOperators
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.jit import inline

type WordPointer = Pointer[np.uint64]

# The columns of an error table. The first four are limits for one uniform random number.
ERROR_FIELD_COUNT = 5
_FLIP_0 = 0  # a true 0 is recorded as 1 if the number is below this limit
_FLIP_1 = 1  # a true 1 is recorded as 0 if the number is below this limit
_CARRY_START = 2  # a true 1 is carried if the number is between these two limits
_CARRY_STOP = 3
_PATTERN_VALUE = 4  # what the qubit's carried bit adds to a carry pattern


def depends_on_true_outcomes(operators: StepOperators) -> bool:
    """Return whether the step has reset memory or idle couplings, which version 0.1 lacked."""
    return bool(operators.memory_qubits or operators.step.idle_couplings)


def estimate_carrying_fraction(carry_probabilities: Iterable[float]) -> float:
    """Return the fraction of shots with any carried bit, if each true outcome is a fair coin."""
    return 1 - math.prod(1 - probability / 2 for probability in carry_probabilities)


def build_error_table(operators: StepOperators) -> Float32Array:
    """Return a row of limits for each accessible qubit, shape (accessible, `ERROR_FIELD_COUNT`).

    The interval of a carry overlaps that of a readout error by the product of their probabilities,
    so the two events are independent.
    """
    step = operators.step
    qubits = operators.accessible
    table = np.zeros((len(qubits), ERROR_FIELD_COUNT), np.float32)
    for row, qubit in zip(table, qubits, strict=True):
        row[[_FLIP_0, _FLIP_1]] = step.readout_errors.get(qubit, 0)
        if qubit in operators.memory_qubits:
            row[_CARRY_START] = row[_FLIP_1] * (1 - step.reset_memory[qubit])
            row[_CARRY_STOP] = row[_CARRY_START] + step.reset_memory[qubit]
            row[_PATTERN_VALUE] = 2 ** operators.memory_qubits.index(qubit)
    return table


def build_carry_matrices(operators: StepOperators) -> dict[int, FloatArray]:
    """Return the result of `build_carry_matrix` for each accessible qubit with reset memory."""
    memory = operators.step.reset_memory
    return {qubit: build_carry_matrix(memory[qubit]) for qubit in operators.memory_qubits}


def build_carry_matrix(carry_probability: float) -> FloatArray:
    """Return the map from a carried bit to the I and Z coefficients before the reset, shape (2, 2).

    Column 0 is |0>, and the mixture of the columns with the weight `carry_probability` on column 1
    is |1>. Column 1 is no physical state, which is immaterial because a step is linear.
    """
    return np.array([[1, 1], [1, 1 - 2 / carry_probability]])


@inline
def fill_word_uniforms(
    out: FloatPointer, key: np.uint64, first_shot: int, uses_fast_hash: bool
) -> None:
    """Write to `out` the uniform numbers of 64 shots from `first_shot`, in the stream `key`.

    Without `uses_fast_hash` they come from SplitMix64, so that the seeded results of version 0.1
    recur. Samplers use the hash for a step that `depends_on_true_outcomes`.
    """
    if uses_fast_hash:
        store_lanes(out, draw_uniform_lanes(key, first_shot))
    else:
        fill_uniform(out, key, first_shot, LANES)


@inline
def draw_outcome_errors(
    outcomes: np.uint64, limits: FloatPointer, key: np.uint64, first_shot: int
) -> tuple[np.uint64, np.uint64]:
    """Return the recorded outcomes and the carried bits for one qubit's word of true `outcomes`.

    `limits` is the qubit's row of the error table. `key` and `first_shot` select the draws.
    """
    uniforms = draw_uniform_lanes(key, first_shot)
    flips = compare_less(uniforms, fill_lanes(limits[_FLIP_0])) & ~outcomes
    flips |= compare_less(uniforms, fill_lanes(limits[_FLIP_1])) & outcomes
    carried_bits = compare_less(uniforms, fill_lanes(limits[_CARRY_STOP])) & outcomes
    carried_bits &= compare_less(fill_lanes(limits[_CARRY_START]), uniforms)
    return outcomes ^ flips, carried_bits


@inline
def record_outcomes(
    bits: PackedBits,
    step: int,
    word: int,
    carried_bits: WordPointer,
    error_table: FloatPointer,
    key: np.uint64,
    first_shot: int,
) -> None:
    """Add readout errors to the true outcomes `bits[step, :, word]`, and write `carried_bits`.

    `key` is the key of the step, and `first_shot` is the index of the word's first shot.
    """
    for qubit in range(bits.shape[1]):
        limits = offset_pointer(error_table, qubit * ERROR_FIELD_COUNT)
        if not (limits[_FLIP_0] or limits[_FLIP_1] or limits[_CARRY_STOP]):
            continue
        qubit_key = derive_key(key, -2 - qubit)  # the indices from 0 are the outcomes' draws
        words = draw_outcome_errors(bits[step, qubit, word], limits, qubit_key, first_shot)
        bits[step, qubit, word], carried_bits[qubit] = words


@inline
def find_carrying_lanes(carried_bits: WordPointer, qubit_count: int) -> np.uint64:
    """Return a mask of the shots with a bit in any of the `qubit_count` words `carried_bits`."""
    mask = np.uint64(0)
    for qubit in range(qubit_count):
        mask |= carried_bits[qubit]
    return mask


@inline
def compute_carry_pattern(
    carried_bits: WordPointer, error_table: FloatPointer, qubit_count: int, lane: int
) -> int:
    """Return the carry pattern of shot `lane` of the `qubit_count` words `carried_bits`."""
    pattern = np.int64(0)
    for qubit in range(qubit_count):
        bit = np.int64(carried_bits[qubit] >> np.uint64(lane) & np.uint64(1))
        pattern += bit * np.int64(error_table[qubit * ERROR_FIELD_COUNT + _PATTERN_VALUE])
    return int(pattern)
