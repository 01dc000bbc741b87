"""Schedule native gates as late as possible, and add a calibration's noise to them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial

from qiskit.circuit import Delay
from qiskit.utils import apply_prefix

from qrp_hw.compiler.compiled_step import Gates
from qrp_hw.compiler.readout_overlaps import compute_readout_overlaps
from qrp_hw.devices.calibration import Calibration
from qrp_hw.devices.calibration_records import InstructionCalibration
from qrp_hw.devices.noise_channels import (
    CouplingPhase,
    Dephasing,
    Precession,
    build_depolarizing_channel,
    build_detuning_channel,
    build_idle_channel,
    build_relaxation_channel,
    build_zz_channel,
    compute_reset_errors,
)
from qrp_hw.reservoirs.dynamic_operations import (
    Conditional,
    Measurement,
    QubitReset,
    list_branches,
    rewrite_branches,
)
from qrp_hw.reservoirs.gates import Gate

# The time from the end of a measurement to the first gate that depends on it. No calibration has
# it. docs/devices.md gives the source of this assumed value.
FEEDFORWARD_SECONDS = 600e-9


@lru_cache(maxsize=4096, typed=True)
def _get_delay(duration_dt: int) -> Delay:
    """Return a cached `Delay` of `duration_dt`. Do not modify it."""
    return Delay(duration_dt)


@dataclass(frozen=True)
class Scheduler:
    """Schedules gates on the physical qubits of one reservoir.

    All methods take the reservoir's qubit indices. Durations are in units of the device's `dt`.

    Attributes:
        device: The calibration that provides the durations and errors.
        physical: The physical qubit of each reservoir qubit.
    """

    device: Calibration
    physical: tuple[int, ...]
    # The durations of native gates, by name and qubits.
    _duration_cache: dict[tuple[str, tuple[int, ...]], int] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )
    # The noise of an instruction, by name, qubits, duration and `during_readout`.
    _noise_cache: dict[tuple[str, tuple[int, ...], int, bool], list[Gate]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def get_calibration(self, name: str, qubits: Iterable[int]) -> InstructionCalibration:
        """Return the calibrated duration and error of the instruction `name` on `qubits`."""
        return self.device.instruction_table[name][tuple(self.physical[q] for q in qubits)]

    def sum_durations_dt(self, names: Iterable[str], qubit: int) -> int:
        """Return the total duration in `dt` of the instructions `names` on `qubit`."""
        return sum(self.get_calibration(name, [qubit]).duration or 0 for name in names)

    def get_duration_dt(self, gate: Gate) -> int:
        """Return the duration of `gate` in `dt`.

        `Dephasing` counts as a measurement, and a conditional as its longer branch. A delay is
        rounded to a multiple of `alignment_dt`.
        """
        name = gate.name
        duration_dt = self._duration_cache.get((name, gate.qubits))
        if duration_dt is not None:
            return duration_dt
        if name == "delay":
            duration = float(gate.operation.duration)
            if gate.operation.unit != "dt":
                duration = apply_prefix(duration, gate.operation.unit) / self.device.dt
            return round(duration / self.alignment_dt) * self.alignment_dt
        if name == "barrier":
            return 0
        if isinstance(gate.operation, Dephasing | Measurement):
            return self.get_calibration(self.device.measure_instruction, gate.qubits).duration or 0
        if isinstance(gate.operation, QubitReset):
            return self.get_calibration(self.device.reset_instruction, gate.qubits).duration or 0
        if isinstance(gate.operation, Conditional):
            return max(map(self.compute_critical_path_dt, list_branches(gate)))
        duration_dt = self.get_calibration(name, gate.qubits).duration or 0
        self._duration_cache[name, gate.qubits] = duration_dt
        return duration_dt

    @cached_property
    def alignment_dt(self) -> int:
        """The duration in `dt` that every delay must be a multiple of."""
        timing = self.device.timing
        return math.lcm(timing.get("pulse_alignment", 1), timing.get("acquire_alignment", 1))

    def round_up_to_dt(self, seconds: float) -> int:
        """Return the shortest multiple of `alignment_dt` that lasts at least `seconds`."""
        return math.ceil(round(seconds / self.device.dt, 6) / self.alignment_dt) * self.alignment_dt

    def compute_readout_errors(self, qubit: int) -> tuple[float, float]:
        """Return `(prob_meas1_prep0, prob_meas0_prep1)`, times the device's noise strength."""
        prob_meas1_prep0, prob_meas0_prep1 = self.device.measurement_error(self.physical[qubit])
        strength = self.device.strength.measurement
        return min(1.0, strength * prob_meas1_prep0), min(1.0, strength * prob_meas0_prep1)

    def compute_critical_path_dt(self, gates: Sequence[Gate]) -> int:
        """Return the minimum duration of `gates` in `dt`, if disjoint gates run in parallel."""
        _, occupied_dt = self._schedule_in_reverse(gates)
        return max(occupied_dt)

    def schedule_with_noise(
        self,
        gates: Sequence[Gate],
        qubits: Iterable[int],
        duration_dt: int,
        *,
        during_readout: bool = False,
    ) -> Gates:
        """Return `gates` as late as possible, with explicit delays, each followed by its noise.

        Args:
            gates: Native gates.
            qubits: The qubits that a leading delay pads to `duration_dt`.
            duration_dt: The duration of the schedule.
            during_readout: Whether other qubits are measured and reset at the same time, which
                can change T1 and T2.
        """
        schedule = self.schedule_gates(gates, qubits, duration_dt)
        return self.add_noise(schedule, during_readout=during_readout)

    def schedule_gates(
        self, gates: Sequence[Gate], qubits: Iterable[int], duration_dt: int
    ) -> list[Gate]:
        """Return `gates` as late as possible, with delays that pad `qubits` to `duration_dt`."""
        reversed_gates, occupied_dt = self._schedule_in_reverse(gates)
        for qubit in qubits:
            if duration_dt > occupied_dt[qubit]:
                reversed_gates.append(Gate(_get_delay(duration_dt - occupied_dt[qubit]), (qubit,)))
        return reversed_gates[::-1]

    def add_noise(self, gates: Sequence[Gate], *, during_readout: bool = False) -> Gates:
        """Return the scheduled `gates`, each followed by its noise. See `schedule_with_noise`."""
        overlaps_dt = compute_readout_overlaps(gates, self.get_duration_dt)
        schedule = []
        for index, gate in enumerate(gates):
            if gate.is_dynamic:
                schedule += self._add_dynamic_noise(gate)
            elif overlap_dt := overlaps_dt.get(index):
                schedule += [gate, *self._list_spectator_noise(gate, overlap_dt)]
            else:
                schedule += [gate, *self._list_noise_channels(gate, during_readout)]
        return tuple(schedule)

    def _add_dynamic_noise(self, gate: Gate) -> list[Gate]:
        """Return a measurement, a reset or a conditional within a step, with its errors."""
        if isinstance(gate.operation, Conditional):
            return rewrite_branches(gate, self.add_noise)
        (qubit,) = gate.qubits
        if isinstance(gate.operation, QubitReset):
            errors = compute_reset_errors(self.device, self.physical[qubit])
            return [Gate(QubitReset(errors), gate.qubits)]
        measurement = replace(gate.operation, readout_errors=self.compute_readout_errors(qubit))
        relaxation = self._list_noise_channels(Gate(Dephasing(), gate.qubits), during_readout=False)
        return [Gate(measurement, gate.qubits), *relaxation]

    def _list_spectator_noise(self, delay: Gate, overlap_dt: int) -> list[Gate]:
        """Return the noise of a `delay` that spends `overlap_dt` beside measurements or resets.

        In that time the qubit has the coherence times and the phase of a readout window.
        """
        device = self.device
        physical_qubit = self.physical[delay.qubits[0]]
        remaining_dt = self.get_duration_dt(delay) - overlap_dt
        relaxations = [
            build_idle_channel(device, physical_qubit, overlap_dt, during_readout=True),
            build_idle_channel(device, physical_qubit, remaining_dt),
        ]
        channels = [Gate(item, delay.qubits) for item in relaxations if item.dephasing]
        round_dt = self.get_duration_dt(Gate(Dephasing(), delay.qubits)) or overlap_dt
        phase = device.qubits[physical_qubit].measurement_phase
        angle = device.strength.get_factor("measurement_phase") * phase * overlap_dt / round_dt
        if angle:
            channels.append(Gate(Precession(angle, 1), delay.qubits))
        return channels + self._list_coherent_errors(delay)

    def _schedule_in_reverse(self, gates: Sequence[Gate]) -> tuple[list[Gate], list[int]]:
        """Schedule `gates` as late as possible, by iterating from the last gate to the first.

        A conditional starts at least `FEEDFORWARD_SECONDS` after its measurements end, and delays
        pad its branches to the same duration.

        Returns:
            The gates and the delays between them, in reverse order; and for each qubit, the time
            in `dt` from the start of its first gate to the end of the schedule.
        """
        reversed_gates: list[Gate] = []
        occupied_dt = [0] * len(self.physical)
        deadlines_dt: dict[int, int] = {}  # for each bit, how long before the end it is needed
        for gate in reversed(gates):
            end_dt = max([occupied_dt[qubit] for qubit in gate.qubits])
            duration_dt = self.get_duration_dt(gate)
            if isinstance(gate.operation, Measurement):
                end_dt = max(end_dt, deadlines_dt.pop(gate.operation.bit, 0))
            for qubit in gate.qubits:
                if occupied_dt[qubit] < end_dt:
                    reversed_gates.append(Gate(_get_delay(end_dt - occupied_dt[qubit]), (qubit,)))
                occupied_dt[qubit] = end_dt + duration_dt
            if gate.name == "delay":
                reversed_gates.append(Gate(_get_delay(duration_dt), gate.qubits))
            elif isinstance(gate.operation, Conditional):
                deadline_dt = end_dt + duration_dt + self.round_up_to_dt(FEEDFORWARD_SECONDS)
                for bit in gate.operation.condition.bits:
                    deadlines_dt[bit] = max(deadline_dt, deadlines_dt.get(bit, 0))
                pad = partial(self.schedule_gates, qubits=gate.qubits, duration_dt=duration_dt)
                reversed_gates += rewrite_branches(gate, pad)
            else:
                reversed_gates.append(gate)
        return reversed_gates, occupied_dt

    def _list_noise_channels(self, gate: Gate, during_readout: bool) -> list[Gate]:
        """Return the depolarizing, relaxation and coherent errors that follow `gate`.

        `during_readout` selects the T1 and T2 that apply while other qubits are measured and reset.
        """
        name = gate.name
        if name == "barrier" or isinstance(gate.operation, CouplingPhase):
            return []
        key = (name, gate.qubits, self.get_duration_dt(gate), during_readout)
        if key not in self._noise_cache:
            self._noise_cache[key] = self._build_noise_channels(gate, during_readout)
        return self._noise_cache[key]

    def _build_noise_channels(self, gate: Gate, during_readout: bool) -> list[Gate]:
        """Return `_list_noise_channels` of a native gate, a delay or a `Dephasing`, uncached."""
        device = self.device
        is_delay = gate.name == "delay"
        channels = []
        if not is_delay and not isinstance(gate.operation, Dephasing):
            error = build_depolarizing_channel(device, self.get_calibration(gate.name, gate.qubits))
            if error.probability > 0:
                channels.append(Gate(error, gate.qubits))
        duration_dt = self.get_duration_dt(gate)
        for qubit in gate.qubits:
            physical_qubit = self.physical[qubit]
            if is_delay:
                relaxation = build_idle_channel(
                    device, physical_qubit, duration_dt, during_readout=during_readout
                )
            else:
                scaled_duration_dt = duration_dt * device.strength.relaxation
                relaxation = build_relaxation_channel(
                    device, physical_qubit, scaled_duration_dt, during_readout=during_readout
                )
            if relaxation.dephasing:
                channels.append(Gate(relaxation, (qubit,)))
        return channels + self._list_coherent_errors(gate)

    def _list_coherent_errors(self, gate: Gate) -> list[Gate]:
        """Return the detuning during a delay or the ZZ rotation during a two-qubit gate, if any.

        A pulse is calibrated for the frequency of its qubit, so detuning acts in delays only.
        With `continuous_zz`, `insert_static_zz` adds the ZZ coupling instead.
        """
        physical_qubits = [self.physical[qubit] for qubit in gate.qubits]
        if gate.name == "delay":
            duration_dt = self.get_duration_dt(gate)
            rotation = build_detuning_channel(self.device, physical_qubits[0], duration_dt)
        elif len(physical_qubits) == 2 and not self.device.continuous_zz:
            rotation = build_zz_channel(self.device, physical_qubits, self.get_duration_dt(gate))
        else:
            return []
        return [Gate(rotation, gate.qubits)] if rotation.angle else []
