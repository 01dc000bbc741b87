"""Compare the planner's predicted errors with the mean errors of sampled runs.

    python benchmarks/planner.py [--device fez] [FILE ...]

Each run has its own draw of the device's assumed values. The last column divides the planned spread
by the standard deviation of the runs, as a geometric mean over the shot counts.

The series are the laser, three generated series, and each FILE, truncated to 1,500 values.
"""

import argparse

import numpy as np
from reservoirpy import datasets
from scipy.stats import gmean

import qrp_hw
from qrp_hw.datasets.series import laser
from qrp_hw.forecasting.experiment import build_experiment
from qrp_hw.forecasting.options import ForecastOptions

LENGTH = 1500
REPEATS_BY_SHOTS = {100: 8, 1000: 8, 10_000: 8, 100_000: 4}
RESERVOIRS = qrp_hw.load_spec("default")[::2]


def measure_test_error(experiment, device, shots, seed):
    """Return the reservoirs' test error in a sampled run on `device`, as `forecast` computes it."""
    backend = qrp_hw.Simulator(qrp_hw.Calibration.load(device).redraw(seed))
    inputs = experiment.problem.inputs
    features = qrp_hw.run(RESERVOIRS, inputs, backend=backend, shots=shots, seed=seed)
    return experiment.evaluate_readout(features.values).compute_test_error()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*")
    parser.add_argument("--device", default="fez", help="the name of a snapshot")
    options = parser.parse_args()
    device = options.device
    series = {
        "laser": laser().values,
        "Mackey-Glass": datasets.mackey_glass(6 * LENGTH, seed=0)[::6, 0],
        "Lorenz": datasets.lorenz(3 * LENGTH)[::3, 0],
        "Hénon": datasets.henon_map(LENGTH)[:, 0],
    }
    for path in options.files:
        file_series = qrp_hw.read_series(path, fill=True)
        series[file_series.name] = file_series.values
    headings = " | ".join(f"{shots:,} shots" for shots in REPEATS_BY_SHOTS)
    print(f"| planned / measured | {headings} | spread |\n|---|{'--:|' * 5}")
    for name, values in series.items():
        experiment = build_experiment(values[:LENGTH], RESERVOIRS, ForecastOptions())
        curve = qrp_hw.plan(values[:LENGTH], RESERVOIRS, device=device).curve
        points = {point.shots: point for point in curve}
        cells = []
        spread_ratios = []
        for shots, repeat_count in REPEATS_BY_SHOTS.items():
            seeds = range(shots, shots + repeat_count)
            errors = [measure_test_error(experiment, device, shots, seed) for seed in seeds]
            cells.append(f"{points[shots].nmse / np.mean(errors):.2f}")
            spread_ratios.append(points[shots].spread / np.std(errors, ddof=1))
        cells.append(f"{gmean(spread_ratios):.2f}")
        print(f"| {name}, {device} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
