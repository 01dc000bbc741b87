"""Convert an Aer error to a Pauli transfer matrix.

An error is a mixture of circuits. Qiskit simulates each of them as a superoperator, which takes
milliseconds. Most errors consist of the same few instructions, whose matrices are cached here.
"""

from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Instruction, Reset
from qiskit.circuit.library import PauliGate, UnitaryGate
from qiskit.quantum_info import PTM, SuperOp

from qrp_hw.reservoirs.gates import STANDARD_GATES, Gate
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.paulis import compute_kraus_transfer_matrix, compute_kronecker_products

if TYPE_CHECKING:
    from qiskit_aer.noise import QuantumError

_MAX_COMPOSED_QUBITS = 2  # the cached matrices of wider errors would need too much memory
# The order of the Pauli strings on two qubits after the qubits are exchanged.
_SWAPPED_INDICES = np.arange(16).reshape(4, 4).T.ravel()


def compute_error_ptm(error: QuantumError) -> FloatArray:
    """Return the Pauli transfer matrix of `error`, shape (4^qubits, 4^qubits)."""
    qubit_count = error.num_qubits
    if qubit_count > _MAX_COMPOSED_QUBITS or not hasattr(error, "circuits"):
        return compute_qiskit_ptm(error)
    matrices = np.array([_compute_circuit_ptm(circuit) for circuit in error.circuits])
    mixture = np.dot(error.probabilities, matrices.reshape(len(matrices), -1))
    return mixture.reshape(4**qubit_count, -1)


def compute_qiskit_ptm(error: QuantumError) -> FloatArray:
    """Return the same matrix as `compute_error_ptm`, up to rounding, by Qiskit's conversion."""
    return np.ascontiguousarray(PTM(error.to_quantumchannel()).data.real)


def _compute_circuit_ptm(circuit: QuantumCircuit) -> FloatArray:
    """Return the Pauli transfer matrix of `circuit`, which has one or two qubits."""
    circuit_qubits = circuit.qubits
    qubit_count = len(circuit_qubits)
    product = None
    for instruction in circuit.data:
        qubits = tuple(map(circuit_qubits.index, instruction.qubits))
        if qubits:
            matrix = _compute_gate_ptm(Gate(instruction.operation, qubits), qubit_count)
            product = matrix if product is None else matrix @ product
    return np.eye(4**qubit_count) if product is None else product


def _compute_gate_ptm(gate: Gate, qubit_count: int) -> FloatArray:
    """Return the Pauli transfer matrix of `gate` in a circuit of `qubit_count` qubits."""
    operation = gate.operation
    name = gate.name
    if type(operation) is PauliGate:
        return _get_pauli_ptm(operation.params[0], gate.qubits, qubit_count)
    if name == "reset" or (name in STANDARD_GATES and not operation.params):
        return _get_standard_ptm(name, gate.qubits, qubit_count)
    is_kraus = name == "kraus" and type(operation) is Instruction
    if is_kraus or isinstance(operation, UnitaryGate):
        matrix = compute_kraus_transfer_matrix(np.array(operation.params, complex))
    else:
        matrix = PTM(SuperOp(operation)).data.real
    return _embed_ptm(matrix, gate.qubits, qubit_count)


@cache
def _get_pauli_ptm(label: str, qubits: tuple[int, ...], qubit_count: int) -> FloatArray:
    """Return the cached matrix of `PauliGate(label)` on `qubits` among `qubit_count` qubits."""
    matrix = compute_kraus_transfer_matrix(PauliGate(label).to_matrix()[None])
    return _embed_ptm(matrix, qubits, qubit_count)


@cache
def _get_standard_ptm(name: str, qubits: tuple[int, ...], qubit_count: int) -> FloatArray:
    """Return the cached matrix of a reset or a parameterless standard gate on `qubits`."""
    operation = Reset() if name == "reset" else STANDARD_GATES[name]
    return _embed_ptm(PTM(SuperOp(operation)).data.real, qubits, qubit_count)


def _embed_ptm(matrix: FloatArray, qubits: tuple[int, ...], qubit_count: int) -> FloatArray:
    """Return the transfer `matrix` on `qubits` as one on all `qubit_count` qubits, 1 or 2."""
    if len(qubits) < qubit_count:
        matrix = compute_kronecker_products(np.eye(4)[None], matrix[None])[0]
    if qubits[0] == 1:
        matrix = matrix[np.ix_(_SWAPPED_INDICES, _SWAPPED_INDICES)]
    return matrix
