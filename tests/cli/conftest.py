"""Fixtures that run `qrp-hw` in the test process."""

import sys
from typing import NamedTuple

import numpy as np
import pytest
from matplotlib.figure import Figure

from qrp_hw import brickwall, save_spec
from qrp_hw.cli.main import main


class CommandResult(NamedTuple):
    exit_status: int
    stdout: str
    stderr: str


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """A function that runs `qrp-hw` in a temporary directory, and returns a `CommandResult`."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["qrp-hw", *map(str, arguments)])
        with pytest.raises(SystemExit) as raised:
            main()
        captured = capsys.readouterr()
        return CommandResult(raised.value.code, captured.out, captured.err)

    return run_command


@pytest.fixture
def forecast_arguments(run_cli, monkeypatch):
    """Write a short series and one small reservoir, and return their `forecast` arguments."""
    monkeypatch.setattr("qrp_hw.learning.baselines.ESN_UNITS", 10)
    # Drawing the real figure takes most of a small forecast's time.
    monkeypatch.setattr(
        "qrp_hw.visualization.forecast.build_forecast_figure", lambda _: Figure((1, 1))
    )
    noise = np.random.default_rng(0).normal(0, 0.05, 90)
    np.savetxt("wave.csv", 3 + np.sin(np.arange(90) / 2.5) + noise, header="level", comments="")
    save_spec(brickwall(1, 1), "spec.toml")
    return ("forecast", "wave.csv", "--reservoir", "spec.toml", "--shots", 50, "--lags", 2)
