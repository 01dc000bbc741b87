"""Reservoir definitions: circuits, built-in families, encodings, inputs and spec files."""
