"""The reader's options and notes on the command line."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import qrp_hw

VALUES = (20 + 5 * np.sin(np.arange(100) / 2)).round(2)


@pytest.mark.parametrize(
    "arguments",
    [("forecast",), ("plan",), ("tune", "--save", "tuned.toml"), ("compile",)],
    ids=lambda arguments: arguments[0],
)
def test_reader_notes_are_printed_once_before_running(run_cli, arguments):
    dates = pd.date_range("2020-01-01", periods=len(VALUES), name="date")
    pd.DataFrame({"level": VALUES}, dates)[::-1].to_csv("data.csv")
    exit_status, _, stderr = run_cli(*arguments, "data.csv", "--horizon", 5000)
    assert exit_status == 2
    assert stderr.count("Sorted the rows by date") == 1


def test_missing_and_time_column_reach_the_forecast(run_cli):
    values = VALUES.copy()
    values[10] = -999
    frame = pd.DataFrame({"level": values, "tick": np.arange(len(values)) ** 2})
    frame[::-1].to_csv("data.csv", index=False)
    options = ("--count", 2, "--shots", "exact", "--device", "ideal", "--out", "output")
    exit_status, _, stderr = run_cli("forecast", "data.csv", "--column", "level", *options)
    assert exit_status == 2
    assert "--missing -999" in stderr

    reader_options = ("--missing", -999, "--fill", "--time-column", "tick")
    exit_status, _, stderr = run_cli("forecast", "data.csv", *reader_options, *options)
    assert exit_status == 0, stderr
    series = qrp_hw.read_data(Path("output", "forecast.json"))
    values[10] = values[9]
    assert series.values.tolist() == values.tolist()
    assert np.flatnonzero(~series.observed).tolist() == [10]
