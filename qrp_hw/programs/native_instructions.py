"""Convert a compiled step to the native instructions of a device, and count them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from qiskit.circuit import Delay

from qrp_hw.compiler.axis_dephasing import compute_rotation_dt
from qrp_hw.compiler.compiled_step import Step
from qrp_hw.compiler.readout_window import compute_window_dt, list_hidden_names, list_readout_names
from qrp_hw.compiler.scheduling import Scheduler
from qrp_hw.devices.calibration import Calibration
from qrp_hw.devices.job_limits import CONTROL_INSTRUCTION_COUNTS, TWO_QUBIT_INSTRUCTIONS
from qrp_hw.devices.noise_channels import Dephasing
from qrp_hw.devices.target import get_operation
from qrp_hw.reservoirs.dynamic_operations import (
    Conditional,
    QubitReset,
    count_bits,
    find_last_reads,
    flatten_conditionals,
    list_branches,
    rewrite_branches,
)
from qrp_hw.reservoirs.gates import Gate, list_gates
from qrp_hw.utils.paulis import PAULI_LABELS

if TYPE_CHECKING:
    from qrp_hw.programs.program import Program


def list_native_instructions(
    step: Step,
    device: Calibration,
    basis: dict[int, int],
    *,
    row: int = 0,
    is_last: bool = False,
    control: str | None = None,
) -> list[Gate]:
    """Return the instructions of `step` on physical qubits, without noise channels and barriers.

    Every qubit is busy or delayed for exactly `step.duration_dt`. The step ends by measuring the
    accessible qubits and resetting them. The measurements that prepare a mixed input come first,
    then those of `basis` in its order, and last those that only dephase a hidden qubit. A
    `Measurement` or a `Conditional` keeps its type, since it names its classical bits.

    Args:
        step: A step that was compiled for `device`.
        device: The calibration with the instruction names and durations.
        basis: The Pauli code of each measured qubit.
        row: The input row, which selects the preparation of a quantum input.
        is_last: Whether the step ends a circuit. It then also measures the hidden qubits in
            `basis`, and ends after the measurements.
        control: The name of the control that was applied to `step`, if any.
    """
    assert step.physical is not None
    physical = step.physical
    scheduler = Scheduler(device, physical)
    measured_qubits = list(basis) if is_last else step.reservoir.accessible

    def iterate_timed_instructions(
        qubit: int, names: Sequence[str], duration_dt: int
    ) -> Iterator[Gate]:
        """Yield the instructions `names` on `qubit`, with delays that fill `duration_dt`.

        The delay that amplifies idle noise, `step.padding_dt`, precedes the second instruction.
        """
        remaining_dt = duration_dt
        for position, name in enumerate(names):
            # The padding precedes the reset, so that the state after the reset is unchanged.
            if position == 1 and step.padding_dt:
                remaining_dt -= step.padding_dt
                yield Gate(Delay(step.padding_dt), (qubit,))
            remaining_dt -= scheduler.sum_durations_dt([name], qubit)
            yield Gate(get_operation(name), (qubit,))
        if remaining_dt > 0:
            yield Gate(Delay(remaining_dt), (qubit,))

    gates = []
    for gate in step.get_preparation(row):
        if isinstance(gate.operation, Dephasing):
            gates.append(Gate(get_operation(device.measure_instruction), gate.qubits))
        else:
            gates.append(gate)
    gates += _convert_dynamic_operations(step.body, device)
    for qubit in measured_qubits:
        gates += step.basis_rotations[qubit, PAULI_LABELS[basis[qubit]]]

    readout_names = list_readout_names(device, step.reset_count)
    readout_dt = step.readout_duration_dt
    if is_last:
        readout_names = readout_names[:1]
        readout_dt = 0
    for qubit in measured_qubits:
        gates += iterate_timed_instructions(qubit, readout_names, readout_dt)

    if not is_last:
        for qubit in step.reservoir.hidden:
            window = [gate for gate in step.idle_instructions if gate.qubits == (qubit,)]
            names = list_hidden_names(scheduler, qubit, control)
            if names:  # the control resets or measures the qubit instead
                to_z, from_z = step.hidden_rotations.get(qubit, ((), ()))
                duration_dt = compute_window_dt(step) - compute_rotation_dt(step, qubit, scheduler)
                gates += [*to_z, *iterate_timed_instructions(qubit, names, duration_dt), *from_z]
            else:
                gates += window
                gates += iterate_timed_instructions(qubit, (), step.extension_dt)
    # Qubit indices beyond `physical` are ancillas, which only simulators have.
    gates = [
        gate
        for gate in gates
        if gate.name not in ("noise", "barrier") and max(gate.qubits) < len(physical)
    ]
    if not is_last:
        _check_step_is_filled(gates, scheduler, step.duration_dt)
    return [Gate(gate.operation, tuple(physical[qubit] for qubit in gate.qubits)) for gate in gates]


def _convert_dynamic_operations(gates: Sequence[Gate], device: Calibration) -> list[Gate]:
    """Return `gates` with the resets of `device`, and without noise and barriers in branches."""
    converted_gates = []
    for gate in gates:
        if isinstance(gate.operation, QubitReset):
            converted_gates.append(Gate(get_operation(device.reset_instruction), gate.qubits))
        elif isinstance(gate.operation, Conditional):
            converted_gates += rewrite_branches(
                gate, lambda branch: [g for g in branch if g.name not in ("noise", "barrier")]
            )
        else:
            converted_gates.append(gate)
    return converted_gates


def _check_step_is_filled(gates: Sequence[Gate], scheduler: Scheduler, duration_dt: int) -> None:
    """Assert that `gates` occupy every qubit of `scheduler` for exactly `duration_dt`."""
    elapsed_dt = _sum_durations_dt(gates, scheduler)
    assert set(elapsed_dt) == {duration_dt}, (
        f"The qubits {scheduler.physical} take {elapsed_dt} dt in a step of {duration_dt} dt."
    )


def _sum_durations_dt(gates: Sequence[Gate], scheduler: Scheduler) -> list[int]:
    """Return each qubit's time in `gates`, and assert that the branches of a conditional agree."""
    elapsed_dt = [0] * len(scheduler.physical)
    for gate in gates:
        if isinstance(gate.operation, Conditional):
            true_dt, false_dt = (_sum_durations_dt(part, scheduler) for part in list_branches(gate))
            assert true_dt == false_dt
            elapsed_dt = np.add(elapsed_dt, true_dt).tolist()
            continue
        is_delay = gate.name == "delay"
        gate_dt = gate.operation.duration if is_delay else scheduler.get_duration_dt(gate)
        for qubit in gate.qubits:
            elapsed_dt[qubit] += gate_dt
    return elapsed_dt


