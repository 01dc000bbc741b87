"""Parsing the options of a run."""

import inspect
from dataclasses import fields

import pytest

from qrp_hw import InputError, brickwall, build_program, run, submit
from qrp_hw.programs.request import RunOptions, parse_request


@pytest.mark.parametrize("function", [run, submit, build_program])
def test_public_signatures_have_every_run_option_with_its_default(function):
    parameters = inspect.signature(function).parameters
    for option in fields(RunOptions):
        assert parameters[option.name].default in (option.default, inspect.Parameter.empty)


def test_exact_values_ignore_valid_shadows_and_reject_invalid_ones():
    reservoir = brickwall(1, 1)
    assert parse_request(reservoir, [0.1], options=RunOptions(shadows=8)).shadows is None
    with pytest.raises(InputError, match="shadows"):
        parse_request(reservoir, [0.1], options=RunOptions(shadows=0))
