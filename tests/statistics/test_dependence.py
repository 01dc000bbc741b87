"""The size, power and input validation of `distinguish` and `memory_depth`."""

from dataclasses import replace

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.quantum_info import random_statevector

from qrp_hw import (
    Calibration,
    InputError,
    Reservoir,
    Simulator,
    brickwall,
    distinguish,
    haar,
    haar_signal,
    memory_depth,
    run,
)

FEZ = Simulator(Calibration.load("fez"))
INPUTS = np.random.default_rng(0).random(400)


def build_delay_line(length):
    """Return a reservoir that outputs its input `length` steps later."""
    step = QuantumCircuit(length + 1)
    for qubit in range(length, 0, -1):
        step.swap(qubit, qubit - 1)
    return Reservoir(step, [0], brickwall(1, 0).encoding)


def test_false_positive_rate_holds_with_smooth_inputs_bias_transients_and_drift():
    generator = np.random.default_rng(0)
    times = np.arange(200)
    long_memory_step = QuantumCircuit(2)
    long_memory_step.ry(0.3, 1)
    long_memory_step.cx(1, 0)
    false_positive_count = 0
    for seed in range(20):
        # Neither reservoir has an encoding, so both ignore the inputs.
        if seed % 2 == 0:
            reservoir = Reservoir(brickwall(2, 2, seed=seed).step, [0, 1])
        else:
            reservoir = Reservoir(long_memory_step, [0])
        features = run(reservoir, np.zeros((15, 200, 1)), backend=FEZ, shots=300, seed=seed)
        for values, stderr in zip(features.values, features.stderr, strict=True):
            inputs = np.sin(times / generator.uniform(1, 15) + generator.uniform(0, 7))
            drift = generator.normal(0, 0.05) * (times[:, None] / 200) ** 2
            drifting_features = replace(features, values=values + drift, stderr=stderr)
            false_positive_count += distinguish(drifting_features, inputs).significant
    assert false_positive_count <= 0.05 * 300 + 2 * np.sqrt(0.05 * 300)


def test_power_is_at_least_90_percent_on_small_brickwalls():
    inputs = INPUTS[:200]
    runs = (run(brickwall(2, 2, seed=seed), inputs, shots=100, seed=seed) for seed in range(40))
    assert sum(distinguish(features, inputs).significant for features in runs) >= 36


def test_verdict_reports_significant_labels_and_effect_size():
    unencoded = Reservoir(brickwall(1, 1).step, [0])
    features = run([unencoded, build_delay_line(0), unencoded], INPUTS, shots=100, seed=0)
    verdict = distinguish(features, INPUTS)
    assert verdict.carriers == ["r1:Z"]
    signal = np.cos(np.pi * INPUTS).std() / np.sqrt(3)
    assert verdict.effect == pytest.approx(signal / np.sqrt((features.stderr**2).mean()), rel=0.1)
    assert "depend on the inputs" in str(verdict)
    assert "No dependence" in str(distinguish(features, np.random.default_rng(1).random(400)))


@pytest.mark.parametrize(
    "inputs",
    [
        INPUTS.reshape(100, 4, 1),
        INPUTS.reshape(400, 1, 1),
        INPUTS.reshape(4, 100, 1),
        INPUTS.round(),
        np.sin(np.arange(200) / 3) ** 2,
        [random_statevector(2, seed=seed) for seed in range(100)],
    ],
    ids=["short series", "single steps", "long series", "binary", "periodic", "quantum"],
)
def test_dependence_is_detected_for_each_input_type(inputs):
    features = run(brickwall(1, 1, seed=1), inputs, shots=100, seed=0)
    assert distinguish(features, inputs).p_value < 1e-3


def test_dependence_is_undetectable_for_large_haar_reservoirs():
    def count_detections(hidden_count):
        detection_count = 0
        for seed in range(8):
            reservoir = haar(1, hidden_count, seed=seed)
            features = run(reservoir, INPUTS[:200], shots=16, seed=seed, protocol="restart")
            detection_count += distinguish(features, INPUTS[:200]).significant
        return detection_count

    # The signal-to-noise ratio of the whole run is 200 rows * 16 shots * `haar_signal`.
    assert 3200 * haar_signal(1, 1, 0.7026) > 200 > 2 > 3200 * haar_signal(1, 5, 0.7026)
    assert count_detections(1) >= 7
    assert count_detections(5) <= 1


@pytest.mark.parametrize("length", [0, 3])
def test_memory_depth_equals_the_length_of_a_delay_line(length):
    memory = memory_depth(run(build_delay_line(length), INPUTS, shots=50, seed=0), INPUTS, 10)
    assert memory.depth == length
    assert np.flatnonzero(np.array(memory.p_values) < 0.05).tolist() == [length]


def test_memory_depth_increases_with_shots():
    def measure_depth(shots):
        return memory_depth(run(brickwall(1, 2), INPUTS, shots=shots, seed=0), INPUTS).depth

    assert measure_depth(30) < measure_depth(10**4)


def test_unsuitable_features_or_inputs_raise_input_error():
    sampled = run(brickwall(1, 1), INPUTS, shots=10, seed=0)
    ramp = np.arange(400) / 400
    for hypothesis_test, features, inputs, message in (
        (distinguish, run(brickwall(1, 1), INPUTS), INPUTS, "exact"),
        (distinguish, run(brickwall(1, 1), INPUTS[:9], shots=9), INPUTS[:9], "40 rows"),
        (distinguish, sampled, INPUTS[:-1], "inputs of the same run"),
        (distinguish, sampled, np.ones(400), "vary"),
        (distinguish, sampled.values, INPUTS, "Features"),
        (memory_depth, sampled, np.sin(20 * ramp), "inputs are autocorrelated"),
    ):
        with pytest.raises(InputError, match=message):
            hypothesis_test(features, inputs)
