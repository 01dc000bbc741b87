"""The default simulation of crosstalk, against the joint exact simulation of all reservoirs."""

import numpy as np
import pandas as pd
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import random_statevector
from records import sample_bits

import qrp_hw
from qrp_hw import Aer, Calibration, InputError, Placement, Reservoir, Simulator
from qrp_hw.forecasting.feature_stream import FeatureStream

FEZ = Calibration.load("fez")
STRONG_DEVICE = FEZ.with_static_noise(zz=80e3)
PAIRS = [qrp_hw.brickwall(1, 1, depth=2, seed=seed) for seed in range(4)]
# A line, whose couplers join two hidden qubits, two accessible ones, and one of each.
LAYOUTS = [(3, 4), (6, 5), (7, 8), (9, 10)]
INPUTS = np.random.default_rng(5).random(16)


def run_reservoirs(
    device, reservoir_count=4, observables=None, shots=None, backend=Simulator, **options
):
    """Return the features of the first `reservoir_count` neighbouring pairs on `device`."""
    placement = Placement(qubits=LAYOUTS[:reservoir_count], spread=False)
    simulator = backend(device, placement=placement, **options)
    reservoirs = PAIRS[:reservoir_count]
    return qrp_hw.run(reservoirs, INPUTS, observables, backend=simulator, shots=shots, seed=1)


def compute_rms_error(features, expected):
    """Return the rms difference between the values of two `Features`."""
    return np.sqrt(np.mean((features.values - expected.values) ** 2))


@pytest.mark.parametrize("zz_hertz", [20e3, 45e3])
def test_four_neighbouring_pairs_match_their_joint_simulation(zz_hertz):
    device = FEZ.with_static_noise(zz=zz_hertz)
    expected = run_reservoirs(device, method="exact")
    features = run_reservoirs(device)
    error = compute_rms_error(features, expected)
    assert expected.truncation_error == 0
    assert compute_rms_error(run_reservoirs(device.scaled(crosstalk=0)), expected) > 0.003
    assert error < 0.003
    assert error / 2 < features.truncation_error < 0.003


def test_a_small_tolerance_joins_all_neighbours_in_every_basis():
    observables = ["IX", "IZ", "YZ"]
    expected = run_reservoirs(STRONG_DEVICE, 3, observables, method="exact")
    features = run_reservoirs(STRONG_DEVICE, 3, observables, tolerance=1e-8)
    np.testing.assert_allclose(features.values, expected.values, atol=1e-12)
    assert features.truncation_error == 0


@pytest.mark.parametrize("method", ["automatic", "exact"])
@pytest.mark.parametrize("observables", [["IX", "IZ"], ["YZ"]], ids=["stream", "replay"])
def test_shots_follow_the_joint_simulation(method, observables):
    device = FEZ.with_static_noise(zz=150e3)
    expected = run_reservoirs(device, 2, observables, method="exact")
    features = run_reservoirs(device, 2, observables, shots=8192, method=method)
    separate = run_reservoirs(device, 2, observables, tolerance=1)
    shot_noise = np.sqrt(np.mean(features.stderr**2))
    assert compute_rms_error(separate, expected) > 2 * shot_noise
    assert compute_rms_error(features, expected) < 1.4 * shot_noise


def test_corrected_shots_do_not_depend_on_batching(monkeypatch):
    backend = Simulator(STRONG_DEVICE, tolerance=1e-4, placement=Placement(qubits=LAYOUTS[:2]))
    expected = sample_bits(PAIRS[:2], INPUTS, None, backend, 256)
    monkeypatch.setattr("qrp_hw.backends.simulator._MAX_BATCH_SHOTS", 64)
    np.testing.assert_array_equal(sample_bits(PAIRS[:2], INPUTS, None, backend, 256), expected)


def test_generation_has_the_crosstalk_of_a_run():
    features = run_reservoirs(STRONG_DEVICE, 3, ["IX", "IZ"])
    inputs = features.program.inputs
    values = FeatureStream(features.program, inputs).compute_features(inputs)
    np.testing.assert_allclose(values, features.values, atol=1e-12)
    assert (
        compute_rms_error(run_reservoirs(STRONG_DEVICE, 3, ["IX", "IZ"], tolerance=1), features)
        > 3e-3
    )


def test_aer_has_the_static_part_and_reports_the_remainder():
    features = run_reservoirs(STRONG_DEVICE, 2, backend=Aer)
    separate = run_reservoirs(STRONG_DEVICE, 2, tolerance=1)
    np.testing.assert_allclose(features.values, separate.values, atol=1e-9)
    error = compute_rms_error(features, run_reservoirs(STRONG_DEVICE, 2, method="exact"))
    assert features.truncation_error > error / 2 > 0.001


def test_joined_reservoirs_read_their_own_columns_of_a_data_frame():
    frame = pd.DataFrame({"b": INPUTS, "a": INPUTS[::-1]})
    reservoirs = []
    for name, reservoir in zip("ab", PAIRS, strict=False):
        encoding = QuantumCircuit(1)
        encoding.ry(3 * Parameter(name), 0)
        reservoirs.append(Reservoir(reservoir.step, reservoir.accessible, encoding))
    device = FEZ.scaled(crosstalk=1e-6)
    placement = Placement(qubits=LAYOUTS[:2])
    joint, separate = (
        qrp_hw.run(reservoirs, frame, backend=Simulator(device, method, placement=placement))
        for method in ("exact", "automatic")
    )
    assert 0 < compute_rms_error(joint, separate) < 1e-7


def test_a_measured_detuning_has_no_crosstalk(tmp_path):
    backend = Simulator(STRONG_DEVICE, placement=Placement(qubits=LAYOUTS[:2]))
    calibration = qrp_hw.measure_calibration(
        backend, PAIRS[:2], shifts_only=True, seed=0, store=tmp_path
    )
    assert calibration.qubits[4].get_provenance("detuning") == "measured"
    assert calibration.qubits[4].detuning == pytest.approx(0, abs=3e3)  # half of the ZZ is 40 kHz
    assert backend.noise.device == STRONG_DEVICE


def test_a_gap_removes_crosstalk():
    placement = Placement(gap=1)
    features, expected = (
        qrp_hw.run(PAIRS, INPUTS, backend=Simulator(device, placement=placement))
        for device in (STRONG_DEVICE, STRONG_DEVICE.scaled(crosstalk=0))
    )
    np.testing.assert_array_equal(features.values, expected.values)
    assert features.truncation_error == 0


def test_reservoirs_that_cannot_be_joined_report_their_error_or_are_refused(caplog):
    states = [random_statevector(2, seed) for seed in range(8)]
    placement = Placement(qubits=LAYOUTS[:2])

    def run_states(**options):
        backend = Simulator(STRONG_DEVICE, placement=placement, **options)
        return qrp_hw.run(PAIRS[:2], states, backend=backend)

    assert run_states().truncation_error > 0.003
    assert "crosstalk leaves an rms error" in caplog.text
    with pytest.raises(InputError, match=r"above the tolerance of 0\.003.*gap=1"):
        run_states(tolerance=0.003)
    with pytest.raises(InputError, match=r"does not support quantum inputs.*gap=1"):
        run_states(method="exact")


def test_the_exact_method_refuses_a_large_set_of_neighbours():
    placement = Placement(qubits=[(qubit, qubit + 1) for qubit in range(0, 16, 2)])
    with pytest.raises(InputError, match=r"connects 8 of these, with 16 qubits.*crosstalk=0"):
        qrp_hw.run(PAIRS * 2, INPUTS, backend=Simulator(FEZ, "exact", placement=placement))
