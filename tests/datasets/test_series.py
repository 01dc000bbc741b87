"""`read_series` on text files, workbooks and arrays."""

import datetime
import random

import numpy as np
import openpyxl
import pandas as pd
import pytest

from qrp_hw.datasets.readers import table
from qrp_hw.datasets.series import laser, read_series
from qrp_hw.exceptions import InputError

VALUES = [12.5, -3.25, 7.0, 1040.75]
DAYS = ["2020-01-30", "2020-01-31", "2020-02-01", "2020-02-02"]


@pytest.fixture
def read_text(tmp_path):
    """A function that writes text or bytes to a file and calls `read_series` on it."""

    def write_and_read(text, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_series(path, **options)

    return write_and_read


def format_rows(pattern, decimal=".", keys=DAYS, step=1):
    """Return one line for each of `VALUES`, in reverse order if `step` is -1.

    In `pattern`, {i} is the row index, {d} the item of `keys` and {v} the value.
    """
    rows = [
        pattern.format(i=i, d=key, v=str(value).replace(".", decimal))
        for i, (key, value) in enumerate(zip(keys, VALUES, strict=True))
    ]
    return "\n".join(rows[::step]) + "\n"


def write_workbook(path, *sheets):
    """Write a workbook with one sheet for each list of rows, and return `path`."""
    book = openpyxl.Workbook()
    for i, rows in enumerate(sheets):
        sheet = book.create_sheet() if i else book.active
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


TEXTS_WITH_HEADER = {
    "clean": "date,level\n" + format_rows("{d},{v}"),
    "newest first": "date,level\n" + format_rows("{d},{v}", step=-1),
    "semicolons": "date;level\n" + format_rows("{d};{v}", ","),
    "tabs": "date\tlevel\n" + format_rows("{d}\t{v}", ","),
    "bars": "date|level\n" + format_rows("{d}|{v}"),
    "spaces": "date   level\n" + format_rows("  {d}   {v}"),
    "spaces and commas": "date level\n" + format_rows("{d} {v}", ","),
    "titles": "River; gauge 7, daily\nExported,2024-05-01\n\ndate,level\n" + format_rows("{d},{v}"),
    "dated title": "2024-05-01\ndate,level\n" + format_rows("{d},{v}"),
    "empty rows": "\n,\ndate,level\n\n" + format_rows("{d},{v}\n,\n"),
    "unnamed index": ",date,level\n" + format_rows("{i},{d},{v}", step=-1),
    "named index": "row number,level\n" + format_rows("{i},{v}"),
    "row labels": "level\n" + format_rows("{i} {v}"),
    "bom and crlf": "\ufeffdate,level\r\n" + format_rows("{d},{v}\r"),
    "units": "date,level\nyyyy-mm-dd,cm\n" + format_rows("{d},{v}"),
    "units in brackets": "level\n[cm]\n" + format_rows("{v}"),
    "no unit": "date,level\n,-\n" + format_rows("{d},{v}"),
    "no unit in one column": "level\n-\n" + format_rows("{v}"),
    "sep line": "sep=;\ndate;level\n" + format_rows("{d};{v}", ","),
    "quotes": '"date","level"\n' + format_rows('"{d}","{v}"', ","),
    "trailing": "date,level,,\n" + format_rows("{d},{v},,"),
    "trailing in data": "date,level\n" + format_rows("{d},{v},"),
    "one column": "level\n" + format_rows("{v}", ","),
    "comments": "# gauge 7\n# t level\n" + format_rows("{i} {v}"),
    "text column": "site,level,date\n" + format_rows("north,{v},{d}", step=-1),
    "years": "Year,level\n" + format_rows("{d},{v}", keys=[1990, 1991, 1995, 1996], step=-1),
    "seconds": "Time (s),level\n" + format_rows("{d},{v}", keys=[0, 0.5, 1, 1.5], step=-1),
    "year and month": "year,month,level\n"
    + format_rows("{d},{v}", keys=["1990,11", "1990,12", "1991,1", "1991,2"], step=-1),
    "date and clock": "date,time,level\n" + format_rows("2020-01-01,1{i}:00,{v}", step=-1),
    "clock after space": "date level\n" + format_rows("2020-01-01 1{i}:00 {v}", step=-1),
}
TEXTS_WITHOUT_HEADER = {
    "points": format_rows("{v}"),
    "commas": format_rows("{v}", ","),
    "blank lines": format_rows("{v}\n"),
    "dates": format_rows("{d},{v}", step=-1),
    "index": format_rows("{i},{v}"),
    "years": format_rows("199{i} {v}", step=-1),
    "thousands": "12.5\n\N{MINUS SIGN}3.25\n7\n1,040.75\n",
    "spaced thousands": "12,5\n-3,25\n7\n1 040,75\n",
    "currency": '$12.50\n-$3.25\n$7.00\n"$1,040.75"\n',
    "exponents": "1.25e1\n-3.25E+00\n+7.\n1.04075e3",
}


@pytest.mark.parametrize("layout", TEXTS_WITH_HEADER)
def test_layouts_with_a_header_give_the_same_series(read_text, layout):
    series = read_text(TEXTS_WITH_HEADER[layout])
    assert (series.name, series.values.tolist()) == ("level", VALUES)


@pytest.mark.parametrize("layout", TEXTS_WITHOUT_HEADER)
def test_layouts_without_a_header_give_the_same_series(read_text, layout):
    series = read_text(TEXTS_WITHOUT_HEADER[layout], "Gauge.TXT")
    assert (series.name, series.values.tolist()) == ("Gauge", VALUES)


@pytest.mark.parametrize(
    ("date_format", "frequency"),
    [
        *[(s, "D") for s in ["%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%Y/%m/%d", "%d-%b-%y"]],
        *[(s, "D") for s in ["%A, %B %d, %Y", "%d %b %Y"]],
        *[(s, "MS") for s in ["%Y-%m", "%Y%m", "%b %Y", "%m/%Y", "%b-%y", "%YM%m", "%d/%m/%Y"]],
        *[(s, "7h") for s in ["%Y-%m-%dT%H:%M:%SZ", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M"]],
        ("%G-W%V", "W-MON"),
    ],
)
def test_date_formats_are_detected_and_sorted(read_text, date_format, frequency):
    times = pd.date_range("1968-12-01", periods=60, freq=frequency)
    rows = [f'"{time.strftime(date_format)}",{i * i}' for i, time in enumerate(times)]
    series = read_text("when,x\n" + "\n".join(reversed(rows)))
    assert series.values.tolist() == [i * i for i in range(60)]
    assert series.times.tolist() == times.tolist()
    assert series.notes == ("Sorted the rows by date, oldest first.",)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["Sept 30th 1999", "1999-10-01"], ["1999-09-30", "1999-10-01"]),
        (["31.12.49", "31.12.50"], ["1949-12-31", "1950-12-31"]),
        (["31.12.99", "01.01.00"], ["1999-12-31", "2000-01-01"]),
        (["2020-W53", "2021-W01"], ["2020-12-28", "2021-01-04"]),
        (["Q4 2020", "2021-Q1"], ["2020-10-01", "2021-01-01"]),
        (["30/01/2020 23:00", "30/01/2020 24:00"], ["2020-01-30 23:00", "2020-01-31"]),
    ],
)
def test_irregular_dates_are_normalized(read_text, cells, expected):
    series = read_text(f"date,x\n{cells[0]},5\n{cells[1]},9\n")
    assert series.times.tolist() == [pd.Timestamp(text) for text in expected]


