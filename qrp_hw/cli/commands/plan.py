"""The `qrp-hw plan` command, which predicts a forecast's error and cost before it runs."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from qrp_hw.cli import backend_factory, console, options
from qrp_hw.cli.job_options import JobOptionGroup
from qrp_hw.cli.option_groups import DataOptionGroup, ForecastOptionGroup
from qrp_hw.cli.outputs import prepare_output
from qrp_hw.cli.recommendation import (
    build_backend_options,
    format_forecast_command,
    format_longer_plan_command,
)
from qrp_hw.exceptions import InputError

if TYPE_CHECKING:
    from qrp_hw.planning.detection import DetectionOptions
    from qrp_hw.planning.result import Plan
    from qrp_hw.planning.total_cost import CostRow

_MEASURED_SNAPSHOT = "plan.device.json"  # the calibration of --measured, for the printed command
_FILE_NAMES = ("campaign.csv", "plan.csv", _MEASURED_SNAPSHOT, "plan.json", "plan.png")


def plan_forecast(
    context: Context,
    data_options: DataOptionGroup,
    forecast_options: ForecastOptionGroup,
    device: options.Snapshot = "fez",
    backend: Annotated[
        str,
        Option(
            metavar="simulator|aer|ibm",
            help="The backend of the recommended forecast command. The plan itself is always "
            "simulated.",
        ),
    ] = backend_factory.DEFAULT_BACKEND,
    shots: Annotated[
        str,
        Option(
            metavar="N[,N...]",
            help="The number of shots for each time step that is recommended if there is no goal. "
            "With --campaign, a list gives one run for each number.",
        ),
    ] = "4096",
    seed: Annotated[
        int, Option(metavar="N", help="The seed of the recommended forecast command.")
    ] = 0,
    nmse: Annotated[
        float | None,
        Option(
            "--nmse",
            "--score",
            metavar="SCORE",
            help="Find the cheapest run that reaches this score: the NMSE, or the task's metric.",
        ),
    ] = None,
    seconds: Annotated[
        float | None, Option(metavar="SECONDS", help="Find the best run within this QPU time.")
    ] = None,
    detect: Annotated[
        str | None,
        Option(
            metavar="CONTROL",
            help="Find the cheapest run that beats this control, such as no_memory, with a "
            "probability of 90%.",
        ),
    ] = None,
    sigma: Annotated[
        float | None,
        Option(metavar="SIGMA", help="The significance that --detect must reach. Default: 3."),
    ] = None,
    mitigation: options.Mitigation = None,
    gap: options.Gap = 0,
    copies: options.Copies = "1",
    measured: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="The result or run directory of a short hardware run. The simulation is "
            "corrected to match its features.",
        ),
    ] = None,
    store: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="The store of earlier runs. The plan avoids job sizes that failed there. "
            "Default: qrp-hw-runs.",
        ),
    ] = None,
    campaign: Annotated[
        str | None,
        Option(
            metavar="DEVICES|all",
            help="Write campaign.csv, with the QPU time and predicted score of each run and "
            "control on these comma-separated snapshots.",
        ),
    ] = None,
    controls: options.Controls = "",
    repeats: Annotated[
        int,
        Option(metavar="N", help="With --campaign, the number of times that each run is repeated."),
    ] = 1,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    *,
    job_options: JobOptionGroup,
) -> None:
    """Predict a forecast's error and cost, and recommend a run.

    The plan is simulated, and takes no QPU time. Set a goal with --nmse, --seconds or --detect.
    """
    shot_counts = _parse_shot_counts(shots)
    if campaign is None and (controls or repeats != 1 or len(shot_counts) > 1):
        raise InputError("--controls, --repeats and several --shots need --campaign DEVICES.")
    limits = job_options.apply_to(None)
    data = data_options.read_data()

    import qrp_hw
    from qrp_hw.reports.plan import save_campaign, summarize_plan

    measured_features = None if measured is None else qrp_hw.Run.load(measured).features()
    measured_values = None if measured_features is None else measured_features.values
    default_directory = Path("results", f"{data_options.data_name}-plan")
    output = prepare_output(context, default_directory, _FILE_NAMES, measured_values)
    if measured_features is None:
        calibration = options.load_calibration(device)
    else:
        calibration = measured_features.program.device
        device = "ideal" if calibration is None else str(output.directory / _MEASURED_SNAPSHOT)
    backend_options = build_backend_options(backend, device, calibration)
    control_names = options.parse_controls(controls)
    campaign_devices = None
    if campaign is not None and campaign.lower() != "all":
        campaign_devices = [qrp_hw.Calibration.load(name) for name in campaign.split(",")]

    with console.show_progress() as progress:
        plan = qrp_hw.plan(
            data,
            device=calibration,
            nmse=nmse,
            seconds=seconds,
            detect=detect and detect.lower(),
            sigma=sigma,
            shots=shot_counts,
            mitigation=mitigation,
            placement=options.parse_placement(gap, copies),
            limits=limits,
            rep_delay=job_options.rep_delay,
            store=store,
            measured=measured_features,
            progress=progress,
            **vars(forecast_options),
        )

    planned_options = replace(forecast_options, **plan.design.to_forecast_options())
    placement = plan.design.placement
    detection = plan.detection
    if detection is not None and plan.feasible:
        planned_options = _apply_detection_options(planned_options, detection.options)
        control_names = list(dict.fromkeys([detection.control, *control_names]))
    run_options = {
        "seed": seed or None,
        "store": store,
        "mitigation": mitigation,
        "gap": placement.gap if placement and placement.gap else None,
        "copies": placement.copies if placement else None,
        **vars(job_options),
    }
    command = None
    if plan.feasible:
        command = format_forecast_command(
            data_options,
            planned_options,
            **backend_options,
            shots=plan.shots,
            controls=detection and detection.control,
            **run_options,
        )
    elif detection is not None and detection.outcome == "too_few_rows":
        command = format_longer_plan_command(
            data_options,
            forecast_options,
            detection.row_ratio,
            backend=backend_options["backend"],
            device=device,
            measured=measured,
            detect=detection.control,
            sigma=sigma,
            seconds=seconds,
            **run_options,
        )
    existing_rows_command = None
    if detection is not None and detection.existing_rows is not None:
        existing_rows_command = format_forecast_command(
            data_options,
            _apply_detection_options(planned_options, detection.existing_rows.options),
            **backend_options,
            shots=detection.existing_rows.shots,
            controls=detection.control,
            **run_options,
        )
    summary = summarize_plan(plan) | {
        "command": command,
        "existing_rows_command": existing_rows_command,
    }
    if as_json:
        print(json.dumps(summary))
    else:
        _print_plan(plan, command)
        if existing_rows_command:
            console.print_lines("The command for the existing rows is:", existing_rows_command)
            if forecast_options.test_fraction is not None:
                console.print_lines("Omit --test-fraction to let the plan choose the test rows.")

    cost_rows = []
    if campaign is not None:
        common_options = vars(planned_options) | {
            "placement": placement,
            "mitigation": mitigation,
            "limits": limits,
            "rep_delay": job_options.rep_delay,
        }
        campaign_shot_counts = sorted({plan.shots or shot_counts[0], *shot_counts[1:]})
        settings = {
            f"{count} shots": common_options | {"shots": count} for count in campaign_shot_counts
        }
        with console.show_progress() as progress:
            cost_rows = qrp_hw.campaign(
                data,
                settings,
                devices=campaign_devices,
                controls=control_names,
                repeats=repeats,
                store=store,
                progress=progress,
            )
        if not as_json:
            _print_campaign_totals(cost_rows)

    with output.stage() as staging_directory:
        (staging_directory / "plan.json").write_text(json.dumps(summary) + "\n", encoding="utf-8")
        if measured is not None and calibration is not None:
            calibration.save(staging_directory / _MEASURED_SNAPSHOT)
        if plan.curve:
            _write_curve_files(plan, staging_directory)
        if campaign is not None:
            save_campaign(cost_rows, staging_directory / "campaign.csv")
    written_names = ", ".join(name for name in _FILE_NAMES if (output.directory / name).exists())
    console.print_lines(f"Wrote {written_names} in {output.directory}", stderr=as_json)


def _apply_detection_options(
    forecast_options: ForecastOptionGroup, detection_options: DetectionOptions
) -> ForecastOptionGroup:
    """Return `forecast_options` with the test fraction, transform and loop of a detection run."""
    return replace(
        forecast_options,
        test_fraction=detection_options["test_fraction"],
        transform=detection_options.get("transform", forecast_options.transform),
        closed_loop=detection_options.get("closed_loop", forecast_options.closed_loop),
    )


def _print_plan(plan: Plan, command: str | None) -> None:
    """Print the predicted score per shot count, the baselines' scores and the recommendation.

    `command` is the recommended command line, or None if there is none.
    """
    from qrp_hw.reports.plan import build_curve_table, format_baseline_scores

    if plan.curve or plan.detection:
        console.print_lines(plan.describe_setup())
    if plan.truncation_error:
        console.print_lines(
            "The simulation is approximate, with an rms error of about "
            f"{plan.truncation_error:.1g} in the features."
        )
    if plan.curve:
        console.print_table(build_curve_table(plan))
        if readout_change := plan.describe_readout_change():
            console.print_lines(readout_change)
        scores = format_baseline_scores(plan)
        console.print_lines(
            f"The spread is the standard deviation between runs, from {plan.describe_spread()}.",
            f"The limited number of test rows adds a standard error of {plan.stderr:.2g}.",
            f"Test {plan.metric.title} of the classical baselines: {scores}.",
            "",
        )
    console.print_lines(plan.reason)
    if command:
        console.print_lines("The recommended command is:", command)
    if plan.advice:
        console.print_lines(plan.advice)


def _print_campaign_totals(cost_rows: Sequence[CostRow]) -> None:
    """Print each device's estimated QPU seconds for all planned runs, from the "total" rows."""
    for row in cost_rows:
        if row.setting != "total":
            continue
        cost = (
            "does not fit"
            if row.qpu_seconds is None
            else f"takes {row.qpu_seconds:,.1f} QPU seconds"
        )
        console.print_lines(f"The whole campaign on {row.device} {cost}.")


def _write_curve_files(plan: Plan, directory: Path) -> None:
    """Write the plan's curve of error against shots as `plan.csv` and `plan.png`."""
    from qrp_hw.reports.csv_writer import write_table
    from qrp_hw.visualization.figure_utils import get_root_figure
    from qrp_hw.visualization.plan import plot_plan

    write_table(directory / "plan.csv", plan.to_frame())
    get_root_figure(plot_plan(plan)).savefig(directory / "plan.png", dpi=130)


def _parse_shot_counts(text: str) -> list[int]:
    """Return the comma-separated integers of `--shots`, or raise `InputError`."""
    try:
        return [int(count) for count in text.split(",")]
    except ValueError:
        raise InputError(
            f"--shots must be integers separated by commas, not {text!r}. Every plan already "
            'gives the score with exact values, in its "infinite" row.'
        ) from None
