"""Schedule reservoirs on physical qubits as steps of one common duration, with their noise."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from qiskit.circuit import Delay

from qrp_hw.compiler.compensation import append_compensation
from qrp_hw.compiler.compiled_step import Gates, Step
from qrp_hw.compiler.dynamical_decoupling import schedule_idle_window
from qrp_hw.compiler.kept_outcomes import count_resets, remove_reset
from qrp_hw.compiler.preparation_window import (
    can_decouple_preparation,
    schedule_decoupled_preparation,
)
from qrp_hw.compiler.readout_window import (
    list_hidden_zz_rotations,
    list_idle_couplings,
    list_measurement_phases,
    list_readout_names,
)
from qrp_hw.compiler.scheduling import Scheduler
from qrp_hw.compiler.static_coupling import compute_zz_rates, insert_static_zz
from qrp_hw.compiler.translation_cache import get_native_gates
from qrp_hw.compiler.twirling_and_folding import Variant, invert_native_gate
from qrp_hw.devices.noise_channels import (
    Dephasing,
    NoisyReset,
    StateDependentReset,
    compute_reset_errors,
)
from qrp_hw.reservoirs.gates import Gate
from qrp_hw.reservoirs.inputs import Inputs
from qrp_hw.reservoirs.node_markers import join_segments, split_segments
from qrp_hw.reservoirs.reservoir import Reservoir


class MappedReservoir(NamedTuple):
    """A reservoir on physical qubits, with native gates that are not scheduled yet.

    `preparations` has the gates of each distinct circuit among the quantum inputs.
    `damping_ancillas` is that of `Step`.
    """

    reservoir: Reservoir
    scheduler: Scheduler
    body: list[Gate]
    preparations: list[list[Gate]]
    damping_ancillas: tuple[int, ...] = ()


class _StepTiming(NamedTuple):
    """The durations in `dt` of the consecutive phases of a step, equal for all reservoirs.

    `readout_dt` covers measurement and reset, and includes `padding_dt`, in which qubits only wait.
    """

    preparation_dt: int
    body_dt: int
    rotation_dt: int
    readout_dt: int
    padding_dt: int


def fold_and_schedule(
    mapped_reservoirs: Sequence[MappedReservoir], inputs: Inputs, variant: Variant, pause: float
) -> list[Step]:
    """Return one step per reservoir, folded to `variant.scale` and scheduled with equal timing.

    Folding acts on native gates, so that no later optimisation can cancel it. The readout is
    extended by `pause` seconds.
    """
    folded_reservoirs = []
    for mapped in mapped_reservoirs:
        build_fold = partial(_build_fold, mapped.scheduler)
        body = variant.fold_gates(mapped.body, build_fold)
        preparations = [variant.fold_gates(gates, build_fold) for gates in mapped.preparations]
        folded_reservoirs.append(mapped._replace(body=body, preparations=preparations))

    scheduler = mapped_reservoirs[0].scheduler
    rotations = {}
    for label, gates in variant.build_basis_rotations().items():
        native_gates = get_native_gates(gates, scheduler.device, scheduler.physical[:1])
        rotations[label] = variant.fold_gates(native_gates, partial(_build_fold, scheduler))

    timing = _compute_step_timing(folded_reservoirs, rotations, variant, pause)
    return [
        _schedule_step(mapped, rotations, timing, inputs, variant) for mapped in folded_reservoirs
    ]


def _compute_step_timing(
    mapped_reservoirs: Sequence[MappedReservoir],
    rotations: dict[str, list[Gate]],
    variant: Variant,
    pause: float,
) -> _StepTiming:
    """Return the durations of input preparation, gates, basis rotation and readout in `dt`.

    Each is the maximum over `mapped_reservoirs`, so that they run synchronously. `rotations` has
    the native basis rotations on qubit 0, keyed by Pauli label. The readout has
    `variant.reset_count` resets and a delay of at least `pause` seconds, and is stretched by
    `variant.scale` to amplify idle noise.
    """
    device = mapped_reservoirs[0].scheduler.device
    preparation_dt = body_dt = rotation_dt = readout_dt = 0
    for reservoir, scheduler, body, preparations, _ in mapped_reservoirs:
        for gates in preparations:
            preparation_dt = max(preparation_dt, scheduler.compute_critical_path_dt(gates))
        body_dt = max(body_dt, sum(_list_segment_durations_dt(body, scheduler)))
        for qubit in range(reservoir.n_qubits):
            for gates in rotations.values():
                duration_dt = scheduler.compute_critical_path_dt(move_to_qubit(gates, qubit))
                rotation_dt = max(rotation_dt, duration_dt)
        readout_names = list_readout_names(device, count_resets(reservoir, variant))
        for qubit in reservoir.accessible:
            readout_dt = max(readout_dt, scheduler.sum_durations_dt(readout_names, qubit))
    pause_dt = mapped_reservoirs[0].scheduler.round_up_to_dt(pause)
    stretched_dt = variant.scale * (readout_dt + pause_dt)
    return _StepTiming(
        preparation_dt=preparation_dt,
        body_dt=body_dt,
        rotation_dt=rotation_dt,
        readout_dt=stretched_dt,
        padding_dt=stretched_dt - readout_dt,
    )


def _schedule_step(
    mapped: MappedReservoir,
    rotations: dict[str, list[Gate]],
    timing: _StepTiming,
    inputs: Inputs,
    variant: Variant,
) -> Step:
    """Return the `Step` of one reservoir, with explicit delays and the device's noise channels.

    Args:
        mapped: The reservoir's physical qubits and its native, already folded gates.
        rotations: The native basis rotations on qubit 0, keyed by Pauli label.
        timing: The duration that delays pad each phase of the step to.
        inputs: Provides the state preparation circuit of each row, for quantum inputs.
        variant: Provides the number of resets, and may request decoupling pulses.
    """
    reservoir, scheduler, _, preparations, damping_ancillas = mapped
    device = scheduler.device
    schedule = scheduler.schedule_with_noise

    preparations_by_id = {
        circuit_id: _schedule_preparation(gates, mapped, timing.preparation_dt)
        for circuit_id, gates in zip(inputs.get_distinct_circuits(), preparations, strict=True)
    }
    reset_errors = {}
    reset_memory = {}
    reset_noise: list[Gate] = []
    readout_errors = {}
    for qubit, physical_qubit in enumerate(scheduler.physical):
        reset_errors[qubit], _ = compute_reset_errors(device, physical_qubit)
        readout_errors[qubit] = scheduler.compute_readout_errors(qubit)
    for qubit in reservoir.accessible:
        errors = compute_reset_errors(device, scheduler.physical[qubit], variant.reset_count)
        reset_errors[qubit] = errors[0]
        memory, channel = _factor_reset(*errors)
        if memory:
            reset_memory[qubit] = memory
        if reset_errors[qubit]:
            reset_noise.append(Gate(channel, (qubit,)))
    idle_dt = timing.rotation_dt + timing.readout_dt
    is_decoupled = variant.decoupled or reservoir.decoupled
    basis_rotations: dict[tuple[int, str], Gates] = {
        (qubit, label): schedule(move_to_qubit(gates, qubit), [qubit], timing.rotation_dt)
        for qubit in range(reservoir.n_qubits)
        for label, gates in rotations.items()
    }
    step = Step(
        reservoir,
        body=_schedule_body(mapped, timing, is_decoupled=is_decoupled),
        basis_rotations=basis_rotations,
        preparations=tuple(preparations_by_id.get(id(circuit)) for circuit in inputs.circuits),
        readout_errors=readout_errors,
        idle_instructions=schedule_idle_window(
            reservoir, scheduler, idle_dt, decoupled=is_decoupled
        ),
        reset_errors=reset_errors,
        physical=scheduler.physical,
        duration_dt=timing.preparation_dt + timing.body_dt + idle_dt,
        readout_duration_dt=timing.readout_dt,
        padding_dt=timing.padding_dt,
        reset_count=variant.reset_count,
        reset_memory=reset_memory,
        damping_ancillas=damping_ancillas,
        remaining_node_dt=_list_remaining_node_dt(mapped),
    )
    if not count_resets(reservoir, variant):
        step = remove_reset(step, scheduler)
        reset_noise = list(step.post_reset_noise)
    if not device.continuous_zz and reservoir.initial_state is None:
        # Stored fingerprints have these rotations at the start of a step, where |0> ignores them.
        reset_noise += list_hidden_zz_rotations(step, scheduler)
    idle_couplings = list_idle_couplings(step, scheduler)
    step = replace(step, post_reset_noise=tuple(reset_noise), idle_couplings=idle_couplings)
    return append_compensation(step, device, is_decoupled=is_decoupled)


def _schedule_preparation(gates: list[Gate], mapped: MappedReservoir, duration_dt: int) -> Gates:
    """Return the `gates` that prepare a quantum input, with their noise and ZZ coupling."""
    scheduler = mapped.scheduler
    accessible = mapped.reservoir.accessible
    pairs = [pair for pair in compute_zz_rates(scheduler) if set(pair) <= set(accessible)]
    schedule = scheduler.schedule_gates(gates, accessible, duration_dt)
    intervals = dict.fromkeys(pairs, (0, duration_dt))
    return scheduler.add_noise(insert_static_zz(schedule, scheduler, intervals, accessible))


def _schedule_body(mapped: MappedReservoir, timing: _StepTiming, *, is_decoupled: bool) -> Gates:
    """Return the hidden qubits' delay during input preparation, and the step's gates, with noise.

    With `is_decoupled`, that delay has decoupling pulses if it is long enough.
    The ZZ coupling includes the first half of the basis rotation. A quantum input is a product
    with the hidden state, so its ZZ with hidden qubits starts at the midpoint of its last pulses.
    """
    reservoir, scheduler, body, preparations, _ = mapped
    hidden_qubits = set(reservoir.hidden)
    preparation_dt = timing.preparation_dt
    if is_decoupled and can_decouple_preparation(reservoir, scheduler, preparation_dt):
        waiting = schedule_decoupled_preparation(reservoir, scheduler, preparations, preparation_dt)
        hidden_lead_dt = 0  # `waiting` has the ZZ coupling between hidden qubits
    else:
        waiting = scheduler.schedule_with_noise([], reservoir.hidden, preparation_dt)
        if any(isinstance(gate.operation, Dephasing) for gates in preparations for gate in gates):
            waiting += list_measurement_phases(scheduler, reservoir.hidden, 1)
        hidden_lead_dt = preparation_dt
    # The time before the gates in which a pair is coupled, by its number of hidden qubits. The last
    # pulses of a preparation are two `sx`, and a basis rotation is one.
    lead_dt = (0, min(preparation_dt / 2, timing.rotation_dt), hidden_lead_dt)
    start_times_dt = {
        pair: -lead_dt[len(hidden_qubits.intersection(pair))]
        for pair in compute_zz_rates(scheduler)
    }
    reset_qubits = () if preparations else reservoir.accessible
    # Each virtual node is scheduled separately, so that a circuit can end after any of them.
    segments = split_segments(body)
    durations_dt = _list_segment_durations_dt(body, scheduler)
    durations_dt[0] += timing.body_dt - sum(durations_dt)
    schedules = []
    for segment, duration_dt in zip(segments, durations_dt, strict=True):
        stop_dt = duration_dt + (timing.rotation_dt / 2 if segment is segments[-1] else 0)
        intervals = {pair: (start_dt, stop_dt) for pair, start_dt in start_times_dt.items()}
        schedule = scheduler.schedule_gates(segment, range(reservoir.n_qubits), duration_dt)
        schedules.append(insert_static_zz(schedule, scheduler, intervals, reset_qubits))
        start_times_dt = dict.fromkeys(start_times_dt, 0)
        reset_qubits = ()
    return waiting + scheduler.add_noise(join_segments(schedules, body))


def _list_segment_durations_dt(body: Sequence[Gate], scheduler: Scheduler) -> list[int]:
    """Return the minimum duration in `dt` of each segment of `body` between node markers."""
    return [scheduler.compute_critical_path_dt(segment) for segment in split_segments(body)]


def _list_remaining_node_dt(mapped: MappedReservoir) -> tuple[int, ...]:
    """Return `Step.remaining_node_dt`: the duration of the gates after each virtual node."""
    node_durations_dt = _list_segment_durations_dt(mapped.body, mapped.scheduler)[1:-1]
    nodes = range(len(node_durations_dt) or 1)
    return tuple(sum(node_durations_dt[node + 1 :]) for node in nodes)


def _build_fold(scheduler: Scheduler, gate: Gate) -> list[Gate]:
    """Return the gates that folding appends to `gate`: an identity with twice its noise.

    They are the inverse of `gate` and `gate` again, or a delay of twice the duration for a delay, a
    measurement or a reset. The list is empty for a virtual gate, whose duration is 0.
    """
    duration_dt = scheduler.get_duration_dt(gate)
    if not duration_dt:
        return []
    if gate.name == "delay" or gate.is_dynamic or isinstance(gate.operation, Dephasing):
        return [Gate(Delay(2 * duration_dt), gate.qubits)]
    return [*invert_native_gate(gate), gate]


def _factor_reset(
    error_from_0: float, error_from_1: float
) -> tuple[float, NoisyReset | StateDependentReset]:
    """Return the `Step.reset_memory` and the channel after it that give a reset these errors."""
    difference = error_from_1 - error_from_0
    if difference > 0:
        return difference / (1 - error_from_0), StateDependentReset(error_from_0, 1.0)
    if difference < 0:
        return -difference / error_from_0, StateDependentReset(error_from_0, 0.0)
    return 0.0, NoisyReset(error_from_0)


def move_to_qubit(gates: Sequence[Gate], qubit: int) -> list[Gate]:
    """Return the operations of the one-qubit `gates`, applied to `qubit`."""
    return [Gate(gate.operation, (qubit,)) for gate in gates]
