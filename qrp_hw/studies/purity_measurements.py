"""The exact outcome distributions of joint and single-copy measurements under a device's noise."""

from dataclasses import replace
from functools import cache
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.quantum_info import Operator
from qiskit.transpiler import CouplingMap

from qrp_hw.compiler.averaged_reset import average_reset_memory
from qrp_hw.compiler.compile import compile_single_step, compile_steps
from qrp_hw.compiler.compiled_step import Step
from qrp_hw.compiler.layout import Placement
from qrp_hw.compiler.twirling_and_folding import Variant
from qrp_hw.devices.noise_spec import NoiseSpec
from qrp_hw.programs.request import RunOptions, parse_request
from qrp_hw.reservoirs.inputs import QuantumInputs
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.simulation.engine import Engine
from qrp_hw.simulation.measurements import Measurements
from qrp_hw.specs import load_spec
from qrp_hw.utils.array_types import FloatArray, IntArray
from qrp_hw.utils.paulis import PAULI_LABELS, to_density_matrices, to_pauli_vectors

# For each degree, the exponents below it of an irreducible polynomial over GF(2).
_POLYNOMIAL_EXPONENTS = {2: (0, 1), 3: (0, 1), 4: (0, 1), 5: (0, 2)}


class BasisSet(NamedTuple):
    """Measurement bases for one copy of an n-qubit state, which together cover every Pauli string.

    Attributes:
        probabilities: Each outcome's probability, shape (states, bases, 2^n).
        pauli_indices: Shape (bases, 2^n). Entry z is the Pauli string that the parity of the
            outcome bits in the mask z measures, as an index into a vector of Pauli coefficients.
    """

    probabilities: FloatArray
    pauli_indices: IntArray


def list_pauli_codes(qubit_count: int) -> IntArray:
    """Return the codes of all Pauli strings, shape (4^n, n), with qubit 0 changing fastest."""
    return np.arange(4**qubit_count)[:, None] // 4 ** np.arange(qubit_count) % 4


def compute_singlet_probabilities(pairs: QuantumInputs, noise: NoiseSpec) -> FloatArray:
    """Return the distribution of the number of singlets that the spec "bell-N" finds in `pairs`.

    `pairs` has the shape (states, 2), and the result has the shape (states, n + 1). `noise`
    must have a device.
    """
    qubit_count = pairs.n_qubits
    spec = load_spec(f"bell-{qubit_count}")
    request = parse_request(spec, pairs, spec.readout.observables, RunOptions(shots=None))
    (observables,) = request.observable_sets
    # The first step's outcomes are fair bits that are independent of the stored state.
    step = average_reset_memory(compile_single_step(spec[0], pairs, noise), pairs.steps)
    codes = [[PAULI_LABELS.index(pauli) for pauli in label[::-1]] for label in observables.labels]
    values = _compute_final_values(step, pairs, np.array(codes))
    coefficients = [
        [operator.get(label, 0.0) for operator in observables.operators]
        for label in observables.labels
    ]
    features = np.column_stack([np.ones(len(values)), values @ np.array(coefficients)])
    return _normalize_probabilities(features @ np.linalg.inv(build_singlet_features(qubit_count)))


def build_singlet_features(qubit_count: int) -> FloatArray:
    """Return the features of "bell-N" in a shot, shape (singlet count from 0, weight from 0).

    A pair's XX + YY + ZZ is -3 for a singlet and otherwise 1. With k singlets, the feature of
    weight w is therefore the coefficient of x^w in (1 - 3x)^k (1 + x)^(n - k).
    """
    singlet = np.polynomial.Polynomial([1, -3])
    triplet = np.polynomial.Polynomial([1, 1])
    singlet_counts = range(qubit_count + 1)
    return np.array([(singlet**k * triplet ** (qubit_count - k)).coef for k in singlet_counts])


