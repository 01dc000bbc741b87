"""Refuse, before any job is sent, a run whose failure can be predicted."""

import shutil
from collections.abc import Sequence

from qrp_hw.backends.simulator import Simulator
from qrp_hw.exceptions import InputError, RunError, TooLargeError
from qrp_hw.execution.jobs.pilot_signal import MIN_SIGNAL, count_pilot_shots, estimate_signal
from qrp_hw.programs.program import Program
from qrp_hw.storage.schema import Job
from qrp_hw.storage.stored_run import StoredRun
from qrp_hw.utils.memory import require_memory
from qrp_hw.utils.option_names import format_option

# The client unpacks a result to one byte for each bit, copies it, and keeps the encoded reply.
_BYTES_PER_RESULT_BIT = 3


def require_feasible_jobs(planned: Sequence[tuple[StoredRun, Job]]) -> None:
    """Apply `require_job_memory` to the (run, job) pairs, and `require_usable_pilot` to pilots."""
    for run in dict.fromkeys(run for run, _ in planned):
        jobs = [job for job_run, job in planned if job_run is run]
        require_job_memory(run, jobs)
        if any(job.pilot for job in jobs) and run.manifest.pilot == "waiting":
            require_usable_pilot(run.program)


def require_allowance(estimated_seconds: float, remaining_seconds: float | None) -> None:
    """Raise `RunError` if `estimated_seconds` exceeds the account's remaining QPU seconds.

    `remaining_seconds` None means that the service reports no quota, and nothing is checked.
    """
    if remaining_seconds is not None and remaining_seconds < estimated_seconds:
        raise RunError(
            f"This needs about {estimated_seconds:,.1f} QPU seconds, and the account's allowance "
            f"has {remaining_seconds:,.0f} left, so nothing was sent. Ask for fewer shots or "
            "steps, or wait until the allowance renews."
        )


def require_disk_space(planned: Sequence[tuple[StoredRun, Job]]) -> None:
    """Raise `RunError` unless the disk fits the shots of the (run, job) pairs in `planned`.

    It requires a margin of 10% plus 16 MiB.
    """
    path = planned[0][0].directory.path
    directory = next(parent for parent in (path, *path.absolute().parents) if parent.exists())
    free_bytes = shutil.disk_usage(directory).free
    required_bytes = int(1.1 * sum(run.count_shot_bytes(job) for run, job in planned)) + 2**24
    if free_bytes < required_bytes:
        raise RunError(
            f"The shots need {required_bytes / 1e6:,.0f} MB in {directory}, and "
            f"{free_bytes / 1e6:,.0f} MB are free, so nothing was sent. Free disk space, or use "
            "another store."
        )


def require_job_memory(run: StoredRun, jobs: Sequence[Job]) -> None:
    """Raise `TooLargeError` if the circuits or the largest result of `jobs` exceed the memory."""
    program = run.program
    program.circuits.check_memory([run.to_shot_ranges(job.shot_ranges) for job in jobs])

    bit_count = max(_count_result_bits(run, job) for job in jobs)

    def format_remedy(fitting_fraction: float) -> str:
        """Return the advice for a result of which only `fitting_fraction` fits in memory."""
        fitting_bits = int(fitting_fraction * bit_count)
        return (
            f"Nothing was sent. For smaller jobs, give IBM limits=Limits(result_bits={fitting_bits}"
            "). Or ask for fewer shots now, and for more in a later call."
        )

    description = f"Decoding a job's result of {bit_count:,} bits"
    require_memory(_BYTES_PER_RESULT_BIT * bit_count, description, format_remedy)


def require_usable_pilot(program: Program) -> None:
    """Check by exact simulation that a pilot of `program` could pass on a faultless device.

    A pilot is a small first job, which must reproduce at least half of the simulated variation of
    the features before the other jobs are sent.

    Raises:
        TooLargeError: If the simulation exceeds the memory.
        InputError: If the pilot's shot noise alone would make it fail.
    """
    try:
        simulated = Simulator(program.device).exact(program, lambda _: None)
    except TooLargeError as error:
        raise TooLargeError(
            "A pilot is compared with a simulation, and that simulation is too large, so nothing "
            f"was sent. {error} {_format_pilot_remedy()}"
        ) from None

    run_shots = program.shots_per_circuit or 1
    shot_counts = program.counts // run_shots * count_pilot_shots(run_shots)
    expected = estimate_signal(simulated, simulated, shot_counts)
    if not expected.passed:
        raise InputError(
            f"A pilot of {shot_counts.min():,} shots would measure the fraction of the simulated "
            f"signal that the device keeps to ± {expected.stderr:.0%}, which cannot confirm the "
            f"required {MIN_SIGNAL:.0%}, so nothing was sent. Use more steps or reservoirs. "
            f"{_format_pilot_remedy()}"
        )


def _format_pilot_remedy() -> str:
    """Return the sentence that tells the user how to run without a pilot."""
    return f"Or run with {format_option('pilot', False)}."


def _count_result_bits(run: StoredRun, job: Job) -> int:
    """Return the number of classical bits in the result of `job`, summed over all shots."""
    bit_count = 0
    for stored_range in job.shot_ranges:
        recorded_rows = (
            stored_range.stop - stored_range.start if run.manifest.protocol == "stream" else 1
        )
        shot_bits = (
            recorded_rows * run.row_widths[stored_range.basis] + run.program.costs.unread_bits
        )
        bit_count += stored_range.shots * shot_bits
    return bit_count
