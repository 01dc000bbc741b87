"""Closed-loop prediction: each one-step prediction becomes the next input.

A *trajectory* is one such sequence of predictions. It begins after a *start*, which is the last
row of actual values that it receives.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from qrp_hw.datasets.series import Series
from qrp_hw.learning.lazy_matrix import FeatureMatrix
from qrp_hw.learning.model_selection import get_lagged_rows
from qrp_hw.learning.prepared_dataset import PreparedDataset
from qrp_hw.learning.readout import FittedReadout
from qrp_hw.learning.transforms import Scaling
from qrp_hw.utils.array_types import BoolArray, FloatArray, IntArray, StateBatch

ERROR_THRESHOLD = 0.4  # of the root mean square over the columns of error / standard deviation
MAX_STEP_COUNT = 2500  # the length of a trajectory that is scored


class FeatureSource(Protocol):
    """A system that turns scaled inputs into features, such as reservoirs."""

    def compute_states(self, rows: IntArray) -> StateBatch:
        """Return the state after the actual inputs up to each of the increasing `rows`."""

    def advance_states(self, states: StateBatch, inputs: FloatArray) -> FloatArray:
        """Apply a row of `inputs` to each trajectory in place, and return its features."""


@dataclass(eq=False)
class Trajectories:
    """Trajectories that advance together. The first axis of every array is the trajectory.

    Attributes:
        scaling: The transform between the data's units and those of the models.
        source: The system that computes the features.
        states: The states of `source`.
        values: The latest values in the data's units, shape (trajectories, span + 1, columns),
            where `span` is that of the transform.
        features: The latest features, oldest first, shape (trajectories, lags + 1, features).
    """

    scaling: Scaling
    source: FeatureSource
    states: StateBatch
    values: FloatArray
    features: FloatArray

    def compute_outputs(self, readout: FittedReadout, selection: slice = slice(None)) -> FloatArray:
        """Return the outputs of `readout` for the trajectories in `selection`.

        The shape is (trajectories, blocks, columns). A block is a step ahead, or a penalty.
        """
        window_length = readout.lags + 1
        windows = self.features[selection, -window_length:]
        matrix = windows.reshape(-1, windows.shape[-1])
        last_rows = np.arange(window_length - 1, len(matrix), window_length)
        outputs = readout.predict(matrix, last_rows, window_length)
        return outputs.reshape(len(windows), -1, self.values.shape[-1])

    def decode_outputs(self, outputs: FloatArray) -> FloatArray:
        """Return the next values in the data's units, shape (trajectories, columns)."""
        stacked_values = self.values.reshape(-1, self.values.shape[-1])
        [offsets] = self.scaling.iterate_differencing_offsets(stacked_values, 1)
        return self.scaling.decode_targets(outputs, offsets.reshape(self.values.shape)[:, -1])

    def append_values(self, next_values: FloatArray) -> None:
        """Feed `next_values`, shape (trajectories, columns), to the source as its next inputs."""
        self.values = np.concatenate([self.values[:, 1:], next_values[:, None]], axis=1)
        stacked_inputs = self.scaling.scale_values(self.values.reshape(-1, next_values.shape[1]))
        inputs = stacked_inputs.reshape(self.values.shape)[:, -1]
        features = self.source.advance_states(self.states, inputs)
        self.features = np.concatenate([self.features[:, 1:], features[:, None]], axis=1)

    def select(self, selection: BoolArray | IntArray) -> Trajectories:
        """Return a copy with the trajectories that the mask or the indices `selection` name."""
        states = [array[selection] for array in self.states]
        values = self.values[selection]
        return Trajectories(self.scaling, self.source, states, values, self.features[selection])


class ReadoutPath(NamedTuple):
    """Several readouts that one fit produced, such as a ridge regression for each penalty.

    Attributes:
        fitted: A model that has the outputs of each readout side by side.
        blocks: The indices of the readouts to run.
    """

    fitted: FittedReadout
    blocks: Sequence[int] = (0,)


class Starts(NamedTuple):
    """The starts of the trajectories that score a model.

    Attributes:
        rows: The last actual row that each trajectory receives, in increasing order.
        step_count: The number of values that each may predict.
    """

    rows: IntArray
    step_count: int


