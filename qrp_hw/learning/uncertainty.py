"""The standard error of a mean over serially correlated rows.

The long-run variance is the equal-weighted cosine estimate of Lazarus, Lewis, Stock and Watson
(J. Bus. Econ. Stat. 36, 541). The mean divided by its root follows Student's t distribution, with
one degree of freedom for each cosine.
"""

import numpy as np

from qrp_hw.utils.array_types import FloatArray

_MIN_COSINE_COUNT = 3
_MAX_COSINE_COUNT = 16
# Each cosine needs this many correlation times, and this many horizons, of rows.
_CORRELATION_TIMES_PER_COSINE = 8
_HORIZONS_PER_COSINE = 2
# Student's t quantiles at the normal probability of 2 sigma, for 1 to 16 degrees of freedom.
# `predict` needs nothing else from SciPy, whose import would take a tenth of its time.
_TWO_SIGMA_QUANTILES = (
    13.967730199244548, 4.526536687430166, 3.306822175005651, 2.869309414628827,
    2.648649430702703, 2.5165240556531296, 2.428805130403569, 2.366415784041984,
    2.319805898259143, 2.2836782024779296, 2.254862696779905, 2.2313480940240513,
    2.2117975433526165, 2.195288190931808, 2.1811626350751743, 2.168939991186383,
)  # fmt: skip


def estimate_mean_variance(values: FloatArray, horizon: int) -> tuple[float, int]:
    """Return the variance of `values.mean()`, and that estimate's degrees of freedom.

    Args:
        values: Shape (rows,), in time order.
        horizon: The forecast horizon. Errors up to this many rows apart are correlated.
    """
    row_count = len(values)
    centered = values - values.mean()
    if not centered.any():
        return 0.0, _MAX_COSINE_COUNT
    cosine_count = count_cosines(row_count, estimate_block_length(values, horizon))
    # These are the orthonormal DCT-II coefficients, from the FFT of the zero-padded values.
    frequencies = np.arange(1, min(cosine_count + 1, row_count))
    spectrum = np.fft.rfft(centered, 2 * row_count)[frequencies]
    phases = np.exp(-0.5j * np.pi * frequencies / row_count)
    coefficients = np.sqrt(2 / row_count) * (phases * spectrum).real
    return float(np.mean(coefficients**2) / row_count), len(coefficients)


def estimate_row_noise_variance(values: FloatArray, horizon: int) -> float:
    """Return the variance between runs of a run's mean, due to noise that averages out over rows.

    `values` has shape (runs, rows), with at least two runs on the same rows. `horizon` is as in
    `estimate_mean_variance`.
    """
    deviations = values - values.mean(axis=0)
    variances = [estimate_mean_variance(run, horizon)[0] for run in deviations]
    return sum(variances) / (len(values) - 1)


def estimate_block_length(values: FloatArray, horizon: int) -> float:
    """Return the number of consecutive `values` whose sum is nearly independent of the next sum."""
    centered = values - values.mean()
    correlation_time = _estimate_correlation_time(centered) if centered.any() else 0.0
    return max(
        _CORRELATION_TIMES_PER_COSINE * correlation_time, _HORIZONS_PER_COSINE * max(1, horizon)
    )


def count_cosines(row_count: int, block_length: float) -> int:
    """Return the number of cosines that estimate the variance: one for each block, from 3 to 16."""
    return int(np.clip(row_count / block_length, _MIN_COSINE_COUNT, _MAX_COSINE_COUNT))


def estimate_standard_error(values: FloatArray, horizon: int) -> float:
    """Return the standard error of `values.mean()`, scaled so that two of them cover 95%.

    `values` is in time order and may be serially correlated. `horizon` is the forecast horizon:
    values up to this many rows apart are assumed to be correlated.
    """
    variance, degrees_of_freedom = estimate_mean_variance(values, horizon)
    student_factor = _TWO_SIGMA_QUANTILES[degrees_of_freedom - 1] / 2
    return float(student_factor * np.sqrt(variance))


def _estimate_correlation_time(centered: FloatArray) -> float:
    """Return twice the sum of the autocorrelations from lag 1 up to the first nonpositive one.

    This is the integrated autocorrelation time minus 1, so it is 0 for independent rows.
    """
    row_count = len(centered)
    spectrum = np.fft.rfft(centered / abs(centered).max(), 2 * row_count)
    covariances = np.fft.irfft(abs(spectrum) ** 2)[:row_count]
    cutoff_lag = np.argmax(covariances <= 0)
    return float(2 * covariances[1:cutoff_lag].sum() / covariances[0])
