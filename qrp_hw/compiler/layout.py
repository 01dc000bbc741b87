"""Assign disjoint, connected sets of working physical qubits to reservoirs."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from qrp_hw.compiler.layout_crosstalk import reduce_crosstalk
from qrp_hw.compiler.layout_scoring import DeviceErrorMap, InteractionGraph
from qrp_hw.exceptions import InputError
from qrp_hw.utils.array_types import BoolArray
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.validation import validate_integer

type Layout = tuple[int, ...]  # the physical qubit of each reservoir qubit

_MAX_MILP_CANDIDATES = 3000
# Above this fraction of the free qubits, greedy selection gives the last reservoirs poor qubits.
_MILP_OCCUPANCY_THRESHOLD = 0.4

_MAX_PAUSE_SECONDS = 0.001  # several times T1, after which no memory is left


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Options that assign reservoirs to the physical qubits of a device, and space their steps.

    Attributes:
        qubits: For each reservoir, the physical qubit of each of its qubits, or None to choose
            them automatically.
        gap: The minimum number of unused qubits between two reservoirs. 1 removes crosstalk.
        spread: Whether additional measurement bases run in parallel on unused qubits. A pinned
            reservoir runs all of its bases on its pinned qubits.
        copies: The number of copies of every reservoir, or "fill" for as many as fit. The shots
            are divided among the copies, and a feature is the mean over them.
        pause: The seconds for which every qubit waits in each step, to slow the measurements down.
            The hidden qubits decay meanwhile, so a pause changes the features.

    Raises:
        InputError: `gap` is not an integer from 0 to 10, `copies` is neither "fill" nor an integer
            from 1 to 10,000, or `pause` is not from 0 to 0.001.
    """

    qubits: Sequence[Sequence[int] | None] | None = None
    gap: int = 0
    spread: bool = True
    copies: int | Literal["fill"] = 1
    pause: float = 0.0

    def __post_init__(self) -> None:
        """Raise `InputError` if `gap`, `copies` or `pause` is out of range."""
        validate_integer(format_option("gap"), self.gap, 0, 10)
        if self.copies != "fill":
            validate_integer(f'{format_option("copies")} (or "fill")', self.copies, 1, 10_000)
        if not isinstance(self.pause, int | float) or not 0 <= self.pause <= _MAX_PAUSE_SECONDS:
            raise InputError(
                f"pause must be a number of seconds from 0 to {_MAX_PAUSE_SECONDS}, such as 24e-6 "
                f"for 24 µs, not {self.pause!r}."
            )


class _ScoredLayout(NamedTuple):
    """A layout and its estimated error per step."""

    qubits: Layout
    error: float


def choose_layouts(
    graphs: Sequence[InteractionGraph], error_map: DeviceErrorMap, placement: Placement
) -> list[Layout]:
    """Return the physical qubits of each reservoir, disjoint and with low estimated error.

    Unpinned reservoirs get the device's `measured_layouts` if they all fit on them. Otherwise their
    error includes the crosstalk between them.

    Args:
        graphs: For each reservoir, the qubit pairs that need a coupler.
        error_map: The working qubits, couplers and error rates of the device.
        placement: Provides user-specified qubits and the minimum gap between reservoirs.

    Raises:
        InputError: Not all reservoirs fit, or `placement.qubits` is invalid.
    """
    measured_layouts = error_map.device.measured_layouts[: len(graphs)]
    if placement.qubits is None and measured_layouts:
        with suppress(InputError):  # other reservoirs do not fit on those qubits
            return choose_layouts(graphs, error_map, replace(placement, qubits=measured_layouts))
    layouts = choose_partial_layouts(graphs, error_map, placement)
    if len(layouts) < len(graphs):
        device = error_map.device
        gap_text = f" with a gap of {placement.gap}" if placement.gap else ""
        raise InputError(
            f"Only {len(layouts)} of these {len(graphs)} reservoirs fit on the "
            f"{error_map.usable_mask.sum()} working qubits and {len(device.couplers)} live "
            f"couplers of {device.name!r}{gap_text}. Use fewer or smaller reservoirs, or several "
            "runs."
        )
    ordered_layouts = [layouts[index] for index in range(len(graphs))]
    if placement.gap:
        return ordered_layouts
    pins = () if placement.qubits is None else placement.qubits
    pinned_indices = {index for index, pin in enumerate(pins) if pin is not None}
    return reduce_crosstalk(ordered_layouts, graphs, error_map, pinned_indices)


