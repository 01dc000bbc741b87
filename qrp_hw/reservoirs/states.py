"""Validate user-supplied quantum states, and build the circuits that prepare them."""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector, Qubit, Reset
from qiskit.circuit.library import Initialize
from qiskit.quantum_info import DensityMatrix, Statevector

from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.gates import require_unitary
from qrp_hw.reservoirs.transpiled_layout import count_source_qubits, undo_layout
from qrp_hw.utils.array_types import ComplexArray, FloatArray
from qrp_hw.utils.memory import require_memory

type StateLike = Statevector | DensityMatrix | QuantumCircuit

STATE_TYPES = (Statevector, DensityMatrix, QuantumCircuit)
# The polar, azimuthal and mixing angles of the circuits that prepare one-qubit states.
PREPARATION_ANGLES = tuple(ParameterVector("angle", 3))
# A state counts as pure if it has less weight than this outside its dominant eigenvector.
_PURITY_TOLERANCE = 1e-9


def count_state_qubits(state: Statevector | DensityMatrix | QuantumCircuit) -> int:
    """Return the number of qubits of `state`, without the ancillas of a transpiled circuit."""
    if isinstance(state, QuantumCircuit):
        return count_source_qubits(state)
    return state.num_qubits or 0


def add_ancillas(state: ComplexArray, ancilla_count: int) -> ComplexArray:
    """Return the density matrix `state` with `ancilla_count` higher qubits in |0>."""
    dimension = len(state) * 2**ancilla_count
    require_memory(16.0 * dimension**2, "The state with its ancillas", "Use fewer qubits.")
    return np.pad(state, (0, dimension - len(state)))


def to_density_matrix(state: StateLike, n_qubits: int, description: str) -> ComplexArray:
    """Return the density matrix of a state or a preparation circuit, in Qiskit's qubit order.

    Raises:
        InputError: If `state` is not a valid state on `n_qubits` qubits. The message begins with
            `description`.
    """
    if not isinstance(state, STATE_TYPES):
        raise InputError(
            f"{description} must be a Statevector, a DensityMatrix or a circuit that prepares one, "
            f"not {type(state).__name__}."
        )
    qubit_count = count_state_qubits(state)
    if qubit_count != n_qubits or state.num_qubits is None:
        raise InputError(f"{description} is on {qubit_count} qubits, and must be on {n_qubits}.")
    require_memory(64 * 4.0**n_qubits, description, "Use fewer qubits.")
    if isinstance(state, QuantumCircuit):
        if state.parameters:
            raise InputError(f"{description} has unbound parameters. Assign them first.")
        state = Statevector(to_unitary_preparation(state))
    if not state.is_valid():
        raise InputError(f"{description} is not a state: it must be normalised and positive.")
    if isinstance(state, Statevector):
        return np.outer(state.data, state.data.conj())
    return np.array(state.data)


def to_unitary_preparation(circuit: QuantumCircuit) -> QuantumCircuit:
    """Return a unitary circuit that prepares the same state from |0..0> as `circuit` does.

    Leading resets are removed, including those within `initialize`. A transpiled circuit is mapped
    back to its source qubits.

    Raises:
        InputError: If any other operation is not unitary.
    """
    unitary = circuit.copy_empty_like()
    used_qubits: set[Qubit] = set()
    for instruction in circuit.data:
        operation = instruction.operation
        is_in_zero_state = used_qubits.isdisjoint(instruction.qubits)
        if isinstance(operation, Reset) and is_in_zero_state:
            continue  # a transpiled `initialize` begins with resets
        if isinstance(operation, Initialize) and is_in_zero_state:
            unitary.append(operation.gates_to_uncompute().inverse().to_gate(), instruction.qubits)
        else:
            unitary.append(instruction)
        used_qubits.update(instruction.qubits)
    require_unitary(unitary)
    unitary = undo_layout(unitary, from_zero_state=True)
    return _remove_ancillas(unitary, count_source_qubits(circuit))


