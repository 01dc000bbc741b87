"""Time Aer and Qulacs, the peer simulators, on one reservoir and one series of a cell.

A peer that would take too long runs fewer steps or shots, and its simulation time is extrapolated.
Otherwise its time includes building its circuit, as that of qrp-hw includes the set-up.
"""

import json
import math
import subprocess
import time
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.quantum_info import Kraus
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, QuantumError

from qrp_hw.backends.aer_circuits import AerCircuitBuilder
from qrp_hw.compiler.compile import compile_steps
from qrp_hw.compiler.twirling_and_folding import Variant
from qrp_hw.devices.noise_channels import NoiseChannel
from qrp_hw.devices.noise_spec import NoiseSpec
from qrp_hw.reservoirs.expressions import evaluate_angle
from qrp_hw.reservoirs.inputs import parse_inputs

BUDGET_SECONDS = 0.4  # the minimum duration of a measurement that is extrapolated
# After a trial of this duration, only the configurations near the fastest one continue.
SELECTION_SECONDS = 0.1
MAX_SELECTED_RATIO = 1.5
FIRST_TRIAL_SHOTS = 2
# From this size, a density matrix without fusion has taken 1.3 to 8 times as long as with it.
MIN_ALWAYS_FUSED_QUBITS = 10
# Above this size, a shot of a density matrix has taken over 20 times as long as one of a vector.
MAX_SAMPLED_DENSITY_QUBITS = 6
NO_FUSION = {"fusion_enable": False}
FUSION_OPTIONS = [
    NO_FUSION,
    {"fusion_threshold": 1, "fusion_max_qubit": 2},
    {"fusion_threshold": 1, "fusion_max_qubit": 3},
]


class PeerResult(NamedTuple):
    """A peer's time for all steps and shots, and the values that it actually computed.

    Attributes:
        seconds: The measured or extrapolated time.
        values: <Z> of the first accessible qubit in the first steps.
        shots: The shots behind `values`, or None if they are exact.
    """

    seconds: float
    values: list[float]
    shots: int | None


class AerConfiguration(NamedTuple):
    """One way to run Aer: its simulation method, its other options and its noise model."""

    method: str
    options: dict
    noise: NoiseModel | None


class AerTrial(NamedTuple):
    """One Aer run: its simulation time, its time with circuit construction, and its result data."""

    simulation_seconds: float
    total_seconds: float
    data: dict


def build_aer_circuit(program, noise, steps, *, exact):
    """Return the circuit of the first `steps` steps of `program`, and its noise model.

    An Aer noise model is returned unchanged, and a device's noise is compiled to one. With `exact`,
    the circuit saves probabilities instead of measuring.
    """
    step = program.steps[0]
    reservoir = step.reservoir
    inputs = parse_inputs(program.inputs.values[:steps])
    basis = program.layout.get_basis(0, 0)
    if program.device:
        builder = AerCircuitBuilder(step, inputs, [basis])
        return builder.build_circuit(0, 0, steps, basis, exact=exact), builder.noise_model
    qubits = list(reservoir.accessible)
    body = QuantumCircuit(reservoir.n_qubits, reservoir.step.num_clbits)
    body.reset(qubits)
    body.compose(reservoir.encoding, qubits, inplace=True)
    body.compose(reservoir.step, inplace=True)
    bit_count = 0 if exact else steps * len(qubits)
    circuit = QuantumCircuit(reservoir.n_qubits, bit_count + body.num_clbits)
    for index, row in enumerate(inputs.values):
        step_bits = circuit.clbits[bit_count:]
        circuit.compose(body.assign_parameters(row), clbits=step_bits, inplace=True, copy=False)
        if exact:
            circuit.save_probabilities(qubits, label=str(index))
        else:
            circuit.measure(qubits, range(index * len(qubits), (index + 1) * len(qubits)))
    return circuit, noise


def convert_to_kraus_model(model):
    """Return a copy of the Aer noise `model` with each error as one Kraus instruction."""
    converted = NoiseModel(model.basis_gates)
    for name, error in model._default_quantum_errors.items():
        instruction = Kraus(error.to_quantumchannel()).to_instruction()
        converted.add_all_qubit_quantum_error(QuantumError(instruction), name)
    return converted


