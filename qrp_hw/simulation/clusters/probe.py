"""The probe: a short series of the real inputs, on which clusters of several sizes are compared."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

import numpy as np

from qrp_hw.compiler.compiled_step import Step
from qrp_hw.reservoirs.inputs import ClassicalInputs, Inputs
from qrp_hw.simulation.clusters.cluster_kernel import ClusterKernel
from qrp_hw.simulation.clusters.interactions import ClusterError
from qrp_hw.simulation.clusters.mean_field import MeanField
from qrp_hw.simulation.step_operators import build_step_operators
from qrp_hw.utils.array_types import FloatArray

_BLOCK_LENGTH = 8  # consecutive input rows
_MIN_ROW_COUNT = 48
_MAX_ROW_COUNT = 512
_MAX_REMAINING_FRACTION = 0.1  # of the difference between two initial states
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class Probe:
    """The mean field of a step in one basis, calibrated on a probe. Create it with `get_probe`.

    Attributes:
        mean_field: The calibrated mean field.
        row_count: The length of the probe, which grows with the memory of the hidden qubits.
        mean_coefficients: The mean over the probe of each input coefficient.
    """

    def __init__(
        self, step: Step, basis: Mapping[int, int], values: FloatArray, series_length: int
    ) -> None:
        """Simulate the mean field on the channel `values`, and keep as many rows as it needs.

        The error of a cluster accumulates for as long as its qubits remember, and for at most
        `series_length` rows.
        """
        inputs = ClassicalInputs((len(values),), values)
        self.mean_field = mean_field = MeanField(build_step_operators(step, inputs), basis)
        angle_coefficients = mean_field.angle_table.compute_coefficients(values)
        memory_lengths = _estimate_memory_lengths(mean_field, angle_coefficients)
        self.row_count = int(np.clip(2 * memory_lengths.max(), _MIN_ROW_COUNT, len(values)))
        self._error_growth = np.minimum(memory_lengths, series_length) / self.row_count
        angle_coefficients = angle_coefficients[: self.row_count]
        self._is_start = np.arange(self.row_count) == 0
        state = mean_field.build_initial_state()
        sources = mean_field.compute_sources(
            angle_coefficients, self._is_start, state, state.copy()
        )
        mean_field.calibrate_fields(sources.mean(axis=0))
        self._coefficients = mean_field.append_field_coefficients(angle_coefficients, sources)
        self.mean_coefficients = angle_coefficients.mean(axis=0)

    def estimate_error_growth(self, qubits: Iterable[int]) -> float:
        """Return the ratio of a cluster's error in the whole series to its error in the probe.

        It is 1 unless some of `qubits` remember for longer than the probe lasts.
        """
        return float(self._error_growth[list(qubits)].max(initial=1.0))

    def compute_values(self, kernel: ClusterKernel, row_count: int) -> FloatArray:
        """Prepare `kernel`, and return its values in the last `row_count` rows of the probe.

        The shape is (rows, observables). The kernel starts from its initial state.
        """
        kernel.prepare_simulation()
        state = kernel.build_initial_state()
        coefficients = self._coefficients[-row_count:]
        return kernel.run_rows(coefficients, self._is_start[:row_count], state, state.copy())


def get_probe(step: Step, inputs: Inputs, basis: Mapping[int, int]) -> Probe:
    """Return the cached probe of `step` on `inputs`, with the accessible qubits in `basis`.

    Raises:
        ClusterError: Clusters cannot simulate this kind of step or input.
    """
    reservoir = step.reservoir
    unsupported = {
        "quantum inputs": not inputs.is_classical,
        "feedback": bool(reservoir.feedback),
        "virtual nodes": reservoir.virtual_nodes > 1,
    }
    for description, is_used in unsupported.items():
        if is_used:
            raise ClusterError(
                f"Clusters do not support {description}. Use a reservoir without {description}, "
                "or one that is small enough for exact simulation."
            )
    values = inputs.get_channel_values(reservoir)[inputs.get_played_mask()]
    # Every prefix of this sequence of blocks is spread evenly over the inputs.
    fractions = np.arange(_MAX_ROW_COUNT // _BLOCK_LENGTH) * _GOLDEN_RATIO % 1
    starts = (fractions * len(values)).astype(int)
    rows = np.add.outer(starts, np.arange(_BLOCK_LENGTH)).ravel() % len(values)
    data = values[rows].astype(float).tobytes()
    return _build_probe(step, tuple(basis.items()), data, inputs.steps)


@lru_cache(maxsize=32)
def _build_probe(
    step: Step, basis_items: tuple[tuple[int, int], ...], data: bytes, series_length: int
) -> Probe:
    """Return the `Probe` for hashable arguments. `data` has the bytes of its channel values."""
    values = np.frombuffer(data).reshape(_MAX_ROW_COUNT, len(step.reservoir.channels))
    return Probe(step, dict(basis_items), values, series_length)


def _estimate_memory_lengths(mean_field: MeanField, angle_coefficients: FloatArray) -> FloatArray:
    """Return, for each qubit, the rows in which the mean field loses most of its initial state.

    `angle_coefficients` has the available rows. Beyond them, an exponential decay is extrapolated.
    """
    hidden_count = len(mean_field.operators.hidden)
    states = []
    for outcome in (0, 1):
        qubit_state = np.diag([1 - outcome, outcome]).astype(complex)
        product_state = np.tile(qubit_state, (hidden_count, 1, 1))
        states.append(mean_field.build_initial_state(product_state, outcome))
    is_start = np.zeros(_BLOCK_LENGTH, bool)
    for stop in range(_BLOCK_LENGTH, len(angle_coefficients) + 1, _BLOCK_LENGTH):
        coefficients = angle_coefficients[stop - _BLOCK_LENGTH : stop]
        for state in states:
            mean_field.compute_sources(coefficients, is_start, state, state)
        remaining_fractions = np.linalg.norm(states[0] - states[1], axis=1) / 2
        if remaining_fractions.max() < _MAX_REMAINING_FRACTION:
            break
    decay_rates = -np.log(remaining_fractions.clip(1e-12, 1 - 1e-12)) / stop
    return np.asarray(-np.log(_MAX_REMAINING_FRACTION) / decay_rates)
