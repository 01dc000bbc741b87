"""Per-shot correction of readout errors, for any Pauli string.

Each outcome z = ±1 is replaced by `(z - offset) / slope`, whose mean is the error-free mean. The
product of these over a string's qubits, and its square, are linear combinations of the parities
of all subsets of those qubits.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from qrp_hw.estimation.pauli_estimator import ParityTable, build_parity_table, count_odd_parities
from qrp_hw.exceptions import InputError
from qrp_hw.mitigation.readout_error import ReadoutErrorModel
from qrp_hw.programs.measurement_layout import MeasurementLayout
from qrp_hw.programs.readout_checks import check_parity_term_count
from qrp_hw.programs.shot_ranges import ShotBatch
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.option_names import format_option

if TYPE_CHECKING:
    from scipy import sparse


type ReadoutErrorModels = Sequence[Mapping[int, ReadoutErrorModel]]  # indexed by step and qubit
type PreparedMeans = Sequence[Sequence[Sequence[float]]]  # by step, qubit and calibration variant

_MAX_CHUNK_ELEMENTS = 2**20


class ReadoutCorrector:
    """An accumulator of readout-corrected estimates over the batches in `observe_batches`."""

    def __init__(
        self, layout: MeasurementLayout, row_count: int, error_models: ReadoutErrorModels
    ) -> None:
        """Start with zero sums for each observable at each of `row_count` time steps.

        Args:
            layout: The observables, and the measured bits whose parity gives each one.
            row_count: The number of time steps, over all series.
            error_models: The readout error to invert, for each step circuit of `layout` and qubit.

        Raises:
            InputError: If the observables expand into too many parity terms.
        """
        for observables in layout.observables:
            check_parity_term_count(observables)
        self._layout = layout
        self._error_models = error_models
        # Three blocks of columns: shot counts, sums of corrected outcomes, and sums of squares.
        self._sums = np.zeros((row_count, 3 * len(layout.labels)))
        self._get_correction_tables = cache(self._build_correction_tables)

    def observe_batches(self, batches: Iterable[ShotBatch]) -> Iterator[ShotBatch]:
        """Yield `batches` unchanged, and add the corrected outcomes of each to the running sums."""
        for batch in batches:
            _, output_start, stop, _, basis, _, shots = batch.shot_range
            subset_table, coefficients = self._get_correction_tables(basis)
            chunk_size = max(1, _MAX_CHUNK_ELEMENTS // max(coefficients.shape))
            for offset in range(0, stop - output_start, chunk_size):
                bits = np.ascontiguousarray(batch.bits[offset : offset + chunk_size])
                odd_counts = np.zeros((len(bits), coefficients.shape[0]))
                count_odd_parities(bits, *subset_table, odd_counts)
                first_row = output_start + offset
                parity_sums = shots - 2 * odd_counts
                self._sums[first_row : first_row + len(bits)] += parity_sums @ coefficients
            yield batch

    def compute_estimates(self) -> tuple[FloatArray, FloatArray]:
        """Return the corrected means and standard errors of the batches observed so far.

        Both have shape (rows, features). A value without shots is NaN.
        """
        shots, sums, squares = np.split(self._sums, 3, axis=1)
        with np.errstate(invalid="ignore", divide="ignore"):
            means = sums / shots
            second_moments = squares / shots
            mean_variance = (second_moments - means**2).clip(0) / (shots - 1)
            # The sample variance of one shot is undefined, so its second moment is used.
            mean_variance = np.where(shots == 1, second_moments, mean_variance)
        return means, np.sqrt(mean_variance)

    def _build_correction_tables(self, basis: int) -> tuple[ParityTable, sparse.csr_array]:
        """Return the bit subsets to count in basis index `basis`, and their coefficients.

        The coefficient matrix has shape (subsets, 3 * features). It maps the sums of the subsets'
        ±1 parities to each feature's shot count, sum of corrected outcomes, and sum of squares.
        """
        from scipy import sparse

        feature_count = len(self._layout.labels)
        qubits_by_bit: list[tuple[int, int]] = []  # the (step index, qubit) of each bit
        for step_index in range(len(self._error_models)):
            measured_qubits = self._layout.get_basis(step_index, basis)
            qubits_by_bit.extend((step_index, qubit) for qubit in measured_qubits)

        feature_table = build_parity_table(self._layout, basis)
        boundaries = feature_table.boundaries
        subset_rows: dict[tuple[int, ...], int] = {(): 0}
        entries: list[tuple[float, int, int]] = []  # (coefficient, row, column)
        for index, column in enumerate(feature_table.columns.tolist()):
            bits = feature_table.bit_indices[boundaries[index] : boundaries[index + 1]].tolist()
            bit_models = {}
            for bit in bits:
                step_index, qubit = qubits_by_bit[bit]
                bit_models[bit] = self._error_models[step_index][qubit].require_invertible(qubit)
            entries.append((1.0, 0, column))  # the empty subset counts the shots
            for subset, value_weight, square_weight in _expand_corrected_product(bit_models):
                row = subset_rows.setdefault(subset, len(subset_rows))
                entries.append((value_weight, row, feature_count + column))
                entries.append((square_weight, row, 2 * feature_count + column))
        # A randomised basis may cover no observable, and `entries` must not be empty.
        entries.append((0.0, 0, 0))

        weights, rows, columns = zip(*entries, strict=True)
        shape = (len(subset_rows), 3 * feature_count)
        subset_table = ParityTable(
            columns=np.arange(len(subset_rows), dtype=np.int64),
            boundaries=np.cumsum([0, *map(len, subset_rows)], dtype=np.int64),
            bit_indices=np.array(list(chain.from_iterable(subset_rows)), np.int64),
        )
        return subset_table, sparse.csr_array((weights, (rows, columns)), shape)


def _expand_corrected_product(
    bit_models: Mapping[int, ReadoutErrorModel],
) -> Iterator[tuple[tuple[int, ...], float, float]]:
    """Expand the product of `(z - offset) / slope` over the bits in `bit_models` into parities.

    Each item is a subset of the bit indices, the coefficient of its parity in the product, and the
    coefficient of its parity in the product's square.
    """
    subsets: list[tuple[int, ...]] = [()]
    value_weights = np.ones(1)
    square_weights = np.ones(1)
    for bit, (offset, slope, _) in bit_models.items():
        subsets += [(*subset, bit) for subset in subsets]
        value_weights = np.append(-offset * value_weights, value_weights) / slope
        weights_without_bit = (1 + offset**2) * square_weights
        weights_with_bit = -2 * offset * square_weights
        square_weights = np.append(weights_without_bit, weights_with_bit) / slope**2
    return zip(subsets, value_weights, square_weights, strict=True)


def fit_readout_error_models(
    layout: MeasurementLayout,
    prepared_means: PreparedMeans,
    calibration_batches: Sequence[Iterable[ShotBatch]],
) -> ReadoutErrorModels:
    """Fit each measured qubit's readout error to the shots of the calibration circuits.

    Args:
        layout: The mapping from measured bits to steps and qubits.
        prepared_means: For each step and qubit, the true means of Z in the two prepared states.
        calibration_batches: The batches of the circuits that prepare 0, then of those that
            prepare 1.

    Raises:
        InputError: If a calibration circuit has no shots.
    """
    measured_means = []
    shot_counts = []
    for batches in calibration_batches:
        one_counts = np.zeros(layout.get_bit_offsets(0)[-1])
        shots = 0
        for shot_range, bits in batches:
            one_counts += np.bitwise_count(bits).sum(axis=(0, 2))
            shots += len(bits) * shot_range.shots
        if not shots:
            raise InputError(
                "The calibration circuits have no shots yet. Finish the run, or use "
                f"{format_option('mitigation', ['readout'])}."
            )
        measured_means.append(1 - 2 * one_counts / shots)
        shot_counts.append(shots)

    means_by_bit = iter(np.transpose(measured_means).tolist())
    error_models = []
    for step_index, true_means in enumerate(prepared_means):
        step_models = {}
        for qubit in layout.get_basis(step_index, 0):
            step_models[qubit] = ReadoutErrorModel.from_calibration_means(
                true_means[qubit], next(means_by_bit), min(shot_counts)
            )
        error_models.append(step_models)
    return error_models


def compute_calibration_variance(
    layout: MeasurementLayout, error_models: ReadoutErrorModels
) -> FloatArray:
    """Return an upper bound on the variance that fitted error rates add, shape (features,)."""
    variances = np.zeros(len(layout.labels))
    steps = zip(layout.observables, layout.columns, error_models, strict=True)
    for observables, columns, step_models in steps:
        for qubit, error_model in step_models.items():
            acts_on_qubit = observables.pauli_codes[:, qubit] > 0
            variances[columns[acts_on_qubit]] += error_model.variance
    return variances / layout.copies**2
