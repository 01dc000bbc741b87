"""Measure the accuracy, the speed and the refusals of the cluster engine's exact values.

Usage: python benchmarks/clusters.py accuracy|speed|refusals

`accuracy` compares Z of every accessible qubit with exact simulation, and needs 5 GB. Exact
simulation of the larger cases fits only without some noise sources, which the table names.
"""

import resource
import sys
import time

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

import qrp_hw
from qrp_hw.compiler.compile import compile_single_step
from qrp_hw.devices.device_lookup import resolve_calibration
from qrp_hw.devices.noise_spec import parse_noise
from qrp_hw.reservoirs.inputs import ClassicalInputs
from qrp_hw.simulation.engine import Engine
from qrp_hw.simulation.measurements import Measurements

FEZ = resolve_calibration("fez")
NOISE = {
    "all": FEZ,
    "no ZZ": FEZ.scaled(zz=0),
    "no ZZ or reset memory": FEZ.scaled(zz=0, reset_memory=0),
}


def build_random_step(qubit_count, layers, gate, generator):
    """Return Haar-random one-qubit gates, and then CZ or a weak `rzz` on each layer's pairs."""
    step = QuantumCircuit(qubit_count)
    for pairs in layers:
        for qubit in range(qubit_count):
            theta = np.arccos(generator.uniform(-1, 1))
            step.u(theta, *generator.uniform(0, 2 * np.pi, 2), qubit)
        for pair in pairs:
            if gate == "cz":
                step.cz(*pair)
            else:
                step.rzz(generator.uniform(0.3, 0.8), *pair)
    return step


