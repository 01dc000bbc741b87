"""Compute how the outputs of a model's readout change with its features."""

from typing import TYPE_CHECKING

import numpy as np

from qrp_hw.backends.simulator import Simulator
from qrp_hw.execution.program_features import simulate_program
from qrp_hw.learning.ridge import LinearModel
from qrp_hw.programs.program import Program
from qrp_hw.utils.array_types import FloatArray

if TYPE_CHECKING:
    from qrp_hw.forecasting.model import Model


class ReadoutResponse:
    """A readout near the exact features of a program. Only a nonlinear one needs those features.

    Attributes:
        rows: The indices of the executed rows, counted without the skipped ones.
        output_count: The number of the readout's outputs.
    """

    def __init__(self, model: Model, program: Program, skipped_row_count: int) -> None:
        """Evaluate the readout of `model` on `program`, which has no shots.

        The first `skipped_row_count` rows are omitted. It must be 0 for several series.
        """
        inputs = program.inputs
        self.rows = np.flatnonzero(inputs.get_played_mask()[skipped_row_count:])
        self._steps = inputs.steps - skipped_row_count
        self._layout = program.layout
        self._readout = model.fitted_readout
        if isinstance(self._readout, LinearModel):
            self._readout = LinearModel(self._readout.weights, np.zeros(len(model.intercept)))
            self._features = np.zeros((1, 1))
            self._outputs = np.zeros((1, len(model.intercept)))
        else:
            values = simulate_program(program, Simulator(), None, None).values
            self._features = values.reshape(inputs.rows, -1)[skipped_row_count:]
            self._outputs = self._readout.predict(self._features, self.rows, self._steps)
        self.output_count = self._outputs.shape[1]

    def compute_changes(self, deviation: FloatArray) -> FloatArray:
        """Return the change of the outputs at `rows` if `deviation` is added to the features."""
        outputs = self._readout.predict(self._features + deviation, self.rows, self._steps)
        return outputs - self._outputs

    def estimate_shot_noise(self, shots: int) -> FloatArray:
        """Return each output's standard error with `shots` shots for each step, shape (outputs,).

        Each Pauli string is taken to be independent, with a variance of 1 for one shot.
        """
        sums = self._layout.sums
        if isinstance(self._readout, LinearModel):
            weights = self._readout.weights
            if sums is not None:
                weights = sums.coefficients.toarray() @ weights
            return np.sqrt(np.square(weights).sum(axis=(0, 1)) / shots)
        shape = (len(self._features), len(self._layout.labels))
        noise = np.random.default_rng(0).normal(0, shots**-0.5, shape)
        changes = self.compute_changes(self._layout.apply_sums(noise))
        return np.sqrt(np.square(changes).mean(axis=0))
