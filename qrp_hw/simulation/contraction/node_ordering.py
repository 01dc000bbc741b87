"""A greedy topological order of a tensor network's nodes that keeps the state small."""

import math
from collections.abc import Collection, Iterable, Sequence


def order_nodes(parents: Sequence[Sequence[int]], growth_factors: Sequence[float]) -> list[int]:
    """Return the node indices in a topological order that enlarges the state as late as possible.

    An expanding node has a growth factor above 1, and a reducing node one below 1. Each iteration
    schedules an expanding ancestor of the reducing node that requires the smallest further growth.

    Args:
        parents: For each node, the earlier nodes whose outputs it consumes.
        growth_factors: For each node, the factor by which it changes the size of the state.
    """
    expanding_nodes = [node for node, factor in enumerate(growth_factors) if factor > 1]
    reducing_nodes = [node for node, factor in enumerate(growth_factors) if factor < 1]
    prerequisites = _find_expanding_ancestors(parents, growth_factors)
    schedule: dict[int, None] = {}  # an ordered set
    permitted_expansions: set[int] = set()

    def schedule_ready_nodes(nodes: Iterable[int]) -> None:
        """Append to `schedule` each of `nodes` that is ready, after its unscheduled ancestors.

        A node is ready if every expanding node among itself and its ancestors is in
        `permitted_expansions`.
        """
        for node in nodes:
            if node not in schedule and prerequisites[node] <= permitted_expansions:
                schedule.update(dict.fromkeys(_list_ancestors(node, parents, schedule)))

    def compute_total_growth(nodes: Iterable[int]) -> float:
        """Return the product of the growth factors of `nodes`."""
        return math.prod([growth_factors[node] for node in nodes])

    reduction_ancestors: dict[int, None] = {}
    for node in reducing_nodes:
        ancestors = _list_ancestors(node, parents, reduction_ancestors)
        reduction_ancestors.update(dict.fromkeys(ancestors))
    all_nodes = range(len(parents) - 1, -1, -1)
    schedule_ready_nodes([*reducing_nodes, *all_nodes])
    while len(permitted_expansions) < len(expanding_nodes):
        candidates = [
            prerequisites[node] - permitted_expansions
            for node in reducing_nodes
            if node not in schedule
        ]
        cheapest_expansions = min(candidates, key=compute_total_growth, default=None)
        if cheapest_expansions:
            schedule_ready_nodes(reversed(reduction_ancestors))
            next_expansion = min(cheapest_expansions)
        else:
            schedule_ready_nodes(all_nodes)
            next_expansion = min(set(expanding_nodes) - permitted_expansions)
        permitted_expansions.add(next_expansion)
        schedule_ready_nodes([next_expansion, *reducing_nodes])
    schedule_ready_nodes(all_nodes)
    return list(schedule)


def _find_expanding_ancestors(
    parents: Sequence[Sequence[int]], growth_factors: Sequence[float]
) -> list[frozenset[int]]:
    """Return, for each node, those among itself and its ancestors with a growth factor above 1."""
    ancestor_sets: list[frozenset[int]] = []
    for node, node_parents in enumerate(parents):
        expansions = frozenset([node] if growth_factors[node] > 1 else [])
        ancestor_sets.append(expansions.union(*[ancestor_sets[parent] for parent in node_parents]))
    return ancestor_sets


def _list_ancestors(
    node: int, parents: Sequence[Sequence[int]], excluded: Collection[int]
) -> list[int]:
    """Return `node` and its ancestors in topological order, omitting the nodes in `excluded`.

    `parents[k]` lists the nodes that node k depends on. The search does not pass an excluded node.
    """
    ancestors = []
    visited = set()
    stack = [(node, False)]
    while stack:
        current, are_parents_visited = stack.pop()
        if are_parents_visited:
            ancestors.append(current)
        elif current not in excluded and current not in visited:
            visited.add(current)
            stack.append((current, True))
            stack += [(parent, False) for parent in parents[current]]
    return ancestors
