"""Reported standard errors agree with closed forms and with the variation over seeds."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from scipy.fft import dct
from scipy.special import ndtr, stdtrit

from qrp_hw import Reservoir, Simulator, Task, forecast, task
from qrp_hw.forecasting import model_fitting
from qrp_hw.learning import baselines, uncertainty
from qrp_hw.learning.metrics import Metric

pytestmark = pytest.mark.usefixtures("small_echo_state_network")


@pytest.fixture(autouse=True)
def _use_small_esn(monkeypatch):
    monkeypatch.setattr(baselines, "ESN_UNITS", 30)


def build_disconnected_reservoir():
    """Return one accessible and one hidden qubit with no gate between them."""
    encoding = QuantumCircuit(1)
    encoding.ry(np.pi * Parameter("s"), 0)
    step = QuantumCircuit(2)
    step.ry(0.7, 1)
    return Reservoir(step, [0], encoding)


def run_forecast(data, **options):
    return forecast(data, build_disconnected_reservoir(), backend=Simulator(), **options)


def test_constant_capacity_has_no_standard_error():
    result = run_forecast(task("memory", size=400, delays=5), shots=None)
    assert result.scores["constant"] == pytest.approx((0, 0), abs=1e-6)


def test_capacity_standard_error_matches_closed_form():
    """For a bivariate normal sample, r² has the standard error 2 r (1 - r²) / sqrt(n)."""
    inputs, noise = np.random.default_rng(0).normal(size=(2, 2000))
    data = Task(inputs, 0.3 * inputs + noise, metric="capacity", lags=0, test_fraction=0.5)
    squared_correlation, stderr = run_forecast(data, shots=None).scores["memoryless"]
    expected = 2 * np.sqrt(squared_correlation) * (1 - squared_correlation) / np.sqrt(1000)
    assert stderr == pytest.approx(expected, rel=0.4)


def test_nmse_standard_error_accounts_for_shared_variance():
    """The mean of white noise scores 1 plus a term of order 1 / n, whatever the test variance."""
    values = np.random.default_rng(0).normal(size=1000)
    score = run_forecast(values, shots=None, transform="none").scores["shot_noise"]
    assert score.value == pytest.approx(1, abs=0.03)
    assert score.stderr < 5 / 200


def test_error_rate_without_errors_has_a_standard_error():
    bits = np.random.default_rng(0).integers(2, size=250)
    data = Task(bits.astype(float), np.array(["low", "high"])[bits], lags=0)
    assert run_forecast(data, shots=None).scores["reservoir"] == (0, 1 / 50)


def test_disconnected_hidden_qubit_rarely_helps_at_long_horizon(monkeypatch):
    """With a false-positive rate of 2.5%, 4 or more of 30 have the probability 0.006."""
    monkeypatch.setattr(model_fitting, "predict_baselines", lambda *_: {})
    options = {"shots": 64, "horizon": 48, "transform": "none", "lags": 0}
    false_positive_count = 0
    for seed in range(30):
        noise = np.random.default_rng(seed).normal(size=500)
        values = 3 * np.sin(2 * np.pi * np.arange(500) / 41) + noise
        false_positive_count += run_forecast(values, seed=seed, **options).memory_helps
    assert false_positive_count < 4


@pytest.mark.parametrize(("horizon", "min_detection_count"), [(1, 200), (12, 150), (48, 50)])
def test_paired_test_is_calibrated_for_overlapping_errors(horizon, min_detection_count):
    """Errors of an h-step forecast are moving sums of h innovations, so power falls with h."""
    generator = np.random.default_rng(horizon)
    metric = Metric()
    false_positive_count = 0
    detection_count = 0
    for _ in range(200):
        sums = generator.normal(size=(3, 400 + horizon)).cumsum(axis=1)
        actual, first, second = (sums[:, horizon:] - sums[:, :-horizon])[..., None]
        false_positive_count += metric.compare_predictions(
            actual + first, actual + second, actual, horizon
        ).is_significant
        detection_count += metric.compare_predictions(
            actual + first / 4, actual + second, actual, horizon
        ).is_significant
    assert false_positive_count <= 10
    assert detection_count >= min_detection_count


@pytest.mark.parametrize("row_count", [2, 3, *range(30, 171, 10), 1001])
def test_standard_error_matches_scipy_cosine_transform_and_t_quantile(row_count):
    values = np.random.default_rng(row_count).normal(size=row_count)
    values[::2] += 5  # The autocorrelation is negative, so the horizon sets the block length.
    degrees_of_freedom = min(row_count - 1, np.clip(row_count // 10, 3, 16))
    coefficients = dct(values, norm="ortho")[1 : degrees_of_freedom + 1]
    student_factor = stdtrit(degrees_of_freedom, ndtr(2.0)) / 2
    expected = student_factor * np.sqrt(np.mean(coefficients**2) / row_count)
    actual = uncertainty.estimate_standard_error(values, horizon=5)
    assert actual == pytest.approx(expected, rel=1e-10)
