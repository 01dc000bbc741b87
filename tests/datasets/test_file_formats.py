"""Files as pandas, yfinance, weather services, MATLAB and the UCR archive write them."""

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from qrp_hw import InputError, read_series, read_task

MATRIX = np.array([[512.5, 71.5, 8.25], [498.25, 69.5, 8.75], [505.75, 73.25, 9.5]])
WAVES = np.random.default_rng(0).normal(size=(6, 12)).round(3)


@pytest.fixture
def write_file(tmp_path):
    """A function that writes text to a CSV file and returns its path."""

    def write_file(text):
        path = tmp_path / "data.csv"
        path.write_text(text)
        return path

    return write_file


@pytest.mark.parametrize("column_count", [1, 2, 3])
@pytest.mark.parametrize("dtype", [float, int])
def test_default_pandas_header_is_not_data(write_file, column_count, dtype):
    matrix = MATRIX[:, :column_count].astype(dtype)
    path = write_file(pd.DataFrame(matrix).to_csv(index=False, sep=";"))
    assert read_series(path, column_count).values.tolist() == matrix[:, -1].tolist()


@pytest.mark.parametrize(
    ("header", "column"), [("0,1,\n", 2), ("Price,Close,\nTicker,AB,\nYear,,\n", "Close")]
)
def test_pandas_header_is_detected_with_a_title_and_trailing_separators(write_file, header, column):
    path = write_file(f"Report,,\n{header}2020,71.5,\n2021,69.5,\n2022,73.25,\n")
    assert read_series(path, column).values.tolist() == [71.5, 69.5, 73.25]


def test_default_pandas_header_is_detected_next_to_a_named_column(write_file):
    frame = pd.DataFrame(MATRIX).assign(kind=["a", "b", "a"])
    task = read_task(write_file(frame.to_csv(index=False)), "kind")
    assert task.inputs.values.tolist() == MATRIX.tolist()


@pytest.mark.parametrize("values", [[0, 1, 1, 0], [0, 3, 1, 2], [0, 0.5, 1, 0.25]])
def test_leading_zero_among_similar_values_is_data(write_file, values):
    assert read_series(write_file("\n".join(map(str, values)))).values.tolist() == values


@pytest.mark.parametrize(
    "text",
    [
        "unique_id,ds,y\nA,1,10.5\nA,2,11.5\nA,3,10.25\nB,1,900.5\nB,2,910.25\nB,3,905.75\n",
        "shop,ds,y\n7,1,10.5\n9,1,900.5\n7,2,11.5\n9,2,910.25\n7,3,10.25\n9,3,905.75\n",
        "y,t\n10.5,1\n11.5,2\n10.25,3\n900.5,1\n910.25,2\n905.75,3\n",
        "site,y\nA,10.5\nA,11.5\nA,10.25\nB,900.5\nB,910.25\nB,905.75\n",
        "site,y\nA,10.5\nB,900.5\nA,11.5\nB,910.25\nA,10.25\nB,905.75\n",
        "date,sensor_id,y\n2020-01,A,1.5\n2020-02,B,90\n2020-03,A,2.5\n2020-04,B,91\n",
    ],
)
def test_long_format_is_refused(write_file, text):
    path = write_file(text)
    with pytest.raises(InputError, match="several series"):
        read_series(path, "y")
    expected = pd.read_csv(path)["y"].tolist()
    assert read_series(path, "y", time_column="none").values.tolist() == expected


def test_first_row_that_can_be_header_or_data_is_refused(write_file):
    with pytest.raises(InputError, match="default header or the value at step 0"):
        read_series(write_file("0,1\n1,0.5\n2,0.25\n3,0.125\n"))


def test_category_column_is_not_an_id(write_file):
    text = "date,sky,y\n2020-01,sun,1.5\n2020-02,sun,3\n2020-03,rain,2.5\n2020-04,rain,4\n"
    assert read_series(write_file(text)).values.tolist() == [1.5, 3, 2.5, 4]


@pytest.mark.parametrize(("tickers", "name"), [(["AB"], "Close"), (["CD", "AB"], "Close CD")])
def test_yfinance_header_rows_are_merged_into_column_names(tmp_path, write_file, tickers, name):
    columns = pd.MultiIndex.from_product([["Close", "Open"], tickers], names=["Price", "Ticker"])
    dates = pd.date_range("2022-05-02", periods=6, name="Date")
    frame = pd.DataFrame(WAVES[:, : len(columns)], dates, columns)
    series = read_series(write_file(frame.to_csv()), name)
    assert series.values.tolist() == WAVES[:, 0].tolist()
    assert series.times.tolist() == dates.tolist()
    frame.to_parquet(tmp_path / "data.parquet")
    assert read_series(tmp_path / "data.parquet", name).values.tolist() == WAVES[:, 0].tolist()


