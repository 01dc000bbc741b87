"""Estimate features from a run's stored shots."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from qrp_hw.backends.registry import get_backend_class
from qrp_hw.estimation.drift import DRIFT_SIGNIFICANCE_LEVEL, DriftTest
from qrp_hw.estimation.features import Features
from qrp_hw.estimation.mitigated_estimator import MitigatedEstimator
from qrp_hw.execution.fitted_products import require_fitted_products
from qrp_hw.mitigation.options import Mitigation
from qrp_hw.programs.observable_text import ObservablesLike
from qrp_hw.programs.observables import parse_observables
from qrp_hw.programs.request import Request
from qrp_hw.programs.shot_counts import divide_shots
from qrp_hw.programs.shot_ranges import ShotBatch
from qrp_hw.storage.stored_run import StoredRun

log = logging.getLogger("qrp_hw")


def load_features(
    run: StoredRun, request: Request | None, observables: ObservablesLike, mitigation: Mitigation
) -> Features:
    """Estimate features from the finished jobs of `run`, and warn if they drift between jobs.

    Args:
        run: The stored run.
        request: Selects the rows and shots, even if the store has more. None selects all.
        observables: The observables to estimate. None means those of `request`.
        mitigation: The mitigation to apply.
    """
    manifest = run.manifest
    request = request or run.request
    observable_sets = request.observable_sets
    if observables is not None:
        reservoirs = [observable_set.reservoir for observable_set in observable_sets]
        observable_sets = tuple(parse_observables(reservoirs, observables))
    layout = run.build_layout(observable_sets)
    # The stored run may play more padding than the request needs.
    played_lengths = run.request.inputs.played_lengths
    if played_lengths is not None:
        played_lengths = np.minimum(played_lengths, request.inputs.steps)
    first_output_step = manifest.first_output_step
    inputs = replace(
        request.inputs, played_lengths=played_lengths, first_output_step=first_output_step
    )
    played_mask = inputs.get_played_mask()
    shots_per_circuit = divide_shots(request.shots, manifest.shot_divisor)
    jobs = run.list_done_jobs()
    require_fitted_products(run, jobs, layout)
    is_simulated = get_backend_class(manifest).is_simulated
    drift_test = DriftTest()
    should_test_drift = not is_simulated and len(jobs) > 1

    def read_batches(variants: range) -> Iterator[ShotBatch]:
        """Yield the stored shots of the circuit versions (such as noise scales) in `variants`.

        The shots of a run with several hardware jobs also pass through `drift_test`.
        """
        for job in jobs:
            if not any(item.variant in variants for item in run.to_shot_ranges(job.shot_ranges)):
                continue
            batches = run.read_batches(job, inputs.steps, shots_per_circuit)
            selected = (batch for batch in batches if batch.shot_range.variant in variants)
            if should_test_drift:
                yield from drift_test.observe_batches(job.number, selected)
            else:
                yield from selected

    readout_errors = [step.readout_errors for step in manifest.steps]
    prepared_means = [step.prepared for step in manifest.steps]
    estimator = MitigatedEstimator(
        layout,
        played_mask,
        manifest.parsed_mitigation,
        readout_errors,
        prepared_means,
        read_batches,
    )
    estimates = estimator.compute_estimates(mitigation)
    raw_values, raw_stderr = estimates.raw
    counts = np.vstack(estimates.counts)
    drift = drift_test.compute_result()
    if drift and drift.p_value < DRIFT_SIGNIFICANCE_LEVEL:
        log.warning("%s", drift)
    raw_features = Features(
        raw_values.reshape(*inputs.shape, -1),
        raw_stderr.reshape(*inputs.shape, -1),
        list(layout.labels),
        shots=int(counts.min()),
        counts=counts.min(axis=0),
        seed=manifest.seed if is_simulated else None,
        backend=manifest.description,
        measured=manifest.measured,
        folder=run.directory.path,
        drift=drift,
        pause=manifest.pause,
        played_lengths=played_lengths,
        first_output_step=first_output_step,
        truncation_error=max((job.truncation_error for job in jobs), default=0.0),
        _program=lambda: run.program,
    )
    features = raw_features.with_mitigation(mitigation, estimates.values, estimates.stderr)
    return features.select_sums(layout.sums)
