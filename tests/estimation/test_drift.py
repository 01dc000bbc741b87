"""The size and power of the test for drift between jobs."""

import numpy as np
import pytest

from qrp_hw.estimation.drift import DriftTest
from qrp_hw.programs.shot_ranges import ShotBatch, ShotRange, pack_shots


def run_drift_test(generator, one_probabilities, shots=200):
    """Return the drift among jobs that measure 1 with the given probabilities, one for each job.

    Each shot repeats an outcome for ten rows, so the rows are strongly correlated.
    """
    drift_test = DriftTest()
    for job_number, probability in enumerate(one_probabilities):
        for output_start in (0, 50):
            outcomes = np.repeat(generator.random((5, 4, shots)) < probability, 10, axis=0)
            first_shot = job_number * shots
            shot_range = ShotRange(0, output_start, output_start + 50, 0, 0, first_shot, shots)
            batch = ShotBatch(shot_range, pack_shots(outcomes))
            list(drift_test.observe_batches(job_number, [batch]))
    return drift_test.compute_result()


@pytest.mark.parametrize("probability", [0.5, 0.03])
def test_false_positive_rate_matches_significance_level(probability):
    generator = np.random.default_rng(0)
    p_values = np.array([run_drift_test(generator, [probability] * 3).p_value for _ in range(600)])
    assert 0.01 < (p_values < 0.05).mean() < 0.075


def test_shifted_job_is_identified():
    drift = run_drift_test(np.random.default_rng(0), [0.5, 0.4, 0.5, 0.5])
    assert drift.job == 1
    assert drift.p_value < 1e-6
    assert drift.shift == pytest.approx(0.15, abs=0.06)


def test_single_job_has_no_drift_result():
    assert run_drift_test(np.random.default_rng(0), [0.5]) is None
