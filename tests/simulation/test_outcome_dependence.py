"""Exact values of steps with reset memory and idle couplings, against density matrices."""

from dataclasses import replace
from itertools import product

import numpy as np
import oracle
import pytest
import step_oracle
from forced_kernels import build_pauli_kernel
from qiskit import QuantumCircuit
from qiskit.quantum_info import partial_trace, random_density_matrix, random_statevector

from qrp_hw import Calibration, Reservoir, Simulator, brickwall, run, step_channel
from qrp_hw.analysis.ensemble import Ensemble
from qrp_hw.analysis.input_sampling import SamplingDesign
from qrp_hw.estimation.mitigated_estimator import build_exact_variants, combine_variant_values
from qrp_hw.exceptions import TooLargeError
from qrp_hw.forecasting.feature_stream import FeatureStream
from qrp_hw.reservoirs.inputs import ClassicalInputs
from qrp_hw.simulation import expectation, pauli_kernel, truncation
from qrp_hw.simulation.contraction import fusion
from qrp_hw.simulation.engine import Engine
from qrp_hw.simulation.measurements import Measurements
from qrp_hw.simulation.washout import estimate_washout_steps

FEZ = Calibration.load("fez")
INPUTS = np.array([0.3, 0.8, 0.1, 0.6])


def build_dependent_program(reservoir, inputs, labels, rng, options=None, **sources):
    """Return the program of a noiseless run, with strong outcome dependence added to its step."""
    program = run(reservoir, inputs, labels, **(options or {})).program
    step = step_oracle.add_outcome_dependence(program.steps[0], rng, **sources)
    return replace(program, steps=(step,))


def assert_matches_oracle(program):
    """Assert that the simulator's exact values of `program` are those of its circuits."""
    actual = Simulator().exact(program, lambda _: None)
    expected = step_oracle.compute_program_values(program)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-11)


@pytest.fixture(
    params=list(product(["one_plan", "two_plans"], ["dense", "sparse", "transfer"])), ids=str
)
def kernel(request, monkeypatch):
    """Force one form of `PauliKernel` and one kind of plan, and return the form's name."""
    name, plan_kind = request.param

    def build_forced_kernel(*arguments, **_):
        return [build_pauli_kernel(*arguments, single_plan=name == "one_plan", plan_kind=plan_kind)]

    monkeypatch.setattr(expectation, "build_candidate_kernels", build_forced_kernel)
    return name


@pytest.mark.parametrize(
    ("size", "sources", "options"),
    [
        ((2, 0), {}, {}),
        ((1, 1), {}, {"protocol": "window", "window": 2}),
        ((2, 2), {}, {}),
        ((2, 1), {"memory": False}, {"protocol": "restart"}),
        ((2, 1), {"couplings": False}, {}),
    ],
)
def test_random_steps_match_oracle(kernel, size, sources, options):
    rng = np.random.default_rng(size)
    initial_state = random_density_matrix(2 ** size[1], seed=0) if size[1] else None
    reservoir = oracle.make_random_reservoir(*size, rng, driven=True, initial_state=initial_state)
    labels = oracle.make_random_labels(reservoir, 5, rng, hidden=kernel == "two_plans")
    assert_matches_oracle(
        build_dependent_program(reservoir, rng.random(3), labels, rng, options, **sources)
    )


def test_uninvertible_readout_and_sliced_state_match_oracle(kernel, monkeypatch):
    for module in (fusion, pauli_kernel):
        monkeypatch.setattr(module, "MAX_SLICE_SIZE", 16)
    monkeypatch.setattr(fusion, "_MIN_CONTIGUOUS_SIZE", 4)
    rng = np.random.default_rng(0)
    reservoir = brickwall(3, 2, initial_state=random_density_matrix(4, seed=0))
    program = build_dependent_program(reservoir, rng.random(3), None, rng)
    step = replace(program.steps[0], readout_errors={0: (0.3, 0.7), 1: (0.1, 0), 2: (0.4, 0.5)})
    assert_matches_oracle(replace(program, steps=(step,)))


def test_quantum_inputs_match_oracle(kernel):
    rng = np.random.default_rng(3)
    reservoir = oracle.make_random_reservoir(2, 1, rng)
    circuit = oracle.make_random_circuit(2, 8, rng)
    inputs = [circuit, circuit, random_statevector(4, seed=1), circuit]
    labels = oracle.make_random_labels(reservoir, 4, rng)
    _, noise_model = oracle.make_random_noise(rng)
    options = {"backend": Simulator(noise_model)}
    assert_matches_oracle(build_dependent_program(reservoir, inputs, labels, rng, options))


def test_randomised_bases_are_pooled():
    rng = np.random.default_rng(0)
    options = {"shadows": 6, "shots": 6}
    program = build_dependent_program(brickwall(2, 1), rng.random(3), ["IIX", "IYI"], rng, options)
    assert_matches_oracle(program)


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (["IXX", "IZZ", "IIY"], {}),
        (["XIY", "ZIY", "YZI"], {}),
        (["IIX", "IZI"], {"mitigation": ["zne:linear", "decoupling", "readout"]}),
    ],
)
def test_device_runs_match_oracle(labels, options):
    reservoir = brickwall(2, 1, depth=2, initial_state=random_statevector(2, seed=0))
    features = run(reservoir, INPUTS[:3], labels, backend=Simulator(FEZ), **options)
    program = features.program
    assert all(step.reset_memory and step.idle_couplings for step in program.steps)
    mitigation = program.mitigation
    variants = build_exact_variants(program, mitigation)
    values = map(step_oracle.compute_program_values, variants)
    expected = combine_variant_values(values, mitigation, mitigation)
    np.testing.assert_allclose(features.values, expected, rtol=0, atol=1e-10)


