"""Measure peak memory, scaling, and the hot kernels' FLOP rate relative to NumPy's matrix product.

python benchmarks/limits.py
"""

import subprocess
import sys
import time

import numpy as np
from cells import Cell

import qrp_hw
from qrp_hw.simulation.contraction import executor
from qrp_hw.simulation.expectation import ExpectationJob
from qrp_hw.simulation.step_operators import build_step_operators

PEAK_MEMORY_SCRIPT = """
import resource, sys, numpy as np, qrp_hw
backend = qrp_hw.Simulator(qrp_hw.Calibration.load("fez"))
reservoir = qrp_hw.brickwall({size}, {size})
qrp_hw.run(reservoir, np.linspace(0, 1, {steps}), backend=backend, shots={shots})
unit_bytes = 1 if sys.platform == "darwin" else 1024
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit_bytes)
"""


def measure_min_seconds(function, repeat_count=3):
    """Return the shortest wall time of `repeat_count` calls of `function`."""
    durations = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return min(durations)


def measure_cell_seconds(cell):
    """Return the shortest wall time of `qrp_hw.run` on the workload `cell`."""
    reservoirs = cell.build_reservoirs(0)
    inputs = cell.generate_inputs(0)
    backend = qrp_hw.Simulator(cell.build_noise())
    return measure_min_seconds(
        lambda: qrp_hw.run(reservoirs, inputs, backend=backend, shots=cell.shots)
    )


def measure_blas_flop_rate(dtype):
    """Return the floating-point operations per second of a large NumPy matrix product."""
    matrix = np.ones((2000, 2000), dtype)
    return 2 * 2000**3 / measure_min_seconds(lambda: matrix @ matrix)


def count_exact_step_flops(cell):
    """Return the multiplications and additions in the blocks of one exact step of `cell`."""
    backend = qrp_hw.Simulator(cell.build_noise())
    program = qrp_hw.run(cell.build_reservoirs(0), [0], backend=backend).program
    operators = build_step_operators(program.steps[0], program.inputs)
    chunks = np.array([[0, 0, cell.steps]])
    (kernel,) = ExpectationJob(operators, program.layout.get_measurements(0), chunks).kernels
    kernel.prepare_simulation()
    multiply_add_count = 0
    for plan in kernel.plans:
        blocks = plan.tables.blocks
        matrix_sizes = blocks[:, executor.DEPTH] * blocks[:, executor.WIDTH]
        row_counts = blocks[:, executor.OUTER_ROW_COUNT] * blocks[:, executor.INNER_ROW_COUNT]
        product_sizes = row_counts * matrix_sizes
        for first_block, stop_block, slice_count, *_ in plan.tables.stages:
            multiply_add_count += slice_count * product_sizes[first_block:stop_block].sum()
        assembly_sizes = blocks[:, executor.TERM_COUNT] * matrix_sizes
        multiply_add_count += assembly_sizes[blocks[:, executor.RANGE_COUNT] > 0].sum()
    return 2 * multiply_add_count


def print_peak_memory():
    """Print the peak resident memory of two large runs, each in a new process."""
    for size, steps, shots in ((3, 100_000, 4096), (6, 1000, None)):
        script = PEAK_MEMORY_SCRIPT.format(size=size, steps=steps, shots=shots)
        megabytes = int(subprocess.check_output([sys.executable, "-c", script])) / 1e6
        print(f"{size}+{size} on fez, {steps:,} steps, shots {shots}: peak {megabytes:.0f} MB")


def print_scaling():
    """Print the factor by which the time grows with ten times the steps or the shots."""
    for small, large in (
        ((10_000, None), (100_000, None)),
        ((1000, 4096), (10_000, 4096)),
        ((1000, 4096), (1000, 40_960)),
    ):
        small_seconds = measure_cell_seconds(Cell("brickwall", 3, 3, "fez", *small))
        large_seconds = measure_cell_seconds(Cell("brickwall", 3, 3, "fez", *large))
        ratio = large_seconds / small_seconds
        print(f"3+3 on fez, (steps, shots) from {small} to {large}: {ratio:.1f}x the time")


def print_flop_rates():
    """Print the kernels' FLOP rates beside that of NumPy in the same precision."""
    for cell in (
        Cell("brickwall", 3, 3, "2q", 100_000),
        Cell("brickwall", 3, 3, "2q", 5000, 4096),
    ):
        step_flops = 2 * cell.shots * 64 * (64 + 8) if cell.shots else count_exact_step_flops(cell)
        rate = step_flops * cell.steps / measure_cell_seconds(cell) / 1e9
        blas_rate = measure_blas_flop_rate(np.float32 if cell.shots else np.float64) / 1e9
        kind = "shots" if cell.shots else "exact"
        print(f"{cell.name}, {kind}: {rate:.0f} GFLOP/s; NumPy's product {blas_rate:.0f}")


def main():
    print_peak_memory()
    print_scaling()
    print_flop_rates()


if __name__ == "__main__":
    main()
