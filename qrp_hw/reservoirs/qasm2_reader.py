"""Read OpenQASM 2, so that a gate defined in the program has that definition."""

import re
from collections.abc import Collection, Iterator

from qiskit import QuantumCircuit, qasm2
from qiskit.circuit import Gate
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Operator

from qrp_hw.reservoirs.qasm_source import QasmSource

_LIBRARY_GATES = {gate.name: gate for gate in qasm2.LEGACY_CUSTOM_INSTRUCTIONS}


def read_qasm2(source: QasmSource, max_qubits: int) -> QuantumCircuit:
    """Parse `source`. Qiskit's extensions of `qelib1.inc`, such as `rzz`, need no definition.

    A definition that equals Qiskit's gate of that name is replaced by that gate, which a device
    or a noise model may implement directly. A register of more than `max_qubits` is refused.
    """
    text = source.text
    for match in re.finditer(r"\b[qc]reg\s+\w+\s*\[\s*(\d+)", text):
        if int(match[1]) > max_qubits:
            line_number = text.count("\n", 0, match.start()) + 1
            raise source.make_error(line_number, f"the register is over the limit of {max_qubits}.")
    defined_names = set(re.findall(r"\bgate\s+(\w+)", text))
    circuit = _parse_program(source, defined_names)
    if defined_names.isdisjoint(_LIBRARY_GATES):
        return circuit
    try:
        calls = list(_find_defined_gates(circuit, defined_names))
        calls = [gate for gate in calls if gate.name in _LIBRARY_GATES]
        different_names = {gate.name for gate in calls if not _is_equivalent_to_library_gate(gate)}
    except QiskitError as error:
        raise source.make_parse_error(None, error.message) from None
    equal_names = {gate.name for gate in calls} - different_names
    return _parse_program(source, defined_names - equal_names)


def _parse_program(source: QasmSource, defined_names: Collection[str]) -> QuantumCircuit:
    """Parse `source`, using Qiskit's library gate for each name that is not in `defined_names`."""
    library_gates = [gate for name, gate in _LIBRARY_GATES.items() if name not in defined_names]
    try:
        return qasm2.loads(source.text, include_path=(), custom_instructions=library_gates)
    except Exception as error:  # gate constructors raise their own exception types
        message = getattr(error, "message", str(error))
        if match := re.match(r"<input>:(\d+),\d+: (.*)", message):
            raise source.make_parse_error(int(match[1]), match[2]) from None
        raise source.make_parse_error(None, message) from None


def _find_defined_gates(circuit: QuantumCircuit, defined_names: Collection[str]) -> Iterator[Gate]:
    """Yield every call of a gate that the program defines, including calls in definitions."""
    for instruction in circuit.data:
        if instruction.name in defined_names and not instruction.is_standard_gate():
            yield instruction.operation
            yield from _find_defined_gates(instruction.operation.definition, defined_names)


def _is_equivalent_to_library_gate(gate: Gate) -> bool:
    """Return whether `gate` has the same unitary as Qiskit's library gate of the same name.

    A global phase is ignored, since OpenQASM 2 cannot observe it.
    """
    library_gate = _LIBRARY_GATES[gate.name]
    signature = (len(gate.params), gate.num_qubits)
    if signature != (library_gate.num_params, library_gate.num_qubits):
        return False
    if gate.name in ("delay", "u0"):  # Qiskit's versions are delays, and accept only integers
        return False
    expected = Operator(library_gate.constructor(*gate.params))
    return Operator(gate).equiv(expected, rtol=0, atol=1e-12)
