"""Rebuild a forecast or run from its directory, without submitting any job."""

import json
import logging
import math
from dataclasses import replace
from pathlib import Path

from qrp_hw.backends.registry import get_simulator_class
from qrp_hw.backends.simulator import Simulator
from qrp_hw.devices.job_limits import FirstReleaseLimits, Limits
from qrp_hw.exceptions import InputError
from qrp_hw.execution.run import DEFAULT_STORE
from qrp_hw.execution.run_handle import Run, restrict_run
from qrp_hw.forecasting.content_schemas import SummarySchema
from qrp_hw.forecasting.evaluation import ProgressCallback
from qrp_hw.forecasting.experiment import Experiment
from qrp_hw.forecasting.forecast import collect_forecast, simulate_forecast
from qrp_hw.forecasting.model import Model
from qrp_hw.forecasting.persistence import ForecastConfig, read_forecast_config
from qrp_hw.forecasting.result import Forecast
from qrp_hw.forecasting.stored_forecasts import read_forecast_configs, read_linked_config
from qrp_hw.storage.run_directory import RunDirectory
from qrp_hw.storage.run_paths import CONFIG_FILE_NAME, SUMMARY_FILE_NAME, has_forecast_results
from qrp_hw.storage.schema import Manifest
from qrp_hw.storage.search import find_matching_run
from qrp_hw.utils.json_types import JsonObject
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.path_types import StrPath
from qrp_hw.utils.serialization import read_versioned_file
from qrp_hw.utils.user_paths import expand_user_path

_SCORE_TOLERANCE = 1e-4  # relative; smaller differences do not show in a report
log = logging.getLogger("qrp_hw")


def load_results(
    path: StrPath, progress: ProgressCallback = lambda *_: None, store: Path | None = None
) -> Forecast | Run:
    """Recompute a `Forecast` from stored files, without submitting any job.

    Results that were simulated without a store are simulated again, from the same seed.

    Args:
        path: A forecast's output directory, a run directory, or a store with one run.
        progress: As in `forecast`.
        store: A further store in which to look for the run of a forecast's results.

    Returns:
        The forecast of an output directory, or the latest forecast of a run. A run that belongs to
        no forecast is returned as a `Run`.

    Raises:
        InputError: The files are damaged, or the run is absent or has not finished.
    """
    directory = expand_user_path(path)
    if has_forecast_results(directory):
        return rebuild_forecast(directory, progress, store)
    run = Run.load(directory)
    linked_config = read_linked_config(run.directory)
    configs = [linked_config] if linked_config else read_forecast_configs(run.folder)
    if not configs:
        _require_finished(run)
        return run
    return _score_run(run, configs[-1], configs[-1].build_experiment(run.reservoirs), progress)


def rebuild_forecast(
    directory: Path, progress: ProgressCallback = lambda *_: None, store: Path | None = None
) -> Forecast:
    """Recompute the forecast whose results are in `directory`, from its run or by simulation.

    `store` is a further directory in which to search for the run. Scores that differ from the saved
    ones are logged as a warning, and listed in the result's `score_change_note`.
    """
    summary = read_versioned_file(
        directory / SUMMARY_FILE_NAME, "summary", 1, json.loads, SummarySchema.parse_content
    )
    result = _recompute_forecast(directory, summary, progress, store)
    note = _describe_score_changes(result, summary)
    if note is not None:
        log.warning("%s", note)
    return replace(result, score_change_note=note)


def _describe_score_changes(result: Forecast, summary: JsonObject) -> str | None:
    """Return sentences on the scores of `result` that differ from those in `summary`, or None."""
    saved_scores = summary.get(result.problem.metric.name)
    if not isinstance(saved_scores, dict):
        return None
    changes = []
    for name, score in result.scores.items():
        saved_score = saved_scores.get(name)
        if not isinstance(saved_score, float):
            continue
        if not math.isclose(score.value, saved_score, rel_tol=_SCORE_TOLERANCE, abs_tol=1e-12):
            changes.append(f"{name} {score.value:.5g} instead of {saved_score:.5g}")
    if not changes:
        return None
    return (
        f"The forecast was computed again, and these scores differ from those in its "
        f"{SUMMARY_FILE_NAME}: {', '.join(changes)}. Another version of qrp-hw can fit other "
        "models, and can simulate other shots from the same seed. Stored shots do not change."
    )


