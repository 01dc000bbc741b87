"""Default observables, and their grouping into measurement bases."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qrp_hw import brickwall, run
from qrp_hw.programs.observables import find_covering_bases


def count_bases(labels):
    """Return the number of measurement bases that a run of `labels` uses."""
    return run(brickwall(len(labels[0]), 0), [0.5], labels).program.layout.n_bases


def list_pauli_labels(max_weight, n_qubits):
    """Return all Pauli labels on `n_qubits` qubits with a weight from 1 to `max_weight`."""
    strings = map("".join, product("IXYZ", repeat=n_qubits))
    return [label for label in strings if 0 < n_qubits - label.count("I") <= max_weight]


@pytest.mark.parametrize(
    ("labels", "expected_count"),
    [
        (["ZZI", "IZZ", "ZII"], 1),
        (["XI", "IZ", "ZI", "IX", "XZ", "ZX"], 2),
        (list_pauli_labels(1, 5), 3),
        (list_pauli_labels(2, 2), 9),
        (list_pauli_labels(2, 4), 9),  # an orthogonal array, which greedy grouping misses
    ],
)
def test_grouping_finds_the_minimum_number_of_bases(labels, expected_count):
    assert count_bases(labels) == expected_count


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.lists(st.integers(0, 3), min_size=7, max_size=7), min_size=1, max_size=12))
def test_every_observable_has_a_basis(rows):
    bases = find_covering_bases(np.array(rows, np.uint8)).tolist()
    assert len(bases) <= len(rows)
    for row in rows:
        assert any(
            all(code in (0, basis_code) for code, basis_code in zip(row, basis, strict=True))
            for basis in bases
        )


def test_default_labels_are_z_strings_up_to_weight_four():
    assert run(brickwall(2, 1), [0.5]).labels == ["IIZ", "IZI", "IZZ"]
    assert len(run(brickwall(6, 0), [0.5]).labels) == 6 + 15 + 20 + 15
