"""Replace the terms of an input-dependent map by the fewer terms of its Fourier series.

The weights of n rotations are the 3^n products of 1, `cos(a)` and `sin(a)`. If the angles are
affine in the inputs, those products are sums of waves whose frequencies often coincide. For
example, n rotations by the same angle have only 2n + 1 frequencies.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from qiskit.circuit import Parameter

from qrp_hw.reservoirs.expressions import evaluate_angle_or_nan, get_affine_coefficients
from qrp_hw.simulation.transfer_matrices import AngleIndices
from qrp_hw.utils.array_types import FloatArray, IntArray

_MULTIPLES = np.array([-1, 0, 1])
# The coefficients of 1, cos(a) and sin(a) for the waves exp(i * a * `_MULTIPLES`).
_WAVE_COEFFICIENTS = np.array([[0, 1, 0], [0.5, 0, 0.5], [0.5j, 0, -0.5j]])
_FREQUENCY_DECIMALS = 14  # relative to the largest slope of a channel


class FourierBasis:
    """Finds the space that a network's term weights span over all possible inputs.

    Args:
        angles: The input-dependent angles, with their indices. For quantum inputs it is empty, and
            the weights are independent.
        channels: The parameters that the inputs bind.
    """

    def __init__(self, angles: AngleIndices, channels: Sequence[Parameter]) -> None:
        """Find each angle's slopes and offset. One that is not affine is a variable of its own."""
        self._slopes = np.eye(len(angles), len(angles) + len(channels))
        self._offsets = np.zeros(len(angles))
        origin = np.zeros((1, len(channels)))
        for angle, index in angles.items():
            slopes = get_affine_coefficients(angle, channels)
            if slopes is not None:
                self._slopes[index] = [0] * len(angles) + slopes
                self._offsets[index] = evaluate_angle_or_nan(angle, channels, origin)[0]
        self._slopes /= np.maximum(abs(self._slopes).max(axis=0, initial=0), 1e-300)

    def count_functions(self, column_ranges: Sequence[range]) -> int:
        """Return the dimension of the space of the Kronecker product of `column_ranges`."""
        if not len(self._offsets):
            return int(np.prod([len(columns) for columns in column_ranges]))
        return int(self._index_frequencies(column_ranges).max()) + 1

    def build_projection(self, column_ranges: Sequence[range]) -> FloatArray | None:
        """Return an orthonormal basis of that space, shape (terms, functions).

        The result is None if the weights of the terms are independent.
        """
        if not len(self._offsets):
            return None
        frequency_indices = self._index_frequencies(column_ranges)
        function_count = frequency_indices.max() + 1
        if function_count == len(frequency_indices):
            return None
        factors = [
            _WAVE_COEFFICIENTS * np.exp(1j * _MULTIPLES * self._offsets[columns.start // 3])
            for columns in column_ranges
        ]
        waves = np.zeros((function_count, len(frequency_indices)), complex)
        np.add.at(waves, frequency_indices, reduce(np.kron, factors).T)
        # The rows are orthogonal, and those of opposite frequencies are complex conjugates.
        zero_index = function_count // 2
        vectors = np.vstack([waves[zero_index:].real, waves[zero_index + 1 :].imag])
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors.T

    def _index_frequencies(self, column_ranges: Sequence[range]) -> IntArray:
        """Return, for each product of one wave per angle, the rank of its distinct frequency."""
        frequencies = np.zeros((1, self._slopes.shape[1]))
        for columns in column_ranges:
            increments = np.outer(_MULTIPLES, self._slopes[columns.start // 3])
            frequencies = np.reshape(frequencies[:, None] + increments, (-1, frequencies.shape[1]))
        rounded = frequencies.round(_FREQUENCY_DECIMALS) + 0.0  # adding 0.0 replaces -0.0
        return np.unique(rounded, axis=0, return_inverse=True)[1]
