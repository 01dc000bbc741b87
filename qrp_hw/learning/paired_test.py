"""The one-sided test of whether one model's loss is below another's on the same rows.

The statistic is the mean gain over its standard error from `estimate_mean_variance`. If a few
events carry the losses of the tested model, rows with fewer of them than usual have both a high
mean gain and a low variance. Hall's transformation (J. R. Stat. Soc. B 54, 221) corrects the
statistic for that negative skewness.
"""

import math
from typing import NamedTuple

import numpy as np

from qrp_hw.learning.uncertainty import (
    count_cosines,
    estimate_block_length,
    estimate_mean_variance,
    estimate_standard_error,
)
from qrp_hw.utils.array_types import FloatArray

SIGNIFICANT_SIGMA = 2.0
_ROUNDING_TOLERANCE = 1e-6  # of the reference model's mean loss
_MIN_TAIL_PROBABILITY = 1e-100
# Rows that lack the largest events underestimate the skewness. Set on simulated bursts of errors.
_SKEWNESS_FACTOR = 1.5


class PairedTest(NamedTuple):
    """The comparison of the reservoirs with another model on the same test rows.

    Attributes:
        gain: The other model's mean loss minus that of the reservoirs. It is positive if the
            reservoirs are better, under every metric.
        stderr: The standard error of `gain`, which allows for correlation between rows.
        sigma: The significance of a positive gain, in standard deviations of a normal distribution.
    """

    gain: float
    stderr: float
    sigma: float

    @property
    def p_value(self) -> float:
        """The one-sided probability of so high a `sigma` if the expected losses are equal."""
        from scipy.special import ndtr

        return float(ndtr(-self.sigma))

    @property
    def is_significant(self) -> bool:
        """Whether `sigma` is above 2, which is a `p_value` below 2.3%."""
        return self.sigma > SIGNIFICANT_SIGMA


def compare_losses(losses: FloatArray, reference_losses: FloatArray, horizon: int) -> PairedTest:
    """Test whether `losses` have a lower mean than `reference_losses`.

    Both have shape (rows,), in time order. Losses up to `horizon` rows apart are correlated.
    """
    from scipy.special import ndtri, stdtr

    gains = reference_losses - losses
    gain = float(gains.mean())
    stderr = estimate_standard_error(gains, horizon)
    tolerance = _ROUNDING_TOLERANCE * float(reference_losses.mean())
    if abs(gain) <= tolerance:
        return PairedTest(gain, stderr, 0.0)
    variance, degrees_of_freedom = estimate_mean_variance(gains, horizon)
    statistic = gain / max(math.sqrt(variance), _ROUNDING_TOLERANCE * abs(gain))
    sign = math.copysign(1.0, gain)  # a negative gain is tested with the two models exchanged
    corrected = _correct_for_skewness(abs(statistic), estimate_mean_skewness(sign * gains, horizon))
    tail_probability = max(stdtr(degrees_of_freedom, -corrected), _MIN_TAIL_PROBABILITY)
    return PairedTest(gain, stderr, sign * abs(float(ndtri(tail_probability))))


def estimate_mean_skewness(values: FloatArray, horizon: int) -> float:
    """Return the skewness of `values.mean()`, from sums over nearly independent blocks of rows."""
    centered = values - values.mean()
    if not centered.any():
        return 0.0
    block_length = math.ceil(estimate_block_length(values, horizon))
    cumulative_sums = np.concatenate([[0.0], np.cumsum(centered / abs(centered).max())])
    # Every offset of the blocks counts, so that an event is not divided between two of them.
    padded_sums = np.pad(cumulative_sums, block_length - 1, mode="edge")
    block_sums = padded_sums[block_length:] - padded_sums[:-block_length]
    second_moment = (block_sums**2).sum() / block_length
    third_moment = (block_sums**3).sum() / block_length
    return _SKEWNESS_FACTOR * float(third_moment / second_moment**1.5)


def _correct_for_skewness(statistic: float, skewness: float) -> float:
    """Return Hall's transformation of a positive t `statistic`, clipped to [0, `statistic`]."""
    if skewness >= 0:
        return statistic
    scaled = skewness * statistic / 3
    return float(np.clip(statistic * (1 + scaled + scaled**2 / 3) + skewness / 6, 0, statistic))


def find_critical_value(
    sigma: float, row_count: int, block_length: float, skewness: float
) -> tuple[float, int]:
    """Return the t statistic at which `compare_losses` gives `sigma`, and its degrees of freedom.

    Args:
        sigma: The significance, above 0.
        row_count: The number of test rows.
        block_length: The result of `estimate_block_length` for their gains.
        skewness: The result of `estimate_mean_skewness` for their gains.
    """
    from scipy.special import ndtr, stdtrit

    degrees_of_freedom = count_cosines(row_count, block_length)
    quantile = -float(stdtrit(degrees_of_freedom, ndtr(-sigma)))
    if skewness > -_ROUNDING_TOLERANCE:
        return quantile, degrees_of_freedom
    statistic = 3 / skewness * (math.cbrt(1 + skewness * (quantile - skewness / 6)) - 1)
    return max(quantile, statistic), degrees_of_freedom
