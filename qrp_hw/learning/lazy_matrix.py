"""Feature matrices that compute their rows on access, so that a long series fits in memory."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from qrp_hw.learning.model_selection import Split, compute_pooling_weights
from qrp_hw.utils.array_types import FloatArray, IntArray
from qrp_hw.utils.threads import raise_if_cancelled

CHUNK_ROW_COUNT = 2048
MAX_DENSE_BYTES = 2**27
MAX_STORED_ROW_BYTES = 2**25


@dataclass(frozen=True, eq=False)
class LazyMatrix:
    """A read-only matrix that stores none of its rows.

    Attributes:
        shape: The row count and the column count.
        compute_rows: Maps n row indices to a new array of shape (n, column count).
    """

    shape: tuple[int, int]
    compute_rows: Callable[[IntArray], FloatArray]

    def __getitem__(self, rows: IntArray) -> FloatArray:
        """Compute `rows`, an index array of any shape. The columns are a new last axis."""
        return self.compute_rows(rows.ravel()).reshape(*rows.shape, self.shape[1])

    def __matmul__(self, other: FloatArray) -> FloatArray:
        """Return the dense product with `other`, computed one chunk of rows at a time."""
        chunks = iterate_chunks(np.arange(self.shape[0]))
        return np.vstack([self[chunk] @ other for chunk in chunks])


type FeatureMatrix = FloatArray | LazyMatrix


def iterate_chunks(rows: IntArray) -> Iterator[IntArray]:
    """Yield consecutive slices of `rows`, each with at most `CHUNK_ROW_COUNT` indices."""
    for start in range(0, len(rows), CHUNK_ROW_COUNT):
        raise_if_cancelled()
        yield rows[start : start + CHUNK_ROW_COUNT]


def materialize_if_small(matrix: LazyMatrix) -> FeatureMatrix:
    """Return `matrix` as an array if that takes at most `MAX_DENSE_BYTES`, and else unchanged."""
    if 8 * math.prod(matrix.shape) > MAX_DENSE_BYTES:
        return matrix
    dense = np.empty(matrix.shape)
    for chunk in iterate_chunks(np.arange(len(dense))):
        dense[chunk] = matrix[chunk]
    return dense


def store_rows(matrix: LazyMatrix, rows: IntArray) -> LazyMatrix:
    """Return `matrix` with `rows` computed in advance, as many as fit in `MAX_STORED_ROW_BYTES`."""
    rows = rows[-(MAX_STORED_ROW_BYTES // (8 * matrix.shape[1])) :]
    stored = np.vstack([matrix[chunk] for chunk in iterate_chunks(rows)])
    storage_indices = np.full(matrix.shape[0], -1)
    storage_indices[rows] = np.arange(len(rows))

    def compute_rows(requested_rows: IntArray) -> FloatArray:
        """Copy the stored ones of `requested_rows`, and compute the others."""
        indices = storage_indices[requested_rows]
        values = stored[indices]
        is_missing = indices < 0
        if is_missing.any():
            values[is_missing] = matrix[requested_rows[is_missing]]
        return values

    return LazyMatrix(matrix.shape, compute_rows)


def pool_feature_rows(matrix: FeatureMatrix, split: Split) -> FeatureMatrix:
    """Return each series' mean row if `split` has one target per series, and else `matrix`.

    This is `split.pool_rows(matrix)`, but it reads a `LazyMatrix` in chunks to limit memory.
    """
    if not isinstance(matrix, LazyMatrix):
        return split.pool_rows(matrix)
    if split.lengths is None:
        return matrix
    weights = compute_pooling_weights(split.lengths)
    means = np.zeros((len(weights), matrix.shape[1]))
    for chunk in iterate_chunks(np.flatnonzero(weights)):
        series_indices, starts = np.unique(chunk // weights.shape[1], return_index=True)
        weighted_rows = matrix[chunk] * weights.reshape(-1, 1)[chunk]
        means[series_indices] += np.add.reduceat(weighted_rows, starts)
    return means
