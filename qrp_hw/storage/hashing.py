"""Compute the hashes that identify a run, its inputs and its compiled steps.

The string keys and the order of the lists in this module are part of the stored format. If one
changed, a repeated call would not find its stored run, and would pay for its shots again.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, cycle

import numpy as np
from qiskit.circuit import Measure, ParameterExpression

from qrp_hw.compiler.compiled_step import Step
from qrp_hw.compiler.layout import Placement
from qrp_hw.devices.noise_channels import NoiseChannel
from qrp_hw.programs.program import Program
from qrp_hw.programs.request import Request
from qrp_hw.reservoirs import expressions
from qrp_hw.reservoirs.dynamic_operations import (
    Conditional,
    list_branches,
)
from qrp_hw.reservoirs.gates import (
    CUSTOM_PREFIX,
    STANDARD_GATES,
    Gate,
    expand_composite_gates,
    list_gates,
)
from qrp_hw.reservoirs.inputs import Inputs, QuantumInputs
from qrp_hw.reservoirs.spec_writer import serialize_circuit, serialize_reservoir
from qrp_hw.utils.array_types import AnyArray
from qrp_hw.utils.digests import compute_json_digest
from qrp_hw.utils.paulis import PAULI_LABELS

# Version 1 stores can hold shots of input circuits that were compiled without these custom gates.
_DROPPED_GATE_NAMES = {CUSTOM_PREFIX + name for name in ("barrier", "measure", "noise")}


def compute_run_key(request: Request, backend_identity: object, seed: int | None) -> str:
    """Return the 16 hexadecimal digits that identify the stored run of a call.

    The key omits the shots and the input rows, which a later call may extend. It includes only the
    mitigation that changes circuits, since post-processing can be changed afterwards.

    Args:
        request: The call's reservoirs, inputs and options.
        backend_identity: The JSON that `Backend.get_identity` returns.
        seed: The call's seed.
    """
    inputs = request.inputs
    reservoirs = []
    bases = []
    for observables in request.observable_sets:
        reservoirs.append(serialize_reservoir(observables.reservoir))
        bases.append(sorted(list(basis.items()) for basis in observables.bases))
    content = {
        "reservoirs": reservoirs,
        "bases": bases,
        "inputs": [inputs.rows // inputs.steps, inputs.columns, inputs.is_classical],
        "protocol": [request.protocol, request.window],
        "control": request.control,
        "shadows": request.shadows,
        "variants": request.mitigation.variants,
        "backend": backend_identity,
        "seed": seed,
    }
    if request.has_feedback:  # the shot noise is fed back, so more shots are another run
        content["shots"] = request.shots
        content["feedback"] = [list(item.feedback.values()) for item in request.reservoirs]
    if _has_dropped_gate_name(inputs):
        content["keeps_custom_gates"] = True
    return compute_json_digest(_round_floats(content))[:16]


def encode_placement(placement: Placement | None) -> dict[str, object]:
    """Return the JSON that represents `placement` in a run key. None is the default placement."""
    placement = placement or Placement()
    pinned_qubits = None
    if placement.qubits is not None:
        pinned_qubits = [np.array(qubits).tolist() for qubits in placement.qubits]  # keeps None
    content: dict[str, object] = {
        "qubits": pinned_qubits,
        "gap": placement.gap,
        "spread": placement.spread,
        "copies": placement.copies,
    }
    if placement.pause:  # the keys of earlier releases have no pause
        content["pause"] = float(placement.pause)
    return content


def _has_dropped_gate_name(inputs: Inputs) -> bool:
    """Return whether an input circuit has a custom gate named "barrier", "measure" or "noise".

    Nested gates count too. An earlier version omitted such gates, so these inputs get another key.
    """

    def is_dropped(gate: Gate) -> bool:
        """Return whether the name of `gate` is in `_DROPPED_GATE_NAMES`."""
        return gate.name in _DROPPED_GATE_NAMES

    for circuit in inputs.get_distinct_circuits().values():
        unitary_gates = [g for g in list_gates(circuit) if not isinstance(g.operation, Measure)]
        gates = expand_composite_gates(unitary_gates, should_preserve=is_dropped)
        if any(is_dropped(gate) for gate in gates):
            return True
    return False


def compute_input_signature(inputs: Inputs) -> AnyArray:
    """Return an array of shape (series, steps, k) by which two inputs are compared, row by row.

    A classical row contains its values. A quantum row contains one hash: of its preparation
    circuit, or else of its state.
    """
    shape = (inputs.rows // inputs.steps, inputs.steps, -1)
    if not isinstance(inputs, QuantumInputs):
        return inputs.values.reshape(shape)
    circuit_json_by_id = {
        circuit_id: serialize_circuit(circuit)
        for circuit_id, circuit in inputs.get_distinct_circuits().items()
    }
    digests = []
    for circuit, state in zip(inputs.circuits, inputs.states.view(float).tolist(), strict=True):
        row_json = circuit_json_by_id.get(id(circuit), state)
        digests.append(compute_json_digest(_round_floats(row_json)))
    return np.array(digests).reshape(shape)


def compute_step_fingerprint(program: Program, *, hash_preparations: bool = False) -> str:
    """Return a 16-digit hash of the compiled steps of all variants, including their noise.

    With `hash_preparations`, the gates that prepare quantum inputs replace the steps' other gates.
    """
    content = []
    steps = chain(program.steps, *program.variant_steps)
    for compiled_step, observables in zip(steps, cycle(program.layout.observables)):
        step = _to_fingerprinted_step(compiled_step)
        gate_sequences: list[Iterable[Gate]]
        if hash_preparations:
            gate_sequences = [gates for gates in step.preparations if gates]
        else:
            gate_sequences = [step.post_reset_noise, step.body, step.idle_instructions]
            measurements = {pair for basis in observables.bases for pair in basis.items()}
            for qubit, pauli_code in sorted(measurements):
                gate_sequences.append(step.basis_rotations[qubit, PAULI_LABELS[pauli_code]])
        gates_json = [_serialize_gates(gates, step) for gates in gate_sequences]
        readout_errors = sorted(step.readout_errors.items())
        duration_dt = step.duration_dt - step.extension_dt  # version 1 runs omit the extension
        step_json = [gates_json, readout_errors, step.physical, duration_dt]
        if step.idle_couplings or step.reset_memory:
            couplings_json = _serialize_gates(step.idle_couplings, step)
            step_json += [couplings_json, sorted(step.reset_memory.items())]
        content.append(step_json)
    return compute_json_digest(_round_floats(content, 7))[:16]


def _to_fingerprinted_step(step: Step) -> Step:
    """Return `step` as stored fingerprints describe it.

    Those of the "no_reset" control copy each outcome to an ancilla, and swap it back afterwards.
    """
    reservoir = step.reservoir
    if step.reset_count or not reservoir.reset:
        return step
    ancillas = {q: reservoir.n_qubits + index for index, q in enumerate(reservoir.accessible)}
    relaxations = [
        Gate(gate.operation, (ancillas[gate.qubits[0]],)) for gate in step.post_reset_noise
    ]
    return replace(
        step,
        post_reset_noise=tuple(Gate(STANDARD_GATES["swap"], pair) for pair in ancillas.items()),
        body=(*step.body, *(Gate(STANDARD_GATES["cx"], pair) for pair in ancillas.items())),
        idle_instructions=(*step.idle_instructions, *relaxations),
        reset_memory={},
    )


def _serialize_gates(gates: Iterable[Gate], step: Step) -> list[object]:
    """Return [name, qubits, parameters] for each of `gates`, which belong to `step`.

    The parameter of a noise channel is its Pauli transfer matrix. A conditional gives its name,
    its condition and its branches.
    """
    gates_json: list[object] = []
    for gate in gates:
        operation = gate.operation
        if isinstance(operation, Conditional):
            branches = [_serialize_gates(branch, step) for branch in list_branches(gate)]
            gates_json.append([gate.name, list(operation.condition), branches])
            continue
        if gate.is_dynamic:
            parameters = list(vars(operation).values())
        else:
            parameters = (
                [operation.fingerprint_ptm]
                if isinstance(operation, NoiseChannel)
                else operation.params
            )
        parameters_json = [_serialize_parameter(parameter, step) for parameter in parameters]
        gates_json.append([gate.name, gate.qubits, parameters_json])
    return gates_json


def _serialize_parameter(parameter: object, step: Step) -> list[float]:
    """Return a gate parameter as a list of floats, for hashing.

    A number or matrix gives its real and imaginary parts. An expression gives its value at a fixed
    test input for the input channels of `step`.
    """
    if isinstance(parameter, ParameterExpression):
        channels = step.reservoir.parameters
        test_input = np.linspace(0.3, 0.7, len(channels))[None]
        return expressions.evaluate_angle_or_nan(parameter, channels, test_input).tolist()
    return np.array(parameter, complex).reshape(-1).view(float).tolist()


def _round_floats(value: object, digits: int = 11) -> object:
    """Return `value` with each float in its nested dicts and lists rounded to `digits` decimals.

    Another machine's linear algebra may differ in the last digits of the same reservoir.
    """
    if isinstance(value, float):
        return round(value, digits) + 0.0  # the addition turns -0.0 into 0.0
    if isinstance(value, dict):
        return {key: _round_floats(item, digits) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_round_floats(item, digits) for item in value]
    return value
