"""A call whose indirectly named files have changed is a different call."""

from pathlib import Path

import pytest

import qrp_hw

QASM = 'OPENQASM 2.0;\ninclude "qelib1.inc";\nqreg q[2];\nrx({angle}) q[1];\ncz q[0],q[1];\n'
SPEC = 'version = 1\n[[reservoir]]\nqasm = "step.qasm"\naccessible = [0]\n'
GRID = """version = 1
reservoirs = "spec.toml"
noise = "today.json*2"
tasks = "wave.csv"
shots = 50
[options]
transform = "none"
lags = 2
"""


def save_snapshot(path, noise_scale):
    qrp_hw.Calibration.load("fez").scaled(noise_scale).save(path, overwrite=True)


def assert_overwrite_rejected(run_cli, arguments):
    """Assert that the command fails, names `--overwrite`, and leaves the table unchanged."""
    table = Path("out/table.csv").read_bytes()
    exit_status, _, stderr = run_cli(*arguments)
    assert exit_status == 2
    assert "--overwrite" in stderr
    assert Path("out/table.csv").read_bytes() == table


@pytest.mark.usefixtures("forecast_arguments")
def test_sweep_detects_changed_qasm_and_scaled_snapshot(run_cli):
    directory = Path("grids")
    directory.mkdir()
    (directory / "grid.toml").write_text(GRID)
    (directory / "spec.toml").write_text(SPEC)
    (directory / "step.qasm").write_text(QASM.format(angle=0.3))
    save_snapshot(directory / "today.json", 1)
    arguments = ("sweep", directory / "grid.toml", "--workers", 1, "--out", "out")
    assert run_cli(*arguments).exit_status == 0

    (directory / "step.qasm").write_text(QASM.format(angle=0.9))
    assert_overwrite_rejected(run_cli, arguments)
    (directory / "step.qasm").write_text(QASM.format(angle=0.3))
    assert run_cli(*arguments).exit_status == 0

    save_snapshot(directory / "today.json", 1.5)
    assert_overwrite_rejected(run_cli, arguments)


@pytest.mark.parametrize("option", ["--device", "--noise"])
def test_study_detects_changed_scaled_snapshot(run_cli, option):
    save_snapshot("today.json", 1)
    arguments = ("study", "concentration", "--sizes", "1+1", "--samples", 8, "--workers", 1)
    arguments += (option, "today.json*2", "--out", "out")
    assert run_cli(*arguments).exit_status == 0
    save_snapshot("today.json", 1.5)
    assert_overwrite_rejected(run_cli, arguments)
