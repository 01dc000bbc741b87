"""The `qrp-hw predict` command, which applies a trained model to new data."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from typer import Argument, Context, Option

from qrp_hw.cli import backend_factory, console, options
from qrp_hw.cli.job_options import JobOptionGroup
from qrp_hw.cli.option_groups import DataOptionGroup, print_notes
from qrp_hw.cli.outputs import prepare_output
from qrp_hw.exceptions import InputError

if TYPE_CHECKING:
    from qrp_hw.backends.base import Backend
    from qrp_hw.datasets.readers.sequences import Sequences
    from qrp_hw.datasets.series import Series
    from qrp_hw.datasets.task import Task
    from qrp_hw.forecasting.model import Model
    from qrp_hw.forecasting.prediction import Prediction
    from qrp_hw.learning.prepared_dataset import Preprocessor
    from qrp_hw.utils.array_types import FloatArray

type _NewData = Series | Task | list[FloatArray] | None


def apply_model(
    context: Context,
    model: Annotated[
        Path,
        Argument(metavar="MODEL", help="The result directory of a forecast, or its model.json."),
    ],
    data_options: DataOptionGroup,
    follows: Annotated[
        bool,
        Option(
            "--follows",
            help="The rows of FILE directly follow the training series, which then provides the "
            "reservoirs' memory.",
        ),
    ] = False,
    washout: Annotated[
        int | None,
        Option(
            metavar="ROWS",
            help="The number of leading rows that only fill the reservoirs' memory, and get no "
            "prediction. Default: as many as the reservoirs need to forget their initial "
            "state.",
        ),
    ] = None,
    generate: Annotated[
        int | None,
        Option(
            metavar="STEPS",
            help="Generate this many values in simulation, with each prediction fed back as the "
            "next input.",
        ),
    ] = None,
    backend: options.BackendName = backend_factory.DEFAULT_BACKEND,
    device: Annotated[
        str | None,
        Option(
            metavar="DEVICE",
            help="The snapshot to simulate, or the IBM device for --backend ibm. Default: the "
            "device that the model was trained on.",
        ),
    ] = None,
    noise: options.Noise = None,
    method: options.Method = None,
    tolerance: options.Tolerance = None,
    shots: Annotated[
        str | None,
        Option(
            metavar="N|exact",
            help="The number of shots for each time step. Default: the number used in training, "
            "or exact with --generate.",
        ),
    ] = None,
    seed: options.Seed = 0,
    max_seconds: options.MaxSeconds = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    *,
    job_options: JobOptionGroup,
) -> None:
    """Apply a trained model to new data.

    Without FILE or --task, the model predicts the values that follow its training series.
    """
    from qrp_hw import Model
    from qrp_hw.reports import prediction as prediction_report
    from qrp_hw.reports.prediction import PREDICTIONS_FILE_NAME

    trained_model = Model.load(model)
    data, sequence_ids = _read_new_data(data_options, trained_model.preprocessor)
    data_name = data_options.data_name if data_options.file else "model"
    default_directory = Path("results", f"{data_name}-predict")
    file_names = [PREDICTIONS_FILE_NAME]
    if generate is not None:
        file_names.append(prediction_report.GENERATED_FIGURE_FILE_NAME)
    output = prepare_output(context, default_directory, file_names, trained_model)
    output = replace(output, is_measured=backend_factory.is_billed(backend))
    if generate is not None:
        if not backend_factory.is_default_backend(backend) or device or noise:
            raise InputError(
                "--generate simulates the training device. Omit --backend, --device and --noise."
            )
        # `Model.generate` rejects a model that was not trained on a series.
        series = cast("Series | None", data)
        shot_count = options.parse_shots(shots) if shots else None
        values = trained_model.generate(
            generate, series, follows=follows, washout=washout, shots=shot_count, seed=seed
        )
        with output.stage() as staging_directory:
            staged_path = staging_directory / PREDICTIONS_FILE_NAME
            prediction_report.save_generated_values(trained_model, values, staged_path)
        summary = prediction_report.summarize_generated_values(values, shot_count)
        lines = prediction_report.describe_generation(trained_model, generate, shot_count)
        lines.append(console.format_next_values(values, trained_model.preprocessor.targets))
    else:
        selected_backend = _build_prediction_backend(
            trained_model, backend, device, noise, job_options, max_seconds
        )
        backend_factory.apply_simulation_method(selected_backend, method, tolerance)
        shot_count = options.parse_shots(shots) if shots else trained_model.shots
        prediction = trained_model.predict(
            data,
            follows=follows,
            washout=washout,
            backend=selected_backend,
            shots=shot_count,
            seed=seed,
        )
        with output.stage_file() as staged_path:
            prediction_report.save_prediction(trained_model, prediction, sequence_ids, staged_path)
        if prediction.features.folder is not None:
            from qrp_hw.storage.run_directory import RunDirectory

            RunDirectory(prediction.features.folder).link_into(output.directory)
        summary = prediction_report.summarize_prediction(trained_model, prediction)
        lines = _describe_prediction(trained_model, prediction)
    if as_json:
        print(json.dumps(summary | {"notes": lines}))
    else:
        console.print_lines(*lines)
    paths = " and ".join(str(output.directory / name) for name in file_names)
    console.print_lines(f"Wrote {paths}", stderr=as_json)


def _build_prediction_backend(
    model: Model,
    backend_name: str,
    device_name: str | None,
    noise: list[str] | None,
    job_options: JobOptionGroup,
    max_seconds: float | None,
) -> Backend:
    """Return the backend `backend_name`, configured with the qubits that `model` was trained on.

    `device_name` is a live device for IBM and a calibration snapshot for a simulator, and defaults
    to the training device. `noise` replaces the channels of the training. `job_options` has the
    repetition delay and the limits of a job. `max_seconds` is the QPU budget, for IBM only.
    """
    backend_factory.require_simulator_for_noise(backend_name, noise)
    is_billed = backend_factory.is_billed(backend_name)
    noise_spec = None
    if not is_billed and (device_name or noise):
        noise_spec = options.parse_simulated_noise(device_name, noise, model.device)
        if not noise and not noise_spec.added:
            noise_spec = noise_spec.combine_with([item.to_noise() for item in model.added_noise])
    elif not is_billed:
        noise_spec = model.simulator().noise
    if is_billed and device_name is None and model.device:
        device_name = model.device.name
    backend = backend_factory.build_backend(
        backend_name,
        device_name,
        noise_spec,
        model.placement if noise_spec is None or noise_spec.device else None,
        max_seconds,
        job_options=job_options,
    )
    if backend_factory.is_default_backend(backend_name):
        from qrp_hw.backends.simulation_method import SimulationMethod

        method = SimulationMethod.from_description(model.backend)
        backend_factory.apply_simulation_method(backend, method.name, method.tolerance)
    return backend


def _describe_prediction(model: Model, prediction: Prediction) -> list[str]:
    """Return the lines that `predict` prints: measured or simulated, next values and warnings."""
    from qrp_hw.reports.prediction import describe_score, describe_withheld

    origin = "Measured on hardware" if prediction.features.measured else "Simulated"
    lines = [f"{origin}: {len(prediction.predicted):,} predictions."]
    lines += describe_score(model, prediction)
    if len(prediction.forecast):
        lines.append(console.format_next_values(prediction.forecast, model.preprocessor.targets))
    lines += describe_withheld(prediction.predicted)
    if model.measured and not prediction.features.measured:
        lines.append(
            "The readout was trained on hardware, so expect these simulated predictions to be "
            "biased."
        )
    return lines


def _read_new_data(
    data_options: DataOptionGroup, preprocessor: Preprocessor
) -> tuple[_NewData, Sequence[str | int]]:
    """Return the data to predict from, and the ID of each of its sequences.

    Without `--column` and `--inputs`, columns are selected by the names that `preprocessor` was
    trained with. The data is None without a file or task. A single series has no IDs.

    Raises:
        InputError: The file cannot be read with those columns, or `--label` is set for a model
            that forecasts a series.
    """
    if data_options.task:
        task = cast("Task", data_options.read_data())
        return task, range(len(task.lengths))
    if data_options.file is None:
        return None, ()
    if preprocessor.horizon and data_options.label:
        raise InputError(
            "--label does not apply to this model, which forecasts a series from the columns "
            f"{list(preprocessor.columns)}. Omit --label, or select columns with --column."
        )
    explicit_columns = [*(data_options.column or ()), *(data_options.inputs or ())]
    model_columns = list(preprocessor.columns) if preprocessor.named else []
    column_names = explicit_columns or model_columns
    try:
        if preprocessor.horizon:
            series = _read_series(data_options, column_names, allow_headerless=not explicit_columns)
            return series, ()
        sequences = _read_sequences(data_options, column_names, preprocessor.targets)
    except InputError as error:
        raise InputError(
            f"The model takes the columns {list(preprocessor.columns)}. {error}"
        ) from None
    print_notes(sequences.notes)
    if sequences.labels is None:
        return sequences.inputs, sequences.ids
    from qrp_hw.datasets.task import Task

    task = Task(sequences.inputs, sequences.labels, missing="none")  # the reader applied --missing
    return task, sequences.ids


def _read_sequences(
    data_options: DataOptionGroup, column_names: list[str], target_names: Sequence[str]
) -> Sequences:
    """Read the inputs `column_names` from the data file, with its labels if it has any.

    The labels are the columns of `--label`, or else those whose headers are `target_names`.
    """
    from qrp_hw.datasets.readers.sequences import read_sequences

    assert data_options.file
    read_file = partial(
        read_sequences,
        data_options.file,
        sequence=data_options.sequence,
        inputs=column_names,
        layout=data_options.layout,
        **data_options.reader_options,
    )
    # The label column of a wide file must be named, or it would be read as a step.
    if data_options.label and data_options.layout == "wide":
        return read_file(data_options.label)
    with suppress(InputError):  # new rows need no labels
        sequences = read_file(data_options.label or list(target_names))
        if data_options.label or sequences.named:
            return sequences
    return read_file()


def _read_series(
    data_options: DataOptionGroup, column_names: list[str], *, allow_headerless: bool
) -> Series:
    """Read `column_names` from the data file, as a series that a model matches by position.

    With `allow_headerless`, a file that has no header, and thus none of those names, is read with
    its default columns instead.
    """
    try:
        series = replace(data_options, column=column_names, inputs=None).read_data()
        return replace(cast("Series", series), named=False)
    except InputError:
        if allow_headerless:
            default_series = cast("Series", data_options.read_data())
            if not default_series.named:
                return default_series
        raise
