"""The expected error and QPU time of one forecast, as functions of the shot count."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from qrp_hw.backends.simulator import Simulator
from qrp_hw.compiler.compiled_step import Step
from qrp_hw.compiler.layout import Placement
from qrp_hw.devices.noise_spec import NO_NOISE
from qrp_hw.estimation.features import Features
from qrp_hw.exceptions import InputError, TooLargeError
from qrp_hw.forecasting.experiment import Experiment
from qrp_hw.learning.metrics import Score
from qrp_hw.learning.model_selection import MIN_TEST_ROWS, Split
from qrp_hw.mitigation.options import Mitigation
from qrp_hw.planning.draw_evaluation import DrawCounts, DrawSummary, evaluate_draws
from qrp_hw.planning.known_sizes import KnownSizes
from qrp_hw.planning.noise_sampling import NoiseDraws
from qrp_hw.programs.builder import build_control_program, choose_chunks, compile_request
from qrp_hw.programs.mode_checks import refuse_feedback
from qrp_hw.programs.program import Program
from qrp_hw.programs.shot_counts import divide_shots
from qrp_hw.simulation.engine import MAX_SMALL_QUBITS, Engine, Method, ValueJob
from qrp_hw.simulation.measurements import Measurements
from qrp_hw.simulation.truncation import has_converging_clusters

MAX_SHOTS = 10**8
_MAX_SIMULATION_NANOSECONDS = 3.6e12
_MIN_REDUCED_SHOTS = 256
_TARGET_SAMPLED_ROWS = 3000  # the error of a short series varies more, so it gets more draws
_MIN_ASSUMED_DRAWS = 4


@dataclass(frozen=True)
class Design:
    """The settings of a planned forecast other than its shots. None selects the default.

    Attributes:
        bases: The measurement bases, as in `forecast`.
        count: The number of reservoirs, as in `forecast`.
        train: The maximum number of training values, as in `forecast`.
        placement: The qubit layout options, as for a backend.
    """

    bases: str | None = None
    count: int | None = None
    train: int | None = None
    placement: Placement | None = None

    def to_forecast_options(self) -> dict[str, Any]:
        """Return `bases`, `count` and `train` as keyword arguments for `forecast`."""
        return {"bases": self.bases, "count": self.count, "train": self.train}


class ErrorCostModel:
    """A predictor of one forecast's error and QPU time at any shot count.

    It trains the forecast's readout on exact features plus rescaled samples of their shot noise.
    The device's assumed values are drawn anew for each sample. An error is the metric's mean loss,
    which is better if lower.

    Args:
        experiment: The forecast.
        backend: The simulator, with the device's noise and the placement.
        measured: A run of the same reservoirs on the device, which corrects the simulation.
        known_sizes: What a store remembers about the device's limits, or None for nothing.

    Raises:
        InputError: If a reservoir has feedback, the extrapolation is nonlinear, or `measured` has
            different labels.
        TooLargeError: If the simulation would take over an hour.
    """

    def __init__(
        self,
        experiment: Experiment,
        backend: Simulator,
        measured: Features | None = None,
        known_sizes: KnownSizes | None = None,
    ) -> None:
        """Validate `experiment` and compile it for `backend`. Shots are simulated on first use."""
        refuse_feedback(experiment.request.reservoirs)
        self.experiment = experiment
        self.backend = backend
        self._known_sizes = known_sizes or KnownSizes(None, None)
        self._measured = measured
        self._control_programs: dict[str, Program] = {}
        self._noise_draws: dict[str | None, NoiseDraws] = {}
        self._test_summaries: dict[tuple[float, str | None], DrawSummary] = {}
        self._qpu_seconds: dict[tuple[int, str | None], float | None] = {}
        self._validation_summaries: dict[tuple[float, int], DrawSummary] = {}
        if experiment.request.mitigation.polynomial_order is None:
            raise InputError(
                "A plan supports only zero-noise extrapolations that are linear in the measured "
                'values. Use "zne", "zne:linear" or "zne:poly2".'
            )
        unmitigated_request = replace(experiment.request, mitigation=Mitigation())
        _check_simulation_time(compile_request(unmitigated_request, NO_NOISE), tests_clusters=False)
        self.program = self._known_sizes.compile_program(experiment.request, backend)
        _check_simulation_time(self.program, tests_clusters=True)
        self._shot_divisor = self.program.shot_divisor
        row_count = experiment.problem.inputs.rows
        self._full_draw_count = 2 * min(6, math.ceil(_TARGET_SAMPLED_ROWS / row_count))
        if measured is not None and measured.paulis.labels != list(self.program.layout.labels):
            raise InputError("The measured run has other reservoirs or observables than this plan.")

    def get_program(self, control: str | None = None) -> Program:
        """Return the program of the reservoirs, or the cached one of the control `control`."""
        if control is None:
            return self.program
        if control not in self._control_programs:
            arguments = (self.experiment.request, self.program, control, self.backend.noise)
            self._control_programs[control] = build_control_program(*arguments)
        return self._control_programs[control]

    def get_noise_draws(self, control: str | None = None) -> NoiseDraws:
        """Return the cached simulated runs of the reservoirs, or of the control `control`.

        The runs with the same index have the same assumed values.
        """
        if control not in self._noise_draws:
            program = self.get_program(control)
            self._noise_draws[control] = NoiseDraws(program, self.backend, self._measured)
        return self._noise_draws[control]

    @property
    def truncation_error(self) -> float:
        """The largest rms error of the clusters of the runs simulated so far, or 0 without any."""
        return max((draws.truncation_error for draws in self._noise_draws.values()), default=0.0)

    @property
    def has_assumed_values(self) -> bool:
        """Whether the device has assumed values, so that even exact features vary between runs."""
        device = self.program.device
        return device is not None and device.has_assumed_values

    @property
    def draw_count(self) -> int:
        """The number of simulated runs behind a test error: 2 to 12, and more for fewer rows."""
        min_count = _MIN_ASSUMED_DRAWS if self.has_assumed_values else 0
        return max(min_count, self._full_draw_count)

    @property
    def default_validation_size(self) -> int:
        """The number of final training rows on which plans compare alternatives: about a tenth."""
        return max(MIN_TEST_ROWS, len(self.experiment.problem.split.training) // 10)

    def estimate_qpu_seconds(self, shots: int, control: str | None = None) -> float | None:
        """Return the QPU time of the reservoirs or of `control`, or None if there is no device."""
        if self.program.device is None:
            return None
        key = (shots, control)
        if key not in self._qpu_seconds:
            program = self._replace_shots(self.get_program(control), shots)
            self._qpu_seconds[key] = program.qpu_seconds
        return self._qpu_seconds[key]

    def build_program(self, shots: int) -> Program:
        """Return `program` with `shots` shots, and with the chunks that their precision needs."""
        return self._replace_shots(self.program, shots)

    def _replace_shots(self, program: Program, shots: int) -> Program:
        """Return `program` with `shots` shots, and with the chunks and job sizes of such a run."""
        request = replace(self.experiment.request, shots=shots, control=program.control)
        program = choose_chunks(request, program)
        program = replace(program, shots_per_circuit=divide_shots(shots, self._shot_divisor))
        return self._known_sizes.resize_program(request, program)

    def estimate_validation_seconds(self) -> float:
        """Return the time of the exact values behind a validation error, or inf for clusters."""
        job = _plan_largest_step(self.program, "automatic")
        if job.truncation_error:
            return math.inf
        qubit_counts = [step.reservoir.n_qubits for step in self.program.steps]
        step_count = qubit_counts.count(max(qubit_counts))
        return self.draw_count // 2 * step_count * job.cost.nanoseconds / 1e9

    def find_max_shots(self, budget_seconds: float) -> int:
        """Return the largest shot count whose QPU time fits `budget_seconds`, or 0 if none does.

        The result is a multiple of the number of circuits among which the shots are divided.
        """
        divisor = self._shot_divisor
        step_seconds = replace(self.program, shots_per_circuit=1).step_seconds
        min_seconds_per_shot = step_seconds * self.program.inputs.count_played_rows()
        max_shots_per_circuit = budget_seconds / min_seconds_per_shot + 1
        upper_bound = int(min(MAX_SHOTS, max_shots_per_circuit * divisor + 1))
        shot_counts = range(divisor, upper_bound, divisor)
        shots_per_circuit = bisect_right(
            shot_counts, budget_seconds, key=lambda shots: self.estimate_qpu_seconds(shots) or 0
        )
        return divisor * shots_per_circuit

    def find_sufficient_shots(self, shots: int, validation_size: int) -> int:
        """Divide `shots` by 4 repeatedly while the validation error stays within its uncertainty.

        The error on `validation_size` rows may increase by the fraction
        `0.5 / sqrt(validation_size)`. The count is never reduced to below 256.
        """
        tolerance = 1 + 0.5 / validation_size**0.5
        max_error = tolerance * self.estimate_validation_error(shots, validation_size)
        while True:
            reduced_shots = shots // 4 // self._shot_divisor * self._shot_divisor
            if reduced_shots < _MIN_REDUCED_SHOTS:
                return shots
            if self.estimate_validation_error(reduced_shots, validation_size) > max_error:
                return shots
            shots = reduced_shots

    def find_equal_cost_shots(self, other: ErrorCostModel, shots: int) -> int:
        """Return this forecast's shot count that costs as much as `shots` shots of `other`.

        The cost is QPU time or, without a device, the number of circuit executions.
        """
        budget_seconds = other.estimate_qpu_seconds(shots)
        if budget_seconds is not None:
            return max(1, self.find_max_shots(budget_seconds))
        return shots * len(other.program.mitigation.scales) // len(self.program.mitigation.scales)

    def estimate_test_error(self, shots: float, control: str | None = None) -> tuple[float, float]:
        """Return the mean and standard deviation of the test error of runs with `shots` shots.

        The runs differ in their shot noise and in the device's assumed values. `shots` may be
        infinite. `control` names a control to score instead of the reservoirs.
        """
        summary = self._get_test_summary(shots, control)
        return summary.error, summary.spread

    def prepare_test_jobs(self, shot_counts: Iterable[float]) -> list[Callable[[], object]]:
        """Simulate the runs, and return a job for each distinct item of `shot_counts`.

        A job caches the result of `estimate_test_error`. The jobs may run in parallel.
        """
        self.get_noise_draws().simulate_draws(self.draw_count)
        return [partial(self._get_test_summary, shots) for shots in dict.fromkeys(shot_counts)]

    def estimate_test_score(self, shots: float) -> Score:
        """Return the test score of one simulated run with `shots` shots, in the metric's units.

        Its standard error is due to the finite number of test rows.
        """
        return self._get_test_summary(shots).first_score

    def describe_selected_readout(self, shots: float) -> str:
        """Return the kind and the lags of the first simulated run's readout at `shots` shots."""
        return self._get_test_summary(shots).readout

    def estimate_validation_error(self, shots: float, validation_size: int) -> float:
        """Return the mean error at `shots` shots on the last `validation_size` training rows.

        The readout is trained on the earlier rows. The scored rows do not depend on the number of
        training values, so designs that differ in it are comparable.

        Raises:
            InputError: If too few earlier rows remain.
        """
        return self.get_validation_summary(shots, validation_size).error

    def get_validation_summary(self, shots: float, validation_size: int) -> DrawSummary:
        """Return the cached result of the runs behind `estimate_validation_error`."""
        key = (shots, validation_size)
        if key not in self._validation_summaries:
            split = self.experiment.problem.split.to_holdout_split(validation_size)
            summary = self._evaluate_draws(shots, None, split, self.draw_count // 2)
            self._validation_summaries[key] = summary
        return self._validation_summaries[key]

    def _get_test_summary(self, shots: float, control: str | None = None) -> DrawSummary:
        """Return the cached test result of the reservoirs or of `control` with `shots` shots."""
        key = (shots, control)
        if key not in self._test_summaries:
            draw_count = self.draw_count if shots < math.inf or self.has_assumed_values else 1
            split = self.experiment.problem.split
            self._test_summaries[key] = self._evaluate_draws(shots, control, split, draw_count)
        return self._test_summaries[key]

    def _evaluate_draws(
        self, shots: float, control: str | None, split: Split, draw_count: int
    ) -> DrawSummary:
        """Return the result on `split.test` of `draw_count` simulated runs with `shots` shots.

        The runs that a long series gets only for the assumed values select no lags. A `control` has
        the lags of the reservoirs, as in `forecast`.
        """
        noise_draws = self.get_noise_draws(control)
        noise_draws.simulate_draws(draw_count)  # before the threads start
        lag_grid = self._get_test_summary(shots).best_lags if control else self.experiment.lag_grid
        sample_features = partial(noise_draws.sample_features, shots)
        counts = DrawCounts(draw_count, self._full_draw_count)
        return evaluate_draws(self.experiment, sample_features, counts, split, lag_grid)


def _check_simulation_time(program: Program, *, tests_clusters: bool) -> None:
    """Raise `TooLargeError` if simulating the largest step of `program` takes over an hour.

    A step that needs clusters is timed with the smallest ones. With `tests_clusters`, they count
    only if they converge, which takes seconds to find out.
    """
    step, measurements = _find_largest_step(program)
    job = _plan_largest_step(program, "automatic")
    is_wide = step.reservoir.n_qubits > MAX_SMALL_QUBITS
    needs_test = tests_clusters and is_wide and job.truncation_error > 0
    if needs_test and not has_converging_clusters(step, measurements, program.inputs):
        job = _plan_largest_step(program, "exact")
    if job.cost.nanoseconds > _MAX_SIMULATION_NANOSECONDS:
        message = "These reservoirs would take over an hour to simulate."
        if step.reset_memory:
            message += " A plan for `device.scaled(reset_memory=0, zz=0)` may be much faster."
        raise TooLargeError(message)


def _find_largest_step(program: Program) -> tuple[Step, Measurements]:
    """Return the first step of `program` with the most qubits, and its measurements."""
    qubit_counts = [step.reservoir.n_qubits for step in program.steps]
    step_index = qubit_counts.index(max(qubit_counts))
    return program.steps[step_index], program.layout.get_measurements(step_index)


def _plan_largest_step(program: Program, method: Method) -> ValueJob:
    """Return the job for the values of the largest step. Any clusters are the smallest ones."""
    step, measurements = _find_largest_step(program)
    return Engine(step, program.inputs, method, math.inf).plan_values(measurements, program.chunks)
