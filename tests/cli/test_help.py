"""`--help` describes every option, and a forecast's table fits a terminal of 80 columns."""

import re
import shlex

import pytest
from typer.main import get_command

from qrp_hw.cli.main import build_app
from qrp_hw.learning.metrics import Score
from qrp_hw.reports import score_table

COMMANDS = get_command(build_app()).commands


def test_command_list_is_not_truncated(run_cli):
    command_list = run_cli("--help").stdout.partition("Commands:\n")[2]
    assert [line.split()[0] for line in command_list.splitlines()] == list(COMMANDS)
    assert "..." not in command_list


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_has_a_description_and_a_metavar(run_cli, name):
    help_text = run_cli(name, "--help").stdout
    assert not re.search(r"--\S+ <", help_text)
    for parameter in COMMANDS[name].params:
        assert len(parameter.help.split()) >= 4, parameter.name
        assert parameter.help.endswith("."), parameter.name
        if parameter.param_type_name == "option":
            assert f"\n  {parameter.opts[0]}" in help_text


@pytest.mark.parametrize("name", [name for name in COMMANDS if name != "tasks"])
def test_help_ends_with_an_example_that_parses(run_cli, name):
    example = run_cli(name, "--help").stdout.splitlines()[-1]
    program_name, command_name, *arguments = shlex.split(example)
    assert (program_name, command_name) == ("qrp-hw", name)
    assert COMMANDS[name].make_context(name, arguments).params


def test_score_table_has_one_line_for_each_model(run_cli, forecast_arguments, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    format_score = score_table._format_score
    longest_score = Score(1.23e-5, 1.2e-6)
    monkeypatch.setattr(
        score_table, "_format_score", lambda _, metric: format_score(longest_score, metric)
    )
    stdout = run_cli(*forecast_arguments, "--device", "ideal", "--controls", "all").stdout
    table_text = stdout.rpartition("─\n")[2].partition("Lower is better. ± is")[0]
    lines = [line.rstrip() for line in table_text.splitlines()]
    model_lines = [line for line in lines if line not in ("simulated:", "classical:")]
    assert len(lines) == len(model_lines) + 2
    assert all(line.count("1.23e-05 ± 1.2e-06") == 2 for line in model_lines)
    names = [line.split()[0] for line in model_lines]
    assert names.index("no_entangling") < names.index("shot_noise") < names.index("linear")
