"""Detection of predictions that depend on an input outside the training range.

Reservoirs receive scaled inputs clipped to [0, 1], because a rotation angle is periodic. A
prediction from a clipped input does not follow the data, so it is withheld.
"""

import numpy as np
from numpy.typing import NDArray

from qrp_hw.exceptions import InputError
from qrp_hw.learning.model_selection import average_sequences
from qrp_hw.learning.transforms import Scaling
from qrp_hw.utils.array_types import BoolArray, FloatArray, IntArray
from qrp_hw.utils.option_names import format_option

EXCESS_TOLERANCE = 0.02  # as a fraction of the scaled range
MEMORY_STEP_COUNT = 10  # steps for which hidden qubits are assumed to retain a clipped input


def compute_excess(scaling: Scaling, values: FloatArray) -> FloatArray:
    """Return the signed distance of each scaled input from [0, 1].

    Args:
        scaling: The scaling that was fitted to the training rows.
        values: Shape (rows, channels), in the data's units.
    """
    normalized = scaling.normalize_values(values)
    return normalized - normalized.clip(0, 1)


def find_affected_steps(
    scaling: Scaling, values: FloatArray, step_count: int, lags: int
) -> BoolArray:
    """Return, for each row, whether a readout with `lags` lags depends on a clipped input.

    An input is clipped if it is outside the training range. It affects its own row and the next
    `lags + MEMORY_STEP_COUNT` rows.

    The result for a row depends only on that row and earlier rows of the same sequence. The `clip`
    transform treats an isolated value as an outlier, so under it a value counts only if the
    preceding value exceeds the same bound.

    Args:
        scaling: The scaling that was fitted to the training rows.
        values: Shape (sequences * step_count, channels), in the data's units.
        step_count: The number of rows in each sequence.
        lags: The number of earlier feature rows that the readout uses.
    """
    excess = compute_excess(scaling, values).reshape(-1, step_count, values.shape[1])
    is_clipped = np.abs(excess) > EXCESS_TOLERANCE
    if scaling.transform.clip:
        is_clipped[:, 1:] &= excess[:, 1:] * excess[:, :-1] > 0
    steps = np.arange(step_count)
    clipped_steps = np.where(is_clipped.any(axis=2), steps, -np.inf)
    last_clipped_step = np.maximum.accumulate(clipped_steps, axis=1)
    return (steps - last_clipped_step <= lags + MEMORY_STEP_COUNT).ravel()


def find_affected_sequences(scaling: Scaling, values: FloatArray, lengths: IntArray) -> BoolArray:
    """Return whether each sequence's inputs are, on average, outside the training range.

    The result is True if, in any channel, the mean distance of the scaled inputs from [0, 1]
    exceeds `EXCESS_TOLERANCE`.

    Args:
        scaling: The scaling that was fitted to the training sequences.
        values: Shape (sequences * steps, channels), in the data's units, with padding.
        lengths: The length of each sequence without its padding.
    """
    mean_excess = average_sequences(np.abs(compute_excess(scaling, values)), lengths)
    return mean_excess.max(axis=1) > EXCESS_TOLERANCE


def refuse_mostly_withheld(is_withheld: BoolArray, description: str) -> None:
    """Raise `InputError` before a billed run if over half of its predictions would be withheld.

    Args:
        is_withheld: For each prediction, whether it depends on an input outside the training range,
            and would therefore be reported as missing.
        description: The name of the predictions in the message, such as "test predictions".
    """
    withheld_count = int(is_withheld.sum())
    if 2 * withheld_count > len(is_withheld):
        raise InputError(
            f"{withheld_count:,} of the {len(is_withheld):,} {description} would be withheld, "
            "because they depend on inputs outside the training range, so nothing was sent. "
            "Train on rows that cover these inputs or, for a series, with "
            f"{format_option('transform', 'diff+clip')}."
        )


def withhold_rows[T: np.generic](predictions: NDArray[T], is_withheld: BoolArray) -> NDArray[T]:
    """Return `predictions` with the rows where `is_withheld` is True marked as missing.

    Missing elements are NaN, or None in an array of strings. `predictions` is not modified.
    """
    if not is_withheld.any():
        return predictions
    is_text = predictions.dtype.kind == "U"
    masked = predictions.astype(object if is_text else float)
    masked[is_withheld] = None if is_text else np.nan
    return masked
