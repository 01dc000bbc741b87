"""The implementation of `Model.generate`, which stops with the cause if its values diverge."""

import logging
from typing import TYPE_CHECKING

import numpy as np

from qrp_hw.datasets.series import SeriesLike
from qrp_hw.exceptions import InputError
from qrp_hw.forecasting.feature_stream import FeatureStream
from qrp_hw.forecasting.model_inputs import prepare_model_inputs
from qrp_hw.forecasting.predictor import Predictor
from qrp_hw.forecasting.replay import require_valid_continuation, scale_full_history
from qrp_hw.learning.closed_loop import Trajectories
from qrp_hw.learning.input_range import compute_excess
from qrp_hw.learning.model_selection import get_lagged_rows
from qrp_hw.learning.preprocessing import MAX_ROWS
from qrp_hw.learning.transforms import Scaling
from qrp_hw.programs.builder import compile_request
from qrp_hw.programs.request import MAX_SHOTS, RunOptions, parse_request
from qrp_hw.reservoirs.inputs import ClassicalInputs, Inputs
from qrp_hw.utils.array_types import BoolArray, FloatArray
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.validation import validate_integer

if TYPE_CHECKING:
    from qrp_hw.forecasting.model import Model

log = logging.getLogger("qrp_hw")

_RANGE_MARGIN = 0.5  # the fraction of the known values' range by which any value may leave it
_MAX_TREND_DEGREE = 3  # that of the polynomial which third differences continue


def generate_values(
    model: Model,
    steps: int,
    data: SeriesLike | None,
    *,
    follows: bool,
    washout: int | None,
    shots: int | None,
    seed: int | None,
) -> FloatArray:
    """Return the result of `model.generate`, which documents the arguments and the errors."""
    preprocessor = model.preprocessor
    scaling = preprocessor.scaling
    if not preprocessor.horizon or not scaling or preprocessor.targets != preprocessor.columns:
        raise InputError(
            "Only a model that forecasts all its columns can generate values, because each "
            "prediction becomes the next input."
        )
    steps = validate_integer(format_option("steps", cli_name="generate"), steps, 1, MAX_ROWS)
    if shots is not None:
        shots = validate_integer(format_option("shots"), shots, 1, MAX_SHOTS)
    if seed is not None:
        seed = validate_integer(format_option("seed"), seed, 0)
    inputs, _ = prepare_model_inputs(model, data, follows=follows, washout=washout)
    includes_history = data is None or follows
    readout = model.fitted_readout
    predictor = Predictor(preprocessor, readout, None)
    if predictor.is_next_withheld(inputs.values):
        raise InputError(
            "Nothing can be generated, because the last rows of the series lie outside the "
            "training range, where the reservoirs receive clipped inputs. Train on rows that "
            "cover them or, if the series has a trend or a level shift, with the transform "
            "diff+clip."
        )

    scaled_inputs = scale_full_history(model, inputs, includes_history=includes_history)
    trajectory = _start_trajectory(model, inputs, scaled_inputs, shots, seed)
    value_range = _ValueRange(scaling, model, inputs.values)
    values = np.vstack([inputs.values, np.empty((steps, len(preprocessor.columns)))])
    for step, row in enumerate(range(inputs.rows, len(values)), 1):
        if step > 1:
            if predictor.is_next_withheld(values[:row]):
                excess = compute_excess(scaling, values[row - 1 - scaling.transform.span : row])
                cause = "is outside the inputs that the reservoirs were trained on"
                raise _build_error(model, step - 1, values[row - 1], abs(excess[-1]), cause)
            trajectory.append_values(values[row - 1 : row])
        [values[row]] = trajectory.decode_outputs(trajectory.compute_outputs(readout)[:, 0])
        is_outside = value_range.find_outside(values[row], step)
        if is_outside.any():
            cause = "is far outside the range of the series"
            raise _build_error(model, step, values[row], is_outside, cause)

    if washout is None:
        continued = ClassicalInputs((len(values),), values)
        require_valid_continuation(model, continued, steps, includes_history=includes_history)
    if model.valid_steps is None and steps > preprocessor.horizon:
        log.warning(
            "This model was selected for its error at horizon %d, and its generated values were "
            "never validated, so they may be wrong after a few steps. %s",
            preprocessor.horizon,
            _format_retraining_remedy(),
        )
    return preprocessor.to_labels(values[inputs.rows :])


