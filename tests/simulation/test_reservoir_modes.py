"""Virtual nodes, reservoirs without a reset, and feedback, against density matrices and Aer."""

from pathlib import Path

import numpy as np
import pytest
import step_oracle
from device_oracle import DeviceOracle
from qiskit import QuantumCircuit, qasm3
from qiskit.circuit import Parameter
from qiskit.quantum_info import DensityMatrix, Kraus, Operator, Pauli
from scipy import stats

import qrp_hw
from qrp_hw import IBM, Aer, Calibration, InputError, Limits, Noise, Placement, Simulator, run
from qrp_hw.compiler.compile import compile_single_step
from qrp_hw.devices.noise_spec import NO_NOISE
from qrp_hw.forecasting.feature_stream import FeatureStream
from qrp_hw.reservoirs.inputs import parse_inputs
from qrp_hw.simulation import expectation
from qrp_hw.simulation.engine import Engine
from qrp_hw.storage.hashing import compute_step_fingerprint

FORMAT_DIRECTORY = Path(__file__).parents[1] / "formats"
FEZ = Calibration.load("fez")
PLACEMENT = Placement(qubits=[(22, 23, 24)])
INPUTS = np.array([0.9, 0.2, 0.6, 0.35])
DAMPING = Kraus([np.diag([1, 0.8**0.5]), np.array([[0, 0.2**0.5], [0, 0]])])
BASE = qrp_hw.brickwall(2, 1, depth=2, seed=3).replace(accessible=[2, 0])
(CHANNEL,) = BASE.channels


def build_reservoirs():
    """Return a reservoir of three qubits for each mode and for some combinations, by name."""
    driven_step = BASE.step.copy()
    driven_step.rx(0.7 * CHANNEL, 1)
    full_encoding = QuantumCircuit(3)
    full_encoding.ry(2 * CHANNEL, [0, 1])
    first, second = Parameter("z"), Parameter("a")
    feedback_step = QuantumCircuit(3)
    feedback_step.rx(2 * first, 0)
    feedback_step.rxx(second * CHANNEL.sin() + 0.3, 0, 1)
    feedback_step.compose(BASE.step, inplace=True)
    feedback = BASE.replace(step=feedback_step, feedback={first: "IIZ", "a": "ZXI"})
    return {
        "nodes": BASE.replace(virtual_nodes=3),
        "driven nodes": BASE.replace(step=driven_step, virtual_nodes=2),
        "no reset": BASE.replace(reset=False),
        "no reset or hidden": BASE.replace(
            accessible=range(3), encoding=full_encoding, reset=False
        ),
        "noise only": BASE.replace(accessible=[], encoding=full_encoding),
        "feedback": feedback,
        "all": feedback.replace(virtual_nodes=2, reset=False),
    }


RESERVOIRS = build_reservoirs()
DEVICE_MODES = ["nodes", "no reset", "noise only"]


def list_labels(reservoir):
    """Return observables of `reservoir` in several bases, as far as its mode allows them."""
    if reservoir.reset:
        return ["IIZ", "ZXI", "YIX", "IYI"]
    return ["IIZ", "ZIZ", "ZXI"] if reservoir.feedback else ["IIZ", "ZIZ"]


def compute_oracle_values(reservoir, inputs, labels, channel=None, feedback_rows=None):
    """Return the features of `reservoir`, with `channel` on each qubit after each application.

    `feedback_rows` has the feedback of each row. By default it is exact.
    """
    state = DensityMatrix.from_label("0" * reservoir.n_qubits)
    estimates = np.zeros(len(reservoir.feedback))
    rows = []
    for row, value in enumerate(inputs):
        estimates = estimates if feedback_rows is None else feedback_rows[row]
        bindings = dict(
            zip([*reservoir.channels, *reservoir.feedback], [value, *estimates], strict=True)
        )
        encoding, step = (
            Operator(circuit.assign_parameters(bindings, strict=False))
            for circuit in (reservoir.encoding, reservoir.step)
        )
        for qubit in reservoir.accessible:
            is_reset = reservoir.reset
            state = (
                state.reset([qubit]) if is_reset else state.evolve(step_oracle.MEASUREMENT, [qubit])
            )
        state = state.evolve(encoding, list(reservoir.accessible) or None)
        rows.append([])
        for _ in range(reservoir.virtual_nodes):
            state = state.evolve(step)
            for qubit in range(reservoir.n_qubits) if channel else ():
                state = state.evolve(channel, [qubit])
            rows[-1] += [state.expectation_value(Pauli(label)).real for label in labels]
        estimates = [
            state.expectation_value(Pauli(item)).real for item in reservoir.feedback.values()
        ]
    return np.array(rows)


