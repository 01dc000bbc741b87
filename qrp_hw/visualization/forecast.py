"""Plot a forecast's predictions and scores."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from qrp_hw.escaping import escape_controls
from qrp_hw.learning.metrics import Metric, Score
from qrp_hw.utils.array_types import AnyArray, FloatArray, IntArray
from qrp_hw.utils.validation import validate_integer
from qrp_hw.visualization.closed_loop import plot_trajectories, plot_valid_times
from qrp_hw.visualization.figure_utils import (
    CLASSICAL_COLOR,
    CONTROL_COLOR,
    MAX_PANELS,
    QUANTUM_COLOR,
    get_model_label,
)
from qrp_hw.visualization.forecast_plot_data import ForecastPlotData

if TYPE_CHECKING:
    from qrp_hw.forecasting.result import Forecast

_MAX_PLOTTED_ROWS = 200
_MAX_LABELLED_CLASSES = 15
_MIN_SCORE_HEIGHT = 2.8  # inches
_SCORE_ROW_HEIGHT = 0.26  # inches
_MIN_LOGARITHMIC_VALUE = 1e-12
_MIN_BAR_FRACTION = 0.1  # of the value, at which an error bar ends on a logarithmic axis


def plot_forecast(result: Forecast, ax: Axes | None = None, *, target: int = 0) -> Axes:
    """Plot a forecast's test predictions in the form that suits its metric.

    A classification gives a confusion matrix, and a capacity task gives the squared correlation of
    each target. Any other forecast gives the last 200 test values of one target, with their
    predictions and prediction intervals.

    Args:
        result: The result of `forecast`.
        ax: The axes to draw on. By default, a new figure is created.
        target: The index of the target whose test values are plotted.

    Returns:
        The axes that were drawn on.
    """
    target = validate_integer("target", target, 0, len(result.problem.preprocessor.targets) - 1)
    ax = ax or create_figure(4).subplots()
    _plot_test_values(ForecastPlotData.from_forecast(result), ax, target)
    return ax


def create_figure(height: float) -> Figure:
    """Return an empty figure that is 10 inches wide and `height` inches high."""
    return Figure((10, height), layout="constrained")


def _plot_test_values(data: ForecastPlotData, ax: Axes, target: int) -> None:
    """Draw `plot_forecast` of `data` on `ax`, for the target with the index `target`."""
    match data.metric.name:
        case "error_rate":
            _plot_confusion_matrix(data, ax)
        case "capacity":
            _plot_capacities(data, ax)
        case _:
            _plot_predictions(data, ax, target)


def _plot_predictions(data: ForecastPlotData, ax: Axes, target: int) -> None:
    """Plot the last 200 test values of the column `target` on `ax`, with their predictions.

    The predictions are those of the reservoirs, with intervals, and of the best classical baseline.
    """
    times = data.times
    row_count = min(_MAX_PLOTTED_ROWS, len(data.actual))
    steps = np.arange(row_count) if data.test_steps is None else data.test_steps[-row_count:]
    x = steps if times is None else times[steps]

    if data.interval is not None:
        lower, upper = (_get_target(bound, target)[-row_count:] for bound in data.interval)
        label = f"{data.coverage:.0%} prediction interval"
        ax.fill_between(x, lower, upper, color=QUANTUM_COLOR, alpha=0.2, lw=0, label=label)
    baseline = data.best_baseline
    actual_values = _get_target(data.actual, target)[-row_count:]
    baseline_values = _get_target(data.predictions[baseline], target)[-row_count:]
    reservoir_values = _get_target(data.predicted, target)[-row_count:]
    ax.plot(x, actual_values, color="black", linewidth=1, label="Data")
    ax.plot(x, baseline_values, "x", color=CLASSICAL_COLOR, ms=4, label=get_model_label(baseline))
    ax.plot(x, reservoir_values, ".", color=QUANTUM_COLOR, ms=5, label=get_model_label("reservoir"))
    _draw_future_values(ax, data, target, steps, x)

    if times is not None:
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
        axis_name = "Date"
    else:
        axis_name = "Test row" if data.test_steps is None else "Step t"
    range_text = f"{len(data.actual):,} test values"
    if row_count < len(data.actual):
        range_text = f"last {row_count} of {range_text}"
    if data.horizon:
        range_text += f", horizon {data.horizon}"
    ax.set_xlabel(f"{axis_name} ({range_text})")
    ax.set_ylabel(escape_controls(data.target_names[target])[:40], parse_math=False)
    _append_withheld_count(data, ax)
    ax.legend(ncols=3, loc="lower left", bbox_to_anchor=(0, 1), frameon=False)


def _get_target(values: AnyArray, target: int) -> AnyArray:
    """Return the column `target` of `values`, whose shape is (rows,) or (rows, targets)."""
    return values.reshape(len(values), -1)[:, target]


def _draw_future_values(
    ax: Axes, data: ForecastPlotData, target: int, steps: IntArray, x: AnyArray
) -> None:
    """Draw the predictions beyond the end of the series with their intervals, if there are any.

    `steps` has the step indices of the plotted test rows, and `x` has their x coordinates, which
    are numbers or dates. The coordinates of the future steps are extrapolated from them.
    """
    if data.forecast_interval is None:
        return
    values = _get_target(data.forecast, target)
    lower, upper = (_get_target(bound, target) for bound in data.forecast_interval)
    step_width = (x[-1] - x[0]) / (steps[-1] - steps[0])
    steps_ahead = data.step_count - steps[-1] + np.arange(len(values))
    future_x = x[-1] + step_width * steps_ahead
    ax.vlines(future_x, lower, upper, color=QUANTUM_COLOR, alpha=0.5)
    ax.plot(future_x, values, "o", color=QUANTUM_COLOR, fillstyle="none", label="Forecast")


def _plot_confusion_matrix(data: ForecastPlotData, ax: Axes) -> None:
    """Plot the number of test rows for each actual class (row) and predicted class (column)."""
    classes = data.classes
    is_predicted = ~data.withheld
    labels = [data.actual[is_predicted].tolist(), data.predicted[is_predicted].tolist()]
    actual_indices, predicted_indices = np.searchsorted(classes, labels)
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (actual_indices, predicted_indices), 1)
    ax.imshow(counts, cmap="Blues", aspect="auto", vmin=0, vmax=1.6 * counts.max())
    if len(classes) <= _MAX_LABELLED_CLASSES:
        for (row, column), count in np.ndenumerate(counts):
            ax.text(column, row, f"{count:,}", ha="center", va="center")
        names = [
            escape_controls(name)[:20] if isinstance(name, str) else f"{name:g}" for name in classes
        ]
        ax.set_xticks(range(len(names)), names, parse_math=False)
        ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.set(xlabel="Predicted class", ylabel="True class")
    _append_withheld_count(data, ax)


def _plot_capacities(data: ForecastPlotData, ax: Axes) -> None:
    """Plot each target's squared correlation with its prediction, for three models.

    They are the reservoirs, the best classical baseline and the `no_memory` control.
    """
    actual = data.actual.reshape(len(data.actual), -1)
    model_colors = {
        "reservoir": QUANTUM_COLOR,
        data.best_baseline: CLASSICAL_COLOR,
        "no_memory": CONTROL_COLOR,
    }
    is_predicted = ~data.withheld
    for name, color in model_colors.items():
        if name not in data.predictions:  # supplied features have no control
            continue
        predicted = data.predictions[name].reshape(actual.shape)
        column_pairs = zip(predicted[is_predicted].T, actual[is_predicted].T, strict=True)
        correlations = [_compute_squared_correlation(*pair) for pair in column_pairs]
        ax.plot(np.array(correlations), "o-", color=color, label=get_model_label(name))
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    ax.set(xlabel="Target index (delay d)", ylabel="Capacity (squared correlation)")
    _append_withheld_count(data, ax)
    ax.legend(ncols=3, loc="lower left", bbox_to_anchor=(0, 1), frameon=False)


def _compute_squared_correlation(predicted: FloatArray, actual: FloatArray) -> float:
    """Return the squared correlation of two vectors, or NaN if `actual` is constant."""
    if len(np.unique(actual)) <= 1:
        return np.nan
    losses = Metric("capacity").compute_losses(predicted[:, None], actual[:, None])
    return float(1 - losses.mean())


def _append_withheld_count(data: ForecastPlotData, ax: Axes) -> None:
    """Append to the x label of `ax` how many test predictions are withheld, if any are.

    A prediction is withheld (replaced by NaN) if it depends on an input outside the training range.
    """
    withheld_count = int(data.withheld.sum())
    if withheld_count:
        note = f"{withheld_count:,} of {len(data.withheld):,} test predictions are withheld"
        ax.set_xlabel(f"{ax.get_xlabel()}; {note}")


def plot_scores(result: Forecast, ax: Axes | None = None) -> Axes:
    """Plot the test score and standard error of the reservoirs, baselines and controls.

    If the readout uses lags, the scores without lags are plotted too.

    Args:
        result: The result of `forecast`.
        ax: The axes to draw on. By default, a new figure is created.

    Returns:
        The axes that were drawn on.
    """
    data = ForecastPlotData.from_forecast(result)
    ax = ax or create_figure(_compute_score_height(data)).subplots()
    _plot_score_rows(data, ax)
    return ax


def _plot_score_rows(data: ForecastPlotData, ax: Axes) -> None:
    """Draw `plot_scores` of `data` on `ax`."""
    metric = data.metric
    rows = _list_score_rows(data)
    is_logarithmic = not metric.higher_is_better and all(score.value > 0 for *_, score in rows)
    has_mixed_origins = not set(data.origins.values()) <= {"simulated", "classical"}
    digit_count = 4 if metric.higher_is_better else 3
    labels = []
    for row_index, (name, suffix, score) in enumerate(rows):
        origin = data.origins[name]
        color = CLASSICAL_COLOR if origin == "classical" else CONTROL_COLOR
        if name == "reservoir":
            color = QUANTUM_COLOR
        text = f"{score.value:.{digit_count}g}"
        _draw_score(ax, row_index, score, text, color, is_logarithmic=is_logarithmic)
        origin_suffix = f" ({origin})" if has_mixed_origins and origin != "classical" else ""
        labels.append(get_model_label(name) + suffix + origin_suffix)
    ax.set_yticks(range(len(rows)), labels)
    ax.set_xscale("log" if is_logarithmic else "linear")
    x_label = f"Test {metric.title} ± standard error"
    if metric.name == "nmse":
        x_label += " (1 = predicting the mean)"
    if is_logarithmic and any(_is_bar_truncated(score) for *_, score in rows):
        x_label += "\nAn arrowhead marks an error bar that continues to the left"
    ax.set_xlabel(x_label)
    ax.set(xmargin=0.1, ylim=(len(rows) - 0.5, -0.5))
    if is_logarithmic:
        _set_decimal_ticks(ax)


def _set_decimal_ticks(ax: Axes) -> None:
    """Label the logarithmic x axis of `ax` with plain numbers, such as 0.002, like the scores.

    Matplotlib's default labels need its TeX parser, which takes a quarter of the time to draw.
    """
    lower, upper = ax.get_xlim()
    multiples = (1.0, 2.0, 5.0) if upper < 1000 * lower else (1.0,)
    # An axis of less than one decade may contain fewer than three of those multiples.
    locator = LogLocator(subs=multiples) if upper > 10 * lower else MaxNLocator(6, steps=[1, 2, 5])
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_locator(NullLocator())


def _list_score_rows(data: ForecastPlotData) -> list[tuple[str, str, Score]]:
    """Return the model's name, the suffix of its label and its score, for each plotted row."""
    rows = [(name, "", score) for name, score in data.scores.items()]
    if data.lags:
        suffix = f", no lags (after {data.differencing})" if data.differencing else ", no lags"
        rows += [(name, suffix, score) for name, score in data.scores_without_lags.items()]
    return rows


