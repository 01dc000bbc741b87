"""Build Aer circuits from a compiled step, with a noise model for the step's qubits."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, permutations

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Instruction, Measure, ParameterExpression, Reset
from qiskit.circuit.library import IGate, RZGate, RZZGate, UnitaryGate
from qiskit.quantum_info import Kraus

from qrp_hw.compiler.compiled_step import Step
from qrp_hw.devices.noise_channels import NoiseChannel, Precession, StateDependentReset
from qrp_hw.reservoirs import expressions
from qrp_hw.reservoirs.gates import BARRIER_AND_DELAY_NAMES, Gate, decompose_gate
from qrp_hw.reservoirs.inputs import Inputs, QuantumInputs
from qrp_hw.reservoirs.states import PREPARATION_ANGLES
from qrp_hw.utils.array_types import ComplexArray, FloatArray
from qrp_hw.utils.paulis import PAULI_LABELS

MPS_METHOD = "matrix_product_state"
_MIN_ANGLE = 2e-5  # a noise model takes a smaller rotation for the identity, and drops it
# The gates that Aer runs directly. All others are decomposed.
_AER_GATES = {"id", "x", "y", "z", "h", "s", "sdg", "t", "tdg", "sx", "sxdg", "p", "u", "unitary"}
_AER_GATES |= {"rx", "ry", "rz", "rxx", "ryy", "rzz", "rzx", "cx", "cy", "cz", "ecr", "swap", "ccx"}


class AerCircuitBuilder:
    """Builds the Aer circuits of one step, and the `noise_model` that they must run with.

    Aer attaches errors by label, so each noise channel labels the preceding gate, or an identity.

    Args:
        step: The compiled step.
        inputs: The input rows that the circuits encode.
        bases: The measurement bases, each of which maps qubits to Pauli codes.
        uses_mps: Whether Aer samples the circuits with a matrix product state. The circuits then
            have the qubits in an order that keeps interacting qubits close.
    """

    def __init__(
        self, step: Step, inputs: Inputs, bases: Sequence[dict[int, int]], *, uses_mps: bool = False
    ) -> None:
        from qiskit_aer.noise import NoiseModel

        self.step = step
        self.inputs = inputs
        self.uses_mps = uses_mps
        self.noise_model = NoiseModel()
        self.noise_labels: dict[NoiseChannel, str] = {}
        self.resets = self._build_resets()
        self.post_reset_noise = self._convert_gates(step.post_reset_noise)
        nodes = range(step.reservoir.virtual_nodes)
        node_gates = (step.stop_at_node(node).lowered_body.gates for node in nodes)
        self.node_bodies = [self._convert_gates(gates) for gates in node_gates]
        self.body = self.node_bodies[-1]
        self.idle_instructions = self._convert_gates(step.idle_couplings + step.idle_instructions)
        qubit_count = step.reservoir.n_qubits + len(step.lowered_body.scratch_qubits)
        self.circuit_indices = list(range(qubit_count))
        if uses_mps:
            self.circuit_indices = _compute_chain_indices(self.body, qubit_count)

        measurements = dict.fromkeys(pair for basis in bases for pair in basis.items())
        self.basis_rotations = {}
        for qubit, pauli_code in measurements:
            rotation = step.basis_rotations[qubit, PAULI_LABELS[pauli_code]]
            self.basis_rotations[qubit, pauli_code] = self._convert_gates(rotation)

        gates_by_id = {id(gates): gates for gates in step.preparations if gates is not None}
        self.preparations = {key: self._convert_gates(gates) for key, gates in gates_by_id.items()}
        for qubit, (prob_meas1_prep0, prob_meas0_prep1) in step.readout_errors.items():
            assignment_matrix = [
                [1 - prob_meas1_prep0, prob_meas1_prep0],
                [prob_meas0_prep1, 1 - prob_meas0_prep1],
            ]
            self.noise_model.add_readout_error(assignment_matrix, [self.circuit_indices[qubit]])
        self.angles = self._evaluate_angles()

    def _build_resets(self) -> list[Gate]:
        """Return the reset of each accessible qubit, a Kraus channel if it has `reset_memory`."""
        resets = []
        for qubit in self.step.reservoir.accessible:
            memory = self.step.reset_memory.get(qubit)
            if memory:
                resets += self._convert_gates([Gate(StateDependentReset(0.0, memory), (qubit,))])
            else:
                resets.append(Gate(Reset(), (qubit,)))
        return resets

    def _evaluate_angles(self) -> dict[ParameterExpression, FloatArray]:
        """Return the value of each input-dependent gate angle at every row, shape (rows,)."""
        values = self.inputs.get_channel_values(self.step.reservoir)
        channels = self.step.reservoir.channels
        if isinstance(self.inputs, QuantumInputs):
            values = self.inputs.values
            channels = PREPARATION_ANGLES
        angles = {}
        for gate in chain(self.body, *self.preparations.values()):
            for angle in gate.operation.params:
                if isinstance(angle, ParameterExpression):
                    angles[angle] = expressions.evaluate_angle(angle, channels, values)
        return angles

    @cached_property
    def method(self) -> str:
        """Aer's simulation method for sampling shots."""
        if self.uses_mps:
            return MPS_METHOD
        # A small density matrix applies an error faster than a state vector samples one.
        if self.noise_labels and self.step.reservoir.n_qubits <= 4:
            return "density_matrix"
        return "statevector"

    def build_circuit(
        self,
        start: int,
        output_start: int,
        stop: int,
        basis: dict[int, int],
        node: int = -1,
        *,
        exact: bool = False,
    ) -> QuantumCircuit:
        """Return a circuit that runs input rows `start:stop` and measures rows `output_start:stop`.

        `basis` maps each measured qubit to its Pauli, as an index into `PAULI_LABELS`. With
        `exact`, the circuit saves each row's outcome probabilities under the label `str(row)` and
        measures nothing. The last row ends at the virtual `node`.
        """
        from qiskit_aer.library import SaveProbabilities

        reservoir = self.step.reservoir
        clbit_count = 0 if exact else (stop - output_start) * len(basis)
        circuit = QuantumCircuit(len(self.circuit_indices), clbit_count)
        qubits = [circuit.qubits[index] for index in self.circuit_indices]
        clbits = iter(circuit.clbits)

        def append_gates(gates: Iterable[Gate], row: int = 0) -> None:
            """Append `gates` to the circuit, with their angles bound to the inputs of `row`."""
            for gate in gates:
                operation = gate.operation
                if gate.is_parameterized:
                    angles = [
                        self.angles[angle][row] if angle in self.angles else angle
                        for angle in operation.params
                    ]
                    operation = operation.base_class(*angles, label=gate.label)
                circuit._append(CircuitInstruction(operation, [qubits[q] for q in gate.qubits]))

        if reservoir.initial_state is not None and reservoir.hidden:
            append_gates([_build_state_replacement(reservoir.initial_state, reservoir.hidden)])
        for row in range(start, stop):
            append_gates(self.resets)
            append_gates(self.post_reset_noise)
            if isinstance(self.inputs, QuantumInputs):
                preparation = self.preparations.get(id(self.step.preparations[row]))
                if preparation is None:
                    state = self.inputs.states[row]
                    preparation = [_build_state_replacement(state, reservoir.accessible)]
                append_gates(preparation, row)
            append_gates(self.body if row + 1 < stop else self.node_bodies[node], row)
            if row >= output_start:
                for measurement in basis.items():
                    append_gates(self.basis_rotations[measurement])
                if exact:
                    append_gates([Gate(SaveProbabilities(len(basis), str(row)), tuple(basis))])
                else:
                    for qubit in basis:
                        measure = CircuitInstruction(Measure(), [qubits[qubit]], [next(clbits)])
                        circuit._append(measure)
            elif self.step.depends_on_basis:
                for qubit, pauli_code in basis.items():
                    if qubit in reservoir.accessible:
                        append_gates(self.basis_rotations[qubit, pauli_code])
            if row + 1 < stop:
                append_gates(self.idle_instructions)
        return circuit

    def _convert_gates(self, gates: Iterable[Gate]) -> list[Gate]:
        """Convert `gates` to gates that Aer supports, with each noise channel as a label."""
        aer_gates: list[Gate] = []
        for gate in gates:
            if isinstance(gate.operation, Precession) and abs(gate.operation.angle) < _MIN_ANGLE:
                gate_class = RZGate if len(gate.qubits) == 1 else RZZGate
                aer_gates.append(Gate(gate_class(gate.operation.angle), gate.qubits))
            elif isinstance(gate.operation, NoiseChannel):
                label = self._register_noise(gate.operation)
                if not aer_gates or aer_gates[-1].label or aer_gates[-1].qubits != gate.qubits:
                    aer_gates.append(Gate(_build_identity(len(gate.qubits)), gate.qubits))
                operation = aer_gates[-1].operation.to_mutable()
                operation.label = label
                aer_gates[-1] = Gate(operation, gate.qubits)
            elif gate.name in _AER_GATES:
                operation = gate.operation.to_mutable()
                operation.label = None
                aer_gates.append(Gate(operation, gate.qubits))
            elif gate.name not in BARRIER_AND_DELAY_NAMES:
                aer_gates += self._convert_gates(decompose_gate(gate))
        return aer_gates

    def _register_noise(self, channel: NoiseChannel) -> str:
        """Add `channel` to `noise_model` if it is new, and return the label that applies it."""
        if channel not in self.noise_labels:
            label = f"noise{len(self.noise_labels)}"
            self.noise_labels[channel] = label
            self.noise_model.add_all_qubit_quantum_error(channel.to_aer_error(), label)
        return self.noise_labels[channel]


