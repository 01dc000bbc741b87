"""A dataset that is ready for a model, and the scaling that a stored model repeats."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from qrp_hw.datasets.series import Series
from qrp_hw.datasets.task import Task
from qrp_hw.learning.input_range import find_affected_sequences, find_affected_steps
from qrp_hw.learning.metrics import Metric
from qrp_hw.learning.model_selection import Split
from qrp_hw.learning.transforms import Scaling, Transform
from qrp_hw.reservoirs.inputs import ClassicalInputs, Inputs
from qrp_hw.utils.array_types import AnyArray, BoolArray, FloatArray, IntArray
from qrp_hw.utils.serialization import StrictModel

MAX_HORIZON = 1000
type MetricName = Literal["nmse", "error_rate", "capacity", "fidelity"]


class Preprocessor(StrictModel):
    """The conversion of data columns to reservoir inputs, and of readout outputs to predictions.

    Attributes:
        columns: The names of the input columns.
        named: Whether `columns` come from the data. Otherwise they are generated, and are not
            compared with those of new data.
        scaling: The fitted transform, or None for quantum inputs.
        targets: The names of the targets. For a forecast, they are the first `columns`.
        horizon: The number of steps ahead that a forecast predicts. It is 0 for labels.
        metric: The name of the test metric.
        target_scales: The divisor of each numeric label column.
        classes: The class of each readout output or, if `ordered`, the levels to which the single
            output is rounded. It is empty for regression.
        ordered: Whether the classes are numeric levels.
        pooled: Whether each sequence has a single label.
    """

    columns: tuple[str, ...]
    named: bool
    scaling: Scaling | None
    targets: tuple[str, ...]
    horizon: Annotated[int, Field(ge=0, le=MAX_HORIZON)] = 0
    metric: MetricName = "nmse"
    target_scales: Annotated[tuple[float, ...], Field(alias="spreads")] = ()
    classes: tuple[float | str, ...] = ()
    ordered: bool = False
    pooled: bool = False

    def transform_inputs(self, raw_inputs: Inputs) -> Inputs:
        """Return the reservoir inputs: `raw_inputs` transformed, scaled and clipped to [0, 1].

        Rotation angles are periodic, so an unclipped large input would alias a small one. Quantum
        inputs are returned unchanged.
        """
        if self.scaling is None:
            return raw_inputs
        # Rounding keeps the run key independent of the last digits, which vary between machines.
        values = self.scaling.scale_values(raw_inputs.values).clip(0, 1).round(9)
        return ClassicalInputs(raw_inputs.shape, values, played_lengths=raw_inputs.played_lengths)

    def find_withheld(self, values: FloatArray, lengths: IntArray, lags: int) -> BoolArray:
        """Return whether each prediction depends on an input outside the training range.

        The reservoir receives such an input clipped, so callers report the prediction as missing.
        There is one prediction for each step or, if `pooled`, for each sequence.

        Args:
            values: The padded inputs in the data's units, shape (sequences * steps, columns).
            lengths: The length of each sequence.
            lags: The number of earlier feature rows that the readout uses.
        """
        if self.scaling is None:
            return np.zeros(len(lengths) if self.pooled else len(values), bool)
        if self.pooled:
            return find_affected_sequences(self.scaling, values, lengths)
        return find_affected_steps(self.scaling, values, len(values) // len(lengths), lags)

    def encode_labels(self, labels: FloatArray) -> FloatArray:
        """Convert `labels`, shape (rows, targets), to the targets of a readout.

        Numeric labels are scaled. Class indices become levels if `ordered`, and else one-hot rows.
        """
        if not self.classes:
            return labels / self.target_scales
        class_indices = np.nan_to_num(labels).astype(int)
        if self.ordered:
            return np.array(self.classes)[class_indices]
        return np.eye(len(self.classes))[class_indices[:, 0]]

    def decode_outputs(self, outputs: FloatArray, offsets: FloatArray | None = None) -> FloatArray:
        """Convert a readout's `outputs`, one row per prediction, to data units or class indices.

        For a forecast, `offsets` are the values extrapolated from earlier rows, to which the
        predicted differences are added. They are None for labels.
        """
        if self.scaling and offsets is not None:
            return self.scaling.decode_targets(outputs, offsets)
        if self.classes:
            class_scores = -abs(outputs - np.array(self.classes)) if self.ordered else outputs
            return class_scores.argmax(axis=1)[:, None].astype(float)
        values = outputs * self.target_scales
        if self.metric == "fidelity":
            values /= np.linalg.norm(values, axis=1, keepdims=True).clip(1)  # into the Bloch ball
        return values

    def to_labels(self, values: FloatArray) -> AnyArray:
        """Replace class indices in `values` with classes, and drop the last axis of one target."""
        labels = np.array(self.classes)[values.astype(int)] if self.classes else values
        return labels[..., 0] if len(self.targets) == 1 else labels


@dataclass(frozen=True, eq=False)
class PreparedDataset:
    """The inputs, targets and split that all models of one forecast use.

    Attributes:
        data: The series or task.
        preprocessor: The conversions between the data's units and those of the models.
        split: The indices of the training and test rows in the following arrays.
        inputs: The reservoir inputs, which are clipped to the training range.
        values: The scaled inputs without that clipping, for the classical models.
        targets: The encoded targets to which a readout is fitted.
        actual: The targets in the data's units, against which predictions are scored.
        differencing_offsets: For a forecast, the values to which predicted differences are added.
        full_series: The whole series if `train` shortened `data`, and otherwise None.
    """

    data: Series | Task
    preprocessor: Preprocessor
    split: Split
    inputs: Inputs
    values: FloatArray
    targets: FloatArray
    actual: FloatArray
    differencing_offsets: FloatArray | None = None
    full_series: Series | None = None

    @property
    def metric(self) -> Metric:
        """The test metric."""
        return Metric(self.preprocessor.metric, len(self.preprocessor.targets))

    @property
    def transform(self) -> Transform:
        """The transform of the inputs. It is the identity for labelled tasks."""
        return self.preprocessor.scaling.transform if self.preprocessor.scaling else Transform()

    @property
    def skipped_row_count(self) -> int:
        """The number of leading rows of the user's series that `train` removed from `data`."""
        if self.full_series is None:
            return 0
        return len(self.full_series.values) - self.split.steps

    @property
    def unscaled_values(self) -> FloatArray:
        """The inputs in the data's units, shape (rows, columns)."""
        if isinstance(self.data, Task):
            return self.data.inputs.values
        return self.data.values.reshape(self.split.steps, -1)

    def find_withheld(self, lags: int) -> BoolArray:
        """Return, for each row, whether its prediction uses an input outside the training range.

        `lags` is the number of earlier feature rows that the readout uses.
        """
        lengths = self.data.lengths if isinstance(self.data, Task) else np.array([self.split.steps])
        return self.preprocessor.find_withheld(self.unscaled_values, lengths, lags)

    def decode_outputs(self, outputs: FloatArray, rows: IntArray) -> FloatArray:
        """Convert a readout's `outputs` for `rows` to the data's units, or to class indices."""
        offsets = None if self.differencing_offsets is None else self.differencing_offsets[rows]
        return self.preprocessor.decode_outputs(outputs, offsets)

    def compute_losses(self, outputs: FloatArray, rows: IntArray) -> FloatArray:
        """Return the metric's loss in each of `rows`, from a readout's undecoded `outputs`."""
        return self.metric.compute_losses(self.decode_outputs(outputs, rows), self.actual[rows])
