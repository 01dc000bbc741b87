"""The `qrp-hw compare` command, which tests a stored run against its simulation."""

import json
from typing import TYPE_CHECKING

from qrp_hw.cli import console, options
from qrp_hw.utils.json_types import JsonObject

if TYPE_CHECKING:
    from rich.table import Table

    from qrp_hw.statistics.goodness_of_fit import Agreement


def compare_run(
    directory: options.RunDirectory = options.DEFAULT_STORE, as_json: options.Json = False
) -> None:
    """Test a stored run against its simulation.

    Each reservoir is tested separately. This takes no QPU time.
    """
    import qrp_hw
    from qrp_hw.statistics.goodness_of_fit import FIT_COLUMN_NOTES
    from qrp_hw.storage.run_paths import has_unstored_results

    if has_unstored_results(directory):
        from qrp_hw.forecasting.result_loading import rebuild_forecast

        features = rebuild_forecast(directory).features
    else:
        features = qrp_hw.Run.load(directory).features()
    agreement = qrp_hw.compare(features)
    if as_json:
        print(json.dumps(_summarize_agreement(agreement)))
    else:
        console.print_table(_build_fit_table(agreement))
        console.print_lines(*FIT_COLUMN_NOTES, "", str(agreement))


def _summarize_agreement(agreement: Agreement) -> JsonObject:
    """Return the object that `compare --json` prints, with each reservoir's goodness of fit.

    Its key "departing" lists the reservoirs that differ significantly from their simulation.
    """
    fit_summaries = [
        {
            "reservoir": fit.reservoir,
            "qubits": fit.qubits,
            "signal": fit.signal,
            "signal_range": fit.signal_range,
            "misfit": fit.misfit,
            "p_value": fit.p_value,
            "memory": fit.memory,
        }
        for fit in agreement.fits
    ]
    return {"version": 1, "departing": agreement.departing, "reservoirs": fit_summaries}


def _build_fit_table(agreement: Agreement) -> Table:
    """Return a table that compares each reservoir's measured and simulated features."""
    from rich import box
    from rich.table import Table

    from qrp_hw.statistics.goodness_of_fit import build_fit_rows

    headings, *rows = build_fit_rows(agreement)
    table = Table(*headings, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
    for row in rows:
        table.add_row(*row)
    return table
