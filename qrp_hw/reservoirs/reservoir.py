"""The `Reservoir` class: a step, its accessible qubits and an input encoding."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVectorElement
from qiskit.quantum_info import DensityMatrix

from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.feedback import FeedbackLike, parse_feedback
from qrp_hw.reservoirs.gates import Gate, list_gates, require_unitary
from qrp_hw.reservoirs.measurements import remove_final_measurements
from qrp_hw.reservoirs.node_markers import repeat_step
from qrp_hw.reservoirs.states import StateLike, add_ancillas, to_density_matrix
from qrp_hw.reservoirs.step_circuits import list_step_gates, validate_step
from qrp_hw.reservoirs.transpiled_layout import (
    count_source_qubits,
    undo_layout,
    undo_layout_without_ancillas,
)
from qrp_hw.utils.array_types import ComplexArray
from qrp_hw.utils.validation import validate_integer

MAX_VIRTUAL_NODES = 1000


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Reservoir:
    """A quantum reservoir.

    Every time step, including the first, resets the accessible qubits, applies `encoding` to them,
    applies `step` to all qubits, and measures. The other qubits are hidden and store the memory.
    Without hidden qubits, the reservoir is an extreme learning machine. Qubit indices of a
    transpiled circuit are those of its source circuit.

    Args:
        step: A circuit on all qubits. It may use the input's parameters, `reset`, `measure`,
            `if_test` on bits that it has measured, Kraus instructions and Aer errors. Final
            measurements of every qubit, or of accessible qubits only, are removed.
        accessible: The indices of the qubits that are reset and measured, in any order. If it is
            empty, only noise erases old inputs, and each row is read by replaying the inputs.
        encoding: A circuit whose qubit k is `accessible[k]`. Its parameters are bound to the
            input. Omit it for quantum inputs. Without accessible qubits, it acts on all qubits.
        virtual_nodes: The number of times that `step` is applied for each input. The observables
            are read after each application, without disturbing the state. The features are those
            of the first node, then those of the second, and so on.
        channels: The parameters, or their names, in the order of the input's columns. Required
            unless there is one parameter, or all belong to one `ParameterVector`.
        initial_state: A `Statevector`, `DensityMatrix` or circuit on the hidden qubits in
            ascending order. The default is `|0..0>`. It is stored as a density matrix.
        decoupled: Whether a device applies dynamical decoupling: two X pulses on each hidden qubit
            while the others are measured and reset. It has no effect without a device.
        reset: If False, the accessible qubits are measured in Z and not reset, so `encoding` acts
            on their last outcomes.
        feedback: For simulators, a Pauli label for each of some parameters or their names. Such a
            parameter takes the previous row's estimate of that observable, and 0 in the first row.
        physical_qubits: The device's qubit for each qubit of `step`, as `build_lattice` sets it.
            The reservoir is placed there if those qubits are free and have the couplers that it
            needs. `Placement(qubits=...)` takes precedence.

    Raises:
        InputError: If `encoding` is not unitary, a condition reads a bit that `step` has not
            measured, a channel is not CPTP, the qubit counts are inconsistent, a parameter is not
            an input channel, or `initial_state` is invalid.

    Examples:
        >>> step, encoding = QuantumCircuit(2), QuantumCircuit(1)
        >>> _ = step.cx(1, 0), encoding.ry(Parameter("s"), 0)
        >>> Reservoir(step, [1], encoding)
        Reservoir(accessible=[1], hidden=[0], channels=['s'], gates=2)
    """

    step: QuantumCircuit
    accessible: tuple[int, ...]
    encoding: QuantumCircuit
    channels: tuple[Parameter, ...]
    initial_state: ComplexArray | None
    decoupled: bool
    virtual_nodes: int
    reset: bool
    feedback: Mapping[Parameter, str]
    physical_qubits: tuple[int, ...] | None

    def __init__(
        self,
        step: QuantumCircuit,
        accessible: Iterable[int],
        encoding: QuantumCircuit | None = None,
        virtual_nodes: int = 1,
        *,
        channels: Sequence[Parameter | str] | None = None,
        initial_state: StateLike | None = None,
        decoupled: bool = False,
        reset: bool = True,
        feedback: FeedbackLike | None = None,
        physical_qubits: Iterable[int] | None = None,
    ) -> None:
        """Validate the arguments that the class documents, and store copies of the circuits.

        A transpiled circuit is mapped back to the qubits of its source circuit.
        """
        if not isinstance(step, QuantumCircuit) or not isinstance(encoding, QuantumCircuit | None):
            raise InputError("The step and the encoding must each be a QuantumCircuit.")
        source_qubit_count = count_source_qubits(step)
        qubits = _validate_accessible_qubits(accessible, source_qubit_count)
        step = undo_layout(remove_final_measurements(step, qubits))
        encoded_count = len(qubits) or step.num_qubits
        encoding = QuantumCircuit(encoded_count) if encoding is None else encoding
        encoding = undo_layout_without_ancillas(encoding, "encoding")
        if encoding.num_qubits != encoded_count:
            raise InputError(
                f"The encoding has {encoding.num_qubits} qubits, and must have one for each of "
                f"the {encoded_count} {'accessible ' if qubits else ''}qubits."
            )
        validate_step(step)
        require_unitary(encoding)
        if initial_state is not None:
            n_hidden = source_qubit_count - len(qubits)
            initial_state = to_density_matrix(initial_state, n_hidden, "The initial hidden state")
            initial_state = add_ancillas(initial_state, step.num_qubits - source_qubit_count)
        feedback_labels = parse_feedback(feedback, step, encoding)
        vars(self).update(
            step=step.copy(),
            accessible=qubits,
            encoding=encoding.copy(),
            channels=_resolve_channels(step, encoding, channels, feedback_labels),
            initial_state=initial_state,
            decoupled=_validate_bool("decoupled", decoupled),
            reset=_validate_bool("reset", reset),
            feedback=feedback_labels,
            physical_qubits=_validate_physical_qubits(physical_qubits),
            virtual_nodes=validate_integer("virtual_nodes", virtual_nodes, 1, MAX_VIRTUAL_NODES),
        )

    def replace(self, **changes: Any) -> Reservoir:
        """Return a reservoir with the constructor arguments `changes`, and the others of this one.

        Raises:
            InputError: If the new arguments are invalid.
        """
        arguments = {field.name: getattr(self, field.name) for field in fields(self)}
        arguments["initial_state"] = self.initial_density_matrix
        return Reservoir(**arguments | changes)

    def with_decoupling(self, enabled: bool = True) -> Self:
        """Return this reservoir with `decoupled` set to `enabled`.

        Raises:
            InputError: If `enabled` is not a bool.
        """
        if _validate_bool("decoupled", enabled) == self.decoupled:
            return self
        reservoir = copy(self)
        vars(reservoir).update(decoupled=bool(enabled))
        return reservoir

    @property
    def n_qubits(self) -> int:
        """The number of accessible and hidden qubits together."""
        return self.step.num_qubits

    @cached_property
    def hidden(self) -> tuple[int, ...]:
        """The indices of the qubits that are never reset, in ascending order."""
        return tuple(q for q in range(self.n_qubits) if q not in self.accessible)

    @property
    def is_unitary(self) -> bool:
        """Whether `step` has no reset, measurement, conditional or channel.

        :meta private:
        """
        return not any(gate.is_dynamic for gate in list_step_gates(self.step))

    @property
    def readout_qubits(self) -> tuple[int, ...]:
        """The qubits of the encoding and the default observables: the accessible ones, or else all.

        :meta private:
        """
        return self.accessible or self.hidden

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The input channels, followed by the feedback parameters.

        :meta private:
        """
        return (*self.channels, *self.feedback)

    @property
    def initial_density_matrix(self) -> DensityMatrix | None:
        """`initial_state` as a `DensityMatrix`, or None for the default `|0..0>`.

        :meta private:
        """
        return None if self.initial_state is None else DensityMatrix(self.initial_state)

    def list_gates(self, *, include_encoding: bool = True) -> list[Gate]:
        """Return the gates of one time step, as (operation, qubit indices) pairs.

        With several virtual nodes, `step` is repeated between the barriers of `node_markers`.

        Args:
            include_encoding: Whether the encoding's gates precede those of `step`. Pass False for
                quantum inputs, which replace the encoding.

        :meta private:
        """
        encoding_gates = list_gates(self.encoding, self.readout_qubits) if include_encoding else []
        return repeat_step(
            encoding_gates, list_step_gates(self.step), self.virtual_nodes, self.n_qubits
        )

    def __repr__(self) -> str:
        """Return the accessible and hidden qubits, the input parameters and the gate count."""
        suffix = ", decoupled=True" if self.decoupled else ""
        if self.virtual_nodes > 1:
            suffix += f", virtual_nodes={self.virtual_nodes}"
        if not self.reset:
            suffix += ", reset=False"
        if self.feedback:
            suffix += f", feedback={ {p.name: label for p, label in self.feedback.items()} }"
        gate_count = len(list_gates(self.encoding)) + len(list_gates(self.step))
        return (
            f"Reservoir(accessible={list(self.accessible)}, hidden={list(self.hidden)}, "
            f"channels={[p.name for p in self.channels]}, gates={gate_count}{suffix})"
        )


