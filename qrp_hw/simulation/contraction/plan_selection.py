"""Estimate the cost of each kind of plan for a network, and select the fastest.

Like those of `cost_model`, the times are rough and are for one thread.
"""

import math
from functools import partial

from qrp_hw.simulation.contraction.cost_model import FMA_NANOSECONDS, partition_network
from qrp_hw.simulation.contraction.fourier_basis import FourierBasis
from qrp_hw.simulation.contraction.network import Network
from qrp_hw.simulation.contraction.plan import ContractionPlan
from qrp_hw.simulation.contraction.plan_types import PlanCandidate, PlanRequest
from qrp_hw.simulation.contraction.sparse_plan import SparsePlan, build_node_terms
from qrp_hw.simulation.contraction.transfer_plan import (
    BATCH_SIZE,
    MAX_PRODUCT_SIZE,
    TransferPlan,
    TransposedNetwork,
)
from qrp_hw.simulation.intrinsics.sparse import GROUP_SIZE, LANE_COUNT

_MAX_TRANSFER_BYTES = 2**29
_MAX_TRANSFER_TERM_COUNT = 3**6
_MAX_SPARSE_NODE_SIZE = 2**20
_BUILD_SPARSE_NODE_NANOSECONDS = 200e3
_APPLY_SPARSE_NODE_NANOSECONDS = 40.0
_SPARSE_ENTRY_NANOSECONDS = 0.18  # for one nonzero entry and one vector
_SPARSE_ROW_NANOSECONDS = 1.2  # for one row of a matrix and one vector
_TRANSFER_ROW_NANOSECONDS = 3e3
_TRANSFER_OUTPUT_NANOSECONDS = 20e3
_TRANSFER_SETUP_NANOSECONDS = 2e6
_MULTIPLY_ADD_NANOSECONDS = FMA_NANOSECONDS / 3  # of one number, in a matrix product of BLAS
_PRODUCT_NANOSECONDS = 0.4  # to write a number that stays in the cache, and to sum it
_ELEMENT_NANOSECONDS = 0.8  # to write a number that is not in the cache, and to read it once


def select_fastest_plan(
    request: PlanRequest, dense: PlanCandidate, basis: FourierBasis | None = None
) -> PlanCandidate:
    """Return the fastest plan for `request`: the `dense` one, a sparse one or a transfer plan.

    Without `basis`, the Fourier basis of the step's angles, there is no transfer plan.
    """
    setup_nanoseconds = len(request.network.nodes) * _BUILD_SPARSE_NODE_NANOSECONDS
    if (
        dense.nanoseconds < 2 * setup_nanoseconds
        or dense.row_nanoseconds < _TRANSFER_ROW_NANOSECONDS
    ):
        return dense
    fastest = dense
    sparse = estimate_sparse_plan(request.network, request.row_count)
    if sparse is not None and sparse.nanoseconds < fastest.nanoseconds:
        fastest = sparse
    if basis is not None:
        transfer = estimate_transfer_plan(request, basis, fastest.nanoseconds)
        if transfer is not None and transfer.nanoseconds < fastest.nanoseconds:
            fastest = transfer
    return fastest


def estimate_dense_plan(
    network: Network, row_count: int, max_term_elements: float = math.inf
) -> PlanCandidate:
    """Return the fastest `ContractionPlan`. `partition_network` documents the arguments."""
    partition = partition_network(network, row_count, max_term_elements=max_term_elements)
    return PlanCandidate(
        "dense",
        partial(ContractionPlan, network, partition),
        partition.estimate_nanoseconds(row_count),
        partition.estimate_bytes(),
        partition.row_nanoseconds,
    )


