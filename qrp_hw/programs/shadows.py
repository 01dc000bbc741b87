"""Randomised measurement bases (classical shadows).

The sequence of bases is fixed: it depends only on the number of measured qubits.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import permutations

import numpy as np

from qrp_hw.exceptions import InputError
from qrp_hw.programs.measurement_layout import Bases
from qrp_hw.programs.observables import Observables, PauliCodes

MAX_SHADOWS = 1000
_XYZ_PERMUTATIONS = np.array(list(permutations((1, 2, 3))), np.uint8)
_SWEEP_COUNT = 3


def assign_shadow_bases(
    observable_sets: Sequence[Observables], basis_count: int
) -> list[Observables]:
    """Return `observable_sets`, to be measured in `basis_count` randomised Pauli bases.

    The bases are the beginning of a fixed pseudorandom sequence, as for classical shadows.

    Raises:
        InputError: None of those bases measures one of the observables.
    """
    shadow_sets = [
        replace(observables, fixed_bases=_list_covering_shadow_bases(observables, basis_count))
        for observables in observable_sets
    ]
    largest_set = max(shadow_sets, key=lambda observables: len(observables.bases))
    required_count = len(largest_set.bases)
    if required_count > basis_count:
        label = largest_set.labels[largest_set.basis_indices.argmax()]
        raise InputError(
            f"With shadows={basis_count}, no basis gives {label!r}. "
            f"Use shadows={required_count} or more, or omit shadows."
        )
    return shadow_sets


def _list_covering_shadow_bases(observables: Observables, min_count: int) -> Bases:
    """Return the shortest prefix of the randomised bases that measures all `observables`.

    It has at least `min_count` bases. They measure the accessible qubits, and the hidden qubits
    that an observable acts on. `InputError` is raised if `MAX_SHADOWS` bases do not suffice.
    """
    reservoir = observables.reservoir
    hidden_qubits = [qubit for qubit in reservoir.hidden if observables.pauli_codes[:, qubit].any()]
    qubits = [*reservoir.accessible, *hidden_qubits]
    bases = []
    is_uncovered = np.ones(len(observables.labels), bool)
    for index in range(MAX_SHADOWS):
        pauli_codes = _generate_basis_triple(len(qubits), index // 3)[index % 3]
        basis = dict(zip(qubits, pauli_codes.tolist(), strict=True))
        bases.append(basis)
        is_uncovered &= ~observables.compute_coverage([basis])[0]
        if len(bases) >= min_count and not is_uncovered.any():
            return tuple(bases)
    label = observables.labels[is_uncovered.argmax()]
    raise InputError(
        f"Even shadows={MAX_SHADOWS} has no basis that gives {label!r}. "
        "Random bases seldom cover long strings, so omit shadows."
    )


@cache
def _generate_basis_triple(n_qubits: int, triple_index: int) -> PauliCodes:
    """Return three randomised Pauli bases, from index `3 * triple_index` of the fixed sequence.

    The shape is (3, n_qubits), with 1, 2, 3 for X, Y, Z, and each qubit has each Pauli once. The
    triple starts at random. Its Paulis are then permuted qubit by qubit to minimise the number of
    Pauli strings that it has in common with earlier bases, which balances how often each string is
    measured.
    """
    rng = np.random.RandomState(triple_index)  # NumPy never changes these streams
    triple = _XYZ_PERMUTATIONS[rng.randint(len(_XYZ_PERMUTATIONS), size=n_qubits)].T
    if triple_index == 0:
        return triple
    earlier_bases = np.vstack([_generate_basis_triple(n_qubits, k) for k in range(triple_index)])
    # Shape (qubits, Pauli codes, earlier bases).
    one_hot = (earlier_bases.T[:, None] == np.arange(4)[:, None]).astype(float)
    # Shape (3, earlier bases). Two bases that agree on k qubits cover 2^k common strings.
    common_counts = 2.0 ** (triple[:, None] == earlier_bases).sum(axis=2)
    for _ in range(_SWEEP_COUNT):
        for qubit in range(n_qubits):
            common_counts /= 1 + one_hot[qubit, triple[:, qubit]]
            code_costs = common_counts @ one_hot[qubit].T
            candidates = _XYZ_PERMUTATIONS[rng.permutation(len(_XYZ_PERMUTATIONS))]
            candidate_costs = code_costs[np.arange(3), candidates].sum(axis=1)
            triple[:, qubit] = candidates[candidate_costs.argmin()]
            common_counts *= 1 + one_hot[qubit, triple[:, qubit]]
    return triple
