"""Construct channels that store patterns or map them to targets (Lewenstein et al.)."""

from collections.abc import Iterable
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from qiskit.quantum_info import Kraus

from qrp_hw.channels.patterns import (
    TOLERANCE,
    PatternLike,
    decompose_psd_matrix,
    extract_state_vectors,
    parse_patterns,
)
from qrp_hw.exceptions import InputError
from qrp_hw.utils.array_types import BoolArray, ComplexArray, FloatArray
from qrp_hw.utils.memory import require_memory


def attractor(
    states: Iterable[PatternLike], *, coherence: float = 0.0, gamma: ArrayLike | None = None
) -> Kraus:
    """Return a channel, other than the identity, that has each of `states` as a fixed point.

    The states are partitioned into blocks on orthogonal subspaces: a pattern that is orthogonal to
    all others is its own block, and overlapping patterns belong to the same block. The channel
    multiplies the coherence between blocks i and j by `gamma[i, j]`, and maps the orthogonal
    complement of all blocks to the first pattern.

    Args:
        states: State vectors, density matrices, circuits, labels such as "0+", or arrays.
        coherence: The factor by which one step multiplies every coherence between blocks, in
            [0, 1).
        gamma: An alternative to `coherence`: a positive semidefinite matrix with 1 on the
            diagonal. For pure states it has a row for each pattern, and 1 between patterns of
            one block. For mixed states it has a row for each block, ordered by the basis state
            on which the block has the largest weight.

    Returns:
        The channel, whose input and output dimensions are those of `states`.

    Raises:
        InputError: A `ValueError`, if only the identity stores `states`, or if `states`,
            `coherence` or `gamma` is invalid.

    Examples:
        >>> from qiskit.quantum_info import DensityMatrix
        >>> DensityMatrix.from_label("+").evolve(attractor(["0", "1"], coherence=0.5)).data.real
        array([[0.5 , 0.25],
               [0.25, 0.5 ]])
    """
    patterns = parse_patterns(states)
    if not isinstance(coherence, Real) or not 0 <= coherence < 1:
        raise InputError(f"coherence must be at least 0 and below 1, not {coherence!r}.")
    if coherence and gamma is not None:
        raise InputError(f"coherence={coherence} cannot be combined with gamma. Omit one of them.")
    vectors = extract_state_vectors(patterns)
    projectors = _build_block_projectors(patterns, vectors)
    block_count = len(projectors)

    if gamma is None:
        block_gamma = coherence + (1 - coherence) * np.eye(block_count)
    elif vectors is None:
        block_gamma = _validate_gamma(gamma, block_count, "block")
    else:
        pattern_gamma = _validate_gamma(gamma, len(patterns), "pattern")
        block_gamma = _reduce_gamma_to_blocks(pattern_gamma, patterns, projectors)

    _, complement_basis = decompose_psd_matrix(projectors.sum(axis=0))
    if not complement_basis.size and abs(block_gamma - 1).max() <= TOLERANCE:
        raise InputError(
            "Every entry of gamma is 1, so the channel is the identity. Lower some entries."
        )
    gamma_factor, _ = decompose_psd_matrix(block_gamma)
    dephasing_operators = np.tensordot(gamma_factor.T, projectors, 1)
    replacement_operators = _build_replacement_operators(complement_basis, patterns[0])
    return Kraus([*dephasing_operators, *replacement_operators])


def feedforward(inputs: Iterable[PatternLike], targets: Iterable[PatternLike]) -> Kraus:
    """Return a channel that maps each input pattern to its target.

    The channel maps the orthogonal complement of the inputs' span to the first target.

    Args:
        inputs: Pure states of one dimension, in any form that `attractor` accepts.
        targets: One state for each input. Their dimension may differ from the inputs'. Orthonormal
            inputs allow any targets. Other inputs require pure targets whose overlaps are at least
            as large as the inputs' overlaps.

    Returns:
        The channel, with `dim` equal to (input dimension, target dimension).

    Raises:
        InputError: If a state is invalid, or no channel maps `inputs` to `targets`.

    Examples:
        >>> feedforward(["00", "01", "10", "11"], ["0", "1", "1", "0"]).dim
        (4, 2)
    """
    input_states = parse_patterns(inputs, "input")
    target_states = parse_patterns(targets, "target")
    if len(input_states) != len(target_states):
        raise InputError(
            f"inputs has {len(input_states)} states and targets has {len(target_states)}. "
            "Pass one target for each input."
        )
    input_vectors = extract_state_vectors(input_states)
    if input_vectors is None:
        raise InputError("inputs contains a mixed state. Pass only pure states.")
    target_vectors = extract_state_vectors(target_states)
    input_overlaps = input_vectors.T @ input_vectors.conj()

    operators = []
    if abs(input_overlaps - np.eye(len(input_states))).max() <= TOLERANCE:
        for vector, target in zip(input_vectors.T, target_states, strict=True):
            operators.extend(_build_replacement_operators(vector[:, None], target))
    elif target_vectors is None:
        raise InputError("Mixed targets need orthonormal inputs.")
    else:
        dual_vectors = np.linalg.pinv(input_vectors, TOLERANCE)
        target_overlaps = target_vectors.T @ target_vectors.conj()
        for weights in _solve_gamma_factor(input_overlaps, target_overlaps).T:
            operators.append(target_vectors * weights @ dual_vectors)

    input_rank = np.linalg.matrix_rank(input_vectors, rtol=TOLERANCE)
    complement_basis = np.linalg.svd(input_vectors).U[:, input_rank:]
    operators.extend(_build_replacement_operators(complement_basis, target_states[0]))

    # Project onto the nearest isometry, so that rounding errors cannot change the trace.
    operator_stack = np.array(operators)
    approximate_isometry = operator_stack.reshape(-1, len(input_vectors))
    left, _, right = np.linalg.svd(approximate_isometry, full_matrices=False)
    return Kraus(list((left @ right).reshape(operator_stack.shape)))


