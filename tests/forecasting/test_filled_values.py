"""Values that `fill` imputed are never scored."""

import numpy as np
import pytest

from qrp_hw import InputError, Simulator, brickwall, forecast, read_series

RESERVOIRS = [brickwall(1, 1, seed=seed) for seed in range(4)]
OPTIONS = {"backend": Simulator(), "shots": None, "transform": "none", "lags": 2}


def read_with_gaps(directory, values, is_observed):
    """Return `values` as read from a CSV file with empty cells where `is_observed` is false."""
    lines = []
    for index, value in enumerate(values):
        cell = repr(float(value)) if is_observed[index] else ""
        lines.append(f"{index},{cell}")
    path = directory / "series.csv"
    path.write_text("\n".join(["step,value", *lines]) + "\n")
    return read_series(path, "value", fill=True)


@pytest.mark.parametrize("horizon", [1, 3])
def test_only_observed_test_values_are_scored(tmp_path, horizon):
    values = np.random.default_rng(0).normal(size=200)
    is_observed = np.ones(200, bool)
    is_observed[[*range(160, 165), *range(175, 190), 199]] = False
    series = read_with_gaps(tmp_path, values, is_observed)
    result = forecast(series, RESERVOIRS, horizon=horizon, **OPTIONS)

    steps = np.flatnonzero(is_observed[160:]) + 160
    np.testing.assert_allclose(result.actual, values[steps])
    persistence_errors = (series.values[steps - horizon] - values[steps]) ** 2
    expected = persistence_errors.mean() / values[steps].var()
    assert result.nmse["persistence"] == pytest.approx(expected)
    is_covered = (result.interval[0] <= values[steps]) & (values[steps] <= result.interval[1])
    assert result.covered == pytest.approx(is_covered.mean())
    # The gap at the start of the test period must not move the boundary of the scaling.
    assert result.problem.split.known_row_count == 161 - horizon


def test_filled_values_do_not_affect_the_readout_or_its_interval(tmp_path):
    """Filling autocorrelates white noise, although the observed values are independent."""
    values = np.random.default_rng(0).normal(size=1000)
    series = read_with_gaps(tmp_path, values, np.arange(1000) % 20 < 6)
    result = forecast(series, RESERVOIRS, **OPTIONS)
    for name in ("reservoir", "linear"):
        assert result.nmse[name] == pytest.approx(1, abs=0.1)
    for lower, upper in (result.interval, result.forecast_interval):
        assert np.mean(upper - lower) == pytest.approx(2 * 1.645, rel=0.15)


def test_a_test_period_without_observed_values_is_refused(tmp_path):
    values = np.random.default_rng(0).normal(size=200)
    is_observed = (np.arange(200) < 160) | (np.arange(200) % 15 == 0)
    with pytest.raises(InputError, match="3 test targets are observed"):
        forecast(read_with_gaps(tmp_path, values, is_observed), RESERVOIRS, **OPTIONS)
