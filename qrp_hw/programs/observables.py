"""Parse Pauli observables, and group them into few measurement bases."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import rustworkx as rx

from qrp_hw.exceptions import InputError
from qrp_hw.programs.observable_sets import MAX_OBSERVABLES
from qrp_hw.programs.observable_text import (
    ObservablesLike,
    PauliSum,
    format_observables,
    format_sum,
    list_reservoir_texts,
    parse_observable_texts,
)
from qrp_hw.reservoirs.feedback import find_feedback_basis
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.simulation.measurements import compute_coverage_matrix
from qrp_hw.utils.array_types import BoolArray, ByteArray, IntArray
from qrp_hw.utils.paulis import PAULI_LABELS

type PauliCodes = ByteArray  # shape (strings, qubits), with 0 to 3 for I, X, Y and Z

_Z_CODE = PAULI_LABELS.index("Z")
_MAX_COLOURED_OBSERVABLES = 2000
_MAX_MILP_BASES = 3**6
_MAX_MILP_MATRIX_SIZE = 200_000


@dataclass(frozen=True, eq=False)
class Observables:
    """The Pauli observables of one reservoir, and the bases that measure them.

    Attributes:
        reservoir: The reservoir that is measured.
        labels: The distinct Pauli strings that are measured, with qubit 0 rightmost.
        fixed_bases: The value of `bases`. If it is empty, they are computed from `labels`.
        sums: The features as linear combinations of `labels`. If it is empty, they are `labels`.
    """

    reservoir: Reservoir
    labels: tuple[str, ...]
    fixed_bases: tuple[dict[int, int], ...] = ()
    sums: tuple[PauliSum, ...] = ()

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The text of each feature, from which `parse_observables` restores this object."""
        return tuple(map(format_sum, self.sums)) or self.labels

    @property
    def operators(self) -> tuple[PauliSum, ...]:
        """Each feature as a linear combination of `labels`, even if it is a single one."""
        return self.sums or tuple({label: 1.0} for label in self.labels)

    @property
    def feature_count(self) -> int:
        """The number of features of the reservoir, over all its virtual nodes."""
        return len(self.names) * self.reservoir.virtual_nodes

    @property
    def estimate_count(self) -> int:
        """The number of values that a run stores for each row: the Pauli strings, and any sums."""
        return (len(self.labels) + len(self.sums)) * self.reservoir.virtual_nodes

    @cached_property
    def pauli_codes(self) -> PauliCodes:
        """Shape (observables, qubits), with 0 to 3 for I, X, Y, Z. Column k is qubit k."""
        table = bytes.maketrans(b"IXYZ", bytes(range(4)))
        codes = np.frombuffer("".join(self.labels).encode().translate(table), np.uint8)
        return codes.reshape(-1, self.reservoir.n_qubits)[:, ::-1].copy()

    @cached_property
    def reads_hidden(self) -> bool:
        """Whether any observable acts on a hidden qubit."""
        return bool(self.pauli_codes[:, list(self.reservoir.hidden)].any())

    @property
    def needs_replay(self) -> bool:
        """Whether measuring would disturb later values, so that each row needs its own circuit."""
        reservoir = self.reservoir
        return self.reads_hidden or reservoir.virtual_nodes > 1 or bool(reservoir.feedback)

    @cached_property
    def bases(self) -> tuple[dict[int, int], ...]:
        """For each basis, the Pauli code of each measured qubit, in the order of the bits.

        Accessible qubits come first and are always measured, in Z if no observable acts on them.
        With feedback, the first basis measures its observables.
        """
        if self.fixed_bases:
            return self.fixed_bases
        bases = []
        for codes in self._find_basis_codes().tolist():
            accessible = {qubit: codes[qubit] or _Z_CODE for qubit in self.reservoir.accessible}
            hidden = {qubit: codes[qubit] for qubit in self.reservoir.hidden if codes[qubit]}
            bases.append(accessible | hidden)
        return tuple(bases)

    def _find_basis_codes(self) -> PauliCodes:
        """Return `find_covering_bases` of the observables, with any feedback's basis first."""
        if not self.reservoir.feedback:
            return find_covering_bases(self.pauli_codes)
        basis = find_feedback_basis(self.reservoir.feedback.values())
        codes = np.array([[basis.get(q, 0) for q in range(self.reservoir.n_qubits)]], np.uint8)
        bases = find_covering_bases(np.vstack([codes, self.pauli_codes]))
        return bases[np.argsort(~compute_coverage_matrix(bases, codes)[:, 0], kind="stable")]

    @cached_property
    def basis_indices(self) -> IntArray:
        """For each observable, the index of the first of `bases` that measures it."""
        return self.compute_coverage(self.bases).argmax(axis=0)

    def compute_coverage(self, bases: Iterable[dict[int, int]]) -> BoolArray:
        """Return whether each of `bases` measures each observable, shape (bases, observables).

        A basis maps qubits to 1, 2, 3 for X, Y, Z. It measures an observable if it matches every
        non-identity factor.
        """
        qubits = range(self.reservoir.n_qubits)
        basis_codes = [[basis.get(qubit, 0) for qubit in qubits] for basis in bases]
        return compute_coverage_matrix(np.array(basis_codes, np.uint8), self.pauli_codes)


