"""`Simulator` and `Aer` against an oracle that follows the hardware circuit in time."""

import numpy as np
import pytest
from device_oracle import DeviceOracle, remove_fast_readout, remove_pulse_durations
from qiskit import QuantumCircuit
from qiskit.quantum_info import Statevector, random_density_matrix
from scipy import stats

import qrp_hw
from qrp_hw import Aer, Calibration, Placement, Reservoir, Simulator

FEZ = Calibration.load("fez")
INPUTS = [0.9, 0.2, 0.6]
PLACEMENT = Placement(qubits=[(22, 23, 24)])
# Each source is amplified, so that a fault in it is large.
FACTORS = {"detuning": 10, "measurement_phase": 5, "dephasing": 20, "reset_memory": 10, "zz": 5}
# A step applies noise sources in sequence, and so neglects products such as T1 decay times ZZ.
TOLERANCE = 0.0015


DEVICE = remove_pulse_durations(FEZ)
SEPARATE_RESET_DEVICE = remove_fast_readout(DEVICE)
AMPLIFIED_DEVICE = DEVICE.scaled(**FACTORS)


def build_reservoir(accessible=(0,), **options):
    """Return a reservoir on a line of three qubits, with the `accessible` ones."""
    template = qrp_hw.brickwall(len(accessible), 3 - len(accessible), seed=3)
    return Reservoir(template.step, accessible, template.encoding, **options)


def build_label(reservoir, pauli):
    """Return the Pauli label that is `pauli` on each accessible qubit."""
    return "".join(pauli if qubit in reservoir.accessible else "I" for qubit in (2, 1, 0))


def compute_oracle_probabilities(program, pub_index=0, variant=0):
    """Return the probability of each outcome of a circuit of `program`, with its last inputs."""
    pub = program.pubs[pub_index]
    circuit = pub.parameter_values.bind_all(pub.circuit).ravel()[-1]
    step = program.steps[0]
    hidden = [step.physical[qubit] for qubit in step.reservoir.hidden]
    oracle = DeviceOracle(program.device, step.physical, hidden)
    return oracle.compute_probabilities(circuit, program.get_variant(variant).steps[0].duration_dt)


def compute_parities(probabilities, row_count):
    """Return the mean parity of each row's bits."""
    outcomes = np.arange(len(probabilities))
    row_width = (len(probabilities).bit_length() - 1) // row_count
    rows = outcomes >> row_width * np.arange(row_count)[:, None] & (2**row_width - 1)
    return (-1.0) ** np.bitwise_count(rows) @ probabilities


def compare_with_oracle(device, reservoir, pauli="Z", inputs=INPUTS, **options):
    """Assert that both simulators agree, and return their values and their error to the oracle."""
    arguments = (reservoir, inputs, [build_label(reservoir, pauli)])
    values, aer_values = (
        qrp_hw.run(*arguments, backend=backend(device, placement=PLACEMENT), **options).values[:, 0]
        for backend in (Simulator, Aer)
    )
    np.testing.assert_allclose(values, aer_values, atol=1e-9)
    program = qrp_hw.build_program(
        *arguments, device=device, shots=1, placement=PLACEMENT, **options
    )
    expected = compute_parities(compute_oracle_probabilities(program), len(inputs))
    return values, abs(values - expected).max()


@pytest.mark.parametrize(("source", "pauli"), [*zip(FACTORS, "XYZXY", strict=True), ("zz", "Z")])
def test_each_source_alone_matches_the_oracle(source, pauli):
    reservoir = build_reservoir()
    device = DEVICE.scaled(0, **{source: FACTORS[source]})
    values, error = compare_with_oracle(device, reservoir, pauli)
    ideal = qrp_hw.run(reservoir, INPUTS, [build_label(reservoir, pauli)]).values[:, 0]
    effect = abs(values - ideal).max()
    assert effect > 0.01
    assert error < 1e-9


@pytest.mark.parametrize(
    ("accessible", "pauli", "options"),
    [
        ((0,), "Z", {}),
        ((1, 0), "Y", {}),
        ((0,), "X", {"mitigation": "decoupling"}),
        ((1,), "Y", {"mitigation": "double_reset"}),
        ((1,), "X", {"control": "no_memory"}),
        ((1,), "Z", {"control": "no_reset", "mitigation": "double_reset"}),
        ((1,), "X", {"control": "no_entangling"}),
        ((1,), "Y", {"control": "dephased"}),
    ],
)
def test_all_sources_together_match_the_oracle(accessible, pauli, options):
    _, error = compare_with_oracle(AMPLIFIED_DEVICE, build_reservoir(accessible), pauli, **options)
    assert error < TOLERANCE


@pytest.mark.parametrize("mitigation", ["double_reset", "decoupling"])
def test_a_separate_reset_matches_the_oracle(mitigation):
    device = SEPARATE_RESET_DEVICE.scaled(**FACTORS)
    _, error = compare_with_oracle(device, build_reservoir((1,)), "X", mitigation=mitigation)
    assert error < TOLERANCE


