"""Generate the script and the data files that reproduce a run."""

import io
from dataclasses import asdict, dataclass, field

import numpy as np

from qrp_hw.backends.registry import describes_noise_model, get_backend_class, get_simulator_class
from qrp_hw.backends.simulation_method import extract_method_arguments
from qrp_hw.devices.added_noise import Noise
from qrp_hw.devices.job_limits import Limits
from qrp_hw.estimation.features import Features
from qrp_hw.execution.run_handle import Run
from qrp_hw.forecasting.evaluation_setup import EvaluationSetup
from qrp_hw.forecasting.experiment import Experiment
from qrp_hw.forecasting.persistence import build_forecast_config
from qrp_hw.forecasting.result import Forecast
from qrp_hw.programs.program import Program
from qrp_hw.reservoirs.inputs import Inputs, QuantumInputs
from qrp_hw.reservoirs.spec_writer import format_spec_toml
from qrp_hw.storage.run_paths import CONFIG_FILE_NAME
from qrp_hw.utils.array_types import AnyArray
from qrp_hw.utils.checksummed_files import format_record

SCRIPT_FILE_NAME = "repeat.py"


@dataclass
class _Script:
    """A script under construction, with the contents of the files that it reads, by name."""

    imports: list[str] = field(default_factory=lambda: ["import qrp_hw"])
    statements: list[str] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)


def build_reproduction_files(
    features: Features, forecast: Forecast | None, run: Run | None
) -> dict[str, bytes]:
    """Return the contents of `repeat.py` and of the files that it reads, by file name.

    The script repeats `forecast`, or `run` if there is no forecast. It always uses a simulator, so
    running it spends no QPU time.
    """
    script = _Script()
    if forecast is None:
        assert run
        _add_backend(script, features, run)
        _add_run_call(script, features, run)
    elif isinstance(forecast.experiment, Experiment):
        _add_backend(script, features, run)
        _add_forecast_call(script, forecast.experiment, forecast.controls)
    else:
        _add_evaluation_call(script, forecast)
    source = "\n".join([*script.imports, "", *script.statements, "print(result)\n"])
    return {SCRIPT_FILE_NAME: source.encode()} | script.files


def _add_backend(script: _Script, features: Features, run: Run | None) -> None:
    """Add statements to `script` that define `backend` as a simulator of the device and qubits.

    For a billed `run`, its hardware backend is added too, commented out.
    """
    program = features.program
    noise_terms = [_add_channel(script, noise) for noise in program.added_noise]
    backend_arguments = ""
    if program.device:
        script.files["calibration.json"] = program.device.to_snapshot_json().encode()
        layouts = [list(qubits or ()) for qubits in program.placement.qubits or ()]
        placement_arguments = f"qubits={layouts}, copies={program.layout.copies}"
        if program.pause:
            placement_arguments += f", pause={program.pause}"
        script.statements.append(f"placement = qrp_hw.Placement({placement_arguments})")
        noise_terms.insert(0, 'qrp_hw.Calibration.load("calibration.json")')
        backend_arguments = ", placement=placement"
    elif describes_noise_model(features.backend):
        script.statements.append("noise = ...  # your own noise model, which is not kept")
        noise_terms.insert(0, "noise")
    noise_source = ", ".join(noise_terms) or "None"
    if len(noise_terms) > 1:
        noise_source = f"[{noise_source}]"
    method_arguments = extract_method_arguments(features.backend)
    backend_arguments = noise_source + method_arguments + backend_arguments
    job_arguments = _format_job_arguments(program)
    class_name = get_simulator_class(features.backend).kind
    script.statements.append(f"backend = qrp_hw.{class_name}({backend_arguments}{job_arguments})")
    if run and run.is_billed:
        max_seconds = int(1.5 * run.estimated_seconds) + 10
        constructor = get_backend_class(run.manifest).format_constructor(run.manifest, max_seconds)
        script.statements.append(f"# backend = {constructor.removesuffix(')')}{job_arguments})")
        if program.device and program.device.compensation:
            script.statements.append(
                '# backend.calibration = qrp_hw.Calibration.load("calibration.json")'
            )


def _add_channel(script: _Script, noise: Noise) -> str:
    """Return the source of the added channel `noise`, and add its import to `script`."""
    statement = "from qiskit.quantum_info import PTM"
    if statement not in script.imports:
        script.imports.insert(0, statement)
    return f"qrp_hw.Noise(PTM({noise.ptm.tolist()}), {noise.after!r}, {noise.qubits!r})"


