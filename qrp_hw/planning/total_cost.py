"""`campaign`, which estimates the QPU time and scores of several forecasts on several devices."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from qrp_hw.backends.simulator import Simulator
from qrp_hw.compiler.layout import Placement
from qrp_hw.datasets.task import DataLike
from qrp_hw.devices.calibration import Calibration
from qrp_hw.devices.device_lookup import DeviceLike, resolve_calibration
from qrp_hw.devices.job_limits import Limits
from qrp_hw.exceptions import InputError
from qrp_hw.forecasting.evaluation import ProgressCallback
from qrp_hw.forecasting.experiment import Experiment, build_experiment
from qrp_hw.forecasting.forecast import check_controls
from qrp_hw.forecasting.options import ForecastOptions
from qrp_hw.planning.campaign_scores import ScorePredictor
from qrp_hw.planning.known_sizes import KnownSizes
from qrp_hw.programs.builder import (
    build_control_program,
)
from qrp_hw.programs.rep_delay import validate_rep_delay
from qrp_hw.programs.request import Request
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.path_types import StrPath
from qrp_hw.utils.serialization import list_bundled_files
from qrp_hw.utils.validation import validate_integer


class CostRow(NamedTuple):
    """The cost of one run with all its repeats on one device, or that device's total.

    Attributes:
        device: The device's name.
        calibrated: The calibration date, as YYYY-MM-DD.
        setting: The name of the setting, or "total".
        run: "reservoir" or the name of a control. It is empty for a total.
        shots: The run's shot count, or None for a total.
        repeats: The number of times that each run is executed.
        qpu_seconds: The QPU time of all repeats, or None if a run does not compile for the device.
        note: The error message if the run does not compile, or if its score cannot be predicted.
        metric: The name of the metric of `score`, such as "nmse". It is empty without a score.
        score: The predicted test score of one run, as in `plan`, or None.
        spread: The standard deviation of `score` between runs, or None.
    """

    device: str
    calibrated: str
    setting: str
    run: str
    shots: int | None
    repeats: int
    qpu_seconds: float | None
    note: str = ""
    metric: str = ""
    score: float | None = None
    spread: float | None = None


class _Setting(NamedTuple):
    """One validated forecast. Those with equal `model_key` differ only in their shots."""

    name: str
    model_key: Hashable
    experiment: Experiment
    placement: Placement | None
    limits: Limits | None
    rep_delay: float | None

    def build_backend(self, device: Calibration) -> Simulator:
        """Return the simulator of `device` with this setting's placement and job options."""
        return Simulator(
            device, placement=self.placement, limits=self.limits, rep_delay=self.rep_delay
        )


