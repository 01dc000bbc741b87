"""`StoredRun`: a run's manifest, its stored and missing shots, and its compiled program."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Final, Literal, Self

import numpy as np
from numpy.typing import NDArray
from qiskit import QuantumCircuit
from qiskit.primitives import SamplerPubResult

from qrp_hw.compiler.layout import Placement
from qrp_hw.devices.calibration import Calibration
from qrp_hw.devices.noise_spec import NoiseSpec
from qrp_hw.exceptions import InputError, RunError
from qrp_hw.programs.builder import assemble_program
from qrp_hw.programs.measurement_layout import MeasurementLayout, build_measurement_layout
from qrp_hw.programs.observables import Observables, parse_observables
from qrp_hw.programs.program import Program
from qrp_hw.programs.request import Request
from qrp_hw.programs.result_decoding import decode_pub_results
from qrp_hw.programs.shot_counts import divide_shots
from qrp_hw.programs.shot_ranges import ShotBatch, ShotRange
from qrp_hw.reservoirs.inputs import QuantumInputs
from qrp_hw.reservoirs.spec_writer import format_spec_toml
from qrp_hw.storage.coverage import ShotCoverage
from qrp_hw.storage.extent import (
    extend_manifest,
    list_manifest_chunks,
    merge_inputs,
    require_accurate_chunks,
)
from qrp_hw.storage.hashing import compute_step_fingerprint
from qrp_hw.storage.manifest_builder import BackendMetadata, build_manifest
from qrp_hw.storage.run_directory import RunDirectory
from qrp_hw.storage.schema import (
    FileReference,
    Job,
    Manifest,
    RunRecord,
    StoredShotRange,
)
from qrp_hw.utils.checksummed_files import is_file_intact, write_record


class StoredRun:
    """One run in a store.

    Changes stay in memory until `commit`, so a rejected call leaves the store unchanged.

    Args:
        directory: The run's directory, which need not exist yet.
        manifest: The content of `run.json`.
        noise_model: The user's Aer noise model, if the run has one. The store does not keep it.
    """

    def __init__(
        self, directory: RunDirectory, manifest: Manifest, noise_model: NoiseSpec | None = None
    ) -> None:
        self.directory: Final = directory
        self.noise_model: Final = noise_model
        self._manifest = manifest
        self._notes: dict[str, RunRecord] = {}
        self._has_unsaved_inputs = False
        self._spec_toml = ""
        # By the circuit's id. Each entry holds its circuit, so that the id is not reused.
        self._circuit_files: dict[int, tuple[QuantumCircuit, FileReference]] = {}

    @property
    def manifest(self) -> Manifest:
        """The manifest, including uncommitted changes."""
        return self._manifest

    @classmethod
    def from_program(
        cls,
        directory: RunDirectory,
        request: Request,
        program: Program,
        metadata: BackendMetadata,
        *,
        key: str,
        backend_kind: str,
        seed: int | None,
        noise_model: NoiseSpec | None,
    ) -> Self:
        """Return a new run of `request`, compiled as `program`. Nothing is written until `commit`.

        Args:
            directory: The directory to write the run to.
            request: The reservoirs, inputs and options.
            program: Its physical qubits and its split of the series into circuits become permanent.
            metadata: The backend's description and device, for the manifest.
            key: The hash from `compute_run_key`, by which a later call finds the run.
            backend_kind: The value of `Backend.kind`.
            seed: Seeds the run's simulated shots.
            noise_model: The user's Aer noise model, or None. It is not stored.
        """
        manifest = build_manifest(
            request, program, metadata, key=key, backend_kind=backend_kind, seed=seed
        )
        run = cls(directory, manifest, noise_model)
        run.request = request
        run.program = program
        run._has_unsaved_inputs = True
        run._spec_toml = format_spec_toml(
            observables.reservoir for observables in request.observable_sets
        )
        return run

    @cached_property
    def request(self) -> Request:
        """The request for all rows and shots of the run, rebuilt from its files."""
        manifest = self.manifest
        reservoirs = self.directory.read_reservoirs(manifest)
        observable_sets = tuple(parse_observables(reservoirs, manifest.labels))
        inputs = self.directory.read_inputs(manifest)
        protocol, window = manifest.requested_protocol
        return Request(
            observable_sets,
            inputs,
            manifest.total_shots,
            protocol,
            window,
            manifest.control,
            manifest.shadows,
            manifest.parsed_mitigation,
        )

    def build_layout(self, observable_sets: Sequence[Observables]) -> MeasurementLayout:
        """Return which stored measurement bases and bits estimate each of `observable_sets`.

        `observable_sets` has the Pauli observables of each reservoir. They may differ from those
        that the run was started with, if the stored bases measure them.
        """
        manifest = self.manifest
        steps_per_copy = len(manifest.steps) // manifest.copies
        step_bases = []
        for step in manifest.steps[:steps_per_copy]:
            node_count = observable_sets[step.reservoir].reservoir.virtual_nodes
            bases = tuple(basis.to_pauli_codes() for basis in step.bases[::node_count])
            step_bases.append((step.reservoir, bases))
        layout = build_measurement_layout(observable_sets, step_bases, manifest.copies)
        return replace(layout, shadows=manifest.shadows)

    @cached_property
    def program(self) -> Program:
        """The program, recompiled for the stored calibration and qubits. Reading shots skips it."""
        return self._compile_program(self.directory.read_calibration(self.manifest))

    def _compile_program(self, device: Calibration | None) -> Program:
        """Compile the run's request for `device`, on the manifest's qubits and with its pause."""
        manifest = self.manifest
        if manifest.has_noise_model and self.noise_model is None:
            raise InputError(
                "The store does not keep Aer noise models. Repeat the call that made this run."
            )
        if device:
            placement = Placement(
                qubits=[step.qubits for step in manifest.steps], pause=manifest.pause
            )
        else:
            placement = None
        noise = NoiseSpec.from_records(device, manifest.added_noise)
        if manifest.has_noise_model and self.noise_model is not None:
            noise = self.noise_model
        layout = self.build_layout(self.request.observable_sets)
        limits = manifest.limits.to_limits()
        axes = [tuple(step_axes) for step_axes in manifest.dephasing_axes]
        program = assemble_program(self.request, layout, noise, placement, limits, axes)
        return self._apply_job_fields(program)

    def _apply_job_fields(self, program: Program) -> Program:
        """Return `program` with the chunks, limits and `rep_delay` of the manifest."""
        manifest = self.manifest
        return replace(
            program,
            chunks=list_manifest_chunks(manifest),
            protocol=manifest.protocol,
            overlap=manifest.overlap,
            limits=manifest.limits.to_limits(),
            rep_delay=manifest.rep_delay,
        )

    def require_same_steps(self) -> None:
        """Raise `RunError` if the run now compiles to other circuits than its stored shots had."""
        if compute_step_fingerprint(self.program) == self.manifest.fingerprint:
            return
        requirements = [f"{name}=={version}" for name, version in self.manifest.versions.items()]
        raise RunError(
            f"The installed libraries compile the run in {self.directory.path} to other circuits "
            "than its stored shots had. The stored shots stay usable. To add shots, install "
            f"{' '.join(requirements)}; or start a new run with another seed."
        )

    def extend(self, request: Request) -> None:
        """Raise the run's shots and rows, in memory, to at least those of `request`.

        The inputs of `request` must equal the stored inputs in the steps that both have.

        Raises:
            InputError: If new input states change the compiled circuit, or the stored split into
                circuits is too inaccurate for the requested shots.
        """
        manifest = self.manifest
        stored_step_count = manifest.shape[-1]
        shots = max(manifest.shots, divide_shots(request.shots, manifest.shot_divisor))
        if request.has_feedback and shots != manifest.shots:
            raise InputError(
                "The estimates of this run were fed back into it, so further shots would follow "
                "other dynamics. Start a new run with the larger number of shots."
            )
        if request.protocol != "window":
            self._require_accurate_chunks(request.shots or 1)
        if shots == manifest.shots and request.inputs.steps <= stored_step_count:
            return

        inputs = merge_inputs(self.request.inputs, request.inputs)
        has_new_rows = inputs.steps > stored_step_count
        old_program = self.program
        self.request = replace(self.request, inputs=inputs, shots=shots * manifest.shot_divisor)
        self._manifest = manifest.copy_with(shots=shots)
        if has_new_rows:
            self._manifest = extend_manifest(self.manifest, self.request, old_program)
            self._has_unsaved_inputs = True
        del self.program  # clears the cached property

        if not has_new_rows or not isinstance(inputs, QuantumInputs):
            return
        if compute_step_fingerprint(self.program) != compute_step_fingerprint(old_program):
            raise InputError(
                f"The new input states change the step of the run in {self.directory.path}, as a "
                "first mixed state or a longer preparation does, so their shots cannot be pooled "
                "with the stored shots. Start a new run with another seed."
            )

    def _require_accurate_chunks(self, shots: int) -> None:
        """Apply `require_accurate_chunks` to the manifest's chunks and those of stored jobs."""
        chunks = set(map(tuple, list_manifest_chunks(self.manifest).tolist()))
        for job in self.select_pooled(self.directory.read_jobs()):
            if job.pubs and not job.is_unsuccessful:  # a simulator keeps to the manifest
                chunks.update(item[:3] for item in self.to_shot_ranges(job.shot_ranges))
        if any(start % self.manifest.shape[-1] for start, _, _ in chunks):
            chunk_array = np.array(sorted(chunks))
            require_accurate_chunks(self.program, chunk_array, shots, self.directory.path)

    def update_manifest(self, **changes: object) -> None:
        """Give the named manifest fields new values in memory, and update the program to match."""
        self._replace_manifest(self.manifest.copy_with(**changes))

    def _replace_manifest(self, manifest: Manifest) -> None:
        """Set the manifest, and clear the cached values that depend on its changed fields."""
        changed_names = {name for name, value in manifest if value != getattr(self.manifest, name)}
        self._manifest = manifest
        if changed_names & {"shots", "shape"}:
            vars(self).pop("request", None)
            vars(self).pop("program", None)
        if "program" not in vars(self):
            return
        if "pause" in changed_names:  # a new run's calibration is not in its directory yet
            self.program = self._compile_program(self.program.device)
        elif changed_names & {"chunks", "overlap", "limits", "rep_delay"}:
            self.program = self._apply_job_fields(self.program)

    def add_notes(self, notes: Mapping[str, RunRecord]) -> None:
        """Queue extra JSON records, by relative file name, for `commit` to write."""
        self._notes.update(notes)

    def set_control_names(self, names: Sequence[str]) -> None:
        """Record in the manifest the `names` of the run's ablations, such as "no_memory".

        A resume then creates any whose directory was never written.
        """
        self._manifest = self.manifest.copy_with(controls=list(names))

    def reserve_job_numbers(self, numbers: Iterable[int]) -> None:
        """Record that no later job may have a number up to the largest of `numbers`."""
        last_job_number = max([self.manifest.last_job_number, *numbers])
        self._manifest = self.manifest.copy_with(last_job_number=last_job_number)

    @property
    def is_pilot_only(self) -> bool:
        """Whether only pilot jobs may be sent, because that small first test has not passed."""
        return self.manifest.pilot in ("waiting", "failed")

    def set_pilot_state(self, state: Literal["waiting", "passed", "failed"] | None) -> None:
        """Record the pilot's state in the manifest. None means that the run has no pilot."""
        self._manifest = self.manifest.copy_with(pilot=state)

    def set_max_seconds(self, max_seconds: float) -> None:
        """Record the limit on the run's QPU time. Infinity is stored as None."""
        stored_limit = max_seconds if max_seconds < math.inf else None
        self._manifest = self.manifest.copy_with(max_seconds=stored_limit)

    def get_max_seconds(self) -> float:
        """Return the QPU time limit for a resume: the manifest's `max_seconds`, if it has one.

        Otherwise it is the sum of the bills and time limits of the stored jobs, including the
        controls', which admits no further job.
        """
        directories = self.directory.list_with_controls()
        jobs = [job for directory in directories for job in directory.read_jobs()]
        approved_seconds = sum(
            job.committed_seconds or (job.limit if job.is_pending else 0) for job in jobs
        )
        return self.manifest.max_seconds or approved_seconds

    def commit(self) -> None:
        """Write the run's unsaved files, and then the manifest that references them."""
        directory = self.directory
        files = dict(self.manifest.files)
        if not files:
            files["spec"] = directory.save_file("spec.toml", self._spec_toml.encode())
            device = self.program.device
            if device:
                calibration_json = device.to_snapshot_json().encode()
                files["calibration"] = directory.save_file("calibration.json", calibration_json)
        self.write_notes()
        if self._has_unsaved_inputs:
            files |= directory.save_inputs(self.request.inputs)
        self._manifest = self.manifest.copy_with(files=files)
        self._has_unsaved_inputs = False
        if not directory.exists or directory.read_manifest() != self.manifest:
            directory.save_manifest(self.manifest)

    def write_notes(self) -> None:
        """Write the records from `add_notes` to the run directory."""
        for name, note in self._notes.items():
            write_record(self.directory.path / name, note)

    def reload(self) -> None:
        """Read the manifest again, since another process may have changed or extended the run."""
        self._replace_manifest(self.directory.read_manifest())

    def select_pooled(self, jobs: Iterable[Job]) -> list[Job]:
        """Return the `jobs` that have the run's pause. Another pause gives other features."""
        manifest = self.manifest
        return [job for job in jobs if manifest.get_job_pause(job.number) == manifest.pause]

    def list_done_jobs(self) -> list[Job]:
        """Return the stored jobs that have the run's pause, and whose state is "done"."""
        jobs = self.select_pooled(self.directory.read_jobs())
        return [job for job in jobs if job.state == "done"]

    def list_damaged_jobs(self) -> list[Job]:
        """Return the finished jobs whose shots file is missing or fails its checksum."""
        return [
            job
            for job in self.directory.read_jobs()
            if job.state == "done"
            and not is_file_intact(self.directory.get_shots_path(job), job.sha256 or "")
        ]

    def list_missing_shots(
        self, jobs: Iterable[Job], request: Request | None = None, program: Program | None = None
    ) -> list[ShotRange]:
        """Return the shots of `request`, or else of the whole run, that none of `jobs` covers.

        They are parts of the chunks of `program`, or else of the manifest's chunks.
        """
        manifest = self.manifest
        mitigation = manifest.parsed_mitigation
        stored_ranges = [item for job in self.select_pooled(jobs) for item in job.shot_ranges]
        coverage = ShotCoverage(
            self.to_shot_ranges(stored_ranges), mitigation.calibration_variant_indices
        )
        series_length = step_count = manifest.shape[-1]
        shots = manifest.shots
        if request is not None:
            step_count = request.inputs.steps
            shots = min(shots, divide_shots(request.shots, manifest.shot_divisor))

        chunks = list_manifest_chunks(manifest) if program is None else program.chunks
        return [
            part
            for circuit in mitigation.iterate_circuits(chunks.tolist(), manifest.n_bases)
            for part in coverage.list_missing(ShotRange(*circuit, 0, shots))
            if part.output_start % series_length < step_count
        ]

    def to_shot_ranges(self, stored_ranges: Iterable[StoredShotRange]) -> list[ShotRange]:
        """Convert job file entries, whose rows are numbered within a series, to `ShotRange`s."""
        series_length = self.manifest.shape[-1]
        n_bases = self.manifest.n_bases
        return [item.to_shot_range(series_length, n_bases) for item in stored_ranges]

    def to_stored_ranges(self, shot_ranges: Iterable[ShotRange]) -> list[StoredShotRange]:
        """Convert `shot_ranges` to job file entries, whose rows are numbered within a series."""
        series_length = self.manifest.shape[-1]
        n_bases = self.manifest.n_bases
        return [
            StoredShotRange.from_shot_range(item, series_length, n_bases) for item in shot_ranges
        ]

    @cached_property
    def row_widths(self) -> list[int]:
        """The number of bits in a row, for each value of `StoredShotRange.basis`."""
        step_bases = [step.bases for step in self.manifest.steps]
        widths = []
        for index in range(self.manifest.n_bases):
            # A step with fewer bases than the others cycles through them.
            widths.append(sum(len(bases[index % len(bases)].qubits) for bases in step_bases))
        variant_count = len(self.manifest.parsed_mitigation.variants)
        return widths * variant_count

    def decode_results(
        self, job: Job, results: Sequence[SamplerPubResult]
    ) -> list[NDArray[np.uint64]]:
        """Return the packed bits of each shot range of `job`, given one result for each pub.

        Each array has shape (output rows, bits per row, words of 64 shots).

        Raises:
            InputError: If the number or shapes of `results` do not match the job's pubs.
        """
        shot_ranges = iter(self.to_shot_ranges(job.shot_ranges))
        pubs = [list(islice(shot_ranges, count)) for count in job.pubs]
        is_streamed = self.manifest.protocol == "stream"
        batches = decode_pub_results(pubs, self.row_widths, is_streamed, results)
        return [batch.bits for batch in batches]

    def save_circuits(self, job: Job, circuits: Sequence[QuantumCircuit]) -> list[FileReference]:
        """Write each of `circuits` as QPY under `circuits/`, and return a file reference for each.

        Files are named by the number of `job`. A circuit that this object has already written is
        reused.
        """
        for index, circuit in enumerate(circuits):
            if id(circuit) not in self._circuit_files:
                file = self.directory.save_circuits(f"circuits/{job.number}-{index}", [circuit])
                self._circuit_files[id(circuit)] = (circuit, file)
        return [self._circuit_files[id(circuit)][1] for circuit in circuits]

    def count_shot_bytes(self, job: Job) -> int:
        """Return the size of the packed shots of `job`, in bytes."""
        shapes = (item.get_bits_shape(self.row_widths) for item in job.shot_ranges)
        return sum(8 * math.prod(shape) for shape in shapes)

    def has_shots(self, request: Request | None) -> bool:
        """Return whether finished jobs cover all shots of `request`, or else of the whole run."""
        return not self.list_missing_shots(self.list_done_jobs(), request)

    def read_batches(self, job: Job, max_steps: int, max_shots: int) -> Iterator[ShotBatch]:
        """Yield a finished job's shots, truncated to `max_steps` rows and `max_shots` shots.

        Row indices refer to a run whose series have `max_steps` rows. `max_shots` is per circuit.
        """
        n_bases = self.manifest.n_bases
        for stored_range, bits in self.directory.read_shots(job, self.row_widths):
            stop = min(stored_range.stop, max_steps)
            shot_count = min(stored_range.shots, max_shots - stored_range.first_shot)
            if stop <= stored_range.output_start or shot_count <= 0:
                continue
            bits = bits[: stop - stored_range.output_start]
            if shot_count < stored_range.shots:
                word_count = -(-shot_count // 64)
                last_word_shots = 1 + (shot_count - 1) % 64
                bits = bits[:, :, :word_count].copy()
                bits[:, :, -1] &= np.uint64(2**last_word_shots - 1)
            truncated = stored_range._replace(stop=stop, shots=shot_count)
            yield ShotBatch(truncated.to_shot_range(max_steps, n_bases), bits)
