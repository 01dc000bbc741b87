"""Resolve the ways in which a caller may name a device."""

from os import PathLike

from qiskit.providers import BackendV2

from qrp_hw.devices.calibration import Calibration
from qrp_hw.utils.path_types import StrPath

type DeviceLike = Calibration | BackendV2 | StrPath  # or a snapshot's name or file


def resolve_calibration(device: DeviceLike) -> Calibration:
    """Return `device` as a `Calibration`, loading a snapshot or reading a backend if necessary."""
    if isinstance(device, Calibration):
        return device
    if isinstance(device, str | PathLike):
        return Calibration.load(device)
    return Calibration.from_backend(device)
