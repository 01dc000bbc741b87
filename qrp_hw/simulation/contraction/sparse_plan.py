"""A plan that applies each node of a network as a sparse matrix.

The Pauli transfer matrix of a noisy two-qubit gate has 16 to about 220 nonzero entries among 256.
`ContractionPlan` multiplies by all 256, which is slower if the state is too large to fuse nodes.
"""

from collections.abc import Collection, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from qrp_hw.simulation.chunks import INPUT_ROW
from qrp_hw.simulation.contraction import sparse_executor
from qrp_hw.simulation.contraction.network import Network, Node
from qrp_hw.simulation.contraction.parallel_stages import ParallelStageRunner
from qrp_hw.simulation.contraction.plan import NO_OFFSETS
from qrp_hw.simulation.contraction.sparse_executor import SparseTables
from qrp_hw.simulation.contraction.sparse_stages import SparseStage, list_outputs, schedule_stages
from qrp_hw.simulation.contraction.term_weights import compute_term_weights
from qrp_hw.simulation.intrinsics.gemm import allocate_aligned
from qrp_hw.simulation.intrinsics.sparse import GROUP_SIZE, LANE_COUNT, encode_columns
from qrp_hw.utils import threads
from qrp_hw.utils.array_types import BoolArray, FloatArray, IntArray

_ROUNDING_ERROR = 1e-15  # smaller entries of a matrix are treated as 0
_MIN_PARALLEL_PRODUCT_COUNT = 400_000  # products of an entry and a vector in a stage; about 0.1 ms
# Strides that are multiples of 4 KiB would map a matrix's columns to one set of the cache.
_STRIDE_PADDING = 8

type _Strides = dict[int, int]  # the stride of each wire of a buffer


class SparseWorkspace(NamedTuple):
    """Two states between which the stages alternate, and a buffer for two slices."""

    state_a: FloatArray
    state_b: FloatArray
    slices: FloatArray


def find_nonzero_entries(terms: FloatArray) -> BoolArray:
    """Return whether each entry is nonzero in any of `terms`, shape (terms, rows, columns)."""
    return np.greater(abs(terms).max(axis=0), _ROUNDING_ERROR)


def build_node_terms(network: Network, node: Node) -> tuple[FloatArray, IntArray, IntArray]:
    """Return the entries of `node` that are nonzero in any term, with their rows and columns.

    The entries have shape (terms, nonzero entries), and are sorted by row. A row of zeros gets one.
    """
    terms = node.build_tensor().reshape(
        node.term_count, network.compute_size(node.output_wires), -1
    )
    is_nonzero = find_nonzero_entries(terms)
    is_nonzero[:, 0] |= ~is_nonzero.any(axis=1)
    rows, columns = np.nonzero(is_nonzero)
    return terms[:, rows, columns], rows, columns


