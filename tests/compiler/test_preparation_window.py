"""Decoupling covers the time in which a quantum input is prepared."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.quantum_info import DensityMatrix, Statevector

import qrp_hw
from qrp_hw import Calibration, Simulator
from qrp_hw.devices.noise_channels import CouplingPhase

BOSTON = Calibration.load("boston")
MIXED_INPUTS = [DensityMatrix(np.diag([0.7, 0.3]))] * 2


def compile_chain(inputs, device, *, decoupled=True):
    step = QuantumCircuit(3)
    step.cz(0, 1)
    step.cz(1, 2)
    reservoir = qrp_hw.Reservoir(step, [0], decoupled=decoupled)
    return qrp_hw.build_program(reservoir, inputs, device=device, shots=1)


def count_body_pulses(program):
    return sum(gate.name == "x" for gate in program.steps[0].body)


def test_stored_state_does_not_depend_on_detuning():
    inputs = qrp_hw.task("state-purity", size=2).inputs
    spec = qrp_hw.load_spec("bell-2")
    placement = qrp_hw.build_program(spec, inputs, device=BOSTON, shots=1).placement

    def compute_detuning_effect(reservoirs):
        backends = [Simulator(BOSTON.scaled(detuning=k), placement=placement) for k in (0, 10)]
        first, second = (
            qrp_hw.run(reservoirs, inputs, spec.readout.observables, backend=backend).values[:, 1]
            for backend in backends
        )
        return abs(first - second).max()

    assert compute_detuning_effect(spec) < 1e-3
    assert compute_detuning_effect(spec.with_decoupling(enabled=False)) > 0.03


def test_device_circuit_has_the_simulated_pulses_and_the_same_duration():
    decoupled = compile_chain(MIXED_INPUTS, BOSTON)
    plain = compile_chain(MIXED_INPUTS, BOSTON, decoupled=False)
    pulse_count = count_body_pulses(decoupled)
    assert pulse_count == 4
    assert count_body_pulses(plain) == 0
    idle_pulse_count = 4
    assert decoupled.step_circuit().count_ops()["x"] == pulse_count + idle_pulse_count
    assert decoupled.step_seconds == plain.step_seconds


def test_staggered_pulses_cancel_the_coupling_of_hidden_qubits():
    def sum_conditional_phases(program):
        return sum(
            np.dot(gate.operation.phases, [1, -1, -1, 1])
            for gate in program.steps[0].body
            if isinstance(gate.operation, CouplingPhase) and gate.qubits == (1, 2)
        )

    decoupled_phase = sum_conditional_phases(compile_chain(MIXED_INPUTS, BOSTON))
    plain_phase = sum_conditional_phases(compile_chain(MIXED_INPUTS, BOSTON, decoupled=False))
    assert abs(decoupled_phase) < 0.2 * abs(plain_phase)


@pytest.mark.parametrize(
    ("inputs", "device"),
    [
        ([Statevector.from_label("+")] * 2, BOSTON),
        (MIXED_INPUTS, BOSTON.model_copy(update={"continuous_zz": False})),
    ],
)
def test_short_preparations_and_version_1_devices_get_no_pulses(inputs, device):
    assert count_body_pulses(compile_chain(inputs, device)) == 0
