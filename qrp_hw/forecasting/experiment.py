"""A forecast's data, reservoirs and options, validated before any circuit runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

from qrp_hw.datasets.state_pairs import PAIR_QUBIT_COUNTS
from qrp_hw.datasets.task import DataLike, Task
from qrp_hw.exceptions import InputError
from qrp_hw.forecasting.closed_loop_options import require_closed_loop_problem, resolve_closed_loop
from qrp_hw.forecasting.evaluation_setup import EvaluationSetup, build_lag_grid
from qrp_hw.forecasting.memory_estimate import require_forecast_memory
from qrp_hw.forecasting.observable_options import list_observables, parse_bases, select_observables
from qrp_hw.forecasting.options import ForecastOptions
from qrp_hw.learning.closed_loop_baselines import choose_closed_loop_transform
from qrp_hw.learning.prepared_dataset import PreparedDataset
from qrp_hw.learning.preprocessing import prepare_dataset
from qrp_hw.learning.readout import LagGrid
from qrp_hw.learning.readout_choice import resolve_readout
from qrp_hw.learning.transforms import Transform
from qrp_hw.programs.observable_text import (
    format_observables,
    list_reservoir_texts,
)
from qrp_hw.programs.request import Request, RunOptions, parse_request
from qrp_hw.reservoirs.input_mapping import map_channels_to_columns
from qrp_hw.reservoirs.inputs import QuantumInputs
from qrp_hw.specs import ReservoirsLike, Spec, as_spec
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.validation import validate_integer

DEFAULT_SPEC = "default"
EARLIER_DEFAULT_SPECS = ("default-v1",)  # what `DEFAULT_SPEC` was in earlier releases
DEFAULT_QUANTUM_SPEC = "quantum-inputs"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Experiment(EvaluationSetup):
    """A validated forecast setup, as `build_experiment` returns it.

    `dataclasses.replace` derives `bases`, `request` and `lag_grid` again, and repeats their
    checks. It does not rebuild `problem` or `spec` from `options`.

    Attributes:
        spec: The reservoirs, with input channels that match `problem`. Its `readout` table has
            the observables, unless they follow from `bases`.
        is_transform_automatic: Whether validation selected the transform of `problem`.
        is_default_spec: Whether the caller asked for `DEFAULT_SPEC`, by name or by omission.
        bases: The measurement bases: `options.bases`, or else those of `spec`.
        request: The run that produces the features.
    """

    spec: Spec
    is_transform_automatic: bool
    is_default_spec: bool = False
    bases: str = field(init=False)
    request: Request = field(init=False)
    lag_grid: LagGrid = field(init=False)

    def __post_init__(self) -> None:
        """Derive `bases`, `request` and `lag_grid` from the other fields.

        Raises:
            InputError: An option is invalid, or the forecast would not fit in memory.
        """
        options = self.options
        bases = parse_bases(options.bases or self.spec.readout.bases)
        observables = list_observables(self.spec, bases, self.spec.readout.observables)
        run_options = RunOptions(shots=options.shots, mitigation=options.mitigation)
        request = parse_request(self.spec, self.problem.inputs, observables, run_options)
        feature_count = sum(item.feature_count for item in request.observable_sets)
        lag_grid = build_lag_grid(self.problem, feature_count, options.lags, self.spec.readout.lags)
        require_forecast_memory(self.problem, request, lag_grid)
        object.__setattr__(self, "bases", bases)
        object.__setattr__(self, "request", request)
        object.__setattr__(self, "lag_grid", lag_grid)

    def replace_shots(self, shots: int | None) -> Self:
        """Return a copy with `shots` for each step, or with exact values for None."""
        return replace(self, options=replace(self.options, shots=shots))

    def replace_transform(self, transform: str) -> Self:
        """Return a copy in which the reservoirs' inputs have `transform`, such as "log+diff"."""
        data = self.problem.full_series or self.problem.data
        problem = prepare_problem(data, self.options, Transform.from_string(transform))
        return replace(self, problem=problem)

    def replace_spec(self, name: str) -> Self:
        """Return a copy with the reservoirs of the bundled spec `name`."""
        return replace(self, spec=_adapt_spec(as_spec(name), self.options, self.problem))


