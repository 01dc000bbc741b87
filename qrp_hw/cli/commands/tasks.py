"""The `qrp-hw tasks` command, which lists the benchmark tasks."""

from qrp_hw.cli import console


def list_tasks() -> None:
    """List the benchmark tasks for --task, with their options."""
    from qrp_hw.datasets.benchmarks import TASKS, get_task_options, get_task_summary

    for name in TASKS:
        defaults = ",".join(f"{key}={value:g}" for key, value in get_task_options(name).items())
        console.print_lines(f"{name}:{defaults}", f"    {get_task_summary(name)}")
