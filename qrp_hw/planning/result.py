"""`Plan`, the result of `plan`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from itertools import pairwise

import pandas as pd

from qrp_hw.learning.metrics import Metric
from qrp_hw.learning.readout_names import DEFAULT_READOUT_NAME
from qrp_hw.planning.detection import Detection
from qrp_hw.planning.error_model import Design
from qrp_hw.planning.shot_curve import (
    ShotCurvePoint,
)


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """The result of `plan`. All scores are simulated, and are in the units of `metric`.

    Attributes:
        feasible: Whether some run meets the target and the budget.
        recommended: The shots, score and QPU time of that run, or None.
        design: The recommended settings other than the shots.
        curve: The score against shots for `design`, by increasing shots.
        floor: The test score with infinitely many shots.
        baselines: The classical models' test scores. They train on all rows, for any `design`.
        metric: The test metric.
        device: The device's name and calibration date.
        reason: A sentence that describes the recommendation, or why there is none.
        ideal_floor: `floor` without the device's noise. It is set only for an unreachable target.
        stderr: The standard error of a score due to the finite number of test rows. A point's
            `spread` covers only shot noise and the device's assumed values.
        unmitigated: With mitigation, an unmitigated point of equal cost for each point of `curve`.
        advice: With mitigation, whether it beats an unmitigated run of equal cost on validation
            rows.
        haar_shots: For reservoirs that are too large to simulate, the shot count at which a
            Haar-random reservoir's signal equals its shot noise. There are then no scores.
        floor_spread: The standard deviation of `floor` between draws of the assumed values.
        assumed_draws: The number of draws of the device's assumed values over which each score is
            averaged, or 0 if the device has none.
        readout: The readout with which every score is computed.
        detection: With `detect`, its `outcome`, `gain`, `rows`, `test_rows`, `power`, and the
            `options` for `forecast`. The plan then has no curve, floor or baselines. The score of
            `recommended` is from validation rows, and its QPU time includes the control.
        truncation_error: The estimated rms error of the simulated features if they are computed
            from clusters, and otherwise 0.
        selected_readouts: The readout that validation selected, such as "quadratic, 8 lags", by
            the shots of each point of `curve`. The key of the floor is `math.inf`.
    """

    feasible: bool
    recommended: ShotCurvePoint | None
    design: Design
    curve: list[ShotCurvePoint]
    floor: float | None
    baselines: dict[str, float]
    metric: Metric
    device: str
    reason: str
    ideal_floor: float | None = None
    stderr: float | None = None
    unmitigated: Sequence[ShotCurvePoint] = ()
    advice: str | None = None
    haar_shots: float | None = None
    floor_spread: float = 0.0
    assumed_draws: int = 0
    readout: str = "linear"
    detection: Detection | None = None
    truncation_error: float = 0.0
    selected_readouts: dict[float, str] = field(default_factory=dict)

    @property
    def shots(self) -> int | None:
        """The recommended shot count, or None if no run is feasible."""
        return None if self.recommended is None else self.recommended.shots

    @property
    def qpu_seconds(self) -> float | None:
        """The recommended run's QPU time, or None if there is no such run or no device."""
        return None if self.recommended is None else self.recommended.qpu_seconds

    def to_frame(self) -> pd.DataFrame:
        """Return `curve` as a pandas `DataFrame`.

        Returns:
            One row for each point, with the columns `shots`, the metric's name, `qpu_seconds` and
            `spread`. With mitigation, the column `unmitigated` has the scores at equal cost.
        """
        rows = [(point.shots, point.nmse, point.qpu_seconds, point.spread) for point in self.curve]
        frame = pd.DataFrame(rows, columns=["shots", self.metric.name, "qpu_seconds", "spread"])
        if self.unmitigated:
            frame["unmitigated"] = [point.nmse for point in self.unmitigated]
        return frame

    def describe_spread(self) -> str:
        """Return the sources of `spread` as a phrase, such as "shot noise".

        :meta private:
        """
        if not self.assumed_draws:
            return "shot noise"
        return f"shot noise and {self.assumed_draws} draws of the assumed noise values"

    def describe_setup(self) -> str:
        """Return sentences with the simulated device and the readout.

        :meta private:
        """
        readout_text = f"The readout is {self.readout}."
        if self.readout == DEFAULT_READOUT_NAME:
            readout_text = "Each run chooses a linear or quadratic readout on validation rows."
        return f"Simulated for {self.device}. {readout_text}"

    def describe_readout_change(self) -> str:
        """Return sentences on the first point that a change of readout worsens, or "" for none.

        A point is worse than the previous one if they differ by more than the sum of their spreads.

        :meta private:
        """
        if self.floor is None or not self.selected_readouts:
            return ""
        points: list[tuple[float, float, float]] = [
            (point.shots, point.nmse, point.spread) for point in self.curve
        ]
        points.append((math.inf, self.floor, self.floor_spread))
        sign = -1 if self.metric.higher_is_better else 1
        for (shots, score, spread), (next_shots, next_score, next_spread) in pairwise(points):
            readout = self.selected_readouts[shots]
            next_readout = self.selected_readouts[next_shots]
            if readout != next_readout and sign * (next_score - score) > spread + next_spread:
                next_text = "infinitely many" if next_shots == math.inf else f"{next_shots:,}"
                return (
                    f"The score is worse with {next_text} shots than with {shots:,}, because "
                    f"validation selects another readout: ({next_readout}) instead of ({readout}). "
                    "The validation rows and the test rows rank the two differently, so do not "
                    "choose the shots by this difference."
                )
        return ""

    def _repr_html_(self) -> str:
        """Return the recommendation and the curve as HTML, for Jupyter."""
        sentences = [
            self.describe_setup(),
            self.describe_readout_change(),
            self.reason,
            self.advice,
        ]
        text = escape(" ".join(filter(None, sentences)))
        if not self.curve:
            return f"<p>{text}</p>"
        table = self.to_frame().to_html(index=False, float_format="{:.4g}".format)
        return f"<p>{text}</p>{table}"

    def __repr__(self) -> str:
        return f"Plan({self.reason})"
