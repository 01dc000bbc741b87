"""Build reservoirs from the `[[reservoir]]` tables of a spec file."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from qiskit import QuantumCircuit
from qiskit.circuit import Barrier, Delay, Parameter
from qiskit.circuit.exceptions import CircuitError
from qiskit.circuit.library import UnitaryGate
from qiskit.quantum_info import DensityMatrix

from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs import expressions
from qrp_hw.reservoirs.dynamic_operations import (
    Condition,
    Measurement,
    QubitReset,
    build_conditional,
)
from qrp_hw.reservoirs.families import FAMILIES
from qrp_hw.reservoirs.gates import (
    BARRIER_AND_DELAY_NAMES,
    STANDARD_GATES,
    DynamicOperation,
    Gate,
)
from qrp_hw.reservoirs.kraus_channels import NAMED_CHANNELS, build_kraus_channel
from qrp_hw.reservoirs.qasm import from_qasm
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.reservoirs.spec_schema import (
    CircuitEntry,
    FamilyEntry,
    GateEntry,
    LatticeEntry,
    QasmEntry,
)
from qrp_hw.reservoirs.step_circuits import build_step_circuit
from qrp_hw.utils.json_types import JsonObject
from qrp_hw.utils.validation import validate_choice


def deserialize_reservoirs(entries: Iterable[JsonObject]) -> list[Reservoir]:
    """Return the reservoir for each of `entries`, which `serialize_reservoir` produced."""
    return [build_reservoirs(CircuitEntry(**entry), Path())[0] for entry in entries]


def parse_entry(entry: JsonObject) -> FamilyEntry | LatticeEntry | QasmEntry | CircuitEntry:
    """Validate one `[[reservoir]]` table. The key `family` or `qasm` determines its type."""
    if entry.get("family") == "lattice":
        return LatticeEntry(**entry)
    if "family" in entry:
        return FamilyEntry(**entry)
    if "qasm" in entry:
        return QasmEntry(**entry)
    return CircuitEntry(**entry)


def build_reservoirs(
    entry: FamilyEntry | QasmEntry | CircuitEntry, directory: Path
) -> list[Reservoir]:
    """Return the reservoirs that one `[[reservoir]]` table of a spec file defines.

    A family gives `count` reservoirs with consecutive seeds, an OpenQASM file (relative to
    `directory`) gives `count` identical ones, and a gate list gives one.

    Raises:
        InputError: If `entry` has an invalid gate, or a key that its family does not accept.
    """
    try:
        if isinstance(entry, QasmEntry):
            options = entry.model_dump(exclude_none=True, exclude={"qasm", "accessible", "count"})
            reservoir = from_qasm(directory / entry.qasm, entry.accessible, **options)
            return [reservoir.with_decoupling(entry.decoupled)] * entry.count
        if isinstance(entry, FamilyEntry):
            options = entry.model_dump(exclude_none=True, exclude={"family", "seed", "count"})
            seeds = range(entry.seed, entry.seed + entry.count)
            reservoirs = [FAMILIES[entry.family](**options, seed=seed) for seed in seeds]
            return [reservoir.with_decoupling(entry.decoupled) for reservoir in reservoirs]
        return [_build_explicit_reservoir(entry).with_decoupling(entry.decoupled)]
    except (TypeError, CircuitError) as error:
        raise InputError(f"A reservoir entry has an invalid key or gate: {error}") from None


def _build_explicit_reservoir(entry: CircuitEntry) -> Reservoir:
    """Return the reservoir whose step and encoding `entry` lists gate by gate."""
    channels = [Parameter(name) for name in entry.channels]
    if shared_names := entry.feedback.keys() & set(entry.channels):
        raise InputError(f"The names {sorted(shared_names)} are both in channels and in feedback.")
    parameters = channels + [Parameter(name) for name in entry.feedback]
    step = _build_circuit(entry.step, entry.n_qubits, parameters)
    encoding = _build_circuit(entry.encoding, len(entry.accessible) or entry.n_qubits, parameters)
    state = None
    if entry.initial_state is not None:
        state = DensityMatrix(entry.initial_state.to_array())
    return Reservoir(
        step,
        entry.accessible,
        encoding,
        entry.virtual_nodes,
        channels=channels,
        initial_state=state,
        reset=entry.reset,
        feedback=entry.feedback,
        physical_qubits=entry.physical_qubits,
    )


def _build_circuit(
    entries: Iterable[GateEntry], n_qubits: int, channels: Sequence[Parameter]
) -> QuantumCircuit:
    """Return a circuit on `n_qubits` qubits with the gates that a spec file lists in `entries`.

    In an angle's text, such as "2*s0", the variable `sk` is the parameter `channels[k]`.
    """
    gates = _build_gates(entries, channels)
    for gate in gates:
        if any(qubit >= n_qubits for qubit in gate.qubits):
            raise InputError(
                f"The gate {gate.name!r} acts on the qubits {list(gate.qubits)}, but the qubit "
                f"indices of its circuit must be less than {n_qubits}."
            )
    return build_step_circuit(gates, n_qubits)


def _build_gates(entries: Iterable[GateEntry], channels: Sequence[Parameter]) -> list[Gate]:
    """Return the gates and conditionals of `entries`, as `_build_gate` does for one gate.

    Raises:
        InputError: If an entry is invalid.
    """
    gates = []
    for entry in entries:
        if entry.gate != "if_else" or entry.parts is not None:
            gates.append(_build_gate(entry, channels))
            continue
        if not entry.bits or max(entry.values, default=0) >= 2 ** len(entry.bits):
            raise InputError(
                f"An if_else needs bits, and values that they can form. It has bits = {entry.bits} "
                f"and values = {entry.values}."
            )
        branches = [_build_gates(branch, channels) for branch in (entry.then, entry.otherwise)]
        if any(gate.name in ("measure", "if_else") for branch in branches for gate in branch):
            raise InputError("The branches of an if_else must have no measure and no if_else.")
        condition = Condition(tuple(entry.bits), tuple(sorted(set(entry.values))))
        gates += build_conditional(condition, branches)
    return gates


def _build_dynamic_operation(name: str, entry: GateEntry) -> DynamicOperation:
    """Return the reset, measurement or channel `name`, or raise `InputError` for its `entry`."""
    if name == "kraus":
        operators = [matrix.to_array() for matrix in entry.operators]
        return build_kraus_channel(operators, len(entry.qubits))
    if len(entry.qubits) != 1:
        raise InputError(f"The gate {name!r} takes one qubit, not {entry.qubits}.")
    if name == "reset":
        return QubitReset()
    if name == "measure":
        if entry.bit is None:
            raise InputError("A measure needs the index of the bit that it writes, as `bit`.")
        return Measurement(entry.bit)
    match entry.params:
        case [int(probability) | float(probability)] if 0 <= probability <= 1:
            return build_kraus_channel(NAMED_CHANNELS[name](probability), 1)
    raise InputError(f"The gate {name!r} takes one probability from 0 to 1, not {entry.params}.")


def _build_gate(entry: GateEntry, channels: Sequence[Parameter]) -> Gate:
    """Convert one gate of a spec file to a Qiskit operation with its qubit indices.

    In an angle's text, such as "2*s0", the variable `sk` is the parameter `channels[k]`.

    Raises:
        InputError: If the gate's name is unknown, or its parameters or matrix are missing or
            invalid.
    """
    if "qubits" not in entry.model_fields_set:
        raise InputError(f"The gate {entry.gate!r} needs the key `qubits`.")
    if entry.parts is not None:
        definition = _build_circuit(entry.parts, len(entry.qubits), channels)
        definition.name = entry.gate
        return Gate(definition.to_instruction(label=entry.label), tuple(entry.qubits))
    name = entry.gate.lower()
    dynamic_names = ["reset", "measure", "kraus", *NAMED_CHANNELS]
    names = [*STANDARD_GATES, "unitary", *BARRIER_AND_DELAY_NAMES, *dynamic_names]
    validate_choice("gate", name, names)
    if name in dynamic_names:
        return Gate(_build_dynamic_operation(name, entry), tuple(entry.qubits))
    params = [
        expressions.parse_angle(p, channels) if isinstance(p, str) else p for p in entry.params
    ]
    if name == "unitary":
        if entry.matrix is None:
            raise InputError("A unitary gate needs a matrix.")
        operation = UnitaryGate(entry.matrix.to_array(), label=entry.label)
    elif name == "barrier":
        operation = Barrier(len(entry.qubits))
    elif name == "delay":
        operation = Delay(*params, unit=entry.unit)
    else:
        expected_count = len(STANDARD_GATES[name].params)
        if len(params) != expected_count:
            raise InputError(f"The gate {name!r} takes {expected_count} params, not {len(params)}.")
        operation = STANDARD_GATES[name].base_class(*params, label=entry.label)
    return Gate(operation, tuple(entry.qubits))
