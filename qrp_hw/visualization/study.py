"""Plot a study's panels."""

import math
import re
from collections.abc import Sequence
from string import ascii_lowercase
from typing import Literal

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from qrp_hw.analysis.measures import MEAN_SQUARE_TOLERANCE
from qrp_hw.exceptions import InputError
from qrp_hw.studies.base import Panel
from qrp_hw.studies.registry import Study
from qrp_hw.utils.validation import validate_integer
from qrp_hw.visualization.figure_utils import get_root_figure
from qrp_hw.visualization.study_labels import X_LABELS, format_legend_label

NO_RESULTS_MESSAGE = "No cell of this study gave a result, so there is nothing to draw."
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#000000", "#56B4E9", "#E69F00", "#999999")
_MARKERS = "os^DvXP"
_THEORY_COLOR = "#444444"
_THEORY_LINE_STYLES: tuple[Literal["-", "--", "-."], ...] = ("-", "--", "-.")
_PANEL_WIDTH = 3.5  # inches, which is one column of a journal
_PANEL_HEIGHT = 3.7  # inches, with the legend
_LEGEND_WIDTH = 62  # characters
_LEGEND_HANDLE_WIDTH = 9  # characters


def plot_study(study: Study, ax: Axes | None = None, panel: int | None = None) -> Figure:
    """Plot a study's results as points with standard errors, and its theory as lines.

    Args:
        study: The result of `study`.
        ax: The axes on which to draw a single panel. By default, a new figure is created.
        panel: The index of the only panel to draw, from 0. By default, `ax` gets the first panel,
            and a new figure gets all of them.

    Returns:
        The figure that contains the panels.

    Raises:
        InputError: Every cell of the study failed, or `panel` is out of range.
    """
    panels = select_panel_rows(study)
    if not panels:
        raise InputError(NO_RESULTS_MESSAGE)
    if ax is not None or panel is not None:
        panel_index = validate_integer("panel", panel or 0, 0, len(panels) - 1)
        panels = [panels[panel_index]]
    if ax is not None:
        _draw_panel(ax, *panels[0])
        return get_root_figure(ax)
    row_count = 2 if len(panels) > 3 else 1
    column_count = math.ceil(len(panels) / row_count)
    size = (_PANEL_WIDTH * max(1.4, column_count), _PANEL_HEIGHT * row_count + 0.3)
    figure = Figure(size, layout="constrained")
    for index, (current_panel, rows) in enumerate(panels):
        prefix = f"({ascii_lowercase[index]}) " if len(panels) > 1 else ""
        panel_ax = figure.add_subplot(row_count, column_count, index + 1)
        _draw_panel(panel_ax, current_panel, rows, prefix)
    figure.suptitle(study.description, fontsize="medium", parse_math=False, wrap=True)
    return figure


def select_panel_rows(study: Study) -> list[tuple[Panel, pd.DataFrame]]:
    """Return each panel (subplot) of `study` that has data, with the table rows that it plots.

    Panels with a single x value are omitted, unless no other panel has data.
    """
    nonempty_panels = []
    for panel in study.panels:
        if panel.x_column not in study.table or panel.y_column not in study.table:
            continue
        rows = study.table.dropna(subset=[panel.x_column, panel.y_column])
        if panel.row_query:
            rows = rows.query(panel.row_query)
        if len(rows):
            nonempty_panels.append((panel, rows))
    curve_panels = [
        (panel, rows) for panel, rows in nonempty_panels if rows[panel.x_column].nunique() > 1
    ]
    return curve_panels or nonempty_panels


