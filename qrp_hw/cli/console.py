"""Print text, tables and progress. User-supplied text is never interpreted as markup."""

import json
import logging
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import TYPE_CHECKING, override

from qrp_hw.escaping import escape_controls

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import TaskID
    from rich.table import Table

    from qrp_hw.execution.run_handle import Run
    from qrp_hw.utils.array_types import FloatArray

_PROGRESS_LINE_SECONDS = 30
_MAX_PRINTED_PREDICTIONS = 10
# The printed description of each stage name that a progress callback receives.
_STAGE_DESCRIPTIONS = {
    "reservoirs": "running the circuits",
    "jobs": "waiting for the jobs",
    "readouts": "training the readouts",
    "baselines": "training the classical baselines",
    "closed loop": "scoring closed-loop predictions",
    "planning": "predicting the error for each number of shots",
    "detection": "simulating the reservoirs and the control, and comparing runs",
    "searching": "comparing runs that fit the QPU time",
    "campaign": "estimating the runs of the campaign",
    "tuning": "searching for reservoirs",
    "cells": "running the simulations",
}


def create_console(*, stderr: bool = False) -> Console:
    """Return a Rich console that escapes control characters and interprets no markup."""
    from qrp_hw.cli.escaping_console import EscapingConsole

    return EscapingConsole(stderr=stderr, markup=False, highlight=False, emoji=False)


def print_lines(*lines: str, stderr: bool = False) -> None:
    """Print each of `lines` without wrapping, on standard output unless `stderr` is True."""
    stream = sys.stderr if stderr else sys.stdout
    for line in lines:
        print(escape_controls(line).expandtabs(), file=stream, flush=True)


def print_table(table: Table) -> None:
    """Print `table` on standard output."""
    create_console().print(table)


def print_notice(text: str) -> None:
    """Print `text` on standard error, with its control characters escaped."""
    print(escape_controls(text), file=sys.stderr)


def can_prompt() -> bool:
    """Return whether standard input and standard error are both terminals."""
    return sys.stdin.isatty() and sys.stderr.isatty()


class NoticeHandler(logging.Handler):
    """A log handler that prints on the current `sys.stderr`, which a progress bar redirects."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        """Print the message of `record` on standard error, with its control characters escaped."""
        print_notice(record.getMessage().rstrip())


@contextmanager
def show_progress() -> Iterator[Callable[[str, float], None]]:
    """Yield a progress callback that reports on standard error.

    The callback takes a stage's name and the fraction of that stage that was just completed. A
    terminal shows one bar per stage. Any other stream gets one line when a stage first advances,
    and then its percentage at intervals of at least `_PROGRESS_LINE_SECONDS`.
    """
    from rich.progress import Progress

    from qrp_hw.compiler.ablations import CONTROLS

    control_descriptions = {name: f"simulating the control {name}" for name in CONTROLS}
    descriptions = _STAGE_DESCRIPTIONS | control_descriptions
    error_console = create_console(stderr=True)
    task_ids: dict[str, TaskID] = {}
    bars = Progress(console=error_console, transient=True, disable=not error_console.is_terminal)
    last_line_time = monotonic()

    def advance_stage(stage: str, fraction: float) -> None:
        """Advance the bar of `stage` by `fraction` of its length, creating the bar on first use."""
        nonlocal last_line_time
        if stage not in task_ids:
            description = descriptions.get(stage, stage)
            task_ids[stage] = bars.add_task(description, total=1)
            # Starting any earlier could draw over a confirmation prompt.
            bars.start()
            if bars.disable:
                print_notice(f"Progress: {description}")
                last_line_time = monotonic()
        bars.advance(task_ids[stage], fraction)
        if bars.disable and monotonic() - last_line_time >= _PROGRESS_LINE_SECONDS:
            task = bars.tasks[task_ids[stage]]
            print_notice(f"Progress: {task.description}, {task.percentage:.0f}% done")
            last_line_time = monotonic()

    try:
        yield advance_stage
    finally:
        bars.live.stop()


def format_next_values(values: FloatArray, target_names: Sequence[str]) -> str:
    """Return one line with the first ten rows of the predicted future `values`.

    `values` has shape (steps,) or (steps, targets). Slashes separate the targets of one step.
    """
    row_texts = []
    for row in values[:_MAX_PRINTED_PREDICTIONS]:
        row_texts.append(" / ".join(map(_format_prediction, row.flat)))
    if len(values) > _MAX_PRINTED_PREDICTIONS:
        row_texts.append("...")
    subject = f" of {' / '.join(target_names)}" if len(target_names) > 1 else ""
    return f"Forecast{subject} after the last row: {', '.join(row_texts)}"


def _format_prediction(value: float) -> str:
    """Return `value` with six significant digits, or "withheld" for NaN (out-of-range inputs)."""
    return "withheld" if math.isnan(value) else f"{value:.6g}"


def print_run_status(run: Run, state: str, *, as_json: bool) -> None:
    """Print a stored run's `state`, such as "pending", with its jobs and cost, as text or JSON."""
    from qrp_hw.reports.run import format_run_status, summarize_run

    if as_json:
        print(json.dumps({"version": 1} | summarize_run(run, state)))
    else:
        print_lines(*format_run_status(run, state))
