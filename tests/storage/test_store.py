"""Storing, resuming and extending runs, tested with the simulators."""

import json
import shutil
from pathlib import Path

import numpy as np
import oracle
import pytest
from qiskit.quantum_info import random_density_matrix

from qrp_hw import (
    Aer,
    Calibration,
    InputError,
    Limits,
    Placement,
    Run,
    RunError,
    Simulator,
    brickwall,
    run,
    submit,
)
from qrp_hw.backends import aer, simulator
from qrp_hw.execution.jobs import submission

FEZ = Calibration.load("fez")
INPUTS = np.random.default_rng(0).random(60)


@pytest.fixture
def run_stored(tmp_path):
    """A function that calls `run` with a temporary store. Its keywords override the defaults."""

    def run_with_defaults(**overrides):
        defaults = {"reservoir": brickwall(2, 1), "inputs": INPUTS[:20], "shots": 200, "seed": 1}
        arguments = defaults | {"store": tmp_path} | overrides
        return run(**arguments)

    return run_with_defaults


@pytest.fixture
def sample_counts(monkeypatch):
    """The output rows times shots of each call to a simulator's `sample`, as a growing list."""
    counts = []
    for backend_class in (Simulator, Aer):

        def count_and_sample(self, program, shot_ranges, *args, original=backend_class.sample):
            counts.append(sum((item.stop - item.output_start) * item.shots for item in shot_ranges))
            return original(self, program, shot_ranges, *args)

        monkeypatch.setattr(backend_class, "sample", count_and_sample)
    return counts


@pytest.mark.parametrize("backend", [Simulator(), Simulator(FEZ), Aer(FEZ)], ids=str)
def test_the_same_call_resumes_and_logs_it(run_stored, sample_counts, backend, caplog, tmp_path):
    first = run_stored(backend=backend)
    repeated = run_stored(backend=backend)
    assert sample_counts == [20 * 200]
    assert "Resuming the run stored in" in caplog.text
    for other in (repeated, Run.load(tmp_path).features(), run_stored(backend=backend, store=None)):
        assert (other.values == first.values).all()
        assert (other.stderr == first.stderr).all()


@pytest.mark.parametrize("backend", [Simulator, Aer])
def test_an_interrupted_run_equals_an_uninterrupted_one(run_stored, backend, monkeypatch, tmp_path):
    monkeypatch.setattr(submission, "CHECKPOINT_BYTES", 1)
    monkeypatch.setattr(simulator, "MAX_BATCH_BYTES", 1)
    monkeypatch.setattr(aer, "_MAX_BATCH_BITS", 1)
    fractions = []

    def raise_interrupt(fraction):
        fractions.append(fraction)
        if sum(fractions) > 0.7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_stored(backend=backend(FEZ), progress=raise_interrupt)
    stopped = Run.load(tmp_path)
    assert stopped.status() == "stopped"
    with pytest.raises(RunError, match="qrp-hw resume"):
        stopped.features()
    assert stopped.features(partial=True).shots == 128
    uninterrupted = run_stored(backend=backend(FEZ), store=None)
    assert (stopped.resume().features().values == uninterrupted.values).all()


@pytest.mark.parametrize("options", [{}, {"protocol": "restart"}, {"observables": ["ZZI"]}])
def test_an_extension_samples_only_the_new_shots_and_steps(run_stored, sample_counts, options):
    backend = Simulator(FEZ, limits=Limits(stretch_operations=100))
    series = np.stack([INPUTS, INPUTS[::-1]])[:, :, None]
    first = run_stored(inputs=series[:, :20], backend=backend, **options)
    longer = run_stored(inputs=series, backend=backend, **options)
    more_shots = run_stored(inputs=series, backend=backend, shots=1000, **options)
    original_again = run_stored(inputs=series[:, :20], backend=backend, **options)
    assert sample_counts == [2 * 20 * 200, 2 * 40 * 200, 2 * 60 * 800]
    assert (longer.values[:, :20] == first.values).all()
    assert (original_again.values == first.values).all()
    expected = run_stored(inputs=series, backend=backend, shots=None, **options).values
    assert ((more_shots.values - expected) / more_shots.stderr).std() == pytest.approx(1, abs=0.2)