@pytest.mark.parametrize(
    ("text", "dates"),
    [
        ("YEAR,MO,DY,x\n2021,2,1,3.75\n2021,1,30,4.5\n2021,1,31,5\n", "01-30 01-31 02-01"),
        ("YR MTH x\n2021 12 3.75\n2021 10 4.5\n2021 11 5\n", "10-01 11-01 12-01"),
    ],
)
def test_abbreviated_calendar_columns_are_parsed_as_dates(write_file, text, dates):
    series = read_series(write_file(text))
    assert series.values.tolist() == [4.5, 5, 3.75]
    assert " ".join(series.times.strftime("%m-%d")) == dates


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("start", "zone", "frequency"),
    [("2022-10-29", "Europe/Berlin", "h"), ("2022-11-05", "America/New_York", "15min")],
)
def test_repeated_hour_keeps_its_order(write_file, start, zone, frequency, step):
    times = pd.date_range(start, periods=150, freq=frequency, tz=zone).tz_localize(None)
    assert times.has_duplicates
    values = np.arange(150) ** 2 + 0.5
    frame = pd.DataFrame({"time": times, "load": values})[::step]
    assert read_series(write_file(frame.to_csv(index=False))).values.tolist() == values.tolist()


@pytest.mark.parametrize(("day", "hour"), [("2022-10-29", 2), ("2022-10-30", 14)])
def test_repeated_hour_at_another_time_is_refused(write_file, day, hour):
    rows = [f"{day} {hour + offset:02}:00,5.5" for offset in (-1, 0, 0, 1)]
    with pytest.raises(InputError, match="same date"):
        read_series(write_file("\n".join(["time,load", *rows])))


def test_asterisks_are_a_gap(write_file):
    path = write_file("Year,Mean\n2019,0.25\n2020,0.75\n2021,0.5\n2022,***\n")
    assert read_series(path, fill=True).values.tolist() == [0.25, 0.75, 0.5, 0.5]


def test_star_ratings_are_classes(write_file):
    path = write_file("x,rating\n0.5,*\n0.25,***\n0.75,**\n")
    assert read_task(path, "rating").classes == ("*", "**", "***")


@pytest.mark.parametrize("header", [False, True])
def test_wide_layout_reads_one_sequence_per_row(write_file, header):
    frame = pd.DataFrame(WAVES).add_prefix("att")
    frame.iloc[1, -2:] = np.nan
    frame.insert(0, "target", [0, 1, 2, 0, 1, 2])
    path = write_file(frame.to_csv(sep="\t", header=header, index=False, na_rep="NaN"))
    with pytest.raises(InputError, match='layout="wide"'):
        read_task(path, 1, fill=True)
    task = read_task(path, 1, layout="wide", classes=True)
    assert task.lengths.tolist() == [12, 10, 12, 12, 12, 12]
    assert task.classes == (0, 1, 2)
    assert task.targets[:, 0].tolist() == [0, 1, 2, 0, 1, 2]
    assert task.inputs.values.reshape(6, 12)[:, :10].tolist() == WAVES[:, :10].tolist()
    assert read_task(path, 1, layout="long", fill=True).inputs.values.shape == (6, 12)


def test_parquet_file_is_read_with_dates_and_gaps(tmp_path):
    dates = pd.date_range("2020-01-01", periods=3, tz="UTC")
    frame = pd.DataFrame({"level": [1.234, np.nan, 987], "flow": [5, 6, 8]}, dates)
    path = tmp_path / "data.parquet"
    frame[::-1].to_parquet(path)
    series = read_series(path, "level", fill=True)
    assert series.values.tolist() == [1.234, 1.234, 987]
    assert series.times.tolist() == dates.tz_localize(None).tolist()
    pd.DataFrame({"x": [0.5, 0.25, 2], "kind": ["a", None, "b"]}).to_parquet(path)
    assert read_task(path, "kind").classes == ("a", "b")


def test_matlab_variables_are_read_as_columns(tmp_path):
    path = tmp_path / "data.mat"
    savemat(path, {"level": MATRIX[:, 0], "rate": 100.0, "site": "north"})
    assert read_series(path).values.tolist() == MATRIX[:, 0].tolist()
    savemat(path, {"X": MATRIX, "wave": WAVES[0]})
    assert read_series(path, "X_2").values.tolist() == MATRIX[:, 1].tolist()
    assert read_series(path, "wave").values.tolist() == WAVES[0].tolist()
    with pytest.raises(InputError, match="differ in length.*with column or label"):
        read_series(path)


@pytest.mark.parametrize(("suffix", "message"), [(".mat", "MATLAB"), (".parquet", "Parquet")])
def test_corrupt_binary_file_raises_input_error(tmp_path, suffix, message):
    path = tmp_path / f"data{suffix}"
    path.write_bytes(bytes(range(200)))
    with pytest.raises(InputError, match=f"not a readable {message} file"):
        read_series(path)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("x,tick\n3,70\n1,5\n2,12\n", {"time_column": "tick"}),
        ("a,m,x\n21,1,3\n20,11,1\n20,12,2\n", {"time_column": "a,m"}),
        ("made,due,x\n2020-01,2021-05,3\n2020-02,2021-01,1\n2020-03,2021-02,2", {"time_column": 2}),
        ("x,when\n3,010221\n1,300121\n2,310121\n", {"time_column": 2, "date_format": "%d%m%y"}),
        ("t,x\n9,1\n9,2\n4,3\n", {"time_column": "none"}),
    ],
)
def test_time_column_orders_the_rows(write_file, text, options):
    assert read_series(write_file(text), **options).values.tolist() == [1, 2, 3]


def test_time_column_orders_each_sequence(write_file):
    path = write_file("id,x,tick,kind\na,2,70,u\nb,4,9,v\na,1,5,u\nb,3,2,v\n")
    task = read_task(path, "kind", sequence="id", time_column="tick")
    assert task.inputs.values.tolist() == [[1], [2], [3], [4]]
