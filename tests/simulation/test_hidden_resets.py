"""Steps that reset their hidden qubits need no quantum state, probes or overlap simulation."""

from dataclasses import replace

import numpy as np
import oracle
import pytest
import step_oracle
from records import assert_distributed
from sampled_steps import build_basis, build_program, compute_joint_probabilities, sample_step

from qrp_hw import Calibration, brickwall
from qrp_hw.devices.job_limits import Limits
from qrp_hw.devices.noise_channels import StateDependentReset
from qrp_hw.programs import builder
from qrp_hw.reservoirs.gates import Gate
from qrp_hw.simulation import sampling
from qrp_hw.simulation.engine import Engine
from qrp_hw.simulation.lane_sampler import LaneSampler
from qrp_hw.simulation.step_operators import build_step_operators
from qrp_hw.simulation.truncation import bound_reset_memory_error, measure_truncation_error


def build_reset_program(accessible_count, reset_errors, row_count):
    """Return a program with strong reset memory and idle couplings, whose hidden qubits are reset.

    `reset_errors` has the probabilities of |1> after a reset of |0> and |1>, for each hidden qubit.
    """
    rng = np.random.default_rng(accessible_count)
    reservoir = oracle.make_random_reservoir(accessible_count, len(reset_errors), rng)
    _, noise_model = oracle.make_random_noise(rng, 0.04)
    program = build_program(reservoir, rng.random(row_count), noise_model)
    step = step_oracle.add_outcome_dependence(program.steps[0], rng)
    resets = [
        Gate(StateDependentReset(*errors), (qubit,))
        for qubit, errors in zip(reservoir.hidden, reset_errors, strict=True)
    ]
    step = replace(step, post_reset_noise=(*resets, *step.post_reset_noise))
    return replace(program, steps=(step,))


@pytest.mark.parametrize(
    ("paulis", "reset_errors"),
    [
        ("Z", [(0.05, 0.6)]),
        ("X", [(0.7, 0.1), (0.2, 0.2)]),
        ("YZ", [(0.1, 0.1), (0.0, 1.0)]),
    ],
)
def test_carried_bits_of_hidden_qubits_give_oracle_distribution(paulis, reset_errors):
    row_count = 5 - len(paulis)
    program = build_reset_program(len(paulis), reset_errors, row_count)
    arguments = (program.steps[0], program.inputs, paulis)
    bits = sample_step("lanes", *arguments, (0, 0, row_count), word_count=3000)
    assert_distributed(bits, compute_joint_probabilities(*arguments))


def test_no_memory_control_is_sampled_without_state_vectors():
    program = build_program(brickwall(3, 3), [0.3], Calibration.load("fez"), control="no_memory")
    step = program.steps[0]
    operators = build_step_operators(step, program.inputs)
    sampler = sampling.select_sampler(operators, build_basis(step, "ZZZ"), 4096)
    assert type(sampler) is LaneSampler


@pytest.mark.parametrize("overlap", [0, 1, 2])
def test_bound_exceeds_simulated_truncation_error(overlap):
    program = build_reset_program(1, [(0.0, 0.9), (0.3, 0.1)], 40)
    step = replace(program.steps[0], reset_memory={})
    chunks = np.array([(row - overlap, row, row + 1) for row in range(5, 40)])
    error = measure_truncation_error(
        step, program.layout.get_measurements(0), program.inputs, chunks
    )
    assert 1e-6 < error < bound_reset_memory_error(step, overlap)


def test_no_memory_control_is_split_without_simulation(monkeypatch):
    def fail(*_):
        pytest.fail("The search for an overlap must not simulate.")

    inputs = np.random.default_rng(0).random(200)
    options = {"device": "fez", "shots": 4096, "limits": Limits(measurements=50)}
    with monkeypatch.context() as patch:
        patch.setattr(Engine, "plan_values", fail)
        program = builder.build_program(brickwall(1, 1), inputs, control="no_memory", **options)
    assert len(program.chunks) > 1
    measurements = program.layout.get_measurements(0)
    error = measure_truncation_error(program.steps[0], measurements, program.inputs, program.chunks)
    assert error < 0.05 / np.sqrt(4096)
