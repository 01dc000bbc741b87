"""Generate circuits/default.toml: 48 decoupled pairs, optimised jointly on generated tasks.

    python benchmarks/default_spec.py [--count N] [--depth N] [--steps N] [--output PATH]

No measured series is used. Each optimiser step takes two random tasks and a new mixture of draws of
the assumed noise values of `fez`. The result is scored on other generated series and other draws,
beside `default-v1`.
"""

import argparse
import math
import sys
from pathlib import Path
from time import process_time
from typing import NamedTuple

import numpy as np
from reservoirpy import datasets
from scipy.stats import gmean

import qrp_hw
from qrp_hw.forecasting.experiment import build_experiment
from qrp_hw.forecasting.options import ForecastOptions
from qrp_hw.learning.preprocessing import prepare_dataset
from qrp_hw.learning.transforms import Transform
from qrp_hw.specs import Spec
from qrp_hw.tuning.decay_penalty import DecayPenalty
from qrp_hw.tuning.objective import Objective
from qrp_hw.tuning.sample import TuningSample, build_tuning_sample
from qrp_hw.tuning.search_space import Architecture, draw_reservoirs
from qrp_hw.tuning.stochastic_optimizer import VALIDATION_SEEDS, DrawPool, iterate_adam_steps

ROW_COUNT = 4000
TASKS_PER_STEP = 2
SHOTS = 4096
LOW_SHOTS = 256
OVERLAP = 60  # in rows; a circuit of 12,000 measurements has 250 rows of 48 reservoirs
OBSERVATION_NOISE = 0.01  # added to each generated series, relative to its standard deviation
NESTED_COUNTS = (1, 2, 4, 8, 16)  # the values of `count` whose reservoirs are selected greedily
DEVICE = qrp_hw.Calibration.load("fez")
DEFAULT_PATH = Path(__file__).parent.parent / "circuits" / "default.toml"


class TrainingTask(NamedTuple):
    """A dataset with its readout. `weight` is its relative probability in an optimiser step."""

    sample: TuningSample
    lags: int
    shots: int
    is_quadratic: bool
    weight: float


def build_training_task(data, *, lags=0, shots=SHOTS, is_quadratic=True, weight=1):
    """Return the `TrainingTask` of a task or an untransformed series."""
    problem = prepare_dataset(data, transform=Transform(), test_fraction=0.1)
    sample = build_tuning_sample(problem, problem.split, ROW_COUNT)
    sample = sample._replace(input_mean=np.array([0.5]))  # all tasks share one parametrisation
    return TrainingTask(sample, lags, shots, is_quadratic, weight)


def add_observation_noise(values, seed):
    """Return `values` plus Gaussian noise of `OBSERVATION_NOISE` times their standard deviation."""
    return np.random.default_rng(seed).normal(values, OBSERVATION_NOISE * values.std())


def generate_lorenz(time_step, rho):
    """Return `ROW_COUNT` rows of Lorenz-63 at intervals of `time_step`, after a transient."""
    transient_count = 200
    return datasets.lorenz(ROW_COUNT + transient_count, rho=rho, h=time_step)[transient_count:]


def list_training_tasks():
    """Return the tasks to which the angles are fitted."""
    u = np.random.default_rng(0).random(ROW_COUNT)
    nonlinear_targets = np.sin(6 * u[2:]) * np.cos(4 * u[1:-1]) + u[:-2] * u[2:]
    memory = qrp_hw.task("memory", size=ROW_COUNT, delays=8, seed=1)
    tasks = [
        # A linear readout must recover the input itself, since short series have no other.
        build_training_task(qrp_hw.Task(u, u), is_quadratic=False, weight=2),
        build_training_task(memory, is_quadratic=False, weight=2),
        build_training_task(qrp_hw.task("narma5", size=ROW_COUNT, seed=1)),
        build_training_task(qrp_hw.Task(u[2:], nonlinear_targets), weight=0.5),
        build_training_task(add_observation_noise(datasets.henon_map(ROW_COUNT)[:, 0], 0)),
    ]
    settings = [(0.06, 28), (0.08, 25), (0.1, 28), (0.12, 26), (0.07, 35)]
    for seed, (time_step, rho) in enumerate(settings):
        lorenz = generate_lorenz(time_step, rho)
        intensity = add_observation_noise(lorenz[:, 0] ** 2, seed)
        variable = add_observation_noise(lorenz[:, seed % 3], seed)
        tasks.append(build_training_task(intensity, weight=1.5))
        tasks.append(build_training_task(intensity, lags=4, shots=LOW_SHOTS))
        tasks.append(build_training_task(variable, weight=0.5))
    return tasks


