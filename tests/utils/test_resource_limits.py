"""Memory limits, CPU quotas and forked children."""

import os
import re
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import qrp_hw
from qrp_hw.datasets.series import laser
from qrp_hw.forecasting.experiment import build_experiment
from qrp_hw.forecasting.options import ForecastOptions
from qrp_hw.learning import baselines
from qrp_hw.learning.model_selection import split_series
from qrp_hw.utils import threads
from qrp_hw.utils.memory import require_memory
from qrp_hw.utils.workers import Workers

MEGABYTE = 10**6
linux_only = pytest.mark.skipif(not psutil.LINUX, reason="Only Linux enforces these limits.")

FORK_SCRIPT = """
import multiprocessing
import qrp_hw
from qiskit.quantum_info import random_unitary
from qiskit.circuit.library import UnitaryGate
from qrp_hw.compiler.translation import decompose_to_two_qubit
from qrp_hw.reservoirs.gates import Gate

def run_reservoirs():
    backend = qrp_hw.Simulator(qrp_hw.Calibration.load("fez"))
    reservoirs = [qrp_hw.brickwall(1, 1), qrp_hw.brickwall(2, 1)]
    return qrp_hw.run(reservoirs, [0.1, 0.7, 0.4] * 20, backend=backend).values

def decompose_unitary(qubit_count):
    gate = Gate(UnitaryGate(random_unitary(2**qubit_count, seed=0)), tuple(range(qubit_count)))
    parts = decompose_to_two_qubit([gate])
    return [(part.name, part.qubits, part.operation.params) for part in parts]

expected = run_reservoirs()
with multiprocessing.get_context("fork").Pool(1) as pool:
    actual = pool.apply_async(run_reservoirs).get(timeout=60)
    assert (actual == expected).all()
    for qubit_count in (6, 7):  # Qiskit uses its thread pool from 7 qubits on
        actual = pool.apply_async(decompose_unitary, [qubit_count]).get(timeout=60)
        assert actual == decompose_unitary(qubit_count)
"""


def get_reported_budget():
    """Return the budget in bytes, from the refusal of a unitary matrix that needs 1.7 GB."""
    with pytest.raises(qrp_hw.InputError, match="GB of memory") as refusal:
        qrp_hw.haar(6, 6)
    return 1e9 * float(re.search(r"and (\S+) GB can be used", str(refusal.value))[1])


def measure_peak_bytes(function, *args, **kwargs):
    """Call `function`, and return the peak memory that tracemalloc records."""
    tracemalloc.start()
    try:
        function(*args, **kwargs)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(params=[("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")], ids=["as", "data"])
def rlimit_headroom(request):
    """Set a soft limit 200 MB above the current usage, and yield that difference."""
    qrp_hw.haar(1, 1)  # imports must precede the limit
    limit_name, usage_name = request.param
    process = psutil.Process()
    resource = getattr(psutil, limit_name)
    soft_limit, hard_limit = process.rlimit(resource)
    used_bytes = getattr(process.memory_info(), usage_name)
    process.rlimit(resource, (used_bytes + 200 * MEGABYTE, hard_limit))
    yield 200 * MEGABYTE
    process.rlimit(resource, (soft_limit, hard_limit))


@linux_only
def test_memory_budget_respects_ulimit(rlimit_headroom):
    assert get_reported_budget() == pytest.approx(0.8 * rlimit_headroom, rel=0.05)


@linux_only
def test_ulimit_applies_to_each_worker_process(rlimit_headroom):
    require_memory(rlimit_headroom, "Two cells", "", process_count=2)
    with pytest.raises(qrp_hw.InputError, match="GB of memory"):
        require_memory(2 * rlimit_headroom, "Two cells", "", process_count=2)


@pytest.fixture
def create_cgroup(tmp_path, monkeypatch):
    """Return a function that writes cgroup files, for a process in the cgroup /job/step."""

    def write_cgroup_files(version, files, mount_root="/"):
        mount_point = tmp_path / "mount"
        for relative_path, content in files.items():
            path = mount_point / relative_path
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{content}\n")
        membership = {1: "5:pids:/other\n4:cpu,memory:/job/step\n0::/", 2: "0::/job/step"}[version]
        filesystem = {1: "cgroup cgroup rw,cpu,memory", 2: "cgroup2 cgroup2 rw"}[version]
        (tmp_path / "cgroup").write_text(membership)
        (tmp_path / "mountinfo").write_text(
            "22 1 8:1 / / rw shared:1 - ext4 /dev/root rw\n"
            f"40 22 0:36 {mount_root} {mount_point} rw shared:9 - {filesystem}\n"
        )
        monkeypatch.setattr("qrp_hw.utils.system_limits.PROC_DIRECTORY", tmp_path)

    return write_cgroup_files


