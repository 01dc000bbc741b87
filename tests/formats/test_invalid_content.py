"""Invalid content that fuzzing found gives an `InputError` with its cause, or a cache miss."""

import json
import shutil
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import qrp_hw
from qrp_hw import InputError
from qrp_hw.forecasting.persistence import read_forecast_config
from qrp_hw.forecasting.result_loading import load_results
from qrp_hw.learning.transforms import Transform
from qrp_hw.utils import content_cache
from qrp_hw.utils.digests import compute_json_digest

FIXTURE_DIRECTORY = Path(__file__).with_name("v2")


def replace_value(path, keys, value):
    """Set the value at the nested `keys` of the JSON file `path`, and recompute any checksum."""
    content = json.loads(path.read_text())
    has_checksum = content.pop("checksum", None) is not None
    node = content
    for key in keys[:-1]:
        node = node[key]
    node[keys[-1]] = value
    if has_checksum:
        content["checksum"] = compute_json_digest(content)
    path.write_text(json.dumps(content))


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (("coding", "classes"), ["x"], "model.json.*no classes"),
        (("coding", "scaling", "unit"), [], "model.json.*one value for each"),
        (("estimator", "lags"), 10**15, "lags would need"),
    ],
)
def test_inconsistent_model_is_rejected(tmp_path, keys, value, message):
    path = (FIXTURE_DIRECTORY / "estimator-model.json").copy(tmp_path / "model.json")
    replace_value(path, keys, value)
    with pytest.raises(InputError, match=message):
        qrp_hw.Model.load(path).predict(shots=None)


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (("series",), {}, "series in forecast.json: values"),
        (("series", "n_targets"), 2, "n_targets do not match"),
        (("series", "observed"), [True], "differ in shape"),
        (("task",), {"inputs": [[0.5]]}, "task in forecast.json: targets"),
        (("options", "test_fraction"), [], "options in forecast.json: test_fraction"),
    ],
)
def test_invalid_forecast_config_is_rejected(tmp_path, keys, value, message):
    path = (FIXTURE_DIRECTORY / "closed-loop-forecast.json").copy(tmp_path / "forecast.json")
    replace_value(path, keys, value)
    with pytest.raises(InputError, match=message):
        read_forecast_config(path).build_experiment([qrp_hw.brickwall(1, 1)])


@pytest.mark.parametrize(
    ("file_name", "keys", "value", "message"),
    [
        ("run.json", ("files",), {}, "run.json lists no spec"),
        ("run.json", ("shape",), [10**12], "run.json has the shape"),
        ("run.json", ("shape",), [], "run.json.*shape"),
        ("run.json", ("stretches",), [], "run.json.*output row"),
        ("run.json", ("first_output_step",), 10**9, "run.json.*output row"),
        ("run.json", ("added_noise", 0, "ptm", 2), [0.0], "run.json.*ptm.2"),
        ("run.json", ("copies",), 0, "run.json.*copies"),
        ("run.json", ("steps", 0, "reservoir"), 2, "run.json.*different reservoirs"),
        ("run.json", ("steps", 0, "bases", 0, "letters"), "x", "run.json.*Pauli letter"),
        ("jobs/1.json", ("parts", 0, 6), 10**9, "jobs/1.json and run.json describe"),
    ],
)
def test_inconsistent_run_is_rejected(tmp_path, file_name, keys, value, message):
    directory = shutil.copytree(FIXTURE_DIRECTORY / "observables" / "run", tmp_path / "run")
    replace_value(directory / file_name, keys, value)
    with pytest.raises(InputError, match=message):
        qrp_hw.Run.load(directory).features(partial=True)


def test_result_directory_opens_if_its_link_has_an_invalid_path(tmp_path):
    directory = shutil.copytree(FIXTURE_DIRECTORY / "result-directory", tmp_path / "result")
    expected = qrp_hw.Run.load(directory).features().values
    replace_value(directory / "stored-run" / "link.json", ("relative_path",), "a\0b")
    np.testing.assert_array_equal(qrp_hw.Run.load(directory).features().values, expected)


