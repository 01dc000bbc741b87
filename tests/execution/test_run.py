"""`run` on the simulators, without a store."""

import numpy as np
import pytest

from qrp_hw import Aer, InputError, Simulator, brickwall, ising, run

INPUTS = np.random.default_rng(0).random((3, 7, 1))


def test_lists_and_series_are_joined_in_order():
    reservoirs = [brickwall(2, 1), ising(1, 2), brickwall(2, 1)]
    joined = run(reservoirs, INPUTS)
    assert joined.values.shape == joined.stderr.shape == (3, 7, 7)
    assert joined.labels[2:5] == ["r0:IZZ", "r1:IIZ", "r2:IIZ"]
    assert not joined.stderr.any()
    for index, series in enumerate(INPUTS):
        separate_values = np.hstack(
            [run(reservoir, series[:, 0]).values for reservoir in reservoirs]
        )
        np.testing.assert_allclose(joined.values[index], separate_values, atol=1e-12)
    assert joined.to_frame().loc[(2, 5), "r1:IIZ"] == joined.values[2, 5, 3]


@pytest.mark.parametrize("backend", [Simulator, Aer])
@pytest.mark.parametrize("options", [{"protocol": "restart"}, {"protocol": "window", "window": 99}])
def test_replay_resets_the_state_for_each_series(backend, options):
    values = run(brickwall(1, 1), INPUTS, backend=backend(), **options).values
    np.testing.assert_allclose(values, run(brickwall(1, 1), INPUTS).values, atol=1e-12)


def test_no_memory_is_a_window_of_one():
    control = run(brickwall(1, 2), INPUTS, control="no_memory").values
    window = run(brickwall(1, 2), INPUTS, protocol="window", window=1).values
    np.testing.assert_allclose(control, window, atol=1e-12)


def test_standard_errors_are_those_of_the_sample():
    features = run(brickwall(2, 1), INPUTS, shots=10, seed=0)
    one_count = round((1 - features.values[0, 0, 0]) * 5)
    sample = [-1] * one_count + [1] * (10 - one_count)
    assert features.stderr[0, 0, 0] == pytest.approx(np.std(sample, ddof=1) / np.sqrt(10))


@pytest.mark.parametrize("options", [{}, {"shots": 70}, {"shots": 70, "protocol": "restart"}])
@pytest.mark.parametrize("backend", [Simulator, Aer])
def test_progress_fractions_sum_to_one(backend, options):
    fractions = []
    reservoirs = [brickwall(1, 1)] * 2
    labels = ["IZ", "IX"]
    run(reservoirs, INPUTS, labels, backend=backend(), progress=fractions.append, **options)
    assert sum(fractions) == pytest.approx(1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": [0.1, np.nan]}, r"NaN.*index \[1\]"),
        ({"inputs": np.arange(3).astype("datetime64[D]")}, "dates"),
        ({"inputs": []}, "not be empty"),
        ({"inputs": np.zeros((4, 2))}, "2 channels"),
        ({"inputs": ["a"]}, "real numbers"),
        ({"observables": ["Z"]}, "length 1.*2 qubits"),
        ({"observables": ["IQ"]}, "only the letters"),
        ({"observables": ["IZ", "iz"]}, "twice"),
        ({"observables": [["IZ"], ["IX"]]}, "for each of the 1"),
        ({"observables": ["ZI"], "protocol": "stream"}, "hidden qubits"),
        ({"protocol": "window"}, "window"),
        ({"window": 3}, 'protocol="window" only'),
        ({"protocol": "replay"}, "one of"),
        ({"shots": 0}, "shots"),
        ({"shots": 10.5}, "shots"),
        ({"seed": -1}, "seed"),
        ({"backend": "aer"}, "backend must be"),
        ({"reservoir": []}, "non-empty"),
    ],
)
def test_invalid_arguments_raise_input_error(change, message):
    arguments = {"reservoir": brickwall(1, 1), "inputs": [0.1, 0.2]} | change
    with pytest.raises(InputError, match=message):
        run(**arguments)


@pytest.mark.parametrize("backend", [Simulator(method="exact"), Aer()], ids=["Simulator", "Aer"])
@pytest.mark.parametrize(("size", "shots"), [((10, 20), None), ((2, 60), 10), ((150, 200), None)])
def test_an_oversized_reservoir_is_rejected_before_allocating(backend, size, shots):
    reservoir = brickwall(*size)
    label = "I" * (sum(size) - 1) + "Z"
    with pytest.raises(InputError, match="GB of memory"):
        run(reservoir, [0.5], [label], backend=backend, shots=shots)


@pytest.mark.parametrize("shots", [None, 10])
def test_a_reservoir_that_clusters_cannot_simulate_is_rejected_before_allocating(shots):
    reservoir = brickwall(2, 40, depth=40)
    with pytest.raises(InputError, match=r"too large for exact simulation.* fewer layers"):
        run(reservoir, [0.5], ["Z0"], shots=shots)
