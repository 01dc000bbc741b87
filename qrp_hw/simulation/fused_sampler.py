"""Quantum trajectories in which a shot without a jump takes one matrix for most of a step.

Under a device's noise, nine shots in ten have no jump in a step. The product of the most probable
Kraus operators is the same for all of them, so it is computed once for each input row.
"""

import math
from typing import override

import numpy as np

from qrp_hw.simulation.contraction.cost_model import FMA_NANOSECONDS
from qrp_hw.simulation.core_matrices import CoreBuffers, CoreTables
from qrp_hw.simulation.core_ordering import order_core_channels
from qrp_hw.simulation.fused_kernels import (
    WORDS_PER_GROUP,
    accumulate_norm_weights,
    advance_fused_trajectories,
    compute_core_operators,
)
from qrp_hw.simulation.intrinsics.gemm import allocate_aligned
from qrp_hw.simulation.intrinsics.simd import BLOCK_LANES, LANES, REGISTER_LANES
from qrp_hw.simulation.kernel_selection import choose_sampler_thread_count
from qrp_hw.simulation.kernel_types import KeyArray, PackedBits
from qrp_hw.simulation.step_operators import StepOperators
from qrp_hw.simulation.trajectory_sampler import TrajectorySampler, estimate_jump_nanoseconds
from qrp_hw.simulation.trajectory_tables import TrajectoryState, TrajectoryTables
from qrp_hw.simulation.transfer_matrices import LinearMap
from qrp_hw.utils import threads

_MAX_OPERATOR_SIZE_LOG2 = 20  # complex numbers in the core's operators for one input row
_MAX_BATCH_OPERATOR_SIZE = 2**18
_BEFORE_CORE, _CORE_CHANNELS, _MEASUREMENTS, _AFTER_CORE = range(4)


def can_fuse_trajectories(operators: StepOperators) -> bool:
    """Return whether the core's matrices are small enough for `FusedTrajectorySampler`."""
    size_log2 = operators.n_qubits + len(operators.hidden)
    return bool(operators.accessible) and size_log2 <= _MAX_OPERATOR_SIZE_LOG2


