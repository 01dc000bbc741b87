"""Read the arguments of `sweep` from a TOML grid file."""

import tomllib
from functools import partial
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from qrp_hw.datasets.series import Series, read_series
from qrp_hw.devices.noise_spec import NoiseSpec, parse_noise
from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.spec_schema import MAX_RESERVOIRS
from qrp_hw.specs import Spec, load_spec, parse_spec
from qrp_hw.utils.json_types import JsonObject
from qrp_hw.utils.serialization import StrictModel, locate_file, read_versioned_file

VERSION = 1
_RESERVED_OPTION_NAMES = ("store", "workers", "scheduler", "progress")
_LIST_VALUED_KEYS = ("accessible", "channels")  # of a reservoir table


def _wrap_in_list(value: object) -> object:
    """Return `value` if it is a list, and otherwise a list with only `value`."""
    return value if isinstance(value, list) else [value]


type _Axis[T] = Annotated[list[T], BeforeValidator(_wrap_in_list)]


class _SeriesFileEntry(StrictModel):
    """A table in the `tasks` axis. Its fields are arguments of `read_series`."""

    file: str
    column: str | int | None = None
    fill: bool = False
    time_column: _Axis[str | int] | None = None
    missing: _Axis[float | str] | None = None


class _GridFile(StrictModel):
    """The schema of a grid file. Each axis is one value or a list of values."""

    version: int
    reservoirs: _Axis[str | JsonObject] | None = None
    noise: _Axis[str] | None = None
    shots: _Axis[int | str] | None = None
    tasks: _Axis[str | _SeriesFileEntry] | None = None
    seeds: _Axis[int] | None = None
    options: dict[str, str | int | float | list[str] | list[list[str]]] = {}  # noqa: RUF012


def read_grid(source: str | Path) -> dict[str, Any]:
    """Return the keyword arguments of `sweep` from the grid file with the path or name `source`.

    Specs and noise are loaded, so that the arguments identify the call by content. A file that the
    grid names is searched for in the grid file's directory first.
    """
    path = locate_file("sweep", source)
    parse_content = partial(_parse_grid, path.parent)
    return read_versioned_file(path, "sweep", VERSION, tomllib.loads, parse_content)


def _parse_grid(directory: Path, content: JsonObject) -> dict[str, object]:
    """Validate the parsed TOML `content` of a grid file, and return the arguments of `sweep`.

    Files that it names are loaded, and are searched for in `directory` first.

    Raises:
        InputError: The reservoir or task axis is empty, or `[options]` has a reserved name.
    """
    grid = _GridFile.model_validate(content)
    axes: dict[str, object] = {}
    if grid.shots is not None:
        axes["shots"] = grid.shots
    if grid.seeds is not None:
        axes["seeds"] = grid.seeds
    if grid.noise is not None:
        axes["noise"] = {text: _load_noise(directory, text) for text in grid.noise}
    if grid.reservoirs is not None:
        axes["reservoirs"] = _load_reservoir_axis(directory, grid.reservoirs)
    if grid.tasks is not None:
        axes["tasks"] = _load_task_axis(directory, grid.tasks)
    misplaced_names = {*_RESERVED_OPTION_NAMES, *_GridFile.model_fields} & set(grid.options)
    if misplaced_names:
        raise InputError(f"{min(misplaced_names)} does not belong under [options].")
    if [] in (grid.reservoirs, grid.tasks):
        raise InputError("An axis of the grid is empty. Give it at least one value.")
    return axes | grid.options


def _resolve_file_name(directory: Path, name: str) -> str:
    """Return the path of the file `name` in `directory` if it exists, and otherwise `name`."""
    path = directory / name
    return str(path) if path.is_file() else name


def _load_noise(directory: Path, text: str) -> NoiseSpec:
    """Parse noise `text` such as "fez*2", which may name a calibration file in `directory`."""
    name, separator, scale = text.partition("*")
    return parse_noise(_resolve_file_name(directory, name) + separator + scale)


def _load_reservoir_axis(directory: Path, entries: list[str | JsonObject]) -> dict[str, Spec]:
    """Load the `reservoirs` entries of a grid file, and return the specs by their table label.

    An entry is a spec's name, a file that is searched for in `directory` first, or a TOML table
    that gives one spec for each combination of its list values.
    """
    specs = {}
    for entry in entries:
        if isinstance(entry, str):
            specs[entry] = load_spec(_resolve_file_name(directory, entry))
        else:
            specs |= _expand_reservoir_table(directory, entry)
    return specs


def _load_task_axis(
    directory: Path, entries: list[str | _SeriesFileEntry]
) -> dict[str, str | Series]:
    """Load the `tasks` entries of a grid file, and return the datasets by their table label.

    An entry with a file and reader options becomes a `Series`. A text entry stays text, for `sweep`
    to load. Files are searched for in `directory` first.
    """
    datasets: dict[str, str | Series] = {}
    for entry in entries:
        if isinstance(entry, str):
            datasets[entry] = _resolve_file_name(directory, entry)
            continue
        label = f"{entry.file} {entry.column or ''}".strip()
        datasets[label] = read_series(
            _resolve_file_name(directory, entry.file),
            entry.column,
            fill=entry.fill,
            time_column=entry.time_column,
            missing=entry.missing,
        )
    return datasets


def _is_edge_list(value: object) -> bool:
    """Return whether `value` is a list of lists of integers, rather than a list of graphs."""
    return isinstance(value, list) and all(
        isinstance(edge, list) and all(isinstance(qubit, int) for qubit in edge) for edge in value
    )


def _expand_reservoir_table(directory: Path, table: JsonObject) -> dict[str, Spec]:
    """Return one spec, by its label, for each combination of the list values in `table`.

    `table` is a reservoir entry of a spec file in `directory`. The lists under `accessible` and
    `channels` are single values, and are not expanded. Neither is a list of edges under `graph`.
    """
    axes = {}
    for key, value in table.items():
        is_axis = isinstance(value, list) and key not in _LIST_VALUED_KEYS
        if key == "graph" and _is_edge_list(value):
            is_axis = False
        axes[key] = value if is_axis else [value]
    if not 0 < prod(map(len, axes.values())) <= MAX_RESERVOIRS:
        raise InputError(f"A table of reservoirs must give from 1 to {MAX_RESERVOIRS:,} of them.")
    specs = {}
    for values in product(*axes.values()):
        entry = dict(zip(axes, values, strict=True))
        label = " ".join(f"{key}={value}".removeprefix("family=") for key, value in entry.items())
        specs[label] = parse_spec(directory, {"version": 1, "reservoir": [entry]})
    return specs
