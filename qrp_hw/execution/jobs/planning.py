"""Divide the missing shots of a run and its controls into the jobs of one round."""

import hashlib
import secrets
from collections.abc import Sequence
from functools import cached_property, partial

from qrp_hw.backends.base import Backend
from qrp_hw.exceptions import RunError
from qrp_hw.execution.jobs import probes, recovery
from qrp_hw.execution.jobs.pilot_signal import count_pilot_shots
from qrp_hw.execution.jobs.resizing import JobPlan, Resizer
from qrp_hw.execution.jobs.size_evidence import SizeEvidence, gather_evidence
from qrp_hw.execution.jobs.size_search import SizeChoice, SizeSearch
from qrp_hw.programs.program import Program
from qrp_hw.programs.request import Request
from qrp_hw.programs.shot_ranges import ShotRange
from qrp_hw.storage.hashing import compute_input_signature
from qrp_hw.storage.reconfiguration import adopt_program, apply_pause, restore_job_options
from qrp_hw.storage.schema import Job, TrialKind
from qrp_hw.storage.stored_run import StoredRun
from qrp_hw.utils.digests import compute_json_digest

type RunJobs = list[tuple[StoredRun, Job]]


class NoRemedyError(RunError):
    """The missing shots are expected to fail in every job that could still be planned."""


