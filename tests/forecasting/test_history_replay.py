"""A saved model gives the values of the full history, however slowly its reservoirs forget."""

import json

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit.library import XXPlusYYGate

from qrp_hw import InputError, Model, Reservoir, Simulator, brickwall, forecast, run
from qrp_hw.utils.digests import compute_json_digest

TRAINING_LENGTH = 900
STEPS = np.arange(2400)
SERIES = np.sin(STEPS / 60) + 0.3 * np.random.default_rng(0).standard_normal(len(STEPS))


def build_leaky_reservoir(angle):
    """Return a reservoir whose hidden population decays by cos(angle / 2) ** 2 in each step."""
    step = QuantumCircuit(2)
    step.append(XXPlusYYGate(angle), [0, 1])
    return Reservoir(step, [0], brickwall(1, 0).encoding)


def train_forecast(angles):
    """Return an exact forecast of the training series, with a leaky reservoir for each angle."""
    reservoirs = [build_leaky_reservoir(angle) for angle in angles]
    options = {"backend": Simulator(), "shots": None, "lags": 0, "transform": "none"}
    return forecast(SERIES[:TRAINING_LENGTH], reservoirs, **options)


@pytest.fixture(scope="module")
def long_memory_result():
    return train_forecast([0.0, 0.2, 0.3])


def compute_full_history_predictions(model, series):
    """Return the prediction from each row, by running the whole series and applying the weights."""
    scaling = model.preprocessor.scaling
    inputs = ((series - scaling.low[0]) / scaling.width[0]).clip(0, 1)
    features = run(model.reservoirs, inputs).values
    outputs = features @ np.array(model.weights[0]) + model.intercept
    return outputs[:, 0] * scaling.unit[0]


def load_without_earlier_history(model, directory):
    """Return `model` as read from a file that has only `history`."""
    path = directory / "model.json"
    model.save(path)
    content = json.loads(path.read_text())
    for key in ("earlier_history", "has_full_history", "checksum"):
        content.pop(key, None)
    path.write_text(json.dumps(content | {"checksum": compute_json_digest(content)}))
    return Model.load(path)


def test_predict_without_data_equals_the_forecast(long_memory_result, tmp_path):
    long_memory_result.model.save(tmp_path / "model.json")
    actual = Model.load(tmp_path).predict().forecast
    np.testing.assert_allclose(actual, long_memory_result.forecast, atol=1e-6)


def test_following_rows_continue_the_full_history(long_memory_result):
    expected = compute_full_history_predictions(long_memory_result.model, SERIES[:950])
    actual = long_memory_result.model.predict(SERIES[TRAINING_LENGTH:950], follows=True)
    assert actual.rows[:, 1].tolist() == list(range(51))
    np.testing.assert_allclose(actual.predicted, expected[TRAINING_LENGTH - 1 :], atol=1e-5)


def test_washout_on_new_data_extends_until_the_initial_state_has_no_effect(long_memory_result):
    expected = compute_full_history_predictions(long_memory_result.model, SERIES)[TRAINING_LENGTH:]
    actual = long_memory_result.model.predict(SERIES[TRAINING_LENGTH:])
    tolerance = 1e-3 * long_memory_result.model.preprocessor.scaling.unit[0]
    assert len(actual.predicted) > 300
    np.testing.assert_allclose(actual.predicted, expected[actual.rows[:, 1] - 1], atol=tolerance)


def test_new_data_shorter_than_the_memory_needs_an_explicit_washout(long_memory_result):
    new_rows = SERIES[1000:1150]
    with pytest.raises(InputError, match="remember more than the 150 available rows"):
        long_memory_result.model.predict(new_rows)
    expected = compute_full_history_predictions(long_memory_result.model, new_rows)
    actual = long_memory_result.model.predict(new_rows, washout=20).predicted
    np.testing.assert_allclose(actual, expected[20:], atol=1e-5)


def test_the_training_series_needs_no_longer_washout(long_memory_result):
    prediction = long_memory_result.model.predict(SERIES[:150])
    assert len(prediction.predicted) == 150 - long_memory_result.model.washout


def test_generate_continues_the_full_history(long_memory_result):
    generated = long_memory_result.model.generate(3)
    series = np.r_[SERIES[:TRAINING_LENGTH], generated]
    expected = compute_full_history_predictions(long_memory_result.model, series)[-4:-1]
    np.testing.assert_allclose(generated, expected, atol=1e-5)


def test_model_with_too_short_a_history_is_refused(long_memory_result, tmp_path):
    model = load_without_earlier_history(long_memory_result.model, tmp_path)
    with pytest.raises(InputError, match="remember more than"):
        model.predict()
    with pytest.raises(InputError, match="remember more than"):
        model.predict(SERIES[TRAINING_LENGTH:950], follows=True)
    with pytest.raises(InputError, match="remember more than"):
        model.generate(3)


def test_short_memory_reservoir_replays_only_the_recent_history(tmp_path):
    result = train_forecast([2.4, 2.8])
    for model in (result.model, load_without_earlier_history(result.model, tmp_path)):
        prediction = model.predict()
        assert len(prediction.features.values) == len(model.history)
        np.testing.assert_allclose(prediction.forecast, result.forecast, atol=1e-6)
