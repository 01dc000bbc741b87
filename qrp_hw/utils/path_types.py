"""The type alias for file system paths that callers pass."""

from os import PathLike

type StrPath = str | PathLike[str]
