"""Find the runs that a user's path refers to: a run, a store or a result directory."""

from collections.abc import Iterable
from pathlib import Path

from qrp_hw.exceptions import InputError
from qrp_hw.storage.linked_runs import (
    LINK_FILENAME,
    LINKED_RUN_NAME,
    MANIFEST_FILENAME,
    is_linked_run,
    is_retired_run,
    read_json_object,
    resolve_run_path,
)
from qrp_hw.utils.option_names import format_option

SUMMARY_FILE_NAME = "summary.json"
CONFIG_FILE_NAME = "forecast.json"
CONFIG_DIRECTORY_NAME = "forecasts"


def is_run_directory(path: Path) -> bool:
    """Return whether `path` contains a manifest or job records."""
    return (path / MANIFEST_FILENAME).exists() or (path / "jobs").exists()


def has_forecast_results(path: Path) -> bool:
    """Return whether `path` is the result directory of a finished forecast."""
    return (path / SUMMARY_FILE_NAME).is_file() and (path / CONFIG_FILE_NAME).is_file()


def has_unstored_results(path: Path) -> bool:
    """Return whether `path` has the results of a forecast that was simulated without a store."""
    return has_forecast_results(path) and not read_json_object(path / SUMMARY_FILE_NAME).get("run")


def drop_duplicate_runs(run_paths: Iterable[Path]) -> list[Path]:
    """Return `run_paths` without those that resolve to the same original as an earlier one."""
    paths_by_original: dict[Path, Path] = {}
    for path in run_paths:
        paths_by_original.setdefault(resolve_run_path(path).resolve(), path)
    return list(paths_by_original.values())


def find_runs(path: Path) -> list[Path]:
    """Return the run directories that `path` refers to. Linked runs are not resolved.

    `path` is a run directory, a store, a result directory or a directory of result directories.

    Raises:
        InputError: There are none.
    """
    if is_run_directory(path):
        return [path]
    run_paths = [manifest.parent for manifest in path.glob(f"*/{MANIFEST_FILENAME}")]
    run_paths = [run for run in run_paths if not is_retired_run(run)]
    if not run_paths:
        run_paths = [link.parent for link in path.glob(f"*/{LINKED_RUN_NAME}/{LINK_FILENAME}")]
    if run_paths:
        return drop_duplicate_runs(sorted(run_paths, key=lambda run: (not is_linked_run(run), run)))
    if has_unstored_results(path):
        raise InputError(
            f"The forecast in {path} is finished, and has no stored shots because it was simulated "
            "without a store. To keep its shots, repeat the forecast with "
            f"{format_option('store')} set to a directory."
        )
    # The first release recorded only the run's path in a result directory.
    recorded_path = read_json_object(path / SUMMARY_FILE_NAME).get("run")
    if isinstance(recorded_path, str) and is_run_directory(Path(recorded_path)):
        return [Path(recorded_path)]
    raise InputError(
        f"There is no stored run in {path}. Give a result directory, a run directory or a store."
    )


def find_single_run(path: Path) -> Path:
    """Return the one run directory that `path` refers to, as in `find_runs`.

    Raises:
        InputError: There is none, or `path` has several and is not a result directory.
    """
    if is_linked_run(path / LINKED_RUN_NAME):
        return path / LINKED_RUN_NAME
    run_paths = find_runs(path)
    if len(run_paths) > 1:
        path_list = ", ".join(str(run.parent if is_linked_run(run) else run) for run in run_paths)
        raise InputError(f"{path} holds {len(run_paths)} runs. Name one: {path_list}.")
    return run_paths[0]
