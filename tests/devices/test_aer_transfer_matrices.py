"""The transfer matrices of Aer errors, against Qiskit's superoperators."""

import numpy as np
import pytest
from qiskit.circuit.library import CXGate, HGate, PauliGate, RXGate, SGate
from qiskit.quantum_info import PTM, Kraus, random_quantum_channel, random_unitary
from qiskit_aer import noise

from qrp_hw.devices.aer_transfer_matrices import compute_error_ptm

RELAXATION = noise.thermal_relaxation_error(100, 80, 10, 0.1)
KRAUS_RELAXATION = noise.thermal_relaxation_error(100, 150, 10)
ERRORS = [
    noise.depolarizing_error(0.1, 1),
    noise.depolarizing_error(0.1, 2).compose(RELAXATION.tensor(KRAUS_RELAXATION)),
    noise.pauli_error([("XZ", 0.3), ("IY", 0.7)]),
    noise.pauli_error([("XZI", 0.3), ("IYY", 0.7)]),
    noise.reset_error(0.1, 0.2),
    noise.coherent_unitary_error(random_unitary(4, seed=1).data),
    noise.QuantumError(Kraus(random_quantum_channel(4, rank=3, seed=0))),
    noise.QuantumError(
        [
            ([(HGate(), [1]), (CXGate(), [1, 0]), (SGate(), [0])], 0.6),
            ([(RXGate(0.3), [1]), (PauliGate("XY"), [1, 0])], 0.4),
        ]
    ),
]


@pytest.mark.parametrize("error", ERRORS)
def test_error_ptm_matches_qiskit(error):
    expected = PTM(error.to_quantumchannel()).data.real
    np.testing.assert_allclose(compute_error_ptm(error), expected, rtol=0, atol=1e-14)
