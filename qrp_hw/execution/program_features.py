"""Compute the features of a compiled program without a store, by simulation or from results."""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from qiskit.primitives import SamplerPubResult

from qrp_hw.backends.base import Backend, Progress
from qrp_hw.backends.truncation_errors import track_truncation_errors
from qrp_hw.estimation.features import Features
from qrp_hw.estimation.mitigated_estimator import MitigatedEstimator, compute_exact_values
from qrp_hw.programs.program import Program
from qrp_hw.programs.result_decoding import decode_pub_results
from qrp_hw.programs.shot_ranges import ShotBatch
from qrp_hw.utils.origins import resolve_origin


def simulate_program(
    program: Program, backend: Backend, seed: int | None, progress: Progress | None
) -> Features:
    """Return the exact or sampled features of `program` on a simulator, without a store.

    The features are exact if `program` has no shots. `seed` None draws a random seed. `progress` is
    called with each further finished fraction.
    """
    progress = progress or (lambda _: None)
    if program.shots_per_circuit is None:
        return _compute_exact_features(program, backend, progress)
    seed = secrets.randbits(63) if seed is None else seed

    def sample_batches(variants: range) -> Iterable[ShotBatch]:
        """Sample the shots of the circuit versions (such as noise scales) in `variants`."""
        shot_ranges = [item for item in program.shot_ranges if item.variant in variants]
        weight = len(shot_ranges) / len(program.shot_ranges)
        return backend.sample(
            program, shot_ranges, seed, lambda fraction: progress(fraction * weight)
        )

    estimator = MitigatedEstimator.from_program(program, sample_batches)
    return _estimate_features(estimator, program, repr(backend), seed, measured=False)


def _compute_exact_features(program: Program, backend: Backend, progress: Progress) -> Features:
    """Return the infinite-shot features of `program`, both raw and mitigated."""
    mitigation = program.mitigation
    with track_truncation_errors() as tracker:
        values = compute_exact_values(program, backend, mitigation, progress, append_sums=True)
        raw_values = values
        if mitigation != mitigation.raw:
            raw_values = compute_exact_values(program, backend, mitigation.raw, append_sums=True)
    stderr = np.zeros(raw_values.shape)
    raw_features = Features.from_program(
        program, raw_values, stderr, repr(backend), None, tracker.max_error
    )
    features = raw_features.with_mitigation(mitigation, values, raw_features.stderr)
    return features.select_sums(program.layout.sums)


def _estimate_features(
    estimator: MitigatedEstimator,
    program: Program,
    backend_description: str,
    seed: int | None,
    *,
    measured: bool | None,
) -> Features:
    """Return the mitigated features of `program`, from the shots that `estimator` reads.

    `backend_description`, `seed` and `measured` are only recorded in the result.

    Raises:
        RuntimeError: If the shot counts differ from those that `program` requests.
    """
    with track_truncation_errors() as tracker:  # a simulator samples as the estimator reads
        estimates = estimator.compute_estimates(program.mitigation)
    if (np.vstack(estimates.counts) != program.counts).any():
        raise RuntimeError("The backend did not return the requested number of shots.")
    raw_values, raw_stderr = estimates.raw
    raw_features = Features.from_program(program, raw_values, raw_stderr, backend_description, seed)
    raw_features = replace(raw_features, measured=measured, truncation_error=tracker.max_error)
    features = raw_features.with_mitigation(program.mitigation, estimates.values, estimates.stderr)
    return features.select_sums(program.layout.sums)


def decode(
    program: Program,
    results: Sequence[SamplerPubResult],
    *,
    backend: str = "your own Sampler",
    is_hardware: bool | None = None,
) -> Features:
    """Estimate features from the results of running a program's pubs with your own `Sampler`.

    Args:
        program: The result of `build_program`.
        results: One `SamplerPubResult` for each of `program.pubs`, in the same order.
        backend: A description of what ran them, which becomes `Features.backend`.
        is_hardware: Whether they were measured on a device. None reports the results of Aer's
            sampler as simulated, and the origin of any others as unknown.

    Returns:
        The features, as `run` returns them.

    Raises:
        InputError: If `results` do not match the pubs, or are Aer's although `is_hardware`.
    """
    pub_results = list(results)
    is_from_aer = any("simulator_metadata" in getattr(item, "metadata", ()) for item in pub_results)
    measured = resolve_origin(is_hardware, is_known_simulator=is_from_aer)
    jobs = program.costs.job_shot_ranges
    pubs = [shot_ranges for job in jobs for shot_ranges in program.circuits.group_by_pub(job)]
    is_streamed = program.protocol == "stream"

    def decode_batches(_: range) -> Iterable[ShotBatch]:
        """Decode the shots of all variants, whichever ones the estimator requests."""
        return decode_pub_results(pubs, program.layout.row_widths, is_streamed, pub_results)

    estimator = MitigatedEstimator.from_program(program, decode_batches)
    return _estimate_features(estimator, program, backend, None, measured=measured)
