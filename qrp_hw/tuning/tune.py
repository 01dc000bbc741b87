"""`tune`: optimise reservoirs for a dataset and a device in simulation."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic
from typing import Any

from qrp_hw.backends.simulator import Simulator
from qrp_hw.compiler.layout import Placement
from qrp_hw.datasets.task import DataLike
from qrp_hw.devices.device_lookup import DeviceLike, resolve_calibration
from qrp_hw.devices.job_limits import Limits
from qrp_hw.exceptions import InputError
from qrp_hw.forecasting.call_ids import compute_call_id
from qrp_hw.forecasting.evaluation import ProgressCallback
from qrp_hw.forecasting.experiment import build_experiment
from qrp_hw.forecasting.observable_options import select_observables
from qrp_hw.forecasting.options import DEFAULT_SHOTS, ForecastOptions
from qrp_hw.forecasting.persistence import build_forecast_config
from qrp_hw.learning.metrics import Metric
from qrp_hw.learning.readout_choice import BUILTIN_READOUTS
from qrp_hw.reservoirs.inputs import QuantumInputs
from qrp_hw.specs import ReadoutHints, ReservoirsLike, Spec, load_spec, write_spec
from qrp_hw.tuning.budget import TuningBudget
from qrp_hw.tuning.observable_support import select_architectures
from qrp_hw.tuning.search import Search
from qrp_hw.tuning.search_space import list_architectures
from qrp_hw.utils.json_types import JsonObject
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.output_files import Output
from qrp_hw.utils.path_types import StrPath
from qrp_hw.utils.validation import validate_integer
from qrp_hw.utils.workers import Workers

_SHOTS_FROM_BUDGET: Any = object()  # the default of `shots`, for which None means exact values


@dataclass(frozen=True, eq=False, repr=False)
class Tuned:
    """The result of `tune`. Its scores are optimistic, since the same rows selected the spec.

    Attributes:
        spec: The reservoirs, with decoupling, bases, lags and transform. Pass it to `forecast`.
        shots: The shots for each step, or None for exact values.
        qpu_seconds: The estimated QPU time of one run, or None without a device or shots.
        metric: The metric of `score` and `untuned`.
        score: The planner's predicted score on the held-out training rows.
        untuned: The same score for the untuned reservoirs, or None if they were not scored.
        tried: Each candidate's NMSE on a subset of those rows after a few optimiser steps, by
            the candidate's description.
        readout: The readout of `score` and `untuned`. For a scikit-learn estimator, the angles are
            optimised, and `tried` is scored, for a linear readout.
    """

    spec: Spec
    shots: int | None
    qpu_seconds: float | None
    metric: Metric
    score: float
    untuned: float | None
    tried: dict[str, float]
    readout: str = "linear"

    def summary(self) -> JsonObject:
        """Return the scores, the cost and the spec's readout hints as a JSON object."""
        summary = {
            "shots": self.shots,
            "qpu_seconds": self.qpu_seconds,
            "score": self.score,
            "untuned": self.untuned,
            "tried": self.tried,
            "readout": self.readout,
            "reservoirs": len(self.spec),
            "metric": self.metric.name,
        }
        return summary | self.spec.readout.model_dump()

    def __repr__(self) -> str:
        cost = "" if self.qpu_seconds is None else f", {self.qpu_seconds:,.1f} QPU seconds"
        untuned_text = "" if self.untuned is None else f" (untuned: {self.untuned:.4g})"
        shots = f"{self.shots:,} shots" if self.shots else "exact values"
        readout_text = ""
        if self.readout not in BUILTIN_READOUTS:
            readout_text = (
                f" The scores are for {self.readout}, and the angles were optimised for a linear "
                "readout."
            )
        return (
            f"{self.spec.description} Simulated {self.metric.title} on validation rows: "
            f"{self.score:.4g}{untuned_text}, with {shots}{cost}.{readout_text}"
        )


