"""Recover planted detunings through the fake IBM server, and count the runs that a pilot stops.

python benchmarks/calibration.py [measure] [fit] [pilot] [draws] [compare]
"""

import argparse
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import qrp_hw
from qrp_hw.datasets.series import laser
from qrp_hw.devices.measured_values import set_values
from qrp_hw.execution.pilot import PilotReference
from qrp_hw.execution.program_features import simulate_program
from qrp_hw.programs.recompilation import recompile_program

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from fake_ibm import Device, FakeRuntimeServer, HiddenNoise
from fake_ibm.retry_delays import disable_retry_delays

DETUNINGS = (-31e3, -12e3, 4e3, 18e3)
MEASUREMENT_PHASES = (-0.04, -0.2, 0.0, -0.08)
RESET_ERRORS = (0.003, 0.022)
IDLE_T2_SECONDS = 60e-6
DEAD_SECONDS = 0.2e-6
DRAW_COUNT = 100
DEAD_DRAW_COUNT = 10
COMPARISON_COUNT = 20
SPEC = qrp_hw.load_spec("default")


def load_laser_inputs(row_count):
    """Return the first `row_count` values of the laser series, scaled to [0, 1]."""
    values = laser().values[:row_count].ravel()
    return (values - values.min()) / np.ptp(values)


def place_on_line(reservoirs):
    """Return a placement on consecutive qubits, and its hidden and its accessible qubits."""
    layouts, hidden, accessible = [], [], []
    for reservoir in reservoirs:
        first = len(hidden) + len(accessible)
        layouts.append(list(range(first, first + reservoir.n_qubits)))
        hidden += [first + qubit for qubit in reservoir.hidden]
        accessible += [first + qubit for qubit in reservoir.accessible]
    return qrp_hw.Placement(qubits=layouts), hidden, accessible


def serve_device(server, reservoirs, *, pilot=False, **hidden_values):
    """Return a backend for a new device with `hidden_values` on the hidden qubits, and those."""
    placement, hidden, accessible = place_on_line(reservoirs)
    hidden_values = {"detuning": DETUNINGS, "t2_idle": [IDLE_T2_SECONDS]} | hidden_values
    noise = HiddenNoise(
        reset_errors=dict.fromkeys(accessible, RESET_ERRORS),
        **{
            name: dict(zip(hidden, np.resize(values, len(hidden)).tolist(), strict=True))
            for name, values in hidden_values.items()
        },
    )
    name = f"ibm_planted{len(server.devices)}"
    device = Device.build_linear(name, len(hidden) + len(accessible))
    server.devices[name] = replace(device, hidden_noise=noise)
    service = server.create_client()
    return qrp_hw.IBM(name, 100, service=service, placement=placement, pilot=pilot), noise


def print_recovered_values(calibration, noise):
    """Print the planted values of `noise` beside those of `calibration`."""
    for qubit, hertz in noise.detuning.items():
        found = calibration.qubits[qubit]
        print(
            f"  qubit {qubit}: detuning {hertz / 1e3:.1f} kHz, found {found.detuning / 1e3:.2f} "
            f"({found.get_provenance('detuning')}); measurement phase "
            f"{noise.measurement_phase.get(qubit, 0):.3f}, found {found.measurement_phase:.3f}"
        )
    for qubit, errors in noise.reset_errors.items():
        found = calibration.qubits[qubit]
        print(
            f"  qubit {qubit}: reset errors {errors}, found {found.reset_error:.4f} "
            f"({found.get_provenance('reset_error')}) and {found.reset_error_from_1:.4f} "
            f"({found.get_provenance('reset_error_from_1')})"
        )


def benchmark_measurement(server, store):
    """Measure a device with planted detunings and measurement phases."""
    reservoirs = SPEC.with_decoupling(False)[: len(DETUNINGS)]
    backend, noise = serve_device(server, reservoirs, measurement_phase=MEASUREMENT_PHASES)
    calibration = qrp_hw.measure_calibration(backend, reservoirs, seed=0, store=store)
    bills = [round(job.billed_seconds, 1) for job in server.jobs]
    print(f"measure_calibration, with jobs of {bills} QPU seconds")
    print_recovered_values(calibration, noise)


