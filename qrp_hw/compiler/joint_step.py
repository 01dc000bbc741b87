"""Join parallel steps into one step that includes the ZZ coupling between them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import DensityMatrix

from qrp_hw.compiler.compiled_step import Gates, Step
from qrp_hw.compiler.crosstalk import Coupler
from qrp_hw.compiler.scheduling import Scheduler
from qrp_hw.compiler.step_timeline import get_step_timeline
from qrp_hw.devices.calibration import Calibration
from qrp_hw.devices.noise_channels import CouplingPhase
from qrp_hw.reservoirs.gates import Gate
from qrp_hw.reservoirs.inputs import ClassicalInputs, Inputs
from qrp_hw.reservoirs.reservoir import Reservoir


def can_join(step: Step) -> bool:
    """Return whether `join_steps` supports `step`."""
    reservoir = step.reservoir
    has_dynamic_gate = any(gate.is_dynamic for gate in step.body)
    has_several_nodes = reservoir.virtual_nodes > 1
    return not (has_dynamic_gate or has_several_nodes or reservoir.feedback or step.preparations)


def join_steps(
    steps: Sequence[Step],
    indices: Sequence[int],
    couplers: Iterable[Coupler],
    device: Calibration,
    inputs: Inputs,
) -> Step:
    """Return one step for the parallel `steps` at `indices`, with the dynamic part of their ZZ.

    Its qubits are those of each step in turn. Its reservoir has the accessible qubits, the input
    channels and the initial state, and no gates.

    Args:
        steps: All parallel steps, with their static crosstalk.
        indices: The indices of the steps to join. Each must satisfy `can_join`.
        couplers: The couplers between `steps`. Those to any other step are ignored.
        device: The calibration that `steps` were compiled for.
        inputs: Classical inputs, which determine the column of each input channel.
    """
    members = [steps[index] for index in indices]
    qubit_counts = [step.reservoir.n_qubits for step in members]
    offsets = list(accumulate(qubit_counts[:-1], initial=0))
    offsets_by_index = dict(zip(indices, offsets, strict=True))
    reservoirs = [step.reservoir for step in members]
    channels = _create_channels(reservoirs, inputs)

    def join_gates(get_gates: Callable[[Step], Gates]) -> Gates:
        """Return the gates that `get_gates` selects from each step, on the joint qubits."""
        pairs = zip(members, offsets, strict=True)
        return tuple(
            gate for step, offset in pairs for gate in _shift_qubits(get_gates(step), offset)
        )

    def join_by_qubit[T](get_values: Callable[[Step], Iterable[tuple[int, T]]]) -> dict[int, T]:
        """Return the `(qubit, value)` items that `get_values` selects, keyed by joint qubit."""
        pairs = zip(members, offsets, strict=True)
        return {offset + q: value for step, offset in pairs for q, value in get_values(step)}

    timed_gates: list[tuple[float, Gate]] = []
    basis_rotations = {}
    for step, offset in zip(members, offsets, strict=True):
        step_channels = [channels[index] for index in inputs.list_channel_columns(step.reservoir)]
        substitutions = dict(zip(step.reservoir.channels, step_channels, strict=True))
        body = _shift_qubits(
            (gate.substitute_parameters(substitutions) for gate in step.body), offset
        )
        timed_gates += zip(_list_gate_times_dt(step, device), body, strict=True)
        for (qubit, label), gates in step.basis_rotations.items():
            basis_rotations[offset + qubit, label] = _shift_qubits(gates, offset)
    window_couplings = []
    for coupler in couplers:
        source, target = coupler.source, coupler.target
        if source.step_index in offsets_by_index and target.step_index in offsets_by_index:
            pair = tuple(offsets_by_index[end.step_index] + end.qubit for end in (source, target))
            timed_gates += [(time, Gate(item, pair)) for time, item in _iterate_phases(coupler)]
            if coupler.window_angle:
                window_couplings.append(Gate(_build_phase(coupler.window_angle, 0.5, 0.5), pair))
    timed_gates.sort(key=lambda item: item[0])
    return replace(
        members[0],
        reservoir=_join_reservoirs(reservoirs, offsets, list(channels.values())),
        body=tuple(gate for _, gate in timed_gates),
        basis_rotations=basis_rotations,
        post_reset_noise=join_gates(lambda step: step.post_reset_noise),
        idle_instructions=join_gates(lambda step: step.idle_instructions),
        idle_couplings=(*join_gates(lambda step: step.idle_couplings), *window_couplings),
        readout_errors=join_by_qubit(lambda step: step.readout_errors.items()),
        reset_errors=join_by_qubit(lambda step: step.reset_errors.items()),
        reset_memory=join_by_qubit(lambda step: step.reset_memory.items()),
        physical=tuple(qubit for step in members for qubit in step.physical or ()),
    )


def _join_reservoirs(
    reservoirs: Sequence[Reservoir], offsets: Sequence[int], channels: Sequence[Parameter]
) -> Reservoir:
    """Return a reservoir without gates, whose qubits from `offsets[k]` are `reservoirs[k]`."""
    accessible = [
        offset + qubit
        for reservoir, offset in zip(reservoirs, offsets, strict=True)
        for qubit in reservoir.accessible
    ]
    initial_state = None
    if any(reservoir.initial_state is not None for reservoir in reservoirs):
        states = [
            reservoir.initial_density_matrix
            or DensityMatrix.from_int(0, 2 ** len(reservoir.hidden))
            for reservoir in reservoirs
            if reservoir.hidden
        ]
        initial_state = reduce(DensityMatrix.expand, states)
    return Reservoir(
        QuantumCircuit(sum(reservoir.n_qubits for reservoir in reservoirs)),
        accessible,
        channels=channels,
        initial_state=initial_state,
    )


def _create_channels(reservoirs: Sequence[Reservoir], inputs: Inputs) -> dict[int, Parameter]:
    """Return a parameter for each column of `inputs` that `reservoirs` use, keyed by its index."""
    assert isinstance(inputs, ClassicalInputs)
    names = inputs.columns or [f"column{index}" for index in range(inputs.values.shape[1])]
    indices = {index for item in reservoirs for index in inputs.list_channel_columns(item)}
    return {index: Parameter(names[index]) for index in sorted(indices)}


def _shift_qubits(gates: Iterable[Gate], offset: int) -> Gates:
    """Return `gates` with `offset` added to each qubit index."""
    if not offset:
        return tuple(gates)
    return tuple([Gate(gate.operation, tuple([offset + q for q in gate.qubits])) for gate in gates])


def _list_gate_times_dt(step: Step, device: Calibration) -> list[float]:
    """Return, for each gate of the body, the time of the last pulse that it must not precede."""
    timeline = get_step_timeline(step, Scheduler(device, step.physical or ()))
    qubit_times_dt = [-np.inf] * step.reservoir.n_qubits
    times_dt = []
    for index, gate in enumerate(step.body):
        time_dt = max([qubit_times_dt[qubit] for qubit in gate.qubits])
        time_dt = max(time_dt, timeline.pulse_times_dt.get(index, time_dt))
        times_dt.append(time_dt)
        for qubit in gate.qubits:
            qubit_times_dt[qubit] = time_dt
    return times_dt


def _iterate_phases(coupler: Coupler) -> Iterator[tuple[float, CouplingPhase]]:
    """Yield the dynamic part of `coupler` for each two overlapping segments, and its time."""
    source, target = coupler.source.segments, coupler.target.segments
    for row, column in np.argwhere(coupler.body_angles).tolist():
        excitations = (source.excitations[row], target.excitations[column])
        if any(excitations):  # two reset qubits gain only a global phase
            start_dt = max(source.edges_dt[row], target.edges_dt[column])
            stop_dt = min(source.edges_dt[row + 1], target.edges_dt[column + 1])
            phase = _build_phase(coupler.body_angles[row, column], *excitations)
            yield (start_dt + stop_dt) / 2, phase


def _build_phase(angle: float, first_mean: float, second_mean: float) -> CouplingPhase:
    """Return the phase `angle * (n - first_mean) * (m - second_mean)` of the excitations n, m."""
    phases = angle * np.outer([-second_mean, 1 - second_mean], [-first_mean, 1 - first_mean])
    return CouplingPhase(tuple(phases.ravel().tolist()))
