"""`Run`: the user's handle to a stored run, in this process or any later one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

from qiskit.primitives import BitArray

from qrp_hw.backends.base import Backend, Progress
from qrp_hw.backends.registry import get_backend_class, restore_backend
from qrp_hw.devices.job_limits import Limits
from qrp_hw.estimation.features import Features
from qrp_hw.exceptions import InputError, UnfinishedRunError
from qrp_hw.execution import polling
from qrp_hw.execution.jobs import estimates
from qrp_hw.execution.jobs.state_machine import JobStateMachine
from qrp_hw.execution.load_bits import BitSelection, load_bits
from qrp_hw.execution.load_features import load_features
from qrp_hw.execution.polling import format_job_counts
from qrp_hw.execution.run_lookup import get_noise_model, open_controls
from qrp_hw.mitigation.options import MitigationLike
from qrp_hw.programs.observable_text import ObservablesLike
from qrp_hw.programs.program import Program
from qrp_hw.programs.rep_delay import validate_rep_delay
from qrp_hw.programs.request import Request
from qrp_hw.programs.shot_counts import divide_shots
from qrp_hw.programs.shot_ranges import ShotBatch
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.storage.reconfiguration import select_pause
from qrp_hw.storage.run_directory import RunDirectory
from qrp_hw.storage.run_paths import find_single_run
from qrp_hw.storage.schema import Job, Manifest
from qrp_hw.storage.stored_run import StoredRun
from qrp_hw.utils.array_types import BoolArray
from qrp_hw.utils.checksummed_files import ReadOnlyError
from qrp_hw.utils.path_types import StrPath
from qrp_hw.utils.user_paths import expand_user_path


class Run:
    """A handle to a stored run and its controls. `submit` and `Run.load` return it.

    Attributes:
        folder: The path of the run directory.
    """

    def __init__(
        self, runs: Sequence[StoredRun], backend: Backend | None, request: Request | None = None
    ) -> None:
        self._runs = list(runs)  # the main run, and then its controls
        self._backend = backend
        self._request = request  # None selects all stored rows and shots
        self._control_names: Sequence[str] | None = None
        self.folder = runs[0].directory.path

    @classmethod
    def load(cls, folder: StrPath, backend: Backend | None = None) -> Self:
        """Open a stored run. This needs no account or network.

        Args:
            folder: A result directory, a run directory, or a store that contains one run.
            backend: The backend for unfinished jobs. The default is the run's original backend,
                with the saved account and the stored `max_seconds`.

        Returns:
            The run, with all of its stored controls.

        Raises:
            InputError: If `folder` has no run or several, or `backend` is of another kind.
        """
        main_directory = RunDirectory.resolve(find_single_run(expand_user_path(folder)))
        directories = [main_directory, *main_directory.find_controls().values()]
        manifest = main_directory.read_manifest()
        kind = manifest.backend
        if backend is not None and getattr(backend, "kind", None) != kind:
            raise InputError(
                f"This run's shots are from {manifest.description}, and those of {backend!r} "
                f"cannot be pooled with them. Give {kind}(...) as its backend, or none."
            )
        noise_model = get_noise_model(backend)
        runs = [
            StoredRun(directory, directory.read_manifest(), noise_model)
            for directory in directories
        ]
        return cls(runs, backend)

    @property
    def backend(self) -> Backend:
        """The run's backend. If none was passed, it is rebuilt from the stored run."""
        if self._backend is None:
            self._backend = restore_backend(self._runs[0])
        return self._backend

    @property
    def directory(self) -> RunDirectory:
        """The reader and writer of the main run's files.

        :meta private:
        """
        return self._runs[0].directory

    @property
    def manifest(self) -> Manifest:
        """The content of `run.json`."""
        return self._runs[0].manifest

    @property
    def is_billed(self) -> bool:
        """Whether the run's backend bills QPU time."""
        return get_backend_class(self.manifest).is_billed

    @property
    def reservoirs(self) -> list[Reservoir]:
        """The run's reservoirs, in the order of their features."""
        return [observables.reservoir for observables in self._runs[0].request.observable_sets]

    @property
    def program(self) -> Program:
        """The program, recompiled for the stored calibration and qubits."""
        return self._runs[0].program

    @property
    def jobs(self) -> list[Job]:
        """The stored job records of the run and its controls. The service is not queried."""
        return polling.list_jobs(self._runs)

    @property
    def billed_seconds(self) -> float:
        """The QPU seconds that the service has reported so far."""
        return sum(job.billed for job in self.jobs)

    @property
    def estimated_seconds(self) -> float:
        """The estimated QPU seconds of the done and pending jobs, including a pilot's.

        It is 0 for a simulator and for `SamplerBackend`, which have no estimate.
        """
        if not get_backend_class(self.manifest).has_cost_model:
            return 0.0
        return estimates.sum_estimates(self.jobs)

    @property
    def first_estimated_seconds(self) -> float:
        """`estimated_seconds` before any failure changed the jobs, plus that of each extension."""
        if not self.is_billed:
            return self.estimated_seconds
        return estimates.sum_first_estimates(self._runs)

    @property
    def finished(self) -> bool:
        """Whether every requested shot is stored, including those of the controls."""
        stored_controls = {run.manifest.control for run in self._runs[1:]}
        if not stored_controls.issuperset(self._control_names or ()):
            return False
        return all(run.has_shots(self._request) for run in self._runs)

    @property
    def controls(self) -> dict[str, Run]:
        """The control runs, by name."""
        return {
            run.manifest.control or "": Run([run], self._backend, self._request)
            for run in self._runs[1:]
        }

    @property
    def resume_command(self) -> str:
        """The shell command that resumes this run."""
        return polling.format_resume_command(self._runs[0])

    def _build_state_machine(self) -> JobStateMachine:
        """Return a `JobStateMachine` for this handle's runs, backend and request."""
        return JobStateMachine(self._runs, self.backend, self._request)

    @contextmanager
    def _allow_read_only_store(self) -> Iterator[None]:
        """Suppress `ReadOnlyError` if the run is finished, since it then needs no write."""
        try:
            yield
        except ReadOnlyError:
            if not self.finished:
                raise

    def status(self) -> str:
        """Poll unfinished jobs, and store their results. This never spends QPU time.

        Returns:
            "finished"; "pending" while jobs are planned, queued or running; or else "stopped",
            which includes a run whose next round of jobs needs `wait` or `resume`.
        """
        if not all(job.is_settled for job in self.jobs):
            try:
                with polling.lock_and_reload(self._runs):
                    self._build_state_machine().collect(read_bills=True)
            except InputError:
                if not self.finished:  # otherwise only a bill is open, and that can wait
                    raise
        if self.finished:
            return "finished"
        return "pending" if polling.has_pending_jobs(self._runs) else "stopped"

    def resume(
        self,
        progress: Progress | None = None,
        *,
        limits: Limits | None = None,
        rep_delay: float | None = None,
    ) -> Self:
        """Send or simulate the missing shots, within `max_seconds`, without waiting for the queue.

        Args:
            progress: Called with each further fraction of a simulation that is done.
            limits: New limits for the jobs that are not sent yet. None means those of the backend,
                or else the stored ones.
            rep_delay: New seconds between two shots for those jobs, with the same default.

        Returns:
            This run.

        Raises:
            InputError: If an argument is invalid, or the missing shots exceed `max_seconds`.
            RunError: If a service call fails.
        """
        if not isinstance(limits, Limits | None):
            raise InputError(f"limits must be a Limits(...) or None, not {limits!r}.")
        rep_delay = validate_rep_delay(rep_delay)
        with self._allow_read_only_store():
            with polling.lock_and_reload(self._runs):
                main, *loaded_controls = self._runs
                # A crash may have come between writing the run and writing its controls.
                control_names = self._control_names
                if control_names is None:
                    control_names = main.manifest.controls
                controls = [*loaded_controls, *open_controls(main, control_names)]
                controls_by_name = {run.directory.path.name: run for run in controls}
                self._runs[1:] = controls_by_name.values()
                machine = self._build_state_machine()
                with polling.report_resume_command(main):
                    machine.plan(progress, limits, rep_delay)
            with polling.report_resume_command(main):
                polling.send_planned_jobs(machine)
        return self

    def wait(self, progress: Progress | None = None) -> Self:
        """Block until every shot is stored.

        After a failure of known cause, such as a job that is too large or timed out, it plans and
        sends new jobs within `max_seconds`. Any other failure stops the run until `resume`.

        Args:
            progress: Called with each further fraction of the run that is done.

        Returns:
            This run.

        Raises:
            RunError: If the pilot fails, a job was cancelled, or a failure has no known remedy
                within `max_seconds`.
        """
        with polling.report_resume_command(self._runs[0]):
            if not self.finished and polling.can_progress(self._runs):
                polling.wait_for_jobs(self._build_state_machine(), progress or (lambda _: None))
            self._require_finished()
        return self

    def _require_finished(self) -> None:
        """Raise `UnfinishedRunError`, with the cause and remedy, unless the run is finished."""
        if not self.finished:
            raise UnfinishedRunError(
                polling.format_unfinished_message(self._runs, self.resume_command)
            )

    def cancel(self) -> Self:
        """Cancel every unfinished job, store the finished ones, and return this run."""
        if not get_backend_class(self.manifest).is_simulated:
            with self._allow_read_only_store(), polling.lock_and_reload(self._runs):
                self._build_state_machine().cancel()
        return self

    def records(self, *, pause: float | None = None) -> Iterator[ShotBatch]:
        """Iterate over the raw shots of the finished jobs, without those of the controls.

        Args:
            pause: Selects the shots with this pause, as in `features`.

        Yields:
            A `shot_range` and its `bits`, of shape (rows, bits per row, words of 64 shots).
        """
        run = select_pause(self._runs[0], pause)
        request = self._request or run.request
        shots_per_circuit = divide_shots(request.shots, run.manifest.shot_divisor)
        for job in run.list_done_jobs():
            yield from run.read_batches(job, request.inputs.steps, shots_per_circuit)

    def get_bits(
        self,
        *,
        basis: int | str | None = None,
        series: int | None = None,
        node: int | None = None,
        scale: int = 1,
    ) -> BoolArray:
        """Return the outcome of every shot, in time order and without the overlaps.

        It waits for missing shots as `features` does. Copies and twirling instances are further
        shots. Only within one circuit do the steps of a shot come from one execution. Shots from
        clusters have only the correlations that `docs/lattices.md` lists.

        Args:
            basis: If the run has several bases: a label such as "IXZ", the letter in which all
                qubits are measured, or an index.
            series: If the run has several series: the index of one. Its padding is omitted, and so
                are the steps before `Features.first_output_step`.
            node: If the run has several virtual nodes: the index of one.
            scale: The noise scale, for a run with zero-noise extrapolation.

        Returns:
            Shape (shots, steps, measured qubits), where True is the outcome 1, or eigenvalue -1.
            The last axis has each reservoir in turn, with its measured qubits ascending.

        Raises:
            InputError: If a selection is missing or invalid, or the array exceeds the memory.
            RunError: If shots are missing.
        """
        self._wait_for_own_shots()
        main = self._runs[0]
        selection = BitSelection(basis=basis, series=series, node=node, scale=scale)
        return load_bits(main, self._request or main.request, selection)

    def get_bit_array(
        self,
        *,
        basis: int | str | None = None,
        series: int | None = None,
        node: int | None = None,
        scale: int = 1,
    ) -> BitArray:
        """Return the shots of `get_bits`, with the same arguments, as a Qiskit `BitArray`.

        Returns:
            Shape (steps,). Bit k is column k of `get_bits`, so the first qubit is rightmost.
        """
        bits = self.get_bits(basis=basis, series=series, node=node, scale=scale)
        return BitArray.from_bool_array(bits.swapaxes(0, 1), order="little")

    def _wait_for_own_shots(self) -> None:
        """Wait for the main run's missing shots, or after `load` poll once and raise if any is."""
        main = self._runs[0]
        if main.has_shots(self._request):
            return
        if self._request:
            self.wait()
        else:
            self.status()
        if not main.has_shots(self._request):
            self._require_finished()

    def features(
        self,
        observables: ObservablesLike = None,
        mitigation: MitigationLike = None,
        *,
        partial: bool = False,
        pause: float | None = None,
    ) -> Features:
        """Estimate features from the stored shots. A finished run needs no account or network.

        An unfinished run from `submit` waits for its jobs. One from `load` polls them once.

        Args:
            observables: Any observables of `run` within the measured bases. None means the run's.
            mitigation: Any mitigation that the stored circuits allow. None means that of the
                `submit` call, or after `load` that of the run's first call.
            partial: Use only the jobs that have finished. A row without shots is NaN.
            pause: If the run added a pause to each step after a failure, this selects the shots
                with an earlier pause, such as 0. It implies `partial`. None means the latest.

        Returns:
            The features, as `run` returns them.

        Raises:
            InputError: If the shots are from clusters, and were not fitted to an observable.
            RunError: If shots are missing and `partial` is False.
        """
        main = self._runs[0]
        recorded_mitigation = self.manifest.parsed_mitigation
        if mitigation is not None:
            applied_mitigation = recorded_mitigation.parse_postprocessing(mitigation)
        elif self._request:
            applied_mitigation = self._request.mitigation
        else:
            applied_mitigation = recorded_mitigation
        selected_run = select_pause(main, pause)
        if not partial and pause is None:
            self._wait_for_own_shots()
        return load_features(selected_run, self._request, observables, applied_mitigation)

    def __repr__(self) -> str:
        job_counts = format_job_counts(self.jobs)
        return f"Run({str(self.folder)!r}, {self.manifest.description}, {job_counts})"


def restrict_run(
    run: Run, request: Request, controls: Sequence[str] | None = None, pause: float | None = None
) -> Run:
    """Return a new handle to `run` that reads and resumes only the rows and shots of `request`.

    `controls` names the control runs to include, such as "no_memory". None keeps those of `run`. A
    `pause` selects the shots with that pause, for reading only. No file is changed.
    """
    control_names = run._control_names if controls is None else list(controls)
    main, *control_runs = run._runs
    if control_names is not None:
        control_runs = [
            control for control in control_runs if control.manifest.control in control_names
        ]
    selected_runs = [select_pause(item, pause) for item in (main, *control_runs)]
    restricted_run = Run(selected_runs, run._backend, request)
    restricted_run._control_names = control_names
    return restricted_run
