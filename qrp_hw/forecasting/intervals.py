"""Compute the half widths of a forecast's prediction intervals from its errors."""

import numpy as np

from qrp_hw.datasets.series import Series
from qrp_hw.learning.metrics import compute_conformal_half_widths
from qrp_hw.learning.prepared_dataset import PreparedDataset
from qrp_hw.learning.readout_evaluation import ReadoutEvaluation
from qrp_hw.utils.array_types import FloatArray, IntArray


def compute_half_widths(
    evaluation: ReadoutEvaluation, targets: FloatArray, test_rows: IntArray, coverage: float
) -> tuple[FloatArray, FloatArray]:
    """Compute the half widths of conformal prediction intervals from the readout's errors.

    Args:
        evaluation: The features, the split and the readout.
        targets: The scaled targets, with those of every step ahead concatenated as columns.
        test_rows: The indices of the test rows whose errors the saved model may use.
        coverage: The fraction of values that the intervals should contain.

    Returns:
        The half widths for test predictions, which use only training rows, and those for the saved
        model, which also use `test_rows`. Both have one entry for each column of `targets`.
    """
    problem = evaluation.problem
    features = evaluation.features
    split = problem.split
    folds = split.list_folds()
    row_sets = [*(training_rows for training_rows, _ in folds), split.training]
    models = evaluation.readout.fit_row_sets(features, targets, row_sets, split.steps)
    validation_rows = np.concatenate([rows for _, rows in folds])
    validation_outputs = np.vstack(
        [next(models).predict(features, rows, split.steps) for _, rows in folds]
    )
    fitted = next(models)

    def compute_errors(rows: IntArray, outputs: FloatArray) -> FloatArray:
        """Return the absolute errors of the readout `outputs` against the targets of `rows`."""
        return _replace_filled_errors(problem, rows, np.abs(outputs - targets[rows]))

    training_outputs = fitted.predict(features, split.training, split.steps)
    # Validation errors may be unusually small, so the training residuals give a lower bound.
    error_sets = [
        compute_errors(validation_rows, validation_outputs),
        compute_errors(split.training, training_outputs),
    ]
    test_widths = np.maximum(
        *(compute_conformal_half_widths(errors, coverage) for errors in error_sets)
    )
    if len(test_rows):
        test_errors = compute_errors(test_rows, fitted.predict(features, test_rows, split.steps))
        error_sets = [np.vstack([errors, test_errors]) for errors in error_sets]
    model_widths = np.maximum(
        *(compute_conformal_half_widths(errors, coverage) for errors in error_sets)
    )
    return test_widths, model_widths


def _replace_filled_errors(
    problem: PreparedDataset, rows: IntArray, errors: FloatArray
) -> FloatArray:
    """Return `errors` without those whose target was a missing value that the reader filled.

    Each such error is replaced by the same row's error at the full horizon, whose target is always
    observed in a split. `errors` has shape (len(rows), horizon * targets), and `rows` indexes the
    series of `problem`.
    """
    series = problem.data
    horizon = problem.split.horizon
    if not isinstance(series, Series) or series.observed is None:
        return errors
    observed = series.observed.reshape(problem.split.steps, -1)[:, : series.n_targets]
    is_observed = observed[rows[:, None] + np.arange(1, horizon + 1)]
    errors = errors.reshape(is_observed.shape)
    return np.where(is_observed, errors, errors[:, -1:]).reshape(len(rows), -1)
