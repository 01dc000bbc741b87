"""The `qrp-hw report` command, which writes a run or forecast as an HTML page."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from qrp_hw.cli import console, options
from qrp_hw.utils.output_files import Output
from qrp_hw.utils.user_paths import expand_user_path


def write_report(
    directory: options.RunDirectory = options.DEFAULT_STORE,
    out: Annotated[
        Path | None,
        Option(
            metavar="PATH",
            help="The .html file to write, or its directory. Default: DIR/report.html.",
        ),
    ] = None,
    store: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="The store that contains the run's shots, if they have moved since the forecast.",
        ),
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a result as one self-contained HTML page.

    This takes no QPU time.
    """
    from qrp_hw.reports import saved_report

    directory = expand_user_path(directory)
    if out is None and not os.access(directory, os.W_OK):  # a read-only store
        out = Path("results", directory.resolve().name)
    if out and out.suffix.lower() in (".html", ".htm"):
        path = out
    else:
        path = (out or directory) / saved_report.REPORT_FILE_NAME
    source = saved_report.find_report_source(directory)
    forecast_count = len(saved_report.list_forecast_ids(source))
    if forecast_count > 1:
        console.print_notice(
            f"{forecast_count} forecasts share this run, and this report shows the latest. For an "
            "earlier forecast, give its result directory."
        )
    output = Output.for_file(path, saved_report.compute_report_id(source), overwrite=overwrite)
    source_digest = saved_report.compute_source_digest(source)
    page = saved_report.read_saved_page(source, source_digest)
    if page is None or not path.is_file() or path.read_text("utf-8", "replace") != page:
        output.check()
        if page is None:
            page = _render_page(source, store)
            saved_report.save_page(source, source_digest, page)
        with output.stage_file() as staged_path:
            staged_path.write_text(page, encoding="utf-8")
    console.print_lines(f"The report is {path}")


def _render_page(source: Path, store: Path | None) -> str:
    """Repeat the analysis of the results or run in `source`, and return its HTML page."""
    from qrp_hw.forecasting.result_loading import load_results
    from qrp_hw.reports.html import render_report

    with console.show_progress() as progress:
        result = load_results(source, progress, store)
    return render_report(result)
