"""A forecast's conclusions state a lack of skill, and intervals that are too narrow."""

from dataclasses import replace

import numpy as np
import pytest

from qrp_hw import Simulator, brickwall, compare, forecast
from qrp_hw.learning.metrics import Score
from qrp_hw.reports.forecast_text import format_headline, list_conclusions
from qrp_hw.reports.score_table import list_score_notes
from qrp_hw.visualization.forecast import plot_scores

pytestmark = pytest.mark.usefixtures("small_echo_state_network")

NOISE = np.random.default_rng(0).normal(size=300)
WAVE = np.sin(np.arange(300) / 2.5) + 0.1 * NOISE
CLAIMS = ("do better", "beat it", "lower the error")


def run_forecast(values, transform="none"):
    options = {"shots": 500, "lags": 2, "transform": transform, "seed": 0}
    return forecast(values, brickwall(1, 1), backend=Simulator("fez"), **options)


def test_a_forecast_of_white_noise_claims_nothing():
    result = run_forecast(NOISE, "detrend12")
    lines = list_conclusions(result)
    assert "do not significantly beat pure shot noise" in lines[0]
    assert "more shots or more reservoirs, before you spend QPU time" in lines[0]
    assert "too few" not in lines[0]
    assert not any(claim in line for claim in CLAIMS for line in lines)
    assert "subtracts the mean of the previous 12 values" in format_headline(result)


def test_a_skilful_forecast_is_flagged_only_with_a_high_nmse_or_low_coverage():
    result = run_forecast(WAVE)
    text = " ".join(list_conclusions(result))
    assert "NO PREDICTIVE SKILL" not in text
    assert "TOO NARROW" not in text

    worse = replace(result, scores=result.scores | {"reservoir": Score(1.1, 0.1)})
    lines = list_conclusions(worse)
    assert "do worse than predicting the mean" in lines[0]
    assert not any(claim in line for claim in CLAIMS for line in lines)

    for period, expected in ((4, True), (7, False)):  # coverages of 75% and 85% in 60 rows
        offsets = 2.0 * (np.arange(len(result.actual)) % period == 0)
        shifted = replace(result, interval=result.actual + offsets + np.array([[-1], [1]]))
        assert ("TOO NARROW" in " ".join(list_conclusions(shifted))) == expected


def test_a_large_insignificant_gain_is_attributed_to_few_test_rows():
    result = run_forecast(WAVE)
    assert "arrowhead" not in plot_scores(result).get_xlabel()
    scores = result.scores | {"reservoir": Score(0.6, 0.58), "shot_noise": Score(2.1, 2.0)}
    uncertain = replace(result, scores=scores, beats_shot_noise=False)
    conclusion = list_conclusions(uncertain)[0]
    assert "60 test rows are too few to show skill" in conclusion
    assert "a larger test fraction" in conclusion
    assert "arrowhead" in plot_scores(uncertain).get_xlabel()


def test_score_notes_explain_two_different_scores_without_lags():
    result = forecast(WAVE, brickwall(1, 1), shots=500, lags=0, seed=0)
    assert "separate fit" not in " ".join(list_score_notes(result))
    different = replace(result, scores_without_lags={"reservoir": Score(0.9, 0.1)})
    assert "separate fit" in " ".join(list_score_notes(different))


def test_the_expected_signal_range_contains_a_simulated_run():
    agreement = compare(run_forecast(WAVE).features)
    (fit,) = agreement.fits
    lower, upper = fit.signal_range
    assert 0.5 < lower < fit.signal < upper < 1.5
    assert "outside the expected range" not in str(agreement)
    stronger = replace(agreement, fits=[fit._replace(signal=upper + 0.01)])
    assert "outside the expected range for 1 of 1" in str(stronger)
