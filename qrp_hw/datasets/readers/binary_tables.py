"""Read the cells of Parquet, MATLAB and NumPy files, which need no header detection."""

from collections.abc import Collection
from io import BytesIO
from pathlib import Path
from subprocess import CalledProcessError

import numpy as np
from numpy.typing import NDArray

from qrp_hw.datasets.readers.table import Table, check_shape, format_cell
from qrp_hw.exceptions import InputError
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.forking import call_in_subprocess
from qrp_hw.utils.option_names import format_option


def convert_array(array: NDArray[np.generic], column_names: list[str]) -> Table:
    """Convert an array of shape (rows, columns) to a `Table` of text cells.

    `column_names` may be empty. An array that exceeds the size limits raises `InputError`.
    """
    check_shape(*array.shape)
    rows = [[format_cell(value) for value in row] for row in array.tolist()]
    return Table(rows, list(range(1, len(rows) + 1)), column_names=column_names)


def read_parquet(path: Path) -> Table:
    """Read a Parquet file as a `Table` of text cells. A stored index becomes the first columns.

    Raises:
        InputError: The file is corrupt or too large.
    """
    import pandas as pd
    import pyarrow.parquet

    from qrp_hw.datasets.readers.pandas_headers import merge_header_levels

    try:
        metadata = pyarrow.parquet.read_metadata(path)
        check_shape(metadata.num_rows, metadata.num_columns)
        frame = pd.read_parquet(path)
    except InputError, PermissionError:
        raise
    except Exception as error:  # Corrupt pandas metadata raises KeyError, TypeError and others.
        raise InputError(
            f"this is not a readable Parquet file ({error}). Save it again, or as CSV."
        ) from error
    levels = [frame.columns.get_level_values(number) for number in range(frame.columns.nlevels)]
    names = merge_header_levels([[str(name) for name in level] for level in levels])
    if names == [str(index) for index in range(len(names))]:
        names = [""] * len(names)
    if any(frame.index.names) or not isinstance(frame.index, pd.RangeIndex):
        names = [str(name or "") for name in frame.index.names] + names
        frame = frame.reset_index(allow_duplicates=True)
    cells = frame.astype(object).where(frame.notna(), "")
    return convert_array(cells.to_numpy(), names)


def read_matlab(path: Path, requested_names: Collection[str]) -> Table:
    """Read the real vectors and matrices of a MATLAB file as columns.

    Args:
        path: A `.mat` file of version 7 or earlier.
        requested_names: The column names that the user passed. If the variables differ in length,
            only those as long as these columns are read.

    Raises:
        InputError: The file is corrupt, has no real array, or has no unique length to read.
    """
    # One corrupt byte can cause a segmentation fault in SciPy's reader, so it runs in a subprocess.
    try:
        variables = call_in_subprocess(_load_matlab_variables, path.read_bytes())
    except CalledProcessError as error:
        variables = f"SciPy's reader ended with status {error.returncode}"
    if isinstance(variables, str):
        raise InputError(
            f"this is not a readable MATLAB file ({variables}). Save it with save(..., '-v7')."
        )
    if not variables:
        raise InputError(
            "the file has no real vector or matrix. Save one as a variable, outside any struct."
        )
    variables = _select_variables(variables, requested_names)
    names = []
    for name, value in variables.items():
        names += _make_column_names(name, value.shape[1])
    return convert_array(np.hstack(list(variables.values()), dtype=np.float64), names)


def _load_matlab_variables(content: bytes) -> dict[str, FloatArray] | str:
    """Return the real vectors and matrices in a MATLAB file's `content`, or SciPy's error message.

    Each array has the shape (rows, columns), and a vector is one column.
    """
    from scipy.io import loadmat

    try:
        loaded = loadmat(BytesIO(content))
    except Exception as error:  # SciPy has no common exception type for a corrupt file.
        return str(error)
    variables = {}
    for name, value in loaded.items():
        is_real_array = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
        if is_real_array and value.ndim == 2 and value.size > 1:
            variables[name] = value.T if len(value) == 1 else value
    return variables


def _make_column_names(variable_name: str, column_count: int) -> list[str]:
    """Return the name itself for a vector, and X_1, X_2, ... for a matrix named X."""
    if column_count == 1:
        return [variable_name]
    return [f"{variable_name}_{number}" for number in range(1, column_count + 1)]


def _select_variables(
    variables: dict[str, FloatArray], requested_names: Collection[str]
) -> dict[str, FloatArray]:
    """Return the MATLAB `variables` that can form one table, because their lengths are equal.

    If the lengths differ, these are the variables as long as the columns `requested_names`.

    Raises:
        InputError: The lengths differ, and `requested_names` does not determine exactly one.
    """
    if len({len(value) for value in variables.values()}) == 1:
        return variables
    requested = {part.strip().casefold() for text in requested_names for part in text.split(",")}
    lengths = set()
    for name, value in variables.items():
        if requested.intersection(_make_column_names(name.casefold(), value.shape[1])):
            lengths.add(len(value))
    if len(lengths) != 1:
        shapes = ", ".join(f"{name!r} {value.shape}" for name, value in variables.items())
        raise InputError(
            f"the variables differ in length: {shapes}. Select variables of one length with "
            f"{format_option('column')} or {format_option('label')}. Column 2 of a matrix X is "
            "named X_2."
        )
    return {name: value for name, value in variables.items() if len(value) in lengths}
