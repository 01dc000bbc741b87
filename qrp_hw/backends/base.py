"""The `Backend` interface. The state machine in `execution/jobs/` calls it and writes the store."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from qiskit.primitives import SamplerPubResult
from qiskit.primitives.containers.sampler_pub import SamplerPub

from qrp_hw.backends.budget import Budget, CostEstimate, allocate_time_limits
from qrp_hw.backends.qubit_layout import QubitLayout
from qrp_hw.compiler.layout import Placement
from qrp_hw.devices.calibration import Calibration
from qrp_hw.devices.calibration_records import FrequencyShift
from qrp_hw.devices.job_limits import Limits
from qrp_hw.devices.noise_spec import NO_NOISE, NoiseSpec
from qrp_hw.exceptions import InputError, RunError
from qrp_hw.programs.builder import compile_request
from qrp_hw.programs.program import Program
from qrp_hw.programs.rep_delay import validate_rep_delay
from qrp_hw.programs.request import Request
from qrp_hw.programs.seed_keys import compute_variant_key
from qrp_hw.programs.shot_ranges import ShotBatch, ShotRange
from qrp_hw.storage.hashing import encode_placement
from qrp_hw.storage.manifest_builder import BackendMetadata
from qrp_hw.storage.schema import Job, Manifest
from qrp_hw.storage.stored_run import StoredRun
from qrp_hw.utils.array_types import FloatArray

type Progress = Callable[[float], None]  # called with each further fraction of a run that is done
type PubResults = Sequence[SamplerPubResult]

BACKEND_CLASSES: dict[str, type[Backend]] = {}  # each subclass that defines `kind`, by that name


class SubmissionError(RunError):
    """A submission failed, and the service may or may not have created the job."""

    def __init__(
        self, message: str, *, is_retryable: bool = False, status: int | None = None
    ) -> None:
        """Store `is_retryable`: whether to submit again if the service does not have the job.

        `status` is the HTTP status of the service's response, if there was one.
        """
        super().__init__(message)
        self.is_retryable = is_retryable
        self.status = status


class ResultError(RunError):
    """One job's result is unavailable. The results of other jobs may still be available."""


class LostResultError(ResultError):
    """A finished job's result will never be usable, so the job counts as failed."""


@dataclass(frozen=True, kw_only=True)
class JobRequest:
    """One job, as `Backend.submit` receives it.

    Attributes:
        pubs: The circuits, parameter values and shots, as a Qiskit `SamplerV2` takes them.
        tag: Identifies the job in every process. `Backend.find_jobs` searches for it.
        max_seconds: The QPU time after which a billed service must stop the job.
        run: The stored run that the job belongs to.
        record: The job's stored record.
        rep_delay: The seconds between two shots, or None for the device's default.
    """

    pubs: Sequence[SamplerPub]
    tag: str
    max_seconds: int
    run: StoredRun
    record: Job
    rep_delay: float | None = None

    def derive_seed(self, index: int) -> int:
        """Return a 31-bit seed for part `index` of this job, from the seed of its run.

        It differs between the controls of a run, between its jobs, and between the parts of a job.
        """
        spawn_key = (compute_variant_key(self.run.program), self.record.number, index)
        seed_sequence = np.random.SeedSequence(self.run.manifest.seed, spawn_key=spawn_key)
        return int(seed_sequence.generate_state(1)[0] >> 1)


