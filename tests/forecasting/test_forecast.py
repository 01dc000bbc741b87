import numpy as np
import pytest

from qrp_hw import InputError, Series, Simulator, brickwall, forecast
from qrp_hw.datasets.series import laser

RESERVOIRS = [brickwall(1, 1, seed=seed) for seed in range(8)]
WAVE = 5 + np.sin(np.arange(300) / 3) + np.random.default_rng(0).normal(0, 0.02, 300)


def test_default_forecast_predicts_the_laser_under_fez_noise():
    result = forecast(laser().values[:3000])
    assert result.nmse["reservoir"] < 0.05
    assert result.nmse["shot_noise"] == pytest.approx(1, abs=0.05)
    assert result.memory_helps_without_lags
    assert result.nmse["reservoir"] == pytest.approx(
        np.mean((result.predicted - result.actual) ** 2) / result.actual.var()
    )


@pytest.mark.parametrize("horizon", [1, 5])
@pytest.mark.parametrize("changed_count", [1, 30, 60])
def test_changing_the_end_changes_no_earlier_prediction(horizon, changed_count):
    changed_values = WAVE.copy()
    changed_values[-changed_count:] = changed_values[-changed_count:] * 3 + 10
    before = forecast(WAVE, RESERVOIRS, horizon=horizon, shots=500)
    after = forecast(changed_values, RESERVOIRS, horizon=horizon, shots=500)
    unaffected_count = 60 - changed_count + horizon
    for name, predictions in before.predictions.items():
        assert (
            predictions[:unaffected_count] == after.predictions[name][:unaffected_count]
        ).all(), name
    assert (before.forecast != after.forecast).all()


def test_the_forecast_continues_the_series():
    result = forecast(WAVE[:-6], RESERVOIRS, horizon=6, backend=Simulator(), shots=None)
    np.testing.assert_allclose(result.forecast, WAVE[-6:], atol=0.12)
    assert (result.actual == WAVE[-6 - 59 : -6]).all()


def test_values_beyond_the_training_range_do_not_wrap_around():
    values = WAVE.copy()
    values[[270, 280]] = 9, -40
    result = forecast(values, RESERVOIRS, shots=None, transform="none")
    inputs = result.features.program.inputs.values[:, 0]
    assert (inputs[270], inputs[280]) == (inputs.max(), inputs.min())


def test_reservoir_without_hidden_qubits_equals_its_no_memory_control():
    result = forecast(WAVE, [brickwall(2, 0, encoding="uniform")], shots=None)
    assert not result.memory_helps
    assert not result.memory_helps_without_lags
    assert result.nmse["no_memory"] == pytest.approx(result.nmse["reservoir"], rel=1e-9)


@pytest.mark.parametrize("name", ["walk", "growth", "outliers"])
def test_nonstationary_series_and_outliers_score_close_to_a_linear_model(name):
    steps = np.arange(150)
    noise = np.random.default_rng(1).normal(size=150)
    values = {
        "walk": (0.4 + noise).cumsum(),
        "growth": np.exp(steps / 70) * (9 + steps % 6 + noise / 3),
        "outliers": np.sin(steps / 2) + noise / 5 + 40 * (steps % 53 == 30) * (steps < 110),
    }[name]
    nmse = forecast(values).nmse
    assert nmse["reservoir"] < min(0.5, 1.3 * nmse["persistence"], 1.3 * nmse["linear"])


def test_exogenous_input_is_used_and_intervals_reach_their_coverage():
    driver, noise = np.random.default_rng(0).random((2, 1500))
    values = np.column_stack([np.roll(driver, 2) + noise / 10, driver])
    result = forecast(Series.of(values, 0), backend=Simulator(), horizon=2, coverage=0.8)
    assert result.nmse["reservoir"] < 0.02
    assert result.covered == pytest.approx(0.8, abs=0.07)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (np.ones(200), {}, "series is constant"),
        (np.r_[np.ones(180), 2:22], {}, "training part of the series is constant"),
        (WAVE[:30], {}, "too short"),
        (WAVE, {"horizon": 200}, "too short"),
        (WAVE, {"horizon": 0}, "horizon"),
        (WAVE, {"lags": -1}, "lags"),
        (WAVE, {"test_fraction": 1.0}, "between 0 and 1"),
        (np.r_[WAVE, np.nan], {}, "NaN"),
        (np.r_[WAVE, 1e300], {}, "orders of magnitude"),
        (WAVE, {"horizon": 400}, "longer than the series"),
        (WAVE, {"lags": 0, "transform": "diff"}, "classical memory"),
        (WAVE, {"reservoir": brickwall(2, 1, channels=2)}, "takes 2 channels"),
    ],
)
def test_invalid_data_or_options_raise_input_error(values, options, message):
    with pytest.raises(InputError, match=message):
        forecast(values, **options)
