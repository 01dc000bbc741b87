"""Studies of how concentration affects learning, and how entanglement and symmetry change it."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit.library import UnitaryGate

from qrp_hw import theory
from qrp_hw.analysis.ensemble import SERIES_AXIS, Ensemble, to_pauli_label
from qrp_hw.analysis.input_sampling import SamplingDesign
from qrp_hw.analysis.measures import Curve
from qrp_hw.learning.baselines import sample_null_features
from qrp_hw.reservoirs import families
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.studies.base import Family, Panel, Sizes, StudyContext, StudyDefinition, tabulate_curve
from qrp_hw.sweeps.cache import SweepTask, TableRows
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.memory import require_memory
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.validation import validate_integer

_TRAIN_SIZE = 40
_TEST_SIZE = 60


def iter_generalisation_tasks(
    context: StudyContext,
    sizes: Sizes = ((1, 1), (1, 2), (1, 3), (1, 4), (1, 5), (1, 6), (1, 7)),
    shots: int = 8,
    samples: int = 80,
) -> Iterator[SweepTask]:
    """Yield tasks that measure a linear readout's training and test error at a fixed `shots`.

    Each of `sizes` (accessible, hidden qubits) has `samples` Haar-random reservoirs. They run on
    one long series, and as an extreme learning machine ("elm") on independent single inputs.
    """
    shots = validate_integer(format_option("shots"), shots, 1, 10**9)
    row_count = _TRAIN_SIZE + _TEST_SIZE
    designs = {
        "reservoir": SamplingDesign(row_count, series_count=1, washout=10),
        "elm": SamplingDesign(1, series_count=row_count),
    }
    for labels, ensemble in context.iter_ensembles(sizes, samples, families.haar):
        for model, design in designs.items():
            task_labels = labels | {"model": model, "shots": shots}
            yield context.create_task(
                task_labels, _compute_regression_rows, ensemble, design, shots, observables="XYZ"
            )


def _compute_regression_rows(
    ensemble: Ensemble, design: SamplingDesign, observables: Sequence[str], shots: int
) -> TableRows:
    """Return four table rows: the training and test MSE with reservoir features and pure noise.

    Each reservoir of `ensemble` runs the inputs that `design` draws, and each of `observables` is
    estimated from `shots` shots. The target is sqrt(2) cos(pi x) of the current input x.
    """
    outputs = ensemble.compute_outputs(design, observables)
    reservoir_count = len(outputs.inputs)
    block_count = len(outputs.values)
    sampled_values = outputs.add_shot_noise(shots, ensemble.seed)
    reservoir_features = sampled_values.reshape(reservoir_count, -1, len(observables))
    features_by_name = {
        "reservoir": reservoir_features,
        "shot_noise": sample_null_features(reservoir_features.shape, shots, ensemble.seed),
    }
    targets = math.sqrt(2) * np.cos(np.pi * np.array(outputs.inputs)[:, design.washout :, :1])
    null_errors = theory.null_errors(len(observables), _TRAIN_SIZE)
    rows: TableRows = []
    for name, features in features_by_name.items():
        errors = _compute_least_squares_errors(features, targets)
        curve = Curve(errors.reshape(block_count, -1, 2).mean(axis=1))
        for index, subset in enumerate(("training", "test")):
            rows.append(
                {
                    "features": name,
                    "rows": subset,
                    "value": curve.values[index],
                    "stderr": curve.stderr[index],
                    "null": null_errors[index],
                }
            )
    return rows


def _compute_least_squares_errors(features: FloatArray, targets: FloatArray) -> FloatArray:
    """Fit each reservoir's first `_TRAIN_SIZE` rows by least squares with an intercept.

    Args:
        features: Shape (reservoirs, rows, observables).
        targets: Shape (reservoirs, rows, 1).

    Returns:
        The MSE on the training rows and on the remaining rows, shape (reservoirs, 2).
    """
    design_matrix = np.pad(features, ((0, 0), (0, 0), (0, 1)), constant_values=1)
    weights = np.linalg.pinv(design_matrix[:, :_TRAIN_SIZE]) @ targets[:, :_TRAIN_SIZE]
    squared_errors = (design_matrix @ weights - targets)[..., 0] ** 2
    train_errors = squared_errors[:, :_TRAIN_SIZE].mean(axis=1)
    test_errors = squared_errors[:, _TRAIN_SIZE:].mean(axis=1)
    return np.column_stack([train_errors, test_errors])


_create_error_panel = partial(
    Panel,
    x_column="qubits",
    y_label="Mean squared error",
    group_columns=("features", "rows"),
    theory_labels={"null": "Pure shot noise, theory"},
    log_axes="",
)
GENERALISATION = StudyDefinition(
    summary="Training and test error against the size at fixed shots (Xiong et al., Prop. 1).",
    iter_tasks=iter_generalisation_tasks,
    panels=(
        _create_error_panel(title="Reservoir, {shots:,} shots", row_query="model == 'reservoir'"),
        _create_error_panel(
            title="Extreme learning machine, {shots:,} shots", row_query="model == 'elm'"
        ),
    ),
)


def iter_entanglement_tasks(
    context: StudyContext,
    sizes: Sizes = ((1, 0), (2, 0), (3, 0), (4, 0), (5, 0), (6, 0)),
    samples: int = 200,
) -> Iterator[SweepTask]:
    """Yield tasks that measure the output variance over product inputs and over entangled inputs.

    Each of `sizes` (accessible, hidden qubits) has `samples` reservoirs. They run one layer of
    random single-qubit gates, so they do not scramble.
    """
    distributions = {"product": "product", "entangled": "haar"}
    observables = [context.observable, "global"]
    ensembles = context.iter_ensembles(sizes, samples, _build_local_reservoir)
    for (labels, ensemble), name in product(ensembles, distributions):
        design = SamplingDesign(1, series_count=32, input_distribution=distributions[name])
        task_labels = labels | {"inputs": name}
        yield context.create_task(
            task_labels, _compute_entanglement_rows, ensemble, design, observables=observables
        )


def _build_local_reservoir(n_accessible: int, n_hidden: int, seed: int) -> Reservoir:
    """Return a reservoir whose step is an independent Haar-random gate on each qubit."""
    step = QuantumCircuit(n_accessible + n_hidden)
    random_state = np.random.RandomState(seed)
    for qubit in range(step.num_qubits):
        families.append_haar_unitary(step, [qubit], random_state)
    return families.build_chain_reservoir(step, n_accessible)


def _compute_entanglement_rows(
    ensemble: Ensemble, design: SamplingDesign, observables: Sequence[str]
) -> TableRows:
    """Return table rows with the variance of an expectation value over random input states.

    `observables` has a local observable and then a global one. Each row also has the exact variance
    for random single-qubit gates and for the input distribution of `design`.
    """
    variances = ensemble.compute_outputs(design, observables).compute_variance(SERIES_AXIS)
    has_product_inputs = design.input_distribution == "product"
    rows = []
    for index, name in enumerate(("local", "global")):
        exact_variance = _compute_local_gate_variance(
            ensemble.example_reservoir, observables[index], has_product_inputs=has_product_inputs
        )
        curve = Curve.from_estimates(variances[..., index:])
        rows += tabulate_curve(curve, observable=name, theory=exact_variance)
    return rows


def _compute_local_gate_variance(
    reservoir: Reservoir, observable: str, *, has_product_inputs: bool
) -> float:
    """Return the exact variance of `observable` over inputs, after random single-qubit gates.

    The inputs are random product states, or else Haar-random states of all accessible qubits.
    """
    pauli_by_qubit = to_pauli_label(reservoir, observable)[::-1]
    accessible_weight = sum(pauli_by_qubit[qubit] != "I" for qubit in reservoir.accessible)
    hidden_weight = sum(pauli_by_qubit[qubit] != "I" for qubit in reservoir.hidden)
    if accessible_weight == 0:
        return 0.0
    if has_product_inputs:
        accessible_variance = 3.0**-accessible_weight
    else:
        accessible_variance = 1 / (2 ** len(reservoir.accessible) + 1)
    return accessible_variance * 3.0**-hidden_weight


ENTANGLEMENT = StudyDefinition(
    summary="The signal for product and entangled inputs, with local and global observables.",
    iter_tasks=iter_entanglement_tasks,
    panels=(
        Panel(
            title="Input states and observables, $t$ = 1",
            x_column="n_accessible",
            y_label=r"Signal $\mathrm{Var}_u[x_t]$",
            group_columns=("inputs", "observable"),
            theory_labels={"theory": "One-qubit gates, theory"},
        ),
    ),
)


def iter_symmetry_tasks(
    context: StudyContext,
    sizes: Sizes = ((1, 1), (1, 2), (1, 3), (1, 4), (1, 5), (1, 6)),
    steps: int = 40,
    samples: int = 240,
) -> Iterator[SweepTask]:
    """Yield tasks that measure the output variance of excitation-conserving and Haar reservoirs.

    Each of `sizes` (accessible, hidden qubits) has `samples` reservoirs, which run `steps` inputs.
    A user's reservoirs are measured too, and determine the sizes of both families.
    """
    families_by_name: dict[str, Family | None] = {
        "conserving": _build_conserving_reservoir,
        "Haar": families.haar,
    }
    if context.user_reservoirs:
        families_by_name["own"] = None
    for name, family in families_by_name.items():
        ensembles = context.iter_ensembles(
            sizes, samples, family, use_user_reservoirs=family is None
        )
        for labels, ensemble in ensembles:
            design = SamplingDesign(
                steps, series_count=4, input_distribution=_sample_inputs_starting_at_one
            )
            labels["reservoir"] = name
            yield context.create_task(labels, _compute_symmetry_rows, ensemble, design, name)


def _build_conserving_reservoir(n_accessible: int, n_hidden: int, seed: int) -> Reservoir:
    """Return a reservoir whose unitary has an independent Haar-random block per Hamming weight."""
    qubit_count = n_accessible + n_hidden
    dimension = 2**qubit_count
    step = QuantumCircuit(qubit_count)
    random_state = np.random.RandomState(seed)
    require_memory(
        100 * 4.0**qubit_count, f"A {qubit_count}-qubit unitary matrix", "Use fewer qubits."
    )
    matrix = np.zeros((dimension, dimension), complex)
    hamming_weights = np.bitwise_count(np.arange(dimension))
    for weight in range(qubit_count + 1):
        indices = np.flatnonzero(hamming_weights == weight)
        matrix[np.ix_(indices, indices)] = families.sample_haar_unitary(len(indices), random_state)
    step.append(UnitaryGate(matrix, check_input=False), step.qubits)
    return families.build_chain_reservoir(step, n_accessible)


def _sample_inputs_starting_at_one(
    random_state: np.random.RandomState, shape: tuple[int, ...]
) -> FloatArray:
    """Return uniform inputs of `shape` (series, steps, channels), whose first step is 1.

    An input of 1 excites every accessible qubit, so the first step stays in one symmetry block.
    """
    inputs = random_state.random_sample(shape)
    inputs[:, 0] = 1
    return inputs


def _compute_symmetry_rows(
    ensemble: Ensemble, design: SamplingDesign, observables: Sequence[str], family_name: str
) -> TableRows:
    """Return one table row per time step with the expectation value's variance over `ensemble`.

    The column "theory" has the exact value where one is known: at every step if `family_name` is
    "Haar", and at the first step if it is "conserving" and the observable is Z.
    """
    haar = ensemble.haar
    variances = ensemble.compute_outputs(design, observables).compute_ensemble_variance()
    if family_name == "Haar":
        return tabulate_curve(Curve.from_estimates(variances, theory=haar.variance))
    rows = tabulate_curve(Curve.from_estimates(variances))
    if family_name == "conserving" and observables[0].upper() == "Z":
        qubit_count = haar.n_accessible + haar.n_hidden
        excitation_count = haar.n_accessible
        block_dimension = math.comb(qubit_count, excitation_count)
        block_trace = block_dimension * (1 - 2 * excitation_count / qubit_count)
        rows[0]["theory"] = theory.block_variance(block_dimension, block_trace)
    return rows


_create_symmetry_panel = partial(
    Panel,
    y_label=r"Variance $\mathrm{Var}[x_t]$",
    group_columns=["reservoir"],
    theory_labels={"theory": "Theory"},
)
SYMMETRY = StudyDefinition(
    summary="A feature's variance in excitation-conserving and Haar-random reservoirs.",
    iter_tasks=iter_symmetry_tasks,
    panels=(
        _create_symmetry_panel(title="$t$ = 1", x_column="qubits", row_query="step == 1"),
        _create_symmetry_panel(
            title="$t$ = {step}", x_column="qubits", row_query="step == step.max()"
        ),
        _create_symmetry_panel(
            title="$n$ = {qubits}", x_column="step", row_query="qubits == qubits.max()"
        ),
    ),
)
