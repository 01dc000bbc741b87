"""Predictions from inputs outside the training range are withheld or refused."""

import json

import numpy as np
import pandas as pd
import pytest

from qrp_hw import (
    InputError,
    ReservoirClassifier,
    ReservoirRegressor,
    ReservoirTransformer,
    Simulator,
    Task,
    brickwall,
    forecast,
    save_forecast,
)

RESERVOIRS = [brickwall(1, 1, seed=seed) for seed in range(4)]
EXACT_OPTIONS = {"backend": Simulator(), "shots": None}
WAVE = 10 + 3 * np.sin(np.arange(300) / 4) + np.random.default_rng(0).normal(0, 0.3, 300)
SHIFTED = WAVE + 20 * (np.arange(300) >= 292)


@pytest.fixture(scope="module")
def unshifted_result():
    return forecast(WAVE, RESERVOIRS, lags=8, **EXACT_OPTIONS)


@pytest.fixture(scope="module")
def shifted_result():
    return forecast(SHIFTED, RESERVOIRS, lags=8, **EXACT_OPTIONS)


def test_predictions_after_a_level_shift_are_withheld(shifted_result, unshifted_result):
    assert np.isnan(shifted_result.forecast).all()
    assert np.isnan(shifted_result.forecast_interval).all()
    assert np.isnan(shifted_result.predicted[-7:]).all()
    assert np.isnan(shifted_result.interval[:, -7:]).all()
    assert shifted_result.withheld.sum() == 7
    # The first shifted value is predicted before any shifted input is seen.
    np.testing.assert_array_equal(shifted_result.predicted[:-7], unshifted_result.predicted[:-7])
    np.testing.assert_array_equal(
        shifted_result.interval[:, :-7], unshifted_result.interval[:, :-7]
    )


def test_withholding_does_not_improve_the_score(shifted_result):
    actual = shifted_result.actual
    linear_errors = (shifted_result.predictions["linear"] - actual) ** 2
    assert np.isnan(shifted_result.predicted).sum() == 7
    assert shifted_result.nmse["linear"] == pytest.approx(linear_errors.mean() / actual.var())
    # Each of the 8 shifted targets is at least 10 above a saturated prediction.
    assert shifted_result.nmse["reservoir"] > 8 * 10**2 / len(actual) / actual.var()


def test_result_files_contain_no_number_for_a_withheld_prediction(shifted_result, tmp_path):
    save_forecast(shifted_result, tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["forecast"] == [None]
    assert summary["forecast_interval"] == [[None], [None]]
    assert any("diff+clip" in note for note in summary["notes"])
    table = pd.read_csv(tmp_path / "predictions.csv")
    assert table["step"][table["reservoir"].isna()].tolist() == list(range(293, 301))


def test_the_transform_diff_clip_follows_a_level_shift():
    result = forecast(SHIFTED, RESERVOIRS, lags=8, transform="diff+clip", **EXACT_OPTIONS)
    assert result.forecast[0] == pytest.approx(30 + 3 * np.sin(300 / 4), abs=1.5)
    assert not result.withheld.any()


def test_the_clip_transform_ignores_an_outlier_but_not_a_level_shift():
    values = SHIFTED.copy()
    values[260] = 50
    result = forecast(values, RESERVOIRS, lags=8, transform="clip", **EXACT_OPTIONS)
    assert np.flatnonzero(np.isnan(result.predicted)).tolist() == list(range(54, 60))


def test_a_model_withholds_until_the_clipped_input_leaves_its_memory(unshifted_result):
    values = 10 + 3 * np.sin(np.arange(300, 350) / 4)
    expected = unshifted_result.model.predict(values, follows=True)
    values[10] = 30
    prediction = unshifted_result.model.predict(values, follows=True)
    is_withheld = np.isnan(prediction.predicted)
    assert prediction.rows[is_withheld, 1].tolist() == list(range(11, 30))
    assert np.isnan(prediction.interval[:, is_withheld]).all()
    np.testing.assert_allclose(prediction.predicted[:11], expected.predicted[:11])
    np.testing.assert_allclose(prediction.predicted[30:], expected.predicted[30:], atol=0.1)
    np.testing.assert_allclose(prediction.forecast, expected.forecast, atol=0.1)


def test_generation_from_a_shifted_level_is_refused(unshifted_result):
    with pytest.raises(InputError, match="outside the training range"):
        unshifted_result.model.generate(3, WAVE[-5:] + 20, follows=True)


def test_withheld_rows_do_not_bias_the_saved_model():
    values = WAVE + 20 * (np.arange(300) >= 260)
    model = forecast(values, RESERVOIRS, lags=8, **EXACT_OPTIONS).model
    prediction = model.predict(WAVE[:200])
    assert np.abs(prediction.predicted[:-1] - WAVE[prediction.rows[:-1, 1]]).mean() < 0.6
    assert np.mean(prediction.interval[1] - prediction.interval[0]) < 3


def test_a_label_from_an_input_outside_the_range_is_withheld():
    inputs = np.random.default_rng(0).random(200)
    inputs[-3:] += 5
    result = forecast(Task(inputs, 2 * inputs), RESERVOIRS, **EXACT_OPTIONS)
    assert np.isnan(result.predicted).tolist() == [False] * 37 + [True] * 3


def test_a_class_from_a_sequence_outside_the_range_is_withheld():
    levels = np.tile([0.2, 0.8], 25)
    noise = np.random.default_rng(0).normal(0, 0.05, (50, 6, 1))
    sequences = levels[:, None, None] + noise
    labels = np.where(levels > 0.5, "high", "low")
    model = forecast(Task(sequences, labels), RESERVOIRS, **EXACT_OPTIONS).model
    sequences[2] += 5
    assert model.predict(sequences[:3]).predicted.tolist() == ["low", "high", None]


@pytest.mark.parametrize(
    ("estimator_class", "method_name"),
    [
        (ReservoirRegressor, "predict"),
        (ReservoirClassifier, "predict"),
        (ReservoirTransformer, "transform"),
    ],
)
def test_estimators_refuse_inputs_outside_the_range(estimator_class, method_name):
    inputs = SHIFTED[:, None]
    estimator = estimator_class(RESERVOIRS, lags=1).fit(inputs[:280], WAVE[1:281] > 10)
    apply_estimator = getattr(estimator, method_name)
    with pytest.raises(InputError, match=r"X\[12\] lies outside the training range"):
        apply_estimator(inputs[280:])
    expected = apply_estimator(inputs[280:292])
    estimator.set_params(out_of_range="clip")
    np.testing.assert_allclose(apply_estimator(inputs[280:])[:12], expected)
