"""`Series.of` on lists, arrays and pandas objects."""

import numpy as np
import pandas as pd
import pytest

from qrp_hw.datasets.series import Series
from qrp_hw.exceptions import InputError


def test_series_of_array_puts_the_targets_first():
    series = Series.of([1, 2, 4])
    assert (series.values.shape, series.columns, series.named) == ((3,), ("value",), False)
    assert Series.of(series) is series
    series = Series.of(np.array([[1, 2, 3], [4, 5, 6]]), targets=[2])
    assert (series.values.tolist(), series.n_targets) == ([[3, 1, 2], [6, 4, 5]], 1)
    assert Series.of(np.ones((4, 2))).n_targets == 2


def test_series_of_pandas_object_keeps_names_and_sorts_by_date():
    index = pd.to_datetime(["2020-01-02", "2020-01-01"])
    frame = pd.DataFrame({"a": [2, 1], "b": pd.array([4, 3], dtype="Int64")}, index)
    series = Series.of(frame, "b")
    assert (series.name, series.columns, series.named) == ("b", ("b", "a"), True)
    assert (series.values.tolist(), series.times.day.tolist()) == ([[3, 1], [4, 2]], [1, 2])
    assert Series.of(series, "a").values.tolist() == [[1, 3], [2, 4]]
    assert Series.of(frame["a"].to_period("D")).values.tolist() == [1, 2]
    assert not Series.of(pd.Series([1, 2])).named


@pytest.mark.parametrize(
    ("data", "targets", "message"),
    [
        ([1, np.nan], None, "NaN"),
        (pd.Series([1, None], dtype="Int64"), None, "NaN"),
        (["1", "2"], None, "not text"),
        ("river.csv", None, "read_series"),
        (np.ones((2, 2, 2)), None, "shape"),
        ([], None, "empty"),
        ([[1, 2], [3]], None, "equal length"),
        ([1j], None, "complex"),
        (pd.DataFrame({"a": [1], "site": ["x"]}), None, "'site'"),
        (pd.Series([1, 2], pd.to_datetime(["2020-01-01"] * 2)), None, "more than once"),
        (np.ones((3, 2)), [2], "from 0 to 1"),
        (np.ones((3, 2)), [1, 1], "each once"),
    ],
)
def test_series_of_invalid_data_raises_input_error(data, targets, message):
    with pytest.raises(InputError, match=message):
        Series.of(data, targets)
