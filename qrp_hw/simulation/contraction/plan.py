"""Convert a network's fused blocks to the executor's tables, and run them.

A wire is a numbered tensor index, and a layout lists the wires of a tensor's axes, slowest first. A
block is the matrix of several fused nodes. A stage is one pass over the state, which applies its
blocks to one cache-sized part of the state (a slice) at a time.
"""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
from numpy.typing import DTypeLike

from qrp_hw.simulation.chunks import INPUT_ROW, OUTPUT_ROW
from qrp_hw.simulation.contraction import executor
from qrp_hw.simulation.contraction.cost_model import FusionPartition
from qrp_hw.simulation.contraction.executor import MAX_BATCH_SIZE, PlanTables, Workspace
from qrp_hw.simulation.contraction.fusion import (
    Block,
    Stage,
    fuse_nodes,
    group_into_stages,
    to_real_matrices,
)
from qrp_hw.simulation.contraction.network import Network
from qrp_hw.simulation.contraction.parallel_stages import ParallelStageRunner
from qrp_hw.simulation.intrinsics.gemm import allocate_aligned
from qrp_hw.simulation.kernel_types import RealArray
from qrp_hw.simulation.transfer_matrices import PAULI_DIMENSION
from qrp_hw.utils import threads
from qrp_hw.utils.array_types import AnyArray, IntArray

NO_OFFSETS = np.empty(0, np.int64)
_MAX_INNER_ROWS = 256
_MAX_ASSEMBLED_SIZE = 2**22  # numbers in the input-dependent blocks of one batch
_MIN_PARALLEL_STAGE_NANOSECONDS = 3e5  # threads divide the slices of stages that are slower