def choose_partial_layouts(
    graphs: Sequence[InteractionGraph],
    error_map: DeviceErrorMap,
    placement: Placement,
    *,
    greedy_only: bool = False,
) -> dict[int, Layout]:
    """Return physical qubits for as many reservoirs as fit, keyed by their index in `graphs`.

    The layouts in `placement.qubits` are fixed, and raise `InputError` if they are invalid. The
    others are chosen greedily to minimise the error that `error_map` estimates. Unless
    `greedy_only` is True, an integer program is also solved if the device is densely occupied or a
    graph did not fit.
    """
    within_gap = _compute_proximity_matrix(error_map, placement.gap)
    pinned_layouts = _parse_pinned_layouts(graphs, error_map, placement, within_gap)
    pinned_qubits = [qubit for layout in pinned_layouts.values() for qubit in layout]
    free_mask = error_map.usable_mask & ~within_gap[pinned_qubits].any(axis=0)
    unpinned = {index: graph for index, graph in enumerate(graphs) if index not in pinned_layouts}
    solution = _choose_layouts_greedily(unpinned, error_map, free_mask, within_gap)
    qubit_count = sum(map(len, unpinned.values()))
    is_dense = len(unpinned) > 1 and qubit_count > _MILP_OCCUPANCY_THRESHOLD * free_mask.sum()
    if not greedy_only and (is_dense or len(solution) < len(unpinned)):
        milp_solution = _choose_layouts_by_milp(
            tuple(unpinned.items()), error_map, free_mask.tobytes(), placement.gap
        )
        solution = min(solution, milp_solution, key=_rank_solution)
    return pinned_layouts | {index: layout.qubits for index, layout in solution.items()}


def _rank_solution(solution: dict[int, _ScoredLayout]) -> tuple[int, float]:
    """Return a sort key that prefers more layouts, and then a lower total error."""
    return -len(solution), sum(layout.error for layout in solution.values())


def _compute_proximity_matrix(error_map: DeviceErrorMap, max_distance: int) -> BoolArray:
    """Return whether each pair of physical qubits is at most `max_distance` couplers apart.

    The shape is (qubits + 1, qubits + 1), as in `error_map`. Faulty couplers count too.
    """
    is_close = np.eye(len(error_map.usable_mask), dtype=bool)
    if max_distance == 0:
        return is_close
    for _ in range(max_distance):
        previous = is_close.copy()
        for first, second in error_map.device.coupled_pairs:
            is_close[first] |= previous[second]
            is_close[second] |= previous[first]
    return is_close


def _parse_pinned_layouts(
    graphs: Sequence[InteractionGraph],
    error_map: DeviceErrorMap,
    placement: Placement,
    within_gap: BoolArray,
) -> dict[int, Layout]:
    """Validate `placement.qubits`, and return its layouts keyed by the index in `graphs`.

    `within_gap[a, b]` is True if the physical qubits a and b cannot belong to different reservoirs.
    """
    if placement.qubits is None:
        return {}
    pins = list(placement.qubits)
    if len(pins) != len(graphs) or not all(pin is None or np.ndim(pin) == 1 for pin in pins):
        raise InputError(
            f"qubits must have one list of qubits, or None, for each of the {len(graphs)} "
            f"reservoirs, as in [[0, 1], [4, 5]]. It is {placement.qubits!r}."
        )
    layouts: dict[int, Layout] = {}
    blocked_mask = np.zeros(len(within_gap), bool)
    max_qubit = len(error_map.device.qubits) - 1
    for index, (graph, pin) in enumerate(zip(graphs, pins, strict=True)):
        if pin is None:
            continue
        layout = tuple(validate_integer("A pinned qubit", qubit, 0, max_qubit) for qubit in pin)
        reason = _describe_invalid_layout(layout, graph, error_map, blocked_mask)
        if reason is not None:
            raise InputError(
                f"Reservoir {index} cannot be on the qubits {list(layout)} of "
                f"{error_map.device.name!r}: {reason}. Pin it to other qubits, or pass None for it."
            )
        layouts[index] = layout
        blocked_mask |= within_gap[list(layout)].any(axis=0)
    return layouts


def _describe_invalid_layout(
    layout: Layout, graph: InteractionGraph, error_map: DeviceErrorMap, blocked_mask: BoolArray
) -> str | None:
    """Return the reason why `graph` cannot run on `layout`, or None if it can.

    `blocked_mask` marks the physical qubits of other reservoirs and those within their gap.
    """
    if not len(set(layout)) == len(layout) == len(graph):
        return f"it has {len(graph)} qubits, and each needs a distinct physical qubit"
    faulty_qubits = [qubit for qubit in layout if not error_map.usable_mask[qubit]]
    if faulty_qubits:
        return f"the qubits {faulty_qubits} are faulty or lack calibration data"
    if blocked_mask[list(layout)].any():
        return "another reservoir is on those qubits, or within the gap"
    gate_pairs = [pair for pair, _ in graph.edges if pair not in graph.joining_pairs]
    physical_pairs = [(layout[first], layout[second]) for first, second in gate_pairs]
    uncoupled_pairs = [pair for pair in physical_pairs if np.isinf(error_map.edge_errors[pair])]
    if uncoupled_pairs:
        return f"there is no live coupler on {uncoupled_pairs}"
    return None


