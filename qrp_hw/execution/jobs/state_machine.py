"""The job state machine.

    plan        send         send        collect
    --> planned ---> sending ---> queued -------> done, failed or cancelled
           ^------------' collect: the service has no job with the tag

"sending" is written before a submission, so a crash leaves a record that the service may have the
job. A backend that is not remote moves a job from "planned" to "done" in one transition, and a
simulator's jobs are first written as "done". Nothing resubmits a failed or cancelled job: the next
`plan` creates new jobs for its shots, and `replan` does so without the user if the cause is known.
"""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress

from qrp_hw.backends.base import Backend, Progress, ResultError
from qrp_hw.backends.budget import CostEstimate
from qrp_hw.devices.job_limits import Limits
from qrp_hw.exceptions import RunError
from qrp_hw.execution.jobs import (
    estimates,
    preflight,
    reconciliation,
    recovery,
    size_evidence,
    submission,
)
from qrp_hw.execution.jobs.planning import NoRemedyError, RoundPlanner, RunJobs
from qrp_hw.execution.jobs.timeouts import (
    choose_time_limits,
    correct_estimates,
    has_insufficient_limit,
)
from qrp_hw.programs.request import Request
from qrp_hw.storage.reconfiguration import apply_job_options
from qrp_hw.storage.schema import Job
from qrp_hw.storage.stored_run import StoredRun

log = logging.getLogger("qrp_hw")


