"""The Lorenz task, valid prediction times, closed-loop selection and divergence."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from sklearn.linear_model import Ridge

import qrp_hw
from qrp_hw import InputError, Model, Series, Simulator, forecast
from qrp_hw.forecasting import closed_loop_evaluation
from qrp_hw.forecasting.experiment import build_experiment
from qrp_hw.forecasting.options import ForecastOptions
from qrp_hw.forecasting.persistence import read_forecast_config
from qrp_hw.learning import baselines, closed_loop_baselines, closed_loop_selection
from qrp_hw.learning.closed_loop import ClosedLoopSystem, ReadoutPath, Starts
from qrp_hw.learning.linear_readout import LINEAR_READOUT, LinearReadout, RidgeSetting
from qrp_hw.learning.preprocessing import prepare_dataset
from qrp_hw.learning.ridge import LinearModel
from qrp_hw.learning.transforms import Transform
from qrp_hw.visualization.forecast import build_forecast_figure
from qrp_hw.visualization.forecast_plot_data import ForecastPlotData

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "formats" / "v2"
LORENZ = qrp_hw.task("lorenz", size=1500)
WAVE = np.sin(np.arange(240) / 3)
COMMON_OPTIONS = {"reservoir": "default-v1", "backend": Simulator()}
OPTIONS = COMMON_OPTIONS | {"count": 8, "shots": None, "test_fraction": 0.2}
WAVE_OPTIONS = COMMON_OPTIONS | {"count": 2, "closed_loop": True, "lags": 2}


@pytest.fixture(scope="module", autouse=True)
def use_small_classical_models():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(baselines, "ESN_UNITS", 20)
        patch.setattr(baselines, "ESN_SETTINGS", baselines.ESN_SETTINGS[-2:])
        patch.setattr(baselines, "NVAR_COLUMNS", 30)
        patch.setattr(closed_loop_baselines, "LAGS", (0, 2))
        patch.setattr(closed_loop_baselines, "_SURROGATE_LAGS", (2,))
        yield


@pytest.fixture(scope="module")
def lorenz_result():
    return forecast(LORENZ, lags=2, **OPTIONS)


def test_lorenz_samples_solve_the_equations():
    def compute_velocity(_, point):
        x, y, z = point
        return [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]

    times = 0.02 * np.arange(50)
    solution = solve_ivp(
        compute_velocity, times[[0, -1]], LORENZ.values[0], t_eval=times, rtol=1e-10, atol=1e-10
    )
    np.testing.assert_allclose(LORENZ.values[:50], solution.y.T, atol=1e-3)
    assert LORENZ.lyapunov_time == pytest.approx(55.2, abs=0.05)
    assert not np.allclose(qrp_hw.task("lorenz", size=5, seed=1).values, LORENZ.values[:5])


def test_valid_time_ends_at_the_first_error_above_the_threshold():
    ramps = np.arange(200.0)[:, None] * [1, -3]
    problem = prepare_dataset(ramps, transform=Transform(increment=True))
    system = ClosedLoopSystem(problem, problem.values, closed_loop_baselines.InputSource())
    # The three readouts predict 0%, 50% and 100% of each change.
    changes = np.outer([0, 0.5, 1], problem.targets[0]).ravel()
    path = ReadoutPath(LinearModel(np.zeros((1, 2, 6)), changes), [0, 1, 2])
    valid_steps, _ = system.count_valid_steps([path], Starts(np.array([100, 120]), 60))
    limit = 0.4 * np.arange(160).std()
    assert valid_steps.tolist() == [[int(limit)] * 2, [int(2 * limit)] * 2, [60] * 2]


def test_lorenz_task_is_selected_and_scored_in_closed_loop(lorenz_result):
    result = lorenz_result.closed_loop
    assert lorenz_result.problem.transform.span == 0
    assert list(result.valid_time) == [
        *("reservoir", "lag_model", "nvar", "esn", "no_memory", "persistence")
    ]
    assert len(result.starts) >= 20
    assert result.starts[0] == lorenz_result.problem.split.test[0]
    assert result.starts[-1] + result.max_steps == len(LORENZ.values) - 1
    assert result.unit == "Lyapunov times"
    assert result.valid_time["reservoir"] > 1 > 0.2 > result.valid_time["persistence"]
    assert lorenz_result.model.valid_steps == np.median(result.valid_steps["reservoir"])


def test_paired_test_uses_the_controls_closed_loop_readout():
    def select_constant_readout(system, *_):
        readout = LinearReadout(full=RidgeSetting(2, 1e12))
        return closed_loop_selection.ClosedLoopModel(system, readout, 1.0)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(closed_loop_evaluation, "select_closed_loop_model", select_constant_readout)
        result = forecast(WAVE, shots=None, transform="none", **WAVE_OPTIONS)
    assert result.nmse["no_memory"] == pytest.approx(result.nmse["reservoir"])
    assert result.control_tests["no_memory"].sigma == 0


def test_scored_trajectory_equals_one_step_predictions_of_its_own_values(lorenz_result):
    problem = lorenz_result.problem
    generated = lorenz_result.closed_loop.generated["reservoir"][:20]
    start = lorenz_result.closed_loop.starts[0]
    values = np.vstack([LORENZ.values[: start + 1], generated])
    inputs = problem.preprocessor.scaling.scale_values(values).clip(0, 1).round(9)
    features = qrp_hw.run(lorenz_result.experiment.spec, inputs).values
    split = problem.split
    readout = lorenz_result.recipe.fit(
        lorenz_result.features.values, problem.targets, split.training, split.steps
    )
    rows = start + np.arange(20)
    _, offsets = problem.preprocessor.scaling.compute_targets_and_offsets(values, 1)
    outputs = readout.predict(features, rows, len(values))
    expected = problem.preprocessor.decode_outputs(outputs, offsets[rows])
    np.testing.assert_allclose(generated, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["esn", "nvar"])
def test_baseline_advances_to_the_features_of_the_actual_inputs(name):
    problem = prepare_dataset(LORENZ.values[:200], transform=Transform())
    select_model = getattr(closed_loop_baselines, f"select_{name}_model")
    system = select_model(problem, LINEAR_READOUT).system
    rows = np.array([50, 90])
    states = system.source.compute_states(rows)
    for step in (1, 2):
        features = system.source.advance_states(states, problem.values[rows + step])
        np.testing.assert_allclose(features, system.features[rows + step], atol=1e-12)


def test_selection_does_not_read_the_test_rows():
    values = LORENZ.values[:400]
    changed = np.vstack([values[:320], values[:319:-1]])
    choices = []
    for series in (values, changed):
        problem = build_experiment(series, None, ForecastOptions(closed_loop=True, count=1)).problem
        system = ClosedLoopSystem(problem, problem.values, closed_loop_baselines.InputSource())
        model = closed_loop_selection.select_closed_loop_model(system, LINEAR_READOUT, [0, 2])
        choices.append((problem.transform, model.readout.full, model.validation_score))
    assert choices[0] == choices[1]


def test_generation_with_shots_is_seeded_and_approaches_exact_features():
    model = forecast(WAVE, shots=1000, readout=Ridge(1e-3), **WAVE_OPTIONS).model
    exact = model.generate(10)
    sampled = model.generate(10, shots=100, seed=1)
    np.testing.assert_array_equal(sampled, model.generate(10, None, shots=100, seed=1))
    assert not np.array_equal(sampled, model.generate(10, shots=100, seed=2))
    error = abs(model.generate(10, shots=1_000_000, seed=1) - exact).max()
    assert 0 < error < abs(sampled - exact).max() / 10


def test_third_differences_stop_with_the_cause_and_the_remedy(caplog):
    model = forecast(LORENZ.values[:500], transform="diff3", lags=2, **OPTIONS).model
    with pytest.raises(InputError, match=r"diverged at step \d+: .*diff3.*closed_loop=True"):
        model.generate(2000)
    with caplog.at_level(logging.WARNING, "qrp_hw"):
        model.generate(3)
    assert "never validated" in caplog.text


def test_a_trend_may_continue_beyond_the_training_range():
    trend = 0.1 * np.arange(700) + np.sin(np.arange(700) / 3)
    model = forecast(trend[:240], shots=None, transform="diff", **WAVE_OPTIONS).model
    np.testing.assert_allclose(model.generate(460)[-1], trend[-1], atol=3)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (Series.of(LORENZ, "x"), {}, "all forecast"),
        (qrp_hw.task("narma2", size=200), {}, "all forecast"),
        (WAVE, {"horizon": 2}, "one-step"),
        (WAVE[:100], {}, "40 test rows"),
        (WAVE, {"transform": "increment+diff"}, "only with log"),
    ],
)
def test_unsuitable_data_is_refused(data, options, message):
    with pytest.raises(InputError, match=message):
        forecast(data, closed_loop=True, **options)


def test_stored_forecast_keeps_its_option_and_its_own_transform(tmp_path):
    series = replace(Series.of(WAVE), lyapunov_time=10.0)
    options = WAVE_OPTIONS | {"shots": 50, "store": tmp_path}
    one_step = forecast(series, **options | {"closed_loop": False})
    result = forecast(series, **options | {"closed_loop": None})
    unstored = build_experiment(series, None, ForecastOptions(lags=2, count=2))
    assert result.problem.transform == unstored.problem.transform != one_step.problem.transform
    assert one_step.closed_loop is None
    assert result.closed_loop.lyapunov_time == 10


def test_figure_has_a_panel_for_every_variable(lorenz_result):
    for result in (lorenz_result, replace(lorenz_result, closed_loop=None)):
        axes = build_forecast_figure(ForecastPlotData.from_forecast(result)).axes[:3]
        assert [ax.get_ylabel() for ax in axes] == ["x", "y", "z"]
        for column, ax in zip(LORENZ.values.T, axes, strict=True):
            assert np.isin(ax.lines[0].get_ydata(), column).all()


def test_version_2_files_open():
    model = Model.load(FIXTURE_DIRECTORY / "closed-loop-model.json")
    assert model.preprocessor.scaling.transform.increment
    assert model.valid_steps == 24
    np.testing.assert_allclose(model.generate(10), np.sin(np.arange(240, 250) / 3), atol=0.02)
    config = read_forecast_config(FIXTURE_DIRECTORY / "closed-loop-forecast.json")
    assert config.build_experiment(model.reservoirs).options.closed_loop
    assert config.build_data().lyapunov_time == 10