def compute_basis_sets(states: QuantumInputs, noise: NoiseSpec) -> dict[str, BasisSet]:
    """Return the "local" and the "global" bases' distributions for `states`, of shape (states, 1).

    The local bases are the 3^n products of X, Y and Z. The global bases are 2^n + 1 mutually
    unbiased bases. The states are prepared on the best chain of the device, with its noise. Each
    basis change is compiled for that chain, and has gate noise and readout error.
    """
    from scipy.linalg import hadamard

    qubit_count = states.n_qubits
    all_codes = list_pauli_codes(qubit_count)
    identity = Reservoir(QuantumCircuit(qubit_count), range(qubit_count))
    preparation_step = compile_single_step(identity, states, noise)
    noiseless_readout_step = replace(
        preparation_step,
        basis_rotations=compile_single_step(identity, states, NoiseSpec()).basis_rotations,
        readout_errors={},
    )
    pauli_vectors = _compute_final_values(noiseless_readout_step, states, all_codes)
    matrices = to_density_matrices(pauli_vectors)
    prepared_states = QuantumInputs.from_states(states.shape, matrices, (None,) * states.rows)
    placement = Placement(qubits=[preparation_step.physical])

    def measure_after(circuit: QuantumCircuit, codes: IntArray) -> FloatArray:
        """Return the noisy values of the Pauli strings `codes` after the noisy `circuit`."""
        reservoir = Reservoir(circuit, range(qubit_count))
        ((step,),) = compile_steps([reservoir], prepared_states, noise, placement, [Variant()])
        return _compute_final_values(step, prepared_states, codes)

    mask_bits = np.arange(2**qubit_count)[:, None] >> np.arange(qubit_count) & 1
    local_bases = np.array(list(product((1, 2, 3), repeat=qubit_count)))
    local_indices = (local_bases * 4 ** np.arange(qubit_count)) @ mask_bits.T
    local_values = measure_after(identity.step, all_codes)[:, local_indices]
    circuits = build_unbiased_basis_circuits(qubit_count)
    global_indices = np.array([_find_measured_paulis(circuit) for circuit in circuits])
    global_values = np.stack([measure_after(item, 3 * mask_bits) for item in circuits], axis=1)
    parity_signs = hadamard(2**qubit_count)
    return {
        "local": BasisSet(_normalize_probabilities(local_values @ parity_signs), local_indices),
        "global": BasisSet(_normalize_probabilities(global_values @ parity_signs), global_indices),
    }


@cache
def build_unbiased_basis_circuits(qubit_count: int) -> tuple[QuantumCircuit, ...]:
    """Return the basis changes of 2^n + 1 mutually unbiased bases, routed on a chain.

    The first is the computational basis. The others are graph-state bases whose adjacency matrices
    are the Hankel matrices of an irreducible linear recurrence over GF(2). The final permutation
    of the routing is not undone, because it only relabels the outcomes.
    """
    circuits = [QuantumCircuit(qubit_count)]
    for initial_bits in product((0, 1), repeat=qubit_count):
        bits = list(initial_bits)
        for start in range(qubit_count - 1):
            bits.append(sum(bits[start + k] for k in _POLYNOMIAL_EXPONENTS[qubit_count]) % 2)
        circuit = QuantumCircuit(qubit_count)
        for first, second in combinations(range(qubit_count), 2):
            if bits[first + second]:
                circuit.cz(first, second)
        for qubit in range(qubit_count):
            if bits[2 * qubit]:
                circuit.s(qubit)
            circuit.h(qubit)
        routed_circuit = transpile(
            circuit,
            basis_gates=["cz", "u"],
            coupling_map=CouplingMap.from_line(qubit_count),
            initial_layout=list(range(qubit_count)),
            optimization_level=3,
            seed_transpiler=0,
            qubits_initially_zero=False,
        )
        circuits.append(QuantumCircuit(qubit_count).compose(routed_circuit))
    return tuple(circuits)


def _find_measured_paulis(circuit: QuantumCircuit) -> IntArray:
    """Return the index of the Pauli string that each Z parity measures after a Clifford `circuit`.

    Signs are omitted. Each string is in one global basis only, and only its square is estimated.
    """
    from scipy.linalg import hadamard

    unitary = Operator(circuit).data
    parity_operators = (unitary.conj().T * hadamard(len(unitary))[:, None, :]) @ unitary
    return np.asarray(abs(to_pauli_vectors(parity_operators)).argmax(axis=1))


def _compute_final_values(step: Step, inputs: QuantumInputs, pauli_codes: IntArray) -> FloatArray:
    """Return the Pauli strings' values in the last row of each series, shape (series, strings)."""
    if inputs.steps == 1:  # these affect only later rows
        step = replace(step, reset_memory={}, idle_couplings=())
    starts = np.arange(0, inputs.rows, inputs.steps)
    chunks = np.column_stack([starts, starts + inputs.steps - 1, starts + inputs.steps])
    z_basis = dict.fromkeys(range(step.reservoir.n_qubits), PAULI_LABELS.index("Z"))
    measurements = Measurements(pauli_codes.astype(np.uint8), [z_basis])
    return Engine(step, inputs).plan_values(measurements, chunks).compute()


def _normalize_probabilities(weights: FloatArray) -> FloatArray:
    """Return `weights` without negative rounding errors, scaled to sum to 1 on the last axis."""
    weights = weights.clip(0)
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))
