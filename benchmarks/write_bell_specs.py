"""Write the ready specs bell-2 to bell-6, which measure two successive states jointly.

    python benchmarks/write_bell_specs.py

Input qubit k is paired with hidden qubit n + k. The first step moves the input to the hidden
qubits. The second step maps each pair's ZZ to an accessible Z, and its XX to the hidden Z.
"""

from itertools import product
from pathlib import Path

from qiskit import QuantumCircuit

import qrp_hw
from qrp_hw.datasets.state_pairs import PAIR_QUBIT_COUNTS
from qrp_hw.reservoirs.spec_schema import ReadoutHints
from qrp_hw.specs import Spec

# On a heavy-hex chip, only every other qubit of a chain has a third coupler. An input qubit without
# a free coupler is swapped with a neighbour that has one. The keys are the input sizes.
ROUTING_NEIGHBOURS = {4: {2: 3}, 5: {1: 0, 3: 4}, 6: {1: 0, 3: 2}}


def append_pair_gates(step, accessible_qubit, hidden_qubit):
    """Append the two CX gates of one pair, with the hidden qubit in the X basis."""
    step.h(hidden_qubit)
    step.cx(hidden_qubit, accessible_qubit)
    step.cx(accessible_qubit, hidden_qubit)
    step.h(hidden_qubit)


def build_step(qubit_count):
    """Return the step, and for each input qubit the accessible qubit that has its ZZ outcome."""
    neighbours = ROUTING_NEIGHBOURS.get(qubit_count, {})
    step = QuantumCircuit(2 * qubit_count)
    output_qubits = list(range(qubit_count))
    for qubit in range(qubit_count):
        if qubit not in neighbours:
            append_pair_gates(step, qubit, qubit_count + qubit)
    for qubit, neighbour in neighbours.items():
        step.swap(qubit, neighbour)
        output_qubits[qubit], output_qubits[neighbour] = neighbour, qubit
        if neighbour in (0, qubit_count - 1):  # an end of the chain has two free couplers
            append_pair_gates(step, neighbour, qubit_count + qubit)
        else:
            step.swap(qubit_count + qubit, qubit_count + neighbour)
            append_pair_gates(step, neighbour, qubit_count + neighbour)
            step.swap(qubit_count + qubit, qubit_count + neighbour)
    return step, output_qubits


def list_observable_texts(output_qubits):
    """Return for each weight from 1 the sum of P (x) P over the Pauli strings of that weight."""
    qubit_count = len(output_qubits)
    terms = {weight: [] for weight in range(1, qubit_count + 1)}
    for paulis in product("IXYZ", repeat=qubit_count):
        qubits = [output_qubits[k] for k, pauli in enumerate(paulis) if pauli in "YZ"]
        qubits += [qubit_count + k for k, pauli in enumerate(paulis) if pauli in "XY"]
        if qubits:
            sign = "-" if paulis.count("Y") % 2 else "+"  # YY = -(XX)(ZZ)
            parity = "".join(f"Z{qubit}" for qubit in sorted(qubits))
            terms[qubit_count - paulis.count("I")].append(sign + parity)
    return ["".join(weight_terms).removeprefix("+") for weight_terms in terms.values()]


def main():
    for qubit_count in PAIR_QUBIT_COUNTS:
        step, output_qubits = build_step(qubit_count)
        spec = Spec(
            [qrp_hw.Reservoir(step, range(qubit_count), decoupled=True)],
            ReadoutHints(observables=list_observable_texts(output_qubits)),
            f"Stores a state of {qubit_count} qubits, and measures it with the next in the Bell "
            "basis.",
        )
        path = Path(__file__).parents[1] / "circuits" / f"bell-{qubit_count}.toml"
        qrp_hw.save_spec(spec, path, overwrite=True)
        path.with_suffix(".qasm").write_text(qrp_hw.to_qasm(qrp_hw.load_spec(path)))


if __name__ == "__main__":
    main()
