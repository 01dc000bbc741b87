"""Format a forecast as sentences and as JSON."""

from dataclasses import asdict

import numpy as np

from qrp_hw.estimation.features import Features
from qrp_hw.forecasting import baseline_evaluation
from qrp_hw.forecasting.result import Forecast
from qrp_hw.forecasting.stored_estimator import build_estimator_record
from qrp_hw.forecasting.supplied_features import find_copied_column
from qrp_hw.learning.transforms import Transform
from qrp_hw.reports.closed_loop import describe_valid_time, summarize_closed_loop
from qrp_hw.reports.control_tests import describe_control_tests, encode_control_tests
from qrp_hw.reports.prediction import OUT_OF_RANGE_REMEDY, to_json_list
from qrp_hw.reports.run import describe_job_history, format_estimates
from qrp_hw.reservoirs.inputs import QuantumInputs
from qrp_hw.utils.json_types import JsonObject
from qrp_hw.utils.origins import negate_origin
from qrp_hw.visualization.forecast_caption import format_caption

# An error below this multiple of the error of `shot_noise` is reported as much lower.
_LOW_ERROR_RATIO = 0.75


def format_headline(result: Forecast) -> str:
    """Return one line with the data's name and size, test rows, horizon, lags and transform."""
    dataset = result.problem
    split = dataset.split
    shape = dataset.inputs.shape
    test_count = len(split.test)
    size_text = f"{dataset.inputs.rows:,} values"
    if dataset.skipped_row_count:
        total_count = dataset.skipped_row_count + dataset.inputs.rows
        size_text = f"the last {dataset.inputs.rows:,} of {total_count:,} values"
    if len(shape) > 1:
        size_text = f"{shape[0]:,} sequences of up to {shape[1]:,} steps"
        test_text = f"The test set has {test_count:,} labels"
    elif split.horizon and test_count < split.test_value_count:
        test_text = (
            f"The test set is the {test_count:,} observed values among the last "
            f"{split.test_value_count:,}"
        )
    else:
        test_text = f"The test set is the last {test_count:,}"
    if split.horizon:
        test_text += f", at horizon {split.horizon}"
    readout_text = "1 lag" if result.lags == 1 else f"{result.lags} lags"
    if dataset.transform != Transform():
        readout_text += (
            f" and the transform {dataset.transform}, which {dataset.transform.describe()}"
        )
    return f"{dataset.data.name}: {size_text}. {test_text}. The model uses {readout_text}."


def list_conclusions(
    result: Forecast, *, include_verdict: bool = True, include_job_history: bool = True
) -> list[str]:
    """Return the sentences that interpret a forecast's scores, with one or two per item.

    They cover the best classical baseline, the hidden qubits' benefit, QPU time, device drift,
    interval coverage and omitted predictions.

    Args:
        result: The forecast.
        include_verdict: Whether to state the result of the statistical test of whether the
            measurement outcomes depend on the inputs.
        include_job_history: Whether to list a billed run's pilot, failures and trial jobs.
    """
    features = result.features
    lines = [*_describe_look_ahead(result), _describe_best_baseline(result)]
    if result.closed_loop is not None:
        lines.insert(0, describe_valid_time(result.closed_loop))
    if not _has_skill(result):
        lines.insert(0, _describe_missing_skill(result))
    if isinstance(result.problem.inputs, QuantumInputs):
        access = (
            "measure each input state directly and without noise, with as many shots as the "
            "reservoirs"
        )
        if not features.has_program:
            access = "receive the exact expectation values of each input"
        lines.append(f"The baselines {access}.")
    if pause := features.pause:
        lines.append(f"Each step has a pause of {pause * 1e6:g} µs, in which the memory decays.")
    lines += describe_truncation(features)
    lines += _describe_readout(result)
    if result.verdict is None and features.shots and features.has_program:
        lines.append(
            "There is no signal test, because the series changes too slowly to distinguish its "
            "effect on the outcomes from device drift."
        )
    elif result.verdict and include_verdict:
        if result.verdict.significant:
            lines.append(str(result.verdict))
        else:
            lines.insert(0, f"NO SIGNAL. {result.verdict} Use more shots or smaller reservoirs.")
    if result.memory_helps is not None and _has_skill(result):
        lines.append(_describe_memory_effect(result))
    lines += describe_control_tests(result)
    lines += _describe_qpu_time(result)
    if include_job_history and result.run and result.run.is_billed:
        lines += describe_job_history(result.run)
    if result.features.drift:
        lines.append(str(result.features.drift))
    if result.covered is not None:
        lines.append(
            f"The {result.coverage:.0%} prediction intervals contain {result.covered:.0%} of the "
            "test values."
        )
    if result.has_low_coverage:
        lines.append(
            f"INTERVALS TOO NARROW. That is significantly less than {result.coverage:.0%}, so the "
            "intervals understate the errors in the test rows."
        )
    lines += _describe_withheld_predictions(result)
    return lines


