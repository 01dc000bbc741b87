"""The parts of a forecast that its plots show."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from qrp_hw.forecasting.closed_loop_result import ClosedLoopResult
from qrp_hw.learning.metrics import Metric, Score
from qrp_hw.utils.array_types import AnyArray, BoolArray, FloatArray, IntArray

if TYPE_CHECKING:
    from qrp_hw.forecasting.result import Forecast


@dataclass(frozen=True, eq=False, kw_only=True)
class ForecastPlotData:
    """The values of a forecast's plots, which another process can unpickle with only NumPy.

    The attributes that are not listed are those of `Forecast`.

    Attributes:
        caption: The sentence that states the reservoirs, backend and shots.
        metric: The metric of the scores.
        column_names: The names of the input columns.
        target_names: The names of the targets.
        classes: The classes of a classification.
        test_steps: The step of each test value, or None if the data has several series.
        step_count: The number of steps of each series.
        horizon: The number of steps that each value is predicted ahead, or 0 for a task.
        times: The date of each step as `datetime64`, or None.
        differencing: The name of the transform if it subtracts earlier values, or else None.
        series_values: The series in its own units, shape (steps, columns). It is None without
            `closed_loop`.
    """

    caption: str
    metric: Metric
    column_names: tuple[str, ...]
    target_names: tuple[str, ...]
    classes: tuple[float | str, ...]
    test_steps: IntArray | None
    step_count: int
    horizon: int
    times: AnyArray | None
    differencing: str | None
    series_values: FloatArray | None
    actual: AnyArray
    predictions: dict[str, AnyArray]
    withheld: BoolArray
    coverage: float
    interval: FloatArray | None
    forecast: FloatArray
    forecast_interval: FloatArray | None
    lags: int
    scores: dict[str, Score]
    scores_without_lags: dict[str, Score]
    origins: dict[str, str]
    best_baseline: str
    closed_loop: ClosedLoopResult | None

    @classmethod
    def from_forecast(cls, result: Forecast) -> Self:
        """Return the values that the plots of `result` show."""
        from qrp_hw.visualization.forecast_caption import format_caption

        dataset = result.problem
        split = dataset.split
        times = getattr(dataset.full_series or dataset.data, "times", None)
        first_step = dataset.skipped_row_count
        series_values = None
        if result.closed_loop is not None:
            series_values = dataset.unscaled_values
            if dataset.full_series is not None:
                series_values = dataset.full_series.values.reshape(-1, series_values.shape[1])
        is_single_series = len(dataset.inputs.shape) == 1
        return cls(
            caption=format_caption(result),
            metric=dataset.metric,
            column_names=dataset.preprocessor.columns,
            target_names=dataset.preprocessor.targets,
            classes=dataset.preprocessor.classes,
            test_steps=first_step + split.test + split.horizon if is_single_series else None,
            step_count=first_step + split.steps,
            horizon=split.horizon,
            times=None if times is None else times.to_numpy(),
            differencing=str(dataset.transform) if dataset.transform.span else None,
            series_values=series_values,
            actual=result.actual,
            predictions=result.predictions,
            withheld=result.withheld,
            coverage=result.coverage,
            interval=result.interval,
            forecast=result.forecast,
            forecast_interval=result.forecast_interval,
            lags=result.lags,
            scores=result.scores,
            scores_without_lags=result.scores_without_lags,
            origins=result.origins,
            best_baseline=result.best_baseline,
            closed_loop=result.closed_loop,
        )

    @property
    def predicted(self) -> AnyArray:
        """The reservoirs' predictions of `actual`."""
        return self.predictions["reservoir"]