@pytest.mark.parametrize("channel", [None, DAMPING], ids=["ideal", "damped"])
@pytest.mark.parametrize("name", RESERVOIRS)
def test_exact_values_match_the_oracle(name, channel):
    reservoir = RESERVOIRS[name]
    labels = list_labels(reservoir)
    features = run(reservoir, INPUTS, labels, backend=Simulator(channel and Noise(channel)))
    expected = compute_oracle_values(reservoir, INPUTS, labels, channel)
    np.testing.assert_allclose(features.values, expected, atol=1e-9)
    stream = FeatureStream(features.program, parse_inputs(INPUTS))
    parts = [stream.compute_features(parse_inputs(part)) for part in (INPUTS[:3], INPUTS[3:])]
    np.testing.assert_allclose(np.vstack(parts), expected, atol=1e-9)


def test_feedback_matches_the_oracle_in_the_kraus_kernel_and_in_each_series(monkeypatch):
    def build_kraus_kernel(operators, pauli_codes, _basis, *row_counts, **_):
        return [expectation.KrausKernel(operators, pauli_codes, *row_counts)]

    monkeypatch.setattr(expectation, "build_candidate_kernels", build_kraus_kernel)
    reservoir = RESERVOIRS["feedback"]
    values = run(reservoir, np.array([INPUTS[::-1], INPUTS])[..., None], ["YIX"]).values
    np.testing.assert_allclose(
        values[1], compute_oracle_values(reservoir, INPUTS, ["YIX"]), atol=1e-9
    )


def test_nodes_of_a_wide_unitary_match_the_oracle_under_noise():
    reservoir = qrp_hw.haar(1, 4, virtual_nodes=2)
    labels = ["IIIIZ", "YIXII"]
    values = run(reservoir, INPUTS[:2], labels, backend=Simulator(Noise(DAMPING))).values
    expected = compute_oracle_values(reservoir, INPUTS[:2], labels, DAMPING)
    np.testing.assert_allclose(values, expected, atol=1e-9)


@pytest.mark.parametrize("name", DEVICE_MODES)
def test_values_on_a_device_match_the_oracle_of_the_compiled_step(name):
    device = FEZ.scaled(reset_memory=10, zz=5)
    labels = ["ZIZ" if name == "no reset" else "ZXY"]
    features = run(RESERVOIRS[name], INPUTS[:2], labels, backend=Simulator(device))
    (step,) = features.program.steps
    basis = features.program.layout.get_basis(0, 0)
    inputs = features.program.inputs
    state = step_oracle.apply_body(DensityMatrix.from_label("000"), step, inputs, 0)
    state = step_oracle.apply_readout(state, step, basis)
    for node, value in enumerate(features.values[1]):
        final_state = step_oracle.apply_body(state, step.stop_at_node(node), inputs, 1)
        means = step_oracle.rotate_qubits(final_state, step, basis).probabilities(list(basis))
        for qubit in basis:
            up, down = step.readout_errors[qubit]
            means = means.reshape(-1, 2) @ [1 - 2 * up, 2 * down - 1]
        assert value == pytest.approx(means[0], abs=1e-9)


