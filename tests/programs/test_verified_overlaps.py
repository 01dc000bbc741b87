"""Automatic windows and overlaps preserve the values of the full history on the actual inputs."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

from qrp_hw import (
    Calibration,
    InputError,
    Limits,
    Reservoir,
    ReservoirTransformer,
    Run,
    Simulator,
    build_program,
    run,
)

BOSTON = Calibration.load("boston")
SHOTS = 4096
ALTERNATING_INPUTS = np.tile(np.r_[np.ones(4), np.tile([0.0, 1.0], 30)], 4)
HIDDEN_LABELS = ["ZII", "IIZ"]


def build_alternating_memory():
    """Return a reservoir that forgets constant and random inputs quickly, but not 0, 1, 0, 1."""
    value = Parameter("s")
    encoding = QuantumCircuit(1)
    encoding.x(0)
    step = QuantumCircuit(3)
    for angle, hidden_qubit in ((np.pi / 2 * value, 0), (np.pi / 2 * (1 - value), 2)):
        step.rxx(angle, 1, hidden_qubit)
        step.ryy(angle, 1, hidden_qubit)
    step.swap(0, 2)
    step.rz(np.pi * value + np.pi / 2, 0)
    return Reservoir(step, [1], encoding, channels=[value])


RESERVOIR = build_alternating_memory()


def measure_program_error(program, inputs, labels):
    """Return the largest difference between the values of `program` and of an unsplit run."""
    backend = Simulator(BOSTON, placement=program.placement)
    expected = run(RESERVOIR, inputs, labels, backend=backend).values
    return np.abs(backend.exact(program, lambda _: None) - expected).max()


def test_automatic_window_preserves_memory_under_alternating_input():
    backend = Simulator(BOSTON)
    expected = run(RESERVOIR, ALTERNATING_INPUTS, HIDDEN_LABELS, backend=backend)
    actual = run(RESERVOIR, ALTERNATING_INPUTS, HIDDEN_LABELS, backend=backend, shots=SHOTS, seed=0)
    assert actual.program.protocol == "window"
    assert np.abs(actual.values - expected.values).max() < 0.07


def test_streamed_overlap_preserves_memory_under_alternating_input():
    inputs = np.tile(ALTERNATING_INPUTS, 12)
    limits = Limits(stretch_operations=500)
    program = build_program(RESERVOIR, inputs, ["IZI"], device=BOSTON, shots=SHOTS, limits=limits)
    assert len(program.chunks) > 1
    assert measure_program_error(program, inputs, ["IZI"]) < 0.05 / np.sqrt(SHOTS)


@pytest.mark.parametrize("labels", [HIDDEN_LABELS, ["IZI"]])
def test_extended_run_verifies_the_new_rows(labels, tmp_path):
    inputs = np.r_[np.random.default_rng(0).random(100), ALTERNATING_INPUTS[:160], np.ones(4)]
    options = {"backend": Simulator(BOSTON), "shots": 256, "seed": 0, "store": tmp_path}
    for step_count in (100, 220, len(inputs)):
        features = run(RESERVOIR, inputs[:step_count], labels, **options)
    program = Run.load(tmp_path).program
    assert features.values.shape == (len(inputs), len(labels))
    assert measure_program_error(program, inputs, labels) < 0.05 / np.sqrt(256)


def test_stored_run_with_a_short_automatic_window_is_rejected(tmp_path, monkeypatch):
    options = {"backend": Simulator(BOSTON), "shots": 64, "seed": 0, "store": tmp_path}
    with monkeypatch.context() as patch:
        patch.setattr("qrp_hw.programs.builder.find_overlap", lambda *_: 10, raising=False)
        stored = run(RESERVOIR, ALTERNATING_INPUTS, HIDDEN_LABELS, **options)
    with pytest.raises(InputError, match="an overlap of only 10 rows"):
        run(RESERVOIR, ALTERNATING_INPUTS, HIDDEN_LABELS, **options)
    np.testing.assert_array_equal(Run.load(tmp_path).features().values, stored.values)


@pytest.mark.parametrize("carry", [False, True])
def test_estimator_preserves_memory_under_alternating_input(carry):
    """The scaling of an estimator has a margin, so the reservoir gets the inverse scaling."""
    pattern = np.r_[np.ones(1400), np.tile([0.0, 1.0], 500), np.ones(4)][:, None]
    training_rows = pattern[:2200]
    scaling = ReservoirTransformer(RESERVOIR).fit(training_rows).scaling_
    (value,) = RESERVOIR.channels
    step = RESERVOIR.step.assign_parameters({value: scaling.low[0] + scaling.width[0] * value})
    reservoir = Reservoir(step, [1], RESERVOIR.encoding, channels=[value])
    transformer = ReservoirTransformer(reservoir, carry=carry).fit(training_rows)
    chunks = np.split(pattern[2200:], [100] if carry else [])
    actual = np.vstack([transformer.transform(chunk) for chunk in chunks])
    expected = run(RESERVOIR, pattern).values[2200:]
    np.testing.assert_allclose(actual, expected, atol=1e-8)
