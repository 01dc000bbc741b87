"""Assemble the `Model` of a finished forecast."""

from qrp_hw.datasets.series import Series
from qrp_hw.devices.added_noise import NoiseRecord
from qrp_hw.estimation.features import Features
from qrp_hw.forecasting.experiment import Experiment
from qrp_hw.forecasting.model import Model
from qrp_hw.forecasting.replay import MAX_EARLIER_ROWS
from qrp_hw.forecasting.stored_estimator import StoredEstimator
from qrp_hw.forecasting.stored_products import StoredProducts
from qrp_hw.learning.prepared_dataset import PreparedDataset
from qrp_hw.learning.quadratic_model import QuadraticModel
from qrp_hw.learning.ridge import LinearModel
from qrp_hw.reservoirs.spec_writer import serialize_reservoir
from qrp_hw.utils.array_types import FloatArray


def build_model(
    experiment: Experiment,
    features: Features,
    readout: LinearModel | QuadraticModel | StoredEstimator,
    half_widths: FloatArray | None,
) -> Model:
    """Return the `Model` that applies `readout` to the reservoirs of `experiment` on new data.

    Args:
        experiment: The data, reservoirs and options of the training.
        features: The training features, whose program records the device and the qubits.
        readout: The fitted weights or estimator.
        half_widths: The half width of each output's prediction interval, or None for no intervals.
    """
    problem = experiment.problem
    program = features.program
    washout = _compute_washout(problem)
    history = []
    earlier_history = []
    has_full_history = False
    if isinstance(problem.data, Series):
        rows = problem.unscaled_values
        history_start = max(0, len(rows) - 2 * washout - 1)
        history = rows[history_start:].tolist()
        earlier_history = rows[:history_start][-MAX_EARLIER_ROWS:].tolist()
        has_full_history = history_start <= MAX_EARLIER_ROWS
    products = None
    if isinstance(readout, QuadraticModel):
        products = StoredProducts.from_model(readout)
        readout = readout.linear
    return Model(
        preprocessor=problem.preprocessor,
        spec=[serialize_reservoir(reservoir) for reservoir in experiment.spec],
        bases=experiment.bases,
        observables=[list(item.names) for item in experiment.request.observable_sets],
        weights=readout.weights.tolist() if isinstance(readout, LinearModel) else [],
        intercept=readout.intercept.tolist() if isinstance(readout, LinearModel) else [],
        products=products,
        estimator=None if isinstance(readout, LinearModel) else readout,
        half_widths=None if half_widths is None else half_widths.tolist(),
        coverage=experiment.options.coverage,
        washout=washout,
        history=history,
        earlier_history=earlier_history,
        has_full_history=has_full_history,
        shots=experiment.request.shots,
        backend=features.backend,
        measured=features.measured,
        device=program.device,
        added_noise=[NoiseRecord.from_noise(noise) for noise in program.added_noise],
        qubits=[list(step.physical or ()) for step in program.steps] if program.device else None,
        copies=program.layout.copies,
        pause=program.pause,
        mitigation=list(features.mitigation),
    )


def _compute_washout(problem: PreparedDataset) -> int:
    """Return the number of leading rows of new data for which a model makes no prediction.

    These rows only initialise the hidden qubits. The count equals the rows that training skipped at
    the start of a series, but is at most the largest lag count plus the rows that differencing
    consumes. It is 0 if whole series were assigned to training or to the test.
    """
    split = problem.split
    first_training_step = 0 if split.splits_by_series else int(split.training.min() % split.steps)
    return min(first_training_step, split.max_lags + problem.transform.span)
