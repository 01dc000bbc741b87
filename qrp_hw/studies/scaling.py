"""The study of a lattice's local variance and memory, from ten qubits to the whole chip."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

import numpy as np

from qrp_hw.analysis.ensemble import get_qubit_counts
from qrp_hw.backends.simulator import Simulator
from qrp_hw.devices.calibration import Calibration
from qrp_hw.devices.lattice import DEFAULT_COUPLING, build_lattice
from qrp_hw.devices.noise_spec import NoiseSpec
from qrp_hw.exceptions import TooLargeError
from qrp_hw.execution.run import run
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.simulation.engine import Method
from qrp_hw.studies.base import Labels, Panel, StudyContext, StudyDefinition
from qrp_hw.sweeps.cache import SweepTask, TableRows
from qrp_hw.theory import Haar
from qrp_hw.utils.array_types import FloatArray

_DEFAULT_DEVICE = "fez"
_WASHOUT_STEPS = 12
_MEMORY_DELAY = 2
_PAIR_COUNT = 16
_MAX_EXACT_QUBITS = 12  # a wider lattice may fit too, but takes far longer than its clusters
_TOLERANCE = 0.01


def iter_scaling_tasks(
    context: StudyContext,
    qubits: Sequence[int] = (10, 20, 40, 80, 156),
    depths: Sequence[int] = (2, 3, 4, 6),
    strengths: Sequence[float] = (DEFAULT_COUPLING,),
    samples: int = 80,
) -> Iterator[SweepTask]:
    """Yield one task for each noise setting, lattice size, depth and coupling strength.

    A count in `qubits` that exceeds the device gives the whole chip. Each task has enough lattices,
    with consecutive seeds, to average over `samples` accessible qubits. Each of a user's reservoirs
    is a task of its own.
    """
    for noise_name, noise in context.noise_specs.items():
        groups: list[tuple[Labels, list[Reservoir]]]
        if context.user_reservoirs:
            groups = [({}, [reservoir]) for reservoir in context.user_reservoirs]
        else:
            device = noise.device or Calibration.load(_DEFAULT_DEVICE)
            groups = list(_iter_lattices(device, qubits, depths, strengths, samples, context.seed))
        for group_labels, reservoirs in groups:
            labels: Labels = {"qubits": reservoirs[0].n_qubits, **group_labels, "noise": noise_name}
            compute = partial(_compute_scaling_rows, reservoirs, noise, context.seed)
            yield SweepTask(labels, compute, sum(len(item.step) for item in reservoirs))


def _iter_lattices(
    device: Calibration,
    qubits: Sequence[int],
    depths: Sequence[int],
    strengths: Sequence[float],
    samples: int,
    seed: int,
) -> Iterator[tuple[Labels, list[Reservoir]]]:
    """Yield the table labels and the lattices of each point of `iter_scaling_tasks`."""
    max_qubits = build_lattice(device).n_qubits
    qubit_counts = dict.fromkeys(min(count, max_qubits) for count in qubits)
    for coupling, depth, qubit_count in product(strengths, depths, qubit_counts):
        build = partial(build_lattice, device, qubit_count, depth, coupling=coupling)
        lattice_count = math.ceil(samples / len(build().accessible))
        lattices = [build(seed + index) for index in range(lattice_count)]
        yield {"depth": depth, "coupling": coupling}, lattices


def _compute_scaling_rows(
    reservoirs: Sequence[Reservoir], noise: NoiseSpec, seed: int
) -> TableRows:
    """Return one row for the variance of Z on an accessible qubit, and one for its memory.

    Each is the mean over the accessible qubits of `reservoirs`, with its standard error and the
    value for Haar-random reservoirs. If a reservoir cannot be simulated within the tolerance, the
    only row has the cause in the column "refusal".
    """
    estimates = []
    truncation_errors = []
    for reservoir in reservoirs:
        inputs = _draw_input_pairs(len(reservoir.channels), seed)
        method: Method = "exact" if reservoir.n_qubits <= _MAX_EXACT_QUBITS else "cluster"
        backend = Simulator(noise, method, tolerance=_TOLERANCE)
        try:
            features = run(reservoir, inputs, ["Z@accessible"], backend=backend)
        except TooLargeError as error:
            return [{"refusal": str(error)}]
        estimates.append(_estimate_variance_and_memory(features.values))
        truncation_errors.append(features.truncation_error)

    haar = Haar(*get_qubit_counts(reservoirs[0]))
    haar_values = {
        "variance": haar.signal(1, 0.5**haar.n_accessible),
        "memory": haar.input_memory(1 + _MEMORY_DELAY, washout=_WASHOUT_STEPS),
    }
    rows: TableRows = []
    for (quantity, haar_value), values in zip(
        haar_values.items(), np.hstack(estimates), strict=True
    ):
        row = {
            "quantity": quantity,
            "value": float(values.mean()),
            "stderr": float(values.std() / math.sqrt(max(1, len(values) - 1))),
            "haar": float(haar_value),
            "truncation_error": max(truncation_errors),
        }
        rows.append(row)
    return rows


def _draw_input_pairs(channel_count: int, seed: int) -> FloatArray:
    """Return uniform series, shape (2 * pairs, steps, channels), in consecutive pairs.

    The series of a pair differ only in the input `_MEMORY_DELAY` steps before their last.
    """
    rng = np.random.default_rng(seed)
    step_count = _WASHOUT_STEPS + 1 + _MEMORY_DELAY
    inputs = np.repeat(rng.random((_PAIR_COUNT, step_count, channel_count)), 2, axis=0)
    inputs[:, _WASHOUT_STEPS] = rng.random((len(inputs), channel_count))
    return inputs


def _estimate_variance_and_memory(values: FloatArray) -> FloatArray:
    """Return each feature's variance over all inputs and over the varied one, shape (2, features).

    `values` has the features of `_draw_input_pairs`, shape (2 * pairs, steps, features).
    """
    first_values = values[0::2]
    second_values = values[1::2]
    variance = first_values[:, _WASHOUT_STEPS:].var(axis=0, ddof=1).mean(axis=0)
    memory = np.square(first_values[:, -1] - second_values[:, -1]).mean(axis=0) / 2
    return np.array([variance, memory])


def _iter_panels() -> Iterator[Panel]:
    """Yield the panels of the variance and the memory against the size, and against the depth."""
    y_labels = {
        "variance": r"Signal $\mathrm{Var}_u[x_t]$",
        "memory": rf"Input memory $\mathrm{{Var}}_{{u_{{t-{_MEMORY_DELAY}}}}}[x_t]$",
    }
    for quantity, y_label in y_labels.items():
        create_panel = partial(Panel, y_label=y_label, row_query=f"quantity == '{quantity}'")
        yield create_panel(
            title="Dependence on the size",
            x_column="qubits",
            group_columns=("depth", "coupling"),
            theory_labels={"haar": "Haar average"},
            log_axes="xy",
            y_limits=(1e-10, 1),  # the line for Haar-random reservoirs falls below 1e-60
        )
        yield create_panel(
            title="Dependence on the depth",
            x_column="depth",
            group_columns=("qubits", "coupling"),
            log_axes="",
        )


SCALING = StudyDefinition(
    summary="A lattice's signal and memory against its size and depth, up to a whole chip.",
    iter_tasks=iter_scaling_tasks,
    panels=tuple(_iter_panels()),
)
