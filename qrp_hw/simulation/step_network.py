"""A step as a tensor network on Pauli coefficients, with or without its measurement outcomes."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from qrp_hw.simulation.contraction.classical_bits import ClassicalBits
from qrp_hw.simulation.contraction.network import Network, build_network
from qrp_hw.simulation.step_operators import StepOperators
from qrp_hw.simulation.transfer_matrices import PAULI_DIMENSION
from qrp_hw.utils.array_types import FloatArray

type QubitMatrices = Mapping[int, FloatArray]

_DIAGONAL_COLUMNS = np.eye(PAULI_DIMENSION)[:, ::3]  # from (I, Z) to all four Pauli coefficients


def build_pauli_network(
    operators: StepOperators,
    output_matrices: QubitMatrices,
    reset_matrices: QubitMatrices | None = None,
    *,
    is_open: bool = False,
) -> Network:
    """Return the network of `operators.pauli_maps`, which end before the basis rotations.

    Args:
        operators: The step and its inputs.
        output_matrices: For each qubit of the output, the matrix of shape (m, 4) to apply to it
            last. Other qubits are traced out.
        reset_matrices: As for `build_measured_network`. By default no outcome enters the step.
        is_open: Whether to contract to the whole linear map from the state to the output, instead
            of applying that map to one state.
    """
    bits = ClassicalBits(_compose_resets(operators, reset_matrices or {}))
    return build_network(
        operators.pauli_maps,
        PAULI_DIMENSION,
        operators.hidden,
        output_matrices,
        quantum_input_qubits=operators.accessible if operators.has_quantum_inputs else (),
        bits=bits,
        is_open=is_open,
    )


def build_measured_network(
    operators: StepOperators,
    basis: Mapping[int, int],
    outcome_matrices: QubitMatrices,
    reset_matrices: QubitMatrices | None = None,
    *,
    is_open: bool = False,
    classical_hidden: Collection[int] = (),
) -> Network:
    """Return the network of the whole step, which outputs the next hidden state and outcomes.

    Args:
        operators: The step and its inputs.
        basis: The Pauli code in which each accessible qubit is measured. It may omit the qubits
            that are in none of `operators.controlled_maps`.
        outcome_matrices: For each accessible qubit of the output, the matrix of shape (m, 2) to
            apply to (I, Z) of its true outcome. If `basis` omits the qubit, the shape is (m, 4),
            for its Pauli coefficients. Other accessible qubits are traced out.
        reset_matrices: For each qubit whose last outcome enters the step, the matrix of shape
            (2, 2) from its entry wire to (I, Z) of that outcome. The default is the identity for
            each of `operators.memory_qubits`.
        is_open: Whether to contract to the whole linear map from the state to the output, instead
            of applying that map to one state.
        classical_hidden: Hidden qubits without a quantum state. Each starts in |0>, or as the bit
            that `reset_matrices` gives. It is traced out, unless `outcome_matrices` has a matrix of
            shape (m, 4) that replaces its idle matrix.
    """
    hidden = [qubit for qubit in operators.hidden if qubit not in classical_hidden]
    idle_matrices = {qubit: operators.idle_matrices[qubit] for qubit in hidden}
    if reset_matrices is None:
        reset_matrices = dict.fromkeys(operators.memory_qubits, np.eye(2))
    bits = ClassicalBits(
        _compose_resets(operators, reset_matrices),
        {qubit: operators.get_outcome_rows(qubit, code) for qubit, code in basis.items()},
        operators.controlled_maps,
    )
    return build_network(
        operators.state_maps,
        PAULI_DIMENSION,
        hidden,
        {**idle_matrices, **outcome_matrices},
        quantum_input_qubits=operators.accessible if operators.has_quantum_inputs else (),
        bits=bits,
        is_open=is_open,
    )


def find_carried_qubits(
    operators: StepOperators, observed_qubits: Iterable[int]
) -> tuple[int, ...]:
    """Return the `operators.memory_qubits` whose outcomes can affect later values.

    Those values are on `observed_qubits`. The result is their backward light cone, and that of the
    hidden qubits, over any number of steps.
    """
    memory_qubits = operators.memory_qubits
    if not memory_qubits or operators.has_quantum_inputs:
        return memory_qubits
    output_qubits = {*observed_qubits, *operators.hidden}
    output_qubits.update(qubit for item in operators.controlled_maps for qubit in item.qubits)
    while True:
        cone_qubits = set(output_qubits)
        for linear_map in reversed(operators.state_maps):
            if not cone_qubits.isdisjoint(linear_map.qubits):
                cone_qubits.update(linear_map.qubits)
        carried_qubits = tuple(qubit for qubit in memory_qubits if qubit in cone_qubits)
        if output_qubits.issuperset(carried_qubits):
            return carried_qubits
        output_qubits.update(carried_qubits)


def _compose_resets(operators: StepOperators, reset_matrices: QubitMatrices) -> QubitMatrices:
    """Return each of `reset_matrices`, followed by the reset of its qubit.

    With quantum inputs they are unchanged, because `operators.input_maps` includes the resets. The
    reset of a hidden qubit is among the gates, so its bit only becomes a diagonal state.
    """
    if operators.has_quantum_inputs:
        return reset_matrices
    composed_matrices = {}
    for qubit, matrix in reset_matrices.items():
        is_hidden = qubit in operators.hidden
        reset_matrix = _DIAGONAL_COLUMNS if is_hidden else operators.get_reset_matrix(qubit)
        composed_matrices[qubit] = reset_matrix @ matrix
    return composed_matrices