class SparsePlan:
    """An executable form of the real `network`, with the interface of `ContractionPlan`."""

    def __init__(self, network: Network) -> None:
        """Store `network`. Call `build_tables` once before running the plan."""
        self.network = network

    def build_tables(self, initial_layout: list[int]) -> None:
        """Schedule the nodes, for an input state whose axes are the wires `initial_layout`."""
        builder = _SparseTableBuilder(self.network, initial_layout)
        stages = schedule_stages(self.network, initial_layout)
        for stage, next_stage in zip(stages, [*stages[1:], stages[-1]], strict=True):
            builder.add_stage(stage, {*next_stage.slice_wires, next_stage.lane_wire})
        self.tables = builder.build_tables()
        self._product_counts = np.array(builder.product_counts)
        has_slices = self.tables.stages[:, sparse_executor.SLICE_COUNT] > 1
        self._is_parallel_stage = has_slices & (self._product_counts >= _MIN_PARALLEL_PRODUCT_COUNT)
        self._variable_nodes = builder.variable_nodes
        self._final_strides = builder.state_strides
        self._state_size = builder.state_size
        self._slice_size = builder.slice_size

    def compute_output_offsets(self, wires: Sequence[int]) -> IntArray:
        """Return the flat offsets that read the axes `wires` from the state after the last node."""
        return _compute_offsets(self.network, wires, self._final_strides)

    def allocate_workspace(self) -> SparseWorkspace:
        """Return new scratch buffers for `run_steps`. Concurrent callers need separate ones."""
        sizes = (self._state_size, self._state_size, 2 * self._slice_size)
        return SparseWorkspace(*(allocate_aligned(size, float) for size in sizes))

    @property
    def has_parallel_stages(self) -> bool:
        """Whether most of the work is in stages that are slow enough to divide among threads."""
        parallel_count = self._product_counts[self._is_parallel_stage].sum()
        return bool(2 * parallel_count > self._product_counts.sum())

    def run_steps(
        self,
        workspace: SparseWorkspace,
        input_coefficients: FloatArray,
        step_table: IntArray,
        states: FloatArray,
        state_offsets: IntArray,
        results: FloatArray,
        result_offsets: IntArray,
    ) -> None:
        """Simulate one step for each row of `step_table`, as `ContractionPlan.run_steps` does."""
        coefficients = input_coefficients[step_table[:, INPUT_ROW]]
        entry_blocks = [np.empty((len(step_table), 0))]
        for coefficient_ranges, terms in self._variable_nodes:
            entry_blocks.append(compute_term_weights(coefficients, coefficient_ranges) @ terms)
        step_entries = np.hstack(entry_blocks)
        if threads.get_available_thread_count() == 1 or not self.has_parallel_stages:
            arguments = (step_table, states, state_offsets, results, result_offsets)
            sparse_executor.execute_sparse_steps(self.tables, *workspace, step_entries, *arguments)
            return
        runner = ParallelStageRunner(
            partial(sparse_executor.execute_sparse_stage, self.tables),
            self.tables.stages[:, sparse_executor.SLICE_COUNT].tolist(),
            self._is_parallel_stage.tolist(),
            (workspace.state_a, workspace.state_b),
            workspace.slices,
        )
        for entries, step in zip(step_entries, step_table.tolist(), strict=True):
            _, source_index, target_index, output_row = step
            tensor = runner.apply_stages(entries, states[source_index])
            states[target_index, : len(state_offsets)] = tensor[state_offsets]
            if output_row >= 0:
                results[output_row, : len(result_offsets)] = tensor[result_offsets]


