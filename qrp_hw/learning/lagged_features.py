"""The design matrix of lagged features, and its means and Gram matrix."""

import numpy as np

from qrp_hw.learning.lazy_matrix import FeatureMatrix, iterate_chunks
from qrp_hw.learning.model_selection import get_lagged_rows
from qrp_hw.utils.array_types import FloatArray, IntArray

# A Gram matrix that takes fewer multiplications is computed directly, and not by recursion.
_MIN_RECURSION_PRODUCT_COUNT = 10**7
_MAX_BOUNDARY_FRACTION = 0.2  # of the rows; the recursion is slower with more boundary rows


def build_design_matrix(
    features: FeatureMatrix, rows: IntArray, lags: int, steps: int
) -> FloatArray:
    """Return the features of each of `rows`, followed by those of its `lags` preceding rows.

    The result has shape (rows, (lags + 1) * features). A lag that would cross the start of a
    series of `steps` rows uses that series' first row.
    """
    if lags == 0:
        return features[rows]
    lagged_rows = get_lagged_rows(rows[:, None], np.arange(lags + 1), steps)
    return features[lagged_rows].reshape(len(rows), -1)


class LaggedMoments:
    """The first and second moments of a design matrix and its targets, over a growing set of rows.

    The moments for fewer lags are a leading block of the same arrays.

    Attributes:
        row_count: The number of rows that have been added.
    """

    def __init__(self, features: FeatureMatrix, targets: FloatArray, lags: int, steps: int) -> None:
        """Start with no rows. The arguments are as in `fit_ridge`; `targets` may have no column."""
        self._features = features
        self._targets = targets
        self._lags = lags
        self._steps = steps
        column_count = features.shape[1] * (lags + 1)
        self.row_count = 0
        # All sums are relative to origins near the means, which prevents cancellation.
        self._origin = np.zeros(column_count)
        self._target_origin = np.zeros(targets.shape[1])
        self._sums = np.zeros(column_count)
        self._target_sums = np.zeros(targets.shape[1])
        self._gram = np.zeros((column_count, column_count))
        self._target_products = np.zeros((column_count, targets.shape[1]))

    def add_rows(self, rows: IntArray) -> None:
        """Add the rows with the indices `rows` to all moments."""
        feature_count = self._features.shape[1]
        boundary = self._find_boundary_rows(rows)
        first_block_row = np.zeros((feature_count, len(self._gram)))
        for chunk in iterate_chunks(rows):
            block = build_design_matrix(self._features, chunk, self._lags, self._steps)
            block = block.astype(float, copy=False)
            if self.row_count == 0:
                self._origin = np.tile(block[:, :feature_count].mean(axis=0), self._lags + 1)
                self._target_origin = self._targets[chunk].mean(axis=0)
            block -= self._origin
            targets = self._targets[chunk] - self._target_origin
            self.row_count += len(chunk)
            self._sums += block.sum(axis=0)
            self._target_sums += targets.sum(axis=0)
            self._target_products += block.T @ targets
            if boundary is None:
                self._gram += block.T @ block
            else:
                first_block_row += block[:, :feature_count].T @ block
        if boundary is not None:
            self._gram += self._complete_gram(first_block_row, *boundary)

    def compute_means(self) -> tuple[FloatArray, FloatArray]:
        """Return the mean of each column of the design matrix, and of each target."""
        column_means = self._origin + self._sums / self.row_count
        return column_means, self._target_origin + self._target_sums / self.row_count

    def compute_centered_gram(self) -> FloatArray:
        """Return the Gram matrix of the centred design matrix, shape (columns, columns)."""
        correction = np.outer(self._sums, self._sums / self.row_count)
        return np.subtract(self._gram, correction, out=correction)

    def compute_target_products(self) -> FloatArray:
        """Return the centred design matrix, transposed, times the targets: (columns, targets)."""
        return self._target_products - np.outer(self._sums, self._target_sums / self.row_count)

    def _find_boundary_rows(self, rows: IntArray) -> tuple[IntArray, FloatArray] | None:
        """Return the rows in which `rows` and their preceding rows differ, for `_complete_gram`.

        Returns:
            Their indices, and how much more often each occurs as a preceding row. For consecutive
            rows these are the row before the first, with 1, and the last row, with -1. The result
            is None if the direct computation of the Gram matrix is faster.
        """
        if self._lags < 2 or len(rows) * self._gram.size < _MIN_RECURSION_PRODUCT_COUNT:
            return None
        preceding_rows = get_lagged_rows(rows, 1, self._steps)
        unique_rows, indices = np.unique([preceding_rows, rows], return_inverse=True)
        counts = np.bincount(indices.ravel(), np.repeat([1.0, -1.0], len(rows)))
        is_boundary = counts != 0
        if is_boundary.sum() > _MAX_BOUNDARY_FRACTION * len(rows):
            return None
        return unique_rows[is_boundary], counts[is_boundary]

    def _complete_gram(
        self, first_block_row: FloatArray, boundary_rows: IntArray, counts: FloatArray
    ) -> FloatArray:
        """Return a Gram matrix from its rows for lag 0, shape (features, columns).

        The block of the lags (i + 1, j + 1) is the block (i, j) of the preceding rows. It thus
        differs from the block (i, j) only by the terms of `boundary_rows`, weighted by `counts`.
        """
        feature_count, column_count = first_block_row.shape
        gram = np.zeros((column_count, column_count))
        gram[:, :feature_count] = first_block_row.T
        gram[:feature_count] = first_block_row
        for indices in iterate_chunks(np.arange(len(boundary_rows))):
            rows = boundary_rows[indices]
            block = build_design_matrix(self._features, rows, self._lags - 1, self._steps)
            block = block - self._origin[feature_count:]
            gram[feature_count:, feature_count:] += (block.T * counts[indices]) @ block
        for start in range(feature_count, column_count, feature_count):
            previous_block_row = gram[start - feature_count : start, :-feature_count]
            gram[start : start + feature_count, feature_count:] += previous_block_row
        return gram
