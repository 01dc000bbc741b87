"""One cluster, with its mean-field boundary, on the exact Pauli kernel."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from qrp_hw.simulation.chunks import INPUT_ROW, OUTPUT_ROW, SOURCE_STATE, TARGET_STATE
from qrp_hw.simulation.clusters.mean_field import MeanField, reduce_hidden_state
from qrp_hw.simulation.contraction.plan import NO_OFFSETS
from qrp_hw.simulation.pauli_kernel import PauliKernel
from qrp_hw.simulation.step_operators import MAX_FUSED_TERMS, StepOperators
from qrp_hw.simulation.transfer_matrices import PAULI_DIMENSION, LinearMap, fuse_maps
from qrp_hw.utils.array_types import BoolArray, ByteArray, ComplexArray, FloatArray
from qrp_hw.utils.threads import raise_if_cancelled

_BATCH_NANOSECONDS = 5e7
_MAX_RETAINED_STATE_SIZE = 2**18  # numbers in the states of one batch, with two plans


class Cluster(NamedTuple):
    """The qubits that are simulated together. All others act on them through the mean field.

    Attributes:
        qubits: The qubits.
        core: Those of `qubits` whose weak correlations are simulated too: the reset memory, and
            the static ZZ between pulses with the other `qubits`. Elsewhere the mean field replaces
            both, since they make a cluster many times slower.
    """

    qubits: frozenset[int]
    core: frozenset[int] = frozenset()

    def merge_with(self, other: Cluster) -> Cluster:
        """Return the smallest cluster that includes this one and `other`."""
        return Cluster(self.qubits | other.qubits, self.core | other.core)

    def includes_cluster(self, other: Cluster) -> bool:
        """Return whether this cluster simulates every correlation that `other` does."""
        return other.qubits <= self.qubits and other.core <= self.core


@dataclass(frozen=True, eq=False, kw_only=True)
class _ClusterOperators(StepOperators):
    """The operators of `cluster`. They keep the qubit indices of the whole step."""

    mean_field: MeanField = field(repr=False)
    cluster: Cluster
    is_memoryless: bool

    @cached_property
    def memory_qubits(self) -> tuple[int, ...]:
        """The accessible qubits whose last outcome is part of the cluster's state."""
        qubits, core = self.cluster
        stored_qubits = qubits - (self.mean_field.minor_memory_qubits - core)
        if self.is_memoryless:
            return ()
        return tuple(q for q in self.mean_field.operators.memory_qubits if q in stored_qubits)

    @cached_property
    def pauli_maps(self) -> list[LinearMap]:
        """The fused maps from the reset to just before the basis rotations."""
        mean_field = self.mean_field
        whole = mean_field.operators
        prepared_qubits = self.cluster.qubits & {*whole.memory_qubits, *whole.hidden}
        prepared_qubits -= {*self.memory_qubits, *self.hidden}
        maps = [mean_field.fields[None, qubit].varying_map for qubit in sorted(prepared_qubits)]
        maps += self._iterate_maps(is_body=True)
        return fuse_maps(maps, PAULI_DIMENSION, MAX_FUSED_TERMS)

    @cached_property
    def coupling_maps(self) -> list[LinearMap]:
        """The maps of the idle couplings that act on a hidden qubit of the cluster."""
        hidden = set(self.hidden)
        return [item for item in self._iterate_maps(is_body=False) if hidden & set(item.qubits)]

    @cached_property
    def idle_matrices(self) -> dict[int, FloatArray]:
        """For each hidden qubit of the cluster, the transfer matrix of its idle instructions."""
        return {qubit: self.mean_field.operators.idle_matrices[qubit] for qubit in self.hidden}

    @cached_property
    def pauli_coefficients(self) -> FloatArray:
        """No rows, because `ClusterKernel.run_rows` receives the coefficients in batches."""
        return np.empty((0, 0))

    def _iterate_maps(self, *, is_body: bool) -> Iterator[LinearMap]:
        """Yield the cluster's maps in the step's body if `is_body`, or else its idle couplings."""
        circuit = self.mean_field.circuit
        qubits, core = self.cluster
        for index in circuit.list_operation_indices(qubits):
            if (index < circuit.body_length) != is_body:
                continue
            operation = circuit.operations[index]
            interaction = operation.interaction
            if interaction is None:
                yield operation.linear_map
                continue
            pair = interaction.linear_map.qubits
            is_optional = interaction in circuit.minor_interactions and core.isdisjoint(pair)
            if qubits.issuperset(pair) and not is_optional:
                yield operation.linear_map
            elif interaction.last_operation is operation:
                for qubit in qubits.intersection(pair):
                    yield self.mean_field.fields[interaction, qubit].varying_map


