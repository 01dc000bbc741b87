"""`sweep`: forecasts on a grid of reservoirs, noise, shots, tasks and seeds."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from itertools import product
from math import prod
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from qrp_hw.backends.simulator import Simulator
from qrp_hw.datasets.benchmarks import parse_task
from qrp_hw.datasets.series import laser, read_series
from qrp_hw.datasets.task import DataLike
from qrp_hw.devices.noise_spec import NO_NOISE, NoiseLike, parse_noise
from qrp_hw.exceptions import InputError
from qrp_hw.execution.program_features import simulate_program
from qrp_hw.forecasting.baseline_evaluation import score_baselines
from qrp_hw.forecasting.evaluation import ProgressCallback
from qrp_hw.forecasting.experiment import DEFAULT_SPEC, Experiment, build_experiment
from qrp_hw.forecasting.model_fitting import run_dependence_test
from qrp_hw.forecasting.options import DEFAULT_SHOTS, ForecastOptions
from qrp_hw.programs.builder import build_control_program, compile_request
from qrp_hw.programs.request import Request
from qrp_hw.simulation.engine import MAX_SMALL_QUBITS
from qrp_hw.specs import ReservoirsLike
from qrp_hw.sweeps.cache import SweepTask, TableRows, run_sweep_tasks
from qrp_hw.utils.memory import require_memory
from qrp_hw.utils.path_types import StrPath
from qrp_hw.utils.validation import validate_choice, validate_integer
from qrp_hw.utils.workers import Workers

type Axis[T] = T | Sequence[T] | Mapping[str, T]  # the keys name the values in the table

log = logging.getLogger("qrp_hw")
MAX_CELLS = 100_000
_SHOT_BYTES_PER_AMPLITUDE = 1024  # for a reservoir of at most `MAX_SMALL_QUBITS`
# `shots` and `seed` are axes, and a sweep has no eigentask filter or prediction intervals.
_EXCLUDED_OPTIONS = ("shots", "seed", "eigentasks", "coverage")
_OPTION_NAMES = [
    field.name for field in fields(ForecastOptions) if field.name not in _EXCLUDED_OPTIONS
]


def sweep(
    reservoirs: Axis[ReservoirsLike] = DEFAULT_SPEC,
    noise: Axis[NoiseLike] = "fez",
    shots: Axis[int | str | None] = DEFAULT_SHOTS,
    tasks: Axis[DataLike | StrPath] = "laser",
    seeds: Axis[int] = 0,
    *,
    store: StrPath | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback = lambda *_: None,
    **options: Any,
) -> pd.DataFrame:
    """Simulate a forecast for every combination of the axes, and return one row for each.

    Each axis is one value, a list, or a dict whose keys label the values in the table. One
    combination is a cell.

    Args:
        reservoirs: Values that `forecast` accepts: spec names or files, reservoirs, or lists of
            reservoirs.
        noise: None, a `Calibration`, a `Noise`, an Aer noise model, or text such as "fez*2".
        shots: The shots for each step, or None or "exact" for exact values.
        tasks: "laser", a task's name as in "narma10:size=2000", a file, a `Series` or a `Task`.
        seeds: The seeds of the shot sampling.
        store: A directory that caches finished cells, so that an identical call resumes.
        workers: The number of local processes. The default is one for each core.
        scheduler: The address of a Dask scheduler to use instead of local processes.
        progress: The progress callback, as in `forecast`.
        **options: Options of `forecast` for all cells, such as `horizon`, `lags`, `bases`,
            `observables` and `mitigation`.

    Returns:
        A table with one row for each cell. Its columns are the axes; the test `score` with its
        `stderr` and `metric`; `no_memory`, `lags`, `p_value` and `qpu_seconds`; one score for each
        baseline; and `error` if any cell failed.

    Raises:
        InputError: An axis is empty, a value or option is invalid, or the grid has too many cells
            or does not fit in memory. These checks precede the first simulation.
    """
    for name in options:
        validate_choice("An option of a sweep", name, _OPTION_NAMES)
    pool = Workers(workers, scheduler)
    axes = [parse_axis(axis) for axis in (reservoirs, noise, shots, tasks, seeds)]
    reservoir_axis, noise_axis, shot_axis, task_axis, seed_axis = axes
    cell_count = prod(map(len, axes))
    if cell_count > MAX_CELLS:
        raise InputError(
            f"This grid has {cell_count:,} combinations, and the limit is {MAX_CELLS:,}."
        )
    backends = {label: Simulator(parse_noise(value)) for label, value in noise_axis.items()}
    shot_counts = [None if str(value).lower() == "exact" else value for value in shot_axis.values()]
    seed_values = [validate_integer("A seed", seed, 0) for seed in seed_axis.values()]
    cell_options = ForecastOptions(shots=shot_counts[0], **options)
    baseline_options = replace(
        cell_options, shots=None, observables=None, count=None, mitigation=()
    )

    forecast_cells = []
    baseline_cells = []
    for task_label, data in task_axis.items():
        if isinstance(data, str | PathLike):
            data = _load_dataset(str(data))
        for note in getattr(data, "notes", ()):
            log.warning("%s: %s", task_label, note)
        for reservoir_label, spec in reservoir_axis.items():
            experiment = build_experiment(data, spec, cell_options)
            labels = {"task": task_label, "reservoir": reservoir_label}
            forecast_cells += _build_forecast_cells(
                experiment, labels, backends, shot_counts, seed_values, pool.local_worker_count
            )
        # The baselines run once for each dataset. Their experiment needs only one reservoir.
        baseline_experiment = build_experiment(data, list(experiment.spec)[:1], baseline_options)
        compute_baselines = partial(_compute_baseline_rows, baseline_experiment)
        baseline_cells.append(SweepTask({"task": task_label}, compute_baselines))

    table = run_sweep_tasks(baseline_cells + forecast_cells, store, pool, progress)
    baseline_table = table[: len(baseline_cells)].dropna(axis="columns", how="all")
    forecast_table = table[len(baseline_cells) :].dropna(axis="columns", how="all")
    return forecast_table.merge(baseline_table, on="task", suffixes=("", "_of_baselines"))


def parse_axis(axis: Any) -> dict[str, Any]:
    """Return the values of `axis`, which is one value, a list or a dict, by their table labels.

    A dict's keys are its labels. Otherwise text, paths and integers label themselves, None is
    "ideal", and any other value is "number N" for its 1-based position.
    """
    if isinstance(axis, Mapping):
        values_by_key = dict(axis)
    else:
        # A subclass of these types, such as `Spec`, is a single value.
        values = axis if type(axis) in (list, tuple, range) else [axis]
        values_by_key = {}
        for position, value in enumerate(values, 1):
            is_label = isinstance(value, str | int | PathLike | None)
            values_by_key[value if is_label else f"number {position}"] = value
    if not values_by_key:
        raise InputError("An axis of the grid is empty. Give it at least one value.")
    return {"ideal" if key is None else str(key): value for key, value in values_by_key.items()}


def _load_dataset(source: str) -> DataLike:
    """Return the dataset that `source` names: a series file, "laser", or a benchmark task."""
    path = Path(source)
    if path.is_file() or (path.suffix and "=" not in source):
        return read_series(source)
    if source.lower() == "laser":
        return laser()
    return parse_task(source)


def _build_forecast_cells(
    experiment: Experiment,
    labels: dict[str, str],
    backends: dict[str, Simulator],
    shot_counts: Sequence[int | None],
    seeds: Sequence[int],
    worker_count: int,
) -> list[SweepTask]:
    """Return one pending forecast of `experiment` for each noise value, shot count and seed.

    Args:
        experiment: The data and reservoirs.
        labels: The table columns that identify the data and reservoirs.
        backends: The simulator of each noise value, by its label.
        shot_counts: The shots for each step, where None means exact values.
        seeds: The seeds of the shot sampling.
        worker_count: The number of forecasts that must fit in memory at the same time.

    Raises:
        InputError: A shot count is invalid, a noise model does not match the reservoirs, or the
            forecasts do not fit in memory.
    """
    experiments_by_shots = {}
    for shots in shot_counts:
        experiments_by_shots[shots] = experiment.replace_shots(shots)
        _require_cell_memory(experiments_by_shots[shots], worker_count)
    for backend in backends.values():
        if backend.noise.has_noise_model:  # raises if the noise does not match the reservoirs
            compile_request(experiment.request, backend.noise)

    amplitude_count = sum(2**reservoir.n_qubits for reservoir in experiment.spec)
    cost_per_shot = experiment.problem.inputs.rows * amplitude_count
    cells = []
    for noise_label, shots, seed in product(backends, experiments_by_shots, seeds):
        cell_labels = {**labels, "noise": noise_label, "shots": shots or "exact", "seed": seed}
        compute = partial(
            _compute_forecast_rows, experiments_by_shots[shots], backends[noise_label], seed
        )
        cells.append(SweepTask(cell_labels, compute, cost_per_shot * (shots or 1)))
    return cells


def _require_cell_memory(experiment: Experiment, worker_count: int) -> None:
    """Raise `TooLargeError` if `worker_count` simulations of `experiment` exceed the memory."""
    require_memory(
        worker_count * _estimate_cell_bytes(experiment.request),
        f"{worker_count} simulations in parallel",
        "Use fewer qubits or workers.",
        process_count=worker_count,
    )


def _estimate_cell_bytes(request: Request) -> float:
    """Return the memory of a noiseless simulation of the largest reservoir of `request`.

    Raises:
        TooLargeError: That reservoir can be simulated neither exactly nor from clusters.
    """
    qubit_counts = [item.reservoir.n_qubits for item in request.observable_sets]
    qubit_count = max(qubit_counts)
    if request.shots is not None and qubit_count <= MAX_SMALL_QUBITS:
        return _SHOT_BYTES_PER_AMPLITUDE * 2.0**qubit_count

    step_index = qubit_counts.index(qubit_count)
    program = compile_request(request, NO_NOISE)
    layout = program.layout
    engine = Simulator().create_engine(program, program.steps[step_index])
    shots = program.shots_per_circuit
    if shots is not None:
        basis = layout.get_basis(step_index, 0)
        pauli_codes = layout.get_estimated_pauli_codes(step_index, 0)
        is_streamed = program.protocol == "stream"
        cluster_shots = engine.plan_cluster_shots(
            basis, pauli_codes, program.chunks, shots, is_streamed=is_streamed
        )
        if cluster_shots is not None:
            return cluster_shots.memory_bytes
        if is_streamed:
            return engine.estimate_stream_cost(basis, shots).memory_bytes
    return engine.plan_values(layout.get_measurements(step_index), program.chunks).cost.memory_bytes


def _compute_forecast_rows(experiment: Experiment, backend: Simulator, seed: int) -> TableRows:
    """Simulate `experiment` and its "no_memory" control, and return one row with their scores."""
    program = compile_request(experiment.request, backend.noise)
    control_program = build_control_program(experiment.request, program, "no_memory", backend.noise)
    features = simulate_program(program, backend, seed, None)
    control_features = simulate_program(control_program, backend, seed, None)

    evaluation = experiment.evaluate_readout(features.values)
    score = evaluation.score_test()
    control_evaluation = experiment.evaluate_readout(
        control_features.values, evaluation.readout.best_lags
    )
    control_score = control_evaluation.score_test()
    dependence = run_dependence_test(features, experiment.problem)
    has_qpu_time = program.device and program.shots_per_circuit
    row = {
        "metric": experiment.problem.metric.name,
        "score": score.value,
        "stderr": score.stderr,
        "no_memory": control_score.value,
        "lags": evaluation.readout.lags,
        "p_value": dependence and dependence.p_value,
        "qpu_seconds": program.qpu_seconds if has_qpu_time else None,
    }
    return [row]


def _compute_baseline_rows(experiment: Experiment) -> TableRows:
    """Return one row with the test score of each classical baseline on the experiment's data."""
    program = compile_request(experiment.request, NO_NOISE)
    return [score_baselines(experiment, program, lambda _: None)]
