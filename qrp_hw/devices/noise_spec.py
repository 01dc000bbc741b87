"""The noise of a simulation, and the parsers for the forms in which users specify it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import TYPE_CHECKING

from qrp_hw.devices.added_noise import CHANNEL_KINDS, Noise, NoiseRecord
from qrp_hw.devices.calibration import Calibration
from qrp_hw.exceptions import InputError
from qrp_hw.utils.path_types import StrPath

if TYPE_CHECKING:
    from qiskit_aer.noise import NoiseModel

type NoiseLike = Calibration | NoiseModel | Noise | NoiseSpec | StrPath | Sequence[NoiseLike] | None


@dataclass(frozen=True)
class NoiseSpec:
    """Parsed noise. At most one of `device` and `model` is set.

    Attributes:
        device: The calibration of the device that steps are compiled for.
        model: An Aer noise model.
        added: Channels that are inserted into each step, in addition to `device` or `model`.
        allow_uncoupled: Whether gates on qubits that `model` does not couple run without error.
    """

    device: Calibration | None = None
    model: NoiseModel | None = None
    added: tuple[Noise, ...] = ()
    allow_uncoupled: bool = False

    @classmethod
    def from_records(cls, device: Calibration | None, records: Iterable[NoiseRecord]) -> NoiseSpec:
        """Return the noise of a stored run or model: its `device`, and its channels' `records`."""
        return cls(device, added=tuple(record.to_noise() for record in records))

    @property
    def has_noise_model(self) -> bool:
        """Whether there is an Aer model or an added channel."""
        return self.model is not None or bool(self.added)

    @property
    def is_ideal(self) -> bool:
        """Whether there is no device, no noise model and no added channel."""
        return self.device is None and not self.has_noise_model

    def combine_with(self, *others: NoiseLike) -> NoiseSpec:
        """Return a spec with this noise and `others`, which have any form that `parse_noise` takes.

        Raises:
            InputError: If together they have more than one device or noise model.
        """
        return parse_noise([self, *others])


NO_NOISE = NoiseSpec()


def parse_noise(noise: NoiseLike) -> NoiseSpec:
    """Parse the `noise` argument of a backend, a measure, a study or a sweep.

    Args:
        noise: An object, text or a list of those. Text is "ideal", a snapshot's name or file,
            "fez*0.5" for scaled noise, or "KIND:STRENGTH[:AFTER[:QUBITS]]", as in
            "damping:0.1:layer:0/2". A `+` joins several.

    Raises:
        InputError: If `noise` has none of these forms, or has several devices or noise models.
    """
    if isinstance(noise, str):
        terms = re.split(rf"\+\s*(?={'|'.join(CHANNEL_KINDS)})", noise)
        return _combine_specs(_parse_term(term) for term in terms)
    if isinstance(noise, PathLike):
        return _parse_term(str(noise))
    if isinstance(noise, list | tuple):
        return _combine_specs(parse_noise(item) for item in noise)
    return _convert_object(noise)


def parse_backend_noise(noise: NoiseLike, *, allow_uncoupled: bool = False) -> NoiseSpec:
    """Parse the `noise` and `allow_uncoupled` arguments of a simulating backend.

    Raises:
        InputError: If `parse_noise` does, or if `allow_uncoupled` is set without a noise model.
    """
    spec = parse_noise(noise)
    if not allow_uncoupled:
        return spec
    if spec.model is None:
        raise InputError("allow_uncoupled applies only to an Aer NoiseModel. Omit it.")
    return replace(spec, allow_uncoupled=True)


def _combine_specs(specs: Iterable[NoiseSpec]) -> NoiseSpec:
    """Merge `specs` into one with all their channels, and at most one device or noise model."""
    base_specs = []
    channels: list[Noise] = []
    for spec in specs:
        if spec.device is not None or spec.model is not None:
            base_specs.append(spec)
        channels.extend(spec.added)
    if len(base_specs) > 1:
        raise InputError(
            f"noise has {len(base_specs)} devices or noise models. Pass at most one, with any "
            "number of channels."
        )
    base_spec = base_specs[0] if base_specs else NO_NOISE
    return replace(base_spec, added=tuple(channels))


def _parse_term(text: str) -> NoiseSpec:
    """Parse "ideal", a channel such as "damping:0.1", or a calibration's name or file.

    A calibration may have a suffix that scales its noise, as in "fez*0.5".
    """
    text = text.strip()
    if text.lower() in ("ideal", "none"):
        return NO_NOISE
    if re.match(r"[a-z]{2,}:", text.lower()):
        return NoiseSpec(added=(_parse_channel(text.lower()),))
    if match := re.fullmatch(r"(.*)\*(\d+\.?\d*|\.\d+)", text):
        return NoiseSpec(Calibration.load(match[1]).scaled(float(match[2])))
    return NoiseSpec(Calibration.load(text))


def _parse_channel(text: str) -> Noise:
    """Parse "KIND:STRENGTH[:AFTER[:QUBITS]]", where QUBITS is a group name or like "0/2"."""
    kind, strength, *options = text.split(":", 3)
    after = options[0] if options else "step"
    qubits = options[1] if len(options) > 1 else "all"
    if re.fullmatch(r"\d{1,9}(/\d{1,9})*", qubits):
        return Noise(f"{kind}:{strength}", after, [int(index) for index in qubits.split("/")])
    return Noise(f"{kind}:{strength}", after, qubits)


def _convert_object(noise: object) -> NoiseSpec:
    """Wrap None, a `Calibration`, a `Noise` or an Aer `NoiseModel` in a `NoiseSpec`.

    A `NoiseSpec` is returned unchanged. Any other value raises `InputError`.
    """
    if noise is None:
        return NO_NOISE
    if isinstance(noise, NoiseSpec):
        return noise
    if isinstance(noise, Calibration):
        return NoiseSpec(noise)
    if isinstance(noise, Noise):
        return NoiseSpec(added=(noise,))

    from qiskit_aer.noise import NoiseModel

    if not isinstance(noise, NoiseModel):
        raise InputError(
            'noise must be None, text such as "fez", a Calibration, a Noise, an Aer NoiseModel or '
            f"a list of those, not {noise!r}. For a Qiskit backend, use "
            "Calibration.from_backend(backend)."
        )
    return NoiseSpec(model=noise)
