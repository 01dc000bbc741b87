"""Fitting of the classical baselines, each with its own transform of a series."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from qrp_hw.datasets.series import Series
from qrp_hw.exceptions import InputError
from qrp_hw.learning import baselines
from qrp_hw.learning.automatic_readout import AutomaticReadout
from qrp_hw.learning.model_selection import Split, split_series
from qrp_hw.learning.prepared_dataset import PreparedDataset
from qrp_hw.learning.preprocessing import drop_filled_targets, slice_series, transform_series
from qrp_hw.learning.quadratic_readout import QuadraticReadout
from qrp_hw.learning.readout import NO_LAGS, EstimatorError, Readout
from qrp_hw.learning.readout_evaluation import ReadoutEvaluation
from qrp_hw.learning.transform_selection import (
    average_typical_errors,
    list_transforms,
    penalise_drift,
    select_transform,
)
from qrp_hw.learning.transforms import Transform
from qrp_hw.utils.array_types import FloatArray

_MAX_COMPARED_ROWS = 10_000  # training rows on which a baseline compares transforms
# The keys are the baselines' names in summary.json and in a sweep's table.
_BASELINES = {
    "constant": baselines.fit_constant,
    "memoryless": baselines.fit_memoryless,
    "linear": baselines.fit_linear,
    "nvar": baselines.fit_nvar,
    "esn": baselines.fit_esn,
}


def fit_baseline(name: str, problem: PreparedDataset, readout: Readout) -> ReadoutEvaluation:
    """Build a classical model's features for `problem`, and select `readout`'s settings for them.

    `name` is "constant", "memoryless", "linear", "nvar" or "esn". The result can predict the test
    rows of `problem`. "memoryless" and "linear" get no quadratic readout, because products of the
    inputs are the baseline "nvar".
    """
    has_products = isinstance(readout, AutomaticReadout | QuadraticReadout)
    if has_products and name in ("memoryless", "linear"):
        readout = readout.screening_readout
    values = problem.values.reshape(-1, problem.inputs.steps, problem.values.shape[-1])
    features, selected = _BASELINES[name](values, problem.targets, problem.split, readout)
    return ReadoutEvaluation(problem, features, selected)


def predict_series_baselines(
    series: Series, problem: PreparedDataset, readout: Readout, advance: Callable[[float], None]
) -> dict[str, FloatArray]:
    """Return each classical baseline's predictions of the test rows, in the data's units.

    Each baseline selects its own transform of the series, such as a logarithm or differencing. The
    linear model compares all candidates. The nonlinear models are slower, so they compare no
    transform, the linear model's, and the reservoirs' with and without its logarithm.

    Args:
        series: The data of `problem`. If the option `train` shortened it, the baselines use
            `problem.full_series` instead.
        problem: Defines the horizon, the test period and the reservoirs' transform.
        readout: The regression that each baseline fits to its features.
        advance: Called with each further fraction of the work that is done.
    """
    series = problem.full_series or series
    row_count = len(series.values)
    test_fraction = problem.split.test_value_count / row_count
    split = split_series(row_count, problem.split.horizon, test_fraction, None)
    split = drop_filled_targets(series, split)
    values = series.values.reshape(row_count, -1)
    predictions = {"persistence": values[split.test, : series.n_targets]}

    train_values = values[: split.known_row_count]
    candidates = list_transforms(train_values, series.n_targets, split, lagged=True)
    shortlist = [Transform(), problem.transform.remove_logs(), problem.transform]
    for name in ("linear", "nvar", "esn"):
        compared = [*candidates, *shortlist] if name == "linear" else shortlist
        transform, screened = _select_transform(name, series, split, compared, readout)
        if name == "linear":
            shortlist.append(transform)
        with suppress(EstimatorError):  # the baseline is omitted, and reports say so
            if screened is None or name == "linear":
                screened = _fit_transformed(name, series, split, transform, readout)
            else:
                screened = _replace_screening_readout(screened, readout)
            predictions[name] = screened.predict_test()
        del screened  # releases the features before the next baseline computes its own
        advance(1 / 3)
    return predictions


def _select_transform(
    name: str, series: Series, split: Split, candidates: Sequence[Transform], readout: Readout
) -> tuple[Transform, ReadoutEvaluation | None]:
    """Select a transform of `series` for the baseline `name`, with `readout.screening_readout`.

    The `candidates` are compared by validation error on at most the last 10,000 training rows of
    `split`. A candidate for which there are too few rows is skipped.

    Returns:
        The selected transform, and the baseline with that transform and the screening readout, if
        the comparison has kept it.
    """
    screening_readout = readout.screening_readout
    candidates = list(dict.fromkeys(candidates))
    transform = candidates[0]
    kept: dict[Transform, ReadoutEvaluation] = {}
    if len(candidates) > 1:
        is_long = len(split.training) > _MAX_COMPARED_ROWS
        sample = series
        sample_split = split
        if is_long:
            sample, sample_split = _sample_recent_rows(series, split)
        errors = {}
        for candidate in candidates:
            with suppress(InputError):  # too few rows for this candidate
                fitted = _fit_transformed(name, sample, sample_split, candidate, screening_readout)
                errors[candidate] = fitted.compute_validation_errors()
                is_reusable = name != "linear" and not is_long
                if is_reusable and _find_best_transform(name, series, split, errors) == candidate:
                    kept = {candidate: fitted}  # only the best features so far, to limit memory
                del fitted
        transform = _find_best_transform(name, series, split, errors)
    return transform, kept.get(transform)


def _find_best_transform(
    name: str, series: Series, split: Split, errors: dict[Transform, FloatArray]
) -> Transform:
    """Return the transform of the baseline `name`, from each one's error in each validation row."""
    mean_errors = average_typical_errors(errors)
    if name != "linear":
        train_values = series.values.reshape(split.steps, -1)[: split.known_row_count]
        mean_errors = penalise_drift(mean_errors, train_values, series.n_targets)
    return select_transform(mean_errors)


def _replace_screening_readout(screened: ReadoutEvaluation, readout: Readout) -> ReadoutEvaluation:
    """Return the baseline with the features of `screened`, and with `readout` tuned for them."""
    if readout.screening_readout is readout:
        return screened
    problem = screened.problem
    tuned = readout.select_hyperparameters(
        screened.features, problem.targets, problem.split, NO_LAGS
    )
    return replace(screened, readout=tuned)


def _fit_transformed(
    name: str, series: Series, split: Split, transform: Transform, readout: Readout
) -> ReadoutEvaluation:
    """Apply `transform` to `series`, and fit the baseline `name` on the rows of `split`."""
    problem = transform_series(series, transform.trim_split(split), transform)
    return fit_baseline(name, problem, readout)


def _sample_recent_rows(series: Series, split: Split) -> tuple[Series, Split]:
    """Shorten `series` to its last 10,000 training rows, so that transforms compare quickly.

    Returns:
        Those rows, preceded by the `split.max_lags` rows that their lagged features need, and a
        split that indexes the shortened series and has no test rows.
    """
    split = split.limit_training(_MAX_COMPARED_ROWS)
    first_row = int(split.training[0]) - split.max_lags
    row_count = split.known_row_count - first_row
    sample_split = replace(
        split,
        training=split.training - first_row,
        test=split.test[:0],
        steps=row_count,
        known_row_count=row_count,
    )
    return slice_series(series, slice(first_row, split.known_row_count)), sample_split
