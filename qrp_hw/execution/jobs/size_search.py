"""Choose the size of jobs from the evidence, or else the trial sizes that would supply it.

A queue takes hours, so one round tries sizes down to 1/24 of the original job. The next round
takes the remaining shots at the cheapest size that worked. If the jobs' overhead dominates the
cost, and fewer jobs would save much of it, larger sizes are tried first.
"""

import math
import sys
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from qrp_hw.execution.jobs.resizing import JobPlan, Resizer
from qrp_hw.execution.jobs.size_evidence import (
    QUANTITIES_BY_KIND,
    SIMILARITY_FACTOR,
    SizeEvidence,
    is_as_demanding,
)
from qrp_hw.programs.job_packing import JOB_OVERHEAD_SECONDS
from qrp_hw.programs.program import Program
from qrp_hw.storage.schema import FailureKind, JobSizeRecord

PAUSES_SECONDS = (24e-6, 96e-6)  # the first is on record as curing error 8045
_ROUND_FACTOR = 24  # the original job's size over the smallest trial size of one round
_TRIAL_OVERHEAD_FRACTION = 0.06  # of the run's estimate, from which the number of sizes follows
_MIN_SIZE_COUNT = 3
_MAX_SIZE_COUNT = 6
# A size that worked is used if a failed job was at most this many times larger. Otherwise the
# sizes between them are tried first.
_MAX_UNEXPLORED_FACTOR = 10
_PAYLOAD_FACTOR = 0.6  # a rejected upload costs no time, so the payload shrinks in small steps
_TRIAL_EXCESS_FRACTION = 0.01  # of the estimate, which a trial with slower circuits may add
_MIN_BITS_MARGIN = 1.4  # covers the rounding of the smallest trial to whole shots
_MAX_JOB_COUNT = 1000  # a second round tries no size that would need more jobs than this
_SAFETY_PREMIUM = 1.05  # the factor in QPU time that a plan with less risk may cost
# Larger sizes get a further round only if execution is below this fraction of the base plan's cost.
_MAX_EXECUTION_FRACTION = 0.25
_MIN_GAP_FACTOR = 1.8  # from a success to the next failure, for sizes between them to be tried
_GAP_POSITIONS = (0.5, 0.75)  # of those sizes, on a logarithmic scale from success to failure


class SizeChoice(NamedTuple):
    """How to take the missing shots.

    Attributes:
        program: The program whose limits, chunks and `rep_delay` the jobs should have.
        trial_programs: Programs of which one job each must run first, smallest first.
        pause: The pause in seconds that the run needs instead, since every smaller job failed.
        is_exhausted: Whether the jobs are expected to fail, and no remedy remains.
    """

    program: Program
    trial_programs: tuple[Program, ...] = ()
    pause: float | None = None
    is_exhausted: bool = False


class _SupportedPlan(NamedTuple):
    """Jobs within the `maxima` of a finished job. `cost` includes a premium for risk."""

    cost: float
    plan: JobPlan
    maxima: dict[str, float]
    rep_delay: float


