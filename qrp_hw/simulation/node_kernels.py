"""Exact values at every virtual node, in one pass over the series.

The hidden state advances by whole time steps, as without nodes. If the repeated gates do not depend
on the input, the observables of all nodes are evolved once to one point of the step, and a matrix
product then gives a row's values. Otherwise each node has its own contraction from the state.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from qrp_hw.reservoirs.gates import Gate
from qrp_hw.reservoirs.node_markers import split_segments
from qrp_hw.simulation.chunks import OUTPUT_ROW
from qrp_hw.simulation.contraction.cost_model import FMA_NANOSECONDS
from qrp_hw.simulation.contraction.network import Network
from qrp_hw.simulation.contraction.plan import NO_OFFSETS
from qrp_hw.simulation.contraction.plan_types import Plan
from qrp_hw.simulation.kernel_selection import Cost
from qrp_hw.simulation.kraus_kernel import KrausKernel, can_use_kraus_kernel
from qrp_hw.simulation.pauli_kernel import PauliKernel, ValueWriter
from qrp_hw.simulation.step_network import QubitMatrices, build_pauli_network
from qrp_hw.simulation.step_operators import StepOperators
from qrp_hw.simulation.transfer_matrices import (
    AMPLITUDE_DIMENSION,
    PAULI_DIMENSION,
    LinearMap,
    fuse_maps,
    get_identity,
    iterate_gate_maps,
)
from qrp_hw.utils.array_types import AnyArray, ByteArray, ComplexArray, FloatArray, IntArray
from qrp_hw.utils.paulis import PAULI_MATRICES, to_density_matrices, to_pauli_vectors

_MAX_EVOLVED_SIZE = 2**23  # numbers in the evolved observables of all nodes
_MAX_BUFFER_SIZE = 2**18
_EVOLUTION_NANOSECONDS = 4  # for one number and one fused gate


def build_node_kernels(
    operators: StepOperators,
    pauli_codes: ByteArray,
    basis: Mapping[int, int],
    simulated_row_count: int,
    output_row_count: int,
) -> list[PauliKernel | KrausKernel]:
    """Return the candidate kernels of a step with several nodes. `PauliKernel` has the arguments.

    Their output has the observables of the first node, then those of the second, and so on.
    """
    row_counts = (simulated_row_count, output_row_count)
    arguments = (operators, pauli_codes, basis, *row_counts)
    _, *segments = split_segments(operators.gates)
    is_constant = not any(gate.is_parameterized for segment in segments for gate in segment)
    is_large = _count_evolved_numbers(operators, pauli_codes) > _MAX_EVOLVED_SIZE
    if not is_constant or is_large or operators.scratch:
        return [NodePlanKernel(*arguments, single_plan=False)]
    if can_use_kraus_kernel(operators, pauli_codes):
        return [EvolvedKrausKernel(operators, pauli_codes, *row_counts)]
    return [EvolvedPauliKernel(*arguments, single_plan=False)]


class NodePlanKernel(PauliKernel):
    """A `PauliKernel` with one plan for the state, and one for the values of each node."""

    def _build_value_networks(self, reset_matrices: QubitMatrices) -> list[Network]:
        """Return, for each node, the network from the state to that node's values."""
        operators = self._operators
        value_matrices = self._build_value_matrices()
        encoding, *applications, final_gates = split_segments(operators.gates)
        networks = []
        gates = encoding
        for application in applications:
            gates = gates + application
            # The angles of a prefix of the gates have the same indices as in the whole step.
            node_operators = replace(operators, gates=(*gates, *final_gates))
            networks.append(build_pauli_network(node_operators, value_matrices, reset_matrices))
        return networks

    def _create_value_writer(self) -> ValueWriter:
        """Return a function that computes the values of a step table's rows from their states."""
        plans = self.plans[1:]
        readers = [_PlanReader(plan, self._compute_value_offsets(plan)) for plan in plans]

        def write_values(
            coefficients: FloatArray, step_table: IntArray, states: FloatArray, out: FloatArray
        ) -> None:
            """Run the plan of each node on the `states` that `step_table` selects."""
            node_values = [
                reader.read_outputs(coefficients, step_table, states) for reader in readers
            ]
            out[step_table[:, OUTPUT_ROW]] = np.hstack(node_values)

        return write_values


