"""Named sets of Pauli strings, such as "Z@all", and the default observables of a reservoir."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations

from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.gates import BARRIER_AND_DELAY_NAMES, expand_composite_gates, list_gates
from qrp_hw.reservoirs.reservoir import Reservoir

MAX_OBSERVABLES = 100_000
_PRODUCT_WEIGHTS = range(1, 5)
_MAX_DEFAULT_PRODUCTS = 10_000  # 22 qubits have 9,108 products, and 23 have 10,902


def list_default_labels(reservoir: Reservoir, pauli: str = "Z") -> tuple[str, ...]:
    """Return the default observables of `reservoir` in the basis `pauli`, which is X, Y or Z.

    They are `list_local_labels` for a lattice, which has `physical_qubits`, and for over 22
    accessible qubits. Otherwise they are `list_product_labels`. Without accessible qubits, they act
    on all qubits.
    """
    qubit_count = len(reservoir.readout_qubits)
    product_count = sum(math.comb(qubit_count, weight) for weight in _PRODUCT_WEIGHTS)
    if product_count > _MAX_DEFAULT_PRODUCTS or reservoir.physical_qubits:
        return list_local_labels(reservoir, pauli)
    return list_product_labels(reservoir, pauli)


def list_product_labels(reservoir: Reservoir, pauli: str) -> tuple[str, ...]:
    """Return the label of every product of `pauli` on 1 to 4 accessible qubits, by weight."""
    labels: list[str] = []
    for weight in _PRODUCT_WEIGHTS:
        labels += _list_combination_labels(reservoir, pauli * weight, reservoir.readout_qubits)
    return tuple(labels)


def list_local_labels(reservoir: Reservoir, pauli: str = "Z") -> tuple[str, ...]:
    """Return the labels of `pauli` on each accessible qubit, and then on each nearby pair of them.

    Two qubits are nearby if a gate of the step acts on both, or if both share gates with one qubit.
    """
    neighbourhoods = [{qubit} for qubit in range(reservoir.n_qubits)]
    for first, second in _list_coupled_pairs(reservoir):
        neighbourhoods[first].add(second)
        neighbourhoods[second].add(first)
    qubits = sorted(reservoir.readout_qubits)
    pairs = [
        (first, second)
        for first, second in combinations(qubits, 2)
        if neighbourhoods[first] & neighbourhoods[second]
    ]
    single_labels = _list_combination_labels(reservoir, pauli, qubits)
    return (*single_labels, *_list_labels(reservoir, 2 * pauli, pairs))


def list_set_labels(reservoir: Reservoir, paulis: str, scope: str) -> list[str]:
    """Return the labels of the set `paulis@scope`, with `paulis[0]` on the lowest qubit of each.

    Args:
        reservoir: The reservoir that is measured.
        paulis: One or more of the letters X, Y and Z.
        scope: "all", "accessible" or "hidden" selects every combination of those qubits, and
            "coupled" every pair on which a gate of the step acts.

    Raises:
        InputError: `paulis` or `scope` is invalid, or the set is empty or too large.
    """
    qubits_by_scope = {
        "all": range(reservoir.n_qubits),
        "accessible": reservoir.accessible,
        "hidden": reservoir.hidden,
    }
    name = f"{paulis}@{scope}"
    has_valid_letters = bool(paulis) and set(paulis) <= set("XYZ")
    if has_valid_letters and scope in qubits_by_scope:
        labels = _list_combination_labels(reservoir, paulis, qubits_by_scope[scope])
    elif has_valid_letters and scope == "coupled" and len(paulis) == 2:
        labels = _list_labels(reservoir, paulis, _list_coupled_pairs(reservoir))
    else:
        raise InputError(
            f"{name!r} is no set of observables. Give letters from X, Y and Z before @all, "
            "@accessible or @hidden, or two of them before @coupled, as in Z@all or ZZ@coupled."
        )
    if not labels:
        raise InputError(f"The set {name!r} is empty for {reservoir!r}. Choose other observables.")
    return labels


def format_label(paulis_by_qubit: Mapping[int, str], n_qubits: int) -> str:
    """Return the label with the letters `paulis_by_qubit` and otherwise I, qubit 0 rightmost."""
    return "".join([paulis_by_qubit.get(qubit, "I") for qubit in range(n_qubits)[::-1]])


def _list_combination_labels(reservoir: Reservoir, paulis: str, qubits: Sequence[int]) -> list[str]:
    """Return the labels of `paulis` on every ascending combination of `qubits`.

    Raises:
        InputError: There are over `MAX_OBSERVABLES` combinations.
    """
    if math.comb(len(qubits), len(paulis)) > MAX_OBSERVABLES:
        raise InputError(
            f"{paulis} on {len(qubits)} qubits gives over {MAX_OBSERVABLES:,} observables. List "
            'the ones that you need, or use "local".'
        )
    return _list_labels(reservoir, paulis, combinations(sorted(qubits), len(paulis)))


def _list_labels(reservoir: Reservoir, paulis: str, supports: Iterable[Sequence[int]]) -> list[str]:
    """Return for each of `supports` the label that has `paulis[k]` on its qubit number k."""
    return [
        format_label(dict(zip(support, paulis, strict=True)), reservoir.n_qubits)
        for support in supports
    ]


def _list_coupled_pairs(reservoir: Reservoir) -> list[tuple[int, int]]:
    """Return, in ascending order, the pairs of qubits on which one gate of the step acts."""
    pairs: set[tuple[int, int]] = set()
    for gate in expand_composite_gates(list_gates(reservoir.step)):
        if gate.name not in BARRIER_AND_DELAY_NAMES:
            pairs.update(combinations(sorted(gate.qubits), 2))
    return sorted(pairs)
