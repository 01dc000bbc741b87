"""Loading and using a randomly mutated file gives either a result or an `InputError`.

`FUZZ=2000 pytest tests/formats/test_fuzz.py` runs more trials.
"""

import json
import os
import random
import shutil
import tomllib
from pathlib import Path

import pytest
import tomli_w

import qrp_hw
from qrp_hw import InputError
from qrp_hw.forecasting.stored_forecasts import read_forecast_configs
from qrp_hw.sweeps.config import read_grid
from qrp_hw.utils.digests import compute_json_digest

FIXTURE_DIRECTORY = Path(__file__).with_name("v1")
TRIAL_COUNT = int(os.environ.get("FUZZ", "60"))
EDGE_CASE_VALUES = [
    0,
    -1,
    1,
    2,
    7,
    10**9,
    10**30,
    0.5,
    -1e308,
    "",
    "x",
    "../x",
    True,
    [],
    [0],
    [[]],
    {},
    {"a": 1},
]
GRID = """version = 1
reservoirs = ["haar-1x2", {family = "ising", n_accessible = 1, n_hidden = [1, 2], dt = 1.0}]
noise = "fez"
shots = [1, "exact"]
tasks = [{file = "series.csv", column = "b"}]
options = {lags = 1}
"""
SERIES_ROWS = [f'2020-01-{day:02};"1,{day}";{day * day}\n' for day in range(1, 9)]
SERIES = "Title\ndate;a;b\n" + "".join(SERIES_ROWS)


def load_and_run_spec(path):
    qrp_hw.run(qrp_hw.load_spec(path), [0.5])


def load_and_compile_snapshot(path):
    device = qrp_hw.Calibration.load(path)
    program = qrp_hw.build_program(qrp_hw.brickwall(1, 1), [0.5], device=device, shots=1)
    assert program.qpu_seconds > 0


def load_and_analyse_run(path):
    run_directory = next(parent for parent in path.parents if parent.name == "run")
    stored_run = qrp_hw.Run.load(run_directory)
    stored_run.features(partial=True)
    for config in read_forecast_configs(stored_run.folder):
        config.build_experiment(stored_run.reservoirs)
    assert stored_run.program.steps


LOADERS = {
    "spec.toml": load_and_run_spec,
    "snapshot.json": load_and_compile_snapshot,
    "model.json": lambda path: qrp_hw.Model.load(path).predict(shots=None),
    "grid.toml": read_grid,
    "series.csv": lambda path: qrp_hw.read_series(path, "b"),
    "run/run.json": load_and_analyse_run,
    "run/forecast.json": load_and_analyse_run,
    "run/jobs/1.json": load_and_analyse_run,
}


def mutate_bytes(text, rng):
    """Return the bytes of `text`, with a random range replaced, deleted or inserted."""
    data = text.encode()
    start = rng.randrange(len(text))
    insertion = rng.choice([b"", rng.randbytes(2), b'"', b"\n", b"-", b"9" * 20, data[start:][:40]])
    stop = start + rng.choice([0, 1, 5, len(data)])
    return data[:start] + insertion + data[stop:]


def mutate_value(file_name, text, rng):
    """Return the JSON or TOML document `text` as bytes, with a random value replaced or deleted.

    A model's checksum is recomputed, because third parties can write a valid one. The checksums of
    a run's files are not.
    """
    is_toml = file_name.endswith("toml")
    content = tomllib.loads(text) if is_toml else json.loads(text)
    node = content
    while True:
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        has_children = isinstance(node[key], dict | list) and len(node[key]) > 0
        if not has_children or rng.random() >= 0.85:
            break
        node = node[key]
    if rng.random() < 0.15:
        del node[key]
    else:
        node[key] = rng.choice(EDGE_CASE_VALUES)
    if file_name == "model.json":
        payload = {name: value for name, value in content.items() if name != "checksum"}
        content["checksum"] = compute_json_digest(payload)
    mutated_text = tomli_w.dumps(content) if is_toml else json.dumps(content)
    return mutated_text.encode()


@pytest.mark.parametrize("file_name", LOADERS)
def test_mutated_file_loads_or_raises_input_error(file_name, tmp_path):
    directory = shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "files")
    (directory / "grid.toml").write_text(GRID)
    (directory / "series.csv").write_text(SERIES)
    path = directory / file_name
    text = path.read_text()
    load_file = LOADERS[file_name]
    load_file(path)

    rejected_count = 0
    unexpected_errors = {}
    for trial in range(TRIAL_COUNT):
        rng = random.Random(trial)
        if file_name.endswith("csv") or trial % 4 == 0:
            path.write_bytes(mutate_bytes(text, rng))
        else:
            path.write_bytes(mutate_value(file_name, text, rng))
        try:
            load_file(path)
        except InputError:
            rejected_count += 1
        except Exception as error:
            unexpected_errors[f"{error!r:.150}"] = trial
    assert not unexpected_errors
    assert rejected_count > 0