def measure_compile_seconds(program):
    """Return the time to compile `program` for its device, which is about 0 if it has none.

    Every simulator needs the step laid out and scheduled, so this time is added to each peer's.
    """
    start = time.perf_counter()
    if program.device:
        reservoirs = [step.reservoir for step in program.steps]
        compile_steps(reservoirs, program.inputs, NoiseSpec(program.device), None, [Variant()])
    return time.perf_counter() - start


def _list_aer_configurations(program, noise, *, exact):
    """Return the configurations of Aer that may be the fastest for `program`."""
    qubit_count = program.steps[0].reservoir.n_qubits
    methods = []
    if not exact:
        methods.append("statevector")
    if exact or qubit_count <= MAX_SAMPLED_DENSITY_QUBITS:
        methods.append("density_matrix")
    option_sets = list(FUSION_OPTIONS)
    if exact and qubit_count >= MIN_ALWAYS_FUSED_QUBITS:
        option_sets.remove(NO_FUSION)
    if exact and qubit_count <= 6:
        option_sets.append(NO_FUSION | {"max_parallel_threads": 1})
    noise_forms = [noise]
    if not exact and not program.device and noise:
        # Aer samples Kraus errors within one circuit, instead of copying the circuit for each shot.
        noise_forms.append(convert_to_kraus_model(noise))
    return [AerConfiguration(*values) for values in product(methods, option_sets, noise_forms)]


def _run_aer_trial(program, configuration, steps, shots, *, exact):
    """Run the first `steps` steps of `program` on Aer, and return the `AerTrial`."""
    start = time.perf_counter()
    circuit, model = build_aer_circuit(program, configuration.noise, steps, exact=exact)
    simulation_start = time.perf_counter()
    simulator = AerSimulator(
        method=configuration.method,
        noise_model=model,
        enable_truncation=False,
        **configuration.options,
    )
    result = simulator.run(circuit, shots=shots, seed_simulator=7).result()
    stop = time.perf_counter()
    # Passing the circuit to Aer takes the same time for any number of shots, so it is excluded.
    simulation_seconds = stop - simulation_start if exact else result.results[0].time_taken
    return AerTrial(simulation_seconds, stop - start, result.data(0))


class _AerMeasurement:
    """Trials of growing size with one configuration, from which the whole cell is extrapolated.

    A trial grows in shots first, and then in steps. Aer fuses a circuit once for all its shots, so
    the time of the smallest trial is not multiplied by the shots. Otherwise fusion, which is the
    fastest for many shots, would look slow.
    """

    def __init__(self, program, configuration, steps, shots):
        self._run_trial = partial(_run_aer_trial, program, configuration, exact=shots is None)
        self._total_steps = steps
        self._total_shots = shots or 1
        if shots is None:
            self.steps = 1 if program.steps[0].reservoir.n_qubits >= 12 else 2
        else:
            self.steps = min(steps, 20)
        self.shots = min(self._total_shots, FIRST_TRIAL_SHOTS)
        self.trial = self._run_trial(self.steps, self.shots)
        self._first_seconds = self.trial.simulation_seconds

    def _get_scaled_seconds(self):
        """Return the part of the last trial's time that the extrapolation multiplies."""
        if self.shots < self._total_shots:
            return self.trial.simulation_seconds - self._first_seconds
        return self.trial.simulation_seconds

    def _is_complete(self):
        return self.steps == self._total_steps and self.shots == self._total_shots

    def grow_trial(self, min_seconds):
        """Run larger trials until one is the whole cell, or its scaled part takes `min_seconds`."""
        while not self._is_complete() and self._get_scaled_seconds() < min_seconds:
            seconds = self._get_scaled_seconds() or self._first_seconds
            factor = min(8, max(2, math.ceil(1.2 * min_seconds / abs(seconds))))
            if self.shots < self._total_shots:
                self.shots = min(self._total_shots, self.shots * factor)
            else:
                self.steps = min(self._total_steps, self.steps * factor)
            self.trial = self._run_trial(self.steps, self.shots)

    def estimate_seconds(self):
        """Return the time for the whole cell. It requires an earlier `grow_trial`."""
        if self._is_complete():
            return self.trial.total_seconds
        seconds = self.trial.simulation_seconds
        if self.shots < self._total_shots:
            shot_seconds = self._get_scaled_seconds() / (self.shots - FIRST_TRIAL_SHOTS)
            seconds += shot_seconds * (self._total_shots - self.shots)
        return seconds * self._total_steps / self.steps


