"""Convert a path that a user wrote to a `Path`."""

from contextlib import suppress
from pathlib import Path

from qrp_hw.utils.path_types import StrPath


def expand_user_path(path: StrPath) -> Path:
    """Return `path` with a leading `~` or `~user` replaced by that home directory.

    As in a shell, a name such as `~backup.toml` that refers to no user is returned unchanged.
    """
    with suppress(RuntimeError, ValueError):
        return Path(path).expanduser()
    return Path(path)
