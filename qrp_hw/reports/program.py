"""Write the figures of a compiled program."""

from pathlib import Path

from qrp_hw.programs.program import Program
from qrp_hw.visualization.figure_utils import get_root_figure
from qrp_hw.visualization.layout import plot_placement
from qrp_hw.visualization.step_circuit import build_step_figure


def save_program_figures(program: Program, directory: Path) -> None:
    """Write the qubit layout as `placement.png`, and the first reservoir's step as `step.png`."""
    get_root_figure(plot_placement(program)).savefig(directory / "placement.png", dpi=130)
    build_step_figure(program).savefig(directory / "step.png", dpi=110, bbox_inches="tight")
