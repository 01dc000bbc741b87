"""The size of a pilot, and the statistic that compares it with its simulation."""

from typing import NamedTuple

import numpy as np

from qrp_hw.statistics.memory_check import MemoryEstimate
from qrp_hw.utils.array_types import FloatArray, IntArray

PILOT_SHOTS = 128
MIN_SIGNAL = 0.5
_MEMORY_SIGNIFICANCE_LEVEL = 0.01
_MIN_POWER = 1e-12


class PilotSignal(NamedTuple):
    """The measured features' variation over time, as a multiple of the simulated one.

    Attributes:
        signal: That multiple.
        stderr: Its standard error from shot noise.
        draw_std: Its standard deviation over draws of the calibration's assumed values.
        memory: The same comparison for the hidden qubits' memory, if the simulation has any.
    """

    signal: float
    stderr: float
    draw_std: float = 0.0
    memory: MemoryEstimate | None = None

    @property
    def min_signal(self) -> float:
        """`MIN_SIGNAL` plus two standard errors, or less if the assumed values allow that."""
        threshold = np.clip(1 - 3 * self.draw_std, 0, MIN_SIGNAL)
        return float(threshold + 2 * self.stderr)

    @property
    def passed(self) -> bool:
        """Whether `signal` is at least `min_signal`, with no loss of memory."""
        has_memory = self.memory is None or self.memory.p_value >= _MEMORY_SIGNIFICANCE_LEVEL
        return bool(self.signal >= self.min_signal) and has_memory

    def __str__(self) -> str:
        verdict = "passed" if self.passed else "did not pass"
        text = (
            f"The pilot {verdict}. Its shots kept {self.signal:.0%} ± {self.stderr:.0%} of the "
            "simulated signal"
        )
        if self.memory is not None:
            fraction, stderr = self.memory
            text += f", and {fraction:.0%} ± {stderr:.0%} of the hidden qubits' memory"
        margin = 3 * np.hypot(self.stderr, self.draw_std)
        text = (
            f"{text}. Shot noise and any assumed noise values explain a signal of "
            f"{1 - margin:.0%} to {1 + margin:.0%}, and the pilot requires {self.min_signal:.0%} "
            "or more."
        )
        if self.signal > 1 + margin:
            text += (
                " A signal above that range suggests that the device has less noise than its "
                "calibration predicts."
            )
        return text


def count_pilot_shots(run_shots: int) -> int:
    """Return how many of a run's `run_shots` per circuit its pilot takes: half, at most 128.

    The pilot is a small first job that is compared with a simulation before the rest is sent.
    """
    return min(PILOT_SHOTS, max(1, run_shots // 2))


def estimate_signal(
    measured: FloatArray, simulated: FloatArray, shot_counts: IntArray
) -> PilotSignal:
    """Return the least-squares slope of `measured` against `simulated`, and its standard error.

    Both are expectation values of shape (rows, features). A slope of 1 means that the device
    reproduces the simulated variation over time, and 0 that none remains. `shot_counts` has the
    shots of each feature. Rows of `measured` with NaN are left out.
    """
    has_shots = np.isfinite(measured).all(axis=1)
    measured = measured[has_shots]
    simulated = simulated[has_shots]
    signal = simulated - simulated.mean(axis=0)
    power = float((signal**2).sum())
    if power < _MIN_POWER:  # with constant inputs, only the means can be compared
        signal = simulated
        power = max(float((simulated**2).sum()), _MIN_POWER)
    variance = (signal**2 * (1 - simulated**2) / shot_counts).sum()
    slope = float((signal * measured).sum() / power)
    return PilotSignal(signal=slope, stderr=float(np.sqrt(variance) / power))
