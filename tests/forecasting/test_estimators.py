import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_moons
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from qrp_hw import (
    IBM,
    InputError,
    ReservoirClassifier,
    ReservoirRegressor,
    ReservoirTransformer,
    brickwall,
    load_spec,
    task,
)
from qrp_hw.forecasting import estimator_base

RESERVOIRS = load_spec("default")[::3]
NARMA = task("narma2", size=600)
X = NARMA.inputs.values
Y = NARMA.targets[:, 0]
ORDER_DEPENDENT_CHECKS = dict.fromkeys(
    ["check_methods_sample_order_invariance", "check_methods_subset_invariance"], "rows have order"
)


@pytest.mark.parametrize(
    "estimator_class", [ReservoirTransformer, ReservoirRegressor, ReservoirClassifier]
)
@pytest.mark.parametrize("tabular", [False, True])
def test_estimators_pass_scikit_learn_checks(estimator_class, tabular):
    reservoir_count = 2 if estimator_class is ReservoirTransformer else 20
    reservoirs = [brickwall(1, 0, depth=1, seed=seed, scale=1.0) for seed in range(reservoir_count)]
    reservoirs[0] = brickwall(1, 1, depth=1)
    estimator = estimator_class(reservoirs, tabular=tabular, lags=0 if tabular else 1)
    check_estimator(
        estimator, expected_failed_checks={} if tabular else ORDER_DEPENDENT_CHECKS, on_skip=None
    )


def test_grid_search_fits_a_pipeline_of_data_frames():
    pipeline = make_pipeline(
        ReservoirTransformer(RESERVOIRS).set_output(transform="pandas"), Ridge(1e-6)
    )
    search = GridSearchCV(pipeline, {"reservoirtransformer__lags": [0, 2]}, cv=TimeSeriesSplit(2))
    frame = pd.DataFrame({"u": X[:, 0]})
    assert search.fit(frame, pd.Series(Y)).best_score_ > 0.9
    assert search.best_estimator_[0].transform(frame[:3]).columns[0] == "r0:IZ"


@pytest.mark.parametrize(("shots", "max_full_replay_rows"), [(None, 2000), (None, 50), (100, 2000)])
def test_carried_chunks_equal_a_single_prediction(monkeypatch, shots, max_full_replay_rows):
    monkeypatch.setattr(estimator_base, "_MAX_FULL_REPLAY_ROWS", max_full_replay_rows)
    reservoirs = [brickwall(2, 1, seed=seed) for seed in range(3)]
    model = ReservoirRegressor(reservoirs, shots=shots, lags=3, carry=True).fit(X[:400], Y[:400])
    chunks = np.r_[model.predict(X[400:470]), model.predict(X[470:])]
    np.testing.assert_allclose(chunks, model.reset().predict(X[400:]), atol=1e-8)
    np.testing.assert_allclose(chunks, model.reset().predict(X)[400:], atol=1e-8)


def test_classifier_separates_tabular_rows_and_whole_sequences():
    points, labels = make_moons(300, noise=0.1, random_state=0)
    assert (
        cross_val_score(ReservoirClassifier(RESERVOIRS, tabular=True), points, labels, cv=2).min()
        > 0.95
    )
    frequencies = np.tile([0.4, 1.4], 30)
    waves = np.sin(frequencies[:, None] * np.arange(20) + np.arange(60)[:, None])[..., None]
    assert (
        cross_val_score(ReservoirClassifier(RESERVOIRS), waves, frequencies > 1, cv=2).min() > 0.95
    )


def test_grid_search_cannot_submit_hardware_jobs(server_without_delays):
    hardware = IBM("ibm_small", max_seconds=100)
    search_with_backend = GridSearchCV(
        ReservoirRegressor(RESERVOIRS[:1], backend=hardware, shots=10), {"lags": [0, 1]}
    )
    search_over_backends = GridSearchCV(
        ReservoirRegressor(RESERVOIRS[:1], shots=10), {"backend": [hardware]}
    )
    for search in (search_with_backend, search_over_backends):
        with pytest.raises(InputError, match="cannot be copied"):
            search.fit(X, Y)
    assert not server_without_delays.jobs
