"""Files from each released version still load. The fixtures in `v1/` never change."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from qrp_hw import Calibration, Model, Placement, Run, Simulator, load_spec, read_data, run
from qrp_hw.forecasting.result_loading import load_results

FIXTURE_DIRECTORY = Path(__file__).with_name("v1")
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())


def test_released_run_loads_with_its_features_and_billing(tmp_path):
    stored_run = Run.load(shutil.copytree(FIXTURE_DIRECTORY / "run", tmp_path / "run"))
    assert stored_run.finished
    assert stored_run.features().values[:, 0] == pytest.approx(EXPECTED["features"])
    assert stored_run.billed_seconds == pytest.approx(EXPECTED["billed"])
    assert stored_run.controls["no_memory"].features().shots == 64
    assert len(read_data(stored_run.folder / "forecast.json").values) == 70
    assert load_results(stored_run.folder).features.mitigation == ("readout", "zne:linear:1/3")


def test_released_model_predicts_the_same_forecast():
    prediction = Model.load(FIXTURE_DIRECTORY / "model.json").predict(shots=None)
    assert prediction.forecast == pytest.approx(EXPECTED["forecast"])


def test_released_spec_and_snapshot_give_the_same_values():
    spec = load_spec(FIXTURE_DIRECTORY / "spec.toml")
    placement = Placement(qubits=[[0, 1], [4, 5]])
    noisy_backend = Simulator(
        Calibration.load(FIXTURE_DIRECTORY / "snapshot.json"), placement=placement
    )
    for name, backend in (("ideal", None), ("noisy", noisy_backend)):
        values = run(spec, [0.1, 0.7], backend=backend).values
        assert values == pytest.approx(np.array(EXPECTED[name]))
