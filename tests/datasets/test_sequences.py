"""`read_sequences` on files with several labelled sequences."""

import random
import time

import numpy as np
import openpyxl
import pytest

from qrp_hw.datasets.readers.sequences import read_sequences
from qrp_hw.exceptions import InputError

INPUTS = {"b": [[0.5, 7], [-1.25, 3], [2, 9], [4.5, 4]], "a": [[8.5, 6], [1.5, 2], [3.75, 5]]}
CLASSES = {"b": "walk", "a": "run"}
DAYS = ["2020-01-30", "2020-01-31", "2020-02-01", "2020-02-02"]
STEPS = [(key, i) for key, rows in INPUTS.items() for i in range(len(rows))]
ORDERS = {
    "blocks": STEPS,
    "interleaved": sorted(STEPS, key=lambda step: step[1]),
    "newest first": sorted(STEPS, key=lambda step: -step[1]),
    "shuffled": [STEPS[i] for i in (2, 5, 0, 4, 3, 6, 1)],
}


@pytest.fixture
def read_text(tmp_path):
    """A function that writes text to a CSV file and calls `read_sequences` on it."""

    def write_and_read(text, label="kind", sequence="id", **options):
        (tmp_path / "data.csv").write_text(text)
        return read_sequences(tmp_path / "data.csv", label, sequence=sequence, **options)

    return write_and_read


def format_rows(pattern, order="blocks", decimal=".", keys=DAYS):
    """Return one line for each step of `INPUTS`, in the row order `ORDERS[order]`.

    In `pattern`, {s} is the sequence id, {n} the row index, {i} the step index, {d} the item of
    `keys`, {x} and {y} the inputs, and {k} the class.
    """
    lines = []
    for n, (key, i) in enumerate(ORDERS[order]):
        x, y = (str(value).replace(".", decimal) for value in INPUTS[key][i])
        lines.append(pattern.format(s=key, n=n, i=i, d=keys[i], x=x, y=y, k=CLASSES[key]))
    return "\n".join(lines) + "\n"


def to_lists(arrays):
    return [array.tolist() for array in arrays]


def assert_matches_reference(sequences):
    """Assert that `sequences` holds exactly `INPUTS` and `CLASSES`."""
    assert (sequences.ids, sequences.columns, sequences.label_names) == (
        ("b", "a"),
        ("x", "y"),
        ("kind",),
    )
    assert to_lists(sequences.inputs) == list(INPUTS.values())
    assert to_lists(sequences.labels) == [["walk"] * 4, ["run"] * 3]


