"""Groups of options that several commands have in common.

A group is a dataclass whose fields are Typer options. A command takes the group as one parameter,
and `flatten_option_groups` exposes its fields as flags.
"""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, fields, is_dataclass, replace
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict

from typer import Argument, Option

from qrp_hw.cli import console
from qrp_hw.exceptions import InputError
from qrp_hw.forecasting.options import ForecastOptions
from qrp_hw.learning.readout_names import DEFAULT_READOUT_NAME, READOUT_NAMES

if TYPE_CHECKING:
    from qrp_hw.datasets.series import Series
    from qrp_hw.datasets.task import Task

_RepeatedOption = list[str] | None
_declare_data_option = partial(Option, rich_help_panel="Data options")
_declare_model_option = partial(Option, rich_help_panel="Model options")


class ReaderOptions(TypedDict):
    """The keyword arguments that `read_series`, `read_task` and `read_sequences` all accept."""

    fill: bool
    decimal: str | None
    date_format: str | None
    time_column: list[str] | None
    missing: list[str] | None


@dataclass(frozen=True)
class DataOptionGroup:
    """The options that select a data file or benchmark task, and say how to read it."""

    file: Annotated[
        Path | None,
        Argument(
            metavar="FILE",
            help="The data file: CSV, TSV, text, xlsx, Parquet, .mat or .npy. Without FILE or "
            "--task, a forecast uses the Santa Fe laser series.",
        ),
    ] = None
    column: Annotated[
        _RepeatedOption,
        _declare_data_option(
            metavar="COLUMN",
            help="The column to forecast, by name or by number from 1. Repeatable. Default: the "
            "only numeric column.",
        ),
    ] = None
    inputs: Annotated[
        _RepeatedOption,
        _declare_data_option(
            metavar="COLUMN", help="A column that is an input but is not predicted. Repeatable."
        ),
    ] = None
    label: Annotated[
        _RepeatedOption,
        _declare_data_option(
            metavar="COLUMN",
            help="A column of labels to predict from the inputs, instead of forecasting --column. "
            "Repeatable.",
        ),
    ] = None
    sequence: Annotated[
        str | None,
        _declare_data_option(
            metavar="COLUMN",
            help="With --label, the column that identifies the sequence of each row.",
        ),
    ] = None
    classes: Annotated[
        bool,
        _declare_data_option(
            "--classes", help="Treat numeric labels as classes, and not as regression targets."
        ),
    ] = False
    task: Annotated[
        str | None,
        _declare_data_option(
            metavar="NAME[:KEY=X,...]",
            help="A benchmark task to use instead of FILE. qrp-hw tasks lists them.",
        ),
    ] = None
    fill: Annotated[
        bool,
        _declare_data_option(
            "--fill",
            help="Replace each missing value with the last observed value. Filled values are not "
            "scored.",
        ),
    ] = False
    decimal: Annotated[
        str | None,
        _declare_data_option(metavar=".|,", help="The file's decimal mark. Default: detected."),
    ] = None
    date_format: Annotated[
        str | None,
        _declare_data_option(
            metavar="FORMAT",
            help="The strptime format of the file's dates, such as %d/%m/%Y. Default: detected.",
        ),
    ] = None
    time_column: Annotated[
        _RepeatedOption,
        _declare_data_option(
            metavar="COLUMN|none",
            help="The column that orders the rows, or none to keep the file's order. Repeatable. "
            "Default: detected.",
        ),
    ] = None
    missing: Annotated[
        _RepeatedOption,
        _declare_data_option(
            metavar="CODE|none",
            help="A number or word that marks a missing value, such as -999, or none if every "
            "number is data. Repeatable.",
        ),
    ] = None
    layout: Annotated[
        str | None,
        _declare_data_option(
            metavar="long|wide",
            help="With --label, whether a row of the file is one time step (long) or a whole "
            "sequence (wide).",
        ),
    ] = None

    @property
    def data_name(self) -> str:
        """The file's stem or the task's name, which names the default output directory."""
        if self.file:
            return self.file.stem
        return (self.task or "laser").partition(":")[0]

    @property
    def reader_options(self) -> ReaderOptions:
        """The options that are passed to every file reader."""
        return {
            "fill": self.fill,
            "decimal": self.decimal,
            "date_format": self.date_format,
            "time_column": self.time_column,
            "missing": self.missing,
        }

    def read_data(self) -> Series | Task:
        """Return the selected data, and print the reader's notes on standard error."""
        data = self._load_builtin_data() if self.file is None else self._read_file(self.file)
        print_notes(data.notes)
        return data

    def _load_builtin_data(self) -> Series | Task:
        """Return the benchmark that `task` names, or the Santa Fe laser series if `task` is None.

        Raise `InputError` if an option that needs a file, such as `column`, is set.
        """
        from qrp_hw.datasets.series import laser

        file_arguments = format_arguments(replace(self, task=None))
        if file_arguments:
            raise InputError(f"{file_arguments[0]} needs a FILE. Pass one, or omit the option.")
        from qrp_hw.datasets.benchmarks import parse_task

        return laser() if self.task is None else parse_task(self.task)

    def _read_file(self, path: Path) -> Series | Task:
        """Read `path` as a labelled `Task` if `label` is set, and as a `Series` otherwise.

        Raise `InputError` for conflicting options, such as `column` with `label`.
        """
        from qrp_hw.datasets.series import read_series

        if self.task or (self.label and self.column):
            raise InputError(
                "--task cannot be combined with a FILE, nor --column with --label. Omit one."
            )
        input_columns = self.inputs or ()
        if self.label:
            from qrp_hw.datasets.task import read_task

            return read_task(
                path,
                self.label,
                sequence=self.sequence,
                inputs=input_columns,
                classes=self.classes,
                layout=self.layout,
                **self.reader_options,
            )
        if self.sequence or self.classes or self.layout:
            raise InputError(
                "--sequence, --classes and --layout need --label, the column to predict."
            )
        return read_series(path, self.column or None, inputs=input_columns, **self.reader_options)


