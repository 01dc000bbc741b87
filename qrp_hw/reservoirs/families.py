"""Built-in reservoir families. Their accessible qubits come first."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypedDict, Unpack, cast

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit.library import UnitaryGate

from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.encodings import build_encoding, create_input_parameters
from qrp_hw.reservoirs.ising_model import GraphLike, IsingModel, list_edges
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.reservoirs.states import StateLike
from qrp_hw.utils.array_types import ComplexArray
from qrp_hw.utils.memory import require_memory
from qrp_hw.utils.validation import validate_choice, validate_integer

MAX_QUBITS = 200
MAX_DEPTH = 1000


class FamilyOptions(TypedDict, total=False):
    """The keyword arguments that every family accepts. `brickwall` documents them."""

    encoding: str | QuantumCircuit
    channels: int | Sequence[str]
    scale: float
    offset: float
    layers: int
    initial_state: StateLike | None
    virtual_nodes: int
    reset: bool


def brickwall(
    n_accessible: int,
    n_hidden: int,
    *,
    depth: int = 4,
    seed: int = 0,
    **options: Unpack[FamilyOptions],
) -> Reservoir:
    """Return a reservoir whose step has layers of random one-qubit gates and CZ gates.

    Each layer applies a Haar-random gate to every qubit, and then CZ to every other pair of
    neighbours. Even and odd pairs alternate between layers.

    Args:
        n_accessible: The number of accessible qubits, which are reset and measured at every step.
        n_hidden: The number of hidden qubits.
        depth: The number of layers.
        seed: The seed for the random gates.
        **options: `encoding` is "exponential" (the default), "uniform", "layered", "amplitude"
            or a circuit. `channels` is the number of input channels, or their names. The first
            three encodings rotate by `scale` radians per unit of input (default pi) plus `offset`
            radians, and "layered" has `layers` layers.
            `initial_state` is the state of the hidden qubits.
            `virtual_nodes` and `reset` are as in `Reservoir`.

    Raises:
        InputError: If an argument is invalid.

    Examples:
        >>> brickwall(1, 2, depth=2)
        Reservoir(accessible=[0], hidden=[1, 2], channels=['s[0]'], gates=9)
    """
    step = _create_empty_step(n_accessible, n_hidden)
    random_state = create_random_state(seed)
    for bonds in list_layer_bonds(step.num_qubits, depth):
        for qubit in range(step.num_qubits):
            # Under the Haar measure, cos(theta), phi and lambda are uniformly distributed.
            theta_sample, phi_sample, lambda_sample = random_state.random_sample(3)
            theta = math.acos(1 - 2 * theta_sample)
            step.u(theta, math.tau * phi_sample, math.tau * lambda_sample, qubit)
        for bond in bonds:
            step.cz(*bond)
    return build_chain_reservoir(step, n_accessible, **options)


def alternating(
    n_accessible: int,
    n_hidden: int,
    *,
    depth: int = 4,
    seed: int = 0,
    **options: Unpack[FamilyOptions],
) -> Reservoir:
    """Return a reservoir whose step has layers of Haar-random two-qubit gates.

    Each layer acts on every other pair of neighbours. Even and odd pairs alternate between layers.

    Args:
        n_accessible: The number of accessible qubits, which are reset and measured at every step.
        n_hidden: The number of hidden qubits.
        depth: The number of layers.
        seed: The seed for the random gates.
        **options: The encoding options and `initial_state`, as for `brickwall`.

    Raises:
        InputError: If an argument is invalid.
    """
    step = _create_empty_step(n_accessible, n_hidden)
    random_state = create_random_state(seed)
    for bonds in list_layer_bonds(step.num_qubits, depth):
        for bond in bonds:
            append_haar_unitary(step, bond, random_state)
    return build_chain_reservoir(step, n_accessible, **options)


def haar(
    n_accessible: int, n_hidden: int, *, seed: int = 0, **options: Unpack[FamilyOptions]
) -> Reservoir:
    """Return a reservoir whose step is one Haar-random unitary on all qubits.

    Args:
        n_accessible: The number of accessible qubits, which are reset and measured at every step.
        n_hidden: The number of hidden qubits.
        seed: The seed for the unitary.
        **options: The encoding options and `initial_state`, as for `brickwall`.

    Raises:
        InputError: If an argument is invalid, or the unitary would not fit in memory.
    """
    step = _create_empty_step(n_accessible, n_hidden)
    append_haar_unitary(step, range(step.num_qubits), create_random_state(seed))
    return build_chain_reservoir(step, n_accessible, **options)


def ising(
    n_accessible: int,
    n_hidden: int,
    *,
    dt: float = 2.0,
    slices: int = 8,
    order: Literal[1, 2, "exact"] = 2,
    coupling: float = -1.0,
    field_x: float = 0.7,
    field_z: float = 1.5,
    disorder: float = 0.0,
    graph: GraphLike = "chain",
    coupling_axis: Literal["x", "z"] = "z",
    coupling_spread: float = 0.0,
    seed: int = 0,
    **options: Unpack[FamilyOptions],
) -> Reservoir:
    """Return a reservoir whose step is the evolution `exp(-i H dt)` of an Ising model.

    The Hamiltonian is `H = coupling sum ZZ + field_z sum Z + field_x sum X`, where the first sum
    is over the edges of `graph`.

    Args:
        n_accessible: The number of accessible qubits, which are reset and measured at every step.
        n_hidden: The number of hidden qubits.
        dt: The evolution time of one application of the step, with hbar = 1. With virtual nodes,
            the time between two inputs is `virtual_nodes * dt`.
        slices: The number of Trotter slices.
        order: The order of the Trotter formula, or "exact" for one unitary matrix.
        coupling: The coefficient of ZZ on each edge.
        field_x: The coefficient of X on each qubit.
        field_z: The coefficient of Z on each qubit.
        disorder: Each term is multiplied by a factor drawn uniformly from `1 ± disorder`.
        graph: The coupled qubits: "chain" for neighbours in an open chain, "all" for every pair,
            or a list of pairs of qubit indices.
        coupling_axis: "z" for ZZ couplings, or "x" for XX couplings.
        coupling_spread: A number drawn uniformly from `±coupling_spread` is added to each coupling.
        seed: The seed of the random numbers of `disorder` and `coupling_spread`.
        **options: The encoding options and `initial_state`, as for `brickwall`.

    Raises:
        InputError: If an argument is invalid, or an exact unitary would not fit in memory.
    """
    validate_choice("order", order, (1, 2, "exact"))
    validate_choice("coupling_axis", coupling_axis, ("x", "z"))
    if not all(map(math.isfinite, (dt, coupling, field_x, field_z, disorder, coupling_spread))):
        raise InputError(
            "dt, coupling, field_x, field_z, disorder and coupling_spread must be finite."
        )
    step = _create_empty_step(n_accessible, n_hidden)
    edges = list_edges(graph, step.num_qubits)
    random_state = create_random_state(seed)
    # Stored specs depend on this order of draws, so edges beyond the qubit count come last.
    edge_draws, x_draws, z_draws = random_state.uniform(-1, 1, (3, step.num_qubits))
    edge_draws = np.append(edge_draws, random_state.uniform(-1, 1, len(edges)))[: len(edges)]
    couplings = (1 + disorder * edge_draws) * coupling
    couplings += coupling_spread * random_state.uniform(-1, 1, len(edges))
    model = IsingModel(
        axis=coupling_axis,
        couplings=dict(zip(edges, couplings, strict=True)),
        x_fields=(1 + disorder * x_draws) * field_x,
        z_fields=(1 + disorder * z_draws) * field_z,
    )
    if order == "exact":
        _check_unitary_memory(step.num_qubits)
        step.append(UnitaryGate(model.compute_unitary(dt), check_input=False), step.qubits)
    else:
        slice_time = dt / validate_integer("slices", slices, 1, MAX_DEPTH)
        for _ in range(slices):
            model.append_trotter_slice(step, slice_time, order)
    return build_chain_reservoir(step, n_accessible, **options)


FAMILIES: dict[str, Callable[..., Reservoir]] = {
    "brickwall": brickwall,
    "alternating": alternating,
    "ising": ising,
    "haar": haar,
}


def _create_empty_step(n_accessible: int, n_hidden: int) -> QuantumCircuit:
    """Return an empty circuit on `n_accessible + n_hidden` qubits.

    Raises:
        InputError: If `n_accessible` is below 1, `n_hidden` is negative, or either exceeds
            `MAX_QUBITS`.
    """
    n_accessible = validate_integer("n_accessible", n_accessible, 1, MAX_QUBITS)
    n_hidden = validate_integer("n_hidden", n_hidden, 0, MAX_QUBITS)
    return QuantumCircuit(n_accessible + n_hidden)


def list_layer_bonds(n_qubits: int, depth: int) -> list[list[tuple[int, int]]]:
    """Return the neighbouring qubit pairs (q, q + 1) of each of `depth` brick-wall layers.

    Even layers have the pairs with even q, and odd layers those with odd q.
    """
    layers = []
    for layer in range(validate_integer("depth", depth, 1, MAX_DEPTH)):
        layers.append([(q, q + 1) for q in range(layer % 2, n_qubits - 1, 2)])
    return layers


def create_random_state(seed: int) -> np.random.RandomState:
    """Validate `seed`, and return a generator whose stream is the same in every NumPy version."""
    # NumPy guarantees this for RandomState but not for Generator, and spec files store the seed.
    return np.random.RandomState(validate_integer("seed", seed, 0, 2**32 - 1))


def _check_unitary_memory(n_qubits: int) -> None:
    """Raise `TooLargeError` if computing a dense unitary on `n_qubits` would exceed the memory."""
    description = f"A {n_qubits}-qubit unitary matrix"
    require_memory(100 * 4.0**n_qubits, description, "Use fewer qubits, or a family made of gates.")


def append_haar_unitary(
    step: QuantumCircuit, qubits: Sequence[int], random_state: np.random.RandomState
) -> None:
    """Append one Haar-random `UnitaryGate` on `qubits` to `step`."""
    _check_unitary_memory(len(qubits))
    matrix = sample_haar_unitary(2 ** len(qubits), random_state)
    step.append(UnitaryGate(matrix, check_input=False), qubits)


def sample_haar_unitary(dimension: int, random_state: np.random.RandomState) -> ComplexArray:
    """Return a Haar-random unitary matrix, shape (dimension, dimension)."""
    real, imaginary = random_state.standard_normal((2, dimension, dimension))
    q, r = np.linalg.qr(real + 1j * imaginary)
    return q * np.sign(r.diagonal())


def build_chain_reservoir(
    step: QuantumCircuit,
    n_accessible: int,
    encoding: str | QuantumCircuit = "exponential",
    channels: int | Sequence[str] | None = None,
    initial_state: StateLike | None = None,
    *,
    virtual_nodes: int = 1,
    reset: bool = True,
    **encoding_options: Any,
) -> Reservoir:
    """Return a reservoir with `step`, whose first `n_accessible` qubits are accessible.

    Args:
        step: The unitary circuit on all qubits.
        n_accessible: The number of accessible qubits.
        encoding: The name of a built-in encoding, or a circuit on the accessible qubits.
        channels: The names of the input channels or, for a built-in encoding, their number.
        initial_state: The state of the hidden qubits. The default is |0..0>.
        virtual_nodes: The number of applications of `step` for each input.
        reset: Whether the accessible qubits are reset after their measurement.
        **encoding_options: `scale`, `offset` and `layers`, for a built-in encoding.
    """
    if not isinstance(encoding, QuantumCircuit):
        channels = create_input_parameters(1 if channels is None else channels)
        encoding = build_encoding(encoding, n_accessible, channels, **encoding_options)
    elif encoding_options:
        raise InputError(
            f"{', '.join(encoding_options)} cannot be used with a custom encoding circuit."
        )
    return Reservoir(
        step,
        range(n_accessible),
        encoding,
        virtual_nodes,
        channels=cast("Sequence[str] | None", channels),
        initial_state=initial_state,
        reset=reset,
    )
