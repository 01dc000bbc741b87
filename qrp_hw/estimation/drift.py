"""A hypothesis test for device drift between jobs whose shots are pooled."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from qrp_hw.programs.shot_ranges import ShotBatch
from qrp_hw.utils.array_types import FloatArray

DRIFT_SIGNIFICANCE_LEVEL = 0.001
_SHOTS_PER_GROUP = 8  # one byte of packed outcomes
_MIN_GROUP_COUNT = 4


class Drift(NamedTuple):
    """The most significant difference between one job and the others that measured its rows.

    Attributes:
        p_value: The p-value of the null hypothesis that no job differs, with a Bonferroni
            correction for the number of jobs and bits.
        job: The number of the job that differs.
        bit: The index of the qubit's bit within a row.
        shift: The qubit's mean outcome (in [-1, 1]) in that job, minus the pooled mean.
    """

    p_value: float
    job: int
    bit: int
    shift: float

    def __str__(self) -> str:
        if self.p_value >= DRIFT_SIGNIFICANCE_LEVEL:
            return f"No drift between jobs was found (p = {self.p_value:.2g})."
        return (
            f"The device drifted between jobs (p = {self.p_value:.1g}): in job {self.job}, the "
            f"mean outcome (±1) of measured qubit number {self.bit} differs by {self.shift:+.3f} "
            "from its mean over all jobs. The standard errors cover shot noise only."
        )


class DriftTest:
    """A t-test that compares each qubit's time-averaged outcome between jobs.

    The rows of one shot are correlated, so the independent samples are groups of 8 shots.
    """

    def __init__(self) -> None:
        """Start with no shots. `observe_batches` adds them, and `compute_result` tests them."""
        # The keys are (variant, basis, output_start, stop), and then the job number. Each array has
        # shape (3, bits): the group count, and the sum and sum of squares of the groups' 1-counts.
        self._moments: dict[tuple[int, int, int, int], dict[int, FloatArray]] = {}

    def observe_batches(self, job_number: int, batches: Iterable[ShotBatch]) -> Iterator[ShotBatch]:
        """Yield `batches` unchanged, and add their counts of 1s to the sums of job `job_number`.

        A batch is counted only when it is consumed, and only if it has at least 32 shots.
        """
        for batch in batches:
            _, output_start, stop, variant, basis, _, shots = batch.shot_range
            group_count = shots // _SHOTS_PER_GROUP
            if group_count >= _MIN_GROUP_COUNT:
                ones_per_byte = np.bitwise_count(batch.bits.view(np.uint8))
                one_counts = ones_per_byte.sum(axis=0, dtype=float)[:, :group_count]
                group_counts = np.full(len(one_counts), group_count)
                sums = one_counts.sum(axis=1)
                squares = (one_counts**2).sum(axis=1)
                moments = np.array([group_counts, sums, squares])
                job_moments = self._moments.setdefault((variant, basis, output_start, stop), {})
                job_moments[job_number] = job_moments.get(job_number, 0) + moments
            yield batch

    def compute_result(self) -> Drift | None:
        """Return the most significant drift, or None if no two jobs measured the same rows."""
        totals = self._sum_job_statistics()
        if not totals:
            return None
        from scipy.special import stdtr

        candidates = []
        for (job_number, _, _), statistics in totals.items():
            excess, variance, degrees_of_freedom, outcome_count = statistics
            # Subtracting 0.5 is the continuity correction for integer counts.
            t_statistics = np.maximum(abs(excess) - 0.5, 0) / np.sqrt(variance)
            p_values = 2 * stdtr(degrees_of_freedom, -t_statistics)
            shifts = -2 * excess / outcome_count
            for bit, p_value in enumerate(p_values):
                candidates.append(Drift(float(p_value), job_number, bit, float(shifts[bit])))
        most_significant = min(candidates)
        corrected_p_value = min(1.0, most_significant.p_value * len(candidates))
        return most_significant._replace(p_value=corrected_p_value)

    def _sum_job_statistics(self) -> dict[tuple[int, int, int], FloatArray]:
        """Return the t-test's terms, summed over the row ranges that several jobs measured.

        The keys are (job number, variant, basis). Each array has shape (4, bits): the job's
        1-count minus its pooled expectation, the variance of that excess, the degrees of freedom,
        and the number of outcomes.
        """
        totals: dict[tuple[int, int, int], FloatArray] = {}
        for (variant, basis, output_start, stop), job_moments in self._moments.items():
            if len(job_moments) < 2:
                continue
            counts, sums, squares = np.array(list(job_moments.values())).transpose(1, 0, 2)
            degrees_of_freedom = counts.sum(axis=0) - len(job_moments)
            fractions = counts / counts.sum(axis=0)
            # The lower bound of one flip keeps the variance of a nearly constant qubit positive.
            squared_deviations = np.maximum((squares - sums**2 / counts).sum(axis=0), 1)
            group_variance = squared_deviations / degrees_of_freedom
            for index, job_number in enumerate(job_moments):
                excess = sums[index] - fractions[index] * sums.sum(axis=0)
                excess_variance = group_variance * (counts[index] * (1 - fractions[index]))
                outcome_count = _SHOTS_PER_GROUP * counts[index] * (stop - output_start)
                terms = np.array([excess, excess_variance, degrees_of_freedom, outcome_count])
                key = (job_number, variant, basis)
                totals[key] = totals.get(key, 0) + terms
        return totals
