"""The `IBM` backend."""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from numbers import Real
from typing import TYPE_CHECKING, NoReturn, Self

from qiskit.primitives.containers.sampler_pub import SamplerPub
from qiskit.providers import BackendV2
from tenacity import retry_if_exception

from qrp_hw.backends.base import Backend, JobRequest, PubResults
from qrp_hw.backends.budget import CostEstimate
from qrp_hw.backends.ibm import batch_expiry, client, devices, jobs
from qrp_hw.backends.ibm.client import call_with_retry
from qrp_hw.backends.ibm.packed_results import download_results
from qrp_hw.backends.ibm.submission import Submitter, run_in_local_mode
from qrp_hw.backends.qubit_layout import QubitLayout
from qrp_hw.compiler.layout import Placement
from qrp_hw.devices.calibration import Calibration
from qrp_hw.devices.calibration_records import FrequencyShift
from qrp_hw.devices.job_limits import Limits
from qrp_hw.devices.measured_values import copy_measured_values
from qrp_hw.devices.noise_spec import NoiseSpec
from qrp_hw.exceptions import InputError
from qrp_hw.programs.program import Program
from qrp_hw.programs.request import Request
from qrp_hw.storage.manifest_builder import BackendMetadata
from qrp_hw.storage.schema import Manifest
from qrp_hw.storage.stored_run import StoredRun

if TYPE_CHECKING:
    from qiskit_ibm_runtime import QiskitRuntimeService, RuntimeJobV2

# An alias is evaluated lazily, so `inspect.signature(IBM)` works without importing the runtime.
type RuntimeService = QiskitRuntimeService

log = logging.getLogger("qrp_hw")


