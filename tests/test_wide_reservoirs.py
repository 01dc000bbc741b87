"""Overlaps, `compare`, the measures and the scaling study, for reservoirs that need clusters."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from matplotlib.figure import Figure

import qrp_hw
from qrp_hw import Calibration, Limits, Simulator, build_lattice
from qrp_hw.exceptions import TooLargeError
from qrp_hw.programs.builder import build_control_program
from qrp_hw.programs.request import RunOptions, parse_request

FEZ = Calibration.load("fez")
LATTICE = build_lattice(FEZ, 30)
INPUTS = np.random.default_rng(0).random(300)
OBSERVABLES = [f"Z{qubit}" for qubit in LATTICE.accessible[:4]]


def test_overlap_of_a_lattice_keeps_the_values_of_the_full_history():
    lattice = build_lattice(FEZ, 50)
    observables = [f"Z{qubit}" for qubit in lattice.accessible[:2]]
    limits = Limits(measurements=100 * len(lattice.accessible))
    program = qrp_hw.build_program(
        lattice, INPUTS, observables, device=FEZ, shots=100, limits=limits
    )
    assert not program.exceeds_measurement_limit
    assert len(program.chunks) > 3

    def compute_values(chunks):
        return Simulator(FEZ).exact(replace(program, chunks=np.array(chunks)), lambda _: None)

    expected = compute_values([[0, 0, len(INPUTS)]])
    assert np.abs(compute_values(program.chunks) - expected).max() < 0.05 / np.sqrt(100)
    assert np.abs(compute_values(program.chunks[:, [1, 1, 2]]) - expected).max() > 0.05


def test_compare_accepts_a_lattice_and_detects_lost_memory(monkeypatch):
    monkeypatch.setattr("qrp_hw.statistics.goodness_of_fit._DRAW_COUNT", 4)
    shots = 1000
    request = parse_request(LATTICE, INPUTS[:40], OBSERVABLES, RunOptions(shots=shots))
    backend = Simulator(FEZ)
    program = backend.compile_program(request)
    control = build_control_program(request, program, "no_memory")
    for sampled_program, expected in ((program, []), (control, [0])):
        probabilities = (1 + backend.exact(sampled_program, lambda _: None)) / 2
        values = 2 * np.random.default_rng(0).binomial(shots, probabilities) / shots - 1
        stderr = np.sqrt((1 - values**2) / shots)
        features = qrp_hw.Features.from_program(program, values, stderr, repr(backend), 0)
        agreement = qrp_hw.compare(features)
        assert agreement.departing == expected, agreement.fits


def test_state_memory_of_a_lattice_uses_product_states():
    curve = qrp_hw.state_memory(partial(build_lattice, FEZ, 60), steps=20, samples=8)
    assert 0 < curve.values[-1] < curve.values[0] / 10


def test_local_variance_of_a_lattice_does_not_fall_with_its_size():
    result = qrp_hw.study("scaling", qubits=[10, 40], depths=[3], samples=12, workers=1)
    assert qrp_hw.plot_study(result, Figure().subplots()).axes[0].lines
    for _, rows in result.table.groupby("quantity"):
        small, large = rows.itertuples()
        assert abs(large.value - small.value) < 3 * np.hypot(small.stderr, large.stderr)
        assert large.value > 1e6 * large.haar
        assert small.truncation_error == 0 < large.truncation_error


def test_scaling_study_records_a_lattice_that_does_not_converge(monkeypatch):
    def refuse_run(*_, **__):
        raise TooLargeError("The cluster does not converge.")

    monkeypatch.setattr("qrp_hw.studies.scaling.run", refuse_run)
    table = qrp_hw.study("scaling", qubits=[999], depths=[3], samples=1, workers=1).table
    assert list(table.qubits) == [154]
    assert list(table.refusal) == ["The cluster does not converge."]


@pytest.mark.usefixtures("small_echo_state_network")
def test_sweep_with_shots_matches_the_forecast_of_a_wide_lattice():
    lattice = build_lattice(FEZ, 60)
    task = qrp_hw.task("narma2", size=100)
    options = {"shots": 100, "lags": 1, "observables": [f"Z{lattice.accessible[0]}"]}
    table = qrp_hw.sweep(lattice, None, tasks=task, workers=1, **options)
    expected = qrp_hw.forecast(task, lattice, backend=Simulator(), **options)
    assert table.score.item() == pytest.approx(expected.scores["reservoir"].value)
