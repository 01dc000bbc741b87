"""The `forecast`, `status`, `resume` and `cancel` commands against the fake IBM server."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from fake_ibm import HiddenLimits

from qrp_hw import brickwall, save_spec
from qrp_hw.cli import console
from qrp_hw.learning import baselines

FORECAST_ARGUMENTS = (
    "forecast",
    "wave.npy",
    "--reservoir",
    "spec.toml",
    "--shots",
    100,
    "--lags",
    3,
    "--json",
)
IBM_ARGUMENTS = (*FORECAST_ARGUMENTS, "--backend", "ibm", "--device", "ibm_small")


@pytest.fixture(autouse=True)
def _write_inputs(server_without_delays, monkeypatch):
    monkeypatch.setattr(baselines, "ESN_UNITS", 50)
    np.save("wave.npy", np.sin(np.arange(100) / 2.5))
    save_spec([brickwall(1, 1, seed=seed) for seed in range(2)], "spec.toml")


@pytest.mark.parametrize("controls", [(), ("--controls", "no_memory")], ids=["job", "batch"])
def test_ibm_forecast_matches_simulator_within_shot_noise(run_cli, server_without_delays, controls):
    server_without_delays.simulate_noise = True
    exit_status, stdout, stderr = run_cli(*IBM_ARGUMENTS, "--max-seconds", 30, *controls)
    assert exit_status == 0, stderr
    assert "on ibm_small: about" in stderr
    assert "remaining allowance: 600 s" in stderr
    assert len(server_without_delays.batches) == bool(controls)
    summary = json.loads(stdout)
    assert summary["simulated"]
    assert summary["billed_seconds"] == pytest.approx(summary["qpu_seconds"], rel=0.02)
    device = Path(summary["run"], "calibration.json")
    simulated_predictions = []
    for seed in (1, 2):
        result = run_cli(*FORECAST_ARGUMENTS, "--device", device, "--seed", seed)
        simulated_predictions.append(np.array(json.loads(result.stdout)["predicted"]))
    first, second = simulated_predictions
    assert (summary["predicted"] - first).std() < 2 * (second - first).std()


def test_detached_forecast_can_be_listed_cancelled_and_resumed(run_cli, server_without_delays):
    server_without_delays.is_queue_paused = True
    submitted = json.loads(
        run_cli(*IBM_ARGUMENTS, "--max-seconds", 30, "--detach", "--out", "mine").stdout
    )
    assert submitted["state"] == "pending"
    assert f"qrp-hw resume {submitted['folder']}" in run_cli("status").stdout
    run_cli("cancel")
    assert json.loads(run_cli("status", "--json").stdout)["runs"][0]["state"] == "stopped"
    server_without_delays.is_queue_paused = False
    Path("wave.npy").unlink()
    exit_status, stdout, stderr = run_cli("resume", submitted["folder"])
    assert exit_status == 0, stderr
    assert "Simulated, not run on hardware" in stdout
    assert Path("mine/predictions.csv").exists()
    assert [job.status for job in server_without_delays.jobs] == ["Cancelled", "Completed"]


def test_interrupt_keeps_job_queued_and_prints_resume_command(
    run_cli, server_without_delays, monkeypatch
):
    from qrp_hw.execution import polling

    def raise_interrupt(_):
        raise KeyboardInterrupt

    server_without_delays.is_queue_paused = True
    monkeypatch.setattr(polling, "sleep", raise_interrupt)
    exit_status, _, stderr = run_cli(*IBM_ARGUMENTS, "--max-seconds", 30)
    assert exit_status == 130
    assert stderr.rstrip().endswith("qrp-hw resume results/wave")
    assert [job.status for job in server_without_delays.jobs] == ["Queued"]


def test_interrupt_while_writing_results_prints_resume_command(run_cli, monkeypatch):
    def raise_interrupt(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("qrp_hw.reports.html.prepare_report", raise_interrupt)
        for arguments in ((*IBM_ARGUMENTS, "--max-seconds", 30), ("resume", "results/wave")):
            exit_status, _, stderr = run_cli(*arguments)
            assert exit_status == 130
            assert stderr.rstrip().endswith("To write them: qrp-hw resume results/wave")
    assert "To write the results" in run_cli("status", "results/wave").stdout
    assert run_cli("resume", "results/wave").exit_status == 0
    assert "To write the results" not in run_cli("status", "results/wave").stdout


def test_summary_and_report_list_the_first_estimate_pilot_and_failures(
    run_cli, server_without_delays
):
    server_without_delays.hidden_limits = HiddenLimits(min_rep_delay=400e-6)
    exit_status, stdout, stderr = run_cli(*IBM_ARGUMENTS, "--max-seconds", 90, "--pilot")
    assert exit_status == 0, stderr
    summary = json.loads(stdout)
    first_estimate = f"{summary['first_estimated_seconds']:.1f}"
    assert f"about {first_estimate} QPU seconds" in stderr
    assert "explain a signal of" in stderr
    page = Path("results/wave/report.html").read_text(encoding="utf-8")
    phrases = (f"first estimate {first_estimate}", "The pilot passed", "Cause: Error code 8045")
    for phrase in (*phrases, "µs (first failed job: 250)"):
        assert phrase in " ".join(summary["notes"])
        assert phrase in page
    assert page.count("<td>job-") == len(server_without_delays.jobs)
    assert "The pilot passed. Its shots kept" in stderr

    notes = " ".join(summary["notes"])
    totals = re.findall(r"(\d+) jobs?, billed ([\d.]+) s", notes)
    job_count, billed_seconds = np.array(totals, float).sum(axis=0)
    assert job_count == len(server_without_delays.jobs)
    assert billed_seconds == pytest.approx(summary["billed_seconds"], abs=0.05 * len(totals))

    revised_estimate = re.findall(r"Revised estimate: ([\d.]+)", stderr)[-1]
    assert summary["qpu_seconds"] < float(revised_estimate) - 2  # It excludes the failed jobs.
    assert f"revised estimate {revised_estimate}," in notes
    assert f"revised to {revised_estimate} QPU" in page
    assert f"revised estimate {revised_estimate}," in run_cli("status", "results/wave").stdout


def test_status_states_that_a_run_was_extended(run_cli):
    arguments = (*IBM_ARGUMENTS, "--max-seconds", 30)
    summary = json.loads(run_cli(*arguments).stdout)
    assert "extended" not in run_cli("status", "results/wave").stdout
    assert run_cli(*arguments, "--shots", 120, "--out", "results/second").exit_status == 0
    status_text = " ".join(run_cli("status", "results/wave").stdout.split())
    assert "extended from 100 to 120 shots" in status_text
    assert f"the first estimate was {summary['first_estimated_seconds']:.1f} s" in status_text


def test_submission_requires_budget_or_confirmation(run_cli, server_without_delays, monkeypatch):
    assert "--max-seconds" in run_cli(*IBM_ARGUMENTS).stderr
    assert "--device" in run_cli(*FORECAST_ARGUMENTS, "--backend", "ibm", "--max-seconds", 9).stderr
    assert run_cli(*IBM_ARGUMENTS, "--max-seconds", 1).exit_status == 2
    monkeypatch.setattr(console, "can_prompt", lambda: True)
    monkeypatch.setattr("typer.confirm", lambda *_, **__: False)
    assert "Not confirmed" in run_cli(*IBM_ARGUMENTS).stderr
    assert not server_without_delays.jobs
    monkeypatch.setattr("typer.confirm", lambda *_, **__: True)
    assert run_cli(*IBM_ARGUMENTS).exit_status == 0
    assert server_without_delays.jobs[0].max_execution_time < 20


def test_resume_submits_only_shots_of_latest_forecast(run_cli, server_without_delays):
    server_without_delays.is_queue_paused = True
    for shots in (5000, 100):
        run_cli(*IBM_ARGUMENTS, "--shots", shots, "--max-seconds", 30, "--detach")
        run_cli("cancel")
    server_without_delays.is_queue_paused = False
    exit_status, _, stderr = run_cli("resume")
    assert exit_status == 0, stderr
    assert [job.shots for job in server_without_delays.jobs] == [5000, 100, 100]


def test_status_lists_other_runs_when_one_is_corrupt(run_cli, server_without_delays):
    server_without_delays.is_queue_paused = True
    submit_arguments = (*IBM_ARGUMENTS, "--max-seconds", 30, "--detach", "--seed")
    results = [run_cli(*submit_arguments, seed) for seed in (1, 2)]
    first, second = sorted(json.loads(result.stdout)["folder"] for result in results)
    Path(first, "run.json").write_text("{")
    exit_status, stdout, stderr = run_cli("status")
    assert exit_status == 2
    assert f"{second}: pending" in stdout
    assert "Restore it from a backup" in stderr


def test_resume_preserves_mitigation(run_cli):
    mitigation_options = ("--mitigation", "readout,zne:linear:1/3")
    assert (
        run_cli(*IBM_ARGUMENTS, *mitigation_options, "--max-seconds", 30, "--detach").exit_status
        == 0
    )
    exit_status, stdout, stderr = run_cli("resume", "--json")
    assert exit_status == 0, stderr
    assert json.loads(stdout)["mitigation"] == ["readout", "zne:linear:1/3"]


def test_dry_run_prints_the_verdict_and_writes_nothing(run_cli, server_without_delays):
    exit_status, _, stderr = run_cli(*IBM_ARGUMENTS, "--dry-run")
    assert exit_status == 2
    assert "no dry run for ibm_small" in stderr

    server_without_delays.has_mock_devices = True
    exit_status, stdout, stderr = run_cli(*IBM_ARGUMENTS, "--dry-run", "--controls", "no_memory")
    assert exit_status == 0, stderr
    verdict = json.loads(stdout)
    assert len(verdict["jobs"]) == 2
    assert verdict["seconds"] == pytest.approx(verdict["estimate"], rel=0.01)

    server_without_delays.max_executions = 1
    exit_status, stdout, _ = run_cli(*IBM_ARGUMENTS, "--dry-run")
    assert (exit_status, json.loads(stdout)["passed"]) == (1, False)
    assert {path.name for path in Path().iterdir()} == {"wave.npy", "spec.toml"}
