"""Fit multi-qubit gates to the qubit pairs and directions on which a `NoiseModel` has errors."""

from typing import TYPE_CHECKING

from qiskit.quantum_info import Operator
from qiskit.transpiler import CouplingMap
from qiskit.transpiler.passes import GateDirection

from qrp_hw.compiler.translation import translate_to_basis
from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.gates import STANDARD_GATES, Gate, build_circuit_from_gates, list_gates

if TYPE_CHECKING:
    from qiskit_aer.noise import NoiseModel

_ENTANGLING_GATE_NAMES = ("cz", "ecr", "cx")  # each is universal together with one-qubit gates
_SYMMETRIC_ROTATIONS = ("cp", "cu1", "rxx", "ryy", "rzz")
_TWO_QUBIT_NAMES = {name for name, gate in STANDARD_GATES.items() if gate.num_qubits == 2}


class Coupling:
    """The couplers of a noise model: the sets of qubits that have a local multi-qubit error.

    Attributes:
        basis: The gates to translate to. If an entangling gate has errors, two-qubit gates without
            any error are excluded, since translating to those would lose the noise.
    """

    def __init__(self, model: NoiseModel, *, allow_uncoupled: bool) -> None:
        """Read the couplers and the basis gates from the error tables of `model`.

        If `allow_uncoupled` is True, `fit_gate` accepts gates on other qubits as noiseless.
        """
        self.allow_uncoupled = allow_uncoupled
        self.local_errors = model._local_quantum_errors
        self.default_errors = model._default_quantum_errors
        self.couplers = {
            frozenset(qubits)
            for errors in self.local_errors.values()
            for qubits in errors
            if len(qubits) > 1
        }
        self.has_default_coupling = any(
            error.num_qubits > 1 for error in self.default_errors.values()
        )
        self.basis = set(model.basis_gates)
        self.one_qubit_basis = self.basis - _TWO_QUBIT_NAMES - {"unitary"}
        noisy_names = {*self.local_errors, *self.default_errors}
        if not noisy_names.isdisjoint(_ENTANGLING_GATE_NAMES):
            self.basis -= _TWO_QUBIT_NAMES - noisy_names

    def fit_gate(self, gate: Gate, name: str) -> list[Gate]:
        """Return `gate`, or equivalent gates to which the noise model's errors attach.

        If a two-qubit gate has no error on its ordered qubits, it is reversed if it is symmetric,
        or rebuilt from a `cz`, `ecr` or `cx` that has an error on that pair.

        Args:
            gate: A gate that the model supports by name or label, or that translation produced.
            name: The name of `gate` in the noise model.

        Raises:
            InputError: No error attaches to the gate's qubits, and `allow_uncoupled` is False.
        """
        key = gate.label or name
        if len(gate.qubits) == 1 or gate.is_barrier_or_delay or self._has_error(key, gate.qubits):
            return [gate]
        if key not in self.local_errors and self._is_coupled(gate.qubits):
            return [gate]  # the model defines this gate as ideal
        if len(gate.qubits) == 2 and gate.label is None:
            if self._has_error(key, gate.qubits[::-1]) and _is_symmetric(gate):
                return [Gate(gate.operation, gate.qubits[::-1])]
            for entangler in sorted(_ENTANGLING_GATE_NAMES, key=lambda other: other != name):
                directions = (gate.qubits, gate.qubits[::-1])
                if any(self._has_error(entangler, qubits) for qubits in directions):
                    return self._translate_to_entangler(gate, entangler)
        if self.allow_uncoupled:
            return [gate]
        adjacent_couplers = sorted(
            sorted(coupler) for coupler in self.couplers if coupler & set(gate.qubits)
        )
        raise InputError(
            f"None of the noise model's errors attaches to the gate {key!r} on the qubits "
            f"{list(gate.qubits)}, so it would be noiseless. The model's couplers on those qubits "
            f"are {adjacent_couplers}. Use coupled qubits, add an error for this gate, or pass "
            "allow_uncoupled=True to Simulator or Aer."
        )

    def _has_error(self, key: str, qubits: tuple[int, ...]) -> bool:
        """Return whether the gate name or label `key` has an error on `qubits`, in this order."""
        return key in self.default_errors or qubits in self.local_errors.get(key, {})

    def _is_coupled(self, qubits: tuple[int, ...]) -> bool:
        """Return whether `qubits` are a coupler, or the model does not restrict connectivity."""
        return not self.couplers or self.has_default_coupling or frozenset(qubits) in self.couplers

    def _translate_to_entangler(self, gate: Gate, entangler: str) -> list[Gate]:
        """Return the two-qubit `gate` as one-qubit gates and `entangler` ("cz", "ecr" or "cx").

        Each `entangler` has a qubit order for which the noise model has an error.
        """
        basis = self.one_qubit_basis | {entangler}
        edges = []
        if self._has_error(entangler, gate.qubits):
            edges.append((0, 1))
        if self._has_error(entangler, gate.qubits[::-1]):
            edges.append((1, 0))
        undirected_gates = translate_to_basis([Gate(gate.operation, (0, 1))], 2, basis)
        fix_direction = GateDirection(CouplingMap(edges))
        directed_circuit = fix_direction(build_circuit_from_gates(undirected_gates, 2))
        basis_gates = translate_to_basis(list_gates(directed_circuit), 2, basis)
        return list_gates(build_circuit_from_gates(basis_gates, 2), gate.qubits)


def _is_symmetric(gate: Gate) -> bool:
    """Return whether exchanging the two qubits of `gate` leaves it unchanged."""
    if gate.is_parameterized:
        return gate.name in _SYMMETRIC_ROTATIONS
    operator = Operator(gate.operation)
    return operator.equiv(operator.reverse_qargs(), rtol=0, atol=1e-12)
