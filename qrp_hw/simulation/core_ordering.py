"""Order the channels of a step's core so that many of them act on a small state.

Each preparation doubles the state, and the core's measurements come last. The order of
`contraction.node_ordering` assumes early measurements instead, so it can be much slower here.
"""

from qrp_hw.simulation.contraction.network import Network, Node


def order_core_channels(network: Network, nodes: list[Node]) -> list[Node]:
    """Return a topological order of `nodes` with at most the multiply-adds of their given order.

    `nodes` are the preparations and channels of a core, in a topological order. The preparations
    are chosen greedily from the last to the first: the last one is that on which the least work
    depends. Each channel then follows the last preparation on which it depends.
    """
    dependencies = _find_preparation_dependencies(nodes)
    work = [network.compute_size(node.input_wires) for node in nodes]  # per output amplitude
    preparations = [index for index, node in enumerate(nodes) if _is_preparation(node)]
    remaining = list(range(len(nodes)))

    def sum_dependent_work(preparation: int) -> float:
        """Return the total `work` of the `remaining` nodes that depend on `preparation`."""
        return sum(work[index] for index in remaining if preparation in dependencies[index])

    order: list[int] = []
    while preparations:
        last = min(reversed(preparations), key=sum_dependent_work)
        preparations.remove(last)
        order[:0] = [index for index in remaining if last in dependencies[index]]
        remaining = [index for index in remaining if last not in dependencies[index]]
    reordered = [nodes[index] for index in remaining + order]
    return min(nodes, reordered, key=lambda candidate: _count_multiply_adds(network, candidate))


def _is_preparation(node: Node) -> bool:
    """Return whether `node` adds qubits to the state."""
    return len(node.output_wires) > len(node.input_wires)


def _find_preparation_dependencies(nodes: list[Node]) -> list[set[int]]:
    """Return, for each of `nodes`, the indices of the preparations among it and its ancestors."""
    wire_dependencies: dict[int, set[int]] = {}
    dependencies = []
    for index, node in enumerate(nodes):
        preparations = {index} if _is_preparation(node) else set()
        for wire in node.input_wires:
            preparations.update(wire_dependencies.get(wire, ()))
        wire_dependencies.update(dict.fromkeys(node.output_wires, preparations))
        dependencies.append(preparations)
    return dependencies


def _count_multiply_adds(network: Network, nodes: list[Node]) -> float:
    """Return the multiply-adds of `nodes` in their order, for each amplitude of the first state."""
    state_size = 1.0
    total = 0.0
    for node in nodes:
        output_size = network.compute_size(node.output_wires)
        total += state_size * output_size
        state_size *= output_size / network.compute_size(node.input_wires)
    return total
