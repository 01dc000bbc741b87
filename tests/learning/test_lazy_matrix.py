"""Baseline features that are computed on access equal those that are stored."""

import numpy as np
import pytest
from sklearn.preprocessing import PolynomialFeatures

from qrp_hw.learning import baselines
from qrp_hw.learning.echo_states import EchoStateSetting, build_network, build_state_matrix
from qrp_hw.learning.lazy_matrix import LazyMatrix, store_rows
from qrp_hw.learning.model_selection import Split, split_series


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("qrp_hw.learning.lazy_matrix.CHUNK_ROW_COUNT", 16)
    monkeypatch.setattr("qrp_hw.learning.echo_states.BLOCK_STEP_COUNT", 7)
    monkeypatch.setattr("qrp_hw.learning.echo_states.CACHED_BLOCK_COUNT", 2)


@pytest.mark.usefixtures("small_chunks")
def test_recomputed_states_equal_a_single_run():
    generator = np.random.default_rng(0)
    inputs = generator.random((3, 50, 2))
    network = build_network(40, 2, EchoStateSetting(0.9, 1.0, 0.3))
    expected = network.compute_states(inputs, np.zeros((3, 40))).reshape(150, 40)
    states = build_state_matrix(network, inputs)
    for rows in generator.permutation(150).reshape(15, 5, 2):
        np.testing.assert_array_equal(states[rows], expected[rows])
    weights = generator.random((40, 3))
    np.testing.assert_allclose(states @ weights, expected @ weights, atol=1e-12)


def test_rows_beyond_the_stored_ones_are_computed(monkeypatch):
    monkeypatch.setattr("qrp_hw.learning.lazy_matrix.MAX_STORED_ROW_BYTES", 8 * 2 * 3)
    expected = np.arange(20.0).reshape(10, 2)
    computed_rows = []

    def compute_rows(rows):
        computed_rows.extend(rows)
        return expected[rows]

    matrix = store_rows(LazyMatrix((10, 2), compute_rows), np.arange(2, 7))
    rows = np.array([5, 0, 6, 3, 9, 4])
    np.testing.assert_array_equal(matrix[rows], expected[rows])
    assert computed_rows == [4, 5, 6, 0, 3, 9]


def test_products_equal_polynomial_features():
    values = np.random.default_rng(0).random((1, 30, 2))
    centered = values[0] - 0.5
    delayed = np.hstack([centered[1:], centered[:-1]])
    expected = PolynomialFeatures(3, include_bias=False).fit_transform(delayed)
    [actual] = baselines.iterate_product_features(values, [(2, 3)])
    np.testing.assert_allclose(actual[1:], expected)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("baseline", [baselines.fit_nvar, baselines.fit_esn])
@pytest.mark.parametrize("is_pooled", [False, True])
def test_lazy_baseline_predicts_as_dense_baseline(monkeypatch, baseline, is_pooled):
    monkeypatch.setattr(baselines, "ESN_UNITS", 20)
    monkeypatch.setattr(baselines, "NVAR_SHAPES", [(1, 2), (2, 3)])
    generator = np.random.default_rng(0)
    if is_pooled:
        values = generator.random((50, 10, 1))
        lengths = np.resize([10, 3, 8], 50)
        split = Split(np.arange(40), np.arange(40, 50), 1, 18, 0, lengths=lengths)
    else:
        values = generator.random((1, 150, 1))
        split = split_series(150, horizon=1, test_fraction=0.2, lags=None)
    targets = split.pool_rows(values.reshape(-1, 1) ** 2)
    targets += generator.normal(0, 0.01, targets.shape)

    def predict_test_rows():
        features, readout = baseline(values, targets, split)
        return readout.predict_test(features, targets, split)

    expected = predict_test_rows()
    monkeypatch.setattr("qrp_hw.learning.lazy_matrix.MAX_DENSE_BYTES", 0)
    np.testing.assert_allclose(predict_test_rows(), expected, atol=1e-7)
    assert np.ptp(expected) > 0.1
