"""Validation, splitting and scaling of a series or a labelled task, before any model is run."""

from dataclasses import replace
from typing import cast

import numpy as np

from qrp_hw.datasets.series import Series
from qrp_hw.datasets.task import DataLike, Task
from qrp_hw.exceptions import InputError
from qrp_hw.learning.dataset_checks import require_bounded_values, require_varying_targets
from qrp_hw.learning.model_selection import Split, split_labelled, split_series
from qrp_hw.learning.prepared_dataset import MAX_HORIZON, MetricName, PreparedDataset, Preprocessor
from qrp_hw.learning.transform_selection import choose_transform, supports_logs
from qrp_hw.learning.transforms import Scaling, Transform, shift_ahead
from qrp_hw.reservoirs.inputs import ClassicalInputs, QuantumInputs
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.validation import validate_integer

MAX_ROWS = 1_000_000
_MAX_CHANNELS = 256


def prepare_dataset(
    data: DataLike,
    *,
    horizon: int | None = None,
    test_fraction: float | None = None,
    lags: int | None = None,
    train: int | None = None,
    transform: Transform | None = None,
) -> PreparedDataset:
    """Validate, split and scale a series or a labelled task.

    Args:
        data: A series to forecast, or a `Task`.
        horizon: For a series, the number of steps ahead to predict. The default is 1.
        test_fraction: The default is `data.test_fraction`, or 0.2 for an array.
        lags: The readout's lag count, or None if validation selects it.
        train: For a series, the maximum number of values to keep before the test values.
        transform: For a series, its transform. By default, validation selects it.

    Raises:
        InputError: If an option is invalid for `data`, or `data` is too short, large or constant.
    """
    if lags is not None:
        lags = validate_integer(format_option("lags"), lags, 0, 10_000)
    if not isinstance(data, Task):
        horizon = 1 if horizon is None else horizon
        series = Series.of(data)
        test_fraction = series.test_fraction if test_fraction is None else test_fraction
        return _prepare_series(series, horizon, test_fraction, lags, train, transform)
    if horizon is not None or train is not None or (transform and str(transform) != "none"):
        raise InputError(
            f"{format_option('horizon')}, {format_option('train')} and "
            f"{format_option('transform')} apply to a series that is forecast, not to labels. A "
            "benchmark task takes its own options, as in mackey-glass:horizon=84."
        )
    return _prepare_task(data, data.test_fraction if test_fraction is None else test_fraction, lags)


def _prepare_series(
    series: Series,
    horizon: int,
    test_fraction: float,
    lags: int | None,
    max_train_size: int | None,
    transform: Transform | None,
) -> PreparedDataset:
    """Return the reservoir inputs, targets and split for forecasting `series`.

    Args:
        series: The values to forecast.
        horizon: The number of steps ahead to predict.
        test_fraction: The final fraction of the values that are test targets.
        lags: The number of earlier rows that the readout uses, or None if validation selects it.
        max_train_size: The maximum number of values to keep before the test values, or None.
        transform: The logarithms, differences and clipping, or None to select them by validation.

    Raises:
        InputError: If an option is invalid, or `series` is too short, large or constant.
    """
    size = len(series.values)
    _check_size_limits(size, len(series.columns))
    split = split_series(size, horizon, test_fraction, lags)
    full_series = None
    if max_train_size is not None:
        test_size = len(split.test)
        max_size = validate_integer(format_option("train"), max_train_size, 1) + test_size
        if max_size < size:
            full_series = series
            size = max_size
            series = slice_series(series, slice(-size, None))
            split = split_series(size, horizon, test_size / size, lags)
    split = drop_filled_targets(series, split)
    validate_integer("The horizon", horizon, 1, MAX_HORIZON)

    values = series.values.reshape(size, -1)
    train_values = values[: split.known_row_count]
    training_targets = train_values[:, : series.n_targets]
    test_targets = values[split.test + horizon, : series.n_targets]
    require_varying_targets(training_targets, test_targets, series.columns)
    require_bounded_values(training_targets, test_targets, values)
    if transform is None:
        transform = choose_transform(train_values, series.n_targets, split, lagged=lags != 0)
    elif lags == 0 and transform.span:
        raise InputError(
            "A transform with a difference uses earlier values as classical memory, which "
            f"{format_option('lags', 0)} rules out. Omit that option, or remove the difference "
            f"from {format_option('transform')}."
        )
    return transform_series(series, transform.trim_split(split), transform, full_series)


def slice_series(series: Series, rows: slice) -> Series:
    """Return the `rows` of `series`, with their times and their observation mask."""
    times = None if series.times is None else series.times[rows]
    observed = None if series.observed is None else series.observed[rows]
    return replace(series, values=series.values[rows], times=times, observed=observed)


def drop_filled_targets(series: Series, split: Split) -> Split:
    """Return `split` without the rows for which any target was missing in `series` and filled in.

    Raises:
        InputError: If too few training or test rows remain.
    """
    if series.observed is None:
        return split
    is_observed = series.observed.reshape(split.steps, -1)[:, : series.n_targets]
    return split.select_observed(is_observed.all(axis=1))


def remove_log_transform(dataset: PreparedDataset) -> PreparedDataset:
    """Return `dataset` with the same split, prepared without the logarithm in its transform."""
    transform = dataset.transform.remove_logs()
    if not isinstance(dataset.data, Series) or transform == dataset.transform:
        return dataset
    return transform_series(dataset.data, dataset.split, transform, dataset.full_series)


