"""Apply a fitted readout to features, and convert its outputs to the data's units."""

from dataclasses import dataclass

import numpy as np

from qrp_hw.learning.input_range import MEMORY_STEP_COUNT, withhold_rows
from qrp_hw.learning.prepared_dataset import Preprocessor
from qrp_hw.learning.readout import FittedReadout
from qrp_hw.reservoirs.inputs import Inputs
from qrp_hw.utils.array_types import AnyArray, BoolArray, FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Predictor:
    """The classical part of a model.

    Attributes:
        preprocessor: The columns, targets, transform and scaling of the training data.
        readout: The fitted readout. For a series, it has outputs for every step ahead.
        half_widths: Each output's interval half width in scaled units, or None for no intervals.
        has_clipped_inputs: Whether the features come from inputs clipped to the training range.
    """

    preprocessor: Preprocessor
    readout: FittedReadout
    half_widths: FloatArray | None
    has_clipped_inputs: bool = True

    def predict_next_values(
        self, values: FloatArray, features: FloatArray
    ) -> tuple[FloatArray, FloatArray | None]:
        """Predict the `horizon` values after a series, from features that are already computed.

        Args:
            values: The unscaled series, shape (rows, columns).
            features: The features up to the last row of `values`, shape (rows, features).

        Returns:
            The predictions, shape (horizon,), and their bounds, shape (2, horizon). They are NaN
            if withheld. A model of a task returns an empty array and None.
        """
        horizon = self.preprocessor.horizon
        if not horizon:
            return np.empty(0), None
        estimates = self.preprocessor.to_labels(self.predict_with_bounds(values, features, horizon))
        if self.has_clipped_inputs and self.is_next_withheld(values):
            estimates = np.full(estimates.shape, np.nan)
        return estimates[1], estimates[::2]

    def list_predicted_rows(self, step_count: int, lengths: IntArray, first_step: int) -> IntArray:
        """Return the indices of the feature rows that get a prediction.

        A model with one target for each sequence has one row for each, and all are returned.

        Args:
            step_count: The length to which every sequence is padded. Step t of sequence s is row `s
                * step_count + t`.
            lengths: Each sequence's length without padding.
            first_step: The first step of each sequence that gets a prediction.
        """
        if self.preprocessor.pooled:
            return np.arange(len(lengths))
        step_indices = np.arange(step_count)
        return np.flatnonzero((first_step <= step_indices) & (step_indices < lengths[:, None]))

    def decode_predictions(
        self, outputs: FloatArray, inputs: Inputs, step_indices: IntArray, withheld: BoolArray
    ) -> tuple[AnyArray, FloatArray | None]:
        """Return the predictions at the full horizon in the data's units, and their bounds.

        Args:
            outputs: The readout's outputs, shape (predictions, outputs).
            inputs: The unscaled inputs, from which differencing is inverted.
            step_indices: Each prediction's step in `inputs`.
            withheld: Whether the bounds of each prediction are replaced by NaN.
        """
        preprocessor = self.preprocessor
        column_count = len(preprocessor.targets) if preprocessor.horizon else outputs.shape[1]
        outputs = outputs[:, -column_count:]
        offsets = None
        if preprocessor.horizon and preprocessor.scaling:
            _, all_offsets = preprocessor.scaling.compute_targets_and_offsets(
                inputs.values[:, :column_count], preprocessor.horizon
            )
            offsets = all_offsets[step_indices]
        interval = None
        if self.half_widths is not None:
            half_widths = self.half_widths[-column_count:]
            bounds = [
                withhold_rows(preprocessor.decode_outputs(bound, offsets), withheld)
                for bound in (outputs - half_widths, outputs + half_widths)
            ]
            interval = preprocessor.to_labels(np.array(bounds))
        predicted = preprocessor.to_labels(preprocessor.decode_outputs(outputs, offsets))
        return predicted, interval

    def is_next_withheld(self, values: FloatArray) -> bool:
        """Return whether the next prediction depends on an input outside the training range.

        `values` is the unscaled series so far, shape (rows, columns). Only its last rows count:
        those within the readout's lags and the reservoirs' assumed memory.
        """
        assert self.preprocessor.scaling
        lags = self.readout.lags
        # The 2 extra rows are the last row itself and the one before a run of outliers.
        row_count = lags + MEMORY_STEP_COUNT + self.preprocessor.scaling.transform.span + 2
        recent_values = values[-row_count:]
        lengths = np.array([len(recent_values)])
        return bool(self.preprocessor.find_withheld(recent_values, lengths, lags)[-1])

    def predict_with_bounds(
        self, values: FloatArray, features: FloatArray, horizon: int
    ) -> FloatArray:
        """Predict `horizon` steps after the unscaled `values`, from the last rows of `features`.

        Returns:
            The lower bounds, the predictions and the upper bounds, shape (3, horizon, targets).
        """
        scaling = self.preprocessor.scaling
        assert scaling
        target_count = len(self.preprocessor.targets)
        last_row = np.array([len(features) - 1])
        outputs = self.readout.predict(features, last_row, len(features))
        half_widths = 0 if self.half_widths is None else self.half_widths
        outputs = outputs + np.outer([-1, 0, 1], half_widths)
        outputs = outputs.reshape(3, -1, target_count)
        recent_targets = values[-1 - scaling.transform.span :, :target_count]
        offsets_by_step = scaling.iterate_differencing_offsets(recent_targets, horizon)
        last_offsets = np.array([offsets[-1] for offsets in offsets_by_step])
        return scaling.decode_targets(outputs[:, :horizon], last_offsets)
