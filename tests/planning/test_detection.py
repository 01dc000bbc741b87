"""`plan(detect=...)`: its power, its outcomes, and its independence of the test rows."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from scipy.signal import lfilter

from qrp_hw import InputError, Reservoir, Simulator, forecast, plan
from qrp_hw.forecasting import model_fitting
from qrp_hw.learning.paired_test import compare_losses
from qrp_hw.planning import detection_search
from qrp_hw.planning.gain_model import estimate_gain

OPTIONS = {"lags": 0, "readout": "linear", "transform": "none"}


def build_delay_reservoirs():
    """Return one reservoir that outputs the current input, and one that outputs the last one."""
    encoding = QuantumCircuit(1)
    encoding.ry(np.pi * Parameter("s"), 0)
    swap = QuantumCircuit(2)
    swap.swap(0, 1)
    return [Reservoir(QuantumCircuit(2), [0], encoding), Reservoir(swap, [0], encoding)]


RESERVOIRS = build_delay_reservoirs()


def draw_series(seed, size):
    """Return an AR(2) process, whose forecast needs the previous value."""
    return lfilter([1], [1, -1.2, 0.8], np.random.default_rng(seed).normal(size=size))


def plan_detection(series, control="no_memory", **options):
    return plan(series, RESERVOIRS, device=None, detect=control, **OPTIONS, **options)


def test_planned_rows_have_the_power_for_normal_gains():
    """Each trial plans from its own validation rows. The binomial error is 3 percentage points."""
    generator = np.random.default_rng(0)
    sigmas = []
    for _ in range(120):
        gains = np.tile(generator.normal(0.3, 1, 1000), (2, 1))
        test_rows = estimate_gain(0 * gains, gains, 1).find_test_rows(3, 20)
        test_gains = generator.normal(0.3, 1, test_rows)
        sigmas.append(compare_losses(0 * test_gains, test_gains, 1).sigma)
    assert 0.81 < np.mean(np.array(sigmas) >= 3) < 0.98


def test_the_planned_forecast_reaches_its_sigma(monkeypatch):
    monkeypatch.setattr(model_fitting, "predict_baselines", lambda *_: {})
    detection = plan_detection(draw_series(0, 8000)).detection
    assert detection.outcome == "feasible"
    assert detection.rows < 8000
    reached_count = 0
    for seed in range(1, 11):
        options = OPTIONS | detection.options
        result = forecast(
            draw_series(seed, 8000), RESERVOIRS, backend=Simulator(), seed=seed, **options
        )
        assert (result.problem.inputs.rows, len(result.actual)) == (
            detection.rows,
            detection.test_rows,
        )
        reached_count += result.control_tests["no_memory"].sigma >= 3
    assert reached_count >= 7  # fewer have the probability 0.013


@pytest.mark.parametrize("size", [5000, 1800])
def test_the_plan_ignores_the_test_rows(size):
    series = draw_series(0, size)
    detection = plan_detection(series).detection
    assert detection.outcome == "feasible"
    assert detection.test_rows <= size // 2
    altered_series = np.concatenate([series[: size // 2], 2 * draw_series(1, size // 2)])
    assert plan_detection(altered_series).detection == detection


def test_a_classical_memory_has_no_advantage_over_best_basis():
    result = plan_detection(draw_series(0, 600), "best_basis")
    assert (result.feasible, result.shots) == (False, None)
    assert result.detection.outcome == "no_difference"
    assert "no advantage over best_basis" in result.reason


def test_a_short_series_gives_the_rows_that_it_needs():
    detection = plan_detection(draw_series(0, 300), sigma=4).detection
    assert detection.outcome == "too_few_rows"
    assert detection.rows == pytest.approx(2 * detection.test_rows, abs=1)
    assert plan_detection(draw_series(0, 2 * detection.rows), sigma=4).feasible

    existing_rows = detection.existing_rows
    assert (existing_rows.test_rows, existing_rows.options["test_fraction"]) == (150, 0.5)
    assert 0 < existing_rows.power < 0.9


def test_the_plan_raises_the_test_fraction_unless_it_is_given():
    series = draw_series(0, 1800)
    fixed_detection = plan_detection(series, test_fraction=0.2).detection
    assert fixed_detection.outcome == "too_few_rows"
    assert fixed_detection.rows == pytest.approx(5 * fixed_detection.test_rows, abs=1)
    assert fixed_detection.existing_rows.options["test_fraction"] == 0.2

    detection = plan_detection(series).detection
    assert detection.outcome == "feasible"
    assert 360 < detection.test_rows <= 900


def test_a_much_longer_run_is_estimated_from_more_than_half_of_the_rows():
    series = draw_series(0, 1500)
    detection = plan_detection(series).detection
    half_detection = plan_detection(series, test_fraction=0.5).detection
    assert 1.6 * len(series) <= detection.rows < half_detection.rows / 2
    assert detection.existing_rows == half_detection.existing_rows


def test_a_longer_run_has_the_lowest_product_of_shots_and_rows(monkeypatch):
    series = draw_series(0, 300)
    detection = plan_detection(series, sigma=4).detection
    for shots in detection_search._SHOT_COUNTS:
        monkeypatch.setattr(detection_search, "_SHOT_COUNTS", (shots,))
        alternative = plan_detection(series, sigma=4).detection
        assert detection.shots * detection.rows <= shots * (alternative.rows or np.inf)


def test_a_series_that_is_too_short_to_halve_keeps_the_default_test_fraction():
    series = draw_series(0, 70)
    assert plan_detection(series).detection == plan_detection(series, test_fraction=0.2).detection


def test_the_progress_of_a_detection_adds_up_to_one():
    fractions = []
    plan_detection(
        draw_series(0, 300), "best_basis", progress=lambda _, fraction: fractions.append(fraction)
    )
    assert sum(fractions) == pytest.approx(1)
    assert 0 <= min(fractions) < max(fractions) < 0.1


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"detect": "esn"}, "detect must be one of"),
        ({"sigma": 3}, "sigma needs detect"),
        ({"detect": "dephased", "sigma": float("nan")}, "sigma must be from 1 to 10"),
        ({"detect": "dephased", "nmse": 0.1}, "different goals"),
        ({"detect": "no_reset", "bases": "X"}, "observables in Z"),
    ],
)
def test_invalid_options_are_rejected(options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        plan(draw_series(0, 200), RESERVOIRS, device=None, **options)
