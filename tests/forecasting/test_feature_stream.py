"""Batches of trajectories and their shots, compared with whole runs."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

import qrp_hw
from qrp_hw.forecasting import outcome_sampler
from qrp_hw.forecasting.feature_stream import FeatureStream

BASE = qrp_hw.brickwall(2, 1, depth=2, seed=3)
INPUTS = np.array([0.9, 0.2, 0.6, 0.35, 0.8])
FEZ = qrp_hw.Simulator("fez")


def build_feedback_reservoir():
    parameter = Parameter("z")
    step = QuantumCircuit(3)
    step.rx(2 * parameter + BASE.channels[0].sin(), BASE.hidden[0])
    step.compose(BASE.step, inplace=True)
    label = "".join("Z" if qubit == BASE.accessible[0] else "I" for qubit in (2, 1, 0))
    return BASE.replace(step=step, feedback={parameter: label})


@pytest.mark.parametrize(
    ("reservoirs", "options"),
    [
        ([BASE, qrp_hw.brickwall(1, 1)], {"backend": FEZ, "mitigation": ["zne"]}),
        (BASE.replace(virtual_nodes=2), {}),
        (build_feedback_reservoir(), {}),
    ],
)
def test_each_trajectory_equals_a_run_of_its_own_inputs(reservoirs, options):
    program = qrp_hw.run(reservoirs, INPUTS, **options).program
    stream = FeatureStream(program, program.inputs)
    stream.compute_states(np.array([4]))  # a later call must begin at the initial state again
    states = stream.compute_states(np.array([1, 3]))
    stream.advance_states(states, np.array([[0.1], [0.7]]))
    actual = stream.advance_states(states, np.array([[0.4], [0.5]]))
    for features, inputs in zip(
        actual, [[*INPUTS[:2], 0.1, 0.4], [*INPUTS[:4], 0.7, 0.5]], strict=True
    ):
        expected = qrp_hw.run(reservoirs, inputs, **options).values[-1]
        np.testing.assert_allclose(features, expected, atol=1e-9)


def sample_last_row(program, shots, trial_count):
    stream = FeatureStream(program, program.inputs, shots, seed=0)
    states = [array[[0] * trial_count] for array in stream.compute_states(np.array([3]))]
    return stream.advance_states(states, np.full((trial_count, 1), INPUTS[4]))


@pytest.mark.parametrize("copies", [1, 2])
def test_shots_have_the_mean_and_covariance_of_measured_outcomes(copies):
    backend = qrp_hw.Simulator("fez", placement=qrp_hw.Placement(copies=copies))
    reservoir = BASE.replace(accessible=[0, 1])
    exact = qrp_hw.run(reservoir, INPUTS, ["IIZ", "IZI", "IZZ", "IIX"], backend=backend)
    shots, trial_count = 20, 20_000
    samples = sample_last_row(exact.program, shots, trial_count)
    first, second, product, _ = means = exact.values[-1]
    second_moments = [[1, product, second], [product, 1, first], [second, first, 1]]
    expected = np.diag(1 - means**2)  # X is measured in other shots
    expected[:3, :3] = second_moments - np.outer(means[:3], means[:3])
    tolerance = 6 / np.sqrt(trial_count)
    np.testing.assert_allclose(samples.mean(axis=0), means, atol=tolerance / np.sqrt(shots))
    np.testing.assert_allclose(shots * np.cov(samples.T), expected, atol=tolerance)
    assert abs(expected[:3, :3] - np.diag(np.diag(expected))[:3, :3]).max() > 3 * tolerance


def test_observables_of_many_qubits_keep_their_own_variance(monkeypatch):
    monkeypatch.setattr(outcome_sampler, "MAX_JOINT_QUBITS", 1)
    exact = qrp_hw.run(BASE.replace(virtual_nodes=2), INPUTS)
    samples = sample_last_row(exact.program, 10, 2000)
    np.testing.assert_allclose(samples.mean(axis=0), exact.values[-1], atol=0.03)
    np.testing.assert_allclose(10 * samples.var(axis=0), 1 - exact.values[-1] ** 2, atol=0.13)