def benchmark_aer(program, noise, steps, shots):
    """Return the `PeerResult` of Aer's fastest configuration, for one reservoir and one series."""
    exact = shots is None
    measurements = [
        _AerMeasurement(program, configuration, steps, shots)
        for configuration in _list_aer_configurations(program, noise, exact=exact)
    ]
    for measurement in measurements:
        measurement.grow_trial(SELECTION_SECONDS)
    max_seconds = MAX_SELECTED_RATIO * min(item.estimate_seconds() for item in measurements)
    measurements = [item for item in measurements if item.estimate_seconds() <= max_seconds]
    for measurement in measurements:
        measurement.grow_trial(BUDGET_SECONDS)
    fastest = min(measurements, key=_AerMeasurement.estimate_seconds)
    seconds = fastest.estimate_seconds()
    best, trial_steps, trial_shots = fastest.trial, fastest.steps, fastest.shots
    if exact:
        values = [1 - 2 * best.data[str(step)][1::2].sum() for step in range(trial_steps)]
        return PeerResult(seconds, values, None)
    bits_per_step = len(program.layout.get_basis(0, 0))
    one_counts = np.zeros(trial_steps, int)
    for hex_outcome, count in best.data["counts"].items():
        outcome = int(hex_outcome, 16)
        for step in range(trial_steps):
            one_counts[step] += count * (outcome >> step * bits_per_step & 1)
    return PeerResult(seconds, (1 - 2 * one_counts / trial_shots).tolist(), trial_shots)


def benchmark_qulacs(python_executable, program, steps):
    """Return the `PeerResult` of Qulacs's density matrix, run by `python_executable`."""
    step = program.steps[0]
    reservoir = step.reservoir
    input_values = program.inputs.values[:steps]
    gates = [*step.post_reset_noise, *step.body]
    for qubit in reservoir.accessible:
        gates += step.basis_rotations[qubit, "Z"]
    operations = [
        *_encode_gates(gates, reservoir.channels, input_values),
        {"kind": "measure"},
        *_encode_gates(step.idle_instructions, reservoir.channels, input_values),
    ]
    job = {
        "qubit_count": reservoir.n_qubits,
        "accessible": reservoir.accessible,
        "steps": steps,
        "operations": operations,
        "budget_seconds": BUDGET_SECONDS,
    }
    command = [python_executable, str(Path(__file__).with_name("qulacs_worker.py"))]
    process = subprocess.run(
        command, input=json.dumps(job), capture_output=True, text=True, check=True
    )
    seconds, values = json.loads(process.stdout)
    return PeerResult(seconds, values, None)


def _encode_gates(gates, channels, input_values):
    """Yield `gates` as the Qulacs worker's JSON operations, with angles for each input row."""
    for gate in gates:
        if isinstance(gate.operation, NoiseChannel):
            kraus = Kraus(gate.operation.to_aer_error().to_quantumchannel())
            yield _encode_kraus_operators(kraus.data, gate.qubits)
        elif gate.is_parameterized:
            angles = evaluate_angle(gate.operation.params[0], channels, input_values)
            yield {"kind": gate.name, "qubits": gate.qubits, "angles": angles.tolist()}
        elif gate.name not in ("delay", "barrier"):
            yield _encode_kraus_operators([gate.operation.to_matrix()], gate.qubits)


def _encode_kraus_operators(matrices, qubits):
    """Return the Qulacs worker's JSON operation for the Kraus operators `matrices` on `qubits`."""
    array = np.array(matrices)
    return {
        "kind": "kraus",
        "qubits": qubits,
        "real": array.real.tolist(),
        "imag": array.imag.tolist(),
    }
