"""Link a stored run into a result directory, so that the directory is complete by itself.

`RESULT/stored-run` has a hard link to each file of the original run, and `link.json`, which names
the original. While the original has all of those shots, every reader and writer uses the original,
and the links are updated after each write. Otherwise `stored-run` is a run of its own.

This module imports no numerical library, because `qrp-hw report` must start quickly.
"""

import json
import logging
import os
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

from pydantic import field_validator

from qrp_hw.exceptions import InputError
from qrp_hw.utils.checksummed_files import read_record, write_record
from qrp_hw.utils.digests import compute_file_checksum
from qrp_hw.utils.json_types import JsonObject
from qrp_hw.utils.serialization import StrictModel

MANIFEST_FILENAME = "run.json"
CONTROLS_DIRECTORY = "controls"
LINKED_RUN_NAME = "stored-run"
LINK_FILENAME = "link.json"
_RETIRED_RUN_PREFIX = "earlier-run-"
# The files of a run or control, in the order of linking: a file precedes the record that names it.
_FILE_PATTERNS = (
    "spec.toml",
    "calibration.json",
    "inputs-*",
    "circuits/*.gz",
    "forecast.json",
    "forecasts/[!.]*.json",
    "shots/[0-9]*.npy",
    "jobs/[0-9]*.json",
    MANIFEST_FILENAME,
)
log = logging.getLogger("qrp_hw")


class RunLink(StrictModel):
    """The content of `link.json`.

    Attributes:
        key: The run's key.
        created: The run's creation time, which distinguishes runs with the same key.
        path: The absolute path of the original run.
        relative_path: That path relative to the linked run, which holds if both move together.
        forecast_id: The ID of the run's forecast whose results belong in the result directory.
    """

    key: str
    created: str
    path: str
    relative_path: str
    forecast_id: str | None

    @field_validator("path", "relative_path")
    @classmethod
    def _validate_path(cls, path: str) -> str:
        """Return `path`, or raise `ValueError` if the operating system would reject it."""
        if b"\0" in os.fsencode(path):
            raise ValueError("a path must not contain NUL")
        return path


def read_json_object(path: Path) -> JsonObject:
    """Return the JSON object in `path` without validation, or {} if it is absent or unreadable."""
    with suppress(OSError, ValueError, RecursionError):
        content = json.loads(path.read_bytes())
        if isinstance(content, dict):
            return content
    return {}


def read_run_link(run_path: Path) -> RunLink | None:
    """Return the `link.json` in `run_path`, or None if it is absent or damaged."""
    path = run_path / LINK_FILENAME
    with suppress(InputError):
        return read_record(path, RunLink, "") if path.is_file() else None
    return None


def is_linked_run(run_path: Path) -> bool:
    """Return whether `run_path` is the current run of the result directory that contains it."""
    return run_path.name == LINKED_RUN_NAME and (run_path / LINK_FILENAME).is_file()


def is_retired_run(run_path: Path) -> bool:
    """Return whether `run_path` is a linked run whose results have been overwritten."""
    return run_path.name.startswith(_RETIRED_RUN_PREFIX) and (run_path / LINK_FILENAME).is_file()


def resolve_run_path(run_path: Path) -> Path:
    """Return the original of the linked run in `run_path`, or `run_path` if it has no usable one.

    The original may have been renamed within its store.
    """
    link = read_run_link(run_path)
    if link is None:
        return run_path
    recorded_paths = [(run_path.resolve() / link.relative_path).resolve(), Path(link.path)]
    for recorded_path in recorded_paths:
        for candidate in (recorded_path, *sorted(recorded_path.parent.glob("*/"))):
            if candidate != run_path.resolve() and _includes_run(candidate, run_path, link):
                is_nearby = candidate.is_relative_to(Path.cwd())
                return candidate.relative_to(Path.cwd()) if is_nearby else candidate
    return run_path


def list_member_paths(run_path: Path) -> list[Path]:
    """Return `run_path` and the directories of its controls."""
    return [run_path, *sorted(run_path.glob(f"{CONTROLS_DIRECTORY}/*/"))]


def is_ahead_of_original(linked_path: Path, run_path: Path) -> bool:
    """Return whether `run_path` is the original of a linked run that has its jobs and others."""
    link = read_run_link(linked_path)
    if link is None or not _is_run_of_link(run_path, link):
        return False
    has_original_jobs = _includes_run(linked_path, run_path, link)
    return has_original_jobs and not _includes_run(run_path, linked_path, link)


def _is_run_of_link(run_path: Path, link: RunLink) -> bool:
    """Return whether the run in `run_path` has the key and the creation time of `link`."""
    manifest = read_json_object(run_path / MANIFEST_FILENAME)
    return (manifest.get("key"), manifest.get("created")) == (link.key, link.created)


def _includes_run(original_path: Path, linked_path: Path, link: RunLink) -> bool:
    """Return whether `original_path` is the run of `link`, and has all jobs of `linked_path`.

    It lacks some if the linked run was resumed on another machine. Unsent jobs are ignored.
    """
    if not _is_run_of_link(original_path, link):
        return False
    for member_path in list_member_paths(linked_path):
        for shots_path in member_path.glob("shots/[0-9]*.npy"):
            if not (original_path / shots_path.relative_to(linked_path)).exists():
                return False
        for job_path in member_path.glob("jobs/[0-9]*.json"):
            original_job_path = original_path / job_path.relative_to(linked_path)
            if _is_same_file(original_job_path, job_path):
                continue
            job = read_json_object(job_path)
            original_job = read_json_object(original_job_path)
            if job.get("copies") and job.get("tag") != original_job.get("tag"):
                return False
            if job.get("sha256") and job["sha256"] != original_job.get("sha256"):
                return False
    return True


