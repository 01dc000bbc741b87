import json

import numpy as np
import pandas as pd
import pytest

from qrp_hw import InputError, Model, Series, Simulator, Task, forecast, load_spec

RESERVOIRS = load_spec("default")[::3]
STEPS = np.arange(440)
SALES = np.exp(STEPS / 200) * (5 + np.sin(STEPS * np.pi / 6) + 0.4 * np.sin(STEPS / 2.7))
FRAME = pd.DataFrame({"sales": SALES, "price": np.cos(STEPS / 2.7)})


@pytest.fixture(scope="module")
def result():
    series = Series.of(FRAME[:400], "sales")
    return forecast(series, RESERVOIRS, horizon=3, shots=None, transform="log+diff+season12")


def test_a_saved_model_predicts_new_rows(result, tmp_path):
    result.model.save(tmp_path / "model.json")
    model = Model.load(tmp_path)
    np.testing.assert_allclose(model.predict().forecast, result.forecast, rtol=1e-6)
    full_prediction = model.predict(FRAME[["price", "sales"]])
    is_observed = full_prediction.rows[:, 1] < 440
    np.testing.assert_allclose(
        full_prediction.predicted[is_observed],
        SALES[full_prediction.rows[is_observed, 1]],
        rtol=0.02,
    )
    assert (full_prediction.interval[0] < full_prediction.predicted).all()
    continuation = model.predict(FRAME[400:], follows=True)
    assert continuation.rows[[0, -1], 1].tolist() == [2, 42]
    np.testing.assert_allclose(continuation.predicted, full_prediction.predicted[-41:], rtol=1e-6)
    assert continuation.predicted[-1] == pytest.approx(continuation.forecast[-1])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (FRAME.rename(columns={"price": "cost"}), "trained on the columns"),
        (SALES, "trained on the columns"),
        (FRAME[:20], "fill its memory"),
    ],
)
def test_mismatched_or_short_data_is_rejected(result, data, message):
    with pytest.raises(InputError, match=message):
        result.model.predict(data)


@pytest.mark.parametrize(
    ("corrupt_text", "message"),
    [
        (lambda text: text.replace('"version": 2', '"version": 3'), "newer qrp-hw"),
        (lambda text: text.replace('"washout": ', '"washout": 1'), "damaged"),
        (lambda text: text[:5000], "as a model"),
        (lambda text: json.dumps({"version": 1}), "not a model"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(result, tmp_path, corrupt_text, message):
    path = tmp_path / "model.json"
    result.model.save(path)
    path.write_text(corrupt_text(path.read_text()))
    with pytest.raises(InputError, match=message):
        Model.load(path)


@pytest.mark.parametrize("transform", ["none", "diff"])
def test_generate_equals_predict_on_the_generated_values(result, transform):
    wave = np.sin(STEPS / 3) + 0.3 * np.sin(STEPS / 1.5)
    model = forecast(wave[:400], RESERVOIRS, transform=transform, lags=8, seed=0).model
    generated = model.generate(40)
    np.testing.assert_allclose(generated, wave[400:], atol=0.1)
    predicted = model.predict(generated, follows=True, shots=None).predicted[:-1]
    np.testing.assert_allclose(predicted, generated, atol=1e-7)
    with pytest.raises(InputError, match="all its columns"):
        result.model.generate(3)


def test_sequence_classifier_predicts_new_sequences():
    rng = np.random.default_rng(0)
    labels = rng.choice(["slow", "fast"], 140)
    frequencies = {"slow": 0.4, "fast": 1.4}
    waves = [np.sin(np.arange(rng.integers(15, 30)) * frequencies[label]) for label in labels]
    result = forecast(Task(waves[:100], labels[:100]), RESERVOIRS, backend=Simulator(), shots=200)
    assert result.scores["reservoir"].value == 0
    assert result.model.predict(waves[100:]).predicted.tolist() == labels[100:].tolist()
