"""Dilate a channel to a reservoir: its qubits are hidden, and its ancillas are accessible."""

from functools import reduce

import numpy as np
from qiskit import QuantumCircuit
from qiskit.quantum_info import Choi, DensityMatrix, SuperOp, partial_trace

from qrp_hw.channels.fixed_points import ChannelLike, analyse_channel, parse_square_channel
from qrp_hw.channels.patterns import (
    PatternLike,
    decompose_psd_matrix,
    extract_state_vectors,
    parse_patterns,
)
from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.utils.array_types import AnyArray, ComplexArray, FloatArray

# Unitary matrices, each with the channel qubits that it acts on, in ascending qubit order.
type _BasisChange = list[tuple[ComplexArray, list[int]]]

MAX_QUBITS = 10
_ZERO_TOLERANCE = 1e-10


def channel_reservoir(channel: ChannelLike, initial_state: PatternLike | None = None) -> Reservoir:
    """Return a reservoir that applies `channel` to its hidden qubits at every step.

    The reservoir ignores its inputs. If the channel stores a complete basis and its gamma is a
    product over qubits, as `attractor`'s default is, each hidden qubit has one gate with a
    separate ancilla. Any other channel becomes one unitary on all qubits, which requires far more
    gates on a device.

    Args:
        channel: A `qiskit.quantum_info` channel, an Aer error or a circuit, with the same number
            of input and output qubits.
        initial_state: The initial state of the channel's qubits, in any form that `attractor`
            accepts. The default is `|0..0>`.

    Returns:
        A reservoir whose lowest qubits are the accessible ancillas.

    Raises:
        InputError: If `channel` is not a channel on qubits, if its dilation needs more than 10
            qubits, or if `initial_state` is invalid.

    Examples:
        >>> from qrp_hw import attractor
        >>> channel_reservoir(attractor(["00", "01", "10", "11"]), "10")
        Reservoir(accessible=[0, 1], hidden=[2, 3], channels=[], gates=2)
    """
    superoperator = parse_square_channel(channel)
    hidden_count = superoperator.num_qubits
    if not hidden_count:
        raise InputError(
            f"channel must act on qubits, and its dimension {superoperator.dim[0]} is not a "
            "power of 2."
        )
    step = _build_weak_measurement_step(superoperator)
    if step is None:
        step = _build_stinespring_step(superoperator)
    if initial_state is not None:
        initial_state = DensityMatrix(parse_patterns([initial_state], "initial state")[0])
    return Reservoir(step, range(step.num_qubits - hidden_count), initial_state=initial_state)


def _build_weak_measurement_step(channel: SuperOp) -> QuantumCircuit | None:
    """Return a dilation of `channel` that couples each qubit to one ancilla, or None.

    Such a dilation exists if the channel dephases each qubit independently, in the basis of its
    fixed states. With n channel qubits, ancilla q is qubit q and channel qubit q is qubit n + q.
    """
    fixed_states = analyse_channel(channel).states
    qubit_count = channel.num_qubits
    fixed_basis = extract_state_vectors(np.array([state.data for state in fixed_states]))
    if fixed_basis is None or len(fixed_states) < 2**qubit_count:
        return None

    # A product basis needs only one-qubit gates, so it is tried first.
    local_basis_change = _find_local_eigenbases(fixed_states[0])
    global_basis_change = [(fixed_basis, list(range(qubit_count)))]
    for basis_change in (local_basis_change, global_basis_change):
        matrices: list[AnyArray] = [matrix for matrix, _ in reversed(basis_change)]
        basis = reduce(np.kron, matrices)
        coherence_factors = _find_coherence_factors(channel, basis)
        if coherence_factors is not None:
            return _build_dephasing_circuit(basis_change, coherence_factors)
    return None