def test_only_outcomes_in_the_light_cone_are_carried():
    """Qubit 2 reaches qubit 0 only through the outcome of qubit 1, and qubits 3 to 39 never do."""

    def build_chain(qubit_count):
        step = QuantumCircuit(qubit_count)
        step.ry(0.7, range(qubit_count))
        step.cx(1, 0)
        step.cx(2, 1)
        reservoir = Reservoir(step, range(qubit_count), QuantumCircuit(qubit_count))
        program = run(reservoir, INPUTS, ["I" * (qubit_count - 1) + "Z"]).program
        memory = dict.fromkeys(range(qubit_count), 0.5)
        return replace(program, steps=(replace(program.steps[0], reset_memory=memory),))

    actual = Simulator().exact(build_chain(40), lambda _: None)
    expected = step_oracle.compute_program_values(build_chain(3))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-12)


def test_large_states_are_refused_with_the_remedy():
    reservoir = brickwall(40, 1, depth=2)
    labels = ["I" * 40 + "Z"]
    with pytest.raises(TooLargeError, match=r"scaled\(reset_memory=0\)"):
        run(reservoir, [0.5], labels, backend=Simulator(FEZ, "exact"))
    features = run(reservoir, [0.5], labels, backend=Simulator(FEZ.scaled(reset_memory=0)))
    assert abs(features.values) <= 1
    with pytest.raises(TooLargeError, match=r"scaled\(reset_memory=0\)"):
        run(brickwall(5, 1, depth=1), [QuantumCircuit(5)], backend=Simulator(FEZ, "exact"))


def test_engine_requires_the_basis_of_each_observable():
    program = build_dependent_program(brickwall(1, 1), INPUTS, ["IX"], np.random.default_rng(0))
    pauli_codes = program.layout.observables[0].pauli_codes
    engine = Engine(program.steps[0], program.inputs)
    for bases in ((), [{0: 3}]):
        with pytest.raises(ValueError, match="every observable needs a basis"):
            engine.plan_values(Measurements(pauli_codes, bases), program.chunks)


def test_independent_rows_have_the_history_of_their_basis():
    rng = np.random.default_rng(1)
    options = {"protocol": "restart", "shots": 2**15}
    program = build_dependent_program(brickwall(1, 1), INPUTS, ["YX"], rng, options)
    (step,) = program.steps
    basis = program.layout.get_basis(0, 0)
    bits = np.empty((len(INPUTS), 2, 2**9), np.uint64)
    Engine(step, program.inputs).sample_independent_rows(
        basis, program.chunks, np.uint64(0), np.arange(len(INPUTS)), 0, bits
    )
    shots = np.unpackbits(bits.view(np.uint8), axis=2)
    counts = [np.bincount(row[0] + 2 * row[1], minlength=4) for row in shots]
    expected = step_oracle.compute_record_probabilities(step, program.inputs, range(4), basis)
    np.testing.assert_allclose(np.divide(counts, 2**15), expected, rtol=0, atol=2 / 2**7.5)


def test_feature_stream_continues_each_basis_between_calls():
    rng = np.random.default_rng(0)
    program = build_dependent_program(brickwall(2, 1), INPUTS, ["IXX", "IIY", "IZI"], rng)
    stream = FeatureStream(program, program.inputs)
    parts = [ClassicalInputs(part.shape, part[:, None]) for part in np.split(INPUTS, [1])]
    actual = np.vstack([stream.compute_features(part) for part in parts])
    expected = step_oracle.compute_program_values(program)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-11)


def test_step_channel_is_that_of_a_first_step_in_z():
    reservoir = brickwall(1, 1)
    program = run(reservoir, [0.5], backend=Simulator(FEZ)).program
    (step,) = program.steps
    hidden_state = random_density_matrix(2, seed=0)
    state = hidden_state.tensor(np.diag([1, 0]))
    state = step_oracle.apply_body(state, step, program.inputs, 0)
    expected = partial_trace(step_oracle.apply_readout(state, step, {0: 3}), [0])
    actual = hidden_state.evolve(step_channel(reservoir, 0.5, noise=FEZ))
    np.testing.assert_allclose(actual.data, expected.data, rtol=0, atol=1e-11)


def test_measures_use_the_bases_of_a_run():
    reservoir = brickwall(2, 1, depth=2)
    labels = ["IIX", "IYI"]
    ensemble = Ensemble.from_source(reservoir, FEZ, samples=8)
    outputs = ensemble.compute_outputs(SamplingDesign(steps=3, series_count=1), labels)
    features = run(reservoir, outputs.inputs[0], labels, backend=Simulator(FEZ))
    np.testing.assert_allclose(outputs.values[0].reshape(-1, 2), features.values, atol=1e-12)


def test_reset_memory_alone_needs_an_overlap():
    """A qubit that is flipped in every step keeps a deviation with a probability of 0.5."""
    circuit = QuantumCircuit(1)
    circuit.x(0)
    program = run(Reservoir(circuit, [0], QuantumCircuit(1)), np.zeros(40)).program
    step = replace(program.steps[0], reset_memory={0: 0.5})
    measurements = program.layout.get_measurements(0)
    assert estimate_washout_steps(step, measurements, 2**-10) == 10
    chunks = np.array([[30, 33, 40]])
    error = truncation.measure_truncation_error(step, measurements, program.inputs, chunks)
    assert error == pytest.approx(2 / 3 * 2 * 0.5**4)  # the stationary outcome is 1 in 2 of 3 shots


def test_series_of_a_large_device_step_can_be_split():
    program = run(brickwall(5, 3), [0.5], backend=Simulator(FEZ)).program
    assert estimate_washout_steps(program.steps[0], program.layout.get_measurements(0), 0.1)
