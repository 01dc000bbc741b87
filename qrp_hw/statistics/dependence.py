"""Hypothesis tests for the dependence of measured outcomes on current and past inputs."""

from dataclasses import dataclass

import numpy as np

from qrp_hw.estimation.features import Features
from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.inputs import InputsLike
from qrp_hw.statistics.f_tests import BrownCombiner, compute_f_test_p_values
from qrp_hw.statistics.regression_utils import (
    Detrender,
    FeatureSample,
    apply_holm_correction,
    build_cosine_basis,
    build_feature_sample,
    compute_orthonormal_basis,
)
from qrp_hw.utils.array_types import FloatArray, IntArray
from qrp_hw.utils.threads import limit_blas_threads
from qrp_hw.utils.validation import validate_integer

SIGNIFICANCE_LEVEL = 0.05
# The (delay, cosine count) of each group of regressors that is built from one input channel.
_REGRESSOR_GROUPS = ((0, 2), (0, 6), (0, 16), (1, 3), (2, 3), (3, 2), (4, 2))
# A finite autoregression does not whiten slow noise completely, so each F statistic is divided by
# an inflation factor. Its second term is weighted by the autocorrelations of the noise and of the
# inputs. Both constants were calibrated on simulated reservoirs that ignore their inputs.
_BASE_INFLATION = 1.25
_AUTOCORRELATION_INFLATION = 2.5
_MIN_VARIANCE_FRACTION = 0.02  # of a regressor's variance, which must remain after detrending
_MIN_SINGULAR_VALUE = 0.3  # of a direction in the stacked groups that counts towards the effect
_MAX_BATCH_VALUES = 2**15  # features are tested in batches of about this many values


@dataclass(frozen=True, eq=False, repr=False)
class Verdict:
    """The result of `distinguish`.

    Attributes:
        p_value: The p-value of the null hypothesis that the outcomes are independent of the inputs.
        effect: The root mean square of the input-dependent part of the features, divided by that
            of their shot noise. It excludes what only products of different inputs explain.
        carriers: The labels whose corrected p-value is below 0.05.
        p_values: The p-value of each label, corrected for the number of labels.
    """

    p_value: float
    effect: float
    carriers: list[str]
    p_values: dict[str, float]

    @property
    def significant(self) -> bool:
        """Whether `p_value` is below 0.05."""
        return self.p_value < SIGNIFICANCE_LEVEL

    def __repr__(self) -> str:
        """Return the conclusion as a sentence, with the p-value."""
        if not self.significant:
            return (
                f"No dependence of the outcomes on the inputs was found (p = {self.p_value:.2g}), "
                "so these features may be nothing but noise."
            )
        p_value_text = "< 1e-12" if self.p_value < 1e-12 else f"= {self.p_value:.1g}"
        return (
            f"The outcomes depend on the inputs (p {p_value_text}): the features' standard "
            f"deviation over inputs is {self.effect:.3g} times that of the shot noise. The "
            f"dependence is significant in {len(self.carriers)} of {len(self.p_values)} features."
        )


