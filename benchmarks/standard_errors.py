"""Compare reported standard errors with the standard deviation over seeds.

    python benchmarks/standard_errors.py [--seeds 200] [--first-seed 1000] [SECTION ...]

The sections are "forecasts", "metrics" and "measures". Each prints a Markdown table.
"""

import argparse
from functools import partial
from unittest import mock

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from scipy.signal import lfilter

import qrp_hw
from qrp_hw.forecasting import model_fitting

SERIES_LENGTH = 1000
BURN_IN = 500
SHOTS = 256
HORIZONS = (1, 12, 48)
TASK_OPTIONS = {
    "memory": {"size": 500, "delays": 10},
    "channel": {"size": 10},
    "waves": {"size": 150},
    "tomography": {"size": 200},
}


def build_disconnected_reservoir():
    """Return one accessible and one hidden qubit with no gate between them."""
    encoding = QuantumCircuit(1)
    encoding.ry(np.pi * Parameter("s"), 0)
    step = QuantumCircuit(2)
    step.ry(0.7, 1)
    return qrp_hw.Reservoir(step, [0], encoding)


def draw_autoregressive_series(generator, coefficient=0.9):
    """Return an AR(1) series of `SERIES_LENGTH` values, after a burn-in."""
    innovations = generator.normal(size=BURN_IN + SERIES_LENGTH)
    return lfilter([1], [1, -coefficient], innovations)[BURN_IN:]


def draw_seasonal_series(generator):
    """Return a sine wave of period 41 with a random phase, plus AR(1) noise."""
    phases = 2 * np.pi * (np.arange(SERIES_LENGTH) / 41 + generator.random())
    return 3 * np.sin(phases) + 0.6 * draw_autoregressive_series(generator, 0.8)


def run_forecast(data, reservoir, seed, **options):
    """Return a forecast without classical baselines, and the gain behind its `memory_helps`."""
    with mock.patch.object(model_fitting, "predict_baselines", return_value={}):
        result = qrp_hw.forecast(
            data, reservoir, backend=qrp_hw.Simulator(), shots=SHOTS, seed=seed, **options
        )
    test = result.control_tests["no_memory"]
    return result, (test.gain, test.stderr)


def compute_coverage(scores, expected):
    """Return the fraction of `scores` that lie within two standard errors of `expected`."""
    values, errors = np.array(scores).T
    return np.mean(abs(values - expected) <= 2 * errors + 1e-12)


def format_calibration(scores):
    """Format mean standard error / standard deviation, and the coverage of the mean over seeds."""
    values, errors = np.array(scores).T
    coverage = compute_coverage(scores, values.mean())
    return f"{errors.mean() / values.std(ddof=1):.2f} | {coverage:.1%}"


def print_header(*columns):
    print(f"\n| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}")


def print_forecast_table(seeds):
    """Print the false-positive rate of `memory_helps`, and the calibration of the NMSE."""
    gain_columns = ("`memory_helps`", "without lags", "gain: coverage")
    print_header("series", "horizon", *gain_columns, "NMSE: ratio", "coverage")
    reservoir = build_disconnected_reservoir()
    for name, draw_series in {
        "AR(1)": draw_autoregressive_series,
        "seasonal": draw_seasonal_series,
    }.items():
        for horizon in HORIZONS:
            decisions = []
            gains = []
            scores = []
            for seed in seeds:
                values = draw_series(np.random.default_rng([seed, horizon]))
                result, gain = run_forecast(values, reservoir, seed, horizon=horizon)
                decisions.append((result.memory_helps, result.memory_helps_without_lags))
                gains.append(gain)
                scores.append(result.scores["reservoir"])
            rates = " | ".join(f"{rate:.1%}" for rate in np.mean(decisions, axis=0))
            cells = f"{compute_coverage(gains, 0.0):.1%} | {format_calibration(scores)}"
            print(f"| {name} | {horizon} | {rates} | {cells} |", flush=True)


def print_metric_table(seeds):
    """Print the calibration of the standard error of each benchmark task's metric."""
    model_columns = ("reservoir: ratio", "coverage", "shot_noise: ratio", "coverage")
    print_header("task, metric", *model_columns)
    for name, options in TASK_OPTIONS.items():
        results = [
            run_forecast(qrp_hw.task(name, seed=seed, **options), None, seed, count=2)[0]
            for seed in seeds
        ]
        cells = " | ".join(
            format_calibration([result.scores[model] for result in results])
            for model in ("reservoir", "shot_noise")
        )
        print(f"| {name}, {results[0].problem.metric.title} | {cells} |", flush=True)


def compute_measures(seed):
    """Return (value, standard error) of each measure, for Haar-random 1+1 reservoirs."""
    family = partial(qrp_hw.haar, 1, 1)
    options = {"samples": 32, "seed": seed}
    curves = {
        f"`{measure.__name__}`": measure(family, 4, **options)
        for measure in (
            qrp_hw.output_variance,
            qrp_hw.input_memory,
            qrp_hw.state_memory,
            qrp_hw.run_distance,
        )
    }
    estimates = {name: (curve.values[1], curve.stderr[1]) for name, curve in curves.items()}
    estimates["`input_memory(...).factor()`"] = curves["`input_memory`"].factor()
    capacity = qrp_hw.memory_capacity(family, 200, delays=4, degree=2, **options)
    estimates["`memory_capacity`, linear"] = capacity.linear
    estimates["`memory_capacity`, nonlinear"] = capacity.nonlinear
    return estimates


def print_measure_table(seeds):
    """Print the calibration of the standard errors from `compute_measures`."""
    print_header("measure", "ratio", "coverage")
    samples = [compute_measures(seed) for seed in seeds]
    for name in samples[0]:
        print(f"| {name} | {format_calibration([sample[name] for sample in samples])} |")


def main():
    sections = {
        "forecasts": print_forecast_table,
        "metrics": print_metric_table,
        "measures": print_measure_table,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=sections)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=1000)
    arguments = parser.parse_args()
    for name in arguments.sections or sections:
        sections[name](range(arguments.first_seed, arguments.first_seed + arguments.seeds))


if __name__ == "__main__":
    main()
