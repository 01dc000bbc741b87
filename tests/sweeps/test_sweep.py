"""Sweeps give the same numbers on every executor, even if a process is killed."""

import os
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pandas as pd
import psutil
import pytest
import pytest_socket

from qrp_hw import InputError, Noise, brickwall, forecast, study, sweep, task, tune
from qrp_hw.datasets.series import laser
from qrp_hw.tuning import search, search_space
from qrp_hw.utils.workers import Failure, Workers

pytestmark = pytest.mark.usefixtures("small_echo_state_network")

STUDY_OPTIONS = {"sizes": [(1, 1), (1, 2), (2, 1)], "samples": 24, "steps": 3}
TASK = task("narma2", size=200)
PAIRS = [brickwall(1, 1, seed=seed) for seed in range(2)]
DEEP_CHAIN = brickwall(1, 40, depth=40)  # neither exact simulation nor clusters can run it


@pytest.fixture(scope="module")
def serial_table():
    return study("memory", workers=1, **STUDY_OPTIONS).table


@pytest.fixture
def cluster():
    from distributed import LocalCluster

    pytest_socket.enable_socket()
    pytest_socket.socket_allow_hosts(["127.0.0.1"], allow_unix_socket=True)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, silence_logs=50, **options) as local_cluster:
        yield local_cluster


def build_killing_callback(list_worker_pids):
    """Return a progress callback that kills the first listed worker after the first cell."""
    fractions = []

    def record_progress(_, fraction):
        fractions.append(fraction)
        if len(fractions) == 2:
            os.kill(list_worker_pids()[0], signal.SIGKILL)

    return record_progress


def test_local_workers_agree_even_if_one_is_killed(serial_table):
    def list_worker_pids():
        children = psutil.Process().children()
        return [child.pid for child in children if "popen_loky" in " ".join(child.cmdline())]

    table = study(
        "memory", workers=2, progress=build_killing_callback(list_worker_pids), **STUDY_OPTIONS
    ).table
    pd.testing.assert_frame_equal(table, serial_table, check_exact=True)


def test_dask_agrees_even_if_a_worker_is_killed(serial_table, cluster, monkeypatch):
    address = cluster.scheduler_address
    progress = build_killing_callback(lambda: [worker.pid for worker in cluster.workers.values()])
    table = study("memory", scheduler=address, progress=progress, **STUDY_OPTIONS).table
    pd.testing.assert_frame_equal(table, serial_table, check_exact=True)
    monkeypatch.setattr(search, "SCREENING_STEP_COUNT", 3)
    monkeypatch.setattr(search, "ROUND_STEP_COUNTS", (3,))
    monkeypatch.setattr(search_space, "ARCHITECTURES", search_space.ARCHITECTURES[:2])
    options = {"device": None, "count": 2, "transform": "none"}
    local_result = tune(laser().values[:400], **options)
    dask_result = tune(laser().values[:400], scheduler=address, **options)
    assert dask_result.tried == pytest.approx(local_result.tried, rel=1e-3)


def test_a_killed_sweep_resumes(serial_table, tmp_path, caplog):
    code = f"""if True:
        import qrp_hw, time
        wait = lambda _, fraction: time.sleep(60 * fraction)
        options = {STUDY_OPTIONS}
        qrp_hw.study("memory", workers=1, store={str(tmp_path)!r}, progress=wait, **options)"""
    with subprocess.Popen([sys.executable, "-c", code]) as child:
        while not list(tmp_path.glob("cells/*.json")) and child.poll() is None:
            time.sleep(0.05)
        child.kill()
    for cached_count_text in ("1 of 6", "6 of 6"):
        table = study("memory", workers=1, store=tmp_path, **STUDY_OPTIONS).table
        pd.testing.assert_frame_equal(table, serial_table, check_exact=True)
        assert cached_count_text in caplog.text
    next(tmp_path.glob("cells/*.json")).write_text("{")
    assert study("memory", workers=1, store=tmp_path, **STUDY_OPTIONS).table.equals(serial_table)
    assert not study("memory", workers=1, store=tmp_path, seed=1, **STUDY_OPTIONS).table.equals(
        serial_table
    )


def test_failed_or_crashed_call_does_not_affect_other_calls():
    calls = [partial(abs, -1), partial(os._exit, 1), partial(int, "x"), partial(abs, -4)]
    outcomes = dict(Workers(2).run_calls(calls))
    assert (outcomes[0], outcomes[3]) == (1, 4)
    assert outcomes[1] == Failure("Its worker process died, perhaps because it ran out of memory.")
    assert "ValueError" in outcomes[2].cause


def test_cell_scores_equal_forecast_scores_and_are_cached(tmp_path, caplog):
    grid = {"reservoirs": {"pairs": PAIRS, "many": PAIRS * 50}, "shots": [100, "exact"]}
    grid |= {"noise": {"fez": "fez", "damped": Noise("damping:0.1")}, "tasks": {"narma": TASK}}
    table = sweep(**grid, store=tmp_path, workers=1, lags=2)
    assert len(table) == 8
    failed = table.dropna(subset="error")
    assert set(zip(failed.reservoir, failed.noise, strict=True)) == {("many", "fez")}
    assert table.score.count() == 6
    expected = forecast(TASK, PAIRS, shots=100, lags=2)
    row = table.iloc[0]
    assert (row.score, row.stderr) == pytest.approx(expected.scores["reservoir"])
    for name in ("no_memory", "linear", "esn"):
        assert row[name] == pytest.approx(expected.nmse[name])
    assert (row.qpu_seconds, row.p_value) == pytest.approx((expected.qpu_seconds, expected.p_value))
    assert sweep(**grid, store=tmp_path, workers=1, lags=2).equals(table)
    assert "7 of 9" in caplog.text
    other_table = sweep(
        [PAIRS],
        "fez",
        100,
        {"narma": task("narma2", size=200, seed=1)},
        store=tmp_path,
        workers=1,
        lags=2,
    )
    assert not np.isclose(other_table.score[0], row.score)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"legs": 2}, "An option of a sweep"),
        ({"reservoirs": DEEP_CHAIN, "shots": None}, "too large for exact.* trial on 40 qubits"),
        ({"reservoirs": DEEP_CHAIN, "shots": 100}, "too large for exact.* fewer layers"),
        ({"noise": "atlantis"}, "no calibration"),
        ({"noise": "damping:0.1:step:5"}, "not among them"),
        ({"shots": []}, "empty"),
        ({"tasks": "nowhere.csv"}, "nowhere.csv"),
    ],
)
def test_invalid_grid_is_rejected_before_any_cell_runs(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        sweep(**{"tasks": TASK, "reservoirs": [PAIRS]} | options, store=tmp_path)
    assert not list(tmp_path.iterdir())


def test_grid_is_rejected_if_its_workers_exceed_the_memory(monkeypatch):
    monkeypatch.setattr("qrp_hw.utils.memory.get_memory_budget", lambda *_: 1e8)
    with pytest.raises(InputError, match=r"32 simulations in parallel .* GB of memory"):
        sweep(brickwall(2, 10), None, 100, TASK, observables=["Z0"], lags=0, workers=32)
