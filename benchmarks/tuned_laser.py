"""Score the default and the tuned reservoirs on the laser, and tuned ones on NARMA-10.

    python benchmarks/tuned_laser.py DIRECTORY [--minutes 8] [--rows NAME ...] [--training-part]

Each figure is the mean over three seeds of the shots and of the assumed values of `fez`. A tuned
row reads its spec, such as laser.toml or narma10.toml, from DIRECTORY. If that file does not exist,
the script tunes it first.
"""

import argparse
from pathlib import Path
from time import process_time
from typing import NamedTuple

import numpy as np

import qrp_hw
from qrp_hw.datasets.series import laser

MAX_QPU_SECONDS = 600
SCORING_SEEDS = (2027, 2028, 2029)  # of the assumed values and of the shots
TRAINING_FRACTION = 0.8
SCORE_NAMES = ("reservoir", "no_memory", "esn")


class Row(NamedTuple):
    """The settings of one row of the table. Without `spec_file`, it uses the default spec."""

    dataset: str = "laser"
    shots: int = 4096
    lags: int | None = None
    spec_file: str | None = None


ROWS = {
    "default": Row(),
    "default-no-lags": Row(lags=0),
    "default-256-shots": Row(shots=256),
    "tuned": Row(spec_file="laser.toml"),
    "tuned-12288-shots": Row(shots=12_288, spec_file="laser.toml"),
    "narma10-tuned": Row(dataset="narma10", spec_file="narma10.toml"),
}


def load_dataset(name, *, is_training_part):
    """Return the task `name`, or the laser, of which `is_training_part` omits the test rows."""
    if name != "laser":
        return qrp_hw.task(name)
    if not is_training_part:
        return laser()
    values = laser().values
    return values[: int(TRAINING_FRACTION * len(values))]


def tune_spec(data, row, path, minutes):
    """Tune reservoirs for `data` with the settings of `row`, save them as `path`, and report."""
    start_seconds = process_time()
    tuned = qrp_hw.tune(
        data, shots=row.shots, seconds=MAX_QPU_SECONDS, lags=row.lags, minutes=minutes, save=path
    )
    for description, error in tuned.tried.items():
        print(f"{error:.4f} {description}")
    print(f"{tuned} The search took {process_time() - start_seconds:.0f} CPU seconds.")


def score_spec(data, spec, row):
    """Return the cells of one table row, after the name, for forecasts with `SCORING_SEEDS`."""
    errors = []
    qpu_seconds = []
    for seed in SCORING_SEEDS:
        backend = qrp_hw.Simulator(qrp_hw.Calibration.load("fez").redraw(seed))
        result = qrp_hw.forecast(
            data, spec, backend=backend, shots=row.shots, lags=row.lags, seed=seed
        )
        errors.append([result.nmse[name] for name in SCORE_NAMES])
        qpu_seconds.append(result.qpu_seconds)
    mean_cells = [f"{error:.4f}" for error in np.mean(errors, axis=0)]
    seed_cell = ", ".join(f"{seed_errors[0]:.4f}" for seed_errors in errors)
    return [*mean_cells, seed_cell, f"{max(qpu_seconds):.0f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path, help="the directory of the tuned specs")
    parser.add_argument("--minutes", type=float, default=8, help="the timeout of each search")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument(
        "--training-part",
        action="store_true",
        help="omit the laser's test rows, and score on the last fifth of its training rows",
    )
    arguments = parser.parse_args()
    arguments.directory.mkdir(parents=True, exist_ok=True)

    runs = []
    for name in arguments.rows:
        row = ROWS[name]
        data = load_dataset(row.dataset, is_training_part=arguments.training_part)
        spec = None
        if row.spec_file:
            spec = arguments.directory / row.spec_file
            if not spec.exists():
                tune_spec(data, row, spec, arguments.minutes)
        runs.append((name, data, spec, row))

    print("| test NMSE |", " | ".join(SCORE_NAMES), "| reservoir, by seed | most QPU seconds |")
    print("|---|" + "--:|" * (len(SCORE_NAMES) + 2))
    for name, data, spec, row in runs:
        print(f"| {name} |", " | ".join(score_spec(data, spec, row)), "|", flush=True)


if __name__ == "__main__":
    main()
