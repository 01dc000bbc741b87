"""Streamed shots of large reservoirs, with a state vector for each shot.

The most probable Kraus operator of each channel is applied to 16 shots at once, and their norms
decrease. A shot whose norm falls below its random threshold gets one of the other operators instead
(the waiting-time form of quantum jumps), so only the rare errors take extra time.
"""

from typing import NamedTuple

import numpy as np

from qrp_hw.simulation.contraction.cost_model import FMA_NANOSECONDS
from qrp_hw.simulation.contraction.network import Network, Node, build_network
from qrp_hw.simulation.intrinsics.gemm import allocate_aligned
from qrp_hw.simulation.intrinsics.random import derive_key, fill_uniform
from qrp_hw.simulation.intrinsics.simd import BLOCK_LANES, LANES, REGISTER_LANES
from qrp_hw.simulation.kernel_selection import Cost, choose_sampler_thread_count
from qrp_hw.simulation.kernel_types import KeyArray, PackedBits
from qrp_hw.simulation.quantum_jumps import advance_trajectories
from qrp_hw.simulation.reset_memory import build_error_table
from qrp_hw.simulation.step_operators import StepOperators
from qrp_hw.simulation.trajectory_maps import (
    build_kraus_step,
    compute_input_states,
    to_preparation_operators,
)
from qrp_hw.simulation.trajectory_tables import (
    APPLY_CHANNEL,
    IS_INPUT_DEPENDENT,
    KRAUS_COUNT,
    MATRICES_START,
    MEASURE_QUBIT,
    OPERATION_FIELD_COUNT,
    PREPARATION_MATRICES_SIZE,
    PREPARE_INPUT,
    PREPARE_QUBIT,
    TrajectoryBuffers,
    TrajectoryState,
    TrajectoryTables,
    pack_kraus_operators,
)
from qrp_hw.simulation.transfer_matrices import AMPLITUDE_DIMENSION, LinearMap, get_identity
from qrp_hw.utils import threads
from qrp_hw.utils.array_types import AnyArray, FloatArray


class _PackedTerms(NamedTuple):
    """A node's packed operators are `input_coefficients[row, columns] @ terms + constants`."""

    columns: range
    terms: FloatArray
    constants: FloatArray


