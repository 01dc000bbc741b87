"""Binomial tests, Haar signals and eigentasks agree with closed forms and published tables."""

from dataclasses import replace

import numpy as np
import pytest
from qiskit import QuantumCircuit
from scipy import linalg, stats

import qrp_hw
from qrp_hw import (
    Calibration,
    InputError,
    Reservoir,
    Simulator,
    brickwall,
    coin_shots,
    coin_success,
    eigentasks,
    haar,
    haar_signal,
    run,
)
from qrp_hw.devices.noise_spec import NO_NOISE
from qrp_hw.planning.noise_sampling import NoiseDraws
from qrp_hw.programs.builder import compile_request
from qrp_hw.programs.request import RunOptions, parse_request

FEZ = Calibration.load("fez")
UNIFORM_INPUTS = (np.arange(4000) + 0.5) / 4000
ONE_QUBIT = Reservoir(QuantumCircuit(1), [0], brickwall(1, 0).encoding)


@pytest.mark.parametrize(("offset", "shots"), [(1e-2, 7), (3e-3, 70), (1e-3, 629), (1e-4, 62845)])
def test_minimum_shots_for_51_percent_success_match_table(offset, shots):
    assert coin_shots(2 * offset, 0.51) == shots


@pytest.mark.parametrize(("mean", "shots"), [(0.3, 1), (-0.3, 8), (0.02, 999), (1.0, 3), (0.0, 5)])
def test_success_matches_total_variation_distance_of_binomials(mean, shots):
    counts = np.arange(shots + 1)
    fair = stats.binom.pmf(counts, shots, 0.5)
    biased = stats.binom.pmf(counts, shots, (1 + mean) / 2)
    assert coin_success(mean, shots) == pytest.approx(0.5 + abs(fair - biased).sum() / 4)


def test_coin_shots_match_normal_approximation_and_reject_zero_mean():
    assert coin_shots(0.002) == pytest.approx(2.706 / 0.001**2, rel=1e-3)
    with pytest.raises(InputError, match="No feasible"):
        coin_shots(0)


def test_coin_test_rejects_only_biased_outcomes():
    fair = run(ONE_QUBIT, [0.5] * 50, shots=1000, seed=0)
    biased = run(ONE_QUBIT, [0.47] * 50, shots=1000, seed=0)
    assert qrp_hw.coin_test(fair) > 0.05 > 1e-3 > qrp_hw.coin_test(biased)


@pytest.mark.parametrize(
    ("size", "purity", "signal"),
    [
        ((1, 1), 0.7026, 0.07353),
        ((1, 2), 0.7026, 0.02064),
        ((1, 3), 0.7026, 0.00532),
        ((2, 2), 0.3626, 0.01345),
    ],
)
def test_haar_signal_matches_table_and_simulation(size, purity, signal):
    assert haar_signal(*size, purity) == pytest.approx(signal, rel=1e-3)
    assert haar_signal(*size) == pytest.approx(1 / (2 ** size[0] * 4 ** size[1] + 1))
    inputs = np.random.default_rng(0).random(300)
    values = run([haar(*size, seed=seed) for seed in range(200)], inputs).values
    assert values[20:].var(axis=0).mean() == pytest.approx(signal, rel=0.15)


def test_tell_apart_reduces_to_the_coin_test_for_one_qubit():
    result = qrp_hw.tell_apart(ONE_QUBIT, [0.5], [np.arccos(0.02) / np.pi])
    assert result.shots() == pytest.approx(coin_shots(0.02), rel=0.01)
    lower_bound, upper_bound = result.bounds(9000)
    assert lower_bound < result.success(9000) < upper_bound
    assert result.success(9000) == pytest.approx(coin_success(0.02, 9000), abs=1e-3)
    assert qrp_hw.tell_apart(ONE_QUBIT, [0.1, 0.5], [0.9, 0.5]).shots() is None
    assert qrp_hw.tell_apart(ONE_QUBIT, [0], [1]).shots() == 1


