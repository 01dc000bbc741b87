"""The diagram of a compiled step that has too many instructions to draw."""

import pytest
from matplotlib.figure import Figure
from qiskit import QuantumCircuit

from qrp_hw import brickwall, build_program
from qrp_hw.visualization import step_circuit


@pytest.mark.parametrize("max_count", [10, 80])
def test_a_large_step_keeps_its_measurement(monkeypatch, max_count):
    drawn_circuits = []

    def record_circuit(circuit, *_, **__):
        drawn_circuits.append(circuit)
        return Figure()

    monkeypatch.setattr(QuantumCircuit, "draw", record_circuit)
    monkeypatch.setattr(step_circuit, "_MAX_DRAWN_INSTRUCTIONS", max_count)
    program = build_program(brickwall(1, 3), [0.1, 0.5], device="fez", shots=10)
    figure = step_circuit.build_step_figure(program)
    [circuit] = drawn_circuits
    assert len(circuit) <= max_count
    assert circuit.count_ops()["measure_reset_2"] == 1
    assert "of its 4 qubits" in figure.get_suptitle()
