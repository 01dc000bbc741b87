"""The time order of pandas objects, and lists of sequences."""

import numpy as np
import pandas as pd
import pytest

from qrp_hw import InputError, Series, Task

DATES = pd.date_range("2022-01-01", periods=3)
WAVES = [np.sin(np.arange(21) * (0.5 + k % 2) + k) for k in range(150)]
LABELS = ["a", "b"] * 75


@pytest.mark.parametrize(
    "index",
    [
        ["2022-01-01", "2022-01-02", "2022-01-03"],
        ["30/01/2022", "31/01/2022", "01/02/2022"],
        ["Nov 2021", "Dec 2021", "Jan 2022"],
        [1999, 2000, 2001],
        ["1999", "2000", "2001"],
        [20211231, 20220101, 20220102],
        pd.to_timedelta([0, 5, 10], "s"),
        pd.Index([0.0, 0.5, 1.0], name="time"),
        pd.MultiIndex.from_product([["A"], DATES]),
        pd.MultiIndex.from_tuples([(11, 2021), (12, 2021), (1, 2022)], names=["month", "year"]),
    ],
)
def test_time_index_sorts_the_rows(index):
    data = pd.Series([1.0, 2.0, 3.0], index)
    assert Series.of(data[::-1]).values.tolist() == [1, 2, 3]
    assert Series.of(data.iloc[[1, 2, 0]]).values.tolist() == [1, 2, 3]


@pytest.mark.parametrize("index", [[2, 1, 0], ["c", "b", "a"], pd.Index([11, 12, 1], name="month")])
def test_other_index_keeps_the_order(index):
    assert Series.of(pd.Series([1.0, 2.0, 3.0], index)).values.tolist() == [1, 2, 3]


def test_ambiguous_date_strings_are_refused():
    with pytest.raises(InputError, match="to_datetime"):
        Series.of(pd.Series([1.0, 2.0, 3.0], ["01/02/2020", "02/01/2020", "03/01/2020"]))


def test_repeated_hour_in_an_index_keeps_its_order():
    times = pd.date_range("2022-10-30", periods=12, freq="30min", tz="Europe/Berlin")
    data = pd.Series(np.arange(12.0), times.tz_localize(None))
    assert Series.of(data).values.tolist() == list(range(12))


@pytest.mark.parametrize(
    "data",
    [
        pd.Series([1.0, 90, 2, 91, 3, 92], pd.MultiIndex.from_product([DATES, ["A", "B"]])),
        pd.Series([1.0, 2, 90, 91], pd.Index(["A", "A", "B", "B"], name="unique_id")),
        pd.DataFrame({"unique_id": [1, 1, 2, 2], "y": [1.0, 2, 90, 91]}),
    ],
)
def test_several_series_are_refused(data):
    with pytest.raises(InputError, match="several series"):
        Series.of(data)


def test_task_refuses_inputs_that_are_newest_first():
    with pytest.raises(InputError, match="time order"):
        Task(pd.DataFrame({"x": [3.0, 2.0, 1.0]}, DATES[::-1]), [0.3, 0.2, 0.1])


def test_arrays_of_equal_length_are_sequences():
    task = Task(WAVES, LABELS)
    assert task.per_series
    assert task.lengths.tolist() == [21] * 150
    assert task.inputs.values[:, 0].tolist() == np.concatenate(WAVES).tolist()


def test_nested_lists_of_equal_length_are_ambiguous():
    nested_lists = [wave.tolist() for wave in WAVES]
    with pytest.raises(InputError, match="sequences or steps"):
        Task(nested_lists, LABELS)
    assert Task(np.array(nested_lists), LABELS).inputs.values.shape == (150, 21)
    assert Task(np.array(nested_lists)[..., None], LABELS).inputs.shape == (150, 21)
