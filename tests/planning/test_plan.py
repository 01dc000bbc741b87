"""The predictions and recommendations of `plan`, and the costs from `campaign`."""

from dataclasses import replace

import numpy as np
import pytest

import qrp_hw
from qrp_hw import Calibration, InputError, Simulator, brickwall, forecast, plan
from qrp_hw.datasets.series import laser
from qrp_hw.forecasting.experiment import build_experiment
from qrp_hw.forecasting.options import ForecastOptions
from qrp_hw.learning import baselines
from qrp_hw.planning import error_model
from qrp_hw.planning import plan as planning

pytestmark = pytest.mark.usefixtures("small_echo_state_network")

RESERVOIRS = [brickwall(1, 1, seed=seed, scale=3.0 * (1 + seed % 2)) for seed in range(6)]
SERIES = laser().values[2000:3200]


@pytest.fixture(autouse=True)
def _use_small_grids(monkeypatch):
    monkeypatch.setattr(baselines, "ESN_SETTINGS", baselines.ESN_SETTINGS[:1])
    monkeypatch.setattr(baselines, "NVAR_SHAPES", baselines.NVAR_SHAPES[:1])
    monkeypatch.setattr(planning, "GRID", (100, 1000, 10_000))


def plan_with_linear_readout(**options):
    """Return the plan of `SERIES` on `RESERVOIRS` with the linear readout, which is faster."""
    return plan(SERIES, RESERVOIRS, readout="linear", **options)


def test_curve_matches_the_score_and_cost_of_sampled_runs():
    curve = plan(SERIES, RESERVOIRS, shots=100, lags=4).curve
    experiment = build_experiment(SERIES, RESERVOIRS, ForecastOptions(lags=4))
    fez = Simulator(Calibration.load("fez"))
    for point in curve[::-1]:
        options = {"backend": fez, "shots": point.shots}
        runs = [
            qrp_hw.run(RESERVOIRS, experiment.problem.inputs, seed=seed, **options)
            for seed in range(16)  # the errors of single runs vary by about 25%
        ]
        errors = [experiment.evaluate_readout(run.values).compute_test_error() for run in runs]
        assert point.nmse == pytest.approx(np.mean(errors), rel=0.2)
        assert point.qpu_seconds == runs[0].program.qpu_seconds
    assert forecast(SERIES, RESERVOIRS, shots=100, lags=4).nmse["reservoir"] == pytest.approx(
        errors[0]
    )


def test_target_score_gives_minimum_shots_or_the_limiting_cause():
    default_plan = plan_with_linear_readout(lags=4)
    target = np.sqrt(default_plan.curve[0].nmse * default_plan.curve[1].nmse)
    result = plan_with_linear_readout(lags=4, nmse=target)
    assert 100 < result.shots < 1000
    assert 0.93 * target < result.recommended.nmse + result.recommended.spread <= target
    assert not plan_with_linear_readout(lags=4, nmse=target, seconds=2.1).feasible
    unreachable_plan = plan_with_linear_readout(lags=4, nmse=1e-6)
    assert unreachable_plan.feasible is False
    assert unreachable_plan.shots is None
    assert "The cause is the reservoirs and the data" in unreachable_plan.reason
    noisy_plan = plan_with_linear_readout(
        lags=0, nmse=1e-6, device=Calibration.load("fez").scaled(1, gates=1000)
    )
    assert "The cause is the device's noise" in noisy_plan.reason


def test_spread_matches_runs_on_fresh_draws_of_the_assumed_values(monkeypatch):
    monkeypatch.setattr(planning, "GRID", (10**7,))
    monkeypatch.setattr(error_model, "_MIN_ASSUMED_DRAWS", 16)
    series = qrp_hw.task("memory", size=300, delays=3)
    reservoirs = RESERVOIRS[:3]
    options = {"lags": 0}
    result = plan(series, reservoirs, shots=10**7, **options)
    experiment = build_experiment(series, reservoirs, ForecastOptions(**options))
    scores = []
    for seed in range(1, 17):
        backend = Simulator(Calibration.load("fez").redraw(seed))
        features = qrp_hw.run(reservoirs, experiment.problem.inputs, backend=backend)
        scores.append(experiment.evaluate_readout(features.values).score_test().value)
    spread = np.std(scores, ddof=1)
    assert result.assumed_draws == 16
    assert result.floor == pytest.approx(np.mean(scores), abs=spread)
    assert 0.5 < result.recommended.spread / spread < 2
    assert result.floor_spread == pytest.approx(result.recommended.spread, rel=0.1)
    marginal_target = result.floor - result.floor_spread / 2  # a higher capacity is better
    assert "assumed" in plan(series, reservoirs, nmse=marginal_target, **options).reason
    ideal_result = plan(series, reservoirs, device=None, shots=10**7, **options)
    assert (ideal_result.assumed_draws, ideal_result.floor_spread) == (0, 0)
    assert ideal_result.recommended.spread < spread / 10


