"""The error of a quadratic readout on features with sampled shot noise, and its gradient.

The gradient treats the readout's principal axes as constants.
"""

import math

import numpy as np
from scipy.linalg import solve_triangular
from scipy.sparse import csc_array

from qrp_hw.learning.principal_components import LaggedComponents
from qrp_hw.learning.quadratic_model import compute_products
from qrp_hw.learning.quadratic_readout import MAX_FACTORS
from qrp_hw.tuning.linear_loss import ReadoutLoss
from qrp_hw.tuning.sample import TuningSample
from qrp_hw.utils.array_types import AnyArray, FloatArray, IntArray

_MAX_ANALYSED_ROWS = 2000  # the principal axes are those of a random subset of the training rows
# The components and the products are each limited to one for this many training rows. With more,
# the training error would reward overfitting.
_ROWS_PER_REGRESSOR = 10
_MIN_FACTOR_COUNT = 4
_RELATIVE_PENALTY = 0.03  # the ridge penalty, in units of the noise variance of one component


def compute_quadratic_loss(
    features: AnyArray,
    covariance: FloatArray,
    sample: TuningSample,
    lags: int,
    noise_multiplier: float,
    *,
    seed: int,
) -> ReadoutLoss:
    """Add Gaussian shot noise to `features`, fit a quadratic readout, and return its errors.

    The arguments are those of `compute_linear_loss`. The sampled noise has the true covariance, and
    `noise_multiplier` scales the ridge penalty. `seed` determines the noise.
    """
    generator = np.random.default_rng(seed)
    cholesky_factor = np.linalg.cholesky(covariance)
    unit_noise = generator.standard_normal(features.shape, np.float32)
    unit_noise /= math.sqrt(noise_multiplier)
    noisy_features = features + unit_noise @ cholesky_factor.T.astype(np.float32)

    training_size = len(sample.training_rows)
    regressor_limit = max(_MIN_FACTOR_COUNT, training_size // _ROWS_PER_REGRESSOR)
    axes = _compute_axes(noisy_features, sample, lags, generator)[:, :regressor_limit]
    component_count = axes.shape[1]
    factor_count = max(_MIN_FACTOR_COUNT, math.isqrt(2 * regressor_limit))
    factor_count = min(factor_count, MAX_FACTORS, component_count)
    lagged_rows = sample.get_lagged_rows(lags)
    components: AnyArray = noisy_features[lagged_rows].reshape(len(lagged_rows), -1) @ axes
    factors: AnyArray = components[:, :factor_count]
    training_factors = factors[:training_size]
    factors = factors.clip(training_factors.min(axis=0), training_factors.max(axis=0))
    regressors = np.hstack([components, compute_products(factors)])
    regressors -= regressors[:training_size].mean(axis=0)

    component_noise = covariance.diagonal().mean() * np.sum(axes[:, 0] ** 2)
    penalty = _RELATIVE_PENALTY * component_noise
    weights = _solve_ridge(regressors[:training_size], sample.targets[:training_size], penalty)
    residuals = regressors @ weights - sample.targets
    training_residuals = residuals[:training_size]
    training_error = (training_residuals**2).mean(axis=0).sum() + penalty * np.sum(weights**2)
    validation_error = sample.compute_validation_error(
        residuals[training_size:], np.zeros(residuals.shape[1])
    )

    def compute_gradients() -> tuple[AnyArray, FloatArray]:
        """Return the gradients of `training_error` in `features` and in `covariance`."""
        output_gradient = (2 / training_size * training_residuals).astype(np.float32)
        linear_weights, product_weights = np.split(weights, [component_count])
        factor_gradient = _backpropagate_products(
            training_factors, product_weights, output_gradient
        )
        combined_axes = np.hstack([axes @ linear_weights, axes[:, :factor_count]])
        design_gradient = np.hstack([output_gradient, factor_gradient]) @ combined_axes.T
        gradient = _sum_lagged_rows(design_gradient, lagged_rows[:training_size], len(features))
        covariance_gradient = _backpropagate_cholesky(cholesky_factor, gradient.T @ unit_noise)
        penalty_gradient = penalty * np.sum(weights**2) / covariance.trace()
        covariance_gradient += penalty_gradient * np.eye(len(covariance))
        return np.ascontiguousarray(gradient.T), covariance_gradient

    return ReadoutLoss(float(training_error), validation_error, compute_gradients)


def _compute_axes(
    features: AnyArray, sample: TuningSample, lags: int, generator: np.random.Generator
) -> AnyArray:
    """Return the readout's principal axes, shape ((lags + 1) * features, components)."""
    rows = generator.permutation(sample.training_rows)[:_MAX_ANALYSED_ROWS]
    analysis = LaggedComponents(features, rows, sample.rows_per_series)
    weights = analysis.compute_model(lags).weights
    return weights.reshape(-1, weights.shape[2]).astype(np.float32)


def _solve_ridge(regressors: AnyArray, targets: FloatArray, penalty: float) -> AnyArray:
    """Return the weights that minimise the MSE plus `penalty` times their sum of squares."""
    gram = (regressors.T @ regressors).astype(float)
    gram[np.diag_indices_from(gram)] += penalty * len(regressors)
    cross_moments = regressors.T @ targets.astype(np.float32)
    return np.linalg.solve(gram, cross_moments).astype(np.float32)


def _backpropagate_products(
    factors: AnyArray, product_weights: AnyArray, output_gradient: AnyArray
) -> AnyArray:
    """Return the gradient in `factors` for outputs `compute_products(factors) @ product_weights`.

    `output_gradient` has shape (rows, targets), and the result has the shape of `factors`.
    """
    factor_count = factors.shape[1]
    multipliers = compute_products(np.ones((1, factor_count)))
    hessians = np.zeros((output_gradient.shape[1], factor_count, factor_count), np.float32)
    hessians[:, *np.triu_indices(factor_count)] = multipliers * product_weights.T
    hessians = hessians + hessians.transpose(0, 2, 1)
    return np.einsum("trf,rt->rf", factors @ hessians, output_gradient)


def _sum_lagged_rows(design_gradient: AnyArray, lagged_rows: IntArray, row_count: int) -> AnyArray:
    """Return the gradient in `row_count` feature rows, given that in `features[lagged_rows]`."""
    entry_count = lagged_rows.size
    entries = np.ones(entry_count, np.float32)
    selection = csc_array(
        (entries, lagged_rows.ravel(), np.arange(entry_count + 1)), (row_count, entry_count)
    )
    return selection @ design_gradient.reshape(entry_count, -1)


def _backpropagate_cholesky(factor: FloatArray, factor_gradient: AnyArray) -> FloatArray:
    """Return the gradient in `factor @ factor.T`, given that in its lower Cholesky `factor`."""
    lower = np.tril(factor.T @ factor_gradient)
    lower[np.diag_indices_from(lower)] /= 2
    inverse = solve_triangular(factor, np.eye(len(factor)), lower=True)
    return inverse.T @ (lower + lower.T) @ inverse / 2
