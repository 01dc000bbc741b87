"""Time the commands and Python calls, or compare the commands with those of an earlier release.

python benchmarks/commands.py
python benchmarks/commands.py --reference DIRECTORY

The first form times the defaults on a noisy Mackey-Glass series of 300 and 30,000 values. In the
second, DIRECTORY is a checkout of the earlier release, which runs with this Python. A command's
time is the wall-clock time of its whole process. Each form takes under 4 minutes.
"""

import argparse
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp
from time import perf_counter

import numpy as np
from reservoirpy.datasets import mackey_glass

import qrp_hw
from qrp_hw.utils.content_cache import CACHE_VARIABLE

CHECKOUT = Path(__file__).resolve().parents[1]
LAUNCH_CODE = "from qrp_hw.cli.main import main; main()"
SMALL_ROW_COUNT = 300
LARGE_ROW_COUNT = 30_000
PREDICTED_ROW_COUNT = 60

# Each runs in a directory with x.csv. The later commands read the files that `forecast` writes.
COMMANDS = (
    "--help",
    "forecast x.csv --store runs --out model",
    "plan x.csv",
    "compile x.csv",
    "predict model x.csv",
    "status runs",
    "compare runs",
    "report model --out report.html",
)
# The title, the arguments and the number of timed calls. Without a file, a command reads the laser.
COMPARED_COMMANDS = (
    ("`forecast`, 300 rows", "forecast x.csv --out model", 3),
    ("`predict`, 60 rows", "predict model new.csv", 3),
    ("`forecast`, the laser", "forecast --out laser", 1),
    ("`report`, the laser", "report laser --out report.html", 1),
    ("`plan`, the laser", "plan", 1),
)
# These write a release's bytecode and compile its kernels, which later calls then load.
WARM_UP_COMMANDS = ("forecast x.csv --out model", "predict model new.csv", "plan x.csv")


@dataclass(frozen=True)
class Release:
    """The `qrp-hw` command of `checkout`, which keeps its content cache in `cache_directory`."""

    checkout: Path
    cache_directory: Path

    def time_command(self, arguments, directory):
        """Return the seconds of `qrp-hw` with space-separated `arguments` in `directory`."""
        environment = dict(os.environ, PYTHONPATH=str(self.checkout))
        environment[CACHE_VARIABLE] = str(self.cache_directory)
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        command = [sys.executable, "-P", "-c", LAUNCH_CODE, *arguments.split()]
        start_time = perf_counter()
        process = subprocess.run(
            command, cwd=directory, env=environment, capture_output=True, text=True
        )
        seconds = perf_counter() - start_time
        if process.returncode:
            sys.exit(f"qrp-hw {arguments} failed for {self.checkout}:\n{process.stderr}")
        return seconds

    def time_in_copy(self, arguments, directory):
        """Return `time_command` in a copy of `directory`, so later calls do not find its output."""
        with TemporaryDirectory() as copy_directory:
            shutil.copytree(directory, copy_directory, dirs_exist_ok=True)
            return self.time_command(arguments, copy_directory)


def time_call(function):
    """Return the wall-clock seconds of one call of `function`."""
    start_time = perf_counter()
    function()
    return perf_counter() - start_time


def create_data_directory(parent_directory, row_count):
    """Return a new directory with `row_count` values in x.csv, and the last 60 in new.csv."""
    directory = Path(mkdtemp(dir=parent_directory))
    noise = np.random.default_rng(row_count).normal(0, 0.01, row_count)
    values = mackey_glass(row_count, tau=23).ravel() + noise
    np.savetxt(directory / "x.csv", values, header="x", comments="")
    np.savetxt(directory / "new.csv", values[-PREDICTED_ROW_COUNT:], header="x", comments="")
    return directory


def print_row(*cells):
    """Print one row of a Markdown table at once."""
    print(f"| {' | '.join(cells)} |", flush=True)


def print_heading(*cells):
    """Print the heading of a Markdown table whose columns after the first have numbers."""
    print_row(*cells)
    print_row("---", *["--:"] * (len(cells) - 1))


