"""Compare the linear and the quadratic readout on the same simulated features.

    python benchmarks/readouts.py

The default spec runs on `fez`. The laser is cut before its test rows, so no setting is chosen on
them. A score is the NMSE over the validation folds, and the time is that of the selection.
"""

import time
from dataclasses import replace

import numpy as np
from reservoirpy import datasets

import qrp_hw
from qrp_hw.datasets.series import laser
from qrp_hw.forecasting.experiment import build_experiment
from qrp_hw.forecasting.options import ForecastOptions
from qrp_hw.learning.readout_choice import BUILTIN_READOUTS

READOUT_NAMES = ("linear", "quadratic")


def measure_readout(experiment, features, readout_name):
    """Return the validation NMSE of a readout, and the CPU seconds of its selection."""
    start = time.process_time()
    experiment = replace(experiment, readout=BUILTIN_READOUTS[readout_name])
    evaluation = experiment.evaluate_readout(features.values)
    seconds = time.process_time() - start
    problem = experiment.problem
    rows, outputs = evaluation.readout.cross_val_predict(
        evaluation.features, problem.targets, problem.split
    )
    squared_errors = (problem.decode_outputs(outputs, rows) - problem.actual[rows]) ** 2
    return np.mean(squared_errors) / problem.actual[rows].var(), seconds


def main():
    laser_values = laser().values
    laser_training_values = laser_values[: int(0.8 * len(laser_values))]
    cases = {
        "laser": (laser_training_values, {}),
        "laser, 256 shots": (laser_training_values, {"shots": 256}),
        "laser, no lags": (laser_training_values, {"lags": 0}),
        "Mackey-Glass": (datasets.mackey_glass(9000, seed=0)[::6, 0], {}),
        "NARMA-10": (qrp_hw.task("narma10"), {}),
    }
    backend = qrp_hw.Simulator(qrp_hw.Calibration.load("fez"))
    print(f"| validation NMSE | {' | '.join(READOUT_NAMES)} |\n|---|--:|--:|")
    for name, (data, options) in cases.items():
        experiment = build_experiment(data, None, ForecastOptions(**options))
        inputs = experiment.problem.inputs
        shots = experiment.options.shots
        features = qrp_hw.run(experiment.spec, inputs, backend=backend, shots=shots, seed=0)
        results = [measure_readout(experiment, features, item) for item in READOUT_NAMES]
        cells = [f"{nmse:.2g} ({seconds:.1f} s)" for nmse, seconds in results]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
