"""Run each study with its defaults, and measure its CPU time and memory.

    python benchmarks/studies.py [FIGURE_DIRECTORY] [--redraw] [--compare]

The results are kept in results/studies, and each figure is copied to FIGURE_DIRECTORY.
"""

import os
import shutil
import subprocess
import sys
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time

import numpy as np
from qiskit import QuantumCircuit
from qiskit.quantum_info import Pauli
from qiskit_aer import AerSimulator

import qrp_hw
from qrp_hw.studies.registry import STUDIES, get_default_options

RESULTS_DIRECTORY = Path("results/studies")


def run_study(name, output_directory, worker_count=1):
    """Run `qrp-hw study name`, and return the resource usage of its main process."""
    executable = Path(sys.executable).with_name("qrp-hw")
    options = ["--out", output_directory, "--overwrite", "--workers", str(worker_count)]
    with subprocess.Popen(
        [executable, "study", name, *options], stdout=subprocess.DEVNULL
    ) as child:
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, f"The study {name} failed."
    return usage


def build_series_circuit(reservoir, size, inputs):
    """Return a circuit that runs `reservoir` on `inputs`, and saves <Z> of qubit 0 at each step."""
    n_accessible, n_hidden = size
    circuit = QuantumCircuit(n_accessible + n_hidden)
    for step, value in enumerate(inputs):
        for qubit in range(n_accessible):
            circuit.reset(qubit)
            circuit.ry(3**qubit * np.pi * value, qubit)
        circuit.append(reservoir.step.data[0], copy=False)
        circuit.save_expectation_value(Pauli("Z"), [0], label=str(step))
    return circuit


def run_concentration_on_aer(size, samples, steps, series_count=8):
    """Simulate one size of the concentration study as one Aer job, with a circuit per series."""
    generator = np.random.default_rng(0)
    circuits = []
    for seed in range(samples):
        reservoir = qrp_hw.haar(*size, seed=seed)
        for inputs in generator.random((series_count, steps)):
            circuits.append(build_series_circuit(reservoir, size, inputs))
    options = {"max_parallel_experiments": 0, "fusion_enable": False}
    result = AerSimulator(method="density_matrix", **options).run(circuits, shots=1).result()
    assert result.success


def measure_depth_study_seconds(worker_count):
    """Return the seconds that the depth study takes with `worker_count` processes."""
    with TemporaryDirectory() as output_directory:
        start_time = perf_counter()
        run_study("depth", output_directory, worker_count)
        return perf_counter() - start_time


def measure_sweep_seconds(worker_count):
    """Return the seconds that a sweep of 24 forecasts takes with `worker_count` processes."""
    start_time = perf_counter()
    qrp_hw.sweep(
        reservoirs=["pairs", "sixteen-2x2"],
        noise=["fez", "boston"],
        shots=[1000, 4000],
        tasks="narma5:size=2000",
        seeds=range(3),
        workers=worker_count,
    )
    return perf_counter() - start_time


def print_study_table(figure_directory, use_cache):
    """Run every study on one worker, print its cost, and copy its figure to the directory."""
    print("| Study | CPU seconds | Peak GB |\n|---|--:|--:|")
    for name in STUDIES:
        output_directory = RESULTS_DIRECTORY / name
        if not use_cache:
            shutil.rmtree(output_directory, ignore_errors=True)
        usage = run_study(name, output_directory)
        cpu_seconds = usage.ru_utime + usage.ru_stime
        peak_gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
        print(f"| `{name}` | {cpu_seconds:.0f} | {peak_gigabytes:.1f} |", flush=True)
        if figure_directory is not None:
            shutil.copy(output_directory / "figure.png", figure_directory / f"{name}.png")


def print_comparisons():
    """Print the CPU time of the concentration study on Aer, and the speedup of a second worker."""
    defaults = get_default_options("concentration")
    start_time = process_time()
    for size in defaults["sizes"]:
        run_concentration_on_aer(size, defaults["samples"] // 20, defaults["steps"])
    extrapolated_seconds = 20 * (process_time() - start_time)
    print(f"concentration on Aer, from a twentieth: {extrapolated_seconds:.0f} CPU seconds")

    workloads = {"depth": measure_depth_study_seconds, "sweep": measure_sweep_seconds}
    for name, measure_seconds in workloads.items():
        serial_seconds = measure_seconds(1)
        parallel_seconds = measure_seconds(2)
        print(
            f"{name}: {serial_seconds:.0f} s on one worker, {parallel_seconds:.0f} s on two, "
            f"{serial_seconds / parallel_seconds:.2f} times as fast"
        )


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("figure_directory", nargs="?", type=Path)
    parser.add_argument("--redraw", action="store_true", help="Reuse the cached simulations.")
    parser.add_argument(
        "--compare", action="store_true", help="Only compare with Aer and with a second worker."
    )
    arguments = parser.parse_args()
    if arguments.compare:
        print_comparisons()
    else:
        print_study_table(arguments.figure_directory, arguments.redraw)


if __name__ == "__main__":
    main()
