"""The candidates that `tune` compares, and the reservoirs, shots and objective of each."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from qrp_hw.learning.model_selection import Split
from qrp_hw.learning.prepared_dataset import PreparedDataset
from qrp_hw.programs.builder import count_fitting
from qrp_hw.programs.observable_text import format_observables
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.reservoirs.spec_schema import ReadoutHints
from qrp_hw.specs import Spec
from qrp_hw.tuning.budget import Allowance, TuningBudget
from qrp_hw.tuning.decay_penalty import DecayPenalty
from qrp_hw.tuning.objective import Objective
from qrp_hw.tuning.optimizer import AngleOptimizer
from qrp_hw.tuning.sample import build_tuning_sample
from qrp_hw.tuning.search_space import Architecture, draw_reservoirs

_QUBIT_COUNT_WITHOUT_DEVICE = 132
# This fraction of a device's capacity stays unused, so that the spec fits after a coupler fails.
_SPARE_CAPACITY_FRACTION = 0.06
_MIN_TIGHTENING_FACTOR = 0.6


class SearchCandidate(NamedTuple):
    """One combination of the discrete choices that `tune` compares.

    Attributes:
        architecture: The structure of every reservoir.
        problem: The data, with the candidate's transform.
        bases: The measurement bases, such as "ZX".
        lags: The readout's lag count, or None to select it by validation.
        decoupled: Whether the hidden qubits, if there are any, get dynamical decoupling.
        is_quadratic: Whether the angles are optimised for a quadratic or a linear readout.
    """

    architecture: Architecture
    problem: PreparedDataset
    bases: str
    lags: int | None
    decoupled: bool
    is_quadratic: bool

    @property
    def has_pulses(self) -> bool:
        """Whether `decoupled` has an effect."""
        return self.decoupled and self.architecture.hidden > 0


class CandidateFactory:
    """Builds the initial reservoirs, the objective and the spec of each `SearchCandidate`.

    Args:
        budget: The experiment, the device and the limit on QPU time.
        reservoir_count: The required number of reservoirs, or None to nearly fill the device.
    """

    def __init__(self, budget: TuningBudget, reservoir_count: int | None) -> None:
        """Store the arguments, and create empty caches of reservoirs and allowances."""
        self._budget = budget
        self._reservoir_count = reservoir_count
        self._reservoirs_by_architecture: dict[Architecture, list[Reservoir]] = {}
        self._allowances: dict[tuple[Architecture, str], Allowance] = {}
        self._overlap_factor = 1.0
        observables = budget.experiment.options.observables
        self._observables = None if observables is None else format_observables(observables)

    def get_initial_reservoirs(self, architecture: Architecture) -> list[Reservoir]:
        """Return the seeded random reservoirs of `architecture` from which optimisation starts.

        They are drawn on the first call and cached. The list is empty if they do not fit the
        device.
        """
        if architecture not in self._reservoirs_by_architecture:
            count = self._count_reservoirs(architecture)
            self._reservoirs_by_architecture[architecture] = self._draw_reservoirs(
                architecture, count
            )
        return self._reservoirs_by_architecture[architecture]

    def get_allowance(self, candidate: SearchCandidate) -> Allowance:
        """Return the shots and the overlap that the budget allows `candidate`. They are cached."""
        key = (candidate.architecture, candidate.bases)
        if key not in self._allowances:
            reservoirs = self.get_initial_reservoirs(candidate.architecture)
            hints = ReadoutHints(bases=candidate.bases, observables=self._observables)
            spec = Spec(reservoirs, hints)
            self._allowances[key] = self._budget.compute_allowance(spec, candidate.problem)
        return self._allowances[key]

    def is_feasible(self, candidate: SearchCandidate) -> bool:
        """Return whether `candidate` fits both the device and the budget."""
        if not self.get_initial_reservoirs(candidate.architecture):
            return False
        return bool(self.get_allowance(candidate).shots)

    def bind_objective(
        self, candidate: SearchCandidate, split: Split, max_step_count: int
    ) -> Callable[[], Objective]:
        """Return a function that builds the `Objective` of `candidate`, for a worker to call.

        The objective fits the last training rows of `split`, and validates on its last test rows.
        Together they contain about `max_step_count` time steps.
        """
        sample = build_tuning_sample(candidate.problem, split, max_step_count)
        reservoirs = [
            reservoir.with_decoupling(candidate.has_pulses)
            for reservoir in self.get_initial_reservoirs(candidate.architecture)
        ]
        shots, overlap = self.get_allowance(candidate)
        penalty = None
        if overlap is not None:
            penalty = DecayPenalty.for_overlap(self._overlap_factor * overlap, int(shots))
        device = self._budget.backend.noise.device
        placement = self._budget.backend.placement
        return partial(
            Objective,
            reservoirs,
            sample,
            device,
            placement,
            candidate.bases,
            penalty,
            self._observables,
            is_quadratic=candidate.is_quadratic,
        )

    def tighten_penalty(self, candidate: SearchCandidate, actual_overlap: float) -> bool:
        """Make later objectives stricter if `actual_overlap` exceeds the allowance of `candidate`.

        Returns:
            Whether it does.
        """
        overlap = self.get_allowance(candidate).overlap
        if overlap is None or actual_overlap <= overlap:
            return False
        self._overlap_factor *= max(_MIN_TIGHTENING_FACTOR, 0.9 * overlap / actual_overlap)
        return True

    def describe_candidate(self, candidate: SearchCandidate, lags: int) -> str:
        """Return one line with the reservoir count, `lags` and the choices of `candidate`."""
        reservoir_count = len(self.get_initial_reservoirs(candidate.architecture))
        decoupling = ", with dynamical decoupling" if candidate.has_pulses else ""
        readout = ", quadratic readout" if candidate.is_quadratic else ""
        features = f"bases {candidate.bases}"
        if self._observables is not None:
            features = f"observables {' '.join(map(str, self._observables))}"
        return (
            f"{reservoir_count} reservoirs ({candidate.architecture}){decoupling}{readout}, {lags} "
            f"lags, {features}, transform {candidate.problem.transform}"
        )

    def build_spec(self, candidate: SearchCandidate, optimizer: AngleOptimizer) -> Spec:
        """Return the spec of `candidate` with the current angles and lags of `optimizer`."""
        problem = candidate.problem
        transform = str(problem.transform) if problem.preprocessor.horizon else None
        hints = ReadoutHints(
            bases=candidate.bases,
            observables=self._observables,
            lags=optimizer.lags,
            transform=transform,
        )
        device = self._budget.backend.noise.device
        noise_name = device.name if device else "no noise"
        summary = self.describe_candidate(candidate, optimizer.lags)
        return Spec(optimizer.build_reservoirs(), hints, f"{summary}; tuned for {noise_name}.")

    def _count_reservoirs(self, architecture: Architecture) -> int:
        """Return how many reservoirs of `architecture` to tune side by side.

        This is the required count, or 0 if that does not fit the device. Without a required count,
        it is 94% of those that fit, or as many as fit in 132 qubits if there is no device.
        """
        backend = self._budget.backend
        device = backend.noise.device
        if device is None:
            return self._reservoir_count or _QUBIT_COUNT_WITHOUT_DEVICE // architecture.n_qubits
        gap = backend.placement.gap if backend.placement else 0
        capacity = count_fitting(self._draw_reservoirs(architecture, 1)[0], device, gap=gap)
        if not self._reservoir_count:
            return math.ceil((1 - _SPARE_CAPACITY_FRACTION) * capacity)
        return self._reservoir_count if self._reservoir_count <= capacity else 0

    def _draw_reservoirs(self, architecture: Architecture, count: int) -> list[Reservoir]:
        """Return `count` random reservoirs with the experiment's input channels and seed."""
        experiment = self._budget.experiment
        channel_count = len(experiment.problem.preprocessor.columns)
        return draw_reservoirs(architecture, count, channel_count, experiment.options.seed)
