"""Save a rendered report beside its results, and reuse it while their files are unchanged.

This module imports no numerical library, because `qrp-hw report` must start quickly.
"""

import os
import zlib
from base64 import b64decode, b64encode
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from qrp_hw.exceptions import InputError
from qrp_hw.storage.linked_runs import (
    LINKED_RUN_NAME,
    MANIFEST_FILENAME,
    is_linked_run,
    list_member_paths,
    read_json_object,
    read_run_link,
    resolve_run_path,
)
from qrp_hw.storage.run_paths import (
    CONFIG_DIRECTORY_NAME,
    CONFIG_FILE_NAME,
    SUMMARY_FILE_NAME,
    find_single_run,
    has_forecast_results,
    has_unstored_results,
)
from qrp_hw.utils.checksummed_files import read_record, write_record
from qrp_hw.utils.digests import compute_file_checksum, compute_json_digest
from qrp_hw.utils.serialization import StrictModel

REPORT_FILE_NAME = "report.html"
SAVED_REPORT_FILE_NAME = ".saved-report.json"
_RESULT_PATTERNS = (CONFIG_FILE_NAME, SUMMARY_FILE_NAME, "model.json")
_CONFIG_PATTERN = f"{CONFIG_DIRECTORY_NAME}/[!.]*.json"


class SavedReport(StrictModel):
    """The content of `.saved-report.json`.

    Attributes:
        source_digest: The `compute_source_digest` of the files from which the page was rendered.
        page: The HTML page as UTF-8, compressed with zlib and encoded in Base64.
    """

    source_digest: str
    page: str


def find_report_source(path: Path) -> Path:
    """Return the directory that the report of `path` describes: a result directory or a run.

    Raises:
        InputError: `path` has neither, or has several runs.
    """
    if _is_result_directory(path):
        return path
    return resolve_run_path(find_single_run(path))


def _is_result_directory(path: Path) -> bool:
    """Return whether `path` has a forecast's results, or a linked run that may still lack them."""
    return has_forecast_results(path) or is_linked_run(path / LINKED_RUN_NAME)


def compute_source_digest(source: Path) -> str | None:
    """Hash the records that determine the report of `source`, a result of `find_report_source`.

    They include the run's manifest and job records, so the hash changes when the run gains shots
    or rows, or a bill arrives. It is None for results whose run is not found.
    """
    if not _is_result_directory(source):
        config_checksums = _list_checksums(source, CONFIG_FILE_NAME, _CONFIG_PATTERN)
        return compute_json_digest([config_checksums, _list_run_checksums(source)])
    run_checksums = []
    if not has_unstored_results(source):
        try:
            run_checksums = _list_run_checksums(resolve_run_path(find_single_run(source)))
        except InputError:
            return None
    link = read_run_link(source / LINKED_RUN_NAME)
    result_checksums = _list_checksums(source, *_RESULT_PATTERNS)
    return compute_json_digest([result_checksums, run_checksums, link and link.forecast_id])


def _list_run_checksums(run_path: Path) -> list[list[str]]:
    """Return the checksums of the manifest and job records of a run and of each control."""
    return [
        _list_checksums(member_path, MANIFEST_FILENAME, "jobs/[0-9]*.json")
        for member_path in list_member_paths(run_path)
    ]


def _list_checksums(directory: Path, *patterns: str) -> list[str]:
    """Return the checksums of the files in `directory` that match the glob `patterns`."""
    paths = [path for pattern in patterns for path in sorted(directory.glob(pattern))]
    return [compute_file_checksum(path) for path in paths]


def list_forecast_ids(run_path: Path) -> list[str]:
    """Return the IDs of the forecasts that use the run in `run_path`, the latest last."""
    paths = sorted(run_path.glob(_CONFIG_PATTERN))
    paths.sort(key=lambda path: str(read_json_object(path).get("submitted")))
    return [path.stem for path in paths]


def compute_report_id(source: Path) -> str:
    """Return the call ID of the report of `source`, a result of `find_report_source`.

    Unlike `compute_source_digest`, it changes only with the results, so a report with a newer bill
    replaces the earlier one without `overwrite`.
    """
    identity: list[object] = [version("qrp-hw")]
    if has_forecast_results(source):
        identity += _list_checksums(source, CONFIG_FILE_NAME, "model.json")
    elif link := read_run_link(source / LINKED_RUN_NAME):
        identity += [link.key, link.created, link.forecast_id]
    else:
        manifest = read_json_object(source / MANIFEST_FILENAME)
        identity += [manifest.get(key) for key in ("key", "created", "shots", "shape")]
        identity += list_forecast_ids(source)[-1:]
    return compute_json_digest(identity)[:24]


def read_saved_page(source: Path, source_digest: str | None) -> str | None:
    """Return the page that is saved in `source`, or None if it is absent, damaged or outdated."""
    with suppress(InputError, ValueError, zlib.error):
        saved = read_record(source / SAVED_REPORT_FILE_NAME, SavedReport, "")
        if saved.source_digest == source_digest:
            return zlib.decompress(b64decode(saved.page)).decode()
    return None


def save_page(source: Path, source_digest: str | None, page: str) -> None:
    """Save `page` in `source` for `read_saved_page`, unless `source` cannot be written."""
    if source_digest is None or not os.access(source, os.W_OK):
        return
    compressed_page = b64encode(zlib.compress(page.encode(), level=1)).decode()
    saved = SavedReport(source_digest=source_digest, page=compressed_page)
    with suppress(InputError):  # the page can be rendered again
        write_record(source / SAVED_REPORT_FILE_NAME, saved)
