"""Ridge regression on lagged features, for many lag counts and penalties at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qrp_hw.learning.lagged_features import build_design_matrix
from qrp_hw.learning.lazy_matrix import FeatureMatrix, iterate_chunks
from qrp_hw.learning.model_selection import Split
from qrp_hw.learning.normal_equations import NormalEquations, iterate_normal_equations
from qrp_hw.utils.array_types import FloatArray, IntArray
from qrp_hw.utils.threads import limit_blas_threads, map_parallel

# Penalties are multiples of the features' mean sum of squares, which makes them scale-invariant.
PENALTIES = 10.0 ** np.arange(4, -12.5, -0.5)
_MIN_PARALLEL_COLUMNS = 200  # smaller regressions are solved faster than a thread starts


@dataclass(frozen=True, eq=False)
class LinearModel:
    """An affine map from the features of a row and of its preceding rows to the targets.

    Attributes:
        weights: Shape (lags + 1, features, targets). Index 0 is the current row.
        intercept: Shape (targets,).
    """

    weights: FloatArray
    intercept: FloatArray

    @property
    def lags(self) -> int:
        """The number of preceding rows that a prediction uses."""
        return len(self.weights) - 1

    def predict(self, features: FeatureMatrix, rows: IntArray, steps: int) -> FloatArray:
        """Return the outputs at `rows`, shape (rows, targets), for series of `steps` rows each."""
        weight_matrix = self.weights.reshape(-1, len(self.intercept))
        chunk_outputs = [
            build_design_matrix(features, chunk, self.lags, steps) @ weight_matrix
            for chunk in iterate_chunks(rows)
        ]
        return np.vstack(chunk_outputs) + self.intercept

    def prepend_projection(self, matrix: FloatArray) -> LinearModel:
        """Return the model that maps `features` to this model's outputs for `features @ matrix`."""
        return LinearModel(matrix @ self.weights, self.intercept)

    def __add__(self, other: LinearModel) -> LinearModel:
        """Return the model whose outputs are the sum of both models' outputs."""
        shorter_weights, longer_weights = sorted((self.weights, other.weights), key=len)
        weights = longer_weights.copy()
        weights[: len(shorter_weights)] += shorter_weights
        return LinearModel(weights, self.intercept + other.intercept)


class RidgeCandidate(NamedTuple):
    """The regressors of one of the regressions that `validate_ridge` compares.

    Attributes:
        column_count: The number of leading columns of the design matrix that are used.
        column_scales: The factor of each of them, which divides its penalty by its square. None
            means 1.
    """

    column_count: int
    column_scales: FloatArray | None = None


@dataclass(frozen=True, eq=False)
class RidgeValidation:
    """The result of `validate_ridge`.

    Attributes:
        errors: The cross-validated MSE, shape (candidates, `PENALTIES`, targets).
        fold_rows: The training rows of each fold.
        fold_solutions: For each fold and candidate, the weights and intercepts of all penalties.
        feature_count: The number of features in one row.
        equations: The iterator of the folds' equations. Its next item is for all training rows.
    """

    errors: FloatArray
    fold_rows: list[IntArray]
    fold_solutions: list[list[tuple[FloatArray, FloatArray]]]
    feature_count: int
    equations: Iterator[NormalEquations]

    def list_fold_models(self, candidate_index: int, penalty_index: int) -> list[LinearModel]:
        """Return the model of each fold, for a candidate that has all features of its lags."""
        target_count = self.errors.shape[-1]
        outputs = np.arange(target_count) + penalty_index * target_count
        models = []
        for solutions in self.fold_solutions:
            weights, intercept = solutions[candidate_index]
            lag_weights = weights[:, outputs].reshape(-1, self.feature_count, target_count)
            models.append(LinearModel(lag_weights, intercept[outputs]))
        return models


