"""Attach the errors of an Aer `NoiseModel` to a step, by Aer's own rules.

Aer has no public API to look up an error, so this module and `coupling` read the model's private
tables.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from qiskit.circuit import Measure, Reset
from qiskit.circuit.library import XGate
from qiskit.quantum_info import Operator

from qrp_hw.compiler.compiled_step import Gates, Step
from qrp_hw.compiler.coupling import Coupling
from qrp_hw.compiler.translation import convert_to_elementary, translate_selectively
from qrp_hw.compiler.twirling_and_folding import Variant
from qrp_hw.devices.noise_channels import AerError
from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.dynamic_operations import (
    Conditional,
    Measurement,
    QubitReset,
    flatten_conditionals,
    rewrite_branches,
    rewrite_unitary_runs,
)
from qrp_hw.reservoirs.gates import (
    STANDARD_GATES,
    Gate,
    build_circuit_from_gates,
    decompose_gate,
    expand_composite_gates,
    list_gates,
)
from qrp_hw.reservoirs.inputs import Inputs
from qrp_hw.reservoirs.reservoir import Reservoir

if TYPE_CHECKING:
    from qiskit_aer.noise import NoiseModel

MAX_ERROR_QUBITS = 5


# The elementary gates that implement one gate, and the noise channels that follow them.
type _NoisyGate = tuple[list[Gate], list[Gate]]


class AerNoiseModelCompiler:
    """Compiles steps under one noise model. The steps use one cached channel per error."""

    def __init__(self, model: NoiseModel, *, allow_uncoupled: bool) -> None:
        """Prepare to compile under `model`.

        If `allow_uncoupled` is True, a multi-qubit gate on qubits for which `model` has no error
        runs without noise. Otherwise such a gate raises `InputError`.
        """
        self.model = model
        self.coupling = Coupling(model, allow_uncoupled=allow_uncoupled)
        self.basis_gates = set(model.basis_gates)
        self.channels_by_error_id: dict[int, AerError] = {}

    def compile_step(self, reservoir: Reservoir, inputs: Inputs, variant: Variant) -> Step:
        """Return one time step of `reservoir` in the model's basis gates, with the model's errors.

        Args:
            reservoir: The reservoir. Its qubit k is qubit k of the noise model.
            inputs: Classical inputs add the encoding gates to the step. Quantum inputs add their
                state preparation circuits.
            variant: The twirling, folding and dynamical decoupling to apply.

        Raises:
            InputError: A gate cannot be translated, is on uncoupled qubits, or has an error on a
                different number of qubits.
        """
        n_qubits = reservoir.n_qubits
        accessible = reservoir.accessible
        gates = reservoir.list_gates(include_encoding=inputs.is_classical)
        translated_gates = self._translate_gates(gates, n_qubits)
        preparations_by_id = {
            circuit_id: self.attach_noise(list_gates(circuit, accessible), n_qubits, variant)
            for circuit_id, circuit in inputs.get_distinct_circuits().items()
        }
        reset = Reset()
        reset_channels = [self._find_errors(Gate(reset, (qubit,))) for qubit in range(n_qubits)]
        variant_gates = variant.rewrite_body(translated_gates, accessible)
        if variant_gates is not translated_gates:
            variant_gates = self._translate_gates(variant_gates, n_qubits)
        body = self._attach_errors(variant_gates, n_qubits, variant)

        decoupling_pulses = []
        if variant.decoupled:
            decoupling_pulses = 2 * [Gate(XGate(), (qubit,)) for qubit in reservoir.hidden]
        idle_instructions = self.attach_noise(decoupling_pulses, n_qubits, variant)

        readout_errors = {}
        for qubit in range(n_qubits):
            _, probabilities = self.find_measurement_errors(qubit)
            if probabilities is not None:
                readout_errors[qubit] = probabilities
        reset_errors = {}
        for qubit in reservoir.hidden:
            for error in reset_channels[qubit]:
                mean_z = error.operation.ptm[3, [0, 3]].sum()  # after the error acts on |0>
                reset_errors[qubit] = (1 - mean_z) / 2
        return Step(
            reservoir,
            body=body,
            basis_rotations=_LazyBasisRotations(self, variant),
            idle_instructions=idle_instructions,
            post_reset_noise=tuple(error for q in accessible for error in reset_channels[q]),
            preparations=tuple(preparations_by_id.get(id(circuit)) for circuit in inputs.circuits),
            readout_errors=readout_errors,
            reset_errors=reset_errors,
        )

    def attach_noise(self, gates: Iterable[Gate], n_qubits: int, variant: Variant) -> Gates:
        """Return `gates` translated to the model's basis, each followed by its error channels.

        Noisy gates are folded (G becomes G G† G) to amplify the noise by `variant.scale`.
        `n_qubits` must exceed every qubit index in `gates`.
        """
        return self._attach_errors(self._translate_gates(gates, n_qubits), n_qubits, variant)

    def _attach_errors(self, gates: Iterable[Gate], n_qubits: int, variant: Variant) -> Gates:
        """Return `attach_noise` of `gates` that are already in the model's basis."""
        noisy_gates: list[_NoisyGate] = []
        for gate in gates:
            if gate.is_dynamic:  # it has no inverse, so it is not folded
                noisy_gates.append((self._attach_dynamic_noise(gate, n_qubits, variant), []))
                continue
            idle_errors = self._find_delay_errors(gate, n_qubits) if gate.name == "delay" else []
            elementary_gates = [gate] if gate.is_elementary else convert_to_elementary([gate])
            noisy_gates.append((elementary_gates, self._find_errors(gate) + idle_errors))
        instructions = []
        for elementary_gates, errors in variant.fold_gates(noisy_gates, _build_fold):
            instructions += elementary_gates + errors
        return tuple(instructions)

    def _attach_dynamic_noise(self, gate: Gate, n_qubits: int, variant: Variant) -> list[Gate]:
        """Return the dynamic `gate` with the model's errors. A Kraus channel has none."""
        if isinstance(gate.operation, Measurement):
            channels, errors = self.find_measurement_errors(gate.qubits[0])
            measurement = Measurement(gate.operation.bit, errors or (0.0, 0.0))
            return [*channels, Gate(measurement, gate.qubits)]
        if isinstance(gate.operation, QubitReset):
            return [gate, *self._find_errors(Gate(Reset(), gate.qubits))]
        if isinstance(gate.operation, Conditional):
            return rewrite_branches(gate, lambda part: self.attach_noise(part, n_qubits, variant))
        return [gate]

    def find_measurement_errors(self, qubit: int) -> tuple[list[Gate], tuple[float, float] | None]:
        """Return the channels that precede a measurement of `qubit`, and its readout error.

        The readout error is `(prob_meas1_prep0, prob_meas0_prep1)`, or None if there is none. It
        includes an error on `measure` that only flips outcomes, so that this can be corrected too.
        """
        model = self.model
        channels = self._find_errors(Gate(Measure(), (qubit,)))
        readout_error = model._local_readout_errors.get((qubit,), model._default_readout_error)
        confusion = None if readout_error is None else readout_error.probabilities
        if channels:
            z_row = channels[0].operation.fingerprint_ptm[3]  # fingerprints hash readout errors
            only_flips_outcomes = abs(z_row[1:3]).max() < 1e-14
            if only_flips_outcomes:
                z_means = z_row[0] + z_row[3] * np.array([1, -1])  # for the states |0> and |1>
                flip_matrix = (np.column_stack([1 + z_means, 1 - z_means]) / 2).clip(0, 1)
                confusion = flip_matrix if confusion is None else flip_matrix @ confusion
                channels = []
        if confusion is None:
            return channels, None
        return channels, (confusion[0, 1], confusion[1, 0])

    def _translate_gates(self, gates: Iterable[Gate], n_qubits: int) -> list[Gate]:
        """Return `gates` in the model's basis, with two-qubit gates oriented to match its errors.

        `n_qubits` must exceed every qubit index in `gates`. `InputError` is raised if a gate cannot
        be translated, or if `Coupling.fit_gate` rejects its qubits.
        """
        return rewrite_unitary_runs(gates, lambda run: self._translate_unitary_gates(run, n_qubits))

    def _translate_unitary_gates(self, gates: list[Gate], n_qubits: int) -> list[Gate]:
        """Return `_translate_gates` of `gates`, none of which is dynamic."""
        basis = self.coupling.basis
        translated_gates = []
        for gate in translate_selectively(gates, n_qubits, basis, self._should_preserve):
            translated_gates += self.coupling.fit_gate(gate, _get_model_name(gate))
        return translated_gates

    def _should_preserve(self, gate: Gate) -> bool:
        """Return whether the model supports `gate` by name or label, so it is not translated."""
        has_noisy_label = gate.label in self.model.noise_instructions
        is_basis_gate = _get_model_name(gate) in self.basis_gates
        return is_basis_gate or gate.is_barrier_or_delay or has_noisy_label

    def _find_errors(self, gate: Gate) -> list[Gate]:
        """Return the model's quantum error for `gate` as a list of zero or one noise channels.

        As in Aer, a label overrides the name, and a local error overrides an all-qubit error.

        Raises:
            InputError: The error and the gate differ in width, or exceed `MAX_ERROR_QUBITS`.
        """
        if gate.name == "barrier":
            return []
        key = gate.label or _get_model_name(gate)
        error = self.model._local_quantum_errors.get(key, {}).get(gate.qubits)
        if error is None:
            error = self.model._default_quantum_errors.get(key)
        if error is None:
            return []
        if not error.num_qubits == len(gate.qubits) <= MAX_ERROR_QUBITS:
            raise InputError(
                f"The noise model has a {error.num_qubits}-qubit error for the "
                f"{len(gate.qubits)}-qubit gate {key!r}. An error must match its gate, on at most "
                f"{MAX_ERROR_QUBITS} qubits."
            )
        channel = self.channels_by_error_id.setdefault(id(error), AerError(error))
        return [Gate(channel, gate.qubits)]

    def _find_delay_errors(self, delay: Gate, n_qubits: int) -> list[Gate]:
        """Return the noise channels that the model's transpiler passes add to `delay`.

        `NoiseModel.from_backend` adds the relaxation of delays in such a pass.
        """
        pass_manager = self.model._pass_manager()
        if pass_manager is None:
            return []
        noisy_circuit = pass_manager.run(build_circuit_from_gates([delay], n_qubits))
        return [
            Gate(AerError(gate.operation._quantum_error), gate.qubits)
            for gate in list_gates(noisy_circuit)
            if gate.name != "delay"
        ]


