"""A file's control characters never reach the terminal, and a reader's notes come first."""

import json
import logging
from pathlib import Path

import numpy as np
import pytest

import qrp_hw

CONTROL_CHARACTER_NAME = "le\x1b[2J\x1b]0;title\x1b\\\x9b31m\u202evel"
IDEAL_OPTIONS = ("--device", "ideal", "--transform", "none")


def assert_escaped(text):
    assert "\\x1b[2J" in text
    assert not set(text) & set("\x1b\x9b\u202e")


def test_a_column_name_is_escaped_in_results_and_errors(run_cli, forecast_arguments):
    values = Path("wave.csv").read_text().split()[1:]
    rows = [f'"{CONTROL_CHARACTER_NAME}",other', *(f"{value},{value}1" for value in values)]
    Path("wave.csv").write_text("\n".join(rows), encoding="utf-8")
    exit_status, stdout, stderr = run_cli(
        *forecast_arguments, *IDEAL_OPTIONS, "--column", 1, "--out", "o"
    )
    assert exit_status == 0, stderr
    assert_escaped(stdout + stderr)
    assert_escaped(repr(qrp_hw.Model.load("o")))
    exit_status, _, stderr = run_cli(*forecast_arguments, *IDEAL_OPTIONS, "--column", "absent")
    assert exit_status == 2
    assert_escaped(stderr)


def test_a_snapshot_and_a_log_record_are_escaped(run_cli, caplog):
    snapshot = json.loads(qrp_hw.Calibration.load("fez").to_snapshot_json())
    Path("snapshot.json").write_text(json.dumps(snapshot | {CONTROL_CHARACTER_NAME: 1}))
    with pytest.raises(qrp_hw.InputError) as raised:
        qrp_hw.Calibration.load("snapshot.json")
    assert_escaped(str(raised.value))
    logging.getLogger("qrp_hw").warning("The cell failed: %s", CONTROL_CHARACTER_NAME)
    assert_escaped(caplog.text)


def test_sweep_and_forecast_print_reader_notes_before_running(run_cli, forecast_arguments):
    values = np.sin(np.arange(90))
    values[20] = np.nan
    np.savetxt("wave.csv", values, header="level", comments="")
    (note,) = qrp_hw.read_series("wave.csv", fill=True).notes
    grid = 'version = 1\nreservoirs = "spec.toml"\nnoise = "ideal"\nshots = 50\n'
    grid += 'tasks = { file = "wave.csv", fill = true }\n[options]\ntransform = "none"'
    Path("grid.toml").write_text(grid)
    stderr = run_cli("sweep", "grid.toml", "--workers", 1).stderr
    assert stderr.count(note) == 1
    assert stderr.index(note) < stderr.index("Progress:")
    _, stdout, stderr = run_cli(*forecast_arguments, *IDEAL_OPTIONS, "--fill")
    assert (stdout + stderr).count(note) == 1
    assert stderr.index(note) < stderr.index("Progress:")


def test_predict_shows_the_notes_of_sequences(run_cli, forecast_arguments):
    rows = [
        f"s{index},{step},{np.sin(index + step * (0.4 + index % 2))},{'ab'[index % 2]}"
        for index in range(50)
        for step in range(6)
    ]
    Path("old.csv").write_text("\n".join(["id,step,x,kind", *rows]))
    rows[2] = "s0,2,,a"
    Path("new.csv").write_text("\n".join(["id,step,x,kind", *rows]))
    options = ("--label", "kind", "--reservoir", "spec.toml", "--device", "ideal", "--out", "m")
    assert (
        run_cli("forecast", "old.csv", "--sequence", "id", "--shots", 50, *options).exit_status == 0
    )
    exit_status, _, stderr = run_cli("predict", "m", "new.csv", "--sequence", "id", "--fill")
    assert exit_status == 0, stderr
    assert "filled" in stderr.lower(), stderr
