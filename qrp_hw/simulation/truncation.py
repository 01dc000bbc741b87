"""The error that omitting earlier input rows causes, measured on the actual inputs."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial, reduce
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
from qiskit.quantum_info import DensityMatrix, random_statevector

from qrp_hw.compiler.compiled_step import Step
from qrp_hw.devices.noise_channels import CouplingPhase
from qrp_hw.exceptions import TooLargeError
from qrp_hw.reservoirs.inputs import Inputs
from qrp_hw.simulation.chunks import Chunks
from qrp_hw.simulation.engine import Engine, ValueJob
from qrp_hw.simulation.hidden_resets import find_hidden_resets
from qrp_hw.simulation.measurements import Measurements
from qrp_hw.utils.array_types import ByteArray, ComplexArray, FloatArray, IntArray

_PRODUCT_STATE_LABELS = ("0", "1", "+", "r")
_RANDOM_STATE_COUNT = 2
_MAX_CACHED_STATE_QUBITS = 6
_MAX_NANOSECONDS = 6e10  # for one simulation of one reservoir
_MAX_SIMULATED_OUTCOMES = 10  # a step without hidden qubits that carries more gets an upper bound
_MAX_COMPLETE_NANOSECONDS = 2e10  # a slower check uses `simplify_step`
_MAX_SMALL_QUBITS = 12  # the checks of such a step are always exact
_MAX_WIDE_NANOSECONDS = 2e9  # a slower check of a wider step uses clusters, if they converge
# A check subtracts two runs of the same clusters, so most of their error cancels.
_CLUSTER_TOLERANCE = 0.01
_UNCONVERGED_STEPS: WeakSet[Step] = WeakSet()
# `plan` measures the same chunks once for each number of shots that it evaluates.
_TRUNCATION_ERROR_CACHE: WeakKeyDictionary[Step, dict[Hashable, float]] = WeakKeyDictionary()

type _ErrorSimulator = Callable[[Step, Measurements, Inputs, Chunks], float]


class _Check(NamedTuple):
    """A simulation whose values are compared between two histories.

    Attributes:
        job: Computes the values.
        uses_clusters: Whether `job` is approximate, and so takes only product states.
        error_factor: The most that a requested observable changes, in units of the largest change
            of a value of `job`.
    """

    job: ValueJob
    uses_clusters: bool = False
    error_factor: int = 1


def measure_truncation_error(
    step: Step, measurements: Measurements, inputs: Inputs, chunks: Chunks, tolerance: float = 0.0
) -> float:
    """Return the largest error in an expectation value that starting a chunk mid-series causes.

    Each chunk is simulated exactly, once from its `start` and once from the first row of its
    series. The result is cached. A wide step without hidden qubits gets an upper bound instead. If
    the simulation would take over 20 seconds, that of `simplify_step(step)` replaces it. A wide
    step that is still too slow is simulated from clusters.

    Args:
        step: The compiled step.
        measurements: The observables and their bases.
        inputs: The input rows of all the series.
        chunks: Rows of (start, output_start, stop). The rows from `output_start` are compared.
        tolerance: If `bound_reset_memory_error` is at most this, it replaces the simulation.
    """
    arguments = (step, measurements, inputs, chunks, tolerance)
    return _measure_cached(_simulate_truncation_error, *arguments)


def measure_initial_state_error(
    step: Step, measurements: Measurements, inputs: Inputs, chunks: Chunks
) -> float:
    """Return the largest change of a value that another initial state of a chunk causes.

    Only chunks that start mid-series count. Unlike `measure_truncation_error`, whose arguments it
    takes, it is not small merely because the simulated state at a cut is near the initial state.
    """
    return _measure_cached(_simulate_initial_state_error, step, measurements, inputs, chunks)


def _measure_cached(
    simulate: _ErrorSimulator,
    step: Step,
    measurements: Measurements,
    inputs: Inputs,
    chunks: Chunks,
    tolerance: float = 0.0,
) -> float:
    """Return the cached result of `simulate` for those of `chunks` that start mid-series.

    An upper bound replaces it if that is at most `tolerance`, or if the step is too wide.
    """
    truncated_chunks = chunks[chunks[:, 0] % inputs.steps > 0]
    if not len(truncated_chunks) or not len(measurements.pauli_codes) or not has_memory(step):
        return 0.0
    if has_only_reset_memory(step):
        overlap = int((truncated_chunks[:, 1] - truncated_chunks[:, 0]).min())
        bound = float(bound_reset_memory_error(step, overlap))
        is_wide = not has_hidden_qubits(step) and len(step.reset_memory) > _MAX_SIMULATED_OUTCOMES
        if bound <= tolerance or is_wide:
            return bound
    errors = _TRUNCATION_ERROR_CACHE.setdefault(step, {})
    key = (simulate, inputs, measurements.cache_key, hash(truncated_chunks.tobytes()))
    if key not in errors:
        errors[key] = simulate(step, measurements, inputs, truncated_chunks)
    return errors[key]


def _simulate_truncation_error(
    step: Step, measurements: Measurements, inputs: Inputs, chunks: Chunks
) -> float:
    """Return the largest difference between the values of `chunks` and of the full history."""
    complete_chunks = chunks.copy()
    complete_chunks[:, 0] -= chunks[:, 0] % inputs.steps
    all_chunks = np.vstack([complete_chunks, chunks])
    check = _plan_check(step, measurements, inputs, all_chunks, 1, splits_products=True)
    expected, actual = np.split(check.job.compute(), 2)
    return check.error_factor * float(np.abs(actual - expected).max())


def _simulate_initial_state_error(
    step: Step, measurements: Measurements, inputs: Inputs, chunks: Chunks
) -> float:
    """Return the largest of `iterate_state_deviations` in the first output rows of `chunks`.

    A deviation decays with the rows, so each chunk is simulated for at most two overlaps.
    """
    start, output_start, stop = chunks.T
    short_chunks = np.column_stack(
        [start, output_start, np.minimum(stop, 2 * output_start - start + 1)]
    )
    deviations = iterate_state_deviations(step, measurements, inputs, short_chunks)
    return max(float(np.abs(deviation).max()) for deviation in deviations)


def iterate_state_deviations(
    step: Step, measurements: Measurements, inputs: Inputs, chunks: Chunks
) -> Iterator[FloatArray]:
    """Yield how each of six other initial hidden states changes the output values of `chunks`.

    A chunk is (start, output_start, stop). Each array has shape (output rows, observables). It
    holds the expectation values of `measurements` from one trial state and previous outcomes of 1,
    minus those from the reservoir's initial state.

    Raises:
        TooLargeError: The simulation needs too much memory or time.
    """
    trial_count = len(_PRODUCT_STATE_LABELS) + _RANDOM_STATE_COUNT
    check = _plan_check(step, measurements, inputs, chunks, 1 + trial_count)
    yield from _iterate_check_deviations(step, check)


def measure_cluster_deviations(
    step: Step, measurements: Measurements, inputs: Inputs, chunks: Chunks
) -> FloatArray:
    """Return the largest of `iterate_state_deviations` in each output row, from clusters.

    Raises:
        TooLargeError: The step is small, or its clusters do not converge or take too long.
    """
    check = _plan_cluster_check(step, measurements, inputs, chunks, splits_products=True)
    if check is None:
        raise TooLargeError("This reservoir is not simulated from clusters.")
    row_maxima = [np.abs(item).max(axis=1) for item in _iterate_check_deviations(step, check)]
    return check.error_factor * np.max(row_maxima, axis=0)


def has_converging_clusters(step: Step, measurements: Measurements, inputs: Inputs) -> bool:
    """Return whether `step` is wide, and has clusters for the factors of `measurements`.

    It reuses the clusters of the overlap's checks, whose tolerance is loose.
    """
    chunks = np.array([[0, 0, 1]])
    return _plan_cluster_check(step, measurements, inputs, chunks, splits_products=True) is not None


def _iterate_check_deviations(step: Step, check: _Check) -> Iterator[FloatArray]:
    """Yield the result of `iterate_state_deviations` for the values of `check`."""
    job = check.job
    if job.cost.nanoseconds > _MAX_NANOSECONDS:
        qubit_count = step.reservoir.n_qubits
        raise TooLargeError(f"A reservoir of {qubit_count} qubits is too large to simulate.")
    reference = job.compute()
    hidden_count = len(step.reservoir.hidden)
    for state in _list_trial_states(hidden_count, only_products=check.uses_clusters):
        yield job.compute(state if hidden_count else None, last_outcome=1) - reference


def _plan_check(
    step: Step,
    measurements: Measurements,
    inputs: Inputs,
    chunks: Chunks,
    call_count: int,
    *,
    splits_products: bool = False,
) -> _Check:
    """Return an exact check if `call_count` calls of it are quick, and else one from clusters.

    If the clusters do not converge, a slow exact check is returned too.

    Raises:
        TooLargeError: Neither check is possible.
    """
    plan_clusters = partial(
        _plan_cluster_check, step, measurements, inputs, chunks, splits_products=splits_products
    )
    try:
        job = _plan_exact_job(step, measurements, inputs, chunks, call_count)
    except TooLargeError:
        if check := plan_clusters():
            return check
        raise
    if call_count * job.cost.nanoseconds <= _MAX_WIDE_NANOSECONDS:
        return _Check(job)
    return plan_clusters() or _Check(job)


def _plan_cluster_check(
    step: Step, measurements: Measurements, inputs: Inputs, chunks: Chunks, *, splits_products: bool
) -> _Check | None:
    """Return a check from clusters, or None if `step` is small or its clusters do not converge.

    With `splits_products`, it simulates only the one-qubit factors of the observables, which is
    several times faster. A product of k factors changes by up to about k times as much.
    """
    if step.reservoir.n_qubits <= _MAX_SMALL_QUBITS or step in _UNCONVERGED_STEPS:
        return None
    error_factor = 1
    if splits_products:
        error_factor = int(np.count_nonzero(measurements.pauli_codes, axis=1).max())
        measurements = replace(measurements, pauli_codes=_list_factors(measurements.pauli_codes))
    try:
        job = Engine(step, inputs, "cluster", _CLUSTER_TOLERANCE).plan_values(measurements, chunks)
    except TooLargeError:
        if splits_products:  # a failure of a wider observable says nothing about the step
            _UNCONVERGED_STEPS.add(step)
        return None
    return _Check(job, uses_clusters=True, error_factor=error_factor)


def _list_factors(pauli_codes: ByteArray) -> ByteArray:
    """Return the distinct one-qubit factors of `pauli_codes`, shape (factors, qubits)."""
    rows, qubits = np.nonzero(pauli_codes)
    pairs = np.unique(np.column_stack([qubits, pauli_codes[rows, qubits]]), axis=0)
    factors = np.zeros((len(pairs), pauli_codes.shape[1]), np.uint8)
    factors[np.arange(len(pairs)), pairs[:, 0]] = pairs[:, 1]
    return factors


def _plan_exact_job(
    step: Step, measurements: Measurements, inputs: Inputs, chunks: Chunks, call_count: int
) -> ValueJob:
    """Return the job of `step`, or of `simplify_step(step)` if `call_count` calls take too long."""
    simplified_step = simplify_step(step)
    if simplified_step is not step:
        with suppress(TooLargeError):
            job = Engine(step, inputs, "exact").plan_values(measurements, chunks)
            if call_count * job.cost.nanoseconds <= _MAX_COMPLETE_NANOSECONDS:
                return job
    return Engine(simplified_step, inputs, "exact").plan_values(measurements, chunks)


def simplify_step(step: Step) -> Step:
    """Return `step` without reset memory and continuous ZZ, to estimate how long its memory lasts.

    Both widen every light cone, which makes a large shallow step a hundred times slower to
    simulate. They typically change its washout by a tenth. The result is `step` itself if it has
    neither, or if it has no hidden qubits. Qubits without a reset still keep their outcomes.
    """
    body = tuple(gate for gate in step.body if not isinstance(gate.operation, CouplingPhase))
    phases = tuple(gate for gate in step.idle_couplings if len(gate.qubits) == 1)
    has_zz = len(body) + len(phases) < len(step.body) + len(step.idle_couplings)
    reset_memory = {} if step.reset_count else step.reset_memory
    if not (has_zz or step.reset_memory != reset_memory) or not has_hidden_qubits(step):
        return step
    return replace(step, body=body, idle_couplings=phases, reset_memory=reset_memory)


def has_memory(step: Step) -> bool:
    """Return whether a step can affect the next, through hidden qubits, outcomes or feedback."""
    return not has_only_reset_memory(step) or any(_list_reset_memories(step))


def has_only_reset_memory(step: Step) -> bool:
    """Return whether a step resets every qubit, and affects the next only through reset errors."""
    resets_hidden_qubits = find_hidden_resets(step) is not None
    return resets_hidden_qubits and step.reset_count > 0 and not step.reservoir.feedback


def _list_reset_memories(step: Step) -> list[float]:
    """Return, for each reset of `step`, the probability that it depends on the qubit's state."""
    hidden_resets = find_hidden_resets(step) or {}
    return [*step.reset_memory.values(), *(reset.memory for reset in hidden_resets.values())]