def _choose_layouts_greedily(
    graphs: dict[int, InteractionGraph],
    error_map: DeviceErrorMap,
    free_mask: BoolArray,
    within_gap: BoolArray,
) -> dict[int, _ScoredLayout]:
    """Give each of `graphs` in turn the free physical qubits with the lowest estimated error.

    Larger graphs are assigned first, and ties follow the order of `graphs`. The result has the keys
    of the graphs that fit. `free_mask` marks the initially available physical qubits.
    `within_gap[a, b]` is True if assigning qubit a makes qubit b unavailable.
    """
    solution = {}
    unplaceable_graphs = set()
    for index, graph in sorted(graphs.items(), key=lambda item: -len(item[1])):
        if graph in unplaceable_graphs:
            continue
        layouts, errors = error_map.find_layouts(graph)
        is_available = free_mask[layouts].all(axis=1)
        if not is_available.any():
            layouts, errors = error_map.find_layouts(graph, free_mask)
            is_available = np.ones(len(layouts), bool)
        if len(layouts):
            best = is_available.argmax()
            solution[index] = _ScoredLayout(tuple(layouts[best].tolist()), errors[best])
            free_mask = free_mask & ~within_gap[layouts[best]].any(axis=0)
        else:
            unplaceable_graphs.add(graph)
    return solution


@lru_cache(maxsize=32)
def _choose_layouts_by_milp(
    indexed_graphs: tuple[tuple[int, InteractionGraph], ...],
    error_map: DeviceErrorMap,
    free_mask_bytes: bytes,
    gap: int,
) -> dict[int, _ScoredLayout]:
    """Return layouts for as many graphs as fit, with minimal total error, by integer programming.

    The arguments are hashable for the cache: `indexed_graphs` has `(result key, graph)` pairs, and
    `free_mask_bytes` is the buffer of a boolean mask of the available physical qubits. `gap` is the
    minimum number of unused qubits between two layouts. The result is empty if the solver fails.
    """
    from scipy.optimize import LinearConstraint, milp
    from scipy.sparse import coo_array

    graphs = dict(indexed_graphs)
    graph_counts = Counter(graphs.values())
    free_mask = np.frombuffer(free_mask_bytes, bool)
    candidates = _list_candidate_layouts(list(graph_counts), error_map, free_mask)
    if not candidates:
        return {}

    # There is one binary variable per candidate. The first constraint rows limit the layouts of
    # each distinct graph to its count, and the others allow one layout per exclusion zone.
    zones = _compute_exclusion_zones(error_map, gap)
    nonzero_indices = []
    for column, (graph_index, layout) in enumerate(candidates):
        zone_rows = len(graph_counts) + np.flatnonzero(zones[:, layout.qubits].any(axis=1))
        nonzero_indices += [(row, column) for row in (graph_index, *zone_rows)]
    upper_bounds = np.array([*graph_counts.values(), *[1] * len(zones)])
    constraint_matrix = coo_array(
        (np.ones(len(nonzero_indices)), np.transpose(nonzero_indices)),
        (len(upper_bounds), len(candidates)),
    )
    errors = np.array([layout.error for _, layout in candidates])
    # The scaled errors sum to less than 1, so one more layout outweighs any change in error.
    costs = errors / (1e-9 + errors.max() * len(graphs)) - 1
    result = milp(
        costs,
        integrality=1,
        bounds=(0, 1),
        constraints=LinearConstraint(constraint_matrix, ub=upper_bounds),
        # There is no time limit, so that a slow machine gives the same result.
        options={"node_limit": 50, "mip_rel_gap": 1e-5},
    )
    if result.x is None:
        return {}

    selected = [candidates[column] for column in np.flatnonzero(result.x > 0.5)]
    solution: dict[int, _ScoredLayout] = {}
    for graph_index, graph in enumerate(graph_counts):
        keys = [key for key, other in graphs.items() if other == graph]
        layouts = [layout for index, layout in selected if index == graph_index]
        solution.update(zip(keys, layouts, strict=False))
    return solution


def _list_candidate_layouts(
    distinct_graphs: Sequence[InteractionGraph], error_map: DeviceErrorMap, free_mask: BoolArray
) -> list[tuple[int, _ScoredLayout]]:
    """Return the `(index in distinct_graphs, layout)` pairs that the integer program selects from.

    They are each graph's lowest-error layouts on the physical qubits that `free_mask` marks, at
    most `_MAX_MILP_CANDIDATES` in total. Of layouts on the same set of qubits, only the best
    counts.
    """
    candidates = []
    max_per_graph = _MAX_MILP_CANDIDATES // len(distinct_graphs)
    for graph_index, graph in enumerate(distinct_graphs):
        layouts, errors = error_map.find_layouts(graph, free_mask)
        _, best_rows = np.unique(np.sort(layouts, axis=1), axis=0, return_index=True)
        for row in np.sort(best_rows)[:max_per_graph]:
            layout = _ScoredLayout(tuple(layouts[row].tolist()), errors[row])
            candidates.append((graph_index, layout))
    return candidates


def _compute_exclusion_zones(error_map: DeviceErrorMap, gap: int) -> BoolArray:
    """Return sets of nearby physical qubits, each of which at most one reservoir may touch.

    Two layouts have fewer than `gap` unused qubits between them, or overlap, exactly when both
    intersect the same set. The sets are boolean masks, shape (zones, qubits + 1).
    """
    zones = _compute_proximity_matrix(error_map, gap // 2)
    if gap % 2:
        first, second = np.nonzero(np.triu(_compute_proximity_matrix(error_map, 1)))
        zones = zones[first] | zones[second]
    return zones
