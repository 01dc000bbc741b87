"""Find the cheapest rows and shots with which a forecast significantly beats a control."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from qrp_hw.datasets.series import Series
from qrp_hw.forecasting.experiment import Experiment, prepare_problem
from qrp_hw.learning.model_selection import MAX_WASHOUT
from qrp_hw.planning.detection import Detection, DetectionOptions, ExistingRowsRun
from qrp_hw.planning.error_model import ErrorCostModel
from qrp_hw.planning.gain_model import GainEstimate, GainModel
from qrp_hw.planning.known_sizes import KnownSizes
from qrp_hw.planning.total_cost import estimate_run_seconds

_SHOT_COUNTS = (64, 256, 1024, 4096, 16_384, 65_536)
_MIN_TRAINING_ROWS = 250
_MIN_TEST_ROWS = 100
_MIN_TRAINING_HORIZONS = 10
# The paired test ignores the noise of the fitted readouts, which matters on longer test periods.
_MAX_TEST_RATIO = 0.5  # of the training rows
_POWER_TOLERANCE = 0.05  # the loss of power that is accepted for fewer shots, with too few rows
_SIMULATION_FRACTION = 0.6  # of the search's progress


class _Candidate(NamedTuple):
    """The rows and shots of a run. `test_rows` is None if no number of them has the power."""

    shots: int
    training_rows: int
    test_rows: int | None
    estimate: GainEstimate

    @property
    def cost(self) -> float:
        """The shots times the rows, to which the QPU time is nearly proportional."""
        return self.shots * (self.training_rows + (self.test_rows or math.inf))


class DetectionSearch:
    """The search for a run that beats `control` by `sigma`. It reads no test row.

    Args:
        model: The forecast's error model.
        control: The name of the control.
        sigma: The significance to reach.
        progress: Called with each further fraction of the search that is done. The fractions add
            up to at most 1.
    """

    def __init__(
        self,
        model: ErrorCostModel,
        control: str,
        sigma: float,
        progress: Callable[[float], None],
    ) -> None:
        """Simulate the reservoirs and the control."""
        self._model = model
        self._control = control
        self._sigma = sigma
        self._progress = progress
        self._problem = model.experiment.problem
        self._is_series = isinstance(self._problem.data, Series)
        self._gain_model = GainModel(
            model, control, lambda fraction: progress(_SIMULATION_FRACTION * fraction)
        )

    def find_run(
        self, known_sizes: KnownSizes, longer_test_fraction: float
    ) -> tuple[Detection, GainEstimate]:
        """Return the cheapest run or the reason why there is none, and the gain behind it.

        Args:
            known_sizes: The job sizes with which the run is priced.
            longer_test_fraction: The test fraction of a run that needs more rows than the data has.
        """
        candidates = []
        for shots in _SHOT_COUNTS:
            candidate = self._evaluate_candidate(shots, len(self._problem.split.training))
            self._progress((1 - _SIMULATION_FRACTION) / len(_SHOT_COUNTS))
            if self._has_enough_rows(candidate):
                candidate = self._reduce_cost(candidate)
                return self._describe_feasible_run(candidate, known_sizes), candidate.estimate
            candidates.append(candidate)
        resolved_candidates = [item for item in candidates if item.test_rows]
        if not resolved_candidates:
            candidate = max(candidates, key=lambda item: item.estimate.gain / item.estimate.stderr)
            return self._build_detection(candidate), candidate.estimate
        candidate = min(
            resolved_candidates,
            key=lambda item: item.shots * self._compute_row_ratio(item, longer_test_fraction),
        )
        detection = self._describe_longer_run(candidate, longer_test_fraction)
        existing_rows = self._describe_existing_rows(candidates)
        return replace(detection, existing_rows=existing_rows), candidate.estimate

    def _evaluate_candidate(self, shots: int, training_rows: int) -> _Candidate:
        """Return the candidate with the fewest test rows. A task keeps at least all of its own."""
        divisor = self._model.program.shot_divisor
        shots = math.ceil(shots / divisor) * divisor
        estimate = self._gain_model.estimate_gain(shots, training_rows)
        min_rows = len(self._problem.split.test)
        if self._is_series:
            min_rows = min(min_rows, _MIN_TEST_ROWS)
        test_rows = estimate.find_test_rows(self._sigma, min_rows)
        return _Candidate(shots, training_rows, test_rows, estimate)

    def _has_enough_rows(self, candidate: _Candidate) -> bool:
        """Return whether the test rows of `candidate` are among those of the planned forecast."""
        split = self._problem.split
        max_rows: float = len(split.test)
        if candidate.training_rows < len(split.training):
            max_rows = min(max_rows, _MAX_TEST_RATIO * candidate.training_rows)
        return candidate.test_rows is not None and candidate.test_rows <= max_rows

    def _reduce_cost(self, first_candidate: _Candidate) -> _Candidate:
        """Return the cheapest candidate with enough rows, from the first with all training rows."""
        best = first_candidate
        for shots, training_rows in self._iterate_alternatives(first_candidate.shots):
            if shots * training_rows < best.cost:
                candidate = self._evaluate_candidate(shots, training_rows)
                if self._has_enough_rows(candidate) and candidate.cost < best.cost:
                    best = candidate
        return best

    def _iterate_alternatives(self, shots: int) -> Iterator[tuple[int, int]]:
        """Yield pairs of shots near `shots` and of training rows, by increasing product.

        They exclude `shots` with all training rows.
        """
        split = self._problem.split
        row_counts = [len(split.training)]
        row_count = len(self._gain_model.holdout.training)
        min_rows = max(_MIN_TRAINING_ROWS, _MIN_TRAINING_HORIZONS * split.horizon)
        while self._is_series and row_count >= min_rows:
            row_counts.append(row_count)
            row_count //= 2
        shot_counts = [max(shots // 2, _SHOT_COUNTS[0]), shots, 4 * shots]
        pairs = {(count, rows) for count in shot_counts for rows in row_counts}
        pairs.remove((shots, row_counts[0]))
        yield from sorted(pairs, key=lambda pair: (math.prod(pair), pair))

    def _build_detection(self, candidate: _Candidate) -> Detection:
        """Return the gain and the shots of `candidate`, with the outcome "no_difference"."""
        return Detection(
            outcome="no_difference",
            control=self._control,
            sigma=self._sigma,
            gain=candidate.estimate.gain,
            gain_stderr=candidate.estimate.stderr,
            shots=candidate.shots,
        )

    def _describe_feasible_run(self, candidate: _Candidate, known_sizes: KnownSizes) -> Detection:
        """Return the rows, the QPU time and the options of the forecast that runs `candidate`."""
        experiment = self._model.experiment.replace_shots(candidate.shots)
        if self._is_series:
            experiment = self._shorten_series(experiment, candidate)
        test_rows = len(experiment.problem.split.test)
        return replace(
            self._build_detection(candidate),
            outcome="feasible",
            rows=experiment.problem.inputs.count_played_rows(),
            test_rows=test_rows,
            power=candidate.estimate.compute_power(test_rows, self._sigma),
            qpu_seconds=self._estimate_qpu_seconds(experiment, known_sizes),
            options=self._build_options(experiment, candidate.shots),
        )

    def _build_options(self, experiment: Experiment, shots: int) -> DetectionOptions:
        """Return the options with which `forecast` runs the test on the rows of `experiment`."""
        options = DetectionOptions(shots=shots, controls=[self._control])
        options["test_fraction"] = experiment.options.test_fraction
        if self._is_series:
            options["train"] = experiment.options.train
            options["transform"] = str(self._problem.transform)
        if experiment.options.closed_loop:  # the power is that of readouts selected for one step
            options["closed_loop"] = False
        return options

    def _shorten_series(self, experiment: Experiment, candidate: _Candidate) -> Experiment:
        """Return `experiment` on the last values of its series, with the rows of `candidate`."""
        assert candidate.test_rows is not None
        problem = self._problem
        split = problem.split
        series = problem.full_series or problem.data
        assert isinstance(series, Series)
        # Filled values are no rows, so the counts of values follow from the rows' indices.
        test_values = split.steps - split.horizon - int(split.test[-candidate.test_rows])
        washout = max(MAX_WASHOUT, int(split.training[0]))
        first_value = max(0, int(split.training[-candidate.training_rows]) - washout)
        options = replace(
            experiment.options,
            train=split.steps - split.test_value_count - first_value,
            test_fraction=round(test_values / len(series.values), len(str(len(series.values))) + 1),
        )
        problem = prepare_problem(series, options, problem.transform)
        return replace(experiment, options=options, problem=problem)

    def _compute_row_ratio(self, candidate: _Candidate, test_fraction: float) -> float:
        """Return the rows that `candidate` needs at `test_fraction`, divided by those of the data.

        That run has at least the existing number of training rows, on which the gain depends.
        """
        assert candidate.test_rows is not None
        current_fraction = self._model.experiment.options.test_fraction
        assert current_fraction is not None
        test_ratio = candidate.test_rows / len(self._problem.split.test)
        return max(
            test_ratio * current_fraction / test_fraction,
            (1 - current_fraction) / (1 - test_fraction),
        )

    def _describe_longer_run(self, candidate: _Candidate, test_fraction: float) -> Detection:
        """Return the rows that `candidate` needs at `test_fraction`, and their QPU time."""
        assert candidate.test_rows is not None
        ratio = self._compute_row_ratio(candidate, test_fraction)
        # More rows cost as much as more shots do. Neither multiplies the overhead of a job.
        seconds = self._estimate_full_length_seconds(math.ceil(ratio * candidate.shots))
        return replace(
            self._build_detection(candidate),
            outcome="too_few_rows",
            rows=math.ceil(ratio * self._problem.inputs.count_played_rows()),
            test_rows=candidate.test_rows,
            power=candidate.estimate.compute_power(candidate.test_rows, self._sigma),
            qpu_seconds=seconds,
            row_ratio=ratio,
        )

    def _describe_existing_rows(self, candidates: Sequence[_Candidate]) -> ExistingRowsRun:
        """Return the run on all rows with the first of `candidates` near the highest power."""
        test_rows = len(self._problem.split.test)
        powers = [item.estimate.compute_power(test_rows, self._sigma) for item in candidates]
        min_power = max(powers) - _POWER_TOLERANCE
        index = next(index for index, power in enumerate(powers) if power >= min_power)
        shots = candidates[index].shots
        return ExistingRowsRun(
            shots=shots,
            test_rows=test_rows,
            power=powers[index],
            qpu_seconds=self._estimate_full_length_seconds(shots),
            options=self._build_options(self._model.experiment, shots),
        )

    def _estimate_qpu_seconds(
        self, experiment: Experiment, known_sizes: KnownSizes
    ) -> float | None:
        """Return the QPU time of `experiment` and of the control, or None without a device."""
        if self._model.program.device is None:
            return None
        if experiment.problem is self._problem:
            assert experiment.request.shots is not None
            return self._estimate_full_length_seconds(experiment.request.shots)
        seconds_by_run = estimate_run_seconds(
            experiment.request, self._model.backend, [self._control], known_sizes
        )
        return sum(seconds_by_run.values())

    def _estimate_full_length_seconds(self, shots: int) -> float | None:
        """Return the QPU time of both runs on all rows, from the model's compiled programs."""
        reservoir_seconds = self._model.estimate_qpu_seconds(shots)
        control_seconds = self._model.estimate_qpu_seconds(shots, self._control)
        if reservoir_seconds is None or control_seconds is None:
            return None
        return reservoir_seconds + control_seconds
