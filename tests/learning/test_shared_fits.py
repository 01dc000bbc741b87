"""Regressions that share Gram matrices or fits equal those that are computed separately."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from qrp_hw.learning.lagged_features import LaggedMoments
from qrp_hw.learning.linear_readout import LINEAR_READOUT
from qrp_hw.learning.model_selection import split_series
from qrp_hw.learning.quadratic_readout import QUADRATIC_READOUT
from qrp_hw.learning.readout import LagGrid
from qrp_hw.learning.ridge import PENALTIES, RidgeCandidate, validate_ridge

STEP_COUNT = 60


@pytest.mark.parametrize(
    "rows",
    [
        np.arange(180),
        np.delete(np.arange(20, 170), [7, 50, 51]),
        np.arange(180).reshape(3, STEP_COUNT).T.ravel(),
        np.arange(0, 180, 2),
    ],
    ids=["whole series", "gaps", "ordered by step", "scattered"],
)
def test_recursive_gram_matrix_equals_the_covariance(monkeypatch, rows):
    monkeypatch.setattr("qrp_hw.learning.lagged_features._MIN_RECURSION_PRODUCT_COUNT", 0)
    monkeypatch.setattr("qrp_hw.learning.lazy_matrix.CHUNK_ROW_COUNT", 4)
    generator = np.random.default_rng(0)
    features = 1000 + generator.normal(size=(180, 2))
    targets = generator.normal(size=(180, 1))
    moments = LaggedMoments(features, targets, 5, STEP_COUNT)
    for part in np.array_split(rows, 2):
        moments.add_rows(part)

    series_starts = rows - rows % STEP_COUNT
    design = np.hstack([features[np.maximum(rows - lag, series_starts)] for lag in range(6)])
    expected = len(rows) * np.cov(np.hstack([design, targets[rows]]).T, bias=True)
    np.testing.assert_allclose(moments.compute_centered_gram(), expected[:-1, :-1], atol=1e-10)
    np.testing.assert_allclose(moments.compute_target_products(), expected[:-1, -1:], atol=1e-10)
    np.testing.assert_allclose(moments.compute_means()[0], design.mean(axis=0))


@pytest.mark.parametrize(("feature_count", "target_count"), [(8, 2), (8, 20), (50, 2)])
def test_validation_errors_of_scaled_columns_equal_scikit_learn(feature_count, target_count):
    generator = np.random.default_rng(0)
    features = generator.normal(size=(100, feature_count))
    targets = features[:, :1] + generator.normal(size=(100, target_count))
    split = split_series(100, 1, 0.2, None)
    all_scales = [np.ones(3), generator.random(feature_count)]
    candidates = [RidgeCandidate(3), RidgeCandidate(feature_count, all_scales[1])]
    errors = validate_ridge(features, targets, split, candidates).errors

    penalty_index = 11
    for scales, actual in zip(all_scales, errors[:, penalty_index], strict=True):
        design = features[:, : len(scales)] * scales
        residuals = []
        for training, validation in split.list_folds():
            alpha = PENALTIES[penalty_index] * len(training) * design[training].var(axis=0).mean()
            model = Ridge(alpha).fit(design[training], targets[training])
            residuals.append(model.predict(design[validation]) - targets[validation])
        np.testing.assert_allclose(actual, (np.vstack(residuals) ** 2).mean(axis=0))


@pytest.mark.parametrize("readout", [LINEAR_READOUT, QUADRATIC_READOUT])
def test_cached_fits_are_used_only_for_the_same_arguments(readout):
    generator = np.random.default_rng(0)
    features, other_features = generator.normal(size=(2, 200, 3))
    targets = features[:, :1] * (1 + features[:, 1:2]) + generator.normal(0, 0.1, (200, 1))
    split = split_series(200, 1, 0.2, None)
    selected = readout.select_hyperparameters(features, targets, split, LagGrid([0, 1]))
    uncached = pickle.loads(pickle.dumps(selected))
    assert uncached.fit_cache is None

    for arguments in [(features, targets), (other_features, targets), (features, -targets)]:
        _, expected = uncached.cross_val_predict(*arguments, split)
        _, actual = selected.cross_val_predict(*arguments, split)
        np.testing.assert_allclose(actual, expected, atol=1e-9)
        expected = uncached.predict_test(*arguments, split)
        np.testing.assert_allclose(selected.predict_test(*arguments, split), expected, atol=1e-9)

    change = {"penalty": 1e4}
    if readout is LINEAR_READOUT:
        change = {"full": selected.full._replace(penalty=1e4)}
    _, outputs = replace(selected, **change).cross_val_predict(features, targets, split)
    assert outputs.std() < 0.2 * targets.std()
