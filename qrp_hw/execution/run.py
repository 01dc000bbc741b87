"""`run` and `submit`: from reservoirs and inputs to features."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from qrp_hw.backends.base import Backend, Progress
from qrp_hw.backends.simulator import Simulator
from qrp_hw.compiler.ablations import CONTROLS
from qrp_hw.estimation.features import Features
from qrp_hw.exceptions import InputError
from qrp_hw.execution import polling
from qrp_hw.execution.jobs.state_machine import JobStateMachine
from qrp_hw.execution.program_features import (
    simulate_program,
)
from qrp_hw.execution.run_handle import Run
from qrp_hw.execution.run_lookup import create_run, load_run, open_controls
from qrp_hw.mitigation.options import MitigationLike
from qrp_hw.programs.mode_checks import refuse_feedback
from qrp_hw.programs.observable_text import ObservablesLike
from qrp_hw.programs.program import Program
from qrp_hw.programs.request import Request, RunOptions, parse_request
from qrp_hw.reservoirs.inputs import InputsLike
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.storage.run_directory import RunDirectory, lock_run, lock_run_key
from qrp_hw.storage.schema import RunRecord
from qrp_hw.storage.search import find_matching_run, list_run_keys
from qrp_hw.utils.checksummed_files import ReadOnlyError
from qrp_hw.utils.memory import require_memory
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.path_types import StrPath
from qrp_hw.utils.user_paths import expand_user_path
from qrp_hw.utils.validation import validate_choice, validate_integer

DEFAULT_STORE = "qrp-hw-runs"
log = logging.getLogger("qrp_hw")


def run(
    reservoir: Reservoir | Sequence[Reservoir],
    inputs: InputsLike,
    observables: ObservablesLike = None,
    *,
    backend: Backend | None = None,
    shots: int | None = None,
    shadows: int | None = None,
    protocol: str = "auto",
    window: int | None = None,
    mitigation: MitigationLike = (),
    seed: int | None = None,
    store: StrPath | None = None,
    control: str | None = None,
    progress: Progress | None = None,
) -> Features:
    """Feed inputs to reservoirs, and estimate Pauli observables after every step.

    Args:
        reservoir: A reservoir, or a list that runs in parallel, with features in its order.
        inputs: Shape (steps,), (steps, channels) or (series, steps, channels), used as given. Or
            a list of state vectors, density matrices or preparation circuits.
        observables: One list for all reservoirs, or one for each. An item is a Pauli label over
            a reservoir's qubits with qubit 0 rightmost, a Hermitian `SparsePauliOp`, or text such
            as "Z0Z1", "0.5*Z0 + Z1" or the set "Z@all". None means every Z string of weight 1 to
            4 on the accessible qubits, or the set "local" for a lattice or over 22 of them.
        backend: `Simulator`, `Aer`, `IBM`, `SamplerBackend` or another `Backend`. The default is
            `Simulator()`, without noise.
        shots: Samples for each step and measurement basis. None gives exact values.
        shadows: Divide each step's `shots` among this many randomised bases, and estimate each
            observable from all that cover it. None groups the observables into the fewest bases.
        protocol: "stream" reads the accessible qubits at every step of one circuit. "restart"
            replays the series for each step, and "window" its last `window` inputs. "auto" is
            the cheapest that keeps the full history's values.
        window: The number of inputs that "window" replays, including the current one.
        mitigation: Any of "readout", "readout:measured", "zne" (or "zne:linear:1/3", or a mitiq
            factory), "decoupling", "twirling" and "double_reset". Each noise scale takes `shots`.
        seed: Seeds the shots. None draws a seed, which the result records.
        store: A directory that keeps the shots. The same call resumes from it, and one with more
            shots or steps takes only what is new. `IBM` always has one, `qrp-hw-runs` by default.
        control: Run a control in place of the reservoir: "no_memory" (hidden qubits reset),
            "dephased" (hidden qubits measured in Z), "best_basis" (each measured in the basis that
            changes the features least), "no_reset" or "no_entangling".
        progress: Called with each further fraction that is done, by one thread at a time.

    Returns:
        The features, whose `values` have shape (steps, features) or (series, steps, features).

    Raises:
        InputError: If an argument is invalid, or the run exceeds the memory or `max_seconds`.
        RunError: If a service call or a job fails. The message has the command that resumes.

    Examples:
        >>> from qrp_hw import brickwall
        >>> features = run(brickwall(2, 1), [0.1, 0.7, 0.4], shots=1000, seed=1)
        >>> features.labels, features.values.shape
        (['IIZ', 'IZI', 'IZZ'], (3, 3))
    """
    options = RunOptions(
        shots=shots,
        shadows=shadows,
        protocol=protocol,
        window=window,
        mitigation=mitigation,
        control=control,
    )
    request = parse_request(reservoir, inputs, observables, options)
    return run_request(request, backend, seed, store, progress)


def run_request(
    request: Request,
    backend: Backend | None,
    seed: int | None,
    store: StrPath | None,
    progress: Progress | None = None,
    check_program: Callable[[Program], None] | None = None,
) -> Features:
    """Run an already parsed `request`, wait for its shots, and return its features.

    `backend`, `seed`, `store` and `progress` are as in `run`. `check_program` is called with the
    compiled program before any QPU time is spent, and raises to reject it.
    """
    backend, seed = _validate_arguments(request, backend, seed)
    if not backend.is_simulated or (store is not None and request.shots is not None):
        run_handle = start_run(
            request, backend, seed, store, progress=progress, check_program=check_program
        )
        return run_handle.wait(None if backend.is_simulated else progress).features()
    program = backend.compile_program(request)
    return simulate_program(program, backend, seed, progress)


def submit(
    reservoir: Reservoir | Sequence[Reservoir],
    inputs: InputsLike,
    observables: ObservablesLike = None,
    *,
    backend: Backend | None = None,
    shots: int | None = None,
    shadows: int | None = None,
    protocol: str = "auto",
    window: int | None = None,
    mitigation: MitigationLike = (),
    seed: int | None = None,
    store: StrPath | None = None,
    control: str | None = None,
    controls: Sequence[str] = (),
    progress: Progress | None = None,
) -> Run:
    """Start a stored run, and return once its jobs are sent. A simulator has finished by then.

    The arguments other than `store` and `controls` are those of `run`.

    Args:
        store: The directory that keeps the run. The default is `qrp-hw-runs`.
        controls: The names of controls to run as well, on the same qubits and in the same batch.
            They are available as `Run.controls`.

    Returns:
        The run. `Run.features` waits for its shots.

    Raises:
        InputError: If an argument is invalid, `shots` is None, or the run exceeds `max_seconds`.
        RunError: If a service call fails.
    """
    options = RunOptions(
        shots=shots,
        shadows=shadows,
        protocol=protocol,
        window=window,
        mitigation=mitigation,
        control=control,
    )
    request = parse_request(reservoir, inputs, observables, options)
    backend, seed = _validate_arguments(request, backend, seed)
    return start_run(request, backend, seed, store, controls, progress)


def start_run(
    request: Request,
    backend: Backend,
    seed: int | None,
    store: StrPath | None,
    controls: Sequence[str] = (),
    progress: Progress | None = None,
    notes: Mapping[str, RunRecord] | None = None,
    check_program: Callable[[Program], None] | None = None,
    on_stored: Callable[[RunDirectory], None] = lambda _: None,
) -> Run:
    """Open or create the stored run of `request`, and send or simulate its missing shots.

    It does not wait for remote jobs. A finished run also opens from a read-only store.

    Args:
        request: The parsed reservoirs, inputs and options.
        backend: Takes the shots.
        seed: Seeds the shots, and is part of the key that identifies the stored run.
        store: The directory that contains the runs. None means `DEFAULT_STORE`.
        controls: The names of ablations to run as well, such as "no_memory".
        progress: Called with each further fraction of a simulation that is done.
        notes: Extra JSON records to write to the run directory, by file name.
        check_program: Called with the compiled program before any QPU time is spent. It raises to
            reject the run.
        on_stored: Called once the run is on disk, and before any job is sent.

    Raises:
        InputError: If `request` has no shots, a control is unknown, or `max_seconds` is exceeded.
        RunError: If a service call or a write fails.
    """
    if request.shots is None:
        raise InputError(
            "A run on a device, or with a store, cannot give exact values. Give a number of shots."
        )
    if not backend.is_simulated:
        refuse_feedback(request.reservoirs)
    control_names = [controls] if isinstance(controls, str) else list(dict.fromkeys(controls))
    for name in control_names:
        validate_choice("A control", name, CONTROLS)
    path = expand_user_path(DEFAULT_STORE if store is None else store)
    keys = list_run_keys(request, backend.list_identities(request), seed)
    try:
        with ExitStack() as locks:
            locks.enter_context(lock_run_key(path, keys[0]))
            directory = find_matching_run(path, keys, request, backend.accepts_run)
            if directory is None:
                main = create_run(path, keys[0], request, backend, seed)
            else:
                # A moved run, or one found under a further key, has a different lock file.
                locks.enter_context(lock_run(directory, directory.read_manifest().key))
                main = load_run(directory, request, backend)
            main.add_notes(notes or {})
            machine = JobStateMachine([main, *open_controls(main, control_names)], backend, request)
            if (
                check_program is not None
                and not backend.is_simulated
                and machine.needs_submission()
            ):
                check_program(main.program)
            with polling.report_resume_command(main):
                try:
                    machine.plan(progress)
                except KeyboardInterrupt:
                    if main.directory.exists:
                        on_stored(main.directory)
                    raise
            on_stored(main.directory)
        if directory is None and store is None and main.directory.result_directory is None:
            log.warning("The shots are kept in %s.", main.directory.path)
        with polling.report_resume_command(main):
            polling.send_planned_jobs(machine)
        return Run(machine.runs, backend, request)
    except ReadOnlyError:
        directory = find_matching_run(path, keys, request, backend.accepts_run)
        if directory is None:
            raise
        main = load_run(directory, request, backend)
        run_handle = Run([main, *open_controls(main, control_names)], backend, request)
        if not run_handle.finished:
            raise
        return run_handle


def has_stored_run(request: Request, backend: Backend, seed: int | None) -> bool:
    """Return whether `request` would resume or extend a run in the default store."""
    keys = list_run_keys(request, backend.list_identities(request), seed)
    return find_matching_run(Path(DEFAULT_STORE), keys, request, backend.accepts_run) is not None


def validate_backend(backend: object) -> None:
    """Raise `InputError` unless `backend` is a `Backend` or None."""
    if not isinstance(backend, Backend | None):
        raise InputError(
            f"backend must be Simulator(...), Aer(...) or IBM(...), not {backend!r}. Wrap a Qiskit "
            "backend or sampler in SamplerBackend(...)."
        )


def _validate_arguments(
    request: Request, backend: Backend | None, seed: int | None
) -> tuple[Backend, int | None]:
    """Validate the arguments and memory use, and return the backend (or the default) and seed."""
    validate_backend(backend)
    require_feature_memory(request)
    if seed is not None:
        seed = validate_integer(format_option("seed"), seed, 0)
    return backend or Simulator(), seed


def require_feature_memory(request: Request) -> None:
    """Raise `TooLargeError` if estimating the features of `request` would exceed the memory."""
    row_count = request.inputs.rows
    feature_count = sum(observables.estimate_count for observables in request.observable_sets)
    mitigation = request.mitigation
    array_count = 1 if mitigation == mitigation.raw else 3 + 3 * len(mitigation.scales)

    def format_remedy(fitting_fraction: float) -> str:
        """Return the advice for a request of which only `fitting_fraction` fits in memory."""
        fitting_rows = int(fitting_fraction * row_count)
        return f"About {fitting_rows:,} rows would fit; or read fewer observables."

    require_memory(
        16.0 * row_count * feature_count * array_count,
        f"{row_count:,} rows of {feature_count:,} features",
        format_remedy,
    )
