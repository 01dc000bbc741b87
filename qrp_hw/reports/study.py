"""Write a study's table and figure."""

import logging
from pathlib import Path

from matplotlib import rc_context

from qrp_hw.exceptions import InputError
from qrp_hw.forecasting.call_ids import compute_call_id
from qrp_hw.reports.csv_writer import write_table
from qrp_hw.studies.registry import Study
from qrp_hw.utils.output_files import Output
from qrp_hw.utils.path_types import StrPath
from qrp_hw.visualization.study import NO_RESULTS_MESSAGE, plot_study, select_panel_rows

_TABLE_FILE_NAME = "table.csv"
_PNG_FILE_NAME = "figure.png"
_PDF_FILE_NAME = "figure.pdf"
_METHOD_FILE_NAME = "method.txt"
STUDY_FILE_NAMES = (_TABLE_FILE_NAME, _PNG_FILE_NAME, _PDF_FILE_NAME, _METHOD_FILE_NAME)


def save_study(study: Study, folder: StrPath, *, overwrite: bool = False) -> None:
    """Write a study's `table.csv`, `figure.png`, `figure.pdf` and `method.txt`.

    Args:
        study: The result of `study`.
        folder: The output directory, which is created if necessary.
        overwrite: Whether to replace different results in `folder`.

    Raises:
        InputError: `folder` contains different results and `overwrite` is False, or every cell
            of the study failed. In the second case, the table is still written.
    """
    call_id = compute_call_id(study.description, study.table.to_csv())
    write_study(study, Output(Path(folder), STUDY_FILE_NAMES, call_id, overwrite))


def write_study(study: Study, output: Output) -> None:
    """Write the study's table, its method, and its figure as PNG and PDF, to `output`.

    If there is no data point to plot, omit the figure, and then raise `InputError`.
    """
    with output.stage() as staging_directory:
        write_table(staging_directory / _TABLE_FILE_NAME, study.table)
        (staging_directory / _METHOD_FILE_NAME).write_text(study.method, encoding="utf-8")
        has_results = bool(select_panel_rows(study))
        if has_results:
            figure = plot_study(study)
            figure.savefig(staging_directory / _PNG_FILE_NAME, dpi=150)
            # Journals require TrueType fonts. Without a date, the same study gives the same bytes.
            # fontTools would warn about the dates in Matplotlib's own fonts.
            logging.getLogger("fontTools.ttLib.tables._h_e_a_d").setLevel(logging.ERROR)
            with rc_context({"pdf.fonttype": 42}):
                figure.savefig(staging_directory / _PDF_FILE_NAME, metadata={"CreationDate": None})
    if not has_results:
        raise InputError(NO_RESULTS_MESSAGE)
