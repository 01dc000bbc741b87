"""Convert reservoirs to the tables and the text of a spec file."""

from collections.abc import Iterable, Sequence

import tomli_w
from qiskit import QuantumCircuit
from qiskit.circuit import Measure, Parameter

from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.dynamic_operations import Measurement
from qrp_hw.reservoirs.gate_serialization import serialize_gates, serialize_matrix
from qrp_hw.reservoirs.gates import Gate, list_gates
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.reservoirs.spec_schema import VERSION, VERSION_2_KEYS
from qrp_hw.reservoirs.step_circuits import list_step_gates
from qrp_hw.utils.json_types import JsonObject
from qrp_hw.utils.serialization import (
    MAX_FILE_BYTES,
)


def format_spec_toml(reservoirs: Iterable[Reservoir], **metadata: object) -> str:
    """Return the text of a spec file for `reservoirs`, with `metadata` as top-level keys.

    Raises:
        InputError: If the text is longer than `load_spec` accepts.
    """
    reservoirs = list(reservoirs)
    entries = [serialize_reservoir(reservoir) for reservoir in reservoirs]
    readout = metadata.get("readout")
    tables = [*entries, readout] if isinstance(readout, dict) else entries
    has_new_keys = any(table.keys() & VERSION_2_KEYS for table in tables)
    has_new_steps = not all(item.is_unitary and item.accessible for item in reservoirs)
    version = VERSION if has_new_keys or has_new_steps else 1
    text = tomli_w.dumps({"version": version, **metadata, "reservoir": entries})
    if len(text) > MAX_FILE_BYTES:
        raise InputError("These reservoirs are too large for a spec. Name their family instead.")
    return text


def serialize_reservoir(reservoir: Reservoir) -> JsonObject:
    """Return `reservoir` as a JSON-compatible dict of its qubits, gates and initial state.

    This is a `[[reservoir]]` table of a spec file. It is also hashed to identify stored runs.
    """
    entry = {
        "n_qubits": reservoir.n_qubits,
        "accessible": list(reservoir.accessible),
        "channels": [parameter.name for parameter in reservoir.channels],
        "encoding": serialize_circuit(reservoir.encoding, reservoir.parameters),
        "step": serialize_gates(list_step_gates(reservoir.step), reservoir.parameters),
    }
    if reservoir.initial_state is not None:
        entry["initial_state"] = serialize_matrix(reservoir.initial_state)
    if reservoir.decoupled:
        entry["decoupled"] = True
    if reservoir.virtual_nodes > 1:
        entry["virtual_nodes"] = reservoir.virtual_nodes
    if not reservoir.reset:
        entry["reset"] = False
    if reservoir.feedback:
        entry["feedback"] = {item.name: label for item, label in reservoir.feedback.items()}
    if reservoir.physical_qubits is not None:
        entry["physical_qubits"] = list(reservoir.physical_qubits)
    return entry


def serialize_circuit(
    circuit: QuantumCircuit, channels: Sequence[Parameter] = ()
) -> list[JsonObject]:
    """Return a JSON-compatible dict for each gate of `circuit`, as a spec file stores it.

    Symbolic angles become text in which the parameter `channels[k]` is named `sk`. A measurement,
    with which a quantum input's circuit prepares a mixed state, writes the bit of its qubit.
    """
    gates = [
        Gate(Measurement(gate.qubits[0]), gate.qubits)
        if isinstance(gate.operation, Measure)
        else gate
        for gate in list_gates(circuit)
    ]
    return serialize_gates(gates, channels)
