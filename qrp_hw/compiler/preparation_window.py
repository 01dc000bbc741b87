"""Decouple the hidden qubits while the accessible qubits prepare a quantum input."""

from collections.abc import Sequence

import numpy as np

from qrp_hw.compiler.compiled_step import Gates
from qrp_hw.compiler.dynamical_decoupling import compute_toggling_frame, schedule_idle_window
from qrp_hw.compiler.readout_window import list_measurement_phases
from qrp_hw.compiler.scheduling import Scheduler
from qrp_hw.compiler.static_coupling import compute_zz_rates, split_into_blocks
from qrp_hw.devices.noise_channels import CouplingPhase, Dephasing
from qrp_hw.reservoirs.gates import Gate
from qrp_hw.reservoirs.reservoir import Reservoir

# The shortest window that is decoupled, in X pulse durations. In a shorter one, the error of the
# two pulses is larger than the phase that they cancel.
_MIN_WINDOW_PULSES = 8


def can_decouple_preparation(reservoir: Reservoir, scheduler: Scheduler, duration_dt: int) -> bool:
    """Return whether a preparation of `duration_dt` is long enough for decoupling pulses.

    The result is False for a device without `continuous_zz`, so that stored runs keep their pulses.
    """
    device = scheduler.device
    if not (duration_dt and reservoir.hidden and device.continuous_zz and "x" in device.gates):
        return False
    pulse_dt = max(scheduler.sum_durations_dt(["x"], qubit) for qubit in reservoir.hidden)
    return duration_dt >= _MIN_WINDOW_PULSES * pulse_dt


def schedule_decoupled_preparation(
    reservoir: Reservoir, scheduler: Scheduler, preparations: Sequence[list[Gate]], duration_dt: int
) -> Gates:
    """Return the hidden qubits' pulses, delays and noise during a preparation of `duration_dt`.

    `preparations` has the native gates of each distinct input. The measurements that prepare a
    mixed state shift the hidden qubits' frequency. They therefore get their own pulse sequence,
    and the gates after them get a second one.
    """
    measurement_dt = _find_measurement_end_dt(scheduler, preparations, reservoir, duration_dt)
    if not measurement_dt:
        return _schedule_window(reservoir, scheduler, duration_dt, during_readout=False)
    return (
        *_schedule_window(reservoir, scheduler, measurement_dt, during_readout=True),
        *_schedule_window(reservoir, scheduler, duration_dt - measurement_dt, during_readout=False),
    )


def _find_measurement_end_dt(
    scheduler: Scheduler, preparations: Sequence[list[Gate]], reservoir: Reservoir, duration_dt: int
) -> int:
    """Return when the last measurement ends in the largest of `preparations` that has one, or 0."""
    mixed_preparations = [gates for gates in preparations if any(map(_is_measurement, gates))]
    if not mixed_preparations:
        return 0
    largest_preparation = max(mixed_preparations, key=len)
    schedule = scheduler.schedule_gates(largest_preparation, reservoir.accessible, duration_dt)
    blocks = split_into_blocks(schedule, scheduler, [0] * reservoir.n_qubits)
    end_dt = max(block.stop_dt for block in blocks if _is_measurement(block.gates[0]))
    return end_dt // scheduler.alignment_dt * scheduler.alignment_dt


def _is_measurement(gate: Gate) -> bool:
    """Return whether `gate` is a measurement in a preparation, whose outcome is discarded."""
    return isinstance(gate.operation, Dephasing)


def _schedule_window(
    reservoir: Reservoir, scheduler: Scheduler, duration_dt: int, *, during_readout: bool
) -> Gates:
    """Return one pulse sequence of `duration_dt` on each hidden qubit, with noise and ZZ phases.

    A window that is too short has only delays. `during_readout` is whether the accessible qubits
    are measured in it.
    """
    is_decoupled = can_decouple_preparation(reservoir, scheduler, duration_dt)
    gates = schedule_idle_window(
        reservoir, scheduler, duration_dt, decoupled=is_decoupled, during_readout=during_readout
    )
    channels = []
    for pair, rate in compute_zz_rates(scheduler).items():
        if set(pair) <= set(reservoir.hidden):
            signs = [compute_toggling_frame(gates, q, scheduler, duration_dt) for q in pair]
            first, second = (np.array([1 - item, 1 + item]) / 2 for item in signs)
            phases = rate * second @ first.T
            channels.append(Gate(CouplingPhase(tuple(phases.ravel().tolist())), pair))
    if during_readout:
        channels += list_measurement_phases(
            scheduler, reservoir.hidden, 1, is_decoupled=is_decoupled
        )
    return (*gates, *channels)
