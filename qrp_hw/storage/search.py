"""Find a request's stored run by the contents of its files, whatever its directory is named."""

from collections.abc import Callable, Collection, Iterable
from pathlib import Path

import numpy as np

from qrp_hw.programs.request import Request
from qrp_hw.programs.shot_counts import divide_shots
from qrp_hw.reservoirs.inputs import Inputs, QuantumInputs
from qrp_hw.storage.extent import covers_played_rows
from qrp_hw.storage.hashing import compute_input_signature, compute_run_key
from qrp_hw.storage.linked_runs import MANIFEST_FILENAME
from qrp_hw.storage.run_directory import RunDirectory
from qrp_hw.storage.run_paths import drop_duplicate_runs, is_run_directory
from qrp_hw.storage.schema import Manifest

# Scaled inputs can differ by rounding error between machines and library versions.
_INPUT_TOLERANCE = 1e-12


def list_run_directories(store: Path) -> list[RunDirectory]:
    """Return the main runs in `store` itself and in directories up to two levels below it.

    A run that is linked into a result directory is replaced by its original, if that is usable.
    """
    paths = [store, *sorted(store.glob("*/")), *sorted(store.glob("*/*/"))]
    run_paths = drop_duplicate_runs(filter(is_run_directory, paths))
    runs = [RunDirectory.resolve(path) for path in run_paths]
    return [directory for directory in runs if directory.main is directory]


def list_run_keys(request: Request, identities: Iterable[object], seed: int | None) -> list[str]:
    """Return the hash that identifies a stored run of `request`, for each of `identities`.

    `identities` is the result of `Backend.list_identities`. A new run uses the first key.
    """
    return [compute_run_key(request, identity, seed) for identity in identities]


def find_matching_run(
    store: Path, keys: Collection[str], request: Request, accepts_run: Callable[[Manifest], bool]
) -> RunDirectory | None:
    """Return the run in `store` that can serve `request` and has the most of its shots, or None.

    A run can serve it if its key is in `keys`, `accepts_run` returns True for it, and either its
    inputs or the request's are a prefix of the other.
    """
    matches = []
    for directory in list_run_directories(store):
        if not _has_key_text(directory, keys):
            continue
        manifest = directory.read_manifest()
        if manifest.key not in keys or manifest.control != request.control:
            continue
        if not accepts_run(manifest):
            continue
        stored_inputs = directory.read_inputs(manifest)
        if not _is_either_prefix(stored_inputs, request.inputs):
            continue
        if covers_played_rows(stored_inputs, request.inputs):
            matches.append(directory)
    return max(matches, key=lambda directory: _count_shots(directory, request), default=None)


def _has_key_text(directory: RunDirectory, keys: Collection[str]) -> bool:
    """Return whether the directory's name or the text of its manifest contains one of `keys`.

    The manifest is not parsed, so a damaged run blocks only the calls that may refer to it.
    """
    text = directory.path.name
    manifest_path = directory.path / MANIFEST_FILENAME
    if manifest_path.is_file():
        text += manifest_path.read_text(encoding="utf-8", errors="replace")
    return any(key in text for key in keys)


def _is_either_prefix(stored_inputs: Inputs, requested_inputs: Inputs) -> bool:
    """Return whether both inputs are equal, up to rounding, in the steps that both have."""
    step_count = min(stored_inputs.steps, requested_inputs.steps)
    stored = compute_input_signature(stored_inputs)[:, :step_count]
    requested = compute_input_signature(requested_inputs)[:, :step_count]
    if stored.shape != requested.shape:
        return False
    if isinstance(requested_inputs, QuantumInputs):
        return np.array_equal(stored, requested)
    return np.allclose(stored, requested, rtol=0, atol=_INPUT_TOLERANCE)


def _count_shots(directory: RunDirectory, request: Request) -> tuple[int, int]:
    """Count how much of `request` the run in `directory` covers, in rows times shots.

    Return (the count in done or pending jobs, the count in done jobs), by which runs are ranked.
    """
    shot_limit = divide_shots(request.shots, directory.read_manifest().shot_divisor)
    done_count = 0
    pending_count = 0
    for job in directory.read_jobs():
        for stored_range in job.shot_ranges:
            row_count = max(
                0, min(stored_range.stop, request.inputs.steps) - stored_range.output_start
            )
            shot_count = max(0, min(stored_range.shots, shot_limit - stored_range.first_shot))
            if job.state == "done":
                done_count += row_count * shot_count
            elif job.is_pending:
                pending_count += row_count * shot_count
    return done_count + pending_count, done_count
