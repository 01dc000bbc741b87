"""Order local timestamps in the hour that repeats when daylight saving time ends."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from qrp_hw.utils.array_types import IntArray

if TYPE_CHECKING:
    import pandas as pd


REPEATED_HOUR_NOTE = "The rows keep their order in the hour that repeats when clocks go back."

_HOUR = np.timedelta64(1, "h")
_ZERO = np.timedelta64(0, "h")
_TRANSITION_MONTHS = (3, 4, 9, 10, 11)
_LATEST_TRANSITION_HOUR = 3
_SUNDAY = 6


def resolve_repeated_hours(
    times: pd.DatetimeIndex, sequence_indices: IntArray
) -> NDArray[np.datetime64] | None:
    """Return sort keys that distinguish the two occurrences of each repeated hour.

    Args:
        times: Local timestamps in the order of the file, oldest or newest first.
        sequence_indices: The sequence of each timestamp, in ascending order.

    Returns:
        `times` plus one hour for each earlier transition. None if no hour repeats, or if the
        timestamps are not otherwise in order.
    """
    keys = _resolve_ascending_times(times, sequence_indices)
    if keys is not None:
        return keys
    reversed_keys = _resolve_ascending_times(times[::-1], sequence_indices[::-1])
    return None if reversed_keys is None else reversed_keys[::-1]


def _resolve_ascending_times(
    times: pd.DatetimeIndex, sequence_indices: IntArray
) -> NDArray[np.datetime64] | None:
    """Return increasing sort keys for local `times` that go back when daylight saving ends.

    Each key is the time plus one hour for each earlier clock change. `sequence_indices` gives the
    sequence of each time, and steps between sequences are ignored. The result is None if no time
    goes back, or if one is not a clock change: one hour, early on a Sunday in spring or autumn, and
    at most once per sequence and year.
    """
    steps = np.diff(times.to_numpy())
    is_same_sequence = sequence_indices[1:] == sequence_indices[:-1]
    is_forward = is_same_sequence & (steps > _ZERO)
    is_backward = is_same_sequence & (steps <= _ZERO)
    if not is_backward.any() or not is_forward.any():
        return None
    elapsed = steps[is_backward] + _HOUR
    typical_step = np.median(steps[is_forward])
    repeat_starts = times[1:][is_backward]
    is_transition = (
        (elapsed > typical_step / 2)
        & (elapsed < typical_step * 1.5)
        & (repeat_starts.day_of_week == _SUNDAY)
        & (repeat_starts.hour <= _LATEST_TRANSITION_HOUR)
        & repeat_starts.month.isin(_TRANSITION_MONTHS)
    )
    transitions = set(zip(sequence_indices[1:][is_backward], repeat_starts.year, strict=True))
    if not is_transition.all() or len(transitions) < len(repeat_starts):
        return None
    transition_counts = np.concatenate([[0], np.cumsum(is_backward)])
    return times.to_numpy() + transition_counts * _HOUR
