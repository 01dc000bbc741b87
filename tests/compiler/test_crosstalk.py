"""The crosstalk between reservoirs, against an oracle of their joint hardware circuit."""

import math
from pathlib import Path

import numpy as np
import pytest
from device_oracle import DeviceOracle, remove_fast_readout, remove_pulse_durations
from qiskit import QuantumCircuit
from qiskit.quantum_info import Statevector

import qrp_hw
from qrp_hw import Calibration, Placement, Reservoir, Simulator
from qrp_hw.compiler.crosstalk import list_couplers

FEZ = Calibration.load("fez")
DEVICE = remove_pulse_durations(FEZ).with_static_noise(zz=90e3)
INPUTS = [0.9, 0.2]
# The two reservoirs have different durations, and the second has its accessible qubit last.
SHALLOW = qrp_hw.brickwall(1, 1, depth=1, seed=1)
TEMPLATE = qrp_hw.brickwall(1, 1, depth=3, seed=2)
DEEP = Reservoir(TEMPLATE.step, [1], TEMPLATE.encoding, initial_state=Statevector.from_label("+"))
# The coupler of the qubits 22 and 23 joins the reservoirs. Each name gives the roles of its qubits.
LAYOUTS = {
    "hidden-hidden": [(21, 22), (23, 24)],
    "hidden-accessible": [(21, 22), (24, 23)],
    "accessible-accessible": [(22, 21), (24, 23)],
}


def compute_oracle_values(program):
    """Return the mean outcome of each accessible qubit in each row, from the joint circuit."""
    (pub,) = program.pubs
    qubits = [qubit for step in program.steps for qubit in step.physical]
    hidden = [step.physical[qubit] for step in program.steps for qubit in step.reservoir.hidden]
    circuit = pub.parameter_values.bind(pub.circuit, (0,))
    oracle = DeviceOracle(program.device, qubits, hidden)
    probabilities = oracle.compute_probabilities(circuit, program.steps[0].duration_dt)
    bits = np.arange(len(probabilities)) >> np.arange(circuit.cregs[0].size)[:, None] & 1
    return ((1 - 2 * bits) @ probabilities).reshape(len(INPUTS), -1)


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ("hidden-hidden", {}),
        ("hidden-hidden", {"mitigation": "decoupling"}),
        ("hidden-accessible", {}),
        ("hidden-accessible", {"control": "no_reset"}),
        ("accessible-accessible", {"control": "no_entangling"}),
    ],
)
def test_joint_simulation_matches_the_oracle(layout, options):
    device = DEVICE.scaled(0, zz=1, measurement_phase=1)
    placement = Placement(qubits=LAYOUTS[layout])
    first_label = "IZ" if options.get("control") == "no_reset" else "IX"
    arguments = ([SHALLOW, DEEP], INPUTS, [[first_label], ["ZI"]])
    program = qrp_hw.build_program(
        *arguments, device=device, shots=1, placement=placement, **options
    )
    expected = compute_oracle_values(program)
    joint_values, isolated_values = (
        qrp_hw.run(*arguments, backend=backend, **options).values
        for backend in (
            Simulator(device, "exact", placement=placement),
            Simulator(device.scaled(crosstalk=0), placement=placement),
        )
    )
    assert abs(isolated_values - expected).max() > 0.002
    np.testing.assert_allclose(joint_values, expected, atol=1e-9)


def compile_pairs(device, layouts, reservoirs=(SHALLOW, DEEP), **options):
    """Return the program of `reservoirs` on the physical qubits `layouts` of `device`."""
    placement = Placement(qubits=layouts)
    return qrp_hw.build_program(
        reservoirs, INPUTS, device=device, shots=1, placement=placement, **options
    )


def test_decoupling_cancels_the_coupling_of_two_reservoirs():
    angles = []
    for mitigation in ((), "decoupling"):
        program = compile_pairs(DEVICE, LAYOUTS["hidden-hidden"], mitigation=mitigation)
        (coupler,) = list_couplers(program.steps, DEVICE)
        angles.append(coupler.window_angle)
    window_seconds = program.steps[0].readout_duration_dt * DEVICE.dt
    assert angles[0] == pytest.approx(-math.tau * 90e3 * window_seconds)
    assert abs(angles[1]) < 0.02 * abs(angles[0])