class IBM(Backend):
    """A backend that runs on an IBM device, through the `Sampler` of qiskit-ibm-runtime.

    Its runs are always stored.

    Args:
        backend: A device's name, "least_busy" (among those with reset), or a `BackendV2`. A fake
            backend runs in the client's local mode.
        max_seconds: The maximum QPU seconds that all runs of this object may be billed, including
            the earlier bills of resumed runs.
        service: A `QiskitRuntimeService`. The default is the saved account or the environment.
        pilot: Send a few shots first, and the rest only if they agree with the simulation.
        confirm: Called with a `CostEstimate` before anything is sent. Returning False rejects it.
        placement: Pinned qubits, a gap between reservoirs, or copies.
        limits: The size limits of a job.
        rep_delay: The seconds between two shots. None means the device's default.
        calibration: A snapshot of the device, from `measure_calibration` or `fit_calibration`. Its
            measured values and its compensation are added to the device's current calibration.

    Raises:
        InputError: If `max_seconds` is missing or negative, or is infinite without `confirm`.
    """

    kind = "IBM"
    is_billed = True

    def __init__(
        self,
        backend: str | BackendV2 = devices.LEAST_BUSY,
        max_seconds: float | None = None,
        *,
        service: RuntimeService | None = None,
        pilot: bool = False,
        confirm: Callable[[CostEstimate], bool] | None = None,
        placement: Placement | None = None,
        limits: Limits | None = None,
        rep_delay: float | None = None,
        calibration: Calibration | None = None,
    ) -> None:
        super().__init__(placement=placement, limits=limits, rep_delay=rep_delay)
        if not isinstance(backend, str | BackendV2):
            raise InputError(f"IBM takes a device's name or a BackendV2, not {backend!r}.")
        if not isinstance(calibration, Calibration | None):
            raise InputError(f"calibration must be Calibration.load(...), not {calibration!r}.")
        if calibration is not None and backend == devices.LEAST_BUSY:
            backend = calibration.name
        self.calibration = calibration
        self.max_seconds = _validate_max_seconds(max_seconds, allow_infinite=bool(confirm))
        self.pilot = pilot
        self.confirm = confirm
        self._supplied_backend = None if isinstance(backend, str) else backend
        self._name = backend.lower() if isinstance(backend, str) else backend.name
        self.is_remote = self._supplied_backend is None or isinstance(
            backend, client.import_runtime().IBMBackend
        )
        self._service = (
            service if self._supplied_backend is None else getattr(backend, "service", None)
        )
        self._owns_service = service is None and self._supplied_backend is None
        self._devices: dict[tuple[str, bool], BackendV2] = {}
        self._job_handles: dict[str, RuntimeJobV2] = {}
        self._submitter = Submitter()
        self._device_status = devices.ACTIVE

    @property
    def service(self) -> RuntimeService:
        """The service, or None in local mode. It connects lazily: a finished run needs none."""
        if self._service is None and self.is_remote:
            self._service = client.connect_service()
        return self._service if self.is_remote else None

    @property
    def device_name(self) -> str:
        """The requested device's name, which may be "least_busy"."""
        return self._name

    @property
    def _snapshot(self) -> Calibration | None:
        """The source of measured values: `calibration`, or else a trained model's compensation."""
        layout = self.required_layout
        return self.calibration or (layout.compensated_device if layout else None)

    @property
    def compensation(self) -> tuple[FrequencyShift, ...]:
        """The frequency shifts that a new run cancels.

        :meta private:
        """
        return self._snapshot.compensation if self._snapshot else ()

    def _reset_session(self) -> None:
        """Discard the service, devices and batch, unless the caller supplied the service."""
        if self._owns_service:
            self._service = None
            self._devices.clear()
            self._submitter.batch = None

    def _get_device(self, name: str, *, fractional: bool) -> BackendV2:
        """Return the supplied `BackendV2`, or else the device `name`, which is fetched once.

        `fractional` requests a target with fractional gates (RX and RZZ).
        """
        if self._supplied_backend is not None:
            return self._supplied_backend
        if (name, fractional) not in self._devices:
            device = devices.fetch_backend(self.service, name, fractional=fractional)
            self._devices[name, fractional] = device
            self._devices[device.name, fractional] = device
        return self._devices[name, fractional]

    def _get_run_device(self, run: StoredRun) -> BackendV2:
        """Return the `BackendV2` that `run` was started on.

        Raises:
            InputError: If this object has another device, or only one of the two is real hardware.
        """
        manifest = run.manifest
        fractional = devices.has_fractional_gates(run.program)
        device = self._get_device(manifest.device or "", fractional=fractional)
        is_measured = client.is_ibm_service(self.service)
        if device.name != manifest.device or is_measured != manifest.measured:
            raise InputError(
                f"This run's shots are from {manifest.description}, and those of another device "
                "or service cannot be pooled with them. Resume it on its original device."
            )
        return device

    def get_device_key(self, request: Request) -> str:
        """Return the requested device's name without `ibm_`, for a run's key."""
        return self._name.removeprefix("ibm_")

    def list_identities(self, request: Request) -> list[object]:
        """Return the run key fields for this device's name, and then for "least_busy".

        A run that was started with "least_busy" may be on this device, and must be found too.
        """
        kind, name, *options = self.get_identity(request)
        return [[kind, name, *options], [kind, devices.LEAST_BUSY, *options]]

    def accepts_run(self, manifest: Manifest) -> bool:
        """Return whether a stored run is on the requested device and on any required qubits."""
        stored_name = (manifest.device or "").removeprefix("ibm_")
        if self._name.removeprefix("ibm_") not in (devices.LEAST_BUSY, stored_name):
            return False
        return super().accepts_run(manifest)

    @classmethod
    def from_stored_run(cls, run: StoredRun) -> Self:
        """Return a backend with the device, `max_seconds` and pilot option of `run`."""
        manifest = run.manifest
        return cls(manifest.device or "", run.get_max_seconds(), pilot=bool(manifest.pilot))

    @classmethod
    def format_constructor(cls, manifest: Manifest, max_seconds: int) -> str:
        """Return Python source that constructs the backend of a run, for `repeat.py`."""
        return f"qrp_hw.IBM({manifest.device!r}, {max_seconds}, placement=placement)"

    def accepts_device(self, layout: QubitLayout) -> bool:
        """Return whether the requested device is that of `layout`, or is "least_busy"."""
        return self._name == devices.LEAST_BUSY or super().accepts_device(layout)

    def get_target(self, request: Request) -> tuple[NoiseSpec, BackendMetadata]:
        """Fetch the device's current calibration, and return it with a new run's metadata."""
        return self.run_in_session(lambda: self._read_target(request))

    def _read_target(self, request: Request) -> tuple[NoiseSpec, BackendMetadata]:
        """Select the device for `request`, and return its calibration and metadata."""
        name = self._name
        if name == devices.LEAST_BUSY and self.required_layout is not None:
            name = self.required_layout.device_name
        backend = self._get_device(name, fractional=devices.has_rzz_gate(request))
        measured = client.is_ibm_service(self.service)
        suffix = ""
        if not measured:
            suffix = ", on a fake service" if self.is_remote else ", in local mode"
        metadata = BackendMetadata(
            description=f"IBM({backend.name}{suffix})", device=backend.name, measured=measured
        )
        calibration = devices.fetch_calibration(backend, self.service)
        if self._snapshot is not None:
            calibration = copy_measured_values(self._snapshot, calibration, is_hardware=measured)
        return NoiseSpec(calibration), metadata

    def run_in_session[T](self, operation: Callable[[], T]) -> T:
        """Return `operation()`, signing in again and repeating it after each HTTP 401.

        The client would keep using a rejected token. The seventh failure is raised.
        """
        retrying = client.build_retrying(
            client.RETRY_DELAYS_SECONDS[:-1],
            retry_if_exception(client.is_unauthorized),
            before_sleep=lambda _: self._reset_session(),
        )
        return retrying(operation)

    @property
    def is_connected(self) -> bool:
        """Whether a service has been supplied or connected."""
        return self._service is not None

    def check_device(self, runs: Sequence[StoredRun]) -> str:
        """Raise if the device or a qubit of `runs` is down, or return the calibration's date.

        A paused device queues jobs, so it only causes a warning.
        """
        backend = self._get_run_device(runs[0])
        if self.service is not None:
            status = devices.require_operational(backend, self.service)
            if status not in (devices.ACTIVE, self._device_status):
                log.warning(
                    "%s is paused, with the status %r. Jobs wait in its queue until it resumes.",
                    backend.name,
                    status,
                )
            self._device_status = status
        calibration = devices.fetch_calibration(backend, self.service)
        for run in runs:
            devices.require_conditional_support(run.program, backend)
            devices.require_working_qubits(run.program, calibration)
        return calibration.date

    def get_remaining_seconds(self) -> float | None:
        """Return the account's remaining QPU seconds, or None if IBM reports none."""
        if self.service is None:
            return None
        usage = call_with_retry(self.service.usage, "read the account's allowance", self.service)
        return 0 if usage.get("usage_limit_reached") else usage.get("usage_remaining_seconds")

    @property
    def resubmission_delays(self) -> Sequence[float]:
        """The seconds to wait after each retryable `SubmissionError`."""
        return client.RETRY_DELAYS_SECONDS

    def get_submission_delay(self, earlier_times: Iterable[float]) -> float:
        """Return the seconds until IBM's limit of five jobs per minute admits another.

        `earlier_times` are the Unix times at which the stored jobs were submitted.
        """
        return self._submitter.get_delay(earlier_times)

    @property
    def batch_id(self) -> str | None:
        """The id of the open batch, or None."""
        batch = self._submitter.batch
        return None if batch is None else batch.session_id

    def open_batch(self, run: StoredRun) -> None:
        """Open a batch on the device of `run`, unless one is open."""
        self._submitter.open_batch(self._get_run_device(run), self.service)

    def close_batch(self) -> None:
        """Close any open batch. Its jobs still run."""
        self._submitter.close_batch(self._service)

    def submit(self, job: JobRequest) -> str:
        """Send `job` to IBM in a single attempt, and return its id."""
        return self._submitter.submit(job, self._get_run_device(job.run), self.service)

    @property
    def has_dry_run(self) -> bool:
        """Whether the device belongs to the service. Local mode has no dry run.

        :meta private:
        """
        return self.is_remote

    def submit_dry_run(self, program: Program, pubs: Sequence[SamplerPub]) -> str:
        """Send `pubs` to the mock of the device of `program`, and return the job's id.

        :meta private:
        """
        fractional = devices.has_fractional_gates(program)
        device = self._get_device(program.costs.device.name, fractional=fractional)
        return self._submitter.submit_dry_run(program, pubs, device, self.service)

    def execute(self, job: JobRequest) -> PubResults:
        """Run `job` on the fake backend in local mode, and return one result for each pub."""
        return run_in_local_mode(job, self._get_run_device(job.run))

    def find_jobs(self, tag: str) -> list[str]:
        """Return the ids of the jobs that have `tag`, oldest first, and cache their handles."""
        handles = jobs.list_tagged_jobs(self.service, tag)
        self._job_handles.update(handles)
        return list(handles)

    def has_job(self, job_id: str) -> bool:
        """Return whether IBM has the job `job_id`, and cache its handle if so."""
        handle = jobs.find_job(self.service, job_id)
        if handle is not None:
            self._job_handles[job_id] = handle
        return handle is not None

    def poll(self, job_id: str) -> str:
        """Return the status of a job that `find_jobs` or `has_job` has returned."""
        return jobs.read_status(self.service, self._job_handles[job_id])

    def fetch(self, job_id: str) -> PubResults:
        """Download a finished job's results once, one for each pub."""
        return download_results(self.service.job(job_id))

    def download[T](self, job_id: str, decode: Callable[[PubResults], T]) -> T:
        """Return `decode(self.fetch(job_id))`, retrying a failed or truncated download."""
        return jobs.retry_download(self.service, job_id, lambda: decode(self.fetch(job_id)))

    def cancel(self, job_id: str) -> str:
        """Cancel a job, and return its status afterwards."""
        return jobs.cancel_job(self.service, self._job_handles[job_id])

    def get_error_message(self, job_id: str) -> str:
        """Return IBM's reason for a failed or cancelled job, with its error code, or else ""."""
        return jobs.read_error_message(self.service, self._job_handles[job_id])

    def get_cancellation_reason(self, job_id: str) -> str:
        """Return IBM's reason for a cancelled job, with its error code, or else ""."""
        return self.get_error_message(job_id)

    def has_batch_expired(self, job_id: str) -> bool:
        """Return whether a failed or cancelled job never ran, because its batch expired first."""
        handle = self._job_handles[job_id]
        is_closed = self.get_error_message(job_id).startswith(batch_expiry.BATCH_CLOSED_REASON)
        if is_closed or batch_expiry.has_ended_at_batch_expiry(self.service, handle):
            self._submitter.has_seen_expiry = True
            return True
        return False

    def get_billed_seconds(self, job_id: str) -> float | None:
        """Return the QPU seconds that a job cost, or None while its bill is pending."""
        return jobs.read_billed_seconds(self.service, self._job_handles[job_id])

    def __reduce__(self) -> NoReturn:
        raise InputError(
            "An IBM backend cannot be copied, since each copy would have its own budget. Search "
            "and cross-validate on a Simulator, and give IBM to the final fit alone."
        )

    def __repr__(self) -> str:
        return f"IBM({self._name!r}, max_seconds={self.max_seconds:g})"


def _validate_max_seconds(max_seconds: object, *, allow_infinite: bool) -> float:
    """Return `max_seconds` as a float, or raise `InputError` unless it is a non-negative number."""
    if isinstance(max_seconds, Real):
        seconds = float(max_seconds)
        if seconds >= 0 and (allow_infinite or seconds < math.inf):
            return seconds
    raise InputError(
        "QPU time is billed, so IBM needs max_seconds: the maximum that it may spend, as a "
        "finite number. build_program(...).qpu_seconds gives a run's estimate."
    )
