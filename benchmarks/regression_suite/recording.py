"""Run each case in an empty directory, and write its result, files and printed text."""

import contextlib
import io
import json
import logging
import sys
import tempfile
import time
import warnings
from pathlib import Path

import matplotlib.pyplot as plt

import qrp_hw
from regression_suite.cases import analysis, commands, learning, readers, runs, specs, store
from regression_suite.comparison import matches_any
from regression_suite.encoding import CaseRecord
from regression_suite.file_contents import INPUT_DIRECTORY, read_output_files

CASE_MODULES = (specs, runs, store, readers, learning, analysis, commands)


def get_public_exception_name(error):
    """Return the name of the nearest base class that is not internal to `qrp_hw`."""
    for error_type in type(error).__mro__:
        is_exported = error_type in (qrp_hw.InputError, qrp_hw.RunError)
        if is_exported or not error_type.__module__.startswith("qrp_hw"):
            break
    return error_type.__name__


@contextlib.contextmanager
def capture_text(record):
    """Add everything that is printed, logged or warned within the block to `record`."""
    output = io.StringIO()
    handler = logging.StreamHandler(output)
    logger = logging.getLogger("qrp_hw")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    with (
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
        warnings.catch_warnings(record=True) as caught_warnings,
    ):
        yield
    logger.removeHandler(handler)
    record.add_text("output", output.getvalue())
    record.add_text("warnings", "\n".join(str(warning.message) for warning in caught_warnings))


def record_case(case):
    """Call `case` in a temporary directory, and return its `CaseRecord`."""
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        record = CaseRecord(Path.cwd())
        Path(INPUT_DIRECTORY).mkdir()
        with capture_text(record):
            try:
                record.add_value("result", case())
            except Exception as error:
                record.add_value("exception", get_public_exception_name(error))
                record.add_text("exception", str(error))
            try:
                record.add_value("files", read_output_files())
            except Exception as error:
                record.add_value("exception", "unreadable output file")
                record.add_text("exception", repr(error))
    plt.close("all")
    return record


def record_cases(output_directory, patterns):
    """Write `NAME.json` in `output_directory` for each case that matches one of `patterns`."""
    cases = {}
    for module in CASE_MODULES:
        for name, case in module.list_cases():
            if matches_any(name, patterns):
                cases[name] = case
    if not cases:
        sys.exit(f"No case matches {patterns}.")

    unexpected_count = 0
    for name, case in cases.items():
        start_seconds = time.process_time()
        record = record_case(case)
        path = output_directory / f"{name}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"data": record.data, "text": record.text}, indent=0))

        exception_name = record.data.get("exception")
        line = f"{time.process_time() - start_seconds:6.2f} s  {name}"
        expected_names = ("InputError", "RunError") if "/refusal/" in name else (None,)
        if exception_name not in expected_names:
            unexpected_count += 1
            line += f"  UNEXPECTED {exception_name}: {record.text.get('exception', '')[:200]}"
        print(line, flush=True)
    print(
        f"Recorded {len(cases)} cases in {time.process_time():.0f} CPU seconds; "
        f"{unexpected_count} had an unexpected outcome."
    )
