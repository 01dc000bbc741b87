"""Connected patches of a device's live couplers, and their vertex and edge colourings."""

from itertools import chain
from statistics import fmean

import rustworkx as rx

from qrp_hw.devices.calibration import Calibration
from qrp_hw.exceptions import InputError
from qrp_hw.utils.validation import validate_integer

type Edge = tuple[int, int]


def choose_connected_qubits(
    device: Calibration, n_qubits: int | None, max_degree: int
) -> rx.PyGraph:
    """Return the graph of live couplers on `n_qubits` connected qubits of `device`.

    Node k holds the index of the k-th lowest physical qubit. The qubits are those nearest to one
    root, which is chosen for the lowest errors. None gives the largest connected component.
    A qubit with over `max_degree` couplers loses some.

    Raises:
        InputError: If no component has `n_qubits` qubits, or `device` has no live coupler.
    """
    graph = _build_coupler_graph(device, max_degree)
    component = max(sorted(map(sorted, rx.connected_components(graph))), key=len)
    if len(component) < 2:
        raise InputError(f"{device.name!r} has no live coupler. Choose a device such as 'fez'.")
    qubit_count = len(component) if n_qubits is None else validate_integer("n_qubits", n_qubits, 2)
    if qubit_count > len(component):
        raise InputError(
            f"A lattice of {qubit_count} qubits does not fit {device.name!r}, whose live couplers "
            f"connect {len(component)} of its {len(device.qubits)} qubits. Use n_qubits of at most "
            f"{len(component)}, or omit it for all of them."
        )
    patches = {tuple(sorted(_list_breadth_first(graph, root)[:qubit_count])) for root in component}
    best_patch = min(sorted(patches), key=lambda patch: _estimate_patch_error(device, set(patch)))
    return graph.subgraph(list(best_patch))


def _build_coupler_graph(device: Calibration, max_degree: int) -> rx.PyGraph:
    """Return the graph of live couplers, with at most `max_degree` of them on each qubit.

    The edges of a depth-first forest are added first, so that the qubits stay connected.
    """
    edges = [(first, second) for first, second in sorted(device.couplers)]
    graph = rx.PyGraph()
    graph.add_nodes_from(range(len(device.qubits)))
    graph.add_edges_from_no_data(edges)
    tree_edges = {(min(edge), max(edge)) for edge in rx.dfs_edges(graph)}
    graph.clear_edges()
    for first, second in sorted(edges, key=lambda edge: edge not in tree_edges):
        if max(graph.degree(first), graph.degree(second)) < max_degree:
            graph.add_edge(first, second, None)
    return graph


def _list_breadth_first(graph: rx.PyGraph, root: int) -> list[int]:
    """Return the nodes that are connected to `root`, ordered by distance and then by index."""
    return list(chain.from_iterable(map(sorted, rx.bfs_layers(graph, [root]))))


def _estimate_patch_error(device: Calibration, qubits: set[int]) -> float:
    """Return the mean two-qubit gate error plus the mean measurement error among `qubits`."""
    couplers = [entry for pair, entry in device.couplers.items() if qubits.issuperset(pair)]
    gate_error = fmean(entry.error or 0.0 for entry in couplers)
    measurement_error = fmean(fmean(device.measurement_error(qubit)) for qubit in qubits)
    return gate_error + measurement_error


def list_alternate_qubits(graph: rx.PyGraph) -> list[int]:
    """Return every other node of the connected `graph`, in ascending order.

    They are the nodes at an even distance from node 0, or those at an odd distance if these are
    more. On a whole heavy-hex device, that omits the nodes with three neighbours.
    """
    layers = rx.bfs_layers(graph, [0])
    even_nodes = sorted(chain.from_iterable(layers[0::2]))
    odd_nodes = sorted(chain.from_iterable(layers[1::2]))
    return max(even_nodes, odd_nodes, key=len)


def colour_edges(graph: rx.PyGraph) -> list[list[Edge]]:
    """Return the edges of each colour of `graph`. Edges of one colour have no node in common.

    A bipartite graph has as many colours as its maximum degree.
    """
    if rx.is_bipartite(graph):
        edge_colours = rx.graph_bipartite_edge_color(graph)
    else:
        edge_colours = rx.graph_misra_gries_edge_color(graph)
    colours: list[list[Edge]] = [[] for _ in range(max(edge_colours.values()) + 1)]
    for edge_index, edge in zip(graph.edge_indices(), graph.edge_list(), strict=True):
        colours[edge_colours[edge_index]].append(edge)
    return [sorted(colour) for colour in colours]
