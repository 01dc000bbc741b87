"""Test metrics, their standard errors, and conformal prediction intervals."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qrp_hw.learning.paired_test import PairedTest, compare_losses
from qrp_hw.learning.uncertainty import estimate_mean_variance, estimate_standard_error
from qrp_hw.utils.array_types import FloatArray

_MAX_SKEW_CORRECTION = 0.4


class Score(NamedTuple):
    """A mean over test rows and its standard error."""

    value: float
    stderr: float

    def __format__(self, spec: str) -> str:
        """Return "value ± stderr". The error has two digits unless `spec` is fixed-point."""
        value_spec = spec or ".3g"
        stderr_spec = spec if spec.endswith("f") else ".2g"
        return f"{self.value:{value_spec}} ± {self.stderr:{stderr_spec}}"


def _compute_nmse_losses(predicted: FloatArray, actual: FloatArray) -> FloatArray:
    """Return each row's squared error divided by the target's variance, averaged over targets."""
    return ((predicted - actual) ** 2 / actual.var(axis=0)).mean(axis=1)


def _compute_classification_losses(predicted: FloatArray, actual: FloatArray) -> FloatArray:
    """Return the fraction of misclassified targets in each row."""
    return (predicted != actual).mean(axis=1)


def _compute_capacity_losses(predicted: FloatArray, actual: FloatArray) -> FloatArray:
    """Return per-row losses whose mean is the sum over targets of 1 - r², with Pearson's r."""
    centered_predicted = predicted - predicted.mean(axis=0)
    centered_actual = actual - actual.mean(axis=0)
    actual_variances = centered_actual.var(axis=0)
    covariances = (centered_predicted * centered_actual).mean(axis=0)
    slopes = covariances / (centered_predicted.var(axis=0) + 1e-12 * actual_variances)
    return ((slopes * centered_predicted - centered_actual) ** 2 / actual_variances).sum(axis=1)


def _compute_infidelity_losses(predicted: FloatArray, actual: FloatArray) -> FloatArray:
    """Return 1 - F² for each row's two one-qubit states, from Bloch vectors of shape (rows, 3)."""
    predicted_mixedness = (1 - (predicted**2).sum(axis=1)).clip(0)
    actual_mixedness = (1 - (actual**2).sum(axis=1)).clip(0)
    overlaps = (predicted * actual).sum(axis=1)
    return (1 - overlaps - np.sqrt(predicted_mixedness * actual_mixedness)) / 2


# The title and the loss function of each metric.
_METRICS: dict[str, tuple[str, Callable[[FloatArray, FloatArray], FloatArray]]] = {
    "nmse": ("NMSE", _compute_nmse_losses),
    "error_rate": ("error rate", _compute_classification_losses),
    "capacity": ("capacity", _compute_capacity_losses),
    "fidelity": ("fidelity", _compute_infidelity_losses),
}


