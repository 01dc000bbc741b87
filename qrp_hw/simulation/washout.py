"""Estimate the steps after which a reservoir's outputs no longer depend on its initial state."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from weakref import WeakKeyDictionary

import numpy as np

from qrp_hw.compiler.compiled_step import Step
from qrp_hw.compiler.step_digests import load_or_compute_for_steps
from qrp_hw.exceptions import TooLargeError
from qrp_hw.reservoirs.expressions import get_affine_coefficients
from qrp_hw.reservoirs.input_domain import find_unit_domain_diagonal, list_input_angles
from qrp_hw.reservoirs.inputs import ClassicalInputs, Inputs
from qrp_hw.simulation.engine import Engine, ValueJob
from qrp_hw.simulation.measurements import Measurements
from qrp_hw.simulation.truncation import (
    bound_reset_memory_error,
    has_hidden_qubits,
    has_memory,
    has_only_reset_memory,
    measure_cluster_deviations,
    simplify_step,
)
from qrp_hw.utils.array_types import AnyArray, ByteArray, FloatArray, IntArray
from qrp_hw.utils.paulis import PAULI_MATRICES

PROBE_STEP_COUNTS = (96, 640, 4096)
_CONSTANT_PROBE_COUNT = 24
_SAFETY_FACTOR = 1.25  # for inputs under which the initial state decays more slowly than probed
_MAX_NANOSECONDS = 1e10
_MAX_COMPLETE_NANOSECONDS = 5e8  # slower probes use `simplify_step`
_MIN_MERGED_NANOSECONDS = 1e7  # below this time of two jobs, planning a third saves too little
_MAX_PROBED_BASES = 3
_MAX_BOUNDED_WASHOUT = 4  # the bound grows with the qubit count, so probes may give a shorter one
_CLUSTER_STEP_COUNTS = (128, 640)
_CLUSTER_START_COUNT = 4
# With |0>, the states with these Bloch vectors span all the states of a qubit.
_TRIAL_BLOCH_VECTORS = ((0, 0, -1), (1, 0, 0), (0, 1, 0))
# `plan` evaluates the same step at many tolerances.
_DEVIATION_CACHE: WeakKeyDictionary[Step, dict[tuple[Hashable, int], FloatArray | None]] = (
    WeakKeyDictionary()
)


@dataclass(frozen=True, eq=False)
class _ProbeRange:
    """The inputs that probes must cover. Both attributes have one entry for each input channel.

    Attributes:
        periods: The change of the channel that advances its slowest affine angle by 2 pi.
        diagonal: 1 or -1 if an angle limits the channel to [0, 1], as `find_unit_domain_diagonal`
            returns it, and otherwise 0.
    """

    periods: FloatArray
    diagonal: FloatArray

    def to_inputs(self, levels: FloatArray) -> FloatArray:
        """Return the inputs for `levels`, shape (..., channels). Levels in [0, 1) cover the range.

        A channel that is limited to [0, 1] stays inside it for any level, and its amplitude
        encoding is sampled at evenly spaced angles.
        """
        limited_inputs = (1 - self.diagonal * np.cos(2 * np.pi * levels)) / 2
        return np.where(self.diagonal != 0, limited_inputs, levels * self.periods)


def estimate_washout_steps(step: Step, measurements: Measurements, tolerance: float) -> int | None:
    """Return the steps after which the initial state changes no observable by over `tolerance`.

    The step is simulated with its noise, from several hidden states, under probe inputs: constant
    ones, under which the initial state tends to decay slowest, and random ones. They cover a full
    period of every angle, so the scale and the values of the user's inputs have no effect. Other
    inputs can decay more slowly, so callers verify the estimate with `measure_truncation_error`.
    A step without hidden qubits needs no simulation, because its reset memory has an upper bound.
    Neither does a small step that resets its hidden qubits.

    Returns:
        The step count, or None with feedback and in three other cases: the initial state does not
        decay within the largest of `PROBE_STEP_COUNTS`; the reservoir is too large to probe; or an
        angle is neither affine in the inputs nor limited to inputs in [0, 1], so that no probes are
        guaranteed to cover its range.
    """
    if not len(measurements.pauli_codes) or not has_memory(step):
        return 0
    if step.reservoir.feedback:  # its nonlinear dynamics can be stable for the probes only
        return None
    if has_only_reset_memory(step):
        is_negligible = (
            bound_reset_memory_error(step, np.arange(PROBE_STEP_COUNTS[-1])) <= tolerance
        )
        if not has_hidden_qubits(step) or is_negligible[_MAX_BOUNDED_WASHOUT]:
            return int(is_negligible.argmax()) if is_negligible.any() else None
    probe_range = _find_probe_range(step)
    if probe_range is None:
        return None

    def load_deviations(step_count: int) -> FloatArray:
        """Return `_estimate_max_deviations` for `step_count` steps, from the content cache."""
        key = [measurements.content_key, step_count]
        estimate = partial(_estimate_max_deviations, step, measurements, probe_range, step_count)
        return load_or_compute_for_steps("washout deviations", [step], key, estimate)

    washout_steps = _find_washout(
        step, measurements.cache_key, load_deviations, PROBE_STEP_COUNTS, tolerance
    )
    return None if washout_steps is None else int(np.ceil(_SAFETY_FACTOR * washout_steps))


def measure_cluster_washout(
    step: Step, measurements: Measurements, inputs: Inputs, tolerance: float
) -> int | None:
    """Return the washout of a step that is too wide for `estimate_washout_steps`, from clusters.

    Probes would take minutes, so it uses a few parts of the longest series of `inputs`. The result
    is None if the step is small, its clusters do not converge, or it does not forget in that time.
    """
    played_lengths = inputs.get_played_lengths()
    series_start = int(played_lengths.argmax()) * inputs.steps
    series_length = int(played_lengths.max())

    def measure_deviations(step_count: int) -> FloatArray:
        """Return the largest change from the initial state, in each of `step_count` steps."""
        offsets = np.linspace(0, series_length - step_count, _CLUSTER_START_COUNT).astype(int)
        starts = series_start + np.unique(offsets)
        chunks = np.column_stack([starts, starts, starts + step_count])
        deviations = measure_cluster_deviations(step, measurements, inputs, chunks)
        return deviations.reshape(-1, step_count).max(axis=0)

    step_counts = [min(count, series_length) for count in _CLUSTER_STEP_COUNTS]
    cache_key = (measurements.cache_key, inputs)
    return _find_washout(step, cache_key, measure_deviations, step_counts, tolerance)


def _find_washout(
    step: Step,
    cache_key: Hashable,
    measure_deviations: Callable[[int], FloatArray],
    step_counts: Sequence[int],
    tolerance: float,
) -> int | None:
    """Return the steps after which the deviations stay within `tolerance`, or None if unknown.

    `measure_deviations` returns one for each step, and is called with each of `step_counts` until
    they have decayed well before the end. Its results are cached by `step` and `cache_key`.
    """
    cache = _DEVIATION_CACHE.setdefault(step, {})
    for step_count in step_counts:
        key = (cache_key, step_count)
        if key not in cache:
            try:
                cache[key] = measure_deviations(step_count)
            except TooLargeError:
                cache[key] = None
        deviations = cache[key]
        if deviations is None:
            return None
        washout_steps = int(np.flatnonzero(deviations > tolerance).max(initial=-1)) + 1
        if washout_steps < 0.7 * step_count:
            return washout_steps
    return None


def _find_probe_range(step: Step) -> _ProbeRange | None:
    """Return the inputs that cover every value of the angles of `step`.

    The result is None if an angle is neither affine in the inputs nor limited to inputs in [0, 1].
    """
    channels = step.reservoir.channels
    if not channels:
        return _ProbeRange(np.zeros(1), np.zeros(1))
    min_slopes = np.full(len(channels), np.inf)
    diagonal = np.zeros(len(channels))
    for angle in list_input_angles(step.body):
        slopes = get_affine_coefficients(angle, channels)
        if slopes is not None:
            magnitudes = np.abs(slopes)
            min_slopes = np.minimum(min_slopes, np.where(magnitudes > 0, magnitudes, np.inf))
            continue
        angle_diagonal = find_unit_domain_diagonal(angle, channels)
        if angle_diagonal is None:
            return None
        diagonal = np.where(diagonal != 0, diagonal, angle_diagonal)
    return _ProbeRange(2 * np.pi / min_slopes, diagonal)


def _estimate_max_deviations(
    step: Step, measurements: Measurements, probe_range: _ProbeRange, step_count: int
) -> FloatArray:
    """Return, for each of `step_count` steps, how much the initial state can change an observable.

    The maximum is over `measurements`, and over constant and random probe inputs in `probe_range`.

    Raises:
        TooLargeError: The simulation needs too much memory or time.
    """
    rng = np.random.RandomState(0)
    channel_count = len(probe_range.periods)
    grid = np.arange(_CONSTANT_PROBE_COUNT)[:, None] / _CONSTANT_PROBE_COUNT
    levels = np.repeat(grid, channel_count, axis=1)
    if channel_count > 1:
        levels = np.vstack([levels, rng.random_sample((_CONSTANT_PROBE_COUNT, channel_count))])
    constant_probes = np.repeat(levels[:, None], step_count, axis=1)
    random_probes = rng.random_sample((2, step_count, channel_count)) * [[[0.5]], [[1.0]]]
    probes = np.vstack([constant_probes, random_probes])
    observable_deviations, state_deviations = _measure_deviations(
        step, measurements, probe_range.to_inputs(probes)
    )

    # Refine the grid around the constant input under which the initial state decays slowest.
    log_deviations = np.log(state_deviations[: len(levels)].clip(1e-13))
    slowest_level = levels[log_deviations.sum(axis=1).argmax()]
    fine_levels = slowest_level + np.linspace(-0.75, 0.75, 8)[:, None] / _CONSTANT_PROBE_COUNT
    fine_probes = np.repeat(fine_levels[:, None], step_count, axis=1)
    fine_observable_deviations, fine_state_deviations = _measure_deviations(
        step, measurements, probe_range.to_inputs(fine_probes)
    )
    observable_bound = np.vstack([observable_deviations, fine_observable_deviations]).max(axis=0)
    state_bound = np.vstack([state_deviations, fine_state_deviations]).max(axis=0)
    # Include the hidden-state difference: it may be unobservable for this probe input and
    # observable for a later one.
    return np.maximum(observable_bound, state_bound * min(1.0, observable_bound.max() / 2))


def _measure_deviations(
    step: Step, measurements: Measurements, probes: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the largest changes that other initial hidden states cause under the inputs `probes`.

    Args:
        step: The compiled step.
        measurements: The observables and their bases.
        probes: Input series, shape (probes, steps, channels).

    Returns:
        The change in any observable, and that in any component of a hidden qubit's Bloch vector.
        Both have shape (probes, steps).

    Raises:
        TooLargeError: The simulation needs too much memory or time.
    """
    probe_count, step_count, channel_count = probes.shape
    reservoir = step.reservoir
    inputs = ClassicalInputs((probe_count, step_count), probes.reshape(-1, channel_count))
    starts = np.arange(0, probe_count * step_count, step_count)
    chunks = np.column_stack([starts, starts, starts + step_count])
    jobs = []
    simplified_step = simplify_step(step)
    if simplified_step is not step:
        with suppress(TooLargeError):
            jobs = _plan_probes(step, measurements, inputs, chunks, _MAX_COMPLETE_NANOSECONDS)
    jobs = jobs or _plan_probes(simplified_step, measurements, inputs, chunks, _MAX_NANOSECONDS)
    references = [job.compute() for job, _ in jobs]
    bloch_vectors = list(_TRIAL_BLOCH_VECTORS)
    if reservoir.initial_state is not None:  # the references do not start from |0>
        bloch_vectors.insert(0, (0, 0, 1))
    deviations = np.zeros((2, probe_count * step_count))
    for bloch_vector in bloch_vectors:
        qubit_state: AnyArray = np.tensordot((1, *bloch_vector), PAULI_MATRICES, 1) / 2
        factors = [qubit_state] * len(reservoir.hidden)
        initial_state = reduce(np.kron, factors) if factors else None
        for (job, bloch_start), reference in zip(jobs, references, strict=True):
            changes = abs(job.compute(initial_state, last_outcome=1) - reference)
            for index, columns in enumerate(np.hsplit(changes, [bloch_start])):
                deviations[index] = np.maximum(deviations[index], columns.max(axis=1, initial=0))
    observable_deviations, state_deviations = deviations.reshape(2, probe_count, step_count)
    return observable_deviations, state_deviations


