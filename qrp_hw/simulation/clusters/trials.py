"""Simulate clusters on the probe, with a cache and a limit on their estimated time."""

from dataclasses import dataclass, field

from qrp_hw.simulation.clusters.cluster_kernel import Cluster, ClusterKernel
from qrp_hw.simulation.clusters.probe import Probe
from qrp_hw.simulation.kernel_selection import Cost
from qrp_hw.utils.array_types import ByteArray, FloatArray

_MAX_NANOSECONDS = 4e9  # for all the clusters that one `TrialRunner` tries
_PERTURBATIVE_TIME_FACTOR = 4  # such a step nearly always converges, but can need many trials
_PLANNING_NANOSECONDS = 5e6
_MAX_CLUSTER_BYTES = 2**29
_MAX_CLUSTER_QUBITS = 24
_MEMORYLESS_ROW_COUNT = 8


class TrialLimitError(Exception):
    """A cluster exceeds the limits of size or time. The argument is its number of qubits."""


@dataclass
class TrialCache:
    """The estimated cost and the values on one probe of each cluster, for fixed observables."""

    costs: dict[Cluster, Cost] = field(default_factory=dict)
    values: dict[Cluster, FloatArray] = field(default_factory=dict)


class TrialRunner:
    """Simulates the observables `pauli_codes` on `probe`, and stores the results in `cache`.

    The limit counts a cached cluster like a new one, so no result depends on earlier requests.

    Attributes:
        total_nanoseconds: The estimated time of all trials so far.
    """

    def __init__(self, probe: Probe, pauli_codes: ByteArray, cache: TrialCache) -> None:
        """Store the arguments, and start with the whole time limit."""
        self._probe = probe
        self._pauli_codes = pauli_codes
        self._cache = cache
        self._planned_kernels: dict[Cluster, ClusterKernel] = {}
        self._counted_clusters: set[Cluster] = set()
        self.total_nanoseconds = 0.0
        self._max_nanoseconds = _MAX_NANOSECONDS
        if probe.mean_field.circuit.is_perturbative:
            self._max_nanoseconds *= _PERTURBATIVE_TIME_FACTOR

    def estimate_row_nanoseconds(self, cluster: Cluster) -> float:
        """Return the time of one row of `cluster`, or raise `TrialLimitError` if it is too wide."""
        return self._estimate_cost(cluster).nanoseconds / self._probe.row_count

    def check_limits(self, cluster: Cluster) -> None:
        """Raise `TrialLimitError` if a trial of `cluster` alone would exceed the limits."""
        cost = self._estimate_cost(cluster)
        if cost.nanoseconds > _MAX_NANOSECONDS or cost.memory_bytes > _MAX_CLUSTER_BYTES:
            raise TrialLimitError(len(cluster.qubits))

    def compute_values(self, cluster: Cluster) -> FloatArray:
        """Return the values of `cluster`, shape (rows, observables), or raise `TrialLimitError`."""
        if cluster not in self._counted_clusters:
            self._add_cost(cluster, self._estimate_cost(cluster))
            self._counted_clusters.add(cluster)
        if cluster not in self._cache.values:
            kernel = self._planned_kernels.pop(cluster, None) or self._plan_kernel(cluster)
            self._cache.values[cluster] = self._probe.compute_values(kernel, self._probe.row_count)
        return self._cache.values[cluster]

    def compute_memoryless_values(self, cluster: Cluster) -> FloatArray:
        """Return a few rows of values of `cluster`, each of which starts from the mean field."""
        arguments = (self._probe.mean_field, cluster, self._pauli_codes, _MEMORYLESS_ROW_COUNT)
        kernel = ClusterKernel(*arguments, is_memoryless=True)
        self._add_cost(cluster, kernel.cost)
        return self._probe.compute_values(kernel, _MEMORYLESS_ROW_COUNT)

    def _estimate_cost(self, cluster: Cluster) -> Cost:
        """Return the cached cost of `cluster` on the probe, or raise if it has too many qubits."""
        if len(cluster.qubits) > _MAX_CLUSTER_QUBITS:
            raise TrialLimitError(len(cluster.qubits))
        if cluster not in self._cache.costs:
            self._planned_kernels[cluster] = self._plan_kernel(cluster)
            self._cache.costs[cluster] = self._planned_kernels[cluster].cost
        return self._cache.costs[cluster]

    def _plan_kernel(self, cluster: Cluster) -> ClusterKernel:
        """Return the unprepared kernel of `cluster` for the rows of the probe."""
        probe = self._probe
        return ClusterKernel(probe.mean_field, cluster, self._pauli_codes, probe.row_count)

    def _add_cost(self, cluster: Cluster, cost: Cost) -> None:
        """Add the `cost` of `cluster` to `total_nanoseconds`, and raise beyond the limits."""
        self.total_nanoseconds += cost.nanoseconds + _PLANNING_NANOSECONDS
        if self.total_nanoseconds > self._max_nanoseconds or cost.memory_bytes > _MAX_CLUSTER_BYTES:
            raise TrialLimitError(len(cluster.qubits))
