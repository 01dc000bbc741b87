"""Every sampler against an oracle, for steps with reset memory and couplings during readout."""

from dataclasses import replace

import numpy as np
import oracle
import pytest
import step_oracle
from qiskit.quantum_info import random_density_matrix
from records import assert_distributed
from sampled_steps import SAMPLER_NAMES, build_program, compute_joint_probabilities, sample_step

from qrp_hw import Calibration, Simulator, brickwall, run
from qrp_hw.simulation import kernel_selection, sampling
from qrp_hw.simulation.fused_sampler import FusedTrajectorySampler
from qrp_hw.simulation.instrument_sampler import InstrumentSampler
from qrp_hw.simulation.step_operators import build_step_operators
from qrp_hw.utils import threads


@pytest.mark.parametrize(
    ("size", "paulis", "has_memory"),
    [
        ((1, 1), "Z", True),
        ((1, 1), "X", False),
        ((1, 0), "Y", True),
        ((2, 1), "YX", True),
        ((3, 1), "XZY", True),
        ((1, 2), "Y", True),
        ((2, 2), "XZ", True),
        ((2, 2), "ZY", False),
    ],
)
def test_records_have_oracle_distribution(size, paulis, has_memory):
    rng = np.random.default_rng(size)
    initial_state = random_density_matrix(2 ** size[1], seed=0) if size[1] else None
    options = {"driven": size == (2, 2), "initial_state": initial_state}
    reservoir = oracle.make_random_reservoir(*size, rng, **options)
    _, noise_model = oracle.make_random_noise(rng, 0.04)
    values = rng.random(4 // size[0] + (size[0] > 1))
    program = build_program(reservoir, values, noise_model)
    step = step_oracle.add_outcome_dependence(program.steps[0], rng, memory=has_memory)
    if size[0] == 3:
        del step.reset_memory[reservoir.accessible[1]]
    expected = compute_joint_probabilities(step, program.inputs, paulis)
    # The marginal distribution of the rows after one overlap row, which is measured too.
    expected_after_overlap = expected.reshape(-1, 2 ** size[0]).sum(axis=1)
    for name in SAMPLER_NAMES:
        bits = sample_step(name, step, program.inputs, paulis, (0, 0, len(values)))
        assert_distributed(bits, expected)
        bits = sample_step(name, step, program.inputs, paulis, (0, 1, len(values)))
        assert_distributed(bits, expected_after_overlap)
    for field, default in (("idle_couplings", ()), ("reset_memory", {})):
        if getattr(step, field) and (size[1] or field == "reset_memory"):
            wrong_step = replace(step, **{field: default})
            bits = sample_step("grouped", wrong_step, program.inputs, paulis, (0, 0, len(values)))
            with pytest.raises(AssertionError):
                assert_distributed(bits, expected)


def test_quantum_inputs_are_prepared_from_carried_bits():
    rng = np.random.default_rng(0)
    reservoir = oracle.make_random_reservoir(2, 1, rng)
    _, noise_model = oracle.make_random_noise(rng, 0.04)
    circuits = [oracle.make_random_circuit(2, 6, rng) for _ in range(2)]
    for values in ([circuits[0], *circuits], [*circuits, random_density_matrix(4, seed=1)]):
        program = build_program(reservoir, values, noise_model)
        step = step_oracle.add_outcome_dependence(program.steps[0], rng)
        expected = compute_joint_probabilities(step, program.inputs, "XY")
        for name in SAMPLER_NAMES:
            assert_distributed(sample_step(name, step, program.inputs, "XY", (0, 0, 3)), expected)


@pytest.mark.parametrize(
    ("control", "hidden_count", "pauli"),
    [
        (None, 2, "Z"),
        (None, 2, "X"),
        ("no_reset", 1, "Z"),
        ("no_memory", 1, "Y"),
        ("dephased", 1, "X"),
    ],
)
def test_compiled_device_noise_gives_oracle_distribution(control, hidden_count, pauli):
    device = Calibration.load("fez").scaled(reset_memory=30, measurement=10, zz=20)
    program = build_program(brickwall(1, hidden_count), [0.3, 0.9, 0.6], device, control=control)
    arguments = (program.steps[0], program.inputs, pauli)
    expected = compute_joint_probabilities(*arguments)
    for name in SAMPLER_NAMES:
        assert_distributed(sample_step(name, *arguments, (0, 0, 3)), expected)


@pytest.mark.parametrize("name", SAMPLER_NAMES)
def test_carried_bits_do_not_depend_on_threads_batches_or_first_shot(name, monkeypatch):
    rng = np.random.default_rng(0)
    program = build_program(brickwall(2, 1), rng.random(20))
    arguments = (
        name,
        step_oracle.add_outcome_dependence(program.steps[0], rng),
        program.inputs,
        "XZ",
        (0, 0, 20),
    )
    expected = sample_step(*arguments, word_count=70)
    monkeypatch.setattr(threads, "get_available_thread_count", lambda: 3)
    monkeypatch.setattr(kernel_selection, "_MIN_PARALLEL_BATCH_NANOSECONDS", 0)
    actual = sample_step(*arguments, first_shot=37, word_count=69)
    assert (actual == expected[..., 37 : 37 + 69 * 64]).all()


@pytest.mark.parametrize(
    ("size", "expected_type"), [((2, 2), InstrumentSampler), ((4, 4), FusedTrajectorySampler)]
)
def test_selected_sampler_matches_exact_values_under_device_noise(size, expected_type):
    device = Calibration.load("fez")
    inputs = np.random.default_rng(0).random(30)
    exact = run(brickwall(*size), inputs, backend=Simulator(device), protocol="stream")
    operators = build_step_operators(exact.program.steps[0], exact.program.inputs)
    sampler = sampling.select_sampler(operators, dict.fromkeys(operators.accessible, 3), 4096)
    assert type(sampler) is expected_type
    options = {"backend": Simulator(device), "protocol": "stream", "shots": 4096, "seed": 0}
    errors = run(brickwall(*size), inputs, **options).values - exact.values
    z_scores = errors / np.sqrt((1 - exact.values**2) / 4096)
    assert abs(z_scores.mean()) < 4 / np.sqrt(len(inputs))
    assert abs(z_scores.std() - 1) < 0.25


def test_sample_means_have_binomial_variance():
    """A correlation between the random numbers of nearby shots would change the variance."""
    rng = np.random.default_rng(0)
    program = build_program(brickwall(1, 0), np.full(2000, 0.3))
    step = step_oracle.add_outcome_dependence(program.steps[0], rng, memory=False)
    bits = sample_step("grouped", step, program.inputs, "Z", (0, 0, 2000), word_count=64)[:, 0]
    binomial_variance = bits.mean() * (1 - bits.mean()) / 4096
    assert abs(bits.mean(axis=1).var() / binomial_variance - 1) < 4 * np.sqrt(2 / 2000)
