"""Commands that train a model on a task or on several targets, and then reuse it."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from qrp_hw.learning import baselines
from qrp_hw.tuning import search, search_space

STEPS = np.arange(330)
TABLE = pd.DataFrame({"a": np.sin(STEPS / 3), "b": np.cos(STEPS / 5), "c": np.sin(STEPS**2.0)})
SMALL_RUN_OPTIONS = ("--count", 12, "--shots", 500)


@pytest.fixture
def run_cli_json(run_cli, monkeypatch):
    """A function that runs a command with `--json`, asserts success, and parses its output."""
    monkeypatch.setattr(baselines, "ESN_UNITS", 30)

    def run_and_parse(*arguments):
        exit_status, stdout, stderr = run_cli(*arguments, "--json")
        assert exit_status == 0, stderr
        return json.loads(stdout)

    return run_and_parse


def test_model_with_several_targets_selects_new_columns_by_name(run_cli_json, run_cli):
    TABLE[:300].to_csv("old.csv", index=False)
    TABLE[300:][["c", "b", "a"]].to_csv("new.csv", index=False, sep=";", decimal=",")
    summary = run_cli_json(
        "forecast", "old.csv", "--column", "a,b", "--inputs", "c", *SMALL_RUN_OPTIONS, "--out", "m"
    )
    assert summary["targets"] == ["a", "b"]
    assert np.shape(summary["interval"]) == (2, 60, 2)
    assert pd.read_csv("m/predictions.csv")["reservoir: b"].notna().sum() == 61
    prediction = run_cli_json("predict", "m", "new.csv", "--follows")
    np.testing.assert_allclose(prediction["predicted"][:-1], TABLE[300:][["a", "b"]], atol=0.15)
    TABLE.rename(columns={"b": "x"}).to_csv("other.csv", index=False)
    exit_status, _, stderr = run_cli("predict", "m", "other.csv")
    assert exit_status == 2
    assert "takes the columns ['a', 'b', 'c']" in stderr


def test_text_labels_are_preserved_and_escaped_in_csv(run_cli_json):
    labels = ["=slow", "fast"] * 25
    rows = [
        (f"s{index}", step, np.sin(index + step * (0.4 + index % 2)), label)
        for index, label in enumerate(labels)
        for step in range(15)
    ]
    pd.DataFrame(rows, columns=["id", "step", "x", "kind"]).to_csv("data.csv", index=False)
    arguments = ("data.csv", "--sequence", "id")
    summary = run_cli_json(
        "forecast", *arguments, "--label", "kind", *SMALL_RUN_OPTIONS, "--store", "s", "--out", "m"
    )
    assert summary["error_rate"]["reservoir"] == 0 < summary["error_rate"]["constant"]
    assert run_cli_json("resume", "s")["error_rate"] == summary["error_rate"]
    assert run_cli_json("predict", "m", *arguments, "--out", "p")["predicted"] == labels
    assert Path("p/predictions.csv").read_text().splitlines()[1] == "s0,14,'=slow,'=slow"


def test_resume_reproduces_forecast_with_quantum_inputs(run_cli_json):
    summary = run_cli_json("forecast", "--task", "tomography:size=80", "--count", 3, "--store", "s")
    assert summary["fidelity"]["linear"] > summary["fidelity"]["constant"]
    assert run_cli_json("resume", "s")["fidelity"] == pytest.approx(summary["fidelity"])


def test_tuned_spec_works_in_forecast_and_plan(run_cli_json, run_cli, monkeypatch):
    monkeypatch.setattr(search, "ROUND_STEP_COUNTS", (20,))
    architecture = search_space.Architecture("brickwall", 2, 1, 2)
    monkeypatch.setattr(search_space, "ARCHITECTURES", (architecture,))
    assert "memory:size=5000,delays=20" in run_cli("tasks").stdout
    task = ("--task", "memory:size=400,delays=3")
    tuned = run_cli_json("tune", *task, "--count", 2, "--shots", 500, "--save", "t.toml")
    assert run_cli_json(*shlex.split(tuned["command"])[1:])["capacity"]["reservoir"] > 3
    planned = run_cli_json("plan", *task, "--reservoir", "t.toml", "--score", 3)
    assert planned["floor"] > planned["nmse"] >= 3
    assert planned["shots"] < 500
