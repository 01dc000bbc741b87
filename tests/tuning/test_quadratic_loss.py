"""The quadratic readout in the objective and in the search of `tune`."""

import math

import numpy as np
import pytest

from qrp_hw import Simulator, Task, run, task, tune
from qrp_hw.forecasting.experiment import build_experiment
from qrp_hw.forecasting.options import ForecastOptions
from qrp_hw.learning.preprocessing import prepare_dataset
from qrp_hw.tuning import search, search_space
from qrp_hw.tuning.objective import Objective
from qrp_hw.tuning.sample import build_tuning_sample
from qrp_hw.tuning.search_space import Architecture, draw_reservoirs

INPUTS = np.random.default_rng(0).random(3001)
CENTRED = INPUTS - 0.5
PRODUCT_TASK = Task(INPUTS[1:], CENTRED[1:] * CENTRED[:-1])
SHORT_PRODUCT_TASK = Task(INPUTS[1:501], CENTRED[1:501] * CENTRED[:500])
SEQUENCES = INPUTS[:1200].reshape(-1, 3, 1)
SMALL_OPTIONS = {"count": 2, "accessible": 1, "hidden": 0, "device": None}


@pytest.fixture(autouse=True)
def shorten_search(monkeypatch):
    monkeypatch.setattr(search, "SCREENING_STEP_COUNT", 10)
    monkeypatch.setattr(search, "ROUND_STEP_COUNTS", (20,))
    monkeypatch.setattr(search_space, "ARCHITECTURES", search_space.ARCHITECTURES[:1])


def build_quadratic_objective(data, architecture, reservoir_count):
    problem = prepare_dataset(data)
    sample = build_tuning_sample(problem, problem.split, 4000)
    reservoirs = draw_reservoirs(architecture, reservoir_count, len(sample.input_mean), 0)
    return Objective(reservoirs, sample, None, None, "Z", is_quadratic=True)


@pytest.mark.parametrize(
    ("data", "lags"),
    [
        (SHORT_PRODUCT_TASK, 1),
        (Task(SEQUENCES, np.concatenate([SEQUENCES**2, np.roll(SEQUENCES, 1, 1)], 2)), 1),
        (Task(SEQUENCES, SEQUENCES.sum(axis=(1, 2)) ** 2), 0),
    ],
    ids=["series", "two targets", "pooled"],
)
@pytest.mark.parametrize("shots", [10, 1000])
def test_gradient_matches_finite_differences_if_all_components_are_factors(data, lags, shots):
    objective = build_quadratic_objective(data, Architecture("brickwall", 2, 1, 2), 1)
    angles = objective.initial_angles
    _, gradient = objective(angles, lags, shots)
    direction = gradient * np.random.default_rng(1).normal(1, 1, len(angles))
    offset = 3e-3 * direction / np.linalg.norm(direction)
    upper_value, _ = objective(angles + offset, lags, shots)
    lower_value, _ = objective(angles - offset, lags, shots)
    assert upper_value - lower_value == pytest.approx(2 * gradient @ offset, rel=0.03)


@pytest.mark.parametrize("shots", [64, 1024])
def test_validation_error_matches_the_quadratic_readout_on_sampled_shots(shots):
    objective = build_quadratic_objective(PRODUCT_TASK, Architecture("brickwall", 1, 0, 1), 4)
    objective.evaluate(objective.initial_angles, 1, shots)
    reservoirs = objective.build_reservoirs(objective.initial_angles)
    options = ForecastOptions(lags=1, readout="quadratic")
    experiment = build_experiment(PRODUCT_TASK, reservoirs, options)
    features = run(reservoirs, experiment.problem.inputs, backend=Simulator(), shots=shots, seed=0)
    expected = experiment.evaluate_readout(features.values).compute_test_error()
    assert objective.validation_error == pytest.approx(expected, rel=0.25)


@pytest.mark.parametrize(
    ("readout", "expected_kinds"),
    [("auto", {True, False}), ("quadratic", {True}), ("linear", {False})],
)
def test_search_optimises_for_the_requested_readout(readout, expected_kinds):
    result = tune(SHORT_PRODUCT_TASK, readout=readout, lags=1, **SMALL_OPTIONS)
    screened = [description for description in result.tried if description != "optimised"]
    assert {"quadratic" in description for description in screened} == expected_kinds
    assert "optimised for a linear" not in repr(result)
    # Without hidden qubits, only a product of two rows can represent the target.
    lower, upper = (0.8, math.inf) if readout == "linear" else (0, 0.01)
    assert lower < result.score < upper


def test_a_closed_loop_task_keeps_its_transform():
    lorenz = task("lorenz", size=1200)
    result = tune(lorenz, lags=1, **SMALL_OPTIONS | {"count": 4})
    expected = build_experiment(lorenz, None, ForecastOptions(lags=1)).problem.transform
    assert result.spec.readout.transform == str(expected)
    assert all(len(reservoir.channels) == 3 for reservoir in result.spec)
