"""The study of a reservoir's linear memory capacity against the strength of a device's noise."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

from qrp_hw.analysis.capacity import (
    CAPACITY_WASHOUT,
    MIN_SINGULAR_VALUE,
    build_capacity_design,
    compute_capacity,
)
from qrp_hw.analysis.ensemble import Ensemble, list_pauli_labels
from qrp_hw.analysis.input_sampling import SamplingDesign
from qrp_hw.exceptions import InputError
from qrp_hw.forecasting.observable_options import list_observables, parse_bases
from qrp_hw.programs.observable_text import list_reservoir_texts
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.specs import as_spec
from qrp_hw.studies.base import Panel, StudyContext, StudyDefinition
from qrp_hw.sweeps.cache import SweepTask, TableRows
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.validation import validate_integer

_MAX_SHOTS = 10**12


def iter_memory_capacity_tasks(
    context: StudyContext,
    strengths: Sequence[float] = (0, 0.1, 0.25, 0.5, 1),
    shots: int = 10_000,
    delays: int = 20,
    steps: int = 2000,
    samples: int = 8,
) -> Iterator[SweepTask]:
    """Yield one task for each reservoir size, noise setting and factor of the device's noise.

    Args:
        context: The reservoirs, the device and any further noise, which is not scaled.
        strengths: The factors by which every noise source of the device is multiplied.
        shots: The shots of each feature. The capacity of the exact values is computed too.
        delays: The number of most recent inputs that the readout recalls.
        steps: The number of rows in each fit.
        samples: The number of independent input series, whose scatter gives the standard errors.

    Raises:
        InputError: An option is out of range, or a noise setting has no device.
    """
    validate_integer(format_option("shots"), shots, 1, _MAX_SHOTS)
    ensembles = context.iter_ensembles((), samples, None, require_accessible=False)
    for (labels, ensemble), scale in product(ensembles, strengths):
        device = ensemble.noise.device
        if device is None:
            raise InputError(
                f"memory-capacity scales the noise of a device, and {labels['noise']!r} has none. "
                f"Select the device with {format_option('device')}, and the factors of its noise "
                f"with {format_option('strengths')}."
            )
        observables = _list_feature_labels(context, ensemble)
        design = build_capacity_design(ensemble.example_reservoir, observables, steps, delays, 1)
        noise = replace(ensemble.noise, device=device.scaled(scale))
        yield context.create_task(
            labels | {"noise_scale": float(scale)},
            _compute_capacity_rows,
            replace(ensemble, noise=noise),
            design,
            delays,
            shots,
            observables=observables,
        )


def _list_feature_labels(context: StudyContext, ensemble: Ensemble) -> list[str]:
    """Return the Pauli labels of `context.observable` or, for the default "Z", those of the spec.

    Raises:
        InputError: The spec gives different observables to the reservoirs of `ensemble`.
    """
    if context.observable != "Z":
        return list_pauli_labels(ensemble.example_reservoir, context.observable)
    spec = as_spec(context.user_reservoirs)
    texts = list_observables(spec, parse_bases(spec.readout.bases), spec.readout.observables)
    assert not callable(ensemble.source)
    reservoirs: Sequence[Reservoir] = ensemble.source
    labels, *other_labels = {
        tuple(list_pauli_labels(reservoir, reservoir_texts))
        for reservoir, reservoir_texts in zip(
            spec, list_reservoir_texts(texts, len(spec)), strict=True
        )
        if reservoir in reservoirs
    }
    if other_labels:
        raise InputError(
            "memory-capacity averages over the reservoirs of one size, and their observables "
            f"differ. Give common ones, such as {format_option('observable', 'Z@all')}."
        )
    return list(labels)


def _compute_capacity_rows(
    ensemble: Ensemble, design: SamplingDesign, observables: Sequence[str], delays: int, shots: int
) -> TableRows:
    """Return a "total" row and a "delay" row for each delay, for exact values and for `shots`.

    The column "shots" is empty in the rows for exact values.
    """
    outputs = ensemble.compute_outputs(design, observables, all_nodes=True)
    rows: TableRows = []
    for estimate, shot_count in (("exact", None), ("sampled", shots)):
        capacity = compute_capacity(outputs, delays, 1, shot_count, ensemble.seed)
        curve = capacity.by_delay
        columns = {"features": capacity.bound, "estimate": estimate, "shots": shot_count}
        points: list[tuple[str, int | None, float, float]] = [("total", None, *capacity.linear)]
        for index in range(delays):
            points.append(("delay", index, curve.values[index], curve.stderr[index]))
        for quantity, delay, value, stderr in points:
            row = {"quantity": quantity, "delay": delay, "value": value, "stderr": stderr}
            rows.append({**columns, **row})
    return rows


_create_delay_panel = partial(
    Panel,
    x_column="delay",
    y_label="Capacity $C_d$",
    group_columns=("size", "noise_scale"),
    log_axes="",
    y_limits=(-0.05, 1.05),
)
MEMORY_CAPACITY = StudyDefinition(
    summary="The linear memory capacity, by delay and in total, against a device's noise strength.",
    iter_tasks=iter_memory_capacity_tasks,
    method=(
        "The features are the observables at every virtual node. Each sample is a series of "
        f"independent inputs, uniform on [0, 1], with a washout of {CAPACITY_WASHOUT} rows and "
        "then `steps` rows. The capacity of a delay is the in-sample R^2 of a least-squares fit "
        "without regularisation, adjusted for the number of features. The fit omits singular "
        f"values of the centered features below {MIN_SINGULAR_VALUE:g}. The total sums the "
        "delays from 0 to `delays` - 1. Shot noise is binomial, and independent for each "
        "feature and row. Standard errors are over the samples, and omit the uncertainty of the "
        "device's assumed values."
    ),
    summary_query="quantity == 'total'",
    panels=(
        _create_delay_panel(
            title="Exact values", row_query="quantity == 'delay' and estimate == 'exact'"
        ),
        _create_delay_panel(
            title="{shots:,} shots", row_query="quantity == 'delay' and estimate == 'sampled'"
        ),
        Panel(
            title="Sum over the delays",
            x_column="noise_scale",
            y_label="Memory capacity $C$",
            row_query="quantity == 'total'",
            group_columns=("size", "estimate"),
            first_style=5,  # which differs from those of the five default strengths
            log_axes="",
        ),
    ),
)
