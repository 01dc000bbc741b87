"""`Prediction`, and its comparison with the actual values in the new data."""

from dataclasses import dataclass

import numpy as np

from qrp_hw.datasets.task import Task
from qrp_hw.estimation.features import Features
from qrp_hw.learning.metrics import Metric, Score
from qrp_hw.learning.model_selection import MIN_TEST_ROWS
from qrp_hw.learning.prepared_dataset import Preprocessor
from qrp_hw.utils.array_types import AnyArray, FloatArray, IntArray
from qrp_hw.utils.missing_values import find_missing


@dataclass(frozen=True, eq=False)
class Prediction:
    """The result of `Model.predict`. Several targets add a last axis to each array of values.

    A prediction that depends on an input outside the training range is withheld: it and its bounds
    are NaN, or None for a string class.

    Attributes:
        rows: Each prediction's sequence index and step index, shape (predictions, 2). A forecast's
            step is `horizon` after its last input, and so may lie past the end of the data.
        predicted: The predictions in the data's units, shape (predictions,).
        interval: Their lower and upper bounds, shape (2, predictions), if the metric is NMSE.
        forecast: The next values of a series, shape (horizon,). It is empty for a task.
        forecast_interval: The bounds of `forecast`, shape (2, horizon), or None for a task.
        features: The reservoirs' features, including those of any replayed training rows.
        actual: The data's own value for each prediction, in the shape of `predicted`. It is NaN, or
            None for a string class, past the end of the data and where a value is missing or was
            filled. It is None if the data has no targets.
        score: The score of the rows with an actual value, in the model's metric. Withheld rows
            count with the errors made on clipped inputs. It is None for under 5 such rows, and if
            the metric divides by the variance of constant values.
    """

    rows: IntArray
    predicted: AnyArray
    interval: FloatArray | None
    forecast: FloatArray
    forecast_interval: FloatArray | None
    features: Features
    actual: AnyArray | None = None
    score: Score | None = None


def find_actual_labels(preprocessor: Preprocessor, task: Task, rows: IntArray) -> AnyArray | None:
    """Return the labels of `task` at `rows`, which are (sequence, step) pairs.

    The result has shape (rows, targets), with NaN or None for no label. It is None if the labels
    differ from the model's targets in number, or are text where those are numbers.
    """
    if len(task.target_names) != len(preprocessor.targets):
        return None
    labels = np.array(
        [task.labels[sequence][0 if task.per_series else step] for sequence, step in rows]
    )
    if sorted(task.target_names) == sorted(preprocessor.targets):
        labels = labels[:, [task.target_names.index(name) for name in preprocessor.targets]]
    is_numeric = labels.dtype.kind == "f"
    if not any(isinstance(item, str) for item in preprocessor.classes):
        return labels if is_numeric else None
    if is_numeric:  # the new data has only those classes that read as numbers
        labels = np.where(np.isnan(labels), "", np.char.mod("%g", labels))
    return np.where(labels == "", np.array(None), labels)


def score_actual_values(
    preprocessor: Preprocessor, predicted: AnyArray, actual: AnyArray
) -> Score | None:
    """Return `Prediction.score` for `predicted` and `actual`, which have equal shapes."""
    actual = actual.reshape(len(actual), -1)
    is_known = ~find_missing(actual).any(axis=1)
    predicted = predicted.reshape(actual.shape)[is_known]
    actual = actual[is_known]
    metric = Metric(preprocessor.metric, len(preprocessor.targets))
    if len(actual) < MIN_TEST_ROWS:
        return None
    if metric.name in ("nmse", "capacity") and not np.ptp(actual, axis=0).all():
        return None
    return metric.to_score(metric.estimate_error(predicted, actual, preprocessor.horizon))
