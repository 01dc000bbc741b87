"""The stages in which `tune` compares candidates, and the screening of one candidate."""

from collections.abc import Callable
from time import monotonic, time
from typing import Any

from qrp_hw.datasets.series import Series
from qrp_hw.learning.automatic_readout import MIN_AUTO_TRAINING_ROWS, AutomaticReadout
from qrp_hw.learning.prepared_dataset import PreparedDataset
from qrp_hw.learning.preprocessing import list_log_alternatives
from qrp_hw.learning.quadratic_readout import QuadraticReadout
from qrp_hw.learning.readout import LAGS, Readout
from qrp_hw.learning.transform_selection import penalise_drift, penalise_logs
from qrp_hw.tuning.candidates import SearchCandidate
from qrp_hw.tuning.objective import Objective
from qrp_hw.tuning.optimizer import AngleOptimizer
from qrp_hw.tuning.search_space import Architecture
from qrp_hw.tuning.stochastic_optimizer import create_optimizer

MAX_DESIGN_COLUMNS = 1400  # the limit on features * (lags + 1)
# The same limit for a quadratic readout, whose regression does not grow with the lags.
_MAX_QUADRATIC_DESIGN_COLUMNS = 2000


def list_quadratic_choices(readout: Readout, training_size: int) -> list[bool]:
    """Return the values of `is_quadratic` to compare for `readout`, with the initial one first.

    A scikit-learn estimator has no gradient, so its angles are optimised for a linear readout.
    """
    if isinstance(readout, AutomaticReadout) and training_size >= MIN_AUTO_TRAINING_ROWS:
        return [True, False]
    return [isinstance(readout, QuadraticReadout)]


def list_stages(
    initial_candidate: SearchCandidate,
    architectures: list[Architecture],
    quadratic_choices: list[bool],
    *,
    vary_bases: bool,
    vary_transform: bool,
) -> list[list[dict[str, Any]]]:
    """Return the screening stages, each as a list of field changes to a `SearchCandidate`.

    The stages vary the lags, the readout, the transform, the architecture and the bases. A stage
    varies only one field, so its candidates can run in parallel. The first change is empty, so that
    `initial_candidate` itself is screened. It has the first of `quadratic_choices`.
    """
    stages: list[list[dict[str, Any]]] = [[{}]]
    if initial_candidate.lags is None:
        stages[0].append({"lags": 0})
    stages.append([{"is_quadratic": choice} for choice in quadratic_choices[1:]])
    if vary_transform:
        problems = list_log_alternatives(initial_candidate.problem)
        stages.append([{"problem": problem} for problem in problems])
    stages.append([{"architecture": architecture} for architecture in architectures[1:]])
    if vary_bases:
        stages.append([{"bases": bases} for bases in ("ZX", "ZYX")])
    return stages


def penalise_transform(problem: PreparedDataset, error: float) -> float:
    """Return the validation `error` of a candidate, adjusted for comparison across transforms.

    `forecast` applies the same penalties when it selects a transform: one for a series that still
    drifts after the transform of `problem`, and one for a logarithm. A task's `error` is unchanged.
    """
    if not isinstance(problem.data, Series):
        return error
    transform = problem.transform
    train_values = problem.unscaled_values[: problem.split.known_row_count]
    errors = penalise_drift({transform: error}, train_values, problem.data.n_targets)
    return penalise_logs(transform, errors[transform])


def screen_candidate(
    build_objective: Callable[[], Objective],
    *,
    shots: float,
    lags: int | None,
    max_lags: int,
    max_steps: int,
    start_deadline: float,
    stop_deadline: float,
) -> AngleOptimizer | None:
    """Optimise one candidate for up to `max_steps` steps. This runs on a worker.

    Args:
        build_objective: Builds the candidate's objective.
        shots: The shots for each reservoir step, or infinity for exact values.
        lags: The readout's lag count, or None to select it by validation.
        max_lags: The limit on a selected lag count.
        max_steps: The limit on evaluations of the objective.
        start_deadline: The `time.time` value after which the candidate is skipped.
        stop_deadline: The `time.time` value after which the optimisation stops.

    Returns:
        The optimiser, or None if the candidate was skipped. Its `objective` is removed, so that it
        is not sent back from the worker.
    """
    if time() > start_deadline:
        return None
    optimizer = create_optimizer(build_objective(), shots, 0)
    optimizer.select_hyperparameters(
        list_lag_candidates(optimizer.objective, MAX_DESIGN_COLUMNS // 2, lags, max_lags)
    )
    monotonic_deadline = stop_deadline - time() + monotonic()
    optimizer.run_with_early_stopping(max_steps, monotonic_deadline, lambda: None)
    optimizer.set_objective(None)
    return optimizer


def list_lag_candidates(
    objective: Objective, max_columns: int, fixed_lags: int | None, max_lags: int
) -> list[int]:
    """Return the lag counts to compare, which is only `fixed_lags` unless that is None.

    Otherwise they are 0, and each of `LAGS` up to `max_lags` for which the design matrix of
    `objective` has at most `max_columns` columns, or 2,000 with a quadratic readout.
    """
    if fixed_lags is not None:
        return [fixed_lags]
    if objective.is_quadratic:
        max_columns = _MAX_QUADRATIC_DESIGN_COLUMNS
    feature_count = len(objective.program.layout.feature_labels)
    return [
        lags
        for lags in LAGS
        if lags == 0 or (lags <= max_lags and feature_count * (lags + 1) <= max_columns)
    ]
