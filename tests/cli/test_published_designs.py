"""The ready specs of published designs go through `forecast`, `plan` and `report`.

These runs are noiseless, to be quick. `benchmarks/published_designs.py` repeats them on a device.
"""

import json
from pathlib import Path

import pytest
from matplotlib.figure import Figure

NAMES = [
    "fujii-nakajima",
    "fujii-nakajima-trotter",
    "repeated-measurement",
    "weak-measurement",
    "feedback",
    "noise-induced",
    "nisqrc",
]


@pytest.mark.usefixtures("forecast_arguments")
@pytest.mark.parametrize("name", NAMES)
def test_each_design_is_forecast_planned_and_reported(name, run_cli, monkeypatch):
    monkeypatch.setattr("qrp_hw.visualization.plan.plot_plan", lambda _: Figure((1, 1)).gca())
    monkeypatch.setattr("qrp_hw.planning.plan.GRID", (100,))
    arguments = (
        "wave.csv",
        "--reservoir",
        name,
        "--device",
        "ideal",
        "--shots",
        100,
        "--train",
        50,
    )
    arguments += ("--lags", 0, "--transform", "none")
    forecast = run_cli("forecast", *arguments, "--out", "results")
    assert forecast.exit_status == 0, forecast.stderr
    assert run_cli("report", "results").exit_status == 0
    assert "test NMSE" in Path("results/report.html").read_text()
    plan = run_cli("plan", *arguments, "--json")
    if name == "feedback":
        assert plan.exit_status == 2
        assert "a device would need a separate job for each row" in plan.stderr
    else:
        assert plan.exit_status == 0, plan.stderr
        assert [point["shots"] for point in json.loads(plan.stdout)["curve"]] == [100]
