"""A scikit-learn estimator as a readout of lagged features."""

import math
from dataclasses import dataclass, replace
from typing import Self, override

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.dummy import DummyClassifier
from sklearn.utils import get_tags

from qrp_hw.learning.lagged_features import build_design_matrix
from qrp_hw.learning.lazy_matrix import FeatureMatrix, iterate_chunks
from qrp_hw.learning.linear_readout import LINEAR_READOUT
from qrp_hw.learning.model_selection import Split
from qrp_hw.learning.readout import EstimatorError, LagGrid, Readout
from qrp_hw.utils.array_types import AnyArray, FloatArray, IntArray
from qrp_hw.utils.option_names import format_option


@dataclass(frozen=True, eq=False, kw_only=True)
class EstimatorReadout(Readout):
    """An unfitted regressor or classifier. Validation selects only its lag count.

    Attributes:
        estimator: The estimator. Each fit uses a clone of it.
        classes: The task's classes in sorted order, if `estimator` is a classifier.
    """

    estimator: BaseEstimator
    classes: tuple[float | str, ...] = ()

    @property
    @override
    def description(self) -> str:
        """The estimator's `repr` on one line."""
        return " ".join(repr(self.estimator).split())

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
    ) -> Self:
        """Return a copy with the lag count in `lag_grid.full` that has the lowest validation MSE.

        A single count is not validated. A count at which the estimator fails is skipped, as when
        it gives fewer columns than a PCA has components.

        Raises:
            EstimatorError: The estimator fails at every lag count.
        """
        candidates = [replace(self, best_lags=LagGrid([lags])) for lags in lag_grid.full]
        if len(candidates) == 1:
            return candidates[0]
        validated: list[Self] = []
        for candidate in candidates:
            try:
                rows, outputs = candidate.cross_val_predict(features, targets, split)
            except EstimatorError:
                if candidate is candidates[-1] and not validated:
                    raise
                continue
            error = float(np.mean((outputs - targets[rows]) ** 2))
            validated.append(replace(candidate, validation_error=error))
        return min(validated, key=lambda candidate: candidate.validation_error)

    @override
    def fit(
        self, features: FeatureMatrix, targets: FloatArray, rows: IntArray, steps: int
    ) -> FittedEstimator:
        """Fit one classifier, or one regressor for each column of `targets`.

        A regressor that accepts only several outputs is fitted to all columns at once.

        Raises:
            EstimatorError: The estimator rejects its arguments or the data.
        """
        estimator = self.estimator
        target_sets: list[AnyArray]
        if is_classifier(estimator):
            labels = self.list_labels()[self._find_class_indices(targets[rows])]
            target_sets = [labels]
            if len(np.unique(labels)) == 1:  # an early validation fold may have only one class
                estimator = DummyClassifier()
        elif get_tags(estimator).target_tags.single_output:
            target_sets = list(targets[rows].T)
        else:
            target_sets = [targets[rows]]
        fitted = []
        for target_set in target_sets:
            # Each fit gets its own matrix, which an estimator with `copy=False` overwrites.
            matrix = build_design_matrix(features, rows, self.lags, steps)
            try:
                fitted.append(clone(estimator).fit(matrix, target_set))
            except (TypeError, ValueError) as error:
                raise self.build_error(f"cannot fit shape {matrix.shape}: {error}") from error
        return FittedEstimator(self, fitted, targets.shape[1])

    def list_labels(self) -> AnyArray:
        """Return the label of each class that the classifier receives.

        It is the class itself, or its index if a class is a fraction, which scikit-learn rejects.
        """
        if any(isinstance(item, float) and item != math.floor(item) for item in self.classes):
            return np.arange(len(self.classes))
        return np.array(self.classes)

    def build_error(self, cause: str) -> EstimatorError:
        """Return the error that names the estimator and `cause`, such as "predicts NaN"."""
        return EstimatorError(
            f"The estimator {self.description} {cause.rstrip('.')}. Change its arguments, or give "
            f"another {format_option('readout')}."
        )

    def _find_class_indices(self, targets: FloatArray) -> IntArray:
        """Return each row's index in `classes`, from one-hot rows or from one column of levels."""
        if targets.shape[1] > 1:
            return targets.argmax(axis=1)
        return np.searchsorted(self.classes, targets[:, 0])


@dataclass(frozen=True, eq=False)
class FittedEstimator:
    """The result of `EstimatorReadout.fit`.

    Attributes:
        readout: The readout that was fitted.
        estimators: The fitted clones, in the order of their outputs.
        output_count: The number of target columns.
        projection: The matrix by which feature rows are first multiplied, or None.
    """

    readout: EstimatorReadout
    estimators: list[BaseEstimator]
    output_count: int
    projection: FloatArray | None = None

    @property
    def lags(self) -> int:
        """The number of preceding rows that a prediction uses."""
        return self.readout.lags

    def predict(self, features: FeatureMatrix, rows: IntArray, steps: int) -> FloatArray:
        """Return the outputs at `rows`, encoded like the targets of the fit.

        Raises:
            EstimatorError: The estimator fails, or an output is not finite.
        """
        if self.projection is not None:
            features = features @ self.projection
        columns = []
        for estimator in self.estimators:
            matrices = (
                build_design_matrix(features, chunk, self.lags, steps)
                for chunk in iterate_chunks(rows)
            )
            try:
                columns.append(np.concatenate([estimator.predict(item) for item in matrices]))
            except ValueError as error:
                raise self.readout.build_error(f"cannot predict: {error}") from error
        if is_classifier(self.readout.estimator):
            indices = np.searchsorted(self.readout.list_labels(), columns[0].ravel())
            if self.output_count > 1:
                return np.eye(self.output_count)[indices]
            return np.array(self.readout.classes)[indices, None]
        outputs = np.column_stack(columns).astype(float)
        if not np.isfinite(outputs).all():
            raise self.readout.build_error("predicts NaN or infinity")
        return outputs
