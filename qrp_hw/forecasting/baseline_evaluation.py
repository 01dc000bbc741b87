"""Predictions and scores of the classical baselines that a forecast is compared with."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np
from qiskit import QuantumCircuit

from qrp_hw.datasets.series import Series
from qrp_hw.execution.run import run
from qrp_hw.forecasting.baseline_fitting import fit_baseline, predict_series_baselines
from qrp_hw.forecasting.evaluation_setup import EvaluationSetup
from qrp_hw.forecasting.experiment import Experiment
from qrp_hw.learning.prepared_dataset import PreparedDataset
from qrp_hw.learning.readout import EstimatorError
from qrp_hw.programs.program import Program
from qrp_hw.reservoirs.inputs import QuantumInputs
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.simulation.chunks import count_simulated_rows
from qrp_hw.utils.array_types import FloatArray

# The descriptions are printed in reports.
BASELINE_DESCRIPTIONS = {
    "persistence": "last observed value",
    "constant": "mean or commonest class",
    "memoryless": "linear in current input",
    "linear": "linear in recent inputs",
    "nvar": "products of past inputs",
    "esn": "echo state network",
}


def list_baseline_names(problem: PreparedDataset) -> list[str]:
    """Return the names of the baselines that apply to `problem`."""
    is_series = isinstance(problem.data, Series)
    excluded_names = ("constant", "memoryless") if is_series else ("persistence",)
    return [name for name in BASELINE_DESCRIPTIONS if name not in excluded_names]


def predict_baselines(
    experiment: EvaluationSetup,
    program: Program | None,
    seed: int,
    advance: Callable[[float], None],
) -> dict[str, FloatArray]:
    """Return each baseline's predictions of the test rows, in the data's units.

    For a series, each baseline selects its own transform, and ignores the option `train`. A
    baseline is omitted if a scikit-learn readout cannot be fitted to its features.

    Args:
        experiment: The problem and the readout.
        program: The reservoirs' program. Quantum inputs are measured on as many copies as it uses,
            or exactly for None.
        seed: The seed of those measurements.
        advance: Called with each further fraction of the work that is done.
    """
    problem = experiment.problem
    if isinstance(problem.data, Series):
        return predict_series_baselines(problem.data, problem, experiment.readout, advance)
    if isinstance(problem.inputs, QuantumInputs):
        problem = replace(problem, values=_measure_quantum_inputs(problem, program, seed))
    names = list_baseline_names(problem)
    predictions = {}
    for name in names:
        with suppress(EstimatorError):
            predictions[name] = fit_baseline(name, problem, experiment.readout).predict_test()
        advance(1 / len(names))
    return predictions


def score_baselines(
    experiment: Experiment, program: Program, advance: Callable[[float], None]
) -> dict[str, float]:
    """Fit each classical baseline, and return its test score by name, in the data's metric.

    Quantum inputs are measured with seed 0, on as many copies as the reservoirs' `program` uses.
    `advance` is called with each further fraction of the work that is done.
    """
    metric = experiment.problem.metric
    actual = experiment.problem.actual[experiment.problem.split.test]
    return {
        name: metric.error_to_value(metric.compute_losses(predictions, actual).mean())
        for name, predictions in predict_baselines(experiment, program, 0, advance).items()
    }


def _measure_quantum_inputs(
    problem: PreparedDataset, program: Program | None, seed: int
) -> FloatArray:
    """Return noiseless Pauli estimates of the quantum inputs, as inputs for classical baselines.

    The measurements consume as many copies of each state as `program` does, divided among the
    3**n bases. The result has shape (rows, 4**n - 1) for n qubits, and is scaled to [0, 1].
    """
    assert isinstance(problem.inputs, QuantumInputs)
    qubit_count = problem.inputs.n_qubits
    labels = ["".join(paulis) for paulis in product("IXYZ", repeat=qubit_count)][1:]
    shots = program.shots_per_circuit if program else None
    if program and shots:
        copy_count = shots * len(program.steps) * program.layout.n_bases
        if program.protocol != "stream":  # each row's circuit also consumes the rows it replays
            copy_count *= count_simulated_rows(program.chunks)
            copy_count //= program.inputs.count_played_rows()
        shots = max(1, copy_count // 3**qubit_count)
    identity_reservoir = Reservoir(QuantumCircuit(qubit_count), range(qubit_count))
    inputs = replace(problem.inputs, first_output_step=0)
    estimates = run(identity_reservoir, inputs, labels, shots=shots, seed=seed).values
    return (np.nan_to_num(estimates) + 1) / 2  # padding that was not run is NaN