def tune(
    data: DataLike,
    reservoir: ReservoirsLike | None = None,
    *,
    device: DeviceLike | None = "fez",
    shots: int | None = _SHOTS_FROM_BUDGET,
    seconds: float | None = None,
    accessible: int | None = None,
    hidden: int | None = None,
    count: int | None = None,
    placement: Placement | None = None,
    limits: Limits | None = None,
    rep_delay: float | None = None,
    minutes: float = 8,
    seed: int = 0,
    save: StrPath | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback = lambda *_: None,
    **options: Any,
) -> Tuned:
    """Search in simulation for the reservoirs with the lowest validation error.

    The test rows are never used. Noise values that the device marks as assumed are drawn anew
    throughout, and candidates are compared on other draws than they were optimised on.

    Args:
        data: The series or task, as in `forecast`.
        reservoir: The untuned reservoirs, which are returned if no candidate is better. The default
            is that of `forecast`, unless `accessible`, `hidden` or `count` is set. They are not
            scored if simulating them would exceed `minutes`.
        device: The device whose noise is simulated, as in `plan`, or None for no noise.
        shots: The shots for each step, or None for exact values. The default is 4,096. With
            `seconds`, it is the shots that fit in that time, less any that do not lower the error.
        seconds: The limit on one run's QPU time. With it, further measurement bases are compared.
        accessible: The number of accessible qubits in each reservoir. By default it is varied.
        hidden: The number of hidden qubits in each reservoir. By default it is varied.
        count: The number of reservoirs. The default nearly fills the device.
        placement: The layout options, as for a backend.
        limits: The size limits of a job, as for a backend. They determine the overlap to aim at.
        rep_delay: The seconds between two shots. None means the device's default.
        minutes: Timeout in minutes. A search that finishes before the timeout is reproducible on
            the same machine.
        seed: The seed of the random initial reservoirs.
        save: A spec file that always contains the best spec so far. If an identical call wrote
            the file, it is replaced only by a better spec, or by the final one.
        overwrite: Whether `save` may replace a file that an identical call did not write.
        workers: The number of processes that screen candidates. By default the calling process
            screens them, with its threads.
        scheduler: The address of a Dask scheduler, as in `sweep`.
        progress: The progress callback, as in `forecast`.
        **options: `horizon`, `test_fraction`, `lags`, `transform`, `bases`, `observables`,
            `readout` and `train`, as in `forecast`. The observables must act on accessible qubits.

    Returns:
        The best spec, with its shots, QPU time and validation score.

    Raises:
        InputError: An argument is invalid, `reservoir` is a lattice, no reservoirs fit the device
            and `seconds`, or `save` would replace another call's file without `overwrite`.
    """
    start_time = monotonic()
    _validate_duration("seconds", seconds)
    _validate_duration("minutes", minutes)
    device = None if device is None else resolve_calibration(device)
    if seconds is not None and (device is None or shots is None):
        raise InputError(
            f"{format_option('seconds')} needs a device and shots, because it limits QPU time. "
            "Name a device, such as fez, and do not request exact values."
        )
    if save is not None and (Path(save).is_dir() or not Path(save).absolute().parent.is_dir()):
        raise InputError(f"Cannot save a spec as {save}. Name a file in a directory that exists.")
    has_fixed_shots = shots is not _SHOTS_FROM_BUDGET or seconds is None
    if shots is _SHOTS_FROM_BUDGET:
        shots = DEFAULT_SHOTS
    forecast_options = ForecastOptions(shots=shots, seed=seed, **options)
    has_untuned_spec = reservoir is not None or (accessible, hidden, count) == (None, None, None)
    observables = select_observables(
        forecast_options.observables, forecast_options.bases, ReadoutHints()
    )
    # Reservoirs that are not scored need not have the qubits of the observables.
    untuned_observables = observables if has_untuned_spec else None
    experiment = build_experiment(
        data, reservoir, replace(forecast_options, observables=untuned_observables)
    )
    experiment = replace(experiment, options=replace(experiment.options, observables=observables))
    _refuse_lattice(experiment.spec)
    inputs = experiment.problem.inputs
    if inputs.first_output_step:
        raise InputError(
            "tune optimises features on accessible qubits, and a pair of states needs a joint "
            "measurement with the hidden qubits. Run forecast, which uses the ready spec bell-N."
        )
    input_qubit_count = inputs.n_qubits if isinstance(inputs, QuantumInputs) else None
    if count is not None:
        count = validate_integer(format_option("count"), count, 1, 1000)
    architectures = list_architectures(accessible, hidden, input_qubit_count)
    if observables is not None:
        architectures = select_architectures(architectures, observables)
    backend = Simulator(device, placement=placement, limits=limits, rep_delay=rep_delay)
    vary_bases = seconds is not None and not (forecast_options.bases or observables)
    # One-step errors would not show whether another transform is stable in closed loop.
    vary_transform = forecast_options.transform is None and not experiment.options.closed_loop

    output = None
    if save is not None:
        forecast_id = build_forecast_config(experiment).compute_id()
        search_inputs = (forecast_id, experiment.spec, observables, vary_bases, vary_transform)
        bounds = (has_fixed_shots, seconds, accessible, hidden, count, minutes)
        job_options = () if limits is None and rep_delay is None else (limits, rep_delay)
        call_id = compute_call_id(
            search_inputs, bounds, device, placement, reservoir is None, *job_options
        )
        output = Output.for_file(save, call_id, overwrite=overwrite)
        output.check()

    def save_best_spec(spec: Spec) -> None:
        """Write `spec` atomically to the file `save`, if the caller named one."""
        if output is not None:
            write_spec(spec, output)

    if workers is None and scheduler is None:
        workers = 1
    search = Search(
        budget=TuningBudget(experiment, backend, seconds, has_fixed_shots),
        reservoir_count=count,
        time_range=(start_time, start_time + 60 * minutes),
        save_spec=save_best_spec,
        advance=lambda fraction: progress("tuning", fraction),
        workers=Workers(workers, scheduler),
    )
    if save is not None and output is not None and output.has_results():
        search.score_earlier_spec(load_spec(Path(save).absolute()))
    if has_untuned_spec:
        search.score_untuned_spec()
    search.run(architectures, vary_bases=vary_bases, vary_transform=vary_transform)

    best = search.best
    if best is None:
        budget_text = f" within {seconds:g} QPU seconds" if seconds else ""
        raise InputError(
            f"No such reservoirs fit the device{budget_text}. Request fewer or smaller reservoirs, "
            f"fewer shots or more seconds, or shorten the series with {format_option('train')}."
        )
    save_best_spec(best.spec)
    metric = experiment.problem.metric
    return Tuned(
        spec=best.spec,
        shots=best.shots,
        qpu_seconds=best.qpu_seconds,
        metric=metric,
        score=metric.error_to_value(best.error),
        untuned=None if search.untuned is None else metric.error_to_value(search.untuned.error),
        tried=search.candidate_errors,
        readout=experiment.readout.description,
    )


def _refuse_lattice(spec: Spec) -> None:
    """Raise `InputError` if `spec` has a lattice, which the search can neither vary nor replace."""
    for reservoir in spec:
        if reservoir.physical_qubits is not None:
            raise InputError(
                f"tune optimises small independent reservoirs, and cannot optimise a lattice of "
                f"{reservoir.n_qubits} qubits. Omit {format_option('reservoir')} to tune small "
                "reservoirs, and use plan to compare their score with that of the lattice."
            )


def _validate_duration(option_name: str, duration: float | None) -> None:
    """Raise `InputError` unless `duration` is None, or positive and finite."""
    if duration is not None and not 0 < duration < math.inf:
        raise InputError(f"{format_option(option_name)} must be a number above 0, not {duration}.")
