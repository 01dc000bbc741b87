"""The compiled step: the one description of a reservoir's time step that every backend runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from qiskit import QuantumCircuit

from qrp_hw.compiler.lowering import LoweredGates, lower_gates
from qrp_hw.devices.noise_channels import Dephasing
from qrp_hw.reservoirs.gates import Gate
from qrp_hw.reservoirs.node_markers import truncate_at_node
from qrp_hw.reservoirs.reservoir import Reservoir

type Gates = tuple[Gate, ...]


@dataclass(frozen=True, eq=False)
class Step:
    """One time step on the reservoir's qubit indices, with noise channels among its gates.

    A step executes in this order:

    1. The accessible qubits are reset to |0>, and `post_reset_noise` is applied.
    2. The quantum input, if any, is prepared.
    3. `body` is applied.
    4. Each measured qubit gets its `basis_rotations` and is measured in Z.
    5. `idle_couplings` is applied.
    6. The hidden qubits get `idle_instructions`.

    An accessible qubit that is not measured gets no rotation, and its reset measures it in Z.

    Attributes:
        reservoir: The reservoir that was compiled.
        body: The encoding, unless the inputs are quantum, and the reservoir's step. Several
            virtual nodes repeat that step between the barriers of `reservoirs.node_markers`. It
            may have `DynamicOperation`s, so simulators run `lowered_body`.
        basis_rotations: The gates that precede a measurement, keyed by the qubit and the label of
            the basis: "X", "Y" or "Z".
        post_reset_noise: The reset error, and any ZZ rotation of hidden qubits during the reset.
        preparations: For each row of quantum inputs, the gates that prepare it, or None for an
            explicit state, which replaces the accessible qubits without error. Rows may use one
            circuit whose angles are their inputs' `values`. On a device, a `Dephasing` channel in
            a preparation is a measurement.
        readout_errors: `(prob_meas1_prep0, prob_meas0_prep1)`, keyed by qubit.
        idle_instructions: The gates, delays and noise on the hidden qubits while the accessible
            qubits are rotated, measured and reset.
        reset_errors: The probability that a reset leaves |1> on a device, keyed by qubit.
        physical: The physical qubit of each reservoir qubit, or None without a device.
        duration_dt: The duration of the whole step, in units of the device's `dt`.
        readout_duration_dt: The part of `duration_dt` in which qubits are measured and reset.
        padding_dt: The part of `readout_duration_dt` that is a pause, or scales the idle noise.
        reset_count: The number of consecutive resets of each accessible qubit. If it is 0, the
            qubits keep their outcomes, and `reset_memory` is 1.
        idle_couplings: Diagonal one- and two-qubit unitary channels, for the net ZZ coupling during
            measurement and reset. An accessible qubit is in the state of its outcome, before
            readout error.
        reset_memory: For an accessible qubit whose reset depends on its state, the probability that
            it is reset to |1> instead of |0> if its last outcome, before readout error, was 1.
            `post_reset_noise` follows. Before the first step, every outcome counts as 0.
        extension_dt: The part of `readout_duration_dt` that a control adds, because its reset or
            measurement is slower than the readout that it replaces. It has no noise.
        damping_ancillas: The qubits that implement the damping channels on a device. `reservoir`
            has them as its last hidden qubits, and has their gates instead of the channels.
        remaining_node_dt: For each virtual node, the duration of the gates that follow it in
            `body`. The last step of a circuit omits them.
        hidden_rotations: For a hidden qubit that a control measures, the gates and noise before
            and after that measurement. `idle_instructions` includes them.
    """

    reservoir: Reservoir
    body: Gates
    basis_rotations: Mapping[tuple[int, str], Gates]
    post_reset_noise: Gates = ()
    preparations: tuple[Gates | None, ...] = ()
    readout_errors: Mapping[int, tuple[float, float]] = field(default_factory=dict)
    idle_instructions: Gates = ()
    reset_errors: Mapping[int, float] = field(default_factory=dict)
    physical: tuple[int, ...] | None = None
    duration_dt: int = 0
    readout_duration_dt: int = 0
    padding_dt: int = 0
    reset_count: int = 1
    idle_couplings: Gates = ()
    reset_memory: Mapping[int, float] = field(default_factory=dict)
    extension_dt: int = 0
    damping_ancillas: tuple[int, ...] = ()
    remaining_node_dt: tuple[int, ...] = (0,)
    hidden_rotations: Mapping[int, tuple[Gates, Gates]] = field(default_factory=dict)

    def stop_at_node(self, node: int) -> Step:
        """Return the step that is measured at the virtual `node`, which counts from 0.

        It is the last step of a circuit, and must not be used for the earlier ones.
        """
        if self.reservoir.virtual_nodes == 1:
            return self
        return replace(self, body=tuple(truncate_at_node(self.body, node)))

    @cached_property
    def lowered_body(self) -> LoweredGates:
        """`body` as unitary gates and noise channels, on the qubits and some scratch qubits."""
        return lower_gates(self.body, self.reservoir.n_qubits)

    @property
    def depends_on_basis(self) -> bool:
        """Whether the measurement basis of one step can change the values of later steps."""
        coupled_qubits = {qubit for gate in self.idle_couplings for qubit in gate.qubits}
        return bool(self.reset_memory) or not coupled_qubits.isdisjoint(self.reservoir.accessible)

    def get_preparation(self, row: int) -> Gates:
        """Return the gates that prepare the quantum input at index `row`, or () if it has none."""
        if not self.preparations:
            return ()
        return self.preparations[row] or ()

    def count_mixing_bits(self, row: int) -> int:
        """Return the number of mid-circuit measurements in the preparation of input `row`.

        They make the input state mixed. Each needs a classical bit, whose value is discarded.
        """
        return sum(isinstance(gate.operation, Dephasing) for gate in self.get_preparation(row))


def _build_one_qubit_circuit(*gate_names: str) -> QuantumCircuit:
    """Return a one-qubit circuit that applies the standard gates `gate_names` in order."""
    circuit = QuantumCircuit(1)
    for gate_name in gate_names:
        getattr(circuit, gate_name)(0)
    return circuit


# The circuit that maps the +1 eigenstate of each Pauli operator to |0>.
BASIS_ROTATIONS = {
    "X": _build_one_qubit_circuit("h"),
    "Y": _build_one_qubit_circuit("sx"),
    "Z": _build_one_qubit_circuit(),
}
