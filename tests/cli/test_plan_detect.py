"""The commands that `plan --detect` prints, and the paired tests in the output of `forecast`."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

from qrp_hw import Reservoir, Run, save_spec

pytestmark = pytest.mark.usefixtures("small_echo_state_network")

OPTIONS = ("--reservoir", "spec.toml", "--lags", 0, "--readout", "linear")


@pytest.fixture(autouse=True)
def _write_spec(run_cli):
    """Save a reservoir that outputs the previous input."""
    encoding = QuantumCircuit(1)
    encoding.ry(np.pi * Parameter("s"), 0)
    step = QuantumCircuit(2)
    step.swap(0, 1)
    save_spec([Reservoir(step, [0], encoding)], "spec.toml")


def read_plan():
    return json.loads(Path("plan/plan.json").read_text())


def test_the_printed_forecast_beats_the_control_at_the_planned_cost(run_cli):
    np.save("series.npy", np.sin(1.5 * np.arange(700)))
    arguments = ("plan", "series.npy", *OPTIONS, "--detect", "no_memory", "--out", "plan")
    printed = run_cli(*arguments).stdout
    plan = read_plan()
    assert plan["command"] in printed

    printed = run_cli(*shlex.split(plan["command"])[1:], "--store", "store", "--out", "out").stdout
    summary = json.loads(Path("out/summary.json").read_text())
    test = summary["control_tests"]["no_memory"]
    assert summary["rows"] == plan["detection"]["rows"]
    assert test["sigma"] > 3
    assert test["gain"] == pytest.approx(
        summary["nmse"]["no_memory"] - summary["nmse"]["reservoir"]
    )
    run = Run.load("store")
    programs = [item.features().program for item in (run, run.controls["no_memory"])]
    assert plan["qpu_seconds"] == pytest.approx(sum(item.qpu_seconds for item in programs))
    sentence = f"{test['sigma']:.1f} sigma"
    assert sentence in printed
    assert run_cli("report", "out").exit_status == 0
    assert sentence in Path("out/report.html").read_text()

    run_cli(*arguments, "--seconds", 1, "--overwrite")
    assert (read_plan()["detection"]["outcome"], read_plan()["command"]) == ("over_budget", None)


def test_the_printed_forecast_selects_readouts_for_one_step_as_the_plan_did(run_cli):
    np.save("series.npy", np.sin(1.5 * np.arange(700)))
    options = (*OPTIONS, "--device", "ideal", "--transform", "none", "--closed-loop")
    run_cli("plan", "series.npy", *options, "--detect", "no_memory", "--out", "plan")
    plan = read_plan()
    assert plan["detection"]["options"]["closed_loop"] is False
    assert "--no-closed-loop" in shlex.split(plan["command"])


def test_a_short_task_gets_a_plan_command_with_more_rows(run_cli):
    options = (*OPTIONS, "--device", "ideal", "--detect", "no_memory", "--sigma", 5)
    run_cli("plan", "--task", "memory:size=200,delays=2", *options, "--out", "plan")
    plan = read_plan()
    assert plan["detection"]["outcome"] == "too_few_rows"
    assert f"size={plan['detection']['rows']},delays=2" in plan["command"]
    output = run_cli(*shlex.split(plan["command"])[1:], "--json").stdout
    assert json.loads(output)["feasible"]


def test_the_command_for_the_existing_rows_has_the_planned_rows_and_cost(run_cli):
    noise = np.random.default_rng(0).normal(0, 0.1, 300)
    np.save("series.npy", np.sin(1.5 * np.arange(300)) + noise)
    options = (*OPTIONS, "--detect", "no_memory", "--sigma", 7)
    printed = run_cli("plan", "series.npy", *options, "--out", "plan").stdout
    plan = read_plan()
    existing_rows = plan["detection"]["existing_rows"]
    assert plan["detection"]["outcome"] == "too_few_rows"
    assert plan["existing_rows_command"] in printed

    run_cli(*shlex.split(plan["existing_rows_command"])[1:], "--out", "out")
    summary = json.loads(Path("out/summary.json").read_text())
    assert len(summary["actual"]) == existing_rows["test_rows"]
    control_seconds = summary["control_qpu_seconds"]["no_memory"]
    assert existing_rows["qpu_seconds"] == pytest.approx(summary["qpu_seconds"] + control_seconds)
    assert any(
        f"plus {control_seconds:.1f} for the control no_memory" in note for note in summary["notes"]
    )
