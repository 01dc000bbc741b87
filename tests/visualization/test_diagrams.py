"""Chips without coordinates keep their shape, and the circuit diagram has the step's gates."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import CouplingMap
from scipy.spatial.distance import pdist

from qrp_hw import Calibration, Reservoir, brickwall, build_program
from qrp_hw.visualization.chip_map import build_chip_map
from qrp_hw.visualization.circuit_diagram import build_circuit_diagram


def compile_on(coupling_map, reservoir):
    gates = ["cz", "rz", "sx", "x"]
    backend = GenericBackendV2(coupling_map.size(), gates, coupling_map=coupling_map, seed=1)
    return build_program(reservoir, [0.1], device=Calibration.from_backend(backend), shots=10)


@pytest.mark.parametrize(
    "coupling_map",
    [CouplingMap.from_grid(4, 7), CouplingMap.from_heavy_hex(5), CouplingMap.from_line(5)],
    ids=["square", "heavy-hex", "line"],
)
def test_couplers_have_equal_lengths_and_qubits_do_not_overlap(coupling_map):
    chip = build_chip_map(compile_on(coupling_map, brickwall(1, 1)))
    edges = np.array([*chip.used_edges, *chip.unused_edges, *chip.faulty_edges])
    assert len(edges) == len({frozenset(edge) for edge in coupling_map})
    lengths = np.linalg.norm(chip.positions[edges[:, 0]] - chip.positions[edges[:, 1]], axis=1)
    assert lengths.max() < 1.4 * lengths.min()
    assert pdist(chip.positions).min() > 0.65  # the diameter of a drawn qubit


def test_the_diagram_has_each_qubits_gates_of_the_submitted_circuit():
    program = compile_on(CouplingMap.from_line(5), brickwall(2, 1))
    circuit = program.step_circuit()
    diagram = build_circuit_diagram(program)
    labels = {"rz": "RZ", "sx": "√X", "x": "X", "cz": "CZ", "measure": "meas", "reset": "|0⟩"}
    symbols = sorted(diagram.symbols, key=lambda symbol: symbol.column)
    for wire, physical_qubit in enumerate(program.steps[0].physical):
        expected = [
            labels[item.name]
            for item in circuit.data
            if circuit.qubits[physical_qubit] in item.qubits
            and item.name not in ("delay", "barrier")
        ]
        assert [symbol.label for symbol in symbols if wire in symbol.wires] == expected
    assert [role for _, role in diagram.wire_labels] == ["accessible", "accessible", "hidden"]


def test_rotation_angles_are_reduced_to_one_period():
    step = QuantumCircuit(2)
    step.rz(13.1, 1)
    step.cz(0, 1)
    reservoir = Reservoir(step, [0], brickwall(1, 1).encoding)
    diagram = build_circuit_diagram(compile_on(CouplingMap.from_line(5), reservoir))
    assert any(f"{13.1 - 4 * np.pi:.3g}" in symbol for symbol in diagram.symbols)
