"""Cases for `read_series` and `Series.of`. `learning.py` covers `read_task`."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.io import savemat

import qrp_hw
from regression_suite.cases.fixtures import write_input
from regression_suite.encoding import select_members

# The rows are out of order, so that each form of a time must sort them.
TIME_FORMS = {
    "iso": ("2020-01-31", "2020-01-29", "2020-01-30"),
    "offset": ("2020-01-31T14:00+01:00", "2020-01-31T14:00+03:00", "2020-01-31T14:00+02:00"),
    "month": ("2020-03", "2020-01", "2020-02"),
    "compact": ("20200131", "20200129", "20200130"),
    "day-first": ("31/01/2020", "29/01/2020", "30/01/2020"),
    "month-first": ("01/31/2020", "01/29/2020", "01/30/2020"),
    "two-digit-year": ("31.01.20", "29.01.20", "30.01.20"),
    "month-name": ('"March 31, 2020"', '"January 31, 2020"', '"February 29, 2020"'),
    "short-month": ("Jan-00", "Nov-99", "Dec-99"),
    "quarter": ("2020-Q3", "2020-Q1", "2020-Q2"),
    "week": ("2020-W07", "2020-W05", "2020-W06"),
    "excel-serial": ("43863", "43861", "43862"),
    "twelve-hour": ("2020-01-31 1:00 PM", "2020-01-31 11:00 AM", "2020-01-31 12:00 PM"),
    "uneven": ("2020-02-20", "2020-01-01", "2020-01-02"),
    "refusal/ambiguous": ("01/02/2020", "02/01/2020", "03/01/2020"),
    "refusal/repeated": ("2020-01-01", "2020-01-01", "2020-01-02"),
    "refusal/impossible": ("2020-02-30", "2020-01-01", "2020-01-02"),
}
GAP_TEXT = "t,x\n0,1.5\n1,-999\n2,2.5\n3,2.0\n"
TWO_COLUMN_TEXT = "a,b\n1.5,7.5\n0.5,9.25\n2.5,8.5\n"
TEXT_FILES = {
    "bare": ("1.5\n0.25\n-3e2\n", {}),
    "title": ("Level of the river\n# comment\nlevel\n1.5\n\n0.5\n2.5\n", {}),
    "units": ("t,x\ns,m\n0,1.5\n1,0.5\n2,2.5\n", {}),
    "semicolon": ("sep=;\nt;x;\n0;1,5;\n1;1.234,5;\n2;2,25;\n", {}),
    "tab": ("t\tx\n2\t1 234,5\n1\t0,5\n0\t2,5\n", {}),
    "bar": ("t|x\r\n0|$12.50\r\n1|$1,234.50\r\n2|$3.00\r\n", {}),
    "spaces": ("\ufeffstep   x\n 0   12.5%\n 1   3%\n 2   7%\n", {}),
    "decimal-comma": ("12,5\n3,25\n14,75\n8,5\n", {}),
    "decimal-option": ('x\n"1,234"\n"2,345"\n"1,111"\n', {"decimal": ","}),
    "column-name": (TWO_COLUMN_TEXT, {"column": "B", "inputs": ["a"]}),
    "column-list": (TWO_COLUMN_TEXT, {"column": "2,1"}),
    "fill": ("x\nNA\n1.5\n?\n2.5\n#N/A\n", {"fill": True}),
    "gap-code": (GAP_TEXT, {"missing": "-999", "fill": True}),
    "no-gap-code": (GAP_TEXT, {"missing": "none"}),
    "year-month": ("YR,MO,x\n2020,2,1.5\n2019,12,0.5\n2020,1,2.5\n", {}),
    "clock-column": ("date,time,x\n2020-01-01,10:00,1.5\n2020-01-01,09:00,0.5\n", {}),
    "date-format": ("date,x\n01/02/2020,1.5\n02/01/2020,0.5\n", {"date_format": "%d/%m/%Y"}),
    "time-column": (TWO_COLUMN_TEXT, {"time_column": "a"}),
    "file-order": ("date,x\n2020-01-02,1.5\n2020-01-01,0.5\n", {"time_column": "none"}),
    "pandas-header": ("0,1,2\n0.5,1.5,2.5\n0.1,7.5,3.5\n0.9,2.5,0.5\n", {"column": 2}),
    "yfinance": (
        "Price,Close,Open\nTicker,MSFT,MSFT\nDate,,\n2020-01-02,1.5,2.5\n2020-01-03,0.5,3.5\n",
        {"column": "Close"},
    ),
    "clock-change": (
        "date,x\n2020-10-25 01:00,1.5\n2020-10-25 02:00,0.5\n"
        "2020-10-25 02:00,2.5\n2020-10-25 03:00,3.5\n",
        {},
    ),
    "refusal/several-columns": (TWO_COLUMN_TEXT, {}),
    "refusal/absent-column": (TWO_COLUMN_TEXT, {"column": "c"}),
    "refusal/empty-value": ("x\n1.5\nNA\n2.5\n", {}),
    "refusal/gap-code": (GAP_TEXT, {}),
    "refusal/decimal-mark": ('x\n"1,234"\n"2,345"\n"1,111"\n', {}),
    "refusal/unit": ("x\n1.5\n12 kg\n2.5\n", {}),
    "refusal/infinity": ("x\n1.5\ninf\n2.5\n", {}),
    "refusal/totals": ("date,x\n2020-01-01,1.5\n2020-01-02,2.5\nTotal,4.0\n", {}),
    "refusal/long-format": ("unique_id,y\na,1.5\na,0.5\nb,2.5\nb,3.5\n", {}),
    "refusal/unclosed-quote": ('t,x\n0,1.5\n1,"2.5\n2,3.5\n', {}),
    "refusal/empty-file": ("", {}),
}
VALUES = np.array([1.5, 0.25, 2.5, 0.75])
DATES = pd.to_datetime(["2020-01-04", "2020-01-01", "2020-01-03", "2020-01-02"])
FRAME = pd.DataFrame({"date": DATES, "x": VALUES})
BINARY_WRITERS = {
    "npy": lambda path: np.save(path, VALUES[None]),
    "xlsx": lambda path: FRAME.to_excel(path, index=False),
    "parquet": lambda path: FRAME.set_index("date").to_parquet(path),
    "mat": lambda path: savemat(path, {"x": VALUES}),
}
PANDAS_INDICES = {
    "dates": DATES,
    "periods": DATES.to_period("D"),
    "strings": DATES.strftime("%Y-%m-%d"),
    "years": pd.Index([2003, 2000, 2002, 2001]),
    "unordered": pd.Index([3, 0, 2, 1]),
    "year-month": pd.MultiIndex.from_product([[2021, 2020], [1, 2]], names=["year", "month"]),
    "refusal/panel": pd.MultiIndex.from_product([["a", "b"], [1, 2]]),
}


def describe_series(series):
    return select_members(series, "values columns n_targets name named times notes observed")


def read_text(text, **options):
    return describe_series(qrp_hw.read_series(write_input("data.csv", text), **options))


def read_times(times):
    rows = [f"{time},{value}\n" for time, value in zip(times, VALUES, strict=False)]
    return read_text("date,x\n" + "".join(rows))


def read_binary_file(suffix):
    path = f"inputs/data.{suffix}"
    BINARY_WRITERS[suffix](path)
    return describe_series(qrp_hw.read_series(path))


def convert_pandas_series(index):
    return describe_series(qrp_hw.Series.of(pd.Series(VALUES, index, name="x")))


def list_cases():
    for name, times in TIME_FORMS.items():
        yield f"reader/time/{name}", partial(read_times, times)
    for name, (text, options) in TEXT_FILES.items():
        yield f"reader/text/{name}", partial(read_text, text, **options)
    for suffix in BINARY_WRITERS:
        yield f"reader/binary/{suffix}", partial(read_binary_file, suffix)
    for name, index in PANDAS_INDICES.items():
        yield f"reader/pandas/{name}", partial(convert_pandas_series, index)