def _compute_score_height(data: ForecastPlotData) -> float:
    """Return the height of `plot_scores` in inches, at which its rows do not overlap."""
    return max(_MIN_SCORE_HEIGHT, _SCORE_ROW_HEIGHT * len(_list_score_rows(data)))


def _is_bar_truncated(score: Score) -> bool:
    """Return whether a logarithmic axis shows only part of the error bar of `score`."""
    is_on_scale = score.value >= _MIN_LOGARITHMIC_VALUE
    return is_on_scale and score.value - score.stderr < _MIN_BAR_FRACTION * score.value


def _draw_score(
    ax: Axes, row_index: int, score: Score, text: str, color: str, *, is_logarithmic: bool
) -> None:
    """Draw `score` with its error bar at the height `row_index`, annotated with `text`.

    On a logarithmic axis, a left-pointing triangle marks a value or error bar that is truncated.
    """
    lower = score.value - score.stderr
    upper = score.value + score.stderr
    if is_logarithmic and score.value < _MIN_LOGARITHMIC_VALUE:
        upper = _MIN_LOGARITHMIC_VALUE
        text += " (off scale)"
        ax.plot(upper, row_index, "<", color=color, fillstyle="none")
    else:
        if is_logarithmic and _is_bar_truncated(score):
            lower = _MIN_BAR_FRACTION * score.value
            ax.plot(lower, row_index, "<", color=color, markersize=4)
        bar_lengths = [[score.value - lower], [score.stderr]]
        ax.errorbar(score.value, row_index, xerr=bar_lengths, fmt="o", color=color)
    ax.annotate(text, (upper, row_index), (6, -3), textcoords="offset points")


