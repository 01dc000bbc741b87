"""Measure the power of the runs that `plan --detect` recommends, and the paired test's error rate.

Usage: python benchmarks/detection.py power [RUNS [FIRST_SEED]]
       python benchmarks/detection.py null [TRIALS]

`power` makes one plan for each case, and runs it on fresh data, with fresh shots and a fresh draw
of the device's assumed values. `null` compares two models whose expected losses are equal.
"""

import sys
from functools import partial
from unittest import mock

import numpy as np
from scipy.signal import lfilter

import qrp_hw
from qrp_hw.datasets.series import laser
from qrp_hw.forecasting import model_fitting
from qrp_hw.forecasting.experiment import build_experiment
from qrp_hw.forecasting.options import ForecastOptions
from qrp_hw.learning.paired_test import compare_losses

SIGMA = 3
BURN_IN = 200
RESERVOIR_COUNT = 6
LASER_TRIAL_DIVISOR = 20  # a trial on the laser costs two readouts


def draw_henon_series(seed, size=4000):
    """Return a Hénon orbit from a random start, with observation noise."""
    generator = np.random.default_rng(seed)
    values = generator.uniform(0, 0.1, 2).tolist()
    for _ in range(BURN_IN + size - 2):
        values.append(1 - 1.4 * values[-1] ** 2 + 0.3 * values[-2])
    return np.array(values[BURN_IN:]) + generator.normal(0, 0.05, size)


def draw_oscillating_series(seed, size=10_000):
    """Return a noisy damped oscillation, which is an AR(2) process."""
    innovations = np.random.default_rng(seed).normal(size=BURN_IN + size)
    return lfilter([1], [1, -1.2, 0.5], innovations)[BURN_IN:]


def draw_task(name, seed, **options):
    return qrp_hw.task(name, seed=seed, **options)


# The data for a seed, the control, and the options of the forecast.
CASES = {
    "Hénon": (draw_henon_series, "no_memory", {"lags": 0}),
    "AR(2)": (draw_oscillating_series, "dephased", {"lags": 0}),
    "NARMA-5": (partial(draw_task, "narma5", size=2000), "no_memory", {"lags": 2}),
    "memory": (partial(draw_task, "memory", size=4000, delays=5), "best_basis", {}),
}


def print_header(*columns):
    print(f"| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}")


def print_power_table(run_count=50, first_seed=0):
    """Print each case's plan, and the share of `run_count` runs of it that reach `SIGMA`."""
    print_header(
        "data, control", "rows", "test rows", "shots", "planned", "reached", "median sigma"
    )
    device = qrp_hw.Calibration.load("fez")
    for name, (draw_data, control, options) in CASES.items():
        options = options | {"count": RESERVOIR_COUNT}
        plan = qrp_hw.plan(draw_data(first_seed), detect=control, sigma=SIGMA, **options)
        detection = plan.detection
        if not plan.feasible:
            print(f"| {name}, `{control}` | {plan.reason} |", flush=True)
            continue
        sigmas = []
        for seed in range(first_seed + 1, first_seed + 1 + run_count):
            backend = qrp_hw.Simulator(device.redraw(seed))
            with mock.patch.object(model_fitting, "predict_baselines", return_value={}):
                result = qrp_hw.forecast(
                    draw_data(seed), backend=backend, seed=seed, **options, **detection.options
                )
            sigmas.append(result.control_tests[control].sigma)
        reached = np.mean(np.array(sigmas) >= SIGMA)
        print(
            f"| {name}, `{control}` | {detection.rows:,} | {detection.test_rows:,} | "
            f"{detection.shots:,} | {detection.power:.0%} | {reached:.0%} | "
            f"{np.median(sigmas):.1f} |",
            flush=True,
        )


def draw_correlated_errors(generator, size, coefficient):
    """Return an AR(1) process of unit variance."""
    innovations = generator.normal(0, np.sqrt(1 - coefficient**2), BURN_IN + size)
    return lfilter([1], [1, -coefficient], innovations)[BURN_IN:]


def draw_bursts(generator, size, rate):
    """Return decaying bursts of random height, `rate` in each row, with the mean 150 `rate`."""
    heights = generator.exponential(30, BURN_IN + size) * (generator.random(BURN_IN + size) < rate)
    return lfilter([1], [1, -0.8], heights)[BURN_IN:]


def draw_correlated_losses(generator, size):
    return [draw_correlated_errors(generator, size, 0.9) ** 2 for _ in range(2)]


def draw_heavy_tailed_losses(generator, size):
    return generator.standard_t(2.5, (2, size)) ** 2


def draw_shared_burst_losses(generator, size):
    scales = 1 + draw_bursts(generator, size, 0.005)
    return [(scales * draw_correlated_errors(generator, size, 0.8)) ** 2 for _ in range(2)]


def draw_one_sided_burst_losses(generator, size):
    """Return losses of equal mean, of which only the first has bursts."""
    losses, control_losses = (draw_correlated_errors(generator, size, 0.5) ** 2 for _ in range(2))
    return losses + draw_bursts(generator, size, 0.005), control_losses + 150 * 0.005


NULL_CASES = {
    "AR(1) errors": draw_correlated_losses,
    "Student's t errors": draw_heavy_tailed_losses,
    "bursts in both models": draw_shared_burst_losses,
    "bursts in the reservoirs only": draw_one_sided_burst_losses,
}


def compute_laser_sigmas(trial_count):
    """Return the test's sigma between pairs of runs of the same reservoirs on the laser."""
    options = ForecastOptions(shots=64, count=RESERVOIR_COUNT, lags=2, readout="linear")
    experiment = build_experiment(laser(), None, options)
    problem = experiment.problem

    def compute_losses(seed):
        features = qrp_hw.run(experiment.spec, problem.inputs, shots=options.shots, seed=seed)
        outputs = experiment.evaluate_readout(features.values).test_outputs
        return problem.compute_losses(outputs, problem.split.test)

    sigmas = [
        compare_losses(compute_losses(2 * trial), compute_losses(2 * trial + 1), 1).sigma
        for trial in range(trial_count)
    ]
    return np.concatenate([sigmas, np.negative(sigmas)]), len(problem.split.test)  # both orders


def print_null_table(trial_count=2000):
    """Print how often the test exceeds 2 and 3 sigma between models of equal expected loss."""

    def print_row(name, row_count, sigmas):
        rates = " | ".join(f"{np.mean(np.array(sigmas) > level):.2%}" for level in (2, 3))
        print(f"| {name} | {row_count:,} | {rates} |", flush=True)

    print_header("losses", "test rows", "over 2 sigma", "over 3 sigma")
    generator = np.random.default_rng(1)
    for name, draw_losses in NULL_CASES.items():
        for size in (200, 2000):
            tests = [compare_losses(*draw_losses(generator, size), 1) for _ in range(trial_count)]
            print_row(name, size, [test.sigma for test in tests])
    sigmas, row_count = compute_laser_sigmas(trial_count // LASER_TRIAL_DIVISOR)
    print_row("two runs on the laser", row_count, sigmas)


if __name__ == "__main__":
    print_table = {"power": print_power_table, "null": print_null_table}[sys.argv[1]]
    print_table(*map(int, sys.argv[2:]))
