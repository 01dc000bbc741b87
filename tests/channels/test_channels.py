"""Attractors, feed-forward networks and their analysis, against `qiskit.quantum_info`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from qiskit.quantum_info import (
    Choi,
    DensityMatrix,
    Kraus,
    Operator,
    Statevector,
    SuperOp,
    random_density_matrix,
    random_quantum_channel,
    random_statevector,
    random_unitary,
)
from qiskit_aer.noise import amplitude_damping_error
from scipy.linalg import block_diag
from scipy.special import gammaln

from qrp_hw import analyse_channel, attractor, feedforward, is_classical, study
from qrp_hw.theory import gardner_volume

X = np.array([[0, 1], [1, 0]])
Z = np.diag([1, -1])
NON_COMMUTING_STATES = [(np.eye(2) + Z / 2) / 2, (np.eye(2) + X / 2) / 2]


def to_matrix(state):
    """Return the density matrix of a label, an amplitude vector, a matrix or a Qiskit state."""
    return DensityMatrix(Statevector.from_label(state) if isinstance(state, str) else state).data


def apply_channel(channel, state):
    """Return the density matrix of `state` after `channel`, from its Kraus operators."""
    return sum(k @ to_matrix(state) @ k.conj().T for k in Kraus(channel).data)


def assert_stores_states(channel, states):
    """Assert that `channel` is CPTP, is not the identity, and has `states` as fixed points."""
    assert channel.is_cptp()
    assert abs(SuperOp(channel).data - np.eye(channel.dim[0] ** 2)).max() > 0.01
    for state in states:
        assert abs(apply_channel(channel, state) - to_matrix(state)).max() < 1e-9


@pytest.mark.parametrize("size", [2, 3, 4, 8, 16, 32])
def test_attractor_stores_a_random_basis(size):
    basis = random_unitary(size, seed=size).data
    state = random_density_matrix(size, seed=1)
    channel = attractor(basis.T, coherence=0.4)
    assert_stores_states(channel, basis.T)
    state_in_basis = basis.conj().T @ state.data @ basis
    mixture = basis * state_in_basis.diagonal() @ basis.conj().T
    assert apply_channel(channel, state) == pytest.approx(
        0.4 * state.data + 0.6 * mixture, abs=1e-9
    )
    analysis = analyse_channel(channel)
    assert (analysis.patterns, analysis.dimension, analysis.rate) == (
        size,
        size,
        pytest.approx(0.4),
    )
    assert analysis.limit(state).data == pytest.approx(mixture, abs=1e-9)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(1, 3), min_size=1, max_size=3), st.integers(0, 2), st.booleans())
def test_attractor_stores_any_states_in_orthogonal_blocks(sizes, extra_dimensions, mixed):
    random = np.random.default_rng(sum(sizes))
    size = sum(sizes) + extra_dimensions
    if len(sizes) == 1:
        size += 1  # only the identity stores one block that spans the whole space
    sample_state = random_density_matrix if mixed else random_statevector
    unitary = random_unitary(size, seed=random).data
    states = []
    for block in np.split(unitary, np.cumsum(sizes), axis=1)[:-1]:
        for _ in range(block.shape[1] + 1):
            block_state = sample_state(block.shape[1], seed=random)
            states.append(block @ to_matrix(block_state) @ block.conj().T)
    channel = attractor(states)
    assert_stores_states(channel, states)
    analysis = analyse_channel(channel)
    assert (analysis.patterns, analysis.dimension) == (sum(sizes), sum(k * k for k in sizes))
    overlaps = np.array(
        [[np.trace(a.data @ b.data) for a in analysis.states] for b in analysis.states]
    )
    assert overlaps == pytest.approx(np.eye(sum(sizes)), abs=1e-7)


def test_attractor_stores_mixed_states():
    unitary = random_unitary(4, seed=0).data
    weights = np.random.default_rng(0).dirichlet([1] * 4, 50)
    commuting = [unitary * row @ unitary.conj().T for row in weights]
    assert is_classical(commuting)
    for states in (
        commuting,
        [np.eye(2) / 2],
        [np.kron(x, np.eye(2) / 2) for x in NON_COMMUTING_STATES],
    ):
        assert_stores_states(attractor(states), states)


def test_gamma_multiplies_entry_by_entry():
    factor = random_unitary(4, seed=0).data[:, :2]
    factor /= np.linalg.norm(factor, axis=1, keepdims=True)
    gamma = factor @ factor.conj().T
    state = random_density_matrix(4, seed=0)
    for states in (np.eye(4), [np.diag([0.1, 0.4, 0.3, 0.2])]):
        assert apply_channel(attractor(states, gamma=gamma), state) == pytest.approx(
            gamma * state.data
        )
    choi = Choi(attractor(np.eye(4), gamma=gamma)).data
    assert choi[::5, ::5] == pytest.approx(gamma)


def test_published_construction_does_not_preserve_the_trace():
    vectors = np.array([[1, 2**-0.5], [0, 2**-0.5]])
    state_in_basis = np.linalg.inv(vectors) @ to_matrix("1") @ np.linalg.inv(vectors).T
    assert np.trace(vectors * state_in_basis.diagonal() @ vectors.T).real == pytest.approx(3)
    with pytest.raises(ValueError, match="Only the identity"):
        attractor(["0", "+"])


def test_non_unitary_diagonalizability_does_not_imply_storability():
    assert is_classical(NON_COMMUTING_STATES, unitary=False)
    assert not is_classical(NON_COMMUTING_STATES)
    assert not is_classical([(np.eye(2) + 1e-4 * pauli) / 2 for pauli in (X, Z)])
    assert not is_classical(["0", "+", "r"], unitary=False)
    with pytest.raises(ValueError, match="Only the identity"):
        attractor(NON_COMMUTING_STATES)


@pytest.mark.parametrize(
    ("states", "options", "message"),
    [
        ([*np.eye(4), np.ones(4) / 2], {}, "Only the identity"),
        (np.eye(3), {"gamma": 2 * np.eye(3) - 1}, "eigenvalue -1"),
        (np.eye(2), {"gamma": np.ones((2, 2))}, "the identity"),
        (np.eye(2), {"gamma": np.eye(3)}, "2 by 2"),
        (np.eye(2), {"gamma": [[1, 0.5], [0, 1]]}, "Hermitian"),
        (["00", "0+", "11"], {"gamma": np.eye(3)}, "connected by overlaps"),
        (np.eye(2), {"coherence": 1}, "below 1"),
        (["0", "00"], {}, "dimension 4"),
        ([[1, 1]], {}, "not a state"),
        ([np.diag([2, -1])], {}, "not a state"),
        ([[np.nan, 0]], {}, "not a state"),
        (["0q"], {}, "not a state"),
        ([], {}, "at least one"),
        (["0" * 30], {}, "the limit"),
        ([QuantumCircuit(40)], {}, "the limit"),
    ],
)
def test_attractor_rejects_invalid_arguments(states, options, message):
    with pytest.raises(ValueError, match=message):
        attractor(states, **options)


def normalize_amplitudes(*amplitudes):
    return np.array(amplitudes) / np.linalg.norm(amplitudes)


@pytest.mark.parametrize(
    ("inputs", "targets"),
    [
        (["00", "01", "10", "11"], ["0", "1", "+", np.eye(2) / 2]),
        (["0", "+"], ["000", "00+"]),
        (["00", "++", "1r"], ["0", normalize_amplitudes(3, 1), normalize_amplitudes(3, 1j)]),
        (["0", "1", "+"], ["00", "11", normalize_amplitudes(1, 0, 0, 1)]),
        # The first and last targets are orthogonal, and gamma must be large between them.
        (
            [
                normalize_amplitudes(1, 0, 0),
                normalize_amplitudes(1, 1, 0.5),
                normalize_amplitudes(0, 1, 0),
            ],
            ["0", "+", "1"],
        ),
    ],
)
def test_feedforward_maps_each_input_to_its_target(inputs, targets):
    channel = feedforward(inputs, targets)
    assert channel.is_cptp()
    for state, target in zip(inputs, targets, strict=True):
        assert apply_channel(channel, state) == pytest.approx(to_matrix(target), abs=1e-7)


@pytest.mark.parametrize(
    ("inputs", "targets", "message"),
    [
        (["0", "+"], ["0", "1"], "more distinguishable"),
        (["0", "+", "r"], ["0", "+", "l"], "positive semidefinite"),
        (["0", "1"], ["0"], "one target for each"),
        (["0", "+"], ["0", np.eye(2) / 2], "orthonormal"),
    ],
)
def test_feedforward_rejects_infeasible_targets(inputs, targets, message):
    with pytest.raises(ValueError, match=message):
        feedforward(inputs, targets)


def test_analyse_channel_matches_closed_forms_and_rejects_invalid_channels():
    damping = analyse_channel(amplitude_damping_error(0.19))
    assert (damping.echo_state, damping.rate) == (True, pytest.approx(0.9))
    assert damping.limit("1").data == pytest.approx(to_matrix("0"))
    flip = analyse_channel(Operator(X))
    assert (flip.patterns, flip.converges) == (2, False)
    assert flip.limit("0").data == pytest.approx(np.eye(2) / 2)
    noisy = random_quantum_channel(2, seed=0)
    product_analysis = analyse_channel(SuperOp(noisy).tensor(SuperOp(np.eye(4))))
    assert (product_analysis.patterns, product_analysis.dimension) == (2, 4)
    state = random_density_matrix(4, seed=0)
    converged_state = state.evolve(SuperOp(noisy).power(200).tensor(SuperOp(np.eye(4))))
    assert product_analysis.limit(state).data == pytest.approx(converged_state.data)
    for invalid_channel in (
        Kraus([block_diag(1, 0.5)]),
        feedforward(["0"], ["00"]),
        QuantumCircuit(20),
        "no",
    ):
        with pytest.raises(ValueError, match="channel"):
            analyse_channel(invalid_channel)


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        (4, (-8.368e-3, -8.333e-3, -6.667e-2)),
        (8, (-2.978e-3, -2.976e-3, -1.587e-2)),
        (16, (-8.579e-4, -8.578e-4, -3.922e-3)),
    ],
)
def test_gardner_volume_matches_reference_values(size, expected):
    assert gardner_volume(size, size) == pytest.approx(expected, rel=3e-4)
    ball_dimension = size**2 * 24
    count = 50
    direct_formula = count * np.log(0.01 * np.exp(0.25) / np.sqrt(np.pi))
    direct_formula += gammaln(ball_dimension / 2 + 1) - gammaln((ball_dimension - count) / 2 + 1)
    assert gardner_volume(size, count, tolerance=0.01, output=5).exact == pytest.approx(
        direct_formula, 1e-10
    )
    large_volume = gardner_volume(size**5, size**5)
    assert large_volume.exact == pytest.approx(large_volume.asymptote, rel=1e-6, abs=0)


def test_capacity_and_gardner_studies_give_the_expected_values():
    rows = study("capacity", qubits=[2, 3], steps=4, samples=50, workers=1).table
    assert list(rows.query("network == 'attractor'").value) == [4, 8]
    assert (rows.query("network == 'Hopfield'").value < 2).all()
    retention = rows.query("quantity == 'retention' and step == 4")
    assert ((retention.value > 0.5) & (retention.value < 0.999)).all()
    volumes = study("gardner", qubits=[3], workers=1).table
    assert (volumes.value < volumes.published / 3).all()
