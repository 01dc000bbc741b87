"""The simulator's entry point: from a compiled step and its inputs to values or shots.

Throughout, a Pauli code is 0 to 3 for I, X, Y, Z, and a basis maps each measured qubit to its code.
A chunk is (start, output_start, stop): the rows from `start` are simulated from the initial state,
and those from `output_start` are output. Shots are packed: bit `s % 64` of word `s // 64` is the
outcome in shot `s`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol, get_args

import numpy as np

from qrp_hw.compiler.averaged_reset import average_reset_memory
from qrp_hw.compiler.compiled_step import Step
from qrp_hw.compiler.open_loop import build_open_loop
from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.inputs import Inputs
from qrp_hw.simulation import method_selection, sampling
from qrp_hw.simulation.averaging_error import estimate_averaging_error
from qrp_hw.simulation.chunks import Chunks
from qrp_hw.simulation.clusters.selection import GrowthLimits
from qrp_hw.simulation.clusters.shots import ClusterShots
from qrp_hw.simulation.clusters.values import ClusterJob, StatefulClusters
from qrp_hw.simulation.expectation import ExpectationJob
from qrp_hw.simulation.feedback import FeedbackJob, FeedbackLoop
from qrp_hw.simulation.gradients import DifferentiableStep
from qrp_hw.simulation.intrinsics.random import derive_keys
from qrp_hw.simulation.kernel_selection import Cost
from qrp_hw.simulation.kernel_types import PackedBits
from qrp_hw.simulation.measurements import Measurements
from qrp_hw.simulation.pauli_kernel import is_input_map_too_large
from qrp_hw.simulation.shot_correction import correct_shots
from qrp_hw.simulation.stateful import (
    StatefulSimulation,
    StepwiseSimulation,
    compute_hidden_channel,
)
from qrp_hw.simulation.step_operators import build_step_operators
from qrp_hw.utils.array_types import ByteArray, ComplexArray, FloatArray, IntArray

SHOTS_PER_WORD = 64
DEFAULT_TOLERANCE = 0.003

METHODS = get_args(method_selection.Method.__value__)
MAX_SMALL_QUBITS = method_selection.MAX_SMALL_QUBITS

type Method = method_selection.Method


class ValueJob(Protocol):
    """A planned computation of expectation values. It allocates no state until `compute`."""

    @property
    def cost(self) -> Cost:
        """The estimated cost of one call of `compute`."""

    @property
    def truncation_error(self) -> float:
        """The estimated rms error of the values that `compute` has returned, or 0 if exact."""

    def compute(
        self,
        initial_state: ComplexArray | None = None,
        progress: Callable[[float], None] = ...,
        *,
        last_outcome: int = 0,
    ) -> FloatArray:
        """Return the values of the chunks' output rows, shape (output rows, observables).

        Args:
            initial_state: The hidden qubits' state at the start of each chunk: a density matrix,
                or one for each qubit, shape (hidden, 2, 2). The default is the reservoir's.
            progress: Called with each further fraction of the work that is complete.
            last_outcome: The outcome of every accessible qubit before a chunk's first reset.
        """


class ShotStream(Protocol):
    """Samples shots that each run through a whole chunk, so outcomes are correlated in time."""

    @property
    def truncation_error(self) -> float:
        """The estimated rms error of the means of the chunks sampled so far, or 0 if exact."""

    def sample_chunk(
        self,
        chunk: Sequence[int],
        seed: np.uint64,
        chunk_id: int,
        first_shot: int,
        bits: PackedBits,
        progress: Callable[[int], None],
    ) -> None:
        """Sample one chunk from the reservoir's initial state. Threads may call it concurrently.

        Args:
            chunk: (start, output_start, stop).
            seed: The seed for this step and basis.
            chunk_id: A number that distinguishes the chunks that share `seed`.
            first_shot: The index of the first shot to sample.
            bits: The output, shape (output rows, measured qubits, words).
            progress: Called with each further number of rows that is complete.
        """


class Engine:
    """Simulates one compiled step on its inputs, with the fastest kernel for each request.

    A request that does not fit in memory raises `TooLargeError` before the simulation starts.

    Args:
        step: The compiled step.
        inputs: The input rows.
        method: "exact", "cluster", or "automatic" for the choice of `build_with_method`.
        tolerance: The largest estimated rms error of any observable from clusters. The default is
            0.003. Infinity selects the smallest clusters, without testing them.
    """

    def __init__(
        self,
        step: Step,
        inputs: Inputs,
        method: Method = "automatic",
        tolerance: float | None = None,
    ) -> None:
        """Store `step` and its input rows. Raise `InputError` if `inputs` does not fit the step."""
        self._method = method
        self._tolerance = DEFAULT_TOLERANCE if tolerance is None else tolerance
        self._inputs = inputs
        self._step = step
        if step.reservoir.feedback:
            step, inputs = build_open_loop(step, inputs)
        self._operators = build_step_operators(step, inputs)
        self._value_operators = self._operators  # for values, and for independent rows
        if method != "exact" and is_input_map_too_large(self._operators):
            averaged_step = average_reset_memory(step, inputs.steps)
            self._value_operators = build_step_operators(averaged_step, inputs)
        self._row_sampler = sampling.IndependentRowSampler(self._value_operators)

    def estimate_reset_error(self, measurements: Measurements, chunks: Chunks) -> float:
        """Return the rms error from averaged reset memory in values and in independent rows.

        It is 0 unless the inputs are quantum states that are too wide for exact reset memory.
        """
        if self._value_operators is self._operators:
            return 0.0
        return estimate_averaging_error(self._operators, measurements, chunks)

    def plan_values(self, measurements: Measurements, chunks: Chunks) -> ValueJob:
        """Return a job that computes infinite-shot values. Only a probe of clusters is simulated.

        With several virtual nodes, it returns the observables of each node in turn. Every call of
        the job uses the same clusters, which are cached for the step and its inputs.

        Args:
            measurements: The observables, and the bases of the circuits that estimate them.
            chunks: Rows of (start, output_start, stop). The input rows from `start` are simulated
                from the initial state, and those from `output_start` are output.
        """
        return self._build_with_method(
            partial(self._plan_exact_values, measurements, chunks),
            lambda limits: ClusterJob(self._step, self._inputs, measurements, chunks, limits),
            lambda job: job.cost.nanoseconds,
        )

    def plan_similar_values(
        self, template: ValueJob, measurements: Measurements, chunks: Chunks
    ) -> ValueJob:
        """Return `plan_values` with the clusters of `template`, or exact if it has none.

        `template` is the job for the same arguments of a step that differs from this one only by
        weak one-qubit noise. The truncation errors of the two jobs then cancel in their difference.
        """
        if not isinstance(template, ClusterJob):
            return self._plan_exact_values(measurements, chunks)
        limits = GrowthLimits(self._tolerance, math.inf)
        return ClusterJob(self._step, self._inputs, measurements, chunks, limits, template)

    def _plan_exact_values(self, measurements: Measurements, chunks: Chunks) -> ValueJob:
        """Return the job of `plan_values` that simulates all qubits together."""
        if self._step.reservoir.feedback:
            return FeedbackJob(self._step, self._operators, measurements, chunks)
        return ExpectationJob(self._value_operators, measurements, chunks)

    def _build_with_method[E, C](
        self,
        build_exact: Callable[[], E],
        build_clusters: Callable[[GrowthLimits], C],
        estimate_nanoseconds: Callable[[E], float] = lambda _: 0.0,
    ) -> E | C:
        """Return `method_selection.build_with_method` for this engine's method and step."""
        sizes = (self._operators.n_qubits, len(self._operators.hidden))
        return method_selection.build_with_method(
            self._method,
            *sizes,
            build_exact,
            lambda nanoseconds: build_clusters(GrowthLimits(self._tolerance, nanoseconds)),
            estimate_nanoseconds,
            is_lattice=self._step.reservoir.physical_qubits is not None,
        )

    def sample_feedback(
        self, basis: dict[int, int], shots: int, seed: np.uint64, row_ids: IntArray
    ) -> Engine:
        """Return an engine without feedback, whose inputs include the feedback of one sampled run.

        Each row's feedback is the previous row's estimate from `shots` shots in `basis`. They are
        the shots that `sample_independent_rows` of the result gives at the last virtual node, with
        `seed` and with `row_ids`, shape (rows,), as the chunk IDs.
        """
        inputs = self._operators.inputs
        loop = FeedbackLoop(self._step, self._operators, basis, shots)
        values = inputs.values.copy()
        row_keys = derive_keys(seed, row_ids)
        for series_index, length in enumerate(inputs.get_played_lengths().tolist()):
            rows = slice(series_index * inputs.steps, series_index * inputs.steps + length)
            loop.start()
            loop.write_feedback(values[rows], row_keys[rows])
        return Engine(self._operators.step, replace(inputs, values=values))

    def plan_cluster_shots(
        self,
        basis: dict[int, int],
        pauli_codes: ByteArray,
        chunks: Chunks,
        shots: int,
        *,
        is_streamed: bool,
    ) -> ClusterShots | None:
        """Return the unprepared sampler of a step that needs clusters, or None for exact shots.

        Exact shots come from `build_stream` or `sample_independent_rows`.

        Args:
            basis: Maps each measured qubit to 1, 2 or 3 for X, Y or Z.
            pauli_codes: The observables that the shots will estimate, shape (observables, qubits).
            chunks: The rows of (start, output_start, stop) that will be sampled.
            shots: The number of shots of each chunk.
            is_streamed: Whether every row of a chunk is measured, instead of only the last.

        Raises:
            TooLargeError: Neither exact shots nor shots from clusters are possible.
        """
        if self._operators.n_qubits <= method_selection.MAX_SINGLE_CLUSTER_QUBITS:
            return None

        def estimate_exact_nanoseconds() -> float:
            """Return the estimated time of exact shots."""
            if is_streamed:
                return self.estimate_stream_cost(basis, shots).nanoseconds * self._inputs.rows
            parities = sampling.list_parities(self._operators, basis)
            return ExpectationJob(self._value_operators, parities, chunks).cost.nanoseconds

        result = self._build_with_method(
            estimate_exact_nanoseconds,
            lambda limits: ClusterShots(
                self._step,
                self._inputs,
                basis,
                pauli_codes,
                chunks,
                limits,
                is_streamed=is_streamed,
            ),
            lambda nanoseconds: nanoseconds,
        )
        return result if isinstance(result, ClusterShots) else None

    def estimate_stream_cost(self, basis: dict[int, int], shots: int) -> Cost:
        """Return the memory of `build_stream(basis, shots)`, and its time for one input row."""
        return sampling.select_sampler(self._operators, basis, shots).cost

    def build_stream(self, basis: dict[int, int], shots: int) -> ShotStream:
        """Return a sampler of shots that measure the accessible qubits after every input row.

        `basis` maps each accessible qubit to 1, 2 or 3 for X, Y or Z. `shots` is used only to
        select the fastest sampler.
        """
        assert self._step.reservoir.virtual_nodes == 1
        assert not self._step.reservoir.feedback
        return sampling.StreamedShots(sampling.select_sampler(self._operators, basis, shots))

    def sample_independent_rows(
        self,
        basis: dict[int, int],
        chunks: Chunks,
        seed: np.uint64,
        chunk_ids: IntArray,
        first_shot: int,
        bits: PackedBits,
        *,
        node: int = 0,
    ) -> None:
        """Sample chunks that output one row each, from the exact distribution of that row.

        Args:
            basis: Maps each measured qubit, which may be hidden, to 1, 2 or 3 for X, Y or Z.
            chunks: Rows of (start, output_start, stop), with `stop == output_start + 1`.
            seed: The seed for this step and basis.
            chunk_ids: For each chunk, a number that selects its random stream under `seed`.
            first_shot: The index of the first shot to sample.
            bits: The output, shape (chunks, measured qubits, words), with 64 shots per word.
            node: The virtual node at which the output row is measured.
        """
        assert not self._step.reservoir.feedback, "`sample_feedback` must resolve the feedback."
        self._row_sampler.sample_rows(basis, chunks, seed, chunk_ids, first_shot, bits, node=node)

    def start_stateful_simulation(
        self, measurements: Measurements
    ) -> StatefulSimulation | StepwiseSimulation | StatefulClusters:
        """Return a simulation of `measurements` that retains its state between calls.

        Clusters are selected on the engine's inputs, which should resemble the later ones.
        """
        build_clusters = partial(StatefulClusters, self._step, self._inputs, measurements)
        if self._step.reservoir.physical_qubits is not None:  # its method depends on the time
            job = self.plan_values(measurements, np.array([[0, 0, self._inputs.rows]]))
            if isinstance(job, ClusterJob):
                return build_clusters(GrowthLimits(self._tolerance, math.inf))
        return self._build_with_method(
            lambda: self._start_exact_simulation(measurements), build_clusters
        )

    def _start_exact_simulation(
        self, measurements: Measurements
    ) -> StatefulSimulation | StepwiseSimulation:
        """Return the stateful simulation of `measurements` on all qubits together."""
        reservoir = self._step.reservoir
        reads_hidden = np.delete(measurements.pauli_codes, list(reservoir.accessible), axis=1).any()
        if reads_hidden or reservoir.virtual_nodes > 1 or reservoir.feedback:
            return StepwiseSimulation(self._step, self._operators, measurements)
        return StatefulSimulation(self._operators, measurements)

    def compute_hidden_channel(self) -> FloatArray:
        """Return the Pauli transfer matrix of the only input row on the hidden qubits.

        The accessible qubits are measured in Z, and their previous outcomes are 0.
        """
        if self._step.reservoir.feedback or not self._step.reset_count:
            raise InputError(
                "With feedback or reset=False, a step also depends on the previous measurements, "
                "so it is no channel on the hidden qubits alone."
            )
        return compute_hidden_channel(self._operators)

    def build_differentiable_step(
        self, measurements: Measurements, input_mean: FloatArray, input_std: float
    ) -> DifferentiableStep:
        """Return the values of `measurements` as a differentiable function of the step's angles.

        `input_mean` (per channel) and `input_std` standardise the inputs, so that the tuned slopes
        do not depend on the inputs' scale.
        """
        reservoir = self._step.reservoir
        has_reset = reservoir.accessible and self._step.reset_count
        if reservoir.virtual_nodes > 1 or reservoir.feedback or not has_reset:
            raise InputError(
                "Gradients need a step that resets accessible qubits, and has neither virtual "
                "nodes nor feedback."
            )
        return DifferentiableStep(self._operators, measurements, input_mean, input_std)


def split_value_job(job: ValueJob, job_count: int) -> Sequence[ValueJob] | None:
    """Return `ExpectationJob.split_chunks` of `job`, or None if it has clusters or feedback."""
    return job.split_chunks(job_count) if isinstance(job, ExpectationJob) else None


def correct_sampled_rows(
    bits: PackedBits,
    sampled_parities: FloatArray,
    target_parities: FloatArray,
    seed: np.uint64,
    row_ids: IntArray,
    first_shot: int,
) -> None:
    """Apply `shot_correction.correct_shots`, with the random stream of each of `row_ids`."""
    correct_shots(bits, sampled_parities, target_parities, derive_keys(seed, row_ids), first_shot)