def estimate_sparse_plan(network: Network, row_count: int) -> PlanCandidate | None:
    """Return the `SparsePlan` for `row_count` rows, or None if `network` cannot have one."""
    if network.is_complex or not network.nodes:
        return None
    state_size = float(network.compute_size(network.initial_wires))
    peak_state_size = state_size
    constant_size = 0
    row_nanoseconds = 0.0
    for node in network.nodes:
        input_size = network.compute_size(node.input_wires)
        output_size = network.compute_size(node.output_wires)
        if node.term_count * input_size * output_size > _MAX_SPARSE_NODE_SIZE:
            return None
        terms, rows, _ = build_node_terms(network, node)
        member_count = max(state_size / input_size / LANE_COUNT, GROUP_SIZE)
        member_nanoseconds = len(rows) * _SPARSE_ENTRY_NANOSECONDS
        member_nanoseconds += output_size * _SPARSE_ROW_NANOSECONDS
        row_nanoseconds += _APPLY_SPARSE_NODE_NANOSECONDS + member_count * member_nanoseconds
        if node.coefficient_ranges:
            row_nanoseconds += terms.size * FMA_NANOSECONDS + len(rows) * _ELEMENT_NANOSECONDS
        constant_size += terms.size
        state_size *= output_size / input_size
        peak_state_size = max(peak_state_size, state_size)
    nanoseconds = len(network.nodes) * _BUILD_SPARSE_NODE_NANOSECONDS + row_count * row_nanoseconds
    memory_bytes = 8 * (3 * peak_state_size + 3 * constant_size)
    build_plan = partial(SparsePlan, network)
    return PlanCandidate("sparse", build_plan, nanoseconds, memory_bytes, row_nanoseconds)


def estimate_transfer_plan(
    request: PlanRequest, basis: FourierBasis, max_nanoseconds: float = math.inf
) -> PlanCandidate | None:
    """Return the `TransferPlan` for `request`, whose angles have the Fourier basis `basis`.

    The result is None if the plan is too large, or takes over `max_nanoseconds` even without its
    backward passes.
    """
    network, row_count, state_output_count, result_count = request
    column_ranges = [columns for node in network.nodes for columns in node.coefficient_ranges]
    term_count = math.prod(map(len, column_ranges))
    output_count = state_output_count + result_count
    state_size = network.compute_size(network.initial_wires)
    matrix_size = output_count * state_size
    if term_count > _MAX_TRANSFER_TERM_COUNT or 8 * matrix_size > _MAX_TRANSFER_BYTES:
        return None
    function_count = basis.count_functions(column_ranges)
    assembled_size = state_output_count * state_size
    buffer_size = BATCH_SIZE * (assembled_size + state_size + result_count + 2 * term_count)
    memory_bytes = 8.0 * (function_count * matrix_size + buffer_size + 2 * MAX_PRODUCT_SIZE)
    row_nanoseconds = (
        _TRANSFER_ROW_NANOSECONDS
        + function_count * (matrix_size + term_count) * _MULTIPLY_ADD_NANOSECONDS
        + (assembled_size + state_size + 4 * term_count) * _ELEMENT_NANOSECONDS
        + function_count * result_count * _PRODUCT_NANOSECONDS
    )
    nanoseconds = _TRANSFER_SETUP_NANOSECONDS + row_count * row_nanoseconds
    nanoseconds += output_count * _TRANSFER_OUTPUT_NANOSECONDS
    nanoseconds += 4 * term_count * matrix_size * _ELEMENT_NANOSECONDS
    if function_count < term_count:  # the terms are projected
        memory_bytes += 48 * term_count**2  # the complex matrices of `build_projection`
        nanoseconds += 20 * term_count**2 * _ELEMENT_NANOSECONDS
        nanoseconds += function_count * term_count * matrix_size * _MULTIPLY_ADD_NANOSECONDS
    if memory_bytes > _MAX_TRANSFER_BYTES or nanoseconds > max_nanoseconds:
        return None
    transposed = TransposedNetwork(network)
    backward_request = PlanRequest(transposed.network, output_count, 0, term_count * state_size)
    dense = estimate_dense_plan(transposed.network, output_count)
    backward = select_fastest_plan(backward_request, dense)
    memory_bytes += 2 * backward.memory_bytes
    if memory_bytes > _MAX_TRANSFER_BYTES:
        return None
    build_plan = partial(TransferPlan, network, transposed, backward.build_plan, basis)
    nanoseconds += backward.nanoseconds
    return PlanCandidate(
        "transfer", build_plan, nanoseconds, memory_bytes, row_nanoseconds, BATCH_SIZE
    )
