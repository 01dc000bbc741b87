"""`ClosedLoopResult`: how long each model follows the test rows on its own predictions."""

from dataclasses import dataclass

import numpy as np

from qrp_hw.utils.array_types import FloatArray, IntArray

BASELINE_NAMES = ("lag_model", "nvar", "esn", "persistence")


@dataclass(frozen=True, eq=False, repr=False)
class ClosedLoopResult:
    """The valid prediction times of a forecast with `closed_loop=True`.

    From each start, a model receives its own one-step predictions as inputs. Its valid time ends
    when the root mean square over the columns of error / standard deviation first exceeds 0.4.

    Attributes:
        starts: The last actual row that the models receive in each trial, shape (starts,).
        valid_steps: For each model, the number of valid predictions from each start.
        max_steps: The length of a trial, which limits `valid_steps`.
        lyapunov_time: The steps in one Lyapunov time, or None if the series has none.
        generated: The predictions from the first start of the reservoirs and the trained baselines,
            shape (steps, columns). They are NaN after they diverge. With shots, they are a new
            sample.
        settings: For each model that has a readout, its selected type, lags and transform as text.
    """

    starts: IntArray
    valid_steps: dict[str, IntArray]
    max_steps: int
    lyapunov_time: float | None
    generated: dict[str, FloatArray]
    settings: dict[str, str]

    @property
    def unit(self) -> str:
        """The unit of `valid_time`: "Lyapunov times" or "steps"."""
        return "Lyapunov times" if self.lyapunov_time else "steps"

    @property
    def steps_per_unit(self) -> float:
        """The number of steps in one `unit`."""
        return self.lyapunov_time or 1.0

    @property
    def valid_time(self) -> dict[str, float]:
        """Each model's median valid time over the starts, in `unit`."""
        return {
            name: float(np.median(steps)) / self.steps_per_unit
            for name, steps in self.valid_steps.items()
        }

    @property
    def best_baseline(self) -> str:
        """The name of the classical model with the longest median valid time."""
        names = [name for name in self.valid_steps if name in BASELINE_NAMES]
        return max(names, key=self.valid_time.__getitem__)

    def format_valid_time(self, name: str) -> str:
        """Return a model's median as text, after "at least" if `max_steps` limits it.

        :meta private:
        """
        is_limited = np.quantile(self.valid_steps[name], 0.5, method="higher") == self.max_steps
        prefix = "at least " if is_limited else ""
        precision = 1 if self.lyapunov_time else 0
        return f"{prefix}{self.valid_time[name]:,.{precision}f}"

    def __repr__(self) -> str:
        times = ", ".join(f"{name} {self.format_valid_time(name)}" for name in self.valid_steps)
        return f"ClosedLoopResult(median valid time in {self.unit}: {times})"
