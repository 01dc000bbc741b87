"""Summarize a calibration's best and worst qubits, and compare two calibrations."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import get_args

import numpy as np
from rich import box
from rich.table import Table

from qrp_hw.devices.calibration import Calibration
from qrp_hw.devices.calibration_records import Provenance

_EXTREME_COUNT = 5
_LARGEST_CHANGE_COUNT = 3
# One metric's values, keyed by `(qubit,)` or by the two qubits of a coupler.
type _MetricValues = dict[tuple[int, ...], float]
# For each attribute of a qubit, its row title and the factor that converts it to that unit.
_PROVENANCE_ROWS = {
    "t1": ("T1 (µs)", 1e6),
    "t2": ("T2 (µs)", 1e6),
    "t2_idle": ("T2 in delays (µs)", 1e6),
    "detuning": ("detuning (kHz)", 1e-3),
    "measurement_phase": ("measurement phase (°)", math.degrees(1)),
    "echo_phase": ("echo phase (°)", math.degrees(1)),
    "prob_meas1_prep0": ("0 read as 1 (%)", 100),
    "prob_meas0_prep1": ("1 read as 0 (%)", 100),
    "reset_error": ("reset error from 0 (%)", 100),
    "reset_error_from_1": ("reset error from 1 (%)", 100),
}


def _collect_metrics(calibration: Calibration) -> dict[str, _MetricValues]:
    """Return the coherence times (µs) and error rates (%) of the usable qubits and couplers.

    The keys are the row titles of the printed tables.
    """
    qubits = {(index,): calibration.qubits[index] for index in sorted(calibration.usable)}
    sx_gates = calibration.instruction_table.get("sx", {})
    couplers = calibration.couplers
    return {
        "T1 (µs)": {key: 1e6 * (qubit.t1 or 0) for key, qubit in qubits.items()},
        "T2 (µs)": {key: 1e6 * (qubit.t2 or 0) for key, qubit in qubits.items()},
        # The mean of the two readout errors, in percent.
        "measurement error (%)": {
            key: 50 * sum(calibration.measurement_error(*key)) for key in qubits
        },
        "reset error (%)": {key: 100 * qubit.reset_error for key, qubit in qubits.items()},
        "sx error (%)": {
            key: 100 * (sx_gates[key].error or 0) for key in qubits if key in sx_gates
        },
        "two-qubit error (%)": {key: 100 * (gate.error or 0) for key, gate in couplers.items()},
    }


def describe_calibration(calibration: Calibration) -> list[str]:
    """Return lines with the device's name, date, usable qubits, retirement and compensation."""
    qubit_count = len(calibration.qubits)
    qubit_text = f"{len(calibration.usable)} of {qubit_count} qubits are usable"
    unusable_qubits = sorted(set(range(qubit_count)) - calibration.usable)
    if unusable_qubits:
        qubit_text += f" (unusable: {', '.join(map(str, unusable_qubits))})"
    instruction_names = calibration.measure_reset_instructions
    noun = "instruction" if len(instruction_names) == 1 else "instructions"
    instruction_text = f"{noun} {' and '.join(instruction_names)}"
    reset_text = f"Each step measures and resets qubits with the device's {instruction_text}"
    if not calibration.has_reset:
        reset_text = "It has no reset, so it cannot run a reservoir"
    lines = [
        f"{calibration.name}, calibrated {calibration.date}, from {calibration.origin}",
        f"{qubit_text}, with {len(calibration.couplers)} working couplers. {reset_text}, and "
        f"shots are {calibration.rep_delay * 1e6:g} µs apart.",
    ]
    if calibration.retired:
        lines.append(f"It was retired on {calibration.retired}, so it can only be simulated.")
    if calibration.compensation:
        lines.append(
            "Runs on this snapshot cancel the frequency shifts of "
            f"{len(calibration.compensation)} qubits."
        )
    return lines


