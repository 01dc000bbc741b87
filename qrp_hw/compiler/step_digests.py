"""Hashes of the content of steps and calibrations, for the keys of the content cache."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from weakref import WeakKeyDictionary

from qrp_hw.compiler.compiled_step import Step
from qrp_hw.compiler.step_encoding import (
    Encoded,
    UnsupportedContentError,
    describe_attributes,
    encode_step,
)
from qrp_hw.devices.calibration import Calibration
from qrp_hw.utils.content_cache import compute_content_digest, is_cache_enabled, load_or_compute

_STEP_DIGESTS: WeakKeyDictionary[Step, str | None] = WeakKeyDictionary()


def load_or_compute_for_steps[T](
    kind: str, steps: Sequence[Step], key: object, compute: Callable[[], T]
) -> T:
    """Return `load_or_compute` for a result that depends on the content of `steps` and on `key`.

    If a step has no device or no digest, `compute` is called without the cache.
    """
    if any(step.physical is None for step in steps) or not is_cache_enabled():
        return compute()
    digests = [get_step_digest(step) for step in steps]
    if None in digests:
        return compute()
    return load_or_compute(kind, [digests, key], compute)


def get_step_digest(step: Step) -> str | None:
    """Return a hash of everything that a simulation of `step` depends on.

    The result is None for a step with quantum inputs, or that `encode_step` does not support.
    """
    if step not in _STEP_DIGESTS:
        _STEP_DIGESTS[step] = None
        if not step.preparations:
            with suppress(UnsupportedContentError):
                _STEP_DIGESTS[step] = compute_step_digest(step, encode_step(step))
    return _STEP_DIGESTS[step]


def set_step_digest(step: Step, digest: str) -> None:
    """Record the known result of `get_step_digest(step)`, so that it is not computed again."""
    _STEP_DIGESTS[step] = digest


def compute_step_digest(step: Step, encoded_step: Encoded) -> str:
    """Return the digest of `step`, given the result of `encode_step` for it."""
    return compute_content_digest([describe_attributes(step.reservoir), encoded_step])


@lru_cache(maxsize=16)
def get_calibration_digest(device: Calibration) -> str:
    """Return a hash of every field of `device`."""
    return compute_content_digest(device.model_dump_json())