def build_experiment(
    data: DataLike, reservoir: ReservoirsLike | None, options: ForecastOptions
) -> Experiment:
    """Validate a forecast's arguments, and prepare its data and reservoirs. Nothing is run.

    Args:
        data: As in `forecast`.
        reservoir: As in `forecast`.
        options: The other arguments of `forecast`.

    Raises:
        InputError: An argument is invalid, or the forecast would not fit in memory.
    """
    task = data if isinstance(data, Task) else None
    if reservoir is None:
        reservoir = _select_default_spec(task)
    spec = as_spec(reservoir)
    if task is not None and options.lags is None:
        options = replace(options, lags=task.lags)
    transform = resolve_transform(options, None if task else spec.readout.transform)
    options = validate_options(replace(options, closed_loop=resolve_closed_loop(data, options)))
    problem = prepare_problem(data, options, transform)
    return Experiment(
        options=options,
        problem=problem,
        readout=resolve_readout(options.readout, problem.preprocessor),
        spec=_adapt_spec(spec, options, problem),
        is_transform_automatic=transform is None and task is None,
        is_default_spec=isinstance(reservoir, str) and reservoir == DEFAULT_SPEC,
    )


def _select_default_spec(task: Task | None) -> str:
    """Return the name of the ready spec for the inputs of `task`, or for a series if it is None."""
    if task is None or not isinstance(task.inputs, QuantumInputs):
        return DEFAULT_SPEC
    if task.inputs.steps == 2 and task.inputs.n_qubits in PAIR_QUBIT_COUNTS:
        return f"bell-{task.inputs.n_qubits}"
    return DEFAULT_QUANTUM_SPEC


def _adapt_spec(spec: Spec, options: ForecastOptions, problem: PreparedDataset) -> Spec:
    """Return `options.count` reservoirs of `spec`, with the input channels of `problem`.

    Its `readout` table has the observables of those reservoirs, or None if `options.bases` is set.
    """
    indices = _select_reservoir_indices(len(spec), options.count)
    observables = select_observables(options.observables, options.bases, spec.readout)
    if observables and isinstance(observables[0], list):
        text_lists = list_reservoir_texts(observables, len(spec))
        observables = [text_lists[index] for index in indices]
    reservoirs = [spec[index] for index in indices]
    hints = spec.readout.model_copy(update={"observables": observables})
    return Spec(map_channels_to_columns(reservoirs, problem.preprocessor.columns), hints)


def resolve_transform(options: ForecastOptions, hint: str | None) -> Transform | None:
    """Return the transform of the series, or None if validation is to select it.

    `options.transform` takes precedence, and "auto" gives None. If it is unset, `hint` applies,
    which is the transform that the spec was tuned with. A `hint` with differencing is ignored if
    `options.lags` is 0.
    """
    if options.transform == "auto":
        return None
    if options.transform is not None:
        return Transform.from_string(options.transform or "")
    if not hint:
        return None
    transform = Transform.from_string(hint)
    if options.lags == 0 and transform.span:  # a difference is classical memory
        return None
    return transform


def validate_options(options: ForecastOptions) -> ForecastOptions:
    """Return `options` with `seed`, `bases`, `observables` and the like in canonical form.

    Raises:
        InputError: `seed` is not a non-negative integer, `bases` has a letter other than X, Y and
            Z, or `coverage` is not strictly between 0 and 1.
    """
    if not 0 < options.coverage < 1:
        raise InputError(
            f"{format_option('coverage')} must lie between 0 and 1, not {options.coverage}."
        )
    return replace(
        options,
        seed=validate_integer(format_option("seed"), options.seed, 0),
        bases=parse_bases(options.bases) if options.bases else None,
        observables=None
        if options.observables is None
        else format_observables(options.observables),
        eigentasks=bool(options.eigentasks),
        coverage=float(options.coverage),
    )


def prepare_problem(
    data: DataLike, options: ForecastOptions, transform: Transform | None
) -> PreparedDataset:
    """Transform and scale `data`, and split it into training and test rows as `options` specify.

    If `transform` is None, a series' transform is selected by validation: in closed loop if
    `options.closed_loop` is set.
    """
    prepare = partial(
        prepare_dataset,
        data,
        horizon=options.horizon,
        test_fraction=options.test_fraction,
        lags=options.lags,
        train=options.train,
    )
    if not options.closed_loop:
        return prepare(transform=transform)
    problem = prepare(transform=transform or Transform())
    require_closed_loop_problem(problem)
    if transform is not None:
        return problem
    return prepare(transform=choose_closed_loop_transform(problem, lagged=options.lags != 0))


def _select_reservoir_indices(reservoir_count: int, count: int | None) -> Sequence[int]:
    """Return `count` evenly spaced indices below `reservoir_count`, or all of them for None."""
    if count is None:
        return range(reservoir_count)
    count = validate_integer(format_option("count"), count, 1, reservoir_count)
    return [index * reservoir_count // count for index in range(count)]
