"""A pair of states consumes two copies, on a simulator and through IBM's client."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import qrp_hw
from qrp_hw import IBM, InputError, Simulator
from qrp_hw.forecasting.forecast import collect_forecast
from qrp_hw.forecasting.persistence import build_forecast_config

pytestmark = pytest.mark.usefixtures("small_echo_state_network")
SPEC = qrp_hw.load_spec("bell-2")
OBSERVABLES = SPEC.readout.observables
FIXTURE = Path(__file__).parents[1] / "formats" / "v2" / "pairs-run"


def test_ibm_runs_one_circuit_for_each_pair(server_without_delays):
    inputs = qrp_hw.task("state-overlap", size=3).inputs
    features = qrp_hw.run(SPEC, inputs, OBSERVABLES, backend=IBM("small", 100), shots=400)
    assert features.program.chunks.tolist() == [[0, 1, 2], [2, 3, 4], [4, 5, 6]]
    assert features.shots == 400
    assert np.isnan(features.values[:, 0]).all()
    expected = qrp_hw.run(SPEC, inputs, OBSERVABLES).values[:, 1]
    assert (abs(features.values[:, 1] - expected) < 4 * features.stderr[:, 1]).all()

    job_count = len(server_without_delays.jobs)
    repeated = qrp_hw.run(SPEC, inputs, OBSERVABLES, backend=IBM("small", 100), shots=400)
    np.testing.assert_array_equal(repeated.values, features.values)
    assert len(server_without_delays.jobs) == job_count


def test_stored_run_serves_only_the_steps_that_it_measured(tmp_path):
    inputs = qrp_hw.task("state-overlap", size=2).inputs
    partial, full = (
        qrp_hw.run(SPEC, item, OBSERVABLES, shots=50, seed=0, store=tmp_path)
        for item in (inputs, replace(inputs, first_output_step=0))
    )
    assert partial.folder != full.folder
    assert np.isfinite(full.values).all()
    np.testing.assert_array_equal(partial.values[:, 1], full.values[:, 1])
    loaded = qrp_hw.Run.load(partial.folder).features()
    assert loaded.get_played_mask().tolist() == [[False, True]] * 2


def test_lags_and_labels_of_the_first_step_get_its_features():
    benchmark = qrp_hw.task("state-purity", size=2)
    assert benchmark.get_run_inputs(0).first_output_step == 1
    assert benchmark.get_run_inputs(1).first_output_step == 0
    labelled = qrp_hw.Task(benchmark.inputs, [np.array([0.1, 0.2]), np.array([0.3, 0.4])])
    assert labelled.get_run_inputs(0).first_output_step == 0


def test_forecast_is_finished_from_its_stored_configuration(tmp_path):
    benchmark = qrp_hw.task("state-purity", size=38)
    result = qrp_hw.forecast(benchmark, backend=Simulator("boston"), shots=500, store=tmp_path)
    experiment = build_forecast_config(result.experiment).build_experiment(SPEC)
    resumed = collect_forecast(experiment, result.run, lambda *_: None)
    for name in ("reservoir", "no_memory"):
        np.testing.assert_array_equal(resumed.predictions[name], result.predictions[name])
    assert qrp_hw.evaluate_features(result.features, benchmark).scores["reservoir"].value < 0.3

    prediction = result.model.predict(qrp_hw.task("state-purity", size=2, seed=1))
    assert prediction.rows.tolist() == [[0, 1], [1, 1]]
    np.testing.assert_allclose(prediction.predicted, prediction.actual, atol=0.15)


def test_tune_refuses_pairs_of_states():
    with pytest.raises(InputError, match="bell-N"):
        qrp_hw.tune(qrp_hw.task("state-purity", size=38))


def test_version_2_run_opens_without_its_first_step(tmp_path):
    stored_run = qrp_hw.Run.load(shutil.copytree(FIXTURE, tmp_path / "run"))
    features = stored_run.features()
    assert features.first_output_step == 1
    assert np.isnan(features.values[:, 0]).all()
    bits = stored_run.get_bits(series=1)
    assert bits.shape == (50, 1, 4)
    first_qubit_mean = stored_run.features(["IIIZ"]).values[1, 1, 0]
    assert 1 - 2 * bits[:, 0, 0].mean() == pytest.approx(first_qubit_mean)