def _get_model_name(gate: Gate) -> str:
    """Return the name under which a noise model has the errors of `gate`.

    OpenQASM 3 has no built-in `ecr` or `rzz`, so Qiskit exports a definition. A custom gate has
    the errors of the standard gate of its name only if it implements that gate.
    """
    name = gate.operation.name
    standard_gate = STANDARD_GATES.get(name)
    if standard_gate is None or gate.is_elementary or standard_gate.num_qubits != len(gate.qubits):
        return gate.name
    qubits = tuple(range(len(gate.qubits)))
    definition = decompose_gate(Gate(gate.operation, qubits))
    if not standard_gate.params:
        circuit = build_circuit_from_gates(expand_composite_gates(definition), len(qubits))
        is_standard = not circuit.parameters and Operator(circuit).equiv(standard_gate)
    else:
        # A spec stores the parts and not the angle, so compare the definitions' structure.
        standard_definition = (
            decompose_gate(Gate(standard_gate, qubits)) if standard_gate.definition else []
        )
        is_standard = _list_structure(definition) == _list_structure(standard_definition)
    return name if is_standard else gate.name


def _list_structure(gates: Iterable[Gate]) -> list[tuple[str, tuple[int, ...]]]:
    """Return the name and the qubits of each gate, without its parameters."""
    return [(gate.operation.name, gate.qubits) for gate in gates]


