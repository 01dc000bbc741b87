"""Progress callbacks, cancellation and BLAS limits in parallel tasks."""

import os
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field

import numpy as np
import pytest

import qrp_hw
from qrp_hw.utils import threads

SERIES = 3 + np.sin(np.arange(120) / 2.5) + np.random.default_rng(0).normal(0, 0.05, 120)
TIMEOUT_SECONDS = 30


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setattr(threads, "_get_thread_count", lambda: 2)


@dataclass
class OverlapRecorder:
    """A progress callback that counts the calls that begin during another call."""

    overlap_count: int = 0
    thread_ids: set[int] = field(default_factory=set)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def __call__(self, *_):
        self.thread_ids.add(threading.get_ident())
        if self.lock.acquire(blocking=False):
            time.sleep(0.02)  # lets another thread reach its own call
            self.lock.release()
        else:
            self.overlap_count += 1


def call_run(progress, shots):
    reservoirs = [qrp_hw.brickwall(1, 1, seed=seed) for seed in range(4)]
    inputs = np.random.default_rng(0).random(3000)
    qrp_hw.run(reservoirs, inputs, shots=shots, seed=0, progress=progress)


CALLS = {
    "exact": lambda progress: call_run(progress, None),
    "shots": lambda progress: call_run(progress, 64),
    "forecast": lambda progress: qrp_hw.forecast(
        SERIES, qrp_hw.brickwall(1, 1), backend=qrp_hw.Simulator(), lags=1, progress=progress
    ),
    "plan": lambda progress: qrp_hw.plan(
        SERIES, qrp_hw.brickwall(1, 1), device=None, lags=1, progress=progress
    ),
}


@pytest.mark.usefixtures("small_echo_state_network")
@pytest.mark.parametrize("name", CALLS)
def test_progress_is_never_called_by_two_threads_at_once(name):
    recorder = OverlapRecorder()
    CALLS[name](recorder)
    assert recorder.thread_ids
    assert recorder.overlap_count == 0


@pytest.mark.parametrize("is_nested_map", [False, True], ids=["progress", "nested map"])
def test_an_interrupt_stops_the_task_of_another_thread(is_nested_map):
    has_started, may_continue, has_ended = (threading.Event() for _ in range(3))
    calls = []

    def run_task(_):
        if threading.current_thread() is threading.main_thread():
            assert has_started.wait(TIMEOUT_SECONDS)
            raise KeyboardInterrupt
        has_started.set()
        may_continue.wait(TIMEOUT_SECONDS)
        try:
            if is_nested_map:
                threads.map_parallel(calls.append, range(2))
            else:
                threads.serialize_progress(calls.append)(0.5)
        finally:
            has_ended.set()

    with pytest.raises(KeyboardInterrupt):
        threads.map_parallel(run_task, range(2))
    may_continue.set()
    assert has_ended.wait(TIMEOUT_SECONDS)
    assert calls == []


def test_blas_limit_covers_a_library_that_is_loaded_after_its_first_use():
    source = """
import threadpoolctl
from qrp_hw.utils.threads import limit_blas_threads
with limit_blas_threads():
    pass
import scipy.linalg
with limit_blas_threads():
    print({library["num_threads"] for library in threadpoolctl.threadpool_info()} - {1})
"""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    output = subprocess.check_output([sys.executable, "-c", source], env=environment, text=True)
    assert output == "set()\n"


def test_background_call_runs_during_the_block_and_starts_no_threads():
    has_started = threading.Event()

    def get_thread_count():
        has_started.set()
        return threads.get_available_thread_count()

    with threads.run_in_background(get_thread_count) as wait_for_result:
        assert has_started.wait(TIMEOUT_SECONDS)
        assert threads.get_available_thread_count() == 2
        assert wait_for_result() == 1


def test_error_in_the_block_cancels_the_background_call():
    timeouts = []

    def wait_until_cancelled():
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            threads.raise_if_cancelled()
            time.sleep(0.001)
        timeouts.append(True)

    with pytest.raises(KeyboardInterrupt), threads.run_in_background(wait_until_cancelled):
        raise KeyboardInterrupt
    assert timeouts == []
