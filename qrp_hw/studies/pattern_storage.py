"""Studies of the number of patterns that a quantum channel can store."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from qiskit.circuit.library import RYGate
from qiskit.quantum_info import Statevector

from qrp_hw import theory
from qrp_hw.analysis.pattern_recall import recall
from qrp_hw.backends.simulator import Simulator
from qrp_hw.channels.attractors import attractor
from qrp_hw.channels.fixed_points import MAX_DIMENSION, analyse_channel
from qrp_hw.devices.noise_spec import NoiseSpec, parse_backend_noise
from qrp_hw.reservoirs.families import sample_haar_unitary
from qrp_hw.studies.base import Labels, Panel, StudyContext, StudyDefinition, to_table_rows
from qrp_hw.sweeps.cache import SweepTask, TableRows
from qrp_hw.utils.array_types import IntArray
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.validation import validate_integer

_UNNORMALIZED_HADAMARD = np.array([[1, 1], [1, -1]])
# Each row of a basis is the state vector of one two-qubit pattern.
_PATTERN_BASES = {
    "0 and 1": np.eye(4),
    "+ and -": np.kron(_UNNORMALIZED_HADAMARD, _UNNORMALIZED_HADAMARD) / 2,
    "Bell": np.array([[1, 0, 0, 1], [1, 0, 0, -1], [0, 1, 1, 0], [0, 1, -1, 0]]) / 2**0.5,
}
_PERTURBATION_ANGLE = 0.6  # radians about Y, on each qubit
_IDEAL_LABELS = {"ideal": "Noiseless"}


def iter_capacity_tasks(
    context: StudyContext,
    qubits: Sequence[int] = (1, 2, 3, 4, 5),
    steps: int = 20,
    samples: int = 400,
) -> Iterator[SweepTask]:
    """Yield tasks that count the patterns (states) that a channel stores as fixed points.

    For each count in `qubits`, the channel is compared with `samples` classical Hopfield networks.
    For each noise setting, further tasks apply a two-qubit channel `steps` times, and measure the
    fidelity from a stored pattern ("retention") and from a rotated one ("recall").
    """
    max_qubit_count = MAX_DIMENSION.bit_length() - 1
    for qubit_count in qubits:
        validate_integer(format_option("qubits"), qubit_count, 1, max_qubit_count)
        labels: Labels = {"quantity": "patterns", "qubits": qubit_count}
        compute = partial(_compute_attractor_capacity_rows, qubit_count, context.seed)
        yield SweepTask(labels | {"network": "attractor"}, compute)
        compute = partial(_compute_hopfield_capacity_rows, qubit_count, samples, context.seed)
        yield SweepTask(labels | {"network": "Hopfield"}, compute)
    for noise_name, noise_spec in context.noise_specs.items():
        noise = parse_backend_noise(noise_spec)
        for basis_name in _PATTERN_BASES:
            labels = {"quantity": "retention", "basis": basis_name, "noise": noise_name}
            yield SweepTask(labels, partial(_compute_recall_rows, basis_name, noise, steps, 0.0))
        labels = {"quantity": "recall", "basis": "0 and 1", "noise": noise_name}
        compute = partial(_compute_recall_rows, "0 and 1", noise, steps, _PERTURBATION_ANGLE)
        yield SweepTask(labels, compute)


def _compute_attractor_capacity_rows(qubit_count: int, seed: int) -> TableRows:
    """Return one table row with the number of patterns (fixed states) that a channel stores.

    The channel is built to fix a Haar-random basis, so the theory value is `2**qubit_count`.
    """
    dimension = 2**qubit_count
    random_state = np.random.RandomState([seed % 2**32, qubit_count])
    channel = attractor(sample_haar_unitary(dimension, random_state))
    return [{"value": analyse_channel(channel).patterns, "stderr": 0.0, "theory": dimension}]


def _compute_hopfield_capacity_rows(spin_count: int, samples: int, seed: int) -> TableRows:
    """Return one table row with the mean capacity of a Hopfield network of `spin_count` spins.

    Each of `samples` trials (at least 2) adds distinct random patterns by Hebb's rule, and counts
    those that are stored before any becomes unstable.
    """
    generator = np.random.default_rng([seed, spin_count])
    capacities = []
    for _ in range(max(2, samples)):
        pattern_indices = generator.permutation(2**spin_count)
        bits = (pattern_indices[:, None] >> np.arange(spin_count)) & 1
        capacities.append(_count_stable_patterns(1 - 2 * bits))
    stderr = np.std(capacities, ddof=1) / np.sqrt(len(capacities))
    return [{"value": np.mean(capacities), "stderr": stderr}]


def _count_stable_patterns(patterns: IntArray) -> int:
    """Return how many of `patterns` Hebb's rule stores, in order, before any becomes unstable.

    `patterns` has shape (patterns, spins), with entries of +1 and -1.
    """
    pattern_count, spin_count = patterns.shape
    for stored_count in range(1, pattern_count + 1):
        stored_patterns = patterns[:stored_count]
        weights = stored_patterns.T @ stored_patterns - stored_count * np.eye(spin_count)
        local_fields = stored_patterns @ weights
        if (stored_patterns * local_fields <= 0).any():
            return stored_count - 1
    return pattern_count


def _compute_recall_rows(basis_name: str, noise: NoiseSpec, steps: int, angle: float) -> TableRows:
    """Return table rows with the mean fidelity after up to `steps` applications of a channel.

    The channel runs under `noise`, and its fixed points are the four two-qubit states (patterns) of
    `_PATTERN_BASES[basis_name]`. If `angle` is 0, each run starts in a pattern. Otherwise each
    qubit is first rotated by `angle` radians about Y, and the channel removes the resulting
    coherence over several steps.
    """
    patterns = _PATTERN_BASES[basis_name]
    if angle:
        qubit_rotation = RYGate(angle).to_matrix()
        rotation = np.kron(qubit_rotation, qubit_rotation)
        initial_states = [Statevector(rotation @ pattern) for pattern in patterns]
        qubit_coherence = np.array([[1, 0.7], [0.7, 1]])
    else:
        initial_states = None
        qubit_coherence = np.eye(2)
    channel = attractor(patterns, gamma=np.kron(qubit_coherence, qubit_coherence))
    table = recall(channel, patterns, steps, starts=initial_states, backend=Simulator(noise))
    means = table.groupby(["to", "step"], as_index=False)[["fidelity", "stderr", "ideal"]].mean()
    means["to"] = "to the " + means["to"]
    return to_table_rows(means.rename(columns={"fidelity": "value"}))


CAPACITY = StudyDefinition(
    summary="The patterns that a channel stores, and their fidelity under device noise.",
    iter_tasks=iter_capacity_tasks,
    panels=(
        Panel(
            title="Storage capacity",
            x_column="qubits",
            y_label="Stored patterns $M$",
            row_query="quantity == 'patterns'",
            group_columns=["network"],
            theory_labels={"theory": "$2^n$"},
        ),
        Panel(
            title="Retention of two-qubit patterns",
            x_column="step",
            y_label="Fidelity $F$ to the pattern",
            row_query="quantity == 'retention'",
            group_columns=["basis"],
            theory_labels=_IDEAL_LABELS,
            log_axes="",
        ),
        Panel(
            title="Recall from a perturbed pattern",
            x_column="step",
            y_label="Fidelity $F$",
            row_query="quantity == 'recall'",
            group_columns=["to"],
            theory_labels=_IDEAL_LABELS,
            log_axes="",
        ),
    ),
)


def iter_gardner_tasks(
    context: StudyContext, qubits: Sequence[int] = (2, 3, 4, 5)
) -> Iterator[SweepTask]:
    """Yield one task for each count in `qubits` that evaluates the Gardner volume.

    That is the relative volume of the channels that store a number of patterns, with the set of
    channels modelled as a ball. `context` is not used.
    """
    for qubit_count in qubits:
        dimension = 2 ** validate_integer(format_option("qubits"), qubit_count, 1, 20)
        yield SweepTask({"qubits": qubit_count}, partial(_compute_gardner_volume_rows, dimension))


def _compute_gardner_volume_rows(dimension: int) -> TableRows:
    """Return table rows with minus the log of the relative volume of pattern-storing channels.

    There is one row for each of up to 12 pattern counts from 3 to the squared Hilbert space
    `dimension`, with the exact, asymptotic and published values of `theory.gardner_volume`.
    """
    pattern_counts = np.unique(np.geomspace(3, dimension * dimension, 12).round()).astype(int)
    rows = []
    for pattern_count in pattern_counts.tolist():
        exact, asymptote, published = theory.gardner_volume(dimension, pattern_count)
        rows.append(
            {
                "patterns": pattern_count,
                "log_volume": exact,
                "value": -exact,
                "asymptote": -asymptote,
                "published": -published,
            }
        )
    return rows


GARDNER = StudyDefinition(
    summary="The Gardner volume of the channels that store patterns, in the ball model.",
    iter_tasks=iter_gardner_tasks,
    panels=(
        Panel(
            title="Gardner volume in the ball model",
            x_column="patterns",
            y_label=r"$-\ln (V_M / V_0)$",
            group_columns=["qubits"],
            theory_labels={
                "asymptote": "$M(M - 2) / 4D$",
                "published": "$M^2 / D$, Lewenstein et al.",
            },
            curve_label="Ball model",
            log_axes="xy",
        ),
    ),
)
