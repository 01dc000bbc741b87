"""One-qubit channels that a user inserts after each step, layer or encoding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import PTM

from qrp_hw.channels.fixed_points import ChannelLike
from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.utils.array_types import FloatArray
from qrp_hw.utils.serialization import StrictModel
from qrp_hw.utils.validation import validate_choice, validate_integer

CHANNEL_KINDS = ("depolarizing", "dephasing", "damping")


@dataclass(frozen=True, init=False, eq=False)
class Noise:
    """A one-qubit channel on selected qubits, for `Simulator` and `Aer`.

    It is applied in addition to the noise of any device or noise model, and takes no time.

    Args:
        channel: Any one-qubit channel of `qiskit.quantum_info`, an Aer error, or text such as
            "damping:0.1". "depolarizing:p" multiplies the Bloch vector by 1 - p, "dephasing:p"
            multiplies its X and Y components by 1 - p, and "damping:p" maps `|1>` to `|0>` with
            probability p.
        after: Where the channel is inserted. "step" is the end of each step. "layer" is each
            barrier of the step, or each layer of two-qubit gates if the step has no barrier.
            "encoding" is each barrier of the encoding, and its end.
        qubits: "all", "accessible", "hidden" or a list of indices. With `after="encoding"`, only
            accessible qubits are allowed.

    Attributes:
        ptm: The channel's Pauli transfer matrix, shape (4, 4).

    Raises:
        InputError: If `channel` is not a one-qubit CPTP map, or `after` or `qubits` is invalid.

    Examples:
        >>> round(Noise("damping:0.2", after="layer", qubits="hidden").contraction, 5)
        0.87178
    """

    ptm: FloatArray
    after: str
    qubits: str | tuple[int, ...]

    def __init__(
        self,
        channel: str | ChannelLike,
        after: str = "step",
        qubits: str | int | Sequence[int] = "all",
    ) -> None:
        """Validate the arguments that the class documents, and convert `channel` to `ptm`."""
        validate_choice("after", after, ("step", "layer", "encoding"))
        if isinstance(qubits, str):
            validate_choice("qubits, unless it is a list,", qubits, ("all", "accessible", "hidden"))
        else:
            indices = [validate_integer("A qubit", qubit, 0) for qubit in np.ravel(qubits)]
            qubits = tuple(dict.fromkeys(indices))  # removes duplicates and keeps the order
        ptm = _parse_channel_text(channel) if isinstance(channel, str) else _convert_to_ptm(channel)
        vars(self).update(ptm=ptm, after=after, qubits=qubits)

    @property
    def contraction(self) -> float:
        """The root mean square norm of the X, Y and Z rows of the Pauli transfer matrix.

        This is the coefficient chi of Xiong et al., which is below 1 unless the channel is unitary.
        """
        return math.sqrt((self.ptm[1:] ** 2).sum() / 3)

    def resolve_qubits(self, reservoir: Reservoir) -> tuple[int, ...]:
        """Return the indices of the qubits of `reservoir` on which this channel acts.

        Raises:
            InputError: If `qubits` selects no qubit, or one that is not allowed with `after`.

        :meta private:
        """
        allowed_qubits: Sequence[int] = range(reservoir.n_qubits)
        if self.after == "encoding":
            allowed_qubits = reservoir.readout_qubits
        selected_qubits: Sequence[int]
        if isinstance(self.qubits, str):
            qubit_groups = {"accessible": reservoir.accessible, "hidden": reservoir.hidden}
            selected_qubits = qubit_groups.get(self.qubits, allowed_qubits)
        else:
            selected_qubits = self.qubits
        if not selected_qubits or not set(selected_qubits) <= set(allowed_qubits):
            raise InputError(
                f"Noise after the {self.after} can act on the qubits {list(allowed_qubits)} of "
                f"this reservoir, and {self.qubits!r} is not among them. Select other qubits."
            )
        return tuple(selected_qubits)

    def __str__(self) -> str:
        """Return text such as "damping:0.1:step:all". A channel of no known kind is "channel"."""
        strengths = 1 - self.ptm[[3, 1, 3], [3, 1, 3]].clip(0, 1)
        name = "channel"
        for kind, strength in zip(CHANNEL_KINDS, strengths, strict=True):
            if np.allclose(_parse_channel_text(f"{kind}:{strength}"), self.ptm, rtol=0, atol=1e-12):
                name = f"{kind}:{strength:.6g}"
        qubits = self.qubits if isinstance(self.qubits, str) else "/".join(map(str, self.qubits))
        return f"{name}:{self.after}:{qubits}"


type _FourItems[T] = Annotated[list[T], Field(min_length=4, max_length=4)]


class NoiseRecord(StrictModel):
    """A `Noise` as runs and models store it. Its attributes are those of `Noise`."""

    ptm: _FourItems[_FourItems[float]]
    after: str
    qubits: str | list[int]

    @classmethod
    def from_noise(cls, noise: Noise) -> Self:
        """Return the stored form of `noise`."""
        qubits = noise.qubits if isinstance(noise.qubits, str) else list(noise.qubits)
        return cls(ptm=noise.ptm.tolist(), after=noise.after, qubits=qubits)

    def to_noise(self) -> Noise:
        """Return the stored channel, or raise `InputError` if it is invalid."""
        return Noise(PTM(np.array(self.ptm)), self.after, self.qubits)


def _parse_channel_text(text: str) -> FloatArray:
    """Return the Pauli transfer matrix, shape (4, 4), of text such as "damping:0.1"."""
    kind, _, strength_text = text.lower().replace("depolaris", "depolariz").partition(":")
    try:
        scale = 1 - float(strength_text)
    except ValueError:
        scale = math.nan
    if kind not in CHANNEL_KINDS or not 0 <= scale <= 1:
        raise InputError(
            f"Cannot read the channel {text!r}. Write KIND:STRENGTH, with a strength from 0 to 1 "
            f"and one of {', '.join(CHANNEL_KINDS)}."
        )
    xy_scale = math.sqrt(scale) if kind == "damping" else scale
    z_scale = 1 if kind == "dephasing" else scale
    ptm = np.diag([1, xy_scale, xy_scale, z_scale])
    if kind == "damping":
        ptm[3, 0] = 1 - scale
    return ptm


def _convert_to_ptm(channel: Any) -> FloatArray:
    """Return the Pauli transfer matrix, shape (4, 4), of a Qiskit channel or an Aer error.

    Raises:
        InputError: If `channel` is not a one-qubit CPTP map.
    """
    try:
        if hasattr(channel, "probabilities"):  # an Aer `QuantumError`
            channel = channel.to_quantumchannel()
        ptm = PTM(channel)
    except QiskitError, TypeError, ValueError, AttributeError:
        ptm = None
    if ptm is None or ptm.dim != (2, 2) or not ptm.is_cptp():
        raise InputError(
            "channel must be a one-qubit channel that is completely positive and trace preserving, "
            'such as Kraus([...]) or "damping:0.1".'
        )
    return np.ascontiguousarray(ptm.data.real)
