"""Measure the accuracy of simulated crosstalk, and what crosstalk costs the default forecast.

python benchmarks/crosstalk.py [oracle] [groups] [chip] [forecast]
"""

import argparse
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np

import qrp_hw
from qrp_hw import Calibration, Placement, Simulator
from qrp_hw.compiler.crosstalk import list_couplers
from qrp_hw.datasets.series import laser

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from device_oracle import DeviceOracle, remove_pulse_durations

SPEC = qrp_hw.load_spec("default")
GROUP_COUNT = 20
FORECAST_SEEDS = (1, 2)
INPUTS = laser().values[:100].ravel() / laser().values.max()


def compute_rms(values):
    """Return the root mean square of `values`."""
    return float(np.sqrt(np.mean(np.square(values))))


def draw_group(device, generator):
    """Return four 1+1 reservoirs of the default spec, and their placement on a random path."""
    pairs = [reservoir for reservoir in SPEC if reservoir.n_qubits == 2]
    path = []
    while len(path) < 8:
        options = [b for pair in device.couplers for a, b in (pair, pair[::-1]) if [a] == path[-1:]]
        options = [qubit for qubit in options if qubit not in path]
        if not options:
            path, options = [], sorted(device.usable)
        path.append(int(generator.choice(options)))
    layouts = [generator.permutation(path[start : start + 2]).tolist() for start in (0, 2, 4, 6)]
    reservoirs = [pairs[index] for index in generator.choice(len(pairs), 4, replace=False)]
    return reservoirs, Placement(qubits=layouts)


def compare_with_oracle():
    """Print the errors of four neighbours against an independent simulation of their circuit.

    One-qubit pulses take no time here, since the noise model approximates ZZ during a pulse.
    """
    device = remove_pulse_durations(Calibration.load("phoenix"))
    reservoirs, placement = draw_group(device, np.random.default_rng(0))
    inputs = INPUTS[:2]
    program = qrp_hw.build_program(reservoirs, inputs, device=device, shots=1, placement=placement)
    (pub,) = program.pubs
    qubits = [qubit for step in program.steps for qubit in step.physical]
    hidden = [step.physical[qubit] for step in program.steps for qubit in step.reservoir.hidden]
    probabilities = DeviceOracle(device, qubits, hidden).compute_probabilities(
        pub.parameter_values.bind(pub.circuit, (0,)), program.steps[0].duration_dt
    )
    bits = np.arange(len(probabilities)) >> np.arange(8)[:, None] & 1
    expected = ((1 - 2 * bits) @ probabilities).reshape(2, 4)
    for name, noise in (("joint", device), ("without crosstalk", device.scaled(crosstalk=0))):
        backend = Simulator(noise, "exact", placement=placement)
        error = compute_rms(qrp_hw.run(reservoirs, inputs, backend=backend).values - expected)
        print(f"phoenix, {name}: rms error {error:.1e} against the oracle")


def compare_groups():
    """Print the errors of random groups of four neighbours against their joint simulation."""
    print("| device | decoupled | crosstalk=0 | default | worst | reported / true, lowest |")
    for name, is_decoupled in (("fez", True), ("fez", False), ("phoenix", True)):
        device = Calibration.load(name)
        generator = np.random.default_rng(0)
        rows = []
        for _ in range(GROUP_COUNT):
            reservoirs, placement = draw_group(device, generator)
            reservoirs = [reservoir.with_decoupling(is_decoupled) for reservoir in reservoirs]
            backends = (
                Simulator(device, "exact", placement=placement),
                Simulator(device.scaled(crosstalk=0), placement=placement),
                Simulator(device, placement=placement),
            )
            joint, isolated, default = (qrp_hw.run(reservoirs, INPUTS, backend=b) for b in backends)
            errors = [compute_rms(item.values - joint.values) for item in (isolated, default)]
            rows.append((*errors, (default.truncation_error + 1e-12) / (errors[1] + 1e-12)))
        isolated_errors, errors, ratios = np.transpose(rows)
        print(
            f"| {name} | {is_decoupled} | {compute_rms(isolated_errors):.4f} | "
            f"{compute_rms(errors):.4f} | {errors.max():.4f} | {np.sort(ratios)[:3].round(2)} |"
        )


def compare_chip():
    """Print how much crosstalk changes the default spec's features, and the reported error."""
    for name in ("fez", "phoenix"):
        device = Calibration.load(name)
        qrp_hw.run(SPEC, INPUTS, backend=Simulator(device))  # loads the kernels
        start = time.process_time()
        features = qrp_hw.run(SPEC, INPUTS, backend=Simulator(device))
        middle = time.process_time()
        isolated = qrp_hw.run(SPEC, INPUTS, backend=Simulator(device.scaled(crosstalk=0)))
        extra_seconds = (middle - start) - (time.process_time() - middle)
        print(
            f"{name}: {len(list_couplers(features.program.steps, device))} couplers, rms change "
            f"{compute_rms(isolated.values - features.values):.4f}, truncation error "
            f"{features.truncation_error:.4f}, {extra_seconds:.1f} more CPU seconds"
        )


def compare_forecasts():
    """Print the test NMSE and CPU time of the laser's default forecast, by crosstalk and gap."""
    fez = Calibration.load("fez")
    backends = {
        "crosstalk=0": Simulator(fez.scaled(crosstalk=0)),
        "default": Simulator(fez),
    }
    if qrp_hw.count_fitting(SPEC[0], fez, gap=1) >= len(SPEC):
        backends["gap=1"] = Simulator(fez, placement=Placement(gap=1))
    qrp_hw.forecast(laser().values[:300])  # loads the kernels
    results = {name: [] for name in backends}
    for seed, (name, backend) in product(FORECAST_SEEDS, backends.items()):
        start = time.process_time()
        result = qrp_hw.forecast(laser(), backend=backend, seed=seed)
        results[name].append((result.scores["reservoir"].value, time.process_time() - start))
    for name, rows in results.items():
        scores, seconds = np.transpose(rows)
        print(f"{name}: NMSE {scores.round(5)} by seed, in {seconds.round(1)} CPU seconds")


if __name__ == "__main__":
    parts = {
        "oracle": compare_with_oracle,
        "groups": compare_groups,
        "chip": compare_chip,
        "forecast": compare_forecasts,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(parts))
    for part in parser.parse_args().parts or parts:
        parts[part]()