def build_chain(qubit_count, hidden_count, depth, gate, seed):
    """Return a random brickwall chain whose hidden qubits are evenly spaced."""
    generator = np.random.default_rng(seed)
    layers = [[(q, q + 1) for q in range(k % 2, qubit_count - 1, 2)] for k in range(depth)]
    step = build_random_step(qubit_count, layers, gate, generator)
    accessible = [q for q in range(qubit_count) if q % (qubit_count // hidden_count) != 1]
    encoding = QuantumCircuit(len(accessible))
    channel = Parameter("s")
    for qubit in range(len(accessible)):
        encoding.ry(generator.uniform(1.5, 3.5) * channel, qubit)
    return qrp_hw.Reservoir(step, accessible, encoding)


def build_cz_patch(qubit_count, seed):
    """Return a heavy-hex patch with the couplers of a depth-3 lattice, and random CZ layers."""
    lattice = qrp_hw.build_lattice(FEZ, qubit_count, seed=seed)
    layers = [[]]
    for gate in lattice.list_gates():
        if len(gate.qubits) == 2:
            if any(qubit in pair for pair in layers[-1] for qubit in gate.qubits):
                layers.append([])
            layers[-1].append(gate.qubits)
    step = build_random_step(qubit_count, layers, "cz", np.random.default_rng(seed))
    return lattice.replace(step=step)


def build_exchange_patch(qubit_count, coupling, seed):
    return qrp_hw.build_lattice(FEZ, qubit_count, seed=seed, coupling=coupling)


# The description, the builder and its arguments, the seeds, the noise and the number of rows.
ACCURACY_CASES = [
    ("chain, CZ depth 2", build_chain, (16, 8, 2, "cz"), [10], "all", 12),
    ("chain, CZ depth 4", build_chain, (16, 8, 4, "cz"), [11], "all", 12),
    ("chain, CZ depth 4", build_chain, (16, 4, 4, "cz"), [12, 13], "all", 20),
    ("chain, CZ depth 2", build_chain, (20, 4, 2, "cz"), [14], "all", 12),
    ("chain, CZ depth 4", build_chain, (18, 9, 4, "cz"), [15, 16], "no ZZ or reset memory", 100),
    ("chain, rzz depth 4", build_chain, (18, 9, 4, "rzz"), [17, 18], "no ZZ or reset memory", 100),
    ("heavy-hex, CZ depth 3", build_cz_patch, (16,), [19, 20], "all", 16),
    ("lattice, coupling 0.2", build_exchange_patch, (12, 0.2), [21], "all", 24),
    ("lattice, coupling 0.2", build_exchange_patch, (16, 0.2), [22, 23], "no ZZ", 60),
    ("lattice, coupling 0.5", build_exchange_patch, (18, 0.5), [24], "no ZZ", 24),
    (
        "lattice, coupling 0.5",
        build_exchange_patch,
        (20, 0.5),
        [25, 26],
        "no ZZ or reset memory",
        500,
    ),
]


def build_request(reservoir, noise, row_count):
    """Return the step and random inputs, and the measurements and chunks for each accessible Z."""
    inputs = ClassicalInputs((row_count,), np.random.default_rng(0).random((row_count, 1)))
    step = compile_single_step(reservoir, inputs, parse_noise(noise))
    accessible = step.reservoir.accessible
    pauli_codes = 3 * np.eye(step.reservoir.n_qubits, dtype=np.uint8)[list(accessible)]
    measurements = Measurements(pauli_codes, [dict.fromkeys(accessible, 3)])
    return (step, inputs), (measurements, np.array([[0, 0, row_count]]))


def measure_accuracy():
    print("| step | qubits | hidden | noise | rows | reported | true | largest true |")
    print("|---|--:|--:|---|--:|--:|--:|--:|")
    run_ratios = []
    observable_ratios = []
    for description, build_reservoir, arguments, seeds, noise, row_count in ACCURACY_CASES:
        for seed in seeds:
            reservoir = build_reservoir(*arguments, seed)
            engine_arguments, request = build_request(reservoir, NOISE[noise], row_count)
            expected = Engine(*engine_arguments, "exact").plan_values(*request).compute()
            job = Engine(*engine_arguments, "cluster").plan_values(*request)
            errors = np.sqrt(np.mean((job.compute() - expected) ** 2, axis=0))
            true_error = np.sqrt(np.mean(errors**2))
            run_ratios.append(job.truncation_error / true_error)
            observable_ratios.extend((job.errors + 1e-12) / (errors + 1e-12))
            print(
                f"| {description} | {reservoir.n_qubits} | {len(reservoir.hidden)} | {noise} | "
                f"{row_count} | {job.truncation_error:.4f} | {true_error:.4f} | "
                f"{errors.max():.4f} |",
                flush=True,
            )
    for name, ratios in (("runs", run_ratios), ("observables", observable_ratios)):
        count = np.sum(np.array(ratios) >= 0.5)
        print(
            f"The reported error is at least half the true one in {count} of {len(ratios)} {name}."
        )


def measure_speed():
    print("| qubits | steps | selection, CPU s | simulation, CPU s | reported error |")
    print("|--:|--:|--:|--:|--:|")
    engine_arguments, request = build_request(qrp_hw.build_lattice(FEZ, 6), FEZ, 10)
    Engine(*engine_arguments, "cluster").plan_values(*request).compute()  # loads the kernels
    for qubit_count, row_count in ((40, 2000), (80, 2000), (None, 2000), (None, 8000)):
        reservoir = qrp_hw.build_lattice(FEZ, qubit_count)
        engine_arguments, request = build_request(reservoir, FEZ, row_count)
        start = time.process_time()
        job = Engine(*engine_arguments, "cluster").plan_values(*request)
        selection_end = time.process_time()
        job.compute()
        print(
            f"| {reservoir.n_qubits} | {row_count} | {selection_end - start:.1f} | "
            f"{time.process_time() - selection_end:.1f} | {job.truncation_error:.4f} |",
            flush=True,
        )
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


def measure_refusals():
    all_pairs = [[(first, second)] for first in range(40) for second in range(first)]
    chain = build_chain(40, 20, 20, "cz", 0)
    dense_step = build_random_step(40, all_pairs[::3], "cz", np.random.default_rng(0))
    lattice = qrp_hw.build_lattice(FEZ)
    parity = "".join("Z" if q in lattice.accessible else "I" for q in range(lattice.n_qubits))
    cases = {
        "chain of 40, depth 20": (chain, None, None),
        "40 qubits, long-range gates": (chain.replace(step=dense_step), None, None),
        "lattice, depth 24": (qrp_hw.build_lattice(FEZ, depth=24, coupling=0.5), FEZ, None),
        "parity of a lattice": (lattice, FEZ, [parity[::-1]]),
    }
    inputs = np.random.default_rng(0).random(200)
    for name, (reservoir, noise, observables) in cases.items():
        start = time.process_time()
        try:
            qrp_hw.run(reservoir, inputs, observables, backend=qrp_hw.Simulator(noise))
        except qrp_hw.InputError as error:
            print(f"{name}, {time.process_time() - start:.1f} CPU s: {error}", flush=True)
        else:
            print(f"{name}: not refused")


if __name__ == "__main__":
    commands = {"accuracy": measure_accuracy, "speed": measure_speed, "refusals": measure_refusals}
    commands[sys.argv[1]]()
