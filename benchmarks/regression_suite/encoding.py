"""Flatten results to JSON values by path, with prose kept apart from data."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterExpression

# The values under these keys and table columns are prose, whatever their structure.
PROSE_KEYS = {"advice", "description", "error", "message", "notes", "reason", "summary", "text"}
MAX_LISTED_ARRAY_SIZE = 4096


def compute_sha256(content):
    return hashlib.sha256(content).hexdigest()


def select_members(instance, names):
    """Return the attributes of `instance` that the space-separated string `names` lists."""
    return {name: getattr(instance, name) for name in names.split()}


def describe_features(features):
    members = select_members(features, "values stderr labels shots counts seed measured folder")
    return members | {"columns": list(features.to_frame().columns), "text": repr(features)}


def describe_circuit(circuit):
    """Return the gate counts of `circuit`, and a hash of its instructions."""
    instructions = []
    for instruction in circuit.data:
        qubits = [circuit.find_bit(qubit).index for qubit in instruction.qubits]
        clbits = [circuit.find_bit(clbit).index for clbit in instruction.clbits]
        parameters = []
        for parameter in instruction.params:
            if isinstance(parameter, ParameterExpression):
                # Evaluating the expression makes the hash independent of parameter names.
                values = dict.fromkeys(parameter.parameters, 0.37)
                parameters.append(float(parameter.bind(values)))
            else:
                parameters.append(np.asarray(parameter).tolist())
        instructions.append((instruction.name, qubits, clbits, parameters))
    return {
        "gate_counts": dict(circuit.count_ops()),
        "registers": {register.name: register.size for register in circuit.cregs},
        "instructions": compute_sha256(repr(instructions).encode()),
    }


class CaseRecord:
    """The outputs of one case: `data` must never change, and `text` may be reworded."""

    def __init__(self, working_directory):
        self.data = {}
        self.text = {}
        self._working_directory = str(working_directory)

    def add_text(self, path, text):
        if not isinstance(text, str):
            text = json.dumps(text, default=str, indent=0, ensure_ascii=False)
        if text:
            self.text[path] = self._remove_working_directory(text)

    def add_value(self, path, value):
        """Add `value` under `path`, or raise `TypeError` if its type has no encoding."""
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | float):
            self.data[path] = value
        elif isinstance(value, str | Path | complex | pd.Timestamp) or value is pd.NA:
            self.data[path] = self._remove_working_directory(str(value))
        elif isinstance(value, QuantumCircuit):
            self.add_value(path, describe_circuit(value))
        elif isinstance(value, pd.DataFrame):
            self.add_value(f"{path}.index", value.index.tolist())
            self._add_mapping(path, {name: value[name].tolist() for name in value.columns})
        elif isinstance(value, pd.Series | pd.Index):
            self.add_value(path, value.tolist())
        elif isinstance(value, np.ndarray):
            self._add_array(path, value)
        elif isinstance(value, Mapping):
            self._add_mapping(path, value)
        elif isinstance(value, Sequence):
            self._add_sequence(path, value)
        else:
            raise TypeError(f"{path} has the type {type(value).__name__}, which has no encoding.")

    def _add_array(self, path, array):
        self.data[f"{path}.type"] = f"{array.dtype} {array.shape}"
        if array.dtype.kind in "OU" or (
            array.dtype.kind in "bif" and array.size <= MAX_LISTED_ARRAY_SIZE
        ):
            self.add_value(path, array.ravel().tolist())
        else:
            self.data[path] = compute_sha256(array.tobytes())

    def _add_mapping(self, path, mapping):
        self.data[f"{path}.keys"] = [str(key) for key in mapping]
        for key, item in mapping.items():
            # A snapshot has numbers under the key "error", and they are data.
            if key in PROSE_KEYS and not isinstance(item, int | float | None):
                self.add_text(f"{path}/{key}", item)
            else:
                self.add_value(f"{path}/{key}", item)

    def _add_sequence(self, path, items):
        """Add items by position, so the field names of a named tuple may change."""
        if all(type(item) in (bool, int, float, type(None)) for item in items):
            self.data[path] = list(items)
            return
        for index, item in enumerate(items):
            self.add_value(f"{path}/{index}", item)

    def _remove_working_directory(self, text):
        return text.replace(self._working_directory, "<cwd>")
