"""Properties that the shots of both simulating backends must have."""

import numpy as np
import oracle
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import random_density_matrix, random_statevector
from records import sample_bits

from qrp_hw import Aer, Calibration, Reservoir, Simulator, brickwall, run

FEZ = Calibration.load("fez")
for_each_backend = pytest.mark.parametrize("backend", [Simulator, Aer])
PROTOCOLS = [{"protocol": "stream"}, {"protocol": "restart"}, {"protocol": "window", "window": 2}]


@for_each_backend
@pytest.mark.parametrize("pauli_label", "XYZ")
def test_scatter_matches_the_standard_errors(backend, pauli_label):
    device = FEZ.scaled(4)
    inputs = np.random.default_rng(0).random(120)
    labels = [f"I{pauli_label}I", f"II{pauli_label}", f"I{pauli_label}{pauli_label}"]
    expected = run(brickwall(2, 1), inputs, labels, backend=Simulator(device)).values
    features = run(brickwall(2, 1), inputs, labels, backend=backend(device), shots=150, seed=1)
    z_scores = (features.values - expected) / features.stderr
    assert abs(z_scores.mean()) < 0.2
    assert abs(z_scores.std() - 1) < 0.13


@for_each_backend
@pytest.mark.parametrize("options", PROTOCOLS[1:], ids=["restart", "window"])
def test_replay_protocols_sample_hidden_observables(backend, options):
    reservoirs = [brickwall(1, 2), brickwall(2, 1)]
    inputs = np.linspace(0, 1, 6)
    labels = [["XYZ", "IXI", "ZIY", "YIX"], ["ZZI", "IIY"]]
    expected = run(reservoirs, inputs, labels, backend=Simulator(FEZ), **options).values
    features = run(reservoirs, inputs, labels, backend=backend(FEZ), shots=500, seed=2, **options)
    z_scores = (features.values - expected) / features.stderr
    assert 0.6 < np.sqrt((z_scores**2).mean()) < 1.4


@for_each_backend
@pytest.mark.parametrize("options", PROTOCOLS, ids=["stream", "restart", "window"])
def test_deterministic_bits_are_returned_in_order(backend, options):
    parameters = ParameterVector("s", 4)
    encoding = QuantumCircuit(4)
    for qubit in range(4):
        encoding.ry(np.pi * parameters[qubit], qubit)
    reservoir = Reservoir(QuantumCircuit(5), [3, 0, 4, 1], encoding)
    pattern = np.random.default_rng(0).integers(2, size=(100, 4))
    labels = ["IZIII", "IIIIZ", "ZIIII", "IIIZI", "ZIIIZ"]
    values = run(reservoir, pattern, labels, backend=backend(), shots=5, seed=0, **options).values
    expected = 1 - 2 * np.column_stack([pattern, pattern[:, 1] ^ pattern[:, 2]])
    assert (values == expected).all()


@for_each_backend
def test_seeds_series_and_reservoirs_have_independent_shots(backend):
    encoding = brickwall(1, 0).encoding
    reservoir = Reservoir(QuantumCircuit(2), [0], encoding)
    inputs = np.full((2, 40, 1), 0.5)
    first, repeated, second = (
        sample_bits([reservoir] * 2, inputs, None, backend(), 200, seed) for seed in (1, 1, 2)
    )
    assert (first == repeated).all()
    # A shot is 40 fair bits, so two that are equal came from the same random numbers.
    shots = np.array([first, second]).reshape(4, 40, -1).transpose(0, 2, 1).reshape(-1, 40)
    assert len(np.unique(shots, axis=0)) == len(shots) == 1600


@for_each_backend
def test_a_drawn_seed_repeats_the_run(backend):
    first = run(brickwall(2, 1), [0.3] * 20, backend=backend(), shots=99)
    other = run(brickwall(2, 1), [0.3] * 20, backend=backend(), shots=99)
    repeated = run(brickwall(2, 1), [0.3] * 20, backend=backend(), shots=99, seed=first.seed)
    assert (repeated.values == first.values).all()
    assert (other.values != first.values).any()


def test_aer_streams_follow_the_joint_distribution():
    reservoir = brickwall(1, 1, seed=3)
    inputs = [0.3, 0.6, 0.1]
    bits = sample_bits(reservoir, inputs, None, Aer(), 20_000)[:, 0].astype(int)
    frequencies = np.bincount([1, 2, 4] @ bits, minlength=8) / 20_000
    np.testing.assert_allclose(
        frequencies, oracle.compute_outcome_probabilities(reservoir, inputs, "Z"), atol=0.012
    )


@pytest.mark.parametrize("noise", [None, FEZ], ids=["ideal", "fez"])
def test_aer_takes_quantum_inputs_and_an_initial_state(noise):
    rng = np.random.default_rng(0)
    reservoir = oracle.make_random_reservoir(
        2, 1, rng, initial_state=random_density_matrix(2, seed=0)
    )
    circuit = oracle.make_random_circuit(2, 4, rng)
    inputs = [random_density_matrix(4, seed=1), circuit, random_statevector(4, seed=2)]
    expected = run(reservoir, inputs, backend=Simulator(noise)).values
    np.testing.assert_allclose(
        run(reservoir, inputs, backend=Aer(noise)).values, expected, atol=1e-9
    )
    features = run(reservoir, inputs, backend=Aer(noise), shots=2000, seed=0)
    assert (abs(features.values - expected) < 4 * features.stderr).all()