class JobStateMachine:
    """Advances the jobs of a run and its controls. Callers of its methods hold the run's lock.

    Every method starts from the stored job records, so repeating one repeats no spending.

    Args:
        runs: A run, and then its controls.
        backend: Takes the shots.
        request: The rows and shots that the current call needs. None means all of the run's.
    """

    def __init__(
        self, runs: Sequence[StoredRun], backend: Backend, request: Request | None
    ) -> None:
        self.runs = runs
        self.backend = backend
        self._request = request
        self._is_device_checked = False
        self._calibration_date: str | None = None

    def needs_submission(self) -> bool:
        """Return whether any requested shot is neither stored nor in a submitted job."""
        return bool(self._list_unsubmitted_runs())

    def _list_unsubmitted_runs(self) -> list[StoredRun]:
        """Return the runs with a requested shot that is neither stored nor in a submitted job."""
        unsubmitted_runs = []
        for run in self.runs:
            submitted = [
                job for job in run.directory.read_jobs() if job.is_in_flight or job.state == "done"
            ]
            if run.list_missing_shots(submitted, self._request):
                unsubmitted_runs.append(run)
        return unsubmitted_runs

    def plan(
        self,
        progress: Progress | None,
        limits: Limits | None = None,
        rep_delay: float | None = None,
    ) -> None:
        """Write the runs' manifests, and store "planned" jobs for the shots that they lack.

        Nothing is submitted until `send`. A simulator instead samples the shots now, and reports
        each further finished fraction to `progress`. `limits` and `rep_delay`, or else those of the
        backend, replace the stored ones for the jobs that are not sent yet.
        """
        if self.backend.is_simulated:
            self._simulate_jobs(progress or (lambda _: None))
            return
        self.backend.run_in_session(self._update_jobs)
        has_new_options = False
        for run in self._list_unsubmitted_runs():
            has_new_options |= apply_job_options(
                run, limits or self.backend.limits, rep_delay or self.backend.rep_delay
            )
            if self.backend.is_pause_fixed:
                run.update_manifest(is_pause_fixed=True)
        self._update_pilot_state()
        self.backend.run_in_session(
            lambda: self._plan_jobs(is_automatic=False, has_new_options=has_new_options)
        )

    def replan(self) -> None:
        """Plan the next round, if the last one ended with trials or with failures of known cause.

        Raises:
            NoRemedyError: If no smaller job remains to be tried, or the rounds are used up.
            BudgetExceededError: If the next jobs do not fit within `max_seconds`.
        """
        if not recovery.is_replanning_due(self._read_jobs()):
            return
        self.backend.run_in_session(self._update_jobs)
        jobs = self._read_jobs()
        if not recovery.is_replanning_due(jobs):  # a copy of the store has sent further jobs
            return
        unhandled_jobs = recovery.list_unhandled_jobs(jobs)
        has_probe_passed = all(
            job.trial == "probe" and job.state == "done" for job in unhandled_jobs
        )
        if has_probe_passed and not has_insufficient_limit(jobs):
            self._mark_handled(self._list_finished_unhandled_jobs([]))
            return
        if recovery.get_next_round(jobs) >= recovery.MAX_ROUNDS and self.needs_submission():
            raise NoRemedyError
        if cause := recovery.format_failure(unhandled_jobs):
            log.warning("%s. New jobs will take the missing shots.", cause)
        self.backend.run_in_session(lambda: self._plan_jobs(is_automatic=True))

    def withdraw_oversized_jobs(self) -> None:
        """Cancel the queued jobs that a smaller job's failure makes hopeless. That is free."""
        if recovery.has_size_failure(self._read_jobs()):
            self.backend.run_in_session(self._withdraw_oversized_jobs)

    def send(self) -> float | None:
        """Send planned jobs. Return the seconds until more can be sent, or None if none remain."""
        if self.backend.is_simulated:
            return None
        return self.backend.run_in_session(self._send_jobs)

    def collect(self, *, read_bills: bool = False) -> None:
        """Poll the submitted jobs, and store their statuses, results and billed seconds.

        A run that has all its shots opens no connection unless `read_bills` is True, even if the
        service has yet to report a job's QPU time.
        """
        if not self.backend.is_simulated:
            self.backend.run_in_session(lambda: self._collect_jobs(read_bills=read_bills))

    def cancel(self) -> None:
        """Cancel every unfinished job, and then store the finished ones."""
        self.backend.run_in_session(self._cancel_jobs)

    def _list_jobs(self) -> list[tuple[StoredRun, Job]]:
        """Read the job records of all runs, and return each with its run."""
        return [(run, job) for run in self.runs for job in run.directory.read_jobs()]

    def _read_jobs(self) -> list[Job]:
        """Read the job records of all runs."""
        return [job for _, job in self._list_jobs()]

    def _simulate_jobs(self, progress: Progress) -> None:
        """Commit the runs, and then simulate and store their missing or damaged shots."""
        for run in self.runs:
            run.commit()
        for run in self.runs:
            self._repair_damaged_jobs(run)
            submission.simulate_jobs(
                self.backend,
                run,
                self._request,
                lambda fraction: progress(fraction / len(self.runs)),
            )

    def _update_jobs(self) -> None:
        """Bring the job records up to date, so that no finished or submitted shot is planned."""
        self._collect_jobs(read_bills=False)
        self._reconcile_unsent_jobs()
        for run in self.runs:
            self._repair_damaged_jobs(run)
        if self.needs_submission():
            self.withdraw_oversized_jobs()

    def _plan_jobs(self, *, is_automatic: bool, has_new_options: bool = False) -> None:
        """Create jobs for the missing shots, get their cost approved, and store them as "planned".

        The unsent jobs are replaced if `has_new_options`, or if the last round has outdated them.
        """
        jobs = self._read_jobs()
        planner = RoundPlanner(
            self.runs,
            self.backend,
            self._request,
            replaces_unsent=has_new_options or recovery.are_unsent_jobs_outdated(jobs),
            round_index=recovery.get_next_round(jobs) if is_automatic else 0,
        )
        old_pause = self.runs[0].manifest.pause
        planned = planner.plan_jobs(is_automatic=is_automatic)
        time_limits: list[int] = []
        if planned:
            new_jobs = [job for _, job in planned]
            estimate = sum(correct_estimates(jobs, new_jobs))
            time_limits = choose_time_limits(self.backend, jobs, new_jobs)
            if self.backend.is_billed:
                estimates.record_plan(self.runs, planned, estimate, self.backend.max_seconds)
            self._approve_jobs(planned, estimate, sum(time_limits), is_automatic)
        elif not is_automatic and all(run.has_shots(self._request) for run in self.runs):
            self.runs[0].write_notes()
            return

        # The failures are marked last, so that an interruption leaves the planning to be repeated.
        unhandled_jobs = self._list_finished_unhandled_jobs(planner.list_discarded_jobs())
        for run, job in planner.list_discarded_jobs():
            run.directory.discard_job(job)
        self.runs[0].write_notes()
        for run in self.runs if planned else ():
            run.set_max_seconds(self.backend.max_seconds)
            run.commit()
        for (run, job), time_limit in zip(planned, time_limits, strict=True):
            run.directory.save_job(job.copy_with(limit=time_limit))
        self._mark_handled(unhandled_jobs)
        if (pause := self.runs[0].manifest.pause) != old_pause:
            log.warning(
                "Each step now has a pause of %g µs, which changes the features. Shots with "
                "another pause stay stored, and are not pooled.",
                pause * 1e6,
            )

    def _list_finished_unhandled_jobs(self, discarded: RunJobs) -> RunJobs:
        """Return the unhandled jobs, without any trials while one that is kept is still pending."""
        kept = [item for item in self._list_jobs() if item not in discarded]
        has_pending_trial = recovery.has_pending_trial([job for _, job in kept])
        return [
            (run, job)
            for run, job in kept
            if recovery.list_unhandled_jobs([job]) and not (job.trial and has_pending_trial)
        ]

    def _mark_handled(self, run_jobs: RunJobs) -> None:
        """Record that the current plan takes the outcomes of `run_jobs` into account."""
        for run, job in run_jobs:
            run.directory.save_job(job.copy_with(is_handled=True))

    def _withdraw_oversized_jobs(self) -> None:
        """Cancel each job that has not started, and is about as large as one that failed."""
        queued = [
            (run, job)
            for run, job in self._list_jobs()
            if job.state == "queued"
            and all(item.status != "RUNNING" for item in job.submissions.values())
        ]
        evidence = size_evidence.gather_evidence(self.runs)
        for run, job in queued:
            if job.size and evidence.is_hopeless(job.size):
                reconciliation.withdraw_job(self.backend, run, job)

    def _reconcile_unsent_jobs(self) -> None:
        """Search the service for the tag of each job with no recorded submission, and record hits.

        A copy of the run directory may have submitted the job, which must not be paid for again.
        """
        if not self.backend.is_remote:
            return
        for run in self.runs:
            if run.has_shots(self._request):
                continue
            for job in run.directory.read_jobs():
                if not job.submissions and reconciliation.list_submission_ids(self.backend, job):
                    reconciliation.reconcile_job(self.backend, run, job)

    def _repair_damaged_jobs(self, run: StoredRun) -> None:
        """Handle each finished job of `run` whose shots file is missing or fails its checksum.

        A remote job is downloaded again. Otherwise the job is deleted (simulator) or marked
        "failed" (local execution), so that its shots are taken again.
        """
        for job in run.list_damaged_jobs():
            if self.backend.is_simulated:
                run.directory.delete_job(job)
            elif self.backend.is_remote:
                reconciliation.refetch_shots(self.backend, run, job)
            else:
                run.directory.save_job(
                    job.copy_with(state="failed", reason="Its file of shots was damaged.")
                )

    def _update_pilot_state(self) -> None:
        """Make the manifest's pilot state follow the `pilot` option of the backend.

        With the option, a run with no jobs becomes "waiting", so that only a small first job is
        sent. Without it, a "waiting" or "failed" state is cleared, so that all jobs are sent.
        """
        main_run = self.runs[0]
        if not self.backend.pilot and main_run.is_pilot_only:
            main_run.set_pilot_state(None)
        elif (
            self.backend.pilot
            and main_run.manifest.pilot is None
            and not main_run.directory.read_jobs()
        ):
            main_run.set_pilot_state("waiting")

    def _approve_jobs(
        self, planned: RunJobs, estimate: float, time_limit: int, is_automatic: bool
    ) -> None:
        """Raise unless the memory, device, allowance, disk and user all accept `planned`.

        `planned` has the (run, job) pairs to send. `estimate` is their total expected QPU seconds,
        and `time_limit` the sum of their maximum execution times. The user is not asked about a
        plan that `is_automatic`, unless no `max_seconds` bounds it.
        """
        preflight.require_feasible_jobs(planned)
        self._check_device(planned)
        remaining_seconds = self.backend.get_remaining_seconds()
        preflight.require_allowance(estimate, remaining_seconds)
        preflight.require_disk_space(planned)
        self._is_device_checked = True
        if is_automatic and self.backend.max_seconds < math.inf:
            return
        if is_automatic and self.backend.is_billed and self.backend.confirm is None:
            raise RunError("Further jobs need a confirmation of their cost, so none was sent.")
        device_name = self.runs[0].manifest.device or ""
        committed_seconds = self.backend.budget.get_committed_seconds()
        self.backend.confirm_cost(
            CostEstimate(
                device_name,
                len(planned),
                estimate,
                int(min(time_limit, self.backend.max_seconds - committed_seconds)),
                committed_seconds,
                remaining_seconds,
                self.backend.max_seconds,
            )
        )

    def _check_device(self, planned: Sequence[tuple[StoredRun, Job]]) -> None:
        """Raise if the device cannot run `planned` now, and record the date of its calibration."""
        runs = list(dict.fromkeys(run for run, _ in planned))
        self._calibration_date = self.backend.check_device(runs)
        self.backend.check_jobs([job for _, job in planned])

    def _send_jobs(self) -> float | None:
        """Submit or execute planned jobs. Return the rate limit's delay in seconds, or None."""
        if any(job.state == "sending" for _, job in self._list_jobs()):
            self._collect_jobs(read_bills=False)
        jobs = self._list_jobs()
        planned = [(run, job) for run, job in jobs if job.state == "planned"]
        if self.runs[0].is_pilot_only:
            planned = [(run, job) for run, job in planned if job.pilot]
        if recovery.is_withholding([job for _, job in jobs]):
            planned = [(run, job) for run, job in planned if job.trial]

        # The check in `plan` serves one call only, since a pilot may queue for hours.
        is_device_checked = self._is_device_checked
        self._is_device_checked = False
        if planned and not is_device_checked:
            self._check_device(planned)

        planned_runs = {run for run, _ in planned}
        earlier_times = [job.sent for run, job in jobs if job.sent and run in planned_runs]
        for run, job in planned:
            if not self.backend.is_remote:
                submission.execute_job(self.backend, run, job, self._calibration_date)
                continue
            delay = self.backend.get_submission_delay(earlier_times)
            if delay > 0:
                return delay
            if len(planned) > 1:
                self.backend.open_batch(run)
            if not submission.submit_job(self.backend, run, job, self._calibration_date):
                size_evidence.record_outcomes(self.runs)
                return 0.0
        self.backend.close_batch()
        return None

    def _collect_jobs(self, *, read_bills: bool) -> None:
        """Poll each job whose result or bill is not stored yet, and update its record.

        A `ResultError` is raised only after all jobs are processed. A run that has all its shots
        opens no connection for a pending bill, unless `read_bills` is True.
        """
        for run in self.runs:
            self.backend.budget.add_run(run)
        errors = []
        has_job_ended = False
        for run in self.runs:
            # Reading a finished run again must work offline, even if its last bill is still open.
            may_connect = (
                read_bills or self.backend.is_connected or not run.has_shots(self._request)
            )
            for job in run.directory.read_jobs():
                if job.is_in_flight and not self.backend.is_remote:
                    run.directory.save_job(job.copy_with(state="planned"))
                elif job.is_in_flight or (not job.is_settled and may_connect):
                    try:
                        updated_job = reconciliation.reconcile_job(self.backend, run, job)
                        has_job_ended |= job.is_pending and not updated_job.is_pending
                    except ResultError as error:
                        errors.append(error)
        if has_job_ended:
            size_evidence.record_outcomes(self.runs)
        if errors:
            raise errors[0]

    def _cancel_jobs(self) -> None:
        """Cancel every unfinished job, and then collect the results and bills."""
        # Every job is cancelled before any download, which may be slow or fail.
        for run, job in self._list_jobs():
            if job.state == "planned" and not self.backend.is_remote:
                run.directory.save_job(job.copy_with(state="cancelled"))
            elif job.is_pending or not job.is_settled:
                with suppress(ResultError):  # `_collect_jobs` reports it
                    reconciliation.cancel_submissions(self.backend, run, job, keep_one=False)
        self._collect_jobs(read_bills=True)
