"""The `qrp-hw sweep` command, which simulates a grid of forecasts."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context

from qrp_hw.cli import console, options
from qrp_hw.cli.outputs import compute_command_id, get_resumable_directory
from qrp_hw.cli.table_output import exit_on_failed_cells, print_result_table
from qrp_hw.utils.output_files import Output


def run_sweep(
    context: Context,
    grid: Annotated[
        Path,
        Argument(
            metavar="GRID",
            help="A TOML file that lists reservoirs, noise, shots and tasks. Every combination is "
            "simulated.",
        ),
    ],
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    out: options.ResumableOut = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Simulate a grid of forecasts, and write one table of scores."""
    import qrp_hw
    from qrp_hw.reports.csv_writer import write_table
    from qrp_hw.sweeps.config import read_grid

    sweep_arguments = read_grid(grid)
    output_directory = get_resumable_directory(out, grid.stem)
    table_path = output_directory / "table.csv"
    call_id = compute_command_id(context, sweep_arguments)
    output = Output.for_file(table_path, call_id, overwrite=overwrite)
    output.check()
    with console.show_progress() as progress:
        table = qrp_hw.sweep(
            **sweep_arguments,
            store=output_directory,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
    with output.stage_file() as staged_path:
        write_table(staged_path, table)
    print_result_table(
        table,
        "Simulated scores for each combination in the grid:",
        str(table_path),
        as_json=as_json,
    )
    exit_on_failed_cells(table)
