"""Approximate features at any shot count, from exact values and rescaled samples of shot noise."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from qrp_hw.backends.coarse_simulator import build_coarse_simulator
from qrp_hw.backends.simulator import Simulator
from qrp_hw.backends.truncation_errors import track_truncation_errors
from qrp_hw.estimation.features import Features
from qrp_hw.estimation.mitigated_estimator import compute_exact_values
from qrp_hw.execution.program_features import simulate_program
from qrp_hw.programs.program import Program
from qrp_hw.programs.recompilation import recompile_program
from qrp_hw.programs.shot_counts import divide_shots
from qrp_hw.statistics.goodness_of_fit import compare
from qrp_hw.utils.array_types import FloatArray

_SHOTS_PER_DRAW = 64
# Far from users' seeds, so that a plan's shots and assumed values are independent of its run's.
_FIRST_SEED = 2**62
_CROSSTALK_MARGIN = 8  # another draw of the assumed values may multiply the error by about 4


class _Draw(NamedTuple):
    """One simulated run, as two arrays of shape (rows, Pauli strings).

    Attributes:
        exact: The features without shot noise.
        shot_noise: The error of the run, rescaled to one shot.
    """

    exact: FloatArray
    shot_noise: FloatArray


class NoiseDraws:
    """Simulated runs whose shot noise, which scales as 1 / sqrt(shots), can be rescaled.

    The shot noise of each draw is the error of a simulated run with few shots. It therefore has the
    true covariance between observables, and between time steps, which come from the same shots.
    Each draw also has its own sample of the device's assumed values, on the same qubits and chunks.

    If a reservoir needs clusters, the draws use the smallest ones. Converged clusters are simulated
    once, with the device's own values, and every draw is shifted by the difference. The shot noise
    of all draws is then sampled from one fitted distribution, which also has those values.

    Args:
        program: A program that was compiled with shots, so that it is divided into chunks.
        backend: The simulator.
        measured: A run of the same reservoirs on the device, which corrects the simulation.

    Attributes:
        truncation_error: The estimated rms error of the converged clusters, once a draw is
            simulated. It is 0 if no reservoir needs clusters.
    """

    def __init__(
        self, program: Program, backend: Simulator, measured: Features | None = None
    ) -> None:
        """Fit the correction to `measured`, if any. Draws are simulated on first use."""
        shots_per_circuit = divide_shots(_SHOTS_PER_DRAW, program.mitigation.instance_count)
        self._exact_program = replace(program, shots_per_circuit=None)
        self._program = replace(program, shots_per_circuit=shots_per_circuit)
        if _has_negligible_crosstalk(self._program, backend):
            self._program = replace(self._program, has_dynamic_crosstalk=False)
        self.truncation_error = 0.0
        self._backend = backend
        self._coarse_backend = build_coarse_simulator(program, backend)
        self._draws: list[_Draw] = []
        self._correction = None if measured is None else _fit_to_measured_run(measured.paulis.raw)

    def simulate_draws(self, draw_count: int) -> None:
        """Simulate any of the first `draw_count` draws that are missing. Not thread-safe."""
        backend = self._coarse_backend or self._backend
        for draw_index in range(len(self._draws), draw_count):
            seed = _FIRST_SEED + draw_index
            program = self._program
            if program.device is not None and program.device.has_assumed_values:
                program = recompile_program(program, program.device.redraw(seed))
            if program is self._program:
                exact = self._nominal_values
            else:
                exact = compute_exact_values(program, backend, program.mitigation)
            if self._coarse_backend is None:
                draw = _Draw(exact, _sample_shot_noise(program, backend, seed, exact))
            else:
                shot_noise = _sample_shot_noise(self._program, backend, seed, self._nominal_values)
                draw = _Draw(exact + self._cluster_correction, shot_noise)
            self._draws.append(draw)

    @cached_property
    def _nominal_values(self) -> FloatArray:
        """The exact features with the device's own values, from the backend of the draws."""
        backend = self._coarse_backend or self._backend
        return compute_exact_values(self._program, backend, self._program.mitigation)

    @cached_property
    def _cluster_correction(self) -> FloatArray:
        """The features from converged clusters minus those from the smallest clusters."""
        program = self._exact_program  # for the tolerance of exact values
        with track_truncation_errors() as tracker:
            converged = compute_exact_values(program, self._backend, program.mitigation)
        self.truncation_error = tracker.max_error
        return converged - self._nominal_values

    def sample_features(self, shots: float, draw_index: int) -> FloatArray:
        """Return the features of draw `draw_index` at `shots` shots, which may be infinite."""
        self.simulate_draws(draw_index + 1)
        exact, shot_noise = self._draws[draw_index]
        if self._correction is not None:
            slopes, excess_std = self._correction
            mean = np.nanmean(exact, axis=0)  # padding rows are NaN
            excess = excess_std * np.random.default_rng(draw_index).standard_normal(exact.shape)
            exact = mean + slopes * (exact - mean) + excess
        return self._program.layout.apply_sums(exact + shot_noise / np.sqrt(shots))


def _has_negligible_crosstalk(program: Program, backend: Simulator) -> bool:
    """Return whether no draw of the assumed values needs joint simulations of `program`.

    Each draw can then omit the estimate of the crosstalk's error, which is slower than the draw.
    """
    max_error = backend.get_tolerance(program) / _CROSSTALK_MARGIN
    for variant_index in range(1 + len(program.variant_steps)):
        crosstalk = backend.simulation_method.plan_crosstalk(program.get_variant(variant_index))
        if crosstalk.groups or crosstalk.error > max_error:
            return False
    return True


def _sample_shot_noise(
    program: Program, backend: Simulator, seed: int, exact: FloatArray
) -> FloatArray:
    """Return the deviation of one run of `program` from its `exact` values, scaled to one shot."""
    features = simulate_program(program, backend, seed, None)
    errors = features.paulis.values.reshape(exact.shape) - exact
    return np.asarray(errors * np.sqrt(features.shots or 1))


def _fit_to_measured_run(measured: Features) -> tuple[FloatArray, FloatArray]:
    """Regress each feature of `measured` on its simulation.

    Returns:
        The slopes, and the standard deviations of the residuals that shot noise does not explain.
        Both have shape (features,).
    """
    played_mask = measured.get_played_mask()
    simulated_values = compare(measured).simulated[played_mask]
    simulated_signal = simulated_values - simulated_values.mean(axis=0)
    measured_values = measured.values[played_mask]
    measured_signal = measured_values - measured_values.mean(axis=0)
    shot_variance = (measured.stderr[played_mask] ** 2).mean(axis=0)

    # The prior is a slope of 1 ± 0.5, which matters only for very weak features.
    prior_weight = 4 * shot_variance + 1e-12
    cross_products = (simulated_signal * measured_signal).sum(axis=0)
    simulated_squares = (simulated_signal**2).sum(axis=0)
    slopes = (cross_products + prior_weight) / (simulated_squares + prior_weight)

    residual_variance = (measured_signal - slopes * simulated_signal).var(axis=0)
    # This bound lies two standard errors of a sample variance above the shot noise.
    max_shot_variance = shot_variance * (1 + 2 * np.sqrt(2 / len(measured_signal)))
    return slopes, np.sqrt((residual_variance - max_shot_variance).clip(0))
