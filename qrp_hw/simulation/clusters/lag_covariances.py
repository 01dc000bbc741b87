"""The covariances between an outcome and the outcomes of nearby qubits in the next few rows.

Each comes from a small cluster around the earlier qubit. The cluster's state after a row includes
that qubit's outcome. The state is multiplied by the outcome's deviation from its mean, and the
values of the later rows from that product are the covariances.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qrp_hw.compiler.compiled_step import Step
from qrp_hw.reservoirs.inputs import Inputs
from qrp_hw.simulation.chunks import (
    INPUT_ROW,
    OUTPUT_ROW,
    SOURCE_STATE,
    TARGET_STATE,
    Chunks,
    count_output_rows,
    iterate_step_tables,
)
from qrp_hw.simulation.clusters.interactions import get_local_circuit
from qrp_hw.simulation.clusters.restriction import restrict_step
from qrp_hw.simulation.kernel_types import Float32Array
from qrp_hw.simulation.pauli_kernel import PauliKernel
from qrp_hw.simulation.step_operators import StepOperators, build_step_operators
from qrp_hw.utils import threads
from qrp_hw.utils.array_types import IntArray

LAG_COUNT = 6
_MIN_COUPLING_STRENGTH = 0.05  # static ZZ is weaker
_MAX_CLUSTER_QUBITS = 9
_MAX_CLUSTER_HIDDEN_QUBITS = 4
_MIN_RETAINED_RESET_MEMORY = 0.1  # a device's is about 0.01, and would double the state
_NEGLIGIBLE_RESET_MEMORY = 1e-12
_PLANNED_ROW_COUNT = 3000  # with the true count, the rounding would depend on the inputs
_ROWS_PER_BATCH = 256


class LagCovariances(NamedTuple):
    """Covariances of outcomes of +1 and -1, between rows of one chunk.

    Attributes:
        pairs: Shape (pairs, 2): the index of the earlier bit in its row, and that of the later bit.
        values: Shape (output rows, `LAG_COUNT`, pairs). Item `[row, lag - 1]` is between the rows
            `row - lag` and `row`. It is 0 if the earlier row is no output of the same chunk.
    """

    pairs: IntArray
    values: Float32Array


def list_qubit_shells(step: Step, qubit: int, max_distance: int) -> list[list[int]]:
    """Return the qubits at each distance from `qubit`, from 0 to `max_distance` interactions.

    Within one distance, a qubit with a stronger coupling comes first.
    """
    neighbours = get_local_circuit(step).neighbours
    shells = [[qubit]]
    visited = {qubit}
    for _ in range(max_distance):
        strengths: dict[int, float] = {}
        for inner_qubit in shells[-1]:
            for neighbour, strength in neighbours[inner_qubit].items():
                if strength >= _MIN_COUPLING_STRENGTH and neighbour not in visited:
                    strengths[neighbour] = strengths.get(neighbour, 0.0) + strength
        shells.append(sorted(strengths, key=strengths.__getitem__, reverse=True))
        visited.update(strengths)
    return shells


def compute_lag_covariances(
    step: Step, inputs: Inputs, basis: Mapping[int, int], chunks: Chunks
) -> LagCovariances:
    """Return the covariances of each accessible qubit with the later outcomes in its cluster.

    `basis` maps each accessible qubit, in the order of the bits, to its Pauli code.
    """
    bit_indices = {qubit: index for index, qubit in enumerate(basis)}
    pairs = []
    cluster_requests = []
    for qubit in basis:
        qubits = _choose_cluster(step, qubit)
        pairs += [(bit_indices[qubit], bit_indices[item]) for item in qubits if item in basis]
        cluster_basis = {index: basis[item] for index, item in enumerate(qubits) if item in basis}
        cluster_step = restrict_step(step, inputs, qubits, basis, weak_couplings=False)
        source = qubits.index(qubit)
        operators = build_step_operators(_carry_outcome(cluster_step, source), inputs)
        cluster_requests.append((operators, cluster_basis, source, chunks))
    values = threads.map_parallel(lambda request: _simulate_cluster(*request), cluster_requests)
    return LagCovariances(np.array(pairs), np.concatenate(values, axis=2))


def _choose_cluster(step: Step, qubit: int) -> list[int]:
    """Return the ascending qubits of the cluster around `qubit`, within the limits on its size.

    Beyond the distance 2, the qubits at one distance are included either all or not at all.
    """
    hidden = set(step.reservoir.hidden)

    def is_affordable(qubits: list[int]) -> bool:
        """Return whether a cluster of `qubits` is within both limits."""
        hidden_count = len(hidden.intersection(qubits))
        return len(qubits) <= _MAX_CLUSTER_QUBITS and hidden_count <= _MAX_CLUSTER_HIDDEN_QUBITS

    cluster: list[int] = []
    for distance, shell in enumerate(list_qubit_shells(step, qubit, _MAX_CLUSTER_QUBITS)):
        if distance > 2 and not is_affordable(cluster + shell):
            break
        for candidate in shell:
            if is_affordable([*cluster, candidate]):
                cluster.append(candidate)
    return sorted(cluster)


def _carry_outcome(step: Step, qubit: int) -> Step:
    """Return `step` with a state that includes the last outcome of `qubit`, and few others."""
    reset_memory = {
        other_qubit: memory
        for other_qubit, memory in step.reset_memory.items()
        if memory >= _MIN_RETAINED_RESET_MEMORY
    }
    reset_memory[qubit] = step.reset_memory.get(qubit) or _NEGLIGIBLE_RESET_MEMORY
    return replace(step, reset_memory=reset_memory)


def _simulate_cluster(
    operators: StepOperators, basis: dict[int, int], source: int, chunks: Chunks
) -> Float32Array:
    """Return `LagCovariances.values` between the qubit `source` and each qubit of `basis`."""
    pauli_codes = np.zeros((len(basis), operators.n_qubits), np.uint8)
    pauli_codes[np.arange(len(basis)), list(basis)] = list(basis.values())
    row_counts = (_PLANNED_ROW_COUNT, _PLANNED_ROW_COUNT)
    kernel = PauliKernel(operators, pauli_codes, basis, *row_counts, single_plan=True)
    kernel.prepare_simulation()
    run_steps = kernel.create_step_runner()
    initial_state = kernel.build_initial_state()
    states = np.empty((_ROWS_PER_BATCH + 2, len(initial_state)))
    states[0] = initial_state
    means = np.empty((count_output_rows(chunks), len(basis)))
    covariances = np.zeros((LAG_COUNT, *means.shape))
    chunk_stops = np.repeat(chunks[:, 2], chunks[:, 2] - chunks[:, 1])
    for step_table in iterate_step_tables(chunks, _ROWS_PER_BATCH, retain_states=True):
        if step_table[0, SOURCE_STATE]:  # the batch continues the previous batch's chunk
            states[1] = states[-1]
        run_steps(step_table, states, means)
        steps = step_table[step_table[:, OUTPUT_ROW] >= 0]
        row_states = states[steps[:, TARGET_STATE]]
        source_means = means[steps[:, OUTPUT_ROW], list(basis).index(source)]
        deviations = kernel.multiply_by_outcome(row_states, source)
        deviations -= source_means[:, None] * row_states
        steps[:, SOURCE_STATE] = steps[:, TARGET_STATE] = np.arange(len(steps))
        for lag_covariances in covariances:
            steps = steps[steps[:, INPUT_ROW] + 1 < chunk_stops[steps[:, OUTPUT_ROW]]]
            steps[:, [INPUT_ROW, OUTPUT_ROW]] += 1
            run_steps(steps, deviations, lag_covariances)
    return covariances.transpose(1, 0, 2).astype(np.float32)
