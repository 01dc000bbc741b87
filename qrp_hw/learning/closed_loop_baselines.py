"""Classical models in closed loop: the baselines, and the surrogate that selects a transform."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from qrp_hw.datasets.series import Series
from qrp_hw.exceptions import InputError
from qrp_hw.learning import baselines
from qrp_hw.learning.automatic_readout import AUTOMATIC_READOUT
from qrp_hw.learning.baselines import (
    build_product_matrix,
    list_feasible_shapes,
    normalize_esn_inputs,
)
from qrp_hw.learning.closed_loop import ClosedLoopSystem
from qrp_hw.learning.closed_loop_selection import LAGS, ClosedLoopModel, select_closed_loop_model
from qrp_hw.learning.echo_states import EchoStateNetwork, build_network, build_state_matrix
from qrp_hw.learning.lazy_matrix import FeatureMatrix, materialize_if_small
from qrp_hw.learning.model_selection import get_lagged_rows
from qrp_hw.learning.prepared_dataset import PreparedDataset
from qrp_hw.learning.preprocessing import transform_series
from qrp_hw.learning.readout import Readout, list_lag_candidates
from qrp_hw.learning.transform_selection import (
    MAX_SURROGATE_ROWS,
    SURROGATE_NOISE,
    list_transforms,
    penalise_drift,
    select_transform,
)
from qrp_hw.learning.transforms import Transform
from qrp_hw.utils.array_types import FloatArray, IntArray, StateBatch

INCREMENT = Transform(increment=True)
_NVAR_SHAPES = ((2, 2), (2, 3), (4, 3), (12, 3))  # (delay count, degree)
_SURROGATE_LAGS = (1, 4, 16)
# Multiplies the surrogate's score under "increment". That step leaves the inputs as they are, and
# shot noise then disturbs only the predicted change, so it is taken unless it is clearly worse.
_INCREMENT_PREFERENCE = 1.25


@dataclass(frozen=True, eq=False)
class InputSource:
    """Features that are the inputs themselves, for a model whose only memory is its lags.

    Attributes:
        generator: If set, the inputs are clipped to [0, 1] and receive noise, like a reservoir's.
    """

    generator: np.random.RandomState | None = None

    def compute_states(self, rows: IntArray) -> StateBatch:
        """Return no arrays, because there is no state."""
        return []

    def advance_states(self, states: StateBatch, inputs: FloatArray) -> FloatArray:
        """Return the features of `inputs`, which have the same shape."""
        if self.generator is None:
            return inputs
        return inputs.clip(0, 1) + SURROGATE_NOISE * self.generator.standard_normal(inputs.shape)


@dataclass(frozen=True, eq=False)
class MonomialSource:
    """The features of a nonlinear vector autoregression. Its state is its latest inputs.

    Attributes:
        actual_inputs: The scaled inputs, shape (rows, channels).
        delay_count: The number of inputs whose products are the features.
        degree: The largest number of factors in a product.
    """

    actual_inputs: FloatArray
    delay_count: int
    degree: int

    def compute_states(self, rows: IntArray) -> StateBatch:
        """Return the inputs up to each of `rows`, shape (rows, delay_count, channels)."""
        delays = np.arange(self.delay_count)[::-1]
        return [self.actual_inputs[get_lagged_rows(rows[:, None], delays, len(self.actual_inputs))]]

    def advance_states(self, states: StateBatch, inputs: FloatArray) -> FloatArray:
        """Append a row of `inputs` to each trajectory's window, and return its products."""
        [windows] = states
        windows[:] = np.concatenate([windows[:, 1:], inputs[:, None]], axis=1)
        products = self.build_features(windows.reshape(-1, inputs.shape[1]), self.delay_count)
        return products[np.arange(1, len(windows) + 1) * self.delay_count - 1]

    def build_features(self, inputs: FloatArray, step_count: int) -> FeatureMatrix:
        """Return the products for `inputs`, which concatenates series of `step_count` rows."""
        return build_product_matrix(inputs - 0.5, step_count, self.delay_count, self.degree)


@dataclass(frozen=True, eq=False)
class EchoStateSource:
    """An echo state network, whose features are its states.

    Attributes:
        network: The network.
        actual_states: Its state after each actual input, shape (rows, units).
        input_mean: The mean of the training inputs, shape (channels,).
    """

    network: EchoStateNetwork
    actual_states: FeatureMatrix
    input_mean: FloatArray

    def compute_states(self, rows: IntArray) -> StateBatch:
        """Return the network's state after each of `rows`."""
        return [self.actual_states[rows]]

    def advance_states(self, states: StateBatch, inputs: FloatArray) -> FloatArray:
        """Advance all trajectories by one row of `inputs` each, and return their states."""
        [units] = states
        normalized_inputs = normalize_esn_inputs(inputs, self.input_mean)
        units[:] = self.network.compute_states(normalized_inputs[:, None], units)[:, 0]
        return units


