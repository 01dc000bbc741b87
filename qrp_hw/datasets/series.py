"""The `Series` class and its reader for files. The rules are in docs/series-files.md."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import distribution
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from qrp_hw.datasets.frames import Frame, TargetSelection, parse_frame
from qrp_hw.datasets.readers.column_selection import (
    ColumnSelection,
    to_strings,
)
from qrp_hw.datasets.readers.files import prepare_input_file, read_table
from qrp_hw.datasets.readers.gap_codes import Missing, parse_gap_codes
from qrp_hw.datasets.readers.missing_values import (
    handle_missing_values,
)
from qrp_hw.datasets.readers.series_columns import select_array_columns, select_table_columns
from qrp_hw.datasets.readers.table import read_array
from qrp_hw.exceptions import InputError
from qrp_hw.utils.array_types import BoolArray, FloatArray, IntArray

if TYPE_CHECKING:
    import pandas as pd


type SeriesLike = Series | ArrayLike
type _Times = pd.DatetimeIndex | None  # An alias is lazy, so signatures do not need pandas.

_GAP_CODE_REMEDY = (
    "If it marks a gap, pass Series.of(data, missing={code}, fill=True). If it is a measured "
    "value, pass Series.of(data, missing='none')."
)


@dataclass(frozen=True)
class Series:
    """The values of one or more columns at each point in time.

    Attributes:
        values: Float64, oldest first. Shape (T,) for one column, or else (T, C) with the columns
            to forecast first and further inputs after them.
        name: The names of the columns to forecast, as shown in titles.
        times: The date of each row, if the data gives dates.
        notes: Sentences that describe how the data was changed, such as by sorting or filling.
        columns: The names of all C columns.
        n_targets: The number of columns to forecast.
        named: Whether the names come from a header or a data frame.
        observed: None if no value was filled. Otherwise a boolean array shaped like `values`
            that is False where a value was filled.
        test_fraction: The default for `forecast`'s `test_fraction`.
        lyapunov_time: For a chaotic series, the steps in which small errors grow by a factor of e.
            It is the unit of valid times, and makes `closed_loop=True` the default of `forecast`.
    """

    values: FloatArray
    name: str
    times: _Times = None
    notes: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    n_targets: int = 1
    named: bool = True
    observed: BoolArray | None = None
    test_fraction: float = 0.2
    lyapunov_time: float | None = None

    def __post_init__(self) -> None:
        """Convert `columns` to a tuple, which defaults to `(name,)`, and check `lyapunov_time`."""
        if self.lyapunov_time is not None and not 0 < self.lyapunov_time < np.inf:
            raise InputError(
                f"lyapunov_time must be a positive number of steps, not {self.lyapunov_time}."
            )
        object.__setattr__(self, "columns", tuple(self.columns) or (self.name,))

    @classmethod
    def of(
        cls,
        data: SeriesLike,
        targets: str | int | Sequence[str | int] | None = None,
        *,
        missing: Missing = None,
        fill: bool = False,
    ) -> Series:
        """Create a series from in-memory data.

        Args:
            data: A sequence of numbers, an array of shape (T, C), or a pandas Series or DataFrame,
                which is sorted by its index if that holds times. A `Series` is returned as it is,
                unless `targets` selects other columns.
            targets: The columns to forecast, by name or by index from 0. By default, all. The
                others are further inputs.
            missing: The number or numbers that mark a gap, or "none" if all are measured values.
                By default, a likely gap code such as -999 is refused.
            fill: Whether to forward-fill each gap or NaN, as `read_series` does.

        Returns:
            The series, oldest value first, with the target columns first.

        Raises:
            InputError: The data is not one series of finite real numbers, or a target is not one
                of its columns.
        """
        gap_codes = parse_gap_codes(missing)
        if isinstance(data, Series):
            if gap_codes.numbers:
                raise InputError("missing applies to raw data, not to a Series. Pass its values.")
            return _select_targets(data, targets)

        frame = parse_frame(data, allow_gaps=fill)
        frame = replace(frame, values=gap_codes.replace_with_nan(frame.values))
        gap_codes.check_columns(frame.values, frame.names, _GAP_CODE_REMEDY)
        if fill:
            row_numbers = np.arange(1, len(frame.values) + 1)
            frame = _fill_gaps(frame, row_numbers, fill)
        elif gap_count := np.isnan(frame.values).sum():
            raise InputError(
                f"missing={missing!r} marks {gap_count:,} values as gaps. Pass fill=True to "
                "repeat the last earlier value."
            )
        return _build_series(frame, frame.find_target_indices(targets))


def _select_targets(series: Series, targets: TargetSelection) -> Series:
    """Return `series` with the columns `targets` moved first and marked as those to forecast.

    `targets` are names or indices from 0, and None returns `series` unchanged. An unknown or
    repeated column raises `InputError`.
    """
    if targets is None:
        return series
    values = series.values.reshape(len(series.values), -1)
    observed = None if series.observed is None else series.observed.reshape(values.shape)
    frame = Frame(values, series.columns, series.named, series.times, series.notes, observed)
    target_indices = frame.find_target_indices(targets)
    if target_indices == list(range(series.n_targets)):
        return series
    return replace(_build_series(frame, target_indices), test_fraction=series.test_fraction)


def _build_series(frame: Frame, target_indices: Sequence[int]) -> Series:
    """Return a series of all columns of `frame`, with those at `target_indices` first."""
    column_order = list(dict.fromkeys([*target_indices, *range(len(frame.names))]))
    names = tuple(frame.names[index] for index in column_order)
    selection = column_order if len(column_order) > 1 else 0  # One column gives shape (T,).
    target_count = len(target_indices)
    return Series(
        values=np.ascontiguousarray(frame.values[:, selection]),
        name=", ".join(names[:target_count]),
        times=frame.times,
        notes=frame.notes,
        columns=names,
        n_targets=target_count,
        named=frame.named,
        observed=None if frame.observed is None else frame.observed[:, selection],
    )


def _fill_gaps(frame: Frame, row_numbers: IntArray, fill: bool) -> Frame:
    """Return `frame` with NaN values forward-filled, and marked as False in `observed`.

    Leading rows with NaN are dropped. If `fill` is false, any NaN raises `InputError`. Notes and
    errors identify the rows by `row_numbers`.
    """
    values, retained_rows, notes = handle_missing_values(
        frame.values, row_numbers, frame.names, fill
    )
    observed = ~np.isnan(frame.values[retained_rows])
    return replace(
        frame,
        values=values,
        times=None if frame.times is None else frame.times[retained_rows],
        notes=(*frame.notes, *notes),
        observed=None if observed.all() else observed,
    )


def laser() -> Series:
    """Return the Santa Fe laser series: 10,093 intensities of a chaotic far-infrared laser."""
    # This is the file of `reservoirpy.datasets.santafe_laser`, whose import takes 0.6 s.
    path = distribution("reservoirpy").locate_file("reservoirpy/datasets/santafe_laser.npy")
    values = np.load(str(path)).astype(np.float64).ravel()
    return Series(values, "Santa Fe laser", named=False)


def read_series(
    path: str | os.PathLike[str],
    column: ColumnSelection = None,
    *,
    inputs: ColumnSelection = (),
    fill: bool = False,
    decimal: str | None = None,
    date_format: str | None = None,
    time_column: ColumnSelection = None,
    missing: Missing = None,
) -> Series:
    """Read a series from a CSV, TSV, text, Excel, Parquet, `.mat` or `.npy` file.

    Args:
        path: The path of the file.
        column: The column to forecast, by name or by number from 1, or a list of them. Needed only
            where several columns hold values.
        inputs: Further columns, which are inputs of the reservoir but are not forecast.
        fill: Whether to replace each empty value with the last earlier value, and to drop the
            leading rows that have none.
        decimal: The decimal mark, "." or ",". By default it is inferred from the values.
        date_format: The `strptime` format of the dates. By default it is inferred from the dates.
        time_column: The column that orders the rows, or a list with the largest unit first, or
            "none" to keep the order of the file. By default it is detected.
        missing: The numbers or words that mark a gap, or "none" if every number is a measured
            value. By default, a likely gap code such as -999 is refused.

    Returns:
        The series, oldest value first.

    Raises:
        InputError: The file cannot be read, or can be read in more than one way.
    """
    target_names = to_strings(column)
    input_names = to_strings(inputs)
    time_names = to_strings(time_column)
    gap_codes = parse_gap_codes(missing)
    with prepare_input_file(path, decimal, date_format) as file:
        if file.suffix.lower() == ".npy" and time_names in ([], ["none"]):
            selected = select_array_columns(read_array(file), target_names, input_names)
        else:
            table = read_table(file, decimal, target_names + input_names + time_names, gap_codes)
            selected = select_table_columns(
                table, target_names, input_names, time_names, decimal, date_format
            )
        frame = selected.frame
        if not frame.named and len(frame.names) == 1:
            frame = replace(frame, names=(file.stem,))
        frame = replace(frame, values=gap_codes.replace_with_nan(frame.values))
        gap_codes.check_columns(frame.values, frame.names)
        frame = _fill_gaps(frame, selected.row_numbers, fill)
    return _build_series(frame, range(selected.target_count))