@limit_blas_threads()
def distinguish(features: Features, inputs: InputsLike) -> Verdict:
    """Test the null hypothesis that the measured outcomes are independent of the inputs.

    Each feature is regressed on a slow trend and on its earlier values, which absorb any bias,
    transient and correlation within shots. F-tests then measure whether functions of recent inputs
    explain additional variance. Inputs that vary as slowly as the trend cannot be detected.

    Args:
        features: Sampled features from `run`. Their unmitigated values are tested.
        inputs: The inputs of the same run.

    Returns:
        The overall p-value, the effect size, and the p-value of each feature.

    Raises:
        InputError: If the features are exact or have fewer than 40 rows, if their shape differs
            from that of `inputs`, or if the inputs are constant or vary too slowly.

    Examples:
        >>> from qrp_hw import brickwall, run
        >>> inputs = np.random.default_rng(0).random(200)
        >>> distinguish(run(brickwall(2, 2), inputs, shots=100, seed=0), inputs).significant
        True
    """
    sample = build_feature_sample(features, inputs)
    features = features.paulis
    series_count, step_count, feature_count = sample.values.shape
    lag_count = min(8, step_count // 25 + 1, step_count - 1)
    washout = max(lag_count, min(100, step_count // 10), min(4, step_count // 4))
    washout = min(washout, step_count - 1)
    detrender = Detrender(series_count, step_count - washout)
    groups = _build_regressor_groups(sample, detrender, washout)
    p_values, residuals = _test_regressor_groups(
        sample.values, groups, detrender, lag_count, washout, features.shots or 1
    )

    feature_p_values = apply_holm_correction(p_values.min(axis=0) * len(groups))
    combiner = BrownCombiner(residuals)
    min_group_p_value = min(
        combiner.combine_p_values(group_p_values, group.shape[1])
        for group_p_values, group in zip(p_values, groups, strict=True)
    )
    # With several features, the per-feature test and the combined test are two comparisons.
    comparison_count = 2 if feature_count > 1 else 1
    min_p_value = min(feature_p_values.min(), min_group_p_value * len(groups))
    p_value = float(min(1.0, comparison_count * min_p_value))

    del residuals  # estimating the effect allocates two arrays of this size
    detrended_values = detrender.remove_trend(sample.values[:, washout:])
    signal = _estimate_signal_rms(detrended_values, groups, detrender.degrees_of_freedom)
    effect = signal / max(sample.rms_stderr, 1e-12)

    label_p_values = list(zip(features.labels, feature_p_values.tolist(), strict=True))
    significant_labels = [label for label, value in label_p_values if value < SIGNIFICANCE_LEVEL]
    return Verdict(p_value, effect, significant_labels, dict(label_p_values))


def _build_regressor_groups(
    sample: FeatureSample, detrender: Detrender, washout: int
) -> list[FloatArray]:
    """Return sets of nonlinear functions of recent inputs, against which features are tested.

    Each set (group) has cosines of the ranks of one input channel of `sample`, at one delay. It is
    detrended by `detrender` and orthonormalised. Its shape is (rows, regressors), without the first
    `washout` steps of each series.

    Raises:
        InputError: If detrending removes every regressor.
    """
    step_count = sample.values.shape[1]
    groups = []
    for channel in np.moveaxis(sample.ranks, -1, 0):
        for delay, cosine_count in _REGRESSOR_GROUPS:
            if delay > washout or 8 * cosine_count > max(detrender.degrees_of_freedom, 24):
                continue
            delayed_ranks = channel[:, washout - delay : step_count - delay]
            cosines = detrender.remove_trend(build_cosine_basis(delayed_ranks, cosine_count))
            group = _orthonormalize_cosines(cosines)
            if group.size:
                groups.append(group)
    if not groups:
        raise InputError(
            "These inputs change too slowly, or too little between series, to separate their "
            "effect from drift or a transient. Test with inputs that vary faster, such as random "
            "ones."
        )
    return groups


def _orthonormalize_cosines(cosines: FloatArray) -> FloatArray:
    """Return an orthonormal basis of `cosines`, without directions that detrending suppressed."""
    # Before detrending, the squared norm of a cosine is about half of the row count.
    min_norm = np.sqrt(_MIN_VARIANCE_FRACTION * len(cosines) / 2)
    return compute_orthonormal_basis(cosines, min_norm)


def _test_regressor_groups(
    values: FloatArray,
    groups: list[FloatArray],
    detrender: Detrender,
    lag_count: int,
    washout: int,
    shots: int,
) -> tuple[FloatArray, FloatArray]:
    """F-test whether each of `groups` explains each feature beyond its trend and earlier values.

    Args:
        values: The features, shape (series, steps, features).
        groups: Orthonormal regressors, each of shape (rows, regressors).
        detrender: The trend model of the steps after `washout`.
        lag_count: The order of each feature's autoregression.
        washout: The number of initial steps of each series that are not tested.
        shots: The shot count of each value.

    Returns:
        The uncorrected p-values, shape (groups, features), and the residuals of the
        autoregressions, shape (features, rows).
    """
    series_count, step_count, feature_count = values.shape
    row_count = series_count * (step_count - washout)
    noise_weights = [
        _AUTOCORRELATION_INFLATION * _compute_autocorrelations(group.T).max() for group in groups
    ]
    residuals = np.empty((feature_count, row_count))
    p_values = np.empty((len(groups), feature_count))
    batch_size = max(1, _MAX_BATCH_VALUES // row_count)
    for start in range(0, feature_count, batch_size):
        batch = slice(start, start + batch_size)
        history = values[:, :, batch]
        responses = detrender.remove_trend(history[:, washout:]).T.copy()
        lag_bases, lag_ranks = _build_lag_bases(history, detrender, lag_count, washout)
        residuals[batch] = responses - np.matvec(lag_bases, np.vecmat(responses, lag_bases))
        degrees_of_freedom = detrender.degrees_of_freedom - lag_ranks
        for index, group in enumerate(groups):
            noise = responses - (responses @ group) @ group.T
            inflation = _BASE_INFLATION + noise_weights[index] * _compute_autocorrelations(noise)
            p_values[index, batch] = compute_f_test_p_values(
                residuals[batch], group, lag_bases, degrees_of_freedom, shots, inflation
            )
    return p_values, residuals


def _compute_autocorrelations(series: FloatArray) -> FloatArray:
    """Return the absolute lag-1 autocorrelation of each row of `series`, which has a mean of 0."""
    lagged_products = np.vecdot(series[:, 1:], series[:, :-1])
    return np.asarray(abs(lagged_products) / (np.vecdot(series, series) + 1e-30))


def _build_lag_bases(
    history: FloatArray, detrender: Detrender, lag_count: int, washout: int
) -> tuple[FloatArray, IntArray]:
    """Return an orthonormal basis of each feature's detrended `_build_lag_regressors`.

    Returns:
        The bases, shape (features, rows, regressors), and the rank of each. The columns beyond a
        basis' rank are 0.
    """
    regressors = _build_lag_regressors(history, lag_count, washout)
    series_count, step_count, feature_count, _ = regressors.shape
    detrended = detrender.remove_trend(regressors.reshape(series_count, step_count, -1))
    matrices = detrended.reshape(len(detrended), feature_count, -1).swapaxes(0, 1)
    bases, singular_values, _ = np.linalg.svd(matrices, full_matrices=False)
    is_independent = singular_values > 1e-9
    bases *= is_independent[:, None]
    return bases, is_independent.sum(axis=1)


def _build_lag_regressors(history: FloatArray, lag_count: int, washout: int) -> FloatArray:
    """Return the `lag_count` preceding values, and two longer trailing means, of each step.

    `history` has shape (series, steps, features). The first `washout` steps are only regressors, so
    the result has shape (series, steps - washout, features, regressors). The means are included
    only if `lag_count` is above 1.
    """
    step_count = history.shape[1]
    columns = [history[:, washout - lag : step_count - lag] for lag in range(1, lag_count + 1)]
    if lag_count > 1:
        cumulative_sums = np.pad(history.cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))
        steps = np.arange(washout, step_count)
        for window_length in (2 * lag_count, 5 * lag_count):
            window_starts = np.maximum(0, steps - window_length)
            window_sums = cumulative_sums[:, steps] - cumulative_sums[:, window_starts]
            columns.append(window_sums / (steps - window_starts)[:, None])
    if not columns:
        columns.append(np.zeros(history[:, washout:].shape))
    return np.stack(columns, axis=-1)


def _estimate_signal_rms(
    values: FloatArray, groups: list[FloatArray], degrees_of_freedom: int
) -> float:
    """Return the root mean square of the part of the detrended `values` that `groups` explain.

    `groups` are blocks of regressors, each of shape (rows, regressors), and `degrees_of_freedom` is
    what remains in each column of `values` after detrending. The sum of squares that the same
    number of regressors would explain in noise is subtracted.
    """
    # The Gram matrix gives the projection onto the groups' span without a copy of their rows.
    gram = np.block([[left.T @ right for right in groups] for left in groups])
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    descending_indices = np.flatnonzero(eigenvalues > _MIN_SINGULAR_VALUE**2)[::-1]
    retained = descending_indices[: degrees_of_freedom // 2]
    overlaps = eigenvectors[:, retained].T @ np.vstack([group.T @ values for group in groups])
    explained_squares = (overlaps**2 / eigenvalues[retained, None]).sum()
    rank = len(retained)
    null_squares = ((values**2).sum() - explained_squares) * rank / (degrees_of_freedom - rank)
    return float(np.sqrt(max(explained_squares - null_squares, 0) / values.size))


@dataclass(frozen=True, eq=False, repr=False)
class Memory:
    """The result of `memory_depth`.

    Attributes:
        depth: The longest delay, in steps, whose p-value is below 0.05, or None if there is none.
        p_values: The p-value of each delay from 0, corrected for the number of delays and features.
    """

    depth: int | None
    p_values: list[float]

    def __repr__(self) -> str:
        if self.depth is None:
            return "The outcomes depend significantly on no input, not even the current one."
        is_max_delay = self.depth == len(self.p_values) - 1
        suffix = ", the longest delay tested" if is_max_delay else ""
        return f"The outcomes depend on inputs up to {self.depth} steps earlier{suffix}."


@limit_blas_threads()
def memory_depth(features: Features, inputs: InputsLike, max_delay: int = 20) -> Memory:
    """Find the longest delay at which an input explains outcomes beyond more recent inputs.

    The result is a lower bound on the reservoirs' memory. The test uses functions of one input at a
    time, so it misses a memory that appears only in products of different inputs.

    Args:
        features: Sampled features from `run`. Their unmitigated values are tested.
        inputs: The inputs of the same run. They must be independent from step to step, because an
            earlier input could otherwise be significant through its correlation with a later one.
        max_delay: The longest delay to test, in steps. It is reduced to at most a quarter of the
            series' length and a sixteenth of the row count.

    Returns:
        The longest significant delay, and the p-value of each tested delay.

    Raises:
        InputError: If the features are exact or have fewer than 40 rows, if their shape differs
            from that of `inputs`, or if the inputs are autocorrelated.
    """
    sample = build_feature_sample(features, inputs)
    features = features.paulis
    series_count, step_count, feature_count = sample.values.shape
    max_delay = validate_integer("max_delay", max_delay, 0)
    max_delay = min(max_delay, step_count // 4, series_count * step_count // 16)
    detrender = Detrender(series_count, step_count - max_delay)
    cosines = build_cosine_basis(sample.ranks, 3).reshape(series_count, step_count, -1)
    groups = []
    for delay in range(max_delay + 1):
        delayed_cosines = cosines[:, max_delay - delay : step_count - delay]
        groups.append(_orthonormalize_cosines(detrender.remove_trend(delayed_cosines)))
    _require_independent_inputs(groups)

    shots = features.shots or 1
    residuals = detrender.remove_trend(sample.values[:, max_delay:])
    fitted_basis = np.empty((len(residuals), 0))  # spans the regressors of all shorter delays
    delay_p_values = []
    for group in groups:
        degrees_of_freedom = detrender.degrees_of_freedom - fitted_basis.shape[1]
        p_values = compute_f_test_p_values(
            residuals.T, group, fitted_basis[None], degrees_of_freedom, shots, inflation=1
        )
        combined_p_value = BrownCombiner(residuals.T).combine_p_values(p_values, group.shape[1])
        delay_p_values.append(2 * min(feature_count * p_values.min(), combined_p_value))
        new_basis = compute_orthonormal_basis(group - fitted_basis @ (fitted_basis.T @ group), 1e-6)
        residuals = residuals - new_basis @ (new_basis.T @ residuals)
        fitted_basis = np.hstack([fitted_basis, new_basis])

    adjusted_p_values = apply_holm_correction(np.array(delay_p_values))
    significant_delays = np.flatnonzero(adjusted_p_values < SIGNIFICANCE_LEVEL)
    depth = int(significant_delays[-1]) if len(significant_delays) else None
    return Memory(depth, adjusted_p_values.tolist())


def _require_independent_inputs(groups: list[FloatArray]) -> None:
    """Raise `InputError` if the regressors of a delay correlate with those of delay 0.

    `groups` contains the orthonormal regressors of each delay, shape (rows, regressors).
    """
    current_group, *delayed_groups = groups
    max_correlation = 0.1 + 4.5 / np.sqrt(len(current_group))
    for group in delayed_groups:
        if not group.size or abs(current_group.T @ group).max() > max_correlation:
            raise InputError(
                "These inputs are autocorrelated, so an earlier input would be significant even "
                "without memory. Measure memory with independent random inputs."
            )
