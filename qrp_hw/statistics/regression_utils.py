"""Input validation, detrending and regression bases for the hypothesis tests."""

from typing import NamedTuple

import numpy as np

from qrp_hw.estimation.features import Features
from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.inputs import InputsLike, QuantumInputs, parse_inputs
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.paulis import to_pauli_vectors

MIN_ROWS = 40
MAX_CHANNELS = 64


class FeatureSample(NamedTuple):
    """Unmitigated features and their inputs, without padding.

    Attributes:
        values: The features, shape (series, steps, features).
        ranks: The normalised ranks of the inputs in (0, 1), shape (series, steps, channels).
            Constant channels are omitted.
        rms_stderr: The root mean square of the standard errors of `values`.
    """

    values: FloatArray
    ranks: FloatArray
    rms_stderr: float


def require_sampled_features(features: Features) -> None:
    """Raise `InputError` unless `features` is a `Features` with shots in every executed row."""
    if not isinstance(features, Features):
        raise InputError(f"features must be the Features of a run, not {type(features).__name__}.")
    if features.shots is None:
        raise InputError(
            "These features are exact, so they have no shot noise to test against. Run with shots, "
            "or use eigentasks(features) to see what a number of shots would resolve."
        )
    is_finite_row = np.isfinite(features.values).all(axis=-1)
    if not is_finite_row[features.get_played_mask()].all():
        raise InputError("Some rows of these features have no shots yet. Finish the run first.")


def build_feature_sample(features: Features, inputs: InputsLike) -> FeatureSample:
    """Return a run's unmitigated `features` and the ranks of its `inputs`, for a hypothesis test.

    If series differ in length, only the largest block of series and leading steps without padding
    is kept. The channels of a quantum input are the components of its Pauli vector.

    Raises:
        InputError: If the features are exact, the shapes differ, the block has fewer than
            `MIN_ROWS` rows, or the number of varying channels is not from 1 to `MAX_CHANNELS`.
    """
    require_sampled_features(features)
    features = features.paulis.raw  # the tests model outcomes, not sums or mitigated estimates
    parsed_inputs = parse_inputs(inputs)
    if parsed_inputs.shape != features.values.shape[:-1]:
        raise InputError(
            f"The inputs have shape {parsed_inputs.shape} and the features "
            f"{features.values.shape[:-1]}, not counting channels and observables. Pass the inputs "
            "of the same run."
        )
    series_mask, step_count = features.find_played_block()
    row_count = int(series_mask.sum()) * step_count
    if row_count < MIN_ROWS:
        raise InputError(
            f"A test needs {MIN_ROWS} rows, and there are {row_count}. Run more steps."
        )

    def select_played_block(array: FloatArray) -> FloatArray:
        """Return the unpadded block of `array`, with shape (series, steps, columns)."""
        shape = (len(series_mask), parsed_inputs.steps, array.shape[-1])
        block = array.reshape(shape)[:, features.first_output_step :][:, :step_count]
        return block if series_mask.all() else block[series_mask]

    channels = parsed_inputs.values
    if isinstance(parsed_inputs, QuantumInputs):
        channels = to_pauli_vectors(parsed_inputs.states).round(12)
    channels = select_played_block(channels).reshape(row_count, channels.shape[1])
    ranks = _rank_varying_channels(channels)
    if not 0 < len(ranks) <= MAX_CHANNELS:
        raise InputError(
            f"A test needs from 1 to {MAX_CHANNELS} input channels that vary, and these inputs "
            f"have {len(ranks)}. Pass inputs that change from step to step."
        )
    # BLAS rounds differently for other strides, and equal features must give equal p-values.
    values = np.ascontiguousarray(select_played_block(features.values))
    rms_stderr = float(np.sqrt(np.mean(select_played_block(features.stderr) ** 2)))
    return FeatureSample(values, np.column_stack(ranks).reshape(*values.shape[:2], -1), rms_stderr)


def _rank_varying_channels(channels: FloatArray) -> list[FloatArray]:
    """Return the mid-ranks, scaled to (0, 1), of each non-constant column of `channels`."""
    ranks = []
    for channel in channels.T:
        _, level_indices, counts = np.unique(channel, return_inverse=True, return_counts=True)
        if len(counts) > 1:
            level_ranks = (counts.cumsum() - counts / 2) / len(channel)
            ranks.append(level_ranks[level_indices])
    return ranks


def build_cosine_basis(ranks: FloatArray, cosine_count: int) -> FloatArray:
    """Return `cos(pi * k * ranks)` for k from 1 to `cosine_count`, along a new last axis.

    These regressors are bounded, so no outlier in the inputs can dominate them.
    """
    return np.cos(np.pi * ranks[..., None] * np.arange(1, cosine_count + 1))


class Detrender:
    """A projection that removes slow drift from arrays of shape (series, steps, columns).

    It subtracts a low-degree polynomial from each series. If there are several series that are too
    short for that, it subtracts the mean over series at each step instead.

    Attributes:
        degrees_of_freedom: The dimension that remains in each column after the projection.
    """

    def __init__(self, series_count: int, step_count: int) -> None:
        """Build the trend's polynomial basis for `series_count` series of `step_count` steps."""
        self._uses_common_trend = step_count < MIN_ROWS * 0.7 and series_count > 1
        degree = min(10, 2 + step_count // 50)
        times = np.linspace(-1, 1, step_count)
        self._polynomial_basis = np.linalg.qr(np.polynomial.legendre.legvander(times, degree)).Q
        if self._uses_common_trend:
            self.degrees_of_freedom = (series_count - 1) * step_count
        else:
            self.degrees_of_freedom = series_count * (step_count - degree - 1)

    def remove_trend(self, array: FloatArray) -> FloatArray:
        """Return `array` minus its trend, with shape (series * steps, columns)."""
        if self._uses_common_trend:
            trend = array.mean(axis=0)
        else:
            trend = self._polynomial_basis @ (self._polynomial_basis.T @ array)
        return (array - trend).reshape(-1, array.shape[-1])


def compute_orthonormal_basis(matrix: FloatArray, min_singular_value: float) -> FloatArray:
    """Return the left singular vectors of `matrix` above `min_singular_value`, as columns."""
    vectors, singular_values, _ = np.linalg.svd(matrix, full_matrices=False)
    return vectors[:, singular_values > min_singular_value]


def apply_holm_correction(p_values: FloatArray) -> FloatArray:
    """Return `p_values` adjusted by Holm's method, which controls the family-wise error rate."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)
