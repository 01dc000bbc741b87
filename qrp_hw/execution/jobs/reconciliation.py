"""Update a stored job from its remote submissions. Nothing here can spend QPU time."""

import numpy as np
from numpy.typing import NDArray

from qrp_hw.backends.base import Backend, LostResultError, PubResults, ResultError
from qrp_hw.backends.failures import classify_error_message
from qrp_hw.exceptions import InputError
from qrp_hw.storage.schema import Job, RemoteJob
from qrp_hw.storage.stored_run import StoredRun


def reconcile_job(backend: Backend, run: StoredRun, job: Job) -> Job:
    """Query the service about the local record `job`, and save and return the updated record.

    A submission is a remote job with the tag of `job`. One is kept and any duplicates are
    cancelled. Finished results are downloaded, and their bills are recorded. If the service has no
    submission, the state returns to "planned".

    Raises:
        ResultError: If a recorded submission has disappeared, or its result cannot be downloaded.
    """
    job = cancel_submissions(backend, run, job, keep_one=True)
    if not job.submissions:
        return job
    submissions = dict(job.submissions)
    kept_id = job.id or ""  # the submission whose result is used
    for index, (job_id, submission) in enumerate(job.submissions.items()):
        if submission.status == "DONE" and submission.sha256 is None:
            spare_number = 0 if job_id == kept_id else 1 + index
            try:
                checksum = _download_shots(backend, run, job, job_id, spare_number)
                submission = submission.copy_with(sha256=checksum)
            except LostResultError:
                submission = submission.copy_with(status="ERROR")
        if submission.is_final and submission.billed is None:
            submission = submission.copy_with(billed=backend.get_billed_seconds(job_id))
        submissions[job_id] = submission

    job = job.copy_with(submissions=submissions)
    if submissions[kept_id].status == "DONE":
        kept_checksum = submissions[kept_id].sha256
        job = job.copy_with(state="done", sha256=kept_checksum, failure=None, reason=None)
    elif all(submission.is_final for submission in submissions.values()):
        job = _record_failure(backend, job)
    return run.directory.save_job(job)


def _record_failure(backend: Backend, job: Job) -> Job:
    """Return `job`, whose submissions all ended without a result, with its reason and failure."""
    failed_ids = [job_id for job_id, item in job.submissions.items() if item.status == "ERROR"]
    get_reason = backend.get_error_message if failed_ids else backend.get_cancellation_reason
    # The service may have cancelled one submission, whose duplicates this package had cancelled.
    reasons = {job_id: get_reason(job_id) for job_id in failed_ids[-1:] or job.submissions}
    job_id = max(
        reasons, key=lambda key: (bool(classify_error_message(reasons[key])), bool(reasons[key]))
    )
    reason = reasons[job_id] or job.reason
    failure = classify_error_message(reason)
    state = "failed" if failed_ids or failure else "cancelled"
    is_withdrawn = job.failure == "not_run" and not failed_ids
    if failure is None and (is_withdrawn or any(map(backend.has_batch_expired, reasons))):
        failure = "not_run"
    return job.copy_with(state=state, id=job_id, reason=reason, failure=failure)


def withdraw_job(backend: Backend, run: StoredRun, job: Job) -> None:
    """Cancel a queued `job` that is expected to fail, so that its shots are planned again."""
    reason = "A job of the same or a smaller size had failed."
    job = run.directory.save_job(job.copy_with(failure="not_run", reason=reason))
    reconcile_job(backend, run, cancel_submissions(backend, run, job, keep_one=False))


