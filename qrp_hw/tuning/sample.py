"""The subset of a dataset on which the tuning objective is evaluated."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qrp_hw.learning.model_selection import Split, compute_pooling_weights, get_lagged_rows
from qrp_hw.learning.prepared_dataset import PreparedDataset
from qrp_hw.reservoirs.inputs import Inputs
from qrp_hw.utils.array_types import FloatArray, IntArray

_WASHOUT_ROW_COUNT = 100  # rows that are simulated before the first training row


class TuningSample(NamedTuple):
    """The subset of a dataset that the objective evaluates. Row indices refer to this subset.

    Attributes:
        inputs: The steps or series that the training and validation rows need.
        targets: The targets of `training_rows` and then of `validation_rows`, minus the training
            mean. Shape (rows, targets).
        training_rows: The indices of the rows that the readout is fitted to.
        validation_rows: The indices of the rows that are held out.
        input_mean: The mean of each input channel over all training rows of the dataset.
        compute_validation_error: Maps the validation residuals, shape (rows, targets), and the
            variance that shot noise adds to each target to an NMSE. The NMSE is in the data's
            units for every transform and metric.
        pooling_weights: If each row is a whole series, the weights of its steps, shape (series,
            steps). Otherwise None.
    """

    inputs: Inputs
    targets: FloatArray
    training_rows: IntArray
    validation_rows: IntArray
    input_mean: FloatArray
    compute_validation_error: Callable[[FloatArray, FloatArray], float]
    pooling_weights: FloatArray | None

    @property
    def rows_per_series(self) -> int:
        """The number of feature rows in each series, which is 1 if its steps are pooled."""
        return self.inputs.steps if self.pooling_weights is None else 1

    def get_lagged_rows(self, lags: int) -> IntArray:
        """Return the feature row of each target at each lag, shape (target rows, lags + 1)."""
        rows = np.append(self.training_rows, self.validation_rows)
        return get_lagged_rows(rows[:, None], np.arange(lags + 1), self.rows_per_series)


def build_tuning_sample(
    problem: PreparedDataset, split: Split, max_step_count: int
) -> TuningSample:
    """Select a subset of `problem` that is small enough to simulate in every optimiser step.

    Args:
        problem: The inputs and targets.
        split: The same final fraction of its training rows and of its test rows is selected. The
            latter become the validation rows.
        max_step_count: The approximate limit on the time steps in the selected rows.
    """
    all_inputs = problem.inputs
    steps_per_row = 1 if split.lengths is None else all_inputs.steps
    total_step_count = steps_per_row * (len(split.training) + len(split.test))
    fraction = min(1, max_step_count / total_step_count)
    training_rows = split.training[-math.ceil(fraction * len(split.training)) :]
    validation_rows = split.test[-math.ceil(fraction * len(split.test)) :]
    rows = np.append(training_rows, validation_rows)

    series_indices, series_positions = np.unique(rows // split.steps, return_inverse=True)
    step_indices = rows % split.steps
    start = 0
    stop = all_inputs.steps
    if not split.splits_by_series:
        start = max(0, int(min(step_indices)) - _WASHOUT_ROW_COUNT)
        stop = int(max(step_indices)) + 1
    input_rows = (series_indices[:, None] * all_inputs.steps + np.arange(start, stop)).ravel()
    inputs = all_inputs.select_rows(input_rows, (len(series_indices), stop - start))

    if split.lengths is None:
        pooling_weights = None
        sample_rows = series_positions * inputs.steps + step_indices - start
    else:
        pooling_weights = compute_pooling_weights(split.lengths)[series_indices]
        sample_rows = series_positions
    target_variance = problem.targets[split.training].var(axis=0).sum()

    def compute_validation_error(residuals: FloatArray, noise_variances: FloatArray) -> float:
        """Return the NMSE of validation `residuals` with each target's shot noise variance."""
        if problem.differencing_offsets is None:
            return float(((residuals**2).mean(axis=0) + noise_variances).sum() / target_variance)
        # Decoding may be nonlinear, so the loss is averaged at one standard deviation either side.
        outputs = problem.targets[validation_rows] + residuals
        losses = [
            problem.compute_losses(outputs + sign * np.sqrt(noise_variances), validation_rows)
            for sign in (-1, 1)
        ]
        return float(np.mean(losses))

    return TuningSample(
        inputs=inputs,
        targets=problem.targets[rows] - problem.targets[training_rows].mean(axis=0),
        training_rows=sample_rows[: len(training_rows)],
        validation_rows=sample_rows[len(training_rows) :],
        input_mean=split.pool_rows(all_inputs.values)[split.training].mean(axis=0),
        compute_validation_error=compute_validation_error,
        pooling_weights=pooling_weights,
    )
