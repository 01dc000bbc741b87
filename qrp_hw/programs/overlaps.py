"""Choose the overlap of chunks, and verify it by simulating the actual inputs.

The overlap is the number of warm-up rows that a chunk replays before its first output row.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from qrp_hw.devices.job_limits import FirstReleaseLimits
from qrp_hw.exceptions import TooLargeError
from qrp_hw.programs.program import Program
from qrp_hw.simulation.chunks import Chunks
from qrp_hw.simulation.measurements import Measurements
from qrp_hw.simulation.truncation import measure_initial_state_error, measure_truncation_error
from qrp_hw.simulation.washout import (
    PROBE_STEP_COUNTS,
    estimate_washout_steps,
    measure_cluster_washout,
)

# The largest change of a feature from splitting a series, in units of 1 / sqrt(shots).
_RELATIVE_TOLERANCE = 0.05
_GROWTH_FACTOR = 1.5


def compute_cut_tolerance(shots: int) -> float:
    """Return how much omitting earlier input rows may change an expectation value.

    The tolerance is 5% of the shot noise `1 / sqrt(shots)`.
    """
    return _RELATIVE_TOLERANCE / math.sqrt(shots)


def find_overlap(
    program: Program,
    shots: int,
    build_chunks: Callable[[int], Chunks],
    short_overlaps: Sequence[int] = (),
) -> int | None:
    """Return how many warm-up rows a circuit needs in order to start in the middle of a series.

    With that overlap, the features differ from those of the full history by at most
    `compute_cut_tolerance(shots)`. The search starts at the washout length under probe inputs, and
    increases the overlap until the simulation of `program.inputs` confirms it. A reservoir that is
    too wide for probes has its washout measured on those inputs, from clusters.

    Args:
        program: The compiled steps and the inputs.
        shots: The shots for each row, which determine the tolerance.
        build_chunks: Returns each circuit's `(start, output_start, stop)` rows for an overlap.
        short_overlaps: Ascending overlaps to try first, if the washout length exceeds the first of
            them. One is accepted if the reservoirs forget any initial state within it, under
            `program.inputs`.

    Returns:
        The overlap in rows, or None if none is confirmed, so that the series must not be split.
    """
    tolerance = compute_cut_tolerance(shots)
    reservoirs = list(zip(program.steps, _iterate_measurements(program), strict=True))
    reservoirs.sort(
        key=lambda item: -item[0].reservoir.n_qubits
    )  # the largest may not be simulable
    if isinstance(program.limits, FirstReleaseLimits):
        washouts = [estimate_washout_steps(*reservoir, tolerance) for reservoir in reservoirs]
        return None if None in washouts else max(filter(None, washouts), default=0)

    def is_accurate(overlap: int) -> bool:
        """Return whether chunks with `overlap` warm-up rows are within the tolerance."""
        errors = iterate_cut_errors(program, build_chunks(overlap), tolerance)
        return all(error <= tolerance for error in errors)

    def iterate_forgetting_overlaps() -> Iterator[int]:
        """Yield the `short_overlaps` within which every reservoir forgets any initial state."""
        unverified = deque(reservoirs)
        for overlap in short_overlaps:
            chunks = build_chunks(overlap)
            while unverified:
                if measure_initial_state_error(*unverified[0], program.inputs, chunks) > tolerance:
                    break
                unverified.popleft()
            if not unverified:
                yield overlap

    def iterate_overlaps() -> Iterator[int]:
        """Yield the overlaps to try. Probes are slow, so each runs only when it is needed."""
        overlap = 0
        for step, measurements in reservoirs:
            washout = estimate_washout_steps(step, measurements, tolerance)
            if washout is None:
                washout = measure_cluster_washout(step, measurements, program.inputs, tolerance)
                if washout is None:
                    return
            elif short_overlaps and overlap <= short_overlaps[0] < washout:
                yield from iterate_forgetting_overlaps()
            overlap = max(overlap, washout)
        while overlap <= PROBE_STEP_COUNTS[-1]:
            yield overlap
            overlap = int(_GROWTH_FACTOR * overlap) + 1

    try:
        return next(filter(is_accurate, iterate_overlaps()), None)
    except TooLargeError:
        return None


def iterate_cut_errors(program: Program, chunks: Chunks, tolerance: float = 0.0) -> Iterator[float]:
    """Yield the largest simulated change of a feature from splitting the inputs into `chunks`.

    A chunk `(start, output_start, stop)` restarts the reservoir at row `start`, and so loses the
    earlier history. There is one value for each parallel reservoir at each noise scale. A value up
    to `tolerance` may be an upper bound that needed no simulation.
    """
    mitigation = program.mitigation
    for scale in mitigation.scales:
        steps = program.get_variant(mitigation.get_variant_indices(scale)[0]).steps
        for step, measurements in zip(steps, _iterate_measurements(program), strict=True):
            yield measure_truncation_error(step, measurements, program.inputs, chunks, tolerance)


def _iterate_measurements(program: Program) -> Iterator[Measurements]:
    """Yield the measurements on which each parallel reservoir's truncation error is checked.

    They are its observables, and with shadows also X, Y and Z on each measured qubit, if one of
    the bases measures them.
    """
    for step_index, observables in enumerate(program.layout.observables):
        measurements = program.layout.get_measurements(step_index)
        if program.layout.shadows:  # any Pauli on a measured qubit may be requested later
            pauli_codes = measurements.pauli_codes
            identity = np.eye(pauli_codes.shape[1], dtype=np.uint8)
            paulis = {item for basis in observables.bases for item in basis.items()}
            all_codes = np.vstack([pauli_codes, *(code * identity[q] for q, code in paulis)])
            measurements = replace(measurements, pauli_codes=np.unique(all_codes, axis=0))
        yield measurements