LAYOUTS = {
    "step": ("id,step,x,y,kind", "{s},{i},{x},{y},{k}"),
    "step last": ("kind,x,y,id,Step", "{k},{x},{y},{s},{i}"),
    "seconds": ("id,x,y,time (s),kind", "{s},{x},{y},{i}.5,{k}"),
    "dates": ("date,id,x,y,kind", "{d},{s},{x},{y},{k}"),
    "clock": ("id,date,time,x,y,kind", "{s},2020-01-01,1{i}:00,{x},{y},{k}"),
    "years": ("id,year,x,y,kind", "{s},199{i},{x},{y},{k}"),
    "day of recording": ("id,date,step,x,y,kind", "{s},2020-01-01,{i},{x},{y},{k}"),
    "row numbers": (",id,step,x,y,kind", "{n},{s},{i},{x},{y},{k}"),
    "title": ("Gait study\n\nid,step,x,y,kind\n,s,m,m,", "{s},{i},{x},{y}, {k} \n,,"),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_and_row_orders_give_the_same_sequences(read_text, layout, order):
    header, pattern = LAYOUTS[layout]
    text = f"{header}\n{format_rows(pattern, order)}"
    sequences = read_text(text)
    assert_matches_reference(sequences)
    assert sequences.named
    assert "Took columns 'x', 'y' as input" in sequences.notes[-1]
    assert not any("uneven" in note for note in sequences.notes)
    with pytest.raises(InputError, match="as sequence"):
        read_text(text, sequence=None)


@pytest.mark.parametrize("order", ["blocks", "interleaved", "newest first"])
def test_step_counter_is_detected_under_any_name(read_text, order):
    text = "id,x,y,frame,kind\n" + format_rows("{s},{x},{y},{i},{k}", order)
    assert_matches_reference(read_text(text))
    with pytest.raises(InputError, match="'frame'.*as sequence, probably 'id'"):
        read_text(text, sequence=None)


@pytest.mark.parametrize(
    "keys",
    [
        ["30.01.2020", "31.01.2020", "01.02.2020", "02.02.2020"],
        ["Nov-19", "Dec-19", "Jan-20", "Feb-20"],
        ["01/01/2020", "02/01/2020", "03/01/2020", "04/01/2020"],
    ],
)
def test_dates_may_repeat_across_sequences_in_a_semicolon_file(read_text, keys):
    assert_matches_reference(
        read_text(
            "id;date;x;y;kind\n" + format_rows("{s};{d};{x};{y};{k}", "newest first", ",", keys)
        )
    )


def test_sequences_are_read_from_workbooks_and_npy_files(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["id", "step", "x", "y", "kind"])
    for key, i in ORDERS["shuffled"]:
        book.active.append([key, i, *INPUTS[key][i], CLASSES[key]])
    book.save(tmp_path / "a.xlsx")
    assert_matches_reference(read_sequences(tmp_path / "a.xlsx", "KIND", sequence="id"))
    np.save(tmp_path / "a.npy", [[7, 0.5, np.nan], [3, 1.125, 0], [7, 4, 1]])
    sequences = read_sequences(tmp_path / "a.npy", 3, sequence=1)
    assert (sequences.ids, sequences.columns, sequences.named) == (("7", "3"), ("column 2",), False)
    assert to_lists(sequences.inputs) == [[[0.5], [4]], [[1.125]]]


def test_file_without_id_or_label_is_one_unlabelled_sequence(read_text):
    sequences = read_text("hour,weekday,x\n22,6,5.5\n23,6,1\n0,0,4\n1,0,2\n", None, None)
    assert (sequences.ids, sequences.labels, sequences.label_names) == (("data",), None, ())
    assert to_lists(sequences.inputs) == [[[6, 5.5], [6, 1], [0, 4], [0, 2]]]
    with pytest.raises(InputError, match="as sequence, probably 'trial'"):
        read_text("trial,x\n1,5.5\n1,1\n2,4\n2,2\n", None, None)


def test_a_temperature_does_not_order_the_rows(read_text):
    sequences = read_text("id,T,kind\na,20.5,u\na,18,u\na,27,u\nb,11,v\nb,19.5,v\nb,12,v\n")
    assert to_lists(sequences.inputs) == [[[20.5], [18], [27]], [[11], [19.5], [12]]]


def test_a_counter_as_input_still_orders_the_rows(read_text):
    sequences = read_text(
        "id,step,x,y,kind\n" + format_rows("{s},{i},{x},{y},{k}", "shuffled"), inputs="y,step"
    )
    assert (sequences.columns, sequences.inputs[1].tolist()) == (
        ("y", "step"),
        [[6, 0], [2, 1], [5, 2]],
    )


def test_class_labels_are_normalized_in_case_and_whitespace(read_text):
    cells = ["Good", " good", "good", "average", "NA", "", "none"]
    sequences = read_text(
        "id,x,kind\n" + "".join(f"a,{i * i}.5,{c}\n" for i, c in enumerate(cells))
    )
    assert sequences.labels[0].tolist() == ["good", "good", "good", "average", "", "", "none"]
    assert any("'Good' counts as 'good'" in note for note in sequences.notes)


@pytest.mark.parametrize("label_index", [0, 1199])
@pytest.mark.parametrize("label", ["2.5", "up"])
@pytest.mark.parametrize("pattern", ["{k},{s},{x}", "{s},{x},{k}"])
def test_single_label_in_a_long_sequence_is_preserved(read_text, pattern, label, label_index):
    rows = [
        pattern.format(s=key, x=i * i % 7, k=label if i == label_index else "")
        for key in "ab"
        for i in range(1200)
    ]
    sequences = read_text("\n".join([pattern.format(s="id", x="x", k="kind"), *rows]))
    for labels in sequences.labels:
        is_labelled = labels != "" if label == "up" else ~np.isnan(labels[:, 0])
        assert (len(labels), np.flatnonzero(is_labelled).tolist()) == (1200, [label_index])


def test_ids_are_case_sensitive_only_if_steps_repeat(read_text):
    assert read_text("id,t,x,kind\nab,0,5,u\nAB,1,3,u\nab,2,4,u\n").ids == ("ab",)
    assert read_text("id,t,x,kind\nab,0,5,u\nAB,0,3,u\nab,1,4,u\n").ids == ("ab", "AB")


@pytest.mark.parametrize(
    ("usual_id", "variant_id"),
    [("bob", "bob."), ("7", "7.0"), ("Zo\xe9", "Zoe\u0301"), ("b", "\uff42")],
)
def test_another_spelling_does_not_split_a_sequence(read_text, usual_id, variant_id):
    assert read_text(
        f"id,t,x,kind\n{variant_id},0,5,u\n{usual_id},1,3,u\n{usual_id},2,4,u\n"
    ).ids == (usual_id,)


def test_fill_does_not_cross_sequences_or_change_labels(read_text):
    text = "id,t,x,p,q\na,0,5,1,\nb,0,,2,2\na,1,,,3\nb,1,7,4,\nb,2,,,\n"
    with pytest.raises(InputError, match="rows 3, 4 and 6.*fill=True"):
        read_text(text, ["p", "q"])
    sequences = read_text(text, ["p", "q"], fill=True)
    assert to_lists(sequences.inputs) == [[[5], [5]], [[7], [7]]]
    np.testing.assert_equal(
        to_lists(sequences.labels), [[[1, np.nan], [np.nan, 3]], [[4, np.nan], [np.nan, np.nan]]]
    )


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("a,0,5,u\na,1,3,u", {"inputs": ["x", "kind"]}, "'kind' is listed in label and inputs"),
        ("a,0,5,u\na,1,3,u", {"label": ["x", "kind"], "inputs": "t"}, "must all be numbers"),
        ("a,0,5,1\na,1,3,2", {"label": ["x", "kind"]}, "no column of numbers is left"),
        ("a,0,5,u\na,1,3,u", {"sequence": "who"}, "no column 'who'.*Set sequence"),
        ("a,0,5,u\n,1,3,u", {}, "'id' is empty in row 3"),
        ("a,0,5,u\nb,0,1,u\na,0,3,u", {}, "within one sequence, rows 2 and 4"),
        ("a,0,5,\na,1,3,", {}, "every label in column 'kind' is empty"),
        ("a,0,5,1\na,1,3,2.5x\na,2,4,3", {}, "row 3 holds '2.5x' in column 'kind'"),
        ("a,0,5,1.5\na,1,3,(2.5)\na,2,4,(3)", {}, "row 3 holds .*in column 'kind'"),
        ("a,0,5,1\na,1,3,inf", {}, "row 3 has an infinite label"),
        ("a,0,5,1\na,1,oops,2\na,2,4,3", {}, "in column 'x', row 3 holds 'oops'"),
        ("a,0,5,u\na,1,3,u\nTotal,,8,", {}, "row 4 is a totals row"),
        ("a,0,5,u\nb,0,,v", {"fill": True}, "every row of sequence 'b'"),
        ("a,0,5,u\nb,0,,v\nb,1,3,", {"fill": True}, "row 3 holds the label of sequence 'b'"),
    ],
)
def test_invalid_file_raises_input_error(read_text, rows, options, message):
    with pytest.raises(InputError, match=message):
        read_text(f"id,t,x,kind\n{rows}\n", **options)


