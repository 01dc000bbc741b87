"""`evaluate_features`, and a task's inputs as an array."""

import runpy
from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import Ridge

import qrp_hw
from qrp_hw.forecasting.result_loading import load_results
from qrp_hw.reports.forecast_text import summarize_forecast
from qrp_hw.reports.html import render_report
from qrp_hw.reports.reproduction import build_reproduction_files

RESERVOIR = qrp_hw.brickwall(1, 1)
SERIES = np.sin(np.arange(100) / 3) + np.random.default_rng(0).normal(0, 0.05, 100)
FEATURES = np.column_stack([SERIES, SERIES**2])
DATES = pd.date_range("2020-01-01", periods=100)


def test_features_of_a_forecast_get_its_scores():
    expected = qrp_hw.forecast(SERIES, RESERVOIR, backend=qrp_hw.Simulator(), shots=100, horizon=2)
    transform = str(expected.problem.transform)
    result = qrp_hw.evaluate_features(expected.features, SERIES, horizon=2, transform=transform)
    assert result.scores | {"no_memory": expected.scores["no_memory"]} == expected.scores
    np.testing.assert_array_equal(result.interval, expected.interval)
    np.testing.assert_array_equal(result.forecast, expected.forecast)
    assert result.origins["reservoir"] == "simulated"
    assert result.model is None
    assert result.memory_helps is None


def test_report_has_unknown_origin_and_a_script_that_repeats_it(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "qrp_hw.visualization.forecast.build_forecast_figure", lambda _: Figure((1, 1))
    )
    frame = pd.DataFrame(FEATURES, DATES)
    result = qrp_hw.evaluate_features(frame, pd.Series(SERIES, DATES), readout=Ridge(0.1), lags=2)
    assert "Supplied features of unknown origin" in render_report(result)
    assert summarize_forecast(result)["simulated"] is None

    monkeypatch.chdir(tmp_path)
    for name, content in build_reproduction_files(result.features, result, None).items():
        (tmp_path / name).write_bytes(content)
    assert runpy.run_path("repeat.py")["result"].scores == result.scores
    qrp_hw.save_forecast(result, "results")
    assert not (tmp_path / "results" / "model.json").exists()
    with pytest.raises(qrp_hw.InputError, match="save_report"):
        load_results("results")


def test_constructed_features_are_not_called_simulated_and_look_ahead_is_named():
    values = np.roll(FEATURES, -1, axis=0)
    features = qrp_hw.Features(values, 0 * values, ["a", "b"], shots=None, seed=None, backend="x")
    result = qrp_hw.evaluate_features(features, SERIES, lags=0)
    assert result.origins["reservoir"] == "unknown origin"
    assert any("Feature a equals" in line for line in summarize_forecast(result)["notes"])


def test_sequences_of_different_lengths_are_averaged_without_their_padding():
    generator = np.random.default_rng(0)
    sequences = [generator.random(3 + index % 4) for index in range(50)]
    task = qrp_hw.Task(sequences, [np.mean(np.sin(9 * item)) for item in sequences])
    result = qrp_hw.evaluate_features([np.sin(9 * item) for item in sequences], task)
    assert result.nmse["reservoir"] < 1e-9
    assert np.asarray(task.inputs).shape == (50, 6, 1)
    np.testing.assert_array_equal(np.asarray(task.inputs)[1, :4, 0], sequences[1])


@pytest.mark.parametrize(
    ("features", "data", "message"),
    [
        (FEATURES[:-1], SERIES, r"shape \(99, 2\).*needs \(100, features\)"),
        (FEATURES.T, SERIES, r"shape \(2, 100\)"),
        (pd.DataFrame(FEATURES).shift(1), SERIES, r"NaN.*index \[0, 0\]"),
        (FEATURES + 1j, SERIES, "real numbers"),
        (pd.DataFrame(FEATURES, DATES.shift(1)), pd.Series(SERIES, DATES), "Row 0 has the index"),
        (FEATURES, pd.Series(SERIES, DATES[::-1]), "not in time order"),
    ],
)
def test_invalid_features_are_refused(features, data, message):
    with pytest.raises(qrp_hw.InputError, match=message):
        qrp_hw.evaluate_features(features, data)


def test_run_on_shifted_rows_is_refused():
    features = qrp_hw.run(RESERVOIR, SERIES[1:] / 3 + 0.5)
    with pytest.raises(qrp_hw.InputError, match=r"run with row t\+1"):
        qrp_hw.evaluate_features(features, SERIES[:-1])


@pytest.mark.usefixtures("small_echo_state_network")
def test_predictions_do_not_depend_on_the_thread_count(monkeypatch):
    results = []
    for thread_count in (1, 3):
        monkeypatch.setattr("qrp_hw.utils.threads._get_thread_count", partial(int, thread_count))
        results.append(qrp_hw.evaluate_features(FEATURES, SERIES, readout="quadratic"))
    serial, parallel = results
    assert list(parallel.predictions) == list(serial.predictions)
    np.testing.assert_equal(parallel.predictions, serial.predictions)
    assert parallel.scores_without_lags == serial.scores_without_lags
