"""Optimise gate angles over draws of a device's assumed noise values, with Adam.

In each step, every reservoir gets the noise of a random one of the latest draws. Qubits draw their
values independently, so each such mixture is itself a plausible device, and needs no compilation.
"""

from collections import deque
from collections.abc import Callable, Iterator
from time import monotonic

import numpy as np

from qrp_hw.tuning.objective import Objective, mix_objectives
from qrp_hw.tuning.optimizer import AngleOptimizer, Validation
from qrp_hw.utils.array_types import FloatArray

# These seeds are far from each other, from those of `plan`, and from those that users score with.
_FIRST_TRAINING_SEED = 2**60
VALIDATION_SEEDS = (2**61, 2**61 + 1)
_MIN_DRAW_COUNT = 2
_MAX_DRAW_COUNT = 8
_STEPS_PER_DRAW = 20  # compiling a draw takes as long as 1 to 10 steps
_STEPS_PER_VALIDATION = 20
_LEARNING_RATE = 0.08  # radians
_GRADIENT_DECAY = 0.9
_SQUARED_GRADIENT_DECAY = 0.99
_EPSILON = 1e-9


class DrawPool:
    """The latest training draws of one objective. No seed is used twice, even after `clear`."""

    def __init__(self, seed_offset: int = 0) -> None:
        """Start without draws. The draws have consecutive seeds, shifted by `seed_offset`."""
        self._draws = deque[Objective](maxlen=_MAX_DRAW_COUNT)
        self._next_seed = _FIRST_TRAINING_SEED + seed_offset
        self._generator = np.random.default_rng(self._next_seed)
        self._sample_count = 0

    def clear(self) -> None:
        """Discard the draws, so that the pool can serve another objective."""
        self._draws.clear()

    def sample_objective(self, objective: Objective) -> Objective:
        """Return a random mixture of draws of `objective`. Every 20th call compiles a new draw."""
        self._sample_count += 1
        is_draw_due = self._sample_count % _STEPS_PER_DRAW == 0
        for _ in range(max(is_draw_due, _MIN_DRAW_COUNT - len(self._draws))):
            self._draws.append(objective.redraw(self._next_seed))
            self._next_seed += 1
        return mix_objectives(self._draws, self._generator)


def iterate_adam_steps(
    compute_gradient: Callable[[FloatArray], FloatArray],
    angles: FloatArray,
    max_steps: int,
    deadline: float,
) -> Iterator[tuple[FloatArray, bool]]:
    """Yield the angles after each step of Adam from `angles`, and whether that step is the last.

    The run ends after `max_steps` steps or at the `time.monotonic` value `deadline`, whichever
    comes first. The learning rate falls linearly to 0 in its second half.
    """
    start_time = monotonic()
    mean_gradient = np.zeros_like(angles)
    mean_square = np.zeros_like(angles)
    step_count = 0
    progress = 0.0
    while progress < 1:
        step_count += 1
        gradient = compute_gradient(angles)
        mean_gradient += (1 - _GRADIENT_DECAY) * (gradient - mean_gradient)
        mean_square += (1 - _SQUARED_GRADIENT_DECAY) * (gradient**2 - mean_square)
        direction = mean_gradient / (1 - _GRADIENT_DECAY**step_count)
        scale = np.sqrt(mean_square / (1 - _SQUARED_GRADIENT_DECAY**step_count)) + _EPSILON
        angles = angles - _LEARNING_RATE * min(1, 2 * (1 - progress)) * direction / scale
        elapsed_fraction = (monotonic() - start_time) / max(deadline - start_time, _EPSILON)
        progress = max(step_count / max(max_steps, 1), elapsed_fraction)
        yield angles, progress >= 1


class StochasticOptimizer(AngleOptimizer):
    """An `AngleOptimizer` for an objective with assumed noise values or sampled shot noise.

    It trains on ever new draws of both, and validates on two others. Each evaluation fits the
    readout again, as a run on a device would.
    """

    def __init__(self, objective: Objective, shots: float, lags: int) -> None:
        """Start at the objective's initial angles. The arguments are those of `AngleOptimizer`."""
        self._pool = DrawPool()
        self._validation_draws: list[Objective] = []
        super().__init__(objective, shots, lags)

    def set_objective(self, objective: Objective | None) -> None:
        """Replace the objective, and discard the draws of the previous one."""
        super().set_objective(objective)
        self._pool.clear()
        self._validation_draws.clear()

    def _get_validation_draws(self) -> list[Objective]:
        """Return the objective under the validation draws, which are compiled on first use."""
        if not self._validation_draws:
            self._validation_draws = list(map(self.objective.redraw, VALIDATION_SEEDS))
        return self._validation_draws

    def _validate_angles(self, angles: FloatArray, lags: int, noise_multiplier: int) -> Validation:
        """Return the mean validation error and penalty of `angles` over the validation draws."""
        results = []
        for objective in self._get_validation_draws():
            objective.evaluate(angles, lags, self.shots, noise_multiplier)
            results.append((objective.validation_error, objective.penalty))
        return Validation(*np.mean(results, axis=0).tolist())

    def _compute_training_loss(self, angles: FloatArray) -> float:
        """Return the sum over the validation draws of the objective's value at `angles`."""
        return sum(
            objective.evaluate(angles, self.lags, self.shots, self.noise_multiplier)[0]
            for objective in self._get_validation_draws()
        )

    def run_with_early_stopping(
        self, max_steps: int, deadline: float, on_step: Callable[[], None]
    ) -> bool:
        """Run Adam, and update `angles` at each periodic validation that is the best so far.

        The arguments are those of `AngleOptimizer.run_with_early_stopping`.

        Returns:
            Whether the best angles are from the last third of the run, so more steps may help.
        """
        previous_step_count = self.steps_to_best
        step_count = 0
        for step_count, (angles, is_last) in enumerate(self._iterate_steps(max_steps, deadline), 1):
            if is_last or step_count % _STEPS_PER_VALIDATION == 0:
                validation = self._validate_angles(angles, self.lags, self.noise_multiplier)
                self._keep_if_best(angles, validation, previous_step_count + step_count)
            on_step()
        return self.steps_to_best - previous_step_count > 2 / 3 * step_count

    def run_without_validation(
        self, max_steps: int, deadline: float, on_iteration: Callable[[], None]
    ) -> None:
        """Run Adam from `angles`, and set them to the final iterate if it has a lower objective.

        It may not, if the run is too short to recover from its first, large steps.
        """
        final_angles = self.angles
        for angles, _ in self._iterate_steps(max_steps, deadline):
            final_angles = angles
            on_iteration()
        self.angles = min(self.angles, final_angles, key=self._compute_training_loss)

    def _iterate_steps(self, max_steps: int, deadline: float) -> Iterator[tuple[FloatArray, bool]]:
        """Run `iterate_adam_steps` from `angles`, on a new mixture of draws in each step."""

        def compute_gradient(angles: FloatArray) -> FloatArray:
            """Return the gradient at `angles` for the next mixture."""
            objective = self._pool.sample_objective(self.objective)
            _, gradient = objective(angles, self.lags, self.shots, self.noise_multiplier)
            return gradient

        return iterate_adam_steps(compute_gradient, self.angles, max_steps, deadline)


def create_optimizer(objective: Objective, shots: float, lags: int) -> AngleOptimizer:
    """Return the optimiser that suits `objective`, as `AngleOptimizer` documents."""
    is_stochastic = objective.has_assumed_values or objective.is_quadratic
    optimizer_class = StochasticOptimizer if is_stochastic else AngleOptimizer
    return optimizer_class(objective, shots, lags)
