"""The study of how much signal and memory each of a device's noise sources removes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from qrp_hw.analysis.ensemble import SERIES_AXIS, VERSION_AXIS, Ensemble
from qrp_hw.analysis.input_sampling import SamplingDesign
from qrp_hw.analysis.measures import MEAN_SQUARE_TOLERANCE, Curve
from qrp_hw.devices.calibration import Calibration
from qrp_hw.exceptions import InputError
from qrp_hw.studies.base import Panel, StudyContext, StudyDefinition, tabulate_curve
from qrp_hw.sweeps.cache import SweepTask, TableRows
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.option_names import format_option


def iter_device_tasks(
    context: StudyContext, steps: int = 8, samples: int = 64
) -> Iterator[SweepTask]:
    """Yield one task for each of the device's noise sources alone, and one for all together.

    Each measures how much of the output's dependence on the inputs remains, over `steps` inputs and
    `samples` random draws. Raise `InputError` if the noise of `context` has no device.
    """
    for labels, ensemble in context.iter_ensembles((), samples, None):
        if ensemble.noise.device is None:
            raise InputError(
                "This study separates a device's noise sources, so it needs a device, such as "
                f"{format_option('device', 'fez')}."
            )
        for source, calibration in _split_noise_sources(ensemble.noise.device).items():
            yield context.create_task(
                labels | {"source": source},
                _compute_retention_rows,
                _replace_device(ensemble, calibration),
                SamplingDesign(steps, series_count=8, version_count=4, washout=12),
            )


def _split_noise_sources(calibration: Calibration) -> dict[str, Calibration]:
    """Return, by noise source, a copy of `calibration` with every other source scaled to 0.

    The key "all" has the original. "static" is omitted without ZZ coupling and detuning.
    """
    sources = ["gates", "relaxation", "idle", "measurement", "reset"]
    if calibration.zz or any(qubit.detuning for qubit in calibration.qubits):
        sources.append("static")
    calibrations = {source: calibration.scaled(0, **{source: 1}) for source in sources}
    calibrations["all"] = calibration
    return calibrations


def _replace_device(ensemble: Ensemble, calibration: Calibration) -> Ensemble:
    """Return `ensemble` with `calibration` as its device, and with its other noise unchanged."""
    return replace(ensemble, noise=replace(ensemble.noise, device=calibration))


def _compute_retention_rows(
    ensemble: Ensemble, design: SamplingDesign, observables: Sequence[str]
) -> TableRows:
    """Return table rows with ratios of output variance with and without the device's noise.

    The "signal" row compares the variance over input series, averaged over time. The "memory" rows,
    one per time step, compare the variance over the single input that `design` varies. Both sides
    use the same circuits and inputs.
    """
    assert ensemble.noise.device is not None
    ideal_ensemble = _replace_device(ensemble, ensemble.noise.device.scaled(0))
    noisy_outputs = ensemble.compute_outputs(design, observables)
    ideal_outputs = ideal_ensemble.compute_outputs(design, observables)
    signal_ratio = _estimate_ratio(
        noisy_outputs.compute_variance(SERIES_AXIS).mean(axis=1, keepdims=True),
        ideal_outputs.compute_variance(SERIES_AXIS).mean(axis=1, keepdims=True),
    )
    memory_ratio = _estimate_ratio(
        noisy_outputs.compute_variance(VERSION_AXIS), ideal_outputs.compute_variance(VERSION_AXIS)
    )
    (signal_row,) = tabulate_curve(signal_ratio, quantity="signal")
    signal_row["step"] = None  # it is a mean over all steps
    return [signal_row, *tabulate_curve(memory_ratio, quantity="memory")]


def _estimate_ratio(numerators: FloatArray, denominators: FloatArray) -> Curve:
    """Return `mean(numerators) / mean(denominators)` per step, with a delta-method standard error.

    Both arrays have shape (blocks, steps, observables), where a block is an independent sample that
    both share. The ratio is NaN where the mean denominator is zero up to rounding.
    """
    mean_denominator = denominators.mean(axis=0)
    scale = np.where(mean_denominator > MEAN_SQUARE_TOLERANCE, mean_denominator, np.nan)
    ratio = numerators.mean(axis=0) / scale
    return Curve.from_estimates(ratio + (numerators - ratio * denominators) / scale)


DEVICE = StudyDefinition(
    summary="The signal and the memory that remain under each of a device's noise sources.",
    iter_tasks=iter_device_tasks,
    panels=(
        Panel(
            title="Signal",
            x_column="source",
            y_label=r"$\mathrm{Var}_u[x_t]$, noisy / noiseless",
            row_query="quantity == 'signal'",
            log_axes="",
            reference_level=1,
        ),
        Panel(
            title="Input memory",
            x_column="step",
            y_label=r"$\mathrm{Var}_{u_1}[x_t]$, noisy / noiseless",
            row_query="quantity == 'memory'",
            group_columns=("size", "source"),
            log_axes="",
            reference_level=1,
        ),
    ),
)
