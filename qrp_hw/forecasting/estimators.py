"""Reservoirs as scikit-learn estimators."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    ClassifierMixin,
    MultiOutputMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from qrp_hw.datasets.task import SequencesLike
from qrp_hw.forecasting.estimator_base import ReservoirEstimator, SupervisedReservoirEstimator
from qrp_hw.learning.lagged_features import build_design_matrix
from qrp_hw.programs.observable_sums import list_feature_labels
from qrp_hw.utils.array_types import AnyArray, FloatArray

_SHARED_DOCSTRING = """

    A 2-D `X` is one series, with a row for each step. Rows passed after `fit` continue the training
    rows, as in `TimeSeriesSplit`, unless they start with the training rows. A 3-D `X`, of shape
    (sequences, steps, channels), gives one result for each sequence, from its mean features.

    Args:
        reservoir: Reservoirs, or a spec's name or file, as in `forecast`.
        backend: The default is `Simulator()`, without noise. An `IBM` backend cannot be cloned, so
            no search or cross-validation can spend QPU time.
        shots: The shots for each step, or None for exact values.
        lags: The number of earlier feature rows to append to each row. None selects it on
            validation rows, and for the transformer means 0.
        bases: The measurement bases, as in `forecast`.
        observables: The features instead of those of `bases`, as in `forecast`.
        tabular: Whether the reservoirs are reset for each row, as in an extreme learning machine.
        carry: Whether each call continues the rows of the previous call, until `reset`.
        random_state: The seed of the shot sampling.
        out_of_range: How to handle new inputs outside the range seen in `fit`. "raise" rejects
            them, and "clip" replaces each by the nearest value inside that range.
    """
_SUPERVISED_DOCSTRING = (
    _SHARED_DOCSTRING + '    readout: "auto", "linear" or "quadratic", as in `forecast`.\n    '
)


class ReservoirTransformer(TransformerMixin, ReservoirEstimator):
    __doc__ = "A transformer from inputs to the reservoirs' Pauli estimates." + _SHARED_DOCSTRING

    def fit(self, X: SequencesLike, y: object = None) -> Self:
        """Record the range of the training inputs. No circuit is run.

        Args:
            X: The inputs, shape (rows, columns) or (sequences, steps, channels).
            y: Ignored.

        Returns:
            This estimator.

        Raises:
            InputError: A parameter is invalid, or `X` has more than three dimensions.
        """
        self._fit_inputs(validate_data(self, X, allow_nd=True, dtype=np.float64))
        return self

    def transform(self, X: SequencesLike) -> FloatArray:
        """Run the reservoirs on `X`, and return their features.

        Args:
            X: The inputs, shape (rows, columns) or (sequences, steps, channels).

        Returns:
            The features of each row and its lags, shape (len(X), features * (lags + 1)).

        Raises:
            InputError: `X` has another shape than in `fit`, or is outside the training range.
        """
        features, rows = self._compute_features(X)
        return build_design_matrix(features, rows, self.lags_, len(features))

    def get_feature_names_out(self, input_features: object = None) -> AnyArray:
        """Return the names of the columns of `transform`.

        Args:
            input_features: Ignored.

        Returns:
            Names such as "r0:IZ[-1]", which is the observable IZ of reservoir 0 at lag 1.
        """
        check_is_fitted(self)
        labels = list_feature_labels(self.reservoirs_, self.observables_)
        names = [f"r0:{label}" for label in labels] if len(self.reservoirs_) == 1 else labels
        all_names = list(names)
        for lag in range(1, self.lags_ + 1):
            all_names += [f"{name}[-{lag}]" for name in names]
        return np.array(all_names, object)


class ReservoirRegressor(MultiOutputMixin, RegressorMixin, SupervisedReservoirEstimator):
    __doc__ = "A regressor with the reservoirs and readout of `forecast`." + _SUPERVISED_DOCSTRING

    def fit(self, X: SequencesLike, y: ArrayLike) -> Self:
        """Run the reservoirs on `X`, and fit the readout to `y`.

        Args:
            X: The inputs, shape (rows, columns) or (sequences, steps, channels).
            y: The targets, shape (len(X),) or (len(X), targets).

        Returns:
            This estimator.

        Raises:
            InputError: A parameter is invalid, or `X` has more than three dimensions.
        """
        values, targets = validate_data(
            self, X, y, allow_nd=True, multi_output=True, y_numeric=True, dtype=np.float64
        )
        self.output_shape_ = targets.shape[1:]
        return self._fit_readout(values, targets.reshape(len(targets), -1).astype(float))

    def predict(self, X: SequencesLike) -> FloatArray:
        """Run the reservoirs on `X`, and predict its targets.

        Args:
            X: The inputs, shape (rows, columns) or (sequences, steps, channels).

        Returns:
            The predictions in the units of `y`, shape (len(X),) or (len(X), targets).

        Raises:
            InputError: `X` has another shape than in `fit`, or is outside the training range.
        """
        return self._predict_outputs(X).reshape(-1, *self.output_shape_)


class ReservoirClassifier(ClassifierMixin, SupervisedReservoirEstimator):
    __doc__ = "A classifier whose readout is fitted to one-hot targets." + _SUPERVISED_DOCSTRING

    def fit(self, X: SequencesLike, y: ArrayLike) -> Self:
        """Run the reservoirs on `X`, and fit the readout to the classes `y`.

        Args:
            X: The inputs, shape (rows, columns) or (sequences, steps, channels).
            y: The class labels, shape (len(X),).

        Returns:
            This estimator.

        Raises:
            InputError: A parameter is invalid, or `X` has more than three dimensions.
        """
        values, y = validate_data(self, X, y, allow_nd=True, dtype=np.float64)
        check_classification_targets(y)
        self.classes_, class_indices = np.unique(column_or_1d(y), return_inverse=True)
        return self._fit_readout(values, np.eye(len(self.classes_))[class_indices])

    def decision_function(self, X: SequencesLike) -> FloatArray:
        """Run the reservoirs on `X`, and return the class scores.

        Args:
            X: The inputs, shape (rows, columns) or (sequences, steps, channels).

        Returns:
            The scores, shape (len(X), classes). For two classes the shape is (len(X),), and a
            positive score selects `classes_[1]`.

        Raises:
            InputError: `X` has another shape than in `fit`, or is outside the training range.
        """
        scores = self._predict_outputs(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: SequencesLike) -> AnyArray:
        """Run the reservoirs on `X`, and predict its classes.

        Args:
            X: The inputs, shape (rows, columns) or (sequences, steps, channels).

        Returns:
            The class with the highest score for each row or sequence, shape (len(X),).

        Raises:
            InputError: `X` has another shape than in `fit`, or is outside the training range.
        """
        class_indices = self._predict_outputs(X).argmax(axis=1)
        return self.classes_[class_indices]