class EvolvedPauliKernel(PauliKernel):
    """A `PauliKernel` that evolves each node's observables back to the end of the encoding."""

    @property
    def cost(self) -> Cost:
        """The cost of `PauliKernel`, plus that of the evolved observables."""
        nanoseconds, memory_bytes = super().cost
        size = _count_evolved_numbers(self._operators, self._pauli_codes)
        nanoseconds += size * _EVOLUTION_NANOSECONDS * len(self._operators.pauli_maps) / 2
        nanoseconds += size * self._requests[1].row_count * FMA_NANOSECONDS
        return Cost(nanoseconds, memory_bytes + 32 * size)

    def _count_plan_results(self) -> int:
        """Return the number of Pauli coefficients of all qubits."""
        return 1 << 2 * self._operators.n_qubits

    def _build_value_networks(self, reset_matrices: QubitMatrices) -> list[Network]:
        """Return the network from the state to all Pauli coefficients after the encoding."""
        operators = self._operators
        encoding_operators = replace(operators, gates=tuple(split_segments(operators.gates)[0]))
        identities = dict.fromkeys(range(operators.n_qubits), get_identity(PAULI_DIMENSION)[0])
        return [build_pauli_network(encoding_operators, identities, reset_matrices)]

    def _compute_value_offsets(self, plan: Plan[Any]) -> IntArray:
        """Return the flat index of each Pauli coefficient, with qubit 0 changing fastest."""
        qubits = reversed(range(self._operators.n_qubits))
        return plan.compute_output_offsets([plan.network.exit_wires[qubit] for qubit in qubits])

    def prepare_simulation(self) -> None:
        """Build the plans, and evolve the observables."""
        super().prepare_simulation()
        operators = self._operators
        _, *applications, final_gates = split_segments(operators.gates)
        measured_rows = []
        for codes in self._pauli_codes.tolist():
            factors: list[AnyArray] = [
                operators.get_measurement_row(*item) for item in enumerate(codes)
            ]
            measured_rows.append(reduce(np.kron, factors[::-1]))
        observables = _apply_transposed_gates(np.array(measured_rows), final_gates, PAULI_DIMENSION)
        weights = observables[:0]
        for gates in reversed(applications):
            weights = np.vstack([observables, weights])
            weights = _apply_transposed_gates(weights, gates, PAULI_DIMENSION)
        self._weights = weights

    def _create_value_writer(self) -> ValueWriter:
        """Return a function that computes the values of a step table's rows from their states."""
        reader = _PlanReader(self.plans[1], self.value_offsets)
        batch_size = max(1, _MAX_BUFFER_SIZE // len(self.value_offsets))

        def write_values(
            coefficients: FloatArray, step_table: IntArray, states: FloatArray, out: FloatArray
        ) -> None:
            """Weight the encoded `states` that `step_table` selects with the observables."""
            for start in range(0, len(step_table), batch_size):
                batch = step_table[start : start + batch_size]
                encoded_states = reader.read_outputs(coefficients, batch, states)
                out[batch[:, OUTPUT_ROW]] = encoded_states @ self._weights.T

        return write_values


class EvolvedKrausKernel(KrausKernel):
    """A `KrausKernel` that evolves each node's observables forward to the end of the step."""

    def _estimate_cost(self, simulated_row_count: int, output_row_count: int) -> Cost:
        """Return the cost of `KrausKernel`, plus that of the evolved observables."""
        nanoseconds, memory_bytes = super()._estimate_cost(simulated_row_count, output_row_count)
        size = _count_evolved_numbers(self._operators, self._pauli_codes)
        nanoseconds += output_row_count * size * FMA_NANOSECONDS
        return Cost(nanoseconds, memory_bytes + 32 * size)

    def prepare_simulation(self) -> None:
        """Build the plan, and evolve the observables."""
        super().prepare_simulation()
        _, *applications, _ = split_segments(self._operators.gates)
        positions = {qubit: position for position, qubit in enumerate(self._qubits)}
        observables = np.array(
            [reduce(np.kron, PAULI_MATRICES[codes[::-1]]) for codes in self._pauli_codes]
        )
        later_unitary = np.eye(observables.shape[1], dtype=complex)  # of the gates after a node
        node_weights = []
        for gates in reversed(applications):
            evolved = later_unitary @ observables @ later_unitary.conj().T
            node_weights.append(_flatten_hermitian(evolved))
            moved_gates = [
                Gate(gate.operation, tuple(positions[qubit] for qubit in gate.qubits))
                for gate in gates
            ]
            later_unitary = _apply_transposed_gates(later_unitary, moved_gates, AMPLITUDE_DIMENSION)
        self._weights = np.vstack(node_weights[::-1])

    def _write_values(
        self, isometries: ComplexArray, products: ComplexArray, rows: IntArray, out: FloatArray
    ) -> None:
        """Write the values in the states `products @ isometries^dagger` to the `rows` of `out`."""
        batch_size = max(1, _MAX_BUFFER_SIZE // 4 // self._weights.shape[1])
        for start in range(0, len(rows), batch_size):
            batch = slice(start, start + batch_size)
            states = products[batch] @ isometries[batch].conj().mT
            out[rows[batch]] = _flatten_hermitian(states) @ self._weights.T


class _PlanReader:
    """Runs `plan`, and reads its output at `offsets`."""

    def __init__(self, plan: Plan[Any], offsets: IntArray) -> None:
        """Store the arguments, and allocate the plan's workspace."""
        self._plan = plan
        self._offsets = offsets
        self._workspace = plan.allocate_workspace()

    def read_outputs(
        self, coefficients: FloatArray, step_table: IntArray, states: FloatArray
    ) -> FloatArray:
        """Return the output for each row of `step_table`, shape (its rows, offsets)."""
        outputs = np.empty((len(step_table), len(self._offsets)))
        local_table = step_table.copy()
        local_table[:, OUTPUT_ROW] = np.arange(len(step_table))
        arguments = (local_table, states, NO_OFFSETS, outputs, self._offsets)
        self._plan.run_steps(self._workspace, coefficients, *arguments)
        return outputs


def _count_evolved_numbers(operators: StepOperators, pauli_codes: ByteArray) -> float:
    """Return the number of real coefficients of the observables `pauli_codes` at all nodes."""
    return operators.step.reservoir.virtual_nodes * len(pauli_codes) * 4.0**operators.n_qubits


def _flatten_hermitian(matrices: ComplexArray) -> FloatArray:
    """Return real vectors whose dot product is `Tr[A B]`, for Hermitian `matrices` A and B."""
    return (matrices.real + matrices.imag).reshape(len(matrices), -1)


def _apply_transposed_gates(
    rows: AnyArray, gates: Sequence[Gate], local_dimension: int
) -> AnyArray:
    """Return `rows @ M`, for the matrix M of the constant `gates`, with qubit 0 changing fastest.

    `rows` has shape (rows, local_dimension^qubits). M acts on amplitudes if `local_dimension` is 2,
    and on Pauli coefficients if it is 4.
    """
    qubit_count = (rows.shape[1].bit_length() - 1) // (local_dimension.bit_length() - 1)
    tensor = rows.reshape(len(rows), *[local_dimension] * qubit_count)
    maps = fuse_maps(iterate_gate_maps(gates, local_dimension, {}), local_dimension, max_terms=1)
    for linear_map in reversed(maps):
        axes = [qubit_count - qubit for qubit in linear_map.qubits]
        trailing_axes = range(-len(axes), 0)
        moved = np.moveaxis(tensor, axes, trailing_axes)
        product = _multiply_by_map(moved.reshape(-1, local_dimension ** len(axes)), linear_map)
        tensor = np.moveaxis(product.reshape(moved.shape), trailing_axes, axes)
    return tensor.reshape(rows.shape)


def _multiply_by_map(rows: AnyArray, linear_map: LinearMap) -> AnyArray:
    """Return `rows` times the matrix of the constant `linear_map`."""
    matrix = linear_map.terms[0]
    if linear_map.is_wide_unitary:
        return to_pauli_vectors(matrix.conj().T @ to_density_matrices(rows) @ matrix)
    return rows @ matrix