def describe_truncation(features: Features) -> list[str]:
    """Return a sentence on the error of an approximate simulation, or none if it was exact."""
    if not features.truncation_error:
        return []
    text = (
        f"The simulation is approximate, with an rms error of about {features.truncation_error:.1g}"
    )
    if features.shots is None:
        return [f"{text} in the features."]
    return [f"{text} in the features, compared with a shot noise of {features.shots**-0.5:.2g}."]


def _describe_look_ahead(result: Forecast) -> list[str]:
    """Return a sentence on a supplied feature that equals the target of its own row, if any does.

    It is not refused, because an exact feature of a deterministic series can equal its target.
    """
    problem = result.problem
    if result.model is not None or not problem.split.horizon:
        return []
    features = result.features
    rows = problem.split.training
    matrix = features.values.reshape(problem.inputs.rows, -1)
    column_index = find_copied_column(matrix[rows], problem.actual[rows])
    if column_index is None:
        return []
    return [
        f"CHECK THE ALIGNMENT. Feature {features.labels[column_index]} equals the value that it "
        "predicts, up to scale. Row t of the features may use only the data up to row t."
    ]


def _describe_readout(result: Forecast) -> list[str]:
    """Return sentences on any readout other than a linear regression on all features."""
    if result.recipe.description == "quadratic":
        return [
            "The readout is quadratic: it also uses products of the features. The controls and "
            "the baselines nvar and esn may use products too."
        ]
    if not result.recipe.uses_all_features:
        return [
            "Validation selected the decoded regression: it estimates each input from the "
            "features, and predicts linearly from those estimates. The baseline linear uses the "
            "exact inputs and is fitted separately, so its score differs."
        ]
    record = build_estimator_record(result.recipe)
    if record is None:
        return []
    lines = [f"The readout is {record.description}, for the baselines and controls too."]
    baseline_names = baseline_evaluation.list_baseline_names(result.problem)
    if omitted_names := [name for name in baseline_names if name not in result.scores]:
        lines.append(
            "These baselines are omitted, because that readout cannot be fitted to their "
            f"features: {', '.join(omitted_names)}."
        )
    if record.definition is None and result.model is not None:
        lines.append(f"There is no model file, because {record.obstacle}.")
    return lines


def _get_subject(result: Forecast) -> str:
    """Return "reservoirs", or "features" if they do not come from a run."""
    return "reservoirs" if result.features.has_program else "features"


def _is_worse_than_mean(result: Forecast) -> bool:
    """Return whether the reservoirs' NMSE is above 1, which is that of the test values' mean."""
    return result.nmse.get("reservoir", 0.0) > 1


def _has_skill(result: Forecast) -> bool:
    """Return whether the reservoirs significantly beat shot noise, with an NMSE of at most 1."""
    return result.beats_shot_noise and not _is_worse_than_mean(result)


def _describe_missing_skill(result: Forecast) -> str:
    """Return sentences on which of the conditions of `_has_skill` the reservoirs fail."""
    findings = []
    if _is_worse_than_mean(result):
        findings.append("do worse than predicting the mean of the test values")
    if not result.beats_shot_noise:
        noise_name = "pure shot noise" if result.features.has_program else "random features"
        noise_score = result.scores["shot_noise"].value
        findings.append(f"do not significantly beat {noise_name} ({noise_score:.3g})")
    score_text = f"{result.problem.metric.title} {result.scores['reservoir'].value:.3g}"
    text = (
        f"NO PREDICTIVE SKILL SHOWN. The {_get_subject(result)} ({score_text}) "
        f"{', and '.join(findings)}."
    )
    return f"{text} {_describe_skill_remedy(result)}"


def _describe_skill_remedy(result: Forecast) -> str:
    """Return sentences on the changes to the data and options that could show predictive skill."""
    has_low_error = result.error("reservoir") < _LOW_ERROR_RATIO * result.error("shot_noise")
    if has_low_error and not _is_worse_than_mean(result):
        text = (
            f"Their error is much lower, but {len(result.actual):,} test rows are too few to show "
            "skill. Use more rows of data, or a larger test fraction"
        )
    elif not result.features.has_program:
        text = "Use more rows of data, or other features"
    elif result.features.shots is None:
        text = "Use more rows of data, or more reservoirs"
    else:
        text = "Use more rows of data, more shots or more reservoirs"
    is_billed = result.run is not None and result.run.is_billed
    if result.qpu_seconds is not None and not is_billed:
        text += ", before you spend QPU time"
    return f"{text}."


def _describe_best_baseline(result: Forecast) -> str:
    """Return a sentence on whether the reservoirs significantly beat the best classical model."""
    baseline = result.best_baseline
    metric_title = result.problem.metric.title
    baseline_score = result.scores[baseline].value
    text = f"The best classical baseline is {baseline} ({metric_title} {baseline_score:.3g})."
    if not _has_skill(result):
        return text
    if result.error(baseline) <= result.error("reservoir"):
        outcome = "do not beat it"
    elif result.beats_baseline[baseline]:
        outcome = "beat it significantly"
    else:
        outcome = "do better, but not significantly"
    reservoir_score = result.scores["reservoir"].value
    return f"{text} The {_get_subject(result)} ({reservoir_score:.3g}) {outcome}."


