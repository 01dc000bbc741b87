"""Arrange the gates of one compiled step in rows and columns, for the report's circuit diagram."""

import math
from collections import Counter
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

from qrp_hw.devices.noise_channels import NoiseChannel
from qrp_hw.programs.program import Program
from qrp_hw.reservoirs.dynamic_operations import Conditional, Measurement, QubitReset
from qrp_hw.reservoirs.gates import DynamicOperation, Gate
from qrp_hw.utils.paulis import PAULI_LABELS

_MAX_WIRE_COUNT = 12
_MAX_ROW_COUNT = 40  # wires, summed over the folds
_FOLD_COLUMN_COUNT = 18
_MAX_LABEL_LENGTH = 7
_LABELS = {"sx": "√X", "measure": "meas", "reset": "|0⟩", "if_else": "if", "unitary": "U"}
# Adding 2π to the angle of these gates changes only the global phase.
_PERIODIC_GATE_NAMES = frozenset({"p", "rx", "ry", "rz", "rxx", "ryy", "rzz"})


class GateSymbol(NamedTuple):
    """One drawn gate.

    Attributes:
        column: Its column, counted through all folds.
        wires: The indices of its drawn wires, in the order of its qubits.
        label: Its name.
        detail: Its angle, a qubit that is not drawn, or "".
        kind: "input" if it depends on the input, "nonunitary", or "unitary".
        control_count: The number of leading `wires` that get a dot instead of a box.
    """

    column: int
    wires: list[int]
    label: str
    detail: str
    kind: str
    control_count: int


@dataclass(frozen=True)
class CircuitDiagram:
    """The drawn part of a step.

    Attributes:
        wire_labels: The name and role of each drawn qubit.
        symbols: The drawn gates.
        fold_count: The number of horizontal strips into which the circuit is folded.
        column_count: The number of columns in each strip.
        caption: Sentences that state what is drawn and what is omitted.
    """

    wire_labels: list[tuple[str, str]]
    symbols: list[GateSymbol]
    fold_count: int
    column_count: int
    caption: str


