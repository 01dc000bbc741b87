"""Read labelled sequences from a file. The rules are in docs/series-files.md."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qrp_hw.datasets.readers.column_selection import (
    ColumnNames,
    ColumnSelection,
    format_columns,
    make_unique_names,
    select_columns,
    select_time_columns,
    to_strings,
)
from qrp_hw.datasets.readers.files import prepare_input_file, read_table
from qrp_hw.datasets.readers.gap_codes import Missing, parse_gap_codes
from qrp_hw.datasets.readers.grouping import Grouping, RowGrouper
from qrp_hw.datasets.readers.header_detection import Column, find_columns, reject_totals_rows
from qrp_hw.datasets.readers.labels import is_class_column, parse_classes
from qrp_hw.datasets.readers.missing_values import (
    handle_missing_values,
    parse_numeric_columns,
    reject_unlabelled_total,
)
from qrp_hw.datasets.readers.numbers import quote_cell
from qrp_hw.datasets.readers.wide_format import (
    LAYOUTS,
    find_step_columns,
    reject_ambiguous_layout,
    unpivot_rows,
)
from qrp_hw.exceptions import InputError
from qrp_hw.utils.array_types import BoolArray, FloatArray, IntArray
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.path_types import StrPath
from qrp_hw.utils.validation import validate_choice

type LabelArray = NDArray[np.float64 | np.str_]


@dataclass(frozen=True)
class Sequences:
    """Sequences that may differ in length, each oldest first.

    Attributes:
        inputs: For each sequence, float64 of shape (T, C).
        labels: For each sequence, float64 of shape (T, K) with NaN for a missing label, or class
            names of shape (T,) with "" for a missing label. None if no label was requested.
        ids: The id of each sequence, in order of first appearance.
        columns: The names of the C input columns.
        label_names: The names of the label columns.
        named: Whether the names come from a header.
        notes: Messages on what was skipped, sorted, merged or filled.
    """

    inputs: list[FloatArray]
    labels: list[LabelArray] | None
    ids: tuple[str, ...]
    columns: tuple[str, ...]
    label_names: tuple[str, ...] = ()
    named: bool = True
    notes: tuple[str, ...] = ()


def read_sequences(
    path: StrPath,
    label: ColumnSelection = None,
    *,
    sequence: str | int | None = None,
    inputs: ColumnSelection = (),
    fill: bool = False,
    decimal: str | None = None,
    date_format: str | None = None,
    time_column: ColumnSelection = None,
    missing: Missing = None,
    layout: str | None = None,
) -> Sequences:
    """Read sequences from a file that has one row for each step, or for each sequence.

    Columns are given by name or by number from 1.

    Args:
        path: A file in any format that `read_series` supports.
        label: One column of numbers or class names, or a list of numeric columns. A label may be
            missing in some rows. None to read no labels.
        sequence: The column with the sequence id of each row. By default the file is one
            sequence, whose id is the file name without its suffix.
        inputs: The input columns. By default, every numeric column that is not a label, the id, a
            time or a step counter.
        fill: Whether to replace each missing input with the last earlier value in its sequence,
            and drop the leading rows that have none. Labels are never filled.
        decimal: The decimal mark, "." or ",". By default it is inferred from the values.
        date_format: The `strptime` format of the dates. By default it is inferred from the dates.
        time_column: As for `read_series`.
        missing: As for `read_series`. A gap code in a label column is a missing label.
        layout: "long" if each row is a step, or "wide" if each row is a sequence and `inputs`
            are its steps. By default "long", unless many numbered columns make it ambiguous.

    Returns:
        The inputs of shape (T, C), the labels and the id of each sequence, oldest step first.

    Raises:
        InputError: The file cannot be read, or its content is invalid or ambiguous.
    """
    validate_choice(format_option("layout"), layout or "long", LAYOUTS)
    is_wide = layout == "wide"
    if is_wide and to_strings(time_column):
        raise InputError(
            f"With {format_option('layout', 'wide')}, the columns are the steps. Omit "
            f"{format_option('time_column')}."
        )
    gap_codes = parse_gap_codes(missing)
    selections = (label, sequence, inputs, time_column)
    requested_names = [text for selection in selections for text in to_strings(selection)]
    with prepare_input_file(path, decimal, date_format) as file:
        table = read_table(file, decimal, requested_names, gap_codes)
        columns, row_numbers = find_columns(table, date_format)
        columns_by_index = {column.index: column for column in columns}
        names = {column.index: column.name for column in columns}
        label_indices, id_indices, input_indices = select_columns(
            names, label=label, sequence=sequence, inputs=inputs
        )
        if len(id_indices) > 1:
            raise InputError(
                f"{format_option('sequence')} takes one column, not "
                f"{format_columns(id_indices, names)}."
            )
        reject_totals_rows(columns, row_numbers, label_indices)
        reserved_indices = label_indices + id_indices
        candidates = [column for column in columns if column.index not in reserved_indices]
        if not candidates:
            raise _create_no_inputs_error(names)

        id_column = columns_by_index[id_indices[0]] if id_indices else None
        time_indices = select_time_columns(names, time_column, label=label, sequence=sequence)
        notes = list(table.notes)
        if is_wide:
            if not input_indices:
                input_indices = [column.index for column in find_step_columns(candidates)]
            if not input_indices:
                raise _create_no_inputs_error(names)
        else:
            if layout is None and not input_indices and time_indices is None:
                reject_ambiguous_layout(candidates, id_column)
            grouper = RowGrouper(
                candidates, row_numbers, input_indices, date_format, decimal, time_indices
            )
            if id_column is None:
                grouping = grouper.group_as_one(file.stem)
            else:
                grouping = grouper.group_by_id(id_column)
            notes += grouping.notes
            if not input_indices:
                input_indices, note = _select_default_inputs(candidates, grouping, names)
                notes.append(note)

        input_columns = [columns_by_index[index] for index in input_indices]
        label_columns = [columns_by_index[index] for index in label_indices]
        class_column = _find_class_column(label_columns, row_numbers)
        numeric_label_columns = [] if class_column else label_columns
        numbers = parse_numeric_columns(
            input_columns + numeric_label_columns, row_numbers, decimal, table.separator
        )
        numbers = gap_codes.replace_with_nan(numbers)
        values, numeric_labels = np.hsplit(numbers, [len(input_columns)])
        if is_wide:
            values, grouping = unpivot_rows(values, row_numbers, id_column)
            notes += grouping.notes
            input_names: tuple[str, ...] = ("value",)
        else:
            if id_column is None and not grouping.time_column_indices:
                reject_unlabelled_total(values[:, 0], input_columns[0].cells, row_numbers)
            values = values[grouping.row_order]
            input_names = make_unique_names(input_indices, names)
        gap_codes.check_columns(values, input_names)

        label_names = make_unique_names(label_indices, names)
        sorted_row_numbers = np.array(row_numbers)[grouping.row_order]
        labels: LabelArray
        if class_column:
            class_names, class_notes = parse_classes(class_column)
            notes += class_notes
            labels = class_names[grouping.row_order]
            has_label = labels != ""
        else:
            gap_codes.check_columns(numeric_labels, label_names)
            numeric_labels = numeric_labels[grouping.row_order]
            _reject_infinite_labels(numeric_labels, label_columns, sorted_row_numbers)
            labels = numeric_labels
            has_label = ~np.isnan(numeric_labels).all(axis=1)

        values, is_kept, fill_notes = handle_missing_values(
            values, sorted_row_numbers, input_names, fill, grouping.sequence_indices
        )
        _reject_dropped_sequences(grouping, is_kept, has_label, sorted_row_numbers)

    boundaries = np.flatnonzero(np.diff(grouping.sequence_indices[is_kept])) + 1
    return Sequences(
        inputs=np.split(np.ascontiguousarray(values), boundaries),
        labels=np.split(labels[is_kept], boundaries) if label_indices else None,
        ids=grouping.ids,
        columns=input_names,
        label_names=label_names,
        named=not is_wide and all(names[index] for index in input_indices + label_indices),
        notes=(*notes, *fill_notes),
    )


def _create_no_inputs_error(names: ColumnNames) -> InputError:
    """Return the error for a file without a numeric input column. It lists the columns `names`."""
    return InputError(
        "no column of numbers is left as an input. The columns are "
        f"{format_columns(list(names), names)}. Add one, or list a time column or a step counter "
        f"in {format_option('inputs')}."
    )


def _select_default_inputs(
    candidates: list[Column], grouping: Grouping, names: ColumnNames
) -> tuple[list[int], str]:
    """Return the indices of the default input columns, and a note for the user that lists them.

    These are the numeric `candidates` outside `grouping.time_column_indices`. `names` maps each
    column index to its name.

    Raises:
        InputError: No such column exists.
    """
    input_indices = []
    unused_indices = []
    for column in candidates:
        if column.kind == "number" and column.index not in grouping.time_column_indices:
            input_indices.append(column.index)
        else:
            unused_indices.append(column.index)
    if not input_indices:
        raise _create_no_inputs_error(names)
    noun = "columns" if len(input_indices) > 1 else "column"
    note = f"Took {noun} {format_columns(input_indices, names)} as input"
    if unused_indices:
        note += f", and not {format_columns(unused_indices, names)}"
    return input_indices, f"{note}. Set {format_option('inputs')} to select others."


def _find_class_column(label_columns: list[Column], row_numbers: list[int]) -> Column | None:
    """Return the one of `label_columns` that holds class names, or None if all are numeric.

    Raises:
        InputError: A text column is not the only label column, or a column is empty or mixes text
            with numbers. Messages identify the rows by `row_numbers`.
    """
    class_columns = [column for column in label_columns if is_class_column(column, row_numbers)]
    if not class_columns:
        return None
    if len(label_columns) > 1:
        raise InputError(
            f"column {class_columns[0].display_name} holds text, and several labels must all be "
            f"numbers. Pass it as the only {format_option('label')}, or omit it."
        )
    return class_columns[0]


def _reject_infinite_labels(
    labels: FloatArray, label_columns: list[Column], row_numbers: IntArray
) -> None:
    """Raise `InputError` for the first infinity in `labels`, shape (rows, label columns).

    The message names its entries in `row_numbers` and `label_columns`.
    """
    infinite_indices = np.argwhere(np.isinf(labels))
    if len(infinite_indices):
        row_index, column_index = infinite_indices[0]
        raise InputError(
            f"row {row_numbers[row_index]} has an infinite label in column "
            f"{label_columns[column_index].display_name}. Correct or clear the cell."
        )


def _reject_dropped_sequences(
    grouping: Grouping,
    is_kept: BoolArray,
    has_label: BoolArray,
    row_numbers: IntArray,
) -> None:
    """Raise `InputError` if dropping rows removes a whole sequence, or all of its labels.

    Args:
        grouping: The sequence of each row, and the sequence ids.
        is_kept: False for each row that is dropped because it lacks an input and has no earlier
            value to fill it with.
        has_label: Whether each row has a label.
        row_numbers: The number of each row in the file, for messages.
    """
    sequence_indices = grouping.sequence_indices
    is_dropped = ~np.isin(sequence_indices, sequence_indices[is_kept])
    if is_dropped.any():
        index = is_dropped.argmax()
        sequence_id = grouping.ids[sequence_indices[index]]
        raise InputError(
            f"an input is empty in every row of sequence {quote_cell(sequence_id)}, which starts "
            f"in row {row_numbers[index]}. Add the values, or delete the sequence."
        )
    is_dropped = has_label & ~np.isin(sequence_indices, sequence_indices[is_kept & has_label])
    if is_dropped.any():
        index = is_dropped.argmax()
        sequence_id = grouping.ids[sequence_indices[index]]
        raise InputError(
            f"row {row_numbers[index]} holds the label of sequence {quote_cell(sequence_id)}, but "
            "an input is empty with no earlier value. Complete the row, or move the label down."
        )
