"""The choice between exact simulation and clusters for a lattice that fits in memory."""

import numpy as np

import qrp_hw
from qrp_hw.compiler.compile import compile_single_step
from qrp_hw.devices.noise_spec import NO_NOISE
from qrp_hw.reservoirs.inputs import parse_inputs
from qrp_hw.simulation import method_selection
from qrp_hw.simulation.clusters import selection
from qrp_hw.simulation.clusters.values import StatefulClusters
from qrp_hw.simulation.engine import Engine
from qrp_hw.simulation.measurements import Measurements

INPUTS = np.random.default_rng(0).random(200)


def test_noisy_lattice_of_twelve_qubits_uses_clusters_and_reports_their_error():
    lattice = qrp_hw.build_lattice("fez", 12)
    observables = [f"Z{qubit}" for qubit in lattice.accessible]
    backend = qrp_hw.Simulator("fez")
    exact_features = qrp_hw.run(lattice, INPUTS, observables, backend=backend)
    assert 0 < exact_features.truncation_error <= 0.003
    sampled_features = qrp_hw.run(lattice, INPUTS, observables, shots=4096, backend=backend)
    assert 0 < sampled_features.truncation_error <= 0.2 / 64


def test_only_a_slow_lattice_with_faster_clusters_is_approximated(monkeypatch):
    inputs = parse_inputs(INPUTS)
    lattice = qrp_hw.build_lattice("fez", 10)
    pauli_codes = np.zeros((1, 10), np.uint8)
    pauli_codes[0, lattice.accessible[0]] = 3
    measurements = Measurements(pauli_codes, [dict.fromkeys(lattice.accessible, 3)])

    def uses_clusters(reservoir):
        engine = Engine(compile_single_step(reservoir, inputs, NO_NOISE), inputs)
        return isinstance(engine.start_stateful_simulation(measurements), StatefulClusters)

    assert not uses_clusters(lattice)
    monkeypatch.setattr(method_selection, "MAX_EXACT_LATTICE_NANOSECONDS", 1)
    assert not uses_clusters(lattice)  # the clusters take longer to grow
    monkeypatch.setattr(selection, "_require_fast_growth", lambda *_: None)
    assert uses_clusters(lattice)
    assert not uses_clusters(lattice.replace(physical_qubits=None))


def test_similar_step_is_simulated_from_the_clusters_of_its_template():
    inputs = parse_inputs(INPUTS)
    lattice = qrp_hw.build_lattice("fez", 10)
    step = compile_single_step(lattice, inputs, NO_NOISE)
    pauli_codes = 3 * np.eye(10, dtype=np.uint8)[list(lattice.accessible)]
    measurements = Measurements(pauli_codes, [dict.fromkeys(lattice.accessible, 3)])
    chunks = np.array([[0, 0, 50]])
    template = Engine(step, inputs, "cluster", 0.05).plan_values(measurements, chunks)
    engine = Engine(step, inputs, "cluster", 1e-4)
    values = engine.plan_similar_values(template, measurements, chunks).compute()
    np.testing.assert_array_equal(values, template.compute())
    assert not np.allclose(values, engine.plan_values(measurements, chunks).compute())
