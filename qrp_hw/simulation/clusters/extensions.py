"""The smallest cluster of an observable, and the extensions by which a cluster can grow."""

from collections import defaultdict
from collections.abc import Sequence

import rustworkx as rx

from qrp_hw.simulation.clusters.cluster_kernel import Cluster
from qrp_hw.simulation.clusters.mean_field import MeanField

_MIN_STRENGTH_RATIO = 0.2  # of a qubit's strongest coupling, for another one to count as strong


class ExtensionGraph:
    """Lists clusters and extensions on the coupling graph of the step of `mean_field`.

    An extension is a small `Cluster` to merge with the current one.
    """

    def __init__(self, mean_field: MeanField) -> None:
        """Look up the step's couplings and the roles of its qubits."""
        self._circuit = mean_field.circuit
        self._hidden = frozenset(mean_field.operators.hidden)
        self._memory_qubits = mean_field.minor_memory_qubits

    def build_initial_cluster(self, support: Sequence[int]) -> Cluster:
        """Return the qubits `support`, and the shortest paths from the first to the others.

        Each accessible qubit of `support` also brings its strongly coupled hidden neighbours.
        """
        qubits = self.connect_qubits(support)
        for qubit in set(support) - self._hidden:
            qubits.update(self._hidden & self._find_strong_neighbours(qubit))
        return Cluster(frozenset(qubits))

    def connect_qubits(self, qubits: Sequence[int]) -> set[int]:
        """Return `qubits`, and a shortest path from the first to each other that it can reach."""
        connected = set(qubits)
        if len(qubits) > 1:
            paths = rx.dijkstra_shortest_paths(self._circuit.graph, qubits[0])
            for qubit in qubits[1:]:
                if qubit in paths:
                    connected.update(paths[qubit])
        return connected

    def list_extensions(self, cluster: Cluster) -> list[Cluster]:
        """Return each nearest hidden qubit, and each qubit that could join the core of `cluster`.

        A hidden qubit comes with the accessible qubits that connect it to `cluster`.
        """
        qubits, core = cluster
        adjacent = self.find_neighbours(qubits)
        extensions = [Cluster(item) for item in self._list_hidden_connections(adjacent, qubits)]
        core_candidates = adjacent - self._hidden
        core_candidates |= {q for q in qubits - core if self._has_weak_correlations(q, cluster)}
        for qubit in sorted(core_candidates):
            extensions.append(Cluster(frozenset([qubit]), frozenset([qubit])))
        return extensions

    def list_continuations(self, cluster: Cluster, extension: Cluster) -> list[Cluster]:
        """Return the extensions that a strong coupling joins to `extension` of `cluster`.

        One further qubit can leave the values unchanged although two do not, because the mean
        field already treats the first of them correctly unless it is correlated with the second.
        """
        added_qubits = extension.qubits - cluster.qubits
        sources = (added_qubits & self._hidden) or added_qubits
        qubits = cluster.qubits | added_qubits
        adjacent = {item for qubit in sources for item in self._find_strong_neighbours(qubit)}
        adjacent -= qubits
        connections = []
        if sources <= self._hidden:  # else `list_extensions` has these hidden qubits already
            connections = self._list_hidden_connections(adjacent, qubits)
        remaining_qubits = adjacent.difference(self._hidden, *connections)
        connections += [frozenset([qubit]) for qubit in sorted(remaining_qubits)]
        return [Cluster(item) for item in connections]

    def find_neighbours(self, qubits: frozenset[int]) -> set[int]:
        """Return the other qubits that interact with any of `qubits`."""
        return {item for qubit in qubits for item in self._circuit.neighbours[qubit]} - qubits

    def _find_strong_neighbours(self, qubit: int) -> set[int]:
        """Return the neighbours of `qubit` whose coupling is comparable with its strongest."""
        strengths = self._circuit.neighbours[qubit]
        threshold = _MIN_STRENGTH_RATIO * max(strengths.values(), default=0.0)
        return {neighbour for neighbour, strength in strengths.items() if strength >= threshold}

    def _list_hidden_connections(
        self, adjacent: set[int], excluded: frozenset[int]
    ) -> list[frozenset[int]]:
        """Return each hidden qubit in or next to `adjacent`, with its accessible neighbours there.

        The hidden qubits in `excluded` are omitted.
        """
        connections = defaultdict[int, set[int]](set)
        for qubit in adjacent:
            if qubit in self._hidden:
                connections[qubit].add(qubit)
                continue
            for hidden_qubit in (self._hidden & self._find_strong_neighbours(qubit)) - excluded:
                connections[hidden_qubit].update((qubit, hidden_qubit))
        return [frozenset(connection) for _, connection in sorted(connections.items())]

    def _has_weak_correlations(self, qubit: int, cluster: Cluster) -> bool:
        """Return whether adding `qubit` of `cluster` to its core is an extension.

        A weak coupling between an accessible and a hidden qubit belongs to the accessible one.
        """
        partners = self._circuit.minor_neighbours[qubit] & (cluster.qubits - cluster.core)
        if qubit in self._hidden:
            return bool(partners & self._hidden)
        return bool(partners) or qubit in self._memory_qubits
