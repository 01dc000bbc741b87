"""The tuning objective: the expected readout error, and its gradient in the gate angles."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from qrp_hw.compiler.layout import Placement
from qrp_hw.devices.calibration import Calibration
from qrp_hw.devices.noise_spec import NoiseSpec
from qrp_hw.forecasting.observable_options import list_observables
from qrp_hw.programs.builder import compile_request
from qrp_hw.programs.observable_text import ObservableTexts
from qrp_hw.programs.program import Program
from qrp_hw.programs.recompilation import recompile_program
from qrp_hw.programs.request import parse_request
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.simulation.engine import Engine
from qrp_hw.statistics.shot_noise import ShotNoise
from qrp_hw.tuning.decay_penalty import PROBE_COUNT, DecayPenalty
from qrp_hw.tuning.linear_loss import compute_linear_loss
from qrp_hw.tuning.observable_support import add_products
from qrp_hw.tuning.quadratic_loss import compute_quadratic_loss
from qrp_hw.tuning.sample import TuningSample
from qrp_hw.utils import threads
from qrp_hw.utils.array_types import AnyArray, FloatArray

_MAX_MODELLED_SHOTS = 200_000  # with more, single-precision rounding would exceed the shot noise
_MIN_RIDGE_PENALTY = 1e-6  # exceeds the single-precision rounding error of the Gram matrix
_INPUT_CHANGE_PER_RADIAN = 0.25  # scales input coefficients relative to constant angles


class Objective:
    """The training MSE of the optimal readout, including shot noise, given the angles.

    The readout is solved again for each vector of angles. The shot noise covariance within a step
    is modelled. The covariance between steps is left to the planner, which scores the result.

    Args:
        reservoirs: The reservoirs whose gate angles are optimised.
        sample: The training and validation rows.
        device: The calibration whose noise is simulated, or None for no noise.
        placement: The layout options on `device`.
        bases: The measurement bases, such as "ZX".
        decay_penalty: The penalty on reservoirs that need a long overlap, or None.
        observables: The features, on accessible qubits, or None for those of `bases`.
        is_quadratic: Whether the readout is quadratic rather than linear. Its shot noise is sampled
            with `seed`, and its gradient treats the principal axes as constants.

    Attributes:
        initial_angles: The angles of `reservoirs`, concatenated.
        validation_error: The readout's error on the validation rows at the latest call.
        seed: The seed of the sampled shot noise.
        probes: The decay probes of each reservoir.
        penalty: The value of `decay_penalty` at the latest call.
    """

    def __init__(
        self,
        reservoirs: Sequence[Reservoir],
        sample: TuningSample,
        device: Calibration | None,
        placement: Placement | None,
        bases: str,
        decay_penalty: DecayPenalty | None = None,
        observables: ObservableTexts | None = None,
        *,
        is_quadratic: bool = False,
    ) -> None:
        """Compile the reservoirs for `device`, and build a differentiable simulator for each."""
        texts = list_observables(reservoirs, bases, observables)
        request = parse_request(reservoirs, sample.inputs, texts)
        if observables is not None:
            observable_sets = tuple(map(add_products, request.observable_sets))
            request = replace(request, observable_sets=observable_sets)
        placement = replace(placement or Placement(), spread=False, copies=1) if device else None
        self.sample = sample
        self.is_quadratic = is_quadratic
        self.decay_penalty = decay_penalty
        self.validation_error = math.inf
        self.penalty = 0.0
        self._load_program(compile_request(request, NoiseSpec(device), placement), seed=0)
        starts = [step.circuit.start for step in self.steps]
        self.initial_angles = np.concatenate(starts)
        self._shot_noise = ShotNoise(self.program.layout)
        self._angle_offsets = np.cumsum([len(start) for start in starts])[:-1]
        training_targets = sample.targets[: len(sample.training_rows)]
        self._target_variance = (training_targets**2).sum(axis=1).mean()

    def _load_program(self, program: Program, seed: int) -> None:
        """Set `program`, `seed` and the differentiable `steps`, and draw their decay probes."""
        self.seed = seed
        self.program = program
        self.steps = [
            Engine(step, program.inputs).build_differentiable_step(
                program.layout.get_measurements(index),
                self.sample.input_mean,
                _INPUT_CHANGE_PER_RADIAN,
            )
            for index, step in enumerate(program.steps)
        ]
        generator = np.random.default_rng(seed)
        self.probes = [step.draw_probes(PROBE_COUNT, generator) for step in self.steps]

    @property
    def has_assumed_values(self) -> bool:
        """Whether the device has assumed noise values, which `redraw` changes."""
        device = self.program.device
        return device is not None and device.has_assumed_values

    def redraw(self, seed: int) -> Self:
        """Return a copy with the assumed values, decay probes and shot noise drawn from `seed`."""
        program = self.program
        if program.device is not None and self.has_assumed_values:
            program = recompile_program(program, program.device.redraw(seed))
        objective = copy(self)
        objective._load_program(program, seed)
        return objective

    def split_angles(self, angles: FloatArray) -> list[FloatArray]:
        """Split the concatenated `angles` into one array for each reservoir."""
        return np.split(angles, self._angle_offsets)

    def build_reservoirs(self, angles: FloatArray) -> list[Reservoir]:
        """Return the reservoirs with their gate angles set to the concatenated `angles`."""
        return [
            step.circuit.build_reservoir(step_angles)
            for step, step_angles in zip(self.steps, self.split_angles(angles), strict=True)
        ]

    def __call__(
        self, angles: FloatArray, lags: int, shots: float, noise_multiplier: float = 1
    ) -> tuple[float, FloatArray]:
        """Return the value of `evaluate`, and its gradient with respect to `angles`."""
        value, compute_gradient = self.evaluate(angles, lags, shots, noise_multiplier)
        return value, compute_gradient()

    @threads.limit_blas_threads()
    def evaluate(
        self, angles: FloatArray, lags: int, shots: float, noise_multiplier: float = 1
    ) -> tuple[float, Callable[[], FloatArray]]:
        """Return log(training MSE / target variance) plus `penalty`, and its gradient's function.

        The call also updates `validation_error` and `penalty`.

        Args:
            angles: The concatenated gate angles of all reservoirs.
            lags: The number of earlier feature rows that the readout uses.
            shots: The shots for each step, or infinity for exact values.
            noise_multiplier: The factor on the shot noise variance in the fit, which regularises
                it. The validation error uses the unscaled variance.
        """
        angles_by_step = self.split_angles(angles)
        step_indices = range(len(self.steps))
        probes = self.probes if self.decay_penalty else [None] * len(self.steps)
        step_values = threads.map_parallel(
            lambda index: self.steps[index].compute_values(angles_by_step[index], probes[index]),
            step_indices,
        )
        features = np.vstack([values.features for values in step_values])
        effective_shots = min(shots, _MAX_MODELLED_SHOTS) / noise_multiplier
        error, compute_feature_gradient = self._compute_error(
            features, lags, effective_shots, noise_multiplier
        )
        decay_rates = np.array([values.decay_rates for values in step_values])
        self.penalty, rate_gradient = 0.0, np.zeros_like(decay_rates)
        if self.decay_penalty:
            self.penalty, rate_gradient = self.decay_penalty.evaluate(decay_rates)
        columns_by_step = self.program.layout.columns

        def compute_step_gradient(feature_gradient: AnyArray, index: int) -> FloatArray:
            """Backpropagate one reservoir's features and decay rates to its angles."""
            columns = columns_by_step[index]
            step_gradient = feature_gradient[columns[0] : columns[-1] + 1] / error
            return step_values[index].backpropagate(step_gradient, rate_gradient[index])

        @threads.limit_blas_threads()
        def compute_gradient() -> FloatArray:
            """Return the gradient of the value with respect to `angles`."""
            backpropagate_step = partial(compute_step_gradient, compute_feature_gradient())
            return np.concatenate(threads.map_parallel(backpropagate_step, step_indices))

        return math.log(error / self._target_variance) + self.penalty, compute_gradient

    def _compute_error(
        self, features: AnyArray, lags: int, effective_shots: float, noise_multiplier: float
    ) -> tuple[float, Callable[[], AnyArray]]:
        """Fit the readout, and return its training MSE and a function for its feature gradient.

        The MSE includes the expected shot noise. The call also updates `validation_error`.

        Args:
            features: Exact values, shape (Pauli strings, input rows), as is the gradient.
            lags: The number of earlier feature rows that the readout uses.
            effective_shots: The shots for each step, divided by `noise_multiplier`.
            noise_multiplier: The factor on the shot noise variance in the fit. It is divided out
                again for the validation error.
        """
        sample = self.sample
        pooling_weights = sample.pooling_weights
        layout = self.program.layout
        feature_count = len(layout.feature_labels)
        centred_features, row_weights = self._pool_and_centre(layout.apply_sums(features.T).T)

        input_row_weights: AnyArray = row_weights
        if pooling_weights is not None:
            input_row_weights = (row_weights[:, None] * pooling_weights**2).astype("f").ravel()
        covariance, backpropagate_covariance = self._shot_noise.compute_covariance(
            features, input_row_weights
        )
        ridge_term = _MIN_RIDGE_PENALTY * input_row_weights.sum() * np.eye(feature_count)
        covariance = layout.apply_sums(layout.apply_sums(covariance.T).T)
        covariance = covariance / effective_shots + ridge_term

        arguments = (centred_features, covariance, sample, lags, noise_multiplier)
        if self.is_quadratic:
            loss = compute_quadratic_loss(*arguments, seed=self.seed)
        else:
            loss = compute_linear_loss(*arguments)
        self.validation_error = loss.validation_error

        def compute_feature_gradient() -> AnyArray:
            """Return the gradient of the training MSE with respect to `features`."""
            gradient, covariance_gradient = loss.backpropagate()
            # Backpropagate through the subtraction of the training mean.
            gradient -= gradient.sum(axis=1, keepdims=True) * row_weights
            if layout.sums is not None:
                coefficients = layout.sums.coefficients
                gradient = (coefficients @ gradient).astype(np.float32)
                covariance_gradient = coefficients @ covariance_gradient @ coefficients.T
            if pooling_weights is not None:
                gradient = (gradient[:, :, None] * pooling_weights).astype("f")
                gradient = gradient.reshape(features.shape)
            gradient += backpropagate_covariance(covariance_gradient / effective_shots)
            return gradient

        return loss.training_error, compute_feature_gradient

    def _pool_and_centre(self, features: AnyArray) -> tuple[AnyArray, AnyArray]:
        """Subtract the training mean from `features`, shape (features, input rows).

        If each series has a single target, its steps are first averaged into one row.

        Returns:
            The centred features, shape (rows, features), and each row's weight in the training
            mean, shape (rows,). Both are in single precision.
        """
        pooling_weights = self.sample.pooling_weights
        if pooling_weights is not None:
            features_by_series = features.reshape(len(features), *pooling_weights.shape)
            features = np.einsum("mst,st->ms", features_by_series, pooling_weights)
        row_weights = np.zeros(features.shape[1], np.float32)
        row_weights[self.sample.training_rows] = 1 / len(self.sample.training_rows)
        centred = (features - (features @ row_weights)[:, None]).astype(np.float32, copy=False)
        return np.ascontiguousarray(centred.T), row_weights


def mix_objectives(draws: Sequence[Objective], generator: np.random.Generator) -> Objective:
    """Return an objective in which each reservoir has the noise of a random one of `draws`.

    `draws` are results of `redraw` on one objective. The decay probes and the shot noise are new.
    """
    mixture = copy(draws[0])
    draw_indices = generator.integers(len(draws), size=len(mixture.steps))
    mixture.steps = [draws[draw].steps[index] for index, draw in enumerate(draw_indices)]
    mixture.probes = [step.draw_probes(PROBE_COUNT, generator) for step in mixture.steps]
    mixture.seed = int(generator.integers(2**63))
    return mixture
