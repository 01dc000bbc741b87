"""`fit_calibration`: fit a device's noise values to the features of one of its runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from qrp_hw.devices.calibration import Calibration
from qrp_hw.devices.measured_values import ValueKey, record_measurement, set_values
from qrp_hw.estimation.features import Features
from qrp_hw.estimation.mitigated_estimator import MitigatedEstimator
from qrp_hw.exceptions import InputError
from qrp_hw.execution.characterization import fit_solver
from qrp_hw.execution.characterization.fit_parameters import (
    Parameter,
    iterate_values,
    list_parameters,
)
from qrp_hw.execution.run_handle import Run
from qrp_hw.statistics.noise_ensemble import (
    compute_shot_variance,
    list_reservoir_columns,
    select_measured_rows,
    simulate_raw_values,
)
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.origins import get_origin_name
from qrp_hw.utils.path_types import StrPath

MIN_FIT_ROWS = 200
_HELD_OUT_FRACTION = 0.25
# The features are periodic in the phase per step, so the fit starts from the best of many phases.
_START_COUNT = 32
_START_RANGE = 5.0  # in standard deviations of the detuning's prior
_MAX_WEIGHTED_VALUE = 0.97  # the shot variance is too uncertain for a value closer to ±1


@dataclass(frozen=True, eq=False, repr=False)
class CalibrationFit:
    """The result of `fit_calibration`.

    A misfit is the root mean square difference between measured and simulated features on the
    held-out rows, in units of shot noise. 1 means agreement.

    Attributes:
        calibration: The run's calibration, with the values that the run determines as measured.
        stderr: The standard error of each such value, keyed by its physical qubits and its name.
            That of `t2_idle` is relative.
        initial_misfit: The misfit of the run's own calibration.
        misfit: The misfit of `calibration`.
        fitted_row_count: The number of leading rows that were fitted.
        held_out_row_count: The number of later rows, which were not.
    """

    calibration: Calibration
    stderr: dict[tuple[tuple[int, ...], str], float]
    initial_misfit: float
    misfit: float
    fitted_row_count: int
    held_out_row_count: int

    def __repr__(self) -> str:
        counts = Counter(name for _, name in self.stderr)
        names = ", ".join(f"{name} ({count})" for name, count in counts.items())
        return (
            f"{self.fitted_row_count:,} rows determine these parameters (with the number of values "
            f"of each): {names or 'none'}. On {self.held_out_row_count:,} held-out rows, the "
            f"simulation differs from the run by {self.misfit:.2f} times the shot noise, compared "
            f"with {self.initial_misfit:.2f} before the fit."
        )


class _FitModel:
    """A run's measured rows, and their simulation as a function of each reservoir's parameters."""

    def __init__(self, features: Features) -> None:
        """Select the rows and the parameters, or raise `InputError` if the rows are too few."""
        self.measured, self.row_mask = select_measured_rows(features)
        if len(self.measured) < MIN_FIT_ROWS:
            raise InputError(
                f"A fit needs {MIN_FIT_ROWS} rows, and this run has {len(self.measured)}. Extend "
                "the run, or measure the device with qrp-hw calibrate --measure."
            )
        # Each reservoir is a separate problem, so its values must not depend on another's state.
        self.program = replace(features.program, has_dynamic_crosstalk=False)
        self.device = self.program.costs.device
        self.fitted_row_count = round((1 - _HELD_OUT_FRACTION) * len(self.measured))
        self.columns = list_reservoir_columns(self.program)
        self.parameters: list[list[Parameter]] = [[] for _ in self.columns]
        for step, index in zip(
            self.program.steps, self.program.layout.reservoir_indices, strict=True
        ):
            self.parameters[index] += list_parameters(step, self.device)
        assert features.raw.counts is not None
        self.initial_values = simulate_raw_values(self.program)[self.row_mask]
        weighted_values = self.initial_values.clip(-_MAX_WEIGHTED_VALUE, _MAX_WEIGHTED_VALUE)
        self.shots = features.raw.counts
        self.shot_std = np.sqrt(compute_shot_variance(weighted_values, self.shots))

    def simulate_rows(self, device: Calibration) -> FloatArray:
        """Return the exact values of the measured rows under `device`."""
        return simulate_raw_values(self.program, device)[self.row_mask]

    def compute_residuals(self, points: Sequence[FloatArray]) -> list[FloatArray]:
        """Return each reservoir's errors on the fitted rows, as a `fit_solver.ResidualFunction`."""
        pairs = zip(chain(*self.parameters), chain(*points), strict=True)
        assignments = ((item, item.mean + item.std * offset) for item, offset in pairs)
        values = dict(iterate_values(self.device, assignments))
        simulated = self.simulate_rows(set_values(self.device, values, "measured"))
        residuals = ((simulated - self.measured) / self.shot_std)[: self.fitted_row_count]
        return [residuals[:, columns].ravel() for columns in self.columns]

    def compute_held_out_misfit(self, simulated: FloatArray) -> float:
        """Return the root mean square error of `simulated` on the held-out rows, in shot noise."""
        squares = (simulated - self.measured) ** 2 / compute_shot_variance(simulated, self.shots)
        return float(np.sqrt(squares[self.fitted_row_count :].mean()))


