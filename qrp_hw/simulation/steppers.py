"""`Stepper`: an exact kernel that advances its state by one row at a time."""

from collections.abc import Callable
from typing import NamedTuple

from qrp_hw.simulation.transfer_matrices import AngleIndices
from qrp_hw.utils.array_types import AnyArray, FloatArray


class Stepper(NamedTuple):
    """A simulation of classical inputs that are not known beforehand.

    Attributes:
        angles: The input-dependent angles, in the order of their input coefficients.
        local_dimension: 4 if those are `1, cos(a), sin(a)`, and 2 if they are the half-angle terms.
        advance: Takes one row's input coefficients, shape (1, coefficients), and an output of
            shape (1, values). It writes that row's values, and updates `state`.
        state: The retained state, with a first axis of length 1. A caller may overwrite it.
    """

    angles: AngleIndices
    local_dimension: int
    advance: Callable[[FloatArray, FloatArray], None]
    state: AnyArray