class InstructionCounts(NamedTuple):
    """Upper bounds on the instructions in one time step of all reservoirs.

    Attributes:
        operations: The number of circuit operations of every type.
        control_instructions: The number of low-level control instructions on the busiest qubit.
        gates: The number of one-qubit operations by name, and of all others as "two_qubit". IBM
            limits "rz", "sx" and "two_qubit".
        depth: The number of layers of two-qubit gates.
        broadcasts: The number of measured bits that a conditional reads.
    """

    operations: int
    control_instructions: int
    gates: Counter[str]
    depth: int
    broadcasts: int


def count_instructions(
    steps: Sequence[Step], device: Calibration, control: str | None
) -> InstructionCounts:
    """Count the native instructions and two-qubit depth of one time step on `device`.

    `steps` has one compiled step per parallel reservoir, and `control` names the ablation applied
    to them, if any. The longest input preparation and basis rotation give upper bounds.
    """
    operation_count = 1  # the barrier that ends a time step
    broadcast_count = 0
    gate_counts = Counter[str]()
    instructions_per_qubit = [0] * len(device.qubits)
    depths = [0] * len(device.qubits)
    for step in steps:
        preparation_lengths = [len(gates or ()) for gates in step.preparations]
        longest_row = int(np.argmax(preparation_lengths or [0]))
        # The X basis has the longest rotation.
        basis = dict.fromkeys(step.reservoir.accessible, PAULI_LABELS.index("X"))
        gates = list_native_instructions(step, device, basis, row=longest_row, control=control)
        broadcast_count += len(find_last_reads(gates))
        operation_count += sum(isinstance(gate.operation, Conditional) for gate in gates)
        for gate in flatten_conditionals(gates):
            operation_count += 1
            if len(gate.qubits) == 2:
                gate_counts["two_qubit"] += 1
                instruction_count = TWO_QUBIT_INSTRUCTIONS
                first, second = gate.qubits
                depths[first] = depths[second] = 1 + max(depths[first], depths[second])
            else:
                gate_counts[gate.name] += 1
                parts = gate.name.split("_")  # "measure_reset" counts as both instructions
                instruction_count = sum(CONTROL_INSTRUCTION_COUNTS.get(p, 0) for p in parts) or 2
            for qubit in gate.qubits:
                instructions_per_qubit[qubit] += instruction_count
    return InstructionCounts(
        operation_count, max(instructions_per_qubit), gate_counts, max(depths), broadcast_count
    )


def count_unread_bits(program: Program) -> int:
    """Return the number of classical bits per circuit whose outcomes are discarded.

    They hold the measurements that are within a step, prepare a mixed input state or dephase the
    hidden qubits.
    """
    circuits = program.inputs.get_distinct_circuits().values()
    bit_count = sum(count_bits(step.body) for step in program.steps)
    if any(gate.name == "measure" for circuit in circuits for gate in list_gates(circuit)):
        bit_count += sum(len(step.reservoir.accessible) for step in program.steps)
    if program.control in ("dephased", "best_basis"):
        bit_count += sum(len(step.reservoir.hidden) for step in program.steps)
    return bit_count
