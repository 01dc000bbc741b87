"""Print the result table of the `study` and `sweep` commands."""

import json
from typing import TYPE_CHECKING

from typer import Exit

from qrp_hw.cli import console

if TYPE_CHECKING:
    import pandas as pd

_UNPRINTED_COLUMNS = ["error", "n_accessible", "n_hidden"]
_MAX_PRINTED_ROWS = 24


def print_result_table(
    table: pd.DataFrame, description: str, written_files: str, *, as_json: bool
) -> None:
    """Print `table` as text or JSON, and then a line that names the written files.

    Args:
        table: The rows of a study or sweep. The text form shows at most 24 of them.
        description: The line that is printed above the text table.
        written_files: The text that follows "Wrote".
        as_json: Whether to print every row in one JSON object instead of the text table.
    """
    if as_json:
        rows = table.astype(object).where(table.notna(), None).to_dict("records")
        print(json.dumps({"version": 1, "simulated": True, "rows": rows}))
    else:
        printed_table = table.drop(columns=_UNPRINTED_COLUMNS, errors="ignore")
        text = printed_table.to_string(
            index=False, max_rows=_MAX_PRINTED_ROWS, float_format="{:.3g}".format, na_rep=""
        )
        console.print_lines(description, text.replace("<NA>", "    "))
    console.print_lines(f"Wrote {written_files}", stderr=as_json)


def exit_on_failed_cells(table: pd.DataFrame) -> None:
    """Print the number of failed cells (grid points) and exit with status 1, if there are any.

    `table` has an "error" column only if a cell raised an exception.
    """
    if "error" in table:
        failure_count = table["error"].count()
        console.create_console(stderr=True).print(
            f'{failure_count} of the simulations failed. The column "error" of table.csv gives '
            "the causes. Repeat the command to retry them."
        )
        raise Exit(1)
