"""Format a trained model's predictions as CSV and JSON."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from qrp_hw.forecasting.model import Model
from qrp_hw.forecasting.prediction import Prediction
from qrp_hw.learning.metrics import Metric
from qrp_hw.reports.csv_writer import CsvColumns, build_target_columns, write_columns
from qrp_hw.utils.array_types import AnyArray, FloatArray
from qrp_hw.utils.json_types import JsonObject
from qrp_hw.utils.missing_values import find_missing
from qrp_hw.utils.origins import negate_origin

PREDICTIONS_FILE_NAME = "predictions.csv"
GENERATED_FIGURE_FILE_NAME = "generated.png"
OUT_OF_RANGE_REMEDY = (
    "Train on rows that cover these inputs. For a series with a trend or a level shift, use the "
    "transform diff+clip."
)


def build_interval_columns(interval: FloatArray | None, target_names: Sequence[str]) -> CsvColumns:
    """Return the "lower" and "upper" CSV columns of each target, or none if `interval` is None.

    `interval` has shape (2, rows) for a single target, and (2, rows, targets) otherwise.
    """
    if interval is None:
        return {}
    lower_columns = build_target_columns("lower", interval[0], target_names)
    upper_columns = build_target_columns("upper", interval[1], target_names)
    return lower_columns | upper_columns


def to_json_list(values: AnyArray | None) -> list[object] | None:
    """Return `values` as nested lists, with None for each withheld (NaN) value. None stays None."""
    if values is None:
        return None
    cells = np.array(values, dtype=object)
    cells[find_missing(cells)] = None
    return cells.tolist()


def describe_withheld(predicted: AnyArray) -> list[str]:
    """Return a sentence that counts the withheld rows of `predicted`, or [] if there are none.

    A row is withheld (NaN or None) if it depends on an input outside the training range.
    """
    is_withheld = find_missing(predicted).reshape(len(predicted), -1).any(axis=1)
    if not is_withheld.any():
        return []
    return [
        f"{is_withheld.sum():,} of {len(predicted):,} predictions are withheld, because they "
        f"depend on inputs outside the training range. {OUT_OF_RANGE_REMEDY}"
    ]


def describe_score(model: Model, prediction: Prediction) -> list[str]:
    """Return a sentence with the score against the data's actual values, or [] without one."""
    if prediction.score is None or prediction.actual is None:
        return []
    is_missing = find_missing(prediction.actual).reshape(len(prediction.actual), -1).any(axis=1)
    title = Metric(model.preprocessor.metric).title
    return [
        f"The {title} of the {(~is_missing).sum():,} predictions with actual values is "
        f"{prediction.score:.3g}."
    ]


def save_prediction(
    model: Model, prediction: Prediction, sequence_ids: Sequence[str | int], path: Path
) -> None:
    """Write `prediction` to `path` as CSV, with each row's step, value, interval and actual value.

    If there are several `sequence_ids`, a first column names each row's sequence.
    """
    target_names = model.preprocessor.targets
    sequence_indices, step_indices = prediction.rows.T
    columns: CsvColumns = {}
    if len(sequence_ids) > 1:
        columns["sequence"] = np.array(sequence_ids)[sequence_indices]
    columns["step"] = step_indices
    columns |= build_target_columns("predicted", prediction.predicted, target_names)
    columns |= build_interval_columns(prediction.interval, target_names)
    if prediction.actual is not None:
        columns |= build_target_columns("actual", prediction.actual, target_names)
    write_columns(path, columns)


def save_generated_values(model: Model, values: FloatArray, path: Path) -> None:
    """Write the `values` of `Model.generate` to `path` as CSV, and their figure beside it.

    The steps are numbered from 1.
    """
    from qrp_hw.visualization.closed_loop import build_generation_figure

    target_names = model.preprocessor.targets
    columns: CsvColumns = {"ahead": range(1, len(values) + 1)}
    columns |= build_target_columns("generated", values, target_names)
    write_columns(path, columns)
    figure = build_generation_figure(values, target_names)
    figure.savefig(path.with_name(GENERATED_FIGURE_FILE_NAME), dpi=130)


def describe_generation(model: Model, step_count: int, shots: int | None) -> list[str]:
    """Return sentences on how `step_count` values were generated, and on any measured validity."""
    features = f"{shots:,} new shots for each step" if shots else "exact features"
    lines = [f"Simulated, with {features}."]
    if model.valid_steps is not None and step_count > model.valid_steps:
        lines.append(
            f"On the test rows, the model's median valid time was {model.valid_steps:,.0f} steps. "
            "Later values are one possible continuation, not a forecast."
        )
    return lines


def summarize_generated_values(values: FloatArray, shots: int | None) -> JsonObject:
    """Return the object that `predict --generate --json` prints, except for its notes."""
    return {"version": 1, "simulated": True, "shots": shots, "generated": to_json_list(values)}


def summarize_prediction(model: Model, prediction: Prediction) -> JsonObject:
    """Return the object that `predict --json` prints, except for its notes."""
    return {
        "version": 1,
        "targets": model.preprocessor.targets,
        "simulated": negate_origin(prediction.features.measured),
        "shots": prediction.features.shots,
        "coverage": model.coverage,
        "rows": to_json_list(prediction.rows),
        "predicted": to_json_list(prediction.predicted),
        "actual": to_json_list(prediction.actual),
        "metric": model.preprocessor.metric,
        "score": prediction.score and prediction.score.value,
        "score_stderr": prediction.score and prediction.score.stderr,
        "interval": to_json_list(prediction.interval),
        "forecast": to_json_list(prediction.forecast),
        "forecast_interval": to_json_list(prediction.forecast_interval),
    }
