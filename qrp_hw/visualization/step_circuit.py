"""Draw the circuit of one compiled step."""

from collections.abc import Sequence

from matplotlib.figure import Figure
from qiskit.circuit import CircuitInstruction, Instruction, Qubit

from qrp_hw.programs.program import Program

_MAX_DRAWN_INSTRUCTIONS = 400


def build_step_figure(program: Program, reservoir_index: int = 0) -> Figure:
    """Return a diagram of the compiled circuit that one reservoir of `program` runs per input.

    Barriers are omitted. Of a step with over 400 instructions, it shows those on a few coupled
    qubits. If one qubit has over 400, it shows the first and the last 200 of those.
    """
    step_circuit = program.step_circuit()
    physical_qubits = program.steps[reservoir_index].physical or ()
    reservoir_qubits = {step_circuit.qubits[index] for index in physical_qubits}
    instructions = [
        instruction
        for instruction in step_circuit.data
        if instruction.name != "barrier" and instruction.qubits[0] in reservoir_qubits
    ]
    title = f"One step of reservoir {reservoir_index}"
    if "durations" not in program.costs.device.unreported:
        title += f", {program.step_seconds * 1e6:.2f} µs"
    if len(instructions) > _MAX_DRAWN_INSTRUCTIONS:
        step = program.steps[reservoir_index]
        first_index = physical_qubits[next(iter(step.reservoir.accessible), 0)]
        qubits = _select_coupled_qubits(instructions, step_circuit.qubits[first_index])
        instructions = _filter_instructions(instructions, qubits)
        indices = sorted(step_circuit.find_bit(qubit).index for qubit in qubits)
        title += (
            f"\nOnly the operations on {len(indices)} of its {len(reservoir_qubits)} qubits: "
            f"{', '.join(map(str, indices))}. Other wires show only their gates with these qubits"
        )
    drawn_circuit = step_circuit.copy_empty_like()
    omitted_count = len(instructions) - _MAX_DRAWN_INSTRUCTIONS
    if omitted_count > 0:
        half_count = _MAX_DRAWN_INSTRUCTIONS // 2
        instructions = instructions[:half_count] + instructions[-half_count:]
        title += f". The {omitted_count:,} operations after the first {half_count} are omitted"
    for instruction in instructions:
        if instruction.clbits and instruction.name != "measure":
            # Qiskit would draw it as a box over all wires between its qubit and its bit.
            qubit_operation = Instruction(instruction.name, len(instruction.qubits), 0, [])
            drawn_circuit.append(qubit_operation, instruction.qubits)
        else:
            drawn_circuit.append(instruction)
    figure = drawn_circuit.draw("mpl", idle_wires=False, fold=24, cregbundle=True)
    figure.suptitle(title)
    return figure


def _filter_instructions(
    instructions: Sequence[CircuitInstruction], qubits: Sequence[Qubit]
) -> list[CircuitInstruction]:
    """Return the `instructions` that act on any of `qubits`."""
    qubit_set = set(qubits)
    return [item for item in instructions if not qubit_set.isdisjoint(item.qubits)]


def _select_coupled_qubits(
    instructions: Sequence[CircuitInstruction], first_qubit: Qubit
) -> list[Qubit]:
    """Return `first_qubit` and its nearest coupled qubits, as many as fit the instruction limit."""
    qubits = [first_qubit]
    for qubit in qubits:  # a breadth-first search, which appends to `qubits`
        gates = _filter_instructions(instructions, [qubit])
        for neighbor in dict.fromkeys(item for gate in gates for item in gate.qubits):
            if neighbor in qubits:
                continue
            instruction_count = len(_filter_instructions(instructions, [*qubits, neighbor]))
            if instruction_count > _MAX_DRAWN_INSTRUCTIONS:
                return qubits
            qubits.append(neighbor)
    return qubits
