"""Pauli twirling and gate folding, which change the noise of a step but not its unitary."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from qiskit.circuit.library import RZGate, XGate
from qiskit.quantum_info import Pauli

from qrp_hw.compiler.compiled_step import BASIS_ROTATIONS
from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.dynamic_operations import (
    rewrite_unitary_runs,
)
from qrp_hw.reservoirs.gates import STANDARD_GATES, Gate, list_gates

TWIRL_COUNT = 16  # the number of two-qubit Pauli operators
_CLIFFORD_GATE_NAMES = ("cx", "cy", "cz", "ecr", "swap", "iswap", "dcx")
_ROTATION_GATES = {label: list_gates(circuit) for label, circuit in BASIS_ROTATIONS.items()}


class Variant(NamedTuple):
    """The settings of one of the circuits that replace the step in a mitigated run.

    Attributes:
        scale: The factor by which the gate noise and the idle noise are amplified.
        instance: The index among the variants of the same scale, whose shots are pooled.
        twirled: Whether two-qubit gates are Pauli-twirled.
        decoupled: Whether the hidden qubits get two X pulses during measurement and reset.
        reset_count: The number of consecutive resets of each accessible qubit.
        prepared_bit: For a readout calibration, the bit that is prepared instead of the step.
    """

    scale: int = 1
    instance: int = 0
    twirled: bool = False
    decoupled: bool = False
    reset_count: int = 1
    prepared_bit: int | None = None

    def rewrite_body(self, gates: list[Gate], accessible_qubits: Iterable[int]) -> list[Gate]:
        """Return the gates of a time step after this variant's twirling or readout calibration.

        A calibration variant discards `gates` and prepares `prepared_bit` on `accessible_qubits`,
        the measured qubits. A twirled variant Pauli-twirls `gates`. Other variants return the same
        list object.
        """
        if self.prepared_bit == 0:
            return []
        if self.prepared_bit == 1:
            return [Gate(XGate(), (qubit,)) for qubit in accessible_qubits]
        return twirl_gates(gates, self.instance % TWIRL_COUNT) if self.twirled else gates

    def build_basis_rotations(self) -> dict[str, list[Gate]]:
        """Return the gates that precede a measurement of qubit 0, keyed by "X", "Y" and "Z".

        A calibration variant measures in Z for every key.
        """
        is_calibration = self.prepared_bit is not None
        return {
            label: list(_ROTATION_GATES["Z" if is_calibration else label])
            for label in BASIS_ROTATIONS
        }

    def fold_gates[T](self, gates: Iterable[T], build_fold: Callable[[T], Sequence[T]]) -> list[T]:
        """Return `gates`, each followed by the number of folds that amplifies noise by `scale`.

        One gate can only reach odd scales. For an even scale, the gates alternate between the two
        adjacent odd scales, and another instance with the same twirl alternates the other way.

        Args:
            gates: The gates, in any representation that `build_fold` accepts.
            build_fold: Returns a gate's inverse followed by the gate, or nothing if it is ideal.
        """
        folded_gates: list[T] = []
        alternation = self.instance // TWIRL_COUNT if self.twirled else self.instance
        for gate in gates:
            folded_gates.append(gate)
            fold = build_fold(gate) if self.scale > 1 else ()
            if fold:
                alternation += 1
                fold_count = (self.scale - alternation % 2) // 2
                folded_gates += list(fold) * fold_count
        return folded_gates


def invert_native_gate(gate: Gate) -> list[Gate]:
    """Return native gates that implement the inverse of `gate` with about the same noise.

    Devices have no `sxdg` and no negative `rzz` angle, so `sx` is conjugated by `rz(pi)` and `rzz`
    by `x`.
    """
    if gate.name == "sx":
        z_rotation = Gate(RZGate(np.pi), gate.qubits)
        return [z_rotation, gate, z_rotation]
    if gate.name == "rzz":  # devices accept no negative angle
        flip = Gate(XGate(), gate.qubits[:1])
        return [flip, gate, flip]
    return [Gate(gate.operation.inverse(), gate.qubits)]


def twirl_gates(gates: Iterable[Gate], instance: int) -> list[Gate]:
    """Return `gates` with each two-qubit gate between two Paulis that preserve its unitary.

    `instance`, from 0 to 15, selects the Paulis. Over all 16 instances, every two-qubit Pauli
    precedes each gate exactly once.

    Raises:
        InputError: A multi-qubit gate is not one of the supported Clifford gates.
    """
    rng = np.random.RandomState(0)
    return rewrite_unitary_runs(gates, lambda run: _twirl_unitary_gates(run, instance, rng))


def _twirl_unitary_gates(
    gates: list[Gate], instance: int, rng: np.random.RandomState
) -> list[Gate]:
    """Return `twirl_gates` of `gates`, none of which is dynamic. `rng` permutes the Paulis."""
    twirled_gates: list[Gate] = []
    for gate in gates:
        if len(gate.qubits) == 1 or gate.name == "barrier":
            twirled_gates.append(gate)
            continue
        if gate.name not in _CLIFFORD_GATE_NAMES:
            raise InputError(
                f"Twirling needs two-qubit gates that map Paulis to Paulis, and {gate.name!r} "
                f"does not. Build the step from {', '.join(_CLIFFORD_GATE_NAMES[:4])}, run it on a "
                'device without fractional gates, or remove "twirling" from the mitigation methods.'
            )
        pauli_index = rng.permutation(TWIRL_COUNT)[instance]
        before, after = _list_twirl_pairs(gate.name)[pauli_index]
        twirled_gates += _convert_pauli_to_gates(before, gate.qubits)
        twirled_gates.append(gate)
        twirled_gates += _convert_pauli_to_gates(after, gate.qubits)
    return twirled_gates


@cache
def _list_twirl_pairs(gate_name: str) -> list[tuple[Pauli, Pauli]]:
    """Return `(P, U P U†)` for each two-qubit Pauli P, where U is the Clifford `gate_name`."""
    paulis = [Pauli("".join(labels)) for labels in product("IXYZ", repeat=2)]
    return [(pauli, pauli.evolve(STANDARD_GATES[gate_name], frame="s")) for pauli in paulis]


def _convert_pauli_to_gates(pauli: Pauli, qubits: Sequence[int]) -> list[Gate]:
    """Return the x, y and z gates that apply `pauli` to `qubits`, up to a global phase."""
    gate_names = pauli.to_label()[::-1].lower()
    return [
        Gate(STANDARD_GATES[name], (qubit,))
        for name, qubit in zip(gate_names, qubits, strict=False)
        if name != "i"
    ]
