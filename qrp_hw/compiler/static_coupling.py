"""Insert the static ZZ coupling of a device into a schedule of gates.

A coupling of `zeta` hertz multiplies |11> by `exp(-2j * pi * zeta * t)`. That phase commutes with
delays, `rz`, `cz` and `rzz`, so each coupler needs only one channel between two pulse sequences of
its qubits. A pulse sequence counts as instantaneous at its midpoint: half of the phase that accrues
during it is applied before it, and half after it. The error is less than that phase.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from qrp_hw.compiler.scheduling import Scheduler
from qrp_hw.devices.noise_channels import CouplingPhase
from qrp_hw.reservoirs.gates import Gate

type Pair = tuple[int, int]

# In a schedule without noise, "noise" is the measurement that prepares a mixed state.
_DIAGONAL_NAMES = ("delay", "rz", "id", "cz", "rzz", "noise", "measure")
_NON_PULSE_NAMES = ("delay", "barrier", "noise", "measure", "reset", "if_else")


@dataclass
class GateBlock:
    """Consecutive one-qubit gates on one qubit, or any other single gate, with its time in `dt`.

    `first_index` is the index of its first gate in the schedule.
    """

    gates: list[Gate]
    first_index: int
    start_dt: int
    stop_dt: int

    @property
    def qubits(self) -> tuple[int, ...]:
        """The qubits of the block's gates."""
        return self.gates[0].qubits

    @property
    def midpoint_dt(self) -> float:
        """The time halfway between the start and the end of the block."""
        return (self.start_dt + self.stop_dt) / 2


class _Boundary(NamedTuple):
    """The blocks from `first_index` to `last_index`, which end a coupler's phase at `time_dt`."""

    first_index: int
    last_index: int
    time_dt: float


def compute_zz_rates(scheduler: Scheduler) -> dict[Pair, float]:
    """Return the phase of |11> in radians per `dt`, for each coupled pair of reservoir qubits.

    The result is empty unless the device of `scheduler` has `continuous_zz`.
    """
    device = scheduler.device
    factor = device.strength.get_factor("zz")
    if not (device.continuous_zz and factor):
        return {}
    indices = {physical: index for index, physical in enumerate(scheduler.physical)}
    rates = defaultdict[Pair, float](float)
    for first, second, hertz in device.zz:
        if hertz and first in indices and second in indices:
            lower, higher = sorted((indices[first], indices[second]))
            rates[lower, higher] -= math.tau * factor * hertz * device.dt
    return dict(sorted(rates.items()))


def insert_static_zz(
    gates: Sequence[Gate],
    scheduler: Scheduler,
    intervals: Mapping[Pair, tuple[float, float]],
    reset_qubits: Collection[int],
) -> list[Gate]:
    """Return `gates` in time order, with a `CouplingPhase` wherever a coupler's phase must act.

    Each channel is next to a gate on the same pair if possible, so that simulators can fuse them.

    Args:
        gates: A result of `Scheduler.schedule_gates`, which starts at time 0.
        scheduler: Provides the durations and the ZZ couplings.
        intervals: For each pair of `compute_zz_rates` to include, the times in `dt` at which its
            phase starts and stops to accrue. They may lie outside the schedule.
        reset_qubits: The qubits that start in |0> or |1>. Until its first pulse, a pair of them
            gains only a global phase, which is omitted.
    """
    if not intervals:
        return list(gates)
    rates = compute_zz_rates(scheduler)
    blocks = split_into_blocks(gates, scheduler, [0] * len(scheduler.physical))
    boundary_indices = [index for index, block in enumerate(blocks) if not is_diagonal(block)]
    channels_by_index = defaultdict[int, list[tuple[tuple[int, int], Gate]]](list)
    for pair, (start_dt, stop_dt) in intervals.items():
        boundaries = [
            _Boundary(-1, -1, start_dt),
            *_iterate_boundaries(blocks, boundary_indices, pair),
            _Boundary(len(blocks), len(blocks), stop_dt),
        ]
        if set(pair) <= set(reset_qubits):
            del boundaries[0]
        gate_indices = [index for index, block in enumerate(blocks) if _is_gate_on(block, pair)]
        for previous, following in pairwise(boundaries):
            phase = rates[pair] * (following.time_dt - previous.time_dt)
            if phase:
                index, sort_key = _choose_position(previous, following, gate_indices, len(blocks))
                channel = Gate(CouplingPhase((0.0, 0.0, 0.0, phase)), pair)
                channels_by_index[index].append((sort_key, channel))
    result: list[Gate] = []
    for index in range(len(blocks) + 1):
        channels = sorted(channels_by_index[index], key=lambda item: item[0], reverse=True)
        result += [channel for _, channel in channels]
        if index < len(blocks):
            result += blocks[index].gates
    return result


