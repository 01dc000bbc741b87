"""Hashes of a call's arguments that are the same in every process.

They identify output files and sweep cells. Objects are hashed by their values, without attribute
or class names. A function is hashed by its qualified name, since that is its only identity. Each
hash includes the package version, so unlike a run key it need not stay the same across releases.
"""

import hashlib
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import partial
from importlib.metadata import version
from types import FunctionType
from typing import TYPE_CHECKING, cast

import numpy as np
from pydantic import BaseModel
from qiskit import QuantumCircuit

from qrp_hw.devices.noise_spec import NoiseSpec
from qrp_hw.exceptions import InputError
from qrp_hw.reservoirs.inputs import Inputs, QuantumInputs
from qrp_hw.reservoirs.reservoir import Reservoir
from qrp_hw.reservoirs.spec_writer import serialize_circuit, serialize_reservoir
from qrp_hw.reservoirs.transpiled_layout import undo_layout
from qrp_hw.specs import Spec
from qrp_hw.utils.digests import compute_json_digest
from qrp_hw.utils.option_names import format_option

if TYPE_CHECKING:
    from qiskit_aer.noise import NoiseModel

# Maps `id(value)` to the value and its digest. The reference prevents reuse of the `id`.
type FingerprintCache = dict[int, tuple[object, str]]


def compute_call_id(*arguments: object) -> str:
    """Hash `arguments` with the package version, since another release may give other results."""
    return compute_json_digest([version("qrp-hw"), compute_fingerprint(arguments, {})])[:24]


def compute_fingerprint(value: object, cache: FingerprintCache) -> str | float | None:
    """Return `value` itself if it is a JSON scalar, and otherwise a digest of its content.

    The result is the same in every process. New digests are added to `cache`, so that an object
    that occurs several times is hashed once.

    Raises:
        InputError: `value` contains an object with no stable representation.
    """
    if value is None or isinstance(value, str | int | float):
        return value
    if id(value) not in cache:
        content = _serialize_content(value, partial(compute_fingerprint, cache=cache))
        cache[id(value)] = (value, compute_json_digest(content))
    _, digest = cache[id(value)]
    return digest


def _serialize_content(value: object, fingerprint: Callable[[object], object]) -> object:
    """Return the content of `value` as JSON, with `fingerprint` applied to each nested object.

    Raises:
        InputError: The type of `value` has no representation that is the same in every process.
    """
    match value:
        case Reservoir():  # a digest sorts keys, and angles refer to feedback by its position
            return [serialize_reservoir(value), list(value.feedback.values())]
        case QuantumCircuit():
            return serialize_circuit(undo_layout(value))
        case NoiseSpec(allow_uncoupled=False):
            return _serialize_content((value.device or value.model, value.added), fingerprint)
        case Inputs():
            states = value.states if isinstance(value, QuantumInputs) else None
            attributes = (value.shape, value.values, value.columns, states, value.circuits)
            return [fingerprint(item) for item in (*attributes, value.played_lengths)]
        case BaseModel():
            return value.model_dump(mode="json")
        case np.ndarray() | np.generic() if value.dtype != object:
            return [value.shape, value.dtype.str, hashlib.sha256(value.tobytes()).hexdigest()]
        case np.ndarray():
            return [str(item) for item in value]
        case partial():
            return [fingerprint(value.func), fingerprint(value.args), fingerprint(value.keywords)]
        case Mapping():
            return {str(key): fingerprint(item) for key, item in value.items()}
        case Spec():
            metadata = {"readout": value.readout, "description": value.description}
            return [*map(fingerprint, value), fingerprint(metadata)]
        case list() | tuple() | range():
            return [*map(fingerprint, value), None]  # None is the metadata that a Spec would have
    pandas = sys.modules.get("pandas")  # No pandas object exists before pandas is imported.
    if pandas is not None and isinstance(value, pandas.Index):
        return [str(item) for item in value]
    if hasattr(value, "get_params") and type(value).__module__.startswith("sklearn."):
        from qrp_hw.learning.estimator_codec import encode_estimator

        with suppress(InputError):  # a part that is not scikit-learn's own has no stable hash
            return encode_estimator(value)
    if is_dataclass(value):
        return [fingerprint(getattr(value, field.name)) for field in fields(value)]
    if callable(value) and getattr(value, "__module__", "").startswith("qrp_hw."):
        return [value.__module__, cast(FunctionType, value).__qualname__]
    if type(value).__module__.startswith("qrp_hw."):
        return [fingerprint(item) for item in vars(value).values()]
    if type(value).__name__ == "NoiseModel":  # compared by name to avoid importing Aer
        return _serialize_noise_model(cast("NoiseModel", value))
    raise InputError(
        f"Cells with the argument {value!r} cannot be cached, because it has no stable hash. "
        f"Omit {format_option('store')}."
    )


def _serialize_noise_model(model: NoiseModel) -> list[object]:
    """Return the basis gates and errors of an Aer `model`, without each error's random `id`."""
    errors = [{**error, "id": None} for error in model.to_dict()["errors"]]
    with np.printoptions(threshold=10**9, floatmode="unique"):
        return [sorted(model.basis_gates), repr(errors)]