def test_tell_apart_needs_more_shots_for_an_earlier_difference():
    def compute_required_shots(delay):
        common_inputs = [0.5] * delay
        return qrp_hw.tell_apart(brickwall(2, 2), [0, *common_inputs], [1, *common_inputs]).shots()

    assert compute_required_shots(6) > 10 * compute_required_shots(1)


def test_eigentasks_of_one_qubit_match_closed_form():
    tasks = eigentasks(run(ONE_QUBIT, UNIFORM_INPUTS))
    assert tasks.noise == pytest.approx([0, 1])
    assert tasks.capacity(9) == pytest.approx(1 + 9 / 10)
    assert eigentasks(run(ONE_QUBIT, UNIFORM_INPUTS, shots=4, seed=0)).noise[1] == pytest.approx(
        1, rel=0.1
    )


def test_eigentasks_match_generalized_eigenproblem_of_outcome_probabilities():
    inputs = np.random.default_rng(0).random(3000)
    exact = run(brickwall(2, 2), inputs)
    probabilities = np.column_stack([np.ones(3000), exact.values]) @ linalg.hadamard(4) / 4
    gram = probabilities.T @ probabilities / 3000
    expected = linalg.eigvalsh(np.diag(probabilities.mean(axis=0)) - gram, gram)
    tasks = eigentasks(exact)
    assert tasks.noise == pytest.approx(expected, rel=1e-6, abs=1e-9)
    sampled = eigentasks(run(brickwall(2, 2), inputs, shots=100, seed=0))
    assert sampled.noise == pytest.approx(expected, rel=0.15, abs=1e-9)
    filtered = tasks.filter(exact.values, expected[2:].mean())
    assert np.cov(filtered.T, ddof=0) == pytest.approx(np.diag(1 / expected[1:3]), abs=1e-9)
    with pytest.raises(InputError, match="product of"):
        eigentasks(run(brickwall(2, 2), inputs, ["IIIZ", "IIZI"]))


def test_noise_draws_preserve_correlation_between_steps():
    step = QuantumCircuit(2)
    step.ry(0.5, 1)
    step.cx(1, 0)
    request = parse_request(Reservoir(step, [0]), np.zeros(6000), options=RunOptions(shots=1))
    noise = NoiseDraws(compile_request(request, NO_NOISE), Simulator())
    errors = (noise.sample_features(400, 0) - noise.sample_features(np.inf, 0))[50:, 0] * 20
    assert errors.var() == pytest.approx(1, rel=0.15)
    assert np.corrcoef(errors[1:], errors[:-1])[0, 1] == pytest.approx(np.cos(0.5), abs=0.03)


def test_compare_identifies_the_attenuated_reservoir():
    inputs = np.random.default_rng(0).random(400)
    reservoirs = [brickwall(1, 1, seed=seed) for seed in range(4)]
    features = run(reservoirs, inputs, backend=Simulator(FEZ), shots=2000, seed=0)
    assert qrp_hw.compare(features).departing == []
    agreement = qrp_hw.compare(replace(features, values=features.values * [1, 1, 0.7, 1]))
    assert agreement.departing == [2]
    assert agreement.fits[2].signal == pytest.approx(0.7, abs=0.02)
    assert str(list(features.program.steps[2].physical)) in str(agreement)


def test_run_until_stops_at_the_target_stderr_or_the_budget(server_without_delays, caplog):
    request = (brickwall(1, 1), UNIFORM_INPUTS[::400])
    features = qrp_hw.run_until(*request, stderr=0.01, seed=0)
    assert 0.0095 < features.stderr.max() <= 0.01
    capped = qrp_hw.run_until(*request, stderr=0.001, backend=qrp_hw.IBM("ibm_small", 6), seed=0)
    assert capped.shots > 256
    assert sum(job.shots for job in server_without_delays.jobs) == capped.shots
    assert server_without_delays.billed_seconds <= 6
    assert "further shots would exceed the backend's budget" in caplog.text