def test_design_fills_the_budget_and_ignores_the_test_rows():
    options = {"lags": 4, "count": 3, "readout": "linear", "placement": qrp_hw.Placement(gap=5)}
    result = plan(SERIES, RESERVOIRS, seconds=2.5, **options)
    assert 2.45 < result.qpu_seconds <= 2.5
    assert result.design.placement.copies == "fill"
    changed_test_series = np.r_[SERIES[:-200], SERIES[:200]]
    changed_result = plan(changed_test_series, RESERVOIRS, seconds=2.5, **options)
    assert (changed_result.design, changed_result.shots) == (result.design, result.shots)
    assert not plan(SERIES, RESERVOIRS, seconds=1, **options).feasible


@pytest.mark.parametrize("name", ["channel", "waves"])
def test_plan_predicts_the_score_of_a_sequence_task(name):
    task = qrp_hw.task(name, size=20 if name == "channel" else 100)
    options = {"shots": 100}
    result = plan(task, RESERVOIRS, device=None, **options)
    measured = forecast(task, RESERVOIRS, backend=Simulator(), **options).scores["reservoir"]
    assert result.recommended.nmse == pytest.approx(measured.value, abs=3 * measured.stderr)


def test_measured_run_rescales_the_simulated_signal():
    inputs = np.random.default_rng(0).random(500)
    backend = Simulator(Calibration.load("fez"))
    features = qrp_hw.run(RESERVOIRS, inputs, backend=backend, shots=500, seed=0)
    # The factor 0.316 leaves a tenth of the signal's variance, which needs ten times the shots.
    attenuated_features = replace(features, values=0.316 * features.values)
    curve = plan_with_linear_readout(lags=4, measured=features).curve
    attenuated_curve = plan_with_linear_readout(lags=4, measured=attenuated_features).curve
    assert curve[0].nmse == pytest.approx(plan_with_linear_readout(lags=4).curve[0].nmse, rel=0.1)
    assert attenuated_curve[1].nmse == pytest.approx(curve[0].nmse, rel=0.1)


def test_reservoir_too_large_to_simulate_gets_a_haar_estimate():
    result = plan(SERIES, brickwall(4, 30, depth=40))
    assert not result.feasible
    assert result.haar_shots == pytest.approx(2**4 * 4**30)
    assert "Haar" in result.reason


def test_campaign_totals_the_costs_of_each_device(tmp_path):
    settings = {
        "=few": {"reservoir": RESERVOIRS, "shots": 500},
        "many": {"reservoir": [brickwall(3, 3)] * 20},
    }
    options = {"controls": ["dephased"], "repeats": 3, "scores": False}
    rows = qrp_hw.campaign(SERIES[:100], settings, devices=["fez", "phoenix"], **options)
    single_run_seconds = qrp_hw.build_program(
        RESERVOIRS, SERIES[:100], device="fez", shots=500
    ).qpu_seconds
    assert rows[0][:4] == ("fez", "2025-02-26", "=few", "reservoir")
    assert rows[0].qpu_seconds == pytest.approx(3 * single_run_seconds)
    assert rows[4].qpu_seconds == pytest.approx(sum(row.qpu_seconds for row in rows[:4]))
    assert rows[-1].qpu_seconds is None
    assert "fit" in rows[-2].note
    qrp_hw.save_campaign(rows, tmp_path / "table.csv")
    assert "fez,2025-02-26,'=few," in (tmp_path / "table.csv").read_text()


@pytest.mark.parametrize(
    "options", [{"nmse": 0}, {"seconds": -1}, {"seconds": 9, "device": None}, {"bases": "Q"}]
)
def test_invalid_option_is_named_in_the_error(options):
    with pytest.raises(InputError, match=next(iter(options))):
        plan(SERIES, RESERVOIRS, **options)


def test_budget_omits_shots_that_do_not_reduce_the_error():
    noisy_series = np.sin(np.arange(300) / 3) + np.random.default_rng(0).normal(0, 0.5, 300)
    reservoirs = [brickwall(1, 1, seed=seed) for seed in range(2)]
    placement = qrp_hw.Placement(gap=5)  # the crosstalk of adjacent copies is slow to simulate
    options = {"lags": 2, "readout": "linear", "placement": placement}
    result = plan(noisy_series, reservoirs, seconds=600, **options)
    assert result.qpu_seconds < 60
    assert result.stderr > result.recommended.spread