def _draw_panel(ax: Axes, panel: Panel, rows: pd.DataFrame, title_prefix: str = "") -> None:
    """Draw the table `rows` on `ax` as `panel` specifies, with theory lines, legend and scales."""
    theory_labels = {
        column: label
        for column, label in panel.theory_labels.items()
        if column in rows and rows[column].any()
    }
    y_values = rows[panel.y_column]
    is_y_logarithmic = "y" in panel.log_axes and (y_values > MEAN_SQUARE_TOLERANCE).any()
    # A logarithmic axis omits values that are zero up to rounding.
    is_visible = y_values > (MEAN_SQUARE_TOLERANCE if is_y_logarithmic else -math.inf)
    _draw_curves(ax, panel, rows, is_visible, list(theory_labels))
    has_categories = isinstance(rows[panel.x_column].iloc[0], str)
    _add_legend(ax, list(theory_labels.values()))

    ax.set(xlabel=X_LABELS[panel.x_column], ylabel=panel.y_label)
    ax.set_title(title_prefix + panel.title.format_map(rows.iloc[0]), fontsize="medium")
    if is_y_logarithmic:
        ax.set_yscale("log")
        ax.set_ylim(bottom=max(ax.get_ylim()[0], y_values[is_visible].min() / 10))
    if panel.reference_level is not None:
        ax.axhline(panel.reference_level, color=_THEORY_COLOR, lw=0.8, zorder=0)
    if panel.y_limits is not None:
        ax.set_ylim(panel.y_limits)
    if has_categories:
        ax.tick_params("x", labelsize=8, labelrotation=40, labelrotation_mode="xtick")
    elif "x" in panel.log_axes:
        ax.set_xscale("log", base=2)
        ax.xaxis.set_major_formatter("{x:,.0f}")
    elif (rows[panel.x_column] % 1 == 0).all():
        ax.locator_params("x", integer=True, min_n_ticks=1, nbins=6, steps=[1, 2, 5, 10])


def _draw_curves(
    ax: Axes, panel: Panel, rows: pd.DataFrame, is_visible: pd.Series, theory_columns: Sequence[str]
) -> None:
    """Draw one curve with error bars per group of `rows`, and a line for each theory column.

    `is_visible` has one flag per row, and is False for the points to omit. A theory line has its
    curve's colour, or is grey if it is the same for all curves.
    """
    curves = _split_into_curves(panel, rows)
    for index, (label, curve_rows) in enumerate(curves, panel.first_style):
        color = _COLORS[index % len(_COLORS)]
        x = curve_rows[panel.x_column].tolist()
        if isinstance(x[0], str):
            x = [format_legend_label(row, [panel.x_column]) for _, row in curve_rows.iterrows()]
        y = curve_rows[panel.y_column].where(is_visible[curve_rows.index])
        if y.isna().all():
            label = f"{label or 'Simulation'} (zero)"
        elif theory_columns and not label:
            label = panel.curve_label
        ax.errorbar(
            x,
            y,
            curve_rows.get("stderr"),
            linestyle="" if isinstance(x[0], str) else ":",
            lw=1,
            color=color,
            marker=_MARKERS[index % len(_MARKERS)],
            ms=4.5,
            # Open markers keep a curve visible where the next one coincides with it.
            fillstyle="none" if index % 2 else "full",
            capsize=1.5,
            label=label,
        )
        for column, line_style in zip(theory_columns, _THEORY_LINE_STYLES, strict=False):
            distinct_counts = rows.groupby(panel.x_column)[column].nunique()
            line_color = _THEORY_COLOR if (distinct_counts <= 1).all() else color
            ax.plot(x, curve_rows[column], line_style, color=line_color, lw=1, zorder=1)


def _split_into_curves(panel: Panel, rows: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """Group the table `rows` into curves, and return each one's legend label and rows.

    The grouping columns are `panel.group_columns` and "noise", except for constant ones.
    """
    group_columns = [
        column
        for column in (*panel.group_columns, "noise")
        if column in rows and rows[column].nunique() > 1
    ]
    if not group_columns:
        return [("", rows)]
    curves = []
    for _, curve_rows in rows.groupby(group_columns, sort=False):
        label = format_legend_label(curve_rows.iloc[0], group_columns)
        curves.append((label, curve_rows))
    return curves


def _add_legend(ax: Axes, theory_labels: Sequence[str]) -> None:
    """Add a legend below `ax` for its labelled curves and the theory lines, if there are any."""
    handles, labels = ax.get_legend_handles_labels()
    for line_style in _THEORY_LINE_STYLES[: len(theory_labels)]:
        handles.append(Line2D([], [], linestyle=line_style, color=_THEORY_COLOR, lw=1))
    if not handles:
        return
    labels = [*labels, *theory_labels]
    longest_length = max(len(re.sub(r"\\[a-z]*|[$_{}^]", "", label)) for label in labels)
    ax.legend(
        handles,
        labels,
        fontsize=8,
        ncols=min(3, max(1, _LEGEND_WIDTH // (longest_length + _LEGEND_HANDLE_WIDTH))),
        columnspacing=1,
        handletextpad=0.4,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=4.5,  # in font sizes, which leaves room for the x label
        frameon=False,
    )
