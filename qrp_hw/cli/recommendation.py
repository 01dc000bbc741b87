"""Build the `forecast` command line that `plan` and `tune` recommend."""

import math
import shlex
from dataclasses import replace
from typing import TYPE_CHECKING

from qrp_hw.cli import backend_factory
from qrp_hw.cli.option_groups import DataOptionGroup, ForecastOptionGroup, format_arguments
from qrp_hw.exceptions import InputError

if TYPE_CHECKING:
    from qrp_hw.devices.calibration import Calibration


def build_backend_options(
    backend: str, device: str, calibration: Calibration | None
) -> dict[str, str | None]:
    """Return the `backend` and `device` options that `forecast` accepts for a calibration.

    Args:
        backend: The value of `--backend`.
        device: The value of `--device`, which is a snapshot's name or file, or "ideal".
        calibration: The snapshot that `device` names, or None for "ideal".
    """
    backend = backend_factory.parse_backend_name(backend)
    if not backend_factory.is_billed(backend):
        return {
            "backend": None if backend_factory.is_default_backend(backend) else backend,
            "device": device,
        }
    if calibration is None:
        raise InputError(
            "--backend ibm cannot use --device ideal. Pass the snapshot of the device that will "
            "run the forecast, such as --device fez."
        )
    return {"backend": backend, "device": calibration.name}


def format_forecast_command(
    data_options: DataOptionGroup, forecast_options: ForecastOptionGroup, **options: object
) -> str:
    """Return a shell-quoted `qrp-hw forecast` command line.

    Each field of the two groups and each of `options` becomes a flag, unless it is None or False.
    """
    arguments = format_arguments(data_options, forecast_options, **options)
    return shlex.join(["qrp-hw", "forecast", *arguments])


def format_longer_plan_command(
    data_options: DataOptionGroup,
    forecast_options: ForecastOptionGroup,
    row_ratio: float,
    **options: object,
) -> str | None:
    """Return the `qrp-hw plan` command line for a benchmark task with `row_ratio` times the rows.

    The result is None for data that has no option `size`, such as a file.
    """
    from qrp_hw.datasets.benchmarks import MAX_SIZE, TASKS, get_task_options

    name, _, options_text = (data_options.task or "").partition(":")
    name = name.lower().replace("_", "-")
    if name not in TASKS or "size" not in get_task_options(name):
        return None
    assignments = (text.partition("=") for text in options_text.split(",") if text)
    task_options = {key.strip(): value.strip() for key, _, value in assignments}
    size = math.ceil(row_ratio * int(task_options.get("size", get_task_options(name)["size"])))
    if size > MAX_SIZE:
        return None
    task_options["size"] = str(size)
    options_text = ",".join(f"{key}={value}" for key, value in task_options.items())
    data_options = replace(data_options, task=f"{name}:{options_text}")
    arguments = format_arguments(data_options, forecast_options, **options)
    return shlex.join(["qrp-hw", "plan", *arguments])
