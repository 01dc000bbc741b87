"""The tasks on pairs of states, the Bell specs and the purity study match their closed forms."""

from itertools import combinations

import numpy as np
import pytest
from qiskit.quantum_info import DensityMatrix, Kraus, Operator, Pauli

import qrp_hw
from qrp_hw import Calibration, InputError, Simulator
from qrp_hw.devices.noise_spec import parse_noise
from qrp_hw.forecasting import baseline_evaluation
from qrp_hw.studies import purity, purity_estimators, purity_measurements

NOISELESS_DEVICE = parse_noise("boston*0")


def run_bell_spec(inputs, device=None, **options):
    spec = qrp_hw.load_spec(f"bell-{inputs.n_qubits}")
    backend = Simulator(device)
    return qrp_hw.run(spec, inputs, spec.readout.observables, backend=backend, **options)


def draw_single_copies(qubit_count, state_count):
    pairs = qrp_hw.task("state-purity", qubits=qubit_count, size=state_count).inputs
    return pairs.select_rows(np.arange(0, pairs.rows, 2), (state_count, 1))


def compute_weight_sums(matrix):
    """Return the sum of <P>^2 over the Pauli strings of each weight from 1."""
    state = DensityMatrix(matrix)
    sums = np.zeros(state.num_qubits + 1)
    for codes in purity_measurements.list_pauli_codes(state.num_qubits):
        pauli = Pauli("".join("IXYZ"[code] for code in codes))
        sums[np.count_nonzero(codes)] += state.expectation_value(pauli).real ** 2
    return sums[1:]


@pytest.mark.parametrize("name", ["state-purity", "state-overlap"])
def test_labels_match_the_states_that_the_circuits_prepare(name):
    benchmark = qrp_hw.task(name, qubits=3, size=2)
    dephasing = Kraus([np.diag([1, 0]), np.diag([0, 1])])
    matrices = []
    for circuit in benchmark.inputs.circuits:
        state = DensityMatrix.from_label("000")
        for instruction in circuit.data:
            qubits = [circuit.find_bit(qubit).index for qubit in instruction.qubits]
            if instruction.name == "measure":
                state = state.evolve(dephasing, qubits)
            elif instruction.name != "barrier":
                state = state.evolve(Operator(instruction.operation), qubits)
        matrices.append(state.data)
    np.testing.assert_allclose(benchmark.inputs.states, matrices, atol=1e-12)
    expected = [np.trace(matrices[row] @ matrices[row + 1]).real for row in (0, 2)]
    np.testing.assert_allclose(benchmark.targets[1::2, 0], expected)
    assert np.isnan(benchmark.targets[::2]).all()
    assert np.allclose(matrices[0], matrices[1]) == (name == "state-purity")


@pytest.mark.parametrize("qubit_count", [2, 3, 4, 5, 6])
def test_bell_features_sum_to_the_overlap(qubit_count):
    benchmark = qrp_hw.task("state-overlap", qubits=qubit_count, size=1)
    features = run_bell_spec(benchmark.inputs).values[0, 1]
    assert (1 + features.sum()) / 2**qubit_count == pytest.approx(benchmark.targets[1, 0])


@pytest.mark.parametrize(("qubit_count", "gate_count"), [(2, 4), (3, 6), (4, 11), (5, 16), (6, 24)])
def test_bell_specs_fit_a_heavy_hex_chip_without_further_routing(qubit_count, gate_count):
    inputs = qrp_hw.task("state-purity", qubits=qubit_count, size=1).inputs
    spec = qrp_hw.load_spec(f"bell-{qubit_count}")
    (step,) = qrp_hw.build_program(spec, inputs, ["Z@all"], device="boston", shots=1).steps
    assert sum(gate.name == "cz" for gate in step.body) == gate_count


def test_singlet_distribution_matches_a_run_with_reset_memory():
    pairs = qrp_hw.task("state-purity", qubits=3, size=3).inputs
    device = Calibration.load("boston").scaled(2)
    probabilities = purity_measurements.compute_singlet_probabilities(pairs, parse_noise(device))
    features = probabilities @ purity_measurements.build_singlet_features(3)[:, 1:]
    expected = run_bell_spec(pairs, device).values[:, 1]
    np.testing.assert_allclose(features, expected, atol=2e-3)
    without_memory = run_bell_spec(pairs, device.scaled(reset_memory=0)).values[:, 1]
    assert abs(without_memory - expected).max() > 0.02


