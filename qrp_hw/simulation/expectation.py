"""Exact expectation values, from the fastest kernel that fits in memory."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from copy import copy
from functools import partial

import numpy as np

from qrp_hw.simulation.chunks import Chunks, count_output_rows, count_simulated_rows, merge_chunks
from qrp_hw.simulation.contraction.fourier_basis import FourierBasis
from qrp_hw.simulation.contraction.plan_selection import select_fastest_plan
from qrp_hw.simulation.kernel_selection import Cost, select_fastest_kernel
from qrp_hw.simulation.kraus_kernel import KrausKernel, can_use_kraus_kernel
from qrp_hw.simulation.measurements import Measurements, combine_group_values
from qrp_hw.simulation.node_kernels import build_node_kernels
from qrp_hw.simulation.pauli_kernel import PauliKernel
from qrp_hw.simulation.sparse_fusion import to_sparse_operators
from qrp_hw.simulation.step_operators import StepOperators
from qrp_hw.simulation.steppers import Stepper
from qrp_hw.utils import threads
from qrp_hw.utils.array_types import AnyArray, ByteArray, ComplexArray, FloatArray

type ExactKernel = PauliKernel | KrausKernel
# A faster job gains nothing from planning another kernel or from starting a thread.
SMALL_JOB_NANOSECONDS = 2e6
# A faster job keeps its dense plans, and one with less time per gate is not fused a second time.
_MIN_DEEP_JOB_NANOSECONDS = 2e7
_MIN_SPARSE_FUSION_GATE_NANOSECONDS = 5e5
_MAX_PARALLEL_JOB_BYTES = 2**26
_MAX_RETAINED_BYTES = 2**24


def build_candidate_kernels(
    operators: StepOperators,
    pauli_codes: ByteArray,
    basis: Mapping[int, int],
    simulated_row_count: int,
    output_row_count: int,
    *,
    is_batched: bool = True,
) -> list[ExactKernel]:
    """Return the unprepared kernels that can compute `pauli_codes` and may be the fastest.

    `pauli_codes` has shape (observables, qubits), and `basis` is that of their `BasisGroup`. The
    costs are estimated for `simulated_row_count` steps, of which `output_row_count` have an output.
    A small job gets only one candidate. Without `is_batched`, the kernels are for steppers, which
    advance one row at a time.
    """
    arguments = (pauli_codes, basis, simulated_row_count, output_row_count)
    candidates = _build_dense_kernels(operators, *arguments)
    fastest = min(candidates, key=lambda kernel: kernel.cost.nanoseconds)
    if fastest.cost.nanoseconds < _MIN_DEEP_JOB_NANOSECONDS:
        return candidates
    fourier_basis = None
    if is_batched:
        fourier_basis = FourierBasis(operators.pauli_angles, operators.step.reservoir.channels)
    _select_plans(candidates, fourier_basis)
    fastest = min(candidates, key=lambda kernel: kernel.cost.nanoseconds)
    is_slow = fastest.cost.nanoseconds > _MIN_SPARSE_FUSION_GATE_NANOSECONDS * len(operators.gates)
    if is_slow and isinstance(fastest, PauliKernel) and "sparse" in fastest.plan_kinds:
        sparse_candidates = _build_dense_kernels(to_sparse_operators(operators), *arguments)
        _select_plans(sparse_candidates, fourier_basis)
        candidates += sparse_candidates
    return candidates


def _select_plans(kernels: list[ExactKernel], fourier_basis: FourierBasis | None) -> None:
    """Give each `PauliKernel` its fastest plans. Transfer plans require `fourier_basis`."""
    for kernel in kernels:
        if isinstance(kernel, PauliKernel):
            kernel.replace_plans(partial(select_fastest_plan, basis=fourier_basis))


def _build_dense_kernels(
    operators: StepOperators,
    pauli_codes: ByteArray,
    basis: Mapping[int, int],
    simulated_row_count: int,
    output_row_count: int,
) -> list[ExactKernel]:
    """Return the kernels of `build_candidate_kernels`, with only dense contraction plans."""
    row_counts = (simulated_row_count, output_row_count)
    arguments = (operators, pauli_codes, basis, *row_counts)
    if operators.step.reservoir.virtual_nodes > 1:
        return build_node_kernels(*arguments)
    can_use_single_plan = not pauli_codes[:, list(operators.hidden)].any()
    candidates: list[ExactKernel] = [PauliKernel(*arguments, single_plan=can_use_single_plan)]
    if candidates[0].cost.nanoseconds > SMALL_JOB_NANOSECONDS:
        # If the state includes every outcome, its plan alone is as large as the single plan.
        carries_all_outcomes = operators.memory_qubits == operators.accessible
        if can_use_single_plan and operators.hidden and not carries_all_outcomes:
            candidates.append(PauliKernel(*arguments, single_plan=False))
        if can_use_kraus_kernel(operators, pauli_codes):
            candidates.append(KrausKernel(operators, pauli_codes, *row_counts))
    return candidates


class ExpectationJob:
    """The exact expectation values in the output rows of some chunks. It implements `ValueJob`.

    Args:
        operators: The step and its inputs.
        measurements: The observables and their bases.
        chunks: Rows of (start, output_start, stop).
        is_batched: Whether the job is for `compute`, and not for `create_steppers`.

    Attributes:
        kernels: One kernel for each basis that needs its own simulation.

    Raises:
        TooLargeError: The simulation would not fit in memory.
    """

    truncation_error = 0.0

    def __init__(
        self,
        operators: StepOperators,
        measurements: Measurements,
        chunks: Chunks,
        *,
        is_batched: bool = True,
    ) -> None:
        """Select the fastest kernels and check their memory, without simulating anything."""
        pauli_codes = operators.pad_pauli_codes(measurements.pauli_codes)
        if not operators.hidden and not operators.memory_qubits:
            # The rows before `output_start` then have no effect.
            chunks = chunks[:, [1, 1, 2]].copy(order="C")
        self._chunks = merge_chunks(chunks)
        self._simulated_row_count = count_simulated_rows(self._chunks)
        output_row_count = count_output_rows(chunks)
        self._node_count = operators.step.reservoir.virtual_nodes
        self._output_shape = (output_row_count * self._node_count, len(pauli_codes))
        self._groups = measurements.group_by_basis(operators.step)
        self.kernels: list[ExactKernel] = []
        self._prepared_kernels: dict[int, ExactKernel] = {}
        for basis, indices, _ in self._groups:
            arguments = (pauli_codes[indices], basis, self._simulated_row_count, output_row_count)
            candidates = build_candidate_kernels(operators, *arguments, is_batched=is_batched)
            self.kernels.append(select_fastest_kernel(operators, candidates))

    @property
    def cost(self) -> Cost:
        """The estimated cost of one call of `compute`."""
        nanoseconds = sum(kernel.cost.nanoseconds for kernel in self.kernels)
        memory_bytes = max((kernel.cost.memory_bytes for kernel in self.kernels), default=0)
        return Cost(nanoseconds, memory_bytes)

    def compute(
        self,
        initial_state: ComplexArray | None = None,
        progress: Callable[[float], None] = lambda _: None,
        *,
        last_outcome: int = 0,
    ) -> FloatArray:
        """Simulate the chunks, and return the values, shape (output rows, nodes * observables).

        Args:
            initial_state: The hidden qubits' density matrix at the start of each chunk. The default
                is the reservoir's.
            progress: Called with each further fraction of the work that is complete.
            last_outcome: The outcome of every accessible qubit before a chunk's first reset.
        """

        def report_rows(row_count: int) -> None:
            """Pass `row_count` newly simulated rows to `progress`, as a fraction of all rows."""
            progress(row_count / (self._simulated_row_count * len(self.kernels)))

        def simulate_group(index: int) -> FloatArray:
            """Return the values of the observables in the group at `index`, before weighting."""
            kernel = self._prepare_kernel(index)
            state = kernel.build_initial_state(initial_state, last_outcome)
            observable_count = len(self._groups[index].indices)
            values = np.empty((output_row_count, self._node_count * observable_count))
            self._simulate_chunks(kernel, state, values, report_rows)
            return values.reshape(self._output_shape[0], observable_count)

        output_row_count = count_output_rows(self._chunks)
        group_values = map(simulate_group, range(len(self._groups)))
        values = combine_group_values(self._groups, group_values, self._output_shape)
        return values.reshape(output_row_count, -1)

    def split_chunks(self, job_count: int) -> list[ExpectationJob]:
        """Return `job_count` jobs that divide the chunks evenly, and share the prepared kernels.

        Each job can be computed from another initial state. Their `cost` is that of this job.
        """
        prepared_kernels = dict(enumerate(map(self._prepare_kernel, range(len(self.kernels)))))
        jobs = []
        for chunks in np.split(self._chunks, job_count):
            job = copy(self)
            job._chunks = chunks
            job._simulated_row_count = count_simulated_rows(chunks)
            job._output_shape = (
                count_output_rows(chunks) * self._node_count,
                self._output_shape[1],
            )
            job._prepared_kernels = prepared_kernels
            jobs.append(job)
        return jobs

    def create_steppers(
        self, initial_state: ComplexArray | None = None, last_outcome: int = 0
    ) -> list[Stepper]:
        """Return a stepper for each group of `Measurements.group_by_basis`.

        `compute` documents the arguments.
        """
        kernels = map(self._prepare_kernel, range(len(self.kernels)))
        return [
            kernel.create_stepper(kernel.build_initial_state(initial_state, last_outcome))
            for kernel in kernels
        ]

    def _prepare_kernel(self, index: int) -> ExactKernel:
        """Return a prepared copy of `kernels[index]`, which a small job retains for later calls."""
        if index in self._prepared_kernels:
            return self._prepared_kernels[index]
        kernel = copy(self.kernels[index])
        kernel.prepare_simulation()
        if len(self.kernels) * kernel.cost.memory_bytes < _MAX_RETAINED_BYTES:
            self._prepared_kernels[index] = kernel
        return kernel

    def _simulate_chunks(
        self,
        kernel: ExactKernel,
        state: AnyArray,
        values: FloatArray,
        progress: Callable[[int], None],
    ) -> None:
        """Fill `values` with the prepared `kernel` from `state`, dividing the chunks among threads.

        `progress` is called with each further number of rows that is complete.
        """
        thread_count = 1
        nanoseconds, memory_bytes = kernel.cost
        if nanoseconds > SMALL_JOB_NANOSECONDS and memory_bytes < _MAX_PARALLEL_JOB_BYTES:
            thread_count = threads.get_available_thread_count()

        def simulate_chunk_range(chunk_range: tuple[int, int]) -> None:
            """Simulate the chunks in the index range (start, stop), and fill their `values`."""
            start, stop = chunk_range
            first_output_row = count_output_rows(self._chunks[:start])
            chunks = self._chunks[start:stop]
            kernel.simulate_chunks(state, chunks, values[first_output_row:], progress)

        chunk_ranges = threads.split_index_range(len(self._chunks), thread_count)
        # Transfer plans call BLAS from several threads, which cannot set its limit themselves.
        has_own_threads = isinstance(kernel, PauliKernel) and "transfer" in kernel.plan_kinds
        with threads.limit_blas_threads() if has_own_threads else nullcontext():
            threads.map_parallel(simulate_chunk_range, chunk_ranges)
