"""Selection of a series' `Transform` by the validation error of a classical surrogate model."""

from contextlib import suppress
from itertools import product

import numpy as np

from qrp_hw.exceptions import InputError
from qrp_hw.learning.linear_readout import LINEAR_READOUT
from qrp_hw.learning.model_selection import Split
from qrp_hw.learning.principal_components import LaggedComponents
from qrp_hw.learning.quadratic_readout import QuadraticReadout
from qrp_hw.learning.readout import LagGrid, Readout, list_lag_candidates
from qrp_hw.learning.transforms import Scaling, Transform
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.threads import limit_blas_threads, map_parallel

MAX_SURROGATE_ROWS = 3000  # the surrogate uses only the last training rows
# The standard deviation of the noise on the surrogate's scaled inputs. It is about the error with
# which the default reservoirs reproduce an input at 4,096 shots.
SURROGATE_NOISE = 0.002
_MIN_QUADRATIC_SURROGATE_ROWS = 500
_SURROGATE_LAGS = 8
_SURROGATE_FACTORS = 20
# A seasonal period is detected for each of these minimum numbers of cycles in the training rows.
# The second finds the period of a short series, such as 12 in eight years of months.
_MIN_CYCLE_COUNTS = (6, 3)
_MAX_PERIOD = 400
_MIN_SEASON_CORRELATION = 0.3
# `detrend` is compared up to this number of training rows. With more rows, the readout has enough
# lags to average the noise that a difference adds.
_MAX_DETREND_ROWS = 500
_DETREND_WINDOW = 12  # compared in addition to the detected seasonal periods
_MAX_DRIFT_FRACTION = 0.15  # of the inputs' variance that the means of five blocks may explain
_MAX_SPREAD_RATIO = 2.0  # of the last third of the training inputs to the first third
_NONSTATIONARITY_PENALTY = 3.0  # multiplies the error if either limit is exceeded
_STEP_ERROR_RATIO = 0.93  # each additional step must reduce the error to this fraction
# A logarithm must reduce the error of the same transform without it to this fraction. It fits the
# median rather than the mean, so a small gain depends on the level of the validation rows.
_LOG_ERROR_RATIO = 0.8


def supports_logs(train_values: FloatArray) -> bool:
    """Return whether no value is negative and some column varies by more than a factor of 2."""
    minima = train_values.min(axis=0)
    return bool(np.all(minima >= 0) and np.any(train_values.max(axis=0) > 2 * minima))


def choose_transform(
    train_values: FloatArray, target_count: int, split: Split, *, lagged: bool
) -> Transform:
    """Return the transform with the lowest penalised validation error of a classical surrogate.

    The reservoirs cannot compare transforms, because a device runs only once. Like them, the
    surrogate receives inputs that are slightly noisy and clipped to the training range.

    Args:
        train_values: The values before the first prediction, shape (rows, columns).
        target_count: The number of leading columns that are predicted.
        split: The training rows and their validation folds.
        lagged: Whether differences are allowed.
    """
    split = split.limit_training(MAX_SURROGATE_ROWS)
    transforms = list_transforms(train_values, target_count, split, lagged=lagged)

    def compute_errors(transform: Transform) -> FloatArray | None:
        """Return the surrogate's errors, or None if the series is too short for `transform`."""
        with suppress(InputError):
            trimmed_split = transform.trim_split(split)
            return _compute_surrogate_errors(train_values, target_count, trimmed_split, transform)
        return None

    with limit_blas_threads():
        if len(split.training) > _MIN_QUADRATIC_SURROGATE_ROWS:
            results = map_parallel(compute_errors, transforms)
        else:  # the time is then mostly the interpreter's, which threads do not share
            results = [compute_errors(transform) for transform in transforms]
    errors = {
        transform: row_errors
        for transform, row_errors in zip(transforms, results, strict=True)
        if row_errors is not None
    }
    if not errors:
        return Transform()
    mean_errors = average_typical_errors(errors)
    return select_transform(penalise_drift(mean_errors, train_values, target_count))


