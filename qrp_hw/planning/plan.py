"""`plan`, which predicts a forecast's score against shots and QPU time and recommends a run."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from qrp_hw.backends.simulator import Simulator
from qrp_hw.compiler.layout import Placement
from qrp_hw.datasets.task import DataLike
from qrp_hw.devices.device_lookup import DeviceLike, resolve_calibration
from qrp_hw.devices.job_limits import Limits
from qrp_hw.estimation.features import Features
from qrp_hw.exceptions import InputError, TooLargeError
from qrp_hw.forecasting.baseline_evaluation import score_baselines
from qrp_hw.forecasting.evaluation import ProgressCallback
from qrp_hw.forecasting.experiment import Experiment, build_experiment
from qrp_hw.forecasting.options import DEFAULT_SHOTS, ForecastOptions
from qrp_hw.learning.metrics import Score
from qrp_hw.mitigation.options import MitigationLike
from qrp_hw.planning.design_search import IMPROVEMENT_RATIO, search_design
from qrp_hw.planning.detection_plan import (
    DEFAULT_SIGMA,
    build_detection_plan,
    list_test_fractions,
    search_detection,
    validate_detection,
)
from qrp_hw.planning.error_model import MAX_SHOTS, Design, ErrorCostModel
from qrp_hw.planning.known_sizes import KnownSizes
from qrp_hw.planning.recommendation import (
    recommend_for_budget,
    recommend_for_target,
    recommend_point,
)
from qrp_hw.planning.result import Plan
from qrp_hw.planning.shot_curve import (
    ShotCurvePoint,
    estimate_curve_point,
)
from qrp_hw.specs import ReservoirsLike
from qrp_hw.statistics.binomial import haar_signal
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.path_types import StrPath
from qrp_hw.utils.threads import (
    limit_blas_threads,
    map_parallel,
    run_in_background,
    run_parallel,
    serialize_progress,
)
from qrp_hw.utils.validation import validate_integer

GRID = (100, 300, 1000, 4096, 10_000, 30_000, 100_000)  # the shot counts of every curve


def plan(
    data: DataLike,
    reservoir: ReservoirsLike | None = None,
    *,
    device: DeviceLike | None = "fez",
    nmse: float | None = None,
    seconds: float | None = None,
    detect: str | None = None,
    sigma: float | None = None,
    shots: int | Sequence[int] = DEFAULT_SHOTS,
    mitigation: MitigationLike = (),
    placement: Placement | None = None,
    limits: Limits | None = None,
    rep_delay: float | None = None,
    store: StrPath | None = None,
    measured: Features | None = None,
    progress: ProgressCallback = lambda *_: None,
    **options: Any,
) -> Plan:
    """Predict the test score of `forecast` at any shot count by simulation, and recommend a run.

    Args:
        data: As in `forecast`.
        reservoir: As in `forecast`.
        device: A `Calibration`, a snapshot's name or file, a backend, or None for no noise.
        nmse: A target score in the task's metric. The plan recommends the fewest shots that reach
            it. If the device has assumed values, they reach it with a margin of one `spread`.
        seconds: A QPU time budget. The plan recommends the best design within it, and omits shots
            that do not reduce the validation error. With `nmse` or `detect`, it is only an upper
            limit.
        detect: The name of a control. The plan recommends the cheapest rows and shots with which
            the reservoirs beat it with a probability of 90%, and uses no test row. It also chooses
            `test_fraction`, unless that is given.
        sigma: The significance that `detect` must reach, from 1 to 10. The default is 3.
        shots: One or more shot counts to add to the curve. The first is recommended if neither
            `nmse` nor `seconds` is set.
        mitigation: As in `run`. The plan compares it with no mitigation at equal QPU time.
        placement: The qubit layout options, as for a backend.
        limits: The size limits of a job, as for a backend.
        rep_delay: The seconds between two shots. None means the device's default.
        store: The store of earlier runs, `qrp-hw-runs` by default. If jobs there were too large for
            the device, the plan has the smaller jobs and any pause that a new run would have.
        measured: The features of a small run of the same reservoirs on the device. The plan uses
            that run's calibration and placement, and fits the simulation to its values.
        progress: As in `forecast`.
        **options: `forecast`'s `horizon`, `test_fraction`, `lags`, `transform`, `bases`,
            `observables`, `readout`, `count` and `train`. Every score uses that readout.

    Returns:
        The recommendation, the score curve and the baselines' scores. For reservoirs that are too
        large to simulate, it contains only the estimate `haar_shots`.

    Raises:
        InputError: If an argument is invalid, `seconds` is set without a device, or `mitigation`
            has a nonlinear extrapolation.
    """
    for name, goal in (("nmse", nmse), ("seconds", seconds)):
        if goal is not None and not 0 < goal < math.inf:
            raise InputError(f"{format_option(name)} must be a number above 0, not {goal}.")
    validate_detection(detect, sigma, nmse)
    shot_counts = _parse_shot_counts(shots)
    default_shots = shot_counts[0]
    added_noise = () if measured is None else measured.program.added_noise
    if measured is not None:
        device = measured.program.device
        placement = measured.program.placement
    calibration = None if device is None else resolve_calibration(device)
    if calibration is None and seconds is not None:
        raise InputError("A budget in seconds needs a device. Name one, such as fez.")
    base_options = ForecastOptions(shots=default_shots, **options)
    design = Design(base_options.bases, base_options.count, base_options.train, placement)
    device_label = "no device"
    if calibration is not None:
        device_label = f"{calibration.name}, calibrated {calibration.date[:10]}"
    known_sizes = KnownSizes(calibration, store)
    device_label += known_sizes.describe()

    def build_model(
        candidate: Design,
        methods: MitigationLike = mitigation,
        test_fraction: float | None = base_options.test_fraction,
    ) -> ErrorCostModel:
        """Return the forecast's error model for design `candidate` and mitigation `methods`."""
        design_options = replace(
            base_options,
            mitigation=methods,
            test_fraction=test_fraction,
            **candidate.to_forecast_options(),
        )
        experiment = build_experiment(data, reservoir, design_options)
        backend = Simulator(
            [calibration, added_noise],
            placement=candidate.placement,
            limits=limits,
            rep_delay=rep_delay,
        )
        return ErrorCostModel(experiment, backend, measured, known_sizes)

    if detect is not None:
        model, detection, errors = search_detection(
            partial(build_model, design, mitigation),
            list_test_fractions(data, base_options.test_fraction),
            detect,
            sigma or DEFAULT_SIGMA,
            known_sizes,
            progress,
        )
        if detection.outcome == "feasible" and (detection.qpu_seconds or 0) > (seconds or math.inf):
            detection = replace(detection, outcome="over_budget")
        device_label += _describe_model(model, measured)
        return build_detection_plan(model, design, device_label, detection, errors)

    try:
        model = build_model(design)
    except TooLargeError:
        experiment = build_experiment(data, reservoir, base_options)
        return _build_haar_plan(experiment, design, device_label)
    progress("planning", 0.1)
    if seconds is not None and nmse is None and measured is None:
        design, model = search_design(design, model, build_model, seconds, progress)

    device_label += _describe_model(model, measured)
    draft = _build_draft(model, design, device_label, shot_counts, progress)
    if nmse is not None:
        draft = recommend_for_target(draft, model, draft.metric.value_to_error(nmse), seconds)
    elif seconds is not None:
        draft = recommend_for_budget(draft, model, seconds)
    else:
        default_point = next(point for point in draft.curve if point.shots == default_shots)
        draft = recommend_point(draft, default_point, "")
    final_shots = draft.shots or default_shots
    if model.program.mitigation.names:
        draft = _add_unmitigated_comparison(draft, model, build_model(design, ()), final_shots)
    draft = replace(draft, stderr=model.estimate_test_score(final_shots).stderr)
    curve_shots = [*(point.shots for point in draft.curve), math.inf]
    readouts = {count: model.describe_selected_readout(count) for count in curve_shots}
    return _convert_errors_to_scores(replace(draft, selected_readouts=readouts))


