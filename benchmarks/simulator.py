"""Time `qrp_hw.run` beside Aer and Qulacs, and check that their values agree.

    python benchmarks/simulator.py [--only REGEX] [--qulacs PYTHON] [--no-peers] [--seed N]
        [--csv PATH]

It prints a Markdown table. `--only` matches a row's first four columns. `--csv` also writes the
table with plain numbers: times in seconds, and speedups as ratios.
"""

import argparse
import csv
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import peers
from cells import CELLS

import qrp_hw

ALL_KERNELS_SCRIPT = """
import time
from qrp_hw import Calibration, Simulator, brickwall, ising, run
start = time.perf_counter()
for size in (1, 1), (2, 2), (5, 5):
    run(brickwall(*size), [0.1] * 3, shots=4096)
run(brickwall(1, 1), [0.1] * 3, ["ZZ"], shots=10)
run(ising(3, 3), [0.1] * 300, backend=Simulator(Calibration.load("fez")))
print(time.perf_counter() - start)
"""
TIME_UNITS = {"h": 3600, "s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
SLOW_CELL_SECONDS = 2  # a cell whose first two runs take longer gets no third


class Row(NamedTuple):
    """One row of the table. `shots` is None for exact values, and a speedup if it is not measured.

    `unit_seconds` is the time for each reservoir, series, step and shot.
    """

    reservoir: str
    noise: str
    steps: int
    shots: int | None
    seconds: float
    unit_seconds: float
    aer_speedup: float | None
    qulacs_speedup: float | None


def needs_another_run(durations):
    """Return whether a cell should be timed again after runs that took `durations` seconds."""
    if len(durations) == 2:
        return sum(durations) < SLOW_CELL_SECONDS
    warm_seconds = sum(durations[1:])  # the first run may load a kernel
    return len(durations) < 2 or (warm_seconds < 0.1 and len(durations) < 25)


def benchmark_cell(cell, seed):
    """Return the median seconds of `qrp_hw.run` on `cell`, with its features and its noise.

    The time includes all set-up. The median is over three runs, or over more if they are short.
    A slow cell gives the shorter of two runs, since the first may compile a kernel.
    Each run has new reservoirs and a new noise object, as in a sweep, so that no cache of a whole
    reservoir applies. The features and the noise are those of the first run, which uses `seed`.
    """
    inputs = cell.generate_inputs(seed)
    durations = []
    while needs_another_run(durations):
        reservoirs = cell.build_reservoirs(seed + len(durations) * cell.reservoir_count)
        noise = cell.build_noise()
        start = time.perf_counter()
        backend = qrp_hw.Simulator(noise)
        features = qrp_hw.run(reservoirs, inputs, backend=backend, shots=cell.shots, seed=seed)
        durations.append(time.perf_counter() - start)
        if len(durations) == 1:
            first_results = (features, noise)
    return statistics.median_low(durations), *first_results


def assert_peer_agrees(features, peer):
    """Assert that the `PeerResult` `peer` matches `features`, exactly or within shot noise."""
    step = features.program.steps[0]
    qubit = step.reservoir.accessible[0]
    observables = features.program.layout.observables[0]
    label = "I" * (observables.reservoir.n_qubits - 1 - qubit) + "Z" + "I" * qubit
    column = observables.labels.index(label)
    peer_values = np.array(peer.values)
    actual = features.values[0, : len(peer_values), column]
    if peer.shots:
        standard_errors = np.sqrt((1.01 - actual**2) * (1 / peer.shots + 1 / features.shots))
        z_scores = (actual - peer_values) / standard_errors
        assert np.sqrt(np.mean(z_scores**2)) < 1.8, "the shots disagree"
    else:
        flip_to_one, flip_to_zero = step.readout_errors.get(qubit, (0, 0))
        expected = flip_to_zero - flip_to_one + (1 - flip_to_one - flip_to_zero) * peer_values
        error = abs(actual - expected).max()
        assert error < 1e-8, f"the values differ by {error}"


def format_duration(seconds):
    """Return `seconds` with three significant digits, in the largest unit that it reaches."""
    unit = next((unit for unit, size in TIME_UNITS.items() if seconds >= size), "ns")
    rounded = float(f"{seconds / TIME_UNITS[unit]:.3g}")
    return f"{rounded:g} {unit}"


def print_compilation_time():
    """Print the time of a process that uses every kernel, with an empty and a full numba cache."""
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
        command = [sys.executable, "-c", ALL_KERNELS_SCRIPT]
        cold = float(subprocess.check_output(command, env=environment))
        warm = float(subprocess.check_output(command, env=environment))
    print(f"\nCompiling every kernel takes {cold:.0f} s once, and loading them {warm:.1f} s.")


def list_peer_programs(cell, program, seed):
    """Return the program of each of `cell.list_peer_cells()`. That of `cell` is `program`."""
    inputs = cell.generate_inputs(seed)
    return [
        program if peer == cell else qrp_hw.run(peer.build_reservoirs(seed), inputs).program
        for peer in cell.list_peer_cells()
    ]


def measure_row(cell, options):
    """Benchmark `cell` and its peers, and return its `Row`."""
    seconds, features, noise = benchmark_cell(cell, options.seed)
    program = features.program
    aer_result = None
    qulacs_result = None
    if not options.no_peers:
        aer_result = min(
            peers.benchmark_aer(peer_program, noise, cell.steps, cell.shots)
            for peer_program in list_peer_programs(cell, program, options.seed)
        )
        if (
            options.qulacs
            and not (cell.shots or cell.operation)
            and not program.steps[0].depends_on_basis  # the worker has no reset memory
            and cell.accessible + cell.hidden <= 10
        ):
            qulacs_result = peers.benchmark_qulacs(options.qulacs, program, cell.steps)
    stream_count = cell.reservoir_count * cell.series_count
    unit_seconds = seconds / (stream_count * cell.steps * (cell.shots or 1))
    speedups = []
    for peer in (aer_result, qulacs_result):
        if peer is None:
            speedups.append(None)
            continue
        assert_peer_agrees(features, peer)
        peer_seconds = peer.seconds * stream_count + peers.measure_compile_seconds(program)
        speedups.append(peer_seconds / seconds)
    return Row(cell.name, cell.noise, cell.steps, cell.shots, seconds, unit_seconds, *speedups)


def format_measurements(row):
    """Return the two time columns and the two speedup columns of `row`, as Markdown."""
    columns = [format_duration(row.seconds), format_duration(row.unit_seconds)]
    for speedup in (row.aer_speedup, row.qulacs_speedup):
        if speedup is None:
            columns.append("")
        else:
            decimals = 1 if speedup < 10 else 0
            columns.append(f"{speedup:,.{decimals}f}x")
    return " | ".join(columns)


def write_csv(path, rows):
    """Write `rows` to the CSV file `path`, with an empty field for None."""
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([Row._fields, *rows])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="")
    parser.add_argument("--qulacs", help="a Python that has Qulacs")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--seed", type=int, default=0, help="of the circuits and inputs")
    parser.add_argument(
        "--csv", type=Path, metavar="PATH", help="also write the table to this file"
    )
    options = parser.parse_args()
    cache_directory = tempfile.TemporaryDirectory()  # empty, so that no earlier process helps
    os.environ["QRP_HW_CACHE"] = cache_directory.name
    print("| reservoir | noise | steps | shots | time | each step and shot | Aer | Qulacs |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    rows = []
    for cell in CELLS:
        label = f"| {cell.name} | {cell.noise} | {cell.steps:,} | {cell.shots or 'exact'} |"
        if not re.search(options.only, label):
            continue
        rows.append(measure_row(cell, options))
        print(label, format_measurements(rows[-1]), "|", flush=True)
        if options.csv:  # after every row, so that an interrupted run keeps its results
            write_csv(options.csv, rows)
    if not options.only and not options.no_peers:
        print_compilation_time()


if __name__ == "__main__":
    main()
