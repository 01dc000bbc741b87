"""Estimate the error of simulating parallel reservoirs without the dynamic part of their crosstalk.

That part rotates a qubit by an angle that follows the state of its neighbour. Two small
reservoirs are compared with their joint simulation. Any other reservoir is simulated alone, with
and without constant rotations of the same typical size.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from qrp_hw.compiler.compiled_step import Step
from qrp_hw.compiler.crosstalk import Coupler, insert_rotations
from qrp_hw.compiler.step_digests import get_calibration_digest, load_or_compute_for_steps
from qrp_hw.devices.noise_channels import Relaxation
from qrp_hw.exceptions import InputError
from qrp_hw.programs.crosstalk_plan import CrosstalkPlan, Group, is_joinable
from qrp_hw.programs.program import Program
from qrp_hw.reservoirs.gates import Gate
from qrp_hw.reservoirs.inputs import Inputs
from qrp_hw.simulation.engine import Engine
from qrp_hw.simulation.measurements import Measurements
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.paulis import PAULI_LABELS

_PROBE_ROW_COUNT = 96
_PROBE_LEVELS = (0.1, 0.5, 0.9)
_MAX_PROBED_QUBITS = 12
_MAX_PAIR_QUBITS = 6  # probing a larger pair jointly takes about 0.1 seconds
_PURE_STATE_Z = 1 / math.sqrt(3)  # the rms of <Z> over all pure states of a qubit
_MIN_PROBED_WINDOW_ANGLE = 0.02  # radians; a weaker coupler assumes `_PURE_STATE_Z`
# For a step that is not probed: the rms change of a nearby feature per radian of rotation.
_TYPICAL_SENSITIVITY = 0.25
_Z_CODE = PAULI_LABELS.index("Z")


def estimate_pair_errors(program: Program, couplers: Sequence[Coupler]) -> dict[Group, float]:
    """Return the share of each two coupled steps in the mean squared error of the features.

    For classical inputs the estimate uses fixed probe inputs, so that it depends only on the
    compiled steps and their observables, and is cached on disk. `couplers` must be all the
    couplers between the steps of `program`.
    """
    assert program.device is not None
    inputs = _build_probe_inputs(program.inputs)
    if not inputs.is_classical:
        return _simulate_pair_errors(program, inputs, couplers)
    layout = program.layout
    key = [
        get_calibration_digest(program.device),
        [layout.get_measurements(index).content_key for index in range(len(program.steps))],
        [len(columns) for columns in layout.columns],
        inputs.values.shape[1],
        inputs.columns,
    ]

    def list_errors() -> list[tuple[Group, float]]:
        """Return each pair of steps with its error."""
        return list(_simulate_pair_errors(program, inputs, couplers).items())

    items = load_or_compute_for_steps("crosstalk errors", program.steps, key, list_errors)
    return {tuple(pair): error for pair, error in items}


def _simulate_pair_errors(
    program: Program, inputs: Inputs, couplers: Sequence[Coupler]
) -> dict[Group, float]:
    """Return `estimate_pair_errors` for the probe `inputs`, uncached."""
    error_sums = _compare_joint_pairs(program, inputs, couplers)
    incoming = defaultdict[int, list[Coupler]](list)
    for coupler in couplers:
        if coupler.step_indices not in error_sums:
            incoming[coupler.target.step_index].append(coupler)
            incoming[coupler.source.step_index].append(coupler.reverse())
    for step_index, step_couplers in incoming.items():
        shares = _estimate_step_errors(program, inputs, step_index, step_couplers)
        for coupler, share in zip(step_couplers, shares.tolist(), strict=True):
            error_sums[coupler.step_indices] += share * len(program.layout.columns[step_index])
    value_count = sum(map(len, program.layout.columns))
    return {pair: error_sum / value_count for pair, error_sum in error_sums.items()}


def _build_probe_inputs(inputs: Inputs) -> Inputs:
    """Return seeded inputs in [0, 1] with the channels of `inputs`, or `inputs` if it is quantum.

    The first half of the rows are independent. The second half holds each of a few levels, since a
    slow input can let a phase accumulate for longer.
    """
    if not inputs.is_classical:
        return inputs
    values = np.random.default_rng(0).random((_PROBE_ROW_COUNT, inputs.values.shape[1]))
    held_values = values[_PROBE_ROW_COUNT // 2 :]
    held_values[:] = np.repeat(_PROBE_LEVELS, len(held_values) // len(_PROBE_LEVELS))[:, None]
    return replace(inputs, shape=(_PROBE_ROW_COUNT,), values=values, played_lengths=None)


def _compare_joint_pairs(
    program: Program, inputs: Inputs, couplers: Sequence[Coupler]
) -> defaultdict[Group, float]:
    """Return the sum of the features' mean squared errors, for each small pair of steps."""
    pairs = sorted({coupler.step_indices for coupler in couplers})
    pairs = [pair for pair in pairs if is_joinable(program, pair, _MAX_PAIR_QUBITS)]
    step_indices = sorted({index for pair in pairs for index in pair})
    items = [(index, program.layout.get_measurements(index)) for index in step_indices]
    expansion = CrosstalkPlan(program, couplers, pairs).expand(items)
    error_sums = defaultdict[Group, float](float)
    values = []
    for step, measurements in expansion.simulations:
        step_values = _probe_step(step, inputs, measurements)
        if step_values is None:
            return error_sums
        values.append(step_values)
    for term in expansion.terms:
        error_sums[term.group] += float(np.mean(term.compute_correction(values) ** 2, axis=0).sum())
    return error_sums


