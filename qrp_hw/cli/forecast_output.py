"""Print and write the results of the `forecast` and `resume` commands."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from qrp_hw.cli import console
from qrp_hw.utils.output_files import Output

if TYPE_CHECKING:
    from qrp_hw.execution.run_handle import Run
    from qrp_hw.forecasting.result import Forecast
    from qrp_hw.visualization.forecast_renderer import ForecastRenderer


@contextmanager
def report_unwritten_results(run: Run | None) -> Iterator[None]:
    """Print how to write the results if Ctrl-C ends the block. `run` is any stored run.

    Nothing is printed for an unfinished run, because waiting for its jobs reports the interrupt.
    """
    try:
        yield
    except KeyboardInterrupt:
        notice = "Interrupted before all results were written."
        if run is None:
            console.print_notice(f"{notice} To write them, repeat the command.")
        elif run.finished:
            console.print_notice(
                f"{notice} Every shot is stored. To write them: {run.resume_command}"
            )
        raise


def print_and_write_forecasts(
    results: Sequence[tuple[Forecast, Output]],
    *,
    as_json: bool,
    renderer: ForecastRenderer | None = None,
) -> None:
    """Print each forecast, and write its files to its `Output`.

    Args:
        results: The forecasts with their outputs, oldest first.
        as_json: Whether to print one JSON object instead of text. It summarizes the last
            forecast, and lists the others under "earlier_forecasts".
        renderer: Draws the figures. By default, this process does.
    """
    from qrp_hw.reports.forecast_files import write_forecast
    from qrp_hw.reports.forecast_text import summarize_forecast
    from qrp_hw.visualization.forecast_renderer import ForecastRenderer

    if as_json:
        *earlier_summaries, latest_summary = [summarize_forecast(result) for result, _ in results]
        if earlier_summaries:
            latest_summary["earlier_forecasts"] = earlier_summaries
        print(json.dumps(latest_summary))
    for result, output in results:
        if not as_json:
            _print_forecast(result)
        write_forecast(result, output, renderer or ForecastRenderer())
        console.print_lines(_describe_result_directory(result, output), stderr=as_json)


def _describe_result_directory(result: Forecast, output: Output) -> str:
    """Return the command's last line, which names the one path that has the whole result."""
    contents = ["predictions"]
    if result.model is not None and result.model.is_savable:
        contents.append("model")
    if result.run is not None:
        contents.append("shots")
    return f"The {', '.join(contents)} and report are in {output.directory}"


def _print_forecast(result: Forecast) -> None:
    """Print a forecast's headline, score table, conclusions and predicted next values."""
    from qrp_hw.reports import forecast_text, score_table
    from qrp_hw.reports.closed_loop import build_valid_time_rows
    from qrp_hw.visualization.forecast_caption import format_caption

    console.print_lines(forecast_text.format_headline(result), format_caption(result), "")
    console.print_table(score_table.build_score_table(result))
    console.print_lines(*score_table.list_score_notes(result), "")
    if result.closed_loop is not None:
        valid_time_rows = build_valid_time_rows(result.closed_loop)
        console.print_table(score_table.build_model_table(valid_time_rows))
    console.print_lines(*forecast_text.list_conclusions(result))
    if len(result.forecast):
        target_names = result.problem.preprocessor.targets
        console.print_lines(console.format_next_values(result.forecast, target_names))
