"""The values of a wide step from its clusters, for chunks of rows or from a retained state."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from qrp_hw.compiler.compiled_step import Step
from qrp_hw.reservoirs.inputs import Inputs
from qrp_hw.simulation.chunks import (
    INPUT_ROW,
    OUTPUT_ROW,
    SOURCE_STATE,
    Chunks,
    count_output_rows,
    count_simulated_rows,
    iterate_step_tables,
    merge_chunks,
)
from qrp_hw.simulation.clusters.cluster_kernel import ClusterKernel
from qrp_hw.simulation.clusters.mean_field import MeanField
from qrp_hw.simulation.clusters.probe import get_probe
from qrp_hw.simulation.clusters.selection import ClusterWeights, GrowthLimits, select_clusters
from qrp_hw.simulation.kernel_selection import Cost
from qrp_hw.simulation.measurements import BasisGroup, Measurements, combine_group_values
from qrp_hw.utils import threads
from qrp_hw.utils.array_types import BoolArray, ByteArray, ComplexArray, FloatArray, StateBatch
from qrp_hw.utils.memory import require_memory

_BATCH_ROW_COUNT = 256  # the mean field of these rows is stored at once

# The result of `select_clusters` for one basis.
type _Selection = tuple[ClusterWeights, FloatArray]


class _ClusterSet:
    """The mean field and the clusters that compute the observables `pauli_codes` in one basis.

    A state is a list of arrays: that of the mean field, and then that of each cluster.

    Attributes:
        selection: The clusters with their weights, and `errors`.
        errors: The estimated rms error of each observable.
        cost: The estimated cost of `row_count` rows.
    """

    def __init__(
        self,
        step: Step,
        inputs: Inputs,
        basis: dict[int, int],
        pauli_codes: ByteArray,
        limits: GrowthLimits,
        row_count: int,
        selection: _Selection | None,
    ) -> None:
        """Plan the kernels for `row_count` rows of `selection`, or of clusters within `limits`."""
        probe = get_probe(step, inputs, basis)
        self._mean_field = probe.mean_field
        pauli_codes = self._mean_field.operators.pad_pauli_codes(pauli_codes)
        self.selection = selection or select_clusters(probe, pauli_codes, limits)
        self._weights, self.errors = self.selection
        self._planned_kernels = [
            ClusterKernel(self._mean_field, cluster, pauli_codes[list(weights)], row_count)
            for cluster, weights in self._weights.items()
        ]
        costs = [kernel.cost for kernel in self._planned_kernels]
        costs.append(self._mean_field.estimate_cost(row_count, _BATCH_ROW_COUNT))
        self.cost = _add_costs(costs)

    @cached_property
    def _kernels(self) -> list[ClusterKernel]:
        """The prepared kernel of each cluster."""
        for kernel in self._planned_kernels:
            kernel.prepare_simulation()
        return self._planned_kernels

    def build_initial_state(
        self, hidden_state: ComplexArray | None = None, last_outcome: int = 0
    ) -> list[FloatArray]:
        """Return the state at a chunk's start, for the arguments of `ValueJob.compute`."""
        parts: list[MeanField | ClusterKernel] = [self._mean_field, *self._kernels]
        return [part.build_initial_state(hidden_state, last_outcome) for part in parts]

    def run_rows(
        self,
        channel_values: FloatArray,
        is_start: BoolArray,
        initial_state: list[FloatArray],
        state: list[FloatArray],
    ) -> FloatArray:
        """Return the values for each row of `channel_values`, shape (rows, observables).

        `state` is advanced in place, and is set to `initial_state` before each row for which
        `is_start` is True.
        """
        mean_field = self._mean_field
        angles = mean_field.angle_table.compute_coefficients(channel_values)
        sources = mean_field.compute_sources(angles, is_start, initial_state[0], state[0])
        coefficients = mean_field.append_field_coefficients(angles, sources)
        kernels = self._kernels

        def run_cluster(index: int) -> FloatArray:
            """Advance the cluster at `index`, and return the values of its observables."""
            arguments = (coefficients, is_start, initial_state[index + 1], state[index + 1])
            return kernels[index].run_rows(*arguments)

        results = threads.map_parallel(run_cluster, range(len(kernels)))
        values = np.zeros((len(is_start), len(self.errors)))
        for weights, cluster_values in zip(self._weights.values(), results, strict=True):
            values[:, list(weights)] += cluster_values * list(weights.values())
        return values.clip(-1, 1)  # a sum with corrections can leave the range


class _ClusterSimulation:
    """A `_ClusterSet` for each basis of `measurements`, planned for `row_count` rows.

    Attributes:
        cost: The estimated cost of those rows.
        errors: The estimated rms error of each observable.
        truncation_error: The rms of `errors`.

    Raises:
        TooLargeError: The clusters do not converge within `limits`, or do not fit in memory.
    """

    def __init__(
        self,
        step: Step,
        inputs: Inputs,
        measurements: Measurements,
        limits: GrowthLimits,
        row_count: int,
        template: _ClusterSimulation | None = None,
    ) -> None:
        """Select the clusters, or take those of `template`, and check their memory."""
        self._reservoir = step.reservoir
        self._groups: list[BasisGroup] = measurements.group_by_basis(step)
        self._cluster_sets: list[_ClusterSet] = []
        self.errors = np.zeros(len(measurements.pauli_codes))
        for group_index, (basis, indices, weights) in enumerate(self._groups):
            pauli_codes = measurements.pauli_codes[indices]
            selection = template._cluster_sets[group_index].selection if template else None
            cluster_set = _ClusterSet(
                step, inputs, basis, pauli_codes, limits, row_count, selection
            )
            self._cluster_sets.append(cluster_set)
            self.errors[indices] += weights * cluster_set.errors
        self.truncation_error = math.sqrt(np.sum(self.errors**2) / max(len(self.errors), 1))
        self.cost = _add_costs([item.cost for item in self._cluster_sets])
        remedy = "Use fewer observables or bases, or a larger tolerance."
        require_memory(self.cost.memory_bytes, "The clusters of this reservoir", remedy)


