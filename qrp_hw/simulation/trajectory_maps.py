"""A step as a sequence of channels on amplitudes, from which `TrajectorySampler` is built."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qrp_hw.reservoirs.gates import Gate
from qrp_hw.simulation.reset_memory import build_carry_matrices
from qrp_hw.simulation.step_operators import StepOperators
from qrp_hw.simulation.transfer_matrices import (
    AMPLITUDE_DIMENSION,
    PAULI_DIMENSION,
    AngleIndices,
    LinearMap,
    fuse_maps,
    get_identity,
    iterate_gate_maps,
    to_amplitude_operators,
)
from qrp_hw.utils.array_types import AnyArray, ComplexArray, FloatArray
from qrp_hw.utils.paulis import PAULI_LABELS, to_density_matrices

_Z_STRINGS = [0, 3, 12, 15]  # the indices of II, IZ, ZI and ZZ
_BIT_STATES = np.array([[1.0, 1], [0, 0], [0, 0], [1, -1]])  # Pauli coefficients of |0> and |1>


class KrausStep(NamedTuple):
    """A step on amplitudes.

    Attributes:
        maps: The channels in order. The terms of a constant map are its Kraus operators. Identities
            are placeholders for the preparations, which come first, and for the measurements.
        angles: The index of each input-dependent angle.
        reset_states: For each accessible qubit that has its own preparation, the Pauli coefficients
            that it starts with, shape (2, 4), for the carried bits 0 and 1. Its placeholder has the
            angle index `~qubit`, by which its node is found in a network.
    """

    maps: list[LinearMap]
    angles: AngleIndices
    reset_states: dict[int, FloatArray]


def build_kraus_step(operators: StepOperators, basis: dict[int, int]) -> KrausStep:
    """Return the step's gates, noise and rotations into `basis` as maps on amplitudes.

    The couplings during readout precede the measurements, with which they commute.
    """
    step = operators.step
    gates: list[Gate] = list(operators.gates)
    for qubit, code in basis.items():
        gates += step.basis_rotations[qubit, PAULI_LABELS[code]]
    angles: AngleIndices = {}
    pauli_maps = [LinearMap((qubit,), get_identity(PAULI_DIMENSION)) for qubit in basis]
    pauli_maps += iterate_gate_maps(gates, PAULI_DIMENSION, angles)
    pauli_maps += operators.coupling_maps
    # The idle noise of a qubit that is coupled to a measured one is not fused with that coupling.
    # It then follows the measurements, where a jump costs less.
    coupled_qubits = {qubit for item in operators.controlled_maps for qubit in item.qubits}
    idle_maps = list(iterate_gate_maps(step.idle_instructions, PAULI_DIMENSION, angles))
    final_maps = [item for item in idle_maps if item.qubits[0] in coupled_qubits]
    pauli_maps += [item for item in idle_maps if item.qubits[0] not in coupled_qubits]
    pauli_maps = _simplify_diagonal_maps(pauli_maps, set(basis))

    maps = []
    reset_states: dict[int, FloatArray] = {}
    if operators.has_quantum_inputs:
        maps.append(LinearMap(operators.accessible[::-1], get_identity(2 ** len(basis)), (0,)))
    else:
        reset_states, pauli_maps = _absorb_leading_maps(pauli_maps, operators.accessible)
        maps += [LinearMap((q,), get_identity(AMPLITUDE_DIMENSION), (~q,)) for q in reset_states]
    fused_maps = fuse_maps(pauli_maps, PAULI_DIMENSION, max_terms=1)
    fused_maps += fuse_maps(final_maps, PAULI_DIMENSION, max_terms=1)
    for pauli_map in fused_maps:
        terms = to_amplitude_operators(pauli_map)
        maps.append(LinearMap(pauli_map.qubits, terms, pauli_map.angle_indices))
    maps += [LinearMap((qubit,), get_identity(AMPLITUDE_DIMENSION)) for qubit in basis]
    return KrausStep(maps, angles, reset_states)


def _is_diagonal(pauli_map: LinearMap) -> bool:
    """Return whether `pauli_map` is constant, on one or two qubits, and keeps every basis state.

    Such a map only scales the entries of a density matrix, so any two of them commute.
    """
    if pauli_map.angle_indices or len(pauli_map.qubits) > 2:
        return False
    z_strings = _Z_STRINGS[: 2 ** len(pauli_map.qubits)]
    diagonal = pauli_map.terms[0, z_strings, z_strings]
    return bool(diagonal.min() > 1 - 1e-14)


def _simplify_diagonal_maps(pauli_maps: list[LinearMap], measured: set[int]) -> list[LinearMap]:
    """Return maps that equal `pauli_maps` if the qubits `measured` are then measured in Z.

    A diagonal map is dropped if only the measurements follow it. Any other diagonal map on two
    qubits moves back to the last map on both, if it can, so that `fuse_maps` merges them.
    """
    final_qubits = set(measured)
    reversed_maps = []
    for pauli_map in reversed(pauli_maps):
        is_diagonal = _is_diagonal(pauli_map)
        if not is_diagonal:
            final_qubits.difference_update(pauli_map.qubits)
        if not final_qubits.issuperset(pauli_map.qubits):
            reversed_maps.append((pauli_map, is_diagonal))
    ordered: list[tuple[LinearMap, bool]] = []
    for pauli_map, is_diagonal in reversed(reversed_maps):
        qubits = set(pauli_map.qubits)
        position = len(ordered)
        for index in reversed(range(len(ordered) if is_diagonal and len(qubits) == 2 else 0)):
            earlier, is_earlier_diagonal = ordered[index]
            if set(earlier.qubits) == qubits:
                position = index + 1
                break
            if not is_earlier_diagonal and not qubits.isdisjoint(earlier.qubits):
                break
        ordered.insert(position, (pauli_map, is_diagonal))
    return [pauli_map for pauli_map, _ in ordered]


def _absorb_leading_maps(
    pauli_maps: list[LinearMap], qubits: Sequence[int]
) -> tuple[dict[int, FloatArray], list[LinearMap]]:
    """Apply the leading constant one-qubit `pauli_maps` of each of `qubits` to |0> and to |1>.

    Returns:
        The resulting Pauli coefficients of shape (2, 4) by qubit, and the other maps.
    """
    states = dict.fromkeys(qubits, _BIT_STATES.T)
    unentangled_qubits = set(qubits)
    remaining_maps = []
    for pauli_map in pauli_maps:
        qubit, *other_qubits = pauli_map.qubits
        if qubit in unentangled_qubits and not other_qubits and not pauli_map.angle_indices:
            states[qubit] = states[qubit] @ pauli_map.terms[0].T
        else:
            unentangled_qubits.difference_update(pauli_map.qubits)
            remaining_maps.append(pauli_map)
    return states, remaining_maps


def compute_input_states(operators: StepOperators, rows: range) -> FloatArray:
    """Return the quantum inputs `rows` as Pauli coefficients, shape (rows, carry patterns, 4^n)."""
    pattern_matrix: AnyArray = np.ones((1, 1))
    for carry_matrix in build_carry_matrices(operators).values():
        pattern_matrix = np.kron(carry_matrix, pattern_matrix)
    return (operators.input_maps[rows.start : rows.stop] @ pattern_matrix).mT


def to_preparation_operators(pauli_vectors: FloatArray) -> ComplexArray:
    """Return Kraus operators that prepare each state of `pauli_vectors`, shape (states, 4^n).

    The shape is (states, 2^n operators, 2^n outputs, 1). A state has an operator for each
    eigenvector, in descending order of probability.
    """
    probabilities, eigenvectors = np.linalg.eigh(to_density_matrices(pauli_vectors))
    weighted_vectors = eigenvectors * np.sqrt(probabilities.clip(0))[:, None]
    return weighted_vectors.mT[:, ::-1, :, None]
