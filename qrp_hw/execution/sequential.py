"""Add shots to a stored run until it is precise enough."""

import logging
import math
from collections.abc import Callable
from typing import Any

from qrp_hw.estimation.features import Features
from qrp_hw.exceptions import BudgetExceededError, InputError
from qrp_hw.execution.run import DEFAULT_STORE, run
from qrp_hw.programs.request import MAX_SHOTS
from qrp_hw.utils.validation import validate_integer

_MAX_GROWTH_FACTOR = 8
log = logging.getLogger("qrp_hw")


def run_until(
    *request: Any, stderr: float, shots: int = 256, max_shots: int = MAX_SHOTS, **options: Any
) -> Features:
    """Call `run` with more shots in each round, until no standard error exceeds `stderr`.

    It stops early with a warning at `max_shots`, or when the backend's `max_seconds` admits no
    further round. The run is always stored, so no shot is taken twice.

    Args:
        *request: The reservoir, inputs and observables, as in `run`.
        stderr: The target for the largest standard error, between 0 and 1.
        shots: The shots of the first round. Each round multiplies them by at most 8.
        max_shots: The maximum total number of shots.
        **options: The other keyword arguments of `run`.

    Returns:
        The features from the shots of all rounds.

    Raises:
        InputError: If an argument is invalid, or the first round exceeds `max_seconds`.
    """
    if not 0 < stderr < 1:
        raise InputError(f"stderr must lie between 0 and 1, not {stderr}.")
    shots = min(validate_integer("shots", shots, 2), validate_integer("max_shots", max_shots, 2))
    options["store"] = options.get("store") or DEFAULT_STORE

    def run_with_shots(total_shots: int) -> Features:
        """Extend the stored run to `total_shots`, and return its features."""
        return run(*request, shots=total_shots, **options)

    features = run_with_shots(shots)
    max_stderr = features.stderr.max()
    stop_reason = f"max_shots is {max_shots:,}"
    while max_stderr > stderr and shots < max_shots:
        required_shots = math.ceil(1.02 * shots * (max_stderr / stderr) ** 2)
        extra_shots = min(required_shots, _MAX_GROWTH_FACTOR * shots, max_shots) - shots
        next_round = _add_shots_within_budget(run_with_shots, shots, extra_shots)
        if next_round is None:
            stop_reason = "further shots would exceed the backend's budget"
            break
        features, shots = next_round
        max_stderr = features.stderr.max()
    if max_stderr > stderr:
        log.warning(
            "Stopped at %s shots, with a standard error of %.3g: %s.",
            shots,
            max_stderr,
            stop_reason,
        )
    return features


def _add_shots_within_budget(
    run_with_shots: Callable[[int], Features], shots: int, extra_shots: int
) -> tuple[Features, int] | None:
    """Run with `shots + extra_shots`, halving `extra_shots` while it exceeds the QPU budget.

    Return the features and their total shots, or None once halving leaves at most 5% of `shots`,
    which is not worth another job's overhead.
    """
    while True:
        try:
            return run_with_shots(shots + extra_shots), shots + extra_shots
        except BudgetExceededError:
            extra_shots //= 2
        if extra_shots <= shots // 20:
            return None
