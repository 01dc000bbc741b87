"""Send a run's jobs, poll until they finish, and describe why a run is unfinished."""

import logging
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import sleep

from qrp_hw.backends.base import Progress
from qrp_hw.backends.registry import get_backend_class
from qrp_hw.exceptions import BudgetExceededError, InputError, RunError, UnfinishedRunError
from qrp_hw.execution import pilot
from qrp_hw.execution.jobs import recovery
from qrp_hw.execution.jobs.planning import NoRemedyError
from qrp_hw.execution.jobs.state_machine import JobStateMachine
from qrp_hw.storage.run_directory import lock_run
from qrp_hw.storage.schema import Job
from qrp_hw.storage.stored_run import StoredRun
from qrp_hw.utils.checksummed_files import ReadOnlyError

type Runs = Sequence[StoredRun]  # a run, and then its controls

MIN_POLL_SECONDS = 0.2
MAX_POLL_SECONDS = 30.0
_POLL_BACKOFF = 1.3
_BILLING_POLLS = 4
_REPLANNING_BILLING_POLLS = 16  # an open bill reserves its job's whole limit, so wait up to 45 s
log = logging.getLogger("qrp_hw")


@contextmanager
def lock_and_reload(runs: Runs) -> Iterator[None]:
    """Hold the write lock of `runs`, and first reload any changes by other processes.

    An `InputError` discards uncommitted changes, such as the pause of a plan that was rejected.
    """
    with lock_run(runs[0].directory, runs[0].manifest.key):
        for run in runs:
            run.reload()
        try:
            yield
        except InputError:
            for run in runs:
                if run.directory.exists:  # the block may have added a control to `runs`
                    run.reload()
            raise


def format_resume_command(run: StoredRun) -> str:
    """Return the shell command that resumes `run`, or its main run if it is a control.

    For a backend that the command cannot rebuild, it is a Python statement.
    """
    path = str(run.directory.main.display_path)
    if not get_backend_class(run.manifest).is_restorable:
        return f"qrp_hw.Run.load({path!r}, backend).resume().wait()"
    return f"qrp-hw resume {shlex.quote(path)}"


@contextmanager
def report_resume_command(run: StoredRun) -> Iterator[None]:
    """Tell the user how to resume `run` if an interrupt or a `RunError` ends the block.

    A `KeyboardInterrupt` logs the shell command, and a `RunError` is raised again with the command
    appended. Neither happens if the run has not been written yet.
    """
    try:
        yield
    except KeyboardInterrupt:
        if run.directory.exists:
            is_simulated = get_backend_class(run.manifest).is_simulated
            notice = "" if is_simulated else "Jobs that were sent keep running. "
            log.warning("Interrupted. %sTo resume: %s", notice, format_resume_command(run))
        raise
    except UnfinishedRunError:
        raise
    except RunError as error:
        if not run.directory.exists:
            raise
        error_type = ReadOnlyError if isinstance(error, ReadOnlyError) else RunError
        raise error_type(f"{error} To resume: {format_resume_command(run)}") from None


def list_jobs(runs: Runs) -> list[Job]:
    """Read and return the job records of all `runs`."""
    return [job for run in runs for job in run.directory.read_jobs()]


def has_pending_jobs(runs: Runs) -> bool:
    """Return whether a job is submitted and unfinished, or is planned and may be sent.

    Planned jobs do not count after the pilot, the small first job that gates them, has failed, or
    while they wait for a new plan.
    """
    jobs = list_jobs(runs)
    if pilot.is_blocked_by_pilot(runs[0]):
        return any(job.is_in_flight for job in jobs)
    if recovery.is_withholding(jobs):
        return recovery.has_pending_trial(jobs) or any(job.is_in_flight for job in jobs)
    return any(job.is_pending for job in jobs)


def can_progress(runs: Runs) -> bool:
    """Return whether `wait_for_jobs` has jobs to wait for, or a round to plan."""
    return has_pending_jobs(runs) or recovery.is_replanning_due(list_jobs(runs))