def _plan_probes(
    step: Step, measurements: Measurements, inputs: Inputs, chunks: IntArray, max_nanoseconds: float
) -> list[tuple[ValueJob, int]]:
    """Return the jobs that simulate `chunks`, each with the start of its Bloch vector columns.

    The earlier columns are the observables in one of up to three bases. The hidden qubits' Bloch
    vectors use the first basis, and share its job if that is faster.

    Raises:
        TooLargeError: Four calls of the jobs exceed `max_nanoseconds`, or one exceeds the memory.
    """
    engine = Engine(step, inputs, "exact")
    reservoir = step.reservoir
    groups = measurements.group_by_basis(step)[:_MAX_PROBED_BASES]
    jobs = []
    for basis, indices, _ in groups:
        group_measurements = _measure_in_basis(step, measurements.pauli_codes[indices], basis)
        column_count = len(indices) * reservoir.virtual_nodes
        jobs.append((engine.plan_values(group_measurements, chunks), column_count))
    if reservoir.hidden:
        x_codes = np.eye(reservoir.n_qubits, dtype=np.uint8)[list(reservoir.hidden)]
        bloch_codes = np.vstack([x_codes, 2 * x_codes, 3 * x_codes])
        bloch_measurements = _measure_in_basis(step, bloch_codes, groups[0].basis)
        jobs.append((engine.plan_values(bloch_measurements, chunks), 0))
        separate_nanoseconds = jobs[0][0].cost.nanoseconds + jobs[-1][0].cost.nanoseconds
        first_codes = measurements.pauli_codes[groups[0].indices]
        can_merge = reservoir.virtual_nodes == 1 and first_codes.shape[1] == reservoir.n_qubits
        if can_merge and separate_nanoseconds > _MIN_MERGED_NANOSECONDS:
            merged_codes = np.vstack([first_codes, bloch_codes])
            merged_measurements = _measure_in_basis(step, merged_codes, groups[0].basis)
            with suppress(TooLargeError):
                merged_job = engine.plan_values(merged_measurements, chunks)
                if merged_job.cost.nanoseconds < separate_nanoseconds:
                    jobs = [(merged_job, len(first_codes)), *jobs[1:-1]]
    if 4 * sum(job.cost.nanoseconds for job, _ in jobs) > max_nanoseconds:
        raise TooLargeError(
            "Simulating this reservoir to estimate its washout would take too long."
        )
    return jobs


def _measure_in_basis(step: Step, pauli_codes: ByteArray, basis: dict[int, int]) -> Measurements:
    """Return `pauli_codes` as measured with the accessible qubits in `basis`."""
    hidden = [qubit for qubit in step.reservoir.hidden if qubit < pauli_codes.shape[1]]
    hidden_codes = np.unique(pauli_codes[:, hidden], axis=0).tolist()
    bases = [basis | dict(zip(hidden, codes, strict=True)) for codes in hidden_codes]
    return Measurements(pauli_codes, bases)
