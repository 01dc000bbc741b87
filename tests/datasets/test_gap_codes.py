"""Gap codes such as -999, and the record of which values were filled."""

import numpy as np
import pandas as pd
import pytest

from qrp_hw import InputError, Series, Task, forecast, read_series, read_task

CLEAN_VALUES = (10 + 3 * np.sin(np.arange(200) / 4)).round(2)
GAP_INDICES = [20, 90, 170]


def insert_gap_code(code):
    values = CLEAN_VALUES.copy()
    values[GAP_INDICES] = code
    return values


def assert_gaps_are_filled(series):
    expected = pd.Series(insert_gap_code(np.nan)).ffill()
    np.testing.assert_allclose(series.values, expected, rtol=1e-6)
    assert np.flatnonzero(~series.observed).tolist() == GAP_INDICES


@pytest.mark.parametrize("code", [-999, -99.9, -9999, 9999, 999.9, -32768, 1e20])
def test_gap_code_in_a_file_is_rejected_unless_declared(tmp_path, code):
    path = tmp_path / "data.csv"
    pd.DataFrame({"level": insert_gap_code(code)}).to_csv(path, index=False)
    with pytest.raises(InputError, match="3 of the 200 values of 'level'.*pass missing="):
        read_series(path, fill=True)
    with pytest.raises(InputError, match="fill=True"):
        read_series(path, missing=code)
    assert_gaps_are_filled(read_series(path, missing=code, fill=True))
    assert read_series(path, missing="none").values.tolist() == insert_gap_code(code).tolist()


def test_gap_code_in_an_array_is_rejected_unless_declared():
    values = insert_gap_code(-99.9).astype(np.float32)
    for data in (values, values.tolist(), pd.Series(values)):
        with pytest.raises(InputError, match=r"Series.of\(data, missing=-99.9, fill=True\)"):
            forecast(data, count=2, shots=None)
        assert_gaps_are_filled(Series.of(data, missing=-99.9, fill=True))
    with pytest.raises(InputError, match="fill=True"):
        Series.of(values, missing=-99.9)
    assert Series.of(values, missing="none").values.tolist() == values.tolist()


def test_undeclared_second_code_is_refused():
    values = insert_gap_code([-999, -999, 9999])
    with pytest.raises(InputError, match="equal 9999"):
        Series.of(values, missing=-999, fill=True)
    assert_gaps_are_filled(Series.of(values, missing=[-999, 9999], fill=True))


@pytest.mark.parametrize("values", [[0, 50_000, -999, 20_000], [0, 700, 999, 350]])
def test_code_within_a_wide_value_range_is_rejected(values):
    with pytest.raises(InputError, match=f"equal {values[2]}"):
        Series.of(values)


@pytest.mark.parametrize(
    "values", [np.arange(100), np.arange(-999, 0), [40, 70, 99.9], [-9.9, -6, 12, 25], [98, 99]]
)
def test_code_that_continues_the_values_is_accepted(values):
    assert Series.of(values).values.tolist() == list(values)


def test_gap_code_in_labels_is_rejected_unless_declared(tmp_path):
    labels = insert_gap_code(-999)
    path = tmp_path / "data.csv"
    pd.DataFrame({"x": CLEAN_VALUES, "y": labels}).to_csv(path, index=False)
    with pytest.raises(InputError, match='missing="-999"'):
        read_task(path, "y")
    with pytest.raises(InputError, match="missing=-999"):
        Task(CLEAN_VALUES, labels)
    with pytest.raises(InputError, match="'input 1' equal -999"):
        Task(labels, CLEAN_VALUES)
    for task in (read_task(path, "y", missing=-999), Task(CLEAN_VALUES, labels, missing=-999)):
        np.testing.assert_array_equal(task.targets[:, 0], insert_gap_code(np.nan))


def test_observed_mask_follows_sorting_and_column_order(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("date,a,b\n2020-04,4,M\n2020-01,1,\n2020-03,,30\n2020-02,2,20\n")
    series = read_series(path, "a,b", missing="M", fill=True)
    assert series.values.tolist() == [[2, 20], [2, 30], [4, 30]]
    assert series.observed.tolist() == [[True, True], [False, True], [True, False]]
    assert Series.of(series, "b").observed.tolist() == [[True, True], [True, False], [False, True]]
    assert Series.of([np.nan, 1, 2], fill=True).observed is None
