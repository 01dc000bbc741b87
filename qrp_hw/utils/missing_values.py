"""Find the missing entries of an array without importing pandas."""

import numpy as np

from qrp_hw.utils.array_types import AnyArray, BoolArray


def find_missing(values: AnyArray) -> BoolArray:
    """Return a mask in the shape of `values` that is True at each NaN or None.

    Examples:
        >>> find_missing(np.array(["up", None, np.nan], dtype=object)).tolist()
        [False, True, True]
    """
    is_missing: BoolArray = values != values  # Only NaN differs from itself.
    if values.dtype == object:
        is_missing |= np.equal(values, np.array(None))
    return is_missing
