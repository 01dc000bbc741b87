"""Validate the path and the format options of an input file, and dispatch on its suffix."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from qrp_hw.datasets.readers.binary_tables import convert_array, read_matlab, read_parquet
from qrp_hw.datasets.readers.gap_codes import GapCodes
from qrp_hw.datasets.readers.table import (
    MAX_BYTES,
    Table,
    check_size,
    read_array,
    read_text,
    read_workbook,
)
from qrp_hw.exceptions import InputError
from qrp_hw.utils.option_names import format_option
from qrp_hw.utils.path_types import StrPath

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


@contextmanager
def prepare_input_file(
    path: StrPath, decimal: str | None, date_format: str | None
) -> Iterator[Path]:
    """Check the file at `path` and the format options, and yield the file's `Path`.

    An `InputError` or `OSError` in the `with` block becomes an `InputError` that names the path.

    Raises:
        InputError: `decimal` is not ".", "," or None, `date_format` has no "%" directive, or `path`
            is not a non-empty regular file within the size limit.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"{format_option('decimal')} must be '.' or ',', not {decimal!r}.")
    if date_format is not None and "%" not in date_format:
        raise InputError(
            f"{format_option('date_format', date_format)} is not a strptime format such as "
            "'%d/%m/%Y'."
        )
    file = Path(path)
    try:
        _check_file(file)
        yield file
    except InputError as error:
        raise InputError(f"{file}: {error}") from error.__cause__
    except OSError as error:
        raise InputError(
            f"{file}: the file cannot be read ({error.strerror}). Check the path and its "
            "permissions."
        ) from error


def read_table(
    file: Path, decimal: str | None, requested_names: list[str], gap_codes: GapCodes
) -> Table:
    """Read the cells of `file` as text, with the reader for its suffix.

    Args:
        file: A file in any supported format.
        decimal: The decimal mark, or None to infer it.
        requested_names: The column names or numbers that the user passed. They select among MATLAB
            variables, and suggest that a text file has several columns.
        gap_codes: A cell that equals one of `gap_codes.words` is replaced with "NA".

    Raises:
        InputError: The file is malformed, too large, or has no cells.
    """
    suffix = file.suffix.lower()
    if suffix in _WORKBOOK_SUFFIXES:
        table = read_workbook(file)
    elif suffix == ".npy":
        table = convert_array(read_array(file), column_names=[])
    elif suffix == ".mat":
        table = read_matlab(file, requested_names)
    elif suffix in (".parquet", ".pq"):
        table = read_parquet(file)
    else:
        table = read_text(file, decimal, has_column_selection=bool(requested_names))
    if not table.rows:
        raise InputError("the file is empty of values. Write one value in each row.")
    if gap_codes.words:
        for row in table.rows:
            row[:] = ["NA" if cell in gap_codes.words else cell for cell in row]
    return table


def _check_file(file: Path) -> None:
    """Raise `InputError` unless `file` is a non-empty regular file within the size limit."""
    try:
        status = file.stat()
    except (FileNotFoundError, ValueError) as error:
        raise InputError("there is no such file. Check the path.") from error
    if not stat.S_ISREG(status.st_mode):
        file_type = "a directory" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
        raise InputError(f"this is {file_type}. Pass the path of a file.")
    if status.st_size == 0:
        raise InputError("the file is empty. Write one value in each row.")
    check_size(status.st_size, MAX_BYTES, "bytes")
