"""Read the files that a case wrote, without the parts that differ between equal runs."""

import gzip
import io
import json
import re
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
from qiskit import qpy

from regression_suite.encoding import compute_sha256

# Times, random tags, and hashes of files that contain times or UUIDs.
VOLATILE_KEYS = {"created", "run_created", "submitted", "sent", "tag", "sha256"}
# Files that a case writes as its input.
INPUT_DIRECTORY = "inputs"


def mask_volatile_values(value):
    """Replace each value under one of `VOLATILE_KEYS` by the name of its type."""
    if isinstance(value, list):
        return [mask_volatile_values(item) for item in value]
    if not isinstance(value, dict):
        return value
    masked = {}
    for key, item in value.items():
        if key in VOLATILE_KEYS:
            masked[key] = type(item).__name__
        else:
            masked[key] = mask_volatile_values(item)
    return masked


def read_json(path):
    """Read a JSON file. A checksum is replaced by whether it follows `docs/results.md`."""
    content = json.loads(path.read_text())
    if "checksum" in content:
        payload = {key: value for key, value in content.items() if key != "checksum"}
        encoded = json.dumps(payload, sort_keys=True, separators=(",", ":")).encode()
        content["checksum"] = content["checksum"] == compute_sha256(encoded)
    return mask_volatile_values(content)


def read_content(path):
    """Return the content of the file `path` in a form that `CaseRecord.add_value` accepts."""
    match path.suffix:
        case ".json":
            return read_json(path)
        case ".toml":
            return {"content": tomllib.loads(path.read_text()), "text": path.read_text()}
        case ".csv":
            return pd.read_csv(path, dtype=str, keep_default_na=False)
        case ".npz":
            with np.load(path) as arrays:
                return dict(arrays)
        case ".qpy":
            return qpy.load(io.BytesIO(path.read_bytes()))
        case ".gz":
            return qpy.load(io.BytesIO(gzip.decompress(path.read_bytes())))
        case ".qasm":
            text = path.read_text()
            return {"statements": re.sub(r"//.*\n", "", text).splitlines(), "text": text}
        case ".html":
            return {"text": re.sub(r"base64,[\w+/=]+", "base64,", path.read_text())}
        case ".png":
            # A figure's labels are prose, so a changed figure is listed and does not fail.
            return {"text": compute_sha256(path.read_bytes())}
        case ".npy":
            return compute_sha256(path.read_bytes())
        case _:
            return None


def read_output_files():
    """Return the content of each output file below the working directory, by relative path."""
    contents = {}
    cell_count = 0
    for path in sorted(Path().rglob("*")):
        if path.is_dir() or path.parts[0] == INPUT_DIRECTORY:
            continue
        if path.parent.name == "cells":
            # A sweep's cache serves only the release that wrote it.
            cell_count += 1
        elif path.parent.name == ".qrp-hw":
            contents[path.as_posix()] = None
        else:
            contents[path.as_posix()] = read_content(path)
    if cell_count:
        contents["cell_count"] = cell_count
    return contents
