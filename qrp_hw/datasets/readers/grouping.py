"""Assign the rows of a table to sequences, and sort the rows within each sequence."""

from dataclasses import dataclass, replace

import numpy as np

from qrp_hw.datasets.readers.header_detection import Column
from qrp_hw.datasets.readers.labels import describe_merged_categories, encode_categories
from qrp_hw.datasets.readers.long_format import reject_long_format
from qrp_hw.datasets.readers.table import format_row_numbers
from qrp_hw.datasets.readers.time_index import RepeatedTimeError, TimeIndex, build_time_index
from qrp_hw.exceptions import InputError
from qrp_hw.utils.array_types import IntArray
from qrp_hw.utils.option_names import format_option


@dataclass(frozen=True)
class Grouping:
    """The rows of a table, grouped by sequence.

    Attributes:
        row_order: The row indices, with each sequence contiguous and oldest first.
        sequence_indices: The sequence of each row, in that order.
        ids: The id of each sequence.
        time_column_indices: The time columns and step counters, which do not hold values.
        notes: Messages for the user on the ids, the order and the spacing.
    """

    row_order: IntArray
    sequence_indices: IntArray
    ids: tuple[str, ...]
    time_column_indices: set[int]
    notes: list[str]


@dataclass(frozen=True)
class RowGrouper:
    """Groups the data rows of a table in which each row is one step.

    Attributes:
        columns: The columns other than the labels and the sequence id.
        row_numbers: The number of each row in the file.
        input_indices: The columns that the user selected as inputs.
        date_format: The `strptime` format of the dates, or None to infer it.
        decimal: The decimal mark, or None to infer it.
        time_column_indices: As for `build_time_index`.
    """

    columns: list[Column]
    row_numbers: list[int]
    input_indices: list[int]
    date_format: str | None
    decimal: str | None
    time_column_indices: list[int] | None

    def group_as_one(self, sequence_id: str) -> Grouping:
        """Return all rows, sorted by time, as one sequence named `sequence_id`.

        Raises:
            InputError: A time is invalid, or repeated times or ids suggest several sequences.
        """
        sequence_indices = np.zeros(len(self.row_numbers), dtype=np.intp)
        remedy = f"Pass the id column as {format_option('sequence')}"
        try:
            row_order, time_index = self._sort_rows(sequence_indices)
        except RepeatedTimeError as error:
            raise InputError(
                f"{error} If the file holds several sequences, {remedy.lower()}."
            ) from None
        if self.time_column_indices is None:
            candidates = [
                column for column in self.columns if column.index not in self.input_indices
            ]
            reject_long_format(candidates, time_index, remedy)
        return Grouping(
            row_order, sequence_indices, (sequence_id,), time_index.column_indices, time_index.notes
        )

    def group_by_id(self, id_column: Column) -> Grouping:
        """Return one sequence, sorted by time, for each distinct value of `id_column`.

        Ids that differ only in spelling, such as "A" and "a", are merged, unless that repeats a
        time within a sequence.

        Raises:
            InputError: An id is empty, or a time is invalid or repeats within a sequence.
        """
        numbered_cells = zip(self.row_numbers, id_column.cells, strict=True)
        empty_rows = [row_number for row_number, cell in numbered_cells if not cell]
        if empty_rows:
            raise InputError(
                f"column {id_column.display_name} is empty in {format_row_numbers(empty_rows)}. "
                "Write the sequence id in every row, or delete the row."
            )
        try:
            return self._group_by_categories(id_column, merge_spellings=True)
        except RepeatedTimeError:
            pass
        try:
            return self._group_by_categories(id_column, merge_spellings=False)
        except RepeatedTimeError as error:
            raise InputError(
                f"within one sequence, {error} If they are different sequences, pass the column "
                f"that distinguishes them as {format_option('sequence')}."
            ) from None

    def _group_by_categories(self, id_column: Column, *, merge_spellings: bool) -> Grouping:
        """Return one sequence, sorted by time, for each distinct value of `id_column`.

        If `merge_spellings` is true, ids that differ only in case or a final "." or ".0" are equal.

        Raises:
            RepeatedTimeError: Two rows of one sequence have the same time.
        """
        codes, ids = encode_categories(id_column.cells, merge_spellings=merge_spellings)
        row_order, time_index = self._sort_rows(codes)
        notes = describe_merged_categories(id_column, codes, ids) + time_index.notes
        return Grouping(row_order, codes[row_order], tuple(ids), time_index.column_indices, notes)

    def _sort_rows(self, sequence_indices: IntArray) -> tuple[IntArray, TimeIndex]:
        """Return the row indices sorted by sequence and then by time, and the detected times.

        `sequence_indices` gives the sequence of each row, in the order of the file.

        Raises:
            InputError: A time is invalid or, as `RepeatedTimeError`, repeats within a sequence.
        """
        grouped_order = np.argsort(sequence_indices, kind="stable")
        rows = [self.columns[0].rows[index] for index in grouped_order.tolist()]
        time_index = build_time_index(
            [replace(column, rows=rows) for column in self.columns],
            np.array(self.row_numbers)[grouped_order].tolist(),
            self.date_format,
            self.decimal,
            input_indices=self.input_indices,
            sequence_indices=sequence_indices[grouped_order],
            time_column_indices=self.time_column_indices,
        )
        return grouped_order[time_index.row_order], time_index
