"""Run calls in worker processes. An error or a crash in one call does not affect the others."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import joblib

from qrp_hw.exceptions import InputError, RunError
from qrp_hw.utils.option_names import format_option, get_active_flags, use_flags
from qrp_hw.utils.system_limits import apply_cpu_quota
from qrp_hw.utils.validation import validate_integer


@dataclass(frozen=True)
class Failure:
    """Replaces the result of a call that raised or killed its process. `cause` describes why."""

    cause: str


@dataclass(frozen=True)
class Workers:
    """`count` local processes, by default one per core, or the Dask cluster at `scheduler`."""

    count: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        """Raise `InputError` if `count` is not from 1 to 1024, or is given with `scheduler`."""
        if self.count is not None:
            validate_integer(format_option("workers"), self.count, 1, 1024)
            if self.scheduler:
                raise InputError(
                    f"A Dask cluster has its own workers. Give {format_option('workers')} or "
                    f"{format_option('scheduler')}."
                )

    @property
    def local_worker_count(self) -> int:
        """The number of calls that may use this machine's memory at once; 1 with a cluster."""
        if self.scheduler:
            return 1
        return self.count or apply_cpu_quota(joblib.cpu_count())

    def run_calls[R](self, calls: Sequence[Callable[[], R]]) -> Iterator[tuple[int, R | Failure]]:
        """Run `calls`, and yield each index with its result or `Failure`, as they finish."""
        flags = get_active_flags()
        if not calls or (self.scheduler is None and min(self.local_worker_count, len(calls)) == 1):
            for index, call in enumerate(calls):
                yield _run_call(index, call, flags)
            return
        with self._configure_backend() as crash_error_type:
            batches = [list(range(len(calls)))]
            while batches:
                batch = batches.pop()
                unfinished = dict.fromkeys(batch)  # an ordered set
                pool = joblib.Parallel(return_as="generator_unordered", batch_size=1)
                tasks = (joblib.delayed(_run_call)(index, calls[index], flags) for index in batch)
                try:
                    for index, result in pool(tasks):
                        del unfinished[index]
                        yield index, result
                except crash_error_type:
                    if len(batch) == 1:
                        yield (
                            batch[0],
                            Failure(
                                "Its worker process died, perhaps because it ran out of memory."
                            ),
                        )
                        continue
                    # Bisection of the unfinished calls isolates one that kills its process.
                    indices = list(unfinished)
                    middle = len(indices) // 2
                    batches += [half for half in (indices[middle:], indices[:middle]) if half]

    @contextmanager
    def _configure_backend(self) -> Iterator[type[Exception]]:
        """Make joblib use these workers, and yield the exception type of a worker's crash.

        Raises:
            InputError: `scheduler` is set, and Dask is not installed.
            RunError: The connection to `scheduler` failed.
        """
        if self.scheduler is None:
            with joblib.parallel_config("loky", n_jobs=self.local_worker_count, max_nbytes=None):
                yield BrokenExecutor
            return
        try:
            from distributed import Client, KilledWorker
        except ImportError:
            raise InputError('A scheduler needs Dask: pip install ".[dask]" in a clone.') from None
        try:
            client = Client(self.scheduler, timeout=10)
        except (OSError, ValueError) as error:
            raise RunError(f"No Dask scheduler answers at {self.scheduler}: {error}") from None
        with client, joblib.parallel_config("dask", n_jobs=-1):
            yield KilledWorker


def _run_call[R](
    index: int, call: Callable[[], R], flags: frozenset[str]
) -> tuple[int, R | Failure]:
    """Run `call`, and return `index` with its result, or with a `Failure` if it raises.

    `flags` are the parent process's CLI flags. They are activated during the call, so that its
    error messages name options as the user typed them.
    """
    try:
        with use_flags(flags):
            return index, call()
    except Exception as error:
        prefix = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        return index, Failure(f"{prefix}{error}")
