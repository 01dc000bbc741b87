"""Sample a compiled step with a named sampler, and compute the oracle's distribution for it."""

import numpy as np
import oracle
import step_oracle
from qiskit.quantum_info import Kraus

from qrp_hw import Simulator, run
from qrp_hw.simulation import sampling
from qrp_hw.simulation.fused_sampler import FusedTrajectorySampler
from qrp_hw.simulation.instrument_sampler import InstrumentSampler
from qrp_hw.simulation.lane_sampler import LaneSampler, can_sample_in_lanes
from qrp_hw.simulation.step_operators import build_step_operators
from qrp_hw.simulation.trajectory_sampler import TrajectorySampler

_SAMPLER_CLASSES = {
    "lanes": LaneSampler,
    "grouped": InstrumentSampler,
    "trajectories": TrajectorySampler,
    "fused": FusedTrajectorySampler,
}
SAMPLER_NAMES = list(_SAMPLER_CLASSES)


def build_sampler(name, operators, basis, shots):
    """Return the sampler `name`. For a step that "lanes" does not support, it means "grouped"."""
    if name == "lanes" and not can_sample_in_lanes(operators):
        name = "grouped"
    return _SAMPLER_CLASSES[name](operators, basis, shots)


def build_program(reservoir, inputs, noise=None, **options):
    """Return the streamed program of `reservoir`, without sampling it."""
    options |= {"backend": Simulator(noise), "protocol": "stream"}
    return run(reservoir, inputs, **options).program


def build_basis(step, paulis):
    """Return the Pauli code of each accessible qubit, from a letter of `paulis` for each."""
    return dict(zip(step.reservoir.accessible, map("IXYZ".index, paulis), strict=True))


def sample_step(sampler_name, step, inputs, paulis, chunk, first_shot=0, word_count=1000):
    """Return the outcomes of `chunk` from one sampler, shape (output rows, qubits, shots)."""
    operators = build_step_operators(step, inputs)
    basis = build_basis(step, paulis)
    sampler = build_sampler(sampler_name, operators, basis, 4096)
    sampler.batch_size = 2 + first_shot % 5
    words = np.empty((chunk[2] - chunk[1], len(basis), word_count), np.uint64)
    stream = sampling.StreamedShots(sampler)
    stream.sample_chunk(chunk, np.uint64(1), 0, first_shot, words, lambda _: None)
    return np.unpackbits(words.view(np.uint8), axis=-1, bitorder="little")


def compute_joint_probabilities(step, inputs, paulis):
    """Return the joint distribution of all recorded outcomes, with a density matrix for each."""
    basis = build_basis(step, paulis)
    state = oracle.build_initial_state(step.reservoir)
    branches = [state]
    for row in range(inputs.rows):
        branches = [step_oracle.apply_body(state, step, inputs, row) for state in branches]
        branches = [step_oracle.apply_readout(state, step, basis) for state in branches]
        for qubit in basis:  # it still holds its true outcome
            flip_0, flip_1 = step.readout_errors[qubit]
            amplitudes = np.sqrt([[1 - flip_0, flip_1], [flip_0, 1 - flip_1]])
            records = [Kraus(np.diag(record_amplitudes)) for record_amplitudes in amplitudes]
            branches = [state.evolve(record, [qubit]) for record in records for state in branches]
    return np.array([state.trace().real for state in branches])
