"""The calls whose stored runs and run keys are fixtures in `v1/`.

Commit 7b3f630 made these calls to write the fixtures, and the tests repeat them with the
current code. They use only the names that the manual shows.
"""

import json
from pathlib import Path

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import DensityMatrix, Statevector
from qiskit_aer.noise import NoiseModel, ReadoutError, depolarizing_error

import qrp_hw

FIXTURE_DIRECTORY = Path(__file__).with_name("v1")
STORE = "qrp-hw-runs"
INPUTS = [0.1, 0.9, 0.4, 0.7, 0.2, 0.5]
FORECAST_COMMAND = (
    "forecast wave.csv --reservoir spec.toml --shots 32 --lags 1 --transform none --json "
    "--controls no_memory,dephased --backend ibm --device ibm_small --max-seconds 90"
)


def submit_mitigated_run():
    """Submit a run with two bases and readout mitigation, which takes one job."""
    backend = qrp_hw.IBM("ibm_small", max_seconds=60)
    reservoir = qrp_hw.brickwall(1, 1, depth=2)
    return qrp_hw.submit(
        reservoir, INPUTS, ["IZ", "IX"], backend=backend, shots=64, mitigation=["readout"]
    )


def submit_split_run():
    """Submit a run that takes three jobs of 32 shots."""
    backend = qrp_hw.IBM("ibm_small", max_seconds=60, limits=qrp_hw.Limits(executions=32))
    reservoir = qrp_hw.brickwall(1, 1, depth=2, seed=1)
    return qrp_hw.submit(reservoir, INPUTS, backend=backend, shots=96, seed=3)


def write_forecast_inputs():
    """Write the files that `FORECAST_COMMAND` reads to the working directory."""
    np.savetxt("wave.csv", np.sin(np.arange(70) / 2.5), fmt="%.4f")
    Path("spec.toml").write_text(
        'version = 1\n[[reservoir]]\nfamily = "brickwall"\n'
        "n_accessible = 1\nn_hidden = 1\ndepth = 1\n"
    )


def build_two_channel_reservoir():
    """Return a reservoir with one input channel in its encoding and another in its step."""
    first = Parameter("a")
    second = Parameter("b")
    encoding = QuantumCircuit(1)
    encoding.ry(3.14 * first, 0)
    step = QuantumCircuit(2)
    step.rxx(0.8, 0, 1)
    step.rz(0.5 * second + 0.25, 0)
    return qrp_hw.Reservoir(
        step, [1], encoding, channels=[first, second], initial_state=Statevector.from_label("+")
    )


def build_noise_model():
    noise_model = NoiseModel()
    noise_model.add_all_qubit_quantum_error(depolarizing_error(0.02, 2), "cx")
    noise_model.add_all_qubit_readout_error(ReadoutError([[0.98, 0.02], [0.05, 0.95]]))
    return noise_model


def build_key_requests():
    """Return, by name, the arguments of `submit` that differ from those of the default request."""
    device = qrp_hw.Calibration.load(FIXTURE_DIRECTORY / "snapshot.json")
    device_backend = qrp_hw.Simulator(device)
    pinned_placement = qrp_hw.Placement(qubits=[[4, 5]])
    copied_placement = qrp_hw.Placement(gap=1, spread=False, copies=2)
    channels = [
        qrp_hw.Noise("damping:0.05", after="layer", qubits="hidden"),
        qrp_hw.Noise("depolarizing:0.01"),
    ]
    quantum_reservoir = qrp_hw.Reservoir(qrp_hw.brickwall(1, 1, depth=2).step, [0])
    preparation = QuantumCircuit(1)
    preparation.ry(0.3, 0)
    states = [Statevector.from_label("+"), DensityMatrix(np.diag([0.75, 0.25])), preparation]
    return {
        "default": {},
        "no_seed": {"seed": None},
        "device": {"backend": device_backend},
        "scaled_device": {"backend": qrp_hw.Simulator(device.scaled(2, idle=0))},
        "pinned_qubits": {"backend": qrp_hw.Simulator(device, placement=pinned_placement)},
        "copies": {"backend": qrp_hw.Simulator(device, placement=copied_placement)},
        "zne": {"backend": device_backend, "mitigation": ["readout", "zne:linear:1/3"]},
        "decoupling": {"backend": device_backend, "mitigation": ["decoupling", "double_reset"]},
        "twirling": {"backend": device_backend, "mitigation": ["twirling", "readout:measured"]},
        "control": {"control": "dephased"},
        "shadows": {"shadows": 3, "observables": ["IX", "IZ"]},
        "window": {"protocol": "window", "window": 2, "observables": ["ZX", "YI"]},
        "noise_channels": {"backend": qrp_hw.Simulator(channels)},
        "aer_noise_model": {"backend": qrp_hw.Aer(build_noise_model())},
        "quantum_inputs": {"reservoir": quantum_reservoir, "inputs": states},
        "two_channels": {
            "reservoir": build_two_channel_reservoir(),
            "inputs": np.reshape(INPUTS * 2, (2, 3, 2)),
        },
        "two_reservoirs": {"reservoir": [qrp_hw.ising(1, 1, slices=1), qrp_hw.haar(1, 1)]},
    }


def compute_run_key(request, store):
    """Submit `request` to the directory `store`, and return the key in its `run.json`."""
    defaults = {
        "reservoir": qrp_hw.brickwall(1, 1, depth=2),
        "inputs": INPUTS,
        "shots": 48,
        "seed": 1,
    }
    run = qrp_hw.submit(**(defaults | request), store=store)
    return json.loads((run.folder / "run.json").read_text())["key"]
