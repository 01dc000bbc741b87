"""Gates and noise channels as small matrices, and their fusion where it adds no cost.

A matrix acts on amplitudes (local dimension 2) or on Pauli coefficients `Tr[P rho]` (local
dimension 4, in the order I, X, Y, Z). An input-dependent matrix is a sum of constant terms, each
weighted by a product of input coefficients. The coefficients of an angle `a` are
`(cos(a / 2), sin(a / 2))` for amplitudes, and `(1, cos(a), sin(a))` for Pauli coefficients.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache, reduce
from typing import NamedTuple

import numpy as np
from qiskit.circuit import ParameterExpression
from qiskit.circuit.library import RYGate, RZGate

from qrp_hw.devices.noise_channels import NoiseChannel
from qrp_hw.reservoirs.gates import BARRIER_AND_DELAY_NAMES, STANDARD_GATES, Gate, decompose_gate
from qrp_hw.utils.array_types import AnyArray, ComplexArray, FloatArray
from qrp_hw.utils.paulis import build_pauli_basis, compute_kronecker_products

AMPLITUDE_DIMENSION = 2
PAULI_DIMENSION = 4
MAX_TRANSFER_MATRIX_QUBITS = 4  # a wider unitary is never converted to a Pauli transfer matrix
_ROTATION_NAMES = ("rx", "ry", "rz", "rxx", "ryy", "rzz", "rzx")

type AngleIndices = dict[ParameterExpression, int]


class LinearMap(NamedTuple):
    """A constant or input-dependent matrix on some qubits.

    Attributes:
        qubits: The qubits, starting with the one whose index changes slowest.
        terms: Shape (terms, d, d). The matrix is their sum, weighted by the Kronecker product of
            the angles' coefficients. A constant map has one term.
        angle_indices: The input-dependent angles, in the order of that Kronecker product.
        is_wide_unitary: Whether this is a unitary on amplitudes among maps on Pauli coefficients.
    """

    qubits: tuple[int, ...]
    terms: AnyArray
    angle_indices: tuple[int, ...] = ()
    is_wide_unitary: bool = False


def count_angle_coefficients(local_dimension: int) -> int:
    """Return the number of input coefficients per angle: 3 in the Pauli basis, 2 on amplitudes."""
    return 3 if local_dimension == PAULI_DIMENSION else 2


@cache
def get_identity(dimension: int) -> FloatArray:
    """Return the cached identity matrix, shape (1, dimension, dimension). Do not modify it."""
    return np.eye(dimension)[None]


def compute_transfer_matrix(unitary: ComplexArray) -> FloatArray:
    """Return the Pauli transfer matrix of a `unitary` on n qubits, shape (4^n, 4^n)."""
    size = len(unitary)
    basis = build_pauli_basis(size.bit_length() - 1)
    conjugated = unitary @ (basis.reshape(-1, size) @ unitary.conj().T).reshape(-1, size, size)
    return basis.view(float) @ conjugated.reshape(size * size, -1).view(float).T / size


def iterate_gate_maps(
    gates: Iterable[Gate], local_dimension: int, angles: AngleIndices
) -> Iterator[LinearMap]:
    """Yield the linear maps of `gates`, skipping barriers and delays.

    An input-dependent gate that is not a single rotation is decomposed into several maps.

    Args:
        gates: Gates and noise channels. Noise requires `local_dimension` 4.
        local_dimension: 2 for maps on amplitudes, and 4 for maps on Pauli coefficients.
        angles: The index of each input-dependent angle. New angles are added to it.
    """
    for gate in gates:
        operation = gate.operation
        qubits = gate.qubits[::-1]
        if isinstance(operation, NoiseChannel):
            yield LinearMap(qubits, operation.ptm[None])
            continue
        name = gate.name
        if name in BARRIER_AND_DELAY_NAMES:
            continue
        if not operation.params:
            yield LinearMap(qubits, _get_standard_gate_terms(name, local_dimension))
        elif not gate.is_parameterized:
            if local_dimension == PAULI_DIMENSION and name in _ROTATION_NAMES:
                yield LinearMap(qubits, _compute_rotation_matrix(name, float(operation.params[0])))
                continue
            if local_dimension == PAULI_DIMENSION and name == "u":
                yield LinearMap(qubits, _compute_euler_matrix(*map(float, operation.params)))
                continue
            unitary = operation.params[0] if name == "unitary" else operation.to_matrix()
            if local_dimension == AMPLITUDE_DIMENSION:
                yield LinearMap(qubits, unitary[None])
            elif len(qubits) > MAX_TRANSFER_MATRIX_QUBITS:
                yield LinearMap(qubits, unitary[None], is_wide_unitary=True)
            else:
                yield LinearMap(qubits, compute_transfer_matrix(unitary)[None])
        elif name in _ROTATION_NAMES:
            angle_index = angles.setdefault(operation.params[0], len(angles))
            yield LinearMap(qubits, get_rotation_terms(name, local_dimension), (angle_index,))
        elif name == "u":
            theta, phi, lam = operation.params
            rotations = (RZGate(lam), RYGate(theta), RZGate(phi))
            euler_gates = [Gate(rotation, gate.qubits) for rotation in rotations]
            yield from iterate_gate_maps(euler_gates, local_dimension, angles)
        else:
            yield from iterate_gate_maps(decompose_gate(gate), local_dimension, angles)


@cache
def _get_standard_gate_terms(name: str, local_dimension: int) -> AnyArray:
    """Return the matrix of the parameterless standard gate `name`, shape (1, d, d).

    It is the unitary if `local_dimension` is 2, and the Pauli transfer matrix if it is 4.
    """
    unitary = STANDARD_GATES[name].to_matrix()
    if local_dimension == AMPLITUDE_DIMENSION:
        return unitary[None]
    return compute_transfer_matrix(unitary).round(15)[None]


@cache
def get_rotation_terms(name: str, local_dimension: int) -> AnyArray:
    """Return the constant matrices whose weighted sum is the rotation gate `name`, such as "rz".

    For an angle `a` and `local_dimension` 2, they have shape (2, d, d), and the weights
    `cos(a / 2), sin(a / 2)` give the unitary. For 4, they have shape (3, d, d), and the weights
    `1, cos(a), sin(a)` give the Pauli transfer matrix.
    """
    gate_class = STANDARD_GATES[name].base_class
    unitaries = [gate_class(multiple * np.pi / 2).to_matrix() for multiple in range(3)]
    if local_dimension == AMPLITUDE_DIMENSION:
        return np.array([unitaries[0], unitaries[2]]).round()
    at_0, at_half_pi, at_pi = (compute_transfer_matrix(unitary).round() for unitary in unitaries)
    constant_term = (at_0 + at_pi) / 2
    cos_term = (at_0 - at_pi) / 2
    sin_term = at_half_pi - constant_term
    return np.array([constant_term, cos_term, sin_term])


@lru_cache(maxsize=1024)
def _compute_rotation_matrix(name: str, angle: float) -> FloatArray:
    """Return the Pauli transfer matrix of the rotation gate `name` by `angle`, shape (1, d, d)."""
    terms = get_rotation_terms(name, PAULI_DIMENSION)
    matrix = np.array([1.0, math.cos(angle), math.sin(angle)]).dot(terms.reshape(3, -1))
    return matrix.reshape(1, *terms.shape[1:])


def _compute_euler_matrix(theta: float, phi: float, lam: float) -> FloatArray:
    """Return the Pauli transfer matrix of `UGate(theta, phi, lam)`, shape (1, 4, 4).

    On the Bloch vector, the gate is the rotation `Rz(phi) Ry(theta) Rz(lam)`.
    """
    cos_theta, sin_theta = math.cos(theta), math.sin(theta)
    cos_phi, sin_phi = math.cos(phi), math.sin(phi)
    cos_lam, sin_lam = math.cos(lam), math.sin(lam)
    matrix = np.zeros((1, 4, 4))
    matrix[0, 0, 0] = 1
    matrix[0, 1, 1] = cos_phi * cos_theta * cos_lam - sin_phi * sin_lam
    matrix[0, 1, 2] = -cos_phi * cos_theta * sin_lam - sin_phi * cos_lam
    matrix[0, 1, 3] = cos_phi * sin_theta
    matrix[0, 2, 1] = sin_phi * cos_theta * cos_lam + cos_phi * sin_lam
    matrix[0, 2, 2] = -sin_phi * cos_theta * sin_lam + cos_phi * cos_lam
    matrix[0, 2, 3] = sin_phi * sin_theta
    matrix[0, 3, 1] = -sin_theta * cos_lam
    matrix[0, 3, 2] = sin_theta * sin_lam
    matrix[0, 3, 3] = cos_theta
    return matrix


def to_amplitude_operators(pauli_map: LinearMap) -> ComplexArray:
    """Convert a map on Pauli coefficients to matrices on amplitudes, shape (matrices, d, d).

    A constant map gives its Kraus operators, in ascending order of weight. An input-dependent map
    must be a single unfused rotation, and gives that rotation's terms.
    """
    if pauli_map.is_wide_unitary:
        return pauli_map.terms
    if pauli_map.angle_indices:
        return next(
            get_rotation_terms(name, AMPLITUDE_DIMENSION)
            for name in _ROTATION_NAMES
            if pauli_map.terms is get_rotation_terms(name, PAULI_DIMENSION)
        )
    basis = build_pauli_basis(len(pauli_map.qubits))
    size = 2 ** len(pauli_map.qubits)
    superoperator = (basis.T @ pauli_map.terms[0] @ basis.conj() / size).reshape([size] * 4)
    choi_matrix = superoperator.transpose(0, 2, 1, 3).reshape(size * size, size * size)
    weights, vectors = np.linalg.eigh(choi_matrix)
    return (vectors * np.sqrt(abs(weights))).T[weights > 1e-12].reshape(-1, size, size)


def iterate_merged_pauli_maps(gates: Iterable[Gate], angles: AngleIndices) -> Iterator[LinearMap]:
    """Yield `iterate_gate_maps` in the Pauli basis, with adjacent constant one-qubit maps merged.

    Most maps of a step on a device are such maps, and `fuse_maps` would merge them more slowly.
    """
    products: dict[int, FloatArray] = {}  # for each qubit, the constant matrix not yet yielded

    def multiply_product(qubit: int, matrix: FloatArray) -> None:
        """Apply `matrix` after the product of `qubit`."""
        product = products.get(qubit)
        products[qubit] = matrix if product is None else matrix.dot(product)

    for gate in gates:
        if len(gate.qubits) == 1 and isinstance(gate.operation, NoiseChannel):
            multiply_product(gate.qubits[0], gate.operation.ptm)
            continue
        for linear_map in iterate_gate_maps((gate,), PAULI_DIMENSION, angles):
            if len(linear_map.qubits) == 1 and not linear_map.angle_indices:
                multiply_product(linear_map.qubits[0], linear_map.terms[0])
                continue
            for qubit in linear_map.qubits:
                if qubit in products:
                    yield LinearMap((qubit,), products.pop(qubit)[None])
            yield linear_map
    for qubit, product in products.items():
        yield LinearMap((qubit,), product[None])


def fuse_maps(maps: Iterable[LinearMap], local_dimension: int, max_terms: int) -> list[LinearMap]:
    """Merge one-qubit maps into their neighbours, and consecutive maps on the same qubits.

    The result is equivalent to `maps`. `local_dimension` is 2 for maps on amplitudes, and 4 for
    Pauli coefficients. Merging input-dependent maps multiplies their numbers of constant terms, and
    no merged map has more than `max_terms`.
    """
    fused: list[LinearMap] = []
    last_indices: dict[int, int] = {}  # for each qubit, the index in `fused` of its last map
    pending: dict[int, LinearMap] = {}  # for each qubit, a one-qubit map that is not yet in `fused`

    def append_map(linear_map: LinearMap) -> None:
        """Append `linear_map` to `fused`, and record it as the last map of its qubits."""
        last_indices.update(dict.fromkeys(linear_map.qubits, len(fused)))
        fused.append(linear_map)

    for current in maps:
        qubits = current.qubits
        if len(qubits) == 1:
            previous = pending.get(qubits[0])
            if previous is not None:
                if len(previous.terms) * len(current.terms) <= max_terms:
                    current = _compose_maps(previous, current)
                else:
                    append_map(previous)
            pending[qubits[0]] = current
            continue
        one_qubit_maps = [pending.pop(qubit) for qubit in qubits if qubit in pending]
        if one_qubit_maps:
            if len(qubits) <= MAX_TRANSFER_MATRIX_QUBITS and _can_merge(
                [current, *one_qubit_maps], max_terms
            ):
                layer = _build_tensor_product(one_qubit_maps, qubits, local_dimension)
                current = _compose_maps(layer, current)
            else:
                for one_qubit_map in one_qubit_maps:
                    append_map(one_qubit_map)
        index = last_indices.get(qubits[0], -1)
        has_same_qubits = (
            index >= 0
            and all(last_indices.get(qubit) == index for qubit in qubits)
            and len(fused[index].qubits) == len(qubits)
        )
        if has_same_qubits and _can_merge([fused[index], current], max_terms):
            current = reorder_qubits(current, fused[index].qubits, local_dimension)
            fused[index] = _compose_maps(fused[index], current)
        else:
            append_map(current)
    for qubit, current in pending.items():
        previous = fused[last_indices[qubit]] if qubit in last_indices else None
        if (
            previous is not None
            and len(previous.qubits) <= MAX_TRANSFER_MATRIX_QUBITS
            and _can_merge([previous, current], max_terms)
        ):
            layer = _build_tensor_product([current], previous.qubits, local_dimension)
            fused[last_indices[qubit]] = _compose_maps(previous, layer)
        else:
            append_map(current)
    return fused


def _can_merge(maps: list[LinearMap], max_terms: int) -> bool:
    """Return whether `maps`, of which the first has all the qubits, may become one map.

    None may be a wide unitary. The result must have at most `max_terms` terms, and must be constant
    if it has more than two qubits.
    """
    term_count = 1
    for linear_map in maps:
        if linear_map.is_wide_unitary:
            return False
        term_count *= len(linear_map.terms)
    return term_count <= max_terms and (term_count == 1 or len(maps[0].qubits) <= 2)


def _compose_maps(first: LinearMap, second: LinearMap) -> LinearMap:
    """Return the map that applies `first` and then `second`. They must have the same `qubits`."""
    if first.angle_indices and second.angle_indices:
        terms = (second.terms @ first.terms[:, None]).reshape(-1, *first.terms.shape[1:])
    else:
        terms = second.terms @ first.terms
    return LinearMap(first.qubits, terms, first.angle_indices + second.angle_indices)


def _build_tensor_product(
    one_qubit_maps: list[LinearMap], qubits: tuple[int, ...], local_dimension: int
) -> LinearMap:
    """Return one map on `qubits` that applies `one_qubit_maps`, and the identity elsewhere.

    `one_qubit_maps` must be in the order of `qubits`.
    """
    terms_by_qubit = dict.fromkeys(qubits, get_identity(local_dimension))
    angle_indices: tuple[int, ...] = ()
    for linear_map in one_qubit_maps:
        terms_by_qubit[linear_map.qubits[0]] = linear_map.terms
        angle_indices += linear_map.angle_indices
    terms = reduce(compute_kronecker_products, terms_by_qubit.values())
    return LinearMap(qubits, terms, angle_indices)


def reorder_qubits(
    linear_map: LinearMap, qubits: tuple[int, ...], local_dimension: int
) -> LinearMap:
    """Return `linear_map` with the axes of its matrices permuted to the order of `qubits`."""
    if qubits == linear_map.qubits:
        return linear_map
    output_axes = [1 + linear_map.qubits.index(qubit) for qubit in qubits]
    input_axes = [axis + len(qubits) for axis in output_axes]
    tensor = linear_map.terms.reshape(-1, *[local_dimension] * (2 * len(qubits)))
    tensor = tensor.transpose(0, *output_axes, *input_axes)
    return LinearMap(qubits, tensor.reshape(linear_map.terms.shape), linear_map.angle_indices)
