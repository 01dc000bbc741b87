"""Stored device histories, sweep grids, sweep cells and output records open."""

from pathlib import Path

from qrp_hw.storage import device_history
from qrp_hw.sweeps.cache import _read_cached_rows
from qrp_hw.sweeps.config import read_grid
from qrp_hw.utils.output_files import Output

FIXTURE_DIRECTORY = Path(__file__).parent / "v2"


def test_a_device_history_has_its_sizes_and_failures(monkeypatch):
    monkeypatch.setattr(device_history, "MAX_AGE_SECONDS", float("inf"))
    outcomes = device_history.read_outcomes(FIXTURE_DIRECTORY, "ibm_small")
    assert [(item.size.shots, item.failure) for item in outcomes] == [(48, None), (96, "payload")]


def test_a_sweep_grid_has_its_axes_and_options():
    grid = read_grid(FIXTURE_DIRECTORY / "grid.toml")
    assert [reservoir.n_qubits for (reservoir,) in grid["reservoirs"].values()] == [2, 3]
    assert list(grid["noise"]) == ["ideal", "damping:0.05:layer"]
    assert list(grid["tasks"]) == ["narma2:size=300"]
    assert (grid["shots"], grid["seeds"], grid["lags"]) == ([100, "exact"], [0, 1], 4)


def test_a_sweep_cell_has_its_rows():
    expected_row = {"metric": "nmse", "score": 0.25, "lags": 4, "p_value": None}
    assert _read_cached_rows([FIXTURE_DIRECTORY / "sweep-cell.json"]) == {0: [expected_row]}


def test_an_output_record_identifies_the_call_that_wrote_its_file():
    path = FIXTURE_DIRECTORY / "output" / "table.csv"
    assert Output.for_file(path, "first-call").find_conflict() is None
    assert Output.for_file(path, "second-call").find_conflict() is not None
