"""The pilot and `compare` on typical devices, and on devices whose hidden qubits are dead."""

from dataclasses import replace

import numpy as np
import pytest
from fake_ibm import Device, HiddenNoise

from qrp_hw import IBM, Calibration, RunError, Simulator, build_program, compare, load_spec, run
from qrp_hw.devices.measured_values import set_values
from qrp_hw.execution.pilot import PilotReference
from qrp_hw.execution.program_features import simulate_program
from qrp_hw.programs.recompilation import recompile_program

FEZ = Calibration.load("fez")
INPUTS = np.random.default_rng(0).random(60)
# Two of the default reservoirs whose features depend on their hidden qubits.
RESERVOIRS = [load_spec("default")[index].with_decoupling(False) for index in (7, 13)]
DEAD_SECONDS = 2e-7


def simulate_on_other_device(program, device, seed):
    """Return features that `device` produced, from a run that was compiled as `program`."""
    features = simulate_program(recompile_program(program, device), Simulator(), seed, None)
    return replace(features, _program=program)


def test_pilot_passes_fresh_draws_of_the_assumed_values():
    program = build_program(RESERVOIRS, INPUTS, device=FEZ, shots=128)
    reference = PilotReference(program)
    for seed in range(1, 21):
        features = simulate_on_other_device(program, FEZ.redraw(seed), seed)
        signal = reference.compare_values(features.values, features.counts)
        assert signal.passed, seed
        assert signal.memory is not None


def test_pilot_stops_a_run_whose_hidden_qubits_lose_their_phase(server_without_delays):
    server_without_delays.simulate_noise = True
    noise = HiddenNoise(t2_idle=dict.fromkeys(range(4), DEAD_SECONDS))
    device = replace(Device.build_linear("ibm_tiny", 4), hidden_noise=noise)
    server_without_delays.devices["ibm_tiny"] = device
    with pytest.raises(RunError, match="hidden qubits' memory.*were not sent"):
        run(RESERVOIRS, INPUTS, backend=IBM("ibm_tiny", 60, pilot=True), shots=256, seed=0)
    assert len(server_without_delays.jobs) == 1


def test_compare_reports_dead_hidden_qubits_and_not_another_draw():
    program = build_program(RESERVOIRS, INPUTS, device=FEZ, shots=4096)
    step = program.steps[1]
    dead_values = {((step.physical[step.reservoir.hidden[0]],), "t1_reading"): DEAD_SECONDS}
    device = set_values(FEZ.redraw(1), dead_values, "specified")
    agreement = compare(simulate_on_other_device(program, device, 0))
    assert agreement.departing == [1]
    assert agreement.fits[0].memory > 0.7
    assert abs(agreement.fits[1].memory) < 0.2
