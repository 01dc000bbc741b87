"""Represent circuits as lists of gates on qubit indices, and decompose composite gates."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import (
    AnnotatedOperation,
    Barrier,
    CircuitInstruction,
    Delay,
    Instruction,
    Measure,
    Operation,
    Parameter,
    ParameterExpression,
    Reset,
)
from qiskit.circuit import Gate as QiskitGate
from qiskit.circuit.exceptions import CircuitError
from qiskit.circuit.library import PauliEvolutionGate, UnitaryGate, get_standard_gate_name_mapping
from qiskit.quantum_info import SparseObservable, SparsePauliOp
from qiskit.transpiler.passes import HighLevelSynthesis

from qrp_hw.exceptions import InputError
from qrp_hw.utils.array_types import ComplexArray

STANDARD_GATES = {
    name: gate
    for name, gate in get_standard_gate_name_mapping().items()
    if name not in {"measure", "reset", "delay", "global_phase"}
}
BARRIER_AND_DELAY_NAMES = ("barrier", "delay")
CUSTOM_PREFIX = "custom_"
# The names that the compiler and the simulators act on, and the only type that may have each.
# None marks a name whose type `Gate.name` tests first, or that no instruction may have.
_RESERVED_TYPES: dict[str, type | None] = {
    **{name: gate.base_class for name, gate in STANDARD_GATES.items()},
    "measure": Measure,
    "reset": Reset,
    "barrier": None,
    "delay": None,
    "noise": None,
    "unitary": None,
}
# `Gate.name` by the operation's type and name, since `isinstance` is slow for Qiskit's classes.
_NAME_CACHE: dict[tuple[type, str], str] = {}
_MAX_CACHED_NAMES = 10_000  # every composite gate can have a name of its own


class NonUnitaryError(InputError):
    """A circuit has an operation that is not unitary. `operation_name` is its name."""

    def __init__(self, message: str, operation_name: str = "") -> None:
        """Store `message`, and the Qiskit name of the non-unitary operation, such as "reset"."""
        super().__init__(message)
        self.operation_name = operation_name


class DynamicOperation:
    """The base class of the non-unitary operations of a step, in `dynamic_operations`."""

    name: ClassVar[str]


class Gate(NamedTuple):
    """A Qiskit operation and the qubits that it acts on, in the operation's own order."""

    operation: Any  # a Qiskit operation, a `DynamicOperation` or, once compiled, a `NoiseChannel`
    qubits: tuple[int, ...]

    @property
    def name(self) -> str:
        """The operation's name, with `CUSTOM_PREFIX` if that name is reserved for another type.

        Comparing it with the name of a standard gate or a directive therefore tests the type.
        """
        operation = self.operation
        key = (type(operation), operation.name)
        try:
            return _NAME_CACHE[key]
        except KeyError:
            name = _resolve_name(operation)
        if key[1] in _RESERVED_TYPES or len(_NAME_CACHE) < _MAX_CACHED_NAMES:
            _NAME_CACHE[key] = name
        return name

    @property
    def is_barrier_or_delay(self) -> bool:
        """Whether the operation is a Qiskit `Barrier` or `Delay`."""
        return self.name in BARRIER_AND_DELAY_NAMES

    @property
    def is_dynamic(self) -> bool:
        """Whether this is a measurement, a reset, a conditional or a channel within a step."""
        return isinstance(self.operation, DynamicOperation)

    @property
    def label(self) -> str | None:
        """The operation's Qiskit `label`, or None if it has none."""
        return getattr(self.operation, "label", None)

    @property
    def is_parameterized(self) -> bool:
        """Whether the gate has an unbound parameter, so that it depends on the input."""
        for parameter in getattr(self.operation, "params", ()):
            if isinstance(parameter, ParameterExpression) and parameter.parameters:
                return True
        return False

    @property
    def is_elementary(self) -> bool:
        """Whether this is a standard gate, a `UnitaryGate`, a barrier, a delay or dynamic."""
        name = self.name
        is_unitary = name in STANDARD_GATES or name in BARRIER_AND_DELAY_NAMES or name == "unitary"
        return is_unitary or self.is_dynamic

    def substitute_parameters(self, substitutions: Mapping[Parameter, Parameter]) -> Gate:
        """Return this standard gate, with each key of `substitutions` replaced by its value."""
        if not self.is_parameterized:
            return self
        angles = [
            angle.subs(substitutions, allow_unknown_parameters=True)
            if isinstance(angle, ParameterExpression)
            else angle
            for angle in self.operation.params
        ]
        return Gate(self.operation.base_class(*angles), self.qubits)


