"""The arrays that the trajectory kernels read and write.

A block is `BLOCK_LANES` consecutive shots. Each real or imaginary part of an amplitude is one cache
line, with a lane for each shot of a block.
"""

from typing import NamedTuple

import numpy as np

from qrp_hw.simulation.contraction.fusion import to_real_matrices
from qrp_hw.simulation.intrinsics.gemm import offset_pointer
from qrp_hw.simulation.intrinsics.simd import BLOCK_LANES, LANES
from qrp_hw.simulation.kernel_types import Float32Array, FloatPointer, IntPointer, PackedBits
from qrp_hw.simulation.reset_memory import WordPointer
from qrp_hw.utils.array_types import AnyArray, FloatArray, IntArray
from qrp_hw.utils.jit import inline

BLOCKS_PER_WORD = LANES // BLOCK_LANES

# The kinds of operation. A preparation is a channel without inputs. It has a set of Kraus operators
# for each value of one qubit's carried bit or, for a quantum input, for each carry pattern.
APPLY_CHANNEL, MEASURE_QUBIT, PREPARE_QUBIT, PREPARE_INPUT = range(4)
PREPARATION_MATRICES_SIZE = 16  # one set of a qubit's preparation: two real matrices of 2 by 4

# The columns of `TrajectoryTables.operations`.
OPERATION_FIELD_COUNT = 10
KIND = 0
HEIGHT = 1  # the size of the wires on which the operation does not act
DEPTH = 2  # the real numbers in its input wires
WIDTH = 3  # the real numbers in its output wires
KRAUS_COUNT = 4
BIT_INDEX = 5  # the index of a measured or prepared qubit in the output bits
OFFSETS_START = 6  # an index into `offsets`
MATRICES_START = 7  # an index into `constants`, or into a row of `step_matrices`
IS_INPUT_DEPENDENT = 8  # whether the matrices are in `step_matrices`
IS_DIAGONAL = 9  # whether the most probable Kraus operator is a diagonal matrix


class TrajectoryTables(NamedTuple):
    """The operations of a step as flat arrays that numba can read.

    Attributes:
        operations: Shape (operations, `OPERATION_FIELD_COUNT`).
        offsets: For each operation, the element offsets of the state's other wires, and then those
            of its input wires.
        constants: The result of `pack_kraus_operators` for each constant channel.
        step_matrices: The same for the input-dependent channels, with a row for each step.
        state_offsets: The offset in the final tensor of each entry of the next hidden state.
        error_table: From `reset_memory.build_error_table`.
    """

    operations: IntArray
    offsets: IntArray
    constants: Float32Array
    step_matrices: Float32Array
    state_offsets: IntArray
    error_table: Float32Array


class TrajectoryState(NamedTuple):
    """The state of some words of 64 shots.

    Attributes:
        states: The hidden state vectors, shape (blocks, 2 * amplitudes, `BLOCK_LANES`).
        thresholds: For each shot, the squared norm below which it jumps.
        carried_bits: Shape (words, measured qubits), as `reset_memory` defines them.
    """

    states: Float32Array
    thresholds: Float32Array
    carried_bits: PackedBits


class TrajectoryBuffers(NamedTuple):
    """The working memory of one thread, for one block at a time.

    Attributes:
        tensors: Shape (2, size). Space for two of the largest intermediate states.
        scratch: Space for one shot's jump.
        outcomes: For each measured qubit, a mask of the lanes whose true outcome is 1.
    """

    tensors: Float32Array
    scratch: Float32Array
    outcomes: PackedBits


class StepPointers(NamedTuple):
    """`TrajectoryTables` for one step and `TrajectoryBuffers`, as pointers.

    numba counts the references to arrays atomically, which would be slow in inner functions.
    """

    operations: IntPointer
    offsets: IntPointer
    constants: FloatPointer
    step_matrices: FloatPointer
    error_table: FloatPointer
    first_tensor: FloatPointer
    second_tensor: FloatPointer
    scratch: FloatPointer
    outcomes: WordPointer
    qubit_count: int
    key: np.uint64  # of the step's random stream


