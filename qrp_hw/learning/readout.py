"""The `Readout` interface: a trainable map from features in time order to targets."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from qrp_hw.exceptions import InputError
from qrp_hw.learning.lazy_matrix import FeatureMatrix
from qrp_hw.learning.model_selection import Split
from qrp_hw.utils.array_types import FloatArray, IntArray

LAGS = (0, 1, 2, 4, 8, 12, 16, 24, 32, 48, 64)
_MAX_DEFAULT_LAGGED_COLUMNS = 900  # limits the lag counts that validation compares by default
_MAX_COLUMNS = 8000


class EstimatorError(InputError):
    """A scikit-learn readout rejected its arguments or its data, or predicted NaN or infinity."""


class LagGrid(NamedTuple):
    """The lag counts that validation compares.

    Attributes:
        full: Lag counts for a regression on all features.
        decoded: Lag counts for a regression on the inputs as estimated from the features. A
            readout that has no such regression ignores them.
        quadratic: Lag counts for the quadratic readout, if they differ from `full`.
    """

    full: Sequence[int]
    decoded: Sequence[int] = ()
    quadratic: Sequence[int] = ()


NO_LAGS = LagGrid((0,))


class FittedReadout(Protocol):
    """The result of `Readout.fit`."""

    @property
    def lags(self) -> int:
        """The number of preceding rows that a prediction uses."""

    def predict(self, features: FeatureMatrix, rows: IntArray, steps: int) -> FloatArray:
        """Return the predictions for the indices `rows` of `features`, shape (rows, targets).

        `features` concatenates series of `steps` rows each, and lags do not cross between them.
        """


@dataclass(frozen=True, eq=False, kw_only=True)
class Readout(ABC):
    """A regression model with its hyperparameters.

    The interface is scikit-learn's `fit` and `predict`, with two differences. The methods take
    the whole feature matrix and row indices, because a prediction may use earlier rows. They
    return new objects and never modify `self`, so threads can share one instance.

    A subclass implements `select_hyperparameters` and `fit`. `fit` may return a copy of `self`
    if the subclass also implements `predict`.

    Attributes:
        best_lags: The lag counts that `select_hyperparameters` selected. Controls reuse them.
        validation_error: The mean squared validation error of the selected hyperparameters.
            It is 0 before `select_hyperparameters`.
    """

    best_lags: LagGrid = NO_LAGS
    validation_error: float = 0.0

    @property
    def lags(self) -> int:
        """The number of earlier feature rows that a prediction uses."""
        return max(self.best_lags.full)

    @property
    def uses_all_features(self) -> bool:
        """False if predictions use the features only through an estimate of the inputs."""
        return True

    @property
    def description(self) -> str:
        """The readout's name in reports."""
        return "linear"

    @property
    def screening_readout(self) -> Readout:
        """The readout with which a baseline compares its transforms and its feature sets."""
        return self

    @abstractmethod
    def select_hyperparameters(
        self,
        features: FeatureMatrix,
        targets: FloatArray,
        split: Split,
        lag_grid: LagGrid,
        inputs: FloatArray | None = None,
    ) -> Readout:
        """Return a readout with the hyperparameters that have the lowest validation error.

        Args:
            features: Shape (rows, features), in time order.
            targets: Shape (rows, targets). Only the training rows may be read.
            split: The training rows and their validation folds.
            lag_grid: The lag counts to compare.
            inputs: The scaled inputs, shape (rows, channels), or None. Only the training rows may
                be read.
        """

    @abstractmethod
    def fit(
        self, features: FeatureMatrix, targets: FloatArray, rows: IntArray, steps: int
    ) -> FittedReadout:
        """Train a model that predicts `targets` from `features`, and return it.

        It uses the hyperparameters that `select_hyperparameters` stored in this readout.

        Args:
            features: Shape (rows, features), in time order, with series concatenated.
            targets: Shape (rows, targets). The target count may differ from that in
                `select_hyperparameters`.
            rows: The indices of the rows to train on.
            steps: The length of each series. Lags do not cross from one series to another.
        """

    def fit_row_sets(
        self, features: FeatureMatrix, targets: FloatArray, row_sets: Sequence[IntArray], steps: int
    ) -> Iterator[FittedReadout]:
        """Yield the result of `fit` for each of `row_sets`.

        A subclass may share work between sets that begin with the rows of the previous one.
        """
        for rows in row_sets:
            yield self.fit(features, targets, rows, steps)

    def predict_test(
        self, features: FeatureMatrix, targets: FloatArray, split: Split
    ) -> FloatArray:
        """Fit on `split.training`, and return the outputs for `split.test`."""
        fitted = self.fit(features, targets, split.training, split.steps)
        return fitted.predict(features, split.test, split.steps)

    def cross_val_predict(
        self, features: FeatureMatrix, targets: FloatArray, split: Split
    ) -> tuple[IntArray, FloatArray]:
        """Return the validation rows of `split.list_folds()` and their out-of-sample outputs."""
        folds = split.list_folds()
        models = self.fit_row_sets(features, targets, [rows for rows, _ in folds], split.steps)
        outputs = [
            model.predict(features, validation_rows, split.steps)
            for model, (_, validation_rows) in zip(models, folds, strict=True)
        ]
        return np.concatenate([rows for _, rows in folds]), np.vstack(outputs)


def list_lag_candidates(feature_count: int, split: Split, lags: int | None = None) -> list[int]:
    """Return the numbers of earlier feature rows for validation to compare.

    The result is `[lags]` unless `lags` is None. Otherwise it has 0 and the counts in `LAGS` up to
    `split.max_lags` that add under 900 regression columns, at `feature_count` columns per lag.

    Raises:
        InputError: If the design matrix would have more than 8,000 columns.
    """
    if feature_count * (1 + (lags or 0)) > _MAX_COLUMNS:
        raise InputError(
            f"{feature_count:,} features with {lags or 0} lags are over the readout's limit of "
            f"{_MAX_COLUMNS:,} columns. Use fewer lags, or fewer or smaller reservoirs."
        )
    if lags is not None:
        return [lags]
    candidates = []
    for lag_count in LAGS:
        is_small = feature_count * lag_count < _MAX_DEFAULT_LAGGED_COLUMNS
        if lag_count == 0 or (lag_count <= split.max_lags and is_small):
            candidates.append(lag_count)
    return candidates