def test_bell_estimate_has_the_variance_of_a_swap_test():
    benchmark = qrp_hw.task("state-purity", qubits=2, size=1)
    state_purity = benchmark.targets[1, 0]
    probabilities = purity_measurements.compute_singlet_probabilities(
        benchmark.inputs, NOISELESS_DEVICE
    )
    rng = np.random.default_rng(0)
    features = purity_estimators.sample_bell_features(probabilities.repeat(1000, axis=0), 100, rng)
    estimates = (1 + features.sum(axis=2)) / 4
    assert estimates.mean() == pytest.approx(state_purity, abs=0.005)
    assert estimates.var() == pytest.approx((1 - state_purity**2) / 50, rel=0.06)


@pytest.mark.parametrize("qubit_count", [2, 3, 4])
def test_global_bases_are_mutually_unbiased(qubit_count):
    circuits = purity_measurements.build_unbiased_basis_circuits(qubit_count)
    assert len(circuits) == 2**qubit_count + 1
    for first, second in combinations([Operator(circuit).data for circuit in circuits], 2):
        np.testing.assert_allclose(abs(first @ second.conj().T) ** 2, 0.5**qubit_count)


@pytest.mark.parametrize(("name", "basis_count"), [("local", 27), ("global", 9)])
def test_single_copy_features_are_unbiased(name, basis_count):
    states = draw_single_copies(3, 2)
    basis_set = purity_measurements.compute_basis_sets(states, NOISELESS_DEVICE)[name]
    basis_set = basis_set._replace(probabilities=basis_set.probabilities[1:].repeat(300, axis=0))
    rng = np.random.default_rng(0)
    features = purity_estimators.sample_single_copy_features(basis_set, 100, basis_count, rng)
    estimates = features[..., :3].reshape(-1, 3) * [9, 27, 27]  # the strings of each weight
    stderr = estimates.std(axis=0) / np.sqrt(len(estimates))
    assert (abs(estimates.mean(axis=0) - compute_weight_sums(states.states[1])) < 4 * stderr).all()


def test_single_copy_distributions_match_runs_on_the_device():
    states = draw_single_copies(3, 2)
    basis_sets = purity_measurements.compute_basis_sets(states, parse_noise("boston"))
    circuit = purity_measurements.build_unbiased_basis_circuits(3)[-1]
    signs = (-1) ** np.bitwise_count(np.arange(8)).astype(int)
    identity = qrp_hw.Reservoir(circuit.copy_empty_like(), range(3))
    placement = qrp_hw.build_program(identity, states, device="boston", shots=1).placement
    backend = Simulator("boston", placement=placement)
    cases = [("local", 0, identity.step, "XXX"), ("global", -1, circuit, "ZZZ")]
    for name, basis_index, step, label in cases:
        features = qrp_hw.run(qrp_hw.Reservoir(step, range(3)), states, [label], backend=backend)
        parities = basis_sets[name].probabilities[:, basis_index] @ signs
        np.testing.assert_allclose(parities, features.values.ravel(), atol=5e-3)


def test_copies_are_interpolated_on_logarithmic_axes():
    rms_errors = 1 / np.sqrt(purity.COPY_COUNTS)
    assert purity.interpolate_copies(rms_errors, 0.05) == pytest.approx(400)
    assert purity.interpolate_copies(rms_errors, 0.001) == np.inf


def test_noise_raises_the_error_and_estimators_beat_the_constant_guess():
    result = qrp_hw.study("purity", qubits=[2], strengths=[1, 8], samples=16, workers=1)
    assert "error" not in result.table
    rows = result.table.query("quantity == 'error' and copies == 4096")
    assert (rows.value < rows.constant / 4)[rows.noise_scale == 1].all()
    errors = rows.pivot(index="estimator", columns="noise_scale", values="value")
    assert len(errors) == 5
    assert (errors[8] > errors[1]).all()
    assert len(qrp_hw.plot_study(result).axes) == 3


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"qubits": [6]}, "qubits"),
        ({"samples": 3}, "samples"),
        ({"reservoir": "pairs"}, "bell-N"),
        ({"noise": "damping:0.1"}, "device alone"),
    ],
)
def test_study_refuses_invalid_options(options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        qrp_hw.study("purity", workers=1, **options)


def test_stored_forecast_learns_the_overlap_and_counts_replayed_copies(tmp_path, monkeypatch):
    baseline_shots = []

    def record_run(*arguments, shots, seed):
        baseline_shots.append(shots)
        return qrp_hw.run(*arguments, shots=shots, seed=seed)

    monkeypatch.setattr(baseline_evaluation, "run", record_run)
    results = [
        qrp_hw.forecast(qrp_hw.task("state-overlap", size=40), shots=1800, store=tmp_path)
        for _ in range(2)
    ]
    assert results[0].run.folder == results[1].run.folder
    assert results[0].scores["reservoir"].value < 0.1
    assert set(baseline_shots) == {1800 // 9}  # one copy of each row for each shot, in 9 bases
