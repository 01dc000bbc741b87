"""A failure that can be predicted is reported before any job is sent."""

import numpy as np
import pytest
from fake_ibm import Device

import qrp_hw
from qrp_hw import IBM, InputError

WAVE = np.sin(np.arange(100) / 2.5)


@pytest.fixture
def server(server_without_delays, monkeypatch):
    """The fake server with a 40-qubit device. It never executes a job, and a wait fails."""

    def fail_on_wait(_):
        pytest.fail("A job was sent.")

    server_without_delays.add_device(Device.build_linear("ibm_large", qubits=40))
    server_without_delays.is_queue_paused = True
    monkeypatch.setattr("qrp_hw.execution.polling.sleep", fail_on_wait)
    return server_without_delays


def test_a_pilot_that_cannot_be_simulated_is_refused(server):
    reservoir = qrp_hw.brickwall(1, 39)
    with pytest.raises(InputError, match="pilot.*nothing was sent"):
        qrp_hw.submit(reservoir, [0.1, 0.9], backend=IBM("ibm_large", 100, pilot=True), shots=64)
    assert not server.jobs


def test_a_pilot_too_small_to_pass_is_refused(server):
    backend = IBM("ibm_small", 100, pilot=True)
    with pytest.raises(InputError, match="pilot of 32 shots.*nothing was sent"):
        qrp_hw.submit(qrp_hw.brickwall(1, 1), [0.4, 0.5, 0.6], backend=backend, shots=64)
    assert not server.jobs


def test_a_forecast_whose_control_cannot_be_simulated_is_refused(server):
    reservoir = qrp_hw.brickwall(1, 39, virtual_nodes=2)  # clusters take no virtual nodes
    with pytest.raises(InputError, match=r'nothing was sent.*controls=\["no_memory"\]'):
        qrp_hw.forecast(WAVE, reservoir, backend=IBM("ibm_large", 100), shots=64)
    assert not server.jobs


def test_a_forecast_whose_eigentasks_cannot_be_computed_is_refused(server):
    backend = IBM("ibm_small", 100)
    with pytest.raises(InputError, match="needs the product"):
        qrp_hw.forecast(WAVE, qrp_hw.brickwall(5, 1), backend=backend, shots=64, eigentasks=True)
    assert not server.jobs


def test_a_result_too_large_to_decode_is_refused(server, monkeypatch):
    monkeypatch.setattr("qrp_hw.utils.memory.get_memory_budget", lambda *_: 50e6)
    reservoir = qrp_hw.brickwall(4, 1)
    with pytest.raises(InputError, match=r"40,000,000 bits.*result_bits=16666666\b"):
        qrp_hw.submit(reservoir, WAVE, backend=IBM("ibm_small", 500), shots=100_000)
    assert not server.jobs

    backend = IBM("ibm_small", 500, limits=qrp_hw.Limits(result_bits=16_666_666))
    qrp_hw.submit(reservoir, WAVE, backend=backend, shots=100_000)
    assert len(server.jobs) == 3
