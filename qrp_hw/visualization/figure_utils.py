"""The colours, labels and Matplotlib helpers that several plots have in common."""

import io

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

QUANTUM_COLOR = "#0072B2"
CLASSICAL_COLOR = "#D55E00"
CONTROL_COLOR = "#999999"
MAX_PANELS = 8  # the number of leading columns of a series that a figure shows
_MODEL_LABELS = {
    "reservoir": "Quantum reservoir",
    "persistence": "Persistence",
    "linear": "Linear model",
    "lag_model": "Readout on inputs",
    "nvar": "NVAR",
    "esn": "Echo state network",
    "shot_noise": "Pure shot noise",
    "no_memory": "No-memory control",
    "dephased": "Dephased control",
    "best_basis": "Best-basis control",
    "no_entangling": "No-entangling control",
    "no_reset": "No-reset control",
}


def get_model_label(name: str) -> str:
    """Return the label in plots of the model whose key in `Forecast.scores` is `name`."""
    return _MODEL_LABELS.get(name, name)


def encode_png(figure: Figure) -> bytes:
    """Return `figure` as a PNG image. This sets its resolution and its canvas."""
    buffer = io.BytesIO()
    # `Figure.savefig` gives the same image, but draws a figure with a layout engine twice.
    figure.set_dpi(130)
    FigureCanvasAgg(figure).print_png(buffer)
    return buffer.getvalue()


def get_root_figure(ax: Axes) -> Figure:
    """Return the top-level figure that contains `ax`, even if `ax` is in a subfigure."""
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure
