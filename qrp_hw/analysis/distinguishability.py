"""Measure how well a reservoir's final outcomes distinguish two input histories."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from qrp_hw.backends.base import Backend
from qrp_hw.exceptions import InputError
from qrp_hw.execution.run import run
from qrp_hw.reservoirs.inputs import InputsLike
from qrp_hw.reservoirs.reservoir import Reservoir, to_reservoir_tuple
from qrp_hw.statistics.binomial import validate_success_probability
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.validation import validate_integer

_MAX_ACCESSIBLE_QUBITS = 12
_MIN_DISTANCE = 1e-20  # A smaller Bhattacharyya distance is rounding error.


@dataclass(frozen=True, repr=False)
class Separation:
    """The result of `tell_apart`, for the optimal test between two equally likely histories.

    Attributes:
        distance: The Bhattacharyya distance between the two outcome distributions of one shot.
    """

    distance: float

    def success(self, shots: int) -> float:
        """Return the probability that the test identifies the history from `shots` shots.

        The estimate is the normal approximation, clipped to `bounds(shots)`.

        Raises:
            InputError: `shots` is not a positive integer.
        """
        from scipy import special

        shot_count = validate_integer("shots", shots, 1)
        estimate = special.ndtr(math.sqrt(2 * shot_count * self.distance))
        return float(np.clip(estimate, *self.bounds(shots)))

    def bounds(self, shots: int) -> tuple[float, float]:
        """Return rigorous lower and upper bounds on the success probability with `shots` shots."""
        overlap = math.exp(-shots * self.distance)
        return 1 - overlap / 2, (1 + math.sqrt(1 - overlap**2)) / 2

    def shots(self, success: float = 0.95) -> int | None:
        """Return the number of shots at which the test reaches the probability `success`.

        Returns:
            The shot count, or None if the two distributions are equal.

        Raises:
            InputError: `success` is not a valid success probability.
        """
        from scipy import special

        validate_success_probability(success)
        if self.distance < _MIN_DISTANCE:
            return None
        required_distance = min(special.ndtri(success) ** 2 / 2, -math.log(2 - 2 * success))
        return max(1, math.ceil(required_distance / self.distance))

    def __repr__(self) -> str:
        """Return a sentence with the number of shots for a success probability of 95%."""
        shot_count = self.shots()
        if shot_count is None:
            return "No number of shots tells these histories apart."
        return f"About {shot_count:,} shots tell these histories apart 95% of the time."


def tell_apart(
    reservoir: Reservoir | Sequence[Reservoir],
    first: InputsLike,
    second: InputsLike,
    *,
    backend: Backend | None = None,
) -> Separation:
    """Compare the accessible qubits' Z-basis outcomes after the last step of two input series.

    Args:
        reservoir: One reservoir or several, each with at most 12 accessible qubits.
        first: One series of inputs, as for `run`.
        second: The series to distinguish from `first`.
        backend: The backend that computes the exact distributions, as for `run`.

    Returns:
        The distance between the two distributions, summed over the reservoirs and virtual nodes.

    Raises:
        InputError: A reservoir has too many accessible qubits, or a history has several series.
    """
    reservoirs = to_reservoir_tuple(reservoir)
    labels = [_list_z_labels(item) for item in reservoirs]
    final_values = [
        run(reservoirs, inputs, labels, backend=backend).values[-1] for inputs in (first, second)
    ]
    if any(values.ndim != 1 for values in final_values):
        raise InputError("first and second must each be one series of inputs, not several.")

    label_counts = [
        len(reservoir_labels)
        for item, reservoir_labels in zip(reservoirs, labels, strict=True)
        for _ in range(item.virtual_nodes)
    ]
    split_indices = np.cumsum(label_counts)[:-1]
    distance = 0.0
    for expectations in np.split(np.array(final_values), split_indices, axis=1):
        distance += _compute_bhattacharyya_distance(expectations)
    return Separation(distance)


def _compute_bhattacharyya_distance(expectations: FloatArray) -> float:
    """Return the distance between two outcome distributions, or infinity if they are disjoint.

    Args:
        expectations: Shape (2, 2**n). For each distribution, the expectation values of the labels
            from `_list_z_labels`, whose Hadamard transform gives the probabilities.
    """
    from scipy import linalg

    outcome_count = expectations.shape[1]
    probabilities = expectations @ linalg.hadamard(outcome_count) / outcome_count
    roots = np.sqrt(probabilities.clip(0))
    squared_hellinger = ((roots[0] - roots[1]) ** 2).sum() / 2
    return -math.log1p(-squared_hellinger) if squared_hellinger < 1 - 1e-12 else math.inf


def _list_z_labels(reservoir: Reservoir) -> list[str]:
    """Return all 2**n Pauli labels of I and Z on the n accessible qubits, the identity first."""
    if len(reservoir.readout_qubits) > _MAX_ACCESSIBLE_QUBITS:
        raise InputError(
            "tell_apart compares full outcome distributions, so it supports at most "
            f"{_MAX_ACCESSIBLE_QUBITS} accessible qubits, not {len(reservoir.readout_qubits)}."
        )
    paulis_by_qubit = [
        "IZ" if qubit in reservoir.readout_qubits else "I"
        for qubit in reversed(range(reservoir.n_qubits))
    ]
    return ["".join(paulis) for paulis in product(*paulis_by_qubit)]