def parse_observables(
    reservoirs: Sequence[Reservoir], observables: ObservablesLike
) -> list[Observables]:
    """Validate the user's `observables`, and return one `Observables` for each of `reservoirs`.

    `observables` is as in `run`.

    Raises:
        InputError: The number of lists is wrong, or an observable is invalid or repeated.
    """
    text_lists = list_reservoir_texts(format_observables(observables), len(reservoirs))
    observable_sets = []
    for reservoir, texts in zip(reservoirs, text_lists, strict=True):
        operators = parse_observable_texts(texts, reservoir)
        labels = tuple({label: None for operator in operators.values() for label in operator})
        count = max(len(operators), len(labels))
        if not 0 < count <= MAX_OBSERVABLES:
            raise InputError(
                f"Each reservoir needs from 1 to {MAX_OBSERVABLES:,} observables, not {count:,}."
            )
        sums = () if tuple(operators) == labels else tuple(operators.values())
        observable_sets.append(Observables(reservoir, labels, sums=sums))
    return observable_sets


def find_covering_bases(pauli_codes: PauliCodes) -> PauliCodes:
    """Group Pauli strings into few qubit-wise commuting sets, and return the basis of each.

    `pauli_codes` has shape (strings, qubits) and the result (bases, qubits), with 0 to 3 for I, X,
    Y, Z. A 0 in a basis means that the qubit may be measured in any basis. The number of bases is
    minimal if up to about six qubits need several Paulis. Otherwise it is that of the better of two
    greedy groupings.
    """
    codes_per_qubit = [sorted(set(column) - {0}) or [0] for column in pauli_codes.T.tolist()]
    candidate_count = math.prod(map(len, codes_per_qubit))
    if candidate_count == 1:
        return np.array(codes_per_qubit, np.uint8).T
    by_descending_weight = np.argsort(-np.count_nonzero(pauli_codes, axis=1), kind="stable")
    best_bases = _group_by_first_fit(pauli_codes[by_descending_weight])
    if len(pauli_codes) <= _MAX_COLOURED_OBSERVABLES:
        coloured_bases = _group_by_first_fit(pauli_codes[_order_by_graph_colour(pauli_codes)])
        best_bases = min(best_bases, coloured_bases, key=len)
    lower_bound = max(map(len, codes_per_qubit))
    if (
        len(best_bases) > lower_bound
        and candidate_count <= _MAX_MILP_BASES
        and candidate_count * len(pauli_codes) <= _MAX_MILP_MATRIX_SIZE
    ):
        candidates = np.array(list(product(*codes_per_qubit)), np.uint8)
        milp_bases = _solve_set_cover(candidates, pauli_codes)
        if milp_bases is not None:
            best_bases = min(best_bases, milp_bases, key=len)
    return best_bases


def _order_by_graph_colour(pauli_codes: PauliCodes) -> list[int]:
    """Return an order of the Pauli strings `pauli_codes` with compatible strings adjacent.

    Strings that do not commute qubit-wise are joined in a graph. The row indices are sorted by a
    greedy colouring of that graph.
    """
    conflicts = np.zeros((len(pauli_codes), len(pauli_codes)), bool)
    for column in pauli_codes.T:
        conflicts |= (column[:, None] != column) & (column[:, None] > 0) & (column > 0)
    graph = rx.PyGraph.from_adjacency_matrix(conflicts.astype(float))
    colours = rx.graph_greedy_color(graph, strategy=rx.ColoringStrategy.Saturation)
    return sorted(colours, key=colours.__getitem__)


def _solve_set_cover(candidates: PauliCodes, pauli_codes: PauliCodes) -> PauliCodes | None:
    """Return the fewest bases among `candidates` that measure every string in `pauli_codes`.

    It solves an integer program, and returns None if that finds no cover within its node limit.
    """
    from scipy.optimize import LinearConstraint, milp

    result = milp(
        np.ones(len(candidates)),
        integrality=1,
        bounds=(0, 1),
        constraints=LinearConstraint(compute_coverage_matrix(candidates, pauli_codes).T, lb=1),
        options={"node_limit": 20},
    )
    return None if result.x is None else candidates[result.x > 0.5]


def _group_by_first_fit(pauli_codes: PauliCodes) -> PauliCodes:
    """Return measurement bases for the Pauli strings `pauli_codes`, by first-fit grouping.

    Each string in turn is merged into the first basis that it commutes with qubit-wise, or starts
    a new basis. The shape is (bases, qubits).
    """
    bases = np.zeros_like(pauli_codes)
    basis_count = 0
    for row in pauli_codes:
        candidates = bases[: basis_count + 1]  # the last is empty, so it is always compatible
        is_compatible = ((candidates == row) | (candidates == 0) | (row == 0)).all(axis=1)
        index = int(is_compatible.argmax())
        bases[index] |= row
        basis_count = max(basis_count, index + 1)
    return bases[:basis_count]