def _is_same_file(first_path: Path, second_path: Path) -> bool:
    """Return whether both files exist with one size and modification time, as links or copies."""
    try:
        first, second = first_path.stat(), second_path.stat()
    except OSError:
        return False
    return (first.st_size, first.st_mtime_ns) == (second.st_size, second.st_mtime_ns)


def check_link_target(result_directory: Path) -> None:
    """Raise `InputError` if `result_directory` has a `stored-run` that is not a linked run."""
    path = result_directory / LINKED_RUN_NAME
    if path.is_file() or (path.is_dir() and any(path.glob("[!.]*")) and not is_linked_run(path)):
        raise InputError(
            f"{path} already exists where the run's files would be linked. Give another output "
            "path."
        )


def link_run(run_path: Path, result_directory: Path, forecast_id: str | None = None) -> None:
    """Make the run in `run_path` the `stored-run` of `result_directory`, after `retire_linked_run`.

    A linked run is not retired if `run_path` has all of its jobs. Hold the run's lock if possible.
    """
    linked_path = result_directory / LINKED_RUN_NAME
    original_path = run_path.resolve()
    if result_directory.resolve() == original_path:
        return
    check_link_target(result_directory)
    link = read_run_link(linked_path)
    if linked_path.resolve() == original_path:
        if link is not None and link.forecast_id != forecast_id:
            link = link.model_copy(update={"forecast_id": forecast_id})
            write_record(linked_path / LINK_FILENAME, link)
        return
    if link is None or not _includes_run(original_path, linked_path, link):
        retire_linked_run(result_directory)
    manifest = read_json_object(original_path / MANIFEST_FILENAME)
    link = RunLink(
        key=manifest["key"],
        created=manifest["created"],
        path=str(original_path),
        relative_path=_get_relative_path(original_path, linked_path.resolve()),
        forecast_id=forecast_id,
    )
    write_record(linked_path / LINK_FILENAME, link)
    _link_files(original_path, linked_path)


def _get_relative_path(path: Path, start: Path) -> str:
    """Return `path` relative to `start`, or unchanged if they are on different Windows drives."""
    if path.anchor != start.anchor:
        return str(path)
    return path.relative_to(start, walk_up=True).as_posix()


def retire_linked_run(result_directory: Path) -> None:
    """Rename any linked run in `result_directory` to `earlier-run-N`, which keeps its shots."""
    linked_path = result_directory / LINKED_RUN_NAME
    if is_linked_run(linked_path):
        candidates = (result_directory / f"{_RETIRED_RUN_PREFIX}{number}" for number in count(1))
        linked_path.rename(next(path for path in candidates if not path.exists()))


def update_linked_run(run_path: Path, result_directory: Path) -> None:
    """Link the new files of `run_path`, if `result_directory` is writable and still has that run.

    A failure is only logged, because the original has every shot.
    """
    linked_path = result_directory / LINKED_RUN_NAME
    link = read_run_link(linked_path)
    if link is None or linked_path.resolve() == run_path.resolve():
        return
    if os.access(linked_path, os.W_OK) and _includes_run(run_path, linked_path, link):
        try:
            _link_files(run_path, linked_path)
        except OSError as error:
            log.warning("Cannot update %s: %s. The run is in %s.", linked_path, error, run_path)


def _link_files(original_path: Path, linked_path: Path) -> None:
    """Link each new or replaced file of the original run and its controls into `linked_path`."""
    for source_directory in list_member_paths(original_path):
        target_directory = linked_path / source_directory.relative_to(original_path)
        for pattern in _FILE_PATTERNS:
            for source in source_directory.glob(pattern):
                target = target_directory / source.relative_to(source_directory)
                if _is_same_file(source, target):
                    continue
                if source.suffix == ".npy" and target.exists() and not _has_intact_shots(source):
                    continue
                _link_file(source, target)
        for job_path in target_directory.glob("jobs/[0-9]*.json"):
            is_discarded = not (source_directory / "jobs" / job_path.name).exists()
            if is_discarded and read_json_object(job_path).get("state") == "planned":
                job_path.unlink()


def _has_intact_shots(shots_path: Path) -> bool:
    """Return whether the file `shots_path` has the checksum that its job record states."""
    job = read_json_object(shots_path.parents[1] / "jobs" / f"{shots_path.stem}.json")
    return job.get("sha256") == compute_file_checksum(shots_path)


def _link_file(source: Path, target: Path) -> None:
    """Atomically make `target` a hard link to `source`, or a copy if that is not supported."""
    target.parent.mkdir(parents=True, exist_ok=True)
    # `write_atomically` must use another name, or it would write through a leftover link.
    temporary_path = target.with_name(f".{target.name}.link")
    temporary_path.unlink(missing_ok=True)
    try:
        temporary_path.hardlink_to(source)
    except OSError:  # such as on another file system
        shutil.copy2(source, temporary_path)
    temporary_path.replace(target)
