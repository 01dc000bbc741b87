"""The study of the memory capacity, and the plans that the draws of one reservoir share."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

from qrp_hw import InputError, Reservoir, brickwall, memory_capacity, plot_study, study
from qrp_hw.analysis import shared_jobs
from qrp_hw.analysis.ensemble import Ensemble
from qrp_hw.analysis.input_sampling import SamplingDesign
from qrp_hw.reservoirs.encodings import build_encoding
from qrp_hw.reservoirs.spec_schema import ReadoutHints
from qrp_hw.specs import Spec


def test_delay_line_matches_closed_form_and_loses_capacity_under_noise():
    step = QuantumCircuit(2)
    step.swap(0, 1)
    encoding = build_encoding("amplitude", 1, [Parameter("u")])
    spec = Spec([Reservoir(step, [0], encoding)], ReadoutHints(observables=["Z@all"]))
    result = study("memory-capacity", spec, strengths=[0, 8], shots=4, delays=3, workers=1)
    capacities = result.table.query("quantity == 'delay'").groupby(["noise_scale", "estimate"])
    assert list(capacities.get_group((0, "exact")).value) == pytest.approx([1, 1, 0], abs=0.002)
    # Z = 1 - 2u has the variance 1/3, and 4 shots add a mean variance of (2/3) / 4.
    expected = [2 / 3, 2 / 3, 0]
    assert list(capacities.get_group((0, "sampled")).value) == pytest.approx(expected, abs=0.015)
    ideal, noisy = result.table.query("quantity == 'total' and estimate == 'sampled'").itertuples()
    assert noisy.value < ideal.value - 5 * ideal.stderr

    for expected_text in ("No quantum hardware", "['Z@all']", "steps: 2000", "calibrated 2025-"):
        assert expected_text in result.method

    figure = plot_study(result)
    assert figure.axes[2].get_legend_handles_labels()[1] == ["Exact values", "4 shots"]
    assert figure.get_suptitle().startswith("Simulated")
    assert figure.axes[1].get_title() == "(b) 4 shots"
    assert all(container.has_yerr for ax in figure.axes for container in ax.containers)


def test_study_reads_every_virtual_node_as_memory_capacity_does():
    reservoir = brickwall(1, 1).replace(virtual_nodes=3)
    options = {"steps": 200, "delays": 4, "samples": 8, "shots": 100}
    table = study(
        "memory-capacity", reservoir, observable="Z@all", strengths=0.5, workers=1, **options
    ).table
    expected = memory_capacity(
        reservoir, observables=["Z@all"], noise="fez*0.5", degree=1, **options
    )
    (row,) = table.query("quantity == 'total' and estimate == 'sampled'").itertuples()
    assert row.features == 6
    assert (row.value, row.stderr) == pytest.approx(tuple(expected.linear))


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"noise": ["ideal", "fez"]}, "'ideal' has none"),
        ({"delays": 101}, "delays"),
        ({"steps": 5}, "steps"),
    ],
)
def test_invalid_options_are_rejected(options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        study("memory-capacity", brickwall(1, 1), **options)


@pytest.mark.parametrize("distribution", ["uniform", "haar"])
def test_shared_plan_gives_the_values_of_separate_plans(distribution, monkeypatch):
    reservoirs = [brickwall(1, 1, seed=seed) for seed in range(5)]
    ensemble = Ensemble.from_source(reservoirs, "damping:0.1", samples=16)
    design = SamplingDesign(3, initial_state_count=2, input_distribution=distribution)
    shared_values = ensemble.compute_outputs(design, ["Z", "X"]).values
    monkeypatch.setattr(shared_jobs, "_MAX_SHARED_QUBITS", 0)
    separate_values = ensemble.compute_outputs(design, ["Z", "X"]).values
    np.testing.assert_allclose(shared_values, separate_values, atol=1e-12)
