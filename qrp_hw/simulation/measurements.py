"""The observables of a step, together with the bases in which they are measured."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qrp_hw.compiler.compiled_step import Step
from qrp_hw.utils.array_types import BoolArray, ByteArray, FloatArray, IntArray


class BasisGroup(NamedTuple):
    """The observables that one simulation estimates.

    Attributes:
        basis: The Pauli code in which each accessible qubit is measured in every row. It is empty
            if that does not affect the values.
        indices: The indices of the observables.
        weights: For each of them, the weight of this simulation in its value.
    """

    basis: dict[int, int]
    indices: IntArray
    weights: FloatArray


@dataclass(frozen=True, eq=False)
class Measurements:
    """Pauli observables, and the bases of the circuits that estimate them.

    A circuit measures all accessible qubits in one basis in every row. If `Step.depends_on_basis`,
    that basis affects the later rows, so the value of an observable depends on it.

    Attributes:
        pauli_codes: Shape (observables, qubits), with 0 to 3 for I, X, Y, Z.
        bases: For each circuit, the Pauli code of every accessible qubit, and of the hidden qubits
            that it measures in its last row. They are read only if the step depends on the basis.
        is_pooled: Whether a value is the mean over all bases that measure the observable, as for
            randomised bases. Otherwise it comes from the first of them.
    """

    pauli_codes: ByteArray
    bases: Sequence[Mapping[int, int]]
    is_pooled: bool = False

    @property
    def cache_key(self) -> Hashable:
        """A value that is equal for equal measurements of one step."""
        bases = tuple(tuple(basis.items()) for basis in self.bases)
        return self.pauli_codes.tobytes(), bases, self.is_pooled

    @property
    def content_key(self) -> list[object]:
        """The attributes as a key of the content cache."""
        return [self.pauli_codes, [list(basis.items()) for basis in self.bases], self.is_pooled]

    def group_by_basis(self, step: Step) -> list[BasisGroup]:
        """Return the simulations of `step` whose weighted sum gives the values of the observables.

        There is one for each distinct basis of the accessible qubits, or a single one if `step`
        does not depend on the basis.

        Raises:
            ValueError: `step` depends on the basis, and none of `bases` measures an observable.
        """
        observable_count, qubit_count = self.pauli_codes.shape
        if not step.depends_on_basis:
            return [BasisGroup({}, np.arange(observable_count), np.ones(observable_count))]
        basis_codes = [[basis.get(q, 0) for q in range(qubit_count)] for basis in self.bases]
        is_used = compute_coverage_matrix(np.array(basis_codes, np.uint8), self.pauli_codes)
        if not self.bases or not is_used.any(axis=0).all():
            raise ValueError("The step depends on the basis, so every observable needs a basis.")
        if not self.is_pooled:
            is_used &= is_used.cumsum(axis=0) == 1
        accessible = step.reservoir.accessible
        weights_by_codes: dict[tuple[int, ...], FloatArray] = {}
        for basis, weights in zip(self.bases, is_used / is_used.sum(axis=0), strict=True):
            codes = tuple(basis[qubit] for qubit in accessible)
            weights_by_codes[codes] = weights_by_codes.get(codes, 0.0) + weights
        return [
            BasisGroup(dict(zip(accessible, codes, strict=True)), indices, weights[indices])
            for codes, weights in weights_by_codes.items()
            if len(indices := np.flatnonzero(weights))
        ]


def build_parity_measurements(basis: Mapping[int, int], qubit_count: int) -> Measurements:
    """Return the observables whose item k is the parity of the qubits of `basis` with bits in k."""
    outcomes = np.arange(2 ** len(basis))
    pauli_codes = np.zeros((len(outcomes), qubit_count), np.uint8)
    for bit_index, (qubit, code) in enumerate(basis.items()):
        pauli_codes[:, qubit] = code * (outcomes >> bit_index & 1)
    return Measurements(pauli_codes, [basis])


def combine_group_values(
    groups: Sequence[BasisGroup], group_values: Iterable[FloatArray], shape: tuple[int, int]
) -> FloatArray:
    """Return the weighted sum of `group_values`, whose `shape` is (rows, observables).

    `group_values` has, for each of `groups`, the values of its observables in its basis.
    """
    if len(groups) == 1:
        return next(iter(group_values))
    total = np.zeros(shape)
    for group, values in zip(groups, group_values, strict=True):
        total[:, group.indices] += group.weights * values
    return total


def compute_coverage_matrix(bases: ByteArray, pauli_codes: ByteArray) -> BoolArray:
    """Return whether each basis measures each Pauli string, shape (bases, strings)."""
    is_identity = pauli_codes == 0
    return np.array([((pauli_codes == basis) | is_identity).all(axis=1) for basis in bases])