def split_into_blocks(
    gates: Sequence[Gate], scheduler: Scheduler, start_times_dt: Sequence[int]
) -> list[GateBlock]:
    """Return the blocks of the scheduled `gates`, sorted by their midpoints.

    `start_times_dt` has the time at which each qubit's first gate starts.
    """
    blocks: list[GateBlock] = []
    elapsed_dt = list(start_times_dt)
    open_sequences: dict[int, GateBlock] = {}
    for index, gate in enumerate(gates):
        start_dt = elapsed_dt[gate.qubits[0]]
        stop_dt = start_dt + scheduler.get_duration_dt(gate)
        if gate.name == "reset":  # the qubit keeps its state until the reset's last pulse
            start_dt = stop_dt
        is_pulse = len(gate.qubits) == 1 and gate.name not in _NON_PULSE_NAMES
        block = open_sequences.get(gate.qubits[0]) if is_pulse else None
        if block is None:
            block = GateBlock([], index, start_dt, stop_dt)
            blocks.append(block)
        block.gates.append(gate)
        block.stop_dt = stop_dt
        for qubit in gate.qubits:
            elapsed_dt[qubit] = stop_dt
            if is_pulse:
                open_sequences[qubit] = block
            else:
                open_sequences.pop(qubit, None)
    return sorted(blocks, key=lambda block: block.midpoint_dt)


def is_diagonal(block: GateBlock) -> bool:
    """Return whether `block` commutes with ZZ. A labelled barrier may mark any added channel."""
    if block.gates[0].name == "barrier":
        return not block.gates[0].label
    return all(gate.name in _DIAGONAL_NAMES for gate in block.gates)


def _is_gate_on(block: GateBlock, pair: Pair) -> bool:
    """Return whether `block` is a two-qubit gate on `pair`, in either direction."""
    return block.qubits in (pair, pair[::-1]) and block.gates[0].name != "barrier"


def _iterate_boundaries(
    blocks: Sequence[GateBlock], boundary_indices: Sequence[int], pair: Pair
) -> Iterator[_Boundary]:
    """Yield the `blocks` at `boundary_indices` that act on a qubit of `pair`.

    Two consecutive blocks that overlap in time are one boundary, at the mean of their midpoints.
    """
    indices = [index for index in boundary_indices if not {*pair}.isdisjoint(blocks[index].qubits)]
    while indices:
        first_index = last_index = indices.pop(0)
        if indices and blocks[indices[0]].start_dt < blocks[first_index].stop_dt:
            last_index = indices.pop(0)
        time_dt = (blocks[first_index].midpoint_dt + blocks[last_index].midpoint_dt) / 2
        yield _Boundary(first_index, last_index, time_dt)


def _choose_position(
    previous: _Boundary, following: _Boundary, gate_indices: Sequence[int], block_count: int
) -> tuple[int, tuple[int, int]]:
    """Return where to insert a coupler's phase between the boundaries `previous` and `following`.

    `gate_indices` are the blocks that are gates on the coupler, among `block_count` blocks.

    Returns:
        The index of the block that the channel precedes, and a key by which the channels at that
        index are sorted in descending order, so that each is closest to a gate on its own pair.
    """
    preceding_gate = max((i for i in gate_indices if i < following.first_index), default=-2)
    next_gate = min((i for i in gate_indices if i >= following.first_index), default=block_count)
    if preceding_gate >= previous.last_index:
        return preceding_gate + 1, (block_count + 1, preceding_gate)
    index = 0 if previous.last_index < 0 else following.first_index
    return index, (next_gate, preceding_gate)
