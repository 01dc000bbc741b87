"""Train a forecast's readout on several simulated runs, and summarise their test losses."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qrp_hw.forecasting.experiment import Experiment
from qrp_hw.learning.metrics import Score
from qrp_hw.learning.model_selection import Split
from qrp_hw.learning.quadratic_readout import QuadraticReadout
from qrp_hw.learning.readout import LagGrid
from qrp_hw.learning.readout_evaluation import ReadoutEvaluation, evaluate_readout
from qrp_hw.learning.uncertainty import estimate_row_noise_variance
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.threads import limit_blas_threads, map_parallel


class DrawCounts(NamedTuple):
    """How many simulated runs are scored, and how many of them select their own lags."""

    total: int
    selecting_lags: int


class DrawSummary(NamedTuple):
    """The result of several simulated runs at one shot count.

    Attributes:
        error: The mean loss of all runs and scored rows.
        spread: The standard deviation of a run's mean loss.
        first_score: The first run's score in the metric's units, with its rows' standard error.
        best_lags: The lag counts that the first run selected.
        readout: The kind and the lags of the first run's readout, such as "linear, 4 lags".
        lags: The lag count of that readout.
    """

    error: float
    spread: float
    first_score: Score
    best_lags: LagGrid
    readout: str
    lags: int


@limit_blas_threads()
def evaluate_draws(
    experiment: Experiment,
    sample_features: Callable[[int], FloatArray],
    counts: DrawCounts,
    split: Split,
    lag_grid: LagGrid,
) -> DrawSummary:
    """Train a readout on each simulated run, and score it on `split.test`.

    Each readout is of the kind that the first run selects. A quadratic readout also keeps the first
    run's lags and penalties.

    Args:
        experiment: The forecast.
        sample_features: Returns the features of the run with an index. It must be thread-safe.
        counts: The numbers of runs. Those that select no lags keep the first run's.
        split: The training rows and the scored rows.
        lag_grid: The lag counts to compare.
    """
    first = experiment.evaluate_readout(sample_features(0), lag_grid, split)

    def evaluate_draw(draw_index: int) -> ReadoutEvaluation:
        """Return the features of draw `draw_index` with their readout."""
        if draw_index == 0:
            return first
        features = sample_features(draw_index)
        if isinstance(first.readout, QuadraticReadout):
            matrix = split.pool_rows(features.reshape(-1, features.shape[-1]))
            readout = first.readout.replace_components(matrix, split)
            return ReadoutEvaluation(first.problem, matrix, readout)
        selects_lags = draw_index < counts.selecting_lags
        draw_lag_grid = lag_grid if selects_lags else first.readout.best_lags
        return evaluate_readout(first.problem, features, first.readout, draw_lag_grid)

    def compute_losses(draw_index: int) -> FloatArray:
        """Train the readout on draw `draw_index`, and return its losses on `split.test`."""
        return first.problem.compute_losses(evaluate_draw(draw_index).test_outputs, split.test)

    losses = np.array(map_parallel(compute_losses, range(counts.total)))
    spread = estimate_spread(losses, split.horizon)
    lags = first.readout.lags
    readout_text = f"{first.readout.description}, {lags} {'lag' if lags == 1 else 'lags'}"
    best_lags = first.readout.best_lags
    return DrawSummary(
        float(losses.mean()), spread, first.score_test(), best_lags, readout_text, lags
    )


def estimate_spread(losses: FloatArray, horizon: int) -> float:
    """Return the standard deviation between runs of the mean of `losses`, shape (runs, rows).

    The sample value of a few runs can be many times too small by chance. The part that is due to
    the rows' shot noise is known far more precisely from the rows, and is a lower bound.
    """
    if len(losses) == 1:
        return 0.0
    sample_variance = float(losses.mean(axis=1).var(ddof=1))
    return math.sqrt(max(sample_variance, estimate_row_noise_variance(losses, horizon)))
