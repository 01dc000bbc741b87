"""The options of a forecast. The CLI imports this module, so it imports no numerical library."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from qrp_hw.learning.readout_names import DEFAULT_READOUT_NAME, ReadoutLike

if TYPE_CHECKING:
    from qrp_hw.mitigation.options import MitigationLike
    from qrp_hw.programs.observable_text import ObservablesLike

DEFAULT_SHOTS = 4096
DEFAULT_COVERAGE = 0.9


@dataclass(frozen=True, kw_only=True)
class ForecastOptions:
    """The options that `forecast`, `plan`, `tune`, `campaign` and `sweep` share.

    Each field is the keyword argument of `forecast` with the same name, which documents it. None
    selects the value from the spec, from the task or by validation, except that `shots=None`
    means exact values. `build_experiment` validates the values.
    """

    shots: int | None = DEFAULT_SHOTS
    seed: int = 0
    horizon: int | None = None
    test_fraction: float | None = None
    lags: int | None = None
    transform: str | None = None
    bases: str | None = None
    observables: ObservablesLike = None
    readout: ReadoutLike | None = DEFAULT_READOUT_NAME
    closed_loop: bool | None = None
    count: int | None = None
    train: int | None = None
    eigentasks: bool = False
    coverage: float = DEFAULT_COVERAGE
    mitigation: MitigationLike = ()
