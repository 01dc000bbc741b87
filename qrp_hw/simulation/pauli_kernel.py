"""Exact expectation values in the Pauli basis, under any noise.

Either one contraction plan gives both the next hidden state and the values, or two plans give one
each. Two are often faster, because each drops the gates that only the other needs.

With reset memory, the state also has the I and Z coefficients of each last outcome. It holds the
recorded outcome where it can, so that one axis of a contraction serves the state and the values.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from qrp_hw.exceptions import TooLargeError
from qrp_hw.simulation.chunks import OUTPUT_ROW, SOURCE_STATE, Chunks, iterate_step_tables
from qrp_hw.simulation.contraction.fusion import MAX_SLICE_SIZE, group_into_stages
from qrp_hw.simulation.contraction.network import Network
from qrp_hw.simulation.contraction.plan import NO_OFFSETS, ContractionPlan
from qrp_hw.simulation.contraction.plan_selection import estimate_dense_plan
from qrp_hw.simulation.contraction.plan_types import Plan, PlanCandidate, PlanRequest
from qrp_hw.simulation.contraction.transfer_plan import TransferPlan
from qrp_hw.simulation.kernel_selection import Cost
from qrp_hw.simulation.step_network import (
    QubitMatrices,
    build_measured_network,
    build_pauli_network,
    find_carried_qubits,
)
from qrp_hw.simulation.step_operators import StepOperators
from qrp_hw.simulation.steppers import Stepper
from qrp_hw.simulation.transfer_matrices import PAULI_DIMENSION
from qrp_hw.utils.array_types import AnyArray, ByteArray, ComplexArray, FloatArray, IntArray
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.threads import run_parallel

# It takes the input coefficients, a step table, the states and the output.
type ValueWriter = Callable[[FloatArray, IntArray, FloatArray, FloatArray], None]

_BATCH_NANOSECONDS = 4e6
_MAX_RETAINED_STATE_SIZE = 2**18  # numbers in the states of one batch, with two plans
# A state with outcomes favours wide input-dependent blocks. Their terms must fit in the cache.
_MAX_TERM_ELEMENTS = 2**18
_MAX_INPUT_MAP_SIZE = 8**4  # the node of a quantum input has the square of this size
_MIN_READOUT_SLOPE = 0.25  # inverting a larger readout error would amplify rounding errors


class PauliKernel:
    """Computes exact expectation values by evolving the hidden qubits' Pauli coefficients.

    The constructor only estimates `cost`. Call `prepare_simulation` before `simulate_chunks`.

    Args:
        operators: The step and its inputs.
        pauli_codes: Shape (observables, qubits), with 0 to 3 for I, X, Y, Z.
        basis: The Pauli code of each accessible qubit, which must measure all of `pauli_codes`.
            It may be empty unless the step depends on the basis.
        simulated_row_count: The number of steps to plan for.
        output_row_count: How many of those steps have an output.
        single_plan: Whether one contraction gives both the next state and the values. That requires
            observables that are I on the hidden qubits.
    """

    def __init__(
        self,
        operators: StepOperators,
        pauli_codes: ByteArray,
        basis: Mapping[int, int],
        simulated_row_count: int,
        output_row_count: int,
        *,
        single_plan: bool,
    ) -> None:
        """Build and partition one or two tensor networks, and estimate `cost`."""
        assert basis or not operators.step.depends_on_basis
        _check_input_map_size(operators)
        self._operators = operators
        self._pauli_codes = pauli_codes
        # For each observed qubit, the index of each of its Pauli codes on the output axis.
        self._code_indices: dict[int, dict[int, int]] = {}
        for qubit, qubit_codes in enumerate(pauli_codes.T.tolist()):
            distinct_codes = set(qubit_codes)
            if single_plan:  # the next hidden state is the result with I on every accessible qubit
                distinct_codes.add(0)
            if any(distinct_codes):
                codes = sorted(distinct_codes)
                self._code_indices[qubit] = {code: index for index, code in enumerate(codes)}
        # For each carried outcome, the map from its true (I, Z) to its axis of the state.
        self._bit_matrices = dict.fromkeys(
            find_carried_qubits(operators, self._code_indices), np.eye(2)
        )
        if single_plan and basis:
            outcome_matrices = self._choose_outcome_matrices()
        else:
            outcome_matrices = self._build_value_matrices() if single_plan else self._bit_matrices
        reset_matrices = {q: np.linalg.inv(matrix) for q, matrix in self._bit_matrices.items()}
        network = build_measured_network(operators, basis, outcome_matrices, reset_matrices)
        state_size = 4 ** len(operators.hidden) * 2 ** len(self._bit_matrices)
        result_count = self._count_plan_results()
        self._requests = [
            PlanRequest(network, simulated_row_count, state_size, result_count * single_plan)
        ]
        max_term_elements = _MAX_TERM_ELEMENTS if self._bit_matrices else math.inf
        self._candidates = [estimate_dense_plan(network, simulated_row_count, max_term_elements)]
        if not single_plan:
            for network in self._build_value_networks(reset_matrices):
                self._requests.append(PlanRequest(network, output_row_count, 0, result_count))
                self._candidates.append(estimate_dense_plan(network, output_row_count))

    @property
    def cost(self) -> Cost:
        """The estimated cost of the plans and the states."""
        nanoseconds = sum(candidate.nanoseconds for candidate in self._candidates)
        plan_bytes = sum(candidate.memory_bytes for candidate in self._candidates)
        return Cost(nanoseconds, plan_bytes + 64.0 * self._requests[0].state_output_count)

    @property
    def plan_kinds(self) -> list[str]:
        """The `PlanCandidate.kind` of each selected plan, starting with that of the state."""
        return [candidate.kind for candidate in self._candidates]

    def replace_plans(
        self, select_plan: Callable[[PlanRequest, PlanCandidate], PlanCandidate]
    ) -> None:
        """Replace each dense plan by the result of `select_plan` for its request and for itself."""
        self._candidates = list(map(select_plan, self._requests, self._candidates, strict=True))

    def _count_plan_results(self) -> int:
        """Return the number of offsets that `_compute_value_offsets` returns."""
        return len(self._pauli_codes)

    def _build_value_networks(self, reset_matrices: QubitMatrices) -> list[Network]:
        """Return the networks from a state to its row's values, if the state has its own plan."""
        return [build_pauli_network(self._operators, self._build_value_matrices(), reset_matrices)]

    def _create_value_writer(self) -> ValueWriter:
        """Return a function that computes the values of a step table's rows from their states."""
        plan = self.plans[1]
        workspace = plan.allocate_workspace()

        def write_values(
            coefficients: FloatArray, step_table: IntArray, states: FloatArray, out: FloatArray
        ) -> None:
            """Run the value plan on the `states` that `step_table` selects."""
            arguments = (step_table, states, NO_OFFSETS, out, self.value_offsets)
            plan.run_steps(workspace, coefficients, *arguments)

        return write_values

    def create_stepper(self, state: AnyArray) -> Stepper:
        """Return a stepper of the prepared kernel that starts in `state`, which it copies."""
        plan = self.plans[0]
        workspace = plan.allocate_workspace()
        states = np.array([state])
        step_table = np.zeros((1, 4), np.int64)
        write_values = self._create_value_writer() if len(self.plans) > 1 else None
        value_offsets = NO_OFFSETS if write_values else self.value_offsets

        def advance(coefficients: FloatArray, out: FloatArray) -> None:
            """Write the values of the row with `coefficients` to `out`, and update `states`."""
            if write_values:
                write_values(coefficients, step_table, states, out)
            arguments = (step_table, states, self.state_offsets, out, value_offsets)
            plan.run_steps(workspace, coefficients, *arguments)

        return Stepper(self._operators.pauli_angles, PAULI_DIMENSION, advance, states)

    def create_step_runner(self) -> Callable[[IntArray, FloatArray, FloatArray], None]:
        """Return a function that runs a step table, for a prepared kernel with a single plan.

        It takes the table, the states to update, and the array to which it writes the values.
        """
        (plan,) = self.plans
        workspace = plan.allocate_workspace()

        def run_steps(step_table: IntArray, states: FloatArray, out: FloatArray) -> None:
            """Advance the `states` that `step_table` selects, and write their values to `out`."""
            arguments = (step_table, states, self.state_offsets, out, self.value_offsets)
            plan.run_steps(workspace, self._input_coefficients, *arguments)

        return run_steps

    def multiply_by_outcome(self, states: FloatArray, qubit: int) -> FloatArray:
        """Return `states`, shape (states, size), times the last recorded outcome of `qubit`.

        An outcome is +1 or -1. `qubit` must be observed and have reset memory, so that a state
        includes its outcome.
        """
        offset, slope = self._operators.get_readout_matrix(qubit)[1]
        bit_matrix = self._bit_matrices[qubit]
        matrix = bit_matrix @ [[offset, slope], [slope, offset]] @ np.linalg.inv(bit_matrix)
        network = self._requests[0].network
        faster_qubits = self._qubit_order[self._qubit_order.index(qubit) + 1 :]
        stride = math.prod(network.wire_sizes[network.entry_wires[q]] for q in faster_qubits)
        return np.reshape(matrix @ states.reshape(-1, 2, stride), states.shape)

    def _build_value_matrices(self) -> dict[int, FloatArray]:
        """Return, for each observed qubit, the map from its Pauli coefficients to the output."""
        return {
            qubit: np.array([self._operators.get_measurement_row(qubit, code) for code in codes])
            for qubit, codes in self._code_indices.items()
        }

    def _choose_outcome_matrices(self) -> dict[int, FloatArray]:
        """Return the map from (I, Z) of each true outcome to its output axis in a single plan.

        The first two rows of a carried outcome are its axis of the state. This method updates
        `_bit_matrices` and `_code_indices` accordingly.
        """
        matrices = dict(self._bit_matrices)
        for qubit, code_indices in self._code_indices.items():
            matrices[qubit] = readout_matrix = self._operators.get_readout_matrix(qubit)
            if qubit not in self._bit_matrices:
                continue
            if abs(readout_matrix[1, 1]) >= _MIN_READOUT_SLOPE:
                self._bit_matrices[qubit] = readout_matrix
            else:
                matrices[qubit] = np.vstack([np.eye(2), readout_matrix[1]])
                code_indices[max(code_indices)] = 2
        return matrices

    def prepare_simulation(self) -> None:
        """Build the contraction plans and the input coefficients that `simulate_chunks` needs."""
        self.plans = [candidate.build_plan() for candidate in self._candidates]
        state_plan = self.plans[0]
        network = state_plan.network
        sizes = {qubit: network.wire_sizes[wire] for qubit, wire in network.entry_wires.items()}
        qubit_order = list(reversed(sizes))
        state_size = math.prod(sizes.values())
        if state_size > MAX_SLICE_SIZE and isinstance(state_plan, ContractionPlan):
            # A large state is stored in the qubit order that a step tends to output.
            _, final_layout = group_into_stages(network, state_plan.blocks, network.initial_wires)
            qubit_order.sort(key=lambda qubit: final_layout.index(network.exit_wires[qubit]))
        self._qubit_order = qubit_order
        for plan in self.plans:
            plan.build_tables([plan.network.entry_wires[qubit] for qubit in qubit_order])
        state_wires = [network.exit_wires[qubit] for qubit in qubit_order]
        offsets = state_plan.compute_output_offsets(state_wires)
        if len(offsets) > state_size:  # an outcome's axis has a third row, for the values
            offsets = offsets.reshape([network.wire_sizes[wire] for wire in state_wires])
            offsets = offsets[*(slice(sizes[qubit]) for qubit in qubit_order)].ravel()
        self.state_offsets = offsets
        self.value_offsets = self._compute_value_offsets(self.plans[-1])
        self._input_coefficients = self._operators.pauli_coefficients
        for plan, request in zip(self.plans, self._requests, strict=True):
            if isinstance(plan, TransferPlan):
                plan.compute_terms(
                    self.state_offsets if request.state_output_count else NO_OFFSETS,
                    self._compute_value_offsets(plan) if request.result_count else NO_OFFSETS,
                )

    def build_initial_state(
        self, hidden_state: ComplexArray | None = None, last_outcome: int = 0
    ) -> FloatArray:
        """Return the state at a chunk's start, for `simulate_chunks` of the prepared kernel.

        `hidden_state` is a density matrix, or None for the reservoir's. `last_outcome` is the
        outcome of every accessible qubit before the first reset.
        """
        state = self._operators.build_initial_vector(hidden_state)
        for matrix in self._bit_matrices.values():
            state = np.outer(matrix @ (1, (-1) ** last_outcome), state)
        network = self._requests[0].network
        state = state.reshape([network.wire_sizes[wire] for wire in network.initial_wires])
        axes = [network.initial_wires.index(network.entry_wires[q]) for q in self._qubit_order]
        return state.transpose(axes).ravel()

    def _compute_value_offsets(self, plan: Plan[Any]) -> IntArray:
        """Return each observable's flat index in the tensor that one step of `plan` produces."""
        offsets = np.zeros(len(self._pauli_codes), np.int64)
        for qubit, code_indices in self._code_indices.items():
            axis_offsets = plan.compute_output_offsets([plan.network.exit_wires[qubit]])
            code_offsets = np.zeros(4, np.int64)
            code_offsets[list(code_indices)] = axis_offsets[list(code_indices.values())]
            offsets += code_offsets[self._pauli_codes[:, qubit]]
        return offsets

    def simulate_chunks(
        self, state: AnyArray, chunks: Chunks, out: FloatArray, progress: Callable[[int], None]
    ) -> None:
        """Write the expectation values of `chunks` to `out`, shape (output rows, observables).

        A chunk is (start, output_start, stop), and begins in `state`, from `build_initial_state`.
        `progress` is called with the number of rows after each batch.
        """
        row_nanoseconds = sum(candidate.row_nanoseconds + 10 for candidate in self._candidates)
        min_batch_size = max(candidate.min_batch_size for candidate in self._candidates)
        batch_size = min_batch_size * max(
            1, int(_BATCH_NANOSECONDS / row_nanoseconds) // min_batch_size
        )
        if len(self.plans) == 1:
            self._simulate_with_one_plan(state, chunks, batch_size, out, progress)
        else:
            self._simulate_with_two_plans(state, chunks, batch_size, out, progress)

    def _simulate_with_one_plan(
        self,
        initial_state: FloatArray,
        chunks: Chunks,
        batch_size: int,
        out: FloatArray,
        progress: Callable[[int], None],
    ) -> None:
        """Write the values of `chunks` to `out`, and report `progress` every `batch_size` steps.

        One contraction per step gives both the next hidden state and the expectation values.
        """
        states = np.array([initial_state, initial_state])
        run_steps = self.create_step_runner()
        for step_table in iterate_step_tables(chunks, batch_size, retain_states=False):
            run_steps(step_table, states, out)
            progress(len(step_table))

    def _simulate_with_two_plans(
        self,
        initial_state: FloatArray,
        chunks: Chunks,
        max_batch_size: int,
        out: FloatArray,
        progress: Callable[[int], None],
    ) -> None:
        """Write the values of `chunks` to `out`, with separate contractions for states and values.

        One thread computes the values of a batch while another computes the next batch's hidden
        states. A batch has at most `max_batch_size` steps, and `progress` receives its length.
        """
        state_plan = self.plans[0]
        state_size = len(initial_state)
        batch_size = max(1, min(max_batch_size, _MAX_RETAINED_STATE_SIZE // state_size))
        states, previous_states = np.empty((2, batch_size + 2, state_size))
        states[0] = initial_state
        previous_states[0] = initial_state
        coefficients = self._input_coefficients
        run_state_plan = partial(
            state_plan.run_steps, state_plan.allocate_workspace(), coefficients
        )
        write_values = self._create_value_writer()
        value_job: Callable[[], None] | None = None
        for step_table in iterate_step_tables(chunks, batch_size, retain_states=True):
            if step_table[0, SOURCE_STATE]:  # the batch continues the previous batch's chunk
                states[1] = previous_states[batch_size + 1]
            state_job = partial(
                run_state_plan, step_table, states, self.state_offsets, out, NO_OFFSETS
            )
            if value_job is None:
                state_job()
            elif state_plan.has_parallel_stages:  # each job uses all the threads
                state_job()
                value_job()
            else:
                run_parallel([state_job, value_job])
            output_steps = step_table[step_table[:, OUTPUT_ROW] >= 0]
            value_job = partial(write_values, coefficients, output_steps, states, out)
            states, previous_states = previous_states, states
            progress(len(step_table))
        assert value_job is not None
        value_job()


def is_input_map_too_large(operators: StepOperators) -> bool:
    """Return whether quantum inputs on too many qubits depend on the last outcomes."""
    if not operators.has_quantum_inputs or not operators.memory_qubits:
        return False
    map_size = 4 ** len(operators.accessible) << len(operators.memory_qubits)
    return bool(map_size > _MAX_INPUT_MAP_SIZE)


def _check_input_map_size(operators: StepOperators) -> None:
    """Raise `TooLargeError` if `is_input_map_too_large`."""
    if is_input_map_too_large(operators):
        raise TooLargeError(
            f"Exact values for quantum inputs on {len(operators.accessible)} qubits are too large "
            "to compute with a reset that depends on the last outcome. Use at most 4 accessible "
            f"qubits, or a run with {format_option('method', 'automatic')}, which averages that "
            "outcome. Or simulate `device.scaled(reset_memory=0)`."
        )