class SizeSearch:
    """Chooses job sizes for the missing shots of the program of `resizer`, given `evidence`."""

    def __init__(self, resizer: Resizer, evidence: SizeEvidence) -> None:
        self._resizer = resizer
        self._evidence = evidence
        self._kinds = {outcome.failure for outcome in evidence.failures}

    def choose_sizes(self, *, allows_pause: bool) -> SizeChoice:
        """Return the cheapest sizes that are expected to work, or else what to try next."""
        if not self._kinds:
            return SizeChoice(self._resizer.program)
        base_plan = self._base_plan
        near_plans, distant_plans = self._list_supported_plans()
        if near_plans:
            cheapest = min(near_plans, key=lambda item: item.cost)
            return SizeChoice(cheapest.plan.program, self._list_larger_programs(cheapest))
        # The shots that trials took make these jobs slightly smaller than the one that failed.
        predicted_kinds = self._predict_failures(base_plan, SIMILARITY_FACTOR)
        if not predicted_kinds:
            return SizeChoice(base_plan.program)
        if "payload" in predicted_kinds:
            return SizeChoice(base_plan.program, is_exhausted=True)
        if trial_programs := self._list_trial_programs(1.0):
            return SizeChoice(base_plan.program, trial_programs)
        trial_programs = self._list_trial_programs(1 / _ROUND_FACTOR)
        if distant_plans and not trial_programs:
            return SizeChoice(min(distant_plans, key=lambda item: item.cost).plan.program)
        pauses = [pause for pause in PAUSES_SECONDS if pause > base_plan.program.pause]
        if allows_pause and pauses and self._has_smallest_job_overflowed():
            trial_costs = [self._resizer.sample_plan(item).seconds for item in trial_programs]
            if _estimate_paused_seconds(base_plan, pauses[0]) < min(trial_costs, default=math.inf):
                return SizeChoice(base_plan.program, pause=pauses[0])
        return SizeChoice(base_plan.program, trial_programs, is_exhausted=not trial_programs)

    def _has_smallest_job_overflowed(self) -> bool:
        """Return whether a buffer overflow befell the smallest trial size of the first round."""
        plan = self._build_trial_plan(*next(self._iterate_trial_limits(1.0)))
        kinds = self._predict_failures(plan.select_largest_job(), SIMILARITY_FACTOR)
        return "result_buffer" in kinds

    @cached_property
    def _base_plan(self) -> JobPlan:
        """The jobs under the run's own limits, apart from a lower payload after HTTP 413."""
        return self._resizer.build_plan(self._resize({}))

    def _resize(self, maxima: dict[str, float], min_rep_delay: float = 0.0) -> Program:
        """Return `Resizer.resize`, with a payload below any that the service rejected."""
        rejected = [size.payload_bytes for size in self._evidence.list_failed_sizes("payload")]
        if rejected:
            accepted_bytes = self._evidence.get_max_passed("payload")
            maxima = maxima | {
                "payload_bytes": max(accepted_bytes, _PAYLOAD_FACTOR * min(rejected))
            }
        return self._resizer.resize(maxima, min_rep_delay)

    def _predict_failures(self, plan: JobPlan, factor: float = 1.0) -> set[FailureKind | None]:
        """Return the kinds of failure that are expected of jobs `factor` times those of `plan`."""
        return {
            outcome.failure
            for size in set(plan.sizes)
            for outcome in self._evidence.list_predicted_failures(size, factor)
        }

    def _list_supported_plans(self) -> tuple[list[_SupportedPlan], list[_SupportedPlan]]:
        """Return each plan that stays within the size of a finished job.

        The first list has the sizes that are near a failure. The second has those that are so far
        below that a larger one may be much cheaper.
        """
        near_plans: list[_SupportedPlan] = []
        distant_plans: list[_SupportedPlan] = []
        required_names = {name for kind in self._kinds for name in QUANTITIES_BY_KIND[kind]}
        for success in self._list_largest_successes():
            maxima = {name: float(getattr(success, name)) for name in required_names}
            maxima.pop("payload_bytes", None)
            if "resets" in maxima:
                maxima["resets"] = self._evidence.get_max_passed("control_memory")
            rep_delay = success.rep_delay if "result_buffer" in self._kinds else 0.0
            options = [(_SAFETY_PREMIUM, maxima)]
            if "result_bits" not in maxima:
                options.append((1.0, maxima | {"result_bits": success.result_bits}))
            elif self._is_cured_by_timing(success):
                options.append((_SAFETY_PREMIUM, maxima | {"result_bits": math.inf}))
            for premium, option in options:
                plan = self._resizer.sample_plan(self._resize(option, rep_delay))
                is_within_maxima = all(plan.get_maximum(name) <= option[name] for name in option)
                if is_within_maxima and not self._predict_failures(plan):
                    is_cheap = plan.seconds <= _SAFETY_PREMIUM * self._base_plan.seconds
                    is_near = is_cheap or self._is_near_failures(maxima)
                    plans = near_plans if is_near else distant_plans
                    plans.append(_SupportedPlan(premium * plan.seconds, plan, option, rep_delay))
        return near_plans, distant_plans

    def _list_larger_programs(self, supported: _SupportedPlan) -> tuple[Program, ...]:
        """Return the trial sizes between `supported` and the next failure that repay their risk.

        The threshold is assumed to be log-uniform between those two. A size is tried if the
        expected saving exceeds the overhead that its failure would be billed.
        """
        base_plan = self._base_plan
        if base_plan.execution_seconds > _MAX_EXECUTION_FRACTION * base_plan.seconds:
            return ()
        passed_bits = supported.maxima.get("result_bits", math.inf)
        failed_bits = [
            outcome.size.result_bits
            for outcome in self._evidence.failures
            if "result_bits" in QUANTITIES_BY_KIND[outcome.failure]
            and outcome.size.result_bits > passed_bits
        ]
        gap_factor = min(failed_bits, default=0) / passed_bits
        if gap_factor < _MIN_GAP_FACTOR:
            return ()
        programs = []
        for position in _GAP_POSITIONS:
            maxima = supported.maxima | {"result_bits": passed_bits * gap_factor**position}
            plan = self._resizer.sample_plan(self._resize(maxima, supported.rep_delay))
            expected_saving = (1 - position) * (supported.plan.seconds - plan.seconds)
            if expected_saving > JOB_OVERHEAD_SECONDS and not self._predict_failures(plan):
                programs.append(plan.program)
        return tuple(programs)

    def _list_largest_successes(self) -> list[JobSizeRecord]:
        """Return the finished jobs without a longer pause, that no other one is larger than."""
        pause = self._resizer.program.pause
        successes = [size for size in self._evidence.successes if size.pause <= pause]
        successes.sort(key=lambda size: (-size.result_bits, -size.measurements, size.rep_delay))
        largest: list[JobSizeRecord] = []
        for size in successes:
            if not any(
                item.measurements >= size.measurements and item.rep_delay <= size.rep_delay
                for item in largest
            ):
                largest.append(size)
        return largest

    def _is_cured_by_timing(self, success: JobSizeRecord) -> bool:
        """Return whether shorter circuits or a longer delay, not fewer bits, explain `success`."""
        overflows = self._evidence.list_failed_sizes("result_buffer")
        unlimited = success.copy_with(result_bits=sys.maxsize)
        return (
            self._kinds.isdisjoint({"result_size", "timeout"})
            and any(size.result_bits <= success.result_bits for size in overflows)
            and not any(is_as_demanding(unlimited, size, "result_buffer") for size in overflows)
        )

    def _is_near_failures(self, maxima: dict[str, float]) -> bool:
        """Return whether each kind of failure befell a job not far above `maxima`."""
        min_bits = self._base_plan.get_maximum("result_bits") / (_MIN_BITS_MARGIN * _ROUND_FACTOR)
        if maxima.get("result_bits", math.inf) < min_bits:
            return False
        near_kinds = {
            outcome.failure
            for outcome in self._evidence.failures
            if all(
                getattr(outcome.size, name) <= _MAX_UNEXPLORED_FACTOR * maxima.get(name, math.inf)
                for name in QUANTITIES_BY_KIND[outcome.failure]
            )
        }
        return near_kinds == self._kinds

    def _list_trial_programs(self, scale: float) -> tuple[Program, ...]:
        """Return programs with jobs from `scale` down to `scale / 24` of the base, smallest first.

        Sizes with a known outcome are left out, and so is one that saves nothing over a smaller.
        """
        plans: list[JobPlan] = []
        sizes: list[JobSizeRecord] = []
        total_bits = sum(size.result_bits for size in self._base_plan.sizes)
        for maxima, rep_delay in self._iterate_trial_limits(scale):
            if scale < 1 and total_bits > _MAX_JOB_COUNT * maxima.get("result_bits", total_bits):
                continue
            plan = self._build_trial_plan(maxima, rep_delay)
            largest_job = plan.select_largest_job()
            (size,) = largest_job.sizes
            if size in sizes or self._evidence.is_proven(size):
                continue
            if self._predict_failures(largest_job, SIMILARITY_FACTOR):
                continue
            is_redundant = any(
                other_plan.seconds <= plan.seconds
                and other.resets <= size.resets
                and is_as_demanding(size, other, "result_buffer", SIMILARITY_FACTOR)
                for other, other_plan in zip(sizes, plans, strict=True)
            )
            if not is_redundant:
                plans.append(plan)
                sizes.append(size)
        return tuple(plan.program for plan in plans)

    def _build_trial_plan(self, maxima: dict[str, float], rep_delay: float) -> JobPlan:
        """Return the jobs for a trial size, with fewer shots if its circuits are much slower."""
        base_plan = self._base_plan
        plan = self._resizer.sample_plan(self._resize(maxima, rep_delay))
        job = plan.select_largest_job()
        excess_fraction = 1 - base_plan.execution_seconds / plan.execution_seconds
        excess_seconds = excess_fraction * job.execution_seconds
        allowed_seconds = max(1.0, _TRIAL_EXCESS_FRACTION * base_plan.seconds)
        if excess_seconds <= allowed_seconds:
            return plan
        bits = job.get_maximum("result_bits") * allowed_seconds / excess_seconds
        # `_is_cured_by_timing` needs a success with more bits than the smallest plain trial.
        min_bits = _MIN_BITS_MARGIN * base_plan.get_maximum("result_bits") / _ROUND_FACTOR
        if maxima.get("result_bits", math.inf) > min_bits:
            bits = max(bits, min_bits)
        return self._resizer.sample_plan(self._resize(maxima | {"result_bits": bits}, rep_delay))

    def _iterate_trial_limits(self, scale: float) -> Iterator[tuple[dict[str, float], float]]:
        """Yield the maxima and the `rep_delay` of each trial size, roughly smallest first."""
        base_plan = self._base_plan
        bits = base_plan.get_maximum("result_bits")
        measurements = base_plan.get_maximum("measurements")
        max_rep_delay = self._resizer.max_rep_delay
        affordable_count = _TRIAL_OVERHEAD_FRACTION * base_plan.seconds / JOB_OVERHEAD_SECONDS
        size_count = int(np.clip(affordable_count, _MIN_SIZE_COUNT, _MAX_SIZE_COUNT))

        common: dict[str, float] = {}
        passed_resets = self._evidence.get_max_passed("control_memory")
        is_loading_unsolved = False
        if "control_memory" in self._kinds:
            is_loading_unsolved = not self._is_loading_solved(passed_resets)
            smallest_resets = scale * base_plan.get_maximum("resets") / _ROUND_FACTOR
            common["resets"] = smallest_resets if is_loading_unsolved else passed_resets

        def scale_job(bit_fraction: float, length_fraction: float = 1.0) -> dict[str, float]:
            """Return the maxima of a job with these fractions of the bits and circuit length."""
            length = {"measurements": length_fraction * measurements} if length_fraction < 1 else {}
            return common | length | {"result_bits": scale * bit_fraction * bits}

        smallest, small, large = _list_fractions(3)
        if is_loading_unsolved:
            # A job that is not loaded shows nothing about later failures, so one has few bits too.
            yield scale_job(smallest), 0.0
            for fraction in (small, large):
                yield {"resets": scale * fraction * base_plan.get_maximum("resets")}, 0.0
            return
        if "result_buffer" not in self._kinds:
            yield from ((scale_job(fraction), 0.0) for fraction in _list_fractions(size_count))
            return
        # In this order the shots of the jobs that fail are mostly adjacent, and so pack well.
        yield scale_job(smallest, smallest), max_rep_delay
        yield scale_job(small, small), 0.0
        yield scale_job(smallest), 0.0
        yield scale_job(small), 0.0
        yield scale_job(large), max_rep_delay
        yield scale_job(large, large), 0.0
        yield scale_job(large), 0.0
        overflows = self._evidence.list_failed_sizes("result_buffer")
        if any(size.rep_delay > base_plan.program.costs.rep_delay for size in overflows):
            yield scale_job(large, large), max_rep_delay

    def _is_loading_solved(self, passed_resets: int) -> bool:
        """Return whether `passed_resets` is not far below the fewest resets that failed."""
        failed_sizes = self._evidence.list_failed_sizes("control_memory")
        return min(size.resets for size in failed_sizes) <= _MAX_UNEXPLORED_FACTOR * passed_resets


def _list_fractions(count: int) -> list[float]:
    """Return `count` fractions in a geometric series, from 1/24 up to, but excluding, 1."""
    return [float(_ROUND_FACTOR ** (-index / count)) for index in range(count, 0, -1)]


def _estimate_paused_seconds(plan: JobPlan, pause: float) -> float:
    """Return the QPU seconds of `plan` if each step had a pause of `pause` seconds."""
    step_count = sum(item.shots * (item.stop - item.start) for job in plan.jobs for item in job)
    return plan.seconds + step_count * (pause - plan.program.pause)