@pytest.mark.parametrize("payload", [b"[1,", b'{"__ndarray__":["<f8",[3],""]}'])
def test_undecodable_cache_entry_is_recomputed(tmp_path, monkeypatch, payload):
    monkeypatch.setenv(content_cache.CACHE_VARIABLE, str(tmp_path))
    monkeypatch.setattr(content_cache, "compute_environment_digest", lambda: "environment")
    content_cache.load_or_compute("test", 0, lambda: [1])
    (path,) = tmp_path.iterdir()
    content_cache._write_entry(path, payload)
    assert content_cache.load_or_compute("test", 0, lambda: [2]) == [2]
    assert content_cache.load_or_compute("test", 0, lambda: [3]) == [2]


def test_matlab_file_that_crashes_scipy_is_rejected(tmp_path):
    buffer = BytesIO()
    savemat(buffer, {"x": np.arange(5.0)})
    content = bytearray(buffer.getvalue())
    type_code_offset = len(content) - 5 * 8 - 8  # an 8-byte tag precedes the five float64 values
    content[type_code_offset] = 0
    path = tmp_path / "data.mat"
    path.write_bytes(content)
    with pytest.raises(InputError, match="data.mat: this is not a readable MATLAB file"):
        qrp_hw.read_series(path)


def test_parquet_file_with_corrupt_pandas_metadata_is_rejected(tmp_path):
    import pyarrow
    import pyarrow.parquet

    table = pyarrow.Table.from_pandas(pd.DataFrame({"x": [0.5, 1.5]}))
    path = tmp_path / "data.parquet"
    pyarrow.parquet.write_table(table.replace_schema_metadata({"pandas": "{}"}), path)
    with pytest.raises(InputError, match="data.parquet: this is not a readable Parquet file"):
        qrp_hw.read_series(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "it is empty"),
        ("```toml\n", "not valid TOML.*line 1"),
        ('version = "2"', "with the integer 2, not '2'"),
        (
            'version = 2\n[[reservoir]]\nqasm = "empty.qasm"\naccessible = [0]',
            "empty.qasm: the file has no OpenQASM statement",
        ),
        (
            (FIXTURE_DIRECTORY / "dynamic-spec.toml")
            .read_text()
            .replace('"x", qubits = [1]', '"x", qubits = [2]'),
            "'if_else' acts on the qubits .* less than 2",
        ),
    ],
    ids=["empty", "syntax", "version", "empty-qasm", "branch-qubit"],
)
def test_invalid_spec_error_names_the_cause(tmp_path, text, message):
    (tmp_path / "empty.qasm").write_text("// no statement\n")
    path = tmp_path / "spec.toml"
    path.write_text(text)
    with pytest.raises(InputError, match=message):
        qrp_hw.load_spec(path)


def test_file_name_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (FIXTURE_DIRECTORY / "dynamic-spec.toml").copy(tmp_path / "~backup.toml")
    assert qrp_hw.load_spec("~backup.toml")[0].n_qubits == 2


def test_measurement_duration_that_exceeds_the_memory_is_rejected(monkeypatch):
    monkeypatch.setattr("qrp_hw.utils.memory.get_memory_budget", lambda _: 10**9)
    device = qrp_hw.Calibration.load("fez")
    instructions = dict(device.instructions)
    for name, entries in device.instructions.items():
        if name.startswith("measure"):
            instructions[name] = tuple(entry._replace(duration=10**8) for entry in entries)
    content = device.model_dump() | {"instructions": instructions}
    device = qrp_hw.Calibration.model_validate(content)
    with pytest.raises(InputError, match="Check the durations"):
        qrp_hw.build_program(qrp_hw.brickwall(1, 1), [0.5], device=device, shots=1)


def test_noise_with_an_oversized_qubit_index_is_rejected():
    with pytest.raises(InputError, match="qubits"):
        qrp_hw.Simulator("damping:0.1:step:" + "9" * 5000)


@pytest.mark.parametrize("text", ["diff+diff", "season12+season7", "detrend3+detrend4"])
def test_repeated_transform_operation_is_rejected(text):
    with pytest.raises(InputError, match="only one diff"):
        Transform.from_string(text)


def test_summary_with_an_invalid_run_path_is_rejected(tmp_path):
    (FIXTURE_DIRECTORY / "closed-loop-forecast.json").copy(tmp_path / "forecast.json")
    (tmp_path / "summary.json").write_text('{"version": 1, "origins": {}, "run": 1.5}')
    with pytest.raises(InputError, match="summary.json as a summary: run"):
        load_results(tmp_path)
