"""A custom gate is simulated by its definition, even if it has a reserved name."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import AnnotatedOperation, ControlModifier, Parameter
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import Operator, Pauli, Statevector
from qiskit_aer.noise import NoiseModel, depolarizing_error

import qrp_hw
from qrp_hw import Aer, Calibration, Noise, Reservoir, Simulator

OTHER_NAMES = ["barrier", "unitary", "noise", "initialize", "PauliEvolution", "if_else", "mcx"]
ALL_NAMES = [*get_standard_gate_name_mapping(), *OTHER_NAMES]
SPECIAL_NAMES = ["cx", "rz", "rzz", "swap", "delay", "measure", "reset", *OTHER_NAMES]


def make_definition(name="block"):
    definition = QuantumCircuit(2, name=name)
    definition.ry(0.7, 0)
    definition.cx(0, 1)
    definition.rx(0.4, 0)
    return definition


def make_circuit(names):
    """Return one custom gate for each name, or for `None` the gates of the same definition."""
    circuit = QuantumCircuit(2)
    for name in names:
        if name is None:
            circuit.compose(make_definition(), inplace=True)
        else:
            circuit.append(make_definition(name).to_gate(), [0, 1])
    return circuit


def make_noise_model():
    model = NoiseModel()
    model.add_all_qubit_quantum_error(depolarizing_error(0.02, 2), "cx")
    model.add_all_qubit_quantum_error(depolarizing_error(0.01, 1), "sx")
    return model


def compute_expected_values(circuit):
    """Return the exact <IZ> and <ZY> of the state that `circuit` prepares."""
    return [Statevector(circuit).expectation_value(Pauli(label)).real for label in ("IZ", "ZY")]


def run_step(step, backend=None):
    """Return <IZ> and <ZY> after one time step of a reservoir with this two-qubit `step`."""
    reservoir = Reservoir(step, [0, 1])
    return qrp_hw.run(reservoir, [0.0], ["IZ", "ZY"], backend=backend).values[0]


@pytest.mark.parametrize("backend_class", [Simulator, Aer])
def test_every_reserved_name_runs_its_definition(backend_class):
    expected = compute_expected_values(make_circuit([None] * len(ALL_NAMES)))
    assert run_step(make_circuit(ALL_NAMES), backend_class()) == pytest.approx(expected)


@pytest.mark.parametrize("noise_kind", ["device", "model"])
def test_noise_does_not_depend_on_the_name(noise_kind):
    noise = Calibration.load("fez") if noise_kind == "device" else make_noise_model()
    expected = run_step(make_circuit([None] * len(SPECIAL_NAMES)), Simulator(noise))
    assert run_step(make_circuit(SPECIAL_NAMES), Simulator(noise)) == pytest.approx(expected)


def test_a_gate_named_barrier_is_one_layer():
    backend = Simulator(Noise("depolarizing:0.1", "layer"))
    expected = run_step(make_circuit(["first", "second"]), backend)
    assert run_step(make_circuit(["barrier", "second"]), backend) == pytest.approx(expected)


def test_spec_and_openqasm_keep_the_definitions(tmp_path):
    reservoir = Reservoir(make_circuit(ALL_NAMES), [0])
    inlined = Reservoir(make_circuit([None] * len(ALL_NAMES)), [0])
    qrp_hw.save_spec(reservoir, tmp_path / "spec.toml")
    (loaded,) = qrp_hw.load_spec(tmp_path / "spec.toml")
    assert Operator(loaded.step).equiv(Operator(inlined.step))
    assert qrp_hw.to_qasm(reservoir) == qrp_hw.to_qasm(inlined)


def test_a_stored_input_keeps_its_definitions(tmp_path):
    reservoir = Reservoir(QuantumCircuit(2), [0, 1])
    inlined = make_circuit([None] * len(SPECIAL_NAMES))
    options = {"backend": Simulator(Calibration.load("fez")), "shots": 64, "seed": 1}
    expected = qrp_hw.run(reservoir, [inlined], **options).values
    inputs = [make_circuit(SPECIAL_NAMES)]
    for _ in range(2):
        actual = qrp_hw.run(reservoir, inputs, store=tmp_path, **options).values
        np.testing.assert_array_equal(actual, expected)
    assert len(list(tmp_path.rglob("run.json"))) == 1


@pytest.mark.parametrize("name", ["cx", "cz"])
def test_an_annotated_custom_gate_runs_its_definition(name):
    definition = make_definition(name)
    definition.global_phase = 0.3
    step = QuantumCircuit(3)
    step.h(0)
    step.append(AnnotatedOperation(definition.to_gate(), ControlModifier(1)), [0, 1, 2])
    controlled = np.kron(np.eye(4), np.diag([1, 0])) + np.kron(
        Operator(definition), np.diag([0, 1])
    )
    state = Statevector.from_label("00+").evolve(controlled)
    labels = ["IIX", "IIY", "ZII"]
    actual = qrp_hw.run(Reservoir(step, [0, 1, 2]), [0.0], labels).values[0]
    assert actual == pytest.approx([state.expectation_value(Pauli(x)).real for x in labels])


def test_a_gate_named_delay_may_depend_on_the_input():
    definition = QuantumCircuit(1, name="delay")
    definition.ry(Parameter("s"), 0)
    encoding = QuantumCircuit(1)
    encoding.append(definition.to_gate(), [0])
    reservoir = Reservoir(QuantumCircuit(1), [0], encoding)
    assert qrp_hw.run(reservoir, [0.3]).values.item() == pytest.approx(np.cos(0.3))
