"""Exact values from a state that persists between calls."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from qrp_hw.compiler.compiled_step import Step
from qrp_hw.compiler.open_loop import append_feedback_channels
from qrp_hw.reservoirs.inputs import ClassicalInputs, Inputs
from qrp_hw.simulation.angle_table import AngleTable
from qrp_hw.simulation.contraction.fusion import MAX_SLICE_SIZE
from qrp_hw.simulation.expectation import ExpectationJob
from qrp_hw.simulation.feedback import FeedbackLoop, choose_feedback_basis
from qrp_hw.simulation.kernel_selection import check_simulation_memory
from qrp_hw.simulation.measurements import Measurements, combine_group_values
from qrp_hw.simulation.pauli_kernel import PauliKernel
from qrp_hw.simulation.step_operators import StepOperators
from qrp_hw.simulation.transfer_matrices import PAULI_DIMENSION
from qrp_hw.utils.array_types import ByteArray, FloatArray, IntArray, StateBatch
from qrp_hw.utils.paulis import PAULI_LABELS


class StatefulSimulation:
    """Runs classical inputs that may depend on earlier outputs.

    Args:
        operators: The step. The number of its input rows only guides the contraction plans.
        measurements: Observables on accessible qubits, and their bases.

    Attributes:
        state_arrays: The retained state, as a batch of one trajectory. A caller may overwrite it.
    """

    def __init__(self, operators: StepOperators, measurements: Measurements) -> None:
        """Build the plans, and start in the initial state. May raise `TooLargeError`."""
        self._operators = operators
        self._observable_count = len(measurements.pauli_codes)
        self._groups = measurements.group_by_basis(operators.step)
        pauli_codes = operators.pad_pauli_codes(measurements.pauli_codes)
        self._simulations = [
            _BasisSimulation(operators, pauli_codes[indices], basis)
            for basis, indices, _ in self._groups
        ]
        self.state_arrays: StateBatch = [item.states for item in self._simulations]
        channels = operators.step.reservoir.channels
        self._angle_table = AngleTable(operators.pauli_angles, channels, PAULI_DIMENSION)

    def feed_inputs(self, inputs: Inputs) -> FloatArray:
        """Advance the state by `inputs`, and return values of shape (rows, observables)."""
        return self.advance_states(self.state_arrays, inputs)

    def advance_states(self, states: StateBatch, inputs: Inputs) -> FloatArray:
        """Advance each trajectory of `states` in place by its own row of `inputs`.

        A single trajectory receives all rows in turn. The result has shape (rows, observables).
        """
        channel_values = inputs.get_channel_values(self._operators.step.reservoir)
        coefficients = self._angle_table.compute_coefficients(channel_values)
        group_values = [
            simulation.run_rows(coefficients, group_states)
            for simulation, group_states in zip(self._simulations, states, strict=True)
        ]
        shape = (inputs.rows, self._observable_count)
        return combine_group_values(self._groups, group_values, shape)


class StepwiseSimulation:
    """A slower `StatefulSimulation` for virtual nodes, observables on hidden qubits and feedback.

    Args:
        step: The compiled step.
        operators: Its operators or, if it has feedback, those of its open loop.
        measurements: The observables and their bases.

    Attributes:
        state_arrays: The retained state, as a batch of one trajectory. A caller may overwrite it.
    """

    def __init__(self, step: Step, operators: StepOperators, measurements: Measurements) -> None:
        """Build the plans, and start in the initial state. May raise `TooLargeError`."""
        self._step = step
        self._operators = operators
        self._observable_count = len(measurements.pauli_codes)
        self._groups = measurements.group_by_basis(step)
        chunks = np.array([[0, 0, operators.inputs.rows]])
        job = ExpectationJob(operators, measurements, chunks, is_batched=False)
        self._steppers = job.create_steppers()
        self._angle_tables = [
            AngleTable(stepper.angles, operators.step.reservoir.channels, stepper.local_dimension)
            for stepper in self._steppers
        ]
        self.state_arrays: StateBatch = [stepper.state for stepper in self._steppers]
        self._loop = None
        if step.reservoir.feedback:
            self._loop = FeedbackLoop(step, operators, choose_feedback_basis(step, measurements))
            self._loop.start()
            self.state_arrays += self._loop.state_arrays

    def feed_inputs(self, inputs: Inputs) -> FloatArray:
        """Advance the state by `inputs`, and return values of shape (rows, nodes * observables)."""
        if self._loop is not None:
            inputs = append_feedback_channels(self._step, inputs)
            self._loop.write_feedback(inputs.values)
        node_count = self._step.reservoir.virtual_nodes
        group_values = []
        channel_values = inputs.get_channel_values(self._operators.step.reservoir)
        for group, stepper, table in zip(
            self._groups, self._steppers, self._angle_tables, strict=True
        ):
            coefficients = table.compute_coefficients(channel_values)
            values = np.empty((inputs.rows, node_count * len(group.indices)))
            for row in range(inputs.rows):
                stepper.advance(coefficients[row : row + 1], values[row : row + 1])
            group_values.append(values.reshape(-1, len(group.indices)))
        shape = (inputs.rows * node_count, self._observable_count)
        return combine_group_values(self._groups, group_values, shape).reshape(inputs.rows, -1)

    def advance_states(self, states: StateBatch, inputs: Inputs) -> FloatArray:
        """Advance each trajectory of `states` in place by its own row of `inputs`.

        It overwrites `state_arrays`. The result has shape (rows, nodes * observables).
        """
        array_pairs = list(zip(self.state_arrays, states, strict=True))
        values = []
        for row in range(inputs.rows):
            for retained, batch in array_pairs:
                retained[0] = batch[row]
            values.append(self.feed_inputs(ClassicalInputs((1,), inputs.values[row : row + 1])))
            for retained, batch in array_pairs:
                batch[row] = retained[0]
        return np.vstack(values)


def compute_hidden_channel(operators: StepOperators) -> FloatArray:
    """Return the Pauli transfer matrix by which the one input row acts on up to 7 hidden qubits.

    The accessible qubits are measured in Z, and their previous outcomes are 0, as in a first step.
    """
    assert operators.inputs.rows == 1
    operators = replace(operators, step=replace(operators.step, reset_memory={}))
    basis = dict.fromkeys(operators.accessible, PAULI_LABELS.index("Z"))
    simulation = _BasisSimulation(operators, np.zeros((1, operators.n_qubits), np.uint8), basis)
    size = simulation.states.shape[1]
    assert size <= MAX_SLICE_SIZE, "The kernel permutes the qubits of a larger state."
    columns = np.eye(size)
    for index in range(size):
        simulation.run_rows(operators.pauli_coefficients, columns[index : index + 1])
    return columns.T


class _BasisSimulation:
    """The contraction plan of `pauli_codes` in one `basis`, with the arguments of `PauliKernel`.

    Attributes:
        states: The current state, shape (1, size).
    """

    def __init__(
        self, operators: StepOperators, pauli_codes: ByteArray, basis: Mapping[int, int]
    ) -> None:
        """Build the plan, and start in the initial state. May raise `TooLargeError`."""
        rows = operators.inputs.rows
        self._kernel = PauliKernel(operators, pauli_codes, basis, rows, rows, single_plan=True)
        check_simulation_memory(operators, self._kernel.cost.memory_bytes)
        self._kernel.prepare_simulation()
        self.states = np.array([self._kernel.build_initial_state()])
        self._workspace = self._kernel.plans[0].allocate_workspace()

    def run_rows(self, coefficients: FloatArray, states: FloatArray) -> FloatArray:
        """Return the values for each row of input `coefficients`, shape (rows, observables).

        `states` is advanced in place. Its shape is (1, size) for consecutive rows, or (rows, size)
        for one row of each trajectory.
        """
        kernel = self._kernel
        step_table = _build_step_table(len(coefficients), has_one_state=len(states) == 1)
        values = np.empty((len(coefficients), len(kernel.value_offsets)))
        kernel.plans[0].run_steps(
            self._workspace,
            coefficients,
            step_table,
            states,
            kernel.state_offsets,
            values,
            kernel.value_offsets,
        )
        return values


@lru_cache(maxsize=1)
def _build_step_table(row_count: int, *, has_one_state: bool) -> IntArray:
    """Return the table in which row k writes result k, and updates state 0 or else state k."""
    state_stride = 0 if has_one_state else 1
    return np.outer(np.arange(row_count), [1, state_stride, state_stride, 1])
