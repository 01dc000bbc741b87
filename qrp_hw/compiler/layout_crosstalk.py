"""Move reservoirs to physical qubits on which they disturb each other less."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from qrp_hw.compiler.layout_scoring import DeviceErrorMap, InteractionGraph
from qrp_hw.devices.assumed_values import HERON_DISTRIBUTIONS
from qrp_hw.utils.array_types import BoolArray, FloatArray, IntArray

_MAX_PASSES = 4
_MIN_IMPROVEMENT = 1e-9


def reduce_crosstalk(
    layouts: Sequence[tuple[int, ...]],
    graphs: Sequence[InteractionGraph],
    error_map: DeviceErrorMap,
    pinned_indices: Collection[int],
) -> list[tuple[int, ...]]:
    """Return `layouts` after a local search that adds crosstalk to their errors per step.

    Each reservoir that is not among `pinned_indices` in turn takes the free qubits with the lowest
    total error, which may be its own qubits in another order. A device without `continuous_zz`
    has no crosstalk, so its layouts do not change.
    """
    result = list(layouts)
    if len(layouts) < 2 or not error_map.device.continuous_zz:
        return result
    zz_hertz = _tabulate_zz_hertz(error_map)
    masks = {graph: np.isin(range(len(graph)), list(graph.accessible)) for graph in {*graphs}}
    is_used = np.zeros(len(zz_hertz), bool)
    is_measured = np.zeros(len(zz_hertz), bool)
    for layout, graph in zip(layouts, graphs, strict=True):
        is_used[list(layout)] = True
        is_measured[list(layout)] = masks[graph]
    pair_errors = {graph: _estimate_pair_errors(zz_hertz, graph, error_map) for graph in masks}
    for _ in range(_MAX_PASSES):
        previous_result = list(result)
        for index, graph in enumerate(graphs):
            if index in pinned_indices:
                continue
            is_used[list(result[index])] = False
            body_errors, step_errors = pair_errors[graph]
            hidden_errors = step_errors @ is_used
            measured_errors = np.where(is_measured, body_errors, step_errors) @ is_used
            qubit_errors = np.where(masks[graph][:, None], measured_errors, hidden_errors)
            result[index] = _improve_layout(result[index], graph, error_map, qubit_errors, is_used)
            is_used[list(result[index])] = True
            is_measured[list(result[index])] = masks[graph]
        if result == previous_result:
            break
    return result


def _improve_layout(
    layout: tuple[int, ...],
    graph: InteractionGraph,
    error_map: DeviceErrorMap,
    qubit_errors: FloatArray,
    is_used: BoolArray,
) -> tuple[int, ...]:
    """Return the embedding of `graph` with the lowest total error, or `layout` if none is better.

    `qubit_errors[k, p]` is the crosstalk error of qubit k on the physical qubit p. `is_used` marks
    the physical qubits of other reservoirs.
    """
    qubits: IntArray = np.arange(len(graph))
    if not qubit_errors[qubits, layout].any():
        return layout
    candidates, errors = error_map.find_layouts(graph)
    is_current = (candidates == layout).all(axis=1)
    if not is_current.any():
        candidates, errors = error_map.find_layouts(graph, error_map.usable_mask & ~is_used)
        if not len(candidates) or not (is_current := (candidates == layout).all(axis=1)).any():
            return layout
    total_errors = errors + qubit_errors[qubits, candidates].sum(axis=1)
    total_errors[is_used[candidates].any(axis=1)] = np.inf
    best_index = total_errors.argmin()
    if total_errors[best_index] > total_errors[is_current.argmax()] - _MIN_IMPROVEMENT:
        return layout
    return tuple(candidates[best_index].tolist())


def _tabulate_zz_hertz(error_map: DeviceErrorMap) -> FloatArray:
    """Return the ZZ coupling of each two physical qubits, with the median for an assumed one."""
    device = error_map.device
    median_hertz = float(np.median(HERON_DISTRIBUTIONS["zz"]))
    zz_hertz = np.zeros_like(error_map.edge_errors)
    for (first, second, hertz), provenance in zip(device.zz, device.zz_provenance, strict=True):
        zz_hertz[first, second] += median_hertz if provenance == "assumed" else hertz
    return zz_hertz + zz_hertz.T


def _estimate_pair_errors(
    zz_hertz: FloatArray, graph: InteractionGraph, error_map: DeviceErrorMap
) -> tuple[FloatArray, FloatArray]:
    """Return the infidelity of each coupler's ZZ phase during the gates, and during a whole step.

    Only the first affects two measured qubits. Decoupling is ignored, so that a run has the same
    layout with and without it.
    """
    body_dt = error_map.edge_duration_dt * max(graph.pulse_counts) / 2

    def compute_infidelity(duration_dt: float) -> FloatArray:
        """Return the average gate infidelity of the phase that |11> gains in `duration_dt`."""
        angles = math.tau * abs(zz_hertz) * duration_dt * error_map.device.dt
        return 0.3 * (1 - np.cos(np.minimum(angles, math.pi)))

    return compute_infidelity(body_dt), compute_infidelity(body_dt + error_map.readout_duration_dt)
