"""Divide the stages of one step among threads, for `ContractionPlan` and `SparsePlan`."""

from collections.abc import Callable, Sequence
from functools import partial

from qrp_hw.simulation.intrinsics.gemm import allocate_aligned
from qrp_hw.utils import threads
from qrp_hw.utils.array_types import AnyArray


class ParallelStageRunner:
    """Applies the stages of a plan in order, with a range of slices for each thread.

    Args:
        execute_stage: A kernel with the arguments (stage index, input-dependent entries, source
            state, target state, slice buffer, first slice, stop slice).
        slice_counts: The number of slices of each stage.
        is_parallel: For each stage, whether to divide its slices among the threads.
        state_buffers: The two buffers that the stages write alternately.
        slice_buffer: The scratch buffer of the first thread. The other threads get new ones.
    """

    def __init__(
        self,
        execute_stage: Callable[..., None],
        slice_counts: Sequence[int],
        is_parallel: Sequence[bool],
        state_buffers: tuple[AnyArray, AnyArray],
        slice_buffer: AnyArray,
    ) -> None:
        """Allocate a slice buffer for each available thread, and divide the slices."""
        thread_count = threads.get_available_thread_count()
        self._execute_stage = execute_stage
        self._state_buffers = state_buffers
        self._slice_buffers = [slice_buffer]
        for _ in range(thread_count - 1):
            self._slice_buffers.append(allocate_aligned(len(slice_buffer), slice_buffer.dtype))
        self._slice_ranges = [
            threads.split_index_range(slice_count, thread_count if is_divided else 1)
            for slice_count, is_divided in zip(slice_counts, is_parallel, strict=True)
        ]

    def apply_stages(self, input_entries: AnyArray, state: AnyArray) -> AnyArray:
        """Apply one step to `state`, and return the state buffer that holds the final tensor.

        `input_entries` has the entries of the step's input-dependent matrices.
        """
        source = state
        target, spare = self._state_buffers
        for stage_index, slice_ranges in enumerate(self._slice_ranges):
            arguments = (stage_index, input_entries, source, target)
            jobs = [
                partial(self._execute_stage, *arguments, buffer, *slice_range)
                for buffer, slice_range in zip(self._slice_buffers, slice_ranges, strict=False)
            ]
            threads.run_parallel(jobs)
            source, target, spare = target, spare, target
        return source
