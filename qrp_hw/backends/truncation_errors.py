"""Pass the error estimates of approximate simulations to the code that builds `Features`.

`Backend.exact` and `Backend.sample` return only values and shots. A simulator reports its error
with `report_truncation_error`, in the thread that called it, before it returns or yields them.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class TruncationErrorTracker:
    """What the simulations within `track_truncation_errors` have reported.

    Attributes:
        max_error: The largest rms error.
        fitted_pairs: For the index of each step with shots from clusters, the pairs of qubits
            whose products are fitted in all of those shots.
    """

    max_error: float = 0.0
    fitted_pairs: dict[int, set[tuple[int, int]]] = field(default_factory=dict)


_ACTIVE_TRACKER: ContextVar[TruncationErrorTracker | None] = ContextVar("tracker", default=None)


@contextmanager
def track_truncation_errors() -> Iterator[TruncationErrorTracker]:
    """Yield a tracker of the errors that are reported within the `with` block."""
    tracker = TruncationErrorTracker()
    token = _ACTIVE_TRACKER.set(tracker)
    try:
        yield tracker
    finally:
        _ACTIVE_TRACKER.reset(token)


def report_truncation_error(error: float) -> None:
    """Record the estimated rms `error` of one simulation in the active tracker, if there is one.

    An infinite error is ignored. It belongs to untested clusters, which only give differences.
    """
    tracker = _ACTIVE_TRACKER.get()
    if tracker is not None and math.isfinite(error):
        tracker.max_error = max(tracker.max_error, float(error))


def report_fitted_pairs(step_index: int, pairs: set[tuple[int, int]]) -> None:
    """Record that a step has shots from clusters, which fit the products of the qubit `pairs`."""
    tracker = _ACTIVE_TRACKER.get()
    if tracker is not None:
        tracker.fitted_pairs[step_index] = tracker.fitted_pairs.get(step_index, pairs) & pairs
