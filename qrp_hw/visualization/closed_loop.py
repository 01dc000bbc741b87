"""Plot series that a model generated from its own predictions, and their valid times."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qrp_hw.escaping import escape_controls
from qrp_hw.forecasting.closed_loop_result import BASELINE_NAMES, ClosedLoopResult
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.visualization.figure_utils import (
    CLASSICAL_COLOR,
    CONTROL_COLOR,
    MAX_PANELS,
    QUANTUM_COLOR,
    get_model_label,
)

_MAX_PLOTTED_STEPS = 5000


def plot_trajectories(
    result: ClosedLoopResult,
    series_values: FloatArray,
    column_names: Sequence[str],
    axes: Sequence[Axes],
) -> None:
    """Plot the actual and generated values from the first start, with a column on each of `axes`.

    The generated values are those of the reservoirs and of the baseline with the longest valid
    time. A dashed line marks the reservoirs' median valid time. `series_values` has the
    whole series, shape (steps, columns).
    """
    step_count = len(result.generated["reservoir"])
    steps = np.arange(1, step_count + 1)
    times = steps / result.steps_per_unit
    actual = series_values[result.starts[0] + steps]
    colors = {"reservoir": QUANTUM_COLOR}
    if result.best_baseline in result.generated:
        colors = {result.best_baseline: CLASSICAL_COLOR} | colors
    for index, (ax, column_name) in enumerate(zip(axes, column_names, strict=False)):
        ax.plot(times, actual[:, index], color="black", linewidth=2, label="Data")
        lower, upper = ax.get_ylim()
        for name, color in colors.items():
            values = result.generated[name][:, index]
            ax.plot(times, values, color=color, linewidth=1, label=get_model_label(name))
        median = result.valid_time["reservoir"]
        ax.axvline(median, color=QUANTUM_COLOR, linestyle="--", label="Median valid time")
        padding = 0.15 * (upper - lower)
        ax.set(xlim=(0, times[-1]), ylim=(lower - padding, upper + padding))
        ax.set_ylabel(escape_controls(column_name)[:40], parse_math=False)
    axes[0].legend(ncols=2, loc="lower left", bbox_to_anchor=(0, 1), frameon=False)
    axes[-1].set_xlabel(f"Time in closed loop ({result.unit})")


def plot_valid_times(result: ClosedLoopResult, ax: Axes) -> None:
    """Plot each model's valid time from every start, with a bar at the median."""
    for row_index, (name, steps) in enumerate(result.valid_steps.items()):
        color = CLASSICAL_COLOR if name in BASELINE_NAMES else CONTROL_COLOR
        if name == "reservoir":
            color = QUANTUM_COLOR
        heights = np.full(len(steps), row_index)
        ax.plot(steps / result.steps_per_unit, heights, ".", color=color, alpha=0.4)
        ax.plot(result.valid_time[name], row_index, "|", color="black", markersize=14)
    labels = [
        f"{get_model_label(name)}: {result.format_valid_time(name)}" for name in result.valid_steps
    ]
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.set_xlabel(
        f"Valid prediction time ({result.unit}); points: {len(result.starts)} starts, bar: median"
    )


def build_generation_figure(values: FloatArray, column_names: Sequence[str]) -> Figure:
    """Return a figure of the first 5,000 `values` of `Model.generate`, with a panel per column."""
    columns = values.reshape(len(values), -1)[:_MAX_PLOTTED_STEPS].T[:MAX_PANELS]
    figure = Figure((10, 1.5 + 1.5 * len(columns)), layout="constrained")
    axes = figure.subplots(len(columns), sharex=True, squeeze=False)[:, 0]
    for ax, column, name in zip(axes, columns, column_names, strict=False):
        ax.plot(np.arange(1, len(column) + 1), column, ".-", color=QUANTUM_COLOR, lw=1, ms=2)
        ax.set_ylabel(escape_controls(name)[:40], parse_math=False)
    axes[-1].set_xlabel("Steps after the end of the series (simulated)")
    return figure
