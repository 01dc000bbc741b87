"""`report` returns the page that the forecast saved, but only while its run is unchanged."""

from pathlib import Path

import pytest

from qrp_hw import Run, brickwall, run
from qrp_hw.forecasting import result_loading

IDEAL_OPTIONS = ("--device", "ideal", "--transform", "none")


@pytest.fixture
def analyzed_paths(monkeypatch):
    """The paths whose analysis `report` has repeated."""
    paths = []
    load_results = result_loading.load_results

    def record_path(path, *arguments):
        paths.append(path)
        return load_results(path, *arguments)

    monkeypatch.setattr(result_loading, "load_results", record_path)
    return paths


def test_the_saved_page_equals_the_recomputed_one(run_cli, forecast_arguments, analyzed_paths):
    arguments = (*forecast_arguments, *IDEAL_OPTIONS, "--store", "runs", "--out", "o")
    assert run_cli(*arguments).exit_status == 0
    expected = Path("o/report.html").read_text()
    for source in ("o", "runs"):
        assert run_cli("report", source, "--out", f"{source}.html").exit_status == 0
        assert Path(f"{source}.html").read_text() == expected
    assert not analyzed_paths

    saved_path = Path("o/.saved-report.json")
    saved_path.write_text(saved_path.read_text().replace('"page": "', '"page": "AAAA'))
    assert run_cli("report", "o", "--out", "again.html").exit_status == 0
    assert analyzed_paths == [Path("o")]
    assert Path("again.html").read_text() == expected

    assert run_cli(*arguments[:-1], "more", "--shots", 60).exit_status == 0
    assert run_cli("report", "o").exit_status == 0
    assert analyzed_paths == [Path("o")] * 2


@pytest.mark.parametrize(("shots", "row_count"), [(77, 3), (50, 4)], ids=["shots", "rows"])
def test_a_run_that_has_grown_is_analyzed_again(run_cli, analyzed_paths, shots, row_count):
    inputs = [0.1, 0.9, 0.4, 0.6]
    run(brickwall(1, 1), inputs[:3], shots=50, seed=1, store="runs")
    for name in ("first.html", "second.html"):
        assert run_cli("report", "runs", "--out", name).exit_status == 0
    assert analyzed_paths == [Run.load("runs").folder]
    run(brickwall(1, 1), inputs[:row_count], shots=shots, seed=1, store="runs")
    assert run_cli("report", "runs", "--out", "third.html").exit_status == 0
    page = Path("third.html").read_text()
    assert f"{row_count} rows" in page
    assert f"<td>{shots} for each circuit" in page
