"""The records that a calibration consists of: qubits, instructions and noise scale factors."""

import math
from collections.abc import Mapping
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from qrp_hw.exceptions import InputError
from qrp_hw.utils.serialization import StrictModel, make_optional_field

# A larger frequency shift or ZZ coupling would prevent any gate, and is probably in the wrong unit.
MAX_FREQUENCY_HERTZ = 1e8

Probability = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Factor = Annotated[float, Field(ge=0)]
Angle = Annotated[float, Field(ge=-math.tau, le=math.tau)]
Provenance = Literal["published", "measured", "assumed", "specified"]
UnreportedData = Literal["cost", "durations", "delay", "coherence", "gate_errors", "readout_errors"]

_PUBLISHED_KEYS = ("t1", "t2", "prob_meas1_prep0", "prob_meas0_prep1")
# For each noise source that is part of a larger one, that larger source.
_PARENT_SOURCES = {
    "detuning": "static",
    "zz": "static",
    "measurement_phase": "static",
    "dephasing": "idle",
    "reset_memory": "reset",
}


class QubitCalibration(StrictModel):
    """The calibration of one qubit. None is missing data.

    IBM publishes T1, T2, the readout errors and `faulty`, and none of the other values.

    Attributes:
        t1: The energy relaxation time, in seconds.
        t2: The dephasing time, in seconds.
        prob_meas1_prep0: The probability of measuring 1 for the state |0>.
        prob_meas0_prep1: The probability of measuring 0 for the state |1>.
        reset_error: The probability that a reset of |0> leaves |1>.
        faulty: Whether the provider marks the qubit as not operational.
        double_reset_error: The probability that two consecutive resets leave |1>.
        t1_reading: T1 in seconds while a neighbour is measured and reset.
        t2_reading: T2 in seconds while a neighbour is measured and reset.
        detuning: The frequency offset in hertz while all neighbours are in |0>. A delay of
            `t` seconds acts as `rz(2 * pi * detuning * t)`.
        reset_error_from_1: The probability that a reset of |1> leaves |1>. None is `reset_error`.
        t2_idle: T2 in seconds during a delay. None is `t2`.
        measurement_phase: The `rz` angle in radians that one round of measurements of other qubits
            adds to this qubit, without dynamical decoupling.
        echo_phase: The `rz` angle in radians that remains of such a round with decoupling.
        provenance: The source of each value, by attribute name. See `get_provenance`.
    """

    t1: Positive | None
    t2: Positive | None
    prob_meas1_prep0: Annotated[Probability | None, Field(alias="read_1_for_0")]
    prob_meas0_prep1: Annotated[Probability | None, Field(alias="read_0_for_1")]
    reset_error: Probability
    faulty: bool = False
    double_reset_error: Probability | None = make_optional_field()
    t1_reading: Positive | None = make_optional_field()
    t2_reading: Positive | None = make_optional_field()
    detuning: float = make_optional_field(0.0)
    reset_error_from_1: Probability | None = make_optional_field()
    t2_idle: Positive | None = make_optional_field()
    measurement_phase: Angle = make_optional_field(0.0)
    echo_phase: Angle = make_optional_field(0.0)
    provenance: dict[str, Provenance] = make_optional_field({})

    @model_validator(mode="after")
    def _check_provenance_keys(self) -> Self:
        """Check that each key of `provenance` is the name of an attribute."""
        unknown_keys = self.provenance.keys() - type(self).model_fields.keys()
        if unknown_keys:
            raise ValueError(f"provenance has the unknown key {min(unknown_keys)!r}")
        return self

    def get_provenance(self, name: str) -> Provenance:
        """Return the source of the attribute `name`.

        It is "published" by the provider, "measured" on this qubit, "assumed" (a random draw from
        the distribution over other qubits), or "specified" by the user or by a version 1 snapshot.
        """
        return self.provenance.get(name, "published" if name in _PUBLISHED_KEYS else "specified")

    def with_values(self, provenance: Provenance, **values: float | None) -> Self:
        """Return a validated copy with new attribute `values`, each marked with `provenance`.

        :meta private:
        """
        marks = self.provenance | dict.fromkeys(values, provenance)
        if provenance == "specified":  # the default for an unpublished value needs no mark
            marks = {
                name: marks[name] for name in marks if name not in values or name in _PUBLISHED_KEYS
            }
        return self.model_validate(dict(self) | values | {"provenance": marks})

    def __hash__(self) -> int:
        """Hash the coherence times only, since `provenance` is unhashable."""
        return hash((self.t1, self.t2))


class InstructionCalibration(NamedTuple):
    """One instruction on `qubits`: its `duration` in `dt`, and its average infidelity `error`."""

    qubits: tuple[Annotated[int, Field(ge=0)], ...]
    duration: Annotated[int, Field(ge=0, le=10**9)] | None
    error: Probability | None


class FrequencyShift(NamedTuple):
    """The values of `qubit` that the compiler cancels, as in `QubitCalibration`."""

    qubit: Annotated[int, Field(ge=0)]
    detuning: Annotated[float, Field(ge=-MAX_FREQUENCY_HERTZ, le=MAX_FREQUENCY_HERTZ)]
    measurement_phase: Angle
    echo_phase: Angle


class NoiseStrength(StrictModel):
    """A scale factor for each noise source of `Calibration.scaled`. 1 is as calibrated.

    The five sources after `static` are parts of `static`, `idle` and `reset`. While a part is None,
    it has the factor of the whole, so read factors with `get_factor`. `crosstalk` multiplies the
    `zz` and the `measurement_phase` between different reservoirs, in addition to their own factors.
    """

    gates: Factor = 1.0
    relaxation: Factor = 1.0
    idle: Factor = 1.0
    measurement: Factor = 1.0
    reset: Factor = 1.0
    static: Factor = make_optional_field(1.0)
    detuning: Factor | None = make_optional_field()
    zz: Factor | None = make_optional_field()
    measurement_phase: Factor | None = make_optional_field()
    dephasing: Factor | None = make_optional_field()
    reset_memory: Factor | None = make_optional_field()
    crosstalk: Factor = make_optional_field(1.0)

    def get_factor(self, source: str) -> float:
        """Return the scale factor of the noise source named `source`."""
        factor: float | None = getattr(self, source)
        return self.get_factor(_PARENT_SOURCES[source]) if factor is None else factor

    def multiply_factors(self, default_factor: float, factors: Mapping[str, float]) -> Self:
        """Return a copy in which each source is multiplied by its item of `factors`.

        A source that is not in `factors` takes the item of the source that it is part of, or else
        `default_factor`. That does not apply to `crosstalk`, which the other sources already scale.

        Raises:
            InputError: If a source is unknown, or a factor is negative or not finite.
        """
        sources = list(type(self).model_fields)
        are_valid = all(0 <= factor < math.inf for factor in (default_factor, *factors.values()))
        if not are_valid or not factors.keys() <= set(sources):
            raise InputError(
                f"Pass finite factors of at least 0, for sources among {sources}. The factors are "
                f"{dict(factors)}, and {default_factor} for the other sources."
            )
        factors = {"crosstalk": 1.0, **factors}
        products: dict[str, float] = {}
        for source in sources:
            parent = _PARENT_SOURCES.get(source)
            factor = factors.get(source, factors.get(parent or source, default_factor))
            product = self.get_factor(source) * factor
            if parent is None or product != products[parent]:
                products[source] = product
        return type(self)(**products)
