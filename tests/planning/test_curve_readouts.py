"""The readout of each point of a plan's curve, and the plan's printed and plotted labels."""

import math
from dataclasses import replace

import numpy as np
import pytest

from qrp_hw import brickwall, forecast, plan, plot_plan
from qrp_hw.planning import plan as planning
from qrp_hw.planning.shot_curve import ShotCurvePoint
from qrp_hw.reports.plan import build_curve_table, format_baseline_scores, summarize_plan

pytestmark = pytest.mark.usefixtures("small_echo_state_network")

RESERVOIR = brickwall(1, 1)
SERIES = np.sin(np.arange(150) / 3) ** 3
OPTIONS = {"lags": 1, "readout": "linear"}


@pytest.fixture
def linear_plan(monkeypatch):
    monkeypatch.setattr(planning, "GRID", (100,))
    return plan(SERIES, RESERVOIR, device=None, shots=1000, **OPTIONS)


def test_each_point_has_its_readout(linear_plan):
    expected = "linear, 1 lag"
    assert linear_plan.selected_readouts == dict.fromkeys([100, 1000, math.inf], expected)
    assert list(build_curve_table(linear_plan).columns[-1].cells) == 3 * [expected]
    summary = summarize_plan(linear_plan)
    assert summary["curve"][0]["readout"] == summary["floor_readout"] == expected
    assert "esn (echo state network) " in format_baseline_scores(linear_plan)


@pytest.mark.parametrize(
    ("floor", "floor_readout", "is_reported"),
    [(0.3, "quadratic, 1 lag", True), (0.3, "linear, 1 lag", False), (0.105, "other", False)],
)
def test_a_worse_score_from_another_readout_is_reported(
    linear_plan, floor, floor_readout, is_reported
):
    result = replace(
        linear_plan,
        curve=[ShotCurvePoint(100, 0.2, None, 0.01), ShotCurvePoint(1000, 0.1, None, 0.01)],
        floor=floor,
        selected_readouts=linear_plan.selected_readouts | {math.inf: floor_readout},
    )
    text = result.describe_readout_change()
    assert ("worse with infinitely many shots than with 1,000" in text) == is_reported


def test_the_plot_omits_a_label_that_would_overlap(linear_plan):
    curve = [ShotCurvePoint(shots, 0.1, shots / 100, 0.01) for shots in (100, 4000, 4096, 10_000)]
    ax = plot_plan(replace(linear_plan, curve=curve, recommended=curve[0]))
    assert [text.get_text() for text in ax.texts] == ["100", "4,000", "10,000"]


def test_the_plan_names_the_origin_of_a_measured_run(monkeypatch):
    monkeypatch.setattr(planning, "GRID", (100,))
    features = forecast(SERIES, RESERVOIR, shots=100, **OPTIONS).features
    result = plan(SERIES, RESERVOIR, measured=features, shots=100, **OPTIONS)
    assert "corrected to match a run that is itself simulated" in result.describe_setup()
