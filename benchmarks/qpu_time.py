"""Compare QPU time at equal error: many streamed reservoirs against one windowed reservoir.

    python benchmarks/qpu_time.py CHIP.toml ONE.toml

Both specs come from `qrp-hw tune` on the laser, the second with `--count 1`.
"""

import sys
from typing import NamedTuple

import qrp_hw
from qrp_hw.datasets.series import laser
from qrp_hw.forecasting.experiment import build_experiment
from qrp_hw.forecasting.options import ForecastOptions

FEZ = qrp_hw.Simulator(qrp_hw.Calibration.load("fez"))


class RunResult(NamedTuple):
    shots: int
    nmse: float
    qpu_seconds: float


def measure_run(experiment, shots, **protocol_options):
    """Return the test NMSE and the QPU time of a sampled simulation of `experiment` on fez."""
    labels = [observables.labels for observables in experiment.request.observable_sets]
    request = (experiment.spec, experiment.problem.inputs, labels)
    features = qrp_hw.run(*request, backend=FEZ, shots=shots, seed=1, **protocol_options)
    nmse = experiment.evaluate_readout(features.values).compute_test_error()
    return RunResult(shots, nmse, features.program.qpu_seconds)


def main():
    chip_spec, single_spec = sys.argv[1:]
    chip_experiment = build_experiment(laser(), chip_spec, ForecastOptions())
    single_experiment = build_experiment(laser(), single_spec, ForecastOptions())
    chip_runs = [measure_run(chip_experiment, 4 * 2**exponent) for exponent in range(13)]
    print("| one reservoir: shots | window | NMSE | QPU s | chip: shots | NMSE | QPU s | ratio |")
    print(f"|{'--:|' * 8}")
    for shots in (64, 512, 4096):
        runs_by_window = {
            window: measure_run(single_experiment, shots, protocol="window", window=window)
            for window in (4, 8, 16)
        }
        max_nmse = 1.05 * min(run.nmse for run in runs_by_window.values())
        window = min(window for window, run in runs_by_window.items() if run.nmse < max_nmse)
        single = runs_by_window[window]
        # If no shot count matches the single reservoir, the row shows the chip's most shots.
        chip = next((run for run in chip_runs if run.nmse <= single.nmse), chip_runs[-1])
        single_cells = f"{shots:,} | {window} | {single.nmse:.3g} | {single.qpu_seconds:,.0f}"
        chip_cells = f"{chip.shots:,} | {chip.nmse:.3g} | {chip.qpu_seconds:.1f}"
        print(f"| {single_cells} | {chip_cells} | {single.qpu_seconds / chip.qpu_seconds:,.0f}x |")


if __name__ == "__main__":
    main()
