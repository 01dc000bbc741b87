"""Time each LLVM intrinsic against plain numba and NumPy, and print a Markdown table.

    python benchmarks/intrinsics.py

The versions are interleaved, and each time is the minimum CPU time of any round, so other load on
the machine has little effect. The exit status is 1 if an intrinsic never reaches `MIN_SPEEDUP`.
"""

import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path

from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
import intrinsic_cases

MIN_SPEEDUP = 1.3
ROUND_COUNT = 15
CALLS_PER_ROUND = 40


def build_cases() -> dict[str, dict[str, intrinsic_cases.IntrinsicCase]]:
    """Return cases of the sizes that the kernels use, by intrinsic and description."""
    products = {}
    for depth, width, dtype in [
        (4, 4, "float64"),
        (16, 16, "float64"),
        (64, 64, "float64"),
        (16, 16, "float32"),
        (8, 64, "float32"),
        (64, 64, "float32"),
    ]:
        case = intrinsic_cases.build_multiply_case(512, depth, width, dtype)
        products[f"512 x {depth} by {depth} x {width}, {dtype}"] = case
    draws = {}
    for outcome_count, state_size in [(2, 16), (4, 16), (8, 64)]:
        case = intrinsic_cases.build_draw_case(outcome_count, state_size)
        draws[f"512 shots, {outcome_count} outcomes, {state_size} state entries"] = case
    lanes = {}
    for qubit_count in (1, 3):
        case = intrinsic_cases.build_lanes_case(qubit_count)
        lanes[f"{qubit_count}+1 sampler, 16 steps, 1,024 shots"] = case
    return {
        "gemm.multiply": products,
        "sparse.multiply_sparse": {
            "16 x 16 with a quarter nonzero, 256 vectors": intrinsic_cases.build_sparse_case(
                256, 0.2
            )
        },
        "categorical.draw_few": draws,
        "simd.pack": {"32,768 shots, 3 qubits": intrinsic_cases.build_pack_case(3)},
        "simd.draw_uniform_lanes": {"32,768 shots": intrinsic_cases.build_hash_case()},
        "transpose.load_columns": {
            "4,096 shots, 16 entries": intrinsic_cases.build_transpose_case(16)
        },
        "simd vector type": lanes,
    }


def measure_microseconds(functions: list[Callable[[], object]]) -> list[float]:
    """Return the CPU time of one call of each function."""
    for function in functions:
        function()  # compiles it
    timers = [timeit.Timer(function, timer=time.process_time) for function in functions]
    rounds = [[timer.timeit(CALLS_PER_ROUND) for timer in timers] for _ in range(ROUND_COUNT)]
    return [1e6 * min(seconds) / CALLS_PER_ROUND for seconds in zip(*rounds, strict=True)]


def main() -> None:
    print("| Intrinsic | Case | LLVM, µs | numba, µs | NumPy, µs | Speedup |")
    print("|---|---|--:|--:|--:|--:|")
    slow_names = []
    for name, cases in build_cases().items():
        speedups = []
        for description, case in cases.items():
            times = measure_microseconds([function for function in case if function is not None])
            speedups.append(min(times[1:]) / times[0])
            cells = [f"{microseconds:.1f}" for microseconds in times]
            if case.run_numpy is None:
                cells.append("")
            print(f"| `{name}` | {description} | {' | '.join(cells)} | {speedups[-1]:.1f}x |")
        if max(speedups) < MIN_SPEEDUP:
            slow_names.append(name)
    if slow_names:
        sys.exit(f"These intrinsics are less than {MIN_SPEEDUP} times faster: {slow_names}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
