"""The quadratic readout in forecasts, saved models, plans and scikit-learn estimators."""

import json
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError
from reservoirpy.datasets import henon_map

import qrp_hw
from qrp_hw.compiler.ablations import CONTROLS
from qrp_hw.forecasting.experiment import build_experiment
from qrp_hw.forecasting.options import ForecastOptions
from qrp_hw.forecasting.readout_response import ReadoutResponse
from qrp_hw.forecasting.result_loading import load_results
from qrp_hw.planning.error_model import ErrorCostModel
from qrp_hw.visualization.forecast import build_forecast_figure
from qrp_hw.visualization.forecast_plot_data import ForecastPlotData

RESERVOIRS = [qrp_hw.brickwall(1, 1, seed=seed) for seed in range(4)]
SERIES = henon_map(450)[:, 0]
TRAINING_SERIES = SERIES[:400]
OPTIONS = {"shots": 4096, "lags": 1, "transform": "none"}
MODEL_PATH = Path(__file__).parents[1] / "formats" / "v2" / "quadratic-model.json"


@pytest.fixture(scope="module")
def result():
    return qrp_hw.forecast(TRAINING_SERIES, RESERVOIRS, backend=qrp_hw.Simulator(), **OPTIONS)


def test_auto_gives_products_to_reservoirs_and_controls_but_not_to_the_linear_baseline(result):
    linear = qrp_hw.forecast(
        TRAINING_SERIES, RESERVOIRS, backend=qrp_hw.Simulator(), readout="linear", **OPTIONS
    )
    assert result.recipe.description == "quadratic"
    assert result.nmse["reservoir"] < linear.nmse["reservoir"] / 2
    assert result.nmse["no_memory"] < 0.8 * linear.nmse["no_memory"]
    assert result.nmse["linear"] == linear.nmse["linear"]
    assert 0.8 < result.covered <= 1


def test_nonlinear_baselines_get_products():
    # The target has degree 4, and the monomials of "nvar" have at most degree 3.
    inputs = np.random.default_rng(0).uniform(-1, 1, 400)
    task = qrp_hw.Task(inputs, inputs**4)
    auto = qrp_hw.evaluate_features(inputs[:, None], task)
    assert auto.nmse["nvar"] < 1e-3
    assert auto.nmse["linear"] > 0.9


def test_saved_model_predicts_as_the_original(result, tmp_path):
    result.model.save(tmp_path / "model.json")
    loaded = qrp_hw.Model.load(tmp_path)
    expected = result.model.predict(SERIES[400:], follows=True)
    actual = loaded.predict(SERIES[400:], follows=True)
    np.testing.assert_array_equal(actual.predicted, expected.predicted)
    np.testing.assert_array_equal(actual.interval, expected.interval)
    assert actual.score.value < 3 * result.nmse["reservoir"]
    assert loaded.generate(1) == pytest.approx(loaded.predict(shots=None).forecast, abs=1e-6)


def test_score_labels_of_many_controls_do_not_overlap(result):
    scores = dict.fromkeys(CONTROLS, result.scores["no_memory"])
    extended = replace(
        result,
        scores=result.scores | scores,
        scores_without_lags=result.scores_without_lags | scores,
        origins=result.origins | dict.fromkeys(CONTROLS, "simulated"),
    )
    figure = build_forecast_figure(ForecastPlotData.from_forecast(extended))
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[-1].get_yticklabels()]
    assert not any(first.overlaps(second) for first, second in pairwise(boxes))


def test_model_rejects_products_of_another_shape(result):
    content = result.model.model_dump(by_alias=True, mode="json")
    content["products"]["weights"].pop()
    with pytest.raises(ValidationError, match="shape of its weights"):
        qrp_hw.Model.model_validate_json(json.dumps(content))


def test_version_2_fixture_predicts_the_henon_map():
    model = qrp_hw.Model.load(MODEL_PATH)
    assert model.products is not None
    assert model.predict(SERIES[400:], follows=True, shots=None).score.value < 0.03


def test_shot_noise_estimate_matches_sampled_runs_whose_bias_is_far_smaller(result):
    model = result.model
    exact = model.predict(SERIES, shots=None)
    deviations = model.predict(SERIES, shots=1024).predicted - exact.predicted
    deviations /= model.preprocessor.scaling.unit[0]
    response = ReadoutResponse(model, exact.features.program, 0)
    [estimate] = response.estimate_shot_noise(1024)
    assert 0.9 < estimate / deviations.std() < 1.5  # it assumes the maximum variance of 1
    assert abs(deviations.mean()) < 0.2 * deviations.std()


def test_planned_error_matches_sampled_runs(result):
    experiment = build_experiment(TRAINING_SERIES, RESERVOIRS, ForecastOptions(**OPTIONS))
    planned, _ = ErrorCostModel(experiment, qrp_hw.Simulator()).estimate_test_error(4096)
    inputs = experiment.problem.inputs
    runs = [qrp_hw.run(RESERVOIRS, inputs, shots=4096, seed=seed) for seed in range(8)]
    errors = [experiment.evaluate_readout(run.values).compute_test_error() for run in runs]
    assert planned == pytest.approx(np.mean(errors), rel=0.2)


def test_regressor_takes_the_readout_option():
    X = TRAINING_SERIES[:-1, None]
    y = TRAINING_SERIES[1:]
    errors = {}
    for readout in ("linear", "quadratic", "auto"):
        regressor = qrp_hw.ReservoirRegressor(RESERVOIRS, lags=1, readout=readout)
        errors[readout] = 1 - regressor.fit(X[:300], y[:300]).score(X[300:], y[300:])
    assert errors["auto"] == errors["quadratic"] < errors["linear"] / 2
    with pytest.raises(qrp_hw.InputError, match="readout"):
        qrp_hw.ReservoirRegressor(RESERVOIRS, readout="cubic").fit(X, y)
    with pytest.raises(qrp_hw.InputError, match="needs 12 training rows"):
        qrp_hw.ReservoirRegressor(RESERVOIRS, readout="quadratic").fit(X[:8], y[:8])


def test_results_of_the_first_release_are_recomputed_with_the_linear_readout(result, tmp_path):
    qrp_hw.save_forecast(result, tmp_path)
    summary_path = tmp_path / "summary.json"
    summary = json.loads(summary_path.read_text())
    assert summary["readout"] == "quadratic"
    del summary["limits"]  # the first release did not write this key
    summary_path.write_text(json.dumps(summary))
    assert load_results(tmp_path).recipe.description == "linear"
