"""Streamed shots of small reservoirs, with a hidden density matrix for each shot.

For a given input, a step is a quantum instrument: one matrix on the hidden Pauli coefficients for
each outcome. A shot draws an outcome and applies only that matrix. Single precision causes an error
of about 1e-7 per step, far below any shot noise.

With reset memory, there is an instrument for each carry pattern, which gives the true outcomes.
`reset_memory` defines these terms.
"""

from typing import NamedTuple

import numpy as np

from qrp_hw.simulation.contraction.cost_model import FMA_NANOSECONDS
from qrp_hw.simulation.instrument_kernels import (
    SHOTS_PER_GROUP,
    accumulate_weights,
    sample_in_sorted_groups,
)
from qrp_hw.simulation.instrument_plan import PROBABILITY_ROWS, InstrumentPlan
from qrp_hw.simulation.intrinsics.gemm import allocate_aligned
from qrp_hw.simulation.intrinsics.simd import LANES, REGISTER_LANES
from qrp_hw.simulation.kernel_selection import Cost, choose_sampler_thread_count
from qrp_hw.simulation.kernel_types import Float32Array, KeyArray, PackedBits
from qrp_hw.simulation.reset_memory import (
    build_carry_matrices,
    build_error_table,
    depends_on_true_outcomes,
    estimate_carrying_fraction,
)
from qrp_hw.simulation.step_network import build_measured_network
from qrp_hw.simulation.step_operators import StepOperators
from qrp_hw.utils import threads


class InstrumentState(NamedTuple):
    """The shots' hidden Pauli coefficients and carried bits."""

    states: Float32Array
    carried_bits: PackedBits


class InstrumentSampler:
    """Samples shots by applying to each shot's hidden state the matrix of its drawn outcome.

    Args:
        operators: The step and its inputs.
        basis: The Pauli code in which each accessible qubit is measured.
        shots: The number of shots to plan for.

    Attributes:
        cost: The time for one input row, and the peak memory.
        batch_size: The maximum number of rows for one call of `sample_rows`.
    """

    def __init__(self, operators: StepOperators, basis: dict[int, int], shots: int) -> None:
        """Build the tensor network, and estimate `cost`. No shot's state is allocated yet."""
        self._operators = operators
        self._plan = _plan_instruments(operators, basis)
        self._state_size = 4 ** len(operators.hidden)

        outcome_count = float(2 ** len(basis))
        state_size = float(self._state_size)
        pattern_size = outcome_count * state_size**2
        instrument_size = 2.0 ** len(operators.memory_qubits) * pattern_size
        fma_count = state_size * (state_size + outcome_count) * 1.2 / REGISTER_LANES
        shot_time = 5 + 0.3 * outcome_count + fma_count * FMA_NANOSECONDS
        shot_time += 0.3 * pattern_size / min(shots, SHOTS_PER_GROUP)
        shot_time += 70 * estimate_carrying_fraction(operators.step.reset_memory.values())
        row_time = self._plan.row_nanoseconds + instrument_size / 4 + shots * shot_time
        state_bytes = 4 * state_size * (shots + 4 * SHOTS_PER_GROUP)
        self.cost = Cost(row_time, self._plan.memory_bytes + 16 * instrument_size + state_bytes)
        self.batch_size = int(max(1, min(2**21 / instrument_size, 2e7 / row_time)))

    def prepare_sampling(self) -> None:
        """Build the plan that computes each row's matrix for every outcome. Call it once, first."""
        self._plan.build_tables()
        self._error_table = build_error_table(self._operators)
        if not depends_on_true_outcomes(self._operators):  # the matrices include readout errors
            self._error_table = self._error_table[:0]

    def initialize_shots(self, key: np.uint64, first_shot: int, word_count: int) -> InstrumentState:
        """Return the state of `64 * word_count` shots, each in the reservoir's initial state.

        That state is not random, so `key` and `first_shot` are unused.
        """
        states = allocate_aligned(word_count * LANES * self._state_size, np.float32)
        states.reshape(-1, self._state_size)[:] = self._operators.build_initial_vector()
        carried_bits = np.zeros((word_count, len(self._operators.accessible)), np.uint64)
        return InstrumentState(states, carried_bits)

    def sample_rows(
        self,
        state: InstrumentState,
        rows: range,
        row_keys: KeyArray,
        first_shot: int,
        bits: PackedBits,
    ) -> None:
        """Advance the shots' `state` through the input `rows`, and write their outcomes to `bits`.

        `bits` has shape (rows, measured qubits, words). `row_keys` has the key of each row's random
        stream, in which the first shot has the index `first_shot`.
        """
        matrices = self._plan.allocate_instruments(len(rows))
        pattern_count = 2 ** len(self._operators.memory_qubits)
        weights_shape = (len(rows), pattern_count, 2 ** bits.shape[1], self._state_size)
        weights = np.empty(weights_shape, np.float32)
        thread_count = choose_sampler_thread_count(len(rows) * self.cost.nanoseconds)

        def compute_instruments(index_range: tuple[int, int]) -> None:
            """Write to `matrices` every outcome's matrix for the input rows `rows[start:stop]`."""
            start, stop = index_range
            self._plan.compute_instruments(rows[start:stop], matrices[start:])
            accumulate_weights(matrices[start:stop], weights[start:stop])

        def sample_words(word_range: tuple[int, int]) -> None:
            """Sample all the rows for the shots in the range (start, stop) of 64-shot words."""
            tables = (matrices, weights, self._error_table)
            sample_in_sorted_groups(*tables, *state, row_keys, first_shot, *word_range, bits)

        threads.map_parallel(
            compute_instruments, threads.split_index_range(len(rows), thread_count)
        )
        threads.map_parallel(sample_words, threads.split_index_range(bits.shape[2], thread_count))


def _plan_instruments(operators: StepOperators, basis: dict[int, int]) -> InstrumentPlan:
    """Return the plan of tensors with the axes (carry pattern, outcome, input entry, output entry).

    The outcomes in `basis` include readout error, unless the kernel adds it from an error table.
    """
    outcome_matrices = dict.fromkeys(basis, PROBABILITY_ROWS)
    if not depends_on_true_outcomes(operators):
        outcome_matrices = {q: PROBABILITY_ROWS @ operators.get_readout_matrix(q) for q in basis}
    carry_matrices = build_carry_matrices(operators)
    network = build_measured_network(
        operators, basis, outcome_matrices, carry_matrices, is_open=True
    )
    wires = [network.entry_wires[qubit] for qubit in reversed(operators.memory_qubits)]
    wires += [network.exit_wires[qubit] for qubit in reversed(operators.accessible)]
    wires += [network.entry_wires[qubit] for qubit in reversed(operators.hidden)]
    wires += [network.exit_wires[qubit] for qubit in reversed(operators.hidden)]
    return InstrumentPlan(operators, network, wires)