def has_hidden_qubits(step: Step) -> bool:
    """Return whether the step has qubits that are not measured and reset as accessible ones."""
    return bool(step.reservoir.hidden)


def bound_reset_memory_error(step: Step, overlap: int | IntArray) -> FloatArray:
    """Return the most that earlier rows can change a value after `overlap` warm-up rows.

    `step` must satisfy `has_only_reset_memory`. Earlier rows then matter only if some qubit keeps
    its outcome in each of `overlap + 1` consecutive resets, and they change a value by at most 2.
    """
    keep_probability = 1 - math.prod(1 - memory for memory in _list_reset_memories(step))
    return 2 * np.power(keep_probability, np.add(overlap, 1))


def _list_trial_states(qubit_count: int, *, only_products: bool) -> Iterable[ComplexArray]:
    """Return the result of `_build_trial_states`, which is cached for small density matrices."""
    if only_products or qubit_count > _MAX_CACHED_STATE_QUBITS:
        return _build_trial_states(qubit_count, only_products=only_products)
    return _get_small_trial_states(qubit_count)


@cache
def _get_small_trial_states(qubit_count: int) -> tuple[ComplexArray, ...]:
    """Return the cached density matrices of `_build_trial_states`. Do not modify them."""
    return tuple(_build_trial_states(qubit_count, only_products=False))


def _build_trial_states(qubit_count: int, *, only_products: bool) -> Iterator[ComplexArray]:
    """Yield density matrices on `qubit_count` qubits: four product states and two random ones.

    The random pure states overlap every slowly decaying mode. With `only_products`, they are
    products too, and every state has the shape (qubits, 2, 2).
    """
    for label in _PRODUCT_STATE_LABELS:
        factors = [DensityMatrix.from_label(label).data] * qubit_count
        if only_products:
            yield np.array(factors)
        else:
            yield reduce(np.kron, factors, np.ones((1, 1), complex))
    for seed in range(_RANDOM_STATE_COUNT):
        if only_products:
            rng = np.random.default_rng(seed)
            yield np.array(
                [DensityMatrix(random_statevector(2, rng)).data for _ in range(qubit_count)]
            )
            continue
        amplitudes = random_statevector(2**qubit_count, seed).data
        yield np.outer(amplitudes, amplitudes.conj())