def _start_trajectory(
    model: Model, inputs: Inputs, scaled_inputs: Inputs, shots: int | None, seed: int | None
) -> Trajectories:
    """Simulate `scaled_inputs`, which end with the unscaled `inputs`, and return the trajectory."""
    scaling = model.preprocessor.scaling
    assert scaling
    backend = model.simulator()
    run_options = RunOptions(mitigation=model.mitigation)
    request = parse_request(model.reservoirs, scaled_inputs, model.observable_texts, run_options)
    program = compile_request(request, backend.noise, backend.placement)
    stream = FeatureStream(program, scaled_inputs, shots, seed, backend.simulation_method)
    features = stream.compute_features(scaled_inputs)
    recent_values = _select_last_rows(inputs.values, scaling.transform.span + 1)
    recent_features = _select_last_rows(features, model.lags + 1)
    return Trajectories(scaling, stream, stream.copy_state(), recent_values, recent_features)


def _select_last_rows(matrix: FloatArray, count: int) -> FloatArray:
    """Return the last `count` rows, shape (1, count, columns). Missing ones repeat the first."""
    last_row = np.array([[len(matrix) - 1]])
    return matrix[get_lagged_rows(last_row, np.arange(count)[::-1], len(matrix))]


class _ValueRange:
    """The bounds of plausible generated values, which widen with each step to allow for a trend.

    Under a transform with differences, the reservoirs' inputs can stay in their range while the
    values themselves diverge.
    """

    def __init__(self, scaling: Scaling, model: Model, start_values: FloatArray) -> None:
        """Find the range of the stored training rows of `model` and of `start_values`."""
        self._scaling = scaling
        training_values = [*model.earlier_history, *model.history]
        known_values = scaling.apply_log(np.vstack([training_values, start_values]))
        self._row_count = len(training_values)
        self._minima = known_values.min(axis=0)
        self._maxima = known_values.max(axis=0)

    def find_outside(self, values: FloatArray, step: int) -> BoolArray:
        """Return whether each column of the `values` generated in `step` is NaN or out of range."""
        trend_margin = (1 + step / self._row_count) ** _MAX_TREND_DEGREE - 1
        margins = (_RANGE_MARGIN + trend_margin) * (self._maxima - self._minima)
        values = self._scaling.apply_log(values)
        return ~((self._minima - margins <= values) & (values <= self._maxima + margins))


def _build_error(
    model: Model, step: int, values: FloatArray, excess: FloatArray | BoolArray, cause: str
) -> InputError:
    """Return the error for the `values` of `step`. It names the column of the largest `excess`."""
    scaling = model.preprocessor.scaling
    assert scaling
    column_index = int(excess.argmax())
    remedy = _format_retraining_remedy()
    if model.valid_steps is not None:
        remedy = (
            f"The model's median valid time is {model.valid_steps:,.0f} steps. Generate fewer "
            "steps, or train on more rows or with more shots."
        )
    return InputError(
        f"The generated series diverged at step {step:,}: under the transform {scaling.transform}, "
        f"{model.preprocessor.columns[column_index]} = {values[column_index]:.4g} {cause}. {remedy}"
    )


def _format_retraining_remedy() -> str:
    """Return the advice for a model that was not selected by closed-loop validation."""
    return (
        "Train a model for generation with `qrp-hw forecast --closed-loop`, or with "
        "closed_loop=True in Python."
    )
