"""Encode and decode `forecast.json`, from which another process can finish a forecast."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import override

import numpy as np
from qiskit.quantum_info import DensityMatrix

from qrp_hw.datasets.series import Series
from qrp_hw.datasets.task import Task
from qrp_hw.exceptions import InputError
from qrp_hw.forecasting.content_schemas import OptionsSchema, SeriesSchema, TaskSchema
from qrp_hw.forecasting.evaluation_setup import EvaluationSetup
from qrp_hw.forecasting.experiment import Experiment, build_experiment
from qrp_hw.forecasting.options import ForecastOptions
from qrp_hw.forecasting.stored_estimator import EstimatorRecord, build_estimator_record
from qrp_hw.learning.readout_names import BUILTIN_NAMES, DEFAULT_READOUT_NAME
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.reservoirs.spec_schema import ReadoutHints
from qrp_hw.specs import Spec
from qrp_hw.storage.schema import RunRecord
from qrp_hw.utils.checksummed_files import read_record
from qrp_hw.utils.digests import compute_json_digest
from qrp_hw.utils.json_types import JsonObject
from qrp_hw.utils.path_types import StrPath
from qrp_hw.utils.serialization import describe_error, make_optional_field

# Stored keys that can differ between two calls of the same forecast.
_KEYS_OUTSIDE_ID = {"out", "is_transform_automatic", "submitted", "run_key", "run_created"}


class ForecastConfig(RunRecord):
    """A forecast's data and options. The first release wrote no field after `out`.

    Attributes:
        series: The series, unless there is a `task`.
        task: The task, unless there is a `series`.
        options: The arguments of `forecast`, with every choice made.
        readout: The spec's readout hints.
        out: In a stored run, the forecast's output directory.
        controls: In a stored run's forecast, the controls that run on its backend.
        is_transform_automatic: Whether validation chose the transform in `options`.
        submitted: In a stored run, the time of the forecast's latest call, in ISO 8601 and UTC.
        run_key: In a forecast's results, the key of its stored run.
        run_created: In a forecast's results, the creation time of its stored run.
        estimator: The readout, if it is a scikit-learn estimator.
    """

    series: JsonObject | None = None
    task: JsonObject | None = None
    options: JsonObject
    readout: ReadoutHints
    out: str | None
    controls: list[str] | None = None
    is_transform_automatic: bool = True
    submitted: str = ""
    run_key: str | None = None
    run_created: str | None = None
    estimator: EstimatorRecord | None = make_optional_field()

    @override
    def list_set_version_2_fields(self) -> list[str]:
        """Also name `options` if it has `closed_loop`, which the first release would ignore."""
        names = super().list_set_version_2_fields()
        return [*names, "options"] if "closed_loop" in self.options else names

    def compute_id(self) -> str:
        """Return a 16-character hash of the data, options, readout hints and controls.

        Repeated calls of one forecast have the same ID, whatever their time or output directory.
        """
        content = self.model_dump(mode="json")
        identity = {key: value for key, value in content.items() if key not in _KEYS_OUTSIDE_ID}
        return compute_json_digest(identity)[:16]

    def build_data(self) -> Series | Task:
        """Decode the recorded series or task."""
        if self.task:
            with _report_invalid_content("task"):
                return _decode_task(TaskSchema.parse_content(self.task))
        with _report_invalid_content("series"):
            return _decode_series(SeriesSchema.parse_content(self.series or {}))

    def build_experiment(self, reservoirs: Iterable[Reservoir]) -> Experiment:
        """Rebuild the forecast's setup from the recorded data and options, with `reservoirs`.

        The recorded transform is not selected again, because the stored shots were taken with it.
        """
        spec = Spec(reservoirs, self.readout)
        with _report_invalid_content("options"):
            options = _decode_options(OptionsSchema.parse_content(self.options))
        if self.estimator is not None:
            from qrp_hw.learning.estimator_codec import decode_estimator

            self.estimator.require_savable("Repeat the forecast in Python.")
            options = replace(options, readout=decode_estimator(self.estimator.definition))
        experiment = build_experiment(self.build_data(), spec, options)
        is_automatic = self.is_transform_automatic and self.task is None
        return replace(experiment, is_transform_automatic=is_automatic)


@contextmanager
def _report_invalid_content(key: str) -> Iterator[None]:
    """Convert an error in decoding the value of `key` in a `forecast.json` to an `InputError`."""
    try:
        yield
    except (OverflowError, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot use the {key} in forecast.json: {describe_error(error).rstrip('.')}. "
            "Repeat the forecast's command; it reuses any stored shots."
        ) from None


def build_forecast_config(
    experiment: EvaluationSetup, controls: Sequence[str] = ()
) -> ForecastConfig:
    """Record an experiment's data and options, and the `controls` that run on its backend."""
    problem = experiment.problem
    is_automatic = isinstance(experiment, Experiment) and experiment.is_transform_automatic
    build_config = partial(
        ForecastConfig,
        options=_encode_options(experiment),
        readout=experiment.spec.readout if isinstance(experiment, Experiment) else ReadoutHints(),
        estimator=build_estimator_record(experiment.readout),
        out=None,
        controls=sorted(set(controls)),
    )
    if isinstance(problem.data, Task):
        return build_config(task=_encode_task(problem.data))
    series = problem.data if problem.full_series is None else problem.full_series
    return build_config(series=_encode_series(series), is_transform_automatic=is_automatic)