def fit_calibration(run: Features | Run | StrPath) -> CalibrationFit:
    """Fit the noise of the qubits that a run used to the run's own features.

    It adjusts detunings, measurement or echo phases, dephasing, reset and readout errors and any
    assumed ZZ couplings, with the assumed distributions as priors. The last quarter of the rows is
    held out. Only a value that the other rows determine is marked as measured. If they determine
    only a qubit's total frequency shift, all of that becomes its detuning.

    Args:
        run: A run on a device or on a simulator with a `Calibration`: its sampled features, its
            handle or its directory.

    Returns:
        The fitted calibration, and its error on the held-out rows.

    Raises:
        InputError: If the run had no device, no shots or fewer than 200 rows, or has copies and is
            not stored.
    """
    features = _load_features(run).paulis
    if features.program.device is not None:
        features.program.device.require_timing()
    model = _FitModel(features)
    problems = _start_problems(model)
    fit_solver.minimize_problems(problems, model.compute_residuals)

    assumed: list[tuple[Parameter, float]] = []
    measured: list[tuple[Parameter, float]] = []
    stderr: dict[ValueKey, float] = {}
    for parameters, problem in zip(model.parameters, problems, strict=True):
        for parameter, (value, error) in _summarize_posterior(parameters, problem).items():
            if error <= parameter.max_stderr:
                measured.append((parameter, value))
                stderr[parameter.qubits, parameter.name] = error
            else:
                assumed.append((parameter, value))
    device = set_values(model.device, dict(iterate_values(model.device, assumed)), "assumed")
    measured_values = dict(iterate_values(model.device, measured))
    simulated = model.simulate_rows(set_values(device, measured_values, "measured"))
    source = get_origin_name(features.measured)
    calibration = record_measurement(
        device,
        measured_values,
        origin_note=f"fitted to {model.fitted_row_count} {source} rows",
        is_simulated=not features.measured,
        layouts=[step.physical or () for step in model.program.steps],
    )
    return CalibrationFit(
        calibration,
        stderr,
        model.compute_held_out_misfit(model.initial_values),
        model.compute_held_out_misfit(simulated),
        model.fitted_row_count,
        len(model.measured) - model.fitted_row_count,
    )


