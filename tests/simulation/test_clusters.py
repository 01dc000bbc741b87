"""Values from clusters, their estimated errors, and the requests that clusters refuse."""

import math
import re
from functools import cache

import numpy as np
import oracle
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import random_density_matrix

from qrp_hw import Reservoir, alternating, brickwall, build_lattice, haar
from qrp_hw.compiler.compile import compile_single_step
from qrp_hw.devices.noise_spec import parse_noise
from qrp_hw.exceptions import TooLargeError
from qrp_hw.reservoirs.inputs import ClassicalInputs
from qrp_hw.simulation import method_selection
from qrp_hw.simulation.clusters import growth, selection, trials
from qrp_hw.simulation.clusters.probe import get_probe
from qrp_hw.simulation.clusters.restriction import restrict_step
from qrp_hw.simulation.engine import Engine
from qrp_hw.simulation.measurements import Measurements

ROW_COUNT = 40
VALUES = np.random.default_rng(0).random((ROW_COUNT, 1))
INPUTS = ClassicalInputs((ROW_COUNT,), VALUES)
CHUNKS = np.array([[0, 0, ROW_COUNT]])
TIGHT_TOLERANCE = 1e-11


def compile_step(reservoir, noise=None):
    """Return the step of `reservoir` for `INPUTS`."""
    return compile_single_step(reservoir, INPUTS, parse_noise(noise))


@cache
def get_device_step():
    """Return a lattice of six qubits under all the noise of a device."""
    return compile_step(build_lattice("fez", 6, coupling=0.4), "fez")


def measure_qubits(step, qubits=None, code=3):
    """Return the measurements of the Pauli `code` on `qubits`, or on the accessible ones."""
    reservoir = step.reservoir
    identity = np.eye(reservoir.n_qubits, dtype=np.uint8)
    pauli_codes = code * identity[list(qubits or reservoir.accessible)]
    return Measurements(pauli_codes, [dict.fromkeys(range(reservoir.n_qubits), code)])


def plan_values(step, method, tolerance=None, measurements=None, chunks=CHUNKS):
    """Return the job of `method`, by default for Z of each accessible qubit in all rows."""
    engine = Engine(step, INPUTS, method, tolerance)
    return engine.plan_values(measurements or measure_qubits(step), chunks)


