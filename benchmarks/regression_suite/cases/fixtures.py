"""Seeded inputs, reservoirs and noise that several modules of cases share."""

from functools import cache
from pathlib import Path

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import random_density_matrix, random_statevector
from qiskit_aer.noise import NoiseModel, ReadoutError, depolarizing_error, pauli_error

import qrp_hw


@cache
def load_fez():
    return qrp_hw.Calibration.load("fez")


def draw_inputs(*shape):
    return np.random.default_rng(0).random(shape)


def draw_wave(row_count=90):
    noise = np.random.default_rng(1).normal(0, 0.05, row_count)
    return 3 + np.sin(np.arange(row_count) / 2.5) + noise


def draw_quantum_inputs(kind):
    """Return six one-qubit inputs. `kind` is "pure", "mixed" or "circuit"."""
    if kind == "pure":
        return [random_statevector(2, seed=seed) for seed in range(6)]
    if kind == "mixed":
        return [random_density_matrix(2, seed=seed) for seed in range(6)]
    circuits = []
    for angle in draw_inputs(6):
        circuit = QuantumCircuit(1)
        circuit.rx(3 * angle, 0)
        circuits.append(circuit)
    return circuits


def build_pairs(reservoir_count=2):
    return [qrp_hw.brickwall(1, 1, depth=2, seed=seed) for seed in range(reservoir_count)]


def build_quantum_reservoir():
    return qrp_hw.Reservoir(qrp_hw.brickwall(1, 1).step, [0])


def build_driven_reservoir():
    """Return a reservoir with two channels, a non-affine angle and an initial state."""
    first = Parameter("a")
    second = Parameter("b")
    encoding = QuantumCircuit(1)
    encoding.ry(3.14 * first, 0)
    step = QuantumCircuit(3)
    step.rxx(0.8, 0, 1)
    step.rzz(0.5 * second, 1, 2)
    step.rx(first * second, 0)
    step.h(2)
    step.cx(0, 2)
    initial_state = random_statevector(4, seed=1)
    return qrp_hw.Reservoir(
        step, [1], encoding, channels=[first, second], initial_state=initial_state
    )


def build_noise_model():
    noise_model = NoiseModel()
    noise_model.add_all_qubit_quantum_error(depolarizing_error(0.03, 2), "cx")
    noise_model.add_all_qubit_quantum_error(depolarizing_error(0.01, 1), "sx")
    noise_model.add_all_qubit_quantum_error(pauli_error([("X", 0.02), ("I", 0.98)]), "reset")
    noise_model.add_all_qubit_readout_error(ReadoutError([[0.98, 0.02], [0.05, 0.95]]))
    return noise_model


def write_input(name, text):
    """Write `text` to the file `inputs/NAME`, and return its path."""
    path = Path("inputs", name)
    path.write_text(text, encoding="utf-8")
    return path