def _build_block_projectors(patterns: ComplexArray, vectors: ComplexArray | None) -> ComplexArray:
    """Return the projector onto each block of `patterns`, shape (blocks, d, d).

    The blocks are the smallest mutually orthogonal subspaces that every pattern leaves invariant.
    Pure patterns that overlap are in the same block.

    Args:
        patterns: Density matrices, shape (patterns, d, d).
        vectors: Their state vectors, shape (d, patterns), or None if any pattern is mixed. The
            blocks are in pattern order for pure patterns, and otherwise in the order of the basis
            state on which each has the largest weight.

    Raises:
        InputError: If one block spans the whole space.
    """
    start_vectors = _compute_algebra_eigenvectors(patterns) if vectors is None else vectors.T
    bases = _find_invariant_subspaces(patterns, start_vectors)
    if len(bases) == 1 and bases[0].shape[1] == patterns.shape[1]:
        raise InputError(
            "Only the identity stores these states: their overlaps connect them into one block "
            "that spans the whole space. Make some orthogonal to the rest, or add a qubit."
        )
    projectors = np.array([basis @ basis.conj().T for basis in bases])
    if vectors is None:
        dominant_indices = np.einsum("kii->ki", projectors).real.round(9).argmax(axis=1)
        projectors = projectors[dominant_indices.argsort(kind="stable")]
    return projectors


def _find_invariant_subspaces(
    patterns: ComplexArray, start_vectors: Iterable[ComplexArray]
) -> list[ComplexArray]:
    """Return the smallest subspaces that contain a start vector and are invariant under `patterns`.

    Each is an orthonormal basis of shape (d, subspace dimension), and they are mutually orthogonal.
    A start vector in the span of the earlier subspaces adds no subspace.
    """
    bases = []
    combined_basis = np.empty((patterns.shape[1], 0), complex)
    for start_vector in start_vectors:
        first_column = combined_basis.shape[1]
        candidates = start_vector[:, None]
        while candidates.size:
            for _ in range(2):  # one Gram-Schmidt pass is not accurate enough in floating point
                candidates = candidates - combined_basis @ (combined_basis.conj().T @ candidates)
            directions, singular_values, _ = np.linalg.svd(candidates, full_matrices=False)
            new_columns = directions[:, singular_values > TOLERANCE]
            combined_basis = np.hstack([combined_basis, new_columns])
            candidates = np.hstack(list(patterns @ new_columns))
        if combined_basis.shape[1] > first_column:
            bases.append(combined_basis[:, first_column:])
    return bases


def _compute_algebra_eigenvectors(patterns: ComplexArray) -> ComplexArray:
    """Return the eigenvectors of a fixed random Hermitian polynomial in the matrices `patterns`.

    `patterns` has shape (patterns, d, d). The result has shape (rank, d), and its rows span the
    patterns' support. Each row lies within one minimal subspace that all patterns leave invariant.
    """
    from scipy.linalg import orth

    weights = np.random.RandomState(0).rand(3, len(patterns))
    first, second, third = np.tensordot(weights, patterns, 1)
    element = first + (second @ third + third @ second) / len(patterns)
    support = orth(patterns.sum(axis=0), 1e-12)
    if support.shape[1] == len(element):
        support = np.eye(len(element))
    _, eigenvectors = np.linalg.eigh(support.conj().T @ element @ support)
    return (support @ eigenvectors).T


def _build_replacement_operators(basis: ComplexArray, target: ComplexArray) -> list[ComplexArray]:
    """Return Kraus operators that map every state in the span of `basis` to `target`.

    `basis` has orthonormal columns, and `target` is a density matrix.
    """
    target_factor, _ = decompose_psd_matrix(target)
    byte_count = 64.0 * target_factor.size * basis.size
    require_memory(
        byte_count, "This channel's Kraus operators", "Use fewer qubits, or states of lower rank."
    )
    return [np.outer(column, vector.conj()) for vector in basis.T for column in target_factor.T]


