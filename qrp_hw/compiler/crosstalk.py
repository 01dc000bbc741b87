"""Crosstalk between parallel reservoirs: static ZZ, and the phase from a neighbour's measurements.

A coupler gives the phase `angle * n * m` to two qubits with the excitations `n` and `m`, each 0 or
1. For assumed mean excitations `p` and `q`, that phase is the sum of

    angle * (q * n + p * m)      the static part, which rotates each qubit about Z, and
    angle * (n - p) * (m - q)    the dynamic part, which couples the reservoirs,

apart from a global phase. `add_static_crosstalk` includes the static part in each `Step`.
A `Coupler` describes the dynamic part, which needs the state of both reservoirs.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from qrp_hw.compiler.compiled_step import Step
from qrp_hw.compiler.readout_window import compute_window_phases, count_rounds, trace_excitation
from qrp_hw.compiler.scheduling import Scheduler
from qrp_hw.compiler.step_timeline import QubitSegments, StepTimeline, get_step_timeline
from qrp_hw.devices.calibration import Calibration
from qrp_hw.devices.noise_channels import Dephasing, Precession
from qrp_hw.reservoirs.gates import Gate
from qrp_hw.utils.array_types import BoolArray, FloatArray


class Endpoint(NamedTuple):
    """One qubit of a coupler: its index in the step at `step_index`, and its segments."""

    step_index: int
    qubit: int
    segments: QubitSegments


@dataclass(frozen=True, eq=False)
class Coupler:
    """The static ZZ coupling of two qubits in different reservoirs, during one time step.

    Attributes:
        source: The first qubit.
        target: The second qubit.
        body_angles: The phase in radians of |11>, for each segment of `source` and each segment of
            `target`.
        window_phases: The phase in radians that the idle window gives to each pair of initial
            bits, shape (2, 2), indexed by the bit of `source` and then by that of `target`.
    """

    source: Endpoint
    target: Endpoint
    body_angles: FloatArray
    window_phases: FloatArray

    @property
    def window_angle(self) -> float:
        """The `angle` of the dynamic part in the idle window, in radians."""
        return float(np.diff(np.diff(self.window_phases), axis=0).item())

    @property
    def squared_angle(self) -> float:
        """The sum of the squares of `body_angles` and `window_angle`."""
        return float(np.sum(self.body_angles**2)) + self.window_angle**2

    @property
    def step_indices(self) -> tuple[int, int]:
        """The indices of the two coupled steps, in ascending order."""
        first, second = sorted((self.source.step_index, self.target.step_index))
        return first, second

    def reverse(self) -> Coupler:
        """Return the same coupler with `source` and `target` exchanged."""
        return Coupler(self.target, self.source, self.body_angles.T, self.window_phases.T)


def _list_neighbour_pairs(
    steps: Sequence[Step], device: Calibration
) -> list[tuple[tuple[int, int], tuple[int, int], float]]:
    """Return the two `(step index, qubit)` and the hertz of each coupler between two `steps`.

    The result is empty if `device` has no `continuous_zz`, or its crosstalk is scaled to 0.
    """
    if not (device.continuous_zz and device.strength.get_factor("crosstalk")):
        return []
    owners = {
        physical_qubit: (step_index, qubit)
        for step_index, step in enumerate(steps)
        for qubit, physical_qubit in enumerate(step.physical or ())
    }
    hertz_by_pair = defaultdict[tuple[int, ...], float](float, dict.fromkeys(device.couplers, 0.0))
    for first, second, hertz in device.zz:
        hertz_by_pair[first, second] += hertz
    return [
        (owners[first], owners[second], hertz)
        for (first, second), hertz in sorted(hertz_by_pair.items())
        if first in owners and second in owners and owners[first][0] != owners[second][0]
    ]


def list_couplers(steps: Sequence[Step], device: Calibration) -> list[Coupler]:
    """Return the couplers with a ZZ coupling between two of the parallel `steps` on `device`."""
    if len(steps) < 2:
        return []
    return _StepSchedules(steps, device).list_couplers()


def add_static_crosstalk(steps: Sequence[Step], device: Calibration) -> list[Step]:
    """Return the parallel `steps` with the Z rotations that their neighbours on `device` cause.

    They are the static part of the ZZ couplings, and the phases from those measurements and resets
    of a neighbouring reservoir that do not coincide with the reservoir's own.
    """
    if len(steps) < 2:
        return list(steps)
    schedules = _StepSchedules(steps, device)
    body_angles = [defaultdict[tuple[int, int], float](float) for _ in steps]
    window_angles = [defaultdict[int, float](float) for _ in steps]

    def add_angles(endpoint: Endpoint, segment_angles: FloatArray, window_angle: float) -> None:
        """Add a rotation of `endpoint` at the end of each segment, and in the idle window."""
        step_index, qubit, segments = endpoint
        for segment_index in np.flatnonzero(segments.excitations * segment_angles):
            gate_index = segments.gate_indices[segment_index]
            body_angles[step_index][gate_index, qubit] += float(segment_angles[segment_index])
        if window_angle and qubit not in steps[step_index].reservoir.accessible:
            window_angles[step_index][qubit] += window_angle

    for coupler in schedules.list_couplers():
        for directed in (coupler, coupler.reverse()):
            segment_angles = directed.source.segments.excitations @ directed.body_angles
            window_angle = float(np.diff(directed.window_phases).mean())
            add_angles(directed.target, segment_angles, window_angle)
    for step_index in schedules.neighbours:
        for rotations in schedules.list_measurement_angles(step_index):
            add_angles(*rotations)
    return list(map(insert_rotations, steps, body_angles, window_angles, strict=True))


def insert_rotations(
    step: Step, body_angles: Mapping[tuple[int, int], float], window_angles: Mapping[int, float]
) -> Step:
    """Return `step` with further Z rotations, whose angles are in radians.

    A key of `body_angles` is the index of the gate that the rotation precedes, and its qubit.
    `window_angles` has the rotation of each qubit in the idle window.
    """
    if not body_angles and not window_angles:
        return step
    body = list(step.body)
    for (gate_index, qubit), angle in sorted(body_angles.items(), reverse=True):
        body.insert(gate_index, Gate(Precession(angle, 1), (qubit,)))
    couplings = [Gate(Precession(angle, 1), (qubit,)) for qubit, angle in window_angles.items()]
    return replace(step, body=tuple(body), idle_couplings=(*step.idle_couplings, *couplings))


class _StepSchedules:
    """The timing of the parallel `steps` on `device`, computed only for those with neighbours."""

    def __init__(self, steps: Sequence[Step], device: Calibration) -> None:
        """Find the couplers between `steps`, and the indices of each step's `neighbours`."""
        self.device = device
        self.steps = [_remove_extension(step) for step in steps]
        self.schedulers = [Scheduler(device, step.physical or ()) for step in steps]
        self.pairs = _list_neighbour_pairs(steps, device)
        self.neighbours = defaultdict[int, set[int]](set)
        for (first_index, _), (second_index, _), _ in self.pairs:
            self.neighbours[first_index].add(second_index)
            self.neighbours[second_index].add(first_index)

    def get_timeline(self, step_index: int) -> StepTimeline:
        """Return the timeline of the step at `step_index`."""
        return get_step_timeline(self.steps[step_index], self.schedulers[step_index])

    def _build_endpoint(self, step_index: int, qubit: int) -> Endpoint:
        """Return `qubit` of the step at `step_index`, with its segments."""
        return Endpoint(step_index, qubit, self.get_timeline(step_index).segments[qubit])

    def list_couplers(self) -> list[Coupler]:
        """Return the couplers between two steps that have a ZZ coupling."""
        strength = self.device.strength
        factor = strength.get_factor("zz") * strength.get_factor("crosstalk")
        couplers = []
        for first, second, hertz in self.pairs:
            rate = -math.tau * factor * hertz * self.device.dt
            if rate:
                source, target = self._build_endpoint(*first), self._build_endpoint(*second)
                overlaps_dt = source.segments.compute_overlaps_dt(target.segments.edges_dt)
                window_phases = self._compute_window_phases(source, target, rate)
                couplers.append(Coupler(source, target, rate * overlaps_dt, window_phases))
        return couplers

    def _compute_window_phases(self, source: Endpoint, target: Endpoint, rate: float) -> FloatArray:
        """Return `Coupler.window_phases` for a phase of `rate` radians per `dt` on |11>."""
        if not any(_retains_phase(self.steps[end.step_index], end) for end in (source, target)):
            return np.zeros((2, 2))
        excitations = [
            trace_excitation(self.steps[step_index], self.schedulers[step_index], qubit)
            for step_index, qubit, _ in (source, target)
        ]
        return compute_window_phases(self.steps[source.step_index], rate, *excitations)

    def list_measurement_angles(self, step_index: int) -> list[tuple[Endpoint, FloatArray, float]]:
        """Return the rotations from the neighbours' measurements that the step does not share.

        Each item has a qubit, its angle in each segment, and its angle in the idle window.
        """
        device = self.device
        step = self.steps[step_index]
        neighbours = self.neighbours[step_index]
        round_count = max(count_rounds(self.steps[index], device) for index in neighbours)
        extra_round_count = max(0, round_count - count_rounds(step, device))
        is_reading = np.any([self._mark_readouts(index) for index in neighbours], axis=0)
        is_reading &= ~self._mark_readouts(step_index)
        if not extra_round_count and not is_reading.any():
            return []
        strength = device.strength
        factor = strength.get_factor("measurement_phase") * strength.get_factor("crosstalk")
        scheduler = self.schedulers[step_index]
        is_decoupled = any(gate.name == "x" for gate in step.idle_instructions)
        angles = []
        for qubit, physical_qubit in enumerate(scheduler.physical):
            calibration = device.qubits[physical_qubit]
            endpoint = self._build_endpoint(step_index, qubit)
            overlaps_dt = endpoint.segments.compute_overlaps_dt(np.arange(-len(is_reading), 1.0))
            round_dt = max(1, scheduler.sum_durations_dt([device.measure_instruction], qubit))
            segment_angles = calibration.measurement_phase * (overlaps_dt @ is_reading) / round_dt
            round_angle = calibration.echo_phase if is_decoupled else calibration.measurement_phase
            window_angle = extra_round_count * round_angle
            angles.append((endpoint, factor * segment_angles, factor * window_angle))
        return angles

    def _mark_readouts(self, step_index: int) -> BoolArray:
        """Return whether the body of a step measures or resets, in each `dt` until its end."""
        duration_dt = self.steps[step_index].duration_dt
        is_reading = np.zeros(duration_dt, bool)
        for start_dt, stop_dt in self.get_timeline(step_index).readout_intervals_dt:
            is_reading[duration_dt + start_dt : duration_dt + stop_dt] = True
        return is_reading


def _remove_extension(step: Step) -> Step:
    """Return `step` without the duration of a control's extension, which has no noise."""
    if not step.extension_dt:
        return step
    return replace(
        step,
        duration_dt=step.duration_dt - step.extension_dt,
        readout_duration_dt=step.readout_duration_dt - step.extension_dt,
    )


def _retains_phase(step: Step, endpoint: Endpoint) -> bool:
    """Return whether a phase that `endpoint` gains in the idle window affects the next `step`."""
    _, qubit, segments = endpoint
    is_measured = Gate(Dephasing(), (qubit,)) in step.idle_instructions
    is_reset = not segments.excitations[0]
    return not (qubit in step.reservoir.accessible or is_measured or is_reset)
