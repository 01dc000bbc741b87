"""The `qrp-hw status`, `resume` and `cancel` commands, which manage stored runs."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from qrp_hw.cli import backend_factory, console, options
from qrp_hw.cli.forecast_output import print_and_write_forecasts, report_unwritten_results
from qrp_hw.cli.job_options import JobOptionGroup
from qrp_hw.cli.option_groups import print_notes
from qrp_hw.cli.outputs import choose_output
from qrp_hw.exceptions import InputError
from qrp_hw.utils.output_files import Output

if TYPE_CHECKING:
    from qrp_hw.execution.run_handle import Run
    from qrp_hw.forecasting.persistence import ForecastConfig


def show_status(
    directory: options.RunDirectory = options.DEFAULT_STORE, as_json: options.Json = False
) -> None:
    """Show the state, jobs and cost of stored runs.

    The results of finished jobs are downloaded. This takes no QPU time.
    """
    from qrp_hw.execution.run_handle import Run
    from qrp_hw.reports.run import summarize_run
    from qrp_hw.storage.run_paths import find_runs

    runs_with_states = []
    error_messages = []
    for run_directory in find_runs(directory):
        try:
            run = Run.load(run_directory)
            runs_with_states.append((run, run.status()))
        except InputError as error:  # one corrupt run must not hide the others
            error_messages.append(str(error))
    if as_json:
        summaries = [summarize_run(run, state) for run, state in runs_with_states]
        print(json.dumps({"version": 1, "runs": summaries}))
    else:
        for run, state in runs_with_states:
            console.print_run_status(run, state, as_json=False)
    if error_messages:
        raise InputError("\n".join(error_messages))


def resume_run(
    directory: options.RunDirectory = options.DEFAULT_STORE,
    max_seconds: options.MaxSeconds = None,
    no_pilot: Annotated[
        bool,
        Option(
            "--no-pilot",
            help="Send the remaining jobs even if the pilot job disagreed with the simulation.",
        ),
    ] = False,
    detach: options.Detach = False,
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="The output directory of the run's latest forecast. Default: the directory that "
            "the forecast was started with.",
        ),
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    *,
    job_options: JobOptionGroup,
) -> None:
    """Finish an interrupted or detached run.

    It sends jobs for the missing shots, waits for them, and writes the results of each forecast
    that uses the run. Stored shots are not taken again.
    """
    from qrp_hw.execution.run_handle import Run, restrict_run
    from qrp_hw.forecasting.forecast import collect_forecast
    from qrp_hw.forecasting.stored_forecasts import read_forecast_configs, read_linked_config

    run = Run.load(directory)
    backend = backend_factory.build_resuming_backend(run.manifest, max_seconds, no_pilot=no_pilot)
    if backend is not None:
        run = Run.load(directory, backend)
    configs = read_forecast_configs(run.folder)
    if linked_config := read_linked_config(run.directory):
        configs = [linked_config]
        out = out or run.directory.result_directory
    experiments = [config.build_experiment(run.reservoirs) for config in configs]
    reader_notes = [note for experiment in experiments for note in experiment.problem.data.notes]
    print_notes(dict.fromkeys(reader_notes))
    if configs:
        _choose_resumed_output(run, configs[-1], out, overwrite=overwrite).check()
        # Only the latest forecast takes new shots, since an earlier one may have been cancelled.
        run = restrict_run(run, experiments[-1].request, configs[-1].controls)

    results = []  # latest first
    with console.show_progress() as progress:
        run.resume(
            lambda fraction: progress("reservoirs", fraction),
            limits=job_options.apply_to(run.manifest.requested_options.limits.to_limits()),
            rep_delay=job_options.rep_delay,
        )
        if not detach:
            run.wait(lambda fraction: progress("jobs", fraction))
        for config, experiment in zip(reversed(configs), reversed(experiments), strict=True):
            is_latest = config is configs[-1]
            reloaded_run = Run.load(directory, backend)
            forecast_run = restrict_run(reloaded_run, experiment.request, config.controls)
            state = forecast_run.status()
            if state == "finished" or (state == "pending" and not detach):
                if is_latest:
                    output = _choose_resumed_output(run, config, out, overwrite=overwrite)
                else:
                    output = _choose_resumed_output(run, config, None, overwrite=False)
                output.reserve()
                with report_unwritten_results(forecast_run):
                    results.append((collect_forecast(experiment, forecast_run, progress), output))
            elif state == "stopped" and not is_latest:
                console.print_notice(
                    f"An earlier forecast of this run asked for {experiment.request.shots:,} "
                    "shots, and some are missing. Repeat its command to take them."
                )
    if results:
        with report_unwritten_results(results[0][0].run):
            print_and_write_forecasts(results[::-1], as_json=as_json)
    else:
        console.print_run_status(run, run.status(), as_json=as_json)


def _choose_resumed_output(
    run: Run, config: ForecastConfig, out: Path | None, *, overwrite: bool
) -> Output:
    """Return the `Output` to which `resume` writes one forecast of the stored `run`.

    Args:
        run: The run whose shots the forecast uses.
        config: The forecast's stored data and options, including its original output directory.
        out: The value of `--out`. None selects the original directory, with a numeric suffix if
            that contains different results.
        overwrite: Whether the files may replace different results.
    """
    from qrp_hw.forecasting.stored_forecasts import compute_forecast_call_id
    from qrp_hw.reports.forecast_files import FORECAST_FILE_NAMES

    call_id = compute_forecast_call_id(config, run.manifest.key, run.manifest)
    directory = out or Path(config.out or Path("results", run.folder.name))
    output = Output(directory, FORECAST_FILE_NAMES, call_id, overwrite)
    if out is None and output.find_conflict():
        return choose_output(None, directory, FORECAST_FILE_NAMES, call_id)
    return output


def cancel_run(
    directory: options.RunDirectory = options.DEFAULT_STORE, as_json: options.Json = False
) -> None:
    """Cancel a run's unfinished jobs.

    The results of finished jobs are stored first.
    """
    from qrp_hw.execution.run_handle import Run

    run = Run.load(directory).cancel()
    console.print_run_status(run, run.status(), as_json=as_json)
