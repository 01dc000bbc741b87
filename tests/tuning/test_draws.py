"""How `tune` treats assumed noise values, decoupling and the overlap."""

import math

import pytest

from qrp_hw import Calibration, Limits, build_program, task, tune
from qrp_hw.learning.preprocessing import prepare_dataset
from qrp_hw.reservoirs.spec_writer import serialize_reservoir
from qrp_hw.tuning import search, search_space
from qrp_hw.tuning.decay_penalty import DecayPenalty
from qrp_hw.tuning.objective import Objective
from qrp_hw.tuning.sample import build_tuning_sample
from qrp_hw.tuning.stochastic_optimizer import create_optimizer

FEZ = Calibration.load("fez")
MEMORY = task("memory", size=400, delays=6)
OPTIONS = {"count": 2, "accessible": 1, "hidden": 1, "readout": "linear"}


@pytest.fixture(autouse=True)
def shorten_search(monkeypatch):
    monkeypatch.setattr(search, "SCREENING_STEP_COUNT", 10)
    monkeypatch.setattr(search, "ROUND_STEP_COUNTS", (2,))
    monkeypatch.setattr(search_space, "ARCHITECTURES", search_space.ARCHITECTURES[2:3])


def test_result_does_not_depend_on_the_given_draw_of_assumed_values():
    first, second = (tune(MEMORY, device=FEZ.redraw(seed), **OPTIONS) for seed in (0, 1))
    assert first.tried == second.tried
    assert first.score == second.score
    assert [*map(serialize_reservoir, first.spec)] == [*map(serialize_reservoir, second.spec)]


@pytest.mark.parametrize(
    ("device", "expected"),
    [(FEZ.scaled(1, detuning=20), True), (FEZ.scaled(0, gates=100), False)],
    ids=["unknown detuning", "only gate errors"],
)
def test_decoupling_is_chosen_only_where_it_helps(device, expected):
    result = tune(MEMORY, device=device, **OPTIONS | {"count": 4})
    assert [reservoir.decoupled for reservoir in result.spec] == [expected] * 4


def test_a_final_fit_that_is_cut_short_keeps_the_optimised_angles():
    problem = prepare_dataset(MEMORY)
    sample = build_tuning_sample(problem, problem.split, 400)
    reservoirs = search_space.draw_reservoirs(search_space.ARCHITECTURES[0], 2, 1, 0)
    optimizer = create_optimizer(Objective(reservoirs, sample, FEZ, None, "Z"), 4096, 0)
    optimizer.run_with_early_stopping(60, math.inf, lambda: None)
    optimised_angles = optimizer.angles
    optimizer.run_without_validation(60, -math.inf, lambda: None)
    assert optimizer.angles is optimised_angles


def test_a_measurement_limit_gives_reservoirs_with_a_short_overlap(monkeypatch):
    monkeypatch.setattr(search, "ROUND_STEP_COUNTS", (40,))
    memory = task("memory", size=400, delays=10)
    limits = Limits(measurements=120)  # 60 rows of two reservoirs
    result = tune(memory, limits=limits, **OPTIONS)
    inputs = prepare_dataset(memory).inputs
    program = build_program(result.spec, inputs, device=FEZ, shots=4096, limits=limits)
    assert program.overlap <= 25
    assert not program.exceeds_measurement_limit
    assert result.qpu_seconds == program.qpu_seconds
    monkeypatch.setattr(DecayPenalty, "for_overlap", lambda *_: None)
    assert tune(memory, limits=limits, **OPTIONS).qpu_seconds > 1.2 * result.qpu_seconds