@pytest.mark.parametrize("name", DEVICE_MODES)
def test_the_isa_circuits_give_the_simulated_values(name):
    arguments = (RESERVOIRS[name], INPUTS[:2], ["ZIZ"])
    program = qrp_hw.build_program(*arguments, device=FEZ, shots=1, placement=PLACEMENT)
    values = run(*arguments, backend=Simulator(FEZ, placement=PLACEMENT)).values
    (step,) = program.steps
    oracle = DeviceOracle(FEZ, step.physical, hidden=[step.physical[1]])
    signs = np.array([1, -1, -1, 1])
    for pub, expected in zip(program.pubs[-len(values[1]) :], values[1], strict=True):
        circuit = pub.parameter_values.bind_all(pub.circuit).ravel()[-1]
        probabilities = oracle.compute_probabilities(circuit, step.duration_dt)
        assert signs @ probabilities.reshape(4, -1).sum(axis=1) == pytest.approx(
            expected, abs=0.003
        )


@pytest.mark.parametrize("name", ["nodes", "no reset", "no reset or hidden", "noise only"])
def test_shots_have_the_distribution_of_aers(name, tmp_path):
    reservoir = RESERVOIRS[name]
    histograms = []
    for backend in (Simulator(Noise(DAMPING)), Aer(Noise(DAMPING))):
        stored_run = qrp_hw.submit(
            reservoir, INPUTS[:2], ["ZIZ"], backend=backend, shots=3000, seed=1, store=tmp_path
        )
        histogram = {}
        for shot_range, words in stored_run.records():
            # A streamed batch has both rows, so its outcomes include the correlations in time.
            bits = np.unpackbits(words.view(np.uint8), -1, shot_range.shots, "little")
            bits = bits.reshape(-1, shot_range.shots)
            outcomes = 2 ** np.arange(len(bits)) @ bits
            histogram[shot_range] = np.bincount(outcomes, minlength=2 ** len(bits))
        histograms.append(np.concatenate([histogram[key] for key in sorted(histogram)]))
    counts = np.array(histograms)
    assert stats.chi2_contingency(counts[:, counts.sum(axis=0) >= 10]).pvalue > 1e-3


@pytest.mark.parametrize("backend", [Simulator(), Aer()], ids=["Simulator", "Aer"])
def test_the_noisy_estimates_are_fed_back(backend):
    """With few shots, each row follows the oracle that is given the returned estimates."""
    step = QuantumCircuit(2)
    step.rx(np.pi * Parameter("z") / 2 + np.pi / 2, 1)
    encoding = QuantumCircuit(2)
    encoding.ry(CHANNEL, 0)
    reservoir = qrp_hw.Reservoir(step, [0, 1], encoding, feedback={"z": "IZ"})
    inputs = np.full(12, np.pi / 2)
    values = run(reservoir, inputs, ["IZ", "ZI"], backend=backend, shots=1, seed=0).values
    assert set(values[:-1, 0]) == {-1, 1}
    np.testing.assert_array_equal(values[1:, 1], -values[:-1, 0])


def test_feedback_works_beside_the_ancilla_of_a_damping_channel():
    step = qrp_hw.brickwall(1, 1, depth=2).step
    step.rx(Parameter("z"), 1)
    reservoir = qrp_hw.brickwall(1, 1).replace(step=step, feedback={"z": "ZZ"})
    expected = compute_oracle_values(reservoir, INPUTS, ["IZ"], DAMPING)
    for qubit in (0, 1):
        step.append(DAMPING.to_instruction(), [qubit])
    features = run(reservoir.replace(step=step), INPUTS, backend=Simulator(FEZ.scaled(0)))
    np.testing.assert_allclose(features.values, expected, atol=1e-9)
    stream = FeatureStream(features.program, parse_inputs(INPUTS))
    np.testing.assert_allclose(stream.compute_features(parse_inputs(INPUTS)), expected, atol=1e-9)


def test_feedback_with_shots_matches_the_oracle_of_its_estimates():
    reservoir = RESERVOIRS["all"]
    labels = ["IIZ", "ZXI"]
    inputs = np.random.default_rng(0).random(30)
    features = run(reservoir, inputs, labels, shots=100, seed=0)
    feedback_rows = np.vstack([[0, 0], features.values[:-1, 2:]])
    expected = compute_oracle_values(reservoir, inputs, labels, feedback_rows=feedback_rows)
    z_scores = (features.values - expected) / np.sqrt((1 - expected**2) / 100)
    assert 0.8 < np.sqrt(np.mean(z_scores**2)) < 1.2


