"""The options `method` and `tolerance` of `Simulator`, and their form in its description."""

import logging
import math
import re
from dataclasses import dataclass
from typing import Self, cast

from qrp_hw.exceptions import InputError
from qrp_hw.programs.crosstalk_plan import CrosstalkPlan
from qrp_hw.programs.crosstalk_selection import (
    CROSSTALK_REMEDY,
    plan_crosstalk,
    plan_exact_crosstalk,
)
from qrp_hw.programs.program import Program
from qrp_hw.simulation.engine import DEFAULT_TOLERANCE, METHODS, Method
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.validation import validate_choice

_SHOT_NOISE_FRACTION = 0.2
_ARGUMENTS_PATTERN = re.compile(r"(?:, method='(\w+)')?(?:, tolerance=([\d.e+-]+))?\)$")


@dataclass(frozen=True)
class SimulationMethod:
    """The arguments `method` and `tolerance` of `Simulator`, which documents them.

    Raises:
        InputError: If `name` is unknown, or `tolerance` is neither None nor in (0, 1].
    """

    name: Method = "automatic"
    tolerance: float | None = None

    def __post_init__(self) -> None:
        """Validate both attributes, and convert `tolerance` to a float."""
        validate_choice(format_option("method"), self.name, METHODS)
        if self.tolerance is None:
            return
        if not isinstance(self.tolerance, int | float) or not 0 < self.tolerance <= 1:
            raise InputError(
                f"{format_option('tolerance')} must be above 0 and at most 1, such as "
                f"{DEFAULT_TOLERANCE}, not {self.tolerance!r}."
            )
        object.__setattr__(self, "tolerance", float(self.tolerance))

    @classmethod
    def from_description(cls, description: str) -> Self:
        """Return the options in `Features.backend`, or the defaults if it names none.

        A method that `Simulator` does not have, such as that of `Aer`, counts as the default.
        """
        match = _ARGUMENTS_PATTERN.search(description)
        name, tolerance = match.groups() if match else (None, None)
        if name not in METHODS:
            name = "automatic"
        return cls(cast("Method", name), float(tolerance) if tolerance else None)

    def format_arguments(self) -> str:
        """Return each option that is not the default as Python source, after a comma."""
        text = "" if self.name == "automatic" else f", method={self.name!r}"
        return text if self.tolerance is None else f"{text}, tolerance={self.tolerance!r}"

    def get_tolerance(self, shots: int | None) -> float:
        """Return the allowed rms error of values with `shots` shots each. None is exact values."""
        if self.tolerance is not None:
            return self.tolerance
        return DEFAULT_TOLERANCE if shots is None else _SHOT_NOISE_FRACTION / math.sqrt(shots)

    def get_program_tolerance(self, program: Program) -> float:
        """Return `get_tolerance` for the fewest shots behind a feature of `program`."""
        return self.get_tolerance(int(program.counts.min()) if program.shots_per_circuit else None)

    def plan_crosstalk(self, program: Program) -> CrosstalkPlan:
        """Return the joint simulations for the crosstalk of one mitigation variant, `program`.

        If they miss the default tolerance, a warning is logged.

        Raises:
            InputError: They miss a tolerance that the user gave, or the method is "exact" and the
                coupled reservoirs cannot be joined.
        """
        if self.name == "exact":
            return plan_exact_crosstalk(program)
        tolerance = self.get_program_tolerance(program)
        plan = plan_crosstalk(program, tolerance)
        if plan.error > tolerance:
            message = (
                "These reservoirs cannot be simulated jointly, so their crosstalk leaves an rms "
                f"error of about {plan.error:.2g}, above the tolerance of {tolerance:.2g}. Raise "
                f"{format_option('tolerance')}, {CROSSTALK_REMEDY}."
            )
            if self.tolerance is not None:
                raise InputError(message)
            logging.getLogger("qrp_hw").warning(message)
        return plan


def extract_method_arguments(description: str) -> str:
    """Return `method` and `tolerance` in `Features.backend` as Python source, after a comma."""
    match = _ARGUMENTS_PATTERN.search(description)
    return match.group().removesuffix(")") if match else ""
