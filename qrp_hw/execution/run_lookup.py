"""Load the stored run that a call refers to, or create a new one."""

import logging
import secrets
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from qrp_hw.backends.base import Backend
from qrp_hw.devices.noise_spec import NO_NOISE, NoiseSpec
from qrp_hw.programs.builder import build_control_program
from qrp_hw.programs.request import Request
from qrp_hw.storage.manifest_builder import BackendMetadata
from qrp_hw.storage.run_directory import RunDirectory
from qrp_hw.storage.stored_run import StoredRun

log = logging.getLogger("qrp_hw")


def load_run(directory: RunDirectory, request: Request, backend: Backend) -> StoredRun:
    """Load the run in `directory`, and extend it in memory to the rows and shots of `request`."""
    run = StoredRun(directory, directory.read_manifest(), get_noise_model(backend))
    log.warning("Resuming the run stored in %s.", directory.path)
    run.extend(request)
    return run


def create_run(
    store: Path, key: str, request: Request, backend: Backend, seed: int | None
) -> StoredRun:
    """Compile `request` for `backend`, and return a new run that is not written to disk yet.

    `key` is the request's hash from `compute_run_key`, and names an unused directory `KEY-N` in
    `store`. `seed` None draws a random seed.
    """
    directory = _find_unused_directory(store, key)
    noise, metadata = backend.get_target(request)
    program = backend.compile_program(request, noise)
    return StoredRun.from_program(
        directory,
        request,
        program,
        metadata,
        key=key,
        backend_kind=backend.kind,
        seed=secrets.randbits(63) if seed is None else seed,
        noise_model=get_noise_model(backend),
    )


def _find_unused_directory(store: Path, key: str) -> RunDirectory:
    """Return the first of the directories `KEY-1`, `KEY-2`, ... in `store` that has no run."""
    candidates = (RunDirectory(store / f"{key}-{number}") for number in count(1))
    return next(directory for directory in candidates if not directory.exists)


def open_controls(main: StoredRun, names: Sequence[str]) -> list[StoredRun]:
    """Load or create, in memory, the control runs `names` of `main`.

    A control has the calibration, qubits, rows and shots of `main`, and a subdirectory of it.

    `names` are ablations of the reservoir, such as "no_memory". They are recorded in the manifest
    of `main`.
    """
    main.set_control_names(names)
    manifest = main.manifest
    metadata = BackendMetadata(
        description=manifest.description,
        device=manifest.device,
        measured=manifest.measured,
        has_noise_model=manifest.has_noise_model,
    )
    runs = []
    for name in names:
        directory = main.directory.find_control(name)
        request = replace(main.request, control=name)
        if directory.exists:
            run = StoredRun(directory, directory.read_manifest(), main.noise_model)
            run.extend(request)
        else:
            noise = main.noise_model or NO_NOISE
            program = build_control_program(main.request, main.program, name, noise)
            run = StoredRun.from_program(
                directory,
                request,
                program,
                metadata,
                key=manifest.key,
                backend_kind=manifest.backend,
                seed=manifest.seed,
                noise_model=main.noise_model,
            )
        runs.append(run)
    return runs


def get_noise_model(backend: Backend | None) -> NoiseSpec | None:
    """Return the noise of `backend` if the store cannot keep it (a noise model), or else None."""
    return backend.noise if backend and backend.noise.has_noise_model else None
