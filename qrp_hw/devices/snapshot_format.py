"""Format a calibration snapshot as JSON that is compact and readable in a line-based diff."""

import json
from collections.abc import Sequence

from qrp_hw.utils.json_types import JsonObject


def format_snapshot(content: JsonObject) -> str:
    """Return `content` as JSON, with one line for each qubit and for each instruction entry."""
    members = []
    for key, value in content.items():
        if key == "qubits":
            text = _format_json_block([json.dumps(qubit) for qubit in value], "[]", depth=1)
        elif key == "instructions":
            text = _format_instructions(value)
        else:
            text = json.dumps(value)
        members.append(f"{json.dumps(key)}: {text}")
    return _format_json_block(members, "{}", depth=0) + "\n"


def _format_instructions(instructions: JsonObject) -> str:
    """Return the JSON text of a snapshot's `instructions`, with one line for each entry."""
    members = []
    for name, entries in instructions.items():
        text = _format_json_block([json.dumps(entry) for entry in entries], "[]", depth=2)
        members.append(f"{json.dumps(name)}: {text}")
    return _format_json_block(members, "{}", depth=1)


def _format_json_block(items: Sequence[str], brackets: str, depth: int) -> str:
    """Return the JSON texts `items` on separate lines between `brackets`, "[]" or "{}".

    The closing bracket is indented by `depth` levels, and the items by one more.
    """
    if not items:
        return brackets
    indent = "  " * depth
    lines = ",\n".join(f"{indent}  {item}" for item in items)
    return f"{brackets[0]}\n{lines}\n{indent}{brackets[1]}"
