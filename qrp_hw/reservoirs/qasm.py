"""Export reservoirs to OpenQASM 3, and import a step from OpenQASM 2 or 3."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit import Parameter
from qiskit.exceptions import QiskitError

from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.channel_dilation import dilate_channels
from qrp_hw.reservoirs.dynamic_operations import (
    rewrite_unitary_runs,
)
from qrp_hw.reservoirs.encodings import build_encoding, create_input_parameters
from qrp_hw.reservoirs.families import MAX_QUBITS
from qrp_hw.reservoirs.gates import NonUnitaryError, expand_composite_gates
from qrp_hw.reservoirs.measurements import find_refused_measurement
from qrp_hw.reservoirs.qasm2_reader import read_qasm2
from qrp_hw.reservoirs.qasm3_writer import format_qasm3
from qrp_hw.reservoirs.qasm_source import QasmSource, read_source
from qrp_hw.reservoirs.reservoir import Reservoir, to_reservoir_tuple
from qrp_hw.reservoirs.step_circuits import build_step_circuit

# The OpenQASM keyword of each Qiskit operation that has another name.
_KEYWORDS = {"if_else": "if", "for_loop": "for", "while_loop": "while"}


def to_qasm(reservoirs: Reservoir | Iterable[Reservoir]) -> str:
    """Return one uncompiled time step as OpenQASM 3: reset, encode, evolve and measure in Z.

    Args:
        reservoirs: One reservoir or several.

    Returns:
        The program's text. Reservoir k has the qubit register `qk` and the bit register `ck`.
        Input channel k is the `input` variable `sk`. Measurements within step k write to the
        register `mk`. A one-qubit damping channel is written as gates on a further qubit.
        Feedback parameter j of reservoir k is the `input` variable `fk_j`.

    Raises:
        InputError: If `reservoirs` is empty, or contains anything but reservoirs, or a step has
            another channel.
    """
    reservoirs = [dilate_channels(item, "OpenQASM") for item in to_reservoir_tuple(reservoirs)]
    channel_count = max(len(reservoir.channels) for reservoir in reservoirs)
    inputs = [Parameter(f"s{k}") for k in range(channel_count)]
    circuit = QuantumCircuit()
    for index, reservoir in enumerate(reservoirs):
        qubits = QuantumRegister(reservoir.n_qubits, f"q{index}")
        bits = ClassicalRegister(len(reservoir.accessible), f"c{index}")
        circuit.add_register(qubits, *[bits] if reservoir.accessible else [])
        accessible = [qubits[q] for q in reservoir.accessible]
        if reservoir.reset and accessible:
            circuit.reset(accessible)
        variables = inputs[: len(reservoir.channels)]
        variables += [Parameter(f"f{index}_{k}") for k in range(len(reservoir.feedback))]
        step = _build_flat_circuit(reservoir, variables, f"m{index}")
        circuit.add_register(*step.cregs)
        circuit.compose(step, qubits, step.clbits, inplace=True)
        if accessible:
            circuit.measure(accessible, bits)
    return format_qasm3(circuit)


def _build_flat_circuit(
    reservoir: Reservoir, inputs: Sequence[Parameter], register_name: str
) -> QuantumCircuit:
    """Return the encoding followed by the step, with all composite gates decomposed.

    The parameter `reservoir.parameters[k]` is replaced by `inputs[k]`. Measurements write to the
    register `register_name`.
    """
    gates = rewrite_unitary_runs(reservoir.list_gates(), expand_composite_gates)
    circuit = build_step_circuit(gates, reservoir.n_qubits, register_name)
    # Rename through temporary parameters, since a channel may already have another's new name.
    temporaries = [Parameter(f"_{parameter.uuid.hex}") for parameter in inputs]
    to_temporary = dict(zip(reservoir.parameters, temporaries, strict=True))
    from_temporary = dict(zip(temporaries, inputs, strict=True))
    circuit = circuit.assign_parameters(to_temporary, strict=False)
    return circuit.assign_parameters(from_temporary, strict=False)


def from_qasm(
    path: Path,
    accessible: Sequence[int],
    encoding: str = "exponential",
    channels: int | Sequence[str] | None = None,
    *,
    virtual_nodes: int = 1,
    reset: bool = True,
    feedback: Mapping[str, str] | None = None,
    **encoding_options: Any,
) -> Reservoir:
    """Return a reservoir whose step is the OpenQASM 2 or 3 program in `path`.

    Args:
        path: The program's file. Its `input` variables bind to the channels of the same name.
        accessible: The indices of the accessible qubits.
        encoding: The name of a built-in encoding.
        channels: The number of input channels, or their names. The default is one channel, which
            is the program's `input` if it has exactly one.
        virtual_nodes: The number of applications of the step for each input.
        reset: Whether the accessible qubits are reset after their measurement.
        feedback: The Pauli label of each `input` variable that takes the previous row's estimate.
        **encoding_options: `scale`, `offset` and `layers`, as for `build_encoding`.

    Raises:
        InputError: If the program is not a valid step. The message names its file and line.
    """
    source = read_source(path)
    if not source.text.strip():
        raise source.make_error(None, "the file has no OpenQASM statement.")
    step = _read_circuit(source)
    step_parameters = {parameter.name: parameter for parameter in step.parameters}
    for name in feedback or ():
        step_parameters.pop(name, None)
    if channels is None:
        channels = list(step_parameters) if len(step_parameters) == 1 else 1
    parameters = [step_parameters.get(p.name, p) for p in create_input_parameters(channels)]
    circuit = build_encoding(
        encoding, len(accessible) or step.num_qubits, parameters, **encoding_options
    )
    try:
        return Reservoir(
            step,
            accessible,
            circuit,
            virtual_nodes,
            channels=parameters,
            reset=reset,
            feedback=feedback,
        )
    except NonUnitaryError as error:
        keyword = _KEYWORDS.get(error.operation_name, error.operation_name)
        instruction_index = find_refused_measurement(step, accessible)
        if keyword == "measure" and instruction_index is not None:
            line_number = _find_measurement_line(source, instruction_index)
        else:  # report the first use of the keyword
            line_number = source.find_line(rf"\b{re.escape(keyword)}\b")
        raise source.make_error(line_number, str(error)) from None
    except (InputError, QiskitError) as error:  # Qiskit evaluates a definition on first use
        raise source.make_error(None, str(error)) from None


def _find_measurement_line(source: QasmSource, instruction_index: int) -> int | None:
    """Return the line of the `measure` statement that gives instruction `instruction_index`.

    The parsers record no line numbers, and one statement may give several instructions. This
    therefore searches for the shortest prefix of `source` whose circuit has that instruction.
    """
    text = source.text
    # A prefix that ends inside a block cannot be parsed, so skip the statements in blocks.
    statements = [
        match
        for match in re.finditer(r"\bmeasure\b[^;]*;", text)
        if text.count("{", 0, match.start()) == text.count("}", 0, match.start())
    ]

    def count_instructions(statement: re.Match[str]) -> int:
        """Return the number of instructions up to and including those of `statement`."""
        prefix = replace(source, lines=text[: statement.end()].split("\n"))
        return len(_read_circuit(prefix).data)

    statement_index = bisect_right(statements, instruction_index, key=count_instructions)
    if statement_index == len(statements):
        return None
    return text.count("\n", 0, statements[statement_index].start()) + 1


def _read_circuit(source: QasmSource) -> QuantumCircuit:
    """Parse `source`. Without a version statement, only `qelib1.inc` implies OpenQASM 2."""
    max_qubits = 2 * MAX_QUBITS
    if version_match := re.search(r"\bOPENQASM\s+(\d+)", source.text):
        is_version_2 = version_match[1] == "2"
    else:
        is_version_2 = "qelib1.inc" in source.text
    if is_version_2:
        return read_qasm2(source, max_qubits)
    # The OpenQASM 3 parser is slow to import.
    from qrp_hw.reservoirs.qasm3_reader import read_qasm3

    return read_qasm3(source, max_qubits)
