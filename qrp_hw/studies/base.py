"""The building blocks of a study: its definition, its common options and its figure's panels.

A study yields `SweepTask`s, which the manual calls cells. Each task computes some rows of the
study's table, and each `Panel` plots a selection of those rows.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import cast

import pandas as pd

from qrp_hw.analysis.ensemble import Ensemble, get_qubit_counts
from qrp_hw.analysis.input_sampling import SamplingDesign
from qrp_hw.analysis.measures import Curve
from qrp_hw.devices.noise_spec import NoiseSpec
from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.sweeps.cache import SweepTask, TableRows

type Sizes = Sequence[tuple[int, int]]  # pairs of accessible and hidden qubit counts
type Labels = dict[str, object]  # the leading columns of a task's rows
type Family = Callable[..., Reservoir]  # called as `family(n_accessible, n_hidden, seed=seed)`


@dataclass(frozen=True, kw_only=True)
class Panel:
    """The specification of one plot of a study's table.

    Attributes:
        title: The text above the plot. A field such as "{step}" is that column's first value.
        x_column: The table column on the x axis.
        y_label: The label of the y axis.
        y_column: The table column on the y axis. The column "stderr" has its standard error.
        row_query: A pandas query that selects the rows, or "" for all rows.
        group_columns: The columns whose values distinguish the curves.
        theory_labels: The legend label of each column that is drawn as a theory line.
        curve_label: The legend label of the points, if there is only one curve beside the theory.
        log_axes: The logarithmic axes: "", "y" or "xy".
        y_limits: The range of the y axis, or None to fit it to the data.
        reference_level: The height of a horizontal line, or None for no line.
        first_style: The index of the first curve's colour and marker.
    """

    title: str
    x_column: str
    y_label: str
    y_column: str = "value"
    row_query: str = ""
    group_columns: Sequence[str] = ("size",)
    theory_labels: Mapping[str, str] = field(default_factory=dict)
    curve_label: str = "Simulation"
    log_axes: str = "y"
    y_limits: tuple[float, float] | None = None
    reference_level: float | None = None
    first_style: int = 0


@dataclass(frozen=True, kw_only=True)
class StudyDefinition:
    """One study that `study` can run.

    Attributes:
        summary: The line that `qrp-hw study` prints for it.
        iter_tasks: Yields its tasks. The first parameter is a `StudyContext`, and the others are
            the study's options, with their defaults.
        panels: The plots of its figure.
        method: The details of its method that its options do not show, for `method.txt`.
        summary_query: A pandas query for the rows that the command prints, or "" for all rows.
    """

    summary: str
    iter_tasks: Callable[..., Iterator[SweepTask]]
    panels: Sequence[Panel]
    method: str = ""
    summary_query: str = ""


@dataclass(frozen=True, kw_only=True)
class StudyContext:
    """The options that all studies have in common.

    Attributes:
        user_reservoirs: The user's reservoirs, if any, which replace a study's random family.
        noise_specs: The noise settings by table label. Every task is repeated for each of them.
        observable: A Pauli label, one letter for the first accessible qubit, or "global".
        seed: The seed of the random reservoirs and inputs.
        local_worker_count: The number of tasks that run concurrently on this machine.
    """

    user_reservoirs: Sequence[Reservoir]
    noise_specs: Mapping[str, NoiseSpec]
    observable: str
    seed: int
    local_worker_count: int

    @property
    def varied_distribution(self) -> str:
        """The distribution of the one input that is varied to measure how long it is remembered.

        It is "haar" (random pure states), or "uniform" on [0, 1] for a user's reservoirs.
        """
        return "uniform" if self.user_reservoirs else "haar"

    def iter_ensembles(
        self,
        sizes: Sizes,
        samples: int,
        family: Family | None,
        *,
        use_user_reservoirs: bool = True,
        require_accessible: bool = True,
    ) -> Iterator[tuple[Labels, Ensemble]]:
        """Yield the table labels and an `Ensemble` of reservoirs for each size and noise setting.

        Args:
            sizes: Pairs of accessible (measured) and hidden (memory) qubit counts. The sizes of
                any user reservoirs replace them.
            samples: The number of reservoirs that each ensemble draws.
            family: Builds a random reservoir from a size and a seed. It may be None if user
                reservoirs replace it.
            use_user_reservoirs: If False, user reservoirs determine only the sizes, and the
                ensembles still draw from `family`.
            require_accessible: Whether a user reservoir without accessible qubits is an error.

        Raises:
            InputError: A user reservoir has no accessible qubit.
        """
        if require_accessible and not all(item.accessible for item in self.user_reservoirs):
            raise InputError(
                "This study compares reservoirs by their accessible qubits, and one has none. Use "
                "a measure such as input_memory or memory_capacity instead."
            )
        user_sizes = list(dict.fromkeys(map(get_qubit_counts, self.user_reservoirs)))
        for n_accessible, n_hidden in user_sizes or sizes:
            source: Family | list[Reservoir]
            if user_sizes and use_user_reservoirs:
                source = [
                    reservoir
                    for reservoir in self.user_reservoirs
                    if get_qubit_counts(reservoir) == (n_accessible, n_hidden)
                ]
            else:
                assert family is not None
                source = partial(family, n_accessible, n_hidden)
            for noise_name, noise in self.noise_specs.items():
                labels: Labels = {
                    "size": f"{n_accessible}+{n_hidden}",
                    "n_accessible": n_accessible,
                    "n_hidden": n_hidden,
                    "qubits": n_accessible + n_hidden,
                    "noise": noise_name,
                }
                yield labels, Ensemble.from_source(source, noise, samples, self.seed)

    def create_task(
        self,
        labels: Labels,
        compute_rows: Callable[..., TableRows],
        ensemble: Ensemble,
        design: SamplingDesign,
        *arguments: object,
        observables: Sequence[str] = (),
    ) -> SweepTask:
        """Return a deferred call of `compute_rows(ensemble, design, observables, *arguments)`.

        Args:
            labels: The leading columns of each table row that the task returns.
            compute_rows: Simulates the reservoirs, and returns the table rows.
            ensemble: The random reservoirs and their noise.
            design: The input series and initial states to draw for each reservoir.
            *arguments: Further arguments of `compute_rows`.
            observables: The observables to evaluate. The default is `[self.observable]`.

        Raises:
            InputError: The simulation would need more memory than is available.
        """
        observables = list(observables or [self.observable])
        cost = ensemble.estimate_nanoseconds(design, observables, self.local_worker_count)
        compute = partial(compute_rows, ensemble, design, observables, *arguments)
        return SweepTask(labels, compute, cost)


def tabulate_curve(curve: Curve, **constant_columns: str | float) -> TableRows:
    """Return one table row per time step of `curve`, with its value, standard error and theory.

    Each of `constant_columns` is a further column that has the same value in every row.
    """
    return to_table_rows(curve.to_frame().assign(**constant_columns))


def to_table_rows(frame: pd.DataFrame) -> TableRows:
    """Return each row of `frame` as a dictionary from column name to value."""
    return cast("TableRows", frame.to_dict("records"))
