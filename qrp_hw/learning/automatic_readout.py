"""The readout "auto", which selects among the built-in readouts on validation rows."""

from dataclasses import dataclass, replace
from typing import override

import numpy as np

from qrp_hw.learning.lazy_matrix import FeatureMatrix
from qrp_hw.learning.linear_readout import LINEAR_READOUT
from qrp_hw.learning.model_selection import Split
from qrp_hw.learning.quadratic_readout import QUADRATIC_READOUT
from qrp_hw.learning.readout import FittedReadout, LagGrid, Readout
from qrp_hw.utils.array_types import FloatArray, IntArray

# "auto" selects the quadratic readout only if `mse * (1 + _SELECTION_MARGIN / sqrt(validation
# rows))` is below the MSE of the linear readout.
_SELECTION_MARGIN = 3.0
MIN_AUTO_TRAINING_ROWS = 200


@dataclass(frozen=True, eq=False, kw_only=True)
class AutomaticReadout(Readout):
    """The choice between the linear and the quadratic readout by their validation errors."""

    @property
    @override
    def description(self) -> str:
        """The readout's name in reports."""
        return "auto"

    @property
    @override
    def screening_readout(self) -> Readout:
        """The linear readout, since a baseline compares hundreds of fits."""
        return LINEAR_READOUT

    @override
    def select_hyperparameters(
        self,
        features: FeatureMatrix,
        targets: FloatArray,
        split: Split,
        lag_grid: LagGrid,
        inputs: FloatArray | None = None,
    ) -> Readout:
        """Return the tuned linear readout, or the quadratic one if it is better by a margin.

        The result's `best_lags` has the lag counts of both, so a control can select either.
        """
        linear = LINEAR_READOUT.select_hyperparameters(features, targets, split, lag_grid, inputs)
        if len(split.training) < MIN_AUTO_TRAINING_ROWS:
            return linear
        quadratic = QUADRATIC_READOUT.select_hyperparameters(features, targets, split, lag_grid)
        best_lags = linear.best_lags._replace(quadratic=[quadratic.lags])
        margin = 1 + _SELECTION_MARGIN / np.sqrt(split.validation_size)
        if margin * quadratic.validation_error < linear.validation_error:
            return replace(quadratic, best_lags=best_lags)
        return replace(linear, best_lags=best_lags)

    @override
    def fit(
        self, features: FeatureMatrix, targets: FloatArray, rows: IntArray, steps: int
    ) -> FittedReadout:
        """Raise `TypeError`, because only the result of `select_hyperparameters` can be fitted."""
        raise TypeError("select_hyperparameters must precede fit")


AUTOMATIC_READOUT = AutomaticReadout()
