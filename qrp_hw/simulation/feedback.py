"""Feedback: gate angles that depend on the previous row's estimates.

A `FeedbackLoop` simulates the rows in turn and records each row's feedback. With those values as
further input channels, the step is an ordinary one, which every kernel can run.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from qrp_hw.compiler.compiled_step import Step
from qrp_hw.reservoirs import expressions
from qrp_hw.reservoirs.feedback import find_feedback_basis
from qrp_hw.reservoirs.inputs import ClassicalInputs
from qrp_hw.simulation.chunks import Chunks, merge_chunks
from qrp_hw.simulation.expectation import ExpectationJob
from qrp_hw.simulation.intrinsics.gemm import offset_pointer
from qrp_hw.simulation.intrinsics.random import derive_key, fill_uniform
from qrp_hw.simulation.kernel_selection import Cost
from qrp_hw.simulation.kernel_types import KeyArray
from qrp_hw.simulation.measurements import Measurements
from qrp_hw.simulation.sampling import accumulate_outcome_weights, list_parities, select_outcomes
from qrp_hw.simulation.step_operators import StepOperators, build_step_operators
from qrp_hw.simulation.steppers import Stepper
from qrp_hw.simulation.transfer_matrices import PAULI_DIMENSION, count_angle_coefficients
from qrp_hw.utils.array_types import ComplexArray, FloatArray, IntArray, StateBatch
from qrp_hw.utils.jit import kernel
from qrp_hw.utils.paulis import PAULI_LABELS
from qrp_hw.utils.threads import raise_if_cancelled

_ROW_OVERHEAD_NANOSECONDS = 2e4
_BATCH_ROW_COUNT = 4096
_BATCH_SHOT_COUNT = 512


def list_parity_indices(step: Step, basis: dict[int, int]) -> IntArray:
    """Return the index of each feedback observable of `step` among `list_parities` of `basis`."""
    indices = []
    for label in step.reservoir.feedback.values():
        qubits = find_feedback_basis([label])
        indices.append(sum(1 << bit for bit, qubit in enumerate(basis) if qubit in qubits))
    return np.array(indices, np.int64)


def choose_feedback_basis(step: Step, measurements: Measurements) -> dict[int, int]:
    """Return the basis of the feedback. Its other accessible qubits follow the first basis."""
    accessible = step.reservoir.accessible
    first_basis = measurements.bases[0] if measurements.bases else {}
    basis = {qubit: first_basis.get(qubit, PAULI_LABELS.index("Z")) for qubit in accessible}
    return basis | find_feedback_basis(step.reservoir.feedback.values())


class FeedbackLoop:
    """Computes the feedback of `step`, whose observables are read at its last virtual node.

    Args:
        step: A step with feedback.
        operators: The operators of its `build_open_loop`.
        basis: The basis of the circuit that measures the feedback observables.
        shots: The shots behind each estimate, or None for exact values.

    Attributes:
        cost: The estimated cost of one pass over the rows of `operators`.
    """

    def __init__(
        self, step: Step, operators: StepOperators, basis: dict[int, int], shots: int | None = None
    ) -> None:
        """Select a kernel. Call `start` before `write_feedback`."""
        self._parameters = step.reservoir.parameters
        self._shots = shots
        self._parity_indices = list_parity_indices(step, basis)
        if step.reservoir.virtual_nodes > 1:
            reservoir = operators.step.reservoir.replace(virtual_nodes=1)
            operators = replace(operators, step=replace(operators.step, reservoir=reservoir))
        if shots is None:
            labels = step.reservoir.feedback.values()
            codes = [[PAULI_LABELS.index(letter) for letter in label[::-1]] for label in labels]
            measurements = Measurements(np.array(codes, np.uint8), [basis])
        else:
            measurements = list_parities(operators, basis)
        self._value_count = len(measurements.pauli_codes)
        row_count = operators.inputs.rows
        chunks = np.array([[0, 0, row_count]])
        self._job = ExpectationJob(operators, measurements, chunks, is_batched=False)
        nanoseconds, memory_bytes = self._job.cost
        self.cost = Cost(nanoseconds + row_count * _ROW_OVERHEAD_NANOSECONDS, memory_bytes)

    def start(self, initial_state: ComplexArray | None = None, last_outcome: int = 0) -> None:
        """Begin a series. The first feedback is 0, or -1 for the trial state `last_outcome=1`."""
        (self._stepper,) = self._job.create_steppers(initial_state, last_outcome)
        self._estimates = np.full((1, len(self._parity_indices)), -last_outcome, float)

    @property
    def state_arrays(self) -> StateBatch:
        """The hidden state and the last estimates, which a caller may overwrite."""
        return [self._stepper.state, self._estimates]

    def write_feedback(self, values: FloatArray, row_keys: KeyArray | None = None) -> None:
        """Advance through the rows of `values`, and write each row's feedback to its last columns.

        `values` has shape (rows, channels + feedback parameters). With shots, `row_keys` has the
        key of each row's random stream, as `IndependentRowSampler` derives it.
        """
        for start in range(0, len(values), _BATCH_ROW_COUNT):
            raise_if_cancelled()
            batch = slice(start, start + _BATCH_ROW_COUNT)
            self._write_batch(values[batch], None if row_keys is None else row_keys[batch])

    def _write_batch(self, values: FloatArray, row_keys: KeyArray | None) -> None:
        """Do the work of `write_feedback` for a bounded number of rows."""
        stepper = self._stepper
        estimates = self._estimates
        terms = self._compute_angle_terms(stepper, values)
        coefficient_count = len(stepper.angles) * count_angle_coefficients(stepper.local_dimension)
        coefficients = np.ones((1, coefficient_count))
        parities = np.empty((1, self._value_count))
        has_constant = stepper.local_dimension == PAULI_DIMENSION
        for row in range(len(values)):
            _apply_feedback(terms, estimates, row, has_constant, values, coefficients)
            if row_keys is None:
                stepper.advance(coefficients, estimates)
            else:
                stepper.advance(coefficients, parities)
                arguments = (row_keys, row, self._shots or 1, self._parity_indices, estimates)
                _estimate_from_shots(parities, *arguments)

    def _compute_angle_terms(self, stepper: Stepper, values: FloatArray) -> FloatArray:
        """Return each angle's slopes in the feedback and its offset, for each row of `values`.

        The shape is (rows, angles, feedback parameters + 1).
        """
        feedback_count = len(self._parity_indices)
        feedback_parameters = self._parameters[-feedback_count:]
        points = values.copy()
        points[:, -feedback_count:] = 0
        evaluate = partial(expressions.evaluate_angle, channels=self._parameters, values=points)
        terms = np.zeros((len(values), len(stepper.angles), feedback_count + 1))
        for angle, index in stepper.angles.items():
            terms[:, index, -1] = offsets = evaluate(angle)
            for column, parameter in enumerate(feedback_parameters):
                if parameter in angle.parameters:
                    points[:, column - feedback_count] = 1
                    terms[:, index, column] = evaluate(angle) - offsets
                    points[:, column - feedback_count] = 0
        return terms


class FeedbackJob:
    """The exact values of a step with feedback. It implements `ValueJob`.

    `operators` are those of `build_open_loop(step, inputs)`. Each of `chunks` starts with its own
    feedback of 0.
    """

    truncation_error = 0.0

    def __init__(
        self, step: Step, operators: StepOperators, measurements: Measurements, chunks: Chunks
    ) -> None:
        """Select the kernels and check their memory, without simulating anything."""
        self._operators = operators
        self._measurements = measurements
        self._loop = FeedbackLoop(step, operators, choose_feedback_basis(step, measurements))
        self._chunks = merge_chunks(chunks)
        row_count = int((self._chunks[:, 2] - self._chunks[:, 0]).sum())
        nanoseconds, memory_bytes = self._loop.cost
        # The features need a second pass, which is no slower than the first.
        self.cost = Cost(2 * nanoseconds * row_count / operators.inputs.rows, 2 * memory_bytes)

    def compute(
        self,
        initial_state: ComplexArray | None = None,
        progress: Callable[[float], None] = lambda _: None,
        *,
        last_outcome: int = 0,
    ) -> FloatArray:
        """Return the values of the output rows. `ValueJob.compute` documents the arguments."""
        chunk_values = []
        for start, _, stop in self._chunks.tolist():
            chunk_values.append(self._operators.input_values[start:stop].copy())
            self._loop.start(initial_state, last_outcome)
            self._loop.write_feedback(chunk_values[-1])
        values = np.vstack(chunk_values)
        stops = np.cumsum([len(item) for item in chunk_values])
        chunks = self._chunks + (stops - self._chunks[:, 2])[:, None]
        inputs = ClassicalInputs((len(values),), values)
        operators = build_step_operators(self._operators.step, inputs)
        job = ExpectationJob(operators, self._measurements, chunks)
        return job.compute(initial_state, progress, last_outcome=last_outcome)


@kernel
def _apply_feedback(
    terms: FloatArray,
    estimates: FloatArray,
    row: int,
    has_constant: bool,
    values: FloatArray,
    coefficients: FloatArray,
) -> None:
    """Write `estimates[0]` to the end of `values[row]`, and that row's input `coefficients`.

    `terms` is the result of `_compute_angle_terms`. With `has_constant`, an angle `a` has the
    coefficients `1, cos(a), sin(a)`, and otherwise `cos(a / 2), sin(a / 2)`.
    """
    feedback_count = estimates.shape[1]
    for column in range(feedback_count):
        values[row, values.shape[1] - feedback_count + column] = estimates[0, column]
    for index in range(terms.shape[1]):
        angle = terms[row, index, feedback_count]
        for column in range(feedback_count):
            angle += terms[row, index, column] * estimates[0, column]
        cos_index = 3 * index + 1 if has_constant else 2 * index
        if not has_constant:
            angle /= 2
        coefficients[0, cos_index] = np.cos(angle)
        coefficients[0, cos_index + 1] = np.sin(angle)


@kernel
def _estimate_from_shots(
    parities: FloatArray,
    row_keys: KeyArray,
    row: int,
    shots: int,
    parity_indices: IntArray,
    estimates: FloatArray,
) -> None:
    """Write to `estimates[0]` the means of the parities `parity_indices` over `shots` shots.

    They are the shots that `IndependentRowSampler` draws with the key `row_keys[row]`, from the
    exact `parities[0]`, which are overwritten.
    """
    outcome_count = parities.shape[1]
    weights = offset_pointer(parities, 0)
    accumulate_outcome_weights(weights, outcome_count)
    key = derive_key(row_keys[row], 0)
    counts = np.zeros(outcome_count, np.int64)
    uniforms = np.empty(min(shots, _BATCH_SHOT_COUNT), np.float32)
    outcomes = np.empty(len(uniforms), np.int32)
    for first_shot in range(0, shots, len(uniforms)):
        fill_uniform(offset_pointer(uniforms, 0), key, first_shot, len(uniforms))
        select_outcomes(weights, outcome_count, uniforms, outcomes)
        for shot in range(min(len(outcomes), shots - first_shot)):
            counts[outcomes[shot]] += 1
    for column in range(len(parity_indices)):
        total = 0
        for outcome in range(outcome_count):
            sign = 1
            bits = outcome & parity_indices[column]
            while bits:
                sign = -sign
                bits &= bits - 1
            total += sign * counts[outcome]
        estimates[0, column] = total / shots
