"""`build_lattice`: one shallow reservoir on the live couplers of a device."""

import math
from collections.abc import Sequence

import numpy as np
import rustworkx as rx
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import XXPlusYYGate

from qrp_hw.devices.coupler_graph import (
    choose_connected_qubits,
    colour_edges,
    list_alternate_qubits,
)
from qrp_hw.devices.device_lookup import DeviceLike, resolve_calibration
from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.encodings import create_input_parameters
from qrp_hw.reservoirs.families import MAX_DEPTH, create_random_state
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.utils.validation import validate_integer

DEFAULT_COUPLING = 0.2
_MIN_DEGREE = 3  # fewer couplers on each qubit cannot connect a two-dimensional device
# The ranges from which each qubit's angles are drawn, in radians.
_INPUT_SLOPE_RANGE = (1.5, 3.5)
_INPUT_CENTRE_RANGE = (-0.4, 0.4)


def build_lattice(
    device: DeviceLike,
    n_qubits: int | None = None,
    depth: int = 3,
    seed: int = 0,
    *,
    coupling: float = DEFAULT_COUPLING,
    channels: int | Sequence[str] = 1,
    decoupled: bool = True,
) -> Reservoir:
    """Return one connected, shallow reservoir on the live couplers of `device`.

    Every other qubit is accessible. Each layer has an exchange gate, `XXPlusYYGate`, on the
    couplers of one edge colour, which have no qubit in common. The reservoir's `physical_qubits`
    are those that it was built for, so it compiles without routing.

    Args:
        device: A `Calibration`, a snapshot's name or file, or a `BackendV2`.
        n_qubits: The size of a connected patch with low errors. The default is the largest set of
            working qubits that live couplers connect.
        depth: The number of layers. Three use every coupler of a heavy-hex device once, and four
            those of a square one. One or two layers leave the qubits in separate groups.
        seed: The seed for the random angles.
        coupling: The strength of each exchange gate, as a fraction of a full swap of excitations.
            It is above 0 and at most 1.
        channels: The number of input channels, or their names. The accessible qubits take them in
            turn.
        decoupled: Whether the hidden qubits have dynamical decoupling, as in `Reservoir`.

    Raises:
        InputError: If an argument is invalid, or the device has no `n_qubits` connected qubits.

    Examples:
        >>> lattice = build_lattice("fez", 12)
        >>> lattice.n_qubits, len(lattice.physical_qubits)
        (12, 12)
    """
    depth = validate_integer("depth", depth, 1, MAX_DEPTH)
    random_state = create_random_state(seed)
    if not isinstance(coupling, int | float) or not 0 < coupling <= 1:
        raise InputError(f"coupling must be above 0 and at most 1, not {coupling!r}.")
    calibration = resolve_calibration(device)
    graph = choose_connected_qubits(calibration, n_qubits, max(depth, _MIN_DEGREE))
    accessible = list_alternate_qubits(graph)
    parameters = create_input_parameters(channels)
    encoding = _build_encoding(len(accessible), parameters, random_state)
    step = _build_step(graph, accessible, depth, coupling, random_state)
    return Reservoir(
        step,
        accessible,
        encoding,
        channels=parameters,
        decoupled=decoupled,
        physical_qubits=graph.nodes(),
    )


def _build_encoding(
    qubit_count: int, parameters: Sequence[Parameter], random_state: np.random.RandomState
) -> QuantumCircuit:
    """Return an `ry` of one input channel on each qubit, with a random slope and offset.

    Raises:
        InputError: If there are more `parameters` than qubits.
    """
    if not 0 < len(parameters) <= qubit_count:
        raise InputError(
            f"{len(parameters)} channels do not fit the lattice's {qubit_count} accessible qubits. "
            "Use more qubits."
        )
    encoding = QuantumCircuit(qubit_count)
    for qubit in range(qubit_count):
        slope = random_state.uniform(*_INPUT_SLOPE_RANGE)
        centre = random_state.uniform(*_INPUT_CENTRE_RANGE)
        offset = centre - slope / 2
        encoding.ry(slope * parameters[qubit % len(parameters)] + offset, qubit)
    return encoding


def _build_step(
    graph: rx.PyGraph,
    accessible: Sequence[int],
    depth: int,
    coupling: float,
    random_state: np.random.RandomState,
) -> QuantumCircuit:
    """Return `depth` layers of exchange gates on `graph`, and a random rotation of each qubit."""
    step = QuantumCircuit(graph.num_nodes())
    colours = colour_edges(graph)
    for layer in range(depth):
        for edge in colours[layer % len(colours)]:
            phase = random_state.uniform(0, math.tau)
            step.append(XXPlusYYGate(math.pi * coupling, phase), edge)
    for qubit in range(step.num_qubits):
        step.rz(random_state.uniform(0, math.tau), qubit)
        if qubit in accessible:
            step.sx(qubit)
    return step