def build_circuit_diagram(program: Program) -> CircuitDiagram:
    """Return the diagram of the first reservoir's compiled step, in the first measurement basis.

    It has at most 12 qubits, and as many folds of 18 columns as fit in 40 wires.
    """
    step = program.steps[0]
    qubit_count = step.reservoir.n_qubits
    qubit_names = [f"q{qubit}" for qubit in step.physical or range(qubit_count)]
    wire_count = min(qubit_count, _MAX_WIRE_COUNT)
    symbols = _assign_gate_columns(
        _sort_by_depth(_list_step_gates(program)), qubit_names, wire_count
    )
    max_column_count = _MAX_ROW_COUNT // wire_count * _FOLD_COLUMN_COUNT
    drawn_symbols = [symbol for symbol in symbols if symbol.column < max_column_count]
    column_count = 1 + max((symbol.column for symbol in drawn_symbols), default=0)
    sentences = _describe_step(program)
    if wire_count < qubit_count:
        sentences.append(f"The first {wire_count} of its {qubit_count} qubits are shown.")
    if len(drawn_symbols) < len(symbols):
        sentences.append(
            f"The diagram ends after {len(drawn_symbols):,} of {len(symbols):,} operations."
        )
    return CircuitDiagram(
        wire_labels=[
            (qubit_names[qubit], "hidden" if qubit in step.reservoir.hidden else "accessible")
            for qubit in range(wire_count)
        ],
        symbols=drawn_symbols,
        fold_count=-(-column_count // _FOLD_COLUMN_COUNT),
        column_count=min(column_count, _FOLD_COLUMN_COUNT),
        caption=" ".join(sentences),
    )


def _describe_step(program: Program) -> list[str]:
    """Return the caption's sentences on which circuit is drawn, and how it repeats."""
    subject = "the reservoir" if program.layout.n_reservoirs == 1 else "reservoir 0"
    compilation = f", in the native gates of {program.device.name}" if program.device else ""
    sentences = [f"This is the circuit of {subject} for one input{compilation}."]
    if program.inputs.is_classical:
        sentences.append("Orange gates depend on the input, and angles are in radians.")
    else:
        sentences.append("The accessible qubits start in the input state.")
    if program.protocol != "stream":
        sentences.append("Only the measurements of a circuit's last step give features.")
    if program.device:
        sentences.append("Delays and decoupling pulses are not shown.")
    return sentences


def _list_step_gates(program: Program) -> list[Gate]:
    """Return the first step's gates, measurements and resets, without noise, delays or barriers."""
    step = program.steps[0]
    gates = list(step.body)
    basis = program.layout.get_basis(0, 0)
    for qubit in step.reservoir.accessible:
        if qubit in basis:
            gates += step.basis_rotations[qubit, PAULI_LABELS[basis[qubit]]]
        gates.append(Gate(Measurement(bit=0), (qubit,)))
        gates += [Gate(QubitReset(), (qubit,))] * step.reset_count
    return [
        gate
        for gate in gates
        if not isinstance(gate.operation, NoiseChannel) and not gate.is_barrier_or_delay
    ]


def _sort_by_depth(gates: list[Gate]) -> list[Gate]:
    """Return `gates` layer by layer, keeping the order on each qubit and of dynamic operations."""
    classical_wire = -1  # a conditional must follow the measurement that it reads
    wire_depths: Counter[int] = Counter()
    depths = []
    for gate in gates:
        wires = list(gate.qubits)
        if isinstance(gate.operation, Conditional) or gate.name == "measure":
            wires.append(classical_wire)
        depth = 1 + max(wire_depths[wire] for wire in wires)
        for wire in wires:
            wire_depths[wire] = depth
        depths.append(depth)
    return [gates[index] for index in sorted(range(len(gates)), key=depths.__getitem__)]


def _assign_gate_columns(
    gates: list[Gate], qubit_names: list[str], wire_count: int
) -> list[GateSymbol]:
    """Put each gate on the first `wire_count` qubits in the earliest free column of its wires."""
    next_columns = [0] * wire_count
    symbols = []
    for gate in gates:
        wires = [qubit for qubit in gate.qubits if qubit < wire_count]
        if not wires:
            continue
        span = slice(min(wires), max(wires) + 1)
        is_conditional = isinstance(gate.operation, Conditional)
        column = max(next_columns if is_conditional else next_columns[span])
        next_columns[span] = [column + 1] * len(next_columns[span])
        detail = _format_angles(gate)
        control_count = {"cz": 2, "cx": 1}.get(gate.name, 0)
        if len(wires) < len(gate.qubits):
            detail = qubit_names[max(gate.qubits)]
            control_count = 0
        label = _LABELS.get(gate.name, gate.operation.name.upper()[:_MAX_LABEL_LENGTH])
        if gate.name == "cx" and control_count:
            label = "X"
        symbols.append(GateSymbol(column, wires, label, detail, _get_kind(gate), control_count))
    return symbols


def _format_angles(gate: Gate) -> str:
    """Return the only angle of `gate` with three digits, "input" if it is variable, or else ""."""
    if gate.is_parameterized:
        return "input"
    parameters = getattr(gate.operation, "params", [])
    if len(parameters) == 1 and isinstance(parameters[0], Real):
        angle = float(parameters[0])
        if getattr(gate.operation, "name", None) in _PERIODIC_GATE_NAMES:
            angle = round(math.remainder(angle, math.tau), 12) + 0.0  # avoids printing -0
        return f"{angle:.3g}"
    return ""


def _get_kind(gate: Gate) -> str:
    """Return the `GateSymbol.kind` of `gate`, which selects its colour."""
    if gate.is_parameterized:
        return "input"
    is_dynamic = isinstance(gate.operation, DynamicOperation)
    return "nonunitary" if is_dynamic else "unitary"
