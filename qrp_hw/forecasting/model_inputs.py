"""Validate new data for a trained model, and arrange it like the training data."""

from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from qrp_hw.datasets.series import Series, SeriesLike
from qrp_hw.datasets.task import DataLike, SequencesLike, Task, pad_sequences
from qrp_hw.exceptions import InputError
from qrp_hw.forecasting.prediction import find_actual_labels
from qrp_hw.learning.prepared_dataset import Preprocessor
from qrp_hw.reservoirs.inputs import ClassicalInputs, Inputs
from qrp_hw.utils.array_types import AnyArray, IntArray
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.validation import validate_integer

if TYPE_CHECKING:
    from qrp_hw.forecasting.model import Model


def prepare_model_inputs(
    model: Model, data: DataLike | SequencesLike | None, *, follows: bool, washout: int | None
) -> tuple[Inputs, IntArray]:
    """Return `data` as unscaled inputs in the model's column order, and each sequence's length.

    Args:
        model: The trained model.
        data: A series or a task's inputs. None uses `model.history`, the last training rows.
        follows: Whether `data` directly continues the training series. If so, `model.history` is
            prepended to it.
        washout: The number of leading rows without a prediction, or None for `model.washout`.

    Raises:
        InputError: `data` differs from the training data in its type or columns, or is too short.
    """
    preprocessor = model.preprocessor
    if (data is None or follows) and not preprocessor.horizon:
        raise InputError(
            "This model predicts labels, and stores no series to continue. Pass new inputs, "
            f"without {format_option('follows', True)}."
        )
    inputs: Inputs
    if preprocessor.horizon:
        if data is None:
            series = Series.of(model.tail, missing="none")
        else:
            series = Series.of(cast(SeriesLike, data))
        inputs = _to_inputs(series)
        history_length = len(model.history) if follows else 0
        lengths = np.array([history_length + inputs.rows])
    else:
        inputs, lengths = pad_sequences(cast(SequencesLike, data), len(preprocessor.columns))
    if model.lags or model.washout or preprocessor.pooled:  # the readout may read every step
        inputs = replace(inputs, first_output_step=0)
    if inputs.is_classical != bool(preprocessor.scaling):
        input_type = "numbers" if preprocessor.scaling else "quantum states"
        raise InputError(f"This model was trained on {input_type}. Pass inputs of that type.")
    if preprocessor.scaling:
        values = inputs.values[:, _find_column_indices(preprocessor, inputs)]
        if follows and data is not None:
            values = np.vstack([model.tail, values])
        shape = (*inputs.shape[:-1], len(values) // len(lengths))
        inputs = replace(inputs, shape=shape, values=values, columns=None)
    _require_rows_after_washout(model, int(lengths.min()), follows=follows, washout=washout)
    return inputs, np.minimum(lengths, inputs.steps)


def find_actual_values(
    preprocessor: Preprocessor, data: DataLike | SequencesLike | None, rows: IntArray
) -> AnyArray | None:
    """Return `Prediction.actual`: the targets in `data` at `rows`, which are (sequence, step)."""
    actual = None
    if preprocessor.horizon and data is not None:
        series = Series.of(cast(SeriesLike, data))
        inputs = _to_inputs(series)
        values = inputs.values
        if series.observed is not None:
            values = np.where(series.observed.reshape(values.shape), values, np.nan)
        target_columns = _find_column_indices(preprocessor, inputs)[: len(preprocessor.targets)]
        steps = rows[:, 1]
        is_inside = steps < len(values)
        actual = np.full((len(rows), len(target_columns)), np.nan)
        actual[is_inside] = values[steps[is_inside]][:, target_columns]
    elif isinstance(data, Task):
        actual = find_actual_labels(preprocessor, data, rows)
    if actual is None:
        return None
    return actual[:, 0] if len(preprocessor.targets) == 1 else actual


def _to_inputs(series: Series) -> ClassicalInputs:
    """Return the values of `series` as inputs, with its column names if it has any."""
    values = series.values.reshape(len(series.values), -1)
    return ClassicalInputs(values.shape[:1], values, series.columns if series.named else None)


def _require_rows_after_washout(
    model: Model, row_count: int, *, follows: bool, washout: int | None
) -> None:
    """Raise `InputError` if a sequence is too short to get any prediction.

    Args:
        model: The trained model.
        row_count: The length of the shortest sequence, including any prepended training rows.
        follows: Whether `model.history` was prepended, so that `washout` counts from its last row.
        washout: The number of leading rows without a prediction, or None for `model.washout`.
    """
    skipped_count = model.washout
    if washout is not None:
        skipped_count = validate_integer(format_option("washout"), washout, 0)
        if follows:
            skipped_count += len(model.history) - 1
    if row_count > skipped_count:
        return
    remedy = "Add the rows before them"
    if model.preprocessor.horizon:
        remedy += f", or use {format_option('follows', True)} if they follow the training series"
    raise InputError(
        f"The model needs over {skipped_count} rows to fill its memory, and there are "
        f"{row_count}. {remedy}."
    )


def _find_column_indices(preprocessor: Preprocessor, inputs: Inputs) -> list[int]:
    """Return the index in `inputs` of each training column of `preprocessor`.

    Columns are matched by case-insensitive name if both sides have names, and else by position.

    Raises:
        InputError: A name is absent or ambiguous, or unnamed columns differ in number.
    """
    expected_names = preprocessor.columns
    column_count = inputs.values.shape[1]
    if preprocessor.named and inputs.columns is not None:
        names = [name.casefold() for name in inputs.columns]
        if all(names.count(name.casefold()) == 1 for name in expected_names):
            return [names.index(name.casefold()) for name in expected_names]
    elif column_count == len(expected_names):
        return list(range(column_count))
    actual_columns = list(inputs.columns) if inputs.columns else f"{column_count} without names"
    raise InputError(
        f"The model was trained on the columns {list(expected_names)}, and the data has "
        f"{actual_columns}. Give the same columns, or train a model on these."
    )
