"""Each model selects its transform independently, by its validation error in the data's units."""

import numpy as np
from sklearn.linear_model import LinearRegression

from qrp_hw import Simulator, brickwall, forecast

RESERVOIRS = [brickwall(1, 1, seed=seed) for seed in range(4)]
OPTIONS = {"backend": Simulator(), "shots": None, "horizon": 8}


def generate_cycles(seed):
    """Return counts that resemble sunspots: cycles of random amplitude and period."""
    random = np.random.default_rng(seed)
    cycles = []
    for amplitude in random.lognormal(4.5, 0.35, 18):
        phases = np.linspace(0, np.pi, random.integers(36, 52), endpoint=False)
        cycles.append(amplitude * np.sin(phases) ** 2)
    return random.poisson(np.concatenate(cycles)).astype(float)


def compute_least_squares_nmse(values, test_count, horizon):
    """Return the test NMSE of an autoregression on 25 untransformed values."""
    windows = np.lib.stride_tricks.sliding_window_view(values, 25 + horizon)
    inputs, targets = windows[:, :25], windows[:, -1]
    training = slice(-test_count - horizon)
    regression = LinearRegression().fit(inputs[training], targets[training])
    return 1 - regression.score(inputs[-test_count:], targets[-test_count:])


def test_a_small_validation_gain_does_not_select_a_logarithm():
    values = generate_cycles(18)
    result = forecast(values, RESERVOIRS, **OPTIONS)
    expected = compute_least_squares_nmse(values, len(result.actual), 8)
    assert str(result.problem.transform) == "none"
    assert result.nmse["linear"] < 1.2 * expected
    assert result.nmse["reservoir"] < 1.5 * expected


def test_baselines_do_not_inherit_a_poor_transform():
    values = generate_cycles(18)
    result = forecast(values, RESERVOIRS, transform="diff3", **OPTIONS)
    expected = compute_least_squares_nmse(values, len(result.actual), 8)
    assert result.nmse["linear"] < 1.2 * expected
    assert result.nmse["esn"] < 2 * expected


def test_baselines_clip_outliers_that_dominate_the_validation_error():
    random = np.random.default_rng(0)
    is_outlier = (np.arange(400) % 53 == 30) & (np.arange(400) < 280)
    values = np.sin(np.arange(400) / 4) + random.normal(0, 0.1, 400) + 40 * is_outlier
    result = forecast(values, RESERVOIRS, transform="none", **OPTIONS)
    assert result.nmse["linear"] < 0.2


def test_a_baseline_takes_a_logarithm_that_the_reservoirs_do_not():
    """The logarithm of this series is a sinusoid, which a linear model predicts exactly."""
    noise = np.random.default_rng(0).normal(0, 0.01, 300)
    values = np.exp(2 * np.sin(np.arange(300) / 3) + 2 * np.sin(np.arange(300) / 7.3) + noise)
    result = forecast(values, RESERVOIRS, transform="none", **OPTIONS)
    assert result.nmse["linear"] < 0.1 * compute_least_squares_nmse(values, len(result.actual), 8)


def test_exponential_growth_stays_within_the_training_range():
    log_returns = np.random.default_rng(1).normal(0.01, 0.02, 400)
    values = np.exp(log_returns.cumsum())
    result = forecast(values, brickwall(1, 1), backend=Simulator(), shots=None)
    assert str(result.problem.transform) == "log+diff"
    assert np.isfinite(result.predicted).all()
    assert np.isfinite(result.forecast).all()
