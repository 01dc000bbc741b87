"""The parsing, inversion and automatic selection of a series' transform."""

import numpy as np
import pytest
from scipy.signal import lfilter

from qrp_hw import InputError
from qrp_hw.learning.model_selection import split_series
from qrp_hw.learning.transform_selection import choose_transform, list_transforms
from qrp_hw.learning.transforms import Scaling, Transform

STEPS = np.arange(400)
NOISE = np.random.default_rng(0).normal(size=400)


@pytest.mark.parametrize("text", ["none", "compress", "log+diff2", "diff+season7", "log+detrend12"])
@pytest.mark.parametrize("horizon", [1, 9])
def test_decoded_targets_equal_the_later_values(text, horizon):
    values = np.exp(np.random.default_rng(0).normal(size=(60, 2)))
    transform = Transform.from_string(text)
    scaling = Scaling.from_training_values(values[:40], transform)
    assert str(transform) == text
    decoded = scaling.decode_targets(*scaling.compute_targets_and_offsets(values, horizon))
    np.testing.assert_allclose(decoded[:-horizon], values[horizon:])


def test_differencing_offsets_extrapolate_trend_and_season():
    values = (0.3 * STEPS + STEPS % 7)[:, None]
    scaling = Scaling.from_training_values(values, Transform.from_string("diff+season7"))
    targets, offsets = scaling.compute_targets_and_offsets(values, 10)
    np.testing.assert_allclose(offsets[8:-10], values[18:])
    assert abs(targets[8:-10]).max() < 1e-9


@pytest.mark.parametrize(
    ("values", "attribute", "expected"),
    [
        (NOISE, "span", 0),
        ((0.3 + NOISE).cumsum(), "order", 1),
        (np.exp(STEPS / 80) * (9 + STEPS % 12 + NOISE / 5), "log", True),
        (np.sin(STEPS / 4) + NOISE / 10 + 50 * (STEPS % 97 == 40), "clip", True),
    ],
)
def test_chosen_transform_suits_the_series(values, attribute, expected):
    split = split_series(400, 1, 0.2, None)
    train_values = values[:320, None]
    assert getattr(choose_transform(train_values, 1, split, lagged=True), attribute) == expected
    assert choose_transform(train_values, 1, split, lagged=False).span == 0


def test_detrend_subtracts_the_mean_of_the_preceding_values():
    values = (0.3 * STEPS + NOISE)[:, None]
    scaling = Scaling.from_training_values(values, Transform.from_string("detrend5"))
    unscaled = scaling.normalize_values(values) * scaling.width + scaling.low
    expected = [values[row] - values[row - 5 : row].mean() for row in range(5, 400)]
    np.testing.assert_allclose(unscaled[5:], expected, atol=1e-12)


def test_detrend_is_chosen_most_often_for_short_noisy_waves_with_a_trend():
    split = split_series(144, 1, 0.2, None)
    steps = STEPS[: split.known_row_count, None]
    detrend_count = 0
    for seed in range(10):
        noise = np.random.default_rng(seed).normal(size=steps.shape)
        train_values = np.sin(steps * np.pi / 6) + 0.03 * steps + 0.2 * noise
        detrend_count += choose_transform(train_values, 1, split, lagged=True).detrend > 0
    assert detrend_count > 5


@pytest.mark.parametrize(
    ("row_count", "lagged", "expected_windows"),
    [(200, True, {0, 7, 12}), (200, False, {0}), (1000, True, {0})],
)
def test_detrend_windows_depend_on_row_count_and_lags(row_count, lagged, expected_windows):
    split = split_series(row_count, 1, 0.2, None)
    train_values = (np.arange(split.known_row_count) % 7.0)[:, None]
    transforms = list_transforms(train_values, 1, split, lagged=lagged)
    assert {transform.detrend for transform in transforms} == expected_windows


def test_transform_without_detrend_stores_only_version_1_keys():
    assert set(Transform(order=1).model_dump()) == {"log", "compress", "order", "season", "clip"}
    transform = Transform(detrend=12)
    assert Transform.model_validate_json(transform.model_dump_json()) == transform


def test_unknown_transform_raises_with_an_example():
    with pytest.raises(InputError, match="log\\+diff\\+season12"):
        Transform.from_string("diff9")


def test_season_is_detected_in_seven_cycles():
    pattern = np.random.default_rng(1).normal(size=12)
    values = pattern[STEPS[:84] % 12] + 0.05 * STEPS[:84] + 0.01 * NOISE[:84]
    split = split_series(84, 1, 0.2, None)
    train_values = values[: split.known_row_count, None]
    assert choose_transform(train_values, 1, split, lagged=True).season == 12


def test_short_lags_of_a_smooth_series_are_no_season():
    train_values = np.sin(np.arange(160) * np.pi / 12)[:, None]
    split = split_series(200, 1, 0.2, None)
    transforms = list_transforms(train_values, 1, split, lagged=True)
    assert {transform.season for transform in transforms} == {0, 24}


@pytest.mark.parametrize("text", ["clip", "diff2+clip", "diff+season3+clip", "detrend4+clip"])
def test_clipped_targets_accumulate_the_bound_of_each_difference(text):
    values = np.random.default_rng(0).normal(size=(100, 1))
    scaling = Scaling.from_training_values(values, Transform.from_string(text))
    values[-1] = 1e6
    targets, _ = scaling.compute_targets_and_offsets(values, 7)
    gain = lfilter([1], scaling.transform.compute_filter_taps(), np.ones(7))[-1]
    expected = gain * (scaling.low[0] + scaling.width[0]) / scaling.unit[0]
    assert targets[-8, 0] == pytest.approx(expected)
