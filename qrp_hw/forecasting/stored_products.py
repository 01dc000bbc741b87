"""The stored form of the terms that a quadratic readout has beyond its linear ones."""

from typing import Self

import numpy as np

from qrp_hw.learning.quadratic_model import QuadraticModel
from qrp_hw.learning.ridge import LinearModel
from qrp_hw.utils.serialization import StrictModel


class StoredProducts(StrictModel):
    """The fields of a `QuadraticModel` with k factors, other than `linear`.

    Attributes:
        factor_weights: Shape (lags + 1, features, k).
        factor_intercept: Shape (k,).
        factor_bounds: Shape (2, k).
        weights: The weights of the factors' products, shape (k * (k + 1) / 2, outputs).
        output_bounds: Shape (2, outputs).
    """

    factor_weights: list[list[list[float]]]
    factor_intercept: list[float]
    factor_bounds: list[list[float]]
    weights: list[list[float]]
    output_bounds: list[list[float]]

    @classmethod
    def from_model(cls, model: QuadraticModel) -> Self:
        """Record every field of `model` except `linear`."""
        return cls(
            factor_weights=model.factors.weights.tolist(),
            factor_intercept=model.factors.intercept.tolist(),
            factor_bounds=model.factor_bounds.tolist(),
            weights=model.product_weights.tolist(),
            output_bounds=model.output_bounds.tolist(),
        )

    def build_model(self, linear: LinearModel) -> QuadraticModel:
        """Return the quadratic model with the linear terms `linear`."""
        return QuadraticModel(
            linear=linear,
            factors=LinearModel(np.array(self.factor_weights), np.array(self.factor_intercept)),
            factor_bounds=np.array(self.factor_bounds),
            product_weights=np.array(self.weights),
            output_bounds=np.array(self.output_bounds),
        )

    def matches_shape(self, linear_shape: tuple[int, ...]) -> bool:
        """Return whether all shapes fit linear weights of shape (lags + 1, features, outputs)."""
        *input_shape, output_count = linear_shape
        factor_count = len(self.factor_intercept)
        product_count = factor_count * (factor_count + 1) // 2
        return (
            np.shape(self.factor_weights) == (*input_shape, factor_count)
            and np.shape(self.factor_bounds) == (2, factor_count)
            and np.shape(self.weights) == (product_count, output_count)
            and np.shape(self.output_bounds) == (2, output_count)
        )
