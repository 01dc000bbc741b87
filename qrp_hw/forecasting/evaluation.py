"""Train the readouts of a forecast, and score them with the baselines and controls."""

from collections.abc import Callable, Container, Iterable
from dataclasses import replace

import numpy as np

from qrp_hw.datasets.series import Series
from qrp_hw.estimation.features import Features
from qrp_hw.forecasting.baseline_evaluation import BASELINE_DESCRIPTIONS
from qrp_hw.forecasting.evaluation_setup import EvaluationSetup
from qrp_hw.forecasting.experiment import Experiment
from qrp_hw.forecasting.intervals import compute_half_widths
from qrp_hw.forecasting.model_building import build_model
from qrp_hw.forecasting.model_fitting import fit_models, run_dependence_test
from qrp_hw.forecasting.predictor import Predictor
from qrp_hw.forecasting.result import Forecast
from qrp_hw.forecasting.stored_estimator import StoredEstimator
from qrp_hw.learning.input_range import withhold_rows
from qrp_hw.learning.metrics import Score
from qrp_hw.learning.paired_test import PairedTest
from qrp_hw.learning.prepared_dataset import PreparedDataset
from qrp_hw.learning.preprocessing import drop_filled_targets
from qrp_hw.learning.quadratic_model import QuadraticModel
from qrp_hw.learning.readout import FittedReadout
from qrp_hw.learning.readout_evaluation import (
    ReadoutEvaluation,
    score_predictions,
)
from qrp_hw.learning.ridge import LinearModel
from qrp_hw.statistics.eigentasks import eigentasks
from qrp_hw.utils.array_types import BoolArray, FloatArray, IntArray
from qrp_hw.utils.origins import get_origin_name

# Called with the name of a stage, and each further fraction of that stage that is done.
type ProgressCallback = Callable[[str, float], None]
# Called with a forecast that has its predictions and scores, but no model or significance tests.
type ScoreCallback = Callable[[Forecast], None]


def evaluate_forecast(
    experiment: EvaluationSetup,
    features: Features,
    controls: dict[str, Features],
    progress: ProgressCallback,
    on_scored: ScoreCallback | None = None,
) -> Forecast:
    """Train and score the readouts of the reservoirs, their controls and the baselines.

    Args:
        experiment: The data and options. Only an `Experiment`, which has reservoirs, gives a model
            and withholds predictions.
        features: The reservoirs' features.
        controls: Each control's features by its name.
        progress: As in `forecast`.
        on_scored: Called as soon as the predictions and scores are final.
    """
    problem = experiment.problem
    quantum_features = {"reservoir": features} | controls
    filters = {
        name: _build_eigentask_filter(experiment, item) for name, item in quantum_features.items()
    }
    matrices = {name: _flatten_series(item.values) for name, item in quantum_features.items()}
    if experiment.options.eigentasks:  # otherwise each product would only be a large copy
        matrices = {name: matrix @ filters[name] for name, matrix in matrices.items()}

    fits = fit_models(experiment, quantum_features, matrices, filters, progress)
    evaluation = fits.evaluation
    closed_loop = fits.closed_loop
    predictions = fits.predictions
    lagless_predictions = fits.lagless_predictions
    withheld = problem.find_withheld(evaluation.readout.lags)[problem.split.test]
    withheld &= isinstance(experiment, Experiment)  # supplied features have unclipped inputs
    interval, half_widths = _compute_interval(evaluation, withheld, experiment.options.coverage)
    projection = filters["reservoir"] if experiment.options.eigentasks else None
    stored_readout, final_readout = _fit_final_readout(evaluation, withheld, projection)
    has_model = isinstance(experiment, Experiment)
    predictor = Predictor(problem.preprocessor, final_readout, half_widths, has_model)
    next_values, next_interval = predictor.predict_next_values(
        problem.unscaled_values, _flatten_series(features.values)
    )
    scored = Forecast(
        experiment=experiment,
        features=features,
        recipe=evaluation.readout,
        actual=problem.preprocessor.to_labels(problem.actual[problem.split.test]),
        predictions=_format_predictions(problem, predictions, quantum_features, withheld),
        interval=interval,
        forecast=next_values,
        forecast_interval=next_interval,
        scores=_score_models(problem, predictions),
        scores_without_lags=_score_models(problem, lagless_predictions),
        origins=_list_origins(predictions, quantum_features),
        control_tests={},
        control_tests_without_lags={},
        verdict=None,
        model=None,
        withheld=withheld,
        closed_loop=closed_loop,
        beats_baseline={},
        beats_shot_noise=False,
    )
    if on_scored is not None:
        on_scored(scored)

    model = None
    if isinstance(experiment, Experiment):
        model = build_model(experiment, features, stored_readout, half_widths)
        if closed_loop is not None:
            valid_steps = float(np.median(closed_loop.valid_steps["reservoir"]))
            model = model.model_copy(update={"valid_steps": valid_steps})
    baseline_tests = _compare_with_models(problem, predictions, BASELINE_DESCRIPTIONS)
    noise_test = _compare_with_models(problem, predictions, ["shot_noise"])["shot_noise"]
    return replace(
        scored,
        control_tests=_compare_with_models(problem, predictions, controls),
        control_tests_without_lags=_compare_with_models(problem, lagless_predictions, controls),
        verdict=run_dependence_test(features, problem),
        model=model,
        beats_baseline={name: test.is_significant for name, test in baseline_tests.items()},
        beats_shot_noise=noise_test.is_significant,
    )


