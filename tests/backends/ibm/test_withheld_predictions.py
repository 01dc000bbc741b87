"""No QPU time is spent on a run whose predictions would mostly be withheld."""

import numpy as np
import pytest

import qrp_hw
from qrp_hw import IBM, Calibration, InputError, Simulator

WAVE = np.sin(np.arange(100) / 2.5)
RESERVOIR = qrp_hw.brickwall(1, 1)
OPTIONS = {"shots": 32, "lags": 1, "transform": "none"}


@pytest.fixture(autouse=True)
def shrink_baseline(monkeypatch):
    monkeypatch.setattr("qrp_hw.learning.baselines.ESN_UNITS", 10)


def shift_last_values(values, value_count):
    shifted = values.copy()
    shifted[-value_count:] += 20
    return shifted


def test_forecast_is_refused_only_if_most_test_rows_are_withheld(server_without_delays):
    backend = IBM("ibm_small", 100)
    with pytest.raises(InputError, match=r"11 of the 20 test predictions.*diff\+clip"):
        qrp_hw.forecast(shift_last_values(WAVE, 12), RESERVOIR, backend=backend, **OPTIONS)
    assert not server_without_delays.jobs

    result = qrp_hw.forecast(shift_last_values(WAVE, 11), RESERVOIR, backend=backend, **OPTIONS)
    assert result.withheld.sum() == 10
    assert len(server_without_delays.jobs) == 1


def test_predict_is_refused_only_if_most_predictions_are_withheld(server_without_delays):
    simulator = Simulator(
        Calibration.from_backend(server_without_delays.create_client().backend("ibm_small"))
    )
    model = qrp_hw.forecast(WAVE, RESERVOIR, backend=simulator, **OPTIONS).model
    new_values = np.sin(np.arange(100, 119) / 2.5)
    mostly_shifted = shift_last_values(new_values, 11)
    backend = IBM("ibm_small", 100)
    with pytest.raises(InputError, match="11 of the 20 predictions.*nothing was sent"):
        model.predict(mostly_shifted, follows=True, backend=backend)
    assert not server_without_delays.jobs
    assert np.isnan(model.predict(mostly_shifted, follows=True).predicted).sum() == 11

    prediction = model.predict(shift_last_values(new_values, 10), follows=True, backend=backend)
    assert np.isnan(prediction.predicted).sum() == 10
    assert len(server_without_delays.jobs) == 1
