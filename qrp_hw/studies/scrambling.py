"""Studies of how scrambling concentrates a reservoir's output and erases its memory."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Literal

import numpy as np
from qiskit.quantum_info import Operator

from qrp_hw.analysis.ensemble import INITIAL_STATE_AXIS, VERSION_AXIS, Ensemble
from qrp_hw.analysis.input_sampling import SamplingDesign
from qrp_hw.analysis.measures import Curve
from qrp_hw.reservoirs import families
from qrp_hw.studies.base import (
    Family,
    Panel,
    Sizes,
    StudyContext,
    StudyDefinition,
    tabulate_curve,
    to_table_rows,
)
from qrp_hw.sweeps.cache import SweepTask, TableRows

_HAAR_LABELS = {"haar": "Haar average", "published": "Xiong et al."}
_VARIANCE_LABEL = r"Variance $\mathrm{Var}[x_t]$"
_INPUT_MEMORY_LABEL = r"Input memory $\mathrm{Var}_{u_1}[x_t]$"
_MIN_ACCESSIBLE_QUERY = "n_accessible == n_accessible.min()"
_LAST_STEP_QUERY = "step == step.max()"
_MAX_SIZE_QUERY = "qubits == qubits.max()"
_TROTTER_ORDERS: tuple[Literal[1, 2], ...] = (1, 2)


def iter_concentration_tasks(
    context: StudyContext,
    sizes: Sizes = ((1, 1), (1, 2), (1, 3), (1, 4), (1, 5), (2, 1), (3, 1), (4, 1)),
    steps: int = 12,
    samples: int = 1000,
) -> Iterator[SweepTask]:
    """Yield tasks that measure an expectation value's variance over Haar-random reservoirs.

    Each of `sizes` (accessible, hidden qubits) has `samples` reservoirs, which run `steps` inputs.
    """
    for labels, ensemble in context.iter_ensembles(sizes, samples, families.haar):
        labels["over"] = "reservoirs" if ensemble.block_size > 1 else "inputs"
        design = SamplingDesign(steps, series_count=8)
        yield context.create_task(labels, _compute_variance_rows, ensemble, design)


def _compute_variance_rows(
    ensemble: Ensemble, design: SamplingDesign, observables: Sequence[str]
) -> TableRows:
    """Return one table row per time step with the expectation value's variance over `ensemble`.

    The variance is over the input series of `design` if there is only one reservoir. Each row also
    has the exact Haar average and the paper's formula for it.
    """
    haar = ensemble.haar
    variances = ensemble.compute_outputs(design, observables).compute_ensemble_variance()
    curve = Curve.from_estimates(variances, haar=haar.variance, published=haar.published_variance)
    return to_table_rows(curve.to_frame().rename(columns={"value": "variance"}))


_create_variance_panel = partial(
    Panel, y_label=_VARIANCE_LABEL, y_column="variance", theory_labels=_HAAR_LABELS
)
CONCENTRATION = StudyDefinition(
    summary="A feature's variance against the step and the size (Xiong et al., Figs. 2 and 10).",
    iter_tasks=iter_concentration_tasks,
    panels=(
        _create_variance_panel(
            title="Dependence on $n_h$", x_column="step", row_query=_MIN_ACCESSIBLE_QUERY
        ),
        _create_variance_panel(
            title="Dependence on $n_a$", x_column="step", row_query=f"~({_MIN_ACCESSIBLE_QUERY})"
        ),
        _create_variance_panel(
            title="$n_a$ = {n_accessible}, $t$ = {step}",
            x_column="n_hidden",
            row_query=f"{_LAST_STEP_QUERY} and {_MIN_ACCESSIBLE_QUERY}",
            group_columns=(),
        ),
        _create_variance_panel(
            title="$n_h$ = {n_hidden}, $t$ = {step}",
            x_column="n_accessible",
            row_query=(
                f"{_LAST_STEP_QUERY} and n_hidden == n_hidden.min() and n_accessible.nunique() > 1"
            ),
            group_columns=(),
        ),
    ),
)


def iter_memory_tasks(
    context: StudyContext,
    sizes: Sizes = ((1, 2), (1, 3), (2, 2)),
    steps: int = 6,
    samples: int = 1000,
) -> Iterator[SweepTask]:
    """Yield tasks that measure how long the output depends on the first input and initial state.

    Each of `sizes` (accessible, hidden qubits) has `samples` Haar-random reservoirs, which run
    `steps` inputs, and gets one task for the input and one for the state.
    """
    designs = {
        "input": _build_input_memory_design(context, steps),
        "state": SamplingDesign(steps, initial_state_count=4),
    }
    for labels, ensemble in context.iter_ensembles(sizes, samples, families.haar):
        for name, design in designs.items():
            yield context.create_task(labels | {"of": name}, _compute_memory_rows, ensemble, design)


def _build_input_memory_design(context: StudyContext, steps: int) -> SamplingDesign:
    """Return a `SamplingDesign` that measures how long the output depends on the first input.

    It draws two series of `steps` inputs, and runs each with four values of its first input.
    """
    return SamplingDesign(
        steps, series_count=2, version_count=4, varied_distribution=context.varied_distribution
    )


def _compute_memory_rows(
    ensemble: Ensemble, design: SamplingDesign, observables: Sequence[str]
) -> TableRows:
    """Return one table row per time step with the memory of the reservoirs in `ensemble`.

    The memory is the expectation value's variance over initial states if `design` varies them, and
    over the first input otherwise. Each row also has the exact Haar average, the paper's formula,
    and the fitted factor by which the memory decays per step.
    """
    haar = ensemble.haar
    outputs = ensemble.compute_outputs(design, observables)
    if design.initial_state_count:
        variances = outputs.compute_variance(INITIAL_STATE_AXIS)
        curve = Curve.from_estimates(
            variances, haar=haar.state_memory, published=haar.published_memory
        )
    else:
        variances = outputs.compute_variance(VERSION_AXIS)
        curve = Curve.from_estimates(
            variances, haar=haar.input_memory, published=haar.published_memory
        )
    factor, factor_stderr = curve.factor()
    return [
        row | {"factor": factor, "factor_stderr": factor_stderr} for row in tabulate_curve(curve)
    ]


MEMORY = StudyDefinition(
    summary="The memory of an input and of the initial state (Xiong et al., Figs. 3 and 11).",
    iter_tasks=iter_memory_tasks,
    panels=(
        Panel(
            title="Dependence on the first input",
            x_column="step",
            y_label=_INPUT_MEMORY_LABEL,
            row_query="of == 'input'",
            theory_labels=_HAAR_LABELS,
        ),
        Panel(
            title="Dependence on the initial state",
            x_column="step",
            y_label=r"State memory $\mathrm{Var}_{h_0}[x_t]$",
            row_query="of == 'state'",
            theory_labels=_HAAR_LABELS,
        ),
    ),
)


def iter_depth_tasks(
    context: StudyContext,
    sizes: Sizes = ((1, 1), (1, 3), (1, 5), (1, 7)),
    depths: Sequence[int] = (2, 4, 16),
    steps: int = 4,
    samples: int = 160,
) -> Iterator[SweepTask]:
    """Yield tasks that compare layered random circuits with Haar-random reservoirs.

    Each of `sizes` (accessible, hidden qubits) and `depths` (layers of gates) has `samples`
    reservoirs, which run `steps` inputs. Each task measures the variance of a local and a global
    observable over the reservoirs, and over the first input.
    """
    families_by_name: dict[str, Family | None] = {}
    if context.user_reservoirs:
        families_by_name["own"] = None
    else:
        for depth in depths:
            families_by_name[f"{depth} layers"] = partial(families.alternating, depth=depth)
        families_by_name["Haar"] = families.haar
    design = SamplingDesign(
        steps, series_count=1, version_count=3, varied_distribution=context.varied_distribution
    )
    observables = [context.observable, "global"]
    for name, family in families_by_name.items():
        for labels, ensemble in context.iter_ensembles(sizes, samples, family):
            # The variance of a single reservoir is taken over inputs, which needs several series.
            task_design = design if ensemble.block_size > 1 else replace(design, series_count=4)
            labels["reservoir"] = name
            yield context.create_task(
                labels, _compute_depth_rows, ensemble, task_design, observables=observables
            )


def _compute_depth_rows(
    ensemble: Ensemble, design: SamplingDesign, observables: Sequence[str]
) -> TableRows:
    """Return table rows with two variances of the expectation value per time step.

    "variance" is over the reservoirs of `ensemble`, and "memory" is over the first input. Each row
    also has the exact Haar average. `observables` has a local observable and then a global one, and
    each gets separate rows.
    """
    outputs = ensemble.compute_outputs(design, observables)
    haar = ensemble.haar
    quantities = {
        "variance": (outputs.compute_ensemble_variance(), haar.variance),
        "memory": (outputs.compute_variance(VERSION_AXIS), haar.input_memory),
    }
    rows = []
    for quantity, (estimates, closed_form) in quantities.items():
        for index, observable_name in enumerate(("local", "global")):
            curve = Curve.from_estimates(estimates[..., index:], haar=closed_form)
            rows += tabulate_curve(curve, quantity=quantity, observable=observable_name)
    return rows


def _iter_depth_panels() -> Iterator[Panel]:
    """Yield the depth study's three panels for the variance, and the same three for the memory."""
    views = [
        (
            "Local observable, $n$ = {qubits}",
            "step",
            "observable == 'local' and " + _MAX_SIZE_QUERY,
        ),
        ("Local observable, $t$ = 2", "n_hidden", "observable == 'local' and step == 2"),
        ("Global observable, $t$ = 2", "n_hidden", "observable == 'global' and step == 2"),
    ]
    y_labels = {"variance": _VARIANCE_LABEL, "memory": _INPUT_MEMORY_LABEL}
    for quantity, y_label in y_labels.items():
        for title, x_column, row_query in views:
            yield Panel(
                title=title,
                x_column=x_column,
                y_label=y_label,
                row_query=f"quantity == '{quantity}' and {row_query}",
                group_columns=["reservoir"],
                theory_labels={"haar": "Haar average"},
            )


