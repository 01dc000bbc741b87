"""Each study, with few samples, meets its expected outcome."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from qrp_hw import Calibration, InputError, brickwall, plot_study, study
from qrp_hw.studies import noise, registry


def run_study(name, *reservoir, **options):
    """Run a study, assert that no cell failed and that it can be plotted, and return its table."""
    result = study(name, *reservoir, workers=1, **options)
    assert "error" not in result.table
    assert plot_study(result, Figure().subplots()).axes[0].lines
    return result.table


def is_close(rows, expected, relative_tolerance=0.05, column="value"):
    """Return whether `column` is within 3.5 standard errors plus a tolerance of `expected`.

    `expected` is the name of another column, or has one value per row.
    """
    expected = rows[expected] if isinstance(expected, str) else np.array(expected)
    tolerance = 3.5 * rows.stderr + relative_tolerance * expected
    return len(rows) > 0 and (abs(rows[column] - expected) <= tolerance).all()


def test_output_variance_matches_haar_average():
    rows = run_study("concentration", sizes=[(1, 1), (2, 2)], samples=100, steps=6)
    assert {"n_accessible", "n_hidden", "step", "variance", "stderr"} <= {*rows}
    assert is_close(rows, "haar", 0.07, "variance")
    default_sizes = registry.get_default_options("concentration")["sizes"]
    assert sum(n_accessible + n_hidden >= 4 for n_accessible, n_hidden in default_sizes) >= 5


def test_memory_decays_by_haar_factor():
    rows = run_study("memory", sizes=[(1, 2)], samples=80, steps=4)
    assert is_close(rows.query("step == 1"), [0.06349, 0.09524], 0)
    assert (abs(rows.factor - 0.476) < 0.03 + 3 * rows.factor_stderr).all()


def test_unital_noise_obeys_valid_bound_and_violates_published_bound():
    rows = run_study("unital-noise", strengths=[0.4], samples=60, steps=3)
    assert is_close(rows.query("quantity == 'square'"), 2 * 0.36 / 9 * 0.106 ** np.arange(3))
    code_rows = rows.query("quantity == 'repetition code' and step in (5, 6, 10, 20)")
    assert list(code_rows.value) == pytest.approx([0.8489, 0.8366, 0.7891, 0.6819], abs=1e-4)
    assert list(code_rows.published) == pytest.approx([0.8688, 0.8052, 0.5941, 0.2778], abs=1e-4)
    bounded_rows = rows.dropna(subset="bound")
    assert (bounded_rows.value <= bounded_rows.bound).all()


def test_nonunital_noise_obeys_contraction_bound(monkeypatch):
    whole, traceless = noise.compute_observable_norm_rows(0.2, 40, 40, 0)
    assert whole["value"] == pytest.approx(0.2, abs=3 * whole["stderr"])
    assert traceless["value"] < traceless["bound"] == pytest.approx(0.87178**40, rel=1e-3)
    monkeypatch.setattr(noise, "compute_observable_norm_rows", lambda *_: [])
    rows = run_study("nonunital-noise", strengths=[0.2], depths=[2, 8], samples=24, steps=3)
    assert (rows.value < rows.bound).all()
    assert (rows.value.to_numpy()[3:] < rows.value.to_numpy()[:3] / 5).all()


def test_encoding_noise_matches_exact_variance():
    rows = run_study("encoding-noise", depths=[1, 8], samples=80)
    assert is_close(rows, [1.12e-2, 1.99e-3], 0.03)
    assert list(rows.haar) == pytest.approx([1.12e-2, 1.99e-3], rel=0.005)


def test_shallow_circuits_avoid_concentration_for_local_observables_only():
    rows = run_study("depth", sizes=[(1, 5)], depths=[2], samples=60, steps=2).query("step == 2")
    assert is_close(rows.query("reservoir == '2 layers'"), [0.107, 0.0097, 0.018, 0.0027], 0.15)
    assert is_close(rows.query("reservoir == 'Haar'"), "haar", 0.15)


def test_ising_memory_and_trotter_error_match_reference_values():
    rows = run_study("ising", times=[1, 20], slices=[8, 16], samples=24, steps=2)
    chain_rows = rows[rows.reservoir.str.startswith("dt", na=False)]
    assert is_close(chain_rows, [0.291, 4.4e-3, 0.0985, 0.023])
    first_order_8, first_order_16, second_order_8, second_order_16 = rows.query(
        "quantity == 'unitary'"
    ).value
    assert first_order_8 / first_order_16 == pytest.approx(2, rel=0.1)
    assert second_order_8 / second_order_16 == pytest.approx(4, rel=0.1)


def test_generalisation_error_approaches_null_model_with_size():
    rows = run_study("generalisation", sizes=[(1, 1), (1, 5)], shots=4, samples=24)
    assert is_close(
        rows.query("features == 'shot_noise' or (qubits == 6 and model != 'elm')"), "null"
    )
    assert (rows.query("features == 'reservoir' and qubits == 2").value < 0.9).all()


def test_entanglement_variances_match_closed_forms():
    rows = run_study("entanglement", sizes=[(3, 0)], samples=40)
    assert is_close(rows, [1 / 3, 1 / 27, 1 / 9, 1 / 9], 0)


def test_symmetry_avoids_concentration_for_one_step_only():
    rows = run_study("symmetry", sizes=[(1, 3)], samples=80, steps=12)
    rows = rows.query("reservoir == 'conserving'")
    assert is_close(rows[:1], [0.15], 0)
    assert rows.theory.iloc[0] == pytest.approx(0.15)
    assert rows.value.iloc[-1] < 0.03


def test_measurement_error_reduces_signal_and_idling_reduces_memory():
    # A coherent error changes the step, and so may raise the memory of some delays.
    device = Calibration.load("fez").scaled(static=0)
    rows = run_study("device", brickwall(1, 1), samples=8, device=device)
    rows = rows.query("quantity == 'memory'")
    retention = rows.pivot(index="step", columns="source", values="value")
    assert np.ptp(retention["measurement"]) < 1e-9
    assert retention["measurement"][1] < 1
    assert retention["idle"][8] < retention["idle"][2]
    assert (retention["all"] < retention["measurement"]).all()


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in registry.STUDIES
        if name not in ("capacity", "gardner", "memory-capacity", "virtual-nodes", "purity")
    ],
)
def test_every_study_takes_a_users_reservoir_on_a_device(name):
    options = {"strengths": [0.1], "steps": 3, "samples": 8}
    supported_options = registry.get_default_options(name)
    options = {key: value for key, value in options.items() if key in supported_options}
    if name == "scaling":  # there, `strengths` and `samples` configure the built-in lattices
        options = {}
    rows = run_study(
        name, brickwall(1, 1), device="fez", noise="dephasing:0.1:step:hidden", **options
    )
    assert set(rows.noise) == {"fez+dephasing:0.1:step:hidden"}


@pytest.mark.parametrize(
    ("name", "options", "expected_message"),
    [
        ("astrology", {}, "must be one of"),
        ("memory", {"shots": 3}, "An option of memory"),
        ("memory", {"sizes": [(1, 1), (1, 25)]}, "GB of memory"),
        ("memory", {"sizes": [3]}, "pair"),
        ("memory", {"observable": "ZZZZZZZ"}, "length 7"),
        ("unital-noise", {"strengths": [2]}, "from 0 to 1"),
        (
            "depth",
            {"reservoir": "pairs", "depths": [2]},
            "depths cannot be combined with reservoir",
        ),
    ],
)
def test_invalid_options_raise_before_any_cell_runs(name, options, expected_message, tmp_path):
    with pytest.raises(InputError, match=expected_message):
        study(name, store=tmp_path, **options)
    assert not list(tmp_path.iterdir())
