"""Draw the speed-ups over Aer from the CSV file of `simulator.py`.

python benchmarks/draw_speedups.py TABLE.csv FIGURE.png
"""

import argparse

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

GOAL = 60
SHORT_RUN_STEPS = 100
MARKERS = {"Long series": ("o", "#0072b2"), f"At most {SHORT_RUN_STEPS} steps": ("x", "#d55e00")}


def draw_speedups(table):
    """Return a figure with one point for each row of `table`, against its number of qubits."""
    sizes = table.reservoir.str.extract(r"(\d+)\+(\d+)").astype(int)
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(table))
    long_label, short_label = MARKERS
    table = table.assign(
        position=sizes.sum(axis=1) + jitter,
        length=np.where(table.steps <= SHORT_RUN_STEPS, short_label, long_label),
    )
    panels = {"Exact values": table[table.shots.isna()], "Shots": table[table.shots.notna()]}
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    all_axes = figure.subplots(1, 2, sharey=True)
    for axes, (title, rows) in zip(all_axes, panels.items(), strict=True):
        for label, (marker, color) in MARKERS.items():
            points = rows[rows.length == label]
            axes.plot(points.position, points.aer_speedup, marker, color=color, ms=4, label=label)
        axes.axhline(GOAL, color="gray", linestyle="--", linewidth=1, label=f"Goal: {GOAL} times")
        axes.set(title=title, xlabel="Qubits in each reservoir", yscale="log")
    all_axes[0].set_ylabel("Aer's time / qrp-hw's time")
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("figure")
    options = parser.parse_args()
    draw_speedups(pd.read_csv(options.table)).savefig(options.figure, dpi=120)
