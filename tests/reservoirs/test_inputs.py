"""Row selection of classical and quantum inputs."""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.quantum_info import Statevector

from qrp_hw.reservoirs.inputs import ClassicalInputs, QuantumInputs, parse_inputs


def test_select_rows_keeps_the_channels_of_classical_inputs():
    inputs = parse_inputs([[0.0, 0.1], [0.2, 0.3], [0.4, 0.5]])
    selected = inputs.select_rows(np.array([2, 0]), (2,))
    assert isinstance(selected, ClassicalInputs)
    assert selected.coordinate_count == 2
    assert selected.data.tolist() == [[0.4, 0.5], [0.0, 0.1]]


def test_select_rows_keeps_each_state_with_its_circuit():
    flip = QuantumCircuit(1)
    flip.x(0)
    inputs = parse_inputs([Statevector.from_label("0"), Statevector.from_label("+"), flip])
    selected = inputs.select_rows(np.array([2, 0]), (2,))
    assert isinstance(selected, QuantumInputs)
    assert selected.n_qubits == 1
    assert selected.coordinate_count == 3
    assert selected.data[:, 1, 1].tolist() == [1, 0]
    assert selected.circuits == (flip, None)