@pytest.mark.parametrize("control", [None, "no_memory"])
def test_an_initial_state_matches_the_oracle(control):
    reservoir = build_reservoir(initial_state=Statevector.from_label("+r"))
    _, error = compare_with_oracle(AMPLIFIED_DEVICE, reservoir, "X", control=control)
    assert error < TOLERANCE


def test_quantum_inputs_match_the_oracle():
    preparation = QuantumCircuit(2)
    preparation.ry(1.0, 0)
    preparation.cx(0, 1)
    preparation.rx(0.7, 1)
    reservoir = Reservoir(build_reservoir().step, (0, 1))
    _, error = compare_with_oracle(AMPLIFIED_DEVICE, reservoir, "Y", [preparation] * 3)
    assert error < 0.004  # ZZ with the hidden qubit is omitted before the last pulses


def test_preparing_a_mixed_input_is_a_round_of_measurement():
    reservoir = Reservoir(build_reservoir().step, [0])
    states = [random_density_matrix(2, seed=seed) for seed in range(3)]
    device = AMPLIFIED_DEVICE.scaled(zz=0, relaxation=0)  # the oracle's measurements do not relax
    _, error = compare_with_oracle(device, reservoir, "X", states)
    assert error < 1e-4


def test_the_error_of_lumping_zz_is_small_on_the_bundled_devices():
    _, fez_error = compare_with_oracle(FEZ, build_reservoir(), "X")
    assert fez_error < 0.002
    _, phoenix_error = compare_with_oracle(Calibration.load("phoenix"), build_reservoir(), "X")
    assert phoenix_error < 0.015


@pytest.mark.parametrize("device", [DEVICE, SEPARATE_RESET_DEVICE])
def test_a_folded_step_matches_the_oracle(device):
    reservoir = build_reservoir((1,))
    options = {"shots": 1, "placement": PLACEMENT, "mitigation": "zne:linear:1/3"}
    device = device.scaled(**FACTORS)
    program = qrp_hw.build_program(reservoir, INPUTS, ["IXI"], device=device, **options)
    values = Simulator(device).exact(program.get_variant(1), lambda _: None)[:, 0]
    expected = compute_parities(compute_oracle_probabilities(program, 1, variant=1), len(INPUTS))
    np.testing.assert_allclose(values, expected, atol=TOLERANCE)


@pytest.mark.parametrize("backend", [Simulator, Aer])
def test_a_replayed_window_measures_its_earlier_rows_in_the_same_basis(backend):
    arguments = (build_reservoir((1,)), INPUTS, ["XXY"])
    options = {"protocol": "restart"}
    simulator = backend(AMPLIFIED_DEVICE, placement=PLACEMENT)
    value = qrp_hw.run(*arguments, backend=simulator, **options).values[-1, 0]
    program = qrp_hw.build_program(
        *arguments, device=AMPLIFIED_DEVICE, shots=1, placement=PLACEMENT, **options
    )
    longest = int(np.argmax([len(pub.circuit.data) for pub in program.pubs]))
    (expected,) = compute_parities(compute_oracle_probabilities(program, longest), 1)
    assert value == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("backend", "pauli", "shots"),
    [
        (Simulator, "Z", 20_000),
        (Simulator, "X", 20_000),
        (Simulator, "Y", 20_000),
        (Aer, "X", 3000),
    ],
)
def test_whole_shots_have_the_distribution_of_the_oracle(backend, pauli, shots):
    device = DEVICE.scaled(**FACTORS | {"reset_memory": 30})
    reservoir = build_reservoir((1,))
    arguments = (reservoir, INPUTS, [build_label(reservoir, pauli)])
    program = qrp_hw.build_program(*arguments, device=device, shots=shots, placement=PLACEMENT)
    (batch,) = backend(device).sample(program, program.shot_ranges, 0, lambda _: None)
    bits = np.unpackbits(batch.bits.view(np.uint8), axis=2, count=shots, bitorder="little")
    counts = np.bincount(2 ** np.arange(3) @ bits[:, 0], minlength=8)
    probabilities = compute_oracle_probabilities(program)
    assert stats.chisquare(counts, shots * probabilities).pvalue > 0.001

    # Independent rows with the same means would be rejected.
    means = compute_parities(probabilities, 3)
    signs = 1 - 2 * (np.arange(8)[:, None] >> np.arange(3) & 1)
    independent = np.prod((1 + signs * means) / 2, axis=1)
    assert stats.chisquare(counts, shots * independent).pvalue < 0.001


def test_measured_readout_correction_includes_the_memory_of_the_reset():
    device = FEZ.scaled(0, measurement=3, reset_memory=10)
    arguments = (build_reservoir(), INPUTS)
    expected = qrp_hw.run(*arguments, backend=Simulator(device.scaled(measurement=0))).values
    features = qrp_hw.run(
        *arguments, backend=Simulator(device), shots=200_000, mitigation="readout:measured", seed=0
    )
    assert (abs(features.values - expected) < 4 * features.stderr).all()