@linux_only
@pytest.mark.parametrize(
    ("version", "mount_root", "files"),
    [
        pytest.param(
            2,
            "/",
            {
                "job/step/memory.max": "max",
                "job/memory.max": 500 * MEGABYTE,
                "job/memory.current": 450 * MEGABYTE,
                "job/memory.stat": "anon 1\nactive_file 100000000\ninactive_file 50000000",
            },
            id="v2 ancestor with page cache",
        ),
        pytest.param(
            2,
            "/",
            {
                "job/step/memory.max": 900 * MEGABYTE,
                "job/step/memory.high": 300 * MEGABYTE,
                "job/step/memory.current": 100 * MEGABYTE,
            },
            id="v2 memory.high",
        ),
        pytest.param(
            1,
            "/",
            {
                "job/step/memory.limit_in_bytes": 9223372036854771712,
                "job/memory.limit_in_bytes": 500 * MEGABYTE,
                "job/memory.usage_in_bytes": 450 * MEGABYTE,
                "job/memory.stat": "inactive_file 1\ntotal_inactive_file 150000000",
                "other/memory.limit_in_bytes": MEGABYTE,
            },
            id="v1 ancestor with page cache",
        ),
        pytest.param(
            1,
            "/job/step",
            {"memory.limit_in_bytes": 300 * MEGABYTE, "memory.usage_in_bytes": 100 * MEGABYTE},
            id="v1 container",
        ),
    ],
)
def test_memory_budget_respects_cgroup(create_cgroup, version, mount_root, files):
    create_cgroup(version, files, mount_root)
    assert get_reported_budget() == pytest.approx(0.8 * 200 * MEGABYTE)


@linux_only
@pytest.mark.parametrize(
    ("version", "files", "expected_count"),
    [
        (2, {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        (1, {"job/step/cpu.cfs_quota_us": 50000, "job/step/cpu.cfs_period_us": 100000}, 1),
        (1, {"job/step/cpu.cfs_quota_us": -1, "job/step/cpu.cfs_period_us": 100000}, 64),
    ],
)
def test_core_counts_respect_cpu_quota(create_cgroup, monkeypatch, version, files, expected_count):
    create_cgroup(version, files)
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    monkeypatch.setattr(threads, "config", SimpleNamespace(NUMBA_NUM_THREADS=64))
    monkeypatch.setattr(threads, "_apply_cached_cpu_quota", threads.apply_cpu_quota)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    assert Workers().local_worker_count == expected_count
    assert threads.get_available_thread_count() == expected_count

    monkeypatch.setenv("NUMBA_NUM_THREADS", "64")
    assert threads.get_available_thread_count() == 64


def test_refusal_of_wide_reservoir_gives_no_false_qubit_count():
    """20 hidden qubits need terabytes, however few accessible qubits there are."""
    backend = qrp_hw.Simulator(method="exact")
    with pytest.raises(qrp_hw.InputError, match="40 accessible and 20 hidden") as refusal:
        qrp_hw.run(qrp_hw.brickwall(40, 20, depth=1), [0.5], ["I" * 59 + "Z"], backend=backend)
    assert "would fit" not in str(refusal.value)
    assert "smaller reservoirs" in str(refusal.value)


def test_suggested_row_count_fits_in_memory(monkeypatch):
    monkeypatch.setattr(baselines, "ESN_SETTINGS", baselines.ESN_SETTINGS[:1])
    monkeypatch.setattr(baselines, "NVAR_SHAPES", [(12, 3)])
    # The estimate covers all products of the quadratic readout, which white noise does not select.
    values = laser().values
    options = {"count": 2, "shots": 64, "transform": "none", "backend": qrp_hw.Simulator()}
    qrp_hw.forecast(values[:100], **options)  # imports and compilation must precede the trace
    budget_bytes = 70 * MEGABYTE
    memory = SimpleNamespace(available=budget_bytes / 0.8)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)

    with pytest.raises(qrp_hw.InputError, match="would fit") as refusal:
        qrp_hw.forecast(values, **options)
    row_count = int(re.search(r"About (\S+)", str(refusal.value))[1].replace(",", ""))
    peak_bytes = measure_peak_bytes(qrp_hw.forecast, values[:row_count], **options)
    assert budget_bytes / 4 < peak_bytes < budget_bytes


def test_memory_estimate_counts_the_gram_matrix(monkeypatch):
    """16 features with 150 lags give a Gram matrix of 47 MB, of which there are several copies."""
    memory = SimpleNamespace(available=400 * MEGABYTE)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    values = np.sin(np.arange(3000))
    options = ForecastOptions(count=16, lags=1, shots=None, transform="none")
    build_experiment(values, None, options)
    with pytest.raises(qrp_hw.InputError, match="would fit"):
        build_experiment(values, None, replace(options, lags=150))
    memory.available = 30 * MEGABYTE
    with pytest.raises(qrp_hw.InputError, match="fewer reservoirs or lags"):
        build_experiment(values, None, replace(options, lags=150))


@pytest.mark.parametrize("baseline", [baselines.fit_nvar, baselines.fit_esn])
def test_baseline_needs_under_2_kilobytes_per_row(monkeypatch, baseline):
    """That is half of the 4 GB that a forecast of 1,000,000 rows may take."""
    monkeypatch.setattr(baselines, "ESN_SETTINGS", baselines.ESN_SETTINGS[:1])
    monkeypatch.setattr(baselines, "NVAR_SHAPES", [(12, 3)])
    row_count = 40_000
    values = np.random.default_rng(0).random((1, row_count, 1))
    targets = np.roll(values[0], -1)
    split = split_series(row_count, horizon=1, test_fraction=0.9, lags=None)
    baseline(values[:, :100], targets[:100], split_series(100, 1, 0.2, None))  # imports
    assert measure_peak_bytes(baseline, values, targets, split) < 2000 * row_count


@linux_only
def test_forked_child_compiles_after_its_parent():
    environment = {key: value for key, value in os.environ.items() if not key.startswith("QISKIT")}
    environment["RAYON_NUM_THREADS"] = "2"
    subprocess.run([sys.executable, "-c", FORK_SCRIPT], env=environment, check=True)
