"""Corrected shots follow the target distribution, and differ from the sampled ones minimally."""

import numpy as np
from scipy.linalg import hadamard

from qrp_hw.programs.shot_ranges import pack_shots
from qrp_hw.simulation.shot_correction import correct_shots

SHOTS = 2**17
SAMPLED = np.array([[0.4, 0.3, 0.2, 0.1], [0.25, 0.25, 0.25, 0.25], [0.9, 0.0, 0.05, 0.05]])
TARGET = np.array([[0.38, 0.33, 0.2, 0.09], [0.25, 0.25, 0.25, 0.25], [0.8, 0.1, 0.1, 0.0]])


def sample_outcomes():
    rng = np.random.default_rng(0)
    return np.array([rng.choice(4, SHOTS, p=probabilities) for probabilities in SAMPLED])


def correct_outcomes(outcomes, first_shot=0):
    bits = pack_shots(np.stack([outcomes & 1, outcomes >> 1], axis=1).astype(np.uint8))
    row_keys = np.arange(3, dtype=np.uint64)
    correct_shots(bits, SAMPLED @ hadamard(4), TARGET @ hadamard(4), row_keys, first_shot)
    unpacked = np.unpackbits(bits.view(np.uint8), axis=2, bitorder="little")
    return unpacked[:, 0] + 2 * unpacked[:, 1]


def test_corrected_shots_have_the_target_distribution_after_the_fewest_changes():
    outcomes = sample_outcomes()
    corrected = correct_outcomes(outcomes)
    tolerance = 2 / np.sqrt(SHOTS)  # four standard errors of a frequency
    frequencies = [np.bincount(row, minlength=4) / SHOTS for row in corrected]
    np.testing.assert_allclose(frequencies, TARGET, atol=tolerance)
    total_variation = abs(TARGET - SAMPLED).sum(axis=1) / 2
    changed_fractions = (corrected != outcomes).mean(axis=1)
    np.testing.assert_allclose(changed_fractions, total_variation, atol=tolerance)


def test_a_corrected_shot_does_not_depend_on_the_batch():
    outcomes = sample_outcomes()[:, :4096]
    batch = slice(1001, 1001 + 2048)
    expected = correct_outcomes(outcomes)[:, batch]
    np.testing.assert_array_equal(correct_outcomes(outcomes[:, batch], batch.start), expected)