def _build_fold(noisy_gate: _NoisyGate) -> list[_NoisyGate]:
    """Return the pair G†, G that zero-noise extrapolation appends to a gate G to add noise.

    `noisy_gate` and each result item are `(gates, error channels)`. The inverse gets the errors of
    G, regardless of its name. The result is empty if G has no errors.
    """
    gates, errors = noisy_gate
    if not errors:
        return []
    inverse_gates = (Gate(gate.operation.inverse(), gate.qubits) for gate in reversed(gates))
    inverse = convert_to_elementary(inverse_gates)
    return [(inverse, errors), noisy_gate]


class _LazyBasisRotations(dict[tuple[int, str], Gates]):
    """A `Step.basis_rotations` that compiles entries on first use, since most runs need only Z."""

    def __init__(self, compiler: AerNoiseModelCompiler, variant: Variant) -> None:
        """Create an empty cache whose entries `compiler` makes noisy and folds for `variant`."""
        self.compiler = compiler
        self.variant = variant

    def __missing__(self, key: tuple[int, str]) -> Gates:
        """Compile and cache the gates and noise that precede a measurement in a Pauli basis.

        `key` is `(qubit, label)`, where the label is "X", "Y" or "Z".
        """
        qubit, label = key
        template = self.variant.build_basis_rotations()[label]
        gates = [Gate(gate.operation, (qubit,)) for gate in template]
        rotation = self.compiler.attach_noise(gates, qubit + 1, self.variant)
        measurement_channels, _ = self.compiler.find_measurement_errors(qubit)
        self[key] = (*rotation, *measurement_channels)
        return self[key]


def require_noise(steps: Sequence[Step], measurements: Sequence[Sequence[tuple[int, str]]]) -> None:
    """Raise `InputError` if `steps`, compiled under an Aer noise model, contain no noise at all.

    Noise is an error channel among their gates, or a readout error on a measured qubit.
    `measurements` has the `(qubit, Pauli label)` pairs that each step measures.
    """
    gate_names: set[str] = set()
    for step, pairs in zip(steps, measurements, strict=True):
        rotations = [step.basis_rotations[pair] for pair in pairs]
        preparations = [gates for gates in step.preparations if gates]
        for gates in (step.post_reset_noise, step.body, *rotations, *preparations):
            gate_names.update(gate.name for gate in flatten_conditionals(gates))
        for gate in step.body:
            if isinstance(gate.operation, Measurement) and any(gate.operation.readout_errors):
                return
        if "noise" in gate_names or any(qubit in step.readout_errors for qubit, _ in pairs):
            return
    raise InputError(
        "None of the noise model's errors attaches to these reservoirs, so the run would be "
        f"noiseless. In the model's basis their gates are {sorted(gate_names)}, on each "
        "reservoir's qubit indices. Add errors to those, or omit the noise model. (Aer drops an "
        "error of zero strength, so use no model for that point of a sweep.)"
    )
