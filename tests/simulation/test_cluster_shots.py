"""Shots from clusters have the clusters' means, and the nearby covariances of exact shots."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pytest
from qiskit_aer.noise import NoiseModel

from qrp_hw import Aer, InputError, Run, Simulator, brickwall, build_lattice, run
from qrp_hw.planning.noise_sampling import NoiseDraws
from qrp_hw.programs.request import RunOptions, parse_request
from qrp_hw.simulation.clusters.draw_order import MAX_FRONTIER_SIZE, plan_draws
from qrp_hw.simulation.clusters.lag_covariances import compute_lag_covariances
from qrp_hw.simulation.clusters.outcome_tables import fit_outcome_tables

INPUTS = np.random.default_rng(0).random(8)
LATTICE = build_lattice("fez", 10, coupling=0.6)


def compile_program(backend, reservoir=LATTICE, inputs=INPUTS, observables="local", shots=64):
    request = parse_request(reservoir, inputs, observables, RunOptions(shots=shots))
    return backend.compile_program(request)


def sample_signs(backend, program, shot_ranges=None):
    """Return the outcomes as +1 and -1, shape (rows, bits, shots), for a single chunk."""
    batches = backend.sample(program, shot_ranges or program.shot_ranges, 0, lambda _: None)
    bits = [
        np.unpackbits(words.view(np.uint8), 2, shot_range.shots, "little")
        for shot_range, words in batches
    ]
    return 1 - 2 * np.concatenate(bits, axis=2).astype(np.float32)


def compute_covariances(signs, lag):
    """Return the covariances of shape (rows - lag, earlier bit, later bit)."""
    deviations = signs - signs.mean(axis=2, keepdims=True)
    earlier = deviations[: len(signs) - lag]
    return earlier @ deviations[lag:].transpose(0, 2, 1) / signs.shape[2]


def build_readout_noise():
    noise_model = NoiseModel()
    noise_model.add_all_qubit_readout_error([[0.97, 0.03], [0.12, 0.88]])
    return noise_model


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize(
    ("observables", "protocol"),
    [
        (["Z@accessible", "ZZ@accessible", "ZZZ@accessible"], "stream"),
        (["X@accessible", "XX@accessible"], "stream"),
        (["Z@all", "ZZ@coupled"], "restart"),
    ],
)
def test_means_converge_to_the_exact_values(observables, protocol):
    noise = build_readout_noise()
    inputs = INPUTS[:4]
    expected = run(LATTICE, inputs, observables, backend=Simulator(noise)).values
    backend = Simulator(noise, "cluster", tolerance=0.001)
    options = {"shots": 2**16, "seed": 0, "protocol": protocol}
    features = run(LATTICE, inputs, observables, backend=backend, **options)
    z_scores = (features.values - expected) / np.maximum(features.stderr, 1e-3)
    assert compute_rms(z_scores) < 1.25
    assert abs(z_scores).max() < 4.5
    assert 0 < features.truncation_error < 0.001


def test_tables_reproduce_strong_correlations_around_a_loop():
    rng = np.random.default_rng(0)
    supports = [frozenset([bit]) for bit in range(6)]
    supports += [frozenset([bit, (bit + 1) % 6]) for bit in range(6)]
    supports.append(frozenset([0, 1, 2]))
    outcomes = np.array(list(itertools.product([0, 1], repeat=6)))
    parities = np.array([(-1) ** outcomes[:, list(item)].sum(axis=1) for item in supports]).T
    weights = np.exp(parities @ rng.normal(0, 0.35, len(supports)))
    targets = weights @ parities / weights.sum()
    draws = plan_draws(supports, len(supports))
    probabilities = np.ones(len(outcomes))
    for draw, table in zip(draws, fit_outcome_tables(draws, targets[None]), strict=True):
        cells = outcomes[:, list(draw.parents)] @ 2 ** np.arange(len(draw.parents))
        of_one = table.probabilities[0, cells]
        probabilities *= np.where(outcomes[:, draw.bit], of_one, 1 - of_one)
    np.testing.assert_allclose(probabilities @ parities, targets, atol=1e-5)


def test_tables_report_means_that_no_distribution_has():
    supports = [frozenset([0]), frozenset([1]), frozenset([0, 1])]
    tables = fit_outcome_tables(plan_draws(supports, 3), np.array([[1.0, 1.0, 0.8]]))
    np.testing.assert_allclose(abs(tables[1].residuals), 0.1, atol=1e-3)


def test_only_optional_products_are_omitted_from_a_large_frontier():
    supports = [frozenset([bit]) for bit in range(30)]
    supports += map(frozenset, itertools.combinations(range(30), 2))
    draws = plan_draws(supports, 30)
    assert max(len(draw.frontier) for draw in draws) == MAX_FRONTIER_SIZE
    assert {index for draw in draws for index in draw.supports} > set(range(30))


def test_products_that_link_too_many_qubits_are_refused():
    with pytest.raises(InputError, match=r'cannot represent .*observables="local"'):
        run(build_lattice("fez", 60), INPUTS, "ZZ@accessible", shots=64)


def test_lag_covariances_of_a_whole_reservoir_equal_those_of_exact_shots():
    backend = Simulator(build_readout_noise())
    program = compile_program(backend, brickwall(2, 1, seed=2), shots=2**16)
    basis = program.layout.get_basis(0, 0)
    pairs, values = compute_lag_covariances(program.steps[0], program.inputs, basis, program.chunks)
    signs = sample_signs(backend, program)
    assert abs(values).max() > 0.1
    for lag in (1, 2, 3):
        expected = compute_covariances(signs, lag)[:, *pairs.T]
        np.testing.assert_allclose(values[lag:, lag - 1], expected, atol=4 / 2**8)
        assert not values[:lag, lag - 1].any()


@pytest.mark.parametrize("lag", [0, 1, 2])
def test_covariances_follow_those_of_exact_shots(lag):
    backend = Simulator(method="cluster", tolerance=0.003)
    program = compile_program(backend, shots=2**16)
    expected = compute_covariances(sample_signs(Simulator(), program), lag)
    actual = compute_covariances(sample_signs(backend, program), lag)
    independent = expected * np.eye(expected.shape[1]) * (lag == 0)
    assert compute_rms(actual - expected) < 0.6 * compute_rms(independent - expected)


def test_shots_agree_with_matrix_product_states():
    inputs = INPUTS[:3]
    aer = Aer(method="matrix_product_state")
    expected = run(LATTICE, inputs, "local", backend=aer, shots=400, seed=0)
    backend = Simulator(method="cluster", tolerance=0.003)
    actual = run(LATTICE, inputs, "local", backend=backend, shots=2**14, seed=0)
    stderr = np.hypot(expected.stderr, actual.stderr)
    assert compute_rms((actual.values - expected.values) / stderr) < 1.3
    assert compute_rms((actual.values[::-1] - expected.values) / stderr) > 3


def test_a_shot_does_not_depend_on_the_batch_or_on_other_chunks():
    backend = Simulator(method="cluster")
    program = compile_program(backend, shots=300)
    program = replace(program, chunks=np.array([[0, 0, 3], [1, 3, 8]]))
    first_range, second_range = program.shot_ranges
    _, batch = backend.sample(program, [first_range, second_range], 0, lambda _: None)
    expected = 1 - 2.0 * np.unpackbits(batch.bits.view(np.uint8), 2, 300, "little")
    actual = sample_signs(backend, program, [second_range.slice_shots(37, 200)])
    np.testing.assert_array_equal(actual, expected[:, :, 37:200])


def test_a_wide_reservoir_gets_shots_from_clusters_by_default():
    lattice = build_lattice("fez", 50)
    fractions = []
    options = {"shots": 1024, "seed": 0, "progress": fractions.append}
    features = run(lattice, INPUTS, "Z@accessible", **options)
    expected = run(lattice, INPUTS, "Z@accessible").values
    assert 0.8 < compute_rms((features.values - expected) / features.stderr) < 1.2
    assert 0 < features.truncation_error < 0.2 / 32
    assert sum(fractions) == pytest.approx(1)


def test_planned_draws_have_converged_values_and_the_shot_noise():
    backend = Simulator(method="cluster")
    inputs = np.random.default_rng(1).random(60)
    draws = NoiseDraws(compile_program(backend, inputs=inputs), backend)
    expected = run(LATTICE, inputs, "local").values
    assert compute_rms(draws.sample_features(np.inf, 0) - expected) < 0.003
    noise = draws.sample_features(1, 0) - expected
    assert compute_rms(noise) == pytest.approx(np.sqrt(np.mean(1 - expected**2)), rel=0.1)
    assert 0 < draws.truncation_error <= 0.003
    other_noise = draws.sample_features(1, 1) - expected  # from the same fitted distribution
    assert abs(np.corrcoef(noise.ravel(), other_noise.ravel())[0, 1]) < 0.2


def test_stored_shots_give_only_the_products_that_they_were_fitted_to(tmp_path):
    first, second, third = LATTICE.accessible[:3]
    requested_product = f"Z{first}Z{second}Z{third}"
    other_product = f"Z{first}Z{second}Z{LATTICE.accessible[-1]}"
    options = {"shots": 64, "seed": 0, "store": tmp_path, "mitigation": "readout"}
    backend = Simulator(build_readout_noise(), "cluster")
    observables = ["Z@accessible", requested_product]
    features = run(LATTICE, INPUTS, observables, backend=backend, **options)
    stored_run = Run.load(features.folder)
    assert np.isfinite(stored_run.features(["local", requested_product]).values).all()
    with pytest.raises(InputError, match=f"error for the observable {other_product}"):
        stored_run.features(other_product)
    with pytest.raises(InputError, match="error for the observable"):
        run(LATTICE, INPUTS, "ZZ@accessible", backend=backend, **options)
    exact_backend = Simulator(build_readout_noise())
    exact_features = run(LATTICE, INPUTS, observables, backend=exact_backend, **options)
    assert np.isfinite(Run.load(exact_features.folder).features(other_product).values).all()


def test_a_fit_that_misses_the_tolerance_is_refused_with_one_that_works():
    options = {"shots": 64, "seed": 0}
    backend = Simulator(method="cluster", tolerance=1e-8)
    with pytest.raises(InputError, match="cannot represent the correlations") as refusal:
        run(LATTICE, INPUTS, "local", backend=backend, **options)
    tolerance = float(re.search(r"accept tolerance=([\d.e-]+)\.$", str(refusal.value))[1])
    backend = Simulator(method="cluster", tolerance=tolerance)
    features = run(LATTICE, INPUTS, "local", backend=backend, **options)
    assert 0 < features.truncation_error <= tolerance
