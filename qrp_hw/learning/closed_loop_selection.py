"""Selection of a readout's type, lags and penalty by closed-loop prediction of validation rows."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from qrp_hw.learning.automatic_readout import AutomaticReadout
from qrp_hw.learning.closed_loop import ClosedLoopSystem, ReadoutPath, choose_starts
from qrp_hw.learning.linear_readout import LinearReadout, RidgeSetting
from qrp_hw.learning.model_selection import Split
from qrp_hw.learning.principal_components import LaggedComponents
from qrp_hw.learning.quadratic_readout import WIDE_BOUNDS_ERROR_RATIO, QuadraticReadout
from qrp_hw.learning.readout import EstimatorError, FittedReadout, LagGrid, Readout
from qrp_hw.learning.ridge import PENALTIES, fit_ridge_path
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.threads import limit_blas_threads

LAGS = (0, 1, 2, 4, 8, 16)
_START_COUNT = 20
# The compared penalties, as offsets in `PENALTIES` from the one with the lowest one-step error.
# They are 1/10, 1, 10 and 1,000 times that one. A larger penalty is often more stable.
_PENALTY_OFFSETS = np.array([2, 0, -2, -6])

type _Candidates = tuple[list[Readout], ReadoutPath]


@dataclass(frozen=True, eq=False)
class ClosedLoopModel:
    """A system with the readout that closed-loop validation selected for it.

    Attributes:
        system: The series and its features.
        readout: The selected readout, which is not fitted.
        validation_score: The mean number of valid steps on the validation rows, plus 1, minus the
            mean error in those steps. The error is below 1, so it mainly decides ties.
    """

    system: ClosedLoopSystem
    readout: Readout
    validation_score: float

    def fit_training_rows(self) -> FittedReadout:
        """Return `readout` fitted to all training rows."""
        problem = self.system.problem
        split = problem.split
        return self.readout.fit(self.system.features, problem.targets, split.training, split.steps)


@limit_blas_threads()
def select_closed_loop_model(
    system: ClosedLoopSystem,
    readout: Readout,
    lag_counts: Sequence[int],
    one_step_choice: Readout | None = None,
) -> ClosedLoopModel:
    """Return the readout whose trajectories stay valid for longest on the validation rows.

    Each candidate is fitted to the training rows before the validation rows. No test row is read.

    Args:
        system: The series and its features.
        readout: The option `readout`. The automatic one compares linear and quadratic readouts.
        lag_counts: The numbers of earlier feature rows to compare.
        one_step_choice: A further candidate, whose hyperparameters are already selected.

    Raises:
        EstimatorError: A scikit-learn readout fails at every lag count.
    """
    split = system.problem.split
    holdout = split.to_holdout_split(split.validation_size)
    candidates = []
    if one_step_choice is not None:
        with suppress(EstimatorError):
            candidates.append(_fit_candidate(system, holdout, one_step_choice))
    candidates += _iterate_candidates(system, holdout, readout, lag_counts)
    starts = choose_starts(holdout.test, _START_COUNT)
    valid_steps, error_sums = system.count_valid_steps([path for _, path in candidates], starts)
    mean_errors = error_sums.sum(axis=1) / valid_steps.sum(axis=1).clip(1)
    scores = 1 + valid_steps.mean(axis=1) - mean_errors
    readouts = [item for path_readouts, _ in candidates for item in path_readouts]
    best_index = scores.argmax()
    best = readouts[best_index]
    if isinstance(best, QuadraticReadout) and best.has_wide_bounds:
        # Narrow bounds stabilise long trajectories, so wide ones must lengthen the valid time.
        narrow = replace(best, has_wide_bounds=False)
        _, narrow_path = _fit_candidate(system, holdout, narrow)
        narrow_steps, _ = system.count_valid_steps([narrow_path], starts)
        if narrow_steps.sum() >= valid_steps[best_index].sum():
            best = narrow
    return ClosedLoopModel(system, best, float(scores[best_index]))


def _iterate_candidates(
    system: ClosedLoopSystem, holdout: Split, readout: Readout, lag_counts: Sequence[int]
) -> Iterator[_Candidates]:
    """Yield the readouts of each type and lag count, with their fit to `holdout.training`."""
    arguments = (system.features, system.problem.targets, holdout.training, holdout.steps)
    lag_grids = {lags: LagGrid([lags], quadratic=[lags]) for lags in lag_counts}
    if isinstance(readout, LinearReadout | AutomaticReadout):
        for lags, lag_grid in lag_grids.items():
            readouts: list[Readout] = [
                LinearReadout(full=RidgeSetting(lags, penalty), best_lags=lag_grid)
                for penalty in PENALTIES.tolist()
            ]
            fitted = fit_ridge_path(*arguments, lags, PENALTIES.tolist())
            errors = _compute_path_errors(system, holdout, fitted)
            yield _shortlist_penalties(readouts, fitted, errors)
    if isinstance(readout, QuadraticReadout | AutomaticReadout):
        analysis = LaggedComponents(system.features, holdout.training, holdout.steps)
        for lags, lag_grid in lag_grids.items():
            quadratic = QuadraticReadout(
                components=analysis.compute_model(lags), best_lags=lag_grid
            )
            yield _shortlist_quadratic_readouts(system, holdout, quadratic)
    if not isinstance(readout, LinearReadout | QuadraticReadout | AutomaticReadout):
        yield from _list_estimator_candidates(system, holdout, readout, lag_counts)


def _list_estimator_candidates(
    system: ClosedLoopSystem, holdout: Split, readout: Readout, lag_counts: Sequence[int]
) -> list[_Candidates]:
    """Fit a scikit-learn `readout` with each of `lag_counts` that it accepts."""
    candidates = []
    for lags in lag_counts:
        candidate = replace(readout, best_lags=LagGrid([lags]))
        try:
            candidates.append(_fit_candidate(system, holdout, candidate))
        except EstimatorError:
            if lags == lag_counts[-1] and not candidates:
                raise
    return candidates


def _fit_candidate(system: ClosedLoopSystem, holdout: Split, readout: Readout) -> _Candidates:
    """Return `readout` as a single candidate, fitted to `holdout.training`."""
    fitted = readout.fit(system.features, system.problem.targets, holdout.training, holdout.steps)
    return [readout], ReadoutPath(fitted)


def _shortlist_quadratic_readouts(
    system: ClosedLoopSystem, holdout: Split, readout: QuadraticReadout
) -> _Candidates:
    """Return `readout` with a few penalties, and with the bounds that one-step errors select."""
    penalties = PENALTIES.tolist()
    fitted = readout.fit_path(
        system.features, system.problem.targets, holdout.training, holdout.steps, penalties
    )
    errors = _compute_path_errors(system, holdout, fitted)
    wide_errors = _compute_path_errors(system, holdout, fitted.widen_bounds())
    if wide_errors.min() < WIDE_BOUNDS_ERROR_RATIO * errors.min():
        readout = replace(readout, has_wide_bounds=True)
        fitted = fitted.widen_bounds()
        errors = wide_errors
    readouts: list[Readout] = [replace(readout, penalty=penalty) for penalty in penalties]
    return _shortlist_penalties(readouts, fitted, errors)


def _compute_path_errors(
    system: ClosedLoopSystem, holdout: Split, fitted: FittedReadout
) -> FloatArray:
    """Return the one-step MSE on `holdout.test` for each of `PENALTIES`, which `fitted` outputs."""
    targets = system.problem.targets[holdout.test]
    outputs = fitted.predict(system.features, holdout.test, holdout.steps)
    residuals = outputs.reshape(len(targets), len(PENALTIES), -1) - targets[:, None]
    return np.asarray((residuals**2).mean(axis=(0, 2)))


def _shortlist_penalties(
    readouts: list[Readout], fitted: FittedReadout, errors: FloatArray
) -> _Candidates:
    """Return a few of `readouts`, around the one with the lowest of the one-step `errors`.

    `readouts` has an item for each of `PENALTIES`, and `fitted` has their outputs side by side.
    """
    best_index = errors.argmin()
    indices = np.unique((best_index + _PENALTY_OFFSETS).clip(0, len(readouts) - 1)).tolist()
    return [readouts[index] for index in indices], ReadoutPath(fitted, indices)