@pytest.mark.parametrize("name", ["driven nodes", "all"])
def test_aer_gives_the_same_exact_values(name):
    arguments = (RESERVOIRS[name], INPUTS[:3], ["IIZ", "ZXI"])
    values = run(*arguments, backend=Aer()).values
    np.testing.assert_allclose(values, compute_oracle_values(*arguments), atol=1e-9)


@pytest.mark.parametrize("options", [{"virtual_nodes": 2}, {"reset": False}, {"accessible": []}])
def test_a_device_run_matches_the_simulator(server_without_delays, options):
    server_without_delays.simulate_noise = True
    reservoir = qrp_hw.brickwall(1, 1, depth=2)
    if "accessible" in options:
        options = options | {"encoding": QuantumCircuit(2).compose(reservoir.encoding, [0])}
    reservoir = reservoir.replace(**options)
    features = run(reservoir, INPUTS[:3], backend=IBM("ibm_small", 100), shots=1000, seed=0)
    expected = run(reservoir, INPUTS[:3], backend=Simulator(features.program.device)).values
    assert abs(features.values - expected).max() < 4 / 1000**0.5
    np.testing.assert_array_equal(qrp_hw.Run.load("qrp-hw-runs").features().values, features.values)


def test_nodes_are_replayed_in_a_verified_window_and_priced_by_their_length():
    reservoir = qrp_hw.brickwall(1, 1, depth=3, virtual_nodes=2)
    inputs = np.random.default_rng(0).random(90)
    program = qrp_hw.build_program(reservoir, inputs, device=FEZ, shots=100)
    assert program.protocol == "window"
    assert "2 virtual nodes, each measured by separate circuits that replay" in str(program)
    options = {"backend": Simulator(FEZ), "protocol": "window", "window": program.overlap + 1}
    complete = run(reservoir, inputs, backend=Simulator(FEZ))
    assert complete.labels == ["v0:IZ", "v1:IZ"]
    assert abs(run(reservoir, inputs, **options).values - complete.values).max() <= 0.005
    first, last = program.costs.estimate_shot_seconds(np.array([1, 1]), [0, 0], [0, 1])
    durations = [pub.circuit.estimate_duration(FEZ.target) for pub in program.pubs[:2]]
    assert last - first == pytest.approx(durations[1] - durations[0])
    assert last > first


def test_kept_outcomes_are_split_with_a_verified_overlap():
    reservoir = qrp_hw.brickwall(2, 0, depth=2, reset=False)
    inputs = np.random.default_rng(0).random(400)
    backend = Simulator(FEZ, limits=Limits(measurements=300))
    program = run(reservoir, inputs, backend=backend, shots=64, seed=0).program
    assert program.overlap > 1
    assert "reset" not in "".join(program.step_circuit().count_ops())
    errors = backend.exact(program, lambda _: None) - run(reservoir, inputs, backend=backend).values
    assert abs(errors).max() <= 0.05 / 8


def test_the_no_reset_control_is_the_mode_and_keeps_its_released_fingerprint():
    reservoir = qrp_hw.brickwall(1, 1, depth=2)
    control = run(reservoir, INPUTS, control="no_reset")
    np.testing.assert_allclose(control.values, run(reservoir.replace(reset=False), INPUTS).values)
    backend = Simulator(Calibration.load(FORMAT_DIRECTORY / "v1" / "snapshot.json"))
    program = run(reservoir, INPUTS, backend=backend, control="no_reset").program
    assert compute_step_fingerprint(program) == "4e5072848b21edc4"


@pytest.mark.parametrize("name", ["all", "noise only"])
def test_the_no_memory_control_removes_every_kind_of_memory(name):
    values = run(RESERVOIRS[name], [0.9, 0.4, 0.1, 0.4], control="no_memory").values
    np.testing.assert_allclose(values[1], values[3], atol=1e-12)


def test_a_stored_feedback_run_is_not_extended_by_shots(tmp_path):
    options = {"seed": 0, "store": tmp_path}
    run(RESERVOIRS["feedback"], INPUTS[:2], shots=100, **options)
    for shots in (100, 200):
        stored = run(RESERVOIRS["feedback"], INPUTS, shots=shots, **options)
        expected = run(RESERVOIRS["feedback"], INPUTS, shots=shots, seed=0)
        np.testing.assert_array_equal(stored.values, expected.values)


