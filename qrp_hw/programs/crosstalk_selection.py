"""Choose the groups of coupled reservoirs that a simulator joins to include their crosstalk."""

import math
from collections import defaultdict
from collections.abc import Sequence

import rustworkx as rx

from qrp_hw.compiler.crosstalk import Coupler, list_couplers
from qrp_hw.compiler.joint_step import can_join
from qrp_hw.exceptions import InputError, TooLargeError
from qrp_hw.programs.crosstalk_errors import estimate_pair_errors
from qrp_hw.programs.crosstalk_plan import CrosstalkPlan, Group, is_joinable
from qrp_hw.programs.program import Program
from qrp_hw.utils.option_names import format_option

_MAX_EXACT_QUBITS = 14  # with `plan_exact_crosstalk`, which may take seconds for each row
_SAFETY_FACTOR = 2  # the errors that select the groups are only estimates
CROSSTALK_REMEDY = "separate them with Placement(gap=1), or simulate device.scaled(crosstalk=0)"


def plan_exact_crosstalk(program: Program) -> CrosstalkPlan:
    """Return the plan that simulates each set of connected reservoirs of `program` jointly.

    Raises:
        InputError: A coupled step cannot be joined with another, or a set is too large.
    """
    couplers = _list_program_couplers(program)
    groups = _find_components(couplers)
    prefix = f"{format_option('method', 'exact')} simulates neighbouring reservoirs jointly"
    remedy = f"Use {format_option('method', 'automatic')}, {CROSSTALK_REMEDY}."
    for group in groups:
        steps = [program.steps[index] for index in group]
        if not all(map(can_join, steps)):
            raise InputError(
                f"{prefix}, which does not support quantum inputs, virtual nodes, feedback or "
                f"dynamic operations. {remedy}"
            )
        qubit_count = sum(step.reservoir.n_qubits for step in steps)
        if qubit_count > _MAX_EXACT_QUBITS:
            raise TooLargeError(
                f"{prefix}. Crosstalk connects {len(group)} of these, with {qubit_count} qubits, "
                f"and the limit is {_MAX_EXACT_QUBITS}. {remedy}"
            )
    return CrosstalkPlan(program, couplers, groups)


def plan_crosstalk(program: Program, tolerance: float) -> CrosstalkPlan:
    """Return a plan with few joint simulations, whose error is at most `tolerance` if possible.

    It joins pairs of reservoirs in the order of their errors, and then whole components, as far
    as they are small enough. For classical inputs, the plan ignores their values.
    """
    couplers = _list_program_couplers(program)
    if not couplers:
        return CrosstalkPlan(program)
    squared_errors = estimate_pair_errors(program, couplers)
    squared_angles = defaultdict[Group, float](float)
    for coupler in couplers:
        squared_angles[coupler.step_indices] += coupler.squared_angle

    def sum_errors(group: Group) -> float:
        """Return the remaining mean squared error from the couplers within `group`."""
        return sum(error for pair, error in squared_errors.items() if {*pair} <= {*group})

    def needs_group(group: Group) -> bool:
        """Return whether the error may exceed `tolerance`, and `group` can reduce it."""
        is_inaccurate = sum(squared_errors.values()) > (tolerance / _SAFETY_FACTOR) ** 2
        return is_inaccurate and is_joinable(program, group) and sum_errors(group) > 0

    groups: list[Group] = []
    for pair in sorted(squared_errors, key=squared_errors.__getitem__, reverse=True):
        if needs_group(pair):
            groups.append(pair)
            # The relative error of a pair's correction is about twice the adjacent couplers' angle.
            adjacent = [other for other in squared_angles if len({*other} & {*pair}) == 1]
            squared_errors[pair] *= min(1.0, 4 * sum(squared_angles[other] for other in adjacent))
    for component in sorted(_find_components(couplers), key=sum_errors, reverse=True):
        if needs_group(component):
            groups = [*(group for group in groups if group[0] not in component), component]
            squared_errors.update({pair: 0.0 for pair in squared_errors if pair[0] in component})
    return CrosstalkPlan(program, couplers, groups, math.sqrt(sum(squared_errors.values())))


def _list_program_couplers(program: Program) -> list[Coupler]:
    """Return the couplers between the steps of `program`, if it has dynamic crosstalk."""
    if program.device is None or not program.has_dynamic_crosstalk:
        return []
    return list_couplers(program.steps, program.device)


def _find_components(couplers: Sequence[Coupler]) -> list[Group]:
    """Return each set of two or more steps that `couplers` connect."""
    graph = rx.PyGraph()
    graph.extend_from_edge_list([coupler.step_indices for coupler in couplers])
    components = rx.connected_components(graph)
    return sorted(tuple(sorted(component)) for component in components if len(component) > 1)
