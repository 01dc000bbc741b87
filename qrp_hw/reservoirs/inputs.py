"""The validated inputs of a reservoir: classical values or quantum states."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from qiskit import QuantumCircuit

from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.reservoirs.states import (
    STATE_TYPES,
    StateLike,
    build_preparation_circuits,
    count_state_qubits,
    to_density_matrix,
    to_unitary_preparation,
)
from qrp_hw.utils.array_types import AnyArray, BoolArray, ComplexArray, FloatArray, IntArray
from qrp_hw.utils.memory import require_memory

type InputsLike = Inputs | ArrayLike | Sequence[StateLike] | Sequence[Sequence[StateLike]]

_MAX_PADDING_RATIO = 1.125  # of a series' executed length to its real length


@dataclass(frozen=True, eq=False)
class Inputs(ABC):
    """Series of equal length, concatenated: step t of series k is row `k * steps + t`.

    Attributes:
        shape: (steps,) or (series, steps), as the features will have it.
        values: The numbers that parametrize each row's gates, shape (rows, columns).
        columns: The column names of `ClassicalInputs`, and otherwise None.
        circuits: The preparation circuits of `QuantumInputs`, and otherwise empty.
        played_lengths: For each series, the number of leading rows that a run executes, or
            "plays". The other rows are padding. None means that every row is played.
        first_output_step: The first step of each series that gets features. The earlier steps are
            executed only to reach it, so a protocol that replays rows has no circuit for them.
    """

    is_classical: ClassVar[bool]

    shape: tuple[int, ...]
    values: FloatArray
    columns: tuple[str, ...] | None = field(default=None, init=False)
    circuits: tuple[QuantumCircuit | None, ...] = field(default=(), init=False)
    played_lengths: IntArray | None = field(default=None, kw_only=True)
    first_output_step: int = field(default=0, kw_only=True)

    @property
    @abstractmethod
    def data(self) -> AnyArray:
        """The input of each row: shape (rows, channels), or (rows, d, d) for density matrices."""

    @property
    @abstractmethod
    def coordinate_count(self) -> int:
        """The number of real numbers that specify the input of one row."""

    @abstractmethod
    def select_rows(self, row_indices: IntArray, shape: tuple[int, ...]) -> Inputs:
        """Return new inputs that consist of the rows at `row_indices`, in that order.

        `shape` is their (steps,) or (series, steps). `columns`, `played_lengths` and
        `first_output_step` are dropped.
        """

    @abstractmethod
    def as_circuits(self) -> Inputs:
        """Return these inputs with a circuit that prepares each quantum state on a device.

        Classical inputs are returned unchanged.
        """

    @abstractmethod
    def get_channel_values(self, reservoir: Reservoir) -> FloatArray:
        """Return the values of the parameters `reservoir.channels`, shape (rows, channels).

        Raises:
            InputError: If the columns or qubits of these inputs do not match `reservoir`.
        """

    def list_channel_columns(self, reservoir: Reservoir) -> list[int]:
        """Return the index of the column of `values` that each of `reservoir.channels` receives."""
        index_values = np.arange(self.values.shape[1], dtype=float)[None]
        indices = replace(self, values=index_values).get_channel_values(reservoir)[0]
        return [int(index) for index in indices]

    @property
    def steps(self) -> int:
        """The number of time steps in each series."""
        return self.shape[-1]

    @property
    def rows(self) -> int:
        """The number of time steps in all series together, including padding."""
        return len(self.values)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> AnyArray:
        """Return a copy of shape (*shape, channels), or (*shape, d, d) for density matrices."""
        if copy is False:
            raise ValueError("Inputs are immutable, so copy=False is not supported.")
        return np.array(self.data.reshape(*self.shape, *self.data.shape[1:]), dtype=dtype)

    def get_played_lengths(self) -> IntArray:
        """Return the number of rows of each series that a run executes, shape (series,)."""
        if self.played_lengths is None:
            return np.full(self.rows // self.steps, self.steps)
        return self.played_lengths

    def get_played_mask(self) -> BoolArray:
        """Return whether a run gives features for each row, shape (rows,).

        It is False for padding, and for the steps before `first_output_step`.
        """
        step_indices = np.arange(self.steps)
        is_executed = step_indices < self.get_played_lengths()[:, None]
        return (is_executed & (step_indices >= self.first_output_step)).ravel()

    def count_played_rows(self) -> int:
        """Return the number of rows that a run executes, over all series."""
        return int(self.get_played_lengths().sum())

    def mark_padding(self, lengths: IntArray) -> Self:
        """Return a copy whose `played_lengths` make a run skip each series' trailing padding.

        `lengths`, shape (series,), is each series' number of real time steps. A device needs one
        circuit for each distinct length, so similar lengths are rounded up to the longest of their
        group, by a factor of at most `_MAX_PADDING_RATIO`.
        """
        distinct_lengths = np.unique(lengths)
        played_lengths = np.array(lengths, np.int64)
        while len(distinct_lengths):
            is_grouped = distinct_lengths <= _MAX_PADDING_RATIO * distinct_lengths[0]
            group = distinct_lengths[is_grouped]
            played_lengths[np.isin(lengths, group)] = group[-1]
            distinct_lengths = distinct_lengths[~is_grouped]
        is_uniform = (played_lengths == self.steps).all()
        return replace(self, played_lengths=None if is_uniform else played_lengths)

    def expand_rows(self, played_values: FloatArray) -> FloatArray:
        """Insert a row of NaN for each row that `get_played_mask` excludes.

        `played_values` has shape (executed rows, columns), and the result (rows, columns).
        """
        if self.played_lengths is None and not self.first_output_step:
            return played_values
        values = np.full((self.rows, played_values.shape[1]), np.nan)
        values[self.get_played_mask()] = played_values
        return values

    def get_distinct_circuits(self) -> dict[int, QuantumCircuit]:
        """Return the preparation circuits of quantum inputs, keyed by their `id`."""
        return {id(circuit): circuit for circuit in self.circuits if circuit is not None}


@dataclass(frozen=True, eq=False)
class ClassicalInputs(Inputs):
    """Real numbers, which the reservoir's encoding or step takes as parameters.

    Attributes:
        values: Shape (rows, channels).
        columns: The channel names, if the inputs came from a data frame.
    """

    is_classical: ClassVar[bool] = True

    columns: tuple[str, ...] | None = None

    @property
    def data(self) -> FloatArray:
        """The input values, shape (rows, channels)."""
        return self.values

    @property
    def coordinate_count(self) -> int:
        """The number of input values in one time step."""
        return int(self.values.shape[1])

    def select_rows(self, row_indices: IntArray, shape: tuple[int, ...]) -> ClassicalInputs:
        """Return the rows at `row_indices`, without column names, as series of `shape`."""
        return ClassicalInputs(shape, self.values[row_indices])

    def as_circuits(self) -> ClassicalInputs:
        """Return `self`, since classical inputs need no state preparation circuits."""
        return self

    def get_channel_values(self, reservoir: Reservoir) -> FloatArray:
        """Return the values of the parameters `reservoir.channels`, shape (rows, channels).

        A data frame's columns are matched to the parameters by name, and an array's by position.

        Raises:
            InputError: If the names or the number of the columns do not match the parameters.
        """
        names = [parameter.name for parameter in reservoir.channels]
        if not names:
            return self.values[:, :0]
        # A single column binds to a single channel, whatever their names.
        if self.columns is not None and (len(names), len(self.columns)) != (1, 1):
            if any(self.columns.count(name) != 1 for name in names):
                raise InputError(
                    f"A data frame's columns bind by name. The channels are {names} and the "
                    f"columns {list(self.columns)}. Rename them, or pass frame.to_numpy()."
                )
            return self.values[:, [self.columns.index(name) for name in names]]
        if self.values.shape[1] != len(names):
            raise InputError(
                f"The inputs have {self.values.shape[1]} channels and the reservoir takes "
                f"{len(names)}. Pass shape (steps, {len(names)}) or (series, steps, {len(names)})."
            )
        return self.values


@dataclass(frozen=True, eq=False)
class QuantumInputs(Inputs):
    """States of the accessible qubits, which replace the reservoir's encoding.

    Attributes:
        values: Shape (rows, 0). After `as_circuits`, each row's `PREPARATION_ANGLES`.
        circuits: The preparation circuit of each row, or None for a row that has none.
        states: The noiseless density matrix of each row, shape (rows, d, d).
    """

    is_classical: ClassVar[bool] = False

    circuits: tuple[QuantumCircuit | None, ...] = ()
    states: ComplexArray = field(kw_only=True)

    @classmethod
    def from_states(
        cls,
        shape: tuple[int, ...],
        states: ComplexArray,
        circuits: tuple[QuantumCircuit | None, ...] = (),
    ) -> Self:
        """Create inputs from the density matrices `states`, shape (rows, d, d).

        `shape` is (steps,) or (series, steps). `circuits` has each row's preparation circuit or
        None, and may be empty if the inputs are only simulated without preparation noise.
        """
        return cls(shape, np.empty((len(states), 0)), circuits, states=states)

    @property
    def n_qubits(self) -> int:
        """The number of qubits of each input state."""
        return len(self.states[0]).bit_length() - 1

    @property
    def data(self) -> ComplexArray:
        """The density matrix of each time step, shape (rows, d, d)."""
        return self.states

    @property
    def coordinate_count(self) -> int:
        """The number of real parameters of a d by d density matrix, `d**2 - 1`."""
        return int(self.states[0].size) - 1

    def select_rows(self, row_indices: IntArray, shape: tuple[int, ...]) -> QuantumInputs:
        """Return the states and circuits at `row_indices`, as series of `shape`."""
        circuits = tuple(self.circuits[row] for row in row_indices)
        return QuantumInputs(
            shape, self.values[row_indices], circuits, states=self.states[row_indices]
        )

    def as_circuits(self) -> QuantumInputs:
        """Return these inputs with a preparation circuit in place of each None in `circuits`.

        The circuit of a mixed state contains a measurement. For one-qubit states the circuits are
        parameterized, and `values` receives their angles.
        """
        rows = [row for row, circuit in enumerate(self.circuits) if circuit is None]
        if not rows:
            return self
        new_circuits, angles = build_preparation_circuits(self.states[rows])
        values = np.zeros((self.rows, angles.shape[1]))
        values[rows] = angles
        circuits = list(self.circuits)
        for row, circuit in zip(rows, new_circuits, strict=True):
            circuits[row] = circuit
        return replace(self, values=values, circuits=tuple(circuits))

    def get_channel_values(self, reservoir: Reservoir) -> FloatArray:
        """Return an empty array of shape (rows, 0), since quantum inputs bind no parameters.

        Raises:
            InputError: If `reservoir.step` has parameters, or the states are not on as many qubits
                as `reservoir.accessible`.
        """
        if reservoir.feedback or not (reservoir.reset and reservoir.accessible):
            raise InputError(
                "A quantum input replaces the encoding and the state of reset qubits. A reservoir "
                "with feedback, or without reset qubits, needs classical inputs."
            )
        if reservoir.step.parameters:
            raise InputError("An input-driven step needs classical inputs, not quantum states.")
        if self.n_qubits != len(reservoir.accessible):
            raise InputError(
                f"The input states are on {self.n_qubits} qubits, and must be on the "
                f"reservoir's {len(reservoir.accessible)} accessible qubits."
            )
        return self.values[:, :0]


def parse_inputs(inputs: InputsLike) -> Inputs:
    """Validate the `inputs` argument of a run, and convert it to classical or quantum inputs.

    Args:
        inputs: Real numbers of shape (steps,), (steps, channels) or (series, steps, channels), a
            list with a state or circuit for each step, or a list of such lists.

    Raises:
        InputError: If `inputs` has none of these forms, or contains an invalid value.
    """
    if isinstance(inputs, Inputs):
        return inputs
    if isinstance(inputs, STATE_TYPES):
        raise InputError("Quantum inputs must be a list, with one state for each time step.")
    if isinstance(inputs, list | tuple) and inputs:
        first = inputs[0]
        if isinstance(first, STATE_TYPES):
            return _parse_quantum_inputs(list(inputs), (len(inputs),))
        if isinstance(first, list | tuple) and first and isinstance(first[0], STATE_TYPES):
            states: list[StateLike] = []
            for series in inputs:
                if not isinstance(series, list | tuple) or len(series) != len(first):
                    raise InputError(
                        "All series of quantum inputs must be lists of the same length."
                    )
                states.extend(series)
            return _parse_quantum_inputs(states, (len(inputs), len(first)))
    return _parse_classical_inputs(inputs)


def _parse_classical_inputs(inputs: ArrayLike) -> ClassicalInputs:
    """Convert an array or a data frame of finite real numbers, or raise `InputError`."""
    try:
        if np.iscomplexobj(inputs):
            raise TypeError("these are complex; wrap amplitudes in a Statevector")
        if np.asarray(inputs).dtype.kind in "mM":
            raise TypeError("these are dates or durations")
        is_plain_array = type(inputs) is np.ndarray  # anything else can have masked entries
        filled = inputs if is_plain_array else np.ma.array(inputs, dtype=float).filled(np.nan)
        values = np.array(filled, float, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"The inputs must be an array of real numbers: {error}.") from None
    if not 1 <= values.ndim <= 3 or not values.size:
        raise InputError(
            "The inputs must have shape (steps,), (steps, channels) or (series, steps, channels), "
            f"and not be empty. These have shape {values.shape}."
        )
    if not np.isfinite(values).all():
        non_finite_indices = np.argwhere(~np.isfinite(values))
        raise InputError(
            f"The inputs contain NaN or infinity in {len(non_finite_indices)} entries, first at "
            f"index {non_finite_indices[0].tolist()}. Fill or drop those rows."
        )
    if values.ndim == 1:
        values = values[:, None]
    columns = tuple(map(str, inputs.columns)) if hasattr(inputs, "columns") else None
    return ClassicalInputs(values.shape[:-1], values.reshape(-1, values.shape[-1]), columns)


def _parse_quantum_inputs(states: list[StateLike], shape: tuple[int, ...]) -> QuantumInputs:
    """Validate `states`, one state or circuit per time step, and compute their density matrices.

    `states` concatenates all series, and `shape` is (steps,) or (series, steps).

    Raises:
        InputError: If a state is invalid, or its qubit count differs from the first state's.
    """
    n_qubits = count_state_qubits(states[0])
    byte_count = 48 * len(states) * 4.0**n_qubits
    require_memory(byte_count, "The quantum inputs", "Use fewer qubits or fewer steps.")
    # A repeated object is converted once, so that its circuit is also compiled once.
    matrix_by_id = {}
    circuit_by_id = {}
    for row, state in enumerate(states):
        if id(state) in matrix_by_id:
            continue
        matrix_by_id[id(state)] = to_density_matrix(state, n_qubits, f"Input {row}")
        if isinstance(state, QuantumCircuit):
            circuit_by_id[id(state)] = to_unitary_preparation(state)
    matrices = np.array([matrix_by_id[id(state)] for state in states])
    circuits = tuple(circuit_by_id.get(id(state)) for state in states)
    return QuantumInputs.from_states(shape, matrices, circuits)