def test_specs_keep_the_modes(tmp_path):
    spec = qrp_hw.load_spec(FORMAT_DIRECTORY / "v2" / "modes-spec.toml")
    assert [(item.virtual_nodes, item.reset) for item in spec] == [
        (2, False),
        (1, True),
        (3, False),
    ]
    (angle,) = spec[0].step.data[0].operation.params
    slopes = {label: float(angle.gradient(item)) for item, label in spec[0].feedback.items()}
    assert slopes == {"IZ": 1, "ZI": 0.5}
    for index, reservoir in enumerate([*spec, RESERVOIRS["all"]]):
        path = tmp_path / f"{index}.toml"
        qrp_hw.save_spec(reservoir, path)
        assert path.read_text().startswith("version = 2")
        values = run(qrp_hw.load_spec(path), INPUTS).values
        np.testing.assert_allclose(values, run(reservoir, INPUTS).values, atol=1e-12)
    circuit = qasm3.loads(qrp_hw.to_qasm(spec[0]))
    assert [parameter.name for parameter in circuit.parameters] == ["f0_0", "f0_1", "s0"]
    assert (circuit.count_ops()["cx"], "reset" in circuit.count_ops()) == (2, False)


def test_memory_capacity_uses_every_node():
    capacities = [
        qrp_hw.memory_capacity(qrp_hw.haar(1, 2, virtual_nodes=nodes), samples=8, steps=300)
        for nodes in (1, 6)
    ]
    assert capacities[1].linear.value > 1 > capacities[0].linear.value


def test_feedback_is_refused_on_hardware_before_any_request(server_without_delays):
    with pytest.raises(InputError, match="runs only on simulators"):
        run(RESERVOIRS["feedback"], INPUTS, backend=IBM("ibm_small", 100), shots=100)
    assert not server_without_delays.jobs
    assert not Path("qrp-hw-runs").exists()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("nodes", {"protocol": "stream"}, "read by replaying"),
        ("no reset", {"observables": ["IIX"]}, "another reservoir"),
        ("no reset", {"shots": 90, "shadows": 9}, "another reservoir"),
        ("no reset", {"mitigation": "double_reset"}, "no reset to repeat"),
        ("no reset", {"inputs": [DensityMatrix.from_label("00")]}, "needs classical inputs"),
        ("noise only", {"protocol": "window", "window": 2}, "never forgets"),
        ("feedback", {"protocol": "window", "window": 2}, "whole series"),
        ("feedback", {"mitigation": "zne"}, "raw estimates"),
        ("feedback", {"backend": Simulator(FEZ, placement=Placement(copies=2))}, "Each copy"),
    ],
)
def test_conflicting_options_are_refused(name, options, message):
    with pytest.raises(InputError, match=message):
        run(RESERVOIRS[name], **{"inputs": INPUTS} | options)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"virtual_nodes": 0}, "virtual_nodes"),
        ({"reset": "no"}, "True or False"),
        ({"feedback": {"z": "IIZ", "b": "IIZ"}}, "names 'b'"),
        ({"feedback": {"z": "IIZ", "a": "IZ"}}, "one letter for each"),
        ({"feedback": {"z": "IIZ", "a": "IIX"}}, "both Z and X of qubit 0"),
        ({"feedback": {"z": "IIZ", "a": "IIZ", "s[0]": "IIZ"}}, "linear in the feedback"),
        ({"channels": ["s[0]", "z"]}, "both input channels and feedback"),
    ],
)
def test_invalid_reservoirs_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        RESERVOIRS["feedback"].replace(**changes)


@pytest.mark.parametrize("name", [*DEVICE_MODES, "feedback"])
def test_gradients_are_refused(name):
    inputs = parse_inputs(INPUTS)
    engine = Engine(compile_single_step(RESERVOIRS[name], inputs, NO_NOISE), inputs)
    with pytest.raises(InputError, match="Gradients need"):
        engine.build_differentiable_step(None, np.zeros(1), 1.0)
