"""Format a stored run's state as text and as JSON."""

from qrp_hw.backends.registry import get_backend_class
from qrp_hw.execution.jobs.estimates import format_size_changes, sum_revised_estimates
from qrp_hw.execution.polling import format_job_counts
from qrp_hw.execution.run_handle import Run
from qrp_hw.reports.saved_report import REPORT_FILE_NAME
from qrp_hw.storage.schema import Job
from qrp_hw.utils.json_types import JsonObject
from qrp_hw.utils.origins import get_origin_name

_MAX_LISTED_JOBS = 20


def summarize_run(run: Run, state: str) -> JsonObject:
    """Return the object that `status --json` prints for `run`, whose status is `state`."""
    manifest = run.manifest
    has_estimate = get_backend_class(manifest).has_cost_model
    result_directory = run.directory.result_directory
    return {
        "folder": str(run.folder),
        "result_directory": result_directory and str(result_directory),
        "state": state,
        "backend": manifest.description,
        "measured": manifest.measured,
        "shape": manifest.shape,
        "shots": manifest.total_shots,
        "controls": list(run.controls),
        "pilot": manifest.pilot,
        "pause": manifest.pause,
        "estimated_seconds": run.estimated_seconds,
        "first_estimated_seconds": run.first_estimated_seconds,
        "billed_seconds": run.billed_seconds,
        "jobs": [_summarize_job(job, has_estimate=has_estimate) for job in run.jobs],
    }


def _summarize_job(job: Job, *, has_estimate: bool) -> dict[str, str | float | None]:
    """Return a job's state, identifiers and QPU seconds with the keys of `status --json`.

    Without `has_estimate`, the estimate and the limit are 0, as they are for a simulator.
    """
    return {
        "state": job.state,
        "tag": job.tag,
        "id": job.id,
        "estimate": job.estimate if has_estimate else 0.0,
        "limit": job.limit if has_estimate else 0,
        "reason": job.reason,
        "billed": job.billed,
    }


def format_run_status(run: Run, state: str) -> list[str]:
    """Return the lines that `status` prints for `run`, whose status is `state`.

    A billed run also lists its last 20 jobs and its cost. An unfinished run ends with the command
    that resumes it.
    """
    manifest = run.manifest
    jobs = run.jobs
    origin = get_origin_name(manifest.measured)
    details = [f"{manifest.shape[-1]:,} steps", f"{manifest.total_shots:,} shots"]
    details += [f"control {name}" for name in run.controls]
    lines = [
        f"{run.directory.display_path}: {state}",
        f"  {manifest.description}, {origin}; {', '.join(details)}",
        f"  {format_job_counts(jobs)}",
    ]
    if run.is_billed:
        lines += [f"    {_format_job(job)}" for job in jobs[-_MAX_LISTED_JOBS:]]
        lines.append(
            f"  QPU seconds: {format_estimates(run)}, billed so far {run.billed_seconds:,.1f}"
        )
        lines += [f"  {sentence}" for sentence in _describe_extension(run)]
    if manifest.pause:
        lines.append(f"  pause in each step: {manifest.pause * 1e6:g} µs")
    if manifest.pilot:
        lines.append(f"  pilot: {manifest.pilot}")
    result_directory = run.directory.result_directory
    if state != "finished":
        lines.append(f"  To resume: {run.resume_command}")
    elif result_directory and not (result_directory / REPORT_FILE_NAME).exists():
        lines.append(f"  To write the results, at no QPU time: {run.resume_command}")
    return lines


def compute_revised_estimate(run: Run) -> float:
    """Return the estimated total bill of `run` in QPU seconds, including its unsuccessful jobs."""
    if not get_backend_class(run.manifest).has_cost_model:
        return 0.0
    return sum_revised_estimates(run.jobs)


def format_estimates(run: Run) -> str:
    """Return "estimated X" in QPU seconds, or both estimates if the first one was revised."""
    first_text = f"{run.first_estimated_seconds:,.1f}"
    current_text = f"{compute_revised_estimate(run):,.1f}"
    if first_text == current_text:
        return f"estimated {first_text}"
    return f"first estimate {first_text}, revised estimate {current_text}"


