"""Every exact kernel against `qiskit.quantum_info`."""

import itertools

import numpy as np
import oracle
import pytest
from forced_kernels import build_pauli_kernel
from qiskit.circuit.library import UnitaryGate
from qiskit.quantum_info import random_density_matrix, random_statevector, random_unitary

from qrp_hw import Reservoir, Simulator, brickwall, haar, run
from qrp_hw.simulation import expectation, pauli_kernel
from qrp_hw.simulation.contraction import fusion, plan, sparse_plan, sparse_stages
from qrp_hw.simulation.kraus_kernel import KrausKernel

SIZES = [(1, 0), (3, 0), (1, 1), (2, 1), (1, 3), (2, 2), (3, 2)]


KERNELS = [
    *itertools.product(["one_plan", "two_plans", "kraus"], ["dense"], [1, 10**6]),
    *itertools.product(["one_plan", "two_plans"], ["sparse", "transfer"], [1]),
]
_ORACLE_VALUES = {}


@pytest.fixture(params=KERNELS, ids=str)
def kernel(request, monkeypatch):
    """Force one kernel and return its name. A dense plan for more rows fuses larger blocks."""
    name, plan_kind, row_count = request.param

    def build_forced_kernel(operators, pauli_codes, basis, *_, **__):
        arguments = (operators, pauli_codes, basis, row_count, row_count)
        if name == "kraus":
            return [KrausKernel(operators, pauli_codes, row_count, row_count)]
        return [build_pauli_kernel(*arguments, single_plan=name == "one_plan", plan_kind=plan_kind)]

    monkeypatch.setattr(expectation, "build_candidate_kernels", build_forced_kernel)
    return name


def compute_shared_expectations(key, *arguments):
    """Return the oracle's values for `arguments`, which are computed once for each `key`."""
    if key not in _ORACLE_VALUES:
        _ORACLE_VALUES[key] = oracle.compute_expectations(*arguments)
    return _ORACLE_VALUES[key]


@pytest.mark.parametrize(("seed", "size"), list(enumerate(SIZES * 2)))
def test_random_reservoirs_match_oracle(kernel, seed, size):
    rng = np.random.default_rng(seed)
    initial_state = random_density_matrix(2 ** size[1], seed=seed) if size[1] and seed % 3 else None
    reservoir = oracle.make_random_reservoir(
        *size, rng, driven=seed % 2, channels=1 + seed % 3, initial_state=initial_state
    )
    channels, noise_model = (None, None) if kernel == "kraus" else oracle.make_random_noise(rng)
    labels = oracle.make_random_labels(reservoir, 8, rng, hidden=kernel != "one_plan")
    inputs = rng.random((5, len(reservoir.channels)))
    for options in ({}, {"protocol": "restart"}, {"protocol": "window", "window": 2}):
        actual = run(reservoir, inputs, labels, backend=Simulator(noise_model), **options)
        window = options.get("window")
        key = ("random", kernel, seed, window)
        expected = compute_shared_expectations(key, reservoir, inputs, labels, channels, window)
        np.testing.assert_allclose(actual.values, expected, rtol=0, atol=1e-11)


def test_wide_unitaries_with_noise_match_oracle(kernel):
    rng = np.random.default_rng(0)
    base = oracle.make_random_reservoir(2, 4, rng, driven=True)
    step = base.step.copy()
    step.append(UnitaryGate(random_unitary(32, seed=1)), [4, 0, 5, 2, 1])
    step.cx(3, 0)
    step.append(UnitaryGate(random_unitary(64, seed=2)), [5, 3, 0, 1, 4, 2])
    reservoir = Reservoir(step, base.accessible, base.encoding, channels=base.channels)
    channels, noise_model = (None, None) if kernel == "kraus" else oracle.make_random_noise(rng)
    labels = oracle.make_random_labels(reservoir, 6, rng, hidden=kernel != "one_plan")
    inputs = rng.random(3)
    actual = run(reservoir, inputs, labels, backend=Simulator(noise_model)).values
    expected = compute_shared_expectations(("wide", kernel), reservoir, inputs, labels, channels)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-11)