class ClusterJob(_ClusterSimulation):
    """The values in the output rows of `chunks`, from clusters. It implements `ValueJob`."""

    def __init__(
        self,
        step: Step,
        inputs: Inputs,
        measurements: Measurements,
        chunks: Chunks,
        limits: GrowthLimits,
        template: ClusterJob | None = None,
    ) -> None:
        """Select the clusters on a probe of `inputs`, or take those of `template`.

        It does not simulate `chunks` yet.
        """
        if not step.reservoir.hidden and not step.reset_memory:
            chunks = chunks[:, [1, 1, 2]].copy(order="C")  # earlier rows have no effect
        self._chunks = merge_chunks(chunks)
        self._row_count = count_simulated_rows(self._chunks)
        super().__init__(step, inputs, measurements, limits, max(self._row_count, 1), template)
        self._channel_values = inputs.get_channel_values(step.reservoir)

    def compute(
        self,
        initial_state: ComplexArray | None = None,
        progress: Callable[[float], None] = lambda _: None,
        *,
        last_outcome: int = 0,
    ) -> FloatArray:
        """Return the values, shape (output rows, observables). `ValueJob` has the arguments."""
        output_row_count = count_output_rows(self._chunks)

        def simulate_set(cluster_set: _ClusterSet) -> FloatArray:
            """Return the values of the observables of `cluster_set` in the output rows."""
            start_state = cluster_set.build_initial_state(initial_state, last_outcome)
            state = [array.copy() for array in start_state]
            values = np.empty((output_row_count, len(cluster_set.errors)))
            for table in iterate_step_tables(self._chunks, _BATCH_ROW_COUNT, retain_states=False):
                channel_values = self._channel_values[table[:, INPUT_ROW]]
                is_start = table[:, SOURCE_STATE] == 0
                batch_values = cluster_set.run_rows(channel_values, is_start, start_state, state)
                is_output = table[:, OUTPUT_ROW] >= 0
                values[table[is_output, OUTPUT_ROW]] = batch_values[is_output]
                progress(len(table) / (self._row_count * len(self._cluster_sets)))
            return values

        shape = (output_row_count, len(self.errors))
        return combine_group_values(self._groups, map(simulate_set, self._cluster_sets), shape)


class StatefulClusters(_ClusterSimulation):
    """The `StatefulSimulation` of a wide step. Its clusters are selected on the rows `inputs`.

    Attributes:
        state_arrays: The retained state, as a batch of one trajectory. A caller may overwrite it.
    """

    def __init__(
        self, step: Step, inputs: Inputs, measurements: Measurements, limits: GrowthLimits
    ) -> None:
        """Select the clusters, and start in the initial state."""
        super().__init__(step, inputs, measurements, limits, inputs.rows)
        self._initial_states = [item.build_initial_state() for item in self._cluster_sets]
        self.state_arrays: StateBatch = [
            array.reshape(1, -1).copy() for state in self._initial_states for array in state
        ]

    def feed_inputs(self, inputs: Inputs) -> FloatArray:
        """Advance the state by `inputs`, and return values of shape (rows, observables)."""
        return self.advance_states(self.state_arrays, inputs)

    def advance_states(self, states: StateBatch, inputs: Inputs) -> FloatArray:
        """Advance each trajectory of `states` in place by its own row of `inputs`.

        A single trajectory receives all rows in turn. The result has shape (rows, observables).
        """
        channel_values = inputs.get_channel_values(self._reservoir)
        trajectory_count = len(states[0])
        batch_size = _BATCH_ROW_COUNT if trajectory_count == 1 else 1
        values = np.empty((inputs.rows, len(self.errors)))
        for start in range(0, inputs.rows, batch_size):
            rows = slice(start, start + batch_size)
            arrays = [array[start % trajectory_count] for array in states]
            values[rows] = self._advance_trajectory(arrays, channel_values[rows])
        return values

    def _advance_trajectory(self, arrays: list[FloatArray], rows: FloatArray) -> FloatArray:
        """Return the values for the channel values `rows`, and advance the flat state `arrays`."""
        remaining_arrays = iter(arrays)
        is_start = np.zeros(len(rows), bool)
        group_values = []
        for cluster_set, initial_state in zip(
            self._cluster_sets, self._initial_states, strict=True
        ):
            state = [next(remaining_arrays).reshape(array.shape) for array in initial_state]
            group_values.append(cluster_set.run_rows(rows, is_start, initial_state, state))
        return combine_group_values(self._groups, group_values, (len(rows), len(self.errors)))


def _add_costs(costs: list[Cost]) -> Cost:
    """Return the total time and the total memory of `costs`."""
    return Cost(sum(cost.nanoseconds for cost in costs), sum(cost.memory_bytes for cost in costs))
