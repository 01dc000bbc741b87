"""Draw the random inputs and initial states on which a measure evaluates a reservoir."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product

import numpy as np
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit

from qrp_hw.exceptions import InputError
from qrp_hw.execution.run import run
from qrp_hw.reservoirs.inputs import ClassicalInputs, Inputs, QuantumInputs
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.utils.array_types import AnyArray, ComplexArray, FloatArray
from qrp_hw.utils.memory import require_memory
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.paulis import compute_kronecker_products, to_density_matrices
from qrp_hw.utils.validation import validate_choice, validate_integer

type InputDistribution = str | Callable[[np.random.RandomState, tuple[int, ...]], ArrayLike]

DISTRIBUTION_NAMES = ("uniform", "haar", "product")
MAX_STEPS = 100_000


@dataclass(frozen=True)
class SamplingDesign:
    """The random series and initial states to draw for each reservoir of an ensemble.

    Each series is run in `version_count` versions, which differ only in the input that follows
    the washout (the varied input), and each version is run from every initial state.

    Attributes:
        steps: The length of each series, counted from the varied input.
        series_count: The number of series.
        version_count: The number of values of the varied input for each series.
        initial_state_count: The number of Haar-random initial states, or 0 to use the
            reservoir's `initial_state`.
        washout: The number of steps before the varied input.
        input_distribution: "uniform" on [0, 1], "haar" for pure states, "product" for a pure state
            on each qubit, or a function of a `RandomState` and the shape (series, steps, channels).
        varied_distribution: The distribution of the varied input, if it differs from the others'.
    """

    steps: int
    series_count: int = 4
    version_count: int = 1
    initial_state_count: int = 0
    washout: int = 0
    input_distribution: InputDistribution = "uniform"
    varied_distribution: str | None = None

    def __post_init__(self) -> None:
        """Raise `InputError` if `steps`, `washout` or a distribution name is invalid."""
        validate_integer(format_option("steps"), self.steps, 1, MAX_STEPS)
        validate_integer("washout", self.washout, 0, MAX_STEPS)
        for distribution in (self.input_distribution, self.varied_distribution or "uniform"):
            if not callable(distribution):
                validate_choice("The input distribution", distribution, DISTRIBUTION_NAMES)

    def draw_inputs(self, reservoir: Reservoir, rng: np.random.RandomState) -> Inputs:
        """Draw `series_count` random input series for `reservoir`, each in `version_count` copies.

        The copies of a series are consecutive, and differ only in the input at index `washout`. The
        shape is (series_count * version_count, washout + steps). If either distribution gives
        states, classical values are converted to the states that the encoding prepares.

        Raises:
            InputError: A distribution gives states, and `reservoir.step` has parameters.
        """
        step_count = self.washout + self.steps
        base_shape = (self.series_count, step_count)
        # The base series and then, if there is one, the versions of the varied input.
        draws = [_draw_values(self.input_distribution, base_shape, reservoir, rng)]
        if self.version_count > 1 or self.varied_distribution:
            distribution = self.varied_distribution or self.input_distribution
            varied_shape = (self.series_count, self.version_count)
            draws.append(_draw_values(distribution, varied_shape, reservoir, rng))

        is_quantum = any(draw.ndim == 4 for draw in draws)
        if is_quantum:
            if reservoir.step.parameters:
                raise InputError(
                    'An input-driven step requires classical inputs. Use "uniform" inputs.'
                )
            draws = [draw if draw.ndim == 4 else _encode_inputs(reservoir, draw) for draw in draws]

        versions = np.repeat(draws[0][:, None], self.version_count, axis=1)
        if len(draws) > 1:
            versions[:, :, self.washout] = draws[1]
        rows = versions.reshape(-1, *versions.shape[3:])
        shape = (self.series_count * self.version_count, step_count)
        if is_quantum:
            return QuantumInputs.from_states(shape, rows)
        return ClassicalInputs(shape, rows)

    def draw_initial_states(
        self, reservoir: Reservoir, rng: np.random.RandomState, *, as_products: bool = False
    ) -> list[ComplexArray | None]:
        """Return `initial_state_count` Haar-random density matrices of the hidden qubits.

        If that count is 0, the only item is `reservoir.initial_state`. With `as_products`, each
        qubit has its own random state, and an item has the shape (hidden, 2, 2).
        """
        if not self.initial_state_count:
            return [reservoir.initial_state]
        if as_products:
            return list(
                _draw_pure_states((self.initial_state_count, len(reservoir.hidden)), 1, rng)
            )
        return list(_draw_pure_states((self.initial_state_count,), len(reservoir.hidden), rng))


def concatenate_inputs(items: Sequence[Inputs]) -> Inputs:
    """Return the series of all `items`, which are results of one design's `draw_inputs`."""
    shape = (len(items) * items[0].shape[0], items[0].steps)
    data = np.vstack([item.data for item in items])
    if items[0].is_classical:
        return ClassicalInputs(shape, data)
    return QuantumInputs.from_states(shape, data)