def test_version_1_snapshot_has_no_crosstalk():
    path = Path(__file__).parents[1] / "formats" / "v1" / "snapshot.json"
    device = Calibration.load(path).with_static_noise(zz=60e3)
    pair_count = qrp_hw.count_fitting(SHALLOW, device)
    program = compile_pairs(device, None, [SHALLOW] * pair_count)
    assert pair_count > 1
    assert not list_couplers(program.steps, device)


def test_crosstalk_factor_multiplies_the_zz_factor():
    steps = compile_pairs(DEVICE, LAYOUTS["hidden-hidden"]).steps
    devices = [DEVICE, DEVICE.scaled(2), DEVICE.scaled(zz=2, crosstalk=3)]
    angles = np.array([list_couplers(steps, device)[0].window_angle for device in devices])
    np.testing.assert_allclose(angles / angles[0], [1, 2, 6])
    assert not list_couplers(steps, DEVICE.scaled(static=0))


def measure_spectator_phase(device, neighbour, *, reset=True):
    """Return the phases in two rows of a hidden qubit in |+>, beside the reservoir `neighbour`."""
    state = Statevector.from_label("+")
    spectator = Reservoir(QuantumCircuit(2), [0], initial_state=state, reset=reset)
    backend = Simulator(device, placement=Placement(qubits=[(21, 22), (23,)], spread=False))
    values = qrp_hw.run([spectator, neighbour], INPUTS, [["XI", "YI"], ["Z"]], backend=backend)
    return np.arctan2(values.values[:, 1], values.values[:, 0])


def test_a_measurement_within_a_neighbouring_step_rotates_a_hidden_qubit():
    step = QuantumCircuit(1, 1)
    step.measure(0, 0)
    step.x(0)
    device = DEVICE.scaled(0, measurement_phase=1)
    phase = device.qubits[22].measurement_phase
    neighbour = Reservoir(step, [0])
    np.testing.assert_allclose(measure_spectator_phase(device, neighbour), [phase, 3 * phase])
    isolated_phases = measure_spectator_phase(device.scaled(crosstalk=0), neighbour)
    np.testing.assert_allclose(isolated_phases, [0, phase], atol=1e-12)


def test_the_separate_reset_of_a_neighbour_rotates_a_hidden_qubit():
    device = remove_fast_readout(DEVICE).scaled(0, measurement_phase=1)
    phases = measure_spectator_phase(device, Reservoir(QuantumCircuit(1), [0]), reset=False)
    np.testing.assert_allclose(phases, [0, 2 * device.qubits[22].measurement_phase], atol=1e-12)


def list_coupled_pairs(program):
    """Return the physical qubits of each coupler between two reservoirs of `program`."""
    return [
        tuple(
            sorted(
                program.steps[end.step_index].physical[end.qubit]
                for end in (coupler.source, coupler.target)
            )
        )
        for coupler in list_couplers(program.steps, program.device)
    ]


def test_placement_avoids_a_strong_published_coupling():
    reservoirs = [SHALLOW] * 20
    program = compile_pairs(FEZ, None, reservoirs)
    assert compile_pairs(FEZ.redraw(1), None, reservoirs).placement == program.placement
    strong_pair = list_coupled_pairs(program)[0]
    zz = tuple((*pair, 300e3 if tuple(pair) == strong_pair else 5e3) for *pair, _ in FEZ.zz)
    device = FEZ.model_copy(update={"zz": zz, "zz_provenance": ("published",) * len(zz)})
    assert strong_pair not in list_coupled_pairs(compile_pairs(device, None, reservoirs))
    pinned_program = compile_pairs(device, program.placement.qubits, reservoirs)
    assert strong_pair in list_coupled_pairs(pinned_program)