def benchmark_fit(server, store):
    """Fit a run without decoupling on a device with planted detunings."""
    reservoirs = SPEC.with_decoupling(False)[: len(DETUNINGS)]
    backend, noise = serve_device(server, reservoirs)
    inputs = load_laser_inputs(600)
    features = qrp_hw.run(reservoirs, inputs, backend=backend, shots=512, seed=0, store=store)
    fit = qrp_hw.fit_calibration(features.folder)
    print(f"fit_calibration: {fit}")
    print_recovered_values(fit.calibration, noise)


def benchmark_pilot(server, store):
    """Submit the first eight default reservoirs with a pilot, to working and to dead qubits."""
    reservoirs = SPEC[:8]
    faults = {
        "typical": {"measurement_phase": MEASUREMENT_PHASES},
        "short T2": {"t2_idle": [DEAD_SECONDS]},
        "short T1": {"t1_idle": [DEAD_SECONDS]},
    }
    for label, hidden_values in faults.items():
        backend, _ = serve_device(server, reservoirs, pilot=True, **hidden_values)
        inputs = load_laser_inputs(200)
        try:
            qrp_hw.run(reservoirs, inputs, backend=backend, shots=130, seed=0, store=store)
            print(f"pilot on the fake server, {label}: passed")
        except qrp_hw.RunError as error:
            print(f"pilot on the fake server, {label}: stopped. {str(error).partition(' That')[0]}")


def simulate_other_device(program, device, seed):
    """Return sampled features of `program` under the noise of `device`."""
    return simulate_program(recompile_program(program, device), qrp_hw.Simulator(), seed, None)


def benchmark_draws(*_):
    """Count the stopped pilots of the whole default spec, on `Simulator` with fresh draws."""
    fez = qrp_hw.Calibration.load("fez")
    program = qrp_hw.build_program(SPEC, load_laser_inputs(500), device=fez, shots=128)
    reference = PilotReference(program)
    hidden = [step.physical[qubit] for step in program.steps for qubit in step.reservoir.hidden]
    faults = {"typical": (), "short T2": ("t2_reading",), "short T1": ("t1_reading",)}
    for label, names in faults.items():
        values = {((qubit,), name): DEAD_SECONDS for qubit in hidden for name in names}
        signals = []
        for seed in range(1, 1 + (DEAD_DRAW_COUNT if names else DRAW_COUNT)):
            device = set_values(fez.redraw(seed), values, "specified")
            features = simulate_other_device(program, device, seed)
            signals.append(reference.compare_values(features.values, features.counts))
        memories = [signal.memory.fraction for signal in signals]
        print(
            f"pilot on Simulator, {label}: stopped {sum(not item.passed for item in signals)} of "
            f"{len(signals)}, with {min(memories):.0%} to {max(memories):.0%} of the memory"
        )


def benchmark_comparison(*_):
    """Count the fresh draws in which `compare` flags any of four reservoirs, on `Simulator`."""
    fez = qrp_hw.Calibration.load("fez")
    for is_decoupled in (True, False):
        reservoirs = SPEC.with_decoupling(is_decoupled)[:4]
        program = qrp_hw.build_program(reservoirs, load_laser_inputs(1000), device=fez, shots=4096)
        alarm_count = 0
        for seed in range(1, 1 + COMPARISON_COUNT):
            features = simulate_other_device(program, fez.redraw(seed), seed)
            alarm_count += bool(qrp_hw.compare(replace(features, _program=program)).departing)
        print(f"compare, decoupled={is_decoupled}: {alarm_count} alarms in {COMPARISON_COUNT}")


def main():
    benchmarks = {
        "measure": benchmark_measurement,
        "fit": benchmark_fit,
        "pilot": benchmark_pilot,
        "draws": benchmark_draws,
        "compare": benchmark_comparison,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(benchmarks), help="default: all")
    disable_retry_delays(setattr)
    for name in parser.parse_args().names or benchmarks:
        with FakeRuntimeServer() as server, tempfile.TemporaryDirectory() as store:
            server.simulate_noise = True
            server.max_submissions = None
            benchmarks[name](server, store)
            sys.stdout.flush()


if __name__ == "__main__":
    main()
