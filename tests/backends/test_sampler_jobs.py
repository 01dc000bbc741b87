"""The jobs of `SamplerBackend`: killed processes, retrieval, failures and `max_shots`."""

import copy
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
from qiskit.primitives import BackendSamplerV2
from qiskit.providers import JobStatus
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer.primitives import SamplerV2

from qrp_hw import InputError, Limits, Run, SamplerBackend, Simulator, brickwall, run, submit
from qrp_hw.storage.run_directory import RunDirectory
from tests.backends.fake_providers import Provider, RetrievingProvider, StoredJob
from tests.backends.test_sampler_backend import INPUTS, RESERVOIR, assert_within_shot_noise

# Each forked child is killed in the simulation of its second job.
KILL_SCRIPT = """
import os, signal, sys
from qiskit_aer import AerSimulator
from tests.backends.test_sampler_jobs import SIMULATORS, run_simulator

def run_or_kill(*arguments, run=AerSimulator.run, calls=[], **options):
    calls.append(None)
    if len(calls) == 2:
        assert not any(name.startswith("qiskit_ibm") for name in sys.modules)
        os.kill(os.getpid(), signal.SIGKILL)
    return run(*arguments, **options)

AerSimulator.run = run_or_kill
for name in SIMULATORS:
    if os.fork() == 0:
        run_simulator(name, sys.argv[1])
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""
SIMULATORS = {"generic": lambda: GenericBackendV2(3, seed=1), "aer": lambda: SamplerV2(seed=1)}


def run_simulator(name, directory):
    backend = SamplerBackend(SIMULATORS[name](), max_shots=240, limits=Limits(shots=60))
    store = Path(directory) / name
    return backend, run(RESERVOIR, INPUTS, backend=backend, shots=180, seed=1, store=store)


def run_provider(device, store, max_shots, shots=30):
    backend = SamplerBackend(device, max_shots=max_shots, limits=Limits(shots=10))
    return run(RESERVOIR, INPUTS[:3], backend=backend, shots=shots, store=store)


def interrupt_call(monkeypatch, owner, name, *, after=False):
    """Make the next call of the method `name` raise `KeyboardInterrupt`, before or after it."""
    method = getattr(owner, name)

    def interrupt(*arguments, **options):
        monkeypatch.setattr(owner, name, method)
        if after:
            method(*arguments, **options)
        raise KeyboardInterrupt

    monkeypatch.setattr(owner, name, interrupt)


def test_a_killed_run_resumes_and_imports_no_ibm_client(tmp_path, caplog):
    command = [sys.executable, "-c", KILL_SCRIPT, str(tmp_path)]
    root = Path(__file__).parents[2]
    process = subprocess.run(command, cwd=root, capture_output=True, text=True, check=True)
    assert process.stdout.split() == [str(-signal.SIGKILL)] * 2, process.stderr
    for name in SIMULATORS:
        backend, features = run_simulator(name, tmp_path)
        assert features.shots == 180
        expected = run(RESERVOIR, INPUTS, backend=Simulator(backend.calibration))
        assert_within_shot_noise(features, expected)
        states = [job.state for job in Run.load(features.folder).jobs]
        assert states == ["done", "failed", "done", "done"]
    assert caplog.text.count("is lost") == 2


def test_a_job_is_retrieved_and_not_sent_again(tmp_path, monkeypatch):
    provider = RetrievingProvider(tmp_path / "provider")
    interrupt_call(monkeypatch, StoredJob, "status")
    with pytest.raises(KeyboardInterrupt):
        run_provider(BackendSamplerV2(backend=provider), tmp_path, max_shots=30)
    stored_run = Run.load(tmp_path)
    assert list(stored_run.jobs[0].submissions) == ["job-0"]
    assert stored_run.resume_command.startswith("qrp_hw.Run.load(")
    with pytest.raises(InputError, match=r"needs its SamplerBackend\(trap\)"):
        stored_run.resume()
    with pytest.raises(InputError, match="cannot be pooled with them"):
        Run.load(tmp_path, SamplerBackend(SamplerV2())).resume()

    resumed_run = Run.load(tmp_path, SamplerBackend(provider, max_shots=30)).resume().wait()
    assert (resumed_run.features().shots, provider.count_jobs()) == (30, 3)


@pytest.mark.parametrize(
    ("provider_class", "owner", "name", "after"),
    [
        (RetrievingProvider, Provider, "run", True),
        (Provider, StoredJob, "result", False),
        (Provider, RunDirectory, "save_shots", False),
    ],
)
def test_a_lost_job_is_reported_and_counted(
    tmp_path, monkeypatch, caplog, provider_class, owner, name, after
):
    provider = provider_class(tmp_path / "provider")
    interrupt_call(monkeypatch, owner, name, after=after)
    with pytest.raises(KeyboardInterrupt):
        run_provider(provider, tmp_path, max_shots=30)
    with pytest.raises(InputError, match=r"earlier jobs took 10.*at least 40"):
        run_provider(provider, tmp_path, max_shots=30)
    assert "is lost" in caplog.text
    assert provider.count_jobs() == 1
    assert run_provider(provider, tmp_path, max_shots=40).shots == 30
    assert provider.count_jobs() == 4


def test_max_shots_counts_controls_earlier_runs_and_copies(tmp_path):
    provider = Provider(tmp_path / "provider")
    backend = SamplerBackend(provider, max_shots=25)
    options = {"backend": backend, "store": tmp_path, "controls": ["no_memory"]}
    with pytest.raises(InputError, match="needs 26 shots"):
        submit(RESERVOIR, [0.5], shots=13, **options)
    submit(RESERVOIR, [0.5], shots=10, **options)
    with pytest.raises(InputError, match="earlier jobs took 20"):
        run(RESERVOIR, [0.7], backend=copy.deepcopy(backend), shots=6, store=tmp_path)
    with pytest.raises(InputError, match="earlier jobs took 20"):
        run(RESERVOIR, [0.5], backend=SamplerBackend(provider, None, 25), shots=16, store=tmp_path)
    assert provider.count_jobs() == 2


def test_a_failed_job_shows_its_reason_and_is_not_retried(tmp_path, monkeypatch):
    provider = RetrievingProvider(tmp_path / "provider")
    monkeypatch.setattr(StoredJob, "status", lambda _: JobStatus.ERROR)
    monkeypatch.setattr(StoredJob, "result", Mock(side_effect=RuntimeError("ion lost")))
    with pytest.raises(InputError, match=r"job-0 failed \(RuntimeError: ion lost"):
        run_provider(provider, tmp_path, max_shots=100, shots=10)
    assert provider.count_jobs() == 1


def test_a_queued_job_is_cancelled_from_a_new_backend(tmp_path, monkeypatch):
    provider = RetrievingProvider(tmp_path / "provider")
    statuses = [JobStatus.VALIDATING]
    monkeypatch.setattr(StoredJob, "status", lambda _: statuses[-1])
    cancel = Mock(side_effect=lambda: statuses.append(JobStatus.CANCELLED))
    monkeypatch.setattr(StoredJob, "cancel", cancel, raising=False)
    submit(RESERVOIR, [0.5], backend=SamplerBackend(provider, None, 8), shots=8, store=tmp_path)
    stored_run = Run.load(tmp_path, SamplerBackend(provider, None, 8))
    assert stored_run.status() == "pending"
    assert [job.state for job in stored_run.cancel().jobs] == ["cancelled"]
    assert cancel.call_count == 1


def test_a_version_2_run_is_found_by_its_call(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "formats/v2/sampler-run", tmp_path / "run")
    backend = SamplerBackend(Provider(tmp_path / "provider"), max_shots=0)
    features = run(brickwall(1, 1), [0.1, 0.7], backend=backend, shots=16, store=tmp_path)
    assert (features.folder.name, features.shots, features.measured) == ("run", 16, None)
    assert "durations" in features.program.device.unreported


def test_a_failed_download_keeps_the_job(tmp_path, monkeypatch):
    provider = RetrievingProvider(tmp_path / "provider")
    with monkeypatch.context() as patch:
        patch.setattr(StoredJob, "result", Mock(side_effect=ConnectionError))
        with pytest.raises(InputError, match="Could not read job job-0"):
            run_provider(provider, tmp_path, max_shots=10, shots=10)
    assert run_provider(provider, tmp_path, max_shots=10, shots=10).shots == 10
    assert provider.count_jobs() == 1
