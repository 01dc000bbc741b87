"""Estimate a forecast's peak memory, and reject the forecast before it runs if that is too high.

The counts of float64 values are upper bounds from `tracemalloc`. `benchmarks/forecast_memory.py`
compares the estimate with a process's resident memory.
"""

from bisect import bisect_right
from functools import partial

from qrp_hw.backends.simulator import MAX_BATCH_BYTES
from qrp_hw.learning.baselines import ESN_SETTINGS, ESN_UNITS, NVAR_COLUMNS
from qrp_hw.learning.echo_states import MAX_JOINT_FRACTION
from qrp_hw.learning.lazy_matrix import CHUNK_ROW_COUNT, MAX_DENSE_BYTES, MAX_STORED_ROW_BYTES
from qrp_hw.learning.prepared_dataset import PreparedDataset
from qrp_hw.learning.principal_components import MAX_COMPONENTS
from qrp_hw.learning.quadratic_readout import MAX_REGRESSORS
from qrp_hw.learning.readout import LagGrid
from qrp_hw.learning.ridge import PENALTIES
from qrp_hw.programs.request import Request
from qrp_hw.statistics.regression_utils import MAX_CHANNELS
from qrp_hw.utils.memory import get_memory_budget, require_memory

_FLOAT_BYTES = 8
_FLOATS_PER_INPUT_VALUE = 12  # the transformed inputs, the targets and their temporary copies
_FLOATS_PER_FEATURE = 10
_FLOATS_PER_TESTED_CHANNEL = 36  # the input functions of `distinguish`
# The baseline search holds its best, its previous and its current feature matrix.
_BASELINE_MATRIX_COUNT = 3
_MAX_CONCURRENT_FITS = 4  # the baselines, the reservoirs, and two readouts without lags
# The suggested row count leaves a margin, because the available memory varies between calls.
_SUGGESTED_BUDGET_FRACTION = 0.95


def require_forecast_memory(problem: PreparedDataset, request: Request, lags: LagGrid) -> None:
    """Raise `TooLargeError` if a forecast's estimated peak memory exceeds the available memory.

    `problem` is its data, `request` its reservoirs and shots, and `lags` the lag counts that its
    readout compares. The message states how many rows would fit.
    """
    estimate_bytes = partial(estimate_forecast_bytes, problem, request, lags)
    row_count = problem.inputs.rows
    required_bytes = estimate_bytes(row_count)

    def format_remedy(fitting_fraction: float) -> str:
        """Return advice with the row count that fits in `fitting_fraction` of the estimate."""
        budget_bytes = _SUGGESTED_BUDGET_FRACTION * fitting_fraction * required_bytes
        fitting_row_count = bisect_right(range(1, row_count), budget_bytes, key=estimate_bytes)
        if fitting_row_count == 0:
            return "Use fewer reservoirs or lags, or make more memory available."
        return f"About {fitting_row_count:,} values would fit."

    require_memory(required_bytes, f"A forecast of {row_count:,} values", format_remedy)


def estimate_forecast_bytes(
    problem: PreparedDataset, request: Request, lags: LagGrid, row_count: int
) -> float:
    """Return the peak bytes that the forecast would allocate if it had `row_count` input rows."""
    feature_count = sum(observables.feature_count for observables in request.observable_sets)
    row_bytes = _FLOAT_BYTES * _count_floats_per_row(problem, request, feature_count)
    column_count = _count_regression_columns(feature_count, lags)
    # Sampling ends before fitting begins, so only the larger of their buffers counts.
    sampling_bytes = _estimate_sampling_bytes(request, row_count)
    fitting_bytes = _estimate_fitting_bytes(problem, column_count, row_count)
    if problem.full_series is not None:  # `train` does not shorten the baselines' series
        full_values = problem.full_series.values
        fitting_bytes = _estimate_fitting_bytes(problem, column_count, len(full_values))
        fitting_bytes += _FLOAT_BYTES * _FLOATS_PER_INPUT_VALUE * full_values.size
    return row_count * row_bytes + max(sampling_bytes, fitting_bytes)


