"""Replace a file so that an interruption leaves either the old content or the new."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

type FileContent = bytes | Callable[[BinaryIO], object]


def write_atomically(path: Path, content: FileContent, *, is_durable: bool = False) -> None:
    """Write `.NAME.partial` in the directory of `path`, and rename it to `path`.

    The temporary name is fixed, so the next write removes what a killed process left. Processes
    that write the same `path` therefore need a lock.

    Args:
        path: The file to create or replace. Its directory must exist.
        content: The bytes, or a function that writes them to an open file.
        is_durable: Whether to flush the file and its directory, so that both survive a power loss.

    Raises:
        OSError: The write failed. The temporary file is removed.
    """
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        with temporary_path.open("wb") as file:
            if isinstance(content, bytes):
                file.write(content)
            else:
                content(file)
            if is_durable:
                file.flush()
                os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError:
        with suppress(OSError):
            temporary_path.unlink()
        raise
    if is_durable:
        sync_directory(path.parent)


def sync_directory(directory: Path) -> None:
    """Flush the entries of `directory` to the disk. Do nothing on Windows, which cannot."""
    if os.name != "posix":
        return
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
