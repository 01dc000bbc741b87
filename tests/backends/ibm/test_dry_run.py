"""IBM's dry run, with the real client against the fake server."""

from pathlib import Path

import numpy as np
import pytest
from fake_ibm import HiddenLimits
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qrp_hw import IBM, InputError, Limits, Simulator, brickwall, dry_run, run

INPUTS = np.random.default_rng(0).random(12)
RESERVOIR = brickwall(1, 1)


@pytest.fixture
def server(server_without_delays):
    server_without_delays.has_mock_devices = True
    return server_without_delays


def test_dry_run_prices_the_jobs_and_neither_reads_nor_stores_shots(server):
    server.pending_metrics_calls = 2
    server.billing_factor = 2
    server.fail_next("expired_token", "GET /jobs/{id}")
    backend = IBM("small", 0, limits=Limits(executions=100), rep_delay=1e-3)
    result = dry_run(RESERVOIR, INPUTS, backend=backend, shots=200, controls=["no_memory"])

    assert result.passed
    assert [job.device for job in server.jobs] == ["mock_small"] * 4
    assert {job.size.rep_delay for job in server.jobs} == {1e-3}
    assert result.seconds == pytest.approx(2 * result.estimate, rel=0.01)
    assert "4 of 4 jobs passed" in str(result)
    assert server.billed_seconds == 0
    assert not any(path.endswith("/results") for _, path in server.requests)
    assert not list(Path().iterdir())


def test_a_run_after_a_dry_run_takes_its_own_shots(server):
    backend = IBM("least_busy", 100)
    result = dry_run(RESERVOIR, INPUTS, backend=backend, shots=200)
    features = run(RESERVOIR, INPUTS, backend=backend, shots=200)
    assert [job.device for job in server.jobs] == ["mock_small", "ibm_small"]
    assert result.seconds == pytest.approx(server.billed_seconds)
    assert np.abs(features.values - run(RESERVOIR, INPUTS).values).max() < 4 / np.sqrt(200)


def test_dry_run_reports_each_rejection(server):
    server.max_executions = 10
    result = dry_run(RESERVOIR, INPUTS, backend=IBM("small", 0), shots=200)
    assert (result.passed, result.seconds) == (False, None)
    assert "Job job-0000 failed: Error code 1520" in str(result)

    server.hidden_limits = HiddenLimits(payload_bytes=10)
    result = dry_run(RESERVOIR, INPUTS, backend=IBM("small", 0), shots=200)
    assert "413" in result.jobs[0].error


def test_dry_run_is_refused_without_a_mock_device(server_without_delays):
    with pytest.raises(InputError, match="Flex, Premium and On-Prem"):
        dry_run(RESERVOIR, INPUTS, backend=IBM("small", 100), shots=200)
    for backend in (Simulator(), IBM(FakeManilaV2(), 100)):
        with pytest.raises(InputError, match="needs a device of IBM's service"):
            dry_run(RESERVOIR, INPUTS, backend=backend, shots=200)
    assert not server_without_delays.jobs
