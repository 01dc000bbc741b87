"""The benchmark tasks, their metrics, and the labels of a `Task`."""

import numpy as np
import pytest
from qiskit.quantum_info import DensityMatrix, state_fidelity
from sklearn.linear_model import LogisticRegression

from qrp_hw import InputError, Task, read_task, task
from qrp_hw.datasets.benchmarks import simulate_narma
from qrp_hw.learning.metrics import Metric, compute_conformal_half_widths
from qrp_hw.utils.paulis import to_density_matrices, to_pauli_vectors


@pytest.mark.parametrize(("order", "value"), [(2, 0.23437998), (5, 0.29797195), (10, 0.27251883)])
def test_narma_matches_reference_values_and_does_not_diverge(order, value):
    assert simulate_narma((np.arange(12) % 5 + 1) / 10, order)[12] == pytest.approx(value, abs=1e-8)
    benchmark = task(f"NARMA{order}", size=100_000)  # long enough for order 10 to diverge
    assert benchmark.targets.max() < 2
    assert (
        benchmark.targets[:, 0] == simulate_narma(benchmark.inputs.values[:, 0], order)[1:]
    ).all()


def test_mackey_glass_has_the_expected_statistics_and_horizon():
    benchmark = task("mackey-glass", size=3000)
    values = benchmark.inputs.values[:, 0]
    assert [values.min(), values.max(), values.mean(), values.std()] == pytest.approx(
        [0.41, 1.32, 0.93, 0.23], abs=0.01
    )
    assert (benchmark.targets[:-10, 0] == values[10:]).all()


def test_channel_task_has_the_published_baseline_error_rate():
    benchmark = task("channel")
    received = benchmark.inputs.values
    symbols = benchmark.targets[:, 0]
    fitted = LogisticRegression(alpha=1e-8).fit(received[:10_000], symbols[:10_000])
    assert 1 - fitted.score(received[10_000:], symbols[10_000:]) == pytest.approx(0.044, abs=0.006)


def test_parity_and_tomography_targets_use_delayed_inputs():
    parity = task("parity", size=50, delays=2)
    tomography = task("tomography", size=20, delays=1)
    bits = parity.inputs.values[:, 0]
    vectors = to_pauli_vectors(tomography.inputs.states)[:, 1:]
    assert parity.targets[9].tolist() == [bits[9 - d : 10].sum() % 2 for d in range(3)]
    np.testing.assert_allclose(tomography.targets[1:], (vectors[1:] + vectors[:-1]) / 2)


def test_metrics_match_their_definitions():
    rng = np.random.default_rng(0)
    actual = rng.uniform(-0.55, 0.55, (40, 3))
    predicted = 0.5 * actual + rng.uniform(-0.2, 0.2, (40, 3))

    def compute_metric(name):
        metric = Metric(name, 3)
        return metric.error_to_value(metric.compute_losses(predicted, actual).mean())

    squares = [np.corrcoef(x, y)[0, 1] ** 2 for x, y in zip(predicted.T, actual.T, strict=True)]
    assert compute_metric("capacity") == pytest.approx(sum(squares))
    predicted_states, actual_states = (
        map(DensityMatrix, to_density_matrices(np.c_[np.ones(40), x])) for x in (predicted, actual)
    )
    assert compute_metric("fidelity") == pytest.approx(
        np.mean([*map(state_fidelity, predicted_states, actual_states, strict=True)]) ** 0.5
    )


def test_conformal_intervals_have_the_nominal_coverage():
    errors = abs(np.random.default_rng(0).standard_t(3, (20, 20_000)))
    assert np.mean(errors[0] <= compute_conformal_half_widths(errors[1:], 0.9)) == pytest.approx(
        0.9, abs=0.01
    )


def test_read_task_detects_labels_per_sequence_or_per_step(tmp_path):
    lines = ["id,step,x,kind,y"]
    for sequence_id in range(4):
        for step in range(2 + sequence_id):
            kind = "ab"[sequence_id % 2] if step == 0 else ""
            product = sequence_id * step
            lines.append(f"{sequence_id},{step},{product % 5},{kind},{product}")
    path = tmp_path / "data.csv"
    path.write_text("\n".join(lines))
    per_sequence_task = read_task(path, "kind", sequence="id", inputs=["x"])
    assert (per_sequence_task.per_series, per_sequence_task.classes) == (True, ("a", "b"))
    assert (per_sequence_task.targets[:, 0].tolist(), per_sequence_task.lengths.tolist()) == (
        [0, 1, 0, 1],
        [2, 3, 4, 5],
    )
    per_step_task = read_task(path, "y", sequence="id")
    assert (per_step_task.per_series, per_step_task.columns, per_step_task.metric) == (
        False,
        ("x",),
        "nmse",
    )
    np.testing.assert_array_equal(per_step_task.targets[5:10, 0], [0, 1, 2, np.nan, np.nan])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: task("narma3"), "must be one of"),
        (lambda: task("channel", delays=3), "An option of channel"),
        (lambda: task("memory", size=10**9), "size"),
        (lambda: Task(np.zeros(50), np.zeros(49)), "do not fit"),
        (lambda: Task(np.zeros((5, 9, 1)), np.zeros(4)), "do not fit"),
        (lambda: Task(np.zeros(4), list("abab"), metric="nmse"), "do not suit"),
    ],
)
def test_invalid_task_raises_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("name", ["memory", "parity"])
@pytest.mark.parametrize("delays", [2.5, 10**12])
def test_invalid_delays_are_refused_before_allocating(name, delays):
    with pytest.raises(InputError, match="delays"):
        task(name, delays=delays)
