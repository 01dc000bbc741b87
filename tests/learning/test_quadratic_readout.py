"""The quadratic readout against scikit-learn and closed forms, and its automatic selection."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge

from qrp_hw.learning.automatic_readout import AUTOMATIC_READOUT
from qrp_hw.learning.linear_readout import LinearReadout
from qrp_hw.learning.model_selection import split_series
from qrp_hw.learning.principal_components import LaggedComponents
from qrp_hw.learning.quadratic_readout import QUADRATIC_READOUT, QuadraticReadout
from qrp_hw.learning.readout import NO_LAGS, LagGrid

ROW_COUNT = 600
SPLIT = split_series(ROW_COUNT, 1, 0.2, None)
FEATURES = np.random.default_rng(0).uniform(-1, 1, (ROW_COUNT, 3)) * [1, 0.7, 0.4]
NOISE = np.random.default_rng(1).normal(0, 0.01, (ROW_COUNT, 1))
PRODUCT_TARGETS = FEATURES[:, :1] * np.roll(FEATURES[:, 1:2], 2, axis=0)
LINEAR_TARGETS = FEATURES[:, :1] + np.roll(FEATURES[:, 1:2], 2, axis=0)
LAG_GRID = LagGrid([0, 1, 2, 4])


def fit_on_training_rows(readout, features, targets):
    return readout.fit(features, targets, SPLIT.training, SPLIT.steps)


def test_fit_equals_scikit_learn_ridge_on_components_and_all_their_ordered_products():
    rows = SPLIT.training
    components = LaggedComponents(FEATURES, rows, ROW_COUNT).compute_model(2)
    readout = QuadraticReadout(components=components, factor_count=7, product_scale=0.3, penalty=1)
    targets = PRODUCT_TARGETS + NOISE
    actual = fit_on_training_rows(readout, FEATURES, targets).predict(FEATURES, rows, ROW_COUNT)

    values = PCA().fit_transform(np.hstack([FEATURES[rows - lag] for lag in range(3)]))
    values /= np.sqrt(values.var(axis=0).sum())
    products = 0.3 * np.einsum("ri,rj->rij", values[:, :7], values[:, :7]).reshape(len(rows), -1)
    regressors = np.hstack([values, products])
    alpha = len(rows) * regressors.var(axis=0).sum() / (9 + 28)  # 28 of the products are distinct
    expected = Ridge(alpha).fit(regressors, targets[rows, 0]).predict(regressors)
    np.testing.assert_allclose(actual[:, 0], expected, atol=1e-9)


def test_path_has_the_outputs_of_each_penalty():
    targets = np.hstack([PRODUCT_TARGETS, LINEAR_TARGETS])
    readout = QUADRATIC_READOUT.select_hyperparameters(FEATURES, targets, SPLIT, LagGrid([2]))
    penalties = [1.0, 1e-4]
    path = readout.fit_path(FEATURES, targets, SPLIT.training, ROW_COUNT, penalties)
    expected = [
        replace(readout, penalty=penalty).predict_test(FEATURES, targets, SPLIT)
        for penalty in penalties
    ]
    actual = path.predict(FEATURES, SPLIT.test, ROW_COUNT)
    np.testing.assert_allclose(actual, np.hstack(expected), atol=1e-9)


def test_auto_selects_products_and_their_lags_without_reading_test_targets():
    targets = PRODUCT_TARGETS + NOISE
    targets[SPLIT.test] = np.nan
    readout = AUTOMATIC_READOUT.select_hyperparameters(FEATURES, targets, SPLIT, LAG_GRID)
    assert (readout.description, readout.lags) == ("quadratic", 2)
    errors = readout.predict_test(FEATURES, targets, SPLIT) - PRODUCT_TARGETS[SPLIT.test]
    assert errors.std() < NOISE.std()


@pytest.mark.parametrize("targets", [LINEAR_TARGETS + NOISE, NOISE], ids=["linear", "noise"])
def test_auto_stays_linear_without_evidence_and_lets_controls_use_products(targets):
    readout = AUTOMATIC_READOUT.select_hyperparameters(FEATURES, targets, SPLIT, LAG_GRID)
    assert isinstance(readout, LinearReadout)
    assert readout.best_lags.quadratic


def test_noisy_model_stays_near_the_target_range_for_features_far_outside_the_training_range():
    targets = (FEATURES[:, :1] ** 2 + 10 * NOISE).clip(0, 1)
    readout = QUADRATIC_READOUT.select_hyperparameters(FEATURES, targets, SPLIT, NO_LAGS)
    model = fit_on_training_rows(readout, FEATURES, targets)
    outputs = model.predict(1000 * FEATURES, SPLIT.test, ROW_COUNT)
    assert outputs.min() >= -0.02
    assert outputs.max() <= 1.02


def test_precise_model_predicts_new_extremes_and_stays_bounded():
    features = FEATURES.copy()
    features[SPLIT.test] *= 1.2
    targets = features[:, :1] * features[:, 1:2]
    readout = AUTOMATIC_READOUT.select_hyperparameters(features, targets, SPLIT, NO_LAGS)
    model = fit_on_training_rows(readout, features, targets)
    assert targets[SPLIT.test].max() > 1.1 * targets[SPLIT.training].max()
    outputs = model.predict(features, SPLIT.test, ROW_COUNT)
    np.testing.assert_allclose(outputs, targets[SPLIT.test], atol=1e-6)
    assert abs(model.predict(1000 * features, SPLIT.test, ROW_COUNT)).max() < 2.2


def test_auto_extrapolates_a_trend_linearly():
    trend = np.linspace(0, 1, ROW_COUNT)[:, None]
    features = np.hstack([trend, FEATURES])
    targets = 5 * trend + 0.1 * FEATURES[:, :1] ** 2
    readout = AUTOMATIC_READOUT.select_hyperparameters(features, targets, SPLIT, NO_LAGS)
    errors = readout.predict_test(features, targets, SPLIT) - targets[SPLIT.test]
    assert np.abs(errors).max() < 0.1


def test_constant_features_predict_the_training_mean():
    features = np.ones((ROW_COUNT, 2))
    readout = QUADRATIC_READOUT.select_hyperparameters(features, NOISE, SPLIT, LAG_GRID)
    outputs = readout.predict_test(features, NOISE, SPLIT)
    np.testing.assert_allclose(outputs, NOISE[SPLIT.training].mean())