def _describe_memory_effect(result: Forecast) -> str:
    """Return a sentence on whether the hidden (unmeasured) qubits significantly lower the error.

    The reference is the `no_memory` control, which keeps no quantum state between steps.
    """
    if result.memory_helps:
        return "The hidden qubits lower the error: the reservoirs beat the control no_memory."
    if result.memory_helps_without_lags:
        return (
            "The hidden qubits lower the error significantly only without lags. With lags, the "
            "readout has its own memory, and the reservoirs do not significantly beat the control "
            "no_memory."
        )
    return "The hidden qubits do not lower the error significantly, with or without lags."


def _describe_qpu_time(result: Forecast) -> list[str]:
    """Return one sentence on the estimated and any billed QPU seconds, or none without a cost."""
    if result.run and result.run.is_billed:
        billed_text = f"billed {result.run.billed_seconds:,.1f}"
        if not all(job.is_settled for job in result.run.jobs):
            billed_text += " so far"
        return [f"QPU seconds: {format_estimates(result.run)}, {billed_text}."]
    if result.qpu_seconds is not None:
        text = f"On the device, this would take {result.qpu_seconds:,.1f} QPU seconds"
        for name, seconds in result.control_qpu_seconds.items():
            text += f", plus {seconds:,.1f} for the control {name}"
        if result.control_qpu_seconds:
            total_seconds = result.qpu_seconds + sum(result.control_qpu_seconds.values())
            text += f": {total_seconds:,.1f} in total"
        return [f"{text}."]
    return []


def _describe_withheld_predictions(result: Forecast) -> list[str]:
    """Return sentences on any test or future predictions that are withheld, and the remedy.

    A prediction is withheld (replaced by NaN) if it depends on an input outside the training range.
    """
    lines = []
    if result.withheld.any():
        lines.append(
            f"{result.withheld.sum():,} of {len(result.withheld):,} test predictions are withheld, "
            "because they depend on inputs outside the training range. Their errors count in the "
            "scores, and they have no interval."
        )
    if np.isnan(result.forecast).any():
        lines.append("The next values are withheld: recent inputs lie outside the training range.")
    if lines:
        lines.append(OUT_OF_RANGE_REMEDY)
    return lines


def summarize_forecast(result: Forecast) -> JsonObject:
    """Return the object that `forecast --json` prints and `summary.json` contains."""
    program = result.features.program if result.features.has_program else None
    device = program and program.device
    metric_name = result.problem.metric.name
    billed_seconds = None
    first_estimated_seconds = None
    if result.run and result.run.is_billed:
        billed_seconds = result.run.billed_seconds
        first_estimated_seconds = result.run.first_estimated_seconds
    return {
        "version": 1,
        "rows": result.problem.inputs.rows,
        "shots": result.features.shots,
        "qpu_seconds": result.qpu_seconds,
        "control_qpu_seconds": result.control_qpu_seconds,
        "limits": program and asdict(program.limits),
        "rep_delay": program and program.rep_delay,
        "pause": result.features.pause,
        "truncation_error": result.features.truncation_error,
        "p_value": result.p_value,
        "simulated": negate_origin(result.features.measured),
        "origins": result.origins,
        "run": result.run and str(result.run.folder.absolute()),
        "first_estimated_seconds": first_estimated_seconds,
        "billed_seconds": billed_seconds,
        "drift_p_value": result.features.drift and result.features.drift.p_value,
        "device": device and device.name,
        "backend": result.features.backend,
        "controls": result.controls,
        "mitigation": result.features.mitigation,
        "seed": result.features.seed,
        "horizon": result.problem.split.horizon,
        "lags": result.lags,
        "readout": result.recipe.description,
        "model": result.model is not None and result.model.is_savable,
        "transform": str(result.problem.transform),
        "metric": metric_name,
        metric_name: {name: score.value for name, score in result.scores.items()},
        f"{metric_name}_stderr": {name: score.stderr for name, score in result.scores.items()},
        f"{metric_name}_without_lags": {
            name: score.value for name, score in result.scores_without_lags.items()
        },
        "closed_loop": result.closed_loop and summarize_closed_loop(result.closed_loop),
        "best_baseline": result.best_baseline,
        "beats_shot_noise": result.beats_shot_noise,
        "memory_helps": result.memory_helps,
        "control_tests": encode_control_tests(result.control_tests),
        "control_tests_without_lags": encode_control_tests(result.control_tests_without_lags),
        "notes": [*result.problem.data.notes, format_caption(result), *list_conclusions(result)],
        "actual": result.actual.tolist(),
        "predicted": to_json_list(result.predicted),
        "forecast": to_json_list(result.forecast),
        "withheld": int(result.withheld.sum()),
        "targets": result.problem.preprocessor.targets,
        "coverage": result.coverage,
        "interval": to_json_list(result.interval),
        "forecast_interval": to_json_list(result.forecast_interval),
    }