def _remove_ancillas(circuit: QuantumCircuit, qubit_count: int) -> QuantumCircuit:
    """Return a circuit that prepares the state of the first `qubit_count` qubits of `circuit`.

    Raises:
        InputError: If `circuit` does not leave its other qubits, the ancillas, in |0>.
    """
    if circuit.num_qubits == qubit_count:
        return circuit
    require_memory(64 * 2.0**circuit.num_qubits, "The transpiled state", "Use fewer ancillas.")
    amplitudes = Statevector(circuit).data[: 2**qubit_count]
    if np.linalg.norm(amplitudes) ** 2 < 1 - _PURITY_TOLERANCE:
        raise InputError(
            "A transpiled state circuit must return its ancillas to |0>. Pass the original circuit."
        )
    result = QuantumCircuit(qubit_count)
    result.prepare_state(amplitudes, normalize=True)
    return result


def build_preparation_circuits(states: ComplexArray) -> tuple[list[QuantumCircuit], FloatArray]:
    """Return circuits that prepare the density matrices `states`, shape (rows, d, d), from |0..0>.

    A mixed state's circuit prepares the square roots of the eigenvalues, measures, and rotates the
    outcome to its eigenvector. Every shot therefore samples the mixture, without an ancilla.

    Returns:
        A circuit for each row, and the values of its `PREPARATION_ANGLES` in radians. These have
        shape (rows, 3) for one-qubit states, and (rows, 0) for larger ones.
    """
    if states.shape[1] == 2:
        return _build_one_qubit_preparations(states)
    distinct_states = {state.tobytes(): state for state in states}
    circuit_by_key = {key: _build_state_circuit(state) for key, state in distinct_states.items()}
    return [circuit_by_key[state.tobytes()] for state in states], np.empty((len(states), 0))


def _build_one_qubit_preparations(states: ComplexArray) -> tuple[list[QuantumCircuit], FloatArray]:
    """Return a parameterized circuit for each one-qubit state, and their angles, shape (rows, 3).

    All pure states use one circuit and all mixed states another, so only two are compiled.
    """
    polar, azimuth, mixing = PREPARATION_ANGLES
    pure_circuit = QuantumCircuit(1)
    pure_circuit.u(polar, azimuth, 0, 0)
    mixed_circuit = QuantumCircuit(1, 1)
    mixed_circuit.ry(mixing, 0)
    mixed_circuit.measure(0, 0)
    mixed_circuit.u(polar, azimuth, 0, 0)

    states = states / np.trace(states, axis1=1, axis2=2).real[:, None, None]
    bloch_xy = 2 * states[:, 1, 0]  # x + iy
    bloch_z = (states[:, 0, 0] - states[:, 1, 1]).real
    radii = np.hypot(abs(bloch_xy), bloch_z).clip(max=1)
    polar_angles = np.arctan2(abs(bloch_xy), bloch_z)
    angles = np.column_stack([polar_angles, np.angle(bloch_xy), np.arccos(radii)])
    mixed_mask = (1 - radii) / 2 > _PURITY_TOLERANCE
    return [mixed_circuit if is_mixed else pure_circuit for is_mixed in mixed_mask], angles


def _build_state_circuit(state: ComplexArray) -> QuantumCircuit:
    """Return a circuit that prepares the density matrix `state`. It measures if that is mixed."""
    eigenvalues, eigenvectors = np.linalg.eigh(state)
    # The most probable outcome is |0..0>, which does not decay during the measurement.
    order = np.argsort(-eigenvalues, kind="stable")
    probabilities = eigenvalues[order].clip(0)
    eigenvectors = eigenvectors[:, order]
    circuit = QuantumCircuit(len(state).bit_length() - 1)
    if probabilities[1:].sum() <= _PURITY_TOLERANCE:
        circuit.prepare_state(eigenvectors[:, 0])
    else:
        circuit.prepare_state(np.sqrt(probabilities / probabilities.sum()))
        circuit.measure_all()
        circuit.unitary(eigenvectors, circuit.qubits)
    return circuit
