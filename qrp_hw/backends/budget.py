"""Track QPU time, and set the time limits of jobs so that it stays within `max_seconds`."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from qrp_hw.exceptions import BudgetExceededError
from qrp_hw.storage.run_directory import RunDirectory
from qrp_hw.storage.schema import Job
from qrp_hw.storage.stored_run import StoredRun
from qrp_hw.utils.option_names import format_option

_EXTRA_SECONDS = 10  # a time limit is at most twice the estimate plus this
MAX_JOB_SECONDS = 3 * 3600


class Budget:
    """Sums the QPU time of all runs that one backend object has worked on.

    Attributes:
        slack: The maximum excess of a job's time limit over its estimate, as a multiple of it.
    """

    def __init__(self) -> None:
        self.slack = math.inf
        self._run_paths: set[Path] = set()
        self._directories: dict[Path, RunDirectory] = {}  # each caches its decoded job records

    def add_run(self, run: StoredRun) -> None:
        """Include the directory of `run` in the sum of `get_committed_seconds`.

        The sum then also covers all of its stored control runs, even those that a call omits.
        """
        self._run_paths.add(run.directory.path.resolve())

    def get_committed_seconds(self) -> float:
        """Return the QPU seconds that are billed, or reserved for submitted jobs."""
        return sum(job.committed_seconds for job in self.read_jobs())

    def read_jobs(self) -> list[Job]:
        """Return the job records of the added runs and of their stored control runs."""
        paths: set[Path] = set()
        for run_path in self._run_paths:
            paths.update(
                directory.path.resolve()
                for directory in RunDirectory(run_path).list_with_controls()
            )
        directories = [self._directories.setdefault(path, RunDirectory(path)) for path in paths]
        return [job for directory in directories for job in directory.read_jobs()]


class CostEstimate(NamedTuple):
    """The cost of a submission, in QPU seconds.

    Attributes:
        device: The device's name.
        jobs: The number of jobs that would be sent.
        estimate: The expected cost, by IBM's usage formula.
        limit: The sum of these jobs' time limits. Jobs that replace a failed one cost extra.
        spent: The seconds that already count against `max_seconds`.
        remaining: The account's allowance, or None if IBM reports none.
        cap: The value of `max_seconds`, which also covers the jobs that replace a failed one.
    """

    device: str
    jobs: int
    estimate: float
    limit: int
    spent: float
    remaining: float | None
    cap: float = math.inf

    def __str__(self) -> str:
        allowance = "not known" if self.remaining is None else f"{self.remaining:,.0f} s"
        noun = "job" if self.jobs == 1 else "jobs"
        failure_text = "replacing it costs more, and needs another confirmation"
        if self.cap < math.inf:
            failure_text = f"replacing it can raise the total bill up to the cap of {self.cap:g} s"
        spent_text = ""
        if self.spent:
            spent_text = (
                f" Earlier jobs cost at most {self.spent:,.1f} s: a job's whole time limit is "
                "reserved until its bill is known."
            )
        return (
            f"{self.jobs} {noun} on {self.device}: about {self.estimate:,.1f} QPU seconds, with a "
            f"time limit of {self.limit:,} s.{spent_text} If a job fails, {failure_text}. The "
            f"account's remaining allowance: {allowance}."
        )


def allocate_time_limits(
    estimates: Sequence[float],
    max_seconds: float,
    committed_seconds: float,
    slack: float = math.inf,
) -> list[int]:
    """Return each job's time limit, such that the limits and `committed_seconds` fit `max_seconds`.

    All times are QPU seconds. A job that reaches its limit is billed and returns nothing, so limits
    are as high as possible, but exceed an estimate by at most `slack` times that estimate.

    Raises:
        BudgetExceededError: If even the `estimates`, rounded up, do not fit.
    """
    min_limits = [math.ceil(estimate) for estimate in estimates]
    total_estimate = sum(estimates)
    spare_seconds = max_seconds - committed_seconds - sum(min_limits)
    if spare_seconds < 0:
        earlier_jobs = ""
        if committed_seconds > 0:
            earlier_jobs = f", and {committed_seconds:,.1f} are billed or reserved for earlier jobs"
        required_seconds = math.ceil(committed_seconds) + sum(min_limits)
        raise BudgetExceededError(
            f"This needs about {total_estimate:,.1f} QPU seconds{earlier_jobs}. The cap is "
            f"{max_seconds:g}, so nothing was sent. Raise {format_option('max_seconds')} to at "
            f"least {required_seconds:,}, or ask for fewer shots or steps."
        )
    spare_seconds = min(spare_seconds, slack * total_estimate)
    time_limits = []
    for min_limit, estimate in zip(min_limits, estimates, strict=True):
        margin = min(estimate + _EXTRA_SECONDS, spare_seconds * estimate / total_estimate)
        time_limits.append(min(MAX_JOB_SECONDS, min_limit + int(margin)))
    return time_limits
