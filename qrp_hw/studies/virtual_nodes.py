"""The study of how virtual nodes improve a Fujii-Nakajima reservoir on three benchmark tasks."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

import numpy as np

from qrp_hw.backends.simulator import Simulator
from qrp_hw.datasets.benchmarks import task
from qrp_hw.devices.noise_spec import NoiseSpec
from qrp_hw.execution.program_features import simulate_program
from qrp_hw.forecasting.experiment import Experiment, build_experiment
from qrp_hw.forecasting.options import ForecastOptions
from qrp_hw.programs.builder import compile_request
from qrp_hw.reservoirs.families import ising
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.studies.base import Labels, Panel, Sizes, StudyContext, StudyDefinition
from qrp_hw.sweeps.cache import SweepTask, TableRows

# The title and the y label of each benchmark's panel.
_PANEL_LABELS = {
    "memory": ("Memory, delays 0 to 20", "Memory capacity $C$"),
    "parity": ("Parity, 1 to 8 bits", r"Parity capacity $C_\mathrm{parity}$"),
    "narma10": ("NARMA-10", "Test NMSE"),
}
# Without lags, the readout has no memory of its own.
_OPTIONS = ForecastOptions(shots=None, lags=0, observables=["Z@all"], readout="linear")


def iter_virtual_node_tasks(
    context: StudyContext,
    sizes: Sizes = ((1, 4),),
    nodes: Sequence[int] = (1, 2, 5, 10),
    times: Sequence[float] = (4,),
    steps: int = 3000,
    samples: int = 4,
) -> Iterator[SweepTask]:
    """Yield one task for each benchmark, size, time, number of virtual nodes and noise setting.

    Each scores `samples` reservoirs with consecutive seeds on `steps` rows. `times` are the
    evolution times between two inputs, which the `nodes` divide evenly. A user's reservoirs replace
    them, and apply their whole step for each node.
    """
    benchmarks = {name: task(name, size=steps, seed=context.seed) for name in _PANEL_LABELS}
    for labels, reservoirs in _iter_reservoir_groups(context, sizes, nodes, times, samples):
        for name, benchmark in benchmarks.items():
            experiments = [build_experiment(benchmark, item, _OPTIONS) for item in reservoirs]
            for noise_name, noise in context.noise_specs.items():
                compute = partial(_compute_score_rows, experiments, noise)
                cost = reservoirs[0].virtual_nodes * 4.0 ** reservoirs[0].n_qubits
                yield SweepTask({"task": name, **labels, "noise": noise_name}, compute, cost)


def _iter_reservoir_groups(
    context: StudyContext, sizes: Sizes, nodes: Sequence[int], times: Sequence[float], samples: int
) -> Iterator[tuple[Labels, list[Reservoir]]]:
    """Yield the table labels and the reservoirs of each point, whose scores are averaged."""
    if context.user_reservoirs:
        for node_count in nodes:
            reservoirs = context.user_reservoirs[:samples]
            yield {"nodes": node_count}, [r.replace(virtual_nodes=node_count) for r in reservoirs]
        return
    seeds = range(context.seed, context.seed + samples)
    for size, time, node_count in product(sizes, times, nodes):
        labels: Labels = {"size": f"{size[0]}+{size[1]}", "time": time, "nodes": node_count}
        yield labels, [build_fujii_nakajima(size, time, node_count, seed) for seed in seeds]


def build_fujii_nakajima(
    size: tuple[int, int], time: float, node_count: int, seed: int
) -> Reservoir:
    """Return the reservoir of the spec "fujii-nakajima", with other arguments.

    Args:
        size: The numbers of accessible and hidden qubits.
        time: The evolution time between two inputs, with hbar = 1.
        node_count: The number of virtual nodes.
        seed: The seed of the couplings.
    """
    return ising(
        *size,
        dt=time / node_count,
        order="exact",
        graph="all",
        coupling_axis="x",
        coupling=0,
        coupling_spread=0.5,
        field_x=0,
        field_z=0.5,
        seed=seed,
        encoding="amplitude",
        virtual_nodes=node_count,
    )


def _compute_score_rows(experiments: Sequence[Experiment], noise: NoiseSpec) -> TableRows:
    """Return one row with the mean test score of `experiments`, and its standard error.

    The error is that of the mean over the reservoirs or, for one reservoir, over its test rows.
    """
    scores = []
    for experiment in experiments:
        program = compile_request(experiment.request, noise)
        features = simulate_program(program, Simulator(noise), 0, None)
        scores.append(experiment.evaluate_readout(features.values).score_test())
    values = np.array([score.value for score in scores])
    stderr = values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else scores[0].stderr
    metric = experiments[0].problem.metric.name
    return [{"metric": metric, "value": float(values.mean()), "stderr": float(stderr)}]


VIRTUAL_NODES = StudyDefinition(
    summary="Scores on memory, parity and NARMA-10 against the number of virtual nodes.",
    iter_tasks=iter_virtual_node_tasks,
    panels=tuple(
        Panel(
            title=title,
            x_column="nodes",
            y_label=y_label,
            row_query=f"task == '{name}'",
            group_columns=("size", "time"),
            log_axes="",
        )
        for name, (title, y_label) in _PANEL_LABELS.items()
    ),
)
