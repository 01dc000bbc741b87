"""The report of a result directory that the first release simulated without a store."""

import json
from pathlib import Path

import pytest

from qrp_hw.forecasting.result_loading import load_results
from qrp_hw.reports.html import render_report

RESULT_DIRECTORY = Path(__file__).parent / "released-results"


def test_the_report_lists_each_score_that_differs_from_the_saved_one(
    small_echo_state_network, caplog
):
    saved_scores = json.loads((RESULT_DIRECTORY / "summary.json").read_text())["nmse"]
    result = load_results(RESULT_DIRECTORY)
    note = result.score_change_note
    assert result.nmse["persistence"] == pytest.approx(saved_scores["persistence"])
    assert "persistence" not in note
    # The echo state network has fewer units here, so its score differs in every version.
    assert f"esn {result.nmse['esn']:.5g} instead of 0.021845" in note
    assert note in caplog.text
    assert note in render_report(result)
