"""The division of rows into training, validation and test sets.

Series of equal length are concatenated. Row t depends on the inputs up to step t, and its target
is the value `horizon` steps later.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from qrp_hw.exceptions import InputError
from qrp_hw.utils.array_types import BoolArray, FloatArray, IntArray
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.validation import validate_integer

MIN_TRAINING_ROWS = 30
MIN_TEST_ROWS = 5
MAX_WASHOUT = 100
VALIDATION_FRACTION = 0.45  # of the training rows
_FOLD_COUNT = 3
_MIN_SERIES_FOR_SERIES_SPLIT = 10  # fewer series are split in time


@dataclass(frozen=True, eq=False)
class Split:
    """The training and test rows that all models of one forecast use.

    Attributes:
        training: The indices of the training rows, in the order in which the folds include them.
        test: The indices of the test rows.
        steps: The row count of each series.
        validation_size: The number of final training rows that the folds score.
        max_lags: The largest lag count that a readout may select.
        horizon: The number of steps from a row to its target. It is 0 for labels.
        splits_by_series: Whether each series is entirely in the training set or the test set.
        lengths: The length of each series if it has a single target, and otherwise None. In the
            first case, a row index refers to a series.
        known_row_count: For a forecast, the number of values that precede the first prediction.
    """

    training: IntArray
    test: IntArray
    steps: int
    validation_size: int
    max_lags: int
    horizon: int = 0
    splits_by_series: bool = False
    lengths: IntArray | None = None
    known_row_count: int = 0

    @property
    def test_value_count(self) -> int:
        """The length of a forecast's test period, including filled values."""
        return self.steps - self.horizon - self.known_row_count + 1

    def select_observed(self, is_observed: BoolArray) -> Self:
        """Return the split without the rows whose target was missing in the data and was filled in.

        Args:
            is_observed: Shape (steps,). It is False where the value at that step was filled.

        Raises:
            InputError: If too few training or test rows remain.
        """
        training = self.training[is_observed[self.training + self.horizon]]
        test = self.test[is_observed[self.test + self.horizon]]
        min_training_count = max(MIN_TRAINING_ROWS, 3 * self.horizon)
        if len(training) < min_training_count or len(test) < MIN_TEST_ROWS:
            raise InputError(
                f"Filled values are not scored, and only {len(training)} training targets and "
                f"{len(test)} test targets are observed, where {min_training_count} and "
                f"{MIN_TEST_ROWS} are needed. Supply more observed values, or change the test "
                "fraction."
            )
        validation_size = int(VALIDATION_FRACTION * len(training))
        return replace(self, training=training, test=test, validation_size=validation_size)

    def limit_training(self, row_count: int) -> Self:
        """Return the split with only the last `row_count` training rows."""
        training = self.training[-row_count:]
        validation_size = min(self.validation_size, len(training) // 2)
        return replace(self, training=training, validation_size=validation_size)

    def list_folds(self) -> list[tuple[IntArray, IntArray]]:
        """Return the (training rows, validation rows) of each expanding-window fold.

        A fold trains only on targets that are already observed at its first validation row.
        """
        row_count = len(self.training)
        positions = np.linspace(row_count - self.validation_size, row_count, _FOLD_COUNT + 1)
        boundaries = [self._align_to_series_start(int(position)) for position in positions]
        return [
            (self._select_training_before(start), self.training[start:stop])
            for start, stop in pairwise(boundaries)
            if 0 < start < stop
        ]

    def to_holdout_split(self, row_count: int) -> Self:
        """Return a split of the training rows alone, with about the last `row_count` as its test.

        Raises:
            InputError: If too few training rows remain.
        """
        test_start = self._align_to_series_start(max(0, len(self.training) - row_count))
        training = self._select_training_before(test_start)
        min_training_count = max(MIN_TRAINING_ROWS // 2, 3 * self.horizon)
        if len(training) < min_training_count:
            raise InputError(
                f"Too few training rows: holding out {row_count:,} validation rows leaves "
                f"{len(training):,}, and at least {min_training_count:,} are required. Supply "
                "more values."
            )
        return replace(
            self,
            training=training,
            test=self.training[test_start:],
            validation_size=int(VALIDATION_FRACTION * len(training)),
        )

    def pool_rows(self, matrix: FloatArray) -> FloatArray:
        """Return each series' mean row if series have one target each, and otherwise `matrix`.

        `matrix` has one row for each time step of each series. Padding rows are not averaged.
        """
        return matrix if self.lengths is None else average_sequences(matrix, self.lengths)

    def _align_to_series_start(self, position: int) -> int:
        """Return the first index in `training` of the series that contains `training[position]`.

        A cut at that index divides no series. `position` is returned unchanged if it is the end of
        `training`, or if the split is in time and not by whole series.
        """
        if not self.splits_by_series or position == len(self.training):
            return position
        series_indices = self.training // self.steps
        return int((series_indices == series_indices[position]).argmax())

    def _select_training_before(self, position: int) -> IntArray:
        """Return `training[:position]` without its last `horizon - 1` rows.

        The targets of those rows are not yet observed at the row `training[position]`.
        """
        gap = max(0, self.horizon - 1)
        return self.training[: max(0, position - gap)]


def average_sequences(matrix: FloatArray, lengths: IntArray) -> FloatArray:
    """Return the mean row of each sequence without its padding, shape (sequences, columns).

    `matrix` has shape (sequences * steps, columns), and `lengths` has shape (sequences,).
    """
    sequences = matrix.reshape(len(lengths), len(matrix) // len(lengths), matrix.shape[1])
    weights = compute_pooling_weights(lengths)
    # The features of padding rows are NaN, which a zero weight would not remove.
    zero_padded = np.where(weights[..., None] > 0, sequences, 0.0)
    return np.einsum("st,stm->sm", weights, zero_padded)


def compute_pooling_weights(lengths: IntArray) -> FloatArray:
    """Return 1 / length for each sequence's steps and 0 for padding, shape (sequences, steps)."""
    return (np.arange(lengths.max()) < lengths[:, None]) / lengths[:, None]


def get_lagged_rows(rows: IntArray, lag: int | IntArray, steps: int) -> IntArray:
    """Return `rows - lag`, clamped to the first row of the same series of `steps` rows."""
    return rows - np.minimum(lag, rows % steps)


def split_series(size: int, horizon: int, test_fraction: float, lags: int | None) -> Split:
    """Split one series of `size` values so that its last `test_fraction` are the test targets.

    Row t predicts the value `horizon` steps later. The first rows still depend on the reservoir's
    initial state and are not trained on. There are at least `lags` of them, which is the number of
    earlier rows that the readout uses, or None if that is selected later.

    Raises:
        InputError: If an argument is out of range, or the series is too short.
    """
    horizon = validate_integer(format_option("horizon"), horizon, 1)
    if horizon >= size:
        raise InputError(
            f"A horizon of {horizon:,} is longer than the series, which is too short for it with "
            f"{size:,} values. Shorten the horizon to under {max(2, size // 8):,}."
        )
    test_size = _compute_test_size(size, test_fraction)
    washout = _choose_washout(size - test_size, lags)
    test = np.arange(size - test_size, size) - horizon
    training = np.arange(washout, size - test_size - 2 * horizon + 1)
    min_training_count = max(MIN_TRAINING_ROWS, 3 * horizon)
    if test_size < MIN_TEST_ROWS or len(training) < min_training_count:
        raise InputError(
            f"The series is too short: its {size} values leave {len(training)} training "
            f"rows and {test_size} test rows, and this forecast needs {min_training_count} and "
            f"{MIN_TEST_ROWS}. Supply more values (100 suffice with the default options), or "
            "change the horizon, the lags or the test fraction."
        )
    return Split(
        training=training,
        test=test,
        steps=size,
        validation_size=int(VALIDATION_FRACTION * len(training)),
        max_lags=washout,
        horizon=horizon,
        known_row_count=int(test[0]) + 1,
    )


def split_labelled(
    has_label: BoolArray, horizon: int, test_fraction: float, lags: int | None
) -> Split:
    """Divide the labelled time steps of a supervised task into training and test rows.

    Fewer than 10 series are split in time. Otherwise whole series are held out. They are shuffled
    first, because files often list them class by class.

    Args:
        has_label: Whether each time step has a label, shape (series, steps).
        horizon: The number of steps after which a row's label is known. A split in time omits the
            `horizon - 1` steps before the test.
        test_fraction: The fraction of the steps, or of the series, in the test set.
        lags: For a split in time, the minimum number of initial steps to omit, or None.

    Raises:
        InputError: If `test_fraction` is not between 0 and 1, or either set has too few labels.
    """
    series_count, step_count = has_label.shape
    rows = np.arange(has_label.size).reshape(has_label.shape)
    splits_by_series = series_count >= _MIN_SERIES_FOR_SERIES_SPLIT
    if splits_by_series:
        labelled_series = np.flatnonzero(has_label.any(axis=1))
        shuffled_series = np.random.RandomState(0).permutation(labelled_series)
        test_start = len(shuffled_series) - _compute_test_size(len(shuffled_series), test_fraction)
        training_series, test_series = np.split(shuffled_series, [test_start])
        training = rows[training_series][has_label[training_series]]
        test = rows[test_series][has_label[test_series]]
        max_lags = step_count - 1
    else:
        test_start = step_count - _compute_test_size(step_count, test_fraction)
        max_lags = _choose_washout(test_start, lags)
        gap = max(0, horizon - 1)
        training_steps = slice(max_lags, max(0, test_start - gap))
        # Transposing orders the rows by step, so that the folds advance in time.
        training = rows.T[training_steps][has_label.T[training_steps]]
        test = rows.T[test_start:][has_label.T[test_start:]]
    if len(training) < MIN_TRAINING_ROWS or len(test) < MIN_TEST_ROWS:
        raise InputError(
            f"There are too few labels: {len(training)} to train on and {len(test)} to test on, "
            f"where {MIN_TRAINING_ROWS} and {MIN_TEST_ROWS} are needed. Supply more, or change the "
            "test fraction."
        )
    return Split(
        training=training,
        test=test,
        steps=step_count,
        validation_size=int(VALIDATION_FRACTION * len(training)),
        max_lags=max_lags,
        horizon=horizon,
        splits_by_series=splits_by_series,
    )


def _compute_test_size(size: int, test_fraction: float) -> int:
    """Return `round(size * test_fraction)`, or raise `InputError` for an invalid fraction."""
    if not 0 < test_fraction < 1:
        raise InputError(
            f"{format_option('test_fraction')} must lie between 0 and 1, not {test_fraction}."
        )
    return round(size * test_fraction)


def _choose_washout(row_count: int, lags: int | None) -> int:
    """Return the number of initial rows to omit from training: at least `lags`.

    The default is a fifth of the `row_count` rows before the test, up to `MAX_WASHOUT`.
    """
    return max(lags or 0, min(MAX_WASHOUT, row_count // 5))
