"""The reservoir architectures that `tune` compares, and their random initialisation."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterExpression
from qiskit.circuit.library import UGate

from qrp_hw.compiler.translation import translate_to_basis
from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.encodings import create_input_parameters
from qrp_hw.reservoirs.families import FAMILIES
from qrp_hw.reservoirs.gates import Gate, build_circuit_from_gates, list_gates
from qrp_hw.reservoirs.input_mapping import generate_mixing_weights
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.validation import validate_integer

_ACCESSIBLE_SCALE_RANGE = (1.0, 8.0)  # radians for an input of 1, sampled log-uniformly
_HIDDEN_SCALE = 1.0  # the standard deviation of a hidden qubit's radians for an input of 1


class Architecture(NamedTuple):
    """The circuit structure of a reservoir, without its angles.

    Attributes:
        family: A key of `FAMILIES`.
        accessible: The number of accessible qubits.
        hidden: The number of hidden qubits.
        depth: The number of times that each pair of neighbouring qubits is coupled.
    """

    family: str
    accessible: int
    hidden: int
    depth: int

    @property
    def n_qubits(self) -> int:
        """The number of qubits in one reservoir: the accessible and the hidden ones."""
        return self.accessible + self.hidden

    def __str__(self) -> str:
        return f"{self.family} {self.accessible}+{self.hidden}, depth {self.depth}"


ARCHITECTURES = (
    Architecture("brickwall", 1, 1, 2),
    Architecture("brickwall", 1, 1, 3),
    Architecture("brickwall", 2, 1, 2),
    Architecture("brickwall", 3, 1, 2),
    Architecture("brickwall", 1, 2, 2),
    Architecture("brickwall", 2, 1, 3),
    Architecture("alternating", 1, 1, 1),
    Architecture("ising", 1, 1, 2),
)
MAX_QUBITS = 6
MAX_ACCESSIBLE = 4
MAX_HIDDEN = 3


def list_architectures(
    accessible: int | None, hidden: int | None, input_qubit_count: int | None
) -> list[Architecture]:
    """Return the reservoir structures that `tune` compares, with the most promising first.

    Args:
        accessible: The required number of accessible qubits, or None to vary it.
        hidden: The required number of hidden qubits, or None to vary it.
        input_qubit_count: The qubits of each quantum input, or None for classical inputs. It fixes
            the number of accessible qubits.

    Raises:
        InputError: A qubit count is out of range, or conflicts with `input_qubit_count`.
    """
    if input_qubit_count and accessible not in (None, input_qubit_count):
        raise InputError(
            f"These quantum inputs need {input_qubit_count} accessible qubits, not {accessible}. "
            f"Omit {format_option('accessible')}."
        )
    accessible = input_qubit_count or accessible
    architectures = list(ARCHITECTURES)
    if accessible is not None:
        accessible = validate_integer(format_option("accessible"), accessible, 1, MAX_ACCESSIBLE)
        architectures = [item._replace(accessible=accessible) for item in architectures]
    if hidden is not None:
        hidden = validate_integer(format_option("hidden"), hidden, 0, MAX_HIDDEN)
        architectures = [item._replace(hidden=hidden) for item in architectures]
    supported = [item for item in dict.fromkeys(architectures) if item.n_qubits <= MAX_QUBITS]
    if not supported:
        raise InputError(
            f"tune supports reservoirs of up to {MAX_QUBITS} qubits. Lower "
            f"{format_option('accessible')} or {format_option('hidden')}."
        )
    return supported


def draw_reservoirs(
    architecture: Architecture, reservoir_count: int, channel_count: int, seed: int
) -> list[Reservoir]:
    """Return `reservoir_count` reservoirs of `architecture`, with random angles from `seed`.

    The circuits use only rz, sx and cz gates, so that their angles can be differentiated. The
    hidden qubits are evenly spaced along the chain. `channel_count` is the number of classical
    input channels, which is 0 for quantum inputs.
    """
    rng = np.random.RandomState(seed)
    channels = create_input_parameters(channel_count or 1)[:channel_count]
    qubit_count = architecture.n_qubits
    hidden_qubits = [
        position * qubit_count // (architecture.hidden + 1)
        for position in range(1, architecture.hidden + 1)
    ]
    accessible_qubits = [qubit for qubit in range(qubit_count) if qubit not in hidden_qubits]
    mixing_weights = generate_mixing_weights(reservoir_count * qubit_count, channel_count)
    directions = iter(rng.permutation(mixing_weights))

    reservoirs = []
    for _ in range(reservoir_count):
        step = QuantumCircuit(qubit_count)
        encoding = QuantumCircuit(architecture.accessible)
        if channels:
            for qubit in range(architecture.accessible):
                scale = math.exp(rng.uniform(*np.log(_ACCESSIBLE_SCALE_RANGE)))
                encoding.sx(qubit)
                encoding.rz(_draw_input_angle(scale * next(directions), channels, rng), qubit)
            for qubit in hidden_qubits:
                scale = _HIDDEN_SCALE * rng.standard_normal()
                step.rz(_draw_input_angle(scale * next(directions), channels, rng), qubit)
            if qubit_count > 2:  # otherwise the schedule may delay one qubit's encoding
                step.barrier()
        gates = _draw_coupling_gates(architecture, rng)
        for qubit in accessible_qubits:
            gates.append(Gate(UGate(*rng.uniform(0, math.tau, 3)), (qubit,)))
        native_gates = translate_to_basis(gates, qubit_count, ["rz", "sx", "cz"])
        step.compose(build_circuit_from_gates(native_gates, qubit_count), inplace=True)
        reservoirs.append(Reservoir(step, accessible_qubits, encoding, channels=channels))
    return reservoirs


def _draw_input_angle(
    slopes: FloatArray, channels: Sequence[Parameter], rng: np.random.RandomState
) -> ParameterExpression | float:
    """Return a uniformly random offset in radians, plus the sum of `slopes` times `channels`."""
    offset = rng.uniform(0, math.tau)
    pairs = zip(slopes.tolist(), channels, strict=True)
    return sum((slope * channel for slope, channel in pairs if slope), offset)


def _draw_coupling_gates(architecture: Architecture, rng: np.random.RandomState) -> list[Gate]:
    """Return random gates that entangle a reservoir's qubits in each time step.

    They are the step circuit of `architecture.family`, at a depth that couples each pair of
    neighbouring qubits `architecture.depth` times. The list is empty for one qubit.
    """
    if architecture.n_qubits == 1:
        return []
    options: dict[str, float]
    if architecture.family == "ising":  # a short evolution time makes the coupling weak
        options = {"slices": architecture.depth, "dt": rng.uniform(0.2, 0.8), "disorder": 0.9}
    elif architecture.n_qubits == 2:  # only every second layer couples two qubits
        options = {"depth": 2 * architecture.depth - 1}
    else:
        options = {"depth": 2 * architecture.depth}
    build_reservoir = FAMILIES[architecture.family]
    reservoir = build_reservoir(architecture.n_qubits, 0, seed=rng.randint(2**31), **options)
    return list_gates(reservoir.step)
