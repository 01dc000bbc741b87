"""The predicted scores beside the costs of a campaign."""

import csv

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from scipy.signal import lfilter

import qrp_hw

SERIES = lfilter([1], [1, -1.2, 0.8], np.random.default_rng(0).normal(size=1500))


def build_options():
    """Return options with reservoirs that output the current and the previous input."""
    encoding = QuantumCircuit(1)
    encoding.ry(np.pi * Parameter("s"), 0)
    swap = QuantumCircuit(2)
    swap.swap(0, 1)
    reservoirs = [qrp_hw.Reservoir(step, [0], encoding) for step in (QuantumCircuit(1), swap)]
    return {"reservoir": reservoirs, "lags": 0, "readout": "linear", "transform": "none"}


def test_scores_of_the_reservoirs_and_a_control_match_a_sampled_forecast(tmp_path):
    options = build_options()
    settings = {f"{shots} shots": options | {"shots": shots} for shots in (10, 1000)}
    rows = qrp_hw.campaign(SERIES, settings, devices=["fez"], controls=["no_memory"])
    qrp_hw.save_campaign(rows, tmp_path / "campaign.csv")
    *records, total = csv.DictReader((tmp_path / "campaign.csv").read_text().splitlines())
    assert [record["run"] for record in records] == ["reservoir", "no_memory"] * 2
    assert total["score"] == ""
    assert float(records[2]["score"]) < 0.7 * float(records[0]["score"])
    backend = qrp_hw.Simulator("fez")
    result = qrp_hw.forecast(SERIES, shots=1000, backend=backend, controls=["no_memory"], **options)
    for record in records[2:]:
        assert record["metric"] == "nmse"
        spread = float(record["spread"])  # the control's is large, from the assumed reset errors
        assert 0 < spread < 0.2 * float(record["score"])
        assert float(record["score"]) == pytest.approx(result.nmse[record["run"]], abs=3 * spread)


def test_run_whose_score_cannot_be_predicted_keeps_its_cost():
    settings = {"nonlinear": build_options() | {"mitigation": "zne:exp"}}
    row, total = qrp_hw.campaign(SERIES[:100], settings, devices=["fez"])
    assert row.score is None
    assert row.note.startswith("The score is not predicted.")
    assert total.qpu_seconds == row.qpu_seconds > 0
