"""The measures, against closed forms, `qiskit.quantum_info` and Aer."""

from functools import partial

import numpy as np
import oracle
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import (
    DensityMatrix,
    Kraus,
    Pauli,
    Statevector,
    random_density_matrix,
    random_unitary,
)
from qiskit_aer.noise import amplitude_damping_error

import qrp_hw
from qrp_hw import Aer, Calibration, InputError, Noise, Reservoir, Simulator, brickwall, haar, run
from qrp_hw.theory import Haar

FEZ = Calibration.load("fez")


def is_within_tolerance(curve, expected, relative_tolerance=0.0):
    """Return whether `curve` is within 3.5 standard errors plus the tolerance of `expected`."""
    tolerance = 3.5 * curve.stderr + relative_tolerance * np.abs(expected)
    return (abs(curve.values - expected) < tolerance).all()


@pytest.mark.parametrize(
    ("size", "variances", "signal", "memories"),
    [
        ((1, 2), (1 / 9, 0.06878, 0.04863), 0.02064, (0.06349, 6.856e-3, 0.09524, 1.028e-2)),
        ((2, 2), (1 / 17, 0.02561, 0.01779), 0.01345, (0.04706, 6.130e-4, 0.04706, 6.130e-4)),
    ],
)
def test_closed_forms_match_reference_values(size, variances, signal, memories):
    forms = Haar(*size)
    steps = np.array([1, 4])
    assert forms.variance(np.arange(1, 4)) == pytest.approx(variances, rel=1e-3)
    assert forms.signal(1, (0.7026, 0.3626)[size[0] - 1]) == pytest.approx(signal, rel=1e-3)
    assert [*forms.input_memory(steps), *forms.state_memory(steps)] == pytest.approx(
        memories, rel=1e-3
    )


def test_haar_reservoirs_match_the_exact_forms_and_not_the_published_ones():
    family = partial(haar, 1, 2)
    options = {"samples": 160}
    for curve in (
        qrp_hw.output_variance(family, 4, over="reservoirs", **options),
        qrp_hw.input_memory(family, 4, varied="haar", **options),
        qrp_hw.state_memory(family, 4, **options),
    ):
        assert is_within_tolerance(curve, curve.theory["haar"], 0.05)
        assert not is_within_tolerance(curve, curve.theory["published"])
    signal = qrp_hw.output_variance(family, 12, **options)
    assert signal.values[-1] == pytest.approx(0.02064, abs=3 * signal.stderr[-1])


@pytest.mark.parametrize("q", [1, 0.8])
def test_run_distance_under_depolarizing_noise_matches_the_closed_form(q):
    options = {"varied": "haar", "noise": f"depolarizing:{1 - q}", "samples": 120}
    curve = qrp_hw.run_distance(partial(haar, 1, 2), 5, squared=True, **options)
    factor = {1: 0.476, 0.8: 0.239}[q]
    assert is_within_tolerance(curve, 2 * q**2 / 9 * factor ** np.arange(5), 0.05)


def test_forgetting_of_a_partial_swap_matches_the_analytic_decay():
    angle = 0.6
    step = QuantumCircuit(2)
    step.rxx(angle, 0, 1)
    step.ryy(angle, 0, 1)
    partial_swap = Reservoir(step, [0], brickwall(1, 0).encoding)
    options = {"samples": 24, "noise": "dephasing:1:encoding"}  # This removes coherences.
    forgetting = qrp_hw.forgetting(partial_swap, **options)
    assert (forgetting.echo_state.value, forgetting.fading_memory.value) == pytest.approx(
        [np.cos(angle) ** 4] * 2
    )
    memory = qrp_hw.state_memory(partial_swap, forgetting.washout + 1, **options).values
    assert memory[-1] < 1e-6 < memory[-3]
    identity_reservoir = Reservoir(QuantumCircuit(2), [0], partial_swap.encoding)
    assert qrp_hw.forgetting(identity_reservoir, observable="ZI", samples=8).washout is None