def _recompute_forecast(
    directory: Path, summary: JsonObject, progress: ProgressCallback, store: Path | None
) -> Forecast:
    """Return the forecast of `directory`, given the content of its `summary.json`."""
    config = read_forecast_config(directory / CONFIG_FILE_NAME)
    if summary.get("model") is False:
        raise InputError(
            f"The results in {directory} have no model, since their features were supplied or "
            "their readout cannot be saved. Write their report in Python, with save_report."
        )
    model = Model.load(directory)
    if "limits" not in summary:  # the first release, whose only readout was linear
        config = config.copy_with(options=config.options | {"readout": "linear"})
    experiment = config.build_experiment(model.reservoirs)
    controls = summary.get("controls", [])
    if not summary.get("run"):
        simulator = model.simulator()
        backend = get_simulator_class(model.backend)(
            simulator.noise,
            placement=simulator.placement,
            limits=_read_limits(summary),
            rep_delay=summary.get("rep_delay"),
        )
        if isinstance(backend, Simulator):
            backend.simulation_method = simulator.simulation_method
        return simulate_forecast(experiment, backend, controls, progress)
    run = Run.load(_find_run(directory, Path(summary["run"]), config, experiment, store))
    if config.controls is None:
        # The first release did not record which controls ran on the run's backend.
        origins = summary["origins"]
        names = [name for name in run.controls if origins.get(name) == origins.get("reservoir")]
        config = config.copy_with(controls=names)
    # A later call may have added a pause to the run, whose shots give other features.
    run = restrict_run(run, experiment.request, config.controls, model.pause)
    return _score_run(run, config, experiment, progress)


def _read_limits(summary: JsonObject) -> Limits:
    """Return the limits in the content of a `summary.json`, which decide where a series is split.

    Raises:
        InputError: The limits are damaged.
    """
    if "limits" not in summary:
        return FirstReleaseLimits()
    try:
        return Limits(**summary["limits"])
    except TypeError as error:
        raise InputError(f"The limits in {SUMMARY_FILE_NAME} are damaged: {error}.") from None


def _find_run(
    directory: Path,
    recorded_path: Path,
    config: ForecastConfig,
    experiment: Experiment,
    store: Path | None,
) -> Path:
    """Return the directory with a forecast's stored shots, even if it was renamed or moved.

    The search covers `store`, `directory`, `recorded_path` and its parent, the default store, and
    stores of the recorded name in each parent of `directory`.

    Args:
        directory: The forecast's output directory.
        recorded_path: The run directory that its `summary.json` names.
        config: Its `forecast.json`, which has the run's key and creation time.
        experiment: Supplies the request that the run must match.
        store: A directory to search first, or None.

    Raises:
        InputError: No run matches.
    """
    # The first release recorded only the path. A new run directory is named KEY-NUMBER.
    keys = [config.run_key or recorded_path.name.partition("-")[0]]
    if config.run_key is None and RunDirectory(recorded_path).exists:
        keys.append(RunDirectory(recorded_path).read_manifest().key)

    def accepts_run(manifest: Manifest) -> bool:
        """Return whether the run has the recorded creation time, if one was recorded."""
        return config.run_created in (None, manifest.created)

    stores = [] if store is None else [store]
    stores += [directory, recorded_path, recorded_path.parent, Path(DEFAULT_STORE)]
    stores += [parent / recorded_path.parent.name for parent in directory.resolve().parents]
    for candidate_store in stores:
        run = find_matching_run(candidate_store, keys, experiment.request, accepts_run)
        if run:
            return run.path
    raise InputError(
        f"The run of the results in {directory} is no longer in {recorded_path}. Give "
        f"{format_option('store')}, the directory that holds it now."
    )


def _score_run(
    run: Run, config: ForecastConfig, experiment: Experiment, progress: ProgressCallback
) -> Forecast:
    """Compute the forecast from the shots in `run`, with the controls that `config` records.

    Raises:
        InputError: `run` has not finished.
    """
    run = restrict_run(run, experiment.request, config.controls)
    _require_finished(run)
    return collect_forecast(experiment, run, progress)


def _require_finished(run: Run) -> None:
    """Raise `InputError`, with the command that resumes `run`, if it has not finished."""
    if not run.finished and run.status() != "finished":
        raise InputError(f"This run has not finished. To resume it: {run.resume_command}")
