"""Check that readout correction applies to a program's observables."""

from collections.abc import Sequence

import numpy as np

from qrp_hw.compiler.compiled_step import Step
from qrp_hw.exceptions import InputError
from qrp_hw.mitigation.readout_error import MAX_PARITY_TERMS, ReadoutErrorModel
from qrp_hw.programs.observables import Observables


def check_readout_correctable(
    steps: Sequence[Step], observable_sets: Sequence[Observables]
) -> None:
    """Raise, before any shot is run, the `InputError` that readout correction would raise later.

    `steps` and `observable_sets` have one item per parallel reservoir. It raises if the observables
    expand to too many terms, or act on a qubit whose readout error cannot be inverted.
    """
    for step, observables in zip(steps, observable_sets, strict=True):
        check_parity_term_count(observables)
        for qubit in np.flatnonzero(observables.pauli_codes.any(axis=0)).tolist():
            rates = step.readout_errors.get(qubit, (0, 0))
            ReadoutErrorModel.from_rates(*rates).require_invertible(qubit)


def check_parity_term_count(observables: Observables) -> None:
    """Raise `InputError` if readout correction of `observables` needs too many terms.

    A Pauli string of weight w needs the parity of each of the 2^w subsets of its qubits. The limit
    on the total is `MAX_PARITY_TERMS`.
    """
    weights = np.count_nonzero(observables.pauli_codes, axis=1)
    term_count = (2.0**weights).sum()
    if term_count > MAX_PARITY_TERMS:
        raise InputError(
            f"Correcting a Pauli string of weight w takes 2^w parities. These observables take "
            f"{term_count:,.0f}, and the limit is {MAX_PARITY_TERMS:,}. Use fewer observables, or "
            "observables of lower weight."
        )
