"""The registry of studies, and `study`, which validates the options and runs one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from inspect import signature
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from qrp_hw.devices.calibration import Calibration
from qrp_hw.devices.noise_spec import NoiseLike, NoiseSpec, parse_noise
from qrp_hw.exceptions import InputError
from qrp_hw.forecasting.evaluation import ProgressCallback
from qrp_hw.reservoirs.families import MAX_DEPTH, MAX_QUBITS
from qrp_hw.specs import ReservoirsLike, as_spec
from qrp_hw.studies import concentration, device_noise, pattern_storage, scrambling, virtual_nodes
from qrp_hw.studies import noise as noise_studies
from qrp_hw.studies.base import Panel, StudyContext, StudyDefinition
from qrp_hw.studies.memory_capacity import MEMORY_CAPACITY
from qrp_hw.studies.method import format_method
from qrp_hw.studies.purity import PURITY
from qrp_hw.studies.scaling import SCALING
from qrp_hw.sweeps.cache import run_sweep_tasks
from qrp_hw.sweeps.sweep import Axis, parse_axis
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.path_types import StrPath
from qrp_hw.utils.validation import validate_choice, validate_integer
from qrp_hw.utils.workers import Workers

STUDIES: dict[str, StudyDefinition] = {
    "concentration": scrambling.CONCENTRATION,
    "memory": scrambling.MEMORY,
    "memory-capacity": MEMORY_CAPACITY,
    "unital-noise": noise_studies.UNITAL_NOISE,
    "nonunital-noise": noise_studies.NONUNITAL_NOISE,
    "encoding-noise": noise_studies.ENCODING_NOISE,
    "depth": scrambling.DEPTH,
    "scaling": SCALING,
    "ising": scrambling.ISING,
    "generalisation": concentration.GENERALISATION,
    "entanglement": concentration.ENTANGLEMENT,
    "symmetry": concentration.SYMMETRY,
    "device": device_noise.DEVICE,
    "virtual-nodes": virtual_nodes.VIRTUAL_NODES,
    "purity": PURITY,
    "capacity": pattern_storage.CAPACITY,
    "gardner": pattern_storage.GARDNER,
}
_FIXED_OBSERVABLE_STUDIES = (
    "generalisation",
    "scaling",
    "virtual-nodes",
    "purity",
    "capacity",
    "gardner",
)
_ATTRACTOR_STUDIES = ("capacity", "gardner")
# Compiling each random reservoir for a device is slow, so the default `samples` is divided by this.
_COMPILED_SAMPLES_DIVISOR = 10
_MIN_COMPILED_SAMPLES = 16
_MAX_OPTION_LENGTH = 100


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """The result of `study`. All of it is simulated or computed, and `plot_study` draws it.

    Attributes:
        name: The study's name.
        table: One row per data point, with its labels, value, standard error and theory.
        description: One line with the study's name, reservoirs, observable and noise.
        method: The text of `method.txt`: the settings, and the definition of each column.
    """

    name: str
    table: pd.DataFrame
    description: str
    method: str = ""

    @property
    def panels(self) -> Sequence[Panel]:
        """The specifications of the plots in the study's figure."""
        return STUDIES[self.name].panels

    def __repr__(self) -> str:
        """Return the description, followed by the table as text."""
        return f"{self.description}\n{self.table}"

    def _repr_html_(self) -> str:
        """Return the table as HTML for a notebook, truncated to 20 rows."""
        return self.table.to_html(max_rows=20)


def get_default_options(name: str) -> dict[str, Any]:
    """Return the options that are specific to the study `name`, with their default values."""
    _context, *parameters = signature(STUDIES[name].iter_tasks).parameters.values()
    return {parameter.name: parameter.default for parameter in parameters}


