"""`Simulator`'s `method` and `tolerance`, and the truncation error that results carry."""

import numpy as np
import pytest

import qrp_hw
from qrp_hw import Aer, InputError, Run, Simulator
from qrp_hw.backends.registry import describes_noise_model
from qrp_hw.backends.simulation_method import SimulationMethod
from qrp_hw.forecasting.feature_stream import FeatureStream
from qrp_hw.reports.reproduction import build_reproduction_files
from qrp_hw.simulation.clusters import selection

LATTICE = qrp_hw.build_lattice("fez", 10)
INPUTS = np.random.default_rng(0).random(20)
OBSERVABLES = ["Z@accessible"]


def test_only_clusters_have_a_truncation_error():
    exact = qrp_hw.run(LATTICE, INPUTS, OBSERVABLES)
    approximate = qrp_hw.run(LATTICE, INPUTS, OBSERVABLES, backend=Simulator(None, "cluster"))
    true_error = np.sqrt(np.mean((approximate.values - exact.values) ** 2))
    assert exact.truncation_error == 0
    assert "truncation" not in repr(exact)
    assert 0 < true_error / 2 <= approximate.truncation_error <= 0.003
    assert "truncation error" in repr(approximate)


def test_default_tolerance_is_a_fifth_of_the_shot_noise():
    assert SimulationMethod().get_tolerance(None) == 0.003
    assert SimulationMethod().get_tolerance(400) == pytest.approx(0.01)
    assert SimulationMethod(tolerance=0.02).get_tolerance(400) == 0.02


def test_stored_run_keeps_its_method_and_error(tmp_path):
    backend = Simulator(None, "cluster", tolerance=2e-2)
    features = qrp_hw.run(LATTICE, INPUTS, OBSERVABLES, backend=backend, shots=64, store=tmp_path)
    loaded = Run.load(features.folder)
    assert loaded.features().truncation_error == features.truncation_error > 0
    assert loaded.backend.simulation_method == backend.simulation_method
    script = build_reproduction_files(features, None, loaded)["repeat.py"].decode()
    assert "Simulator(None, method='cluster', tolerance=0.02)" in script
    qrp_hw.save_report(loaded, tmp_path / "report.html")
    assert "The simulation is approximate" in (tmp_path / "report.html").read_text()


def test_only_other_methods_and_tolerances_are_other_runs(tmp_path):
    backends = [
        Simulator(),
        Simulator(None, "automatic"),
        Simulator(None, "exact"),
        Simulator(tolerance=0.01),
    ]
    reservoir = qrp_hw.brickwall(1, 1)
    directories = [
        qrp_hw.run(reservoir, INPUTS, backend=backend, shots=8, store=tmp_path).folder
        for backend in backends
    ]
    assert directories[0] == directories[1]
    assert len(set(directories)) == 3


def test_description_of_a_noise_model_may_have_a_method():
    assert describes_noise_model("Simulator(NoiseModel, method='exact')")
    assert not describes_noise_model("Simulator(None, method='exact')")


@pytest.mark.parametrize(
    "options",
    [{"method": "mps"}, {"tolerance": 0}, {"tolerance": float("nan")}, {"tolerance": "1"}],
)
def test_invalid_options_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Simulator(**options)


def test_matrix_product_states_are_not_a_method_of_simulator(tmp_path):
    backend = Aer(method="matrix_product_state")
    features = qrp_hw.run(
        qrp_hw.brickwall(1, 1), INPUTS[:2], backend=backend, shots=4, store=tmp_path
    )
    assert SimulationMethod.from_description(features.backend) == SimulationMethod()
    script = build_reproduction_files(features, None, Run.load(tmp_path))["repeat.py"].decode()
    assert "Aer(None, method='matrix_product_state')" in script


def test_feature_stream_uses_the_method_and_tolerance():
    backend = Simulator(None, "cluster", tolerance=0.05)
    features = qrp_hw.run(LATTICE, INPUTS, OBSERVABLES, backend=backend)
    program = features.program
    stream = FeatureStream(program, program.inputs, method=backend.simulation_method)
    np.testing.assert_allclose(stream.compute_features(program.inputs), features.values, atol=1e-9)


def test_feature_stream_samples_distant_qubits_of_a_wide_lattice():
    lattice = qrp_hw.build_lattice("fez", 60)
    observables = [f"Z{qubit}" for qubit in lattice.accessible[::6]]
    features = qrp_hw.run(lattice, INPUTS, observables)
    program = features.program
    shots = 10_000
    actual = FeatureStream(program, program.inputs, shots, 0).compute_features(program.inputs)
    z_scores = (actual - features.values) / np.sqrt((1 - features.values**2) / shots)
    assert np.sqrt(np.mean(z_scores**2)) == pytest.approx(1, abs=0.25)


def test_compare_uses_the_method_and_tolerance_of_the_run(monkeypatch):
    monkeypatch.setattr("qrp_hw.statistics.goodness_of_fit._DRAW_COUNT", 3)
    device = qrp_hw.Calibration.load("fez").scaled(zz=0, reset_memory=0)
    backend = Simulator(device, "cluster", tolerance=0.05)
    observables = [f"Z{LATTICE.accessible[0]}"]
    inputs = np.tile(INPUTS, 2)
    features = qrp_hw.run(LATTICE, inputs, observables, backend=backend, shots=64, seed=0)
    tolerances = set()
    get_expansion = selection._get_expansion

    def record_tolerance(probe, pauli_codes, tolerance):
        tolerances.add(tolerance)
        return get_expansion(probe, pauli_codes, tolerance)

    monkeypatch.setattr(selection, "_get_expansion", record_tolerance)
    assert not qrp_hw.compare(features).departing
    assert tolerances == {0.05, np.inf}
