"""Fit the readouts of the reservoirs, their controls and the baselines, in parallel threads."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

from qrp_hw.estimation.features import Features
from qrp_hw.exceptions import InputError
from qrp_hw.forecasting.baseline_evaluation import predict_baselines
from qrp_hw.forecasting.closed_loop_evaluation import evaluate_closed_loop
from qrp_hw.forecasting.closed_loop_result import ClosedLoopResult
from qrp_hw.forecasting.evaluation_setup import EvaluationSetup
from qrp_hw.forecasting.memory_estimate import has_memory_for_parallel_fits
from qrp_hw.learning import baselines
from qrp_hw.learning.echo_states import load_recurrent_weights
from qrp_hw.learning.prepared_dataset import PreparedDataset
from qrp_hw.learning.preprocessing import remove_log_transform
from qrp_hw.learning.readout import NO_LAGS, LagGrid, Readout
from qrp_hw.learning.readout_choice import BUILTIN_READOUTS
from qrp_hw.learning.readout_evaluation import ReadoutEvaluation, evaluate_readout
from qrp_hw.statistics.dependence import Verdict, distinguish
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.threads import limit_blas_threads, run_parallel, serialize_progress


@dataclass(frozen=True, eq=False)
class ModelFits:
    """The result of `fit_models`.

    Attributes:
        evaluation: The reservoirs' features and selected readout.
        closed_loop: The scores in closed loop, if the option `closed_loop` is set.
        predictions: Each model's predictions of the test rows by name, in the data's units.
        lagless_predictions: Those of the reservoirs and the controls, from a readout that sees only
            the current feature row.
    """

    evaluation: ReadoutEvaluation
    closed_loop: ClosedLoopResult | None
    predictions: dict[str, FloatArray]
    lagless_predictions: dict[str, FloatArray]


def fit_models(
    experiment: EvaluationSetup,
    quantum_features: dict[str, Features],
    matrices: dict[str, FloatArray],
    filters: dict[str, FloatArray],
    progress: Callable[[str, float], None],
) -> ModelFits:
    """Predict the test rows with the reservoirs, baselines, controls and shot noise model.

    The controls and the shot noise model use the reservoirs' lags, and select their own penalties.
    In closed loop, a control is instead selected in the same way as the reservoirs.

    Args:
        experiment: The data and options.
        quantum_features: The features of "reservoir" and of each control.
        matrices: Their values after any eigentask filter, shape (rows, features).
        filters: Their eigentask filters.
        progress: As in `forecast`.
    """
    progress = serialize_progress(progress)
    problem = experiment.problem
    features = quantum_features["reservoir"]
    seed = experiment.options.seed
    progress_fraction = 1 / (2 * len(matrices) - 1)

    def predict_with_lags(name: str, lag_grid: LagGrid) -> FloatArray:
        """Fit a readout to the features `name` over `lag_grid`, and predict the test rows."""
        predicted = experiment.evaluate_readout(matrices[name], lag_grid).predict_test()
        progress("readouts", progress_fraction)
        return predicted

    # The result of each job is cached, so that it can be read after `run_parallel`.
    @cache
    def select_readouts() -> tuple[ReadoutEvaluation, dict[str, Readout], ClosedLoopResult | None]:
        """Return the reservoirs' evaluation, and the results of any `evaluate_closed_loop`."""
        evaluation = experiment.evaluate_readout(matrices["reservoir"])
        if not experiment.options.closed_loop:
            return evaluation, {}, None
        readouts, closed_loop = evaluate_closed_loop(
            experiment,
            quantum_features,
            filters,
            evaluation.readout,
            partial(progress, "closed loop"),
        )
        return replace(evaluation, readout=readouts["reservoir"]), readouts, closed_loop

    @cache
    def predict_controls() -> dict[str, FloatArray]:
        """Return the predictions of the controls and of the shot noise model."""
        evaluation, closed_loop_readouts, _ = select_readouts()
        best_lags = evaluation.readout.best_lags
        predictions = {}
        for name, matrix in matrices.items():
            if name == "reservoir":
                continue
            if name in closed_loop_readouts:
                control = ReadoutEvaluation(problem, matrix, closed_loop_readouts[name])
                predictions[name] = control.predict_test()
                progress("readouts", progress_fraction)
            else:
                predictions[name] = predict_with_lags(name, best_lags)
        return predictions | {"shot_noise": _predict_null_model(experiment, features, best_lags)}

    program = features.program if features.has_program else None
    advance_baselines = partial(progress, "baselines")
    predict_classical = cache(
        partial(predict_baselines, experiment, program, seed, advance_baselines)
    )
    lagless_jobs = {name: cache(partial(predict_with_lags, name, NO_LAGS)) for name in matrices}

    if experiment.options.closed_loop:
        select_readouts()  # its simulations use all threads
    is_thread_safe = experiment.readout in BUILTIN_READOUTS.values()  # an estimator need not be
    has_memory = has_memory_for_parallel_fits(problem, len(features.labels), experiment.lag_grid)
    if is_thread_safe and has_memory:
        # On a cache miss this imports SciPy, which can fail if two threads begin at the same time.
        load_recurrent_weights(baselines.ESN_UNITS)
        with limit_blas_threads():
            run_parallel([predict_classical, predict_controls, *lagless_jobs.values()])
    evaluation, _, closed_loop = select_readouts()
    predictions = (
        {"reservoir": evaluation.predict_test()} | predict_classical() | predict_controls()
    )
    return ModelFits(
        evaluation=evaluation,
        closed_loop=closed_loop,
        predictions=predictions,
        lagless_predictions={name: predict() for name, predict in lagless_jobs.items()},
    )


def _predict_null_model(
    experiment: EvaluationSetup, features: Features, lag_grid: LagGrid
) -> FloatArray:
    """Fit a readout to random features that carry no information, and predict the test rows.

    The random features are pure shot noise with the shape and shots of `features`. `lag_grid` has
    the lag counts that the readout compares.
    """
    seed = experiment.options.seed
    noise = baselines.sample_null_features(features.values.shape, features.shots, seed)
    # With a logarithmic transform, a constant output would decode to the geometric mean.
    problem = remove_log_transform(experiment.problem)
    return evaluate_readout(problem, noise, experiment.readout, lag_grid).predict_test()


def run_dependence_test(features: Features, problem: PreparedDataset) -> Verdict | None:
    """Test statistically whether the measured `features` depend on the inputs of `problem`.

    Returns:
        The result of `distinguish`, with its p-value, or None if that test does not apply, for
        example to exact values.
    """
    if features.has_program:
        with suppress(InputError):
            return distinguish(features, problem.inputs)
    return None
