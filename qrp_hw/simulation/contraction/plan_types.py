"""The interface that `ContractionPlan`, `SparsePlan` and `TransferPlan` share."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from qrp_hw.simulation.contraction.network import Network
from qrp_hw.utils.array_types import FloatArray, IntArray


class Plan[Workspace](Protocol):
    """An executable form of a tensor network. `ContractionPlan` documents the members."""

    network: Network

    @property
    def has_parallel_stages(self) -> bool:
        """Whether `run_steps` divides a step among threads."""

    def build_tables(self, initial_layout: list[int]) -> None:
        """Prepare for an input state whose axes are the wires `initial_layout`, slowest first."""

    def compute_output_offsets(self, wires: Sequence[int]) -> IntArray:
        """Return the flat offsets that read the axes `wires` from the network's output."""

    def allocate_workspace(self) -> Workspace:
        """Return new scratch buffers for `run_steps`."""

    def run_steps(
        self,
        workspace: Workspace,
        input_coefficients: FloatArray,
        step_table: IntArray,
        states: FloatArray,
        state_offsets: IntArray,
        results: FloatArray,
        result_offsets: IntArray,
    ) -> None:
        """Simulate one step for each row of `step_table`, updating `states` and `results`."""


class PlanRequest(NamedTuple):
    """The work for which a plan is selected.

    Attributes:
        network: The tensor network of one step.
        row_count: The number of input rows.
        state_output_count: The size of the next state, or 0 if the plan does not compute it.
        result_count: The number of the plan's other outputs.
    """

    network: Network
    row_count: int
    state_output_count: int
    result_count: int


class PlanCandidate(NamedTuple):
    """A plan that is not built yet, with its estimated cost.

    Attributes:
        kind: "dense" for a `ContractionPlan`, and else "sparse" or "transfer".
        build_plan: Returns the plan.
        nanoseconds: The time to build the plan and to run it for all its rows.
        memory_bytes: The peak memory of the plan.
        row_nanoseconds: The time to run the plan for one row.
        min_batch_size: The number of rows that a call of `run_steps` needs for that speed.
    """

    kind: Literal["dense", "sparse", "transfer"]
    build_plan: Callable[[], Plan[Any]]
    nanoseconds: float
    memory_bytes: float
    row_nanoseconds: float
    min_batch_size: int = 1
