"""One result directory has a forecast's files, shots and report, and every command accepts it."""

import json
import shutil
from pathlib import Path

import pytest

from qrp_hw import InputError, Run, brickwall, run
from qrp_hw.storage.linked_runs import link_run
from qrp_hw.storage.run_directory import RunDirectory

IBM_OPTIONS = [
    "--backend",
    "ibm",
    "--device",
    "ibm_small",
    "--max-seconds",
    "30",
    "--transform",
    "none",
]
IDEAL_OPTIONS = ("--device", "ideal", "--transform", "none")


def run_successfully(run_cli, *arguments):
    """Run a command, assert that it succeeds, and return its standard output."""
    exit_status, stdout, stderr = run_cli(*arguments)
    assert exit_status == 0, stderr
    return stdout


def count_distinct_shot_files():
    return len({path.stat().st_ino for path in Path().rglob("shots/*.npy")})


def run_with_store(shots, store, seed=1):
    return run(brickwall(1, 1), [0.1, 0.9], shots=shots, seed=seed, store=store)


def test_an_unfinished_result_moves_to_another_machine(
    run_cli, server_without_delays, forecast_arguments
):
    server_without_delays.is_queue_paused = True
    arguments = (*forecast_arguments, *IBM_OPTIONS)
    stdout = run_successfully(run_cli, *arguments, "--detach", "--out", "first")
    assert stdout.endswith("qrp-hw resume first\n")
    shutil.copytree("first", "moved", copy_function=shutil.copyfile)
    shutil.rmtree("first")
    shutil.rmtree("qrp-hw-runs")
    assert run_successfully(run_cli, "status", "moved").startswith("moved: pending")

    server_without_delays.is_queue_paused = False
    assert run_successfully(run_cli, "resume", "moved").endswith("shots and report are in moved\n")
    assert not Path("first").exists()
    assert server_without_delays.jobs[0].id in Path("moved/report.html").read_text()
    for command in ("cancel", "compare", "report"):
        run_successfully(run_cli, command, "moved")
    run_successfully(run_cli, *arguments, "--out", "moved")
    assert len(server_without_delays.jobs) == 1
    assert count_distinct_shot_files() == 1


def test_results_share_their_shots_and_overwrite_keeps_them(run_cli, forecast_arguments):
    arguments = (*forecast_arguments, *IDEAL_OPTIONS)
    for directory in ("first", "second"):
        run_successfully(run_cli, *arguments, "--store", "runs", "--out", directory)
    assert count_distinct_shot_files() == 1
    assert Run.load("first").folder == Run.load("second").folder == Run.load("runs").folder
    expected_bits = Run.load("first").get_bits()

    shutil.rmtree("runs")
    shutil.rmtree("second")
    run_successfully(run_cli, *arguments, "--seed", 1, "--out", "first", "--overwrite")
    assert (Run.load("first/earlier-run-1").get_bits() == expected_bits).all()
    with pytest.raises(InputError, match="simulated without a store"):
        Run.load("first")


def test_a_result_directory_as_store_extends_the_original(tmp_path):
    original_path = run_with_store(64, tmp_path / "runs").folder
    link_run(original_path, tmp_path / "result")
    original_path = original_path.rename(tmp_path / "runs" / "renamed")
    features = run_with_store(128, tmp_path / "result")
    assert features.folder.resolve() == original_path
    shutil.rmtree(tmp_path / "runs")
    assert (Run.load(tmp_path / "result").features().values == features.values).all()


def test_shots_that_only_the_linked_run_has_are_kept(tmp_path):
    original_path = run_with_store(64, tmp_path / "runs").folder
    result_directory = tmp_path / "result"
    link_run(original_path, result_directory)
    (tmp_path / "runs").rename(tmp_path / "unavailable")
    run_with_store(128, result_directory)
    (tmp_path / "unavailable").rename(tmp_path / "runs")
    assert Run.load(original_path).features().shots == 64
    assert Run.load(result_directory).features().shots == 128
    link_run(original_path, result_directory)
    assert Run.load(result_directory / "earlier-run-1").features().shots == 128


def test_a_copied_project_uses_its_own_store(tmp_path):
    link_run(run_with_store(64, tmp_path / "project/runs").folder, tmp_path / "project/result")
    shutil.copytree(tmp_path / "project", tmp_path / "copy")
    assert (
        Run.load(tmp_path / "copy/result").folder.resolve().is_relative_to(tmp_path / "copy/runs")
    )


def test_without_hard_links_a_damaged_file_does_not_replace_its_copy(tmp_path, monkeypatch):
    def refuse_link(*_):
        raise OSError("Invalid cross-device link")

    monkeypatch.setattr(Path, "hardlink_to", refuse_link)
    features = run_with_store(64, tmp_path / "runs")
    RunDirectory(features.folder).link_into(tmp_path / "result")
    (features.folder / "shots/1.npy").write_bytes(b"damaged")
    RunDirectory(features.folder).link_into(tmp_path / "result")
    shutil.rmtree(tmp_path / "runs")
    assert (Run.load(tmp_path / "result").features().values == features.values).all()


def test_results_of_the_first_release_refer_to_their_run(tmp_path):
    run_path = run_with_store(64, tmp_path / "runs").folder
    (tmp_path / "result").mkdir()
    (tmp_path / "result/summary.json").write_text(json.dumps({"run": str(run_path)}))
    assert Run.load(tmp_path / "result").folder == run_path


def test_a_killed_link_does_not_let_a_later_write_damage_the_original(tmp_path, monkeypatch):
    def interrupt_manifest_link(path, target, replace=Path.replace):
        if Path(target).name == "run.json":
            raise KeyboardInterrupt
        return replace(path, target)

    original_path = run_with_store(64, tmp_path / "runs").folder
    link_run(original_path, tmp_path / "result")
    run_with_store(128, tmp_path / "runs")
    with monkeypatch.context() as patches:
        patches.setattr(Path, "replace", interrupt_manifest_link)
        with pytest.raises(KeyboardInterrupt):
            link_run(original_path, tmp_path / "result")
    expected = (original_path / "run.json").read_bytes()
    (tmp_path / "runs").rename(tmp_path / "unavailable")
    run_with_store(256, tmp_path / "result")
    assert (tmp_path / "unavailable" / original_path.name / "run.json").read_bytes() == expected


def test_an_interrupted_report_leaves_no_run_of_the_overwritten_results(
    run_cli, forecast_arguments, monkeypatch
):
    def interrupt_report(_):
        raise KeyboardInterrupt

    arguments = (*forecast_arguments, *IDEAL_OPTIONS, "--out", "result")
    run_successfully(run_cli, *arguments, "--store", "runs")
    monkeypatch.setattr("qrp_hw.reports.html.prepare_report", interrupt_report)
    assert run_cli(*arguments, "--seed", 1, "--overwrite").exit_status != 0
    with pytest.raises(InputError, match="simulated without a store"):
        Run.load("result")


def test_shots_that_a_copy_of_the_result_directory_added_are_not_paid_twice(
    run_cli, server_without_delays, forecast_arguments
):
    arguments = (*forecast_arguments, *IBM_OPTIONS, "--out", "result")
    run_successfully(run_cli, *arguments)
    Path("qrp-hw-runs").rename("unavailable")
    for shots in (60, 80):
        run_successfully(run_cli, *arguments, "--shots", shots, "--overwrite")
    Path("unavailable").rename("qrp-hw-runs")
    run_successfully(run_cli, *arguments, "--shots", 80, "--overwrite")
    assert len(server_without_delays.jobs) == 3
    assert Run.load("result").features().shots == 80
