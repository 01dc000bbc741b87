"""Decompose a unitary matrix into one-qubit and two-qubit gates."""

from qiskit import QuantumCircuit
from qiskit.synthesis import qs_decomposition

from qrp_hw.utils.array_types import ComplexArray
from qrp_hw.utils.forking import call_with_thread_pool

# From this size on, Qiskit's linear algebra uses its thread pool and ignores QISKIT_IN_PARALLEL.
_MIN_THREADED_DIMENSION = 2**7


def synthesize_unitary(matrix: ComplexArray) -> QuantumCircuit:
    """Return the quantum Shannon decomposition of `matrix`. It also works in a forked child."""
    if len(matrix) < _MIN_THREADED_DIMENSION:
        return qs_decomposition(matrix)
    return call_with_thread_pool(qs_decomposition, matrix)
