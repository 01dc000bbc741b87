"""Cache the results of deterministic computations on disk, keyed by the content of their inputs.

An entry is one file: the SHA-256 of its key and payload, followed by the payload as JSON. A failed
read or write is a cache miss, never an error.
"""

import base64
import hashlib
import importlib.metadata
import json
import os
import platform
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from qrp_hw.utils import IMPORT_TIMESTAMP
from qrp_hw.utils.atomic_files import write_atomically
from qrp_hw.utils.memory import get_refusal_count

CACHE_VARIABLE = "QRP_HW_CACHE"
MAX_CACHE_BYTES = 200_000_000
# The size that a file occupies on disk, at least.
_BLOCK_BYTES = 4096
_LIBRARIES = ("numba", "numpy", "qiskit", "qiskit-aer", "rustworkx", "scipy")
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# Eviction deletes only these names, because the directory may contain the user's files too.
_ENTRY_NAME = re.compile(r"\.?[0-9a-f]{64}\.qrp-cache(\.partial)?")
_ARRAY_TAG = "__ndarray__"
# For each cache directory, the bytes that this process may write before it evicts again.
_remaining_bytes: dict[Path, int] = {}


def load_or_compute[T](kind: str, key: object, compute: Callable[[], T]) -> T:
    """Return the cached result for `kind` and `key`, or call `compute` and cache its result.

    Keys and results consist of None, bool, int, float, str, lists, dicts with str keys, and numeric
    NumPy arrays. A result is always decoded from its stored form, so a hit equals a miss bit for
    bit: tuples become lists, and NumPy scalars become Python numbers.

    Args:
        kind: The name of the computation, such as "washout".
        key: Everything that the result depends on, except for the package's source, the libraries
            and the processor. Only its hash is stored.
        compute: A deterministic function. Its result must not contain input data or credentials.
    """
    path = _find_entry_path(kind, key)
    payload = None if path is None else _read_entry(path)
    if payload is not None:
        with suppress(ValueError, TypeError, RecursionError):  # an undecodable entry is a miss
            return json.loads(payload, object_hook=_decode_array)
    refusal_count = get_refusal_count()
    payload = _encode_value(compute())
    # A computation that lacked memory may have used a fallback, which a later one need not.
    if path is not None and get_refusal_count() == refusal_count:
        _write_entry(path, payload)
    return json.loads(payload, object_hook=_decode_array)


def compute_content_digest(value: object) -> str:
    """Return the hexadecimal SHA-256 of `value`, which has the types of a cache key."""
    return hashlib.sha256(_encode_value(value)).hexdigest()


def is_cache_enabled() -> bool:
    """Return whether `load_or_compute` uses the disk."""
    return get_cache_directory() is not None and compute_environment_digest() is not None


def get_cache_directory() -> Path | None:
    """Return the cache's directory, or None if `QRP_HW_CACHE` is "off" or there is no home."""
    setting = os.environ.get(CACHE_VARIABLE, "")
    if setting.lower() == "off":
        return None
    try:
        return Path(setting).expanduser() if setting else user_cache_path("qrp-hw", appauthor=False)
    except RuntimeError:
        return None


@cache
def compute_environment_digest() -> str | None:
    """Return a hash of the package's source, the library versions and the processor's features.

    The result is None if a source file is unreadable or was modified after the package was
    imported, because the running code can then differ from the source.
    """
    digest = hashlib.sha256()
    try:
        for path in sorted(_PACKAGE_DIRECTORY.rglob("*.py"), key=str):
            digest.update(hashlib.sha256(path.read_bytes()).digest())
            if IMPORT_TIMESTAMP <= path.stat().st_mtime <= time.time():
                return None
        versions = [importlib.metadata.version(name) for name in _LIBRARIES]
    except OSError, importlib.metadata.PackageNotFoundError:
        return None
    processor_features = np.show_config(mode="dicts").get("SIMD Extensions")
    digest.update(_encode_value([versions, sys.version, platform.machine(), processor_features]))
    return digest.hexdigest()


def _find_entry_path(kind: str, key: object) -> Path | None:
    """Return the file of the entry for `kind` and `key`, or None if the cache is unavailable."""
    directory = get_cache_directory()
    if directory is None or compute_environment_digest() is None:
        return None
    digest = compute_content_digest([compute_environment_digest(), kind, key])
    return directory / f"{digest}.qrp-cache"


def _compute_checksum(path: Path, payload: bytes) -> bytes:
    """Return the hexadecimal SHA-256 of the entry's file name and `payload`."""
    return hashlib.sha256(path.name.encode() + payload).hexdigest().encode()


def _read_entry(path: Path) -> bytes | None:
    """Return the payload in `path` and mark it as used, or None if it is missing or damaged."""
    try:
        checksum, _, payload = path.read_bytes().partition(b"\n")
    except OSError:
        return None
    if checksum != _compute_checksum(path, payload):
        return None
    with suppress(OSError):
        os.utime(path)
    return payload


def _write_entry(path: Path, payload: bytes) -> None:
    """Write `payload` to `path`, and evict old entries if the cache can have exceeded its limit.

    Concurrent writers of one entry need no lock: they write the same bytes, and readers verify the
    checksum.
    """
    directory = path.parent
    eviction_interval = MAX_CACHE_BYTES // 10
    if len(payload) > eviction_interval:
        return
    with suppress(OSError):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        remaining_bytes = _remaining_bytes.get(directory, 0) - max(len(payload), _BLOCK_BYTES)
        if remaining_bytes < 0:
            _evict_entries(directory, MAX_CACHE_BYTES - 2 * eviction_interval)
            remaining_bytes = eviction_interval
        _remaining_bytes[directory] = remaining_bytes
        write_atomically(path, _compute_checksum(path, payload) + b"\n" + payload)


def _evict_entries(directory: Path, max_bytes: int) -> None:
    """Delete the least recently used entries in `directory` until `max_bytes` remain at most."""
    entries = []
    for entry in os.scandir(directory):
        if _ENTRY_NAME.fullmatch(entry.name):
            with suppress(FileNotFoundError):
                status = entry.stat()
                entries.append((status.st_mtime_ns, max(status.st_size, _BLOCK_BYTES), entry.path))
    total_bytes = 0
    for _, size, path in sorted(entries, reverse=True):
        total_bytes += size
        if total_bytes > max_bytes:
            Path(path).unlink(missing_ok=True)


def _encode_value(value: object) -> bytes:
    """Return `value` as JSON, with its NumPy arrays in Base64."""
    return json.dumps(value, separators=(",", ":"), default=_encode_array).encode()


def _encode_array(value: object) -> object:
    """Return a JSON value for a NumPy array or scalar. Raise `TypeError` for any other type."""
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray) or value.dtype.hasobject:
        raise TypeError(f"The cache cannot store a value of type {type(value).__name__}.")
    data = base64.b64encode(value.tobytes()).decode()
    return {_ARRAY_TAG: [value.dtype.str, value.shape, data]}


def _decode_array(content: dict[str, Any]) -> object:
    """Return the array that `_encode_array` encoded as `content`, or else `content` itself."""
    if _ARRAY_TAG not in content:
        return content
    dtype, shape, data = content[_ARRAY_TAG]
    return np.frombuffer(base64.b64decode(data), dtype).reshape(shape).copy()
