"""Format a forecast's test scores as a table, with the notes that explain its columns."""

from rich import box
from rich.table import Table

from qrp_hw.compiler.ablations import CONTROLS
from qrp_hw.forecasting.baseline_evaluation import BASELINE_DESCRIPTIONS
from qrp_hw.forecasting.result import Forecast
from qrp_hw.forecasting.stored_estimator import build_estimator_record
from qrp_hw.learning.metrics import Metric, Score

# With descriptions of up to 23 characters, the table fits 80 columns.
_MODEL_DESCRIPTIONS = {
    "reservoir": "quantum reservoirs",
    **BASELINE_DESCRIPTIONS,
    **CONTROLS,
    "shot_noise": "pure shot noise",
}
# The descriptions of the baselines that are not linear with a scikit-learn readout.
_ESTIMATOR_DESCRIPTIONS = {"memoryless": "the current input", "linear": "recent inputs"}


def build_score_rows(result: Forecast) -> list[list[str]]:
    """Return the cells of the score table: the headings, and then one row per model.

    A row has the model's origin (such as "simulated" or "classical"), name, description, test
    score, and score without lags (when the readout receives only the current step's features).
    """
    metric = result.problem.metric
    rows = [["origin", "model", "description", f"test {metric.title}", "without lags"]]
    descriptions = dict(_MODEL_DESCRIPTIONS)
    if build_estimator_record(result.recipe):
        descriptions |= _ESTIMATOR_DESCRIPTIONS
    if not result.features.has_program:
        descriptions |= {"reservoir": "supplied features", "shot_noise": "random features"}
    for name, origin in result.origins.items():
        score_text = _format_score(result.scores[name], metric)
        no_lags_text = _format_score(result.scores_without_lags.get(name), metric)
        rows.append([origin, name, descriptions[name], score_text, no_lags_text])
    return rows


def _format_score(score: Score | None, metric: Metric) -> str:
    """Return "value ± standard error" with the precision that suits `metric`, or "" for None."""
    if not score:
        return ""
    digit_count = 4 if metric.higher_is_better else 3
    return f"{score.value:.{digit_count}g} ± {score.stderr:.2g}"


def list_score_notes(result: Forecast) -> list[str]:
    """Return the sentences that define the score table's ± and its column "without lags"."""
    direction = "Higher" if result.problem.metric.higher_is_better else "Lower"
    notes = [
        f"{direction} is better. ± is the standard error from the limited number of test rows.",
        "It is deliberately conservative if the test rows are few or correlated.",
        "Without lags, the readout receives only the features of the current step.",
    ]
    score_text = _format_score(result.scores["reservoir"], result.problem.metric)
    no_lags_text = _format_score(result.scores_without_lags.get("reservoir"), result.problem.metric)
    if result.lags == 0 and no_lags_text and no_lags_text != score_text:
        notes.append(
            "The selected readout has no lags either. Its score differs because the column "
            "without lags is a separate fit, which always uses the features directly."
        )
    transform = result.problem.transform
    if transform.span:
        notes.append(f"In both columns, the transform {transform} also uses earlier values.")
    return notes


def build_score_table(result: Forecast) -> Table:
    """Return the score table for a terminal, with the models grouped under their origin."""
    (_, *headings), *rows = build_score_rows(result)
    cells = [headings]
    for origin in dict.fromkeys(row[0] for row in rows):
        cells.append([f"{origin}:"])
        cells += [[f" {name}", *texts] for row_origin, name, *texts in rows if row_origin == origin]
    return build_model_table(cells)


def build_model_table(cells: list[list[str]]) -> Table:
    """Return a Rich table of headings and a row for each model, with the reservoirs' in bold."""
    headings, *rows = cells
    table = Table(
        *headings, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), pad_edge=False, show_edge=False
    )
    for row in rows:
        table.add_row(*row, style="bold" if row[0].strip() == "reservoir" else None)
    return table
