"""The reservoirs' gain over a control on training rows, and the power of its test in a new run."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import chdtri, ndtr

from qrp_hw.learning.model_selection import VALIDATION_FRACTION, Split
from qrp_hw.learning.paired_test import (
    SIGNIFICANT_SIGMA,
    estimate_mean_skewness,
    find_critical_value,
)
from qrp_hw.learning.uncertainty import (
    estimate_block_length,
    estimate_mean_variance,
    estimate_row_noise_variance,
)
from qrp_hw.planning.error_model import ErrorCostModel
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.threads import limit_blas_threads, map_parallel

POWER = 0.9
_DRAW_COUNT = 4
_MAX_TEST_ROWS = 10**9
_QUANTILE_LEVELS = (np.arange(40) + 0.5) / 40
_MIN_RELATIVE_STDERR = 1e-6  # of the mean loss; a smaller gain is a rounding error


@dataclass(frozen=True, kw_only=True)
class GainEstimate:
    """The statistics of the gain, which is a control's loss minus the reservoirs' loss in a row.

    Attributes:
        gain: The mean over the validation rows and the simulated runs.
        row_count: The number of validation rows.
        estimate_variance: The variance of `gain` as an estimate of the expected gain.
        row_variance: The variance of one run's mean gain on n rows, times n.
        run_variance: The further variance between runs, which more test rows do not reduce. It
            comes from the assumed values and from the shot noise of the training rows.
        degrees_of_freedom: Of the variances.
        block_length: The result of `estimate_block_length`, averaged over the runs.
        skewness: The skewness of one run's mean gain on `row_count` rows.
        errors: The reservoirs' mean loss in each run.
    """

    gain: float
    row_count: int
    estimate_variance: float
    row_variance: float
    run_variance: float
    degrees_of_freedom: int
    block_length: float
    skewness: float
    errors: FloatArray

    @property
    def stderr(self) -> float:
        """The standard deviation of the gain of a new run with infinitely many test rows."""
        return math.sqrt(self.estimate_variance + self.run_variance)

    @property
    def is_resolved(self) -> bool:
        """Whether the gain is significantly above 0."""
        return self.gain > SIGNIFICANT_SIGMA * self.stderr

    def compute_power(self, test_rows: int, sigma: float) -> float:
        """Return the probability that a new run with `test_rows` test rows reaches `sigma`.

        It is averaged over the uncertainty of the gain and of its variance.
        """
        skewness = self.skewness * math.sqrt(self.row_count / test_rows)
        critical_value, test_degrees = find_critical_value(
            sigma, test_rows, self.block_length, skewness
        )
        # Axis 0 is the true variance over its estimate, and axis 1 the test's estimate over that.
        true_ratios = 1 / _list_variance_ratios(self.degrees_of_freedom)[:, None]
        test_variances = true_ratios * self.row_variance / test_rows
        thresholds = critical_value * np.sqrt(test_variances * _list_variance_ratios(test_degrees))
        variances = test_variances + true_ratios * self.estimate_variance + self.run_variance
        return float(ndtr((self.gain - thresholds) / np.sqrt(variances)).mean())

    def find_test_rows(self, sigma: float, min_rows: int) -> int | None:
        """Return the fewest test rows from `min_rows` on that have `POWER`, or None if none do."""
        if not self.is_resolved:
            return None
        row_counts = range(min_rows, _MAX_TEST_ROWS)
        index = bisect_left(row_counts, POWER, key=lambda rows: self.compute_power(rows, sigma))
        return row_counts[index] if index < len(row_counts) else None


def _list_variance_ratios(degrees_of_freedom: int) -> FloatArray:
    """Return evenly spaced quantiles of a variance estimate divided by the true variance."""
    return np.asarray(chdtri(degrees_of_freedom, _QUANTILE_LEVELS)) / degrees_of_freedom


def estimate_gain(losses: FloatArray, control_losses: FloatArray, horizon: int) -> GainEstimate:
    """Return the statistics of `control_losses - losses`, which have shape (runs, rows)."""
    gains = control_losses - losses
    run_count, row_count = gains.shape
    min_variance = (_MIN_RELATIVE_STDERR * control_losses.mean()) ** 2 + np.finfo(float).tiny
    shared_variance, degrees_of_freedom = estimate_mean_variance(gains.mean(axis=0), horizon)
    run_variances = [estimate_mean_variance(run, horizon)[0] for run in gains]
    # The runs also differ in the shot noise of the validation rows, which `row_variance` has.
    shot_variance = estimate_row_noise_variance(gains, horizon)
    run_variance = max(0.0, float(gains.mean(axis=1).var(ddof=1)) - shot_variance)
    return GainEstimate(
        gain=float(gains.mean()),
        row_count=row_count,
        estimate_variance=shared_variance + run_variance / run_count + min_variance,
        row_variance=row_count * float(np.mean(run_variances)),
        run_variance=run_variance,
        degrees_of_freedom=degrees_of_freedom,
        block_length=float(np.mean([estimate_block_length(run, horizon) for run in gains])),
        skewness=float(np.mean([estimate_mean_skewness(run, horizon) for run in gains])),
        errors=losses.mean(axis=1),
    )


class GainModel:
    """Simulated runs of the reservoirs and of one control, scored on the last training rows.

    The runs are those of `NoiseDraws`. A run and its control have the same assumed values.

    Args:
        model: The forecast's error model, which has the reservoirs' runs.
        control: The name of the control.
        progress: Called with each further fraction of the simulations that is done.

    Attributes:
        holdout: The training rows, divided into those that are fitted and those that are scored.
    """

    def __init__(
        self, model: ErrorCostModel, control: str, progress: Callable[[float], None]
    ) -> None:
        """Compile the control, and simulate the runs."""
        self._experiment = model.experiment
        split = model.experiment.problem.split
        self.holdout = split.to_holdout_split(int(VALIDATION_FRACTION * len(split.training)))
        self._reservoir_draws = model.get_noise_draws()
        self._control_draws = model.get_noise_draws(control)
        for draws in (self._reservoir_draws, self._control_draws):
            for draw_index in range(_DRAW_COUNT):
                draws.simulate_draws(draw_index + 1)
                progress(0.5 / _DRAW_COUNT)

    @limit_blas_threads()
    def estimate_gain(self, shots: int, training_rows: int) -> GainEstimate:
        """Return the gain of a forecast with `shots` shots and `training_rows` training rows.

        The readouts are selected on as many rows as in that forecast, because their choices change
        the gain abruptly. Up to `len(holdout.training)` rows leave room for held-out rows. With
        more, the gain is that of all training rows on their validation folds.
        """
        split = None
        if training_rows <= len(self.holdout.training):
            split = self.holdout.limit_training(training_rows)
        draw_losses = map_parallel(partial(self._compute_losses, shots, split), range(_DRAW_COUNT))
        losses, control_losses = np.stack(draw_losses, axis=1)
        return estimate_gain(losses, control_losses, self.holdout.horizon)

    def _compute_losses(self, shots: int, split: Split | None, draw_index: int) -> FloatArray:
        """Return the reservoirs' and the control's losses in one run, shape (2, rows).

        The rows are `split.test`, or the forecast's validation rows if `split` is None. The control
        has the lags of the reservoirs, as in `forecast`.
        """
        experiment = self._experiment
        problem = experiment.problem
        features = self._reservoir_draws.sample_features(shots, draw_index)
        evaluation = experiment.evaluate_readout(features, None, split)
        features = self._control_draws.sample_features(shots, draw_index)
        control = experiment.evaluate_readout(features, evaluation.readout.best_lags, split)
        losses = []
        for item in (evaluation, control):
            if split is None:
                rows, outputs = item.readout.cross_val_predict(
                    item.features, problem.targets, problem.split
                )
            else:
                rows, outputs = split.test, item.test_outputs
            losses.append(problem.compute_losses(outputs, rows))
        return np.array(losses)