def test_delay_line_has_unit_capacity_at_each_stored_delay():
    encoding = QuantumCircuit(1)
    encoding.ry((1 - 2 * Parameter("s")).arccos(), 0)
    step = QuantumCircuit(3)
    step.swap([1, 0], [2, 1])
    delay_line = Reservoir(step, [0], encoding)
    labels = ["IZI", "ZII", "ZZI"]
    capacity = qrp_hw.memory_capacity(delay_line, observables=labels, delays=4, samples=8)
    assert capacity.by_delay.values == pytest.approx([1, 1, 0, 0], abs=0.005)
    assert (capacity.linear.value, capacity.nonlinear.value) == pytest.approx((2, 1), abs=0.02)
    # Z has variance 1/3, and one shot adds 2/3.
    noisy = qrp_hw.memory_capacity(delay_line, observables=labels[:1], shots=1, samples=8)
    assert noisy.linear.value == pytest.approx(1 / 3, abs=4 * noisy.linear.stderr)


@pytest.mark.parametrize("measure", [qrp_hw.output_variance, qrp_hw.input_memory])
def test_shot_noise_is_subtracted_from_the_variance(measure):
    reservoir = brickwall(1, 2)
    exact = measure(reservoir, 6, noise=FEZ, samples=400)
    sampled = measure(reservoir, 6, backend=Simulator(FEZ), shots=20, samples=400)
    assert is_within_tolerance(sampled, exact.values)
    assert sampled.stderr.max() < 1 / 20 / 5


@pytest.mark.parametrize("seed", range(4))
def test_unrolled_matches_run(seed):
    rng = np.random.default_rng(seed)
    start = random_density_matrix(2, seed=seed)
    reservoir = oracle.make_random_reservoir(2, 1, rng, driven=seed % 2, initial_state=start)
    inputs = rng.random(4) if seed % 2 else [random_density_matrix(4, seed=k) for k in range(4)]
    expected = run(reservoir, inputs, "XYZ").values[-1, 0]
    assert qrp_hw.unrolled(reservoir, inputs, "XYZ") == pytest.approx(expected, abs=1e-12)


def test_unrolled_does_not_transpose_the_hidden_state():
    identity_reservoir = Reservoir(
        QuantumCircuit(2), [0], initial_state=Statevector.from_label("r")
    )
    assert qrp_hw.unrolled(identity_reservoir, [0, 0], "YI") == pytest.approx(1)


@pytest.mark.parametrize(
    ("after", "qubits", "qubits_by_position"),
    [
        ("step", "all", {4: [0, 1, 2]}),
        ("layer", "hidden", {3: [1, 2], 4: [1, 2]}),
        ("encoding", "all", {0: [0]}),
        ("layer", [2, 0], {3: [0, 2], 4: [0, 2]}),
    ],
)
@pytest.mark.parametrize("backend", [Simulator, Aer])
def test_noise_channel_acts_at_the_configured_position(after, qubits, qubits_by_position, backend):
    channel = oracle.make_random_channel(1, np.random.default_rng(0))
    step = QuantumCircuit(3)
    step.h(1)
    step.ry(0.4, 2)
    step.rxx(0.7, 0, 1)
    step.cx(1, 2)
    reservoir = Reservoir(step, [0], brickwall(1, 0).encoding)
    inputs = [0.3, 0.8]
    expected = []
    state = DensityMatrix.from_label("000")
    for value in inputs:
        state = state.reset([0]).evolve(reservoir.encoding.assign_parameters([value]), [0])
        for position in range(5):
            for qubit in qubits_by_position.get(position, ()):
                state = state.evolve(channel, [qubit])
            for item in step.data[position : position + 1]:
                state = state.evolve(item.operation, [step.find_bit(q).index for q in item.qubits])
        expected.append(state.expectation_value(Pauli("ZYX")).real)
    features = run(reservoir, inputs, "ZYX", backend=backend(Noise(channel, after, qubits)))
    assert features.values[:, 0] == pytest.approx(expected, abs=1e-10)