DEPTH = StudyDefinition(
    summary="Variance and memory of shallow and Haar-random circuits (Xiong et al., Fig. 5).",
    iter_tasks=iter_depth_tasks,
    panels=tuple(_iter_depth_panels()),
)


def iter_ising_tasks(
    context: StudyContext,
    sizes: Sizes = ((1, 3),),
    times: Sequence[float] = (0.5, 1, 2, 5, 20, 100),
    slices: Sequence[int] = (2, 4, 8, 16, 32),
    steps: int = 12,
    samples: int = 600,
) -> Iterator[SweepTask]:
    """Yield tasks that measure an Ising chain's memory of its first input, and its Trotter error.

    Haar-random reservoirs are the reference. For a user's reservoirs, only the memory is measured.

    Args:
        context: The noise, observable, seed and any user reservoirs.
        sizes: Pairs of accessible and hidden qubit counts.
        times: The evolution times per input at which the memory is measured.
        slices: The numbers of Trotter steps at which first- and second-order errors are measured.
        steps: The number of inputs in each series.
        samples: The number of random draws of reservoir and inputs for each memory curve.
    """
    memory_design = _build_input_memory_design(context, steps)
    for labels, ensemble in context.iter_ensembles(sizes, samples, families.haar):
        labels["quantity"] = "memory"
        reference_labels = labels | {"reservoir": "own" if context.user_reservoirs else "Haar"}
        yield context.create_task(reference_labels, _compute_memory_rows, ensemble, memory_design)
        if context.user_reservoirs:
            continue
        build_chain = partial(families.ising, ensemble.haar.n_accessible, ensemble.haar.n_hidden)
        # A device runs the Trotter circuit, and not the exact unitary.
        needs_circuit = ensemble.noise.device or ensemble.noise.model
        for time in times:
            chain = build_chain(dt=time, order=2 if needs_circuit else "exact")
            chain_ensemble = replace(ensemble, source=(chain,))
            time_labels = labels | {"reservoir": f"dt = {time:g}"}
            yield context.create_task(
                time_labels, _compute_memory_rows, chain_ensemble, memory_design
            )
        trotter_design = SamplingDesign(steps, series_count=8)
        for order, slice_count in product(_TROTTER_ORDERS, slices):
            chain = build_chain(slices=slice_count, order=order)
            chain_ensemble = replace(ensemble, source=(chain,), samples=16)
            trotter_labels = labels | {"order": order, "slices": slice_count}
            yield context.create_task(
                trotter_labels, _compute_trotter_error_rows, chain_ensemble, trotter_design
            )


