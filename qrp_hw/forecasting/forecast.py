"""`forecast` and its phases: simulate, or submit a stored run and collect it later."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import numpy as np

from qrp_hw.backends.base import Backend
from qrp_hw.backends.registry import get_backend_class
from qrp_hw.backends.simulator import Simulator
from qrp_hw.datasets.task import DataLike
from qrp_hw.devices.calibration import Calibration
from qrp_hw.devices.job_limits import FirstReleaseLimits
from qrp_hw.estimation.features import Features
from qrp_hw.exceptions import InputError
from qrp_hw.execution.program_features import simulate_program
from qrp_hw.execution.run import start_run, validate_backend
from qrp_hw.execution.run_handle import Run, restrict_run
from qrp_hw.forecasting.closed_loop_evaluation import (
    require_closed_loop_simulation,
    require_storable_noise,
)
from qrp_hw.forecasting.estimator_checks import require_savable_estimator, require_usable_estimator
from qrp_hw.forecasting.evaluation import ProgressCallback, ScoreCallback, evaluate_forecast
from qrp_hw.forecasting.experiment import Experiment, build_experiment
from qrp_hw.forecasting.options import DEFAULT_COVERAGE, DEFAULT_SHOTS, ForecastOptions
from qrp_hw.forecasting.persistence import build_forecast_config
from qrp_hw.forecasting.preflight import require_scorable
from qrp_hw.forecasting.result import Forecast
from qrp_hw.forecasting.stored_forecasts import (
    compute_forecast_call_id,
    get_config_path,
    is_first_release_run,
    reuse_stored_choices,
    save_first_config,
)
from qrp_hw.learning.readout_names import DEFAULT_READOUT_NAME, ReadoutLike
from qrp_hw.mitigation.options import MitigationLike
from qrp_hw.programs.builder import build_control_program
from qrp_hw.programs.observable_text import ObservablesLike
from qrp_hw.programs.program import Program
from qrp_hw.programs.request import Request
from qrp_hw.specs import ReservoirsLike
from qrp_hw.storage.run_directory import RunDirectory
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.output_files import Output
from qrp_hw.utils.path_types import StrPath


def forecast(
    data: DataLike,
    reservoir: ReservoirsLike | None = None,
    *,
    backend: Backend | None = None,
    shots: int | None = DEFAULT_SHOTS,
    horizon: int | None = None,
    test_fraction: float | None = None,
    lags: int | None = None,
    transform: str | None = None,
    seed: int = 0,
    bases: str | None = None,
    observables: ObservablesLike = None,
    readout: ReadoutLike = DEFAULT_READOUT_NAME,
    closed_loop: bool | None = None,
    count: int | None = None,
    train: int | None = None,
    eigentasks: bool = False,
    coverage: float = DEFAULT_COVERAGE,
    mitigation: MitigationLike = (),
    controls: Sequence[str] = (),
    store: StrPath | None = None,
    progress: ProgressCallback = lambda *_: None,
) -> Forecast:
    """Train on the first part of the data, score on the rest, and predict a series' next values.

    Args:
        data: Numbers of shape (steps,) or (steps, columns), oldest first; a `Series`; or a `Task`.
        reservoir: Reservoirs, or a spec's name or file. The default is the spec "default".
        backend: Where the circuits run. The default is `Simulator(Calibration.load("fez"))`.
        shots: The shots for each step, or None for exact values.
        horizon: The number of steps ahead to predict. The default is 1.
        test_fraction: The fraction of the data that is held out for the test. The default is 0.2.
        lags: The number of earlier feature rows that the readout uses. None selects it on
            validation rows, and 0 leaves the hidden qubits as the only memory.
        transform: "none", or steps such as "log+diff+season12". None selects it on validation rows.
        seed: The seed of the shot sampling.
        bases: One or more of the letters X, Y and Z. Each adds its Pauli strings as features. The
            default is the spec's bases, or "Z".
        observables: The features instead of those of `bases`, as in `run`, such as "Z@all". The
            default is the spec's observables, unless `bases` is set.
        readout: "linear" for ridge regression, "quadratic" to add products of the features, or
            "auto" to select between them by validation. Or a scikit-learn regressor or classifier,
            or the name of one, such as "svm". The controls and baselines get the same option.
        closed_loop: Whether the model is meant for `Model.generate`. Its transform and readout are
            then selected by their valid prediction time, which is also scored. The default is True
            for a series with a Lyapunov time, such as `task("lorenz")`.
        count: The number of reservoirs to use, evenly spaced in the spec. The default is all.
        train: The limit on the number of values before the test rows. The default is all.
        eigentasks: Whether the readout uses only the eigentasks whose signal exceeds their shot
            noise.
        coverage: The fraction of values that the prediction intervals should contain.
        mitigation: The error mitigation, as in `run`. `plan` estimates whether it is worth its
            QPU time.
        controls: The controls to run on the same backend and qubits. "no_memory" is always scored,
            and is simulated unless it is in `controls`.
        store: The directory that stores the shots, as in `run`.
        progress: Called with a stage's name and each further fraction of that stage that is done.

    Returns:
        The test predictions and scores of the reservoirs, controls and baselines, the next values
        of a series, and the trained `Model`.

    Raises:
        InputError: The data or an option is invalid, or the forecast does not fit in memory.
    """
    options = ForecastOptions(
        shots=shots,
        seed=seed,
        horizon=horizon,
        test_fraction=test_fraction,
        lags=lags,
        transform=transform,
        bases=bases,
        observables=observables,
        readout=readout,
        closed_loop=closed_loop,
        count=count,
        train=train,
        eigentasks=eigentasks,
        coverage=coverage,
        mitigation=mitigation,
    )
    experiment = build_experiment(data, reservoir, options)
    backend = Simulator(Calibration.load("fez")) if backend is None else backend
    validate_backend(backend)
    if backend.is_simulated and (store is None or shots is None):
        return simulate_forecast(experiment, backend, controls, progress)
    experiment = reuse_stored_choices(experiment, backend, store)
    run = submit_forecast(experiment, backend, controls, store, progress)
    return collect_forecast(experiment, run, progress)


def check_controls(experiment: Experiment, controls: Sequence[str]) -> None:
    """Validate the names in `controls`, the readout and `eigentasks`, before anything runs.

    Raises:
        InputError: A control is unknown or does not apply to the reservoirs, or `eigentasks` is
            combined with "readout" or "zne" mitigation, or with several input series. Or an
            estimator cannot be fitted.
    """
    for name in controls:
        replace(experiment.request, control=name)  # the constructor validates the control
    feature_count = sum(item.feature_count for item in experiment.request.observable_sets)
    require_usable_estimator(experiment, feature_count)
    if not experiment.options.eigentasks:
        return
    mitigation = experiment.request.mitigation
    if mitigation != mitigation.raw:
        raise InputError(
            f'The eigentask filter needs unmitigated outcomes. Remove "readout" and "zne" from '
            f"{format_option('mitigation')}, or omit {format_option('eigentasks')}."
        )
    if len(experiment.problem.inputs.shape) > 1:
        raise InputError(
            f"The eigentask filter needs a single series. Omit {format_option('eigentasks')}."
        )


def simulate_forecast(
    experiment: Experiment,
    backend: Backend,
    controls: Sequence[str],
    progress: ProgressCallback,
    on_scored: ScoreCallback | None = None,
) -> Forecast:
    """Run the reservoirs on the simulator `backend`, and score them, without storing shots.

    `controls` names further modified circuits to simulate for comparison. "no_memory" is always
    included. `progress` is as in `forecast`, and `on_scored` as in `evaluate_forecast`.
    """
    check_controls(experiment, controls)
    require_storable_noise(experiment, backend)
    program = backend.compile_program(experiment.request)
    if experiment.options.closed_loop:
        require_closed_loop_simulation(program, experiment.options.shots, repr(backend))
    advance = _bind_stage(progress, "reservoirs")
    features = simulate_program(program, backend, experiment.options.seed, advance)
    control_features = _simulate_missing_controls(
        experiment.request,
        experiment.options.seed,
        features.program,
        backend,
        controls,
        {},
        progress,
    )
    result = evaluate_forecast(experiment, features, control_features, progress, on_scored)
    return _add_control_qpu_seconds(result, {name: control_features[name] for name in controls})


def _add_control_qpu_seconds(result: Forecast, controls: dict[str, Features]) -> Forecast:
    """Return the simulated `result` with the QPU time of each of `controls`, if any."""
    if result.qpu_seconds is None:
        return result
    seconds_by_control = {}
    for name, features in controls.items():
        with suppress(InputError):  # the control exceeds the device's limits
            seconds_by_control[name] = features.program.qpu_seconds
    return replace(result, control_qpu_seconds=seconds_by_control)


def submit_forecast(
    experiment: Experiment,
    backend: Backend,
    controls: Sequence[str],
    store: StrPath | None,
    progress: ProgressCallback,
    output: Output | None = None,
) -> Run:
    """Start or resume the stored run of `experiment`, and return it without waiting for its jobs.

    The run records a `ForecastConfig`, from which another process can finish the forecast.

    Args:
        experiment: The data, reservoirs and options.
        backend: Where the circuits run.
        controls: The names of the controls that also run on `backend`.
        store: The directory that stores the shots, or None for the default.
        progress: The progress callback, as in `forecast`.
        output: The result directory's files. The directory gets the run, and the files are
            reserved for the process that finishes the forecast.
    """
    require_savable_estimator(experiment)
    check_controls(experiment, controls)
    require_storable_noise(experiment, backend)
    control_names = [controls] if isinstance(controls, str) else controls
    config = build_forecast_config(experiment, control_names).copy_with(
        out=None if output is None else str(output.directory.absolute()),
        submitted=datetime.now(UTC).isoformat(),
    )
    configs_by_path = {get_config_path(config): config}
    check_program = partial(require_scorable, experiment, controls)

    def prepare_result_directory(directory: RunDirectory) -> None:
        """Reserve the files of `output`, and link the run in `directory` beside them."""
        save_first_config(directory.path, config)
        if output is not None:
            manifest = directory.read_manifest()
            call_id = compute_forecast_call_id(config, manifest.key, manifest)
            replace(output, call_id=call_id).reserve()
            directory.link_into(output.directory, config.compute_id())

    return start_run(
        experiment.request,
        backend,
        experiment.options.seed,
        store,
        controls,
        _bind_stage(progress, "reservoirs"),
        configs_by_path,
        check_program,
        prepare_result_directory,
    )


def collect_forecast(experiment: Experiment, run: Run, progress: ProgressCallback) -> Forecast:
    """Wait for the jobs of `run`, and score `experiment` from its shots.

    The "no_memory" control is simulated if `run` does not include it.
    """
    run = restrict_run(run.wait(_bind_stage(progress, "jobs")), experiment.request)
    features = run.features()
    stored_controls = {name: control.features() for name, control in run.controls.items()}
    is_simulated = get_backend_class(run.manifest).is_simulated
    simulator = run.backend if is_simulated else Simulator(features.program.device)
    program = features.program
    request = _restore_preparations(experiment.request, program)
    if is_first_release_run(run.folder):  # the control's seeded shots depend on its chunks
        limits = FirstReleaseLimits(stretch_operations=program.limits.stretch_operations)
        program = replace(program, limits=limits)
    control_features = _simulate_missing_controls(
        request, experiment.options.seed, program, simulator, (), stored_controls, progress
    )
    result = replace(evaluate_forecast(experiment, features, control_features, progress), run=run)
    return result if run.is_billed else _add_control_qpu_seconds(result, stored_controls)


def _restore_preparations(request: Request, program: Program) -> Request:
    """Return `request` with the circuits that prepare the quantum inputs of the stored `program`.

    A `ForecastConfig` stores only the states. Circuits that are synthesised from them would have
    other noise, and may need couplers that the program's qubits lack.
    """
    stored_inputs = program.inputs
    if not stored_inputs.circuits:
        return request
    stored_rows = np.arange(stored_inputs.rows).reshape(-1, stored_inputs.steps)
    requested_rows = stored_rows[:, : request.inputs.steps].ravel()
    inputs = replace(
        stored_inputs.select_rows(requested_rows, request.inputs.shape),
        played_lengths=request.inputs.played_lengths,
        first_output_step=stored_inputs.first_output_step,
    )
    return replace(request, inputs=inputs)


def _simulate_missing_controls(
    request: Request,
    seed: int,
    program: Program,
    simulator: Backend,
    control_names: Sequence[str],
    available_controls: dict[str, Features],
    progress: ProgressCallback,
) -> dict[str, Features]:
    """Return the features of every control circuit by name, simulating those not yet available.

    Args:
        request: The request of the reservoirs' run.
        seed: The seed of the controls' shots.
        program: The reservoirs' compiled program, from which each control is derived.
        simulator: The backend that runs the missing controls.
        control_names: The controls that are required in addition to "no_memory".
        available_controls: The features of controls that already ran. It is not modified.
        progress: Called with a control's name and each further fraction of it that is done.
    """
    controls = dict(available_controls)
    for name in ("no_memory", *control_names):
        if name in controls:
            continue
        control_program = build_control_program(request, program, name, simulator.noise)
        controls[name] = simulate_program(
            control_program, simulator, seed, _bind_stage(progress, name)
        )
    return controls


def _bind_stage(progress: ProgressCallback, stage_name: str) -> Callable[[float], None]:
    """Return a callback that passes `stage_name` and its own argument to `progress`."""
    return lambda fraction: progress(stage_name, fraction)