class FusedTrajectorySampler(TrajectorySampler):
    """A `TrajectorySampler` that applies the core of a step as one matrix for each outcome.

    The core includes every operation that follows a preparation and precedes a measurement, and
    the measurements. The other operations act only on hidden qubits, and are applied one by one.
    The shots that jump in the core or have a carried bit are collected into new blocks, which
    replay the core's operations one by one. A shot keeps its threshold, so nothing is approximated.
    """

    _core_start: int
    _core_stop: int

    @override
    def _estimate_cost(self, maps: list[LinearMap], shots: int) -> None:
        """Order the nodes around the core, and set `cost` and `batch_size` for `shots` shots."""
        self._sort_nodes()
        node_times, node_sizes = self._estimate_nodes()
        jump_probabilities = self._list_jump_probabilities()
        jump_time = float(jump_probabilities @ estimate_jump_nanoseconds(node_sizes))
        # A leading operation joins the core if its replays take less time than its own pass.
        replay_time = node_times[self._core_start : self._core_stop].sum()
        while self._core_start:
            index = self._core_start - 1
            if jump_probabilities[index] * replay_time > node_times[index]:
                break
            self._core_start = index
        is_core = np.zeros(len(node_times), bool)
        is_core[self._core_start : self._core_stop] = True
        replayed_fraction = 1 - np.prod(1 - jump_probabilities[is_core])

        outcome_count = 2.0 ** len(self._operators.accessible)
        amplitude_count = 2.0 ** len(self._operators.hidden)
        operator_size = outcome_count * amplitude_count**2
        vector_count = (1.2 * operator_size + 8 * amplitude_count**2) / REGISTER_LANES
        core_time = 6 + amplitude_count + outcome_count / 8 + vector_count * FMA_NANOSECONDS
        shot_count = -(-shots // LANES) * LANES
        group_count = -(-shots // (WORDS_PER_GROUP * LANES))
        # Each basis state takes one lane, and each group has a partly filled block of replays.
        stepwise_shots = replayed_fraction * shot_count + max(amplitude_count, BLOCK_LANES)
        stepwise_shots += group_count * BLOCK_LANES / 2
        row_time = stepwise_shots * node_times[is_core].sum() + 15 * operator_size
        row_time += shot_count * (core_time + node_times[~is_core].sum() + jump_time)
        self._constant_size += 8 * max(operator_size, _MAX_BATCH_OPERATOR_SIZE)
        self._set_cost(row_time, len(maps), shots)
        self.batch_size = int(
            max(1, min(self.batch_size, _MAX_BATCH_OPERATOR_SIZE / operator_size))
        )

    def _sort_nodes(self) -> None:
        """Make the core's nodes consecutive, and store the indices at which its parts begin.

        The measurements come last in the core, because one threshold selects all their outcomes.
        """
        nodes = self._network.nodes
        measured_wires = set(self._bit_indices)  # the wires on which a measurement depends
        for node in reversed(nodes):
            if measured_wires.intersection(node.output_wires):
                measured_wires.update(node.input_wires)
        prepared_wires: set[int] = set()  # the wires that depend on a preparation
        sections = []
        for node in nodes:
            if node.output_wires[0] in self._bit_indices:
                sections.append(_MEASUREMENTS)
            elif measured_wires.isdisjoint(node.output_wires):
                sections.append(_AFTER_CORE)
            elif len(node.output_wires) > len(node.input_wires) or prepared_wires.intersection(
                node.input_wires
            ):
                prepared_wires.update(node.output_wires)
                sections.append(_CORE_CHANNELS)
            else:
                sections.append(_BEFORE_CORE)
        nodes[:] = [nodes[index] for index in np.argsort(sections, stable=True)]
        sections.sort()
        self._core_start = sections.count(_BEFORE_CORE)
        self._measurement_start = sections.index(_MEASUREMENTS)
        self._core_stop = len(nodes) - sections.count(_AFTER_CORE)
        channels = slice(self._core_start, self._measurement_start)
        nodes[channels] = order_core_channels(self._network, nodes[channels])

    @override
    def prepare_sampling(self) -> None:
        """Build the kernel's tables of operations. Call it once, before sampling."""
        super().prepare_sampling()
        network = self._network
        measurements = network.nodes[self._measurement_start : self._core_stop]
        measurements.sort(key=lambda node: -self._bit_indices[node.output_wires[0]])
        outcome_wires = [node.input_wires[0] for node in measurements]
        layout = self._layouts[self._measurement_start]
        state_wires = [wire for wire in layout if wire not in outcome_wires]
        self._operator_offsets = BLOCK_LANES * network.compute_offsets(
            outcome_wires + state_wires, layout
        )

    @override
    def sample_rows(
        self,
        state: TrajectoryState,
        rows: range,
        row_keys: KeyArray,
        first_shot: int,
        bits: PackedBits,
    ) -> None:
        """Advance the shots' `state` through the input `rows`, and write their outcomes to `bits`.

        The arguments are those of `TrajectorySampler.sample_rows`.
        """
        tables = self._build_tables(rows)
        thread_count = choose_sampler_thread_count(len(rows) * self.cost.nanoseconds)
        core = self._build_core_tables(tables, thread_count)

        def sample_words(word_range: tuple[int, int]) -> None:
            """Sample all the rows for the shots in the range (start, stop) of 64-shot words."""
            scratch = (self._allocate_buffers(), self._allocate_core_buffers(core))
            advance_fused_trajectories(
                tables, core, *scratch, state, row_keys, first_shot, *word_range, bits
            )

        threads.map_parallel(sample_words, threads.split_index_range(bits.shape[2], thread_count))

    def _allocate_core_buffers(self, core: CoreTables) -> CoreBuffers:
        """Return the further working memory of one thread, for the tables `core`."""
        _, outcome_count, product_count = core.weights.shape
        padded_count = core.matrices.shape[2] * REGISTER_LANES
        shot_count = WORDS_PER_GROUP * LANES
        return CoreBuffers(
            allocate_aligned(shot_count * 2 * padded_count, np.float32),
            np.empty(shot_count, np.int32),
            allocate_aligned((product_count + outcome_count) * BLOCK_LANES, np.float32),
            self._allocate_shots(1),
            np.zeros(BLOCK_LANES, np.int64),
        )

    def _build_core_tables(self, tables: TrajectoryTables, thread_count: int) -> CoreTables:
        """Return the core's matrices for the rows of `tables`, using `thread_count` threads."""
        size = 2 ** len(self._operators.hidden)
        row_count = len(tables.step_matrices)
        outcome_count = 2 ** len(self._operators.accessible)
        lane_count = min(size, REGISTER_LANES)
        shape = (row_count, outcome_count, size // lane_count, size, 2, REGISTER_LANES)
        matrices = allocate_aligned(math.prod(shape), np.float32).reshape(shape)
        matrices[..., lane_count:] = 0
        weights = np.empty((row_count, outcome_count, size**2), np.float32)

        def fill_rows(row_range: tuple[int, int]) -> None:
            """Fill `matrices` and `weights` for the rows in the index range (start, stop)."""
            start, stop = row_range
            part_count = (stop - start) * len(self._operator_offsets) * size
            padded_parts = np.zeros(part_count + REGISTER_LANES, np.float32)
            parts = padded_parts[:part_count].reshape(stop - start, -1, size)
            scratch = (self._allocate_buffers(), self._allocate_shots(1))
            channels = (self._core_start, self._measurement_start)
            compute_core_operators(tables, *scratch, channels, self._operator_offsets, start, parts)
            registers = parts.reshape(stop - start, outcome_count, -1, lane_count, 2, size)
            matrices[start:stop, ..., :lane_count] = registers.swapaxes(3, 5)
            accumulate_norm_weights(padded_parts, size, weights[start:stop])

        threads.map_parallel(fill_rows, threads.split_index_range(row_count, thread_count))
        multiples = np.outer([1, BLOCK_LANES, size**2], np.arange(max(size**2, 2, outcome_count)))
        indices = (self._core_start, self._measurement_start, self._core_stop)
        return CoreTables(*indices, matrices, weights, multiples, self._operator_offsets)
