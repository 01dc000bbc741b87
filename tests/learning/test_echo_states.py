"""The echo state networks against those that reservoirpy builds."""

import numpy as np
import pytest
from reservoirpy.mat_gen import uniform
from reservoirpy.nodes import Reservoir

from qrp_hw.learning.baselines import ESN_SETTINGS, ESN_UNITS
from qrp_hw.learning.echo_state_kernel import compute_tanh
from qrp_hw.learning.echo_states import iterate_state_matrices


@pytest.mark.parametrize(("unit_count", "channel_count"), [(ESN_UNITS, 1), (40, 3)])
def test_states_of_all_settings_equal_those_of_reservoirpy(unit_count, channel_count):
    inputs = np.random.default_rng(0).normal(size=(2, 30, channel_count))
    matrices = iterate_state_matrices(unit_count, ESN_SETTINGS, inputs)
    for setting, actual in zip(ESN_SETTINGS, matrices, strict=True):
        network = Reservoir(
            unit_count,
            lr=setting.leak_rate,
            sr=setting.spectral_radius,
            input_scaling=setting.input_scaling,
            input_connectivity=1.0,
            rc_connectivity=0.02,
            Win=uniform,
            bias=uniform(low=-0.5, high=0.5),
            seed=0,
        )
        np.testing.assert_allclose(actual, network.run(inputs).reshape(60, -1), rtol=0, atol=1e-12)


def test_tanh_equals_that_of_numpy():
    magnitudes = np.r_[0.0, np.geomspace(1e-30, 1e30, 61), np.linspace(0, 25, 500), np.inf]
    values = np.r_[magnitudes, -magnitudes]
    actual = [compute_tanh(value) for value in values]
    np.testing.assert_allclose(actual, np.tanh(values), rtol=1e-15)
