"""Recover from a scheduled step the times at which its gates change each qubit's excitation.

A *segment* is a time in which a qubit has only gates that commute with Z. As in `static_coupling`,
a pulse sequence counts as instantaneous at its midpoint. Times are in `dt`, and 0 is the end of
`Step.body`, which is the same instant for all parallel reservoirs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from qrp_hw.compiler.compiled_step import Step
from qrp_hw.compiler.readout_window import compute_window_dt
from qrp_hw.compiler.scheduling import Scheduler
from qrp_hw.compiler.static_coupling import GateBlock, is_diagonal, split_into_blocks
from qrp_hw.devices.noise_channels import NoiseChannel, NoisyReset, StateDependentReset
from qrp_hw.reservoirs.dynamic_operations import Measurement, QubitReset, rewrite_branches
from qrp_hw.reservoirs.gates import Gate
from qrp_hw.utils.array_types import FloatArray


class QubitSegments(NamedTuple):
    """The consecutive segments of one qubit, from its reset or idle window to the next window.

    Attributes:
        edges_dt: The start of each segment and the end of the last one, shape (segments + 1,).
        gate_indices: For each segment, the index in `Step.body` of the gate that ends it. It is
            `len(body)` for the last segment.
        excitations: The probability of |1> that is assumed in each segment, shape (segments,). It
            is 0 directly after a reset, and otherwise 1/2.
    """

    edges_dt: FloatArray
    gate_indices: tuple[int, ...]
    excitations: FloatArray

    def compute_overlaps_dt(self, edges_dt: FloatArray) -> FloatArray:
        """Return the time that each segment shares with each interval between `edges_dt`."""
        starts_dt = np.maximum.outer(self.edges_dt[:-1], edges_dt[:-1])
        stops_dt = np.minimum.outer(self.edges_dt[1:], edges_dt[1:])
        return np.maximum(stops_dt - starts_dt, 0)


@dataclass(frozen=True)
class StepTimeline:
    """The timing of the body of one step.

    Attributes:
        segments: The segments of each qubit.
        pulse_times_dt: The time of each gate that ends a segment, keyed by its index in the body.
        readout_intervals_dt: The (start, stop) of each measurement and reset within the body.
    """

    segments: tuple[QubitSegments, ...]
    pulse_times_dt: dict[int, float]
    readout_intervals_dt: tuple[tuple[int, int], ...]


_TIMELINE_CACHE: WeakKeyDictionary[Step, StepTimeline] = WeakKeyDictionary()


def get_step_timeline(step: Step, scheduler: Scheduler) -> StepTimeline:
    """Return the cached timeline of `step`, which was scheduled by `scheduler`."""
    if step not in _TIMELINE_CACHE:
        _TIMELINE_CACHE[step] = _build_step_timeline(step, scheduler)
    return _TIMELINE_CACHE[step]


def _build_step_timeline(step: Step, scheduler: Scheduler) -> StepTimeline:
    """Return `get_step_timeline` of the same arguments, uncached."""
    reservoir = step.reservoir
    window_dt = compute_window_dt(step)
    rotation_dt = window_dt - step.readout_duration_dt
    body_indices, gates = _remove_noise(step.body)
    busy_dt = [0] * reservoir.n_qubits
    for gate in gates:
        duration_dt = scheduler.get_duration_dt(gate)
        for qubit in gate.qubits:
            busy_dt[qubit] += duration_dt
    start_times_dt = [-duration_dt for duration_dt in busy_dt]
    blocks = split_into_blocks(gates, scheduler, start_times_dt)
    pulse_blocks = [block for block in blocks if not is_diagonal(block)]
    reset_qubits = _find_reset_qubits(step)
    segments = []
    for qubit in range(reservoir.n_qubits):
        qubit_blocks = [block for block in pulse_blocks if qubit in block.qubits]
        start_dt: float = start_times_dt[qubit]
        if qubit in reservoir.accessible:
            # A quantum input is coupled from the midpoint of its last pulses, as within the step.
            preparation_dt = step.duration_dt - window_dt - busy_dt[qubit]
            start_dt -= min(preparation_dt / 2, rotation_dt)
        edges_dt = [start_dt, *(block.midpoint_dt for block in qubit_blocks), rotation_dt / 2]
        gate_indices = [body_indices[block.first_index] for block in qubit_blocks]
        excitations = [0.0 if qubit in reset_qubits else 0.5]
        excitations += [0.0 if block.gates[0].name == "reset" else 0.5 for block in qubit_blocks]
        segments.append(
            QubitSegments(
                np.array(edges_dt), (*gate_indices, len(step.body)), np.array(excitations)
            )
        )
    pulse_times_dt = {body_indices[item.first_index]: item.midpoint_dt for item in pulse_blocks}
    readout_intervals_dt = tuple(_iterate_readout_intervals(blocks, scheduler))
    return StepTimeline(tuple(segments), pulse_times_dt, readout_intervals_dt)


def _remove_noise(gates: Sequence[Gate]) -> tuple[list[int], list[Gate]]:
    """Return the indices of the `gates` that are not noise, and those gates without noise."""
    indices = []
    noiseless_gates = []
    for index, gate in enumerate(gates):
        if isinstance(gate.operation, NoiseChannel):
            continue
        parts = [gate]
        if gate.is_dynamic and gate.name == "if_else":
            parts = rewrite_branches(gate, lambda branch: _remove_noise(branch)[1])
        indices += [index] * len(parts)
        noiseless_gates += parts
    return indices, noiseless_gates


def _find_reset_qubits(step: Step) -> set[int]:
    """Return the qubits that are in |0> at the start of the body, apart from reset errors."""
    reset_qubits = {
        gate.qubits[0]
        for gate in step.post_reset_noise
        if isinstance(gate.operation, NoisyReset | StateDependentReset)
    }
    reset_qubits.difference_update(step.reservoir.accessible)
    if step.reset_count and not step.preparations:
        reset_qubits.update(step.reservoir.accessible)
    return reset_qubits


def _iterate_readout_intervals(
    blocks: Sequence[GateBlock], scheduler: Scheduler
) -> Iterator[tuple[int, int]]:
    """Yield the (start, stop) in `dt` of each of `blocks` that is a measurement or a reset."""
    for block in blocks:
        gate = block.gates[0]
        if isinstance(gate.operation, Measurement | QubitReset):
            yield block.stop_dt - scheduler.get_duration_dt(gate), block.stop_dt