def to_reservoir_tuple(reservoirs: Reservoir | Iterable[Reservoir]) -> tuple[Reservoir, ...]:
    """Return one reservoir or several as a non-empty tuple, or raise `InputError`."""
    items = tuple(reservoirs) if isinstance(reservoirs, Iterable) else (reservoirs,)
    if not items or not all(isinstance(item, Reservoir) for item in items):
        raise InputError(
            "reservoirs must be a Reservoir or a non-empty list of them. To read a spec, use "
            "load_spec."
        )
    return items


def _validate_bool(name: str, value: object) -> bool:
    """Return the argument `name` as a bool, or raise `InputError` if it has another type."""
    if not isinstance(value, bool | np.bool):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def _validate_accessible_qubits(accessible: Iterable[int], n_qubits: int) -> tuple[int, ...]:
    """Return `accessible` as distinct indices below `n_qubits`, or raise `InputError`."""
    items = accessible if isinstance(accessible, Iterable) else ()
    qubits = tuple(validate_integer("An accessible qubit", q, 0, n_qubits - 1) for q in items)
    if items is not accessible or len(set(qubits)) < len(qubits):
        raise InputError(f"accessible must list qubits, each once, not {accessible!r}.")
    return qubits


def _validate_physical_qubits(physical_qubits: Iterable[int] | None) -> tuple[int, ...] | None:
    """Return `physical_qubits` as distinct non-negative indices, or raise `InputError`."""
    if physical_qubits is None:
        return None
    items = physical_qubits if isinstance(physical_qubits, Iterable) else ()
    qubits = tuple(validate_integer("A physical qubit", qubit, 0) for qubit in items)
    if not qubits or len(set(qubits)) < len(qubits):
        raise InputError(f"physical_qubits must list qubits, each once, not {physical_qubits!r}.")
    return qubits


