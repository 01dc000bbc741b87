"""Measure each hidden qubit along an axis of the Bloch sphere, for the dephasing controls."""

from collections.abc import Sequence
from dataclasses import replace

from qiskit.circuit.library import RYGate, RZGate

from qrp_hw.compiler.compiled_step import Gates, Step
from qrp_hw.compiler.scheduling import Scheduler
from qrp_hw.compiler.translation import translate_to_native
from qrp_hw.devices.noise_channels import Dephasing, Relaxation
from qrp_hw.reservoirs.gates import Gate

type Axis = tuple[float, float]  # the polar and the azimuthal angle, in radians
type StepAxes = tuple[Axis, ...]  # in the order of `Reservoir.hidden`

Z_AXIS: Axis = (0.0, 0.0)


def build_axis_rotations(axis: Axis, qubit: int) -> tuple[Gates, Gates]:
    """Return the gates that rotate `axis` of `qubit` to Z, and the gates that rotate it back."""
    polar, azimuth = axis
    if not polar:
        return (), ()
    to_z = (Gate(RZGate(-azimuth), (qubit,)), Gate(RYGate(-polar), (qubit,)))
    from_z = (Gate(RYGate(polar), (qubit,)), Gate(RZGate(azimuth), (qubit,)))
    return to_z, from_z


def dephase_along_axes(step: Step, axes: Sequence[Axis], scheduler: Scheduler | None) -> Step:
    """Return `step` with each hidden qubit rotated to Z, measured and rotated back in its window.

    `axes` belongs to the first hidden qubits. The others, such as damping ancillas, have `Z_AXIS`.
    `scheduler` is None without a device. A phase does not change a measured qubit, so the step has
    no `idle_couplings`.
    """
    axis_by_qubit = dict(zip(step.reservoir.hidden, axes, strict=False))
    rotations = {}
    leading_gates: list[Gate] = []
    trailing_gates: list[Gate] = []
    for qubit in step.reservoir.hidden:
        to_z, from_z = build_axis_rotations(axis_by_qubit.get(qubit, Z_AXIS), qubit)
        if scheduler and to_z:
            to_z = _compile_rotation(to_z, scheduler)
            from_z = _compile_rotation(from_z, scheduler)
        rotations[qubit] = (to_z, from_z)
        leading_gates += to_z
        trailing_gates += [Gate(Dephasing(), (qubit,)), *from_z]
    return replace(
        step,
        idle_instructions=(*leading_gates, *step.idle_instructions, *trailing_gates),
        idle_couplings=(),
        hidden_rotations=rotations,
    )


def compute_rotation_dt(step: Step, qubit: int, scheduler: Scheduler) -> int:
    """Return the total duration in `dt` of the `hidden_rotations` of `qubit`, or 0 without any."""
    to_z, from_z = step.hidden_rotations.get(qubit, ((), ()))
    return sum(scheduler.get_duration_dt(gate) for gate in to_z + from_z if gate.name != "noise")


def _compile_rotation(gates: Gates, scheduler: Scheduler) -> Gates:
    """Return `gates` as native gates with their depolarizing errors.

    They have no relaxation, because the noise of the idle window already covers their duration.
    """
    native_gates = translate_to_native(gates, scheduler.device, scheduler.physical)
    noisy_gates = scheduler.add_noise(native_gates)
    return tuple(gate for gate in noisy_gates if not isinstance(gate.operation, Relaxation))
