"""The mean field of a step: its evolution as a product of one-qubit states.

Where a cluster's boundary cuts an interaction, the inside qubit gets a one-qubit map instead: that
of the interaction with the outside qubit in its mean-field state of the same row. A reset whose
last outcome the cluster does not store uses the mean-field outcome in the same way.

A field is the source state of one such map. It enters a kernel as further input coefficients.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from qrp_hw.simulation.angle_table import AngleTable
from qrp_hw.simulation.clusters.interactions import Interaction, get_local_circuit
from qrp_hw.simulation.kernel_selection import Cost
from qrp_hw.simulation.step_operators import StepOperators
from qrp_hw.simulation.transfer_matrices import PAULI_DIMENSION, LinearMap
from qrp_hw.utils.array_types import BoolArray, ComplexArray, FloatArray, IntArray
from qrp_hw.utils.jit import kernel
from qrp_hw.utils.paulis import expand_product_state, to_pauli_vectors

# An interaction and the qubit that the field acts on, or None and the qubit that it prepares.
type FieldKey = tuple[Interaction | None, int]

_MIN_VARYING_STRENGTH = 0.004  # a weaker component of a field is replaced by its mean
_INSTRUCTION_NANOSECONDS = 50.0
_MAX_MINOR_MEMORY = 0.2
_Z_CODE = 3
_ZERO_STATE = np.array([1.0, 0, 0, 1])
# The columns of the instruction table. A missing qubit, angle or field is -1.
_FIRST_QUBIT, _SECOND_QUBIT, _TERM_START, _ANGLE, _FIRST_FIELD = range(5)


class Field(NamedTuple):
    """The effect of an outside state on one qubit.

    Attributes:
        constant_map: The map for the source's mean state in the probe.
        varying_map: The map as a function of the row's coefficients.
    """

    constant_map: LinearMap
    varying_map: LinearMap


class MeanField:
    """Evolves a step as a product state, and provides the maps of a cluster's boundary.

    Args:
        operators: The step, with classical inputs.
        basis: The Pauli code in which each accessible qubit is measured. The default is Z.

    Attributes:
        angle_table: Converts channel values to the input coefficients of the step's angles.
        minor_memory_qubits: The qubits whose reset depends only a little on their last outcome.
        fields: The boundary maps, once `calibrate_fields` has been called.
    """

    def __init__(self, operators: StepOperators, basis: Mapping[int, int]) -> None:
        """Convert the step to a table of instructions for `_advance_product_state`."""
        self.operators = operators
        self.basis = basis
        self.circuit = get_local_circuit(operators.step)
        channels = operators.step.reservoir.channels
        self.angle_table = AngleTable(self.circuit.angles, channels, PAULI_DIMENSION)
        self.minor_memory_qubits = frozenset(
            q for q in operators.memory_qubits if operators.step.reset_memory[q] < _MAX_MINOR_MEMORY
        )
        self.fields: dict[FieldKey, Field] = {}
        self._qubit_count = operators.n_qubits + len(operators.scratch)
        # For each field, its terms for the source's I, X, Y, Z, shape (4, angle terms, 4, 4).
        self._field_terms: dict[FieldKey, FloatArray] = {}
        self._instruction_rows: list[tuple[int, ...]] = []
        self._term_arrays: list[FloatArray] = []
        self._term_size = 0
        for qubit in operators.accessible:
            matrix = np.zeros((4, 4))
            matrix[:, ::3] = operators.get_reset_matrix(qubit)
            self._append_preparation(qubit, matrix)
        for qubit in operators.hidden:
            self._append_preparation(qubit, np.eye(4))
        body_length = self.circuit.body_length
        self._append_operations(range(body_length))
        for qubit in operators.accessible:
            matrix = np.zeros((1, 4, 4))
            matrix[0, ::3] = operators.get_outcome_rows(qubit, basis.get(qubit, _Z_CODE))
            self._append_map(LinearMap((qubit,), matrix))
        self._append_operations(range(body_length, len(self.circuit.operations)))
        for qubit, matrix in operators.idle_matrices.items():
            self._append_map(LinearMap((qubit,), matrix[None]))
        self._instructions = np.array(self._instruction_rows, np.int64)
        self._terms = np.concatenate(self._term_arrays)

    def _append_map(self, linear_map: LinearMap, first_field: int = -1) -> None:
        """Append an instruction for `linear_map`, which records its qubits from `first_field`."""
        qubits = (*linear_map.qubits, -1)[:2]
        angle_index = linear_map.angle_indices[0] if linear_map.angle_indices else -1
        self._instruction_rows.append((*qubits, self._term_size, angle_index, first_field))
        self._term_arrays.append(np.ravel(linear_map.terms))
        self._term_size += linear_map.terms.size

    def _append_preparation(self, qubit: int, matrix: FloatArray) -> None:
        """Append the map `matrix` from the last state of `qubit` to its first, with its field."""
        self._append_map(LinearMap((qubit,), matrix[None]), len(self._field_terms))
        terms = np.zeros((4, 1, 4, 4))
        terms[:, 0, :, 0] = matrix.T
        self._field_terms[None, qubit] = terms

    def _append_operations(self, indices: range) -> None:
        """Append the circuit's operations at `indices`, with one instruction per interaction."""
        for index in indices:
            operation = self.circuit.operations[index]
            interaction = operation.interaction
            if interaction is None:
                self._append_map(operation.linear_map)
            elif interaction.last_operation is operation:
                self._append_map(interaction.linear_map, len(self._field_terms))
                first, second = interaction.linear_map.qubits
                tensor = interaction.linear_map.terms.reshape(-1, 4, 4, 4, 4)
                self._field_terms[interaction, second] = tensor[:, 0].transpose(2, 0, 1, 3)
                self._field_terms[interaction, first] = tensor[:, :, 0].transpose(3, 0, 1, 2)

    def build_initial_state(
        self, hidden_state: ComplexArray | None = None, last_outcome: int = 0
    ) -> FloatArray:
        """Return the Pauli coefficients of each qubit at a chunk's start, shape (qubits, 4).

        `ValueJob.compute` documents `hidden_state` and `last_outcome`.
        """
        operators = self.operators
        state = np.tile(_ZERO_STATE, (self._qubit_count, 1))
        state[list(operators.accessible), _Z_CODE] = (-1) ** last_outcome
        for qubit in operators.hidden:
            matrix = reduce_hidden_state(operators, hidden_state, (qubit,))
            if matrix is not None:
                state[qubit] = to_pauli_vectors(matrix[None])[0]
        return state

    def compute_sources(
        self,
        angle_coefficients: FloatArray,
        is_start: BoolArray,
        initial_state: FloatArray,
        state: FloatArray,
    ) -> FloatArray:
        """Return the Bloch vector of every field's source in each row, shape (rows, fields, 3).

        `state` is advanced in place, and is set to `initial_state` before each row for which
        `is_start` is True. `angle_coefficients` has the rows' input coefficients.
        """
        sources = np.empty((len(is_start), len(self._field_terms), 3))
        arguments = (angle_coefficients, is_start, initial_state, state, sources)
        _advance_product_state(self._instructions, self._terms, *arguments)
        return sources

    def calibrate_fields(self, mean_sources: FloatArray) -> None:
        """Build `fields` for the sources' mean Bloch vectors `mean_sources`, shape (fields, 3).

        A field depends on its source only along up to three directions, such as Z for a CZ gate.
        The components along them follow the input coefficients, two for each further "angle".
        """
        directions: list[FloatArray] = []
        source_indices: list[int] = []
        for index, (key, terms) in enumerate(self._field_terms.items()):
            interaction, qubit = key
            input_angles = interaction.linear_map.angle_indices if interaction else ()
            constant_terms = terms[0] + np.tensordot(mean_sources[index], terms[1:], 1)
            constant_map = LinearMap((qubit,), constant_terms, input_angles)
            varying_map = constant_map
            vectors, strengths, _ = np.linalg.svd(terms[1:].reshape(3, -1), full_matrices=False)
            rank = int((strengths > _MIN_VARYING_STRENGTH).sum())
            if rank:
                slopes = np.tensordot(vectors.T, terms[1:], 1)
                field_terms = np.array([constant_terms, slopes[0], slopes[1]])
                first_angle = len(self.circuit.angles) + len(directions)
                field_angles = [first_angle]
                directions.append(vectors.T[:2])
                if rank == 3:
                    field_terms = np.stack([field_terms, *np.zeros((2, *field_terms.shape))], 1)
                    field_terms[0, 1] = slopes[2]
                    field_angles.append(first_angle + 1)
                    directions.append(vectors.T[[2, 2]])
                source_indices += [index] * len(field_angles)
                angles = (*field_angles, *input_angles)
                varying_map = LinearMap((qubit,), field_terms.reshape(-1, 4, 4), angles)
            self.fields[key] = Field(constant_map, varying_map)
        self._directions = np.array(directions).reshape(-1, 2, 3)
        self._source_indices = np.array(source_indices, int)
        self._mean_sources = mean_sources[self._source_indices]

    def append_field_coefficients(
        self, angle_coefficients: FloatArray, sources: FloatArray
    ) -> FloatArray:
        """Return `angle_coefficients` followed by the coefficients of the fields' `varying_map`s.

        `sources` is the result of `compute_sources` for the same rows.
        """
        deviations = sources[:, self._source_indices] - self._mean_sources
        coefficients = np.ones((len(sources), len(self._directions), 3))
        coefficients[:, :, 1:] = np.einsum("rfk,fjk->rfj", deviations, self._directions)
        return np.hstack([angle_coefficients, coefficients.reshape(len(sources), -1)])

    def estimate_cost(self, row_count: int, batch_row_count: int) -> Cost:
        """Return the cost of the coefficients of `row_count` rows, `batch_row_count` at a time."""
        nanoseconds = row_count * len(self._instructions) * _INSTRUCTION_NANOSECONDS
        return Cost(nanoseconds, 8.0 * 12 * batch_row_count * len(self._field_terms))


