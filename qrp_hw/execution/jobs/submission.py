"""The transitions that take shots: submit a job, execute it in this process, or simulate it."""

import logging
import math
import time
from collections.abc import Iterator

from qrp_hw.backends.base import Backend, JobRequest, Progress, SubmissionError
from qrp_hw.backends.failures import classify_http_status
from qrp_hw.backends.truncation_errors import track_truncation_errors
from qrp_hw.exceptions import RunError
from qrp_hw.execution.jobs.reconciliation import reconcile_job
from qrp_hw.programs.request import Request
from qrp_hw.programs.shot_ranges import ShotBatch
from qrp_hw.storage.schema import Job, RemoteJob
from qrp_hw.storage.stored_run import StoredRun
from qrp_hw.utils.option_names import format_option

# Simulated shots are stored at least this often, which bounds what an interruption loses.
CHECKPOINT_SECONDS = 5.0
CHECKPOINT_BYTES = 2**26
_LOCAL_JOB_ID = "local"
log = logging.getLogger("qrp_hw")


def submit_job(backend: Backend, run: StoredRun, job: Job, calibration_date: str | None) -> bool:
    """Move a planned `job` through "sending" to "queued", unless the service already has it.

    A submission is not idempotent, so every attempt is preceded by a search for the job's tag.

    `calibration_date` is stored in the job's record.

    Returns:
        False if the service rejected the job as too large. The job is then "failed".

    Raises:
        SubmissionError: If no attempt succeeds, and the service has no job with the tag.
        RunError: If the job's time limit no longer fits within the backend's `max_seconds`.
    """
    for delay in (*backend.resubmission_delays, None):
        # An earlier attempt, or a copy of this store, may have submitted the job already.
        job = reconcile_job(backend, run, job)
        if job.submissions:
            return True
        request = _build_job_request(backend, run, job, calibration_date)
        job = request.record.copy_with(state="sending", sent=time.time(), batch=backend.batch_id)
        run.directory.save_job(job)
        try:
            job_id = backend.submit(request)
        except SubmissionError as error:
            if delay is None or not error.is_retryable:
                if reconcile_job(backend, run, job).submissions:
                    return True
                failure = classify_http_status(error.status)
                if failure is None:
                    raise
                reason = f"HTTP status {error.status}; the service rejected the job as too large"
                run.directory.save_job(
                    job.copy_with(state="failed", failure=failure, reason=reason)
                )
                return False
            log.info("%s Checking whether the job arrived before sending it again.", error)
            time.sleep(delay)
        else:
            job = job.copy_with(state="queued", submissions={job_id: RemoteJob(status="QUEUED")})
            run.directory.save_job(job)
            # A client may repeat a request in transit, so there may be duplicates to cancel.
            reconcile_job(backend, run, job)
            log.info("Sent job %s to %s.", job_id, run.manifest.device)
            break
    return True


def execute_job(backend: Backend, run: StoredRun, job: Job, calibration_date: str | None) -> None:
    """Run `job` synchronously with `backend.execute`, and store its shots and a "done" record.

    The record has `calibration_date`, and the job's estimate as its bill if `backend.is_billed`.
    """
    request = _build_job_request(backend, run, job, calibration_date)
    bits = run.decode_results(job, backend.execute(request))
    checksum = run.directory.save_shots(run.directory.get_shots_path(job), bits)
    billed_seconds = job.estimate if backend.is_billed else 0.0
    submissions = {_LOCAL_JOB_ID: RemoteJob(status="DONE", billed=billed_seconds, sha256=checksum)}
    run.directory.save_job(
        request.record.copy_with(
            state="done", sha256=checksum, id=_LOCAL_JOB_ID, submissions=submissions
        )
    )


def simulate_jobs(
    backend: Backend, run: StoredRun, request: Request | None, progress: Progress
) -> None:
    """Sample the shots of `request` that `run` lacks, and store them as jobs that are "done".

    `request` None means all rows and shots of the run. `progress` is called with each further
    finished fraction.
    """
    jobs = run.directory.read_jobs()
    shot_ranges = run.list_missing_shots(jobs, request)
    if not shot_ranges:
        return
    run.require_same_steps()
    last_number = max((job.number for job in jobs), default=0)
    with track_truncation_errors() as tracker:
        batches = backend.sample(run.program, shot_ranges, run.manifest.seed or 0, progress)
        for number, group in enumerate(_group_batches(batches), last_number + 1):
            stored_ranges = run.to_stored_ranges(batch.shot_range for batch in group)
            job = Job(number=number, state="done", shot_ranges=stored_ranges)
            bits = [batch.bits for batch in group]
            checksum = run.directory.save_shots(run.directory.get_shots_path(job), bits)
            fitted_pairs = [(index, sorted(pairs)) for index, pairs in tracker.fitted_pairs.items()]
            job = job.copy_with(
                sha256=checksum, truncation_error=tracker.max_error, fitted_pairs=fitted_pairs
            )
            run.directory.save_job(job)


def _build_job_request(
    backend: Backend, run: StoredRun, job: Job, calibration_date: str | None
) -> JobRequest:
    """Build the pubs of `job`, write their circuits to the run directory, and return the request.

    The request's `record` is `job` with the circuit files and `calibration_date` added.

    Raises:
        RunError: If the job's time limit and the QPU seconds already billed or reserved exceed the
            backend's `max_seconds`.
    """
    committed_seconds = backend.budget.get_committed_seconds()
    if committed_seconds + job.limit > backend.max_seconds:
        required_seconds = math.ceil(committed_seconds) + job.limit
        raise RunError(
            f"{committed_seconds:,.1f} QPU seconds are billed or reserved, and the next job may "
            f"take {job.limit}, over the cap of {backend.max_seconds:g}. Wait until the earlier "
            f"jobs are billed, or raise {format_option('max_seconds')} to at least "
            f"{required_seconds:,}."
        )
    pubs = run.program.circuits.build_pubs(run.to_shot_ranges(job.shot_ranges))
    circuit_files = run.save_circuits(job, [pub.circuit for pub in pubs])
    record = job.copy_with(circuits=circuit_files, calibrated=calibration_date)
    return JobRequest(
        pubs=pubs,
        tag=job.tag or "",
        max_seconds=job.limit,
        run=run,
        record=record,
        rep_delay=job.rep_delay,
    )


def _group_batches(batches: Iterator[ShotBatch]) -> Iterator[list[ShotBatch]]:
    """Yield consecutive `batches` in lists, each of which the caller stores as one job.

    A list ends once it has `CHECKPOINT_BYTES` of bits, or took `CHECKPOINT_SECONDS` to sample.
    """
    group = []
    byte_count = 0
    start_time = time.monotonic()
    for batch in batches:
        group.append(batch)
        byte_count += batch.bits.nbytes
        if byte_count >= CHECKPOINT_BYTES or time.monotonic() - start_time >= CHECKPOINT_SECONDS:
            yield group
            group = []
            byte_count = 0
            start_time = time.monotonic()
    if group:
        yield group
