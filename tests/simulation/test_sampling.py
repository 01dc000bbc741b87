"""Every sampler against the exact joint distribution of the outcomes of all steps."""

import numpy as np
import oracle
import pytest
from qiskit import QuantumCircuit
from qiskit.quantum_info import Statevector, random_density_matrix, random_statevector
from qiskit_aer.noise import NoiseModel, depolarizing_error
from records import assert_distributed, sample_bits
from sampled_steps import SAMPLER_NAMES, build_sampler

from qrp_hw import Calibration, Reservoir, Simulator, brickwall, haar, run
from qrp_hw.backends import simulator
from qrp_hw.simulation import sampling
from qrp_hw.utils import threads


@pytest.fixture(params=SAMPLER_NAMES)
def sampler(request, monkeypatch):
    """Force one sampler, as `build_sampler` does."""

    def build_forced_sampler(operators, basis, shots):
        return [build_sampler(request.param, operators, basis, shots)]

    monkeypatch.setattr(sampling, "build_candidate_samplers", build_forced_sampler)


def build_label(reservoir, paulis):
    """Return the Pauli label with `paulis` on the accessible qubits, and I on the hidden ones."""
    pauli_by_qubit = dict(zip(reservoir.accessible, paulis, strict=True))
    return "".join(pauli_by_qubit.get(qubit, "I") for qubit in reversed(range(reservoir.n_qubits)))


@pytest.mark.usefixtures("sampler")
@pytest.mark.parametrize(
    ("seed", "size"), list(enumerate([(1, 1), (2, 1), (3, 1), (2, 0), (1, 2), (2, 2), (3, 3)]))
)
def test_outcome_sequences_have_oracle_distribution(seed, size):
    rng = np.random.default_rng(seed)
    initial_state = random_density_matrix(2 ** size[1], seed=seed) if seed % 2 == 0 else None
    reservoir = oracle.make_random_reservoir(
        *size, rng, driven=seed % 3 == 1, initial_state=initial_state
    )
    channels, noise_model = oracle.make_random_noise(rng, 0.08)
    paulis = rng.choice(list("XYZ"), size[0])
    inputs = rng.random(6 // size[0])
    bits = sample_bits(
        reservoir, inputs, [build_label(reservoir, paulis)], Simulator(noise_model), 100_000
    )
    assert_distributed(
        bits, oracle.compute_outcome_probabilities(reservoir, inputs, paulis, channels)
    )


@pytest.mark.usefixtures("sampler")
def test_quantum_inputs_give_oracle_distribution():
    rng = np.random.default_rng(1)
    reservoir = oracle.make_random_reservoir(2, 1, rng)
    channels, noise_model = oracle.make_random_noise(rng, 0.08)
    circuit = oracle.make_random_circuit(2, 6, rng)
    inputs = [random_density_matrix(4, seed=1), circuit, random_statevector(4, seed=2)]
    bits = sample_bits(
        reservoir, inputs, [build_label(reservoir, "YZ")], Simulator(noise_model), 100_000
    )
    assert_distributed(
        bits, oracle.compute_outcome_probabilities(reservoir, inputs, "YZ", channels)
    )


@pytest.mark.usefixtures("sampler")
def test_wide_unitary_gives_oracle_distribution():
    reservoir = haar(2, 3)
    inputs = [0.2, 0.9, 0.5]
    bits = sample_bits(reservoir, inputs, ["IIIXZ"], Simulator(), 50_000)
    assert_distributed(bits, oracle.compute_outcome_probabilities(reservoir, inputs, "ZX"))


@pytest.mark.usefixtures("sampler")
def test_measurement_collapses_entangled_hidden_state():
    step = QuantumCircuit(2)
    step.cx(1, 0)
    step.cx(0, 1)
    inputs = [Statevector.from_label("+"), Statevector.from_label("0")]
    first, second = sample_bits(Reservoir(step, [0]), inputs, None, Simulator(), 10_000)[:, 0]
    assert (first == second).all()
    assert abs(first.mean() - 0.5) < 0.02


@pytest.mark.usefixtures("sampler")
@pytest.mark.parametrize("control", [None, "no_memory"])
@pytest.mark.parametrize("size", [(1, 1), (2, 2)])
def test_long_noisy_streams_match_exact_values_within_shot_noise(size, control):
    backend = Simulator(Calibration.load("fez").scaled(5))
    inputs = np.linspace(0, 40, 1500) % 1
    options = {"backend": backend, "control": control}
    expected = run(brickwall(*size), inputs, **options).values
    actual = run(brickwall(*size), inputs, shots=512, seed=0, **options).values
    z_scores = (actual - expected) / np.sqrt((1 - expected**2) / 512)
    assert abs(z_scores.mean()) < 0.15
    assert abs(z_scores.std() - 1) < 0.07


@pytest.mark.usefixtures("sampler")
@pytest.mark.parametrize("size", [(1, 1), (2, 2)])
def test_shots_do_not_depend_on_threads_chunks_or_later_inputs(size, monkeypatch):
    arguments = (None, Simulator(Calibration.load("fez")), 1000)
    inputs = np.random.default_rng(0).random(700)
    reservoir = brickwall(*size)
    monkeypatch.setattr(threads, "get_available_thread_count", lambda: 1)
    reference_bits = sample_bits(reservoir, inputs, *arguments)
    monkeypatch.setattr(threads, "get_available_thread_count", lambda: 3)
    assert (sample_bits(reservoir, inputs, *arguments) == reference_bits).all()
    monkeypatch.setattr(simulator, "MAX_BATCH_BYTES", 2**14)
    assert (sample_bits(reservoir, inputs[:333], *arguments) == reference_bits[:333]).all()


@pytest.mark.usefixtures("sampler")
def test_many_jumps_in_one_step_do_not_underflow():
    """About 50 errors of probability 1/64 each would scale a squared norm by 1e-90."""
    step = QuantumCircuit(3)
    for _ in range(100):
        step.cz(0, 1)
        step.cz(1, 2)
    noise_model = NoiseModel()
    noise_model.add_all_qubit_quantum_error(depolarizing_error(0.25, 2), "cz")
    inputs = [Statevector.from_label("0")] * 2
    bits = sample_bits(Reservoir(step, [0]), inputs, None, Simulator(noise_model), 2000)
    assert_distributed(bits, np.full(4, 0.25))
