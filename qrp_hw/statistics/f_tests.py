"""Partial F-tests of many features at once, and the combination of their p-values."""

import numpy as np

from qrp_hw.utils.array_types import FloatArray, IntArray

_MIN_EIGENVALUE = 1e-9  # of a direction of the regressors that the null model does not span
_MIN_RESIDUAL_DEGREES = 5


def compute_f_test_p_values(
    responses: FloatArray,
    regressors: FloatArray,
    nuisance_bases: FloatArray,
    degrees_of_freedom: int | IntArray,
    shots: int,
    inflation: float | FloatArray,
) -> FloatArray:
    """Return each feature's p-value for the partial F-test of `regressors`.

    The p-value is 1 if there are too few rows.

    Args:
        responses: Shape (features, rows). Each is orthogonal to its nuisance basis.
        regressors: The orthonormal columns to test, shape (rows, regressors).
        nuisance_bases: The orthonormal or zero columns of each feature's null model, shape
            (features, rows, columns). A first axis of length 1 applies to all features.
        degrees_of_freedom: What remains after the null model, for all features or for each.
        shots: The shot count, which sets a lower bound on the residual variance.
        inflation: The factor by which the F statistic is divided, for all features or for each.
    """
    from scipy import special

    overlaps = nuisance_bases.mT @ regressors
    eigenvalues, eigenvectors = np.linalg.eigh(np.eye(regressors.shape[1]) - overlaps.mT @ overlaps)
    is_independent = eigenvalues > _MIN_EIGENVALUE
    ranks = is_independent.sum(axis=-1)
    projections = np.vecmat(responses @ regressors, eigenvectors)
    explained_squares = (projections**2 / np.where(is_independent, eigenvalues, np.inf)).sum(
        axis=-1
    )
    residual_squares = np.maximum(np.vecdot(responses, responses) - explained_squares, 0)
    residual_degrees = degrees_of_freedom - ranks
    is_testable = (residual_degrees >= _MIN_RESIDUAL_DEGREES) & (ranks > 0)
    ranks = np.maximum(ranks, 1)
    residual_degrees = np.maximum(residual_degrees, 1)
    # Adding the equivalent of four flips keeps the variance of a nearly constant feature positive.
    variances = (residual_squares + 16 / shots**2) / residual_degrees
    f_statistics = explained_squares / ranks / variances / inflation
    return np.where(is_testable, special.fdtrc(ranks, residual_degrees, f_statistics), 1.0)


class BrownCombiner:
    """Brown's method, which combines correlated tests and thus detects many weak effects."""

    def __init__(self, residuals: FloatArray) -> None:
        """Estimate the correlations of the tests from their `residuals`, shape (features, rows)."""
        norms = np.linalg.norm(residuals, axis=1)
        self._is_varying = norms > 1e-9
        normalized = residuals[self._is_varying]
        normalized /= norms[self._is_varying, None]
        feature_count, row_count = normalized.shape
        # Both Gram matrices have the same Frobenius norm, so the smaller one is computed.
        gram = normalized @ normalized.T if feature_count < row_count else normalized.T @ normalized
        self._scale = (gram**2).sum() / max(feature_count, 1)

    def combine_p_values(self, p_values: FloatArray, regressor_count: int) -> float:
        """Combine each feature's p-value for one group of `regressor_count` regressors."""
        from scipy import special

        p_values = p_values[self._is_varying]
        if not len(p_values):
            return 1.0
        chi_squared = special.chdtri(regressor_count, p_values.clip(1e-300)).sum()
        degrees_of_freedom = regressor_count * len(p_values) / self._scale
        return float(special.chdtrc(degrees_of_freedom, chi_squared / self._scale))
