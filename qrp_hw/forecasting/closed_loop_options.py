"""Resolve and validate the option `closed_loop` of a forecast."""

from qrp_hw.datasets.series import Series
from qrp_hw.datasets.task import DataLike
from qrp_hw.exceptions import InputError
from qrp_hw.forecasting.options import ForecastOptions
from qrp_hw.learning.prepared_dataset import PreparedDataset
from qrp_hw.utils.option_names import format_option

MIN_START_COUNT = 20


def resolve_closed_loop(data: DataLike, options: ForecastOptions) -> bool:
    """Return `options.closed_loop`, or its default for None.

    The default is True for a one-step forecast of a series with a Lyapunov time.
    """
    if options.closed_loop is not None:
        return bool(options.closed_loop)
    is_chaotic = isinstance(data, Series) and data.lyapunov_time is not None
    return is_chaotic and options.horizon in (None, 1)


def require_closed_loop_problem(problem: PreparedDataset) -> None:
    """Raise `InputError` unless the predictions of `problem` can be fed back and scored."""
    option = format_option("closed_loop", True)
    preprocessor = problem.preprocessor
    if not isinstance(problem.data, Series) or preprocessor.targets != preprocessor.columns:
        raise InputError(
            f"{option} needs a series whose columns are all forecast, because each prediction "
            "becomes the next input. Forecast every column, or omit that option."
        )
    if preprocessor.horizon != 1:
        raise InputError(
            f"{option} feeds back one-step predictions, and the horizon is {preprocessor.horizon}. "
            f"Omit {format_option('horizon')}; the model can generate any number of steps."
        )
    test_row_count = len(problem.split.test)
    if test_row_count < 2 * MIN_START_COUNT:
        raise InputError(
            f"{option} needs {2 * MIN_START_COUNT} test rows for its {MIN_START_COUNT} starts, and "
            f"there are {test_row_count}. Supply more values, or raise "
            f"{format_option('test_fraction')}."
        )
