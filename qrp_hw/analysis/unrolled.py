"""Compute a reservoir's output as a sum over hidden paths, as a check independent of `run`."""

from itertools import pairwise, product

import numpy as np
from qiskit import QuantumCircuit
from qiskit.quantum_info import Operator, Pauli

from qrp_hw.analysis.ensemble import to_pauli_label
from qrp_hw.exceptions import InputError
from qrp_hw.programs.request import parse_request
from qrp_hw.reservoirs.inputs import InputsLike
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.utils.array_types import ComplexArray, FloatArray

MAX_PATHS = 4**8
MAX_QUBITS = 6


def unrolled(reservoir: Reservoir, inputs: InputsLike, observable: str = "Z") -> float:
    """Return the noiseless output after the last input, as a sum over paths of matrix units.

    A path assigns one matrix unit `|i><j|` of the hidden qubits to each boundary between two steps.
    Each step's factor takes the adjoint of its outgoing unit. Without the adjoint, as in the
    paper's Supplementary Proposition 1, the hidden state is transposed at every step.

    Args:
        reservoir: A reservoir of at most 6 qubits.
        inputs: One series of inputs, as for `run`.
        observable: A Pauli label; one letter, for the first accessible qubit; or "global".

    Returns:
        The expectation value of `observable`, in [-1, 1].

    Raises:
        InputError: There are several series, over 6 qubits, or over 65,536 paths. With h hidden
            qubits, there are 4 ** (h * (steps - 1)) paths.
    """
    request = parse_request([reservoir], inputs, [to_pauli_label(reservoir, observable)])
    if reservoir.feedback or not (reservoir.reset and reservoir.accessible):
        raise InputError("unrolled requires a reservoir with reset qubits and without feedback.")
    if not reservoir.is_unitary:
        raise InputError("unrolled requires a unitary step. Use run for any other step.")
    series = request.inputs
    hidden_dimension = 2 ** len(reservoir.hidden)
    accessible_dimension = 2 ** len(reservoir.accessible)
    if (
        len(series.shape) > 1
        or reservoir.n_qubits > MAX_QUBITS
        or hidden_dimension ** (2 * series.rows - 2) > MAX_PATHS
    ):
        raise InputError(
            f"unrolled requires one series with at most {MAX_PATHS:,} paths, on at most "
            f"{MAX_QUBITS} qubits. Use fewer inputs or qubits."
        )

    qubit_order = [*reservoir.hidden, *reservoir.accessible]  # Matrices are accessible ⊗ hidden.
    matrix_units = np.eye(hidden_dimension**2).reshape(-1, hidden_dimension, hidden_dimension)
    initial_state = matrix_units[0] if reservoir.initial_state is None else reservoir.initial_state
    pauli_matrix = Pauli(request.observable_sets[0].labels[0])[qubit_order].to_matrix()
    accessible_identity = np.eye(accessible_dimension)
    zero_state = np.diag(accessible_identity[0])

    factors = []
    for row, channel_values in enumerate(series.get_channel_values(reservoir)):
        unitary = _compute_step_unitary(reservoir, channel_values, qubit_order, series.is_classical)
        input_state = zero_state if series.is_classical else series.data[row]
        incoming_units = matrix_units if row else [initial_state]
        evolved_units = [
            unitary @ np.kron(input_state, unit) @ unitary.conj().T for unit in incoming_units
        ]
        if row == series.rows - 1:
            outgoing_operators = [pauli_matrix]
        else:
            outgoing_operators = [np.kron(accessible_identity, unit.T) for unit in matrix_units]
        factors.append(np.einsum("pij,sji->sp", outgoing_operators, evolved_units))
    return _sum_over_paths(factors, len(matrix_units))


def _compute_step_unitary(
    reservoir: Reservoir, channel_values: FloatArray, qubit_order: list[int], include_encoding: bool
) -> ComplexArray:
    """Return the matrix of one step, with the input channels bound to `channel_values`.

    Qubit k of the matrix is the reservoir's qubit `qubit_order[k]`. If `include_encoding` is true,
    the encoding circuit precedes the step.
    """
    qubit_indices = np.argsort(qubit_order).tolist()
    circuit = QuantumCircuit(reservoir.n_qubits)
    if include_encoding:
        accessible_indices = [qubit_indices[qubit] for qubit in reservoir.accessible]
        circuit.compose(reservoir.encoding, accessible_indices, inplace=True)
    for _ in range(reservoir.virtual_nodes):
        circuit.compose(reservoir.step, qubit_indices, inplace=True)
    bindings = dict(zip(reservoir.channels, channel_values, strict=False))
    return Operator(circuit.assign_parameters(bindings, strict=False)).data


def _sum_over_paths(factors: list[ComplexArray], unit_count: int) -> float:
    """Return the real part of the sum, over all paths of matrix units, of the factors' product.

    `factors[t][a, b]` is the factor of step t for the incoming unit a and the outgoing unit b. The
    first factor has one row, the last has one column, and other axes have length `unit_count`.
    """
    terms = []
    for inner_units in product(range(unit_count), repeat=len(factors) - 1):
        transitions = pairwise((0, *inner_units, 0))
        entries = [factor[index] for factor, index in zip(factors, transitions, strict=True)]
        terms.append(np.prod(entries))
    return float(np.real(sum(terms)))