class ContractionPlan:
    """An executable form of a tensor network. Call `build_tables` once before running it.

    Each range of nodes is contracted into one matrix, a block. A block makes its output wires
    (tensor indices) the fastest axes of the state, so nothing is transposed. The state after the
    last block is the final tensor.

    Args:
        network: The tensor network of one step.
        partition: The ranges of its nodes to fuse.
        dtype: The floating-point type of the execution.
        output_order: The wires of the axes that `compute_tensors` writes, slowest first.
    """

    def __init__(
        self,
        network: Network,
        partition: FusionPartition,
        dtype: DTypeLike = np.float64,
        output_order: Sequence[int] = (),
    ) -> None:
        """Contract each range of nodes in `partition` into one matrix of `blocks`."""
        self.network = network
        self._partition = partition
        self._dtype = np.dtype(dtype)
        self._output_order = list(output_order)
        self.blocks = [
            fuse_nodes(network, network.nodes[start:stop], is_reversed, self._output_order)
            for start, stop, is_reversed in partition.blocks
        ]

    def build_tables(self, initial_layout: list[int]) -> None:
        """Convert `blocks` to the flat arrays `tables` that the executor reads, and clear `blocks`.

        `initial_layout` lists the wires of the input state's axes, slowest first. It is empty for
        an open network, which has no input state.
        """
        stages, _ = group_into_stages(self.network, self.blocks, initial_layout)
        builder = _TableBuilder(self.network, initial_layout, len(self.blocks))
        for stage in stages:
            builder.add_stage(stage)
        self.tables = builder.build_tables(self._dtype)
        self.blocks = []
        self._final_layout = builder.layout
        self._complex_wires = builder.complex_wires
        self._state_size = builder.state_size
        self._slice_size = builder.slice_size
        self._assembled_size = builder.assembled_size
        max_batch_size = _MAX_ASSEMBLED_SIZE // max(builder.assembled_size, 1)
        self._batch_size = max(1, min(MAX_BATCH_SIZE, max_batch_size))

    def compute_output_offsets(self, wires: Sequence[int]) -> IntArray:
        """Return the flat offsets that read the axes `wires` from the state after the last block.

        The first of `wires` changes slowest, and all other axes have index 0.
        """
        return self.network.compute_offsets(wires, self._final_layout)

    def allocate_workspace(self) -> Workspace:
        """Return new scratch buffers for `run_steps`. Concurrent callers need separate ones."""
        max_term_count = int(self.tables.blocks[:, executor.TERM_COUNT].max(initial=0))
        return Workspace(
            state_a=allocate_aligned(self._state_size, self._dtype),
            state_b=allocate_aligned(self._state_size, self._dtype),
            slices=allocate_aligned(2 * self._slice_size, self._dtype),
            assembled=allocate_aligned(self._assembled_size * self._batch_size, self._dtype),
            weights=allocate_aligned(MAX_BATCH_SIZE * max_term_count, self._dtype),
        )

    @property
    def has_parallel_stages(self) -> bool:
        """Whether one step is slow enough, and its state large enough, to divide among threads."""
        stages = self.tables.stages
        is_slow = self._partition.row_nanoseconds > _MIN_PARALLEL_STAGE_NANOSECONDS * len(stages)
        return is_slow and bool((stages[:, executor.SLICE_COUNT] > 1).any())

    def run_steps(
        self,
        workspace: Workspace,
        input_coefficients: RealArray,
        step_table: IntArray,
        states: RealArray,
        state_offsets: IntArray,
        results: RealArray,
        result_offsets: IntArray,
    ) -> None:
        """Simulate one reservoir step for each row of `step_table`, on threads if it is large.

        Args:
            workspace: Scratch buffers from `allocate_workspace`.
            input_coefficients: The weights of the input-dependent terms, with a row per input row.
            step_table: Shape (steps, 4). The columns are the input row, the index of the state to
                read, that of the state to write, and the row of `results` to write or -1.
            states: Shape (states, state size). Updated in place.
            state_offsets: The offsets of the next state's entries, from `compute_output_offsets`.
                With `NO_OFFSETS`, no state is written.
            results: The output, with a row for each output step.
            result_offsets: The offsets of a result's entries, from `compute_output_offsets`.
        """
        if not self.has_parallel_stages or threads.get_available_thread_count() == 1:
            executor.execute_steps(
                self.tables,
                self._batch_size,
                workspace,
                input_coefficients,
                step_table,
                states,
                state_offsets,
                results,
                result_offsets,
            )
            return
        slice_counts = self.tables.stages[:, executor.SLICE_COUNT].tolist()
        runner = ParallelStageRunner(
            partial(executor.execute_stage_slices, self.tables),
            slice_counts,
            [True] * len(slice_counts),
            (workspace.state_a, workspace.state_b),
            workspace.slices,
        )
        for step, (_, source_index, target_index, output_row) in enumerate(step_table.tolist()):
            executor.assemble_blocks(
                self.tables,
                1,
                input_coefficients,
                step_table,
                step,
                1,
                workspace.weights,
                workspace.assembled,
            )
            tensor = runner.apply_stages(workspace.assembled, states[source_index])
            tensor.take(state_offsets, out=states[target_index, : len(state_offsets)], mode="clip")
            if output_row >= 0:
                results[output_row, : len(result_offsets)] = tensor[result_offsets]

    def compute_tensors(
        self,
        input_coefficients: RealArray,
        input_rows: IntArray,
        out: RealArray,
        workspace: Workspace | None = None,
    ) -> None:
        """Write the step's whole linear map for each of `input_rows` to consecutive rows of `out`.

        The network must have been built with `is_open`.

        Args:
            input_coefficients: The weights of the input-dependent terms, in the plan's dtype.
            input_rows: Indices into the rows of `input_coefficients`.
            out: From `allocate_tensors`. Each row is a flat tensor with the axes `output_order`.
            workspace: Scratch buffers from `allocate_workspace`. The default is new ones.
        """
        row_count = len(input_rows)
        step_table = np.zeros((row_count, 4), np.int64)
        step_table[:, INPUT_ROW] = input_rows
        step_table[:, OUTPUT_ROW] = np.arange(row_count)
        workspace = workspace or self.allocate_workspace()
        blocks = self.tables.blocks
        if len(blocks) == 1 and blocks[0, executor.RANGE_COUNT]:
            # The assembled matrix of the only block is the result, so it is written to `out`.
            for first_row in range(0, row_count, MAX_BATCH_SIZE):
                step_count = min(MAX_BATCH_SIZE, row_count - first_row)
                executor.assemble_blocks(
                    self.tables,
                    0,
                    input_coefficients,
                    step_table,
                    first_row,
                    step_count,
                    workspace.weights,
                    out[first_row:].ravel(),
                )
            return
        scalar_state = np.ones((1, 1), self._dtype)
        self.run_steps(
            workspace,
            input_coefficients,
            step_table,
            scalar_state,
            NO_OFFSETS,
            out,
            self._tensor_offsets,
        )

    def allocate_tensors(self, row_count: int) -> RealArray:
        """Return an output array for `compute_tensors`, with rows padded to whole cache lines."""
        size = _pad_size(self.network.compute_size(self._output_order + self._complex_wires))
        return allocate_aligned(row_count * size, self._dtype).reshape(row_count, size)

    @cached_property
    def _tensor_offsets(self) -> IntArray:
        """The offsets that transpose the final tensor to `output_order`, then (real, imaginary)."""
        return self.compute_output_offsets(self._output_order + self._complex_wires)


