"""A distribution of each row's outcomes that has given mean parities, as conditional tables.

A bit's table has its probability of being 1 for each cell, which is one outcome of its parents.
Bit k of a cell's index is parent k. The table is the logistic model that reproduces the mean
parities of the bit's supports. The distribution of the frontier is tracked exactly, so the means
that the tables give are known exactly, also on a graph with loops. `draw_order` defines the terms.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qrp_hw.simulation.clusters.draw_order import Draw
from qrp_hw.simulation.parities import apply_walsh_hadamard
from qrp_hw.utils import threads
from qrp_hw.utils.array_types import FloatArray, IntArray
from qrp_hw.utils.jit import inline, kernel

_RIDGE_PENALTY = 1e-6  # it bounds the coefficients where no distribution has the target means
_GRADIENT_TOLERANCE = 1e-6
_MAX_NEWTON_ITERATIONS = 60
_MAX_STEP_HALVINGS = 30
_ROWS_PER_BATCH = 64


class OutcomeTable(NamedTuple):
    """The fitted table of one bit.

    Attributes:
        cell_weights: The probability of each cell, shape (rows, cells).
        probabilities: The probability of the outcome 1 in each cell, shape (rows, cells).
        residuals: For each support, its mean parity minus its target, shape (rows, supports).
    """

    cell_weights: FloatArray
    probabilities: FloatArray
    residuals: FloatArray


class _DrawIndices(NamedTuple):
    """A `Draw` as arrays of indices. A state is one outcome of all the bits of the frontier.

    Attributes:
        support_indices: The index of each support among the targets.
        parent_masks: For each support, a mask of the parents that it includes.
        cells: The cell of each state.
        next_states: The next frontier's state for each state, if the drawn bit is 0.
        state_offset: What the outcome 1 adds to that state. It is 0 if no later bit reads it.
        next_state_count: The number of states of the next frontier.
    """

    support_indices: IntArray
    parent_masks: IntArray
    cells: IntArray
    next_states: IntArray
    state_offset: int
    next_state_count: int


def fit_outcome_tables(draws: Sequence[Draw], targets: FloatArray) -> list[OutcomeTable]:
    """Return the table of each of `draws`, for mean parities `targets`, shape (rows, supports)."""
    row_count = len(targets)
    next_frontiers = [*(draw.frontier for draw in draws[1:]), ()]
    draw_indices = list(map(_build_draw_indices, draws, next_frontiers, strict=True))
    tables = []
    for draw in draws:
        cell_weights, probabilities = np.zeros((2, row_count, 2 ** len(draw.parents)))
        residuals = np.empty((row_count, len(draw.supports)))
        tables.append(OutcomeTable(cell_weights, probabilities, residuals))

    def fit_batch(first_row: int) -> None:
        """Fill `tables` for `_ROWS_PER_BATCH` rows from `first_row`."""
        rows = slice(first_row, first_row + _ROWS_PER_BATCH)
        frontier_weights = np.ones((len(targets[rows]), 1))
        for indices, table in zip(draw_indices, tables, strict=True):
            batch_table = OutcomeTable(*(array[rows] for array in table))
            batch_targets = np.ascontiguousarray(targets[rows, indices.support_indices])
            frontier_weights = _fit_rows(indices, frontier_weights, batch_targets, batch_table)

    threads.map_parallel(fit_batch, range(0, row_count, _ROWS_PER_BATCH))
    return tables


def _build_draw_indices(draw: Draw, next_frontier: Sequence[int]) -> _DrawIndices:
    """Return the index arrays of `draw`, after which the frontier is `next_frontier`."""
    states = np.arange(2 ** len(draw.frontier))

    def gather_bits(bits: Sequence[int]) -> IntArray:
        """Return, for each state, the number whose bit k is the state's outcome of `bits[k]`."""
        numbers = np.zeros_like(states)
        for index, bit in enumerate(bits):
            if bit != draw.bit:
                numbers |= (states >> draw.frontier.index(bit) & 1) << index
        return numbers

    parent_masks = [
        sum(1 << draw.parents.index(bit) for bit in support - {draw.bit})
        for support in draw.supports.values()
    ]
    state_offset = 1 << next_frontier.index(draw.bit) if draw.bit in next_frontier else 0
    return _DrawIndices(
        support_indices=np.array(list(draw.supports)),
        parent_masks=np.array(parent_masks),
        cells=gather_bits(draw.parents),
        next_states=gather_bits(next_frontier),
        state_offset=state_offset,
        next_state_count=2 ** len(next_frontier),
    )


