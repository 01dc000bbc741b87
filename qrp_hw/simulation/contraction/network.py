"""A step as a tensor network, whose nodes are ordered to keep the intermediate states small.

A node is the tensor of one gate, or of several fused gates. A wire is a numbered tensor index,
usually one qubit between two nodes. A layout lists the wires of a flattened tensor in C order: the
last wire has stride 1.

An accessible qubit is added to the state at its first gate and removed after its last, and gates
outside the light cone of the outputs are dropped. The state of a shallow circuit therefore never
includes all its qubits. A classical bit has a wire of size 2, for the coefficients of I and Z.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial, reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from qrp_hw.simulation.contraction.boundaries import apply_boundary_matrices, build_open_tensor
from qrp_hw.simulation.contraction.classical_bits import (
    NO_BITS,
    ClassicalBits,
    WireKey,
    find_classical_wires,
)
from qrp_hw.simulation.contraction.node_ordering import order_nodes
from qrp_hw.simulation.transfer_matrices import (
    AMPLITUDE_DIMENSION,
    MAX_TRANSFER_MATRIX_QUBITS,
    PAULI_DIMENSION,
    LinearMap,
    count_angle_coefficients,
    get_identity,
)
from qrp_hw.utils.array_types import AnyArray, FloatArray, IntArray
from qrp_hw.utils.paulis import PAULI_MATRICES

_ZERO_STATES = {
    AMPLITUDE_DIMENSION: np.array([[[1.0], [0]]]),
    PAULI_DIMENSION: np.array([[[1.0], [0], [0], [1]]]),
}
_MAX_CACHED_OFFSETS = 256
_TRACE_ROW = get_identity(PAULI_DIMENSION)[:, :1]
_BIT_ROWS = get_identity(PAULI_DIMENSION)[:, ::3]  # I and Z, which describe a classical bit


class Node(NamedTuple):
    """A tensor of a network, which is built only when it is fused.

    Attributes:
        input_wires: The wires that the node consumes.
        output_wires: The wires that the node produces.
        coefficient_ranges: Ranges of columns of the input coefficients. Their Kronecker product
            weights the node's terms. A constant node has none.
        build_tensor: Returns the tensor, with the axes (terms, output wires, input wires).
    """

    input_wires: tuple[int, ...]
    output_wires: tuple[int, ...]
    coefficient_ranges: tuple[range, ...]
    build_tensor: Callable[[], AnyArray]

    @property
    def term_count(self) -> int:
        """The number of constant tensors whose weighted sum is this node; 1 if it is constant."""
        return math.prod(map(len, self.coefficient_ranges))


@dataclass
class Network:
    """Tensors that are joined by numbered wires.

    A wire is a tensor index, usually one qubit between two gates. An open network is contracted to
    the step's whole linear map, instead of being applied to one state.

    Attributes:
        nodes: The tensors, in the order of application.
        wire_sizes: The dimension of each wire.
        entry_wires: The first wire of each qubit or bit that comes from the previous step. In an
            open network it is an output too.
        exit_wires: The last wire of each qubit.
        initial_wires: The layout of the state to which the nodes are applied.
        is_complex: Whether any tensor has complex entries.
        local_dimension: 2 if a qubit's wire holds amplitudes, and 4 for Pauli coefficients.
    """

    nodes: list[Node] = field(default_factory=list)
    wire_sizes: list[int] = field(default_factory=list)
    entry_wires: dict[int, int] = field(default_factory=dict)
    exit_wires: dict[int, int] = field(default_factory=dict)
    initial_wires: list[int] = field(default_factory=list)
    is_complex: bool = False
    local_dimension: int = PAULI_DIMENSION

    def add_wire(self, size: int) -> int:
        """Register a new tensor index (a wire) of dimension `size`, and return its number."""
        self.wire_sizes.append(size)
        return len(self.wire_sizes) - 1

    def compute_size(self, wires: Collection[int]) -> int:
        """Return the number of elements of a tensor whose axes are `wires`."""
        return math.prod([self.wire_sizes[wire] for wire in wires])

    def compute_growth(self, input_wires: Collection[int], output_wires: Collection[int]) -> float:
        """Return the factor by which a state grows when `output_wires` replace `input_wires`."""
        return self.compute_size(output_wires) / self.compute_size(input_wires)

    def compute_offsets(self, wires: Sequence[int], layout: Sequence[int]) -> IntArray:
        """Return the flat element offsets that enumerate the axes `wires` of a C-ordered tensor.

        For example, if wires 0 and 1 have size 2 and `layout` is [0, 1], then `wires` [0] gives [0,
        2], and [1, 0] gives [0, 2, 1, 3].

        Args:
            wires: The axes to enumerate. The first changes slowest. All other axes have index 0.
            layout: The wire of each axis of the tensor. The last has stride 1.
        """
        strides = {}
        stride = 1
        for wire in reversed(layout):
            strides[wire] = stride
            stride *= self.wire_sizes[wire]
        # Wires that are adjacent in `layout` merge into one axis of (length, stride).
        axes: list[tuple[int, int]] = []
        for wire in wires:
            size = self.wire_sizes[wire]
            if size <= 1:
                continue
            length = size
            if axes and axes[-1][1] == size * strides[wire]:
                previous_length, _ = axes.pop()
                length *= previous_length
            axes.append((length, strides[wire]))
        if math.prod([length for length, _ in axes]) <= _MAX_CACHED_OFFSETS:
            return _get_axis_offsets(tuple(axes)).copy()
        return _compute_axis_offsets(axes)

    def find_producers(self) -> dict[int, int]:
        """Return, for each wire that a node outputs, the index of that node."""
        producers = {}
        for index, node in enumerate(self.nodes):
            for wire in node.output_wires:
                producers[wire] = index
        return producers


def _compute_axis_offsets(axes: Sequence[tuple[int, int]]) -> IntArray:
    """Return the flat offsets that enumerate `axes`, each a (length, stride), slowest first."""
    axis_offsets = [np.arange(0, length * stride, stride) for length, stride in axes]
    return reduce(np.add.outer, axis_offsets or [np.zeros(1, np.int64)]).ravel()


_get_axis_offsets = lru_cache(maxsize=1024)(_compute_axis_offsets)


def build_network(
    maps: Sequence[LinearMap],
    local_dimension: int,
    hidden_qubits: Sequence[int],
    output_matrices: Mapping[int, FloatArray],
    *,
    quantum_input_qubits: Sequence[int] = (),
    bits: ClassicalBits = NO_BITS,
    is_open: bool = False,
) -> Network:
    """Connect `maps` into a tensor network, and order its nodes for contraction.

    Each map becomes a node, and each segment of a qubit between two maps becomes a wire (a shared
    tensor index). Maps that cannot affect the output are dropped.

    Args:
        maps: The maps of one step, in circuit order.
        local_dimension: 2 for amplitudes, and 4 for Pauli coefficients.
        hidden_qubits: The qubits whose state comes from the previous step. The other qubits start
            in |0>, unless they are `quantum_input_qubits`.
        output_matrices: For each qubit of the output, the matrix to apply to it last. It has two
            columns for a measured qubit. Other qubits are traced out.
        quantum_input_qubits: The qubits of a quantum input, whose Pauli coefficients are then the
            only input coefficients.
        bits: The classical bits that enter the step, and those that it measures.
        is_open: Whether to contract to the whole linear map from the hidden state to the output,
            instead of applying that map to one state.
    """
    controlled_qubits = {qubit for item in bits.controlled_maps for qubit in item.qubits}
    output_qubits = {*output_matrices, *controlled_qubits}
    required_qubits = {*hidden_qubits, *bits.reset_matrices, *quantum_input_qubits, *output_qubits}
    maps = _select_light_cone(maps, local_dimension, output_qubits, required_qubits)
    has_wide_unitary = any(linear_map.is_wide_unitary for linear_map in maps)
    network = Network(
        is_complex=local_dimension == AMPLITUDE_DIMENSION or has_wide_unitary,
        local_dimension=local_dimension,
    )
    network.entry_wires = {qubit: network.add_wire(local_dimension) for qubit in hidden_qubits}
    network.entry_wires |= {qubit: network.add_wire(2) for qubit in bits.reset_matrices}
    network.exit_wires = dict(network.entry_wires)
    open_wires: set[int] = set()
    if is_open:
        open_wires.update(network.entry_wires.values())
    else:
        network.initial_wires = list(reversed(network.entry_wires.values()))
    entry_matrices = {qubit: matrix[None] for qubit, matrix in bits.reset_matrices.items()}
    if quantum_input_qubits:
        _add_quantum_input(network, quantum_input_qubits, bits.reset_matrices, is_open=is_open)
        entry_matrices = {}

    final_matrices = {qubit: matrix[None] for qubit, matrix in output_matrices.items()}
    exit_matrices = final_matrices | dict.fromkeys(controlled_qubits, get_identity(local_dimension))
    for qubit in output_qubits.intersection(bits.outcome_matrices):
        exit_matrices[qubit] = bits.outcome_matrices[qubit][None]
        if qubit not in controlled_qubits:
            exit_matrices[qubit] = final_matrices[qubit] @ exit_matrices[qubit]
        elif qubit in final_matrices:
            final_matrices[qubit] = final_matrices[qubit] @ _BIT_ROWS
    classical_wires: set[WireKey] = set()
    if any(bits) and len(maps) > 1:
        reset_qubits = {qubit for item in maps for qubit in item.qubits}
        reset_qubits.difference_update(hidden_qubits, quantum_input_qubits)
        classical_wires = find_classical_wires(maps, reset_qubits, exit_matrices)
    _add_maps(network, maps, entry_matrices, exit_matrices, classical_wires, open_wires)
    classical_wires = set(product(range(len(bits.controlled_maps)), bits.outcome_matrices))
    _add_maps(network, bits.controlled_maps, {}, final_matrices, classical_wires, open_wires)
    _sort_nodes(network)
    return network


def _add_maps(
    network: Network,
    maps: Sequence[LinearMap],
    first_matrices: Mapping[int, AnyArray],
    last_matrices: Mapping[int, AnyArray],
    classical_wires: Collection[WireKey],
    open_wires: set[int],
) -> None:
    """Append the nodes of `maps` to `network`.

    Args:
        network: The network to extend. A qubit that has no wire in it yet starts in |0>.
        maps: The gates and channels, in circuit order.
        first_matrices: The matrix of shape (1, 4, 2) that converts a bit to a qubit's first state.
        last_matrices: The matrix of shape (1, m, local dimension) that follows a qubit's last map.
            Other qubits are traced out.
        classical_wires: The wires between `maps` that need only the coefficients of I and Z.
        open_wires: Wires that must remain axes of the final tensor.
    """
    identity = get_identity(network.local_dimension)
    pending_matrices = dict(first_matrices)
    last_map_indices = {qubit: index for index, item in enumerate(maps) for qubit in item.qubits}
    for index, linear_map in enumerate(maps):
        if len(linear_map.qubits) > MAX_TRANSFER_MATRIX_QUBITS and linear_map.is_wide_unitary:
            _add_wide_unitary(network, linear_map)
            continue
        entry_matrices = []
        exit_matrices = []
        for qubit in linear_map.qubits:
            if qubit not in network.exit_wires:
                entry_matrices.append(_ZERO_STATES[network.local_dimension])
            elif network.wire_sizes[network.exit_wires[qubit]] < network.local_dimension:
                entry_matrices.append(pending_matrices.pop(qubit, _BIT_ROWS.mT))
            else:
                entry_matrices.append(identity)
            if last_map_indices[qubit] == index:
                exit_matrices.append(last_matrices.get(qubit, _TRACE_ROW))
            else:
                exit_matrices.append(_BIT_ROWS if (index, qubit) in classical_wires else identity)
        _add_map(network, linear_map, entry_matrices, exit_matrices, open_wires)


def _select_light_cone(
    maps: Sequence[LinearMap],
    local_dimension: int,
    output_qubits: Collection[int],
    required_qubits: set[int],
) -> list[LinearMap]:
    """Return the maps that can affect `output_qubits`, with some added one-qubit identities.

    The identities have size `local_dimension`. They ensure that each of `required_qubits` has a
    map, and that no qubit's first or last map is a wide unitary (one on more than
    `MAX_TRANSFER_MATRIX_QUBITS` qubits), whose nodes cannot prepare or trace out a qubit.
    """
    identity = get_identity(local_dimension)
    cone_qubits = set(output_qubits)
    reversed_maps = []
    for linear_map in reversed(maps):
        if cone_qubits.isdisjoint(linear_map.qubits):
            continue
        cone_qubits.update(linear_map.qubits)
        if linear_map.is_wide_unitary:
            identities = [LinearMap((qubit,), identity) for qubit in linear_map.qubits]
            reversed_maps += [*identities, linear_map, *identities]
        else:
            reversed_maps.append(linear_map)
    unused_qubits = set(required_qubits)
    for linear_map in reversed_maps:
        unused_qubits.difference_update(linear_map.qubits)
    identities = [LinearMap((qubit,), identity) for qubit in sorted(unused_qubits)]
    return identities + reversed_maps[::-1]


def _add_quantum_input(
    network: Network,
    qubits: Sequence[int],
    reset_matrices: Mapping[int, FloatArray],
    *,
    is_open: bool,
) -> None:
    """Append a node that prepares `qubits` in the quantum state of the current input row.

    The node has one term for each pair of a Pauli string on `qubits` and a string of I and Z on the
    bits of `reset_matrices`. The latter changes fastest in the input coefficients.
    """
    bit_wires = tuple(network.entry_wires[qubit] for qubit in reversed(list(reset_matrices)))
    for qubit in qubits:
        network.exit_wires[qubit] = network.add_wire(PAULI_DIMENSION)
    output_wires = tuple(network.exit_wires[qubit] for qubit in reversed(qubits))
    state_size = 4 ** len(qubits)
    ranges = (range(state_size * 2 ** len(bit_wires)),)

    def build_tensor() -> AnyArray:
        """Return the tensor, with the axes (terms, Pauli string and bits)."""
        factors: list[AnyArray] = [np.eye(state_size), *reversed(list(reset_matrices.values()))]
        return reduce(np.kron, factors)

    if is_open:
        network.nodes.append(Node((), output_wires + bit_wires, ranges, build_tensor))
    else:
        network.nodes.append(Node(bit_wires, output_wires, ranges, build_tensor))


def _add_map(
    network: Network,
    linear_map: LinearMap,
    entry_matrices: list[AnyArray],
    exit_matrices: list[AnyArray],
    open_wires: set[int],
) -> None:
    """Append a node for `linear_map` to `network`, and update the `exit_wires` of its qubits.

    Args:
        network: The network to extend.
        linear_map: The gate or channel.
        entry_matrices: For each of the map's qubits, a matrix of shape (1, local dimension, n) to
            apply before the map.
        exit_matrices: For each of the map's qubits, a matrix of shape (1, m, local dimension) to
            apply after the map.
        open_wires: Wires that must remain axes of the final tensor. If the map consumes one, it
            becomes an output of the node, so that it is never contracted.
    """
    dimension = network.local_dimension
    input_wires = [network.exit_wires[q] for q in linear_map.qubits if q in network.exit_wires]
    output_wires = [network.add_wire(matrix.shape[1]) for matrix in exit_matrices]
    network.exit_wires.update(zip(linear_map.qubits, output_wires, strict=True))
    build_tensor: Callable[[], AnyArray] = partial(
        apply_boundary_matrices, linear_map.terms, entry_matrices, exit_matrices, dimension
    )
    if open_wires.intersection(input_wires):
        is_open = [wire in open_wires for wire in input_wires]
        input_sizes = [network.wire_sizes[wire] for wire in input_wires]
        build_tensor = partial(build_open_tensor, build_tensor, is_open, input_sizes)
        output_wires += [wire for wire in input_wires if wire in open_wires]
        input_wires = [wire for wire in input_wires if wire not in open_wires]
    count = count_angle_coefficients(dimension)
    ranges = tuple(range(count * index, count * (index + 1)) for index in linear_map.angle_indices)
    network.nodes.append(Node(tuple(input_wires), tuple(output_wires), ranges, build_tensor))


def _add_wide_unitary(network: Network, unitary: LinearMap) -> None:
    """Append nodes for `U rho U^dagger`, without forming the Pauli transfer matrix of `unitary`.

    Each qubit's Pauli index (size 4) is converted to the row and column indices of the density
    matrix (size 2 each). U is applied to the rows and its conjugate to the columns, and the indices
    are converted back.
    """
    qubits = unitary.qubits
    input_rows = tuple(network.add_wire(2) for _ in qubits)
    input_columns = tuple(network.add_wire(2) for _ in qubits)
    output_rows = tuple(network.add_wire(2) for _ in qubits)
    output_columns = tuple(network.add_wire(2) for _ in qubits)
    for qubit, row, column in zip(qubits, input_rows, input_columns, strict=True):
        build_splitter = partial(np.transpose, PAULI_MATRICES / 2, (1, 2, 0))
        network.nodes.append(Node((network.exit_wires[qubit],), (row, column), (), build_splitter))
    network.nodes.append(Node(input_rows, output_rows, (), unitary.terms.view))
    network.nodes.append(Node(input_columns, output_columns, (), unitary.terms.conj))
    for qubit, row, column in zip(qubits, output_rows, output_columns, strict=True):
        pauli_wire = network.add_wire(PAULI_DIMENSION)
        network.exit_wires[qubit] = pauli_wire
        network.nodes.append(Node((row, column), (pauli_wire,), (), PAULI_MATRICES.conj))


def _sort_nodes(network: Network) -> None:
    """Reorder `network.nodes`, respecting their dependencies, to keep the state small."""
    producers = network.find_producers()
    parents = []
    growth_factors = []
    for node in network.nodes:
        parents.append([producers[wire] for wire in node.input_wires if wire in producers])
        growth_factors.append(network.compute_growth(node.input_wires, node.output_wires))
    network.nodes = [network.nodes[index] for index in order_nodes(parents, growth_factors)]
