"""Refuse the products of outcomes that stored shots from clusters do not represent."""

from collections.abc import Sequence

import numpy as np

from qrp_hw.exceptions import InputError
from qrp_hw.programs.measurement_layout import MeasurementLayout
from qrp_hw.storage.schema import Job
from qrp_hw.storage.stored_run import StoredRun
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.paulis import PAULI_LABELS


def require_fitted_products(run: StoredRun, jobs: Sequence[Job], layout: MeasurementLayout) -> None:
    """Check that the shots of `jobs` have the right mean for every observable of `layout`.

    Shots from clusters are fitted to each single qubit, to the observables that `run` was started
    with, and to `Job.fitted_pairs`. The error of any other product is unknown.

    Raises:
        InputError: An observable is such a product.
    """
    pairs_by_step: dict[int, set[tuple[int, ...]]] = {}
    for job in jobs:
        for step_index, pairs in job.fitted_pairs:
            pairs_by_step.setdefault(step_index, {*pairs}).intersection_update(pairs)
    if not pairs_by_step:
        return
    stored_layout = run.build_layout(run.request.observable_sets)
    for step_index, fitted_pairs in pairs_by_step.items():
        for basis_index in range(layout.n_bases):
            stored_codes = stored_layout.get_estimated_pauli_codes(step_index, basis_index)
            stored_products = {codes.tobytes() for codes in stored_codes}
            for codes in layout.get_estimated_pauli_codes(step_index, basis_index):
                qubits = tuple(np.flatnonzero(codes).tolist())
                if len(qubits) < 2 or qubits in fitted_pairs or codes.tobytes() in stored_products:
                    continue
                name = "".join(f"{PAULI_LABELS[codes[qubit]]}{qubit}" for qubit in qubits)
                raise InputError(
                    f"The shots in {run.directory.path} were sampled by the approximate cluster "
                    f"method, whose error for the observable {name} is unknown. Start a new run "
                    f"that has it among its observables, with another {format_option('seed')} or "
                    f"{format_option('store')}."
                )
