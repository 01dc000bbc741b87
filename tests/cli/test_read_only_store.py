"""A finished hardware forecast opens from a read-only store, and shows one cost estimate."""

import errno
import json
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import qrp_hw

FORECAST_ARGUMENTS = "forecast wave.npy --reservoir spec.toml --shots 64 --lags 1 --json"
IBM_ARGUMENTS = [
    *FORECAST_ARGUMENTS.split(),
    "--backend",
    "ibm",
    "--device",
    "ibm_small",
    "--max-seconds",
    "60",
]
WRITE_EVENTS = {"open", "os.mkdir", "os.remove", "os.rename", "os.utime"}


@pytest.fixture
def make_read_only(monkeypatch):
    """Make writes below a directory fail as on a read-only mount, even for root."""
    directories = []
    check_access = os.access

    def is_read_only(path):
        absolute_path = Path(os.fsdecode(path)).absolute()
        return any(absolute_path.is_relative_to(directory) for directory in directories)

    def reject_write(event, arguments):
        if not directories or event not in WRITE_EVENTS or isinstance(arguments[0], int):
            return
        if event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            return
        if is_read_only(arguments[0]):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    def check_mount_access(path, mode, **options):
        if mode & os.W_OK and is_read_only(path):
            return False
        return check_access(path, mode, **options)

    sys.addaudithook(reject_write)
    monkeypatch.setattr(os, "access", check_mount_access)
    yield lambda directory: directories.append(Path(directory).absolute())
    directories.clear()


@pytest.fixture(autouse=True)
def _write_inputs(server_without_delays):
    np.save("wave.npy", np.sin(np.arange(100) / 2.5))
    qrp_hw.save_spec([qrp_hw.brickwall(1, 1)], "spec.toml")


def run_successfully(run_cli, *arguments):
    """Run a command, assert that it succeeds, and return its `CommandResult`."""
    result = run_cli(*arguments)
    assert result.exit_status == 0, result.stderr
    return result


def test_a_finished_run_opens_from_a_read_only_store(
    run_cli, server_without_delays, make_read_only
):
    server_without_delays.pending_metrics_calls = 1000  # a pending bill, which `status` would store
    first = json.loads(run_successfully(run_cli, *IBM_ARGUMENTS).stdout)
    server_without_delays.pending_metrics_calls = 0
    make_read_only("qrp-hw-runs")

    repeated = json.loads(run_successfully(run_cli, *IBM_ARGUMENTS).stdout)
    assert repeated["predicted"] == first["predicted"]
    assert "finished" in run_successfully(run_cli, "status").stdout
    run_successfully(run_cli, "report", first["run"])
    assert Path("results", Path(first["run"]).name, "report.html").is_file()
    stored = qrp_hw.Run.load(first["run"])
    assert stored.resume().cancel().wait().features().shots == 64

    exit_status, _, stderr = run_cli(*IBM_ARGUMENTS, "--shots", 128)
    assert exit_status == 2
    assert "Read-only file system" in stderr
    assert len(server_without_delays.jobs) == 1


def test_a_finished_simulation_opens_from_a_read_only_run_directory(make_read_only):
    arguments = (qrp_hw.brickwall(1, 1), [0.1, 0.9])
    first = qrp_hw.run(*arguments, shots=64, store="runs")
    for directory in (first.folder, "runs"):
        make_read_only(directory)
        repeated = qrp_hw.run(*arguments, shots=64, store="runs")
        assert np.array_equal(repeated.values, first.values)


def test_a_run_with_a_pilot_shows_one_estimate(run_cli, server_without_delays):
    qrp_hw.save_spec([qrp_hw.brickwall(1, 1, seed=1)], "spec.toml", overwrite=True)
    pilot_options = ["--pilot", "--shots", 256, "--controls", "no_memory"]
    _, stdout, stderr = run_successfully(run_cli, *IBM_ARGUMENTS, *pilot_options)
    summary = json.loads(stdout)
    assert len(server_without_delays.jobs) == 3
    assert summary["qpu_seconds"] == pytest.approx(server_without_delays.billed_seconds, rel=0.01)

    expected = f"{summary['qpu_seconds']:.1f}"
    assert re.findall(r"about ([\d.]+) QPU seconds", stderr) == [expected]
    assert re.findall(r"estimated ([\d.]+)", run_successfully(run_cli, "status").stdout) == [
        expected
    ]
    run_successfully(run_cli, "report", "--out", "page.html")
    page = Path("page.html").read_text(encoding="utf-8")
    assert set(re.findall(r"([\d.]+) QPU seconds", page)) == {expected}
    assert set(re.findall(r"QPU seconds: estimated ([\d.]+\d)", page)) == {expected}
