"""Fuse a step's maps so that their matrices keep few nonzero entries, for `SparsePlan`.

`fuse_maps` merges every one-qubit map into the next gate. A noisy `rzz` has 24 nonzero entries, 60
with a rotation of one qubit, and 121 with rotations of both. Sharing the rotations among the gates
therefore gives fewer entries in total.
"""

from collections.abc import Iterable
from dataclasses import fields
from functools import cached_property

import numpy as np

from qrp_hw.simulation.contraction.sparse_plan import find_nonzero_entries
from qrp_hw.simulation.step_operators import MAX_FUSED_TERMS, StepOperators
from qrp_hw.simulation.transfer_matrices import (
    PAULI_DIMENSION,
    LinearMap,
    fuse_maps,
    iterate_gate_maps,
)


class _SparseStepOperators(StepOperators):
    """`StepOperators` whose `pauli_maps` are fused by `fuse_sparse_maps`."""

    @cached_property
    def pauli_maps(self) -> list[LinearMap]:
        """`gates` as fused maps in the Pauli basis."""
        return fuse_sparse_maps(iterate_gate_maps(self.gates, PAULI_DIMENSION, {}))


def to_sparse_operators(operators: StepOperators) -> StepOperators:
    """Return the same step and inputs, with `pauli_maps` that have fewer nonzero entries."""
    names = [field.name for field in fields(operators) if field.init]
    return _SparseStepOperators(**{name: getattr(operators, name) for name in names})


def fuse_sparse_maps(maps: Iterable[LinearMap]) -> list[LinearMap]:
    """Return maps on Pauli coefficients that are equivalent to `maps`.

    A constant one-qubit map between two constant two-qubit maps joins the one to which it adds
    fewer nonzero entries. Everything else is merged as in `fuse_maps`.
    """
    result: list[LinearMap] = []
    last_indices: dict[int, int] = {}  # for each qubit, the index in `result` of its last map
    pending: dict[int, list[LinearMap]] = {}  # for each qubit, the one-qubit maps after that map
    for current in maps:
        if len(current.qubits) == 1:
            pending.setdefault(current.qubits[0], []).append(current)
            continue
        for qubit in current.qubits:
            one_qubit_maps = _fuse_pauli_maps(pending.pop(qubit, []))
            index = last_indices.get(qubit)
            if index is None or not _can_balance(result[index], one_qubit_maps, current):
                result += one_qubit_maps
                continue
            (extended_previous,) = _fuse_pauli_maps([result[index], *one_qubit_maps])
            (extended_current,) = _fuse_pauli_maps([*one_qubit_maps, current])
            previous_increase = _count_entries(extended_previous) - _count_entries(result[index])
            current_increase = _count_entries(extended_current) - _count_entries(current)
            if previous_increase <= current_increase:
                result[index] = extended_previous
            else:
                current = extended_current
        index = last_indices.get(current.qubits[0])
        is_adjacent = index == len(result) - 1 and set(result[-1].qubits) == set(current.qubits)
        result += _fuse_pauli_maps([result.pop(), current]) if is_adjacent else [current]
        last_indices.update(dict.fromkeys(current.qubits, len(result) - 1))
    for one_qubit_maps in pending.values():
        result += one_qubit_maps
    return _fuse_pauli_maps(result)


def _fuse_pauli_maps(maps: list[LinearMap]) -> list[LinearMap]:
    """Return `fuse_maps` of `maps` on Pauli coefficients."""
    return fuse_maps(maps, PAULI_DIMENSION, MAX_FUSED_TERMS)


def _can_balance(previous: LinearMap, one_qubit_maps: list[LinearMap], current: LinearMap) -> bool:
    """Return whether there are `one_qubit_maps`, and all maps are constant and small."""
    maps = [previous, *one_qubit_maps, current]
    is_small = all(len(item.qubits) <= 2 and not item.angle_indices for item in maps)
    return is_small and bool(one_qubit_maps)


def _count_entries(linear_map: LinearMap) -> int:
    """Return the number of nonzero entries in the matrix of `linear_map`."""
    return int(np.count_nonzero(find_nonzero_entries(linear_map.terms)))