def build_forecast_figure(data: ForecastPlotData) -> Figure:
    """Return a captioned figure with a panel for each target above, and `plot_scores` below.

    For a closed-loop forecast, the panels have generated trajectories, and the valid times follow.
    """
    closed_loop = data.closed_loop
    panel_count = min(MAX_PANELS, len(data.target_names))
    if data.metric.name in ("error_rate", "capacity"):
        panel_count = 1
    heights = [max(1.8, 4.2 / panel_count)] * panel_count
    if closed_loop is not None:
        heights.append(max(1.6, _SCORE_ROW_HEIGHT * len(closed_loop.valid_steps)))
    heights.append(_compute_score_height(data))
    figure = create_figure(sum(heights))
    axes = list(figure.subplots(len(heights), height_ratios=heights))
    if closed_loop is None:
        for target, ax in enumerate(axes[:panel_count]):
            _plot_test_values(data, ax, target)
            if target:
                ax.legend().remove()
                axes[target - 1].set_xlabel("")
    else:
        assert data.series_values is not None
        plot_trajectories(closed_loop, data.series_values, data.column_names, axes[:panel_count])
        plot_valid_times(closed_loop, axes[panel_count])
    _plot_score_rows(data, axes[-1])
    caption = escape_controls(data.caption)
    figure.suptitle(caption, fontsize="medium", wrap=True, parse_math=False)
    return figure
