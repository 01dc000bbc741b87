"""The expected error of the optimal linear readout under shot noise, and its gradient."""

from collections.abc import Callable
from functools import reduce
from operator import iadd
from typing import NamedTuple

import numpy as np

from qrp_hw.tuning.sample import TuningSample
from qrp_hw.utils import threads
from qrp_hw.utils.array_types import AnyArray, FloatArray, IntArray


class ReadoutLoss(NamedTuple):
    """The errors of a readout that was fitted to the training rows of a `TuningSample`.

    Attributes:
        training_error: The MSE with shot noise and regularisation, summed over the targets.
        validation_error: The NMSE with shot noise on the validation rows.
        backpropagate: Returns the gradients of `training_error` in the features, shape (features,
            rows), and in the noise covariance, shape (features, features).
    """

    training_error: float
    validation_error: float
    backpropagate: Callable[[], tuple[AnyArray, FloatArray]]


def compute_linear_loss(
    features: AnyArray,
    covariance: FloatArray,
    sample: TuningSample,
    lags: int,
    noise_multiplier: float,
) -> ReadoutLoss:
    """Fit a linear readout to `features`, and return its expected errors.

    Args:
        features: The centred exact features in single precision, shape (rows, features).
        covariance: The noise covariance of one row times `noise_multiplier`, shape (features,
            features).
        sample: The rows and their targets.
        lags: The number of earlier feature rows that the readout uses.
        noise_multiplier: The factor by which `covariance` exceeds the true noise. It is divided out
            for the validation error.
    """
    training_size = len(sample.training_rows)
    lag_indices = np.arange(lags + 1)
    lagged_rows = sample.get_lagged_rows(lags)
    training_lagged_rows = lagged_rows[:training_size]
    weights = _solve_readout(features, training_lagged_rows, sample.targets, covariance)

    flat_weights = weights.transpose(1, 0, 2).reshape(len(covariance), -1).astype(np.float32)
    # Each row's contribution to the outputs at each lag, shape (rows, lags + 1, targets).
    terms = (features @ flat_weights).reshape(len(features), lags + 1, -1)
    residuals = terms[lagged_rows, lag_indices].sum(axis=1, dtype=float) - sample.targets
    training_residuals = residuals[:training_size]
    noise_variances = np.einsum("lak,lak->k", weights, covariance @ weights)
    training_error = float(((training_residuals**2).mean(axis=0) + noise_variances).sum())
    validation_error = sample.compute_validation_error(
        residuals[training_size:], noise_variances / noise_multiplier
    )

    def compute_gradients() -> tuple[AnyArray, FloatArray]:
        """Return the gradients of `training_error` in `features` and in `covariance`."""
        output_gradient = 2 / training_size * training_residuals[:, None]
        term_gradient = np.zeros(terms.shape)
        np.add.at(term_gradient, (training_lagged_rows, lag_indices), output_gradient)
        gradient = flat_weights @ term_gradient.reshape(len(terms), -1).T.astype(np.float32)
        return gradient, np.einsum("lak,lbk->ab", weights, weights)

    return ReadoutLoss(training_error, validation_error, compute_gradients)


def _solve_readout(
    features: AnyArray, lagged_rows: IntArray, targets: FloatArray, covariance: FloatArray
) -> FloatArray:
    """Return the weights that minimise the expected MSE, shape (lags + 1, features, targets).

    Args:
        features: The centred features, shape (rows, features).
        lagged_rows: Each training row's index into `features` at each lag, shape (training rows,
            lags + 1).
        targets: The centred targets, with the training rows first. Shape (rows, targets).
        covariance: The noise covariance of one feature row, shape (features, features).
    """
    training_size, lag_count = lagged_rows.shape
    feature_count = features.shape[1]

    def compute_moments(index_range: tuple[int, int]) -> tuple[AnyArray, AnyArray]:
        """Return X.T @ y and X.T @ X for the training rows in `index_range`, (start, stop)."""
        rows = slice(*index_range)
        design = features[lagged_rows[rows]].reshape(-1, feature_count * lag_count)
        return design.T @ np.asarray(targets[rows], "f"), design.T @ design

    moments = threads.map_parallel(compute_moments, threads.split_index_range(training_size, 2))
    cross_parts, gram_parts = zip(*moments, strict=True)
    cross_moments = reduce(iadd, cross_parts).astype(float) / training_size
    gram = reduce(iadd, gram_parts).astype(float) / training_size
    for lag_columns in np.arange(len(gram)).reshape(-1, feature_count):
        gram[np.ix_(lag_columns, lag_columns)] += covariance
    return np.linalg.solve(gram, cross_moments).reshape(lag_count, feature_count, -1)
