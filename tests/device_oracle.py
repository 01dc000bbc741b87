"""A reference simulation of a hardware circuit, from a calibration's numbers and `quantum_info`.

It follows the scheduled circuit in time, and shares no logic with the package. Pulses are divided
into short slices, with the ZZ Hamiltonian of every coupler between them.
"""

import math
from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from qiskit.circuit.library import CPhaseGate, RXGate, RZGate
from qiskit.quantum_info import DensityMatrix, Operator, SuperOp, average_gate_fidelity

PULSE_SLICE_COUNT = 3
PULSE_ANGLES = {"sx": math.pi / 2, "x": math.pi}


class Instruction(NamedTuple):
    """One instruction of a circuit, on physical qubits, from `start` to `stop` in `dt`."""

    operation: object
    qubits: tuple
    clbits: tuple
    start: int
    stop: int


def remove_fast_readout(device):
    """Return `device` with only `measure` and `reset` for readout, which Aer can run."""
    content = device.model_dump()
    content["instructions"] = {k: v for k, v in content["instructions"].items() if "_" not in k}
    return type(device)(**content)


def remove_pulse_durations(device):
    """Return `device` with instantaneous pulses, so that lumping ZZ phases has no error."""
    content = device.model_dump()
    for name in ("sx", "x"):
        entries = device.instructions[name]
        content["instructions"][name] = [(entry.qubits, 0, 0.0) for entry in entries]
    return type(device)(**content)


def list_timed_instructions(circuit, device):
    """Return the instructions of `circuit`, each as early as possible."""
    durations = {
        (name, entry.qubits): entry.duration
        for name, entries in device.instructions.items()
        for entry in entries
    }
    elapsed = defaultdict(int)
    instructions = []
    for item in circuit.data:
        qubits = tuple(circuit.find_bit(qubit).index for qubit in item.qubits)
        clbits = tuple(circuit.find_bit(clbit).index for clbit in item.clbits)
        start = stop = max(elapsed[qubit] for qubit in qubits)
        if item.name == "delay":
            stop += item.operation.duration
        elif item.name != "barrier":
            stop += durations[item.name, qubits]
        instructions.append(Instruction(item.operation, qubits, clbits, start, stop))
        elapsed.update(dict.fromkeys(qubits, stop))
    return instructions


def build_decay_channel(decay, dephasing):
    """Return the channel that multiplies P(1) by exp(-decay), and coherences by exp(-dephasing)."""
    matrix = np.diag([1, math.exp(-dephasing), math.exp(-dephasing), math.exp(-decay)])
    matrix[0, 3] = 1 - math.exp(-decay)
    return SuperOp(matrix)


def build_transition_channel(error_from_0, error_from_1):
    """Return the channel that measures a qubit and leaves |1> with these probabilities."""
    matrix = np.zeros((4, 4))
    matrix[::3, ::3] = [[1 - error_from_0, 1 - error_from_1], [error_from_0, error_from_1]]
    return SuperOp(matrix)


