"""The base classes of the scikit-learn estimators: input scaling, history and the readout."""

from dataclasses import replace
from typing import Literal, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
)
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from qrp_hw.backends.base import Backend
from qrp_hw.backends.simulator import Simulator
from qrp_hw.datasets.task import SequencesLike
from qrp_hw.devices.noise_spec import NoiseSpec
from qrp_hw.exceptions import InputError
from qrp_hw.execution.run import has_stored_run, run
from qrp_hw.forecasting.experiment import DEFAULT_SPEC
from qrp_hw.forecasting.observable_options import list_observables, parse_bases, select_observables
from qrp_hw.forecasting.replay import find_replay_start
from qrp_hw.forecasting.trained_qubits import TrainedQubits
from qrp_hw.learning.input_range import compute_excess
from qrp_hw.learning.model_selection import (
    MAX_WASHOUT,
    VALIDATION_FRACTION,
    Split,
    average_sequences,
)
from qrp_hw.learning.readout import FittedReadout, LagGrid, list_lag_candidates
from qrp_hw.learning.readout_choice import BUILTIN_READOUTS
from qrp_hw.learning.readout_names import BUILTIN_NAMES, DEFAULT_READOUT_NAME
from qrp_hw.learning.ridge import fit_ridge
from qrp_hw.learning.transforms import Scaling, Transform
from qrp_hw.programs.builder import compile_request
from qrp_hw.programs.observable_text import ObservablesLike
from qrp_hw.programs.observables import parse_observables
from qrp_hw.programs.request import RunOptions, parse_request
from qrp_hw.reservoirs.input_mapping import map_channels_to_columns
from qrp_hw.specs import ReservoirsLike, as_spec
from qrp_hw.utils.array_types import FloatArray, IntArray
from qrp_hw.utils.validation import validate_choice, validate_integer

# A longer history is truncated, since finding a safe start then costs less than simulating it all.
_MAX_FULL_REPLAY_ROWS = 2000
_MIN_ROWS_FOR_VALIDATION = 12
_PENALTY_WITHOUT_VALIDATION = 1e-2
_MAX_LAGS = 10_000
# As a fraction of the scaled range. It exceeds a forecast's, since one row refuses a whole call.
_EXCESS_TOLERANCE = 0.1


