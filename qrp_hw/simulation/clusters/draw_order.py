"""The order in which the outcomes of one row are drawn, and the earlier outcomes that each reads.

A support is the set of bits whose parity is one observable. Each support belongs to the last of its
bits to be drawn, and its other bits are that bit's parents. The frontier is the set of drawn bits
that are parents of a later bit.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from qrp_hw.simulation.clusters.interactions import ClusterError

MAX_FRONTIER_SIZE = 14  # fitting the tables tracks 2^size probabilities
_MAX_SUPPORTS_PER_BIT = 256
_START_COUNT = 8


@dataclass(frozen=True)
class Draw:
    """The draw of one bit of a row.

    Attributes:
        bit: The index of the bit in the row.
        parents: The earlier bits on which its probability depends.
        supports: The supports that end with this bit, keyed by their index in the caller's list.
        frontier: The frontier before the draw.
    """

    bit: int
    parents: tuple[int, ...]
    supports: dict[int, frozenset[int]]
    frontier: tuple[int, ...]


def plan_draws(supports: Sequence[frozenset[int]], required_count: int) -> list[Draw]:
    """Return the draws of all the bits, in an order that keeps the frontier small.

    `supports` must include each single bit. Those from the index `required_count` are optional. If
    the frontier is too large with them, the ones that span many draws are omitted.

    Raises:
        ClusterError: The required supports link too many bits.
    """
    order = _choose_order(supports)
    indexed_supports = dict(enumerate(supports))
    draws = _build_draws(order, indexed_supports)
    if _is_affordable(draws):
        return draws
    order = _choose_order(supports[:required_count], order)
    for max_span in (MAX_FRONTIER_SIZE, 0):
        retained_supports = {}
        for index, support in indexed_supports.items():
            positions = [order.index(bit) for bit in support]
            if index < required_count or max(positions) - min(positions) <= max_span:
                retained_supports[index] = support
        draws = _build_draws(order, retained_supports)
        if _is_affordable(draws):
            return draws
    raise ClusterError(
        f"Shots from clusters cannot represent these {required_count:,} observables, because their "
        f"products link too many of the {len(order)} measured qubits with each other. Use "
        'products of nearby qubits, such as observables="local" or "Z@accessible", or exact values.'
    )


def _is_affordable(draws: Sequence[Draw]) -> bool:
    """Return whether every frontier, and every bit's number of supports, is within its limit."""
    return all(
        len(draw.frontier) <= MAX_FRONTIER_SIZE and len(draw.supports) <= _MAX_SUPPORTS_PER_BIT
        for draw in draws
    )


def _build_draws(order: Sequence[int], supports: dict[int, frozenset[int]]) -> list[Draw]:
    """Return the draw of each bit of `order`, for `supports`, which are keyed by their index."""
    positions = {bit: position for position, bit in enumerate(order)}
    supports_by_bit: dict[int, dict[int, frozenset[int]]] = {bit: {} for bit in order}
    last_reads = dict(positions)
    for index, support in supports.items():
        last_bit = max(support, key=positions.__getitem__)
        supports_by_bit[last_bit][index] = support
        for bit in support:
            last_reads[bit] = max(last_reads[bit], positions[last_bit])
    draws = []
    frontier: tuple[int, ...] = ()
    for position, bit in enumerate(order):
        parents = set().union(*supports_by_bit[bit].values()) - {bit}
        draws.append(Draw(bit, tuple(sorted(parents)), supports_by_bit[bit], frontier))
        frontier = tuple(item for item in (*frontier, bit) if last_reads[item] > position)
    return draws


def _choose_order(
    supports: Sequence[frozenset[int]], preferred_order: Sequence[int] | None = None
) -> list[int]:
    """Return the order of the bits with the smallest frontiers, among several greedy searches.

    `preferred_order` decides ties, and is ascending by default.
    """
    neighbours: dict[int, set[int]] = {}
    for support in supports:
        for bit in support:
            neighbours.setdefault(bit, set()).update(support - {bit})
    bits = list(preferred_order or sorted(neighbours))
    first_bits = [*bits[:: -(-len(bits) // _START_COUNT)], bits[-1]]
    searches = [_search_order(neighbours, bits, first_bit) for first_bit in first_bits]
    return min(searches, key=lambda search: search[0])[1]


def _search_order(
    neighbours: dict[int, set[int]], bits: Sequence[int], first_bit: int
) -> tuple[int, list[int]]:
    """Return the sum of 2^(frontier size), and the order, of a greedy search from `first_bit`.

    Each further bit is the neighbour of the frontier that enlarges it least. Ties go to the
    neighbour of the oldest frontier bit, and then to the earliest of `bits`.
    """
    ranks = {bit: rank for rank, bit in enumerate(bits)}
    undrawn_neighbours = {bit: set(items) for bit, items in neighbours.items()}
    positions: dict[int, int] = {}
    frontier: set[int] = set()
    cost = 0

    def score_candidate(bit: int) -> tuple[int, int, int]:
        """Return the growth of the frontier if `bit` is drawn next, and the two tie-breakers."""
        parents = neighbours[bit] & frontier
        released_count = sum(len(undrawn_neighbours[parent]) == 1 for parent in parents)
        growth = bool(undrawn_neighbours[bit]) - released_count
        return growth, min(positions[parent] for parent in parents), ranks[bit]

    while len(positions) < len(bits):
        if frontier:
            candidates = set().union(*(undrawn_neighbours[item] for item in frontier))
            bit = min(candidates, key=score_candidate)
        else:
            bit = next(item for item in (first_bit, *bits) if item not in positions)
        positions[bit] = len(positions)
        for neighbour in neighbours[bit]:
            undrawn_neighbours[neighbour].discard(bit)
        frontier = {item for item in (*frontier, bit) if undrawn_neighbours[item]}
        cost += 2 ** len(frontier)
    return cost, list(positions)
