"""Format the record of a study's method, from which a figure's caption can be written."""

import textwrap
from collections.abc import Iterable, Mapping
from importlib.metadata import version

from qrp_hw.analysis.ensemble import get_qubit_counts
from qrp_hw.devices.noise_spec import NoiseSpec
from qrp_hw.specs import as_spec
from qrp_hw.studies.base import StudyContext, StudyDefinition

_LINE_WIDTH = 100
_COLUMN_DEFINITIONS = {
    "asymptote": "The limit of the ball model for few patterns",
    "bases": "The number of measurement bases",
    "basis": "The basis whose states are the stored patterns",
    "bound": "An upper bound from theory",
    "break_even": "The gain at which both methods need equally many copies",
    "constant": "The error of always guessing the mean purity",
    "copies": "The number of copies of each state",
    "coupling": "The coupling strength of the lattice",
    "delay": "The age of the recalled input in steps, where 0 is the current input",
    "depth": "The number of layers of gates",
    "error": "The reason why this simulation failed",
    "estimate": "Whether the features are exact, or sampled with the given shots",
    "estimator": "The method that estimates the purity",
    "factor": "The fitted factor by which the memory decays in each step",
    "factor_stderr": "The standard error of factor",
    "features": "The number of the readout's features, or the model that gives them",
    "haar": "The exact average over Haar-random reservoirs of this size",
    "ideal": "The value without noise",
    "inputs": "The kind of input states",
    "layers": "The number of layers of gates",
    "log_volume": "The natural logarithm of the relative volume",
    "metric": "The score that value contains",
    "model": "reservoir for one long series, or elm for an extreme learning machine",
    "n_accessible": "The number of accessible qubits",
    "n_hidden": "The number of hidden qubits",
    "network": "The network that stores the patterns",
    "nodes": "The number of virtual nodes",
    "noise": "The noise setting",
    "noise_scale": "The factor that multiplies every noise source of the device",
    "null": "The expected error for features of pure shot noise",
    "observable": "local for the selected observable, or global for Z on every qubit",
    "of": "What is varied: the first input or the initial state",
    "order": "The order of the Trotter formula",
    "over": "Whether the variance is over reservoirs or over inputs",
    "patterns": "The number of stored patterns",
    "published": "The formula as published",
    "quantity": "The quantity that value contains",
    "qubits": "The number of qubits",
    "refusal": "The reason why this point cannot be simulated",
    "reservoir": "The kind of reservoir",
    "rows": "Whether the error is that of the training rows or the test rows",
    "shots": "The number of shots for each feature",
    "size": "The numbers of accessible and hidden qubits, or the qubits of each state",
    "slices": "The number of Trotter slices",
    "source": "The only noise source that is switched on",
    "stderr": "The standard error of the plotted quantity",
    "step": "The time step, counted from 1",
    "strength": "The probability of the noise channel",
    "target_error": "The rms error at which the copies are compared",
    "task": "The benchmark task",
    "theory": "The exact value from theory",
    "time": "The evolution time between two inputs",
    "to": "The state to which the fidelity refers",
    "truncation_error": "The estimated rms error of an approximate simulation",
    "value": "The plotted quantity, which the y axis of its panel names",
    "variance": "The variance of the feature",
}


def format_method(
    definition: StudyDefinition,
    context: StudyContext,
    settings: Mapping[str, object],
    columns: Iterable[str],
) -> str:
    """Return lines with a study's reservoirs, noise and settings, and its table's columns.

    Args:
        definition: The study.
        context: Its reservoirs and noise.
        settings: The value of each other argument that applies, including defaults.
        columns: The column names of its table.
    """
    lines = [f"Simulated or computed by qrp-hw {version('qrp-hw')}. No quantum hardware was used."]
    lines += [definition.summary, *filter(None, [definition.method]), ""]
    lines += [f"{name}: {value}" for name, value in settings.items()]
    if context.user_reservoirs:
        lines += _describe_reservoirs(context)
    lines += [
        f"noise {name}: {_describe_noise(spec)}" for name, spec in context.noise_specs.items()
    ]
    lines += ["", "Columns of table.csv:"]
    lines += [f"{column}: {_COLUMN_DEFINITIONS[column]}" for column in columns]
    return "".join(textwrap.fill(line, _LINE_WIDTH) + "\n" for line in lines)


def _describe_reservoirs(context: StudyContext) -> list[str]:
    """Return a line for the description of the user's spec, and one for each reservoir size."""
    spec = as_spec(context.user_reservoirs)
    lines = [f"description of the spec: {spec.description}"] if spec.description else []
    shapes = [(*get_qubit_counts(reservoir), reservoir.virtual_nodes) for reservoir in spec]
    for shape in dict.fromkeys(shapes):
        size_text = "{}+{} qubits (accessible+hidden), virtual_nodes={}".format(*shape)
        lines.append(f"reservoirs: {shapes.count(shape)} of {size_text}")
    return lines


def _describe_noise(noise: NoiseSpec) -> str:
    """Return the device of `noise` with its calibration date, its Aer model and its channels."""
    terms = [str(channel) for channel in noise.added]
    if noise.device is not None:
        terms.insert(0, f"device {noise.device.name}, {noise.device.format_date()}")
    if noise.model is not None:
        terms.insert(0, "an Aer noise model")
    return " + ".join(terms) or "none"