class ReservoirEstimator(BaseEstimator):
    """The base class that scales inputs, replays their history and runs the reservoirs.

    Attributes:
        ordered_: Whether the training rows were the steps of one series.
        inputs_: The scaled training rows if `ordered_`, and otherwise None.
        carried_: With `carry`, the scaled history up to the end of the latest call.
    """

    def __init__(
        self,
        reservoir: ReservoirsLike = DEFAULT_SPEC,
        *,
        backend: Backend | None = None,
        shots: int | None = None,
        lags: int | None = None,
        bases: str | None = None,
        observables: ObservablesLike = None,
        tabular: bool = False,
        carry: bool = False,
        random_state: int | None = 0,
        out_of_range: Literal["raise", "clip"] = "raise",
    ) -> None:
        """Store the parameters, which each subclass documents. `fit` validates them."""
        self.reservoir = reservoir
        self.backend = backend
        self.shots = shots
        self.lags = lags
        self.bases = bases
        self.observables = observables
        self.tabular = tabular
        self.carry = carry
        self.random_state = random_state
        self.out_of_range = out_of_range

    def __sklearn_tags__(self) -> Tags:
        """Return scikit-learn's estimator tags, which declare that a 3-D `X` is accepted."""
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def reset(self) -> Self:
        """Discard the rows that were carried since `fit`.

        Returns:
            This estimator, whose next call continues the training rows.
        """
        check_is_fitted(self)
        self.carried_: FloatArray | None = None
        return self

    def _fit_inputs(self, values: FloatArray) -> None:
        """Load the reservoirs and observables, and record the range of the training inputs.

        This sets every fitted attribute that needs no targets, and runs no circuit. `values` has
        shape (rows, columns) or (sequences, steps, channels).

        Raises:
            InputError: A parameter is invalid, or `values` has more than three dimensions.
        """
        if values.ndim > 3:
            raise InputError(
                "X must have shape (rows, columns) or (sequences, steps, channels), not "
                f"{values.shape}."
            )
        if self.out_of_range not in ("raise", "clip"):
            raise InputError(f'out_of_range must be "raise" or "clip", not {self.out_of_range!r}.')
        spec = as_spec(self.reservoir)
        channel_count = values.shape[-1]
        default_names = [f"x{index}" for index in range(channel_count)]
        column_names = getattr(self, "feature_names_in_", default_names)
        self.reservoirs_ = map_channels_to_columns(spec, list(column_names))
        bases = parse_bases(self.bases or spec.readout.bases)
        texts = select_observables(self.observables, self.bases, spec.readout)
        observable_sets = parse_observables(spec, list_observables(spec, bases, texts))
        self.observables_ = [list(observables.names) for observables in observable_sets]
        self.scaling_ = Scaling.from_training_values(values.reshape(-1, channel_count), Transform())
        self.ordered_ = values.ndim == 2 and not self.tabular
        max_lags = _MAX_LAGS if self.ordered_ else 0
        self.lags_ = validate_integer("lags", self.lags or 0, 0, max_lags)
        self.inputs_ = self._scale_inputs(values) if self.ordered_ else None
        self.carried_ = None
        self.trained_qubits_ = TrainedQubits()

    def _scale_inputs(self, values: FloatArray) -> FloatArray:
        """Return `values` mapped from the training range to [0, 1], and clipped to it.

        Raises:
            InputError: The last axis of `values` has another channel count than in `fit`.
        """
        channel_count = len(self.scaling_.low)
        if values.shape[-1] != channel_count:
            raise InputError(f"X must have {channel_count} channels, as it had in fit.")
        scaled_rows = self.scaling_.scale_values(values.reshape(-1, channel_count))
        return scaled_rows.reshape(values.shape).clip(0, 1)

    def _check_input_range(self, values: FloatArray) -> None:
        """Raise `InputError` if a row, or a sequence on average, is far outside the training range.

        The check is skipped if `out_of_range` is "clip".
        """
        if self.out_of_range == "clip":
            return
        channel_count = values.shape[-1]
        excess = np.abs(compute_excess(self.scaling_, values.reshape(-1, channel_count)))
        mean_excess = excess.reshape(len(values), -1, channel_count).mean(axis=1)
        indices, channels = np.nonzero(mean_excess > _EXCESS_TOLERANCE)
        if len(indices):
            low = self.scaling_.low[channels[0]]
            high = low + self.scaling_.width[channels[0]]
            raise InputError(
                f"Channel {channels[0]} of X[{indices[0]}] lies outside the training range "
                f"[{low:.4g}, {high:.4g}], where the reservoirs cannot follow it. Fit on rows that "
                'cover it, use differences of a series, or set out_of_range="clip" to use the '
                "nearest value inside the range."
            )

    def _run_reservoirs(self, inputs: FloatArray) -> FloatArray:
        """Return the features of the scaled `inputs`, shape (len(inputs), features).

        A series has one row for each step. Sequences have one row each, averaged over their steps.
        """
        if self.tabular and inputs.ndim == 2:
            inputs = inputs[:, None]  # each row becomes a sequence of one step
        trained_qubits = self.trained_qubits_
        with trained_qubits.apply_to(self.backend):
            features = run(
                self.reservoirs_,
                inputs,
                self.observables_,
                backend=self.backend,
                shots=self.shots,
                seed=self.random_state,
            )
        trained_qubits.record_run(features)
        if inputs.ndim == 2:
            return features.values
        sequence_count, step_count, feature_count = features.values.shape
        lengths = np.full(sequence_count, step_count)
        return average_sequences(features.values.reshape(-1, feature_count), lengths)

    def _compute_features(self, X: SequencesLike) -> tuple[FloatArray, IntArray]:
        """Validate the new inputs `X`, and run the reservoirs on their history and on them.

        Returns:
            The features of the replayed history and of `X`, shape (rows, features), and the
            indices of the rows that belong to `X`.
        """
        check_is_fitted(self)
        values = validate_data(self, X, reset=False, allow_nd=True, dtype=np.float64)
        inputs = self._scale_inputs(values)
        is_ordered = values.ndim == 2 and not self.tabular
        if is_ordered != self.ordered_:
            raise InputError("X must have as many dimensions as it had in fit.")
        self._check_input_range(values)
        if self.inputs_ is not None:
            history = self._select_history(self.inputs_, inputs)
            inputs = np.vstack([history, inputs])
            if self.carry:
                self.carried_ = inputs
            inputs = inputs[self._find_replay_start(inputs, len(history)) :]
        return self._run_reservoirs(inputs), np.arange(len(inputs) - len(values), len(inputs))

    def _select_history(self, training_inputs: FloatArray, new_inputs: FloatArray) -> FloatArray:
        """Return the rows that precede `new_inputs`: the carried rows, or else `training_inputs`.

        Without carried rows, the history is empty if `new_inputs` starts like `training_inputs`.
        """
        if self.carried_ is not None:
            return self.carried_
        overlap = min(len(training_inputs), len(new_inputs))
        if overlap > 1 and np.array_equal(training_inputs[:overlap], new_inputs[:overlap]):
            return training_inputs[:0]
        return training_inputs

    def _find_replay_start(self, inputs: FloatArray, history_length: int) -> int:
        """Return the index in `inputs` at which a run can start, skipping old history.

        The reservoirs forget old inputs, so the new rows get the same features as after the full
        history. The result is 0 for a short simulated history, and on hardware if a stored run can
        be extended or the training device is unknown.

        Args:
            inputs: The scaled history followed by the new rows, shape (rows, channels).
            history_length: The number of history rows in `inputs`.
        """
        first_row = history_length - self.lags_
        request = parse_request(
            self.reservoirs_, inputs, self.observables_, RunOptions(shots=self.shots)
        )
        backend = self.backend or Simulator()
        trained_qubits = self.trained_qubits_
        with trained_qubits.apply_to(backend):
            if isinstance(backend, Backend) and backend.is_simulated:
                if first_row <= _MAX_FULL_REPLAY_ROWS:
                    return 0
                noise = backend.noise
            elif trained_qubits.device is None or has_stored_run(
                request, backend, self.random_state
            ):
                return 0  # extending a stored run pays only for the new rows
            else:
                noise = NoiseSpec(trained_qubits.device)
            program = compile_request(replace(request, shots=None), noise, backend.get_placement())
        return find_replay_start(program, first_row, self.shots)


