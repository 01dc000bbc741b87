"""A compiled step and its inputs as linear maps, from which every kernel is built."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from weakref import WeakKeyDictionary

import numpy as np
from qiskit.circuit import Parameter

from qrp_hw.compiler.compiled_step import Gates, Step
from qrp_hw.reservoirs import expressions
from qrp_hw.reservoirs.gates import Gate
from qrp_hw.reservoirs.inputs import Inputs, QuantumInputs
from qrp_hw.reservoirs.states import PREPARATION_ANGLES
from qrp_hw.simulation.transfer_matrices import (
    PAULI_DIMENSION,
    AngleIndices,
    LinearMap,
    count_angle_coefficients,
    fuse_maps,
    get_identity,
    iterate_gate_maps,
    iterate_merged_pauli_maps,
)
from qrp_hw.utils.array_types import ByteArray, ComplexArray, FloatArray
from qrp_hw.utils.memory import require_memory
from qrp_hw.utils.paulis import PAULI_LABELS, expand_product_state, to_pauli_vectors

MAX_FUSED_TERMS = 27
_ZERO_STATE_CODES = slice(None, None, 3)  # I and Z, whose coefficients in |0> are 1
_ZERO_STATE = np.array([[1.0], [0], [0], [1]])
# The last gates that were fused for each step, and their result. Checks and samplers share it.
_FUSION_CACHE: WeakKeyDictionary[Step, tuple[Gates, list[LinearMap], AngleIndices]] = (
    WeakKeyDictionary()
)


@dataclass(frozen=True, eq=False)
class StepOperators:
    """A compiled step as linear maps, with the coefficients that each input row gives them.

    Create it with `build_step_operators`. Derived matrices are computed on first use.

    Attributes:
        step: The compiled step.
        inputs: The input rows.
        input_values: Shape (rows, channels), in the reservoir's channel order.
        accessible: The qubits that are measured and reset.
        hidden: The other qubits, including any scratch qubits that a kernel retains.
        gates: The gates and noise from the reset to just before the basis rotations.
        scratch: The further qubits that hold outcomes within a step. `gates` leaves them in |0>.
    """

    step: Step
    inputs: Inputs
    input_values: FloatArray
    accessible: tuple[int, ...]
    hidden: tuple[int, ...]
    gates: tuple[Gate, ...]
    scratch: tuple[int, ...] = ()
    _rotation_cache: dict[tuple[int, int], FloatArray] = field(
        default_factory=dict, init=False, repr=False
    )

    @property
    def n_qubits(self) -> int:
        """The number of simulated qubits, excluding `scratch`."""
        return len(self.accessible) + len(self.hidden)

    def pad_pauli_codes(self, pauli_codes: ByteArray) -> ByteArray:
        """Return `pauli_codes`, shape (observables, qubits), with I on each scratch qubit."""
        padded_codes = np.zeros((len(pauli_codes), self.n_qubits), pauli_codes.dtype)
        padded_codes[:, : pauli_codes.shape[1]] = pauli_codes
        return padded_codes

    def retain_scratch_qubits(self) -> StepOperators:
        """Return the same step with hidden scratch qubits, for a kernel that cannot discard any."""
        if not self.scratch:
            return self
        return replace(self, hidden=self.hidden + self.scratch, scratch=())

    @property
    def has_quantum_inputs(self) -> bool:
        """Whether each input row is a state of the accessible qubits, instead of numbers."""
        return isinstance(self.inputs, QuantumInputs)

    @cached_property
    def memory_qubits(self) -> tuple[int, ...]:
        """The accessible qubits whose last outcome affects their state after the reset."""
        if self.has_quantum_inputs and all(gates is None for gates in self.step.preparations):
            return ()
        return tuple(qubit for qubit in self.accessible if self.step.reset_memory.get(qubit))

    @property
    def pauli_maps(self) -> list[LinearMap]:
        """`gates` as fused maps in the Pauli basis."""
        return self._pauli_maps_and_angles[0]

    @property
    def pauli_angles(self) -> AngleIndices:
        """The index by which `pauli_maps` refers to each input-dependent angle."""
        return self._pauli_maps_and_angles[1]

    @cached_property
    def _pauli_maps_and_angles(self) -> tuple[list[LinearMap], AngleIndices]:
        """`pauli_maps` and `pauli_angles`, which are computed together."""
        gates, maps, angles = _FUSION_CACHE.get(self.step, ((), [], {}))
        has_same_length = len(gates) == len(self.gates)
        if not has_same_length or not all(map(operator.is_, gates, self.gates, strict=True)):
            angles = {}
            gate_maps = iterate_merged_pauli_maps(self.gates, angles)
            maps = fuse_maps(gate_maps, PAULI_DIMENSION, MAX_FUSED_TERMS)
            _FUSION_CACHE[self.step] = (self.gates, maps, angles)
        return list(maps), dict(angles)

    @cached_property
    def coupling_maps(self) -> list[LinearMap]:
        """The step's `idle_couplings` that act on a hidden qubit. The others have no effect."""
        hidden = set(self.hidden)
        gates = [gate for gate in self.step.idle_couplings if hidden.intersection(gate.qubits)]
        return list(iterate_gate_maps(gates, PAULI_DIMENSION, {}))

    @cached_property
    def state_maps(self) -> list[LinearMap]:
        """`pauli_maps`, fused with the `coupling_maps` that act only on hidden qubits."""
        maps = [item for item in self.coupling_maps if set(item.qubits).isdisjoint(self.accessible)]
        if not maps:
            return self.pauli_maps
        return fuse_maps([*self.pauli_maps, *maps], PAULI_DIMENSION, MAX_FUSED_TERMS)

    @cached_property
    def controlled_maps(self) -> list[LinearMap]:
        """The `coupling_maps` that are not in `state_maps`, since they depend on an outcome."""
        accessible = set(self.accessible)
        return [item for item in self.coupling_maps if accessible.intersection(item.qubits)]

    @cached_property
    def idle_matrices(self) -> dict[int, FloatArray]:
        """For each hidden qubit, the transfer matrix of its `idle_instructions`."""
        matrices = {}
        for qubit in self.hidden:
            gates = [gate for gate in self.step.idle_instructions if gate.qubits == (qubit,)]
            matrices[qubit] = _compose_one_qubit_gates(gates)
        return matrices

    def get_measurement_row(self, qubit: int, pauli_code: int) -> FloatArray:
        """Return the 4 weights that map the Pauli coefficients of `qubit` to its mean outcome.

        `pauli_code` is 0 to 3 for I, X, Y, Z, and an outcome is +1 or -1. The weights include the
        noise of the basis rotation and the readout error.
        """
        if not pauli_code:
            return get_identity(PAULI_DIMENSION)[0, 0]
        offset, slope = self.get_readout_matrix(qubit)[1]
        return np.array([offset, 0, 0, slope]) @ self._get_rotation_matrix(qubit, pauli_code)

    def get_outcome_rows(self, qubit: int, pauli_code: int) -> FloatArray:
        """Return the map from the Pauli coefficients of `qubit` to those of its true outcome.

        `pauli_code` is 1 to 3 for X, Y, Z. The shape is (2, 4), with rows for I and Z. The map
        includes the noise of the basis rotation, and no readout error.
        """
        return self._get_rotation_matrix(qubit, pauli_code)[_ZERO_STATE_CODES]

    def get_readout_matrix(self, qubit: int) -> FloatArray:
        """Return the map from (I, Z) of the true outcome of `qubit` to (I, Z) of its record."""
        flip_to_one, flip_to_zero = self.step.readout_errors.get(qubit, (0.0, 0.0))
        return np.array([[1, 0], [flip_to_zero - flip_to_one, 1 - flip_to_one - flip_to_zero]])

    def get_reset_matrix(self, qubit: int) -> FloatArray:
        """Return the map from (I, Z) of the last true outcome of `qubit` to its reset state.

        The shape is (4, 2). The result is the Pauli coefficients before `post_reset_noise`.
        """
        probability = self.step.reset_memory.get(qubit, 0.0)
        return np.array([[1, 0], [0, 0], [0, 0], [1 - probability, probability]])

    def _get_rotation_matrix(self, qubit: int, pauli_code: int) -> FloatArray:
        """Return the cached transfer matrix of the rotation into the basis `pauli_code`, 1 to 3."""
        key = (qubit, pauli_code)
        if key not in self._rotation_cache:
            gates = self.step.basis_rotations[qubit, PAULI_LABELS[pauli_code]]
            self._rotation_cache[key] = _compose_one_qubit_gates(gates)
        return self._rotation_cache[key]

    def resolve_initial_state(self, state: ComplexArray | None = None) -> ComplexArray | None:
        """Return `state`, by default the reservoir's, extended by |0> to all the hidden qubits.

        `state` may be a product state, shape (hidden, 2, 2). The result is None if both are None,
        and then every hidden qubit starts in |0>.
        """
        if state is None:
            state = self.step.reservoir.initial_state
        elif state.ndim == 3:
            state = expand_product_state(state)
        if state is not None and len(state) < 2 ** len(self.hidden):
            state = np.pad(state, (0, 2 ** len(self.hidden) - len(state)))
        return state

    def build_initial_vector(self, state: ComplexArray | None = None) -> FloatArray:
        """Return the Pauli coefficients of the hidden density matrix `state`, shape (4^hidden,).

        `state` defaults to the reservoir's initial state, or else |0>. Scratch qubits start in |0>.
        """
        state = self.resolve_initial_state(state)
        if state is not None:
            return to_pauli_vectors(state[None])[0]
        vector = np.zeros([4] * len(self.hidden))
        vector[(_ZERO_STATE_CODES,) * len(self.hidden)] = 1
        return vector.ravel()

    def build_initial_matrix(self, state: ComplexArray | None = None) -> ComplexArray:
        """Return the hidden density matrix `state`, extended by |0> to any scratch qubits.

        `state` defaults to the reservoir's initial state, or else |0>.
        """
        state = self.resolve_initial_state(state)
        if state is not None:
            return state
        matrix = np.zeros([2 ** len(self.hidden)] * 2, complex)
        matrix[0, 0] = 1
        return matrix

    def compute_input_coefficients(
        self, angles: AngleIndices, local_dimension: int, inputs: Inputs | None = None
    ) -> FloatArray:
        """Return the weights of the input-dependent terms, with one row for each input row.

        For classical inputs, each angle `a` has the columns `1, cos(a), sin(a)`, or
        `cos(a / 2), sin(a / 2)` on amplitudes. For quantum inputs, the columns are the state's
        Pauli coefficients.

        Args:
            angles: The indices that `iterate_gate_maps` gave to the input-dependent angles.
            local_dimension: 4 for maps on Pauli coefficients, or 2 for maps on amplitudes.
            inputs: Classical rows to use instead of `self.inputs`.
        """
        if self.has_quantum_inputs:
            return self.input_vectors
        reservoir = self.step.reservoir
        values = self.input_values if inputs is None else inputs.get_channel_values(reservoir)
        return _compute_angle_coefficients(angles, reservoir.channels, values, local_dimension)

    @cached_property
    def pauli_coefficients(self) -> FloatArray:
        """The input coefficients of `pauli_maps`, shape (rows, coefficients).

        For quantum inputs, they are the flattened `input_maps`.
        """
        if self.has_quantum_inputs:
            return self.input_maps.reshape(self.inputs.rows, -1)
        return self.compute_input_coefficients(self.pauli_angles, PAULI_DIMENSION)

    @cached_property
    def input_vectors(self) -> FloatArray:
        """Each quantum input's Pauli coefficients, with the noise of its circuit if it has one."""
        return self._compute_input_maps({})[:, :, 0]

    @cached_property
    def input_maps(self) -> FloatArray:
        """For each quantum input, the map from the last outcomes to the prepared state.

        The shape is (rows, 4^accessible, 2^memory qubits). The columns are the strings of I and Z
        on the outcomes of `memory_qubits`. On both axes the first qubit changes fastest.
        """
        if self.memory_qubits:
            element_count = 4.0 ** len(self.accessible) * 2 ** len(self.memory_qubits)
            remedy = "Use fewer steps, or simulate `device.scaled(reset_memory=0)`."
            require_memory(32 * self.inputs.rows * element_count, "These quantum inputs", remedy)
        return self._compute_input_maps({q: self.get_reset_matrix(q) for q in self.memory_qubits})

    def _compute_input_maps(self, reset_states: Mapping[int, FloatArray]) -> FloatArray:
        """Return each quantum input's Pauli coefficients for several states after the reset.

        `reset_states` has a matrix of shape (4, n) for each qubit that is not reset to |0>. The
        result has shape (rows, 4^accessible, columns of their Kronecker product). An explicit state
        depends only on the trace of a column.
        """
        assert isinstance(self.inputs, QuantumInputs)
        factors = [reset_states.get(qubit, _ZERO_STATE) for qubit in reversed(self.accessible)]
        initial_states = reduce(np.kron, factors)
        input_maps = to_pauli_vectors(self.inputs.states)[:, :, None] * initial_states[0]
        rows_by_circuit: dict[int, list[int]] = {}
        for row, gates in enumerate(self.step.preparations):
            if gates is not None:
                rows_by_circuit.setdefault(id(gates), []).append(row)
        for rows in rows_by_circuit.values():
            input_maps[rows] = self._simulate_preparation(
                self.step.get_preparation(rows[0]), self.inputs.values[rows], initial_states
            )
        return input_maps

    def _simulate_preparation(
        self, gates: Iterable[Gate], angle_values: FloatArray, initial_states: FloatArray
    ) -> FloatArray:
        """Apply the reset noise and `gates` to each column of Pauli coefficients `initial_states`.

        Each row of `angle_values` binds `PREPARATION_ANGLES`. The result has shape (rows,
        4^accessible, columns), with a single row if `gates` have no parameters.
        """
        qubit_count = len(self.accessible)
        qubit_axes = {qubit: qubit_count - index for index, qubit in enumerate(self.accessible)}
        reset_noise = [gate for gate in self.step.post_reset_noise if gate.qubits[0] in qubit_axes]
        angles: AngleIndices = {}
        gate_maps = iterate_gate_maps((*reset_noise, *gates), PAULI_DIMENSION, angles)
        maps = fuse_maps(gate_maps, PAULI_DIMENSION, max_terms=1)
        coefficients = _compute_angle_coefficients(
            angles, PREPARATION_ANGLES, angle_values, PAULI_DIMENSION
        )
        coefficients = coefficients.reshape(len(angle_values), len(angles), 3)
        row_count = len(angle_values) if angles else 1
        state = np.tile(initial_states, (row_count, 1)).reshape(row_count, *[4] * qubit_count, -1)
        for linear_map in maps:
            matrices = linear_map.terms
            if linear_map.angle_indices:
                matrices = np.tensordot(coefficients[:, linear_map.angle_indices[0]], matrices, 1)
            axes = [qubit_axes[qubit] for qubit in linear_map.qubits]
            leading_axes = range(1, 1 + len(axes))
            columns = np.moveaxis(state, axes, leading_axes).reshape(row_count, 4 ** len(axes), -1)
            state = np.moveaxis((matrices @ columns).reshape(state.shape), leading_axes, axes)
        return state.reshape(row_count, *initial_states.shape)