class TrajectorySampler:
    """Samples shots as quantum trajectories, with the interface of `InstrumentSampler`."""

    def __init__(self, operators: StepOperators, basis: dict[int, int], shots: int) -> None:
        """Build the tensor network, and estimate `cost` for one input row of `shots` shots.

        `basis` maps each accessible qubit to 1, 2 or 3 for X, Y or Z. Call `prepare_sampling` next.
        """
        self._operators = operators = operators.retain_scratch_qubits()
        maps, self._angles, self._reset_states = build_kraus_step(operators, basis)
        output_matrices = dict.fromkeys(operators.hidden, get_identity(AMPLITUDE_DIMENSION)[0])
        output_matrices |= dict.fromkeys(basis, np.ones((1, 2)))
        network = build_network(maps, AMPLITUDE_DIMENSION, operators.hidden, output_matrices)
        self._network = network
        self._absorbed_rotations = _absorb_rotations(network)
        self._bit_indices = {network.exit_wires[q]: i for i, q in enumerate(operators.accessible)}
        self._estimate_cost(maps, shots)

    def _estimate_cost(self, maps: list[LinearMap], shots: int) -> None:
        """Set `cost` and `batch_size` for `shots` shots of the step with the channels `maps`."""
        node_times, node_sizes = self._estimate_nodes()
        jump_times = estimate_jump_nanoseconds(node_sizes)
        jump_time = float(self._list_jump_probabilities() @ jump_times)
        word_count = (shots + LANES - 1) // LANES
        self._set_cost(word_count * LANES * (node_times.sum() + jump_time), len(maps), shots)

    def _estimate_nodes(self) -> tuple[FloatArray, FloatArray]:
        """Return each node's nanoseconds per shot without jumps, and its output state's size.

        It also sets the size of the largest state.
        """
        network = self._network
        depths = np.array([network.compute_size(node.input_wires) for node in network.nodes], float)
        widths = np.array(
            [network.compute_size(node.output_wires) for node in network.nodes], float
        )
        initial_size = float(network.compute_size(network.initial_wires))
        sizes = initial_size * np.cumprod(widths / depths)
        self._peak_size = max(initial_size, sizes.max())
        self._constant_size = 4 * depths @ widths
        return 0.5 + sizes * (5 * depths + 4) * FMA_NANOSECONDS / REGISTER_LANES, sizes

    def _list_jump_probabilities(self) -> FloatArray:
        """Return the probability that a maximally mixed state jumps at each node.

        That of a qubit's preparation includes a carried bit. A quantum input counts as pure.
        """
        probabilities = np.zeros(len(self._network.nodes))
        for index, node in enumerate(self._network.nodes):
            qubit = _get_prepared_qubit(node)
            if qubit is not None:
                bloch_length = np.linalg.norm(self._reset_states[qubit][0, 1:])
                memory = self._operators.step.reset_memory.get(qubit, 0)
                probabilities[index] = (1 - bloch_length + memory) / 2
            elif not node.coefficient_ranges and len(tensor := node.build_tensor()) > 1:
                weights = np.linalg.norm(tensor, axis=(1, 2)) ** 2
                probabilities[index] = 1 - weights.max() / weights.sum()
        return probabilities

    def _set_cost(self, sampling_nanoseconds: float, map_count: int, shots: int) -> None:
        """Set `cost` and `batch_size`, from the time of the kernel for one row of `shots` shots.

        `map_count` is the number of channels in the step.
        """
        operators = self._operators
        row_time = 20.0 * map_count + sampling_nanoseconds
        if operators.has_quantum_inputs and operators.memory_qubits:
            input_size = 4.0 ** len(operators.accessible)
            row_time += 30 * 2.0 ** len(operators.memory_qubits) * (100 + input_size)
        state_bytes = 8 * (4 * BLOCK_LANES * self._peak_size + shots * 2.0 ** len(operators.hidden))
        self.cost = Cost(row_time, state_bytes + 16 * self._constant_size)
        self.batch_size = int(max(1, min(2**12, 2e7 / row_time)))

    def prepare_sampling(self) -> None:
        """Build the kernel's tables of operations. Call it once, before sampling."""
        network = self._network
        operators = self._operators
        complex_wire = network.add_wire(2)  # it indexes the real and imaginary parts
        layout = [*network.initial_wires, complex_wire]
        self._layouts = [layout]  # of the state before each node, and after the last
        operations = []
        offset_tables = []
        constants = []
        offset_count = 0
        constant_count = 0
        self._input_dependent_nodes: list[tuple[int, Node]] = []
        for index, node in enumerate(network.nodes):
            other_wires = [wire for wire in layout[:-1] if wire not in node.input_wires]
            depth = 2 * network.compute_size(node.input_wires)
            width = 2 * network.compute_size(node.output_wires)
            row_offsets = BLOCK_LANES * network.compute_offsets(other_wires, layout)
            input_offsets = BLOCK_LANES * network.compute_offsets(
                [*node.input_wires, complex_wire], layout
            )
            kind = APPLY_CHANNEL
            kraus_count = 1
            bit_index = 0
            is_diagonal = False
            if node.output_wires[0] in self._bit_indices:
                kind = MEASURE_QUBIT
                bit_index = self._bit_indices[node.output_wires[0]]
                node_constants = np.empty(0)
            elif (prepared_qubit := _get_prepared_qubit(node)) is not None:
                kind = PREPARE_QUBIT
                bit_index = operators.accessible.index(prepared_qubit)
                kraus_operators = to_preparation_operators(self._reset_states[prepared_qubit])
                node_constants = pack_kraus_operators(kraus_operators).ravel()
                if prepared_qubit in self._absorbed_rotations:
                    self._input_dependent_nodes.append((index, node))
                kraus_count = width // 2
            elif node.coefficient_ranges:
                self._input_dependent_nodes.append((index, node))
                node_constants = np.empty(0)
                if operators.has_quantum_inputs:
                    kind = PREPARE_INPUT
                    kraus_count = width // 2
            else:
                kraus_operators = _compute_canonical_kraus_operators(node.build_tensor())
                node_constants = pack_kraus_operators(kraus_operators[None])[0]
                kraus_count = len(kraus_operators)
                is_diagonal = _is_diagonal(kraus_operators[0])
            shape = (len(row_offsets), depth, width)
            operations.append(
                (kind, *shape, kraus_count, bit_index, offset_count, constant_count, 0, is_diagonal)
            )
            offset_tables += [row_offsets, input_offsets]
            offset_count += len(row_offsets) + depth
            constants.append(node_constants)
            constant_count += len(node_constants)
            layout = [*other_wires, *node.output_wires, complex_wire]
            self._layouts.append(layout)
        self._operations = np.array(operations, np.int64).reshape(-1, OPERATION_FIELD_COUNT)
        self._offsets = np.concatenate(offset_tables)
        self._constants = np.concatenate(constants, dtype=np.float32)
        state_wires = [network.exit_wires[qubit] for qubit in reversed(operators.hidden)]
        self._state_offsets = BLOCK_LANES * network.compute_offsets(
            [*state_wires, complex_wire], layout
        )
        self._error_table = build_error_table(operators)
        if not operators.has_quantum_inputs:
            self._input_coefficients = operators.compute_input_coefficients(
                self._angles, AMPLITUDE_DIMENSION
            )
            self._packed_terms = {
                index: self._pack_terms(node) for index, node in self._input_dependent_nodes
            }

    def _pack_terms(self, node: Node) -> _PackedTerms:
        """Return the table row of a `node` that depends on classical inputs, as an affine map."""
        qubit = _get_prepared_qubit(node)
        if qubit is None:
            terms = pack_kraus_operators(node.build_tensor()[:, None])
            return _PackedTerms(node.coefficient_ranges[0], terms, np.zeros(terms.shape[1]))
        rotation = self._absorbed_rotations[qubit]
        kraus_operators = to_preparation_operators(self._reset_states[qubit])
        rotated_terms = rotation.build_tensor()[:, None, None] @ kraus_operators
        terms = np.array([pack_kraus_operators(term) for term in rotated_terms])
        constants = pack_kraus_operators(kraus_operators)
        # A rotation changes the matrices linearly, and keeps the operators' probabilities.
        terms[:, :, PREPARATION_MATRICES_SIZE:] = 0
        constants[:, :PREPARATION_MATRICES_SIZE] = 0
        flat_terms = terms.reshape(len(terms), -1)
        return _PackedTerms(rotation.coefficient_ranges[0], flat_terms, constants.ravel())

    def initialize_shots(self, key: np.uint64, first_shot: int, word_count: int) -> TrajectoryState:
        """Return the state of `64 * word_count` shots, starting with the shot `first_shot`.

        Each shot draws from the stream `key` an eigenvector of the reservoir's initial density
        matrix, and its first jump threshold.
        """
        shot_count = word_count * LANES
        shots = self._allocate_shots(word_count)
        states = shots.states
        uniforms = np.empty(shot_count, np.float32)
        fill_uniform(uniforms, np.uint64(derive_key(key, 0)), first_shot, shot_count)
        fill_uniform(shots.thresholds, np.uint64(derive_key(key, 1)), first_shot, shot_count)
        initial_state = self._operators.resolve_initial_state()
        if initial_state is None:
            states[:, 0] = 1
        else:
            probabilities, eigenvectors = np.linalg.eigh(initial_state)
            cumulative = probabilities.clip(0).cumsum()
            indices = np.searchsorted(cumulative / cumulative[-1], uniforms)
            vectors = eigenvectors.T.astype(np.complex64)[indices]
            states[:] = vectors.view(np.float32).reshape(len(states), BLOCK_LANES, -1).mT
        return shots

    def _allocate_shots(self, word_count: int) -> TrajectoryState:
        """Return `word_count` words of shots in which all numbers are 0."""
        real_size = 2 * 2 ** len(self._operators.hidden)
        states = allocate_aligned(word_count * real_size * LANES, np.float32)
        states.fill(0)
        return TrajectoryState(
            states.reshape(-1, real_size, BLOCK_LANES),
            np.zeros(word_count * LANES, np.float32),
            np.zeros((word_count, len(self._operators.accessible)), np.uint64),
        )

    def sample_rows(
        self,
        state: TrajectoryState,
        rows: range,
        row_keys: KeyArray,
        first_shot: int,
        bits: PackedBits,
    ) -> None:
        """Advance the shots' `state` through the input `rows`, and write their outcomes to `bits`.

        `bits` has shape (rows, measured qubits, words). `row_keys` has the key of each row's random
        stream, in which the first shot has the index `first_shot`.
        """
        tables = self._build_tables(rows)

        def sample_words(word_range: tuple[int, int]) -> None:
            """Sample all the rows for the shots in the range (start, stop) of 64-shot words."""
            buffers = self._allocate_buffers()
            advance_trajectories(tables, buffers, state, row_keys, first_shot, *word_range, bits)

        thread_count = choose_sampler_thread_count(len(rows) * self.cost.nanoseconds)
        threads.map_parallel(sample_words, threads.split_index_range(bits.shape[2], thread_count))

    def _allocate_buffers(self) -> TrajectoryBuffers:
        """Return the working memory for one thread."""
        _, height, depth, width, kraus_count = self._operations[:, : KRAUS_COUNT + 1].T
        jump_sizes = (height + depth) * (depth + width) + kraus_count
        scratch_size = jump_sizes[kraus_count > 1].max(initial=0) + 8 * BLOCK_LANES
        return TrajectoryBuffers(
            allocate_aligned(4 * BLOCK_LANES * int(self._peak_size), np.float32).reshape(2, -1),
            np.zeros(scratch_size, np.float32),
            np.zeros(len(self._operators.accessible), np.uint64),
        )

    def _build_tables(self, rows: range) -> TrajectoryTables:
        """Return the kernel's tables, with the input-dependent matrices of the input `rows`."""
        operations = self._operations.copy()
        column_blocks = [np.empty((len(rows), 0))]
        column_count = 0
        for index, _ in self._input_dependent_nodes:
            matrices = self._pack_input_operators(index, rows)
            operations[index, MATRICES_START] = column_count
            operations[index, IS_INPUT_DEPENDENT] = 1
            column_blocks.append(matrices)
            column_count += matrices.shape[1]
        step_matrices = np.concatenate(column_blocks, axis=1, dtype=np.float32)
        return TrajectoryTables(
            operations,
            self._offsets,
            self._constants,
            step_matrices,
            self._state_offsets,
            self._error_table,
        )

    def _pack_input_operators(self, index: int, rows: range) -> FloatArray:
        """Return `pack_kraus_operators` of the input-dependent node `index`, for the input `rows`.

        A rotation has one operator. A preparation has those of `to_preparation_operators` for each
        carried bit or, for a quantum input, for each carry pattern.
        """
        if not self._operators.has_quantum_inputs:
            columns, terms, constants = self._packed_terms[index]
            weights = self._input_coefficients[rows.start : rows.stop, columns]
            return np.einsum("rj,jk->rk", weights, terms) + constants
        states = compute_input_states(self._operators, rows)
        kraus_operators = to_preparation_operators(states.reshape(-1, states.shape[2]))
        return pack_kraus_operators(kraus_operators).reshape(len(rows), -1)


