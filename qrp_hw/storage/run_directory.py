"""Read and write the files in one run's directory, and lock a run against other writers."""

import gzip
import io
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np
from numpy.typing import NDArray
from qiskit import QuantumCircuit, qpy

from qrp_hw.devices.calibration import Calibration
from qrp_hw.reservoirs.inputs import ClassicalInputs, Inputs, QuantumInputs
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.specs import load_spec
from qrp_hw.storage import linked_runs
from qrp_hw.storage.linked_runs import CONTROLS_DIRECTORY, MANIFEST_FILENAME
from qrp_hw.storage.run_paths import is_run_directory
from qrp_hw.storage.schema import FileReference, Job, Manifest, StoredShotRange
from qrp_hw.utils import checksummed_files
from qrp_hw.utils.array_types import AnyArray
from qrp_hw.utils.atomic_files import sync_directory

_DAMAGED_SHOTS_REMEDY = "Resume the run, which downloads or simulates those shots again at no cost."
log = logging.getLogger("qrp_hw")


@contextmanager
def lock_run_key(store: Path, key: str) -> Iterator[None]:
    """Hold the write lock of the runs with `key` in `store`, waiting for it if necessary.

    The operating system releases the lock if the process dies.
    """
    from filelock import FileLock, Timeout

    try:
        store.mkdir(parents=True, exist_ok=True)
        lock_path = store.resolve() / f".{key}.lock"
        lock_path.touch()
    except OSError as error:
        raise checksummed_files.get_write_error_type(error)(
            f"Cannot keep runs in {store}: {error.strerror}. Give another store."
        ) from None
    lock = FileLock(lock_path, is_singleton=True)
    try:
        lock.acquire(timeout=2)
    except Timeout:
        log.warning("Another process is working on this run in %s. Waiting for it.", store)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def lock_run(directory: RunDirectory, key: str) -> Iterator[None]:
    """Hold the write lock of an existing run and its controls. Its file is beside the run.

    The run's result directory gets the written files before the lock is released.
    """
    with lock_run_key(directory.main.path.resolve().parent, key):
        try:
            yield
        finally:
            if directory.result_directory is not None:
                linked_runs.update_linked_run(directory.path, directory.result_directory)


