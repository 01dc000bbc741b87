"""Choose the earlier rows to replay so that a prediction does not depend on omitted history."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from qrp_hw.backends.base import Backend
from qrp_hw.devices.noise_spec import NoiseSpec
from qrp_hw.exceptions import InputError, TooLargeError
from qrp_hw.forecasting.readout_response import ReadoutResponse
from qrp_hw.mitigation.options import MitigationLike
from qrp_hw.programs.builder import compile_request
from qrp_hw.programs.overlaps import compute_cut_tolerance
from qrp_hw.programs.program import Program
from qrp_hw.programs.protocols import build_stream_chunks
from qrp_hw.programs.request import RunOptions, parse_request
from qrp_hw.reservoirs.inputs import ClassicalInputs, Inputs
from qrp_hw.simulation.chunks import Chunks
from qrp_hw.simulation.truncation import has_memory, iterate_state_deviations
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.validation import validate_integer

if TYPE_CHECKING:
    from qrp_hw.forecasting.model import Model

MAX_EARLIER_ROWS = 10_000  # the limit on the rows that a model stores before its `history`
_EXACT_TOLERANCE = 1e-11
_MIN_REPLAYED_ROWS = 64
# Limits on the change of a readout output that the unknown initial state may cause.
_OUTPUT_TOLERANCE = 1e-3  # in the readout's units, where the targets span about 1
_HALF_WIDTH_FRACTION = 0.05  # of the half width of the prediction interval


class Replay(NamedTuple):
    """The inputs that a model runs for a prediction, including replayed training rows.

    Attributes:
        inputs: The scaled inputs of the run.
        prefix_length: The number of rows of `inputs` that precede the caller's data.
        first_step: The first step of the caller's data whose prediction is valid.
    """

    inputs: Inputs
    prefix_length: int
    first_step: int


def plan_replay(
    model: Model,
    data: Inputs,
    *,
    includes_history: bool,
    follows: bool,
    washout: int | None,
    backend: Backend | None,
    run_options: RunOptions,
) -> Replay:
    """Choose the stored training rows to run before `data`, and the first step to predict from.

    The hidden qubits remember earlier inputs, so a prediction is valid only after enough rows have
    run. Simulation determines that number.

    Args:
        model: The trained model.
        data: Unscaled inputs, in the model's column order.
        includes_history: Whether `data` begins with `model.history`, the last training rows. If so,
            the rows in `model.earlier_history` may be run before it.
        follows: Whether every row from the last one of `model.history` on needs a prediction.
        washout: The number of leading rows without a prediction, which is then not verified. None
            uses `model.washout`, or more rows if necessary.
        backend: The run's backend. For a device, the calibration of the training is simulated.
        run_options: The shots and mitigation of the run.

    Raises:
        InputError: A required prediction depends on rows that are not available.
    """
    first_step = len(model.history) - 1 if follows else model.washout
    if washout is not None:
        washout_start = first_step if follows else 0
        first_step = washout_start + validate_integer(format_option("washout"), washout, 0)
    first_step = max(first_step, data.first_output_step)
    prefix_length = len(model.earlier_history) if includes_history else 0
    inputs = _scale_with_prefix(model, data, prefix_length)
    needs_verification = washout is None and _has_unknown_start(model, data, includes_history)
    if not prefix_length and not needs_verification:
        return Replay(inputs, 0, first_step)
    shots = run_options.shots
    program = _compile_model(model, inputs, backend, run_options.mitigation)
    first_row = prefix_length + first_step
    start = find_replay_start(program, first_row - model.lags, shots, prefix_length)
    if needs_verification and start <= _get_differencing_span(model):
        last_row = first_row if follows else int(inputs.get_played_lengths().min()) - 1
        first_row = max(first_row, _find_first_valid_row(model, program, last_row, shots))
    return Replay(_drop_rows(inputs, start), prefix_length - start, first_row - prefix_length)


def scale_full_history(model: Model, data: Inputs, *, includes_history: bool) -> Inputs:
    """Apply the model's transform and scaling to `data` and to the stored rows that precede it.

    `includes_history` states whether `data` begins with `model.history`, the last training rows.
    Only then is `model.earlier_history` prepended.
    """
    return _scale_with_prefix(model, data, len(model.earlier_history) if includes_history else 0)


def require_valid_continuation(
    model: Model, data: Inputs, generated_count: int, *, includes_history: bool
) -> None:
    """Verify by simulation that generated values do not depend on the initial hidden state.

    Args:
        model: The trained model.
        data: The unscaled series, which ends with the values from `Model.generate`.
        generated_count: The number of generated rows at the end of `data`.
        includes_history: Whether `data` begins with `model.history`, the last training rows.

    Raises:
        InputError: The reservoirs remember more rows than precede the generated ones, or are too
            large to simulate.
    """
    if _has_unknown_start(model, data, includes_history):
        inputs = scale_full_history(model, data, includes_history=includes_history)
        program = _compile_model(model, inputs, model.simulator(), model.mitigation)
        _find_first_valid_row(model, program, inputs.rows - generated_count - 1, model.shots)


def find_replay_start(
    program: Program, first_row: int, shots: int | None, latest_start: int | None = None
) -> int:
    """Return the row at which a run can start without changing the features from `first_row` on.

    Args:
        program: The compiled steps, with one series as its inputs.
        first_row: The first row whose features are used.
        shots: The shots of the run, which determine the tolerance, or None for exact values.
        latest_start: The upper limit of the result.

    Returns:
        0 if the reservoirs need every row, or are too large to simulate.
    """
    tolerance = _EXACT_TOLERANCE if shots is None else compute_cut_tolerance(shots)
    start = first_row - _MIN_REPLAYED_ROWS if latest_start is None else min(latest_start, first_row)
    while start > 0:
        chunks = np.array([[start, first_row, program.inputs.rows]])
        deviations = _iterate_feature_deviations(program, chunks)
        try:
            if all(np.abs(deviation).max() <= tolerance for deviation in deviations):
                return start
        except TooLargeError:
            return 0
        start -= max(first_row - start, _MIN_REPLAYED_ROWS)
    return 0


def _has_unknown_start(model: Model, data: Inputs, includes_history: bool) -> bool:
    """Return whether `data` may continue earlier inputs that the model cannot run again.

    The hidden qubits' state at the first row is then unknown. This is false for a model without a
    washout. It is also false if the model stores its whole training series, and the unscaled `data`
    either starts as that series does or begins with `model.history` (`includes_history`).
    """
    if not model.washout:  # trained on whole sequences, each from the initial state
        return False
    if not model.has_full_history:
        return True
    if includes_history:
        return False
    training_rows = np.array([*model.earlier_history, *model.history])
    return not np.array_equal(data.values[: len(training_rows)], training_rows[: data.rows])


def _scale_with_prefix(model: Model, data: Inputs, prefix_length: int) -> Inputs:
    """Apply the model's transform and scaling to `data`, optionally after older training rows.

    `prefix_length` is 0 for no such rows, or `len(model.earlier_history)` to prepend all of them.
    """
    if prefix_length:
        values = np.vstack([model.earlier_history, data.values])
        data = ClassicalInputs((len(values),), values)
    return model.preprocessor.transform_inputs(data)


def _drop_rows(inputs: Inputs, row_count: int) -> Inputs:
    """Return `inputs`, a single classical series, without its first `row_count` rows."""
    if not row_count:
        return inputs
    return ClassicalInputs((inputs.rows - row_count,), inputs.values[row_count:])


def _get_differencing_span(model: Model) -> int:
    """Return the number of leading rows for which the model's transform has no difference."""
    scaling = model.preprocessor.scaling
    return scaling.transform.span if scaling else 0


