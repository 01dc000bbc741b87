"""Standard errors of linear combinations of Pauli strings, from the value of each shot.

Terms that share a basis come from the same shots, and so are correlated. Each shot's weighted sum
of their outcomes is therefore formed before its variance is taken. Bases are independent.
"""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qrp_hw.estimation.pauli_estimator import ParityTable, build_parity_table
from qrp_hw.estimation.readout_correction import ReadoutErrorModels
from qrp_hw.programs.measurement_layout import MeasurementLayout
from qrp_hw.programs.shot_ranges import ShotBatch
from qrp_hw.utils.array_types import FloatArray, IntArray
from qrp_hw.utils.jit import kernel

if TYPE_CHECKING:
    from scipy import sparse


class _BasisMoments(NamedTuple):
    """The running sums of one basis, for the features that have a term in it.

    Attributes:
        table: The bits of each Pauli string that the basis estimates.
        columns: The indices of those features.
        weights: The weight of each string of `table` in each feature, shape (columns, strings).
        outcomes: The value of each measured bit if it is 0 and if it is 1, shape (bits, 2).
        shots: The shot count of each row, shape (rows,).
        sums: The sums over shots of the weighted outcomes and their squares, (2, rows, columns).
    """

    table: ParityTable
    columns: IntArray
    weights: sparse.csr_array
    outcomes: FloatArray
    shots: IntArray
    sums: FloatArray


