"""SHA-256 digests of files and of JSON values."""

import hashlib
import json
from pathlib import Path


def compute_file_checksum(path: Path) -> str:
    """Return the SHA-256 of the file's bytes, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_json_digest(value: object) -> str:
    """Return the SHA-256 of the JSON of `value`, with sorted keys and no spaces."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()