def list_log_alternatives(dataset: PreparedDataset) -> list[PreparedDataset]:
    """Return `dataset` prepared with each other choice of no logarithm, `log` and `compress`.

    The split is unchanged. The list is empty for a task, or a series unsuitable for logarithms.
    """
    series = dataset.data
    split = dataset.split
    if not isinstance(series, Series) or not supports_logs(series.values[: split.known_row_count]):
        return []
    without_logs = dataset.transform.remove_logs()
    transforms = [without_logs, without_logs.model_copy(update={"log": True})]
    if not without_logs.span:  # `compress` cannot be combined with differences
        transforms.append(without_logs.model_copy(update={"compress": True}))
    return [
        transform_series(series, split, transform, dataset.full_series)
        for transform in transforms
        if transform != dataset.transform
    ]


def transform_series(
    series: Series, split: Split, transform: Transform, full_series: Series | None = None
) -> PreparedDataset:
    """Return the scaled inputs and targets of `series` under `transform`, as a dataset.

    The scaling is fitted only to the values before the test rows of `split`. `full_series` is the
    original series if `series` was shortened from it, and is only stored in the result.
    """
    values = series.values.reshape(split.steps, -1)
    target_values = values[:, : series.n_targets]
    scaling = Scaling.from_training_values(values[: split.known_row_count], transform)
    preprocessor = Preprocessor(
        columns=series.columns,
        named=series.named,
        scaling=scaling,
        targets=series.columns[: series.n_targets],
        horizon=split.horizon,
    )
    targets, offsets = scaling.compute_targets_and_offsets(target_values, split.horizon)
    return PreparedDataset(
        data=series,
        preprocessor=preprocessor,
        split=split,
        inputs=preprocessor.transform_inputs(ClassicalInputs((split.steps,), values)),
        values=scaling.scale_values(values),
        targets=targets,
        actual=shift_ahead(target_values, split.horizon),
        differencing_offsets=offsets,
        full_series=full_series,
    )


def _prepare_task(task: Task, test_fraction: float, lags: int | None) -> PreparedDataset:
    """Split and validate the labelled rows of `task`, scale its inputs and encode its labels.

    `test_fraction` of the data is held out. `lags` is the number of earlier rows that the readout
    uses, or None if validation selects it.

    Raises:
        InputError: If the labels are too few or constant, the data is too large, or `lags` is
            nonzero for a task with one label per sequence.
    """
    raw_inputs = task.get_run_inputs(lags)
    labels = task.targets
    _check_size_limits(raw_inputs.rows, raw_inputs.values.shape[1])
    has_label = ~np.isnan(labels).any(axis=1).reshape(len(task.lengths), -1)
    split = split_labelled(has_label, task.horizon, test_fraction, lags)
    if task.per_series:
        if lags:
            raise InputError(
                "With one label for each sequence, there are no lags. Omit "
                f"{format_option('lags')}."
            )
        split = replace(split, lengths=task.lengths)
    require_varying_targets(labels[split.training], labels[split.test], task.target_names)
    require_bounded_values(labels[split.training], labels[split.test], raw_inputs.values)

    preprocessor = _fit_task_preprocessor(task, split)
    scaling = preprocessor.scaling
    return PreparedDataset(
        data=task,
        preprocessor=preprocessor,
        split=split,
        inputs=preprocessor.transform_inputs(raw_inputs),
        values=scaling.scale_values(raw_inputs.values) if scaling else raw_inputs.values,
        targets=preprocessor.encode_labels(labels),
        actual=labels,
    )


def _fit_task_preprocessor(task: Task, split: Split) -> Preprocessor:
    """Return a preprocessor whose input and label scales are fitted to `split.training`.

    Raises:
        InputError: If `task.columns` does not have one name for each input channel.
    """
    inputs = task.inputs
    channel_count = inputs.values.shape[1]
    input_rows = split.training
    if task.per_series:  # `split.training` then contains series indices
        input_rows = (split.training[:, None] * inputs.steps + np.arange(inputs.steps)).ravel()
    scaling = None
    if not isinstance(inputs, QuantumInputs):
        scaling = Scaling.from_training_values(inputs.values[input_rows], Transform())
    target_scales: tuple[float, ...] = (1.0, 1.0, 1.0)  # Bloch vectors are not rescaled
    if task.metric != "fidelity":
        target_scales = tuple(task.targets[split.training].std(axis=0).tolist())
    preprocessor = Preprocessor(
        columns=task.columns or tuple(f"input {index + 1}" for index in range(channel_count)),
        named=bool(task.columns),
        scaling=scaling,
        targets=task.target_names,
        metric=cast("MetricName", task.metric),
        target_scales=target_scales,
        classes=task.classes,
        ordered=task.ordered,
        pooled=task.per_series,
    )
    if len(preprocessor.columns) != channel_count:
        raise InputError(f"columns must name each of the {channel_count} input channels.")
    return preprocessor


def _check_size_limits(row_count: int, channel_count: int) -> None:
    """Raise `InputError` if the data has more rows or input channels than are supported."""
    if row_count > MAX_ROWS:
        raise InputError(
            f"The series has {row_count:,} values, and the limit is {MAX_ROWS:,}. Use its last "
            "part, or average neighbouring values."
        )
    if channel_count > _MAX_CHANNELS:
        raise InputError(
            f"There are {channel_count:,} input columns, and the limit is {_MAX_CHANNELS}. Select "
            "fewer columns, and check that each row is one time step."
        )
