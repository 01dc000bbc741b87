"""Zero-noise extrapolation of estimates and their standard errors."""

import logging
from collections.abc import Sequence

import numpy as np

from qrp_hw.mitigation.mitiq_adapter import Extrapolator, build_extrapolator
from qrp_hw.mitigation.options import Mitigation
from qrp_hw.utils.array_types import FloatArray

# A stable fit is nearly linear within this many standard errors of its inputs.
_PERTURBATION_STDERRS = 3.0
# The largest ratio of second to first differences for which a fit counts as nearly linear.
_MAX_RELATIVE_CURVATURE = 0.25
log = logging.getLogger("qrp_hw")


def compute_polynomial_weights(scales: Sequence[int], order: int) -> FloatArray:
    """Return the weight of each scale's value in a least-squares polynomial's value at scale 0.

    The polynomial has the degree `order`. The result has shape (len(scales),).

    Examples:
        >>> (8 * compute_polynomial_weights([1, 3, 5], 2)).round().tolist()
        [15.0, -10.0, 3.0]
    """
    vandermonde = np.vander(np.divide(scales, max(scales)), order + 1)
    return np.linalg.pinv(vandermonde)[-1]


def extrapolate_to_zero_noise(
    values: FloatArray, stderr: FloatArray, mitigation: Mitigation
) -> tuple[FloatArray, FloatArray]:
    """Return the values and standard errors at noise scale 0, without the first axis.

    Where a nonlinear fit fails or is unstable, the result is the Richardson extrapolation.

    Args:
        values: Shape (scales, ...). The shots of different scales are independent.
        stderr: The standard errors of `values`, with the same shape.
        mitigation: Provides the noise scales and the fit.
    """
    scales = mitigation.scales
    if mitigation.polynomial_order is not None:
        weights = compute_polynomial_weights(scales, mitigation.polynomial_order)
        return _compute_weighted_sum(weights, values, stderr)
    extrapolate = build_extrapolator(mitigation.fit or "", mitigation.factory, scales)
    linear_weights = _find_linear_weights(extrapolate, len(scales))
    if linear_weights is not None:
        return _compute_weighted_sum(linear_weights, values, stderr)

    richardson_weights = compute_polynomial_weights(scales, len(scales) - 1)
    limits, limit_errors = _compute_weighted_sum(richardson_weights, values, stderr)
    finite_indices = np.argwhere(np.isfinite(limits))
    fallback_count = 0
    for index in map(tuple, finite_indices):
        scale_values = values[:, *index]
        limit, error = _extrapolate_if_stable(extrapolate, scale_values, stderr[:, *index])
        # The fit may differ from Richardson's by as much as that differs from the raw value.
        richardson_correction = abs(limits[index] - scale_values[0])
        tolerance = richardson_correction + _PERTURBATION_STDERRS * limit_errors[index]
        if abs(limit - limits[index]) <= tolerance:
            limits[index] = limit
            limit_errors[index] = error
        else:
            fallback_count += 1
    if fallback_count:
        log.warning(
            "mitiq's fit failed or was unstable for %d of %d values, which use Richardson's "
            "extrapolation instead.",
            fallback_count,
            len(finite_indices),
        )
    return limits, limit_errors


def _compute_weighted_sum(
    weights: FloatArray, values: FloatArray, stderr: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the weighted sum of independent `values` over axis 0, and its standard error."""
    return np.tensordot(weights, values, 1), np.sqrt(np.tensordot(weights**2, stderr**2, 1))


def _find_linear_weights(extrapolate: Extrapolator, scale_count: int) -> FloatArray | None:
    """Return weights `w` with `extrapolate(x) == x @ w`, or None if `extrapolate` is nonlinear.

    `x` has one value for each of `scale_count` noise scales. Linearity is tested on random vectors.
    """
    weights = np.array([extrapolate(row) for row in np.eye(scale_count).tolist()])
    probes = np.random.default_rng(0).uniform(-1, 1, (8, scale_count))
    probe_limits = [extrapolate(row) for row in probes.tolist()]
    is_linear = np.allclose(probe_limits, probes @ weights, rtol=0, atol=1e-9)
    return weights if is_linear else None


def _extrapolate_if_stable(
    extrapolate: Extrapolator, values: FloatArray, stderr: FloatArray
) -> tuple[float, float]:
    """Return the zero-noise limit of `values`, one per scale, and its propagated standard error.

    Both are NaN unless the limit is nearly linear in each value, over a few times its `stderr`.
    """
    perturbations = np.maximum(_PERTURBATION_STDERRS * stderr, 1e-5)
    limit = extrapolate(values.tolist())
    upper_limits = np.array([extrapolate(row) for row in values + np.diag(perturbations)])
    lower_limits = np.array([extrapolate(row) for row in values - np.diag(perturbations)])
    differences = upper_limits - lower_limits
    curvature = np.linalg.norm(upper_limits + lower_limits - 2 * limit)
    is_stable = curvature <= _MAX_RELATIVE_CURVATURE * np.linalg.norm(differences)
    if not is_stable:
        return np.nan, np.nan
    gradient = differences / (2 * perturbations)
    return limit, float(np.linalg.norm(gradient * stderr))
