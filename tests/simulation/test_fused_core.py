"""The order, the tables and the replays of the core of `FusedTrajectorySampler`."""

from dataclasses import replace

import numpy as np
import pytest
from records import assert_distributed
from sampled_steps import build_basis, build_program, compute_joint_probabilities, sample_step

from qrp_hw import brickwall
from qrp_hw.simulation import fused_sampler
from qrp_hw.simulation.fused_kernels import accumulate_norm_weights
from qrp_hw.simulation.intrinsics.simd import REGISTER_LANES
from qrp_hw.simulation.step_operators import build_step_operators
from qrp_hw.simulation.trajectory_tables import compute_norm_weights


@pytest.mark.parametrize("size", [1, 2, 8, 32])
def test_accumulated_norm_weights_match_numpy(size):
    parts = np.random.default_rng(0).normal(size=(3, 4, size, 2, size)).astype(np.float32)
    padded_parts = np.append(parts, np.full(REGISTER_LANES, np.nan, np.float32))
    actual = np.empty((3, 4, size**2), np.float32)
    accumulate_norm_weights(padded_parts, size, actual)
    expected = compute_norm_weights(parts[:, :, :, 0] + 1j * parts[:, :, :, 1]).cumsum(axis=1)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_core_order_reduces_estimated_time(monkeypatch):
    program = build_program(brickwall(4, 4, seed=0), [0.5], "fez")
    step = program.steps[0]
    arguments = (build_step_operators(step, program.inputs), build_basis(step, "ZZZZ"), 4096)
    reordered_cost = fused_sampler.FusedTrajectorySampler(*arguments).cost
    monkeypatch.setattr(fused_sampler, "order_core_channels", lambda _, nodes: nodes)
    original_cost = fused_sampler.FusedTrajectorySampler(*arguments).cost
    assert reordered_cost.nanoseconds < original_cost.nanoseconds


@pytest.mark.parametrize("sampler_name", ["trajectories", "fused"])
@pytest.mark.parametrize("size", [(3, 2), (2, 4)])
def test_rotated_preparations_with_carried_bits_have_oracle_distribution(sampler_name, size):
    """With a reset memory of 0.4, many shots take the other operators of a preparation."""
    program = build_program(brickwall(*size, depth=2, seed=0), [0.3, 0.8], "fez")
    step = program.steps[0]
    step = replace(step, reset_memory=dict.fromkeys(step.reservoir.accessible, 0.4))
    paulis = "ZXY"[: size[0]]
    bits = sample_step(sampler_name, step, program.inputs, paulis, (0, 0, 2))
    assert_distributed(bits, compute_joint_probabilities(step, program.inputs, paulis))
