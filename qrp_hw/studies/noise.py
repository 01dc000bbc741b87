"""Studies of how depolarizing noise and amplitude damping reduce memory and signal."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from qiskit import QuantumCircuit
from qiskit.quantum_info import DensityMatrix

from qrp_hw import theory
from qrp_hw.analysis.ensemble import SERIES_AXIS, Ensemble, to_pauli_label
from qrp_hw.analysis.input_sampling import SamplingDesign
from qrp_hw.analysis.measures import Curve, build_paired_design, compute_pair_distances
from qrp_hw.backends.simulator import Simulator
from qrp_hw.compiler.noise_insertion import split_layers
from qrp_hw.devices.added_noise import Noise
from qrp_hw.execution.run import run
from qrp_hw.reservoirs import families
from qrp_hw.reservoirs.encodings import build_encoding
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.reservoirs.step_circuits import list_step_gates
from qrp_hw.studies.base import Panel, Sizes, StudyContext, StudyDefinition, tabulate_curve
from qrp_hw.sweeps.cache import SweepTask, TableRows
from qrp_hw.utils.paulis import PAULI_MATRICES

_GROUP_COLUMNS = ("size", "strength")
_SQUARE_DISTANCE_LABEL = r"Squared distance $\mathbb{E}\,(x_t - x'_t)^2$"
_BOUND_LABELS = {"bound": "Contraction bound"}


def iter_unital_noise_tasks(
    context: StudyContext,
    sizes: Sizes = ((1, 2),),
    strengths: Sequence[float] = (0, 0.1, 0.2, 0.4),
    steps: int = 6,
    samples: int = 1000,
) -> Iterator[SweepTask]:
    """Yield tasks that measure how fast depolarizing noise makes two runs' outputs converge.

    The runs differ in their initial state and first input. Each of `sizes` (accessible, hidden
    qubits) and `strengths` (depolarizing probabilities) has `samples` reservoirs, which run `steps`
    inputs. Without user reservoirs, a last task runs a repetition code that violates the published
    bound.
    """
    ensembles = context.iter_ensembles(sizes, samples, families.haar)
    for (labels, ensemble), strength in product(ensembles, strengths):
        noisy_ensemble = ensemble.with_added_noise(Noise(f"depolarizing:{strength}"))
        design = build_paired_design(steps, context.varied_distribution)
        task_labels = labels | {"strength": float(strength)}
        yield context.create_task(
            task_labels, _compute_unital_rows, noisy_ensemble, design, 1 - strength
        )
    if not context.user_reservoirs:
        compute = partial(compute_repetition_code_rows, 0.9, 20)
        yield SweepTask({"quantity": "repetition code"}, compute)


def _compute_unital_rows(
    ensemble: Ensemble, design: SamplingDesign, observables: Sequence[str], q: float
) -> TableRows:
    """Return table rows with the mean absolute and squared difference of two runs' outputs.

    The runs differ in their initial state and first input. Each time step has a "distance" row with
    its upper bound, and a "square" row with its exact Haar average. `q` is 1 minus the depolarizing
    probability.
    """
    outputs = ensemble.compute_outputs(design, observables)
    haar = ensemble.haar
    pauli_label = to_pauli_label(ensemble.example_reservoir, observables[0])
    pauli_weight = len(pauli_label.replace("I", ""))
    distance = Curve.from_estimates(
        compute_pair_distances(outputs, 1),
        bound=partial(theory.unital_bound, q=q, n_hidden=haar.n_hidden),
    )
    square_distance = Curve.from_estimates(
        compute_pair_distances(outputs, 2),
        haar=partial(haar.square_distance, q=q, weight=pauli_weight),
    )
    rows = tabulate_curve(distance, quantity="distance")
    return rows + tabulate_curve(square_distance, quantity="square")


def compute_repetition_code_rows(q: float, steps: int) -> TableRows:
    """Return a table row for each of `steps` time steps of a reservoir that corrects bit flips.

    The value is the difference in <Z> between runs from logical 0 and from the logical mixed state,
    beside the valid and the published bound. Two accessible qubits extract the syndrome of three
    hidden qubits, so resetting them removes errors. `q` is 1 minus the depolarizing probability.
    """
    step = QuantumCircuit(5)
    step.cx([2, 3, 3, 4], [0, 0, 1, 1])
    for qubit, syndrome in ((2, 0b01), (3, 0b11), (4, 0b10)):
        step.ccx(0, 1, qubit, ctrl_state=syndrome)
    logical_zero = DensityMatrix.from_label("000")
    logical_one = DensityMatrix.from_label("111")
    backend = Simulator(Noise(f"depolarizing:{1 - q}"))
    outputs = []
    for initial_state in (logical_zero, (logical_zero + logical_one) / 2):
        reservoir = Reservoir(step, [0, 1], initial_state=initial_state)
        outputs.append(run(reservoir, np.zeros(steps), "IIZII", backend=backend).values)
    distances = abs(outputs[0] - outputs[1])
    # Two identical blocks give these exact values a standard error of 0.
    curve = Curve.from_estimates(
        np.array([distances, distances]),
        bound=partial(theory.unital_bound, q=q, n_hidden=3, distance=1),
        published=partial(theory.published_unital_bound, q=q, divergence=1),
    )
    return tabulate_curve(curve)


UNITAL_NOISE = StudyDefinition(
    summary="Memory under depolarizing noise (Xiong et al., Fig. 4 and Theorem 3).",
    iter_tasks=iter_unital_noise_tasks,
    panels=(
        Panel(
            title="Depolarizing noise",
            x_column="step",
            y_label=r"Distance $\mathbb{E}\,|x_t - x'_t|$",
            row_query="quantity == 'distance'",
            group_columns=_GROUP_COLUMNS,
        ),
        Panel(
            title="Depolarizing noise, second moment",
            x_column="step",
            y_label=_SQUARE_DISTANCE_LABEL,
            row_query="quantity == 'square'",
            group_columns=_GROUP_COLUMNS,
            theory_labels={"haar": "Haar average"},
        ),
        Panel(
            title="Repetition code, $p$ = 0.1",
            x_column="step",
            y_label="Distance $|x_t - x'_t|$",
            row_query="quantity == 'repetition code'",
            group_columns=(),
            theory_labels={"bound": "Corrected bound", "published": "Xiong et al., Theorem 3"},
            log_axes="",
        ),
    ),
)


def iter_nonunital_noise_tasks(
    context: StudyContext,
    sizes: Sizes = ((1, 2),),
    strengths: Sequence[float] = (0.05, 0.1, 0.2),
    depths: Sequence[int] = (2, 4, 8, 16),
    steps: int = 6,
    samples: int = 400,
) -> Iterator[SweepTask]:
    """Yield tasks that measure how fast amplitude damping makes two runs' outputs converge.

    The runs differ in their initial state and first input. Each of `sizes` (accessible, hidden
    qubits), `strengths` (damping probability per layer) and `depths` (layers of gates) has
    `samples` reservoirs, which run `steps` inputs. Without user reservoirs, further tasks measure
    how a single-qubit observable contracts.
    """
    if context.user_reservoirs:
        depths = depths[:1]  # their depth is fixed, so further depths would repeat the same tasks
    for depth, gamma in product(depths, strengths):
        damping = Noise(f"damping:{gamma}", "layer")
        design = build_paired_design(steps, context.varied_distribution)
        family = partial(_build_random_layer_reservoir, depth=depth)
        for labels, ensemble in context.iter_ensembles(sizes, samples, family):
            layer_count = len(split_layers(list_step_gates(ensemble.example_reservoir.step))) - 1
            labels |= {"quantity": "square", "strength": float(gamma), "layers": layer_count}
            noisy_ensemble = ensemble.with_added_noise(damping)
            yield context.create_task(
                labels, _compute_nonunital_rows, noisy_ensemble, design, layer_count
            )
    if not context.user_reservoirs:
        for layer_count in (5, 10, 20, 30, 40):
            compute = partial(compute_observable_norm_rows, 0.2, layer_count, 100, context.seed)
            yield SweepTask({"layers": layer_count}, compute)


def _build_random_layer_reservoir(
    n_accessible: int, n_hidden: int, *, depth: int, seed: int
) -> Reservoir:
    """Return a reservoir of `depth` Haar-random layers, as Theorem 4 assumes them.

    Every qubit has a random gate in every layer. A barrier before each layer marks where its noise
    is inserted.
    """
    qubit_count = n_accessible + n_hidden
    step = QuantumCircuit(qubit_count)
    random_state = np.random.RandomState(seed)
    for bonds in families.list_layer_bonds(qubit_count, depth):
        step.barrier()
        paired_qubits = {qubit for bond in bonds for qubit in bond}
        single_qubits = [(qubit,) for qubit in range(qubit_count) if qubit not in paired_qubits]
        for qubits in (*bonds, *single_qubits):
            families.append_haar_unitary(step, qubits, random_state)
    return families.build_chain_reservoir(step, n_accessible)


def _compute_nonunital_rows(
    ensemble: Ensemble, design: SamplingDesign, observables: Sequence[str], layer_count: int
) -> TableRows:
    """Return one table row per time step with the mean squared difference of two runs' outputs.

    The runs differ in their initial state and first input. Each row also has the upper bound for
    `layer_count` layers per step, each with the last noise channel of `ensemble`.
    """
    contraction = ensemble.noise.added[-1].contraction
    bound = partial(theory.contraction_bound, contraction=contraction, layers=layer_count)
    square_distances = compute_pair_distances(ensemble.compute_outputs(design, observables), 2)
    return tabulate_curve(Curve.from_estimates(square_distances, bound=bound))


def compute_observable_norm_rows(
    gamma: float, layer_count: int, samples: int, seed: int
) -> TableRows:
    """Return two rows: the norm of a single-qubit Z after noisy layers, and of its traceless part.

    Z evolves in the Heisenberg picture through `layer_count` random gates, each with amplitude
    damping of strength `gamma`. The norms are averaged over `samples` circuits. Only the traceless
    part obeys the contraction bound.
    """
    damping = Noise(f"damping:{gamma}", "layer")
    # The maximally mixed state and the +X, +Y and +Z states give the observable's Pauli components.
    states = [DensityMatrix(np.eye(2, dtype=complex) / 2)]
    states += [DensityMatrix((np.eye(2) + PAULI_MATRICES[index]) / 2) for index in (1, 2, 3)]
    norms = []
    for circuit_seed in np.random.default_rng(seed).integers(2**32, size=samples).tolist():
        reservoir = _build_random_layer_reservoir(1, 0, depth=layer_count, seed=circuit_seed)
        expectations = run(reservoir, states, backend=Simulator(damping)).values[:, 0]
        identity_component = expectations[0]
        traceless_norm = np.linalg.norm(expectations[1:] - identity_component)
        norms.append([math.hypot(identity_component, traceless_norm), traceless_norm])
    curve = Curve(np.array(norms))
    bound = damping.contraction**layer_count
    estimates = zip(("whole", "traceless part"), curve.values, curve.stderr, strict=True)
    return [
        {"quantity": name, "value": value, "stderr": stderr, "bound": bound}
        for name, value, stderr in estimates
    ]


NONUNITAL_NOISE = StudyDefinition(
    summary="Memory under amplitude damping between layers (Xiong et al., Theorem 4).",
    iter_tasks=iter_nonunital_noise_tasks,
    panels=(
        Panel(
            title="Amplitude damping, $t$ = 1",
            x_column="layers",
            y_label=_SQUARE_DISTANCE_LABEL,
            row_query="quantity == 'square' and step == 1",
            group_columns=_GROUP_COLUMNS,
            theory_labels=_BOUND_LABELS,
        ),
        Panel(
            title="Amplitude damping, $L$ = {layers}",
            x_column="step",
            y_label=_SQUARE_DISTANCE_LABEL,
            row_query="quantity == 'square' and layers == layers[quantity == 'square'].min()",
            group_columns=_GROUP_COLUMNS,
            theory_labels=_BOUND_LABELS,
        ),
        Panel(
            title="One qubit, $p$ = 0.2",
            x_column="layers",
            y_label=r"Relative norm $\Vert Z_L \Vert_2 / \Vert Z \Vert_2$",
            row_query="quantity != 'square'",
            group_columns=["quantity"],
            theory_labels=_BOUND_LABELS,
        ),
    ),
)


def iter_encoding_noise_tasks(
    context: StudyContext,
    sizes: Sizes = ((1, 2),),
    strengths: Sequence[float] = (0.1,),
    depths: Sequence[int] = (1, 2, 4, 8, 16),
    steps: int = 8,
    samples: int = 1000,
) -> Iterator[SweepTask]:
    """Yield tasks that measure the output variance over inputs with a noisy encoding circuit.

    Each of `sizes` (accessible, hidden qubits), `strengths` (depolarizing probabilities) and
    `depths` (layers of the encoding) has `samples` reservoirs, which run `steps` inputs.
    """
    ensembles = context.iter_ensembles(sizes, samples, families.haar)
    for (labels, ensemble), strength, layer_count in product(ensembles, strengths, depths):
        layered_ensemble = _replace_ensemble_encoding(ensemble, layer_count)
        noise = Noise(f"depolarizing:{strength}", "encoding")
        yield context.create_task(
            labels | {"strength": float(strength), "layers": layer_count},
            _compute_encoding_rows,
            layered_ensemble.with_added_noise(noise),
            SamplingDesign(steps, series_count=16),
            1 - strength,
            layer_count,
        )


def _replace_ensemble_encoding(ensemble: Ensemble, layer_count: int) -> Ensemble:
    """Return `ensemble` with a layered encoding of `layer_count` layers in every reservoir."""
    if callable(ensemble.source):
        family = partial(_sample_with_layered_encoding, ensemble.source, layer_count)
        return replace(ensemble, source=family)
    reservoirs = tuple(_replace_encoding(reservoir, layer_count) for reservoir in ensemble.source)
    return replace(ensemble, source=reservoirs)


def _replace_encoding(reservoir: Reservoir, layer_count: int) -> Reservoir:
    """Return `reservoir` with a layered encoding of `layer_count` layers.

    The encoding starts with a barrier, so that noise is inserted before its first layer too.
    """
    qubit_count = len(reservoir.accessible)
    layers = build_encoding("layered", qubit_count, reservoir.channels, layers=layer_count)
    encoding = QuantumCircuit(qubit_count)
    encoding.barrier()
    encoding.compose(layers, inplace=True)
    return reservoir.replace(encoding=encoding)


def _sample_with_layered_encoding(
    family: Callable[..., Reservoir], layer_count: int, seed: int
) -> Reservoir:
    """Return the reservoir `family(seed=seed)`, with a layered encoding of `layer_count` layers."""
    return _replace_encoding(family(seed=seed), layer_count)


def _compute_encoding_rows(
    ensemble: Ensemble,
    design: SamplingDesign,
    observables: Sequence[str],
    q: float,
    layer_count: int,
) -> TableRows:
    """Return one table row with the last output's variance over inputs, and its upper bound.

    `layer_count` is the number of layers in the encoding circuit, and `q` is 1 minus their
    depolarizing probability. With one accessible qubit, the row also has the exact Haar average.
    """
    haar = ensemble.haar
    variances = ensemble.compute_outputs(design, observables).compute_variance(SERIES_AXIS)
    row = tabulate_curve(Curve.from_estimates(variances))[-1]
    row["bound"] = theory.encoding_bound(design.steps, haar.n_accessible, layer_count, q) ** 2
    if haar.n_accessible == 1:
        squared_bloch_norm = q ** (2 * layer_count + 2)
        purity = (1 + squared_bloch_norm) / 2
        purity_of_mean = (1 + 4 * squared_bloch_norm / math.pi**2) / 2
        row["haar"] = haar.signal(purity, purity_of_mean)
    return [row]


ENCODING_NOISE = StudyDefinition(
    summary="A feature's variance against the depth of a noisy encoding (Xiong et al., Fig. 12).",
    iter_tasks=iter_encoding_noise_tasks,
    panels=(
        Panel(
            title="Depolarizing noise in the encoding, $t$ = {step}",
            x_column="layers",
            y_label=r"Signal $\mathrm{Var}_u[x_t]$",
            group_columns=_GROUP_COLUMNS,
            theory_labels={"haar": "Haar average", "bound": "Bound of Xiong et al."},
        ),
    ),
)