def _load_features(run: Features | Run | StrPath) -> Features:
    """Return the features of `run`, with separate columns for each copy of a reservoir."""
    if isinstance(run, Features):
        if run.program.layout.copies == 1:
            return run
        if run.folder is None:
            raise InputError(
                "These features are means over copies, and a fit needs each copy's shots. Repeat "
                "the run with a store."
            )
        run = run.folder
    handle = run if isinstance(run, Run) else Run.load(run)
    features = handle.features()
    program = features.program
    if program.layout.copies == 1:
        return features
    sizes = [len(columns) for columns in program.layout.columns]
    layout = replace(
        program.layout,
        reservoir_indices=tuple(range(len(sizes))),
        columns=tuple(np.split(np.arange(sum(sizes)), np.cumsum(sizes[:-1]))),
        labels=tuple(chain(*(item.labels for item in program.layout.observables))),
        copies=1,
    )
    program = replace(program, layout=layout)
    estimator = MitigatedEstimator.from_program(program, lambda _: handle.records())
    values, stderr = estimator.compute_estimates(program.mitigation.raw).raw
    separated = Features.from_program(program, values, stderr, features.backend, features.seed)
    return replace(separated, measured=features.measured)


def _start_problems(model: _FitModel) -> list[fit_solver.Problem]:
    """Return each reservoir's problem, at the best of the prior mean and many sets of detunings."""
    from scipy.stats import qmc

    origins = [np.zeros(len(parameters)) for parameters in model.parameters]
    problems = []
    for parameters, origin, residuals in zip(
        model.parameters, origins, model.compute_residuals(origins), strict=True
    ):
        bounds = [(np.array(item.bounds) - item.mean) / item.std for item in parameters]
        lower, upper = np.transpose(bounds)
        problems.append(fit_solver.Problem(lower, upper, origin, residuals))

    # Without decoupling, a hidden qubit's detuning directly precedes its measurement phase.
    masks = [
        np.roll([item.name == "measurement_phase" for item in parameters], -1)
        for parameters in model.parameters
    ]
    dimension = max(mask.sum() for mask in masks)
    if dimension:
        design = qmc.LatinHypercube(dimension, scramble=False, rng=0).random(_START_COUNT)
        for sample in _START_RANGE * (2 * design - 1):
            points = [np.zeros(len(mask)) for mask in masks]
            for point, mask in zip(points, masks, strict=True):
                point[mask] = sample[: mask.sum()]
            fit_solver.try_points(problems, points, model.compute_residuals)
    return problems


def _summarize_posterior(
    parameters: Sequence[Parameter], problem: fit_solver.Problem
) -> dict[Parameter, tuple[float, float]]:
    """Return the value and standard error of each of one reservoir's `parameters` that changes.

    A known value that the data do not determine is omitted, and the others are conditioned on it.
    An assumed measurement phase that the data do not separate from its detuning is set to 0, if
    that determines the detuning. Otherwise a later draw would add to the measured total shift.
    """
    means = np.array([item.mean for item in parameters])
    stds = np.array([item.std for item in parameters])
    max_variances = np.array([item.max_stderr for item in parameters]) ** 2
    values = means + stds * problem.point
    covariance = problem.compute_covariance() * np.outer(stds, stds)
    is_determined = covariance.diagonal() <= max_variances

    kept_indices = []
    for index, parameter in enumerate(parameters):
        if not (parameter.is_assumed or is_determined[index]):
            values, covariance = _condition(values, covariance, index, parameter.mean)
        else:
            kept_indices.append(index)
    for index, parameter in enumerate(parameters):
        if parameter.name == "measurement_phase" and parameter.is_assumed:
            is_precise = covariance.diagonal() <= max_variances
            new_values, new_covariance = _condition(values, covariance, index, 0.0)
            has_precise_shift = new_covariance[index - 1, index - 1] <= max_variances[index - 1]
            if has_precise_shift and not is_precise[index - 1 : index + 1].all():
                values, covariance = new_values, new_covariance
    errors = np.sqrt(covariance.diagonal().clip(0))
    return {
        parameters[index]: (float(values[index]), float(errors[index])) for index in kept_indices
    }


def _condition(
    means: FloatArray, covariance: FloatArray, index: int, value: float
) -> tuple[FloatArray, FloatArray]:
    """Return the means and covariance of a normal distribution, given `value` at `index`."""
    gains = covariance[index] / covariance[index, index]
    new_means = means + gains * (value - means[index])
    new_means[index] = value  # without rounding error
    return new_means, covariance - np.outer(gains, covariance[index])