def _find_local_eigenbases(state: DensityMatrix) -> _BasisChange:
    """Return the eigenbasis of each qubit's reduced state, by descending eigenvalue."""
    qubits = range(state.num_qubits)
    eigenbases = []
    for qubit in qubits:
        other_qubits = [other for other in qubits if other != qubit]
        _, eigenvectors = np.linalg.eigh(partial_trace(state, other_qubits).data)
        eigenbases.append((eigenvectors[:, ::-1], [qubit]))
    return eigenbases


def _find_coherence_factors(channel: SuperOp, basis: ComplexArray) -> FloatArray | None:
    """Return the factor by which `channel` multiplies each qubit's coherence, shape (qubits,).

    Coherence refers to the columns of the unitary `basis`. The result is None if the channel is
    not a product of one-qubit dephasing channels in that basis.
    """
    rotation = SuperOp(np.kron(basis.conj(), basis))
    matrix = (rotation & channel & rotation.adjoint()).data
    factors = matrix.diagonal()[2 ** np.arange(channel.num_qubits)].real.clip(-1, 1)
    gamma = reduce(np.kron, [np.array([[1, factor], [factor, 1]]) for factor in factors[::-1]])
    is_product = abs(matrix - np.diag(gamma.ravel())).max() < _ZERO_TOLERANCE
    return factors if is_product else None


def _build_dephasing_circuit(
    basis_change: _BasisChange, coherence_factors: FloatArray
) -> QuantumCircuit:
    """Return a circuit on 2n qubits in which ancilla q weakly measures qubit n + q.

    Args:
        basis_change: Pairs of a unitary, whose columns are the measurement basis, and the qubits
            that it acts on, counted from qubit n.
        coherence_factors: Shape (n,). The factor by which each measurement multiplies its qubit's
            off-diagonal elements. 0 is a projective measurement.
    """
    qubit_count = len(coherence_factors)
    rotation = QuantumCircuit(2 * qubit_count)
    for matrix, qubits in basis_change:
        is_diagonal = abs(matrix - np.diag(matrix.diagonal())).max() <= _ZERO_TOLERANCE
        if not is_diagonal:
            rotation.unitary(matrix.conj().T, [qubit_count + qubit for qubit in qubits])
    circuit = rotation.copy()
    for ancilla, factor in enumerate(coherence_factors):
        if abs(factor) < _ZERO_TOLERANCE:
            circuit.cx(qubit_count + ancilla, ancilla)
        else:
            circuit.cry(2 * np.arccos(factor), qubit_count + ancilla, ancilla)
    return circuit.compose(rotation.inverse())


def _build_stinespring_step(channel: SuperOp) -> QuantumCircuit:
    """Return the Stinespring dilation of `channel` as one unitary gate, with the ancillas first.

    Raises:
        InputError: If the dilation has more than `MAX_QUBITS` qubits.
    """
    dimension = channel.dim[0]
    choi_factor, _ = decompose_psd_matrix(Choi(channel).data)
    kraus_rank = choi_factor.shape[1]
    ancilla_count = max(1, (kraus_rank - 1).bit_length())
    qubit_count = ancilla_count + channel.num_qubits
    if qubit_count > MAX_QUBITS:
        raise InputError(f"This channel needs {qubit_count} qubits, and the limit is {MAX_QUBITS}.")
    padded_factor = np.pad(choi_factor, ((0, 0), (0, 2**ancilla_count - kraus_rank)))
    isometry = padded_factor.reshape(dimension, -1).T  # the ancillas' index changes fastest

    # The isometry defines the columns whose ancillas are `|0..0>`. Its complement fills the others.
    has_zero_ancillas = np.arange(2**qubit_count) % 2**ancilla_count == 0
    unitary = np.empty((2**qubit_count, 2**qubit_count), complex)
    unitary[:, has_zero_ancillas] = isometry
    unitary[:, ~has_zero_ancillas] = np.linalg.svd(isometry).U[:, dimension:]
    step = QuantumCircuit(qubit_count)
    step.unitary(unitary, step.qubits)
    return step