def generate_held_out_datasets():
    """Yield the name, data, lag count (None to select it) and shots of each test dataset."""
    yield "memory, no lags", qrp_hw.task("memory", size=ROW_COUNT, delays=8, seed=2), 0, SHOTS
    yield "NARMA10", qrp_hw.task("narma10", size=ROW_COUNT, seed=2), None, SHOTS
    intensity = generate_lorenz(0.09, 30)[:, 0] ** 2
    intensity += 5 * OBSERVATION_NOISE * intensity.std()  # keeps it positive under the noise
    series = {
        "Mackey-Glass": datasets.mackey_glass(6 * ROW_COUNT, seed=0)[::6, 0],
        "Rössler": datasets.rossler(ROW_COUNT, h=0.5)[:, 0],
        "Lorenz intensity": intensity,
    }
    for name, values in series.items():
        noisy_values = add_observation_noise(values, 100)
        yield f"{name}, no lags", noisy_values, 0, SHOTS
        yield f"{name}, {LOW_SHOTS} shots", noisy_values, None, LOW_SHOTS


def optimize_reservoirs(tasks, reservoir_count, depth, step_count):
    """Return the pairs that minimise the weighted mean of the log errors of `tasks`."""
    pairs = draw_reservoirs(Architecture("brickwall", 1, 1, depth), reservoir_count, 1, 0)
    reservoirs = [reservoir.with_decoupling() for reservoir in pairs]
    penalty = DecayPenalty.for_overlap(OVERLAP, SHOTS)
    objectives = [
        Objective(
            reservoirs, task.sample, DEVICE, None, "Z", penalty, is_quadratic=task.is_quadratic
        )
        for task in tasks
    ]
    pools = [DrawPool(seed_offset=index * step_count) for index in range(len(tasks))]
    weights = np.array([task.weight for task in tasks])
    generator = np.random.default_rng(0)
    latest_errors = np.ones(len(tasks))

    def compute_gradient(angles):
        """Return the sum of the gradients of `TASKS_PER_STEP` random tasks."""
        gradient = np.zeros_like(angles)
        for index in generator.choice(len(tasks), TASKS_PER_STEP, p=weights / weights.sum()):
            mixture = pools[index].sample_objective(objectives[index])
            gradient += mixture(angles, tasks[index].lags, tasks[index].shots)[1]
            latest_errors[index] = mixture.validation_error
        return gradient

    steps = iterate_adam_steps(compute_gradient, objectives[0].initial_angles, step_count, math.inf)
    for step_index, (angles, is_last) in enumerate(steps, 1):
        if is_last:
            reservoirs = objectives[0].build_reservoirs(angles)
        if step_index % 100 == 0:
            error = gmean(latest_errors, weights=weights)
            print(f"step {step_index}: validation NMSE {error:.3g}", file=sys.stderr)
    return reservoirs


