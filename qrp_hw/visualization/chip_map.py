"""Compute the drawing of a program's qubits on its chip, for both Matplotlib and the report."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import rustworkx as rx

from qrp_hw.compiler.compiled_step import Step
from qrp_hw.devices.calibration import Calibration
from qrp_hw.exceptions import InputError
from qrp_hw.programs.program import Program
from qrp_hw.reservoirs.dynamic_operations import flatten_conditionals
from qrp_hw.utils.array_types import FloatArray, IntArray

type Edge = tuple[int, ...]  # a sorted pair of physical qubits

USED_COLOR = "#444444"
UNUSED_COLOR = "#cccccc"
FAULTY_COLOR = "#cc0000"
_RESERVOIR_COLORS = [
    "#8dd3c7",
    "#ffffb3",
    "#bebada",
    "#fb8072",
    "#80b1d3",
    "#fdb462",
    "#b3de69",
    "#fccde5",
]
_STRESS_ITERATION_COUNT = 200


class PlacedQubit(NamedTuple):
    """The colour of a used qubit's reservoir, and whether the qubit is hidden."""

    color: str
    is_hidden: bool


@dataclass(frozen=True, eq=False)
class ChipMap:
    """The qubits and couplers of a device, with those that a program uses.

    Attributes:
        title: The numbers of reservoirs and qubits, and the device.
        positions: Shape (qubits, 2). The minimum of each axis is 0, y points down, and the median
            distance from a qubit to the nearest other one is 1.
        placed_qubits: The used qubits, by their physical index.
        faulty_qubits: The qubits that are dead or lack calibration data.
        used_edges: The couplers that have a two-qubit gate of the program.
        unused_edges: The other working couplers.
        faulty_edges: The couplers that are dead or lack calibration data.
    """

    title: str
    positions: FloatArray
    placed_qubits: dict[int, PlacedQubit]
    faulty_qubits: set[int]
    used_edges: list[Edge]
    unused_edges: list[Edge]
    faulty_edges: list[Edge]


def build_chip_map(program: Program) -> ChipMap:
    """Return the drawing of `program` on its device, or raise `InputError` if it has none."""
    device = program.device
    if device is None:
        raise InputError(
            "This program has no device to draw. Build it with a backend that has a Calibration."
        )
    edges = _list_device_edges(device)
    placed_qubits = {}
    used_edges: set[Edge] = set()
    for index, step in enumerate(program.steps):
        color = _RESERVOIR_COLORS[index % len(_RESERVOIR_COLORS)]
        hidden_qubits = set(step.reservoir.hidden)
        for qubit, physical_qubit in enumerate(step.physical or ()):
            placed_qubits[physical_qubit] = PlacedQubit(color, qubit in hidden_qubits)
        used_edges |= _list_gate_edges(step) & edges
    noun = "reservoir" if len(program.steps) == 1 else "reservoirs"
    title = f"{len(program.steps)} {noun} on {len(placed_qubits)} qubits of {device.name}"
    working_edges = edges & set(device.couplers)
    return ChipMap(
        title=f"{title} ({device.format_date()})",
        positions=_compute_qubit_positions(device, edges),
        placed_qubits=placed_qubits,
        faulty_qubits=set(range(len(device.qubits))) - set(device.usable),
        used_edges=sorted(used_edges),
        unused_edges=sorted(working_edges - used_edges),
        faulty_edges=sorted(edges - working_edges - used_edges),
    )


def _list_device_edges(device: Calibration) -> set[Edge]:
    """Return every qubit pair that has a two-qubit instruction, whether or not it is usable."""
    qubit_tuples: set[Edge] = set()
    for entries in device.instructions.values():
        qubit_tuples.update(tuple(sorted(entry.qubits)) for entry in entries)
    return {qubits for qubits in qubit_tuples if len(qubits) == 2}


def _list_gate_edges(step: Step) -> set[Edge]:
    """Return the pairs of physical qubits on which the body of `step` has a two-qubit operation."""
    physical_qubits = step.physical or ()
    return {
        tuple(sorted(physical_qubits[qubit] for qubit in gate.qubits))
        for gate in flatten_conditionals(step.body)
        if len(gate.qubits) == 2
    }


