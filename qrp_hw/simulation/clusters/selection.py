"""Select the clusters of all observables, and share those that serve several."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from qrp_hw.simulation.clusters.cluster_kernel import Cluster
from qrp_hw.simulation.clusters.growth import ClusterExpansion, ClusterGrowth
from qrp_hw.simulation.clusters.interactions import ClusterError
from qrp_hw.simulation.clusters.probe import Probe
from qrp_hw.simulation.clusters.trials import TrialCache
from qrp_hw.utils.array_types import ByteArray, FloatArray
from qrp_hw.utils.option_names import format_option

_SAMPLE_NANOSECONDS = 5e9  # the growth of all observables is extrapolated from this much of it
_LONG_SAMPLE_FACTOR = 6  # a short sample can be wrong by the factor `_MAX_SAMPLING_RATIO`
_MAX_SAMPLING_RATIO = 3
_MIN_SAMPLE_COUNT = 4
_SUGGESTED_TOLERANCES = (0.002, 0.003, 0.005, 0.01, 0.02, 0.05)
_SAFETY_FACTOR = 2  # between a sampled time or error and the limit that it must meet
_NANOSECONDS_PER_MINUTE = 6e10

# For each cluster, its weight in the value of each observable, by the observable's index.
type ClusterWeights = dict[Cluster, dict[int, int]]

# For each probe, the records of the observables on one set of qubits, by their Pauli codes.
_RECORD_CACHE: WeakKeyDictionary[Probe, defaultdict[bytes, _Record]] = WeakKeyDictionary()


class GrowthLimits(NamedTuple):
    """The accuracy that clusters must reach, and the time that their selection may take.

    Attributes:
        tolerance: The largest estimated rms error of any observable.
        max_nanoseconds: The largest estimated time of the growth of all observables in one basis.
    """

    tolerance: float
    max_nanoseconds: float


@dataclass
class _Record:
    """The trials of some observables, and their expansion for each tolerance."""

    trials: TrialCache = field(default_factory=TrialCache)
    expansions: dict[float, ClusterExpansion] = field(default_factory=dict)


def select_clusters(
    probe: Probe, pauli_codes: ByteArray, limits: GrowthLimits
) -> tuple[ClusterWeights, FloatArray]:
    """Return the clusters of `pauli_codes`, and the estimated rms error of each observable.

    Observables on the same qubits share their clusters. One that needs a single cluster uses any
    other that includes it.

    Raises:
        ClusterError: An observable is too wide, its cluster does not converge, or the growth of
            all clusters would exceed `limits.max_nanoseconds`.
    """
    indices_by_support = defaultdict[tuple[int, ...], list[int]](list)
    for index, codes in enumerate(pauli_codes):
        indices_by_support[tuple(np.flatnonzero(codes).tolist())].append(index)
    # The widest observables come first, because they are the most likely to be refused.
    supports = sorted(indices_by_support, key=len, reverse=True)
    index_groups = [indices_by_support[support] for support in supports]
    _require_fast_growth(probe, [pauli_codes[indices] for indices in index_groups], limits)
    errors = np.zeros(len(pauli_codes))
    weights: ClusterWeights = {}
    single_clusters = []
    for indices in index_groups:
        expansion = _get_expansion(probe, pauli_codes[indices], limits.tolerance)
        errors[indices] = expansion.errors
        for cluster, weight in expansion.weights.items():
            if len(expansion.weights) == 1:
                single_clusters.append((cluster, indices))
            else:
                weights.setdefault(cluster, {}).update(dict.fromkeys(indices, weight))
    single_clusters.sort(key=lambda item: len(item[0].qubits) + len(item[0].core), reverse=True)
    for cluster, indices in single_clusters:
        shared_cluster = next((item for item in weights if item.includes_cluster(cluster)), cluster)
        weights.setdefault(shared_cluster, {}).update(dict.fromkeys(indices, 1))
    return weights, errors


def _get_expansion(probe: Probe, pauli_codes: ByteArray, tolerance: float) -> ClusterExpansion:
    """Return the cached expansion of `pauli_codes`, which all act on the same qubits."""
    record = _RECORD_CACHE.setdefault(probe, defaultdict(_Record))[pauli_codes.tobytes()]
    if tolerance not in record.expansions:
        growth = ClusterGrowth(probe, pauli_codes, tolerance, record.trials)
        record.expansions[tolerance] = growth.build_expansion()
    return record.expansions[tolerance]


def _require_fast_growth(
    probe: Probe, code_groups: Sequence[ByteArray], limits: GrowthLimits
) -> None:
    """Grow a seeded sample of `code_groups`, and extrapolate the time of growing them all.

    Each item has the observables on one set of qubits. The sample includes the first item.

    Raises:
        ClusterError: The time exceeds `limits.max_nanoseconds`.
    """
    if not code_groups or math.isinf(limits.max_nanoseconds):
        return
    sample = []
    sample_nanoseconds = 0.0
    other_indices = 1 + np.random.default_rng(0).permutation(len(code_groups) - 1)
    for index in (0, *other_indices):
        sample.append(code_groups[index])
        sample_nanoseconds += _get_expansion(probe, sample[-1], limits.tolerance).growth_nanoseconds
        nanoseconds = sample_nanoseconds * len(code_groups) / len(sample)
        required_nanoseconds = _SAMPLE_NANOSECONDS
        if nanoseconds < _MAX_SAMPLING_RATIO * limits.max_nanoseconds:
            required_nanoseconds *= _LONG_SAMPLE_FACTOR
        if sample_nanoseconds > required_nanoseconds and len(sample) >= _MIN_SAMPLE_COUNT:
            break
    if nanoseconds <= limits.max_nanoseconds:
        return
    remedy = _describe_remedy(probe, sample, len(code_groups), limits)
    subject = "fewer observables"
    if np.count_nonzero(sample[0][0]) > 2:
        subject += ', such as observables="local"'
    raise ClusterError(
        f"Growing the clusters of {sum(map(len, code_groups)):,} observables to the tolerance of "
        f"{limits.tolerance:.2g} would take about {_format_minutes(nanoseconds)}, and the limit is "
        f"{_format_minutes(limits.max_nanoseconds)}. Use a smaller reservoir or {subject}. {remedy}"
    )


def _describe_remedy(
    probe: Probe, sample: Sequence[ByteArray], group_count: int, limits: GrowthLimits
) -> str:
    """Return which options simulate `group_count` groups of observables like those of `sample`.

    That is the smallest tolerance that meets the time limit. If none does, it is the method without
    a limit, with a tolerance that the sampled errors are well within.
    """
    details = ""
    for tolerance in _SUGGESTED_TOLERANCES:
        if tolerance <= limits.tolerance:
            continue
        expansions = [_get_expansion(probe, pauli_codes, tolerance) for pauli_codes in sample]
        nanoseconds = group_count * float(np.mean([item.growth_nanoseconds for item in expansions]))
        max_error = max(item.errors.max() for item in expansions)
        option = format_option("tolerance", tolerance)
        if _SAFETY_FACTOR * nanoseconds <= limits.max_nanoseconds:
            return f"A simulator with {option} meets the limit."
        if not details and _SAFETY_FACTOR * max_error <= tolerance:
            details = f", and takes about {_format_minutes(nanoseconds)} with {option}"
    return f"A simulator with {format_option('method', 'cluster')} has no such limit{details}."


def _format_minutes(nanoseconds: float) -> str:
    """Return `nanoseconds` as a whole number of minutes, rounded up."""
    return f"{math.ceil(nanoseconds / _NANOSECONDS_PER_MINUTE)} minutes"
