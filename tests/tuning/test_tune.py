import numpy as np
import pytest

from qrp_hw import InputError, Simulator, forecast, load_spec, task, tune
from qrp_hw.datasets.series import laser
from qrp_hw.tuning import search, search_space
from qrp_hw.tuning.optimizer import AngleOptimizer

pytestmark = pytest.mark.usefixtures("small_echo_state_network")

SERIES = laser().values[:900]
SMALL_OPTIONS = {"count": 4, "accessible": 1, "hidden": 1, "transform": "none"}


@pytest.fixture(autouse=True)
def shorten_search(monkeypatch):
    monkeypatch.setattr(search, "SCREENING_STEP_COUNT", 5)
    monkeypatch.setattr(search, "ROUND_STEP_COUNTS", (30, 30))
    monkeypatch.setattr(search_space, "ARCHITECTURES", search_space.ARCHITECTURES[:2])


def test_tuning_lowers_the_test_error_without_using_test_rows(tmp_path):
    untuned = load_spec("pairs")[::12]
    result = tune(SERIES, untuned, lags=0, save=tmp_path / "a.toml", **SMALL_OPTIONS)
    assert result.score < result.untuned / 2
    tuned_forecast = forecast(SERIES, tmp_path / "a.toml")
    untuned_forecast = forecast(SERIES, untuned, lags=0)
    assert tuned_forecast.lags == 0
    assert tuned_forecast.nmse["reservoir"] < untuned_forecast.nmse["reservoir"] / 2
    changed_series = np.r_[SERIES[:720], SERIES[:180] * 2]
    tune(changed_series, untuned, lags=0, save=tmp_path / "b.toml", **SMALL_OPTIONS)
    assert (tmp_path / "a.toml").read_text() == (tmp_path / "b.toml").read_text()


def test_tuned_spec_stays_within_the_qpu_budget():
    result = tune(SERIES, seconds=5, lags=1, readout="linear", **SMALL_OPTIONS)
    assert 4.9 < result.qpu_seconds <= 5
    assert forecast(SERIES, result.spec, shots=result.shots).qpu_seconds == result.qpu_seconds
    with pytest.raises(InputError, match="within 3 QPU seconds"):
        tune(SERIES, seconds=3, shots=4096, **SMALL_OPTIONS)


def test_an_interrupted_search_keeps_its_best_spec(tmp_path):
    path = tmp_path / "spec.toml"
    options = SMALL_OPTIONS | {"transform": None, "device": None}

    def raise_interrupt_once_saved(*_):
        if path.exists():
            raise KeyboardInterrupt

    parity = task("parity", size=300, delays=1)
    with pytest.raises(KeyboardInterrupt):
        tune(parity, save=path, progress=raise_interrupt_once_saved, **options)
    assert forecast(parity, path, backend=Simulator()).scores["reservoir"].value > 1.9


def test_untuned_spec_is_returned_if_no_candidate_is_better():
    options = {"lags": 0, "transform": "none", "accessible": 1, "hidden": 0, "count": 1}
    assert len(tune(SERIES[:560], "default", device=None, **options).spec) == 48


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"accessible": 4, "hidden": 3}, "up to 6 qubits"),
        ({"count": 500}, "fit the device"),
        ({"seconds": 5, "device": None}, "needs a device"),
        ({"minutes": 0}, "minutes"),
        ({"save": "no/such/directory.toml"}, "directory that exists"),
    ],
)
def test_invalid_options_raise_input_error(options, message):
    with pytest.raises(InputError, match=message):
        tune(SERIES, **SMALL_OPTIONS | options)


def test_lags_are_selected_again_even_if_the_first_round_stalls(monkeypatch):
    monkeypatch.setattr(search, "list_stages", lambda *_, **__: [[{"lags": 0}]])
    monkeypatch.setattr(AngleOptimizer, "run_with_early_stopping", lambda *_: False)
    options = SMALL_OPTIONS | {"device": None, "readout": "linear"}
    result = tune(SERIES, **options)
    [screened_error, optimised_error] = result.tried.values()
    assert optimised_error < screened_error  # the angles are unchanged, so only lags can do this


def test_a_losing_candidate_is_optimised_again_with_the_untuned_lags(monkeypatch):
    monkeypatch.setattr(search, "list_stages", lambda *_, **__: [[{"lags": 0}]])
    monkeypatch.setattr(search, "ROUND_STEP_COUNTS", (10,))
    options = SMALL_OPTIONS | {"device": None, "readout": "linear"}
    result = tune(SERIES, load_spec("pairs")[::12], **options)
    assert result.spec.readout.lags > 0
    assert result.score < result.untuned
