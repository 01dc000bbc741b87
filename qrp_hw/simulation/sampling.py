"""Sample shots as packed bits: bit s % 64 of word s // 64 is a qubit's outcome in shot s."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from qrp_hw.simulation.chunks import Chunks
from qrp_hw.simulation.expectation import ExpectationJob
from qrp_hw.simulation.fused_sampler import FusedTrajectorySampler, can_fuse_trajectories
from qrp_hw.simulation.instrument_sampler import InstrumentSampler
from qrp_hw.simulation.intrinsics.gemm import offset_pointer
from qrp_hw.simulation.intrinsics.random import (
    derive_key,
    derive_keys,
    fill_uniform,
)
from qrp_hw.simulation.intrinsics.simd import LANES, pack
from qrp_hw.simulation.kernel_selection import Cost, check_simulation_memory, select_fastest_kernel
from qrp_hw.simulation.kernel_types import Float32Array, KeyArray, PackedBits, Pointer
from qrp_hw.simulation.lane_sampler import LaneSampler, can_sample_in_lanes
from qrp_hw.simulation.measurements import Measurements, build_parity_measurements
from qrp_hw.simulation.parities import apply_walsh_hadamard
from qrp_hw.simulation.step_operators import StepOperators
from qrp_hw.simulation.trajectory_sampler import TrajectorySampler
from qrp_hw.utils import threads
from qrp_hw.utils.array_types import FloatArray, IntArray
from qrp_hw.utils.jit import inline, kernel

_MAX_INSTRUMENT_SIZE_LOG2 = 26
_MAX_PARITIES_PER_BATCH = 2**24


class Sampler[State](Protocol):
    """Advances shots through input rows. `InstrumentSampler` documents each member in full."""

    cost: Cost
    batch_size: int

    def prepare_sampling(self) -> None:
        """Build the sampler's tables. Call it once, before sampling."""

    def initialize_shots(self, key: np.uint64, first_shot: int, word_count: int) -> State:
        """Return the state of `64 * word_count` shots at the start of a chunk.

        `key` selects the random stream, in which the first shot has the index `first_shot`.
        """

    def sample_rows(
        self, state: State, rows: range, row_keys: KeyArray, first_shot: int, bits: PackedBits
    ) -> None:
        """Advance the shots' `state` through the input `rows`, and write outcomes to `bits`.

        `bits` has shape (rows, measured qubits, words). `row_keys` has the key of each row's random
        stream, in which the first shot has the index `first_shot`.
        """


def build_candidate_samplers(
    operators: StepOperators, basis: dict[int, int], shots: int
) -> list[Sampler[Any]]:
    """Return the unprepared samplers that may be the fastest for `shots` shots in `basis`.

    `basis` maps each accessible qubit to 1, 2 or 3 for X, Y or Z. Planning a sampler takes time,
    so a more general one is included only if the others are absent or slow.
    """
    candidates: list[Sampler[Any]] = []

    def exceeds_shot_time(nanoseconds: float) -> bool:
        """Return whether all `candidates` take over `nanoseconds` for a shot of one row."""
        return all(item.cost.nanoseconds > nanoseconds * max(shots, 1000) for item in candidates)

    if can_sample_in_lanes(operators):
        candidates.append(LaneSampler(operators, basis, shots))
    bit_count = len(operators.accessible) + len(operators.memory_qubits)
    instrument_size_log2 = bit_count + 4 * len(operators.hidden)
    if instrument_size_log2 <= _MAX_INSTRUMENT_SIZE_LOG2 and exceeds_shot_time(5):
        candidates.append(InstrumentSampler(operators, basis, shots))
    if exceeds_shot_time(30):
        operators = operators.retain_scratch_qubits()
        candidates.append(TrajectorySampler(operators, basis, shots))
        if can_fuse_trajectories(operators):
            candidates.append(FusedTrajectorySampler(operators, basis, shots))
    return candidates


def select_sampler(operators: StepOperators, basis: dict[int, int], shots: int) -> Sampler[Any]:
    """Return the fastest sampler. The choice ignores the inputs, so more rows change no shot.

    Raises:
        TooLargeError: The sampler does not fit in memory.
    """
    return select_fastest_kernel(operators, build_candidate_samplers(operators, basis, shots))


class StreamedShots[State]:
    """Runs a sampler through chunks of input rows. It implements `ShotStream`."""

    truncation_error = 0.0

    def __init__(self, sampler: Sampler[State]) -> None:
        """Build the tables of `sampler`, which must not have been prepared yet."""
        sampler.prepare_sampling()
        self._sampler = sampler

    def sample_chunk(
        self,
        chunk: Sequence[int],
        seed: np.uint64,
        chunk_id: int,
        first_shot: int,
        bits: PackedBits,
        progress: Callable[[int], None],
    ) -> None:
        """Run shots from the initial state through `chunk`, and write its output rows to `bits`.

        Args:
            chunk: (start, output_start, stop). Outcomes before `output_start` are discarded.
            seed: The seed for this step and basis.
            chunk_id: A number that distinguishes the chunks that share `seed`.
            first_shot: The index of the first shot to sample.
            bits: The output, shape (output rows, measured qubits, words), with 64 shots per word.
            progress: Called with each further number of rows that is complete.
        """
        sampler = self._sampler
        start, output_start, stop = chunk
        chunk_key = np.uint64(derive_key(seed, chunk_id))
        keys = derive_keys(chunk_key, np.arange(1 + stop - start))
        state = sampler.initialize_shots(keys[0], first_shot, bits.shape[2])
        batch_size = min(sampler.batch_size, stop - start)
        buffer = np.empty((batch_size, *bits.shape[1:]), np.uint64)
        for first_row in range(start, stop, batch_size):
            threads.raise_if_cancelled()
            rows = range(first_row, min(stop, first_row + batch_size))
            row_keys = keys[1 + rows.start - start : 1 + rows.stop - start]
            sampler.sample_rows(state, rows, row_keys, first_shot, buffer[: len(rows)])
            if rows.stop > output_start:
                output_bits = buffer[max(output_start - first_row, 0) : len(rows)]
                bits[max(first_row - output_start, 0) : rows.stop - output_start] = output_bits
            progress(len(rows))


