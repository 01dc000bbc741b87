"""The sparse and transfer plans of deep steps: their selection, and the Fourier basis."""

import tracemalloc
from itertools import product

import forced_kernels
import numpy as np
import oracle
import pytest
from forced_kernels import build_pauli_kernel, force_plans
from qiskit.circuit import Parameter
from qiskit_aer.noise import NoiseModel, depolarizing_error

from qrp_hw import Simulator, brickwall, ising, run
from qrp_hw.simulation import expectation
from qrp_hw.simulation.angle_table import AngleTable
from qrp_hw.simulation.contraction import transfer_plan
from qrp_hw.simulation.contraction.fourier_basis import FourierBasis
from qrp_hw.simulation.contraction.sparse_plan import find_nonzero_entries
from qrp_hw.simulation.contraction.term_weights import compute_term_weights
from qrp_hw.simulation.measurements import Measurements
from qrp_hw.simulation.node_kernels import build_node_kernels
from qrp_hw.simulation.sparse_fusion import to_sparse_operators
from qrp_hw.simulation.step_operators import build_step_operators

FIRST, SECOND = Parameter("a"), Parameter("b")


def build_noisy_operators(reservoir, row_count=1):
    """Return the operators of `reservoir`, with depolarizing noise on each `rzz`."""
    noise_model = NoiseModel(["rx", "ry", "rz", "rzz"])
    noise_model.add_all_qubit_quantum_error(depolarizing_error(0.01, 2), ["rzz"])
    inputs = np.linspace(0.5, 1, row_count)
    program = run(reservoir, inputs, backend=Simulator(noise_model)).program
    return build_step_operators(program.steps[0], program.inputs)


@pytest.mark.parametrize(
    ("angles", "function_count"),
    [
        ([FIRST, FIRST + 0.3, FIRST - 2], 7),
        ([0.1 * FIRST, 0.2 * FIRST + 1, 0.3 * FIRST], 13),
        ([FIRST, 3 * FIRST, 9 * FIRST], 27),
        ([FIRST, (1 + 1e-9) * FIRST], 9),
        ([FIRST, 1e6 * SECOND, FIRST + 1e6 * SECOND], 19),
        ([FIRST, FIRST * FIRST, FIRST + 1], 15),
    ],
)
def test_fourier_basis_spans_the_weights_of_all_inputs(angles, function_count):
    angle_indices = {1.0 * angle: index for index, angle in enumerate(angles)}
    column_ranges = [range(3 * index, 3 * index + 3) for index in range(len(angles))]
    basis = FourierBasis(angle_indices, [FIRST, SECOND])
    assert basis.count_functions(column_ranges) == function_count
    projection = basis.build_projection(column_ranges)
    if function_count == 3 ** len(angles):
        assert projection is None
        return
    inputs = np.random.default_rng(0).uniform(-30, 30, (100, 2)) * [1, 1e-6]
    coefficients = AngleTable(angle_indices, [FIRST, SECOND], 4).compute_coefficients(inputs)
    weights = compute_term_weights(coefficients, column_ranges)
    assert projection.shape[1] == function_count
    np.testing.assert_allclose(weights @ projection @ projection.T, weights, rtol=0, atol=1e-13)


# In the second case, a batch has several series, and also starts and ends inside a series.
@pytest.mark.parametrize(("batch_size", "shape"), [(4, (2, 7, 1)), (16, (12, 3, 1))])
@pytest.mark.parametrize("single_plan", [True, False])
def test_transfer_plan_matches_oracle_across_batches_series_and_threads(
    batch_size, shape, single_plan, monkeypatch
):
    monkeypatch.setattr(transfer_plan, "_MIN_PARALLEL_TERM_SIZE", 0)
    monkeypatch.setattr(transfer_plan, "BATCH_SIZE", batch_size)
    monkeypatch.setattr(
        expectation,
        "build_candidate_kernels",
        lambda *arguments, **_: [
            build_pauli_kernel(*arguments, single_plan=single_plan, plan_kind="transfer")
        ],
    )
    reservoir = brickwall(3, 1, encoding="uniform", offset=0.4)
    inputs = np.random.default_rng(0).uniform(-3, 3, shape)
    features = run(reservoir, inputs)
    expected = [oracle.compute_expectations(reservoir, item, features.labels) for item in inputs]
    np.testing.assert_allclose(features.values, expected, rtol=0, atol=1e-11)


