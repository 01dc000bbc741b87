from dataclasses import FrozenInstanceError, asdict, dataclass, fields, replace
from inspect import signature

import numpy as np
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import qrp_hw
from qrp_hw.cli.option_groups import ForecastOptionGroup
from qrp_hw.forecasting.baseline_fitting import fit_baseline
from qrp_hw.forecasting.evaluation import evaluate_forecast
from qrp_hw.forecasting.experiment import build_experiment
from qrp_hw.forecasting.options import ForecastOptions
from qrp_hw.learning.lagged_features import build_design_matrix
from qrp_hw.learning.linear_readout import LinearReadout
from qrp_hw.learning.readout import LagGrid, Readout
from qrp_hw.learning.ridge import LinearModel
from qrp_hw.planning.error_model import ErrorCostModel

pytestmark = pytest.mark.usefixtures("small_echo_state_network")

RESERVOIRS = [qrp_hw.brickwall(1, 1, seed=seed) for seed in range(3)]
OPTIONS = ForecastOptions(shots=100, lags=0, transform="none")


@dataclass(frozen=True, eq=False, kw_only=True)
class EstimatorReadout(Readout):
    """A scikit-learn regressor on the smallest lag count of the grid."""

    estimator: BaseEstimator

    def select_hyperparameters(self, features, targets, split, lag_grid, inputs=None):
        return replace(self, best_lags=LagGrid([min(lag_grid.full)]))

    def fit(self, features, targets, rows, steps):
        lagged_features = build_design_matrix(features, rows, self.lags, steps)
        return replace(self, estimator=clone(self.estimator).fit(lagged_features, targets[rows]))

    def predict(self, features, rows, steps):
        lagged_features = build_design_matrix(features, rows, self.lags, steps)
        return self.estimator.predict(lagged_features).reshape(len(rows), -1)


class ZeroReadout(LinearReadout):
    """Outputs 0 for every row."""

    def fit(self, features, targets, rows, steps):
        target_count = targets.shape[1]
        return LinearModel(np.zeros((1, features.shape[1], target_count)), np.zeros(target_count))


@pytest.fixture(scope="module")
def experiment():
    logistic_map = [0.3]
    for _ in range(199):
        logistic_map.append(3.9 * logistic_map[-1] * (1 - logistic_map[-1]))
    return build_experiment(logistic_map, RESERVOIRS, OPTIONS)


def test_one_class_adds_a_readout_to_baselines_and_planner(experiment):
    quadratic = EstimatorReadout(estimator=make_pipeline(PolynomialFeatures(2), Ridge(1e-9)))
    problem = experiment.problem
    assert fit_baseline("memoryless", problem, experiment.readout).compute_test_error() > 0.3
    assert fit_baseline("memoryless", problem, quadratic).compute_test_error() < 1e-9

    error_model = ErrorCostModel(replace(experiment, readout=quadratic), qrp_hw.Simulator())
    features = qrp_hw.run(RESERVOIRS, problem.inputs).values
    training = problem.split.training
    test = problem.split.test
    oracle = clone(quadratic.estimator).fit(features[training], problem.targets[training])
    expected = problem.compute_losses(oracle.predict(features[test]).reshape(-1, 1), test).mean()
    assert error_model.estimate_test_error(np.inf)[0] == pytest.approx(expected, rel=1e-3)


def test_every_trained_model_of_a_forecast_uses_the_experiments_readout(experiment, monkeypatch):
    monkeypatch.setattr(LinearReadout, "fit", lambda *_: pytest.fail("default readout was fitted"))
    features = qrp_hw.run(RESERVOIRS, experiment.problem.inputs)
    zero_experiment = replace(experiment, readout=ZeroReadout())
    result = evaluate_forecast(zero_experiment, features, {"no_memory": features}, lambda *_: None)
    assert {"no_memory", "shot_noise", "linear", "nvar", "esn"} < set(result.scores)
    assert np.ptp(result.predicted) == 0


def test_replacing_a_field_leaves_the_experiment_unchanged(experiment):
    with pytest.raises(FrozenInstanceError):
        experiment.spec = None
    assert experiment.replace_shots(7).request.shots == 7
    assert str(experiment.replace_transform("log").problem.transform) == "log"
    assert experiment.request.shots == 100
    assert str(experiment.problem.transform) == "none"


def test_forecast_and_cli_share_the_defaults_of_forecast_options():
    parameters = signature(qrp_hw.forecast).parameters
    defaults = {field.name: parameters[field.name].default for field in fields(ForecastOptions)}
    assert defaults == asdict(ForecastOptions())
    assert ForecastOptionGroup().to_forecast_options() == ForecastOptions()