def test_noise_channels_track_logical_qubits_through_routing():
    step = QuantumCircuit(4)
    for a, b in ((0, 1), (1, 2), (0, 2), (0, 3), (1, 3)):
        step.rxx(0.9, a, b)
        step.ry(0.7, b)
    reservoir = Reservoir(step, [0], brickwall(1, 0).encoding)
    noise = "damping:0.3:layer:2"
    unrouted, routed, noiseless = (
        qrp_hw.input_memory(reservoir, 3, noise=setting, samples=8).values
        for setting in (noise, [FEZ.scaled(0), noise], None)
    )
    assert routed == pytest.approx(unrouted, abs=1e-10)
    assert unrouted != pytest.approx(noiseless, rel=0.05)


def test_named_damping_channel_matches_aer():
    assert Noise("damping:0.2").ptm == pytest.approx(Noise(amplitude_damping_error(0.2)).ptm)


@pytest.mark.parametrize(
    "call",
    [
        lambda: Noise("damping:2"),
        lambda: Noise("rust:0.1"),
        lambda: Noise(Kraus([np.eye(2) / 2])),
        lambda: Noise(Kraus([np.eye(4)])),
        lambda: Noise("damping:0.1", "lunch"),
        lambda: qrp_hw.state_memory(brickwall(1, 1), noise="damping:0.1:encoding:1"),
        lambda: qrp_hw.output_variance(brickwall(1, 1), over="reservoirs"),
        lambda: qrp_hw.output_variance([brickwall(1, 1), brickwall(1, 2)]),
        lambda: qrp_hw.input_memory(partial(haar, 1, 1), shots=10),
        lambda: qrp_hw.input_memory(brickwall(1, 1), shoots=10),
    ],
)
def test_invalid_noise_or_measure_arguments_raise_input_error(call):
    with pytest.raises(InputError):
        call()


def test_fast_transient_is_not_reported_as_a_washout():
    step = QuantumCircuit(3)
    step.cry(0.5, 2, 0)
    step.unitary(random_unitary(4, seed=4), [0, 1])
    forgetting = qrp_hw.forgetting(Reservoir(step, [0], brickwall(1, 0).encoding), 256, samples=8)
    assert forgetting.washout is None
    assert forgetting.echo_state.value == pytest.approx(1, abs=0.01)


def test_input_memory_is_lower_after_a_washout():
    curve = qrp_hw.input_memory(partial(haar, 1, 2), 2, varied="haar", washout=10, samples=120)
    assert is_within_tolerance(curve, curve.theory["haar"], 0.05)
    assert curve.theory["haar"][0] == pytest.approx(0.06349 * 4 / 11, rel=0.01)


def test_decay_factor_is_fitted_only_above_the_noise_floor():
    assert np.isnan(qrp_hw.input_memory(brickwall(1, 2), 2, samples=8).factor().value)
    assert qrp_hw.input_memory(brickwall(1, 0), 4, samples=8).factor().value == 0
    exact = qrp_hw.input_memory(brickwall(1, 2), 12, samples=64)
    sampled = qrp_hw.input_memory(brickwall(1, 2), 12, samples=64, shots=2000).factor()
    assert sampled.value == pytest.approx(exact.factor().value, abs=0.1)


def test_layers_do_not_depend_on_how_a_circuit_is_written():
    step = QuantumCircuit(4)
    step.x(0)
    step.cz(0, 1)
    step.x(2)
    step.cz(2, 3)
    step.rz(1, 0)
    backend = Simulator(Noise("depolarizing:0.1", "layer"))
    assert run(Reservoir(step, [0]), [0], backend=backend).values == pytest.approx(-0.9)