def _resolve_name(operation: Operation) -> str:
    """Return `Gate.name` of `operation`, which depends only on its type and its own name."""
    if not isinstance(operation, Instruction):
        return operation.name
    if isinstance(operation, Barrier):
        return "barrier"
    if isinstance(operation, Delay):
        return "delay"
    name = operation.name
    if name == "unitary" and isinstance(operation, UnitaryGate):
        return name
    if name in _RESERVED_TYPES and operation.base_class is not _RESERVED_TYPES[name]:
        return CUSTOM_PREFIX + name
    return name


def list_gates(circuit: QuantumCircuit, qubits: Sequence[int] | None = None) -> list[Gate]:
    """Return the gates of `circuit`, with its qubit k renumbered to `qubits[k]` if that is set.

    Instructions that act on no qubit, such as a global phase, are omitted.
    """
    indices = range(circuit.num_qubits) if qubits is None else qubits
    index_by_qubit = dict(zip(circuit.qubits, indices, strict=True))
    return [
        Gate(instruction.operation, tuple([index_by_qubit[qubit] for qubit in instruction_qubits]))
        for instruction in circuit.data
        if (instruction_qubits := instruction.qubits)
    ]


def build_circuit_from_gates(gates: Iterable[Gate], n_qubits: int) -> QuantumCircuit:
    """Return a circuit on `n_qubits` qubits that applies `gates` in order, without copying them."""
    circuit = QuantumCircuit(n_qubits)
    circuit_qubits = circuit.qubits
    for operation, qubits in gates:
        # Qiskit documents `_append` as the fast path for arguments that are already valid.
        circuit._append(CircuitInstruction(operation, [circuit_qubits[q] for q in qubits]))
    return circuit


def decompose_gate(gate: Gate) -> list[Gate]:
    """Return the gates in the definition of a composite `gate`, decomposing one level only.

    Raises:
        NonUnitaryError: If `gate` has neither a definition nor a matrix, as for a measurement.
        InputError: If Qiskit cannot define `gate` for unbound parameters, or it is a
            `PauliEvolutionGate` with non-commuting terms.
    """
    operation = gate.operation
    if isinstance(operation, PauliEvolutionGate):
        _require_commuting_terms(operation.operator)
    try:
        definition = getattr(operation, "definition", None)
    except TypeError, CircuitError:
        raise InputError(
            f"The gate {gate.name!r} cannot depend on the input, since Qiskit defines it only for "
            "numbers. Build it from rotations such as rx, rz and rzz."
        ) from None
    if not hasattr(operation, "definition"):  # a Clifford or an annotated operation
        definition = _synthesize_operation(operation, len(gate.qubits))
    elif definition is None and hasattr(operation, "__array__"):
        return [Gate(UnitaryGate(operation.to_matrix(), check_input=False), gate.qubits)]
    if definition is None:
        raise NonUnitaryError(
            f"{gate.name!r} is not a unitary gate, so remove it. Only a reservoir's step may have "
            "other operations, and those are reset, measure, if_test and Kraus channels.",
            operation.name,
        )
    return list_gates(definition, gate.qubits)


def _synthesize_operation(operation: Operation, qubit_count: int) -> QuantumCircuit:
    """Return a circuit of `u` and `cx` gates that implements `operation`."""
    gate = Gate(_rename_custom_gates(operation), tuple(range(qubit_count)))
    synthesis = HighLevelSynthesis(basis_gates=["u", "cx"], qubits_initially_zero=False)
    return synthesis(build_circuit_from_gates([gate], qubit_count))