def _encode_options(experiment: EvaluationSetup) -> JsonObject:
    """Return the stored `ForecastOptions`, with the defaults and automatic choices resolved.

    The keys and values are hashed into the forecast's ID. `count` is omitted, because the stored
    reservoirs are already those that it selected. The observables are in the readout hints.
    """
    options = experiment.options
    problem = experiment.problem
    encoded: JsonObject = {"seed": options.seed, "coverage": options.coverage, "lags": options.lags}
    if isinstance(experiment, Experiment):
        encoded |= {
            "bases": experiment.bases if experiment.spec.readout.observables is None else None,
            "eigentasks": options.eigentasks,
            "shots": experiment.request.shots,
            "mitigation": experiment.request.mitigation.names,
        }
    if options.readout in BUILTIN_NAMES and options.readout != DEFAULT_READOUT_NAME:
        encoded["readout"] = options.readout
    if isinstance(problem.data, Task):
        encoded["test_fraction"] = options.test_fraction or problem.data.test_fraction
        return encoded
    series = problem.data
    if options.closed_loop or (options.closed_loop is not None and series.lyapunov_time):
        encoded["closed_loop"] = options.closed_loop
    test_value_count = problem.split.test_value_count
    if problem.full_series is not None:
        encoded["train"] = len(series.values) - test_value_count
        series = problem.full_series
    encoded["horizon"] = problem.preprocessor.horizon
    encoded["transform"] = str(problem.transform)
    encoded["test_fraction"] = test_value_count / len(series.values)
    return encoded


def _decode_options(content: JsonObject) -> ForecastOptions:
    """Return the options that `_encode_options` stored. An absent key has its default value."""
    defaults = ForecastOptions()
    return ForecastOptions(
        shots=content.get("shots", defaults.shots),
        seed=content.get("seed", defaults.seed),
        horizon=content.get("horizon", defaults.horizon),
        test_fraction=content.get("test_fraction", defaults.test_fraction),
        lags=content.get("lags", defaults.lags),
        transform=content.get("transform", defaults.transform),
        bases=content.get("bases", defaults.bases),
        readout=content.get("readout", defaults.readout),
        closed_loop=content.get("closed_loop", defaults.closed_loop),
        count=content.get("count", defaults.count),
        train=content.get("train", defaults.train),
        eigentasks=content.get("eigentasks", defaults.eigentasks),
        coverage=content.get("coverage", defaults.coverage),
        mitigation=content.get("mitigation", defaults.mitigation),
    )


