"""Parse and compare patterns, which are the quantum states that a channel stores."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import DensityMatrix, Statevector

from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.states import STATE_TYPES, StateLike, to_unitary_preparation
from qrp_hw.utils.array_types import ComplexArray, FloatArray
from qrp_hw.utils.memory import require_memory

type PatternLike = StateLike | str | ArrayLike  # or a label such as "0+", amplitudes or a matrix

TOLERANCE = 1e-7  # smaller overlaps and eigenvalues count as zero
MAX_DIMENSION = 256


def parse_patterns(states: Iterable[PatternLike], noun: str = "pattern") -> ComplexArray:
    """Convert `states` to density matrices, shape (states, d, d).

    Args:
        states: Qiskit states, circuits, labels such as "0+", amplitude vectors or matrices.
        noun: The word for one state in error messages.

    Raises:
        InputError: If `states` is empty or not a list, a state is invalid, or dimensions differ.
    """
    is_single_value = isinstance(states, (str, *STATE_TYPES)) or not isinstance(states, Iterable)
    items = [] if is_single_value else list(states)
    if not items:
        raise InputError(f"Pass a list with at least one {noun}.")
    first_matrix = _parse_pattern(items[0], f"The {noun} 0")
    dimension = len(first_matrix)
    byte_count = 100.0 * max(len(items), dimension) * first_matrix.size
    require_memory(byte_count, f"These {noun}s", "Use fewer or smaller ones.")

    matrices = [first_matrix]
    for index, state in enumerate(items[1:], 1):
        matrix = _parse_pattern(state, f"The {noun} {index}")
        if len(matrix) != dimension:
            raise InputError(
                f"The {noun} {index} has dimension {len(matrix)}, and the first has {dimension}. "
                "All must have the same dimension."
            )
        matrices.append(matrix)
    return np.array(matrices)


def _parse_pattern(state: Any, description: str) -> ComplexArray:
    """Convert one `PatternLike` to a valid density matrix. Errors begin with `description`."""
    density_matrix = None
    try:
        if isinstance(state, QuantumCircuit):
            state = to_unitary_preparation(state)
        qubit_count = len(state) if isinstance(state, str) else getattr(state, "num_qubits", None)
        dimension = 2**qubit_count if qubit_count else getattr(state, "dim", None) or len(state)
        if dimension <= MAX_DIMENSION:
            if isinstance(state, str):
                state = Statevector.from_label(state)
            density_matrix = DensityMatrix(state)
    except QiskitError, TypeError, ValueError:
        dimension = 0
    if dimension > MAX_DIMENSION:
        raise InputError(
            f"{description} has dimension {dimension:,}, and the limit is {MAX_DIMENSION}."
        )
    if (
        density_matrix is None
        or dimension < 2
        or not np.isfinite(density_matrix.data).all()
        or not density_matrix.is_valid()
    ):
        raise InputError(
            f"{description} is not a state. Pass a normalised vector, a positive matrix of trace "
            '1, a circuit or a label such as "0+".'
        )
    return np.array(density_matrix.data)


def extract_state_vectors(patterns: ComplexArray) -> ComplexArray | None:
    """Return the state vectors of pure density matrices, or None if any is mixed.

    `patterns` has shape (patterns, d, d), and the result has shape (d, patterns).
    """
    purities = np.einsum("kij,kji->k", patterns, patterns).real
    if (purities < 1 - TOLERANCE).any():
        return None
    dominant_indices = np.einsum("kii->ki", patterns).real.argmax(axis=1)
    columns = patterns[np.arange(len(patterns)), :, dominant_indices]
    return (columns / np.linalg.norm(columns, axis=1, keepdims=True)).T


def decompose_psd_matrix(matrix: ComplexArray | FloatArray) -> tuple[ComplexArray, ComplexArray]:
    """Factorize a positive semidefinite `matrix` of shape (d, d) as `factor @ factor†`.

    Returns:
        `factor`, shape (d, rank), and an orthonormal basis of the null space, shape (d, d - rank).
    """
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    is_positive = eigenvalues > 1e-12 * eigenvalues[-1]
    factor = eigenvectors[:, is_positive] * np.sqrt(eigenvalues[is_positive])
    return factor, eigenvectors[:, ~is_positive]


def is_classical(states: Iterable[PatternLike], *, unitary: bool = True) -> bool:
    """Return whether `states` are simultaneously diagonalizable.

    Args:
        states: States of one dimension, in any form that `attractor` accepts.
        unitary: If True, test for a common orthonormal eigenbasis, which exists if the states
            commute. If False, use the wider definition of Lewenstein et al., in which any
            invertible T may make each `T rho T†` diagonal. That does not suffice to store them.

    Raises:
        InputError: If `states` is empty, a state is invalid, or dimensions differ.

    Examples:
        >>> is_classical(["0", "1"]), is_classical(["0", "+"])
        (True, False)
    """
    patterns = parse_patterns(states)
    if not unitary:
        sum_factor, _ = decompose_psd_matrix(patterns.sum(axis=0))
        whitening = np.linalg.pinv(sum_factor)
        patterns = whitening @ patterns @ whitening.conj().T
    dimension = len(patterns[0])
    traceless_parts = patterns - np.einsum("kii,jl->kjl", patterns, np.eye(dimension)) / dimension
    traceless_parts /= np.linalg.norm(traceless_parts, axis=(1, 2), keepdims=True).clip(TOLERANCE)
    # Two random combinations commute only if every pair does.
    weights = np.random.RandomState(0).normal(size=(2, len(patterns)))
    first, second = np.tensordot(weights, traceless_parts, 1)
    return bool(abs(first @ second - second @ first).max() < TOLERANCE)
