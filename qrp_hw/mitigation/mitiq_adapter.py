"""Adapt the extrapolation factories of mitiq. Only this module imports that optional package."""

import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from importlib import import_module
from math import nan
from types import ModuleType
from typing import Any, Protocol

from numpy.typing import ArrayLike

from qrp_hw.exceptions import InputError

# Maps the value at each noise scale to the value at scale 0.
type Extrapolator = Callable[[Sequence[float]], float]

INSTALL_COMMAND = (
    "pip install cirq-core tabulate ply && pip install --no-deps --ignore-requires-python mitiq"
)


class ExtrapolationFactory(Protocol):
    """A `mitiq.zne.inference.Factory`. It is a protocol because mitiq is optional."""

    def get_scale_factors(self) -> ArrayLike:
        """Return the noise scale factors at which the factory has recorded values."""


def _import_inference() -> ModuleType:
    """Return `mitiq.zne.inference`, or raise `InputError` with the command that installs it."""
    try:
        return import_module("mitiq.zne.inference")
    except ImportError:
        raise InputError(
            f"This extrapolation method requires mitiq. Install it with: {INSTALL_COMMAND}"
        ) from None


def is_factory(value: object) -> bool:
    """Return whether `value` is a mitiq `Factory`, without importing mitiq."""
    inference = sys.modules.get("mitiq.zne.inference")
    return inference is not None and isinstance(value, inference.Factory)


def get_factory_scales(factory: Any) -> list[float]:
    """Return the noise scale factors of the mitiq `factory`, without modifying it.

    The list is empty for an adaptive factory, since all circuits are submitted before any result.
    """
    if isinstance(factory, _import_inference().AdaptiveFactory):
        return []
    executed_factory = deepcopy(factory).run_classical(lambda *_, **__: 0.0)
    return [float(scale) for scale in executed_factory.get_scale_factors()]


def build_extrapolator(
    fit: str, factory: ExtrapolationFactory | None, scales: Sequence[int]
) -> Extrapolator:
    """Return a function that extrapolates one value per noise scale in `scales` to zero noise.

    `fit` is "exp" for an exponential decay to 0, or "mitiq" for a copy of the user's `factory`. The
    function returns NaN if the fit fails.

    Raises:
        InputError: mitiq is not installed, or `fit` is "mitiq" and `factory` is None.
    """
    if fit == "mitiq" and factory is None:
        raise InputError(
            "A run does not store a mitiq factory. Pass it again in mitigation=, or name another "
            'fit, such as "zne:linear".'
        )
    inference = _import_inference()
    fitter: Any = inference.ExpFactory(scales, asymptote=0.0) if fit == "exp" else deepcopy(factory)

    def extrapolate_values(values: Sequence[float]) -> float:
        """Return the zero-noise limit of `values`, one per scale, or NaN if the fit fails."""
        fitter.reset()
        for scale, value in zip(scales, values, strict=True):
            fitter.push({"scale_factor": scale}, value)
        fit_errors = (inference.ExtrapolationError, ArithmeticError, ValueError, TypeError, Warning)
        with warnings.catch_warnings(action="ignore"), suppress(*fit_errors):
            warnings.simplefilter("error", inference.ExtrapolationWarning)
            return float(fitter.reduce())
        return nan

    return extrapolate_values
