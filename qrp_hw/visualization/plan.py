"""Plot a plan's predicted error against its cost."""

from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qrp_hw.exceptions import InputError
from qrp_hw.planning.result import Plan
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.visualization.figure_utils import CLASSICAL_COLOR, QUANTUM_COLOR, get_model_label

FREE_QPU_SECONDS = 600  # the allowance of IBM's Open Plan per 28 days
_MAX_TITLE_COLUMNS = 70
_MIN_LABEL_DISTANCE = 0.06  # as a fraction of the logarithmic range of the costs
_BASELINE_LINE_STYLES = (":", "--", "-.", "-", (0, (8, 2, 1, 2, 1, 2)))


def plot_plan(found: Plan, ax: Axes | None = None) -> Axes:
    """Plot the predicted test score against QPU seconds, or against shots without a device.

    A band shows two standard deviations between runs, from shot noise and the device's assumed
    values. Horizontal lines mark the classical baselines, and a vertical one IBM's free allowance.

    Args:
        found: The result of `plan`.
        ax: The axes to draw on. By default, a new figure is created.

    Returns:
        The axes that were drawn on.

    Raises:
        InputError: The plan has no curve, as with `detect`.
    """
    plan = found
    if not plan.curve:
        raise InputError(f"This plan has no curve to plot. {plan.reason}")
    ax = ax or Figure((8, 5), layout="constrained").subplots()
    has_qpu_seconds = all(point.qpu_seconds for point in plan.curve)
    costs = np.array(
        [point.qpu_seconds if has_qpu_seconds else point.shots for point in plan.curve]
    )
    scores, deviations = np.array([(point.nmse, point.spread) for point in plan.curve]).T
    # The lower limit stays positive, since the axis may be logarithmic.
    lower_limits = np.maximum(scores - 2 * deviations, scores / 3)
    ax.fill_between(costs, lower_limits, scores + 2 * deviations, color=QUANTUM_COLOR, alpha=0.2)
    ax.plot(costs, scores, "o-", color=QUANTUM_COLOR, label="Quantum reservoir ± 2 s.d.")
    if plan.unmitigated:
        unmitigated = [point.nmse for point in plan.unmitigated]
        ax.plot(costs, unmitigated, "s--", color="#009E73", label="Unmitigated, equal cost")
    _mark_points(ax, plan, costs, label_all=has_qpu_seconds)

    is_logarithmic = not plan.metric.higher_is_better and scores.min() > 0
    min_drawn_score = scores.min() / 1000 if is_logarithmic else -np.inf
    _draw_baselines(ax, plan, costs, min_drawn_score)
    if has_qpu_seconds:
        label = f"IBM Open Plan ({FREE_QPU_SECONDS} s)"
        ax.axvline(FREE_QPU_SECONDS, color="#666666", linestyle="--", label=label)
    ax.set(xscale="log", ylabel=f"Predicted test {plan.metric.title}")
    ax.set_yscale("log" if is_logarithmic else "linear")
    ax.set_xlabel("QPU time (s); point labels: shots" if has_qpu_seconds else "Shots")
    device_text = fill(f"Simulated for {plan.device}", _MAX_TITLE_COLUMNS)
    title = f"{device_text}\nBand: {plan.describe_spread()}"
    ax.set_title(title, parse_math=False)
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=3, frameon=False)
    return ax


def _mark_points(ax: Axes, plan: Plan, costs: FloatArray, *, label_all: bool) -> None:
    """Mark the recommended point with a star and its shot count. `label_all` labels every point.

    `costs` has the x coordinate of each point of `plan.curve`. A label that would overlap the
    previous one is omitted.
    """
    min_cost_ratio = (costs.max() / costs.min()) ** _MIN_LABEL_DISTANCE
    min_labelled_cost = 0.0
    for point, cost in zip(plan.curve, costs, strict=True):
        is_recommended = point == plan.recommended
        if is_recommended:
            ax.plot(cost, point.nmse, "*", color="black", markersize=14, label="Recommended run")
        has_upper_label = label_all and not is_recommended and cost >= min_labelled_cost
        if has_upper_label:
            min_labelled_cost = min_cost_ratio * cost
        if is_recommended or has_upper_label:
            vertical_offset = -16 if is_recommended else 8
            ax.annotate(
                f"{point.shots:,}",
                (cost, point.nmse),
                (0, vertical_offset),
                textcoords="offset points",
                ha="center",
                size=8,
            )


def _draw_baselines(ax: Axes, plan: Plan, costs: FloatArray, min_drawn_score: float) -> None:
    """Draw a horizontal line at each baseline's score.

    A score below `min_drawn_score` is drawn at that limit, with a triangle at each of `costs`.
    """
    for (name, score), style in zip(plan.baselines.items(), _BASELINE_LINE_STYLES, strict=False):
        label = f"{get_model_label(name)} ({score:.2g})"
        if score < min_drawn_score:
            label = f"{get_model_label(name)} ({score:.2g}, off scale)"
            marker_heights = np.full(len(costs), min_drawn_score)
            ax.plot(costs, marker_heights, "v", color=CLASSICAL_COLOR, fillstyle="none")
        height = max(score, min_drawn_score)
        ax.axhline(height, color=CLASSICAL_COLOR, linestyle=style, linewidth=1, label=label)