class SumEstimator:
    """An accumulator of the variances of `layout.sums` over the batches in `observe_batches`.

    Args:
        layout: The Pauli strings and their linear combinations. Without any, nothing is computed.
        row_count: The number of time steps, over all series.
        error_models: The readout errors to invert in each shot. Empty means no correction.
    """

    def __init__(
        self, layout: MeasurementLayout, row_count: int, error_models: ReadoutErrorModels = ()
    ) -> None:
        """Start without shots."""
        self._layout = layout
        self._row_count = row_count
        self._error_models = error_models
        self._moments: dict[int, _BasisMoments] = {}

    def observe_batches(self, batches: Iterable[ShotBatch]) -> Iterator[ShotBatch]:
        """Yield `batches` unchanged, and add the shots of each to the running sums."""
        for batch in batches:
            if self._layout.sums is not None:
                self._add_batch(batch, self._layout.sums.coefficients)
            yield batch

    def append_sums(self, values: FloatArray, stderr: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the `values` and `stderr` of the Pauli strings, followed by those of the sums.

        The arguments have shape (rows, `layout.labels`), and come from the observed batches.
        """
        layout = self._layout
        if layout.sums is None:
            return values, stderr
        variances = np.zeros((self._row_count, len(layout.sums.labels)))
        for moments in self._moments.values():
            variances[:, moments.columns] += self._compute_variances(moments, values)
        sum_values = layout.apply_sums(values)
        sum_stderr = np.where(np.isnan(sum_values), np.nan, np.sqrt(variances))
        return np.hstack([values, sum_values]), np.hstack([stderr, sum_stderr])

    def _add_batch(self, batch: ShotBatch, coefficients: sparse.csr_array) -> None:
        """Add the shots of `batch` to the running sums of its basis."""
        _, output_start, stop, _, basis, _, shots = batch.shot_range
        if basis not in self._moments:
            self._moments[basis] = self._create_moments(basis, coefficients)
        moments = self._moments[basis]
        moments.shots[output_start:stop] += shots
        _add_shot_moments(
            np.ascontiguousarray(batch.bits),
            shots,
            moments.outcomes,
            moments.table.boundaries,
            moments.table.bit_indices,
            moments.weights.indptr.astype(np.int64),
            moments.weights.indices.astype(np.int64),
            moments.weights.data,
            moments.sums[0, output_start:stop],
            moments.sums[1, output_start:stop],
        )

    def _create_moments(self, basis: int, coefficients: sparse.csr_array) -> _BasisMoments:
        """Return zero sums for the basis index `basis`. `coefficients` is that of `layout.sums`."""
        from scipy import sparse

        layout = self._layout
        table = build_parity_table(layout, basis)
        # A string's estimate is the mean over the copies and randomised bases that measure it.
        fractions = 1 / layout.measurement_counts[table.columns]
        weights = (sparse.diags_array(fractions) @ coefficients[table.columns]).T.tocsr()
        columns = np.flatnonzero(np.diff(weights.indptr))
        outcomes = np.tile([1.0, -1.0], (layout.row_widths[basis], 1))
        bit_offsets = layout.get_bit_offsets(basis)
        for step_index, step_models in enumerate(self._error_models):
            qubits = layout.get_basis(step_index, basis)
            for bit, qubit in enumerate(qubits, bit_offsets[step_index]):
                if bit in table.bit_indices:
                    offset, slope, _ = step_models[qubit].require_invertible(qubit)
                    outcomes[bit] = (outcomes[bit] - offset) / slope
        shots = np.zeros(self._row_count, np.int64)
        sums = np.zeros((2, self._row_count, len(columns)))
        return _BasisMoments(table, columns, weights[columns], outcomes, shots, sums)

    def _compute_variances(self, moments: _BasisMoments, values: FloatArray) -> FloatArray:
        """Return the variance that one basis contributes to its features, shape (rows, columns).

        `values` has the estimates of the Pauli strings. Deviations are taken from those, which pool
        all randomised bases, so that a basis with a single shot has a variance too.
        """
        string_columns = moments.table.columns
        means = values[:, string_columns] @ moments.weights.T
        basis_counts = self._layout.measurement_counts[string_columns] / self._layout.copies
        shots = moments.shots[:, None]
        magnitudes = abs(moments.weights)
        # The mean fraction of a term's shots that one shot is: 1 / shots without `shadows`.
        pooling = (magnitudes**2 @ (1 / basis_counts)) / (magnitudes**2).sum(axis=1)
        sums, squares = moments.sums
        deviations = (squares - 2 * means * sums + shots * means**2).clip(0)
        with np.errstate(invalid="ignore", divide="ignore"):
            variances = deviations / (shots * (shots - pooling))
        # The sample variance of one shot is undefined, so an upper bound is used.
        is_single_shot = np.isclose(shots, pooling)
        variances = np.where(is_single_shot, magnitudes.sum(axis=1) ** 2, variances)
        return np.where(shots > 0, variances, 0)


@kernel
def _add_shot_moments(
    bits: NDArray[np.uint64],
    shots: int,
    outcomes: FloatArray,
    boundaries: IntArray,
    bit_indices: IntArray,
    term_boundaries: IntArray,
    term_strings: IntArray,
    term_weights: FloatArray,
    sums: FloatArray,
    squares: FloatArray,
) -> None:
    """Add each shot's value of each linear combination to `sums`, and its square to `squares`.

    Args:
        bits: The outcomes, shape (rows, bits per row, words), with 64 shots packed in each word.
        shots: The number of shots in `bits`.
        outcomes: The value of each bit if it is 0 and if it is 1, shape (bits per row, 2).
        boundaries: Pauli string `k` is the product of the bits from `boundaries[k]` up to
            `boundaries[k + 1]` in `bit_indices`.
        bit_indices: Indices into the second axis of `bits`.
        term_boundaries: Combination `k` has the terms from `term_boundaries[k]` up to the next.
        term_strings: The Pauli string of each term.
        term_weights: The weight of each term.
        sums: Shape (rows, combinations). It is updated in place.
        squares: Shape (rows, combinations). It is updated in place.
    """
    totals = np.empty(64)
    products = np.empty(64)
    for row in range(len(bits)):
        for column in range(len(term_boundaries) - 1):
            for word in range(bits.shape[2]):
                totals[:] = 0.0
                for term in range(term_boundaries[column], term_boundaries[column + 1]):
                    products[:] = term_weights[term]
                    string = term_strings[term]
                    for bit in bit_indices[boundaries[string] : boundaries[string + 1]]:
                        packed = bits[row, bit, word]
                        zero_value, one_value = outcomes[bit, 0], outcomes[bit, 1]
                        for shot in range(64):
                            is_one = (packed >> np.uint64(shot)) & np.uint64(1)
                            products[shot] *= one_value if is_one else zero_value
                    for shot in range(64):
                        totals[shot] += products[shot]
                total = square = 0.0
                for shot in range(min(64, shots - 64 * word)):
                    total += totals[shot]
                    square += totals[shot] ** 2
                sums[row, column] += total
                squares[row, column] += square
