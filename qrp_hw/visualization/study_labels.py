"""The axis and legend labels of the columns and values in the studies' tables."""

from collections.abc import Sequence

import pandas as pd

X_LABELS = {
    "copies": "Copies of the state $N$",
    "delay": "Delay $d$ (steps)",
    "depth": "Layers $L$",
    "layers": "Layers $L$",
    "n_accessible": "Accessible qubits $n_a$",
    "n_hidden": "Hidden qubits $n_h$",
    "nodes": "Virtual nodes $V$",
    "noise_scale": r"Noise strength $\lambda$ (device = 1)",
    "patterns": "Stored patterns $M$",
    "qubits": "Qubits $n$",
    "slices": "Trotter slices $r$",
    "source": "Noise source",
    "step": "Step $t$",
}
_COLUMN_FORMATS = {
    "coupling": "Coupling {:g}",
    "depth": "$L$ = {:g}",
    "noise_scale": r"$\lambda$ = {:g}",
    "order": "Order {:g}",
    "qubits": "$n$ = {:g}",
    "size": "{} qubits",
    "strength": "$p$ = {:g}",
    "time": r"$\tau$ = {:g}",
}
_VALUE_LABELS = {
    "+ and -": "$X$ basis",
    "0 and 1": "$Z$ basis",
    "Bell": "Bell basis",
    "Haar": "Haar-random",
    "Hopfield": "Hopfield network",
    "all": "all sources",
    "attractor": "attractor channel",
    "conserving": "excitation-conserving",
    "exact": "exact values",
    "own": "given reservoirs",
    "sampled": "{shots:,} shots",
    "shot_noise": "pure shot noise",
    "static": "detuning, phase, ZZ",
    "to the start": "to the initial state",
    "whole": "whole operator",
}


def format_legend_label(row: pd.Series, columns: Sequence[str]) -> str:
    """Return the Matplotlib text that states the values of `columns` in the table `row`."""
    parts: list[str] = []
    for column in columns:
        value = row[column]
        if column == "noise":  # the user's text, which must keep its case and must not be parsed
            parts.append(str(value).replace("$", r"\$"))
            continue
        text = _COLUMN_FORMATS.get(column, "{}").format(value)
        text = _VALUE_LABELS.get(text, text).format_map(row).replace("dt =", r"$\tau$ =")
        parts.append(text if parts else text[0].upper() + text[1:])
    return ", ".join(parts)