class RunDirectory:
    """Reads and writes the files of a run. Reading needs no lock, since writes are atomic.

    Attributes:
        path: The run directory.
        result_directory: The result directory through which the user refers to the run, or None.
    """

    def __init__(self, path: Path, result_directory: Path | None = None) -> None:
        self.path = path
        self.result_directory = result_directory

    @classmethod
    def resolve(cls, path: Path) -> Self:
        """Return the run in `path`, or its original if it is linked into a result directory."""
        result_directory = path.parent if linked_runs.is_linked_run(path) else None
        return cls(linked_runs.resolve_run_path(path), result_directory)

    @property
    def exists(self) -> bool:
        """Whether the directory contains a manifest or job records."""
        return is_run_directory(self.path)

    @property
    def display_path(self) -> Path:
        """The path by which messages name the run: its result directory, if it has one."""
        return self.result_directory or self.path

    def link_into(self, result_directory: Path, forecast_id: str | None = None) -> None:
        """Link the run's files into `result_directory`, now and after this object's later writes.

        `forecast_id` identifies the forecast that `qrp-hw resume` finishes in that directory.
        """
        with ExitStack() as locks:
            with suppress(checksummed_files.ReadOnlyError):  # a read-only run has no writer
                locks.enter_context(lock_run(self, self.read_manifest().key))
            linked_runs.link_run(self.path, result_directory, forecast_id)
        self.result_directory = result_directory

    def read_manifest(self) -> Manifest:
        """Read `run.json` and verify its checksum."""
        remedy = "Restore it from a backup, or move the run directory away to start a new run."
        return checksummed_files.read_record(self.path / MANIFEST_FILENAME, Manifest, remedy)

    def save_manifest(self, manifest: Manifest) -> None:
        """Write `run.json`, and flush the run's entry in its parent directory to disk."""
        checksummed_files.write_record(self.path / MANIFEST_FILENAME, manifest)
        sync_directory(self.path.parent)

    def find_controls(self) -> dict[str, RunDirectory]:
        """Return the directories of this run's stored control runs, by directory name.

        A control is a run of an ablated reservoir, such as "no_memory", stored under `controls/`.
        """
        manifest_paths = sorted(self.path.glob(f"{CONTROLS_DIRECTORY}/*/{MANIFEST_FILENAME}"))
        return {path.parent.name: RunDirectory(path.parent) for path in manifest_paths}

    def find_control(self, name: str) -> RunDirectory:
        """Return the subdirectory of the control run `name`, such as "no_memory".

        That is `controls/NAME`, unless it is absent and another subdirectory's manifest has that
        control. The directory need not exist.
        """
        default_directory = RunDirectory(self.path / CONTROLS_DIRECTORY / name)
        if default_directory.exists:
            return default_directory
        for directory in self.find_controls().values():
            if directory.read_manifest().control == name:
                return directory
        return default_directory

    @property
    def main(self) -> RunDirectory:
        """The main run's directory if this is a control's directory, or else `self`."""
        parent = self.path.resolve().parent
        if parent.name == CONTROLS_DIRECTORY and (parent.parent / MANIFEST_FILENAME).exists():
            return RunDirectory(parent.parent)
        return self

    def list_with_controls(self) -> list[RunDirectory]:
        """Return the directories of the main run and its controls, which have one QPU budget."""
        return [self.main, *self.main.find_controls().values()]

    def read_jobs(self) -> list[Job]:
        """Return this directory's job records, sorted by job number."""
        jobs = map(self._read_job, (self.path / "jobs").glob("[0-9]*.json"))
        return sorted(jobs, key=lambda job: job.number)

    @cached_property
    def _decoded_jobs(self) -> dict[Path, tuple[bytes, Job]]:
        """The last content of each job file that this object has read, and its record."""
        return {}

    def _read_job(self, path: Path) -> Job:
        """Return the job record in `path`, which is decoded only if its bytes have changed.

        Every submission reads all records, which would otherwise dominate a run of many jobs.
        """
        content = None
        with suppress(OSError):  # `read_record` reports it
            content = path.read_bytes()
        if path in self._decoded_jobs and self._decoded_jobs[path][0] == content:
            return self._decoded_jobs[path][1]
        remedy = "Restore it from a backup. Without it, its shots are taken and paid for again."
        job = checksummed_files.read_record(path, Job, remedy)
        with suppress(OSError):
            if path.read_bytes() == content:  # no other process has replaced the file meanwhile
                self._decoded_jobs[path] = (content, job)
        return job

    def require_job_records(self) -> None:
        """Raise if a shots file has no job record, since its shots would be paid for again."""
        for shots_path in sorted(self.path.glob("shots/[0-9]*.npy")):
            record_path = self.path / "jobs" / f"{shots_path.stem}.json"
            if shots_path.stem.isdigit() and not record_path.exists():
                raise checksummed_files.DamagedError(
                    f"{shots_path} has no job record, so nothing was sent. Restore {record_path} "
                    f"from a backup, or delete {shots_path} to pay for those shots again."
                )

    def save_job(self, job: Job) -> Job:
        """Write the record of `job` to `jobs/N.json`, and return `job`."""
        checksummed_files.write_record(self.path / "jobs" / f"{job.number}.json", job)
        return job

    def delete_job(self, job: Job) -> None:
        """Delete the record of `job`, which must never have been submitted to a service."""
        assert not job.submissions
        (self.path / "jobs" / f"{job.number}.json").unlink()

    def discard_job(self, job: Job) -> None:
        """Delete the record of a planned `job` that other jobs replace, or mark it as cancelled.

        It is kept if a submission was attempted, since its tag may yet appear on the service, or if
        it is the run's first, from whose tag the later ones derive.
        """
        numbers = [int(path.stem) for path in (self.path / "jobs").glob("[0-9]*.json")]
        if job.sent or job.number == min(numbers):
            self.save_job(job.copy_with(state="cancelled", failure="not_run", is_handled=True))
        else:
            self.delete_job(job)

    def get_shots_path(self, job: Job, spare_number: int = 0) -> Path:
        """Return `shots/N.npy` for job number N, or `shots/N-spare-K.npy` for `spare_number` K > 0.

        A spare file has the shots of a duplicate submission of `job` that also finished.
        """
        suffix = f"-spare-{spare_number}" if spare_number else ""
        return self.path / "shots" / f"{job.number}{suffix}.npy"

    def save_shots(self, path: Path, bits: Sequence[NDArray[np.uint64]]) -> str:
        """Concatenate the arrays in `bits` into one flat `.npy` file, and return its SHA-256."""

        def write_arrays(file: BinaryIO) -> None:
            """Write a `.npy` header and then each array, without concatenating them in memory."""
            word_count = sum(array.size for array in bits)
            header = {"descr": "<u8", "fortran_order": False, "shape": (word_count,)}
            np.lib.format.write_array_header_1_0(file, header)
            file.writelines(np.ascontiguousarray(array, "<u8").data for array in bits)

        return checksummed_files.write_store_file(path, write_arrays)

    def read_shots(
        self, job: Job, row_widths: Sequence[int]
    ) -> Iterator[tuple[StoredShotRange, NDArray[np.uint64]]]:
        """Yield each shot range of a finished `job` with its bits, shape (rows, bits, words).

        `row_widths` has the number of bits in a row for each `StoredShotRange.basis`.
        """
        checksum = job.sha256 or ""
        path = checksummed_files.verify_file(
            self.get_shots_path(job), checksum, _DAMAGED_SHOTS_REMEDY
        )
        words = np.load(path, allow_pickle=False)
        shapes = [
            stored_range.get_bits_shape(row_widths)
            for stored_range in job.shot_ranges
            if 0 <= stored_range.basis < len(row_widths)
        ]
        if len(shapes) < len(job.shot_ranges) or sum(map(math.prod, shapes)) != words.size:
            raise checksummed_files.DamagedError(
                f"{path} does not have the shots that jobs/{job.number}.json and "
                f"{MANIFEST_FILENAME} describe. Restore those records from a backup."
            )
        offset = 0
        for stored_range, shape in zip(job.shot_ranges, shapes, strict=True):
            word_count = math.prod(shape)
            yield stored_range, words[offset : offset + word_count].reshape(shape)
            offset += word_count

    def save_file(self, name: str, content: bytes) -> FileReference:
        """Write `content` to the relative path `name`, and return its name and checksum."""
        checksum = checksummed_files.write_store_file(self.path / name, content)
        return FileReference(name=name, sha256=checksum)

    def _verify_file(self, manifest: Manifest, key: str) -> Path:
        """Return the path of the file `manifest.files[key]`, after verifying its checksum."""
        reference = manifest.files.get(key)
        if reference is None:
            raise checksummed_files.DamagedError(
                f"{self.path / MANIFEST_FILENAME} lists no {key} file. Restore it from a backup."
            )
        return checksummed_files.verify_file(self.path / reference.name, reference.sha256)

    def save_circuits(self, name: str, circuits: Iterable[QuantumCircuit]) -> FileReference:
        """Write `circuits` as compressed QPY to `NAME.qpy.gz`, and return the file's reference."""
        buffer = io.BytesIO()
        qpy.dump(list(circuits), buffer)
        return self.save_file(f"{name}.qpy.gz", gzip.compress(buffer.getbuffer(), compresslevel=1))

    def save_inputs(self, inputs: Inputs) -> dict[str, FileReference]:
        """Write `inputs`, and return the entries for `Manifest.files`.

        File names contain the step count. Longer inputs therefore overwrite nothing, and take
        effect only when the manifest is written.
        """
        name = f"inputs-{inputs.steps}"
        arrays: dict[str, AnyArray] = {"values": inputs.values}
        files = {}
        if isinstance(inputs, QuantumInputs):
            circuits = inputs.get_distinct_circuits()
            index_by_id = {circuit_id: index for index, circuit_id in enumerate(circuits)}
            circuit_indices = [index_by_id.get(id(circuit), -1) for circuit in inputs.circuits]
            arrays["states"] = inputs.states
            arrays["circuits"] = np.array(circuit_indices)
            files["preparations"] = self.save_circuits(name, circuits.values())
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        files["inputs"] = self.save_file(f"{name}.npz", buffer.getvalue())
        return files

    def read_inputs(self, manifest: Manifest) -> Inputs:
        """Load the classical or quantum inputs that `manifest` references."""
        with np.load(self._verify_file(manifest, "inputs"), allow_pickle=False) as file:
            arrays = dict(file)
        columns = None if manifest.columns is None else tuple(manifest.columns)
        lengths = None if manifest.played_lengths is None else np.array(manifest.played_lengths)
        shape = tuple(manifest.shape)
        if math.prod(shape) != len(arrays["values"]):
            raise checksummed_files.DamagedError(
                f"{self.path / MANIFEST_FILENAME} has the shape {shape}, but the run's inputs have "
                f"{len(arrays['values'])} rows. Restore it from a backup."
            )
        if "states" not in arrays:
            return ClassicalInputs(shape, arrays["values"], columns, played_lengths=lengths)
        content = gzip.decompress(self._verify_file(manifest, "preparations").read_bytes())
        distinct_circuits = [*qpy.load(io.BytesIO(content)), None]  # index -1: no circuit
        circuits = tuple(distinct_circuits[index] for index in arrays["circuits"])
        return QuantumInputs(
            shape,
            arrays["values"],
            circuits,
            states=arrays["states"],
            played_lengths=lengths,
            first_output_step=manifest.first_output_step,
        )

    def read_reservoirs(self, manifest: Manifest) -> list[Reservoir]:
        """Load the reservoirs from the spec file that `manifest` references."""
        return load_spec(self._verify_file(manifest, "spec"))

    def read_calibration(self, manifest: Manifest) -> Calibration | None:
        """Load the calibration that the run was compiled for, or return None if it has none."""
        if "calibration" not in manifest.files:
            return None
        return Calibration.load(self._verify_file(manifest, "calibration"))