@kernel
def _fit_rows(
    indices: _DrawIndices, frontier_weights: FloatArray, targets: FloatArray, table: OutcomeTable
) -> FloatArray:
    """Fill the zeroed `table` of one bit, and return the distribution of the next frontier.

    `frontier_weights` has shape (rows, states), and `targets` has shape (rows, supports).
    """
    next_weights = np.zeros((len(targets), indices.next_state_count))
    for row in range(len(targets)):
        cell_weights = table.cell_weights[row]
        probabilities = table.probabilities[row]
        for state in range(len(indices.cells)):
            cell_weights[indices.cells[state]] += frontier_weights[row, state]
        residuals = table.residuals[row]
        _fit_table(cell_weights, indices.parent_masks, targets[row], probabilities, residuals)
        for state in range(len(indices.cells)):
            weight = frontier_weights[row, state]
            weight_of_one = weight * probabilities[indices.cells[state]]
            next_state = indices.next_states[state]
            next_weights[row, next_state] += weight - weight_of_one
            next_weights[row, next_state + indices.state_offset] += weight_of_one
    return next_weights


@kernel
def _fit_table(
    cell_weights: FloatArray,
    parent_masks: IntArray,
    targets: FloatArray,
    probabilities: FloatArray,
    residuals: FloatArray,
) -> None:
    """Write one row's `probabilities` and `residuals`, by Newton's method with a line search.

    The bit's mean sign in a cell is the tanh of a linear combination of the parents' parities
    `parent_masks`. The gradient of the convex loss in its coefficients is the residuals.
    """
    cell_count = len(cell_weights)
    support_count = len(targets)
    mean_signs, moments, curvatures = np.empty((3, cell_count))
    coefficients, trial, step = np.zeros((3, support_count))
    hessian = np.empty((support_count, support_count))
    for index in range(support_count):
        if parent_masks[index] == 0:
            coefficients[index] = math.atanh(min(max(targets[index], -0.9999), 0.9999))
    loss = _compute_loss(cell_weights, parent_masks, targets, coefficients, mean_signs)
    for iteration in range(_MAX_NEWTON_ITERATIONS + 1):
        for cell in range(cell_count):
            probabilities[cell] = (1 - mean_signs[cell]) / 2
            moments[cell] = cell_weights[cell] * mean_signs[cell]
            curvatures[cell] = cell_weights[cell] * (1 - mean_signs[cell] ** 2)
        apply_walsh_hadamard(moments, cell_count)
        apply_walsh_hadamard(curvatures, cell_count)
        max_gradient = 0.0
        for index in range(support_count):
            residuals[index] = moments[parent_masks[index]] - targets[index]
            step[index] = residuals[index] + _RIDGE_PENALTY * coefficients[index]
            max_gradient = max(max_gradient, abs(step[index]))
            for other in range(support_count):
                hessian[index, other] = curvatures[parent_masks[index] ^ parent_masks[other]]
            hessian[index, index] += _RIDGE_PENALTY
        if max_gradient < _GRADIENT_TOLERANCE or iteration == _MAX_NEWTON_ITERATIONS:
            return
        _solve_positive_definite(hessian, step)
        for halving_count in range(_MAX_STEP_HALVINGS):
            for index in range(support_count):
                trial[index] = coefficients[index] - step[index] * 0.5**halving_count
            trial_loss = _compute_loss(cell_weights, parent_masks, targets, trial, mean_signs)
            if trial_loss <= loss:
                loss = trial_loss
                break
        else:
            return
        coefficients, trial = trial, coefficients


@inline
def _compute_loss(
    cell_weights: FloatArray,
    parent_masks: IntArray,
    targets: FloatArray,
    coefficients: FloatArray,
    mean_signs: FloatArray,
) -> float:
    """Return the penalised logistic loss of `coefficients`, and write each cell's `mean_signs`."""
    mean_signs[:] = 0
    loss = 0.0
    for index in range(len(targets)):
        mean_signs[parent_masks[index]] = coefficients[index]
        loss += coefficients[index] * (_RIDGE_PENALTY * coefficients[index] / 2 - targets[index])
    apply_walsh_hadamard(mean_signs, len(mean_signs))
    for cell in range(len(mean_signs)):
        field = mean_signs[cell]
        decay = math.exp(-2 * abs(field))
        loss += cell_weights[cell] * (abs(field) + math.log(1 + decay))  # log(2 cosh(field))
        mean_signs[cell] = math.copysign((1 - decay) / (1 + decay), field)
    return loss


@inline
def _solve_positive_definite(matrix: FloatArray, vector: FloatArray) -> None:
    """Replace `vector` by the solution x of `matrix @ x = vector`, and overwrite `matrix`.

    For a few unknowns, this elimination takes less time than the overhead of a LAPACK call.
    """
    size = len(vector)
    for pivot in range(size):
        for row in range(pivot + 1, size):
            factor = matrix[row, pivot] / matrix[pivot, pivot]
            vector[row] -= factor * vector[pivot]
            for column in range(pivot + 1, size):
                matrix[row, column] -= factor * matrix[pivot, column]
    for row in range(size - 1, -1, -1):
        for column in range(row + 1, size):
            vector[row] -= matrix[row, column] * vector[column]
        vector[row] /= matrix[row, row]