def test_date_cell_among_workbook_numbers_is_reported(tmp_path):
    rows = [["x"], [2.5], [datetime.date(2020, 5, 1)], [3.5], [4.5]]
    with pytest.raises(InputError, match="row 3 holds '2020-05-01', which is not a number"):
        read_series(write_workbook(tmp_path / "a.xlsx", rows))


def test_spreadsheet_serial_numbers_are_parsed_as_dates(read_text):
    series = read_text("date,x\n44952,5\n44951,9\n")
    assert (series.values.tolist(), series.times[0]) == ([9, 5], pd.Timestamp("2023-01-25"))


def test_utc_offsets_order_a_repeated_hour(read_text):
    series = read_text("t,x\n2020-10-25T02:00+01:00,5\n2020-10-25T02:00+02:00,9\n")
    assert series.values.tolist() == [9, 5]


def test_date_format_is_required_only_if_the_row_order_is_ambiguous(read_text):
    text = "date,x\n01/02/2020,5\n02/01/2020,9\n03/01/2020,4\n"
    with pytest.raises(InputError, match="row 2 .*'01/02/2020'.*Pass date_format"):
        read_text(text)
    assert read_text(text, date_format="%d/%m/%Y").values.tolist() == [9, 4, 5]
    assert read_text(text, date_format="%m/%d/%Y").values.tolist() == [5, 9, 4]
    series = read_text("date,x\n03/01/2020,4\n02/01/2020,9\n01/01/2020,5\n")
    assert (series.values.tolist(), series.times) == ([5, 9, 4], None)


