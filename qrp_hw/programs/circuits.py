"""Build the ISA circuits and sampler pubs of a program."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit import Barrier, CircuitInstruction, Clbit, ParameterVector
from qiskit.primitives.containers import BindingsArray, SamplerPub

from qrp_hw.compiler.compiled_step import Step
from qrp_hw.devices.target import get_operation
from qrp_hw.exceptions import InputError
from qrp_hw.programs.native_instructions import list_native_instructions
from qrp_hw.programs.result_decoding import RESULT_REGISTER_NAME
from qrp_hw.programs.shot_ranges import ShotRange
from qrp_hw.programs.state_preparation import build_circuit_prologue
from qrp_hw.reservoirs.dynamic_operations import (
    Conditional,
    Measurement,
    count_bits,
    rewrite_branches,
    rewrite_unitary_runs,
)
from qrp_hw.reservoirs.gates import Gate
from qrp_hw.reservoirs.inputs import QuantumInputs
from qrp_hw.reservoirs.states import PREPARATION_ANGLES
from qrp_hw.reservoirs.step_circuits import build_if_else
from qrp_hw.utils.memory import require_memory
from qrp_hw.utils.option_names import format_option

if TYPE_CHECKING:
    from qrp_hw.programs.program import Program

_BYTES_PER_OPERATION = 250


class _CircuitKey(NamedTuple):
    """Shot ranges with equal keys run the same circuit, with different parameter values.

    `preparation_ids` has the `id` of each row's circuit for quantum inputs, and is empty otherwise.
    """

    row_count: int
    variant: int
    basis: int
    preparation_ids: tuple[int, ...]


class CircuitBuilder:
    """Builds and caches the circuits of a program. The inputs are their only parameters.

    A circuit's parameter `x[t * channel_count + k]` is column k of the inputs at its step t. With
    the "stream" protocol, every step has its own classical bits. With the other protocols, each
    step overwrites the same bits.
    """

    def __init__(self, program: Program) -> None:
        """Create the registers, input parameters and empty caches for `program` on its device."""
        assert program.device is not None
        self.program = program
        self.device = program.device
        self.quantum_register = QuantumRegister(len(self.device.qubits), "q")
        self.channel_parameters = ParameterVector("channel", program.inputs.values.shape[1])
        unread_bits = program.costs.unread_bits
        self.unread_registers = [ClassicalRegister(unread_bits, "unread")] if unread_bits else []
        self._step_cache: dict[tuple[int, int, bool, int | None], QuantumCircuit] = {}
        self._circuit_cache: dict[_CircuitKey, QuantumCircuit] = {}

    def check_device_support(self) -> None:
        """Raise `InputError` if the device cannot run a step or prepare an initial state."""
        build_circuit_prologue(self.program)
        self.get_step_circuit()
        last_scaled_variant = self.program.mitigation.calibration_variant_indices.start - 1
        self.get_step_circuit(variant=last_scaled_variant)

    def get_step_circuit(
        self, variant: int = 0, basis: int = 0, row: int = 0, *, is_last: bool = False
    ) -> QuantumCircuit:
        """Return the cached circuit of one time step of all reservoirs. Do not modify it.

        Args:
            variant: The index of the mitigation variant.
            basis: The index of the measurement basis.
            row: The input row, which selects the preparation of a quantum input.
            is_last: Whether the step ends a circuit. It then also measures the hidden qubits in
                the basis, and has no separate reset.
        """
        input_circuits = self.program.inputs.circuits
        preparation_id = id(input_circuits[row]) if input_circuits else None
        key = (variant, basis, is_last, preparation_id)
        if key not in self._step_cache:
            self._step_cache[key] = self._build_step_circuit(variant, basis, row, is_last=is_last)
        return self._step_cache[key]

    def check_memory(self, jobs: Sequence[Sequence[ShotRange]]) -> None:
        """Raise `TooLargeError` if building the circuits of `jobs` would exceed the free memory.

        Each job is a list of shot ranges. Circuits that are already cached are not counted.
        """
        keys = {key for job in jobs for key in self._group_by_circuit(job)}
        operation_count = 0
        for key in keys - set(self._circuit_cache):
            step_circuit = self.get_step_circuit(key.variant, key.basis)
            operation_count += key.row_count * len(step_circuit.data)
        remedy = f"Use fewer steps, or {format_option('protocol', 'auto')}."
        require_memory(_BYTES_PER_OPERATION * operation_count, "These circuits", remedy)

    def build_pubs(self, job: Sequence[ShotRange]) -> list[SamplerPub]:
        """Return the `SamplerPub`s that run the shot ranges of `job`, which have equal shots.

        Ranges that differ only in their input values share a pub, with one parameter row each.
        `TooLargeError` is raised if the circuits would not fit in memory.
        """
        groups = self._group_by_circuit(job)
        self.check_memory([job])
        pubs = []
        for key, shot_ranges in groups.items():
            first = shot_ranges[0]
            if key not in self._circuit_cache:
                rows = range(first.start, first.stop)
                self._circuit_cache[key] = self._build_circuit(rows, key.variant, key.basis)
            circuit = self._circuit_cache[key]
            pubs.append(SamplerPub(circuit, self._bind_inputs(circuit, shot_ranges), first.shots))
        return pubs

    def group_by_pub(self, job: Sequence[ShotRange]) -> list[list[ShotRange]]:
        """Return the shot ranges of each pub of `job`, in the order of `build_pubs`."""
        return list(self._group_by_circuit(job).values())

    def _group_by_circuit(self, job: Sequence[ShotRange]) -> dict[_CircuitKey, list[ShotRange]]:
        """Group the shot ranges of `job` by row count, variant, basis and state preparations.

        The ranges of a group run one parameterised circuit with different input values.
        """
        groups: dict[_CircuitKey, list[ShotRange]] = {}
        for shot_range in job:
            start, _, stop, variant, basis, _, _ = shot_range
            preparation_ids = tuple(map(id, self.program.inputs.circuits[start:stop]))
            key = _CircuitKey(stop - start, variant, basis, preparation_ids)
            groups.setdefault(key, []).append(shot_range)
        return groups

    def _bind_inputs(
        self, circuit: QuantumCircuit, shot_ranges: Sequence[ShotRange]
    ) -> BindingsArray:
        """Return the parameter values of `circuit`, with one set for each of `shot_ranges`.

        A set has the inputs of that range's rows, except those that `circuit` does not use.
        """
        values = self.program.inputs.values
        windows = np.array([values[item.start : item.stop] for item in shot_ranges])
        used_indices = [parameter.index for parameter in circuit.parameters]
        if not used_indices:
            return BindingsArray(None, shape=len(shot_ranges))
        parameter_values = windows.reshape(len(shot_ranges), -1)[:, used_indices]
        return BindingsArray({tuple(circuit.parameters): parameter_values}, shape=len(shot_ranges))

    def _build_step_circuit(
        self, variant: int, basis: int, row: int, *, is_last: bool
    ) -> QuantumCircuit:
        """Return a new ISA circuit of one time step of all reservoirs, with its measurements.

        `variant` and `basis` index the mitigation variant and the measurement basis. `row` selects
        the preparation of a quantum input. If `is_last` is True, the step also measures the hidden
        qubits in the basis, and omits the separate reset and the final barrier.
        """
        program = self.program.get_variant(variant)
        bit_offsets = program.layout.get_bit_offsets(basis)
        result_register = ClassicalRegister(bit_offsets[-1], RESULT_REGISTER_NAME)
        circuit = QuantumCircuit(self.quantum_register, result_register)
        circuit.add_register(*self.unread_registers)
        unread_bits = chain(*self.unread_registers)
        for index, step in enumerate(program.steps):
            step_basis = program.layout.get_basis(index, basis)
            measured_count = len(step_basis if is_last else step.reservoir.accessible)
            first_bit = bit_offsets[index]
            result_bits = circuit.clbits[first_bit : first_bit + measured_count]
            step_bits = list(islice(unread_bits, count_bits(step.body)))
            mixing_bits = islice(unread_bits, step.count_mixing_bits(row))
            # The measurements that dephase hidden qubits come last, and consume more unread bits.
            clbits = chain(mixing_bits, result_bits, unread_bits)
            if is_last:
                step = step.stop_at_node(program.layout.get_node(index, basis))
            gates = list_native_instructions(
                step, self.device, step_basis, row=row, is_last=is_last, control=program.control
            )
            self._append_gates(
                circuit, self._substitute_channel_parameters(gates, step), clbits, step_bits
            )
        if not is_last:
            used_qubits = tuple(qubit for step in program.steps for qubit in step.physical or ())
            self._append_gates(circuit, [Gate(Barrier(len(used_qubits)), used_qubits)])
        return circuit

    def _build_circuit(self, rows: range, variant: int, basis: int) -> QuantumCircuit:
        """Return a complete ISA circuit: initialisation, then a time step for each of `rows`.

        `variant` and `basis` index the mitigation variant and the measurement basis. Classical
        inputs remain unbound, as the parameter vector `x`.
        """
        row_width = self.program.layout.get_bit_offsets(basis)[-1]
        channel_count = len(self.channel_parameters)
        recorded_row_count = len(rows) if self.program.protocol == "stream" else 1
        result_register = ClassicalRegister(row_width * recorded_row_count, RESULT_REGISTER_NAME)
        circuit = QuantumCircuit(self.quantum_register, result_register, *self.unread_registers)
        parameters = ParameterVector("x", channel_count * len(rows))
        self._append_gates(circuit, build_circuit_prologue(self.program))
        unread_bits = list(chain(*self.unread_registers))
        for index, row in enumerate(rows):
            template = self.get_step_circuit(variant, basis, row, is_last=row == rows[-1])
            row_parameters = parameters[index * channel_count : (index + 1) * channel_count]
            substitutions = dict(zip(self.channel_parameters, row_parameters, strict=True))
            step_circuit = template.assign_parameters(substitutions, flat_input=True, strict=False)
            first_bit = index * row_width % len(result_register)
            clbits = [*result_register[first_bit : first_bit + row_width], *unread_bits]
            circuit.compose(step_circuit, clbits=clbits, inplace=True, copy=False)
        return circuit

    def _substitute_channel_parameters(self, gates: list[Gate], step: Step) -> Iterator[Gate]:
        """Yield `gates` with their input parameters replaced by `channel[k]`, for input column k.

        `step.reservoir` determines the column of each parameter. All reservoirs in a circuit then
        use the same `Parameter` objects.
        """
        inputs = self.program.inputs
        column_indices = inputs.list_channel_columns(step.reservoir)
        if isinstance(inputs, QuantumInputs):
            substitutions = dict(zip(PREPARATION_ANGLES, self.channel_parameters, strict=False))
        else:
            substitutions = {
                parameter: self.channel_parameters[column]
                for parameter, column in zip(step.reservoir.channels, column_indices, strict=False)
            }
        for gate in gates:
            if isinstance(gate.operation, Conditional):
                yield from rewrite_branches(
                    gate, lambda part: self._substitute_channel_parameters(part, step)
                )
            else:
                yield gate.substitute_parameters(substitutions)

    def _append_gates(
        self,
        circuit: QuantumCircuit,
        gates: Iterable[Gate],
        clbits: Iterable[Clbit] = (),
        step_bits: Sequence[Clbit] = (),
    ) -> None:
        """Append `gates` on physical qubits to `circuit`. Measurements consume `clbits` in order.

        A `Measurement` or a `Conditional` instead uses `step_bits[k]` as its bit k.

        Raises:
            InputError: A gate is not in the device's target.
        """
        remaining_clbits = iter(clbits)
        for operation, qubits in rewrite_unitary_runs(gates, self._select_supported_gates):
            gate_qubits = [self.quantum_register[qubit] for qubit in qubits]
            if isinstance(operation, Conditional):
                instruction = build_if_else(operation, gate_qubits, step_bits)
            elif isinstance(operation, Measurement):
                measure = get_operation(self.device.measure_instruction)
                instruction = CircuitInstruction(measure, gate_qubits, [step_bits[operation.bit]])
            else:
                gate_clbits = [next(remaining_clbits) for _ in range(operation.num_clbits)]
                instruction = CircuitInstruction(operation, gate_qubits, gate_clbits)
            circuit._append(instruction)

    def _select_supported_gates(self, gates: Iterable[Gate]) -> Iterator[Gate]:
        """Yield `gates`, without delays if the device has none. Raise as `_append_gates` does."""
        target = self.device.target
        for operation, qubits in gates:
            if operation.name == "delay" and "delay" in self.device.unreported:
                continue
            angles = operation.params if operation.name == "rzz" else None
            if operation.name != "barrier" and not target.instruction_supported(
                operation.name, qubits, parameters=angles
            ):
                raise InputError(
                    f"{self.device.name!r} has no {operation.name} on the qubits {qubits}. Check "
                    "its snapshot, or pin the reservoir to other qubits."
                )
            yield Gate(operation, qubits)
