"""Under an Aer `NoiseModel`, every two-qubit gate has its coupler's error or is rejected."""

import numpy as np
import pytest
from qiskit import QuantumCircuit, qasm3
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Pauli, Statevector
from qiskit_aer.noise import NoiseModel, depolarizing_error

import qrp_hw
from qrp_hw import Aer, InputError, Reservoir, Simulator

LABELS = ["IIZ", "IZI", "IZZ"]


def make_model(gate_name, qubits=(1, 0), extra_basis=()):
    """Return a noise model whose only error is 20% depolarizing on `gate_name` at `qubits`."""
    model = NoiseModel(basis_gates=["rz", "sx", "x", *extra_basis])
    model.add_quantum_error(depolarizing_error(0.2, 2), gate_name, qubits)
    return model


def make_step(gate_name, *arguments):
    """Return a three-qubit step with the gate `gate_name(*arguments)` between rotations."""
    step = QuantumCircuit(3)
    step.u(0.5, 0.2, 0, 0)
    step.u(1.1, 0.7, 0, 1)
    getattr(step, gate_name)(*arguments)
    step.rx(0.6, [0, 1])
    return step


def assert_error_count(step, backend, error_count):
    """Assert that `backend` applies the error of `make_model` `error_count` times in `step`.

    Two-qubit depolarizing commutes with all gates on its pair, and scales each value by 0.8.
    """
    ideal = np.array([Statevector(step).expectation_value(Pauli(label)).real for label in LABELS])
    actual = qrp_hw.run(Reservoir(step, range(3)), [0.0], LABELS, backend=backend).values[0]
    np.testing.assert_allclose(actual, 0.8**error_count * ideal, atol=1e-9)


@pytest.mark.parametrize("model_gate", ["ecr", "cx", "cz"])
@pytest.mark.parametrize(
    ("gate", "error_count"),
    [(("cz", 0, 1), 1), (("cx", 0, 1), 1), (("ecr", 0, 1), 1), (("swap", 0, 1), 3)],
)
def test_gate_against_the_coupler_direction_gets_the_coupler_error(gate, error_count, model_gate):
    assert_error_count(make_step(*gate), Simulator(make_model(model_gate)), error_count)


def test_aer_reverses_gates_too():
    assert_error_count(make_step("cz", 0, 1), Aer(make_model("ecr")), 1)


def test_translation_avoids_a_basis_gate_without_errors():
    model = make_model("ecr", extra_basis=["cx"])
    assert_error_count(make_step("cz", 0, 1), Simulator(model), 1)
    step = make_step("cz", 0, 1)
    step.cx(0, 1)  # a basis gate is not translated
    assert_error_count(step, Simulator(model), 1)


def test_each_coupler_uses_its_noisy_gate():
    model = make_model("ecr")
    model.add_quantum_error(depolarizing_error(0.5, 2), "cx", [1, 2])
    assert_error_count(make_step("cx", 0, 1), Simulator(model), 1)


@pytest.mark.parametrize("gate", [("ecr", 0, 1), ("rzz", 0.4, 0, 1)])
def test_an_exported_definition_keeps_the_standard_gates_error(gate):
    step = qasm3.loads(qasm3.dumps(make_step(*gate)))
    assert_error_count(step, Simulator(make_model(gate[0], extra_basis=["cx"])), 1)


@pytest.mark.parametrize("backend_class", [Simulator, Aer])
def test_uncoupled_pair_requires_allow_uncoupled(backend_class):
    step = make_step("cz", 1, 0)
    step.cz(0, 2)
    with pytest.raises(InputError, match=r"qubits \[0, 2\].*allow_uncoupled=True"):
        assert_error_count(step, backend_class(make_model("cz")), 1)
    assert_error_count(step, backend_class(make_model("cz"), allow_uncoupled=True), 1)


def test_model_from_a_backend_rejects_an_uncoupled_pair():
    model = NoiseModel.from_backend(GenericBackendV2(3, coupling_map=[[0, 1], [1, 2]], seed=1))
    with pytest.raises(InputError, match=r"qubits \[0, 2\]"):
        qrp_hw.run(Reservoir(make_step("cx", 0, 2), [0]), [0.0], backend=Simulator(model))