def test_a_restarting_counter_without_an_id_is_refused(read_text):
    with pytest.raises(InputError, match="'step'.*as sequence"):
        read_text("x,step,kind\n" + format_rows("{x},{i},{k}"), sequence=None)


def test_time_is_linear_in_the_number_of_sequences(read_text):
    def measure_read_seconds(count):
        rows = (f"s{k},{DAYS[i]},{k * i % 11}.5,c{k % 3}" for i in range(3) for k in range(count))
        text = "id,date,x,kind\n" + "\n".join(rows)
        start = time.process_time()
        assert len(read_text(text).ids) == count
        return time.process_time() - start

    assert measure_read_seconds(10_000) < 30 * measure_read_seconds(1000)


def test_corrupted_files_raise_only_input_errors(read_text):
    rng = random.Random(0)
    texts = [f"{header}\n{format_rows(pattern)}" for header, pattern in LAYOUTS.values()]
    for _ in range(300):
        text = list(rng.choice(texts))
        for _ in range(rng.randint(1, 4)):
            text[rng.randrange(len(text))] = rng.choice(["", "inf", *'09,;.:-e"#\n\t x'])
        try:
            sequences = read_text("".join(text), sequence=rng.choice(["id", "id", None]), fill=True)
        except InputError:
            continue
        assert list(map(len, sequences.inputs)) == list(map(len, sequences.labels))
        assert len(sequences.ids) == len(sequences.inputs)
        assert np.isfinite(np.concatenate(sequences.inputs)).all()