def study(
    name: str,
    reservoir: ReservoirsLike | None = None,
    *,
    device: Calibration | StrPath | None = None,
    noise: Axis[NoiseLike] = None,
    observable: str = "Z",
    seed: int = 0,
    store: StrPath | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback = lambda *_: None,
    **options: object,
) -> Study:
    """Run one of the numerical studies that `qrp-hw study` lists, and tabulate it with its theory.

    Args:
        name: The study's name, such as "concentration" or "unital-noise".
        reservoir: Your reservoirs, or a spec's name or file. They replace the study's family.
        device: A `Calibration`, or a snapshot's name or file. Its noise applies to every cell.
        noise: Further noise, in any form that the measures accept. A list or dict gives one curve
            for each item.
        observable: A Pauli label; one letter, for the first accessible qubit; or "global".
        seed: The seed of the random reservoirs and inputs.
        store: A directory that caches finished cells, so that a repeated call resumes.
        workers: The number of local processes, as in `sweep`.
        scheduler: The address of a Dask cluster, as in `sweep`.
        progress: A callback that receives a stage's name and the fraction just completed.
        **options: The study's specific options, such as `sizes=[(1, 2)]`, `steps`, `samples` and
            `strengths`. Most studies require at least 8 `samples`.

    Returns:
        The study's table and description. A cell that failed has one row, with the cause in the
        column "error".

    Raises:
        InputError: `name` or an option is invalid, an option does not apply to this study, or a
            cell needs more memory than is available.
    """
    name = str(name).lower().replace("_", "-").replace("generaliz", "generalis")
    validate_choice("The study", name, STUDIES)
    default_options = get_default_options(name)
    worker_pool = Workers(workers, scheduler)
    for option in options:
        validate_choice(f"An option of {name}", option, default_options)
    if name == "device":
        reservoir = reservoir or "brickwall-3x3"
        device = device or "fez"
    if name == "purity" and device is None and noise is None:
        device = "boston"
    if name == "memory-capacity":
        reservoir = reservoir or "fujii-nakajima-trotter"
    if name in ("capacity", "memory-capacity") and device is None and noise is None:
        device = "fez"
    if (name in _ATTRACTOR_STUDIES and reservoir) or (name == "gardner" and (device or noise)):
        raise InputError(
            f"{name} is about attractors. For a reservoir, use analyse_channel in Python."
        )
    if name in _FIXED_OBSERVABLE_STUDIES and observable != "Z":
        raise InputError(f"{name} has fixed observables. Omit {format_option('observable')}.")
    user_reservoirs = [] if reservoir is None else as_spec(reservoir)
    if user_reservoirs:
        _reject_family_options(name, options)

    noise_specs = _build_noise_specs(device, noise)
    draws_reservoirs = "sizes" in default_options and (not user_reservoirs or name == "symmetry")
    if draws_reservoirs and any(spec.device or spec.model for spec in noise_specs.values()):
        reduced_samples = default_options["samples"] // _COMPILED_SAMPLES_DIVISOR
        options.setdefault("samples", max(_MIN_COMPILED_SAMPLES, reduced_samples))
    context = StudyContext(
        user_reservoirs=user_reservoirs,
        noise_specs=noise_specs,
        observable=observable,
        seed=validate_integer(format_option("seed"), seed, 0),
        local_worker_count=worker_pool.local_worker_count,
    )
    valid_options = {option: _validate_option(option, value) for option, value in options.items()}
    tasks = list(STUDIES[name].iter_tasks(context, **valid_options))
    table = run_sweep_tasks(tasks, store, worker_pool, progress)
    settings = _list_settings(name, context, reservoir, default_options | valid_options)
    method = format_method(STUDIES[name], context, settings, table.columns)
    return Study(name, table, _describe_study(name, context), method)


def _list_settings(
    name: str, context: StudyContext, reservoir: ReservoirsLike | None, options: dict[str, Any]
) -> dict[str, object]:
    """Return the spec's name, the observable, the seed and the `options` that the study used."""
    settings: dict[str, object] = {"study": name, "seed": context.seed}
    if isinstance(reservoir, str | PathLike):
        settings["spec"] = reservoir
    if name == "memory-capacity" and context.observable == "Z":
        hints = as_spec(context.user_reservoirs).readout
        settings["observables"] = (
            hints.observables or f"the default ones in the bases {hints.bases}"
        )
    elif name not in _FIXED_OBSERVABLE_STUDIES:
        settings["observable"] = context.observable
    unused_options = _list_family_options(name) if context.user_reservoirs else set()
    return settings | {key: value for key, value in options.items() if key not in unused_options}


