"""Exact features of a program under other noise values than those of its own calibration."""

from dataclasses import replace

import numpy as np

from qrp_hw.backends.coarse_simulator import build_coarse_simulator
from qrp_hw.backends.simulator import Simulator
from qrp_hw.devices.calibration import Calibration
from qrp_hw.estimation.features import Features
from qrp_hw.estimation.mitigated_estimator import compute_exact_values
from qrp_hw.exceptions import InputError
from qrp_hw.programs.program import Program
from qrp_hw.programs.recompilation import recompile_program
from qrp_hw.statistics.regression_utils import require_sampled_features
from qrp_hw.utils.array_types import BoolArray, FloatArray, IntArray

_FIRST_DRAW_SEED = 1_000_000  # far from the seeds that users pass to `Calibration.redraw`


def select_measured_rows(features: Features) -> tuple[FloatArray, BoolArray]:
    """Return the unmitigated values of the rows that have shots, and those rows in the program.

    The values have shape (rows with shots, features), and the mask has shape (program rows,).

    Raises:
        InputError: If the features are exact, if their run had no device, or if their labels
            differ from the run's original observables.
    """
    require_sampled_features(features)
    program = features.program
    if program.device is None:
        raise InputError(
            "This run had no device, so it has no calibration to compare or fit. Use a run on IBM, "
            "or on a simulator with a Calibration."
        )
    if features.labels != list(program.layout.labels):
        raise InputError("Use the observables that the run was made for.")
    values = features.raw.values.reshape(-1, *features.values.shape[-2:])
    has_shots = np.isfinite(values).all(axis=2)
    row_mask = np.pad(has_shots, ((0, 0), (0, program.inputs.steps - values.shape[1])))
    return values[has_shots], row_mask.ravel()


def list_reservoir_columns(program: Program) -> list[IntArray]:
    """Return the feature indices of each reservoir of `program`."""
    layout = program.layout
    columns: list[set[int]] = [set() for _ in range(layout.n_reservoirs)]
    for reservoir_index, step_columns in zip(layout.reservoir_indices, layout.columns, strict=True):
        columns[reservoir_index].update(step_columns.tolist())
    return [np.array(sorted(indices)) for indices in columns]


def compute_shot_variance(values: FloatArray, shots: IntArray) -> FloatArray:
    """Return the variance of estimates of the Pauli expectation `values`, from `shots` each."""
    return (1 - values**2).clip(1 / shots) / shots


def simulate_raw_values(
    program: Program, device: Calibration | None = None, backend: Simulator | None = None
) -> FloatArray:
    """Return the exact features without readout correction or extrapolation, by program row.

    `device` replaces the noise values of `program.device`. The default `backend` is
    `Simulator()`. The shape is (rows, features).
    """
    raw = program.mitigation.raw
    if device is not None:
        if raw.instance_count == program.mitigation.instance_count:
            program = replace(program, mitigation=raw)  # the other noise scales are not compiled
        program = recompile_program(program, device)
    return compute_exact_values(program, backend or Simulator(), raw)


def simulate_draws(
    program: Program, draw_count: int, backend: Simulator | None = None
) -> FloatArray:
    """Return `simulate_raw_values` for `draw_count` draws of the device's assumed values.

    The shape is (draws, rows, features). The first draw is the program's own calibration, and it
    is the only one if no value is assumed. If a reservoir needs clusters, the other draws are the
    first plus the change that the smallest clusters give for their values. The default `backend`
    is `Simulator()`.
    """
    backend = backend or Simulator()
    own_values = simulate_raw_values(program, backend=backend)
    device = program.device
    if device is None or not device.has_assumed_values:
        return own_values[None]
    draws = np.empty((draw_count, *own_values.shape))
    draws[0] = own_values
    coarse_backend = build_coarse_simulator(program, backend)
    for index in range(1, draw_count):
        redrawn_device = device.redraw(_FIRST_DRAW_SEED + index)
        draws[index] = simulate_raw_values(program, redrawn_device, coarse_backend or backend)
    if coarse_backend is not None:
        draws[1:] += own_values - simulate_raw_values(program, backend=coarse_backend)
    return draws
