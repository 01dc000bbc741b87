"""The spread of the test error between runs, from few simulated runs."""

import numpy as np

from qrp_hw.planning.draw_evaluation import estimate_spread

RUN_COUNT = 4
ROW_COUNT = 300


def test_spread_from_shot_noise_is_never_far_too_small():
    generator = np.random.default_rng(0)
    row_scales = generator.uniform(0.5, 1.5, ROW_COUNT)
    trials = row_scales * generator.normal(size=(200, RUN_COUNT, ROW_COUNT)) ** 2
    expected = np.sqrt(2 * (row_scales**2).sum()) / ROW_COUNT
    ratios = np.array([estimate_spread(losses, 1) for losses in trials]) / expected
    assert trials.mean(axis=2).std(axis=1, ddof=1).min() < 0.2 * expected
    assert ratios.min() > 0.6  # four standard errors of an estimate with 48 degrees of freedom
    assert np.median(ratios) < 1.2


def test_spread_includes_differences_that_last_for_a_whole_run():
    losses = np.arange(RUN_COUNT)[:, None] + np.random.default_rng(0).random(ROW_COUNT)
    assert np.isclose(estimate_spread(losses, 1), np.arange(RUN_COUNT).std(ddof=1))


def test_single_run_has_no_spread():
    assert estimate_spread(np.random.default_rng(0).random((1, ROW_COUNT)), 1) == 0
