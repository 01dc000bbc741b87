"""Classical baseline models, each tuned on the same validation rows as the reservoirs.

Each `fit_*` function takes the scaled inputs `values`, shape (series, steps, channels). It returns
the model's features, and `readout` with the hyperparameters that were selected for them.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import combinations_with_replacement

import numpy as np

from qrp_hw.learning.echo_states import EchoStateSetting, iterate_state_matrices
from qrp_hw.learning.lagged_features import build_design_matrix
from qrp_hw.learning.lazy_matrix import (
    FeatureMatrix,
    LazyMatrix,
    materialize_if_small,
    pool_feature_rows,
)
from qrp_hw.learning.linear_readout import LINEAR_READOUT
from qrp_hw.learning.model_selection import Split
from qrp_hw.learning.readout import NO_LAGS, LagGrid, Readout, list_lag_candidates
from qrp_hw.utils.array_types import FloatArray, IntArray
from qrp_hw.utils.jit import kernel

type TunedBaseline = tuple[FeatureMatrix, Readout]

# The (delay count, polynomial degree) of each NVAR candidate.
NVAR_SHAPES = (
    *((delay_count, 2) for delay_count in (1, 2, 4, 8, 13, 20)),
    *((delay_count, 3) for delay_count in (1, 2, 4, 8, 12)),
)
NVAR_COLUMNS = 700  # the maximum number of monomials
ESN_UNITS = 500
ESN_SETTINGS = (
    EchoStateSetting(spectral_radius=0.5, input_scaling=2.0, leak_rate=1.0),
    EchoStateSetting(spectral_radius=0.9, input_scaling=1.0, leak_rate=1.0),
    EchoStateSetting(spectral_radius=0.9, input_scaling=0.1, leak_rate=1.0),
    EchoStateSetting(spectral_radius=0.9, input_scaling=1.0, leak_rate=0.3),
    EchoStateSetting(spectral_radius=0.99, input_scaling=0.2, leak_rate=0.5),
)


def fit_constant(
    values: FloatArray, targets: FloatArray, split: Split, readout: Readout = LINEAR_READOUT
) -> TunedBaseline:
    """Return zero features and a readout that predicts the training mean or majority class.

    `values` has shape (series, steps, channels), and only sets the row count. `targets` has shape
    (rows, targets), and `split` gives the validation folds on which `readout` is tuned. An
    estimator need not predict the mean from zeros, so its `screening_readout` replaces it.
    """
    features = np.zeros((len(_concatenate_series(values)), 1))
    return _select_best_features([features], targets, split, readout.screening_readout)


def fit_memoryless(
    values: FloatArray, targets: FloatArray, split: Split, readout: Readout = LINEAR_READOUT
) -> TunedBaseline:
    """Return the features and tuned readout of a linear model of the current input alone.

    `values` are the scaled inputs, shape (series, steps, channels). `readout` is tuned to predict
    `targets`, shape (rows, targets), on the validation folds of `split`.
    """
    return _select_best_features([_concatenate_series(values)], targets, split, readout)


def fit_linear(
    values: FloatArray, targets: FloatArray, split: Split, readout: Readout = LINEAR_READOUT
) -> TunedBaseline:
    """Return the features and tuned readout of a linear model of the current and lagged inputs.

    `values` are the scaled inputs, shape (series, steps, channels). The number of earlier inputs
    and the penalty are tuned to predict `targets` on the validation folds of `split`.
    """
    features = split.pool_rows(_concatenate_series(values))
    lag_grid = LagGrid(list_lag_candidates(features.shape[1], split))
    return features, readout.select_hyperparameters(features, targets, split, lag_grid)


def fit_nvar(
    values: FloatArray, targets: FloatArray, split: Split, readout: Readout = LINEAR_READOUT
) -> TunedBaseline:
    """Return the features and tuned readout of the best nonlinear vector autoregression.

    The features are all monomials of recent `values`, which has shape (series, steps, channels).
    The number of recent steps and the degree are the pair in `NVAR_SHAPES` that predicts `targets`
    best on the validation folds of `split`.
    """
    max_lags = split.max_lags if split.lengths is None else values.shape[1] - 1
    shapes = [(delays, degree) for delays, degree in NVAR_SHAPES if delays <= max_lags + 1]
    return _select_best_features(iterate_product_features(values, shapes), targets, split, readout)


def iterate_product_features(
    values: FloatArray, shapes: Iterable[tuple[int, int]]
) -> Iterator[FeatureMatrix]:
    """Yield the monomials of the centred `values` for each (delay count, degree) in `shapes`.

    Shapes with over `NVAR_COLUMNS` monomials are skipped. If none remains, the only item is the
    centred inputs themselves. `values` has shape (series, steps, channels).
    """
    _, step_count, channel_count = values.shape
    centered_inputs = _concatenate_series(values) - 0.5
    for delay_count, degree in list_feasible_shapes(shapes, channel_count):
        matrix = build_product_matrix(centered_inputs, step_count, delay_count, degree)
        yield materialize_if_small(matrix)


def list_feasible_shapes(
    shapes: Iterable[tuple[int, int]], channel_count: int
) -> list[tuple[int, int]]:
    """Return the (delay count, degree) pairs with up to `NVAR_COLUMNS` monomials, or [(1, 1)]."""
    feasible_shapes = [
        (delay_count, degree)
        for delay_count, degree in shapes
        if math.comb(delay_count * channel_count + degree, degree) <= NVAR_COLUMNS
    ]
    return feasible_shapes or [(1, 1)]


@cache
def _list_factor_indices(factor_count: int, degree: int) -> IntArray:
    """Return the factors of each monomial, shape (monomials, degree). Factor 0 is the constant 1.

    The first combination is the constant term, which is dropped.
    """
    return np.array(list(combinations_with_replacement(range(factor_count), degree))[1:])


def build_product_matrix(
    inputs: FloatArray, step_count: int, delay_count: int, degree: int
) -> LazyMatrix:
    """Return all products of 1 to `degree` factors from the last `delay_count` rows of `inputs`.

    Each row of the result has the products for the same row of `inputs`, shape (rows, channels).
    `step_count` is the length of each series in `inputs`; delays do not cross between series.
    """
    factor_indices = _list_factor_indices(1 + delay_count * inputs.shape[1], degree)

    def compute_rows(rows: IntArray) -> FloatArray:
        """Return the monomials of the delayed inputs at `rows`, shape (rows, monomials)."""
        delayed_inputs = build_design_matrix(inputs, rows, delay_count - 1, step_count)
        factors = np.column_stack([np.ones(len(rows)), delayed_inputs])
        monomials: FloatArray = _multiply_factors(factors, factor_indices)
        return monomials

    return LazyMatrix((len(inputs), len(factor_indices)), compute_rows)


@kernel
def _multiply_factors(factors: FloatArray, factor_indices: IntArray) -> FloatArray:
    """Return `factors[:, factor_indices].prod(axis=-1)`, without the intermediate array."""
    monomial_count, degree = factor_indices.shape
    monomials = np.ones((len(factors), monomial_count))
    for row in range(len(factors)):
        for position in range(degree):
            for column in range(monomial_count):
                monomials[row, column] *= factors[row, np.uint64(factor_indices[column, position])]
    return monomials


def fit_esn(
    values: FloatArray, targets: FloatArray, split: Split, readout: Readout = LINEAR_READOUT
) -> TunedBaseline:
    """Return the states and tuned readout of the best echo state network in `ESN_SETTINGS`.

    Each candidate is a classical random recurrent network that `values`, shape (series, steps,
    channels), drive. The best predicts `targets` with the lowest error on the folds of `split`.
    """
    training_inputs = split.pool_rows(_concatenate_series(values))[split.training]
    inputs = normalize_esn_inputs(values, training_inputs.mean(axis=0))
    state_matrices = iterate_state_matrices(ESN_UNITS, ESN_SETTINGS, inputs)
    return _select_best_features(state_matrices, targets, split, readout)


def normalize_esn_inputs(values: FloatArray, mean: FloatArray) -> FloatArray:
    """Return the scaled `values` minus their training `mean`, with a norm of about 1 at most."""
    return 2 * (values - mean) / math.sqrt(values.shape[-1])


def sample_null_features(shape: tuple[int, ...], shots: int | None, seed: int) -> FloatArray:
    """Return means of `shots` fair ±1 outcomes, as a fully concentrated reservoir would produce.

    If `shots` is None, the values are standard normal, because the readout is scale-invariant.
    """
    generator = np.random.default_rng(seed)
    if shots is None:
        return generator.standard_normal(shape)
    return 2 * generator.binomial(shots, 0.5, shape) / shots - 1


def _select_best_features(
    candidates: Iterable[FeatureMatrix], targets: FloatArray, split: Split, readout: Readout
) -> TunedBaseline:
    """Return the feature matrix in `candidates` that predicts `targets` best, and its readout.

    For each matrix, `readout.screening_readout` is tuned on the validation folds of `split`,
    without earlier rows. If `split` has one target per series, each series' rows are averaged.
    """
    screening_readout = readout.screening_readout
    # Generators keep only the best and the current candidate in memory.
    pooled_candidates = (pool_feature_rows(candidate, split) for candidate in candidates)
    tuned_baselines = (
        (features, screening_readout.select_hyperparameters(features, targets, split, NO_LAGS))
        for features in pooled_candidates
    )
    features, tuned = min(tuned_baselines, key=lambda baseline: baseline[1].validation_error)
    if screening_readout is not readout:
        tuned = readout.select_hyperparameters(features, targets, split, NO_LAGS)
    return features, tuned


def _concatenate_series(values: FloatArray) -> FloatArray:
    """Reshape (series, steps, channels) to (series * steps, channels)."""
    return values.reshape(-1, values.shape[-1])
