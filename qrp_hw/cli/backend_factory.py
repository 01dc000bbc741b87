"""Build the backend that `--backend` names, and ask for confirmation before QPU time is spent.

This is the only module outside `qrp_hw.backends` that compares backend names.
"""

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from qrp_hw.cli import console
from qrp_hw.cli.job_options import JobOptionGroup
from qrp_hw.exceptions import InputError
from qrp_hw.utils.validation import validate_choice

if TYPE_CHECKING:
    from qrp_hw.backends.base import Backend
    from qrp_hw.backends.budget import CostEstimate
    from qrp_hw.compiler.layout import Placement
    from qrp_hw.devices.calibration import Calibration
    from qrp_hw.devices.job_limits import Limits
    from qrp_hw.devices.noise_spec import NoiseLike
    from qrp_hw.storage.schema import Manifest

DEFAULT_BACKEND = "simulator"
_MAX_SECONDS_REQUIRED_MESSAGE = (
    "QPU time is billed, and there is no terminal for a confirmation prompt. Set --max-seconds to "
    "the maximum QPU time that may be spent; qrp-hw compile prints the estimate."
)


def parse_backend_name(value: str) -> str:
    """Return the `value` of `--backend` in lower case, or raise `InputError` if it is unknown."""
    name = value.lower()
    validate_choice("--backend", name, (DEFAULT_BACKEND, "aer", "ibm"))
    return name


def is_billed(backend_name: str) -> bool:
    """Return whether the backend spends QPU time. Its `--device` then names a live device."""
    return backend_name.lower() == "ibm"


def require_simulator_for_noise(backend_name: str, noise: list[str] | None) -> None:
    """Raise `InputError` if `--noise` has the values `noise` and the backend is a device."""
    if noise and is_billed(backend_name):
        raise InputError("--noise applies to simulators only. Omit it, or omit --backend ibm.")


def apply_simulation_method(backend: Backend, name: str | None, tolerance: float | None) -> None:
    """Set the values of `--method` and `--tolerance` on `backend`. None leaves an option as it is.

    Raises:
        InputError: If a value is invalid, or `backend` is not the built-in simulator.
    """
    from qrp_hw import Simulator

    options: dict[str, Any] = {"name": name, "tolerance": tolerance}
    changes = {key: value for key, value in options.items() if value is not None}
    if isinstance(backend, Simulator):
        backend.simulation_method = replace(backend.simulation_method, **changes)
    elif changes:
        raise InputError("--method and --tolerance apply to --backend simulator only. Omit them.")


def is_default_backend(backend_name: str) -> bool:
    """Return whether `backend_name` selects the built-in simulator, as omitting it does."""
    return backend_name.lower() == DEFAULT_BACKEND


def choose_backend_name(device_name: str, *, is_fresh: bool) -> str:
    """Return the name of the backend on which `calibrate --measure` runs its circuits.

    Args:
        device_name: The name of a live device, a fake device or a snapshot.
        is_fresh: False if the calibration was loaded from a stored snapshot, which is simulated.
    """
    if is_fresh and device_name.lower().startswith("ibm_"):
        return "ibm"
    return DEFAULT_BACKEND


def build_resuming_backend(
    manifest: Manifest, max_seconds: float | None, *, no_pilot: bool
) -> Backend | None:
    """Return the IBM backend of a stored run, with the options of the `resume` command applied.

    Args:
        manifest: The stored run's `run.json`, which records its backend, device and budget.
        max_seconds: The new budget in QPU seconds, or None to keep the stored budget.
        no_pilot: Whether to send the remaining jobs regardless of the pilot, a small first job
            that checks the device.

    Returns:
        None for a simulator, which has no such options. `Run.load` then rebuilds the stored one.
    """
    if manifest.backend != "IBM":
        return None
    if max_seconds is None:
        max_seconds = manifest.max_seconds
    uses_pilot = bool(manifest.pilot) and not no_pilot
    return _build_ibm_backend(manifest.device or "", max_seconds, pilot=uses_pilot)


def build_backend(
    backend_name: str,
    device_name: str | None,
    noise: NoiseLike,
    placement: Placement | None,
    max_seconds: float | None,
    pilot: bool = False,
    job_options: JobOptionGroup | None = None,
) -> Backend:
    """Return the backend that a command's options select.

    Args:
        backend_name: The value of `--backend`.
        device_name: The live device, or the file of its measured snapshot, for IBM only.
        noise: The noise that is simulated, for simulators only. None is noiseless.
        placement: The layout options, or None for the defaults.
        max_seconds: The budget in QPU seconds, for IBM only. None requires a terminal, on which
            the user confirms the cost.
        pilot: Whether to check a small job before sending the others, for IBM only.
        job_options: The repetition delay and the limits of a job. None means the defaults.
    """
    import qrp_hw

    backend_name = parse_backend_name(backend_name)
    job_options = job_options or JobOptionGroup()
    limits = job_options.apply_to(None)
    rep_delay = job_options.rep_delay
    if not is_billed(backend_name):
        simulator_class = qrp_hw.Aer if backend_name == "aer" else qrp_hw.Simulator
        return simulator_class(noise, placement=placement, limits=limits, rep_delay=rep_delay)
    if device_name is None or device_name.lower() == "ideal":
        raise InputError(
            "--backend ibm requires an explicit --device: a device's name, or least_busy."
        )
    if max_seconds is None and not console.can_prompt():
        raise InputError(_MAX_SECONDS_REQUIRED_MESSAGE)
    is_file = device_name.lower().endswith(".json") or Path(device_name).is_file()
    snapshot = qrp_hw.Calibration.load(device_name) if is_file else None
    return _build_ibm_backend(
        snapshot.name if snapshot else device_name,
        max_seconds,
        pilot=pilot,
        placement=placement,
        limits=limits,
        rep_delay=rep_delay,
        calibration=snapshot,
    )


def _build_ibm_backend(
    device_name: str,
    max_seconds: float | None,
    *,
    pilot: bool,
    placement: Placement | None = None,
    limits: Limits | None = None,
    rep_delay: float | None = None,
    calibration: Calibration | None = None,
) -> Backend:
    """Return an `IBM` backend that prints each cost estimate, and prompts on a terminal.

    A `max_seconds` of None is an unlimited QPU budget, so each submission needs the prompt. `pilot`
    checks a small job before the others are sent, and the other arguments are those of `IBM`.
    """
    from qrp_hw import IBM

    def confirm_cost(estimate: CostEstimate) -> bool:
        """Print `estimate`, and return the user's answer to whether the jobs may be sent.

        Without a terminal, return True if `max_seconds` is set, and raise `InputError` otherwise.
        """
        console.print_notice(str(estimate))
        if console.can_prompt():
            pilot_hint = "" if pilot else " (--pilot would check a small job first.)"
            return typer.confirm(f"Send the jobs?{pilot_hint}", err=True)
        if max_seconds is None:
            raise InputError(_MAX_SECONDS_REQUIRED_MESSAGE)
        return True

    budget_seconds = math.inf if max_seconds is None else max_seconds
    return IBM(
        device_name,
        budget_seconds,
        pilot=pilot,
        confirm=confirm_cost,
        calibration=calibration,
        placement=placement,
        limits=limits,
        rep_delay=rep_delay,
    )