def reduce_hidden_state(
    operators: StepOperators, state: ComplexArray | None, qubits: tuple[int, ...]
) -> ComplexArray | None:
    """Return the density matrix of the ascending hidden `qubits`, or None if they are in |0>.

    `state` is a density matrix of all hidden qubits, a product state of shape (hidden, 2, 2), or
    None for the initial state of the reservoir of `operators`.
    """
    positions = [operators.hidden.index(qubit) for qubit in qubits]
    if state is not None and state.ndim == 3:
        return expand_product_state(state[positions])
    state = operators.resolve_initial_state(state)
    if state is None:
        return None
    count = len(operators.hidden)
    row_axes = list(reversed(range(count)))
    column_axes = [axis + count if axis in positions else axis for axis in row_axes]
    kept_axes = positions[::-1] + [position + count for position in positions[::-1]]
    tensor = np.einsum(state.reshape([2] * (2 * count)), row_axes + column_axes, kept_axes)
    return np.reshape(tensor, (2 ** len(qubits), -1))


@kernel
def _advance_product_state(
    instructions: IntArray,
    terms: FloatArray,
    coefficients: FloatArray,
    is_start: BoolArray,
    initial_state: FloatArray,
    state: FloatArray,
    sources: FloatArray,
) -> None:
    """Apply `instructions` to the one-qubit states `state` for each row, and fill `sources`.

    After a two-qubit map, each qubit keeps its marginal. `MeanField.compute_sources` documents the
    other arguments.
    """
    updated = np.empty((2, 4))
    for row in range(len(is_start)):
        if is_start[row]:
            state[:] = initial_state
        for index in range(len(instructions)):
            first = instructions[index, _FIRST_QUBIT]
            second = instructions[index, _SECOND_QUBIT]
            angle = instructions[index, _ANGLE]
            field = instructions[index, _FIRST_FIELD]
            updated[:] = 0.0
            for term in range(1 if angle < 0 else 3):
                weight = 1.0 if angle < 0 else coefficients[row, 3 * angle + term]
                start = instructions[index, _TERM_START] + term * (16 if second < 0 else 256)
                for code in range(1, 4):
                    for left in range(4):
                        factor = weight * state[first, left]
                        if second < 0:
                            updated[0, code] += factor * terms[start + 4 * code + left]
                            continue
                        for right in range(4):
                            product = factor * state[second, right]
                            column = start + 4 * left + right
                            updated[0, code] += product * terms[column + 64 * code]
                            updated[1, code] += product * terms[column + 16 * code]
            for code in range(1, 4):
                if field >= 0:
                    sources[row, field, code - 1] = state[first, code]
                state[first, code] = updated[0, code]
                if second >= 0:
                    sources[row, field + 1, code - 1] = state[second, code]
                    state[second, code] = updated[1, code]
