"""Principal components of lagged features, as linear models of those features."""

import numpy as np

from qrp_hw.learning.lagged_features import LaggedMoments
from qrp_hw.learning.lazy_matrix import FeatureMatrix, LazyMatrix
from qrp_hw.learning.ridge import LinearModel
from qrp_hw.utils.array_types import FloatArray, IntArray

_MAX_LAGGED_COLUMNS = 320  # limits the size of the eigendecomposition for each lag count
MAX_COMPONENTS = 160


class LaggedComponents:
    """The principal component analysis of one feature matrix, for any lag count.

    The features of a single row are first reduced to their own leading components, so the cost of
    a lag count does not depend on the number of features.
    """

    def __init__(self, features: FeatureMatrix, rows: IntArray, steps: int) -> None:
        """Analyse the `rows` of `features`, which concatenates series of `steps` rows each."""
        self._features = features
        self._rows = rows
        self._steps = steps
        principal_axes = _compute_principal_axes(features, rows, 0, steps)
        self._row_means, self._row_variances, self._row_axes = principal_axes

    def compute_model(self, lags: int) -> LinearModel:
        """Return the map from a row and its `lags` preceding rows to their leading components.

        There are at most 160, in order of decreasing variance. Each has a mean of 0 over the
        analysed rows, and their variances sum to 1 unless all features are constant.
        """
        axis_count = max(1, _MAX_LAGGED_COLUMNS // (lags + 1))
        row_axes = self._row_axes[:, :axis_count]
        if lags == 0:  # the components of a single row are already uncorrelated
            means = self._row_means @ row_axes
            variances = self._row_variances
            axes = np.eye(row_axes.shape[1])
        else:
            means, variances, axes = _compute_principal_axes(
                _project_features(self._features, row_axes), self._rows, lags, self._steps
            )
        total_variance = max(variances[:MAX_COMPONENTS].sum(), 1e-20)
        axes = axes[:, :MAX_COMPONENTS] / np.sqrt(total_variance)
        weights = axes.reshape(lags + 1, row_axes.shape[1], -1)
        return LinearModel(weights, -means @ axes).prepend_projection(row_axes)


def _project_features(features: FeatureMatrix, axes: FloatArray) -> LazyMatrix:
    """Return `features @ axes`, of which only the rows that are read are computed."""

    def compute_rows(rows: IntArray) -> FloatArray:
        """Project `rows`, in which lags repeat most indices."""
        unique_rows, inverse_indices = np.unique(rows, return_inverse=True)
        return (features[unique_rows] @ axes)[inverse_indices]

    return LazyMatrix((features.shape[0], axes.shape[1]), compute_rows)


def _compute_principal_axes(
    features: FeatureMatrix, rows: IntArray, lags: int, steps: int
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Diagonalise the covariance over `rows` of the design matrix with `lags` lags.

    Returns:
        The columns' means, the eigenvalues in decreasing order, and their eigenvectors as columns.
    """
    moments = LaggedMoments(features, np.empty((features.shape[0], 0)), lags, steps)
    moments.add_rows(rows)
    means, _ = moments.compute_means()
    variances, axes = np.linalg.eigh(moments.compute_centered_gram() / len(rows))
    return means, variances[::-1], axes[:, ::-1]
