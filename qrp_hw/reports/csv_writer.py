"""Write CSV files in which a spreadsheet cannot interpret user-supplied text as a formula."""

import csv
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from qrp_hw.utils.path_types import StrPath

if TYPE_CHECKING:
    import pandas as pd

    from qrp_hw.utils.array_types import AnyArray

type CsvColumns = dict[str, Iterable[object]]  # the values of each column, by heading

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def write_csv(path: StrPath, rows: Iterable[Iterable[object]]) -> None:
    """Write `rows` to `path` as UTF-8 CSV, with empty cells for NaN and with formulas escaped."""
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(map(_escape_cell, row) for row in rows)


def _escape_cell(value: object) -> object:
    """Return `value`, but "" for NaN, and with a leading apostrophe if it resembles a formula."""
    if isinstance(value, float) and math.isnan(value):
        return ""
    if isinstance(value, str) and value.startswith(_FORMULA_PREFIXES):
        return f"'{value}"
    return value


def write_table(path: StrPath, table: pd.DataFrame) -> None:
    """Write `table` to `path` as CSV, without its index and with empty cells for missing values."""
    rows = table.astype(object).where(table.notna(), "").to_numpy()
    write_csv(path, [table.columns, *rows])


def write_columns(path: StrPath, columns: CsvColumns) -> None:
    """Write `columns`, which must have equal lengths, to `path` as CSV with a heading row."""
    rows = zip(*columns.values(), strict=True)
    write_csv(path, [columns.keys(), *rows])


def build_target_columns(heading: str, values: AnyArray, target_names: Sequence[str]) -> CsvColumns:
    """Return one CSV column per target, named "heading: target", or `heading` for a single target.

    `values` has shape (rows,) for a single target, and (rows, targets) otherwise.
    """
    if len(target_names) == 1:
        return {heading: values}
    return {
        f"{heading}: {name}": column for name, column in zip(target_names, values.T, strict=True)
    }
