"""Read the forecast configs of a stored run, and find the stored run of a forecast.

Forecasts that differ only in their readout, such as in the horizon, share one run. The run stores
each as `forecasts/ID.json`, and its first also as `forecast.json`, which is never replaced.
"""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from qrp_hw.backends.base import Backend
from qrp_hw.backends.registry import get_backend_class
from qrp_hw.datasets.series import Series
from qrp_hw.exceptions import InputError
from qrp_hw.execution.run import DEFAULT_STORE
from qrp_hw.forecasting.call_ids import compute_call_id
from qrp_hw.forecasting.experiment import EARLIER_DEFAULT_SPECS, Experiment
from qrp_hw.forecasting.persistence import ForecastConfig, read_forecast_config
from qrp_hw.storage.hashing import compute_run_key
from qrp_hw.storage.linked_runs import (
    LINKED_RUN_NAME,
    is_ahead_of_original,
    read_run_link,
    resolve_run_path,
)
from qrp_hw.storage.run_directory import RunDirectory
from qrp_hw.storage.run_paths import CONFIG_DIRECTORY_NAME, CONFIG_FILE_NAME
from qrp_hw.storage.schema import Manifest
from qrp_hw.storage.search import find_matching_run, list_run_directories
from qrp_hw.utils.checksummed_files import write_record
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.path_types import StrPath
from qrp_hw.utils.user_paths import expand_user_path

log = logging.getLogger("qrp_hw")


def get_config_path(config: ForecastConfig) -> str:
    """Return the path of `config` relative to its run directory."""
    return f"{CONFIG_DIRECTORY_NAME}/{config.compute_id()}.json"


def compute_forecast_call_id(
    config: ForecastConfig, run_key: str, manifest: Manifest | None
) -> str:
    """Return the hash that identifies a forecast's output files to both `forecast` and `resume`.

    Args:
        config: The forecast's data and options.
        run_key: The hash of its reservoirs, backend and seed.
        manifest: The manifest of its stored run, if one exists. A seed determines a simulator's
            shots, but two hardware runs with one key have different shots, so the creation time
            of such a run is hashed too.
    """
    creation_time = None
    if manifest is not None and not get_backend_class(manifest).is_simulated:
        creation_time = manifest.created
    return compute_call_id(config.compute_id(), run_key, creation_time)


def save_first_config(run_directory: Path, config: ForecastConfig) -> None:
    """Write `config` as the `forecast.json` of a writable run that has no readable one."""
    if not os.access(run_directory, os.W_OK):
        return
    with suppress(InputError):  # the file is absent or damaged
        read_forecast_config(run_directory / CONFIG_FILE_NAME)
        return
    write_record(run_directory / CONFIG_FILE_NAME, config)


def is_first_release_run(run_directory: Path) -> bool:
    """Return whether version 0.1, which recorded no `controls`, wrote the run's `forecast.json`."""
    with suppress(InputError):  # the file is absent or damaged
        return read_forecast_config(run_directory / CONFIG_FILE_NAME).controls is None
    return False


def read_forecast_configs(run_directory: Path) -> list[ForecastConfig]:
    """Return the saved data and options of each forecast that uses the run in `run_directory`.

    They are sorted by submission time. Of configs that differ only in the data's `notes`, only the
    latest is returned.
    """
    configs = _read_all_configs(run_directory)
    if (run_directory / CONFIG_FILE_NAME).exists():
        first_config = configs.pop()
        if not any(_is_same_forecast(config, first_config) for config in configs):
            configs.append(first_config)
    latest_configs: dict[str, ForecastConfig] = {}
    for config in sorted(configs, key=lambda config: config.submitted):
        latest_configs[_drop_reader_notes(config).compute_id()] = config
    return sorted(latest_configs.values(), key=lambda config: config.submitted)


def read_linked_config(run: RunDirectory) -> ForecastConfig | None:
    """Return the forecast that belongs in the result directory of `run`, or None if none does."""
    if run.result_directory is None:
        return None
    link = read_run_link(run.result_directory / LINKED_RUN_NAME)
    for path in (run.path / CONFIG_DIRECTORY_NAME).glob("*.json"):
        if link is not None and path.stem == link.forecast_id:
            return read_forecast_config(path)
    return None


def _drop_reader_notes(config: ForecastConfig) -> ForecastConfig:
    """Return `config` without the data's `notes`, whose wording depends on caller and release."""
    if config.task is not None:
        return config.copy_with(task=config.task | {"notes": []})
    return config.copy_with(series=(config.series or {}) | {"notes": []})


def _read_all_configs(run_directory: Path) -> list[ForecastConfig]:
    """Return the configs in the run's `forecasts` directory, and then its `forecast.json`."""
    paths = [
        *(run_directory / CONFIG_DIRECTORY_NAME).glob("[!.]*.json"),
        *run_directory.glob(CONFIG_FILE_NAME),
    ]
    return [read_forecast_config(path) for path in paths]


def _is_same_forecast(config: ForecastConfig, first_config: ForecastConfig) -> bool:
    """Return whether two configs have the same data and options, ignoring the data's `notes`.

    `first_config` is the run's `forecast.json`, which the first release may have written.
    """
    config = _drop_reader_notes(config)
    first_config = _drop_reader_notes(first_config)
    if first_config.controls is not None:
        return config.compute_id() == first_config.compute_id()
    # The first release recorded neither the controls nor the mask of observed values.
    data = config.task or (config.series or {})["values"]
    first_data = first_config.task or (first_config.series or {})["values"]
    return data == first_data and config.options == first_config.options and not config.estimator


