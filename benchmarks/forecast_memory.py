"""Compare a forecast's peak resident memory with its estimate.

python benchmarks/forecast_memory.py [ROW_COUNT] [RESERVOIR_COUNT]
"""

import resource
import sys

import numpy as np

import qrp_hw
from qrp_hw.forecasting.memory_estimate import estimate_forecast_bytes


def get_peak_bytes():
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit_bytes


def main(row_count=1_000_000, reservoir_count=4):
    noise = np.random.default_rng(0).normal(0, 0.3, row_count)
    values = np.sin(np.arange(row_count) / 4) + noise
    qrp_hw.forecast(values[:200], count=reservoir_count)
    print(f"peak after imports and a forecast of 200 rows: {get_peak_bytes() / 1e9:.2f} GB")

    result = qrp_hw.forecast(values, count=reservoir_count)
    experiment = result.experiment
    estimated_bytes = estimate_forecast_bytes(
        experiment.problem, experiment.request, experiment.lag_grid, row_count
    )
    print(result)
    print(f"peak with {row_count:,} rows: {get_peak_bytes() / 1e9:.2f} GB")
    print(f"estimate of the forecast's own allocations: {estimated_bytes / 1e9:.2f} GB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