def _compile_model(
    model: Model, inputs: Inputs, backend: Backend | None, mitigation: MitigationLike
) -> Program:
    """Compile the reservoirs of `model` for exact values on `inputs`.

    A simulated `backend` supplies the noise and the layout. Otherwise those of the training apply.
    """
    options = RunOptions(mitigation=mitigation)
    request = parse_request(model.reservoirs, inputs, model.observable_texts, options)
    if isinstance(backend, Backend) and backend.is_simulated:
        return compile_request(request, backend.noise, backend.get_placement())
    return compile_request(request, NoiseSpec(model.device), model.placement)


def _find_first_valid_row(model: Model, program: Program, last_row: int, shots: int | None) -> int:
    """Return the first row from which no prediction depends on the initial hidden state.

    Args:
        model: Supplies the readout that maps changes of features to changes of predictions.
        program: The model's compiled reservoirs, with the inputs whose rows are counted.
        last_row: The largest acceptable result.
        shots: The shots for each step, whose noise raises the tolerance, or None for exact values.

    Raises:
        InputError: That row comes after `last_row`, or the reservoirs are too large to simulate.
    """
    if not any(map(has_memory, program.steps)):
        return 0
    span = _get_differencing_span(model)
    try:
        response = ReadoutResponse(model, program, span)
        errors = _measure_output_errors(
            response, replace(program, inputs=_drop_rows(program.inputs, span))
        )
    except TooLargeError:
        raise InputError(
            "The reservoirs are too large to simulate, so the number of rows that fill their "
            f"memory is unknown. Give {format_option('washout')} explicitly."
        ) from None
    tolerances = _compute_output_tolerances(model, response, shots)
    affected_rows = span + np.flatnonzero((errors > tolerances).any(axis=1))
    first_row = int(affected_rows.max(initial=-1)) + 1
    if first_row > last_row:
        largest_error = errors[max(0, last_row - span) :].max()
        raise InputError(
            f"The reservoirs remember more than the {last_row + 1:,} available rows: the unknown "
            f"earlier rows change a prediction by up to {largest_error:.2g}, where the targets "
            "span about 1. Give data that includes more earlier rows, or train the model again "
            f"and use {format_option('follows', True)}. If the data begins at the start of its "
            f"series, give {format_option('washout')} explicitly."
        )
    return first_row


