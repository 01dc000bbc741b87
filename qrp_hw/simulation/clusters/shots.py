"""Shots of a wide step, from a distribution that is fitted to the values of its clusters."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from qrp_hw.compiler.compiled_step import Step
from qrp_hw.reservoirs.inputs import Inputs
from qrp_hw.simulation.chunks import Chunks, count_output_rows
from qrp_hw.simulation.clusters import lag_filter
from qrp_hw.simulation.clusters.draw_order import Draw, plan_draws
from qrp_hw.simulation.clusters.interactions import ClusterError
from qrp_hw.simulation.clusters.lag_covariances import (
    LAG_COUNT,
    compute_lag_covariances,
    list_qubit_shells,
)
from qrp_hw.simulation.clusters.outcome_tables import OutcomeTable, fit_outcome_tables
from qrp_hw.simulation.clusters.selection import GrowthLimits
from qrp_hw.simulation.clusters.values import ClusterJob
from qrp_hw.simulation.intrinsics import simd
from qrp_hw.simulation.intrinsics.gemm import allocate_aligned, offset_pointer
from qrp_hw.simulation.intrinsics.random import derive_key
from qrp_hw.simulation.intrinsics.simd import LANES
from qrp_hw.simulation.kernel_selection import choose_sampler_thread_count
from qrp_hw.simulation.kernel_types import Float32Array, PackedBits
from qrp_hw.simulation.measurements import Measurements
from qrp_hw.utils import threads
from qrp_hw.utils.array_types import ByteArray, IntArray
from qrp_hw.utils.jit import inline, kernel
from qrp_hw.utils.memory import require_memory
from qrp_hw.utils.option_names import format_option

_NEARBY_DISTANCE = 2  # two accessible qubits that interact with the same hidden qubit
_QUANTILE_COUNT = 2**16
_MAX_THRESHOLD = 6.0  # it is beyond every quantile
_OUTCOME_NANOSECONDS = 5
_BYTES_PER_CELL = 32
_BYTES_PER_BIT = 1000  # for the covariances and angles of one row


class _RowModel(NamedTuple):
    """The arrays from which the kernel draws shots.

    Attributes:
        bit_order: The index of the bit of each draw.
        parents: The parents of all draws, concatenated.
        parent_counts: The number of parents of each draw.
        thresholds: For each output row, the thresholds of the cells of all draws, concatenated.
        pairs: The pairs of bits of `lag_filter.rotate_latents`.
        sines: Its sines for each output row, shape (rows, `LAG_COUNT`, pairs).
        quantiles: Equally probable values of a standard normal number.
    """

    bit_order: IntArray
    parents: IntArray
    parent_counts: IntArray
    thresholds: Float32Array
    pairs: IntArray
    sines: Float32Array
    quantiles: Float32Array


class ClusterShots:
    """Samples the output rows of `chunks` in one basis. It implements `ShotStream`.

    The means of `pauli_codes`, of each measured qubit and of each nearby pair are those of the
    clusters. Outcomes are also correlated with nearby outcomes of the last `LAG_COUNT` rows of
    their chunk. The constructor only selects the clusters. Call `prepare_sampling` before sampling.

    Args:
        step: The compiled step.
        inputs: The input rows.
        basis: The Pauli code of each measured qubit, in the order of the bits.
        pauli_codes: The observables that the shots will estimate, shape (observables, qubits).
        chunks: Rows of (start, output_start, stop).
        limits: Those of the clusters. The tolerance also applies to the fitted means.
        is_streamed: Whether the rows before `output_start` count in progress reports.

    Attributes:
        memory_bytes: The estimated memory of the clusters and of the fitted distribution.
        truncation_error: The estimated rms error of the means, once the sampler is prepared.
        fitted_pairs: The pairs of qubits whose products are fitted. It is None if no gate
            couples any measured qubit, so that every product has the right mean.

    Raises:
        TooLargeError: The clusters do not converge, or the shots cannot represent `pauli_codes`.
    """

    def __init__(
        self,
        step: Step,
        inputs: Inputs,
        basis: dict[int, int],
        pauli_codes: ByteArray,
        chunks: Chunks,
        limits: GrowthLimits,
        *,
        is_streamed: bool,
    ) -> None:
        """Plan the draws, select the clusters and check the memory."""
        self._step = step
        self._inputs = inputs
        self._basis = basis
        self._chunks = chunks
        self._tolerance = limits.tolerance
        self._is_streamed = is_streamed
        self._model: _RowModel | None = None
        self.truncation_error = 0.0
        row_starts = np.cumsum([0, *(chunks[:-1, 2] - chunks[:-1, 1])]).tolist()
        self._first_rows = dict(zip(map(tuple, chunks.tolist()), row_starts, strict=True))

        supports, required_count = _list_supports(step, basis, pauli_codes)
        self._draws = plan_draws(supports, required_count)
        support_codes = np.zeros((len(supports), step.reservoir.n_qubits), np.uint8)
        qubits = list(basis)
        for codes, support in zip(support_codes, supports, strict=True):
            for bit in support:
                codes[qubits[bit]] = basis[qubits[bit]]
        measurements = Measurements(support_codes, [basis])
        self.fitted_pairs = _list_fitted_pairs(step, qubits, self._draws)
        self._job = ClusterJob(step, inputs, measurements, chunks, limits)
        cell_count = sum(2 ** len(draw.parents) for draw in self._draws)
        row_bytes = _BYTES_PER_CELL * cell_count + _BYTES_PER_BIT * len(basis)
        required_bytes = row_bytes * count_output_rows(chunks)
        require_memory(required_bytes, "Shots from clusters", "Use fewer steps or observables.")
        self.memory_bytes = required_bytes + self._job.cost.memory_bytes

    def prepare_sampling(self) -> None:
        """Simulate the clusters and fit the distribution, unless that has been done.

        Raises:
            ClusterError: The fitted means differ from those of the clusters by over the tolerance.
        """
        from scipy.special import ndtri

        if self._model is not None:
            return
        draws = self._draws
        tables = fit_outcome_tables(draws, self._job.compute())
        self.truncation_error = self._estimate_error(tables)
        thresholds = [
            np.clip(ndtri(table.probabilities), -_MAX_THRESHOLD, _MAX_THRESHOLD) for table in tables
        ]
        row_count = count_output_rows(self._chunks)
        pairs = np.empty((0, 2), np.int64)
        sines = np.empty((row_count, LAG_COUNT, 0), np.float32)
        has_memory = self._step.reservoir.hidden or self._step.reset_memory
        if has_memory and row_count > len(self._chunks):
            covariances = compute_lag_covariances(
                self._step, self._inputs, self._basis, self._chunks
            )
            pairs = covariances.pairs
            correlations = lag_filter.compute_latent_correlations(
                draws, tables, thresholds, covariances
            )
            chunk_correlations = np.split(correlations, list(self._first_rows.values())[1:])
            solve = partial(lag_filter.solve_rotations, pairs=pairs, bit_count=len(draws))
            sines = np.concatenate(threads.map_parallel(solve, chunk_correlations))
        self._model = _RowModel(
            bit_order=np.array([draw.bit for draw in draws]),
            parents=np.array([parent for draw in draws for parent in draw.parents], np.int64),
            parent_counts=np.array([len(draw.parents) for draw in draws]),
            thresholds=np.hstack(thresholds, dtype=np.float32),
            pairs=pairs,
            sines=sines,
            quantiles=_get_quantiles(),
        )

    def _estimate_error(self, tables: Sequence[OutcomeTable]) -> float:
        """Return the rms error of the means of `tables`, from both the clusters and the fit.

        Raises:
            ClusterError: The fit of one observable has an rms error above the tolerance.
        """
        residuals = np.hstack([table.residuals for table in tables])
        mean_squares = np.mean(residuals**2, axis=0)
        max_error = math.sqrt(mean_squares.max())
        if not max_error <= self._tolerance:
            option = format_option("tolerance", float(f"{1.1 * max_error:.2g}"))
            raise ClusterError(
                "Shots from clusters cannot represent the correlations of this reservoir: the mean "
                f"of an observable would have an error of {max_error:.2g}, and the tolerance is "
                f"{self._tolerance:.2g}. Use exact values or weaker couplings, or accept {option}."
            )
        return math.sqrt(self._job.truncation_error**2 + mean_squares.mean())

    def sample_chunk(
        self,
        chunk: Sequence[int],
        seed: np.uint64,
        chunk_id: int,
        first_shot: int,
        bits: PackedBits,
        progress: Callable[[int], None],
    ) -> None:
        """Fill `bits` for one of the planned chunks. `ShotStream` has the arguments."""
        model = self._model
        assert model is not None, "Call `prepare_sampling` first."
        first_row = self._first_rows[tuple(chunk)]
        chunk_key = np.uint64(derive_key(seed, chunk_id))

        def sample_words(word_range: tuple[int, int]) -> None:
            """Sample all the rows for the shots in the range (start, stop) of 64-shot words."""
            shape = (lag_filter.SLOT_COUNT, bits.shape[1], LANES)
            slots = allocate_aligned(math.prod(shape), np.float32).reshape(shape)
            word_bits = np.empty(bits.shape[:2], np.uint64)
            for word in range(*word_range):
                threads.raise_if_cancelled()
                shot = first_shot + LANES * word
                _sample_word(model, first_row, chunk_key, shot, slots, word_bits)
                bits[:, :, word] = word_bits

        thread_count = choose_sampler_thread_count(_OUTCOME_NANOSECONDS * LANES * bits.size)
        threads.map_parallel(sample_words, threads.split_index_range(bits.shape[2], thread_count))
        progress(chunk[2] - chunk[0] if self._is_streamed else len(bits))


def _list_supports(
    step: Step, basis: dict[int, int], pauli_codes: ByteArray
) -> tuple[list[frozenset[int]], int]:
    """Return the distinct sets of bits whose parities are fitted, and how many are required.

    The single bits and the supports of `pauli_codes` are required. The nearby pairs follow them.
    """
    bit_indices = {qubit: index for index, qubit in enumerate(basis)}
    supports = {frozenset([bit]): None for bit in range(len(basis))}
    for codes in pauli_codes[:, list(basis)]:
        if codes.any():
            supports[frozenset(np.flatnonzero(codes).tolist())] = None
    required_count = len(supports)
    for qubit, bit in bit_indices.items():
        for shell in list_qubit_shells(step, qubit, _NEARBY_DISTANCE)[1:]:
            for other_qubit in shell:
                if other_qubit in basis:
                    supports[frozenset([bit, bit_indices[other_qubit]])] = None
    return list(supports), required_count


def _list_fitted_pairs(
    step: Step, qubits: Sequence[int], draws: Sequence[Draw]
) -> set[tuple[int, int]] | None:
    """Return `ClusterShots.fitted_pairs`, each ascending. `qubits` has the qubit of each bit."""
    if not any(list_qubit_shells(step, qubit, 1)[1] for qubit in qubits):
        return None
    pairs = set()
    for draw in draws:
        for support in draw.supports.values():
            if len(support) == 2:
                first, second = sorted(qubits[bit] for bit in support)
                pairs.add((first, second))
    return pairs


@cache
def _get_quantiles() -> Float32Array:
    """Return the median of each of `_QUANTILE_COUNT` equally probable ranges of a normal number."""
    from scipy.special import ndtri

    probabilities = (np.arange(_QUANTILE_COUNT) + 0.5) / _QUANTILE_COUNT
    return np.asarray(ndtri(probabilities), np.float32)


@kernel
def _sample_word(
    model: _RowModel,
    first_row: int,
    chunk_key: np.uint64,
    first_shot: int,
    slots: Float32Array,
    bits: PackedBits,
) -> None:
    """Write 64 shots from the index `first_shot` to `bits`, shape (rows of one chunk, bits).

    The chunk starts at `first_row` of `model`. `slots` is a buffer for the latents of `lag_filter`.
    """
    quantile_indices = np.empty(LANES, np.int32)
    quantile_count = simd.fill_lanes(np.float32(_QUANTILE_COUNT))
    for row in range(len(bits)):
        latents = slots[row % len(slots)]
        row_key = derive_key(chunk_key, row)
        for bit in range(len(latents)):
            uniforms = simd.draw_uniform_lanes(derive_key(row_key, bit), first_shot)
            simd.store_lanes(offset_pointer(quantile_indices, 0), uniforms * quantile_count)
            for lane in range(LANES):
                latents[bit, lane] = model.quantiles[np.uint32(quantile_indices[lane])]
        lag_filter.rotate_latents(slots, row, model.pairs, model.sines[first_row + row])
        _draw_outcomes(model, model.thresholds[first_row + row], latents, bits[row])


@inline
def _draw_outcomes(
    model: _RowModel, thresholds: Float32Array, latents: Float32Array, words: PackedBits
) -> None:
    """Write to `words` each bit's 64 outcomes in one row, from its `latents` and `thresholds`."""
    parent_offset = 0
    cell_offset = 0
    for draw in range(len(model.bit_order)):
        bit = model.bit_order[draw]
        parent_count = model.parent_counts[draw]
        lanes = simd.load_lanes(offset_pointer(latents, bit * LANES))
        outcomes = np.uint64(0)
        for cell in range(1 << parent_count):
            is_one = simd.compare_less(lanes, simd.fill_lanes(thresholds[cell_offset + cell]))
            for index in range(parent_count):
                parent_word = words[model.parents[parent_offset + index]]
                is_one &= parent_word if cell >> index & 1 else ~parent_word
            outcomes |= is_one
        words[bit] = outcomes
        parent_offset += parent_count
        cell_offset += 1 << parent_count
