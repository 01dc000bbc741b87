"""Measure the speed and the accuracy of shots from clusters.

    NUMBA_NUM_THREADS=1 OMP_NUM_THREADS=1 python benchmarks/cluster_shots.py [SECTION ...]

The sections are "speed", "agreement" and "covariance". Each prints a Markdown table. Times are CPU
seconds.
"""

import argparse
import time
from unittest import mock

import numpy as np

from qrp_hw import Aer, Simulator, brickwall, build_lattice, run
from qrp_hw.backends import aer
from qrp_hw.programs.request import RunOptions, parse_request

SHOTS = 4096
MPS_METHOD = "matrix_product_state"
WARM_UP_ROWS = 8


def create_inputs(row_count):
    return np.random.default_rng(0).random(row_count)


def compute_rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def time_run(reservoir, row_count, backend, shots):
    start = time.process_time()
    run(reservoir, create_inputs(row_count), "Z@accessible", backend=backend, shots=shots, seed=0)
    return time.process_time() - start


def print_speed_table():
    time_run(build_lattice("fez", 10), 4, Simulator("fez", "cluster"), 64)  # loads the kernels
    # A bond dimension of 2 is too small for correct shots, and the first step is the least
    # entangled. Aer's time is therefore a lower bound.
    with mock.patch.dict(aer.MPS_OPTIONS, matrix_product_state_max_bond_dimension=2):
        seconds = [
            time_run(build_lattice("fez"), 1, Aer("fez", MPS_METHOD), shots) for shots in (1, 3)
        ]
    aer_seconds = (seconds[1] - seconds[0]) / 2
    print(f"Aer on all of Fez: {aer_seconds:.2g} s for each step and shot\n")
    print("| qubits | steps | seconds | times faster than Aer |\n|--:|--:|--:|--:|")
    for qubit_count, row_count in ((77, 2000), (None, 2000), (77, 6000)):
        lattice = build_lattice("fez", qubit_count)
        seconds = time_run(lattice, row_count, Simulator("fez"), SHOTS)
        ratio = "" if qubit_count else f"{aer_seconds * row_count * SHOTS / seconds:,.0f}"
        print(f"| {lattice.n_qubits} | {row_count} | {seconds:.0f} | {ratio} |", flush=True)


def print_agreement_table():
    print("| qubits | noise | steps | Aer's shots | rms z | rms z, rows reversed | slope |")
    print("|--:|---|--:|--:|--:|--:|--:|")
    for qubit_count, noise, row_count, shots in ((16, "fez", 3, 100), (40, None, 4, 400)):
        arguments = (build_lattice("fez", qubit_count), create_inputs(row_count), "local")
        expected = run(*arguments, backend=Aer(noise, MPS_METHOD), shots=shots, seed=0).values
        backend = Simulator(noise, "cluster", tolerance=0.003)
        actual = run(*arguments, backend=backend, shots=2**16, seed=0).values
        stderr = np.sqrt((1 - actual**2) * (1 / shots + 2.0**-16))
        z_rms = compute_rms((actual - expected) / stderr)
        reversed_z_rms = compute_rms((actual[::-1] - expected) / stderr)
        slope = np.sum(actual * expected) / np.sum(actual**2)
        print(
            f"| {qubit_count} | {noise} | {row_count} | {shots} | {z_rms:.2f} | "
            f"{reversed_z_rms:.1f} | {slope:.3f} |",
            flush=True,
        )


def sample_deviations(reservoir, backend, shots):
    """Return two independent halves of the centred outcomes, each (rows, bits, shots / 2)."""
    request = parse_request(reservoir, create_inputs(24), "Z@accessible", RunOptions(shots=shots))
    program = backend.compile_program(request)
    ((_, words),) = backend.sample(program, program.shot_ranges, 0, lambda _: None)
    signs = 1 - 2 * np.unpackbits(words.view(np.uint8), axis=2).astype(np.float32)
    deviations = signs - signs.mean(axis=2, keepdims=True)
    return np.split(deviations[WARM_UP_ROWS:], 2, axis=2)


def compute_covariances(deviations, lag):
    """Return the covariances of all pairs of different outcomes that are `lag` rows apart."""
    earlier = deviations[: len(deviations) - lag]
    covariances = earlier @ deviations[lag:].transpose(0, 2, 1) / deviations.shape[2]
    return covariances if lag else covariances[:, ~np.eye(deviations.shape[1], dtype=bool)]


def estimate_rms(first, second):
    """Return the rms of a quantity from two estimates, whose independent noise cancels."""
    return float(np.sqrt(max(np.mean(first * second), 0)))


def print_covariance_table():
    lags = (0, 1, 2, 6, 7)
    print("Each cell has the rms covariance of exact shots, and the rms error of cluster shots.\n")
    print("| reservoir | " + " | ".join(f"lag {lag}" for lag in lags) + " |")
    print("|---|" + "--:|" * len(lags))
    reservoirs = {
        "lattice of 10": build_lattice("fez", 10),
        "the same, `coupling=0.6`": build_lattice("fez", 10, coupling=0.6),
        "brickwall 5+5, depth 2": brickwall(5, 5, depth=2, seed=1),
    }
    for name, reservoir in reservoirs.items():
        exact_halves = sample_deviations(reservoir, Simulator("fez"), 2**16)
        backend = Simulator("fez", "cluster", tolerance=0.003)
        cluster_halves = sample_deviations(reservoir, backend, 2**16)
        cells = []
        for lag in lags:
            expected = np.array([compute_covariances(half, lag) for half in exact_halves])
            actual = np.array([compute_covariances(half, lag) for half in cluster_halves])
            cells.append(f"{estimate_rms(*expected):.3f}, {estimate_rms(*(actual - expected)):.3f}")
        print(f"| {name} | " + " | ".join(cells) + " |", flush=True)


def main():
    sections = {
        "speed": print_speed_table,
        "agreement": print_agreement_table,
        "covariance": print_covariance_table,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=sections)
    for name in parser.parse_args().sections or sections:
        sections[name]()


if __name__ == "__main__":
    main()
