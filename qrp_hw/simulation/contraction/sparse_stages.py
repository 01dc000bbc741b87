"""Group a network's nodes into the stages of a `SparsePlan`.

A stage is one pass over the state, which applies several nodes to one cache-sized part of the state
(a slice) at a time. A slice has the wires that those nodes need, and one more: the lane wire.
"""

from itertools import accumulate
from operator import mul
from typing import NamedTuple

from qrp_hw.simulation.contraction.network import Network, Node
from qrp_hw.simulation.intrinsics.sparse import LANE_COUNT

MAX_VECTOR_COUNT = 2**12  # in one slice, so that two slices fit in the second-level cache
# A state that exceeds that cache gains more from fewer passes, so its slices are 4 times as large.
_MIN_LARGE_STATE_SIZE = 2**19
_LOOKAHEAD_NODE_COUNT = 100
_MAX_FIRST_NODE_TRIALS = 6


class SparseStage(NamedTuple):
    """Nodes that are all applied to one slice before the next slice is read.

    Attributes:
        node_indices: Indices into the network's nodes, in the order of application.
        slice_wires: The wires of a slice before the stage, without `lane_wire`.
        lane_wire: A wire of size `LANE_COUNT` that none of the nodes consumes, or None if the state
            has no such wire.
    """

    node_indices: list[int]
    slice_wires: list[int]
    lane_wire: int | None


class _Selection(NamedTuple):
    """A possible stage: its nodes, the wires that they consume, and the peak size of a slice."""

    node_indices: list[int]
    consumed_wires: list[int]
    peak_size: float


def _list_inputs(network: Network, node: Node) -> list[int]:
    """Return the input wires of `node` whose size exceeds 1."""
    return [wire for wire in node.input_wires if network.wire_sizes[wire] > 1]


def list_outputs(network: Network, node: Node) -> list[int]:
    """Return the output wires of `node` whose size exceeds 1."""
    return [wire for wire in node.output_wires if network.wire_sizes[wire] > 1]


def schedule_stages(network: Network, initial_layout: list[int]) -> list[SparseStage]:
    """Return the stages of `network`, for a state with the axes `initial_layout`, slowest first."""
    scheduler = _StageScheduler(network)
    stages = []
    layout = initial_layout
    while scheduler.pending_indices:
        stage = scheduler.extract_stage(layout)
        stages.append(stage)
        lane_wires = [] if stage.lane_wire is None else [stage.lane_wire]
        wires = stage.slice_wires
        layout = [wire for wire in layout if wire not in wires + lane_wires]
        for index in stage.node_indices:
            node = network.nodes[index]
            other_wires = [wire for wire in wires if wire not in node.input_wires]
            wires = list_outputs(network, node) + other_wires
        layout += wires + lane_wires
    return stages


class _StageScheduler:
    """Divides the nodes of `network` into stages, one stage at a time.

    Attributes:
        pending_indices: The nodes that are in no stage yet.
    """

    def __init__(self, network: Network) -> None:
        """Start with all the nodes pending."""
        self._network = network
        self._inputs = [_list_inputs(network, node) for node in network.nodes]
        self._outputs = [list_outputs(network, node) for node in network.nodes]
        self._growths = list(map(network.compute_growth, self._inputs, self._outputs, strict=True))
        sizes = accumulate(self._growths, mul, initial=network.compute_size(network.initial_wires))
        is_large = max(sizes) >= _MIN_LARGE_STATE_SIZE
        self._max_vector_count = 4 * MAX_VECTOR_COUNT if is_large else MAX_VECTOR_COUNT
        self.pending_indices = list(range(len(network.nodes)))

    def extract_stage(self, layout: list[int]) -> SparseStage:
        """Remove the next stage's nodes from `pending_indices`, and return that stage.

        `layout` lists the wires of the state before the stage, slowest first.
        """
        network = self._network
        first_indices = self._list_ready_nodes(self.pending_indices, set(layout))
        selections = [
            self._select_nodes(index, layout) for index in first_indices[:_MAX_FIRST_NODE_TRIALS]
        ]
        selection = max(selections, key=lambda item: len(item.node_indices))
        for index in selection.node_indices:
            self.pending_indices.remove(index)
        slice_wires = list(selection.consumed_wires)
        free_wires = [wire for wire in reversed(layout) if wire not in slice_wires]
        # The fastest free wire makes the best use of each cache line.
        lane_wires = [wire for wire in free_wires if network.wire_sizes[wire] == LANE_COUNT]
        lane_wire = lane_wires[0] if lane_wires else None
        peak_size = selection.peak_size
        for wire in free_wires:
            if wire != lane_wire and peak_size * network.wire_sizes[wire] <= self._max_vector_count:
                slice_wires.append(wire)
                peak_size *= network.wire_sizes[wire]
        return SparseStage(selection.node_indices, sorted(slice_wires, key=layout.index), lane_wire)

    def _list_ready_nodes(self, pending_indices: list[int], state_wires: set[int]) -> list[int]:
        """Return those of `pending_indices` whose inputs are all in `state_wires`.

        The network's order keeps the state small. So a node that enlarges the state waits for all
        earlier nodes, and all later nodes wait for one that shrinks it.
        """
        ready_indices = []
        for index in pending_indices[:_LOOKAHEAD_NODE_COUNT]:
            is_early_growth = self._growths[index] > 1 and index != pending_indices[0]
            if state_wires.issuperset(self._inputs[index]) and not is_early_growth:
                ready_indices.append(index)
            if self._growths[index] < 1:
                break
        return ready_indices

    def _select_nodes(self, first_index: int, layout: list[int]) -> _Selection:
        """Return the stage that starts with the node `first_index`, for a state with `layout`.

        It repeatedly takes the ready node that enlarges a slice least, while a slice fits in its
        buffer and a lane wire remains.
        """
        network = self._network
        pending_indices = self.pending_indices[:_LOOKAHEAD_NODE_COUNT]
        state_wires = set(layout)
        free_wires = set(layout)
        node_indices: list[int] = []
        consumed_wires: list[int] = []
        size = 1.0
        peak_size = 1.0
        ready_indices = [first_index]
        while True:
            lane_wires = {wire for wire in free_wires if network.wire_sizes[wire] == LANE_COUNT}
            candidates = []  # (peak size, node index, wires that the slice must gain)
            for index in ready_indices:
                added_wires = [wire for wire in self._inputs[index] if wire in free_wires]
                new_peak_size = max(peak_size, size * self._growths[index])
                new_peak_size *= network.compute_size(added_wires)
                has_lane_wire = not lane_wires or not lane_wires.issubset(added_wires)
                if not node_indices or (has_lane_wire and new_peak_size <= self._max_vector_count):
                    candidates.append((new_peak_size, index, added_wires))
            if not candidates:
                return _Selection(node_indices, consumed_wires, peak_size)
            peak_size, index, added_wires = min(candidates)
            size *= network.compute_size(added_wires) * self._growths[index]
            node_indices.append(index)
            pending_indices.remove(index)
            consumed_wires += added_wires
            free_wires.difference_update(added_wires)
            state_wires.difference_update(self._inputs[index])
            state_wires.update(self._outputs[index])
            ready_indices = self._list_ready_nodes(pending_indices, state_wires)
