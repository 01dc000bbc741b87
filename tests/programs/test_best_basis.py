"""The control "best_basis" keeps a classical bit along any axis, and nothing that needs a phase."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import Pauli, random_statevector
from qiskit_aer.primitives import SamplerV2

from qrp_hw import Calibration, Reservoir, Run, SamplerBackend, Simulator, run, submit
from qrp_hw.programs import builder, dephasing_axes
from qrp_hw.programs.recompilation import recompile_program

INPUTS = np.random.default_rng(0).random(12)
DELAYED_VALUES = np.cos(np.pi * INPUTS[:-1])
FIXTURE = Path(__file__).parents[1] / "formats" / "v2" / "best-basis-run"


def build_delay_line(links, accessible):
    """Return a reservoir that swaps each `(source, hidden, polar, azimuth)` in `links` in turn.

    The source's Z component is stored along the axis with those angles. The input is ry(pi s).
    """
    step = QuantumCircuit(1 + max(link[1] for link in links))
    for _, hidden, polar, azimuth in links:
        step.rz(-azimuth, hidden)
        step.ry(-polar, hidden)
    for source, hidden, *_ in links:
        step.swap(source, hidden)
    for _, hidden, polar, azimuth in links:
        step.ry(polar, hidden)
        step.rz(azimuth, hidden)
    encoding = QuantumCircuit(len(accessible))
    encoding.ry(np.pi * Parameter("s"), range(len(accessible)))
    return Reservoir(step, accessible, encoding)


def to_unit_vector(polar, azimuth):
    transverse = np.sin(polar) * np.array([np.cos(azimuth), np.sin(azimuth)])
    return np.append(transverse, np.cos(polar))


X_BIT = build_delay_line([(0, 1, np.pi / 2, 0)], [0])


@pytest.mark.parametrize("axis", [(0, 0), (np.pi / 2, 0), (np.pi / 2, np.pi / 2), (2.2, 4.1)])
def test_a_classical_bit_along_any_axis_is_preserved(axis):
    """The hidden qubit also has a transverse component, which is never read."""
    features = run(build_delay_line([(0, 1, *axis)], [0]), INPUTS, control="best_basis")
    assert features.values[1:, 0] == pytest.approx(DELAYED_VALUES, abs=1e-4)


def test_dephasing_in_z_destroys_a_classical_bit_in_x():
    assert run(X_BIT, INPUTS, control="dephased").values == pytest.approx(0, abs=1e-12)


def test_each_hidden_qubit_has_its_own_axis():
    reservoir = build_delay_line([(0, 1, 1.0, 2.0), (0, 2, 2.0, 0.5)], [0])
    features = run(reservoir, INPUTS, control="best_basis")
    assert features.values[2:, 0] == pytest.approx(DELAYED_VALUES[:-1], abs=1e-4)


def test_distant_qubits_are_probed_together(monkeypatch):
    monkeypatch.setattr(dephasing_axes, "_MAX_SEPARATE_QUBITS", 1)
    reservoir = build_delay_line([(0, 1, 1.0, 2.0), (2, 3, 2.0, 0.5)], [0, 2])
    features = run(reservoir, INPUTS, ["IIIZ", "IZII"], control="best_basis")
    assert pytest.approx(np.array([DELAYED_VALUES] * 2), abs=1e-4) == features.values[1:].T


def test_a_stored_quantum_state_is_projected_on_one_axis():
    step = QuantumCircuit(2)
    step.swap(0, 1)
    states = [random_statevector(2, seed) for seed in range(8)]
    vectors = np.array([[item.expectation_value(Pauli(p)).real for p in "XYZ"] for item in states])
    arguments = (Reservoir(step, [0]), states, ["IX", "IY", "IZ"])
    assert run(*arguments).values[1:] == pytest.approx(vectors[:-1])
    features = run(*arguments, control="best_basis")
    axis = to_unit_vector(*features.program.dephasing_axes[0][0])
    assert features.values[1:] == pytest.approx(np.outer(vectors[:-1] @ axis, axis))


def test_a_memory_that_needs_coherence_is_destroyed():
    """A quarter turn about X in each step keeps the initial state |0> pure for ever.

    It becomes -Y, of which the axis n keeps n_y. Each further turn and dephasing keeps n_x ** 2.
    """
    step = QuantumCircuit(2)
    step.rx(np.pi / 2, 1)
    reservoir = Reservoir(step, [0])
    observables = ["XI", "YI", "ZI"]
    inputs = np.zeros(12)
    assert np.linalg.norm(run(reservoir, inputs, observables).values, axis=1) == pytest.approx(1)
    features = run(reservoir, inputs, observables, control="best_basis")
    axis = to_unit_vector(*features.program.dephasing_axes[0][0])
    expected_lengths = abs(axis[1]) * (axis[0] ** 2) ** np.arange(11)
    assert np.linalg.norm(features.values[1:], axis=1) == pytest.approx(expected_lengths, abs=1e-9)


def test_the_circuits_preserve_the_bit(tmp_path):
    backend = SamplerBackend(SamplerV2())
    options = {"shots": 400, "seed": 0, "store": tmp_path, "control": "best_basis"}
    features = run(X_BIT, INPUTS, backend=backend, **options)
    assert features.values[1:, 0] == pytest.approx(DELAYED_VALUES, abs=4 / 400**0.5)


def test_a_resumed_run_uses_its_stored_axes(tmp_path, monkeypatch):
    device = Calibration.load("fez")
    options = {"backend": Simulator(device), "seed": 0, "store": tmp_path}
    first = submit(X_BIT, INPUTS[:6], shots=64, controls=["best_basis"], **options)
    axes = first.controls["best_basis"].features().program.dephasing_axes
    monkeypatch.setattr(builder, "choose_dephasing_axes", lambda *_: pytest.fail("chosen again"))
    extended = submit(X_BIT, INPUTS, shots=900, controls=["best_basis"], **options)
    features = extended.controls["best_basis"].features()
    assert features.values[1:, 0] == pytest.approx(DELAYED_VALUES, abs=0.2)
    assert recompile_program(features.program, device.redraw(1)).dephasing_axes == axes


def test_a_stored_run_opens_and_compiles_to_its_circuits(tmp_path):
    directory = shutil.copytree(FIXTURE, tmp_path / "run")
    assert json.loads((directory / "run.json").read_text())["version"] == 2
    features = Run.load(directory).features()
    assert features.values[1:, 0] == pytest.approx(DELAYED_VALUES, abs=4 / 256**0.5)
    assert abs(to_unit_vector(*features.program.dephasing_axes[0][0])[0]) == pytest.approx(1, 1e-4)
