"""Compute the cells of a sweep or study, and cache each under a hash of its inputs."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

from qrp_hw.exceptions import InputError
from qrp_hw.forecasting.call_ids import FingerprintCache, compute_fingerprint
from qrp_hw.forecasting.evaluation import ProgressCallback
from qrp_hw.utils.checksummed_files import read_record, write_record
from qrp_hw.utils.digests import compute_json_digest
from qrp_hw.utils.json_types import JsonObject
from qrp_hw.utils.path_types import StrPath
from qrp_hw.utils.serialization import StrictModel
from qrp_hw.utils.threads import limit_to_one_thread
from qrp_hw.utils.user_paths import expand_user_path
from qrp_hw.utils.workers import Failure, Workers

type TableRows = list[JsonObject]
log = logging.getLogger("qrp_hw")


@dataclass(frozen=True, eq=False)
class SweepTask:
    """One cell of a sweep or study: an independent computation of some rows of the result table.

    Attributes:
        labels: The columns that are prepended to each of the rows.
        compute: Returns the rows. Its function and arguments form the cache key.
        cost: The relative running time. Tasks with a higher cost start first, so that the workers
            finish at about the same time.
    """

    labels: JsonObject
    compute: partial[TableRows]
    cost: float = 0.0


class _CellResult(StrictModel):
    """The content of one task's cache file."""

    rows: list[dict[str, str | int | float | None]]


def run_sweep_tasks(
    tasks: Sequence[SweepTask], store: StrPath | None, workers: Workers, progress: ProgressCallback
) -> pd.DataFrame:
    """Compute the `tasks` that are not cached, and return the rows of all of them in order.

    A failed task has a single row, with the column `error`, and is not cached.

    Args:
        tasks: The cells of the table.
        store: The directory whose subdirectory `cells` is the cache, or None for no cache.
        workers: The processes that run the tasks.
        progress: Called with "cells" and each further fraction of the tasks that is done.
    """
    cache_paths: list[Path] = []
    rows_by_index: dict[int, TableRows] = {}
    if store is not None:
        cache_directory = expand_user_path(store) / "cells"
        cache_directory.mkdir(parents=True, exist_ok=True)
        cache_paths = _compute_cache_paths(tasks, cache_directory)
        rows_by_index = _read_cached_rows(cache_paths)
        if rows_by_index:
            log.warning(
                "Resuming: %d of %d simulations are cached in %s.",
                len(rows_by_index),
                len(tasks),
                cache_directory,
            )
    progress("cells", len(rows_by_index) / len(tasks))

    pending_indices = [index for index in range(len(tasks)) if index not in rows_by_index]
    pending_indices.sort(key=lambda index: -tasks[index].cost)
    calls = [partial(_compute_rows, tasks[index].compute) for index in pending_indices]
    for call_index, outcome in workers.run_calls(calls):
        index = pending_indices[call_index]
        if isinstance(outcome, Failure):
            log.warning("The simulation %s failed: %s", tasks[index].labels, outcome.cause)
            rows_by_index[index] = [{"error": outcome.cause}]
        else:
            if cache_paths:
                write_record(cache_paths[index], _CellResult(rows=outcome))
            rows_by_index[index] = outcome
        progress("cells", 1 / len(tasks))

    labelled_rows: TableRows = []
    for index, task in enumerate(tasks):
        labelled_rows += [task.labels | row for row in rows_by_index[index]]
    return _build_table(labelled_rows)


def _compute_cache_paths(tasks: Sequence[SweepTask], cache_directory: Path) -> list[Path]:
    """Return each task's cache file, named by a hash of its call and the package version."""
    fingerprint_cache: FingerprintCache = {}
    package_version = version("qrp-hw")
    paths = []
    for task in tasks:
        fingerprint = compute_fingerprint(task.compute, fingerprint_cache)
        digest = compute_json_digest([package_version, fingerprint])
        paths.append(cache_directory / f"{digest[:24]}.json")
    return paths


def _read_cached_rows(cache_paths: Sequence[Path]) -> dict[int, TableRows]:
    """Return the rows of each readable file, by its index in `cache_paths`."""
    rows_by_index = {}
    for index, path in enumerate(cache_paths):
        with suppress(InputError):  # the file is absent or damaged
            rows_by_index[index] = read_record(path, _CellResult, "").rows
    return rows_by_index


def _compute_rows(compute: Callable[[], TableRows]) -> TableRows:
    """Call `compute` on one thread, and return its rows with JSON-compatible values.

    One thread makes the floating-point results independent of the number of workers.
    """
    with limit_to_one_thread():
        rows = compute()
    return [{column: _to_json_scalar(value) for column, value in row.items()} for row in rows]


def _to_json_scalar(value: object) -> object:
    """Convert a NumPy scalar to a Python scalar, and NaN or infinity to None."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return None
    return value


def _build_table(rows: TableRows) -> pd.DataFrame:
    """Return `rows` as a table without empty columns. Integer columns with gaps become "Int64"."""
    records = []
    for row in rows:
        records.append({key: np.nan if value is None else value for key, value in row.items()})
    table = pd.DataFrame(records).dropna(axis="columns", how="all")
    nullable_dtypes = {}
    for column in table:
        is_integer = all(type(row.get(str(column))) in (int, type(None)) for row in rows)
        if is_integer and table[column].hasnans:
            nullable_dtypes[column] = "Int64"
    return table.astype(nullable_dtypes)