@dataclass(frozen=True)
class ForecastOptionGroup:
    """The options that select the reservoirs, the train/test split and the readout's inputs."""

    horizon: Annotated[
        int | None,
        _declare_model_option(
            metavar="STEPS", help="The number of steps ahead to predict. Default: 1."
        ),
    ] = None
    test_fraction: Annotated[
        float | None,
        _declare_model_option(
            metavar="FRACTION",
            help="The fraction of the data that is held out for the test. Default: 0.2.",
        ),
    ] = None
    reservoir: Annotated[
        str | None,
        _declare_model_option(
            metavar="SPEC",
            help="The name or file of the spec that describes the reservoirs. Default: the "
            "built-in spec named default.",
        ),
    ] = None
    lags: Annotated[
        int | None,
        _declare_model_option(
            metavar="N",
            help="The number of earlier feature rows that the readout also receives. 0 leaves the "
            "hidden qubits as the only memory. Default: chosen on validation rows.",
        ),
    ] = None
    transform: Annotated[
        str | None,
        _declare_model_option(
            metavar="STEPS|none",
            help="The preprocessing of the series, such as log+diff+season12. Default: chosen on "
            "validation rows.",
        ),
    ] = None
    bases: Annotated[
        str | None,
        _declare_model_option(
            metavar="XYZ",
            help="The Pauli bases to measure: one or more of the letters X, Y and Z. Default: the "
            "spec's bases, or Z.",
        ),
    ] = None
    observables: Annotated[
        _RepeatedOption,
        _declare_model_option(
            metavar="LIST",
            help="The observables to use as features instead of --bases, such as IZZ, Z0Z1, "
            "0.5*Z0+Z1, Z@all, ZZ@coupled or local. Repeatable.",
        ),
    ] = None
    readout: Annotated[
        str | None,
        _declare_model_option(
            metavar="NAME",
            help=f"The model that maps features to predictions: {', '.join(READOUT_NAMES)}. The "
            "default, auto, chooses linear or quadratic on validation rows.",
        ),
    ] = None
    closed_loop: Annotated[
        bool | None,
        _declare_model_option(
            help="Select and score the model with its predictions fed back as inputs, as predict "
            "--generate needs. Default: only for --task lorenz."
        ),
    ] = None
    count: Annotated[
        int | None,
        _declare_model_option(
            metavar="N", help="The maximum number of reservoirs to use. Default: all in the spec."
        ),
    ] = None
    train: Annotated[
        int | None,
        _declare_model_option(
            metavar="N",
            help="The maximum number of training values for the reservoirs. Default: all before "
            "the test rows.",
        ),
    ] = None

    def to_forecast_options(self) -> ForecastOptions:
        """Return every field but `reservoir` as `ForecastOptions`, with defaults for the rest."""
        arguments = asdict(self)
        del arguments["reservoir"]
        arguments["readout"] = self.readout or DEFAULT_READOUT_NAME
        return ForecastOptions(**arguments)


def print_notes(notes: Iterable[str]) -> None:
    """Print on standard error a file reader's `notes`, such as which column it selected."""
    for note in notes:
        console.print_notice(note)


def format_arguments(
    *groups: DataOptionGroup | ForecastOptionGroup, **options: object
) -> list[str]:
    """Return the command-line arguments that reproduce `groups` and the further `options`.

    The data file comes first. None and False are omitted, True gives a flag without a value, and
    a list repeats its flag for each item.
    """
    values_by_name: dict[str, object] = {}
    for group in groups:
        values_by_name |= asdict(group)
    values_by_name |= options
    file = values_by_name.pop("file", None)
    arguments = [str(file)] if file else []
    for name, value in values_by_name.items():
        flag = f"--{name.replace('_', '-')}"
        items = value if isinstance(value, list) else [value]
        for item in items:
            if item is True:
                arguments.append(flag)
            elif item is False and name == "closed_loop":  # its default depends on the data
                arguments.append("--no-closed-loop")
            elif item is not None and item is not False:
                arguments += [flag, str(item)]
    return arguments


def flatten_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Return a wrapper of `command` whose signature has each dataclass parameter's fields instead.

    Typer derives one flag from each of those fields. The wrapper reassembles the dataclasses.
    """
    group_classes: dict[str, type] = {}
    flat_parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation):
            group_classes[name] = parameter.annotation
            flat_parameters += inspect.signature(parameter.annotation).parameters.values()
        else:
            flat_parameters.append(parameter)
    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in flat_parameters]

    @wraps(command)
    def call_with_groups(**arguments: object) -> None:
        """Build each option group from its fields in `arguments`, and call `command`."""
        groups = {}
        for name, group_class in group_classes.items():
            field_values = [arguments.pop(field.name) for field in fields(group_class)]
            groups[name] = group_class(*field_values)
        command(**groups, **arguments)

    call_with_groups.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call_with_groups.__annotations__ = {
        parameter.name: parameter.annotation for parameter in parameters
    }
    return call_with_groups
