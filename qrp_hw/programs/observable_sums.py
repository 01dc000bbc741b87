"""The features of a run as linear combinations of the Pauli strings that it measures."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from qrp_hw.programs.observables import Observables
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.utils.array_types import IntArray

if TYPE_CHECKING:
    from scipy import sparse


class ObservableSums(NamedTuple):
    """The requested features of a run in which at least one is not a single Pauli string.

    Attributes:
        labels: The name of each feature.
        coefficients: Shape (Pauli strings, features), over all reservoirs and virtual nodes.
    """

    labels: tuple[str, ...]
    coefficients: sparse.csr_array

    def compute_min_counts(self, counts: IntArray) -> IntArray:
        """Return for each feature the minimum of the Pauli strings' `counts` over its terms."""
        columns = self.coefficients.tocsc()
        return np.minimum.reduceat(counts[columns.indices], columns.indptr[:-1])


def build_observable_sums(observable_sets: Sequence[Observables]) -> ObservableSums | None:
    """Return the features of `observable_sets`, or None if each is a single Pauli string."""
    if not any(observables.sums for observables in observable_sets):
        return None
    from scipy import sparse

    blocks = []
    for observables in observable_sets:
        blocks += [_build_coefficient_matrix(observables)] * observables.reservoir.virtual_nodes
    reservoirs = [item.reservoir for item in observable_sets]
    labels = list_feature_labels(reservoirs, [item.names for item in observable_sets])
    return ObservableSums(labels, sparse.block_diag(blocks, format="csr"))


def _build_coefficient_matrix(observables: Observables) -> sparse.dok_array:
    """Return the coefficients of one reservoir and virtual node, shape (labels, names)."""
    from scipy import sparse

    rows_by_label = {label: row for row, label in enumerate(observables.labels)}
    matrix = sparse.dok_array((len(observables.labels), len(observables.names)))
    for column, operator in enumerate(observables.operators):
        for label, coefficient in operator.items():
            matrix[rows_by_label[label], column] = coefficient
    return matrix


def list_feature_labels(
    reservoirs: Sequence[Reservoir], name_lists: Sequence[Sequence[str]]
) -> tuple[str, ...]:
    """Return the names of each reservoir in `name_lists`, repeated for each virtual node.

    They have the prefixes `rINDEX:` and `vNODE:` where there are several reservoirs or nodes.
    """
    labels = []
    for index, (reservoir, names) in enumerate(zip(reservoirs, name_lists, strict=True)):
        node_count = reservoir.virtual_nodes
        reservoir_prefix = f"r{index}:" if len(reservoirs) > 1 else ""
        for node in range(node_count):
            prefix = reservoir_prefix + (f"v{node}:" if node_count > 1 else "")
            labels += [prefix + name for name in names]
    return tuple(labels)
