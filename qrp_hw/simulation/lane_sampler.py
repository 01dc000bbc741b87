"""Streamed shots of steps that carry at most one qubit and some classical bits to the next step.

A shot draws one transition in each step: its recorded outcome together with its next carry pattern,
which `reset_memory` defines. The index of a transition is `pattern * 2^accessible + outcome`. A
hidden qubit that the step resets has no quantum state. If its reset depends on its state, it has a
carried bit and an unrecorded true outcome, like an accessible qubit.
"""

import math

import numpy as np

from qrp_hw.simulation.contraction.cost_model import FMA_NANOSECONDS
from qrp_hw.simulation.hidden_resets import HiddenReset, find_hidden_resets
from qrp_hw.simulation.instrument_plan import PROBABILITY_ROWS, InstrumentPlan
from qrp_hw.simulation.intrinsics.gemm import allocate_aligned
from qrp_hw.simulation.intrinsics.simd import LANES, REGISTER_LANES
from qrp_hw.simulation.kernel_selection import Cost, choose_sampler_thread_count
from qrp_hw.simulation.kernel_types import KeyArray, PackedBits
from qrp_hw.simulation.lane_kernel import (
    LaneState,
    LaneTables,
    multiply_leading_columns,
    sample_in_lanes,
)
from qrp_hw.simulation.reset_memory import (
    build_carry_matrix,
    depends_on_true_outcomes,
    estimate_carrying_fraction,
)
from qrp_hw.simulation.step_network import build_measured_network
from qrp_hw.simulation.step_operators import StepOperators
from qrp_hw.utils import threads
from qrp_hw.utils.array_types import AnyArray, FloatArray

_MAX_TABLE_SIZE_LOG2 = 20


def can_sample_in_lanes(operators: StepOperators) -> bool:
    """Return whether `LaneSampler` supports the step of `operators`."""
    resets = _find_classical_hidden_qubits(operators)
    quantum_count = len(operators.hidden) - len(resets)
    carried_qubits = _list_carry_probabilities(operators, resets)
    true_bit_count = len({*operators.accessible, *carried_qubits})
    size_log2 = true_bit_count + len(carried_qubits) + len(operators.accessible) + 4 * quantum_count
    return quantum_count <= 1 and size_log2 <= _MAX_TABLE_SIZE_LOG2


