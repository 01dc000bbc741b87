"""Draw reservoirs from a family or a list, and compute their outputs on random inputs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from qrp_hw.analysis.input_sampling import SamplingDesign, concatenate_inputs
from qrp_hw.analysis.shared_jobs import Draw, iter_shared_jobs
from qrp_hw.backends.base import Backend
from qrp_hw.compiler.compile import compile_single_step
from qrp_hw.compiler.compiled_step import Step
from qrp_hw.devices.noise_spec import NoiseLike, NoiseSpec, parse_noise
from qrp_hw.exceptions import InputError
from qrp_hw.execution.run import run
from qrp_hw.programs.mode_checks import check_kept_outcome_bases
from qrp_hw.programs.observable_sets import format_label
from qrp_hw.programs.observable_text import (
    ObservablesLike,
    format_observables,
    list_reservoir_texts,
    parse_observable_texts,
)
from qrp_hw.programs.observables import parse_observables
from qrp_hw.programs.protocols import build_stream_chunks
from qrp_hw.reservoirs.inputs import Inputs, QuantumInputs
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.simulation.engine import Engine, ValueJob
from qrp_hw.simulation.measurements import Measurements
from qrp_hw.specs import ReservoirsLike, as_spec
from qrp_hw.theory import Haar
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.memory import require_memory
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.validation import validate_integer

type ReservoirSource = ReservoirsLike | Callable[..., Reservoir]  # called with `seed=`
type ClosedForm = Callable[..., FloatArray | float]  # called with an array of step numbers

MAX_SAMPLES = 1_000_000
_MAX_JOINT_QUBITS = 12  # One density matrix of more hidden qubits takes over a gigabyte.
_MAX_BLOCK_SIZE = 4  # The reservoirs of one block get the same inputs.

# The axes of `EnsembleOutputs.values`. Axis 0 is the block, and the last two are the step and the
# observable.
RESERVOIR_AXIS = 1
INITIAL_STATE_AXIS = 2
SERIES_AXIS = 3
VERSION_AXIS = 4


class EnsembleOutputs(NamedTuple):
    """The expectation values of an ensemble, in statistically independent blocks.

    Attributes:
        values: Shape (blocks, reservoirs, initial states, series, versions, steps, observables).
            The steps of the washout are omitted.
        shot_variance: The shot-noise variance of each value, or 0 for exact values.
        inputs: For exact values, each reservoir's classical inputs, shape (rows, channels).
    """

    values: FloatArray
    shot_variance: FloatArray | float = 0.0
    inputs: Sequence[FloatArray] = ()

    def average_within_blocks(self, values: FloatArray) -> FloatArray:
        """Average `values` over its reservoir, initial state, series and input version axes.

        `values` has the axes of `self.values`. The result has shape (blocks, steps, observables),
        where each block is one statistically independent estimate.
        """
        return values.mean(axis=(RESERVOIR_AXIS, INITIAL_STATE_AXIS, SERIES_AXIS, VERSION_AXIS))

    def compute_variance(self, axis: int) -> FloatArray:
        """Return the unbiased variance of `values` along `axis`, minus the shot-noise variance.

        `axis` is one of the constants such as `RESERVOIR_AXIS`, and the other three are averaged.
        The result has shape (blocks, steps, observables), with independent estimates as blocks.
        """
        total_variance = self.values.var(axis=axis, ddof=1, keepdims=True)
        shot_variance = np.broadcast_to(self.shot_variance, self.values.shape)
        return self.average_within_blocks(total_variance - shot_variance)

    def compute_ensemble_variance(self) -> FloatArray:
        """Return the output variance over reservoirs or, if there is only one, over input series.

        The result has shape (blocks, steps, observables), with independent estimates as blocks.
        """
        has_several_reservoirs = self.values.shape[RESERVOIR_AXIS] > 1
        return self.compute_variance(RESERVOIR_AXIS if has_several_reservoirs else SERIES_AXIS)

    def add_shot_noise(self, shots: int, seed: int) -> FloatArray:
        """Return a copy of `values` with each one estimated from `shots` independent shots."""
        probabilities = ((1 + self.values) / 2).clip(0, 1)
        counts = np.random.default_rng([seed, 1]).binomial(shots, probabilities)
        return 2 * counts / shots - 1


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A distribution of reservoirs of one size, and how to sample it.

    Attributes:
        source: A family, as a function of `seed`, or the reservoirs to draw from.
        noise: The noise with which each reservoir is compiled.
        samples: The number of reservoirs to draw.
        seed: The seed of the reservoirs, inputs and initial states.
    """

    source: Callable[..., Reservoir] | tuple[Reservoir, ...]
    noise: NoiseSpec
    samples: int
    seed: int

    @classmethod
    def from_source(
        cls, source: ReservoirSource, noise: NoiseLike = None, samples: int = 200, seed: int = 0
    ) -> Self:
        """Validate the arguments, and return an ensemble that draws reservoirs from `source`.

        Args:
            source: A reservoir, a list, a spec's name or file, or a function of `seed`.
            noise: Any form that `parse_noise` accepts.
            samples: The number of reservoirs to draw, at least 8.
            seed: The seed of the reservoirs, inputs and initial states.

        Raises:
            InputError: The reservoirs differ in size, or another argument is invalid.
        """
        if not callable(source):
            source = tuple(as_spec(source))
            if len({get_qubit_counts(reservoir) for reservoir in source}) > 1:
                raise InputError("These reservoirs differ in size. Measure each size separately.")
        samples = validate_integer(
            format_option("samples"), samples, 2 * _MAX_BLOCK_SIZE, MAX_SAMPLES
        )
        noise_spec = parse_noise(noise)
        seed = validate_integer(format_option("seed"), seed, 0)
        return cls(source, noise_spec, samples, seed)

    @cached_property
    def example_reservoir(self) -> Reservoir:
        """The first reservoir of the list, or the family's reservoir with seed 0."""
        return as_spec(self.source(seed=0))[0] if callable(self.source) else self.source[0]

    @property
    def haar(self) -> Haar:
        """The closed forms for Haar-random reservoirs with this ensemble's qubit counts."""
        return Haar(*get_qubit_counts(self.example_reservoir))

    @property
    def block_size(self) -> int:
        """The number of reservoirs in a block, which all get the same inputs."""
        if callable(self.source):
            return _MAX_BLOCK_SIZE
        return min(_MAX_BLOCK_SIZE, len(self.source))

    def select_closed_forms(self, **closed_forms: ClosedForm) -> dict[str, ClosedForm]:
        """Return `closed_forms`, or none if there is no accessible qubit for their input states."""
        return closed_forms if self.example_reservoir.accessible else {}

    def with_added_noise(self, *noise: NoiseLike) -> Self:
        """Return a copy of this ensemble with `noise` added to its existing noise."""
        return replace(self, noise=self.noise.combine_with(*noise))

    def estimate_nanoseconds(
        self, design: SamplingDesign, observables: Sequence[str], worker_count: int
    ) -> float:
        """Return the estimated simulation time of one `compute_outputs(design, observables)` call.

        Raises:
            InputError: `worker_count` processes that each make this call would not fit in memory.
        """
        inputs = design.draw_inputs(self.example_reservoir, np.random.RandomState(0))
        cost = self._plan_simulation(self.example_reservoir, inputs, observables, {}).cost
        state_count = max(1, design.initial_state_count)
        output_bytes = 32.0 * self.samples * inputs.rows * state_count * len(observables)
        require_memory(
            worker_count * (cost.memory_bytes + output_bytes),
            "These samples",
            "Use fewer qubits, samples or workers.",
            process_count=worker_count,
        )
        return cost.nanoseconds * self.samples * state_count

    def compute_outputs(
        self, design: SamplingDesign, observables: Sequence[str], *, all_nodes: bool = False
    ) -> EnsembleOutputs:
        """Draw reservoirs, and return their exact expectation values at each time step.

        Args:
            design: The random input series and initial states to draw for each reservoir. Random
                states are prepared without noise.
            observables: Pauli labels, single letters for the first accessible qubit, or "global".
            all_nodes: Whether to return the observables of each virtual node in turn, instead of
                those of the last.
        """
        values = []
        classical_inputs = []
        plan = partial(self._plan_simulation, observables=observables, step_cache={})
        draws = self._iter_draws(design)
        jobs: Iterator[tuple[Draw, ValueJob]]
        if callable(self.source):
            jobs = ((draw, plan(draw.reservoir, draw.inputs)) for draw in draws)
        else:
            jobs = iter_shared_jobs(draws, plan)
        rng = np.random.RandomState(0)
        for (reservoir, inputs, rng_state), job in jobs:
            classical_inputs.append(inputs.values)
            # Clusters hold no state of all hidden qubits.
            as_products = job.truncation_error > 0 or len(reservoir.hidden) > _MAX_JOINT_QUBITS
            rng.set_state(rng_state)
            for state in design.draw_initial_states(reservoir, rng, as_products=as_products):
                node_values = job.compute(state)
                values.append(node_values if all_nodes else node_values[:, -len(observables) :])
        block_values = self._reshape_to_blocks(np.array(values), design)
        return EnsembleOutputs(block_values, inputs=classical_inputs)

    def sample_outputs(
        self,
        design: SamplingDesign,
        observables: Sequence[str],
        backend: Backend | None = None,
        **run_options: Any,
    ) -> EnsembleOutputs:
        """Estimate expectation values and their shot-noise variance, with one call of `run`.

        Args:
            design: The random input series to draw.
            observables: Pauli labels, single letters for the first accessible qubit, or "global".
            backend: The backend that takes the shots, as for `run`.
            **run_options: Further arguments of `run`, such as `shots`.

        Raises:
            InputError: The ensemble has more than one reservoir, or has noise of its own.
        """
        if callable(self.source) or len(self.source) > 1 or not self.noise.is_ideal:
            raise InputError(
                "shots requires a single reservoir and noise=None. Set the noise on backend."
            )
        reservoir = self.example_reservoir
        block_inputs = [design.draw_inputs(reservoir, rng) for _, rng in self._iter_blocks()]
        inputs = concatenate_inputs(block_inputs)
        if isinstance(inputs, QuantumInputs):
            inputs = replace(inputs, circuits=(None,) * inputs.rows)

        labels = [to_pauli_label(reservoir, name) for name in observables]
        features = run(reservoir, inputs, labels, backend=backend, seed=self.seed, **run_options)
        last_node = slice(-len(labels), None)
        values = self._reshape_to_blocks(features.values[..., last_node], design)
        shot_variance = self._reshape_to_blocks(features.stderr[..., last_node] ** 2, design)
        return EnsembleOutputs(values, shot_variance)

    def _iter_draws(self, design: SamplingDesign) -> Iterator[Draw]:
        """Yield each reservoir of each block, with the inputs that `design` draws for it."""
        for reservoirs, rng in self._iter_blocks():
            block_seed = rng.randint(2**32)
            for reservoir in reservoirs:
                rng.seed(block_seed)  # Each reservoir of the block draws the same inputs.
                inputs = design.draw_inputs(reservoir, rng)
                yield Draw(reservoir, inputs, rng.get_state(legacy=False))

    def _iter_blocks(self) -> Iterator[tuple[list[Reservoir], np.random.RandomState]]:
        """Yield independent groups of `block_size` random reservoirs, about `samples` in total.

        Each group, or block, comes with the seeded generator from which its inputs are drawn.
        """
        block_count = max(2, self.samples // self.block_size)
        seed_low_word = self.seed % 2**32
        seed_high_word = (self.seed >> 32) % 2**32
        for block_index in range(block_count):
            rng = np.random.RandomState([seed_low_word, seed_high_word, block_index])
            if callable(self.source):
                seeds = rng.randint(2**32, size=_MAX_BLOCK_SIZE).tolist()
                reservoirs = [self.source(seed=seed) for seed in seeds]
            else:
                indices = rng.permutation(len(self.source))[: self.block_size]
                reservoirs = [self.source[index] for index in indices]
            yield reservoirs, rng

    def _plan_simulation(
        self,
        reservoir: Reservoir,
        inputs: Inputs,
        observables: Sequence[str],
        step_cache: dict[Reservoir, Step],
    ) -> ValueJob:
        """Return the job that computes the exact values of `observables` at each row of `inputs`.

        The observables are grouped into bases as `run` groups them.
        The compiled step of `reservoir` is read from, or added to, `step_cache`.
        """
        if callable(self.source):
            step_cache.clear()  # A family's reservoirs do not repeat.
        if reservoir not in step_cache:
            step_cache[reservoir] = compile_single_step(reservoir, inputs, self.noise)
        labels = [to_pauli_label(reservoir, name) for name in observables]
        unique_labels = list(dict.fromkeys(labels))
        (observable_set,) = parse_observables([reservoir], unique_labels)
        check_kept_outcome_bases(observable_set)
        label_indices = [observable_set.labels.index(label) for label in labels]
        step = step_cache[reservoir]
        bases = observable_set.bases if step.depends_on_basis else ()  # grouping takes time
        measurements = Measurements(observable_set.pauli_codes[label_indices], bases)
        chunks = build_stream_chunks(inputs, inputs.steps, inputs.steps)
        return Engine(step, inputs).plan_values(measurements, chunks)

    def _reshape_to_blocks(self, values: FloatArray, design: SamplingDesign) -> FloatArray:
        """Reshape `values`, whose last axis is the observable, and drop the `design.washout` steps.

        The result has shape (blocks, reservoirs, initial states, series, versions, steps,
        observables). The versions of a series differ in one input.
        """
        block_values = values.reshape(
            -1,
            self.block_size,
            max(1, design.initial_state_count),
            design.series_count,
            design.version_count,
            design.washout + design.steps,
            values.shape[-1],
        )
        return block_values[..., design.washout :, :]


def get_qubit_counts(reservoir: Reservoir) -> tuple[int, int]:
    """Return the numbers of accessible and of hidden qubits."""
    return len(reservoir.accessible), len(reservoir.hidden)


def to_pauli_label(reservoir: Reservoir, observable: str) -> str:
    """Return the only label that `list_pauli_labels` gives, or raise `InputError`."""
    label, *other_labels = list_pauli_labels(reservoir, observable)
    if other_labels:
        raise InputError(
            f"This measure reads one observable, and {observable!r} names {1 + len(other_labels)}. "
            f"Give one Pauli label, such as {label!r}."
        )
    return label


def list_pauli_labels(reservoir: Reservoir, observables: ObservablesLike) -> list[str]:
    """Expand `observables` to uppercase Pauli labels on all qubits of `reservoir`.

    A single letter acts on the first accessible qubit, and "global" is Z on every qubit.

    Raises:
        InputError: An observable is invalid, or is a linear combination.
    """
    labels = []
    (texts,) = list_reservoir_texts(format_observables(observables), 1)
    for text in texts:
        if len(text) == 1:
            label = format_label({reservoir.readout_qubits[0]: text}, reservoir.n_qubits)
        else:
            label = "Z" * reservoir.n_qubits if text.lower() == "global" else text
        for name, operator in parse_observable_texts([label], reservoir).items():
            if name not in operator:
                raise InputError(
                    f"The measures read Pauli strings, and {name!r} is a linear combination. Give "
                    "its terms without coefficients, or use run."
                )
            labels.append(name)
    return labels