def build_calls(directory):
    """Return the Python calls on the series, run and model in `directory`, by name."""
    values = qrp_hw.read_series(directory / "x.csv").values
    spec = qrp_hw.load_spec("default")
    calibration = qrp_hw.Calibration.load("fez")
    inputs = np.random.default_rng(0).random(len(values))
    run = partial(qrp_hw.run, spec, inputs, backend=qrp_hw.Simulator(calibration))
    build_program = partial(qrp_hw.build_program, spec, inputs, device=calibration, shots=4096)
    features = run(shots=256)
    regressor = qrp_hw.ReservoirRegressor()
    return {
        "read_series": lambda: qrp_hw.read_series(directory / "x.csv"),
        "run": run,
        "run(shots=256)": lambda: run(shots=256),
        "build_program(...).pubs": lambda: build_program().pubs,
        "Run.features": lambda: qrp_hw.Run.load(directory / "runs").features(),
        "Model.predict": lambda: qrp_hw.Model.load(directory / "model").predict(values),
        "distinguish": lambda: qrp_hw.distinguish(features, inputs),
        "memory_depth": lambda: qrp_hw.memory_depth(features, inputs),
        "eigentasks": lambda: qrp_hw.eigentasks(features),
        "memory_capacity": lambda: qrp_hw.memory_capacity(spec[0], len(values)),
        "ReservoirRegressor.fit": lambda: regressor.fit(values[:-1, None], values[1:]),
    }


def benchmark_sizes(work_directory):
    """Print the seconds of each command and Python call on the small and the large series.

    An untimed call on the small series comes first, and fills the caches.
    """
    release = Release(CHECKOUT, work_directory / "cache")
    os.environ[CACHE_VARIABLE] = str(release.cache_directory)
    small_directory = create_data_directory(work_directory, SMALL_ROW_COUNT)
    large_directory = create_data_directory(work_directory, LARGE_ROW_COUNT)
    print_heading("seconds", f"{SMALL_ROW_COUNT:,} values", f"{LARGE_ROW_COUNT:,} values")
    for arguments in COMMANDS:
        release.time_in_copy(arguments, small_directory)
        small_seconds = release.time_command(arguments, small_directory)
        large_seconds = release.time_command(arguments, large_directory)
        title = f"`qrp-hw {arguments.split()[0]}`"
        print_row(title, f"{small_seconds:.2f}", f"{large_seconds:.2f}")

    small_calls = build_calls(small_directory)
    large_calls = build_calls(large_directory)
    for name, small_call in small_calls.items():
        small_call()
        small_seconds = time_call(small_call)
        large_seconds = time_call(large_calls[name])
        print_row(f"`{name}`", f"{small_seconds:.2f}", f"{large_seconds:.2f}")


def benchmark_releases(work_directory, reference_checkout):
    """Print the seconds of commands in `reference_checkout` and in this checkout, and their ratio.

    The first call of each command has an empty content cache. The later calls of the two releases
    alternate, and their medians give the ratio. Each release reads its own model and results.
    """
    reference = Release(reference_checkout, work_directory / "reference-cache")
    current = Release(CHECKOUT, work_directory / "cache")
    for release in (reference, current):
        directory = create_data_directory(work_directory, SMALL_ROW_COUNT)
        for arguments in WARM_UP_COMMANDS:
            release.time_command(arguments, directory)

    reference_directory = create_data_directory(work_directory, SMALL_ROW_COUNT)
    current_directory = create_data_directory(work_directory, SMALL_ROW_COUNT)
    print_heading("seconds", "reference", "first call", "second call", "speed-up")
    for title, arguments, call_count in COMPARED_COMMANDS:
        current = replace(current, cache_directory=Path(mkdtemp(dir=work_directory)))
        first_seconds = current.time_in_copy(arguments, current_directory)
        reference_times = []
        current_times = []
        for index in range(call_count):
            # The last call leaves its output for the later commands.
            time_release = Release.time_in_copy if index + 1 < call_count else Release.time_command
            reference_times.append(time_release(reference, arguments, reference_directory))
            current_times.append(time_release(current, arguments, current_directory))
        reference_seconds = median(reference_times)
        second_seconds = median(current_times)
        cells = [f"{item:.2f}" for item in (reference_seconds, first_seconds, second_seconds)]
        print_row(title, *cells, f"{reference_seconds / second_seconds:.1f}x")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--reference", type=Path, metavar="DIRECTORY")
    reference_checkout = parser.parse_args().reference
    # Python would otherwise import the installed package, and compare it with itself.
    if reference_checkout and not (reference_checkout / "qrp_hw" / "__init__.py").is_file():
        parser.error(f"--reference {reference_checkout} has no qrp_hw package.")
    with TemporaryDirectory() as work_directory:
        if reference_checkout is None:
            benchmark_sizes(Path(work_directory))
        else:
            benchmark_releases(Path(work_directory), reference_checkout.resolve())


if __name__ == "__main__":
    main()
