"""Time virtual nodes, reservoirs without a reset, and feedback beside Aer.

    python benchmarks/reservoir_modes.py [--only REGEX]

It prints a Markdown table of CPU times. Aer runs the first rows with each of its methods and fusion
settings, and its best time is scaled to all rows. It never replays: it saves the density matrix of
each row, and samples shots from a circuit that starts in that state.
"""

import argparse
import re
import time
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from cells import Cell
from peers import FIRST_TRIAL_SHOTS, FUSION_OPTIONS, convert_to_kraus_model
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import DensityMatrix
from qiskit_aer import AerSimulator
from qiskit_aer.noise import phase_damping_error
from simulator import format_duration

import qrp_hw
from qrp_hw.utils.threads import limit_to_one_thread

AER_ROW_COUNT = 12
NODE_COUNT = 10
SHOTS = 4096


class ModeCell(NamedTuple):
    """A `Cell`, and the mode of its reservoir: "nodes", "no reset", "noise only" or "feedback"."""

    mode: str
    cell: Cell

    def build_reservoir(self):
        """Return the cell's reservoir in this mode, and the labels of Z on each measured qubit."""
        (reservoir,) = self.cell.build_reservoirs(0)
        qubit_count = reservoir.n_qubits
        labels = ["I" * (qubit_count - 1 - q) + "Z" + "I" * q for q in range(qubit_count)]
        if self.mode == "nodes":
            return reservoir.replace(virtual_nodes=NODE_COUNT), labels
        if self.mode == "noise only":
            encoding = QuantumCircuit(qubit_count).compose(reservoir.encoding, reservoir.accessible)
            return reservoir.replace(accessible=[], encoding=encoding), labels
        labels = labels[: self.cell.accessible]
        if self.mode == "no reset":
            return reservoir.replace(reset=False), labels
        estimates = ParameterVector("z", len(labels))
        encoding = reservoir.encoding.copy()
        for qubit, estimate in enumerate(estimates):
            encoding.rx(0.5 * estimate, qubit)
        feedback = dict(zip(estimates, labels, strict=True))
        return reservoir.replace(encoding=encoding, feedback=feedback), labels


def iterate_cells():
    """Yield the cells in the order of the table."""
    for shots, steps in ((None, 10_000), (SHOTS, 2000)):
        yield ModeCell("nodes", Cell("haar", 1, 4, "none", steps, shots))
        yield ModeCell("nodes", Cell("ising", 1, 4, "2q", steps, shots))
        yield ModeCell("nodes", Cell("brickwall", 3, 3, "2q", steps, shots))
        for size in ((2, 2), (3, 3), (6, 0)):
            yield ModeCell("no reset", Cell("brickwall", *size, "2q", steps, shots))
        for size in ((1, 3), (1, 5)):
            yield ModeCell("noise only", Cell("brickwall", *size, "2q", steps, shots))
        for size, noise in (((4, 0), "none"), ((6, 0), "none"), ((3, 3), "2q"), ((6, 0), "2q")):
            yield ModeCell("feedback", Cell("brickwall", *size, noise, steps, shots))


def append_encoding(circuit, reservoir, values):
    """Append the reset, and the encoding with its parameters bound to `values`."""
    if reservoir.reset and reservoir.accessible:
        circuit.reset(reservoir.accessible)
    bindings = dict(zip(reservoir.parameters, values, strict=True))
    encoding = reservoir.encoding.assign_parameters(bindings)
    circuit.compose(encoding, reservoir.readout_qubits, inplace=True, copy=False)


def compute_z_means(probabilities):
    """Return <Z> of each qubit under the outcome `probabilities`."""
    outcomes = np.arange(len(probabilities))
    bits = outcomes[:, None] >> np.arange(len(probabilities).bit_length() - 1) & 1
    return probabilities @ (1 - 2 * bits)


def read_frequencies(counts, qubit_count):
    """Return the frequency of each outcome in Aer's hexadecimal `counts`."""
    totals = np.bincount([int(key, 16) for key in counts], list(counts.values()), 2**qubit_count)
    return totals / totals.sum()


def run_aer_open_loop(simulator, reservoir, inputs, qubits, shots):
    """Return <Z> of `qubits` at each row and node, from one density matrix pass."""
    circuit = QuantumCircuit(reservoir.n_qubits)
    dephasing = phase_damping_error(1).to_instruction()
    keys = []
    for row, values in enumerate(inputs):
        append_encoding(circuit, reservoir, values)
        for node in range(reservoir.virtual_nodes):
            circuit.compose(reservoir.step, inplace=True, copy=False)
            keys.append(f"{row} {node}")
            if shots:
                circuit.save_density_matrix(qubits, label=keys[-1])
            else:
                circuit.save_probabilities(qubits, label=keys[-1])
        for qubit in () if reservoir.reset else reservoir.accessible:
            circuit.append(dephasing, [qubit])
    data = simulator.run(circuit, shots=1).result().data(0)
    if not shots:
        return [compute_z_means(data[key]) for key in keys]
    circuits = [QuantumCircuit(len(qubits), len(qubits)) for _ in keys]
    for item, key in zip(circuits, keys, strict=True):
        item.set_density_matrix(data[key])
        item.measure(item.qubits, item.clbits)
    results = simulator.run(circuits, shots=shots).result().results
    return [compute_z_means(read_frequencies(item.data.counts, len(qubits))) for item in results]


