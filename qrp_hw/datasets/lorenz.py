"""The Lorenz-63 system, as a series for closed-loop prediction."""

import numpy as np
from numpy.random import RandomState

from qrp_hw.datasets.series import Series
from qrp_hw.utils.array_types import FloatArray

SAMPLE_INTERVAL = 0.02
LYAPUNOV_EXPONENT = 0.9056  # the largest one, for each unit of time
_SUBSTEP_COUNT = 4  # Runge-Kutta steps for each sample
_TRANSIENT_SAMPLE_COUNT = 1000

type _Point = tuple[float, float, float]


def build_lorenz_series(rng: RandomState, size: int = 10_000) -> Series:
    """Return `size` samples of x, y and z after a transient, of which the second half is tested."""
    start = 1 + rng.standard_normal(3)
    values = simulate_lorenz(start, _TRANSIENT_SAMPLE_COUNT + size)[_TRANSIENT_SAMPLE_COUNT:]
    return Series(
        values,
        "lorenz",
        columns=("x", "y", "z"),
        n_targets=3,
        test_fraction=0.5,
        lyapunov_time=1 / (LYAPUNOV_EXPONENT * SAMPLE_INTERVAL),
    )


def simulate_lorenz(start: FloatArray, sample_count: int) -> FloatArray:
    """Return the samples that follow the point `start`, shape (sample_count, 3).

    The classical Runge-Kutta method uses only scalar arithmetic, so the chaotic result is the same
    on every machine, and a stored run keeps its key.
    """
    step = SAMPLE_INTERVAL / _SUBSTEP_COUNT
    x, y, z = start.tolist()
    point = (x, y, z)
    samples = []
    for _ in range(sample_count):
        for _ in range(_SUBSTEP_COUNT):
            first = _compute_velocity(point)
            second = _compute_velocity(_add_scaled(point, step / 2, first))
            third = _compute_velocity(_add_scaled(point, step / 2, second))
            fourth = _compute_velocity(_add_scaled(point, step, third))
            for weight, velocity in ((1, first), (2, second), (2, third), (1, fourth)):
                point = _add_scaled(point, step * weight / 6, velocity)
        samples.append(point)
    return np.array(samples)


def _compute_velocity(point: _Point) -> _Point:
    """Return the time derivative of (x, y, z) at `point`."""
    x, y, z = point
    return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z


def _add_scaled(point: _Point, factor: float, velocity: _Point) -> _Point:
    """Return `point + factor * velocity`."""
    x, y, z = point
    return x + factor * velocity[0], y + factor * velocity[1], z + factor * velocity[2]
