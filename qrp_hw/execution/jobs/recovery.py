"""Decide from a run's job records whether jobs are withheld, and whether to plan again.

A job is unhandled from the time that it fails, is cancelled or is planned as a trial, until a later
plan has taken its outcome into account. A trial job tests a size, so other jobs wait for it.
"""

from collections.abc import Sequence
from functools import partial

from qrp_hw.backends.failures import get_failure_kind
from qrp_hw.storage.schema import Job, JobSizeRecord

MAX_ROUNDS = 8  # of queueing, from the time that the user starts or resumes a run


def list_unhandled_jobs(jobs: Sequence[Job]) -> list[Job]:
    """Return the trial, failed and cancelled `jobs` that no plan has taken into account."""
    return [job for job in jobs if not job.is_handled and (job.trial or job.is_unsuccessful)]


def has_pending_trial(jobs: Sequence[Job]) -> bool:
    """Return whether one of `jobs` is a trial that has yet to finish."""
    return any(job.trial and job.is_pending for job in jobs)


def has_size_failure(jobs: Sequence[Job]) -> bool:
    """Return whether an unhandled job failed for its size or timed out."""
    return any(get_failure_kind(job) not in (None, "not_run") for job in list_unhandled_jobs(jobs))


def is_withholding(jobs: Sequence[Job]) -> bool:
    """Return whether planned jobs other than trials must wait for the next plan."""
    return has_size_failure(jobs) or any(job.trial for job in list_unhandled_jobs(jobs))


def are_unsent_jobs_outdated(jobs: Sequence[Job]) -> bool:
    """Return whether the planned `jobs` must be replaced, since a size was tested or has failed."""
    if any(job.trial and job.is_in_flight for job in jobs):
        return False
    if has_pending_trial(jobs):  # an interruption may have left only some of the trials
        return has_size_failure(jobs)
    trials = [job for job in list_unhandled_jobs(jobs) if job.trial]
    return has_size_failure(jobs) or any(
        job.trial == "size" or job.is_unsuccessful for job in trials
    )


def is_replanning_due(jobs: Sequence[Job]) -> bool:
    """Return whether the outcomes of `jobs` call for a new plan that needs no decision by the user.

    That is so once a round has ended, unless a job was cancelled or failed for an unknown cause. A
    rejected upload ends no round, so it does not wait for other jobs.
    """
    unhandled_jobs = list_unhandled_jobs(jobs)
    kinds = {get_failure_kind(job) for job in unhandled_jobs if job.is_unsuccessful}
    if not unhandled_jobs or has_pending_trial(jobs) or None in kinds:
        return False
    return kinds <= {"payload"} or not any(job.is_in_flight for job in jobs)


def get_next_round(jobs: Sequence[Job]) -> int:
    """Return the number of rounds of queueing since the user last started or resumed the run."""
    rounds = [job.round + (get_failure_kind(job) != "payload") for job in list_unhandled_jobs(jobs)]
    return max(rounds, default=0)


def format_failure(jobs: Sequence[Job]) -> str:
    """Return "Job ID failed (REASON)" for the most relevant unsuccessful job, or "" if none is.

    An unhandled job precedes a handled one, an unknown cause a known one, and later jobs earlier.
    """

    def rank_job(job: Job) -> tuple[bool, bool, bool, bool, float]:
        """Return a key that is highest for the job that best explains why the run has stopped."""
        kind = get_failure_kind(job)
        return not job.is_handled, kind is None, bool(job.reason), kind != "not_run", job.sent or 0

    job = max((job for job in jobs if job.is_unsuccessful), key=rank_job, default=None)
    if job is None:
        return ""
    outcome = "was cancelled" if job.state == "cancelled" else "failed"
    reason = f" ({job.reason})" if job.reason else ""
    return f"Job {job.id or job.number} {outcome}{reason}"


def format_no_remedy_message(jobs: Sequence[Job], resume_command: str) -> str:
    """Return why planning again has ended, what `jobs` have tried, and what the user can do."""
    round_count = max(1, get_next_round(jobs))
    sentences = [
        f"{format_failure(jobs)}, and the replacement jobs also failed, in {round_count} "
        f"{'round' if round_count == 1 else 'rounds'}.",
        _format_attempts(jobs),
        "Every finished shot is stored, and Run.features(partial=True) reads them in Python. Use "
        "fewer reservoirs or another device, or report the job's id to the service's support.",
        f"To try again, with lower job limits or after the device has changed: {resume_command}",
    ]
    return " ".join(filter(None, sentences))


def format_size_range(sizes: Sequence[JobSizeRecord], name: str, unit: float = 1.0) -> str:
    """Return "MIN to MAX" for the field `name` of `sizes`, in multiples of `unit`."""
    values = [getattr(size, name) / unit for size in sizes]
    return " to ".join(dict.fromkeys(f"{value:,.0f}" for value in (min(values), max(values))))


def _format_attempts(jobs: Sequence[Job]) -> str:
    """Return a sentence with the range of each size and timing of the `jobs` that failed."""
    sizes = [job.size for job in jobs if job.is_unsuccessful and job.size and job.sent]
    if not sizes:
        return ""
    format_range = partial(format_size_range, sizes)
    return (
        f"The unsuccessful jobs ({len(sizes):,}) had {format_range('circuits')} circuits, "
        f"{format_range('shots')} shots, {format_range('measurements')} measurements in a circuit, "
        f"a rep_delay of {format_range('rep_delay', 1e-6)} µs and a pause of "
        f"{format_range('pause', 1e-6)} µs in each step."
    )
