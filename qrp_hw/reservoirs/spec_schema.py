"""The tables and keys of a spec file."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from qrp_hw.reservoirs import expressions
from qrp_hw.reservoirs.conditions import MAX_CONDITION_BITS
from qrp_hw.reservoirs.families import MAX_QUBITS
from qrp_hw.utils.array_types import ComplexArray
from qrp_hw.utils.json_types import JsonObject
from qrp_hw.utils.serialization import (
    ExtensibleModel,
    StrictModel,
    make_optional_field,
)

VERSION = 2  # a spec without `VERSION_2_KEYS` and dynamic operations is written as version 1
VERSION_2_KEYS = {
    "observables",
    "decoupled",
    "virtual_nodes",
    "reset",
    "feedback",
    "physical_qubits",
}
MAX_RESERVOIRS = 10_000

type BitIndex = Annotated[int, Field(ge=0, lt=100_000)]


class ComplexMatrix(StrictModel):
    """A complex matrix, stored as its real and imaginary parts."""

    real: list[list[float]]
    imag: list[list[float]]

    def to_array(self) -> ComplexArray:
        """Return `real + 1j * imag` as a NumPy array."""
        return np.array(self.real) + 1j * np.array(self.imag).reshape(np.shape(self.real))


class GateEntry(StrictModel):
    """One gate: a standard gate with `params`, a unitary `matrix` or a composite of `parts`.

    A measurement writes `bit`, and a channel has Kraus `operators`. A conditional applies `then` if
    its `bits` form an integer in `values`, and otherwise `else`. Only it may omit `qubits`.
    """

    # pydantic would deep-copy a default list for every gate, which is slower than a factory.
    gate: str
    qubits: list[Annotated[int, Field(ge=0)]] = Field(default_factory=list)
    params: list[float | Annotated[str, Field(max_length=expressions.MAX_LENGTH)]] = Field(
        default_factory=list
    )
    matrix: ComplexMatrix | None = None
    parts: list[GateEntry] | None = None
    unit: str = "dt"
    label: str | None = None
    bit: BitIndex | None = None
    operators: list[ComplexMatrix] = Field(default_factory=list)
    bits: Annotated[list[BitIndex], Field(max_length=MAX_CONDITION_BITS)] = Field(
        default_factory=list
    )
    values: list[Annotated[int, Field(ge=0)]] = Field(default_factory=lambda: [1])
    then: list[GateEntry] = Field(default_factory=list)
    otherwise: Annotated[list[GateEntry], Field(alias="else")] = Field(default_factory=list)


class CircuitEntry(StrictModel):
    """A reservoir that is defined gate by gate."""

    n_qubits: Annotated[int, Field(ge=1, le=2 * MAX_QUBITS)]
    accessible: list[int]
    channels: list[str]
    encoding: list[GateEntry]
    step: list[GateEntry]
    initial_state: ComplexMatrix | None = None
    decoupled: bool = False
    virtual_nodes: int = 1
    reset: bool = True
    feedback: dict[str, str] = {}  # noqa: RUF012
    physical_qubits: list[int] | None = None


class GeneratedEntry(StrictModel):
    """The keys common to entries that generate `count` reservoirs with a built-in encoding."""

    count: Annotated[int, Field(ge=1, le=MAX_RESERVOIRS)] = 1
    encoding: str | None = None
    channels: int | list[str] | None = None
    scale: float | None = None
    offset: float | None = None
    layers: int | None = None
    virtual_nodes: int | None = None
    reset: bool | None = None
    decoupled: Annotated[bool, Field(exclude=True)] = False  # it is no argument of a family


class QasmEntry(GeneratedEntry):
    """A reservoir whose step is the OpenQASM file `qasm`, relative to the spec file."""

    qasm: str
    accessible: list[int]
    feedback: dict[str, str] | None = None


class FamilyEntry(GeneratedEntry):
    """Reservoirs of a built-in family, with consecutive seeds that start at `seed`."""

    # A table with "lattice" is a `LatticeEntry`. It is listed here for the error message.
    family: Literal["brickwall", "alternating", "ising", "haar", "lattice"]
    n_accessible: int
    n_hidden: int
    seed: int = 0
    depth: int | None = None
    dt: float | None = None
    slices: int | None = None
    order: int | str | None = None
    coupling: float | None = None
    field_x: float | None = None
    field_z: float | None = None
    disorder: float | None = None
    graph: str | list[list[int]] | None = None
    coupling_axis: str | None = None
    coupling_spread: float | None = None


class LatticeEntry(StrictModel):
    """The arguments of `build_lattice`. A `device` file is relative to the spec file."""

    family: Literal["lattice"]
    device: str
    count: Annotated[int, Field(ge=1, le=MAX_RESERVOIRS)] = 1
    seed: int = 0
    n_qubits: int | None = None
    depth: int | None = None
    coupling: float | None = None
    channels: int | list[str] | None = None
    decoupled: bool | None = None
    virtual_nodes: int = 1
    reset: bool = True


class ReadoutHints(ExtensibleModel):
    """A spec's `readout` table: the defaults of these `forecast` options for its reservoirs."""

    bases: str = "Z"
    observables: list[str] | list[list[str]] | None = make_optional_field()
    lags: Annotated[int, Field(ge=0)] | None = None
    transform: str | None = None


class SpecFile(StrictModel):
    """The top level of a spec file."""

    version: int
    description: str = ""
    readout: ReadoutHints = Field(default_factory=ReadoutHints)
    reservoir: Annotated[list[JsonObject], Field(min_length=1)]