def _resolve_channels(
    step: QuantumCircuit,
    encoding: QuantumCircuit,
    channels: Sequence[Parameter | str] | None,
    feedback: Collection[Parameter],
) -> tuple[Parameter, ...]:
    """Return the parameters that receive the input, in the order of the input's columns.

    Names in `channels` are looked up in both circuits. If `channels` is None, the order is inferred
    from `encoding`. The parameters `feedback` receive no input.

    Raises:
        InputError: If the order is ambiguous, an entry of `channels` is unknown or repeated, or a
            parameter of the circuits is not a channel.
    """
    parameters = {parameter.name: parameter for parameter in encoding.parameters}
    for parameter in step.parameters:
        parameters.setdefault(parameter.name, parameter)
        if parameters[parameter.name] != parameter:
            raise InputError(
                f"The step and the encoding have different parameters named {parameter.name!r}. "
                "Use the same Parameter object in both."
            )
    if channels is None:
        resolved = _infer_channel_order([p for p in encoding.parameters if p not in feedback])
    else:
        resolved = tuple(parameters.get(c, c) if isinstance(c, str) else c for c in channels)
        if not all(isinstance(c, Parameter) for c in resolved) or len(set(resolved)) < len(
            channels
        ):
            raise InputError(
                f"channels must list each parameter once. The circuits have {sorted(parameters)}, "
                f"and channels is {[str(c) for c in channels]}."
            )
    if shared_names := [parameter.name for parameter in resolved if parameter in feedback]:
        raise InputError(
            f"The parameters {shared_names} are both input channels and feedback. List only the "
            "inputs in channels=[...]."
        )
    bound_parameters = {*resolved, *feedback}
    unbound_names = [name for name, item in parameters.items() if item not in bound_parameters]
    if unbound_names:
        raise InputError(
            f"The parameters {sorted(unbound_names)} are unbound and are not input channels. "
            "Assign them values, or list them in channels=[...]."
        )
    return resolved


def _infer_channel_order(parameters: list[Parameter]) -> tuple[Parameter, ...]:
    """Return the whole `ParameterVector` that contains `parameters`, or else at most one parameter.

    Raises:
        InputError: If there are several parameters that are not in one vector.
    """
    if parameters and isinstance(parameters[0], ParameterVectorElement):
        vector = tuple(parameters[0].vector)
        if set(parameters) <= set(vector):
            return vector
    if len(parameters) > 1:
        raise InputError(
            f"The order of the input channels {[p.name for p in parameters]} is unknown, since "
            "Qiskit sorts parameters by name. Pass channels=[...], or use one ParameterVector."
        )
    return tuple(parameters)
