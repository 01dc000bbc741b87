"""The `qrp-hw tune` command, which optimizes reservoirs for a dataset in simulation."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from qrp_hw.cli import backend_factory, console, options
from qrp_hw.cli.job_options import JobOptionGroup
from qrp_hw.cli.option_groups import DataOptionGroup, ForecastOptionGroup
from qrp_hw.cli.recommendation import build_backend_options, format_forecast_command
from qrp_hw.exceptions import InputError


def tune_reservoirs(
    data_options: DataOptionGroup,
    forecast_options: ForecastOptionGroup,
    save: Annotated[
        Path,
        Option(
            metavar="SPEC",
            help="The spec file to write. It always contains the best reservoirs so far.",
        ),
    ],
    device: options.Snapshot = "fez",
    backend: Annotated[
        str,
        Option(
            metavar="simulator|aer|ibm",
            help="The backend of the printed forecast command. Tuning itself is always simulated.",
        ),
    ] = backend_factory.DEFAULT_BACKEND,
    shots: Annotated[
        str | None,
        Option(
            metavar="N|exact",
            help="The number of shots for each time step. Default: 4096, or as many as --seconds "
            "allows.",
        ),
    ] = None,
    seconds: Annotated[
        float | None,
        Option(
            metavar="SECONDS",
            help="The maximum QPU time of one forecast with the tuned reservoirs.",
        ),
    ] = None,
    accessible: Annotated[
        int | None,
        Option(
            metavar="N",
            help="The number of accessible qubits in each reservoir. Default: searched.",
        ),
    ] = None,
    hidden: Annotated[
        int | None,
        Option(
            metavar="N", help="The number of hidden qubits in each reservoir. Default: searched."
        ),
    ] = None,
    minutes: Annotated[
        float, Option(metavar="MINUTES", help="The timeout of the search, in wall-clock time.")
    ] = 8,
    seed: Annotated[
        int,
        Option(metavar="N", help="The seed of the random reservoirs that the search starts from."),
    ] = 0,
    gap: options.Gap = 0,
    workers: Annotated[
        int | None,
        Option(
            metavar="N",
            help="The number of worker processes that screen the candidates. Default: only this "
            "process.",
        ),
    ] = None,
    scheduler: options.Scheduler = None,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="The output directory of the printed forecast command."),
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    *,
    job_options: JobOptionGroup,
) -> None:
    """Optimise reservoirs for a dataset in simulation.

    The best reservoirs are saved as a spec, and the forecast command that scores them is printed.
    """
    if data_options.file and save.resolve() == data_options.file.resolve():
        raise InputError(f"The spec would overwrite the data file {save}. Choose another --save.")
    # `shots=None` requests exact values, so an omitted --shots must not be passed at all.
    shot_options = {} if shots is None else {"shots": options.parse_shots(shots)}
    data = data_options.read_data()

    import qrp_hw

    calibration = options.load_calibration(device)
    placement = options.parse_placement(gap, "1")
    backend_options = build_backend_options(backend, device, calibration)
    is_exact = shots is not None and shot_options["shots"] is None
    if backend_factory.is_billed(backend) and is_exact:
        raise InputError("--backend ibm cannot give --shots exact. Set a number of shots.")
    tune_options: dict[str, Any] = vars(forecast_options) | shot_options
    try:
        with console.show_progress() as progress:
            tuned = qrp_hw.tune(
                data,
                device=calibration,
                seconds=seconds,
                accessible=accessible,
                hidden=hidden,
                placement=placement,
                limits=job_options.apply_to(None),
                rep_delay=job_options.rep_delay,
                minutes=minutes,
                seed=seed,
                save=save,
                overwrite=overwrite,
                workers=workers,
                scheduler=scheduler,
                progress=progress,
                **tune_options,
            )
    except KeyboardInterrupt:
        console.print_notice(f"Stopped. The best spec so far, if any, is in {save}.")
        raise
    command = format_forecast_command(
        data_options,
        replace(forecast_options, reservoir=str(save), count=None, bases=None, observables=None),
        **backend_options,
        shots=tuned.shots or "exact",
        gap=gap or None,
        out=out,
        **vars(job_options),
    )
    if as_json:
        print(json.dumps({"version": 1, **tuned.summary(), "spec": str(save), "command": command}))
    else:
        console.print_lines(str(tuned), f"Wrote {save}. To score it on the test rows:", command)
