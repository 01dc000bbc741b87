"""Express the dynamic operations of a compiled step as gates and channels, for simulation.

No feature depends on which outcome a measurement within the step has, so the step is one channel.
An outcome that a conditional reads is copied to a scratch qubit, which controls the gates of the
branches. A scratch qubit starts a step in |0>, and is reset after its last use.
"""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
from qiskit.circuit.library import RZGate, UnitaryGate

from qrp_hw.compiler.translation import translate_to_basis
from qrp_hw.devices.noise_channels import (
    Dephasing,
    NoiseChannel,
    NoisyReset,
    StateDependentReset,
    TransferMatrixChannel,
)
from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.dynamic_operations import (
    Condition,
    Conditional,
    KrausChannel,
    Measurement,
    QubitReset,
    find_last_reads,
    list_branches,
)
from qrp_hw.reservoirs.gates import STANDARD_GATES, Gate
from qrp_hw.reservoirs.kraus_channels import MAX_CHANNEL_QUBITS
from qrp_hw.utils.paulis import compute_kraus_transfer_matrix

_PROJECTORS = (np.diag([1.0, 0]), np.diag([0.0, 1]))
# The Pauli transfer matrices of the projections on |0> and |1>.
_PROJECTIONS = [np.outer([1, 0, 0, sign], [1, 0, 0, sign]) / 2 for sign in (1, -1)]


class LoweredGates(NamedTuple):
    """Unitary gates and noise channels, and the scratch qubits that they use."""

    gates: tuple[Gate, ...]
    scratch_qubits: tuple[int, ...]


def lower_gates(gates: Sequence[Gate], n_qubits: int) -> LoweredGates:
    """Return `gates` without dynamic operations. Scratch qubits are numbered from `n_qubits`.

    Raises:
        InputError: A channel inside a conditional acts on too many qubits.
    """
    if not any(gate.is_dynamic for gate in gates):
        return LoweredGates(tuple(gates), ())
    last_reads = find_last_reads(gates)
    live_qubits: dict[int, int] = {}  # the scratch qubit of each bit that will still be read
    scratch_qubits: set[int] = set()

    def allocate_qubit() -> int:
        """Return the lowest scratch qubit that holds no bit."""
        qubit = next(qubit for qubit in count(n_qubits) if qubit not in live_qubits.values())
        scratch_qubits.add(qubit)
        return qubit

    lowered: list[Gate] = []
    for index, gate in enumerate(gates):
        operation = gate.operation
        if index in last_reads:
            live_qubits[operation.bit] = allocate_qubit()
            lowered += _copy_outcome(gate, live_qubits[operation.bit])
        elif isinstance(operation, Conditional):
            condition = operation.condition
            operands = [live_qubits[bit] for bit in condition.bits]
            if len(operands) == len(condition.values) == 1:
                lowered += _control_branches(gate, operands[0], condition.values[0])
            else:
                flag = allocate_qubit()
                lowered.append(_compute_flag(condition, operands, flag))
                lowered += _control_branches(gate, flag, 1)
                lowered.append(Gate(NoisyReset(0.0), (flag,)))
            for measurement_index, read_index in last_reads.items():
                if read_index == index:
                    qubit = live_qubits.pop(gates[measurement_index].operation.bit)
                    lowered.append(Gate(NoisyReset(0.0), (qubit,)))
        else:
            lowered.append(_convert_to_channel(gate))
    return LoweredGates(tuple(lowered), tuple(sorted(scratch_qubits)))


def _convert_to_channel(gate: Gate) -> Gate:
    """Return a reset, a Kraus channel or an unread measurement as noise, and else `gate`."""
    match gate.operation:
        case Measurement():
            return Gate(Dephasing(), gate.qubits)
        case QubitReset(errors=errors):
            return Gate(StateDependentReset(*errors), gate.qubits)
        case KrausChannel(operators=operators):
            matrix = compute_kraus_transfer_matrix(operators)
            return Gate(TransferMatrixChannel(matrix), gate.qubits)
    return gate


def _copy_outcome(measurement: Gate, scratch_qubit: int) -> list[Gate]:
    """Return the gates that write the outcome of `measurement`, with its readout error.

    The later reset of `scratch_qubit` dephases the measured qubit.
    """
    gates = [Gate(STANDARD_GATES["cx"], (*measurement.qubits, scratch_qubit))]
    flip_to_one, flip_to_zero = measurement.operation.readout_errors
    if flip_to_one or flip_to_zero:
        gates.append(Gate(StateDependentReset(flip_to_one, 1 - flip_to_zero), (scratch_qubit,)))
    return gates


def _compute_flag(condition: Condition, operands: Sequence[int], flag: int) -> Gate:
    """Return the gate that flips the qubit `flag` if the qubits `operands` satisfy `condition`."""
    is_true = np.isin(np.arange(2 ** len(operands)), condition.values)
    matrix = np.kron(np.eye(2)[::-1], np.diag(is_true)) + np.kron(np.eye(2), np.diag(~is_true))
    return Gate(UnitaryGate(matrix, check_input=False), (*operands, flag))


def _control_branches(conditional: Gate, control: int, true_value: int) -> Iterator[Gate]:
    """Yield both branches of `conditional`. The first applies if `control` is `true_value`."""
    values = (true_value, 1 - true_value)
    for branch, value in zip(list_branches(conditional), values, strict=True):
        for gate in branch:
            if not gate.is_barrier_or_delay:
                yield from _control_gate(_convert_to_channel(gate), control, value)


def _control_gate(gate: Gate, control: int, value: int) -> Iterator[Gate]:
    """Yield gates that apply the gate or noise `gate` only if the qubit `control` is `value`."""
    operation = gate.operation
    qubits = (control, *gate.qubits)
    if isinstance(operation, NoiseChannel):
        if len(qubits) > MAX_CHANNEL_QUBITS:
            raise InputError(
                f"A channel inside an if_test may act on at most {MAX_CHANNEL_QUBITS - 1} qubits, "
                f"and one acts on {len(gate.qubits)}. Divide it into smaller channels."
            )
        identity = np.eye(len(operation.ptm))
        ptm = np.kron(operation.ptm, _PROJECTIONS[value])
        ptm += np.kron(identity, _PROJECTIONS[1 - value])
        yield Gate(TransferMatrixChannel(ptm), qubits)
    elif not gate.is_parameterized:
        unitary = operation.to_matrix()
        matrix = np.kron(unitary, _PROJECTORS[value])
        matrix += np.kron(np.eye(len(unitary)), _PROJECTORS[1 - value])
        yield Gate(UnitaryGate(matrix, check_input=False), qubits)
    elif gate.name == "rz":  # the two halves add up only if X reverses the second one
        flips = list(_control_gate(Gate(STANDARD_GATES["x"], gate.qubits), control, value))
        for sign in (1, -1):
            yield Gate(RZGate(operation.params[0] * (sign / 2)), gate.qubits)
            yield from flips
    else:
        for part in translate_to_basis([gate], max(gate.qubits) + 1, ("rz", "sx", "cx")):
            yield from _control_gate(part, control, value)