def _rename_custom_gates(operation: Operation) -> Operation:
    """Return `operation` with `CUSTOM_PREFIX` on the name of each user-defined gate inside it.

    Qiskit synthesises by name, so it would otherwise ignore the definition of a user's gate that is
    named like a library gate. The argument is not modified.
    """
    if isinstance(operation, AnnotatedOperation):
        return AnnotatedOperation(_rename_custom_gates(operation.base_op), operation.modifiers)
    if not isinstance(operation, Instruction):
        return operation
    is_library_gate = operation.base_class.__module__.startswith("qiskit.circuit.library")
    if is_library_gate or operation.definition is None:
        return operation
    definition = operation.definition.copy_empty_like()
    for item in operation.definition.data:
        definition.append(_rename_custom_gates(item.operation), item.qubits, item.clbits)
    renamed = QiskitGate(CUSTOM_PREFIX + operation.name, operation.num_qubits, operation.params)
    renamed.definition = definition
    return renamed


def _require_commuting_terms(
    operator: SparsePauliOp | SparseObservable | list[SparsePauliOp | SparseObservable],
) -> None:
    """Raise `InputError` unless all terms of a `PauliEvolutionGate`'s `operator` commute.

    Otherwise the gate is ambiguous: Qiskit simulates it exactly, but compiles it approximately.
    """
    terms = operator if isinstance(operator, list) else [operator]
    pauli_operators = [
        term if isinstance(term, SparsePauliOp) else SparsePauliOp.from_sparse_observable(term)
        for term in terms
    ]
    paulis = SparsePauliOp.sum(pauli_operators).paulis
    if len(paulis.commutes_with_all(paulis)) < len(paulis):
        raise InputError(
            "A PauliEvolutionGate whose terms do not commute is ambiguous. For its product "
            "formula use circuit.decompose(); for exact evolution, UnitaryGate(gate.to_matrix())."
        )


def expand_composite_gates(
    gates: Iterable[Gate], should_preserve: Callable[[Gate], bool] | None = None
) -> Iterator[Gate]:
    """Yield `gates`, with each composite gate recursively replaced by its definition.

    A gate for which `should_preserve` returns True is yielded without being decomposed.
    """
    for gate in gates:
        if gate.is_elementary or (should_preserve and should_preserve(gate)):
            yield gate
        else:
            yield from expand_composite_gates(decompose_gate(gate), should_preserve)


def has_matrix(gate: Gate) -> bool:
    """Return whether `gate` provides a constant matrix on at most 12 qubits.

    Applying that matrix is faster than applying the gates of its definition.
    """
    return (
        hasattr(gate.operation, "__array__")
        and not gate.is_parameterized
        and len(gate.qubits) <= 12
    )


def require_unitary(circuit: QuantumCircuit) -> None:
    """Raise `InputError` unless `circuit` is unitary and its delays have fixed durations.

    This rejects measurements, resets, control flow, channels, non-unitary matrices and non-finite
    angles, at any depth of nesting.
    """
    require_valid_gates(list_gates(circuit))


def require_valid_gates(gates: Iterable[Gate]) -> None:
    """Apply the checks of `require_unitary` to those of `gates` that are not dynamic."""
    for gate in expand_composite_gates(gate for gate in gates if not gate.is_dynamic):
        if gate.name == "delay" and (gate.is_parameterized or gate.operation.unit == "expr"):
            raise InputError("A delay must have a fixed duration, since all steps take equal time.")
        if not all(map(_is_valid_gate_parameter, gate.operation.params)):
            raise InputError(
                f"The {gate.name!r} gate on qubits {list(gate.qubits)} is not unitary. "
                "Use a unitary matrix or finite angles."
            )


def _is_valid_gate_parameter(value: ComplexArray | ParameterExpression | float) -> bool:
    """Return whether `value` is a unitary matrix, a symbolic expression or a finite number."""
    if isinstance(value, np.ndarray):
        # Two fixed vectors detect a non-unitary matrix in d^2 operations instead of d^3.
        vectors = np.random.default_rng(0).normal(size=(len(value), 2))
        return np.allclose((value @ vectors).conj().T @ value, vectors.T, rtol=0, atol=1e-7)
    return isinstance(value, ParameterExpression) or bool(np.isfinite(value))