def test_transfer_plan_with_many_observables_stays_within_its_memory_estimate(monkeypatch):
    monkeypatch.setattr(forced_kernels, "MAX_TRANSFER_NANOSECONDS", np.inf)
    row_count = transfer_plan.BATCH_SIZE
    operators = build_noisy_operators(brickwall(5, 1), row_count)
    pauli_codes = np.array([(*codes, 0) for codes in product(range(4), repeat=5)], np.uint8)
    chunks = np.array([[0, 3, row_count]])
    values = {}
    for plan_kind in ("dense", "transfer"):
        arguments = (operators, pauli_codes, {}, row_count, row_count)
        kernel = build_pauli_kernel(*arguments, single_plan=True, plan_kind=plan_kind)
        assert kernel.plan_kinds == [plan_kind]
        kernel.prepare_simulation()
        values[plan_kind] = np.empty((row_count - 3, len(pauli_codes)))
        state = kernel.build_initial_state()
        tracemalloc.start()
        kernel.simulate_chunks(state, chunks, values[plan_kind], lambda _: None)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak_bytes < kernel.cost.memory_bytes
    np.testing.assert_allclose(values["transfer"], values["dense"], rtol=0, atol=1e-12)


@pytest.mark.parametrize("plan_kind", ["sparse", "transfer"])
@pytest.mark.parametrize("is_driven", [False, True])
def test_virtual_nodes_match_the_dense_plans(plan_kind, is_driven, monkeypatch):
    rng = np.random.default_rng(0)
    reservoir = oracle.make_random_reservoir(1, 2, rng, driven=is_driven).replace(virtual_nodes=2)
    labels = oracle.make_random_labels(reservoir, 4, rng, hidden=True)
    backend = Simulator(oracle.make_random_noise(rng)[1])
    inputs = rng.random(4)
    expected = run(reservoir, inputs, labels, backend=backend).values

    def build_forced_kernels(operators, *arguments, **_):
        (kernel,) = build_node_kernels(operators, *arguments)
        return [force_plans(kernel, operators, plan_kind)]

    monkeypatch.setattr(expectation, "build_candidate_kernels", build_forced_kernels)
    actual = run(reservoir, inputs, labels, backend=backend).values
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("row_count", "is_batched", "plan_kind"),
    [(2000, True, "transfer"), (25, True, "sparse"), (2000, False, "dense")],
)
def test_only_a_long_batched_series_gets_a_transfer_plan(row_count, is_batched, plan_kind):
    operators = build_noisy_operators(ising(5, 3, slices=16, encoding="uniform"))
    pauli_codes = np.array([[3] * 5 + [0] * 3], np.uint8)
    measurements = Measurements(pauli_codes, [dict.fromkeys(range(5), 3)])
    chunks = np.array([[0, 0, row_count]])
    job = expectation.ExpectationJob(operators, measurements, chunks, is_batched=is_batched)
    (kernel,) = job.kernels
    assert kernel.plan_kinds[0] == plan_kind


def test_sparse_fusion_has_fewer_entries_in_as_many_maps():
    operators = build_noisy_operators(ising(2, 4))
    entry_counts = [
        [find_nonzero_entries(linear_map.terms).sum() for linear_map in item.pauli_maps]
        for item in (operators, to_sparse_operators(operators))
    ]
    assert len(entry_counts[1]) == len(entry_counts[0])
    assert sum(entry_counts[1]) < 0.9 * sum(entry_counts[0])
