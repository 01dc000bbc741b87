"""The `plan` command, and the forecast options that it can recommend."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest

from qrp_hw import Reservoir, brickwall, save_spec
from qrp_hw.learning import baselines


@pytest.fixture(autouse=True)
def _write_inputs(run_cli, monkeypatch):
    monkeypatch.setattr(baselines, "ESN_UNITS", 30)
    np.save("my wave.npy", np.sin(np.arange(400) / 2.5) * np.cos(np.arange(400) / 7))
    save_spec([brickwall(1, 1, seed=seed) for seed in range(4)], "spec.toml")


def test_recommended_command_matches_planned_cost_and_score(run_cli):
    arguments = ("my wave.npy", "--reservoir", "spec.toml", "--lags", 4, "--seconds", 2.3, "--json")
    arguments += ("--gap", 5)
    exit_status, stdout, stderr = run_cli(
        "plan", *arguments, "--campaign", "fez,boston", "--out", "o"
    )
    assert exit_status == 0, stderr
    plan = json.loads(stdout)
    assert {"shots", "nmse", "qpu_seconds"} <= set(plan["curve"][0])
    assert {path.name for path in Path("o").iterdir()} == {
        ".qrp-hw",
        "plan.json",
        "plan.csv",
        "plan.png",
        "campaign.csv",
    }
    result = json.loads(run_cli(*shlex.split(plan["command"])[1:], "--json").stdout)
    assert result["shots"] == plan["shots"]
    assert result["qpu_seconds"] == plan["qpu_seconds"]
    assert result["nmse"]["reservoir"] == pytest.approx(plan["nmse"], rel=0.5)
    assert result["p_value"] < 1e-3


def test_forecast_reports_missing_signal(run_cli):
    save_spec(Reservoir(brickwall(1, 1).step, [0]), "blind.toml")
    assert "NO SIGNAL" in run_cli("forecast", "my wave.npy", "--reservoir", "blind.toml").stdout


def test_stored_forecast_with_eigentasks_and_bases_resumes_and_compares(run_cli):
    options = (
        "--bases",
        "zx",
        "--eigentasks",
        "--train",
        200,
        "--count",
        2,
        "--store",
        "s",
        "--json",
    )
    result = json.loads(
        run_cli("forecast", "my wave.npy", "--reservoir", "spec.toml", *options).stdout
    )
    assert result["rows"] == 280
    assert len(result["actual"]) == 80
    assert result["nmse"]["reservoir"] < 0.1
    assert json.loads(run_cli("resume", "s", "--json").stdout)["predicted"] == result["predicted"]
    assert "Every reservoir agrees with its simulation" in run_cli("compare", "s").stdout
