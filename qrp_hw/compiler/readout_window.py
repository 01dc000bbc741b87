"""The instructions that measure and reset qubits, and the hidden qubits' phases meanwhile.

The idle window is the time in which the accessible qubits are rotated, measured and reset.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from qrp_hw.compiler.compiled_step import Gates, Step
from qrp_hw.compiler.dynamical_decoupling import compute_toggling_frame
from qrp_hw.compiler.scheduling import Scheduler
from qrp_hw.compiler.static_coupling import compute_zz_rates
from qrp_hw.devices.calibration import Calibration
from qrp_hw.devices.noise_channels import (
    CouplingPhase,
    Precession,
    build_zz_channel,
    compute_reset_errors,
)
from qrp_hw.reservoirs.gates import Gate
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.memory import require_memory

_WINDOW_BYTES_PER_DT = 64  # `compute_window_phases` holds eight float64 values for each `dt`


def list_readout_names(device: Calibration, reset_count: int) -> tuple[str, ...]:
    """Return the instruction names that measure a qubit and reset it `reset_count` times."""
    if not reset_count:
        return (device.measure_instruction,)
    return device.measure_reset_instructions + (device.reset_instruction,) * (reset_count - 1)


def count_rounds(step: Step, device: Calibration) -> int:
    """Return the number of consecutive measurements and resets in the idle window of `step`."""
    if step.readout_duration_dt == step.padding_dt and not step.reservoir.accessible:
        return 0  # no parallel reservoir is measured either
    return len(list_readout_names(device, step.reset_count))


def list_hidden_names(scheduler: Scheduler, qubit: int, control: str | None) -> tuple[str, ...]:
    """Return the names of the instructions that `control` applies to the hidden `qubit`.

    "no_memory" uses the fastest reset of the qubit, and "dephased" and "best_basis" measure it.
    """
    device = scheduler.device
    if control in ("dephased", "best_basis"):
        return (device.measure_instruction,)
    if control != "no_memory":
        return ()
    available_names = [
        name
        for name in (device.reset_instruction, "reset_2")
        if (scheduler.physical[qubit],) in device.instruction_table.get(name, {})
    ]
    return (min(available_names, key=lambda name: scheduler.sum_durations_dt([name], qubit)),)


def compute_window_dt(step: Step) -> int:
    """Return the duration in `dt` of the idle window: the basis rotation and the readout.

    Raises:
        TooLargeError: Arrays with a value for each `dt` of the window would exceed the memory.
    """
    rotation = step.basis_rotations[0, "Z"]
    rotation_dt = sum(gate.operation.duration for gate in rotation if gate.name == "delay")
    window_dt = int(rotation_dt) + step.readout_duration_dt
    require_memory(
        _WINDOW_BYTES_PER_DT * window_dt,
        f"A measurement and reset that last {window_dt:,} dt",
        "Check the durations in the device's calibration, and their units.",
    )
    return window_dt


def list_idle_couplings(step: Step, scheduler: Scheduler) -> Gates:
    """Return `Step.idle_couplings`: the phases from ZZ and from measurements in the idle window."""
    device = scheduler.device
    round_count = count_rounds(step, device)
    is_decoupled = any(gate.name == "x" for gate in step.idle_instructions)
    channels = list_measurement_phases(
        scheduler, step.reservoir.hidden, round_count, is_decoupled=is_decoupled
    )
    if device.continuous_zz:
        return channels + _list_coupling_phases(step, scheduler)
    if step.reservoir.initial_state is not None:
        return channels + list_hidden_zz_rotations(step, scheduler)
    return channels


def list_measurement_phases(
    scheduler: Scheduler, qubits: Sequence[int], round_count: int, *, is_decoupled: bool = False
) -> Gates:
    """Return the Z rotations of `qubits` from `round_count` rounds of measurements of others."""
    factor = scheduler.device.strength.get_factor("measurement_phase")
    channels = []
    for qubit in qubits:
        calibration = scheduler.device.qubits[scheduler.physical[qubit]]
        phase = calibration.echo_phase if is_decoupled else calibration.measurement_phase
        angle = factor * round_count * phase
        if angle:
            channels.append(Gate(Precession(angle, 1), (qubit,)))
    return tuple(channels)


def list_hidden_zz_rotations(step: Step, scheduler: Scheduler) -> Gates:
    """Return the net `rzz` between hidden qubits in the idle window, without `continuous_zz`."""
    window_dt = compute_window_dt(step)
    rotations = []
    for pair in combinations(step.reservoir.hidden, 2):
        physical_pair = [scheduler.physical[qubit] for qubit in pair]
        if scheduler.device.zz_of(*physical_pair):
            first_signs, second_signs = (
                compute_toggling_frame(step.idle_instructions, qubit, scheduler, window_dt)
                for qubit in pair
            )
            net_duration_dt = int(first_signs @ second_signs)
            rotation = build_zz_channel(scheduler.device, physical_pair, net_duration_dt)
            rotations.append(Gate(rotation, pair))
    return tuple(rotations)


def _list_coupling_phases(step: Step, scheduler: Scheduler) -> Gates:
    """Return the net ZZ phases of the idle window, for each coupler that has a hidden qubit."""
    channels = []
    for pair, rate in compute_zz_rates(scheduler).items():
        if set(pair) <= set(step.reservoir.accessible):
            continue  # a phase does not change their outcomes
        first, second = (trace_excitation(step, scheduler, qubit) for qubit in pair)
        phases = compute_window_phases(step, rate, second, first)
        channels.append(Gate(CouplingPhase(tuple(phases.ravel().tolist())), pair))
    return tuple(channels)


def compute_window_phases(
    step: Step, rate: float, first: FloatArray, second: FloatArray
) -> FloatArray:
    """Return the ZZ phase of the idle window for each initial bit of two qubits, shape (2, 2).

    `rate` is the phase of |11> in radians per `dt`. `first` and `second` are results of
    `trace_excitation`, and give the row and the column. The first half of the basis rotation is
    omitted, since `step.body` includes it.
    """
    window_dt = compute_window_dt(step)
    rotation_dt = window_dt - step.readout_duration_dt
    weights = np.clip(np.arange(1, window_dt + 1) - rotation_dt / 2, 0, 1)
    return rate * (first * weights) @ second.T


def trace_excitation(step: Step, scheduler: Scheduler, qubit: int) -> FloatArray:
    """Return the probability of |1> on `qubit` at each `dt` of the window, shape (2, duration).

    The row is its initial bit. Decoupling pulses flip a hidden qubit. An accessible qubit keeps
    its outcome until its first reset ends, since a reset is a measurement and a conditional X.
    """
    window_dt = compute_window_dt(step)
    if qubit in step.reservoir.hidden:
        signs = compute_toggling_frame(step.idle_instructions, qubit, scheduler, window_dt)
        return np.array([1 - signs, 1 + signs]) / 2
    excitation = np.outer([0.0, 1.0], np.ones(window_dt))
    if step.reset_count:
        names = scheduler.device.measure_reset_instructions
        padding_dt = step.padding_dt if len(names) > 1 else 0  # it follows the first instruction
        rotation_dt = window_dt - step.readout_duration_dt
        reset_dt = rotation_dt + scheduler.sum_durations_dt(names, qubit) + padding_dt
        errors = compute_reset_errors(scheduler.device, scheduler.physical[qubit])
        excitation[:, reset_dt:] = np.reshape(errors, (2, 1))
    return excitation
