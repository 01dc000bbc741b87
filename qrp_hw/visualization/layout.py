"""Plot a program's qubit layout on the coupling map of its device."""

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from qrp_hw.programs.program import Program
from qrp_hw.visualization.chip_map import (
    FAULTY_COLOR,
    UNUSED_COLOR,
    USED_COLOR,
    ChipMap,
    build_chip_map,
)


def plot_placement(program: Program, ax: Axes | None = None) -> Axes:
    """Plot the physical qubits of each reservoir on the device's coupling map.

    Each reservoir has one colour. Accessible qubits are circles, and hidden qubits are squares.
    Qubits and couplers that are faulty or lack calibration data are red.

    Args:
        program: A program that was compiled for a device.
        ax: The axes to draw on. By default, a new figure is created.

    Returns:
        The axes that were drawn on.

    Raises:
        InputError: `program` has no device.
    """
    chip = build_chip_map(program)
    width, height = chip.positions.max(axis=0)
    if ax is None:
        size = (max(0.45 * width + 1, 7), 0.45 * height + 1.6)
        ax = Figure(size, layout="constrained").subplots()
    _draw_couplers(ax, chip)
    _draw_qubits(ax, chip)
    _add_legend(ax)
    ax.set_title(chip.title, parse_math=False)
    ax.set(aspect="equal", xlim=(-0.6, width + 0.6), ylim=(height + 0.6, -0.6))
    ax.set_axis_off()
    return ax


def _draw_couplers(ax: Axes, chip: ChipMap) -> None:
    """Draw the unused, faulty and used couplers of `chip` on `ax`."""
    edge_styles = [
        (chip.unused_edges, UNUSED_COLOR, 2.0, "-"),
        (chip.faulty_edges, FAULTY_COLOR, 1.5, ":"),
        (chip.used_edges, USED_COLOR, 3.0, "-"),
    ]
    for edges, color, width, style in edge_styles:
        segments = [chip.positions[list(edge)] for edge in edges]
        lines = LineCollection(segments, color=color, linewidth=width, linestyle=style, zorder=1)
        ax.add_collection(lines)


def _draw_qubits(ax: Axes, chip: ChipMap) -> None:
    """Draw and number the qubits of `chip` on `ax`. A used qubit has its reservoir's colour."""
    qubits = range(len(chip.positions))
    unused_qubits = [qubit for qubit in qubits if qubit not in chip.placed_qubits]
    outlines = [
        FAULTY_COLOR if qubit in chip.faulty_qubits else UNUSED_COLOR for qubit in unused_qubits
    ]
    x, y = chip.positions[unused_qubits].T
    ax.scatter(x, y, s=200, c="white", edgecolors=outlines, zorder=2)
    for is_hidden, marker in ((False, "o"), (True, "s")):
        colors = {
            qubit: placed.color
            for qubit, placed in chip.placed_qubits.items()
            if placed.is_hidden == is_hidden
        }
        x, y = chip.positions[list(colors)].T
        fills = list(colors.values())
        ax.scatter(x, y, s=230, c=fills, marker=marker, edgecolors=USED_COLOR, zorder=3)
    for qubit, (x, y) in enumerate(chip.positions):
        color = "black" if qubit in chip.placed_qubits else "#888888"
        ax.text(x, y, str(qubit), fontsize=6, color=color, ha="center", va="center", zorder=4)


def _add_legend(ax: Axes) -> None:
    """Add the legend for accessible qubits, hidden qubits and faulty parts below `ax`."""
    handles = {
        "Accessible qubit": Line2D(
            [], [], marker="o", linestyle="", color=USED_COLOR, fillstyle="none"
        ),
        "Hidden qubit": Line2D(
            [], [], marker="s", linestyle="", color=USED_COLOR, fillstyle="none"
        ),
        "Faulty or uncalibrated": Line2D([], [], linestyle=":", color=FAULTY_COLOR),
    }
    ax.legend(
        handles.values(),
        handles.keys(),
        ncols=3,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        frameon=False,
    )