def build_step_operators(step: Step, inputs: Inputs) -> StepOperators:
    """Return the operators of `step` for the input rows `inputs`.

    Raises:
        InputError: `inputs` does not match the reservoir's channels or accessible qubits.
    """
    reservoir = step.reservoir
    hidden = reservoir.hidden
    post_reset_noise = step.post_reset_noise
    if not inputs.is_classical:  # `input_vectors` includes the accessible qubits' reset error
        post_reset_noise = tuple(gate for gate in step.post_reset_noise if gate.qubits[0] in hidden)
    return StepOperators(
        step=step,
        inputs=inputs,
        input_values=inputs.get_channel_values(reservoir),
        accessible=reservoir.accessible,
        hidden=hidden,
        gates=(*post_reset_noise, *step.lowered_body.gates),
        scratch=step.lowered_body.scratch_qubits,
    )


def _compute_angle_coefficients(
    angles: AngleIndices, channels: Sequence[Parameter], values: FloatArray, local_dimension: int
) -> FloatArray:
    """Evaluate `angles` for each row of `values`, which has a column for each of `channels`.

    Returns:
        Shape (rows, coefficients). Each angle `a` has the columns `1, cos(a), sin(a)` if
        `local_dimension` is 4, and `cos(a / 2), sin(a / 2)` if it is 2.
    """
    coefficient_count = count_angle_coefficients(local_dimension)
    required_bytes = 8.0 * coefficient_count * len(angles) * len(values)
    require_memory(
        required_bytes, "The input-dependent angles", "Use fewer of them, or fewer steps."
    )
    coefficients = np.ones((len(angles), coefficient_count, len(values)))
    for expression, index in angles.items():
        radians = expressions.evaluate_angle(expression, channels, values)
        if local_dimension != PAULI_DIMENSION:
            radians = radians / 2
        np.cos(radians, out=coefficients[index, -2])
        np.sin(radians, out=coefficients[index, -1])
    return np.ascontiguousarray(coefficients.reshape(-1, len(values)).T)


def _compose_one_qubit_gates(gates: Iterable[Gate]) -> FloatArray:
    """Return the 4 by 4 Pauli transfer matrix of constant `gates` and noise on one qubit."""
    maps = list(iterate_merged_pauli_maps(gates, {}))
    terms = maps[0].terms if maps else get_identity(PAULI_DIMENSION)
    return terms[0]
