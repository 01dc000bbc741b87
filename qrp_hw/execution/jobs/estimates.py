"""Keep the first estimate of a billed run, and describe each plan that revises it."""

import logging
import math
from collections.abc import Sequence

from qrp_hw.execution.jobs.recovery import format_size_range, list_unhandled_jobs
from qrp_hw.storage.schema import FirstEstimate, Job
from qrp_hw.storage.stored_run import StoredRun

# For each field of `JobSizeRecord` that a plan may change: its phrase, and that phrase's unit.
_SIZE_PHRASES = {
    "shots": ("{} shots", 1.0),
    "circuits": ("{} circuits", 1.0),
    "measurements": ("{} measurements in a circuit", 1.0),
    "rep_delay": ("a rep_delay of {} µs", 1e-6),
    "pause": ("a pause of {} µs", 1e-6),
}
log = logging.getLogger("qrp_hw")


def sum_estimates(jobs: Sequence[Job]) -> float:
    """Return the estimated QPU seconds of the done and pending `jobs`."""
    return sum(job.estimate for job in jobs if job.is_pending or job.state == "done")


def sum_revised_estimates(jobs: Sequence[Job]) -> float:
    """Return `sum_estimates`, with the bills of the jobs from which a plan was revised.

    Those are the unsuccessful jobs and the submitted size trials.
    """
    total_seconds = 0.0
    for job in jobs:
        is_submitted_trial = job.trial == "size" and job.state != "planned"
        if job.is_unsuccessful or is_submitted_trial:
            total_seconds += _estimate_bill(job)
        else:
            total_seconds += sum_estimates([job])
    return total_seconds


def _estimate_bill(job: Job) -> float:
    """Return a submitted job's final bill, or at least its estimate until that bill is known."""
    return job.billed if job.is_settled else max(job.billed, job.estimate)


def sum_first_estimates(runs: Sequence[StoredRun]) -> float:
    """Return the QPU seconds that were first estimated for `runs` and for each of their extensions.

    A run that stores no first estimate, as in format version 1, contributes its current one.
    """
    total_seconds = 0.0
    for run in runs:
        if run.manifest.first_estimates:
            total_seconds += sum(item.seconds for item in run.manifest.first_estimates)
        else:
            total_seconds += sum_estimates(run.directory.read_jobs())
    return total_seconds


def record_plan(
    runs: Sequence[StoredRun],
    planned: Sequence[tuple[StoredRun, Job]],
    estimate: float,
    max_seconds: float,
) -> None:
    """Keep a plan's estimate if it is the first, and log it if a failure or trial has revised it.

    `planned` has every unsent job with its run, and `estimate` is their total in QPU seconds.
    """
    for run in runs:
        _record_first_estimate(run, [job for owner, job in planned if owner is run])
    if any(list_unhandled_jobs(run.directory.read_jobs()) for run in runs):
        planned_jobs = [job for _, job in planned]
        log.warning("%s", _format_revised_plan(runs, planned_jobs, estimate, max_seconds))


def _record_first_estimate(run: StoredRun, planned_jobs: Sequence[Job]) -> None:
    """Add the new ones of `planned_jobs` to the first estimates, unless they replace earlier jobs.

    Only the manifest in memory changes.
    """
    estimates = run.manifest.first_estimates
    shots = run.manifest.shots
    steps = run.manifest.shape[-1]
    if any((item.shots, item.steps) == (shots, steps) for item in estimates):
        return
    stored_numbers = {job.number for job in run.directory.read_jobs()}
    if stored_numbers and not estimates:
        return
    new_jobs = [job for job in planned_jobs if job.number not in stored_numbers]
    estimate = FirstEstimate(shots=shots, steps=steps, seconds=sum_estimates(new_jobs))
    run.update_manifest(first_estimates=[*estimates, estimate])


def _format_revised_plan(
    runs: Sequence[StoredRun], planned_jobs: Sequence[Job], estimate: float, max_seconds: float
) -> str:
    """Return the cost of `runs` under a new plan, and how its jobs differ from the failed job.

    `estimate` is the QPU seconds of `planned_jobs`, which replace all unsent jobs.
    """
    sent_jobs = [job for run in runs for job in run.directory.read_jobs() if job.state != "planned"]
    earlier_seconds = sum(_estimate_bill(job) for job in sent_jobs)
    cap_text = f", and the cap is {max_seconds:g}" if max_seconds < math.inf else ""
    sentences = [
        f"Revised estimate: {earlier_seconds + estimate:,.1f} QPU seconds in total, of which "
        f"{earlier_seconds:,.1f} are for earlier jobs.",
        f"The first estimate was {sum_first_estimates(runs):,.1f}{cap_text}.",
    ]
    trial_jobs = [job for job in planned_jobs if job.trial]
    next_jobs = trial_jobs or planned_jobs
    noun = "trial job" if trial_jobs else "job"
    subject = f"The next {noun} has"
    if len(next_jobs) > 1:
        subject = f"The next {len(next_jobs):,} {noun}s have"
    if changes := format_size_changes(next_jobs, sent_jobs):
        sentences.append(f"{subject} {changes}.")
    if trial_jobs:
        sentences.append("The outcome of the trials may raise or lower the estimate.")
    return " ".join(sentences)


def format_size_changes(jobs: Sequence[Job], earlier_jobs: Sequence[Job]) -> str:
    """Return how the sizes and timing of `jobs` differ from one of `earlier_jobs`, or "".

    The reference is the first failed job, or the first job if none has failed.
    """
    sizes = [job.size for job in jobs if job.size]
    failed_jobs = [job for job in earlier_jobs if job.state == "failed"]
    first_sizes = [job.size for job in failed_jobs or earlier_jobs if job.size][:1]
    if not sizes or not first_sizes:
        return ""
    reference_name = "first job"
    if failed_jobs:
        reference_name = "failed job" if len(failed_jobs) == 1 else "first failed job"
    changes = []
    for name, (phrase, unit) in _SIZE_PHRASES.items():
        new_text = format_size_range(sizes, name, unit)
        old_text = format_size_range(first_sizes, name, unit)
        if new_text != old_text:
            changes.append(f"{phrase.format(new_text)} ({reference_name}: {old_text})")
    return ", ".join(changes)
