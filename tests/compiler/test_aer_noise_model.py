"""Noise model errors attach as in Aer, which runs the same model here as the oracle."""

import numpy as np
import oracle
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit.library import CXGate
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Pauli
from qiskit_aer import AerSimulator
from qiskit_aer import noise as aer

from qrp_hw import Aer, InputError, Reservoir, Simulator, brickwall, run


def simulate_with_aer(reservoir, inputs, labels, model):
    """Return the expectation values of `labels` under `model`, shape (inputs, labels)."""
    circuit = QuantumCircuit(reservoir.n_qubits)
    for t, value in enumerate(inputs):
        circuit.reset(reservoir.accessible)
        encoding = reservoir.encoding.assign_parameters([value])
        circuit.compose(encoding, reservoir.accessible, inplace=True)
        circuit.compose(reservoir.step, inplace=True)
        circuit.save_density_matrix(label=str(t))
    simulator = AerSimulator(method="density_matrix", noise_model=model, enable_truncation=False)
    saved = simulator.run(circuit).result().data(0)
    states = (saved[str(t)] for t in range(len(inputs)))
    return [[state.expectation_value(Pauli(label)).real for label in labels] for state in states]


def build_encoding():
    """Return a one-qubit encoding of only `sx` and `rz` gates, which needs no translation."""
    circuit = brickwall(1, 0).encoding.copy_empty_like()
    circuit.sx(0)
    circuit.rz(brickwall(1, 0).channels[0] * 3, 0)
    circuit.sx(0)
    return circuit


@pytest.mark.parametrize("backend", [Simulator, Aer])
def test_local_errors_labels_and_qubit_order_match_aer(backend):
    rng = np.random.default_rng(0)
    model = aer.NoiseModel()
    step = QuantumCircuit(3)

    def make_random_error(n_qubits):
        return aer.QuantumError(oracle.make_random_channel(n_qubits, rng))

    model.add_all_qubit_quantum_error(make_random_error(2), "cx")
    model.add_quantum_error(make_random_error(2), "cx", [2, 0], warnings=False)
    model.add_all_qubit_quantum_error(make_random_error(2), "special")
    model.add_quantum_error(make_random_error(1), "sx", [2])
    model.add_quantum_error(make_random_error(1), "reset", [2])
    step.sx([0, 1])
    step.cx([2, 0, 1], [0, 2, 0])
    step.append(CXGate(label="special"), [1, 2])
    step.append(CXGate(label="unknown"), [0, 1])
    reservoir = Reservoir(step, [2], build_encoding())
    labels = ["ZII", "ZZZ", "IZI"]
    actual = run(reservoir, [0.2, 0.5, 0.9], labels, backend=backend(model)).values
    np.testing.assert_allclose(
        actual, simulate_with_aer(reservoir, [0.2, 0.5, 0.9], labels, model), atol=1e-10
    )


def test_a_model_from_a_backend_relaxes_delays():
    model = aer.NoiseModel.from_backend(GenericBackendV2(2, seed=1), readout_error=False)
    model._local_quantum_errors.pop("measure", None)
    step = QuantumCircuit(2)
    step.cx(0, 1)
    step.delay(200_000, 1)
    step.cx(1, 0)
    reservoir = Reservoir(step, [0], build_encoding())
    actual = run(reservoir, [0.1, 0.6], backend=Simulator(model)).values
    np.testing.assert_allclose(
        actual, simulate_with_aer(reservoir, [0.1, 0.6], ["IZ"], model), atol=1e-10
    )
    assert abs(actual - run(reservoir, [0.1, 0.6]).values).max() > 0.05


def test_gates_outside_the_basis_are_translated():
    model = aer.NoiseModel()
    step = QuantumCircuit(2)
    model.add_all_qubit_quantum_error(aer.depolarizing_error(0.1, 2), "cx")
    step.rzz(0.3, 0, 1)
    reservoir = Reservoir(step, [0], brickwall(1, 0).encoding)
    actual = run(reservoir, [0.2], backend=Simulator(model)).values.item()
    assert actual == pytest.approx(0.9**2 * np.cos(0.2 * np.pi))


@pytest.mark.parametrize("backend", [Simulator, Aer])
def test_readout_error_composes_with_a_quantum_error_on_measure(backend):
    model = aer.NoiseModel()
    model.add_all_qubit_readout_error([[0.9, 0.1], [0.3, 0.7]])
    model.add_all_qubit_quantum_error(aer.amplitude_damping_error(0.2), "measure")
    reservoir = Reservoir(QuantumCircuit(1), [0], brickwall(1, 0).encoding)
    expected = pytest.approx([0.8, 0.2 * 0.8 + 0.8 * -0.4], abs=0.025)
    for shots in (None, 20_000):
        actual = run(reservoir, [0, 1], backend=backend(model), shots=shots, seed=0)
        assert actual.values.ravel() == expected


@pytest.mark.parametrize(("gate", "qubits"), [("ecr", [0, 1]), ("cx", [5, 6]), (None, None)])
def test_model_without_applicable_errors_is_rejected(gate, qubits):
    model = aer.NoiseModel(["u", "ry", "cz"])
    if gate:
        model.add_quantum_error(aer.depolarizing_error(0.1, 2), gate, qubits)
    with pytest.raises(InputError, match="None of the noise model's errors attaches"):
        run(brickwall(1, 1), [0.5], backend=Simulator(model))
