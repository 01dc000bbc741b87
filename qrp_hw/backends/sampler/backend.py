"""`SamplerBackend`: runs programs on any Qiskit `BackendV2` or `SamplerV2`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NoReturn, Self

from qiskit.primitives import BackendSamplerV2, BaseSamplerV2, StatevectorSampler
from qiskit.providers import BackendV2
from qiskit.transpiler import Target

from qrp_hw.backends.base import Backend, JobRequest, LostResultError, PubResults, ResultError
from qrp_hw.backends.sampler import circuit_checks, identification
from qrp_hw.backends.sampler.job_tracker import UNKNOWN_ID_PREFIX, JobTracker
from qrp_hw.backends.sampler.provider_jobs import Submitter
from qrp_hw.backends.sampler.results import convert_results
from qrp_hw.backends.sampler.seeding import find_repeated_job
from qrp_hw.backends.sampler.shot_budget import ShotBudget, validate_max_shots
from qrp_hw.compiler.layout import Placement
from qrp_hw.devices.calibration import Calibration
from qrp_hw.devices.job_limits import Limits
from qrp_hw.devices.noise_spec import NoiseSpec
from qrp_hw.devices.target_calibration import build_target_calibration
from qrp_hw.exceptions import InputError
from qrp_hw.programs.program import Program
from qrp_hw.programs.request import Request
from qrp_hw.storage.manifest_builder import BackendMetadata
from qrp_hw.storage.schema import Job
from qrp_hw.storage.stored_run import StoredRun
from qrp_hw.utils.origins import resolve_origin


class SamplerBackend(Backend):
    """A backend that runs on any Qiskit backend or sampler with mid-circuit measurement and reset.

    Its runs are always stored. Circuits are compiled for the backend's `Target` alone.

    Args:
        backend: A `BackendV2`. Or a `SamplerV2`, which then runs on its own backend.
        sampler: The `SamplerV2` that takes the shots. None calls `backend.run`.
        max_shots: The most shots that all runs of this object may submit, summed over circuits,
            including the earlier jobs of resumed runs. Only a known simulator may omit it.
        is_hardware: Whether the shots are measured on a device. None reports a known simulator or
            fake backend as simulated, and the origin of any other shots as unknown.
        placement: Pinned qubits, a gap between reservoirs, or copies.
        limits: The size limits of a job. The backend's `max_circuits` always applies.

    Attributes:
        calibration: The data in the target. `Simulator(calibration)` simulates the same steps.

    Raises:
        InputError: If an argument is invalid, or the target has no `measure` or `reset`.

    Examples:
        >>> from qiskit.providers.fake_provider import GenericBackendV2
        >>> SamplerBackend(GenericBackendV2(5, seed=1), max_shots=10_000)
        SamplerBackend(generic_backend_5q)
    """

    kind = "SamplerBackend"
    has_cost_model = False
    is_restorable = False

    def __init__(
        self,
        backend: BackendV2 | BaseSamplerV2,
        sampler: BaseSamplerV2 | None = None,
        max_shots: float | None = None,
        *,
        is_hardware: bool | None = None,
        placement: Placement | None = None,
        limits: Limits | None = None,
    ) -> None:
        backend, sampler = _parse_arguments(backend, sampler)
        self._target: Target = backend.target
        self._submitter = _build_submitter(backend, sampler)
        # A sampler that hides its backend is taken to run on `backend`, but may not.
        executor = self._submitter.backend or backend
        is_simulator = identification.is_simulator(executor)
        self.is_hardware = resolve_origin(is_hardware, is_known_simulator=is_simulator)
        if self._submitter.backend is None and is_hardware is None:
            self.is_hardware = None

        names = [backend.name]
        if self._submitter.sampler is not None:
            names.append(type(sampler).__name__)
        if executor.name != backend.name:
            names.append(f"on {executor.name}")
        self._description = f"SamplerBackend({', '.join(names)})"
        calibration = build_target_calibration(self._target, backend.name, self._description)
        if is_simulator:
            digest = identification.compute_noise_digest(calibration, executor, sampler)
            origin = f"{self._description}, with the noise {digest}"
            calibration = calibration.model_copy(update={"origin": origin})
        super().__init__(calibration, placement=placement, limits=limits)
        self.calibration: Calibration = calibration
        self.max_shots = validate_max_shots(max_shots, is_required=not is_simulator)
        self._max_circuits: int | None = executor.max_circuits
        if limits is not None:  # None keeps the limits of a resumed run
            self.limits = _apply_max_circuits(limits, self._max_circuits)

    def __repr__(self) -> str:
        return self._description

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """Return this object, so that the clones of an estimator share `max_shots`."""
        return self

    def __getstate__(self) -> dict[str, object]:
        """Return the state to pickle, without jobs, or raise `InputError` if there is a cap."""
        if self.max_shots < math.inf:
            raise InputError(
                "A SamplerBackend with max_shots cannot be pickled, since each copy would count "
                "its own shots. Run it in one process."
            )
        return {key: item for key, item in vars(self).items() if key not in ("budget", "_tracker")}

    @classmethod
    def from_stored_run(cls, run: StoredRun) -> NoReturn:
        """Raise `InputError`, since a store cannot keep a provider's backend or credentials.

        :meta private:
        """
        raise InputError(
            f"The unfinished run in {run.directory.path} needs its {run.manifest.description}. "
            "Repeat the call that began it, or pass that backend to Run.load."
        )

    @cached_property
    def budget(self) -> ShotBudget:
        """The `ShotBudget` that counts this object's shots.

        :meta private:
        """
        return ShotBudget()

    @cached_property
    def _tracker(self) -> JobTracker:
        """The jobs that this object has sent or retrieved."""
        return JobTracker(self._submitter)

    def get_device_key(self, request: Request) -> str:
        """Return the names of the backend and sampler, with a hash of a simulator's noise.

        :meta private:
        """
        return self.calibration.origin

    def get_target(self, request: Request) -> tuple[NoiseSpec, BackendMetadata]:
        """Return the target's calibration and a new run's metadata, if it can run `request`.

        :meta private:
        """
        circuit_checks.require_reported_data(request, self.calibration, self.get_placement())
        return super().get_target(request)

    def compile_program(self, request: Request, noise: NoiseSpec | None = None) -> Program:
        """Compile `request`, with no more circuits in a job than the backend takes.

        :meta private:
        """
        program = super().compile_program(request, noise)
        return replace(program, limits=_apply_max_circuits(program.limits, self._max_circuits))

    def check_device(self, runs: Sequence[StoredRun]) -> None:
        """Raise `InputError` unless `runs` began on this backend, and are ISA for its target.

        :meta private:
        """
        for run in runs:
            self._require_same_backend(run)
            circuit_checks.require_isa_circuit(run.program.step_circuit(), self._target)

    def check_jobs(self, jobs: Sequence[Job]) -> None:
        """Raise `InputError` if `jobs` exceed `max_shots` or the backend's `max_circuits`.

        :meta private:
        """
        if self._max_circuits and any(len(job.shot_ranges) > self._max_circuits for job in jobs):
            raise InputError(
                f"The backend takes at most {self._max_circuits} circuits in a job, so nothing was "
                f"sent. Resume with limits=Limits(circuits={self._max_circuits})."
            )
        self.budget.require_shots(jobs, self.max_shots)

    def _require_same_backend(self, run: StoredRun) -> None:
        """Raise `InputError` if `run` began on another backend, sampler or simulated noise."""
        stored_origin = run.program.costs.device.origin
        if stored_origin != self.calibration.origin:
            raise InputError(
                f"This run's shots are from {stored_origin}, and those of "
                f"{self.calibration.origin} cannot be pooled with them. Resume it on its original "
                "backend."
            )

    def submit(self, job: JobRequest) -> str:
        """Send `job` once, and return its id.

        :meta private:
        """
        return self._tracker.submit(circuit_checks.translate_pubs(job.pubs, self._target), job)

    def find_jobs(self, tag: str) -> list[str]:
        """Return a placeholder id if the job with `tag` was being sent when its process ended.

        Providers have no common search by tag, so that job must count as sent and lost.

        :meta private:
        """
        for run, job in self.budget.iterate_jobs():
            if job.tag == tag:
                self._require_same_backend(run)
                is_unconfirmed = job.state == "sending" and not job.submissions
                return [UNKNOWN_ID_PREFIX + tag] if is_unconfirmed else []
        return []

    def poll(self, job_id: str) -> str:
        """Return a job's status. This waits for a job that no later process could retrieve.

        :meta private:
        """
        return self._tracker.poll(job_id)

    def cancel(self, job_id: str) -> str:
        """Cancel a job if the provider can, and return its status afterwards.

        :meta private:
        """
        return self._tracker.cancel(job_id)

    def get_error_message(self, job_id: str) -> str:
        """Return the provider's exception for a failed job, or the reason for a lost one.

        :meta private:
        """
        return self._tracker.error_messages.get(job_id) or super().get_error_message(job_id)

    def get_billed_seconds(self, job_id: str) -> float:
        """Return 0, since no QPU time is known. The job has ended, so its memory is freed.

        :meta private:
        """
        self._tracker.release(job_id)
        return 0.0

    def download[T](self, job_id: str, decode: Callable[[PubResults], T]) -> T:
        """Return `decode` of a job's results, unless they repeat the shots of an earlier job.

        :meta private:
        """
        run, job = next(
            item for item in self.budget.iterate_jobs() if job_id in item[1].submissions
        )
        try:
            results = convert_results(self._tracker.fetch(job_id), run, job)
            decoded = decode(results)
        except ResultError:
            raise
        except ValueError as error:
            raise ResultError(f"Could not read the result of job {job_id}: {error}.") from None
        if earlier_job := find_repeated_job(run, job, run.decode_results(job, results)):
            reason = (
                f"it returned the same shots as job {earlier_job.number}, so they are not "
                "independent and were not stored; remove the fixed seed from the sampler or backend"
            )
            self._tracker.error_messages[job_id] = reason
            raise LostResultError(f"Job {job_id} is unusable: {reason}.")
        return decoded


def _parse_arguments(backend: object, sampler: object) -> tuple[BackendV2, BaseSamplerV2 | None]:
    """Return the backend to compile for, and the sampler if there is one.

    Raises:
        InputError: If the arguments have other types, or cannot run a reservoir.
    """
    if isinstance(backend, BaseSamplerV2) and sampler is None:
        sampler = backend
        backend = identification.find_sampler_backend(sampler)
    if isinstance(sampler, StatevectorSampler):
        raise InputError(
            "StatevectorSampler has no mid-circuit measurement. Use the SamplerV2 of qiskit_aer."
        )
    if not isinstance(sampler, BaseSamplerV2 | None):
        raise InputError(f"sampler must be a Qiskit SamplerV2 or None, not {sampler!r}.")
    if backend is None and sampler is not None:
        raise InputError(
            f"{type(sampler).__name__} does not expose a backend, so its gates and couplers are "
            "unknown. Pass both, as in SamplerBackend(backend, sampler)."
        )
    if not isinstance(backend, BackendV2) or not isinstance(backend.target, Target):
        raise InputError(
            f"SamplerBackend takes a Qiskit BackendV2 with a target, or a SamplerV2, not "
            f"{backend!r}."
        )
    is_ibm_device = identification.is_from_package(backend, "qiskit_ibm_runtime.ibm_backend")
    if is_ibm_device and (sampler is None or type(sampler) is BackendSamplerV2):
        raise InputError("An IBM device has no `run` method. Use IBM(backend, max_seconds).")
    return backend, sampler


def _build_submitter(backend: BackendV2, sampler: BaseSamplerV2 | None) -> Submitter:
    """Return the `Submitter` for the arguments of `SamplerBackend`.

    A `BackendSamplerV2` hides the provider's job id, so its backend is called directly.
    """
    if sampler is None:
        return Submitter(backend=backend, sampler=None)
    if type(sampler) is BackendSamplerV2:
        run_options = sampler.options.run_options or {}
        return Submitter(backend=sampler.backend, sampler=None, run_options=run_options)
    return Submitter(backend=identification.find_sampler_backend(sampler), sampler=sampler)


def _apply_max_circuits(limits: Limits, max_circuits: int | None) -> Limits:
    """Return `limits` with at most `max_circuits` circuits in a job. None means no maximum."""
    if not max_circuits:
        return limits
    return replace(limits, circuits=min(limits.circuits or max_circuits, max_circuits))
