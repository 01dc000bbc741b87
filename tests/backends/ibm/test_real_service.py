"""A check on IBM's own service, for a user with an account. It is billed, for 10 s at most:

    QRP_HW_TEST_DEVICE=ibm_fez pytest tests/backends/ibm/test_real_service.py

The shots are kept in `qrp-hw-runs/self-test`, so an interrupted check resumes and a repeated one is
free. Remove that directory to measure again.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

from qrp_hw import IBM, Reservoir, Run, Simulator, brickwall, run

# Tests are collected before the fixture that hides the user's account runs.
USER_ENVIRONMENT = dict(os.environ)
USER_DIRECTORY = Path.cwd()
DEVICE = os.environ.get("QRP_HW_TEST_DEVICE")
STORE = Path("qrp-hw-runs", "self-test")
MAX_SECONDS = 10
SHOTS = 1000
BITS = np.array([0, 1, 1, 0, 1, 0, 0, 0, 1, 1, 1, 0] * 2, float)


def build_pattern_reservoir():
    """Return a reservoir whose qubits read the input bit, its negation and 0, if resets work."""
    encoding = QuantumCircuit(3)
    step = QuantumCircuit(3)
    encoding.ry(np.pi * Parameter("s"), 0)
    step.cx(0, 1)
    step.x(1)
    return Reservoir(step, [0, 1, 2], encoding)


def run_on_device(device):
    """Run the check's reservoirs on `device`, and print the run directory."""
    reservoirs = [build_pattern_reservoir(), brickwall(1, 1)]
    labels = [["IIZ", "IZI", "ZII"], ["IZ"]]
    backend = IBM(device, MAX_SECONDS)
    features = run(reservoirs, BITS, labels, backend=backend, shots=SHOTS, seed=0, store=STORE)
    print(features.folder)


def check_device(device, environment, directory, prelude=""):
    """Call `run_on_device` in a child process, check the stored shots, and return their features.

    Only the child process gets the account and the network. This process keeps its guards.
    """
    code = f"{prelude}\nimport runpy\nrunpy.run_path({__file__!r})['run_on_device']({device!r})"
    options = {"env": environment, "cwd": directory, "stdout": subprocess.PIPE, "text": True}
    stdout = subprocess.run([sys.executable, "-c", code], check=True, **options).stdout
    stored = Run.load(directory / stdout.splitlines()[-1])
    features = stored.features()
    signs = 1 - 2 * BITS
    assert features.shots == SHOTS
    expected = np.column_stack([signs, -signs, np.ones(len(BITS))])
    assert (features.values[:, :3] * expected).min() > 0.4, "The bits are not the pattern."
    simulated = Simulator(stored.program.device).exact(stored.program, lambda _: None)
    assert np.corrcoef(features.values[:, 3], simulated[:, 3])[0, 1] > 0.7
    assert stored.billed_seconds <= MAX_SECONDS
    return features


@pytest.mark.skipif(not DEVICE, reason="It spends QPU time. Name a device in QRP_HW_TEST_DEVICE.")
def test_the_check_passes_on_the_real_service():
    assert check_device(DEVICE, USER_ENVIRONMENT, USER_DIRECTORY).measured


def test_the_check_passes_on_the_fake_server(server_without_delays, tmp_path):
    server_without_delays.simulate_noise = True
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    guard = "import fake_ibm\nfake_ibm.block_network()"
    assert not check_device("ibm_small", environment, tmp_path, guard).measured
    assert [(job.status, job.max_execution_time) for job in server_without_delays.jobs] == [
        ("Completed", MAX_SECONDS)
    ]
    assert server_without_delays.billed_seconds < 3
