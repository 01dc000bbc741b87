"""Print by what factor the CPU time and the peak memory grow when one size grows tenfold.

python benchmarks/scaling.py [TEXT ...]

With arguments, only the cases whose names contain one of them run, such as "forecast rows". Each
call runs in a forked process, without the disk cache. Its memory is the growth of that process's
peak resident size.
"""

import multiprocessing
import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import numpy as np

import qrp_hw

GROWTH_FACTOR = 10
MAX_RATIO = 11
SEQUENCE_LENGTH = 20
DEFAULT_SHOTS = 100
BACKEND = qrp_hw.Simulator(qrp_hw.Calibration.load("fez"))


def build_reservoirs(count=4):
    return [qrp_hw.brickwall(2, 2, seed=seed) for seed in range(count)]


def generate_series(row_count, column_count=1):
    """Return noisy logistic maps, for which the quadratic readout is selected."""
    generator = np.random.default_rng(0)
    values = np.empty((row_count, column_count))
    state = generator.uniform(0.2, 0.8, column_count)
    for row in range(row_count):
        state = 3.8 * state * (1 - state)
        values[row] = state
    return values + generator.normal(0, 0.01, values.shape)


def generate_sequences(sequence_count):
    """Return random sequences, and whether the second half of each has the higher mean."""
    sequences = np.random.default_rng(0).random((sequence_count, SEQUENCE_LENGTH, 1))
    first_half, second_half = np.split(sequences, 2, axis=1)
    return sequences, np.where((second_half - first_half).sum(axis=(1, 2)) > 0, "up", "down")


def run_forecast(rows=600, columns=1, reservoirs=4, shots=DEFAULT_SHOTS, *, closed_loop=False):
    return qrp_hw.forecast(
        generate_series(rows, columns),
        build_reservoirs(reservoirs),
        backend=BACKEND,
        shots=shots,
        closed_loop=closed_loop,
    )


def run_classification(sequences):
    task = qrp_hw.Task(*generate_sequences(sequences))
    qrp_hw.forecast(task, build_reservoirs(), backend=BACKEND, shots=DEFAULT_SHOTS)


def run_regressor(rows=600, columns=1, reservoirs=4, shots=DEFAULT_SHOTS):
    values = generate_series(rows + 1, columns)
    regressor = qrp_hw.ReservoirRegressor(
        build_reservoirs(reservoirs), backend=BACKEND, shots=shots
    )
    regressor.fit(values[:-1], values[1:, 0]).predict(values[:-1])


def run_classifier(sequences):
    inputs, labels = generate_sequences(sequences)
    classifier = qrp_hw.ReservoirClassifier(
        build_reservoirs(), backend=BACKEND, shots=DEFAULT_SHOTS
    )
    classifier.fit(inputs, labels).predict(inputs)


@cache
def train_generator():
    return run_forecast(rows=300, closed_loop=True).model


def run_generation(steps):
    train_generator().generate(steps)


# The name of each call, its function, and the smaller value of each argument that grows.
CASES = [
    ("forecast", run_forecast, {"rows": 3000, "columns": 2, "reservoirs": 3, "shots": 1000}),
    ("classification", run_classification, {"sequences": 100}),
    ("regressor", run_regressor, {"rows": 3000, "columns": 2, "reservoirs": 3, "shots": 1000}),
    ("classifier", run_classifier, {"sequences": 300}),
    ("closed loop", partial(run_forecast, closed_loop=True), {"rows": 1000}),
    ("generate", run_generation, {"steps": 300}),
]


def get_peak_megabytes():
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit_bytes / 1e6


def measure_call(call):
    """Return the CPU seconds of `call`, and the megabytes that it adds to the peak memory."""
    initial_megabytes = get_peak_megabytes()
    start = time.process_time()
    call()
    return time.process_time() - start, get_peak_megabytes() - initial_megabytes


def measure_in_child_process(call):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(measure_call, call).result()


def warm_up():
    """Import the modules and load the kernels that the cases need."""
    run_forecast(rows=300, columns=2)
    run_classifier(50)
    run_generation(2)


def main(filters):
    os.environ["QRP_HW_CACHE"] = "off"
    warm_up()
    print("| call | size | CPU seconds | ratio | MB | ratio |\n|---|---|--:|--:|--:|--:|")
    max_ratio = 0.0
    for name, function, sizes in CASES:
        for argument, size in sizes.items():
            if filters and not any(text in f"{name} {argument}" for text in filters):
                continue
            small_call = partial(function, **{argument: size})
            small_seconds, small_megabytes = measure_in_child_process(small_call)
            large_size = GROWTH_FACTOR * size
            large_call = partial(function, **{argument: large_size})
            seconds, megabytes = measure_in_child_process(large_call)
            time_ratio = seconds / small_seconds
            memory_ratio = megabytes / max(small_megabytes, 1)
            max_ratio = max(max_ratio, time_ratio, memory_ratio)
            print(
                f"| {name} | {size:,} to {large_size:,} {argument} "
                f"| {small_seconds:.2f} to {seconds:.2f} | {time_ratio:.1f} "
                f"| {small_megabytes:.0f} to {megabytes:.0f} | {memory_ratio:.1f} |",
                flush=True,
            )
    print(f"\nThe largest ratio is {max_ratio:.1f}, and the limit is {MAX_RATIO}.")


if __name__ == "__main__":
    main(sys.argv[1:])
