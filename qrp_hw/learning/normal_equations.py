"""The centred normal equations of a ridge regression, and their solutions for many penalties."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from qrp_hw.learning.lagged_features import LaggedMoments, build_design_matrix
from qrp_hw.learning.lazy_matrix import FeatureMatrix
from qrp_hw.learning.shifted_systems import solve_shifted_systems
from qrp_hw.utils.array_types import FloatArray, IntArray

# Above this penalty, the normal equations are conditioned well enough for an LU decomposition.
_MIN_DIRECT_PENALTY = 1e-7
_MAX_TRIDIAGONAL_TARGETS = 16  # with more targets, an eigendecomposition is faster
_MIN_PENALTY_SCALE = 1e-20
_MIN_EIGENVALUE_RATIO = 1e-14  # smaller eigenvalues of the dual form are rounding errors


@dataclass(frozen=True, eq=False)
class NormalEquations:
    """The training data of a regression, in the smaller of two forms.

    Attributes:
        column_means: The mean of each column of the design matrix.
        target_means: The mean of each target.
        matrix: The Gram matrix of the centred design matrix or, if `has_rows`, that matrix itself.
        right_sides: The transposed centred design matrix times the targets or, if `has_rows`, the
            centred targets.
    """

    column_means: FloatArray
    target_means: FloatArray
    matrix: FloatArray
    right_sides: FloatArray

    @property
    def has_rows(self) -> bool:
        """Whether the rows themselves are stored, because they are fewer than the columns."""
        return len(self.matrix) < len(self.column_means)

    def solve_ridge(
        self, column_count: int, penalties: FloatArray, column_scales: FloatArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Regress on the first `column_count` columns, once for each of `penalties`.

        Args:
            column_count: The number of leading columns of the design matrix that are regressors.
            penalties: Multiples of the mean sum of squares of the scaled regressors.
            column_scales: The factor of each regressor, which divides its penalty by its square.
                The default is 1.

        Returns:
            The weights of the unscaled regressors, shape (column_count, outputs), and the intercept
            of each output. The outputs are the targets for the first penalty, then those for the
            second, and so on.
        """
        if self.has_rows:
            rows = self.matrix[:, :column_count]
            if column_scales is not None:
                rows = rows * column_scales
            weights = _solve_from_rows(rows, self.right_sides, penalties)
        else:
            gram = self.matrix[:column_count, :column_count]
            right_sides = self.right_sides[:column_count]
            if column_scales is not None:
                gram = gram * np.outer(column_scales, column_scales)
                right_sides = right_sides * column_scales[:, None]
            weights = _solve_from_gram(gram, right_sides, penalties)
        if column_scales is not None:
            weights *= column_scales[:, None]
        mean_outputs = (self.column_means[:column_count] @ weights).reshape(len(penalties), -1)
        return weights, (self.target_means - mean_outputs).ravel()


def iterate_normal_equations(
    features: FeatureMatrix,
    targets: FloatArray,
    row_sets: Iterable[IntArray],
    lags: int,
    steps: int,
) -> Iterator[NormalEquations]:
    """Yield the equations for each of `row_sets`. The other arguments are as in `fit_ridge`.

    If a set begins with the rows of the previous one, only its further rows are read.
    """
    column_count = features.shape[1] * (lags + 1)
    moments = None
    added_rows = np.empty(0, int)
    for rows in row_sets:
        if len(rows) < column_count:
            design_matrix = build_design_matrix(features, rows, lags, steps)
            column_means, centered_rows = _center_columns(design_matrix)
            target_means, centered_targets = _center_columns(targets[rows])
            yield NormalEquations(column_means, target_means, centered_rows, centered_targets)
            continue
        if moments is None or not np.array_equal(rows[: len(added_rows)], added_rows):
            moments = LaggedMoments(features, targets, lags, steps)
        moments.add_rows(rows[moments.row_count :])
        added_rows = rows
        yield NormalEquations(
            *moments.compute_means(),
            moments.compute_centered_gram(),
            moments.compute_target_products(),
        )


def _center_columns(matrix: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean of each column, and `matrix` minus those means."""
    means = matrix.mean(axis=0, dtype=float)
    centered = matrix - means
    # The second pass removes the rounding error of the means, so a constant column becomes 0.
    centered -= centered.mean(axis=0)
    return means, centered


def _solve_from_gram(
    gram: FloatArray, right_sides: FloatArray, penalties: FloatArray
) -> FloatArray:
    """Return the ridge weights for each of the relative `penalties`, side by side."""
    penalty_scale = max(gram.trace() / len(gram), _MIN_PENALTY_SCALE)
    matrix = np.divide(gram, penalty_scale, order="C")
    right_sides = np.divide(right_sides, penalty_scale, order="C")
    if len(penalties) == 1 and penalties[0] > _MIN_DIRECT_PENALTY:
        matrix.flat[:: len(matrix) + 1] += penalties[0]
        return np.linalg.solve(matrix, right_sides)
    if right_sides.shape[1] <= _MAX_TRIDIAGONAL_TARGETS:
        weights: FloatArray = solve_shifted_systems(matrix, right_sides, penalties)
        return weights
    eigenvalues, vectors = np.linalg.eigh(matrix)
    return vectors @ _divide_by_eigenvalues(vectors.T @ right_sides, eigenvalues, penalties)


def _solve_from_rows(rows: FloatArray, targets: FloatArray, penalties: FloatArray) -> FloatArray:
    """Return the result of `_solve_from_gram`, from the centred `rows` and `targets`."""
    row_count, column_count = rows.shape
    if row_count >= column_count:
        return _solve_from_gram(rows.T @ rows, rows.T @ targets, penalties)
    # The dual form gives the same weights from the smaller (rows, rows) matrix.
    row_gram = rows @ rows.T
    penalty_scale = max(row_gram.trace() / column_count, _MIN_PENALTY_SCALE)
    eigenvalues, vectors = np.linalg.eigh(row_gram)
    projections = vectors.T @ targets
    projections[eigenvalues < _MIN_EIGENVALUE_RATIO * eigenvalues[-1]] = 0
    coefficients = _divide_by_eigenvalues(projections, eigenvalues, penalty_scale * penalties)
    return rows.T @ (vectors @ coefficients)


def _divide_by_eigenvalues(
    projections: FloatArray, eigenvalues: FloatArray, shifts: FloatArray
) -> FloatArray:
    """Return `projections / (eigenvalues + shift)` for each of `shifts`, side by side."""
    denominators = np.maximum(eigenvalues, 0)[:, None, None] + shifts[:, None]
    return (projections[:, None] / denominators).reshape(len(eigenvalues), -1)