def _describe_model(model: ErrorCostModel, measured: Features | None) -> str:
    """Return the clauses that follow the device's name: any pause, and any use of `measured`."""
    text = ""
    if model.program.pause:
        text += f", with a pause of {model.program.pause * 1e6:g} µs in each step"
    if measured is not None:
        origin = "on hardware" if measured.measured else "that is itself simulated"
        text += f", corrected to match a run {origin}"
    return text


def _parse_shot_counts(shots: int | Sequence[int]) -> list[int]:
    """Return `shots` as a non-empty list of integers up to `MAX_SHOTS`, or raise `InputError`."""
    items: Sequence[object] = shots if isinstance(shots, Sequence) and shots else [shots]
    return [validate_integer(format_option("shots"), item, 1, MAX_SHOTS) for item in items]


def _build_draft(
    model: ErrorCostModel,
    design: Design,
    device_label: str,
    shot_counts: Sequence[int],
    progress: ProgressCallback,
) -> Plan:
    """Return a `Plan` with the baselines' scores and an error curve, but no recommendation yet.

    The curve has the test errors that `model` predicts at the shots in `GRID` and `shot_counts`. It
    and the floor contain mean losses, which are better if lower for any metric. `design` and
    `device_label` are only stored in the plan.
    """
    progress = serialize_progress(progress)
    curve_shots = sorted({*GRID, *shot_counts})
    job_fraction = 0.9 / (len(curve_shots) + 3)  # with infinite shots, QPU times and baselines

    def estimate_qpu_times() -> None:
        """Cache the QPU time of each of `curve_shots`, which needs a check of its overlap."""
        for shots in curve_shots:
            model.estimate_qpu_seconds(shots)

    def run_job(job: Callable[[], object]) -> None:
        """Call `job`, and report its share of the progress."""
        job()
        progress("planning", job_fraction)

    # The baselines use the cores that are idle while Python sets up the simulations.
    compute_baselines = partial(score_baselines, model.experiment, model.program, lambda _: None)
    with run_in_background(compute_baselines) as wait_for_baselines:
        test_jobs = model.prepare_test_jobs([*curve_shots, math.inf])
        with limit_blas_threads():
            map_parallel(run_job, [estimate_qpu_times, *test_jobs])
            baselines = wait_for_baselines()
    progress("planning", job_fraction)
    curve = [estimate_curve_point(model, shots) for shots in curve_shots]
    infinite_shot_error, infinite_shot_spread = model.estimate_test_error(math.inf)
    return Plan(
        feasible=False,
        recommended=None,
        design=design,
        curve=curve,
        floor=infinite_shot_error,
        baselines=baselines,
        metric=model.experiment.problem.metric,
        device=device_label,
        reason="",
        floor_spread=infinite_shot_spread,
        readout=model.experiment.readout.description,
        assumed_draws=model.draw_count if model.has_assumed_values else 0,
        truncation_error=model.truncation_error,
    )


