"""The `qrp-hw compile` command, which builds a forecast's circuits without running them."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from qrp_hw.cli import console, options
from qrp_hw.cli.job_options import JobOptionGroup
from qrp_hw.cli.option_groups import DataOptionGroup, ForecastOptionGroup
from qrp_hw.cli.outputs import compute_command_id
from qrp_hw.utils.output_files import Output


def compile_forecast(
    context: Context,
    data_options: DataOptionGroup,
    forecast_options: ForecastOptionGroup,
    device: Annotated[
        str,
        Option(
            metavar="SNAPSHOT", help="The name or file of the calibration snapshot to compile for."
        ),
    ] = "fez",
    shots: Annotated[
        int, Option(metavar="N", help="The number of shots for each time step.")
    ] = 4096,
    protocol: Annotated[
        str,
        Option(
            metavar="auto|stream|restart|window",
            help="How the steps are measured. stream measures every step in one circuit. restart "
            "replays all earlier inputs for each step, and window the last --window inputs. "
            "auto streams if the observables allow it.",
        ),
    ] = "auto",
    window: Annotated[
        int | None,
        Option(
            metavar="N",
            help="With --protocol window, the number of inputs that each circuit replays.",
        ),
    ] = None,
    mitigation: options.Mitigation = None,
    gap: options.Gap = 0,
    copies: options.Copies = "1",
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="The directory to which one step is written as OpenQASM and QPY, with figures of "
            "its circuit and qubits. Default: no files.",
        ),
    ] = None,
    circuits: Annotated[
        bool, Option("--circuits", help="Also write every circuit of the run to --out.")
    ] = False,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    *,
    job_options: JobOptionGroup,
) -> None:
    """Show a forecast's qubits, jobs and QPU time without a run."""
    data = data_options.read_data()

    from qrp_hw import InputError, build_program
    from qrp_hw.forecasting.experiment import build_experiment
    from qrp_hw.programs.export import list_program_files, save_step, write_program

    if circuits and out is None:
        raise InputError("--circuits needs an output directory. Set --out DIR.")
    output = None
    if out is not None:
        file_names = (*list_program_files(out), "placement.png", "step.png")
        output = Output(out, file_names, compute_command_id(context), overwrite)
        output.check(data_options.file)
    experiment_options = replace(forecast_options.to_forecast_options(), shots=shots)
    experiment = build_experiment(data, forecast_options.reservoir, experiment_options)
    program = build_program(
        experiment.spec,
        experiment.problem.inputs,
        [observables.names for observables in experiment.request.observable_sets],
        device=device,
        shots=shots,
        protocol=protocol.lower(),
        window=window,
        mitigation=mitigation or (),
        placement=options.parse_placement(gap, copies),
        limits=job_options.apply_to(None),
        rep_delay=job_options.rep_delay,
    )
    if output is not None:
        from qrp_hw.reports.program import save_program_figures

        with output.stage() as staging_directory:
            if circuits:
                write_program(program, staging_directory)
            else:
                save_step(program, staging_directory)
            save_program_figures(program, staging_directory)
    if as_json:
        summary = {
            "version": 1,
            "summary": program.describe(),
            "qpu_seconds": program.qpu_seconds,
            "qubits": program.placement.qubits,
        }
        print(json.dumps(summary))
    else:
        console.print_lines(str(program))
        if out is not None:
            console.print_lines(f"Wrote {out}")
