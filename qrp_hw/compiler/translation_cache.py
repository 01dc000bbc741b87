"""Cache translations to native gates in memory, by the content of the gates and the gate set.

Copies of a reservoir, its controls and other noise values of its device share one translation.
"""

from collections.abc import Hashable, Sequence

from qrp_hw.compiler.step_encoding import UnsupportedContentError, describe_gates
from qrp_hw.compiler.translation import translate_to_native
from qrp_hw.devices.calibration import Calibration
from qrp_hw.reservoirs.gates import STANDARD_GATES, Gate
from qrp_hw.reservoirs.input_domain import list_input_angles
from qrp_hw.utils.content_cache import compute_content_digest

_MAX_CACHED_GATES = 200  # in one translated list
_MAX_ENTRIES = 256
_translations: dict[Hashable, list[Gate]] = {}


def get_native_gates(
    gates: Sequence[Gate], device: Calibration, physical: Sequence[int]
) -> list[Gate]:
    """Return `translate_to_native` of the same arguments, from the cache if possible."""
    key = _build_key(gates, device, physical)
    if key is None:
        return translate_to_native(gates, device, physical)
    native_gates = _translations.get(key)
    if native_gates is None:
        native_gates = translate_to_native(gates, device, physical)
        if len(_translations) >= _MAX_ENTRIES:
            _translations.clear()
        _translations[key] = native_gates
    return list(native_gates)


def _build_key(
    gates: Sequence[Gate], device: Calibration, physical: Sequence[int]
) -> Hashable | None:
    """Return everything that the translation of `gates` depends on, or None to skip the cache."""
    if len(gates) > _MAX_CACHED_GATES:
        return None
    parameters = {item for angle in list_input_angles(gates) for item in angle.parameters}
    ordered_parameters = tuple(sorted(parameters, key=lambda item: item.name))
    try:
        digest = compute_content_digest(describe_gates(gates, ordered_parameters))
    except UnsupportedContentError:
        return None
    pairs = {gate.qubits for gate in gates if len(gate.qubits) == 2}
    supported_gates = frozenset(
        (name, first, second)
        for name in device.gates
        if STANDARD_GATES[name].num_qubits == 2
        for pair in pairs
        for first, second in (pair, pair[::-1])
        if (physical[first], physical[second]) in device.instruction_table[name]
    )
    return digest, ordered_parameters, len(physical), device.gates, supported_gates