class IndependentRowSampler:
    """Samples chunks that output one row each, from the exact distribution of that row."""

    def __init__(self, operators: StepOperators) -> None:
        """Store the step and its inputs, `operators`."""
        self._operators = operators
        # One simulation gives the parities of all virtual nodes, which are sampled in turn.
        self._parity_cache: dict[Hashable, FloatArray] = {}

    def sample_rows(
        self,
        basis: dict[int, int],
        chunks: Chunks,
        seed: np.uint64,
        chunk_ids: IntArray,
        first_shot: int,
        bits: PackedBits,
        *,
        node: int,
    ) -> None:
        """Write shots of the virtual `node` to `bits`, shape (chunks, measured qubits, words).

        `basis` may include hidden qubits. `seed` and each of `chunk_ids` select a random stream,
        whose draws start at `first_shot`.
        """
        keys = derive_keys(seed, chunk_ids)
        node_count = self._operators.step.reservoir.virtual_nodes
        batch_size = max(1, (_MAX_PARITIES_PER_BATCH >> len(basis)) // node_count)
        for first_chunk in range(0, len(chunks), batch_size):
            batch = slice(first_chunk, first_chunk + batch_size)
            parities = self._compute_parities(basis, chunks[batch])
            if node_count > 1:
                parities = np.hsplit(parities, node_count)[node].copy()
            _sample_rows_in_parallel(parities, keys[batch], first_shot, bits[batch])

    def _compute_parities(self, basis: dict[int, int], chunks: Chunks) -> FloatArray:
        """Return the values of `list_parities` at each virtual node, with one row per chunk."""
        key = (tuple(basis.items()), chunks.tobytes())
        parities = self._parity_cache.get(key)
        if parities is None:
            measurements = list_parities(self._operators, basis)
            parities = ExpectationJob(self._operators, measurements, chunks).compute()
            if self._operators.step.reservoir.virtual_nodes > 1:
                self._parity_cache = {key: parities}
        return parities


def list_parities(operators: StepOperators, basis: dict[int, int]) -> Measurements:
    """Return the observables whose item k is the parity of the qubits of `basis` with bits in k.

    Raises:
        TooLargeError: They do not fit in memory.
    """
    outcome_count = 2 ** len(basis)
    check_simulation_memory(operators, (24.0 + 9 * operators.n_qubits) * outcome_count)
    return build_parity_measurements(basis, operators.n_qubits)


def _sample_rows_in_parallel(
    parities: FloatArray, row_keys: KeyArray, first_shot: int, bits: PackedBits
) -> None:
    """Fill `bits` with independent shots of each row, dividing the rows among the threads.

    `parities[row, k]` is the mean parity of the qubits whose bits are set in k. It is overwritten.
    `row_keys` and `first_shot` select the random numbers.
    """

    def sample_row_range(row_range: tuple[int, int]) -> None:
        """Fill `bits` for the rows in the index range (start, stop)."""
        rows = slice(*row_range)
        _sample_from_parities(parities[rows], row_keys[rows], first_shot, bits[rows])

    row_ranges = threads.split_index_range(len(parities), threads.get_available_thread_count())
    threads.map_parallel(sample_row_range, row_ranges)


@inline
def accumulate_outcome_weights(weights: Pointer[float], outcome_count: int) -> None:
    """Replace the `outcome_count` mean parities in `weights` by cumulative outcome weights."""
    apply_walsh_hadamard(weights, outcome_count)
    total = 0.0
    for outcome in range(outcome_count):
        total += max(weights[outcome], 0.0)
        weights[outcome] = total


@inline
def select_outcomes(
    cumulative: Pointer[float], outcome_count: int, uniforms: Float32Array, out: NDArray[np.int32]
) -> None:
    """Write to `out` the result of `select_outcome` for each of `uniforms`.

    All searches advance together, one level at a time, which has no unpredictable branches.
    """
    total = cumulative[outcome_count - 1]
    out[:] = 0
    half = outcome_count >> 1
    while half:
        for shot in range(len(uniforms)):
            out[shot] += half * (cumulative[out[shot] + half - 1] < uniforms[shot] * total)
        half >>= 1


@kernel
def _sample_from_parities(
    parities: FloatArray, row_keys: KeyArray, first_shot: int, bits: PackedBits
) -> None:
    """Fill `bits`, shape (rows, qubits, words), with independent shots of each row's distribution.

    `parities[row, k]` is the mean parity of the qubits whose bits are set in k. It is overwritten.
    `row_keys` and `first_shot` select the random numbers.
    """
    outcome_count = parities.shape[1]
    shot_count = LANES * bits.shape[2]
    uniforms = np.empty(shot_count, np.float32)
    outcomes = np.empty(shot_count, np.int32)
    for row in range(len(parities)):
        weights = offset_pointer(parities, row * outcome_count)
        accumulate_outcome_weights(weights, outcome_count)
        key = derive_key(row_keys[row], 0)
        fill_uniform(offset_pointer(uniforms, 0), key, first_shot, shot_count)
        select_outcomes(weights, outcome_count, uniforms, outcomes)
        pack(offset_pointer(outcomes, 0), bits.shape[2], bits, row, 0)
