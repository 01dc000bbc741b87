"""Select the reservoirs' readout in closed loop, and measure every model's valid time."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from qrp_hw.backends.base import Backend
from qrp_hw.backends.simulation_method import SimulationMethod
from qrp_hw.estimation.features import Features
from qrp_hw.exceptions import InputError, TooLargeError
from qrp_hw.forecasting.closed_loop_result import ClosedLoopResult
from qrp_hw.forecasting.evaluation_setup import EvaluationSetup
from qrp_hw.forecasting.feature_stream import FeatureStream
from qrp_hw.learning.closed_loop import (
    ERROR_THRESHOLD,
    ClosedLoopSystem,
    ErrorMeter,
    FeatureSource,
    ReadoutPath,
    Starts,
    choose_starts,
)
from qrp_hw.learning.closed_loop_baselines import (
    list_closed_loop_lags,
    select_esn_model,
    select_lag_model,
    select_nvar_model,
)
from qrp_hw.learning.closed_loop_selection import ClosedLoopModel, select_closed_loop_model
from qrp_hw.learning.prepared_dataset import PreparedDataset
from qrp_hw.learning.preprocessing import prepare_dataset
from qrp_hw.learning.readout import EstimatorError, FittedReadout, Readout
from qrp_hw.programs.program import Program
from qrp_hw.utils.array_types import FloatArray, IntArray, StateBatch
from qrp_hw.utils.option_names import format_option

_START_COUNT = 40
_MIN_EXAMPLE_STEPS = 100
_EXAMPLE_LENGTH_RATIO = 3  # of an example trajectory to the reservoirs' median valid time
_DIVERGED_ERROR = 10.0  # standard deviations, at which an example trajectory ends
_BASELINES = {"lag_model": select_lag_model, "nvar": select_nvar_model, "esn": select_esn_model}


@dataclass(frozen=True, eq=False)
class _FilteredSource:
    """A source whose features are multiplied by `matrix`, which is an eigentask filter."""

    source: FeatureSource
    matrix: FloatArray

    def compute_states(self, rows: IntArray) -> StateBatch:
        """Return the states of `source` after `rows`."""
        return self.source.compute_states(rows)

    def advance_states(self, states: StateBatch, inputs: FloatArray) -> FloatArray:
        """Advance `states` by `inputs`, and return the filtered features."""
        return self.source.advance_states(states, inputs) @ self.matrix


def require_storable_noise(experiment: EvaluationSetup, backend: Backend) -> None:
    """Raise `InputError` for a closed-loop forecast under an Aer noise model."""
    if experiment.options.closed_loop and backend.is_simulated and backend.noise.has_noise_model:
        raise InputError(
            "A model does not store an Aer noise model, and so cannot generate under it. Use a "
            f"calibration or channels as the noise, or give {format_option('closed_loop', False)}."
        )


def require_closed_loop_simulation(
    program: Program, shots: int | None, backend_description: str = ""
) -> None:
    """Raise `TooLargeError` if `program` cannot be simulated one input at a time with `shots`.

    `backend_description` is as in `Features.backend`, and gives the method and tolerance.
    """
    method = SimulationMethod.from_description(backend_description)
    try:
        FeatureStream(program, program.inputs, shots, method=method)
    except TooLargeError as error:
        raise TooLargeError(
            f"Closed-loop prediction simulates the reservoirs. {error} Or give "
            f"{format_option('closed_loop', False)}, which scores one-step predictions only."
        ) from None


def evaluate_closed_loop(
    experiment: EvaluationSetup,
    quantum_features: dict[str, Features],
    filters: dict[str, FloatArray],
    one_step_choice: Readout,
    advance: Callable[[float], None],
) -> tuple[dict[str, Readout], ClosedLoopResult]:
    """Select every model on the validation rows, and measure its valid time on the test rows.

    Args:
        experiment: The data and options.
        quantum_features: The features of "reservoir" and of each control.
        filters: The eigentask filter of each of them.
        one_step_choice: The reservoirs' readout with the lowest one-step validation error.
        advance: Called with each further fraction of the work that is done.

    Returns:
        The readout of each of `quantum_features` by its name, and the valid times.
    """
    readout = experiment.readout
    fraction = 1 / (len(quantum_features) + len(_BASELINES) + 1)
    systems = {
        name: _build_quantum_system(experiment, features, filters[name])
        for name, features in quantum_features.items()
    }
    system = systems.pop("reservoir")
    requested_lags = experiment.options.lags
    lag_counts = list_closed_loop_lags(system) if requested_lags is None else [requested_lags]
    models = {"reservoir": select_closed_loop_model(system, readout, lag_counts, one_step_choice)}
    selected = models["reservoir"].readout
    advance(fraction)
    baseline_problem = _restore_full_series(experiment.problem)
    for name, select_model in _BASELINES.items():
        with suppress(EstimatorError):  # as for a one-step baseline, it is omitted
            models[name] = select_model(baseline_problem, readout)
        advance(fraction)
    for name, system in systems.items():
        models[name] = select_closed_loop_model(system, readout, [selected.lags])
        advance(fraction)
    result = _test_models(experiment.problem, models)
    advance(fraction)
    return {name: models[name].readout for name in quantum_features}, result


def _build_quantum_system(
    experiment: EvaluationSetup, features: Features, eigentask_filter: FloatArray
) -> ClosedLoopSystem:
    """Return the closed-loop simulation of the run that gave `features`, with its shots."""
    problem = experiment.problem
    options = experiment.options
    method = SimulationMethod.from_description(features.backend)
    stream = FeatureStream(features.program, problem.inputs, options.shots, options.seed, method)
    if not options.eigentasks:
        return ClosedLoopSystem(problem, features.values, stream)
    source = _FilteredSource(stream, eigentask_filter)
    return ClosedLoopSystem(problem, features.values @ eigentask_filter, source)


def _test_models(problem: PreparedDataset, models: dict[str, ClosedLoopModel]) -> ClosedLoopResult:
    """Fit `models`, of which "reservoir" is the first, and run them on the test rows."""
    starts = choose_starts(problem.split.test, _START_COUNT)
    valid_steps = {}
    generated = {}
    for name, model in models.items():
        system = model.system
        fitted = model.fit_training_rows()
        model_starts = choose_starts(system.problem.split.test, _START_COUNT)
        [valid_steps[name]], _ = system.count_valid_steps([ReadoutPath(fitted)], model_starts)
        if name != "reservoir" and name not in _BASELINES:
            continue
        example_length = int(_EXAMPLE_LENGTH_RATIO * np.median(valid_steps["reservoir"]))
        example_length = min(starts.step_count, max(_MIN_EXAMPLE_STEPS, example_length))
        generated[name] = _generate_example(system, fitted, model_starts.rows[0], example_length)
    valid_steps["persistence"] = _count_persistence_steps(problem, starts)
    return ClosedLoopResult(
        starts=problem.skipped_row_count + starts.rows,
        valid_steps=valid_steps,
        max_steps=starts.step_count,
        lyapunov_time=getattr(problem.data, "lyapunov_time", None),
        generated=generated,
        settings={name: _describe_model(model) for name, model in models.items()},
    )


def _restore_full_series(problem: PreparedDataset) -> PreparedDataset:
    """Return `problem` with the same test rows, and with any rows that `train` removed."""
    series = problem.full_series
    if series is None:
        return problem
    test_fraction = problem.split.test_value_count / len(series.values)
    return prepare_dataset(series, test_fraction=test_fraction, transform=problem.transform)


def _generate_example(
    system: ClosedLoopSystem, readout: FittedReadout, start: int, step_count: int
) -> FloatArray:
    """Return `step_count` predictions after row `start`, with NaN once they have diverged."""
    meter = ErrorMeter(system.problem)
    rows = np.array([start])
    trajectory = system.start_trajectories(rows, readout.lags)
    values = np.full((step_count, trajectory.values.shape[-1]), np.nan)
    for index in range(step_count):
        predicted = trajectory.decode_outputs(trajectory.compute_outputs(readout)[:, 0])
        if not meter.compute_errors(predicted, rows + index + 1)[0] < _DIVERGED_ERROR:
            break
        values[index] = predicted[0]
        trajectory.append_values(predicted)
    return values


def _count_persistence_steps(problem: PreparedDataset, starts: Starts) -> IntArray:
    """Return the valid steps from each start of a model that repeats the last actual value."""
    rows = starts.rows[:, None] + np.arange(1, starts.step_count + 1)
    last_values = problem.unscaled_values[starts.rows, None]
    is_valid = ErrorMeter(problem).compute_errors(last_values, rows) <= ERROR_THRESHOLD
    return np.logical_and.accumulate(is_valid, axis=1).sum(axis=1)


def _describe_model(model: ClosedLoopModel) -> str:
    """Return the readout, lags and transform of `model` as text."""
    readout = model.readout
    return f"{readout.description}, lags {readout.lags}, transform {model.system.problem.transform}"
