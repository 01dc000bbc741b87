"""Measure the false-positive rate and power of `distinguish`, also for Haar-random reservoirs.

python benchmarks/hypothesis_tests.py [TRIALS] [SEED]
"""

import sys
from dataclasses import replace

import numpy as np
from qiskit import QuantumCircuit
from scipy.signal import lfilter

import qrp_hw

TRIALS = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
SEED = int(sys.argv[2]) if len(sys.argv) > 2 else 0
GENERATOR = np.random.default_rng(SEED)
FEZ = qrp_hw.Simulator(qrp_hw.Calibration.load("fez"))


def draw_smooth_inputs(step_count):
    """Return a sine wave or low-pass noise in [0, 1], with a time scale of 3 to 100 steps."""
    time_scale = np.exp(GENERATOR.uniform(np.log(3), np.log(100)))
    filter_order = GENERATOR.integers(3)
    values = np.sin(2 * np.pi * np.arange(step_count) / time_scale + GENERATOR.uniform(0, 7))
    if filter_order:
        values = GENERATOR.normal(size=step_count + 300)
        for _ in range(filter_order):
            values = lfilter([1], [1, -np.exp(-filter_order * 3 / time_scale)], values)
    values = values[-step_count:]
    return (values - values.min()) / np.ptp(values)


def build_unencoded_reservoir(kind):
    """Return a random reservoir of type `kind` without an encoding, which ignores its inputs."""
    seed = int(GENERATOR.integers(2**31))
    if kind == "brickwall":
        accessible_count, hidden_count = [(1, 1), (2, 2), (2, 1), (1, 2)][seed % 4]
        step = qrp_hw.brickwall(accessible_count, hidden_count, seed=seed).step
        return qrp_hw.Reservoir(step, range(accessible_count))
    step = QuantumCircuit(2)
    if kind == "long memory":  # the hidden qubit is copied to the output, and rarely flips
        step.ry(GENERATOR.uniform(0.1, 0.6), 1)
        step.cry(GENERATOR.uniform(1, np.pi), 1, 0)
    elif kind == "ringing":  # the rotating hidden qubit is measured weakly, so it oscillates
        step.ry(GENERATOR.uniform(0.1, 1.5), 1)
        step.h(0)
        step.cry(GENERATOR.uniform(0.2, 0.8), 1, 0)
    return qrp_hw.Reservoir(step, [0])


def run_null_trial(kind):
    """Return whether `distinguish` gives a false positive for an unencoded, drifting reservoir."""
    step_count = GENERATOR.choice([100, 200, 200, 1000])
    shots = GENERATOR.choice([20, 100, 1000, 10_000])
    inputs = draw_smooth_inputs(step_count)
    seed = int(GENERATOR.integers(2**31))
    reservoir = build_unencoded_reservoir(kind)
    features = qrp_hw.run(reservoir, inputs, backend=FEZ, shots=shots, seed=seed)
    times = np.linspace(0, 1, step_count)[:, None]
    drift = GENERATOR.normal(0, 0.03) * times + GENERATOR.normal(0, 0.01) * np.sin(6 * times + seed)
    drifting_features = replace(features, values=features.values + drift)
    try:
        return qrp_hw.distinguish(drifting_features, inputs).significant
    except qrp_hw.InputError:
        return False


def is_dependence_detected(reservoir, inputs, **run_options):
    features = qrp_hw.run(reservoir, inputs, **run_options)
    return qrp_hw.distinguish(features, inputs).significant


def print_detection_rates():
    """Print the false-positive rates of unencoded reservoirs, and the power for brickwalls."""
    print(f"| {TRIALS:,} trials each | p < 0.05 |\n|---|--:|")
    for kind in ("brickwall", "long memory", "ringing", "idle"):
        false_positive_rate = np.mean([run_null_trial(kind) for _ in range(TRIALS)])
        print(f"| blind, {kind} | {false_positive_rate:.1%} |", flush=True)
    for name, draw_inputs in (("random", GENERATOR.random), ("smooth", draw_smooth_inputs)):
        detections = []
        for reservoir_seed in GENERATOR.integers(2**31, size=TRIALS):
            reservoir = qrp_hw.brickwall(2, 2, seed=reservoir_seed)
            inputs = draw_inputs(200)
            seed = GENERATOR.integers(2**31)
            detections.append(
                is_dependence_detected(reservoir, inputs, backend=FEZ, shots=100, seed=seed)
            )
        print(f"| brickwall 2+2, {name} inputs | {np.mean(detections):.1%} |", flush=True)


def print_haar_concentration():
    """Print the power and the forecast error of Haar-random reservoirs against their size."""
    print("\n| hidden qubits | shots x W | detected | NMSE | shot_noise |\n|--:|--:|--:|--:|--:|")
    series = lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=600))
    for hidden_count in range(1, 9):
        reservoirs = [qrp_hw.haar(1, hidden_count, seed=seed) for seed in range(10)]
        inputs = GENERATOR.random(200)
        detections = [
            is_dependence_detected(reservoir, inputs, shots=16, seed=seed, protocol="restart")
            for seed, reservoir in enumerate(reservoirs)
        ]
        power = np.mean(detections)
        nmse = qrp_hw.forecast(series, reservoirs[:4], backend=qrp_hw.Simulator(), shots=16).nmse
        signal = 16 * qrp_hw.haar_signal(1, hidden_count, 0.7026)
        errors = f"{nmse['reservoir']:.2f} | {nmse['shot_noise']:.2f}"
        print(f"| {hidden_count} | {signal:.2g} | {power:.0%} | {errors} |", flush=True)


def main():
    print_detection_rates()
    print_haar_concentration()


if __name__ == "__main__":
    main()