class RoundPlanner:
    """Plans the next jobs of `runs`. It changes their manifests in memory, and writes no file.

    Args:
        runs: A run, and then its controls.
        backend: Takes the shots. Only the jobs of a remote one are resized or probed.
        request: The rows and shots to take. None means all of the run's.
        replaces_unsent: Whether the planned jobs are discarded, and their shots planned again.
        round_index: The number of rounds since the user started or resumed the run.
    """

    def __init__(
        self,
        runs: Sequence[StoredRun],
        backend: Backend,
        request: Request | None,
        *,
        replaces_unsent: bool,
        round_index: int,
    ) -> None:
        self._runs = runs
        self._backend = backend
        self._request = request
        self._round_index = round_index
        self._has_size_trials = False
        self._stored_jobs = {run: run.directory.read_jobs() for run in runs}
        self._active_jobs = {
            run: [
                job
                for job in jobs
                if not job.is_unsuccessful and not (replaces_unsent and job.state == "planned")
            ]
            for run, jobs in self._stored_jobs.items()
        }
        all_active_jobs = [job for jobs in self._active_jobs.values() for job in jobs]
        self._has_job_in_flight = any(job.is_in_flight for job in all_active_jobs)
        self._may_plan_trials = backend.is_remote and not recovery.has_pending_trial(
            all_active_jobs
        )

    @cached_property
    def _evidence(self) -> SizeEvidence:
        """What the jobs of the runs, and the store's history, show about the device."""
        return gather_evidence(self._runs)

    def plan_jobs(self, *, is_automatic: bool) -> RunJobs:
        """Return the unsent jobs that remain valid, and new jobs for the shots that no job has.

        If every known remedy has failed, a plan that is not automatic begins with a probe, since
        the device may have been repaired.

        Raises:
            NoRemedyError: If `is_automatic`, and every known remedy has failed.
            RunError: If the installed libraries compile a run to other circuits than before.
            DamagedError: If a shots file has no job record.
        """
        main_run = self._runs[0]
        for run in self._runs:
            if self._list_unsent_jobs(run) or self._is_incomplete(run):
                run.directory.require_job_records()
                run.require_same_steps()
                run.program.circuits.check_device_support()
        self._apply_pause(main_run.manifest.pause)
        new_jobs: RunJobs = []
        if any(map(self._is_incomplete, self._runs)):
            new_jobs = self._plan_new_jobs(is_automatic=is_automatic)
        unsent_jobs = [(run, job) for run in self._runs for job in self._list_unsent_jobs(run)]
        return unsent_jobs + new_jobs

    def list_discarded_jobs(self) -> RunJobs:
        """Return the stored "planned" jobs that the result of `plan_jobs` replaces."""
        return [
            (run, job)
            for run, jobs in self._stored_jobs.items()
            for job in jobs
            if job.state == "planned" and job not in self._list_unsent_jobs(run)
        ]

    def _list_unsent_jobs(self, run: StoredRun) -> list[Job]:
        """Return the "planned" jobs of `run` that are kept."""
        return [job for job in run.select_pooled(self._active_jobs[run]) if job.state == "planned"]

    def _is_incomplete(self, run: StoredRun) -> bool:
        """Return whether `run` has a requested shot that no finished or pending job takes."""
        return bool(run.list_missing_shots(self._active_jobs[run], self._request))

    def _list_missing_shots(
        self, run: StoredRun, program: Program, taken: Sequence[ShotRange]
    ) -> list[ShotRange]:
        """Return the shots of `run` in the chunks of `program` that no job and no `taken` has."""
        extra_job = Job(
            number=run.manifest.last_job_number + 1,
            state="planned",
            shot_ranges=run.to_stored_ranges(taken),
        )
        return run.list_missing_shots([*self._active_jobs[run], extra_job], self._request, program)

    def _has_all_pilot_shots(self) -> bool:
        """Return whether finished jobs have every shot of the main run's pilot."""
        run = self._runs[0]
        missing_ranges = run.list_missing_shots(run.list_done_jobs(), self._request)
        return not _select_first_shots(missing_ranges, count_pilot_shots(run.manifest.shots))

    def _apply_pause(self, pause: float) -> None:
        """Give every run a pause of `pause` seconds, so that the controls stay comparable."""
        for run in self._runs:
            apply_pause(run, pause)

    def _plan_new_jobs(self, *, is_automatic: bool) -> RunJobs:
        """Return tagged jobs for the missing shots of all runs, with any trial jobs first."""
        choices = self._choose_sizes()
        needs_probe = any(choice.is_exhausted for _, choice in choices.values())
        if needs_probe and is_automatic:
            raise NoRemedyError
        main_run = self._runs[0]
        earlier_pauses = main_run.manifest.earlier_pauses
        has_paused_shots = self._has_job_in_flight or main_run.list_done_jobs()
        if needs_probe and earlier_pauses and not has_paused_shots:
            self._apply_pause(earlier_pauses[0].pause)  # the pause did not help
            choices = {
                run: (self._build_resizer(run), SizeChoice(run.program))
                for run in filter(self._is_incomplete, self._runs)
            }

        new_jobs: RunJobs = []
        for run, (resizer, choice) in choices.items():
            jobs = self._plan_run(run, resizer, choice, needs_probe=needs_probe)
            adopt_program(run, choice.program)
            new_jobs += [(run, job) for job in _assign_tags(run, jobs)]
        has_first_round = main_run.is_pilot_only or any(job.trial for _, job in new_jobs)
        if self._may_plan_trials and self._backend.is_billed and not has_first_round:
            has_had_trials = any(
                job.trial == "size" for jobs in self._stored_jobs.values() for job in jobs
            )
            first_job = probes.select_first_job(
                [job for _, job in new_jobs], self._evidence, has_had_trials=has_had_trials
            )
            new_jobs = [
                (run, job.copy_with(trial="probe") if job is first_job else job)
                for run, job in new_jobs
            ]
        return sorted(new_jobs, key=lambda item: item[1].trial is None)

    def _build_resizer(self, run: StoredRun) -> Resizer:
        """Return a `Resizer` for the missing shots of `run`, from the user's own limits."""
        restore_job_options(run)
        return Resizer(run.request, run.program, partial(self._list_missing_shots, run))

    def _choose_sizes(self) -> dict[StoredRun, tuple[Resizer, SizeChoice]]:
        """Return the size of the jobs of each incomplete run, after adding any pause they need."""
        main_run = self._runs[0]
        allows_pause = (
            self._may_plan_trials
            and not self._has_job_in_flight
            and not main_run.manifest.is_pause_fixed
            and main_run.directory.main is main_run.directory
            and not main_run.has_shots(self._request)
        )
        choices = {}
        for run in filter(self._is_incomplete, self._runs):
            resizer = self._build_resizer(run)
            choice = SizeChoice(run.program)
            if self._backend.is_remote:
                choice = SizeSearch(resizer, self._evidence).choose_sizes(allows_pause=allows_pause)
            if choice.pause is not None:
                self._apply_pause(choice.pause)
                return self._choose_sizes()
            choices[run] = (resizer, choice)
        return choices

    def _plan_run(
        self, run: StoredRun, resizer: Resizer, choice: SizeChoice, *, needs_probe: bool
    ) -> list[Job]:
        """Return numbered jobs for the missing shots of `run`: any trials, any pilot, the rest."""
        jobs: list[Job] = []
        taken: list[ShotRange] = []
        run.reserve_job_numbers([job.number for job in self._stored_jobs[run]])

        def add_jobs(plan: JobPlan, trial: TrialKind | None, *, is_pilot: bool) -> None:
            """Append a job record for each job of `plan`, and mark its shots as taken."""
            for index, shot_ranges in enumerate(plan.jobs):
                job = _build_job(run, plan.program, shot_ranges)
                size = plan.sizes[index] if self._backend.is_remote else None
                jobs.append(
                    job.copy_with(size=size, trial=trial, pilot=is_pilot, round=self._round_index)
                )
                taken.extend(shot_ranges)

        def build_pilot_plan(program: Program) -> JobPlan:
            """Return the jobs for the missing shots of a pilot that is still to be evaluated."""
            if run.manifest.pilot != "waiting":
                return JobPlan(program, [])
            missing_ranges = self._list_missing_shots(run, program, taken)
            pilot_ranges = _select_first_shots(
                missing_ranges, count_pilot_shots(run.manifest.shots)
            )
            return JobPlan(program, program.costs.pack_jobs(pilot_ranges))

        # The trials are a part of an unfinished pilot. Later ones wait for the pilot's outcome.
        is_pilot_only = self._runs[0].is_pilot_only
        is_pilot = is_pilot_only and not self._has_all_pilot_shots()
        if self._may_plan_trials:
            for program in () if self._has_size_trials else choice.trial_programs:
                plan = (
                    build_pilot_plan(program) if is_pilot else resizer.sample_plan(program, taken)
                )
                if plan.jobs:
                    add_jobs(plan.select_largest_job(), "size", is_pilot=is_pilot)
            self._has_size_trials |= bool(jobs)
            if not self._has_size_trials and not is_pilot_only:
                plan = resizer.build_plan(choice.program)
                if needs_probe or probes.has_unproven_circuit(plan, self._evidence):
                    add_jobs(probes.build_circuit_probe(plan), "probe", is_pilot=False)
        add_jobs(build_pilot_plan(choice.program), None, is_pilot=True)
        add_jobs(resizer.build_plan(choice.program, taken), None, is_pilot=False)
        return jobs