def read_forecast_config(path: Path) -> ForecastConfig:
    """Read the `forecast.json` file at `path`, and verify its checksum.

    Raises:
        InputError: The file is absent, damaged or from a newer release.
    """
    return read_record(
        path, ForecastConfig, "Repeat the forecast's command; it reuses any stored shots."
    )


def read_data(path: StrPath) -> Series | Task:
    """Read the series or task that a forecast used.

    Args:
        path: The `forecast.json` file of a forecast's results, run or report.

    Returns:
        The data, which can be passed to `forecast` again.

    Raises:
        InputError: The file is absent, damaged or from a newer release.
    """
    return read_forecast_config(Path(path)).build_data()


def _encode_task(task: Task) -> dict[str, object]:
    """Return `task` as JSON. A quantum input is a matrix with a last axis (real, imaginary)."""
    inputs = task.inputs
    is_quantum = not inputs.is_classical
    rows = inputs.data[..., None].view(float) if is_quantum else inputs.data
    padded_sequences = rows.reshape(len(task.lengths), inputs.steps, *rows.shape[1:])
    sequences = [
        sequence[:length].tolist()
        for sequence, length in zip(padded_sequences, task.lengths, strict=True)
    ]
    targets = []
    for labels in task.labels:
        label_rows = [_replace_nan_with_none(row) for row in labels.tolist()]
        targets.append(label_rows[0] if task.per_series else label_rows)
    return {
        "metric": task.metric,
        "name": task.name,
        "columns": task.columns,
        "target_names": task.target_names,
        "ordered": task.ordered,
        "horizon": task.horizon,
        "notes": task.notes,
        "inputs": sequences,
        "targets": targets,
        "quantum": is_quantum,
        "several": len(inputs.shape) > 1,
    }


def _replace_nan_with_none(row: list[float | str]) -> list[float | str | None]:
    """Return the targets in `row` with each NaN replaced by None, since JSON has no NaN."""
    return [None if value != value else value for value in row]  # only NaN differs from itself


def _decode_task(content: JsonObject) -> Task:
    """Return the task that `_encode_task` stored as `content`."""
    inputs = content["inputs"]
    targets = content["targets"]
    if content["quantum"]:
        inputs = [
            [DensityMatrix(np.array(matrix) @ [1, 1j]) for matrix in sequence]
            for sequence in inputs
        ]
    if not content["several"]:
        inputs = inputs[0] if content["quantum"] else np.array(inputs[0])
        targets = targets[0]
    return Task(
        inputs,
        targets,
        missing="none",
        metric=content["metric"],
        name=content["name"],
        columns=content["columns"],
        target_names=content["target_names"],
        ordered=content["ordered"],
        horizon=content["horizon"],
        notes=content["notes"],
    )


def _encode_series(series: Series) -> dict[str, object]:
    """Return `series` as JSON, with times in ISO 8601."""
    optional = {} if series.lyapunov_time is None else {"lyapunov_time": series.lyapunov_time}
    return optional | {
        "values": series.values.tolist(),
        "name": series.name,
        "times": None if series.times is None else [time.isoformat() for time in series.times],
        "notes": series.notes,
        "columns": series.columns,
        "n_targets": series.n_targets,
        "named": series.named,
        "observed": None if series.observed is None else series.observed.tolist(),
    }


def _decode_series(content: JsonObject) -> Series:
    """Return the series that `_encode_series` stored. The first release wrote no `observed`."""
    times = content["times"]
    if times is not None:
        import pandas as pd

        times = pd.DatetimeIndex(times)
    observed = content.get("observed")
    return Series(
        values=np.array(content["values"]),
        name=content["name"],
        times=times,
        notes=tuple(content["notes"]),
        columns=content["columns"],
        n_targets=content["n_targets"],
        named=content["named"],
        observed=None if observed is None else np.array(observed, dtype=bool),
        lyapunov_time=content.get("lyapunov_time"),
    )
