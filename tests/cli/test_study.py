"""The `study` and `sweep` commands."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from qrp_hw.learning import baselines

GRID = """version = 1
reservoirs = { family = "brickwall", n_accessible = 1, n_hidden = [1, 2], count = 2 }
noise = ["ideal", "damping:0.2:layer:hidden"]
shots = "exact"
tasks = [{ file = "=wave.npy" }]
[options]
lags = 1
"""


def test_study_writes_table_and_figure_and_rejects_invalid_options(run_cli):
    assert "nonunital-noise --sizes 1+2" in run_cli("study").stdout
    options = ("--sizes", "1+1,1x2", "--samples", 8, "--steps", 2, "--workers", 1)
    exit_status, stdout, _ = run_cli("study", "Concentration", *options, "--out", "o", "--json")
    assert exit_status == 0
    rows = json.loads(stdout)["rows"]
    expected_variances = [round(row["variance"], 12) for row in rows]
    assert pd.read_csv("o/table.csv").variance.round(12).tolist() == expected_variances
    assert Path("o/figure.png").stat().st_size > 10_000
    assert run_cli("study", "memory", "--sizes", "big").exit_status == 2
    assert run_cli("study", "memory", "--times", "1").exit_status == 2


def test_sweep_resolves_paths_from_grid_file_and_rejects_unknown_keys(run_cli, monkeypatch):
    monkeypatch.setattr(baselines, "ESN_UNITS", 30)
    Path("grids").mkdir()
    np.save("grids/=wave.npy", np.sin(np.arange(100) / 3))
    Path("grids/grid.toml").write_text(GRID)
    exit_status, _, stderr = run_cli("sweep", "grids/grid.toml", "--workers", 1)
    assert exit_status == 0, stderr
    table = pd.read_csv("results/grid/table.csv")
    assert table.score.nunique() == 4
    assert set(table.task) == {"'=wave.npy"}
    Path("grids/grid.toml").write_text(GRID.replace("shots", "shoots"))
    assert "shoots" in run_cli("sweep", "grids/grid.toml").stderr