def send_planned_jobs(machine: JobStateMachine) -> None:
    """Store finished results, respond to failures and to a pilot, and submit the planned jobs.

    Until a run's pilot has passed or its trials have ended, only those jobs are sent. This blocks
    while the service's rate limit applies, and releases the run's lock meanwhile.
    """
    runs = machine.runs
    while True:
        with lock_and_reload(runs):
            machine.collect()
            machine.withdraw_oversized_jobs()
        if recovery.is_replanning_due(list_jobs(runs)):
            _wait_for_bills(machine, _REPLANNING_BILLING_POLLS)
        with lock_and_reload(runs):
            _replan_jobs(machine)
            pilot.record_pilot_outcome(runs[0])
            delay = machine.send()
        if delay is None:
            return
        if delay > 0:
            log.info("The service limits the rate of jobs; the next job is sent in %.0f s.", delay)
            sleep(delay)


def _replan_jobs(machine: JobStateMachine) -> None:
    """Call `machine.replan`, and add the failure and what was tried to an error that it raises."""
    try:
        machine.replan()
    except (NoRemedyError, BudgetExceededError) as error:
        jobs = list_jobs(machine.runs)
        command = format_resume_command(machine.runs[0])
        if isinstance(error, NoRemedyError):
            raise UnfinishedRunError(recovery.format_no_remedy_message(jobs, command)) from None
        cause = recovery.format_failure(jobs) or "The trial jobs have finished"
        raise UnfinishedRunError(
            f"{cause}, so the missing shots need new jobs. {error} To resume: {command}"
        ) from None


def _wait_for_bills(machine: JobStateMachine, poll_count: int) -> None:
    """Poll up to `poll_count` times while the service has yet to report an ended job's bill."""
    for index in range(poll_count):
        if all(job.is_settled or job.is_pending for job in list_jobs(machine.runs)):
            return
        sleep(MIN_POLL_SECONDS * _POLL_BACKOFF**index)
        with lock_and_reload(machine.runs):
            machine.collect()


def wait_for_jobs(machine: JobStateMachine, progress: Progress) -> None:
    """Send planned jobs, and poll with exponential backoff until no job is pending.

    `progress` is called with each further finished fraction of the estimated QPU time. A few more
    polls follow if the service has yet to report a job's billed seconds.
    """
    runs = machine.runs
    delay = MIN_POLL_SECONDS
    reported_fraction = 0.0
    logged_summary = ""
    while True:
        send_planned_jobs(machine)
        jobs = list_jobs(runs)
        summary = format_job_counts(jobs)
        if summary != logged_summary:
            log.info("%s", summary)
            logged_summary = summary
            delay = MIN_POLL_SECONDS
        done_fraction = _compute_done_fraction(jobs)
        progress(done_fraction - reported_fraction)
        reported_fraction = done_fraction
        if not can_progress(runs):
            break
        sleep(delay)
        delay = min(MAX_POLL_SECONDS, _POLL_BACKOFF * delay)
    _wait_for_bills(machine, _BILLING_POLLS)


def _compute_done_fraction(jobs: Sequence[Job]) -> float:
    """Return the finished fraction of the estimated QPU time of the done and pending `jobs`."""
    done_seconds = sum(job.estimate for job in jobs if job.state == "done")
    if not done_seconds:
        return 0.0
    pending_seconds = sum(job.estimate for job in jobs if job.is_pending)
    return done_seconds / (done_seconds + pending_seconds)


def format_unfinished_message(runs: Runs, command: str) -> str:
    """Return why `runs` are unfinished, and how to continue with the resume `command`."""
    if runs[0].manifest.pilot == "failed":
        return (
            f"{pilot.measure_pilot_signal(runs[0])} The pilot kept too little of the signal or of "
            "the memory, so the remaining jobs were not sent. Try another device, or send them "
            f"anyway: {command} --no-pilot"
        )
    cause = "The run is not finished"
    if not has_pending_jobs(runs):
        jobs = list_jobs(runs)
        cause = recovery.format_failure(recovery.list_unhandled_jobs(jobs)) or cause
    return (
        f"{cause}. Finished jobs are stored, and Run.features(partial=True) reads them in Python. "
        f"To take only the missing shots: {command}"
    )


def format_job_counts(jobs: Sequence[Job]) -> str:
    """Return the number of `jobs` in each state, such as "jobs: 2 done, 1 running"."""
    state_counts: Counter[str] = Counter()
    for job in jobs:
        is_running = any(submission.status == "RUNNING" for submission in job.submissions.values())
        state = "running" if job.state == "queued" and is_running else job.state
        state_counts[state] += 1
    summary = ", ".join(f"{count} {state}" for state, count in state_counts.items())
    return f"jobs: {summary or 'none'}"
