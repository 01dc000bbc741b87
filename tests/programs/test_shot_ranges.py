"""Shot ranges, their stored form, and the division of shots among circuits."""

from dataclasses import FrozenInstanceError

import pytest

from qrp_hw import Placement, brickwall, build_program
from qrp_hw.programs.shot_counts import divide_shots
from qrp_hw.programs.shot_ranges import ShotRange
from qrp_hw.storage.schema import StoredShotRange

INPUTS = [0.1, 0.7, 0.4]


def test_job_files_combine_variant_and_basis_and_count_rows_within_the_series():
    shot_range = ShotRange(
        start=21, output_start=23, stop=29, variant=2, basis=1, first_shot=64, shots=10
    )
    stored = StoredShotRange.from_shot_range(shot_range, series_length=10, n_bases=3)
    assert tuple(stored) == (2, 1, 3, 9, 7, 64, 10)
    assert stored.to_shot_range(series_length=10, n_bases=3) == shot_range


def test_program_has_one_shot_range_for_each_variant_and_basis():
    program = build_program(
        brickwall(1, 1),
        INPUTS,
        ["IX", "IZ"],
        device="fez",
        shots=100,
        mitigation=["zne:linear:1/3"],
        placement=Placement(spread=False),
    )
    indices = [(item.variant, item.basis) for item in program.shot_ranges]
    assert indices == [(0, 0), (0, 1), (1, 0), (1, 1)]
    # The scale-3 variant in the second basis is index 1 * 2 + 1 of `step_circuit`.
    assert program.step_circuit(3) == program.circuits.get_step_circuit(variant=1, basis=1)


def test_requested_shots_are_divided_among_copies_and_shadows():
    program = build_program(
        brickwall(1, 1), INPUTS, device="fez", shots=100, shadows=12, placement=Placement(copies=2)
    )
    assert program.shots_per_circuit == 5  # 100 / 24, rounded up
    assert {pub.shots for pub in program.pubs} == {5}
    with pytest.raises(FrozenInstanceError):
        program.shots_per_circuit = 6


@pytest.mark.parametrize(("requested", "expected"), [(None, 0), (1, 1), (16, 1), (17, 2)])
def test_divide_shots_rounds_up(requested, expected):
    assert divide_shots(requested, 16) == expected
