"""Correlate the shots of consecutive rows, without changing the distribution of any row.

Each outcome is 1 if its latent, a standard normal number, is below a threshold from its table. A
row's latents start as independent draws, and are then rotated pairwise with what remains of the
latents of earlier rows. Rotations leave independent normal numbers independent, so each row has
exactly the distribution of its tables, whatever the angles are.

The latents of one shot are in `LAG_COUNT + 1` slots, each with an item for every bit. The slot of a
row is its index in its chunk, modulo that count. A link is a lag together with a pair of bits.
"""

import math
from collections.abc import Sequence

import numpy as np

from qrp_hw.simulation.clusters.draw_order import Draw
from qrp_hw.simulation.clusters.lag_covariances import LAG_COUNT, LagCovariances
from qrp_hw.simulation.clusters.outcome_tables import OutcomeTable
from qrp_hw.simulation.intrinsics.gemm import offset_pointer
from qrp_hw.simulation.intrinsics.simd import LANES, fill_lanes, load_lanes, store_lanes
from qrp_hw.simulation.kernel_types import Float32Array
from qrp_hw.utils.array_types import FloatArray, IntArray
from qrp_hw.utils.jit import inline, kernel

SLOT_COUNT = LAG_COUNT + 1
_MAX_SINE = 0.99
_MIN_LATENT_FRACTION = 0.3  # it limits the angle of a link whose earlier latent is mostly used up
_REFINEMENT_COUNT = 3


def compute_latent_correlations(
    draws: Sequence[Draw],
    tables: Sequence[OutcomeTable],
    thresholds: Sequence[FloatArray],
    covariances: LagCovariances,
) -> Float32Array:
    """Return the correlations of latents that give the outcomes about the `covariances`.

    An outcome's innovation is what its linear dependence on its parents does not explain. The
    covariance of two innovations is expanded to the second order in the correlation of their
    latents. `thresholds` has those of each of `tables`. The shape is that of `covariances.values`.
    """
    row_count = len(covariances.values)
    # For each bit: the weight of each bit in its innovation, and two Hermite coefficients.
    innovation_weights: dict[int, dict[int, FloatArray]] = {}
    linear_terms, quadratic_terms = np.empty((2, len(draws), row_count))
    for draw, table, threshold in zip(draws, tables, thresholds, strict=True):
        densities = table.cell_weights * np.exp(-(threshold**2) / 2) * math.sqrt(2 / math.pi)
        linear_terms[draw.bit] = densities.sum(axis=1)
        quadratic_terms[draw.bit] = (densities * threshold).sum(axis=1)
        innovation_weights[draw.bit] = {draw.bit: np.ones(row_count)}
        cells = np.arange(threshold.shape[1])
        for index, parent in enumerate(draw.parents):
            mask = 1 << index
            effects = table.probabilities[:, cells | mask] - table.probabilities[:, cells & ~mask]
            innovation_weights[draw.bit][parent] = -(table.cell_weights * effects).sum(axis=1)

    lags = np.arange(1, SLOT_COUNT)[:, None]
    earlier_rows = np.maximum(np.arange(row_count) - lags, 0)
    pairs = [(earlier, later) for earlier, later in covariances.pairs.tolist()]
    pair_values = dict(zip(pairs, np.ascontiguousarray(covariances.values.T), strict=True))
    correlations = np.empty((len(pairs), LAG_COUNT, row_count), np.float32)
    for index, (earlier, later) in enumerate(pairs):
        covariance = np.zeros((LAG_COUNT, row_count))
        for earlier_bit, earlier_weights in innovation_weights[earlier].items():
            delayed_weights = earlier_weights[earlier_rows]
            for later_bit, later_weights in innovation_weights[later].items():
                values = pair_values.get((earlier_bit, later_bit))
                if values is not None:
                    covariance += delayed_weights * later_weights * values
        linear = linear_terms[earlier, earlier_rows] * linear_terms[later]
        quadratic = quadratic_terms[earlier, earlier_rows] * quadratic_terms[later] / 2
        root = np.sqrt(np.maximum(linear**2 + 4 * quadratic * covariance, 0))
        correlations[index] = np.clip(2 * covariance / (linear + root + 1e-12), -1, 1)
    return np.ascontiguousarray(correlations.T)


