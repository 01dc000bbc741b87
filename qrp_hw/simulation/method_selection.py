"""Choose between exact simulation and clusters."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from qrp_hw.exceptions import TooLargeError
from qrp_hw.simulation.clusters.interactions import ClusterError

type Method = Literal["automatic", "exact", "cluster"]

MAX_SINGLE_CLUSTER_QUBITS = 8  # such a step is one cluster
MAX_SMALL_QUBITS = 12  # a step of this size is exact by default, unless it is a lattice
MAX_EXACT_HIDDEN_QUBITS = 17  # one more needs over a terabyte
MAX_EXACT_NANOSECONDS = 3.6e12  # a slower job uses clusters if they converge
# A lattice is designed for clusters, which simulate one that could also be exact in a few seconds.
MAX_EXACT_LATTICE_NANOSECONDS = 1e10
MAX_GROWTH_NANOSECONDS = 1.2e11  # for the clusters of one basis, unless they are requested


def build_with_method[E, C](
    method: Method,
    qubit_count: int,
    hidden_count: int,
    build_exact: Callable[[], E],
    build_clusters: Callable[[float], C],
    estimate_nanoseconds: Callable[[E], float] = lambda _: 0.0,
    *,
    is_lattice: bool = False,
) -> E | C:
    """Return the exact simulation or that from clusters.

    The method "automatic" is exact if that fits in memory and takes at most an hour, or at most ten
    seconds for a lattice. It is also exact if that fits and the clusters do not converge, or if a
    lattice's clusters take longer to grow.

    Args:
        method: "exact" or "cluster" for one of them only, or "automatic".
        qubit_count: The number of qubits of the step.
        hidden_count: How many of them are hidden.
        build_exact: Plans the exact simulation, or raises `TooLargeError`.
        build_clusters: Plans the simulation from clusters, or raises `TooLargeError`. Its argument
            is the limit on the estimated nanoseconds of their growth.
        estimate_nanoseconds: Returns the time of the result of `build_exact`.
        is_lattice: Whether the reservoir has `physical_qubits`.

    Raises:
        TooLargeError: Neither simulation is possible. The message has the cause for each.
    """
    if method == "cluster":
        return build_clusters(math.inf)
    max_exact_qubits = MAX_SINGLE_CLUSTER_QUBITS if is_lattice else MAX_SMALL_QUBITS
    if method == "exact" or qubit_count <= max_exact_qubits:
        return build_exact()
    exact = None
    reason = f"A reservoir of {hidden_count} hidden qubits is too large for exact simulation."
    if hidden_count <= MAX_EXACT_HIDDEN_QUBITS:
        try:
            exact = build_exact()
        except TooLargeError as error:
            reason = str(error)
    if exact is None:
        try:
            return build_clusters(MAX_GROWTH_NANOSECONDS)
        except TooLargeError as error:
            raise ClusterError(f"{reason} {error}") from None
    nanoseconds = estimate_nanoseconds(exact)
    max_nanoseconds = MAX_EXACT_LATTICE_NANOSECONDS if is_lattice else MAX_EXACT_NANOSECONDS
    if nanoseconds > max_nanoseconds:
        with suppress(TooLargeError):
            return build_clusters(nanoseconds if is_lattice else math.inf)
    return exact
