"""`qrp-hw predict` rejects `--label` for a model that forecasts a series."""

from pathlib import Path

import numpy as np
import pytest


@pytest.mark.usefixtures("forecast_arguments")
@pytest.mark.parametrize("header", ["x,y", ""])
def test_predict_rejects_label_for_series_model(run_cli, header):
    steps = np.arange(300)
    rows = np.column_stack([np.sin(0.7 * steps), np.cos(0.3 * steps)])
    np.savetxt("data.csv", rows, fmt="%.5f", delimiter=",", header=header, comments="")
    training_options = ("--column", 2, "--count", 1, "--device", "ideal", "--shots", "exact")
    exit_status, _, stderr = run_cli("forecast", "data.csv", *training_options, "--out", "model")
    assert exit_status == 0, stderr

    exit_status, _, stderr = run_cli("predict", "model", "data.csv", "--label", 1, "--out", "new")

    assert exit_status == 2
    assert "--label does not apply to this model, which forecasts a series" in stderr
    assert not Path("new").exists()