def build_chain(qubit_count, depth, seed=0):
    """Return a CZ brickwall chain in which every other qubit is accessible."""
    encoding = QuantumCircuit(qubit_count // 2)
    encoding.ry(3 * Parameter("s"), encoding.qubits)
    step = brickwall(qubit_count, 0, depth=depth, seed=seed).step
    return Reservoir(step, range(0, qubit_count, 2), encoding)


def build_echo(qubit_count):
    """Return a step that entangles qubit 0 with a row of qubits, and disentangles it again."""
    ladder = QuantumCircuit(qubit_count)
    for qubit in range(qubit_count - 1):
        ladder.cx(qubit, qubit + 1)
    step = ladder.copy()
    step.rz(0.4, qubit_count - 1)
    step.compose(ladder.inverse(), inplace=True)
    step.h(0)
    encoding = QuantumCircuit(qubit_count)
    encoding.ry(Parameter("s") + 1, 0)
    return Reservoir(step, range(qubit_count), encoding)


def test_converged_clusters_match_the_oracle_for_wide_and_input_dependent_gates():
    channel = Parameter("s")
    step = brickwall(2, 3, depth=2).step.copy()
    step.ccx(0, 2, 3)
    step.cp(2 * channel, 1, 4)
    step.rxx(channel, 2, 1)
    step.u(channel, 0.3, 2 * channel, 3)
    step.cx(3, 0)
    encoding = QuantumCircuit(2)
    encoding.ry(3 * channel, [0, 1])
    reservoir = Reservoir(step, [0, 1], encoding, initial_state=random_density_matrix(8, seed=1))
    labels = ["IIIIZ", "IIIXY", "IZIII", "XIIIZ"]
    codes = np.array([["IXYZ".index(item) for item in label[::-1]] for label in labels], np.uint8)
    job = plan_values(compile_step(reservoir), "cluster", TIGHT_TOLERANCE, Measurements(codes, ()))
    expected = oracle.compute_expectations(reservoir, VALUES[:6, 0], labels)
    np.testing.assert_allclose(job.compute()[:6], expected, atol=1e-9)


@pytest.mark.parametrize("qubit_role", ["accessible", "hidden"])
def test_converged_clusters_match_exact_chunks_from_a_product_state_on_a_device(qubit_role):
    step = get_device_step()
    measurements = measure_qubits(step, getattr(step.reservoir, qubit_role), code=1)
    chunks = np.array([[0, 0, 5], [3, 6, 9], [20, 22, 23]])
    seeds = range(len(step.reservoir.hidden))
    state = np.array([random_density_matrix(2, seed=seed).data for seed in seeds])
    exact_job = plan_values(step, "exact", None, measurements, chunks)
    expected = exact_job.compute(state, last_outcome=1)
    assert abs(expected - exact_job.compute()).max() > 0.05
    job = plan_values(step, "cluster", TIGHT_TOLERANCE, measurements, chunks)
    fractions = []
    values = job.compute(state, fractions.append, last_outcome=1)
    np.testing.assert_allclose(values, expected, atol=1e-9)
    assert sum(fractions) == pytest.approx(1)
    smallest_job = plan_values(step, "cluster", math.inf, measurements, chunks)
    np.testing.assert_allclose(smallest_job.compute(state, last_outcome=1), expected, atol=0.05)


def test_a_product_state_lists_the_hidden_qubits_in_ascending_order():
    job = plan_values(compile_step(brickwall(1, 2)), "exact")
    first, second = (random_density_matrix(2, seed=seed) for seed in range(2))
    expected = job.compute(first.expand(second).data)
    np.testing.assert_allclose(job.compute(np.array([first.data, second.data])), expected)


@pytest.mark.parametrize(
    "build_step",
    [
        pytest.param(get_device_step, id="device"),
        pytest.param(lambda: compile_step(build_chain(10, 4)), id="chain"),
        pytest.param(lambda: compile_step(build_chain(8, 3).replace(reset=False)), id="no reset"),
        # The first hidden qubit changes no value without the second one.
        pytest.param(lambda: compile_step(alternating(3, 6, depth=2)), id="continuation"),
        # No few qubits change a value, but all of them together do.
        pytest.param(lambda: compile_step(build_echo(6)), id="echo"),
    ],
)
def test_every_estimated_error_is_within_the_tolerance_and_over_half_the_true_one(build_step):
    step = build_step()
    job = plan_values(step, "cluster")
    differences = job.compute() - plan_values(step, "exact").compute()
    true_errors = np.sqrt(np.mean(differences**2, axis=0))
    assert job.errors.max() <= 0.003
    assert (true_errors <= 2 * job.errors + 1e-12).all()
    assert job.truncation_error == pytest.approx(np.sqrt(np.mean(job.errors**2)))


def test_corrections_reduce_the_error_of_a_cluster_that_is_too_slow_to_grow(monkeypatch):
    monkeypatch.setattr(growth, "_MAX_BASE_NANOSECONDS", 0)
    step = compile_step(build_lattice("phoenix", 9, depth=4, coupling=0.3))
    expected = plan_values(step, "exact").compute()
    job = plan_values(step, "cluster", 0.002)
    true_errors = np.sqrt(np.mean((job.compute() - expected) ** 2, axis=0))
    assert (true_errors <= 2 * job.errors + 1e-12).all()
    assert job.errors.max() <= 0.002
    smallest_values = plan_values(step, "cluster", math.inf).compute()
    assert np.std(job.compute() - expected) < 0.7 * np.std(smallest_values - expected)


def test_clusters_do_not_depend_on_earlier_tolerances():
    reservoir = build_chain(10, 3)
    step = compile_step(reservoir)
    plan_values(step, "cluster", 1e-3)
    expected = plan_values(compile_step(reservoir), "cluster").compute()
    np.testing.assert_array_equal(plan_values(step, "cluster").compute(), expected)


def test_a_stateful_simulation_continues_each_trajectory():
    step = get_device_step()
    expected = plan_values(step, "cluster").compute()
    simulation = Engine(step, INPUTS, "cluster").start_stateful_simulation(measure_qubits(step))
    initial_arrays = [array.copy() for array in simulation.state_arrays]
    first_values = simulation.feed_inputs(ClassicalInputs((7,), VALUES[:7]))
    np.testing.assert_allclose(first_values, expected[:7], atol=1e-12)
    states = [np.vstack(pair) for pair in zip(initial_arrays, simulation.state_arrays, strict=True)]
    for rows in ([0, 7], [1, 8]):
        values = simulation.advance_states(states, ClassicalInputs((2,), VALUES[rows]))
        np.testing.assert_allclose(values, expected[rows], atol=1e-12)


def test_the_automatic_method_is_exact_unless_that_is_too_large_or_too_slow(monkeypatch):
    assert plan_values(compile_step(build_chain(36, 2)), "automatic").truncation_error > 0
    step = compile_step(build_chain(14, 2))
    assert plan_values(step, "automatic").truncation_error == 0
    monkeypatch.setattr(method_selection, "MAX_EXACT_NANOSECONDS", 1)
    assert plan_values(step, "automatic").truncation_error > 0
    monkeypatch.setattr(trials, "_MAX_NANOSECONDS", 1)
    assert plan_values(step, "automatic", 0.001).truncation_error == 0


def test_a_step_that_is_restricted_to_all_qubits_is_unchanged():
    step = get_device_step()
    expected = plan_values(step, "exact").compute()
    whole_step = restrict_step(step, INPUTS, range(6))
    np.testing.assert_allclose(plan_values(whole_step, "exact").compute(), expected, atol=1e-12)


def test_a_restricted_step_is_exact_if_the_other_qubits_have_constant_states():
    circuit = QuantumCircuit(3)
    circuit.ry(0.7, 0)
    circuit.cx(0, 1)
    circuit.rzz(0.3, 0, 1)
    circuit.rxx(0.9, 1, 2)
    encoding = QuantumCircuit(2)
    encoding.rx(3 * Parameter("s"), 1)
    circuit.cry(1.1, 1, 2)
    reservoir = Reservoir(circuit, [0, 2], encoding)
    small_step = restrict_step(compile_step(reservoir), INPUTS, [2, 1])
    assert small_step.reservoir.accessible == (1,)
    expected = oracle.compute_expectations(reservoir, VALUES[:8, 0], ["ZII"])
    np.testing.assert_allclose(plan_values(small_step, "exact").compute()[:8], expected, atol=1e-12)


def test_a_deep_step_is_refused_with_its_error(monkeypatch):
    monkeypatch.setattr(trials, "_MAX_NANOSECONDS", 2e8)
    with pytest.raises(TooLargeError, match=r"does not converge.* error is 0\.\d.* fewer layers"):
        plan_values(compile_step(build_chain(40, 12)), "automatic")


def test_a_wide_observable_is_refused():
    step = compile_step(build_chain(60, 2))
    parity = measure_qubits(step).pauli_codes.sum(axis=0, dtype=np.uint8, keepdims=True)
    with pytest.raises(TooLargeError, match=r"observable on 30 qubits.* a few adjacent qubits"):
        plan_values(step, "automatic", None, Measurements(parity, ()))


@pytest.mark.parametrize(
    ("reservoir", "message"),
    [(haar(2, 2), "one on 4 qubits"), (brickwall(2, 2, virtual_nodes=2), "virtual nodes")],
)
def test_unsupported_steps_are_refused(reservoir, message):
    with pytest.raises(TooLargeError, match=message):
        plan_values(compile_step(reservoir), "cluster")


def test_slow_growth_is_refused_from_a_sample_unless_clusters_are_requested(monkeypatch):
    monkeypatch.setattr(selection, "_SAMPLE_NANOSECONDS", 0)
    monkeypatch.setattr(method_selection, "MAX_GROWTH_NANOSECONDS", 1e7)
    grown_supports = set()
    build_expansion = growth.ClusterGrowth.build_expansion

    def record_support(self):
        grown_supports.add(tuple(self._support))
        return build_expansion(self)

    monkeypatch.setattr(growth.ClusterGrowth, "build_expansion", record_support)
    step = compile_step(build_lattice("fez", 50))
    measurements = measure_qubits(step, step.reservoir.accessible[:8])
    with pytest.raises(TooLargeError, match=r'would take about .* method="cluster" has no such'):
        plan_values(step, "automatic", None, measurements)
    assert len(grown_supports) == selection._MIN_SAMPLE_COUNT
    assert 0 < plan_values(step, "cluster", None, measurements).truncation_error <= 0.003


def test_refusal_of_slow_growth_names_a_tolerance_that_meets_the_limit(monkeypatch):
    monkeypatch.setattr(selection, "_SAFETY_FACTOR", 1)
    step = compile_step(build_lattice("fez", 50, coupling=0.4))
    measurements = measure_qubits(step, step.reservoir.accessible[:3])
    probe = get_probe(step, INPUTS, {})
    expansions = [
        selection._get_expansion(probe, codes[None], 0.05) for codes in measurements.pauli_codes
    ]
    nanoseconds = sum(expansion.growth_nanoseconds for expansion in expansions)
    monkeypatch.setattr(method_selection, "MAX_GROWTH_NANOSECONDS", 1.01 * nanoseconds)
    with pytest.raises(TooLargeError, match="meets the limit") as refusal:
        plan_values(step, "automatic", 1e-4, measurements)
    tolerance = float(re.search(r"tolerance=([\d.]+) meets", str(refusal.value))[1])
    assert plan_values(step, "automatic", tolerance, measurements).truncation_error <= tolerance


def test_assumed_continuations_still_cover_the_true_error(monkeypatch):
    monkeypatch.setattr(growth, "_MAX_CONTINUATION_NANOSECONDS", 0)
    step = compile_step(build_lattice("phoenix", 10, depth=4))
    job = plan_values(step, "cluster", 0.01)
    errors = job.compute() - plan_values(step, "exact").compute()
    true_error = np.sqrt(np.mean(errors**2))
    assert 0 < true_error <= job.truncation_error <= 0.01
