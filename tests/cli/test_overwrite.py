"""Different results are replaced only with `--overwrite`, and the same call can be repeated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import qrp_hw
from qrp_hw.tuning import search, search_space

IDEAL_OPTIONS = ("--device", "ideal", "--transform", "none")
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


def assert_overwrite_rejected(run_cli, arguments, path):
    """Assert that the command leaves `path` unchanged, names `--overwrite`, and starts no work."""
    content = Path(path).read_bytes()
    exit_status, _, stderr = run_cli(*arguments)
    assert exit_status == 2
    assert "--overwrite" in stderr
    assert "Progress:" not in stderr
    assert Path(path).read_bytes() == content


def test_forecast_predict_and_report_require_overwrite_for_different_results(
    run_cli, forecast_arguments
):
    arguments = (*forecast_arguments, *IDEAL_OPTIONS, "--out", "o")
    assert run_cli(*arguments).exit_status == 0
    assert run_cli(*arguments).exit_status == 0
    assert_overwrite_rejected(run_cli, ("predict", "o", "--out", "o"), "o/predictions.csv")
    assert_overwrite_rejected(run_cli, (*arguments, "--seed", 1), "o/summary.json")
    for _ in range(2):
        assert run_cli("predict", "o", "--out", "p").exit_status == 0
    Path("o/report.html").write_text("another report")
    assert_overwrite_rejected(run_cli, ("report", "o"), "o/report.html")
    with Path("wave.csv").open("a") as file:
        file.write("3.0\n")
    assert_overwrite_rejected(run_cli, arguments, "o/summary.json")
    assert run_cli(*arguments, "--overwrite").exit_status == 0
    assert json.loads(Path("o/summary.json").read_text())["rows"] == 91
    assert "91 values" in Path("o/report.html").read_text()
    assert_overwrite_rejected(run_cli, ("predict", "o", "--out", "p"), "p/predictions.csv")


def test_hardware_result_is_not_replaced_or_paid_for_again(
    run_cli, server_without_delays, forecast_arguments
):
    arguments = (*forecast_arguments, *IBM_OPTIONS, "--out", "o")
    assert run_cli(*arguments).exit_status == 0
    assert_overwrite_rejected(
        run_cli, (*forecast_arguments, *IDEAL_OPTIONS, "--out", "o"), "o/summary.json"
    )
    shutil.rmtree("qrp-hw-runs")
    shutil.rmtree("o/stored-run")
    assert_overwrite_rejected(run_cli, arguments, "o/summary.json")
    assert len(server_without_delays.jobs) == 1


def test_tune_requires_overwrite_for_different_spec(run_cli, forecast_arguments, monkeypatch):
    monkeypatch.setattr(search, "ROUND_STEP_COUNTS", (2,))
    monkeypatch.setattr(search_space, "ARCHITECTURES", search_space.ARCHITECTURES[:1])
    arguments = (
        "tune",
        "wave.csv",
        *IDEAL_OPTIONS,
        "--lags",
        2,
        "--count",
        1,
        "--save",
        "spec.toml",
    )
    assert_overwrite_rejected(run_cli, arguments, "spec.toml")
    assert run_cli(*arguments, "--overwrite").exit_status == 0
    assert run_cli(*arguments).exit_status == 0
    assert_overwrite_rejected(run_cli, (*arguments, "--seed", 1), "spec.toml")


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (("plan", "wave.csv", "--reservoir", "spec.toml"), "plan.json"),
        (("compile", "wave.csv", "--reservoir", "spec.toml"), "step.qasm"),
        (("study", "concentration", "--sizes", "1+1", "--samples", 8, "--workers", 1), "table.csv"),
    ],
    ids=["plan", "compile", "study"],
)
def test_other_commands_check_output_before_running(run_cli, forecast_arguments, arguments, name):
    Path("o").mkdir()
    Path("o", name).write_text("earlier results")
    assert_overwrite_rejected(run_cli, (*arguments, "--out", "o"), Path("o", name))


def test_sweep_requires_overwrite_after_its_data_changes(run_cli, forecast_arguments):
    grid = 'version = 1\nreservoirs = "spec.toml"\nnoise = "ideal"\ntasks = "wave.csv"\nshots = 50'
    Path("grid.toml").write_text(grid + '\n[options]\ntransform = "none"')
    arguments = ("sweep", "grid.toml", "--workers", 1)
    assert run_cli(*arguments).exit_status == 0
    assert run_cli(*arguments).exit_status == 0
    np.savetxt("wave.csv", np.sin(np.arange(90)))
    assert_overwrite_rejected(run_cli, arguments, "results/grid/table.csv")


def test_calibrate_keeps_both_snapshots(run_cli):
    for _ in range(2):
        assert run_cli("calibrate", "fez", "--out", "today.json").exit_status == 0
    assert_overwrite_rejected(run_cli, ("calibrate", "torino", "--out", "today.json"), "today.json")
    assert qrp_hw.Calibration.load("version-2/today.json") == qrp_hw.Calibration.load("torino")


def test_save_forecast_preserves_both_conflicting_results(forecast_arguments):
    options = {"backend": qrp_hw.Simulator(), "shots": 50, "lags": 2, "transform": "none"}
    series = qrp_hw.read_series("wave.csv")
    first = qrp_hw.forecast(series, "spec.toml", seed=1, **options)
    second = qrp_hw.forecast(series, "spec.toml", seed=2, **options)
    qrp_hw.save_forecast(first, "o")
    qrp_hw.save_forecast(first, "o")
    with pytest.raises(qrp_hw.InputError, match="version-2.*overwrite=True"):
        qrp_hw.save_forecast(second, "o")
    paths = [Path("o/summary.json"), Path("o/version-2/summary.json")]
    assert [json.loads(path.read_text())["seed"] for path in paths] == [1, 2]
    with pytest.raises(qrp_hw.InputError, match="overwrite=True"):
        second.model.save("o/model.json")
    qrp_hw.save_forecast(second, "o", overwrite=True)
    assert json.loads(paths[0].read_text())["seed"] == 2


def test_save_program_requires_overwrite_for_different_program(tmp_path):
    def save_program(shots):
        program = qrp_hw.build_program(qrp_hw.brickwall(1, 1), [0.1], device="fez", shots=shots)
        qrp_hw.save_program(program, tmp_path)

    save_program(10)
    save_program(10)
    with pytest.raises(qrp_hw.InputError, match="overwrite=True"):
        save_program(20)