def _flatten_series(values: FloatArray) -> FloatArray:
    """Return `values` with shape (rows, features), with its series concatenated."""
    return values.reshape(-1, values.shape[-1])


def _build_eigentask_filter(experiment: EvaluationSetup, features: Features) -> FloatArray:
    """Return the matrix by which feature rows are multiplied before the readout.

    With the option `eigentasks`, it retains the linear combinations of `features` whose signal
    exceeds their shot noise, as estimated before the first test row. Otherwise it is the identity.
    Shape (features, features).
    """
    identity = np.eye(len(features.labels))
    if not experiment.options.eigentasks:
        return identity
    split = experiment.problem.split
    tasks = eigentasks(features, washout=int(split.training[0]), stop=int(split.test[0]))
    return tasks.filter(identity + tasks.mean, features.shots or np.inf)


def _compute_interval(
    evaluation: ReadoutEvaluation, withheld: BoolArray, coverage: float
) -> tuple[FloatArray | None, FloatArray | None]:
    """Compute prediction intervals for the test rows, and their half widths for future data.

    Args:
        evaluation: The reservoirs' features and readout.
        withheld: For each test row, whether its prediction depends on an input outside the training
            range. Such a row has NaN bounds, and its error is not used.
        coverage: The fraction of values that the intervals should contain.

    Returns:
        The lower and upper bounds in the data's units, stacked along axis 0, and the scaled half
        width of each output of the saved model. Both are None unless the metric is NMSE.
    """
    problem = evaluation.problem
    if problem.metric.name != "nmse":
        return None, None
    test_rows = problem.split.test
    test_widths, model_widths = compute_half_widths(
        evaluation, _stack_horizon_targets(problem), test_rows[~withheld], coverage
    )
    outputs = evaluation.test_outputs
    widths = test_widths[-outputs.shape[1] :]  # those of the full horizon
    bounds = [
        withhold_rows(problem.decode_outputs(bound, test_rows), withheld)
        for bound in (outputs - widths, outputs + widths)
    ]
    return problem.preprocessor.to_labels(np.array(bounds)), model_widths