def _add_unmitigated_comparison(
    draft: Plan, mitigated_model: ErrorCostModel, unmitigated_model: ErrorCostModel, shots: int
) -> Plan:
    """Return `draft` with a comparison of error mitigation against none at the same cost.

    The two models predict the same forecast with and without mitigation. `unmitigated` gets an
    equal-cost point for each point of the curve, and `advice` says whether a mitigated run with
    `shots` shots has a clearly lower validation error.
    """
    curve_shots = [
        unmitigated_model.find_equal_cost_shots(mitigated_model, point.shots)
        for point in draft.curve
    ]
    with limit_blas_threads():
        run_parallel(unmitigated_model.prepare_test_jobs(curve_shots))
    unmitigated_curve = [estimate_curve_point(unmitigated_model, count) for count in curve_shots]

    validation_size = unmitigated_model.default_validation_size
    equal_cost_shots = unmitigated_model.find_equal_cost_shots(mitigated_model, shots)
    mitigated_error = mitigated_model.estimate_validation_error(shots, validation_size)
    unmitigated_error = unmitigated_model.estimate_validation_error(
        equal_cost_shots, validation_size
    )
    if mitigated_error < IMPROVEMENT_RATIO * unmitigated_error:
        conclusion = "is worth its cost"
    else:
        conclusion = "is not worth its cost, so omit it"
    advice = (
        f"Mitigation {conclusion}: on validation rows, {shots:,} mitigated shots score "
        f"{draft.metric.error_to_value(mitigated_error):.3g}, and {equal_cost_shots:,} unmitigated "
        f"shots, which cost the same, score {draft.metric.error_to_value(unmitigated_error):.3g}."
    )
    return replace(draft, unmitigated=unmitigated_curve, advice=advice)


def _convert_errors_to_scores(draft: Plan) -> Plan:
    """Return `draft` with the errors in its points and floors converted to the metric's values."""
    metric = draft.metric

    def convert_point(point: ShotCurvePoint) -> ShotCurvePoint:
        """Convert the error of `point` and its spread to the metric's reported value."""
        value, spread = metric.to_score(Score(point.nmse, point.spread))
        return point._replace(nmse=value, spread=spread)

    floor, floor_spread = metric.to_score(Score(draft.floor or 0.0, draft.floor_spread))
    return replace(
        draft,
        curve=[convert_point(point) for point in draft.curve],
        unmitigated=[convert_point(point) for point in draft.unmitigated],
        recommended=None if draft.recommended is None else convert_point(draft.recommended),
        floor=floor,
        floor_spread=floor_spread,
        ideal_floor=None if draft.ideal_floor is None else metric.error_to_value(draft.ideal_floor),
    )


def _build_haar_plan(experiment: Experiment, design: Design, device_label: str) -> Plan:
    """Return a plan without scores or a recommendation, for reservoirs too large to simulate.

    Its `haar_shots` is the shot count at which the signal of Haar-random reservoirs, with the qubit
    counts of those in `experiment`, equals their shot noise.
    """
    reservoirs = [observables.reservoir for observables in experiment.request.observable_sets]
    sizes = {(len(reservoir.accessible), len(reservoir.hidden)) for reservoir in reservoirs}
    haar_shots = 1 / min(haar_signal(*size) for size in sizes)
    reason = (
        "These reservoirs are too large to simulate. For Haar-random reservoirs of this size, a "
        f"feature's signal equals its shot noise at about {haar_shots:.2g} shots, and a useful "
        "forecast needs several hundred times as many. That is not a prediction: shallow circuits "
        "can need far fewer."
    )
    return Plan(
        feasible=False,
        recommended=None,
        design=design,
        curve=[],
        floor=None,
        baselines={},
        metric=experiment.problem.metric,
        device=device_label,
        reason=reason,
        haar_shots=haar_shots,
    )
