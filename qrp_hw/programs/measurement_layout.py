"""Map measured bits to features: the qubits and bases of each step, and the features they give."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from qrp_hw.exceptions import InputError
from qrp_hw.programs.observable_sums import (
    ObservableSums,
    build_observable_sums,
    list_feature_labels,
)
from qrp_hw.programs.observables import Observables
from qrp_hw.simulation.measurements import Measurements
from qrp_hw.utils.array_types import ByteArray, FloatArray, IntArray

# Each basis maps the measured qubits, in the order of their bits, to their Pauli codes.
type Bases = tuple[dict[int, int], ...]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MeasurementLayout:
    """The mapping from measured bits to features.

    A reservoir has one compiled step, or several if it has copies or runs bases in parallel.
    A basis index selects a measurement basis and a virtual node, and the node changes fastest.

    Attributes:
        observables: The observables and bases of each step.
        reservoir_indices: The index of each step's reservoir.
        columns: For each step, the feature index of each of its observables at the first virtual
            node, then at the second, and so on.
        labels: The measured Pauli strings. With several reservoirs, `r2:IZ` is `IZ` of the third.
            With several virtual nodes, `v2:IZ` is `IZ` at the third.
        copies: The number of steps that estimate each feature. Steps are ordered copy by copy.
        shadows: The number of randomised bases, or None for grouped observables. The shots are
            divided among randomised bases, and a feature pools all that cover it. A grouped
            observable is estimated from the first basis that covers it.
        sums: The requested linear combinations of `labels`, or None if the features are `labels`.
            Only `feature_labels` and `apply_sums` depend on it.
    """

    observables: tuple[Observables, ...]
    reservoir_indices: tuple[int, ...]
    columns: tuple[IntArray, ...]
    labels: tuple[str, ...]
    copies: int
    shadows: int | None = None
    sums: ObservableSums | None = None

    @property
    def feature_labels(self) -> tuple[str, ...]:
        """The names of the requested features."""
        return self.labels if self.sums is None else self.sums.labels

    def apply_sums(self, values: FloatArray) -> FloatArray:
        """Map the `values` of `labels`, shape (rows, labels), to those of `feature_labels`."""
        return values if self.sums is None else values @ self.sums.coefficients

    @property
    def n_reservoirs(self) -> int:
        """The number of reservoirs, not counting copies."""
        return max(self.reservoir_indices) + 1

    @cached_property
    def n_bases(self) -> int:
        """The number of measurement settings, each of which needs its own circuit executions."""
        return max(len(item.bases) * item.reservoir.virtual_nodes for item in self.observables)

    def get_basis(self, step_index: int, basis_index: int) -> dict[int, int]:
        """Return the Pauli (1, 2, 3 for X, Y, Z) of each measured qubit, in classical bit order.

        `step_index` selects one of the parallel reservoir instances, and `basis_index` one of the
        `n_bases` measurement settings. An instance with fewer bases cycles through them.
        """
        observables = self.observables[step_index]
        pauli_index = basis_index // observables.reservoir.virtual_nodes
        return observables.bases[pauli_index % len(observables.bases)]

    def get_node(self, step_index: int, basis_index: int) -> int:
        """Return the virtual node at which the circuits of `basis_index` measure one step."""
        return basis_index % self.observables[step_index].reservoir.virtual_nodes

    def get_node_columns(self, step_index: int) -> IntArray:
        """Return the feature indices of one step, shape (virtual nodes, its observables)."""
        node_count = self.observables[step_index].reservoir.virtual_nodes
        return self.columns[step_index].reshape(node_count, -1)

    def get_columns(self, step_index: int, basis_index: int) -> IntArray:
        """Return the feature index of each observable of one step, at the node of `basis_index`."""
        return self.get_node_columns(step_index)[self.get_node(step_index, basis_index)]

    def get_measurements(self, step_index: int) -> Measurements:
        """Return the observables of one step with their bases, as the simulator needs them."""
        observables = self.observables[step_index]
        return Measurements(observables.pauli_codes, observables.bases, bool(self.shadows))

    def list_estimated_observables(self, step_index: int, basis_index: int) -> IntArray:
        """Return indices into `observables[step_index].labels` that use the basis `basis_index`.

        With shadows, they are all observables that the basis measures. Otherwise they are those for
        which it is the first basis that measures them.
        """
        observables = self.observables[step_index]
        pauli_index = basis_index // observables.reservoir.virtual_nodes
        if self.shadows and pauli_index < len(observables.bases):
            basis = observables.bases[pauli_index]
            return np.flatnonzero(observables.compute_coverage([basis])[0])
        return np.flatnonzero(observables.basis_indices == pauli_index)

    def get_estimated_pauli_codes(self, step_index: int, basis_index: int) -> ByteArray:
        """Return the Pauli codes of `list_estimated_observables`, shape (observables, qubits)."""
        indices = self.list_estimated_observables(step_index, basis_index)
        return self.observables[step_index].pauli_codes[indices]

    def get_bit_offsets(self, basis_index: int) -> list[int]:
        """Return where each parallel reservoir's outcomes begin among the bits of one time step.

        The offsets are for the measurement basis `basis_index`. A last item is the total bit count.
        """
        step_indices = range(len(self.observables))
        bit_counts = (len(self.get_basis(index, basis_index)) for index in step_indices)
        return list(accumulate(bit_counts, initial=0))

    @property
    def row_widths(self) -> list[int]:
        """The number of measured bits per time step, over all reservoirs, for each basis index."""
        return [self.get_bit_offsets(basis_index)[-1] for basis_index in range(self.n_bases)]

    @cached_property
    def measurement_counts(self) -> IntArray:
        """For each feature, the number of (step, basis) pairs whose shots estimate it."""
        counts = np.zeros(len(self.labels), np.int64)
        for step_index in range(len(self.columns)):
            for basis_index in range(self.n_bases):
                columns = self.get_columns(step_index, basis_index)
                counts[columns[self.list_estimated_observables(step_index, basis_index)]] += 1
        return counts

    def combine_step_values(self, step_values: list[FloatArray]) -> FloatArray:
        """Merge the expectation values of the parallel reservoir instances into one feature matrix.

        `step_values[k]` has the values of `observables[k]`, shape (rows, its `columns`). The
        result has shape (rows, features), and is averaged over the copies.
        """
        if len(step_values) == 1:
            return step_values[0]
        features = np.zeros((len(step_values[0]), len(self.labels)))
        for values, columns in zip(step_values, self.columns, strict=True):
            span = slice(columns[0], columns[-1] + 1)
            is_contiguous = span.stop - span.start == len(columns)
            features[:, span if is_contiguous else columns] += values  # a slice is faster
        return features if self.copies == 1 else features / self.copies


def build_measurement_layout(
    observable_sets: Sequence[Observables], step_bases: Sequence[tuple[int, Bases]], copies: int = 1
) -> MeasurementLayout:
    """Return which parallel reservoir instance ("step") estimates each requested observable.

    An observable is assigned to the first instance of its reservoir with a basis that measures it.

    Args:
        observable_sets: The requested observables of each reservoir.
        step_bases: For each instance, the index of its reservoir and its measurement bases.
        copies: The number of times that this list of instances is repeated on the device.

    Raises:
        InputError: No basis measures one of the observables.
    """
    label_counts = [len(observables.labels) for observables in observable_sets]
    feature_counts = [len(item.labels) * item.reservoir.virtual_nodes for item in observable_sets]
    column_offsets = list(accumulate(feature_counts, initial=0))
    unassigned_masks = [np.ones(count, bool) for count in label_counts]
    step_observables = []
    step_columns = []
    for reservoir_index, bases in step_bases:
        observables = observable_sets[reservoir_index]
        is_unassigned = unassigned_masks[reservoir_index]
        if bases is observables.bases:
            indices = np.flatnonzero(is_unassigned)
            step_observables.append(observables)
        else:
            is_covered = observables.compute_coverage(bases).any(axis=0)
            indices = np.flatnonzero(is_unassigned & is_covered)
            labels = tuple(observables.labels[index] for index in indices)
            step_observables.append(Observables(observables.reservoir, labels, bases))
        is_unassigned[indices] = False
        nodes = np.arange(observables.reservoir.virtual_nodes)
        node_offsets = column_offsets[reservoir_index] + len(observables.labels) * nodes
        step_columns.append(np.add.outer(node_offsets, indices).ravel())
    for observables, is_unassigned in zip(observable_sets, unassigned_masks, strict=True):
        if is_unassigned.any():
            label = observables.labels[is_unassigned.argmax()]
            raise InputError(
                f"This run measured no basis that gives {label!r}. Choose observables within its "
                "bases, or start a new run."
            )
    reservoirs = [item.reservoir for item in observable_sets]
    return MeasurementLayout(
        observables=tuple(step_observables * copies),
        reservoir_indices=tuple(index for index, _ in step_bases) * copies,
        columns=tuple(step_columns * copies),
        labels=list_feature_labels(reservoirs, [item.labels for item in observable_sets]),
        copies=copies,
        sums=build_observable_sums(observable_sets),
    )
