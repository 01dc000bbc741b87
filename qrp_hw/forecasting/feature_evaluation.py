"""`evaluate_features`, which scores the caller's own features as `forecast` scores reservoirs."""

from dataclasses import replace

from qrp_hw.datasets.series import Series
from qrp_hw.datasets.task import DataLike, Task
from qrp_hw.forecasting.estimator_checks import require_usable_estimator
from qrp_hw.forecasting.evaluation import ProgressCallback, evaluate_forecast
from qrp_hw.forecasting.evaluation_setup import EvaluationSetup, build_lag_grid
from qrp_hw.forecasting.experiment import prepare_problem, resolve_transform, validate_options
from qrp_hw.forecasting.options import DEFAULT_COVERAGE, ForecastOptions
from qrp_hw.forecasting.result import Forecast
from qrp_hw.forecasting.supplied_features import FeaturesLike, parse_features
from qrp_hw.learning.readout_choice import resolve_readout
from qrp_hw.learning.readout_names import DEFAULT_READOUT_NAME, ReadoutLike
from qrp_hw.reservoirs.inputs import ClassicalInputs


def evaluate_features(
    features: FeaturesLike,
    data: DataLike,
    *,
    readout: ReadoutLike = DEFAULT_READOUT_NAME,
    horizon: int | None = None,
    test_fraction: float | None = None,
    lags: int | None = None,
    transform: str = "none",
    coverage: float = DEFAULT_COVERAGE,
    seed: int = 0,
    progress: ProgressCallback = lambda *_: None,
) -> Forecast:
    """Score any features with the split, readout, baselines and intervals of `forecast`.

    The features have one row for each row of `data`, and row t is computed from the data up to and
    including row t. This function omits the washout and pairs row t with the value at t + horizon.

    Args:
        features: An array, a data frame or `Features`, of shape (steps, features). For a task with
            several sequences, shape (sequences, steps, features), or a list of arrays.
        data: The series or `Task` from which the features were computed, as in `forecast`.
        readout: As in `forecast`.
        horizon: As in `forecast`.
        test_fraction: As in `forecast`.
        lags: As in `forecast`.
        transform: The transform of the readout's targets, such as "diff". The features are never
            transformed.
        coverage: As in `forecast`.
        seed: The seed of the random features of "shot_noise".
        progress: As in `forecast`.

    Returns:
        A result in which "reservoir" names the features. It has no model and no controls.

    Raises:
        InputError: The features are not finite or do not match the rows of `data`, or the data or
            an option is invalid.
    """
    if isinstance(data, Task):
        parsed_data: Series | Task = data
        lags = data.lags if lags is None else lags
        parsed_features = parse_features(features, data.get_run_inputs(lags), data, data.lengths)
    else:
        parsed_data = series = Series.of(data)
        row_count = len(series.values)
        inputs = ClassicalInputs((row_count,), series.values.reshape(row_count, -1))
        parsed_features = parse_features(features, inputs, data)
    options = ForecastOptions(
        readout=readout,
        horizon=horizon,
        test_fraction=test_fraction,
        lags=lags,
        transform=transform,
        coverage=coverage,
        seed=seed,
    )
    options = validate_options(replace(options, shots=parsed_features.shots))
    problem = prepare_problem(parsed_data, options, resolve_transform(options, None))
    feature_count = parsed_features.values.shape[-1]
    setup = EvaluationSetup(
        options=options,
        problem=problem,
        readout=resolve_readout(readout, problem.preprocessor),
        lag_grid=build_lag_grid(problem, feature_count, lags),
    )
    require_usable_estimator(setup, feature_count)
    return evaluate_forecast(setup, parsed_features, {}, progress)