def test_a_year_before_a_comma_is_not_a_decimal_number(read_text):
    assert read_text("Q3 2020,12\nQ2 2020,15\nQ1 2020,11\n").values.tolist() == [11, 15, 12]


def test_months_without_a_year_keep_their_order(read_text):
    assert read_text("month,x\n11,5\n12,9\n1,4\n").values.tolist() == [5, 9, 4]


def test_uneven_dates_are_noted(read_text):
    (note,) = read_text("d,x\n2020-01,5\n2020-02,9\n2020-03,4\n2020-05,1\n").notes
    assert "1 of 3 steps, first between rows 4 and 5" in note


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\nx\n1.5\noops\n2.5\n", "row 5 holds 'oops'"),
        ("1.5\noops\n2.5\n3.5\n", "row 2 holds 'oops'"),
        ("1.5x\n4\n2.5\n3.5\n", "row 1 holds '1.5x'"),
        ("d,x\n2020-01,oops\n2020-02,3\n2020-03,2\n", "row 2 holds 'oops'"),
        ("d,x\noops,1\n2020-02,3\n2020-03,2\n", "row 2 has 'oops'"),
        (",x\n0,5 kg\n1,3 kg\n2,4 kg\n", "row 2 holds '5 kg'"),
        ("x\n1\n-inf\n2\n", "row 3 holds -inf"),
        ("x\n1\n1e999\n2\n", "row 3 holds inf"),
        ("d,x\n" + format_rows("{d},{v}") + "Total,1057\n", "row 6 is a totals row.*1057"),
        ("site,x\n" + format_rows("north,{v}") + "Mean,264\n", "row 6 is a totals row"),
        ("d,x\n" + format_rows("{d},{v}") + ",1057\n", "date is missing in row 6"),
        ("x\n5\n7\n6\n8\n26\n", "row 6 holds '26', the total"),
        ("d,x\n2020-01,1\n2020-02,5\n2020-01,2\n", "rows 2 and 4 have the same date"),
        ("date,x\n3 März 2020,1\n4 März 2020,5\n", "Pass date_format"),
        ("d,x\n2020-02-28,1\n2020-02-30,5\n2020-03-01,2\n", "row 3 has '2020-02-30'"),
        ("d,a,b\n" + format_rows("{d},{v},{v}"), "'a', 'b'. Set column to the name or number"),
        ("d,x\n" + format_rows("{d},{v}", ","), "row 2 has 3 cells"),
        ("t a b\n1 5 6\n2 7\n3 4 9\n", "row 3 has 2 cells"),
        ('x,note\n1,"open\n5,b\n2,c\n', "row 2 has an unclosed quote"),
        ('x\n"1,234"\n"2,345"\n', "row 2 holds '1,234'.*decimal="),
        ("t;x\n1;1.234\n2;2.345\n", "decimal="),
        ("x\n987\n1.012\n", "decimal="),
        ("100,5\n103,2\n107,9\n", "one number or two columns.*decimal="),
        ("t;x\n1;1.5\n2;2,5\n", "row 3 holds '2,5'"),
        ("x\n5%\n0.07\n", "same unit"),
        ("1,5,2,8,3\n", "one value in each row"),
        ("year\n1990\n1991\n1992\n", "no column holds a series"),
        ("x\nabout 1.5\n4\n2.5\n3\n", "row 2 holds 'about 1.5'"),
        ("date,x\n", "no column holds numbers"),
        ("date,x\n2020-01,\n2020-02,\n", "every value of 'x' is empty"),
        ("", "empty"),
        ("\n \n", "empty"),
        (b"\x89PNG\r\n\x1a\n\0\0", "binary"),
        ("x\n1\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_invalid_or_ambiguous_file_raises_input_error(read_text, text, message):
    with pytest.raises(InputError, match=message):
        read_text(text)


@pytest.mark.parametrize("text", ["1,234\n5,678\n2,500\n", "t;x\n1;1,234\n2;5,678\n3;2,500\n"])
def test_decimal_option_resolves_an_ambiguous_number(read_text, text):
    with pytest.raises(InputError, match="decimal="):
        read_text(text)
    assert read_text(text, decimal=",").values.tolist() == [1.234, 5.678, 2.5]
    assert read_text(text, decimal=".").values.tolist() == [1234, 5678, 2500]


@pytest.mark.parametrize(
    "options", [{"decimal": ";"}, {"date_format": "dd/mm"}, {"date_format": "%Q"}]
)
def test_invalid_decimal_or_date_format_raises_input_error(read_text, options):
    with pytest.raises(InputError, match="(decimal must|date_format=)"):
        read_text(TEXTS_WITH_HEADER["clean"], **options)


def test_column_is_selected_by_name_or_number(read_text):
    text = "t, Flow ,Level\n1,5,8\n2,3,9\n"
    assert read_text(text, column=" flow").values.tolist() == [5, 3]
    assert read_text(text, column="3").name == "Level"
    assert read_text("5 8\n3 9\n", column=2).values.tolist() == [8, 9]
    with pytest.raises(InputError, match="no column 'depth'.*'t', 'Flow', 'Level'"):
        read_text(text, column="depth")


def test_a_counter_is_the_series_only_when_nothing_else_is(read_text):
    assert read_text("x\n3\n2\n1\n").values.tolist() == [3, 2, 1]
    assert read_text(",0\n0,5\n1,3\n2,8\n").values.tolist() == [5, 3, 8]
    assert read_text("date,index\n2020-01,101\n2020-02,99\n2020-03,104\n").name == "index"


def test_fill_uses_only_the_past(read_text):
    text = "d,x\n2020-05,9\n2020-04,NA\n2020-03,\n2020-02,4\n2020-01,null\n"
    with pytest.raises(InputError, match="rows 3, 4 and 6.*fill=True"):
        read_text(text)
    series = read_text(text, fill=True)
    assert series.values.tolist() == [4, 4, 4, 9]
    assert series.times[0] == pd.Timestamp("2020-02-01")
    assert [note.split(" with")[0] for note in series.notes[1:]] == [
        "Dropped row 6: empty,",
        "Filled rows 3 and 4",
    ]


def test_a_quoted_gap_in_one_column_is_not_an_empty_row(read_text):
    assert read_text('x\n1\n""\n\n5\n', fill=True).values.tolist() == [1, 1, 5]


def test_workbook_is_read_from_the_sheet_with_numbers(tmp_path):
    days = map(datetime.date.fromisoformat, DAYS)
    rows = [[None, day, value] for day, value in zip(days, VALUES, strict=True)]
    sheet = [[], ["Gauge 7"], [None, "date", "level"], *reversed(rows)]
    path = write_workbook(tmp_path / "a.XLSX", [["Read me"]], sheet)
    for options in ({}, {"decimal": ",", "date_format": "%d/%m/%Y"}):
        series = read_series(path, **options)
        assert (series.name, series.values.tolist()) == ("level", VALUES)
        assert series.times[0] == pd.Timestamp(DAYS[0])
    with pytest.raises(InputError, match="row 4 holds '#DIV/0!'"):
        read_series(write_workbook(path, [[], ["x"], [1], ["#DIV/0!"], [2]]))


def test_oversized_workbook_is_rejected_before_allocation(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="limit"):
        read_series(tmp_path / "a.xlsx")


def test_npy_files_are_read_or_rejected_by_shape_and_dtype(tmp_path):
    path = tmp_path / "a.npy"
    for shape in ((4,), (4, 1), (1, 4)):
        np.save(path, np.reshape(VALUES, shape))
        assert read_series(path).values.tolist() == VALUES
    np.save(path, [[1, 5], [2, np.nan], [3, 4]])
    assert read_series(path, "2", fill=True).values.tolist() == [5, 5, 4]
    with pytest.raises(InputError, match="Set column to the number .* from 1 to 2"):
        read_series(path)
    for array in (np.array([{}]), np.zeros((2, 2, 2)), np.array([1j]), np.array([])):
        np.save(path, array)
        with pytest.raises(InputError, match="numpy.save"):
            read_series(path)


def test_unreadable_path_raises_input_error(read_text, tmp_path):
    with pytest.raises(InputError, match="no such file"):
        read_series(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="directory"):
        read_series(tmp_path)
    for name in ("a.xlsx", "a.npy"):
        with pytest.raises(InputError, match=name):
            read_text("1\n2\n", name)


def test_file_over_the_row_limit_is_rejected(read_text, monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS", 3)
    with pytest.raises(InputError, match="4 lines, and the limit is 3"):
        read_text(TEXTS_WITHOUT_HEADER["points"])


def test_corrupted_files_raise_only_input_errors(read_text):
    rng = random.Random(0)
    texts = [*TEXTS_WITH_HEADER.values(), *TEXTS_WITHOUT_HEADER.values()]
    for _ in range(400):
        text = list(rng.choice(texts))
        for _ in range(rng.randint(1, 5)):
            text[rng.randrange(len(text))] = rng.choice(["", "inf", *'09,;.:-e"#\n\t x'])
        try:
            assert np.isfinite(read_text("".join(text), fill=True).values).all()
        except InputError:
            continue


def test_laser_series_has_the_reference_values():
    values = laser().values
    assert (values.shape, values.dtype) == ((10_093,), np.float64)
    assert values[:4].tolist() == [86, 141, 95, 41]


MULTI_COLUMN_TEXT = 'date,a,b,"c, d"\n2020-04,4,,9\n2020-01,1,,7\n2020-03,,30,6\n2020-02,2,20,8\n'


def test_several_columns_stay_aligned_under_sorting_and_filling(read_text):
    series = read_text(MULTI_COLUMN_TEXT, column=["B", 2], inputs=["c, d"], fill=True)
    assert (series.name, series.columns, series.n_targets) == ("b, a", ("b", "a", "c, d"), 2)
    assert series.values.tolist() == [[20, 2, 8], [30, 2, 6], [30, 4, 9]]
    assert series.times.month.tolist() == [2, 3, 4]
    assert read_text(MULTI_COLUMN_TEXT, column=["b, a"], fill=True).columns == ("b", "a")
    assert read_text(MULTI_COLUMN_TEXT, column=[], inputs="b,4", fill=True).columns == (
        "a",
        "b",
        "c, d",
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"column": ["a", 2]}, "'a' is listed twice in column"),
        ({"column": "a", "inputs": ["b,A"]}, "'a' is listed in column and inputs"),
        ({"column": "a", "inputs": ["b,e"]}, "no column 'e'.*Set inputs"),
        ({"column": "a", "inputs": ["date"]}, "in column 'date', row 2"),
        ({"column": 4, "inputs": ["b"]}, "empty in 'b': rows 2 and 3"),
    ],
)
def test_invalid_column_selection_raises_input_error(read_text, options, message):
    with pytest.raises(InputError, match=message):
        read_text(MULTI_COLUMN_TEXT, **options)


def test_input_column_orders_the_rows_only_if_it_is_a_time_column(read_text):
    series = read_text("year,month,x\n1991,1,5\n1990,12,9\n1990,11,4\n", inputs="month")
    assert series.values.tolist() == [[4, 11], [9, 12], [5, 1]]
    for name in ("T", "index", "stock"):
        series = read_text(f"{name},x\n7,5\n9,2\n8,4\n", column="x", inputs=name)
        assert series.values.tolist() == [[5, 7], [2, 9], [4, 8]]


def test_ambiguous_column_uses_the_decimal_mark_of_the_others(read_text):
    series = read_text("a;b\n0,5;1,250\n2,5;3,125\n", column="a,b")
    assert series.values.tolist() == [[0.5, 1.25], [2.5, 3.125]]


def test_columns_without_a_header_get_default_names(read_text):
    assert read_text("x\n5\n3\n").named
    assert not read_text("5\n3\n").named
    series = read_text("5 8\n3 9\n", column=2, inputs=1)
    assert (series.columns, series.named) == (("column 2", "column 1"), False)
