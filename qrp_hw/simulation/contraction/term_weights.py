"""The weights of an input-dependent tensor's constant terms."""

from collections.abc import Iterable

import numpy as np

from qrp_hw.utils.array_types import FloatArray


def compute_term_weights(coefficients: FloatArray, column_ranges: Iterable[range]) -> FloatArray:
    """Return, for each row of `coefficients`, the Kronecker product of its `column_ranges`.

    The result has shape (rows, terms). The index into the last range changes fastest.
    """
    weights = np.ones((len(coefficients), 1))
    for columns in column_ranges:
        products = weights[:, :, None] * coefficients[:, None, columns.start : columns.stop]
        weights = products.reshape(len(coefficients), weights.shape[1] * len(columns))
    return weights