def campaign(
    data: DataLike,
    settings: Mapping[str, Mapping[str, Any]],
    *,
    devices: Iterable[DeviceLike] | None = None,
    controls: Sequence[str] = (),
    repeats: int = 1,
    store: StrPath | None = None,
    scores: bool = True,
    progress: ProgressCallback = lambda *_: None,
) -> list[CostRow]:
    """Estimate the QPU time and the test score of several forecasts and of their controls.

    Args:
        data: As in `forecast`.
        settings: Maps a name to the keyword arguments of one forecast: `reservoir`, `shots` and
            other options of `forecast`, and optionally a backend's `placement`, `limits` and
            `rep_delay`.
        devices: Calibrations or the names of snapshots. The default is every bundled snapshot.
        controls: The names of the controls that are also run for each setting.
        repeats: The number of times that each run is executed.
        store: The store whose record of oversized jobs applies, as in `plan`.
        scores: Whether to predict each run's test score by simulation, as `plan` does. That takes
            most of the time.
        progress: As in `forecast`.

    Returns:
        For each device, one row for each run of each setting, and then a "total" row. A setting
        that does not compile for a device has one row with the error message in `note`.

    Raises:
        InputError: If `repeats`, a setting, a control or a device is invalid.
    """
    repeats = validate_integer(format_option("repeats"), repeats, 1)
    settings = {name: dict(setting) for name, setting in settings.items()}  # retains the values
    parsed_settings = []
    for name, setting in settings.items():
        arguments = dict(setting)
        placement = arguments.pop("placement", None)
        limits = arguments.pop("limits", None)
        rep_delay = validate_rep_delay(arguments.pop("rep_delay", None))
        reservoir = arguments.pop("reservoir", None)
        options = ForecastOptions(**arguments)
        validate_integer(format_option("shots"), options.shots, 1)
        experiment = build_experiment(data, reservoir, options)
        check_controls(experiment, controls)
        # Arrays and reservoirs have no cheap equality, so only identical values count as equal.
        model_key = frozenset((key, id(value)) for key, value in setting.items() if key != "shots")
        parsed_settings.append(_Setting(name, model_key, experiment, placement, limits, rep_delay))

    if devices is None:
        devices = list_bundled_files("calibration")
    calibrations = [resolve_calibration(device) for device in devices]
    rows = []
    for device in calibrations:
        known_sizes = KnownSizes(device, store)
        predictor = ScorePredictor(known_sizes)
        device_rows = []
        for parsed_setting in parsed_settings:
            setting_rows = _list_costs(device, parsed_setting, controls, repeats, known_sizes)
            for row in setting_rows:
                if scores and row.qpu_seconds is not None:
                    device_rows.append(_add_score(row, device, parsed_setting, predictor))
                else:
                    device_rows.append(row)
                progress("campaign", 1 / (len(calibrations) * len(settings) * len(setting_rows)))
        rows += [*device_rows, _build_total_row(device, device_rows, repeats)]
    return rows


def _list_costs(
    device: Calibration,
    setting: _Setting,
    controls: Sequence[str],
    repeats: int,
    known_sizes: KnownSizes,
) -> list[CostRow]:
    """Return the QPU time on `device` of the reservoirs of `setting` and of each of `controls`.

    Each time is multiplied by `repeats`. If the setting does not compile, the result is one row
    with the error message. `known_sizes` has the device's history.
    """
    request = setting.experiment.request
    date = device.date[:10]
    row = CostRow(device.name, date, setting.name, "reservoir", request.shots, repeats, None)
    try:
        backend = setting.build_backend(device)
        seconds_by_run = estimate_run_seconds(request, backend, controls, known_sizes)
    except InputError as error:
        return [row._replace(note=str(error))]
    return [
        row._replace(run=run_name, qpu_seconds=repeats * seconds)
        for run_name, seconds in seconds_by_run.items()
    ]


def _add_score(
    row: CostRow, device: Calibration, setting: _Setting, predictor: ScorePredictor
) -> CostRow:
    """Return `row` with the predicted score of its run, or with the reason why there is none."""
    control = None if row.run == "reservoir" else row.run
    backend = setting.build_backend(device)
    try:
        score = predictor.predict_score(setting.model_key, setting.experiment, backend, control)
    except InputError as error:
        return row._replace(note=f"The score is not predicted. {error}")
    metric_name = setting.experiment.problem.metric.name
    return row._replace(metric=metric_name, score=score.value, spread=score.stderr)


def _build_total_row(device: Calibration, rows: Sequence[CostRow], repeats: int) -> CostRow:
    """Return the row with the total QPU time of `rows`, which is None if any of them has none."""
    row_seconds = [row.qpu_seconds for row in rows if row.qpu_seconds is not None]
    total_seconds = sum(row_seconds) if len(row_seconds) == len(rows) else None
    return CostRow(device.name, device.date[:10], "total", "", None, repeats, total_seconds)


def estimate_run_seconds(
    request: Request, backend: Simulator, controls: Sequence[str], known_sizes: KnownSizes
) -> dict[str, float]:
    """Compile `request` for `backend`, and return the QPU time of "reservoir" and each control."""
    main_program = known_sizes.compile_program(request, backend)
    programs = {"reservoir": main_program}
    for control in controls:
        programs[control] = build_control_program(request, main_program, control)
    return {
        run_name: known_sizes.resize_program(request, program).qpu_seconds
        for run_name, program in programs.items()
    }
