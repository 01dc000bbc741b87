"""Training and scoring of a readout on a dataset, for reservoirs, controls and baselines."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qrp_hw.learning.lazy_matrix import FeatureMatrix
from qrp_hw.learning.metrics import Score
from qrp_hw.learning.prepared_dataset import PreparedDataset
from qrp_hw.learning.readout import LagGrid, Readout
from qrp_hw.utils.array_types import FloatArray


@dataclass(frozen=True, eq=False)
class ReadoutEvaluation:
    """One model's features and readout on a dataset. The readout is fitted on first use.

    Attributes:
        problem: The targets and the split.
        features: One row for each row of `problem.targets`.
        readout: The readout, with its hyperparameters selected for `features`.
    """

    problem: PreparedDataset
    features: FeatureMatrix
    readout: Readout

    @cached_property
    def test_outputs(self) -> FloatArray:
        """The outputs for the test rows, in the units of `problem.targets`."""
        return self.readout.predict_test(self.features, self.problem.targets, self.problem.split)

    def predict_test(self) -> FloatArray:
        """Return the predictions of the test rows, in the data's units."""
        return self.problem.decode_outputs(self.test_outputs, self.problem.split.test)

    def compute_test_error(self) -> float:
        """Return the mean loss of the test rows. Lower is better for every metric."""
        return float(self.problem.compute_losses(self.test_outputs, self.problem.split.test).mean())

    def score_test(self) -> Score:
        """Return the test score in the problem's metric, with its standard error."""
        return score_predictions(self.problem, self.predict_test())

    def compute_validation_errors(self) -> FloatArray:
        """Return the cross-validated squared error of each validation row of a forecast.

        It is divided by each target's variance before the test, and averaged over the targets.
        """
        problem = self.problem
        split = problem.split
        rows, outputs = self.readout.cross_val_predict(self.features, problem.targets, split)
        errors = problem.decode_outputs(outputs, rows) - problem.actual[rows]
        variances = problem.actual[: split.known_row_count - split.horizon].var(axis=0)
        return (errors**2 / np.where(variances > 0, variances, 1)).mean(axis=1)


def evaluate_readout(
    problem: PreparedDataset, features: FloatArray, readout: Readout, lag_grid: LagGrid
) -> ReadoutEvaluation:
    """Tune `readout` on the training rows, and return an object that scores it on the test rows.

    Args:
        problem: The targets and the split.
        features: Shape (steps, features) or (series, steps, features). They are averaged over each
            series if `problem` has one target per series.
        readout: The readout. Any hyperparameters that it has are selected again.
        lag_grid: The numbers of earlier feature rows to compare.
    """
    split = problem.split
    matrix = split.pool_rows(features.reshape(-1, features.shape[-1]))
    selected = readout.select_hyperparameters(
        matrix, problem.targets, split, lag_grid, problem.values
    )
    return ReadoutEvaluation(problem, matrix, selected)


def score_predictions(problem: PreparedDataset, predictions: FloatArray) -> Score:
    """Return the score and standard error of test `predictions`, which are in the data's units."""
    actual = problem.actual[problem.split.test]
    error = problem.metric.estimate_error(predictions, actual, problem.split.horizon)
    return problem.metric.to_score(error)