@inline
def rotate_latents(slots: Float32Array, row: int, pairs: IntArray, sines: Float32Array) -> None:
    """Rotate the latents of `row` in `slots` with those of the earlier rows, once for each link.

    `slots` has shape (`SLOT_COUNT`, bits, a multiple of 64 shots). `pairs` has the (earlier bit,
    later bit) of each pair, and `sines` has the sine of each angle, shape (`LAG_COUNT`, pairs).
    """
    slot_count, bit_count, width = slots.shape
    for lag in range(min(row, len(sines)), 0, -1):
        earlier_offset = (row - lag) % slot_count * bit_count
        later_offset = row % slot_count * bit_count
        for pair in range(len(pairs)):
            sine = sines[lag - 1, pair]
            sine_lanes = fill_lanes(sine)
            cosine_lanes = fill_lanes(np.float32(math.sqrt(1 - sine * sine)))
            for lane in range(0, width, LANES):
                earlier = offset_pointer(slots, (earlier_offset + pairs[pair, 0]) * width + lane)
                later = offset_pointer(slots, (later_offset + pairs[pair, 1]) * width + lane)
                earlier_lanes = load_lanes(earlier)
                later_lanes = load_lanes(later)
                store_lanes(later, cosine_lanes * later_lanes + sine_lanes * earlier_lanes)
                store_lanes(earlier, cosine_lanes * earlier_lanes - sine_lanes * later_lanes)


@kernel
def solve_rotations(correlations: Float32Array, pairs: IntArray, bit_count: int) -> Float32Array:
    """Return the sines for `rotate_latents` that give the latents of one chunk `correlations`.

    Both have shape (rows, `LAG_COUNT`, pairs). The function applies the rotations to each slot's
    covariances with the latents of the last rows, and corrects the sines by the remaining error.
    """
    lag_count = correlations.shape[1]
    slot_count = lag_count + 1
    width = -(-lag_count * bit_count // LANES) * LANES
    covariances = np.zeros((slot_count, bit_count, width), np.float32)
    rotated = np.zeros_like(covariances)
    sines = np.zeros_like(correlations)
    for row in range(len(correlations)):
        slot = row % slot_count
        covariances[slot] = 0
        for _ in range(_REFINEMENT_COUNT):
            for lag in range(1, min(row, lag_count) + 1):
                earlier_slot = (row - lag) % slot_count
                for pair in range(len(pairs)):
                    earlier, later = pairs[pair]
                    column = (row - lag) % lag_count * bit_count + earlier
                    error = correlations[row, lag - 1, pair] - rotated[slot, later, column]
                    fraction = max(covariances[earlier_slot, earlier, column], _MIN_LATENT_FRACTION)
                    sine = sines[row, lag - 1, pair] + error / fraction
                    sines[row, lag - 1, pair] = min(max(sine, -_MAX_SINE), _MAX_SINE)
            _copy_floats(covariances.reshape(-1), rotated.reshape(-1))
            rotate_latents(rotated, row, pairs, sines[row])
        covariances, rotated = rotated, covariances
        rotated[(row + 1) % slot_count] = 0
        # The latents of this row replace those of the oldest row as columns.
        first_column = row % lag_count * bit_count
        covariances[:, :, first_column : first_column + bit_count] = 0
        for bit in range(bit_count):
            covariances[slot, bit, first_column + bit] = 1
    return sines


@inline
def _copy_floats(source: Float32Array, target: Float32Array) -> None:
    """Copy the flat array `source` to `target`, faster than numba's assignment to a slice."""
    for index in range(len(source)):
        target[index] = source[index]
