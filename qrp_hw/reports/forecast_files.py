"""Write a forecast's predictions, figure, summary, model and configuration to a directory."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from qrp_hw.forecasting.result import Forecast
from qrp_hw.reports import saved_report
from qrp_hw.reports.csv_writer import CsvColumns, build_target_columns, write_csv
from qrp_hw.reports.forecast_identity import build_result_config, compute_forecast_id
from qrp_hw.reports.forecast_text import summarize_forecast
from qrp_hw.reports.prediction import PREDICTIONS_FILE_NAME, build_interval_columns
from qrp_hw.reports.saved_report import REPORT_FILE_NAME
from qrp_hw.storage.linked_runs import retire_linked_run
from qrp_hw.storage.run_paths import CONFIG_FILE_NAME, SUMMARY_FILE_NAME
from qrp_hw.utils.checksummed_files import write_record
from qrp_hw.utils.output_files import Output
from qrp_hw.utils.path_types import StrPath
from qrp_hw.visualization.forecast_plot_data import ForecastPlotData
from qrp_hw.visualization.forecast_renderer import ForecastRenderer

FIGURE_FILE_NAME = "forecast.png"
MODEL_FILE_NAME = "model.json"
FORECAST_FILE_NAMES = (
    PREDICTIONS_FILE_NAME,
    FIGURE_FILE_NAME,
    SUMMARY_FILE_NAME,
    MODEL_FILE_NAME,
    CONFIG_FILE_NAME,
)


def save_forecast(result: Forecast, folder: StrPath, *, overwrite: bool = False) -> None:
    """Write a forecast's result directory, which every command that takes a run accepts.

    The files are `predictions.csv`, `forecast.png`, `summary.json`, `model.json`, `forecast.json`
    and `report.html`. There is no `model.json` for supplied features, or unless `model.is_savable`.
    If the forecast has a stored run, its files are linked into the subdirectory `stored-run`.

    Args:
        result: The result of `forecast`.
        folder: The output directory, which is created if necessary.
        overwrite: Whether to replace different results in `folder`.

    Raises:
        InputError: `folder` contains different results, and `overwrite` is False.
    """
    output = Output(Path(folder), FORECAST_FILE_NAMES, compute_forecast_id(result), overwrite)
    write_forecast(result, output, ForecastRenderer())


def write_forecast(result: Forecast, output: Output, renderer: ForecastRenderer) -> None:
    """Write the forecast's files, stored run and report to `output`. `renderer` draws the figure.

    A `report.html` that has been edited or has another origin is replaced only with `overwrite`.
    """
    receive_png = renderer.submit(ForecastPlotData.from_forecast(result))
    from qrp_hw.reports.html import prepare_report

    directory = output.directory
    forecast_id = None if result.run is None else build_result_config(result).compute_id()
    can_replace_report = _build_report_output(directory).find_conflict() is None
    if output.overwrite:
        output = replace(output, names=(*output.names, REPORT_FILE_NAME))
    try:
        render_page = prepare_report(result)  # while a worker draws the figure
    finally:  # The results and their run are written even if the report fails or is interrupted.
        with output.stage() as staging_directory:
            _write_files(result, staging_directory)
            png = receive_png()
            (staging_directory / FIGURE_FILE_NAME).write_bytes(png)
        if result.run is None:
            retire_linked_run(directory)
        else:
            result.run.directory.link_into(directory, forecast_id)

    report_sources = [directory]
    if result.run and saved_report.list_forecast_ids(result.run.folder)[-1:] == [forecast_id]:
        report_sources.append(result.run.folder)

    source_digests = [saved_report.compute_source_digest(source) for source in report_sources]
    page = render_page(png)
    for source, source_digest in zip(report_sources, source_digests, strict=True):
        saved_report.save_page(source, source_digest, page)
    if can_replace_report or output.overwrite:
        with replace(_build_report_output(directory), overwrite=True).stage_file() as staged_path:
            staged_path.write_text(page, encoding="utf-8")


def _build_report_output(directory: Path) -> Output:
    """Return the `Output` of `report.html` for the results that are now in `directory`."""
    return Output.for_file(directory / REPORT_FILE_NAME, saved_report.compute_report_id(directory))


def _write_files(result: Forecast, directory: Path) -> None:
    """Write the forecast's model, configuration, predictions and summary into `directory`."""
    if result.model is not None and result.model.is_savable:
        result.model.save(directory / MODEL_FILE_NAME)
    write_record(directory / CONFIG_FILE_NAME, build_result_config(result))
    _write_predictions(result, directory / PREDICTIONS_FILE_NAME)
    summary_json = json.dumps(summarize_forecast(result))
    (directory / SUMMARY_FILE_NAME).write_text(summary_json + "\n", encoding="utf-8")


def _write_predictions(result: Forecast, path: Path) -> None:
    """Write a CSV row for each test value, and then one for each predicted future step."""
    test_columns = _build_test_columns(result)
    rows = list(zip(*test_columns.values(), strict=True))
    future_step_count = len(result.forecast)
    if future_step_count:
        future_columns = _build_future_columns(result)
        empty_column = [""] * future_step_count
        aligned_columns = [future_columns.get(heading, empty_column) for heading in test_columns]
        rows += zip(*aligned_columns, strict=True)
    write_csv(path, [test_columns.keys(), *rows])


def _build_test_columns(result: Forecast) -> CsvColumns:
    """Return the columns of `predictions.csv` for the test set, by heading.

    They are each value's sequence, step and date where applicable, the actual value, every model's
    prediction, and the bounds of the reservoirs' prediction interval.
    """
    dataset = result.problem
    split = dataset.split
    target_names = dataset.preprocessor.targets
    sequence_indices, step_indices = divmod(split.test + split.horizon, split.steps)
    columns: CsvColumns = {}
    if len(dataset.inputs.shape) > 1:
        columns["sequence"] = sequence_indices
    if not dataset.preprocessor.pooled:
        columns["step"] = dataset.skipped_row_count + step_indices
    times = getattr(dataset.data, "times", None)
    if times is not None:
        columns["date"] = times[step_indices].astype(str)
    columns |= build_target_columns("actual", result.actual, target_names)
    for model_name, predictions in result.predictions.items():
        columns |= build_target_columns(model_name, predictions, target_names)
    return columns | build_interval_columns(result.interval, target_names)


def _build_future_columns(result: Forecast) -> CsvColumns:
    """Return the step indices, intervals and reservoir predictions beyond the end of the series."""
    target_names = result.problem.preprocessor.targets
    first_step = result.problem.skipped_row_count + result.problem.split.steps
    columns: CsvColumns = {"step": first_step + np.arange(len(result.forecast))}
    columns |= build_interval_columns(result.forecast_interval, target_names)
    return columns | build_target_columns("reservoir", result.forecast, target_names)
