"""Compare the default `forecast` with the better of persistence and the linear model.

    python benchmarks/series.py [--seed N] [--count N] [--short-seasonal] [FILE[:COLUMN] ...]

Without files it uses generated series with trends, seasons, outliers and few rows. With
--short-seasonal it uses 36 seasonal series of 60 to 300 rows instead.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

import qrp_hw

MAX_RATIO = 1.3
# The (row count, period) of each short seasonal series.
SHORT_SERIES_SHAPES = ((60, 12), (96, 12), (144, 12), (100, 7), (80, 4), (300, 24))


def generate_series(seed):
    """Yield the name and the values of each synthetic series."""
    rng = np.random.default_rng(seed)
    t = np.arange(2000)

    def draw_noise(size):
        return rng.normal(size=size)

    yield "random walk", draw_noise(1000).cumsum()
    yield "short random walk with drift", (0.3 + draw_noise(100)).cumsum()
    yield "price", 50 * np.exp((0.001 + 0.01 * rng.standard_t(3, 1500)).cumsum())
    yield "AR(1), 0.98", lfilter([1], [1, -0.98], draw_noise(600))
    yield "short AR(2)", lfilter([1], [1, -1.4, 0.7], draw_noise(120))
    yield "white noise", draw_noise(300)
    yield "trend and noise", 0.05 * t[:300] + draw_noise(300)
    yield (
        "growth by week",
        np.exp(t[:400] / 150) * (5 + np.sin(t[:400] * np.pi / 3.5) + draw_noise(400) / 9),
    )
    yield (
        "two seasons",
        np.sin(t * np.pi / 12) + 0.6 * np.sin(t * np.pi / 84) + draw_noise(2000) / 10,
    )
    spikes = 30 * (rng.random(800) < 0.01) * draw_noise(800)
    yield "wave with outliers", np.sin(t[:800] / 4) + draw_noise(800) / 10 + spikes
    yield (
        "level shifts",
        (3 * (rng.random(700) < 0.01) * draw_noise(700)).cumsum() + draw_noise(700) / 3,
    )
    yield "counts", rng.poisson(2 + 1.8 * np.sin(t[:500] / 5))
    yield "integrated twice", draw_noise(500).cumsum().cumsum()
    yield "wave, 1% noise", np.sin(t[:500] / 3) + draw_noise(500) / 100
    months = rng.normal(size=12)[t % 12]
    yield "ten years of months", 20 + months[:120] + draw_noise(120) / 5
    yield "eight years with a trend", 20 + 0.03 * t[:96] + months[:96] + draw_noise(96) / 10


def generate_short_seasonal_series(seed):
    """Yield the name and the values of a series for each shape, seasonal pattern and trend."""
    rng = np.random.default_rng(seed)
    cases = product(SHORT_SERIES_SHAPES, ("sine", "random"), ("no", "additive", "multiplicative"))
    for (row_count, period), pattern_name, trend_name in cases:
        steps = np.arange(row_count)
        if pattern_name == "sine":
            pattern = 1.4 * np.sin(2 * np.pi * (np.arange(period) / period + rng.random()))
        else:
            pattern = rng.normal(size=period)
        noise_scale = rng.choice([0.03, 0.1, 0.3])
        seasonal = pattern[steps % period] + noise_scale * rng.normal(size=row_count)
        values_by_trend = {
            "no": 20 + seasonal,
            "additive": 20 + 0.03 * steps + seasonal,
            "multiplicative": (20 + 0.2 * steps) * (1 + 0.15 * seasonal),
        }
        name = f"{pattern_name} period {period}, {trend_name} trend, noise {noise_scale}"
        yield name, values_by_trend[trend_name]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--seed", type=int, default=0, help="of the generated series")
    parser.add_argument("--count", type=int, help="the number of reservoirs")
    parser.add_argument("--short-seasonal", action="store_true", help="use short seasonal series")
    options = parser.parse_args()
    file_series = []
    for argument in options.files:
        path, _, column = argument.partition(":")
        name = f"{Path(path).stem} {column}".strip()
        file_series.append((name, qrp_hw.read_series(path, column or None, fill=True)))
    models = ("reservoir", "no_memory", "persistence", "linear", "nvar", "esn")
    print(f"| series | rows | transform | {' | '.join(models)} | ratio | covered |")
    print(f"|---|--:|---|{'--:|' * (len(models) + 2)}")
    generator = generate_short_seasonal_series if options.short_seasonal else generate_series
    ratios = []
    for name, series in file_series or generator(options.seed):
        result = qrp_hw.forecast(series, count=options.count)
        nmse = result.nmse
        problem = result.problem
        cells = [name, f"{problem.inputs.rows:,}", str(problem.transform)]
        cells += [f"{nmse['reservoir']:.3g} ± {result.scores['reservoir'].stderr:.1g}"]
        cells += [f"{nmse[model]:.3g}" for model in models[1:]]
        ratios.append(nmse["reservoir"] / min(nmse["persistence"], nmse["linear"]))
        cells += [f"{ratios[-1]:.2f}"]
        print(f"| {' | '.join(cells)} | {result.covered:.0%} |", flush=True)
    exceeding_count = sum(ratio > MAX_RATIO for ratio in ratios)
    print(
        f"\n{exceeding_count} of {len(ratios)} ratios exceed {MAX_RATIO}. The maximum is "
        f"{max(ratios):.2f}, and the geometric mean is {np.exp(np.log(ratios).mean()):.2f}."
    )


if __name__ == "__main__":
    main()
