"""A forecast's results are unchanged if its stored run is shared, moved or from an old release."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from fake_ibm import HiddenLimits
from formats.released_calls import FIXTURE_DIRECTORY

from qrp_hw import Limits, Run, brickwall, build_program, read_data
from qrp_hw.devices.job_limits import FirstReleaseLimits
from qrp_hw.forecasting.result_loading import load_results
from qrp_hw.utils.digests import compute_json_digest

STORE_OPTIONS = ("--device", "ideal", "--store", "runs")
IBM_OPTIONS = (
    "--backend",
    "ibm",
    "--device",
    "ibm_small",
    "--max-seconds",
    30,
    "--transform",
    "none",
)


def read_summary(directory):
    return json.loads(Path(directory, "summary.json").read_text())


def convert_to_first_release(directory):
    """Remove the files and `forecast.json` fields that the first release did not write."""
    shutil.rmtree(directory / "forecasts", ignore_errors=True)
    path = directory / "forecast.json"
    config = json.loads(path.read_text())
    config = {
        key: config[key] for key in ("version", "series", "task", "options", "readout", "out")
    }
    config["series"].pop("observed", None)
    path.write_text(json.dumps(config | {"checksum": compute_json_digest(config)}))


def test_results_keep_their_horizon_after_the_run_moves(run_cli, forecast_arguments):
    for horizon in (1, 3):
        options = ("--transform", "none", "--horizon", horizon, "--out", f"h{horizon}")
        assert run_cli(*forecast_arguments, *STORE_OPTIONS, *options).exit_status == 0
    run_directory = Run.load("runs").folder
    assert load_results("h1").nmse == pytest.approx(read_summary("h1")["nmse"])
    run_directory.rename("runs/renamed")
    assert load_results("h3").nmse == pytest.approx(read_summary("h3")["nmse"])
    Path("runs").rename("archive")
    shutil.rmtree("h1/stored-run")  # as in the results of the first release
    exit_status, _, stderr = run_cli("report", "h1")
    assert exit_status == 2
    assert "--store" in stderr
    assert run_cli("report", "h1", "--store", "archive").exit_status == 0
    assert "at horizon 1" in Path("h1/report.html").read_text()


def test_resume_finishes_each_forecast_with_its_controls(
    run_cli, server_without_delays, forecast_arguments
):
    server_without_delays.is_queue_paused = True
    first = (*forecast_arguments, *IBM_OPTIONS, "--detach")
    assert run_cli(*first).exit_status == 0
    assert run_cli(*first, "--horizon", 3, "--controls", "dephased").exit_status == 0
    exit_status, _, stderr = run_cli(*first, "--seed", 1, "--out", "results/wave")
    assert exit_status == 2
    assert "--overwrite" in stderr
    assert len(server_without_delays.jobs) == 2
    server_without_delays.is_queue_paused = False
    exit_status, stdout, stderr = run_cli("resume", "--json")
    assert exit_status == 0, stderr
    assert [summary["horizon"] for summary in json.loads(stdout)["earlier_forecasts"]] == [1]
    summaries = [read_summary(f"results/{name}") for name in ("wave", "wave-2")]
    assert [summary["horizon"] for summary in summaries] == [1, 3]
    assert ["dephased" in summary["controls"] for summary in summaries] == [False, True]
    assert load_results("results/wave").controls == ["no_memory"]
    assert run_cli(*first, "--out", "results/wave").exit_status == 0
    assert len(server_without_delays.jobs) == 2


def test_a_repeated_call_keeps_the_transform_of_its_stored_run(run_cli, forecast_arguments):
    """The explicit transform simulates one that an earlier release chose automatically."""
    arguments = (*forecast_arguments, *STORE_OPTIONS, "--json")
    first = json.loads(run_cli(*arguments, "--transform", "log+diff+season7", "--out", "o").stdout)
    convert_to_first_release(Path("o"))
    convert_to_first_release(Path(first["run"]))
    repeated = json.loads(run_cli(*arguments).stdout)
    assert repeated["run"] == first["run"]
    assert repeated["transform"] == "log+diff+season7"
    assert repeated["predicted"] == first["predicted"]
    assert "earlier_forecasts" not in json.loads(run_cli("resume", "runs", "--json").stdout)
    Path(first["run"]).rename("runs/renamed")
    assert load_results("o").nmse == pytest.approx(first["nmse"])


def test_resume_shows_the_notes_and_keeps_the_observed_mask(run_cli, forecast_arguments):
    lines = Path("wave.csv").read_text().splitlines()
    lines[85] = "NaN"
    Path("wave.csv").write_text("\n".join(lines))
    options = ("--fill", "--train", 60, "--transform", "none", "--out", "o", "--json")
    expected = json.loads(run_cli(*forecast_arguments, *STORE_OPTIONS, *options).stdout)
    data = read_data("o/forecast.json")
    _, stdout, stderr = run_cli("resume", "runs", "--json")
    assert stderr.count(data.notes[0]) == 1
    assert json.loads(stdout)["nmse"] == pytest.approx(expected["nmse"])
    assert np.flatnonzero(~data.observed).tolist() == [84]


def test_first_release_limits_give_the_released_chunks():
    options = {"device": FIXTURE_DIRECTORY / "snapshot.json", "shots": 64}
    arguments = (brickwall(2, 1, depth=3), np.linspace(0, 1, 600))
    program = build_program(*arguments, **options, limits=FirstReleaseLimits(stretch_operations=1))
    assert program.chunks.tolist() == [[0, 0, 334], [266, 334, 600]]  # computed by 7b3f630


def test_first_release_results_are_simulated_under_its_limits(run_cli, forecast_arguments):
    options = ("--transform", "none", "--out", "results")
    assert run_cli(*forecast_arguments, "--device", "ideal", *options).exit_status == 0
    assert load_results("results").features.program.limits == Limits()
    summary = read_summary("results")
    del summary["limits"]
    Path("results/summary.json").write_text(json.dumps(summary))
    assert load_results("results").features.program.limits == FirstReleaseLimits()


def test_the_control_of_a_first_release_run_has_no_measurement_limit(run_cli, forecast_arguments):
    options = ("--device", FIXTURE_DIRECTORY / "snapshot.json", "--transform", "none")
    stored = ("--store", "runs", "--limit-measurements", 30, "--out", "stored")
    assert run_cli(*forecast_arguments, *options, "--out", "unsplit").exit_status == 0
    assert run_cli(*forecast_arguments, *options, *stored).exit_status == 0
    expected_score = read_summary("unsplit")["nmse"]["no_memory"]
    assert read_summary("stored")["nmse"]["no_memory"] != pytest.approx(expected_score)
    convert_to_first_release(Run.load("runs").folder)
    assert load_results("runs").nmse["no_memory"] == pytest.approx(expected_score)


def test_results_keep_their_shots_after_the_run_adds_a_pause(
    run_cli, server_without_delays, forecast_arguments
):
    arguments = (*forecast_arguments, *IBM_OPTIONS, "--max-seconds", 500)
    assert run_cli(*arguments, "--out", "first").exit_status == 0
    server_without_delays.hidden_limits = HiddenLimits(min_measurement_interval=20e-6)
    assert run_cli(*arguments, "--shots", 52, "--out", "second").exit_status == 0
    assert load_results("second").features.pause == pytest.approx(24e-6)
    assert load_results("first").nmse == pytest.approx(read_summary("first")["nmse"])
