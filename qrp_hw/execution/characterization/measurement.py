"""`measure_calibration`: measure the mid-circuit errors that IBM does not publish."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from qrp_hw.backends.base import Backend
from qrp_hw.devices.calibration import Calibration
from qrp_hw.devices.calibration_records import NoiseStrength
from qrp_hw.devices.measured_values import ValueKey, record_measurement
from qrp_hw.devices.noise_spec import NoiseSpec
from qrp_hw.exceptions import InputError
from qrp_hw.execution.calibration_seed import choose_calibration_seed
from qrp_hw.execution.characterization import error_rates, ramsey
from qrp_hw.execution.characterization.calibration_runs import CalibrationRun, execute_runs
from qrp_hw.execution.run import validate_backend
from qrp_hw.programs.request import parse_request
from qrp_hw.reservoirs.reservoir import Reservoir, to_reservoir_tuple
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.origins import get_origin_name
from qrp_hw.utils.path_types import StrPath
from qrp_hw.utils.validation import validate_integer

_RAMSEY_SHOT_DIVISOR = 16
_MIN_RAMSEY_SHOTS = 16


class _Plan(NamedTuple):
    """The Ramsey runs, the qubits whose resets are measured, and any reservoirs' qubits."""

    ramsey_runs: list[CalibrationRun]
    reset_qubits: list[int]
    layouts: list[tuple[int, ...]]


def measure_calibration(
    backend: Backend,
    reservoir: Reservoir | Sequence[Reservoir] | None = None,
    *,
    shots: int = 1024,
    shifts_only: bool = False,
    seed: int | None = None,
    store: StrPath | None = None,
) -> Calibration:
    """Measure the mid-circuit errors of a backend's qubits.

    For a qubit that waits while others are measured and reset, it finds the detuning, the
    measurement phase, T1 and T2. For a measured qubit, it finds both readout errors and the reset
    errors from `|0>` and from `|1>`. A value that the shots do not determine is left as it was.

    Args:
        backend: `IBM`, or a simulator with a `Calibration`.
        reservoir: One reservoir or several. Only the qubits that the backend's placement gives them
            are measured, each in its own role, and a decoupled reservoir adds the echo phases. None
            measures every usable qubit in both roles, and adds the error of two resets.
        shots: The shots for the readout and reset errors. A Ramsey circuit takes a sixteenth.
        shifts_only: Whether to skip the readout and reset errors.
        seed: The default is today's date, so a call resumes today's runs. If a measurement from
            the last seven days has uncollected jobs on the device, the call resumes that one.
        store: The directory that keeps the runs, as in `submit`.

    Returns:
        The backend's calibration, with the results marked as measured.

    Raises:
        InputError: If `backend` has no calibration or a scaled one, if there is nothing to measure,
            or if the measurement exceeds the backend's `max_seconds`.
    """
    today = datetime.now(UTC).date()
    validate_backend(backend)
    shots = validate_integer(format_option("shots"), shots, 64)
    if seed is None:
        seed = choose_calibration_seed(backend, store)
    else:
        seed = validate_integer("seed", seed, 0)
    reservoirs = () if reservoir is None else to_reservoir_tuple(reservoir)
    noise, metadata = backend.get_target(parse_request(error_rates.build_flip_reservoir(), [0.0]))
    device = noise.device
    if device is None or device.strength != NoiseStrength():
        raise InputError(
            "backend must be IBM(...), or a simulator with a Calibration that is not scaled."
        )
    device.require_timing()

    ramsey_shots = max(_MIN_RAMSEY_SHOTS, shots // _RAMSEY_SHOT_DIVISOR)
    if reservoirs:
        plan = _plan_for_reservoirs(reservoirs, device, backend, ramsey_shots)
    else:
        plan = _plan_for_device(device, ramsey_shots)
    reset_plans = []
    if not shifts_only:
        reset_plans = error_rates.plan_reset_runs(
            plan.reset_qubits, shots, has_double_reset=not reservoirs
        )
    elif not plan.ramsey_runs:
        raise InputError(
            f"There is no hidden qubit whose shift could be measured. Omit "
            f"{format_option('shifts_only')}."
        )
    runs = execute_runs([*reset_plans, *plan.ramsey_runs], device, backend, seed, store)

    values: dict[ValueKey, float] = {}
    if reset_plans:
        values |= error_rates.analyze_reset_runs(runs[: len(reset_plans)])
    for ramsey_run in runs[len(reset_plans) :]:
        values |= ramsey.analyze_ramsey_run(ramsey_run)
    source = get_origin_name(metadata.measured)
    return record_measurement(
        device,
        values,
        origin_note=f"mid-circuit figures {source} on {today}",
        is_simulated=not metadata.measured,
        layouts=plan.layouts,
    )


def _plan_for_device(device: Calibration, shots: int) -> _Plan:
    """Return a plan in which each usable qubit idles once, while its neighbours are measured."""
    qubits = sorted(device.usable)
    runs = []
    for idle_qubits in ramsey.colour_qubits(device, qubits):
        if measured_qubits := sorted(device.usable.difference(idle_qubits)):
            runs.append(ramsey.plan_ramsey_run(device, idle_qubits, measured_qubits, shots))
    return _Plan(runs, qubits, [])


def _plan_for_reservoirs(
    reservoirs: Sequence[Reservoir], device: Calibration, backend: Backend, shots: int
) -> _Plan:
    """Return a plan for the physical qubits on which `backend` would place `reservoirs`."""
    inputs = [[0.5] * max(1, *(len(reservoir.channels) for reservoir in reservoirs))]
    steps = backend.compile_program(parse_request(reservoirs, inputs), NoiseSpec(device)).steps
    layouts = []
    accessible: list[int] = []
    hidden: list[int] = []
    for step in steps:
        assert step.physical is not None
        layouts.append(step.physical)
        accessible += [step.physical[qubit] for qubit in step.reservoir.accessible]
        hidden += [step.physical[qubit] for qubit in step.reservoir.hidden]
    runs = []
    if hidden:
        runs.append(ramsey.plan_ramsey_run(device, hidden, accessible, shots))
        if any(reservoir.decoupled for reservoir in reservoirs):
            runs.append(
                ramsey.plan_ramsey_run(device, hidden, accessible, shots, is_decoupled=True)
            )
    return _Plan(runs, sorted(accessible), layouts)