def _compute_chain_indices(gates: Iterable[Gate], qubit_count: int) -> list[int]:
    """Return each qubit's index in a chain in which the qubits of each of `gates` are close."""
    from scipy.sparse import csgraph, csr_array

    is_coupled = np.zeros((qubit_count, qubit_count), bool)
    for gate in gates:
        for pair in permutations(gate.qubits, 2):
            is_coupled[pair] = True
    order = csgraph.reverse_cuthill_mckee(csr_array(is_coupled), symmetric_mode=True)
    return [int(index) for index in np.argsort(order)]


def _build_identity(n_qubits: int) -> Instruction:
    """Return an identity gate on `n_qubits`, which can carry a noise label."""
    return IGate() if n_qubits == 1 else UnitaryGate(np.eye(2**n_qubits))


def _build_state_replacement(state: ComplexArray, qubits: tuple[int, ...]) -> Gate:
    """Return the Kraus channel that discards the state of `qubits` and prepares `state`.

    `state` is a density matrix.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(state)
    kets = (eigenvectors * np.sqrt(abs(eigenvalues))).T[eigenvalues > 1e-14]
    operators = [np.outer(ket, bra) for ket in kets for bra in np.eye(len(state))]
    return Gate(Kraus(operators).to_instruction(), qubits)
