"""Grow a cluster around some observables until no further qubit changes their values."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from qrp_hw.simulation.clusters.cluster_kernel import Cluster
from qrp_hw.simulation.clusters.extensions import ExtensionGraph
from qrp_hw.simulation.clusters.interactions import ClusterError
from qrp_hw.simulation.clusters.probe import Probe
from qrp_hw.simulation.clusters.trials import TrialCache, TrialLimitError, TrialRunner
from qrp_hw.utils.array_types import ByteArray, FloatArray
from qrp_hw.utils.option_names import format_option

_MAX_CONTEXT_NANOSECONDS = 2e5  # per row; an extension of a slower cluster is tried on a part of it
_MAX_BASE_NANOSECONDS = 5e5  # per row; a slower cluster takes small extensions as corrections
_MAX_CONTINUATION_NANOSECONDS = 4e5  # per row; the change from a slower one is assumed
_CONTINUATION_FRACTION = 0.5  # of its extension's change; on square lattices it is about 0.1
_MAX_CORRECTION = 0.01  # rms
_CORRECTION_ERROR_FRACTION = 0.2  # of a correction, since it is simulated without the others
_MAX_LISTED_QUBITS = 8


class ClusterExpansion(NamedTuple):
    """The clusters whose weighted sum gives the values of some observables.

    Attributes:
        weights: The weight of each cluster. Most often there is one cluster, with weight 1.
        errors: The estimated rms error of each observable.
        growth_nanoseconds: The estimated time of the trials that selected the clusters.
    """

    weights: dict[Cluster, int]
    errors: FloatArray
    growth_nanoseconds: float


class _Change(NamedTuple):
    """How `extension` changes the values of the cluster `context` on the probe.

    Attributes:
        arrays: The change, shape (rows, observables), and then that of each continuation.
    """

    context: Cluster
    extension: Cluster
    arrays: list[FloatArray]


class ClusterGrowth:
    """Grows the cluster of the observables `pauli_codes` until their errors are within `tolerance`.

    The observables must all act on the same qubits. `cache` holds their trials on `probe`.
    """

    def __init__(
        self, probe: Probe, pauli_codes: ByteArray, tolerance: float, cache: TrialCache
    ) -> None:
        """Start from the smallest cluster, whose errors are unknown."""
        self._probe = probe
        self._tolerance = tolerance
        self._support = np.flatnonzero(pauli_codes[0]).tolist()
        self._circuit = probe.mean_field.circuit
        self._graph = ExtensionGraph(probe.mean_field)
        self._runner = TrialRunner(probe, pauli_codes, cache)
        self._errors = np.full(len(pauli_codes), math.inf)
        # `_cluster` is `_base` with the extensions of `_corrections`, which are simulated apart.
        self._cluster = self._graph.build_initial_cluster(self._support)
        self._base = self._cluster
        self._corrections: list[_Change] = []

    def build_expansion(self) -> ClusterExpansion:
        """Grow the cluster, and return the clusters to simulate.

        Each extension is simulated on the probe. Together, the changes that they cause estimate
        the error. While that exceeds the tolerance, the extension with the largest change is
        accepted. An infinite tolerance gives the smallest cluster, with infinite errors.

        Raises:
            ClusterError: The cluster would become too slow or too large.
        """
        try:
            self._runner.check_limits(self._base)
            if math.isfinite(self._tolerance):
                self._accept_extensions()
                self._accept_light_cone()
            self._runner.check_limits(self._base)
        except TrialLimitError as error:
            raise ClusterError(self._describe_failure(*error.args)) from None
        weights = Counter([self._base])
        for context, extension, _ in self._corrections:
            weights[context.merge_with(extension)] += 1
            weights[context] -= 1
        nonzero_weights = {cluster: weight for cluster, weight in weights.items() if weight}
        return ClusterExpansion(nonzero_weights, self._errors, self._runner.total_nanoseconds)

    def _accept_extensions(self) -> None:
        """Add the extension with the largest changes until the errors are within the tolerance."""
        changes: dict[Cluster, _Change] = {}
        while True:
            extensions = self._graph.list_extensions(self._cluster)
            changes = {item: changes.get(item) or self._measure_change(item) for item in extensions}
            self._update_errors(changes)
            for change in changes.values():
                if self._errors.max() <= self._tolerance and len(change.arrays) == 1:
                    change.arrays.extend(self._measure_continuations(change))
                    self._update_errors(changes)
            if self._errors.max() <= self._tolerance:
                return
            correction_errors = self._estimate_correction_errors()
            if correction_errors.max() > self._tolerance / math.sqrt(2):
                self._set_base(self._cluster)
                continue
            best = max(changes.values(), key=lambda change: np.sum(np.square(change.arrays)))
            self._accept_change(best)
            added_qubits = best.extension.qubits
            affected_qubits = added_qubits | self._graph.find_neighbours(added_qubits)
            # The changes of the distant extensions remain nearly the same, and are reused.
            for extension in extensions:
                if not affected_qubits.isdisjoint(extension.qubits):
                    del changes[extension]

    def _accept_change(self, change: _Change) -> None:
        """Add the extension of `change` to the base, or as a correction if that would be slow.

        The times of corrections add up, whereas each qubit of the base multiplies its time.
        """
        cluster = self._cluster.merge_with(change.extension)
        is_small = np.mean(change.arrays[0] ** 2, axis=0).max() < _MAX_CORRECTION**2
        if is_small and self._should_divide(cluster, _MAX_BASE_NANOSECONDS):
            self._corrections.append(change)
            self._cluster = cluster
        else:
            self._set_base(cluster)

    def _set_base(self, cluster: Cluster) -> None:
        """Make `cluster` the current one, to be simulated whole."""
        self._runner.check_limits(cluster)
        self._cluster = cluster
        self._base = cluster
        self._corrections = []

    def _accept_light_cone(self) -> None:
        """Grow the cluster until one step of it agrees with the observables' light cone.

        Gates such as CZ can entangle a row of qubits and disentangle it again. No extension reveals
        that, since each boundary erases the effect completely. Both simulations start every row
        from the mean field. Their difference is a lower limit of the estimated errors.
        """
        cone = self._circuit.find_entangling_cone(self._support)
        while not cone <= self._cluster.qubits:
            qubits = self._cluster.qubits
            cone_values = self._runner.compute_memoryless_values(Cluster(qubits | cone))
            values = self._runner.compute_memoryless_values(Cluster(qubits))
            differences = np.sqrt(np.mean((cone_values - values) ** 2, axis=0))
            self._errors = np.maximum(self._errors, differences)
            if self._errors.max() <= self._tolerance:
                return
            next_qubits = cone & self._graph.find_neighbours(qubits)
            self._set_base(self._cluster.merge_with(Cluster(next_qubits)))
            self._accept_extensions()

    def _measure_change(self, extension: Cluster) -> _Change:
        """Return how `extension` changes the values of the current cluster."""
        context = self._choose_context(self._cluster, extension)
        return _Change(context, extension, [self._compute_difference(context, extension)])

    def _measure_continuations(self, change: _Change) -> list[FloatArray]:
        """Return how each continuation of the extension of `change` changes the values further.

        In a perturbative step, a fraction of `change` replaces continuations that are too slow.
        """
        continuations = self._graph.list_continuations(self._cluster, change.extension)
        if not continuations:
            return []
        extended = change.context.merge_with(change.extension)
        context = self._choose_context(Cluster(extended.qubits), change.extension)
        if self._circuit.is_perturbative:
            for continuation in continuations:
                cluster = context.merge_with(continuation)
                if self._runner.estimate_row_nanoseconds(cluster) > _MAX_CONTINUATION_NANOSECONDS:
                    return [_CONTINUATION_FRACTION * change.arrays[0]]
        return [self._compute_difference(context, item) for item in continuations]

    def _choose_context(self, cluster: Cluster, extension: Cluster) -> Cluster:
        """Return the part of `cluster` on which to try `extension`.

        It omits the core away from `extension`, whose small effect cancels in a difference. If it
        would still be slow, a perturbative step keeps only the paths to `extension`.
        """
        nearby_qubits = extension.qubits | self._graph.find_neighbours(extension.qubits)
        context = Cluster(cluster.qubits, cluster.core & nearby_qubits)
        if self._should_divide(context, _MAX_CONTEXT_NANOSECONDS):
            end_qubits = sorted(nearby_qubits & cluster.qubits)
            path = self._graph.connect_qubits([*self._support, *end_qubits])
            return Cluster(cluster.qubits & path, context.core)
        return context

    def _should_divide(self, cluster: Cluster, max_nanoseconds: float) -> bool:
        """Return whether parts can replace `cluster`, and a row takes over `max_nanoseconds`."""
        if not self._circuit.is_perturbative:
            return False
        if self._corrections:
            return True
        return self._runner.estimate_row_nanoseconds(cluster) > max_nanoseconds

    def _compute_difference(self, cluster: Cluster, extension: Cluster) -> FloatArray:
        """Return how `extension` changes the values of `cluster`, shape (rows, observables)."""
        values = self._runner.compute_values(cluster)
        return self._runner.compute_values(cluster.merge_with(extension)) - values

    def _update_errors(self, changes: dict[Cluster, _Change]) -> None:
        """Estimate the errors from the omitted `changes` and from the accepted corrections."""
        arrays = [array for change in changes.values() for array in change.arrays]
        self._errors = np.hypot(self._combine_changes(arrays), self._estimate_correction_errors())

    def _estimate_correction_errors(self) -> FloatArray:
        """Return the error of each observable that arises from simulating the corrections apart."""
        arrays = [change.arrays[0] for change in self._corrections]
        return _CORRECTION_ERROR_FRACTION * self._combine_changes(arrays)

    def _combine_changes(self, arrays: list[FloatArray]) -> FloatArray:
        """Return, for each observable, the rms over the whole series of the sum of `arrays`.

        If that is smaller, since they partly cancel, it is their root sum of squares instead.
        """
        stacked = np.reshape(arrays, (-1, self._probe.row_count, len(self._errors)))
        coherent = np.mean(stacked.sum(axis=0) ** 2, axis=0)
        incoherent = np.mean(stacked**2, axis=1).sum(axis=0)
        qubits = self._cluster.qubits
        factor = self._probe.estimate_error_growth(qubits | self._graph.find_neighbours(qubits))
        return np.asarray(factor * np.sqrt(np.maximum(coherent, incoherent)))

    def _describe_failure(self, qubit_count: int) -> str:
        """Return why the growth ended at a cluster of `qubit_count` qubits, and what would work."""
        subject = f"the observable on the qubits {self._support}"
        if len(self._support) > _MAX_LISTED_QUBITS:
            subject = f"an observable on {len(self._support)} qubits"
        error = self._errors.max()
        if math.isinf(error):
            return (
                f"No cluster can hold {subject}: with the qubits that connect and surround it, "
                f"that takes {qubit_count} qubits. Use observables on one qubit or on a few "
                "adjacent qubits, and a step of a few layers of gates between neighbours."
            )
        trial = f"a trial on {qubit_count} qubits, which would exceed the limits of size or time"
        if error <= self._tolerance:
            return (
                f"The cluster of {subject} cannot be verified: confirming that its error is "
                f"within the tolerance of {self._tolerance:.2g} needs {trial}. Use fewer layers, "
                "weaker couplings or several smaller reservoirs."
            )
        return (
            f"The cluster of {subject} does not converge: its estimated error is {error:.2g}, the "
            f"tolerance is {self._tolerance:.2g}, and further growth needs {trial}. Use fewer "
            f"layers, weaker couplings, a larger {format_option('tolerance')} or several smaller "
            "reservoirs."
        )