@pytest.mark.parametrize("size", [(1, 5), (3, 3)])
def test_sliced_and_threaded_stages_match_oracle(kernel, size, monkeypatch):
    for module in (fusion, pauli_kernel):
        monkeypatch.setattr(module, "MAX_SLICE_SIZE", 64)
    monkeypatch.setattr(fusion, "_MIN_CONTIGUOUS_SIZE", 4)
    monkeypatch.setattr(plan, "_MIN_PARALLEL_STAGE_NANOSECONDS", 0)
    monkeypatch.setattr(sparse_stages, "MAX_VECTOR_COUNT", 64)
    monkeypatch.setattr(sparse_plan, "_MIN_PARALLEL_PRODUCT_COUNT", 0)
    rng = np.random.default_rng(size)
    initial_state = random_density_matrix(2 ** size[1], seed=0)
    reservoir = oracle.make_random_reservoir(*size, rng, driven=True, initial_state=initial_state)
    channels, noise_model = (
        (None, None) if kernel == "kraus" else oracle.make_random_noise(rng, 0.02)
    )
    labels = oracle.make_random_labels(reservoir, 6, rng, hidden=kernel != "one_plan")
    inputs = [0.3, 0.8]
    actual = run(reservoir, inputs, labels, backend=Simulator(noise_model)).values
    key = ("sliced", kernel, size)
    expected = compute_shared_expectations(key, reservoir, inputs, labels, channels)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-11)


def test_small_batches_and_threads_match_oracle(kernel, monkeypatch):
    inputs = np.random.default_rng(0).random((3, 40, 1))
    reservoir = brickwall(2, 2)
    labels = ["IIZZ", "IIXY"]
    expected = [
        compute_shared_expectations(("batches", index), reservoir, series, labels)
        for index, series in enumerate(inputs)
    ]
    monkeypatch.setattr(pauli_kernel, "_BATCH_NANOSECONDS", 1e3)
    monkeypatch.setattr(expectation, "SMALL_JOB_NANOSECONDS", 0)
    np.testing.assert_allclose(run(reservoir, inputs, labels).values, expected, rtol=0, atol=1e-11)


@pytest.mark.parametrize("is_noisy", [False, True])
def test_quantum_inputs_match_oracle(is_noisy):
    rng = np.random.default_rng(3)
    reservoir = oracle.make_random_reservoir(2, 2, rng)
    channels, noise_model = oracle.make_random_noise(rng) if is_noisy else (None, None)
    circuit = oracle.make_random_circuit(2, 8, rng)
    inputs = [random_statevector(4, seed=1), circuit, random_density_matrix(4, seed=2), circuit]
    labels = oracle.make_random_labels(reservoir, 8, rng, hidden=True)
    actual = run(reservoir, inputs, labels, backend=Simulator(noise_model)).values
    expected = oracle.compute_expectations(reservoir, inputs, labels, channels)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-11)


@pytest.mark.parametrize("family", [brickwall, haar])
def test_automatically_selected_kernel_matches_oracle(family):
    reservoir = family(4, 4)
    inputs = np.random.default_rng(0).random(300)
    features = run(reservoir, inputs)
    expected = oracle.compute_expectations(reservoir, inputs[:2], features.labels)
    np.testing.assert_allclose(features.values[:2], expected, rtol=0, atol=1e-11)


def test_shallow_chain_of_43_qubits_matches_its_light_cone():
    """At depth 2 and 4 steps, the first qubits have the same values in chains of 43 and 5."""
    inputs = np.random.default_rng(0).random(4)
    long_chain = brickwall(40, 3, depth=2, encoding="uniform")
    step = brickwall(4, 1).step.copy_empty_like()
    for instruction in long_chain.step.data:
        qubits = [long_chain.step.find_bit(qubit).index for qubit in instruction.qubits]
        if max(qubits) < 4:
            step.append(instruction.operation, qubits)
    short_chain = Reservoir(step, range(4), brickwall(4, 1, encoding="uniform").encoding)
    actual = run(long_chain, inputs, ["I" * 41 + "ZX"]).values
    np.testing.assert_allclose(
        actual, oracle.compute_expectations(short_chain, inputs, ["IIIZX"]), atol=1e-11
    )