def has_memory_for_parallel_fits(
    problem: PreparedDataset, feature_count: int, lags: LagGrid
) -> bool:
    """Return whether the baselines, the readouts and `distinguish` fit in memory together.

    `estimate_forecast_bytes` assumes that they run one after another.
    """
    row_count = len(problem.full_series.values) if problem.full_series else problem.inputs.rows
    column_count = _count_regression_columns(feature_count, lags)
    row_float_count = _FLOATS_PER_FEATURE * feature_count
    row_float_count += _FLOATS_PER_TESTED_CHANNEL * problem.inputs.coordinate_count
    regression_bytes = _estimate_regression_bytes(problem, column_count, row_count)
    required_bytes = _estimate_fitting_bytes(problem, column_count, row_count)
    required_bytes += (_MAX_CONCURRENT_FITS - 1) * regression_bytes
    required_bytes += _FLOAT_BYTES * row_float_count * row_count
    return required_bytes <= get_memory_budget()


def _count_regression_columns(feature_count: int, lags: LagGrid) -> int:
    """Return the column count of the largest design matrix of any readout or baseline."""
    return max(NVAR_COLUMNS, MAX_REGRESSORS, feature_count * (1 + max(lags.full)))


def _count_floats_per_row(problem: PreparedDataset, request: Request, feature_count: int) -> float:
    """Return the number of float64 values that are in memory at once for each input row."""
    floats_per_feature = _FLOATS_PER_FEATURE
    if request.mitigation != request.mitigation.raw:
        floats_per_feature += 6 * (1 + len(request.mitigation.scales))
    channel_count = problem.inputs.coordinate_count
    floats_per_channel = _FLOATS_PER_INPUT_VALUE
    if request.shots is not None and channel_count <= MAX_CHANNELS:
        floats_per_channel += _FLOATS_PER_TESTED_CHANNEL
    output_count = problem.targets.shape[1] * max(1, problem.preprocessor.horizon)
    if problem.split.lengths is not None:  # one target for each sequence
        output_count = -(-output_count // problem.inputs.steps)
    float_count = 120 + 6 * output_count
    float_count += floats_per_feature * feature_count
    return float_count + floats_per_channel * channel_count


def _estimate_sampling_bytes(request: Request, row_count: int) -> float:
    """Return the peak bytes of bit-packed shots while `request` is sampled on `row_count` rows.

    Three batches are in memory at once: the current one, the previous one and one copy.
    """
    bit_count = sum(len(item.reservoir.accessible) for item in request.observable_sets)
    return 3 * min(MAX_BATCH_BYTES, row_count * bit_count * (request.shots or 0) / 8)


def _estimate_fitting_bytes(problem: PreparedDataset, column_count: int, row_count: int) -> float:
    """Return the bytes of the baselines' features and of the ridge regression's work arrays.

    The largest design matrix has `column_count` columns, and the data has `row_count` input rows.
    """
    baseline_row_bytes = _FLOAT_BYTES * NVAR_COLUMNS
    matrix_bytes = min(MAX_DENSE_BYTES, row_count * baseline_row_bytes)
    if problem.split.lengths is not None:  # the mean features of each sequence are stored
        matrix_bytes += row_count // problem.inputs.steps * baseline_row_bytes
    state_bytes = min(MAX_JOINT_FRACTION * MAX_DENSE_BYTES, _FLOAT_BYTES * ESN_UNITS * row_count)
    # The states of all settings are in memory together, beside those of the best transform so far.
    joint_state_bytes = (len(ESN_SETTINGS) + 1) * state_bytes
    baseline_bytes = max(_BASELINE_MATRIX_COUNT * matrix_bytes, joint_state_bytes)

    return baseline_bytes + _estimate_regression_bytes(problem, column_count, row_count)


def _estimate_regression_bytes(
    problem: PreparedDataset, column_count: int, row_count: int
) -> float:
    """Return the bytes of the work arrays of one readout with `column_count` regressors."""
    chunk_column_count = 3 * column_count + 16 * len(PENALTIES) * problem.targets.shape[1]
    chunk_float_count = min(row_count, CHUNK_ROW_COUNT) * chunk_column_count
    # With fewer rows than columns, the rows replace the Gram matrix.
    gram_float_count = 6 * column_count * min(column_count, max(row_count, ESN_UNITS))
    component_bytes = min(MAX_STORED_ROW_BYTES, _FLOAT_BYTES * MAX_COMPONENTS * row_count)
    return _FLOAT_BYTES * (chunk_float_count + gram_float_count) + component_bytes
