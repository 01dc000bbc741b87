"""Exact expectation values without noise, from each step's Kraus operators.

For a given input, the step is an isometry W from the hidden qubits to all qubits. It maps the
hidden density matrix h to `W h W^dagger`. That product is never formed: the next hidden state and
the expectation values are computed from `W h` and W.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qrp_hw.devices.noise_channels import NoiseChannel
from qrp_hw.simulation.chunks import (
    INPUT_ROW,
    OUTPUT_ROW,
    SOURCE_STATE,
    Chunks,
    iterate_step_tables,
)
from qrp_hw.simulation.contraction.cost_model import FMA_NANOSECONDS, partition_network
from qrp_hw.simulation.contraction.network import build_network
from qrp_hw.simulation.contraction.plan import ContractionPlan
from qrp_hw.simulation.kernel_selection import Cost
from qrp_hw.simulation.step_operators import StepOperators
from qrp_hw.simulation.steppers import Stepper
from qrp_hw.simulation.transfer_matrices import (
    AMPLITUDE_DIMENSION,
    PAULI_DIMENSION,
    AngleIndices,
    fuse_maps,
    get_identity,
    iterate_gate_maps,
)
from qrp_hw.utils.array_types import AnyArray, ByteArray, ComplexArray, FloatArray, IntArray

_MAX_FUSED_TERMS = 8


class _ObservableGroup(NamedTuple):
    """Pauli observables that flip the same qubits, and so need only one pass over the state.

    Attributes:
        flipped_indices: The basis state to which the observables map each basis state.
        columns: The observables' columns in the output.
        signs: The sign that Y and Z contribute, shape (basis states, observables).
        phases: For each observable, 1j to the power of its number of Ys.
    """

    flipped_indices: IntArray | slice
    columns: IntArray
    signs: FloatArray
    phases: ComplexArray


def can_use_kraus_kernel(operators: StepOperators, pauli_codes: ByteArray) -> bool:
    """Return whether the inputs are classical, and the gates and the measurements noiseless."""
    if operators.has_quantum_inputs or operators.memory_qubits or operators.coupling_maps:
        return False
    gates = (*operators.gates, *operators.step.idle_instructions)
    if any(isinstance(gate.operation, NoiseChannel) for gate in gates):
        return False
    ideal_rows = get_identity(PAULI_DIMENSION)[0]
    errors = []
    for qubit, qubit_codes in enumerate(pauli_codes.T.tolist()):
        for code in set(qubit_codes):
            errors.append(abs(operators.get_measurement_row(qubit, code) - ideal_rows[code]).max())
    return all(error < 1e-14 for error in errors)


class KrausKernel:
    """Computes exact values of a noiseless step, with the interface of `PauliKernel`."""

    def __init__(
        self,
        operators: StepOperators,
        pauli_codes: ByteArray,
        simulated_row_count: int,
        output_row_count: int,
    ) -> None:
        """Build the tensor network, and estimate `cost`. Call `prepare_simulation` next.

        Args:
            operators: The step and its inputs, which must satisfy `can_use_kraus_kernel`.
            pauli_codes: Shape (observables, qubits), with 0 to 3 for I, X, Y, Z.
            simulated_row_count: The number of steps to plan for.
            output_row_count: How many of those steps have an output.
        """
        self._operators = operators
        self._qubits = [*operators.accessible, *operators.hidden]
        self._pauli_codes = pauli_codes[:, self._qubits]
        self._has_bit_flip = (self._pauli_codes == 1) | (self._pauli_codes == 2)  # X or Y
        self._angles: AngleIndices = {}
        gate_maps = iterate_gate_maps(operators.gates, AMPLITUDE_DIMENSION, self._angles)
        maps = fuse_maps(gate_maps, AMPLITUDE_DIMENSION, _MAX_FUSED_TERMS)
        output_matrices = dict.fromkeys(self._qubits, get_identity(AMPLITUDE_DIMENSION)[0])
        self._network = build_network(
            maps, AMPLITUDE_DIMENSION, operators.hidden, output_matrices, is_open=True
        )
        self._partition = partition_network(self._network, simulated_row_count)
        self.cost = self._estimate_cost(simulated_row_count, output_row_count)

    def _estimate_cost(self, simulated_row_count: int, output_row_count: int) -> Cost:
        """Return the time and memory of `simulated_row_count` steps.

        Every step builds its isometry and updates the hidden state. `output_row_count` of them also
        evaluate the observables.
        """
        size = 2.0**self._operators.n_qubits
        hidden_size = 2.0 ** len(self._operators.hidden)
        observable_count = len(self._pauli_codes)
        group_count = len(np.unique(self._has_bit_flip, axis=0))
        update_time = 4e3 + size * hidden_size * (6 + 2 * hidden_size * FMA_NANOSECONDS)
        observable_time = size * (group_count * (10 + 2 * hidden_size) + 0.1 * observable_count)
        nanoseconds = (
            self._partition.estimate_nanoseconds(simulated_row_count)
            + simulated_row_count * update_time
            + output_row_count * observable_time
        )
        array_bytes = size * (100 * hidden_size + 24 * observable_count)
        return Cost(nanoseconds, self._partition.estimate_bytes() + array_bytes)

    def prepare_simulation(self) -> None:
        """Build the contraction plan and the input coefficients that `simulate_chunks` needs."""
        operators = self._operators
        network = self._network
        output_order = [network.exit_wires[qubit] for qubit in reversed(self._qubits)]
        output_order += [network.entry_wires[qubit] for qubit in reversed(operators.hidden)]
        self._plan = ContractionPlan(network, self._partition, output_order=output_order)
        self._plan.build_tables([])
        self._input_coefficients = operators.compute_input_coefficients(
            self._angles, AMPLITUDE_DIMENSION
        )
        self._groups = self._group_observables()

    def build_initial_state(
        self, hidden_state: ComplexArray | None = None, last_outcome: int = 0
    ) -> ComplexArray:
        """Return the density matrix `hidden_state`, by default the reservoir's.

        `last_outcome` has no effect, because the reset is ideal.
        """
        return self._operators.build_initial_matrix(hidden_state)

    def _group_observables(self) -> list[_ObservableGroup]:
        """Return the observables, grouped by the set of qubits on which they are X or Y."""
        qubit_bits = 1 << np.arange(len(self._qubits))
        basis_states = np.arange(2 ** len(self._qubits))
        flip_masks = self._has_bit_flip @ qubit_bits
        sign_masks = (self._pauli_codes >= 2) @ qubit_bits
        phases = 1j ** (self._pauli_codes == 2).sum(axis=1)
        groups = []
        for flip_mask in np.unique(flip_masks):
            columns = np.flatnonzero(flip_masks == flip_mask)
            parities = np.bitwise_count(basis_states[:, None] & sign_masks[columns]) & 1
            signs = 1.0 - 2 * parities
            flipped_indices = basis_states ^ flip_mask if flip_mask else slice(None)
            groups.append(_ObservableGroup(flipped_indices, columns, signs, phases[columns]))
        return groups

    def simulate_chunks(
        self,
        initial_matrix: AnyArray,
        chunks: Chunks,
        out: FloatArray,
        progress: Callable[[int], None],
    ) -> None:
        """Write the expectation values of `chunks` to `out`, shape (output rows, observables).

        A chunk is (start, output_start, stop), and begins in `initial_matrix`. `progress` is
        called with the number of rows after each batch.
        """
        state = initial_matrix
        size = 2 ** len(self._qubits)
        hidden_size = len(initial_matrix)
        batch_size = max(1, min(1024, 2**17 // (size * hidden_size)))
        tensors = self._plan.allocate_tensors(batch_size)
        for step_table in iterate_step_tables(chunks, batch_size, retain_states=False):
            step_count = len(step_table)
            self._plan.compute_tensors(self._input_coefficients, step_table[:, INPUT_ROW], tensors)
            isometries = tensors[:step_count].view(complex)[:, : size * hidden_size]
            isometries = isometries.reshape(-1, size, hidden_size)
            products = np.empty_like(isometries, order="C")  # `W h` for each step
            # With these shapes, `product_rows @ adjoints` also traces out the accessible qubits.
            product_rows = products.reshape(step_count, hidden_size, -1)
            adjoints = isometries.reshape(step_count, hidden_size, -1).conj().mT
            for step, source_index in enumerate(step_table[:, SOURCE_STATE].tolist()):
                isometries[step].dot(state if source_index else initial_matrix, out=products[step])
                state = product_rows[step].dot(adjoints[step])
            has_output = step_table[:, OUTPUT_ROW] >= 0
            if not has_output.all():
                isometries = isometries[has_output]
                products = products[has_output]
            self._write_values(isometries, products, step_table[has_output, OUTPUT_ROW], out)
            progress(step_count)

    def create_stepper(self, state: AnyArray) -> Stepper:
        """Return a stepper of the prepared kernel that starts in the density matrix `state`."""
        size = 2 ** len(self._qubits)
        hidden_size = len(state)
        tensors = self._plan.allocate_tensors(1)
        workspace = self._plan.allocate_workspace()
        isometry = tensors.view(complex)[:, : size * hidden_size].reshape(1, size, hidden_size)
        first_row = np.zeros(1, np.int64)
        states = np.array([state], complex)

        def advance(coefficients: FloatArray, out: FloatArray) -> None:
            """Write the values of the row with `coefficients` to `out`, and update `states`."""
            self._plan.compute_tensors(coefficients, first_row, tensors, workspace)
            product = isometry @ states[0]
            adjoint = isometry.reshape(hidden_size, -1).conj().T
            states[0] = product.reshape(hidden_size, -1).dot(adjoint)
            self._write_values(isometry, product, first_row, out)

        return Stepper(self._angles, AMPLITUDE_DIMENSION, advance, states)

    def _write_values(
        self, isometries: ComplexArray, products: ComplexArray, rows: IntArray, out: FloatArray
    ) -> None:
        """Write the values in the states `products @ isometries^dagger` to the `rows` of `out`."""
        for flipped_indices, columns, signs, phases in self._groups:
            entries = np.vecdot(isometries[:, flipped_indices], products)
            values = (entries.real @ signs) * phases.real
            if phases.imag.any():
                values -= (entries.imag @ signs) * phases.imag
            out[rows[:, None], columns] = values