class _TableBuilder:
    """Accumulates the `PlanTables` of `block_count` blocks, stage by stage.

    Attributes:
        layout: The layout of the state after the stages so far.
        complex_wires: The wire that indexes the real and imaginary parts, or none for a real state.
        state_size: The size of the largest state that a stage writes.
        slice_size: The size of the largest slice between two blocks of a stage.
        assembled_size: The total size of the input-dependent blocks' matrices for one step.
    """

    def __init__(self, network: Network, initial_layout: list[int], block_count: int) -> None:
        """Start with empty tables, for a state whose axes are the wires `initial_layout`.

        `block_count` is the total number of blocks that will be added. It identifies the last
        block, whose imaginary output is dropped in the Pauli basis.
        """
        self.layout = list(initial_layout)
        self.complex_wires: list[int] = []
        self.state_size = 0
        self.slice_size = 0
        self.assembled_size = 0
        self._network = network
        self._block_count = block_count
        self._stage_rows: list[tuple[int, ...]] = []
        self._block_rows: list[tuple[int, ...]] = []
        self._offset_tables: list[IntArray] = []
        self._offset_count = 0
        self._block_terms: list[AnyArray] = []
        self._constant_count = 0

    def add_stage(self, stage: Stage) -> None:
        """Append the table rows of `stage` (one pass over the state) and of its blocks.

        It also sets `layout` to the axis order of the state after the stage, and updates the buffer
        sizes.
        """
        network = self._network
        slice_wires = stage.slice_wires + self.complex_wires
        outer_wires = [wire for wire in self.layout if wire not in slice_wires]
        slice_offsets = network.compute_offsets(outer_wires, self.layout)
        offsets_start = self._append_offsets(slice_offsets)
        first_block = len(self._block_rows)
        # The first block reads from the whole state, and the others from a slice buffer.
        slice_wires = self._add_block(stage.blocks[0], slice_wires, self.layout)
        for block in stage.blocks[1:]:
            self.slice_size = max(self.slice_size, network.compute_size(slice_wires))
            slice_wires = self._add_block(block, slice_wires, slice_wires)
        stop_block = len(self._block_rows)
        output_size = network.compute_size(slice_wires)
        self._stage_rows.append(
            (first_block, stop_block, len(slice_offsets), offsets_start, output_size)
        )
        self.layout = outer_wires + slice_wires
        self.state_size = max(self.state_size, network.compute_size(self.layout))

    def build_tables(self, dtype: DTypeLike) -> PlanTables:
        """Return the tables of the stages so far, with the constants converted to `dtype`."""
        constants = allocate_aligned(self._constant_count, dtype)
        for block_row, terms in zip(self._block_rows, self._block_terms, strict=True):
            matrix_size = terms[0].size
            padded_size = _pad_size(matrix_size)
            start = block_row[executor.CONSTANTS_START]
            stop = start + len(terms) * padded_size
            padded_terms = constants[start:stop].reshape(len(terms), padded_size)
            padded_terms[:, :matrix_size] = terms.reshape(len(terms), -1)
            padded_terms[:, matrix_size:] = 0
        # Products of tiny constants would be subnormal numbers, whose arithmetic is slow.
        constants[np.abs(constants) < 1e-15] = 0
        return PlanTables(
            np.array(self._stage_rows, np.int64).reshape(-1, executor.STAGE_FIELD_COUNT),
            np.array(self._block_rows, np.int64).reshape(-1, executor.BLOCK_FIELD_COUNT),
            np.concatenate([NO_OFFSETS, *self._offset_tables]),
            constants,
        )

    def _add_block(self, block: Block, slice_wires: list[int], layout: list[int]) -> list[int]:
        """Append the table row, the offsets and the constant matrices of `block`.

        Args:
            block: The matrix of some fused nodes. A complex one is converted to a real one.
            slice_wires: The wires (axes) of the part of the state that is processed at once.
            layout: The wires of the buffer that holds that part, slowest first: the whole state for
                the first block of a stage, and else `slice_wires`.

        Returns:
            The wires of the block's result, slowest first.
        """
        network = self._network
        terms, input_wires, output_wires, coefficient_ranges = block
        if network.is_complex:
            terms = to_real_matrices(terms, is_input_complex=bool(self.complex_wires))
            input_wires = input_wires + self.complex_wires
            self.complex_wires = [network.add_wire(2)]
            is_last_block = len(self._block_rows) + 1 == self._block_count
            if network.local_dimension == PAULI_DIMENSION and is_last_block:
                terms = terms[..., ::2]  # the final Pauli coefficients are real
                self.complex_wires = []
        row_wires = [wire for wire in slice_wires if wire not in input_wires]
        split = len(row_wires)
        while split and network.compute_size(row_wires[split - 1 :]) <= _MAX_INNER_ROWS:
            split -= 1
        outer_rows = network.compute_offsets(row_wires[:split], layout)
        inner_rows = network.compute_offsets(row_wires[split:], layout)
        columns = network.compute_offsets(input_wires, layout)
        term_count, depth, width = terms.shape
        padded_size = _pad_size(depth * width)
        offsets_start = self._append_offsets(
            outer_rows, inner_rows, columns, np.arange(depth) * width
        )
        shape = (len(outer_rows), len(inner_rows), depth, width, term_count)
        starts = (offsets_start, self._constant_count, self.assembled_size)
        self._block_rows.append((*shape, len(coefficient_ranges), *starts))
        self._block_terms.append(terms)
        self._constant_count += term_count * padded_size
        if coefficient_ranges:
            weight_rows = np.arange(MAX_BATCH_SIZE) * term_count
            term_indices = np.arange(term_count)
            ranges = np.ravel([(columns.start, len(columns)) for columns in coefficient_ranges])
            self._append_offsets(weight_rows, term_indices, term_indices * padded_size, ranges)
            self.assembled_size += padded_size
        return row_wires + output_wires + self.complex_wires

    def _append_offsets(self, *tables: IntArray) -> int:
        """Append `tables` to the plan's offsets, and return the index at which the first starts."""
        start = self._offset_count
        self._offset_count += sum(map(len, tables))
        self._offset_tables += tables
        return start


def _pad_size(size: int) -> int:
    """Return `size` rounded up to a multiple of 16 elements, which fill whole cache lines."""
    return (size + 15) // 16 * 16