def list_transforms(
    train_values: FloatArray, target_count: int, split: Split, *, lagged: bool
) -> list[Transform]:
    """Return the combinations of logarithm, differences and outlier clipping to compare.

    Args:
        train_values: The values before the first prediction, shape (rows, columns). They determine
            whether logarithms and clipping are tried.
        target_count: The number of leading columns that are predicted, in which a seasonal period
            is detected.
        split: The training rows, whose number limits that period and the use of `detrend`.
        lagged: Whether differences, which use earlier values, are allowed.
    """
    seasons = {0}
    if lagged:
        for cycle_count in _MIN_CYCLE_COUNTS:
            max_period = min(_MAX_PERIOD, len(split.training) // cycle_count)
            seasons.add(_detect_season(train_values[:, :target_count], max_period))
    allows_logs = supports_logs(train_values)
    max_complexity = 3 if lagged else 0
    unclipped_transforms = []
    for log, season, order in product({False, allows_logs}, sorted(seasons), range(4)):
        complexity = order + 2 if season else order
        if complexity <= max_complexity:
            unclipped_transforms.append(Transform(log=log, season=season, order=order))
    if lagged and len(split.training) <= _MAX_DETREND_ROWS:
        windows = sorted((seasons - {0}) | {_DETREND_WINDOW})
        for log, window in product({False, allows_logs}, windows):
            unclipped_transforms.append(Transform(log=log, detrend=window))
    if allows_logs:
        unclipped_transforms.append(Transform(compress=True))

    candidates = []
    for transform in unclipped_transforms:
        candidates.append(transform)
        clipped_transform = transform.model_copy(update={"clip": True})
        width = Scaling.from_training_values(train_values, transform).width
        clipped_width = Scaling.from_training_values(train_values, clipped_transform).width
        if clipped_width != width:
            candidates.append(clipped_transform)
    return candidates


def average_typical_errors(errors: dict[Transform, FloatArray]) -> dict[Transform, float]:
    """Return the mean of each transform's per-row `errors`, without the 2% hardest rows.

    The hardest rows are those whose minimum error over all transforms is largest. Such rows, for
    example outliers, would dominate the means and hide the differences between transforms.
    """
    lowest_errors = np.min(list(errors.values()), axis=0)
    is_typical = lowest_errors <= np.quantile(lowest_errors, 0.98, method="lower")
    return {
        transform: float(row_errors[is_typical].mean()) for transform, row_errors in errors.items()
    }


def penalise_drift(
    errors: dict[Transform, float], train_values: FloatArray, target_count: int
) -> dict[Transform, float]:
    """Return `errors`, tripled for each transform that leaves `train_values` nonstationary.

    Inputs with a drifting mean or a growing spread may leave the training range in the test rows,
    where a nonlinear model is invalid. Only the first `target_count` columns are checked.
    """
    penalised_errors = {}
    for transform, error in errors.items():
        scaling = Scaling.from_training_values(train_values, transform)
        inputs = scaling.scale_values(train_values)[transform.span :, :target_count]
        block_means = [block.mean(axis=0) for block in np.array_split(inputs, 5)]
        has_drift = (np.var(block_means, axis=0) > _MAX_DRIFT_FRACTION * inputs.var(axis=0)).any()
        is_penalised = has_drift or _has_growing_spread(inputs)
        penalised_errors[transform] = error * _NONSTATIONARITY_PENALTY if is_penalised else error
    return penalised_errors


def _has_growing_spread(inputs: FloatArray) -> bool:
    """Return whether a column's interquartile range grows steadily, as under exponential growth."""
    spreads = []
    for block in np.array_split(inputs, 3):
        lower_quartile, upper_quartile = np.quantile(block, [0.25, 0.75], axis=0)
        spreads.append(upper_quartile - lower_quartile)
    first, middle, last = spreads
    is_growing = (first < middle) & (middle < last) & (last > _MAX_SPREAD_RATIO * first)
    return bool(is_growing.any())


def penalise_logs(transform: Transform, error: float) -> float:
    """Return the validation `error`, multiplied by 1.25 if `transform` takes logarithms.

    A logarithm is thus selected only if it is clearly better (see `_LOG_ERROR_RATIO`).
    """
    has_logs = transform.log or transform.compress
    return error / _LOG_ERROR_RATIO if has_logs else error


def select_transform(errors: dict[Transform, float]) -> Transform:
    """Return the transform with the lowest validation error in `errors`, preferring simple ones.

    Each operation (logarithm, difference or clipping) must reduce the error by 7%. A transform with
    a logarithm is excluded unless it beats the same one without it by 20%.
    """
    penalised_errors = {}
    for transform, error in errors.items():
        error_without_logs = errors.get(transform.remove_logs(), np.inf)
        if penalise_logs(transform, error) <= error_without_logs:
            penalised_errors[transform] = error / _STEP_ERROR_RATIO**transform.step_count
    return min(penalised_errors, key=penalised_errors.__getitem__)


def _detect_season(train_values: FloatArray, max_period: int) -> int:
    """Return the lag of the highest peak of the first differences' autocorrelation, or 0.

    The lags range from 2 to `max_period`, and a peak must exceed `_MIN_SEASON_CORRELATION`. Only
    local maxima count, because a smooth series is also strongly correlated at short lags.
    """
    standardized = (train_values - np.median(train_values, axis=0)) / train_values.std(axis=0)
    differences = np.diff(np.arcsinh(standardized), axis=0)
    differences = differences[-MAX_SURROGATE_ROWS:] - differences.mean(axis=0)
    autocovariances = [(differences**2).sum()]
    for lag in range(1, max_period + 2):
        autocovariances.append((differences[lag:] * differences[:-lag]).sum())
    periods = []
    for lag in range(2, max_period + 1):
        previous, current, following = autocovariances[lag - 1 : lag + 2]
        if current > max(previous, following, _MIN_SEASON_CORRELATION * autocovariances[0]):
            periods.append(lag)
    return max(periods, key=autocovariances.__getitem__, default=0)


def _compute_surrogate_errors(
    train_values: FloatArray, target_count: int, split: Split, transform: Transform
) -> FloatArray:
    """Return a classical model's normalised squared error in each validation row of `split`.

    The model substitutes for the reservoirs, and forecasts the first `target_count` columns of
    `train_values` under `transform`. It is a linear autoregression or, with over 500 training rows,
    the better of that and the quadratic readout of the inputs, their sines and their cosines. The
    latter resembles the reservoirs, whose features are bounded functions of the inputs.
    """
    # Validation rows must not widen the input range, because test rows cannot.
    _, first_validation_rows = split.list_folds()[0]
    scaling = Scaling.from_training_values(train_values[: first_validation_rows[0] + 1], transform)
    noise = SURROGATE_NOISE * np.random.RandomState(0).standard_normal(train_values.shape)
    inputs = scaling.scale_values(train_values).clip(0, 1) + noise
    target_values = train_values[:, :target_count]
    targets, offsets = scaling.compute_targets_and_offsets(target_values, split.horizon)

    lag_grid = LagGrid(list_lag_candidates(train_values.shape[1], split))
    linear_readout = LINEAR_READOUT.select_hyperparameters(inputs, targets, split, lag_grid)
    surrogates: list[tuple[FloatArray, Readout]] = [(inputs, linear_readout)]
    if len(split.training) > _MIN_QUADRATIC_SURROGATE_ROWS:
        features = np.hstack([np.cos(np.pi * inputs), np.sin(np.pi * inputs), inputs])
        analysis = LaggedComponents(features, split.training, split.steps)
        components = analysis.compute_model(_SURROGATE_LAGS)
        quadratic_readout = QuadraticReadout(components=components, factor_count=_SURROGATE_FACTORS)
        surrogates.append((features, quadratic_readout.select_penalty(features, targets, split)))
    errors = []
    for features, readout in surrogates:
        rows, outputs = readout.cross_val_predict(features, targets, split)
        predictions = scaling.decode_targets(outputs, offsets[rows])
        residuals = predictions - target_values[rows + split.horizon]
        errors.append(((residuals / target_values.std(axis=0)) ** 2).mean(axis=1))
    return min(errors, key=np.mean)