def _validate_gamma(gamma: object, row_count: int, row_description: str) -> ComplexArray:
    """Return the user's matrix of coherence factors, `gamma`, as a complex array.

    Raises:
        InputError: If it is not positive semidefinite with a unit diagonal and `row_count` rows.
            The message calls a row `row_description`, which is "pattern" or "block".
    """
    try:
        matrix = np.array(gamma, complex)
    except TypeError, ValueError:
        matrix = np.empty(0, complex)
    if matrix.shape != (row_count, row_count) or not np.isfinite(matrix).all():
        raise InputError(
            f"gamma must be a {row_count} by {row_count} matrix, with a row for each "
            f"{row_description}."
        )
    if max(abs(matrix - matrix.conj().T).max(), abs(matrix.diagonal() - 1).max()) > 1e-10:
        raise InputError("gamma must be Hermitian, with 1 on its diagonal.")
    min_eigenvalue = np.linalg.eigvalsh(matrix)[0]
    if min_eigenvalue < -1e-10:
        raise InputError(
            f"gamma has the eigenvalue {min_eigenvalue:.3g}, and must be positive semidefinite. "
            "Entries of magnitude at most 1 do not ensure that."
        )
    return matrix


def _reduce_gamma_to_blocks(
    pattern_gamma: ComplexArray, patterns: ComplexArray, projectors: ComplexArray
) -> ComplexArray:
    """Reduce coherence factors between patterns to those between blocks of overlapping patterns.

    Args:
        pattern_gamma: The factor for each pair of patterns, shape (patterns, patterns).
        patterns: Pure density matrices, shape (patterns, d, d).
        projectors: The projector onto each block's subspace, shape (blocks, d, d).

    Returns:
        The entries for the first pattern of each block, shape (blocks, blocks).

    Raises:
        InputError: If `pattern_gamma` is not 1 between two patterns of the same block.
    """
    block_indices = np.einsum("bij,kji->kb", projectors, patterns).real.argmax(axis=1)
    is_same_block = block_indices[:, None] == block_indices
    if abs(pattern_gamma[is_same_block] - 1).max() > TOLERANCE:
        raise InputError(
            "gamma must be 1 between patterns that are connected by overlaps. Otherwise the "
            "channel does not preserve the trace."
        )
    _, first_pattern_indices = np.unique(block_indices, return_index=True)
    return pattern_gamma[np.ix_(first_pattern_indices, first_pattern_indices)]


def _solve_gamma_factor(
    input_overlaps: ComplexArray, target_overlaps: ComplexArray
) -> ComplexArray:
    """Return F such that `input_overlaps == (F @ F†) * target_overlaps`, entry by entry.

    Both arguments are Gram matrices of shape (patterns, patterns). `gamma = F @ F†` is
    unconstrained where `target_overlaps` is 0.

    Raises:
        InputError: If no positive semidefinite gamma exists, so that no channel has these targets.
    """
    excess = abs(input_overlaps) - abs(target_overlaps)
    if excess.max() > TOLERANCE:
        i, j = np.unravel_index(excess.argmax(), excess.shape)
        raise InputError(
            f"No channel maps inputs to targets: the inputs {i} and {j} overlap by "
            f"{abs(input_overlaps[i, j]):.3g}, their targets by {abs(target_overlaps[i, j]):.3g}, "
            "and no channel makes states more distinguishable."
        )
    is_constrained = abs(target_overlaps) > TOLERANCE
    divisors = np.where(is_constrained, target_overlaps, 1)
    gamma = np.where(is_constrained, input_overlaps / divisors, 0)
    factor, _ = decompose_psd_matrix(gamma)
    if np.linalg.eigvalsh(gamma)[0] < -1e-12 and not is_constrained.all():
        factor = _fit_psd_completion(gamma, is_constrained)
    if abs(factor @ factor.conj().T * target_overlaps - input_overlaps).max() > TOLERANCE:
        raise InputError(
            "No channel maps inputs to targets: no positive semidefinite matrix scales the "
            "targets' overlaps to those of the inputs. Use inputs with smaller overlaps."
        )
    return factor


def _fit_psd_completion(matrix: ComplexArray, is_constrained: BoolArray) -> ComplexArray:
    """Return a square F for which `F @ F†` best fits `matrix` where `is_constrained` is True."""
    from scipy.optimize import minimize

    size = len(matrix)

    def compute_loss_and_gradient(parameters: FloatArray) -> tuple[float, FloatArray]:
        """Return the squared error of `F @ F†` on the constrained entries, and its gradient.

        `parameters` and the gradient interleave the real and imaginary parts of F.
        """
        factor = parameters.view(complex).reshape(size, size)
        residual = (factor @ factor.conj().T - matrix) * is_constrained
        return (abs(residual) ** 2).sum(), 4 * (residual @ factor).ravel().view(float)

    initial_parameters = np.random.RandomState(0).normal(size=2 * size**2) / np.sqrt(2 * size)
    options = {"ftol": 0, "gtol": 0, "maxiter": 20_000, "maxfun": 40_000, "maxcor": 50}
    result = minimize(
        compute_loss_and_gradient, initial_parameters, jac=True, method="L-BFGS-B", options=options
    )
    return result.x.view(complex).reshape(size, size)