def run_aer_stream(simulator, reservoir, inputs, qubits, shots):
    """Return <Z> of `qubits` at each row, from `shots` shots that measure in every row."""
    circuit = QuantumCircuit(reservoir.n_qubits, len(inputs) * len(qubits))
    for row, values in enumerate(inputs):
        append_encoding(circuit, reservoir, values)
        circuit.compose(reservoir.step, inplace=True, copy=False)
        circuit.measure(qubits, range(row * len(qubits), (row + 1) * len(qubits)))
    counts = simulator.run(circuit, shots=shots).result().get_counts()
    bits = np.array([list(key[::-1]) for key in counts], int)
    return np.average(1 - 2 * bits, axis=0, weights=list(counts.values()))


def run_aer_feedback(simulator, reservoir, inputs, qubits, shots):
    """Return <Z> of `qubits` at each row, with one call of Aer for each row."""
    state = DensityMatrix.from_label("0" * reservoir.n_qubits)
    estimates = [np.zeros(len(qubits))]
    for values in inputs:
        circuit = QuantumCircuit(reservoir.n_qubits, len(qubits))
        if reservoir.hidden:
            circuit.set_density_matrix(state)
        append_encoding(circuit, reservoir, [*values, *estimates[-1]])
        circuit.compose(reservoir.step, inplace=True, copy=False)
        if reservoir.hidden:
            circuit.save_density_matrix()
        if shots:
            circuit.measure(qubits, circuit.clbits)
        else:
            circuit.save_probabilities(qubits)
        data = simulator.run(circuit, shots=shots or 1).result().data(0)
        state = data.get("density_matrix")
        frequencies = read_frequencies(data["counts"], len(qubits)) if shots else None
        estimates.append(compute_z_means(frequencies if shots else data["probabilities"]))
    return estimates[1:]


def measure_cpu_seconds(function, *arguments):
    """Return the CPU seconds of `function(*arguments)`, and its result."""
    start = time.process_time()
    result = function(*arguments)
    return time.process_time() - start, result


def benchmark_aer(mode, cell, reservoir, inputs, expected):
    """Return Aer's best CPU seconds for `cell`. Its values must match the rows of `expected`."""
    qubits = list(range(expected.shape[1] // reservoir.virtual_nodes))
    function, methods, shots = run_aer_open_loop, ["density_matrix"], cell.shots
    noise_models = [cell.build_noise()]
    if mode == "feedback":
        function = run_aer_feedback
        methods += ["statevector"] if cell.noise == "none" and not cell.hidden else []
    elif mode == "no reset" and shots:
        function, shots = run_aer_stream, shots // 32
        methods.append("statevector")
        if noise_models[0]:
            noise_models.append(convert_to_kraus_model(noise_models[0]))
    rows = inputs[:AER_ROW_COUNT]
    durations = []
    for method, options, noise_model in product(methods, FUSION_OPTIONS, noise_models):
        # Further threads would only add their overhead to the CPU time.
        simulator = AerSimulator(
            method=method,
            noise_model=noise_model,
            max_parallel_threads=1,
            seed_simulator=7,
            **options,
        )
        run_trial = partial(measure_cpu_seconds, function, simulator, reservoir)
        overhead_seconds, _ = run_trial(rows[:1], qubits, shots and 1)
        seconds, values = run_trial(rows, qubits, shots)
        if shots != cell.shots:
            # Building and fusing the circuit take the same time for any number of shots.
            first_seconds, _ = run_trial(rows, qubits, FIRST_TRIAL_SHOTS)
            shot_seconds = (seconds - first_seconds) / (shots - FIRST_TRIAL_SHOTS)
            seconds += shot_seconds * (cell.shots - shots)
        if mode != "feedback":  # one call has a fixed overhead, which must not be scaled
            seconds -= min(overhead_seconds, seconds / 2)
        durations.append(seconds * cell.steps / len(rows))
        error = abs(np.ravel(values) - expected[: len(rows)].ravel()).max()
        assert error < (7 / shots**0.5 if shots else 1e-8), f"the values differ by {error}"
    return min(durations)


@limit_to_one_thread()  # idle BLAS threads would add their busy-waiting to the CPU time
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="")
    pattern = parser.parse_args().only
    print("| mode | reservoir | noise | steps | shots | time | Aer |")
    print("|---|---|---|--:|--:|--:|--:|")
    for item in iterate_cells():
        mode, cell = item
        row = f"| {mode} | {cell.name} | {cell.noise} | {cell.steps:,} | {cell.shots or 'exact'} |"
        if not re.search(pattern, row):
            continue
        reservoir, labels = item.build_reservoir()
        inputs = cell.generate_inputs(0)[0]
        for rows in (inputs[:300], inputs):  # the first call loads the kernels
            backend = qrp_hw.Simulator(cell.build_noise())
            start = time.process_time()
            features = qrp_hw.run(
                reservoir, rows, labels, backend=backend, shots=cell.shots, seed=0
            )
            seconds = time.process_time() - start
        speedup = benchmark_aer(mode, cell, reservoir, inputs, features.values) / seconds
        print(row, f"{format_duration(seconds)} | {speedup:,.0f}x |", flush=True)


if __name__ == "__main__":
    main()