@limit_blas_threads()
def validate_ridge(
    features: FeatureMatrix,
    targets: FloatArray,
    split: Split,
    candidates: Sequence[RidgeCandidate],
    compute_bounds: Callable[[FloatArray], FloatArray] | None = None,
) -> RidgeValidation:
    """Cross-validate a ridge regression for each of `candidates` and each of `PENALTIES`.

    Each fold of `split` regresses `targets` on leading columns of the design matrix, which has a
    row's `features` and then those of its preceding rows. All candidates and folds share one Gram
    matrix. `compute_bounds` maps a fold's training targets to the lower and upper bounds to which
    its predictions are clipped.
    """
    column_count = max(candidate.column_count for candidate in candidates)
    lags = (column_count - 1) // features.shape[1]
    folds = split.list_folds()
    fold_rows = [training_rows for training_rows, _ in folds]
    row_sets = [*fold_rows, split.training]
    equations = iterate_normal_equations(features, targets, row_sets, lags, split.steps)
    errors = np.zeros((len(candidates), len(PENALTIES), targets.shape[1]))
    fold_solutions = []
    for training_rows, validation_rows in folds:
        solutions = _solve_candidates(next(equations), candidates)
        fold_solutions.append(solutions)
        bounds = compute_bounds(targets[training_rows]) if compute_bounds else None
        for chunk in iterate_chunks(validation_rows):
            design_matrix = build_design_matrix(features, chunk, lags, split.steps)
            chunk_targets = targets[chunk, None]
            for index, (weights, intercept) in enumerate(solutions):
                outputs = design_matrix[:, : len(weights)] @ weights + intercept
                outputs = outputs.reshape(len(chunk), len(PENALTIES), -1)
                if bounds is not None:
                    outputs = outputs.clip(*bounds)
                outputs -= chunk_targets
                errors[index] += np.einsum("rpt,rpt->pt", outputs, outputs)
    errors /= sum(len(validation_rows) for _, validation_rows in folds)
    return RidgeValidation(errors, fold_rows, fold_solutions, features.shape[1], equations)


def _solve_candidates(
    equations: NormalEquations, candidates: Sequence[RidgeCandidate]
) -> list[tuple[FloatArray, FloatArray]]:
    """Return the weights and the intercepts of each candidate, for all `PENALTIES`."""

    def solve_candidate(candidate: RidgeCandidate) -> tuple[FloatArray, FloatArray]:
        """Solve `equations` for the regressors of `candidate`."""
        return equations.solve_ridge(candidate.column_count, PENALTIES, candidate.column_scales)

    if len(equations.matrix) < _MIN_PARALLEL_COLUMNS:
        return [solve_candidate(candidate) for candidate in candidates]
    # The last candidates are usually the largest, so they are started first.
    return map_parallel(solve_candidate, candidates[::-1])[::-1]


def fit_ridge(
    features: FeatureMatrix,
    targets: FloatArray,
    rows: IntArray,
    steps: int,
    lags: int,
    penalty: float,
) -> LinearModel:
    """Fit a ridge regression with an unpenalised intercept.

    Args:
        features: Shape (all rows, features), with series concatenated.
        targets: Shape (all rows, targets).
        rows: The indices of the training rows.
        steps: The row count of each series.
        lags: The number of preceding rows that a prediction uses.
        penalty: The ridge penalty, as a multiple of the features' mean sum of squares.
    """
    return fit_ridge_path(features, targets, rows, steps, lags, [penalty])


@limit_blas_threads()
def fit_ridge_path(
    features: FeatureMatrix,
    targets: FloatArray,
    rows: IntArray,
    steps: int,
    lags: int,
    penalties: Sequence[float],
) -> LinearModel:
    """Fit as `fit_ridge` does, once for each of `penalties`, with one factorisation.

    The model's outputs are the targets for the first penalty, then those for the second, and so on.
    """
    [equations] = iterate_normal_equations(features, targets, [rows], lags, steps)
    return solve_linear_model(equations, features.shape[1], penalties)


def solve_linear_model(
    equations: NormalEquations, feature_count: int, penalties: Sequence[float]
) -> LinearModel:
    """Return the model of `fit_ridge_path` from its `equations`, for `feature_count` features."""
    column_count = len(equations.column_means)
    weights, intercept = equations.solve_ridge(column_count, np.array(penalties, float))
    return LinearModel(weights.reshape(-1, feature_count, len(intercept)), intercept)
