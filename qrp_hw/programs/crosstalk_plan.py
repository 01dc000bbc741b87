"""Include crosstalk in the values of reservoirs, by simulating groups of them jointly.

Each group adds to the values of its members the difference between its joint simulation and their
separate ones. That is exact if the groups are the connected components. For overlapping pairs, it
omits only the products of the effects of different couplers.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from qrp_hw.compiler.compiled_step import Step
from qrp_hw.compiler.crosstalk import Coupler
from qrp_hw.compiler.joint_step import can_join, join_steps
from qrp_hw.programs.program import Program
from qrp_hw.simulation.measurements import Measurements
from qrp_hw.utils.array_types import ByteArray, FloatArray

type Group = tuple[int, ...]  # ascending step indices

_MAX_GROUP_QUBITS = 8  # a larger joint step takes many milliseconds for each row


class _Term(NamedTuple):
    """The `columns` of the simulation of `group` that correct the requested item `item_index`."""

    group: Group
    item_index: int
    simulation_index: int
    columns: slice

    def compute_correction(self, values: Sequence[FloatArray]) -> FloatArray:
        """Return the item's joint values minus its separate ones, from all simulated `values`."""
        return values[self.simulation_index][:, self.columns] - values[self.item_index]


@dataclass(frozen=True)
class Expansion:
    """The exact simulations from which the values of some measurements with crosstalk follow.

    Attributes:
        simulations: Each step and its measurements. The first `item_count` are the requested ones,
            without the dynamic crosstalk. The others are joint steps.
        item_count: The number of requested items.
        terms: The corrections of those items.
    """

    simulations: list[tuple[Step, Measurements]]
    item_count: int
    terms: list[_Term]

    def combine_values(self, values: Sequence[FloatArray]) -> list[FloatArray]:
        """Return the values of each requested item, from the `values` of all `simulations`."""
        totals = list(values[: self.item_count])
        for term in self.terms:
            totals[term.item_index] = totals[term.item_index] + term.compute_correction(values)
        return totals


@dataclass(frozen=True, eq=False)
class CrosstalkPlan:
    """The joint simulations that include the dynamic crosstalk of a program.

    Attributes:
        program: One mitigation variant of the program.
        couplers: The couplers between its steps.
        groups: The steps of each joint simulation.
        error: The estimated rms error of the features from the crosstalk that remains omitted.
    """

    program: Program
    couplers: Sequence[Coupler] = ()
    groups: Sequence[Group] = ()
    error: float = 0.0

    @cached_property
    def joint_steps(self) -> dict[Group, Step]:
        """The joint step of each of `groups`."""
        program = self.program
        if program.device is None:
            return {}
        return {
            group: join_steps(program.steps, group, self.couplers, program.device, program.inputs)
            for group in self.groups
        }

    def get_joint_basis(self, group: Group, basis_index: int) -> dict[int, int]:
        """Return the bases of the steps of `group` in turn, on the qubits of its joint step."""
        return {
            offset + qubit: code
            for step_index, offset in self.get_qubit_offsets(group).items()
            for qubit, code in self.program.layout.get_basis(step_index, basis_index).items()
        }

    def get_qubit_offsets(self, group: Group) -> dict[int, int]:
        """Return the first qubit of each step of `group` in its joint step."""
        qubit_counts = [self.program.steps[index].reservoir.n_qubits for index in group]
        return dict(zip(group, accumulate(qubit_counts[:-1], initial=0), strict=True))

    def expand(
        self, items: Sequence[tuple[int, Measurements]], basis_index: int | None = None
    ) -> Expansion:
        """Return the simulations that give the values of each `(step index, measurements)`.

        Args:
            items: Each has all the bases of its step, or one of them.
            basis_index: The program's basis in which the neighbours of the items are measured. By
                default it is the first that matches each basis of an item.
        """
        simulations = [(self.program.steps[index], measurements) for index, measurements in items]
        item_indices_by_key = defaultdict[tuple[Group, tuple[int, ...]], list[int]](list)
        for group in self.groups:
            for item_index, (step_index, measurements) in enumerate(items):
                if step_index in group:
                    basis_indices = self._match_bases(step_index, measurements, basis_index)
                    item_indices_by_key[group, basis_indices].append(item_index)
        terms = []
        for (group, basis_indices), item_indices in item_indices_by_key.items():
            step = self.joint_steps[group]
            offsets = self.get_qubit_offsets(group)
            code_blocks: list[ByteArray] = []
            for item_index in item_indices:
                step_index, measurements = items[item_index]
                codes = measurements.pauli_codes
                start = sum(map(len, code_blocks))
                columns = slice(start, start + len(codes))
                terms.append(_Term(group, item_index, len(simulations), columns))
                trailing_count = step.reservoir.n_qubits - offsets[step_index] - codes.shape[1]
                code_blocks.append(np.pad(codes, ((0, 0), (offsets[step_index], trailing_count))))
            bases = [self.get_joint_basis(group, index) for index in basis_indices]
            is_pooled = bool(self.program.layout.shadows)
            simulations.append((step, Measurements(np.vstack(code_blocks), bases, is_pooled)))
        return Expansion(simulations, len(items), terms)

    def _match_bases(
        self, step_index: int, measurements: Measurements, basis_index: int | None
    ) -> tuple[int, ...]:
        """Return `basis_index`, or else the program's basis index of each of the step's bases."""
        if basis_index is not None:
            return (basis_index,)
        step_bases = self.program.layout.observables[step_index].bases
        if len(measurements.bases) == len(step_bases):
            return tuple(range(len(step_bases)))
        return tuple(step_bases.index(dict(basis)) for basis in measurements.bases)


def is_joinable(program: Program, group: Group, max_qubits: int = _MAX_GROUP_QUBITS) -> bool:
    """Return whether the steps of `group` can be joined, and have at most `max_qubits` qubits."""
    steps = [program.steps[index] for index in group]
    qubit_count = sum(step.reservoir.n_qubits for step in steps)
    return qubit_count <= max_qubits and all(map(can_join, steps))
