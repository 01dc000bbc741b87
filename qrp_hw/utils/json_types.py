"""The type alias for JSON and TOML objects."""

from typing import Any

type JsonObject = dict[str, Any]
