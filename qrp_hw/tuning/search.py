"""The search of `tune`: screen candidates on a few rows, then optimise the best one."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from time import monotonic, time

from qrp_hw.exceptions import InputError
from qrp_hw.learning.prepared_dataset import PreparedDataset
from qrp_hw.specs import Spec
from qrp_hw.tuning.budget import ScoredSpec, TuningBudget
from qrp_hw.tuning.candidates import CandidateFactory, SearchCandidate
from qrp_hw.tuning.optimizer import AngleOptimizer
from qrp_hw.tuning.screening import (
    MAX_DESIGN_COLUMNS,
    list_lag_candidates,
    list_quadratic_choices,
    list_stages,
    penalise_transform,
    screen_candidate,
)
from qrp_hw.tuning.search_space import Architecture
from qrp_hw.utils.workers import Failure, Workers

VALIDATION_FRACTION = 0.2  # of the training rows; every choice is validated on them
SCREENING_ROW_COUNT = 4000
OPTIMISATION_ROW_COUNT = 12_000
SCREENING_STEP_COUNT = 25
ROUND_STEP_COUNTS = (100, 200, 400, 800)
_MIN_VALIDATION_SIZE = 5
_MIN_UNTUNED_SECONDS = 60  # untuned reservoirs that simulate in this time are always scored
_FINAL_OVERLAP_RATIO = 1.25  # how much the final fit may lengthen an overlap
# The deadline of each phase, as a fraction of the time limit.
_SCREENING_END = 0.4
_ROUNDS_END = 0.7
_FINAL_FIT_END = 0.92


class Search:
    """The state of one `tune` call, which has three phases.

    Screening compares candidates after a few optimiser steps each. Rounds of increasing length
    then optimise the best candidate. A final fit includes the validation rows.

    Args:
        budget: The experiment, the device and the limit on QPU time.
        reservoir_count: The required number of reservoirs, or None to nearly fill the device.
        time_range: The start and the deadline of the search, as `time.monotonic` values.
        save_spec: Called with each spec that is the best so far.
        advance: Called with each further fraction of `time_range` that has elapsed.
        workers: The processes that screen the candidates.

    Attributes:
        best: The best spec so far, or None if none has been scored within the budget.
        untuned: The untuned spec, if it was scored and fits the budget.
        candidate_errors: The validation error of each screened candidate, by its description. The
            key "optimised" has the error after the latest round.
    """

    def __init__(
        self,
        budget: TuningBudget,
        reservoir_count: int | None,
        time_range: tuple[float, float],
        save_spec: Callable[[Spec], None],
        advance: Callable[[float], None],
        workers: Workers,
    ) -> None:
        """Hold out the last 20% of the training rows for validation. Nothing is simulated yet."""
        self.best: ScoredSpec | None = None
        self.untuned: ScoredSpec | None = None
        self.candidate_errors: dict[str, float] = {}
        self._budget = budget
        self._experiment = budget.experiment
        self._factory = CandidateFactory(budget, reservoir_count)
        self._start_time, end_time = time_range
        self._duration_seconds = end_time - self._start_time
        self._save_spec = save_spec
        self._advance = advance
        self._workers = workers
        split = self._experiment.problem.split
        self._validation_size = max(
            _MIN_VALIDATION_SIZE, int(VALIDATION_FRACTION * len(split.training))
        )
        self._holdout_split = split.to_holdout_split(self._validation_size)
        self._reported_fraction = 0.0
        self._earlier_spec_error = math.inf

    def score_earlier_spec(self, spec: Spec) -> None:
        """Score the `spec` that an earlier search saved, so that only better specs are saved."""
        experiment = self._experiment
        if spec.readout.transform and experiment.is_transform_automatic:
            experiment = experiment.replace_transform(spec.readout.transform)
        self._earlier_spec_error = self._score_spec(spec, experiment.problem).error

    def score_untuned_spec(self) -> None:
        """Predict the validation error of the experiment's own reservoirs, which tuning must beat.

        They become `best` and `untuned`, unless they exceed the budget, do not fit the device or
        cannot be simulated in half of the time limit.
        """
        experiment = self._experiment
        hints = experiment.spec.readout.model_copy(update={"bases": experiment.bases})
        spec = Spec(
            experiment.spec, hints, "The untuned reservoirs, since no candidate scored better."
        )
        max_seconds = max(_MIN_UNTUNED_SECONDS, self._duration_seconds / 2)
        try:
            if self._budget.estimate_scoring_seconds(spec, experiment.problem) > max_seconds:
                logging.getLogger("qrp_hw").warning(
                    "The untuned reservoirs are not scored, because simulating them would take "
                    "too much of the time limit. Use plan to predict their score."
                )
                return
            self._accept_spec(self._score_spec(spec, experiment.problem))
        except InputError:  # the reservoirs do not fit the device, or cannot be simulated
            return
        self.untuned = self.best

    def run(
        self, architectures: list[Architecture], *, vary_bases: bool, vary_transform: bool
    ) -> None:
        """Compare candidates briefly, optimise the best one's gate angles, and update `best`.

        If that candidate becomes `best`, its optimisation continues on all training rows. If the
        untuned spec stays better with other lags, the candidate is optimised again with those.

        Args:
            architectures: The architectures to compare, with the most promising first.
            vary_bases: Whether to compare further measurement bases.
            vary_transform: Whether to compare the transform with and without a logarithm.

        Raises:
            InputError: The screening of a candidate failed on a worker.
        """
        screening_result = self._screen_candidates(
            architectures, vary_bases=vary_bases, vary_transform=vary_transform
        )
        if screening_result is None:
            return
        candidate, optimizer = screening_result
        self._optimise_candidate(candidate, optimizer)

        # A few rare events can decide the short screening, and angles adapt to the lags it chose.
        untuned_lags = self.untuned.lags if self.untuned and self._is_untuned_best() else None
        if self._experiment.options.lags is not None or untuned_lags in (None, optimizer.lags):
            return
        if monotonic() < self._get_deadline(_ROUNDS_END):
            candidate = candidate._replace(lags=untuned_lags)
            [outcome] = self._run_stage([candidate], needs_result=True)
            if isinstance(outcome, AngleOptimizer):
                self._optimise_candidate(candidate, outcome)

    def _optimise_candidate(self, candidate: SearchCandidate, optimizer: AngleOptimizer) -> None:
        """Run the rounds of the screened `candidate`, and the final fit if it becomes `best`."""
        self._attach_objective(candidate, optimizer, OPTIMISATION_ROW_COUNT)
        scored_spec = self._run_rounds(candidate, optimizer)
        if self.best is scored_spec:
            self._run_final_fit(candidate, optimizer, scored_spec)

    def _screen_candidates(
        self, architectures: list[Architecture], *, vary_bases: bool, vary_transform: bool
    ) -> tuple[SearchCandidate, AngleOptimizer] | None:
        """Optimise each candidate for a few steps, and return the best one with its optimiser.

        The stages vary in turn the lags, the readout, the transform (with `vary_transform`), the
        entry of `architectures`, the bases (with `vary_bases`) and the decoupling of the best
        candidate so far. The result is None if no candidate fits the device and the budget.

        Raises:
            InputError: The screening of a candidate failed on a worker.
        """
        experiment = self._experiment
        device = self._budget.backend.noise.device
        can_decouple = device is not None and "x" in device.gates
        training_size = len(experiment.problem.split.training)
        quadratic_choices = list_quadratic_choices(experiment.readout, training_size)
        best_candidate = SearchCandidate(
            architectures[0],
            experiment.problem,
            experiment.bases,
            experiment.options.lags,
            # Decoupling usually pays under unknown detunings, so a search that is cut short has it.
            decoupled=can_decouple and device is not None and device.has_assumed_values,
            is_quadratic=quadratic_choices[0],
        )
        best_optimizer = None
        best_error = math.inf
        stages = list_stages(
            best_candidate,
            architectures,
            quadratic_choices,
            vary_bases=vary_bases,
            vary_transform=vary_transform,
        )
        if can_decouple:
            stages.append([{"decoupled": not best_candidate.decoupled}])
        for changes in stages:
            if best_optimizer is not None and monotonic() > self._get_deadline(_SCREENING_END):
                break
            variants = [best_candidate._replace(**change) for change in changes]
            varies_decoupling = any("decoupled" in change for change in changes)
            if varies_decoupling and not best_candidate.architecture.hidden:
                continue
            candidates = [variant for variant in variants if self._factory.is_feasible(variant)]
            outcomes = self._run_stage(candidates, needs_result=best_optimizer is None)
            for candidate, outcome in zip(candidates, outcomes, strict=True):
                if isinstance(outcome, Failure):
                    raise InputError(f"Tuning {candidate.architecture} failed: {outcome.cause}")
                if outcome is None:
                    continue
                description = self._factory.describe_candidate(candidate, outcome.lags)
                self.candidate_errors[description] = outcome.validation.error
                error = penalise_transform(candidate.problem, outcome.validation.error)
                if best_optimizer is None or error < best_error:
                    best_candidate = candidate
                    best_optimizer = outcome
                    best_error = error
                    if self.best is None:  # the planner has not scored any spec yet
                        self._attach_objective(candidate, outcome, SCREENING_ROW_COUNT)
                        self._save_unscored_spec(candidate, outcome)
        return None if best_optimizer is None else (best_candidate, best_optimizer)

    def _run_stage(
        self, candidates: list[SearchCandidate], *, needs_result: bool
    ) -> list[AngleOptimizer | Failure | None]:
        """Optimise each of `candidates` for a few steps on the workers.

        Returns:
            In the order of `candidates`, the optimiser, a `Failure` if the worker failed, or None
            if the screening deadline passed before the candidate started. With `needs_result`, the
            first candidate starts regardless of that deadline.
        """
        calls = [
            self._build_screening_call(candidate, is_required=needs_result and index == 0)
            for index, candidate in enumerate(candidates)
        ]
        outcomes = {}
        for index, outcome in self._workers.run_calls(calls):
            outcomes[index] = outcome
            self._report_progress()
        return [outcomes[index] for index in range(len(candidates))]

    def _build_screening_call(
        self, candidate: SearchCandidate, *, is_required: bool
    ) -> Callable[[], AngleOptimizer | None]:
        """Return `screen_candidate` with its arguments bound, for a worker to call.

        With `is_required`, the call starts even after the screening deadline.
        """
        # Workers on other machines have another monotonic clock, so deadlines are wall-clock times.
        clock_offset = time() - monotonic()
        start_deadline = clock_offset + self._get_deadline(_SCREENING_END)
        return partial(
            screen_candidate,
            self._factory.bind_objective(candidate, self._holdout_split, SCREENING_ROW_COUNT),
            shots=self._factory.get_allowance(candidate).shots,
            lags=candidate.lags,
            max_lags=self._holdout_split.max_lags,
            max_steps=SCREENING_STEP_COUNT,
            start_deadline=math.inf if is_required else start_deadline,
            stop_deadline=clock_offset + self._get_deadline(_ROUNDS_END),
        )

    def _run_rounds(self, candidate: SearchCandidate, optimizer: AngleOptimizer) -> ScoredSpec:
        """Optimise the gate angles of `candidate` in rounds of up to 100, 200, 400 and 800 steps.

        Each round selects the readout's hyperparameters again. Its spec replaces `best`, unless
        `best` is the untuned spec and is at least as good. If its overlap is too long, the next
        round has a stricter penalty. Otherwise the rounds end when `optimizer` stops improving with
        selected lags, and in any case at 70% of the time limit.

        Returns:
            The last round's spec, with its shots and predicted error.
        """
        deadline = self._get_deadline(_ROUNDS_END)
        max_lags = self._holdout_split.max_lags
        fixed_lags = candidate.lags
        for max_steps in ROUND_STEP_COUNTS:
            optimizer.select_hyperparameters(
                list_lag_candidates(optimizer.objective, MAX_DESIGN_COLUMNS, fixed_lags, max_lags)
            )
            try:
                may_improve = optimizer.run_with_early_stopping(
                    max_steps, deadline, self._report_progress
                )
            except KeyboardInterrupt:
                if not self._is_untuned_best():
                    self._save_unscored_spec(candidate, optimizer)
                raise
            self.candidate_errors["optimised"] = optimizer.validation.error
            if fixed_lags != self._experiment.options.lags:
                # The screening fixed the lags, so a further round must compare the others.
                fixed_lags = self._experiment.options.lags
                may_improve = True
            spec = self._factory.build_spec(candidate, optimizer)
            scored_spec = self._score_spec(spec, candidate.problem)
            # A round always replaces the previous round. It has the lower validation error under
            # the objective, which is a smoother measure than the planner's score.
            beats_best = self.best is None or scored_spec.error < self.best.error
            if beats_best or not self._is_untuned_best():
                self._accept_spec(scored_spec)
            if self._factory.tighten_penalty(candidate, scored_spec.overlap):
                self._attach_objective(candidate, optimizer, OPTIMISATION_ROW_COUNT)
                may_improve = True
            if not may_improve or monotonic() > deadline:
                break
        return scored_spec

    def _run_final_fit(
        self, candidate: SearchCandidate, optimizer: AngleOptimizer, validated_spec: ScoredSpec
    ) -> None:
        """Continue the optimisation on all training rows, since no choice remains to validate.

        The result becomes `best`, with the error of `validated_spec` and at most its shots, unless
        it exceeds the budget, needs a much longer overlap, or scores worse on the held-out rows.
        It has been fitted to those rows, but the penalty on its decay rates may raise its error.
        """
        # The objective requires validation rows, although their error is not used here.
        unused_rows = self._holdout_split.test[-_MIN_VALIDATION_SIZE:]
        full_split = replace(candidate.problem.split, test=unused_rows)
        build_objective = self._factory.bind_objective(
            candidate, full_split, OPTIMISATION_ROW_COUNT
        )
        optimizer.set_objective(build_objective())
        optimizer.run_without_validation(
            optimizer.steps_to_best, self._get_deadline(_FINAL_FIT_END), self._report_progress
        )
        spec = self._factory.build_spec(candidate, optimizer)
        final_spec = self._budget.score_spec(
            spec, candidate.problem, self._validation_size, max_shots=validated_spec.shots
        )
        allowed_overlap = self._factory.get_allowance(candidate).overlap or math.inf
        max_overlap = _FINAL_OVERLAP_RATIO * max(allowed_overlap, validated_spec.overlap)
        if final_spec.error <= validated_spec.error and final_spec.overlap <= max_overlap:
            self._accept_spec(final_spec._replace(error=validated_spec.error))

    def _attach_objective(
        self, candidate: SearchCandidate, optimizer: AngleOptimizer, row_count: int
    ) -> None:
        """Set the objective of `optimizer` to that of `candidate` on about `row_count` rows."""
        build_objective = self._factory.bind_objective(candidate, self._holdout_split, row_count)
        optimizer.set_objective(build_objective())

    def _score_spec(self, spec: Spec, problem: PreparedDataset) -> ScoredSpec:
        """Return `spec` with its shots within the budget, QPU time and predicted error.

        The error is that on the held-out training rows of `problem`.
        """
        return self._budget.score_spec(spec, problem, self._validation_size)

    def _is_untuned_best(self) -> bool:
        """Return whether the untuned spec has been scored, and no other has replaced it."""
        return self.best is not None and self.best is self.untuned

    def _accept_spec(self, scored_spec: ScoredSpec) -> None:
        """Set `best` if `scored_spec` fits the budget, and save it if no earlier search beat it."""
        if scored_spec.error < math.inf:
            self.best = scored_spec
            if scored_spec.error < self._earlier_spec_error:
                self._save_spec(scored_spec.spec)

    def _save_unscored_spec(self, candidate: SearchCandidate, optimizer: AngleOptimizer) -> None:
        """Save the current angles of `optimizer` as a spec, without predicting its error.

        An interrupted search then leaves a result. Nothing is saved if an earlier search left a
        spec that fits the budget.
        """
        if self._earlier_spec_error == math.inf:
            self._save_spec(self._factory.build_spec(candidate, optimizer))

    def _get_deadline(self, fraction: float) -> float:
        """Return the `time.monotonic` value at which `fraction` of the time limit has elapsed."""
        return self._start_time + fraction * self._duration_seconds

    def _report_progress(self) -> None:
        """Call `advance` with the fraction of the time limit that elapsed since the last report."""
        fraction = min(1.0, (monotonic() - self._start_time) / self._duration_seconds)
        self._advance(fraction - self._reported_fraction)
        self._reported_fraction = fraction
