"""A stored result directory opens without its store, and its saved report is still valid."""

import subprocess
import sys
from pathlib import Path

from qrp_hw import Run
from qrp_hw.reports.saved_report import compute_source_digest, read_saved_page

RESULT_DIRECTORY = Path(__file__).parent / "v2" / "result-directory"


def test_the_linked_run_and_the_saved_report_open():
    assert Run.load(RESULT_DIRECTORY).features().values.tolist() == [[-0.5625], [0.40625], [0.125]]
    page = read_saved_page(RESULT_DIRECTORY, compute_source_digest(RESULT_DIRECTORY))
    assert "Circuit of one step" in page


def test_report_reads_the_saved_page_without_importing_numpy(tmp_path):
    source = (
        "import atexit, sys; atexit.register(lambda: print('numpy' in sys.modules)); "
        "from qrp_hw.cli.main import main; main()"
    )
    arguments = ["report", RESULT_DIRECTORY, "--out", tmp_path]
    output = subprocess.check_output([sys.executable, "-c", source, *arguments], text=True)
    assert output.splitlines()[-1] == "False"
    assert "Circuit of one step" in (tmp_path / "report.html").read_text(encoding="utf-8")