def cancel_submissions(backend: Backend, run: StoredRun, job: Job, *, keep_one: bool) -> Job:
    """Cancel the unfinished remote jobs with the tag of `job`, and save and return its record.

    With `keep_one`, only duplicates are cancelled, and the record's `id` names the one that is
    kept. If the service has none, the state becomes "planned" with `keep_one`, or else "cancelled".
    """
    job_ids = list_submission_ids(backend, job)
    if not job_ids:  # The job never arrived. If it arrives later, its tag will find it.
        return run.directory.save_job(job.copy_with(state="planned" if keep_one else "cancelled"))
    submissions = dict.fromkeys(job_ids, RemoteJob(status="QUEUED")) | job.submissions

    # The oldest submission is the furthest along. An earlier choice stands, because two processes
    # with different choices would cancel every submission.
    job_ids.sort(key=lambda job_id: job_id != job.id)
    for kept_id in job_ids:
        if not submissions[kept_id].is_final:
            submissions[kept_id] = submissions[kept_id].copy_with(status=backend.poll(kept_id))
        # A duplicate does not replace a failed submission: the budget allows for one bill, not two.
        if submissions[kept_id].status != "CANCELLED":
            break
    state = "done" if job.state == "done" else "queued"
    job = run.directory.save_job(
        job.copy_with(submissions=dict(submissions), id=kept_id, state=state)
    )

    for job_id in job_ids:
        is_kept = keep_one and job_id == kept_id
        if not submissions[job_id].is_final and not is_kept:
            submissions[job_id] = submissions[job_id].copy_with(status=backend.cancel(job_id))

    # A duplicate that finished first is used. The shots of further ones are stored as spares.
    done_ids = [job_id for job_id in (kept_id, *job_ids) if submissions[job_id].status == "DONE"]
    if done_ids:
        kept_id = done_ids[0]
    if (kept_id, submissions) != (job.id, job.submissions):
        job = run.directory.save_job(job.copy_with(submissions=submissions, id=kept_id))
    return job


def list_submission_ids(backend: Backend, job: Job) -> list[str]:
    """Return the ids that have the tag of `job`, oldest first, and then its other recorded ids.

    Raises:
        ResultError: If the service no longer has a recorded submission.
    """
    job_ids = list(backend.find_jobs(job.tag or ""))
    for job_id in job.submissions:
        if job_id in job_ids:
            continue
        if not backend.has_job(job_id):
            raise ResultError(
                f"{backend.kind} does not know job {job_id}. Use the account and instance that "
                f"sent it. If it was deleted, {_format_discard_remedy(job)}"
            )
        job_ids.append(job_id)
    return job_ids


def refetch_shots(backend: Backend, run: StoredRun, job: Job) -> None:
    """Download the shots of a finished `job` again, to replace a damaged file."""
    list_submission_ids(backend, job)  # raises if the service no longer has the job
    checksum = _download_shots(backend, run, job, job.id or "", spare_number=0)
    run.directory.save_job(job.copy_with(sha256=checksum))


def _download_shots(
    backend: Backend, run: StoredRun, job: Job, job_id: str, spare_number: int
) -> str:
    """Download the result of the remote job `job_id`, write its bits, and return their SHA-256.

    `spare_number` 0 writes the shots file of `job`. Another number writes a separate file, for a
    duplicate submission that also finished.

    Raises:
        ResultError: If the download fails or is incomplete.
    """

    def decode_results(results: PubResults) -> list[NDArray[np.uint64]]:
        """Return the packed bits of each shot range, or raise `ValueError` if any is missing."""
        try:
            return run.decode_results(job, results)
        except InputError as error:  # `Backend.download` retries or reports a ValueError
            raise ValueError(f"it is incomplete, and was not stored ({error})") from None

    try:
        bits = backend.download(job_id, decode_results)
    except ResultError as error:
        remedy = _format_discard_remedy(job)
        raise type(error)(f"{error} If the download keeps failing, {remedy}") from None
    return run.directory.save_shots(run.directory.get_shots_path(job, spare_number), bits)


def _format_discard_remedy(job: Job) -> str:
    """Return the clause that tells the user how to discard `job` and take its shots again."""
    return (
        f"remove jobs/{job.number}.json from the run directory. Resuming then pays for its shots "
        "again."
    )
