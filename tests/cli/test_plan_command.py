"""A plan compares with fully trained baselines, and prints a command that works."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fake_ibm import HiddenLimits

from qrp_hw import (
    IBM,
    Calibration,
    Simulator,
    brickwall,
    forecast,
    plan,
    plot_forecast,
    run,
    save_forecast,
    save_spec,
    submit,
)
from qrp_hw.learning import baselines

RESERVOIR = brickwall(1, 1)
VALUES = np.sin(np.arange(400) / 2.5) + np.random.default_rng(0).normal(0, 0.3, 400)
PLAN_ARGUMENTS = ("plan", "wave.npy", "--reservoir", "spec.toml", "--lags", 2, "--json")


@pytest.fixture(autouse=True)
def _write_inputs(run_cli, monkeypatch):
    monkeypatch.setattr(baselines, "ESN_UNITS", 30)
    monkeypatch.setattr("qrp_hw.planning.plan.GRID", (100,))
    monkeypatch.setattr("qrp_hw.planning.error_model._TARGET_SAMPLED_ROWS", 1)
    np.save("wave.npy", VALUES[:150])
    save_spec(RESERVOIR, "spec.toml")


def test_baselines_train_on_all_rows_when_the_budget_shortens_the_run():
    complete = forecast(VALUES, RESERVOIR, backend=Simulator(), shots=None)
    one_shot = plan(VALUES, RESERVOIR, shots=1, lags=2)
    budgeted = plan(VALUES, RESERVOIR, seconds=one_shot.qpu_seconds - 1e-6, lags=2)
    assert budgeted.design.train < 320
    expected = {name: complete.nmse[name] for name in budgeted.baselines}
    assert budgeted.baselines == pytest.approx(expected)


def test_stored_forecast_keeps_all_rows_for_the_baselines(run_cli):
    arguments = ("forecast", *PLAN_ARGUMENTS[1:], "--device", "ideal", "--shots", 50)
    complete = json.loads(run_cli(*arguments).stdout)
    shortened = json.loads(run_cli(*arguments, "--train", 60, "--store", "runs").stdout)
    resumed = json.loads(run_cli("resume", "runs", "--json").stdout)
    assert shortened["rows"] == 90
    assert shortened["nmse"]["linear"] == pytest.approx(complete["nmse"]["linear"])
    assert resumed["nmse"] == shortened["nmse"]


def test_ibm_command_names_the_device_of_a_snapshot_file(run_cli, server_without_delays):
    assert run_cli("calibrate", "ibm_small").exit_status == 0
    next(Path().glob("small-*.json")).rename("today.json")
    options = ("--device", "today.json", "--backend", "ibm", "--shots", 50)
    recommended = json.loads(run_cli(*PLAN_ARGUMENTS, *options).stdout)["command"]
    exit_status, stdout, stderr = run_cli(
        *shlex.split(recommended)[1:], "--max-seconds", 30, "--json"
    )
    assert exit_status == 0, stderr
    assert json.loads(stdout)["device"] == "small"


def test_command_uses_the_device_of_the_measured_run(run_cli):
    backend = Simulator(Calibration.load("boston"))
    run(RESERVOIR, VALUES[:60] % 1, backend=backend, shots=50, seed=0, store="runs")
    recommended = json.loads(run_cli(*PLAN_ARGUMENTS, "--measured", "runs").stdout)["command"]
    arguments = shlex.split(recommended)
    assert Calibration.load(arguments[arguments.index("--device") + 1]).name == "boston"


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (("--shots", "exact"), '"infinite" row'),
        (("--backend", "ibm", "--device", "ideal"), "cannot use --device ideal"),
        (("--backend", "imb"), "--backend"),
    ],
)
def test_plan_rejects_options_that_give_no_valid_command(run_cli, options, expected_message):
    exit_status, _, stderr = run_cli(*PLAN_ARGUMENTS, *options)
    assert exit_status == 2
    assert expected_message in stderr


def test_plan_prices_the_sizes_that_worked_in_its_store(run_cli, server_without_delays):
    server_without_delays.hidden_limits = HiddenLimits(result_bits=5000)
    submit(RESERVOIR, VALUES[:150], backend=IBM("ibm_small", 500), shots=64, store="runs").wait()
    (snapshot,) = Path("runs").glob("*/calibration.json")
    costs = []
    for store in ("runs", "elsewhere"):
        options = ("--device", snapshot, "--shots", 64, "--store", store, "--overwrite")
        exit_status, stdout, stderr = run_cli(*PLAN_ARGUMENTS, *options)
        assert exit_status == 0, stderr
        summary = json.loads(stdout)
        assert f"--store {store}" in summary["command"]
        costs.append({point["shots"]: point["qpu_seconds"] for point in summary["curve"]}[64])
    assert costs[0] > 2 * costs[1]  # at least three jobs, not one


def test_steps_count_the_rows_that_train_skips(tmp_path):
    result = forecast(VALUES, RESERVOIR, backend=Simulator(), shots=None, train=60)
    save_forecast(result, tmp_path / "shortened")
    table = pd.read_csv(tmp_path / "shortened" / "predictions.csv")
    tested = table.dropna(subset="actual")
    assert tested.actual.to_numpy() == pytest.approx(VALUES[tested.step])
    assert table.step.iloc[-1] == len(VALUES)
    assert plot_forecast(result).lines[0].get_xdata()[-1] == len(VALUES) - 1


def test_closed_loop_starts_count_the_rows_that_train_skips(tmp_path):
    options = {"shots": None, "train": 150, "closed_loop": True, "readout": "linear", "lags": 1}
    result = forecast(VALUES, RESERVOIR, backend=Simulator(), **options)
    assert result.closed_loop.starts[-1] + result.closed_loop.max_steps == len(VALUES) - 1
    save_forecast(result, tmp_path / "closed")
    assert (tmp_path / "closed" / "forecast.png").exists()