class LaneSampler:
    """Samples shots with a SIMD lane for each, with the interface of `InstrumentSampler`."""

    def __init__(self, operators: StepOperators, basis: dict[int, int], shots: int) -> None:
        """Build the tensor network, and estimate `cost` for one input row of `shots` shots.

        `basis` maps each accessible qubit to 1, 2 or 3 for X, Y or Z. Call `prepare_sampling` next.
        """
        self._operators = operators
        resets = _find_classical_hidden_qubits(operators)
        self._carry_probabilities = _list_carry_probabilities(operators, resets)
        self._has_qubit = len(operators.hidden) > len(resets)
        self._matrix_size = 16 if self._has_qubit else 1
        # The qubit of each bit of a true outcome.
        self._outcome_qubits = list(
            dict.fromkeys([*operators.accessible, *self._carry_probabilities])
        )
        self._plan = self._plan_matrices(basis, resets)

        outcome_count = 2 ** len(basis)
        true_count = 2 ** len(self._outcome_qubits)
        table_size = 2 ** len(self._carry_probabilities) * true_count * self._matrix_size
        mixing_size = true_count * outcome_count * self._matrix_size**2
        carrying_fraction = estimate_carrying_fraction(self._carry_probabilities.values())
        scalar_time = 10 + true_count * (3 if self._has_qubit else 1.5)
        shot_time = 0.2 + outcome_count * (2.5 if self._has_qubit else 0.4) / REGISTER_LANES
        shot_time += (1 - (1 - carrying_fraction) ** 2) * scalar_time
        row_time = self._plan.row_nanoseconds + table_size / 4 + shots * shot_time
        row_time += mixing_size * FMA_NANOSECONDS / REGISTER_LANES
        table_bytes = 16 * (table_size * outcome_count + mixing_size)
        self.cost = Cost(row_time, self._plan.memory_bytes + table_bytes + 32 * shots)
        self.batch_size = int(max(1, min(2**18 / table_size, 2e7 / row_time, 2**12)))

    def _plan_matrices(
        self, basis: dict[int, int], resets: dict[int, HiddenReset]
    ) -> InstrumentPlan:
        """Return the plan of each row's matrices in `basis`, for the hidden qubits' `resets`.

        The axes are the carry pattern, the true outcome, and the input and output entries of the
        qubit that keeps its state, if there is one.
        """
        operators = self._operators
        probabilities = self._carry_probabilities
        entry_matrices = {qubit: build_carry_matrix(p) for qubit, p in probabilities.items()}
        outcome_matrices = dict.fromkeys(self._outcome_qubits, PROBABILITY_ROWS)
        for qubit in resets.keys() & probabilities:
            diagonal_rows = operators.idle_matrices[qubit][::3]  # those of I and Z
            outcome_matrices[qubit] = PROBABILITY_ROWS @ diagonal_rows
        network = build_measured_network(
            operators,
            basis,
            outcome_matrices,
            entry_matrices,
            is_open=True,
            classical_hidden=resets,
        )
        wires = [network.entry_wires[qubit] for qubit in reversed(probabilities)]
        wires += [network.exit_wires[qubit] for qubit in reversed(self._outcome_qubits)]
        if self._has_qubit:
            qubit = operators.hidden[0]
            wires += [network.entry_wires[qubit], network.exit_wires[qubit]]
        return InstrumentPlan(operators, network, wires)

    def _compute_transition_probabilities(self) -> FloatArray:
        """Return the probability of each transition, shape (true outcomes, transitions).

        A readout error and a carried bit are independent, given the true outcome.
        """
        operators = self._operators
        readout_matrix: AnyArray = np.ones((1, 1))
        carry_matrix: AnyArray = np.ones((1, 1))
        for qubit in self._outcome_qubits:
            readout_factor = np.ones((2, 1))
            if qubit in operators.accessible:
                flip_0, flip_1 = operators.step.readout_errors.get(qubit, (0.0, 0.0))
                readout_factor = np.array([[1 - flip_0, flip_0], [flip_1, 1 - flip_1]])
            carry_factor = np.ones((2, 1))
            if probability := self._carry_probabilities.get(qubit):
                carry_factor = np.array([[1, 0], [1 - probability, probability]])
            readout_matrix = np.kron(readout_factor, readout_matrix)
            carry_matrix = np.kron(carry_factor, carry_matrix)
        return (carry_matrix[:, :, None] * readout_matrix[:, None]).reshape(len(carry_matrix), -1)

    def prepare_sampling(self) -> None:
        """Build the plan that computes each row's matrices. Call it once, before sampling."""
        self._plan.build_tables()
        transitions = self._compute_transition_probabilities()
        if transitions.shape[1] == 2:  # the kernel's code for one measured qubit expects a carry
            transitions = np.hstack([transitions, np.zeros_like(transitions)])
        self._cumulative_transitions = transitions.cumsum(axis=1).astype(np.float32)
        uncarried_transitions = transitions[:, : 2 ** len(self._operators.accessible)]
        mixing_matrix = np.kron(uncarried_transitions, np.eye(self._matrix_size))
        self._mixing_matrix = np.ascontiguousarray(mixing_matrix, np.float32)
        self._bloch_vector = np.empty(0)
        if self._has_qubit:
            self._bloch_vector = self._operators.build_initial_vector()[1:]

    def initialize_shots(self, key: np.uint64, first_shot: int, word_count: int) -> LaneState:
        """Return the state of `64 * word_count` shots, each in the reservoir's initial state.

        That state is not random, so `key` and `first_shot` are unused.
        """
        shape = (word_count, 2, len(self._bloch_vector), LANES)
        vectors = allocate_aligned(math.prod(shape), np.float32).reshape(shape)
        vectors[:, 0] = self._bloch_vector[:, None]
        patterns = np.zeros(word_count * LANES, np.int32)
        return LaneState(vectors, patterns, np.zeros(word_count, np.uint64))

    def sample_rows(
        self, state: LaneState, rows: range, row_keys: KeyArray, first_shot: int, bits: PackedBits
    ) -> None:
        """Advance the shots' `state` through the input `rows`, and write their outcomes to `bits`.

        The arguments are those of `InstrumentSampler.sample_rows`.
        """
        matrices = self._plan.allocate_instruments(len(rows))
        self._plan.compute_instruments(rows, matrices)
        depth, width = self._mixing_matrix.shape
        multiples = np.outer([matrices.shape[1], 1, width], np.arange(max(len(rows), depth)))
        tables = LaneTables(
            matrices,
            multiply_leading_columns(matrices, self._mixing_matrix, multiples),
            self._cumulative_transitions,
            depends_on_true_outcomes(self._operators),
        )

        def sample_words(word_range: tuple[int, int]) -> None:
            """Sample all the rows for the shots in the range (start, stop) of 64-shot words."""
            sample_in_lanes(tables, state, row_keys, first_shot, *word_range, bits)

        thread_count = choose_sampler_thread_count(len(rows) * self.cost.nanoseconds)
        threads.map_parallel(sample_words, threads.split_index_range(bits.shape[2], thread_count))


def _find_classical_hidden_qubits(operators: StepOperators) -> dict[int, HiddenReset]:
    """Return the reset of each hidden qubit if carried bits can replace them all, and else {}.

    Carried bits start at 0, and the network of a quantum input has none for hidden qubits.
    """
    resets = find_hidden_resets(operators.step) or {}
    has_memory = any(reset.memory for reset in resets.values())
    has_initial_state = operators.step.reservoir.initial_state is not None
    if has_memory and (has_initial_state or operators.has_quantum_inputs):
        return {}
    return resets


def _list_carry_probabilities(
    operators: StepOperators, resets: dict[int, HiddenReset]
) -> dict[int, float]:
    """Return the probability that |1> is carried, for the qubit of each bit of a carry pattern.

    `resets` has the hidden qubits that are reset.
    """
    probabilities = {q: operators.step.reset_memory[q] for q in operators.memory_qubits}
    for qubit, reset in resets.items():
        if reset.memory:
            probabilities[qubit] = reset.carry_probability
    return probabilities
