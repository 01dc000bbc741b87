"""Measure the valid prediction time on Lorenz-63, under the noise of `fez`.

python benchmarks/lorenz.py [--shots 4096|exact] [--minutes 0] [--seeds 1 2 3]

Each seed gives another trajectory and other shots. With `--minutes`, pairs of one accessible and
one hidden qubit are first tuned on the training rows of the trajectory with seed 0.
"""

import argparse

import numpy as np

import qrp_hw

MAX_QPU_SECONDS = 600
MODELS = ("reservoir", "no_memory", "lag_model", "nvar", "esn")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shots", default="4096", help="a number, or exact")
    parser.add_argument("--minutes", type=float, default=0, help="for tuning; 0 omits it")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--reservoir", help="a spec to use instead of the default")
    options = parser.parse_args()
    shots = None if options.shots == "exact" else int(options.shots)
    spec = options.reservoir
    if options.minutes:
        seconds = MAX_QPU_SECONDS if shots else None
        series = qrp_hw.task("lorenz")
        tuned = qrp_hw.tune(
            series, shots=shots, seconds=seconds, accessible=1, hidden=1, minutes=options.minutes
        )
        spec = tuned.spec

    print(f"| seed | {' | '.join(MODELS)} | QPU seconds | readout |")
    print(f"|{'--:|' * (len(MODELS) + 2)}---|")
    valid_times = []
    for seed in options.seeds:
        result = qrp_hw.forecast(qrp_hw.task("lorenz", seed=seed), spec, shots=shots, seed=seed)
        closed_loop = result.closed_loop
        valid_times.append(closed_loop.valid_time["reservoir"])
        cells = [str(seed), *map(closed_loop.format_valid_time, MODELS)]
        cells.append("" if result.qpu_seconds is None else f"{result.qpu_seconds:.0f}")
        print(f"| {' | '.join(cells)} | {closed_loop.settings['reservoir']} |", flush=True)
    print(f"\nMean over the seeds: {np.mean(valid_times):.1f} Lyapunov times")


if __name__ == "__main__":
    main()
