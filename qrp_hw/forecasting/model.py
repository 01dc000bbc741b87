"""`Model`: trained reservoirs and their readout, which can be saved and applied to new data."""

import json
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from qrp_hw.backends.base import Backend
from qrp_hw.backends.registry import describes_noise_model
from qrp_hw.backends.simulation_method import SimulationMethod
from qrp_hw.backends.simulator import Simulator
from qrp_hw.compiler.layout import Placement
from qrp_hw.datasets.series import SeriesLike
from qrp_hw.datasets.task import DataLike, SequencesLike
from qrp_hw.devices.added_noise import NoiseRecord
from qrp_hw.devices.calibration import Calibration
from qrp_hw.devices.noise_spec import NoiseSpec
from qrp_hw.escaping import escape_controls
from qrp_hw.exceptions import InputError
from qrp_hw.execution.run import run_request
from qrp_hw.forecasting.model_inputs import find_actual_values, prepare_model_inputs
from qrp_hw.forecasting.model_validation import validate_preprocessor
from qrp_hw.forecasting.observable_options import parse_bases
from qrp_hw.forecasting.prediction import Prediction, score_actual_values
from qrp_hw.forecasting.predictor import Predictor
from qrp_hw.forecasting.replay import (
    plan_replay,
)
from qrp_hw.forecasting.stored_estimator import StoredEstimator
from qrp_hw.forecasting.stored_products import StoredProducts
from qrp_hw.forecasting.trained_qubits import use_trained_qubits, warn_about_missing_channels
from qrp_hw.learning.input_range import refuse_mostly_withheld, withhold_rows
from qrp_hw.learning.model_selection import average_sequences
from qrp_hw.learning.prepared_dataset import Preprocessor
from qrp_hw.learning.readout import FittedReadout
from qrp_hw.learning.ridge import LinearModel
from qrp_hw.mitigation.options import MitigationLike
from qrp_hw.programs.observable_sets import list_product_labels
from qrp_hw.programs.observables import parse_observables
from qrp_hw.programs.request import RunOptions, parse_request
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.reservoirs.spec_reader import deserialize_reservoirs
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.checksummed_files import decode_checksummed, encode_checksummed
from qrp_hw.utils.json_types import JsonObject
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.output_files import Output
from qrp_hw.utils.path_types import StrPath
from qrp_hw.utils.serialization import StrictModel, make_optional_field, read_versioned_file

VERSION = 2
MAX_FILE_BYTES = 500_000_000
_TRAINING_SHOTS: Any = object()  # the default of `shots`, for which None means exact values