class SupervisedReservoirEstimator(ReservoirEstimator):
    """The base class of the estimators that fit a readout to the reservoirs' features."""

    def __init__(
        self,
        reservoir: ReservoirsLike = DEFAULT_SPEC,
        *,
        backend: Backend | None = None,
        shots: int | None = None,
        lags: int | None = None,
        bases: str | None = None,
        observables: ObservablesLike = None,
        tabular: bool = False,
        carry: bool = False,
        random_state: int | None = 0,
        out_of_range: Literal["raise", "clip"] = "raise",
        readout: str = DEFAULT_READOUT_NAME,
    ) -> None:
        """Store the parameters, which scikit-learn reads from this signature."""
        super().__init__(
            reservoir,
            backend=backend,
            shots=shots,
            lags=lags,
            bases=bases,
            observables=observables,
            tabular=tabular,
            carry=carry,
            random_state=random_state,
            out_of_range=out_of_range,
        )
        self.readout = readout

    def _fit_readout(self, values: FloatArray, targets: FloatArray) -> Self:
        """Run the reservoirs on the unscaled inputs `values`, and fit `readout_` to `targets`.

        `targets` has shape (len(values), outputs). The lags and the penalty are selected by
        validation if there are enough rows.
        """
        validate_choice("readout", self.readout, BUILTIN_NAMES)
        self._fit_inputs(values)
        inputs = self._scale_inputs(values)
        features = self._run_reservoirs(inputs)
        row_count = len(values)
        if self.ordered_:
            steps = row_count
            washout = min(MAX_WASHOUT, row_count // 10)
            rows = np.arange(washout, row_count)
        else:
            steps = 1
            washout = 0
            rows = np.random.RandomState(0).permutation(row_count)
        if len(rows) < _MIN_ROWS_FOR_VALIDATION:
            if self.readout == "quadratic":
                raise InputError(
                    f'readout="quadratic" needs {_MIN_ROWS_FOR_VALIDATION} training rows after the '
                    f'washout, but X has {len(rows)}. Supply more rows, or use readout="linear".'
                )
            self.readout_: FittedReadout = fit_ridge(
                features, targets, rows, steps, self.lags_, _PENALTY_WITHOUT_VALIDATION
            )
            return self

        split = Split(rows, rows[:0], steps, int(VALIDATION_FRACTION * len(rows)), washout)
        lag_grid = LagGrid(list_lag_candidates(features.shape[1], split, self.lags))
        if self.ordered_:
            decoded_lags = list_lag_candidates(inputs.shape[1], split, self.lags)
            lag_grid = lag_grid._replace(decoded=decoded_lags)
        target_scales = targets.std(axis=0)
        scaled_targets = targets / np.where(target_scales, target_scales, 1)
        readout = BUILTIN_READOUTS[self.readout].select_hyperparameters(
            features, scaled_targets, split, lag_grid, inputs
        )
        self.readout_ = readout.fit(features, targets, rows, steps)
        self.lags_ = readout.lags
        return self

    def _predict_outputs(self, X: SequencesLike) -> FloatArray:
        """Return the readout's outputs for the new inputs `X`, shape (len(X), outputs)."""
        features, rows = self._compute_features(X)
        return self.readout_.predict(features, rows, len(features))
