"""Format a forecast's valid prediction times as a table, as sentences and as JSON."""

import numpy as np

from qrp_hw.forecasting.closed_loop_result import ClosedLoopResult
from qrp_hw.utils.json_types import JsonObject


def build_valid_time_rows(result: ClosedLoopResult) -> list[list[str]]:
    """Return the cells of the valid time table: the headings, and then one row per model."""
    rows = [["model", "selected settings", f"median valid time in {result.unit}", "quartiles"]]
    precision = 1 if result.lyapunov_time else 0
    for name, steps in result.valid_steps.items():
        lower, upper = np.quantile(steps, [0.25, 0.75]) / result.steps_per_unit
        quartiles = f"{lower:,.{precision}f} to {upper:,.{precision}f}"
        settings = result.settings.get(name, "")
        rows.append([name, settings, result.format_valid_time(name), quartiles])
    return rows


def describe_valid_time(result: ClosedLoopResult) -> str:
    """Return a sentence with the median valid time of the reservoirs and of the best baseline."""
    baseline = result.best_baseline
    return (
        "With predictions fed back as inputs, the simulated reservoirs stay close to the actual "
        f"series for {result.format_valid_time('reservoir')} {result.unit}, and the best baseline, "
        f"{baseline}, for {result.format_valid_time(baseline)} (median valid times of "
        f"{len(result.starts)} starting rows)."
    )


def summarize_closed_loop(result: ClosedLoopResult) -> JsonObject:
    """Return the value of "closed_loop" in a forecast's JSON summary."""
    return {
        "unit": result.unit,
        "valid_time": result.valid_time,
        "valid_steps": {name: steps.tolist() for name, steps in result.valid_steps.items()},
        "max_steps": result.max_steps,
        "starts": result.starts.tolist(),
        "settings": result.settings,
    }
