"""The score plots label differenced features, and mark values that are off scale."""

from dataclasses import replace

import numpy as np
import pytest

from qrp_hw import Simulator, brickwall, forecast, plan, plot_plan, plot_scores
from qrp_hw.learning import baselines
from qrp_hw.learning.metrics import Score

pytestmark = pytest.mark.usefixtures("small_echo_state_network")

VALUES = np.sin(np.arange(120) / 2.5) + np.random.default_rng(0).normal(0, 0.1, 120)


@pytest.fixture(autouse=True)
def _use_small_esn(monkeypatch):
    monkeypatch.setattr(baselines, "ESN_UNITS", 30)


def run_forecast(transform):
    options = {"shots": None, "lags": 2, "transform": transform}
    return forecast(VALUES, brickwall(1, 1), backend=Simulator(), **options)


def get_markers(ax, row_index):
    """Return the x coordinate of each marker in one row of a score plot, by marker symbol."""
    lines = (line for line in ax.lines if list(line.get_ydata()) == [row_index])
    return {line.get_marker(): line.get_xdata()[0] for line in lines}


@pytest.mark.parametrize(
    ("transform", "expected_label"),
    [("none", "Quantum reservoir, no lags"), ("diff", "Quantum reservoir, no lags (after diff)")],
)
def test_label_states_whether_features_are_differenced(transform, expected_label):
    labels = plot_scores(run_forecast(transform)).get_yticklabels()
    assert expected_label in [label.get_text() for label in labels]


def test_truncated_values_and_error_bars_are_marked():
    result = run_forecast("none")
    scores = {"reservoir": Score(0.5, 0.1), "linear": Score(1e-25, 1e-26), "nvar": Score(0.2, 0.3)}
    ax = plot_scores(replace(result, scores=scores))
    assert get_markers(ax, 0) == {"o": 0.5}
    assert set(get_markers(ax, 1)) == {"<"}
    assert "1e-25 (off scale)" in [text.get_text() for text in ax.texts]
    assert get_markers(ax, 2) == pytest.approx({"o": 0.2, "<": 0.02})


def test_a_narrow_score_axis_has_at_least_three_ticks():
    scores = {"reservoir": Score(1.4, 0.15), "linear": Score(1.68, 0.26), "nvar": Score(1.28, 0.25)}
    ax = plot_scores(replace(run_forecast("none"), scores=scores))
    lower, upper = ax.get_xlim()
    assert sum(lower <= tick <= upper for tick in ax.get_xticks()) >= 3


def test_plan_plot_marks_a_baseline_that_is_off_scale(monkeypatch):
    monkeypatch.setattr("qrp_hw.planning.plan.GRID", (100,))
    result = plan(VALUES, brickwall(1, 1), device=None, lags=2)
    ax = plot_plan(replace(result, baselines={"linear": 1e-25, "esn": 0.1}))
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels[-2:] == ["Linear model (1e-25, off scale)", "Echo state network (0.1)"]
