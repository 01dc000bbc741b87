"""A backend that uses only exported names gets `run`, the store, resuming and `forecast`."""

import inspect

import numpy as np
import pytest
from qiskit_aer.primitives import SamplerV2

import qrp_hw
from qrp_hw import Backend, Calibration, InputError, JobRequest, Run, RunError

INPUTS = [0.1, 0.7, 0.4, 0.9]


def use_standard_readout(circuit):
    """Return `circuit` with `measure` and `reset` for IBM's variants, which Aer does not know."""
    result = circuit.copy_empty_like()
    for instruction in circuit.data:
        if not instruction.name.startswith(("measure", "reset")):
            result.append(instruction)
        if instruction.name.startswith("measure"):
            result.measure(instruction.qubits, instruction.clbits)
        if "reset" in instruction.name:
            result.reset(instruction.qubits)
    return result


class QueueService:
    """Stands for a remote service. It outlives the backend objects, and runs jobs without noise."""

    def __init__(self):
        self.jobs = {}
        self.status = "DONE"
        self.loses_reply = False

    def create_job(self, pubs, tag):
        job_id = f"job-{len(self.jobs)}"
        sampler = SamplerV2(seed=len(self.jobs) * 10**6)
        pubs = [
            (use_standard_readout(pub.circuit), pub.parameter_values, pub.shots) for pub in pubs
        ]
        self.jobs[job_id] = {"tag": tag, "results": list(sampler.run(pubs).result())}
        if self.loses_reply:
            raise ConnectionError("The reply was lost.")
        return job_id


class QueueBackend(Backend):
    kind = "Queue"
    service: QueueService

    def submit(self, job: JobRequest):
        return self.service.create_job(job.pubs, job.tag)

    def find_jobs(self, tag):
        return [job_id for job_id, job in self.service.jobs.items() if job["tag"] == tag]

    def poll(self, job_id):
        return self.service.status

    def fetch(self, job_id):
        return self.service.jobs[job_id]["results"]


class BilledQueueBackend(QueueBackend):
    kind = "BilledQueue"
    is_billed = True


@pytest.fixture
def service(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("qrp_hw.execution.polling.MIN_POLL_SECONDS", 0.001)
    monkeypatch.setattr(QueueBackend, "service", QueueService(), raising=False)
    return QueueBackend.service


def submit_run(backend=None, shots=500):
    backend = backend or QueueBackend(Calibration.load("fez"))
    return qrp_hw.submit(qrp_hw.brickwall(1, 1), INPUTS, backend=backend, shots=shots, seed=1)


def test_the_backend_has_under_60_lines():
    assert len(inspect.getsourcelines(QueueBackend)[0]) < 60


def test_run_matches_exact_values_and_is_stored(service):
    reservoir = qrp_hw.brickwall(1, 1)
    options = {"backend": QueueBackend(Calibration.load("fez")), "shots": 2000, "seed": 1}
    features = qrp_hw.run(reservoir, INPUTS, **options)
    expected = qrp_hw.run(reservoir, INPUTS).values
    np.testing.assert_allclose(features.values, expected, atol=5 / np.sqrt(2000))
    assert (features.backend, features.measured) == ("QueueBackend(fez)", None)

    repeated = qrp_hw.run(reservoir, INPUTS, **options)
    np.testing.assert_array_equal(repeated.values, features.values)
    assert len(service.jobs) == 1


def test_a_loaded_run_resumes_a_queued_job(service):
    service.status = "QUEUED"
    directory = submit_run().folder
    assert Run.load(directory).resume().status() == "pending"

    service.status = "DONE"
    assert Run.load(directory).resume().wait().features().shots == 500
    assert len(service.jobs) == 1


def test_a_job_whose_reply_was_lost_is_not_sent_again(service):
    service.loses_reply = True
    with pytest.raises(ConnectionError):
        submit_run()
    run = Run.load("qrp-hw-runs")
    assert [job.state for job in run.jobs] == ["sending"]

    assert run.resume().wait().features().shots == 500
    assert len(service.jobs) == 1


def test_a_failed_job_is_replaced_only_by_resume(service):
    service.status = "ERROR"
    run = submit_run()
    with pytest.raises(RunError, match="failed"):
        run.wait()
    assert len(service.jobs) == 1

    service.status = "DONE"
    assert run.resume().wait().finished
    assert len(service.jobs) == 2


def test_a_run_is_not_resumed_on_another_device(service):
    service.status = "ERROR"
    directory = submit_run().folder
    other_device = Calibration.load("fez").model_copy(update={"name": "other"})
    with pytest.raises(InputError, match="cannot be pooled with"):
        Run.load(directory, QueueBackend(other_device)).resume()
    assert len(service.jobs) == 1


def test_a_billed_backend_keeps_its_cap_after_loading(service):
    backend = BilledQueueBackend(Calibration.load("fez"))
    backend.max_seconds = 0
    with pytest.raises(InputError, match="nothing was sent"):
        submit_run(backend)
    assert not service.jobs

    backend.max_seconds = 30
    assert Run.load(submit_run(backend).folder).backend.max_seconds == 30


def test_a_finished_run_is_readable_without_its_backend_class(service, monkeypatch):
    run = submit_run().wait()
    monkeypatch.setattr("qrp_hw.backends.registry.BACKEND_CLASSES", {})
    loaded_run = Run.load(run.folder)
    np.testing.assert_array_equal(loaded_run.features().values, run.features().values)
    with pytest.raises(InputError, match="kind='Queue'"):
        loaded_run.resume()


def test_forecast_runs_on_the_backend_once(service, monkeypatch):
    monkeypatch.setattr("qrp_hw.learning.baselines.ESN_UNITS", 10)
    series = np.sin(0.4 * np.arange(120))
    backend = QueueBackend(Calibration.load("fez"))
    options = {"reservoir": qrp_hw.brickwall(1, 1), "backend": backend, "shots": 64, "seed": 1}
    result = qrp_hw.forecast(series, **options)
    job_count = len(service.jobs)
    assert job_count > 0
    assert result.run.finished
    assert result.features.backend == "QueueBackend(fez)"

    repeated = qrp_hw.forecast(series, **options)
    np.testing.assert_array_equal(repeated.features.values, result.features.values)
    assert len(service.jobs) == job_count