def choose_closed_loop_transform(problem: PreparedDataset, *, lagged: bool) -> Transform:
    """Return the transform under which a classical surrogate stays valid for longest.

    The surrogate is a linear or quadratic model of recent inputs, which are slightly noisy and
    clipped like the reservoirs'. Simple transforms are preferred as in `choose_transform`, except
    for "increment".

    Args:
        problem: The series and its split, without a transform.
        lagged: Whether differences are allowed.
    """
    split = problem.split.limit_training(MAX_SURROGATE_ROWS)
    train_values = problem.unscaled_values[: split.known_row_count]
    column_count = train_values.shape[1]
    transforms = list_transforms(train_values, column_count, split, lagged=lagged)
    transforms.append(INCREMENT)
    if any(transform.log for transform in transforms):
        transforms.append(Transform(log=True, increment=True))
    errors = {}
    for candidate in _iterate_problems(replace(problem, split=split), transforms):
        source = InputSource(np.random.RandomState(0))
        system = ClosedLoopSystem(candidate, source.advance_states([], candidate.values), source)
        lag_counts = list_closed_loop_lags(system, _SURROGATE_LAGS)
        with suppress(InputError):  # too few rows for this transform
            model = select_closed_loop_model(system, AUTOMATIC_READOUT, lag_counts)
            preference = _INCREMENT_PREFERENCE if candidate.transform.increment else 1
            errors[candidate.transform] = 1 / (preference * model.validation_score)
    if not errors:
        return Transform()
    return select_transform(penalise_drift(errors, train_values, column_count))


def select_lag_model(problem: PreparedDataset, readout: Readout) -> ClosedLoopModel:
    """Return the best closed-loop model that applies `readout` directly to recent inputs.

    It compares no transform, "increment" and the transform of `problem`.
    """
    models = []
    for candidate in _iterate_problems(problem, [problem.transform, Transform(), INCREMENT]):
        system = ClosedLoopSystem(candidate, candidate.values, InputSource())
        models.append(select_closed_loop_model(system, readout, list_closed_loop_lags(system)))
    return max(models, key=lambda model: model.validation_score)


def select_nvar_model(problem: PreparedDataset, readout: Readout) -> ClosedLoopModel:
    """Return the best closed-loop nonlinear vector autoregression, under the same transform.

    Its features are already products, so it gets `readout.screening_readout`.
    """
    models = []
    for delay_count, degree in list_feasible_shapes(_NVAR_SHAPES, problem.values.shape[1]):
        source = MonomialSource(problem.values, delay_count, degree)
        features = source.build_features(problem.values, problem.split.steps)
        system = ClosedLoopSystem(problem, features, source)
        models.append(select_closed_loop_model(system, readout.screening_readout, [0]))
    return max(models, key=lambda model: model.validation_score)


def select_esn_model(problem: PreparedDataset, readout: Readout) -> ClosedLoopModel:
    """Return the best closed-loop echo state network.

    `readout.screening_readout` compares the network settings under the transform of `problem`. The
    best network then compares the transforms of `select_lag_model` with `readout` itself.
    """
    networks = (
        build_network(baselines.ESN_UNITS, problem.values.shape[1], setting)
        for setting in baselines.ESN_SETTINGS
    )
    systems = (_build_esn_system(problem, network) for network in networks)
    screened = (select_closed_loop_model(item, readout.screening_readout, [0]) for item in systems)
    best_system = max(screened, key=lambda model: model.validation_score).system
    assert isinstance(best_system.source, EchoStateSource)
    models = []
    for candidate in _iterate_problems(problem, [problem.transform, Transform(), INCREMENT]):
        system = replace(best_system, problem=candidate)
        if not np.array_equal(candidate.values, problem.values):
            system = _build_esn_system(candidate, best_system.source.network)
        models.append(select_closed_loop_model(system, readout, [0]))
    return max(models, key=lambda model: model.validation_score)


def list_closed_loop_lags(system: ClosedLoopSystem, lag_counts: Sequence[int] = ()) -> list[int]:
    """Return the `lag_counts`, by default `LAGS`, that the size of `system` allows, or else [0]."""
    allowed_counts = list_lag_candidates(system.features.shape[1], system.problem.split)
    return [lags for lags in lag_counts or LAGS if lags in allowed_counts] or [0]


def _build_esn_system(problem: PreparedDataset, network: EchoStateNetwork) -> ClosedLoopSystem:
    """Run `network` on the inputs of `problem`, and return it as a closed-loop system."""
    input_mean = problem.values[problem.split.training].mean(axis=0)
    inputs = normalize_esn_inputs(problem.values, input_mean)
    states = materialize_if_small(build_state_matrix(network, inputs[None]))
    return ClosedLoopSystem(problem, states, EchoStateSource(network, states, input_mean))


def _iterate_problems(
    problem: PreparedDataset, transforms: Iterable[Transform]
) -> Iterator[PreparedDataset]:
    """Yield the series of `problem` under each distinct transform for which it is long enough."""
    assert isinstance(problem.data, Series)
    for transform in dict.fromkeys(transforms):
        if transform == problem.transform:
            yield problem
            continue
        try:
            split = transform.trim_split(problem.split)
        except InputError:
            continue
        yield transform_series(problem.data, split, transform)