class _SparseTableBuilder:
    """Accumulates `SparseTables`, stage by stage.

    Attributes:
        state_strides: The stride of each wire of the state after the stages so far.
        product_counts: For each stage, its products of a matrix entry and a vector.
        variable_nodes: For each input-dependent node, its coefficient ranges and its terms.
        state_size: The size of the largest state that a stage writes.
        slice_size: The size of the largest slice, with its padding.
    """

    def __init__(self, network: Network, initial_layout: list[int]) -> None:
        """Start with empty tables, for a state whose axes are the wires `initial_layout`."""
        self._network = network
        self.state_strides = _compute_strides(network, initial_layout, 1)
        self.variable_nodes: list[tuple[tuple[range, ...], FloatArray]] = []
        self.product_counts: list[int] = []
        self.state_size = 0
        self.slice_size = 0
        self._stage_rows: list[tuple[int, ...]] = []
        self._matrix_rows: list[tuple[int, ...]] = []
        self._offset_tables = [NO_OFFSETS]
        self._offset_count = 0
        self._constants = [np.empty(0)]
        self._constant_count = 0
        self._variable_count = 0
        self._slice_product_count = 0

    def add_stage(self, stage: SparseStage, next_wires: Collection[int | None]) -> None:
        """Append the table rows of `stage` and of its nodes, and update `state_strides`.

        `next_wires` are those of the next stage's slices, which become fast axes of the state.
        """
        network = self._network
        layout = _sort_wires(self.state_strides)
        wires = [wire for wire in layout if wire in stage.slice_wires]
        outer_wires = [wire for wire in layout if wire not in (*wires, stage.lane_wire)]
        slice_offsets = _compute_offsets(network, outer_wires, self.state_strides)
        # Without a lane wire, all the lanes hold the same numbers.
        lane_stride = 0 if stage.lane_wire is None else self.state_strides[stage.lane_wire]
        strides = {wire: self.state_strides[wire] for wire in wires}
        vector_offsets = NO_OFFSETS
        if lane_stride != 1:
            vector_offsets = _compute_offsets(network, wires, strides)
            strides = _compute_strides(network, wires, LANE_COUNT)
        offsets_start = self._append_offsets(slice_offsets, vector_offsets)
        first_matrix = len(self._matrix_rows)
        size = LANE_COUNT * len(vector_offsets)
        self._slice_product_count = 0
        for index in stage.node_indices:
            self.slice_size = max(self.slice_size, size)
            fast_wires = next_wires if index == stage.node_indices[-1] else ()
            strides, size = self._add_matrix(network.nodes[index], strides, fast_wires)
        self.product_counts.append(len(slice_offsets) * self._slice_product_count)
        matrix_range = (first_matrix, len(self._matrix_rows))
        counts = (len(slice_offsets), len(vector_offsets))
        self._stage_rows.append((*matrix_range, *counts, lane_stride, size, offsets_start))
        self.state_strides = strides | _compute_strides(network, outer_wires, size)
        if stage.lane_wire is not None:
            self.state_strides[stage.lane_wire] = 1
        self.state_size = max(self.state_size, len(slice_offsets) * size)

    def build_tables(self) -> SparseTables:
        """Return the tables of the stages so far."""
        return SparseTables(
            np.array(self._stage_rows, np.int64),
            np.array(self._matrix_rows, np.int64),
            np.concatenate(self._offset_tables),
            np.concatenate(self._constants),
        )

    def _add_matrix(
        self, node: Node, source_strides: _Strides, fast_wires: Collection[int | None]
    ) -> tuple[_Strides, int]:
        """Append the table row, the offsets and the entries of `node`.

        Returns:
            The strides and the size of the slice that it produces from one with `source_strides`.
            Its slowest axes are the node's outputs, and its fastest are the other `fast_wires`.
        """
        network = self._network
        terms, rows, columns = build_node_terms(network, node)
        other_wires = [wire for wire in _sort_wires(source_strides) if wire not in node.input_wires]
        other_wires.sort(key=lambda wire: wire in fast_wires)
        member_offsets = _compute_offsets(network, other_wires, source_strides)
        # The last group repeats some members if it would be incomplete.
        member_count = -(-len(member_offsets) // GROUP_SIZE) * GROUP_SIZE
        column_offsets = _compute_offsets(network, node.input_wires, source_strides)[columns]
        offsets_start = self._append_offsets(
            np.resize(member_offsets, member_count), encode_columns(rows, column_offsets)
        )
        self._slice_product_count += member_count * len(rows)
        row_count = network.compute_size(node.output_wires)
        row_stride = LANE_COUNT * member_count + _STRIDE_PADDING
        is_constant = not node.coefficient_ranges
        entries_start = self._constant_count if is_constant else self._variable_count
        self._matrix_rows.append(
            (row_count, row_stride, member_count, offsets_start, entries_start, is_constant)
        )
        if is_constant:
            self._constants.append(terms[0])
            self._constant_count += len(rows)
        else:
            self.variable_nodes.append((node.coefficient_ranges, terms))
            self._variable_count += len(rows)
        strides = _compute_strides(network, other_wires, LANE_COUNT)
        strides |= _compute_strides(network, list_outputs(network, node), row_stride)
        return strides, row_count * row_stride

    def _append_offsets(self, *tables: IntArray) -> int:
        """Append `tables` to the plan's offsets, and return the index at which the first starts."""
        start = self._offset_count
        self._offset_count += sum(map(len, tables))
        self._offset_tables += tables
        return start


def _sort_wires(strides: _Strides) -> list[int]:
    """Return the wires of `strides`, slowest first."""
    return sorted(strides, key=lambda wire: -strides[wire])


def _compute_strides(network: Network, layout: list[int], min_stride: int) -> _Strides:
    """Return the strides of a C-ordered tensor with the axes `layout`. The last is `min_stride`."""
    strides = {}
    stride = min_stride
    for wire in reversed(layout):
        strides[wire] = stride
        stride *= network.wire_sizes[wire]
    return strides


def _compute_offsets(network: Network, wires: Sequence[int], strides: _Strides) -> IntArray:
    """Return the flat offsets that enumerate the axes `wires`, of which the first is slowest."""
    axis_offsets = [
        np.arange(network.wire_sizes[wire]) * strides[wire]
        for wire in wires
        if network.wire_sizes[wire] > 1
    ]
    return reduce(np.add.outer, axis_offsets, np.zeros(1, np.int64)).ravel()
