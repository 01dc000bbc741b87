"""Optimise the gate angles of a set of reservoirs with L-BFGS and early stopping."""

import math
from collections.abc import Callable, Iterable
from time import monotonic
from typing import NamedTuple

from scipy.optimize import minimize

from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.tuning.objective import Objective
from qrp_hw.utils.array_types import FloatArray

# Factors on the shot noise variance in the fit, which regularise it against overfitting.
NOISE_MULTIPLIERS = (1, 8, 64)
# More lags make every evaluation slower, so they must reduce the error to this fraction.
_MORE_LAGS_ERROR_RATIO = 0.97
_MAX_TRIALS_WITHOUT_IMPROVEMENT = 5
_MIN_EARLY_STOPPING_STEPS = 30
_LBFGS_HISTORY_SIZE = 30
_MAX_PENALTY = 500  # prevents an overflow


class Validation(NamedTuple):
    """The validation error of some angles, and the objective's penalty on their decay rates."""

    error: float
    penalty: float

    @property
    def penalised_error(self) -> float:
        """The error with the penalty, which the objective adds to a logarithm, as a factor."""
        return self.error * math.exp(min(self.penalty, _MAX_PENALTY))


class AngleOptimizer:
    """A resumable minimisation of an `Objective`. A step is one evaluation of the objective.

    Attributes:
        shots: The shots for each reservoir step, or infinity for exact values.
        lags: The readout's lag count.
        noise_multiplier: The regularisation of the readout, as in `Objective.__call__`.
        angles: The angles with the lowest penalised validation error so far.
        validation: The error and penalty of `angles`, with `lags` and `noise_multiplier`.
        steps_to_best: The number of steps that led to `angles`.
    """

    def __init__(self, objective: Objective, shots: float, lags: int) -> None:
        """Start at the objective's initial angles, without evaluating it.

        `shots` is the shot count whose noise is modelled, or infinity for exact values. `lags` is
        the initial number of earlier feature rows that the readout uses.
        """
        self.set_objective(objective)
        self.shots = shots
        self.lags = lags
        self.noise_multiplier = 1
        self.angles = objective.initial_angles
        self.validation = Validation(math.inf, 0.0)
        self.steps_to_best = 0

    def set_objective(self, objective: Objective | None) -> None:
        """Replace the function that is minimised. Without one, the optimiser is small to pickle."""
        self._objective = objective

    @property
    def objective(self) -> Objective:
        """The function that is minimised."""
        assert self._objective is not None
        return self._objective

    def _validate_angles(self, angles: FloatArray, lags: int, noise_multiplier: int) -> Validation:
        """Return the validation error and the penalty of `angles` with these hyperparameters."""
        self.objective.evaluate(angles, lags, self.shots, noise_multiplier)
        return Validation(self.objective.validation_error, self.objective.penalty)

    def _keep_if_best(self, angles: FloatArray, validation: Validation, step_count: int) -> None:
        """Store `angles`, which took `step_count` steps, if their `validation` is the best yet."""
        if validation.penalised_error < self.validation.penalised_error:
            self.angles = angles.copy()
            self.validation = validation
            self.steps_to_best = step_count

    def build_reservoirs(self) -> list[Reservoir]:
        """Return the reservoirs with the best angles so far."""
        return self.objective.build_reservoirs(self.angles)

    def select_hyperparameters(self, lag_candidates: Iterable[int]) -> None:
        """Set `lags`, and then `noise_multiplier`, to what validates best at the current angles.

        `lag_candidates` must be ascending. A higher lag count must lower the error by 3%.
        """
        self.validation = Validation(math.inf, 0.0)
        trials_without_improvement = 0
        for lags in lag_candidates:
            validation = self._validate_angles(self.angles, lags, self.noise_multiplier)
            trials_without_improvement += 1
            if validation.error < _MORE_LAGS_ERROR_RATIO * self.validation.error:
                self.validation = validation
                self.lags = lags
                trials_without_improvement = 0
            if trials_without_improvement > _MAX_TRIALS_WITHOUT_IMPROVEMENT:
                break
        for noise_multiplier in sorted({*NOISE_MULTIPLIERS} - {self.noise_multiplier}):
            validation = self._validate_angles(self.angles, self.lags, noise_multiplier)
            if validation.error < self.validation.error:
                self.validation = validation
                self.noise_multiplier = noise_multiplier

    def run_with_early_stopping(
        self, max_steps: int, deadline: float, on_step: Callable[[], None]
    ) -> bool:
        """Run L-BFGS, and update `angles` whenever the validation error improves.

        Args:
            max_steps: The limit on evaluations of the objective.
            deadline: The `time.monotonic` value after which to stop.
            on_step: Called after each evaluation.

        Returns:
            Whether all `max_steps` steps were used, in which case more steps may help.
        """
        step_count = 0
        previous_step_count = self.steps_to_best
        max_steps_without_improvement = max(_MIN_EARLY_STOPPING_STEPS, max_steps // 3)

        def evaluate_step(angles: FloatArray) -> tuple[float, FloatArray]:
            """Return the objective and its gradient, or raise `StopIteration` to end the run."""
            nonlocal step_count
            value_and_gradient = self.objective(
                angles, self.lags, self.shots, self.noise_multiplier
            )
            step_count += 1
            validation = Validation(self.objective.validation_error, self.objective.penalty)
            self._keep_if_best(angles, validation, previous_step_count + step_count)
            on_step()
            best_step = self.steps_to_best - previous_step_count
            has_stalled = step_count > best_step + max_steps_without_improvement
            if step_count >= max_steps or has_stalled or monotonic() > deadline:
                raise StopIteration
            return value_and_gradient

        options = {"maxcor": _LBFGS_HISTORY_SIZE}
        try:
            minimize(evaluate_step, self.angles, jac=True, method="L-BFGS-B", options=options)
        except StopIteration:
            return step_count >= max_steps
        return False

    def run_without_validation(
        self, max_steps: int, deadline: float, on_iteration: Callable[[], None]
    ) -> None:
        """Continue from `angles` without early stopping, and set them to the final iterate.

        This is for an objective that also fits the former validation rows.

        Args:
            max_steps: The limit on evaluations of `objective`.
            deadline: The `time.monotonic` value after which to stop.
            on_iteration: Called after each L-BFGS iteration.
        """

        def check_deadline(_angles: FloatArray) -> None:
            """Call `on_iteration`, and raise `StopIteration` if `deadline` has passed."""
            on_iteration()
            if monotonic() > deadline:
                raise StopIteration

        result = minimize(
            self.objective,
            self.angles,
            args=(self.lags, self.shots, self.noise_multiplier),
            method="L-BFGS-B",
            jac=True,
            callback=check_deadline,
            options={"maxfun": max_steps, "maxcor": _LBFGS_HISTORY_SIZE},
        )
        self.angles = result.x