class DeviceOracle:
    """The outcome probabilities of the hardware circuits of one reservoir.

    Args:
        device: The calibration.
        qubits: The physical qubits of the reservoir.
        hidden: The physical qubits that are hidden.
    """

    def __init__(self, device, qubits, hidden):
        self.device = device
        self.qubits = list(qubits)
        self.hidden = list(hidden)
        self.get_factor = device.strength.get_factor

    def compute_probabilities(self, circuit, step_dt):
        """Return the probability of each value of the register of results, with bit 0 lowest.

        `circuit` has at least two steps of `step_dt`, with barriers between them. Before the first
        step, only resets have errors.
        """
        instructions = list_timed_instructions(circuit, self.device)
        barriers = [item for item in instructions if item.operation.name == "barrier"]
        start_dt = barriers[0].start - step_dt
        bit_count = circuit.cregs[0].size
        branches = {0: DensityMatrix.from_int(0, [2] * len(self.qubits))}
        events = [
            event for item in instructions for event in self._list_events(item, start_dt, bit_count)
        ]
        events += self._list_measurement_phases(instructions, start_dt)
        measured_qubits = {}
        time = start_dt
        for event_time, action, qubits in sorted(events, key=lambda event: event[0]):
            qargs = [self.qubits.index(qubit) for qubit in qubits]
            if event_time > time:
                coupling = self._build_coupling(event_time - time)
                branches = {key: state.evolve(coupling) for key, state in branches.items()}
                time = event_time
            if isinstance(action, int):
                measured_qubits[action] = qubits[0]
                branches = self._measure(branches, qargs, action)
            else:
                branches = {key: state.evolve(action, qargs) for key, state in branches.items()}
        probabilities = np.zeros(2**bit_count)
        for key, state in branches.items():
            probabilities[key] = state.trace().real
        return self._add_readout_errors(probabilities, measured_qubits)

    @staticmethod
    def _measure(branches, qargs, bit):
        """Split each unnormalised state by an outcome, which overwrites `bit` of its key."""
        new_branches = {}
        for key, state in branches.items():
            for outcome in (0, 1):
                new_key = key & ~(1 << bit) | outcome << bit
                part = state.evolve(Operator.from_label(str(outcome)), qargs)
                is_new = new_key not in new_branches
                new_branches[new_key] = part if is_new else part + new_branches[new_key]
        return new_branches

    def _add_readout_errors(self, probabilities, measured_qubits):
        """Return `probabilities` after each recorded bit is flipped at its qubit's rates."""
        for bit, qubit in measured_qubits.items():
            errors = np.array(self.device.measurement_error(qubit)) * self.get_factor("measurement")
            confusion = np.array([[1 - errors[0], errors[1]], [errors[0], 1 - errors[1]]])
            probabilities = (confusion @ probabilities.reshape(-1, 2, 2**bit)).ravel()
        return probabilities

    def _build_coupling(self, duration):
        """Return the evolution under the ZZ Hamiltonian of all couplers, for `duration` in `dt`."""
        operator = Operator.from_label("I" * len(self.qubits))
        for *pair, hertz in self.device.zz:
            if pair[0] in self.qubits and pair[1] in self.qubits:
                phase = -math.tau * self.get_factor("zz") * hertz * duration * self.device.dt
                qargs = [self.qubits.index(qubit) for qubit in pair]
                operator = operator.compose(CPhaseGate(phase).to_matrix(), qargs)
        return operator

    def _list_events(self, item, start_dt, bit_count):
        """Return `(time, channel or index of the measured bit, qubits)` for one instruction."""
        name = item.operation.name
        if name == "barrier":
            return []
        if name.startswith(("measure", "reset")):
            return self._list_readout_events(item, bit_count)
        if item.stop <= start_dt:
            return [] if name == "delay" else [(item.stop, Operator(item.operation), item.qubits)]
        seconds = (item.stop - item.start) * self.device.dt
        if name == "delay":
            return [(item.stop, self._build_delay(item.qubits[0], seconds), item.qubits)]
        events = [(item.stop, Operator(item.operation), item.qubits)]
        if name in PULSE_ANGLES:
            part = Operator(RXGate(PULSE_ANGLES[name] / PULSE_SLICE_COUNT))
            edges = np.linspace(item.start, item.stop, PULSE_SLICE_COUNT + 1)
            events = [((left + right) / 2, part, item.qubits) for left, right in pairwise(edges)]
        if seconds:
            events.append((item.stop, self._build_gate_error(item, seconds), item.qubits))
        return events

    def _list_readout_events(self, item, bit_count):
        """Return the events of a measurement, at its start, and of a reset, at its end."""
        events = []
        if item.clbits:
            is_recorded = item.clbits[0] < bit_count
            action = item.clbits[0] if is_recorded else build_transition_channel(0, 1)
            events.append((item.start, action, item.qubits))
        if "reset" in item.operation.name:
            qubit = self.device.qubits[item.qubits[0]]
            error = self.get_factor("reset") * qubit.reset_error
            difference = qubit.reset_error_from_1 - qubit.reset_error
            memory = self.get_factor("reset_memory") * difference
            events.append((item.stop, build_transition_channel(error, error + memory), item.qubits))
        return events

    def _list_measurement_phases(self, instructions, start_dt):
        """Return a Z rotation of each hidden qubit for each round of measurements and resets."""
        accessible = min(set(self.qubits) - set(self.hidden))
        rounds = [
            item
            for item in instructions
            if item.qubits == (accessible,)
            and item.start >= start_dt
            and item.operation.name.startswith(("measure", "reset"))
        ]
        events = []
        for qubit in self.hidden:
            pulses = [
                item
                for item in instructions
                if item.qubits == (qubit,)
                and item.operation.name == "x"
                and any(other.start < item.stop <= other.stop for other in rounds)
            ]
            calibration = self.device.qubits[qubit]
            phase = calibration.echo_phase if pulses else calibration.measurement_phase
            rotation = Operator(RZGate(self.get_factor("measurement_phase") * phase))
            for item in rounds:
                # `echo_phase` is the net rotation, so its sign follows the pulses before it.
                flip_count = sum(pulse.start + pulse.stop < 2 * item.start + 1 for pulse in pulses)
                events.append((item.start + 0.5, rotation.power((-1) ** flip_count), (qubit,)))
        return events

    def _build_delay(self, physical_qubit, seconds):
        """Return the relaxation, dephasing and detuning of a delay."""
        qubit = self.device.qubits[physical_qubit]
        published_rate = 1 / min(qubit.t2, 2 * qubit.t1)
        rate = self.get_factor("idle") * published_rate
        rate += self.get_factor("dephasing") * (1 / qubit.t2_idle - published_rate)
        decay = build_decay_channel(self.get_factor("idle") * seconds / qubit.t1, rate * seconds)
        angle = math.tau * self.get_factor("detuning") * qubit.detuning * seconds
        return decay.compose(SuperOp(RZGate(angle)))

    def _build_gate_error(self, item, seconds):
        """Return depolarizing noise and then relaxation, which together have the gate's error."""

        def build_relaxation(factor):
            channel = None
            for index in item.qubits:
                qubit = self.device.qubits[index]
                t2 = min(qubit.t2, 2 * qubit.t1)
                decay = build_decay_channel(factor * seconds / qubit.t1, factor * seconds / t2)
                channel = decay if channel is None else channel.expand(decay)
            return channel

        entries = self.device.instructions[item.operation.name]
        error = next(entry.error for entry in entries if entry.qubits == item.qubits)
        size = 2 ** len(item.qubits)
        fidelity = average_gate_fidelity(build_relaxation(1))
        excess = max(0, fidelity - (1 - error))
        probability = self.get_factor("gates") * excess / (fidelity - 1 / size)
        identity = np.eye(size).ravel()
        mixing = np.outer(identity, identity) / size
        depolarizing = SuperOp((1 - probability) * np.eye(size**2) + probability * mixing)
        return depolarizing.compose(build_relaxation(self.get_factor("relaxation")))