def _format_job_arguments(program: Program) -> str:
    """Return a backend's arguments `limits` and `rep_delay` as source, each after a comma.

    Defaults are omitted.
    """
    default_limits = asdict(Limits())
    limit_arguments = [
        f"{name}={value}"
        for name, value in asdict(program.limits).items()
        if value != default_limits[name]
    ]
    text = f", limits=qrp_hw.Limits({', '.join(limit_arguments)})" if limit_arguments else ""
    if program.rep_delay is not None:
        text += f", rep_delay={program.rep_delay}"
    return text


def _add_data_and_options(script: _Script, setup: EvaluationSetup, **options: object) -> str:
    """Add `forecast.json`, and statements that define `options` from `setup` and `options`.

    Returns:
        The expression that reads the data.
    """
    config = build_forecast_config(setup)
    script.files[CONFIG_FILE_NAME] = format_record(config).encode()
    script.statements.append(f"options = {config.options | options!r}")
    if config.estimator is not None:
        from qrp_hw.learning.estimator_codec import format_estimator_source

        source = "...  # your own estimator, which is not kept"
        if config.estimator.definition is not None:
            module_names: set[str] = set()
            source = format_estimator_source(config.estimator.definition, module_names)
            script.imports[:0] = [f"import {name}" for name in sorted(module_names)]
        script.statements.append(f'options["readout"] = {source}')
    return f'qrp_hw.read_data("{CONFIG_FILE_NAME}")'


def _add_evaluation_call(script: _Script, forecast: Forecast) -> None:
    """Add the data and `features.npy`, and the `qrp_hw.evaluate_features` call that reads them."""
    data = _add_data_and_options(script, forecast.experiment)
    _add_array(script, "features", forecast.features.values)
    script.statements.append(f"result = qrp_hw.evaluate_features(features, {data}, **options)")


def _add_array(script: _Script, name: str, array: AnyArray) -> None:
    """Add `array` as the file `name`.npy, and a statement that loads it as the variable `name`."""
    buffer = io.BytesIO()
    np.save(buffer, array)
    script.files[f"{name}.npy"] = buffer.getvalue()
    if "import numpy" not in script.imports:
        script.imports.insert(0, "import numpy")
    script.statements.append(f'{name} = numpy.load("{name}.npy")')


def _add_forecast_call(script: _Script, experiment: Experiment, controls: list[str]) -> None:
    """Add the forecast's data and spec files, and the `qrp_hw.forecast` call that reads them."""
    data = _add_data_and_options(script, experiment, controls=controls)
    spec = experiment.spec
    readout_options = spec.readout.model_dump(exclude_none=True)
    script.files["spec.toml"] = format_spec_toml(spec, readout=readout_options).encode()
    arguments = f'{data}, "spec.toml"'
    script.statements.append(f"result = qrp_hw.forecast({arguments}, backend=backend, **options)")


def _add_run_call(script: _Script, features: Features, run: Run) -> None:
    """Add the run's input and spec files, and the `qrp_hw.run` call that reads them."""
    _add_inputs(script, features.program.inputs)
    script.files["spec.toml"] = format_spec_toml(run.reservoirs).encode()
    manifest = run.manifest
    protocol, window = manifest.requested_protocol
    options = {
        "shots": manifest.total_shots,
        "seed": manifest.seed,
        "protocol": protocol,
        "window": window,
        "shadows": manifest.shadows,
        "mitigation": manifest.mitigation,
        "control": manifest.control,
    }
    arguments = f'qrp_hw.load_spec("spec.toml"), inputs, {manifest.labels!r}'
    script.statements.append(f"options = {options!r}")
    script.statements.append(f"result = qrp_hw.run({arguments}, backend=backend, **options)")


def _add_inputs(script: _Script, inputs: Inputs) -> None:
    """Add `inputs.npy`, and statements that load it as an array, data frame or density matrices."""
    rows = inputs.data
    _add_array(script, "inputs", rows.reshape(*inputs.shape, *rows.shape[1:]))
    if isinstance(inputs, QuantumInputs):
        script.imports.insert(0, "from qiskit.quantum_info import DensityMatrix")
        if len(inputs.shape) > 1:
            script.statements.append(
                "inputs = [[*map(DensityMatrix, series)] for series in inputs]"
            )
        else:
            script.statements.append("inputs = [DensityMatrix(x) for x in inputs]")
    elif inputs.columns:
        script.imports.insert(0, "import pandas")
        column_names = list(inputs.columns)
        script.statements.append(f"inputs = pandas.DataFrame(inputs, columns={column_names!r})")
