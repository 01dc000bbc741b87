"""A fitted quadratic readout: a linear model plus products of principal components."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from qrp_hw.learning.lazy_matrix import FeatureMatrix, iterate_chunks
from qrp_hw.learning.ridge import LinearModel
from qrp_hw.utils.array_types import FloatArray, IntArray
from qrp_hw.utils.jit import kernel

_CROSS_PRODUCT_FACTOR = math.sqrt(2)
# Multiples of an interval's width. A factor of low variance can leave its range many times over.
_WIDE_FACTOR_MARGIN = 1000.0
_WIDE_OUTPUT_MARGIN = 1.0


@dataclass(frozen=True, eq=False)
class QuadraticModel:
    """A map from lagged features to targets that is quadratic within its bounds.

    Its factors and its outputs are clipped, so it is bounded for any features.

    Attributes:
        linear: The linear terms and the intercept.
        factors: The map from the same lagged features to the k values that are multiplied.
        factor_bounds: The lower and upper bound of each factor, shape (2, k).
        product_weights: The weights of `compute_products`, shape (k * (k + 1) / 2, outputs).
        output_bounds: The lower and upper bound of each output, shape (2, outputs).
    """

    linear: LinearModel
    factors: LinearModel
    factor_bounds: FloatArray
    product_weights: FloatArray
    output_bounds: FloatArray

    @property
    def lags(self) -> int:
        """The number of preceding rows that a prediction uses."""
        return self.linear.lags

    def predict(self, features: FeatureMatrix, rows: IntArray, steps: int) -> FloatArray:
        """Return the outputs at `rows`, shape (rows, outputs), for series of `steps` rows each."""
        chunk_outputs = []
        for chunk in iterate_chunks(rows):
            factors = self.factors.predict(features, chunk, steps).clip(*self.factor_bounds)
            quadratic_terms = compute_products(factors) @ self.product_weights
            chunk_outputs.append(self.linear.predict(features, chunk, steps) + quadratic_terms)
        return np.vstack(chunk_outputs).clip(*self.output_bounds)

    def widen_bounds(self) -> Self:
        """Return the model with bounds that allow it to extrapolate beyond its training range."""
        return replace(
            self,
            factor_bounds=compute_bounds(self.factor_bounds, _WIDE_FACTOR_MARGIN),
            output_bounds=compute_bounds(self.output_bounds, _WIDE_OUTPUT_MARGIN),
        )

    def prepend_projection(self, matrix: FloatArray) -> Self:
        """Return the model that maps `features` to this model's outputs for `features @ matrix`."""
        return replace(
            self,
            linear=self.linear.prepend_projection(matrix),
            factors=self.factors.prepend_projection(matrix),
        )


def compute_bounds(values: FloatArray, margin: float) -> FloatArray:
    """Return each column's minimum and maximum, each widened by `margin` times their distance."""
    minima = values.min(axis=0)
    maxima = values.max(axis=0)
    widening = margin * (maxima - minima)
    return np.array([minima - widening, maxima + widening])


def compute_products(factors: FloatArray) -> FloatArray:
    """Return the products of all pairs of columns of `factors`, shape (rows, k * (k + 1) / 2).

    The pairs are in the order of `numpy.triu_indices`. A product of two different columns is
    multiplied by sqrt(2), which makes a ridge penalty invariant under rotations of the factors.
    """
    return build_regressors(factors, factors.shape[1], 1.0)[:, factors.shape[1] :]


def count_products(factor_count: int) -> int:
    """Return the number of columns of `compute_products` for `factor_count` factors."""
    return factor_count * (factor_count + 1) // 2


def build_regressors(components: FloatArray, factor_count: int, product_scale: float) -> FloatArray:
    """Return `components`, followed by `compute_products` of their first `factor_count` columns.

    The products are multiplied by `product_scale`.
    """
    row_count, component_count = components.shape
    regressors = np.empty((row_count, component_count + count_products(factor_count)))
    regressors[:, :component_count] = components
    _fill_products(regressors, component_count, factor_count, float(product_scale))
    return regressors


@kernel
def _fill_products(regressors: FloatArray, start: int, factor_count: int, scale: float) -> None:
    """Write the scaled products of the first `factor_count` columns to those from `start` on."""
    for row in regressors:
        offset = start
        for first in range(factor_count):
            row[offset] = scale * row[first] * row[first]
            multiplier = scale * _CROSS_PRODUCT_FACTOR * row[first]
            # Unsigned indices need no check for wraparound, which would prevent vectorisation.
            for second in range(np.uint64(first + 1), np.uint64(factor_count)):
                row[np.uint64(offset - first) + second] = multiplier * row[second]
            offset += factor_count - first
