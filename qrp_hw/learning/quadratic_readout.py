"""The quadratic readout.

It is one ridge regression on the leading principal components of the lagged features, and on the
pairwise products of the first few, which are called the *factors*.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self, override

import numpy as np

from qrp_hw.learning.fit_cache import FitCache
from qrp_hw.learning.lazy_matrix import FeatureMatrix, LazyMatrix, iterate_chunks, store_rows
from qrp_hw.learning.linear_readout import LINEAR_READOUT
from qrp_hw.learning.model_selection import Split
from qrp_hw.learning.normal_equations import iterate_normal_equations
from qrp_hw.learning.principal_components import MAX_COMPONENTS, LaggedComponents
from qrp_hw.learning.quadratic_model import (
    QuadraticModel,
    build_regressors,
    compute_bounds,
    count_products,
)
from qrp_hw.learning.readout import LagGrid, Readout
from qrp_hw.learning.ridge import (
    PENALTIES,
    LinearModel,
    RidgeCandidate,
    RidgeValidation,
    solve_linear_model,
    validate_ridge,
)
from qrp_hw.utils.array_types import FloatArray, IntArray
from qrp_hw.utils.threads import limit_blas_threads

MAX_FACTORS = 40
MAX_REGRESSORS = MAX_COMPONENTS + count_products(MAX_FACTORS)
# Lag counts and product scales are compared with fewer factors, on the last training rows.
_SCREENING_FACTORS = 16
_MAX_SCREENING_ROWS = 8192
_MAX_UNIMPROVED_LAG_COUNTS = 2  # consecutive ones, after which no longer lags are tried
# Scaling the products by s divides their ridge penalty by s**2.
_PRODUCT_SCALES = (1.0, 0.3, 0.03)
# All factors are used only if the products of the first few reduce the MSE to this fraction.
_USEFUL_ERROR_RATIO = 0.98
_OUTPUT_MARGIN = 0.02  # the fraction of the targets' training range by which outputs may leave it
# The bounds are widened if that reduces the validation MSE to this fraction. They protect a noisy
# model from rare large errors, but they prevent a precise one from predicting a new extreme.
WIDE_BOUNDS_ERROR_RATIO = 0.8


@dataclass(frozen=True, eq=False, kw_only=True)
class QuadraticReadout(Readout):
    """Ridge regression on principal components of the lagged features and on their products.

    Attributes:
        components: The map from lagged features to their principal components, or None before
            `select_hyperparameters`.
        factor_count: The maximum number of leading components that are multiplied.
        product_scale: The multiplier of the products, which gives them their own penalty.
        penalty: The ridge penalty, one of `PENALTIES`.
        has_wide_bounds: Whether the fitted model has the bounds of `QuadraticModel.widen_bounds`.
        fit_cache: The fits to the folds and to all training rows, with narrow bounds.
    """

    components: LinearModel | None = None
    factor_count: int = MAX_FACTORS
    product_scale: float = 1.0
    penalty: float = 1.0
    has_wide_bounds: bool = False
    fit_cache: FitCache[QuadraticModel] | None = field(default=None, repr=False)

    @property
    @override
    def lags(self) -> int:
        """The number of earlier feature rows that a prediction uses."""
        return self.components.lags if self.components else 0

    @property
    @override
    def description(self) -> str:
        """The readout's name in reports."""
        return "quadratic"

    @property
    @override
    def screening_readout(self) -> Readout:
        """The linear readout, since a baseline compares hundreds of fits."""
        return LINEAR_READOUT

    @override
    @limit_blas_threads()
    def select_hyperparameters(
        self,
        features: FeatureMatrix,
        targets: FloatArray,
        split: Split,
        lag_grid: LagGrid,
        inputs: FloatArray | None = None,
    ) -> Self:
        """Return a copy with the lags, penalties and bounds that have the lowest validation error.

        The lag counts are those of `lag_grid.quadratic`, or else of `lag_grid.full`. `inputs` is
        not used.
        """
        screening_split = split.limit_training(_MAX_SCREENING_ROWS)
        lag_counts = lag_grid.quadratic or lag_grid.full
        best = replace(self, factor_count=_SCREENING_FACTORS, product_scale=1.0)
        best, values = best._select_components(features, targets, screening_split, lag_counts)
        best = best._select_products(values, targets, screening_split)
        best = best._select_penalty(features, values, targets, split)
        best = best._select_bounds(features, targets, screening_split)
        return replace(best, best_lags=LagGrid([best.lags], quadratic=[best.lags]))

    @limit_blas_threads()
    def replace_components(self, features: FeatureMatrix, split: Split) -> Self:
        """Return a copy with the same lags and penalties, for another run of the same features."""
        rows = split.training[-_MAX_SCREENING_ROWS:]
        components = LaggedComponents(features, rows, split.steps).compute_model(self.lags)
        return replace(self, components=components)

    @override
    def fit(
        self, features: FeatureMatrix, targets: FloatArray, rows: IntArray, steps: int
    ) -> QuadraticModel:
        """Fit the regression that `select_hyperparameters` chose on `rows`."""
        [model] = self.fit_row_sets(features, targets, [rows], steps)
        return model

    @override
    def fit_row_sets(
        self, features: FeatureMatrix, targets: FloatArray, row_sets: Sequence[IntArray], steps: int
    ) -> Iterator[QuadraticModel]:
        """Yield the result of `fit` for each of `row_sets`. Nested sets take one pass."""
        models = []
        if self.fit_cache is not None:
            key = self._get_fit_key(steps)
            matches = [self.fit_cache.find_model(features, targets, key, rows) for rows in row_sets]
            models = [model for model in matches if model is not None]
        if len(models) < len(row_sets):
            models = self._fit_models(features, targets, row_sets, steps, [self.penalty])
        for model in models:
            yield self._apply_bounds(model)

    def fit_path(
        self,
        features: FeatureMatrix,
        targets: FloatArray,
        rows: IntArray,
        steps: int,
        penalties: Sequence[float],
    ) -> QuadraticModel:
        """Fit as `fit` does, once for each of `penalties`, with one factorisation.

        The model's outputs are the targets for the first penalty, then those for the second, and
        so on.
        """
        [model] = self._fit_models(features, targets, [rows], steps, penalties)
        return self._apply_bounds(model)

    @limit_blas_threads()
    def select_penalty(self, features: FeatureMatrix, targets: FloatArray, split: Split) -> Self:
        """Return a copy with the penalty that has the lowest error on the folds of `split`."""
        values = self._compute_component_values(features, split.training, split.steps)
        return self._select_penalty(features, values, targets, split)

    def _select_components(
        self, features: FeatureMatrix, targets: FloatArray, split: Split, lag_counts: Sequence[int]
    ) -> tuple[Self, LazyMatrix]:
        """Return a copy with the components of the best of `lag_counts`, and their values."""
        analysis = LaggedComponents(features, split.training, split.steps)
        errors = []
        for lags in lag_counts:
            candidate = replace(self, components=analysis.compute_model(lags))
            values = candidate._compute_component_values(features, split.training, split.steps)
            if len(lag_counts) == 1:
                return candidate, values
            validation = _validate_regressors(candidate._build_regressors(values), targets, split)
            errors.append(validation.errors.mean(axis=-1).min())
            unimproved_count = len(errors) - 1 - np.argmin(errors)
            if unimproved_count == 0:
                best = candidate, values
            elif unimproved_count >= _MAX_UNIMPROVED_LAG_COUNTS:
                break
        return best

    def _select_products(self, values: LazyMatrix, targets: FloatArray, split: Split) -> Self:
        """Return a copy with the best product scale, and with all factors if products are useful.

        `values` has the components of each row, and `self.product_scale` is 1.
        """
        regressors = self._build_regressors(values)
        is_product = np.arange(regressors.shape[1]) >= values.shape[1]
        candidates = [RidgeCandidate(values.shape[1])]
        for scale in _PRODUCT_SCALES:
            candidates.append(RidgeCandidate(len(is_product), np.where(is_product, scale, 1.0)))
        validation = _validate_regressors(regressors, targets, split, candidates)
        linear_error, *scale_errors = validation.errors.mean(axis=-1).min(axis=-1)
        best = replace(self, product_scale=_PRODUCT_SCALES[int(np.argmin(scale_errors))])
        if min(scale_errors) < _USEFUL_ERROR_RATIO * linear_error:
            return replace(best, factor_count=MAX_FACTORS)
        return best

    def _select_penalty(
        self, features: FeatureMatrix, values: LazyMatrix, targets: FloatArray, split: Split
    ) -> Self:
        """Return the result of `select_penalty`, from the `values` of the components."""
        regressors = self._build_regressors(values)
        validation = _validate_regressors(regressors, targets, split)
        [errors] = validation.errors.mean(axis=-1)
        penalty_index = int(errors.argmin())
        penalty = float(PENALTIES[penalty_index])
        selected = replace(self, penalty=penalty, validation_error=float(errors[penalty_index]))

        ridges = validation.list_fold_models(0, penalty_index)
        ridges.append(
            solve_linear_model(next(validation.equations), regressors.shape[1], [penalty])
        )
        row_sets = [*validation.fold_rows, split.training]
        fits = zip(row_sets, self._build_models(ridges, values, targets, row_sets), strict=True)
        key = selected._get_fit_key(split.steps)
        return replace(selected, fit_cache=FitCache(features, targets, key, fits))

    @limit_blas_threads()
    def _fit_models(
        self,
        features: FeatureMatrix,
        targets: FloatArray,
        row_sets: Sequence[IntArray],
        steps: int,
        penalties: Sequence[float],
    ) -> list[QuadraticModel]:
        """Return the result of `fit_path` for each of `row_sets`, with narrow bounds."""
        values = self._compute_component_values(features, row_sets[-1], steps)
        regressors = self._build_regressors(values)
        all_equations = iterate_normal_equations(regressors, targets, row_sets, 0, steps)
        ridges = [
            solve_linear_model(item, regressors.shape[1], penalties) for item in all_equations
        ]
        return self._build_models(ridges, values, targets, row_sets)

    def _build_models(
        self,
        ridges: Sequence[LinearModel],
        values: LazyMatrix,
        targets: FloatArray,
        row_sets: Sequence[IntArray],
    ) -> list[QuadraticModel]:
        """Return `_build_model` of each of `ridges`, with the bounds of its training rows."""
        models = []
        extremes: list[FloatArray] = []  # the factors' bounds in each chunk of `previous_rows`
        previous_rows = row_sets[0][:0]
        for ridge, rows in zip(ridges, row_sets, strict=True):
            if not np.array_equal(rows[: len(previous_rows)], previous_rows):
                extremes = []
                previous_rows = rows[:0]
            for chunk in iterate_chunks(rows[len(previous_rows) :]):
                extremes.append(compute_bounds(values[chunk][:, : self.factor_count], 0.0))
            previous_rows = rows
            factor_bounds = compute_bounds(np.vstack(extremes), 0.0)
            models.append(self._build_model(ridge, factor_bounds, targets[rows]))
        return models

    def _build_model(
        self, ridge: LinearModel, factor_bounds: FloatArray, training_targets: FloatArray
    ) -> QuadraticModel:
        """Convert `ridge`, which maps the regressors to outputs, to a model of the features."""
        components = self.components
        assert components
        component_weights, product_weights = np.split(ridge.weights[0], [len(components.intercept)])
        linear = LinearModel(
            components.weights @ component_weights,
            components.intercept @ component_weights + ridge.intercept,
        )
        factors = LinearModel(
            components.weights[..., : self.factor_count].copy(),
            components.intercept[: self.factor_count],
        )
        penalty_count = len(ridge.intercept) // training_targets.shape[1]
        return QuadraticModel(
            linear=linear,
            factors=factors,
            factor_bounds=factor_bounds,
            product_weights=self.product_scale * product_weights,
            output_bounds=np.tile(compute_bounds(training_targets, _OUTPUT_MARGIN), penalty_count),
        )

    def _apply_bounds(self, model: QuadraticModel) -> QuadraticModel:
        """Return `model`, with its narrow bounds widened if `has_wide_bounds` is set."""
        return model.widen_bounds() if self.has_wide_bounds else model

    def _get_fit_key(self, steps: int) -> tuple[object, ...]:
        """Return the settings that determine a fit with narrow bounds, for `fit_cache`."""
        return self.components, self.factor_count, self.product_scale, self.penalty, steps

    def _compute_component_values(
        self, features: FeatureMatrix, rows: IntArray, steps: int
    ) -> LazyMatrix:
        """Return the components of every row of `features`. Those of `rows` are computed once."""
        components = self.components
        assert components, "select_hyperparameters must precede fit"
        shape = (features.shape[0], len(components.intercept))
        return store_rows(
            LazyMatrix(shape, partial(components.predict, features, steps=steps)), rows
        )

    def _build_regressors(self, values: LazyMatrix) -> LazyMatrix:
        """Return each row's component `values`, followed by the scaled products of its factors."""
        row_count, component_count = values.shape
        factor_count = min(self.factor_count, component_count)

        def compute_rows(rows: IntArray) -> FloatArray:
            """Return the regressors of `rows`."""
            return build_regressors(values[rows], factor_count, self.product_scale)

        return LazyMatrix((row_count, component_count + count_products(factor_count)), compute_rows)

    def _select_bounds(self, features: FeatureMatrix, targets: FloatArray, split: Split) -> Self:
        """Return a copy with wide bounds if they are clearly better on the validation rows."""
        training_rows, _ = split.list_folds()[0]
        rows = np.concatenate([fold_rows for _, fold_rows in split.list_folds()])
        narrow_model = replace(self, has_wide_bounds=False).fit(
            features, targets, training_rows, split.steps
        )
        narrow_error, wide_error = (
            np.mean((model.predict(features, rows, split.steps) - targets[rows]) ** 2)
            for model in (narrow_model, narrow_model.widen_bounds())
        )
        return replace(
            self, has_wide_bounds=bool(wide_error < WIDE_BOUNDS_ERROR_RATIO * narrow_error)
        )


QUADRATIC_READOUT = QuadraticReadout()


def _validate_regressors(
    regressors: LazyMatrix,
    targets: FloatArray,
    split: Split,
    candidates: Sequence[RidgeCandidate] = (),
) -> RidgeValidation:
    """Run `validate_ridge` with clipped outputs. The default candidate has all `regressors`."""
    candidates = candidates or [RidgeCandidate(regressors.shape[1])]
    compute_output_bounds = partial(compute_bounds, margin=_OUTPUT_MARGIN)
    return validate_ridge(regressors, targets, split, candidates, compute_output_bounds)