def _compute_trotter_error_rows(
    ensemble: Ensemble, design: SamplingDesign, observables: Sequence[str]
) -> TableRows:
    """Return two table rows with the errors of the Trotterized Ising chain in `ensemble`.

    "unitary" is the operator norm of the circuit's error, and "output" is the root mean square
    error of the expectation value on the inputs of `design`. The reference is exact noiseless
    evolution for the default time of `families.ising`.
    """
    exact_chain = families.ising(ensemble.haar.n_accessible, ensemble.haar.n_hidden, order="exact")
    exact_ensemble = Ensemble.from_source(exact_chain, None, ensemble.samples, ensemble.seed)
    exact_outputs = exact_ensemble.compute_outputs(design, observables)
    outputs = ensemble.compute_outputs(design, observables)
    mean_squares = exact_outputs.average_within_blocks((outputs.values - exact_outputs.values) ** 2)
    output_error = Curve(np.sqrt(mean_squares.mean(axis=1)))
    difference = Operator(ensemble.example_reservoir.step).data - Operator(exact_chain.step).data
    return [
        {"quantity": "unitary", "value": np.linalg.norm(difference, 2), "stderr": 0.0},
        {"quantity": "output", "value": output_error.values[0], "stderr": output_error.stderr[0]},
    ]


ISING = StudyDefinition(
    summary="The memory of an Ising chain (Xiong et al., Fig. 6), and its Trotter error.",
    iter_tasks=iter_ising_tasks,
    panels=(
        Panel(
            title="Dependence on the first input",
            x_column="step",
            y_label=_INPUT_MEMORY_LABEL,
            row_query="quantity == 'memory'",
            group_columns=["reservoir"],
            theory_labels={"haar": "Haar average"},
        ),
        Panel(
            title="Trotter error of the unitary",
            x_column="slices",
            y_label=r"Operator norm $\Vert U_r - U \Vert$",
            row_query="quantity == 'unitary'",
            group_columns=["order"],
            log_axes="xy",
        ),
        Panel(
            title="Trotter error of the feature",
            x_column="slices",
            y_label="RMS error of $x_t$",
            row_query="quantity == 'output'",
            group_columns=["order"],
            log_axes="xy",
        ),
    ),
)
