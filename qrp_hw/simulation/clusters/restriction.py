"""Restrict a step to some of its qubits, as an ordinary small step."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
from qiskit import QuantumCircuit
from qiskit.quantum_info import DensityMatrix

from qrp_hw.compiler.compiled_step import Gates, Step
from qrp_hw.devices.noise_channels import TransferMatrixChannel
from qrp_hw.reservoirs.gates import Gate
from qrp_hw.reservoirs.inputs import Inputs
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.simulation.clusters.interactions import ClusterError
from qrp_hw.simulation.clusters.mean_field import reduce_hidden_state
from qrp_hw.simulation.clusters.probe import Probe, get_probe


def restrict_step(
    step: Step,
    inputs: Inputs,
    qubits: Iterable[int],
    basis: Mapping[int, int] | None = None,
    *,
    weak_couplings: bool = True,
) -> Step:
    """Return `step` on `qubits` alone. Its qubit k is `sorted(qubits)[k]`.

    Each interaction with another qubit becomes a constant one-qubit channel, from that qubit's
    mean-field state averaged over `inputs`. The result takes the same inputs. It is only for the
    simulator, since the circuits of its `reservoir` are empty.

    Args:
        step: The compiled step.
        inputs: The classical input rows.
        qubits: The qubits to keep.
        basis: The Pauli code in which each accessible qubit is measured. The default is Z.
        weak_couplings: If False, static ZZ between the pulses of a kept pair with a gate is
            replaced in the same way, which makes the result many times faster to simulate.

    Raises:
        ClusterError: Clusters cannot simulate this kind of step or input.
    """
    if step.lowered_body.scratch_qubits:
        raise ClusterError(
            "A step with if_test cannot be divided into small steps. Use exact values, or a "
            "reservoir that is small enough for exact simulation."
        )
    if not step.depends_on_basis:
        basis = {}
    elif not basis:
        basis = dict.fromkeys(step.reservoir.accessible, 3)
    probe = get_probe(step, inputs, {q: basis[q] for q in step.reservoir.accessible if q in basis})
    positions = {qubit: position for position, qubit in enumerate(sorted(set(qubits)))}
    body, idle_couplings = _restrict_operations(probe, positions, weak_couplings=weak_couplings)

    def renumber_keys[T](values: Mapping[int, T]) -> dict[int, T]:
        """Return the items of `values` whose qubit is kept, with its new index."""
        return {positions[q]: value for q, value in values.items() if q in positions}

    return replace(
        step,
        reservoir=_restrict_reservoir(probe, positions),
        body=body,
        basis_rotations={
            (positions[qubit], label): _renumber_gates(gates, positions)
            for (qubit, label), gates in step.basis_rotations.items()
            if qubit in positions
        },
        post_reset_noise=(),
        readout_errors=renumber_keys(step.readout_errors),
        idle_instructions=_renumber_gates(step.idle_instructions, positions),
        reset_errors=renumber_keys(step.reset_errors),
        physical=step.physical and tuple(step.physical[qubit] for qubit in positions),
        idle_couplings=idle_couplings,
        reset_memory=renumber_keys(step.reset_memory),
        damping_ancillas=tuple(positions[q] for q in step.damping_ancillas if q in positions),
    )


def _restrict_operations(
    probe: Probe, positions: Mapping[int, int], *, weak_couplings: bool
) -> tuple[Gates, Gates]:
    """Return the body and the idle couplings on the qubits of `positions`, with their new indices.

    The channel that replaces a cut idle coupling is not unitary, so it ends the body instead.
    """
    mean_field = probe.mean_field
    circuit = mean_field.circuit
    hidden = set(mean_field.operators.hidden)
    body: list[Gate] = []
    idle_couplings: list[Gate] = []
    for index in circuit.list_operation_indices(positions):
        operation = circuit.operations[index]
        interaction = operation.interaction
        is_body = index < circuit.body_length
        pair = interaction.linear_map.qubits if interaction else ()
        is_optional = interaction in circuit.minor_interactions and not weak_couplings
        if interaction is None or (all(qubit in positions for qubit in pair) and not is_optional):
            (body if is_body else idle_couplings).extend(operation.gates)
        elif interaction.last_operation is operation:
            for qubit in pair:
                if qubit in positions and (is_body or qubit in hidden):
                    _, terms, angles, _ = mean_field.fields[interaction, qubit].constant_map
                    weights = probe.mean_coefficients.reshape(-1, 3)[angles[0]] if angles else [1.0]
                    channel = TransferMatrixChannel(np.tensordot(weights, terms, 1))
                    body.append(Gate(channel, (qubit,)))
    return _renumber_gates(body, positions), _renumber_gates(idle_couplings, positions)


def _restrict_reservoir(probe: Probe, positions: Mapping[int, int]) -> Reservoir:
    """Return a reservoir without gates, whose qubits have the roles of those in `positions`."""
    operators = probe.mean_field.operators
    reservoir = operators.step.reservoir
    hidden = tuple(qubit for qubit in operators.hidden if qubit in positions)
    state = reduce_hidden_state(operators, None, hidden) if hidden else None
    accessible = [positions[qubit] for qubit in reservoir.accessible if qubit in positions]
    return Reservoir(
        QuantumCircuit(len(positions)),
        accessible,
        channels=reservoir.channels,
        initial_state=None if state is None else DensityMatrix(state),
        reset=reservoir.reset,
    )


def _renumber_gates(gates: Iterable[Gate], positions: Mapping[int, int]) -> Gates:
    """Return those of `gates` whose qubits are all in `positions`, with their new indices."""
    return tuple(
        Gate(operation, tuple(positions[qubit] for qubit in qubits))
        for operation, qubits in gates
        if all(qubit in positions for qubit in qubits)
    )
