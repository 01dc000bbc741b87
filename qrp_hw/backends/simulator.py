"""The built-in simulator as a backend."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import batched
from operator import call
from typing import Self

import numpy as np
from numpy.typing import NDArray

from qrp_hw.backends.base import Progress
from qrp_hw.backends.crosstalk_shots import ShotCorrector, sample_jointly
from qrp_hw.backends.simulated import Simulated
from qrp_hw.backends.simulation_method import SimulationMethod
from qrp_hw.backends.truncation_errors import report_fitted_pairs, report_truncation_error
from qrp_hw.compiler.compiled_step import Step
from qrp_hw.compiler.layout import Placement
from qrp_hw.devices.job_limits import Limits
from qrp_hw.devices.noise_spec import NoiseLike
from qrp_hw.programs.program import Program
from qrp_hw.programs.request import Request
from qrp_hw.programs.seed_keys import compute_row_keys, compute_variant_key
from qrp_hw.programs.shot_ranges import ShotBatch, ShotRange
from qrp_hw.simulation.engine import SHOTS_PER_WORD, Engine, Method, ShotStream
from qrp_hw.simulation.measurements import Measurements
from qrp_hw.storage.stored_run import StoredRun
from qrp_hw.utils import threads
from qrp_hw.utils.array_types import FloatArray, IntArray

MAX_BATCH_BYTES = 2**28
_MAX_STREAMED_GROUP_BYTES = 2**24  # the allocator reuses such an array without new page faults
_MAX_BATCH_SHOTS = 2**16
_MAX_PARALLEL_QUBITS = 8  # a larger reservoir uses all threads within one task
_MIN_PARALLEL_ROWS = 100  # summed over all tasks


class Simulator(Simulated):
    """The built-in fast simulator, which is the default backend.

    Args:
        noise: None, a `Calibration`, an Aer `NoiseModel`, a `Noise`, or text such as "fez",
            "fez*0.5" and "fez+damping:0.01". A list adds channels to one device or noise model.
        method: "exact" simulates each reservoir whole, and jointly with those that crosstalk
            couples it to. "cluster" computes each observable from a cluster of qubits around it.
            "automatic" simulates a reservoir whole wherever that fits. Both of these join
            reservoirs only as far as `tolerance` requires.
        tolerance: The rms error that clusters and crosstalk may cause in the features. The default
            is a fifth of the shot noise `1 / sqrt(shots)`, or 0.003 for exact values. A reservoir
            whose clusters do not converge to it raises `InputError`.
        placement: With a `Calibration`: pinned qubits, a gap between reservoirs, or copies.
        limits: With a `Calibration`: the size limits of a job, which determine how the series is
            split into circuits.
        rep_delay: With a `Calibration`: the seconds between two shots, which change only the
            estimated QPU time. None means the device's default.
        allow_uncoupled: With a `NoiseModel`: run gates on qubits that it does not couple, without
            error. By default such gates raise `InputError`.
    """

    kind = "Simulator"

    def __init__(
        self,
        noise: NoiseLike = None,
        method: Method = "automatic",
        *,
        tolerance: float | None = None,
        placement: Placement | None = None,
        limits: Limits | None = None,
        rep_delay: float | None = None,
        allow_uncoupled: bool = False,
    ) -> None:
        """Validate and store the options that the class documents."""
        super().__init__(
            noise,
            placement=placement,
            limits=limits,
            rep_delay=rep_delay,
            allow_uncoupled=allow_uncoupled,
        )
        self.simulation_method = SimulationMethod(method, tolerance)

    @classmethod
    def from_stored_run(cls, run: StoredRun) -> Self:
        """Rebuild the backend of `run`, with its stored noise, method and tolerance."""
        backend = super().from_stored_run(run)
        backend.simulation_method = SimulationMethod.from_description(run.manifest.description)
        return backend

    def get_identity(self, request: Request) -> list[object]:
        """Return the identity of any backend, and the method and tolerance unless both are default.

        :meta private:
        """
        identity = super().get_identity(request)
        method = self.simulation_method
        if method != SimulationMethod():
            identity.append({"method": method.name, "tolerance": method.tolerance})
        return identity

    def __repr__(self) -> str:
        return (
            super().__repr__().removesuffix(")") + f"{self.simulation_method.format_arguments()})"
        )

    def get_tolerance(self, program: Program) -> float:
        """Return the rms error that an approximate simulation of `program` may have.

        :meta private:
        """
        return self.simulation_method.get_program_tolerance(program)

    def create_engine(self, program: Program, step: Step) -> Engine:
        """Return the engine of `step` on the inputs of `program`, with this method and tolerance.

        :meta private:
        """
        method = self.simulation_method.name
        return Engine(step, program.inputs, method, self.get_tolerance(program))

    def exact(self, program: Program, progress: Progress) -> FloatArray:
        """Return the infinite-shot values of `program.steps`, shape (rows, features)."""
        progress = threads.serialize_progress(progress)
        crosstalk = self.simulation_method.plan_crosstalk(program)
        step_indices = range(len(program.steps))
        expansion = crosstalk.expand(
            [(k, program.layout.get_measurements(k)) for k in step_indices]
        )
        jobs = {}
        reset_error = 0.0
        for index, (step, measurements) in enumerate(expansion.simulations):
            engine = self.create_engine(program, step)
            jobs[index] = engine.plan_values(measurements, program.chunks)
            reset_error = max(
                reset_error, engine.estimate_reset_error(measurements, program.chunks)
            )

        def report_step_progress(fraction: float) -> None:
            """Report a `fraction` of one step's work as a fraction of the whole program's."""
            progress(fraction / len(expansion.simulations))

        truncation_errors = []

        def compute_step_values(index: int) -> FloatArray:
            """Return the values of the step at `index`, and release the memory of its job."""
            job = jobs.pop(index)
            values = job.compute(progress=report_step_progress)
            truncation_errors.append(job.truncation_error)
            return values

        tasks = [partial(compute_step_values, index) for index in jobs]
        step_values = expansion.combine_values(_run_tasks(program, tasks))
        report_truncation_error(math.hypot(max(truncation_errors), crosstalk.error, reset_error))
        return program.inputs.expand_rows(program.layout.combine_step_values(step_values))

    def sample_variant(
        self, program: Program, shot_ranges: Sequence[ShotRange], seed: int, progress: Progress
    ) -> Iterator[ShotBatch]:
        """Yield the shots of `shot_ranges` in batches, for one version of the circuits.

        `program` is a result of `Program.get_variant`, such as one noise scale of ZNE. `progress`
        is called with each further finished fraction.

        :meta private:
        """
        progress = threads.serialize_progress(progress)
        crosstalk = self.simulation_method.plan_crosstalk(program)
        report_truncation_error(crosstalk.error)
        sample = partial(self._sample_steps, shot_ranges=shot_ranges, seed=seed, progress=progress)
        if crosstalk.groups and self.simulation_method.name == "exact":
            yield from sample_jointly(crosstalk, sample)
        else:
            corrector = ShotCorrector(crosstalk, shot_ranges, seed)
            yield from map(corrector.correct_batch, sample(program))

    def _sample_steps(
        self, program: Program, shot_ranges: Sequence[ShotRange], seed: int, progress: Progress
    ) -> Iterator[ShotBatch]:
        """Yield the shots of `sample_variant`, with each of `program.steps` sampled separately."""
        engines = [
            _resolve_feedback(self.create_engine(program, step), program, index, seed)
            for index, step in enumerate(program.steps)
        ]
        groups: dict[tuple[int, int, int], list[ShotRange]] = {}
        for shot_range in shot_ranges:
            group_key = (shot_range.basis, shot_range.shots, shot_range.first_shot)
            groups.setdefault(group_key, []).append(shot_range)
        is_streamed = program.protocol == "stream"
        step_work = sum(_count_row_shots(item, is_streamed=is_streamed) for item in shot_ranges)
        total_work = len(engines) * step_work

        def report_work(row_shots: float) -> None:
            """Report a finished number of rows times shots as a fraction of the total."""
            progress(row_shots / total_work)

        for (basis_index, shots, first_shot), group in groups.items():
            sampler = _BasisSampler(program, engines, basis_index, seed, report_work)
            yield from sampler.sample_batches(group, first_shot, shots)


def _derive_step_seeds(program: Program, basis_index: int, seed: int) -> NDArray[np.uint64]:
    """Return one seed for each compiled step of `program`, from `seed` and `basis_index`."""
    spawn_key = (basis_index, compute_variant_key(program))
    seed_sequence = np.random.SeedSequence(seed, spawn_key=spawn_key)
    return np.asarray(seed_sequence.generate_state(len(program.steps), np.uint64), np.uint64)


def _resolve_feedback(engine: Engine, program: Program, step_index: int, seed: int) -> Engine:
    """Return the `engine` of one step, with any feedback from the shots that `seed` gives."""
    step = program.steps[step_index]
    if not step.reservoir.feedback:
        return engine
    basis_index = step.reservoir.virtual_nodes - 1  # the last node of the first basis
    return engine.sample_feedback(
        program.layout.get_basis(step_index, basis_index),
        program.shots_per_circuit or 1,
        _derive_step_seeds(program, basis_index, seed)[step_index],
        compute_row_keys(np.arange(program.inputs.rows), program.inputs.steps),
    )


def _count_row_shots(shot_range: ShotRange, *, is_streamed: bool) -> int:
    """Return the rows of `shot_range` times its shots, as a measure of work for progress reports.

    With `is_streamed` (the "stream" protocol), the discarded rows before `output_start` count too.
    """
    first_row = shot_range.start if is_streamed else shot_range.output_start
    return shot_range.shots * (shot_range.stop - first_row)


def _run_tasks[T](program: Program, tasks: Sequence[Callable[[], T]]) -> list[T]:
    """Call each task and return the results, in parallel if `program` has only small reservoirs.

    Tasks that are too few or too short to occupy the threads run sequentially.
    """
    is_small = all(step.reservoir.n_qubits <= _MAX_PARALLEL_QUBITS for step in program.steps)
    if (
        is_small
        and len(tasks) >= threads.get_available_thread_count()
        and program.inputs.rows * len(tasks) > _MIN_PARALLEL_ROWS
    ):
        with threads.limit_blas_threads():
            return threads.map_parallel(call, tasks)
    return [task() for task in tasks]


class _BasisSampler:
    """Samples shot ranges in one measurement basis, for all steps of a program.

    `progress` is called with each finished amount of work, in rows times shots.
    """

    def __init__(
        self,
        program: Program,
        engines: list[Engine],
        basis_index: int,
        seed: int,
        progress: Progress,
    ) -> None:
        """Derive one seed for each compiled step of `program` from `seed` and `basis_index`.

        `engines` has the simulator of each step. `basis_index` selects the measurement basis.
        """
        self.program = program
        self.engines = engines
        self.basis_index = basis_index
        self.progress = progress
        self.bases = [program.layout.get_basis(index, basis_index) for index in range(len(engines))]
        self.nodes = [program.layout.get_node(index, basis_index) for index in range(len(engines))]
        self.offsets = program.layout.get_bit_offsets(basis_index)
        self.seeds = _derive_step_seeds(program, basis_index, seed)
        self.streams: dict[int, ShotStream] = {}  # a step without one has exact independent rows

    def sample_batches(
        self, shot_ranges: list[ShotRange], first_shot: int, shots: int
    ) -> Iterator[ShotBatch]:
        """Yield the shots of `shot_ranges`, which all have the same `first_shot` and `shots`.

        Shots and ranges are split so that each array stays within `MAX_BATCH_BYTES` if possible.
        """
        self._build_streams(np.array([shot_range[:3] for shot_range in shot_ranges]))
        max_row_count = max(item.stop - item.output_start for item in shot_ranges)
        bytes_per_word = 8 * max_row_count * self.offsets[-1]  # for one word of shots of one range
        max_word_count = max(1, MAX_BATCH_BYTES // bytes_per_word)
        shots_per_batch = min(shots, _MAX_BATCH_SHOTS, SHOTS_PER_WORD * max_word_count)
        words_per_batch = -(-shots_per_batch // SHOTS_PER_WORD)
        group_bytes = MAX_BATCH_BYTES  # independent rows share their simulation within a group
        if self.program.protocol == "stream":
            group_bytes = min(group_bytes, _MAX_STREAMED_GROUP_BYTES)
        ranges_per_batch = max(1, group_bytes // (bytes_per_word * words_per_batch))
        ranges_per_batch = min(ranges_per_batch, len(shot_ranges))  # `batched` allocates this many
        stop_shot = first_shot + shots
        for batch_first_shot in range(first_shot, stop_shot, shots_per_batch):
            shot_count = min(shots_per_batch, stop_shot - batch_first_shot)
            for group in batched(shot_ranges, ranges_per_batch, strict=False):
                yield from self._sample_group(group, batch_first_shot, shot_count)

    def _sample_group(
        self, shot_ranges: Sequence[ShotRange], first_shot: int, shot_count: int
    ) -> Iterator[ShotBatch]:
        """Sample `shot_count` shots from the index `first_shot`, and yield one batch per range.

        The batches are views of one array. The shot indices in `shot_ranges` are ignored.
        """
        chunks = np.array([(item.start, item.output_start, item.stop) for item in shot_ranges])
        row_ends = np.cumsum(chunks[:, 2] - chunks[:, 1]).tolist()
        word_count = -(-shot_count // SHOTS_PER_WORD)
        bits = np.empty((row_ends[-1], self.offsets[-1], word_count), np.uint64)
        self._sample_chunks(chunks, row_ends, first_shot, shot_count, bits)
        last_word_shots = 1 + (shot_count - 1) % SHOTS_PER_WORD
        bits[:, :, -1] &= np.uint64(2**last_word_shots - 1)
        row_starts = [0, *row_ends[:-1]]
        for shot_range, row_start, row_end in zip(shot_ranges, row_starts, row_ends, strict=True):
            batch_range = shot_range.slice_shots(first_shot, first_shot + shot_count)
            yield ShotBatch(batch_range, bits[row_start:row_end])

    def _sample_chunks(
        self,
        chunks: IntArray,
        row_ends: list[int],
        first_shot: int,
        shot_count: int,
        bits: NDArray[np.uint64],
    ) -> None:
        """Simulate `shot_count` shots from the index `first_shot`, and write them to `bits`.

        `chunks` has the (start, output_start, stop) input rows of each circuit. `bits` has shape
        (output rows, bits per row, words of 64 shots), and the rows of circuit k end at
        `row_ends[k]`.
        """
        chunk_ids = compute_row_keys(chunks[:, 1], self.program.inputs.steps)

        def report_rows(row_count: int) -> None:
            """Report that all shots of `row_count` more rows are sampled."""
            self.progress(row_count * shot_count)

        def sample_independent_rows(index: int, out: NDArray[np.uint64]) -> None:
            """Fill `out` for reservoir `index`, when each chunk has only one output row."""
            self.engines[index].sample_independent_rows(
                self.bases[index],
                chunks,
                self.seeds[index],
                chunk_ids,
                first_shot,
                out,
                node=self.nodes[index],
            )
            report_rows(len(chunks))

        tasks = []
        for index, seed in enumerate(self.seeds):
            reservoir_bits = bits[:, self.offsets[index] : self.offsets[index + 1]]
            if index not in self.streams:
                tasks.append(partial(sample_independent_rows, index, reservoir_bits))
                continue
            sample = self.streams[index].sample_chunk
            chunk_bits = np.split(reservoir_bits, row_ends[:-1])
            for chunk, chunk_id, out in zip(chunks.tolist(), chunk_ids, chunk_bits, strict=True):
                tasks.append(partial(sample, chunk, seed, chunk_id, first_shot, out, report_rows))
        _run_tasks(self.program, tasks)

    def _build_streams(self, chunks: IntArray) -> None:
        """Fill `streams` for `chunks`, and report the error of the approximated steps."""
        layout = self.program.layout
        shots = self.program.shots_per_circuit or 1
        is_streamed = self.program.protocol == "stream"
        for index, (engine, basis) in enumerate(zip(self.engines, self.bases, strict=True)):
            pauli_codes = layout.get_estimated_pauli_codes(index, self.basis_index)
            cluster_shots = engine.plan_cluster_shots(
                basis, pauli_codes, chunks, shots, is_streamed=is_streamed
            )
            if cluster_shots is not None:
                cluster_shots.prepare_sampling()
                report_truncation_error(cluster_shots.truncation_error)
                if cluster_shots.fitted_pairs is not None:
                    report_fitted_pairs(index, cluster_shots.fitted_pairs)
                self.streams[index] = cluster_shots
            elif is_streamed:
                self.streams[index] = engine.build_stream(basis, shots)
            else:
                measurements = Measurements(pauli_codes, [basis])
                report_truncation_error(engine.estimate_reset_error(measurements, chunks))
