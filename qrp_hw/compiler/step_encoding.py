"""Convert compiled steps to values that the content cache can store, and back, without loss.

Only standard gates, delays, barriers, matrices and a device's noise channels are supported. Other
content raises `UnsupportedContentError`, and callers then work without the cache.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
from qiskit.circuit import Barrier, Delay, Parameter, ParameterExpression
from qiskit.circuit.library import UnitaryGate

from qrp_hw.compiler.compiled_step import Step
from qrp_hw.devices import noise_channels
from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.expressions import format_angle, parse_angle
from qrp_hw.reservoirs.gates import STANDARD_GATES, Gate, expand_composite_gates
from qrp_hw.reservoirs.reservoir import Reservoir

type Encoded = Any  # nested lists and dicts of numbers, text and arrays

_CHANNEL_TYPES = (
    noise_channels.CouplingPhase,
    noise_channels.Dephasing,
    noise_channels.Depolarizing,
    noise_channels.NoisyReset,
    noise_channels.Precession,
    noise_channels.Relaxation,
    noise_channels.StateDependentReset,
    noise_channels.TransferMatrixChannel,
)
_CHANNEL_FIELDS = {kind: [field.name for field in fields(kind)] for kind in _CHANNEL_TYPES}
_CHANNEL_TYPES_BY_NAME = {kind.__name__: kind for kind in _CHANNEL_TYPES}
_STEP_FIELDS = [field.name for field in fields(Step) if field.name != "reservoir"]
# The inputs of the first parameter at which an angle is evaluated to identify it.
_TEST_INPUTS = (0.0, 0.3183098861837907, 0.8660254037844386)


class UnsupportedContentError(Exception):
    """A step or a reservoir has content that cannot be encoded without loss."""


def describe_reservoir(reservoir: Reservoir) -> Encoded:
    """Return a value that is equal only for reservoirs that compile and simulate identically."""
    gates = expand_composite_gates(reservoir.list_gates())
    return [describe_attributes(reservoir), describe_gates(gates, reservoir.parameters)]


def describe_gates(gates: Iterable[Gate], parameters: Sequence[Parameter]) -> Encoded:
    """Return a value that is equal only for equal elementary `gates`, which use `parameters`."""
    encoder = _Encoder(lambda angle: _describe_angle(angle, parameters))
    return [encoder.encode_gate(gate) for gate in gates]


def describe_attributes(reservoir: Reservoir) -> Encoded:
    """Return the attributes of `reservoir` other than its gates."""
    return [
        reservoir.n_qubits,
        reservoir.accessible,
        [parameter.name for parameter in reservoir.parameters],
        reservoir.initial_state,
        reservoir.decoupled,
        reservoir.virtual_nodes,
        reservoir.reset,
        list(reservoir.feedback.values()),
        reservoir.physical_qubits,
    ]


def encode_step(step: Step) -> Encoded:
    """Return the value from which `decode_step` restores `step`. It omits the reservoir."""
    parameters = step.reservoir.parameters
    return _Encoder(lambda angle: _format_exact_angle(angle, parameters)).encode_step(step)


def decode_step(encoded: Encoded, reservoir: Reservoir) -> Step:
    """Return the step of `reservoir` that `encode_step` encoded."""
    gate_table, field_values = encoded
    parameters = reservoir.parameters
    gates = [
        Gate(_decode_operation(name, label, arguments, parameters), tuple(qubits))
        for name, label, arguments, qubits in gate_table
    ]
    values = [_decode_value(value, gates) for value in field_values]
    return Step(reservoir, **dict(zip(_STEP_FIELDS, values, strict=True)))


class _Encoder:
    """Encodes gates as indices into `gate_table`, which lists a repeated gate object once."""

    def __init__(self, encode_angle: Callable[[ParameterExpression], Encoded]) -> None:
        """Start with an empty table. `encode_angle` encodes an input-dependent angle."""
        self.gate_table: list[Encoded] = []
        self._encode_angle = encode_angle
        self._gate_indices: dict[tuple[int, tuple[int, ...]], int] = {}

    def encode_step(self, step: Step) -> Encoded:
        """Return `gate_table`, and the encoded value of each field of `step` but its reservoir."""
        field_values = [self._encode_value(getattr(step, name)) for name in _STEP_FIELDS]
        return [self.gate_table, field_values]

    def encode_gate(self, gate: Gate) -> list[Encoded]:
        """Return the name, the label, the constructor arguments and the qubits of `gate`."""
        return [*self._encode_operation(gate), gate.qubits]

    def _index_gates(self, gates: Iterable[Gate]) -> list[int]:
        """Return the index in `gate_table` of each of `gates`."""
        indices = []
        for gate in gates:
            key = (id(gate.operation), gate.qubits)
            if key not in self._gate_indices:
                self._gate_indices[key] = len(self.gate_table)
                self.gate_table.append(self.encode_gate(gate))
            indices.append(self._gate_indices[key])
        return indices

    def _encode_operation(self, gate: Gate) -> tuple[str, str | None, list[Encoded]]:
        """Return the name, the label and the constructor arguments of the operation of `gate`."""
        operation = gate.operation
        field_names = _CHANNEL_FIELDS.get(type(operation))
        if field_names is not None:
            arguments = [getattr(operation, name) for name in field_names]
            return type(operation).__name__, None, arguments
        name = gate.name
        if name == "barrier":
            return name, gate.label, [operation.num_qubits]
        if name == "delay":
            return name, gate.label, [operation.duration, operation.unit]
        if name not in STANDARD_GATES and name != "unitary":
            raise UnsupportedContentError(name)
        arguments = [
            self._encode_angle(value) if isinstance(value, ParameterExpression) else value
            for value in operation.params
        ]
        return name, gate.label, arguments

    def _encode_value(self, value: object) -> Encoded:
        """Return the value of a field of a step, with its tuples and dicts tagged."""
        if value is None or isinstance(value, int | float | str | np.number):
            return value
        if type(value) is dict:
            return {"dict": [self._encode_value(item) for item in value.items()]}
        if type(value) is not tuple:
            raise UnsupportedContentError(type(value).__name__)
        if value and isinstance(value[0], Gate):
            return {"gates": self._index_gates(value)}
        return [self._encode_value(item) for item in value]


def _decode_value(value: Encoded, gates: Sequence[Gate]) -> Encoded:
    """Return the field value that `_Encoder` encoded. `gates` is its decoded gate table."""
    if isinstance(value, list):
        return tuple([_decode_value(item, gates) for item in value])
    if not isinstance(value, Mapping):
        return value
    if "gates" in value:
        return tuple([gates[index] for index in value["gates"]])
    return dict([_decode_value(item, gates) for item in value["dict"]])


def _decode_operation(
    name: str, label: str | None, arguments: list[Encoded], parameters: Sequence[Parameter]
) -> object:
    """Return the operation that `_Encoder` encoded, with its angles in terms of `parameters`."""
    if name in _CHANNEL_TYPES_BY_NAME:
        values: Encoded = [tuple(item) if isinstance(item, list) else item for item in arguments]
        return _CHANNEL_TYPES_BY_NAME[name](*values)
    if name == "barrier":
        return Barrier(*arguments, label=label)
    if name == "unitary":
        return UnitaryGate(*arguments, label=label, check_input=False)
    if name == "delay":
        delay = Delay(*arguments)
        delay.label = label
        return delay
    if not arguments and label is None:
        return STANDARD_GATES[name]
    angles = [
        parse_angle(value, parameters) if isinstance(value, str) else value for value in arguments
    ]
    return STANDARD_GATES[name].base_class(*angles, label=label)


def _describe_angle(angle: ParameterExpression, parameters: Sequence[Parameter]) -> list[str]:
    """Return the text of `angle` and its exact values at fixed inputs, since the text is ambiguous.

    Raises:
        UnsupportedContentError: `angle` has a parameter that is not in `parameters`.
    """
    if not angle.parameters <= set(parameters):
        raise UnsupportedContentError(str(angle))
    description = [str(angle)]
    for test_input in _TEST_INPUTS:
        values = {item: test_input / (1 + index) for index, item in enumerate(parameters)}
        try:
            description.append(repr(complex(angle.bind_all(values))))
        except ArithmeticError, RuntimeError:
            description.append("undefined")
    return description


def _format_exact_angle(angle: ParameterExpression, parameters: Sequence[Parameter]) -> str:
    """Return the text from which `parse_angle` restores `angle` bit for bit.

    Raises:
        UnsupportedContentError: The restored angle would differ.
    """
    try:
        text = format_angle(angle, parameters)
        restored = parse_angle(text, parameters)
    except InputError:
        raise UnsupportedContentError(str(angle)) from None
    if not isinstance(restored, ParameterExpression):
        raise UnsupportedContentError(text)
    if _describe_angle(restored, parameters) != _describe_angle(angle, parameters):
        raise UnsupportedContentError(text)
    return text
