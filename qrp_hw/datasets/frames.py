"""Convert in-memory data (a list, an array or a pandas object) to named numeric columns."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeGuard, cast

import numpy as np
from numpy.typing import ArrayLike

from qrp_hw.exceptions import InputError
from qrp_hw.utils.array_types import BoolArray, FloatArray

if TYPE_CHECKING:
    import pandas as pd

type TargetSelection = str | int | Sequence[str | int] | None

_SHAPE_REQUIREMENT = "A series must be real numbers of shape (steps,) or (steps, columns)"


@dataclass(frozen=True)
class Frame:
    """Numeric columns with their names, before the targets are selected.

    `values` has shape (rows, columns), oldest first. The other attributes are as in `Series`.
    """

    values: FloatArray
    names: tuple[str, ...]
    named: bool
    times: pd.DatetimeIndex | None = None
    notes: tuple[str, ...] = ()
    observed: BoolArray | None = None

    def find_target_indices(self, targets: TargetSelection) -> list[int]:
        """Return the indices of the columns `targets`, given by name or index. None selects all.

        Raises:
            InputError: `targets` is empty, or has an unknown or repeated column.
        """
        if targets is None:
            return list(range(len(self.names)))
        is_single = isinstance(targets, str) or not np.iterable(targets)
        items = [targets] if is_single else list(cast(Iterable[object], targets))
        indices = [self._find_column_index(target) for target in items]
        if not indices or len(set(indices)) < len(indices):
            raise InputError(f"targets must list one or more columns, each once, not {targets!r}.")
        return indices

    def _find_column_index(self, target: object) -> int:
        """Return the index of the column named `target` or, failing that, at index `target`.

        Raises:
            InputError: No column has that name or index.
        """
        is_integer = isinstance(target, int | np.integer) and not isinstance(target, bool)
        text = str(target)
        if (is_integer or isinstance(target, str)) and text in self.names:
            return self.names.index(text)
        if is_integer and 0 <= int(text) < len(self.names):
            return int(text)
        name_choices = f"one of {list(self.names[:30])} or " if self.named else ""
        raise InputError(
            f"There is no column {target!r}. Set targets to {name_choices}an index from 0 to "
            f"{len(self.names) - 1}."
        )


def parse_frame(data: ArrayLike, *, allow_gaps: bool) -> Frame:
    """Convert a sequence of numbers, a 2-D array, or a pandas Series or DataFrame to a `Frame`.

    Raises:
        InputError: `data` is not real numbers in one or two dimensions, or it holds NaN or masked
            values and `allow_gaps` is false.
    """
    if is_pandas_object(data):
        return _parse_pandas_object(data, allow_gaps)
    values = _to_float_matrix(data, allow_gaps)
    return _build_frame(values, getattr(data, "columns", None))


def is_pandas_object(data: object) -> TypeGuard[pd.Series | pd.DataFrame]:
    """Return whether `data` is a pandas Series or DataFrame, without importing pandas."""
    pandas = sys.modules.get("pandas")  # No pandas object exists before pandas is imported.
    return pandas is not None and isinstance(data, pandas.Series | pandas.DataFrame)


def _build_frame(values: FloatArray, labels: Sequence[object] | None) -> Frame:
    """Return a `Frame` of `values`, shape (rows, columns), with the column names `labels`.

    Default names are generated if `labels` is None or is pandas' default of 0, 1, 2 and so on.
    Duplicate names raise `InputError`.
    """
    column_count = values.shape[1]
    if labels is None or list(labels) == list(range(column_count)):
        if column_count == 1:
            return Frame(values, ("value",), named=False)
        return Frame(values, tuple(f"column {i}" for i in range(column_count)), named=False)
    names = tuple(map(str, labels))
    if len(set(names)) < column_count:
        raise InputError(f"Several columns have the same name: {list(names[:30])}. Rename them.")
    return Frame(values, names, named=True)


def _to_float_matrix(data: ArrayLike, allow_gaps: bool) -> FloatArray:
    """Return numeric `data` as floats of shape (rows, columns), or raise `InputError`.

    If `allow_gaps` is true, NaN is accepted and masked values become NaN.
    """
    from qrp_hw.reservoirs.inputs import QuantumInputs, parse_inputs  # This imports Qiskit.

    try:
        array = np.asarray(data)
    except (TypeError, ValueError) as error:
        raise InputError(f"{_SHAPE_REQUIREMENT}, with rows of equal length.") from error
    kind = array.dtype.kind
    if kind in "UST" or (kind == "O" and any(isinstance(item, str) for item in array.flat)):
        raise InputError(
            f"{_SHAPE_REQUIREMENT}, not text. Convert it, or read a file with read_series."
        )
    if array.ndim not in (1, 2) or not array.size:
        raise InputError(f"{_SHAPE_REQUIREMENT}, and not be empty. This has shape {array.shape}.")
    if allow_gaps and kind in "biuf":
        return np.ma.array(data, dtype=np.float64).filled(np.nan).reshape(len(array), -1)
    inputs = parse_inputs(data)
    if isinstance(inputs, QuantumInputs):
        raise InputError(f"{_SHAPE_REQUIREMENT}, not quantum states.")
    return inputs.values


def _parse_pandas_object(data: pd.Series | pd.DataFrame, allow_gaps: bool) -> Frame:
    """Convert `data` to a `Frame`, with the rows sorted if its index holds times.

    Raises:
        InputError: A column is not numeric, the index has invalid times, the rows belong to several
            series, or a value is NaN and `allow_gaps` is false.
    """
    import pandas as pd

    from qrp_hw.datasets.frame_index import find_row_order, reject_id_columns

    table = data.to_frame() if isinstance(data, pd.Series) else data
    reject_id_columns(table)
    for name, dtype in table.infer_objects().dtypes.items():
        if len(table) and dtype.kind not in "biuf":
            raise InputError(
                f"Column {name!r} holds {dtype}, not real numbers. Convert or drop it, or, if it "
                "holds the dates, make it the index."
            )
    values = _to_float_matrix(table.to_numpy(dtype=np.float64, na_value=np.nan), allow_gaps)
    frame = _build_frame(values, list(table.columns))
    order = find_row_order(table)
    notes = () if order.is_unchanged else ("Sorted the rows by date, oldest first.",)
    return Frame(values[order.indices], frame.names, frame.named, order.times, notes)