def rank_reservoirs(reservoirs, tasks):
    """Return the indices of `reservoirs`, of which the first `NESTED_COUNTS[-1]` are ranked.

    Each next reservoir is the one that most lowers the weighted log error of a linear readout.
    """
    reservoir_count = len(reservoirs)
    covariances = []
    for task in tasks:
        sample = task.sample
        backend = qrp_hw.Simulator(DEVICE)
        values = qrp_hw.run(reservoirs, sample.inputs, backend=backend).values
        values = values.reshape(-1, reservoir_count)
        design = values[sample.get_lagged_rows(task.lags)].reshape(len(sample.targets), -1)
        covariance = np.cov(np.hstack([design, sample.targets]), rowvar=False)
        covariance[np.diag_indices(design.shape[1])] += (1 - design**2).mean(axis=0) / task.shots
        covariances.append(covariance)

    def compute_loss(indices):
        """Return the weighted log of the least-squares errors with the reservoirs `indices`."""
        loss = 0.0
        for task, covariance in zip(tasks, covariances, strict=True):
            kept = np.add.outer(reservoir_count * np.arange(task.lags + 1), indices).ravel()
            target_start = reservoir_count * (task.lags + 1)
            cross = covariance[kept, target_start:]
            explained = np.vdot(cross, np.linalg.solve(covariance[np.ix_(kept, kept)], cross))
            loss += task.weight * math.log(covariance.diagonal()[target_start:].sum() - explained)
        return loss

    ranking = []
    remaining = list(range(reservoir_count))
    while remaining and len(ranking) < NESTED_COUNTS[-1]:
        ranking.append(min(remaining, key=lambda index: compute_loss([*ranking, index])))
        remaining.remove(ranking[-1])
    return ranking + remaining


def order_reservoirs(reservoirs, ranking):
    """Return `reservoirs` with the best of `ranking` at the indices that `count` selects.

    `count=N` selects N evenly spaced indices, and those of `NESTED_COUNTS` contain one another.
    """
    total = len(reservoirs)
    indices = [
        index * total // count for count in (*NESTED_COUNTS, total) for index in range(count)
    ]
    sources = dict(zip(dict.fromkeys(indices), ranking, strict=True))
    return [reservoirs[sources[index]] for index in range(total)]


def measure_error(spec, data, lags, shots):
    """Return the test error of a sampled run on a draw that the optimisation did not use."""
    experiment = build_experiment(data, spec, ForecastOptions(lags=lags))
    backend = qrp_hw.Simulator(DEVICE.redraw(VALIDATION_SEEDS[0]))
    features = qrp_hw.run(spec, experiment.problem.inputs, backend=backend, shots=shots, seed=0)
    return experiment.evaluate_readout(features.values).compute_test_error()


def print_test_errors(specs_by_name):
    """Print a table with the test error of each spec on each held-out dataset."""
    print("| test error |", " | ".join(specs_by_name), "|")
    print("|---|" + "--:|" * len(specs_by_name))
    rows = []
    for name, *arguments in generate_held_out_datasets():
        rows.append([measure_error(spec, *arguments) for spec in specs_by_name.values()])
        print(f"| {name} |", " | ".join(f"{error:.2g}" for error in rows[-1]), "|", flush=True)
    print("| geometric mean |", " | ".join(f"{error:.2g}" for error in gmean(rows)), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=48, help="the number of pairs")
    parser.add_argument("--depth", type=int, default=2, help="the two-qubit gates in a step")
    parser.add_argument("--steps", type=int, default=1000, help="the optimiser steps")
    parser.add_argument("--output", type=Path, default=DEFAULT_PATH, help="the spec to write")
    arguments = parser.parse_args()

    tasks = list_training_tasks()
    reservoirs = optimize_reservoirs(tasks, arguments.count, arguments.depth, arguments.steps)
    description = (
        f"The default: {arguments.count} pairs of one accessible and one hidden qubit, tuned on "
        "generated tasks."
    )
    ranking = rank_reservoirs(reservoirs, tasks)
    spec = Spec(order_reservoirs(reservoirs, ranking), description=description)
    qrp_hw.save_spec(spec, arguments.output, overwrite=True)
    print(f"Saved {arguments.output} after {process_time():.0f} CPU seconds.", file=sys.stderr)
    print_test_errors({"default-v1": qrp_hw.load_spec("default-v1"), "default": spec})


if __name__ == "__main__":
    main()
