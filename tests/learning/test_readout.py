"""Ridge regression, the validation folds, hyperparameter selection and the baselines."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from qrp_hw.learning import baselines
from qrp_hw.learning.linear_readout import LINEAR_READOUT
from qrp_hw.learning.model_selection import split_labelled, split_series
from qrp_hw.learning.readout import LagGrid
from qrp_hw.learning.ridge import fit_ridge
from qrp_hw.learning.uncertainty import estimate_standard_error


@pytest.mark.parametrize("stop", [18, 4500])
def test_ridge_matches_scikit_learn(stop):
    generator = np.random.default_rng(0)
    features = 100 + generator.normal(size=(5000, 4))
    targets = generator.normal(size=(5000, 2))
    model = fit_ridge(features, targets, np.arange(10, stop), steps=5000, lags=2, penalty=0.3)
    design = np.hstack([np.roll(features, lag, axis=0) for lag in range(3)])
    alpha = 0.3 * (stop - 10) * design[10:stop].var(axis=0).mean()
    expected = Ridge(alpha).fit(design[10:stop], targets[10:stop]).predict(design[4500:])
    actual = model.predict(features, np.arange(4500, 5000), 5000)
    np.testing.assert_allclose(actual, expected, atol=1e-9)


def list_training_and_scored_rows(split):
    """Return the (training rows, scored rows) of each fold of `split`, and of its test."""
    return [*split.list_folds(), (split.training, split.test)]


@pytest.mark.parametrize("horizon", [1, 7])
def test_last_training_target_is_observed_at_the_first_scored_row(horizon):
    series_split = split_series(500, horizon, 0.2, None)
    labelled_split = split_labelled(np.ones((1, 500), bool), horizon, 0.2, None)
    for split in (series_split, series_split.to_holdout_split(50), labelled_split):
        for training_rows, scored_rows in list_training_and_scored_rows(split):
            assert training_rows[-1] + horizon == scored_rows[0]
    _, last_validation_rows = series_split.list_folds()[-1]
    assert last_validation_rows[-1] == series_split.training[-1]
    assert series_split.test[-1] + horizon == 499


def test_no_sequence_is_in_both_training_and_scored_rows():
    has_label = np.random.default_rng(0).random((33, 20)) < 0.7
    labelled_split = split_labelled(has_label, 0, 0.2, None)
    for split in (labelled_split, labelled_split.to_holdout_split(50)):
        for training_rows, scored_rows in list_training_and_scored_rows(split):
            assert set(training_rows // 20).isdisjoint(scored_rows // 20)


def test_validation_selects_enough_lags():
    generator = np.random.default_rng(0)
    signal = generator.normal(size=(2000, 1))
    targets = np.roll(signal, 7) + 0.1 * generator.normal(size=(2000, 1))
    split = split_series(2000, 1, 0.2, None)
    readout = LINEAR_READOUT.select_hyperparameters(signal, targets, split, LagGrid([0, 4, 8]))
    assert readout.lags == 8
    assert readout.validation_error == pytest.approx(0.01, rel=0.2)


@pytest.mark.parametrize("is_nonlinear", [False, True])
def test_decoded_part_fits_long_delays_and_full_part_fits_nonlinearity(is_nonlinear):
    generator = np.random.default_rng(0)
    inputs = generator.random((600, 1))
    split = split_series(600, 1, 0.2, None)
    features = np.cos(inputs * generator.uniform(1, 5, 30) + np.arange(30))
    features += generator.normal(0, 0.01, features.shape)
    targets = np.roll(inputs, 40)
    if is_nonlinear:
        targets += np.cos(6 * inputs) / 3
    training_inputs = np.where(np.arange(600)[:, None] < split.test[0], inputs, np.nan)
    readout = LINEAR_READOUT.select_hyperparameters(
        features, targets, split, LagGrid([0, 1], [0, 48]), training_inputs
    )
    assert (readout.full is not None) == is_nonlinear
    assert abs(readout.predict_test(features, targets, split) - targets[split.test]).mean() < 0.1


def test_only_nonlinear_baselines_learn_the_logistic_map():
    logistic = [0.3]
    for _ in range(599):
        logistic.append(3.9 * logistic[-1] * (1 - logistic[-1]))
    split = split_series(600, 1, 0.2, None)

    def compute_nmse(fit_baseline, series):
        values = np.array(series)[:, None]
        targets = np.roll(values, -1)
        features, readout = fit_baseline(values[None], targets, split)
        predicted = readout.predict_test(features, targets, split)
        return np.mean((predicted - values[-120:]) ** 2) / values[-120:].var()

    assert compute_nmse(baselines.fit_linear, np.sin(np.arange(600) / 3)) < 1e-12
    assert compute_nmse(baselines.fit_linear, logistic) > 0.3
    assert compute_nmse(baselines.fit_nvar, logistic) < 1e-12
    assert compute_nmse(baselines.fit_esn, logistic) < 1e-4


def test_echo_state_network_resets_for_each_sequence(monkeypatch):
    monkeypatch.setattr(baselines, "ESN_UNITS", 50)
    values = np.tile(np.random.default_rng(0).random((1, 6, 1)), (20, 1, 1))
    split = split_labelled(np.ones((20, 6), bool), 0, 0.2, None)
    states, _ = baselines.fit_esn(values, values.reshape(-1, 1), split)
    assert np.ptp(states.reshape(20, -1), axis=0).max() < 1e-9


def test_standard_error_accounts_for_autocorrelation():
    generator = np.random.default_rng(0)
    samples = [np.repeat(generator.normal(size=160), 10) for _ in range(300)]
    standard_errors = [estimate_standard_error(sample, 1) for sample in samples]
    assert np.mean(standard_errors) == pytest.approx(160**-0.5, rel=0.1)