class Backend:
    """Base class of everything that runs programs.

    A remote backend sets `kind` and implements `submit`, `find_jobs`, `poll` and `fetch`. It then
    works with `run`, `submit` and `forecast`, and its runs are stored and resumed. It keeps no job
    state itself.

    Args:
        calibration: The device that programs are compiled for.
        placement: Pinned qubits, a gap between reservoirs, or copies.
        limits: The size limits of a job.
        rep_delay: The seconds between two shots, which `submit` finds in `job.rep_delay`. None
            means the device's default.

    Attributes:
        kind: The backend's name in `run.json` and in run keys. It must never change.
        is_remote: Whether jobs outlive this process. If not, `execute` runs each job.
        is_billed: Whether jobs cost QPU time, which `max_seconds` then limits.
        is_simulated: Whether the backend runs no circuits, and implements `exact` and `sample`.
        is_hardware: Whether results are reported as measured on a device, or as simulated. None
            reports their origin as unknown.
        max_seconds: The maximum QPU seconds that all runs of this object may be billed.
    """

    kind: ClassVar[str]
    is_remote: bool = True
    is_billed: ClassVar[bool] = False
    is_simulated: ClassVar[bool] = False
    is_hardware: bool | None = None
    has_cost_model: ClassVar[bool] = True  # whether IBM's usage formula applies to its jobs
    is_restorable: ClassVar[bool] = True  # whether `from_stored_run` can rebuild it

    max_seconds: float = math.inf
    pilot: bool = False
    confirm: Callable[[CostEstimate], bool] | None = None
    noise: NoiseSpec = NO_NOISE
    rep_delay: float | None = None
    # Restricts the stored runs that match and places new ones. It is not part of a run's key.
    required_layout: QubitLayout | None = None
    _is_pause_fixed = False

    def __init_subclass__(cls) -> None:
        """Register a subclass that defines `kind`, so that its stored runs can be loaded."""
        super().__init_subclass__()
        if "kind" in vars(cls):
            BACKEND_CLASSES[cls.kind] = cls

    def __init__(
        self,
        calibration: Calibration | None = None,
        *,
        placement: Placement | None = None,
        limits: Limits | None = None,
        rep_delay: float | None = None,
    ) -> None:
        if not isinstance(placement, Placement | None) or not isinstance(limits, Limits | None):
            raise InputError("placement must be a Placement(...), and limits a Limits(...).")
        self.noise = NoiseSpec(calibration)
        self.placement = placement
        self.limits = limits
        self.rep_delay = validate_rep_delay(rep_delay, self.noise.device)

    @classmethod
    def from_stored_run(cls, run: StoredRun) -> Self:
        """Rebuild the backend of `run`, for a `Run.load` that is given none."""
        backend = cls(run.directory.read_calibration(run.manifest))
        if cls.is_billed:
            backend.max_seconds = run.get_max_seconds()
        return backend

    @classmethod
    def format_constructor(cls, manifest: Manifest, max_seconds: int) -> str:
        """Return Python source that constructs the backend of a run, for `repeat.py`.

        `repeat.py` is the generated script that reruns an experiment. `max_seconds` is the QPU time
        limit to write into the source.
        """
        return f"{cls.__name__}(...)"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.device_name})"

    # Compiling a request

    @property
    def device_name(self) -> str:
        """The name of the device that programs are compiled for."""
        if not isinstance(self.noise.device, Calibration):
            raise InputError(
                f"{type(self).__name__} has no device to compile for. Pass a Calibration as the "
                "`calibration` argument of Backend.__init__."
            )
        return self.noise.device.name

    def get_target(self, request: Request) -> tuple[NoiseSpec, BackendMetadata]:
        """Return the noise or calibration that a new run is compiled for, and its metadata."""
        metadata = BackendMetadata(
            description=repr(self), device=self.device_name, measured=self.is_hardware
        )
        return self.noise, metadata

    def compile_program(self, request: Request, noise: NoiseSpec | None = None) -> Program:
        """Compile `request` with this backend's placement, limits and `rep_delay`.

        `noise` is the result of `get_target`. None means `self.noise`.

        :meta private:
        """
        noise = self.noise if noise is None else noise
        return compile_request(request, noise, self.get_placement(), self.limits, self.rep_delay)

    @property
    def compensation(self) -> tuple[FrequencyShift, ...]:
        """The frequency shifts that a new run cancels.

        :meta private:
        """
        return self.noise.device.compensation if self.noise.device else ()

    def get_placement(self) -> Placement | None:
        """Return the qubit placement of a new run: that of `required_layout`, or the user's."""
        if self.required_layout is None:
            return self.placement
        return self.required_layout.to_placement()

    def accepts_device(self, layout: QubitLayout) -> bool:
        """Return whether this backend can run on the device of `layout`."""
        return layout.matches_device(self.device_name)

    @contextmanager
    def use_placement(self, placement: Placement | None) -> Iterator[None]:
        """Set `self.placement` within the block. A copied backend would have a separate budget."""
        previous_placement = self.placement
        self.placement = placement
        try:
            yield
        finally:
            self.placement = previous_placement

    @contextmanager
    def fix_pause(self) -> Iterator[None]:
        """Forbid adding a pause after a failure, for the runs that are planned within the block.

        :meta private:
        """
        was_pause_fixed = self._is_pause_fixed
        self._is_pause_fixed = True
        try:
            yield
        finally:
            self._is_pause_fixed = was_pause_fixed

    @property
    def is_pause_fixed(self) -> bool:
        """Whether runs must keep their timing: within `fix_pause`, or for a trained readout.

        :meta private:
        """
        return self._is_pause_fixed or self.required_layout is not None

    # Matching stored runs

    def get_device_key(self, request: Request) -> str:
        """Return the device's name, or a hash of the simulated noise, for a run's key."""
        return self.device_name

    def get_identity(self, request: Request) -> list[object]:
        """Return [kind, device key, placement] and any compensation, for a stored run's key."""
        identity = [self.kind, self.get_device_key(request), encode_placement(self.placement)]
        return [*identity, self.compensation] if self.compensation else [*identity]

    def list_identities(self, request: Request) -> list[object]:
        """Return `get_identity`, and then any others under which this backend's runs are stored."""
        return [self.get_identity(request)]

    def accepts_run(self, manifest: Manifest) -> bool:
        """Return whether the stored run of `manifest` may be resumed with this backend.

        By default it may, unless `required_layout` names another device, other qubits or copies.
        """
        return self.required_layout is None or self.required_layout.matches_run(manifest)

    # Pricing

    @cached_property
    def budget(self) -> Budget:
        """The `Budget` that sums this object's billed and reserved QPU seconds."""
        return Budget()

    def price_jobs(self, estimates: Sequence[float]) -> list[int]:
        """Return a time limit for each job, given its estimate. Both are in QPU seconds.

        Raises:
            InputError: If the jobs do not fit within `max_seconds`.
        """
        committed_seconds = self.budget.get_committed_seconds()
        return allocate_time_limits(
            estimates, self.max_seconds, committed_seconds, self.budget.slack
        )

    def check_jobs(self, jobs: Sequence[Job]) -> None:
        """Raise `InputError` if the planned `jobs` must not be sent.

        :meta private:
        """

    def confirm_cost(self, cost: CostEstimate) -> None:
        """Raise `InputError` if the `confirm` callback rejects `cost`."""
        if self.confirm and not self.confirm(cost):
            raise InputError("Not confirmed, so nothing was sent.")

    @contextmanager
    def approve_total(self, estimates: Sequence[float]) -> Iterator[None]:
        """Confirm the total cost of several runs, and skip each run's confirmation in the block.

        Args:
            estimates: The QPU seconds of each job of those runs.

        Raises:
            InputError: If the jobs do not fit within `max_seconds`, or `confirm` rejects them.
        """
        if not self.is_billed:
            yield
            return
        total_estimate = sum(estimates)
        total_limit = sum(self.price_jobs(estimates))
        committed_seconds = self.budget.get_committed_seconds()
        self.confirm_cost(
            CostEstimate(
                self.device_name,
                len(estimates),
                total_estimate,
                total_limit,
                committed_seconds,
                None,
                self.max_seconds,
            )
        )
        confirm = self.confirm
        self.confirm = None
        # The first runs must not reserve the time that the later ones need.
        self.budget.slack = (total_limit - sum(map(math.ceil, estimates))) / total_estimate
        try:
            yield
        finally:
            self.confirm = confirm
            self.budget.slack = math.inf

    def get_remaining_seconds(self) -> float | None:
        """Return the account's remaining QPU seconds, or None if they are unknown."""
        return None

    def get_billed_seconds(self, job_id: str) -> float | None:
        """Return the QPU seconds that a finished job cost, or None while they are unknown.

        An unknown bill counts against `max_seconds` with the job's whole time limit.
        """
        return None if self.is_billed else 0.0

    # Remote jobs: required methods

    def submit(self, job: JobRequest) -> str:
        """Send `job` once, with its tag, and return the service's job id. Never retry here."""
        raise NotImplementedError(f"{type(self).__name__} does not implement submit.")

    def find_jobs(self, tag: str) -> list[str]:
        """Return the ids of the service's jobs that have `tag`, oldest first.

        It is called before each submission, so that a job whose id was lost is not sent again.
        """
        raise NotImplementedError(f"{type(self).__name__} does not implement find_jobs.")

    def poll(self, job_id: str) -> str:
        """Return a job's status: "QUEUED", "RUNNING", "DONE", "ERROR" or "CANCELLED"."""
        raise NotImplementedError(f"{type(self).__name__} does not implement poll.")

    def fetch(self, job_id: str) -> PubResults:
        """Return a finished job's results, one for each of its pubs."""
        raise NotImplementedError(f"{type(self).__name__} does not implement fetch.")

    # Remote jobs: optional methods

    def cancel(self, job_id: str) -> str:
        """Cancel a job if the service can, and return its status afterwards, as `poll` does."""
        return self.poll(job_id)

    def has_job(self, job_id: str) -> bool:
        """Return whether the service has a submitted job that `find_jobs` did not list."""
        return True

    def get_error_message(self, job_id: str) -> str:
        """Return why a job has the status "ERROR". IBM's "Error code N" in it selects a remedy."""
        return "the service reported an error"

    def get_cancellation_reason(self, job_id: str) -> str:
        """Return the service's reason for a job with the status "CANCELLED", or else ""."""
        return ""

    def has_batch_expired(self, job_id: str) -> bool:
        """Return whether a failed or cancelled job never ran, because its batch expired first."""
        return False

    def download[T](self, job_id: str, decode: Callable[[PubResults], T]) -> T:
        """Return `decode(self.fetch(job_id))`. An override may retry incomplete results."""
        results = self.fetch(job_id)
        try:
            return decode(results)
        except ValueError as error:
            raise ResultError(f"Could not download the result of job {job_id}: {error}.") from None

    def check_device(self, runs: Sequence[StoredRun]) -> str | None:
        """Raise if the device cannot run `runs` now, or return the date of its calibration."""
        stored_device = runs[0].manifest.device
        if stored_device != self.device_name:
            raise InputError(
                f"This run's shots are from the device {stored_device!r}, and those of {self!r} "
                "cannot be pooled with them. Resume it on the same device."
            )
        return None

    @property
    def is_connected(self) -> bool:
        """Whether a connection is open, so that a finished run's open bills may be read."""
        return False

    @property
    def resubmission_delays(self) -> Sequence[float]:
        """The seconds to wait after each retryable `SubmissionError`."""
        return ()

    def get_submission_delay(self, earlier_times: Iterable[float]) -> float:
        """Return the seconds until the service's rate limit admits a job.

        Args:
            earlier_times: The Unix times at which the runs' stored jobs were submitted.
        """
        return 0.0

    @property
    def batch_id(self) -> str | None:
        """The id of the open batch, if the service groups jobs."""
        return None

    def open_batch(self, run: StoredRun) -> None:
        """Start a batch on the device of `run` for the following jobs, unless one is open."""

    def close_batch(self) -> None:
        """Close any open batch. Its jobs still run."""

    @property
    def has_dry_run(self) -> bool:
        """Whether the backend implements `submit_dry_run`.

        :meta private:
        """
        return False

    def submit_dry_run(self, program: Program, pubs: Sequence[SamplerPub]) -> str:
        """Send `pubs` of `program` for validation and pricing only, and return the job's id.

        :meta private:
        """
        raise NotImplementedError(f"{type(self).__name__} does not implement submit_dry_run.")

    def run_in_session[T](self, operation: Callable[[], T]) -> T:
        """Return `operation()`. An override may sign in again and repeat it if the token expires.

        `operation` resumes from the stored job records, so repeating it submits nothing twice.
        """
        return operation()

    # Backends that are not remote

    def execute(self, job: JobRequest) -> PubResults:
        """Run `job` in this process, and return one result for each of its pubs."""
        raise NotImplementedError(f"{type(self).__name__} does not implement execute.")

    def exact(self, program: Program, progress: Progress) -> FloatArray:
        """Return the infinite-shot values of `program.steps`, shape (rows, features)."""
        raise NotImplementedError(f"{type(self).__name__} does not implement exact.")

    def sample(
        self, program: Program, shot_ranges: Sequence[ShotRange], seed: int, progress: Progress
    ) -> Iterator[ShotBatch]:
        """Yield the shots of `shot_ranges`, in batches of bounded size and in any order."""
        raise NotImplementedError(f"{type(self).__name__} does not implement sample.")
