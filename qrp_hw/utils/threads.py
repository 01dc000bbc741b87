"""Plain threads for kernels that release the GIL. `NUMBA_NUM_THREADS` sets their number."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache, lru_cache
from itertools import pairwise

from numba import config
from threadpoolctl import ThreadpoolController

from qrp_hw.utils.system_limits import apply_cpu_quota

_apply_cached_cpu_quota = cache(apply_cpu_quota)


class _ThreadState(threading.local):
    """The state of the current thread.

    Attributes:
        is_serial: Whether the thread must not start others, as within `map_parallel`.
        cancel_event: Within `map_parallel`, an event that is set when its tasks must end.
    """

    is_serial: bool = False
    cancel_event: threading.Event | None = None


class _TaskCancelled(BaseException):
    """Ends a task of `map_parallel` after another task has failed or been interrupted."""


_thread_state = _ThreadState()


def get_available_thread_count() -> int:
    """Return the threads that the caller may use: 1 in `map_parallel` or `limit_to_one_thread`."""
    return 1 if _thread_state.is_serial else _get_thread_count()


def _get_thread_count() -> int:
    """Return `NUMBA_NUM_THREADS` if it is set, and else the cores that this process can use."""
    if "NUMBA_NUM_THREADS" in os.environ:
        return config.NUMBA_NUM_THREADS
    return _apply_cached_cpu_quota(config.NUMBA_NUM_THREADS)


def map_parallel[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return `function(item)` for each of `items`, computed by this thread and pool threads.

    Nested calls run serially. If a call raises, the others are cancelled and the error propagates.
    """
    thread_count = min(get_available_thread_count(), len(items))
    if thread_count <= 1:
        return _map_serially(function, items)
    results: dict[int, R] = {}
    pending_tasks = list(enumerate(items))[::-1]
    cancel_event = threading.Event()

    def process_tasks() -> None:
        """Compute `results` for pending items until none remain, or `cancel_event` is set."""
        _thread_state.is_serial = True
        _thread_state.cancel_event = cancel_event
        try:
            while not cancel_event.is_set():
                try:
                    index, item = pending_tasks.pop()
                except IndexError:
                    break
                results[index] = function(item)
        except _TaskCancelled:
            pass
        except BaseException:
            cancel_event.set()
            raise
        finally:
            _thread_state.is_serial = False
            _thread_state.cancel_event = None

    pool = _get_thread_pool(os.getpid())
    futures = [pool.submit(copy_context().run, process_tasks) for _ in range(thread_count - 1)]
    started_futures = []
    try:
        process_tasks()
        for future in futures:
            was_cancelled = future.cancel()  # succeeds if the pool has not started it
            if not was_cancelled:
                started_futures.append(future)
        wait(started_futures)
    finally:
        cancel_event.set()
    for future in started_futures:
        future.result()
    return [results[index] for index in range(len(items))]


def _map_serially[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return `function(item)` for each of `items`, unless an enclosing task is cancelled."""
    results = []
    for item in items:
        raise_if_cancelled()
        results.append(function(item))
    return results


def run_parallel(jobs: Sequence[Callable[[], object]]) -> None:
    """Call all the `jobs` on the available threads, and wait until they have finished."""
    map_parallel(lambda job: job(), jobs)


@contextmanager
def run_in_background[R](function: Callable[[], R]) -> Iterator[Callable[[], R]]:
    """Call `function` in one further thread, and yield a function that waits for its result.

    The call is cancelled when the `with` block ends. If only one thread is available, the yielded
    function makes the call itself.
    """
    if get_available_thread_count() <= 1:
        yield function
        return
    cancel_event = threading.Event()

    def call_function() -> R:
        """Return `function()`, which starts no threads and ends if `cancel_event` is set."""
        _thread_state.is_serial = True
        _thread_state.cancel_event = cancel_event
        return function()

    with limit_blas_threads(), ThreadPoolExecutor(1, "qrp-hw-background") as executor:
        try:
            yield executor.submit(copy_context().run, call_function).result
        finally:
            cancel_event.set()


def raise_if_cancelled() -> None:
    """End the current task of `map_parallel` if another task has failed or been interrupted."""
    cancel_event = _thread_state.cancel_event
    if cancel_event is not None and cancel_event.is_set():
        raise _TaskCancelled


def serialize_progress[**P](progress: Callable[P, None]) -> Callable[P, None]:
    """Return a callback that parallel tasks may share, which calls `progress` under a lock.

    A cancelled task ends at its next call, without calling `progress`.
    """
    lock = threading.Lock()

    def call_with_lock(*arguments: P.args, **keywords: P.kwargs) -> None:
        """Call `progress` once no other thread is calling it."""
        with lock:
            raise_if_cancelled()
            progress(*arguments, **keywords)

    return call_with_lock


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread in the `with` block.

    On a loaded machine its threads busy-wait, which makes it far slower.
    """
    if _thread_state.is_serial:  # the caller of `map_parallel` sets the limit for all its threads
        yield
    else:
        with _get_blas_controller(len(sys.modules)).limit(limits=1, user_api="blas"):
            yield


@contextmanager
def limit_to_one_thread() -> Iterator[None]:
    """Limit both BLAS and `map_parallel` to the calling thread in the `with` block."""
    with limit_blas_threads():
        was_serial = _thread_state.is_serial
        _thread_state.is_serial = True
        try:
            yield
        finally:
            _thread_state.is_serial = was_serial


def split_index_range(item_count: int, max_parts: int) -> list[tuple[int, int]]:
    """Return up to `max_parts` nearly equal (start, stop) ranges that cover `item_count` items."""
    part_count = max(1, min(max_parts, item_count))
    boundaries = [item_count * part // part_count for part in range(part_count + 1)]
    return list(pairwise(boundaries))


@lru_cache(maxsize=1)
def _get_blas_controller(module_count: int) -> ThreadpoolController:
    """Return the cached controller of the thread pools of the loaded native libraries.

    `module_count` is only the cache key. A later import can load another library, as SciPy's does.
    """
    return ThreadpoolController()


@cache
def _get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    """Return the cached thread pool of the process `process_id`.

    `process_id` is only the cache key. A forked child inherits no threads, so it needs a new pool.
    """
    return ThreadPoolExecutor(thread_name_prefix="qrp-hw")
