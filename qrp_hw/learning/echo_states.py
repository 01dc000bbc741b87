"""The echo state networks of the baseline `esn`, and their states.

A network equals the `Reservoir` that reservoirpy builds with the seed 0, a recurrent connectivity
of 2%, dense uniform input weights and a uniform bias in [-0.5, 0.5]. The same random numbers are
drawn here, because importing reservoirpy takes longer than a short forecast.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np

from qrp_hw.learning import lazy_matrix
from qrp_hw.learning.echo_state_kernel import advance_networks
from qrp_hw.learning.lazy_matrix import FeatureMatrix, LazyMatrix, materialize_if_small
from qrp_hw.utils.array_types import FloatArray, IntArray
from qrp_hw.utils.content_cache import load_or_compute

BLOCK_STEP_COUNT = 256
CACHED_BLOCK_COUNT = 32
# All settings advance together if the states of each take at most this part of `MAX_DENSE_BYTES`.
MAX_JOINT_FRACTION = 0.4
_CONNECTIVITY = 0.02
_MIN_SPECTRAL_RADIUS = 1e-8


class EchoStateSetting(NamedTuple):
    """The hyperparameters of an echo state network, with reservoirpy's meanings."""

    spectral_radius: float
    input_scaling: float
    leak_rate: float


class EchoStateWeights(NamedTuple):
    """The random weights that all settings share.

    Attributes:
        row_starts: The `indptr` of the recurrent matrix in CSR format.
        columns: Its `indices`.
        recurrent_weights: Its `data`, for a spectral radius of 1.
        input_weights: Shape (channels, units), for an input scaling of 1.
        bias: Shape (units,).
    """

    row_starts: IntArray
    columns: IntArray
    recurrent_weights: FloatArray
    input_weights: FloatArray
    bias: FloatArray


@dataclass(frozen=True, eq=False)
class EchoStateNetwork:
    """A random recurrent network of tanh units."""

    weights: EchoStateWeights
    setting: EchoStateSetting

    def compute_states(self, inputs: FloatArray, initial_states: FloatArray) -> FloatArray:
        """Return the state after each of `inputs`, which has shape (series, steps, channels).

        `initial_states` has shape (series, units), and the result (series, steps, units).
        """
        [states] = _compute_states(self.weights, [self.setting], inputs, initial_states)
        return states


def build_network(
    unit_count: int, channel_count: int, setting: EchoStateSetting
) -> EchoStateNetwork:
    """Return the network with `unit_count` units and `channel_count` inputs."""
    return EchoStateNetwork(_draw_weights(unit_count, channel_count), setting)


def iterate_state_matrices(
    unit_count: int, settings: Sequence[EchoStateSetting], inputs: FloatArray
) -> Iterator[FeatureMatrix]:
    """Yield the result of `build_state_matrix` for the network of each of `settings`.

    The networks advance together in one pass over `inputs`, if all their states fit in memory.
    """
    series_count, step_count, channel_count = inputs.shape
    weights = _draw_weights(unit_count, channel_count)
    state_bytes = 8 * series_count * step_count * unit_count
    if state_bytes <= MAX_JOINT_FRACTION * lazy_matrix.MAX_DENSE_BYTES:
        zero_states = np.zeros((series_count, unit_count))
        remaining_states = _compute_states(weights, settings, inputs, zero_states)
        while remaining_states:  # a matrix is freed as soon as the caller discards it
            yield remaining_states.pop(0).reshape(-1, unit_count)
        return
    for setting in settings:
        yield materialize_if_small(build_state_matrix(EchoStateNetwork(weights, setting), inputs))