def _fit_final_readout(
    evaluation: ReadoutEvaluation, withheld: BoolArray, projection: FloatArray | None
) -> tuple[LinearModel | QuadraticModel | StoredEstimator, FittedReadout]:
    """Refit the readout to the training and test rows, for the saved model.

    For a series it predicts every step from 1 to `horizon` ahead. `withheld` marks the test rows
    that depend on an input outside the training range, which are not fitted. `projection` is any
    eigentask filter that maps the reservoirs' features to `evaluation.features`.

    Returns:
        The form that a `Model` stores, and the fitted readout. Both include `projection`.
    """
    problem = evaluation.problem
    rows = _list_observed_rows(problem)
    # Withheld test rows pair saturated features with their targets, and would bias the model.
    rows = rows[~np.isin(rows, problem.split.test[withheld])]
    targets = _stack_horizon_targets(problem)
    steps = problem.split.steps
    fitted = evaluation.readout.fit(evaluation.features, targets, rows, steps)
    if isinstance(fitted, LinearModel | QuadraticModel):
        projected = fitted if projection is None else fitted.prepend_projection(projection)
        return projected, projected
    features = np.asarray(evaluation.features)
    stored = StoredEstimator.from_fit(fitted, features, targets, rows, steps, projection)
    return stored, stored.fitted


def _format_predictions(
    problem: PreparedDataset,
    predictions: dict[str, FloatArray],
    quantum_names: Iterable[str],
    withheld: BoolArray,
) -> dict[str, FloatArray]:
    """Convert each model's `predictions` to the caller's form of targets, such as class labels.

    `withheld` marks the test rows that depend on an input outside the training range. For the
    models in `quantum_names`, those rows become NaN, or None for a string class.
    """
    formatted = {
        name: problem.preprocessor.to_labels(values) for name, values in predictions.items()
    }
    for name in quantum_names:
        formatted[name] = withhold_rows(formatted[name], withheld)
    return formatted


def _score_models(problem: PreparedDataset, predictions: dict[str, FloatArray]) -> dict[str, Score]:
    """Return the test score of each model in `predictions`, by the model's name."""
    return {name: score_predictions(problem, values) for name, values in predictions.items()}


def _list_origins(names: Iterable[str], quantum_features: dict[str, Features]) -> dict[str, str]:
    """Return "measured", "simulated", "unknown origin" or "classical" for each model in `names`.

    A model in `quantum_features` has the origin of its features, and "shot_noise" is "simulated".
    All others are "classical".
    """
    origins = dict.fromkeys(names, "classical")
    origins["shot_noise"] = "simulated"
    for name, features in quantum_features.items():
        origins[name] = get_origin_name(features.measured)
    return origins


def _compare_with_models(
    problem: PreparedDataset, predictions: dict[str, FloatArray], names: Container[str]
) -> dict[str, PairedTest]:
    """Return the paired test of the reservoirs against each model of `predictions` in `names`."""
    split = problem.split
    return {
        name: problem.metric.compare_predictions(
            predictions["reservoir"], predicted, problem.actual[split.test], split.horizon
        )
        for name, predicted in predictions.items()
        if name in names
    }


def _stack_horizon_targets(problem: PreparedDataset) -> FloatArray:
    """Return a series' targets for 1 to `horizon` steps ahead as columns, or a task's targets."""
    preprocessor = problem.preprocessor
    if not isinstance(problem.data, Series) or preprocessor.scaling is None:
        return problem.targets
    values = problem.unscaled_values[:, : len(preprocessor.targets)]
    offsets_by_step = preprocessor.scaling.iterate_differencing_offsets(
        values, preprocessor.horizon
    )
    targets_by_step = [
        preprocessor.scaling.encode_targets(values, steps_ahead, offsets)
        for steps_ahead, offsets in enumerate(offsets_by_step, 1)
    ]
    return np.hstack(targets_by_step)


def _list_observed_rows(problem: PreparedDataset) -> IntArray:
    """Return the indices of the rows to which the saved model may be fitted.

    For a task these are the training and test rows. For a series they are all rows from the first
    training row to the last test row, except those whose target is a filled missing value.
    """
    split = problem.split
    if not isinstance(problem.data, Series):
        return np.concatenate([split.training, split.test])
    whole_range = replace(split, training=np.arange(split.training[0], split.test[-1] + 1))
    return drop_filled_targets(problem.data, whole_range).training