def _draw_values(
    distribution: InputDistribution,
    shape: tuple[int, int],
    reservoir: Reservoir,
    rng: np.random.RandomState,
) -> AnyArray:
    """Draw random inputs for `reservoir`, where `shape` is (series, steps).

    "uniform" and a callable `distribution` give numbers of shape (*shape, channels). "haar" and
    "product" give pure density matrices of the accessible qubits, shape (*shape, d, d). For a
    reservoir without input parameters, "uniform" acts as "haar".
    """
    qubit_count = len(reservoir.accessible)
    channel_count = len(reservoir.channels)
    classical_shape = (*shape, channel_count)
    if callable(distribution):
        return np.reshape(distribution(rng, classical_shape), classical_shape).astype(float)
    if distribution == "uniform" and channel_count:
        return rng.random_sample(classical_shape)
    if distribution != "product":
        return _draw_pure_states(shape, qubit_count, rng)
    qubit_states = _draw_pure_states((shape[0] * shape[1], qubit_count), 1, rng)
    product_states = [
        reduce(compute_kronecker_products, factors[:, None])[0] for factors in qubit_states
    ]
    return np.reshape(product_states, (*shape, 2**qubit_count, 2**qubit_count))


def _draw_pure_states(
    shape: tuple[int, ...], n_qubits: int, rng: np.random.RandomState
) -> ComplexArray:
    """Return Haar-random pure density matrices, shape (*shape, 2**n_qubits, 2**n_qubits)."""
    require_memory(64.0 * np.prod(shape) * 4**n_qubits, "The random states", "Use fewer qubits.")
    vectors: AnyArray = rng.standard_normal((*shape, 2**n_qubits, 2)) @ [1, 1j]
    vectors /= np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors[..., None] * vectors[..., None, :].conj()


def _encode_inputs(reservoir: Reservoir, values: FloatArray) -> ComplexArray:
    """Return the density matrices that `reservoir.encoding` prepares from classical `values`.

    `values` has shape (series, steps, channels), and the result (series, steps, d, d).
    """
    if reservoir.feedback or not (reservoir.reset and reservoir.accessible):
        raise InputError("An input is a state only if it acts on reset qubits, without feedback.")
    qubit_count = len(reservoir.accessible)
    labels = ["".join(paulis) for paulis in product("IXYZ", repeat=qubit_count)]
    encoding_only = Reservoir(
        QuantumCircuit(qubit_count),
        range(qubit_count),
        reservoir.encoding,
        channels=reservoir.channels,
    )
    pauli_vectors = run(encoding_only, values.reshape(-1, values.shape[-1]), labels).values
    dimension = 2**qubit_count
    return to_density_matrices(pauli_vectors).reshape(*values.shape[:2], dimension, dimension)