def _list_family_options(name: str) -> set[str]:
    """Return the options of the study `name` that configure its built-in random reservoirs."""
    family_options = {"sizes", "times", "slices"}
    if name != "encoding-noise":  # there, `depths` configures the encoding of any reservoir
        family_options.add("depths")
    if name == "scaling":
        family_options |= {"qubits", "strengths", "samples"}
    return family_options


def _reject_family_options(name: str, options: Mapping[str, object]) -> None:
    """Raise `InputError` if `options` has one, such as `sizes`, that user reservoirs replace."""
    conflicting_options = _list_family_options(name) & options.keys()
    if conflicting_options:
        raise InputError(
            f"{format_option(min(conflicting_options))} cannot be combined with "
            f"{format_option('reservoir')}, because it configures the built-in reservoirs. "
            "Omit one of them."
        )


def _describe_study(name: str, context: StudyContext) -> str:
    """Return a study's caption, such as "Simulated: memory, observable Z, noise fez".

    It counts any user reservoirs, and names the noise only if there is a single noisy setting.
    """
    method = "Computed" if name == "gardner" else "Simulated"
    parts = [f"{method}: {name}"]
    reservoir_count = len(context.user_reservoirs)
    if reservoir_count:
        parts.append("1 reservoir" if reservoir_count == 1 else f"{reservoir_count} reservoirs")
    uses_spec_observables = name == "memory-capacity" and context.observable == "Z"
    if name not in _FIXED_OBSERVABLE_STUDIES and not uses_spec_observables:
        parts.append(f"observable {context.observable}")
    noise_names = list(context.noise_specs)
    if len(noise_names) == 1 and noise_names[0] != "ideal":
        parts.append(f"noise {noise_names[0]}")
    return ", ".join(parts)


def _build_noise_specs(
    device: Calibration | StrPath | None, noise: Axis[NoiseLike]
) -> dict[str, NoiseSpec]:
    """Return each item of `noise` combined with the noise of `device`, by its table label."""
    device_spec = parse_noise(device)
    noise_specs = {name: device_spec.combine_with(item) for name, item in parse_axis(noise).items()}
    if device_spec.device is None and device_spec.model is None:
        return noise_specs
    device_label = "noise model" if device_spec.device is None else device_spec.device.name
    if isinstance(device, str):
        device_label = device
    elif isinstance(device, Calibration):
        scale_factors = device.strength.model_dump(exclude_defaults=True)
        if scale_factors:
            device_label += f" scaled by {scale_factors}"
    return {
        f"{device_label}+{name}".removesuffix("+ideal"): spec for name, spec in noise_specs.items()
    }


def _validate_option(name: str, value: object) -> int | list[object]:
    """Return the study option `name` as an integer or a list without duplicates.

    A single value for a list option becomes a list of one item. An invalid `value` raises
    `InputError`.
    """
    option = format_option(name)
    if name in ("steps", "samples", "shots", "delays"):
        return validate_integer(option, value, 1)
    items: list[object] = [value]
    if isinstance(value, list | tuple | range | np.ndarray):
        items = list(value)
    if not 0 < len(items) <= _MAX_OPTION_LENGTH:
        raise InputError(
            f"{option} must have from 1 to {_MAX_OPTION_LENGTH} values, not {len(items)}."
        )
    if name == "sizes":
        items = list(_validate_sizes(items))
    elif name in ("depths", "slices", "qubits", "nodes"):
        items = [validate_integer(f"Each of {option}", item, 1, MAX_DEPTH) for item in items]
    elif not all(isinstance(item, Real) and math.isfinite(item) for item in items):
        raise InputError(f"{option} must be numbers, not {value!r}.")
    return list(dict.fromkeys(items))


def _validate_sizes(sizes: Sequence[Any]) -> list[tuple[int, int]]:
    """Return `sizes` as pairs of accessible and hidden qubit counts, or raise `InputError`."""
    if any(np.shape(size) != (2,) for size in sizes):
        raise InputError("Each size is a pair: accessible and hidden qubits, such as 1+2.")
    valid_sizes = []
    for n_accessible, n_hidden in sizes:
        accessible_count = validate_integer("Accessible qubits", n_accessible, 1, MAX_QUBITS)
        hidden_count = validate_integer("Hidden qubits", n_hidden, 0, MAX_QUBITS)
        valid_sizes.append((accessible_count, hidden_count))
    return valid_sizes
