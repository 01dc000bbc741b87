"""Cache the compiled steps of a program on disk, by the content of its reservoirs and device."""

from collections.abc import Callable, Sequence
from dataclasses import astuple

from qrp_hw.compiler.compiled_step import Step
from qrp_hw.compiler.layout import Placement
from qrp_hw.compiler.step_digests import (
    compute_step_digest,
    get_calibration_digest,
    set_step_digest,
)
from qrp_hw.compiler.step_encoding import (
    Encoded,
    UnsupportedContentError,
    decode_step,
    describe_reservoir,
    encode_step,
)
from qrp_hw.devices.calibration import Calibration
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.utils.content_cache import is_cache_enabled, load_or_compute

# Fewer qubits compile in less time than the first access to the cache takes.
MIN_CACHED_QUBITS = 16

type VariantSteps = list[list[Step]]  # indexed as `steps[variant][reservoir]`


def load_or_compile_steps(
    reservoirs: Sequence[Reservoir],
    device: Calibration,
    placement: Placement | None,
    options: object,
    compile_all_steps: Callable[[], VariantSteps],
) -> VariantSteps:
    """Return the result of `compile_all_steps` from the content cache, or call it.

    Args:
        reservoirs: The reservoir of each step, for classical inputs.
        device: The calibration that the steps are compiled for.
        placement: The options for choosing physical qubits.
        options: A cache key for everything else that `compile_all_steps` depends on.
        compile_all_steps: Compiles the steps of every mitigation variant.
    """
    qubit_count = sum(reservoir.n_qubits for reservoir in reservoirs)
    if qubit_count < MIN_CACHED_QUBITS or not is_cache_enabled():
        return compile_all_steps()
    compiled_steps: VariantSteps = []

    def compile_and_encode() -> Encoded:
        """Compile the steps to `compiled_steps`, and return each encoded, with its digest."""
        compiled_steps.extend(compile_all_steps())
        for steps in compiled_steps:
            if [step.reservoir for step in steps] != list(reservoirs):
                raise UnsupportedContentError("A control has replaced a reservoir.")
        return [_encode_steps(steps) for steps in compiled_steps]

    try:
        descriptions = {item: describe_reservoir(item) for item in dict.fromkeys(reservoirs)}
        key = [
            [descriptions[reservoir] for reservoir in reservoirs],
            get_calibration_digest(device),
            _describe_placement(placement or Placement()),
            options,
        ]
        entry = load_or_compute("compiled steps", key, compile_and_encode)
    except UnsupportedContentError:
        return compiled_steps or compile_all_steps()
    return compiled_steps or [_decode_steps(items, reservoirs) for items in entry]


def _describe_placement(placement: Placement) -> Encoded:
    """Return the fields of `placement` as a cache key.

    Raises:
        UnsupportedContentError: `placement.qubits` is not a list, so compiling must validate it.
    """
    pins = placement.qubits
    if pins is not None:
        is_list = isinstance(pins, list | tuple)
        if not is_list or not all(map(_is_plain_pin, pins)):
            raise UnsupportedContentError("qubits")
    return astuple(placement)


def _is_plain_pin(pin: object) -> bool:
    """Return whether `pin` is None, or a list or tuple of Python integers."""
    if isinstance(pin, list | tuple):
        return all(type(qubit) is int for qubit in pin)
    return pin is None


def _encode_steps(steps: Sequence[Step]) -> Encoded:
    """Return `(encoded step, digest)` for each of `steps`."""
    items = []
    for step in steps:
        encoded = encode_step(step)
        digest = compute_step_digest(step, encoded)
        set_step_digest(step, digest)
        items.append((encoded, digest))
    return items


def _decode_steps(items: Encoded, reservoirs: Sequence[Reservoir]) -> list[Step]:
    """Return the step of each of `reservoirs` from its `(encoded step, digest)` in `items`."""
    steps = []
    for (encoded, digest), reservoir in zip(items, reservoirs, strict=True):
        step = decode_step(encoded, reservoir)
        set_step_digest(step, digest)
        steps.append(step)
    return steps
