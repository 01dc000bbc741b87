"""Plot a run's estimated features against their exact simulated values."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qrp_hw.estimation.features import Features
from qrp_hw.statistics.goodness_of_fit import Agreement
from qrp_hw.visualization.figure_utils import CLASSICAL_COLOR, QUANTUM_COLOR

_TARGET_POINT_COUNT = 20_000  # rows are subsampled to about this number of points


def plot_agreement(features: Features, agreement: Agreement, ax: Axes | None = None) -> Axes:
    """Plot each unmitigated estimate against its exact simulated value.

    Two lines mark two standard errors of shot noise. Reservoirs that depart from their simulation
    have a second colour.

    Args:
        features: The features of a run with shots.
        agreement: The result of `compare(features)`.
        ax: The axes to draw on. By default, a new figure is created.

    Returns:
        The axes that were drawn on.
    """
    ax = ax or Figure((6.5, 5.5), layout="constrained").subplots()
    features = features.paulis
    played_mask = features.get_played_mask()
    estimates = features.raw.values[played_mask]
    exact_values = agreement.simulated[played_mask]
    row_stride = max(1, estimates.size // _TARGET_POINT_COUNT)

    layout = features.program.layout
    is_departing = np.zeros(len(features.labels), bool)
    for reservoir_index, columns in zip(layout.reservoir_indices, layout.columns, strict=True):
        is_departing[columns] = reservoir_index in agreement.departing
    column_groups = [
        (~is_departing, QUANTUM_COLOR, "Consistent with the simulation"),
        (is_departing, CLASSICAL_COLOR, "Inconsistent with the simulation"),
    ]
    for column_mask, color, label in column_groups:
        if column_mask.any():
            x = exact_values[::row_stride, column_mask].ravel()
            y = estimates[::row_stride, column_mask].ravel()
            ax.plot(x, y, ".", ms=2, color=color, label=label)

    diagonal = np.linspace(exact_values.min(), exact_values.max(), 100).clip(-1, 1)
    half_width = 2 * np.sqrt((1 - diagonal**2) / (features.shots or 1))
    ax.plot(diagonal, diagonal + half_width, "k", lw=0.7, label="± 2 standard errors")
    ax.plot(diagonal, diagonal - half_width, "k", lw=0.7)
    origin = "measured" if features.measured else "simulated"
    ax.set(xlabel="Exact simulated ⟨P⟩", ylabel=f"Estimated ⟨P⟩ ({origin} shots)")
    ax.legend(markerscale=5, loc="upper left", frameon=False)
    return ax
