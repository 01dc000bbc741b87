"""Find the layouts of a reservoir's interaction graph on a device, and score their errors."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np
import rustworkx as rx

from qrp_hw.devices.assumed_values import HERON_DISTRIBUTIONS, draw_qubit_values
from qrp_hw.devices.calibration import Calibration
from qrp_hw.devices.calibration_records import QubitCalibration
from qrp_hw.reservoirs.dynamic_operations import (
    flatten_conditionals,
)
from qrp_hw.reservoirs.gates import BARRIER_AND_DELAY_NAMES, Gate
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.utils.array_types import BoolArray, FloatArray, IntArray

BEAM_WIDTH = 4000
# The number of native two-qubit gates per gate. A gate that is not listed needs two.
_NATIVE_GATE_COUNTS = {"cx": 1, "cy": 1, "cz": 1, "ch": 1, "ecr": 1, "swap": 3, "unitary": 3}


@dataclass(frozen=True)
class InteractionGraph:
    """The qubit pairs of a reservoir that must be coupled, with estimated gate counts per step.

    Attributes:
        accessible: The qubits that are measured or reset, also within the step.
        pulse_counts: The number of one-qubit pulses on each qubit.
        edges: Sorted items `((lower qubit, higher qubit), number of native two-qubit gates)`.
        joining_pairs: The pairs in `edges` that only keep the reservoir's qubits adjacent.
        preferred_layout: The reservoir's `physical_qubits`.
    """

    accessible: frozenset[int]
    pulse_counts: tuple[int, ...]
    edges: tuple[tuple[tuple[int, int], int], ...]
    joining_pairs: frozenset[tuple[int, int]] = frozenset()
    preferred_layout: tuple[int, ...] | None = None

    def __len__(self) -> int:
        """Return the number of qubits."""
        return len(self.pulse_counts)

    def list_qubits_depth_first(self) -> list[int]:
        """Return the qubits in depth-first order from a qubit of minimum degree.

        Every qubit except the first has a neighbour that precedes it.
        """
        graph = _build_graph(len(self), (pair for pair, _ in self.edges))
        root = min(range(len(self)), key=graph.degree)
        return [root, *(child for _, child in rx.dfs_edges(graph, root))]


def build_interaction_graph(
    reservoir: Reservoir, gate_lists: Sequence[Sequence[Gate]]
) -> InteractionGraph:
    """Return which qubit pairs of `reservoir` need a coupler, and estimated native gate counts.

    The gates in `gate_lists` act on one or two qubits. The first list is the time step. The others
    prepare quantum inputs, and add edges but no gate counts. Edges without gates join disconnected
    components, so the graph is connected.
    """
    pulse_counts = [2] * reservoir.n_qubits
    measured_qubits = set(reservoir.accessible)
    edge_counts = Counter[tuple[int, int]]()
    for index, gates in enumerate(gate_lists):
        for gate in flatten_conditionals(gates):
            if gate.is_dynamic:
                measured_qubits.update(gate.qubits)
            if len(gate.qubits) == 2 and gate.name not in BARRIER_AND_DELAY_NAMES:
                gate_count = _NATIVE_GATE_COUNTS.get(gate.name, 2) if index == 0 else 0
                edge_counts[min(gate.qubits), max(gate.qubits)] += gate_count
                for qubit in gate.qubits:
                    pulse_counts[qubit] += 2 * gate_count
    graph = _build_graph(reservoir.n_qubits, edge_counts)
    components = sorted(map(sorted, rx.connected_components(graph)))
    gate_pairs = frozenset(edge_counts)
    for left, right in pairwise(components):
        left_qubit = min(left[::-1], key=graph.degree)
        right_qubit = min(right, key=graph.degree)
        edge_counts[min(left_qubit, right_qubit), max(left_qubit, right_qubit)] = 0
    edges = tuple(sorted(edge_counts.items()))
    return InteractionGraph(
        frozenset(measured_qubits),
        tuple(pulse_counts),
        edges,
        frozenset(edge_counts) - gate_pairs,
        reservoir.physical_qubits,
    )


def _build_graph(n_qubits: int, edges: Iterable[tuple[int, int]]) -> rx.PyGraph:
    """Return an undirected graph with the nodes `range(n_qubits)` and `edges`."""
    graph = rx.PyGraph()
    graph.add_nodes_from(range(n_qubits))
    graph.add_edges_from_no_data(sorted(edges))
    return graph


def _replace_assumed_by_medians(qubits: Sequence[QubitCalibration]) -> Sequence[QubitCalibration]:
    """Return `qubits` with the median of its distribution in place of each assumed value."""
    constant_distributions = {
        name: [quantiles[len(quantiles) // 2]] * len(quantiles)
        for name, quantiles in HERON_DISTRIBUTIONS.items()
    }
    return draw_qubit_values(qubits, constant_distributions, seed=0)


class DeviceErrorMap:
    """The errors of a calibration as arrays indexed by physical qubit, for scoring layouts.

    Each array has one additional index at the end, a sentinel that is never usable. A value that
    is only assumed counts as the median of its distribution, so that no draw changes a layout.

    Attributes:
        device: The calibration.
        usable_mask: Whether each qubit works and has calibration data.
        edge_errors: The two-qubit gate error of each pair, or infinity if it has no coupler.
        neighbours: Shape (qubits + 1, maximum degree), padded with the sentinel.
        pulse_errors: The error of each qubit's `sx` gate.
        readout_errors: Each qubit's mean measurement error plus its mean reset error.
        decay_rates: Each qubit's infidelity from relaxation per `dt` of a delay.
        readout_duration_dt: The mean duration of a measurement and a reset.
        edge_duration_dt: The median duration of a two-qubit gate.
    """

    def __init__(self, device: Calibration) -> None:
        """Tabulate the errors and durations of the working qubits and couplers of `device`."""
        self.device = device
        sentinel = len(device.qubits)
        size = sentinel + 1
        self.usable_mask = np.isin(np.arange(size), list(device.usable))

        self.edge_errors = np.full((size, size), np.inf)
        for (first, second), coupler in device.couplers.items():
            self.edge_errors[first, second] = self.edge_errors[second, first] = coupler.error or 0.0
        edge_durations = [coupler.duration or 0 for coupler in device.couplers.values()]
        self.edge_duration_dt = np.median(edge_durations or [0])
        is_coupled = np.isfinite(self.edge_errors)
        max_degree = max(1, is_coupled.sum(axis=1).max())
        coupled_first = np.argsort(~is_coupled, axis=1, kind="stable")[:, :max_degree]
        is_neighbour = np.take_along_axis(is_coupled, coupled_first, 1)
        self.neighbours = np.where(is_neighbour, coupled_first, sentinel)

        self.pulse_errors = np.zeros(size)
        self.readout_errors = np.zeros(size)
        self.decay_rates = np.zeros(size)
        total_readout_dt = 0
        typical_qubits = _replace_assumed_by_medians(device.qubits)
        for qubit in device.usable:
            properties = typical_qubits[qubit]
            t1 = properties.t1 or np.inf
            t2 = properties.t2_idle or properties.t2 or np.inf
            pulse = device.instruction_table.get("sx", {}).get((qubit,))
            if pulse:
                self.pulse_errors[qubit] = pulse.error or 0.0
            measurement_error = sum(device.measurement_error(qubit)) / 2
            reset_error = properties.reset_error
            if properties.reset_error_from_1 is not None:
                reset_error = (reset_error + properties.reset_error_from_1) / 2
            self.readout_errors[qubit] = measurement_error + reset_error
            self.decay_rates[qubit] = device.dt * (1 / t1 + 2 / min(t2, 2 * t1)) / 6
            for name in device.measure_reset_instructions:
                total_readout_dt += device.instruction_table[name][qubit,].duration or 0
        self.readout_duration_dt = total_readout_dt / max(1, len(device.usable))
        self._find_unrestricted_layouts = lru_cache(maxsize=64)(
            partial(self.find_layouts, free_mask=self.usable_mask)
        )

    def find_layouts(
        self, graph: InteractionGraph, free_mask: BoolArray | None = None
    ) -> tuple[IntArray, FloatArray]:
        """Return the embeddings of `graph` in the device, in order of increasing error.

        A beam search retains the best `BEAM_WIDTH` partial layouts, so it is exhaustive for a small
        graph. A valid `preferred_layout` is the only result, with an error of 0.

        Args:
            graph: The interaction graph of one reservoir.
            free_mask: Whether each physical qubit is available. None means all usable qubits.

        Returns:
            The physical qubits, shape (layouts, len(graph)), and the estimated errors per step,
            shape (layouts,).
        """
        if free_mask is None:
            return self._find_unrestricted_layouts(graph)
        if self._can_use_preferred_layout(graph, free_mask):
            return np.array([graph.preferred_layout]), np.zeros(1)
        qubit_order = graph.list_qubits_depth_first()
        edge_counts = dict(graph.edges)
        layouts = np.empty((1, 0), np.intp)
        errors = np.zeros(1)
        for position, qubit in enumerate(qubit_order):
            # The column in `layouts` and the gate count of each neighbour that is already assigned.
            assigned_edges = []
            for column, other in enumerate(qubit_order[:position]):
                pair = (min(qubit, other), max(qubit, other))
                if pair in edge_counts:
                    assigned_edges.append((column, edge_counts[pair]))
            if assigned_edges:
                parent_column, _ = assigned_edges[0]
                candidates = self.neighbours[layouts[:, parent_column]]
            else:
                candidates = np.flatnonzero(free_mask)[None]
            is_unassigned = (candidates[:, :, None] != layouts[:, None, :]).all(axis=2)
            is_valid = free_mask[candidates] & is_unassigned
            total_errors = errors[:, None] + self._estimate_qubit_errors(graph, qubit)[candidates]
            for column, gate_count in assigned_edges:
                edge_errors = self.edge_errors[layouts[:, column, None], candidates]
                is_valid &= np.isfinite(edge_errors)
                total_errors += gate_count * np.where(is_valid, edge_errors, 0)
            rows, columns = np.nonzero(is_valid)
            beam = np.argsort(total_errors[rows, columns], kind="stable")[:BEAM_WIDTH]
            rows, columns = rows[beam], columns[beam]
            layouts = np.column_stack([layouts[rows], candidates[rows, columns]])
            errors = total_errors[rows, columns]
        return layouts[:, np.argsort(qubit_order)], errors

    def _can_use_preferred_layout(self, graph: InteractionGraph, free_mask: BoolArray) -> bool:
        """Return whether the preferred qubits of `graph` are free and have all of its couplers."""
        layout = graph.preferred_layout
        if layout is None or len(layout) != len(graph) or max(layout) >= len(self.device.qubits):
            return False
        pairs = [pair for pair, _ in graph.edges if pair not in graph.joining_pairs]
        edge_errors = [self.edge_errors[layout[first], layout[second]] for first, second in pairs]
        return bool(free_mask[list(layout)].all() and np.isfinite(edge_errors).all())

    def _estimate_qubit_errors(self, graph: InteractionGraph, qubit: int) -> FloatArray:
        """Return the error per time step that reservoir qubit `qubit` has on each physical qubit.

        It sums one-qubit gate errors, from the counts in `graph`, and relaxation while idle. A
        measured qubit adds measurement and reset errors, and a hidden qubit relaxes for that time.
        """
        pulse_errors = graph.pulse_counts[qubit] * self.pulse_errors
        idle_dt = self.edge_duration_dt * (max(graph.pulse_counts) - graph.pulse_counts[qubit]) / 2
        if qubit in graph.accessible:
            return pulse_errors + idle_dt * self.decay_rates + self.readout_errors
        return pulse_errors + (idle_dt + self.readout_duration_dt) * self.decay_rates