def _build_job(run: StoredRun, program: Program, shot_ranges: Sequence[ShotRange]) -> Job:
    """Return a planned job with the next number of `run`, and with no tag or time limit yet.

    It has `shot_ranges`, ordered by pub, and the `rep_delay` of `program`.
    """
    number = run.manifest.last_job_number + 1
    run.reserve_job_numbers([number])
    pubs = run.program.circuits.group_by_pub(shot_ranges)
    return Job(
        number=number,
        state="planned",
        shot_ranges=run.to_stored_ranges(shot_range for pub in pubs for shot_range in pub),
        pubs=[len(pub) for pub in pubs],
        estimate=program.costs.estimate_job_seconds(shot_ranges),
        rep_delay=program.rep_delay,
    )


def _assign_tags(run: StoredRun, jobs: Sequence[Job]) -> list[Job]:
    """Tag `jobs` so that two copies of a run give the same job the same tag.

    A run's first tags are random, so independent runs never share shots. Later tags are a hash of
    its first tag and of what the job executes.
    """
    earlier_jobs = run.directory.main.read_jobs()
    salt = earlier_jobs[0].tag if earlier_jobs else secrets.token_hex(10)
    inputs_digest = hashlib.sha256(
        compute_input_signature(run.request.inputs).tobytes()
    ).hexdigest()
    run_fields = [salt, run.manifest.control, run.manifest.fingerprint, inputs_digest]
    tagged_jobs = []
    for job in jobs:
        job_fields = {"number": job.number, "parts": job.shot_ranges, "pubs": job.pubs}
        digest = compute_json_digest([run_fields, job_fields])
        tagged_jobs.append(job.copy_with(tag=f"qrp-hw-{digest[:20]}"))
    return tagged_jobs


def _select_first_shots(shot_ranges: Sequence[ShotRange], stop_shot: int) -> list[ShotRange]:
    """Return the parts of `shot_ranges` whose shot indices are below `stop_shot`."""
    return [
        item.slice_shots(item.first_shot, min(item.first_shot + item.shots, stop_shot))
        for item in shot_ranges
        if item.first_shot < stop_shot
    ]
