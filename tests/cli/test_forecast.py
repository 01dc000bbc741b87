"""The `forecast` command on simulators."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

VALUES = (20 + 5 * np.sin(np.arange(100) / 2) + np.arange(100) % 3).round(2)
DATES = pd.date_range("2020-01-01", periods=100).strftime("%Y-%m-%d")
ROWS = [f"{date},{value}" for date, value in zip(DATES, VALUES, strict=True)]
SMALL_RUN_OPTIONS = ("--reservoir", "alternating-2x2", "--shots", 256)


def write_lines(*lines, name="data.csv"):
    """Write `lines` to the file `name`, and return `name`."""
    Path(name).write_text("\n".join(lines) + "\n")
    return name


def test_default_forecast_prints_summary_and_writes_files(run_cli):
    exit_status, stdout, _ = run_cli(
        "forecast", write_lines(r"date,[/b]$\oops$", *ROWS), "--horizon", 2
    )
    assert exit_status == 0
    for phrase in ("Simulated, not run on hardware", "best classical baseline is", r"[/b]$\oops$"):
        assert phrase in stdout
    table = pd.read_csv("results/data/predictions.csv")
    assert table["actual"][:20].tolist() == VALUES[80:].tolist()
    assert table["date"][0] == DATES[80]
    assert table["reservoir"].notna().sum() == 22
    assert Path("results/data/forecast.png").read_bytes().startswith(b"\x89PNG")


def test_json_summary_is_independent_of_file_format(run_cli):
    def run_forecast(name):
        exit_status, stdout, _ = run_cli("forecast", name, *SMALL_RUN_OPTIONS, "--json")
        assert exit_status == 0
        return json.loads(stdout)

    reference = run_forecast(write_lines("date,sales", *ROWS))
    assert reference["rows"] == 100
    assert reference["shots"] == 256
    assert reference["actual"] == VALUES[80:].tolist()
    expected_models = {
        "reservoir",
        "persistence",
        "linear",
        "nvar",
        "esn",
        "no_memory",
        "shot_noise",
    }
    assert set(reference["nmse"]) == expected_models
    assert {"qpu_seconds", "p_value", "predicted", "forecast"} <= set(reference)
    semicolon_rows = [row.replace(",", ";").replace(".", ",") for row in ROWS]
    reversed_rows = [f"{index};{row}" for index, row in enumerate(reversed(semicolon_rows))]
    semicolon_file = write_lines(
        "Sales report", "", ";date;sales", *reversed_rows[:9], "", *reversed_rows[9:]
    )
    for name in (semicolon_file, write_lines(*map(str, VALUES), name="bare.txt")):
        assert run_forecast(name)["predicted"] == reference["predicted"]
    assert Path("results/data-2").is_dir()


def test_aer_and_exact_values_agree(run_cli):
    arguments = (
        "forecast",
        write_lines("date,sales", *ROWS),
        *SMALL_RUN_OPTIONS,
        "--shots",
        "exact",
        "--json",
    )
    simulator_summary = json.loads(run_cli(*arguments, "--backend", "simulator").stdout)
    aer_summary = json.loads(run_cli(*arguments, "--backend", "aer").stdout)
    assert simulator_summary["shots"] is None
    assert simulator_summary["predicted"] == pytest.approx(aer_summary["predicted"], abs=1e-4)


@pytest.mark.parametrize(
    ("lines", "options", "expected_message"),
    [
        (None, [], "data.csv"),
        (["date,a", *ROWS], ["--column", "b"], "'a'"),
        (["date,a,b", *(f"{row},{k * k % 7}" for k, row in enumerate(ROWS))], [], "--column"),
        (["date,a", *ROWS, "2021-01-01,many"], [], "many"),
        (["date,a", *ROWS, "2021-01-01,"], [], "--fill"),
        (["a", *["3.5"] * 100], [], "constant"),
        (["date,a", *ROWS[:12]], [], "too short"),
        (["date,a", *ROWS], ["--shots", "lots"], "--shots"),
        (["date,a", *ROWS], ["--device", "atlantis"], "fez"),
        (["date,a", *ROWS], ["--reservoir", "none"], "pairs"),
        (["date,a", *ROWS], ["--backend", "other"], "--backend"),
        (["date,a", *ROWS], ["--out", "data.csv"], "--out"),
    ],
)
def test_invalid_input_prints_one_message_and_exits_with_status_2(
    run_cli, lines, options, expected_message
):
    if lines:
        write_lines(*lines)
    exit_status, stdout, stderr = run_cli("forecast", "data.csv", "--json", *options)
    assert exit_status == 2
    assert stdout == ""
    assert expected_message in stderr
    assert len(stderr.splitlines()) == 1
    assert not Path("results").exists()
