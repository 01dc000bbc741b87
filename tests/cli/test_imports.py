"""Each command imports only the slow libraries that it needs."""

import json
import os
import subprocess
import sys

import numpy as np

from qrp_hw import brickwall, save_spec

SLOW_LIBRARIES = {
    "joblib",
    "matplotlib",
    "numba",
    "numpy",
    "pandas",
    "qiskit",
    "qiskit_aer",
    "qiskit_ibm_runtime",
    "reservoirpy",
    "scipy.linalg",
    "scipy.optimize",
    "scipy.signal",
    "scipy.special",
    "scipy.stats",
    "sklearn",
    "tenacity",
}
SIMULATION_LIBRARIES = {"numba", "numpy", "qiskit"}
FORECAST_OPTIONS = "--reservoir spec.toml --shots 50 --lags 2"
# The commands run in one process, so each may also find the libraries of those before it.
ALLOWED_LIBRARIES = {
    "--help": set(),
    "report results": set(),
    "status runs": SIMULATION_LIBRARIES,
    "predict results wave.csv --overwrite": SIMULATION_LIBRARIES,
    f"compile wave.csv {FORECAST_OPTIONS}": SIMULATION_LIBRARIES,
    f"forecast wave.csv {FORECAST_OPTIONS} --out second": {
        *SIMULATION_LIBRARIES,
        "scipy.linalg",
        "scipy.special",
    },
}
SCRIPT = """
import json, pathlib, sys
from qrp_hw.cli.main import main

modules_by_command = {}
for command in sys.argv[1:]:
    sys.argv = ["qrp-hw", *command.split()]
    try:
        main()
    except SystemExit as error:
        assert not error.code, command
    modules_by_command[command] = list(sys.modules)
pathlib.Path("modules.json").write_text(json.dumps(modules_by_command))
"""


def test_commands_import_only_the_libraries_that_they_need(run_cli, tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.05, 90)
    np.savetxt("wave.csv", np.sin(np.arange(90) / 2.5) + noise, header="level", comments="")
    save_spec(brickwall(1, 1), "spec.toml")
    # These calls also compile the kernels. numba's compiler imports SciPy.
    first_forecast = f"forecast wave.csv {FORECAST_OPTIONS} --store runs --out results"
    for command in (first_forecast, "predict results wave.csv"):
        assert run_cli(*command.split()).exit_status == 0

    environment = dict(os.environ, NUMBA_NUM_THREADS="2")
    subprocess.run([sys.executable, "-c", SCRIPT, *ALLOWED_LIBRARIES], check=True, env=environment)
    modules_by_command = json.loads((tmp_path / "modules.json").read_text())
    imported_libraries = {
        command: SLOW_LIBRARIES.intersection(modules)
        for command, modules in modules_by_command.items()
    }
    assert imported_libraries == ALLOWED_LIBRARIES
    # Without Matplotlib in the command's process, only its worker can have drawn the figure.
    expected_png = (tmp_path / "results" / "forecast.png").read_bytes()
    assert (tmp_path / "second" / "forecast.png").read_bytes() == expected_png
