"""A goodness-of-fit test of a run's features against their noisy simulation."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from qrp_hw.backends.simulation_method import SimulationMethod
from qrp_hw.backends.simulator import Simulator
from qrp_hw.backends.truncation_errors import track_truncation_errors
from qrp_hw.estimation.features import Features
from qrp_hw.exceptions import InputError
from qrp_hw.statistics.dependence import SIGNIFICANCE_LEVEL
from qrp_hw.statistics.draw_regression import DrawRegression
from qrp_hw.statistics.memory_check import estimate_memory, simulate_memory_faults
from qrp_hw.statistics.noise_ensemble import (
    compute_shot_variance,
    list_reservoir_columns,
    select_measured_rows,
    simulate_draws,
)
from qrp_hw.statistics.regression_utils import MIN_ROWS, apply_holm_correction
from qrp_hw.utils.array_types import FloatArray, IntArray

# The definitions that are printed under a table of `Fit` rows.
FIT_COLUMN_NOTES = (
    "signal kept: the slope of the run's features against their simulated values.",
    "expected: the range of that slope that shot noise and any assumed noise values explain.",
    "memory kept: that slope for the hidden qubits' part, unless that part is too small.",
    "misfit: the RMS difference from the simulation, in units of shot noise.",
    "p: the p-value of the misfit or of a memory loss. Below 0.05, the reservoir differs.",
)
_BLOCK_COUNT = 20
_DRAW_COUNT = 24
_QUANTILE_COUNT = 4000
_MIN_VARIANCE = 1e-12


class Fit(NamedTuple):
    """The comparison of one reservoir's measured features with their simulation.

    Attributes:
        reservoir: The reservoir's index.
        qubits: The reservoir's physical qubits.
        signal: The regression slope of the measured features on the simulated ones.
        misfit: The root mean square difference, in units of shot noise. 1 means agreement.
        p_value: The p-value of the null hypothesis that the difference is shot noise and the
            uncertainty of the assumed values, corrected for the number of reservoirs.
        memory: The fraction of the hidden qubits' simulated memory that the features contain, or
            None if the simulated features depend too little on those qubits.
        signal_range: The lowest and highest `signal` that shot noise and the assumed values
            explain, at three standard deviations.
    """

    reservoir: int
    qubits: list[int]
    signal: float
    misfit: float
    p_value: float
    memory: float | None = None
    signal_range: tuple[float, float] = (1.0, 1.0)


@dataclass(frozen=True, eq=False, repr=False)
class Agreement:
    """The result of `compare`.

    Attributes:
        fits: The comparison of each reservoir.
        simulated: The exact simulated values, in the shape of the features' `values`. With assumed
            values, they are the weighted mean of draws closest to the features, up to a factor.
    """

    fits: list[Fit]
    simulated: FloatArray

    @property
    def departing(self) -> list[int]:
        """The indices of the reservoirs that differ from their simulation at the 5% level."""
        return [fit.reservoir for fit in self.fits if fit.p_value < SIGNIFICANCE_LEVEL]

    def __repr__(self) -> str:
        departing = self.departing
        if not departing:
            text = (
                "Every reservoir agrees with its simulation: shot noise and the range of any "
                "assumed noise values explain its misfit."
            )
            outside_count = sum(
                not fit.signal_range[0] <= fit.signal <= fit.signal_range[1] for fit in self.fits
            )
            if outside_count:
                text += (
                    f" The signal kept is outside the expected range for {outside_count} of "
                    f"{len(self.fits)}, but by too little to raise the misfit significantly."
                )
            return text
        worst = max((self.fits[index] for index in departing), key=lambda fit: fit.misfit)
        memory_text = "" if worst.memory is None else f" and {worst.memory:.0%} of its memory"
        return (
            f"{len(departing)} of {len(self.fits)} reservoirs differ from their simulation. The "
            f"worst is number {worst.reservoir}, on the qubits {worst.qubits}: its features differ "
            f"by {worst.misfit:.2g} times the shot noise, and it keeps {worst.signal:.0%} of its "
            f"signal{memory_text}."
        )


def compare(features: Features) -> Agreement:
    """Compare a run on a device with its exact simulation under the run's initial calibration.

    Both sides are evaluated without readout correction or extrapolation. If the calibration has
    assumed values, each reservoir is compared with the closest combination of 24 draws of them, and
    differs only if it is further from that than a new draw would be. A reservoir also differs if
    its hidden qubits keep less than half of their simulated memory. The error of an approximate
    simulation does not count as a difference. A run on a `Simulator` is simulated again with its
    method and tolerance.

    Args:
        features: Sampled features of a run on a device or on a simulator with a `Calibration`.

    Returns:
        The goodness of fit of each reservoir, and the simulated values.

    Raises:
        InputError: If the features are exact or have fewer than 40 rows, if the run had no
            device, or if the labels differ from the run's original observables.
    """
    features = features.paulis
    measured, row_mask = select_measured_rows(features)
    if len(measured) < MIN_ROWS:
        raise InputError(f"A test needs {MIN_ROWS} rows, and there are {len(measured)}.")
    program = features.program
    shots = features.raw.counts
    assert shots is not None
    method = SimulationMethod.from_description(features.backend)
    backend = Simulator(method=method.name, tolerance=method.tolerance)
    with track_truncation_errors() as tracker:
        draws = simulate_draws(program, _DRAW_COUNT, backend)
    # The true error of an approximate simulation can be twice its estimate.
    truncation_variance = (2 * max(tracker.max_error, features.truncation_error)) ** 2
    faults = simulate_memory_faults(program, backend)
    simulated = np.empty(draws.shape[1:])
    fits = []
    for index, columns in enumerate(list_reservoir_columns(program)):
        observed = measured[:, columns]
        all_draws = draws[:, :, columns]
        row_draws = all_draws[:, row_mask]
        regression = DrawRegression(row_draws, shots[columns])
        weights = regression.compute_weights(observed, free_gain=True)
        simulated[:, columns] = np.tensordot(weights, all_draws, 1).clip(-1, 1)
        reference = simulated[:, columns][row_mask]
        signal = _compute_slope(observed, reference)
        signal_range = _compute_slope_range(row_draws, reference, shots[columns])
        closest = np.tensordot(regression.compute_weights(observed), row_draws, 1)
        allowed_excesses = regression.compute_leave_one_out_errors()
        truncation_excess = truncation_variance / compute_shot_variance(closest, shots[columns])
        allowed_excesses = allowed_excesses + truncation_excess.mean()
        misfit, p_value = _test_residuals(observed, closest, shots[columns], allowed_excesses)
        row_faults = faults[:, :, columns][:, row_mask]
        memory = estimate_memory(observed, row_draws, row_faults, shots[columns])
        if memory is not None:
            p_value = min(p_value, memory.p_value)
        qubits = [
            qubit
            for step, owner in zip(program.steps, program.layout.reservoir_indices, strict=True)
            for qubit in step.physical or ()
            if owner == index
        ]
        memory_fraction = None if memory is None else memory.fraction
        fits.append(Fit(index, qubits, signal, misfit, p_value, memory_fraction, signal_range))

    p_values = apply_holm_correction(np.array([fit.p_value for fit in fits])).tolist()
    corrected_fits = [fit._replace(p_value=p_values[fit.reservoir]) for fit in fits]
    simulated = simulated.reshape(-1, program.inputs.steps, simulated.shape[1])
    step_count = features.values.shape[-2]
    return Agreement(corrected_fits, simulated[:, :step_count].reshape(features.values.shape))


def _compute_slope(measured: FloatArray, simulated: FloatArray) -> float:
    """Return the common regression slope of `measured` on `simulated`, shapes (rows, features)."""
    signal = simulated - simulated.mean(axis=0)
    return float((signal * measured).sum() / max((signal**2).sum(), _MIN_VARIANCE))


def _compute_slope_range(
    draws: FloatArray, simulated: FloatArray, shots: IntArray
) -> tuple[float, float]:
    """Return the mean ± 3 standard deviations of the slope of sampled `draws` on `simulated`."""
    slopes = np.array([_compute_slope(draw, simulated) for draw in draws])
    squared_signal = (simulated - simulated.mean(axis=0)) ** 2
    power = max(squared_signal.sum(), _MIN_VARIANCE)
    shot_variance = (squared_signal * compute_shot_variance(simulated, shots)).sum() / power**2
    margin = 3 * np.sqrt(slopes.var() + shot_variance)
    return float(slopes.mean() - margin), float(slopes.mean() + margin)


def build_fit_rows(agreement: Agreement) -> list[list[str]]:
    """Return the cells of the table of fits: the headings, and then a row for each reservoir."""
    rows = [["reservoir", "qubits", "signal kept", "expected", "memory kept", "misfit", "p"]]
    for fit in agreement.fits:
        lower, upper = fit.signal_range
        rows.append(
            [
                str(fit.reservoir),
                " ".join(map(str, fit.qubits)),
                f"{fit.signal:.0%}",
                f"{lower:.0%} to {upper:.0%}",
                "not measurable" if fit.memory is None else f"{fit.memory:.0%}",
                f"{fit.misfit:.2f}",
                f"{fit.p_value:.2g}",
            ]
        )
    return rows


def _test_residuals(
    measured: FloatArray, simulated: FloatArray, shots: IntArray, allowed_excesses: FloatArray
) -> tuple[float, float]:
    """Return the `misfit` and uncorrected `p_value` of one reservoir's `Fit`.

    `measured` and `simulated` have shape (rows, features). Under the null hypothesis, their mean
    squared difference is 1 plus a new sample like `allowed_excesses`, in shot variances.
    """
    squared_z_scores = (measured - simulated) ** 2 / compute_shot_variance(simulated, shots)

    # Nearby rows come from the same shots, so the t-test uses the means of long blocks of rows.
    blocks = np.array_split(squared_z_scores, _BLOCK_COUNT)
    block_means = np.array([block.mean() for block in blocks])
    stderr = max(block_means.std(ddof=1), _MIN_VARIANCE) / np.sqrt(_BLOCK_COUNT)
    t_statistics = (block_means.mean() - 1 - _predict_quantiles(allowed_excesses)) / stderr
    p_value = special.stdtr(_BLOCK_COUNT - 1, -t_statistics).mean()
    return float(block_means.mean() ** 0.5), float(p_value)


def _predict_quantiles(samples: FloatArray) -> FloatArray:
    """Return evenly spaced quantiles of a new sample, if `samples` are log-normally distributed."""
    count = len(samples)
    if count == 1:
        return samples
    logarithms = np.log(samples.clip(_MIN_VARIANCE))
    scale = logarithms.std(ddof=1) * np.sqrt(1 + 1 / count)
    return np.exp(logarithms.mean() + scale * _compute_t_quantiles(count - 1))


@cache
def _compute_t_quantiles(degrees_of_freedom: int) -> FloatArray:
    """Return `_QUANTILE_COUNT` evenly spaced quantiles of Student's t distribution."""
    levels = (np.arange(_QUANTILE_COUNT) + 0.5) / _QUANTILE_COUNT
    return special.stdtrit(degrees_of_freedom, levels)
