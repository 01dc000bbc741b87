"""The user's observables in `tune`: the architectures that have them, and their shot noise."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from qrp_hw.exceptions import InputError
from qrp_hw.programs.observable_sets import format_label
from qrp_hw.programs.observable_text import ObservableTexts
from qrp_hw.programs.observables import Observables, parse_observables
from qrp_hw.tuning.search_space import Architecture, draw_reservoirs
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.paulis import PAULI_LABELS


def select_architectures(
    architectures: Sequence[Architecture], observables: ObservableTexts
) -> list[Architecture]:
    """Return the `architectures` in which `observables` are valid and act on accessible qubits.

    Raises:
        InputError: There is none, or `observables` has a list for each reservoir.
    """
    if not all(isinstance(item, str) for item in observables):
        raise InputError(f"tune takes one list of {format_option('observables')}, not several.")
    selected = []
    for architecture in architectures:
        reservoirs = draw_reservoirs(architecture, 1, channel_count=1, seed=0)
        try:
            (observable_set,) = parse_observables(reservoirs, observables)
        except InputError:  # they were written for another number of qubits
            continue
        if not observable_set.reads_hidden:
            selected.append(architecture)
    if not selected:
        raise InputError(
            "tune optimises features on accessible qubits, and none of its architectures has "
            f"{observables} on accessible qubits. Give sets such as X@accessible, or set "
            f"{format_option('accessible')} and {format_option('hidden')} to match."
        )
    return selected


def add_products(observables: Observables) -> Observables:
    """Return the same features, as sums over every Pauli string that their bases measure.

    The covariance of two strings from the same shots needs the value of their product.
    """
    labels = dict.fromkeys(observables.labels)
    for basis in observables.bases:
        factors = [(qubit, PAULI_LABELS[code]) for qubit, code in basis.items()]
        for weight in range(1, len(factors) + 1):
            for subset in combinations(factors, weight):
                labels[format_label(dict(subset), observables.reservoir.n_qubits)] = None
    return replace(
        observables, labels=tuple(labels), fixed_bases=observables.bases, sums=observables.operators
    )
