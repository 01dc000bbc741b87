"""Score one lattice on all of Fez against independent small reservoirs, at equal QPU time.

    python benchmarks/lattice.py [--data laser narma10]

The lattice has 4,096 shots, and each spec has the most shots that fit the same QPU time. A score is
that of one run with seed 0, and its standard error is due to the finite number of test rows.
"""

import argparse

import qrp_hw
from qrp_hw.datasets.series import laser
from qrp_hw.execution.program_features import simulate_program
from qrp_hw.forecasting.experiment import build_experiment
from qrp_hw.forecasting.options import DEFAULT_SHOTS, ForecastOptions
from qrp_hw.learning.readout import NO_LAGS
from qrp_hw.planning.error_model import ErrorCostModel

ROW_COUNT = 3000
DATA_NAMES = ("laser", "narma10")
SPEC_NAMES = ("default", "pairs")


def load_data(name):
    """Return `ROW_COUNT` rows of the laser or of the task `name`."""
    if name == "laser":
        return laser().values[:ROW_COUNT]
    return qrp_hw.task(name, size=ROW_COUNT)


def print_score_row(labels, experiment, program, backend):
    """Simulate `program`, and print its size, cost and test scores with and without lags."""
    features = simulate_program(program, backend, 0, None)
    cells = [
        *labels,
        f"{len(features.labels)}",
        f"{features.shots:,}",
        f"{program.qpu_seconds:.0f}",
    ]
    for lag_grid in (None, NO_LAGS):
        score = experiment.evaluate_readout(features.values, lag_grid).score_test()
        cells.append(f"{score.value:.3g} ± {score.stderr:.2g}")
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", nargs="+", choices=DATA_NAMES, default=list(DATA_NAMES))
    arguments = parser.parse_args()
    backend = qrp_hw.Simulator("fez")
    options = ForecastOptions(shots=DEFAULT_SHOTS)
    print("| data | reservoirs | features | shots | QPU seconds | test NMSE | without lags |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for data_name in arguments.data:
        data = load_data(data_name)
        experiment = build_experiment(data, qrp_hw.build_lattice("fez"), options)
        lattice_program = backend.compile_program(experiment.request)
        print_score_row([data_name, "one lattice"], experiment, lattice_program, backend)
        for spec_name in SPEC_NAMES:
            experiment = build_experiment(data, spec_name, options)
            model = ErrorCostModel(experiment, backend)
            program = model.build_program(model.find_max_shots(lattice_program.qpu_seconds))
            print_score_row([data_name, f"`{spec_name}`"], experiment, program, backend)


if __name__ == "__main__":
    main()
