"""The plan for `detect`: its arguments, its test fraction and its result."""

from collections.abc import Callable
from dataclasses import replace

from qrp_hw.compiler.ablations import CONTROLS
from qrp_hw.datasets.series import Series
from qrp_hw.datasets.task import DataLike, Task
from qrp_hw.exceptions import InputError, TooLargeError
from qrp_hw.forecasting.evaluation import ProgressCallback
from qrp_hw.learning.metrics import Score
from qrp_hw.planning.detection import Detection
from qrp_hw.planning.detection_search import DetectionSearch
from qrp_hw.planning.error_model import Design, ErrorCostModel
from qrp_hw.planning.known_sizes import KnownSizes
from qrp_hw.planning.result import Plan
from qrp_hw.planning.shot_curve import ShotCurvePoint
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.validation import validate_choice

DEFAULT_SIGMA = 3.0
_MAX_SIGMA = 10
# The power grows with the test rows, and with the validation rows that estimate the gain. For a
# given number of rows and a given gain, it is nearly maximal at this test fraction.
_BALANCED_TEST_FRACTION = 0.5
_SEARCH_PROGRESS_FRACTION = 0.8  # of the remaining progress, for each test fraction


def validate_detection(control: str | None, sigma: float | None, nmse: float | None) -> None:
    """Raise `InputError` unless the arguments `detect`, `sigma` and `nmse` of `plan` agree."""
    if control is None:
        if sigma is not None:
            raise InputError(
                f"{format_option('sigma')} needs {format_option('detect')}, the control to beat."
            )
        return
    validate_choice(format_option("detect"), control, CONTROLS)
    if sigma is not None and not 1 <= sigma <= _MAX_SIGMA:
        raise InputError(f"{format_option('sigma')} must be from 1 to {_MAX_SIGMA}, not {sigma}.")
    if nmse is not None:
        raise InputError(
            f"{format_option('detect')} and {format_option('nmse')} are different goals. Omit one."
        )


def list_test_fractions(data: DataLike, test_fraction: float | None) -> list[float]:
    """Return the test fractions to try, in decreasing order. A given `test_fraction` is final.

    In this order, no earlier search has read a row that a later search's run tests.
    """
    if test_fraction is not None:
        return [test_fraction]
    default_fraction = (
        data.test_fraction if isinstance(data, Series | Task) else Series.test_fraction
    )
    if default_fraction >= _BALANCED_TEST_FRACTION:
        return [default_fraction]
    return [_BALANCED_TEST_FRACTION, default_fraction]


def search_detection(
    build_model: Callable[[float], ErrorCostModel],
    test_fractions: list[float],
    control: str,
    sigma: float,
    known_sizes: KnownSizes,
    progress: ProgressCallback,
) -> tuple[ErrorCostModel, Detection, FloatArray]:
    """Search at each of `test_fractions` until more training rows cannot improve the answer.

    A later search has more validation rows, so it estimates the size of a longer run much better.
    The run on the existing rows is that of the first search that has one, which has more test rows.

    Args:
        build_model: Returns the forecast's error model for a test fraction.
        test_fractions: The result of `list_test_fractions`.
        control: The name of the control.
        sigma: The significance to reach.
        known_sizes: The job sizes with which a run is priced.
        progress: As in `plan`.

    Returns:
        The last search's model, its result, and the validation errors of its simulated runs.
    """
    remaining_fraction = 1.0
    search_fraction = 0.0

    def report_progress(fraction: float) -> None:
        """Report `fraction` of the current search as a fraction of all searches."""
        nonlocal remaining_fraction
        remaining_fraction -= search_fraction * fraction
        progress("detection", search_fraction * fraction)

    progress("detection", 0.0)
    existing_rows = None
    # No longer run of the last search has fewer rows than this, relative to the data.
    min_row_ratio = (1 - test_fractions[-1]) / (1 - test_fractions[0]) if test_fractions[1:] else 1
    for test_fraction in test_fractions:
        search_fraction = _SEARCH_PROGRESS_FRACTION * remaining_fraction
        try:
            model = build_model(test_fraction)
            search = DetectionSearch(model, control, sigma, report_progress)
        except InputError as error:
            # Too few training rows are the only error that a smaller test fraction can avoid.
            if isinstance(error, TooLargeError) or test_fraction == test_fractions[-1]:
                raise
            continue
        detection, estimate = search.find_run(known_sizes, test_fractions[0])
        existing_rows = existing_rows or detection.existing_rows
        if detection.outcome != "no_difference" and detection.row_ratio <= min_row_ratio:
            break
    if detection.outcome == "too_few_rows":
        detection = replace(detection, existing_rows=existing_rows)
    progress("detection", remaining_fraction)
    return model, detection, estimate.errors


def build_detection_plan(
    model: ErrorCostModel,
    design: Design,
    device_label: str,
    detection: Detection,
    errors: FloatArray,
) -> Plan:
    """Return the plan for `detection`. `errors` are the validation errors of its simulated runs."""
    metric = model.experiment.problem.metric
    recommended = None
    if detection.outcome == "feasible":
        score = metric.to_score(Score(float(errors.mean()), float(errors.std(ddof=1))))
        recommended = ShotCurvePoint(
            detection.shots, score.value, detection.qpu_seconds, score.stderr
        )
        design = replace(design, train=detection.options.get("train", design.train))
    return Plan(
        feasible=recommended is not None,
        recommended=recommended,
        design=design,
        curve=[],
        floor=None,
        baselines={},
        metric=metric,
        device=device_label,
        reason=detection.describe(),
        assumed_draws=len(errors) if model.has_assumed_values else 0,
        readout=model.experiment.readout.description,
        detection=detection,
        truncation_error=model.truncation_error,
    )