def build_state_matrix(network: EchoStateNetwork, inputs: FloatArray) -> LazyMatrix:
    """Return the states of `network`, with shape (series * steps, units).

    `inputs` has shape (series, steps, channels), and every series starts from the zero state. The
    matrix stores one state for each `BLOCK_STEP_COUNT` steps, and recomputes the others from them.
    """
    series_count, step_count, _ = inputs.shape
    unit_count = len(network.weights.bias)
    zero_state = np.zeros(unit_count)
    # checkpoints[series_index][block_index] is the state before the block's first step.
    checkpoints = [{0: zero_state} for _ in range(series_count)]

    @lru_cache(CACHED_BLOCK_COUNT)
    def run_block(series_index: int, block_index: int) -> FloatArray:
        """Return the states of one block of steps, and store the next block's checkpoint."""
        series_checkpoints = checkpoints[series_index]
        start = block_index * BLOCK_STEP_COUNT
        stop = start + BLOCK_STEP_COUNT
        block_inputs = inputs[None, series_index, start:stop]
        [states] = network.compute_states(block_inputs, series_checkpoints[block_index][None])
        if stop < step_count:
            series_checkpoints[block_index + 1] = states[-1].copy()
        return np.asarray(states)

    def compute_rows(rows: IntArray) -> FloatArray:
        """Return the network's states at `rows`, by running the blocks that contain them."""
        offsets = rows % step_count % BLOCK_STEP_COUNT
        block_starts = rows - offsets
        states = np.empty((len(rows), unit_count))
        for block_start in np.unique(block_starts).tolist():
            series_index, step_index = divmod(block_start, step_count)
            block_index = step_index // BLOCK_STEP_COUNT
            for earlier_index in range(len(checkpoints[series_index]) - 1, block_index):
                run_block(series_index, earlier_index)
            in_block = block_starts == block_start
            states[in_block] = run_block(series_index, block_index)[offsets[in_block]]
        return states

    return LazyMatrix((series_count * step_count, unit_count), compute_rows)


def _compute_states(
    weights: EchoStateWeights,
    settings: Sequence[EchoStateSetting],
    inputs: FloatArray,
    initial_states: FloatArray,
) -> list[FloatArray]:
    """Return the result of `EchoStateNetwork.compute_states` for each of `settings`."""
    states = [np.empty((*inputs.shape[:2], len(weights.bias))) for _ in settings]
    advance_networks(
        *weights,
        *(tuple(map(float, values)) for values in zip(*settings, strict=True)),
        np.array(inputs, float, order="C"),
        np.array(initial_states, float, order="C"),
        tuple(states),
    )
    return states


@cache
def _draw_weights(unit_count: int, channel_count: int) -> EchoStateWeights:
    """Return the weights that reservoirpy draws for the seed 0."""
    input_generator, _, bias_generator = _spawn_generators()
    row_starts, columns, recurrent_weights = load_recurrent_weights(unit_count)
    input_weights = _draw_uniform(input_generator, 1.0, unit_count * channel_count)
    return EchoStateWeights(
        row_starts,
        columns,
        recurrent_weights,
        input_weights.reshape(unit_count, channel_count).T.copy(),
        _draw_uniform(bias_generator, 0.5, unit_count),
    )


@cache
def load_recurrent_weights(unit_count: int) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the result of `_draw_recurrent_weights`, from the content cache if it is there."""
    draw_weights = partial(_draw_recurrent_weights, unit_count)
    return load_or_compute("echo state network", unit_count, draw_weights)


def _spawn_generators() -> list[np.random.Generator]:
    """Return new generators of the input weights, the recurrent weights and the bias."""
    return np.random.default_rng(0).spawn(3)


def _draw_uniform(generator: np.random.Generator, limit: float, count: int) -> FloatArray:
    """Draw `count` numbers in [-limit, limit], and shuffle them as reservoirpy does."""
    values = generator.uniform(-limit, limit, count)
    shuffled = np.empty(count)
    shuffled[generator.choice(count, count, replace=False)] = values
    return shuffled


def _draw_recurrent_weights(unit_count: int) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the `row_starts`, the `columns` and the `recurrent_weights` of `EchoStateWeights`."""
    from scipy.sparse import random_array
    from scipy.sparse.linalg import eigs

    _, generator, _ = _spawn_generators()
    matrix = random_array(
        (unit_count, unit_count),
        density=_CONNECTIVITY,
        format="csr",
        rng=generator,
        data_sampler=generator.standard_normal,
    )
    [eigenvalue] = eigs(
        matrix, k=1, v0=np.ones(unit_count), maxiter=20 * unit_count, return_eigenvectors=False
    )
    weights = matrix.data / max(abs(eigenvalue), _MIN_SPECTRAL_RADIUS)
    return matrix.indptr.astype(int), matrix.indices.astype(int), weights
