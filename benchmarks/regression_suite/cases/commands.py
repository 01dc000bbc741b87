"""Cases for the `qrp-hw` command, which runs in this process. None contacts IBM's service."""

import contextlib
import io
import json
import sys
from functools import partial
from unittest import mock

import numpy as np

from qrp_hw.cli.main import main
from regression_suite.cases.fixtures import draw_wave, write_input
from regression_suite.file_contents import mask_volatile_values

DATA = "inputs/wave.csv --reservoir inputs/spec.toml --lags 2"
SPEC_TEXT = """version = 1
[[reservoir]]
family = "brickwall"
n_accessible = 1
n_hidden = 1
depth = 2
count = 2
"""
GRID_TEXT = """version = 1
reservoirs = [{ family = "brickwall", n_accessible = 1, n_hidden = 1 }]
noise = ["fez*2"]
shots = [100, "exact"]
tasks = ["wave.csv"]
[options]
lags = 1
"""
# The commands of one case run in order, in the same directory.
COMMAND_SEQUENCES = {
    "stored-forecast": [
        f"forecast {DATA} --shots 200 --store runs --out first --mitigation readout --json",
        "status runs --json",
        "status runs",
        "compare runs --json",
        "compare runs",
        "resume runs --out resumed --json",
        "cancel runs --json",
        "report first",
        "predict first inputs/wave.csv --out predicted --json",
        "predict first --generate 4 --out generated",
        f"forecast {DATA} --shots 100 --out first",
        f"plan {DATA} --measured runs --out planned --json",
    ],
    "task-forecast": [
        "forecast --task parity:size=100,delays=1 --count 2 --device ideal --shots exact --out out"
    ],
    "plan": [
        f"plan {DATA} --shots 100,1000 --mitigation zne:linear:1/3 --campaign fez,phoenix "
        "--controls all --repeats 2 --out out"
    ],
    "compile": [
        f"compile {DATA} --copies 2 --gap 1 --out out --circuits --json",
        f"compile {DATA} --protocol window --window 3",
    ],
    "tune": [
        f"tune {DATA} --count 1 --accessible 1 --hidden 1 --transform none --minutes 600 "
        "--save tuned.toml --json"
    ],
    "calibrate": [
        "calibrate fake_manila --out manila.json",
        "calibrate fez --compare marrakesh",
    ],
    "study": ["study memory --sizes 1+1 --samples 8 --steps 3 --workers 1 --out out"],
    "sweep": ["sweep inputs/grid.toml --workers 1 --out out"],
    "listings": ["--version", "tasks", "study"],
    "refusals": [
        "forecast absent.csv",
        f"forecast {DATA} --column absent",
        f"forecast {DATA} --shots 0",
        f"forecast {DATA} --device absent",
        f"forecast {DATA} --unknown-option",
        f"plan {DATA} --nmse -1",
        f"compile {DATA} --circuits",
        "predict absent",
        "status absent",
        "report absent",
        "study absent",
        "sweep inputs/spec.toml",
    ],
}
COMMAND_NAMES = (
    "forecast plan tune predict tasks study sweep compile calibrate status resume cancel compare "
    "report"
)


def run_command(command_line):
    """Return the exit status and output of `qrp-hw` with the arguments in `command_line`."""
    output = io.StringIO()
    exit_status = 0
    with (
        mock.patch.object(sys, "argv", ["qrp-hw", *command_line.split()]),
        contextlib.redirect_stdout(output),
    ):
        try:
            main()
        except SystemExit as system_exit:
            exit_status = system_exit.code
    result = {"command": command_line, "exit_status": exit_status}
    if "--json" in command_line and exit_status == 0:
        return result | {"json": mask_volatile_values(json.loads(output.getvalue()))}
    return result | {"text": output.getvalue()}


def run_commands(command_lines):
    np.savetxt("inputs/wave.csv", draw_wave(), fmt="%.4f", header="level", comments="")
    write_input("spec.toml", SPEC_TEXT)
    write_input("grid.toml", GRID_TEXT)
    return [run_command(command_line) for command_line in command_lines]


def list_cases():
    for name, command_lines in COMMAND_SEQUENCES.items():
        yield f"cli/{name}", partial(run_commands, command_lines)
    yield "cli/help", partial(run_commands, [f"{name} --help" for name in COMMAND_NAMES.split()])
