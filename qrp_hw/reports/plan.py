"""Format a plan as a table and as JSON, and write a campaign's costs as CSV."""

import math
from collections.abc import Iterable
from dataclasses import asdict

from rich import box
from rich.table import Table

from qrp_hw.forecasting.baseline_evaluation import BASELINE_DESCRIPTIONS
from qrp_hw.planning.result import Plan
from qrp_hw.planning.shot_curve import ShotCurvePoint
from qrp_hw.planning.total_cost import CostRow
from qrp_hw.reports.csv_writer import write_csv
from qrp_hw.utils.json_types import JsonObject
from qrp_hw.utils.output_files import Output
from qrp_hw.utils.path_types import StrPath

_CAMPAIGN_COLUMNS = (
    "device",
    "calibrated",
    "setting",
    "run",
    "shots",
    "repeats",
    "qpu_seconds",
    "note",
    "metric",
    "score",
    "spread",
)


def build_curve_table(plan: Plan) -> Table:
    """Return a table of cost, score and readout per shot count. The recommended row is bold."""
    headings = ["shots", "QPU seconds", f"predicted test {plan.metric.title} ± spread"]
    if plan.unmitigated:
        headings.append("unmitigated, at equal cost")
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in headings:
        table.add_column(heading, justify="right")
    table.add_column("readout")
    for index, point in enumerate(plan.curve):
        cost = "" if point.qpu_seconds is None else f"{point.qpu_seconds:,.1f}"
        cells = [f"{point.shots:,}", cost, _format_predicted_score(point)]
        if index < len(plan.unmitigated):
            cells.append(_format_predicted_score(plan.unmitigated[index]))
        elif plan.unmitigated:
            cells.append("")
        cells.append(plan.selected_readouts.get(point.shots, ""))
        table.add_row(*cells, style="bold" if point == plan.recommended else None)
    floor_spread = f" ± {plan.floor_spread:.1g}" if plan.assumed_draws else ""
    cells = ["infinite", "", f"{plan.floor:.3g}{floor_spread}"]
    if plan.unmitigated:
        cells.append("")
    table.add_row(*cells, plan.selected_readouts.get(math.inf, ""))
    return table


def format_baseline_scores(plan: Plan) -> str:
    """Return each baseline's name, description and score, separated by semicolons."""
    return "; ".join(
        f"{name} ({BASELINE_DESCRIPTIONS[name]}) {score:.3g}"
        for name, score in plan.baselines.items()
    )


def _format_predicted_score(point: ShotCurvePoint) -> str:
    """Return "score ± standard deviation between runs" for `point`."""
    return f"{point.nmse:.3g} ± {point.spread:.1g}"


def summarize_plan(plan: Plan) -> JsonObject:
    """Return the object that `plan --json` prints, except for the recommended command."""
    return {
        "version": 1,
        "feasible": plan.feasible,
        "shots": plan.shots,
        "qpu_seconds": plan.qpu_seconds,
        "reason": plan.reason,
        "device": plan.device,
        "readout": plan.readout,
        "floor": plan.floor,
        "floor_spread": plan.floor_spread,
        "floor_readout": plan.selected_readouts.get(math.inf),
        "assumed_draws": plan.assumed_draws,
        "ideal_floor": plan.ideal_floor,
        "stderr": plan.stderr,
        "truncation_error": plan.truncation_error,
        "advice": plan.advice,
        "haar_shots": plan.haar_shots,
        "detection": plan.detection and asdict(plan.detection),
        "baselines": plan.baselines,
        "metric": plan.metric.name,
        "nmse": None if plan.recommended is None else plan.recommended.nmse,
        "curve": [
            _encode_point(point) | {"readout": plan.selected_readouts.get(point.shots)}
            for point in plan.curve
        ],
        "unmitigated": [_encode_point(point) for point in plan.unmitigated],
    }


def _encode_point(point: ShotCurvePoint) -> JsonObject:
    """Return `point` as a JSON object with the keys of `plan.json`."""
    return {
        "shots": point.shots,
        "nmse": point.nmse,
        "qpu_seconds": point.qpu_seconds,
        "spread": point.spread,
    }


def save_campaign(lines: Iterable[CostRow], path: StrPath, *, overwrite: bool = False) -> None:
    """Write a campaign's estimated costs and scores as CSV.

    QPU seconds are rounded to one decimal, and scores to four significant digits.

    Args:
        lines: The rows that `campaign` returns.
        path: The CSV file to write.
        overwrite: Whether to replace a different file at `path`.

    Raises:
        InputError: `path` has different content, and `overwrite` is False.
    """
    rows = [_encode_campaign_row(row) for row in lines]
    with Output.for_file(path, overwrite=overwrite).stage_file() as staged_path:
        write_csv(staged_path, [_CAMPAIGN_COLUMNS, *rows])


def _encode_campaign_row(row: CostRow) -> list[str | float | None]:
    """Return the values of `row` in the order of `_CAMPAIGN_COLUMNS`."""
    qpu_seconds = None if row.qpu_seconds is None else round(row.qpu_seconds, 1)
    return [
        row.device,
        row.calibrated,
        row.setting,
        row.run,
        row.shots,
        row.repeats,
        qpu_seconds,
        row.note,
        row.metric,
        _round_score(row.score),
        _round_score(row.spread),
    ]


def _round_score(value: float | None) -> float | None:
    """Return `value` with four significant digits, or None if it is None."""
    return None if value is None else float(f"{value:.4g}")
