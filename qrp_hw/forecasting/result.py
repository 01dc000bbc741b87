"""`Forecast`: the predictions, scores and model that `forecast` returns."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from qrp_hw.compiler.ablations import CONTROLS
from qrp_hw.escaping import escape_controls
from qrp_hw.estimation.features import Features
from qrp_hw.exceptions import InputError
from qrp_hw.execution.run_handle import Run
from qrp_hw.forecasting.baseline_evaluation import BASELINE_DESCRIPTIONS
from qrp_hw.forecasting.closed_loop_result import ClosedLoopResult
from qrp_hw.forecasting.evaluation_setup import EvaluationSetup
from qrp_hw.forecasting.model import Model
from qrp_hw.learning.input_range import compute_excess
from qrp_hw.learning.metrics import Score
from qrp_hw.learning.paired_test import SIGNIFICANT_SIGMA, PairedTest
from qrp_hw.learning.prepared_dataset import PreparedDataset
from qrp_hw.learning.readout import Readout
from qrp_hw.learning.uncertainty import estimate_standard_error
from qrp_hw.statistics.dependence import Verdict
from qrp_hw.utils.array_types import AnyArray, BoolArray, FloatArray

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """The result of `forecast`, in the data's own units. Several targets add a last axis.

    A reservoir prediction that depends on an input outside the training range is withheld: it and
    its bounds are NaN, or None for a string class. Its error still counts in the scores.

    In the result of `evaluate_features`, the reservoirs are the supplied features.

    Attributes:
        experiment: The data, reservoirs and options.
        features: The reservoirs' measured or simulated features.
        recipe: The reservoirs' readout, with its selected hyperparameters.
        actual: The test values, without those that were filled. Shape (rows,).
        predictions: Each model's predictions of `actual`, by the model's name.
        interval: The lower and upper bounds of the reservoirs' predictions, shape (2, rows).
            None unless the metric is NMSE.
        forecast: The reservoirs' predictions of a series' next values, shape (horizon,). It is
            empty for a task.
        forecast_interval: The bounds of `forecast`, shape (2, horizon), or None for a task.
        scores: Each model's test score, with its standard error.
        scores_without_lags: The scores of the reservoirs and controls with no lagged features.
        origins: For each model, "measured", "simulated", "unknown origin" or "classical".
        control_tests: The paired test against each control, by its name. A test has the
            reservoirs' `gain` in mean loss, its `stderr`, `sigma`, `p_value` and `is_significant`.
        control_qpu_seconds: For a simulation of a device, the estimated QPU time of each control
            in the argument `controls`. `qpu_seconds` does not include it.
        control_tests_without_lags: `control_tests` for readouts with no lagged features.
        verdict: The test of whether the outcomes depend on the inputs. It is None for exact
            values, and for inputs that vary as slowly as device drift.
        model: The model for new data, whose readout is refitted to the training and test rows.
            It is None for supplied features.
        withheld: For each test value, whether the reservoirs' prediction is withheld.
        beats_baseline: For each classical model, whether the reservoirs' error is significantly
            lower on the same test rows.
        beats_shot_noise: The same for the model "shot_noise", whose features have no signal.
        closed_loop: With the option `closed_loop`, each model's `valid_time` in its `unit`, the
            `valid_steps` from each of the `starts`, and one `generated` trajectory. Otherwise None.
        run: The stored run, if there is one.
        score_change_note: If the forecast was recomputed from a result directory and its scores
            differ from those in `summary.json`, a sentence that lists the differences.
    """

    experiment: EvaluationSetup
    features: Features
    recipe: Readout
    actual: AnyArray
    predictions: dict[str, AnyArray]
    interval: FloatArray | None
    forecast: FloatArray
    forecast_interval: FloatArray | None
    scores: dict[str, Score]
    scores_without_lags: dict[str, Score]
    origins: dict[str, str]
    control_tests: dict[str, PairedTest]
    control_tests_without_lags: dict[str, PairedTest]
    verdict: Verdict | None
    model: Model | None
    withheld: BoolArray
    beats_baseline: dict[str, bool]
    beats_shot_noise: bool
    closed_loop: ClosedLoopResult | None = None
    run: Run | None = None
    score_change_note: str | None = None
    control_qpu_seconds: dict[str, float] = field(default_factory=dict)

    @property
    def problem(self) -> PreparedDataset:
        """The data, its split and its transform."""
        return self.experiment.problem

    @property
    def controls(self) -> list[str]:
        """The names of the controls that were scored."""
        return [name for name in self.scores if name in CONTROLS]

    @property
    def memory_helps(self) -> bool | None:
        """Whether the reservoirs beat "no_memory" by 2 sigma, or None for supplied features."""
        test = self.control_tests.get("no_memory")
        return None if test is None else test.is_significant

    @property
    def memory_helps_without_lags(self) -> bool | None:
        """`memory_helps` for readouts with no lagged features."""
        test = self.control_tests_without_lags.get("no_memory")
        return None if test is None else test.is_significant

    @property
    def predicted(self) -> AnyArray:
        """The reservoirs' predictions of `actual`, with the same shape."""
        return self.predictions["reservoir"]

    @property
    def lags(self) -> int:
        """The number of earlier feature rows that the reservoirs' readout uses."""
        return self.recipe.lags

    @property
    def coverage(self) -> float:
        """The fraction of values that the prediction intervals should contain."""
        return self.experiment.options.coverage

    @property
    def p_value(self) -> float | None:
        """The p-value of `verdict`, or None if there is no verdict."""
        return None if self.verdict is None else self.verdict.p_value

    @property
    def nmse(self) -> dict[str, float]:
        """Each model's test NMSE by its name. It is empty for a task with another metric."""
        scores = self.scores if self.problem.metric.name == "nmse" else {}
        return {name: score.value for name, score in scores.items()}

    @property
    def covered(self) -> float | None:
        """The fraction of the test values inside their prediction interval.

        Withheld rows are excluded. It is None if no row has an interval.
        """
        fractions = self._compute_row_coverage()
        return float(fractions.mean()) if len(fractions) else None

    @property
    def has_low_coverage(self) -> bool:
        """Whether `covered` is more than two standard errors below `coverage`."""
        fractions = self._compute_row_coverage()
        if len(fractions) < 2:
            return False
        binomial_stderr = np.sqrt(self.coverage * (1 - self.coverage) / len(fractions))
        serial_stderr = estimate_standard_error(fractions, self.problem.split.horizon)
        margin = SIGNIFICANT_SIGMA * max(binomial_stderr, serial_stderr)
        return bool(fractions.mean() < self.coverage - margin)

    def _compute_row_coverage(self) -> FloatArray:
        """Return the fraction of the targets inside their interval, for each row that has one."""
        if self.interval is None:
            return np.empty(0)
        is_covered = (self.interval[0] <= self.actual) & (self.actual <= self.interval[1])
        fractions: FloatArray = is_covered.reshape(len(self.withheld), -1).mean(axis=1)
        return fractions[~self.withheld]

    @property
    def out_of_range(self) -> int:
        """The number of input rows that were outside the training range, and were clipped to it."""
        problem = self.problem
        if problem.preprocessor.scaling is None or self.model is None:
            return 0
        excess = compute_excess(problem.preprocessor.scaling, problem.unscaled_values)
        return int(excess.any(axis=1).sum())

    @property
    def qpu_seconds(self) -> float | None:
        """The estimated QPU time in seconds, or None without a device or shots.

        On hardware it covers all of the run's jobs, including the pilot and the controls.
        Otherwise it covers only the reservoirs.
        """
        if self.run is not None and self.run.is_billed:
            return self.run.estimated_seconds
        if self.features.has_program:
            with suppress(InputError):
                return self.features.program.qpu_seconds
        return None

    @property
    def best_baseline(self) -> str:
        """The name of the classical model with the best test score."""
        baseline_names = [name for name in self.scores if name in BASELINE_DESCRIPTIONS]
        return min(baseline_names, key=self.error)

    def error(self, name: str) -> float:
        """Return a model's test score as an error, for which lower is better under every metric.

        Args:
            name: A key of `scores`, such as "reservoir" or "linear".

        Raises:
            KeyError: No model with this name was scored.
        """
        return self.problem.metric.value_to_error(self.scores[name].value)

    def to_frame(self) -> pd.DataFrame:
        """Return a table with each model's origin, test score and standard error in a row."""
        import pandas as pd

        rows = {name: (self.origins[name], *score) for name, score in self.scores.items()}
        return pd.DataFrame(
            rows.values(), list(rows), ["origin", self.problem.metric.title, "stderr"]
        )

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(float_format="{:.3g}".format)

    def __repr__(self) -> str:
        scores = ", ".join(f"{name} {score.value:.3g}" for name, score in self.scores.items())
        origin = f"{self.origins['reservoir']}, {self.features.backend}"
        text = f"{origin}; {self.problem.metric.title}: {scores}"
        if self.closed_loop is not None:
            valid_time = self.closed_loop.format_valid_time("reservoir")
            text += f"; valid time: {valid_time} {self.closed_loop.unit}"
        if self.withheld.any() or np.isnan(self.forecast).any():
            text += "; predictions from inputs outside the training range are withheld"
        return escape_controls(f"Forecast({text})")