class Model(StrictModel):
    """Reservoirs, the qubits and noise that they ran with, and their trained readout.

    Attributes:
        preprocessor: The columns, targets, transform and scaling of the training data.
        spec: The serialized reservoirs. `reservoirs` has them as objects.
        bases: The measurement bases, which define the features if `observables` is None.
        observables: The features of each reservoir, as texts that `run` accepts.
        weights: A linear readout's weights, shape (lags + 1, features, outputs).
        intercept: A linear readout's intercept, shape (outputs,).
        products: What a quadratic readout adds to `weights` and `intercept`, or None.
        estimator: A scikit-learn readout, or None. With one, `weights` and `intercept` are empty.
        half_widths: Each output's interval half width in scaled units, or None for no intervals.
        coverage: The fraction of values that the prediction intervals should contain.
        washout: The default number of leading rows without a prediction.
        history: The last rows of the training series. It is empty for a task.
        shots: The shots for each step in training, or None for exact values.
        backend: The description of the training backend.
        measured: Whether the training features were measured on hardware, or None if unknown.
        device: The calibration of the training device, or None without a device.
        added_noise: The channels that the training backend added, which `simulator` adds too.
        qubits: The physical qubits of each reservoir and copy, or None without a device.
        copies: The number of copies of each reservoir on the device.
        pause: The seconds for which every qubit waited in each step of the training.
        mitigation: The names of the mitigation methods in training.
        earlier_history: The training rows before `history`.
        has_full_history: Whether `earlier_history` and `history` are the whole training series.
        valid_steps: The median valid prediction time on the test rows, in steps, or None if the
            model was not trained with `closed_loop=True`.
    """

    preprocessor: Annotated[Preprocessor, Field(alias="coding")]
    spec: list[JsonObject]
    bases: str
    observables: list[list[str]] | None = make_optional_field()
    weights: list[list[list[float]]]
    intercept: list[float]
    products: StoredProducts | None = make_optional_field()
    estimator: StoredEstimator | None = make_optional_field()
    half_widths: list[float] | None
    coverage: float
    washout: Annotated[int, Field(ge=0)]
    history: list[list[float]]
    shots: Annotated[int, Field(ge=1)] | None
    backend: str
    measured: bool | None
    device: Calibration | None
    added_noise: list[NoiseRecord] = make_optional_field([])
    qubits: list[list[int]] | None
    copies: Annotated[int, Field(ge=1)]
    pause: float = make_optional_field(0.0)
    mitigation: list[str]
    earlier_history: list[list[float]] = Field(default_factory=list)
    has_full_history: bool = False
    valid_steps: float | None = make_optional_field()

    @model_validator(mode="after")
    def _validate_shapes(self) -> Self:
        """Raise `ValueError` if the weights or the history do not match the other fields."""
        preprocessor = self.preprocessor
        validate_preprocessor(preprocessor)
        observable_sets = parse_observables(self.reservoirs, self.observable_texts)
        feature_count = sum(item.feature_count for item in observable_sets)
        if preprocessor.classes and not preprocessor.ordered:
            output_count = len(preprocessor.classes)
        else:
            output_count = len(preprocessor.targets) * max(1, preprocessor.horizon)
        if self.estimator is None:
            shape = (*np.shape(self.weights)[1:], len(self.intercept))
        else:
            stored_count = self.estimator.output_count
            shape = (self.estimator.feature_count, stored_count, stored_count)
        has_valid_widths = not self.half_widths or len(self.half_widths) == output_count
        has_valid_products = not self.products or self.products.matches_shape(
            np.shape(self.weights)
        )
        has_valid_weights = shape == (feature_count, output_count, output_count)
        if not (has_valid_weights and has_valid_widths and has_valid_products):
            raise ValueError("the shape of its weights does not match its reservoirs and targets")
        column_count = len(preprocessor.columns)
        if any(len(row) != column_count for row in self.earlier_history + self.history):
            raise ValueError("the width of its history does not match its columns")
        return self

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read a saved model.

        Args:
            path: A model file, or a forecast's output directory that contains `model.json`.

        Raises:
            InputError: The file is absent, damaged or from a newer release.
        """
        path = Path(path) / "model.json" if Path(path).is_dir() else Path(path)
        if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"There is no model at {path}. Give a forecast's model.json.")
        decode = partial(decode_checksummed, cls, diagnosis="damaged, or not a model")
        return read_versioned_file(path, "model", VERSION, json.loads, decode)

    def save(self, path: StrPath, *, overwrite: bool = False) -> None:
        """Write the model as JSON.

        Args:
            path: The file to write.
            overwrite: Whether to replace an existing file that has other content.

        Raises:
            InputError: `path` has other content, and `overwrite` is false, or the readout is an
                estimator with parts that are not scikit-learn's own.
        """
        if self.estimator is not None:
            self.estimator.require_savable("Use the model in this process, or another readout.")
        text = json.dumps(encode_checksummed(self, VERSION)) + "\n"
        with Output.for_file(path, overwrite=overwrite).stage_file() as staged_path:
            staged_path.write_text(text, encoding="utf-8")

    @cached_property
    def reservoirs(self) -> list[Reservoir]:
        """The trained reservoirs, deserialized from `spec`."""
        return deserialize_reservoirs(self.spec)

    @property
    def placement(self) -> Placement | None:
        """The training qubits, which `predict` also uses, or None without a device."""
        if self.qubits is None:
            return None
        return Placement(qubits=self.qubits, copies=self.copies, pause=self.pause)

    @property
    def lags(self) -> int:
        """The number of earlier feature rows that the readout uses."""
        return len(self.weights) - 1 if self.estimator is None else self.estimator.lags

    @property
    def is_savable(self) -> bool:
        """False if the readout is an estimator with parts that are not scikit-learn's own."""
        return self.estimator is None or self.estimator.definition is not None

    @property
    def tail(self) -> FloatArray:
        """The last rows of the training series, shape (rows, columns)."""
        return np.array(self.history)

    def predict(
        self,
        data: DataLike | SequencesLike | None = None,
        *,
        follows: bool = False,
        washout: int | None = None,
        backend: Backend | None = None,
        shots: int | None = _TRAINING_SHOTS,
        mitigation: MitigationLike = None,
        seed: int | None = 0,
        store: StrPath | None = None,
    ) -> Prediction:
        """Run the reservoirs on new rows, and apply the readout.

        Args:
            data: A series or a task's inputs, with the training columns. The first `washout` rows
                only initialise the hidden state. None uses the end of the training series.
            follows: Whether `data` directly continues the training series, and so needs no washout.
            washout: The number of leading rows without a prediction. The default is
                `model.washout`, or more if the reservoirs still depend on their initial state
                there. An explicit value is not verified.
            backend: The default simulates the training device and qubits. An `IBM` backend runs on
                the training qubits, and is rejected if it names another device or other qubits.
            shots: The shots for each step, or None for exact values. The default is as in training.
            mitigation: The default is as in training. A mitiq factory must be passed again.
            seed: The seed of the shot sampling, as in `run`.
            store: The directory that stores the shots, as in `run`.

        Returns:
            The predictions with their rows and intervals, and the next values of a series. If
            `data` is a series or a `Task`, also its actual values and their score.

        Raises:
            InputError: `data` does not match the training data, is too short or is mostly outside
                the training range, or `backend` does not match the training qubits.
        """
        preprocessor = self.preprocessor
        predictor = self._predictor  # a stored estimator is refitted before any shot is taken
        inputs, lengths = prepare_model_inputs(self, data, follows=follows, washout=washout)
        run_options = RunOptions(
            shots=self.shots if shots is _TRAINING_SHOTS else shots,
            mitigation=self.mitigation if mitigation is None else mitigation,
        )
        backend = backend or self.simulator()
        warn_about_missing_channels(backend, self.added_noise)
        with use_trained_qubits(backend, self.device, self.placement):
            replay = plan_replay(
                self,
                inputs,
                includes_history=data is None or follows,
                follows=follows,
                washout=washout,
                backend=backend,
                run_options=run_options,
            )
            # A pooled model has one row for each sequence.
            rows_per_sequence = 1 if preprocessor.pooled else inputs.steps
            rows = predictor.list_predicted_rows(inputs.steps, lengths, replay.first_step)
            withheld = preprocessor.find_withheld(inputs.values, lengths, self.lags)[rows]
            request = parse_request(
                self.reservoirs, replay.inputs, self.observable_texts, run_options
            )
            features = run_request(
                request,
                backend,
                seed,
                store,
                check_program=lambda _: refuse_mostly_withheld(withheld, "predictions"),
            )

        step_features = features.values.reshape(replay.inputs.rows, -1)[replay.prefix_length :]
        sequence_indices, step_indices = np.divmod(rows, rows_per_sequence)
        if preprocessor.pooled:
            row_features = average_sequences(step_features, lengths)
            target_steps = lengths - 1
        else:
            row_features = step_features
            history_length = len(self.history) if follows else 0
            target_steps = step_indices + preprocessor.horizon - history_length
        outputs = predictor.readout.predict(row_features, rows, rows_per_sequence)
        predicted, interval = predictor.decode_predictions(outputs, inputs, step_indices, withheld)
        next_values, next_interval = predictor.predict_next_values(inputs.values, step_features)
        target_rows = np.column_stack([sequence_indices, target_steps])
        actual = find_actual_values(preprocessor, data, target_rows)
        return Prediction(
            rows=target_rows,
            predicted=withhold_rows(predicted, withheld),
            interval=interval,
            forecast=next_values,
            forecast_interval=next_interval,
            features=features,
            actual=actual,
            score=None if actual is None else score_actual_values(preprocessor, predicted, actual),
        )

    def generate(
        self,
        steps: int,
        data: SeriesLike | None = None,
        *,
        follows: bool = False,
        washout: int | None = None,
        shots: int | None = None,
        seed: int | None = None,
    ) -> FloatArray:
        """Continue a series by using each one-step prediction as the next input.

        The reservoirs are simulated with the training noise. Train the model with
        `closed_loop=True`; any other model logs a warning beyond its horizon.

        Args:
            steps: The number of values to generate.
            data: The series to continue, as in `predict`. None continues the training series.
            follows: Whether `data` directly continues the training series.
            washout: The number of leading rows that only initialise the hidden state, as in
                `predict`.
            shots: The new shots from which each step's features are estimated, or None for exact
                features.
            seed: The seed of those shots. None gives different shots in each call.

        Returns:
            The values in the data's units, shape (steps,) or (steps, columns).

        Raises:
            InputError: The model does not forecast all its columns, `data` is invalid or too
                short, or the values diverge. The message then names the step and the cause.
        """
        from qrp_hw.forecasting.generation import generate_values

        return generate_values(
            self, steps, data, follows=follows, washout=washout, shots=shots, seed=seed
        )

    def simulator(self) -> Simulator:
        """Return a `Simulator` with the training device, added channels, qubits and method.

        Raises:
            InputError: The training used an Aer noise model, which a model does not store.
        """
        if describes_noise_model(self.backend):
            raise InputError(
                "This model was trained with a noise model, which it does not store. Pass the "
                f"training backend as {format_option('backend')}."
            )
        noise = NoiseSpec.from_records(self.device, self.added_noise)
        method = SimulationMethod.from_description(self.backend)
        return Simulator(noise, method.name, tolerance=method.tolerance, placement=self.placement)

    @cached_property
    def _predictor(self) -> Predictor:
        """The fitted readout, with the conversion of its outputs to the data's units."""
        half_widths = np.array(self.half_widths) if self.half_widths else None
        return Predictor(self.preprocessor, self.fitted_readout, half_widths)

    @cached_property
    def fitted_readout(self) -> FittedReadout:
        """The map from features to scaled outputs.

        :meta private:
        """
        if self.estimator is not None:
            return self.estimator.fitted
        linear = LinearModel(np.array(self.weights), np.array(self.intercept))
        return self.products.build_model(linear) if self.products else linear

    @cached_property
    def observable_texts(self) -> list[list[str]]:
        """`observables`, or the products in `bases` for a file of format version 1.

        :meta private:
        """
        if self.observables is not None:
            return self.observables
        bases = parse_bases(self.bases)
        return [
            [label for pauli in bases for label in list_product_labels(reservoir, pauli)]
            for reservoir in self.reservoirs
        ]

    def __repr__(self) -> str:
        targets = ", ".join(self.preprocessor.targets)
        return escape_controls(f"Model({targets}; {len(self.spec)} reservoirs, {self.backend})")

    __str__ = __repr__
