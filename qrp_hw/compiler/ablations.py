"""Controls: ablations of a compiled step that keep its physical qubits and its timing."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from qiskit.circuit import Delay

from qrp_hw.compiler.axis_dephasing import StepAxes, compute_rotation_dt, dephase_along_axes
from qrp_hw.compiler.compiled_step import Step
from qrp_hw.compiler.kept_outcomes import remove_reset
from qrp_hw.compiler.readout_window import (
    compute_window_dt,
    list_hidden_names,
    list_idle_couplings,
    list_readout_names,
)
from qrp_hw.compiler.scheduling import Scheduler
from qrp_hw.devices.calibration import Calibration
from qrp_hw.devices.noise_channels import (
    CouplingPhase,
    Depolarizing,
    NoisyReset,
    Relaxation,
    StateDependentReset,
    compute_reset_errors,
)
from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.dynamic_operations import (
    Conditional,
    flatten_conditionals,
    rewrite_branches,
)
from qrp_hw.reservoirs.gates import Gate
from qrp_hw.reservoirs.reservoir import Reservoir

# The name and display label of each control. Seeds depend on this order.
# Each control's description in the score table, which has room for 23 characters.
CONTROLS = {
    "no_memory": "hidden qubits reset",
    "no_reset": "no qubit is reset",
    "no_entangling": "no multi-qubit gates",
    "dephased": "memory dephased in Z",
    "best_basis": "dephased in best basis",
}
# The controls that reset or measure the hidden qubits, which then have no idle time to decouple.
HIDDEN_READOUT_CONTROLS = ("no_memory", "dephased", "best_basis")


def apply_control(
    steps: Sequence[Step], control: str, device: Calibration | None, axes: Sequence[StepAxes] = ()
) -> list[Step]:
    """Return the ablation that `control`, a key of `CONTROLS`, names, of parallel `steps`.

    "no_memory" resets the hidden qubits in every step, and "dephased" measures them in Z.
    "best_basis" measures them along `axes`, which has an item for each step. "no_reset" omits the
    reset of the accessible qubits. "no_entangling" omits all multi-qubit gates.
    `device` is the calibration that `steps` were compiled for, if any. If an instruction of the
    control is slower than the readout on some qubit, all steps are extended equally.
    """
    ablated_steps = []
    extension_dt = 0
    for index, step in enumerate(steps):
        scheduler = Scheduler(device, step.physical) if device and step.physical else None
        step_axes = axes[index] if control == "best_basis" else ()
        ablated_steps.append(_ablate_step(step, control, scheduler, step_axes))
        if scheduler:
            overrun_dt = _compute_overrun_dt(ablated_steps[-1], control, scheduler)
            extension_dt = max(extension_dt, overrun_dt)
    return [
        replace(
            step,
            duration_dt=step.duration_dt + extension_dt,
            readout_duration_dt=step.readout_duration_dt + extension_dt,
            extension_dt=extension_dt,
        )
        for step in ablated_steps
    ]


def _ablate_step(step: Step, control: str, scheduler: Scheduler | None, axes: StepAxes) -> Step:
    """Return `step` with the gates and noise of `control`. `scheduler` is None without a device."""
    if control == "no_memory":
        return _reset_hidden_qubits(step, scheduler)
    if control in ("dephased", "best_basis"):
        return dephase_along_axes(step, axes, scheduler)
    if control == "no_reset":
        return _remove_reset(step, scheduler)
    return _remove_entangling_gates(step, scheduler)


def _compute_overrun_dt(step: Step, control: str, scheduler: Scheduler) -> int:
    """Return the time in `dt` by which the instructions of `control` outlast `step`, or 0."""
    overruns_dt = [0]
    readout_names = list_readout_names(scheduler.device, step.reset_count)
    for qubit in step.reservoir.accessible:
        readout_dt = scheduler.sum_durations_dt(readout_names, qubit)
        overruns_dt.append(readout_dt - step.readout_duration_dt)
    for qubit in step.reservoir.hidden:
        names = list_hidden_names(scheduler, qubit, control)
        busy_dt = scheduler.sum_durations_dt(names, qubit)
        busy_dt += compute_rotation_dt(step, qubit, scheduler)
        overruns_dt.append(busy_dt - compute_window_dt(step))
    return max(overruns_dt)


def _reset_hidden_qubits(step: Step, scheduler: Scheduler | None) -> Step:
    """Return `step` with a reset of each hidden qubit, which may depend on its state on a device.

    Such a reset would retain part of the initial state, so the reservoir then starts in |0>.
    """
    reservoir = step.reservoir
    resets = []
    for qubit in reservoir.hidden:
        error_from_0 = error_from_1 = step.reset_errors.get(qubit, 0.0)
        if scheduler:
            _, error_from_1 = compute_reset_errors(scheduler.device, scheduler.physical[qubit])
        if error_from_1 == error_from_0:
            resets.append(Gate(NoisyReset(error_from_0), (qubit,)))
        else:
            resets.append(Gate(StateDependentReset(error_from_0, error_from_1), (qubit,)))
    has_memory = any(isinstance(gate.operation, StateDependentReset) for gate in resets)
    if has_memory and reservoir.initial_state is not None:
        reservoir = reservoir.replace(initial_state=None, decoupled=False)
    post_reset_noise = (*resets, *step.post_reset_noise)
    return replace(step, reservoir=reservoir, post_reset_noise=post_reset_noise, idle_couplings=())


def _remove_entangling_gates(step: Step, scheduler: Scheduler | None) -> Step:
    """Return `step` without its multi-qubit gates and their multi-qubit noise channels.

    `scheduler` is None without a device. On a device, delays of equal duration replace the gates.
    With `continuous_zz` they have the noise of any delay, and the static ZZ coupling remains.
    Otherwise they keep only the relaxation of the gates. Conditionals keep their one-qubit gates,
    and a damping keeps the gates on its ancilla.

    Raises:
        InputError: Swaps move other states through the ancilla of a damping.
    """
    ancillas = set(step.damping_ancillas)
    damping_pairs = _find_pairs(step.reservoir.list_gates(), ancillas)
    if not _find_pairs(step.body, ancillas) <= damping_pairs:
        raise InputError(
            'The control "no_entangling" would remove the damping of this reservoir, since swaps '
            "route it to its ancilla. Omit that control, or damp fewer qubits."
        )
    return replace(step, body=tuple(_uncouple_gates(step.body, scheduler, ancillas)))


def _find_pairs(gates: Iterable[Gate], qubits: set[int]) -> set[frozenset[int]]:
    """Return the qubit pairs of those two-qubit `gates` that act on one of `qubits`."""
    return {
        frozenset(gate.qubits)
        for gate in flatten_conditionals(gates)
        if len(gate.qubits) == 2 and gate.name not in ("barrier", "noise")
        if qubits.intersection(gate.qubits)
    }


def _uncouple_gates(
    gates: Iterable[Gate], scheduler: Scheduler | None, ancillas: set[int]
) -> list[Gate]:
    """Return `gates` as `_remove_entangling_gates` describes, keeping those on `ancillas`."""
    body: list[Gate] = []
    is_noise_replaced = False
    for gate in gates:
        if is_noise_replaced and isinstance(gate.operation, Depolarizing | Relaxation):
            continue
        is_noise_replaced = False
        is_entangling = len(gate.qubits) > 1 and gate.name != "barrier"
        is_damping = not ancillas.isdisjoint(gate.qubits)
        if isinstance(gate.operation, Conditional):
            body += rewrite_branches(gate, lambda part: _uncouple_gates(part, scheduler, ancillas))
        elif not is_entangling or is_damping or isinstance(gate.operation, CouplingPhase):
            body.append(gate)
        elif scheduler and gate.name != "noise":
            duration_dt = scheduler.get_duration_dt(gate)
            delays = [Gate(Delay(duration_dt), (qubit,)) for qubit in gate.qubits]
            is_noise_replaced = scheduler.device.continuous_zz
            body += scheduler.add_noise(delays) if is_noise_replaced else delays
    return body


def _remove_reset(step: Step, scheduler: Scheduler | None) -> Step:
    """Return `step` without its reset, and with its timing. `scheduler` is that of any device."""
    step = remove_reset(step, scheduler)
    if scheduler is None:
        return step
    return replace(step, idle_couplings=list_idle_couplings(step, scheduler))


def prepare_reservoir(reservoir: Reservoir, control: str | None) -> Reservoir:
    """Return the reservoir to compile before `apply_control` applies `control` to its step.

    Hidden qubits that are reset or measured get no decoupling. "no_memory" also removes the other
    kinds of memory: it resets the accessible qubits, and sets the feedback to 0.
    """
    if control in HIDDEN_READOUT_CONTROLS:
        reservoir = reservoir.with_decoupling(enabled=False)
    if control != "no_memory" or (reservoir.reset and not reservoir.feedback):
        return reservoir
    zeros = dict.fromkeys(reservoir.feedback, 0.0)
    return reservoir.replace(
        step=reservoir.step.assign_parameters(zeros, strict=False),
        encoding=reservoir.encoding.assign_parameters(zeros, strict=False),
        reset=True,
        feedback=None,
    )