class Metric(NamedTuple):
    """A test metric, defined by a loss for each row.

    The mean loss is the *error*, which is always better if lower. The *value* is the number that is
    reported. It equals the error for NMSE and the error rate, and is better if higher otherwise.

    Attributes:
        name: "nmse", "error_rate", "capacity" or "fidelity".
        n_targets: The number of target columns, which is the maximum capacity.
    """

    name: str = "nmse"
    n_targets: int = 1

    @property
    def title(self) -> str:
        """The metric's name in printed output, such as "NMSE"."""
        title, _ = _METRICS[self.name]
        return title

    @property
    def higher_is_better(self) -> bool:
        """Whether a higher reported value is better."""
        return self.name in ("capacity", "fidelity")

    def compute_losses(self, predicted: FloatArray, actual: FloatArray) -> FloatArray:
        """Return the loss of each row, shape (rows,), from arrays of shape (rows, targets)."""
        _, loss_function = _METRICS[self.name]
        return loss_function(predicted, actual)

    def estimate_error(self, predicted: FloatArray, actual: FloatArray, horizon: int) -> Score:
        """Return the mean loss of `predicted` against `actual`, and its standard error.

        The arrays have shape (rows, targets), in time order. The standard error allows for serial
        correlation, including that between forecasts less than `horizon` steps apart.
        """
        losses = self.compute_losses(predicted, actual)
        error = float(losses.mean())
        if self.name in ("nmse", "capacity"):
            losses = losses - self._compute_variance_terms(predicted, actual)
        stderr = estimate_standard_error(losses, horizon)
        if error > 0:
            # A mean loss is right-skewed: a sample with a low mean also has a low variance.
            stderr *= 1 + min(stderr / error, _MAX_SKEW_CORRECTION)
        if self.name == "nmse":
            stderr = math.hypot(stderr, _estimate_squared_bias_error(predicted, actual, horizon))
        if self.name == "error_rate":
            stderr = max(stderr, 1 / len(losses))  # no errors in n rows resolves only 1 / n
        return Score(error, stderr)

    def compare_predictions(
        self, predicted: FloatArray, control: FloatArray, actual: FloatArray, horizon: int
    ) -> PairedTest:
        """Return the paired test of whether `predicted` has a lower loss than `control`.

        Both are predictions of `actual`, shape (rows, targets), in time order. `horizon` is the
        number of steps ahead that they forecast, over which their errors are correlated.
        """
        losses = self.compute_losses(predicted, actual)
        return compare_losses(losses, self.compute_losses(control, actual), horizon)

    def _compute_variance_terms(self, predicted: FloatArray, actual: FloatArray) -> FloatArray:
        """Return each row's first-order effect on the error through the targets' variances.

        NMSE and capacity divide by the variance of the same test rows, so the standard error is
        that of a ratio (the delta method).
        """
        target_errors = [
            self.compute_losses(predicted[:, [index]], actual[:, [index]]).mean()
            for index in range(actual.shape[1])
        ]
        relative_squares = (actual - actual.mean(axis=0)) ** 2 / actual.var(axis=0)
        terms = relative_squares * target_errors
        return terms.mean(axis=1) if self.name == "nmse" else terms.sum(axis=1)

    def error_to_value(self, error: float) -> float:
        """Convert a mean loss to the metric's reported value, such as a capacity or a fidelity."""
        if self.name == "fidelity":
            return math.sqrt(max(0.0, 1 - error))
        if self.name == "capacity":
            return self.n_targets - error
        return error

    def value_to_error(self, value: float) -> float:
        """Convert the metric's reported value to a mean loss. This inverts `error_to_value`."""
        if self.name == "fidelity":
            return 1 - value**2
        if self.name == "capacity":
            return self.n_targets - value
        return value

    def to_score(self, error: Score) -> Score:
        """Convert a mean loss and its standard error to the metric's units, such as a fidelity."""
        value = self.error_to_value(error.value)
        shifted_value = self.error_to_value(error.value + error.stderr)
        return Score(value, abs(shifted_value - value))


def _estimate_squared_bias_error(predicted: FloatArray, actual: FloatArray, horizon: int) -> float:
    """Return the second-order standard error of NMSE, from the square of the mean residual.

    `horizon` is the number of steps ahead of the forecast, over which residuals are correlated.

    It dominates where the first-order term vanishes, as for a prediction near the targets' mean.
    """
    residuals = (predicted - actual) / actual.std(axis=0)
    variances = [estimate_mean_variance(column, horizon)[0] for column in residuals.T]
    return math.sqrt(2) * float(np.mean(variances))


def compute_conformal_half_widths(absolute_errors: FloatArray, coverage: float) -> FloatArray:
    """Return the split-conformal bound on a new absolute error, with probability `coverage`.

    `absolute_errors` has shape (calibration rows, columns), and the result has shape (columns,).
    """
    row_count = len(absolute_errors)
    rank = min(row_count, math.ceil(coverage * (row_count + 1)))
    return np.sort(absolute_errors, axis=0)[rank - 1]
