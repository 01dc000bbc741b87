"""Recommend the shots of a plan for a target error or a QPU budget, or explain why none do."""

import math
from dataclasses import replace

from qrp_hw.backends.simulator import Simulator
from qrp_hw.learning.metrics import Metric
from qrp_hw.planning.error_model import MAX_SHOTS, ErrorCostModel
from qrp_hw.planning.result import Plan
from qrp_hw.planning.shot_curve import (
    ShotCurvePoint,
    add_margin,
    estimate_curve_point,
    extend_curve_to_target,
    interpolate_target_point,
)

_DEVICE_NOISE_RATIO = 1.5  # device noise limits the error if it multiplies it by more than this


def _format_target(metric: Metric, target_error: float) -> str:
    """Return `target_error` as the metric's title and reported value, such as "NMSE 0.1"."""
    return f"{metric.title} {metric.error_to_value(target_error):g}"


def recommend_point(draft: Plan, point: ShotCurvePoint, reason_prefix: str) -> Plan:
    """Return `draft` as a feasible plan that recommends the shot count of `point`.

    `point` is added to the curve. `reason` becomes `reason_prefix` followed by a sentence with the
    shots, the expected score and the QPU time.
    """
    cost = "" if point.qpu_seconds is None else f", for {point.qpu_seconds:,.1f} QPU seconds"
    score = f"{draft.metric.title} {draft.metric.error_to_value(point.nmse):.3g}"
    reason = f"{reason_prefix}{point.shots:,} shots should score about {score}{cost}."
    points_by_shots = {curve_point.shots: curve_point for curve_point in draft.curve}
    points_by_shots[point.shots] = point
    curve = sorted(points_by_shots.values())
    return replace(draft, feasible=True, recommended=point, curve=curve, reason=reason)


def recommend_for_target(
    draft: Plan, model: ErrorCostModel, target_error: float, budget_seconds: float | None
) -> Plan:
    """Return `draft` with a recommendation of the fewest shots that reach `target_error`.

    `model` predicts the test error, and `budget_seconds` is a limit on the QPU time, or None. If no
    shot count satisfies both, the plan stays infeasible and its `reason` gives the cause.
    """
    upper_floor = add_margin(model, draft.floor or 0.0, draft.floor_spread)
    curve = extend_curve_to_target(draft.curve, model, target_error, upper_floor)
    point = interpolate_target_point(curve, model, target_error)
    if point is None:
        return _describe_unreachable_target(replace(draft, curve=curve), model, target_error)
    target_text = _format_target(draft.metric, target_error)
    if model.has_assumed_values:
        target_text += " with a margin of one spread"
    if budget_seconds is not None and (point.qpu_seconds or 0) > budget_seconds:
        reason = (
            f"No run reaches {target_text} within {budget_seconds:g} QPU seconds: that score takes "
            f"{point.shots:,} shots and {point.qpu_seconds:,.1f} QPU seconds."
        )
        return replace(draft, reason=reason)
    return recommend_point(replace(draft, curve=curve), point, f"To reach {target_text}: ")


def _describe_unreachable_target(draft: Plan, model: ErrorCostModel, target_error: float) -> Plan:
    """Return `draft` with a `reason` that explains why no shot count reaches `target_error`.

    The cause is the assumed values, shot noise, the device's noise, or the reservoirs and the data.
    To distinguish them, the forecast of `model` is simulated without noise, as `ideal_floor`.
    """
    to_value = draft.metric.error_to_value
    min_error = draft.floor or 0.0
    ideal_error = min_error
    if not model.backend.noise.is_ideal:
        ideal_model = ErrorCostModel(model.experiment, Simulator())
        ideal_error, _ = ideal_model.estimate_test_error(math.inf)
    ideal_text = f"{to_value(ideal_error):.3g}"
    target_text = _format_target(draft.metric, target_error)
    if min_error < target_error <= add_margin(model, min_error, draft.floor_spread):
        target_text += " with a margin of one spread"
        cause = (
            "It varies too much with the assumed noise values. Measure them with qrp-hw calibrate "
            "--measure."
        )
    elif min_error < target_error:
        cause = (
            f"The cause is shot noise, even at {MAX_SHOTS:,} shots: with exact values the score "
            f"would be {to_value(min_error):.3g}."
        )
    elif (
        ideal_error < min(target_error, min_error) or min_error > _DEVICE_NOISE_RATIO * ideal_error
    ):
        cause = f"The cause is the device's noise: without it the score would be {ideal_text}."
    else:
        cause = (
            "The cause is the reservoirs and the data: even without noise the score would be "
            f"{ideal_text}."
        )
    best_point = min(draft.curve, key=lambda point: point.nmse)
    best_text = f"(the floor) is {to_value(min_error):.3g}"
    # Another readout can put a point below the floor.
    is_below_floor = best_point.nmse + best_point.spread < min_error
    if is_below_floor or add_margin(model, min_error, draft.floor_spread) < target_error:
        best_text = f"is {to_value(best_point.nmse):.3g}, with {best_point.shots:,} shots"
    reason = f"No run reaches {target_text}. The best reachable score {best_text}. {cause}"
    return replace(draft, ideal_floor=ideal_error, reason=reason)


def recommend_for_budget(draft: Plan, model: ErrorCostModel, budget_seconds: float) -> Plan:
    """Recommend the shots that fit `budget_seconds`, or fewer if they validate equally well.

    If not even one shot fits, the plan stays infeasible.
    """
    max_shots = model.find_max_shots(budget_seconds)
    if not max_shots:
        min_seconds = model.estimate_qpu_seconds(1)
        reason = (
            f"No run fits {budget_seconds:g} QPU seconds: one shot takes {min_seconds:,.2f} QPU "
            "seconds."
        )
        return replace(draft, reason=reason)
    shots = model.find_sufficient_shots(max_shots, model.default_validation_size)
    reason_prefix = f"Within {budget_seconds:g} QPU seconds: "
    plan = recommend_point(draft, estimate_curve_point(model, shots), reason_prefix)
    if shots == max_shots:
        return plan
    reason = (
        f"{plan.reason} The budget allows {max_shots:,} shots, but the additional shots would not "
        "measurably improve the score on validation rows."
    )
    return replace(plan, reason=reason)
