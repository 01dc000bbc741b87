"""Fuse a network's nodes into blocks, and group the blocks into stages that fit in the cache.

A wire is a numbered tensor index, and a layout lists the wires of the state's axes, slowest first.
A block is the matrix of several consecutive nodes. A slice is the part of the state in which some
wires have a fixed index. A stage applies several blocks to one slice before it reads the next.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qrp_hw.simulation.contraction.network import Network, Node
from qrp_hw.utils.array_types import AnyArray, FloatArray

MAX_SLICE_SIZE = 2**14  # real numbers in the slice of a state that a stage processes at once
_MIN_CONTIGUOUS_SIZE = 16  # adjacent numbers that a stage reads, so that it uses whole cache lines
_LOOKAHEAD_BLOCK_COUNT = 200


class Block(NamedTuple):
    """Consecutive nodes, contracted into one tensor. Wires of size 1 are omitted.

    `tensor` has shape (terms, inputs, outputs). The other attributes are as in `Node`.
    """

    tensor: AnyArray
    input_wires: list[int]
    output_wires: list[int]
    coefficient_ranges: list[range]


class Stage(NamedTuple):
    """Blocks that are all applied to one slice of the state before the next slice is read.

    A slice includes every index of `slice_wires`, and one fixed index of each other wire.
    """

    slice_wires: list[int]
    blocks: list[Block]


def fuse_nodes(
    network: Network, nodes: Sequence[Node], is_reversed: bool, output_order: list[int]
) -> Block:
    """Contract consecutive `nodes` over their shared wires (tensor indices) into one `Block`.

    Args:
        network: The network of `nodes`, which gives the wires' sizes.
        nodes: The tensors to contract, in the order of application.
        is_reversed: Whether to start from the last node. It changes only the cost and the rounding.
        output_order: The block's output wires that occur in this list come first, in this order.
    """
    axes: list[int] = []  # wire numbers, and ~k for the axis of the terms of node k
    tensor: AnyArray = np.ones(())
    indices = range(len(nodes))
    for index in reversed(indices) if is_reversed else indices:
        node = nodes[index]
        wires = [*node.output_wires, *node.input_wires]
        shape = [node.term_count, *(network.wire_sizes[wire] for wire in wires)]
        factor = node.build_tensor().reshape(shape).squeeze()
        labels = [label for label, size in zip([~index, *wires], shape, strict=True) if size > 1]
        common_wires = [wire for wire in labels if wire in axes]
        if common_wires:
            tensor_axes = [axes.index(wire) for wire in common_wires]
            factor_axes = [labels.index(wire) for wire in common_wires]
            tensor = _contract_axes(tensor, factor, tensor_axes, factor_axes)
        elif len(nodes) > 1:
            tensor = np.multiply.outer(tensor, factor)
        else:
            tensor = factor
        axes = [label for label in axes + labels if label not in common_wires]

    input_wires: list[int] = []
    produced_wires: list[int] = []
    coefficient_ranges: list[range] = []
    for node in nodes:
        input_wires += [wire for wire in node.input_wires if wire in axes]
        produced_wires += [wire for wire in node.output_wires if wire in axes]
        coefficient_ranges += node.coefficient_ranges
    ordered_wires = dict.fromkeys(output_order + produced_wires)
    output_wires = [wire for wire in ordered_wires if wire in produced_wires]
    term_axes = sorted((label for label in axes if label < 0), reverse=True)
    tensor = tensor.transpose(
        [axes.index(label) for label in term_axes + input_wires + output_wires]
    )
    tensor = tensor.reshape(
        -1, network.compute_size(input_wires), network.compute_size(output_wires)
    )
    return Block(tensor, input_wires, output_wires, coefficient_ranges)


def _contract_axes(
    left: AnyArray, right: AnyArray, left_axes: list[int], right_axes: list[int]
) -> AnyArray:
    """Return `np.tensordot(left, right, (left_axes, right_axes))`, without its slow validation."""
    left_free_axes = [axis for axis in range(left.ndim) if axis not in left_axes]
    right_free_axes = [axis for axis in range(right.ndim) if axis not in right_axes]
    left = left.transpose(left_free_axes + left_axes)
    right = right.transpose(right_axes + right_free_axes)
    size = math.prod(right.shape[: len(right_axes)])
    product = left.reshape(-1, size).dot(right.reshape(size, -1))
    return product.reshape(left.shape[: len(left_free_axes)] + right.shape[len(right_axes) :])


def group_into_stages(
    network: Network, blocks: list[Block], layout: list[int]
) -> tuple[list[Stage], list[int]]:
    """Group `blocks` into stages, each of which is one pass over the state.

    A large state does not fit in the cache. A stage therefore processes one slice at a time: a part
    of the state in which the wires (tensor indices) that its blocks do not need are fixed.

    Args:
        network: The network of `blocks`, which gives the wires' sizes.
        blocks: The matrices of the fused nodes, in the order of application.
        layout: The wires of the initial state's axes, slowest first.

    Returns:
        The stages in order, and the wires of the final state's axes, slowest first.
    """
    stages = []
    pending_blocks = list(blocks)
    while pending_blocks:
        stage = _extract_stage(network, pending_blocks, layout)
        stages.append(stage)
        outer_wires = [wire for wire in layout if wire not in stage.slice_wires]
        slice_wires = stage.slice_wires
        for block in stage.blocks:
            slice_wires = _replace_block_wires(slice_wires, block)
        layout = outer_wires + slice_wires
    return stages, layout


def _extract_stage(network: Network, pending_blocks: list[Block], layout: list[int]) -> Stage:
    """Remove the blocks of the next stage from `pending_blocks`, and return that stage.

    The stage takes the first pending block. It takes more while its slice, the part of the state
    that it processes at once, has at most `MAX_SLICE_SIZE` real numbers. A later block may be
    reordered to join the stage, unless it would enlarge the state early. `layout` lists the wires
    (tensor indices) of the state before the stage, slowest first.
    """
    max_size = MAX_SLICE_SIZE // (2 if network.is_complex else 1)
    slice_wires = list(layout)
    if network.compute_size(layout) > max_size:
        slice_wires = [
            wire
            for axis, wire in enumerate(layout)
            if network.compute_size(layout[axis + 1 :]) < _MIN_CONTIGUOUS_SIZE
        ]
    outer_wires = [wire for wire in layout if wire not in slice_wires]
    current_wires = list(slice_wires)  # the wires of a slice after the blocks so far
    peak_size = network.compute_size(slice_wires)
    stage_blocks: list[Block] = []
    while pending_blocks:
        candidates = []  # (peak slice size, index of the block, wires that the slice must gain)
        lookahead = _LOOKAHEAD_BLOCK_COUNT if outer_wires else 1
        for index, block in enumerate(pending_blocks[:lookahead]):
            growth = network.compute_growth(block.input_wires, block.output_wires)
            added_wires = [wire for wire in block.input_wires if wire not in current_wires]
            is_ready = all(wire in outer_wires for wire in added_wires)
            if is_ready and (growth <= 1 or index == 0):
                size = max(peak_size, network.compute_size(current_wires) * growth)
                candidates.append((network.compute_size(added_wires) * size, index, added_wires))
        size, index, added_wires = min(candidates) if stage_blocks else candidates[0]
        if size > max_size and stage_blocks:
            break
        block = pending_blocks.pop(index)
        stage_blocks.append(block)
        peak_size = int(size)
        slice_wires += added_wires
        outer_wires = [wire for wire in outer_wires if wire not in added_wires]
        current_wires = _replace_block_wires(added_wires + current_wires, block)
    return Stage(sorted(slice_wires, key=layout.index), stage_blocks)


def _replace_block_wires(wires: list[int], block: Block) -> list[int]:
    """Return the axes that a tensor with the axes `wires` has after `block` is applied.

    They are `wires` without the block's input wires, followed by its output wires.
    """
    return [wire for wire in wires if wire not in block.input_wires] + block.output_wires


def to_real_matrices(matrices: AnyArray, *, is_input_complex: bool = True) -> FloatArray:
    """Convert complex `matrices` (terms, inputs, outputs) to real ones that act on row vectors.

    The vectors store each imaginary part after its real part. The result has shape
    (terms, 2 * inputs, 2 * outputs), or (terms, inputs, 2 * outputs) for real input vectors.
    """
    term_count, input_size, output_size = matrices.shape
    part_count = 2 if is_input_complex else 1
    expanded = np.empty((term_count, input_size, part_count, output_size), complex)
    expanded[:, :, 0] = matrices
    if is_input_complex:
        expanded[:, :, 1] = 1j * matrices
    return expanded.view(float).reshape(term_count, -1, 2 * output_size)
