"""`Detection`, the part of a plan that says how to show a difference from a control."""

import math
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from qrp_hw.planning.gain_model import POWER
from qrp_hw.utils.option_names import format_option

type DetectionOutcome = Literal["feasible", "no_difference", "too_few_rows", "over_budget"]


class DetectionOptions(TypedDict, total=False):
    """Keyword arguments of `forecast`. A task has no `train` or `transform`."""

    shots: int
    controls: list[str]
    train: int | None
    test_fraction: float | None
    transform: str
    closed_loop: bool


@dataclass(frozen=True, kw_only=True)
class ExistingRowsRun:
    """The run on the existing rows if they are too few for a power of 90%.

    It has the fewest shots whose power is within 5 percentage points of the highest one.

    Attributes:
        shots: As in `Detection`.
        test_rows: As in `Detection`.
        power: As in `Detection`.
        qpu_seconds: As in `Detection`.
        options: The additional keyword arguments that `forecast` needs for this run.
    """

    shots: int
    test_rows: int
    power: float
    qpu_seconds: float | None
    options: DetectionOptions


@dataclass(frozen=True, kw_only=True)
class Detection:
    """The run with which the reservoirs beat a control, or the reason why there is none.

    Attributes:
        outcome: "feasible", "no_difference", "too_few_rows" or "over_budget".
        control: The name of the control.
        sigma: The significance that the paired test must reach.
        gain: The control's mean loss minus that of the reservoirs, on validation rows.
        gain_stderr: Its standard error, with the spread between runs.
        shots: The shots of the reservoirs, and of the control. For "no_difference", they are those
            with the most significant `gain`.
        rows: The rows that the run takes, or that the data would need. Like the next three
            attributes, it is None for "no_difference".
        test_rows: The number of test rows among `rows`.
        power: The estimated probability that the run reaches `sigma`.
        qpu_seconds: The QPU time of the reservoirs and the control, or None without a device.
        row_ratio: For "too_few_rows", `rows` divided by the rows of the data. Otherwise it is 1.
        options: The keyword arguments that `forecast` needs for this run, in addition to the other
            options of the plan. It is empty unless the data has enough rows.
        existing_rows: For "too_few_rows", the `shots`, `test_rows`, `power`, `qpu_seconds` and
            `options` of a run on the existing rows. Otherwise it is None.
    """

    outcome: DetectionOutcome
    control: str
    sigma: float
    gain: float
    gain_stderr: float
    shots: int
    rows: int | None = None
    test_rows: int | None = None
    power: float | None = None
    qpu_seconds: float | None = None
    row_ratio: float = 1.0
    options: DetectionOptions = field(default_factory=DetectionOptions)
    existing_rows: ExistingRowsRun | None = None

    def describe(self) -> str:
        """Return the sentences that state the outcome.

        :meta private:
        """
        gain_text = (
            f"On validation rows with {self.shots:,} shots, the gain over the control "
            f"{self.control} is {self.gain:.3g} ± {self.gain_stderr:.2g}."
        )
        if self.outcome == "no_difference":
            return (
                f"The data shows no advantage over {self.control} to detect: no shot count gives "
                f"a gain of two standard errors. {gain_text}"
            )
        run_text = (
            f"Reaching {self.sigma:g} sigma with a probability of {POWER:.0%} takes {self.rows:,} "
            f"rows, of which {self.test_rows:,} are test rows, and {self.shots:,} shots"
        )
        text = f"{gain_text} {run_text}{_format_cost(self.qpu_seconds)}."
        if (existing := self.existing_rows) is not None:
            return (
                f"The data has too few rows for a probability of {POWER:.0%}. {text} That is "
                f"{self.row_ratio:,.2f} times the existing rows. The existing rows give a "
                f"probability of {math.floor(100 * existing.power)}% with {existing.test_rows:,} "
                f"test rows and {existing.shots:,} shots{_format_cost(existing.qpu_seconds)}."
            )
        if self.outcome == "over_budget":
            return f"No run within {format_option('seconds')} shows the difference. {text}"
        return text


def _format_cost(qpu_seconds: float | None) -> str:
    """Return the clause that appends `qpu_seconds` to a run's description, or "" for None."""
    if qpu_seconds is None:
        return ""
    return f": {qpu_seconds:,.1f} QPU seconds for the reservoirs and the control"
