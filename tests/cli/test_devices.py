"""The `calibrate` and `compile` commands."""

import json
from pathlib import Path

import numpy as np

from qrp_hw import Calibration, Run


def test_calibrate_saves_fake_backend_and_compares_snapshots(run_cli):
    exit_status, stdout, _ = run_cli("calibrate", "fake_fez", "--out", "new.json")
    assert exit_status == 0
    assert "156 of 156 qubits are usable" in stdout
    assert Calibration.load("new.json").qubits == Calibration.load("fez").qubits
    snapshot = json.loads(Path("new.json").read_text())
    snapshot["qubits"][7]["faulty"] = True
    snapshot["qubits"][0]["t1"] = 1e-6
    Path("new.json").write_text(json.dumps(snapshot))
    stdout = " ".join(run_cli("calibrate", "new.json", "--compare", "fez").stdout.split())
    assert "(unusable: 7)" in stdout
    assert "0: 48.8 to 1" in stdout
    assert run_cli("calibrate", "atlantis").exit_status == 2


def test_calibrate_saves_live_device_and_reports_missing_reset(run_cli, fake_ibm_server):
    assert run_cli("calibrate", "ibm_small", "--fractional").exit_status == 0
    (path,) = Path().glob("small-*.json")
    assert "rzz" in Calibration.load(path).gates
    assert "no reset" in run_cli("calibrate", "ibm_noreset").stdout


def test_compile_writes_circuits_and_figures(run_cli):
    np.save("x.npy", np.sin(np.arange(120)))
    arguments = ("compile", "x.npy", "--reservoir", "alternating-2x2", "--copies", 3, "--gap", 1)
    exit_status, stdout, _ = run_cli(*arguments, "--out", "o", "--circuits", "--json")
    assert exit_status == 0
    assert len(json.loads(stdout)["qubits"]) == 3
    file_names = {path.name for path in Path("o").iterdir()}
    assert {"step.qasm", "circuit-0.qpy", "jobs.json", "placement.png", "step.png"} <= file_names
    assert "QPU seconds" in run_cli(*arguments).stdout


def test_calibrate_shows_provenance_and_retirement(run_cli):
    stdout = " ".join(run_cli("calibrate", "torino").stdout.split())
    assert "retired on 2026-04-01" in stdout
    assert "published assumed" in stdout
    assert "never cancelled" in " ".join(run_cli("calibrate", "fez", "--compensate").stderr.split())
    assert "needs --measure" in " ".join(
        run_cli("calibrate", "fez", "--shifts-only").stderr.split()
    )


def test_measured_snapshot_compensates_a_hardware_forecast(
    run_cli, forecast_arguments, server_without_delays
):
    options = ("--reservoir", "spec.toml", "--shifts-only", "--compensate", "--max-seconds", 20)
    result = run_cli("calibrate", "ibm_small", "--measure", *options, "--out", "measured.json")
    assert result.exit_status == 0
    assert len(server_without_delays.jobs) == 1
    assert server_without_delays.billed_seconds < 5
    hardware_options = ("--backend", "ibm", "--device", "measured.json", "--max-seconds", 60)
    assert run_cli(*forecast_arguments, *hardware_options, "--store", "runs").exit_status == 0
    snapshot = Calibration.load("measured.json")
    program = Run.load("runs").program
    assert program.device.compensation == snapshot.compensation != ()
    assert (program.steps[0].physical,) == snapshot.measured_layouts
    assert "A fit needs 200 rows" in " ".join(run_cli("calibrate", "runs").stderr.split())
