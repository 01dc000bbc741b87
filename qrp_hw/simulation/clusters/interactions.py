"""A step as one- and two-qubit maps, with the two-qubit maps grouped into interactions.

An interaction is a run of maps on one pair of qubits that no strong gate on another pair
interrupts, such as the two CZ gates and the pulses of one compiled `rzz`. A cluster's boundary cuts
whole interactions. Cutting each CZ separately would dephase a qubit that the pair hardly changes.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import rustworkx as rx

from qrp_hw.compiler.compiled_step import Step
from qrp_hw.devices.noise_channels import NoiseChannel
from qrp_hw.exceptions import TooLargeError
from qrp_hw.reservoirs.gates import Gate, decompose_gate
from qrp_hw.simulation.transfer_matrices import (
    PAULI_DIMENSION,
    AngleIndices,
    LinearMap,
    fuse_maps,
    iterate_gate_maps,
)
from qrp_hw.utils.array_types import FloatArray

_MAX_WEAK_STRENGTH = 0.12  # static ZZ between two pulses and two-qubit gate errors are below it
_MAX_ERASED_AMPLITUDE = 0.3
_MIN_PERTURBATIVE_AMPLITUDE = 0.7
_MAX_GATES_PER_PAIR = 1.1
_ONE_ANGLE_TERM_COUNT = 3
_CIRCUIT_CACHE: WeakKeyDictionary[Step, LocalCircuit] = WeakKeyDictionary()


class ClusterError(TooLargeError):
    """A request that clusters of an affordable size cannot simulate within the tolerance."""


@dataclass(eq=False)
class Operation:
    """Consecutive gates and channels on one qubit, or one gate or channel on two qubits.

    Attributes:
        linear_map: Their map on Pauli coefficients, with at most one input-dependent angle.
        gates: The gates of the step that give `linear_map`.
        interaction: The interaction that includes this operation, if any.
    """

    linear_map: LinearMap
    gates: tuple[Gate, ...]
    interaction: Interaction | None = None


@dataclass(eq=False)
class Interaction:
    """The operations on one pair of qubits that a cluster's boundary cuts together.

    Attributes:
        linear_map: The product of the operations. It takes the position of the last of them.
        last_operation: The last two-qubit operation.
        strength: The largest `measure_coupling_strength` of the operations.
    """

    linear_map: LinearMap
    last_operation: Operation
    strength: float

    @property
    def is_weak(self) -> bool:
        """Whether every operation is nearly a product of one-qubit maps, as static ZZ is."""
        return self.strength <= _MAX_WEAK_STRENGTH

    @property
    def pair(self) -> frozenset[int]:
        """The two qubits."""
        return frozenset(self.linear_map.qubits)

    @cached_property
    def retained_amplitude(self) -> float:
        """The smallest fraction of a Bloch component that remains if the other qubit is mixed.

        It is 0 for CZ, and `cos(a)` for `rzz(a)`.
        """
        tensor = self.linear_map.terms[0].reshape(4, 4, 4, 4)
        amplitudes = np.linalg.svd([tensor[1:, 0, 1:, 0], tensor[0, 1:, 0, 1:]], compute_uv=False)
        return float(amplitudes.min())


class LocalCircuit:
    """The operations and the coupling graph of `step`. Create it with `get_local_circuit`.

    Attributes:
        operations: Those from the reset to the basis rotations, and then the idle couplings.
        body_length: The number of `operations` before the idle couplings.
        angles: The index of each input-dependent angle.
        neighbours: For each qubit, the summed strength of its interactions with each other qubit.
        graph: The graph of `neighbours`, whose node indices are the qubits.
        is_perturbative: Whether nearly every pair has one gate, and that gate is weak. The
            effects of qubits on different sides of an observable then nearly add up.
        minor_interactions: The weak interactions in the body whose pair also has a strong one.
        minor_neighbours: For each qubit, those with which it has one of `minor_interactions`.
    """

    def __init__(self, step: Step) -> None:
        """Convert the gates of `step` to operations, and index them by qubit."""
        self.angles: AngleIndices = {}
        body = _build_operations((*step.post_reset_noise, *step.lowered_body.gates), self.angles)
        self.operations = body + _build_operations(step.idle_couplings, self.angles)
        self.body_length = len(body)
        qubits = range(step.reservoir.n_qubits + len(step.lowered_body.scratch_qubits))
        self._operation_indices: dict[int, list[int]] = {qubit: [] for qubit in qubits}
        for index, operation in enumerate(self.operations):
            for qubit in operation.linear_map.qubits:
                self._operation_indices[qubit].append(index)

        self.neighbours: dict[int, dict[int, float]] = {qubit: {} for qubit in qubits}
        self.graph: rx.PyGraph = rx.PyGraph(multigraph=False)
        self.graph.add_nodes_from(qubits)
        for interaction in _list_interactions(self.operations):
            first, second = interaction.linear_map.qubits
            strength = self.neighbours[first].get(second, 0.0)
            strength += measure_coupling_strength(interaction.linear_map.terms)
            self.neighbours[first][second] = strength
            self.neighbours[second][first] = strength
            self.graph.add_edge(first, second, None)

        self._body_interactions = _list_interactions(body)
        strong_interactions = [item for item in self._body_interactions if not item.is_weak]
        strong_pairs = {item.pair for item in strong_interactions}
        amplitudes = [interaction.retained_amplitude for interaction in strong_interactions]
        # The quantile and the margin ignore the few gates on faulty couplers.
        has_weak_gates = (
            bool(amplitudes) and np.quantile(amplitudes, 0.1) > _MIN_PERTURBATIVE_AMPLITUDE
        )
        has_single_gates = len(strong_interactions) <= _MAX_GATES_PER_PAIR * len(strong_pairs)
        self.is_perturbative = has_weak_gates and has_single_gates
        self.minor_interactions = {
            item for item in self._body_interactions if item.is_weak and item.pair in strong_pairs
        }
        self.minor_neighbours: dict[int, set[int]] = {qubit: set() for qubit in qubits}
        for first, second in {interaction.pair for interaction in self.minor_interactions}:
            self.minor_neighbours[first].add(second)
            self.minor_neighbours[second].add(first)

    def list_operation_indices(self, qubits: Iterable[int]) -> list[int]:
        """Return the ascending indices of the `operations` that act on any of `qubits`."""
        return sorted({index for qubit in qubits for index in self._operation_indices[qubit]})

    def find_entangling_cone(self, qubits: Iterable[int]) -> frozenset[int]:
        """Return the backward light cone of `qubits` in one step, through gates as strong as CZ."""
        cone = set(qubits)
        for interaction in reversed(self._body_interactions):
            if cone.isdisjoint(interaction.pair):
                continue
            if interaction.retained_amplitude < _MAX_ERASED_AMPLITUDE:
                cone.update(interaction.pair)
        return frozenset(cone)


def get_local_circuit(step: Step) -> LocalCircuit:
    """Return the cached operations and interactions of `step`, which must have classical inputs.

    Raises:
        ClusterError: A unitary matrix or a channel acts on more than two qubits.
    """
    if step not in _CIRCUIT_CACHE:
        _CIRCUIT_CACHE[step] = LocalCircuit(step)
    return _CIRCUIT_CACHE[step]


def _list_interactions(operations: Iterable[Operation]) -> list[Interaction]:
    """Return the interactions of `operations`, in the order of their last operations."""
    return [
        operation.interaction
        for operation in operations
        if operation.interaction and operation.interaction.last_operation is operation
    ]


def measure_coupling_strength(terms: FloatArray) -> float:
    """Return how far a two-qubit map with `terms`, shape (terms, 16, 16), is from a product.

    It is the largest difference between an entry of the transfer matrix and that of the product of
    its one-qubit marginals: 1 for CZ, and `sin(a)` for `rzz(a)`. An input-dependent map has 1.
    """
    if len(terms) > 1:
        return 1.0
    matrix = terms.reshape(4, 4, 4, 4).transpose(0, 2, 1, 3).reshape(16, 16)
    return float(abs(matrix - np.outer(matrix[:, 0], matrix[0])).max())


def _build_operations(gates: Iterable[Gate], angles: AngleIndices) -> list[Operation]:
    """Return the operations of `gates` in circuit order, with their interactions assigned.

    New input-dependent angles are added to `angles`.
    """
    operations = _merge_one_qubit_gates(gates, angles)
    # For each qubit, the interaction that a map on the same pair would extend, and the one-qubit
    # operations since the last map of that interaction.
    open_interactions: dict[int, Interaction] = {}
    pending_operations = defaultdict[int, list[Operation]](list)
    for operation in operations:
        linear_map = operation.linear_map
        qubits = linear_map.qubits
        if len(qubits) == 1:
            pending_operations[qubits[0]].append(operation)
            if linear_map.angle_indices:
                open_interactions.pop(qubits[0], None)
            continue
        strength = measure_coupling_strength(linear_map.terms)
        interaction = open_interactions.get(qubits[0])
        is_shared = interaction is not None and interaction is open_interactions.get(qubits[1])
        if interaction is not None and is_shared and not linear_map.angle_indices:
            members = [*pending_operations[qubits[0]], *pending_operations[qubits[1]], operation]
            _extend_interaction(interaction, members, strength)
        else:
            interaction = Interaction(linear_map, operation, strength)
            operation.interaction = interaction
        for qubit in qubits:
            current = open_interactions.get(qubit)
            if current is None or current.is_weak or not interaction.is_weak:
                open_interactions[qubit] = interaction
                pending_operations[qubit] = []
    return operations


def _extend_interaction(
    interaction: Interaction, operations: list[Operation], strength: float
) -> None:
    """Append the constant `operations` to `interaction`. The last has two qubits and `strength`."""
    maps = [interaction.linear_map, *(operation.linear_map for operation in operations)]
    (interaction.linear_map,) = fuse_maps(maps, PAULI_DIMENSION, _ONE_ANGLE_TERM_COUNT)
    interaction.last_operation = operations[-1]
    interaction.strength = max(interaction.strength, strength)
    for operation in operations:
        operation.interaction = interaction


def _merge_one_qubit_gates(gates: Iterable[Gate], angles: AngleIndices) -> list[Operation]:
    """Return an operation for each two-qubit gate, and for each run of one-qubit gates.

    A run ends before its second input-dependent angle. New angles are added to `angles`.
    """
    operations: list[Operation] = []
    open_runs: dict[int, Operation] = {}
    for gate in _decompose_wide_gates(gates):
        source_gates: tuple[Gate, ...] = (gate,)
        for linear_map in iterate_gate_maps([gate], PAULI_DIMENSION, angles):
            qubits = linear_map.qubits
            run = open_runs.get(qubits[0]) if len(qubits) == 1 else None
            if run is None or (run.linear_map.angle_indices and linear_map.angle_indices):
                operations.append(Operation(linear_map, source_gates))
                for qubit in qubits:
                    open_runs.pop(qubit, None)
                if len(qubits) == 1:
                    open_runs[qubits[0]] = operations[-1]
            else:
                angle_indices = run.linear_map.angle_indices + linear_map.angle_indices
                terms = linear_map.terms @ run.linear_map.terms
                run.linear_map = LinearMap(qubits, terms, angle_indices)
                run.gates += source_gates
            source_gates = ()  # a gate with several maps belongs to the first of them
    return operations


def _decompose_wide_gates(gates: Iterable[Gate]) -> Iterator[Gate]:
    """Yield `gates` without barriers and delays, as one-qubit gates and single two-qubit maps.

    Raises:
        ClusterError: A unitary matrix or a channel acts on more than two qubits.
    """
    for gate in gates:
        if gate.is_barrier_or_delay:
            continue
        qubit_count = len(gate.qubits)
        if qubit_count == 1 or (
            qubit_count == 2 and len(list(iterate_gate_maps([gate], PAULI_DIMENSION, {}))) == 1
        ):
            yield gate
        elif isinstance(gate.operation, NoiseChannel) or gate.name == "unitary":
            raise ClusterError(
                "Clusters need a step of one- and two-qubit operations, and this step has one on "
                f"{qubit_count} qubits. Use a few layers of gates between neighbours, as "
                "build_lattice does."
            )
        else:
            yield from _decompose_wide_gates(decompose_gate(gate))
