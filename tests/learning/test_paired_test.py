"""The paired test's significance, and its false-positive rate with correlated and rare errors."""

import numpy as np
import pytest
from scipy.signal import lfilter

from qrp_hw.learning.paired_test import compare_losses, estimate_mean_skewness, find_critical_value
from qrp_hw.learning.uncertainty import estimate_block_length, estimate_mean_variance

ROW_COUNT = 2000


def draw_bursts(generator):
    """Return about ten decaying bursts, with the mean 0.75."""
    heights = generator.exponential(30, ROW_COUNT) * (generator.random(ROW_COUNT) < 0.005)
    return lfilter([1], [1, -0.8], heights)


@pytest.mark.parametrize("is_shared", [True, False])
def test_bursts_of_errors_do_not_raise_the_false_positive_rate(is_shared):
    """At a rate of 2.3%, over 22 of 500 have the probability 0.002.

    Without the correction for skewness, bursts in the tested model alone give about 50.
    """
    generator = np.random.default_rng(0)
    false_positive_count = 0
    for _ in range(500):
        losses = lfilter([1], [1, -0.5], generator.normal(size=(2, ROW_COUNT))) ** 2
        if is_shared:
            losses *= (1 + draw_bursts(generator)) ** 2
        else:
            losses[0] += draw_bursts(generator)
            losses[1] += 0.75
        false_positive_count += compare_losses(*losses, 1).is_significant
    assert false_positive_count <= 22


def test_exchanging_the_models_negates_the_result():
    first, second = np.random.default_rng(0).exponential([[1], [1.6]], (2, 500))
    test = compare_losses(first, second, 1)
    assert test.is_significant
    assert compare_losses(second, first, 1) == pytest.approx((-test.gain, test.stderr, -test.sigma))


def test_constant_gains_have_finite_results():
    ones = np.ones(50)
    assert compare_losses(ones, ones, 1).p_value == 0.5
    assert compare_losses(ones, ones + 1e-9, 1).sigma == 0
    assert 5 < compare_losses(0 * ones, ones, 1).sigma < np.inf


@pytest.mark.parametrize("sign", [1, -1])
def test_the_critical_value_gives_its_sigma(sign):
    gains = sign * draw_bursts(np.random.default_rng(1))
    critical_value, _ = find_critical_value(
        3, ROW_COUNT, estimate_block_length(gains, 1), estimate_mean_skewness(gains, 1)
    )
    gains += critical_value * estimate_mean_variance(gains, 1)[0] ** 0.5 - gains.mean()
    assert compare_losses(np.zeros(ROW_COUNT), gains, 1).sigma == pytest.approx(3)
