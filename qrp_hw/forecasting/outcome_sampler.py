"""Estimates of a time step's features from new shots, drawn from its exact outcome distribution."""

from collections import defaultdict

import numpy as np

from qrp_hw.programs.measurement_layout import MeasurementLayout
from qrp_hw.simulation.measurements import Measurements
from qrp_hw.utils.array_types import ByteArray, FloatArray, IntArray

# The outcomes of more qubits are not drawn jointly. Each observable then has independent shots.
MAX_JOINT_QUBITS = 8
# Nor are those of a larger lattice, whose clusters cannot give the parities of distant qubits.
_MAX_JOINT_LATTICE_QUBITS = 12


class OutcomeSampler:
    """Converts exact parities to the features that a finite number of shots would estimate.

    A *group* is the 2^k parities of k qubits that are measured together, beginning with the
    identity. Their Walsh-Hadamard transform is the distribution of the k outcomes.

    Args:
        layout: The observables and bases of each compiled step.

    Attributes:
        measurements: The index of a compiled step, and the parities to simulate for it. A step has
            one item for each of its bases.
    """

    def __init__(self, layout: MeasurementLayout) -> None:
        """List the parities that the features need, and each feature's weights on them."""
        from scipy.linalg import hadamard
        from scipy.sparse import coo_array

        self.measurements: list[tuple[int, Measurements]] = []
        groups_by_size: dict[int, list[IntArray]] = defaultdict(list)
        parity_columns = []
        feature_columns = []
        column_count = 0
        for step_index, observables in enumerate(layout.observables):
            reservoir = observables.reservoir
            node_count = reservoir.virtual_nodes
            is_wide_lattice = len(reservoir.physical_qubits or ()) > _MAX_JOINT_LATTICE_QUBITS
            max_joint_qubits = 1 if is_wide_lattice else MAX_JOINT_QUBITS
            for pauli_index, basis in enumerate(observables.bases):
                estimated = layout.list_estimated_observables(step_index, pauli_index * node_count)
                if not len(estimated):
                    continue
                codes, groups, indices = _list_parities(
                    observables.pauli_codes[estimated], max_joint_qubits
                )
                self.measurements.append((step_index, Measurements(codes, [basis])))
                for node_columns in layout.get_node_columns(step_index):
                    groups_by_size[groups.shape[1]].append(column_count + groups)
                    parity_columns.append(column_count + indices)
                    feature_columns.append(node_columns[estimated])
                    column_count += len(codes)
        self._groups = [np.vstack(groups) for groups in groups_by_size.values()]
        self._transforms = [hadamard(size, float) for size in groups_by_size]
        rows = np.concatenate(feature_columns)
        weights = 1 / layout.measurement_counts[rows]
        shape = (len(layout.labels), column_count)
        self._weights = coo_array((weights, (rows, np.concatenate(parity_columns))), shape).tocsr()

    def sample_values(
        self, parities: FloatArray, shots: int, generator: np.random.Generator
    ) -> FloatArray:
        """Return estimates of the layout's Pauli strings, shape (rows, labels).

        Args:
            parities: The exact values of all `measurements` side by side, shape (rows, parities).
            shots: The shots of each circuit. Every row has its own.
            generator: The source of the outcomes.
        """
        estimates = np.empty(parities.shape)
        for groups, transform in zip(self._groups, self._transforms, strict=True):
            group_values = parities[:, groups].reshape(-1, len(transform))
            probabilities = (group_values @ transform).clip(0)
            probabilities /= probabilities.sum(axis=1, keepdims=True)
            counts = generator.multinomial(shots, probabilities)
            estimates[:, groups] = (counts @ transform / shots).reshape(-1, *groups.shape)
        return np.asarray(self._weights @ estimates.T).T


def _list_parities(
    pauli_codes: ByteArray, max_joint_qubits: int
) -> tuple[ByteArray, IntArray, IntArray]:
    """Return the parities that determine the outcomes of observables that share one basis.

    Args:
        pauli_codes: The observables, shape (observables, qubits).
        max_joint_qubits: If they act on more qubits, each is a group of its own.

    Returns:
        The parities' Pauli codes, the indices of the parities in each group, shape (groups, 2^k),
        and the index of each observable among the parities.
    """
    basis_codes = pauli_codes.max(axis=0)
    qubits = np.flatnonzero(basis_codes)
    if len(qubits) > max_joint_qubits:
        indices = np.arange(1, len(pauli_codes) + 1)
        groups = np.column_stack([np.zeros_like(indices), indices])
        return np.pad(pauli_codes, ((1, 0), (0, 0))), groups, indices
    masks = np.arange(2 ** len(qubits))
    bit_values = 1 << np.arange(len(qubits))
    codes = np.zeros((len(masks), len(basis_codes)), np.uint8)
    codes[:, qubits] = basis_codes[qubits] * ((masks[:, None] & bit_values) > 0)
    return codes, masks[None], (pauli_codes[:, qubits] > 0) @ bit_values
