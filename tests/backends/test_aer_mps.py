"""Aer's matrix-product-state method samples reservoirs that are too wide for a state vector."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit_aer.noise import NoiseModel

from qrp_hw import Aer, InputError, Reservoir, Simulator, brickwall, run

METHOD = "matrix_product_state"


def test_mps_shots_agree_with_exact_values_under_noise():
    # The qubits are reordered for the chain, so each needs its own readout error.
    noise_model = NoiseModel()
    noise_model.add_readout_error([[0.6, 0.4], [0.0, 1.0]], [0])
    reservoir = brickwall(2, 2, seed=1)
    inputs = [0.2, 0.9]
    expected = run(reservoir, inputs, backend=Simulator(noise_model)).values
    features = run(reservoir, inputs, backend=Aer(noise_model, METHOD), shots=1500, seed=0)
    assert (abs(features.values - expected) < 4 * features.stderr).all()
    assert METHOD in features.backend


def test_mps_samples_sixty_qubits():
    # Each hidden qubit swaps with its accessible qubit, which delays the input by one step.
    step = QuantumCircuit(60)
    step.swap(range(30), range(30, 60))
    encoding = QuantumCircuit(30)
    encoding.rx(np.pi * Parameter("u"), range(30))
    reservoir = Reservoir(step, range(30), encoding)
    inputs = [1.0, 0.0, 1.0]
    features = run(reservoir, inputs, "Z@accessible", backend=Aer(method=METHOD), shots=2)
    np.testing.assert_array_equal(features.values, np.tile([[1], [-1], [1]], 30))
    with pytest.raises(InputError, match=METHOD):
        run(reservoir, inputs, "Z@accessible", backend=Aer(), shots=2)


def test_mps_refuses_exact_values_and_an_unknown_method():
    with pytest.raises(InputError, match="only samples shots"):
        run(brickwall(1, 1), [0.1], backend=Aer(method=METHOD))
    with pytest.raises(InputError, match="method must be one of"):
        Aer(method="mps")
