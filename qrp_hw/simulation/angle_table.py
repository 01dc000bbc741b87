"""Input coefficients for many small batches of inputs, without parsing the angles each time."""

from collections.abc import Sequence

import numpy as np
from qiskit.circuit import Parameter

from qrp_hw.reservoirs.expressions import evaluate_angle, get_affine_coefficients
from qrp_hw.simulation.transfer_matrices import (
    PAULI_DIMENSION,
    AngleIndices,
    count_angle_coefficients,
)
from qrp_hw.utils.array_types import FloatArray


class AngleTable:
    """The slopes and offsets of a step's input-dependent angles.

    Args:
        angles: The angles, with their indices.
        channels: The parameters that the columns of the inputs bind.
        local_dimension: As in `StepOperators.compute_input_coefficients`.
    """

    def __init__(
        self, angles: AngleIndices, channels: Sequence[Parameter], local_dimension: int
    ) -> None:
        """Differentiate each angle. One that is not affine is evaluated row by row instead."""
        self._channels = channels
        self._coefficient_count = count_angle_coefficients(local_dimension)
        self._factor = 1.0 if local_dimension == PAULI_DIMENSION else 0.5
        self._slopes = np.zeros((len(channels), len(angles)))
        self._offsets = np.zeros(len(angles))
        self._nonlinear_angles = {}
        origin = np.zeros((1, len(channels)))
        for angle, index in angles.items():
            slopes = get_affine_coefficients(angle, channels)
            if slopes is None:
                self._nonlinear_angles[index] = angle
            else:
                self._slopes[:, index] = slopes
                self._offsets[index] = evaluate_angle(angle, channels, origin)[0]

    def compute_coefficients(self, values: FloatArray) -> FloatArray:
        """Return the input coefficients of `values`, whose shape is (rows, channels)."""
        radians = values @ self._slopes + self._offsets
        for index, angle in self._nonlinear_angles.items():
            radians[:, index] = evaluate_angle(angle, self._channels, values)
        radians *= self._factor
        coefficients = np.ones((*radians.shape, self._coefficient_count))
        coefficients[..., -2] = np.cos(radians)
        coefficients[..., -1] = np.sin(radians)
        return coefficients.reshape(len(values), -1)
