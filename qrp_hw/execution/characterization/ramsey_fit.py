"""Fit decay rates and a rotation rate to the measured Bloch vectors of a Ramsey experiment."""

from typing import NamedTuple

import numpy as np

from qrp_hw.utils.array_types import FloatArray

_FFT_SIZE = 1024
_MAX_RATE = 4.0


class Estimate(NamedTuple):
    """A fitted value and its standard error."""

    value: float
    stderr: float


class RamseyRates(NamedTuple):
    """The exponents of T1 and T2 decay, and the `rz` angle in radians, all per step."""

    relaxation: Estimate
    dephasing: Estimate
    phase: Estimate


def fit_ramsey_curves(curves: FloatArray, shots: int) -> list[RamseyRates]:
    """Return the rates of each of one qubit's `curves`, which share a fitted readout error.

    Args:
        curves: The measured <X>, <Y> and <Z> of an initial |+> after each number of steps, shape
            (curves, steps, 3).
        shots: The shots behind each value.
    """
    from scipy.optimize import least_squares

    steps = np.arange(curves.shape[1])

    def compute_residuals(parameters: FloatArray) -> FloatArray:
        """Return the errors for a readout offset and slope, and then each curve's three rates."""
        offset, slope = parameters[:2]
        relaxation, dephasing, phase = parameters[2:].reshape(-1, 3).T[:, :, None]
        transverse = np.exp((1j * phase - dephasing) * steps)
        longitudinal = 1 - np.exp(-relaxation * steps)
        bloch_vectors = np.stack([transverse.real, transverse.imag, longitudinal], axis=-1)
        return (offset + slope * bloch_vectors - curves).ravel()

    # Late steps are tapered, since they hold only noise if the qubit dephases quickly.
    tapered = (curves[:, :, 0] + 1j * curves[:, :, 1]) * np.linspace(1, 0, len(steps)) ** 2
    peaks = abs(np.fft.fft(tapered, _FFT_SIZE)).argmax(axis=1)
    initial_parameters = [0.0, 1.0]
    for frequency in np.fft.fftfreq(_FFT_SIZE)[peaks]:
        initial_parameters += [0.02, 0.05, 2 * np.pi * frequency]
    result = least_squares(compute_residuals, initial_parameters, bounds=(-_MAX_RATE, _MAX_RATE))

    # Residuals beyond the shot noise mean that the curves are not exponential.
    variance = max(np.mean(result.fun**2), np.mean(1 - curves**2) / shots)
    information = result.jac.T @ result.jac + 1e-9 * np.eye(len(result.x))
    stderr = np.sqrt(variance * np.linalg.inv(information).diagonal())
    estimates = list(map(Estimate, result.x.tolist(), stderr.tolist(), strict=True))
    return [RamseyRates(*estimates[start : start + 3]) for start in range(2, len(estimates), 3)]
