"""The Pauli matrices, and conversions between density matrices and Pauli coefficients.

The coefficient of a Pauli string `P` in a state `rho` is `Tr[P rho]`. The codes 0 to 3 stand for
I, X, Y and Z. In a vector of coefficients, the code of qubit 0 changes fastest.
"""

from functools import cache, reduce

import numpy as np

from qrp_hw.utils.array_types import ComplexArray, FloatArray

PAULI_LABELS = "IXYZ"
PAULI_MATRICES = np.array(
    [[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]]
)


def compute_kronecker_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the Kronecker product of every matrix in `left` with every matrix in `right`.

    Args:
        left: Shape (a, m, n).
        right: Shape (b, p, q).

    Returns:
        Shape (a * b, m * p, n * q). The index into `right` changes fastest.
    """
    if len(left) == len(right) == 1:  # the common case, which needs fewer axes
        products = left[0, :, None, :, None] * right[0, None, :, None, :]
    else:
        products = left[:, None, :, None, :, None] * right[None, :, None, :, None, :]
    return products.reshape(len(left) * len(right), left.shape[1] * right.shape[1], -1)


@cache
def build_pauli_basis(qubit_count: int) -> ComplexArray:
    """Return the flattened matrix of each Pauli string, shape (4^qubit_count, 4^qubit_count)."""
    matrices = reduce(compute_kronecker_products, [PAULI_MATRICES] * qubit_count)
    return matrices.reshape(4**qubit_count, -1)


def compute_kraus_transfer_matrix(operators: ComplexArray) -> FloatArray:
    """Convert Kraus `operators` (count, 2^n, 2^n) to a Pauli transfer matrix (4^n, 4^n)."""
    size = operators.shape[1]
    superoperator = np.tensordot(operators, operators.conj(), (0, 0)).transpose(0, 2, 1, 3)
    basis = build_pauli_basis(size.bit_length() - 1)
    return (basis.conj() @ superoperator.reshape(size**2, -1) @ basis.T).real / size


def expand_product_state(factors: ComplexArray) -> ComplexArray:
    """Return the density matrix of the one-qubit states `factors`, shape (qubits, 2, 2).

    The first qubit changes fastest, as in Qiskit.
    """
    return reduce(np.kron, factors[::-1], np.ones((1, 1), complex))


def to_pauli_vectors(matrices: ComplexArray) -> FloatArray:
    """Convert density matrices (count, 2^n, 2^n) to Pauli coefficients (count, 4^n)."""
    qubit_count = matrices.shape[-1].bit_length() - 1
    paired_axes = []
    for qubit in range(qubit_count):
        paired_axes += [1 + qubit, 1 + qubit_count + qubit]
    tensor = matrices.reshape(-1, *[2] * (2 * qubit_count)).transpose(0, *paired_axes)
    for qubit in range(qubit_count):
        tensor = build_pauli_basis(1).conj() @ tensor.reshape(len(matrices) * 4**qubit, 4, -1)
    return tensor.reshape(len(matrices), -1).real.copy()


def to_density_matrices(vectors: FloatArray) -> ComplexArray:
    """Convert Pauli coefficients (count, 4^n) to density matrices (count, 2^n, 2^n)."""
    qubit_count = vectors.shape[-1].bit_length() // 2
    tensor = vectors.astype(complex)
    for qubit in range(qubit_count):
        tensor = build_pauli_basis(1).T / 2 @ tensor.reshape(len(vectors) * 4**qubit, 4, -1)
    tensor = tensor.reshape(-1, *[2] * (2 * qubit_count))
    row_axes = range(1, 2 * qubit_count, 2)
    column_axes = range(2, 2 * qubit_count + 1, 2)
    tensor = tensor.transpose(0, *row_axes, *column_axes)
    return tensor.reshape(-1, 2**qubit_count, 2**qubit_count)
