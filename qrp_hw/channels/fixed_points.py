"""Compute the fixed states of a channel, and the rate at which other states converge to them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit
from qiskit.circuit import Instruction
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import DensityMatrix, SuperOp
from qiskit.quantum_info.operators.base_operator import BaseOperator

from qrp_hw.channels.patterns import PatternLike, decompose_psd_matrix, parse_patterns
from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.transpiled_layout import undo_layout_without_ancillas
from qrp_hw.utils.array_types import ComplexArray, FloatArray

type ChannelLike = BaseOperator | QuantumCircuit | Instruction | ArrayLike

MAX_DIMENSION = 64
_FIXED_POINT_TOLERANCE = 1e-9  # the largest change in one step for which a state counts as fixed


class _FixedPointProjector(NamedTuple):
    """The spectral projector onto a channel's fixed points, on matrices encoded as Re + Im.

    Attributes:
        basis: The fixed points as columns, shape (d * d, fixed points).
        dual_basis: The dual conserved quantities as rows, shape (fixed points, d * d).
    """

    basis: FloatArray
    dual_basis: FloatArray

    def project_matrix(self, matrix: ComplexArray | FloatArray) -> ComplexArray:
        """Return the projection of a Hermitian `matrix` of shape (d, d) onto the fixed points."""
        coefficients = self.dual_basis @ (matrix.real + matrix.imag).ravel()
        return _decode_hermitian(self.basis @ coefficients, len(matrix))


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """The result of `analyse_channel`.

    Attributes:
        states: A maximal set of perfectly distinguishable fixed states.
        dimension: The number of linearly independent fixed states. It exceeds `patterns` if some
            superpositions of `states` are fixed too.
        rate: The factor by which one step multiplies the slowest component that is not fixed.
    """

    states: list[DensityMatrix]
    dimension: int
    rate: float
    _projector: _FixedPointProjector

    @property
    def patterns(self) -> int:
        """The number of perfectly distinguishable fixed states."""
        return len(self.states)

    @property
    def converges(self) -> bool:
        """Whether every state converges to a fixed state. Otherwise some states oscillate."""
        return self.rate < 1 - _FIXED_POINT_TOLERANCE

    @property
    def echo_state(self) -> bool:
        """Whether all initial states converge to the same state, as a reservoir requires."""
        return self.converges and self.dimension == 1

    def limit(self, state: PatternLike) -> DensityMatrix:
        """Return the limit of `state` under repeated application of the channel.

        Args:
            state: The initial state, in any form that `attractor` accepts.

        Returns:
            The limit, or the time average if the state oscillates.

        Raises:
            InputError: If `state` is invalid, or its dimension is not the channel's.
        """
        (matrix,) = parse_patterns([state], "state")
        channel_dimension = self.states[0].dim
        if len(matrix) != channel_dimension:
            raise InputError(
                f"state has dimension {len(matrix)}, and the channel has {channel_dimension}."
            )
        return DensityMatrix(self._projector.project_matrix(matrix))

    def __repr__(self) -> str:
        """Return the number of distinguishable fixed states and, if it converges, the rate."""
        noun = "states" if self.patterns > 1 else "state"
        if self.converges:
            convergence = f"the rest shrinks by {self.rate:.6g} a step"
        else:
            convergence = "some states oscillate"
        return f"Analysis({self.patterns} distinguishable fixed {noun}; {convergence})"


def analyse_channel(channel: ChannelLike) -> Analysis:
    """Compute the fixed states of a channel and its convergence rate.

    Args:
        channel: A `qiskit.quantum_info` channel, an Aer error or a circuit. Its input and output
            dimensions must be equal, and at most 64.

    Returns:
        An object with the fixed `states`, their number `patterns`, the `dimension` of their space,
        the convergence `rate` per step, `converges`, `echo_state` and the method `limit`.

    Raises:
        InputError: If `channel` is not completely positive and trace preserving, or has other
            dimensions.

    Examples:
        >>> from qrp_hw import attractor
        >>> analyse_channel(attractor(["00", "01", "1+", "1-"], coherence=0.5))
        Analysis(4 distinguishable fixed states; the rest shrinks by 0.5 a step)
    """
    superoperator = parse_square_channel(channel)
    dimension = superoperator.dim[0]
    # Encoding Hermitian matrices as real ones, Re + Im, makes the decompositions 4 times cheaper.
    tensor = superoperator.data.reshape([dimension] * 4).transpose(1, 0, 3, 2)
    real_matrix = (tensor.real + tensor.imag.swapaxes(2, 3)).reshape(dimension**2, -1)

    left, singular_values, right = np.linalg.svd(real_matrix - np.eye(dimension**2))
    fixed_count = max(1, int((singular_values < _FIXED_POINT_TOLERANCE).sum()))
    conserved_quantities = left[:, -fixed_count:].T
    fixed_basis = right[-fixed_count:].T
    dual_basis = np.linalg.solve(conserved_quantities @ fixed_basis, conserved_quantities)
    projector = _FixedPointProjector(fixed_basis, dual_basis)

    eigenvalues = np.linalg.eigvals(real_matrix)
    non_fixed_indices = np.argsort(abs(eigenvalues - 1))[fixed_count:]
    rate = abs(eigenvalues[non_fixed_indices]).max(initial=0)
    states = _find_distinguishable_states(projector, conserved_quantities, dimension)
    return Analysis(states, fixed_count, min(float(rate), 1.0), projector)


def _find_distinguishable_states(
    projector: _FixedPointProjector, conserved_quantities: FloatArray, dimension: int
) -> list[DensityMatrix]:
    """Return a maximal set of orthogonal fixed states, sorted by their most probable basis state.

    On the support of the fixed states, the conserved quantities form an algebra. A random element
    of it has one eigenspace for each distinguishable state.

    Args:
        projector: The projector onto the fixed points.
        conserved_quantities: Shape (fixed points, dimension**2), encoded as Re + Im.
        dimension: The dimension of the channel's Hilbert space.
    """
    factor, _ = decompose_psd_matrix(projector.project_matrix(np.eye(dimension)))
    norms = np.linalg.norm(factor, axis=0)
    support = factor[:, norms > 1e-5] / norms[norms > 1e-5]

    weights = np.random.RandomState(0).normal(size=len(conserved_quantities))
    element = _decode_hermitian(weights @ conserved_quantities, dimension)
    eigenvalues, eigenvectors = np.linalg.eigh(support.conj().T @ element @ support)
    boundaries = 1 + np.flatnonzero(np.diff(eigenvalues) > 1e-7)
    eigenspaces = np.split(support @ eigenvectors, boundaries, axis=1)

    states = [
        projector.project_matrix(basis @ basis.conj().T / basis.shape[1]) for basis in eigenspaces
    ]
    states.sort(key=lambda state: state.diagonal().real.round(9).argmax())
    return [DensityMatrix(state) for state in states]


def parse_square_channel(channel: ChannelLike) -> SuperOp:
    """Convert `channel` to a `SuperOp` whose input and output dimensions are equal.

    Raises:
        InputError: If it is not such a CPTP map, or its dimension exceeds `MAX_DIMENSION`.
    """
    if isinstance(channel, QuantumCircuit):
        channel = undo_layout_without_ancillas(channel, "channel")
    # The conversion allocates dimension**4 entries, so the limit is checked first.
    dimension = np.max(getattr(channel, "dim", None) or 2 ** getattr(channel, "num_qubits", 0))
    if dimension > MAX_DIMENSION:
        raise InputError(
            f"This channel has dimension {dimension:,}, and the limit is {MAX_DIMENSION}."
        )
    try:
        superoperator = SuperOp(channel)
    except QiskitError, TypeError, ValueError:
        superoperator = None
    if (
        superoperator is None
        or not 2 <= superoperator.dim[0] == superoperator.dim[1] <= MAX_DIMENSION
        or not superoperator.is_cptp()
    ):
        raise InputError(
            "channel must be completely positive and trace preserving, with equal input and output "
            "dimensions, such as Kraus([...]). For a reservoir, pass step_channel(reservoir)."
        )
    return superoperator


def _decode_hermitian(encoded: FloatArray, dimension: int) -> ComplexArray:
    """Return the Hermitian matrix H for which `encoded` is `(H.real + H.imag).ravel()`."""
    matrix = encoded.reshape(dimension, dimension)
    return np.asarray(((1 + 1j) * matrix + (1 - 1j) * matrix.T) / 2, complex)
