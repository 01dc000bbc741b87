"""A transpiled circuit is equivalent to its source circuit."""

import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Parameter
from qiskit.quantum_info import Operator, SuperOp
from qiskit.transpiler import CouplingMap

import qrp_hw
from qrp_hw import InputError, Noise, Reservoir, Simulator

INPUTS = [0.2, 0.9, 0.4]
# Each entry is the qubit count of a linear coupling map, and the initial layout on it.
LAYOUTS = {
    "elided swap": (None, None),
    "routed": (3, [2, 0, 1]),
    "idle ancillas": (40, [21, 22, 20]),
    "active ancillas": (6, [4, 0, 2]),
}


def make_circuit():
    """Return a three-qubit circuit with a SWAP, whose ring of gates needs routing on a line."""
    circuit = QuantumCircuit(3)
    for qubit in range(3):
        circuit.u(0.4 + qubit, 0.3 * qubit, 0.5, qubit)
    circuit.swap(0, 1)
    for qubit in range(3):
        circuit.cry(0.7 + qubit, qubit, (qubit + 1) % 3)
    return circuit


def transpile_with_layout(circuit, layout_name):
    """Transpile `circuit` with the coupling map and initial layout `LAYOUTS[layout_name]`."""
    qubit_count, initial_layout = LAYOUTS[layout_name]
    return transpile(
        circuit,
        basis_gates=["cz", "rz", "sx", "x"],
        coupling_map=qubit_count and CouplingMap.from_line(qubit_count),
        initial_layout=initial_layout,
        seed_transpiler=0,
    )


def make_encoding(qubit_count):
    encoding = QuantumCircuit(qubit_count)
    encoding.ry(Parameter("s"), 0)
    return encoding


def assert_same_values(actual, expected, actual_inputs=INPUTS, expected_inputs=INPUTS):
    """Assert that the reservoirs `actual` and `expected` give equal features on their inputs."""
    actual_values = qrp_hw.run(actual, actual_inputs).values
    expected_values = qrp_hw.run(expected, expected_inputs).values
    np.testing.assert_allclose(actual_values, expected_values, atol=1e-7)


@pytest.mark.parametrize("is_measured", [False, True])
@pytest.mark.parametrize("layout_name", LAYOUTS)
def test_transpiled_step_matches_its_source_circuit(layout_name, is_measured):
    source = make_circuit()
    transpiled = transpile_with_layout(source, layout_name)
    if is_measured:
        transpiled.measure_all()
    initial_state = QuantumCircuit(2)
    initial_state.ry(1.1, 0)
    actual = Reservoir(transpiled, [1], make_encoding(1), initial_state=initial_state)
    expected = Reservoir(source, [1], make_encoding(1), initial_state=initial_state)
    assert_same_values(actual, expected)
    assert (actual.n_qubits > 3) == (layout_name == "active ancillas")


@pytest.mark.parametrize("layout_name", ["elided swap", "routed", "idle ancillas"])
def test_transpiled_encoding_matches_its_source_circuit(layout_name):
    source = make_encoding(3).compose(make_circuit())
    actual = Reservoir(QuantumCircuit(3), range(3), transpile_with_layout(source, layout_name))
    assert_same_values(actual, Reservoir(QuantumCircuit(3), range(3), source))


def test_an_encoding_with_active_ancillas_is_refused():
    with pytest.raises(InputError, match="encoding has gates on ancillas"):
        Reservoir(
            QuantumCircuit(3), range(3), transpile_with_layout(make_circuit(), "active ancillas")
        )


@pytest.mark.parametrize("layout_name", LAYOUTS)
def test_transpiled_quantum_input_matches_its_source_circuit(layout_name):
    reservoir = Reservoir(QuantumCircuit(3), range(3))
    transpiled = transpile_with_layout(make_circuit(), layout_name)
    assert_same_values(reservoir, reservoir, [transpiled], [make_circuit()])
    # A device runs the input's gates, where the ideal simulator loads its state.
    backend = Simulator(qrp_hw.Calibration.load("fez").scaled(0))
    actual = qrp_hw.run(reservoir, [transpiled], backend=backend).values
    np.testing.assert_allclose(actual, qrp_hw.run(reservoir, [make_circuit()]).values, atol=1e-7)


@pytest.mark.parametrize("layout_name", LAYOUTS)
def test_transpiled_initial_state_matches_its_source_circuit(layout_name):
    transpiled = transpile_with_layout(make_circuit(), layout_name)
    actual = Reservoir(QuantumCircuit(4), [0], initial_state=transpiled)
    expected = Reservoir(QuantumCircuit(4), [0], initial_state=make_circuit())
    np.testing.assert_allclose(actual.initial_state, expected.initial_state, atol=1e-7)


def test_transpiled_channel_matches_its_source_circuit():
    transpiled = transpile_with_layout(make_circuit(), "routed")
    actual = qrp_hw.channel_reservoir(transpiled, "0+1")
    expected = qrp_hw.channel_reservoir(SuperOp(make_circuit()), "0+1")
    labels = ["ZIII", "IXII", "IIZI"]
    actual_values = qrp_hw.run(actual, INPUTS, labels).values
    np.testing.assert_allclose(
        actual_values, qrp_hw.run(expected, INPUTS, labels).values, atol=1e-7
    )


def test_a_spec_keeps_the_restored_step(tmp_path):
    reservoir = Reservoir(transpile_with_layout(make_circuit(), "routed"), [0])
    qrp_hw.save_spec(reservoir, tmp_path / "spec.toml")
    (loaded,) = qrp_hw.load_spec(tmp_path / "spec.toml")
    assert Operator(loaded.step).equiv(Operator(make_circuit()), atol=1e-7)


def test_final_measurements_refer_to_source_qubits():
    source = make_circuit()
    source.measure_all()
    del source.data[-2:]
    transpiled = transpile_with_layout(source, "routed")
    assert_same_values(Reservoir(transpiled, [0]), Reservoir(make_circuit(), [0]))
    with pytest.raises(InputError, match=r"measures the hidden qubits \[0\]"):
        Reservoir(transpiled, [2])


def test_the_barrier_of_measure_all_is_not_a_layer():
    backend = Simulator(Noise("depolarizing:0.1", "layer"))
    measured = make_circuit().measure_all(inplace=False)
    actual = qrp_hw.run(Reservoir(measured, [0]), INPUTS, backend=backend).values
    expected = qrp_hw.run(Reservoir(make_circuit(), [0]), INPUTS, backend=backend).values
    np.testing.assert_allclose(actual, expected)