def _estimate_step_errors(
    program: Program, inputs: Inputs, step_index: int, couplers: Sequence[Coupler]
) -> FloatArray:
    """Return the share of each of `couplers`, which target one step, in its mean squared error."""
    step = program.steps[step_index]
    generator = np.random.default_rng(0)
    body_angles = defaultdict[tuple[int, int], float](float)
    window_angles = defaultdict[int, float](float)
    dephasing_gates = []
    squared_angles = np.zeros(len(couplers))
    for index, coupler in enumerate(couplers):
        _, qubit, segments = coupler.target
        # An excitation deviates from 1/2 by half of <Z>. That of a reset qubit does not deviate.
        deviations = _PURE_STATE_Z * coupler.source.segments.excitations
        angles = np.linalg.norm(deviations[:, None] * coupler.body_angles, axis=0)
        angles *= (segments.excitations > 0) * generator.choice([-1, 1], len(angles))
        for gate_index, angle in zip(segments.gate_indices, angles.tolist(), strict=True):
            body_angles[gate_index, qubit] += angle
        squared_angles[index] = angles @ angles
        if coupler.window_angle and qubit in step.reservoir.hidden:
            angle = coupler.window_angle * _estimate_source_z(program, inputs, coupler) / 2
            window_angles[qubit] += generator.choice([-1, 1]) * angle
            # The random outcome of the neighbour also dephases the qubit.
            dephasing = (coupler.window_angle**2 / 4 - angle**2) / 2
            dephasing_gates.append(Gate(Relaxation(0.0, max(dephasing, 0.0)), (qubit,)))
            squared_angles[index] += angle**2 + dephasing**2
    if not squared_angles.any():
        return squared_angles
    perturbed_step = insert_rotations(step, body_angles, window_angles)
    idle_instructions = (*step.idle_instructions, *dephasing_gates)
    perturbed_step = replace(perturbed_step, idle_instructions=idle_instructions)
    measurements = program.layout.get_measurements(step_index)
    values = _probe_step(step, inputs, measurements)
    perturbed_values = _probe_step(perturbed_step, inputs, measurements)
    if values is None or perturbed_values is None:
        return squared_angles * _TYPICAL_SENSITIVITY**2 / len(step.reservoir.readout_qubits)
    squared_error = float(np.mean((perturbed_values - values) ** 2))
    return squared_error * squared_angles / squared_angles.sum()


def _estimate_source_z(program: Program, inputs: Inputs, coupler: Coupler) -> float:
    """Return the rms over `inputs` of <Z> of the source qubit of `coupler`, in the idle window."""
    if abs(coupler.window_angle) < _MIN_PROBED_WINDOW_ANGLE:
        return _PURE_STATE_Z
    step_index, qubit, _ = coupler.source
    step = program.steps[step_index]
    first_basis = program.layout.get_basis(step_index, 0)
    basis = {qubit: _Z_CODE} | {q: first_basis[q] for q in step.reservoir.accessible}
    pauli_codes = np.zeros((1, step.reservoir.n_qubits), np.uint8)
    pauli_codes[0, qubit] = basis[qubit]
    values = _probe_step(step, inputs, Measurements(pauli_codes, [basis]))
    return _PURE_STATE_Z if values is None else math.sqrt(np.mean(values**2))


def _probe_step(step: Step, inputs: Inputs, measurements: Measurements) -> FloatArray | None:
    """Return the exact values of `step` in the first rows of `inputs`.

    The result is None if `step` is too large, or has an angle that is undefined for `inputs`.
    """
    if step.reservoir.n_qubits > _MAX_PROBED_QUBITS:
        return None
    chunks = np.array([[0, 0, min(_PROBE_ROW_COUNT, inputs.get_played_lengths()[0])]])
    with suppress(InputError):
        return Engine(step, inputs, "exact").plan_values(measurements, chunks).compute()
    return None