class BlockPointers(NamedTuple):
    """The shots of one block.

    Attributes:
        state: Shape (entries, `BLOCK_LANES`).
        thresholds: One for each lane.
        carried_bits: A word for each measured qubit, in which lane 0 is the bit `first_lane`.
        first_lane: The position of the block in its word.
        shot_indices: For each lane, its shot's index in the random streams minus `first_shot`.
        first_shot: The offset of `shot_indices`.
    """

    state: FloatPointer
    thresholds: FloatPointer
    carried_bits: WordPointer
    first_lane: int
    shot_indices: IntPointer
    first_shot: int


@inline
def get_step_pointers(
    tables: TrajectoryTables, buffers: TrajectoryBuffers, step: int, key: np.uint64
) -> StepPointers:
    """Return the pointers for row `step` of `tables.step_matrices`, whose random key is `key`."""
    return StepPointers(
        offset_pointer(tables.operations, 0),
        offset_pointer(tables.offsets, 0),
        offset_pointer(tables.constants, 0),
        offset_pointer(tables.step_matrices, step * tables.step_matrices.shape[1]),
        offset_pointer(tables.error_table, 0),
        offset_pointer(buffers.tensors, 0),
        offset_pointer(buffers.tensors, buffers.tensors.shape[1]),
        offset_pointer(buffers.scratch, 0),
        offset_pointer(buffers.outcomes, 0),
        len(buffers.outcomes),
        key,
    )


@inline
def get_block_pointers(
    shots: TrajectoryState, index: int, shot_indices: IntPointer, first_shot: int
) -> BlockPointers:
    """Return the pointers to block `index` of `shots`.

    The shot of a lane has the index `first_shot + shot_indices[lane]` in the random streams.
    """
    word, position = divmod(index, BLOCKS_PER_WORD)
    return BlockPointers(
        offset_pointer(shots.states, index * shots.states.shape[1] * BLOCK_LANES),
        offset_pointer(shots.thresholds, index * BLOCK_LANES),
        offset_pointer(shots.carried_bits, word * shots.carried_bits.shape[1]),
        position * BLOCK_LANES,
        shot_indices,
        int(np.int64(first_shot)),
    )


def compute_norm_weights(operators: AnyArray) -> FloatArray:
    """Return the weights that give the squared norm of `K @ a`, for each K of `operators`.

    `operators` is complex, with the shape (..., outputs, n). The result has the shape (..., n^2).
    It weights the products of the amplitudes a: entry (i, j) of those is the real part of
    `conj(a[i]) * a[j]` if i >= j, and its imaginary part otherwise.
    """
    effects = operators.conj().mT @ operators
    size = effects.shape[-1]
    is_lower = np.tri(size, dtype=bool)
    weights = np.where(is_lower, effects.real, -effects.imag)
    weights *= 2 - np.eye(size, dtype=weights.dtype)
    return weights.reshape(*effects.shape[:-2], size**2)


def pack_kraus_operators(kraus_operators: AnyArray) -> FloatArray:
    """Flatten complex `kraus_operators` (rows, operators, outputs, inputs) for the kernels.

    Each row of the result holds every operator as a real matrix with the axes (inputs, outputs). If
    there are several, an array of shape (inputs^2, operators) follows, whose rows are padded to
    whole blocks. Its column k is the sum of `compute_norm_weights` of the operators from k on.
    """
    row_count, kraus_count = kraus_operators.shape[:2]
    matrices = to_real_matrices(kraus_operators.reshape(-1, *kraus_operators.shape[2:]).mT)
    matrices = matrices.reshape(row_count, -1)
    if kraus_count == 1:
        return matrices
    weights = compute_norm_weights(kraus_operators)
    tail_sums = np.zeros((row_count, weights.shape[2], kraus_count + -kraus_count % BLOCK_LANES))
    tail_sums[:, :, :kraus_count] = weights[:, ::-1].cumsum(axis=1)[:, ::-1].mT
    return np.hstack([matrices, tail_sums.reshape(row_count, -1)])