def _compute_output_tolerances(
    model: Model, response: ReadoutResponse, shots: int | None
) -> FloatArray:
    """Return the negligible change of each readout output, in scaled units. Shape (outputs,).

    It is 0.001, or 5% of the prediction interval's half width if that is smaller. With `shots`, it
    is at least two standard errors of the output's shot noise.
    """
    tolerances = np.full(response.output_count, _OUTPUT_TOLERANCE)
    if model.half_widths:
        tolerances = np.minimum(tolerances, _HALF_WIDTH_FRACTION * np.array(model.half_widths))
    if shots is None:
        return tolerances
    return np.maximum(tolerances, 2 * response.estimate_shot_noise(shots))


def _measure_output_errors(response: ReadoutResponse, program: Program) -> FloatArray:
    """Return the largest change of each readout output that another initial state causes.

    The maximum is over the series of `program` and the initial states. Shape (steps, outputs).
    """
    inputs = program.inputs
    chunks = build_stream_chunks(inputs, inputs.steps, inputs.steps)
    errors = np.zeros((inputs.steps, response.output_count))
    for deviation in _iterate_feature_deviations(program, chunks):
        changes = response.compute_changes(inputs.expand_rows(deviation))
        np.maximum.at(errors, response.rows % inputs.steps, np.abs(changes))
    return errors


def _iterate_feature_deviations(program: Program, chunks: Chunks) -> Iterator[FloatArray]:
    """Yield, for several other initial states of the hidden qubits, how the features change.

    Each row of `chunks` is (start, output start, stop) in the inputs of `program`. The simulation
    begins at start, and each yielded array has a row for each input from output start to stop, and
    a column for each feature.
    """
    iterators = [
        iterate_state_deviations(
            step, program.layout.get_measurements(index), program.inputs, chunks
        )
        for index, step in enumerate(program.steps)
    ]
    for parts in zip(*iterators, strict=True):
        yield program.layout.apply_sums(program.layout.combine_step_values(list(parts)))
