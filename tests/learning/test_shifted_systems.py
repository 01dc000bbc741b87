"""The tridiagonal solver of a ridge path against direct solutions and scikit-learn."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from qrp_hw.learning.ridge import PENALTIES, fit_ridge_path
from qrp_hw.learning.shifted_systems import solve_shifted_systems


@pytest.mark.parametrize("size", [1, 2, 7, 150])
def test_solutions_equal_those_of_each_shifted_system(size):
    generator = np.random.default_rng(0)
    factor = generator.normal(size=(size // 2, size))
    matrix = factor.T @ factor
    right_sides = generator.normal(size=(size, 3))
    shifts = np.array([10.0, 0.01])
    expected = [np.linalg.solve(matrix + shift * np.eye(size), right_sides) for shift in shifts]
    actual = solve_shifted_systems(matrix.copy(), right_sides.copy(), shifts)
    np.testing.assert_allclose(actual, np.hstack(expected), atol=1e-8)


def test_path_of_many_collinear_features_equals_scikit_learn_down_to_the_smallest_penalty():
    generator = np.random.default_rng(0)
    features = generator.normal(size=(400, 20)) @ generator.normal(size=(20, 300))
    targets = features[:, :1] + generator.normal(size=(400, 1))
    rows = np.arange(400)
    path = fit_ridge_path(features, targets, rows, 400, 0, PENALTIES.tolist())
    outputs = path.predict(features, rows, 400)
    for index in (0, 10, len(PENALTIES) - 1):
        alpha = PENALTIES[index] * 400 * features.var(axis=0).mean()
        expected = Ridge(alpha, solver="svd").fit(features, targets[:, 0]).predict(features)
        np.testing.assert_allclose(outputs[:, index], expected, atol=1e-8)
