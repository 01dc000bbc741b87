"""`forecast --closed-loop`, its report, and `predict --generate` with shots."""

import json
from pathlib import Path

import numpy as np

from qrp_hw import Model
from qrp_hw.cli.option_groups import ForecastOptionGroup, format_arguments
from qrp_hw.forecasting.result_loading import load_results


def test_closed_loop_forecast_is_reported_rebuilt_and_continued(run_cli, forecast_arguments):
    options = ("--closed-loop", "--test-fraction", 0.45, "--device", "ideal", "--out", "trained")
    exit_status, stdout, stderr = run_cli(*forecast_arguments, *options)
    assert exit_status == 0, stderr
    assert "valid time in steps" in stdout
    summary = json.loads(Path("trained/summary.json").read_text())["closed_loop"]
    assert len(summary["starts"]) >= 20
    assert load_results(Path("trained")).closed_loop.valid_time == summary["valid_time"]
    assert json.loads(Path("trained/forecast.json").read_text())["version"] == 2

    options = ("--generate", 4, "--shots", 500, "--seed", 3, "--json", "--out", "generated")
    exit_status, stdout, stderr = run_cli("predict", "trained", *options)
    assert exit_status == 0, stderr
    expected = Model.load("trained").generate(4, shots=500, seed=3)
    np.testing.assert_array_equal(json.loads(stdout)["generated"], expected)
    assert Path("generated/generated.png").is_file()


def test_printed_command_keeps_a_disabled_closed_loop():
    assert format_arguments(ForecastOptionGroup(closed_loop=False)) == ["--no-closed-loop"]
    assert format_arguments(ForecastOptionGroup()) == []


def test_resumed_hardware_forecast_keeps_closed_loop_readout_and_control(
    run_cli, forecast_arguments, server_without_delays
):
    arguments = (
        *forecast_arguments,
        *("--backend", "ibm", "--device", "ibm_small", "--max-seconds", 30, "--json"),
        *("--closed-loop", "--test-fraction", 0.45),
        *("--readout", "quadratic", "--controls", "best_basis"),
    )
    server_without_delays.is_queue_paused = True
    submitted = run_cli(*arguments, "--detach", "--out", "resumed")
    assert submitted.exit_status == 0, submitted.stderr
    server_without_delays.is_queue_paused = False
    resumed = run_cli("resume", json.loads(submitted.stdout)["folder"], "--json")
    assert resumed.exit_status == 0, resumed.stderr
    summary = json.loads(resumed.stdout)
    assert summary["readout"] == "quadratic"
    assert "best_basis" in summary["closed_loop"]["valid_time"]
    assert "best_basis" in summary["control_tests"]

    repeated = json.loads(run_cli(*arguments, "--out", "repeated").stdout)
    assert repeated["closed_loop"] == summary["closed_loop"]
    assert len(server_without_delays.jobs) == 2