def _get_prepared_qubit(node: Node) -> int | None:
    """Return the qubit of `KrausStep.reset_states` whose placeholder is `node`, if there is one."""
    if node.coefficient_ranges and node.coefficient_ranges[0].start < 0:
        return ~(node.coefficient_ranges[0].start // AMPLITUDE_DIMENSION)
    return None


def _absorb_rotations(network: Network) -> dict[int, Node]:
    """Remove from `network` each input-dependent one-qubit node that follows a qubit's preparation.

    The preparation takes over its output wire, which saves one pass over the state.

    Returns:
        The removed nodes by qubit.
    """
    rotations_by_input: dict[tuple[int, ...], Node] = {
        node.input_wires: node
        for node in network.nodes
        if node.coefficient_ranges and len(node.input_wires) == 1
    }
    absorbed_rotations = {}
    for index, node in enumerate(network.nodes):
        qubit = _get_prepared_qubit(node)
        rotation = rotations_by_input.get(node.output_wires)
        if qubit is not None and rotation is not None:
            absorbed_rotations[qubit] = rotation
            network.nodes[index] = node._replace(output_wires=rotation.output_wires)
    absorbed_nodes = list(absorbed_rotations.values())
    network.nodes[:] = [node for node in network.nodes if node not in absorbed_nodes]
    return absorbed_rotations


def _is_diagonal(matrix: AnyArray) -> bool:
    """Return whether `matrix` is square, and its other entries are far below single precision."""
    height, width = matrix.shape
    return height == width and bool(abs(matrix - np.diag(matrix.diagonal())).max() < 1e-10)


def estimate_jump_nanoseconds(state_sizes: FloatArray) -> FloatArray:
    """Return the time of one shot's jump in states with `state_sizes` amplitudes."""
    return 100 + 3 * state_sizes


def _compute_canonical_kraus_operators(kraus_operators: AnyArray) -> AnyArray:
    """Return the fewest Kraus operators of the same channel, in descending order of weight."""
    if len(kraus_operators) == 1:
        return kraus_operators
    flattened = kraus_operators.reshape(len(kraus_operators), -1)
    _, weights, vectors = np.linalg.svd(flattened, full_matrices=False)
    return (weights[:, None] * vectors)[weights > 1e-6].reshape(-1, *kraus_operators.shape[1:])
