"""Score a spec with the planner's error model, at the shots that a QPU budget allows."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, override

from qrp_hw.backends.simulator import Simulator
from qrp_hw.forecasting.experiment import Experiment
from qrp_hw.forecasting.options import DEFAULT_SHOTS
from qrp_hw.learning.prepared_dataset import PreparedDataset
from qrp_hw.planning.error_model import MAX_SHOTS, ErrorCostModel
from qrp_hw.programs.job_sizes import compute_max_rows
from qrp_hw.programs.program import Program
from qrp_hw.programs.protocols import build_stream_chunks, choose_max_chunk_length
from qrp_hw.programs.shot_counts import divide_shots
from qrp_hw.specs import Spec

# The overlaps to aim at, as fractions of a chunk. They cost 50% and 20% more QPU time than none.
# The second applies if a fixed shot count does not fit the budget with the first.
_OVERLAP_FRACTIONS = (1 / 3, 1 / 6)
_MIN_TARGET_OVERLAP = 16  # a shorter one would leave no useful memory


class ScoredSpec(NamedTuple):
    """A spec with its shots, cost and error.

    Attributes:
        spec: The reservoirs and their readout hints.
        shots: The shots for each step. None means exact values, and 0 that the spec does not fit
            the budget.
        qpu_seconds: The QPU time of one run, or None without a device or shots.
        error: The predicted validation error. It is infinite if `shots` is 0, and NaN if no rows
            were validated.
        overlap: The rows that each chunk replays, or infinity if the series needs a split that the
            reservoirs' memory does not allow.
        lags: The readout's lag count behind `error`, or None if no rows were validated.
    """

    spec: Spec
    shots: int | None
    qpu_seconds: float | None
    error: float
    overlap: float
    lags: int | None = None


class Allowance(NamedTuple):
    """What reservoirs that are yet to be tuned may use within the budget.

    Attributes:
        shots: The shots for each step: infinity for exact values, or 0 if none fit the budget.
        overlap: The overlap in rows at which those shots are priced, and to which tuning holds the
            reservoirs. It is None if the series is not split into chunks.
    """

    shots: float
    overlap: int | None


class _FixedOverlapModel(ErrorCostModel):
    """Prices reservoirs as if their overlap were a fixed fraction of the longest chunk."""

    _overlap_fraction = 0.0

    def set_overlap_fraction(self, fraction: float) -> None:
        """Use `fraction` from now on, and discard the QPU times of the previous fraction."""
        self._overlap_fraction = fraction
        self._qpu_seconds.clear()

    @override
    def _replace_shots(self, program: Program, shots: int) -> Program:
        """Return `program` with `shots` shots, and with chunks of the fixed overlap if needed."""
        shots_per_circuit = divide_shots(shots, program.shot_divisor)
        program = replace(program, shots_per_circuit=shots_per_circuit)
        inputs = program.inputs
        max_rows = compute_max_rows(program)
        if not inputs.is_classical or inputs.steps <= max_rows:
            return program
        overlap = max(_MIN_TARGET_OVERLAP, int(self._overlap_fraction * max_rows))
        chunks = build_stream_chunks(inputs, choose_max_chunk_length(max_rows, overlap), overlap)
        return replace(program, chunks=chunks, overlap=overlap)


@dataclass(frozen=True)
class TuningBudget:
    """The shots and QPU time that one run of a tuned spec may use.

    Attributes:
        experiment: The data and options, including the requested shots.
        backend: The simulator of the target device.
        max_seconds: The limit on one run's QPU time, or None for no limit.
        has_fixed_shots: Whether every spec uses the shots of `experiment`. Otherwise a spec uses
            the shots that fit in `max_seconds`, less any that do not lower its error.
    """

    experiment: Experiment
    backend: Simulator
    max_seconds: float | None
    has_fixed_shots: bool

    def score_spec(
        self,
        spec: Spec,
        problem: PreparedDataset,
        validation_size: int,
        max_shots: int | None = None,
    ) -> ScoredSpec:
        """Select the shots for `spec` within the budget, and predict its error and QPU time.

        Args:
            spec: The reservoirs, with their measurement bases and lags.
            problem: The data, with its transform and split.
            validation_size: The number of final training rows on which the error is predicted. With
                0, only the shots and the QPU time are computed.
            max_shots: A limit on the shots, which applies only if the budget selects them.
        """
        shots: int | None = self.experiment.request.shots or DEFAULT_SHOTS
        error_model = ErrorCostModel(self._build_experiment(spec, problem, shots), self.backend)
        shots = self._select_shots(error_model, validation_size, max_shots)
        if shots == 0:
            return ScoredSpec(spec, 0, None, math.inf, _get_overlap(error_model.program))
        error = math.nan
        lags = None
        if validation_size:
            summary = error_model.get_validation_summary(shots or math.inf, validation_size)
            error = summary.error
            lags = summary.lags
        if shots is None or error_model.program.device is None:
            return ScoredSpec(spec, shots, None, error, 0, lags)
        program = error_model.build_program(shots)
        return ScoredSpec(spec, shots, program.qpu_seconds, error, _get_overlap(program), lags)

    def estimate_scoring_seconds(self, spec: Spec, problem: PreparedDataset) -> float:
        """Return the time of the simulations of `score_spec`, or infinity if they need clusters."""
        error_model = ErrorCostModel(self._build_experiment(spec, problem, None), self.backend)
        return error_model.estimate_validation_seconds()

    def compute_allowance(self, spec: Spec, problem: PreparedDataset) -> Allowance:
        """Return the shots and the overlap for reservoirs with the gates and bases of `spec`.

        The angles of `spec` do not matter, since tuning changes the overlap that they need.
        """
        requested_shots = self.experiment.request.shots
        if self.backend.noise.device is None or requested_shots is None:
            return Allowance(requested_shots or math.inf, None)
        error_model = _FixedOverlapModel(self._build_experiment(spec, problem, None), self.backend)
        for fraction in _OVERLAP_FRACTIONS:
            error_model.set_overlap_fraction(fraction)
            shots = self._select_shots(error_model, validation_size=0, max_shots=None)
            if shots:
                return Allowance(shots, error_model.build_program(shots).overlap)
        return Allowance(0, None)

    def _build_experiment(
        self, spec: Spec, problem: PreparedDataset, shots: int | None
    ) -> Experiment:
        """Return `experiment` with the reservoirs and features of `spec`, `problem` and `shots`."""
        options = replace(self.experiment.options, shots=shots, bases=None, observables=None)
        return replace(self.experiment, options=options, problem=problem, spec=spec)

    def _select_shots(
        self, error_model: ErrorCostModel, validation_size: int, max_shots: int | None
    ) -> int | None:
        """Return the shots for each step, None for exact values, or 0 if over the budget.

        With `max_seconds` and without fixed shots, these are the shots that fit in that time, up to
        `max_shots`. Shots that do not lower the error on the last `validation_size` training rows
        are then removed, unless `validation_size` is 0. `error_model` predicts both time and error.
        """
        requested_shots = self.experiment.request.shots
        if self.max_seconds is None:
            return requested_shots
        if self.has_fixed_shots:
            assert requested_shots is not None  # `tune` rejects a time limit with exact values
            qpu_seconds = error_model.estimate_qpu_seconds(requested_shots) or 0
            return requested_shots if qpu_seconds <= self.max_seconds else 0
        shots = min(error_model.find_max_shots(self.max_seconds), max_shots or MAX_SHOTS)
        if shots and validation_size:
            return error_model.find_sufficient_shots(shots, validation_size)
        return shots


def _get_overlap(program: Program) -> float:
    """Return the overlap of `program`: 0 if it needs no split, or infinity if none is possible."""
    if program.overlap is not None:
        return program.overlap
    return math.inf if program.exceeds_measurement_limit else 0
