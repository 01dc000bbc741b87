"""Solve a symmetric linear system for many shifts of its diagonal, as a ridge path requires.

The reduction to tridiagonal form is LAPACK's `dsytd2`, with one pass over the matrix for each
column. SciPy's wrapper of that reduction holds the GIL, so regressions could not run in threads.
"""

import math

import numpy as np
from numba import njit

from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.jit import kernel

_MIN_SQUARED_NORM = 1e-280  # a column with a smaller norm is treated as zero
# Reassociation allows sums to be vectorised.
_vectorized = njit(fastmath={"reassoc", "contract"}, error_model="numpy")


@kernel
def solve_shifted_systems(
    matrix: FloatArray, right_sides: FloatArray, shifts: FloatArray
) -> FloatArray:
    """Return the solutions of `(matrix + shift * I) @ x = right_sides`, side by side.

    All `shifts` share one reduction to tridiagonal form, which takes a fifth of the time of an
    eigendecomposition.

    Args:
        matrix: Positive semidefinite, shape (n, n). It is overwritten.
        right_sides: Shape (n, k). It is overwritten.
        shifts: Positive numbers.

    Returns:
        Shape (n, len(shifts) * k).
    """
    size = len(matrix)
    off_diagonal = _tridiagonalize(matrix)
    for index in range(size - 1):
        _apply_reflector(matrix, index, right_sides)
    solutions = _solve_tridiagonal(matrix, off_diagonal, right_sides, shifts)
    for index in range(size - 2, -1, -1):
        _apply_reflector(matrix, index, solutions)
    return solutions


@_vectorized
def _tridiagonalize(matrix: FloatArray) -> FloatArray:
    """Reduce `matrix` to tridiagonal form in place, and return the entries above the diagonal.

    Only the upper triangle is used. Afterwards the diagonal of `matrix` is that of the tridiagonal
    form, and the rest of row i is the vector v of its Householder reflector, `I - outer(v, v)`.
    """
    size = len(matrix)
    off_diagonal = np.zeros(size)
    reflector = np.zeros(size)
    product = np.zeros(size)
    # The previous reflection subtracts outer(left, right) + outer(right, left). That update is
    # applied in the pass that multiplies the matrix by the next reflector.
    left = np.zeros(size)
    right = np.zeros(size)
    for pivot in range(size):
        for column in range(pivot, size):
            matrix[pivot, column] -= left[pivot] * right[column] + right[pivot] * left[column]
        off_diagonal[pivot] = _build_reflector(matrix[pivot, pivot + 1 :])
        for column in range(pivot + 1, size):
            reflector[column] = matrix[pivot, column]
            product[column] = 0.0
        _update_and_multiply(matrix, pivot + 1, left, right, reflector, product)

        overlap = 0.0
        for column in range(pivot + 1, size):
            overlap += product[column] * reflector[column]
        for column in range(pivot + 1, size):
            left[column] = reflector[column]
            right[column] = product[column] - 0.5 * overlap * reflector[column]
    return off_diagonal


@_vectorized
def _update_and_multiply(
    matrix: FloatArray,
    start: int,
    left: FloatArray,
    right: FloatArray,
    vector: FloatArray,
    product: FloatArray,
) -> None:
    """Subtract `outer(left, right)` and its transpose from `matrix`, and multiply it by `vector`.

    The result is added to `product`. Only the upper triangle from the index `start` on is used.
    Rows are processed in pairs, which halves the loads and stores of the four vectors.
    """
    size = len(matrix)
    for row in range(start, size):
        matrix[row, row] -= 2 * left[row] * right[row]
        product[row] += matrix[row, row] * vector[row]
    for first in range(start, size - 1, 2):
        second = first + 1
        first_left, second_left = left[first], left[second]
        first_right, second_right = right[first], right[second]
        first_weight, second_weight = vector[first], vector[second]
        matrix[first, second] -= first_left * second_right + first_right * second_left
        first_total = matrix[first, second] * second_weight
        second_total = matrix[first, second] * first_weight
        # Unsigned indices need no check for wraparound, which would prevent vectorisation.
        for column in range(np.uint64(second + 1), np.uint64(size)):
            column_left = left[column]
            column_right = right[column]
            column_weight = vector[column]
            upper = matrix[first, column] - first_left * column_right - first_right * column_left
            lower = matrix[second, column] - second_left * column_right - second_right * column_left
            matrix[first, column] = upper
            matrix[second, column] = lower
            first_total += upper * column_weight
            second_total += lower * column_weight
            product[column] += upper * first_weight + lower * second_weight
        product[first] += first_total
        product[second] += second_total


@_vectorized
def _build_reflector(vector: FloatArray) -> float:
    """Overwrite `vector` with the v for which `I - outer(v, v)` maps it onto the first axis.

    Returns:
        The first entry of the reflected vector.
    """
    squared_norm = 0.0
    for index in range(len(vector)):
        squared_norm += vector[index] ** 2
    scale = 0.0
    first_entry = 0.0
    if squared_norm > _MIN_SQUARED_NORM:
        first_entry = -math.copysign(math.sqrt(squared_norm), vector[0])
        scale = 1 / math.sqrt(squared_norm - first_entry * vector[0])
        vector[0] -= first_entry
    for index in range(len(vector)):
        vector[index] *= scale
    return first_entry


@_vectorized
def _apply_reflector(reflectors: FloatArray, index: int, columns: FloatArray) -> None:
    """Multiply `columns` in place by the reflector that `_tridiagonalize` stored in row `index`."""
    size, column_count = columns.shape
    overlaps = np.zeros(column_count)
    for row in range(index + 1, size):
        weight = reflectors[index, row]
        for column in range(column_count):
            overlaps[column] += weight * columns[row, column]
    for row in range(index + 1, size):
        weight = reflectors[index, row]
        for column in range(column_count):
            columns[row, column] -= weight * overlaps[column]


@njit(error_model="numpy")
def _solve_tridiagonal(
    matrix: FloatArray, off_diagonal: FloatArray, right_sides: FloatArray, shifts: FloatArray
) -> FloatArray:
    """Solve as `solve_shifted_systems` does, for the diagonal of `matrix` and `off_diagonal`."""
    size, side_count = right_sides.shape
    solutions = np.empty((size, len(shifts) * side_count))
    multipliers = np.empty(size)
    for shift_index, shift in enumerate(shifts):
        offset = shift_index * side_count
        for row in range(size):
            pivot = matrix[row, row] + shift
            if row > 0:
                pivot -= multipliers[row - 1] * off_diagonal[row - 1]
            pivot = max(pivot, shift)  # only rounding errors can make a pivot smaller
            multipliers[row] = off_diagonal[row] / pivot
            for side in range(side_count):
                value = right_sides[row, side]
                if row > 0:
                    value -= off_diagonal[row - 1] * solutions[row - 1, offset + side]
                solutions[row, offset + side] = value / pivot
        for row in range(size - 2, -1, -1):
            for column in range(offset, offset + side_count):
                solutions[row, column] -= multipliers[row] * solutions[row + 1, column]
    return solutions
