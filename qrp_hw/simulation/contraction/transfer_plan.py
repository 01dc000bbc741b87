"""A plan that stores a step's whole transfer matrix, as a Fourier series in the inputs.

Each row of the matrix is one output (a hidden Pauli string or an observable), which is propagated
backwards through the network once. The time of a step then does not depend on the circuit's depth.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from qrp_hw.simulation.chunks import INPUT_ROW, OUTPUT_ROW, SOURCE_STATE, TARGET_STATE
from qrp_hw.simulation.contraction.fourier_basis import FourierBasis
from qrp_hw.simulation.contraction.network import Network, Node
from qrp_hw.simulation.contraction.plan import NO_OFFSETS
from qrp_hw.simulation.contraction.plan_types import Plan
from qrp_hw.simulation.contraction.term_weights import compute_term_weights
from qrp_hw.utils import threads
from qrp_hw.utils.array_types import AnyArray, FloatArray, IntArray

BATCH_SIZE = 64  # steps whose matrices are assembled in one pass over the terms
MAX_PRODUCT_SIZE = 2**16  # numbers in the intermediate array of `_apply_terms`
_MIN_PARALLEL_TERM_SIZE = 2**19


class TransposedNetwork:
    """The constant network that maps an output of `network` to its row of the transfer matrix.

    Attributes:
        network: The transposed network. Its initial wires are the outputs of the original one.
        term_wires: For each input-dependent node, the output wire that indexes its terms.
        coefficient_ranges: The columns of the input coefficients that weight those terms.
    """

    def __init__(self, network: Network) -> None:
        """Reverse the nodes of `network`, and exchange the inputs and outputs of each."""
        consumed_wires = {wire for node in network.nodes for wire in node.input_wires}
        output_wires = [
            wire
            for node in network.nodes
            for wire in node.output_wires
            if wire not in consumed_wires and network.wire_sizes[wire] > 1
        ]
        self.network = replace(
            network, nodes=[], wire_sizes=list(network.wire_sizes), initial_wires=output_wires
        )
        self.term_wires: list[int] = []
        self.coefficient_ranges: list[range] = []
        for node in reversed(network.nodes):
            term_wire = self.network.add_wire(node.term_count)
            self.term_wires.append(term_wire)
            self.coefficient_ranges += node.coefficient_ranges
            build_tensor = partial(_transpose_tensor, node, network.compute_size(node.input_wires))
            wires = (term_wire, *node.input_wires)
            self.network.nodes.append(Node(node.output_wires, wires, (), build_tensor))

    @property
    def term_count(self) -> int:
        """The number of constant matrices whose weighted sum is the transfer matrix."""
        return math.prod(map(len, self.coefficient_ranges))


def _transpose_tensor(node: Node, input_size: int) -> AnyArray:
    """Return the tensor of `node` with the axes (terms, inputs, outputs)."""
    return node.build_tensor().reshape(node.term_count, -1, input_size).mT


class TransferPlan:
    """An executable form of `network`, with the interface of `ContractionPlan`.

    Call `build_tables` and then `compute_terms` before running it.

    Args:
        network: The tensor network of one step.
        transposed: Its transpose.
        build_backward_plan: Returns a plan of `transposed.network`.
        basis: The Fourier basis of the step's angles.
    """

    def __init__(
        self,
        network: Network,
        transposed: TransposedNetwork,
        build_backward_plan: Callable[[], Plan[Any]],
        basis: FourierBasis,
    ) -> None:
        """Store the arguments, and build the projection of the terms."""
        self.network = network
        self._transposed = transposed
        self._build_backward_plan = build_backward_plan
        self._projection = basis.build_projection(transposed.coefficient_ranges)

    def build_tables(self, initial_layout: list[int]) -> None:
        """Store the wires of the input state's axes, slowest first."""
        self._initial_layout = initial_layout

    def compute_output_offsets(self, wires: Sequence[int]) -> IntArray:
        """Return the flat offsets that read the axes `wires` from the network's output."""
        return self.network.compute_offsets(wires, self._transposed.network.initial_wires)

    def compute_terms(self, state_offsets: IntArray, result_offsets: IntArray) -> None:
        """Propagate the outputs at these offsets backwards. `run_steps` must get the same ones."""
        transposed = self._transposed
        projection = self._projection
        plan = self._build_backward_plan()
        plan.build_tables(transposed.network.initial_wires)
        row_offsets = plan.compute_output_offsets(transposed.term_wires + self._initial_layout)
        output_offsets = np.concatenate([state_offsets, result_offsets])
        output_size = transposed.network.compute_size(transposed.network.initial_wires)
        state_size = self.network.compute_size(self._initial_layout)
        function_count = transposed.term_count if projection is None else projection.shape[1]
        terms = np.empty((len(output_offsets), function_count, state_size))
        step_table = np.zeros((1, 4), np.int64)

        def propagate_outputs(index_range: tuple[int, int]) -> None:
            """Fill `terms` for the outputs in `index_range`, which is (start, stop)."""
            run_steps = partial(plan.run_steps, plan.allocate_workspace(), np.empty((1, 0)))
            output = np.zeros((1, output_size))
            row = np.empty((transposed.term_count, state_size))
            for index in range(*index_range):
                threads.raise_if_cancelled()
                output[0, output_offsets[index]] = 1
                run_steps(step_table, output, NO_OFFSETS, row.reshape(1, -1), row_offsets)
                output[0, output_offsets[index]] = 0
                terms[index] = row if projection is None else projection.T @ row

        with threads.limit_blas_threads():
            thread_count = threads.get_available_thread_count()
            index_ranges = threads.split_index_range(len(terms), thread_count)
            threads.map_parallel(propagate_outputs, index_ranges)
        self._state_terms = terms[: len(state_offsets)]
        self._result_terms = terms[len(state_offsets) :]

    @property
    def has_parallel_stages(self) -> bool:
        """Whether the terms are large enough for threads to divide their weighted sums."""
        return self._state_terms.size >= _MIN_PARALLEL_TERM_SIZE

    def allocate_workspace(self) -> FloatArray:
        """Return space for a batch of matrices, shape (outputs, `BATCH_SIZE`, state size)."""
        output_count, _, state_size = self._state_terms.shape
        return np.empty((output_count, BATCH_SIZE, state_size))

    def run_steps(
        self,
        workspace: FloatArray,
        input_coefficients: FloatArray,
        step_table: IntArray,
        states: FloatArray,
        state_offsets: IntArray,
        results: FloatArray,
        result_offsets: IntArray,
    ) -> None:
        """Simulate one step for each row of `step_table`, as `ContractionPlan.run_steps` does."""
        with threads.limit_blas_threads():
            for start in range(0, len(step_table), BATCH_SIZE):
                batch = step_table[start : start + BATCH_SIZE]
                coefficients = input_coefficients[batch[:, INPUT_ROW]]
                weights = compute_term_weights(coefficients, self._transposed.coefficient_ranges)
                if self._projection is not None:
                    weights = weights @ self._projection
                if len(state_offsets):
                    source_states = self._advance_states(workspace, weights, batch, states)
                else:
                    source_states = _select_rows(states, batch[:, SOURCE_STATE])
                output_steps = np.flatnonzero(batch[:, OUTPUT_ROW] >= 0)
                if len(result_offsets) and len(output_steps):
                    output_states = _select_rows(source_states, output_steps)
                    values = _apply_terms(self._result_terms, weights[output_steps], output_states)
                    results[batch[output_steps, OUTPUT_ROW], : len(result_offsets)] = values

    def _advance_states(
        self, workspace: FloatArray, weights: FloatArray, batch: IntArray, states: FloatArray
    ) -> FloatArray:
        """Update `states` for the step table `batch`, whose terms have the `weights`.

        Returns:
            The state that each step has read, shape (steps, state size).
        """
        terms = self._state_terms
        indices = np.arange(len(batch))
        chunk_starts = np.maximum.accumulate(np.where(batch[:, SOURCE_STATE] == 0, indices, 0))
        positions = indices - chunk_starts
        # An assembled matrix is written and read once, whereas each position reads every term.
        if (positions.max() + 1) * terms.shape[1] <= 2 * len(batch) and chunk_starts[-1]:
            return self._advance_chunks(weights, batch, positions, states)
        matrices = workspace[:, : len(batch)]

        def assemble_rows(index_range: tuple[int, int]) -> None:
            """Sum the terms for the rows of `matrices` in `index_range`, which is (start, stop)."""
            rows = slice(*index_range)
            np.matmul(weights, terms[rows], out=matrices[rows])

        thread_count = threads.get_available_thread_count() if self.has_parallel_stages else 1
        threads.map_parallel(assemble_rows, threads.split_index_range(len(terms), thread_count))
        source_states = np.empty((len(batch), states.shape[1]))
        for step, entry in enumerate(batch.tolist()):
            source_states[step] = states[entry[SOURCE_STATE]]
            np.matmul(matrices[:, step], source_states[step], out=states[entry[TARGET_STATE]])
        return source_states

    def _advance_chunks(
        self, weights: FloatArray, batch: IntArray, positions: IntArray, states: FloatArray
    ) -> FloatArray:
        """Do the work of `_advance_states` with one matrix product for each position in a chunk.

        `positions` has each step's index among the steps of its chunk in `batch`.
        """
        source_states = states[batch[:, SOURCE_STATE]]
        target_states = np.empty(source_states.shape)
        for position in range(positions.max() + 1):
            steps = np.flatnonzero(positions == position)
            if position:
                source_states[steps] = target_states[steps - 1]
            target_states[steps] = _apply_terms(
                self._state_terms, weights[steps], source_states[steps]
            )
        for target_index, state in zip(batch[:, TARGET_STATE], target_states, strict=True):
            states[target_index] = state
        return source_states


def _apply_terms(terms: FloatArray, weights: FloatArray, source_states: FloatArray) -> FloatArray:
    """Return each step's weighted sum of `terms` times its source state, shape (steps, outputs)."""
    output_count, function_count, state_size = terms.shape
    step_count = len(source_states)
    values = np.empty((step_count, output_count))
    # With a small state, the products for all outputs would be many times larger than `terms`.
    block_size = max(1, MAX_PRODUCT_SIZE // (step_count * function_count))
    for start in range(0, output_count, block_size):
        outputs = slice(start, start + block_size)
        products = source_states @ terms[outputs].reshape(-1, state_size).T
        products = products.reshape(step_count, -1, function_count)
        np.matvec(products, weights, out=values[:, outputs])
    return values


def _select_rows(array: FloatArray, indices: IntArray) -> FloatArray:
    """Return `array[indices]`, without a copy if `indices` are consecutive."""
    if (np.diff(indices) == 1).all():
        return array[indices[0] : indices[-1] + 1]
    return array[indices]