def list_run_keys(experiment: Experiment, backend: Backend) -> list[str]:
    """Return the hashes under which a store may contain the run of `experiment` on `backend`.

    The first is the key that a new run would get. Runs with the other keys can also be reused.
    """
    request = experiment.request
    return [
        compute_run_key(request, identity, experiment.options.seed)
        for identity in backend.list_identities(request)
    ]


def find_manifest(
    experiment: Experiment, backend: Backend, store: StrPath | None
) -> Manifest | None:
    """Return the `run.json` content of the run in `store` that `experiment` would resume.

    The result is None if there is no such run. A `store` of None is the default directory.
    """
    run = _find_run(experiment, backend, store)
    return None if run is None else run.read_manifest()


def _find_run(
    experiment: Experiment, backend: Backend, store: StrPath | None
) -> RunDirectory | None:
    """Return the run in `store` that `experiment` would resume, or None."""
    keys = list_run_keys(experiment, backend)
    return find_matching_run(_resolve_store(store), keys, experiment.request, backend.accepts_run)


def choose_store(
    experiment: Experiment, backend: Backend, store: Path | None, result_directories: Iterable[Path]
) -> Path | None:
    """Return `store`, or a linked run in `result_directories` with shots that `store` lacks.

    A linked run is chosen if it has further jobs of the call's run in `store`, as after it was
    resumed on another machine. If `store` is None (the default store) and does not have the call's
    run, a linked run that is its only remaining copy is chosen too.
    """

    def find_run(candidate: Path | None) -> RunDirectory | None:
        """Return the call's run in the store `candidate`, or None."""
        return _find_run(reuse_stored_choices(experiment, backend, candidate), backend, candidate)

    linked_paths = [
        path
        for path in (directory / LINKED_RUN_NAME for directory in result_directories)
        if read_run_link(path) is not None and resolve_run_path(path) == path
    ]
    if not linked_paths:
        return store
    run = find_run(store)
    if run is not None:
        linked_paths = [path for path in linked_paths if is_ahead_of_original(path, run.path)]
    elif store is not None:
        return store
    return next(filter(find_run, linked_paths), store)


def _resolve_store(store: StrPath | None) -> Path:
    """Return `store` as a path with `~` expanded, or the default store for None."""
    return expand_user_path(DEFAULT_STORE if store is None else store)


def reuse_stored_choices(
    experiment: Experiment, backend: Backend, store: StrPath | None
) -> Experiment:
    """Return `experiment` with the default spec and transform of an identical call in `store`.

    Both can differ between releases, and another choice would pay for new shots. A run of the
    current default spec takes precedence, and the use of an earlier one is logged as a warning.
    """
    current = _reuse_stored_transform(experiment, backend, store)
    if not experiment.is_default_spec or find_manifest(current, backend, store):
        return current
    for name in EARLIER_DEFAULT_SPECS:
        earlier = _reuse_stored_transform(experiment.replace_spec(name), backend, store)
        if find_manifest(earlier, backend, store):
            log.warning(
                "Using the spec %s, which was the default when the stored shots were taken. To "
                "take new shots with the current default, give another %s.",
                name,
                format_option("store"),
            )
            return earlier
    return current


def _reuse_stored_transform(
    experiment: Experiment, backend: Backend, store: StrPath | None
) -> Experiment:
    """Return `experiment` with the transform that an identical earlier call ran in `store`.

    The transform of a series, such as "log+diff", determines the device's inputs, so another choice
    would pay for new shots. A changed transform is logged as a warning. `experiment` is returned
    unchanged if its transform was not selected automatically, or no run matches on `backend`.
    """
    problem = experiment.problem
    if not isinstance(problem.data, Series) or not experiment.is_transform_automatic:
        return experiment
    keys = list_run_keys(experiment, backend)
    for run in list_run_directories(_resolve_store(store)):
        configs = _read_configs_if_key_matches(run, keys)
        for config in _select_matching_configs(configs, experiment):
            transform = config.options["transform"]
            candidate = experiment.replace_transform(transform)
            if find_matching_run(run.path, keys, candidate.request, backend.accepts_run) is None:
                continue
            if transform != str(problem.transform):
                log.warning(
                    "Using the transform %s, with which the shots in %s were taken. To take new "
                    "shots with the current choice, give %s.",
                    transform,
                    run.path,
                    format_option("transform", str(problem.transform)),
                )
            return candidate
    return experiment


def _read_configs_if_key_matches(run: RunDirectory, keys: Sequence[str]) -> list[ForecastConfig]:
    """Return the forecast configs of `run`, or [] if its key is not in `keys` or it is damaged."""
    try:
        return _read_all_configs(run.path) if run.read_manifest().key in keys else []
    except InputError:  # a damaged run is reported only to the call that opens it
        return []


def _select_matching_configs(
    configs: Sequence[ForecastConfig], experiment: Experiment
) -> Iterator[ForecastConfig]:
    """Yield the configs whose automatic transform was chosen for this series and these options."""
    problem = experiment.problem
    all_series = [data for data in (problem.data, problem.full_series) if isinstance(data, Series)]
    for config in configs:
        if config.series is None or not config.is_transform_automatic:
            continue
        if config.options["horizon"] != problem.preprocessor.horizon:
            continue
        if config.options["lags"] != experiment.options.lags:
            continue
        if bool(config.options.get("closed_loop")) != bool(experiment.options.closed_loop):
            continue
        if any(np.array_equal(config.series["values"], series.values) for series in all_series):
            yield config
