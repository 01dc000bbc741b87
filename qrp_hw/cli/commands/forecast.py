"""The `qrp-hw forecast` command, which trains and scores a forecast on any backend."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Exit, Option

from qrp_hw.cli import backend_factory, console, options
from qrp_hw.cli.forecast_output import print_and_write_forecasts, report_unwritten_results
from qrp_hw.cli.job_options import JobOptionGroup
from qrp_hw.cli.option_groups import DataOptionGroup, ForecastOptionGroup
from qrp_hw.cli.outputs import choose_output
from qrp_hw.exceptions import InputError
from qrp_hw.forecasting.options import DEFAULT_COVERAGE

if TYPE_CHECKING:
    from qrp_hw.execution.dry_run import DryRun


def run_forecast(
    context: Context,
    data_options: DataOptionGroup,
    forecast_options: ForecastOptionGroup,
    device: Annotated[
        str | None,
        Option(
            metavar="DEVICE",
            help="For a simulator, the name or file of a calibration snapshot, or ideal for no "
            "noise (default: fez). For --backend ibm, a device's name, least_busy, or the "
            "file of a measured snapshot.",
        ),
    ] = None,
    noise: options.Noise = None,
    backend: options.BackendName = backend_factory.DEFAULT_BACKEND,
    method: options.Method = None,
    tolerance: options.Tolerance = None,
    shots: options.Shots = "4096",
    seed: options.Seed = 0,
    coverage: Annotated[
        float,
        Option(
            metavar="FRACTION",
            help="The fraction of the actual values that the prediction intervals should contain.",
        ),
    ] = DEFAULT_COVERAGE,
    eigentasks: Annotated[
        bool,
        Option(
            "--eigentasks",
            help="Give the readout only the combinations of features whose signal exceeds their "
            "shot noise.",
        ),
    ] = False,
    mitigation: options.Mitigation = None,
    gap: options.Gap = 0,
    copies: options.Copies = "1",
    controls: options.Controls = "",
    store: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="The directory that keeps the bits of every shot, so that a run can be resumed "
            "or extended. Default: qrp-hw-runs for --backend ibm, and no store for a "
            "simulator.",
        ),
    ] = None,
    max_seconds: options.MaxSeconds = None,
    pilot: Annotated[
        bool,
        Option(
            "--pilot",
            help="Send a small job to IBM first, and send the other jobs only if it agrees with "
            "the simulation.",
        ),
    ] = False,
    detach: options.Detach = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Have IBM validate and price the jobs without running them.")
    ] = False,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    *,
    job_options: JobOptionGroup,
) -> None:
    """Train and score quantum reservoirs on a series or task.

    The scores of classical baselines and controls are printed beside those of the reservoirs. The
    predictions, the trained model and an HTML report are written to --out.
    """
    backend_name = backend_factory.parse_backend_name(backend)
    is_billed = backend_factory.is_billed(backend_name)
    if not is_billed and (pilot or detach or dry_run or max_seconds is not None):
        raise InputError(
            "--pilot, --detach, --dry-run and --max-seconds apply to --backend ibm only."
        )
    backend_factory.require_simulator_for_noise(backend_name, noise)
    if dry_run:
        max_seconds = 0
    shot_count = options.parse_shots(shots)
    data = data_options.read_data()

    from qrp_hw.visualization.forecast_renderer import start_renderer

    # The renderer's worker starts before the slow imports, which use only one core.
    renderer = None if dry_run or detach else context.with_resource(start_renderer())

    from qrp_hw.forecasting import forecast as forecasting
    from qrp_hw.forecasting import stored_forecasts
    from qrp_hw.forecasting.experiment import build_experiment
    from qrp_hw.forecasting.persistence import build_forecast_config
    from qrp_hw.reports.forecast_files import FORECAST_FILE_NAMES
    from qrp_hw.storage.linked_runs import check_link_target

    control_names = options.parse_controls(controls)
    placement = options.parse_placement(gap, copies)
    noise_spec = None if is_billed else options.parse_simulated_noise(device, noise, "fez")
    experiment_options = replace(
        forecast_options.to_forecast_options(),
        shots=shot_count,
        seed=seed,
        eigentasks=eigentasks,
        coverage=coverage,
        mitigation=mitigation,
    )
    experiment = build_experiment(data, forecast_options.reservoir, experiment_options)
    selected_backend = backend_factory.build_backend(
        backend_name, device, noise_spec, placement, max_seconds, pilot, job_options
    )
    backend_factory.apply_simulation_method(selected_backend, method, tolerance)
    if dry_run:
        from qrp_hw.execution.dry_run import dry_run_request

        forecasting.check_controls(experiment, control_names)
        verdict = dry_run_request(experiment.request, selected_backend, control_names)
        _print_dry_run(verdict, as_json=as_json)
        return

    # The output is checked before any shot is taken, so a conflict costs no QPU time.
    is_stored = is_billed or (store is not None and shot_count is not None)
    manifest = None
    if is_stored:
        directories = [*([out] if out else []), *sorted(Path("results").glob("*/"))]
        store = stored_forecasts.choose_store(experiment, selected_backend, store, directories)
        experiment = stored_forecasts.reuse_stored_choices(experiment, selected_backend, store)
        manifest = stored_forecasts.find_manifest(experiment, selected_backend, store)
    if manifest:
        run_key = manifest.key
    else:
        run_key = stored_forecasts.list_run_keys(experiment, selected_backend)[0]
    config = build_forecast_config(experiment, control_names)
    call_id = stored_forecasts.compute_forecast_call_id(config, run_key, manifest)
    default_directory = Path("results", data_options.data_name)
    output = choose_output(
        out, default_directory, FORECAST_FILE_NAMES, call_id, overwrite=overwrite
    )
    output.check(data_options.file)
    if is_stored:
        check_link_target(output.directory)

    result = None
    with console.show_progress() as progress:
        if is_stored:
            run = forecasting.submit_forecast(
                experiment, selected_backend, control_names, store, progress, output
            )
            call_id = stored_forecasts.compute_forecast_call_id(
                config, run.manifest.key, run.manifest
            )
            output = replace(output, call_id=call_id)
            if run.finished or not detach:
                with report_unwritten_results(run):
                    result = forecasting.collect_forecast(experiment, run, progress)
        else:
            on_scored = None if renderer is None else renderer.start_figure
            result = forecasting.simulate_forecast(
                experiment, selected_backend, control_names, progress, on_scored
            )
    if result is None:
        console.print_run_status(run, "pending", as_json=as_json)
    else:
        with report_unwritten_results(result.run):
            print_and_write_forecasts([(result, output)], as_json=as_json, renderer=renderer)


def _print_dry_run(verdict: DryRun, *, as_json: bool) -> None:
    """Print `verdict` as text or as JSON, and exit with status 1 if a job failed."""
    if as_json:
        totals = {
            "passed": verdict.passed,
            "estimate": verdict.estimate,
            "seconds": verdict.seconds,
        }
        print(json.dumps({"version": 1} | totals | asdict(verdict)))
    else:
        console.print_lines(*str(verdict).splitlines())
    if not verdict.passed:
        raise Exit(1)
