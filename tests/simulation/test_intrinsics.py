"""The LLVM intrinsics against plain numba and NumPy."""

import intrinsic_cases
import numpy as np
import pytest
from numba import njit

from qrp_hw.simulation.intrinsics.gemm import offset_pointer
from qrp_hw.simulation.intrinsics.simd import (
    LANES,
    compare_less,
    compute_sqrt,
    fill_lanes,
    load_lanes,
    select_lanes,
    store_lanes,
)


def assert_matches_plain_versions(case, rtol=0.0):
    """Assert that all versions of `case` agree. Their common output is zeroed between calls."""
    output = case.run_intrinsic()
    actual = output.copy()
    for run_plain in filter(None, [case.run_numba, case.run_numpy]):
        output[:] = 0
        if rtol:
            np.testing.assert_allclose(actual, run_plain(), rtol=rtol)
        else:
            np.testing.assert_array_equal(actual, run_plain())


@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1e-5), ("float64", 1e-13)])
@pytest.mark.parametrize("height", [1, 5, 8, 23])
def test_multiply_matches_plain_versions_for_every_tile(height, dtype, rtol):
    for depth in (1, 7, 16):
        for width in (1, 3, 4, 8, 16, 20, 32, 64, 103):
            case = intrinsic_cases.build_multiply_case(height, depth, width, dtype)
            assert_matches_plain_versions(case, rtol)


@pytest.mark.parametrize("density", [0, 0.2, 1])
def test_multiply_sparse_matches_plain_versions(density):
    assert_matches_plain_versions(intrinsic_cases.build_sparse_case(24, density), 1e-13)


@pytest.mark.parametrize("outcome_count", [2, 4, 8])
@pytest.mark.parametrize("state_size", [16, 64])
def test_draw_few_matches_plain_versions(outcome_count, state_size):
    assert_matches_plain_versions(intrinsic_cases.build_draw_case(outcome_count, state_size))


@pytest.mark.parametrize("qubit_count", [1, 5])
def test_pack_matches_plain_versions(qubit_count):
    assert_matches_plain_versions(intrinsic_cases.build_pack_case(qubit_count, shots=192))


@pytest.mark.parametrize("qubit_count", [1, 2, 3])
def test_lane_sampler_matches_plain_version(qubit_count):
    assert_matches_plain_versions(intrinsic_cases.build_lanes_case(qubit_count, words=2))


@pytest.mark.parametrize("width", [4, 16])
def test_load_columns_matches_plain_versions(width):
    assert_matches_plain_versions(intrinsic_cases.build_transpose_case(width, block_count=2))


def test_uniform_lanes_match_plain_version():
    assert_matches_plain_versions(intrinsic_cases.build_hash_case(shots=192))


def test_lane_operations_match_numpy():
    @njit
    def apply_operations(left, right, out):
        x = load_lanes(offset_pointer(left, 0))
        y = load_lanes(offset_pointer(right, 0))
        mask = compare_less(x, y)
        store_lanes(
            offset_pointer(out, 0), select_lanes(mask, compute_sqrt(x), x / y + fill_lanes(2.0) * y)
        )
        return mask

    left, right = np.random.default_rng(0).random((2, LANES), np.float32)
    actual = np.empty(LANES, np.float32)
    mask = apply_operations(left, right, actual)
    expected = np.where(left < right, np.sqrt(left), left / right + 2 * right)
    np.testing.assert_allclose(actual, expected, rtol=1e-6)
    assert mask == sum(1 << int(lane) for lane in np.flatnonzero(left < right))