def _compute_qubit_positions(device: Calibration, edges: set[Edge]) -> FloatArray:
    """Return `ChipMap.positions`, from the device's coordinates if it has distinct ones."""
    qubit_count = len(device.qubits)
    if qubit_count == 1:
        return np.zeros((1, 2))
    if len(set(device.coordinates)) == qubit_count:
        positions = np.array(device.coordinates)
    else:
        edge_array = np.array(sorted(edges), int).reshape(-1, 2)
        positions = _embed_distances(_compute_graph_distances(qubit_count, edge_array))
        positions = _align_with_axes(positions, edge_array)
    distances = _compute_distances(positions)
    np.fill_diagonal(distances, np.inf)
    return np.asarray((positions - positions.min(axis=0)) / np.median(distances.min(axis=1)))


def _compute_distances(positions: FloatArray) -> FloatArray:
    """Return the Euclidean distance between each two rows of `positions`, shape (qubits, 2)."""
    points = positions[:, 0] + 1j * positions[:, 1]
    return np.asarray(np.abs(points[:, None] - points))


def _compute_graph_distances(qubit_count: int, edges: IntArray) -> FloatArray:
    """Return the number of couplers between each two qubits, or the maximum + 1 without a path."""
    graph = rx.PyGraph()
    graph.add_nodes_from(range(qubit_count))
    graph.add_edges_from_no_data([(first, second) for first, second in edges.tolist()])
    distances = rx.distance_matrix(graph, null_value=np.inf)
    np.fill_diagonal(distances, 0)
    return np.asarray(np.minimum(distances, distances[np.isfinite(distances)].max() + 1))


def _embed_distances(distances: FloatArray) -> FloatArray:
    """Return planar positions whose distances approximate `distances`, shape (qubits, qubits).

    Classical multidimensional scaling gives the start. Stress majorization with the weights
    1 / distance^2 then evens out the lengths of the couplers, which a spring layout does not.
    """
    qubit_count = len(distances)
    centering = np.eye(qubit_count) - 1 / qubit_count
    eigenvalues, eigenvectors = np.linalg.eigh(-0.5 * centering @ distances**2 @ centering)
    positions = eigenvectors[:, -2:] * np.sqrt(eigenvalues[-2:].clip(0))
    # The perturbation separates qubits that have the same neighbours.
    positions += np.random.default_rng(0).normal(0, 1e-3, positions.shape)
    weights = np.where(distances > 0, distances.clip(1) ** -2.0, 0)
    inverse_laplacian = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights, 1e-10)
    for _ in range(_STRESS_ITERATION_COUNT):
        ratios = weights * distances / _compute_distances(positions).clip(1e-9)
        positions = inverse_laplacian @ (
            ratios.sum(axis=1)[:, None] * positions - ratios @ positions
        )
    return np.asarray(positions)


def _align_with_axes(positions: FloatArray, edges: IntArray) -> FloatArray:
    """Rotate `positions` so that the longer side of the chip is horizontal.

    The couplers of a square lattice then follow the axes. Otherwise the principal axes do.
    """
    points = positions[:, 0] + 1j * positions[:, 1]
    # The fourth power maps directions that differ by a right angle to the same value.
    directions = (points[edges[:, 0]] - points[edges[:, 1]]) ** 4
    if np.abs(directions.sum()) > 0.5 * np.abs(directions).sum():
        angle = np.angle(directions.sum()) / 4
    else:
        angle = np.angle(((points - points.mean()) ** 2).sum()) / 2
    points = points * np.exp(-1j * angle)
    if np.ptp(points.imag) > np.ptp(points.real):
        points = points * 1j
    # Qubit 0 goes to the top left, as in IBM's maps.
    positions = np.column_stack([points.real, points.imag])
    return np.asarray(np.where(positions[0] > positions.mean(axis=0), -positions, positions))
