"""Benchmark tasks whose series are pairs of mixed, entangled states of 2 to 6 qubits."""

from dataclasses import replace

import numpy as np
from numpy.random import RandomState
from qiskit import QuantumCircuit
from qiskit.quantum_info import Operator

from qrp_hw.datasets.task import Task
from qrp_hw.reservoirs.families import append_haar_unitary, list_layer_bonds
from qrp_hw.reservoirs.inputs import QuantumInputs
from qrp_hw.utils.array_types import ComplexArray
from qrp_hw.utils.memory import require_memory
from qrp_hw.utils.validation import validate_integer

PAIR_QUBIT_COUNTS = range(2, 7)
_ENTANGLING_DEPTH = 4
_MAX_TOTAL_ROTATION = 2.5  # in radians, as the root sum of squares over the qubits

type _PreparedState = tuple[ComplexArray, QuantumCircuit]  # a density matrix and its circuit


def build_state_purity_task(rng: RandomState, size: int = 100, qubits: int = 2) -> Task:
    """Return the task of estimating Tr[rho^2] from two successive copies of a random state rho."""
    _validate_pair_options(size, qubits)
    states = [_prepare_state(*_draw_state_parameters(rng, qubits)) for _ in range(size)]
    return _build_pair_task([(state, state) for state in states], "purity")


def build_state_overlap_task(rng: RandomState, size: int = 100, qubits: int = 2) -> Task:
    """Return the task of estimating Tr[rho sigma] for two successive states.

    rho is a random state, and sigma is rho with the same random `ry` rotation on every qubit.
    """
    _validate_pair_options(size, qubits)
    pairs = []
    for _ in range(size):
        bloch_radius, unitary = _draw_state_parameters(rng, qubits)
        rotated_unitary = unitary.copy()
        rotated_unitary.ry(rng.uniform(0, _MAX_TOTAL_ROTATION / np.sqrt(qubits)), range(qubits))
        first_state = _prepare_state(bloch_radius, unitary)
        pairs.append((first_state, _prepare_state(bloch_radius, rotated_unitary)))
    return _build_pair_task(pairs, "overlap")


def _validate_pair_options(size: int, qubit_count: int) -> None:
    """Raise `InputError` if `qubit_count` is out of range, or `size` pairs exceed the memory."""
    validate_integer("qubits", qubit_count, PAIR_QUBIT_COUNTS[0], PAIR_QUBIT_COUNTS[-1])
    byte_count = size * (64 * 4.0**qubit_count + 20_000 * qubit_count)  # matrices and circuits
    require_memory(byte_count, f"{size:,} pairs of states", "Use a smaller size.")


def _draw_state_parameters(rng: RandomState, qubit_count: int) -> tuple[float, QuantumCircuit]:
    """Return the arguments of `_prepare_state` for a purity that is uniform on [2^-n, 1].

    The circuit has layers of CZ gates on a chain, with Haar-random one-qubit gates around each.
    """
    purity = rng.uniform(0.5**qubit_count, 1)
    bloch_radius = np.sqrt(2 * purity ** (1 / qubit_count) - 1)
    unitary = QuantumCircuit(qubit_count)
    for bonds in [[], *list_layer_bonds(qubit_count, _ENTANGLING_DEPTH)]:
        for bond in bonds:
            unitary.cz(*bond)
        for qubit in range(qubit_count):
            append_haar_unitary(unitary, [qubit], rng)
    return bloch_radius, unitary


def _prepare_state(bloch_radius: float, unitary: QuantumCircuit) -> _PreparedState:
    """Return the result of `unitary` on independent mixed qubits with <Z> = `bloch_radius`.

    The circuit mixes each qubit with a rotation and a measurement whose outcome is discarded.
    """
    qubit_count = unitary.num_qubits
    circuit = QuantumCircuit(qubit_count)
    circuit.ry(np.arccos(bloch_radius), range(qubit_count))
    circuit.measure_all()
    circuit.compose(unitary, inplace=True)
    excitation_counts = np.bitwise_count(np.arange(2**qubit_count))
    excited_probability = (1 - bloch_radius) / 2
    eigenvalues = excited_probability**excitation_counts
    eigenvalues *= (1 - excited_probability) ** (qubit_count - excitation_counts)
    eigenvectors = Operator(unitary).data
    return (eigenvectors * eigenvalues) @ eigenvectors.conj().T, circuit


def _build_pair_task(pairs: list[tuple[_PreparedState, _PreparedState]], target_name: str) -> Task:
    """Return a task with one series for each pair. Its second step has the label Tr[rho sigma]."""
    matrices, circuits = zip(*[state for pair in pairs for state in pair], strict=True)
    inputs = QuantumInputs.from_states((len(pairs), 2), np.array(matrices), circuits)
    inputs = replace(inputs, first_output_step=1)  # a circuit for step 0 would consume a third copy
    overlaps = [np.vdot(first[0], second[0]).real for first, second in pairs]
    labels = [np.array([np.nan, overlap]) for overlap in overlaps]
    return Task(inputs, labels, metric="nmse", target_names=[target_name], lags=0)
