"""`dry_run`: have the service validate and price a run's jobs, without QPU time.

A dry run returns random bits. They are never downloaded, and nothing here opens a store.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from time import sleep

from qrp_hw.backends.base import Backend, SubmissionError
from qrp_hw.exceptions import InputError
from qrp_hw.execution import polling
from qrp_hw.execution.run import validate_backend
from qrp_hw.mitigation.options import MitigationLike
from qrp_hw.programs.builder import build_control_program
from qrp_hw.programs.observable_text import ObservablesLike
from qrp_hw.programs.program import Program
from qrp_hw.programs.request import Request, RunOptions, parse_request
from qrp_hw.programs.shot_ranges import ShotRange
from qrp_hw.reservoirs.inputs import InputsLike
from qrp_hw.reservoirs.reservoir import Reservoir

_USAGE_POLLS = 12  # after a job has finished, while its usage is pending
log = logging.getLogger("qrp_hw")


@dataclass(frozen=True, kw_only=True)
class DryRunJob:
    """The service's verdict on one job.

    Attributes:
        id: The id of the job on the mock device, or None if the service rejected its submission.
        estimate: This package's estimate, in QPU seconds.
        seconds: The QPU seconds that the service would bill, or None if it reported none.
        error: The service's reason if the job failed, and otherwise None.
    """

    id: str | None
    estimate: float
    seconds: float | None = None
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class DryRun:
    """The service's verdict on the jobs of a run. It has no shots and no features.

    Attributes:
        device: The name of the device that the jobs were compiled for.
        jobs: For each job, its `id`, our `estimate`, the service's `seconds`, and its `error`.
    """

    device: str
    jobs: tuple[DryRunJob, ...]

    @property
    def passed(self) -> bool:
        """Whether the service accepted and completed every job."""
        return all(job.error is None for job in self.jobs)

    @property
    def estimate(self) -> float:
        """This package's estimate for all jobs, in QPU seconds."""
        return sum(job.estimate for job in self.jobs)

    @property
    def seconds(self) -> float | None:
        """The QPU seconds that the service would bill, or None unless it priced every job."""
        reported_seconds = [job.seconds for job in self.jobs if job.seconds is not None]
        return sum(reported_seconds) if len(reported_seconds) == len(self.jobs) else None

    def __str__(self) -> str:
        passed_count = sum(job.error is None for job in self.jobs)
        usage = "no usage for some jobs"
        if self.seconds is not None:
            usage = f"{self.seconds:,.1f} QPU seconds"
        lines = [
            f"Dry run for {self.device}: {passed_count} of {len(self.jobs)} jobs passed. No QPU "
            "time was used.",
            f"The service reports {usage}, and the estimate of qrp-hw is {self.estimate:,.1f} QPU "
            "seconds.",
        ]
        for number, job in enumerate(self.jobs, 1):
            if job.error is not None:
                lines.append(f"Job {job.id or number} failed: {job.error}")
        return "\n".join(lines)


def dry_run(
    reservoir: Reservoir | Sequence[Reservoir],
    inputs: InputsLike,
    observables: ObservablesLike = None,
    *,
    backend: Backend,
    shots: int,
    shadows: int | None = None,
    protocol: str = "auto",
    window: int | None = None,
    mitigation: MitigationLike = (),
    controls: Sequence[str] = (),
) -> DryRun:
    """Send the jobs of a new run to IBM's mock device, and wait for its validation and its usage.

    It uses no QPU time, stores nothing, and ignores the backend's `max_seconds`, `pilot` and
    `confirm`. IBM offers dry runs on the Flex, Premium and On-Prem plans. The arguments are those
    of `submit`, and `backend` must be `IBM`.

    Returns:
        The verdict on each job. A job that the service rejects does not raise.

    Raises:
        InputError: If an argument is invalid, or the backend or the account has no dry runs.
        RunError: If a service call fails.
    """
    options = RunOptions(
        shots=shots, shadows=shadows, protocol=protocol, window=window, mitigation=mitigation
    )
    request = parse_request(reservoir, inputs, observables, options)
    return dry_run_request(request, backend, controls)


def dry_run_request(request: Request, backend: Backend, controls: Sequence[str]) -> DryRun:
    """Perform `dry_run` for an already parsed `request`, and for the controls named `controls`."""
    validate_backend(backend)
    if backend is None or not backend.has_dry_run:
        raise InputError(f"A dry run needs a device of IBM's service, not {backend!r}.")
    if request.shots is None:
        raise InputError("A dry run prices shots, not exact values. Give a number of shots.")
    control_names = [controls] if isinstance(controls, str) else dict.fromkeys(controls)
    noise, metadata = backend.get_target(request)
    main_program = backend.compile_program(request, noise)
    programs = [main_program]
    programs += [build_control_program(request, main_program, name) for name in control_names]
    for program in programs:
        program.circuits.check_device_support()
    jobs = [
        _submit_job(backend, program, shot_ranges)
        for program in programs
        for shot_ranges in program.costs.job_shot_ranges
    ]
    finished_jobs = tuple(_wait_for_job(backend, job) for job in jobs)
    return DryRun(device=metadata.device or "", jobs=finished_jobs)


def _submit_job(backend: Backend, program: Program, shot_ranges: Sequence[ShotRange]) -> DryRunJob:
    """Submit `shot_ranges` of `program` as a dry run, once the service's rate limit admits it."""
    estimate = program.costs.estimate_job_seconds(shot_ranges)
    pubs = program.circuits.build_pubs(shot_ranges)
    sleep(backend.get_submission_delay(()))
    try:
        job_id = backend.run_in_session(partial(backend.submit_dry_run, program, pubs))
    except SubmissionError as error:
        return DryRunJob(id=None, estimate=estimate, error=str(error))
    log.info("Sent the dry run %s.", job_id)
    return DryRunJob(id=job_id, estimate=estimate)


def _wait_for_job(backend: Backend, job: DryRunJob) -> DryRunJob:
    """Poll with exponential backoff until `job` ends, and return it with its usage or its error."""
    delay = polling.MIN_POLL_SECONDS
    usage_poll_count = 0
    while job.id is not None and usage_poll_count < _USAGE_POLLS:
        is_finished, job = backend.run_in_session(partial(_poll_job, backend, job))
        if job.error is not None or job.seconds is not None:
            break
        if is_finished:
            usage_poll_count += 1
        sleep(delay)
        delay = min(polling.MAX_POLL_SECONDS, 2 * delay)
    return job


def _poll_job(backend: Backend, job: DryRunJob) -> tuple[bool, DryRunJob]:
    """Return whether `job` has ended, and `job` with any usage or error that the service has."""
    job_id = job.id or ""
    if not backend.has_job(job_id):
        return True, replace(job, error="The service no longer has the job.")
    status = backend.poll(job_id)
    if status == "DONE":
        return True, replace(job, seconds=backend.get_billed_seconds(job_id))
    if status in ("ERROR", "CANCELLED"):
        return True, replace(job, error=backend.get_error_message(job_id) or "It was cancelled.")
    return False, job