class ClusterKernel:
    """Computes the values of some observables from one cluster.

    The constructor only estimates `cost`. Call `prepare_simulation` before the other methods.

    Args:
        mean_field: The calibrated mean field of the whole step.
        cluster: The cluster. It must include the qubits of the observables.
        pauli_codes: Shape (observables, qubits of the whole step), with 0 to 3 for I, X, Y, Z.
        row_count: The number of rows to plan for.
        is_memoryless: Whether every row starts from the mean field, instead of the cluster's state.
    """

    def __init__(
        self,
        mean_field: MeanField,
        cluster: Cluster,
        pauli_codes: ByteArray,
        row_count: int,
        *,
        is_memoryless: bool = False,
    ) -> None:
        """Build and partition the cluster's tensor networks."""
        whole = mean_field.operators
        self._whole_operators = whole
        hidden = tuple(qubit for qubit in whole.hidden if qubit in cluster.qubits)
        self._hidden = () if is_memoryless else hidden
        operators = _ClusterOperators(
            step=whole.step,
            inputs=whole.inputs,
            input_values=whole.input_values,
            accessible=tuple(qubit for qubit in whole.accessible if qubit in cluster.qubits),
            hidden=self._hidden,
            gates=(),
            mean_field=mean_field,
            cluster=cluster,
            is_memoryless=is_memoryless,
        )
        basis = {q: code for q, code in mean_field.basis.items() if q in cluster.qubits}
        self._kernel = PauliKernel(
            operators,
            pauli_codes,
            basis or mean_field.basis,
            row_count,
            row_count,
            single_plan=not pauli_codes[:, list(hidden)].any(),
        )
        self.cost = self._kernel.cost
        self._row_nanoseconds = self.cost.nanoseconds / row_count

    def prepare_simulation(self) -> None:
        """Build the contraction plans."""
        self._kernel.prepare_simulation()

    def build_initial_state(
        self, hidden_state: ComplexArray | None = None, last_outcome: int = 0
    ) -> FloatArray:
        """Return the cluster's initial state, for the arguments of `ValueJob.compute`."""
        matrix = reduce_hidden_state(self._whole_operators, hidden_state, self._hidden)
        return self._kernel.build_initial_state(matrix, last_outcome)

    def run_rows(
        self,
        coefficients: FloatArray,
        is_start: BoolArray,
        initial_state: FloatArray,
        state: FloatArray,
    ) -> FloatArray:
        """Return the values for each row of `coefficients`, shape (rows, observables).

        `state` is advanced in place, and is set to `initial_state` before each row for which
        `is_start` is True. The coefficients are from `MeanField.append_field_coefficients`.
        """
        kernel = self._kernel
        state_plan, *value_plans = kernel.plans
        batch_size = max(1, int(_BATCH_NANOSECONDS / self._row_nanoseconds))
        stride = len(value_plans)  # a value plan reads the state before each row
        if stride:
            batch_size = max(1, min(batch_size, _MAX_RETAINED_STATE_SIZE // len(state)))
        batch_size = min(batch_size, len(is_start))
        states = np.empty((2 + stride * batch_size, len(state)))
        states[0] = initial_state
        workspaces = [plan.allocate_workspace() for plan in kernel.plans]
        values = np.empty((len(is_start), len(kernel.value_offsets)))
        for start in range(0, len(is_start), batch_size):
            raise_if_cancelled()
            rows = np.arange(start, min(start + batch_size, len(is_start)))
            source_states = 1 + stride * (rows - start)
            table = np.empty((len(rows), 4), np.int64)
            table[:, INPUT_ROW] = rows
            table[:, SOURCE_STATE] = np.where(is_start[rows], 0, source_states)
            table[:, TARGET_STATE] = source_states + stride
            table[:, OUTPUT_ROW] = rows
            states[1] = state
            value_offsets = NO_OFFSETS if value_plans else kernel.value_offsets
            arguments = (table, states, kernel.state_offsets, values, value_offsets)
            state_plan.run_steps(workspaces[0], coefficients, *arguments)
            for plan in value_plans:
                arguments = (table, states, NO_OFFSETS, values, kernel.value_offsets)
                plan.run_steps(workspaces[1], coefficients, *arguments)
            state[:] = states[table[-1, TARGET_STATE]]
        return values