def _describe_extension(run: Run) -> list[str]:
    """Return sentences on the original size and estimate of `run`, or none if it is unextended."""
    manifest = run.manifest
    if len(manifest.first_estimates) < 2:
        return []
    original = manifest.first_estimates[0]
    changes = []
    if original.shots != manifest.shots:
        original_shots = original.shots * manifest.shot_divisor
        changes.append(f"from {original_shots:,} to {manifest.total_shots:,} shots")
    if original.steps != manifest.shape[-1]:
        changes.append(f"from {original.steps:,} to {manifest.shape[-1]:,} steps")
    original_seconds = 0.0
    for member in (run, *run.controls.values()):
        for estimate in member.manifest.first_estimates:
            if (estimate.shots, estimate.steps) == (original.shots, original.steps):
                original_seconds += estimate.seconds
    return [
        f"The run was extended {' and '.join(changes)}. The jobs, estimates and bill cover the "
        f"whole run. Before the extension, the first estimate was {original_seconds:,.1f} s."
    ]


def describe_job_history(run: Run) -> list[str]:
    """Return sentences on a run's pilot, unsuccessful jobs, trials, other jobs and extensions.

    Each job is counted in exactly one item, so the billed seconds add up to the run's bill. A run
    with no pilot, unsuccessful job or trial has no such items.
    """
    jobs = run.jobs
    lines = []
    pilot_jobs = []
    trial_jobs = []
    other_jobs = []
    for job in jobs:
        if job.is_unsuccessful:
            continue
        if job.pilot and job.state == "done":
            pilot_jobs.append(job)
        elif job.trial == "size":
            trial_jobs.append(job)
        else:
            other_jobs.append(job)
    if pilot_jobs:
        outcome = "passed" if run.manifest.pilot == "passed" else "was overridden"
        text = f"The pilot {outcome}: {_format_job_total(pilot_jobs)}."
        if trial_count := sum(job.trial == "size" for job in pilot_jobs):
            text += f" Of those jobs, {trial_count:,} also tested another job size."
        lines.append(text)
    unsuccessful_jobs = [job for job in jobs if job.is_unsuccessful]
    jobs_by_outcome: dict[tuple[str, str], list[Job]] = {}
    for job in unsuccessful_jobs:
        cause = (job.reason or "none was reported").rstrip(".")
        jobs_by_outcome.setdefault((job.state, cause), []).append(job)
    for (state, cause), group in jobs_by_outcome.items():
        lines.append(f"{state.capitalize()}: {_format_job_total(group)}. Cause: {cause}.")
    if trial_jobs:
        lines.append(f"Trials of other job sizes: {_format_job_total(trial_jobs)}.")
    if lines and other_jobs:
        lines.append(f"The remaining shots: {_format_job_total(other_jobs)}.")
    done_jobs = [job for job in jobs if job.state == "done"]
    if unsuccessful_jobs and (changes := format_size_changes(done_jobs, jobs)):
        lines.append(f"The successful jobs had {changes}.")
    return lines + _describe_extension(run)


def _format_job_total(jobs: list[Job]) -> str:
    """Return the number of `jobs` and their billed seconds."""
    noun = "job" if len(jobs) == 1 else "jobs"
    return f"{len(jobs):,} {noun}, billed {sum(job.billed for job in jobs):,.1f} s"


def build_job_rows(run: Run) -> list[list[str]]:
    """Return the cells of the report's table of jobs: the headings, and then a row for each job."""
    rows = [["job", "purpose", "state", "circuits", "shots", "rep_delay (µs)", "billed (s)"]]
    for job in run.jobs:
        purposes = ["pilot"] if job.pilot else []
        if job.trial:
            purposes.append("probe" if job.trial == "probe" else "size trial")
        size_cells = ["", "", ""]
        if size := job.size:
            size_cells = [f"{size.circuits:,}", f"{size.shots:,}", f"{size.rep_delay * 1e6:,.0f}"]
        billed_text = f"{job.billed:,.1f}" if job.is_settled else "not billed yet"
        rows.append([job.id or "-", ", ".join(purposes), job.state, *size_cells, billed_text])
    return rows


def _format_job(job: Job) -> str:
    """Return one line with a job's ID, its state with any reason, and its billed seconds."""
    if job.state == "planned":
        return "-  not sent yet"
    is_bill_final = job.submissions and job.is_settled
    billed_text = f"billed {job.billed:,.1f} s" if is_bill_final else "not billed yet"
    reason_text = f": {job.reason}" if job.reason else ""
    return f"{job.id or '-'}  {job.state}{reason_text}, {billed_text}"
