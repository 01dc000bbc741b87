"""The `qrp-hw` command. Each subcommand imports the library only when it runs."""

import logging
import sys
from collections.abc import Callable, Iterable
from importlib.metadata import version
from typing import Annotated

import typer
from typer.core import TyperGroup

from qrp_hw.cli.commands.calibrate import calibrate_device
from qrp_hw.cli.commands.compare import compare_run
from qrp_hw.cli.commands.compile import compile_forecast
from qrp_hw.cli.commands.forecast import run_forecast
from qrp_hw.cli.commands.plan import plan_forecast
from qrp_hw.cli.commands.predict import apply_model
from qrp_hw.cli.commands.report import write_report
from qrp_hw.cli.commands.runs import cancel_run, resume_run, show_status
from qrp_hw.cli.commands.study import run_study
from qrp_hw.cli.commands.sweep import run_sweep
from qrp_hw.cli.commands.tasks import list_tasks
from qrp_hw.cli.commands.tune import tune_reservoirs
from qrp_hw.cli.console import NoticeHandler, print_notice
from qrp_hw.cli.help_sections import SectionedHelpCommand
from qrp_hw.cli.option_groups import flatten_option_groups
from qrp_hw.exceptions import InputError
from qrp_hw.utils.garbage_collection import freeze_imported_objects
from qrp_hw.utils.option_names import use_flags

_EXAMPLES = {
    "forecast": "data.csv --column price --shots 1024 --out results/first",
    "plan": "data.csv --device fez --nmse 0.02",
    "tune": "data.csv --save tuned.toml --minutes 2",
    "predict": "results/first new.csv",
    "study": "memory --noise ideal --noise damping:0.1",
    "sweep": "grid.toml --out results/grid",
    "compile": "data.csv --device fez --out results/circuit",
    "calibrate": "ibm_fez --out today.json",
    "status": "results/first",
    "resume": "results/first --max-seconds 120",
    "cancel": "results/first",
    "compare": "results/first",
    "report": "results/first --out first.html",
}
_COMMANDS: dict[str, Callable[..., None]] = {
    "forecast": run_forecast,
    "plan": plan_forecast,
    "tune": tune_reservoirs,
    "predict": apply_model,
    "tasks": list_tasks,
    "study": run_study,
    "sweep": run_sweep,
    "compile": compile_forecast,
    "calibrate": calibrate_device,
    "status": show_status,
    "resume": resume_run,
    "cancel": cancel_run,
    "compare": compare_run,
    "report": write_report,
}


def build_app(command_names: Iterable[str] = _COMMANDS) -> typer.Typer:
    """Return the application with the subcommands `command_names`, by default all of them."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_start_command)
    for name in command_names:
        # The marker \b keeps the paragraph from being rewrapped.
        epilog = f"\b\nExample:\nqrp-hw {name} {_EXAMPLES[name]}" if name in _EXAMPLES else None
        register_command = app.command(name, cls=SectionedHelpCommand, epilog=epilog)
        register_command(flatten_option_groups(_COMMANDS[name]))
    return app


def _print_version(is_requested: bool) -> None:
    """Print the package version and exit, if `--version` is present."""
    if is_requested:
        print(f"qrp-hw {version('qrp-hw')}")
        raise typer.Exit


def _list_command_flags(context: typer.Context) -> list[str]:
    """Return the flags of the subcommand that `context` is about to invoke."""
    assert isinstance(context.command, TyperGroup)
    assert context.invoked_subcommand is not None
    command = context.command.commands[context.invoked_subcommand]
    return [flag for parameter in command.params for flag in parameter.opts]


# Typer calls this before every subcommand, and prints its docstring as the program's help.
def _start_command(
    context: typer.Context,
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Quantum reservoir processing on real devices and noisy simulators.

    qrp-hw COMMAND --help describes the options of a command.
    """
    # Error messages name the subcommand's flags instead of Python arguments.
    context.with_resource(use_flags(_list_command_flags(context)))


@freeze_imported_objects()
def main() -> None:
    """Run the command in `sys.argv`.

    An `InputError` or `OSError` prints one message on standard error and exits with status 2.
    """
    notice_handler = NoticeHandler()
    log = logging.getLogger("qrp_hw")
    log.setLevel(logging.INFO)
    log.addHandler(notice_handler)
    # A library's warning can quote a user's text, so it is escaped like a notice.
    warning_log = logging.getLogger("py.warnings")
    warning_log.addHandler(notice_handler)
    logging.captureWarnings(True)
    # Matplotlib logs a warning if building its font cache takes over 5 s, which needs no action.
    logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)
    # Typer converts the options of every registered subcommand, so only the invoked one is added.
    invoked_names = [name for name in sys.argv[1:2] if name in _COMMANDS]
    app = build_app(invoked_names or _COMMANDS)
    try:
        app(prog_name="qrp-hw")
    except (InputError, OSError) as error:
        if isinstance(error, OSError) and error.filename:
            print_notice(f"Error: cannot use {error.filename}: {error.strerror}.")
        else:
            print_notice(f"Error: {error}")
        sys.exit(2)
    finally:
        logging.captureWarnings(False)
        warning_log.removeHandler(notice_handler)
        log.removeHandler(notice_handler)