def choose_starts(rows: IntArray, start_count: int) -> Starts:
    """Return up to `start_count` evenly spaced starts whose trajectories predict only `rows`.

    Row t predicts the value at t + 1. A trajectory covers half of `rows`, up to `MAX_STEP_COUNT`.
    """
    first_row = int(rows[0])
    row_count = int(rows[-1]) - first_row + 1
    step_count = min(MAX_STEP_COUNT, max(1, row_count // 2))
    offsets = np.linspace(0, row_count - step_count, start_count).round().astype(np.int64)
    return Starts(first_row + np.unique(offsets), step_count)


@dataclass(frozen=True, eq=False)
class ClosedLoopSystem:
    """A model without its readout, on a series whose columns are all predicted one step ahead.

    Attributes:
        problem: The series, with its transform and split.
        features: The features of the actual inputs, with a row for each row of the series.
        source: Computes the features of predicted inputs.
    """

    problem: PreparedDataset
    features: FeatureMatrix
    source: FeatureSource

    def count_valid_steps(
        self, paths: Sequence[ReadoutPath], starts: Starts
    ) -> tuple[IntArray, FloatArray]:
        """Run each readout from each start, until its error first exceeds `ERROR_THRESHOLD`.

        Returns:
            The number of predictions before that error, and the sum of their errors. Both have
            shape (readouts, starts), with the readouts of all `paths` in order.
        """
        meter = ErrorMeter(self.problem)
        blocks = np.concatenate([path.blocks for path in paths])
        path_bounds = np.cumsum([0, *(len(path.blocks) for path in paths)])
        valid_steps = np.zeros((len(blocks), len(starts.rows)), np.int64)
        error_sums = np.zeros(valid_steps.shape)
        readout_indices, start_indices = np.divmod(np.arange(valid_steps.size), len(starts.rows))
        max_lags = max(path.fitted.lags for path in paths)
        trajectories = self.start_trajectories(starts.rows, max_lags).select(start_indices)
        for step in range(1, starts.step_count + 1):
            bounds = np.searchsorted(readout_indices, path_bounds).tolist()
            outputs = []
            for path, (first, stop) in zip(paths, pairwise(bounds), strict=True):
                if first < stop:
                    path_outputs = trajectories.compute_outputs(path.fitted, slice(first, stop))
                    selected_blocks = blocks[readout_indices[first:stop]]
                    outputs.append(path_outputs[np.arange(stop - first), selected_blocks])
            predicted = trajectories.decode_outputs(np.vstack(outputs))
            errors = meter.compute_errors(predicted, starts.rows[start_indices] + step)
            is_valid = errors <= ERROR_THRESHOLD
            if not is_valid.any():
                break
            if not is_valid.all():
                trajectories = trajectories.select(is_valid)
                readout_indices = readout_indices[is_valid]
                start_indices = start_indices[is_valid]
            valid_steps[readout_indices, start_indices] = step
            error_sums[readout_indices, start_indices] += errors[is_valid]
            trajectories.append_values(predicted[is_valid])
        return valid_steps, error_sums

    def start_trajectories(self, rows: IntArray, lags: int) -> Trajectories:
        """Return a trajectory after each of `rows`, which retains `lags` earlier feature rows."""
        problem = self.problem
        scaling = problem.preprocessor.scaling
        assert scaling
        step_count = problem.split.steps
        value_lags = np.arange(scaling.transform.span, -1, -1)
        values = problem.unscaled_values[get_lagged_rows(rows[:, None], value_lags, step_count)]
        feature_rows = get_lagged_rows(rows[:, None], np.arange(lags, -1, -1), step_count)
        states = self.source.compute_states(rows)
        return Trajectories(scaling, self.source, states, values, self.features[feature_rows])


class ErrorMeter:
    """Measures predictions against a series, in units of each column's standard deviation."""

    def __init__(self, problem: PreparedDataset) -> None:
        """Compute the standard deviations from the values before the test rows of `problem`."""
        self._values = problem.unscaled_values
        self._deviations = self._values[: problem.split.known_row_count].std(axis=0)
        self._is_observed = np.ones(self._values.shape, bool)
        if isinstance(problem.data, Series) and problem.data.observed is not None:
            self._is_observed = problem.data.observed.reshape(self._values.shape)

    def compute_errors(self, predicted: FloatArray, rows: IntArray) -> FloatArray:
        """Return the root mean square over the columns of the error in each of `rows`.

        `predicted` has shape (rows, columns). A filled value has no error.
        """
        errors = self._is_observed[rows] * (predicted - self._values[rows]) / self._deviations
        return np.sqrt((errors**2).mean(axis=-1))