def test_a_changed_call_is_another_run(run_stored, tmp_path):
    first = run_stored()
    original_files = {path: path.read_bytes() for path in first.folder.rglob("*.*")}
    model = oracle.make_random_noise(np.random.default_rng(0))[1]
    changes = [
        {"seed": 2},
        {"seed": None},
        {"inputs": np.r_[INPUTS[:19], 0.5]},
        {"reservoir": brickwall(2, 1, seed=1)},
        {"reservoir": brickwall(2, 1, scale=3.14159)},
        {"reservoir": [brickwall(2, 1)] * 2},
        {"observables": ["IXX"]},
        {"protocol": "restart"},
        {"protocol": "window", "window": 3},
        {"protocol": "window", "window": 4},
        {"control": "dephased"},
        {"backend": Aer()},
        {"backend": Simulator(FEZ)},
        {"backend": Simulator(FEZ.scaled(2))},
        {"backend": Simulator(FEZ, placement=Placement(qubits=[[0, 1, 2]]))},
        {"backend": Simulator(model)},
        {"backend": Simulator(oracle.make_random_noise(np.random.default_rng(1))[1])},
    ]
    directories = [run_stored(**change).folder for change in changes]
    assert len({first.folder, *directories}) == len(changes) + 1
    assert [run_stored(**change).folder for change in changes] == directories
    assert {path: path.read_bytes() for path in first.folder.rglob("*.*")} == original_files
    with pytest.raises(InputError, match="holds 18 runs"):
        Run.load(tmp_path)


def test_other_observables_are_estimated_from_the_stored_shots(run_stored, tmp_path):
    backend = Simulator(FEZ)
    run_stored(observables=["IXX", "IZZ"], backend=backend, shots=5000)
    loaded = Run.load(tmp_path)
    features = loaded.features(["IIX", "IZI"])
    pinned = Simulator(FEZ, placement=loaded.program.placement)
    exact = run_stored(observables=["IXX", "IZZ", "IIX", "IZI"], backend=pinned, shots=None)
    expected = exact.values[:, 2:]
    assert abs((features.values - expected) / features.stderr).max() < 4
    with pytest.raises(InputError, match="no basis that gives 'IXZ'"):
        loaded.features(["IXZ"])


def test_quantum_inputs_are_stored_too(run_stored, sample_counts, tmp_path):
    circuit = oracle.make_random_circuit(2, 4, np.random.default_rng(0))
    inputs = [circuit, random_density_matrix(4, seed=0), circuit]
    first = run_stored(inputs=inputs[:2], backend=Simulator(FEZ))
    assert (run_stored(inputs=inputs, backend=Simulator(FEZ)).values[:2] == first.values).all()
    assert sample_counts == [400, 200]
    assert Run.load(tmp_path).features().program.inputs.rows == 3


def test_controls_use_the_main_runs_qubits(tmp_path):
    names = ["no_memory", "no_entangling"]
    main = submit(
        brickwall(1, 1), INPUTS, backend=Simulator(FEZ), shots=99, store=tmp_path, controls=names
    )
    controls = Run.load(tmp_path).controls
    assert set(controls) == set(names)
    for control in controls.values():
        assert control.program.placement == main.program.placement
        assert control.program.step_seconds == main.program.step_seconds
        assert control.features().values.shape == (60, 1)


@pytest.mark.parametrize(
    "name", ["run.json", "jobs/1.json", "spec.toml", "inputs-20.npz", "shots/1.npy"]
)
@pytest.mark.parametrize("corruption", ["flip", "truncate"])
def test_a_corrupt_file_raises_run_error(run_stored, name, corruption):
    first = run_stored()
    path = first.folder / name
    content = bytearray(path.read_bytes())
    byte_index = content.rindex(b"0") if name.endswith("json") else -9
    content[byte_index] ^= 1
    path.write_bytes(content if corruption == "flip" else content[: len(content) // 2])
    with pytest.raises(RunError, match=f"{Path(name).name}.*(backup|Resume)"):
        Run.load(first.folder).features()
    if name.endswith("npy"):
        assert (run_stored().values == first.values).all()


def test_a_newer_format_is_refused(run_stored):
    path = run_stored().folder / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99}))
    with pytest.raises(RunError, match="newer qrp-hw"):
        run_stored()


def test_a_full_disk_loses_nothing(run_stored, monkeypatch, tmp_path):
    first = run_stored()

    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", raise_disk_full)
        with pytest.raises(RunError, match="No space left.*resume"):
            run_stored(shots=400)
    assert not list(tmp_path.rglob("*.partial"))
    assert (Run.load(tmp_path).features().values == first.values).all()


def test_a_moved_run_opens(run_stored, tmp_path):
    first = run_stored(store=tmp_path / "a")
    shutil.move(first.folder, tmp_path / "kept")
    assert (Run.load(tmp_path / "kept").features().values == first.values).all()


def test_an_interruption_does_not_lose_the_controls(tmp_path):
    def raise_interrupt(_):
        raise KeyboardInterrupt

    options = {"shots": 99, "store": tmp_path, "controls": ["dephased"]}
    with pytest.raises(KeyboardInterrupt):
        submit(brickwall(1, 1), INPUTS, progress=raise_interrupt, **options)
    assert Run.load(tmp_path).resume().controls["dephased"].features().shots == 99