def build_provenance_table(calibration: Calibration) -> Table:
    """Return a table of how many qubits or couplers have each kind of value from each source.

    A cell also has the median of those values. Sources that no value has are omitted.
    """
    samples: dict[str, list[tuple[Provenance, float]]] = {}
    for index in sorted(calibration.usable):
        qubit = calibration.qubits[index]
        values = dict(qubit)
        values["prob_meas1_prep0"], values["prob_meas0_prep1"] = calibration.measurement_error(
            index
        )
        for name, (title, factor) in _PROVENANCE_ROWS.items():
            if values[name] is not None:
                sample = (qubit.get_provenance(name), factor * values[name])
                samples.setdefault(title, []).append(sample)
    for index, (_, _, hertz) in enumerate(calibration.zz):
        source = calibration.zz_provenance[index] if calibration.zz_provenance else "specified"
        samples.setdefault("ZZ (kHz)", []).append((source, hertz / 1e3))

    counts = Counter(source for row in samples.values() for source, _ in row)
    sources = [source for source in get_args(Provenance) if counts[source]]
    table = Table("median (number of values), by source", *sources, box=box.SIMPLE_HEAD)
    for title, row in samples.items():
        groups = [[value for origin, value in row if origin == source] for source in sources]
        table.add_row(
            title, *(f"{np.median(group):.3g} ({len(group)})" if group else "" for group in groups)
        )
    return table


def build_extremes_table(calibration: Calibration) -> Table:
    """Return a table of each metric's median, and its five best and worst qubits or couplers."""
    table = Table(
        "", "median", "best (qubit: value)", "worst (qubit: value)", box=box.SIMPLE_HEAD, leading=1
    )
    for title, values in _collect_metrics(calibration).items():
        higher_is_better = "µs" in title
        best_first = sorted(values, key=values.__getitem__, reverse=higher_is_better)
        worst_first = best_first[::-1]
        table.add_row(
            title,
            _format_median(values),
            _format_values(values, best_first[:_EXTREME_COUNT]),
            _format_values(values, worst_first[:_EXTREME_COUNT]),
        )
    return table


def build_comparison_table(old: Calibration, new: Calibration) -> Table:
    """Return a table of each metric's median in the `old` and the `new` calibration.

    For two calibrations of one device, it also lists the largest changes, and the qubits and
    couplers that are no longer usable.
    """
    is_same_device = old.name == new.name
    headings = ["median", f"{old.name} {old.date[:10]}", f"{new.name} {new.date[:10]}"]
    if is_same_device:
        headings += ["largest changes", "no longer usable"]
    table = Table(*headings, box=box.SIMPLE_HEAD, leading=1)
    new_metrics = _collect_metrics(new)
    for title, old_values in _collect_metrics(old).items():
        new_values = new_metrics[title]
        cells = [title, _format_median(old_values), _format_median(new_values)]
        if is_same_device:
            removed_keys = sorted(old_values.keys() - new_values.keys())
            cells.append(_format_largest_changes(old_values, new_values) or "none")
            cells.append(", ".join(map(_format_qubits, removed_keys)) or "none")
        table.add_row(*cells)
    return table


def _format_largest_changes(old_values: _MetricValues, new_values: _MetricValues) -> str:
    """Return up to three "qubit: old to new" items, for the largest nonzero absolute changes."""
    common_keys = old_values.keys() & new_values.keys()
    changes = {key: abs(new_values[key] - old_values[key]) for key in common_keys}
    largest_first = sorted(changes, key=changes.__getitem__)[::-1]
    return ", ".join(
        f"{_format_qubits(key)}: {old_values[key]:.3g} to {new_values[key]:.3g}"
        for key in largest_first[:_LARGEST_CHANGE_COUNT]
        if changes[key]
    )


def _format_values(values: _MetricValues, keys: Iterable[tuple[int, ...]]) -> str:
    """Return a comma-separated "qubit: value" item for each of `keys`."""
    return ", ".join(f"{_format_qubits(key)}:\N{NO-BREAK SPACE}{values[key]:.3g}" for key in keys)


def _format_qubits(qubits: tuple[int, ...]) -> str:
    """Return "3" for a qubit, or "3-4" for a coupler."""
    return "-".join(map(str, qubits))


def _format_median(values: _MetricValues) -> str:
    """Return the median of `values` with three significant digits, or "" if there are none."""
    return f"{np.median(list(values.values())):.3g}" if values else ""
