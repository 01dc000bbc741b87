"""Read and write spec files, which define one or more reservoirs in versioned TOML."""

import tomllib
from collections.abc import Iterable
from functools import partial
from os import PathLike
from pathlib import Path

from qrp_hw.devices.calibration import Calibration
from qrp_hw.devices.lattice import build_lattice
from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.reservoir import Reservoir, to_reservoir_tuple
from qrp_hw.reservoirs.spec_reader import build_reservoirs, parse_entry
from qrp_hw.reservoirs.spec_schema import (
    MAX_RESERVOIRS,
    VERSION,
    LatticeEntry,
    ReadoutHints,
    SpecFile,
)
from qrp_hw.reservoirs.spec_writer import format_spec_toml
from qrp_hw.utils.content_cache import load_or_compute
from qrp_hw.utils.json_types import JsonObject
from qrp_hw.utils.output_files import Output
from qrp_hw.utils.path_types import StrPath
from qrp_hw.utils.serialization import (
    list_bundled_files,
    locate_file,
    read_versioned_file,
)

type ReservoirsLike = Reservoir | Iterable[Reservoir] | StrPath  # or a spec's name or file


class Spec(list[Reservoir]):
    """A list of reservoirs, with the `readout` defaults and the `description` of their spec."""

    def __init__(
        self, items: Iterable[Reservoir], readout: ReadoutHints | None = None, description: str = ""
    ) -> None:
        """Store the reservoirs `items`, their default `forecast` options and a description."""
        super().__init__(items)
        self.readout = readout or ReadoutHints()
        self.description = description

    def with_decoupling(self, enabled: bool = True) -> Spec:
        """Return a copy in which every reservoir has `decoupled` set to `enabled`."""
        reservoirs = [reservoir.with_decoupling(enabled) for reservoir in self]
        return Spec(reservoirs, self.readout, self.description)


def as_spec(source: ReservoirsLike) -> Spec:
    """Return the reservoirs of `source` as a `Spec`, a list with the metadata of a spec file.

    `source` is a bundled spec's name, a TOML file's path, one reservoir or several. Any other value
    raises `InputError`.
    """
    if isinstance(source, str | PathLike):
        return load_spec(source)
    reservoirs = to_reservoir_tuple(source)
    return source if isinstance(source, Spec) else Spec(reservoirs)


def load_spec(source: StrPath) -> Spec:
    """Read the reservoirs of a bundled spec or a spec file.

    Args:
        source: The name of a bundled spec, such as "brickwall-3x3", or the path of a TOML file.

    Returns:
        A list of reservoirs, with the spec's `description` and `readout` table as attributes.

    Raises:
        InputError: If the spec does not exist, is invalid or has a newer format version.

    Examples:
        >>> load_spec("brickwall-3x3")[0].hidden
        (3, 4, 5)
    """
    path = locate_file("spec", source)
    is_bundled = path in list_bundled_files("spec").values()
    parse = _parse_bundled_toml if is_bundled else tomllib.loads
    return read_versioned_file(path, "spec", VERSION, parse, partial(parse_spec, path.parent))


def _parse_bundled_toml(text: str) -> JsonObject:
    """Return `tomllib.loads(text)` from the content cache, whose JSON is much faster to parse."""
    return load_or_compute("bundled spec", text, partial(tomllib.loads, text))


def save_spec(
    reservoirs: Reservoir | Iterable[Reservoir], path: StrPath, *, overwrite: bool = False
) -> None:
    """Write reservoirs gate by gate to a spec file, from which `load_spec` restores them.

    Args:
        reservoirs: One reservoir or several. The result of `load_spec` keeps its description and
            its `readout` table.
        path: The TOML file to write.
        overwrite: Whether to replace a file that has different content.

    Raises:
        InputError: If `path` has different content and `overwrite` is False, an angle cannot be
            written as text, or the file would exceed the size limit.
    """
    write_spec(as_spec(reservoirs), Output.for_file(path, overwrite=overwrite))


def write_spec(spec: Spec, output: Output) -> None:
    """Write `spec`, with its description and `readout` table, to the only file of `output`."""
    metadata: JsonObject = {}
    if spec.description:
        metadata["description"] = spec.description
    readout = spec.readout.model_dump(exclude_defaults=True)
    if readout:
        metadata["readout"] = readout
    text = format_spec_toml(spec, **metadata)
    with output.stage_file() as staged_path:
        staged_path.write_bytes(text.encode())


def parse_spec(directory: Path, content: JsonObject) -> Spec:
    """Validate the decoded TOML `content` of a spec file, and build its reservoirs.

    The paths of OpenQASM files and calibration snapshots are relative to `directory`.
    """
    spec_file = SpecFile.model_validate(content)
    entries = [parse_entry(entry) for entry in spec_file.reservoir]
    reservoir_count = sum(getattr(entry, "count", 1) for entry in entries)
    if reservoir_count > MAX_RESERVOIRS:
        raise InputError(
            f"A spec may define at most {MAX_RESERVOIRS:,} reservoirs, not {reservoir_count:,}."
        )
    reservoirs = []
    for entry in entries:
        if isinstance(entry, LatticeEntry):
            reservoirs.extend(_build_lattices(entry, directory))
        else:
            reservoirs.extend(build_reservoirs(entry, directory))
    return Spec(reservoirs, spec_file.readout, spec_file.description)


def _build_lattices(entry: LatticeEntry, directory: Path) -> list[Reservoir]:
    """Return the `count` lattices of `entry`, which have consecutive seeds."""
    is_bundled = entry.device in list_bundled_files("calibration")
    device = Calibration.load(entry.device if is_bundled else directory / entry.device)
    names = {"n_qubits", "depth", "coupling", "channels", "decoupled"}
    options = entry.model_dump(include=names, exclude_none=True)
    reservoirs = []
    for seed in range(entry.seed, entry.seed + entry.count):
        lattice = build_lattice(device, seed=seed, **options)
        reservoirs.append(lattice.replace(virtual_nodes=entry.virtual_nodes, reset=entry.reset))
    return reservoirs
