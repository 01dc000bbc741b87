"""Checks that a dataset's targets can be learned and scored in floating-point arithmetic."""

from collections.abc import Sequence

import numpy as np

from qrp_hw.exceptions import InputError
from qrp_hw.utils.array_types import FloatArray

_MAX_MAGNITUDE = 1e150  # its square is still finite
_MAX_STANDARDIZED_DEVIATION = 1e30


def require_varying_targets(
    training_targets: FloatArray, test_targets: FloatArray, column_names: Sequence[str]
) -> None:
    """Raise `InputError` if a target is constant overall, in the training rows or in the test rows.

    The arrays have shape (rows, targets). `column_names` begins with the names of the targets.
    """
    subsets = {
        None: np.vstack([training_targets, test_targets]),
        "training": training_targets,
        "test": test_targets,
    }
    for subset_name, targets in subsets.items():
        for column_name, column in zip(column_names, targets.T, strict=False):
            if column.min() != column.max():
                continue
            subject = f"series {column_name!r}" if len(column_names) > 1 else "series"
            remedy = "Choose another column"
            if subset_name is not None:
                subject = f"{subset_name} part of the {subject}"
                remedy += " or test fraction"
            raise InputError(
                f"The {subject} is constant over {len(column):,} values, so there is nothing to "
                f"learn or to score. {remedy}."
            )


def require_bounded_values(
    training_targets: FloatArray, test_targets: FloatArray, inputs: FloatArray
) -> None:
    """Raise `InputError` if the squares of the values, or of the normalised errors, could overflow.

    The targets have shape (rows, targets), and `inputs` has shape (rows, channels).
    """
    targets = np.vstack([training_targets, test_targets])
    with np.errstate(all="ignore"):
        min_std = np.minimum(training_targets.std(axis=0), test_targets.std(axis=0))
        max_magnitude = max(abs(targets).max(), abs(inputs).max(initial=0))
        max_deviations = abs(targets - training_targets[0]).max(axis=0)
        has_bounded_deviations = (max_deviations < _MAX_STANDARDIZED_DEVIATION * min_std).all()
    if not (max_magnitude < _MAX_MAGNITUDE and has_bounded_deviations):
        raise InputError(
            f"The values, up to {max_magnitude:g}, span too many orders of magnitude. Remove "
            "placeholders for missing values, or take logarithms."
        )
